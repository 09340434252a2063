"""The final state, as a sum of Gaussians that is squared only for the requested modes."""

from functools import cached_property
from typing import override

import numpy as np

from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.superposition import fock_basis
from cvperceptron.backends.superposition.conditional import ConditionalQuadratures
from cvperceptron.backends.superposition.readout import JointReadout
from cvperceptron.backends.task import SimulationTask
from cvperceptron.numerics.gaussian_statistics import compute_quadratic_moments
from cvperceptron.support.types import Complexes, Floats

_MAX_PURITY_COMPONENTS = 10_000
"""The closed form of the purity sums over all pairs of components, in about 10 s at this size."""


class SuperpositionState(FinalState):
    """The final state of a task whose deferred circuit is Gaussian except for its inputs."""

    def __init__(self, task: SimulationTask) -> None:
        self._task = task.deferred
        self._conditionals: dict[tuple[int, ...], ConditionalQuadratures] = {}
        super().__init__(task, self._get_conditional([]).probability if task.selected else 1.0)

    def _get_conditional(self, modes: list[int]) -> ConditionalQuadratures:
        """Return the cached distribution of all q, then all p, of `modes`, given the selections."""
        if (key := tuple(modes)) not in self._conditionals:
            task = self._task
            quadratures = [2 * task.modes[mode] + part for part in (0, 1) for mode in modes]
            readout = JointReadout.from_propagation(
                HeisenbergPropagation(task, [*(2 * wire for wire in task.selected), *quadratures])
            )
            self._conditionals[key] = ConditionalQuadratures(
                readout, np.array([*task.selected.values()], dtype=float)
            )
        return self._conditionals[key]

    @property
    def _all_modes(self) -> ConditionalQuadratures:
        return self._get_conditional(list(range(self.num_modes)))

    @cached_property
    @override
    def is_pure(self) -> bool:
        return fock_basis.is_pure(self._all_modes)

    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        return self._get_conditional(modes).compute_moments()

    def _compute_photon_moments(self, mode: int) -> tuple[float, float]:
        return fock_basis.compute_mode_photon_moments(self._get_conditional([mode]))

    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        return fock_basis.compute_photon_product(self._get_conditional(modes))

    def _compute_parity(self, modes: list[int]) -> float:
        conditional = self._get_conditional(modes)
        at_origin = conditional.density(
            np.linalg.inv(conditional.lower) @ -conditional.offset[:, None]
        ).item()
        return float(np.pi ** len(modes) * at_origin / abs(np.diag(conditional.lower).prod()))

    def _compute_wigner(self, mode: int, q: Floats, p: Floats) -> Floats:
        conditional = self._get_conditional([mode])
        points = np.reshape(np.meshgrid(q, p), (2, -1)) - conditional.offset[:, None]
        values = conditional.density(np.linalg.inv(conditional.lower) @ points)
        return values.reshape(len(p), len(q)) / abs(np.diag(conditional.lower).prod())

    def _compute_ket(self, cutoff: int) -> Complexes | None:
        return (
            fock_basis.compute_ket(self._all_modes, [cutoff] * self.num_modes)
            if self.is_pure
            else None
        )

    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        conditional, shape = self._get_conditional(modes), [cutoff] * len(modes)
        if not fock_basis.is_pure(conditional):
            return fock_basis.compute_density_matrix(conditional, shape)
        ket = fock_basis.compute_ket(conditional, shape)
        return ket.reshape([cutoff, 1] * len(modes)) * ket.conj().reshape([1, cutoff] * len(modes))

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        shape = [n + 1 for n in pattern]
        if self.is_pure:
            return float(abs(fock_basis.compute_ket(self._all_modes, shape).flat[-1]) ** 2)
        return max(
            float(fock_basis.compute_density_matrix(self._all_modes, shape).flat[-1].real), 0.0
        )

    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        return fock_basis.compute_coherent_overlap(self._all_modes, alphas)

    def _compute_purity(self, modes: list[int]) -> float:
        conditional = self._get_conditional(modes)
        if fock_basis.is_pure(conditional):
            return 1.0
        if len(conditional.density.coefficients) > _MAX_PURITY_COMPONENTS:
            return super()._compute_purity(modes)
        return conditional.density.compute_overlap() / abs(np.diag(conditional.lower).prod())

    def _compute_quadratic_variance(
        self, modes: list[int], matrix: Floats, vector: Floats
    ) -> float:
        conditional = self._get_conditional(modes)
        (logs, z), lower = conditional.density.complex_normals, conditional.lower
        means, variances = compute_quadratic_moments(
            conditional.offset + z @ lower.T, lower @ lower.T / 2, matrix, vector
        )
        mean = (np.exp(logs) @ means).real
        return max(float((np.exp(logs) @ (variances + (means - mean) ** 2)).real), 0.0)
