"""A fast estimate of the support vectors, and a few pivot steps that make it exact."""

import numpy as np
from scipy.linalg import blas, lapack

from cvperceptron.support.types import Floats

RELATIVE_PENALTY = 0.07
"""The penalty ρ divided by the mean squared row norm. Values from 0.05 to 0.12 perform alike."""
SPLITTING_STEPS, PIVOT_STEPS = 80, 6


def solve_from_estimated_support(
    rows: Floats, tolerance: float
) -> tuple[bool, list[int], Floats, Floats, Floats] | None:
    """Run block pivoting from the estimated support.

    After `PIVOT_STEPS` iterations it only removes rows, which ends in the optimum of a subset.

    Returns:
        Whether the optimum was reached, the support, its multipliers, the weights and the Cholesky
        factor; None if the rows are linearly dependent.
    """
    scores, n = compute_support_scores(rows), rows.shape[1]
    for iteration in range(2 * PIVOT_STEPS):
        support = (scores > 0).nonzero()[0]
        if len(support) > n:
            support = np.argsort(scores)[-n:]
        if not len(support):
            break
        support_rows = rows.take(support, 0)
        gram = blas.dsyrk(1, support_rows.T, trans=1, lower=1)
        min_pivot = 1e-5 * gram.trace() / len(support_rows)
        lower, multipliers, failed = lapack.dposv(
            gram, np.ones(len(support_rows)), lower=1, overwrite_a=1
        )
        if failed or lower.diagonal().min() ** 2 < min_pivot:
            break
        weights = multipliers.dot(support_rows)
        scores = 1 - tolerance - rows.dot(weights)
        exact = bool(scores.max() < 0 and scores[support].min() > -2 * tolerance)
        if multipliers.min() <= 0:
            scores.fill(0)  # Near full rank, removing these rows often ends the violations.
        elif exact or iteration >= PIVOT_STEPS:
            return exact, support.tolist(), multipliers, weights, lower
        scores[support] = 1e9 * multipliers  # Current members take priority over new rows.
    return None


def compute_support_scores(rows: Floats) -> Floats:
    """Estimate which rows are support vectors.

    At the optimum, the multipliers λ and the slacks s = Gλ - 1 are non-negative, with λ·s = 0,
    where G is the Gram matrix. Writing ρλ = |v| + v and s = |v| - v gives one equation,

        v = (2R - 1)|v| + R·1,   R = (1 + G/ρ)⁻¹ = 1 - QQᵀ,   Q = Z (ZᵀZ + ρ)^(-1/2),

    whose fixed-point iteration is Peaceman-Rachford splitting. A step is one product with a fixed
    matrix. Single precision is sufficient, because the estimate is verified.

    Returns:
        v, which tends to be positive exactly for the support vectors.
    """
    z = rows.astype(np.float32).T
    inner = blas.ssyrk(1, z, lower=1)
    inner.flat[:: len(z) + 1] += RELATIVE_PENALTY * inner.trace() / len(rows) + 1e-30
    lower = lapack.spotrf(inner, lower=1, overwrite_a=1)[0]
    q = blas.strmm(1, lapack.strtri(lower, lower=1, overwrite_c=1)[0], z, lower=1, overwrite_b=1)
    # The constant R·1 is a last column, multiplied by a last entry 1 of |v|.
    p = len(rows)
    step = np.empty((p + 1, p), np.float32)
    np.dot(q.T, -2 * q, out=step[:p])
    step[p] = 1 + np.full(p, 0.5, np.float32).dot(step[:p])
    step.flat[: p * p : p + 1] += 1
    magnitudes, v = np.ones(p + 1, np.float32), step[p].copy()
    head = magnitudes[:p]
    for _ in range(SPLITTING_STEPS):
        np.abs(v, head)
        magnitudes.dot(step, v)
    return v
