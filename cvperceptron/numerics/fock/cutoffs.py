"""Prediction of the cutoff at which truncation loses no more than a given norm."""

import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.support.types import Floats

type CutoffHistory = Sequence[tuple[int, float]]
"""The cutoffs tried so far, in increasing order, each with the norm that it lost."""


def count_required_levels(probabilities: Floats, tolerance: float) -> int:
    """Return how many leading `probabilities` leave a tail of at most `tolerance`."""
    return int(np.count_nonzero(probabilities[::-1].cumsum() > tolerance))


def predict_extra_levels(history: CutoffHistory, tolerance: float) -> float | None:
    """Extrapolate the lost norm exponentially down to `tolerance`.

    The decay rate is taken over at least two levels, since squeezing adds photons in pairs.

    Returns:
        The number of levels to add to the last cutoff; infinity if the lost norm does not
        decrease; None if `history` spans fewer than two levels.
    """
    cutoff, lost_norm = history[-1]
    earlier = [entry for entry in history if entry[0] <= cutoff - 2]
    if not earlier:
        return None
    earlier_cutoff, earlier_norm = earlier[-1]
    if lost_norm <= tolerance:
        return 0.0
    decay_rate = math.log(max(earlier_norm / lost_norm, 1.0)) / (cutoff - earlier_cutoff)
    return math.log(lost_norm / tolerance) / decay_rate if decay_rate else math.inf


def predict_min_cutoff(history: CutoffHistory, tolerance: float) -> int:
    """Return a conservative lower estimate of the cutoff that loses at most `tolerance`."""
    cutoff, lost_norm = history[-1]
    extra_levels = predict_extra_levels(history, tolerance)
    if lost_norm > 0.01 or extra_levels is None or math.isinf(extra_levels):
        return cutoff
    # A tail may steepen, as a Poisson tail does, so count a third of the extrapolation.
    return cutoff + int(min(extra_levels / 3, cutoff))


def scale_cutoff(cutoff: int, n_modes: int, size_ratio: float) -> int:
    """Return the higher cutoff at which a basis has about `size_ratio` times as many states."""
    scaled = (cutoff + n_modes / 2) * size_ratio ** (1 / n_modes) - n_modes / 2
    return max(math.ceil(scaled), cutoff + 1)


def choose_next_cutoff(
    history: CutoffHistory, tolerance: float, n_modes: int, max_cutoff: int, *, stop_early: bool
) -> int:
    """Return the next cutoff of a search that reruns a whole circuit.

    The basis grows by a quarter, or doubles while more than a tenth of the norm is lost.

    Args:
        history: The attempts so far.
        tolerance: The norm that truncation may lose.
        n_modes: The number of modes in the basis.
        max_cutoff: The highest cutoff that fits in memory.
        stop_early: Give up as soon as `predict_min_cutoff` exceeds `max_cutoff`.

    Returns:
        The cutoff to try. A value above `max_cutoff` means that the search has failed.
    """
    cutoff, lost_norm = history[-1]
    if stop_early and (min_cutoff := predict_min_cutoff(history, tolerance)) > max_cutoff:
        return min_cutoff
    growth = (1 if lost_norm > 0.1 else 0.25) / n_modes
    return max(min(int(cutoff * (1 + growth)), max_cutoff), cutoff + 1)


def compute_shot_tolerance(shots: int) -> float:
    """Return the norm that truncation may lose without a detectable effect on `shots` shots.

    A lost norm δ changes the distribution by a squared Hellinger distance of about δ, which no test
    on n shots detects while nδ ≪ 1.
    """
    return min(max(0.01 / shots, 1e-13), 1e-4)
