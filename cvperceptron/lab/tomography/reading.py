"""Selection of the phase, time and voltage columns of a tomography file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cvperceptron.files import tables
from cvperceptron.files.cells import format_values, normalize_name
from cvperceptron.files.sheet import Sheet
from cvperceptron.lab.measured.columns import TIME_NAME, find_voltage_columns, is_time_axis
from cvperceptron.lab.measured.voltages import VoltageData
from cvperceptron.lab.tomography.recording import compare_phase_units
from cvperceptron.lab.tomography.sweep import MIN_SAMPLES, Sweep, fit_sweep, validate_trace
from cvperceptron.support.types import Floats

PHASE_NAME = re.compile(
    r"(.*/)?(lo|homodyne)?(phase|phi|theta|angle|θ|φ)s?(?P<unit>[^a-z].*|deg.*|rad.*)?"
)
MAX_CHANNEL_ROWS = 8
"""A table with at most this many rows, and many columns, has one channel in each row."""


class HomodyneData(NamedTuple):
    """The `phases` and `volts` arguments of `reconstruct_state`, and notes on the file."""

    phases: Floats | Sweep | None
    volts: Floats
    notes: tuple[str, ...]


def read_homodyne_file(
    path: Path,
    *,
    column: str | None = None,
    phase: str | None = None,
    degrees: bool | None = None,
    time: str | None = None,
    sweep: bool = False,
    phase_averaged: bool = False,
) -> HomodyneData:
    """Read a phase column, or else fit a sweep. The arguments are the options of the command."""
    sheet = _read_sheet(path, [column, phase, time])
    phase_column = None
    if not (sweep or time or phase_averaged):
        phase_column = _find_phase_column(sheet, phase, column)
    time_columns = sheet.find_columns([time]) if time else []
    excluded = [j for j in (phase_column, *time_columns) if j is not None]
    volt_column = _find_voltage_column(sheet, column, excluded)
    volts = sheet.get_numbers([volt_column])[:, 0]
    validate_trace(f"{path}, c{sheet.describe_column(volt_column)[1:]},", volts)
    summary = f"{sheet.describe_column(volt_column)} has the signal"

    phases: Floats | Sweep | None = None
    if phase_column is not None:
        phases = sheet.get_numbers([phase_column])[:, 0]
        if degrees is None:
            degrees = _is_in_degrees(sheet, phase_column, phases, volts)
        phases = np.radians(phases) if degrees else phases
        unit = "degrees" if degrees else "radians"
        summary += f", and c{sheet.describe_column(phase_column)[1:]} the phase in {unit}"
    elif not phase_averaged:
        time_columns = time_columns or _find_time_columns(sheet, volt_column, sweep, degrees)
        if time_columns:
            summary += f", and c{sheet.describe_column(time_columns[0])[1:]} the time"
        phases = fit_sweep(
            volts, sheet.get_numbers(time_columns[:1])[:, 0] if time_columns else None
        )
    notes = (f"{path.name}: {note}" for note in (*sheet.notes, f"{summary}."))
    return HomodyneData(phases, volts, tuple(notes))


def read_vacuum_file(path: Path, column: str | None, signal_column: str | None) -> VoltageData:
    """Read `column`, or else the signal's column or the only voltage column."""
    sheet = _read_sheet(path, [column or signal_column])
    if column is None and signal_column is not None:
        # A column number is meaningful only if the file has several channels.
        is_named = normalize_name(signal_column) in map(normalize_name, sheet.header)
        if is_named or len(_list_voltage_columns(sheet, [])) != 1:
            column = signal_column
    index = _find_voltage_column(sheet, column, [], "--vacuum-column")
    notes = tuple(f"{path.name}: {note}" for note in sheet.notes)
    return VoltageData(sheet.get_numbers([index])[:, 0], notes)


def _read_sheet(path: Path, names: list[str | None]) -> Sheet:
    """Read a table with one sample per row."""
    sheet = tables.read(path, keep=["1", *filter(None, names)])
    row_count, column_count = sheet.values.shape
    if row_count <= MAX_CHANNEL_ROWS and column_count >= MIN_SAMPLES:
        return replace(
            sheet,
            header=("",) * row_count,
            values=sheet.get_numbers().T,
            text={},
            row_numbers=sheet.column_numbers,
            column_numbers=range(1, row_count + 1),
            notes=(*sheet.notes, "Each row was read as a column."),
        )
    return sheet


