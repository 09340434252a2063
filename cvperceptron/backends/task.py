"""The request that an engine receives."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.circuit import Circuit, Expression, Free, passes
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.circuit.table import SHIFTS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import State
from cvperceptron.support.types import Floats, Progress

type ParameterValues = dict[Any, Any]
"""The number or array of each `Free` or `Outcome` symbol."""


@contextmanager
def annotate_batch_errors(row: int, row_count: int) -> Iterator[None]:
    """Append the index `row` to the message of an error, if the batch has several rows."""
    try:
        yield
    except (ValueError, MemoryError) as error:
        if row_count > 1:
            error.args = (f"{error} (at index {row} of the batch)",)
        raise


class Column(NamedTuple):
    """One reported number: `unit` times the outcome of a wire, or times its imaginary part."""

    wire: int
    unit: float = 1.0
    imaginary: bool = False


@dataclass(frozen=True, eq=False)
class SimulationTask:
    """A circuit in elementary gates on wires, at hbar = 1, and the requested output."""

    circuit: Circuit
    columns: tuple[Column, ...] = ()
    """The numbers that a shot reports. A task without columns requests the final state."""
    modes: tuple[int, ...] = ()
    """The wires of the final state, in order."""
    values: Floats = field(default_factory=lambda: np.empty((1, 0)))
    """The parameter rows, each with one value for every name in `circuit.parameters`."""
    shots: int = 1
    """The number of shots per row for which truncation must be undetectable."""
    cutoff: int | None = None
    progress: Progress | None = None
    hbar: float = 1.0
    """The value of hbar in the results of the final state."""
    selection_offsets: Mapping[int, Expression] = field(default_factory=dict)
    """The expression in each `select` that lowering replaced by a displacement and `select=0`."""

    def __getstate__(self) -> dict[str, object]:
        # A distribution may keep its task, and a progress bar cannot be pickled.
        return vars(self) | {"progress": None}

    @property
    def needs_state(self) -> bool:
        """Whether the task requests the final state, and no outcomes."""
        return not self.columns

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of parameter rows and of columns."""
        return len(self.values), len(self.columns)

    @cached_property
    def selected(self) -> dict[int, Any]:
        """The `select` value of each post-selected wire."""
        gates = (gate for gate in self.circuit.measurements if gate.options.select is not None)
        return {gate.modes[0]: gate.options.select for gate in gates}

    def get_parameter_values(self, rows: slice = slice(None)) -> ParameterValues:
        """Return the value of each free parameter in `rows`, with shape (rows, 1)."""
        columns = self.values[rows].T[..., None]
        return dict(zip(map(Free, self.circuit.parameters), columns, strict=True))

    @cached_property
    def probe_rows(self) -> list[int]:
        """The rows from which to estimate a batch's cost. A sweep often starts at the vacuum."""
        norms = np.abs(self.values).sum(axis=1)
        return sorted({0, len(norms) - 1, int(norms.argmin()), int(norms.argmax())})

    def bind_row(self, row: int) -> SimulationTask:
        """Return the task of one parameter row, whose circuit has no free parameters."""
        circuit = self.circuit.bind(self.values[row]) if self.values.size else self.circuit
        return replace(self, circuit=circuit, values=np.empty((1, 0)))

    def run_row[Result](self, row: int, function: Callable[[int], Result]) -> Result:
        """Return `function(row)`. In a batch, append the row's index to any error message."""
        with annotate_batch_errors(row, len(self.values)):
            return function(row)

    def run_rows[Result](self, function: Callable[[int], Result]) -> list[Result]:
        """Return `function(row)` for every parameter row, and report the progress of a batch."""
        results = []
        for row in range(len(self.values)):
            results.append(self.run_row(row, function))
            if self.progress and len(self.values) > 1:
                self.progress(row + 1, len(self.values))
        return results

    def restrict_to_light_cone(self) -> SimulationTask:
        """Return the task without the gates that cannot affect the requested output."""
        wires = [*self.modes, *(column.wire for column in self.columns)]
        return replace(self, circuit=passes.restrict_to_light_cone(self.circuit, wires))

    def relabel_wires(self) -> SimulationTask:
        """Return the task with its wires numbered consecutively from 0."""
        circuit, labels = passes.relabel_wires(self.circuit, self.modes)
        columns = tuple(column._replace(wire=labels[column.wire]) for column in self.columns)
        modes = tuple(labels[wire] for wire in self.modes)
        return replace(self, circuit=circuit, columns=columns, modes=modes)

    @cached_property
    def deferred(self) -> SimulationTask:
        """The task after `passes.defer_measurements`. None of its columns is imaginary."""
        circuit, ancillas = passes.defer_measurements(self.circuit)
        columns = (Column(ancillas[c.wire], c.unit) if c.imaginary else c for c in self.columns)
        return replace(self, circuit=circuit, columns=tuple(columns))

    def find_adaptive_gate(self, *, include_shifts: bool = True) -> str | None:
        """Return the name of the first gate of the deferred circuit that depends on an outcome."""
        circuit = self.deferred.circuit
        if len(circuit.measurements) + self.needs_state > 1:
            for gate in (circuit.gates[i] for i in circuit.symbolic_indices):
                if (include_shifts or gate.name not in SHIFTS) and find_outcome_modes(*gate.params):
                    return gate.name
        return None

    def require_instructions(self, supported: Collection[str]) -> None:
        """Raise `UnsupportedCircuitError` if the circuit has an instruction outside `supported`."""
        if not all(name in supported for name in self.circuit.instruction_counts):
            name, _, params, _ = next(g for g in self.circuit.gates if g.name not in supported)
            if params and isinstance(params[0], State):
                name = params[0].operation[0] or name
            raise UnsupportedCircuitError(f"the instruction {name} is not supported")

    def write_outcomes(self, out: Floats, outcomes: Mapping[int, ArrayLike]) -> None:
        """Write the wires' outcomes into the last axis of `out`. Selected wires may be absent."""
        for i, (wire, unit, imaginary) in enumerate(self.columns):
            value = np.asarray(self.selected[wire] if wire in self.selected else outcomes[wire])
            out[..., i] = unit * (value.imag if imaginary else value.real)
