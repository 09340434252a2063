"""Lowering a Gaussian program with homodyne detectors to the machine's inputs and operations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle

from cvperceptron.circuit import Circuit, Gate, parameters, passes
from cvperceptron.circuit.table import INSTRUCTIONS, LOSSES, PASSIVE, Role
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import tables
from cvperceptron.formats.optqc.instructions import OPERATIONS
from cvperceptron.formats.optqc.native import NativeGateBuilder, build_input

MAX_GATES = 2_000
"""The limit on decomposed gates. The vendor's placement takes time quadratic in their number."""


@dataclass(frozen=True)
class MachineProgram:
    """A program in the machine's operations, at hbar = 1."""

    native: Circuit
    """Input states and the gates that have a vendor operation in `OPERATIONS`."""
    reference: Circuit
    """The circuit that `native` must equal: the user's gates on the machine's input states."""
    notes: Sequence[str]
    output_modes: Mapping[int, int] = field(default_factory=dict)
    """The machine's mode for the last outcome of each measured mode of the user's program."""


def lower_program(circuit: Circuit) -> MachineProgram:
    """Lower a circuit without free parameters, and describe what the machine changes."""
    lowered, notes = _decompose_to_wires(circuit), []
    measured_modes = [mode for gate in circuit.measurements for mode in gate.modes]
    wires = [gate.modes[0] for gate in lowered.measurements]
    if wires != measured_modes:
        notes.append(
            "Each reuse of a mode is a new mode. In the order of measurement, the outcomes are on "
            f"the modes {', '.join(map(str, wires))}."
        )
    if lowered.symbols and not (deferred := passes.defer_measurements(lowered)[0]).symbols:
        lowered = deferred
        notes.append("Linear feed-forward is replaced by controlled gates, which are equivalent.")

    squeezers, gates = _split_input_squeezers(lowered.gates)
    modes = sorted({mode for gate in gates for mode in gate.modes})
    input_angles = dict.fromkeys(modes, 0.0) | {
        mode: phi / 2 + (math.pi / 2 if r < 0 else 0) for mode, (r, phi) in squeezers.items()
    }
    builder = NativeGateBuilder(input_angles)
    for gate in gates:
        OPERATIONS[gate.name].add_gate(builder, gate.modes, *gate.params)
    inputs = [build_input(mode, input_angles[mode]) for mode in modes]
    return MachineProgram(
        Circuit(lowered.n_modes, builder.gates),
        Circuit(lowered.n_modes, [*inputs, *gates]),
        [*notes, *_describe_inputs(squeezers, modes)],
        dict(zip(cycle(measured_modes), wires, strict=False)),
    )


def _decompose_to_wires(circuit: Circuit) -> Circuit:
    """Return the supported gates that affect a detector, with a new mode for each reuse."""
    if not circuit.measurements:
        raise UnsupportedCircuitError(
            "OptQC returns only homodyne outcomes, and the program has no detector; "
            "add a MeasureHomodyne"
        )
    circuit = passes.convert_hbar(passes.unroll_time_bins(circuit), 1.0)
    circuit, _ = passes.assign_wires(passes.decompose_circuit(circuit, OPERATIONS))
    circuit = passes.restrict_to_light_cone(circuit, (g.modes[0] for g in circuit.measurements))
    gates = [gate for gate in circuit.gates if not _is_identity(gate)]
    for gate in gates:
        _check_supported(gate)
    if len(gates) > MAX_GATES:
        raise UnsupportedCircuitError(
            f"an OptQC export supports at most {MAX_GATES:,} decomposed gates, got {len(gates):,}"
        )
    return circuit.replace_instructions(gates)


def _is_identity(gate: Gate) -> bool:
    if gate.name in LOSSES:
        return gate.params[0] == 1
    return INSTRUCTIONS[gate.name].inverts_by_negation and gate.params[0] == 0


def _check_supported(gate: Gate) -> None:
    """Raise `UnsupportedCircuitError` if the vendor's compiler rejects a decomposed gate."""
    if gate.name in LOSSES:
        raise UnsupportedCircuitError(
            f"OptQC's compiler accepts no LossChannel or thermal state, got {gate.name} on mode "
            f"{gate.modes[0]}; the machine adds its own noise, so export without loss, "
            "efficiencies and electronic_noise"
        )
    if gate.name not in OPERATIONS:
        is_state = INSTRUCTIONS[gate.name].role is Role.PREPARATION
        name = f"the state {getattr(gate.params[0], 'label', gate.name)}" if is_state else gate.name
        raise UnsupportedCircuitError(
            "OptQC supports squeezed inputs, Gaussian gates and homodyne detectors, "
            f"got {name} on mode {gate.modes[0]}"
        )
    if gate.options.select is not None:
        raise UnsupportedCircuitError(
            f"OptQC's compiler accepts no post-selection, got select on mode {gate.modes[0]}; "
            "remove select and filter the shots"
        )


def _split_input_squeezers(
    gates: Iterable[Gate],
) -> tuple[dict[int, tuple[float, float]], list[Gate]]:
    """Return (r, phi) of each squeezer on the vacuum, and the other gates that have an effect."""
    squeezers: dict[int, tuple[float, float]] = {}
    remaining: list[Gate] = []
    used_modes: set[int] = set()
    for gate in gates:
        acts_on_vacuum = used_modes.isdisjoint(gate.modes)
        if acts_on_vacuum and gate.name in PASSIVE:
            continue
        used_modes.update(gate.modes)
        is_constant = not parameters.find_symbols(*gate.params)
        if acts_on_vacuum and is_constant and OPERATIONS[gate.name].sets_input:
            squeezers[gate.modes[0]] = gate.params[0], gate.params[1]
        else:
            remaining.append(gate)
    return squeezers, remaining


def _describe_inputs(squeezers: Mapping[int, tuple[float, float]], modes: list[int]) -> list[str]:
    """Return the notes on how the machine's inputs differ from the program's."""
    notes = []
    if levels := sorted(tables.DECIBELS * abs(r) for r, _ in squeezers.values()):
        extremes = dict.fromkeys(f"{level:.3g}" for level in (levels[0], levels[-1]))
        notes.append(
            f"The machine fixes the input squeezing: its own level replaces the program's "
            f"{' to '.join(extremes)} dB on {_format_modes(sorted(squeezers))}, at the same angles."
        )
    if vacuum_modes := [mode for mode in modes if mode not in squeezers]:
        notes.append(
            "The machine has no vacuum input, so a state squeezed in q replaces the vacuum on "
            f"{_format_modes(vacuum_modes)}."
        )
    return [*notes, "Each gate adds noise, as does each step of a mode through the lattice."]


def _format_modes(modes: list[int]) -> str:
    listing = ", ".join(map(str, modes[:10]))
    return f"mode(s) {listing}" + (f" and {len(modes) - 10:,} more" if modes[10:] else "")
