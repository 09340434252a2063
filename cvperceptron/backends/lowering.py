"""Conversion of a program and its `args` to tasks, and of their outcomes to SF's samples."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.backends.task import Column, SimulationTask
from cvperceptron.circuit import Circuit, Free, Gate, Outcome, passes, table
from cvperceptron.circuit.parameters import evaluate_parameter, find_outcome_modes
from cvperceptron.circuit.table import COUNTERS, DETECTORS, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from strawberryfields import Program

type Args = Mapping[Any, ArrayLike] | None
"""The value of each free parameter, by its name or by SF's parameter object."""
type ProgramLike = Circuit | Program | Sequence[Program]
type Samples = NDArray[Any]
"""Floats, complex numbers or integers, depending on the detectors."""


def to_circuit(program: ProgramLike) -> Circuit:
    """Return a `Circuit` unchanged, or convert an `sf.Program` or a list of them."""
    if isinstance(program, Circuit):
        return program
    from cvperceptron.circuit.from_sf import from_program

    return from_program(program)


def lower_circuit(circuit: Circuit) -> tuple[Circuit, tuple[int, ...]]:
    """Return the circuit in elementary gates on wires, and the last wire of each remaining mode."""
    lowered, wires = passes.assign_wires(
        passes.decompose_circuit(passes.convert_hbar(passes.unroll_time_bins(circuit), 1.0))
    )
    return lowered, tuple(wire for wire in wires[: circuit.n_modes] if wire is not None)


def resolve_arguments(circuit: Circuit, args: Args) -> tuple[dict[str, Floats], int | None]:
    """Return the value of each free parameter, and the common length of those that are arrays."""
    if not isinstance(args, Mapping | None):
        raise ValueError(f"args must map names to values, got {type(args).__name__}")
    provided = {str(getattr(key, "name", key)): value for key, value in (args or {}).items()}
    circuit.check_names(provided)
    provided = {**circuit.defaults, **provided}
    values = {
        name: checks.validate_array(f"parameter {name}", provided[name], ndim=(0, 1))
        for name in circuit.parameters
        if name in provided
    }
    if missing := {Free(name) for name in circuit.parameters if name not in values}:
        for symbol in circuit.symbols:
            if symbol in missing:
                raise ValueError(
                    f"the free parameter {symbol.name!r} has no value; pass one in args "
                    "(--set on the command line)"
                )
        values |= {symbol.name: np.zeros(()) for symbol in missing}
    lengths = {len(value): name for name, value in values.items() if value.ndim}
    if len(lengths) > 1 or 0 in lengths:
        listing = " and ".join(f"{length} for {name}" for length, name in lengths.items())
        raise ValueError(f"the arrays in args must have one length, of at least 1; got {listing}")
    return values, next(iter(lengths), None)


@dataclass(frozen=True)
class Readout:
    """The mapping from a task's columns to the samples that SF's engine would return.

    The first columns are the samples in order. The imaginary parts of the heterodyne outcomes, at
    `heterodyne_indices`, follow them.
    """

    modes: tuple[int, ...]
    shape: tuple[int, ...]
    heterodyne_indices: tuple[int, ...]
    is_integer: bool

    def to_samples(self, outcomes: Floats) -> Samples:
        """Convert outcomes of shape (..., columns) to samples of shape (..., *shape)."""
        size = math.prod(self.shape)
        samples: Samples = outcomes.astype(np.int64) if self.is_integer else outcomes[..., :size]
        if self.heterodyne_indices:
            samples = samples.astype(complex)
            samples[..., list(self.heterodyne_indices)] += 1j * outcomes[..., size:]
        return samples.reshape(*outcomes.shape[:-1], *self.shape)


def find_first_time_bin(program: ProgramLike, crop: bool) -> int:
    """Return the number of leading vacuum time bins that `crop` removes, as SF counts them."""
    if not crop:
        return 0
    from cvperceptron.circuit.from_sf import find_crop_value
    from cvperceptron.circuit.to_sf import to_program

    is_scheduled = isinstance(program, Circuit) and program.schedule
    return find_crop_value(to_program(program) if is_scheduled else program)  # type: ignore[arg-type]


def list_reported_detectors(
    original: Circuit, lowered: Circuit, first_bin: int = 0
) -> dict[int, list[Gate]]:
    """Return each measured mode's last detector, or that of each time bin from `first_bin`."""
    measured_modes = [mode for gate in original.measurements for mode in gate.modes]
    if not measured_modes:
        raise ValueError("the program measures nothing; add a detector, or call final_state")
    detectors = defaultdict(list)
    for mode, gate in zip(cycle(measured_modes), lowered.measurements, strict=False):
        detectors[mode].append(gate)
    if original.schedule and len(measured_modes) > len(detectors):
        raise ValueError(
            "a TDMProgram must measure each mode at most once per time bin, "
            f"got measurements of modes {measured_modes}"
        )
    if original.schedule and first_bin >= original.schedule.n_bins:
        raise ValueError(f"crop=True removes all {original.schedule.n_bins} time bins")
    start = first_bin if original.schedule else -1
    return {mode: detectors[mode][start:] for mode in sorted(detectors)}


