"""A parsed table, and the selection of its columns.

Non-numeric cells are kept, and raise an error only if their column is requested as numbers.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.files.cells import (
    format_values,
    is_missing,
    is_number,
    is_text,
    normalize_cell,
    normalize_name,
    parse_number,
)
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    import pandas as pd

INDEX_NAMES = frozenset(["#", "index", "idx", "id", "row"])
UNNAMED_COLUMN = re.compile(r"(unnamed:[\d.]+)?")
SUMMARY_LABEL = re.compile(
    r"(?i)((grand |sub)?total[se]?|sum|mean|average|std|gesamt|summe|mittelwert|somme|suma):?"
    r"|(?-i:All)"
)


class TextSegment(NamedTuple):
    """A column's text from row `start` on, as `cells[codes]`. Code -1 is a missing value."""

    start: int
    codes: NDArray[np.integer]
    cells: list[str]

    @classmethod
    def from_cells(cls, cells: pd.Series | NDArray[np.str_]) -> TextSegment:
        """Factorize `cells` into a segment that starts at row 0."""
        import pandas as pd

        codes, distinct = pd.factorize(cells)
        codes = codes.astype(np.min_scalar_type(-1 - len(distinct)))
        return cls(0, codes, [*map(str, distinct.tolist())])

    def parse_numbers(self) -> Floats:
        """Return one number per row, with NaN for a non-numeric cell."""
        return np.array([*map(parse_number, self.cells), np.nan])[self.codes]


