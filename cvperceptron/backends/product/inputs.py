"""Reduction of the one-mode gates before a wire's first multimode gate to one prepared state."""

from collections import defaultdict
from dataclasses import replace

from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Gate
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.circuit.table import DETECTORS, GAUSSIAN, GAUSSIAN_DETECTORS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import GaussianState, State

_PREPARATION = "Prepare"
_LINEAR_INSTRUCTIONS = GAUSSIAN | GAUSSIAN_DETECTORS | {_PREPARATION}


def find_nonlinear_prefixes(circuit: Circuit) -> dict[int, list[int]]:
    """Return, for each wire with a non-Gaussian gate, the indices of its gates up to the last."""
    if circuit.instruction_counts.keys() <= _LINEAR_INSTRUCTIONS:
        return {}
    gate_indices, coupled_wires, prefixes = defaultdict(list), set[int](), {}
    for index, (name, modes, params, _) in enumerate(circuit.gates):
        if len(modes) > 1 or find_outcome_modes(*params):
            coupled_wires.update(modes)
        gate_indices[modes[0]].append(index)
        if name not in _LINEAR_INSTRUCTIONS:
            if modes[0] in coupled_wires or name in DETECTORS:
                raise UnsupportedCircuitError(
                    f"the instruction {name} is not a one-mode gate on an uncoupled input"
                )
            prefixes[modes[0]] = gate_indices[modes[0]].copy()
    return prefixes


def simulate_prefixes(
    task: SimulationTask, prefixes: dict[int, list[int]]
) -> tuple[SimulationTask, dict[str, float]]:
    """Return the task with each numeric prefix replaced by its state, and the `details`."""
    from cvperceptron.backends.fock import engine as fock_engine

    cache: dict[object, tuple[State | GaussianState, FinalState]] = {}
    preparations, cutoff, lost_norm = [], 0, 0.0
    for wire, indices in prefixes.items():
        gates = tuple(task.circuit.gates[i]._replace(modes=(0,)) for i in indices)
        # Matrices are not hashable, and wires with equal preparations share one `State` object.
        key = tuple(
            (g.name, *(p if isinstance(p, float) else id(p) for p in g.params)) for g in gates
        )
        if key not in cache:
            subtask = SimulationTask(Circuit(1, ()).replace_instructions(gates), modes=(0,))
            state = fock_engine.prepare(subtask).build_state()
            cache[key] = state.mode(0), state
        mode_state, state = cache[key]
        preparations.append(Gate(_PREPARATION, (wire,), (mode_state,)))
        cutoff = max(cutoff, state.details["cutoff"])
        lost_norm += state.details["lost_norm"]
    replaced = {i for indices in prefixes.values() for i in indices}
    remaining = (gate for i, gate in enumerate(task.circuit.gates) if i not in replaced)
    circuit = task.circuit.replace_instructions([*preparations, *remaining])
    return replace(task, circuit=circuit), {"cutoff": cutoff, "lost_norm": lost_norm}
