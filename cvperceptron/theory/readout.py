"""The stability of a pattern, the probability of each decision, and repeated shots."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats

RULES = ("average", "majority")
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def stabilities(weights: ArrayLike, patterns: ArrayLike, labels: ArrayLike) -> Floats:
    """Return the stability Δ = label · w·x / |w| of each pattern (eq. 5).

    >>> cvp.theory.stabilities([3, 4], [[1, 1], [1, -1]], [1, 1])
    array([ 1.4, -0.2])

    Args:
        weights: The weights w, of shape (N,).
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).

    Returns:
        The stabilities, of shape (p,).

    Raises:
        ValueError: If the shapes disagree, all weights are zero, or a label is not +1 or −1.
    """
    w = checks.validate_weights(weights)
    x = checks.validate_patterns(patterns, len(w))
    w = w / np.abs(w).max()  # The squares of huge or tiny weights would leave the float range.
    return checks.validate_labels(labels, len(x)) * (x @ (w / np.linalg.norm(w)))


def success_probability(stability: ArrayLike, *, sigma: ArrayLike, kappa: ArrayLike = 0) -> Floats:
    """Return the probability R = Φ((Δ − κ)/σ) that one shot gives the correct label (eq. 21).

    At σ = 0 it is 1 where Δ > κ and 0 elsewhere, as for the classical perceptron.

    >>> print(cvp.theory.success_probability(1.0, sigma=0.5, kappa=0.5).round(4))
    0.8413

    Args:
        stability: The stability Δ of each pattern.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        kappa: The decision threshold κ ≥ 0, in units of |w|.

    Returns:
        R, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `sigma` or `kappa` is negative.
    """
    stability, sigma, kappa = _validate_arguments(stability, sigma, kappa)
    return scipy.special.ndtr(_compute_z_score(stability - kappa, sigma))


def wrong_probability(stability: ArrayLike, *, sigma: ArrayLike, kappa: ArrayLike = 0) -> Floats:
    """Return the probability Φ((−Δ − κ)/σ) that one shot gives the wrong label.

    Add `abstain_probability` to get 1 − R with full relative accuracy, however small it is.

    >>> print(f"{cvp.theory.wrong_probability(2.0, sigma=0.1):.4g}")
    2.754e-89

    Args:
        stability: The stability Δ of each pattern.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        kappa: The decision threshold κ ≥ 0, in units of |w|.

    Returns:
        The probability, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `sigma` or `kappa` is negative.
    """
    stability, sigma, kappa = _validate_arguments(stability, sigma, kappa)
    return scipy.special.ndtr(_compute_z_score(-stability - kappa, sigma))


def abstain_probability(stability: ArrayLike, *, sigma: ArrayLike, kappa: ArrayLike = 0) -> Floats:
    """Return the probability Φ((κ − Δ)/σ) − Φ((−κ − Δ)/σ) of an outcome between the thresholds.

    >>> print(cvp.theory.abstain_probability(0.0, sigma=1.0, kappa=1.0).round(4))
    0.6827

    Args:
        stability: The stability Δ of each pattern.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        kappa: The decision threshold κ ≥ 0, in units of |w|.

    Returns:
        The probability, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `sigma` or `kappa` is negative.
    """
    stability, sigma, kappa = _validate_arguments(stability, sigma, kappa)
    distance = np.abs(stability)  # The band is symmetric, and Φ is accurate in its lower tail.
    upper = scipy.special.ndtr(-_compute_z_score(distance - kappa, sigma))
    band = upper - scipy.special.ndtr(_compute_z_score(-distance - kappa, sigma))
    # The difference cancels in a narrow band, where a short Gauss rule is exact to rounding.
    with np.errstate(all="ignore"):
        z = (distance[..., None] + kappa[..., None] * _NODES) / sigma[..., None]
        narrow = kappa / sigma * (np.exp(-z * z / 2) @ _WEIGHTS) / np.sqrt(2 * np.pi)
    return np.where(band < 0.1 * upper, narrow, band)[()]


def effective_margin(
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
    shots: ArrayLike = 1,
    rule: str = "average",
) -> Floats:
    """Return the stability κ̃ = κ + σ Φ⁻¹(1 − ε) at which the error probability is ε (eq. 24).

    >>> print(cvp.theory.effective_margin(kappa=0.1, sigma=0.3, epsilon=0.05).round(4))
    0.5935

    Args:
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.
        shots: The number of shots per decision.
        rule: "average" thresholds the mean of the shots, which replaces σ by σ/√shots. "majority"
            succeeds when more than half of the shots are correct, so abstentions and ties are
            failures.

    Returns:
        κ̃, with the broadcast shape of the arguments.

    Raises:
        ValueError: If an argument is out of range, or `epsilon` is missing while σ > 0.
    """
    kappa = checks.validate_array("kappa", kappa, at_least=0)
    sigma = checks.validate_array("sigma", units.parse_sigma(sigma), at_least=0)
    if epsilon is None and sigma.any():
        raise ValueError("epsilon (the allowed error probability) is required when sigma > 0")
    error = checks.validate_epsilon(0.5 if epsilon is None else epsilon)
    m = checks.validate_array("shots", shots, at_least=1, integer=True)
    if checks.validate_choice("rule", rule, RULES) == "average":
        return kappa - sigma * scipy.special.ndtri(error) / np.sqrt(m)
    # The vote fails when at least ceil(m/2) shots do: a binomial tail, which is a beta function.
    per_shot = scipy.special.betaincinv(np.ceil(m / 2), np.floor(m / 2) + 1, error)
    return kappa - sigma * scipy.special.ndtri(np.minimum(per_shot, 0.5))


def shots_needed(
    stability: ArrayLike,
    *,
    sigma: ArrayLike,
    epsilon: ArrayLike,
    kappa: ArrayLike = 0,
    rule: str = "average",
) -> Floats:
    """Return the minimum number of shots for an error probability of at most ε.

    Averaging needs (σ Φ⁻¹(1 − ε) / (Δ − κ))² shots, rounded up. A majority vote needs an odd
    number, about π/2 times as many.

    >>> cvp.theory.shots_needed([0.1, 0.0], sigma=0.5, epsilon=0.01)
    array([136.,  inf])
    >>> cvp.theory.shots_needed([0.1, 0.0], sigma=0.5, epsilon=0.01, rule="majority")
    array([213.,  inf])

    Args:
        stability: The stability Δ of each pattern.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        rule: How shots are combined, "average" or "majority"; see `effective_margin`.

    Returns:
        The numbers of shots as floats; infinity where no number is sufficient.

    Raises:
        ValueError: If an argument is out of range.
    """
    stability, sigma, kappa = _validate_arguments(stability, sigma, kappa)
    error, score = np.broadcast_arrays(
        checks.validate_epsilon(epsilon), _compute_z_score(stability - kappa, sigma)
    )
    with np.errstate(all="ignore"):
        # The tolerance prevents rounding from adding a shot where Δ is exactly κ̃.
        ratio = np.where(score > 0, (scipy.special.ndtri(error) / score) ** 2 * (1 - 1e-14), np.inf)
    shots = np.where((score == 0) & (error == 0.5), 1, np.maximum(np.ceil(ratio), 1))
    if checks.validate_choice("rule", rule, RULES) == "average":
        return shots[()]
    # A vote of 2k − 1 shots fails with probability I(k, k). Hoeffding's inequality bounds k.
    searched = (shots > 1) & (shots < 1e12)
    failure_probability = np.where(searched, scipy.special.ndtr(-score), 0)
    low, high = (
        np.zeros_like(failure_probability),
        np.ceil(-np.log(error) / (1 - 2 * failure_probability) ** 2) + 1,
    )
    while (high - low > np.maximum(1, 1e-15 * high)).any():
        k = np.ceil((low + high) / 2)
        is_sufficient = scipy.special.betainc(k, k, failure_probability) <= error
        low, high = np.where(is_sufficient, low, k), np.where(is_sufficient, k, high)
    # Beyond 1e12 shots the binomial is normal to rounding.
    votes = np.where(searched, high, np.ceil(np.pi / 4 * shots))
    return (2 * votes - 1)[()]


def _validate_arguments(
    stability: ArrayLike, sigma: ArrayLike, kappa: ArrayLike
) -> tuple[Floats, ...]:
    return (
        checks.validate_array("stability", stability),
        checks.validate_array("sigma", units.parse_sigma(sigma), at_least=0),
        checks.validate_array("kappa", kappa, at_least=0),
    )


def _compute_z_score(excess: Floats, sigma: Floats) -> Floats:
    """Return excess/σ. At σ = 0, an outcome exactly on a threshold does not exceed it."""
    with np.errstate(all="ignore"):
        return np.where(sigma > 0, excess / sigma, np.where(excess > 0, np.inf, -np.inf))
