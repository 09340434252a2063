"""Circuits on wires: modes that are prepared only at their start, and measured at their end."""

from collections.abc import Iterable
from typing import Any

from cvperceptron.circuit import validation
from cvperceptron.circuit.circuit import Circuit, keep_numeric
from cvperceptron.circuit.gates import DEFAULT_OPTIONS, Gate, Options, substitute_in_gate
from cvperceptron.circuit.parameters import Operand, Outcome, find_outcome_modes
from cvperceptron.circuit.table import INSTRUCTIONS, Role

_NON_GATE_ROLES = {
    name: spec.role
    for name, spec in INSTRUCTIONS.items()
    if spec.role not in (Role.GATE, Role.CHANNEL)
}


def assign_wires(circuit: Circuit) -> tuple[Circuit, list[int | None]]:
    """Give each mode a new wire after each measurement or preparation.

    `Outcome(wire)` then identifies one measurement. Each measurement acts on one wire, and a
    post-selected outcome is replaced by its value.

    Args:
        circuit: A decomposed circuit without a schedule.

    Returns:
        The circuit on wires, and the last wire of each mode, or None if the mode is deleted.

    Raises:
        ValueError: If a gate uses a deleted mode, or an outcome before its measurement.
    """
    wires: list[Any] = list(range(circuit.n_modes))
    is_used = [False] * circuit.n_modes
    replacements: dict[Outcome, Operand] = {}
    symbolic, gates = set(circuit.symbolic_indices), []

    def allocate_wire(mode: int) -> None:
        wires[mode] = len(is_used)
        is_used.append(False)

    for index, gate in enumerate(circuit.gates):
        name, modes, params, options = gate
        role = _NON_GATE_ROLES.get(name)
        for mode in modes:
            if wires[mode] is None:
                raise ValueError(f"{name} acts on mode {mode}, which has been deleted")
            if role is Role.PREPARATION and is_used[wires[mode]]:
                allocate_wire(mode)
        if index in symbolic and (sources := find_outcome_modes(*gate.expressions)):
            if unmeasured := [mode for mode in sources if Outcome(mode) not in replacements]:
                raise ValueError(
                    f"{name} uses the outcome q{unmeasured[0]} before it has been measured"
                )
            bound = substitute_in_gate(gate, replacements)
            _, _, params, options = validation.validate_gate(bound, circuit.n_modes)
        if role is Role.MEASUREMENT:
            for mode, mode_options in zip(modes, split_options(options, len(modes)), strict=True):
                gates.append(Gate(name, (wires[mode],), params, mode_options))
                if symbolic:
                    replacements[Outcome(mode)] = (
                        Outcome(wires[mode]) if mode_options.select is None else mode_options.select
                    )
                allocate_wire(mode)
        elif name == "Del":
            for mode in modes:
                wires[mode] = None
        elif role is not Role.REGISTER and name != "Vacuum":
            gate_wires = tuple([wires[mode] for mode in modes])
            is_unchanged = gate_wires == modes and index not in symbolic
            gates.append(gate if is_unchanged else Gate(name, gate_wires, params, options))
            for wire in gate_wires:
                is_used[wire] = True
    return circuit.replace_instructions(gates, n_modes=len(is_used), **keep_numeric(circuit)), wires


def split_options(options: Options, n_modes: int) -> list[Options]:
    """Split the options of a detector on several modes into those of one detector per mode."""
    if n_modes == 1 or options is DEFAULT_OPTIONS:
        return [options] * n_modes
    select, dark = (values or [None] * n_modes for values in (options.select, options.dark_counts))
    return [Options(select=s, dark_counts=d) for s, d in zip(select, dark, strict=True)]


def restrict_to_light_cone(circuit: Circuit, wires: Iterable[int]) -> Circuit:
    """Remove the gates that affect neither `wires` nor a post-selected detector.

    Args:
        circuit: A circuit on wires.
        wires: The wires whose state or outcomes are requested.

    Returns:
        The circuit with the remaining gates.
    """
    indices = find_light_cone_indices(circuit, wires)
    if len(indices) == len(circuit.gates):
        return circuit
    gates = map(circuit.gates.__getitem__, indices)
    return circuit.replace_instructions(gates, **keep_numeric(circuit))


def find_light_cone_indices(circuit: Circuit, wires: Iterable[int]) -> list[int]:
    """Return the indices of the gates that `restrict_to_light_cone` keeps."""
    reached = {*wires, *(g.modes[0] for g in circuit.measurements if g.options.select is not None)}
    symbolic, indices = set(circuit.symbolic_indices), []
    for index in reversed(range(len(circuit.gates))):
        gate = circuit.gates[index]
        if not reached.isdisjoint(gate.modes):
            reached.update(gate.modes)
            if index in symbolic:
                reached.update(find_outcome_modes(*gate.expressions))
            indices.append(index)
    return indices[::-1]


def relabel_wires(
    circuit: Circuit, extra_wires: Iterable[int] = ()
) -> tuple[Circuit, dict[int, int]]:
    """Number the used wires consecutively from 0.

    Args:
        circuit: A circuit on wires.
        extra_wires: Wires to keep even if no gate uses them.

    Returns:
        The relabelled circuit, and the new index of each wire.
    """
    used = {*extra_wires, *(mode for gate in circuit.gates for mode in gate.modes)}
    new_indices = {wire: i for i, wire in enumerate(sorted(used))}
    replacements = {
        Outcome(g.modes[0]): Outcome(new_indices[g.modes[0]]) for g in circuit.measurements
    }
    gates = [
        gate._replace(modes=tuple(new_indices[m] for m in gate.modes)) for gate in circuit.gates
    ]
    for i in circuit.symbolic_indices:
        gates[i] = substitute_in_gate(gates[i], replacements)
    return circuit.replace_instructions(gates, n_modes=max(len(new_indices), 1)), new_indices
