"""Maximum likelihood for histograms, as a bounded least-squares problem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cvperceptron.support.types import Floats

MAX_EVALUATIONS = 2000
MIN_EXPECTED_COUNT = 5
"""Cells with a smaller expected count are merged before a χ² test."""

type VectorFunction = Callable[[Floats], Floats]


def compute_deviance_residuals(counts: Floats, expected: Floats) -> Floats:
    """Return flat signed residuals whose squares sum to -2 ln(likelihood) plus a constant."""
    is_nonzero = counts > 0
    ratio = expected / np.where(is_nonzero, counts, 1)
    half_deviance = np.where(is_nonzero, counts * (ratio - 1 - np.log(ratio)), expected)
    return (np.sign(counts - expected) * np.sqrt(2 * half_deviance.clip(0))).ravel()


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """Bounds and typical scales of the parameters, and the relative finite-difference step."""

    lower: Floats
    upper: Floats
    scales: Floats
    step: float = 1e-6

    def fix_parameters(self, indices: Sequence[int], x: Floats) -> ParameterSpace:
        """Return the space in which the parameters at `indices` keep their values in `x`."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[indices] = upper[indices] = x[indices]
        return replace(self, lower=lower, upper=upper)

    def minimize_residuals(self, function: VectorFunction, start: Floats) -> tuple[Floats, float]:
        """Return the point that minimizes the sum of squares of `function`, and that sum."""
        from scipy.optimize import least_squares

        is_free, start = self.lower < self.upper, start.clip(self.lower, self.upper)
        # SciPy's initial trust radius is the norm of the start, so shift the start to 1.
        origin = start - self.scales

        def unscale_point(scaled: Floats) -> Floats:
            x = start.copy()
            x[is_free] = origin[is_free] + scaled * self.scales[is_free]
            return x.clip(self.lower, self.upper)

        result = least_squares(
            lambda scaled: function(unscale_point(scaled)),
            np.ones(is_free.sum()),
            bounds=[1 + ((end - start) / self.scales)[is_free] for end in (self.lower, self.upper)],
            x_scale="jac",
            ftol=1e-4 / len(function(start)),
            xtol=1e-11,
            gtol=None,
            max_nfev=MAX_EVALUATIONS,
        )
        if not result.success:
            raise ValueError(f"the fit did not converge within {MAX_EVALUATIONS} evaluations")
        return unscale_point(result.x), 2 * float(result.cost)

    def compute_jacobian(self, function: VectorFunction, x: Floats) -> Floats:
        """Return derivatives (outputs, parameters) by central differences inside the bounds."""
        steps = self.step * np.maximum(self.scales, np.abs(x))
        x = x.clip(self.lower + 2 * steps, self.upper - 2 * steps)
        columns = [function(x + step) - function(x - step) for step in np.diag(steps)]
        return np.column_stack(columns) / (2 * steps)


def compute_triangular_factor(jacobian: Floats) -> Floats:
    """Return R with RᵀR = JᵀJ by QR, since forming JᵀJ would square the condition number."""
    return np.asarray(np.linalg.qr(jacobian, mode="r"))


def compute_covariance(jacobian: Floats) -> Floats:
    """Return (JᵀJ)⁻¹ for a whitened Jacobian. Null directions get a large, finite variance."""
    norms = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-12)
    _, singular_values, vectors = np.linalg.svd(compute_triangular_factor(jacobian / norms))
    singular_values = np.pad(singular_values, (0, len(vectors) - len(singular_values)))
    factor = vectors / np.maximum(singular_values, 1e-9)[:, None] / norms
    return factor.T @ factor


def factor_covariance(covariance: Floats) -> Floats:
    """Return L with LLᵀ = `covariance`, which may be singular or mix very different scales."""
    errors = np.sqrt(np.diag(covariance).clip(1e-200))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    return errors[:, None] * eigenvectors * np.sqrt(eigenvalues.clip(0))
