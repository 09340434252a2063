"""The final state, as a tensor product of independent components in the Fock basis."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np
from numpy.typing import NDArray

from cvperceptron import states
from cvperceptron.backends.fock import channels, detectors, mixed_state, moments, refinement
from cvperceptron.backends.fock.ensemble import KetEnsemble
from cvperceptron.backends.fock.scheduling import Component
from cvperceptron.backends.fock.steps import Detector
from cvperceptron.backends.fock.truncation import (
    MAX_AMPLITUDES,
    TruncationTracker,
    summarize_trackers,
)
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.numerics.entanglement import FockFactor
from cvperceptron.numerics.fock.basis import Indices
from cvperceptron.support.types import Complexes, Floats

_MAX_IMPURITY = 1e-10
"""A state is pure if its largest eigenvalue is within this of 1."""


class FockFinalState(FinalState):
    """A final state whose displacements stay deferred until a query needs photon numbers."""

    def __init__(
        self,
        task: SimulationTask,
        components: list[Component],
        original_task: SimulationTask | None = None,
    ) -> None:
        """Simulate `task`. If it rewrites `original_task`, that sets the probability's units."""
        self._wires = task.modes
        self._components = [
            refinement.run_at_best_precision(
                component, partial(mixed_state.run_steps, progress=task.progress)
            )
            for component in components
        ]
        self._component_by_wire = {wire: kets for kets in self._components for wire in kets.wires}
        trackers = [kets.tracker for kets in self._components]
        probability = math.prod(tracker.probability for tracker in trackers)
        super().__init__(original_task or task, probability, summarize_trackers(trackers))

    @cached_property
    def _flushed_components(self) -> list[KetEnsemble]:
        """The components with their frames applied to the amplitudes."""
        return [_reduce_and_flush(kets, kets.wires) for kets in self._components]

    def _reduce_to_modes(self, modes: list[int]) -> list[KetEnsemble]:
        """Return the components of `modes`, with other modes traced out and frames applied."""
        if len(modes) == self.num_modes:
            return self._flushed_components
        wires = [self._wires[mode] for mode in modes]
        return [
            _reduce_and_flush(kets, wires)
            for kets in dict.fromkeys(map(self._component_by_wire.__getitem__, wires))
        ]

    def _compute_tensor_product(
        self,
        components: Sequence[KetEnsemble],
        modes: Sequence[int],
        build_tensor: Callable[[KetEnsemble], Complexes],
        axes_per_mode: int = 1,
    ) -> Complexes:
        """Return the outer product of each component's tensor, with axes ordered by `modes`."""
        positions = {
            wire: i for i, wire in enumerate(wire for kets in components for wire in kets.wires)
        }
        axes = [
            axes_per_mode * positions[self._wires[mode]] + i
            for mode in modes
            for i in range(axes_per_mode)
        ]
        return np.transpose(
            reduce(np.multiply.outer, map(build_tensor, components), np.ones((), complex)), axes
        )

    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        keys = [
            (self._wires[mode], is_imaginary) for is_imaginary in (False, True) for mode in modes
        ]
        means, covariance = np.zeros(len(keys)), np.zeros((len(keys), len(keys)))
        indices: dict[KetEnsemble, list[int]] = {}
        for i, (wire, _) in enumerate(keys):
            indices.setdefault(self._component_by_wire[wire], []).append(i)
        for kets, key_indices in indices.items():
            kets = _copy_with_new_tracker(kets)
            products = (moments.apply_quadrature(kets, *keys[i]) for i in key_indices)
            means[key_indices], covariance[np.ix_(key_indices, key_indices)] = (
                moments.compute_joint_moments(
                    moments.stack_products(kets, products, len(key_indices))
                )
            )
        return means, covariance

    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        def build_matrix(kets: KetEnsemble) -> Complexes:
            n, columns = len(kets.wires), _to_dense_tensor(kets, kets.amplitudes, cutoff)
            columns = columns.reshape(-1, kets.n_columns)
            square = (columns @ columns.conj().T).reshape([cutoff] * 2 * n)
            return square.transpose(np.arange(2 * n).reshape(2, n).T.ravel())

        return self._compute_tensor_product(self._reduce_to_modes(modes), modes, build_matrix, 2)

    def _compute_ket(self, cutoff: int) -> Complexes | None:
        if not self.is_pure:
            return None

        def build_ket(kets: KetEnsemble) -> Complexes:
            return _to_dense_tensor(kets, kets.amplitudes @ _find_dominant_ket(kets)[1], cutoff)

        return self._compute_tensor_product(
            self._flushed_components, range(self.num_modes), build_ket
        )

    @cached_property
    def is_pure(self) -> bool:
        """Whether the state is pure."""
        return all(_find_dominant_ket(kets)[0] > 1 - _MAX_IMPURITY for kets in self._components)

    def _compute_probabilities(self, cutoff: int) -> Floats:
        def build_probabilities(kets: KetEnsemble) -> Complexes:
            return _to_dense_tensor(kets, np.square(np.abs(kets.amplitudes)).sum(axis=1), cutoff)

        return self._compute_tensor_product(
            self._flushed_components, range(self.num_modes), build_probabilities
        ).real

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        return float(self._compute_pattern_probabilities(np.array([pattern]))[0])

    def _compute_pattern_probabilities(self, patterns: NDArray[np.int64]) -> Floats:
        probabilities = np.ones(len(patterns))
        for kets in (kets for kets in self._flushed_components if kets.wires):
            indices = kets.basis.get_indices(patterns.T[[*map(self._wires.index, kets.wires)]])
            is_inside = indices < len(kets.amplitudes)
            amplitudes = kets.amplitudes[indices[is_inside]]
            probabilities[is_inside] *= np.square(np.abs(amplitudes)).sum(axis=1)
            probabilities[~is_inside] = 0
        return probabilities

    def _factorize_state(self, modes: list[int], *, is_basis_free: bool) -> list[FockFactor]:
        components = (
            dict.fromkeys(self._component_by_wire[self._wires[mode]] for mode in modes)
            if is_basis_free
            else self._reduce_to_modes(modes)
        )
        return [
            FockFactor(
                tuple(map(self._wires.index, kets.wires)),
                kets.basis.photons[:, : len(kets.amplitudes)].T,
                kets.amplitudes,
            ).normalize_trace()
            for kets in components
            if kets.wires
        ]

    def _compute_diagonal_expectation(self, modes: list[int], values: Floats) -> float:
        padded = np.append(values, 0.0)
        return math.prod(
            float(probabilities @ padded.take(n, mode="clip").prod(axis=0))
            for n, probabilities in self._compute_component_distributions(modes)
        )

    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        values, overlap = dict(zip(self._wires, alphas, strict=True)), 1.0
        for kets in map(_copy_with_new_tracker, self._components):
            for wire in kets.wires:
                kets.flush_frame(wire, shift=False)
                detector = Detector(wire, complex)
                bras, _ = detectors.compute_bras(
                    detector, kets.frames[wire], values[wire], kets.cutoff
                )
                kets = kets.project_on_bras(
                    wire, np.arange(kets.n_columns), bras.repeat(kets.n_columns, 1)
                )
            overlap *= float(kets.compute_norms().sum())
        return overlap

    def _compute_parity(self, modes: list[int]) -> float:
        return math.prod(
            float(probabilities @ (-1.0) ** n.sum(axis=0))
            for n, probabilities in self._compute_component_distributions(modes)
        )

    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        products = [
            (n.prod(axis=0, dtype=float), probabilities)
            for n, probabilities in self._compute_component_distributions(modes)
        ]
        mean, square = (
            math.prod(float(probabilities @ n**k) for n, probabilities in products) for k in (1, 2)
        )
        return mean, square

    def _compute_component_distributions(self, modes: list[int]) -> list[tuple[Indices, Floats]]:
        """Return, per component, the photons of `modes` in each basis state and its probability."""
        wires, distributions = {self._wires[mode] for mode in modes}, []
        for kets in map(_copy_with_new_tracker, self._components):
            if axes := [i for i, wire in enumerate(kets.wires) if wire in wires]:
                for i in axes:
                    kets.flush_frame(kets.wires[i])
                probabilities = np.square(np.abs(kets.amplitudes)).sum(axis=1)
                distributions.append(
                    (kets.basis.photons[axes, : len(probabilities)], probabilities)
                )
        return distributions

    def _compute_mode_probabilities(self, mode: int, cutoff: int) -> Floats:
        ((photons, probabilities),) = self._compute_component_distributions([mode])
        return np.bincount(photons[0], probabilities, cutoff)[:cutoff].astype(float)

    def _get_mode(self, mode: int) -> states.State:
        (kets,) = (kets for kets in self._reduce_to_modes([mode]) if kets.wires)
        return _to_mode_state(kets)

    def _get_centred_mode(self, mode: int) -> tuple[states.State, complex]:
        wire = self._wires[mode]
        kets = self._component_by_wire[wire]
        frame = kets.frames[wire]
        centred = replace(kets, frames=kets.frames | {wire: frame._replace(shift=0j)})
        return _to_mode_state(_reduce_and_flush(centred, [wire])), complex(frame.shift)


