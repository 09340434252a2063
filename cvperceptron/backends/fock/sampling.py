"""Sampling of one component: the mixed state that all shots share, and the remaining steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.fock import cost, mixed_state, moments, refinement
from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.backends.fock.posterior import HomodynePosterior, build_posterior
from cvperceptron.backends.fock.scheduling import Component
from cvperceptron.backends.fock.steps import (
    AllocateModes,
    Dephase,
    Detector,
    MarginalizeOutcomes,
    Step,
    count_truncations,
    drop_trailing_steps,
    find_last_herald,
    is_herald,
    is_random_homodyne,
    is_unitary,
)
from cvperceptron.backends.fock.trajectories import Outcomes, TrajectoryBatch
from cvperceptron.backends.fock.truncation import (
    StateSizeLimitError,
    TruncationTracker,
    divide_tolerance,
)
from cvperceptron.states import Density
from cvperceptron.support.types import Progress

MIN_ACCEPTANCE = 1e-4
"""The minimum fraction of attempts that rejection sampling of heralds must accept."""
PILOT_SHOTS = 16
BLOCK_OPERATIONS = 2e8
"""The operations in one block of shots. Progress and interrupts are handled between blocks."""
_SECONDS_PER_OPERATION = 1.5e-8
_MIN_TABULATED_SHOTS = 200_000
"""From this many shots on, a quantile table of a single homodyne outcome is faster."""


@dataclass(eq=False)
class ComponentSampler:
    """The sampler of one independent component of a circuit."""

    initial_state: KetEnsemble
    steps: Sequence[Step]
    """The steps that run as trajectories."""
    allocations: dict[int, KetEnsemble]
    """The state that each `AllocateModes` prepares, by its first wire."""
    herald_bounds: dict[int, float] = field(default_factory=dict)
    acceptance: float = 1.0
    """The fraction of attempts that the heralds in `steps` accept."""
    operations_per_shot: float = 0.0
    quantile_table: tuple[Density, float] | None = None
    posterior: HomodynePosterior | None = None
    """If set, it conditions `initial_state` on the remaining heralds, and `steps` follow them."""

    @property
    def seconds_per_shot(self) -> float:
        """The estimated time of one accepted shot on one thread."""
        n_steps = len(self.steps) + (len(self.posterior.steps) if self.posterior else 0)
        step_seconds = cost.SECONDS_PER_QUADRATURE * n_steps / 2 / self.acceptance
        return float(step_seconds + _SECONDS_PER_OPERATION * self.operations_per_shot)

    def draw_outcomes(self, rng: Generator, n_shots: int) -> Outcomes:
        """Return `n_shots` outcomes of each detector that is not post-selected."""
        if self.quantile_table:
            density, shift = self.quantile_table
            return {self.initial_state.wires[0]: density.quantile(rng.random(n_shots)) + shift}
        if not self.herald_bounds and not self.posterior:
            return self.run_attempts(rng, n_shots)[0].outcomes
        batches = []
        while n_shots:
            n_attempts = math.ceil((n_shots + 3 * math.sqrt(n_shots)) / self.acceptance)
            batch, accepted = self.run_attempts(rng, min(n_attempts, 2**16))
            if len(kept := rng.permutation(accepted)[:n_shots]):
                batches.append({wire: values[kept] for wire, values in batch.outcomes.items()})
            n_shots -= len(kept)
        return {wire: np.concatenate([batch[wire] for batch in batches]) for wire in batches[0]}

    def run_attempts(self, rng: Generator, n_attempts: int) -> tuple[TrajectoryBatch, Columns]:
        """Run up to `n_attempts` trajectories; return the batch and the accepted indices."""
        kets, columns = self.initial_state, None
        tracker = TruncationTracker(kets.tracker.tolerance)
        if self.posterior:
            kets, columns = self.posterior.draw_columns(rng, n_attempts)
            n_attempts, tracker.max_cutoff = len(columns), kets.tracker.max_cutoff
            tracker.operation_count = kets.tracker.operation_count
        batch = TrajectoryBatch(
            self.steps, self.allocations, self.herald_bounds, tracker, rng, n_attempts
        )
        return batch, batch.run_shots(kets, columns) if n_attempts else np.arange(0)


def build_sampler(
    component: Component, tolerance: float, shots: int, progress: Progress | None
) -> ComponentSampler:
    """Return a sampler that loses at most `tolerance`, from the first schedule that fits."""
    return refinement.run_first_feasible(
        [partial(_build_for_schedule, s, tolerance, shots, progress) for s in component.schedules]
    )


def _build_for_schedule(
    steps: list[Step], tolerance: float, shots: int, progress: Progress | None
) -> ComponentSampler:
    """Return a sampler, rebuilding it more precisely if later heralds amplify the lost norm."""
    steps = drop_trailing_steps(steps)
    acceptance, remaining = 1.0, list[Step]()

    def run_shared_prefix(tracker: TruncationTracker) -> KetEnsemble:
        kets, n_shared = _run_shared_steps(steps, tracker, shots, progress)
        remaining[:] = steps[n_shared:]
        return kets

    while True:
        kets = refinement.run_to_tolerance(
            run_shared_prefix, tolerance * acceptance / 2, count_truncations(steps)
        )
        tracker, has_heralds = kets.tracker, any(map(is_herald, remaining))
        tracker.shots = math.inf
        if not has_heralds:
            _relax_tolerance(kets, remaining, tolerance)
        allocations = {
            step.wires[0]: mixed_state.prepare_modes(step, tracker)
            for step in remaining
            if isinstance(step, AllocateModes)
        }
        sampler = ComponentSampler(kets, remaining, allocations)
        if remaining and isinstance(first := remaining[0], Detector):
            mixed_state.flush_for_detector(kets, first)
            is_only_step = len(remaining) == len(kets.wires) == 1 and not kets.outcomes
            if is_only_step and is_random_homodyne(first) and shots >= _MIN_TABULATED_SHOTS:
                sampler.quantile_table = moments.compute_homodyne_density(kets, first)
        if has_heralds and (posterior := build_posterior(kets, remaining)):
            sampler.posterior, sampler.steps = posterior, remaining[len(posterior.steps) :]
        if len(remaining) == 2 and all(map(is_random_homodyne, remaining)):
            # These cannot raise the cutoff, and they truncate twice, so no pilot run is needed.
            sampler.operations_per_shot = len(kets.amplitudes) / 4
            tracker.lost_norm += 2 * tracker.tolerance
        elif len(remaining) > 1 or has_heralds:
            _run_pilot_shots(sampler)
        new_acceptance = sampler.posterior.herald_norm if sampler.posterior else sampler.acceptance
        if tracker.lost_norm <= tolerance or acceptance <= new_acceptance:
            return sampler
        acceptance = new_acceptance / 2


def _relax_tolerance(kets: KetEnsemble, remaining: list[Step], tolerance: float) -> None:
    """Spend the unused part of `tolerance` on a lower cutoff for the steps that run per shot."""
    tracker = kets.tracker
    unused = max(tolerance - tracker.lost_norm, 0.0)
    if any(isinstance(step, Detector) and step.outcome_type is not int for step in remaining):
        kets.trim_cutoff(tolerance_fraction=unused / 4 / tracker.tolerance)
        per_truncation = divide_tolerance(unused / 4, count_truncations(remaining))
        tracker.tolerance = max(tracker.tolerance, per_truncation)


def _run_shared_steps(
    steps: list[Step], tracker: TruncationTracker, shots: int, progress: Progress | None
) -> tuple[KetEnsemble, int]:
    """Return the mixed state after the steps that all shots can share, and their number."""
    last_herald = find_last_herald(steps)
    kets, max_amplitudes = KetEnsemble.create_vacuum(tracker), tracker.max_amplitudes
    for index, step in enumerate(steps):
        # Before the last herald a mixed state may cost more, since trajectories would be rejected.
        tracker.shots = shots if index > last_herald else max(100 * shots, 10**5)
        if isinstance(step, Detector | Dephase) and index > last_herald:
            return kets, index
        if isinstance(step, Detector) and step.select is None and step.outcome_type is not int:
            return kets, index
        try:
            if not isinstance(step, MarginalizeOutcomes):
                if kets.n_columns > 1:
                    tracker.max_amplitudes = min(max_amplitudes, 2**23)
                kets = mixed_state.apply_step(kets, step)
        except StateSizeLimitError:
            if index == 0 or (kets.n_columns == 1 and is_unitary(step)):
                raise
            return kets, index
        finally:
            tracker.max_amplitudes = max_amplitudes
        cost.check_predicted_cutoff(steps, len(kets.amplitudes), tracker)
        if progress:
            progress(index + 1, len(steps))
    return kets, len(steps)


def _run_pilot_shots(sampler: ComponentSampler) -> None:
    """Measure the cost, lost norm and acceptance of a few shots, or raise if they do not fit."""
    rng, tracker = np.random.default_rng(0), sampler.initial_state.tracker
    has_heralds = any(map(is_herald, sampler.steps))
    n_attempts, n_accepted, n_operations = 0, 0, 0.0
    while n_accepted < PILOT_SHOTS:
        is_too_slow = n_operations > 10 * BLOCK_OPERATIONS and not n_accepted
        if n_attempts * MIN_ACCEPTANCE > PILOT_SHOTS or is_too_slow:
            raise StateSizeLimitError(
                f"the post-selected outcome is impossible, or too rare for rejection sampling: "
                f"{n_accepted} of {n_attempts:,} pilot shots gave it, and the minimum rate is "
                f"{MIN_ACCEPTANCE:g}"
            )
        batch_size = min(max(3 * n_attempts, 16 * PILOT_SHOTS), 2**16)
        if not has_heralds:
            batch_size = PILOT_SHOTS * (4 if sampler.posterior else 1)
        batch, accepted = sampler.run_attempts(rng, batch_size)
        n_attempts, n_accepted = n_attempts + batch_size, n_accepted + len(accepted)
        n_operations += batch.tracker.operation_count
    sampler.acceptance = min(n_accepted / n_attempts, 1.0)
    sampler.operations_per_shot = n_operations / n_accepted
    if sampler.posterior:
        tracker.lost_norm = sampler.posterior.lost_norm + batch.tracker.lost_norm
    else:
        tracker.lost_norm = (tracker.lost_norm + batch.tracker.lost_norm) / sampler.acceptance
    tracker.max_cutoff = max(tracker.max_cutoff, batch.tracker.max_cutoff)
