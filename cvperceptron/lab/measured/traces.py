"""Reduction of voltage traces to histograms, with detection of clipping and quantization.

The fit uses only the histograms, so its cost is independent of the shot count. The end bins are
unbounded, which treats clipped samples as censored, and bin edges lie between digitiser levels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtrc

from cvperceptron.lab.measured.stationarity import (
    FALSE_POSITIVE_RATE,
    TILE_SIZE,
    Samples,
    StationarityStatistics,
    compute_stationarity,
    iterate_tiles,
)
from cvperceptron.support.types import Floats

BIN_COUNT, BINS_PER_WIDTH = 40, 3
"""Bins of a third of a standard deviation lose 2% of the Fisher information on the width."""
OVERRANGE = 1e30
"""Oscilloscopes mark an out-of-range sample with a value above this, such as 9.9e37."""
OUTLIER_PROBABILITY = 1e-9
"""Added to every bin's probability, so that one outlier cannot dominate the likelihood."""

type Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Traces:
    """Summary of voltage traces of equal length. Each array has one row per trace.

    Attributes:
        name: The name of the traces in messages.
        shots: Samples per trace.
        means: Mean of each trace, in volts.
        widths: Standard deviation of each trace, in volts.
        edges: The `BIN_COUNT - 1` voltages between bins; ±inf outside the recorded range.
        counts: Samples in each bin.
        rails: Lower and upper clipping voltage; -inf and inf where the trace is not clipped.
        clipped_count: Total number of samples at a rail.
        step: Quantization step of the digitiser, or 0 if none is detected.
        stationarity: Autocorrelation, wander and drift.
    """

    name: str
    shots: int
    means: Floats
    widths: Floats
    edges: Floats
    counts: Counts
    rails: Floats
    clipped_count: int
    step: float
    stationarity: StationarityStatistics

    @property
    def width(self) -> float:
        """The root mean square of `widths`."""
        return float(np.sqrt(np.mean(self.widths**2)))

    @property
    def effective_shots(self) -> float:
        """The effective sample size of one trace, shots / τ."""
        return self.shots / self.stationarity.tau

    @property
    def effective_counts(self) -> Floats:
        """The bin counts divided by τ."""
        return self.counts / self.stationarity.tau

    def compute_expected_counts(self, cdf: Floats) -> Floats:
        """Return the expected `effective_counts`, given the distribution function at `edges`."""
        probabilities = np.diff(cdf, prepend=0, append=1).clip(0) + OUTLIER_PROBABILITY
        return probabilities * self.effective_shots

    def get_notes(self) -> list[str]:
        """Return the messages on clipping and autocorrelation."""
        notes = []
        if self.clipped_count:
            notes.append(
                f"Clipping: {self.clipped_count:,} samples of {self.name} "
                f"({self.clipped_count / self.counts.sum():.2%}) are at the limit of the range, "
                "and are treated as censored."
            )
        if (tau := self.stationarity.tau) > 1:
            notes.append(
                f"Correlated samples: {self.name} has an autocorrelation time of {tau:.3g} samples."
            )
        return notes


def validate_volts(name: str, volts: ArrayLike) -> Samples:
    """Return `volts` as an array of finite real numbers, without copying integer codes."""
    try:
        array = np.asarray(volts)
    except ValueError:
        raise ValueError(f"{name} must have the same number of shots in each trace") from None
    if array.dtype.kind not in "iuf" or not array.size or array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be a vector or matrix of real numbers, got shape {array.shape} "
            f"and dtype {array.dtype}"
        )
    for value in (float(array.min()), float(array.max())):
        if not abs(value) < OVERRANGE:
            raise ValueError(
                f"{name} must contain finite voltages, got {value:g}; if that value marks "
                "out-of-range samples, replace it with the limit of the range"
            )
    return array


