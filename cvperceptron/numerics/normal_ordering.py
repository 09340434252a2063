"""Means of normally ordered operators in a Gaussian state, and their derivatives.

Projectors, detector outcomes, parity and polynomials are all sums of :P(z) exp(-Σ λₘ |αₘ|²):, for a
polynomial P in z = (α, α*). The damping λ is 1 for a projector, the efficiency for a counter, 2 for
parity and 0 for a polynomial. With N = V - I/2 and K = (I + NΛ)⁻¹, the mean is Z E[P], where

    log Z = (log det K - μ·ΛKμ) / 2,

and E is the average over a formal normal distribution with mean Kμ and covariance KN. Its moments
are a Hermite table that ends at the degree of P, so nothing is truncated. The derivatives by that
mean and covariance are E[∇P] and E[∇∇P] / 2, which are other elements of the same table.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.bargmann import create_ladder_matrix
from cvperceptron.numerics.factored_moments import FactoredAverage
from cvperceptron.numerics.polynomials import Polynomial, average_product, multiply_polynomials
from cvperceptron.support.types import Complexes, Floats

MAX_TABLE_ENTRIES = 2**24
"""The size of the largest Hermite table, which a pattern of 12 single photons reaches."""
_MIN_FACTORED_ENTRIES = 2**12
"""Below this size, the full table is faster than `FactoredAverage`."""
_EPSILON = float(np.finfo(float).eps)


class MeanWithDerivatives(NamedTuple):
    """An expectation value, and its derivatives with respect to the means and the covariance."""

    value: Floats
    mean_gradient: Floats
    covariance_gradient: Floats


class NormalOrderedOperator:
    """The Hermitian part of Σₜ weights[t] :P(z) exp(-Σₘ damping[t, m] |αₘ|²):.

    Args:
        damping: Shape (terms, modes).
        weights: Shape (terms,).
        factors: Polynomials in disjoint variables, which are factors of P.
        ket: The amplitudes ψ as a polynomial in α*. If given, P has the factor |ψ|².
    """

    def __init__(
        self,
        damping: Floats,
        weights: Floats,
        factors: Sequence[Polynomial],
        ket: Polynomial | None = None,
    ) -> None:
        mode_count = damping.shape[1]
        self._damping, self._weights = np.tile(damping, 2)[:, None], weights
        self._identity = np.eye(2 * mode_count)
        self._offset = self._identity * (1 - self._damping / 2)
        self._has_bounded_inverse = bool((damping <= 1).all())
        ket = ket or Polynomial.from_constant(2 * mode_count)
        bra = Polynomial(np.roll(ket.exponents, mode_count, axis=1), ket.coefficients.conj())
        shape = 1 + np.sum([f.exponents.max(axis=0) for f in (bra, ket, *factors)], axis=0)
        variables = np.flatnonzero(shape > 1)
        self._shape, self._ladder = shape[variables], create_ladder_matrix(mode_count)[:, variables]
        self._bra, self._ket, *self._factors = (
            factor.select_variables(variables) for factor in (bra, ket, *factors)
        )
        self._entry_count = math.prod(self._shape.tolist())
        self._is_factored = (
            self._entry_count > _MIN_FACTORED_ENTRIES
            and len(variables) > 2
            and np.count_nonzero(ket.exponents.any(axis=0)) == 1
        )

    @property
    def required_entry_count(self) -> int:
        """The size of the largest table that `compute_mean` always builds."""
        if self._is_factored:
            factored_count = FactoredAverage.count_entries(self._shape, self._bra, self._ket)
            return min(factored_count, self._entry_count)
        return self._entry_count

    @property
    def workspace_size(self) -> int:
        """The number of elements in each matrix of one setting, over all terms."""
        return self._offset.size

    def compute_mean(
        self, means: Floats, covariance: Floats, *, with_gradient: bool, max_error: Floats
    ) -> tuple[MeanWithDerivatives, Floats]:
        """Evaluate on moments of shape (settings, 2 modes) and (settings, 2 modes, 2 modes).

        An ill-conditioned step is rejected if its rounding error exceeds `max_error` (settings,).

        Returns:
            The mean, with empty derivatives unless `with_gradient` is true, and the sum of the
            absolute values of its terms, which determines their cancellation.
        """
        means, covariance = means[:, None, :, None], covariance[:, None]
        matrix = self._offset + covariance * self._damping
        log_determinant = np.linalg.slogdet(matrix).logabsdet
        _check_conditioning(np.isfinite(log_determinant), covariance)
        inverse = np.linalg.inv(matrix)
        tilted_means = inverse @ means
        score = self._damping.mT * tilted_means
        log_factors = -(log_determinant + (score.mT @ means)[..., 0, 0]) / 2
        ladder = inverse.mT @ self._ladder
        terms, first, second = self._average_polynomial(
            ladder.mT @ (covariance - self._identity / 2) @ self._ladder,
            tilted_means[..., 0] @ self._ladder,
            log_factors,
            with_gradient,
            max_error,
        )
        value, magnitude = terms @ self._weights, np.abs(terms) @ np.abs(self._weights)
        if not self._has_bounded_inverse:
            condition = np.abs(inverse.mT * matrix).sum(axis=(2, 3)).max(axis=1)
            _check_conditioning(_EPSILON * condition * magnitude <= max_error, covariance)
        if not with_gradient:
            return MeanWithDerivatives(value, np.empty(0), np.empty(0)), magnitude

        linear, terms = (ladder @ first[..., None]).real, terms[..., None, None]
        scaled_score = terms * score
        curvature = (ladder @ second @ ladder.mT).real - terms * self._damping.mT * inverse
        covariance_gradient = curvature / 2 + (scaled_score / 2 - linear) * score.mT
        return MeanWithDerivatives(
            value,
            self._weights @ (linear - scaled_score)[..., 0],
            np.einsum("t,btij->bij", self._weights, covariance_gradient),
        ), magnitude

    def _average_polynomial(
        self,
        matrices: Complexes,
        vectors: Complexes,
        log_factors: Floats,
        with_gradient: bool,
        max_error: Floats,
    ) -> tuple[Floats, Complexes, Complexes]:
        """Return Z E[P], Z E[∇P] and Z E[∇∇P], with leading axes (settings, terms)."""
        if not self._is_factored:
            return self._average_full_table(matrices, vectors, log_factors, with_gradient)
        values = np.empty(log_factors.shape)
        first, second = np.empty_like(vectors), np.empty_like(matrices)
        term_errors = max_error[:, None] / np.abs(self._weights) / len(self._weights)
        for index in np.ndindex(values.shape):
            result, error = self._factored_average.evaluate(
                matrices[index], vectors[index], float(log_factors[index])
            )
            if not error <= term_errors[index]:
                if self._entry_count > 2 * MAX_TABLE_ENTRIES:
                    raise UnsupportedCircuitError(
                        "the heralded Fidelity or Probability is ill-conditioned: its rounding "
                        f"error may be {error / term_errors[index]:.1e} times tol; herald fewer "
                        "photons, or use a ket with a lower cutoff"
                    )
                batch = tuple(slice(i, i + 1) for i in index)
                values[batch], first[batch], second[batch] = self._average_full_table(
                    matrices[batch], vectors[batch], log_factors[batch], with_gradient
                )
            else:
                values[index], first[index], second[index] = result
        return values, first, second

    def _average_full_table(
        self, matrices: Complexes, vectors: Complexes, log_factors: Floats, with_gradient: bool
    ) -> tuple[Floats, Complexes, Complexes]:
        """Run `_average_polynomial` with one Hermite table in all variables."""
        polynomials = *self._bra, *self._ket_with_factors
        return average_product(
            matrices, vectors, log_factors, self._shape, *polynomials, with_gradient
        )

    @cached_property
    def _ket_with_factors(self) -> Polynomial:
        """P without the bra."""
        return multiply_polynomials([self._ket, *self._factors])

    @cached_property
    def _factored_average(self) -> FactoredAverage:
        """The average of P that keeps the ket's mode in a table of its own."""
        factors = multiply_polynomials(self._factors)
        return FactoredAverage(self._shape, self._bra, self._ket, factors)


def _check_conditioning(is_accurate: NDArray[np.bool_], covariance: Floats) -> None:
    """Reject covariance matrices whose determinant is lost to rounding."""
    if not is_accurate.all():
        raise UnsupportedCircuitError(
            "rounding error exceeds tol for a covariance matrix with entries up to "
            f"{np.abs(covariance).max():.1e}; use less squeezing"
        )
