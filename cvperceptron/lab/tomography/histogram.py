"""Reduction of homodyne samples to a histogram over phase and quadrature.

Later steps read only the histogram, so their cost is independent of the sample count. Binning adds
no bias, because the measurement operators are integrated over the same bins.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvperceptron.lab.measured.stationarity import TILE_SIZE, Samples
from cvperceptron.lab.measured.traces import estimate_quantization
from cvperceptron.support.types import Floats

PHASE_GRID_SIZE = 2**14
"""Phases are rounded to this many values per turn, which changes them by at most 2e-4 rad."""
MAX_QUADRATURE = 14.0
"""The largest |bin edge| at hbar = 1. No state within the maximum cutoff extends beyond it."""
MAX_QUADRATURE_BINS = 320
SAMPLE_COUNT_THRESHOLDS = (20_000, 300_000)
"""The bins get finer above each of these sample counts."""


class VoltageScale(NamedTuple):
    """The response volts = gain × q + offset at hbar = 1, with the standard errors of its terms.

    Attributes:
        gain: Volts per unit of q.
        offset: The voltage at q = 0.
        log_gain_error: The standard error of ln(gain).
        offset_error: The standard error of `offset`, in units of q.
    """

    gain: float
    offset: float = 0.0
    log_gain_error: float = 0.0
    offset_error: float = 0.0


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts of samples in the occupied phase bins (rows) and the quadrature bins (columns).

    Attributes:
        counts: Shape (rows, columns).
        edges: The `columns - 1` quadratures between bins, at hbar = 1. The end bins are unbounded,
            which treats clipped samples as censored.
        grid_counts: The number of samples at each of the `PHASE_GRID_SIZE` rounded phases.
        grid_rows: The row of each rounded phase; arbitrary where there is no sample.
        mean_times: The mean position in the recording of each row's samples, from -1/2 to 1/2.
        is_phase_averaged: Whether the phases are unknown and uniform, so that there is one row.
    """

    counts: Floats
    edges: Floats
    grid_counts: Floats
    grid_rows: np.ndarray
    mean_times: Floats
    is_phase_averaged: bool

    @property
    def row_totals(self) -> Floats:
        """The number of samples in each row, with shape (rows, 1)."""
        return self.counts.sum(axis=1, keepdims=True)

    def compute_phase_factors(self, order_count: int) -> np.ndarray:
        """Return the mean of exp(idθ) over each row for d < `order_count`; shape (rows, orders)."""
        if self.is_phase_averaged:
            return np.eye(1, order_count, dtype=complex)
        occupied = np.flatnonzero(self.grid_counts)
        starts = np.flatnonzero(np.diff(self.grid_rows[occupied], prepend=-1))
        rotation = np.exp(2j * math.pi / PHASE_GRID_SIZE * occupied)
        terms = self.grid_counts[occupied].astype(complex)
        sums = np.empty((len(starts), order_count), complex)
        for column in sums.T:
            column[:] = np.add.reduceat(terms, starts)
            terms *= rotation
        return sums / self.row_totals


def build_histogram(phases: Samples | None, volts: Samples, scale: VoltageScale) -> Histogram:
    """Bin the samples tile by tile. Bins get finer with the sample count, which resolves more."""
    sample_count = len(volts)
    level = int(np.searchsorted(SAMPLE_COUNT_THRESHOLDS, sample_count))
    row_count, width = (64, 128, 256)[level], (0.18, 0.11, 0.07)[level]
    edges = _choose_edges(volts, scale, width)
    column_count, bin_width = len(edges) + 1, edges[1] - edges[0]

    counts, times = np.zeros(row_count * column_count), np.zeros(row_count)
    grid_counts, grid_per_row = np.zeros(PHASE_GRID_SIZE), PHASE_GRID_SIZE // row_count
    for start in range(0, sample_count, TILE_SIZE):
        tile = slice(start, start + TILE_SIZE)
        positions = (volts[tile].astype(float) - edges[0]) / bin_width + 1
        columns = positions.clip(0, column_count - 1).astype(np.intp)
        grid_indices = np.zeros_like(columns)
        if phases is not None:
            steps = phases[tile].astype(float) * (PHASE_GRID_SIZE / math.tau)
            grid_indices = np.rint(steps).astype(np.int64) & (PHASE_GRID_SIZE - 1)
        rows = grid_indices // grid_per_row
        counts += np.bincount(rows * column_count + columns, minlength=len(counts))
        grid_counts += np.bincount(grid_indices, minlength=PHASE_GRID_SIZE)
        times += np.bincount(rows, np.arange(start, start + len(rows)), minlength=row_count)

    table = counts.reshape(row_count, column_count)
    totals = table.sum(axis=1)
    is_occupied = totals > 0
    return Histogram(
        table[is_occupied],
        (edges - scale.offset) / scale.gain,
        grid_counts,
        np.repeat(is_occupied.cumsum() - 1, grid_per_row),
        times[is_occupied] / totals[is_occupied] / sample_count - 0.5,
        phases is None,
    )


def _choose_edges(volts: Samples, scale: VoltageScale, width: float) -> Floats:
    """Return equally spaced edges in volts, between digitiser levels and inside the extrema."""
    extrema = np.array([[volts.min(), volts.max()]], float)
    level, step = estimate_quantization(volts[None], extrema)
    limit = MAX_QUADRATURE * scale.gain
    low, high = extrema[0].clip(scale.offset - limit, scale.offset + limit)
    width = max(width * scale.gain, (high - low) / MAX_QUADRATURE_BINS)
    width = step * max(round(width / step), 1) if step else width
    origin = level + step / 2 if step else scale.offset
    edges = origin + width * np.arange((low - origin) // width + 1, -((origin - high) // width))
    if len(edges) < 6:
        raise ValueError(
            f"volts must resolve at least 7 quadrature bins, got {len(edges) + 1}; check that the "
            "signal and the vacuum trace have the same unit, and a range that resolves the noise"
        )
    return edges