def summarize_traces(
    name: str,
    volts: Samples,
    *,
    offset: float | None = None,
    default_width: float = 0.0,
    default_tau: float = 1.0,
) -> Traces:
    """Reduce `volts` (traces, shots); the defaults apply to traces too short to estimate them."""
    row_count, shots = volts.shape
    extrema = np.column_stack([volts.min(axis=1), volts.max(axis=1)]).astype(float)
    means = volts.mean(axis=1, dtype=float).clip(*extrema.T)
    levels = np.zeros(row_count) if offset is None else means - offset
    min_tau = min(default_tau, shots) if shots < 64 * default_tau else 1.0
    widths, stationarity = compute_stationarity(volts, means, levels, min_tau)
    width = float(np.median(widths[widths > 0])) if widths.any() else 0.0
    if not (width := max(width, default_width if shots < 10 else 0)):
        raise ValueError(f"{name} has zero variance: it is constant, or every sample is clipped")

    reference_level, step = estimate_quantization(volts, extrema)
    bin_width = width / BINS_PER_WIDTH
    bin_width = step * max(round(bin_width / step), 1) if step else bin_width
    origin = reference_level + (step or bin_width) / 2
    starts = origin + bin_width * (np.rint((means - origin) / bin_width) - BIN_COUNT // 2)
    counts = np.zeros((row_count, BIN_COUNT), np.int64)
    at_extrema, near_extrema = np.zeros((2, row_count, 2), np.int64)
    for rows, columns in iterate_tiles(volts):
        tile = volts[rows, columns].astype(float, copy=False)
        bins = ((tile - starts[rows, None]) / bin_width).clip(0, BIN_COUNT - 1).astype(np.intp)
        bins += BIN_COUNT * np.arange(len(tile))[:, None]
        tile_counts = np.bincount(bins.ravel(), minlength=len(tile) * BIN_COUNT)
        counts[rows] += tile_counts.reshape(-1, BIN_COUNT)
        for total, distance in ((at_extrema, 0), (near_extrema, 1.5 * step)):
            total[rows, 0] += np.count_nonzero(tile <= extrema[rows, :1] + distance, axis=1)
            total[rows, 1] += np.count_nonzero(tile >= extrema[rows, 1:] - distance, axis=1)

    is_clipped, global_extrema = _detect_clipping(extrema, at_extrema, near_extrema - at_extrema)
    rails = np.where(is_clipped, extrema, [-np.inf, np.inf])
    # The global extrema are always censored: little is lost, and mild clipping is undetectable.
    low, high = np.where(is_clipped, extrema, global_extrema).T[..., None]
    edges = starts[:, None] + bin_width * np.arange(1, BIN_COUNT)
    edges = np.where(edges <= low, -np.inf, np.where(edges >= high, np.inf, edges))
    counts = _merge_censored_bins(counts, edges)
    clipped_count = int(np.minimum((at_extrema * is_clipped).sum(axis=1), shots).sum())
    return Traces(
        name, shots, means, widths, edges, counts, rails, clipped_count, step, stationarity
    )


def estimate_quantization(volts: Samples, extrema: Floats) -> tuple[float, float]:
    """Return one digitiser level and the quantization step, which is 0 if values do not repeat."""
    rows = slice(None, None, -(-len(volts) // 256))
    subsample = volts[rows, :: -(-volts[rows].size // TILE_SIZE)].astype(float)
    levels, repeats = np.unique(subsample, return_counts=True)
    # A rail need not be a level, but the extremum of one trace may be a level inside another.
    interior = subsample[(subsample > extrema[rows, :1]) & (subsample < extrema[rows, 1:])]
    is_level = np.isin(levels, interior) | (len(levels) < 8) | (volts.shape[1] < 10)
    if is_level.sum() < 2 or is_level.sum() > 0.9 * repeats[is_level].sum():
        return float(extrema.min()), 0.0
    gaps = np.diff(levels[is_level])
    # Levels that were rounded for printing are unevenly spaced, so average many gaps.
    typical_gap = np.quantile(gaps, 0.3, method="lower")
    step = gaps[(gaps > typical_gap / 2) & (gaps < 1.5 * typical_gap)].mean()
    return float(levels[is_level][repeats[is_level].argmax()]), float(step)


def _detect_clipping(
    extrema: Floats, at_extrema: Counts, at_adjacent_level: Counts
) -> tuple[NDArray[np.bool_], Floats]:
    """Flag extrema with more samples than the adjacent level, and return the global extrema."""

    def has_excess(outer: Counts, inner: Counts) -> NDArray[np.bool_]:
        return bdtrc(outer - 1, outer + inner, 0.5) < FALSE_POSITIVE_RATE / np.size(outer)

    # Traces that reach the global extrema are also tested jointly.
    global_extrema = np.array([extrema.min(), extrema.max()])
    is_global = extrema == global_extrema
    jointly = has_excess(*((n * is_global).sum(axis=0) for n in (at_extrema, at_adjacent_level)))
    # A trace that stays at one rail has both extrema there.
    separately = has_excess(at_extrema, at_adjacent_level) & (extrema[:, :1] < extrema[:, 1:])
    return separately | (is_global & jointly), global_extrema


def _merge_censored_bins(counts: Counts, edges: Floats) -> Counts:
    """Merge every bin beyond an infinite edge into its inner neighbour."""
    shots = counts.sum(axis=1, keepdims=True)
    cumulative = np.where(
        edges == -np.inf, 0, np.where(edges == np.inf, shots, counts.cumsum(1)[:, :-1])
    )
    return np.diff(cumulative, prepend=0, append=shots)
