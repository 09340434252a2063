"""The fit of a linear phase sweep to the modulation of a trace's mean and variance."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from cvperceptron.lab.measured.stationarity import TILE_SIZE, Samples
from cvperceptron.lab.measured.traces import validate_volts
from cvperceptron.lab.tomography import moments
from cvperceptron.lab.tomography.moments import MomentFit
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

MIN_SAMPLES = 100
MAX_BLOCK_COUNT = 2**16
MIN_BLOCKS_PER_TURN = 16
"""With `MAX_BLOCK_COUNT`, this limits a sweep to 4,096 turns."""
MIN_GAIN = 14
"""Noise exceeds this log-likelihood gain plus ln(samples) with a probability below 1e-3."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """A linear sweep, phase = `rate` × time + `offset`, as `fit_sweep` returns it.

    A trace determines neither the direction nor the origin of the phase. The rate is taken as
    positive. The phase is 0 at the smallest variance or, if the variance is constant, at the
    largest mean.

    Attributes:
        rate: Radians per unit of time.
        offset: The phase at time 0, in radians.
        rate_error: The standard error of `rate`.
        times: The time of each sample.
    """

    rate: float
    offset: float
    rate_error: float
    times: Floats = field(repr=False)

    @property
    def phases(self) -> Floats:
        """The phase of each sample, in radians."""
        phases = self.rate * self.times
        phases += self.offset
        return phases

    @property
    def duration(self) -> float:
        """The time from the first sample to the last."""
        return float(self.times[-1] - self.times[0])


class _Blocks(NamedTuple):
    """The count, and the sums of time, value and squared value, in equal intervals of time."""

    sums: Floats

    def merge(self, block_count: int) -> _Blocks:
        """Return between `block_count` and twice as many blocks, if there are enough."""
        length = max(self.sums.shape[1] // block_count, 1)
        return _Blocks(np.add.reduceat(self.sums, np.arange(0, self.sums.shape[1], length), axis=1))

    def fit_moments(self, span: float) -> MomentFit:
        """Fit the moments for a sweep over `span` radians, whose phase is 0 at its centre."""
        counts, *totals = self.sums[:, self.sums[0] > 0]
        times, means, squares = totals / counts
        return moments.fit_moments(span * times, means, (squares - means**2).clip(0), counts)


def fit_sweep(volts: ArrayLike, times: ArrayLike | None = None) -> Sweep:
    """Fit the rate and the offset of a linear phase sweep to a homodyne trace.

    Args:
        volts: The samples, with shape (samples,), in any unit.
        times: Their increasing times, in any unit; by default the sample indices.

    Returns:
        The sweep, which `reconstruct_state` accepts as its `phases`.

    Raises:
        ValueError: If neither the mean nor the variance is significantly modulated, if there are
            fewer than 100 samples, or if `times` does not increase.

    Examples:
        >>> phases = 0.002 * np.arange(20_000)
        >>> widths = np.sqrt(np.cos(phases) ** 2 / 3 + 3 * np.sin(phases) ** 2)
        >>> round(cvp.lab.fit_sweep(np.random.default_rng(0).normal(0, widths)).rate, 5)
        0.002
    """
    samples = validate_trace("volts", volts)
    if times is None:
        times = np.arange(len(samples), dtype=float)
    times = checks.validate_array("times", times, ndim=1)
    if len(times) != len(samples):
        raise ValueError(
            f"times must have one entry per sample ({len(samples):,}), got {len(times):,}"
        )
    is_ordered = times[1:] >= times[:-1]
    if not is_ordered.all() or times[0] == times[-1]:
        index = int(is_ordered.argmin()) + 1
        raise ValueError(
            f"times must increase, got {times[index]:g} after {times[index - 1]:g} at index "
            f"{index}; pass one continuous sweep"
        )
    if (result := _search_sweep(samples, times, _sum_blocks(samples, times))) is None:
        raise ValueError(
            "no phase sweep is detected: neither the mean nor the variance of volts is "
            "significantly periodic; for a state that is independent of the phase, such as a Fock "
            "state, use phases=None (--phase-averaged), and otherwise record the phases"
        )
    return result[0]


def validate_trace(name: str, values: ArrayLike) -> Samples:
    """Return a vector of at least `MIN_SAMPLES` finite numbers that are not all equal."""
    samples = validate_volts(name, values)
    if samples.ndim != 1 or len(samples) < MIN_SAMPLES:
        raise ValueError(
            f"{name} must be a vector of at least {MIN_SAMPLES} samples, got shape {samples.shape}"
        )
    if samples.min() == samples.max():
        raise ValueError(f"{name} has zero variance: it is constant, or every sample is clipped")
    return samples


def describe_sweep(samples: Samples) -> str | None:
    """Describe the modulation if a trace is a phase sweep of a squeezed or displaced state."""
    if len(samples) < 5 * MIN_SAMPLES or samples.min() == samples.max():
        return None
    times = np.arange(len(samples), dtype=float)
    blocks = _sum_blocks(samples, times)
    # The amplitudes of the strongest periodic terms, in units of the trace's width and variance.
    mean_amplitude, square_amplitude = _compute_spectra(blocks).max(axis=1) * 2 / len(samples)
    if mean_amplitude < 0.8 and square_amplitude < 0.25:
        return None
    if (result := _search_sweep(samples, times, blocks)) is None:
        return None
    sweep, fit, stride = result
    span, (smallest, largest) = sweep.rate * sweep.duration, fit.variance_range
    if span > 0.8 * math.pi and largest > 2 * smallest:
        decibels = 10 * math.log10(largest / max(smallest, largest / 400))
        return f"its variance oscillates by {decibels:.1f} dB"
    # A random walk resembles a few turns of a sinusoid, but leaves correlated residuals.
    amplitude = math.hypot(*fit.mean[1:]) / math.sqrt(fit.variance[0])
    if span > 1.5 * math.pi and amplitude > 1 and stride < len(samples) / 500:
        return f"its mean oscillates by ±{amplitude:.1f} standard deviations"
    return None


def _standardize_values(samples: Samples, values: Samples) -> Floats:
    """Return `values` in units of the spread of `samples`, with outliers limited."""
    subsample = samples[:: len(samples) // 4096 | 1].astype(float)
    return ((values - subsample.mean()) / (subsample.std() or 1.0)).clip(-8, 8)


def _sum_blocks(samples: Samples, times: Floats) -> _Blocks:
    """Sum the standardised samples in equal intervals of a time that runs from -1/2 to 1/2."""
    block_count = min(len(samples), MAX_BLOCK_COUNT)
    sums = np.zeros((4, block_count))
    for start in range(0, len(samples), TILE_SIZE):
        tile = slice(start, start + TILE_SIZE)
        fractions = (times[tile] - times[0]) / (times[-1] - times[0])
        indices = (fractions * block_count).astype(np.intp).clip(max=block_count - 1)
        values = _standardize_values(samples, samples[tile])
        for total, weights in zip(sums, (None, fractions - 0.5, values, values**2), strict=True):
            total += np.bincount(indices, weights, block_count)
    return _Blocks(sums)


def _compute_spectra(blocks: _Blocks) -> Floats:
    """Return the Fourier amplitudes of the values and of their squares, at 4 points per cycle."""
    counts, sums = blocks.sums[0], blocks.sums[2:]
    centred = sums - np.outer(sums.sum(axis=1) / counts.sum(), counts)
    return np.abs(np.fft.rfft(centred, 4 * len(counts)))


def _search_sweep(
    samples: Samples, times: Floats, blocks: _Blocks
) -> tuple[Sweep, MomentFit, int] | None:
    """Return the best sweep, its moments and the decorrelation stride; None if insignificant."""

    def compute_gain(span: float, resolution: float) -> float:
        return blocks.merge(int(max(256, 12 * resolution))).fit_moments(span).gain

    # A turn is one cycle of the mean and two of the squares. Short sweeps have no clear peak.
    max_index = 4 * blocks.sums.shape[1] // MIN_BLOCKS_PER_TURN
    mean_spectrum, square_spectrum = _compute_spectra(blocks)
    peaks = mean_spectrum[:max_index].argmax() / 4, square_spectrum[: 2 * max_index].argmax() / 8
    spans = math.tau * np.array([*peaks, *np.arange(0.3, 2.1, 0.1)]).clip(0.3)
    start = max(spans, key=lambda span: compute_gain(span, span))
    optimum = minimize_scalar(
        lambda span: -compute_gain(span, start),
        bounds=(max(start - 1.2, 1.0), start + 1.2),
        options={"xatol": 1e-4},
    )
    span = float(optimum.x)
    fit = blocks.merge(int(max(256, 12 * start))).fit_moments(span)

    centre, duration = (times[0] + times[-1]) / 2, times[-1] - times[0]
    head = slice(moments.MAX_DIAGNOSTIC_SAMPLES)
    phases = span * (times[head] - centre) / duration
    stride = moments.find_stride(
        fit.standardize_residuals(phases, _standardize_values(samples, samples[head]))[0]
    )
    # For an exponential autocorrelation, the integrated time is 0.8 strides.
    if fit.gain / stride < MIN_GAIN + math.log(len(samples) / stride):
        return None
    step = 0.05
    neighbours = compute_gain(span - step, start) + compute_gain(span + step, start)
    curvature = max((2 * fit.gain - neighbours) / step**2, 1.0)
    offset = -_find_phase_origin(fit, len(samples) / stride) - span * centre / duration
    error = math.sqrt(stride / curvature)
    sweep = Sweep(float(span / duration), float(offset % math.tau), float(error / duration), times)
    return sweep, fit, stride


def _find_phase_origin(fit: MomentFit, sample_count: float) -> float:
    """Return the phase of the smallest variance, or of the largest mean if that is isotropic."""
    mean_angle = math.atan2(fit.mean[2], fit.mean[1])
    # Each harmonic coefficient of the variance has a relative standard error of 2 / √N.
    if math.hypot(*fit.variance[1:]) < 8 * fit.variance[0] / math.sqrt(sample_count):
        return mean_angle
    angle = math.atan2(-fit.variance[2], -fit.variance[1]) / 2
    return angle if math.cos(angle - mean_angle) >= 0 else angle + math.pi
