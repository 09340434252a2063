"""The calculations on a final state whose defaults need a factor of its density matrix."""

import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.backends.state_calculations import (
    MAX_DENSE_SIZE,
    StateCalculations,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import entanglement
from cvperceptron.numerics.entanglement import FockFactor
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support.types import Complexes, Floats

_TAIL_PROBABILITY = 1e-9
_MAX_KET_SIZE, _MAX_MATRIX_SIZE = 2**22, 2048
_PADDING = 1.5
"""The factor on the cutoff, where it is cheap. Negativities err by the root of the omitted tail."""

type GaussianMixture = tuple[Complexes, Complexes, Floats]
"""K weights, K means of all q then all p, and the covariance that the terms share."""


class FactoredCalculations(StateCalculations):
    """More of the engine's side of `FinalState`, with validated arguments at hbar = 1."""

    @property
    def _is_gaussian(self) -> bool:
        """Whether the moments are known to determine the state."""
        return False

    def _factorize_state(self, modes: list[int], *, is_basis_free: bool) -> list[FockFactor]:
        """Return independent factors that cover `modes`, and possibly other modes.

        With `is_basis_free`, the result may differ from the state by a unitary on each mode.

        Raises:
            UnsupportedCircuitError: If neither the ket nor the density matrix is small enough.
        """
        all_modes = list(range(self.num_modes))
        if len(modes) > 1 and 2**self.num_modes <= _MAX_KET_SIZE and self.is_pure:
            cutoff = self._choose_factor_cutoff(all_modes, _MAX_KET_SIZE)
            if cutoff and (ket := self._compute_ket(cutoff)) is not None:
                return [FockFactor.from_ket(all_modes, ket)]
        if cutoff := self._choose_factor_cutoff(modes, _MAX_MATRIX_SIZE):
            matrix = self._compute_density_matrix(modes, cutoff)
            return [FockFactor.from_density_matrix(modes, matrix)]
        raise UnsupportedCircuitError(
            f"the density matrix of modes {modes} exceeds the limit of {_MAX_MATRIX_SIZE:,} Fock "
            f"states, or of {MAX_CUTOFF:,} in one mode"
        )

    def _choose_factor_cutoff(self, modes: Sequence[int], max_size: int) -> int | None:
        """Return a cutoff that holds `modes` in at most `max_size` Fock states, or else None."""
        max_cutoff, cutoff = min(int((max_size + 0.5) ** (1 / len(modes))), MAX_CUTOFF), 1
        for mode in modes:
            means, covariance = self._compute_moments([mode])
            if (means @ means + covariance.trace() - 1) / 2 > max_cutoff:
                return None  # The mean photon number is cheaper than the search below.
            required = self._find_mode_cutoff(mode, _TAIL_PROBABILITY)
            if required is None or required > max_cutoff:
                return None
            cutoff = max(cutoff, required)
        return min(math.ceil(_PADDING * cutoff), max_cutoff)

    def _compute_joint_factor(self, modes: list[int]) -> FockFactor:
        """Return one factor for the reduced state of `modes`, in that order."""
        factors = self._factorize_state(modes, is_basis_free=False)
        return entanglement.combine_factors(factors, modes)

    def _compute_spectra(self, modes: list[int]) -> list[Floats]:
        """Return the eigenvalues of each independent factor of the reduced state of `modes`."""
        if 2 * len(modes) > self.num_modes and self.is_pure:
            modes = sorted(set(range(self.num_modes)).difference(modes))
        factors = self._factorize_state(modes, is_basis_free=True) if modes else []
        return [factor.compute_spectrum(modes) for factor in factors]

    def _compute_purity(self, modes: list[int]) -> float:
        return math.prod(float(values @ values) for values in self._compute_spectra(modes))

    def _compute_entropy(self, modes: list[int]) -> float:
        return -math.fsum(values @ np.log2(values) for values in self._compute_spectra(modes))

    def _compute_log_negativity(self, modes: list[int]) -> float:
        if self.is_pure:
            spectra = self._compute_spectra(modes)
            return math.fsum(2 * math.log2(np.sqrt(values).sum()) for values in spectra)
        factors = self._factorize_state(list(range(self.num_modes)), is_basis_free=True)
        return math.fsum(factor.compute_log_negativity(modes) for factor in factors)

    def _compute_quadratic_variance(
        self, modes: list[int], matrix: Floats, vector: Floats
    ) -> float:
        """Return the variance of r·(`matrix` r + `vector`), for the quadratures r of `modes`."""
        factor = self._compute_joint_factor(modes)
        return entanglement.compute_quadratic_variance(factor, matrix, vector)

    def _compute_diagonal_expectation(self, modes: list[int], values: Floats) -> float:
        """Return the expectation of Π values[n] over `modes`; values beyond the last are 0."""
        cutoff, mode_count = len(values), len(modes)
        if mode_count == 1:
            return float(values @ self._compute_mode_probabilities(modes[0], cutoff))
        if mode_count == self.num_modes and cutoff**mode_count <= MAX_DENSE_SIZE:
            result = self._compute_probabilities(cutoff)
            for _ in modes:
                result = result @ values
        elif cutoff ** (2 * mode_count) <= MAX_DENSE_SIZE:
            result = self._compute_density_matrix(modes, cutoff).real
            for _ in modes:
                result = np.linalg.diagonal(result) @ values
        else:
            raise UnsupportedCircuitError(
                f"{cutoff} values on each of {mode_count} modes need an array above the limit of "
                f"{MAX_DENSE_SIZE:,} entries; pass fewer values or modes"
            )
        return float(result)

    def _compute_gaussian_mixture(self, modes: list[int]) -> GaussianMixture:
        """Return the Wigner function of `modes` as a weighted sum of Gaussians."""
        if not self._is_gaussian:
            raise UnsupportedCircuitError("this state has no representation as a sum of Gaussians")
        means, covariance = self._compute_moments(modes)
        return np.ones(1, complex), means[None].astype(complex), covariance
