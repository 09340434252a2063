"""The square of a sum of coherent states: its norm, moments, densities and Wigner function.

Each pair of terms |β_k⟩⟨β_l| gives a normal distribution of variance 1/2 with the complex mean (β_k
+ β_l*) / √2: a peak at the midpoint, modulated by interference fringes. Most pairs are nearly
orthogonal in the unobserved modes, and are dropped.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvperceptron.backends.superposition.terms import CoherentSum, merge_equal_rows
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Complexes, Floats

CHUNK_SIZE = 2**18
"""The number of array elements in one step of a long sum."""

MAX_PAIRS = 10**11
SECONDS_PER_PAIR = 1e-8
MAX_COMPONENTS = 10**7
_MIN_LOG_WEIGHT = math.log(1e-17)


def iterate_pairs(
    terms: CoherentSum, remaining_transfer: Complexes, observed_transfer: Complexes | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, Complexes]]:
    """Yield chunks of i ≤ j and w_i w_j* ⟨L α_j|L α_i⟩, with L the `remaining_transfer`.

    Values are doubled for i < j, and negligible ones are omitted. With S the `observed_transfer`,
    each is multiplied by exp(|Im S (α_i - α_j)|² / 2), which gives the pair's coefficient in those
    quadratures. The weights must decrease in magnitude from 1.

    Raises:
        UnsupportedCircuitError: If there are more than `MAX_PAIRS` pairs.
    """
    weights, alphas = terms
    gamma = alphas @ remaining_transfer.T
    momenta = (
        np.zeros((len(alphas), 0))
        if observed_transfer is None
        else (alphas @ observed_transfer.T).imag
    )
    log_weights = np.log(np.abs(weights))
    row_features = np.hstack([gamma.real, gamma.imag, momenta])
    column_features = np.hstack([gamma.real, gamma.imag, -momenta])
    diagonal_terms = log_weights - np.sum(row_features * column_features, axis=1) / 2
    if (
        n_pairs := np.searchsorted(-log_weights, log_weights - _MIN_LOG_WEIGHT).sum() / 2
    ) > MAX_PAIRS:
        raise UnsupportedCircuitError(
            f"the state has {n_pairs:.2g} pairs of Gaussian terms, and summing them would take "
            f"about {n_pairs * SECONDS_PER_PAIR / 60:,.0f} minutes"
        )
    start = 0
    while start < (
        stop := int(
            np.sum(log_weights + log_weights[min(start, len(log_weights) - 1)] > _MIN_LOG_WEIGHT)
        )
    ):
        rows = slice(start, min(start + CHUNK_SIZE // (stop - start) + 1, stop))
        log_overlaps = (
            row_features[rows] @ column_features[start:stop].T + diagonal_terms[start:stop]
        )
        i, j = np.nonzero(np.triu(log_overlaps > _MIN_LOG_WEIGHT - diagonal_terms[rows, None]))
        i, j, start = i + start, j + start, rows.stop
        # From differences, which keep their digits where the amplitudes are large.
        differences, wave_vectors = gamma[i] - gamma[j], momenta[i] - momenta[j]
        decay = (
            _compute_row_products(wave_vectors, wave_vectors)
            - _compute_row_products(differences, differences.conj()).real
        )
        overlap = np.exp(decay / 2 + 1j * _compute_row_products(differences, gamma[j].conj()).imag)
        yield i, j, weights[i] * weights[j].conj() * overlap * np.where(i < j, 2, 1)


def _compute_row_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the dot product of each pair of rows, without conjugation."""
    return np.einsum("kd,kd->k", a, b)


def compute_squared_norm(terms: CoherentSum, remaining_transfer: Complexes) -> float:
    """Return the squared norm of Σ w_k |L α_k⟩, with L the `remaining_transfer`."""
    return sum(
        float(weights.real.sum()) for *_, weights in iterate_pairs(terms, remaining_transfer)
    )


