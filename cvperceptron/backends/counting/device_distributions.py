"""The outcome distributions of circuits with imperfect sources or detectors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends import limits
from cvperceptron.backends.counting import photon_clicks
from cvperceptron.backends.counting.compilation import CompiledCircuit
from cvperceptron.backends.counting.devices import DetectorModel
from cvperceptron.backends.counting.distribution import (
    MAX_HERALD_SECONDS,
    CountingDistribution,
    SamplingStrategy,
)
from cvperceptron.backends.counting.fock_sampler import FockInputSampler
from cvperceptron.backends.counting.photon_network import PhotonMarginal, PhotonNetwork
from cvperceptron.backends.photon_distribution import enumerate_patterns
from cvperceptron.circuit import Options
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Floats

_MAX_TABLE_SECONDS = 20
_MAX_UNCOMPARED_SECONDS = 0.01
"""Below this time, the click moments are not compared with the cost of a distribution."""


def create_distribution(compiled: CompiledCircuit) -> CountingDistribution:
    """Return the distribution of the class that suits the sources and detectors of `compiled`."""
    if compiled.needs_photon_network:
        return NetworkDistribution(compiled)
    if compiled.herald_dark_counts:
        return DarkHeraldDistribution(compiled)
    return CountingDistribution(compiled)


class _RejectionSampler:
    """Draws which photons are in the common state. Only those need permanents."""

    def __init__(self, network: PhotonNetwork) -> None:
        self._network = network
        _, self._brightness, common_fraction, self._pair = np.array(network.sources).T
        self._common = self._brightness * common_fraction
        self.common_sampler = FockInputSampler(network.transfer, network.photons, [], self._common)
        # Source j has the thresholds from j to j + 1, where the last interval is loss.
        paths = np.cumsum(np.abs(network.transfer.T) ** 2, axis=1).clip(max=1)
        paths = np.column_stack([paths, np.ones(len(paths))])
        self._thresholds = (paths + np.arange(len(paths))[:, None]).ravel()

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the photon numbers of the trials among `shots` that pass the heralds."""
        output_count, uniform = len(self._network.transfer), rng.random((shots, len(self._common)))
        counts = self.common_sampler.draw_counts(rng, shots, stop, uniform < self._common)
        counts = counts[:, :output_count]
        is_emitted = uniform < self._brightness
        masks = [is_emitted & (uniform >= self._common)]
        if self._pair.any():
            masks.append(is_emitted & (rng.random(uniform.shape) * self._brightness < self._pair))
        for mask in masks:
            rows, sources = np.nonzero(mask)
            indices = self._thresholds.searchsorted(sources + rng.random(len(rows)), side="right")
            outputs = indices - sources * (output_count + 1)
            is_detected = outputs < output_count
            np.add.at(counts, (rows[is_detected], outputs[is_detected]), 1)
        for output, herald in self._network.heralds.items():
            counts = counts[herald.draw_outcomes(counts[:, output], rng) == herald.select]
        return counts, np.empty((len(counts), 0))


