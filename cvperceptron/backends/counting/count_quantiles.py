"""Quantiles of the photon number of Σ_j state_j |j⟩_c, where a† = α* + μ(c† + b* c).

The states |j⟩_c are squeezed and displaced number states, and μ² = 1 / (1 - |b|²).
"""

import cmath
import math

import numpy as np

from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.hermite import TOLERANCE
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import compute_abs_squared
from cvperceptron.support.types import Complexes

NOT_REACHED = -1
"""The result if rounding leaves the sum of all probabilities just below `level`."""
ILL_CONDITIONED = -2
"""The result if the probabilities do not sum to 1 within `TOLERANCE`."""
_HUGE = 1e100
_LOG_SCALE = 600.0
"""Hermite functions are multiplied by exp(_LOG_SCALE), which delays underflow to |x| = 50."""


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _count_significant_terms(state: Complexes) -> int:
    """Return the length of `state` without its trailing amplitudes below 1e-16."""
    size = len(state)
    while size > 1 and compute_abs_squared(state[size - 1]) < 1e-32:
        size -= 1
    return size


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def compute_count_quantile(
    state: Complexes, b: complex, alpha: complex, level: float, rows: Complexes
) -> int:
    """Return the first count at which the cumulative probability exceeds `level`.

    The result may be `NOT_REACHED` or `ILL_CONDITIONED`.
    U_nj = ⟨n|j⟩_c has the generating function
    exp(b z²/2 + z w/μ - b* w²/2 + g z + h w), with g = α - b α* and h = -α*/μ. Applying
    z ∂_z + w ∂_w to it gives a recurrence that stays accurate where the one in n alone does not.
    `rows` is a workspace for three rows of U, each two longer than `state`.
    """
    size = _count_significant_terms(state)
    inverse = math.sqrt(1 - compute_abs_squared(b))
    g, h = alpha - b * alpha.conjugate(), -alpha.conjugate() * inverse
    log_weight = math.log(inverse) - compute_abs_squared(alpha) + (b * alpha.conjugate() ** 2).real
    weight = math.exp(log_weight)
    # Only far from the origin can errors grow; there the probabilities must add up to 1.
    must_verify = size > 4 and compute_abs_squared(alpha) > 30
    row, previous_row, second_previous_row = rows[0], rows[1], rows[2]
    for j in range(size + 2):
        row[j] = previous_row[j] = second_previous_row[j] = 0
    cumulative, count, n, last_norm = 0.0, -1, 0, 1.0
    while True:
        root, amplitude, norm, root_j = math.sqrt(n), 0j, 0.0, 0.0
        first_coefficient, second_coefficient = g * root, b * math.sqrt(n * (n - 1.0))
        for j in range(size):
            root_before, root_j = root_j, math.sqrt(j)
            u = (
                second_coefficient * second_previous_row[j + 2]
                + first_coefficient * previous_row[j + 2]
            )
            u += root_j * (
                2 * inverse * root * previous_row[j + 1] - b.conjugate() * root_before * row[j]
            )
            u = (u + h * root_j * row[j + 1]) * (1 / (n + j)) if n + j else 1 + 0j
            row[j + 2] = u
            amplitude += u * state[j]
            norm += compute_abs_squared(u)
        cumulative += weight * compute_abs_squared(amplitude)
        if count < 0 and cumulative > level:
            count = n
            if not must_verify:
                return count
        if not cumulative < 1 + TOLERANCE or (
            n > compute_abs_squared(alpha) + size
            and weight * (norm + last_norm) < 1e-24 * cumulative
        ):
            if not abs(cumulative - 1) < TOLERANCE:
                return ILL_CONDITIONED
            return count
        if norm > _HUGE**2:
            for j in range(size + 2):
                row[j], previous_row[j] = row[j] * (1 / _HUGE), previous_row[j] * (1 / _HUGE)
            log_weight += 2 * math.log(_HUGE)
            weight = math.exp(log_weight)
        row, previous_row, second_previous_row, n, last_norm = (
            second_previous_row,
            row,
            previous_row,
            n + 1,
            norm,
        )


@compile_kernel
def integrate_count_quantile(
    state: Complexes, b: complex, alpha: complex, level: float, stop: StopFlag
) -> int:
    """Return the quantile from ⟨n|ψ⟩ = ∫ h_n(x) ψ(x) dx, which is slower but stable.

    A phase rotation makes α imaginary, so that ψ is centred at x = 0. With k = (1 - b) / (1 + b)
    and s² = Re k, the wave function of |j⟩_c is then

        √s h_j(s x) exp(i √2 |α| x - i Im k x²/2 - i j arg(1 + b)).
    """
    size, angle = _count_significant_terms(state), math.pi / 2 - cmath.phase(alpha)
    b *= cmath.rect(1.0, 2 * angle)
    k, angle = (1 - b) / (1 + b), angle - cmath.phase(1 + b)
    s, radius, momentum = math.sqrt(k.real), math.sqrt(2 * size) + 7, math.sqrt(2) * abs(alpha)
    max_momentum = momentum + radius * abs(k) / s
    max_radius = math.hypot(max_momentum, radius / s)
    step = math.pi / (max_radius + 3)
    half_count = int(min(radius / s, 52.0) / step) + 1
    x, previous, current = np.empty((3, 2 * half_count + 1))
    psi, phase = np.empty(len(x), np.complex128), cmath.rect(1.0, angle)
    normalization = step * math.sqrt(s / math.pi) * math.exp(-_LOG_SCALE)
    for i in range(len(x)):
        x[i] = step * (i - half_count)
        before, value, total = 0j, math.exp(_LOG_SCALE - (s * x[i]) ** 2 / 2) + 0j, 0j
        for j in range(size):
            total += state[j] * value
            following = math.sqrt(2) * s * x[i] * value - math.sqrt(j) * phase * before
            before, value = value, following * phase * (1 / math.sqrt(j + 1))
        psi[i] = total * cmath.rect(normalization, x[i] * (momentum - k.imag * x[i] / 2))
        previous[i], current[i] = 0.0, math.exp(_LOG_SCALE - x[i] ** 2 / 2)
    cumulative, count = 0.0, NOT_REACHED
    for n in range(int(max_radius**2 / 2)):
        if stop[0]:
            return NOT_REACHED
        amplitude, gain, decay = 0j, math.sqrt(2 / (n + 1)), math.sqrt(n / (n + 1))
        for i in range(len(x)):
            amplitude += current[i] * psi[i]
            previous[i], current[i] = current[i], gain * x[i] * current[i] - decay * previous[i]
        cumulative += compute_abs_squared(amplitude * math.exp(-_LOG_SCALE))
        if count < 0 and cumulative > level:
            count = n
    return count if abs(cumulative - 1) < TOLERANCE else ILL_CONDITIONED
