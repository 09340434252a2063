"""Exact photon statistics of Fock inputs and imperfect sources behind linear optics with loss.

Only photons in the common internal state interfere. So a distribution is a mixture, over the
subsets of those photons that are present, of their squared amplitudes convolved with the
independent paths of all other photons. The subsets form a tree, in which the amplitudes are built
on the way down and the other photons are added on the way up.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from cvperceptron.backends.counting.devices import DetectorModel, SourceModel
from cvperceptron.backends.counting.fock_sampler import factor_input_loss
from cvperceptron.backends.limits import check_query_time
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import linear_optics
from cvperceptron.numerics.linear_optics import Levels
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

ZERO_PROBABILITY = 1e-28
"""A herald probability below this consists of squared rounding errors."""
_MAX_ERROR_GAIN = 1e8
"""The largest factor by which the creation operators may amplify a rounding error."""
_MAX_PHOTONS = 1000
_SECONDS_PER_TERM, _SECONDS_PER_ARRAY = 5e-9, 1e-5


class PhotonNetwork:
    """`sources` behind the matrix `transfer` (outputs, sources), with `heralds` on some outputs."""

    def __init__(
        self,
        transfer: Complexes,
        sources: Sequence[SourceModel],
        heralds: Mapping[int, DetectorModel],
    ) -> None:
        self.transfer, self.sources, self.heralds = transfer, sources, heralds
        self.photons = np.array([source.photons for source in sources])
        self.max_photons = sum(source.max_photons for source in sources)

    @cached_property
    def probability(self) -> float:
        """The probability of the heralds."""
        if not self.heralds:
            return 1.0
        total = math.fsum(x.sum() for x in PhotonMarginal(self, []).compute_joint_levels().values())
        return total if total > ZERO_PROBABILITY else 0.0

    def compute_count_moments(self) -> tuple[Floats, Floats]:
        """Return the means and covariance of all outputs' photon numbers, ignoring `heralds`.

        With P = |T|², the mean photon numbers μ, those of the common state c, and f = ⟨n(n - 1)⟩,
        the means are P μ and the covariance |T diag(c) T†|² - P diag(c² + μ² - f) Pᵀ + diag(P μ).
        """
        n, brightness, common_fraction, pair = np.array(self.sources).T
        common, emitted = n * brightness * common_fraction, n * brightness + pair
        probabilities = np.abs(self.transfer) ** 2
        means = probabilities @ emitted
        bunching = np.abs(self.transfer * common @ self.transfer.conj().T) ** 2
        self_terms = common**2 + emitted**2 - n * (n - 1) - 2 * pair
        return means, bunching - probabilities * self_terms @ probabilities.T + np.diag(means)


class PhotonMarginal:
    """The distribution of `outputs`, jointly with no photon in `vacuum_outputs`.

    Loss that commutes to the inputs removes photons there. The rest, and all unobserved outputs,
    become at most one further mode per source, which is summed over.
    """

    def __init__(
        self,
        network: PhotonNetwork,
        outputs: Sequence[int],
        max_photons: int | None = None,
        vacuum_outputs: Sequence[int] = (),
    ) -> None:
        self._network = network
        self._heralds = {i: h for i, h in network.heralds.items() if h.select}
        vacuum_heralds = [i for i in network.heralds if i not in self._heralds]
        self._weight = math.exp(-sum(network.heralds[i].dark_counts for i in vacuum_heralds))
        self._mode_count = mode_count = len(self._heralds) + len(outputs)
        transfer = network.transfer[[*self._heralds, *outputs, *vacuum_outputs, *vacuum_heralds]]
        transmissions, isometry = factor_input_loss(transfer, network.photons)
        rows = np.vstack([isometry[len(transfer) :], isometry[:mode_count]])
        self._columns = np.ascontiguousarray(rows.T, dtype=complex)
        """The amplitudes from each source to the lost modes, the heralds and the outputs."""
        self._paths = np.abs(transfer.T) ** 2
        self._branches = [
            source.list_branches(transmission)
            for source, transmission in zip(network.sources, transmissions.tolist(), strict=True)
            if source.photons <= _MAX_PHOTONS
        ]
        self._max_output_photons = math.inf if max_photons is None else max_photons
        self._max_photons = self._max_output_photons + sum(
            (h.select or 0) if h.max_count == math.inf else math.inf for h in self._heralds.values()
        )

    @cached_property
    def _cost(self) -> tuple[float, float]:
        """The estimated seconds and bytes; infinite if rounding errors could dominate."""
        network, width = self._network, self._columns.shape[1]
        photons = network.photons.tolist()
        log_gain = (math.lgamma(sum(photons) + 1) - sum(math.lgamma(n + 1) for n in photons)) / 2
        if log_gain > math.log(_MAX_ERROR_GAIN) or network.max_photons > _MAX_PHOTONS:
            return math.inf, math.inf

        def count_entries(photon_count: float, mode_count: int) -> float:
            n = int(photon_count)
            return float(min(math.comb(n + max(mode_count, 1) - 1, n), 10**100))

        seconds, byte_count, remaining = 0.0, 0.0, network.max_photons
        node_counts = {0: 1.0}
        """The number of nodes at the present depth of the tree, by their common photons."""
        for source, branches in zip(network.sources, self._branches, strict=True):
            children: dict[int, float] = {}
            is_mixed = sum(map(np.count_nonzero, branches)) > 1
            for n, node_count in node_counts.items():
                total = min(n + remaining, self._max_photons)
                if is_mixed:
                    entries = count_entries(total, self._mode_count + 1)
                    terms = entries * (2 + min(total, self._mode_count)) * source.max_photons
                    cost = _SECONDS_PER_TERM / 4 * terms + _SECONDS_PER_ARRAY * total
                    seconds, byte_count = seconds + node_count * cost, max(byte_count, 56 * entries)
                for k, probabilities in enumerate(branches):
                    if k:
                        entries = count_entries(n + k, width)
                        cost = _SECONDS_PER_TERM * entries * min(n + k, width) + _SECONDS_PER_ARRAY
                        seconds += node_count * cost
                        byte_count = max(byte_count, 40 * entries)
                    if any(probabilities):
                        children[n + k] = children.get(n + k, 0.0) + node_count
            node_counts, remaining = children, remaining - source.max_photons
        lost_count = width - self._mode_count
        seconds += sum(
            c * lost_count * n * n * _SECONDS_PER_ARRAY / 6 for n, c in node_counts.items()
        )
        return seconds, byte_count

    @property
    def seconds(self) -> float:
        """The estimated run time of `compute_levels`, without the herald probability."""
        return self._cost[0]

    def compute_levels(self) -> Levels:
        """Return the probabilities conditioned on the heralds."""
        if not (probability := self._network.probability):
            raise ValueError("the selected outcomes never happen: their probability is 0")
        levels = self.compute_joint_levels()
        for level in levels.values() if probability != 1 else ():
            level /= probability
        return levels

    def compute_joint_levels(self) -> Levels:
        """Return the joint probabilities of the patterns and the heralds, by ascending total."""
        seconds, byte_count = self._cost
        description = (
            f"the distribution of {self._network.max_photons:,} photons in "
            f"{self._mode_count:,} mode(s)"
        )
        if seconds == math.inf:
            raise UnsupportedCircuitError(f"{description} is too large or ill-conditioned")
        check_query_time(seconds, description)
        machine.check_memory(description, byte_count, "use fewer photons or modes, or draw shots")
        levels = self._expand_sources(0, np.ones(1, complex), 0)
        for index, herald in enumerate(self._heralds.values()):
            (response,) = herald.compute_response(herald.select or 0, max(levels, default=0) + 1)
            levels = linear_optics.contract_first_mode(levels, self._mode_count - index, response)
        for level in levels.values() if self._weight != 1 else ():
            level *= self._weight
        return {n: levels[n] for n in sorted(levels) if n <= self._max_output_photons}

    def _expand_sources(self, index: int, amplitudes: Complexes, photon_count: int) -> Levels:
        """Return the distribution of `amplitudes` together with the sources from `index` on."""
        if index == len(self._branches):
            pairs = amplitudes.view(float).reshape(-1, 2)
            levels = {photon_count: np.einsum("ij,ij->i", pairs, pairs)}
            for width in range(self._columns.shape[1], self._mode_count, -1):
                levels = linear_optics.contract_first_mode(levels, width, np.ones(photon_count + 1))
            return {n: level for n, level in levels.items() if n <= self._max_photons}
        by_other_photons: list[Levels] = [{}, {}, {}]
        for k, probabilities in enumerate(branches := self._branches[index]):
            if k:
                amplitudes = linear_optics.apply_creation_operator(
                    amplitudes, photon_count + k - 1, self._columns[index] / math.sqrt(k)
                )
            if any(probabilities):
                levels = self._expand_sources(index + 1, amplitudes, photon_count + k)
                if probabilities == [1, 0, 0] and sum(map(any, branches)) == 1:
                    return levels
                for total, probability in zip(by_other_photons, probabilities, strict=True):
                    linear_optics.accumulate_levels(total, levels, probability)
        paths, result = self._paths[index], by_other_photons.pop()
        loss = 1 - paths.sum()
        while by_other_photons:  # Horner's rule, in the operation that adds one photon.
            result = linear_optics.add_distinguishable_photon(
                result, paths[: self._mode_count].copy(), loss * (loss > 1e-14), self._max_photons
            )
            linear_optics.accumulate_levels(result, by_other_photons.pop(), 1.0)
        return result
