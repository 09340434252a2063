"""Closed forms, Wick's theorem and Fock arrays of Gaussian states, against dense matrices."""

import numpy as np
import pytest
from scipy import linalg

from cvperceptron.numerics import gaussian_fock
from cvperceptron.numerics.bargmann import compute_bargmann_form
from cvperceptron.numerics.gaussian_statistics import compute_fidelity, compute_photon_moments
from cvperceptron.numerics.wick import WickExpansion

LOWERING = np.diag(np.sqrt(np.arange(1, 80)), 1)
QUADRATURES = np.array([LOWERING + LOWERING.T, 1j * (LOWERING.T - LOWERING)]) / np.sqrt(2)


def create_state(seed, thermal_ratio=0.2):
    """Return the density matrix, means and covariance of a displaced squeezed thermal state."""
    z, alpha = 0.2 * np.random.default_rng(seed).normal(size=4).view(complex)
    generator = z * LOWERING @ LOWERING / 2 + 2 * alpha * LOWERING
    unitary = linalg.expm(generator - generator.conj().T)
    matrix = unitary * ((1 - thermal_ratio) * thermal_ratio ** np.arange(80)) @ unitary.conj().T
    means = np.einsum("aij,ji->a", QUADRATURES, matrix).real
    products = np.einsum("aij,bji->ab", QUADRATURES, QUADRATURES @ matrix).real
    return matrix, means, products - np.outer(means, means)


@pytest.mark.parametrize("seed", range(4))
def test_fock_array_and_photon_moments_match_dense_matrix(seed):
    matrix, *moments = create_state(seed)
    probabilities, n = matrix.diagonal().real, np.arange(80)
    mean, second_moment = probabilities @ n, probabilities @ n**2
    assert gaussian_fock.compute_density_matrix(*moments, 8) == pytest.approx(matrix[:8, :8])
    assert gaussian_fock.compute_pattern_probability(*moments, [3]) == pytest.approx(matrix[3, 3])
    assert gaussian_fock.compute_photon_product(*moments) == pytest.approx((mean, second_moment))
    expected = [mean, second_moment - mean**2]
    assert np.ravel(compute_photon_moments(*moments)) == pytest.approx(expected)


@pytest.mark.parametrize("ratios", [(0.0, 0.0), (0.0, 0.3), (0.1, 0.3)])
def test_compute_fidelity_matches_dense_matrices_and_is_multiplicative(ratios):
    (first, *first_moments), (second, *second_moments) = map(
        create_state, (0, 1), ratios, strict=True
    )
    roots = [v * np.sqrt(w.clip(0)) for w, v in map(np.linalg.eigh, (first, second))]
    expected = linalg.svdvals(roots[0].conj().T @ roots[1]).sum() ** 2
    assert compute_fidelity(*first_moments, *second_moments) == pytest.approx(expected, rel=1e-6)
    doubled = [
        x for m, v in (first_moments, second_moments) for x in (m.repeat(2), np.kron(v, np.eye(2)))
    ]
    assert compute_fidelity(*doubled) == pytest.approx(expected**2, rel=1e-6)


def test_wick_expansion_matches_ordered_operator_product():
    matrix, means, covariance = create_state(0)
    expansion = WickExpansion(means + 0j, covariance + np.array([[0, 0.5j], [-0.5j, 0]]))
    q, p = QUADRATURES
    expected = np.trace(matrix @ q @ q @ q @ p @ p)
    assert expansion.compute_moment((0, 0, 0, 1, 1)) == pytest.approx(expected)


def test_compute_bargmann_form_broadcasts_over_batch():
    matrices, means, covariances = map(np.array, zip(*map(create_state, range(3)), strict=True))
    form = compute_bargmann_form(means, covariances)
    assert np.exp(form.log_factor) == pytest.approx(matrices[:, 0, 0])
    assert np.exp(form.log_factor) * form.vector[:, 0] == pytest.approx(matrices[:, 1, 0])
