"""Quantiles of photon counts and of heralded normals, against direct calculations."""

import numpy as np
import pytest
from scipy import integrate, linalg, stats
from scipy.special import eval_hermitenorm, factorial

from cvperceptron.backends.counting import count_quantiles, herald_sampling

STOP_FLAG, ROW_WORKSPACE = np.zeros(1, np.uint8), np.empty((3, 8), complex)


@pytest.mark.parametrize(("r", "alpha"), [(0.0, 1 + 1j), (0.5, 0j), (0.4, 6 - 2j)])
def test_count_quantile_matches_matrix_exponential(r, alpha):
    a, state = (
        np.diag(np.sqrt(np.arange(1, 200)), 1),
        np.random.default_rng(0).normal(size=12).view(complex),
    )
    state /= np.linalg.norm(state)
    squeezed = linalg.expm(r / 2 * (1j * a.T @ a.T + 1j * a @ a))[:, :6] @ state
    total = np.cumsum(np.abs(linalg.expm(alpha * a.T - alpha.conjugate() * a) @ squeezed) ** 2)
    for level in [1e-6, *np.linspace(0.01, 0.99, 40), 1 - 1e-9]:
        integrated = count_quantiles.integrate_count_quantile(
            state, 1j * np.tanh(r), alpha, level, STOP_FLAG
        )
        assert integrated == np.searchsorted(total, level)
        assert count_quantiles.compute_count_quantile(
            state, 1j * np.tanh(r), alpha, level, ROW_WORKSPACE
        ) == np.searchsorted(total, level)


def test_count_quantile_matches_poisson_for_bright_coherent_state():
    for level in (1e-4, 0.5, 1 - 1e-6):
        actual = count_quantiles.compute_count_quantile(
            np.ones(1, complex), 0j, 300j, level, ROW_WORKSPACE
        )
        assert actual == stats.poisson(300**2).ppf(level)


@pytest.mark.parametrize("level", [1e-7, 0.2, 0.5, 0.93])
def test_series_quantile_matches_quadrature(level):
    powers, series = np.arange(5), np.array([3, 0, 6 * np.sqrt(2), 0, np.sqrt(24)], complex)
    assert eval_hermitenorm(powers, 1.3) / np.sqrt(factorial(powers)) @ series == pytest.approx(
        1.3**4
    )
    x = herald_sampling.compute_series_quantile(series, level)
    below = integrate.quad(lambda y: y**4 * stats.norm.pdf(y) / 3, -12, x, epsabs=1e-14)[0]
    assert below == pytest.approx(level, rel=1e-6)
