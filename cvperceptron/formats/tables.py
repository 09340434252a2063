"""The CSV files of an export. They contain numbers and fixed strings, never a user's text."""

import csv
import math
from collections.abc import Mapping, Sequence
from itertools import starmap, zip_longest
from operator import eq
from pathlib import Path

import numpy as np

from cvperceptron.formats import round_trip
from cvperceptron.formats.printer import format_literals
from cvperceptron.formats.script import VERSION
from cvperceptron.support.types import Floats

type Column = Sequence[object] | np.ndarray

DECIBELS = 20 / math.log(10)
"""The dB of squeezing for r = 1."""


def write_columns(path: Path, columns: Mapping[str, Column]) -> None:
    """Write `columns` and a column with the format version, and check each cell by reading back."""
    n_rows = len(next(iter(columns.values())))
    columns = {**columns, "version": np.full(n_rows, VERSION)}
    texts = [[name, *_format_cells(column)] for name, column in columns.items()]
    with path.open("w", newline="", encoding="ascii") as file:
        csv.writer(file, lineterminator="\n").writerows(zip(*texts, strict=True))
    with path.open(newline="", encoding="ascii") as file:
        pairs = zip_longest(map(tuple, csv.reader(file)), zip(*texts, strict=True))
        round_trip.require_match(all(starmap(eq, pairs)), path.name)


def _format_cells(column: Column) -> list[str]:
    if isinstance(column, np.ndarray):
        return format_literals(column)
    return ["" if cell is None else str(cell) for cell in column]


def write_values(path: Path, values: Mapping[str, Floats]) -> None:
    """Write one line for each row, with the value of each parameter."""
    n_rows = len(next(iter(values.values())))
    write_columns(path, {"row": range(n_rows)} | dict(values))
