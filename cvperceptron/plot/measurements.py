"""The figure of measured histograms and success rates, with their residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvperceptron.lab import Analysis, Fit
from cvperceptron.lab.measured.likelihood import MIN_EXPECTED_COUNT
from cvperceptron.models.estimate import Estimate
from cvperceptron.plot.style import BLACK, BLUE, COLOURS, GREY, MARKERS, panels, with_style

_MAX_HISTOGRAMS, _MAX_RATES = 4, 400


@with_style
def measured(result: Analysis | Fit) -> Figure:
    """Plot the measured histograms over the fit, with their residuals.

    At most four histograms are drawn, from the lowest mean outcome to the highest.

    Args:
        result: A `Fit`, or an `Analysis`, which adds the success rate R of each pattern.

    Returns:
        The figure.

    Examples:
        >>> model, patterns = cvp.Perceptron([1, 1], sigma=0.8), [[1, 0], [-1, -1]]
        >>> volts, vacuum, _ = cvp.lab.practice(model, patterns, seed=0)
        >>> figure = cvp.plot.measured(cvp.lab.fit(model, patterns, volts, vacuum=vacuum))
    """
    layout = {"sharex": "col", "height_ratios": (2.4, 1), "squeeze": False}
    figure, axes = panels(2, 1 + isinstance(result, Analysis), size=(6.0, 2.9), **layout)
    _draw_histograms(result.fit if isinstance(result, Analysis) else result, *axes[:, 0])
    if isinstance(result, Analysis):
        _draw_rates(result.estimate, *axes[:, 1])
    return figure


def _draw_histograms(fit: Fit, top: Axes, bottom: Axes) -> None:
    """Draw the histograms and the fit on `top`, and the Pearson residuals on `bottom`."""
    edges, counts, expected = fit.histograms
    peaks = edges[np.arange(len(edges)), counts[:, 1:].argmax(axis=1)]
    indices = np.flatnonzero(np.isfinite(peaks))
    if len(indices) > _MAX_HISTOGRAMS:
        targets = np.linspace(peaks[indices].min(), peaks[indices].max(), _MAX_HISTOGRAMS)
        indices = np.unique(indices[np.abs(peaks[indices, None] - targets).argmin(axis=0)])
    for k, colour, marker in zip(indices, COLOURS, MARKERS, strict=False):
        is_finite = np.isfinite(edges[k])
        finite_edges, bounded_bins = (
            edges[k, is_finite],
            np.flatnonzero(is_finite[1:] & is_finite[:-1]) + 1,
        )
        if not len(bounded_bins):
            continue
        observed, means, centres = (
            counts[k, bounded_bins],
            expected[k, bounded_bins],
            (finite_edges[1:] + finite_edges[:-1]) / 2,
        )
        area = counts[k].sum() * np.diff(finite_edges)
        top.stairs(observed / area, finite_edges, fill=True, color=colour, alpha=0.45, linewidth=0)
        top.plot([], [], marker, color=colour, label=f"pattern {k}")
        top.plot(centres, means / area, color=BLACK, linewidth=1.3)
        residuals = np.where(
            means >= MIN_EXPECTED_COUNT, (observed - means) / np.sqrt(means), np.nan
        )
        bottom.plot(centres, residuals, marker, color=colour, markersize=4)
    curve = "fit" if fit.values else "model"
    top.plot([], [], color=BLACK, linewidth=1.3, label=curve)
    top.set(
        title=f"Measured shots over the {curve}",
        ylabel="density",
        ylim=(0, 1.4 * top.get_ylim()[1]),
    )
    top.legend(loc="upper center", ncols=3, columnspacing=1, handlelength=1.2)
    bottom.axhspan(-2, 2, color=GREY, alpha=0.2, linewidth=0)
    bottom.set(xlabel="homodyne outcome s (ħ = 1)", ylabel="residual / error")


def _draw_rates(estimate: Estimate, top: Axes, bottom: Axes) -> None:
    """Draw the measured and predicted R on `top`, and their difference on `bottom`."""
    indices = np.argsort(estimate.stability)[:: -(-len(estimate.rate) // _MAX_RATES)]
    x, rate, predicted = (
        v[indices] for v in (estimate.stability, estimate.rate, estimate.analytic)
    )
    error_bars = np.abs(estimate.interval[indices].T - rate)
    style = {"fmt": "o", "color": BLUE, "linewidth": 1, "markersize": 5}
    top.errorbar(x, rate, error_bars, label="measured, 95% interval", **style)  # type: ignore[arg-type]
    top.plot(x, predicted, "_", color=BLACK, markersize=13, label="predicted, before the fit")
    top.set(title="Measured against predicted", ylabel="success rate R")
    top.legend(loc="lower right")
    bottom.errorbar(x, rate - predicted, error_bars, **style)  # type: ignore[arg-type]
    bottom.axhline(0, color=BLACK, linewidth=1)
    bottom.set(xlabel="stability Δ", ylabel="difference")