class _TableSampler:
    """Draws from the conditional distribution of `outputs`, at any herald probability."""

    def __init__(self, marginal: PhotonMarginal, outputs: list[int], output_count: int) -> None:
        self._marginal, self._outputs, self._output_count = marginal, outputs, output_count

    @cached_property
    def _table(self) -> tuple[np.ndarray, Floats]:
        levels = self._marginal.compute_levels()
        cumulative = np.concatenate([*levels.values()]).cumsum()
        return enumerate_patterns(len(self._outputs), levels), cumulative[:-1] / cumulative[-1]

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the photon numbers of `shots` shots, with zeros for the heralds."""
        counts = np.zeros((shots, self._output_count), np.int64)
        if self._outputs:
            patterns, cumulative = self._table
            counts[:, self._outputs] = patterns[cumulative.searchsorted(rng.random(shots), "right")]
        return counts, np.empty((shots, 0))


class NetworkDistribution(CountingDistribution):
    """The outcomes of photons in linear optics, with imperfect sources or detectors."""

    @cached_property
    def _detectors(self) -> dict[int, DetectorModel]:
        """The detectors without `select`, by their output of the network."""
        models = enumerate(self.compiled.detector_models.values())
        return {output: model for output, model in models if model.select is None}

    @cached_property
    @override
    def strategy(self) -> SamplingStrategy:
        network, acceptance = self.compiled.photon_network, 1.0
        sampler = _RejectionSampler(network)
        trial_seconds = sampler.common_sampler.seconds + 3e-8 * sum(network.transfer.shape)
        if network.heralds and PhotonMarginal(network, []).seconds > MAX_HERALD_SECONDS:
            acceptance = _approximate_herald_probability(network)
        elif network.heralds and not (acceptance := network.probability):
            raise ValueError("the selected outcomes never happen: their probability is 0")
        if acceptance < 0.1:
            outputs, shots = list(self._detectors), self.compiled.task.shots
            marginal = PhotonMarginal(network, outputs)
            if marginal.seconds < min(shots * trial_seconds / acceptance, _MAX_TABLE_SECONDS):
                table_sampler = _TableSampler(marginal, outputs, len(network.transfer))
                return SamplingStrategy(table_sampler, 2e-7, 1.0)
        return SamplingStrategy(sampler, trial_seconds, acceptance)

    @cached_property
    def _marginals(self) -> list[tuple[Sequence[int], PhotonMarginal]]:
        """The cheaper of all outputs together and each pair, or nothing for the closed form."""
        network, outputs = self.compiled.photon_network, list(self._detectors)
        if not network.heralds and all(d.max_count == math.inf for d in self._detectors.values()):
            return []
        joint, pair_count = PhotonMarginal(network, outputs), math.comb(len(outputs), 2)
        if (
            pair_count < 2
            or joint.seconds <= pair_count * PhotonMarginal(network, outputs[:2]).seconds
        ):
            return [(outputs, joint)] if outputs else []
        pairs = itertools.combinations(outputs, 2)
        return [(pair, PhotonMarginal(network, pair)) for pair in pairs]

    @override
    def estimate_moment_seconds(self) -> float:
        seconds = self._click_seconds
        if seconds > _MAX_UNCOMPARED_SECONDS:
            seconds = min(seconds, sum(marginal.seconds for _, marginal in self._marginals))
        limits.check_query_time(seconds, "the moments of clicks or heralded counts")
        return 1e-3 + seconds

    @property
    def _click_seconds(self) -> float:
        detectors = [*self._detectors.values()]
        return photon_clicks.estimate_seconds(self.compiled.photon_network, detectors)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        compiled, network = self.compiled, self.compiled.photon_network
        if self._click_seconds <= self.estimate_moment_seconds():
            detectors = [*self._detectors.values()]
            means, covariance = photon_clicks.compute_click_moments(network, detectors)
        else:
            means, covariance = self._compute_output_moments()
        column_means, wires = np.empty(self.shape), list(compiled.counters)
        compiled.task.write_outcomes(column_means, dict(zip(wires, means, strict=True)))
        order = [wires.index(column.wire) for column in compiled.task.columns]
        return column_means, covariance[np.ix_(order, order)]

    def _compute_output_moments(self) -> tuple[Floats, Floats]:
        """Return the moments of the outcomes, in the order of the network's outputs."""
        compiled, network = self.compiled, self.compiled.photon_network
        means, covariance = network.compute_count_moments()
        dark_counts = [model.dark_counts for model in compiled.detector_models.values()]
        means, covariance = means + dark_counts, covariance + np.diag(dark_counts)
        covariance[[*network.heralds]] = covariance[:, [*network.heralds]] = 0
        for outputs, marginal in self._marginals:
            block = np.ix_(outputs, outputs)
            means[list(outputs)], covariance[block] = self._compute_block(outputs, marginal)
        return means, covariance

    def _compute_block(
        self, outputs: Sequence[int], marginal: PhotonMarginal
    ) -> tuple[Floats, Floats]:
        """Return the means and covariance of the outcomes of `outputs`."""
        levels = marginal.compute_levels()
        probabilities = np.concatenate([*levels.values()])
        patterns = enumerate_patterns(len(outputs), levels)
        values, variances = np.empty(patterns.shape[::-1]), np.empty(len(outputs))
        for i, output in enumerate(outputs):
            mean, variance = self._detectors[output].compute_conditional_moments(max(levels) + 1)
            values[i], variances[i] = mean[patterns[:, i]], variance[patterns[:, i]] @ probabilities
        means = values @ probabilities
        values -= means[:, None]
        return means, values * probabilities @ values.T + np.diag(variances)


def _approximate_herald_probability(network: PhotonNetwork) -> float:
    """Return the herald probability for independent Poisson photon numbers."""
    means, probability = network.compute_count_moments()[0], 1.0
    for output, herald in network.heralds.items():
        poisson = herald._replace(dark_counts=herald.dark_counts + means[output])
        probability *= poisson.compute_response(herald.select or 0, 1).item()
    return max(probability, 1e-100)


class DarkHeraldDistribution(CountingDistribution):
    """A Gaussian state with dark counts on its heralds: a mixture over true photon numbers."""

    @cached_property
    def _components(self) -> tuple[list[CountingDistribution], Floats]:
        """The distribution given each pattern of true photon numbers, and its probability."""
        task, state = self.compiled.task, self.compiled.create_heralded_state()
        state.estimate_checked_seconds()
        wires, components, weights = list(self.compiled.counters), [], []
        for weight, pattern in state.list_photon_patterns():
            counts = {wires[mode]: pattern[mode] for mode in self.compiled.herald_dark_counts}
            gates = [
                gate._replace(options=Options(select=counts[gate.modes[0]]))
                if gate.options.select is not None and gate.modes[0] in counts
                else gate
                for gate in task.circuit.gates
            ]
            ideal = CompiledCircuit(replace(task, circuit=task.circuit.replace_instructions(gates)))
            components.append(CountingDistribution(ideal))
            weights.append(weight * ideal.create_heralded_state().probability)
        if not sum(weights):
            raise ValueError("the selected outcomes never happen: their probability is 0")
        (kept,) = np.nonzero(np.array(weights) > 1e-14 * sum(weights))
        probabilities = np.array(weights)[kept]
        return [components[i] for i in kept], probabilities / probabilities.sum()

    @cached_property
    @override
    def strategy(self) -> SamplingStrategy:
        components, probabilities = self._components
        seconds = probabilities @ [component.strategy.seconds for component in components]
        return SamplingStrategy(components[0].strategy.sampler, float(seconds), 1.0)

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        (components, probabilities), task = self._components, self.compiled.task
        choices = rng.choice(len(components), out.shape[1], p=probabilities)
        for index, component in enumerate(components):
            part = np.empty((1, np.count_nonzero(choices == index), out.shape[2]))
            component.draw_outcomes(rng, rows, part)
            out[:, choices == index] = part
        for i, column in enumerate(task.columns):
            if column.wire in task.selected:
                out[..., i] = column.unit * task.selected[column.wire]
