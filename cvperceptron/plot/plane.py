"""Figures of two-dimensional patterns and their linear decision boundaries."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cvperceptron.classifier.rule import RuleFit
from cvperceptron.plot.style import BLACK, BLUE, RED, get_axes, panels, with_style
from cvperceptron.support import checks

_MAX_STEPS = 4


@with_style
def decision_plane(
    patterns: ArrayLike, labels: ArrayLike, weights: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Plot patterns by label over the two half-planes that `weights` defines.

    Args:
        patterns: Rows (1, x₁, x₂), with shape (patterns, 3).
        labels: The label ±1 of each pattern.
        weights: Three weights, with the bias first.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If there are not three weights, or a pattern does not start with 1.

    Examples:
        >>> ax = cvp.plot.decision_plane([[1, -1, 1], [1, 1, 1]], [-1, 1], [-1, 1, 1])
    """
    x, w = checks.validate_patterns(patterns, 3), checks.validate_array("weights", weights, ndim=1)
    signs = checks.validate_labels(labels, len(x))
    if len(w) != 3 or (x[:, 0] != 1).any():
        raise ValueError(
            "weights must have 3 entries and every pattern must start with 1, got "
            f"{len(w)} weights and first entries {np.unique(x[:, 0])}"
        )
    axis_limit = 1.7 * np.abs(x).max()
    grid = np.linspace(-axis_limit, axis_limit, 3)
    activation = w[0] + w[1] * grid + w[2] * grid[:, None]
    max_activation = np.abs(activation).max() + 1
    ax = get_axes(ax, (4.0, 4.0))
    if w.any():
        ax.contourf(
            grid,
            grid,
            activation,
            [-max_activation, 0, max_activation],
            colors=[RED, BLUE],
            alpha=0.15,
        )
    if activation.min() < 0 < activation.max():
        ax.contour(grid, grid, activation, [0], colors=BLACK)
    for sign, colour, marker in ((1, BLUE, "P"), (-1, RED, "o")):
        ax.plot(*x[signs == sign, 1:].T, marker, color=colour, markersize=15)
    ax.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    ax.set(xlim=(-axis_limit, axis_limit), ylim=(-axis_limit, axis_limit))
    return ax


@with_style
def rule_steps(patterns: ArrayLike, labels: ArrayLike, fit: RuleFit) -> Figure:
    """Plot the `decision_plane` after the first three steps and the last step of training.

    Args:
        patterns: Rows (1, x₁, x₂), with shape (patterns, 3).
        labels: The label ±1 of each pattern.
        fit: The result of `classifier.perceptron_rule`.

    Returns:
        The figure, with one panel per step.

    Examples:
        >>> corners, XOR = [[1, -1, -1], [1, -1, 1], [1, 1, -1], [1, 1, 1]], [-1, 1, 1, -1]
        >>> figure = cvp.plot.rule_steps(corners, XOR, cvp.classifier.perceptron_rule(corners, XOR))
        >>> len(figure.axes), figure.get_suptitle()
        (4, 'The rule has not converged after 4,000 steps')
    """
    history = fit.history
    last = len(history) - 1
    steps = [*range(min(last, _MAX_STEPS - 1)), last]
    figure, row = panels(1, max(len(steps), 2), size=(2.9, 3.5), squeeze=False)
    for ax, step in zip(row[0], steps, strict=False):
        entries = ", ".join(f"{w:z.3g}" for w in history[step]).replace("-", "−")
        decision_plane(patterns, labels, history[step], ax=ax)
        ax.set_title(f"step {step + 1:,}\nw = ({entries})")
    if not last:  # the empty second panel keeps the figure wide enough for the title
        row[0, 1].remove()
    status = "has converged" if fit.converged else "has not converged"
    figure.suptitle(f"The rule {status} after {last + 1:,} step{'s' * bool(last)}")
    return figure
