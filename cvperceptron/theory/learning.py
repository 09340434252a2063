"""Generalisation error and retrieved information of maximum-margin weights, for large N."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats
from cvperceptron.theory.storage import compute_inverse_capacity, find_roots, margin_at_load

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(200)


def compute_teacher_overlap(alpha: ArrayLike) -> Floats:
    """Return the cosine ρ between a random teacher and its maximum-margin student.

    With u and z standard normal, and r = √(1 - ρ²), the student reaches the margin κ at which α ⟨(κ
    - ρ|u| - r z)₊²⟩ = r², and ρ maximises κ.

    >>> print(cvp.theory.compute_teacher_overlap(5.0).round(3))
    0.957

    Args:
        alpha: The load α, from 1e-3 to 1e4.

    Returns:
        ρ, with the shape of `alpha`.

    Raises:
        ValueError: If `alpha` is out of range.
    """
    load = checks.validate_array("alpha", alpha, at_least=1e-3, at_most=1e4)

    def compute_margin(angle: Floats) -> Floats:
        """Return κ at ρ = cos(angle). The mean over z is r² g((κ - ρ|u|) / r); see eq. 10."""
        cos, sin = np.cos(angle)[..., None], np.sin(angle)[..., None]
        upper_limit = np.minimum((load[..., None] ** -0.5 + 12) * sin / cos, 9)
        u = upper_limit * (_NODES + 1) / 2
        weights = upper_limit * _WEIGHTS * np.exp(-u * u / 2) / np.sqrt(2 * np.pi)

        def compute_residual(kappa: Floats) -> Floats:
            return (
                load
                * np.sum(weights * compute_inverse_capacity((kappa[..., None] - cos * u) / sin), -1)
                - 1
            )

        return find_roots(compute_residual, -10 + 0 * load, 2 + load**-0.5)

    def compute_margin_decrease(angle: Floats) -> Floats:
        return compute_margin(angle * (1 - 1e-5)) - compute_margin(angle * (1 + 1e-5))

    return np.cos(find_roots(compute_margin_decrease, 0 * load, np.minimum(4 / load, 1.57)))[()]


def generalisation_error(alpha: ArrayLike, *, sigma: ArrayLike = 0) -> Floats:
    """Return the probability that one shot of the student disagrees with its teacher.

    On a new pattern it is arccos(ρ / √(1 + σ²)) / π. It decreases as 0.50/α at σ = 0, and otherwise
    towards `one_shot_floor`.

    >>> print(cvp.theory.generalisation_error(5.0, sigma=[0, 0.3]).round(3))
    [0.094 0.131]

    Args:
        alpha: The training load α, from 1e-3 to 1e4.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".

    Returns:
        The error probability, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `alpha` is out of range, or `sigma` is negative.
    """
    width = checks.validate_array("sigma", units.parse_sigma(sigma), at_least=0)
    return np.arccos(compute_teacher_overlap(alpha) / np.hypot(1, width)) / np.pi


def one_shot_floor(sigma: ArrayLike) -> Floats:
    """Return the error probability arctan(σ)/π of one shot with the teacher's own weights.

    >>> print(cvp.theory.one_shot_floor(0.3).round(4))
    0.0928

    Args:
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".

    Returns:
        The error probability, with the shape of `sigma`.

    Raises:
        ValueError: If `sigma` is negative.
    """
    return np.arctan(checks.validate_array("sigma", units.parse_sigma(sigma), at_least=0)) / np.pi


def retrieved_bits(alpha: ArrayLike, *, sigma: ArrayLike) -> Floats:
    """Return the information that one shot per pattern retrieves about stored random labels.

    Under maximum-margin weights a fraction Φ(κ) of the stabilities equals the margin κ, and the
    rest follow the normal tail above it. The error probability e of a shot is the mean of Φ(-Δ/σ),
    which gives α (1 - h(e)) bits, where h is the binary entropy.

    >>> print(cvp.theory.retrieved_bits([0.5, 1.0, 2.0], sigma=0.3).round(3))
    [0.498 0.747 0.246]

    Args:
        alpha: The load α, in (0, 2].
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".

    Returns:
        Bits per mode, with the broadcast shape of the arguments.

    Raises:
        ValueError: If `alpha` is out of range, or `sigma` is not positive.
    """
    load, width = (
        checks.validate_array("alpha", alpha),
        checks.validate_array("sigma", units.parse_sigma(sigma), above=0),
    )
    kappa, ndtr = np.asarray(margin_at_load(load)), scipy.special.ndtr
    span = 9 * np.minimum(width, 1)[..., None]
    above = kappa[..., None] + span * (_NODES + 1) / 2
    weights = span / 2 * _WEIGHTS * np.exp(-above * above / 2) / np.sqrt(2 * np.pi)
    tail = np.sum(weights * ndtr(-above / width[..., None]), axis=-1)
    return load * compute_bits_per_label(ndtr(kappa) * ndtr(-kappa / width) + tail)


def compute_bits_per_label(error: ArrayLike) -> Floats:
    """Return the capacity 1 - h(error) of a binary symmetric channel, in bits."""
    return 1 - (scipy.special.entr(error) + scipy.special.entr(1 - np.asarray(error))) / np.log(2)
