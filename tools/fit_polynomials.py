"""Writes src/primir/kernels/coefficients.py: the shortest polynomials that the maths routines can use."""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 80
HALF_LN2, S2_LIMIT = mp.log(2) / 2, (3 - 2 * mp.sqrt(2)) ** 2
ERF_LIMIT = 6
# In float32, erf is in pieces instead.
DOUBLE_ONLY = ("ERF_NEAR", "ERF_FAR", "EXP2")
ERF_PIECES, ERF_PIECES_PER_UNIT, ERF_TERMS = 16, 3.75, 6


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def fits(bits):
    """Name: (meaning, function, interval, weight that turns an error into a relative one, ulp allowed)."""
    centre = 2
    return {
        "EXP": (
            "(exp(r) - 1 - r) / r**2",
            lambda r: (mp.expm1(r) - r) / r**2,
            (-HALF_LN2, HALF_LN2),
            abs,
            0.3,
        ),
        "LOG": (
            "(2*atanh(s) - 2*s) / s**3, in s**2",
            of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
            (0, S2_LIMIT),
            lambda z: z / 2,
            0.1,
        ),
        "LOG_TAIL": (
            "(2*atanh(s) - 2*s - 2*s**3/3) / s**5, in s**2",
            of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            (0, S2_LIMIT),
            lambda z: z**2 / 2,
            1e-4,
        ),
        "SIN": (
            "(sin(r) - r) / r**3, in r**2",
            of_root(lambda r: (mp.sin(r) - r) / r**3),
            (0, 2.55),
            abs,
            0.2,
        ),
        "ATAN": (
            "(atan(t) - t) / t**3, in t**2",
            of_root(lambda t: (mp.atan(t) - t) / t**3),
            (0, 1),
            abs,
            0.3,
        ),
        "ERF_NEAR": ("erf(x)/x - 1, in x**2", of_root(lambda x: mp.erf(x) / x - 1), (0, 1), lambda z: 1, 0.5),
        "ERF_FAR": (
            f"log2(erfc(x)), in x - {centre}",
            lambda t: mp.log(mp.erfc(t + centre), 2),
            (1 - centre, ERF_LIMIT - centre),
            lambda t: mp.erfc(t + centre) + mp.mpf(2) ** (-bits * 0.6),
            0.3,
        ),
        "EXP2": ("2**r", lambda r: 2**r, (-0.5, 0.5), lambda r: 0.16, 0.6),
    }


def fit(function, interval, weight, terms):
    """Weighted least squares on Chebyshev nodes comes close to the minimax polynomial."""
    low, high = interval
    nodes = [(low + high + (high - low) * mp.cos(mp.pi * (i + 0.5) / 64)) / 2 for i in range(64)]
    wanted = mp.matrix([function(x) * weight(x) for x in nodes])
    powers = mp.matrix([[x**k * weight(x) for k in range(terms)] for x in nodes])
    solution = mp.lu_solve(powers, wanted)
    return solution, mp.norm(powers * solution - wanted, mp.inf)


def shortest(function, interval, weight, tolerance):
    attempts = (fit(function, interval, weight, terms) for terms in range(2, 40))
    return next(solution for solution, error in attempts if error < tolerance)


def erf_piece(k):
    def erf(t):
        return mp.erf((k + t) / ERF_PIECES_PER_UNIT)

    if k == 0:
        return [0, *fit(lambda t: erf(t) / t, (0, 0.5), lambda t: 1, ERF_TERMS - 1)[0]]
    return list(fit(erf, (-0.5, 0.5), lambda t: 1, ERF_TERMS)[0])


def listed(numbers, dtype, key=""):
    return [f"    {key}(", *(f"        {float(str(dtype(float(c))))!r}," for c in numbers), "    ),"]


def main():
    lines = [
        '"""Coefficients by float width, lowest power first. tools/fit_polynomials.py writes this file."""'
    ]
    for name, (meaning, *_) in fits(32).items():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for bits, dtype in ((32, np.float32), (64, np.float64))[name in DOUBLE_ONLY :]:
            _, function, interval, weight, ulp = fits(bits)[name]
            solution = shortest(function, interval, weight, ulp * float(np.finfo(dtype).eps))
            lines += listed(solution, dtype, f"{bits}: ")
        lines.append("}")
    lines += ["", f"ERF_PIECES_PER_UNIT = {ERF_PIECES_PER_UNIT}"]
    lines += ["# erf((k + t) / ERF_PIECES_PER_UNIT) in float32: for each power of t, by k", "ERF_PIECES = ("]
    for column in zip(*map(erf_piece, range(ERF_PIECES))):
        lines += listed(column, np.float32)
    lines.append(")")
    (Path(__file__).parents[1] / "src/primir/kernels/coefficients.py").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
