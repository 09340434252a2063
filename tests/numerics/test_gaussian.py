"""Gaussian conditioning and triangular products, against their textbook formulas."""

import numpy as np
import pytest
from scipy import stats

from cvperceptron.numerics.gaussian import ConditionalGaussian
from cvperceptron.numerics.triangular import multiply_upper_triangular, triangularize_factor


def test_conditional_gaussian_matches_schur_complement():
    rng, indices, values = np.random.default_rng(0), [3, 1], np.array([0.2, -0.3])
    means, factors = rng.normal(size=(3, 4)), rng.normal(size=(3, 6, 4))
    result = ConditionalGaussian(means, factors, indices, values)
    for row, (mean, covariance) in enumerate(zip(means, factors.mT @ factors, strict=True)):
        observed, residual = covariance[np.ix_(indices, indices)], values - mean[indices]
        gain = np.linalg.solve(observed, covariance[indices])
        assert result.gain[row] == pytest.approx(gain)
        assert result.score[row] == pytest.approx(np.linalg.solve(observed, residual))
        assert result.means[row] == pytest.approx(mean + residual @ gain)
        expected = covariance - covariance[:, indices] @ gain
        assert result.factor[row].T @ result.factor[row] == pytest.approx(expected)
        expected = stats.multivariate_normal(mean[indices], observed).logpdf(values)
        assert result.log_density[row] == pytest.approx(expected)


@pytest.mark.parametrize("size", [3, 150])
def test_triangular_factor_and_product_match_numpy(size):
    rng = np.random.default_rng(size)
    factor, rows = rng.normal(size=(2 * size, size)), rng.normal(size=(7, size))
    upper = triangularize_factor(factor)
    np.testing.assert_allclose(upper, np.linalg.cholesky(factor.T @ factor).T, atol=1e-10)
    expected = rows @ upper
    multiply_upper_triangular(rows, upper)
    np.testing.assert_allclose(rows, expected, atol=1e-10)
    with pytest.raises(ValueError, match="C-contiguous"):
        multiply_upper_triangular(rows[::2], upper)
