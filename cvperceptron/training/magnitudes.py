"""Weights for a readout that measures the magnitude of w·x and not its sign."""

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks, seeds
from cvperceptron.support.types import Floats, Seed

_START_COUNT, _RELAXATION, _BOUND_OFFSET = 8, 0.5, 0.02


def separate_magnitudes(
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    small: float,
    large: float,
    steps: int = 2000,
    seed: Seed = None,
) -> Floats | None:
    """Search for weights that separate the labels by the magnitude of w·x.

    The Douglas-Rachford algorithm works in the space of (sums, weights). It reflects alternately at
    the set where the magnitudes and the norm are feasible, and at the subspace where the sums equal
    w·x.

    >>> corners = [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    >>> w = cvp.training.separate_magnitudes(corners, [-1, 1, 1, -1], small=0.1, large=1.4, seed=0)
    >>> bool(w[0] * w[1] < 0)
    True

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        small: The upper bound on |w·x| for the label −1.
        large: The lower bound on |w·x| for the label +1.
        steps: The maximum number of iterations.
        seed: The random seed; None gives different results on each call.

    Returns:
        Unit weights of shape (N,), or None. The problem is not convex, so None does not prove that
        it is infeasible.

    Raises:
        ValueError: If the shapes disagree, or a bound is negative.
    """
    x = checks.validate_patterns(patterns)
    is_positive = checks.validate_labels(labels, len(x)) > 0
    small, large = (
        checks.validate_number("small", small, at_least=0),
        checks.validate_number("large", large, at_least=0),
    )
    rng, unit = (
        np.random.default_rng(seeds.create_seed_sequence(seed)),
        np.sqrt(np.mean(x**2)) or 1.0,
    )
    penalty = unit**2 * x.shape[1]
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    # Tightening the bounds slightly lets the search stop long before it has converged.
    low = np.where(is_positive, large + _BOUND_OFFSET * unit, 0)
    high = np.where(is_positive, np.inf, max(small - _BOUND_OFFSET * unit, small / 2))

    weights = _normalize_rows(rng.standard_normal((_START_COUNT, x.shape[1])))
    sums = weights @ x.T
    for _ in range(checks.validate_integer("steps", steps)):
        feasible_sums, feasible_weights = (
            np.copysign(np.abs(sums).clip(low, high), sums),
            _normalize_rows(weights),
        )
        projected_weights = (
            (2 * feasible_sums - sums) @ x + penalty * (2 * feasible_weights - weights)
        ) @ inverse
        projected_sums = projected_weights @ x.T
        sums += _RELAXATION * (projected_sums - feasible_sums)
        weights += _RELAXATION * (projected_weights - feasible_weights)
        magnitudes = np.abs(projected_sums) / np.linalg.norm(
            projected_weights, axis=1, keepdims=True
        )
        if (
            solved := np.where(is_positive, magnitudes >= large, magnitudes <= small).all(axis=1)
        ).any():
            return _normalize_rows(projected_weights)[solved.argmax()]
    return None


def _normalize_rows(rows: Floats) -> Floats:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
