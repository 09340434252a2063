"""Reading of voltage files into arrays of shape (patterns, shots)."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.files import tables
from cvperceptron.files.cells import format_values, normalize_name
from cvperceptron.files.sheet import Sheet
from cvperceptron.lab.measured.columns import (
    describe_shape_error,
    find_index_column,
    find_voltage_columns,
    is_pattern_index,
    is_time_axis,
)
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

ORDERS = ("blocks", "interleaved")


class VoltageData(NamedTuple):
    """The contents of a voltage file.

    Attributes:
        volts: The samples, in the unit of the file.
        notes: Messages on how the file was interpreted.
    """

    volts: Floats
    notes: tuple[str, ...]


def read_volts(
    files: str | Path | Sequence[str | Path],
    n_patterns: int,
    *,
    column: str | None = None,
    order: str | None = None,
) -> VoltageData:
    """Read the signal of a run from one file, or from one file per pattern.

    A single file has a column or a row for each pattern, or one column of voltages. That column
    comes with a column of pattern indices, or holds the patterns in the given `order`.

    Args:
        files: One path, or a path for each pattern.
        n_patterns: The number of patterns that were recorded.
        column: The voltage channel; by default every column that is not a time axis or an index.
        order: "blocks" (all shots of one pattern, then the next) or "interleaved" (one shot of
            each in turn); by default inferred from the means.

    Returns:
        `volts` with shape (patterns, shots), and `notes`.

    Raises:
        ValueError: If the files do not match `n_patterns`, or their layout is ambiguous.

    Examples:
        >>> rows = [[0, 0.1], [1, -0.3], [0, 0.2], [1, -0.4]]
        >>> np.savetxt("run.csv", rows, header="pattern volts")
        >>> cvp.lab.read_volts("run.csv", 2).volts
        array([[ 0.1,  0.2],
               [-0.3, -0.4]])
    """
    n_patterns = checks.validate_integer("n_patterns", n_patterns)
    paths = [files] if isinstance(files, str | Path) else list(files)
    if order is not None:
        checks.validate_choice("order", order, ORDERS)
    if len(paths) != 1:
        if len(paths) != n_patterns:
            raise ValueError(
                f"files must be one path, or one per pattern ({n_patterns}), got {len(paths)}"
            )
        if [*map(str, paths)] == sorted(map(str, paths)):  # a shell sorts run10 before run2
            paths = [paths[k] for k in _argsort_naturally([str(path) for path in paths])]
        traces = [read_trace(path, column=column).volts for path in paths]
        shots, notes = _find_common_length("these files", np.array([*map(len, traces)]))
        names = format_values([Path(path).name for path in paths])
        notes = (f"The patterns were read in the order {names}.", *notes)
        return VoltageData(np.array([trace[:shots] for trace in traces]), notes)

    sheet = tables.read(paths[0], keep=["1", "row", *filter(None, [column])])
    index_column = find_index_column(sheet, n_patterns)
    columns = find_voltage_columns(sheet, column, index_column)
    if index_column is not None:
        volts, notes = _read_indexed_table(sheet, index_column, columns, n_patterns)
        layout = "a pattern index in each row"
    elif 1 in (len(columns), len(sheet.values)):
        samples = _get_values(sheet, columns).reshape(-1)
        volts, order = _split_samples(sheet.path, samples, n_patterns, order)
        layout, notes = f"the order {order!r}", ()
    else:
        volts, layout, notes = _read_wide_table(sheet, columns, n_patterns)
    summary = f"{sheet.path.name} was read as {volts.shape[1]:,} shots per pattern, with {layout}."
    return VoltageData(volts, (*_get_notes(sheet), summary, *notes))


def read_trace(path: str | Path, *, column: str | None = None) -> VoltageData:
    """Read a single trace, such as the vacuum trace.

    Args:
        path: The file.
        column: The name or number of the channel. A file with one channel need not have it.

    Returns:
        `volts` with shape (samples,), and `notes`.

    Raises:
        ValueError: If the file has no voltages, or has several channels and `column` is None.
    """
    sheet = tables.read(path, keep=["1", *filter(None, [column])])
    try:
        columns = find_voltage_columns(sheet, None, None)
    except ValueError:
        if column is None:
            raise
        columns = []
    names = map(normalize_name, sheet.header)
    if column is not None and (len(columns) != 1 or normalize_name(column) in names):
        columns = sheet.find_columns([column])
    volts = _get_values(sheet, columns)
    if len(volts) == 2 < len(columns) and is_time_axis(volts[0]):
        volts = volts[1:]
    if 1 not in volts.shape:
        raise ValueError(describe_shape_error(sheet, columns, "must contain one trace"))
    if len(volts) == 1 and is_time_axis(volts[0]):
        raise ValueError(f"{sheet.path} has no voltages: its only row is a time axis")
    return VoltageData(volts.reshape(-1), _get_notes(sheet))


def _get_values(sheet: Sheet, columns: Sequence[int]) -> Floats:
    """Return the numbers in `columns`, without expanding a range of a million columns to a list."""
    if isinstance(columns, range) and sheet.is_finite_column[columns.start :].all():
        return sheet.values[:, columns.start :]
    return sheet.get_numbers(columns)


def _get_notes(sheet: Sheet) -> tuple[str, ...]:
    """Return the table reader's notes, prefixed with the file name."""
    return tuple(f"{sheet.path.name}: {note}" for note in sheet.notes)


