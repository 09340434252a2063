"""Selection of the hidden layer's length scales and centres from the data."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from cvperceptron.eann.hyperparameters import compute_rbf_kernel, optimise_hyperparameters
from cvperceptron.eann.network import Network
from cvperceptron.eann.problem import Problem
from cvperceptron.support import splits
from cvperceptron.support.types import Floats

MAX_CANDIDATE_ROWS = 8192
"""The maximum number of rows from which centres are selected."""
RESIDUAL_VARIANCE_PER_UNIT = 1e-4
"""With P units, the residual variance may be P times this fraction of the noise variance."""
RANK_TOLERANCE = 1e-11
"""A unit whose squared distance from the span of the others is smaller is numerically dependent."""


def select_hidden_units(problem: Problem, max_units: int, rng: np.random.Generator) -> Network:
    """Return a zero-weight network of at most `max_units` units, for standardised inputs."""
    x, t = sample_rows(problem, MAX_CANDIDATE_ROWS, rng)
    relevance, smoothing = optimise_hyperparameters(x, t, rng)
    omega = _select_centres(x, relevance, min(smoothing.min(), 1), max_units, rng)
    return Network(np.zeros((len(omega) + 1, t.shape[1])), 1.0, omega, relevance=relevance)


def sample_rows(problem: Problem, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return at most `size` rows in random order, with standardised targets."""
    rows = rng.choice(len(problem.x), min(size, len(problem.x)), replace=False)
    return problem.x[rows], (problem.t[rows] - problem.moments.rho) / problem.moments.theta


def drop_duplicate_rows(x: Floats, t: Floats) -> tuple[Floats, Floats]:
    """Remove duplicate rows, which would be fitted as noise-free observations."""
    is_original = splits.find_duplicate_rows(x, t) == np.arange(len(x))
    return (x, t) if is_original.all() else (x[is_original], t[is_original])


def compute_pivoted_cholesky(
    gram: Floats, tolerance: float = RANK_TOLERANCE
) -> tuple[Floats, np.ndarray]:
    """Return the lower Cholesky factor of the independent rows of `gram`, and their indices."""
    factor, order, rank, _ = lapack.dpstrf(gram, tol=tolerance, lower=1)
    return np.tril(factor[:rank, :rank]), order[:rank] - 1


def _select_centres(
    x: Floats, relevance: Floats, smoothing: float, max_units: int, rng: np.random.Generator
) -> Floats:
    """Return rows of `x` as centres, by a blocked, randomly pivoted Cholesky factorisation."""
    # Each row is sampled in proportion to its residual variance given the previous centres.
    factor, residual_variance = np.empty((min(max_units, len(x)), len(x))), np.ones(len(x))
    centre_indices: list[int] = []
    tolerance = RANK_TOLERANCE
    while (size := len(centre_indices)) < len(factor) and residual_variance.mean() > tolerance:
        n_draws = min(2 + size // 8, len(factor) - size)
        sampled_indices = np.unique(
            rng.choice(len(x), n_draws, p=residual_variance / residual_variance.sum())
        )
        rows = (
            compute_rbf_kernel(x[sampled_indices], x, relevance)
            - factor[:size, sampled_indices].T @ factor[:size]
        )
        block, pivots = compute_pivoted_cholesky(rows[:, sampled_indices], tolerance)
        rows = solve_triangular(block, rows[pivots], lower=True, check_finite=False)
        factor[size : size + len(pivots)] = rows
        residual_variance = (residual_variance - np.sum(rows**2, axis=0)).clip(0)
        centre_indices += sampled_indices[pivots].tolist()
        tolerance = max(
            RESIDUAL_VARIANCE_PER_UNIT * len(centre_indices) * smoothing, RANK_TOLERANCE
        )
    return x[centre_indices]
