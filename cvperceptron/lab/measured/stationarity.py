"""Autocorrelation, linear drift and random wander within voltage traces.

The slopes of each trace's level and width give the linear drift. After it is subtracted,
autocorrelation and wander are read from the normalized Allan variance. With S and S' the sums over
two adjacent blocks of b samples,

    T(b) = ⟨(S - S')²⟩ / (2 b variance)

is 1 for independent samples. For correlated samples it rises to τ, the integrated autocorrelation
time. Wander makes it rise again at the longest blocks, or scatters the slopes. This is evaluated
for the deviations from each trace's mean (the level), and for their squares (the width).

Nothing here depends on a model of the perceptron, so a wrong model is never reported as drift.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from cvperceptron.lab.measured.likelihood import compute_covariance
from cvperceptron.support.types import Floats

FALSE_POSITIVE_RATE = 1e-3
"""The probability that one diagnostic test rejects ideal data."""
TILE_SIZE = 2**16
BLOCK_TEST_COUNT = 50
"""Bonferroni factor for the tests at all block lengths."""
MIN_SHOTS_FOR_SLOPE = 16

type Samples = NDArray[np.integer | np.floating]


class RandomWalk(NamedTuple):
    """Random excursion within one trace, as detected (0 if insignificant) and as an upper bound."""

    detected: float = 0.0
    upper_bound: float = math.inf


class LinearDrift(NamedTuple):
    """Change of the offset (in volts) and of the relative gain, with its 2 × 2 covariance."""

    values: Floats
    covariance: Floats
    is_significant: bool = False


NO_DRIFT = LinearDrift(np.zeros(2), np.zeros((2, 2)))


class StationarityStatistics(NamedTuple):
    """τ, the wander of level and width in units of the width, and the drift within one trace."""

    tau: float
    level_walk: RandomWalk
    width_walk: RandomWalk
    drift: LinearDrift


def iterate_tiles(volts: Samples) -> Iterator[tuple[slice, slice]]:
    """Yield the row and column slices of cache-sized tiles that cover `volts`."""
    row_count, column_count = volts.shape
    height = max(TILE_SIZE // column_count, 1)
    for top in range(0, row_count, height):
        for left in range(0, column_count, TILE_SIZE):
            yield slice(top, top + height), slice(left, left + TILE_SIZE)


def compute_stationarity(
    volts: Samples, means: Floats, levels: Floats, min_tau: float = 1.0
) -> tuple[Floats, StationarityStatistics]:
    """Return each row's standard deviation, and pooled statistics; `levels` is means - offset."""
    row_count, shots = volts.shape
    # Blocks of up to 2^depth samples are summed tile by tile, which leaves at least 128 per trace.
    depth = min(max(shots.bit_length() - 8, 0), 12)
    differences, powers = np.zeros((depth, 2, row_count)), np.zeros((2, row_count))
    block_sums = np.empty((2, row_count, shots >> depth))
    for rows, columns in iterate_tiles(volts):
        sums = np.empty((2, *volts[rows, columns].shape))
        np.subtract(volts[rows, columns], means[rows, None], out=sums[0])
        np.square(sums[0], out=sums[1])
        powers[:, rows] += np.vecdot(sums, sums)
        for total in differences[..., rows]:
            total += _sum_squared_differences(sums)
            sums = sums[..., :-1:2] + sums[..., 1::2]
        block_sums[:, rows, columns.start >> depth : columns.stop >> depth] = sums

    variances = np.array([powers[0], powers[1] - powers[0] ** 2 / shots]) / max(shots - 1, 1)
    varies, widths = variances[1] > 1e-9 * variances[0] ** 2, np.sqrt(variances[0])
    if shots < 4 or not varies.any():
        return widths, StationarityStatistics(min_tau, RandomWalk(), RandomWalk(), NO_DRIFT)
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=varies) / varies.sum()
    # The relative spread of the squares. The relative width changes half as much as they do.
    width_unit = math.sqrt(np.mean(variances[1, varies] / variances[0, varies] ** 2)) / 2

    time = (np.arange(shots >> depth) - ((shots >> depth) - 1) / 2) * 2**depth / shots
    time_norm = time @ time * 2**depth
    slopes = (block_sums @ time)[:, varies] / time_norm
    slopes[1] /= 2 * variances[0, varies]
    # A clipped trace understates its noise, so no trace gets a larger weight than the median one.
    typical_width = float(np.median(widths[varies]))
    noise = np.array([widths[varies].clip(typical_width), np.full(varies.sum(), width_unit)])
    drift = NO_DRIFT
    if has_slope := shots >= MIN_SHOTS_FOR_SLOPE:
        offset_change, gain_change = _fit_linear_drift(slopes, noise, levels[varies]).values
        # Drift moves only the unclipped samples, whose fraction is about this ratio of variances.
        response = (widths / typical_width).clip(max=1) ** 2
        level_trend = np.outer((offset_change + gain_change * levels) * response, time)
        block_sums[0] -= 2**depth * level_trend
        block_sums[1] -= 2**depth * (level_trend**2 + 2 * gain_change * np.outer(widths**2, time))

    (level_tau, level_walk), (square_tau, square_walk) = (
        _estimate_tau_and_walk(block_sums[k], differences[:, k], weights[k], shots, min_tau)
        for k in range(2)
    )
    tau = max(level_tau, square_tau)
    if has_slope:
        walk_sizes = np.array([[level_walk.detected], [square_walk.detected]])
        errors = noise * np.sqrt(tau / time_norm + walk_sizes**2)
        drift = _fit_linear_drift(slopes, errors, levels[varies])
    width_walk = RandomWalk(*(value * width_unit for value in square_walk))
    return widths, StationarityStatistics(tau, level_walk, width_walk, drift)


