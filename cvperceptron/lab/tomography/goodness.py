"""Tests of a reconstruction: whether the model fits, and whether the phases determine the state."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import chdtrc

from cvperceptron.lab.tomography.histogram import Histogram
from cvperceptron.lab.tomography.linearization import Linearization
from cvperceptron.support.types import Complexes, Floats

MIN_CELL_COUNT = 8
"""The expected count of a cell is about this or more, so that Pearson's statistic is χ²."""
MAX_GROUP_COUNT, MAX_CELLS_PER_GROUP = 32, 24
MIN_RESOLVED_ORDERS = 4
MIN_PHASE_EIGENVALUE = 0.02
"""A harmonic counts as resolved if it has this fraction of the information of uniform phases."""
MAX_UNRESOLVED_WEIGHT = 0.02
"""The largest possible contribution to tr ρ² from coherences that the phases do not resolve."""


class FitTest(NamedTuple):
    """The two parts of Pearson's χ².

    Attributes:
        p_value: From the residuals that no Hermitian matrix explains. Uniform under the model.
        positivity_p_value: From the residuals that only a matrix with negative eigenvalues
            explains. It is conservative, since the maximum already fits most of them.
    """

    p_value: float
    positivity_p_value: float


def assess_fit(problem: Linearization) -> FitTest:
    """Merge the bins into cells, and split their residuals by the range of the linear model."""
    measurement, counts = problem.measurement, problem.measurement.histogram.counts
    totals, sample_count = measurement.histogram.row_totals[:, 0], counts.sum()
    group_count = int(np.clip(math.sqrt(sample_count / MIN_CELL_COUNT / 1.5), 2, MAX_GROUP_COUNT))
    row_starts = _split_evenly(totals, group_count)
    harmonic_indices, integrals = measurement.get_parameter_factors()
    harmonics = np.add.reduceat(totals[:, None] * measurement.harmonics, row_starts)
    tables = np.array([problem.expected, counts - problem.expected, *problem.calibration_shifts])

    cells, designs = [], []
    for table, harmonic in zip(
        np.add.reduceat(tables, row_starts, axis=1).swapaxes(0, 1), harmonics, strict=True
    ):
        starts = _choose_cells(table[0], MAX_CELLS_PER_GROUP * (1 + (len(row_starts) == 1)))
        merged = np.add.reduceat(table, starts, axis=1)
        deviations = np.sqrt(merged[0])
        cells.append(merged[1:] / deviations)
        design = np.add.reduceat(integrals, starts, axis=1) * harmonic[harmonic_indices, None]
        # The total of a group is fixed, so the design must not change it.
        design -= np.outer(design.sum(axis=1), merged[0] / merged[0].sum())
        designs.append(design / deviations)
    residuals, *shifts = np.hstack(cells)
    design = np.hstack(designs)
    designs.clear()
    design *= np.sqrt(problem.prior_variances)[:, None]

    # The fit cannot use a direction in which the whole physical range changes χ² by less than 1.
    if len(design) < design.shape[1]:
        eigenvalues, vectors = np.linalg.eigh(design @ design.T)
        basis = design.T @ (vectors[:, eigenvalues > 1] / np.sqrt(eigenvalues[eigenvalues > 1]))
    else:
        eigenvalues, vectors = np.linalg.eigh(design.T @ design)
        basis = vectors[:, eigenvalues > 1]
    columns = np.column_stack([residuals, *shifts])
    explained = basis.T @ columns
    dof = len(residuals) - len(row_starts) - basis.shape[1]
    return FitTest(
        _compute_p_value(columns - basis @ explained, dof),
        _compute_p_value(explained, basis.shape[1]),
    )


def _compute_p_value(columns: Floats, dof: int) -> float:
    """Return the χ² tail of column 0, whose covariance is 1 + SSᵀ for the other columns S."""
    gram = columns.T @ columns
    absorbed = gram[0, 1:] @ np.linalg.solve(np.eye(len(gram) - 1) + gram[1:, 1:], gram[0, 1:])
    return float(chdtrc(dof, max(gram[0, 0] - absorbed, 0))) if dof > 0 else math.nan


def _split_evenly(weights: Floats, group_count: int) -> np.ndarray:
    """Return the start indices of at most `group_count` runs of about equal total weight."""
    groups = ((weights.cumsum() - weights / 2) / weights.sum() * group_count).astype(int)
    return np.flatnonzero(np.diff(groups.clip(0, group_count - 1), prepend=-1))


def _choose_cells(expected: Floats, max_cell_count: int) -> np.ndarray:
    """Return the start indices of cells that each have a sufficient expected count."""
    minimum = max(MIN_CELL_COUNT, expected.sum() / max_cell_count)
    cumulative, starts = np.r_[0, expected.cumsum()], [0]
    while True:
        stop = int(np.searchsorted(cumulative, cumulative[starts[-1]] + minimum))
        if stop >= len(expected) or cumulative[-1] - cumulative[stop] < minimum:
            return np.array(starts)
        starts.append(stop)


def count_resolved_orders(histogram: Histogram, max_count: int) -> int:
    """Return the largest cutoff up to `max_count` at which the phases determine every state.

    Harmonics exp(idθ) of equal parity must be linearly independent on the sampled phases. For K
    equally spaced phases in half a turn, the result is K.

    Returns:
        The number of diagonals of the density matrix that are resolved.
    """
    # A phase that holds most of the samples must not hide the others.
    occupied = np.flatnonzero(histogram.grid_counts)
    totals = histogram.row_totals[:, 0]
    weights = (totals.clip(max=np.median(totals) * 4) / totals)[histogram.grid_rows]
    spectrum = np.fft.fft(
        np.bincount(occupied, (weights * histogram.grid_counts)[occupied], len(weights))
    )
    gram = toeplitz(spectrum[: 2 * max_count : 2] / spectrum[0])
    for count in range(2, max_count + 1):
        if np.linalg.eigvalsh(gram[:count, :count])[0] < MIN_PHASE_EIGENVALUE:
            return count - 1
    return max_count


def check_phase_coverage(resolved_count: int, matrix: Complexes | None = None) -> None:
    """Raise ValueError if `resolved_count` diagonals are too few for any state, or for `matrix`."""
    required_count = MIN_RESOLVED_ORDERS
    if matrix is not None:
        probabilities = np.diag(matrix).real
        weights = np.correlate(probabilities, probabilities, "full")[len(matrix) - 1 :]
        tails = 2 * weights[::-1].cumsum()
        required_count = max(required_count, int(np.sum(tails > MAX_UNRESOLVED_WEIGHT)))
    if resolved_count < required_count:
        raise ValueError(
            f"phases cannot determine the state: they are equivalent to {resolved_count} equally "
            f"spaced phase(s) in 180 degrees, and at least {required_count} are required; record "
            "a sweep over 180 degrees or more, or more phases within that range"
        )
