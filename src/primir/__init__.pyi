# Generated from the op records by tools/generate_reference.py. Do not edit.
# ruff: noqa
# fmt: off

import builtins
from typing import Any

from primir import linalg as linalg
from primir import nn as nn
from primir import onnx as onnx
from primir import optim as optim
from primir import random as random
from primir import tree as tree
from primir.backends.registry import register_kernel as register_kernel
from primir.backends.registry import registered_kernels as registered_kernels
from primir.backends.registry import unregister_kernel as unregister_kernel
from primir.errors import ArgumentError as ArgumentError
from primir.errors import ArgumentTypeError as ArgumentTypeError
from primir.errors import AxisError as AxisError
from primir.errors import DivisionByZeroError as DivisionByZeroError
from primir.errors import Error as Error
from primir.errors import ExportError as ExportError
from primir.errors import FormatError as FormatError
from primir.errors import KernelError as KernelError
from primir.errors import OutOfMemoryError as OutOfMemoryError
from primir.errors import OutOfRangeError as OutOfRangeError
from primir.errors import ParseError as ParseError
from primir.errors import ShapeError as ShapeError
from primir.errors import TraceError as TraceError
from primir.errors import UnsupportedError as UnsupportedError
from primir.errors import VerifyError as VerifyError
from primir.explain import find_nan as find_nan
from primir.explain import profile as profile
from primir.explain import report as report
from primir.frontend.control import checkpoint as checkpoint
from primir.frontend.control import cond as cond
from primir.frontend.control import scan as scan
from primir.frontend.control import while_loop as while_loop
from primir.frontend.custom_rules import custom_jvp as custom_jvp
from primir.frontend.custom_rules import custom_vjp as custom_vjp
from primir.frontend.derivatives import grad as grad
from primir.frontend.derivatives import jvp as jvp
from primir.frontend.derivatives import stop_gradient as stop_gradient
from primir.frontend.derivatives import value_and_grad as value_and_grad
from primir.frontend.derivatives import vjp as vjp
from primir.frontend.editing import Editor as Editor
from primir.frontend.editing import Patterns as Patterns
from primir.frontend.files import load as load
from primir.frontend.jit import jit as jit
from primir.frontend.lowering import lower as lower
from primir.frontend.pass_manager import PassManager as PassManager
from primir.frontend.pass_manager import register_pass as register_pass
from primir.frontend.passes import decompose as decompose
from primir.frontend.passes import gradients as gradients
from primir.frontend.passes import recompute as recompute
from primir.frontend.passes import simplify as simplify
from primir.frontend.program import Program as Program
from primir.frontend.program import trace as trace
from primir.frontend.shapes import check_shapes as check_shapes
from primir.frontend.shapes import constraints as constraints
from primir.frontend.shapes import contents as contents
from primir.frontend.text import parse as parse
from primir.frontend.user_ops import load_ops as load_ops
from primir.frontend.user_ops import register_decomposition as register_decomposition
from primir.frontend.vectorize import hessian as hessian
from primir.frontend.vectorize import jacfwd as jacfwd
from primir.frontend.vectorize import jacrev as jacrev
from primir.frontend.vectorize import laplacian as laplacian
from primir.frontend.vectorize import vmap as vmap
from primir.ir.provenance import guard as guard
from primir.ir.types import TensorType as TensorType
from primir.ops.tensor import Tensor as Tensor
from primir.shape.size import fresh_symbol as fresh_symbol

__version__: str
primitives: frozenset[str]
__array_api_version__: str
bfloat16: type[Any]
bool: type[Any]
e: float
float16: type[Any]
float32: type[Any]
float64: type[Any]
inf: float
int16: type[Any]
int32: type[Any]
int64: type[Any]
int8: type[Any]
nan: float
newaxis: None
pi: float
uint16: type[Any]
uint32: type[Any]
uint64: type[Any]
uint8: type[Any]

def __array_namespace_info__() -> Any:
    """The devices, dtypes and capabilities of this Array API namespace."""
