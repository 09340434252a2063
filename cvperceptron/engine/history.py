"""The state between two runs of an engine, as a circuit that is post-selected on its samples.

Replaying every earlier gate would make n runs cost n². So gates that no longer affect a mode are
dropped, and a long circuit is replaced by a preparation of its state.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvperceptron.backends.dispatch import Dispatcher
from cvperceptron.backends.dispatched_state import DispatchedState
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Gate, Outcome, passes, validation
from cvperceptron.circuit.gates import substitute_in_gate
from cvperceptron.circuit.table import DETECTORS, GAUSSIAN, GAUSSIAN_DETECTORS
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support.types import Complexes

MIN_COMPRESSED_GATES = 48
"""A circuit with at most this many gates is replayed as it is."""
_MAX_CONDITION_NUMBER = 1e6
"""Above this, for about 30 dB of squeezing, a covariance matrix keeps fewer than 10 digits."""
_MAX_ARRAY_SIZE = 1_000_000
_MAX_FOCK_MODES = 6
_NEGLIGIBLE_PROBABILITY = 1e-18


@dataclass(eq=False)
class History:
    """The result of all runs so far.

    Attributes:
        task: The lowered circuit of the last run, preceded by the earlier history.
        mode_indices: The index in the program of each wire in `task.modes`.
        outcomes: The sampled outcome of each wire, at hbar = 1.
        has_probability: Whether `task` has all measurements so far, and none was sampled.
        max_gate_count: The number of gates above which the next run compresses the circuit.
    """

    task: SimulationTask
    mode_indices: Sequence[int]
    outcomes: Mapping[int, complex]
    has_probability: bool
    max_gate_count: int = MIN_COMPRESSED_GATES

    @cached_property
    def _conditioned_circuit(self) -> Circuit:
        """The circuit with each sampled outcome as a `select`, and substituted in later gates."""
        circuit, outcomes = self.task.circuit, self.outcomes
        if not outcomes:
            return circuit
        gates = [
            Gate(*gate[:3], gate.options._replace(select=outcomes[gate.modes[0]]))
            if gate.name in DETECTORS and gate.modes[0] in outcomes
            else gate
            for gate in circuit.gates
        ]
        if circuit.symbolic_indices:
            values = {Outcome(wire): value for wire, value in outcomes.items()}
            for index in circuit.symbolic_indices:
                bound = substitute_in_gate(gates[index], values)
                gates[index] = validation.validate_gate(bound, circuit.n_modes)
        return circuit.replace_instructions(gates, symbolic_indices=())

    def build_state(self, modes: Sequence[int]) -> FinalState:
        """Return the state of `modes`, which index `task.modes`."""
        wires = tuple([self.task.modes[mode] for mode in modes])
        circuit = self._conditioned_circuit
        if not self.has_probability:
            components = _split_components(circuit, wires)
            gates = [gate for _, component_gates in components for gate in component_gates]
            circuit = circuit.replace_instructions(gates, symbolic_indices=())
        task = SimulationTask(circuit, modes=wires, hbar=self.task.hbar)
        state = DispatchedState(Dispatcher(task))
        if not self.has_probability:
            state.probability, state._is_post_selected = np.nan, False
        return state

    def prepend_to(self, circuit: Circuit) -> tuple[Circuit, int]:
        """Return `circuit`, at hbar = 1, with this state as its input, and `max_gate_count`."""
        components = _split_components(self._conditioned_circuit, self.task.modes)
        max_gate_count = self.max_gate_count
        if sum([len(gates) for _, gates in components]) > max_gate_count:
            components = [(w, _compress_gates(self.task.circuit, w, g)) for w, g in components]
            max_gate_count = MIN_COMPRESSED_GATES + 2 * sum(len(gates) for _, gates in components)
        labels = {
            wire: mode
            for wire, mode in zip(self.task.modes, self.mode_indices, strict=True)
            if mode < circuit.n_modes
        }
        mode_count, earlier_gates = circuit.n_modes, []
        for _, gates in components:
            for name, wires, params, options in gates:
                for wire in wires:
                    if wire not in labels:
                        labels[wire], mode_count = mode_count, mode_count + 1
                earlier_gates.append(Gate(name, tuple([labels[w] for w in wires]), params, options))
        combined = circuit.replace_instructions(
            [*earlier_gates, *circuit.gates], n_modes=mode_count
        )
        return combined, max_gate_count


def _split_components(circuit: Circuit, wires: Sequence[int]) -> list[tuple[list[int], list[Gate]]]:
    """Group `wires` into independent subsystems, each with the gates that determine its state."""
    if set(wires).isdisjoint([wire for gate in circuit.gates for wire in gate.modes]):
        return []
    gates = passes.restrict_to_light_cone(circuit, wires).gates
    parents = list(range(circuit.n_modes))

    def find_root(wire: int) -> int:
        while parents[wire] != wire:
            parents[wire] = parents[parents[wire]]
            wire = parents[wire]
        return wire

    for gate in gates:
        for wire in gate.modes[1:]:
            parents[find_root(wire)] = find_root(gate.modes[0])
    wires_by_root, gates_by_root = defaultdict(list), defaultdict(list)
    for wire in wires:
        wires_by_root[find_root(wire)].append(wire)
    for gate in gates:
        gates_by_root[find_root(gate.modes[0])].append(gate)
    return [(wires_by_root[r], each) for r, each in gates_by_root.items() if r in wires_by_root]


def _compress_gates(circuit: Circuit, wires: list[int], gates: list[Gate]) -> list[Gate]:
    """Return a preparation of the state that `gates` leave on `wires`, or else `gates`."""
    is_gaussian = {gate.name for gate in gates} <= GAUSSIAN | GAUSSIAN_DETECTORS
    if len(gates) <= 4 * len(wires) or (not is_gaussian and len(wires) > _MAX_FOCK_MODES):
        return gates
    task = SimulationTask(circuit.replace_instructions(gates), modes=tuple(wires))
    # Replaying the gates is always correct, so a state that cannot be computed is not an error.
    with suppress(ValueError, MemoryError):
        state = DispatchedState(Dispatcher(task.relabel_wires()))
        if not is_gaussian:
            return _build_fock_preparation(state, tuple(wires)) or gates
        means, covariance = state.reduced_gaussian(range(len(wires)))
        if np.linalg.cond(covariance) < _MAX_CONDITION_NUMBER:
            preparation = [Gate("Gaussian", tuple(wires), (covariance, means))]
            return list(passes.decompose_circuit(circuit.replace_instructions(preparation)).gates)
    return gates


def _build_fock_preparation(state: FinalState, wires: tuple[int, ...]) -> list[Gate] | None:
    """Return a `Ket` or a `DensityMatrix` of `state`, or None if the array is too large."""
    # The default cutoff omits 1e-8 of the probability, and twice that cutoff about its square.
    cutoff = 2 * max(len(state.reduced_dm(mode)) for mode in range(len(wires)))
    if cutoff > MAX_CUTOFF:
        return None
    tails = [
        np.cumsum(np.diag(state.reduced_dm(mode, cutoff=cutoff)).real[::-1])
        for mode in range(len(wires))
    ]
    cutoff = max(2, *(int(np.sum(tail > _NEGLIGIBLE_PROBABILITY)) for tail in tails))
    is_pure = state.is_pure
    if cutoff ** (len(wires) * (1 if is_pure else 2)) > _MAX_ARRAY_SIZE:
        return None
    array: Complexes | None = state.ket(cutoff=cutoff) if is_pure else state.dm(cutoff=cutoff)
    return [Gate("Ket" if is_pure else "DensityMatrix", wires, (array,))]
