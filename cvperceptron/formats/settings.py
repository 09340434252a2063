"""The target `bench`: the settings of each optical element, in the lab's units."""

import csv
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Circuit, Expression, Free, Gate, parameters, passes
from cvperceptron.circuit.parameters import Parameter
from cvperceptron.circuit.table import ELEMENTARY_PREPARATIONS, INSTRUCTIONS, Role
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import equivalence, round_trip, tables
from cvperceptron.formats.expressions import ExpressionEvaluator
from cvperceptron.formats.payload import ExportPayload, WriteResult
from cvperceptron.formats.printer import ExpressionPrinter
from cvperceptron.formats.script import HBAR, MAX_OPERATIONS, is_identifier
from cvperceptron.support import checks


class Element(NamedTuple):
    """The optical element that performs a gate."""

    label: str
    units: Mapping[str, float]
    """The column of each parameter, and the factor that converts it to the column's unit."""
    derived_columns: Mapping[str, Callable[..., Parameter]] = MappingProxyType({})
    """Further columns, as functions of the parameters."""
    is_polar: bool = False
    """Whether negating the first parameter equals adding π to the second."""


_DEGREES = 180 / math.pi
_ANGLE, _TRANSMISSION = {"angle_deg": _DEGREES}, {"transmission": 1.0}
ELEMENTS: dict[str, Element] = {
    "Sgate": Element(
        "squeezer", {"squeezing_db": tables.DECIBELS, "angle_deg": _DEGREES / 2}, is_polar=True
    ),
    "Dgate": Element("displacement", {"displacement": 1.0} | _ANGLE),
    "Rgate": Element("phase shifter", _ANGLE),
    "BSgate": Element(
        "beam splitter",
        _ANGLE | {"phase_deg": _DEGREES},
        {"splitting_ratio": lambda theta, _: np.cos(theta) ** 2},
    ),
    "LossChannel": Element("loss", _TRANSMISSION),
    "ThermalLossChannel": Element("thermal loss", _TRANSMISSION | {"photons": 1.0}),
    "Vacuum": Element("beam block", {}),
    "MeasureHomodyne": Element("homodyne detector", _ANGLE),
    "MeasureHeterodyne": Element("heterodyne detector", {}),
    "MeasureFock": Element("photon counter", {}),
    "MeasureThreshold": Element("click detector", {}),
}

_COLUMNS = (
    *("circuit", "step", "element", "mode", "second_mode", "squeezing_db", "displacement"),
    *("angle_deg", "splitting_ratio", "phase_deg", "transmission", "photons", "factor", "part_of"),
)
_GATES = {element.label: name for name, element in ELEMENTS.items()}


def write_files(payload: ExportPayload, temporary_paths: list[Path]) -> WriteResult:
    """Write and check the settings and their values per row; return the check and notes."""
    for name in (name for circuit in payload.circuits for name in circuit.parameters):
        if not is_identifier(name):
            raise UnsupportedCircuitError(
                f"parameter names in a CSV file must be ASCII identifiers, got {name!r}"
            )
    decomposed = [_decompose_to_elements(circuit) for circuit in payload.circuits]
    n_lines = sum(len(origins) for _, origins in decomposed)
    checks.validate_integer("the number of elements in a table", n_lines, at_most=MAX_OPERATIONS)
    codec, factors = (
        _CellCodec(payload),
        dict(zip(payload.detectors, payload.factors, strict=False)),
    )
    lines = [
        codec.encode_gate(gate, factors.get((index, gate.modes[0])))
        | {"circuit": index, "step": step, "part_of": origin}
        for index, (circuit, origins) in enumerate(decomposed)
        for step, (gate, origin) in enumerate(zip(circuit.gates, origins, strict=True))
    ]
    tables.write_columns(temporary_paths[0], {c: [line.get(c) for line in lines] for c in _COLUMNS})
    if payload.rows:
        values = payload.values
        column_formulas = {
            p.name: np.real(parameters.evaluate_parameter(e, values))
            for p, e in codec.column_formulas.items()
        }
        tables.write_values(temporary_paths[1], column_formulas or payload.rows)

    gates: list[list[Gate]] = [[] for _ in decomposed]
    with temporary_paths[0].open(newline="", encoding="ascii") as file:
        for line in csv.DictReader(file):
            gates[int(line["circuit"])].append(codec.decode_gate(line))
    read = []
    for (circuit, _), read_gates in zip(decomposed, gates, strict=True):
        for written, read_back in zip(circuit.gates, read_gates, strict=True):
            pairs = zip(written.params, read_back.params, strict=True)
            is_equal = written[:2] == read_back[:2] and all(
                round_trip.are_equal(a, b, 1e-14) for a, b in pairs
            )
            round_trip.require_match(
                is_equal, f"a {ELEMENTS[written.name].label} on mode {written.modes[0]}"
            )
        read.append(Circuit(circuit.n_modes, tuple(read_gates), hbar=HBAR))
    has_distribution = round_trip.check_distribution(
        payload.circuits, read, round_trip.generate_test_values(payload.circuits)
    )
    notes = [f"A name in braces is a column of {temporary_paths[1].name}."] if payload.rows else []
    checked = "each element" + f" and {round_trip.DISTRIBUTION}" * has_distribution
    return WriteResult(checked, notes)


