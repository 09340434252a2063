"""The formulas, against reference values, high-precision arithmetic and their own inverses."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

from cvperceptron import theory

RULES = ("average", "majority")


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_stabilities_are_independent_of_weight_norm(scale):
    result = theory.stabilities([3 * scale, 4 * scale], [[1, 1], [1, -1]], [1, -1])
    assert result == pytest.approx([1.4, 0.2])


def test_success_probability_matches_reference_value():
    stability = theory.stabilities([0.8, -1.2, 1, 0.9], [1, -1, 1, 1], 1)
    result = theory.success_probability(stability, sigma=0.5, kappa=1.5)
    assert result == pytest.approx([0.830149698121319], rel=1e-14)


@given(st.floats(-3, 3), st.floats(0.15, 5), st.floats(-12, 0.3).map(lambda e: 10**e))
def test_decision_probabilities_keep_relative_accuracy(stability, sigma, kappa):
    with mp.workdps(300):
        low, high = (mp.ncdf((k - mp.mpf(stability)) / sigma) for k in (-kappa, kappa))
        expected = [float(low), float(high - low), float(1 - high)]
    functions = theory.wrong_probability, theory.abstain_probability, theory.success_probability
    result = [f(stability, sigma=sigma, kappa=kappa) for f in functions]
    assert result == pytest.approx(expected, rel=1e-11, abs=0)


def test_decision_probabilities_abstain_on_thresholds_at_zero_sigma():
    options = {"stability": [-2, -1, 0, 1, 2], "sigma": 0, "kappa": 1}
    assert theory.wrong_probability(**options).tolist() == [1, 0, 0, 0, 0]
    assert theory.abstain_probability(**options).tolist() == [0, 1, 1, 1, 0]
    assert theory.success_probability(**options).tolist() == [0, 0, 0, 0, 1]


def test_capacity_matches_reference_values():
    result = theory.capacity(
        kappa=[0, 0.5, 1, 0, 0], sigma=[0, 0, 0, 0.5, 0.1], epsilon=[0.5, 0.5, 0.5, 0.1, 1e-9]
    )
    expected = [2, 0.961205052801542, 0.519572229604938, 0.799455638582394, 0.842734444121363]
    assert result == pytest.approx(expected, rel=1e-13)


def test_capacity_matches_reference_with_bias():
    result = theory.capacity(kappa=0.3, pattern_bias=[0.4, -0.4, 0.4], label_bias=[0.8, 0.8, -0.8])
    assert result == pytest.approx([2.453458467] * 3, rel=1e-9)
    assert theory.capacity(kappa=0.3, label_bias=0.8) == theory.capacity(kappa=0.3)
    assert theory.capacity(kappa=0.4, pattern_bias=0.6) == pytest.approx(theory.capacity(kappa=0.5))


def test_saddle_point_matches_reference_values():
    options = {"alpha": [0.5, 1, 1.99, 0.5, 0.9], "kappa": [0, 0, 0, 0.5, 0.5]}
    q = [0.30739317538, 0.58531185179, 0.99738039589, 0.59182073222, 0.95715045248]
    entropy = [-0.37766957513, -0.85582059671, -5.350180944, -0.75674291193, -2.5045928458]
    assert theory.overlap(**options) == pytest.approx(q, abs=1e-10)
    assert theory.free_entropy(**options) == pytest.approx(entropy, abs=1e-9)


@pytest.mark.parametrize("kappa", [0, 0.3, 2, 12])
@pytest.mark.parametrize("fraction", [1e-3, 0.6, 0.999])
def test_saddle_point_matches_adaptive_quadrature(kappa, fraction):
    alpha = fraction * theory.capacity(kappa=kappa)

    def compute_average(f, q):
        def evaluate_integrand(t):
            return f((kappa + t * q**0.5) / (1 - q) ** 0.5) * math.exp(-t * t / 2)

        kink = np.clip(-kappa / q**0.5 + np.array([-0.3, 0, 0.3]), -11, 0)
        total = integrate.quad(
            evaluate_integrand, -12, 12, points=kink, epsabs=0, epsrel=1e-13, limit=200
        )
        return total[0] / math.sqrt(2 * math.pi)

    def compute_squared_hazard(x):
        return 2 / math.pi * special.erfcx(x / 2**0.5) ** -2

    q = optimize.brentq(
        lambda q: q - alpha * (1 - q) * compute_average(compute_squared_hazard, q),
        1e-5,
        1 - 1e-5,
        xtol=1e-14,
    )
    entropy = (
        alpha * compute_average(lambda x: special.log_ndtr(-x), q)
        + (q / (1 - q) + math.log(1 - q)) / 2
    )
    assert theory.overlap(alpha, kappa=kappa) == pytest.approx(q, abs=1e-9)
    assert theory.free_entropy(alpha, kappa=kappa) == pytest.approx(entropy, abs=1e-9)


@pytest.mark.parametrize("kappa", [0, 1, 30])
def test_free_entropy_decreases_up_to_capacity(kappa):
    fractions = np.array([0, 1e-300, *(1 - np.geomspace(0.9, 1e-15, 300)), 1, 1.01])
    alpha = fractions * theory.capacity(kappa=kappa)
    entropy, q = theory.free_entropy(alpha, kappa=kappa), theory.overlap(alpha, kappa=kappa)
    assert (np.diff(entropy[:-2]) <= 0).all()
    assert entropy[0] == q[0] == 0
    assert -60 < entropy[-3] < -15
    assert entropy[-2:].tolist() == [-np.inf] * 2
    assert q[-2] == 1
    assert np.isnan(q[-1])


def test_free_entropy_broadcasts_arguments():
    result = theory.free_entropy([[0.1], [0.4]], sigma=[0.1, 0.2, 0.3], epsilon=0.1)
    assert result.shape == (2, 3)
    margin = 0.3 * stats.norm.isf(0.1)
    assert result[1, 2] == pytest.approx(theory.free_entropy(0.4, kappa=margin))


@given(st.integers(1, 400), st.integers(1, 200))
def test_cover_probability_matches_binomial_sum(p, n):
    exact = sum(math.comb(p - 1, k) for k in range(n)) / 2 ** (p - 1)
    assert theory.cover_probability(p, n) == pytest.approx(exact, rel=1e-11, abs=0)


def compute_failure_probability(stability, shots, rule, **options):
    if rule == "average":
        return stats.norm.sf((stability - options["kappa"]) * shots**0.5 / options["sigma"])
    return stats.binom.cdf(shots // 2, shots, theory.success_probability(stability, **options))


@pytest.mark.parametrize("rule", RULES)
@given(st.integers(1, 300), st.floats(1e-6, 0.4))
def test_effective_margin_gives_failure_probability_epsilon(rule, shots, epsilon):
    options = {"sigma": 0.4, "kappa": 0.1}
    margin = theory.effective_margin(epsilon=epsilon, shots=shots, rule=rule, **options)
    assert compute_failure_probability(margin, shots, rule, **options) == pytest.approx(
        epsilon, rel=1e-7
    )


@pytest.mark.parametrize("rule", RULES)
@given(st.floats(0.101, 2), st.floats(1e-9, 0.4))
def test_shots_needed_returns_minimum(rule, stability, epsilon):
    options = {"sigma": 0.4, "kappa": 0.1}
    shots = int(theory.shots_needed(stability, epsilon=epsilon, rule=rule, **options))
    assert compute_failure_probability(stability, shots, rule, **options) <= epsilon * (1 + 1e-9)
    for fewer in range(max(1, shots - 2), shots):
        assert compute_failure_probability(stability, fewer, rule, **options) > epsilon


@pytest.mark.parametrize("rule", RULES)
def test_resources_for_load_invert_capacity(rule):
    options = {"epsilon": 0.01, "kappa": 0.1, "rule": rule}
    alpha = np.array([0.05, 0.8, 1.6])
    sigma = theory.sigma_for_load(alpha, shots=3, **options)
    assert theory.capacity(sigma=sigma, shots=3, **options) == pytest.approx(alpha)
    decibels = theory.squeezing_for_load(alpha, shots=3, **options)
    assert 10 ** (-decibels / 10) / 2 == pytest.approx(sigma**2)
    shots = theory.shots_for_load(alpha[1:], sigma=0.7, **options)
    assert (theory.capacity(sigma=0.7, shots=shots, **options) >= alpha[1:]).all()
    assert (theory.capacity(sigma=0.7, shots=shots - 1, **options) < alpha[1:]).all()
    assert theory.shots_needed([0.1, -1], sigma=0.7, **options).tolist() == [np.inf] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.capacity(sigma=0.3), "epsilon"),
        (lambda: theory.capacity(sigma=0.3, epsilon=0.6), "epsilon must be at most 0.5"),
        (lambda: theory.capacity(kappa=-1), "kappa"),
        (lambda: theory.capacity(shots=1.5), "shots must be an integer"),
        (lambda: theory.capacity(rule="vote"), "rule must be one of"),
        (lambda: theory.capacity(label_bias=1), "label_bias"),
        (lambda: theory.free_entropy(np.nan), "alpha must be finite"),
        (lambda: theory.sigma_for_load(1, kappa=1, epsilon=0.1), "classical capacity"),
        (lambda: theory.cover_probability(2.5, 3), "n_patterns"),
        (lambda: theory.stabilities([0, 0], [1, 1], 1), "weights"),
    ],
)
def test_theory_errors_name_invalid_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_theory_accepts_sigma_in_decibels():
    width = 10 ** (-6 / 20) / 2**0.5
    for function in (
        lambda sigma: theory.capacity(sigma=sigma, epsilon=0.05),
        lambda sigma: theory.success_probability(0.3, sigma=sigma),
        lambda sigma: theory.generalisation_error(2, sigma=sigma),
    ):
        assert function("6dB") == pytest.approx(function(width))
