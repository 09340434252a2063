"""The likelihood of a recording as a function of the model and detector parameters.

At the time t of a trace (`Recording.trace_times`), the detector has

    gain = calibrated gain × exp(x[0]) × (1 + x[2] t),
    offset = calibrated offset + (x[1] + x[3] t) × vacuum width.

The drift parameters x[2] and x[3] are fitted whenever the patterns allow it, and not only after a
significance test, because undetected drift would bias the result. The drift within a trace is
estimated from the slopes, and links the trace at t = 0 to the vacuum and dark traces.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cvperceptron.lab.measured import likelihood
from cvperceptron.lab.measured.parameters import Parameter, ParameterSet, validate_free_names
from cvperceptron.lab.measured.recording import Recording
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.types import Floats
from cvperceptron.theory.noisy import compute_blocked_variance

EXTRA_JITTER_STARTS = (0.02, 0.3, 0.7)
"""Further start values in radians, since the likelihood may be multimodal in the jitter."""
MIN_SHOTS_FOR_DRIFT = 200
"""Drift between traces is fitted from this total effective sample size."""
MIN_RESIDUAL_DOF = 4
"""Trace means that the model must leave unexplained before an offset change is fitted to them."""
OFFSET_STEP_PRIOR = 0.5
"""Prior standard deviation of a step between vacuum trace and signal, in vacuum widths."""


@dataclass(frozen=True, eq=False)
class FitProblem:
    """A least-squares problem whose errors include those of the calibration and the drift."""

    recording: Recording
    parameters: ParameterSet
    allows_offset_step: bool = False

    @cached_property
    def counts(self) -> Floats:
        """The effective count in each bin, with shape (patterns, bins)."""
        return self.recording.traces.effective_counts

    @cached_property
    def edges(self) -> Floats:
        """The bin edges, contracted about each trace's mean to undo the broadening by drift."""
        traces = self.recording.traces
        means = traces.means[:, None]
        return means + (traces.edges - means) / self.recording.broadening[:, None]

    @cached_property
    def space(self) -> likelihood.ParameterSpace:
        """Bounds and step. The step shrinks, by up to 1e4, with the largest level / width."""
        space, max_ratio = self.parameters.space, np.abs(self.recording.levels).max() / self.width
        return replace(space, step=space.step / np.clip(max_ratio / 100, 1, 1e4))

    @property
    def width(self) -> float:
        """The typical standard deviation of a trace, in volts."""
        return self.recording.traces.width or self.recording.calibration.vacuum.width

    @property
    def jitter_indices(self) -> list[int]:
        """The index of the squared jitter in the parameter vector; empty if it is not free."""
        return [k for k, label in enumerate(self.parameters.labels) if label == "phase_jitter"]

    def compute_detector_response(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the gain and the offset at `x`, each with shape (patterns, 1)."""
        calibration, times = self.recording.calibration, self.recording.trace_times[:, None]
        gain_drift, offset_drift, *_ = *x[2 : self.parameters.detector_count], 0, 0
        return (
            calibration.gain * math.exp(x[0]) * (1 + gain_drift * times),
            calibration.offset + (x[1] + offset_drift * times) * calibration.vacuum.width,
        )

    def predict_counts(self, x: Floats, edges: Floats | None = None) -> Floats:
        """Return the expected effective count in each bin."""
        model, (gains, offsets) = self.parameters.build_model(x), self.compute_detector_response(x)
        s = ((self.edges if edges is None else edges) - offsets) * (model.detector_scale / gains)
        cdf = model.below(s, self.recording.patterns)
        return self.recording.traces.compute_expected_counts(cdf if gains[0] > 0 else 1 - cdf)

    def compute_residuals(self, x: Floats) -> Floats:
        """Return residuals whose squares sum to -2 ln(likelihood) plus a constant."""
        residuals = likelihood.compute_deviance_residuals(self.counts, self.predict_counts(x))
        return np.append(residuals, self.compute_reference_residuals(x))

    def compute_jacobian(self, x: Floats) -> Floats:
        """Return J, with JᵀJ the Fisher information; 2 √count has unit variance."""

        def predict_whitened_data(x: Floats) -> Floats:
            roots = 2 * np.sqrt(self.predict_counts(x))
            return np.append(roots, self.compute_reference_residuals(x))

        return self.space.compute_jacobian(predict_whitened_data, x)

    def compute_trace_derivatives(self, x: Floats) -> Floats:
        """Return the derivatives (2, patterns, bins) of 2 √count by level and by ln(width)."""
        distances = self.edges - self.recording.traces.means[:, None]
        step = 1e-4

        def compute_derivative(shift: Floats | float) -> Floats:
            upper, lower = (self.predict_counts(x, self.edges + h * shift) for h in (-step, step))
            return (np.sqrt(upper) - np.sqrt(lower)) / step

        by_width = compute_derivative(np.nan_to_num(distances, posinf=0, neginf=0))
        return np.array([compute_derivative(self.width) / self.width, by_width])

    def find_start_points(self) -> list[Floats]:
        """Match means and widths, since the binned likelihood is flat far from its maximum."""
        recording, traces, start = self.recording, self.recording.traces, self.parameters.start
        # Clipping biases the mean and the width of a trace.
        weights = np.where(np.isinf(traces.rails).all(axis=1), 1, 0.01)
        weights *= math.sqrt(traces.effective_shots) / self.width
        observed_widths = traces.widths / recording.broadening

        def compute_moment_residuals(x: Floats) -> Floats:
            model = self.parameters.build_model(x)
            gains, offsets = np.squeeze(self.compute_detector_response(x), axis=2)
            means, variances = model.moments(recording.patterns)
            scales = gains / model.detector_scale
            parts = (
                weights * (scales * means + offsets - traces.means),
                weights * (abs(scales) * np.sqrt(variances) - observed_widths) * (traces.shots > 1),
                self.compute_reference_residuals(x),
                (x - start) / np.minimum(self.parameters.max_errors, 10),  # a weak regularizer
            )
            return np.concatenate(parts)

        # The first start point keeps the model's own jitter.
        indices = self.jitter_indices
        starts = np.tile(start, (1 + len(indices) * len(EXTRA_JITTER_STARTS), 1))
        if indices:
            starts[1:, indices[0]] = np.square(EXTRA_JITTER_STARTS)
        return [
            self.space.fix_parameters(indices, x).minimize_residuals(compute_moment_residuals, x)[0]
            for x in starts
        ]

    def compute_reference_residuals(self, x: Floats) -> Floats:
        """Return whitened residuals of the vacuum mean, the vacuum width and any dark width."""
        model, calibration = self.parameters.build_model(x), self.recording.calibration
        # The reference traces lie half a trace away from the trace at t = 0.
        drift = self.recording.traces.stationarity.drift.values * self.recording.time_direction / 2
        gain = abs(calibration.gain) * math.exp(x[0]) * max(1 - drift[1], 0.1)
        residuals = [x[1] - drift[0] / calibration.vacuum.width]
        variances = (
            compute_blocked_variance(model.weights, model.noise),
            model.noise.electronic_noise / 2,
        )
        for trace, variance in zip((calibration.vacuum, calibration.dark), variances, strict=True):
            if trace:
                residuals.append(math.log(gain * math.sqrt(max(variance, 1e-30)) / trace.width))
        return self._reference_whitening @ residuals

    @cached_property
    def _reference_whitening(self) -> Floats:
        """The inverse Cholesky factor of the covariance of the reference residuals."""
        vacuum, dark = self.recording.calibration.vacuum, self.recording.calibration.dark
        step_error = OFFSET_STEP_PRIOR * self.allows_offset_step
        errors = [math.hypot(vacuum.mean_error / vacuum.width, step_error)]
        errors += [trace.log_width_error for trace in (vacuum, dark) if trace]
        by_drift = np.array([[1 / vacuum.width, 0], [0, 1], [0, 1]])[: len(errors)] / 2
        drift_covariance = self.recording.traces.stationarity.drift.covariance
        covariance = np.diag(np.square(errors)) + by_drift @ drift_covariance @ by_drift.T
        return np.linalg.inv(np.linalg.cholesky(covariance))


def create_fit_problem(recording: Recording, free: Sequence[str]) -> FitProblem:
    """Return the problem for the names in `free`. A dark trace also frees `electronic_noise`."""
    model, calibration, names = recording.model, recording.calibration, validate_free_names(free)
    if calibration.dark:
        noise = replace(model.noise, electronic_noise=calibration.electronic_noise)
        model, names = model.replace(noise=noise), list(dict.fromkeys([*names, "electronic_noise"]))

    bounds = {"the detector gain": 50.0, "the detector offset": 50.0}
    trace_count, traces = len(recording.patterns), recording.traces
    # The widths constrain the gain drift. Only the means constrain the offset drift, so it is
    # bounded, and omitted where it could replace a free parameter or hide wrong means.
    if trace_count > 1 and trace_count * traces.effective_shots >= MIN_SHOTS_FOR_DRIFT:
        bounds["the gain drift"] = 0.9
        regressors = _get_mean_regressors(model, recording.patterns, names)
        if is_separable(recording.trace_times, regressors):
            drift = traces.stationarity.drift
            extrapolated = trace_count * abs(drift.values[0]) * drift.is_significant
            excursion = 2 * extrapolated + 4 * recording.walk_sizes[0] * math.sqrt(trace_count)
            bounds["the offset drift"] = 2 + excursion / calibration.vacuum.width
    detector = [Parameter(name, np.zeros(1), -end, end, np.inf) for name, end in bounds.items()]
    return FitProblem(recording, ParameterSet(model, names, detector))


def is_separable(column: Floats, regressors: Floats) -> bool:
    """Return whether a change of the trace means along `column` is distinct from `regressors`."""
    if regressors.shape[1] > 500:
        return False
    coefficients, _, rank, _ = np.linalg.lstsq(regressors, column)
    residual = column - regressors @ coefficients
    return bool(
        len(column) - rank >= MIN_RESIDUAL_DOF and residual @ residual > 0.02 * (column @ column)
    )


def _get_mean_regressors(model: Perceptron, patterns: Floats, names: Sequence[str]) -> Floats:
    """Return columns that span the changes of the trace means that the free `names` can cause."""
    per_mode = any(
        name in ("gains", "gate_efficiency") or np.ndim(getattr(model.noise, name, 0))
        for name in names
    )
    return patterns if per_mode else (patterns @ model.gains)[:, None]
