"""Covariances and confidence intervals at the maximum of the likelihood."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cvperceptron.lab.measured.likelihood import compute_covariance
from cvperceptron.lab.measured.problem import FitProblem
from cvperceptron.models.estimate import CONFIDENCE_LEVEL
from cvperceptron.support.types import Floats

CRITICAL_Z = float(ndtri((1 + CONFIDENCE_LEVEL) / 2))
"""The half-width of a confidence interval in standard errors."""


class Optimum:
    """The maximum-likelihood point `x` of a problem, with its deviance and derivatives."""

    def __init__(self, problem: FitProblem, start: Floats) -> None:
        self.problem = problem
        self.x, self.deviance = problem.space.minimize_residuals(problem.compute_residuals, start)
        self.jacobian = problem.compute_jacobian(self.x)
        self.trace_derivatives = problem.compute_trace_derivatives(self.x)

    def compute_covariances(
        self, error_scale: float, indices: NDArray[np.intp] | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """Return the statistical covariance at `indices`, and the total with misfit and wander."""
        jacobian, recording = self.jacobian[:, indices], self.problem.recording
        statistical, derivatives = compute_covariance(jacobian), self.trace_derivatives
        if not recording.walk_sizes.any():
            return statistical, statistical * error_scale**2
        # The response (parameters, patterns) of the estimate to each trace's level and ln(width).
        by_bin = jacobian[: derivatives[0].size].reshape(*derivatives.shape[1:], -1)
        by_level, by_width = statistical @ np.einsum("pbk,mpb->mkp", by_bin, derivatives)
        offset_walk, gain_walk = recording.walk_sizes
        shifts = np.column_stack(
            [
                offset_walk * by_level @ recording.walk_factor,
                gain_walk * (by_level * recording.levels + by_width) @ recording.walk_factor,
                recording.walk_broadening * by_width,
                recording.walk_broadening / 2 * by_width.sum(axis=1),
            ]
        )
        return statistical, statistical * error_scale**2 + shifts @ shifts.T

    def compute_intervals(self, error_scale: float) -> Floats:
        """Return the bounds (2, values) of `pack_values`, by Wald's method or by profiling."""
        problem, x, parameters = self.problem, self.x, self.problem.parameters
        all_indices = np.arange(len(x))

        def compute_bounds(
            point: Floats, z: float, covariance: Floats, indices: NDArray[np.intp]
        ) -> Floats:
            gradients = parameters.space.compute_jacobian(parameters.pack_values, point)[:, indices]
            half_widths = z * np.sqrt(np.vecdot(gradients @ covariance, gradients).clip(0))
            return parameters.pack_values(point) + np.outer([-1, 1], half_widths)

        statistical, total = self.compute_covariances(error_scale)
        if not problem.jitter_indices:
            return compute_bounds(x, CRITICAL_Z, total, all_indices)
        k = problem.jitter_indices[0]
        max_increase = CRITICAL_Z**2 * total[k, k] / statistical[k, k]
        if self._is_quadratic(statistical[:, k] * math.sqrt(max_increase / statistical[k, k])):
            return compute_bounds(x, CRITICAL_Z, total, all_indices)

        # Take the envelope of the conditional intervals over all jitters within the profile.
        other_indices = np.delete(all_indices, k)
        _, conditional = self.compute_covariances(error_scale, other_indices)
        bounds = [compute_bounds(x, CRITICAL_Z, conditional, other_indices)]
        step = CRITICAL_Z * math.sqrt(total[k, k])
        for limit in (0.0, 1.0):
            for point, fraction in self._profile_jitter(max_increase, limit, step):
                z = CRITICAL_Z * math.sqrt(1 - fraction)
                bounds.append(compute_bounds(point, z, conditional, other_indices))
        return np.array([np.min(bounds, axis=(0, 1)), np.max(bounds, axis=(0, 1))])

    def _is_quadratic(self, step: Floats) -> bool:
        """Return whether the deviance rises symmetrically at x ± `step`, within the bounds."""
        problem, x = self.problem, self.x
        space, k = problem.space, problem.jitter_indices[0]
        if not 0 < x[k] - 2 * step[k] < x[k] + 2 * step[k] < 1:
            return False
        points = [(x + sign * step).clip(space.lower, space.upper) for sign in (-1, 1)]
        increases = [np.sum(problem.compute_residuals(p) ** 2) - self.deviance for p in points]
        return bool(
            min(increases) > 0
            and max(increases) < 1.25 * min(increases)
            and np.all(np.ptp(points, axis=0) > 1.99 * np.abs(step))
        )

    def _profile_jitter(
        self, max_increase: float, limit: float, step: float
    ) -> list[tuple[Floats, float]]:
        """Return profile points towards `limit`, each with its fraction of `max_increase`."""
        from scipy.optimize import brentq

        problem, x, k = self.problem, self.x, self.problem.jitter_indices[0]
        max_distance, profile = abs(limit - x[k]), {0.0: (x, 0.0)}

        def compute_fraction(distance: float) -> float:
            if distance not in profile:
                start = profile[min(profile, key=lambda known: abs(known - distance))][0].copy()
                start[k] = np.clip(x[k] + math.copysign(distance, limit - x[k]), 0, 1)
                space = problem.space.fix_parameters([k], start)
                point, deviance = space.minimize_residuals(problem.compute_residuals, start)
                profile[distance] = point, max(deviance - self.deviance, 0) / max_increase
            return profile[distance][1]

        lower, upper = 0.0, min(step, max_distance, max(x[k], 0.01))
        while compute_fraction(upper) < 1 and upper < max_distance:
            lower, upper = upper, min(2 * upper, max_distance)
        if compute_fraction(upper) > 1:
            upper = brentq(lambda d: math.sqrt(compute_fraction(d)) - 1, lower, upper, rtol=0.02)
        fractions = {d: min(compute_fraction(d), 1) for d in (0.5 * upper, 0.8 * upper, upper)}
        return [(profile[distance][0], fraction) for distance, fraction in fractions.items()]
