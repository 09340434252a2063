"""Figures of the predicted and the measured storage capacity."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation
from numpy.typing import ArrayLike, NDArray

from cvperceptron import theory
from cvperceptron.plot.style import BLACK, BLUE, COLOURS, GREY, MARKERS, RED, get_axes, with_style
from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from cvperceptron.experiments import CapacityStudy, VolumeStudy

_LOAD_LABEL, _MARGIN_LABEL = "load α (patterns per weight)", r"$\tilde{\kappa}$"


@with_style
def capacity_curve(
    *,
    sigma: ArrayLike,
    epsilon: ArrayLike,
    kappa: float = 0.0,
    loads: Sequence[float] | Mapping[str, float] = (),
    kappa_max: float = 2.0,
    study: CapacityStudy | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the classical and the quantum capacity against κ (Fig. 3).

    Whether an instance is storable depends on κ, σ and ε only through the effective margin κ̃. Each
    margin of a `study` therefore gives one point on every curve, at κ = κ̃ − σ Φ⁻¹(1 − ε).

    Args:
        sigma: The encoding width at hbar = 1; several values give several curves.
        epsilon: The error probability ε; several values give several curves.
        kappa: The threshold at which `loads` are marked; 0 by default.
        loads: Loads α to mark, or a mapping from legend labels to loads.
        kappa_max: The upper limit of the κ axis; 2 by default.
        study: Measured capacities to add, with one standard error. The curves then use its
            `pattern_bias` and `label_bias`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If an argument is out of range, or no margin of `study` is on the κ axis.

    Examples:
        >>> from cvperceptron.plot.capacity import capacity_curve
        >>> ax = capacity_curve(sigma=0.3, epsilon=0.05, kappa=0.1, loads={"stored": 0.5})
        >>> study = cvp.sweeps.measure_capacity(kappa=[0, 0.5, 1, 1.5], sizes=[20, 40], trials=20)
        >>> ax = capacity_curve(sigma=[0.1, 0.3, 0.5], epsilon=0.05, study=study)
    """
    kappa = checks.validate_number("kappa", kappa, at_least=0)
    grid = np.linspace(
        0, max(checks.validate_number("kappa_max", kappa_max, above=0), 1.2 * kappa), 200
    )
    widths, errors = (
        np.atleast_1d(checks.validate_array(name, values, ndim=(0, 1)))
        for name, values in (("sigma", units.parse_sigma(sigma)), ("epsilon", epsilon))
    )
    offsets = [0.0]
    styles = [("--", BLACK, "classical, σ = 0")]
    for i, (width, error) in enumerate(product(widths, errors)):
        offsets.append(float(theory.effective_margin(kappa=0, sigma=width, epsilon=error)))
        label = f"quantum, σ = {width:.3g}, ε = {error:.3g}"
        styles.append((("-", "-.", ":")[i % 3], COLOURS[i % 6], label))
    thresholds = np.subtract.outer(study.margins if study else [], offsets).T
    is_visible = (thresholds > -1e-9) & (thresholds < grid[-1] + 1e-9)
    if study and not is_visible.any():
        raise ValueError(
            f"no margin of study lies on the axis up to kappa_max={grid[-1]:g}, "
            f"got margins {study.margins}; increase kappa_max"
        )
    pattern_bias, label_bias = (study.pattern_bias, study.label_bias) if study else (0, 0)
    ax = get_axes(ax)
    for i, (offset, (dashes, colour, label)) in enumerate(zip(offsets, styles, strict=True)):
        curve = theory.capacity(
            kappa=grid + offset, pattern_bias=pattern_bias, label_bias=label_bias
        )
        ax.plot(grid, curve, dashes, color=colour, label=label)
        if i == 1 and len(styles) == 2:
            ax.fill_between(grid, curve, color=BLUE, alpha=0.12, linewidth=0)
        if study:
            _draw_measurements(ax, thresholds[i], study, colour, is_visible[i], has_label=i == 0)
    named_loads = (
        loads if isinstance(loads, Mapping) else {f"α = {load:.3g}": load for load in loads}
    )
    for i, (name, load) in enumerate(named_loads.items()):
        colour, marker = COLOURS[1 + i % 5], MARKERS[i % 6]
        ax.plot(kappa, load, marker, color=colour, markersize=9, label=name, clip_on=False)
    ax.set(xlabel="threshold κ", ylabel=_LOAD_LABEL, xlim=(0, grid[-1]), ylim=(0, None))
    ax.legend(loc="upper right")
    return ax


