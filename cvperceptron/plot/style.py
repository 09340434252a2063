"""The shared figure style, with large fonts and a colour-blind-safe palette."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvperceptron.files import atomic
from cvperceptron.support import checks

# The palette of Okabe and Ito. Series also differ by marker or dashes, never by colour alone.
BLUE, RED, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, GREY, BLACK = "#CC79A7", "#56B4E9", "#8C8C8C", "#000000"
COLOURS = (BLUE, RED, GREEN, ORANGE, PURPLE, SKY)
MARKERS = ("o", "s", "^", "D", "v", "P")
SEQUENTIAL, DIVERGING = "cividis", "RdBu"
FORMATS = (".png", ".pdf", ".svg")

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 13,
    "axes.labelsize": 13,
    "font.size": 12,
    "image.cmap": SEQUENTIAL,
    "legend.fontsize": 11,
    "legend.frameon": False,
    "lines.linewidth": 2.2,
    "xtick.labelsize": 12,
    "ytick.labelsize": 12,
}


def use_style() -> None:
    """Apply the shared style to all later figures, including plain Matplotlib ones."""
    mpl.rcParams.update(STYLE)


@contextmanager
def _apply_style_temporarily() -> Iterator[None]:
    # rc_context would also undo the notebook backend's setup, which the first figure triggers.
    """Apply the shared style, and restore the affected rcParams on exit."""
    previous = {key: mpl.rcParams[key] for key in STYLE}
    use_style()
    try:
        yield
    finally:
        mpl.rcParams.update(previous)


with_style = _apply_style_temporarily()
"""Decorator that applies the shared style and then restores the user's rcParams."""


@with_style
def panels(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] = (5.2, 4.0), **options: Any
) -> tuple[Figure, Any]:
    """Create a figure with a grid of axes in the shared style.

    Args:
        rows: The number of rows; 1 by default.
        columns: The number of columns; 1 by default.
        size: The width and height of each panel, in inches.
        **options: Further arguments of `pyplot.subplots`.

    Returns:
        The figure, and its axes as `pyplot.subplots` returns them.
    """
    from matplotlib import pyplot

    figsize = (size[0] * columns, size[1] * rows)
    return pyplot.subplots(rows, columns, figsize=figsize, layout="constrained", **options)


def get_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches if it is None."""
    return panels(size=size)[1] if ax is None else ax


def get_root_figure(artist: Figure | Axes) -> Figure:
    """Return the top-level figure that contains `artist`."""
    figure = artist.get_figure(root=True)
    assert figure is not None
    return figure


def check_path(path: str | Path, *, overwrite: bool = False) -> Path:
    """Return `path` if `save` can write it, so that an error comes before a long computation."""
    checks.validate_choice("the suffix of the figure's path", Path(path).suffix.lower(), FORMATS)
    return atomic.check_writable(path, overwrite=overwrite)


@with_style
def save(figure: Figure | Axes, path: str | Path, *, overwrite: bool = False) -> None:
    """Write a figure atomically, as PNG, PDF or SVG.

    Args:
        figure: A figure, or axes of it.
        path: The output file, whose suffix selects the format.
        overwrite: Whether an existing file may be replaced; False by default.

    Raises:
        ValueError: If the suffix is not supported.
    """
    path = check_path(path, overwrite=overwrite)
    # Without a date and with fixed ids, the same figure gives the same bytes.
    metadata = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix.lower())
    with (
        atomic.write_atomically(path, overwrite=overwrite) as temporary_path,
        mpl.rc_context({"svg.hashsalt": "cv"}),
    ):
        get_root_figure(figure).savefig(temporary_path, dpi=110, metadata=metadata)


def escape_mathtext(name: object) -> str:
    """Escape the dollar signs in a user's label, between which Matplotlib would parse a formula."""
    return str(name).replace("$", r"\$")
