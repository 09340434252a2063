"""The goodness-of-fit test of a model against the histograms.

Two independent χ² tests are combined by Šidák's formula, so the p-value is uniform if the model is
right. One tests the level and width of each trace together with the reference traces, and the other
the remaining shape of the histograms. Only wander that was measured within the traces adds to the
variances, so wrong trace means never weaken the test.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from cvperceptron.lab.measured.likelihood import MIN_EXPECTED_COUNT
from cvperceptron.lab.measured.problem import FitProblem
from cvperceptron.models.estimate import SIGNIFICANCE_LEVEL
from cvperceptron.support.types import Floats
from cvperceptron.theory import statistics

TAIL_PROBABILITY = 1e-5
"""Bins with a smaller probability are tested exactly, since χ² does not apply to them."""
MAX_OUTLIER_FRACTION = 1e-3
"""The fraction of samples that may fall in those bins without rejecting the model."""
WALK_MARGIN = 1.3
"""Allows for the error of the estimated wander, which rests on a few long blocks."""


class GoodnessOfFit(NamedTuple):
    """The p-value, and the factor √(χ²/dof) on the errors of a rejected model (otherwise 1)."""

    p_value: float
    error_scale: float


def assess_fit(
    problem: FitProblem, x: Floats, jacobian: Floats, trace_derivatives: Floats
) -> GoodnessOfFit:
    """Test the model at the optimum `x`, given the derivatives of `problem` there."""
    expected = problem.predict_counts(x)
    # Shape (patterns, bins, 2), with the level in units of the width.
    derivatives = trace_derivatives.transpose(1, 2, 0) * [problem.width, 1]
    tests = [_compute_moment_statistic(problem, x, expected, jacobian, derivatives)]
    if not problem.recording.has_distorted_histograms:
        tests.append(_compute_shape_statistic(problem.counts, expected, derivatives))
    tests = [(chi_square, dof) for chi_square, dof in tests if dof > 0]
    # Few shots per trace give the statistics a larger variance than that of χ².
    dispersion = 1 + 6 / problem.recording.traces.effective_shots
    p_values = [chdtrc(dof / dispersion, chi_square / dispersion) for chi_square, dof in tests]
    p_value = float(min(p_values, default=1))
    if len(tests) == 2:
        p_value *= 2 - p_value
    p_value = combine_with_tail_test(p_value, _compute_tail_p_value(problem.counts, expected))
    max_ratio = max([1, *(chi_square / dof for chi_square, dof in tests)])
    return GoodnessOfFit(p_value, math.sqrt(max_ratio) if p_value < SIGNIFICANCE_LEVEL else 1.0)


def combine_with_tail_test(p_value: float, tail_p_value: float) -> float:
    """Let a discrete test reject at a tenth of the level, so `p_value` stays uniform above it."""
    return min(p_value, 10 * tail_p_value) if 10 * tail_p_value < SIGNIFICANCE_LEVEL else p_value


def _compute_moment_statistic(
    problem: FitProblem, x: Floats, expected: Floats, jacobian: Floats, derivatives: Floats
) -> tuple[float, int]:
    """Return χ² and its degrees of freedom for the levels, the widths and the reference traces."""
    recording, space = problem.recording, problem.space
    basis, singular_values, rotations = np.linalg.svd(derivatives, full_matrices=False)
    is_informative = singular_values > 0.1
    pearson = (problem.counts - expected) / np.sqrt(expected)
    scores = np.einsum("pbm,pb->pm", basis, pearson)[is_informative]
    residuals = np.append(scores, -problem.compute_reference_residuals(x))

    # A parameter at its bound uses no degree of freedom.
    is_interior = np.minimum(x - space.lower, space.upper - x) > 1e-6 * space.scales
    by_bin = jacobian[: expected.size].reshape(*expected.shape, -1)
    design = np.vstack([(basis.mT @ by_bin)[is_informative], jacobian[expected.size :]])
    design = design[:, is_interior]
    design /= np.linalg.norm(design, axis=0).clip(1e-12)
    if recording.walk_sizes.any():
        # The steps of the random walks and the broadening are effects with unit normal priors.
        by_level, by_width = (singular_values[..., None] * rotations).transpose(2, 0, 1)
        by_offset = by_level / problem.width
        by_gain = by_offset * recording.levels[:, None] + by_width
        walk_sizes = WALK_MARGIN * recording.walk_sizes
        effects = [
            (size * response[..., None] * recording.walk_factor[:, None])[is_informative]
            for size, response in zip(walk_sizes, (by_offset, by_gain), strict=True)
        ]
        effects.append(recording.walk_broadening / 2 * by_width[is_informative][:, None])
        # The broadening also varies from trace to trace, by about its own size.
        weights = np.ones(len(residuals))
        weights[: len(scores)] /= np.hypot(1, 2 * WALK_MARGIN * effects[-1][:, 0])
        random = np.pad(np.hstack(effects), ((0, len(residuals) - len(scores)), (0, 0)))
        prior = np.eye(random.shape[1], design.shape[1] + random.shape[1], design.shape[1])
        design = np.vstack([np.hstack([design, random]) * weights[:, None], prior])
        residuals = np.pad(residuals * weights, (0, len(prior)))
    coefficients, _, rank, _ = np.linalg.lstsq(design, residuals, rcond=1e-9)
    return float(np.sum((residuals - design @ coefficients) ** 2)), len(residuals) - int(rank)


def _compute_shape_statistic(
    counts: Floats, expected: Floats, derivatives: Floats
) -> tuple[float, int]:
    """Return Pearson's χ² and its degrees of freedom, with each level and width projected out."""
    is_large = expected >= MIN_EXPECTED_COUNT
    # Each small bin joins the last large bin before it, or the first large bin.
    groups = (is_large.cumsum(axis=1) - 1).clip(0)
    groups += counts.shape[1] * np.arange(len(counts))[:, None]

    def merge_bins(values: Floats) -> Floats:
        return np.bincount(groups.ravel(), values.ravel(), counts.size).reshape(counts.shape)

    errors = np.sqrt(merge_bins(expected)).clip(1e-100)
    pearson = merge_bins(counts - expected) / errors
    merged = [merge_bins(derivatives[..., k] * np.sqrt(expected)) / errors for k in range(2)]
    basis = np.linalg.qr(np.stack(merged, axis=2)).Q
    chi_squares = np.sum(pearson**2, axis=1) - np.sum((pearson[:, None] @ basis) ** 2, axis=(1, 2))
    dofs = is_large.sum(axis=1) - 3
    return float(chi_squares[dofs > 0].sum()), int(dofs[dofs > 0].sum())


def _compute_tail_p_value(counts: Floats, expected: Floats) -> float:
    """Test the samples in bins that the model nearly excludes, per trace and in total."""
    shots = counts[0].sum()
    is_tail = expected < TAIL_PROBABILITY * shots
    tail_counts = np.sum(counts * is_tail, axis=1).clip(max=shots)
    probability = MAX_OUTLIER_FRACTION + TAIL_PROBABILITY * counts.shape[1]
    per_trace = statistics.compute_upper_tail(tail_counts, shots, probability).min() * len(counts)
    in_total = statistics.compute_upper_tail(
        tail_counts.mean() * len(counts), shots * len(counts), probability
    )
    return 2 * min(float(per_trace), float(in_total))