@with_style
def phase_diagram(
    *,
    sigma: ArrayLike,
    epsilon: ArrayLike,
    kappa: float = 0.0,
    study: CapacityStudy | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the overlap q against the load α and either σ or ε, up to the capacity.

    Args:
        sigma: The encoding width at hbar = 1, or a vector of widths.
        epsilon: The error probability ε; a vector if `sigma` is a number.
        kappa: The threshold κ; 0 by default.
        study: A study with the same three arguments, whose measured α_c are added.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: Unless exactly one of `sigma` and `epsilon` is a vector, or if `study` has other
            arguments.

    Examples:
        >>> from cvperceptron.plot.capacity import phase_diagram
        >>> ax = phase_diagram(sigma=[0, 0.25, 0.5], epsilon=0.05)
    """
    sigma, epsilon = (
        checks.validate_array("sigma", units.parse_sigma(sigma), at_least=0),
        checks.validate_epsilon(epsilon),
    )
    swept_values = sigma if sigma.ndim else epsilon
    if sigma.ndim + epsilon.ndim != 1 or len(np.unique(swept_values)) < 2:
        raise ValueError(
            "one of sigma and epsilon must be a number and the other a vector of distinct "
            f"values, got shapes {sigma.shape} and {epsilon.shape}"
        )
    margins = theory.effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon)
    if study and not (study.margins.shape == margins.shape and np.allclose(study.margins, margins)):
        raise ValueError(
            "study must be measured with the same kappa, sigma and epsilon; its effective margins "
            f"are {study.margins}, expected {margins}"
        )
    grid = (np.linspace if sigma.ndim else np.geomspace)(swept_values.min(), swept_values.max(), 60)
    widths, errors = (grid, epsilon) if sigma.ndim else (sigma, grid)
    margin = theory.effective_margin(kappa=kappa, sigma=widths, epsilon=errors)
    limit = theory.capacity(kappa=margin)
    alpha = np.linspace(0, 1, 30)[:, None] * limit
    q = theory.overlap(alpha, kappa=margin)

    ax = get_axes(ax)
    contours = ax.contourf(np.broadcast_to(grid, q.shape), alpha, q, np.linspace(0, 1, 11))
    ax.figure.colorbar(contours, ax=ax, label="overlap q of the solutions")
    ax.plot(grid, limit, color=BLACK, label="capacity")
    classical = float(theory.capacity(kappa=kappa))
    ax.axhline(classical, linestyle="--", color=GREY, label="classical")
    if study:
        _draw_measurements(ax, swept_values, study)
    if sigma.ndim:
        ax.set(xlabel="encoding width σ (ħ = 1)", title=f"κ = {kappa:g}, ε = {epsilon:g}")
    else:
        ax.set(xlabel="error ε", xscale="log", title=f"κ = {kappa:g}, σ = {sigma:g}")
    ax.set(ylabel=_LOAD_LABEL, ylim=(0, 1.2 * classical))
    ax.legend(loc="upper center", ncols=3, columnspacing=0.7, handlelength=1.2, handletextpad=0.4)
    return ax


@with_style
def storable_curves(study: CapacityStudy, *, column: int = 0, ax: Axes | None = None) -> Axes:
    """Plot the fraction of instances that are storable against the load, for each N.

    Bands show one standard error. At κ̃ = 0 Cover's formula is drawn dotted. It is exact for
    Gaussian patterns, and ±1 patterns approach it as N grows.

    Args:
        study: A measured `CapacityStudy`.
        column: The index into `study.margins`; 0 by default.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, margin = get_axes(ax), study.margins[column]
    has_cover_curve = margin == 0 and study.pattern_bias * study.label_bias == 0
    load_quantiles = np.concatenate(
        [np.quantile(v[:, column], [0.01, 0.99]) / n for n, v in study.loads.items()]
    )
    for i, n in enumerate(study.loads):
        p = np.arange(int(load_quantiles.min() * n), int(load_quantiles.max() * n) + 3)
        fraction, error = (values[:, column] for values in study.storable(n, p))
        (line,) = ax.plot(p / n, fraction, label=f"N = {n}", **_get_series_style(i), markevery=0.15)
        ax.fill_between(
            p / n, fraction - error, fraction + error, color=line.get_color(), alpha=0.2, lw=0
        )
        if has_cover_curve:
            label = "Cover's formula" if i == len(study.loads) - 1 else None
            ax.plot(p / n, theory.cover_probability(p, n), ":", color=BLACK, lw=1.2, label=label)
    ax.axvline(study.predicted[column], linestyle="--", color=GREY, label="predicted $α_c$")
    ax.set(
        xlabel=_LOAD_LABEL,
        ylabel="fraction of storable instances",
        title=f"{_MARGIN_LABEL} = {margin:.3g}",
    )
    _draw_legend_below(ax)
    return ax


@with_style
def finite_size_scaling(study: CapacityStudy, *, ax: Axes | None = None) -> Axes:
    """Plot the ratio of measured to predicted capacity against 1/N, with its limit at 0.

    Args:
        study: A measured `CapacityStudy`. At most six of its margins are shown.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, inverse_sizes = get_axes(ax), np.append(1 / np.array(list(study.loads)), 0)
    means = np.vstack([study.by_size[0], study.measured]) / study.predicted
    errors = np.vstack([study.by_size[1], study.error]) / study.predicted
    for i, k in enumerate(np.unique(np.linspace(0, len(study.margins) - 1, 6).round().astype(int))):
        label = f"{_MARGIN_LABEL} = {study.margins[k]:.3g}"
        ax.errorbar(
            inverse_sizes,
            means[:, k],
            errors[:, k],
            label=label,
            **_get_series_style(i),
            lw=1.2,
            capsize=3,
        )
    ax.axhline(1, linestyle="--", color=GREY)
    ax.set(xlabel="1/N", ylabel="mean critical load / predicted")
    _draw_legend_below(ax)
    return ax


@with_style
def measured_capacity(study: CapacityStudy, *, ax: Axes | None = None) -> Axes:
    """Plot the measured and the predicted α_c against the effective margin κ̃.

    Args:
        study: A measured `CapacityStudy`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, grid = get_axes(ax), np.linspace(0, max(1.1 * study.margins.max(), 0.5), 200)
    curve = theory.capacity(
        kappa=grid, pattern_bias=study.pattern_bias, label_bias=study.label_bias
    )
    ax.plot(grid, curve, color=BLUE, label="predicted")
    _draw_measurements(ax, study.margins, study)
    ax.set(xlabel=f"effective margin {_MARGIN_LABEL}", ylabel="capacity $α_c$", ylim=(0, None))
    _draw_legend_below(ax)
    return ax


@with_style
def free_entropy_curve(
    *, kappa: float = 0.0, study: VolumeStudy | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the free entropy F against the load α.

    Args:
        kappa: The effective margin κ̃; 0 by default.
        study: Monte Carlo estimates to add. Their margin replaces `kappa`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.
    """
    ax, margin = get_axes(ax), study.margin if study else kappa
    limit = float(theory.capacity(kappa=checks.validate_number("kappa", margin)))
    alpha = np.linspace(0, 0.98 * limit, 200)
    label = f"saddle point, {_MARGIN_LABEL} = {margin:.3g}"
    (line,) = ax.plot(alpha, theory.free_entropy(alpha, kappa=margin), label=label)
    ax.axvline(limit, linestyle=":", color=line.get_color())
    if study:
        ax.errorbar(study.alpha, *study.free_entropy, fmt="o", color=BLACK, label="Monte Carlo")
    ax.set(xlabel=_LOAD_LABEL, ylabel="free entropy ⟨ln V⟩/N")
    ax.legend(loc="lower left")
    return ax


def _draw_measurements(
    ax: Axes,
    x: Floats,
    study: CapacityStudy,
    colour: str = RED,
    mask: NDArray[np.bool_] | slice = slice(None),
    *,
    has_label: bool = True,
) -> None:
    """Draw the extrapolated capacities, or those of the only size, for the margins in `mask`."""
    if len(study.loads) > 1:
        y, error, label = study.measured, study.error, "measured"
    else:
        (y,), (error,), label = *study.by_size, f"N = {min(study.loads)}"
    ax.errorbar(
        x[mask],
        y[mask],
        error[mask],
        fmt="o",
        color=colour,
        capsize=3,
        label=label if has_label else None,
        clip_on=False,
        zorder=3,
    )


def _draw_legend_below(ax: Axes) -> None:
    """Draw the legend under the x label, where it cannot cover data."""
    offset = ScaledTranslation(0, -0.55, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + offset,
        ncols=2 if len(ax.get_legend_handles_labels()[1]) == 4 else 3,
        columnspacing=1,
        handlelength=1.5,
        handletextpad=0.5,
    )


def _get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and the marker of series `index`."""
    return {"color": COLOURS[index % 6], "marker": MARKERS[(index + index // 6) % 6]}
