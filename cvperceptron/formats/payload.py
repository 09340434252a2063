"""The contents of one export, which are one or more circuits and optionally a table of rows."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends import lowering
from cvperceptron.circuit import Circuit, Free, Outcome, parameters, passes, table
from cvperceptron.circuit.gates import substitute_in_gate
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats.script import HBAR, extract_run_options
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from strawberryfields import Program

type Rows = ArrayLike | Mapping[str, ArrayLike] | None
"""One pattern or a table of them, with the values in order or by parameter name."""


class WeightNoise(Protocol):
    """The part of `Noise` that an export changes. `models` is a higher layer than this one."""

    def __replace__(self, *, weight_error: float = ..., weight_factors: float = ...) -> Self: ...


class NoisyModel(Protocol):
    """A model with simulated noise, as a perceptron is."""

    @property
    def noise(self) -> WeightNoise:
        """The simulated noise."""

    def replace(self, *, noise: WeightNoise) -> Self:
        """Return a copy with other noise."""


@runtime_checkable
class CircuitBuilder(Protocol):
    """A model that builds its circuit, as a perceptron does."""

    def circuit(self) -> Circuit:
        """Return the circuit, with the pattern as free parameters."""


@runtime_checkable
class ExportRequestBuilder(Protocol):
    """A model that selects the circuits and encodes the rows of its export, as classifiers do."""

    def build_export_request(
        self, X: ArrayLike | None = None, *, layout: str | None = None, settings: bool = False
    ) -> ExportRequest:
        """Return the circuits in `layout`, and the patterns of the features `X`."""


class WriteResult(NamedTuple):
    """The result of a target's `write_files`."""

    checked: str
    """A description of what was compared after reading back."""
    notes: Sequence[str]
    factors: Sequence[float | None] | None = None
    """The factors from the target's raw outcomes to s, if they differ from the payload's."""


class ExportRequest(NamedTuple):
    """The perceptrons and patterns to export, with notes for the report."""

    parts: object
    """The output perceptrons by name, or any source that `save` takes."""
    patterns: Rows
    notes: Sequence[str] = ()
    network: Circuit | None = None
    """The one circuit in which those perceptrons come last, with their detectors on `modes`."""
    modes: Sequence[int] = ()


@dataclass(frozen=True)
class ExportPayload:
    """The circuits of an export, with homodyne outcomes at hbar = 2, as a file produces them."""

    circuits: list[Circuit]
    factors: list[float | None]
    """The factor from the raw outcome of each sum to s, or None if the circuit defines none."""
    labels: list[str]
    """A name for each sum."""
    detectors: list[tuple[int, int]]
    """The circuit and the mode of each sum. Only a network has several in one circuit."""
    name: str | None
    rows: dict[str, Floats] = field(default_factory=dict)
    """A column of values for each free parameter."""
    device: str | None = None
    options: dict[str, int] = field(default_factory=dict)
    """The run options of a compiled `sf.Program` for `device`."""
    notes: tuple[str, ...] = ()

    @property
    def n_rows(self) -> int:
        """The number of rows, or 0 without a table."""
        return len(next(iter(self.rows.values()), ()))

    @property
    def values(self) -> dict[Free, Floats]:
        """The columns keyed by symbol, as `evaluate_parameter` takes them."""
        return {Free(name): column for name, column in self.rows.items()}

    def get_bound_circuit(self, machine: str) -> Circuit:
        """Return the only circuit, for a `machine` that accepts no free parameters."""
        circuit, *others = self.circuits
        if others:
            raise UnsupportedCircuitError(
                f"{machine} accepts one circuit, got {len(self.circuits)}; export one at a time, "
                "and select that of a classifier with --class"
            )
        if circuit.parameters:
            raise UnsupportedCircuitError(
                f"{machine} needs a pattern or a value for each free parameter, and "
                f"{circuit.parameters[0]!r} has {self.n_rows} values; pass a single row as rows "
                "(--pattern or --set on the command line)"
            )
        return circuit

    def merge_circuits(self) -> tuple[Circuit, list[int]]:
        """Merge all circuits onto disjoint modes, and return the result and each mode offset."""
        if len(self.circuits) == 1:
            return self.circuits[0], [0]
        gates, offsets = [], [0]
        for circuit in self.circuits:
            if circuit.schedule or not circuit.measurements:
                raise UnsupportedCircuitError(
                    "each of several circuits in one file must have a detector and no time bins, "
                    f"got {len(circuit.measurements)} detector(s)"
                    + (" in a time-domain circuit" if circuit.schedule else "")
                )
            offset = offsets[-1]
            replacements = {
                Outcome(mode): Outcome(offset + mode) for mode in range(circuit.n_modes)
            }
            for gate in passes.convert_hbar(circuit, 1.0).gates:
                modes = tuple(offset + mode for mode in gate.modes)
                gates.append(substitute_in_gate(gate, replacements)._replace(modes=modes))
            offsets.append(offset + circuit.n_modes)
        return Circuit(offsets.pop(), tuple(gates), math.sqrt(HBAR)), offsets


