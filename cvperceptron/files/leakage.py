"""Detection of columns that identify rows, or that leak the label through the row order.

In a table sorted by class, any column that follows the row order predicts the label. The values
cannot show whether such a column is a measurement, so the user must decide.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from cvperceptron.files.classes import Labels
from cvperceptron.files.sheet import Sheet
from cvperceptron.support.types import Floats

IDENTIFIER_NAME = re.compile(
    r"(?!NO$)(?i:(.*[\W_])?(id|no|nr|idx|row)\.?|((row|sample).?)?index|#)|.*[a-z]I[Dd]"
)
"""Matches the names of identifier columns. NO is a gas, and heat_index is a measurement."""
GROUP_NAME = re.compile(r"(?i)subject|patient|participant|speaker")
HEAD_ROW_COUNT = 200
SIGNIFICANCE_LEVEL = 0.01
MIN_ASSOCIATION = 0.05
"""The smallest bias-corrected squared Cramér's V at which a column predicts the label."""


@np.errstate(invalid="ignore")  # Infinities raise an error when their column is used.
def find_index_columns(sheet: Sheet) -> set[int]:
    """Return the columns that have an identifier's name and a distinct integer in each row."""
    columns = set()
    for column, name in enumerate(sheet.header if len(sheet.values) >= 5 else ()):
        if IDENTIFIER_NAME.fullmatch(name):
            values = sheet.values[:, column][np.isfinite(sheet.values[:, column])]
            is_distinct = len(np.unique(values)) == len(values) > 0.8 * len(sheet.values)
            if is_distinct and not (values % 1).any():
                columns.add(column)
    return columns


def is_row_counter(sheet: Sheet, column: int) -> bool:
    """Return whether `column` holds at least five consecutive integers in row order."""
    values = sheet.values[:, column]
    if len(values) < 5 or not float(values[0]).is_integer() or values[1] != values[0] + 1:
        return False
    return bool((values == values[0] + np.arange(len(values))).all())


def check_leakage(sheet: Sheet, columns: Collection[int], labels: Labels) -> None:
    """Raise ValueError if one of `columns` identifies groups or rows, and predicts `labels`."""
    for column in columns:
        name = sheet.header[column]
        is_identifier = IDENTIFIER_NAME.fullmatch(name) or GROUP_NAME.fullmatch(name)
        if not (is_identifier or _follows_row_order(sheet.values[:HEAD_ROW_COUNT, column])):
            continue
        values = _encode_column(sheet, column)
        is_ordered = _follows_row_order(values)
        if (is_identifier or is_ordered) and _predicts_labels(values, labels):
            key = name or str(sheet.column_numbers[column])
            key = key if re.fullmatch(r"[\w.]+", key) else f'"{key}"'
            cause = "follows the row order" if is_ordered else "is named like an identifier"
            has_groups = len(np.unique(values)) <= len(values) / 2
            group_option = f", --group {key} to hold out whole groups," if has_groups else ""
            raise ValueError(
                f"{sheet.path}: c{sheet.describe_column(column)[1:]} {cause} and predicts the "
                "label, which inflates the held-out accuracy unless it is a real input; pass "
                f"--ignore {key} to leave it out{group_option} or --keep {key} to use it"
            )


def describe_index_columns(sheet: Sheet, columns: Sequence[int]) -> list[str]:
    """Return a note for each of a regression's input `columns` that may be a row index."""
    index_columns = find_index_columns(sheet)
    return [
        f"{sheet.describe_column(column)} counts the rows, and is used as an input; "
        "--ignore leaves it out."
        for column in columns
        if column in index_columns or is_row_counter(sheet, column)
    ]


def _encode_column(sheet: Sheet, column: int) -> Floats:
    """Return the numbers of `column`, or else its categories numbered by first occurrence."""
    values = sheet.values[:, column]
    if column not in sheet.text or np.isfinite(values).mean() > 0.5:
        return values
    _, first_rows, inverse = np.unique(
        sheet.factorize_column(column)[1], return_index=True, return_inverse=True
    )
    return first_rows[inverse].astype(float)


def _follows_row_order(values: Floats) -> bool:
    """Return whether the finite `values` are nearly monotonic, or form one run per value."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    rise_count, fall_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    run_count = 1 + rise_count + fall_count
    # A sawtooth, such as the fast axis of a scan, has as many runs but few distinct values.
    if min(rise_count, fall_count) <= run_count / 20:
        return len(values) < 2 or bool(len(np.unique(values)) > run_count / 2)
    return bool(run_count <= len(values) / 2 and run_count <= 1.1 * len(np.unique(values)))


def _predicts_labels(values: Floats, labels: Labels) -> bool:
    """Return whether a chi-square test finds that the binned `values` predict `labels`."""
    from scipy.special import chdtrc

    is_finite = np.isfinite(values)
    levels, bins = np.unique(values[is_finite], return_inverse=True)
    row_count = len(bins)
    # Two values in a table sorted by class look like any binary feature that predicts well.
    if len(levels) < 3 or row_count < 10:
        return False
    if len(levels) > row_count / 3:
        bins = bins * min(row_count // 5, 20) // len(levels)
    classes = np.unique(labels[is_finite], return_inverse=True)[1]
    statistic, shape = _compute_chi_square(bins, classes)
    degrees_of_freedom = (shape[0] - 1) * (shape[1] - 1)
    if statistic - degrees_of_freedom <= MIN_ASSOCIATION * row_count * (min(shape) - 1):
        return False
    return bool(chdtrc(degrees_of_freedom, statistic) < SIGNIFICANCE_LEVEL)


def _compute_chi_square(
    first: NDArray[np.intp], second: NDArray[np.intp]
) -> tuple[float, tuple[int, int]]:
    """Return Pearson's statistic and the shape of the sparse contingency table of two codes."""
    first_counts, second_counts = np.bincount(first), np.bincount(second)
    pairs, counts = np.unique(first * len(second_counts) + second, return_counts=True)
    rows, columns = np.divmod(pairs, len(second_counts))
    statistic = len(first) * (np.sum(counts**2 / (first_counts[rows] * second_counts[columns])) - 1)
    return float(statistic), (len(first_counts), len(second_counts))
