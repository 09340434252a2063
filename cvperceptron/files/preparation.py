r"""Conversion of a table's columns to the numeric features that an estimator takes.

Missing numbers are imputed with the column's median, and categories are one-hot encoded. A model
file stores the `Preparation` with the estimator, so that new rows are converted in the same way.

>>> from pathlib import Path
>>> from cvperceptron.files import tables
>>> _ = Path("a.csv").write_text("size,kiln,ok\n1,K1,y\n?,K2,n\n4,K1,y\n9,K1,n\n")
>>> table = tables.read_labelled("a.csv", prepare=True)
>>> table.feature_names, table.features.tolist()
(('size', 'kiln=K2'), [[1.0, 0.0], [4.0, 1.0], [4.0, 0.0], [9.0, 0.0]])
>>> _ = Path("b.csv").write_text("kiln,size\nK3,2\n")
>>> table.preparation.transform_sheet(tables.read("b.csv"))[0].tolist()
[[2.0, 0.25]]
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.files import classes
from cvperceptron.files.cells import format_values, is_missing, is_number, is_text
from cvperceptron.files.leakage import IDENTIFIER_NAME
from cvperceptron.files.sheet import Sheet, TextSegment
from cvperceptron.support import machine
from cvperceptron.support.types import Floats

MAX_CATEGORIES = 1000
MAX_MEDIAN_ROWS = 5000
"""A median is computed from at most this many evenly spaced rows."""
FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£¥]?\s?[-+]?\d[\d.,'’\s]*[%$€£)]?")
"""Matches text such as 1,250.5 or 12%, which must not be read as a category."""
NUMBER_WITH_UNIT = re.compile(FORMATTED_NUMBER.pattern + r"( ?[^\d\s]+)?")
"""Matches text such as 12 kg, which is not a category if the column has many distinct values."""


@dataclass(frozen=True)
class ColumnRule:
    """The conversion of one column. An unused column has neither `fill` nor `categories`.

    Attributes:
        name: The column name, or "".
        fill: The median of a numeric column, or the frequency of each category. It replaces
            missing numbers and unseen categories.
        categories: The sorted categories; empty for a numeric column.
    """

    name: str
    fill: Sequence[float] = ()
    categories: Sequence[str] = ()

    @property
    def feature_names(self) -> list[str]:
        """The names of the features. A binary category has one feature, for its second value."""
        encoded = self.categories[len(self.categories) == 2 :]
        return [f"{self.name}={value}" for value in encoded] or [self.name] * len(self.fill)


@dataclass(frozen=True)
class Preparation:
    """The conversion of a table's input columns to features, from `fit_preparation`.

    Attributes:
        columns: One rule per input column.
    """

    columns: tuple[ColumnRule, ...]

    @property
    def column_names(self) -> tuple[str, ...] | None:
        """The columns that new rows must have, or None if they are matched by position."""
        names = tuple(rule.name for rule in self.columns if rule.fill)
        return names if all(names) else None

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of the features that `transform_sheet` returns."""
        names = tuple(name for rule in self.columns for name in rule.feature_names)
        return names if self.column_names else None

    def count_inputs(self, sheet: Sheet) -> int:
        """Return the number of input columns, which includes unused ones without a header."""
        names = self.column_names
        return len(names) if names and any(sheet.header) else len(self.columns)

    def transform_sheet(
        self, sheet: Sheet, *, ignore: Collection[int] = ()
    ) -> tuple[Floats, list[str]]:
        """Return the features of new rows, and notes on the imputed cells."""
        input_count = self.count_inputs(sheet)
        columns = sheet.find_input_columns(self.column_names, input_count, ignore=ignore)
        if len(columns) == len(self.columns):
            columns = [j for j, rule in zip(columns, self.columns, strict=True) if rule.fill]
        return self._transform_columns(sheet, columns)

    def to_list(self) -> list[dict[str, object]]:
        """Return the `preparation` entry of a model file."""
        return [vars(rule) for rule in self.columns]

    @classmethod
    def from_list(cls, entries: list[dict[str, Any]]) -> Preparation:
        """Restore a preparation from the result of `to_list`."""
        return cls(tuple(ColumnRule(**entry) for entry in entries))

    def _transform_columns(self, sheet: Sheet, columns: list[int]) -> tuple[Floats, list[str]]:
        rules = [rule for rule in self.columns if rule.fill]
        if sheet.is_finite_column[columns].all() and not any(rule.categories for rule in rules):
            return sheet.get_numbers(columns), []
        row_count, widths = len(sheet.values), [len(rule.feature_names) for rule in rules]
        machine.check_memory("this table", 8 * row_count * sum(widths), "leave out a category")
        features, notes = np.empty((row_count, sum(widths)), order="F"), []
        blocks = np.split(features, np.cumsum(widths)[:-1], axis=1)
        for j, rule, block in zip(columns, rules, blocks, strict=True):
            if rule.categories:
                cells, codes = sheet.factorize_column(j)
                indices = classes.match_categories([*map(_to_category, cells)], [*rule.categories])
                encodings = np.vstack([np.eye(len(rule.fill)), rule.fill])
                block[:] = encodings[indices, -block.shape[1] :][codes]
                if unseen := [cell for cell, k in zip(cells, indices, strict=True) if k < 0]:
                    notes.append(
                        f"{sheet.describe_column(j)}: {np.sum(indices[codes] < 0):,} cell(s) that "
                        f"training did not see ({format_values(unseen, 3)}) count as the average "
                        "category."
                    )
                continue
            block[:, 0] = (
                sheet.values[:, j] if sheet.is_finite_column[j] else _get_nullable_numbers(sheet, j)
            )
            if (is_nan := np.isnan(block)).any():
                block[is_nan] = rule.fill[0]
                notes.append(
                    f"{sheet.describe_column(j)}: {is_nan.sum():,} missing cell(s) were filled "
                    f"with the median, {rule.fill[0]:g}."
                )
        return features, notes


