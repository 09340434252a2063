"""The storage capacity for random patterns, and the resources that a given load requires."""

from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.states.gaussian import gain_to_decibels
from cvperceptron.states.state import State
from cvperceptron.support import checks
from cvperceptron.support.types import Floats
from cvperceptron.theory.readout import effective_margin, shots_needed


def capacity(
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
    shots: ArrayLike = 1,
    rule: str = "average",
    pattern_bias: ArrayLike = 0,
    label_bias: ArrayLike = 0,
    encoding: State | None = None,
) -> Floats:
    """Return the capacity α_c = 1/g(κ̃), with g(k) = (1 + k²) Φ(k) + k φ(k) (eqs. 10 and 23).

    For ±1 entries of mean m_in and labels of mean m_out, with d = √(1 − m_in²),

        1/α_c = min over M of (1 + m_out)/2 g((κ̃ − m_in M)/d) + (1 − m_out)/2 g((κ̃ + m_in M)/d).

    >>> print(cvp.theory.capacity(), cvp.theory.capacity(sigma=0.5, epsilon=0.1).round(4))
    2.0 0.7995

    Args:
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.
        shots: The number of shots per decision.
        rule: How shots are combined, "average" or "majority"; see `effective_margin`.
        pattern_bias: The mean of the pattern entries, in (−1, 1).
        label_bias: The mean of the labels, in (−1, 1).
        encoding: An input state to use instead of `sigma`. The noise of many modes sums to a normal
            distribution, so only its standard deviation in q matters.

    Returns:
        α_c in patterns per mode, with the broadcast shape of the arguments.

    Raises:
        ValueError: If an argument is out of range, both `sigma` and `encoding` are given, or
            `encoding` has a nonzero mean in q.
    """
    if encoding is not None:
        sigma = _compute_encoding_width(encoding, sigma)
    margin = effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon, shots=shots, rule=rule)
    checks.check_entries("kappa and sigma", margin, margin <= 1e100, "such that κ̃ is at most 1e100")
    m_in = checks.validate_array("pattern_bias", pattern_bias, above=-1, below=1)
    m_out = checks.validate_array("label_bias", label_bias, above=-1, below=1)
    # With unbiased entries, the weights cannot exploit a bias of the labels.
    k, majority_fraction = (
        margin / np.sqrt(1 - m_in**2),
        np.where(m_in == 0, 0.5, (1 + np.abs(m_out)) / 2),
    )
    if (majority_fraction == 0.5).all():
        return 1 / compute_inverse_capacity(k + 0 * majority_fraction)
    shift = find_roots(
        lambda s: (
            (1 - majority_fraction) * _compute_half_derivative(k + s)
            - majority_fraction * _compute_half_derivative(k - s)
        ),
        0,
        k + 10,
    )
    return 1 / (
        majority_fraction * compute_inverse_capacity(k - shift)
        + (1 - majority_fraction) * compute_inverse_capacity(k + shift)
    )


def cover_probability(n_patterns: ArrayLike, n_modes: ArrayLike) -> Floats:
    """Return Cover's probability 2^(1−p) Σ_{k<N} C(p − 1, k) that p random labels are separable.

    It is exact at κ̃ = 0 for patterns in general position. Gaussian patterns are, and ±1 patterns
    are in the limit of large N.

    >>> cvp.theory.cover_probability([3, 4, 6], 3)
    array([1.   , 0.875, 0.5  ])

    Args:
        n_patterns: The number of patterns p.
        n_modes: The number of modes N.

    Returns:
        The probability, with the broadcast shape of the arguments.

    Raises:
        ValueError: If an argument is not an integer, or is out of range.
    """
    p = checks.validate_array("n_patterns", n_patterns, at_least=0, integer=True)
    n = checks.validate_array("n_modes", n_modes, at_least=1, integer=True)
    return np.where(p <= n, 1.0, scipy.special.betainc(np.maximum(p - n, 1), n, 0.5))[()]


def margin_at_load(alpha: ArrayLike) -> Floats:
    """Return the largest stability that all patterns can have at a load, by inverting eq. 10.

    >>> print(cvp.theory.margin_at_load(1.0).round(4))
    0.4707

    Args:
        alpha: The load α, in (0, 2].

    Returns:
        The stability, with the shape of `alpha`.

    Raises:
        ValueError: If `alpha` is out of range.
    """
    alpha = checks.validate_array("alpha", alpha, above=0, at_most=2)
    return np.where(
        alpha == 2, 0, find_roots(lambda k: alpha * compute_inverse_capacity(k) - 1, 0, alpha**-0.5)
    )[()]


