"""Passes on an `ExpectationProblem` that avoid a density matrix or reduce the number of wires."""

from cvperceptron.circuit import Expression
from cvperceptron.circuit.gates import build_loss
from cvperceptron.circuit.table import GAUSSIAN_DETECTORS, LOSSES, PURE_LOSSES
from cvperceptron.gradients import preparations
from cvperceptron.gradients.observables import Projector
from cvperceptron.gradients.problem import ExpectationProblem
from cvperceptron.numerics.fock.basis import count_states

_TYPICAL_CUTOFF = 12


def extract_final_losses(
    problem: ExpectationProblem,
) -> tuple[ExpectationProblem, dict[int, float]]:
    """Remove the fixed final losses that operators can absorb, and return them by wire."""
    blocked = {herald.modes[0] for herald in problem.heralds if herald.name in GAUSSIAN_DETECTORS}
    for observable in problem.observables:
        if isinstance(observable, Projector) and len(observable.amplitudes) > 1:
            blocked.update(observable.modes)
    gates, efficiencies = [], {}
    for gate in reversed(problem.circuit.gates):
        is_fixed_loss = gate.name in PURE_LOSSES and not isinstance(gate.params[0], Expression)
        if is_fixed_loss and gate.modes[0] not in blocked:
            efficiencies[gate.modes[0]] = gate.params[0]
        else:
            gates.append(gate)
        blocked.update(gate.modes)
    circuit = problem.circuit.replace_instructions(reversed(gates))
    return problem._replace(circuit=circuit), efficiencies


def reuse_wires(problem: ExpectationProblem) -> tuple[ExpectationProblem, dict[int, int]]:
    """Assign new wires to the indices of discarded ones, if that makes the state smaller.

    A total loss resets an index to the vacuum, which requires a density matrix.

    Returns:
        The new problem, and the index of each original wire.
    """
    circuit = problem.circuit
    observed = {wire for item in (*problem.observables, *problem.heralds) for wire in item.modes}
    last_use = {wire: i for i, gate in enumerate(circuit.gates) for wire in gate.modes}
    prepared = {wire for g in circuit.gates if g.name in preparations.NAMES for wire in g.modes}
    indices = {wire: i for i, wire in enumerate(sorted(prepared | (observed - last_use.keys())))}
    index_count, free_indices, gates = len(indices), list[int](), []
    for i, gate in enumerate(circuit.gates):
        for wire in (wire for wire in gate.modes if wire not in indices):
            if free_indices:
                indices[wire] = free_indices.pop()
                gates.append(build_loss(indices[wire], 0.0, 0.0))
            else:
                indices[wire], index_count = index_count, index_count + 1
        gates.append(gate._replace(modes=tuple(indices[wire] for wire in gate.modes)))
        free_indices += (indices[w] for w in gate.modes if last_use[w] == i and w not in observed)

    exponent = 1 if LOSSES.isdisjoint(circuit.instruction_counts) else 2
    original_size = count_states(circuit.n_modes, _TYPICAL_CUTOFF) ** exponent
    if count_states(index_count, _TYPICAL_CUTOFF) ** 2 >= original_size:
        return problem, {wire: wire for wire in range(circuit.n_modes)}
    return ExpectationProblem(
        circuit.replace_instructions(gates, n_modes=index_count),
        [observable.relabel_modes(indices) for observable in problem.observables],
        [herald._replace(modes=(indices[herald.modes[0]],)) for herald in problem.heralds],
    ), indices