def abs(x: Any) -> Any:
    """The absolute value."""
def acos(x: Any) -> Any:
    """The inverse cosine."""
def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
def add(x1: Any, x2: Any) -> Any:
    """`x1 + x2`."""
def all(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """Whether no element over `axis` is zero. Over nothing, True."""
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: builtins.bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
def any(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """Whether any element over `axis` is not zero. Over nothing, False."""
def append(x: Any, values: Any, axis: int | None = None) -> Any:
    """Joins `values` to the end of `x`. Without an axis, both are flattened."""
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Any:
    """The numbers from `start` up to but not including `stop`, `step` apart. One argument is `stop`."""
def argmax(x: Any, axis: int | None = None, *, keepdims: builtins.bool = False) -> Any:
    """The index of the first largest element along `axis`, or of the first NaN."""
def argmin(x: Any, axis: int | None = None, *, keepdims: builtins.bool = False) -> Any:
    """The index of the first smallest element along `axis`, or of the first NaN."""
def argsort(x: Any, axis: int | None = -1, *, descending: builtins.bool = False, stable: builtins.bool | None = True) -> Any:
    """The indices that sort along `axis`. Equal elements keep their order, whatever `stable` says."""
def argwhere(x: Any) -> Any:
    """The indices of the elements that are not zero, one row for each."""
def array_equal(a: Any, b: Any, equal_nan: builtins.bool = False) -> Any:
    """Whether two tensors have the same shape and the same elements."""
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    """Like `split`, but if the parts cannot be equal, the first ones are longer by one."""
def asarray(obj: Any, dtype: Any = None, *, device: Any = None, copy: builtins.bool | None = None) -> Any:
    """An array, a number or a nested list as a tensor. Tensors never change, so `copy` has no effect."""
def asin(x: Any) -> Any:
    """The inverse sine."""
def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
def astype(x: Any, dtype: Any, *, copy: builtins.bool = True, device: Any = None) -> Any:
    """Converts to `dtype`. Floats saturate when they become integers, and NaN becomes 0."""
def at(x: Any) -> Any:
    """`at(x)[index].set(values)` is a copy of `x` with `values` at `index`.

    `add`, `subtract`, `multiply`, `max` and `min` combine instead, and `get` reads."""
def atan(x: Any) -> Any:
    """The inverse tangent."""
def atan2(x1: Any, x2: Any) -> Any:
    """The angle of the point (`x2`, `x1`)."""
def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
def atleast_1d(*arrays: Any) -> Any:
    """Each tensor, with a scalar turned into a vector."""
def atleast_2d(*arrays: Any) -> Any:
    """Each tensor, with a scalar or a vector turned into one row."""
def atleast_3d(*arrays: Any) -> Any:
    """Each tensor, as a matrix with a last axis of size 1 if it has fewer than three axes."""
def average(x: Any, axis: Any = None, weights: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """The weighted mean. `weights` has the shape of `x`, or of its axes `axis`."""
def bitwise_and(x1: Any, x2: Any) -> Any:
    """`x1 & x2`."""
def bitwise_invert(x: Any) -> Any:
    """`~x`."""
def bitwise_left_shift(x1: Any, x2: Any) -> Any:
    """`x1 << x2`. A shift past the width gives 0."""
def bitwise_or(x1: Any, x2: Any) -> Any:
    """`x1 | x2`."""
def bitwise_right_shift(x1: Any, x2: Any) -> Any:
    """`x1 >> x2`. A shift past the width gives 0 or -1."""
def bitwise_xor(x1: Any, x2: Any) -> Any:
    """`x1 ^ x2`."""
def broadcast_arrays(*arrays: Any) -> Any:
    """The tensors, repeated to one shape."""
def broadcast_shapes(*shapes: Any) -> Any:
    """The shape that these shapes broadcast to."""
def broadcast_to(x: Any, shape: Any) -> Any:
    """Repeats along new leading axes, and along axes whose size is, or turns out to be, 1."""
def can_cast(from_: Any, to: Any) -> Any:
    """Whether promotion leads from one dtype to the other."""
def cbrt(x: Any) -> Any:
    """The cube root."""
def ceil(x: Any) -> Any:
    """Rounds up."""
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` limited to the range from `min` to `max`. NaN passes on. At a bound, the slope in `x` is 1."""
def column_stack(arrays: Any) -> Any:
    """Joins tensors along axis 1. A vector counts as one column."""
def concat(arrays: Any, axis: int | None = 0) -> Any:
    """Joins tensors along an existing axis."""
def conj(x: Any) -> Any:
    """`x` itself."""
def convolve(a: Any, v: Any, mode: str = 'full') -> Any:
    """The convolution of two vectors. `mode` is full, same or valid."""
def copysign(x1: Any, x2: Any) -> Any:
    """The magnitude of `x1` with the sign bit of `x2`."""
def correlate(a: Any, v: Any, mode: str = 'valid') -> Any:
    """The cross-correlation of two vectors. `mode` is full, same or valid."""
def cos(x: Any) -> Any:
    """The cosine."""
def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
def count_nonzero(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """How many elements over `axis` are not zero."""
def cov(m: Any, *, rowvar: builtins.bool = True, bias: builtins.bool = False, ddof: int | None = None) -> Any:
    """The covariances, in float64, of variables that are the rows of `m`, or without `rowvar` its columns."""
def cross(x1: Any, x2: Any, *, axis: int | None = -1) -> Any:
    """The cross product of the vectors of three elements along `axis`, or the last one."""
def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """`cumulative_prod`, over the flattened tensor if no axis is given."""
def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """`cumulative_sum`, over the flattened tensor if no axis is given."""
def cumulative_prod(x: Any, axis: int | None = None, dtype: Any = None, include_initial: builtins.bool = False) -> Any:
    """The product of each element and those before it. With `include_initial`, a 1 comes first."""
def cumulative_sum(x: Any, axis: int | None = None, dtype: Any = None, include_initial: builtins.bool = False) -> Any:
    """The sum of each element and those before it. With `include_initial`, a 0 comes first."""
def deg2rad(x: Any) -> Any:
    """Converts degrees to radians."""
def diag(x: Any, k: int = 0) -> Any:
    """The `k`th diagonal of a matrix, or the matrix that has a vector there and zeros elsewhere."""
def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, as the last axis."""
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """Differences of neighbours along `axis`, taken `n` times, after joining `prepend` and `append`."""
def divide(x1: Any, x2: Any) -> Any:
    """`x1 / x2`, as floats."""
def dot(x1: Any, x2: Any) -> Any:
    """NumPy's `dot`: sums over the last axis of `x1` and the last but one, or only, axis of `x2`."""
def dstack(arrays: Any) -> Any:
    """Joins tensors along axis 2, after `atleast_3d`."""
def einsum(*arguments: Any, optimize: Any = True) -> Any:
    """NumPy's `einsum`, with subscripts as text or as lists. It picks an order whatever `optimize` says."""
def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Zeros, in float64 by default."""
def empty_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Zeros, with the shape and the dtype of `x` unless they are given."""
def equal(x1: Any, x2: Any) -> Any:
    """`x1 == x2`."""
def erf(x: Any) -> Any:
    """The error function."""
def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate where it is tiny."""
def exp(x: Any) -> Any:
    """The exponential."""
def exp2(x: Any) -> Any:
    """`2 ** x`."""
def expand_dims(x: Any, axis: Any = 0) -> Any:
    """Inserts axes of size 1 at the given positions of the result."""
def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0."""
def eye(n_rows: Any, n_cols: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Any:
    """A matrix with ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
def finfo(type: Any) -> Any:
    """The limits of a float dtype, or of an array's."""
def flatnonzero(x: Any) -> Any:
    """The indices of the elements that are not zero, in the flattened tensor."""
def flip(x: Any, axis: Any = None) -> Any:
    """Reverses the order of elements along the given axes."""
def fliplr(x: Any) -> Any:
    """Reverses axis 1."""
def flipud(x: Any) -> Any:
    """Reverses axis 0."""
def floor(x: Any) -> Any:
    """Rounds down."""
def floor_divide(x1: Any, x2: Any) -> Any:
    """`x1 // x2`: the quotient, rounded down."""
def fmax(x1: Any, x2: Any) -> Any:
    """The larger of two, ignoring a NaN."""
def fmin(x1: Any, x2: Any) -> Any:
    """The smaller of two, ignoring a NaN."""
def fmod(x1: Any, x2: Any) -> Any:
    """The remainder of a division that rounds towards zero. It has the sign of `x1`."""
def from_dlpack(x: Any, *, device: Any = None, copy: builtins.bool | None = None) -> Any:
    """Another library's array as a tensor."""
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """`fill_value`, repeated to `shape`."""
def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """`fill_value`, with the shape and the dtype of `x` unless they are given."""
def gradient(f: Any, *spacing: Any, axis: Any = None) -> Any:
    """NumPy's finite differences of evenly spaced samples: central inside, and one-sided at the ends."""
def greater(x1: Any, x2: Any) -> Any:
    """`x1 > x2`."""
def greater_equal(x1: Any, x2: Any) -> Any:
    """`x1 >= x2`."""
def heaviside(x1: Any, x2: Any) -> Any:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
def hstack(arrays: Any) -> Any:
    """Joins vectors end to end, and other tensors along axis 1."""
def hypot(x1: Any, x2: Any) -> Any:
    """`sqrt(x1**2 + x2**2)`, without overflow or underflow."""
def iinfo(type: Any) -> Any:
    """The limits of an integer dtype, or of an array's."""
def imag(x: Any) -> Any:
    """Zeros, since every dtype is real."""
def inner(x1: Any, x2: Any) -> Any:
    """Sums products over the last axis of each operand."""
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """Interpolates linearly between the points (`xp`, `fp`), where `xp` increases, in float64."""
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: builtins.bool = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
def isdtype(dtype: Any, kind: Any) -> Any:
    """Whether `dtype` is of a kind: a dtype, a name such as "real floating", or a tuple of those."""
def isfinite(x: Any) -> Any:
    """Whether `x` is neither infinite nor NaN."""
def isin(x1: Any, x2: Any, *, invert: builtins.bool = False) -> Any:
    """Whether each element of `x1` occurs in `x2`, or with `invert` whether it does not."""
def isinf(x: Any) -> Any:
    """Whether `x` is infinite."""
def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
def isneginf(x: Any) -> Any:
    """Whether `x` is negative infinity."""
def isposinf(x: Any) -> Any:
    """Whether `x` is positive infinity."""
def kron(x1: Any, x2: Any) -> Any:
    """The Kronecker product: a copy of `x2` for each element of `x1`, scaled by it."""
def less(x1: Any, x2: Any) -> Any:
    """`x1 < x2`."""
def less_equal(x1: Any, x2: Any) -> Any:
    """`x1 <= x2`."""
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: builtins.bool = True, *, dtype: Any = None, device: Any = None) -> Any:
    """`num` evenly spaced values along a new first axis. With `endpoint`, the last is exactly `stop`."""
def log(x: Any) -> Any:
    """The natural logarithm."""
def log10(x: Any) -> Any:
    """The logarithm to base 10."""
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0."""
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
def logaddexp(x1: Any, x2: Any) -> Any:
    """`log(exp(x1) + exp(x2))`, without overflow."""
def logical_and(x1: Any, x2: Any) -> Any:
    """Whether both are non-zero."""
def logical_not(x: Any) -> Any:
    """Whether `x` is zero."""
def logical_or(x1: Any, x2: Any) -> Any:
    """Whether either is non-zero."""
def logical_xor(x1: Any, x2: Any) -> Any:
    """Whether exactly one is non-zero."""
def logsumexp(x: Any, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product, over any leading axes."""
def matrix_transpose(x: Any) -> Any:
    """Exchanges the last two axes."""
def max(x: Any, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    """The largest element over `axis`, or NaN if any is."""
def maximum(x1: Any, x2: Any) -> Any:
    """The larger of two, or NaN if either is."""
def mean(x: Any, axis: Any = None, dtype: Any = None, keepdims: builtins.bool = False) -> Any:
    """The mean over `axis`."""
def median(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """The middle element over `axis`, or the mean of the middle two. NaN if any element is."""
def meshgrid(*arrays: Any, indexing: str = 'xy', sparse: builtins.bool = False) -> Any:
    """Coordinate grids from coordinate vectors. With "xy", the first two axes are exchanged."""
def min(x: Any, axis: Any = None, keepdims: builtins.bool = False) -> Any:
    """The smallest element over `axis`, or NaN if any is."""
def minimum(x1: Any, x2: Any) -> Any:
    """The smaller of two, or NaN if either is."""
def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    """Moves axes to new positions. The others keep their order."""
def multiply(x1: Any, x2: Any) -> Any:
    """`x1 * x2`."""
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """Replaces NaN by `nan`, and infinities by the given numbers or else the dtype's extremes."""
def nanmean(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """The mean over `axis` of the elements that are not NaN."""
def nansum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """The sum over `axis` of the elements that are not NaN."""
def negative(x: Any) -> Any:
    """`-x`."""
def nextafter(x1: Any, x2: Any) -> Any:
    """The float next to `x1` in the direction of `x2`."""
def nonzero(x: Any) -> Any:
    """The indices of the elements that are not zero, as one tensor per axis. Their size depends on data."""
def not_equal(x1: Any, x2: Any) -> Any:
    """`x1 != x2`."""
def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Ones, in float64 by default."""
def ones_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Ones, with the shape and the dtype of `x` unless they are given."""
def outer(x1: Any, x2: Any) -> Any:
    """The matrix of each element of `x1` times each element of `x2`."""
def pad(x: Any, pad_width: Any, mode: str = 'constant', *, constant_values: Any = None) -> Any:
    """Extends each axis at both ends. `mode` is constant, edge, reflect, symmetric or wrap, as in NumPy."""
def permute_dims(x: Any, axes: Any) -> Any:
    """Reorders the axes."""
def polyval(p: Any, x: Any) -> Any:
    """The polynomial with the coefficients `p`, highest power first, at `x`."""
def positive(x: Any) -> Any:
    """`x` itself."""
def pow(x1: Any, x2: Any) -> Any:
    """`x1 ** x2`."""
def prod(x: Any, axis: Any = None, dtype: Any = None, keepdims: builtins.bool = False) -> Any:
    """The product over `axis`."""
def ptp(x: Any, axis: Any = None, *, keepdims: builtins.bool = False) -> Any:
    """The largest element over `axis` minus the smallest."""
def rad2deg(x: Any) -> Any:
    """Converts radians to degrees."""
def ravel(x: Any) -> Any:
    """The elements in row-major order, along one axis."""
def real(x: Any) -> Any:
    """`x` itself."""
def reciprocal(x: Any) -> Any:
    """`1 / x`."""
def remainder(x1: Any, x2: Any) -> Any:
    """`x1 % x2`, with the sign of `x2`."""
def repeat(x: Any, repeats: Any, axis: int | None = None) -> Any:
    """Repeats each element along `axis`, by one count or by a count for each."""
def reshape(x: Any, shape: Any, *, copy: builtins.bool | None = None) -> Any:
    """The same elements in another shape. One size may be -1."""
def result_type(*arrays_and_dtypes: Any) -> Any:
    """The dtype of arithmetic on these arrays, dtypes and Python numbers."""
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    """Shifts elements along axes, and wraps those that leave round to the other end."""
def rot90(x: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turns `k` times by a right angle, from the first of `axes` towards the second."""
def round(x: Any) -> Any:
    """Rounds to the nearest integer, and ties to even."""
def searchsorted(x1: Any, x2: Any, side: str = 'left', sorter: Any = None) -> Any:
    """Where each of `x2` would go in the sorted `x1`: before the elements that equal it, or after them."""
def segment_sum(data: Any, segment_ids: Any, num_segments: Any) -> Any:
    """Row `i` is the sum of the rows of `data` whose id is `i`. An id with no row is an `IndexError`."""
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """For each element, the choice that goes with the first condition that holds, or else `default`."""
def sign(x: Any) -> Any:
    """-1, 0 or 1, and NaN for NaN."""
def signbit(x: Any) -> Any:
    """Whether the sign bit is set, as it is in `-0.0`."""
def sin(x: Any) -> Any:
    """The sine."""
def sinc(x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
def sort(x: Any, axis: int | None = -1, *, descending: builtins.bool = False, stable: builtins.bool | None = True) -> Any:
    """The elements in order along `axis`. NaN is the largest."""
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    """Cuts `x` along `axis`: at the given indices, or into a number of equal parts."""
def sqrt(x: Any) -> Any:
    """The square root."""
def square(x: Any) -> Any:
    """`x * x`."""
def squeeze(x: Any, axis: Any = None) -> Any:
    """Removes axes of size 1."""
def stack(arrays: Any, axis: int = 0) -> Any:
    """Joins tensors of one shape along a new axis."""
def std(x: Any, axis: Any = None, dtype: Any = None, *, correction: float = 0, keepdims: builtins.bool = False) -> Any:
    """The square root of `var`. Where it is 0, so is its slope."""
def subtract(x1: Any, x2: Any) -> Any:
    """`x1 - x2`."""
def sum(x: Any, axis: Any = None, dtype: Any = None, keepdims: builtins.bool = False) -> Any:
    """The sum over `axis`."""
def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    """The elements at `indices` along `axis`. Negative indices count from the end."""
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    """Looks up each line of `indices` along `axis` in the matching line of `x`."""
def tan(x: Any) -> Any:
    """The tangent."""
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Any:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
def tile(x: Any, repetitions: Any) -> Any:
    """Repeats the whole tensor along its last axes, one count for each."""
def top_k(x: Any, k: Any, axis: int = -1, *, largest: builtins.bool = True) -> Any:
    """The `k` largest elements along `axis`, in order, and their indices. Of equal ones the first wins."""
def transpose(x: Any, axes: Any = None) -> Any:
    """Reorders the axes, and by default reverses them."""
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """Integrates samples along `axis` by the trapezoid rule. They lie at `x`, or else `dx` apart."""
def tril(x: Any, k: Any = 0) -> Any:
    """Matrices with zeros above their `k`th diagonal."""
def triu(x: Any, k: Any = 0) -> Any:
    """Matrices with zeros below their `k`th diagonal."""
def trunc(x: Any) -> Any:
    """Rounds towards zero."""
def unique_all(x: Any) -> Any:
    """The distinct elements, where each first occurs, which of them each element is, and their counts."""
def unique_counts(x: Any) -> Any:
    """The distinct elements, and how often each occurs."""
def unique_inverse(x: Any) -> Any:
    """The distinct elements, and the indices into them that give `x` back."""
def unique_values(x: Any) -> Any:
    """The distinct elements."""
def unstack(x: Any, *, axis: int = 0) -> Any:
    """The slices of `x` along `axis`, without that axis."""
def var(x: Any, axis: Any = None, dtype: Any = None, *, correction: float = 0, keepdims: builtins.bool = False) -> Any:
    """The variance over `axis`: squared deviations, summed and divided by `count - correction`."""
def vdot(x1: Any, x2: Any) -> Any:
    """The dot product of the flattened operands."""
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    """The dot products of the vectors along `axis`. The other axes broadcast."""
def vstack(arrays: Any) -> Any:
    """Joins tensors along axis 0. A vector counts as one row."""
def where(condition: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `condition` holds, else `x2`."""
def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """Zeros, in float64 by default."""
def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Zeros, with the shape and the dtype of `x` unless they are given."""
