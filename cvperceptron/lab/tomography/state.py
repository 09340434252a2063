"""A single-mode density matrix with the methods of a final state."""

from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np
from scipy.linalg import expm
from scipy.special import gammaln, xlogy

from cvperceptron import states
from cvperceptron.backends.state import FinalState
from cvperceptron.support.types import Complexes, Floats

_MAX_IMPURITY = 1e-10


class ReconstructedState(FinalState):
    """The state that `reconstruct_state` finds. It has one mode, with index 0."""

    def __init__(self, matrix: Complexes, hbar: float) -> None:
        # There is no simulation task, from which the base class would take these attributes.
        self.hbar, self.num_modes, self.probability = hbar, 1, 1.0
        self._matrix = matrix
        self._state = replace(states.density_matrix(matrix), label="ρ (measured)")
        self.details, self._is_post_selected = {"cutoff": len(matrix)}, False

    @cached_property
    def encoding(self) -> states.State:
        """The state at hbar = 1, displaced to a mean of zero as a perceptron's input must be."""
        kets = np.pad(self._state.kets, ((0, 0), (0, 2 * self._state.cutoff + 20)))
        lowering = np.diag(np.sqrt(np.arange(1, kets.shape[1])), 1)
        alpha = complex(*self._state.mean) / 2**0.5
        kets = kets @ expm(alpha.conjugate() * lowering - alpha * lowering.T).T
        return replace(states.density_matrix(kets.T @ kets.conj()), label=self._state.label)

    @override
    def _get_mode(self, mode: int) -> states.State:
        return self._state

    @override
    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        return self._state.mean, self._state.covariance

    @override
    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        return np.pad(self._matrix[:cutoff, :cutoff], (0, max(cutoff - len(self._matrix), 0)))

    @override
    def _compute_ket(self, cutoff: int) -> Complexes | None:
        weights, vectors = np.linalg.eigh(self._matrix)
        if weights[-1] < 1 - _MAX_IMPURITY:
            return None
        return np.pad(vectors[:cutoff, -1], (0, max(cutoff - len(weights), 0)))

    @override
    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        n, magnitude = np.arange(len(self._matrix)), abs(alphas[0])
        logarithms = xlogy(n, magnitude) - (gammaln(n + 1) + magnitude**2) / 2
        ket = np.exp(logarithms + 1j * np.angle(alphas[0]) * n)
        return float(np.vdot(ket, self._matrix @ ket).real)

    @override
    def _compute_parity(self, modes: list[int]) -> float:
        return float(np.diag(self._matrix).real @ (-1.0) ** np.arange(len(self._matrix)))

    @override
    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        mean, variance = self._state.photon_moments
        return mean, variance + mean**2
