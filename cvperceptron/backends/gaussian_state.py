"""The final state of a Gaussian circuit. Numba is loaded only for the Fock basis."""

import copy
import math

import numpy as np

from cvperceptron.backends.limits import check_query_time
from cvperceptron.backends.photon_distribution import PhotonDistribution, count_patterns
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.state_calculations import (
    MAX_PATTERNS,
    TRUNCATION_TOLERANCE,
    build_photon_distribution,
    check_distribution_size,
)
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import gaussian_statistics
from cvperceptron.numerics.gaussian import evaluate_gaussian_kernel, select_modes, to_quadratures
from cvperceptron.numerics.photon_distribution import compute_joint_photon_probabilities
from cvperceptron.states import GaussianState
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

_MAX_DENSITY_MATRIX_SIZE = 3e7
_MAX_FFT_SIZE = 3e7
_ALIASING_TOLERANCE = 1e-12
_MAX_UNCHECKED_PHOTONS = 64
_MAX_HAFNIAN_TERMS = 2e9
"""The maximum number of terms in the hafnians of all patterns, which take about a minute."""


class GaussianFinalState(FinalState):
    """The state with these means and covariance, all q then all p, at hbar = 1."""

    def __init__(
        self, task: SimulationTask, means: Floats, covariance: Floats, probability: float = 1.0
    ) -> None:
        super().__init__(task, probability)
        self._means, self._covariance = means, covariance

    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        return select_modes(self._means, self._covariance, modes)

    def _get_mode(self, mode: int) -> GaussianState:
        return GaussianState(*self._compute_moments([mode]))

    @property
    def is_pure(self) -> bool:
        """Whether the state is pure, so that `ket` returns an array."""
        # Each thermal photon in Williamson's form raises the log-determinant by about 4.
        return bool(np.linalg.slogdet(2 * self._covariance).logabsdet < 1e-9)

    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        from cvperceptron.numerics import gaussian_fock

        return gaussian_fock.compute_density_matrix(*self._compute_moments(modes), cutoff)

    def _compute_ket(self, cutoff: int) -> Complexes | None:
        from cvperceptron.numerics import gaussian_fock

        return (
            gaussian_fock.compute_ket(self._means, self._covariance, cutoff)
            if self.is_pure
            else None
        )

    def _compute_parity(self, modes: list[int]) -> float:
        means, covariance = self._compute_moments(modes)
        return evaluate_gaussian_kernel(math.sqrt(2) * means, 2 * covariance)

    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        from cvperceptron.numerics import gaussian_fock

        return gaussian_fock.compute_photon_product(*self._compute_moments(modes), check_query_time)

    def _compute_probabilities(self, cutoff: int) -> Floats:
        if self.is_pure or cutoff ** (2 * self.num_modes) < _MAX_DENSITY_MATRIX_SIZE:
            return super()._compute_probabilities(cutoff)
        shape, term_count = (cutoff,) * self.num_modes, (cutoff**3 / 3) ** self.num_modes
        # Hafnians keep their relative precision for rare patterns, so they go first when quick.
        if term_count > _MAX_HAFNIAN_TERMS / 100:
            sizes = [self._find_mode_cutoff(m, _ALIASING_TOLERANCE) for m in range(self.num_modes)]
            grid = [max(size, 2) for size in sizes if size]
            if len(grid) == self.num_modes and math.prod(grid) <= _MAX_FFT_SIZE:
                values = compute_joint_photon_probabilities(self._means, self._covariance, grid)
                values = values[(slice(cutoff),) * self.num_modes]
                return np.pad(values, [(0, cutoff - size) for size in values.shape])
        if term_count > _MAX_HAFNIAN_TERMS:
            raise UnsupportedCircuitError(
                f"the {cutoff}^{self.num_modes} probabilities of this mixed state need "
                f"{term_count:.1e} hafnian terms, above the limit of {_MAX_HAFNIAN_TERMS:.0e}; "
                "pass a smaller cutoff, or use fock_prob for one pattern"
            )
        return np.reshape(
            [self._compute_pattern_probability([*p]) for p in np.ndindex(shape)], shape
        )

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        from cvperceptron.numerics.gaussian_fock import compute_pattern_probability

        return compute_pattern_probability(self._means, self._covariance, pattern, check_query_time)

    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        distance = self._means - to_quadratures(alphas)
        return evaluate_gaussian_kernel(distance, self._covariance + np.eye(len(distance)) / 2)

    def _compute_gaussian_fidelity(
        self, modes: list[int], means: Floats, covariance: Floats
    ) -> float:
        return gaussian_statistics.compute_fidelity(
            means, covariance, *self._compute_moments(modes)
        )

    @property
    def _is_gaussian(self) -> bool:
        return True

    def _compute_purity(self, modes: list[int]) -> float:
        covariance = self._compute_moments(modes)[1]
        values = gaussian_statistics.compute_symplectic_eigenvalues(covariance)
        return math.exp(-np.log(2 * values).sum())

    def _compute_entropy(self, modes: list[int]) -> float:
        return gaussian_statistics.compute_entropy(self._compute_moments(modes)[1])

    def _compute_log_negativity(self, modes: list[int]) -> float:
        return gaussian_statistics.compute_log_negativity(self._covariance, modes)

    def _compute_diagonal_expectation(self, modes: list[int], values: Floats) -> float:
        if len(modes) == self.num_modes:
            return super()._compute_diagonal_expectation(modes, values)
        reduced = copy.copy(self)
        reduced.num_modes = len(modes)
        reduced._means, reduced._covariance = self._compute_moments(modes)
        return reduced._compute_diagonal_expectation(list(range(len(modes))), values)

    def _compute_photon_distribution(self, max_photons: int | None) -> PhotonDistribution:
        from cvperceptron.numerics.gaussian_fock import compute_photon_levels

        moments, mode_count = (self._means, self._covariance), self.num_modes
        if max_photons is None or count_patterns(mode_count + 1, [max_photons]) > MAX_PATTERNS:
            tail = np.array([TRUNCATION_TOLERANCE / 2])
            required = int(gaussian_statistics.compute_photon_quantiles(*moments, tail).item())
            max_photons = min(required, max_photons or required)
        check_distribution_size(mode_count, max_photons)
        # The general route checks the rounding errors of long recurrences.
        if max_photons > _MAX_UNCHECKED_PHOTONS or not self.is_pure:
            return super()._compute_photon_distribution(max_photons)
        machine.check_memory(
            f"the distribution of up to {max_photons} photons",
            (20.0 * mode_count + 64) * count_patterns(mode_count + 1, [max_photons]),
            "pass a smaller max_photons",
        )
        return build_photon_distribution(compute_photon_levels(*moments, max_photons), mode_count)
