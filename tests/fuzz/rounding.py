"""Tells a wrong result from one that is rounded differently.

Where two results differ, the reference runs again with a random rounding error after each op that may have
one. A difference is excused only as far as such errors move that very element. Exact ops get no slack.
"""

import ml_dtypes
import numpy as np

import primir as pr
from primir.backends.reference import run_reference
from primir.ir import is_float
from primir.ir.types import FLOAT32, FLOAT64, HALF_DTYPES

TRIALS, MARGIN, ULPS = 192, 8, 4
_SUMS = {"sum", "sum_to", "running_sum", "matmul", "scatter"}
_PRODUCTS = {"prod", "running_product"}
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "astype"}
_EITHER_ZERO = {"max", "min", "maximum", "minimum", "negative"}


class Mismatch(AssertionError):
    pass


def assert_explained(actual, expected, graph, arguments, sizes, respelt=False):
    """`expected` is what `graph`, which holds only primitives, gives on the reference back end.

    With `respelt`, composites may have been written in other steps, as in an ONNX file.
    """
    for position, (a, e) in enumerate(zip(actual, expected, strict=True)):
        if a.dtype != e.dtype or a.ndim != e.ndim:
            raise Mismatch(f"output {position} is {a.dtype}{a.shape} in place of {e.dtype}{e.shape}")
    with np.errstate(all="ignore"):
        wrong = list(map(_differences, actual, expected))
        for trial in range(TRIALS):
            if not any(mask.any() for mask in wrong):
                return
            try:
                noisy = run_reference(graph, arguments, sizes, _Noise(trial, respelt))
            except pr.Error:
                return
            wrong = [
                mask & ~_excused(*arrays) if mask.any() else mask
                for mask, *arrays in zip(wrong, actual, expected, noisy)
            ]
    for position, (mask, a, e) in enumerate(zip(wrong, actual, expected)):
        if mask.any() and a.shape != e.shape:
            raise Mismatch(f"output {position} has the shape {a.shape} in place of {e.shape}")
        if mask.any():
            first = tuple(map(int, np.argwhere(mask)[0]))
            share = f"{mask.sum()} of {mask.size} differ"
            raise Mismatch(f"output {position} is {a[first]} in place of {e[first]} at {first}; {share}")


def _differences(actual, expected):
    if actual.shape != expected.shape:
        return np.array(True)
    if not is_float(expected.dtype):
        return actual != expected
    a, e = actual.astype(FLOAT64), expected.astype(FLOAT64)
    near = (abs(a - e) <= _epsilon(expected.dtype) * abs(e)) & np.isfinite(e)
    return ~((a == e) | near | (np.isnan(a) & np.isnan(e)))


def _excused(actual, expected, noisy):
    if noisy.shape != expected.shape or actual.shape != expected.shape:
        return np.array(noisy.shape != expected.shape)
    if not is_float(expected.dtype):
        return noisy != expected
    a, e, y = (x.astype(FLOAT64) for x in (actual, expected, noisy))
    same = (y == e) | (np.isnan(y) & np.isnan(e))
    return ~same & (~np.isfinite(y - e) | (abs(a - e) <= MARGIN * abs(y - e)))


def _epsilon(dtype):
    """The relative error of one op. A 16-bit float is computed in float32, and may round the other way."""
    return float(ml_dtypes.finfo(dtype).eps) * (1 if dtype in HALF_DTYPES else ULPS)