def _fit_linear_drift(slopes: Floats, errors: Floats, levels: Floats) -> LinearDrift:
    """Fit level slope = A + B × level and relative width slope = B to `slopes` (2, traces)."""
    unit = errors[0].min()  # makes the first column dimensionless
    design: Floats = np.zeros((2, len(levels), 2))
    design[0, :, 0], design[0, :, 1], design[1, :, 1] = unit, levels, 1
    design = (design / errors[..., None]).reshape(-1, 2)
    scale = np.array([unit, 1])
    values = np.linalg.lstsq(design, (slopes / errors).ravel())[0]
    is_significant = np.sum((design @ values) ** 2) > chdtri(2, FALSE_POSITIVE_RATE / 2)
    covariance = compute_covariance(design) * np.outer(scale, scale)
    return LinearDrift(values * scale, covariance, bool(is_significant))


def _sum_squared_differences(sums: Floats) -> Floats:
    """Return Σ (S - S')² over disjoint pairs of neighbours along the last axis."""
    difference = sums[..., :-1:2] - sums[..., 1::2]
    return np.vecdot(difference, difference)


def _iterate_allan_variances(
    block_sums: Floats, differences: Floats, weights: Floats, shots: int
) -> Iterator[tuple[int, int, float]]:
    """Yield (b, pairs, T(b)) for b = 1, 2, 4, ..., then for blocks that divide a trace evenly."""
    for exponent, total in enumerate(differences):
        block, pair_count = 2**exponent, shots >> (exponent + 1)
        yield block, pair_count, total @ weights / (2 * block * pair_count)
    row_count, sum_count = block_sums.shape
    for pair_count in [sum_count // 2, *2 ** np.arange(sum_count.bit_length() - 3, -1, -1)]:
        length = sum_count // (2 * pair_count)
        sums = block_sums[:, : 2 * pair_count * length].reshape(row_count, -1, length).sum(axis=2)
        block = int(length) << len(differences)
        yield block, pair_count, _sum_squared_differences(sums) @ weights / (2 * block * pair_count)


def _estimate_tau_and_walk(
    block_sums: Floats, differences: Floats, weights: Floats, shots: int, tau: float
) -> tuple[float, RandomWalk]:
    """Estimate τ from short blocks, and the wander from long blocks and from the slopes."""
    # `weights` turns a sum over traces into a mean in units of each trace's variance.
    trace_count, excursion = int(np.count_nonzero(weights)), 0.0

    def is_significant(ratio: float, dof: float) -> bool:
        return ratio > tau * chdtri(dof, FALSE_POSITIVE_RATE / BLOCK_TEST_COUNT) / dof

    for block, pairs, ratio in _iterate_allan_variances(block_sums, differences, weights, shots):
        dof = trace_count * pairs
        if 16 * block <= shots and dof >= 32:
            if is_significant(ratio, dof) or (tau > 1 and block <= 16 * tau):
                # T(b) underestimates τ by a fraction τ/b. Add its standard error as a margin.
                tau = max(tau, min(ratio * (1 + ratio / block) * (1 + math.sqrt(2 / dof)), shots))
        elif is_significant(ratio, dof):
            # A random walk with variance D per sample has T - τ = D b² / 3.
            excursion = max(excursion, math.sqrt(3 * (ratio - tau) * shots) / block)

    # Without wander, each normalized slope is normal with variance τ / trace_count.
    time = np.linspace(-1, 1, block_sums.shape[1])
    slopes = block_sums @ time * np.sqrt(weights / (time @ time * 2 ** len(differences)))
    excess = max(float(slopes @ slopes) - tau, 0)
    if is_significant(excess + tau, trace_count):
        excursion = max(excursion, math.sqrt(12 * excess / shots))
    upper_bound = math.sqrt(12 * (excess + 2 * tau * math.sqrt(2 / trace_count)) / shots)
    return float(tau), RandomWalk(excursion, max(excursion, upper_bound))
