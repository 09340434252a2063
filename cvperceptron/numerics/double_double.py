"""Double-double arithmetic for kernels, with about 32 significant digits.

A number is the unevaluated sum of a high and a low float64. The exact sum is Knuth's and the exact
product Dekker's, which needs no fused multiply-add. Both depend on every operation being rounded as
written, so these kernels and their callers use `fastmath=False`.
"""

import math
from fractions import Fraction

import numpy as np

from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.support.types import Floats

type DoubleDouble = tuple[float, float]

UNIT_ROUNDOFF = 2.0**-106
_SPLIT_FACTOR = 2.0**27 + 1
_MIN_EXPONENT = -100.0
_SQUARING_COUNT = 12
_TAYLOR_COEFFICIENTS = np.array(
    [
        (float(coefficient), float(coefficient - Fraction(float(coefficient))))
        for coefficient in (Fraction(1, math.factorial(n)) for n in range(14, 0, -1))
    ]
)
"""1/14!, ..., 1/1!, which give expm1 to full precision up to 100 / 2^12."""


@compile_kernel(fastmath=False, allocates=False)
def add(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a + b, with an error of a few `UNIT_ROUNDOFF` times |a| + |b|."""
    total = a[0] + b[0]
    b_part = total - a[0]
    error = ((a[0] - (total - b_part)) + (b[0] - b_part)) + (a[1] + b[1])
    high = total + error
    return high, error - (high - total)


@compile_kernel(fastmath=False, allocates=False)
def multiply(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a b, with a relative error of a few `UNIT_ROUNDOFF`."""
    a_scaled, b_scaled, product = _SPLIT_FACTOR * a[0], _SPLIT_FACTOR * b[0], a[0] * b[0]
    a_high, b_high = a_scaled - (a_scaled - a[0]), b_scaled - (b_scaled - b[0])
    a_low, b_low = a[0] - a_high, b[0] - b_high
    error = (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low
    error += a[0] * b[1] + a[1] * b[0]
    high = product + error
    return high, error - (high - product)


@compile_kernel(fastmath=False, allocates=False)
def compute_inverse_roots(values: Floats, out: Floats) -> None:
    """Write 1/√a for each a in `values`. Both arrays have shape (2, n), for high and low parts.

    With the float64 estimate y and r = 1 - a y², the result is y (1 + r/2 + 3r²/8).
    """
    for i in range(values.shape[1]):
        y = 1 / math.sqrt(values[0, i])
        high, low = multiply((values[0, i], values[1, i]), multiply((y, 0.0), (y, 0.0)))
        residual = (1 - high) - low
        out[0, i], out[1, i] = add((y, 0.0), (y * residual * (0.5 + 0.375 * residual), 0.0))


@compile_kernel(fastmath=False, allocates=False)
def compute_exponentials(values: Floats, out: Floats) -> None:
    """Write exp(x) for each x ≤ 0 in `values`, with an absolute error of a few `UNIT_ROUNDOFF`.

    Both arrays have shape (2, n), and `values` is overwritten. The Taylor series gives
    e = expm1(x / 2^s), and e ← e (e + 2) doubles its argument s times.
    """
    n, scale = values.shape[1], 0.5**_SQUARING_COUNT
    for i in range(n):
        values[1, i] = scale * values[1, i] if values[0, i] > _MIN_EXPONENT else 0.0
        values[0, i] = scale * max(values[0, i], _MIN_EXPONENT)
        out[0, i] = out[1, i] = 0.0
    for k in range(len(_TAYLOR_COEFFICIENTS)):
        coefficient = _TAYLOR_COEFFICIENTS[k, 0], _TAYLOR_COEFFICIENTS[k, 1]
        for i in range(n):
            total = add((out[0, i], out[1, i]), coefficient)
            out[0, i], out[1, i] = multiply(total, (values[0, i], values[1, i]))
    for _ in range(_SQUARING_COUNT):
        for i in range(n):
            value = out[0, i], out[1, i]
            out[0, i], out[1, i] = multiply(value, add(value, (2.0, 0.0)))
    for i in range(n):
        out[0, i], out[1, i] = add((out[0, i], out[1, i]), (1.0, 0.0))
