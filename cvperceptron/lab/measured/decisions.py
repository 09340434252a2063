"""Decisions on measured shots, and the test of their counts against the configured model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, override

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from cvperceptron import theory
from cvperceptron.lab.measured.drift import DetectorResponse
from cvperceptron.lab.measured.goodness import combine_with_tail_test
from cvperceptron.lab.measured.likelihood import MIN_EXPECTED_COUNT, compute_deviance_residuals
from cvperceptron.lab.measured.recording import Recording
from cvperceptron.lab.measured.stationarity import iterate_tiles
from cvperceptron.lab.measured.uncertainty import CRITICAL_Z
from cvperceptron.models.estimate import CONFIDENCE_LEVEL, Estimate
from cvperceptron.support.report import Table
from cvperceptron.support.types import Floats
from cvperceptron.theory import statistics

REJECTION_Z = 3.5
"""The number of standard errors that corresponds to a significance level of 0.001."""


@dataclass(frozen=True, eq=False, repr=False)
class MeasuredEstimate(Estimate):
    """An `Estimate` whose errors include calibration, drift and autocorrelation.

    Attributes:
        shots: Shots per pattern.
        correct: The number of correct shots of each pattern.
        wrong: The number of wrong shots of each pattern.
        stability: The stability Δ of each pattern.
        predicted: Probabilities of a wrong, an abstained and a correct shot, (patterns, 3).
        ideal: The success rate R of each pattern without noise.
        backend: Always "measured".
        details: Always empty.
        tau: The integrated autocorrelation time, in shots.
        shifted_rates: R with the threshold shifted by +3.5, +1.96, -1.96 and -3.5 standard errors,
            with shape (patterns, 4).
        count_p_value: The value of `p_value`.
    """

    tau: float
    shifted_rates: Floats
    count_p_value: float

    @cached_property
    def interval(self) -> Floats:
        """The 95% confidence interval of each R, with shape (patterns, 2)."""
        rate = self.rate[:, None]
        binomial = statistics.compute_interval(
            self.correct / self.tau, self.shots / self.tau, CONFIDENCE_LEVEL
        )
        half_widths = np.hypot(binomial - rate, self.shifted_rates[:, 1:3] - rate)
        return (rate + [-1, 1] * half_widths).clip(0, 1)

    @cached_property
    def p_value(self) -> float:
        """The p-value of all counts against the prediction, given the calibration's errors."""
        return self.count_p_value

    def meets(self, epsilon: float) -> bool | None:
        """Test R ≥ 1 - ε for every pattern, at both extremes of the calibrated threshold.

        Args:
            epsilon: The largest acceptable error probability.

        Returns:
            The result at a level of 0.001, or None if the data are inconclusive.
        """
        shots = self.shots / self.tau
        worst, best = (
            Estimate.meets(replace(self, shots=shots, correct=rate * shots), epsilon)  # type: ignore[arg-type]
            for rate in self.shifted_rates.T[::3]
        )
        return worst if worst == best else None

    def __add__(self, other: Estimate) -> NoReturn:
        raise ValueError(
            "MeasuredEstimate objects cannot be added, because calibration errors are not additive"
        )

    @override
    def table(self) -> Table:
        title = (
            f"{self.shots:,} measured shots per pattern; low and high bound R with "
            f"{CONFIDENCE_LEVEL:.0%} confidence, calibration included"
        )
        return replace(super().table(), title=title)


def decide_shots(
    recording: Recording, response: DetectorResponse, labels: Floats
) -> MeasuredEstimate:
    """Apply the model's thresholds to every shot, and compare the counts with its prediction."""
    model, patterns, traces = recording.model, recording.patterns, recording.traces
    volts_per_s = recording.calibration.gain / model.detector_scale
    threshold = model.threshold * abs(volts_per_s)
    low, high = (traces.rails - response.values[:, :1]).T / response.values[:, 1]
    if (is_censored := (low > -threshold) | (high < threshold)).any():
        raise ValueError(
            f"the trace of pattern {is_censored.argmax()} is clipped inside the decision threshold "
            f"of ±{threshold:.3g} V, so its shots cannot be decided; record on a wider range"
        )

    # Voltages are multiplied by `signs`, so that a shot is wrong below -threshold and correct above
    # +threshold. `shifts` (patterns, 2, sources) holds the errors of both thresholds.
    signs, thresholds = labels * np.sign(volts_per_s), np.array([-threshold, threshold])
    by_response = np.stack(np.broadcast_arrays(signs[:, None], thresholds), axis=2)
    # A threshold acts midway between two digitiser levels.
    quantization = by_response[..., :1] * np.eye(2) * traces.step / math.sqrt(12)
    quantization = np.where(signs[:, None, None] > 0, quantization, quantization[..., ::-1])
    shifts = np.concatenate([by_response @ response.error_factor, quantization], axis=2)
    errors = np.linalg.norm(shifts, axis=2)
    total_errors = np.hypot(errors[:, 1], np.vecdot(by_response[:, 1], response.bias))
    z_values = [REJECTION_Z, CRITICAL_Z, -CRITICAL_Z, -REJECTION_Z, 0]
    cuts = threshold + np.outer(total_errors, z_values)
    cuts = np.column_stack([cuts, np.full(len(cuts), -threshold)])
    above = _count_above_thresholds(recording, response, signs, cuts)
    correct, wrong = above[:, 4], traces.shots - above[:, 5]

    def predict_cdf(shift: Floats) -> Floats:
        cdf = model.below(labels[:, None] * (thresholds + shift) / abs(volts_per_s), patterns)
        return np.where(labels[:, None] > 0, cdf, 1 - cdf)

    predicted, tau = model.odds(patterns, labels), traces.stationarity.tau
    counts = np.column_stack([wrong, traces.shots - correct - wrong, correct]) / tau
    return MeasuredEstimate(
        shots=traces.shots,
        correct=correct,
        wrong=wrong,
        stability=theory.stabilities(model.weights, patterns, labels),
        predicted=predicted,
        ideal=(model.replace(noise=None).odds(patterns, labels) if model.noisy else predicted)[
            :, 2
        ],
        backend="measured",
        details={},
        tau=tau,
        shifted_rates=above[:, :4] / traces.shots,
        count_p_value=_compute_count_p_value(counts, predict_cdf, shifts),
    )


