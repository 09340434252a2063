"""The options that give values to the free parameters of a program in a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvperceptron.cli import model_options

if TYPE_CHECKING:
    from cvperceptron.support.types import Floats

Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Bind a free parameter. Repeatable."),
]


def parse_assignments(assignments: Sequence[str] | None, pattern: str | None) -> dict[str, complex]:
    """Return the values of `--set`, and those of `--pattern` as x0, x1, ...."""
    entries = [] if pattern is None else model_options.parse_numbers("--pattern", pattern).tolist()
    args = {f"x{j}": x for j, x in enumerate(entries)}
    for name, value in map(_parse_assignment, assignments or ()):
        if name in args:
            raise ValueError(f"the parameter {name} is given twice")
        args[name] = value
    return args


def _parse_assignment(text: str) -> tuple[str, complex]:
    """Parse NAME=VALUE, where the value may be arithmetic such as pi/4."""
    from cvperceptron.formats.expressions import ExpressionEvaluator

    name, _, expression = text.partition("=")
    try:
        value = ExpressionEvaluator(blackbird=False).evaluate_text(expression)
    except ValueError:
        value = None
    if not isinstance(value, int | float | complex):
        raise ValueError(f"--set needs a name and a finite number, as in x0=-0.5; got {text!r}")
    return name.strip(), value


def read_parameter_columns(path: Path, names: tuple[str, ...]) -> dict[str, Floats]:
    """Read the column of each free parameter in `names` from the table of `--rows`."""
    from cvperceptron.files import tables

    if not names:
        raise ValueError(
            "--rows gives values to free parameters, and the program has no unbound one"
        )
    # Without a header, x10 must still come after x9, whichever the file uses first.
    ordered = sorted(names, key=lambda name: (name.rstrip("0123456789"), len(name), name))
    values = tables.read(path, keep=names).select(ordered, len(names))
    return dict(zip(ordered, values.T, strict=True))
