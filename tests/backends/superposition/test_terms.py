"""Sums of coherent states, against the Fock amplitudes of `states` and plain wave functions."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import LEVEL

from cvperceptron import states
from cvperceptron.backends.superposition import kernels, rejection, terms
from cvperceptron.backends.superposition.conditional import ConditionalQuadratures
from cvperceptron.backends.superposition.readout import JointReadout

ANGLES = st.floats(-4, 4)
STATES = st.one_of(
    st.builds(states.cat, st.floats(0.01, 6) | st.floats(-6, -0.01), phi=ANGLES, parity=ANGLES),
    st.builds(states.gkp, st.floats(0.02, 3), theta=ANGLES, phi=ANGLES),
)
EXTREME_STATES = [
    states.cat(1e-6, parity=1),
    states.cat(0.01, parity=0.999, phi=1),
    states.cat(0.17, parity=1),
    states.cat(0),
    states.cat(25),
    states.gkp(0.02, theta=1, phi=2),
    states.gkp(100),
    states.gkp(5, theta=math.pi),
    states.fock(7),
]


def create_quadratures(state, *angles):
    n, gains = len(angles), np.exp(1j * np.array(angles))[:, None]
    return ConditionalQuadratures(
        JointReadout.from_gains(np.zeros(n), gains, np.zeros((n, n)), [state]), np.zeros(0)
    )


def check_agreement(state, angle):
    conditional, x = create_quadratures(state, angle), np.linspace(-38, 38, 1201)
    width = conditional.lower[0, 0]
    density = conditional.density(x[None] / width) / abs(width)
    np.testing.assert_allclose(density, state.density(x, angle=angle), atol=2e-8)
    means, covariance = create_quadratures(state, 0, math.pi / 2).compute_moments()
    np.testing.assert_allclose(means, state.mean, atol=1e-8)
    np.testing.assert_allclose(covariance, state.covariance, atol=1e-7)


@given(STATES, ANGLES)
def test_expansion_matches_cat_and_gkp_states(state, angle):
    check_agreement(state, angle)


@pytest.mark.parametrize("state", EXTREME_STATES, ids=lambda state: state.label)
def test_expansion_of_extreme_states_is_accurate_and_well_conditioned(state):
    check_agreement(state, 1.1)
    assert np.abs(terms.expand_state(state).terms.weights).sum() ** 2 < 40


def test_estimate_term_count_matches_tensor_product():
    inputs = (states.gkp(0.1), states.cat(2), states.gkp(0.05, theta=1), states.fock(1))
    assert terms.estimate_term_count(inputs) == pytest.approx(
        len(terms.compute_tensor_product(inputs).weights), rel=0.05
    )
    assert terms.estimate_term_count([states.cat(2)] * 60) == pytest.approx(2.0**60)


def test_exp_and_cos_sin_match_numpy():
    x = np.linspace(-80, 0, 401)
    np.testing.assert_allclose([kernels.compute_exp(v) for v in x], np.exp(x), rtol=1e-12)
    turns = [complex(*kernels.compute_cos_sin(v)) for v in 7 * x + 200]
    np.testing.assert_allclose(turns, np.exp(1j * (7 * x + 200)), atol=1e-12)


def evaluate_wave_function(weights, betas, z):
    """Return Σ w Π ⟨z|β⟩ directly, from ⟨z|β⟩ ∝ exp(-z²/2 + √2 βz - β Re β)."""
    z = z[..., None, :]
    return np.exp(np.sum(-(z**2) / 2 + math.sqrt(2) * betas * z - betas * betas.real, -1)) @ weights


@pytest.mark.parametrize("per_shot", [False, True])
def test_draw_quadratures_samples_squared_wave_function(per_shot):
    rng, shots = np.random.default_rng(1), 20_000
    weights = 0.95 ** np.arange(150) * np.exp(2j * np.pi * rng.random(150))
    alphas = rng.normal(size=(150, 3)) + 1j * rng.normal(size=(150, 3))
    transfer, out = stats.unitary_group.rvs(3, random_state=rng), np.empty((shots, 2))
    copies = shots if per_shot else 1
    transfers, observed = np.repeat(transfer[None], copies, 0), np.full((copies, 1), 0.4)
    assert rejection.draw_quadratures(
        rng, weights, alphas, transfers, observed, out, 1e9, np.zeros(1, np.uint8)
    )

    edges = np.linspace(-7, 7, 29)
    fine = np.linspace(-7, 7, 28 * 8 + 1)[1::2]
    z = np.stack(np.meshgrid(0.4, fine, fine, indexing="ij"), -1)[0]
    histogram = np.histogram2d(*out.T, edges)[0]

    def passes_chi_square(weights):
        probabilities = abs(evaluate_wave_function(weights, alphas @ transfer.T, z)) ** 2
        probabilities = probabilities.reshape(28, 4, 28, 4).sum((1, 3))
        is_frequent = probabilities / probabilities.sum() * shots > 10
        expected = (
            probabilities[is_frequent]
            / probabilities[is_frequent].sum()
            * histogram[is_frequent].sum()
        )
        return stats.chisquare(histogram[is_frequent], expected).pvalue > LEVEL

    assert passes_chi_square(weights)
    assert not passes_chi_square(np.where(np.arange(150) < 32, weights, 0))
