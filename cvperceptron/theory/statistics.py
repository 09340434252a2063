"""Exact inference on binomial counts, as plain functions on arrays."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.support.types import Floats


def compute_interval(count: ArrayLike, shots: ArrayLike, confidence: float = 0.95) -> Floats:
    """Compute the Clopper-Pearson interval for the probability of each count.

    >>> from cvperceptron.theory.statistics import compute_interval
    >>> compute_interval([0, 83], 100).round(4)
    array([[0.    , 0.0362],
           [0.7418, 0.8977]])

    Returns:
        The lower and upper limits, of shape (..., 2).
    """
    k, shots, tail = np.asarray(count, dtype=float), np.asarray(shots), (1 - confidence) / 2
    low = np.where(k > 0, scipy.special.betaincinv(k.clip(1), shots - k + 1, tail), 0)
    high = np.where(k < shots, 1 - scipy.special.betaincinv((shots - k).clip(1), k + 1, tail), 1)
    return np.stack([low, high], axis=-1)


def compute_upper_tail(count: ArrayLike, shots: int, probability: ArrayLike) -> Floats:
    """Return the binomial probability of `count` or more successes in `shots` trials."""
    k = np.asarray(count, dtype=float)
    return np.where(
        k > 0, scipy.special.betainc(k.clip(1), shots - k + 1, np.clip(probability, 0, 1)), 1
    )


def compute_p_value(count: ArrayLike, shots: int, probability: ArrayLike) -> Floats:
    """Return the two-sided p-value of each count, twice its smaller exact binomial tail."""
    upper = compute_upper_tail(count, shots, probability)
    lower = compute_upper_tail(shots - np.asarray(count), shots, 1 - np.asarray(probability))
    return np.minimum(2 * np.minimum(upper, lower), 1)


def combine_p_values(p_values: Floats) -> float:
    """Return the Bonferroni-corrected smallest p-value, which is valid under any dependence."""
    return min(float(p_values.min()) * p_values.size, 1.0)
