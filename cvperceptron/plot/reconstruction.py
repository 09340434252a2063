"""The figure of a tomography run."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvperceptron.lab import Tomography
from cvperceptron.plot.states import wigner
from cvperceptron.plot.style import BLACK, BLUE, SKY, panels, with_style


@with_style
def tomography(result: Tomography) -> Figure:
    """Plot the measured trace, the photon distribution and the Wigner function.

    The trace is shown as detected. The other two panels are corrected for the detector's loss.

    Args:
        result: The result of `lab.reconstruct_state`.

    Returns:
        The figure.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> phases = rng.uniform(0, np.pi, 2000)
        >>> result = cvp.lab.reconstruct_state(phases, rng.normal(2 * np.cos(phases)), seed=0)
        >>> figure = cvp.plot.tomography(result)
    """
    figure, axes = panels(1, 3, size=(4.2, 3.9), width_ratios=(1.35, 1, 1))
    _draw_trace(result, axes[0])
    _draw_photon_distribution(result, axes[1])
    wigner(result.state, ax=axes[2]).set_title("Wigner function")
    return figure


def _draw_trace(result: Tomography, ax: Axes) -> None:
    """Draw the samples against their phases, with the mean ± 2σ that the state predicts."""
    phases, quadratures = result.trace
    hbar, efficiency = result.state.hbar, result.efficiency
    x = np.arange(len(quadratures)) if phases is None else np.degrees(phases) % 360
    ax.plot(x, quadratures, ".", color=BLUE, markersize=2.5, alpha=0.45, rasterized=True)
    grid = np.linspace(x.min(), x.max(), 181)
    means, variances = np.transpose([result.state.quad_expectation(0, a) for a in np.radians(grid)])
    widths = np.sqrt(efficiency * variances + (1 - efficiency) * hbar / 2)
    for sign, label in ((1, "fitted mean ± 2σ"), (-1, None)):
        values = math.sqrt(efficiency) * means + 2 * sign * widths
        ax.plot(grid, values, color=BLACK, linewidth=1.4, label=label)
    low, high = ax.get_ylim()
    ax.set(title="Trace", ylabel=f"quadrature (ħ = {hbar:g})", ylim=(low, high + (high - low) / 8))
    ax.set_xlabel("plotted sample" if phases is None else "phase (degrees)")
    if phases is not None:
        ax.set_xticks(np.arange(0, x.max() + 2, 90))
    ax.legend(loc="upper right", borderaxespad=0)


def _draw_photon_distribution(result: Tomography, ax: Axes) -> None:
    """Draw the probabilities with their intervals, without the negligible tail."""
    name = "photon_probabilities"
    table = np.array([result.values[name], *result.intervals[name]])
    count = max(np.count_nonzero(table[0, ::-1].cumsum() > 0.005), 4)
    values, low, high = table[:, :count]
    n = np.arange(len(values))
    ax.bar(n, values, color=SKY)
    errors = [values - low, high - values]
    ax.errorbar(n, values, errors, fmt="none", color=BLACK, linewidth=1.2, label="95% interval")
    ax.set(title="Photon distribution", xlabel="photon number", ylabel="probability")
    ax.set(xticks=n[:: 1 + len(n) // 11], ylim=(0, 1.18 * high.max()))
    ax.legend(loc="upper right", borderaxespad=0)
