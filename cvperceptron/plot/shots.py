"""Figures of sampled homodyne outcomes and their predictions."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.models.estimate import Estimate
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.plot.capacity import capacity_curve
from cvperceptron.plot.style import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    RED,
    get_axes,
    panels,
    with_style,
)
from cvperceptron.support import checks
from cvperceptron.support.types import Floats
from cvperceptron.theory import statistics

_MAX_POINTS = 2000


@with_style
def histogram(
    outcomes: ArrayLike,
    model: Perceptron,
    pattern: ArrayLike,
    label: int,
    *,
    span: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the outcomes of one pattern, coloured by decision, with the density of eq. 20.

    Args:
        outcomes: The outcomes s of one pattern at hbar = 1, with shape (shots,) or (1, shots).
        model: The perceptron that produced them.
        pattern: The input, with shape (modes,).
        label: Its label, +1 or -1.
        span: The limits of the s axis; by default they include all outcomes.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `outcomes` has several patterns or no spread, or `span` is not increasing.

    Examples:
        >>> model = cvp.Perceptron([1, 1], sigma=0.8, kappa=0.3)
        >>> ax = cvp.plot.histogram(model.sample([1, 1], seed=0), model, [1, 1], +1)
    """
    s, sign = _validate_single_trace(outcomes), checks.validate_labels(label, 1)[0]
    width = model.effective_sigma * float(np.linalg.norm(model.gains))
    low, high = min(s.min(), s.mean() - 4 * width), max(s.max(), s.mean() + 4 * width)
    if high - low < 1e-12 * abs(high):
        raise ValueError(
            f"outcomes are too narrow for a histogram: their range {high - low:.2g} is below "
            f"the floating-point resolution at {high:.6g}"
        )
    view = (low, high) if span is None else tuple(checks.validate_array("span", span, ndim=1))
    if len(view) != 2 or view[0] >= view[1]:
        raise ValueError(f"span must be a pair (low, high) with low < high, got {span}")
    # The bins cover only the visible outcomes, so that a narrow peak stays resolved.
    if view[0] < high and low < view[1]:
        low, high = max(low, view[0]), min(high, view[1])
    bin_count = int(np.clip(2 * len(s) ** (1 / 3), 20, 120))
    # Bins end at the thresholds, so that each contains one kind of decision.
    breakpoints = np.unique(np.clip([low, -model.threshold, model.threshold, high], low, high))
    cumulative_bins = np.ceil(bin_count * np.diff(breakpoints) / (high - low)).cumsum()
    edges = np.interp(np.arange(cumulative_bins[-1] + 1), [0, *cumulative_bins], breakpoints)
    heights = np.histogram(s, edges)[0] / np.diff(edges) / len(s)

    def classify_outcomes(values: Floats) -> Floats:
        return np.sign(sign * values) * (np.abs(values) > model.threshold)

    ax = get_axes(ax)
    bin_classes, shot_classes = (
        classify_outcomes((edges[1:] + edges[:-1]) / 2),
        classify_outcomes(s),
    )
    classes = ((1, "correct", BLUE, ""), (0, "abstained", GREY, ""), (-1, "wrong", RED, "//"))
    for value, name, colour, hatch in classes:
        text = f"{name} {np.mean(shot_classes == value):.1%}"
        style = {"fill": True, "color": colour, "alpha": 0.6, "hatch": hatch, "linewidth": 0}
        ax.stairs(heights * (bin_classes == value), edges, label=text, **style)  # type: ignore[arg-type]
    peak = np.ravel(model.moments(pattern)[0]) + width * np.linspace(-5, 5, 301)
    grid = np.union1d(np.linspace(*view, 500), peak.clip(*view))
    density = model.density(grid, pattern)
    ax.plot(grid, density, color=BLACK, label="predicted" if _is_nonideal(model) else "eq. 20")
    y_limit = 1.45 * max(heights.max(), density.max())
    ax.vlines([-model.threshold, model.threshold], 0, 0.72 * y_limit, BLACK, ":", linewidth=1.2)
    ax.set(xlabel="homodyne outcome s (ħ = 1)", ylabel="density", xlim=view, ylim=(0, y_limit))
    ax.legend(loc="upper center", ncols=2, columnspacing=1, handlelength=1.2)
    return ax