def _list_phase_columns(sheet: Sheet) -> list[int]:
    """Return the columns whose names denote a phase."""
    return [j for j, name in enumerate(sheet.header) if PHASE_NAME.fullmatch(normalize_name(name))]


def _find_phase_column(sheet: Sheet, phase: str | None, column: str | None) -> int | None:
    """Return the column `phase`, or else the only one that is named like a phase."""
    if phase is not None:
        return sheet.find_columns([phase])[0]
    signal = sheet.find_columns([column] if column else [])
    candidates = [j for j in _list_phase_columns(sheet) if j not in signal]
    if len(candidates) > 1:
        raise ValueError(
            f"{sheet.path} has several phase columns ({_format_columns(sheet, candidates)}); "
            "select one with --phase"
        )
    return candidates[0] if candidates else None


def _list_voltage_columns(sheet: Sheet, excluded: list[int]) -> list[int]:
    """Return the columns that are not `excluded`, phases, times, counters or text."""
    others = {*excluded, *_list_phase_columns(sheet)}
    names = [*map(normalize_name, sheet.header)]
    remaining = [
        j for j, name in enumerate(names) if not (j in others or TIME_NAME.fullmatch(name))
    ]
    if len(remaining) == 1 and not sheet.is_finite_column[remaining[0]]:
        return remaining  # Reading it raises an error that names the invalid cell.
    return [j for j in find_voltage_columns(sheet, None, None) if j not in others]


def _find_voltage_column(
    sheet: Sheet, column: str | None, excluded: list[int], option: str = "--column"
) -> int:
    """Return `column`, or else the only voltage column."""
    columns = sheet.find_columns([column]) if column else _list_voltage_columns(sheet, excluded)
    if len(columns) != 1:
        raise ValueError(
            f"{sheet.path} must have one voltage column, got {len(columns):,} among its columns "
            f"({_format_columns(sheet, [*range(sheet.n_columns)])}); select it with {option}"
            + (", and a column of phases with --phase" if option == "--column" else "")
        )
    if columns[0] in excluded:
        raise ValueError(f"{option} {column} must differ from the phase and time columns")
    return columns[0]


def _find_time_columns(
    sheet: Sheet, volt_column: int, sweep: bool, degrees: bool | None
) -> list[int]:
    """Return the time axes of a file without a phase column, unless one may be the phase."""
    head = sheet.values[:1000]
    others = [
        j for j in range(sheet.n_columns) if j != volt_column and np.isfinite(head[:, j]).all()
    ]
    named = [j for j in others if TIME_NAME.fullmatch(normalize_name(sheet.header[j]))]
    if not sweep and (degrees is not None or (others and not named)):
        raise ValueError(
            f"{sheet.path} has no column named phase or time, among "
            f"{_format_columns(sheet, [*range(sheet.n_columns)])}; name the column of phases with "
            "--phase, or pass --sweep to fit a linear sweep"
        )
    phase_columns = _list_phase_columns(sheet)
    return named or [j for j in others if is_time_axis(head[:, j]) and j not in phase_columns]


def _is_in_degrees(sheet: Sheet, column: int, phases: Floats, volts: Floats) -> bool:
    """Determine the unit of `phases` from their header, their range or their fit to `volts`."""
    name = normalize_name(sheet.header[column])
    unit = re.sub(r"[\W\d]", "", (PHASE_NAME.fullmatch(name) or {"unit": ""})["unit"] or "")
    if re.search("deg|°|grad", name):
        return True
    if unit in ("rad", "rads", "radian", "radians"):
        return False
    location = f"{sheet.path}, c{sheet.describe_column(column)[1:]}"
    if unit:
        raise ValueError(
            f"{location} must be in radians or degrees, got the unit {unit!r}; convert it and pass "
            "--radians or --degrees, or pass --sweep if it is the voltage of a linear ramp"
        )
    if not (evidence := compare_phase_units(phases, volts)):
        raise ValueError(
            f"{location} runs from {phases.min():g} to {phases.max():g}, which may be degrees or "
            "radians; pass --degrees or --radians"
        )
    return evidence > 0


def _format_columns(sheet: Sheet, columns: list[int]) -> str:
    """List `columns` by name, or by number if they have no name."""
    return format_values([sheet.header[j] or sheet.column_numbers[j] for j in columns])
