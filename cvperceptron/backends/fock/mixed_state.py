"""Execution of steps on the exact mixed state, with columns for every outcome of a detector."""

from itertools import batched, groupby

import numpy as np

from cvperceptron.backends.fock import channels, cost, detectors, feed_forward, quadrature
from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.backends.fock.frames import RealValues
from cvperceptron.backends.fock.steps import (
    ACTIONS,
    MAX_BLOCK_GATES,
    Action,
    AllocateModes,
    Dephase,
    Detector,
    GateBlock,
    MarginalizeOutcomes,
    Step,
    TraceOut,
    is_unitary,
)
from cvperceptron.backends.fock.truncation import (
    MIN_HERALD_PROBABILITY,
    TruncationTracker,
    ZeroProbabilityError,
)
from cvperceptron.circuit import Gate, Outcome, table
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.fock import mode_kernels
from cvperceptron.support.types import Complexes, Floats, Progress


def run_steps(
    steps: list[Step],
    tracker: TruncationTracker,
    progress: Progress | None = None,
    unmeasured_wire: int | None = None,
) -> KetEnsemble:
    """Return the state after all `steps`, skipping the detector on `unmeasured_wire`."""
    kets = KetEnsemble.create_vacuum(tracker)
    for n_done, step in enumerate(steps, start=1):
        if not (isinstance(step, Detector) and step.wire == unmeasured_wire):
            kets = apply_step(kets, step)
        cost.check_predicted_cutoff(steps, len(kets.amplitudes), tracker)
        if progress:
            progress(n_done, len(steps))
    return kets


def apply_step(kets: KetEnsemble, step: Step) -> KetEnsemble:
    """Return the state after `step`. A mixed `kets` is still valid if this raises."""
    match step:
        case GateBlock():
            kets = kets.copy() if kets.n_columns > 1 and len(step.gates) > 1 else kets
            kets.apply_gates(step.gates)
        case Gate():
            return _apply_gate(kets, step)
        case AllocateModes():
            return _join_modes(kets, prepare_modes(step, kets.tracker), step.n_upcoming)
        case TraceOut(wire):
            return channels.trace_out(kets, wire)
        case Dephase(wire, jitter):
            return channels.apply_dephasing(kets, wire, jitter)
        case MarginalizeOutcomes(symbols):
            return channels.marginalize_outcomes(kets, symbols)
        case Detector():
            flush_for_detector(kets, step)
            if step.select is not None:
                return _apply_herald(kets, step)
            return (_branch_on_counts if step.outcome_type is int else _branch_on_quadrature)(
                kets, step
            )
    return kets


def _apply_gate(kets: KetEnsemble, gate: Gate) -> KetEnsemble:
    """Return the state after a gate, a channel or a preparation."""
    wires, params = gate.modes, evaluate_parameters(gate, kets)
    match action := ACTIONS[gate.name]:
        case Action.PREPARE_STATE:
            return KetEnsemble.from_tensor(kets.tracker, wires, gate.params[0].kets.T)
        case Action.PREPARE_TENSOR:
            # An axis beyond those of the wires enumerates the kets of a mixed state.
            tensor = gate.params[0]
            kets = KetEnsemble.from_tensor(
                kets.tracker, wires, tensor.reshape(*tensor.shape[: len(wires)], -1)
            )
            return (
                channels.compress_columns(kets) if kets.n_columns > len(kets.amplitudes) else kets
            )
        case Action.LOSS:
            return channels.apply_loss(kets, wires[0], params[0])
        case Action.AMPLIFIER:
            return channels.apply_amplifier(kets, wires[0], 1 + params[0])
    kets.apply_gate(action, wires, *params)
    return kets


def evaluate_parameters(gate: Gate, kets: KetEnsemble) -> tuple[RealValues, ...]:
    """Return the parameters of `gate`, per column if they depend on outcomes."""
    if not kets.outcomes:
        return gate.params
    # An amplifier's parameter has the same range as a thermal state's.
    if ACTIONS[gate.name] is Action.AMPLIFIER:
        gate = gate._replace(name="Thermal")
    return table.evaluate_gate_parameters(gate, kets.outcomes)


def prepare_modes(step: AllocateModes, tracker: TruncationTracker) -> KetEnsemble:
    """Return the state of the wires that `step` allocates."""
    kets = KetEnsemble.create_vacuum(tracker, step.wires)
    for are_unitary, gates in groupby(step.gates, is_unitary):
        for batch in batched(gates, MAX_BLOCK_GATES if are_unitary else 1, strict=False):
            kets = apply_step(kets, GateBlock(step.wires, list(batch)) if are_unitary else batch[0])
    for wire in step.wires if step.is_entangled else ():
        kets.flush_frame(wire, shift=False)
    return kets


def flush_for_detector(kets: KetEnsemble, detector: Detector) -> None:
    """Apply the part of the wire's frame that `detector` cannot account for."""
    if detector.outcome_type is not float:
        kets.flush_frame(detector.wire, shift=detector.outcome_type is int)


def _join_modes(kets: KetEnsemble, new_modes: KetEnsemble, n_upcoming: int) -> KetEnsemble:
    """Return the tensor product of two mixed states, without negligible pairs of columns."""
    if not kets.wires and not kets.outcomes:
        return new_modes
    pairs = np.arange(kets.n_columns)
    if new_modes.n_columns > 1:
        pairs = kets.tracker.select_significant_indices(
            np.outer(kets.compute_norms(), new_modes.compute_norms()).ravel()
        )
        size = len(kets.amplitudes) * len(new_modes.amplitudes)
        kets.tracker.check_operation_count(10.0 * len(pairs) * size, size)
    return kets.join_modes(new_modes, *np.divmod(pairs, new_modes.n_columns), n_upcoming)


