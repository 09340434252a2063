"""Distinguishing a table's decimal mark from a thousands separator."""

import re
from collections.abc import Iterable
from pathlib import Path

from cvperceptron.files.cells import is_number

THOUSANDS_GROUP = re.compile(r"\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*")


class DecimalMarkTracker:
    """Evidence on the points and commas in the numbers of one file.

    Attributes:
        decimal: The decimal mark, or "" until a number shows that it cannot separate thousands.
        first_locations: For each mark and column index, the first cell that contains the mark.
        integer_columns: Indices of the columns that contain a number without a mark.
    """

    def __init__(self, path: Path, separator: str) -> None:
        self.path, self.separator, self.decimal = path, separator, ""
        self.first_locations: dict[str, dict[int, str]] = {".": {}, ",": {}}
        self.integer_columns: set[int] = set()

    def record_cells(self, cells: Iterable[tuple[int, int, str]]) -> None:
        """Record the marks in (line number, column index, text) tuples."""
        for line, column, cell in cells:
            mark = "." if "." in cell else "," if "," in cell else ""
            if (self.decimal and mark in ("", self.decimal)) or not is_number(cell):
                continue
            if not mark:
                self.integer_columns.add(column)
                continue
            location = f"row {line}, column {column + 1}: {cell.strip()!r}"
            self.first_locations[mark].setdefault(column, location)
            if (mark, self.separator) == (".", ",") or not THOUSANDS_GROUP.fullmatch(cell):
                self.decimal = mark

    def check_unambiguous(self) -> None:
        """Raise ValueError if the file mixes both marks, or if a mark may separate thousands."""
        points, commas = (list(self.first_locations[mark].values()) for mark in ".,")
        if points and commas:
            raise ValueError(
                f"{self.path} has both commas ({commas[0]}) and points ({points[0]}) in its "
                "numbers; use one decimal mark, and no thousands separator"
            )
        unconventional = points if self.separator == ";" else commas
        # A program that writes three decimals would write 950.000, not 950, beside 1.250.
        inconsistent = [
            location
            for locations in self.first_locations.values()
            for column, location in locations.items()
            if column in self.integer_columns
        ]
        if not self.decimal and (ambiguous := unconventional or inconsistent):
            raise ValueError(
                f"{self.path}, {ambiguous[0]} may have a decimal mark or a thousands separator; "
                "save the file with commas between cells and decimal points"
            )
