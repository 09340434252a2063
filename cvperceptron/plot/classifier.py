"""Figures of a classifier's accuracy and decision regions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cvperceptron.plot.style import (
    BLACK,
    COLOURS,
    GREY,
    MARKERS,
    escape_mathtext,
    get_axes,
    with_style,
)
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from cvperceptron.classifier import Curve
    from cvperceptron.classifier.base import CircuitClassifier

GRID_SIZE, MAX_POINTS = 60, 600


@with_style
def accuracy_curves(curves: Curve | Mapping[str, Curve], *, ax: Axes | None = None) -> Axes:
    """Plot the accuracy against squeezing or shots, with its noiseless limit.

    Args:
        curves: A curve, or a mapping from legend labels to curves of one kind.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `curves` is empty or mixes both kinds.

    Examples:
        >>> from cvperceptron.plot.classifier import accuracy_curves
        >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"]
        >>> model = cvp.PerceptronClassifier(sigma=1).fit(X, y)
        >>> ax = accuracy_curves(cvp.classifier.accuracy_against_shots(model, X, y, seed=0))
    """
    named_curves = curves if isinstance(curves, Mapping) else {"with shots": curves}
    kinds = {curve.against for curve in named_curves.values()}
    if len(kinds) != 1:
        raise ValueError(
            f"curves must be all against squeezing or all against shots, got {sorted(kinds)}"
        )
    ax = get_axes(ax)
    for i, (name, curve) in enumerate(named_curves.items()):
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]
        ax.plot(curve.values, curve.correct, marker=marker, color=colour, label=name)
        ax.axhline(curve.limit, linestyle=":", linewidth=1.5, color=colour)
    ax.plot([], [], ":", linewidth=1.5, color=GREY, label="without noise")
    if kinds == {"shots"}:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.set(xlabel="shots averaged for a decision", ylabel="accuracy")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        ax.set(xlabel="squeezing of the inputs, dB", ylabel="accuracy in one shot")
    ax.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    ax.legend(loc="lower right")
    return ax


@with_style
def decision_map(
    model: CircuitClassifier, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Plot samples with two features over the single-shot class probabilities.

    The line is the decision boundary of `predict`, and the blur around it is the circuits' noise.

    Args:
        model: A fitted classifier with two features.
        X: The samples, with shape (rows, 2). At most 600 are drawn.
        y: The class of each row.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `X` or `model` does not have two features, or `y` has another length.

    Examples:
        >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
        >>> ax = cvp.plot.decision_map(cvp.NetworkClassifier(4, seed=0).fit(X, y), X, y)
    """
    points, labels, classes = checks.validate_array("X", X, ndim=2), np.ravel(y), model.classes_
    if (points.shape[1], model.n_features_in_, len(labels)) != (2, 2, len(points)):
        raise ValueError(
            "model and X must have two features, and y one label per row; got "
            f"{model.n_features_in_} features in model, X of shape {points.shape} "
            f"and {len(labels)} labels"
        )
    padding = 0.1 * np.ptp(points, axis=0) + (np.ptp(points, axis=0) == 0)
    low, high = points.min(axis=0) - padding, points.max(axis=0) + padding

    def build_grid(size: int) -> tuple[list[Floats], Floats]:
        grid = list(np.meshgrid(*np.linspace(low, high, size).T))
        return grid, model.scaling_(np.column_stack([axis.ravel() for axis in grid]))

    colours = [COLOURS[k % len(COLOURS)] for k in range(len(classes))]
    mixed_colours = model.circuits_.compute_shot_probabilities(build_grid(GRID_SIZE)[1]) @ [
        *map(to_rgb, [*colours, "white"])
    ]
    ax = get_axes(ax, (4.8, 4.2))
    image, extent = (
        0.6 + 0.4 * mixed_colours.reshape(GRID_SIZE, GRID_SIZE, 3),
        (low[0], high[0], low[1], high[1]),
    )
    ax.imshow(
        image.clip(0, 1), origin="lower", extent=extent, aspect="auto", interpolation="bilinear"
    )
    grid, fine_patterns = build_grid(8 * GRID_SIZE)
    predicted = model.circuits_.predict_class_indices(fine_patterns).reshape(grid[0].shape)
    for k in np.unique(predicted)[1:]:
        ax.contour(*grid, predicted == k, [0.5], colors=BLACK, linewidths=1)
    subsample = slice(None, None, -(-len(points) // MAX_POINTS))
    for k, name in enumerate(classes):
        class_points, marker = (
            points[subsample][labels[subsample] == name],
            MARKERS[k % len(MARKERS)],
        )
        ax.plot(
            *class_points.T, marker, color=colours[k], markersize=4, label=escape_mathtext(name)
        )
    xlabel, ylabel = map(
        escape_mathtext, getattr(model, "feature_names_in_", ("feature 1", "feature 2"))
    )
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0, handletextpad=0)
    return ax
