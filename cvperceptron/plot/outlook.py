"""Figures of photon-counting readout, encodings, generalisation and information."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.plot.style import BLACK, BLUE, GREY, RED, get_axes, with_style
from cvperceptron.support import checks

if TYPE_CHECKING:
    from cvperceptron.experiments import LoadCurve
    from cvperceptron.lab import EncodingStudy
    from cvperceptron.models.counting import CountingPerceptron
    from cvperceptron.models.estimate import Estimate

_LOAD_LABEL = "load α = p/N"


@with_style
def counter_response(
    result: Estimate,
    model: CountingPerceptron,
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the sampled and the predicted probability of the record +1 against w·x.

    Args:
        result: The estimate of `model` on `patterns`.
        model: The photon-counting perceptron.
        patterns: The inputs, with shape (patterns, modes).
        labels: The label ±1 of each pattern.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> xor = cvp.CountingPerceptron(cvp.Perceptron([2, -2], sigma=0.3), at_least=3)
        >>> x, y = [[1, 1], [1, -1]], [-1, 1]
        >>> ax = cvp.plot.counter_response(xor.estimate(x, y, seed=0), xor, x, y)
    """
    gains = model.perceptron.gains
    sums, signs = (
        checks.validate_patterns(patterns, len(gains)) @ gains,
        checks.validate_labels(labels, len(result.rate)),
    )
    grid = np.linspace(-1.3, 1.3, 201) * (np.abs(sums).max() or 1)
    ax = get_axes(ax)
    predicted = model.probabilities(np.outer(grid, gains / (gains @ gains)))[:, 2]
    ax.plot(grid, predicted, color=BLACK, linewidth=1.5, label="predicted")
    for sign, colour, marker in ((1, BLUE, "o"), (-1, RED, "s")):
        rate, error_bars = (
            result.rate[signs == sign],
            np.abs(result.interval.T - result.rate)[::sign, signs == sign],
        )
        ax.errorbar(
            sums[signs == sign],
            rate if sign > 0 else 1 - rate,
            error_bars,
            fmt=marker,
            color=colour,
            label=f"label {sign:+}",
        )
    ax.set(
        xlabel="w·x", ylabel=f"fraction with {model.at_least} or more photons", ylim=(-0.03, 1.25)
    )
    ax.set_yticks(np.linspace(0, 1, 6))
    ax.legend(loc="upper center", ncols=3)
    return ax


@with_style
def encodings(study: EncodingStudy, *, ax: Axes | None = None) -> Axes:
    """Plot the measured capacity of each encoding, with eq. 23 at its width.

    Args:
        study: The result of `lab.compare_encodings`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax = get_axes(ax)
    ax.bar(
        study.names,
        study.loads,
        0.6,
        yerr=study.errors,
        color=BLUE,
        alpha=0.7,
        label=f"measured, N = {study.n_modes}",
    )
    ax.plot(study.names, study.predicted, "D", color=BLACK, label="eq. 23 at that width")
    ax.set(ylabel=_LOAD_LABEL, title=f"{study.mean_photons:g} photon(s) per mode")
    ax.legend(loc="upper right")
    return ax


@with_style
def learning_curve(curve: LoadCurve, *, ax: Axes | None = None) -> Axes:
    """Plot the generalisation error against the load, with its single-shot lower bound.

    Args:
        curve: The result of `experiments.learning_curve`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, grid = (
        get_axes(ax),
        np.geomspace(curve.loads.min() / 1.5, curve.loads.max() * 1.5, 25).clip(1e-3, 1e4),
    )
    one_shot, noiseless = theory.generalisation_error(grid, sigma=np.array([[curve.sigma], [0]]))
    ax.plot(grid, noiseless, "--", color=GREY, label="σ = 0")
    ax.axhline(
        float(theory.one_shot_floor(curve.sigma)),
        linestyle=":",
        color=RED,
        label="single-shot lower bound",
    )
    ax.set(xscale="log", ylabel="generalisation error")
    ax.xaxis.set_major_formatter("{x:g}")
    return _draw_load_curve(ax, curve, grid, one_shot, "upper right")


@with_style
def information_curve(curve: LoadCurve, *, ax: Axes | None = None) -> Axes:
    """Plot the retrieved and the stored bits per mode against the load.

    Args:
        curve: The result of `experiments.information_curve`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, grid = get_axes(ax), np.linspace(0.01, 2, 100)
    ax.plot(grid, grid, "--", color=GREY, label="stored")
    ax.set(ylabel="bits per mode", xlim=(0, 2.05))
    return _draw_load_curve(
        ax, curve, grid, theory.retrieved_bits(grid, sigma=curve.sigma), "upper left"
    )


def _draw_load_curve(
    ax: Axes, curve: LoadCurve, grid: ArrayLike, predicted: ArrayLike, legend_location: str
) -> Axes:
    """Draw the measured `curve` and its prediction against the load."""
    ax.plot(grid, predicted, color=BLACK, linewidth=1.5, label=f"one shot, σ = {curve.sigma:.3g}")
    ax.errorbar(
        curve.loads,
        curve.measured,
        curve.error,
        fmt="o",
        color=BLUE,
        label=f"measured, N = {curve.n_modes}",
    )
    ax.set(xlabel=_LOAD_LABEL, ylim=(0, None))
    ax.legend(loc=legend_location)  # type: ignore[call-overload]
    return ax
