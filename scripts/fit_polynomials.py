"""Fit the coefficients of the vectorised functions, and write coefficients.h.

usage: python scripts/fit_polynomials.py
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from math import factorial
from pathlib import Path

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander
from numpy.typing import NDArray
from scipy.special import erf

Floats = NDArray[np.float64]
HEADER = Path(__file__).parents[1] / "relaylite" / "targets" / "cpu" / "kernels" / "coefficients.h"
# From here on, the function rounds to 1 in float32.
ERF_RANGE, TANH_RANGE = 3.92, 9.02


def nodes(low: float, high: float, count: int = 4000) -> Floats:
    """Chebyshev points, which crowd at the ends, where the error would."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    return np.asarray((low + high) / 2 + (high - low) / 2 * np.cos(angles), np.float64)


def fit(x: Floats, y: Floats, above: int, below: int = 0) -> tuple[Floats, Floats, float]:
    """P / Q of those degrees, and its greatest relative error.

    Least squares on P - yQ, reweighted in Lawson's way toward the least maximum error.
    """
    scale = np.abs(x).max()
    powers = polyvander(x / scale, max(above, below))
    system = np.hstack([powers[:, : above + 1], -y[:, None] * powers[:, 1 : below + 1]])
    emphasis, denominator = np.ones_like(x), np.ones_like(x)
    for _ in range(200):
        weight = np.sqrt(emphasis) / (y * denominator)
        solution = np.linalg.lstsq(system * weight[:, None], y * weight)[0]
        p = solution[: above + 1] / scale ** np.arange(above + 1)
        q = np.append(1.0, solution[above + 1 :]) / scale ** np.arange(below + 1)
        denominator = polyval(x, q)
        error = np.abs(polyval(x, p) / denominator / y - 1)
        emphasis = emphasis * error / (emphasis * error).mean()
    return p, q, float(error.max())


def array(name: str, values: Floats) -> str:
    lines = "".join(f"    {np.float32(value):.8e}f,\n" for value in values)
    return f"static const float {name}[] = {{\n{lines}}};\n"


def series(name: str, what: str, x: Floats, y: Floats, degree: int) -> str:
    p, _, error = fit(x, y, degree)
    return f"\n/* {what}; relative error {error:.0e} */\n{array(name + '_SERIES', p)}"


def wide_array(name: str, what: str, values: Iterable[float]) -> str:
    lines = "".join(f"    {value:.16e},\n" for value in values)
    return f"\n/* {what} */\nstatic const double {name}[] = {{\n{lines}}};\n"


def wide_series(name: str, what: str, x: Floats, y: Floats, degree: int) -> str:
    """A series that is evaluated in double."""
    p, _, error = fit(x, y, degree)
    return wide_array(f"{name}_SERIES", f"{what}; relative error {error:.0e}", p)


def taylor_series() -> str:
    """The series for float64 results, which a fit that is itself in float64 cannot reach."""
    exp, log = [1 / factorial(k) for k in range(2, 14)], [2 / k for k in range(3, 23, 2)]
    return wide_array("EXP_TAYLOR", "(e^r - 1 - r) / r^2", exp) + wide_array(
        "LOG_TAYLOR", "(ln((1 + s) / (1 - s)) - 2s) / s^3 in s^2", log
    )


def precise_pi() -> Fraction:
    """Pi to 300 bits, by the series of Bailey, Borwein and Plouffe."""
    parts = ((4, 1), (-2, 4), (-1, 5), (-1, 6))
    terms = (Fraction(above, (8 * k + below) * 16**k) for k in range(75) for above, below in parts)
    return sum(terms, Fraction(0))


def half_turns() -> str:
    """The bits of 1 / pi that matter to the sine of a float, for each exponent from 24 on."""
    inverse, rows = 1 / precise_pi(), []
    for exponent in range(24, 128):
        # Such a float is a multiple of 2 / period, so bits from `period` up add whole turns.
        period = Fraction(2) ** (24 - exponent)
        low = inverse % (period / 2**29)
        rows.append(f"    {float(inverse % period - low).hex()}, {float(low).hex()},\n")
    return (
        "\n/* 1 / pi modulo 2^-i, in row i: its first 29 bits, and the rest */\n"
        f"static const double HALF_TURNS[] = {{\n{''.join(rows)}}};\n"
    )


def horner(coefficients: Floats, x: NDArray[np.float32], fused: bool) -> NDArray[np.float32]:
    """As the C computes it."""
    *rest, value = np.float32(coefficients)
    for coefficient in reversed(rest):
        value = np.float32(value * x.astype("float64" if fused else "float32") + coefficient)
    return value


def limit(p: Floats, q: Floats, end: float, fused: bool) -> np.float32:
    """The first float at which the quotient is exactly 1. It must not have been more before."""
    x = np.arange(*np.float32([end / 2, end]).view("int32"), dtype="int32").view("float32")
    values = x * horner(p, x * x, fused) / horner(q, x * x, fused)
    first = np.argmax(values >= 1)
    assert values[first] == 1
    return x[first]


def rational(
    name: str, function: Callable[[Floats], Floats], end: float, above: int, below: int
) -> str:
    x = nodes(0, end)
    p, q, error = fit(x * x, function(x) / x, above, below)
    p, q = p / q[-1], q / q[-1]  # a leading 1 saves a multiplication
    fused, plain = (limit(p, q, end, fused) for fused in (True, False))
    return (
        f"\n/* {name.lower()}(x) / x in x^2; relative error {error:.0e} */\n"
        f"#define {name}_LIMIT(fused) ((fused) ? {fused:.8e}f : {plain:.8e}f)\n"
        f"{array(name + '_NUMERATOR', p)}{array(name + '_DENOMINATOR', q)}"
    )


def past_linear(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """The factor of x^3 in an odd function that starts as x, and so stays exact for small x."""
    return (function(x) - x) / x**3


def main() -> None:
    r = nodes(-np.log(2) / 2, np.log(2) / 2)
    s = nodes(0, (np.sqrt(2) - 1) / (np.sqrt(2) + 1))
    # Closer to 0, `past_linear` would cancel to noise.
    half, unit, centred = nodes(1e-3, 0.5), nodes(1e-3, 1), nodes(-0.5, 0.5)
    log2, exp2 = 2 * np.arctanh(s) / np.log(2), np.expm1(centred * np.log(2))
    HEADER.write_text(
        "/* Written by scripts/fit_polynomials.py. The lowest power comes first. */\n#pragma once\n"
        + series("EXP", "(e^r - 1) / r", r, np.expm1(r) / r, 5)
        + series("LOG", "ln((1 + s) / (1 - s)) / s in s^2", s * s, 2 * np.arctanh(s) / s, 3)
        + rational("ERF", erf, ERF_RANGE, 5, 5)
        + rational("TANH", np.tanh, TANH_RANGE, 4, 4)
        + series("ASIN", "(asin(x) - x) / x^3 in x^2", half**2, past_linear(np.arcsin, half), 5)
        + series("ATAN", "(atan(x) - x) / x^3 in x^2", unit**2, past_linear(np.arctan, unit), 8)
        + wide_series("EXP2", "(2^r - 1) / r", centred, exp2 / centred, 6)
        + wide_series("LOG2", "log2((1 + s) / (1 - s)) / s in s^2", s * s, log2 / s, 4)
        + wide_series("SIN", "sin(pi r) / r in r^2", half**2, np.sin(np.pi * half) / half, 4)
        + taylor_series()
        + half_turns()
    )


if __name__ == "__main__":
    main()
