"""Execution of steps as quantum trajectories. Shots with the same history share a ket.

Loss draws the number of lost photons, and a traced-out wire is counted and the count discarded. So
each column stays pure, and its squared norm is its fraction of the shots.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.fock import channels, detectors, mixed_state
from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.backends.fock.shot_groups import (
    PendingGroups,
    ShotGroup,
    find_unique_keys,
    regroup_shots,
    split_by_count,
    split_by_keys,
    split_by_shot,
)
from cvperceptron.backends.fock.steps import (
    ACTIONS,
    CHANNEL_ACTIONS,
    Action,
    AllocateModes,
    Dephase,
    Detector,
    GateBlock,
    MarginalizeOutcomes,
    Step,
    TraceOut,
    is_random_homodyne,
)
from cvperceptron.backends.fock.truncation import TruncationTracker
from cvperceptron.circuit import Gate, Outcome
from cvperceptron.numerics.fock import loss, measurement, mode_kernels
from cvperceptron.numerics.fock.basis import count_states
from cvperceptron.support.types import Floats

_MIN_PAIR_SHOTS = 256
"""The minimum number of shots in a column for which a joint table of two modes is tried."""


type Outcomes = dict[int, np.ndarray]
"""For each measured wire, the outcome of each shot."""


@dataclass
class TrajectoryBatch:
    """One run of `n_shots` trajectories through `steps`."""

    steps: Sequence[Step]
    allocations: Mapping[int, KetEnsemble]
    """The state that each `AllocateModes` prepares, by its first wire."""
    herald_bounds: dict[int, float]
    """For each herald, an upper bound on its probability or density. The first run sets it."""
    tracker: TruncationTracker
    rng: Generator
    n_shots: int

    def __post_init__(self) -> None:
        self.outcomes: Outcomes = {}
        self.weights = np.ones(self.n_shots)
        self.first_counting_step = len(self.steps)
        """From this index on, the steps only count photons or discard wires."""
        while self.first_counting_step and _is_counting_step(
            self.steps[self.first_counting_step - 1]
        ):
            self.first_counting_step -= 1

    def run_shots(self, initial_state: KetEnsemble, columns: Columns | None = None) -> Columns:
        """Fill `outcomes` from the given or random `columns`, and return the accepted shots."""
        shots, initial_state = np.arange(self.n_shots), replace(initial_state, tracker=self.tracker)
        if columns is None:
            columns = self._draw_rows(initial_state.compute_norms()[:, None], np.zeros_like(shots))
        self.outcomes |= {
            symbol.mode: values[columns] for symbol, values in initial_state.outcomes.items()
        }
        stack = [
            (0, build_group)
            for build_group in regroup_shots(ShotGroup(initial_state, shots, columns))
        ]
        while stack:
            index, build_group = stack.pop()
            group, pending = build_group(), None
            while pending is None and index < len(self.steps):
                pending = self._apply_step(index, group)
                index += 1
            if pending and index < len(self.steps):
                stack += ((index, build_group) for build_group in pending)
        if not self.herald_bounds:
            return shots
        return np.repeat(shots, (self.weights + self.rng.random(self.n_shots)).astype(int))

    def _apply_step(self, index: int, group: ShotGroup) -> PendingGroups | None:
        """Return the groups after step `index`, or None if the step acted in place."""
        kets, step = group.kets, self.steps[index]
        if index >= self.first_counting_step and self._measure_all_counts(
            self.steps[index:], group
        ):
            return []
        if index == len(self.steps) - 2 and len(kets.wires) == 2:
            group = self._measure_position_pairs(group)
            if not len(group.shots):
                return []
        match step:
            case Gate() if ACTIONS[step.name] in CHANNEL_ACTIONS:
                return self._draw_jumps(step, group)
            case GateBlock():
                kets.apply_gates(step.gates)
            case Gate():
                mixed_state.apply_step(kets, step)
            case MarginalizeOutcomes(symbols):
                kets.outcomes = {
                    s: values for s, values in kets.outcomes.items() if s not in symbols
                }
            case AllocateModes():
                return self._allocate_modes(step, group)
            case TraceOut(wire):
                counts = self._draw_rows(kets.compute_populations(wire), group.columns)
                return split_by_count(group, wire, counts)
            case Dephase(wire, jitter):
                return self._draw_jitter(wire, jitter, group)
            case Detector():
                mixed_state.flush_for_detector(kets, step)
                if step.select is not None:
                    return self._apply_herald(step, group)
                return (
                    self._measure_count if step.outcome_type is int else self._measure_quadrature
                )(step, group)
        return None

    def _draw_rows(self, weights: Floats, columns: Columns) -> Columns:
        """Draw a row for each shot, with the `weights` in that shot's column."""
        if len(weights) == 1:
            return np.zeros_like(columns)
        return measurement.search_rows(
            weights.cumsum(axis=0), columns, self.rng.random(len(columns))
        )

    def _record_outcomes(
        self, detector: Detector, group: ShotGroup, ideal: np.ndarray
    ) -> np.ndarray:
        """Add the detector's noise to `ideal`, store the result in `outcomes`, and return it."""
        reported = detectors.add_detector_noise(detector, ideal, self.rng)
        if detector.wire not in self.outcomes:
            self.outcomes[detector.wire] = np.zeros(self.n_shots, detector.outcome_type)
        self.outcomes[detector.wire][group.shots] = reported
        return reported

    def _allocate_modes(self, step: AllocateModes, group: ShotGroup) -> PendingGroups:
        """Draw a ket of the new modes for each shot, and join it to the state."""
        kets, new_modes = group.kets, self.allocations[step.wires[0]]
        new_columns = self._draw_rows(
            new_modes.compute_norms()[:, None], np.zeros_like(group.shots)
        )
        n_states = count_states(
            len(kets.wires + new_modes.wires), kets.cutoff + new_modes.cutoff - 1
        )
        return split_by_keys(
            group,
            [new_columns],
            min(n_states, len(kets.amplitudes) * len(new_modes.amplitudes) * 2),
            lambda representatives: kets.join_modes(
                new_modes,
                group.columns[representatives],
                new_columns[representatives],
                step.n_upcoming,
            ),
        )

    def _draw_jumps(self, gate: Gate, group: ShotGroup) -> PendingGroups:
        """Draw the number of photons that a channel removes or adds, and apply that jump."""
        kets, _, columns = group
        (wire,), (value,) = gate.modes, mixed_state.evaluate_parameters(gate, kets)
        kets.flush_frame(wire, shift=False)
        photons = self._draw_rows(kets.compute_populations(wire), columns)
        is_loss = ACTIONS[gate.name] is Action.LOSS
        gain = value if is_loss else 1 + value
        compute_probabilities = (
            loss.compute_loss_probabilities if is_loss else loss.compute_gain_probabilities
        )
        gains = gain[columns] if isinstance(gain, np.ndarray) else gain
        if is_loss:
            changes = -self.rng.binomial(photons, 1 - gains)
        else:
            changes = self.rng.negative_binomial(photons + 1, 1 / gains)

        def build_columns(representatives: Columns) -> KetEnsemble:
            column_gains, n = (
                gains[representatives] if isinstance(gains, np.ndarray) else gains,
                np.arange(kets.cutoff)[:, None],
            )
            if np.ndim(gain):
                factors = np.sqrt(
                    compute_probabilities(np.abs(changes[representatives]), n, column_gains)
                )
            else:
                unique, inverse = find_unique_keys(np.abs(changes[representatives]))
                factors = np.sqrt(
                    compute_probabilities(np.abs(changes[representatives][unique]), n, column_gains)
                ).take(inverse, axis=1)
            return channels.scale_displacement(
                kets.apply_jumps(wire, columns[representatives], changes[representatives], factors),
                wire,
                column_gains,
            )

        n_states = count_states(len(kets.wires), kets.cutoff + max(int(changes.max()), 0))
        return split_by_keys(group, [np.abs(changes)], n_states, build_columns)

    def _draw_jitter(self, wire: int, jitter: float, group: ShotGroup) -> PendingGroups:
        """Rotate `wire` by a normal angle for each shot."""
        angles = self.rng.normal(0, jitter, len(group.shots))

        def build_columns(representatives: Columns) -> KetEnsemble:
            rotated = group.kets.take_columns(group.columns[representatives])
            rotated.apply_gate(Action.ROTATION, (wire,), angles[representatives])
            return rotated

        return split_by_shot(
            group, np.arange(len(angles)), len(group.kets.amplitudes), build_columns
        )

    def _measure_count(self, detector: Detector, group: ShotGroup) -> PendingGroups:
        """Draw the photon count of one wire."""
        counts = self._draw_rows(group.kets.compute_populations(detector.wire), group.columns)
        reported = self._record_outcomes(detector, group, counts)
        return split_by_count(
            group, detector.wire, counts, reported if detector.dependents else None
        )

    def _measure_all_counts(self, steps: Sequence[Step], group: ShotGroup) -> bool:
        """Draw all remaining counts at once; return False if a frame changes photon numbers."""
        kets, counters = group.kets, [step for step in steps if isinstance(step, Detector)]
        if any(kets.frames[counter.wire].changes_photon_number for counter in counters):
            return False
        probabilities = np.square(kets.amplitudes.real) + np.square(kets.amplitudes.imag)
        states = self._draw_rows(probabilities, group.columns)
        for counter in counters:
            self._record_outcomes(
                counter, group, kets.basis.photons[kets.wires.index(counter.wire), states]
            )
        return True

    def _measure_position_pairs(self, group: ShotGroup) -> ShotGroup:
        """Draw two final homodyne outcomes jointly where that is faster; return the other shots."""
        kets, shots, columns = group
        pair = [s for s in self.steps[-2:] if isinstance(s, Detector) and is_random_homodyne(s)]
        if len(pair) < 2 or len(shots) < _MIN_PAIR_SHOTS:
            return group
        axes = [kets.wires.index(detector.wire) for detector in pair]
        is_pending = np.ones(len(shots), dtype=bool)
        for column in np.flatnonzero(np.bincount(columns) >= _MIN_PAIR_SHOTS).tolist():
            maps = [kets.frames[d.wire].take_columns(column).get_position_map() for d in pair]
            phases = [detectors.compute_rotation_phases(gain, kets.cutoff) for gain, _ in maps]
            ket = np.zeros((kets.cutoff, kets.cutoff), dtype=complex)
            ket[*kets.basis.photons[axes, : len(kets.amplitudes)]] = kets.amplitudes[:, column]
            ket *= np.outer(*phases) / np.linalg.norm(ket)
            subset = ShotGroup(kets, shots[is_member := columns == column], columns[is_member])
            positions = detectors.draw_position_pairs(ket, len(subset.shots), self.rng)
            if positions is not None:
                is_pending &= ~is_member
                for detector, (gain, offset), q in zip(pair, maps, positions, strict=True):
                    self._record_outcomes(detector, subset, offset + abs(gain) * q)
        return ShotGroup(kets, shots[is_pending], columns[is_pending])

    def _measure_quadrature(self, detector: Detector, group: ShotGroup) -> PendingGroups:
        """Draw a homodyne or heterodyne outcome."""
        (kets, _, columns), wire = group, detector.wire
        mode, frame = kets.get_mode_tables(wire), kets.frames[wire]
        # Counting the other modes leaves this one pure without changing its distribution. That
        # count is drawn only to sample the outcome, and is then discarded.
        other_states = self._draw_rows(
            mode_kernels.compute_marginal(kets.amplitudes, mode, True), columns
        )
        representatives, inverse = find_unique_keys(columns, other_states)
        mode_kets = mode_kernels.extract_mode_kets(
            kets.amplitudes, mode, columns[representatives], other_states[representatives]
        )
        if detector.outcome_type is float:
            gain, _ = frame.take_columns(columns[representatives]).get_position_map()
            mode_kets *= detectors.compute_rotation_phases(gain, kets.cutoff)
            gain, offset = frame.take_columns(columns).get_position_map()
            ideal = offset + abs(gain) * detectors.draw_positions(mode_kets, inverse, self.rng)
        else:
            shot_frame = frame.take_columns(columns)
            ideal = shot_frame.shift + shot_frame.rotation_factor * detectors.draw_amplitudes(
                mode_kets, inverse, self.rng
            )
        self._record_outcomes(detector, group, ideal)
        if detector is self.steps[-1]:
            return []

        def build_columns(representatives: Columns) -> KetEnsemble:
            bras, _ = detectors.compute_bras(
                detector,
                frame.take_columns(columns[representatives]),
                ideal[representatives],
                kets.cutoff,
            )
            reduced = kets.project_on_bras(wire, columns[representatives], bras)
            if detector.dependents:
                reduced.outcomes[Outcome(wire)] = ideal[representatives]
            return reduced

        # Shots of one column share a matrix product, and similar outcomes need similar cutoffs.
        order = (
            np.lexsort((abs(ideal), columns))
            if detector.dependents
            else columns.argsort(stable=True)
        )
        return split_by_shot(group, order, kets.basis.reduced.sizes[kets.cutoff], build_columns)

    def _apply_herald(self, detector: Detector, group: ShotGroup) -> PendingGroups:
        """Accept each shot with the probability of the selected outcome divided by its bound."""
        (kets, shots, columns), wire = group, detector.wire
        if detector.outcome_type is int:
            probabilities = detectors.compute_count_probabilities(
                detector, detector.select or 0, kets.cutoff
            )[0]
            weights = probabilities[:, None] * kets.compute_populations(wire)
            probabilities, bound = weights.sum(axis=0), probabilities.max() or 1.0
        else:
            bras, scale = detectors.compute_bras(
                detector, kets.frames[wire], detector.select, kets.cutoff
            )
            bras = np.broadcast_to(bras, (kets.cutoff, kets.n_columns)).copy()
            reduced = kets.project_on_bras(wire, np.arange(kets.n_columns), bras)
            # The sum of |⟨q|n⟩|² over n below the cutoff stays under √(2 cutoff + 2) / π.
            max_value = (
                math.sqrt(2 * kets.cutoff + 2) / math.pi if detector.outcome_type is float else 1.0
            )
            probabilities, bound = reduced.compute_norms() * scale, max_value * np.max(scale)
        # If a density exceeds its bound, the weight exceeds 1, and the shot is later repeated.
        self.weights[shots] *= (probabilities / kets.compute_norms())[
            columns
        ] / self.herald_bounds.setdefault(wire, bound)
        is_accepted = self.rng.random(len(shots)) < self.weights[shots]
        self.weights[shots] = is_accepted * np.maximum(self.weights[shots], 1)
        if not is_accepted.any():
            return []
        if detector.outcome_type is not int:
            return regroup_shots(ShotGroup(reduced, shots[is_accepted], columns[is_accepted]))
        counts = self._draw_rows(weights, columns[is_accepted])
        return split_by_count(
            ShotGroup(kets, shots[is_accepted], columns[is_accepted]), wire, counts
        )


def _is_counting_step(step: Step) -> bool:
    """Return whether `step` counts photons without post-selection, or discards information."""
    counts = isinstance(step, Detector) and step.outcome_type is int and step.select is None
    return counts or isinstance(step, TraceOut | MarginalizeOutcomes)