def _read_indexed_table(
    sheet: Sheet, index_column: int, columns: Sequence[int], pattern_count: int
) -> VoltageData:
    """Read a table in which each row has a pattern index, and one shot or all shots."""
    if len(columns) > 1 and len(sheet.values) != pattern_count:
        requirement = "has a column of pattern indices, so it must have one voltage per row"
        raise ValueError(describe_shape_error(sheet, columns, requirement))
    keys, volts = sheet.values[:, index_column], _get_values(sheet, columns)
    if len(keys) == pattern_count:  # keys that are not indices leave the rows in their order
        is_permuted = is_pattern_index(keys, pattern_count) and (np.diff(keys) != 1).any()
        return VoltageData(volts[keys.argsort()] if is_permuted else volts, ())
    keys, volts = sheet.get_numbers([index_column])[:, 0], volts[:, 0]
    first, last = keys.min(), keys.max()
    if not is_pattern_index(keys, pattern_count):
        raise ValueError(
            f"{sheet.path}, column {sheet.column_numbers[index_column]} must index the "
            f"{pattern_count:,} patterns with integers from 0 or from 1, got {first:g} to {last:g}"
        )
    indices = keys.astype(np.min_scalar_type(pattern_count))
    if len(indices) % pattern_count == 0:  # the two regular orders need no copy
        for order in ORDERS:
            if (
                np.arange(first, last + 1) == _reshape_shots(indices, pattern_count, order).T
            ).all():
                return VoltageData(_reshape_shots(volts, pattern_count, order), ())
    lengths = np.bincount(indices)[int(first) :]
    shots, notes = _find_common_length(sheet.path, lengths)
    rows_by_pattern = np.split(np.argsort(indices, kind="stable"), lengths.cumsum()[:-1])
    traces = np.empty((pattern_count, shots))
    for trace, rows in zip(traces, rows_by_pattern, strict=True):
        trace[:] = volts[rows[:shots]]
    return VoltageData(traces, notes)


def _reshape_shots[T: np.generic](values: NDArray[T], pattern_count: int, order: str) -> NDArray[T]:
    """Return a view of the flat `values` with shape (patterns, shots)."""
    if order == "blocks":
        return values.reshape(pattern_count, -1)
    return values.reshape(-1, pattern_count).T


