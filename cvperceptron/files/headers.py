"""Recognition of column names and units, including names that are numbers."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from cvperceptron.files.cells import (
    format_values,
    is_missing,
    is_number,
    is_text,
    normalize_name,
    parse_number,
)
from cvperceptron.files.rows import Row

MAX_SAMPLE_CELLS = 2**10
UNIT = re.compile(
    r"[(\[].*[)\]]|[-%1]?|°.?|a\.?u\.?|dBm?|deg|min|h|.+/.+"
    r"|[pnuµμmckMG]?(s|V|A|W|Hz|m|g|K|Pa|J|N|L|l|Ω|rad|mol|bar|eV|Ohm)\^?[23²³]?"
    r"|mmHg|[br]pm|pp[mb]|ft|lbs?|px|[$€£]|USD|EUR"
    r"|(?i:(milli|micro|nano)?(sec|second|volt|amp|ampere|watt)s?|sequence"
    r"|(year|yr|month|week|day|hour|minute|count|degree)s?)"
)


def is_units_row(cells: list[str], numeric_columns: Iterable[int]) -> bool:
    """Return whether `cells` are units. Data such as 1,A,1 also match `UNIT`, but are not."""
    cells = [cell.strip() for cell in cells]
    has_text = any(is_text(cells[j]) for j in numeric_columns if j < len(cells))
    is_dashes = len(cells) > 1 and set(cells) - {""} == {"-"}
    return (has_text or is_dashes) and all(map(UNIT.fullmatch, cells))


def is_numeric_header(
    path: Path,
    rows: list[Row],
    numeric_columns: list[int],
    has_header: bool,
    expected_names: Collection[str],
) -> bool:
    """Return whether the first of `rows`, which contains numbers, holds column names."""
    cells = [cell.strip() for cell in rows[0].cells[: rows[0].length]]
    numbers = [cell for cell in cells if is_number(cell)]
    below = [row.cells[: len(cells)] for row in rows[1:] if len(row.cells) >= len(cells)]
    if not below or not numbers:
        return False
    if numbers == [str(j) for j in range(len(numbers))]:
        is_header = _is_range_header(cells, below, numeric_columns, has_header)
    elif has_header:
        return False
    elif len(expected_names) > 1 and {*map(normalize_name, expected_names)} <= {
        *map(normalize_name, cells)
    }:
        return len(numbers) >= len(expected_names) - 1 and "0" not in expected_names
    else:
        is_header = _is_axis_header(cells, below)
    if is_header is None:
        raise ValueError(
            f"{path}, row {rows[0].line}: {format_values(cells, 4)} may be data or the names "
            "of the columns; give the file a header whose names are not numbers"
        )
    return is_header


def _is_range_header(
    cells: list[str], below: list[list[str]], numeric_columns: list[int], has_header: bool
) -> bool | None:
    """Return whether 0, 1, 2, ... are pandas' default column names, or None if ambiguous."""
    text_columns = {j for j, cell in enumerate(cells) if not is_number(cell)}
    number_count = len(cells) - len(text_columns)
    if not cells[0]:  # The first column is an unnamed index.
        return number_count > 2 or len({row[0] for row in below}) == len(below)
    if has_header and not text_columns:
        return False
    if not text_columns and _is_unsorted_float_table(below):
        return number_count > 1 or None  # A single 0 may be the first weight of a vector.
    if number_count < 2 or any(is_missing(cells[j]) for j in text_columns):
        return False
    if text_columns & set(numeric_columns):
        return True
    if number_count < 3 or any(row[j].strip() == cells[j] for row in below for j in text_columns):
        return False
    return None


def _is_unsorted_float_table(rows: list[list[str]]) -> bool:
    """Return whether `rows` hold at least 100 non-integers, and their first column is unsorted."""
    cells = [cell for row in rows for cell in row][:MAX_SAMPLE_CELLS]
    first_column = [parse_number(row[0]) for row in rows]
    are_floats = all(is_number(cell) and not _is_integer_literal(cell) for cell in cells)
    return len(cells) >= 100 and are_floats and first_column != sorted(first_column)


