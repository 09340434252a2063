"""Multivariate normal distributions, and the quadrature order of `numerics`.

Throughout `numerics`, quadratures are ordered as all q, then all p (xxpp), at hbar = 1: the vacuum
has covariance I / 2, and α = (q + ip) / √2. A `factor` has shape (..., normals, variables), so
that a sample is `means + normals @ factor` and the covariance is `factor.mT @ factor`.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.support.types import Complexes, Floats

type Indices = Sequence[int] | NDArray[np.int64]


class ConditionalGaussian:
    """A normal distribution, conditioned on the values of some variables.

    A QR decomposition of the factor replaces the Schur complement of the covariance, whose
    subtraction would lose twice as many digits under strong squeezing. Batch axes broadcast.

    Args:
        means: Shape (..., variables).
        factor: Shape (..., normals, variables).
        indices: The k observed variables; may be empty.
        values: Their values, with shape (..., k).

    Attributes:
        means: The conditional means of all variables, with `values` at `indices`.
        standard_deviations: Those of each observed variable given the previous ones, (..., k).
        log_density: The logarithm of the probability density of `values`, with shape (...).
    """

    def __init__(self, means: Floats, factor: Floats, indices: Indices, values: ArrayLike) -> None:
        self._prior_factor, self._indices = factor, np.asarray(indices, dtype=np.int64)
        basis, self._upper = np.linalg.qr(factor[..., self._indices])
        self._projection = basis.mT @ factor
        residual = np.asarray(values, dtype=float) - means[..., self._indices]
        self._normals = np.linalg.solve(self._upper.mT, residual[..., None])
        self.means: Floats = means + (self._normals.mT @ self._projection)[..., 0, :]
        self.means[..., self._indices] = values
        self.standard_deviations: Floats = np.abs(np.linalg.diagonal(self._upper))
        log_normalizers = np.log(self.standard_deviations * math.sqrt(2 * math.pi))
        self.log_density: Floats = -np.sum(self._normals[..., 0] ** 2 / 2 + log_normalizers, -1)

    @cached_property
    def factor(self) -> Floats:
        """The conditional factor, of shape (..., normals - k, variables); 0 at `indices`."""
        factor = rotate_factor(self._prior_factor, self._indices)[..., len(self._indices) :, :]
        factor[..., self._indices] = 0
        return factor

    @cached_property
    def gain(self) -> Floats:
        """The regression coefficients V[indices, indices]⁻¹ V[indices, :], (..., k, variables)."""
        return np.asarray(np.linalg.solve(self._upper, self._projection), float)

    @cached_property
    def score(self) -> Floats:
        """V[indices, indices]⁻¹ (values - prior means[indices]), with shape (..., k)."""
        return np.asarray(np.linalg.solve(self._upper, self._normals)[..., 0], float)


def rotate_factor(factor: Floats, indices: Indices) -> Floats:
    """Return an equivalent factor whose first k rows alone determine the k variables `indices`."""
    return np.linalg.qr(factor[..., indices], mode="complete").Q.mT @ factor


def factorize_covariance(covariance: Floats) -> Floats:
    """Return a square factor of a positive semidefinite `covariance`."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors * np.sqrt(eigenvalues.clip(0))[..., None, :]).mT


def evaluate_gaussian_kernel(x: Floats, covariance: Floats) -> float:
    """Return exp(-x·V⁻¹x / 2) / √det V for the covariance V."""
    exponent = x @ np.linalg.solve(covariance, x) + np.linalg.slogdet(covariance).logabsdet
    return math.exp(-exponent / 2)


def get_quadrature_indices(modes: ArrayLike, mode_count: int) -> NDArray[np.int64]:
    """Return the indices of all q, then all p, of `modes` in a state of `mode_count` modes."""
    return np.add.outer([0, mode_count], np.asarray(modes, dtype=np.int64)).ravel()


def select_modes(means: Floats, covariance: Floats, modes: ArrayLike) -> tuple[Floats, Floats]:
    """Return the means and covariance of the reduced state of `modes`."""
    indices = get_quadrature_indices(modes, means.shape[-1] // 2)
    return means[..., indices], covariance[..., indices[:, None], indices]


def to_amplitudes(quadratures: Floats) -> Complexes:
    """Return α = (q + ip) / √2 along the last axis."""
    q, p = np.split(quadratures, 2, axis=-1)
    return np.asarray((q + 1j * p) / math.sqrt(2), dtype=complex)


def to_quadratures(amplitudes: Complexes) -> Floats:
    """Return all q, then all p, of coherent `amplitudes` along the last axis."""
    return math.sqrt(2) * np.concatenate([amplitudes.real, amplitudes.imag], axis=-1)