def _apply_herald(kets: KetEnsemble, detector: Detector) -> KetEnsemble:
    """Return the state conditioned on the selected outcome."""
    wire, tracker = detector.wire, kets.tracker
    saved = tracker.lost_norm, tracker.probability
    scale: RealValues = 1.0
    if detector.outcome_type is int:
        assert detector.select is not None
        kets.flush_frame(wire, rotation=True)
        probabilities = detectors.compute_count_probabilities(
            detector, detector.select, kets.cutoff
        )[0]
        weights = probabilities @ kets.compute_populations(wire)
    else:
        bras, scale = detectors.compute_bras(
            detector, kets.frames[wire], detector.select, kets.cutoff
        )
        bras = np.broadcast_to(bras, (kets.cutoff, kets.n_columns)).copy()
        kets = kets.project_on_bras(wire, np.arange(kets.n_columns), bras)
        weights = kets.compute_norms()
    if not weights.sum() > MIN_HERALD_PROBABILITY:
        raise ZeroProbabilityError
    probability = float(np.sum(weights * scale))
    tracker.condition_on_herald(float(weights.sum()), probability)
    try:
        if detector.outcome_type is int:
            return channels.trace_out(kets, wire, probabilities / probability)
        kets.amplitudes *= np.sqrt(scale / probability)
        return channels.compress_columns(kets.trim_cutoff())
    except ValueError:
        tracker.lost_norm, tracker.probability = saved
        raise


def _branch_on_counts(kets: KetEnsemble, detector: Detector) -> KetEnsemble:
    """Return the state with separate columns for each count of `detector`."""
    counts = detectors.list_possible_counts(detector, kets.cutoff)
    probabilities = detectors.compute_count_probabilities(detector, counts, kets.cutoff)
    count_indices, photons = np.nonzero(probabilities)
    kets.tracker.check_state_size(len(kets.wires), kets.cutoff, len(photons) * kets.n_columns)
    weights = (
        probabilities[count_indices, photons, None]
        * kets.compute_populations(detector.wire)[photons]
    )
    pairs, parents = np.divmod(
        kets.tracker.select_significant_indices(weights.ravel()), kets.n_columns
    )
    reduced = kets.project_on_counts(detector.wire, parents, photons[pairs])
    reduced.amplitudes *= np.sqrt(probabilities[count_indices, photons][pairs])
    max_count = counts[count_indices[pairs]].max()
    if (
        kets.tracker.has_integral
        and max_count >= feed_forward.MAX_COUPLED_COUNT
        and feed_forward.is_count_coupled(detector, kets.outcomes)
    ):
        raise UnsupportedCircuitError(
            "an exact average over a formula of a quadrature and a later photon count needs counts "
            f"below {feed_forward.MAX_COUPLED_COUNT}, got {max_count}; draw shots instead"
        )
    reduced.outcomes[Outcome(detector.wire)] = counts[count_indices[pairs]]
    return channels.compress_columns(reduced.trim_cutoff())


def _branch_on_quadrature(kets: KetEnsemble, detector: Detector) -> KetEnsemble:
    """Return the state with separate columns for each quadrature node of a continuous outcome."""
    tracker, wire, groups = kets.tracker, detector.wire, channels.group_columns(kets)
    tracker.has_integral = True
    n_others, terms, n_columns = kets.basis.reduced.sizes[kets.cutoff], [], 0
    for columns in groups:
        values, weights = quadrature.build_outcome_rule(kets, detector, columns[0])
        tracker.check_state_size(len(kets.wires), kets.cutoff, kets.cutoff * len(values))
        bras, scale = detectors.compute_bras(
            detector, kets.frames[wire].take_columns(columns[0]), values, kets.cutoff
        )
        bras *= np.sqrt(weights * scale)
        probabilities = _compute_bra_probabilities(kets, wire, columns, bras)
        kept = tracker.select_significant_indices(probabilities.ravel(), 1 / len(groups))
        n_columns += len(kept)
        tracker.check_state_size(
            len(kets.wires), kets.cutoff, n_columns * max(n_others, kets.cutoff)
        )
        parents, nodes = np.divmod(kept, len(values))
        terms.append((columns[parents], bras[:, nodes], values[nodes]))
    parents, bras, values = (np.concatenate(part, axis=-1) for part in zip(*terms, strict=True))
    reduced = kets.project_on_bras(wire, parents, np.ascontiguousarray(bras))
    reduced.outcomes[Outcome(wire)] = values
    return channels.compress_columns(reduced.trim_cutoff())


def _compute_bra_probabilities(
    kets: KetEnsemble, wire: int, columns: Columns, bras: Complexes
) -> Floats:
    """Return the squared norm of each of `columns` after each of `bras`, as [column, bra]."""
    other_states, probabilities = np.arange(kets.basis.reduced.sizes[kets.cutoff]), []
    for column in columns:
        mode_kets = mode_kernels.extract_mode_kets(
            kets.amplitudes,
            kets.get_mode_tables(wire),
            np.full_like(other_states, column),
            other_states,
        )
        if len(mode_kets) > kets.cutoff:
            mode_kets = np.asarray(np.linalg.qr(mode_kets, mode="r"))
        probabilities.append(np.square(np.abs(mode_kets @ bras)).sum(axis=0))
    return np.array(probabilities)
