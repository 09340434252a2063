"""Other readouts and encodings, generalisation and information."""

import numpy as np
import pytest
from scipy import stats
from support import LEVEL

import cvperceptron as cvp
from cvperceptron import theory


def is_consistent(curve, predicted):
    """A chi-square test of the measured means, with their standard errors."""
    distance = np.sum(((curve.measured - predicted) / curve.error) ** 2)
    return stats.chi2.sf(distance, len(curve.loads)) > LEVEL


def test_learning_curve_matches_theory():
    curve = cvp.experiments.learning_curve([1, 3, 9], sigma=0.4, n_modes=60, instances=30, seed=0)
    assert is_consistent(curve, curve.predicted)
    assert not is_consistent(curve, theory.generalisation_error(curve.loads, sigma=0.35))
    assert len(cvp.plot.learning_curve(curve).containers[0][0].get_xdata()) == 3


def test_generalisation_error_matches_asymptotes():
    # Opper and Kinzel's asymptote for the perceptron of maximal stability is 0.5005 / alpha.
    assert 3000 * theory.generalisation_error(3000) == pytest.approx(0.5005, rel=2e-3)
    assert theory.generalisation_error(3000, sigma=1) == pytest.approx(0.25, abs=1e-5)
    assert theory.one_shot_floor(1) == 0.25
    # On very few examples the student is Hebb's.
    assert theory.compute_teacher_overlap(0.002) == pytest.approx(
        np.sqrt(2 * 0.002 / np.pi), rel=0.01
    )


def test_information_curve_matches_theory():
    curve = cvp.experiments.information_curve([0.6, 1], sigma=0.5, instances=30, seed=0)
    assert is_consistent(curve, curve.predicted)
    assert not is_consistent(curve, theory.retrieved_bits(curve.loads, sigma=0.45))
    assert len(cvp.plot.information_curve(curve).containers[0][0].get_xdata()) == 2


def test_information_curve_handles_non_separable_loads():
    crowded = cvp.experiments.information_curve(2, sigma=0.3, n_modes=10, instances=8, seed=0)
    assert 0 < crowded.measured[0] < 1
    with pytest.raises(ValueError, match="at most 2"):
        cvp.experiments.information_curve(2.5, sigma=0.3)


def test_counting_load_exceeds_homodyne_capacity():
    result = cvp.experiments.counting_load(
        20, amplitude=20, sigma=0.5, epsilon=0.05, instances=3, shots=500, seed=0
    )
    assert result.alpha > 2 > result.homodyne
    assert result.lowest_analytic >= 0.95
    assert result.lowest_rate > 0.9


def test_separate_magnitudes_returns_none_when_infeasible():
    assert (
        cvp.training.separate_magnitudes([[1, 2], [-1, -2]], [1, -1], small=1, large=1.1, seed=0)
        is None
    )


def test_capacity_accepts_encoding():
    photon = cvp.states.fock(1)
    expected = theory.capacity(sigma=1.5**0.5, epsilon=0.1)
    assert theory.capacity(encoding=photon, epsilon=0.1) == pytest.approx(expected)
    result = cvp.lab.capacity(cvp.Noise(), encoding=photon, epsilon=0.1, n_modes=50)
    assert (result.alpha, result.ideal) == pytest.approx((expected, expected))
    with pytest.raises(ValueError, match="centred in q"):
        theory.capacity(encoding=cvp.states.ket([0.6, 0.8]), epsilon=0.1)
    with pytest.raises(ValueError, match="either sigma"):
        theory.capacity(encoding=photon, sigma=0.3, epsilon=0.1)


def test_compare_encodings_ranks_squeezing_first_at_equal_photon_number():
    study = cvp.lab.compare_encodings(2, n_modes=10, instances=2, shots=5000, seed=0)
    assert study.names == ["squeezed", "Fock", "even cat", "odd cat", "GKP"]
    assert (study.loads[1:] < study.loads[0]).all()
    assert study.rates == pytest.approx(study.analytic, abs=0.01)
    assert [bar.get_height() for bar in cvp.plot.encodings(study).patches] == list(study.loads)


def test_capacity_curve_draws_one_line_per_sigma():
    lines = cvp.plot.capacity_curve(sigma=[0.1, 0.3], epsilon=0.05).lines
    expected = [2, *theory.capacity(sigma=[0.1, 0.3], epsilon=0.05)]
    assert [line.get_ydata()[0] for line in lines] == pytest.approx(expected)
