"""The replica-symmetric saddle point: free entropy and overlap below the capacity.

With x = (κ̃ + t√q)/√(1 − q), a standard normal t and H = 1 − Φ, eq. 11 is stationary where

    q/(1 − q) = α ⟨(φ(x)/H(x))²⟩.

The unknown here is the ratio q/(1 − q), which keeps its precision as q approaches 1.
"""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.support import checks
from cvperceptron.support.types import Floats
from cvperceptron.theory.readout import effective_margin
from cvperceptron.theory.storage import compute_inverse_capacity

_GRID = np.linspace(0, 1, 240)
_CHUNK_SIZE = 256
_MIN_CAPACITY_GAP = 1e-8


def free_entropy(
    alpha: ArrayLike,
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
) -> Floats:
    """Return the free entropy F = ⟨ln V⟩/N (eqs. 11 and 25).

    V is the fraction of all weight vectors that store αN random patterns, and

        F = min over q of  α ⟨ln H(x)⟩ + q/(2(1 − q)) + ln(1 − q)/2.

    >>> cvp.theory.free_entropy([0.5, 1, 2.5]).round(6)
    array([-0.37767 , -0.855821,      -inf])

    Args:
        alpha: The load α, in patterns per mode.
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.

    Returns:
        F, with the broadcast shape of the arguments. It is 0 at α = 0, and −∞ at and above the
        capacity.

    Raises:
        ValueError: If an argument is out of range.
    """
    return _solve_saddle_point(alpha, effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon))[
        0
    ]


def overlap(
    alpha: ArrayLike,
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
) -> Floats:
    """Return the typical overlap q = w·w′/N of two weight vectors that store the patterns (eq. 55).

    >>> cvp.theory.overlap([0.5, 2, 2.5]).round(6)
    array([0.307393, 1.      ,      nan])

    Args:
        alpha: The load α, in patterns per mode.
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.

    Returns:
        q, with the broadcast shape of the arguments. It increases from 0 at α = 0 to 1 at the
        capacity, and is NaN above it.

    Raises:
        ValueError: If an argument is out of range.
    """
    return _solve_saddle_point(alpha, effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon))[
        1
    ]


def _solve_saddle_point(alpha: ArrayLike, margin: Floats) -> tuple[Floats, Floats]:
    alpha, margin = np.broadcast_arrays(checks.validate_array("alpha", alpha, at_least=0), margin)
    limit = 1 / compute_inverse_capacity(margin)
    entropy = np.where(alpha == 0, 0, -np.inf)
    q = np.select([alpha == 0, alpha == limit], [0.0, 1.0], np.nan)
    below = np.flatnonzero((alpha > 0) & (alpha < limit))
    for first in range(0, len(below), _CHUNK_SIZE):
        indices = below[first : first + _CHUNK_SIZE]
        k, load_fraction = margin.flat[indices], alpha.flat[indices] / limit.flat[indices]
        solved = np.minimum(load_fraction, 1 - _MIN_CAPACITY_GAP)
        ratio = _solve_overlap_ratio(solved, k)
        x, weights = _build_quadrature(ratio, k)
        load = solved * limit.flat[indices]
        value = (
            load * np.vecdot(scipy.special.log_ndtr(-x), weights) + (ratio - np.log1p(ratio)) / 2
        )
        # Still closer to the capacity, the leading terms in 1 − α/α_c are the more accurate.
        gap_ratio = (1 - solved) / np.maximum(1 - load_fraction, 1e-16)
        entropy.flat[indices] = value - (1 + load * scipy.special.ndtr(k)) / 2 * np.log(gap_ratio)
        q.flat[indices] = ratio / (1 / gap_ratio + ratio)
    return entropy[()], q[()]


def _solve_overlap_ratio(load_fraction: Floats, margin: Floats) -> Floats:
    """Return q/(1 − q) at α = f α_c for f = `load_fraction`; it is nearly linear in f/(1 − f)."""
    target, cost = (
        np.log(load_fraction) - np.log1p(-load_fraction),
        compute_inverse_capacity(margin),
    )

    def compute_residual(log_ratio: Floats) -> Floats:
        x, weights = _build_quadrature(np.exp(log_ratio), margin)
        hazard = np.vecdot(2 / np.pi / scipy.special.erfcx(x / np.sqrt(2)) ** 2, weights)
        rest = np.maximum(1 - np.exp(log_ratio) * cost / hazard, 1e-17)
        return log_ratio + np.log(cost / hazard / rest) - target

    # The secant method, with its derivative clipped where rounding errors dominate.
    point, error, derivative = target, compute_residual(target), np.ones_like(target)
    for _ in range(12):
        step = -np.clip(error / derivative, -1, 1)
        point, previous_error = point + step, error
        if np.abs(step).max() < 1e-10:
            break
        error = compute_residual(point)
        np.divide(error - previous_error, step, out=derivative, where=np.abs(step) > 1e-12)
        derivative = derivative.clip(0.5, 2)
    return np.exp(point)


def _build_quadrature(ratio: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """Build a quadrature rule for the average over t.

    The integrands have a kink at x = 0, of width 1/√ratio in t, and vanish below x = −9. A
    trapezoid rule in asinh of the distance from the kink resolves both it and the normal density.

    Returns:
        The nodes x and their weights, with one row per entry of `ratio`.
    """
    root, shift = np.sqrt(ratio)[:, None], (margin * np.sqrt(1 + ratio))[:, None]
    centre, width = np.maximum(-shift / root, -9), np.minimum(1 / root, 1)
    span = np.arcsinh((9 - centre) / width) + 3
    sinh = np.sinh(span * _GRID - 3)
    t = centre + width * sinh
    density = np.exp(-t * t / 2) / np.sqrt(2 * np.pi)
    return shift + root * t, density * np.sqrt(1 + sinh * sinh) * (width * span * _GRID[1])