def _count_above_thresholds(
    recording: Recording, response: DetectorResponse, signs: Floats, thresholds: Floats
) -> NDArray[np.int64]:
    """Count the signed, drift-corrected voltages above each of `thresholds` (patterns, k)."""
    volts, counts = recording.volts, np.zeros(thresholds.shape, np.int64)
    (offsets, gains), shots = response.values.T[..., None], volts.shape[1]
    for rows, columns in iterate_tiles(volts):
        tile = np.subtract(volts[rows, columns], offsets[rows], dtype=float)
        if response.slopes.any():
            time = (columns.start + np.arange(tile.shape[1]) + 0.5) / shots - 0.5
            tile = (tile - response.slopes[0] * time) / (1 + response.slopes[1] * time)
        tile *= signs[rows, None] / gains[rows]
        for j, cuts in enumerate(thresholds[rows].T):
            counts[rows, j] += np.count_nonzero(tile > cuts[:, None], axis=1)
    return counts


def _compute_count_p_value(
    counts: Floats, predict_cdf: Callable[[Floats], Floats], shifts: Floats
) -> float:
    """Test `counts` (patterns, 3) by their deviance, minimized over the errors of the thresholds.

    Args:
        counts: Effective counts of wrong, abstained and correct shots.
        predict_cdf: Maps shifts (patterns, 2) of the thresholds to the probabilities below them.
        shifts: The shifts per standard deviation of each independent source of error.

    Returns:
        A p-value that is uniform if the model is right and some expected counts are large.
    """
    shots, errors = counts[0].sum(), np.linalg.norm(shifts, axis=2)

    def predict_counts(shift: Floats) -> Floats:
        return shots * np.diff(predict_cdf(shift), prepend=0, append=1).clip(1e-100)

    # Binomial tails at the most favourable thresholds detect gross errors in cells of any size.
    below = counts.cumsum(axis=1)[:, :2].clip(max=shots)
    too_many = statistics.compute_upper_tail(below, shots, predict_cdf(REJECTION_Z * errors))
    too_few = statistics.compute_upper_tail(
        shots - below, shots, 1 - predict_cdf(-REJECTION_Z * errors)
    )
    tail_p_value = statistics.combine_p_values(np.array([too_many, too_few]))

    # Small cells are pooled across patterns into group 0. The largest cell of a pattern without
    # two large cells joins group 1, and every other cell forms its own group.
    expected = predict_counts(0 * errors)
    is_large = expected >= MIN_EXPECTED_COUNT
    is_large &= is_large.sum(axis=1, keepdims=True) > 1
    is_largest = np.arange(3) == expected.argmax(axis=1, keepdims=True)
    groups = np.where(is_large, 1 + is_large.cumsum().reshape(-1, 3), is_largest).ravel()

    def pool_cells(values: Floats) -> Floats:
        return np.bincount(groups, values.ravel(), minlength=2)

    is_used = pool_cells(expected) >= MIN_EXPECTED_COUNT
    is_used[1] &= is_used[0]
    dof = is_large.sum() - is_large.any(axis=1).sum() + is_used[0]
    if not dof:
        return tail_p_value

    # Fisher scoring for the sources of error, which have unit normal priors.
    observed, sources, deviance = pool_cells(counts)[is_used], np.zeros(shifts.shape[2]), math.inf
    for _ in range(6):
        shift, step = shifts @ sources, 0.01 * errors
        means = pool_cells(predict_counts(shift))[is_used]
        residuals = compute_deviance_residuals(observed, means)
        deviance = min(deviance, float(residuals @ residuals + sources @ sources))
        densities = (predict_cdf(shift + step) - predict_cdf(shift - step)) / (2 * step)
        by_source = shots * np.diff(densities[..., None] * shifts, axis=1, prepend=0, append=0)
        jacobian = np.column_stack([pool_cells(c)[is_used] for c in by_source.transpose(2, 0, 1)])
        jacobian /= np.sqrt(means)[:, None]
        hessian = jacobian.T @ jacobian + np.eye(len(sources))
        sources = sources + np.linalg.lstsq(hessian, jacobian.T @ residuals - sources)[0]
    return combine_with_tail_test(float(chdtrc(dof, deviance)), tail_p_value)
