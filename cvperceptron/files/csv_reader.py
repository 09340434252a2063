"""Reading delimited text and workbooks with `pandas.read_csv`.

The head of the file determines the dialect. The body goes to pandas in blocks of whole rows, which
bounds the memory and lets threads share the work. Only a block that fails is tokenized row by row,
to locate the error or to remove blank rows and comments.
"""

import csv
import io
import json
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from cvperceptron.files.arrays import translate_read_errors
from cvperceptron.files.cells import is_number, is_text, normalize_name
from cvperceptron.files.decimal_marks import DecimalMarkTracker
from cvperceptron.files.dialect import Dialect, detect_dialect
from cvperceptron.files.headers import MAX_SAMPLE_CELLS
from cvperceptron.files.rows import split_rows
from cvperceptron.files.sheet import Sheet, TextSegment
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Floats

HEAD_LINE_COUNT = 200
BLOCK_CHARACTERS = 1_200_000
MAX_COLUMNS = 10**6
COMMON_MISSING_MARKERS = ["", "?", "NA", "NaN", "nan"]


class Block(NamedTuple):
    """Parsed rows, with the text of the columns that pandas did not convert to numbers."""

    values: Floats
    text: dict[int, TextSegment]
    lines: Sequence[int]
    comment_count: int


def read_text(path: Path, named_columns: Collection[str], expected_names: Collection[str]) -> Sheet:
    """Read a text file. The arguments are those of `SheetBuilder` and `detect_dialect`."""
    try:
        with path.open("rb") as binary:
            encoding = json.detect_encoding(binary.read(4))  # UTF-8, or as a byte-order mark says
        with path.open(encoding=encoding) as file:
            return _read_stream(path, file, None, named_columns, expected_names)
    except UnicodeError:
        raise ValueError(
            f"{path} is not UTF-8 text (it has a legacy encoding, or contains NUL bytes); "
            "save it as CSV UTF-8, .xlsx, .npy or .npz"
        ) from None


def read_workbook(
    path: Path, named_columns: Collection[str], expected_names: Collection[str]
) -> Sheet:
    """Read the only worksheet that contains numbers, or else the only non-empty one."""
    # openpyxl warns about styles that it does not support.
    with translate_read_errors(path), warnings.catch_warnings(action="ignore"):
        frames = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    names = [n for n, f in frames.items() if any(is_number(str(c)) for c in f.to_numpy().flat)]
    names = names or [name for name, frame in frames.items() if frame.size] or [*frames][:1]
    if len(names) > 1:
        raise ValueError(
            f"{path} has data on several sheets ({', '.join(names)}); "
            "save the required sheet as a separate file"
        )
    # Only formula errors arrive as NaN. Rows end in \r\n, and line breaks inside cells are \n.
    text = frames[names[0]].to_csv(header=False, index=False, na_rep="#N/A", lineterminator="\r\n")
    text = re.sub('(?m)^""$', "", text.replace("\n", " ").replace("\r ", "\n"))
    return _read_stream(path, io.StringIO(text), ",", named_columns, expected_names)