class _Noise:
    """An observer that spoils each result by as much as a right implementation might.

    Real errors are not independent: on equal operands, an op errs alike in every element and in every step
    of a loop. So every other trial makes one choice per op. Nor are they always large, so half of the trials
    move a result by a float or two, which finds exact ties, and leave some results alone.
    """

    def __init__(self, trial, respelt):
        self.rng, self.is_biased, self.choices = np.random.default_rng(trial), trial % 2, {}
        self.respelt, self.is_gentle = respelt, trial % 4 >= 2

    def _choose(self, op, options, shape):
        if not self.is_biased:
            return self.rng.choice(options, shape)
        return np.full(shape, self.choices.setdefault((op, str(options)), self.rng.choice(options)))

    def __call__(self, op, operands, results):
        if op.name == "bitcast" and is_float(operands[0].dtype):
            bits = np.frombuffer(self.rng.bytes(results[0].nbytes), results[0].dtype)
            results[0] = np.where(operands[0] != operands[0], bits.reshape(results[0].shape), results[0])
        elif not op.regions and results and is_float(results[0].dtype):
            results[0] = self._spoiled(op, operands, results[0])

    def _spoiled(self, op, operands, result):
        is_free = op.tags.derived or (self.respelt and op.comp_op_name)
        rounded = is_free and op.name in _ARITHMETIC
        inexact = op.has("elementwise") and not op.has("exact") and op.name != "bitcast"
        if not (rounded or inexact or op.name in _SUMS | _PRODUCTS | _EITHER_ZERO):
            return result
        y, signs = result.astype(FLOAT64), self._choose(op, [-1.0, 1.0], result.shape)
        if op.name in _EITHER_ZERO or op.attrs.get("mode", "add") != "add":
            keeps_sign = op.name == "negative" and not op.tags.derived
            return result if keeps_sign else np.where(y == 0, 0 * signs, y).astype(result.dtype)
        info = ml_dtypes.finfo(result.dtype)
        wide = FLOAT32 if result.dtype in HALF_DTYPES else result.dtype
        scale = np.where(y == 0, 0, float(info.smallest_subnormal)) + _epsilon(result.dtype) * abs(y)
        magnitude = self._magnitude(op, operands, y, wide)
        scale = (scale + _epsilon(wide) * magnitude) * self.rng.uniform(0.5, 1, y.shape)
        if self.is_gentle:
            scale = np.minimum(scale, abs(np.spacing(result)) * self._choose(op, [0, 1, 1, 2], y.shape))
        spoiled = np.where(np.isfinite(y), y + signs * scale, y)
        # A sum that is nearly zero, or another whole number, may be so exactly.
        error = _epsilon(wide) * magnitude
        whole = np.where(abs(y) < error, 0, np.round(y))
        lands = (abs(y - whole) < error) & (self._choose(op, [0, 0, 1], y.shape) > 0)
        spoiled = np.where(lands, whole, spoiled)
        spoiled = np.where(spoiled == 0, y if inexact else 0 * signs, spoiled)
        # In another order, a partial result might have overflowed. Derivative rules may drop a zero's NaN.
        unknown = ~(magnitude < np.finfo(wide).max) & _finite_inputs(op, operands)
        unknown |= op.tags.derived & ~np.isfinite(y)
        unknown &= not self.is_gentle or self._choose(op, [0, 0, 0, 1], y.shape) > 0
        anything = self._choose(op, [np.nan, np.inf, -np.inf, 0, 1], y.shape) if unknown.any() else 0
        return np.where(unknown, anything, spoiled).astype(result.dtype)

    def _magnitude(self, op, operands, y, wide):
        """The size of the terms that made each element."""
        if op.name not in _SUMS | _PRODUCTS | {"add", "subtract", "fma"}:
            return np.zeros(y.shape)
        sizes = [abs(x.astype(FLOAT64)) if is_float(x.dtype) else x for x in operands]
        if op.name in ("add", "subtract"):
            return sizes[0] + sizes[1]
        if op.name == "sum_to":
            return op.definition.rules["reference"](sizes[0], shape=y.shape)
        if op.name == "scatter":
            # It adds its updates one by one.
            return op.definition.apply("reference", sizes, op.attrs) * max(operands[-1].size / 64, 1)
        if op.name not in _PRODUCTS:
            return op.definition.apply("reference", sizes, op.attrs)
        usual = np.where((sizes[0] > 0) & (sizes[0] < np.inf), sizes[0], 1)
        total = np.sum if op.name == "prod" else np.cumsum
        reach, count = total(abs(np.log(usual)), **op.attrs), total(np.ones(usual.shape), **op.attrs)
        return np.where(
            reach < -np.log(np.finfo(wide).smallest_normal),
            np.nan_to_num(abs(y), posinf=0) * count**0.5,
            np.inf,
        )


def _finite_inputs(op, operands):
    """Where an infinite magnitude comes from overflow, and not from an operand that is not finite."""
    if op.name in _PRODUCTS or op.tags.derived:
        return np.True_
    huge = [is_float(x.dtype) and (np.isfinite(x) & (abs(x.astype(FLOAT64)) > 1e15)).any() for x in operands]
    return np.bool_(any(huge))
