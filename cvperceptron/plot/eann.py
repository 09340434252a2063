"""Figures of an eigen network's fit, potential, state and energy minimization."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from cvperceptron.plot.style import (
    BLACK,
    BLUE,
    GREY,
    RED,
    escape_mathtext,
    get_axes,
    panels,
    with_style,
)
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from cvperceptron.eann import Comparison, Search, State

MAX_POINTS = 2000


@with_style
def eigen_fit(comparison: Comparison, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the fit on the held-out rows.

    With one input this is the fitted curve with its 95% band, and otherwise predicted against
    observed values.

    Args:
        comparison: The result of `eann.compare`.
        target: The index of the target; 0 by default.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `target` is out of range.
    """
    k = checks.validate_integer("target", target, at_least=0, at_most=comparison.t.shape[1] - 1)
    ax, model = get_axes(ax), comparison.model
    name = escape_mathtext(model.target_names_[k]) if model.target_names_ else "target"
    t = comparison.t[:MAX_POINTS, k]
    scatter_style: dict[str, Any] = {"s": 14, "alpha": 0.6, "linewidths": 0, "label": "held out"}
    if comparison.x.shape[1] == 1:
        x = np.linspace(comparison.x.min(), comparison.x.max(), 1001)
        z, network = (x[:, None] - model.mean_) / model.scale_, model.state_.potential.network
        y, half_width = network(z)[:, k], 1.96 * model.error_bars_(network, z)[:, k]
        ax.scatter(comparison.x[:MAX_POINTS], t, color=BLACK, **scatter_style)
        ax.plot(x, y, color=BLUE)
        ax.fill_between(
            x, y - half_width, y + half_width, color=BLUE, alpha=0.2, linewidth=0, label="95% bars"
        )
        ax.set(xlabel=escape_mathtext(getattr(model, "feature_names_in_", ["x1"])[0]), ylabel=name)
    else:
        ax.scatter(
            t, comparison.predictions["eigen network"][:MAX_POINTS, k], color=BLUE, **scatter_style
        )
        ax.plot(*2 * [[t.min(), t.max()]], "--", color=BLACK, linewidth=1.2, label="perfect fit")
        ax.set(xlabel=f"observed {name}", ylabel=f"predicted {name}")
    ax.margins(y=0.16)
    ax.set_title(f"Fit: R² = {comparison.r2['eigen network'][k]:z.3f}")
    ax.legend(loc="upper center", ncols=2, borderaxespad=0)
    return ax


@with_style
def eigen_potential(
    state: State, *, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot V(x) over the one or two most relevant inputs, with the others at their means.

    Args:
        state: The state of an eigen network.
        names: An axis label for each input; by default x1, x2, ...
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `names` does not have one entry per input.
    """
    return _draw_field(state, state.potential, "Potential", "V", names, get_axes(ax))


@with_style
def eigen_density(
    state: State, *, level: int = 0, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot |Ψ(x)|² on the same slice as `eigen_potential`.

    Args:
        state: The state of an eigen network.
        level: The index of the eigenstate; by default 0, the ground state.
        names: An axis label for each input; by default x1, x2, ...
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `names` does not have one entry per input.
    """
    title = f"State of level {level}"
    return _draw_field(
        state, lambda x: state.density(x, level=level), title, "|Ψ|²", names, get_axes(ax)
    )


@with_style
def eigen_overview(comparison: Comparison) -> Sequence[Axes]:
    """Plot the fit to the first target, the potential and |Ψ|² side by side.

    Args:
        comparison: The result of `eann.compare`.

    Returns:
        The three axes.
    """
    model = comparison.model
    names = getattr(model, "feature_names_in_", [f"x{i + 1}" for i in range(model.n_features_in_)])
    names = [f"{names[i]} (standardised)" for i in model.used_]
    left, middle, right = panels(1, 3, size=(4.8, 4.0))[1]
    return (
        eigen_fit(comparison, ax=left),
        eigen_potential(model.state_, names=names, ax=middle),
        eigen_density(model.state_, names=names, ax=right),
    )


@with_style
def eigen_search(search: Search, *, ax: Axes | None = None) -> Axes:
    """Plot the training R² against the energy at each step of a minimization.

    Args:
        search: The result of `eann.minimise_energy`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, energy, r2 = get_axes(ax), search.scaled_energy, search.r2
    ax.axhline(0, color=GREY, linestyle="--", linewidth=1.2, label="mean predictor")
    ax.plot(energy, r2, ".-", color=BLUE, linewidth=1.2)
    ax.plot(energy[0], r2[0], "o", color=BLACK, markersize=9, label="start")
    ax.plot(energy[-1], r2[-1], "s", color=RED, markersize=9, label="end")
    ax.set(xscale="log", xlabel="energy Z·E", ylabel="training R²")
    ax.legend()
    return ax


def _draw_field(
    state: State,
    function: Callable[[Floats], Floats],
    title: str,
    symbol: str,
    names: Sequence[str] | None,
    ax: Axes,
) -> Axes:
    """Draw `function` over the one or two most relevant inputs."""
    mu, sigma = state.potential.moments.mu, state.potential.moments.sigma
    if names is not None and len(names) != len(mu):
        raise ValueError(f"names must have one entry per input ({len(mu)}), got {len(names)}")
    by_relevance = np.argsort(-state.potential.network.relevance * sigma**2, kind="stable")
    input_indices = np.sort(by_relevance[:2])
    labels = [f"x{i + 1}" if names is None else escape_mathtext(names[i]) for i in input_indices]
    steps = np.linspace(-5, 5, 1001) if len(input_indices) == 1 else np.linspace(-4, 4, 101)
    grid = np.meshgrid(*(mu[i] + sigma[i] * steps for i in input_indices))
    x = np.tile(mu, (grid[0].size, 1))
    x[:, input_indices] = np.column_stack([axis.ravel() for axis in grid])
    values = function(x).reshape(grid[0].shape)
    if len(input_indices) == 1:
        ax.plot(grid[0], values, color=BLUE)
        ax.set(xlabel=labels[0], ylabel=symbol, ylim=(0, None))
    else:
        image = ax.pcolormesh(*grid, values, vmin=0, rasterized=True)
        ax.figure.colorbar(image, ax=ax, label=symbol)
        ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.set_title(title + (", other inputs at their means" if len(mu) > 2 else ""))
    return ax
