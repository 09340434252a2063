"""The Bargmann form of a Gaussian state: the generating function of its Fock-basis elements."""

import math
from typing import NamedTuple

import numpy as np

from cvperceptron.support.types import Complexes, Floats

ZERO_THRESHOLD = 1e-14
"""Entries of a Bargmann matrix below this are rounding errors; its norm is less than 1."""


class BargmannForm(NamedTuple):
    """Σ ⟨m|ρ|n⟩ u^m v^n / √(m! n!) = exp(log_factor + b·z + z·Az/2), with z = (u, v).

    This is the Husimi function ⟨α|ρ|α⟩ times exp(|α|²), at u = α* and v = α.
    """

    matrix: Complexes
    """A, with shape (..., variables, variables)."""
    vector: Complexes
    """b, with shape (..., variables)."""
    log_factor: Floats | Complexes
    """The logarithm of the vacuum probability, with shape (...). Real if the means are real."""
    precision: Floats
    """The inverse of the Husimi covariance V + I/2, with shape (..., 2 modes, 2 modes)."""


def create_ladder_matrix(mode_count: int) -> Complexes:
    """Return the unitary W with (q, p) = W (α*, α), so that (q, p) @ W = (α, α*)."""
    identity = np.eye(mode_count) / math.sqrt(2)
    return np.vstack([np.hstack([identity, identity]), np.hstack([1j * identity, -1j * identity])])


def compute_bargmann_form(
    means: Floats | Complexes, covariance: Floats | Complexes, mode_count: int | None = None
) -> BargmannForm:
    """Return the Bargmann form of a Gaussian Wigner function. Batch axes broadcast.

    Complex `means` describe the cross terms of a superposition. With `mode_count`, the variables x
    after the first `2 * mode_count` are linear forms in the quadratures of other modes. Then
    z = (u, v, s), and the generating function includes the Wigner average of exp(s·x).
    """
    size = means.shape[-1] if mode_count is None else 2 * mode_count
    husimi_covariance = covariance[..., :size, :size].real + np.eye(size) / 2
    precision = np.asarray(np.linalg.inv(husimi_covariance), float)
    ladder, mode_means = create_ladder_matrix(size // 2), means[..., :size]
    score = np.matvec(precision, mode_means)
    log_determinant = np.linalg.slogdet(husimi_covariance).logabsdet
    log_factor = -(np.sum(score * mode_means, axis=-1) + log_determinant) / 2
    matrix, vector = ladder.T @ (np.eye(size) - precision) @ ladder, score @ ladder
    if size < means.shape[-1]:
        cross_covariance = covariance[..., size:, :size]
        gain = cross_covariance @ precision
        residual = covariance[..., size:, size:] - gain @ cross_covariance.mT
        matrix = np.block([[matrix, (gain @ ladder).mT], [gain @ ladder, residual]])
        vector = np.concatenate([vector, means[..., size:] - np.matvec(gain, mode_means)], -1)
    return BargmannForm(matrix, vector, log_factor, precision)


def symmetrize_and_prune(matrix: Complexes) -> Complexes:
    """Return a symmetric Bargmann matrix with exact zeros between independent modes."""
    matrix = (matrix + matrix.mT) / 2
    return np.where(np.abs(matrix) < ZERO_THRESHOLD, 0, matrix)
