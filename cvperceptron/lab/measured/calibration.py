"""Calibration of volts = gain × q + offset from the vacuum and dark traces."""

import math
from dataclasses import dataclass, field
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from cvperceptron.lab.measured import likelihood
from cvperceptron.lab.measured.traces import Traces, summarize_traces, validate_volts
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats
from cvperceptron.theory.noisy import compute_blocked_variance

MIN_REFERENCE_SHOTS = 30
"""With a smaller effective sample size, the error of a width is not approximately normal."""


@dataclass(frozen=True, eq=False)
class ReferenceTrace:
    """Mean and width of a trace of Gaussian noise, with standard errors that include its drift."""

    traces: Traces
    mean: float
    width: float
    mean_error: float
    log_width_error: float
    excursion: Floats
    """The detected change of the level (in volts) and of the relative width during the trace."""

    def get_notes(self) -> list[str]:
        """Return the messages on clipping, autocorrelation and drift."""
        notes = self.traces.get_notes()
        if self.excursion.any():
            notes.append(
                f"Drift: in {self.traces.name} the level changes by {self.excursion[0]:.2g} V "
                f"and the width by {self.excursion[1]:.2%}. The errors include this."
            )
        return notes


def fit_reference_trace(name: str, volts: ArrayLike) -> ReferenceTrace:
    """Fit a Gaussian to the histogram, which clipping and quantization do not bias."""
    traces = summarize_traces(name, validate_volts(name, volts).reshape(1, -1))
    if traces.effective_shots < MIN_REFERENCE_SHOTS:
        raise ValueError(
            f"{name} must have at least {MIN_REFERENCE_SHOTS} independent samples, got "
            f"{traces.shots:,} with an effective sample size of {traces.effective_shots:.0f}; "
            "record a longer trace"
        )
    if (bin_count := np.count_nonzero(traces.counts)) < 3:
        raise ValueError(
            f"{name} must occupy at least 3 histogram bins to estimate its width, got "
            f"{bin_count}; record it on a range that resolves its noise"
        )
    edges, counts = (traces.edges - traces.means) / traces.width, traces.effective_counts

    def predict_counts(x: Floats) -> Floats:
        return traces.compute_expected_counts(ndtr((edges - x[0]) * math.exp(-x[1])))

    space = likelihood.ParameterSpace(np.full(2, -20.0), np.full(2, 20.0), np.ones(2))
    x, _ = space.minimize_residuals(
        lambda x: likelihood.compute_deviance_residuals(counts, predict_counts(x)), np.zeros(2)
    )
    jacobian = space.compute_jacobian(lambda x: 2 * np.sqrt(predict_counts(x)).ravel(), x)
    errors = np.sqrt(np.diag(likelihood.compute_covariance(jacobian)))

    _, level_walk, width_walk, drift = traces.stationarity
    walk_sizes = np.array([level_walk.detected, width_walk.detected])
    slopes = drift.values / [traces.width, 1] * drift.is_significant
    # The signal may continue from either end of a linear drift, each half a slope from the mean.
    errors = np.sqrt(errors**2 + walk_sizes**2 + slopes**2 / 4)
    log_width = x[1] - compute_log_broadening(slopes[0] ** 2 / 12)
    return ReferenceTrace(
        traces,
        mean=float(traces.means[0] + x[0] * traces.width),
        width=traces.width * math.exp(log_width),
        mean_error=traces.width * errors[0],
        log_width_error=math.hypot(errors[1], compute_log_broadening(walk_sizes[0] ** 2 / 6)),
        excursion=np.hypot(slopes, walk_sizes) * [traces.width, 1],
    )


def compute_log_broadening(variance_fraction: Floats | float) -> Floats:
    """Return the increase of ln(width) if drift causes `variance_fraction` of the variance."""
    return -np.log1p(-np.minimum(variance_fraction, 0.99)) / 2


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Report):
    """The detector response volts = `gain` × q + `offset`, with the quadrature q at hbar = 1.

    Attributes:
        gain: Volts per unit of q; negative if the detector inverts.
        offset: The voltage at q = 0.
        electronic_noise: Variance in units of the vacuum variance. It is measured if there is a
            dark trace, and otherwise taken from the model.
        errors: The standard error of each measured quantity, by name.
        vacuum: The Gaussian fit to the vacuum trace.
        dark: The Gaussian fit to the dark trace, or None.
    """

    gain: float
    offset: float
    electronic_noise: float
    errors: dict[str, float]
    vacuum: ReferenceTrace = field(repr=False)
    dark: ReferenceTrace | None = field(repr=False)

    @property
    def notes(self) -> list[str]:
        """Messages on clipping, autocorrelation, drift and polarity."""
        notes = self.vacuum.get_notes() + (self.dark.get_notes() if self.dark else [])
        return notes + ["The gain is negative: the detector inverts."] * (self.gain < 0)

    @override
    def table(self) -> Table:
        columns = {
            "quantity": list(self.errors),
            "value": [getattr(self, name) for name in self.errors],
            "error": list(self.errors.values()),
        }
        title = "Calibration: volts = gain × q + offset"
        return Table(title, columns, formats={"value": ".5g", "error": ".2g"})

    @override
    def to_dict(self) -> dict[str, object]:
        names = ("gain", "offset", "electronic_noise", "errors")
        return {name: getattr(self, name) for name in names}


def calibrate_detector(model: Perceptron, vacuum: ArrayLike, dark: ArrayLike | None) -> Calibration:
    """Estimate |gain| and the offset. Only the signal determines the sign of the gain."""
    # With electronic noise v, the variances are gain² (1 + v) / 2 (vacuum) and gain² v / 2 (dark).
    vacuum_fit = fit_reference_trace("the vacuum trace", vacuum)
    variance, noise = (
        compute_blocked_variance(model.weights, model.noise),
        model.noise.electronic_noise,
    )
    if dark is None:
        gain = vacuum_fit.width / math.sqrt(variance)
        errors = {"gain": gain * vacuum_fit.log_width_error, "offset": vacuum_fit.mean_error}
        return Calibration(gain, vacuum_fit.mean, noise, errors, vacuum_fit, None)

    dark_fit = fit_reference_trace("the dark trace", dark)
    dark_fraction = (dark_fit.width / vacuum_fit.width) ** 2
    optical_fraction = 1 - dark_fraction
    ratio_error = math.hypot(vacuum_fit.log_width_error, dark_fit.log_width_error)
    if optical_fraction < 6 * ratio_error:
        raise ValueError(
            "the vacuum trace must be significantly noisier than the dark trace, got standard "
            f"deviations {vacuum_fit.width:.4g} and {dark_fit.width:.4g}; check whether they "
            "are swapped"
        )
    optical_variance = variance - noise / 2
    gain = vacuum_fit.width * math.sqrt(optical_fraction / optical_variance)
    noise = 2 * optical_variance * dark_fraction / optical_fraction
    gain_error = math.hypot(vacuum_fit.log_width_error, dark_fraction * dark_fit.log_width_error)
    errors = {
        "gain": gain * gain_error / optical_fraction,
        "offset": vacuum_fit.mean_error,
        "electronic_noise": 2 * noise * ratio_error / optical_fraction,
    }
    return Calibration(gain, vacuum_fit.mean, noise, errors, vacuum_fit, dark_fit)