def build_payload(
    source: object,
    rows: Rows = None,
    name: str | None = None,
    layout: str | None = None,
    *,
    settings: bool = False,
) -> ExportPayload:
    """Build the payload of any source that `save` accepts.

    Args:
        source: A program, circuit, model, dict of them, or export request.
        rows: One pattern, or a table with one pattern per row.
        name: The name of the program.
        layout: The layout in which a classifier is built; by default its own.
        settings: Whether to export a model's nominal weights, before hardware errors apply.

    Returns:
        The payload.
    """
    if isinstance(source, ExportRequestBuilder):
        source = source.build_export_request(
            cast("ArrayLike | None", rows), layout=layout, settings=settings
        )
    request = source if isinstance(source, ExportRequest) else ExportRequest(source, rows)
    source, rows, notes = request.parts, request.patterns, list(request.notes)
    parts = source if isinstance(source, Mapping) and source else {"": source}
    payloads = [
        _build_requested_payload(p, request, notes) if settings else _build_single_payload(p)
        for p in parts.values()
    ]
    payload = replace(
        payloads[0],
        circuits=[part.circuits[0] for part in payloads],
        factors=[part.factors[0] for part in payloads],
        labels=list(map(str, parts)),
        detectors=[(i, mode) for i, part in enumerate(payloads) for _, mode in part.detectors],
        name=str(name) if name else payloads[0].name,
    )
    if request.network:
        detectors = [(0, mode) for mode in request.modes]
        payload = replace(
            payload, circuits=[_convert_to_raw_outcomes(request.network)], detectors=detectors
        )
        payload = replace(payload, name=str(name or "network"))
    if rows is not None:
        payload = _attach_rows(payload, rows)
    circuits = [
        _bind_defaults_and_drop_jitter(circuit, payload.rows, notes) for circuit in payload.circuits
    ]
    return replace(payload, circuits=circuits, notes=tuple(dict.fromkeys(notes)))


def drop_simulated_weight_errors[Key, Model: NoisyModel](
    parts: Mapping[Key, Model], settings: bool
) -> Mapping[Key, Model]:
    """Return the perceptrons as they will run. With `settings`, drop simulated weight errors."""
    if not settings:
        return parts
    return {k: p.replace(noise=copy.replace(p.noise, weight_error=0.0)) for k, p in parts.items()}


def _build_requested_payload(
    source: object, request: ExportRequest, notes: list[str]
) -> ExportPayload:
    """Build a payload with a perceptron's nominal weights and the factor of its expected ones."""
    noise = getattr(source, "noise", None)
    if not noise or (not noise.weight_error and set(np.ravel(noise.weight_factors)) == {1}):
        return _build_single_payload(source)
    if request.network:
        raise UnsupportedCircuitError(
            "a network's settings cannot compensate for weight_factors or weight_error; "
            "train it without them"
        )
    notes.append("The weights are the nominal ones: the bench adds its own factors and errors.")
    expected = drop_simulated_weight_errors({"": cast("NoisyModel", source)}, True)[""]
    requested = expected.replace(noise=copy.replace(expected.noise, weight_factors=1.0))
    return replace(
        _build_single_payload(expected), circuits=_build_single_payload(requested).circuits
    )


