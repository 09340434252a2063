"""Classification of a voltage file's columns into voltages, time axes and pattern indices."""

import re
from collections.abc import Sequence

import numpy as np

from cvperceptron.files.cells import format_values, normalize_name
from cvperceptron.files.sheet import Sheet
from cvperceptron.support.types import Floats

TIME_NAME = re.compile(
    r"(t|time|timestamp|seconds?|x-axis|x_?value|sample|shot|index|nr)([(\[/].*|[mµμun]?s)?"
)
INDEX_NAME = re.compile(r"(pattern|row|trace|segment)(id|index|number|no\.?)?")
MAX_INSPECTED_COLUMNS = 1000
"""In a wider table, only the first column is tested for a time axis or a pattern index."""


def is_time_axis(values: Floats) -> bool:
    """Return whether `values` increase too regularly for a noisy voltage; restarts are allowed."""
    steps = np.diff(values[:1000])
    if len(steps) < 30:
        return len(steps) >= 4 and bool(np.ptp(steps) < 0.01 * steps[0])
    return bool(np.mean(steps < 0) < 0.05 and np.mean(steps > 0) > 0.3)


def is_pattern_index(values: Floats, pattern_count: int) -> bool:
    """Return whether `values` are integers that span the patterns, from 0 or from 1."""
    spans_patterns = values.min() in (0, 1) and np.ptp(values) == pattern_count - 1
    return bool(spans_patterns and (values == values.astype(np.int32)).all())


def find_index_column(sheet: Sheet, pattern_count: int) -> int | None:
    """Return the column of pattern indices, identified by its name or else by its values."""
    names, row_count = (
        [*map(normalize_name, sheet.header[:MAX_INSPECTED_COLUMNS])],
        len(sheet.values),
    )
    by_name = [
        j
        for j, name in enumerate(names)
        if INDEX_NAME.fullmatch(name) and sheet.n_columns > 1
        if not (name == "row" and np.ptp(sheet.values[:, j]) + 1 >= row_count > pattern_count)
    ]
    if by_name or row_count == pattern_count or not 1 < sheet.n_columns <= MAX_INSPECTED_COLUMNS:
        return min(by_name, key=lambda j: "pattern" not in names[j], default=None)
    head = sheet.values[:1000]
    by_value = [
        j
        for j in np.flatnonzero((head == np.rint(head)).all(axis=0)).tolist()
        if is_pattern_index(sheet.values[:, j], pattern_count) and names[j] != "label"
        # With as many shots as patterns, a shot counter has the same range.
        if not (row_count == pattern_count**2 and TIME_NAME.fullmatch(names[j]))
    ]
    return by_value[0] if len(by_value) == 1 else None


def find_voltage_columns(
    sheet: Sheet, column: str | None, index_column: int | None
) -> Sequence[int]:
    """Return `column`, or all columns except times, counters, text and instrument settings."""
    if column is not None:
        return sheet.find_columns([column])
    has_frame_index = not sheet.header[0] and bool(sheet.header[-1])
    if sheet.n_columns > MAX_INSPECTED_COLUMNS:
        skip_first = (
            has_frame_index
            or bool(INDEX_NAME.fullmatch(normalize_name(sheet.header[0])))
            or is_time_axis(sheet.values[:, 0])
        )
        return range(skip_first, sheet.n_columns)
    names = [*map(normalize_name, sheet.header)]
    is_numeric = np.isfinite(sheet.values[:1000]).mean(axis=0) > 0.5
    if sheet.n_columns == 1:  # "trace" is a plausible name, and a bad cell is reported later
        is_numeric[0], names[0] = True, "" if INDEX_NAME.fullmatch(names[0]) else names[0]
    columns = [
        j
        for j, name in enumerate(names)
        if is_numeric[j] and j != index_column and not (j == 0 and has_frame_index)
        if not (TIME_NAME.fullmatch(name) or INDEX_NAME.fullmatch(name) or name == "label")
        if not is_time_axis(sheet.values[:, j])
    ]
    # A lone column such as "sample" is a voltage if its values are those of noise.
    if not columns and sheet.n_columns == 1 and np.mean(np.diff(sheet.values[:1000, 0]) < 0) > 0.2:
        return [0]
    if not columns:
        raise ValueError(
            f"{sheet.path} has no voltage column: each of its columns "
            f"({_format_column_names(sheet, range(sheet.n_columns))}) is a time axis, an index or "
            "text; export the detector's channel, or select a column with --column"
        )
    return columns


def describe_shape_error(sheet: Sheet, columns: Sequence[int], requirement: str) -> str:
    """Return the message for a table whose voltage `columns` do not meet `requirement`."""
    incomplete = np.flatnonzero(~sheet.is_finite_column)[:MAX_INSPECTED_COLUMNS].tolist()
    others = [j for j in incomplete if j not in columns]
    detail = f", plus {_format_column_names(sheet, others)} with text or gaps" if others else ""
    return (
        f"{sheet.path} {requirement}, got {len(sheet.values):,} rows in {len(columns):,} voltage "
        f"columns ({_format_column_names(sheet, columns)}){detail}; if they are channels, select "
        "one with --column"
    )


def _format_column_names(sheet: Sheet, columns: Sequence[int]) -> str:
    """List `columns` by name, or by number if they have no name."""
    return format_values(
        [sheet.header[j] or sheet.column_numbers[j] for j in columns[:MAX_INSPECTED_COLUMNS]]
    )
