"""Low-rank factors of density matrices."""

import numpy as np
from scipy.linalg import blas, lapack

from cvperceptron.numerics.fock.cutoffs import count_required_levels
from cvperceptron.support.types import Complexes


def compute_lower_density_matrix(columns: Complexes) -> Complexes:
    """Return the lower triangle of A A†, for A = `columns`."""
    return blas.zherk(1.0, columns.T, trans=2).T


def factor_density_matrix(matrix: Complexes, tolerance: float) -> tuple[Complexes, float]:
    """Factor ρ as A A† by Cholesky decomposition with pivoting.

    Args:
        matrix: ρ. Only its lower triangle is read, and it is overwritten.
        tolerance: The trace that may be discarded to save columns.

    Returns:
        A, with shape (states, rank), and the discarded trace.
    """
    size, norm = len(matrix), float(matrix.trace().real)
    min_pivot = tolerance / (2 * size)
    if norm <= min_pivot:
        return np.zeros((size, 1), dtype=complex), norm
    upper, pivots, rank, _ = lapack.zpstrf(matrix.T, tol=min_pivot, overwrite_a=True)
    rows = np.triu(upper[:rank])
    weights = np.square(np.abs(rows)).sum(axis=1)
    lost_norm = min(max(norm - weights.sum(), 0.0), (size - rank) * min_pivot)
    n_columns = max(count_required_levels(weights, tolerance / 2), 1)
    columns = np.empty((size, n_columns), dtype=complex)
    columns[pivots - 1] = rows[:n_columns].T
    return columns, float(lost_norm + weights[n_columns:].sum())
