"""The contents of a Blackbird or XIR file, independent of its syntax."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cvperceptron.support import checks
from cvperceptron.support.types import Floats

VERSION = 1
HBAR = 2.0
"""Neither format stores hbar, so our files hold their numbers at SF's default."""
MAX_BYTES, MAX_MODES, MAX_OPERATIONS = 50_000_000, 100_000, 1_000_000

_FLOAT = frozenset([float])
OUTCOME = re.compile(r"q[0-9]+")
LOOP_VARIABLE = re.compile(r"p[0-9]+")
_HEADER = re.compile(r"^[ \t]*(?:#|//) cvperceptron (\{.*)$", re.MULTILINE)
_RESERVED = re.compile(
    r"(arc)?(sin|cos|tan)h?|sqrt|exp|log|pi|name|version|target|type|include|for|in|array|float"
    r"|complex|int|str|bool|True|False|q\d+|Measure[A-Za-z]*"  # Blackbird and XIR keywords
    r"|options|constants|gate|func|obs|out|inv|ctrl|end|use|true|false"
)


class Statement(NamedTuple):
    """One operation. An argument is a number, list, array, string or `Expression`."""

    name: str
    modes: tuple[int, ...]
    args: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()
    inverse: bool = False
    line: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether all arguments are positional floats, which allows a fast path."""
        return not self.keywords and not self.inverse and _FLOAT.issuperset(map(type, self.args))

    @property
    def values(self) -> list[object]:
        """All arguments."""
        return [*self.args, *(value for _, value in self.keywords)]

    def map_arguments(self, function: Callable[[object], object]) -> Statement:
        """Return a copy with `function` applied to each argument."""
        keywords = tuple((key, function(value)) for key, value in self.keywords)
        return self._replace(args=tuple(map(function, self.args)), keywords=keywords)


class SumLocations(NamedTuple):
    """The outcome that holds s for each circuit, in a file with several circuits or rows."""

    names: list[str]
    places: list[int]
    """The mode of each detector, or in a time-domain program each bin in the first row."""
    factors: list[float]

    @property
    def period(self) -> int:
        """The number of time bins in one row, which ends with its last sum."""
        return max(self.places) + 1


@dataclass
class Script:
    """The statements and metadata of one program."""

    name: str | None = None
    statements: list[Statement] = field(default_factory=list)
    loops: list[int] | None = None
    """The N of a time-domain program."""
    schedule: dict[str, Floats] = field(default_factory=dict)
    """The values of p0, p1, ... in each time bin."""
    target: str | None = None
    options: dict[str, int] = field(default_factory=dict)
    """`shots` and `cutoff_dim`, the two that SF reads."""
    hbar: float = HBAR
    factor: float | None = None
    """The factor from an outcome to s, in a perceptron's file."""
    sums: SumLocations | None = None

    @property
    def n_modes(self) -> int:
        """One more than the largest mode index that a statement uses."""
        return 1 + max(max(statement.modes) for statement in self.statements)


def validate_modes(values: object) -> tuple[int, ...]:
    """Validate the modes of a statement, given as one number or a list."""
    entries = values if isinstance(values, list) else [values]
    result = tuple(
        mode
        if type(mode) is int and 0 <= mode < MAX_MODES
        else checks.validate_integer("a mode", mode, at_least=0, at_most=MAX_MODES - 1)
        for mode in entries
    )
    if not result or len(set(result)) < len(result):
        raise ValueError("an operation needs at least one mode, and each mode only once")
    return result


def extract_run_options(options: dict[str, object]) -> dict[str, int]:
    """Return the options of a file or program that SF reads."""
    return {
        key: checks.validate_integer(key, options[key])
        for key in ("shots", "cutoff_dim")
        if key in options
    }


@contextmanager
def add_line_context(line: int) -> Iterator[None]:
    """Prefix the line number to a `ValueError` raised in the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from None


def is_identifier(text: object) -> bool:
    """Return whether both formats parse `text` as one identifier."""
    if not isinstance(text, str) or _RESERVED.fullmatch(text):
        return False
    return bool(re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII))


def format_header(script: Script, comment: str) -> tuple[str, str]:
    """Return the header comment and the name to declare. An invalid name goes in the comment."""
    header: dict[str, object] = {"version": VERSION, "hbar": script.hbar}
    if script.factor is not None:
        header["factor"] = script.factor
    if script.sums:
        header["sums"] = script.sums._asdict()
    if not is_identifier(script.name):
        header["name"] = script.name
    name = "program" if "name" in header else str(script.name)
    return f"{comment} cvperceptron {json.dumps(header)}", name


def read_header(text: str) -> dict[str, Any]:
    """Parse the header comment into fields of `Script`, or return {} if there is none."""
    if not (result := _HEADER.search(text)):
        return {}
    try:
        header = json.loads(result[1])
    except ValueError, RecursionError:
        raise ValueError("the header comment that starts with 'cvperceptron' is damaged") from None
    version = checks.validate_integer("the format version", header.get("version"))
    if version > VERSION:
        raise ValueError(
            f"it comes from a newer cvperceptron (format {version}, and this one reads {VERSION}); "
            "upgrade to read it"
        )
    fields: dict[str, Any] = {
        "hbar": checks.validate_number("the file's hbar", header.get("hbar"), above=0)
    }
    if "name" in header:
        fields["name"] = header["name"] and str(header["name"])
    if "factor" in header:
        fields["factor"] = checks.validate_number("the file's factor", header["factor"], above=0)
    if "sums" in header:
        fields["sums"] = _parse_sums(header["sums"])
    return fields


def _parse_sums(entry: object) -> SumLocations:
    match entry:
        case {"names": [_, *_] as names, "places": list(places), "factors": list(factors)} if (
            len(names) == len(places) == len(factors)
        ):
            return SumLocations(
                list(map(str, names)),
                [
                    checks.validate_integer("the index of a sum", index, at_least=0)
                    for index in places
                ],
                checks.validate_array("the file's factors", factors, ndim=1, above=0).tolist(),
            )
    raise ValueError("the header comment that starts with 'cvperceptron' is damaged")