def _decompose_to_elements(circuit: Circuit) -> tuple[Circuit, list[str | None]]:
    """Decompose a circuit into optical elements at hbar = 2, and name the source gate of each."""
    if circuit.schedule:
        raise UnsupportedCircuitError(
            f"the target bench supports no time bins, got {circuit.schedule.n_bins:,}; "
            "save the program as .xbb or .xir"
        )
    circuit = passes.convert_hbar(circuit, 1.0)
    gates: list[Gate] = []
    origins: list[str | None] = []
    single_gate_circuit = circuit
    for gate in circuit.gates:
        if INSTRUCTIONS[gate.name].role is not Role.REGISTER:
            single_gate_circuit = passes.decompose_circuit(
                single_gate_circuit.replace_instructions([gate]), ELEMENTS
            )
            parts = [
                element
                for part in single_gate_circuit.gates
                for element in _normalize_element(part, gate.name)
            ]
            equivalence.check_replacement(gate, parts)
            gates += parts
            origins += [gate.name if len(parts) > 1 else None] * len(parts)
    return passes.convert_hbar(single_gate_circuit.replace_instructions(gates), HBAR), origins


def _normalize_element(gate: Gate, origin: str) -> Iterator[Gate]:
    """Yield a gate with nonnegative squeezing, and a counter as one detector per mode."""
    name, modes, params, options = gate
    detector_options = (options.select, options.dark_counts, options.bin_count)
    if name not in ELEMENTS or any(option is not None for option in detector_options):
        description = "select, dark_counts or bin_count" if name in ELEMENTS else origin
        if name in ELEMENTARY_PREPARATIONS:
            description = getattr(params[0], "label", origin)
        raise UnsupportedCircuitError(
            f"the target bench supports Gaussian optics and ideal detectors, got {description} "
            f"on mode {modes[0]}; save the program as .xbb or .xir"
        )
    if ELEMENTS[name].is_polar and not isinstance(params[0], Expression) and params[0] < 0:
        yield Gate(name, modes, (-params[0], params[1] + math.pi))
    elif INSTRUCTIONS[name].outcome:
        yield from (Gate(name, (mode,), params) for mode in modes)
    else:
        yield gate


class _CellCodec:
    """A converter between gates and cells. A setting that varies by row becomes a column name."""

    def __init__(self, payload: ExportPayload) -> None:
        self.column_formulas: dict[Free, Parameter] = {}
        """The formula of each column of the table of values."""
        self._rows, self._names, self._counts = (
            payload.rows,
            dict[tuple[str, Parameter], Free](),
            Counter[str](),
        )

    def encode_gate(self, gate: Gate, factor: float | None) -> dict[str, object]:
        element, units, derived_columns, _ = ELEMENTS[gate.name]
        line = dict(zip(("element", "mode", "second_mode"), (element, *gate.modes), strict=False))
        for (column, unit), param in zip(units.items(), gate.params, strict=True):
            line[column] = self._encode_cell(column, unit * param)
        for column, compute_value in derived_columns.items():
            line[column] = self._encode_cell(column, compute_value(*gate.params))
        return line | {"factor": factor if INSTRUCTIONS[gate.name].outcome is float else None}

    def decode_gate(self, line: dict[str, str]) -> Gate:
        name, evaluator = _GATES[line["element"]], ExpressionEvaluator(blackbird=True)
        params = (
            parameters.substitute_symbols(
                evaluator.evaluate_text(line[column]), self.column_formulas
            )
            / unit
            for column, unit in ELEMENTS[name].units.items()
        )
        modes = (int(line[column]) for column in ("mode", "second_mode") if line[column])
        return Gate(name, tuple(modes), tuple(params))

    def _encode_cell(self, column: str, value: Parameter) -> float | str:
        if not isinstance(value, Expression):
            return float(value) + 0.0
        if self._rows and not parameters.find_outcome_modes(value):
            value = self._get_column_symbol(column, value)
        elif self._rows:
            free = (symbol for symbol in parameters.find_symbols(value) if isinstance(symbol, Free))
            value = parameters.substitute_symbols(
                value, {x: self._get_column_symbol("parameter", x) for x in free}
            )
        # Without the brackets, a spreadsheet would run a formula that starts with a sign.
        return ExpressionPrinter({}).format_operand(value)

    def _get_column_symbol(self, column: str, value: Parameter) -> Free:
        if (column, value) not in self._names:
            name = self._names[column, value] = Free(f"{column}_{self._counts[column]}")
            self._counts[column] += 1
            self.column_formulas[name] = value
        return self._names[column, value]