def sigma_for_load(
    alpha: ArrayLike,
    *,
    epsilon: ArrayLike,
    kappa: ArrayLike = 0,
    shots: ArrayLike = 1,
    rule: str = "average",
) -> Floats:
    """Return the largest encoding width σ at which the capacity reaches a load.

    >>> print(cvp.theory.sigma_for_load(1.0, epsilon=0.01).round(4))
    0.2023

    Args:
        alpha: The load α, in patterns per mode.
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        shots: The number of shots per decision.
        rule: How shots are combined, "average" or "majority"; see `effective_margin`.

    Returns:
        σ at hbar = 1, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `alpha` exceeds the classical capacity α_c(κ), which no width reaches.
    """
    per_sigma = effective_margin(sigma=1, epsilon=epsilon, shots=shots, rule=rule)
    excess_margin = np.maximum(
        _compute_reachable_margin(alpha, kappa) - checks.validate_array("kappa", kappa), 0
    )
    with np.errstate(all="ignore"):
        return np.where(per_sigma > 0, excess_margin / per_sigma, np.inf)[()]


def squeezing_for_load(
    alpha: ArrayLike,
    *,
    epsilon: ArrayLike,
    kappa: ArrayLike = 0,
    shots: ArrayLike = 1,
    rule: str = "average",
) -> Floats:
    """Return the minimum squeezing, −10 log₁₀(2σ²), at which the capacity reaches a load.

    >>> print(cvp.theory.squeezing_for_load(1.0, epsilon=0.01).round(1))
    10.9

    Args:
        alpha: The load α, in patterns per mode.
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        shots: The number of shots per decision.
        rule: How shots are combined, "average" or "majority"; see `effective_margin`.

    Returns:
        The squeezing in dB. At 0 or less, coherent states are sufficient.

    Raises:
        ValueError: If `alpha` exceeds the classical capacity α_c(κ).
    """
    sigma = sigma_for_load(alpha, epsilon=epsilon, kappa=kappa, shots=shots, rule=rule)
    with np.errstate(divide="ignore"):
        return gain_to_decibels(np.sqrt(0.5) / sigma)


def shots_for_load(
    alpha: ArrayLike,
    *,
    sigma: ArrayLike,
    epsilon: ArrayLike,
    kappa: ArrayLike = 0,
    rule: str = "average",
) -> Floats:
    """Return the minimum number of shots per decision at which the capacity reaches a load.

    >>> print(cvp.theory.shots_for_load(1.0, sigma=0.5, epsilon=0.01))
    7.0

    Args:
        alpha: The load α, in patterns per mode.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        rule: How shots are combined, "average" or "majority"; see `effective_margin`.

    Returns:
        The numbers of shots as floats, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `alpha` exceeds the classical capacity α_c(κ).
    """
    margin = _compute_reachable_margin(alpha, kappa)
    return shots_needed(margin, sigma=sigma, epsilon=epsilon, kappa=kappa, rule=rule)


def find_roots(function: Callable[[Floats], Floats], low: ArrayLike, high: ArrayLike) -> Floats:
    """Bisect an increasing function elementwise, avoiding the slow import of `scipy.optimize`."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    for _ in range(64):
        middle = (low + high) / 2
        is_positive = function(middle) > 0
        low, high = np.where(is_positive, low, middle), np.where(is_positive, middle, high)
    return (low + high) / 2


def _compute_encoding_width(encoding: State, sigma: ArrayLike) -> float:
    if not isinstance(encoding, State) or np.any(sigma):
        raise ValueError(
            "pass either sigma or encoding, which must be a state such as states.fock(1)"
        )
    if abs(encoding.mean[0]) > 1e-9:
        raise ValueError(
            f"encoding must be centred in q, got a mean of {encoding.mean[0]:.3g}, "
            "which would shift every pattern"
        )
    return float(np.sqrt(encoding.covariance[0, 0]))


def _compute_reachable_margin(alpha: ArrayLike, kappa: ArrayLike) -> Floats:
    load, limit = np.broadcast_arrays(
        checks.validate_array("alpha", alpha, above=0), capacity(kappa=kappa)
    )
    checks.check_entries(
        "alpha", load, load <= limit, "at most the classical capacity at this kappa"
    )
    return margin_at_load(load)


def compute_inverse_capacity(k: Floats | float) -> Floats:
    """Return g(k) = 1/α_c, the modes per stored pattern at margin k, without validating k."""
    return scipy.special.ndtr(k) + k * _compute_half_derivative(k)


def _compute_half_derivative(k: Floats | float) -> Floats:
    """Return g′(k)/2."""
    return k * scipy.special.ndtr(k) + np.exp(-k * k / 2) / np.sqrt(2 * np.pi)
