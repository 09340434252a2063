"""The photon-number queries on the final state of photons in linear optics."""

import math
from collections.abc import Sequence
from typing import NoReturn, override

import numpy as np

from cvperceptron.backends.counting.photon_network import (
    ZERO_PROBABILITY,
    PhotonMarginal,
    PhotonNetwork,
)
from cvperceptron.backends.photon_distribution import PhotonDistribution, enumerate_patterns
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.state_calculations import check_array_memory
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.numerics.linear_optics import Levels, compute_pattern_indices
from cvperceptron.support.types import Complexes, Floats


def collect_levels(levels: Levels, mode_count: int) -> PhotonDistribution:
    """Return the distribution of `levels`, without the totals that never occur."""
    totals = tuple(n for n, level in levels.items() if level.sum() > ZERO_PROBABILITY)
    parts = [levels[n] for n in totals] or [np.empty(0)]
    return PhotonDistribution(
        np.concatenate(parts) if len(parts) > 1 else parts[0], mode_count, totals
    )


def look_up_patterns(levels: Levels, patterns: Integers) -> Floats:
    """Return the probability of each row of `patterns`; 0 if `levels` lacks its total."""
    totals, result = patterns.sum(axis=1), np.zeros(len(patterns))
    for total, level in levels.items():
        rows = totals == total
        result[rows] = level[compute_pattern_indices(patterns[rows])]
    return result


class PhotonState(FinalState):
    """The last outputs of a `PhotonNetwork`, with photon numbers summed over internal modes."""

    def __init__(self, task: SimulationTask, network: PhotonNetwork) -> None:
        self._network = network
        self._outputs = range(len(network.transfer) - len(task.modes), len(network.transfer))
        self._levels: tuple[int, Levels] = -1, {}
        """The largest total for which all modes have been evaluated, and the result."""
        super().__init__(task, network.probability)

    def _list_patterns(self, modes: Sequence[int]) -> tuple[Integers, Floats]:
        """Return the patterns of `modes` and their probabilities."""
        levels = PhotonMarginal(self._network, [self._outputs[m] for m in modes]).compute_levels()
        patterns = enumerate_patterns(len(modes), levels).astype(np.int64)
        return patterns, np.concatenate([*levels.values()])

    @override
    def _compute_photon_distribution(self, max_photons: int | None) -> PhotonDistribution:
        levels = PhotonMarginal(self._network, self._outputs, max_photons).compute_levels()
        return collect_levels(levels, self.num_modes)

    @override
    def _compute_pattern_probabilities(self, patterns: Integers) -> Floats:
        max_photons = min(int(patterns.sum(axis=1).max()), self._network.max_photons)
        if max_photons > self._levels[0]:
            marginal = PhotonMarginal(self._network, self._outputs, max_photons)
            # A quick distribution is kept, since a loop over patterns is likely to follow.
            if (
                marginal.seconds
                > 0.1 + len(patterns) * self._create_pattern_marginal(patterns[0]).seconds
            ):
                return np.array(
                    [self._compute_marginal_probability(pattern) for pattern in patterns]
                )
            self._levels = max_photons, marginal.compute_levels()
        return look_up_patterns(self._levels[1], patterns)

    def _create_pattern_marginal(self, pattern: Integers) -> PhotonMarginal:
        """Return the marginal of the occupied modes of `pattern`, with vacuum in the others."""
        outputs = np.array(self._outputs)
        occupied, empty = outputs[pattern > 0].tolist(), outputs[pattern == 0].tolist()
        return PhotonMarginal(self._network, occupied, int(pattern.sum()), empty)

    def _compute_marginal_probability(self, pattern: Integers) -> float:
        levels = self._create_pattern_marginal(pattern).compute_levels()
        return float(look_up_patterns(levels, pattern[None, pattern > 0])[0])

    @override
    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        return float(self._compute_pattern_probabilities(np.array([pattern]))[0])

    def _tabulate_modes(self, modes: Sequence[int], cutoff: int) -> Floats:
        """Return the probabilities below `cutoff`, with one axis for each of `modes`."""
        check_array_memory(cutoff, len(modes))
        (patterns, probabilities), result = (
            self._list_patterns(modes),
            np.zeros([cutoff] * len(modes)),
        )
        rows = patterns.max(axis=1) < cutoff
        result[tuple(patterns[rows].T)] = probabilities[rows]
        return result

    @override
    def _compute_probabilities(self, cutoff: int) -> Floats:
        return self._tabulate_modes(range(self.num_modes), cutoff)

    @override
    def _compute_mode_probabilities(self, mode: int, cutoff: int) -> Floats:
        return self._tabulate_modes([mode], cutoff)

    @override
    def _compute_photon_moments(self, mode: int) -> tuple[float, float]:
        if self._network.heralds:
            mean, mean_square = self._compute_photon_product([mode])
            return mean, max(mean_square - mean**2, 0.0)
        (means, covariance), output = self._network.compute_count_moments(), self._outputs[mode]
        return float(means[output]), max(float(covariance[output, output]), 0.0)

    @override
    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        patterns, probabilities = self._list_patterns(modes)
        products = patterns.prod(axis=1, dtype=float)
        return float(probabilities @ products), float(probabilities @ products**2)

    @override
    def _compute_parity(self, modes: list[int]) -> float:
        levels = PhotonMarginal(self._network, [self._outputs[m] for m in modes]).compute_levels()
        return math.fsum((-1) ** n * level.sum() for n, level in levels.items())

    @override
    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        if alphas.any():
            self._raise_unsupported_query("the overlap with a coherent state")
        return self._compute_pattern_probability([0] * self.num_modes)

    @override
    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        self._raise_unsupported_query("a quadrature")

    @override
    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        self._raise_unsupported_query("a density matrix")

    @override
    def _compute_ket(self, cutoff: int) -> Complexes | None:
        self._raise_unsupported_query("a ket")

    def _raise_unsupported_query(self, quantity: str) -> NoReturn:
        raise UnsupportedCircuitError(
            f"{quantity} is not available for a PhotonSource with indistinguishability < 1 or "
            "g2 > 0, nor for photons behind a herald with dark_counts or bin_count; use "
            "photon-number queries such as fock_prob, compute_photon_distribution and mean_photon"
        )
