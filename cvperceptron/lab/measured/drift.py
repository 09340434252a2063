"""The gain and offset with which the shots of each trace are converted to quadratures."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from cvperceptron.lab.measured.likelihood import factor_covariance
from cvperceptron.lab.measured.stationarity import FALSE_POSITIVE_RATE
from cvperceptron.lab.measured.uncertainty import Optimum
from cvperceptron.support.types import Floats


@dataclass(frozen=True, eq=False)
class DetectorResponse:
    """Pairs of the offset (in volts) and the gain (relative to the calibration) for each trace.

    Attributes:
        values: The pair at the middle of each trace, with shape (patterns, 2).
        slopes: Its change within one trace, with shape (2,); zero if the shots are not corrected.
        error_factor: L with shape (patterns, 2, sources), where LLᵀ is the covariance of `values`.
        bias: The estimated drift that `values` does not include, with shape (patterns, 2).
        notes: Messages on the drift.
    """

    values: Floats
    slopes: Floats
    error_factor: Floats
    bias: Floats
    notes: tuple[str, ...]


def estimate_detector_response(optimum: Optimum, is_consistent: bool) -> DetectorResponse:
    """Return the fitted response if the drift is significant, and otherwise the calibration."""
    problem, x, recording = optimum.problem, optimum.x, optimum.problem.recording
    calibration, drift = recording.calibration, recording.traces.stationarity.drift
    trace_count, count = len(recording.patterns), problem.parameters.detector_count
    calibrated = np.tile([calibration.offset, 1.0], (trace_count, 1))
    walks = np.einsum("ab,pk->pabk", np.diag(recording.walk_sizes), recording.walk_factor)
    errors = np.diag([calibration.errors["offset"], calibration.errors["gain"] / calibration.gain])

    def build_error_factor(sources: Floats) -> Floats:
        sources = np.broadcast_to(sources, (trace_count, *sources.shape[-2:]))
        return np.concatenate([sources, walks.reshape(trace_count, 2, -1)], axis=2)

    if not is_consistent:
        # The drift between traces was fitted to a wrong model. Only the slopes are evidence.
        elapsed = 0.5 + (trace_count - 1) * recording.trace_times
        bias = np.outer(elapsed, drift.values) * drift.is_significant
        note = (
            "Drift: within a trace the offset changes by {:+.2g} V and the gain by {:+.2%}. The "
            "rates are not corrected for it, because the model does not fit.".format(*drift.values)
        )
        notes = (note,) * drift.is_significant
        return DetectorResponse(calibrated, np.zeros(2), build_error_factor(errors), bias, notes)

    def compute_values(point: Floats) -> Floats:
        gains, offsets = problem.compute_detector_response(point)
        return np.hstack([offsets, gains / calibration.gain])

    values = compute_values(x)
    covariance = optimum.compute_covariances(1.0)[1][:count, :count]
    chi_square = x[2:count] @ np.linalg.solve(covariance[2:, 2:], x[2:count])
    has_trend = count > 2 and chi_square > chdtri(count - 2, FALSE_POSITIVE_RATE / 2)
    if not (has_trend or drift.is_significant or problem.allows_offset_step):
        bias = values - values[recording.trace_times.argmin()]
        bias += recording.time_direction * drift.values / 2
        return DetectorResponse(calibrated, np.zeros(2), build_error_factor(errors), bias, ())

    steps = 1e-6 * np.eye(count, len(x))
    jacobian = np.stack([compute_values(x + step) - values for step in steps], axis=2) / 1e-6
    error_factor = build_error_factor(jacobian @ factor_covariance(covariance))
    offset_change, gain_change = values[-1] - values[0] + drift.values
    order = "after" if recording.vacuum_after else "before"
    notes = (
        f"Drift: during the signal the offset changes by {offset_change:+.2g} V and the gain by "
        f"{gain_change:+.2%}. The results are corrected for it, assuming that the vacuum trace "
        f"was recorded just {order} the signal (see vacuum_after, or --vacuum-after).",
    )
    if problem.allows_offset_step:
        step = x[1] * calibration.vacuum.width - recording.time_direction * drift.values[0] / 2
        notes += (f"Drift: the offset of the signal is {step:+.2g} V from that of the vacuum.",)
    return DetectorResponse(values, drift.values, error_factor, np.zeros_like(values), notes)
