"""Loss channels, detector responses, low-rank factors and cutoff prediction."""

import math

import numpy as np
import pytest
from scipy import stats

from cvperceptron.numerics.fock import cutoffs, loss, low_rank
from cvperceptron.numerics.fock.basis import FockBasis


def draw_density_matrix(size, rank):
    columns = np.random.default_rng(0).normal(size=(size, 2 * rank)).view(complex)
    return columns @ columns.conj().T / np.linalg.norm(columns) ** 2


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("lower_triangle", [False, True])
@pytest.mark.parametrize("mode", range(3))
def test_apply_kraus_operators_matches_dense_sum(adjoint, lower_triangle, mode):
    photons, n = FockBasis(3, 4).photons, np.arange(4)
    matrix = draw_density_matrix(photons.shape[1], 3)
    factors = np.sqrt(loss.compute_loss_probabilities(n[:, None], n + n[:, None], 0.7))
    difference, expected = photons[:, None] - photons[:, :, None], 0
    for k in n:
        removes_k = (k * np.eye(3)[mode] == difference.T).all(axis=-1).T
        kraus = removes_k * factors[k, photons[mode], None]
        expected += kraus.T @ matrix @ kraus if adjoint else kraus @ matrix @ kraus.T
    result = loss.apply_kraus_operators(
        matrix, factors, FockBasis(3, 6), mode, adjoint=adjoint, lower_triangle=lower_triangle
    )
    assert result == pytest.approx(np.tril(expected) if lower_triangle else expected, abs=1e-14)


@pytest.mark.parametrize("transmission", [0, 1e-18, 0.3, 1])
def test_compute_loss_probabilities_matches_binomial_pmf(transmission):
    k, n = np.arange(6)[:, None], np.arange(6)
    expected = stats.binom.pmf(n - k, n, transmission)
    result = loss.compute_loss_probabilities(k, n, transmission)
    assert result == pytest.approx(expected, rel=1e-12, abs=0)


def test_compute_detector_response_keeps_precision_at_tiny_efficiency():
    response = loss.compute_detector_response(1, 3, efficiency=1e-15, max_count=1)
    assert response[0] == pytest.approx([0, 1e-15, 2e-15], rel=1e-12, abs=0)


def test_factor_density_matrix_recovers_rank():
    matrix = draw_density_matrix(12, 3)
    columns, lost_norm = low_rank.factor_density_matrix(np.tril(matrix), 1e-12)
    assert columns.shape == (12, 3)
    assert lost_norm < 1e-12
    assert columns @ columns.conj().T == pytest.approx(matrix, abs=1e-12)


def test_predict_extra_levels_extrapolates_geometric_tail():
    history = [(cutoff, 10.0**-cutoff) for cutoff in (3, 4, 5)]
    assert cutoffs.predict_extra_levels(history, 1e-11) == pytest.approx(6)
    assert cutoffs.predict_extra_levels(history[1:], 1e-11) is None
    assert cutoffs.predict_extra_levels([(3, 0.1), (5, 0.1)], 1e-11) == math.inf


def test_choose_next_cutoff_exceeds_limit_only_when_stopping_early():
    history = [(30, 2e-3), (40, 1e-3)]
    assert cutoffs.choose_next_cutoff(history, 1e-12, 2, 50, stop_early=False) == 45
    assert cutoffs.choose_next_cutoff(history, 1e-12, 2, 50, stop_early=True) > 50