def _to_mode_state(kets: KetEnsemble) -> states.State:
    """Return a one-mode ensemble without a frame as a `State`."""
    return states.density_matrix(kets.amplitudes @ kets.amplitudes.conj().T)


def _copy_with_new_tracker(kets: KetEnsemble) -> KetEnsemble:
    """Return a copy that may grow to `MAX_AMPLITUDES`, and records its own lost norm."""
    return replace(kets, tracker=TruncationTracker(kets.tracker.tolerance, MAX_AMPLITUDES)).copy()


def _reduce_and_flush(kets: KetEnsemble, wires: Sequence[int]) -> KetEnsemble:
    """Return a copy of the reduced state of `wires`, with their frames applied."""
    kets = _copy_with_new_tracker(kets)
    for wire in set(kets.wires).difference(wires):
        kets = channels.trace_out(kets, wire)
    for wire in kets.wires:
        kets.flush_frame(wire, rotation=True)
    return kets


def _find_dominant_ket(kets: KetEnsemble) -> tuple[float, Complexes]:
    """Return the largest eigenvalue of the state, and its eigenvector in terms of the columns."""
    if kets.n_columns == 1:
        return 1.0, np.ones(1, dtype=complex)
    weights, vectors = np.linalg.eigh(kets.amplitudes.conj().T @ kets.amplitudes)
    return weights[-1] / weights.sum(), vectors[:, -1]


def _to_dense_tensor(kets: KetEnsemble, values: Complexes, cutoff: int) -> Complexes:
    """Return `values`, whose first axis is the basis, with one axis of length `cutoff` per wire."""
    photons = kets.basis.photons[:, : len(values)]
    is_inside = (photons < cutoff).all(axis=0)
    if not kets.wires:
        return values[0]
    dense = np.zeros((cutoff,) * len(photons) + values.shape[1:], dtype=values.dtype)
    dense[tuple(photons[:, is_inside])] = values[is_inside]
    return dense
