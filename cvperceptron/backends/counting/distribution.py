"""The distribution of a task's counts: the choice of a sampler, and the cost of its shots."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends import limits
from cvperceptron.backends.counting import clicks, moments
from cvperceptron.backends.counting.compilation import CompiledCircuit
from cvperceptron.backends.counting.devices import keep_two_bins
from cvperceptron.backends.counting.fock_sampler import FockInputSampler
from cvperceptron.backends.counting.gaussian_sampler import GaussianCountSampler
from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.cancellation import CancellationToken, StopFlag
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Floats

_BLOCK_SECONDS = 0.02
MAX_HERALD_SECONDS = 2.0
"""Above this run time, the herald probability is approximated for the cost estimate."""


class CountSampler(Protocol):
    """A sampler of the photon numbers at the counters, before dark counts and multiplexing."""

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the counts and homodyne outcomes of the accepted trials among `shots`."""


class SelectedOutcomeSampler:
    """The sampler of a task whose detectors all select, which leaves nothing to draw."""

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return `shots` shots without columns."""
        return np.empty((shots, 0), np.int64), np.empty((shots, 0))


class SamplingStrategy(NamedTuple):
    """A sampler, the mean time of one trial, and the fraction of trials that it accepts."""

    sampler: CountSampler
    trial_seconds: float
    acceptance: float
    max_trial_seconds: float = 0.0
    """The estimated time of a rare trial with many photons."""

    @property
    def seconds(self) -> float:
        """The mean time per accepted shot."""
        return self.trial_seconds / self.acceptance


@dataclass(repr=False, eq=False)
class CountingDistribution(OutcomeDistribution):
    """The outcome distribution of one parameter row."""

    compiled: CompiledCircuit

    def __post_init__(self) -> None:
        self._cancellation = CancellationToken()

    @cached_property
    def strategy(self) -> SamplingStrategy:
        """The cheapest sampler."""
        compiled = self.compiled
        herald_probability = _compute_herald_probability(compiled)
        task = compiled.task
        if herald_probability and all(column.wire in task.selected for column in task.columns):
            return SamplingStrategy(SelectedOutcomeSampler(), 1e-7, 1.0)
        if _should_enumerate_clicks(compiled, herald_probability):
            return SamplingStrategy(
                clicks.ClickTableSampler(compiled.gaussian_state[0], compiled.mode_detectors),
                1e-7,
                1.0,
            )
        if not compiled.is_passive:
            return _create_gaussian_strategy(compiled, herald_probability)
        strategy = _create_fock_strategy(compiled, herald_probability)
        if strategy.acceptance < 0.01 and sum(compiled.photons.values()) < 20:
            strategy = min(
                strategy,
                _create_gaussian_strategy(compiled, herald_probability),
                key=lambda option: option.seconds,
            )
        return strategy

    def estimate_moment_seconds(self) -> float:
        """Return the estimated run time of `moments`."""
        return moments.estimate_seconds(self.compiled)

    def check_sampling_time(self, task: SimulationTask, seconds: float) -> None:
        """Raise `UnsupportedCircuitError` if `seconds` exceeds the sampling time limit."""
        sampler, _, acceptance, _ = self.strategy
        cause = "as the time grows exponentially with the photons in a shot"
        if acceptance < 1e-3:
            cause = f"as only 1 trial in {1 / acceptance:.2g} is accepted"
        final = isinstance(sampler, FockInputSampler) and sampler.is_dense
        limits.check_sampling_time(task, seconds, cause, final=final)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        task, models = self.compiled.task, self.compiled.detector_models
        bin_counts = {w: int(m.max_count) for w, m in models.items() if m.is_multiplexed}
        if not bin_counts:
            return moments.compute_outcome_moments(self.compiled) or super().moments()
        # All k bins are equivalent, so the moments of their sum follow from those of two.
        two_bins = CompiledCircuit(keep_two_bins(task, bin_counts))
        means, covariance = CountingDistribution(two_bins).moments()
        wires = [column.wire for column in task.columns]
        factors = np.array([bin_counts.get(wire, 1) for wire in wires])
        result = covariance[: len(wires), : len(wires)] * np.outer(factors, factors)
        for second, (wire, k) in enumerate(bin_counts.items(), len(wires)):
            i = wires.index(wire)
            result[i, i] = k * covariance[i, i] + k * (k - 1) * covariance[i, second]
        return means[:, : len(wires)] * factors, result

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return 1, len(self.compiled.task.columns)

    @override
    def get_block_size(self) -> int:
        return int(np.clip(_BLOCK_SECONDS / self.strategy.seconds, 1, super().get_block_size()))

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        compiled, (sampler, trial_seconds, acceptance, max_trial_seconds) = (
            self.compiled,
            self.strategy,
        )
        max_trials = int(np.clip(_BLOCK_SECONDS / trial_seconds, 1, super().get_block_size()))
        shot_count = rejected_count = 0
        while remaining := out.shape[1] - shot_count:
            trial_count = min(math.ceil(remaining / acceptance), max_trials)
            seconds = trial_count * trial_seconds + max_trial_seconds
            counts, quadratures = (
                a[:remaining]
                for a in self._cancellation.run_kernel(
                    seconds, sampler.draw_shots, rng, trial_count
                )
            )
            rejected_count = 0 if len(counts) else rejected_count + trial_count
            if rejected_count > 1000 / acceptance:
                raise ValueError(
                    f"the selected outcomes did not occur in {rejected_count:,} trials"
                )
            outcomes = dict(zip(compiled.counters, counts.T, strict=False))
            for wire, model in compiled.detector_models.items():
                if model.select is None:
                    outcomes[wire] = model.draw_outcomes(outcomes[wire], rng)
            outcomes.update(zip(compiled.homodynes, quadratures.T, strict=True))
            compiled.task.write_outcomes(out[0, shot_count : shot_count + len(counts)], outcomes)
            shot_count += len(counts)


def _compute_herald_probability(compiled: CompiledCircuit) -> float | None:
    """Return the probability of the selected counts and clicks; None if it is too expensive."""
    if not compiled.task.selected:
        return 1.0
    heralded = compiled.create_heralded_state()
    try:
        herald_probability = (
            heralded.probability if heralded.estimate_seconds() < MAX_HERALD_SECONDS else None
        )
    except UnsupportedCircuitError:  # Rounding or cancellation; the shots do not need this number.
        herald_probability = None
    compiled.check_herald_resolution(herald_probability)
    if herald_probability == 0:
        raise ValueError("the selected outcomes never happen: their probability is 0")
    return herald_probability


def _should_enumerate_clicks(compiled: CompiledCircuit, herald_probability: float | None) -> bool:
    """Return whether enumerating all click patterns is applicable, accurate and fast."""
    n = len(compiled.counters)
    if compiled.homodynes or not all(detector.is_threshold for detector in compiled.mode_detectors):
        return False
    is_fast = (
        n <= clicks.MAX_ENUMERATED_DETECTORS
        and clicks.estimate_subset_seconds(n) < 1e-3 + 5e-7 * n * compiled.task.shots
    )
    return is_fast and (herald_probability or 0) > 1e-6 * math.exp(compiled.log_herald_weight)


def _create_fock_strategy(
    compiled: CompiledCircuit, herald_probability: float | None
) -> SamplingStrategy:
    """Return the strategy for Fock inputs behind linear optics."""
    from scipy.special import gammaln, xlogy

    transfer, photons = compiled.compute_transfer_matrix(), np.array([*compiled.photons.values()])
    detectors = [*compiled.counters.values()]
    if herald_probability is None:  # As for independent Poisson counts.
        herald_probability = 1.0
        for detector, mean in zip(detectors, np.abs(transfer) ** 2 @ photons, strict=True):
            if (n := detector.select) is not None:
                poisson = math.exp(xlogy(n, mean) - mean - gammaln(n + 1))
                herald_probability *= poisson if detector.has_fixed_count else -math.expm1(-mean)
    sampler = FockInputSampler(transfer, photons, detectors)
    return SamplingStrategy(sampler, sampler.seconds, max(herald_probability, 1e-100))


def _create_gaussian_strategy(
    compiled: CompiledCircuit, herald_probability: float | None
) -> SamplingStrategy:
    """Return the strategy for a Gaussian state with heralds."""
    sampler = GaussianCountSampler(compiled.gaussian_state[0], compiled.mode_detectors)
    bright_modes = [
        m
        for m, c in enumerate(compiled.mode_detectors)
        if c.must_click and m not in sampler.subtracted_modes
    ]
    acceptance = 0.7 ** len(sampler.subtracted_modes)
    if bright_modes:
        acceptance *= (
            herald_probability / compiled.create_heralded_state(bright_modes).probability
            if herald_probability
            else 0.5 ** len(bright_modes)
        )
    seconds, max_trial_seconds = sampler.estimate_seconds(compiled.task.shots)
    return SamplingStrategy(sampler, seconds, acceptance, max_trial_seconds)
