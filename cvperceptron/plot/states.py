"""Figures of single-mode Wigner functions."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvperceptron.backends import FinalState
from cvperceptron.plot.style import DIVERGING, GREY, get_axes, panels, with_style
from cvperceptron.states import GaussianState, State

_COLORBAR_LABEL = "W(q, p)"


@with_style
def wigner(
    state: State | GaussianState | FinalState,
    mode: int | None = None,
    *,
    extent: float | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot a Wigner function, blue where it is positive and red where it is negative.

    Args:
        state: A single-mode state, drawn at hbar = 1, or a final state, drawn at its own `hbar`.
            The axis labels state the value.
        mode: The mode of a final state; 0 by default.
        extent: The largest |q| and |p|, in the units of the axes; by default about three standard
            deviations beyond the mean.
        colorbar: Whether to add a colour bar; True by default.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = cvp.plot.wigner(cvp.states.cat(2))
    """
    hbar = 1.0
    if isinstance(state, FinalState):
        hbar, state = state.hbar, state.mode(mode or 0)
    unit = hbar**0.5
    extent = extent / unit if extent else _estimate_extent(state)
    # Fringes have wave numbers up to twice the extent of the state.
    fringe_count = (
        0 if isinstance(state, GaussianState) else 2 * extent * _estimate_extent(state) / np.pi
    )
    grid = np.linspace(-extent, extent, 2 * int(np.clip(2 * fringe_count, 80, 1000)) + 1)
    values = state.wigner(grid, grid) / hbar
    max_value, box = np.abs(values).max(), (-extent * unit, extent * unit) * 2
    ax = get_axes(ax, (5.6 if colorbar else 4.2, 4.0))
    image = ax.imshow(
        values, DIVERGING, vmin=-max_value, vmax=max_value, extent=box, origin="lower"
    )
    if colorbar:
        ax.figure.colorbar(image, ax=ax, label=_COLORBAR_LABEL, shrink=0.9)
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.set(xlabel=f"q (ħ = {hbar:g})", ylabel=f"p (ħ = {hbar:g})")
    return ax


@with_style
def wigners(
    states: Iterable[tuple[str, State | GaussianState]], *, extent: float | None = None
) -> Figure:
    """Plot a row of Wigner functions on common axes and one colour scale, at hbar = 1.

    Args:
        states: Pairs of a title and a single-mode state.
        extent: The largest |q| and |p|; by default large enough for every state.

    Returns:
        The figure.

    Examples:
        >>> circuit = cvp.Perceptron([2, -1], sigma=0.5).circuit([1, -1])
        >>> figure = cvp.plot.wigners(cvp.backends.mode_history(circuit, 1))
    """
    titles, mode_states = zip(*states, strict=True)
    extent = extent or max(map(_estimate_extent, mode_states))
    figure, row = panels(1, len(mode_states), size=(2.5, 2.9), sharey=True, squeeze=False)
    for ax, title, state in zip(row[0], titles, mode_states, strict=True):
        wigner(state, extent=extent, colorbar=False, ax=ax).set_title(title)
        ax.label_outer()
    images = [ax.images[0] for ax in row[0]]
    max_value = max(image.get_clim()[1] for image in images)
    for image in images:
        image.set_clim(-max_value, max_value)
    figure.colorbar(images[-1], ax=row[0], label=_COLORBAR_LABEL, shrink=0.7, pad=0.02)
    return figure


def _estimate_extent(state: State | GaussianState) -> float:
    """Return the |q| and |p| at hbar = 1 beyond which the Wigner function is negligible."""
    spread = float(np.max(np.abs(state.mean) + 3 * np.sqrt(np.diag(state.covariance))))
    return (
        spread if isinstance(state, GaussianState) else min(spread, (2 * state.cutoff) ** 0.5 + 1)
    )
