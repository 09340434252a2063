"""Rendering of results as plain text, as HTML for Jupyter, and as JSON."""

import json
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 40


def escape_unencodable(text: str) -> str:
    """Replace the characters that standard output cannot encode with backslash escapes."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@dataclass(frozen=True)
class Table:
    """A printable table. One with more than `MAX_ROWS` rows shows only its head and tail.

    Attributes:
        title: The line above the table.
        columns: Sequences or arrays of equal length, by column name.
        notes: The lines below the table.
        formats: The format specification of floats, by column name; ".4g" by default.
    """

    title: str
    columns: Mapping[str, Any]
    notes: Sequence[str] = ()
    formats: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [self.title, self._render_body("simple"), "\n".join(self.notes)]
        return escape_unencodable("\n\n".join(part for part in parts if part))

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<p><b>{escape(self.title)}</b></p>{self._render_body('html')}{notes}"

    def _render_body(self, style: str) -> str:
        from tabulate import tabulate

        cells = {name: self._format_column(name) for name in self.columns}
        if not any(cells.values()):
            return ""
        if style != "html":  # Escapes change the widths, so they precede the alignment.
            cells = {
                escape_unencodable(name): [*map(escape_unencodable, column)]
                for name, column in cells.items()
            }
        alignments = ["left" if isinstance(c[0], str) else "right" for c in self.columns.values()]
        return tabulate(cells, "keys", style, disable_numparse=True, colalign=alignments)

    def _format_column(self, name: str) -> list[str]:
        def format_cells(values: Iterable[object]) -> list[str]:
            spec = self.formats.get(name, ".4g")
            return [_format_float(v, spec) if isinstance(v, float) else str(v) for v in values]

        column, half = self.columns[name], MAX_ROWS // 2
        if len(column) <= MAX_ROWS:
            return format_cells(column)
        return [*format_cells(column[:half]), "...", *format_cells(column[-half:])]


def _format_float(value: float, spec: str) -> str:
    """Format `value` by `spec`, without a minus sign if it rounds to zero."""
    text = format(value, spec)
    return format(0.0, spec) if text == format(-0.0, spec) else text


class Report(ABC):
    """Base class of results that print as a table. Derived dataclasses pass `repr=False`."""

    @abstractmethod
    def table(self) -> Table:
        """Build the printable form of the result.

        Returns:
            The title, columns and notes that `print` and Jupyter show.
        """

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Convert the complete result to a dictionary.

        Returns:
            The unrounded values by name. They may be NumPy arrays.
        """

    def to_json(self) -> str:
        """Serialize `to_dict()` as JSON.

        Returns:
            JSON text in which infinities and NaN are null.
        """
        return to_json(self.to_dict())

    def to_frame(self) -> pd.DataFrame:
        """Convert the table to a pandas DataFrame.

        Returns:
            Every row of the table, unrounded.
        """
        import pandas as pd

        return pd.DataFrame(dict(self.table().columns))

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def to_json(data: object) -> str:
    """Serialize nested data and arrays as strict JSON, with null for infinities and NaN."""
    return json.dumps(_convert_to_builtins(data), allow_nan=False)


def _convert_to_builtins(data: object) -> object:
    if isinstance(data, np.ndarray | np.generic):
        kind = data.dtype.kind
        is_finite = kind in "biuU" or (kind == "f" and np.isfinite(data).all())
        return data.tolist() if is_finite else _convert_to_builtins(data.tolist())
    if isinstance(data, Mapping):
        return {key: _convert_to_builtins(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_convert_to_builtins(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
