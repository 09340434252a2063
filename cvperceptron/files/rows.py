"""Tokenization of delimited text row by row, for a file's head and for locating errors."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """A non-blank row, with its 1-based `line` and its `length` without trailing empty cells."""

    line: int
    cells: list[str]
    length: int

    @property
    def is_comment(self) -> bool:
        """Whether the row starts with `# `."""
        return self.cells[0] == "#" or self.cells[0].startswith("# ")

    @property
    def filled_cells(self) -> list[str]:
        """The non-empty cells, without padding."""
        return [cell.strip() for cell in self.cells if cell.strip()]


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells, tolerating unmatched quotes."""
    lines = _collapse_spaces([line], separator)
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def split_rows(path: Path, lines: list[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the non-blank rows of `lines`, which start at line number `first_line` of `path`."""
    reader = csv.reader(
        _collapse_spaces(lines, separator), delimiter=separator, skipinitialspace=True, strict=True
    )
    offset = 0
    try:
        for cells in reader:
            length = len(cells)
            while length and not cells[length - 1].strip():
                length -= 1
            # pandas writes a missing value in a single column as "", so that is not a blank row.
            if length or lines[offset].strip() == '""':
                yield Row(first_line + offset, cells, length or 1)
            offset = reader.line_num
    except csv.Error as error:
        problem = f"a quotation mark is unmatched or a cell is too long ({error})"
        raise ValueError(f"{path}, row {first_line + offset}: {problem}") from None


def _collapse_spaces(lines: Iterable[str], separator: str) -> Iterable[str]:
    return (" ".join(line.split()) for line in lines) if separator == " " else lines
