"""Options, output path checks, printing and progress bars that the commands share."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from os.path import realpath
from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of the table.")]
Force = Annotated[bool, typer.Option("--force", help="Replace output files that already exist.")]
Seed = Annotated[int, typer.Option(help="The random seed, for reproducible results.")]
Backend = Annotated[str, typer.Option(help="native, or Strawberry Fields' gaussian or fock.")]
Cutoff = Annotated[
    int | None, typer.Option(help="The fock backend's cutoff; automatic by default.")
]
Epsilon = Annotated[float, typer.Option(help="The maximum error probability per pattern.")]
Label = Annotated[
    str | None, typer.Option(help="The label column.", show_default="label, or the last")
]
Ignore = Annotated[list[str] | None, typer.Option(help="A column to leave out. Repeatable.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        help="A column to use even if it is an index or follows the row order. Repeatable."
    ),
]
Group = Annotated[
    str | None, typer.Option(help="A column, such as a subject, whose rows are held out together.")
]
TestFraction = Annotated[float, typer.Option(help="The fraction of rows held out.")]
Figure = Annotated[Path | None, typer.Option(help="Write a figure: .png, .pdf or .svg.")]


def _parse_integer(text: str | int) -> int:
    with suppress(ValueError):
        # 10.000 means 10000 or 10, depending on the locale.
        if float(text).is_integer() and not re.fullmatch(r"\d+\.000", str(text)):
            return int(float(text))
    raise typer.BadParameter(f"give an integer such as 5000 or 1e6, not {text!r}")


def create_shots_option(help_text: str) -> typer.models.OptionInfo:
    """Create the --shots option with `help_text`."""
    return typer.Option(parser=_parse_integer, metavar="N", help=help_text)


Shots = Annotated[int, create_shots_option("Shots, such as 5000 or 1e6.")]


def check_distinct_paths(
    inputs: Sequence[Path | str | None], outputs: Sequence[Path | None]
) -> None:
    """Raise ValueError if an output is also an input or another output, even with --force."""
    used_paths = {realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        if realpath(path) in used_paths:
            raise ValueError(f"{path} is given twice; choose another name for the output")
        used_paths.add(realpath(path))


def check_figure(path: Path | None, *, overwrite: bool) -> None:
    """Raise an error if the figure `path` is unwritable. None does not import matplotlib."""
    if path:
        from cvperceptron.plot.style import check_path

        check_path(path, overwrite=overwrite)


def choose_figure_path(command: str, *, overwrite: bool) -> Path:
    """Return the first unused default figure name, or the first name if `overwrite` is set."""
    paths = (Path(f"cvperceptron-{command}{f'-{n}' if n > 1 else ''}.png") for n in count(1))
    return next(path for path in paths if overwrite or not path.exists())


def print_result(text: object, data: object, *, as_json: bool) -> None:
    """Print `text`, or `data` as JSON if `as_json` is set."""
    from cvperceptron.support.report import to_json

    try:
        print(to_json(data) if as_json else text, flush=True)
    except OSError as error:
        with suppress(OSError):  # Otherwise the flush at exit fails again.
            sys.stdout.close()
        if isinstance(error, BrokenPipeError):
            raise
        raise OSError(f"cannot write to standard output: {error.strerror}") from error


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a `progress(done, total)` that draws a bar, or None if stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives a note for each distinct warning when the block exits."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        yield notes
    notes += dict.fromkeys(f"Warning: {warning.message}." for warning in caught)
