"""Conversion of the programs of one `Engine.run` to a single circuit without free parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvperceptron.backends.lowering import Samples
from cvperceptron.circuit import Circuit, Free, Gate, Outcome, passes, validation
from cvperceptron.circuit.decompositions import build_measured_squeezer
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.circuit.gates import substitute_in_gate
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.circuit.strawberry import sf
from cvperceptron.circuit.table import DETECTORS
from cvperceptron.errors import UnsupportedCircuitError

if TYPE_CHECKING:
    from strawberryfields import Program, TDMProgram

ParameterError = sf.parameters.ParameterError


class UnsupportedOperationError(UnsupportedCircuitError, sf.program_utils.CircuitError):
    """A program has an operation that no engine runs. SF raises `CircuitError` for this."""


class Detection(NamedTuple):
    """The origin of one outcome."""

    program_index: int
    mode: int
    is_ancilla: bool = False
    """Whether it is the outcome of the ancilla of an `MSgate` on `mode`."""


class Segment(NamedTuple):
    """The programs of one run."""

    circuit: Circuit
    """Their gates at hbar = 1, without a schedule. Ancillas follow the programs' modes."""
    mode_indices: list[int]
    """The programs' modes that remain at the end."""
    detections: list[Detection]
    """One entry for each outcome, in time order."""


def convert_programs(programs: Sequence[Program], args: Mapping[object, float]) -> list[Circuit]:
    """Return the circuit of each program, with `args` bound there and, as in SF, on the program."""
    try:
        circuits = [from_program(program) for program in programs]
    except UnsupportedCircuitError as error:
        raise UnsupportedOperationError(str(error)) from None
    values = {str(getattr(key, "name", key)): value for key, value in args.items()}
    for name in values:
        if not any(name in circuit.parameters for circuit in circuits):
            raise ParameterError(f"args has the unknown free parameter {name!r}")
    for index, circuit in enumerate(circuits):
        if not circuit.parameters:
            continue
        available = {**circuit.defaults, **values}
        for symbol in circuit.symbols:
            is_free = isinstance(symbol, Free) and symbol.name in circuit.parameters
            if is_free and symbol.name not in available:
                raise ParameterError(
                    f"{symbol.name}: unbound parameter with no default value; pass it in args"
                )
        circuits[index] = circuit.bind(
            {name: available.get(name, 0) for name in circuit.parameters}
        )
        for name, parameter in programs[index].free_params.items():
            parameter.val = values.get(name, parameter.val)
    return circuits


def repeat_time_bins(
    program: TDMProgram, circuit: Circuit, shots: int, space_unroll: bool
) -> tuple[Circuit, int]:
    """Return the circuit of consecutive shots, which share the loops, and the number of shots."""
    if (schedule := circuit.schedule) is None:
        return circuit, 1
    if shots == 1:  # `unroll(shots=k)` has already repeated the time bins.
        shots = schedule.n_bins // program.timebins
    bin_count = shots * program.timebins
    if bin_count * len(circuit.gates) > passes.unrolling.MAX_GATES:
        raise ValueError(
            f"shots={shots:,} unrolls the TDMProgram to {bin_count * len(circuit.gates):,} gates, "
            f"above the limit of {passes.unrolling.MAX_GATES:,}; cvp.sample draws independent shots"
        )
    columns = {name: np.resize(column, bin_count) for name, column in schedule.columns.items()}
    is_spatial = schedule.space_unrolled or space_unroll
    schedule = schedule._replace(columns=columns, space_unrolled=is_spatial)
    mode_count = sum(schedule.loops) + (bin_count - 1 if is_spatial else 0)
    repeated = circuit.replace_instructions(circuit.gates, schedule=schedule, n_modes=mode_count)
    return passes.unroll_time_bins(repeated), shots


def build_segment(
    circuits: Sequence[Circuit],
    deleted_modes: Sequence[int],
    outcomes: Mapping[int, Samples],
    *,
    skip_measurements: bool,
) -> Segment:
    """Concatenate `circuits`, and substitute the `outcomes` of earlier runs for their symbols."""
    mode_count = total_mode_count = max([circuit.n_modes for circuit in circuits])
    deleted, measured = set(deleted_modes), set[int]()
    gates = [Gate("Del", tuple(deleted_modes))] if deleted_modes else []
    detections = []
    for program_index, circuit in enumerate(circuits):
        symbolic = set(circuit.symbolic_indices)
        for index, gate in enumerate(circuit.gates):
            if gate.name in DETECTORS and skip_measurements:
                continue
            if index in symbolic:
                gate = _bind_outcomes(gate, measured, outcomes, mode_count)
            if gate.name in DETECTORS:
                measured.update(gate.modes)
                detections += [Detection(program_index, mode) for mode in gate.modes]
            elif gate.name == "Del":
                deleted.update(gate.modes)
            elif gate.name == "MSgate" and not gate.params[-1] and not skip_measurements:
                # No parameter of these gates depends on hbar.
                gates += build_measured_squeezer(gate.modes[0], total_mode_count, *gate.params[:4])
                detections.append(Detection(program_index, gate.modes[0], is_ancilla=True))
                total_mode_count += 1
                continue
            gates.append(gate)
    combined = circuits[0].replace_instructions(gates, n_modes=total_mode_count)
    mode_indices = [mode for mode in range(mode_count) if mode not in deleted]
    return Segment(passes.convert_hbar(combined, 1.0), mode_indices, detections)


def _bind_outcomes(
    gate: Gate, measured: set[int], outcomes: Mapping[int, Samples], mode_count: int
) -> Gate:
    """Substitute the outcomes of earlier runs, for the modes that are not yet in `measured`."""
    values = {}
    for mode in find_outcome_modes(*gate.expressions):
        if mode in measured:
            continue
        if mode not in outcomes:
            raise ParameterError(
                f"q{mode}: {gate.name} uses a nonexistent measurement result; "
                f"mode {mode} has not been measured, or shots=None skips its measurement"
            )
        if len(outcomes[mode]) > 1:
            raise NotImplementedError(
                f"{gate.name} uses q{mode}, which an earlier run measured with "
                f"shots={len(outcomes[mode])}; pass both programs to one run, as a list"
            )
        values[Outcome(mode)] = outcomes[mode].item()
    return (
        validation.validate_gate(substitute_in_gate(gate, values), mode_count) if values else gate
    )
