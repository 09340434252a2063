"""The mean and the variance of a trace as functions of the phase, and diagnostics built on them.

For every state the mean is a first harmonic of the phase, and the variance a second harmonic. The
Gaussian likelihood of that model is used as a quasi-likelihood: it needs no Gaussian state.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from cvperceptron.lab.measured.stationarity import Samples
from cvperceptron.support.types import Floats

MAX_DIAGNOSTIC_SAMPLES = 2**15
MAX_CORRELATION = 0.08
"""Samples count as independent below this correlation, which widens an error by at most 8%."""
SEGMENT_COUNT = 8


class MomentFit(NamedTuple):
    """Coefficients of 1, cos and sin: of θ for the `mean`, and of 2θ for the `variance`.

    Attributes:
        mean: Shape (3,).
        variance: Shape (3,).
        gain: The increase of the log-likelihood over a constant mean and variance.
    """

    mean: Floats
    variance: Floats
    gain: float

    @property
    def variance_range(self) -> tuple[float, float]:
        """The smallest and the largest variance over all phases."""
        amplitude = math.hypot(*self.variance[1:])
        return float(self.variance[0] - amplitude), float(self.variance[0] + amplitude)

    def standardize_residuals(self, phases: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the standardised residuals of `values`, and the variance of each."""
        first, second = _build_designs(phases)
        variances = _evaluate_variances(self.variance, second)
        return (values - self.mean @ first) / np.sqrt(variances), variances


def _build_designs(phases: Floats) -> tuple[Floats, Floats]:
    """Return (1, cos θ, sin θ) and (1, cos 2θ, sin 2θ), each with shape (3, samples)."""
    ones, cos, sin = np.ones(len(phases)), np.cos(phases), np.sin(phases)
    return np.array([ones, cos, sin]), np.array([ones, cos * cos - sin * sin, 2 * sin * cos])


def _evaluate_variances(coefficients: Floats, design: Floats) -> Floats:
    """Return the variance at each phase, limited to 23 dB below its average."""
    variances = coefficients @ design
    return variances.clip(max(0.005 * variances.mean(), 1e-300))


def fit_moments(
    phases: Floats, means: Floats, spreads: Floats | float = 0.0, counts: Floats | None = None
) -> MomentFit:
    """Fit samples, or blocks of `counts` samples with these `means` and variances `spreads`."""
    counts = np.ones(len(means)) if counts is None else counts
    first, second = _build_designs(phases)
    total_variance = np.average(
        spreads + (means - np.average(means, weights=counts)) ** 2, weights=counts
    )

    def solve_least_squares(design: Floats, weights: Floats, targets: Floats) -> Floats:
        weighted = design * weights
        return np.linalg.lstsq(weighted @ design.T, weighted @ targets, rcond=1e-10)[0]

    variances = np.ones(len(means))
    for _ in range(3):
        mean = solve_least_squares(first, counts / variances, means)
        squares = spreads + (means - mean @ first) ** 2
        # Limited weights keep a poor first estimate of the smallest variance from dominating.
        variance = solve_least_squares(
            second, counts / variances.clip(variances.mean() / 8) ** 2, squares
        )
        variances = _evaluate_variances(variance, second)
    gain = counts @ (1 - squares / variances - np.log(variances / total_variance)) / 2
    return MomentFit(mean, variance, float(gain))


def select_subsample(values: Samples, max_count: int = MAX_DIAGNOSTIC_SAMPLES) -> Floats:
    """Return at most `max_count` values in order, spread over the trace without a fixed stride."""
    return values[get_subsample_indices(len(values), max_count)].astype(float)


def get_subsample_indices(sample_count: int, max_count: int) -> np.ndarray:
    """Return one index in each of `max_count` equal blocks, so that no periodic phase is missed."""
    if sample_count <= max_count:
        return np.arange(sample_count)
    bounds = np.arange(max_count + 1) * sample_count // max_count
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def compute_autocorrelation(residuals: Floats) -> Floats:
    """Return the autocorrelation of `residuals` at lags from 0 to a quarter of their length."""
    size = 1 << (5 * len(residuals) // 4).bit_length()
    power = np.abs(np.fft.rfft(residuals, size)) ** 2
    sums = np.fft.irfft(power)[: len(residuals) // 4 + 1]
    return sums / max(sums[0], 1e-300)


def find_stride(residuals: Floats) -> int:
    """Return the smallest stride at which standardised `residuals` are uncorrelated."""
    correlations = np.abs(compute_autocorrelation(residuals.clip(-5, 5)))
    strides = np.arange(1, len(correlations) // 3)
    # Bartlett's formula for the standard error beyond the correlated lags.
    errors = np.sqrt((2 * np.cumsum(correlations**2)[strides - 1] - 1) / len(residuals))
    is_valid = correlations[strides] < MAX_CORRELATION
    is_valid[:1] |= correlations[1] < 3.5 * errors[:1]
    for multiple in (2, 3):  # A band-pass filter has zero crossings before it decays.
        is_valid &= correlations[multiple * strides] < np.maximum(MAX_CORRELATION, 3.5 * errors)
    return int(strides[is_valid.argmax()]) if is_valid.any() else len(residuals)


def assess_stationarity(fit: MomentFit, phases: Floats, values: Floats) -> float:
    """Return the p-value of a score test that all parts of the trace share the moments of `fit`."""
    residuals, variances = fit.standardize_residuals(phases, values)
    residuals = residuals.clip(-5, 5)
    first, second = _build_designs(phases)
    statistic, dof = 0.0, 0
    for design, scores in (
        (first / np.sqrt(variances), residuals),
        (second / variances, residuals**2 - 1),
    ):
        # The local squares follow a phase-dependent kurtosis, and their mean bounds them below.
        noise = np.maximum(scores**2, np.mean(scores**2))
        for indices in np.array_split(np.arange(len(values)), SEGMENT_COUNT):
            part = design[:, indices]
            score, covariance = part @ scores[indices], (part * noise[indices]) @ part.T
            solution, _, rank, _ = np.linalg.lstsq(covariance, score, rcond=1e-8)
            statistic, dof = statistic + float(score @ solution), dof + int(rank)
    return float(chdtrc(dof, statistic))