@dataclass(frozen=True, eq=False)
class Sheet:
    """The data rows of a table, without its title, blank rows and saved index.

    Attributes:
        path: The source file.
        header: The column names, with "" for an unnamed column.
        values: Numbers of shape (rows, columns), with NaN for a non-numeric cell.
        text: The text of the non-numeric columns, by column index.
        row_numbers: The 1-based row in the file of each row.
        column_numbers: The 1-based column in the file of each column.
        n_outputs: The number of trailing columns that are the label or targets by default.
        notes: Descriptions of the rows and columns that were skipped.
    """

    path: Path
    header: tuple[str, ...]
    values: Floats
    text: Mapping[int, Sequence[TextSegment]]
    row_numbers: Sequence[int] | NDArray[np.intp]
    column_numbers: Sequence[int]
    n_outputs: int = 1
    notes: tuple[str, ...] = ()

    @property
    def n_columns(self) -> int:
        """The number of columns."""
        return len(self.header)

    @cached_property
    def is_finite_column(self) -> NDArray[np.bool_]:
        """Whether each column contains only finite numbers."""
        is_finite = np.isfinite(self.values)
        return np.ones(self.n_columns, bool) if is_finite.all() else np.all(is_finite, axis=0)

    def get_names(self, columns: Sequence[int]) -> tuple[str, ...] | None:
        """Return the names of `columns`, or None if one is unnamed."""
        names = tuple(self.header[column] for column in columns)
        return names if all(names) else None

    def has_column(self, name: str) -> bool:
        """Return whether a column is called `name`, ignoring case, spaces and underscores."""
        return normalize_name(name) in self._columns_by_name

    def find_columns(self, names: Sequence[str], *, allow_numbers: bool = True) -> list[int]:
        """Return the indices of the columns with these `names`, or else these 1-based numbers."""
        by_name = self._columns_by_name
        if allow_numbers and not all(map(self.has_column, names)):
            by_name = {str(n): [j] for j, n in enumerate(self.column_numbers)} | by_name
        if unknown := [name for name in names if normalize_name(name) not in by_name]:
            available = (
                f"its columns are {format_values([name for name in self.header if name])}"
                if any(self.header)
                else f"it has no header, so give a column number up to {self.column_numbers[-1]}"
            )
            raise ValueError(f"{self.path} has no column {format_values(unknown)}; {available}")
        columns = []
        for name in names:
            matches = by_name[normalize_name(name)]
            exact_matches = [column for column in matches if self.header[column] == name]
            if len(matches) > 1 and len(exact_matches) != 1:
                first, second = (self.column_numbers[column] for column in matches[:2])
                remedy = (
                    "give the column's number, or rename one" if allow_numbers else "rename one"
                )
                raise ValueError(
                    f"{self.path}: columns {first} and {second} are both called {name!r}; {remedy}"
                )
            columns.append((exact_matches or matches)[0])
        return columns

    def get_numbers(self, columns: Sequence[int] | None = None) -> Floats:
        """Return `columns` (default all) as finite numbers; as a view if they are adjacent."""
        columns = list(range(self.n_columns) if columns is None else columns)
        is_adjacent = columns and columns == list(range(columns[0], columns[-1] + 1))
        values = self.values[:, slice(columns[0], columns[-1] + 1) if is_adjacent else columns]
        if not self.is_finite_column[columns].all():
            row, index = divmod(int(np.isfinite(values).argmin()), len(columns))
            raise self.build_non_numeric_error(row, columns[index])
        return values

    def get_cell(self, row: int, column: int) -> str:
        """Return one cell as text."""
        for start, codes, cells in self.text.get(column, ()):
            if 0 <= row - start < len(codes) and codes[row - start] >= 0:
                return normalize_cell(cells[codes[row - start]])
        return _format_number(self.values[row, column])

    def factorize_column(self, column: int) -> tuple[list[str], NDArray[np.intp]]:
        """Return the distinct cells of `column` as text, and each row's index into them."""
        cells: list[str] = []
        codes = np.full(len(self.values), -1)
        for segment in self.text.get(column, ()):
            code_map = np.r_[len(cells) : len(cells) + len(segment.cells), -1]
            codes[segment.start : segment.start + len(segment.codes)] = code_map[segment.codes]
            cells += map(normalize_cell, segment.cells)
        numeric_rows = np.flatnonzero(codes < 0)
        values, inverse = np.unique(self.values[numeric_rows, column], return_inverse=True)
        codes[numeric_rows] = inverse + len(cells)
        cells += map(_format_number, values.tolist())
        indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
        return list(indices), np.array([indices[cell] for cell in cells])[codes]

    def find_input_columns(
        self, names: Sequence[str] | None, n_columns: int, *, ignore: Collection[int] = ()
    ) -> list[int]:
        """Return a model's input columns, by name if both sides have names, else by position."""
        columns = [column for column in range(self.n_columns) if column not in ignore]
        if names is not None and (self.get_names(columns) or any(map(self.has_column, names))):
            return self.find_columns(names, allow_numbers=False)
        if len(columns) != n_columns:
            reason = "the model has no column names" if names is None else "it has no header"
            raise ValueError(
                f"{self.path} has {len(columns)} columns of inputs and the model takes "
                f"{n_columns}; columns are matched by position because {reason}, so leave out "
                "the others"
            )
        return columns

    def select(
        self, names: Sequence[str] | None, n_columns: int, *, ignore: Collection[int] = ()
    ) -> Floats:
        """Select numeric columns by name, or by position if either side has no names.

        Args:
            names: The names of the required columns, or None.
            n_columns: The number of required columns.
            ignore: Indices of columns to skip when selecting by position.

        Returns:
            Finite numbers of shape (rows, `n_columns`).

        Raises:
            ValueError: If a column is absent, or a selected cell is not a finite number.
        """
        return self.get_numbers(self.find_input_columns(names, n_columns, ignore=ignore))

    def filter_rows(self, mask: NDArray[np.bool_], note: str) -> Sheet:
        """Return the rows where `mask` is true, with `note` appended to the notes."""
        text = {}
        for column in self.text:
            cells, codes = self.factorize_column(column)
            used_codes, codes = np.unique(codes[mask], return_inverse=True)
            text[column] = [TextSegment(0, codes, [cells[code] for code in used_codes])]
        row_numbers, notes = np.asarray(self.row_numbers)[mask], (*self.notes, note)
        return replace(
            self, values=self.values[mask], text=text, row_numbers=row_numbers, notes=notes
        )

    @np.errstate(invalid="ignore")  # Infinities raise an error when their column is used.
    def drop_saved_index(self, keep: Collection[str] = ()) -> Sheet:
        """Drop leading empty columns, and saved indices that `keep` does not name."""
        values, name, row_count = (
            self.values[:, 0],
            normalize_name(self.header[0]),
            len(self.values),
        )
        key = name if any(self.header) else str(self.column_numbers[0])
        if self.n_columns == 1 or key in map(normalize_name, keep):
            return self
        self.check_summary_row(0)
        notes: tuple[str, ...] = ()
        if name or self.get_cell(0, 0) or self.factorize_column(0)[0] != [""]:
            if not any(self.header):
                if row_count >= 5 and values[0] in (0, 1) and (np.diff(values) == 1).all():
                    problem = "this column counts the rows, so it may be data or a saved index"
                    remedy = "add a header, and call the column 'index' to leave it out"
                    raise self.build_cell_error(0, 0, f"{problem}; {remedy}")
                return self
            is_index = name in INDEX_NAMES and not (values % 1 > 0).any()
            is_index = is_index and bool(
                (np.diff(values) > 0).all() or len(self.factorize_column(0)[0]) == row_count
            )
            if not (is_index or UNNAMED_COLUMN.fullmatch(name)):
                return self
            ends_in_text = is_text(self.get_cell(row_count - 1, 0))
            if row_count > 2 and ends_in_text and np.isfinite(values[:-1]).all():
                raise self._build_summary_error(0)
            notes = (f"Column {self.column_numbers[0]} was read as a saved index and left out.",)
        return replace(
            self,
            header=self.header[1:],
            values=self.values[:, 1:],
            text={column - 1: segments for column, segments in self.text.items() if column},
            column_numbers=self.column_numbers[1:],
            notes=self.notes + notes,
        ).drop_saved_index(keep)

    def check_summary_row(self, column: int) -> None:
        """Raise ValueError if only the last cell of `column` is a label such as Total."""
        last_row = len(self.values) - 1
        if SUMMARY_LABEL.fullmatch(self.get_cell(last_row, column)):
            codes = self.factorize_column(column)[1]
            if np.sum(codes == codes[last_row]) == 1 < last_row:
                raise self._build_summary_error(column)

    def describe_column(self, column: int) -> str:
        """Return the number and name of `column`, as in "Column 2 (mass)"."""
        name = self.header[column]
        return f"Column {self.column_numbers[column]}" + (f" ({name[:40]})" if name else "")

    def build_cell_error(self, row: int, column: int, problem: str) -> ValueError:
        """Return an error that prefixes `problem` with the cell's location in the file."""
        location = f"row {self.row_numbers[row]}, c{self.describe_column(column)[1:]}"
        return ValueError(f"{self.path}, {location}: {problem}")

    def build_non_numeric_error(self, row: int, column: int) -> ValueError:
        """Return the error for a cell that must contain a finite number and does not."""
        cell = self.get_cell(row, column)
        problem = f"{cell[:40]!r} is not a finite number"
        if not cell:
            problem = "the cell is empty or marks a missing value"
        elif not any(map(is_number, self.factorize_column(column)[0])) and self.n_columns > 1:
            problem += ", and the column has no numbers; name it as the label, or leave it out"
        elif row == 0 and not is_missing(cell) and not any(self.header):
            problem += "; if this row is the header, use names that are not numbers"
        return self.build_cell_error(row, column, problem)

    def _build_summary_error(self, column: int) -> ValueError:
        last_row = len(self.values) - 1
        problem = f"{self.get_cell(last_row, column)[:40]!r} looks like a summary row; delete it"
        return self.build_cell_error(last_row, column, problem)

    @cached_property
    def _columns_by_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.header):
            columns.setdefault(normalize_name(name or str(self.column_numbers[column])), []).append(
                column
            )
        return columns


def _format_number(value: float) -> str:
    return f"{value:.16g}" if value == value else ""