@np.errstate(invalid="ignore")  # Infinities raise an error with their location.
def fit_preparation(
    sheet: Sheet, columns: list[int], exclusions: Mapping[int, str]
) -> tuple[Preparation, Floats, list[str]]:
    """Fit the conversion of `columns` to features.

    Args:
        sheet: The training table.
        columns: Indices of the input columns.
        exclusions: For each input column that must stay unused, the text of its note.

    Returns:
        The preparation, the features of shape (rows, features), and notes on the conversions.

    Raises:
        ValueError: If no column yields a feature, or a cell is invalid.
    """
    rules, notes = [], []
    medians = np.median(sheet.values[:: 1 + len(sheet.values) // MAX_MEDIAN_ROWS], axis=0)
    for j in columns:
        rule = ColumnRule(sheet.header[j])
        if j in exclusions:
            notes.append(f"{sheet.describe_column(j)} {exclusions[j]}")
        elif not sheet.is_finite_column[j]:
            rule, column_notes = _fit_column(sheet, j)
            notes += column_notes
        else:
            rule = ColumnRule(rule.name, [float(medians[j])])
            if sheet.get_cell(0, j).isalpha():
                notes.append(f"{sheet.describe_column(j)}: true and false were read as 1 and 0.")
        rules.append(rule)
    used_columns = [j for j, rule in zip(columns, rules, strict=True) if rule.fill]
    if not used_columns:
        raise ValueError(f"{sheet.path} has no usable feature column. {' '.join(notes)}")
    preparation = Preparation(tuple(rules))
    features, imputation_notes = preparation._transform_columns(sheet, used_columns)
    return preparation, features, notes + imputation_notes


def apply_preparation(estimator: object, X: ArrayLike) -> ArrayLike:
    """Apply the estimator's `preparation_` to `X`, if `X` is a DataFrame of raw columns."""
    preparation = getattr(estimator, "preparation_", None)
    if preparation is None or preparation.column_names is None:
        return X
    import pandas as pd

    if not isinstance(X, pd.DataFrame) or not all(type(name) is str for name in X.columns):
        return X
    if tuple(X.columns) == preparation.feature_names:
        is_encoded = preparation.column_names != preparation.feature_names
        is_float = all(dtype == np.float64 for dtype in X.dtypes)
        if is_encoded or (is_float and np.isfinite(X.to_numpy()).all()):
            return X
    values, text = np.full(X.shape, np.nan), {}
    for j, (_, cells) in enumerate(X.items()):
        if cells.dtype.kind in "biuf":
            values[:, j] = cells.to_numpy(float, na_value=np.nan)
        else:
            text[j] = [TextSegment.from_cells(cells)]
            values[:, j] = text[j][0].parse_numbers()
    row_numbers, column_numbers = (range(1, size + 1) for size in X.shape)
    sheet = Sheet(Path("X"), tuple(X.columns), values, text, row_numbers, column_numbers)
    features = preparation.transform_sheet(sheet)[0]
    return pd.DataFrame(features, columns=preparation.feature_names, copy=False)


def _fit_column(sheet: Sheet, j: int) -> tuple[ColumnRule, list[str]]:
    """Fit a column that is empty, or holds incomplete numbers, row names or categories."""
    name, description = sheet.header[j], sheet.describe_column(j)
    cells, codes = sheet.factorize_column(j) if j in sheet.text else ([], np.zeros(0, np.intp))
    counts = np.bincount(codes)
    text_mask = np.array([*map(is_text, cells)], bool)
    number_mask = np.array([*map(is_number, cells)], bool)
    text_count, number_count = counts[text_mask].sum(), counts[number_mask].sum()
    # An ordinal scale is 2, 3, 4 and "5 or more". Isolated text among numbers is an error.
    is_ordinal = len(cells) <= 10 and text_count >= len(codes) / 10 and all(counts[text_mask] > 2)
    # A measurement stays numeric even if most of its cells say "below the limit".
    is_measurement = number_mask.sum() > 10 and text_mask.sum() <= 3
    if not text_count or is_measurement or (text_count <= number_count and not is_ordinal):
        values = _get_nullable_numbers(sheet, j)
        if not len(values := values[~np.isnan(values)]):
            return ColumnRule(name), [f"{description} is empty and was left out."]
        median = np.median(values[:: 1 + len(values) // MAX_MEDIAN_ROWS])
        return ColumnRule(name, [float(median)]), []
    texts = [cell for cell, is_selected in zip(cells, text_mask, strict=True) if is_selected]
    row = int(text_mask[codes].argmax())
    if all(map((NUMBER_WITH_UNIT if len(texts) > 10 else FORMATTED_NUMBER).fullmatch, texts)):
        problem = (
            f"{cells[codes[row]][:40]!r} is not a plain number; save it without a unit or "
            "thousands separator, or leave the column out with --ignore"
        )
        raise sheet.build_cell_error(row, j, problem)
    max_categories = min(max(len(codes) / 2, 10), MAX_CATEGORIES)
    is_unique = len(texts) >= max(0.9 * text_count, 5)
    if is_unique or (len(cells) > max_categories and IDENTIFIER_NAME.fullmatch(name)):
        sheet.check_summary_row(j)
        return ColumnRule(name), [f"{description} names the rows and was left out."]
    if len(cells) > max_categories:
        problem = (
            f"{len(cells):,} distinct values ({format_values(texts, 3)}) exceed the limit of "
            f"{int(max_categories):,} categories; leave the column out with --ignore"
        )
        raise sheet.build_cell_error(row, j, problem)
    notes = classes.check_categories(sheet, j, cells, codes)
    levels, inverse = np.unique([*map(_to_category, cells)], return_inverse=True)
    categories, frequencies = levels.tolist(), np.bincount(inverse, counts) / len(codes)
    note = (
        f"{description} was read as {len(categories)} categories: {format_values(categories, 5)}."
    )
    return ColumnRule(name, frequencies.tolist(), categories), [note, *notes]


def _to_category(cell: str) -> str:
    """Map missing cells to one category, so that a real category NA or None is preserved."""
    return "(missing)" if is_missing(cell) else cell


def _get_nullable_numbers(sheet: Sheet, j: int) -> Floats:
    """Return column `j` with NaN for missing cells. Other non-numeric cells raise ValueError."""
    values = np.ascontiguousarray(sheet.values[:, j])
    is_invalid = np.isinf(values)
    if j in sheet.text:
        cells, codes = sheet.factorize_column(j)
        is_invalid |= np.isnan(values) & np.array([not is_missing(cell) for cell in cells])[codes]
    if is_invalid.any():
        sheet.check_summary_row(j)
        raise sheet.build_non_numeric_error(int(is_invalid.argmax()), j)
    return values
