"""Writing result tables as CSV, TSV or .xlsx, with protection against formula injection."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import chain
from pathlib import Path

import numpy as np

from cvperceptron.files import atomic
from cvperceptron.support import checks

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")
MAX_WORKBOOK_ROWS, MAX_WORKBOOK_COLUMNS = 2**20 - 1, 2**14


def check_table_path(path: str | Path, *, overwrite: bool) -> Path:
    """Return `path` if `write_table` supports its suffix and can write it; else raise."""
    checks.validate_choice(
        "the table's file ending", Path(path).suffix.lower(), (*SEPARATORS, ".xlsx")
    )
    return atomic.check_writable(path, overwrite=overwrite)


def write_table(path: str | Path, columns: Mapping[str, np.ndarray], *, overwrite: bool) -> None:
    """Write named columns as CSV, TSV or .xlsx.

    In CSV and TSV, text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    Args:
        path: The output file. Its suffix selects the format.
        columns: Vectors of equal length, by column name. None gives an empty cell.
        overwrite: Whether to replace an existing file.

    Raises:
        ValueError: If the suffix is unsupported, or the table exceeds the size of a worksheet.
    """
    suffix = check_table_path(path, overwrite=overwrite).suffix.lower()
    row_count = len(next(iter(columns.values())))
    if suffix == ".xlsx" and (row_count > MAX_WORKBOOK_ROWS or len(columns) > MAX_WORKBOOK_COLUMNS):
        raise ValueError(
            f"a table of {row_count:,} rows and {len(columns):,} columns exceeds the .xlsx "
            f"limit of {MAX_WORKBOOK_ROWS:,} by {MAX_WORKBOOK_COLUMNS:,}; write .csv"
        )
    rows = chain([list(columns)], _iterate_rows(list(columns.values()), row_count))
    with atomic.write_atomically(path, overwrite=overwrite) as temporary_path:
        if suffix == ".xlsx":
            _write_workbook(temporary_path, rows)
            return
        # Excel recognizes UTF-8 only by its byte-order mark.
        with temporary_path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file, delimiter=SEPARATORS[suffix], quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows(
                [
                    f"'{cell}" if type(cell) is str and cell.startswith(FORMULA_PREFIXES) else cell
                    for cell in row
                ]
                for row in rows
            )


def _iterate_rows(columns: list[np.ndarray], row_count: int) -> Iterator[tuple[object, ...]]:
    step = 1 + 2**16 // len(columns)
    for start in range(0, row_count, step):
        yield from zip(*(column[start : start + step].tolist() for column in columns), strict=True)


def _write_workbook(path: Path, rows: Iterable[Iterable[object]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def create_text_cell(value: str) -> object:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"  # Otherwise a leading = would make it a formula.
        return cell

    # After a disk error, an open zip file or worksheet raises again on garbage collection.
    buffer = BytesIO()
    try:
        for row in rows:
            sheet.append(
                [create_text_cell(cell) if isinstance(cell, str) else cell for cell in row]
            )
        workbook.save(buffer)
    except OSError:
        with suppress(Exception):
            sheet.close()
        raise
    path.write_bytes(buffer.getbuffer())
