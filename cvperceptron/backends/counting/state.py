"""The final state of Gaussian and Fock inputs behind Gaussian gates, given counts and clicks."""

import math
from contextlib import suppress
from functools import cached_property, partial
from typing import override

import numpy as np

from cvperceptron.backends.counting.compilation import CompiledCircuit
from cvperceptron.backends.counting.heralded_state import HeraldedState
from cvperceptron.backends.counting.photon_network import PhotonMarginal
from cvperceptron.backends.counting.photon_state import collect_levels, look_up_patterns
from cvperceptron.backends.limits import MAX_QUERY_SECONDS, check_query_time
from cvperceptron.backends.photon_distribution import PhotonDistribution
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import hermite
from cvperceptron.numerics.generating_function import GeneratingFunction
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.states import State
from cvperceptron.states.named import build_converged_state
from cvperceptron.support.types import Complexes, Floats

_PATTERN_SECONDS = 1e-3
"""The typical time of one separate pattern."""

_MAX_DOUBLED_PHOTONS = 6
"""Above this many herald photons, a density matrix is tried first for the purity."""


class CountingState(FinalState):
    """A state without truncation, whose queries are evaluated on demand from loop hafnians."""

    def __init__(self, task: SimulationTask, compiled: CompiledCircuit) -> None:
        self._compiled, self._first_mode = compiled, len(compiled.mode_detectors)
        self._output_modes = list(range(self._first_mode, self._first_mode + len(task.modes)))
        self._max_photons = sum(compiled.photons.values()) if compiled.is_passive else None
        """The total input photon number for linear optics, and otherwise None."""
        herald_probability = self._heralded.probability if task.selected else 1.0
        compiled.check_herald_resolution(herald_probability)
        density = 1.0 if compiled.is_passive else compiled.gaussian_state[1]
        super().__init__(task, herald_probability * density)

    @cached_property
    def _heralded(self) -> HeraldedState:
        return self._compiled.create_heralded_state()

    def _create_marginal(self, max_photons: int | None) -> PhotonMarginal | None:
        """Return the route that adds one photon at a time, if the circuit is linear optics."""
        if not self._compiled.is_passive:
            return None
        network = self._compiled.photon_network
        outputs = range(len(self._compiled.counters), len(network.transfer))
        return PhotonMarginal(network, outputs, max_photons)

    @override
    def _compute_photon_distribution(self, max_photons: int | None) -> PhotonDistribution:
        marginal = self._create_marginal(max_photons)
        if marginal and marginal.seconds < MAX_QUERY_SECONDS:
            return collect_levels(marginal.compute_levels(), self.num_modes)
        return super()._compute_photon_distribution(max_photons)

    @override
    def _compute_pattern_probabilities(self, patterns: Integers) -> Floats:
        marginal = self._create_marginal(int(patterns.sum(axis=1).max()))
        if marginal and marginal.seconds < min(_PATTERN_SECONDS * len(patterns), MAX_QUERY_SECONDS):
            return look_up_patterns(marginal.compute_levels(), patterns)
        return super()._compute_pattern_probabilities(patterns)

    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        means, covariance = self._heralded.compute_moments(
            [self._first_mode + mode for mode in modes]
        )
        order = np.arange(len(means)).reshape(-1, 2).T.ravel()
        return means[order], covariance[np.ix_(order, order)]

    def _compute_photon_moments(self, mode: int) -> tuple[float, float]:
        mean, variance = self._heralded.compute_photon_moments(self._first_mode + mode)
        # Under a strong displacement, the variance is the small difference of huge numbers.
        return (
            (mean, variance)
            if mean < 1e5 or variance > 1e-5 * mean**2
            else super()._compute_photon_moments(mode)
        )

    def _compute_parity(self, modes: list[int]) -> float:
        return self._heralded.compute_parity([self._first_mode + mode for mode in modes])

    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        return self._heralded.compute_photon_product([self._first_mode + mode for mode in modes])

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        return self._heralded.compute_pattern_probability(
            dict(zip(self._output_modes, pattern, strict=True))
        )

    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        shift = -math.sqrt(2) * np.ascontiguousarray(alphas).view(float)
        return self._heralded.displace_modes(self._output_modes, shift).compute_pattern_probability(
            dict.fromkeys(self._output_modes, 0)
        )

    def _get_centred_mode(self, mode: int) -> tuple[State, complex]:
        means = self._compute_moments([mode])[0]
        centred = self._heralded.displace_modes([self._first_mode + mode], -means)
        return build_converged_state(
            partial(self._compute_reduced_matrix, centred, [mode])
        ), complex(*means) / math.sqrt(2)

    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        return self._compute_reduced_matrix(self._heralded, modes, cutoff)

    def _compute_reduced_matrix(
        self, state: HeraldedState, modes: list[int], cutoff: int
    ) -> Complexes:
        """Return the density matrix of `modes` of `state`, with two indices per mode."""
        k = len(modes)
        matrix = sum(
            weight
            * self._compute_array(
                function, [*herald_counts, *[None] * k] * 2, cutoff, is_density_matrix=True
            )
            for weight, function, herald_counts in state.expand_terms(
                [self._first_mode + m for m in modes]
            )
        )
        return np.transpose(matrix, np.arange(2 * k).reshape(2, k).T.ravel())

    def _compute_probabilities(self, cutoff: int) -> Floats:
        if self._ket_term:
            return super()._compute_probabilities(cutoff)
        patterns, result = (
            self._enumerate_patterns(self.num_modes, cutoff),
            np.zeros((cutoff,) * self.num_modes),
        )
        for weight, function, herald_counts in self._heralded.expand_terms(self._output_modes):
            counts = np.tile(np.hstack([np.tile(herald_counts, (len(patterns), 1)), patterns]), 2)
            shape = counts.max(axis=0) + 1
            if hermite.estimate_table_seconds(shape) < (
                seconds := _estimate_elements_seconds(function, counts)
            ):
                values = function.compute_table(shape)[tuple(counts.T)]
            else:
                values = _compute_elements(function, counts, seconds)
            result[tuple(patterns.T)] += weight * values.real
        return result.clip(0)

    @cached_property
    def _ket_term(self) -> tuple[float, GeneratingFunction, Integers] | None:
        """The normalisation, ket function and herald counts, if the unconditional state is pure."""
        (weight, function, herald_counts), *others = self._heralded.expand_terms(self._output_modes)
        ket = function.get_ket_function() if function.is_pure and not others else None
        return None if ket is None else (math.sqrt(weight), ket, herald_counts)

    @cached_property
    @override
    def is_pure(self) -> bool:
        return bool(self._ket_term) or self._heralded.compute_purity(self._output_modes) > 1 - 1e-9

    def _compute_ket(self, cutoff: int) -> Complexes | None:
        free = [None] * self.num_modes
        if self._ket_term:
            root, function, herald_counts = self._ket_term
            return root * self._compute_array(function, [*herald_counts, *free], cutoff)
        if not self.is_pure:
            return None
        # Any column of ρ = |ψ⟩⟨ψ| is the ket times a number; the largest is the most accurate.
        probabilities = self._compute_probabilities(cutoff)
        bra = np.unravel_index(probabilities.argmax(), probabilities.shape)
        column = sum(
            weight
            * self._compute_array(
                function, [*herald_counts, *free, *herald_counts, *map(int, bra)], cutoff
            )
            for weight, function, herald_counts in self._heralded.expand_terms(self._output_modes)
        )
        return np.asarray(column) / math.sqrt(probabilities[bra] or 1.0)

    def _enumerate_patterns(self, n_modes: int, cutoff: int) -> Integers:
        """Return the patterns below `cutoff` with at most the input photon number in total."""
        patterns = np.zeros((1, 0), np.int64)
        for _ in range(n_modes):
            capacity = (
                np.full(len(patterns), cutoff)
                if self._max_photons is None
                else self._max_photons + 1 - patterns.sum(axis=1)
            )
            rows, counts = np.nonzero(np.arange(cutoff) < capacity[:, None])
            patterns = np.column_stack([patterns[rows], counts])
        return patterns

    def _compute_array(
        self,
        function: GeneratingFunction,
        fixed_counts: list[int | None],
        cutoff: int,
        is_density_matrix: bool = False,
    ) -> Complexes:
        """Return the elements at `fixed_counts`, with one axis for each None.

        One Hermite table holds them all, but also has an axis per herald, so single elements may be
        cheaper.
        """
        free = [i for i, count in enumerate(fixed_counts) if count is None]
        size = cutoff if self._max_photons is None else min(cutoff, self._max_photons + 1)
        patterns = self._enumerate_patterns(len(free) // (1 + is_density_matrix), size)
        shape = np.array([size if count is None else count + 1 for count in fixed_counts])
        counts = np.array([count or 0 for count in fixed_counts])
        result = np.zeros((cutoff,) * len(free), complex)
        if (table_seconds := hermite.estimate_table_seconds(shape)) < 1e-4 * len(patterns) or (
            table_seconds < 1e-4 * len(patterns) ** 2 and is_density_matrix
        ):
            index = tuple(slice(None) if count is None else count for count in fixed_counts)
            result[(slice(size),) * len(free)] = function.compute_table(shape)[index]
            return result
        if is_density_matrix:
            totals = patterns.sum(axis=1)
            check_query_time(1e-4 * len(patterns) ** 2 / size, "this density matrix")
            # Linear optics leaves no coherence between different numbers of photons.
            ket, bra = np.nonzero((totals[:, None] == totals) | (self._max_photons is None))
            patterns = np.hstack([patterns[ket], patterns[bra]])
        counts = np.tile(counts, (len(patterns), 1))
        counts[:, free] = patterns
        result[tuple(patterns.T)] = _compute_elements(
            function, counts, _estimate_elements_seconds(function, counts)
        )
        return result

    def _compute_purity(self, modes: list[int]) -> float:
        if len(modes) == self.num_modes and self._ket_term:
            return 1.0
        # Two copies of the state need no cutoff, but double the photons in each hafnian.
        indices = [self._first_mode + mode for mode in modes]
        terms = self._heralded.expand_terms(indices)
        if math.log2(len(terms)) + terms[-1][2].sum() > _MAX_DOUBLED_PHOTONS:
            with suppress(UnsupportedCircuitError):
                return super()._compute_purity(modes)
        return self._heralded.compute_purity(indices)


def _estimate_elements_seconds(function: GeneratingFunction, counts: Integers) -> float:
    """Return the estimated time for the elements at all rows of `counts`, from nine rows."""
    probes = counts[np.linspace(0, len(counts) - 1, 9).astype(int)]
    return len(counts) * float(np.mean([function.estimate_seconds(row) for row in probes]))


def _compute_elements(function: GeneratingFunction, counts: Integers, seconds: float) -> Complexes:
    """Return the element at each row of `counts`, after checking the time limit."""
    check_query_time(seconds, f"these {len(counts):,} entries")
    return np.array([function.compute_element(row) for row in counts])
