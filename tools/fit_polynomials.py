"""Writes src/primir/kernels/coefficients.py: the shortest polynomials that the maths routines can use."""

from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 80
HALF_LN2, S2_LIMIT = mp.log(2) / 2, (3 - 2 * mp.sqrt(2)) ** 2
ERF_LIMIT = {32: 4, 64: 6}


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
            (1 - centre, ERF_LIMIT[bits] - centre),
            lambda t: mp.erfc(t + centre) + mp.mpf(2) ** (-bits * 0.6),
            0.3,
        ),
        "EXP2": ("2**r", lambda r: 2**r, (-0.5, 0.5), lambda r: 0.16, 0.6),
    }


def shortest(function, interval, weight, tolerance):
    """Weighted least squares on Chebyshev nodes comes close to the minimax polynomial."""
    low, high = interval
    nodes = [(low + high + (high - low) * mp.cos(mp.pi * (i + 0.5) / 64)) / 2 for i in range(64)]
    wanted = mp.matrix([function(x) * weight(x) for x in nodes])
    for terms in range(2, 40):
        powers = mp.matrix([[x**k * weight(x) for k in range(terms)] for x in nodes])
        solution = mp.lu_solve(powers, wanted)
        if mp.norm(powers * solution - wanted, mp.inf) < tolerance:
            return solution
    raise ValueError("no polynomial is short enough")


def main():
    lines = [
        '"""Coefficients by float width, lowest power first. tools/fit_polynomials.py writes this file."""'
    ]
    for name, (meaning, *_) in fits(32).items():
        lines += ["", f"# {meaning}", f"{name} = {{"]
        for bits, dtype in ((32, np.float32), (64, np.float64)):
            _, function, interval, weight, ulp = fits(bits)[name]
            solution = shortest(function, interval, weight, ulp * float(np.finfo(dtype).eps))
            lines += [
                f"    {bits}: (",
                *(f"        {float(str(dtype(float(c))))!r}," for c in solution),
                "    ),",
            ]
        lines.append("}")
    (Path(__file__).parents[1] / "src/primir/kernels/coefficients.py").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
