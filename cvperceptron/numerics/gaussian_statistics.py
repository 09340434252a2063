"""Closed forms for Gaussian states: photon statistics, fidelity and entropy, without Numba."""

import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.gaussian import evaluate_gaussian_kernel
from cvperceptron.support.types import Complexes, Floats

_MAX_FFT_SIZE = 2**12


def compute_photon_moments[Array: (Floats, Complexes)](
    means: Array, covariance: Floats
) -> tuple[Array, Array]:
    """Return the mean and variance of each mode's photon number, each of shape (..., modes).

    Complex `means` describe the cross terms of a superposition. Results are not clipped at 0.
    """
    n = means.shape[-1] // 2
    q, p = means[..., :n], means[..., n:]
    variances, qp = np.linalg.diagonal(covariance), np.linalg.diagonal(covariance, offset=n)
    qq, pp = variances[..., :n], variances[..., n:]
    variance = (qq**2 + pp**2) / 2 + qp**2 - 0.25 + q * q * qq + 2 * q * p * qp + p * p * pp
    return (qq + pp - 1 + q * q + p * p) / 2, variance


def compute_photon_quantiles(
    means: Floats, covariance: Floats, tail_probabilities: Floats
) -> Floats:
    """Return the total photon numbers that are exceeded with `tail_probabilities`.

    With the eigenvalues ½ + λ of the covariance, the means d along its eigenvectors and t = 1 - s,
    the generating function is E s^N = Π exp(-t d² / 2(1 + tλ)) / √(1 + tλ). Bright states use a
    normal approximation.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    excess, squared_means = eigenvalues - 0.5, (means @ eigenvectors) ** 2
    mean = (excess.sum() + squared_means.sum()) / 2
    variance = (eigenvalues**2 - 0.25).sum() / 2 + squared_means @ eigenvalues
    deviation = math.sqrt(max(float(variance), 0.0))
    size = int(mean + 8 * deviation + 20 * excess.max()) + 16
    if size > _MAX_FFT_SIZE:
        return mean + deviation * np.sqrt(-2 * np.log(2 * tail_probabilities).clip(max=0))
    t = 1 - np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)[:, None]
    denominators = 1 + t * excess
    exponents = -(t * squared_means / denominators + np.log(denominators)).sum(axis=1) / 2
    survival = 1 - np.fft.irfft(np.exp(exponents), size).cumsum()
    return (survival > tail_probabilities[:, None]).sum(axis=1).astype(float)


def compute_fidelity(
    means: Floats, covariance: Floats, other_means: Floats, other_covariance: Floats
) -> float:
    """Return the Uhlmann fidelity (tr √(√ρ σ √ρ))² of two Gaussian states.

    It is tr ρσ times Π (w + √(w² - 1)), where ±iw are the eigenvalues of
    2 (V + V')⁻¹ (Ω/4 + V' Ω V). Every w is 1 if either state is pure.
    """
    total_covariance = covariance + other_covariance
    overlap = evaluate_gaussian_kernel(means - other_means, total_covariance)
    if np.linalg.slogdet([2 * covariance, 2 * other_covariance]).logabsdet.min() < 1e-12:
        return min(overlap, 1.0)
    omega = np.kron([[0, 1], [-1, 0]], np.eye(len(means) // 2))
    auxiliary = np.linalg.solve(total_covariance, omega / 4 + other_covariance @ omega @ covariance)
    w = 2 * np.abs(np.linalg.eigvals(auxiliary))
    # The square root would amplify a rounding error of 1e-16 in w = 1 to 1e-8.
    return min(overlap * math.exp(np.arccosh(w[w > 1 + 1e-14]).sum() / 2), 1.0)


def compute_symplectic_eigenvalues(covariance: Floats) -> Floats:
    """Return the symplectic eigenvalues, which are 1/2 for a pure state.

    For V = L Lᵀ, each occurs twice among the singular values of LᵀΩL.

    Raises:
        UnsupportedCircuitError: If the rounding errors of `covariance` would change them by 1e-4.
    """
    scales = np.sqrt(covariance.diagonal())
    smallest = np.linalg.eigvalsh(covariance / np.outer(scales, scales))[0]
    if not smallest > 1e-11:
        raise UnsupportedCircuitError(
            f"the covariance is ill-conditioned: its correlation matrix has an eigenvalue of "
            f"{smallest:.1e}, below the limit of 1e-11; use less squeezing (r = 6 is 52 dB)"
        )
    q_rows, p_rows = np.split(np.linalg.cholesky(covariance), 2)
    form = q_rows.T @ p_rows
    return np.linalg.svdvals(form - form.T)[::2].astype(float)


def compute_entropy(covariance: Floats) -> float:
    """Return the von Neumann entropy in bits, from the photons n of each thermal normal mode."""
    n = compute_symplectic_eigenvalues(covariance) - 0.5
    n = n[n > 1e-14]
    return float(np.sum(np.log1p(n) + n * np.log1p(1 / n)) / math.log(2))


def compute_log_negativity(covariance: Floats, modes: Sequence[int]) -> float:
    """Return -Σ log2(2ν) over the symplectic eigenvalues ν < 1/2, with p of `modes` reversed."""
    signs = np.ones(len(covariance))
    signs[len(covariance) // 2 + np.array(modes)] = -1
    values = 2 * compute_symplectic_eigenvalues(covariance * np.outer(signs, signs))
    return float(np.log2(1 / values[values < 1 - 1e-14]).sum())


def compute_quadratic_moments[Array: (Floats, Complexes)](
    means: Array, covariance: Floats, matrix: Floats, vector: Floats
) -> tuple[Array, Array]:
    """Return the mean and variance of r·(A r + d), each with the shape of `means` less one axis.

    They are those of a normal distribution, and the commutators add tr(AΩAΩ) / 2 to the variance.
    Complex `means` describe the cross terms of a superposition.
    """
    product, gradient = matrix @ covariance, 2 * means @ matrix + vector
    q_columns, p_columns = np.split(matrix, 2, axis=1)
    twisted = np.hstack([-p_columns, q_columns])
    mean = product.trace() + np.sum((means @ matrix + vector) * means, axis=-1)
    variance = 2 * np.sum(product * product.T) + np.sum(twisted * twisted.T) / 2
    return mean, variance + np.sum(gradient @ covariance * gradient, axis=-1)
