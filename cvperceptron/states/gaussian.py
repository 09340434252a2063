"""Gaussian states of one mode, and conversions between widths and squeezing."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.numerics.gaussian_statistics import compute_photon_moments
from cvperceptron.support import checks
from cvperceptron.support.types import Floats


@dataclass(frozen=True, eq=False)
class GaussianState:
    """A Gaussian state of one mode.

    Attributes:
        mean: The mean of (q, p), with shape (2,).
        covariance: Their symmetrised covariance, with shape (2, 2).
        hbar: Always 1, so that the vacuum has a variance of 1/2.
    """

    mean: Floats
    covariance: Floats
    hbar: ClassVar[float] = 1.0

    @property
    def mean_photons(self) -> float:
        """⟨n⟩ = (⟨q²⟩ + ⟨p²⟩ - 1) / 2."""
        return self.photon_moments[0]

    @property
    def photon_moments(self) -> tuple[float, float]:
        """The mean and variance of the photon number."""
        means, variances = compute_photon_moments(self.mean, self.covariance)
        return means.item(), variances.item()

    def wigner(self, q: ArrayLike, p: ArrayLike) -> Floats:
        """Return the Wigner function on a grid.

        Args:
            q: A vector of positions, at hbar = 1.
            p: A vector of momenta, at hbar = 1.

        Returns:
            An array of shape (len(p), len(q)).
        """
        grid = np.meshgrid(
            checks.validate_array("q", q, ndim=1), checks.validate_array("p", p, ndim=1)
        )
        offset = np.stack(grid, axis=-1) - self.mean
        exponent = np.sum(offset @ np.linalg.inv(self.covariance) * offset, axis=-1)
        return np.exp(-exponent / 2) / (2 * math.pi * math.sqrt(np.linalg.det(self.covariance)))


def squeezed(sigma: float) -> GaussianState:
    """Return the paper's encoding state (eq. 14), centred on zero.

    Args:
        sigma: The standard deviation of q, at hbar = 1.

    Returns:
        A squeezed vacuum.

    Raises:
        ValueError: If `sigma` is not positive.

    Examples:
        >>> round(cvp.states.squeezed(0.25).mean_photons, 4)
        1.5312
    """
    sigma = checks.validate_number("sigma", sigma, above=0)
    return GaussianState(np.zeros(2), np.diag([sigma**2, 1 / (4 * sigma**2)]))


def decibels(sigma: ArrayLike) -> Floats:
    """Return the squeezing -10 log10(2 sigma²) that a width requires.

    Args:
        sigma: The standard deviation of q, at hbar = 1; a number or an array.

    Returns:
        The squeezing in dB, which is 0 for the vacuum.

    Raises:
        ValueError: If `sigma` is not positive.

    Examples:
        >>> print(cvp.states.decibels(0.3).round(2))
        7.45
    """
    return gain_to_decibels(math.sqrt(0.5) / checks.validate_array("sigma", sigma, above=0))


def gain_to_decibels(factor: ArrayLike) -> Floats:
    """Convert a squeezer's amplitude gain to decibels.

    Args:
        factor: The gain exp(r) of the amplified quadrature; a number or an array.

    Returns:
        20 log10(factor).
    """
    return 20 * np.log10(factor)


def width(*, mean_photons: float) -> float:
    """Return the width of the squeezed vacuum with a given mean photon number.

    Args:
        mean_photons: sinh²(r), for the squeezing parameter r.

    Returns:
        The standard deviation of q, at hbar = 1.

    Raises:
        ValueError: If `mean_photons` is negative.

    Examples:
        >>> round(cvp.states.width(mean_photons=1), 4)
        0.2929
    """
    photons = checks.validate_number("mean_photons", mean_photons, at_least=0)
    return math.exp(-math.asinh(math.sqrt(photons))) / math.sqrt(2)