def build_readout(
    original: Circuit, lowered: Circuit, first_bin: int = 0
) -> tuple[tuple[Column, ...], Readout]:
    """Return the columns of `list_reported_detectors`, and their mapping to samples."""
    detectors = list_reported_detectors(original, lowered, first_bin)
    reported = [gate for gates in detectors.values() for gate in gates]
    columns, readout = build_columns(reported, lowered.scale)
    shape = (
        (len(detectors), len(reported) // len(detectors)) if original.schedule else readout.shape
    )
    return columns, replace(readout, modes=tuple(detectors), shape=shape)


def build_columns(reported: Sequence[Gate], scale: float) -> tuple[tuple[Column, ...], Readout]:
    """Return the columns of the lowered detectors `reported`, and a readout with one axis."""
    types = [INSTRUCTIONS[gate.name].outcome for gate in reported]
    heterodyne_indices = tuple(i for i, dtype in enumerate(types) if dtype is complex)
    columns = [
        Column(gate.modes[0], scale if dtype is float else 1.0)
        for gate, dtype in zip(reported, types, strict=True)
    ]
    columns += [columns[i]._replace(imaginary=True) for i in heterodyne_indices]
    return tuple(columns), Readout((), (len(reported),), heterodyne_indices, set(types) == {int})


def select_emitted_bins(original: Circuit, task: SimulationTask, first_bin: int) -> SimulationTask:
    """Return the task for the state of the time bins that reach the detectors, before detection."""
    if not (original.schedule and original.measurements):
        raise ValueError("emitted=True requires a TDMProgram with a detector on each spatial mode")
    if find_outcome_modes(*original.symbols) or task.selection_offsets:
        raise UnsupportedCircuitError(
            "emitted=True removes the detectors, so no parameter may depend on an outcome, and no "
            "select on a parameter"
        )
    detectors = list_reported_detectors(original, task.circuit, first_bin)
    wires = tuple(gate.modes[0] for gates in detectors.values() for gate in gates)
    gates = (gate for gate in task.circuit.gates if gate.name not in DETECTORS)
    return replace(task, circuit=task.circuit.replace_instructions(gates), modes=wires)


def add_selection_offsets(task: SimulationTask, outcomes: Floats) -> None:
    """Add `task.selection_offsets` in place to `outcomes`, of shape (rows, shots, columns)."""
    values = task.get_parameter_values() if task.selection_offsets else {}
    column_indices = defaultdict(list)
    for i, column in enumerate(task.columns if task.selection_offsets else ()):
        column_indices[column.wire].append(i)
    for wire, expression in task.selection_offsets.items():
        if wire not in column_indices:
            continue
        for source in find_outcome_modes(expression):
            if source not in column_indices:
                raise UnsupportedCircuitError(
                    f"select={expression} depends on the outcome of a mode that is measured again, "
                    "so it cannot be reported; use a separate mode for the later measurement"
                )
            real, *imaginary = (outcomes[..., i] for i in column_indices[source])
            unit = task.columns[column_indices[source][0]].unit
            values[Outcome(source)] = real + 1j * imaginary[0] if imaginary else real / unit
        offset = evaluate_parameter(expression, values)
        for i in column_indices[wire]:
            _, unit, is_imaginary = task.columns[i]
            outcomes[..., i] += unit * (np.imag(offset) if is_imaginary else np.real(offset))


def build_tasks(circuit: Circuit, args: Args) -> tuple[list[SimulationTask], int | None]:
    """Return final-state tasks whose parameter rows are those of `args`, and the batch size."""
    values, batch_size = resolve_arguments(circuit, args)
    if scalars := {name: float(value) for name, value in values.items() if not value.ndim}:
        circuit = circuit.bind(scalars)
    rows = np.array([values[name] for name in circuit.parameters]).reshape(-1, batch_size or 1).T
    if batch_size and _needs_task_per_row(circuit):
        return [_build_task(circuit.bind(row), np.empty((1, 0))) for row in rows], batch_size
    return [_build_task(circuit, rows)], batch_size


def _needs_task_per_row(circuit: Circuit) -> bool:
    """Return whether a batch must be bound first. A Gaussian `select` becomes a shift instead."""
    return circuit.requires_binding and any(
        INSTRUCTIONS[gate.name].numeric or gate.name in COUNTERS or gate.options.jitter
        for gate in map(circuit.gates.__getitem__, circuit.symbolic_indices)
    )


def _build_task(circuit: Circuit, rows: Floats) -> SimulationTask:
    """Lower `circuit`, and validate its gate parameters in every row."""
    lowered, modes = lower_circuit(circuit)
    lowered, offsets = passes.shift_selections(lowered)
    task = SimulationTask(
        lowered, modes=modes, values=rows, hbar=circuit.hbar, selection_offsets=offsets
    )
    values = task.get_parameter_values()
    for gate in (lowered.gates[i] for i in lowered.symbolic_indices if values):
        if not find_outcome_modes(*gate.params):
            table.evaluate_gate_parameters(gate, values)
    return task
