"""A validated and calibrated recording, with the model-independent estimates of its drift."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.lab.measured.calibration import (
    Calibration,
    calibrate_detector,
    compute_log_broadening,
)
from cvperceptron.lab.measured.stationarity import Samples
from cvperceptron.lab.measured.traces import BIN_COUNT, Traces, summarize_traces, validate_volts
from cvperceptron.lab.tomography.sweep import describe_sweep
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Floats

MAX_PATTERNS = 100_000
MAX_WIDTH_RATIO = 200
"""A signal whose width misses the prediction by this factor is in another unit, such as mV."""
MAX_WALK_STEPS = 32
"""The random walk over the traces is approximated by at most this many steps."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The input of `fit` and `analyse`. `model` is the perceptron as it was configured."""

    model: Perceptron
    patterns: Floats
    volts: Samples
    traces: Traces
    calibration: Calibration
    vacuum_after: bool

    @property
    def levels(self) -> Floats:
        """The mean of each trace minus the offset, in volts."""
        return self.traces.means - self.calibration.offset

    @property
    def time_direction(self) -> int:
        """+1 if the vacuum trace precedes the signal, and -1 if it follows."""
        return -1 if self.vacuum_after else 1

    @cached_property
    def trace_times(self) -> Floats:
        """The time of each trace in units of the run; 0 for the trace next to the vacuum trace."""
        return np.linspace(0, 1, len(self.patterns))[:: self.time_direction]

    @cached_property
    def walk_sizes(self) -> Floats:
        """The random excursion of the offset (in volts) and the relative gain within one trace."""
        _, level, width, _ = self.traces.stationarity
        offset = level.detected * self.traces.width
        # A wandering gain also moves the level, up to the bound that the widths set.
        rms_level = max(math.sqrt(np.mean(self.levels**2)), 1e-300)
        return np.array([offset, width.detected or min(offset / rms_level, width.upper_bound)])

    @cached_property
    def walk_factor(self) -> Floats:
        """L (traces, steps), with LLᵀ the covariance of a walk of unit variance per trace."""
        trace_count = len(self.patterns)
        step_count = min(trace_count, MAX_WALK_STEPS) if self.walk_sizes.any() else 1
        stride = trace_count / step_count
        elapsed = (np.arange(trace_count)[:: self.time_direction, None] + 0.6) / stride
        return (elapsed - np.arange(step_count)).clip(0, 1) * math.sqrt(stride)

    @cached_property
    def walk_broadening(self) -> float:
        """The expected increase of ln(width) from the wander of the level."""
        return float(compute_log_broadening(self.traces.stationarity.level_walk.detected**2 / 6))

    @cached_property
    def broadening(self) -> Floats:
        """The factor by which drift and wander within each trace have increased its width."""
        offset_change, gain_change = self.traces.stationarity.drift.values
        widths = self.traces.widths.clip(self.traces.width / 2 or 1)
        fractions = ((offset_change + gain_change * self.levels) / widths) ** 2 / 12
        log_factors = compute_log_broadening(fractions) + self.walk_broadening
        return np.exp(log_factors) * math.sqrt(1 + gain_change**2 / 12)

    @property
    def has_distorted_histograms(self) -> bool:
        """Whether wander, or the skewness and kurtosis from drift, would show in a χ² test."""
        offset_change, gain_change = (drift := self.traces.stationarity.drift).values
        if not drift.is_significant:
            return bool(self.walk_sizes.any())
        slopes = (offset_change + gain_change * self.levels) / self.traces.width
        skewness, kurtosis = gain_change * slopes / 2, gain_change**2 - slopes**4 / 120
        noncentrality = self.traces.effective_shots * np.sum(skewness**2 / 6 + kurtosis**2 / 24)
        return bool(self.walk_sizes.any() or noncentrality > 3)

    def get_notes(self) -> list[str]:
        """Return the messages on the calibration, clipping, autocorrelation and wander."""
        notes = self.calibration.notes + self.traces.get_notes()
        if self.walk_sizes.any():
            notes.append(
                "Drift: per trace, a random walk moves the offset by {:.2g} V and the gain by "
                "{:.2%}. The errors include this.".format(*self.walk_sizes)
            )
        return notes


def prepare_recording(
    model: Perceptron,
    patterns: ArrayLike,
    volts: ArrayLike,
    vacuum: ArrayLike,
    dark: ArrayLike | None,
    vacuum_after: bool,
) -> Recording:
    """Validate, reduce and calibrate the voltages of a run."""
    if not isinstance(model, Perceptron):
        raise ValueError(
            f"model must be a Perceptron, such as one of a classifier's perceptrons_; "
            f"got {type(model).__name__}"
        )
    x = checks.validate_patterns(patterns, len(model.weights))
    samples = validate_volts("volts", volts)
    checks.validate_integer("the number of patterns", len(x), at_most=MAX_PATTERNS)
    if len(np.atleast_2d(samples)) != len(x):
        raise ValueError(
            f"volts must have a row of shots for each of the {len(x):,} patterns, "
            f"got shape {samples.shape}"
        )
    machine.check_memory("this analysis", 160 * BIN_COUNT * len(x), "use fewer patterns at a time")
    samples, calibration = np.atleast_2d(samples), calibrate_detector(model, vacuum, dark)
    width = model.effective_sigma * float(np.linalg.norm(model.gains)) / model.detector_scale
    traces = summarize_traces(
        "the signal",
        samples,
        offset=calibration.offset,
        default_width=calibration.gain * max(width, 1),
        default_tau=calibration.vacuum.traces.stationarity.tau,  # from the same detector
    )
    _check_phase_is_locked(samples, traces)
    ratio = traces.width / calibration.gain / width
    if traces.shots >= 10 and not 1 / MAX_WIDTH_RATIO < ratio < MAX_WIDTH_RATIO:
        raise ValueError(
            f"the standard deviation of volts is {ratio:.2g} times the prediction from model and "
            "vacuum; check that both traces are in the same unit, with the same amplifier settings"
        )
    if _is_inverted(traces, calibration, x @ model.gains):
        calibration = replace(calibration, gain=-calibration.gain)
    return Recording(model, x, samples, traces, calibration, bool(vacuum_after))


def _check_phase_is_locked(samples: Samples, traces: Traces) -> None:
    """Raise ValueError if the first trace is a phase sweep, which would pass for drift."""
    tau, level_wander, width_wander, drift = traces.stationarity
    is_steady = not (
        tau > 1 or level_wander.detected or width_wander.detected or drift.is_significant
    )
    if not is_steady and (description := describe_sweep(samples[0])):
        raise ValueError(
            f"the signal looks like a sweep of the local oscillator's phase, since {description}; "
            "a perceptron needs a locked phase. To reconstruct the state from a swept trace, use "
            "`cvperceptron tomography` or lab.reconstruct_state"
        )


def _is_inverted(traces: Traces, calibration: Calibration, predicted_means: Floats) -> bool:
    """Return whether the trace levels are significantly anticorrelated with the prediction."""
    levels, norm = traces.means - calibration.offset, float(np.linalg.norm(predicted_means))
    error = math.hypot(
        calibration.errors["offset"] * predicted_means.sum(),
        norm * traces.width / math.sqrt(traces.effective_shots),
    )
    return bool(levels @ predicted_means < -max(4 * error, np.linalg.norm(levels) * norm / 2))