@with_style
def rates(
    results: Estimate | Mapping[str, Estimate],
    model: Perceptron,
    *,
    epsilon: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the sampled R of each pattern against its stability, with 95% intervals.

    Args:
        results: An estimate, or a mapping from legend labels to estimates.
        model: The perceptron, whose ideal curve Φ((Δ - κ)/σ) is drawn.
        epsilon: If given, a line is drawn at R = 1 - ε.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = cvp.Perceptron([1, 1], sigma=0.8)
        >>> ax = cvp.plot.rates(model.estimate([[1, 1], [1, 0]], [1, 1], seed=0), model)
    """
    named_results = results if isinstance(results, Mapping) else {"sampled": results}
    ax = get_axes(ax)
    for i, (name, result) in enumerate(named_results.items()):
        # Subsample many patterns evenly in the order of their stability.
        order = np.argsort(result.stability)[:: -(-len(result.rate) // _MAX_POINTS)]
        x, rate = result.stability[order], result.rate[order]
        error_bars = np.abs(result.interval[order].T - rate)
        colour, layer = COLOURS[1 + i % 5], 3 - i / len(named_results)
        ax.errorbar(
            x, rate, error_bars, fmt=MARKERS[i % 6], color=colour, lw=1, label=name, zorder=layer
        )
        if _is_nonideal(model):
            ax.plot(
                x, result.analytic[order], "_", color=BLACK, ms=13, label=None if i else "predicted"
            )

    sigma = model.replace(noise=None).effective_sigma
    stabilities = np.concatenate([result.stability for result in named_results.values()])
    grid = np.linspace(stabilities.min() - sigma / 2, stabilities.max() + sigma / 2, 300)
    curve = theory.success_probability(grid, sigma=sigma, kappa=model.kappa)
    name = "Φ((Δ − κ)/σ)" + (", ideal Gaussian" if _is_nonideal(model) else "")
    ax.plot(grid, curve, color=BLACK, linewidth=1.5, zorder=1, label=name)
    if epsilon is not None:
        ax.axhline(1 - epsilon, color=GREY, linestyle="--", linewidth=1.5, label="1 − ε")
    ax.set(xlabel="stability Δ", ylabel="success rate R")
    ax.legend(loc="lower right")
    return ax


@with_style
def convergence(
    outcomes: ArrayLike,
    model: Perceptron,
    pattern: ArrayLike,
    label: int,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the running success rate with its 95% interval, and the predicted R.

    Args:
        outcomes: The outcomes s of one pattern at hbar = 1, with shape (shots,) or (1, shots).
        model: The perceptron that produced them.
        pattern: The input, with shape (modes,).
        label: Its label, +1 or -1.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `outcomes` is empty or has several patterns.

    Examples:
        >>> model = cvp.Perceptron([1, 1], sigma=0.8)
        >>> ax = cvp.plot.convergence(model.sample([1, 1], seed=0), model, [1, 1], +1)
    """
    s, analytic = _validate_single_trace(outcomes), model.odds(pattern, label)[0, 2]
    shots = np.unique(np.geomspace(1, len(s), 150).round().astype(int))
    correct = np.cumsum(label * s > model.threshold)[shots - 1]
    low, high = statistics.compute_interval(correct, shots).T
    ax = get_axes(ax)
    ax.fill_between(shots, low, high, color=BLUE, alpha=0.2, linewidth=0, label="95% interval")
    ax.plot(shots, correct / shots, color=BLUE, label="sampled")
    ax.axhline(analytic, color=BLACK, linestyle="--", linewidth=1.5, label=f"R = {analytic:.4f}")
    ax.set(xscale="log", xlabel="number of shots", ylabel="success rate", ylim=(0, 1.02))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.minorticks_off()
    ax.legend(loc="lower right" if analytic > 0.5 else "upper right")
    return ax


@with_style
def overview(
    outcomes: ArrayLike,
    model: Perceptron,
    pattern: ArrayLike,
    label: int,
    results: Mapping[str, Estimate],
    *,
    epsilon: float,
) -> Figure:
    """Plot the `histogram`, the `rates` and the `capacity_curve` side by side.

    Args:
        outcomes: The outcomes s of one pattern at hbar = 1, with shape (shots,) or (1, shots).
        model: The perceptron that produced them.
        pattern: The input, with shape (modes,).
        label: Its label, +1 or -1.
        results: Estimates by legend label, whose loads are marked on the capacity curve.
        epsilon: The target error probability ε.

    Returns:
        The figure.
    """
    figure, (left, middle, right) = panels(1, 3, size=(4.7, 4.0))
    histogram(outcomes, model, pattern, label, ax=left)
    rates(results, model, epsilon=epsilon, ax=middle)
    loads = {name: len(result.rate) / len(model.weights) for name, result in results.items()}
    sigma = model.effective_sigma
    capacity_curve(sigma=sigma, epsilon=epsilon, kappa=model.kappa, loads=loads, ax=right)
    left.set_title("Shots of the hardest pattern")
    middle.set_title("Sampled against analytic")
    right.set_title("Load against capacity")
    return figure


def _validate_single_trace(outcomes: ArrayLike) -> Floats:
    """Return the outcomes of one pattern as a vector."""
    s = checks.validate_array("outcomes", outcomes, ndim=(1, 2))
    if not s.size or s.size not in s.shape:
        raise ValueError(
            f"outcomes must be a non-empty vector of shots of one pattern, got shape {s.shape}"
        )
    return s.ravel()


def _is_nonideal(model: Perceptron) -> bool:
    """Return whether noise or a non-Gaussian encoding invalidates the paper's formulas."""
    return model.noisy or model.encoding is not None