def _split_samples(
    path: Path, volts: Floats, pattern_count: int, order: str | None
) -> tuple[Floats, str]:
    """Split a flat sequence into patterns, by default in the order that separates their means."""
    if len(volts) % pattern_count:
        raise ValueError(
            f"{path} has {len(volts):,} samples, which is not a multiple of the {pattern_count:,} "
            "patterns; add a column named pattern, with the pattern index of each sample"
        )
    if order is None and pattern_count not in (1, len(volts)):
        variances = {
            name: _reshape_shots(volts, pattern_count, name).mean(axis=1).var(ddof=1)
            for name in ORDERS
        }
        sampling_variance = volts[:: 1 + len(volts) // 10**5].var() * pattern_count / len(volts)
        order = max(ORDERS, key=variances.__getitem__)
        if not variances[order] > 10 * max(min(variances.values()), sampling_variance):
            raise ValueError(
                f"the order of the patterns in {path} cannot be inferred from their means; "
                "pass --order blocks or --order interleaved"
            )
    return _reshape_shots(volts, pattern_count, order or "blocks"), order or "blocks"


def _read_wide_table(
    sheet: Sheet, columns: Sequence[int], pattern_count: int
) -> tuple[Floats, str, tuple[str, ...]]:
    """Read a table with a column or a row per pattern; return volts, the layout and notes."""
    row_count = len(sheet.values)
    in_columns, in_rows = len(columns) == pattern_count, row_count == pattern_count
    if in_columns and in_rows:
        in_columns = sheet.path.suffix.lower() not in (".npy", ".npz")
        if in_columns and not re.search(r"\D", sheet.header[columns[0]]):
            raise ValueError(
                f"{sheet.path} is square, so its patterns may be rows or columns; "
                "put each in a column with a non-numeric header"
            )
    has_time_row = row_count == pattern_count + 1 and is_time_axis(sheet.values[0])
    if not (in_columns or in_rows or has_time_row):
        requirement = f"must have a column or a row per pattern ({pattern_count:,})"
        raise ValueError(describe_shape_error(sheet, columns, requirement))
    if not in_columns:
        return _get_values(sheet, columns)[-pattern_count:], "a row for each", ()
    names = [sheet.header[j] for j in columns]
    numbers = np.array([int("0" + re.sub(r"\D", "", name)[-15:]) for name in names])
    if np.ptp(numbers) == pattern_count - 1:  # indices, rather than the bits of each pattern
        columns = [columns[k] for k in _argsort_naturally(names)]
    if sheet.is_finite_column[columns].all():
        return _get_values(sheet, columns).T, "a column for each", ()
    lengths = np.isfinite(sheet.values).sum(axis=0)[columns]
    for j, length in zip(columns, lengths, strict=True):
        if length < row_count:
            strings, codes = sheet.factorize_column(j)
            if any(strings[code] for code in set(codes[length:].tolist())):
                sheet.get_numbers([j])  # raises, since only trailing empty cells are allowed
    shots, notes = _find_common_length(sheet.path, lengths)
    return sheet.values[:shots, columns].T, "a column for each", notes


def _argsort_naturally(names: Sequence[str]) -> list[int]:
    """Order names that differ only in their numbers numerically, and otherwise as given."""
    has_one_template = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    numbers = [[int(digits) for digits in re.findall(r"\d{1,18}", name)] for name in names]
    return sorted(range(len(names)), key=lambda k: numbers[k] if has_one_template else [])


def _find_common_length(
    source: Path | str, lengths: NDArray[np.intp]
) -> tuple[int, tuple[str, ...]]:
    """Return the shortest of `lengths` and a note, if that keeps at least half of the samples."""
    shots, total = int(lengths.min()), int(lengths.sum())
    if 2 * shots * len(lengths) < total:
        raise ValueError(
            f"in {source}, pattern {lengths.argmin()} (counted from 0) has {shots:,} shots and "
            f"others up to {lengths.max():,}; record a similar number of shots for each"
        )
    note = f"Each pattern was truncated to the {shots:,} shots of the shortest."
    return shots, (note,) * (shots * len(lengths) < total)
