"""Probabilities, moments and shots of many threshold detectors on Gaussian states."""

import math

import mpmath
import numpy as np
import pytest
from counted import create_haar_unitary, measure_clicks, passes_chi_square, passes_z_test
from scipy.linalg import dft
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.backends.counting import chain_rule
from cvperceptron.numerics import torontonian, torontonian_kernel

ops = sf.ops


def apply_large_experiment(q):
    ops.All(ops.Sgate(1)) | q[:50]
    ops.Interferometer(create_haar_unitary(100, seed=0)) | q
    ops.All(ops.LossChannel(0.5)) | q


def compute_probability(apply_gates, pattern):
    def append_gates(q):
        apply_gates(q)
        ops.MeasureThreshold(select=list(pattern)) | q

    return cvp.final_state(build_program(len(pattern), append_gates)).probability


@pytest.mark.parametrize(
    ("click_count", "expected"), [(12, 4.59754e-18), (13, 8.52808e-19), (14, 2.26842e-19)]
)
def test_probability_of_clicks_among_100_detectors(click_count, expected):
    pattern = [1] * click_count + [0] * (100 - click_count)
    actual = compute_probability(apply_large_experiment, pattern)
    assert actual == pytest.approx(expected, rel=2e-6, abs=0)


def test_sample_of_fully_selected_pattern_runs_no_trials(monkeypatch):
    monkeypatch.delattr(chain_rule, "draw_counts")
    pattern = [1] * 13 + [0] * 87
    detector = ops.MeasureThreshold(select=pattern)
    program = build_program(100, lambda q: (apply_large_experiment(q), detector | q))
    assert cvp.sample(program, shots=3).tolist() == [pattern] * 3
    result = cvp.Engine("gaussian").run(program)
    assert result.state.probability == pytest.approx(8.52808e-19, rel=2e-6, abs=0)


def test_probability_is_the_same_for_all_detector_instructions():
    def append_gates(q):
        apply_large_experiment(q)
        for mode in q[:13]:
            cvp.PhotonDetector(bin_count=1, select=1) | mode
        ops.MeasureFock(select=[0] * 87) | q[13:]

    actual = cvp.final_state(build_program(100, append_gates)).probability
    assert actual == pytest.approx(8.52808e-19, rel=2e-6, abs=0)


@pytest.mark.parametrize(
    ("click_count", "r", "alpha"), [(24, 1.2, 0), (18, 0.8, 0.7), (11, 0.02, 0), (10, 0.01, 0.01)]
)
def test_probability_of_clicks_matches_closed_form_of_evenly_split_mode(click_count, r, alpha):
    mode_count, transmission = 30, 0.7

    def apply_gates(q):
        ops.DisplacedSqueezed(alpha, 0, r, 0) | q[0]
        ops.LossChannel(transmission) | q[0]
        ops.Interferometer(dft(mode_count, "sqrtn")) | q

    def compute_vacuum_probability(vacuum_count):
        efficiency = mpmath.mpf(transmission) * vacuum_count / mode_count
        q, p = (1 + efficiency * mpmath.expm1(sign * 2 * mpmath.mpf(r)) / 2 for sign in (-1, 1))
        return mpmath.exp(-efficiency * mpmath.mpf(alpha) ** 2 / q) / mpmath.sqrt(q * p)

    with mpmath.workdps(120):
        expected = sum(
            (-1) ** k
            * math.comb(click_count, k)
            * compute_vacuum_probability(mode_count - click_count + k)
            for k in range(click_count + 1)
        )
    pattern = [1] * click_count + [0] * (mode_count - click_count)
    actual = compute_probability(apply_gates, pattern)
    assert actual == pytest.approx(float(expected), rel=1e-6, abs=0)