def _read_stream(
    path: Path,
    file: TextIO,
    separator: str | None,
    named_columns: Collection[str],
    expected_names: Collection[str],
) -> Sheet:
    head = "".join(islice(file, 10))
    head += "".join(islice(file, min(HEAD_LINE_COUNT, 2**21 // (1 + len(head)))))
    lines = _complete_last_row(head, file).split("\n")
    max_width = 1 + max(line.count(mark) for line in lines for mark in "\t;, ")
    checks.validate_integer(f"the number of columns in {path}", max_width, at_most=MAX_COLUMNS)
    dialect = detect_dialect(path, [f"{line}\n" for line in lines], separator, expected_names)
    builder = SheetBuilder(path, dialect, named_columns)
    first_line = dialect.head_rows[0].line
    # pandas has an overhead per column and call, so a wide table gets larger blocks.
    block_size = int(BLOCK_CHARACTERS * min(builder.width**0.5, 20))
    chunks = _read_chunks("\n".join(lines[first_line - 1 :]), file, first_line, block_size)
    thread_count = min(machine.resolve_worker_count("threads", None), 3)
    with ThreadPoolExecutor(thread_count) as pool:  # pandas releases the GIL while it parses.
        for block in pool.map(builder.parse_block, chunks, buffersize=thread_count):
            builder.append_block(block)
    return builder.build_sheet()


def _read_chunks(
    prefix: str, file: TextIO, first_line: int, size: int
) -> Iterator[tuple[bytes, range]]:
    """Yield `prefix` and the rest of `file` in chunks of whole rows, with their line numbers."""
    while chunk := _complete_last_row(prefix + file.read(size) + file.readline(), file).encode():
        line_count = 1 + int(np.count_nonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")))
        yield chunk, range(first_line, first_line + line_count)
        prefix, first_line = "", first_line + line_count


def _complete_last_row(text: str, file: TextIO) -> str:
    """Return `text`, extended from `file` to the end of a quoted cell that spans lines."""
    if "\0" in text:  # pandas would silently truncate the cell.
        raise UnicodeError
    if '"' in text and text.count('"') % 2:
        for line in islice(file, 1000):
            text += line
            if line.count('"') % 2:
                break
    return text


class SheetBuilder:
    """Parser and accumulator for the data rows of one file.

    Args:
        path: The file, for error messages.
        dialect: Its dialect.
        named_columns: Names of the columns that the caller refers to, which may hold labels.
    """

    def __init__(self, path: Path, dialect: Dialect, named_columns: Collection[str]) -> None:
        self.path, self.dialect, self.width = path, dialect, len(dialect.header)
        self.buffer = bytearray()  # It grows in place, so the numbers are never stored twice.
        self.text: dict[int, list[TextSegment]] = {}
        self.lines: list[Sequence[int]] = []
        self.comment_count = 0
        rows = [row for row in dialect.head_rows if len(row.cells) >= self.width]
        self.marks = DecimalMarkTracker(path, dialect.separator)
        sample = ((row.line, j, row.cells[j]) for row in rows for j in dialect.numeric_columns)
        self.marks.record_cells(islice(sample, MAX_SAMPLE_CELLS))
        self.text_columns: set[int] = set()  # No numbers are parsed in these.
        self.verbatim_columns: set[int] = set()  # Also possible labels, where 01 differs from 1.
        label_names = {"label", *map(normalize_name, named_columns)}
        numeric_columns = set(dialect.numeric_columns)
        for j, name in enumerate(dialect.header):
            is_label = normalize_name(name) in label_names or str(j + 1) in label_names
            is_label |= j >= self.width - 2 - len(named_columns)
            if is_label or j not in numeric_columns:
                cells = {row.cells[j] for row in rows}
                if any(map(is_text, cells)) and not any(map(is_number, cells)):
                    self.text_columns.add(j)
                is_discrete = len(cells) <= max(len(rows) / 2, 20) and "." not in "".join(cells)
                is_discrete &= not any("," in cell for cell in cells)
                is_zero_padded = any(re.match(r"0\d", cell) for cell in cells)
                if j in self.text_columns or (is_label and (is_discrete or is_zero_padded)):
                    self.verbatim_columns.add(j)

    def parse_block(self, chunk: tuple[bytes, range]) -> Block:
        """Parse a chunk of lines. This does not modify the builder, so it is thread-safe."""
        data, line_range = chunk
        lines: Sequence[int] = line_range
        columns, comment_count = None, 0
        if not (b"#" in data and re.search(rb'(?m)^\s*"?#[\s,;]', data)):
            with suppress(ValueError):
                columns = self._parse_columns(data, self.dialect.separator)
        if columns is None or not self._is_rectangular(columns, len(lines)):
            data, lines, comment_count = self._normalize_rows(data, lines[0])
            columns = self._parse_columns(data, "\t") if lines else []
        values, text = np.empty((self.width, len(lines))), {}
        for j, column in enumerate(columns[: self.width]):
            if column.dtype.kind in "iuf":
                values[j] = column.to_numpy()
            else:
                text[j] = TextSegment.from_cells(column)
                values[j] = np.nan if j in self.text_columns else text[j].parse_numbers()
        return Block(np.ascontiguousarray(values.T), text, lines, comment_count)

    def append_block(self, block: Block) -> None:
        """Append the next block of the file, and record its decimal marks."""
        self.comment_count += block.comment_count
        if not block.lines:
            return
        machine.check_memory(f"reading {self.path}", len(self.buffer) / 4, "split the file")
        start = len(self.buffer) // (8 * self.width)
        for j, segment in block.text.items():
            if j not in self.text_columns:
                first_rows = np.maximum.accumulate(segment.codes).searchsorted(
                    range(len(segment.cells))
                )
                cells = zip(first_rows.tolist(), segment.cells, strict=True)
                self.marks.record_cells((block.lines[i], j, cell) for i, cell in cells)
            # Plain numbers, which arrive as text while the decimal mark is unknown, need no text.
            if (
                j in self.verbatim_columns
                or not np.isfinite(block.values[:, j]).all()
                or segment.cells[0].isalpha()
            ):
                self.text.setdefault(j, []).append(segment._replace(start=start))
        if not self.marks.decimal:  # pandas has converted only numbers without a mark.
            has_numbers = np.flatnonzero(~np.isnan(block.values).all(axis=0))
            self.marks.integer_columns |= {*has_numbers.tolist()} - block.text.keys()
        self.buffer += block.values.data
        self.lines.append(block.lines)

    def build_sheet(self) -> Sheet:
        """Return the blocks as one `Sheet`."""
        self.marks.check_unambiguous()
        values = np.frombuffer(self.buffer).reshape(-1, self.width)
        line_range = range(self.lines[0][0], self.lines[-1][-1] + 1)
        lines = line_range if len(line_range) == len(values) else np.concatenate(self.lines)
        notes = tuple(self.dialect.notes)
        if self.comment_count:
            notes += (f"{self.comment_count:,} row(s) that start with '# ' were read as comments.",)
        header, column_numbers = tuple(self.dialect.header), range(1, self.width + 1)
        return Sheet(self.path, header, values, self.text, lines, column_numbers, notes=notes)

    def _parse_columns(self, data: bytes, separator: str) -> list[pd.Series]:
        numeric_columns = set(range(self.width + 1)) - self.verbatim_columns
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=r"\s+" if separator == " " else separator,
            decimal=self.marks.decimal or "\x01",  # While unknown, such numbers remain text.
            header=None,
            dtype=dict.fromkeys(self.verbatim_columns, object),
            na_values=dict.fromkeys(numeric_columns, COMMON_MISSING_MARKERS),
            keep_default_na=False,
            skipinitialspace=b" " in data,  # It slows the tokenizer down.
            skip_blank_lines=False,
            low_memory=False,
        )
        return [column for _, column in frame.items()]

    def _is_rectangular(self, columns: list[pd.Series], line_count: int) -> bool:
        """Return whether each line certainly was one row of `self.width` cells."""
        if len(columns[0]) != line_count or len(columns) < self.width:
            return False
        # pandas pads blank and short rows silently, so an empty last cell needs a closer check.
        last_column = columns[self.width - 1]
        is_verbatim = self.width - 1 in self.verbatim_columns
        is_empty = last_column.to_numpy() == "" if is_verbatim else last_column.isna()
        return not is_empty.any() and all(column.isna().all() for column in columns[self.width :])

    def _normalize_rows(self, data: bytes, first_line: int) -> tuple[bytes, list[int], int]:
        """Validate row lengths, and return the rows as TSV, their lines and the comment count."""
        output, lines, comment_count = io.StringIO(), [], 0
        writer = csv.writer(output, delimiter="\t")
        max_length = self.width + self.dialect.has_comment_column
        source = [*io.StringIO(data.decode())]
        for row in split_rows(self.path, source, self.dialect.separator, first_line):
            if row.is_comment:
                comment_count += 1
            elif row.length <= max_length and len(row.cells) >= self.width:
                writer.writerow(row.cells[: self.width])
                lines.append(row.line)
            else:
                raise ValueError(
                    f"{self.path}, row {row.line}, column {min(len(row.cells), self.width) + 1}: "
                    f"the row has {row.length} cells and the table has {self.width} columns"
                )
        return output.getvalue().encode(), lines, comment_count
