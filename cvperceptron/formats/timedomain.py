"""The passive layout on one squeezer, one variable beam splitter and one fibre loop.

Slot 1 is the pulse that the source emits, and slot 0 the pulse that comes back from the loop. The
beam splitter sends their sum into the loop and the rest to the detector. A sum's first bin empties
the loop, so that no light of one sum reaches the next, and one more bin at its end reads it. Row
follows row, and within a row circuit follows circuit.
"""

import math
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Circuit, Free, Gate, Schedule, parameters, passes
from cvperceptron.circuit.gates import build_loss
from cvperceptron.circuit.parameters import Parameter
from cvperceptron.circuit.passes.channels import get_loss_parameters
from cvperceptron.circuit.table import LOSSES
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import encoding, programs, round_trip, tables
from cvperceptron.formats.payload import ExportPayload, WriteResult
from cvperceptron.formats.script import HBAR, SumLocations
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

MAX_BINS = 500_000
SIMULATED_BINS = 10_000
"""The number of bins to simulate in the check. A longer schedule is sampled at regular rows."""

_IDEAL = {"transmission": 1.0, "photons": 0.0}
_LOSS_COLUMNS = {f"{side}_{key}": _IDEAL[key] for side in ("source", "loop") for key in _IDEAL}


class _Element(Enum):
    """The parts of the loop that can perform a gate."""

    LOSS = auto()
    SPLITTER = auto()
    SIGN = auto()


_ELEMENTS = {"BSgate": _Element.SPLITTER, "Rgate": _Element.SIGN} | dict.fromkeys(
    LOSSES, _Element.LOSS
)


class _BinSettings(NamedTuple):
    """The time bins of one sum."""

    modes: list[int | None]
    """The mode that enters in each bin, or None for the bin that reads the sum."""
    columns: dict[str, list[Parameter]]


def write_files(payload: ExportPayload, temporary_paths: list[Path]) -> WriteResult:
    """Write and check the program and its schedule, and return the check and notes."""
    blocks = [_build_bin_settings(circuit) for circuit in payload.circuits]
    if not payload.rows and any(circuit.parameters for circuit in payload.circuits):
        raise ValueError(
            "the time-domain loop needs a pattern or a table of patterns, got rows=None; pass rows "
            "(--pattern or --rows on the command line)"
        )
    lengths, n_rows = [len(block.modes) for block in blocks], payload.n_rows or 1
    period, ends = sum(lengths), (np.cumsum(lengths) - 1).tolist()
    if n_rows * period > MAX_BINS:
        raise UnsupportedCircuitError(
            f"{n_rows:,} row(s) of {period:,} time bins exceed the limit of {MAX_BINS:,} "
            "bins per schedule; export fewer rows"
        )
    row = {
        key: [cell for block in blocks for cell in block.columns[key]] for key in blocks[0].columns
    }
    modes, values = [mode for block in blocks for mode in block.modes], payload.values
    shifts = (
        np.broadcast_to(parameters.evaluate_parameter(x, values), n_rows)
        for x in row["displacement"]
    )
    displacements = np.column_stack([*shifts])
    columns = {
        key: np.broadcast_to(
            displacements if key == "displacement" else np.array(cells), (n_rows, period)
        ).ravel()
        for key, cells in row.items()
        if key not in _LOSS_COLUMNS or set(cells) != {_LOSS_COLUMNS[key]}
    }

    has_several_sums = bool(payload.rows) or len(blocks) > 1
    sums = (
        SumLocations(payload.labels, ends, [factor or 1.0 for factor in payload.factors])
        if has_several_sums
        else None
    )
    read, notes = programs.write_program(
        _build_loop_circuit(columns), payload, temporary_paths[0], sums
    )
    _check_outcomes(payload, read, ends)

    table: dict[str, tables.Column] = {"bin": range(n_rows * period)}
    if has_several_sums:
        table["row"] = np.repeat(range(n_rows), period)
        table["circuit"] = np.tile(np.repeat(range(len(blocks)), lengths), n_rows)
    table |= {"mode": modes * n_rows} | columns
    table["squeezing_db"] = tables.DECIBELS * columns["squeezing"]
    table["coupled_power"] = np.cos(columns["angle"]) ** 2
    table["detector"] = ["keep" if mode is None else "discard" for mode in modes] * n_rows
    if has_several_sums:
        factors_by_bin = dict(zip(ends, payload.factors, strict=True))
        table["factor"] = [factors_by_bin.get(index) for index in range(period)] * n_rows
        note = (
            f"Each row takes {period:,} time bins; its sums are in bin {', '.join(map(str, ends))}."
        )
    else:
        note = f"Of each shot's {period:,} time bins, keep the last outcome."
    tables.write_columns(temporary_paths[1], table)
    return WriteResult(round_trip.DISTRIBUTION, [note, *notes])