def test_probability_of_independent_pairs_is_a_product():
    def apply_gates(q):
        for i in range(0, 80, 2):
            ops.S2gate(0.3) | q[i : i + 2]

    expected = math.tanh(0.3) ** 60 / math.cosh(0.3) ** 20
    actual = compute_probability(apply_gates, [1] * 60 + [0] * 20)
    assert actual == pytest.approx(expected, rel=1e-9, abs=0)
    assert compute_probability(apply_gates, [1] * 59 + [0] * 21) == 0


@pytest.mark.parametrize("click_count", [32, 60])
def test_click_count_above_limit_raises_before_summation(click_count, monkeypatch):
    monkeypatch.delattr(torontonian_kernel, "sum_subsets")
    monkeypatch.delattr(torontonian, "iterate_vacuum_probabilities")
    with pytest.raises(cvp.UnsupportedCircuitError, match=r"native-counting: .* would need"):
        compute_probability(apply_large_experiment, [1] * click_count + [0] * (100 - click_count))


def test_click_moments_of_100_modes_match_vacuum_probabilities():
    program = build_program(100, lambda q: (apply_large_experiment(q), measure_clicks(q)))
    rates, covariance = cvp.Sampler(program).moments()
    state = cvp.final_state(build_program(100, apply_large_experiment))
    husimi = state.cov() / sf.hbar + np.eye(200) / 2

    def compute_vacuum_probability(*modes):
        rows = [mode + offset for mode in modes for offset in (0, 100)]
        return np.linalg.det(husimi[np.ix_(rows, rows)]) ** -0.5

    for i, j in [(0, 1), (17, 99), (60, 3)]:
        first, second = compute_vacuum_probability(i), compute_vacuum_probability(j)
        assert rates[i] == pytest.approx(1 - first)
        assert covariance[i, j] == pytest.approx(compute_vacuum_probability(i, j) - first * second)


@pytest.mark.parametrize(
    ("alpha", "transmission", "select"), [(0, 1, None), (0.8, 0.8, None), (0.4, 1, 1)]
)
def test_reduced_clicks_match_pattern_probabilities(alpha, transmission, select):
    """The herald of 5 photons makes every later click subject to the reduction."""
    mode_count = 5

    def apply_gates(q, r=1.1):
        for i in range(3):
            ops.DisplacedSqueezed(alpha, i, r, 2 * i) | q[i]
        ops.Interferometer(create_haar_unitary(mode_count)) | q
        ops.All(ops.LossChannel(transmission)) | q

    def append_gates(q, pattern, r=1.1):
        apply_gates(q, r)
        ops.MeasureFock(select=5) | q[0]
        for mode, outcome in zip(q[1:], pattern, strict=True):
            ops.MeasureThreshold(select=outcome) | mode

    def compute_table(r):
        table = np.zeros((2,) * 4)
        for pattern in np.ndindex(table.shape):
            if select in (None, pattern[-1]):
                program = build_program(mode_count, lambda q, p=pattern: append_gates(q, p, r))
                table[pattern] = cvp.final_state(program, backend="native-counting").probability
        return table / table.sum()

    program = build_program(mode_count, lambda q: append_gates(q, [None, None, None, select]))
    shots = cvp.sample(program, shots=30_000, seed=0, backend="native-counting")[:, 1:]
    assert passes_chi_square(shots, compute_table(1.1))
    assert not passes_chi_square(shots, compute_table(1.17))


def test_clicks_of_planted_graph_match_exact_moments():
    from strawberryfields.apps.data import Planted

    def build_graph_program(mean_photons):
        embedding = ops.GraphEmbed(Planted().adj, mean_photon_per_mode=mean_photons / 30)
        return build_program(30, lambda q: (embedding | q, measure_clicks(q)))

    def matches_moments(mean_photons):
        rates, covariance = cvp.Sampler(build_graph_program(mean_photons)).moments()
        squares = (shots.sum(axis=1) - rates.sum()) ** 2
        return passes_z_test(np.column_stack([shots, squares]), [*rates, covariance.sum()])

    shots = cvp.sample(build_graph_program(8), shots=2000, seed=0)
    assert matches_moments(8)
    assert not matches_moments(11)