def _is_axis_header(cells: list[str], below: list[list[str]]) -> bool | None:
    """Return whether `cells` are names such as wavelengths or years, or None if ambiguous."""
    text_columns = [j for j, cell in enumerate(cells) if is_text(cell)]
    if any(row[j].strip() == cells[j] for row in below for j in text_columns):
        return False
    if any(normalize_name(cells[j]) in ("label", "class", "target") for j in text_columns):
        return True
    # In a row of numbers only, the last one names the label and need not continue the axis.
    columns = [j for j, cell in enumerate(cells) if is_number(cell)]
    columns = columns[: len(columns) - (not text_columns and len(columns) > 3)][:100]
    axis = np.array([parse_number(cells[j]) for j in columns])
    if len(below) < 5 or len(axis) < 3 - bool(text_columns) or not np.isfinite(axis).all():
        return False
    steps = np.diff(axis)
    if abs(np.sign(steps).sum()) < len(steps):
        return False
    values = np.array([[parse_number(row[j]) for j in columns] for row in below])
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
    is_outlier = (axis < 2 * minimum - maximum) | (axis > 2 * maximum - minimum)
    is_uniform = len(steps) > 1 and np.allclose(steps, steps[0], rtol=0.02, atol=0)
    are_only_integers = all(_is_integer_literal(cells[j]) for j in columns) and not any(
        _is_integer_literal(row[j]) for row in below for j in columns
    )
    if text_columns:
        return bool(is_outlier.mean() >= 0.5 or are_only_integers or (is_uniform and len(axis) > 3))
    if is_outlier.all():
        return bool(is_uniform) or None
    return None if is_uniform and are_only_integers else False


def _is_integer_literal(cell: str) -> bool:
    return cell.strip(" +-").isdigit()


def extract_header(
    path: Path, preamble: list[Row], data: list[Row], width: int
) -> tuple[list[str], list[str]]:
    """Return the column names in `preamble`, if any, and notes on its other rows."""
    rows = [row for row in preamble if not row.is_comment]
    if preamble and (row := preamble[-1]).is_comment and not (rows and rows[-1].length >= width):
        names = [row.cells[0][1:], *row.cells[1 : row.length]]  # The format of numpy.savetxt.
        if len(names) - (row.cells[0] == "#" and len(names) > width) == width:
            return names[-width:], _describe_title(preamble[:-1])
    if not rows or (len(rows) == 1 and rows[0].length < width and len(rows[0].filled_cells) == 1):
        return [], _describe_title(preamble)
    *title_rows, row = rows
    upper = title_rows[-1] if title_rows else row
    if upper.line == row.line - 1 and upper.length >= width and not _is_setting(upper):
        if is_units_row(row.cells[:width], range(width)) or (
            upper.length == width and _is_partial_units_row(row, upper)
        ):
            # Some oscilloscopes write their settings to the right of the names and units.
            names = upper.cells[: width if row.length > width else upper.length]
            return names, [*_describe_title(title_rows[:-1]), f"Row {row.line} was read as units."]
        if len(upper.filled_cells) == width != 2:  # A "key,value" setting has two cells.
            remedy = f"make {row.cells[0][:40]!r} a number, " if width == 1 else ""
            raise ValueError(
                f"{path}: rows {upper.line} and {row.line} both look like the header; "
                f"{remedy}delete one, or start it with '# '"
            )
    if row.length == width - 1 > 1 and all(r.cells[0] == str(i) for i, r in enumerate(data, 1)):
        return ["", *row.cells[: row.length]], _describe_title(title_rows)  # R's row numbers.
    if row.length < width:
        raise ValueError(
            f"{path}, row {row.line}: the header has {row.length} names and the rows below "
            f"have {width} cells; name every column, or start a title with '# '"
        )
    return row.cells[: row.length], _describe_title(title_rows)


def _is_setting(row: Row) -> bool:
    """Return whether `row` is an instrument setting such as `Inverted = ,NO,NO`."""
    return row.length > 1 and row.cells[0].rstrip().endswith(("=", ":"))


def _is_partial_units_row(row: Row, header_row: Row) -> bool:
    """Return whether `row` holds short tokens under only some of the names in `header_row`."""
    cells = row.filled_cells
    is_partial = len(cells) < len(header_row.filled_cells)
    is_index_header = not row.cells[0].strip() and len(cells) == len(row.cells) - 1
    if is_index_header and not any(map(UNIT.fullmatch, cells)):
        return False
    return is_partial and all(re.fullmatch(r"[^\s\d]\S{0,11}", cell) for cell in cells)


def _describe_title(rows: list[Row]) -> list[str]:
    return [f"Rows up to {row.line} were read as a title." for row in rows[-1:]]
