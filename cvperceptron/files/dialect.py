"""Detection of a table's separator, header and first data row from the head of its file.

A rule applies only where the file gives evidence for it; an ambiguous file raises an error.
docs/data.md lists the rules.
"""

import re
from collections.abc import Collection
from pathlib import Path
from statistics import multimode
from typing import NamedTuple

from cvperceptron.files import headers
from cvperceptron.files.cells import is_missing, is_number, is_text, normalize_cell
from cvperceptron.files.headers import MAX_SAMPLE_CELLS
from cvperceptron.files.rows import Row, split_line, split_rows

SPACE_SEPARATED_NUMBERS = re.compile(r"\d+([eE][-+]?\d+)?(\s+[-+]?\d+)+(\s.*)?")
DECIMAL_COMMA_NUMBER = re.compile(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?")
NON_INTEGER_PAIR = re.compile(r"[-−]0,\d+.*|.*,0\d\d.*")
"""Matches lines such as -0,5 and 1,004, which no program writes for two integers."""


class Dialect(NamedTuple):
    """The structure of a delimited text file.

    Attributes:
        separator: The character between cells. A space stands for any run of whitespace.
        header: The column names, with "" for an unnamed column.
        head_rows: The data rows within the head of the file.
        numeric_columns: Indices of the columns that mostly hold numbers.
        notes: Descriptions of the rows that were skipped.
        has_comment_column: Whether a row may end in one extra cell, which is discarded.
    """

    separator: str
    header: list[str]
    head_rows: list[Row]
    numeric_columns: list[int]
    notes: list[str]
    has_comment_column: bool = False


def detect_dialect(
    path: Path, lines: list[str], separator: str | None, expected_names: Collection[str]
) -> Dialect:
    """Return the dialect of a file that starts with `lines` and may have `expected_names`."""
    if lines[0].startswith("LabVIEW Measurement"):
        return _detect_labview_dialect(path, lines)
    separator = separator or _detect_separator(lines)
    head = list(split_rows(path, lines, separator))
    rows = [row for row in head if not row.is_comment]
    if not rows:
        raise ValueError(f"{path} holds no table")
    width, numeric_columns = _detect_columns(rows)
    data = rows[_find_first_data_row(rows, numeric_columns, width) :]
    preamble = [row for row in head if data and row.line < data[0].line]
    has_header = any(row.length >= width and is_text(row.cells[-1]) for row in preamble[-1:])
    if data and headers.is_numeric_header(path, data, numeric_columns, has_header, expected_names):
        names_row, *data = data
        preamble.append(names_row)
        if data and headers.is_units_row(data[0].cells[:width], numeric_columns):
            preamble.append(data.pop(0))
    if not data:
        raise ValueError(f"{path} has no rows of data")
    header, notes = headers.extract_header(path, preamble, data, width)
    header = [*map(normalize_cell, header)] or [""] * width
    return Dialect(separator, header, data, numeric_columns, notes)


def _detect_labview_dialect(path: Path, lines: list[str]) -> Dialect:
    """Return the dialect of an .lvm file, whose header runs from X_Value to Comment."""
    start = next((i for i, line in enumerate(lines) if line.startswith("X_Value")), len(lines))
    separator = "," if lines[0].startswith("LabVIEW Measurement,") else "\t"
    rows = list(split_rows(path, lines[start:], separator, start + 1))
    if len(rows) < 2:
        raise ValueError(f"{path} is a LabVIEW file without an X_Value header and rows of data")
    names_row, *data = rows
    header = [*map(normalize_cell, names_row.cells[: names_row.length])]
    has_comment_column = header[-1] == "Comment"
    header = header[: len(header) - has_comment_column]
    if not any(row.cells[0].strip() for row in data):
        header[0] = ""  # With "X_Columns No", the X_Value column is an empty margin.
    notes = [f"Rows up to {start} were read as a title."]
    return Dialect(separator, header, data, [*range(len(header))], notes, has_comment_column)


def _detect_separator(lines: list[str]) -> str:
    """Return the first separator that yields numbers in half as many lines as the best one."""
    lines = [line[:400] for line in lines if line.strip() and not line.startswith("# ")]
    if _is_decimal_comma_column([line.strip() for line in lines]):
        return "\t"
    splits = {mark: [split_line(line, mark) for line in lines] for mark in "\t;, "}
    # "1,5 2,5" is two numbers with decimal commas.
    splits[","] = [c for c in splits[","] if not any(map(SPACE_SEPARATED_NUMBERS.fullmatch, c[1:]))]
    if any(sum(len(cells) > 1 for cells in splits[mark]) >= 0.9 * len(lines) for mark in ";,"):
        del splits[" "]  # The spaces are inside cells, as in "Size 2 wide".
    for predicate in (is_number, bool):  # A table may contain only text.
        counts = {
            mark: sum(len(cells) > 1 and any(map(predicate, cells)) for cells in rows)
            for mark, rows in splits.items()
        }
        if max_count := max(*counts.values(), sum(map(is_number, lines))):
            return next((mark for mark, count in counts.items() if count >= max_count / 2), "\t")
    return "\t"


def _is_decimal_comma_column(lines: list[str]) -> bool:
    """Return whether lines such as 0,25 hold one number each, as opposed to two integers."""
    matches = [bool(DECIMAL_COMMA_NUMBER.fullmatch(line)) for line in lines]
    start = matches.index(True) if any(matches) else len(lines)
    if sum(matches) <= 0.9 * (len(lines) - start):
        return False
    if start:  # The header gives the number of columns.
        return "," not in lines[start - 1]
    return any(map(NON_INTEGER_PAIR.fullmatch, lines))


def _detect_columns(rows: list[Row]) -> tuple[int, list[int]]:
    """Return the number of columns and the indices of the numeric ones."""
    sample = [row for row in rows if any(map(is_number, row.cells))] or rows
    # Numbers above the last row of text are an instrument's settings.
    text_lines = (r.line for r in rows if all(map(is_text, r.cells[: r.length])) and r.length > 1)
    last_text_line = max((line for line in text_lines if line < sample[-1].line), default=0)
    sample = [row for row in sample if row.line > last_text_line]
    sample = sample[-10 - MAX_SAMPLE_CELLS // len(sample[-1].cells) :]
    cell_count = max(multimode(len(row.cells) for row in sample))
    sample = [row for row in sample if len(row.cells) == cell_count]
    width = max(row.length for row in sample)
    counts = [sum(is_number(row.cells[j]) for row in sample) for j in range(width)]
    min_count = max(max(counts) / 2, 1)
    return width, [j for j, count in enumerate(counts) if count >= min_count]


def _find_first_data_row(rows: list[Row], numeric_columns: list[int], width: int) -> int:
    """Return the index of the first data row. Numbers count as a title only above a header."""

    def has_recurring_cells(index: int) -> bool:
        """Return whether most cells of a row recur in their columns, which names do not."""
        below = [row.cells for row in rows[index + 1 :] if len(row.cells) >= width]
        cells = [(j, cell) for j, cell in enumerate(rows[index].cells[:width]) if cell.strip()]
        return sum(any(row[j] == cell for row in below) for j, cell in cells) > len(cells) / 2

    def get_numeric_cells(row: Row) -> list[str]:
        return [row.cells[j] for j in numeric_columns if j < row.length]

    def is_data_row(index: int) -> bool:
        """Return True also for malformed data, which must raise an error and not be skipped."""
        row, cells = rows[index], get_numeric_cells(rows[index])
        if row.length < width:
            return is_number(row.cells[0]) or (any(cells) and not any(map(is_text, cells)))
        if any(map(is_number, cells)) or all(map(is_missing, cells)):
            return True
        return has_recurring_cells(index)

    full_rows = [i for i, row in enumerate(rows) if row.length >= width]
    if not numeric_columns:
        return full_rows[0] + (not has_recurring_cells(full_rows[0]))
    valid_rows = (i for i in full_rows if not any(map(is_text, get_numeric_cells(rows[i]))))
    candidates = range(next(valid_rows, len(rows) - 1) + 1)
    header_index = max((i for i in full_rows if i in candidates and not is_data_row(i)), default=-1)
    start = next((i for i in candidates[header_index + 1 :] if is_data_row(i)), candidates[-1])
    if not header_index == start - 1 >= 0:
        return start
    # A unit above a text column, as in ",,kg", differs from a category by not recurring below.
    cells = rows[start].cells[:width]
    unique_columns = [
        j
        for j, cell in enumerate(cells if "" in cells else ())
        if is_text(cell) and all(row.cells[j : j + 1] != [cell] for row in rows[start + 1 :])
    ]
    return start + headers.is_units_row(cells, [*numeric_columns, *unique_columns])