def compute_excess_moments(
    terms: CoherentSum, remaining_transfer: Complexes, observed_transfer: Complexes
) -> tuple[Floats, Floats]:
    """Return the terms' contribution to the means and covariance of the observed quadratures."""
    size = 1 + 2 * terms.alphas.shape[1]
    sums = np.zeros((size, size), complex)
    for i, j, weights in iterate_pairs(terms, remaining_transfer):
        points = np.hstack([np.ones((len(i), 1)), terms.alphas[i], terms.alphas[j].conj()])
        sums += (points.T * weights) @ points
    sums /= sums[0, 0].real
    to_means = np.hstack([observed_transfer, observed_transfer.conj()]) / math.sqrt(2)
    means = (to_means @ sums[0, 1:]).real
    return means, (to_means @ sums[1:, 1:] @ to_means.T).real - np.outer(means, means)


class ComplexGaussianMixture(NamedTuple):
    """The function Re Σ coefficients exp(-|u|² + i wave_vectors·u) / π^(n/2), u = z - centres.

    It is the joint density of n quadratures that commute, and else their Wigner function.
    """

    coefficients: Complexes
    centres: Floats
    wave_vectors: Floats

    @classmethod
    def from_terms(
        cls, terms: CoherentSum, remaining_transfer: Complexes, observed_transfer: Complexes
    ) -> ComplexGaussianMixture:
        """Return the normalised mixture of the observed quadratures of a sum of coherent states."""
        beta = terms.alphas @ observed_transfer.T / math.sqrt(2)
        chunks, count = [], 0
        for i, j, coefficients in iterate_pairs(terms, remaining_transfer, observed_transfer):
            chunks.append(_merge_components(beta[i] + beta[j].conj(), coefficients))
            if (count := count + len(chunks[-1][1])) * max(
                len(observed_transfer), 2
            ) > 2 * MAX_COMPONENTS:
                raise UnsupportedCircuitError(
                    f"the state has more than {count:.2g} Gaussian components, above the limit; "
                    "select fewer modes, or use fewer or broader cat and GKP states"
                )
        points, coefficients = _merge_components(*map(np.concatenate, zip(*chunks, strict=True)))
        total = coefficients.real @ np.exp(-_compute_row_products(points.imag, points.imag))
        return cls(coefficients / total, points.real, 2 * points.imag)

    @property
    def complex_normals(self) -> tuple[Complexes, Complexes]:
        """The log weight and complex mean of each component, as a normal distribution of z."""
        with np.errstate(divide="ignore"):
            log_weights = (
                np.log(self.coefficients)
                - _compute_row_products(self.wave_vectors, self.wave_vectors) / 4
            )
        return log_weights, self.centres + 0.5j * self.wave_vectors

    def compute_overlap(self) -> float:
        """Return (2π)^(n/2) times the integral of the function's square.

        Normal distributions with the means μ and μ' contribute exp(-(μ - μ')·(μ - μ') / 2). Taking
        the real part of the sum also pairs each term with the conjugates of the others.
        """
        logs, means = self.complex_normals
        all_logs, all_means = np.append(logs, logs.conj()), np.vstack([means, means.conj()])
        total, step = 0.0, CHUNK_SIZE // all_means.size + 1
        for start in range(0, len(logs), step):
            differences = means[start : start + step, None] - all_means
            distances = np.einsum("ijd,ijd->ij", differences, differences)
            exponents = logs[start : start + step, None] + all_logs - distances / 2
            total += np.exp(exponents[exponents.real > _MIN_LOG_WEIGHT - 10]).real.sum() / 2
        return total

    def __call__(self, z: Floats) -> Floats:
        """Return the function's value at each column of `z`."""
        from cvperceptron.backends.superposition import kernels

        is_significant = np.abs(self.coefficients) > 1e-13
        points = np.ascontiguousarray(z.clip(-1e6, 1e6))
        total = kernels.evaluate_mixture(
            self.coefficients[is_significant],
            self.centres[is_significant],
            self.wave_vectors[is_significant],
            points,
        )
        return total / math.pi ** (len(z) / 2)


def _merge_components(points: Complexes, coefficients: Complexes) -> tuple[Complexes, Complexes]:
    """Return the distinct `points`, and the summed coefficient of each."""
    indices, coefficients = merge_equal_rows(points, coefficients)
    return points[indices], coefficients
