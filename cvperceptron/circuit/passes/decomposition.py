"""Replacing gates by their decompositions."""

from collections.abc import Collection, Iterator
from itertools import count

import numpy as np

from cvperceptron.circuit.circuit import Circuit, keep_numeric
from cvperceptron.circuit.decompositions import ModeAllocator
from cvperceptron.circuit.gates import DEFAULT_OPTIONS, Gate
from cvperceptron.circuit.parameters import find_symbols
from cvperceptron.circuit.table import ELEMENTARY, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError

_WITHOUT_DECOMPOSITION = frozenset(
    name for name, spec in INSTRUCTIONS.items() if not spec.decomposition
)


def decompose_circuit(circuit: Circuit, keep: Collection[str] = ELEMENTARY) -> Circuit:
    """Decompose every gate that is not in `keep`, and resolve all inverses.

    Args:
        circuit: A circuit at hbar = 1.
        keep: The instructions to leave undecomposed; by default the elementary ones.

    Returns:
        The equivalent circuit, with ancilla modes after the others.

    Raises:
        ValueError: If a numeric decomposition has an expression as a parameter, or an invalid
            matrix.
    """
    new_modes = count(circuit.n_modes)
    native = ELEMENTARY if keep is ELEMENTARY else {*keep, *_WITHOUT_DECOMPOSITION}
    gates: list[Gate] = []
    for gate in circuit.gates:
        if gate.name in native and not gate.options.inverse:
            gates.append(gate)
        else:
            gates += _decompose_gate(gate, native, new_modes.__next__)
    return circuit.replace_instructions(gates, n_modes=next(new_modes), **keep_numeric(circuit))


def decompose_selected(circuit: Circuit, names: Collection[str]) -> Circuit:
    """Decompose only the gates in `names`.

    Args:
        circuit: A circuit at hbar = 1.
        names: The instructions to decompose.

    Returns:
        The equivalent circuit, with ancilla modes after the others.

    Raises:
        ValueError: If a numeric decomposition has an expression as a parameter, or an invalid
            matrix.
    """
    new_modes, native = count(circuit.n_modes), INSTRUCTIONS.keys() - set(names)
    gates: list[Gate] = []
    for gate in circuit.gates:
        gates += (
            [gate] if gate.name in native else _decompose_gate(gate, native, new_modes.__next__)
        )
    return circuit.replace_instructions(gates, n_modes=next(new_modes))


def _decompose_gate(
    gate: Gate, native: Collection[str], allocate_mode: ModeAllocator
) -> Iterator[Gate]:
    name, modes, params, options = gate
    spec = INSTRUCTIONS[name]
    if options.inverse and spec.inverts_by_negation:
        gate = Gate(name, modes, (-params[0], *params[1:]))
        yield from _decompose_gate(gate, native, allocate_mode)
        return
    if not spec.decomposition or (name in native and not options.inverse):
        yield gate
        return
    if spec.numeric and (symbols := find_symbols(*params)):
        raise UnsupportedCircuitError(
            f"{name} needs numbers, and cannot depend on {symbols[0].name}"
        )
    keywords = {"select": options.select} if spec.outcome else {}
    parts = list(spec.decomposition(modes, allocate_mode, *params, **keywords))
    for part in reversed(parts) if options.inverse else parts:
        float_params = tuple(float(p) if isinstance(p, np.floating) else p for p in part.params)
        part = Gate(
            part.name,
            part.modes,
            float_params,
            DEFAULT_OPTIONS._replace(inverse=True) if options.inverse else part.options,
        )
        # A Ket on several modes, and an imperfect source, decompose into themselves.
        yield from [part] if part.name == name else _decompose_gate(part, native, allocate_mode)
