"""Vectorised maths routines, within 4 ulp, written once for float32 and float64 and any number of lanes."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from primir.kernels import coefficients
from primir.kernels.loop_ir import Cell, Reg

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")
_TWO_THIRDS = Fraction(2) / 3
_FORMATS: dict[int, np.finfo] = {32: np.finfo(np.float32), 64: np.finfo(np.float64)}
_ERF_SATURATES = {32: 4.0, 64: 6.0}
# Beyond this, three floats hold too few of pi's digits.
_TRIG_LIMIT = {32: 1e4, 64: 1e9}

Pair = tuple[Reg, Reg]
"""A number as the sum of a large and a small float, which doubles its precision."""


def fma(a: Reg, b: Reg | float, c: Reg | float) -> Reg:
    return a.apply("fma", b, c)


def _parts(number: Fraction, x: Reg, count: int) -> list[float]:
    """`number` as a sum of floats of the type of `x`, largest first."""
    parts = []
    for _ in range(count):
        parts.append(float(_FORMATS[x.type.bits].dtype.type(float(number))))
        number -= Fraction(parts[-1])
    return parts


def _polynomial(x: Reg, table: Mapping[int, Sequence[float]]) -> Reg:
    *lower, highest = table[x.type.bits]
    return reduce(lambda total, c: fma(total, x, c), reversed(lower), x.function.constant(highest, x.type))


def _at_most(x: Reg, limit: float) -> Reg:
    """Keeps NaN, as `_at_least` does."""
    return (x > limit).select(limit, x)


def _at_least(x: Reg, limit: float) -> Reg:
    return (x < limit).select(limit, x)


def _round_product(x: Reg, factor: float) -> tuple[Reg, Reg]:
    """The integer nearest `x * factor`, and a float that holds it in its low bits."""
    shifter = 1.5 * 2.0 ** _FORMATS[x.type.bits].nmant
    shifted = fma(x, factor, shifter)
    return shifted - shifter, shifted


def _two_to(shifted: Reg, bias: int = 0) -> Reg:
    """`2 ** (n + bias)`, which must be a normal number, for the n in the low bits of `shifted`."""
    info = _FORMATS[shifted.type.bits]
    return ((shifted.bits_as("i") + (info.maxexp - 1 + bias)) << info.nmant).bits_as("f")


def _reduced_expm1(x: Reg, extra: Reg | None = None) -> tuple[Reg, Reg, Reg]:
    """n, n shifted, and q, with `exp(x + extra) == 2**n * (1 + q)`."""
    n, shifted = _round_product(x, float(1 / _LN2))
    high, low = _parts(-_LN2, x, 2)
    r = fma(n, low, fma(n, high, x))
    r = r if extra is None else r + extra
    return n, shifted, fma(_polynomial(r, coefficients.EXP), r * r, r)


def _exp_limit(x: Reg) -> float:
    """Beyond this the exponential is 0 or infinite."""
    return 0.9 * _FORMATS[x.type.bits].maxexp


def exp(x: Reg, extra: Reg | None = None) -> Reg:
    n, _, q = _reduced_expm1(_at_least(_at_most(x, _exp_limit(x)), -_exp_limit(x)), extra)
    return (q + 1).apply("scale", n)


def expm1(x: Reg) -> Reg:
    info = _FORMATS[x.type.bits]
    _, shifted, q = _reduced_expm1(_at_least(_at_most(x, float(_LN2) * (info.maxexp + 0.25)), -50.0))
    half = _two_to(shifted, -1)
    return (x.apply("abs") < float(info.eps) / 4).select(x, fma(half, q, half - 0.5) * 2)


def tanh(x: Reg) -> Reg:
    size = _at_most(x.apply("abs"), 20.0)
    _, shifted, q = _reduced_expm1(size + size)
    power = _two_to(shifted)
    grown = fma(power, q, power - 1)
    return (grown / (grown + 2)).apply("copysign", x)


def erf(x: Reg) -> Reg:
    size = _at_most(x.apply("abs"), _ERF_SATURATES[x.type.bits])
    return (_erf_in_pieces if x.type.bits == 32 else _erf_near_or_far)(size).apply("copysign", x)


def _erf_in_pieces(size: Reg) -> Reg:
    piece, shifted = _round_product(size, coefficients.ERF_PIECES_PER_UNIT)
    t = fma(size, coefficients.ERF_PIECES_PER_UNIT, -piece)
    terms = [shifted.bits_as("i").look_up(table) for table in reversed(coefficients.ERF_PIECES)]
    return reduce(lambda total, c: fma(total, t, c), terms)


def _erf_near_or_far(size: Reg) -> Reg:
    near = fma(_polynomial(size * size, coefficients.ERF_NEAR), size, size)
    exponent = _polynomial(size - 2, coefficients.ERF_FAR)
    n, shifted = _round_product(exponent, 1.0)
    far = fma(-_polynomial(exponent - n, coefficients.EXP2), _two_to(shifted), 1)
    return (size >= 1).select(far, near)


def _decompose(x: Reg) -> tuple[Reg, Reg]:
    """n and f with `x == 2**n * (1 + f)`, where 1 + f lies between the square roots of 1/2 and 2."""
    info = _FORMATS[x.type.bits]
    subnormal = x < float(info.smallest_normal)
    bits = subnormal.select(x * 2.0**info.nmant, x).bits_as("i")
    root_half = int(info.dtype.type(0.5**0.5).view(f"i{info.dtype.itemsize}"))
    n = (bits - root_half) >> info.nmant
    mantissa = (bits - (n << info.nmant)).bits_as("f")
    return n.to(x.type) - subnormal.select(x.function.constant(info.nmant, x.type), 0), mantissa - 1


def _log_edges(x: Reg, ordinary: Reg) -> Reg:
    edge = (x < 0).select(x.function.constant(np.nan, x.type), x.eq(0).select(-np.inf, x))
    return ((x > 0) & (x < np.inf)).select(ordinary, edge)


def log(x: Reg, extra: Reg | None = None) -> Reg:
    n, f = _decompose(x)
    # log(1 + f) = 2*atanh(s) = f - s*(f - s*s*P), since 2*s = f - s*f.
    s = f / (f + 2)
    z = s * s
    high, low = _parts(_LN2, x, 2)
    small = fma(
        s, fma(z, _polynomial(z, coefficients.LOG), -f), n * low if extra is None else fma(n, low, extra)
    )
    return _log_edges(x, fma(n, high, f + small))


def log1p(x: Reg) -> Reg:
    rounded = x + 1
    return x.eq(0).select(x, log(rounded, (x - (rounded - 1)) / rounded))


def _exact_sum(large: Reg, small: Reg) -> Pair:
    total = large + small
    return total, small - (total - large)


def _exact_product(a: Reg, b: Reg | float) -> Pair:
    product = a * b
    return product, fma(a, b, -product)


def _precise_log(x: Reg) -> Pair:
    n, f = _decompose(x)
    divisor, divisor_error = _exact_sum(x.function.constant(2, x.type), f)
    s = f / divisor
    s_error = fma(-s, divisor_error, fma(-s, divisor, f)) / divisor
    z, z_error = _exact_product(s, s)
    cube, cube_error = _exact_product(z, s)
    cube_error = fma(z_error, s, fma(z * 3, s_error, cube_error))
    high, low = _parts(_TWO_THIRDS, x, 2)
    third, third_error = _exact_product(cube, high)
    tail = fma(cube, fma(z, _polynomial(z, coefficients.LOG_TAIL), low), fma(cube_error, high, third_error))
    series, series_error = _exact_sum(s + s, third)
    high, low = _parts(_LN2, x, 2)
    whole, whole_error = _exact_product(n, high)
    total, total_error = _exact_sum(whole, series)
    return _exact_sum(total, fma(n, low, whole_error) + total_error + (fma(s_error, 2, tail) + series_error))


def pow(x: Reg, y: Reg) -> Reg:
    x, y = x.function.unify(x, y)
    high, low = _precise_log(x.apply("abs"))
    product, error = _exact_product(high, y)
    in_range = product.apply("abs") < _exp_limit(x)
    result = Cell(exp(product, in_range.select(fma(low, y, error), 0)))
    with x.function.when((~((x > 0) & (x < np.inf) & in_range)).any(), rare=True):
        result.set(_pow_edges(x, y, result.get()))
    return result.get()


def _pow_edges(x: Reg, y: Reg, ordinary: Reg) -> Reg:
    """`ordinary` is right for a positive, finite base."""
    size = x.apply("abs")
    extreme = exp(_log_edges(size, size) * y)
    result = ((size > 0) & (size < np.inf)).select(ordinary, extreme)
    result = (size.eq(1) & y.eq(y)).select(1, result)
    whole = y.apply("trunc").eq(y)
    odd = whole & (y * 0.5).apply("trunc").ne(y * 0.5)
    result = odd.select(result.apply("copysign", x), result)
    result = ((x < 0) & (x > -np.inf) & ~whole).select(np.nan, result)
    return (y.eq(0) | x.eq(1)).select(1, result)


def _sine(x: Reg, turns: Reg, odd: Reg, library_name: str) -> Reg:
    """`sin(x - turns*pi)`, negated where the low bit of `odd` is set."""
    r = reduce(lambda rest, part: fma(turns, part, rest), _parts(-_PI, x, 3), x)
    z = r * r
    sine = fma(_polynomial(z, coefficients.SIN) * z, r, r)
    result = x.function.cell((sine.bits_as("i") ^ (odd.bits_as("i") << (x.type.bits - 1))).bits_as("f"))
    huge = x.apply("abs") > _TRIG_LIMIT[x.type.bits]
    with x.function.when(huge.any(), rare=True):
        result.set(huge.select(from_library(library_name)(x), result.get()))
    return result.get()


def sin(x: Reg) -> Reg:
    return x.eq(0).select(x, _sine(x, *_round_product(x, float(1 / _PI)), "sin"))


def cos(x: Reg) -> Reg:
    n, shifted = _round_product(fma(x, float(1 / _PI), 0.5), 1.0)
    return _sine(x, n - 0.5, shifted, "cos")


def atan2(y: Reg, x: Reg) -> Reg:
    y, x = y.function.unify(y, x)
    rise, run = y.apply("abs"), x.apply("abs")
    steep = rise > run
    t = steep.select(run, rise) / steep.select(rise, run)
    # 0/0 and inf/inf have angles all the same.
    t = rise.eq(run).select(rise.ne(0).to(x.type), t)
    z = t * t
    angle = fma(_polynomial(z, coefficients.ATAN) * z, t, t)
    high, low = _parts(_PI, x, 2)
    angle = steep.select(high / 2 - (angle - low / 2), angle)
    return (x.bits_as("i") < 0).select(high - (angle - low), angle).apply("copysign", y)


def fmod(x: Reg, y: Reg) -> Reg:
    """While the quotient is a whole float, it is at most 1 too large, and the remainder is exact."""
    x, y = x.function.unify(x, y)
    a, b = x.apply("abs"), y.apply("abs")
    quotient = (a / b).apply("trunc")
    rest = fma(-quotient, b, a)
    result = Cell((rest < 0).select(rest + b, rest).apply("copysign", x))
    with x.function.when(
        (~((quotient < 2.0 ** _FORMATS[x.type.bits].nmant) & (b < np.inf))).any(), rare=True
    ):
        result.set(from_library("fmod")(x, y))
    return result.get()


def from_library(name: str) -> Callable[..., Reg]:
    """The C library's function, called lane by lane."""

    def call(*args: Reg) -> Reg:
        function = args[0].function
        operands = function.unify(*args)
        type = operands[0].type
        symbol = name + "f" if type.bits == 32 else name
        if type.lanes == 1:
            return function.call(symbol, *operands, returns=type)
        arrays = [function.stack_array(type, type.lanes) for _ in operands]
        for array, operand in zip(arrays, operands):
            array.store(operand)
        with function.loop(0, type.lanes) as lane:
            elements = [array.at(lane, type).load(type.scalar) for array in arrays]
            arrays[0].at(lane, type).store(function.call(symbol, *elements, returns=type.scalar))
        return arrays[0].load(type)

    return call
