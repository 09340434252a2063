"""Any state of one mode, in the Fock basis."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.states.gaussian import GaussianState
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes, Floats

MAX_CUTOFF = 1024


def compute_support_radius(cutoff: int) -> float:
    """Return the |q| beyond which the first `cutoff` Fock states have a weight below 1e-20."""
    return math.sqrt(2 * cutoff + 1) + 5


def compute_wave_functions(cutoff: int, q: ArrayLike) -> Floats:
    """Return ⟨q|n⟩ for each n below `cutoff`, with shape (cutoff, *q.shape)."""
    q = np.clip(np.asarray(q, dtype=float), -100, 100)
    # Applying half of the Gaussian after the recurrence avoids underflow at large |q|.
    half_gaussian = np.exp(-q * q / 4)
    values = np.zeros((cutoff + 1, *q.shape))
    values[0] = half_gaussian / math.pi**0.25
    for n in range(1, cutoff):
        values[n] = math.sqrt(2 / n) * q * values[n - 1] - math.sqrt(1 - 1 / n) * values[n - 2]
    return values[:-1] * half_gaussian


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """A state of one mode in the Fock basis, as `fock`, `cat`, `gkp` and `ket` return it.

    Attributes:
        kets: Shape (rank, cutoff); the density matrix is Σ |k⟩⟨k| over its rows.
        label: The name shown in drawings.
        operation: The name and parameters of the SF operation that prepares the state.
        hbar: Always 1, so that the vacuum has a variance of 1/2.

    Examples:
        >>> cvp.states.cat(1.5)
        <State Cat(1.5): 2.2 photons, variance 4.95 in q and 0.451 in p>
    """

    kets: Complexes
    label: str = "State"
    operation: tuple[str, tuple[Any, ...]] = ("", ())
    hbar: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        self.kets.setflags(write=False)

    @property
    def cutoff(self) -> int:
        """The number of Fock states that it spans."""
        return self.kets.shape[1]

    @cached_property
    def _moments(self) -> GaussianState:
        kets, n = self.kets, np.arange(self.cutoff)
        a = np.sum(kets[:, :-1].conj() * kets[:, 1:] * np.sqrt(n[1:]))
        aa = np.sum(kets[:, :-2].conj() * kets[:, 2:] * np.sqrt(n[2:] * n[1:-1]))
        energy = np.sum(np.abs(kets) ** 2 * n) + 0.5
        mean = math.sqrt(2) * np.array([a.real, a.imag])
        second_moments = np.array([[energy + aa.real, aa.imag], [aa.imag, energy - aa.real]])
        return GaussianState(mean, second_moments - np.outer(mean, mean))

    @property
    def mean(self) -> Floats:
        """The mean of (q, p)."""
        return self._moments.mean

    @property
    def covariance(self) -> Floats:
        """The symmetrised covariance of (q, p)."""
        return self._moments.covariance

    @property
    def mean_photons(self) -> float:
        """⟨n⟩."""
        return max(self._moments.mean_photons, 0.0)

    @property
    def photon_moments(self) -> tuple[float, float]:
        """The mean and variance of the photon number."""
        probabilities, n = np.sum(np.abs(self.kets) ** 2, axis=0), np.arange(self.cutoff)
        mean = float(probabilities @ n)
        return mean, float(probabilities @ (n - mean) ** 2)

    def density(self, x: ArrayLike, *, angle: float = 0.0) -> Floats:
        """Return the probability density of the quadrature q cos(angle) + p sin(angle).

        Args:
            x: Its values, at hbar = 1.
            angle: The homodyne angle in radians, 0 by default.

        Returns:
            An array of the shape of `x`.
        """
        return self.compute_density_in_basis(
            compute_wave_functions(self.cutoff, checks.validate_array("x", x)), angle
        )

    def compute_density_in_basis(self, basis: Floats, angle: float) -> Floats:
        """Return `density` from precomputed wave functions, for use at many angles.

        Args:
            basis: ⟨x|n⟩, with shape (cutoff, *x.shape).
            angle: The homodyne angle in radians.

        Returns:
            An array of the shape of x.
        """
        kets = self.kets * np.exp(-1j * angle * np.arange(self.cutoff))
        return np.sum(np.tensordot(np.vstack([kets.real, kets.imag]), basis, 1) ** 2, axis=0)

    def wigner(self, q: ArrayLike, p: ArrayLike) -> Floats:
        """Return the Wigner function on a grid.

        Args:
            q: A vector of positions, at hbar = 1.
            p: A vector of momenta, at hbar = 1.

        Returns:
            An array of shape (len(p), len(q)).
        """
        from scipy.interpolate import make_interp_spline

        # W = ∫ ψ*(q + y) ψ(q - y) exp(2ipy) dy / π
        q, p = checks.validate_array("q", q, ndim=1), checks.validate_array("p", p, ndim=1)
        radius = compute_support_radius(self.cutoff)
        y, step = np.linspace(-radius, radius, math.ceil(4 * radius**2 / math.pi), retstep=True)
        fine_grid = np.linspace(-radius, radius, 4 * len(y))
        spline = make_interp_spline(
            fine_grid, (self.kets @ compute_wave_functions(self.cutoff, fine_grid)).T, k=7
        )
        wave_functions = (spline(np.clip(centre + y, -radius, radius)) for centre in q)
        products = np.array([np.sum(psi.conj() * psi[::-1], axis=1) for psi in wave_functions])
        phases = np.exp(2j * np.outer(p, y)) * (np.abs(p) < radius)[:, None]
        return (phases @ products.T).real * step / math.pi

    def __repr__(self) -> str:
        variance_q, variance_p = np.diag(self.covariance)
        return (
            f"<State {self.label}: {self.mean_photons:.3g} photons, "
            f"variance {variance_q:.3g} in q and {variance_p:.3g} in p>"
        )