def _build_bin_settings(circuit: Circuit) -> _BinSettings:
    """Return the settings of the bins of one sum, by column. Modes outside the sum get no bin."""
    squeezing, pattern, later_gates, detector_mode = encoding.extract_encoding(
        circuit, "the time-domain loop"
    )
    gates = passes.merge_losses(
        passes.restrict_to_light_cone(circuit.replace_instructions(later_gates), [detector_mode])
    ).gates
    splitters = [gate for gate in gates if _ELEMENTS.get(gate.name) is _Element.SPLITTER]
    order = [gate.modes[0] for gate in splitters] + [detector_mode]
    angles = [0.0] + [gate.params[0] for gate in splitters]
    losses: dict[str, dict[int | None, tuple[Parameter, Parameter]]] = {
        "source": {},
        "loop": {},
    }
    step = 0
    for gate in gates:
        name, modes, params, _ = gate
        element = _ELEMENTS.get(name)
        # With one input, a sign may stand between its two losses.
        summed = modes[0] == order[step] and (step or modes[0] in losses["source"])
        if element is _Element.LOSS and modes[0] not in (
            side := losses["loop" if summed else "source"]
        ):
            side[modes[0]] = get_loss_parameters(gate)
        elif element is _Element.SPLITTER and params[1] == 0 and [*modes] == order[step : step + 2]:
            step += 1
        elif element is _Element.SIGN and params[0] == math.pi and not splitters:
            angles[0] += math.pi
        else:
            raise UnsupportedCircuitError(
                f"the time-domain loop supports one chain of beam splitters, got {name} on the "
                f"modes {list(modes)}; use the passive layout"
            )
    bin_modes = [*order, None]
    columns: dict[str, list[Parameter]] = {
        "squeezing": [*(squeezing[mode] for mode in order), 0.0],
        "displacement": [*(pattern[mode] / math.sqrt(2) for mode in order), 0.0],
        "angle": [*angles, 0.0],
    }
    for side_name, side_losses in losses.items():
        pairs = [side_losses.get(mode, tuple(_IDEAL.values())) for mode in bin_modes]
        for key, cells in zip(_IDEAL, zip(*pairs, strict=True), strict=True):
            columns[f"{side_name}_{key}"] = list(cells)
    return _BinSettings(bin_modes, columns)


def _build_loop_circuit(columns: dict[str, Floats]) -> Circuit:
    """Build the circuit of one time bin, with `columns` as its schedule."""
    p = {key: Free(f"p{i}") for i, key in enumerate(columns)}

    def build_losses(side: str) -> list[Gate]:
        if (transmission := p.get(f"{side}_transmission")) is None:
            return []
        return [build_loss(1, transmission, p.get(f"{side}_photons", 0.0))]

    gates = (
        Gate("Sgate", (1,), (p["squeezing"],)),
        Gate("Dgate", (1,), (p["displacement"],)),
        *build_losses("source"),
        Gate("BSgate", (0, 1), (p["angle"],)),
        *build_losses("loop"),
        Gate("MeasureHomodyne", (0,)),
    )
    schedule = Schedule(
        (2,), {p[key].name: checks.validate_array(key, columns[key]) for key in columns}
    )
    return Circuit(2, gates, hbar=HBAR, schedule=schedule)


def _check_outcomes(payload: ExportPayload, read: Circuit, ends: list[int]) -> None:
    """Compare a random weighted sum of the loop's outcomes with that of the circuits."""
    assert read.schedule
    period, n_rows = ends[-1] + 1, payload.n_rows or 1
    n_simulated = min(n_rows, max(SIMULATED_BINS // period, 2))
    rows = np.linspace(0, n_rows - 1, n_simulated).round().astype(int)
    args = {name: column[rows] for name, column in payload.rows.items()}
    projections = [
        round_trip.project_outcomes(circuit, [1.0], args) for circuit in payload.circuits
    ]
    weights = np.zeros((n_simulated, period))
    weights[:, ends] = sum_weights = np.random.default_rng(0).uniform(
        0.5, 1.5, (n_simulated, len(ends))
    )
    terms = sum_weights * np.column_stack([projection.means for projection in projections])
    width = math.hypot(*(sum_weights * [projection.width for projection in projections]).ravel())

    simulated = {
        k: c.reshape(n_rows, period)[rows].ravel() for k, c in read.schedule.columns.items()
    }
    loop = read.replace_instructions(read.gates, schedule=read.schedule._replace(columns=simulated))
    actual = round_trip.project_outcomes(loop, weights.ravel().tolist())
    expected = actual._replace(means=np.array([terms.sum()]), width=width)
    round_trip.check_projection(expected, actual, size=np.abs(terms).sum())
