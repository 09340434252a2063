"""Parsing a column as class labels or as a categorical feature."""

import re

import numpy as np
from numpy.typing import NDArray

from cvperceptron.files.cells import (
    BOOLEANS,
    format_values,
    is_missing,
    is_number,
    normalize_name,
    parse_number,
)
from cvperceptron.files.sheet import Sheet

type Labels = NDArray[np.int64] | NDArray[np.str_]

MAX_LABEL_LENGTH = 200
MAX_UNLABELLED_FRACTION = 0.25
REGION_CODE = re.compile(r"(?!NA|NO|OK)[A-Z]{2}|(?i:emea|apac|latam|asia|europe)")
CASE_SENSITIVE_CODE = re.compile(r"(?!no$)..?|((.)\2)+")
"""Matches labels in which letter case is significant, such as the symbol Co and genotypes."""


def drop_unlabelled_rows(sheet: Sheet, columns: list[int]) -> Sheet:
    """Drop and report the rows whose label or target in `columns` is missing."""
    is_unlabelled = np.zeros(len(sheet.values), bool)
    for column in columns:
        if sheet.is_finite_column[column]:
            continue
        cells, codes = sheet.factorize_column(column)
        is_absent = np.array([_is_missing_label(cell, cells) for cell in cells])
        # Among text labels, None may be a class, as in None, Mild, Severe. `parse_labels` asks.
        if np.isnan(sheet.values[:, column]).all():
            is_absent &= [cell.lower() not in ("none", "null") for cell in cells]
        if is_absent.any():
            is_unlabelled |= is_absent[codes]
        if is_unlabelled.mean() > MAX_UNLABELLED_FRACTION:
            problem = (
                f"the label is missing in {is_unlabelled.sum():,} of {len(codes):,} rows (limit "
                f"{MAX_UNLABELLED_FRACTION:.0%}); fill in the labels, or delete those rows"
            )
            raise sheet.build_cell_error(int(is_absent[codes].argmax()), column, problem)
    if not is_unlabelled.any():
        return sheet
    rows = np.asarray(sheet.row_numbers)[is_unlabelled].tolist()
    numbers = format_values(rows, 5).replace("'", "")
    note = f"{len(rows):,} row(s) without a label or target were left out (rows {numbers})."
    return sheet.filter_rows(~is_unlabelled, note)


def _is_missing_label(cell: str, cells: list[str]) -> bool:
    """Return whether `cell` is missing. NA beside regions and - beside + are classes."""
    if cell == "NA":
        return not any(map(REGION_CODE.fullmatch, cells))
    return "+" not in cells if cell == "-" else is_missing(cell)


def parse_labels(sheet: Sheet, column: int) -> tuple[Labels, tuple[str, ...]]:
    """Return the labels as integers or strings, and notes on ambiguous ones."""
    cells, codes = sheet.factorize_column(column)
    notes = []
    for code, cell in enumerate(cells):
        if _is_missing_label(cell, cells):
            remedy = f"; if {cell!r} is a class, rename it" if cell.isalpha() else ""
            problem = f"the label is missing{remedy}"
            raise sheet.build_cell_error(_find_first_row(codes, code), column, problem)
        if is_missing(cell):
            notes.append(f"The label {cell!r} was read as a class, and not as a missing value.")
    is_numeric = np.array([is_number(c) and c.lower() not in BOOLEANS for c in cells])[codes]
    if np.count_nonzero(is_numeric) >= len(codes) / 2:
        values = sheet.get_numbers([column])[:, 0]
        if (is_invalid := (values != np.rint(values)) | (np.abs(values) > 2**53)).any():
            row = int(is_invalid.argmax())
            problem = (
                f"{values[row]:g} is not a class label; labels are integers or text, in the last "
                "column unless --label names another"
            )
            raise sheet.build_cell_error(row, column, problem)
        if not any(re.match(r"0\d", cell) for cell in cells):
            return values.astype(np.int64), ()
    elif is_numeric.any():
        row = int(is_numeric.argmax())
        problem = f"label {cells[codes[row]]} is a number, but the other labels are text"
        raise sheet.build_cell_error(row, column, problem)
    notes += check_categories(sheet, column, cells, codes)
    return np.array(cells)[codes], tuple(notes)


def check_categories(
    sheet: Sheet, column: int, cells: list[str], codes: NDArray[np.intp]
) -> list[str]:
    """Reject spelling variants, headers and totals among `cells`; return notes on letter case."""
    sheet.check_summary_row(column)
    counts, notes = np.bincount(codes), []
    spellings: dict[str, str] = {}
    for code in np.argsort(-counts, kind="stable").tolist():
        if len(cell := cells[code]) > MAX_LABEL_LENGTH:
            problem = f"a label or category has {len(cell):,} characters (limit {MAX_LABEL_LENGTH})"
            raise sheet.build_cell_error(_find_first_row(codes, code), column, problem)
        canonical = spellings.setdefault(normalize_name(cell).rstrip(".") or cell, cell)
        if canonical == cell:
            continue
        is_typo = counts[code] == 1 and counts[cells.index(canonical)] > 10
        is_code = cell.lower() == canonical.lower() and CASE_SENSITIVE_CODE.fullmatch(cell.lower())
        if is_typo or not is_code:
            problem = f"{cell!r} is spelt {canonical!r} elsewhere; use one spelling per class"
            raise sheet.build_cell_error(_find_first_row(codes, code), column, problem)
        notes.append(f"{canonical!r} and {cell!r} were read as different classes.")
    if counts[codes[0]] == 1 and not any(sheet.header) and len(codes) > 4 * len(cells):
        problem = (
            f"{cells[codes[0]]!r} occurs only here, so this row may be data or a header; "
            "give the file a header whose names are not numbers"
        )
        raise sheet.build_cell_error(0, column, problem)
    return notes


def match_categories(cells: list[str], categories: list[str]) -> NDArray[np.intp]:
    """Return each cell's index in `categories`, or -1. An inexact match must be unique."""

    def normalize_key(cell: str) -> float | str:
        return parse_number(cell) if is_number(cell) else normalize_name(cell)

    exact = {category: index for index, category in enumerate(categories)}
    inexact: dict[float | str, int] = {}
    for index, key in enumerate(map(normalize_key, categories)):
        inexact[key] = -1 if key in inexact else index
    return np.array([exact.get(c, inexact.get(normalize_key(c), -1)) for c in cells], np.intp)


def _find_first_row(codes: NDArray[np.intp], code: int) -> int:
    return int(np.argmax(codes == code))
