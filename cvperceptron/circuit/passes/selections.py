"""Replacing post-selection on an expression by a displacement and post-selection on 0."""

import math

from cvperceptron.circuit.circuit import Circuit
from cvperceptron.circuit.gates import Gate
from cvperceptron.circuit.parameters import Expression, find_symbols
from cvperceptron.circuit.table import COUNTERS, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError


def shift_selections(circuit: Circuit) -> tuple[Circuit, dict[int, Expression]]:
    """Rewrite each `select=s`, for an expression s, as a displacement by -s and `select=0`.

    Args:
        circuit: A circuit on wires at hbar = 1.

    Returns:
        A circuit without expressions in its options, and s for each rewritten wire. That wire now
        has the outcome 0, so s must be added to its samples.

    Raises:
        UnsupportedCircuitError: If the options of a photon counter, or of a homodyne detector with
            phase jitter, contain an expression.
    """
    gates = circuit.gates
    indices = {i for i in circuit.symbolic_indices if gates[i].options.expressions}
    if not indices:
        return circuit, {}
    offsets: dict[int, Expression] = {}
    rewritten: list[Gate] = []
    for index, gate in enumerate(gates):
        name, modes, params, options = gate
        if index not in indices:
            rewritten.append(gate)
            continue
        if name in COUNTERS or options.jitter:
            raise UnsupportedCircuitError(
                f"select and dark_counts of {name}{' with phase jitter' * bool(options.jitter)} "
                f"must be numbers here, got an expression in "
                f"{find_symbols(*options.expressions)[0].name}"
            )
        offsets[modes[0]] = select = options.select
        if INSTRUCTIONS[name].outcome is complex:
            rewritten.append(Gate("Xgate", modes, (-math.sqrt(2) * select.real,)))
            rewritten.append(Gate("Zgate", modes, (-math.sqrt(2) * select.imag,)))
        else:
            if params[0] != 0:
                rewritten.append(Gate("Rgate", modes, (-params[0],)))
            rewritten.append(Gate("Xgate", modes, (-select,)))
            params = (0.0,)
        rewritten.append(Gate(name, modes, params, options._replace(select=0.0)))
    return circuit.replace_instructions(rewritten), offsets
