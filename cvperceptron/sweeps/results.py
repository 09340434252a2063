"""The results file of a sweep, with a header line and then one line per finished trial.

Every line is JSON, and the file is append-only. A truncated line lacks its closing bracket, so it
cannot be parsed as a result.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

from cvperceptron.files import atomic
from cvperceptron.sweeps.trials import Row, SweepSettings

FORMAT, VERSION = "cvperceptron capacity sweep", 1
MAX_LINE_BYTES = 2**20


@contextmanager
def open_results(
    path: str | Path, settings: SweepSettings
) -> Iterator[tuple[list[Row], Callable[[list[Row]], None]]]:
    """Yield the trials stored in the file, and a function that appends more."""
    path = atomic.check_writable(path, overwrite=True)
    # Unbuffered, so that an appended trial is kept even if the process is killed.
    with path.open("ab", buffering=0) as out:

        def write_bytes(data: bytes) -> None:
            with _add_write_context(path):
                while data:
                    data = data[out.write(data) :]

        # If several sweeps create the file concurrently, the first header line is the valid one.
        if not path.stat().st_size:
            header = {"format": FORMAT, "version": VERSION, **asdict(settings)}
            try:
                write_bytes(f"{json.dumps(header)}\n".encode())
            except OSError:
                out.truncate(0)
                raise
        with path.open("rb") as file:
            rows, end, ends_with_newline = _read_rows(file, path, settings)
            is_fully_read = file.tell() == path.stat().st_size  # False if another sweep is writing
        if is_fully_read and end is not None:
            out.truncate(end)
        elif is_fully_read and not ends_with_newline:
            write_bytes(b"\n")
        yield rows, lambda new: write_bytes("".join(f"{row}\n" for row in new).encode())
        with _add_write_context(path):
            os.fsync(out.fileno())


@contextmanager
def _add_write_context(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            f"cannot append to {path}: {error.strerror}. The stored trials are intact; "
            "run the same sweep again to resume"
        ) from error


def _read_rows(
    file: BinaryIO, path: Path, settings: SweepSettings
) -> tuple[list[Row], int | None, bool]:
    """Return the rows, the offset of a truncated last line, and whether a newline ends the file."""
    line = file.readline(MAX_LINE_BYTES)
    _check_header(_parse_line(line), path, settings)
    rows: dict[tuple[int, int], Row] = {}
    ends_with_newline = line.endswith(b"\n")
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), start=2):
        row, ends_with_newline = _parse_line(line), line.endswith(b"\n")
        if row is None and not ends_with_newline and len(line) < MAX_LINE_BYTES:
            return list(rows.values()), file.tell() - len(line), True
        if not line.strip() or (isinstance(row, dict) and row.get("format") == FORMAT):
            continue
        if not (
            isinstance(row, list)
            and len(row) == 2 + len(settings.margins)
            and all(type(value) is int and 0 <= value < 2**31 for value in row)
            and settings.is_plausible(row[0], row[2:])
        ):
            raise ValueError(f"line {number} of {path} is corrupt; delete it to rerun that trial")
        if rows.setdefault((row[0], row[1]), row) != row:
            raise ValueError(
                f"line {number} of {path} contradicts an earlier line for trial {row[1]} at "
                f"N = {row[0]}; delete both to rerun that trial"
            )
    return list(rows.values()), None, ends_with_newline


def _check_header(header: object, path: Path, settings: SweepSettings) -> None:
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ValueError(f"{path} is not the results file of a sweep; choose another path")
    if header.get("version") != VERSION:
        raise ValueError(f"{path} has format version {header.get('version')}, expected {VERSION}")
    for name, value in asdict(settings).items():
        if not _is_close(header.get(name), value):
            raise ValueError(
                f"{path} comes from a sweep with {name} {header.get(name)}, not {value}; "
                "use the same settings, or another file"
            )


def _is_close(stored: object, value: object) -> bool:
    """Compare settings, ignoring the last digits of κ̃, which differ between SciPy builds."""
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_is_close, stored, value, strict=True))
    if isinstance(stored, float) and isinstance(value, float):
        return abs(stored - value) <= 1e-14 * abs(value)
    return bool(stored == value)


def _parse_line(line: bytes) -> object:
    try:
        return json.loads(line)
    except ValueError, RecursionError:
        return None
