"""The backend `fock`, where SF applies the gates at a checked cutoff and `native-fock` measures."""

import math
from dataclasses import replace
from functools import reduce
from itertools import count
from typing import override

import numpy as np
from scipy.special import ndtri

from cvperceptron.backends.distributions import OutcomeDistribution, StackedDistribution
from cvperceptron.backends.fock import engine as fock_engine
from cvperceptron.backends.history import mode_history
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.strawberry import execution
from cvperceptron.backends.strawberry.gate_table import KET, get_gate_spec, resize_tensor
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Gate, passes
from cvperceptron.circuit.table import (
    DETECTORS,
    GAUSSIAN,
    LOSSES,
    SINGLE_INTERNAL_MODE,
    THERMAL_LOSSES,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.entanglement import flatten_density_matrix
from cvperceptron.numerics.fock.cutoffs import compute_shot_tolerance, predict_extra_levels
from cvperceptron.numerics.fock.low_rank import factor_density_matrix
from cvperceptron.states import State
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes

MAX_MODES = 12
MAX_GATES = 1_000
MAX_BYTES = 16e9
STATE_TOLERANCE = 1e-8
"""The norm that a final state may lose to truncation."""
_CUTOFF_LIMIT_MESSAGE = f"the state would need a cutoff above the limit of {MAX_CUTOFF:,}"


def prepare(task: SimulationTask) -> Plan:
    """Return a plan for `task`, or raise `UnsupportedCircuitError`."""
    task.require_instructions(SINGLE_INTERNAL_MODE)
    execution.check_non_adaptive(task)
    return StrawberryFockPlan(task)


class StrawberryFockPlan(Plan):
    """A plan that raises SF's cutoff until the lost norm is within tolerance."""

    @override
    def estimate_cost(self, query: Query) -> float:
        return 1.0

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        task, distributions = execution.reduce_task(self.task), []
        cutoff, tolerance = fock_engine.validate_cutoff(task), compute_shot_tolerance(task.shots)
        for row in range(len(task.values)):
            readout, cutoff, lost_norm = _converge_cutoff(task.bind_row(row), cutoff, tolerance)
            distributions.append(fock_engine.prepare(readout).build_distribution(query))
            distributions[-1].details = {"cutoff": cutoff, "lost_norm": lost_norm}
            if task.progress:
                task.progress(row + 1, len(task.values))
        return fock_engine.check_cutoff(task, StackedDistribution(distributions))

    @override
    def build_state(self) -> FinalState:
        readout, cutoff, lost_norm = _converge_cutoff(
            execution.reduce_task(self.task),
            fock_engine.validate_cutoff(self.task),
            STATE_TOLERANCE,
        )
        state = fock_engine.build_final_state(readout, self.task)
        state.details = {"cutoff": cutoff, "lost_norm": lost_norm}
        return fock_engine.check_cutoff(self.task, state)


def _converge_cutoff(
    task: SimulationTask, initial_cutoff: int | None, tolerance: float
) -> tuple[SimulationTask, int, float]:
    """Return the task with SF's state in place of its gates, the cutoff and the lost norm."""
    circuit, is_pure = _build_sf_circuit(task.circuit)
    wires = sorted({*task.modes, *(gate.modes[0] for gate in task.circuit.measurements)})
    compares_cutoffs = any(
        get_gate_spec(name).is_unitary_when_truncated for name in circuit.instruction_counts
    )
    cutoff = max(initial_cutoff or 2, _estimate_min_cutoff(circuit, tolerance))
    previous = None
    if compares_cutoffs and cutoff > 2:
        previous = _compute_state(circuit, is_pure, max(cutoff * 4 // 5, 2))
    history: list[tuple[int, float]] = []
    while True:
        tensor = _compute_state(circuit, is_pure, cutoff)
        lost_norm = (
            1
            - (np.vdot(tensor, tensor) if is_pure else flatten_density_matrix(tensor).trace()).real
        )
        if not lost_norm > -max(tolerance, 1e-11):
            raise UnsupportedCircuitError(
                f"SF's gates have lost precision at cutoff {cutoff}: the norm is {1 - lost_norm:g}"
            )
        if compares_cutoffs:
            change = 1.0 if previous is None else tensor - resize_tensor(previous, cutoff)
            lost_norm, previous = max(lost_norm, np.sum(np.abs(change) ** 2)), tensor
        max_lost_norm = tolerance
        if lost_norm <= tolerance:
            preparation = Gate(KET, tuple(wires), (_purify_state(tensor, is_pure, wires),))
            gates = task.circuit.replace_instructions([preparation, *task.circuit.measurements])
            readout = replace(task, circuit=gates, progress=None, cutoff=None)
            # Post-selection divides the lost norm by its probability.
            is_converged = lost_norm < 1e-13
            probability = _compute_herald_probability(readout, is_converged)
            max_lost_norm = tolerance * min(probability, 1.0)
            if max(lost_norm, 1e-16) <= max_lost_norm:
                return readout, cutoff, max(float(lost_norm), 0.0)
            if is_converged:
                raise UnsupportedCircuitError(
                    f"the post-selected outcome, of probability {probability:.2g}, is too rare "
                    "for SF's precision"
                )
        history.append((cutoff, lost_norm))
        cutoff = _choose_next_cutoff(circuit, is_pure, history, max(max_lost_norm, 1e-14))


def _compute_herald_probability(task: SimulationTask, is_converged: bool) -> float:
    """Return the probability of the selected outcomes; 0 if they may lie beyond the cutoff."""
    try:
        return fock_engine.compute_herald_probability(task)
    except UnsupportedCircuitError:
        if is_converged:
            raise
        return 0.0


def _build_sf_circuit(circuit: Circuit) -> tuple[Circuit, bool]:
    """Return the gates for SF, purified if that takes less memory, and whether they are."""
    if (mode_count := circuit.n_modes) > MAX_MODES:
        raise MemoryError(
            f"the fock backend takes at most {MAX_MODES} modes, and this circuit has "
            f"{mode_count:,}: at a cutoff of only 10, its state would need 1.6e{mode_count - 8} GB"
        )
    if len(circuit.gates) > MAX_GATES:
        raise UnsupportedCircuitError(
            f"the circuit must have at most {MAX_GATES:,} gates, got {len(circuit.gates):,}"
        )
    dilated = execution.decompose_to_primitives(circuit, LOSSES)
    ancillas, gates = count(dilated.n_modes), []
    for gate in dilated.gates:
        if gate.params and isinstance(gate.params[0], State):
            kets = gate.params[0].kets[::-1]
            modes = gate.modes if len(kets) == 1 else (next(ancillas), *gate.modes)
            gate = Gate(KET, modes, (kets[0] if len(kets) == 1 else kets,))
        gates.append(gate)
    purified = dilated.replace_instructions(gates, n_modes=next(ancillas))
    # In a density matrix, one ancilla serves all thermal losses, which SF's Fock backend lacks.
    primitives = execution.decompose_to_primitives(circuit, ())
    mixed = passes.dilate_losses(primitives, THERMAL_LOSSES, pure=False)
    is_pure = purified.n_modes <= 2 * mixed.n_modes
    result = purified if is_pure else mixed
    return result.replace_instructions(g for g in result.gates if g.name not in DETECTORS), is_pure


def _estimate_min_cutoff(circuit: Circuit, tolerance: float) -> int:
    """Return an initial cutoff. States of under c photons are negligible beyond |q| = √(2c) + 1."""
    if not circuit.instruction_counts.keys() <= GAUSSIAN:
        return 2
    radius = 1.0
    for mode in range(circuit.n_modes):
        for _, state in mode_history(circuit, mode):
            variances, axes = np.linalg.eigh(state.covariance)
            extents = np.abs(state.mean @ axes) - ndtri(tolerance) * np.sqrt(variances.clip(0))
            radius = max(radius, extents.max())
    if (cutoff := (radius - 1) ** 2 / 2) > MAX_CUTOFF:
        raise UnsupportedCircuitError(_CUTOFF_LIMIT_MESSAGE)
    return int(cutoff)


def _choose_next_cutoff(
    circuit: Circuit, is_pure: bool, history: list[tuple[int, float]], tolerance: float
) -> int:
    """Return the cutoff predicted to meet `tolerance`, with at most 4 times the state size."""
    cutoff = history[-1][0]
    if cutoff == MAX_CUTOFF:
        raise UnsupportedCircuitError(_CUTOFF_LIMIT_MESSAGE)
    if (increment := predict_extra_levels(history, tolerance)) is None:
        increment = cutoff
    else:
        _check_memory(circuit, is_pure, cutoff + int(min(increment / 2, 2 * cutoff)))
    max_increment = cutoff * (4 ** (1 / max(circuit.n_modes * (2 - is_pure), 3)) - 1)
    return min(cutoff + max(math.ceil(min(increment, max_increment)), 1), MAX_CUTOFF)


def _check_memory(circuit: Circuit, is_pure: bool, cutoff: int) -> None:
    """Raise `MemoryError` if SF's copies of the state and its gate tensors would not fit."""
    state_size = float(cutoff) ** (circuit.n_modes * (2 - is_pure))
    two_mode_gates = {g.params for g in circuit.gates if len(g.modes) == 2 and g.name != KET}
    byte_count = 16 * (5 * state_size + min(len(two_mode_gates), 128) * cutoff**4)
    subject = f"the fock backend, with {circuit.n_modes} modes at a cutoff of {cutoff} or more,"
    if byte_count > MAX_BYTES:
        raise MemoryError(
            f"{subject} needs {byte_count / 1e9:.3g} GB, and its limit is {MAX_BYTES / 1e9:g} GB"
        )
    machine.check_memory(subject, byte_count, "use fewer modes, photons or shots")


def _compute_state(circuit: Circuit, is_pure: bool, cutoff: int) -> Complexes:
    """Return SF's ket if `is_pure`, and otherwise its density matrix."""
    _check_memory(circuit, is_pure, cutoff)
    gates = [part for g in circuit.gates for part in get_gate_spec(g.name).fit_to_cutoff(g, cutoff)]
    with np.errstate(all="ignore"):
        if not is_pure:
            circuit = circuit.replace_instructions(gates)
            return execution.run_circuit(circuit, "fock", cutoff_dim=cutoff).dm()
        # SF switches to a density matrix unless all modes are prepared at once. The gates before
        # a mode's first multimode gate are cheaper on a one-mode ket.
        kets = {gate.modes: gate.params[0] for gate in gates if gate.name == KET}
        kets |= {(m,): np.eye(cutoff)[0] for m in set(range(circuit.n_modes)).difference(*kets)}
        prefixes: dict[tuple[int, ...], list[Gate]] = {modes: [] for modes in kets}
        coupled_modes, remaining = set[int](), []
        for gate in (gate for gate in gates if gate.name != KET):
            if len(gate.modes) == 1 and gate.modes in kets and gate.modes[0] not in coupled_modes:
                prefixes[gate.modes].append(gate._replace(modes=(0,)))
            else:
                coupled_modes.update(gate.modes)
                remaining.append(gate)
        product = reduce(np.multiply.outer, (_evolve_ket(kets[m], prefixes[m]) for m in kets))
        order = np.argsort([mode for modes in kets for mode in modes])
        return _evolve_ket(product.transpose(order), remaining)


def _evolve_ket(ket: Complexes, gates: list[Gate]) -> Complexes:
    if not gates:
        return ket
    preparation = Gate(KET, tuple(range(ket.ndim)), (ket,))
    circuit = Circuit(ket.ndim, ()).replace_instructions([preparation, *gates])
    return execution.run_circuit(circuit, "fock", cutoff_dim=len(ket)).ket()


def _purify_state(tensor: Complexes, is_pure: bool, wires: list[int]) -> Complexes:
    """Return the state of `wires`, with one axis for each and a last axis for the purification."""
    cutoff = len(tensor)
    if not is_pure:
        columns, _ = factor_density_matrix(flatten_density_matrix(tensor).copy(), 1e-14)
        tensor = columns.reshape(*[cutoff] * (tensor.ndim // 2), -1)
    return np.moveaxis(tensor, wires, range(len(wires))).reshape(*[cutoff] * len(wires), -1)
