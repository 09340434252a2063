"""A final state that forwards every calculation to another."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends.factored_calculations import GaussianMixture
from cvperceptron.backends.photon_distribution import PhotonDistribution
from cvperceptron.backends.state import FinalState
from cvperceptron.numerics.entanglement import FockFactor
from cvperceptron.states import GaussianState, State
from cvperceptron.support.types import Complexes, Floats


class ProxyState(FinalState):
    """A state with the attributes of `primary`, whose calculations go through `_query_state`."""

    def __init__(self, primary: FinalState) -> None:
        self.hbar, self.num_modes = primary.hbar, primary.num_modes
        self.probability, self.details = primary.probability, primary.details
        self._is_post_selected, self._mode_names = primary._is_post_selected, primary._mode_names

    @abstractmethod
    def _query_state[Result](self, calculate: Callable[[FinalState], Result]) -> Result:
        """Return `calculate(state)` for the state that answers."""

    def _query_fock_array[Result](self, calculate: Callable[[FinalState], Result]) -> Result:
        return self._query_state(calculate)

    @property
    def _is_gaussian(self) -> bool:
        return self._query_state(lambda state: state._is_gaussian)

    @property
    def is_pure(self) -> bool:
        """Whether the state is pure, so that `ket` returns an array."""
        return self._query_state(lambda state: state.is_pure)

    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        return self._query_state(lambda state: state._compute_moments(modes))

    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        run_query = self._query_fock_array if len(modes) > 1 else self._query_state
        return run_query(lambda state: state._compute_density_matrix(modes, cutoff))

    def _compute_ket(self, cutoff: int) -> Complexes | None:
        return self._query_fock_array(lambda state: state._compute_ket(cutoff))

    def _compute_probabilities(self, cutoff: int) -> Floats:
        return self._query_fock_array(lambda state: state._compute_probabilities(cutoff))

    def _find_mode_cutoff(self, mode: int, tolerance: float) -> int | None:
        return self._query_state(lambda state: state._find_mode_cutoff(mode, tolerance))

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        return self._query_state(lambda state: state._compute_pattern_probability(pattern))

    def _compute_pattern_probabilities(self, patterns: NDArray[np.int64]) -> Floats:
        return self._query_state(lambda state: state._compute_pattern_probabilities(patterns))

    def _compute_photon_distribution(self, max_photons: int | None) -> PhotonDistribution:
        return self._query_state(lambda state: state._compute_photon_distribution(max_photons))

    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        return self._query_state(lambda state: state._compute_coherent_overlap(alphas))

    def _compute_gaussian_fidelity(
        self, modes: list[int], means: Floats, covariance: Floats
    ) -> float:
        return self._query_state(
            lambda state: state._compute_gaussian_fidelity(modes, means, covariance)
        )

    def _compute_parity(self, modes: list[int]) -> float:
        return self._query_state(lambda state: state._compute_parity(modes))

    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        return self._query_state(lambda state: state._compute_photon_product(modes))

    def _compute_photon_moments(self, mode: int) -> tuple[float, float]:
        return self._query_state(lambda state: state._compute_photon_moments(mode))

    def _compute_wigner(self, mode: int, q: Floats, p: Floats) -> Floats:
        return self._query_state(lambda state: state._compute_wigner(mode, q, p))

    def _get_mode(self, mode: int) -> State | GaussianState:
        return self._query_state(lambda state: state._get_mode(mode))

    def _get_centred_mode(self, mode: int) -> tuple[State | GaussianState, complex]:
        return self._query_state(lambda state: state._get_centred_mode(mode))

    def _compute_joint_factor(self, modes: list[int]) -> FockFactor:
        return self._query_state(lambda state: state._compute_joint_factor(modes))

    def _compute_purity(self, modes: list[int]) -> float:
        return self._query_state(lambda state: state._compute_purity(modes))

    def _compute_entropy(self, modes: list[int]) -> float:
        return self._query_state(lambda state: state._compute_entropy(modes))

    def _compute_log_negativity(self, modes: list[int]) -> float:
        return self._query_state(lambda state: state._compute_log_negativity(modes))

    def _compute_quadratic_variance(
        self, modes: list[int], matrix: Floats, vector: Floats
    ) -> float:
        return self._query_state(
            lambda state: state._compute_quadratic_variance(modes, matrix, vector)
        )

    def _compute_diagonal_expectation(self, modes: list[int], values: Floats) -> float:
        return self._query_state(lambda state: state._compute_diagonal_expectation(modes, values))

    def _compute_gaussian_mixture(self, modes: list[int]) -> GaussianMixture:
        return self._query_state(lambda state: state._compute_gaussian_mixture(modes))
