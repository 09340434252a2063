"""Rejection of free parameters that a recording does not determine."""

import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.lab.measured.likelihood import compute_covariance, compute_triangular_factor
from cvperceptron.lab.measured.problem import FitProblem
from cvperceptron.lab.measured.recording import Recording
from cvperceptron.support.types import Floats


def check_identifiability(problem: FitProblem, x: Floats) -> None:
    """Raise ValueError if a free parameter is unconstrained, or several are degenerate."""
    parameters = problem.parameters
    if any(parameter.name == "gains" for parameter in parameters.free):
        _check_pattern_rank(problem.recording)
    # The drift parameters only widen the errors, so they are left out.
    indices = np.r_[0, 1, parameters.detector_count : len(x)]
    labels, max_errors = np.array(parameters.labels)[indices], parameters.max_errors[indices]
    jacobian = problem.compute_jacobian(x)[:, indices]
    # So does a short vacuum trace, which is weighted here as if it were as long as the signal.
    references = jacobian[problem.counts.size :]
    references *= max(
        1, math.sqrt(problem.counts.sum()) / np.abs(references[:2, :2]).max(axis=0).min()
    )
    jacobian = compute_triangular_factor(jacobian)
    covariance = compute_covariance(jacobian)
    errors = np.sqrt(np.diag(covariance))
    variances = [compute_covariance(jacobian[:, [0, 1, k]])[2, 2] for k in range(2, len(indices))]
    individual_errors = np.append(errors[:2], np.sqrt(variances))
    if (is_insensitive := individual_errors > 4 * max_errors).any():
        raise ValueError(
            f"volts do not constrain {_format_names(labels[is_insensitive].tolist())}, on which "
            "the outcome barely depends for this model and these patterns; remove it from free"
        )
    inflation = errors / individual_errors
    if not (is_degenerate := (inflation > 1e6) | ((inflation > 3) & (errors > max_errors))).any():
        return
    correlations = np.abs(covariance[is_degenerate]) / np.outer(errors[is_degenerate], errors)
    min_inflation = max(inflation[is_degenerate].min() / 30, 1.5)
    names = labels[(correlations > 0.5).any(axis=0) & (inflation > min_inflation)].tolist()
    advice = "remove some from free, and set their values in model"
    if "electronic_noise" in names and not problem.recording.calibration.dark:
        advice += ", or pass a dark trace to measure electronic_noise"
    raise ValueError(
        f"parameters {_format_names(names)} are not identifiable from volts (standard errors "
        f"inflated {inflation.max():.2g} times); {advice}"
    )


def _check_pattern_rank(recording: Recording) -> None:
    """Raise ValueError unless the trace means determine each gain; the widths are ambiguous."""
    active = np.flatnonzero(recording.model.weights)
    x = recording.patterns[:, active]
    if len(modes := active[np.diag(np.linalg.pinv(x, 1e-10) @ x) < 1 - 1e-8]):
        raise ValueError(
            f"parameters {_format_names([f'gains[{j}]' for j in modes])} are not identifiable, "
            "because their columns of patterns are linearly dependent; record patterns in which "
            "these modes vary independently"
        )


def _format_names(names: Sequence[str]) -> str:
    """Join `names` with commas and "and", abbreviating more than 13."""
    items = [*names[:12], f"{len(names) - 12} more"] if len(names) > 13 else list(names)
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