def _build_single_payload(source: object) -> ExportPayload:
    # The attribute `circuit` of an sf.Program is a list.
    if isinstance(source, CircuitBuilder) and callable(source.circuit):
        source = source.circuit()
    if isinstance(source, Circuit):
        factor = source.scale * math.sqrt(source.hbar) / math.sqrt(HBAR)
        return ExportPayload(
            [_convert_to_raw_outcomes(source)],
            [factor],
            [""],
            _find_last_detector(source),
            "perceptron",
        )
    if not hasattr(source, "reg_refs"):
        raise ValueError(
            "save takes an sf.Program, a circuit, a model or a dict of them, "
            f"got {type(source).__name__}"
        )
    program = cast("Program", source)
    circuit, gain = lowering.to_circuit(program), getattr(program, "gain", None)
    return ExportPayload(
        [_convert_to_raw_outcomes(circuit)],
        [gain and gain / math.sqrt(HBAR)],
        [""],
        _find_last_detector(circuit),
        program.name and str(program.name),
        device=program.target,
        options=extract_run_options(program.run_options | program.backend_options),
    )


def _find_last_detector(circuit: Circuit) -> list[tuple[int, int]]:
    return [(0, gate.modes[0]) for gate in circuit.measurements[-1:]]


def _convert_to_raw_outcomes(circuit: Circuit) -> Circuit:
    if circuit.schedule and circuit.schedule.space_unrolled:
        circuit = passes.unroll_time_bins(circuit)
    return circuit.replace_instructions(circuit.gates, scale=math.sqrt(HBAR / circuit.hbar))


def _attach_rows(payload: ExportPayload, rows: Rows) -> ExportPayload:
    """Bind a single pattern into the circuits, or attach a table of patterns to the payload."""
    first = payload.circuits[0]
    names = first.parameters
    if not names or any(set(circuit.parameters) != set(names) for circuit in payload.circuits):
        raise ValueError(
            "rows gives values for free parameters, so all circuits must have the same ones, got "
            f"{[len(circuit.parameters) for circuit in payload.circuits]} parameter(s)"
        )
    if set(names) <= set(getattr(rows, "columns", ())):
        rows = {name: cast("Mapping[str, ArrayLike]", rows)[name] for name in names}
    if isinstance(rows, Mapping):
        values, size = lowering.resolve_arguments(first, rows)
        rows = np.stack([np.broadcast_to(values[name], size or ()) for name in names], axis=-1)
    patterns = checks.validate_patterns(cast("ArrayLike", rows), len(names))
    columns = dict(zip(names, patterns.T, strict=True))
    if np.ndim(cast("ArrayLike", rows)) == 1:
        pattern = {name: column[0] for name, column in columns.items()}
        return replace(payload, circuits=[circuit.bind(pattern) for circuit in payload.circuits])
    payload = replace(payload, rows=columns)
    row_values = payload.values
    for circuit in payload.circuits:
        for gate in (circuit.gates[i] for i in circuit.symbolic_indices):
            if all(symbol in row_values for symbol in parameters.find_symbols(*gate.params)):
                table.evaluate_gate_parameters(gate, row_values)
    return payload


def _bind_defaults_and_drop_jitter(
    circuit: Circuit, rows: Mapping[str, Floats], notes: list[str]
) -> Circuit:
    """Bind parameters to their default values, remove phase jitter, and note both in `notes`."""
    unbound_names = (name for name in circuit.parameters if name not in rows)
    if bound := {
        name: circuit.defaults[name] for name in unbound_names if name in circuit.defaults
    }:
        notes += [f"The parameter {k!r} is written as its value, {v}." for k, v in bound.items()]
        circuit = circuit.bind(bound)
    if jitter := max((gate.options.jitter for gate in circuit.measurements), default=0):
        notes.append(
            f"The phase jitter of {math.degrees(jitter):.3g}° is left out: it belongs to the "
            "bench, and not to the program."
        )
        circuit = circuit.replace_instructions(
            gate._replace(options=gate.options._replace(jitter=0.0))
            if gate.options.jitter
            else gate
            for gate in circuit.gates
        )
    return circuit
