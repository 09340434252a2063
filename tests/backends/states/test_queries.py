"""Photon distributions, quadrature polynomials and the other methods of SF's states."""

import itertools
import math

import numpy as np
import pytest
from final_states import compute_state
from scipy import stats

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.backends.photon_distribution import enumerate_patterns

ops = sf.ops
MIXING = (ops.BSgate(0.7, 0.4), 0, 1), (ops.Dgate(0.3, 1), 1)
CASES = {
    "gaussian": ("native-gaussian", (ops.Sgate(0.3, 0.5), 0), *MIXING),
    "lossy gaussian": ("native-gaussian", (ops.Sgate(0.2), 0), (ops.LossChannel(0.6), 0), *MIXING),
    "cat": ("native-superposition", (ops.Catstate(0.9, 0.3, 0.5), 0), *MIXING),
    "counting": ("native-counting", (ops.Fock(2), 0), (ops.LossChannel(0.6), 0), *MIXING),
    "kerr": ("native-fock", (ops.Coherent(0.7), 0), (ops.Kgate(0.4), 0), *MIXING),
}


@pytest.fixture(scope="module", params=CASES)
def state(request):
    backend, *gates = CASES[request.param]
    return compute_state(2, *gates, backend=backend)


@pytest.mark.parametrize("mode_count", [1, 2, 5])
def test_enumerate_patterns_matches_itertools(mode_count):
    expected = [
        np.bincount(np.array(photons, int), minlength=mode_count).tolist()
        for total in (0, 1, 4)
        for photons in itertools.combinations_with_replacement(range(mode_count), total)
    ]
    assert enumerate_patterns(mode_count, (0, 1, 4)).tolist() == expected


def test_photon_distribution_matches_single_patterns(state):
    distribution = state.compute_photon_distribution()
    assert distribution.probabilities.sum() == pytest.approx(1, abs=2e-8)
    expected = [state.fock_prob(pattern) for pattern in distribution.patterns[:21]]
    np.testing.assert_allclose(distribution.probabilities[:21], expected, atol=1e-12)
    np.testing.assert_allclose(state.fock_prob(distribution.patterns[:21]), expected, atol=1e-12)
    limited = state.compute_photon_distribution(5)
    np.testing.assert_allclose(limited.probabilities, expected, atol=1e-12)
    assert "21 patterns" in repr(limited)


@pytest.mark.parametrize("backend", ["native-counting", "native-fock"])
@pytest.mark.parametrize("max_photons", [None, 2, 1000])
def test_photon_distribution_omits_impossible_totals(backend, max_photons):
    gates = (ops.Fock(1), 0), (ops.Fock(1), 1), (ops.BSgate(), 0, 1)
    distribution = compute_state(2, *gates, backend=backend).compute_photon_distribution(
        max_photons
    )
    assert distribution.patterns.tolist() == [[2, 0], [1, 1], [0, 2]]
    np.testing.assert_allclose(distribution.probabilities, [0.5, 0, 0.5], atol=1e-12)


def test_photon_distribution_of_many_coherent_modes_is_poissonian():
    amplitudes = np.linspace(0.1, 0.5, 12)
    state = compute_state(12, *[(ops.Coherent(a, 1), i) for i, a in enumerate(amplitudes)])
    distribution = state.compute_photon_distribution(5)
    expected = stats.poisson(amplitudes**2).pmf(distribution.patterns).prod(axis=1)
    np.testing.assert_allclose(distribution.probabilities, expected, rtol=1e-9)


def test_photon_distribution_rejects_bad_input():
    state = compute_state(30, (ops.Coherent(4), 0))
    with pytest.raises(cvp.UnsupportedCircuitError, match="smaller max_photons"):
        state.compute_photon_distribution()
    with pytest.raises(ValueError, match="max_photons"):
        state.compute_photon_distribution(-1)
    with pytest.raises(ValueError, match="one count per mode"):
        state.fock_prob([[0, 1]])
    assert state.fock_prob(np.zeros((0, 30))).shape == (0,)


def test_poly_quad_expectation_matches_dense_operators(state):
    rng, cutoff, phi = np.random.default_rng(0), 22, 0.4
    matrix, vector = rng.normal(size=(4, 4)), rng.normal(size=4)
    matrix += matrix.T
    a = np.diag(np.sqrt(np.arange(1, cutoff) * state.hbar / 2), 1) * np.exp(-1j * phi)
    q, p, identity = a + a.conj().T, -1j * (a - a.conj().T), np.eye(cutoff)
    r = np.array([np.kron(*pair) for x in (q, p) for pair in ((x, identity), (identity, x))])
    operator = (r @ np.tensordot(matrix, r, 1)).sum(axis=0) + np.tensordot(vector, r, 1)
    applied = operator @ state.dm(cutoff=cutoff).swapaxes(1, 2).reshape(cutoff**2, -1)
    mean = applied.trace().real
    expected = mean + 2, np.sum(operator.T * applied).real - mean**2
    assert state.poly_quad_expectation(matrix, vector, 2, phi) == pytest.approx(expected, rel=1e-6)
    linear = state.poly_quad_expectation(None, [0, 1, 0, 0], phi=phi)
    assert linear == pytest.approx(state.quad_expectation(1, phi))
    assert state.poly_quad_expectation(None, k=3) == (3, 0)


def test_poly_quad_expectation_rejects_bad_matrix():
    with pytest.raises(ValueError, match="symmetric"):
        compute_state(1).poly_quad_expectation([[0, 1], [0, 0]])
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        compute_state(1).poly_quad_expectation(np.eye(4))


def test_diagonal_expectation_matches_parity_and_trace(state):
    signs = (-1.0) ** np.arange(24)
    for modes in ([1], [1, 0]):
        expected = state.parity_expectation(modes)
        assert state.diagonal_expectation(modes, signs) == pytest.approx(expected, abs=1e-8)
    assert state.trace() == 1
    assert state.trace(cutoff=2) == pytest.approx(state.all_fock_probs(cutoff=2).sum())
    assert state.all_fock_probs().shape == (state.cutoff_dim,) * 2


@pytest.mark.parametrize("backend", ["native-gaussian", "native-counting"])
def test_diagonal_expectation_of_some_modes(backend):
    state = compute_state(3, (ops.S2gate(0.4), 0, 2), (ops.Coherent(1), 1), backend=backend)
    expected = state.number_expectation([0, 2])[0]
    assert state.diagonal_expectation([0, 2], range(16)) == pytest.approx(expected)


def test_quad_values_integrate_wigner_function(state):
    x, p = np.linspace(-10, 10, 61), np.linspace(-11, 11, 71)
    wigner = state.wigner(1, x, p)
    np.testing.assert_allclose(state.x_quad_values(1, x, p), np.trapezoid(wigner.T, p), atol=1e-5)
    np.testing.assert_allclose(state.p_quad_values(1, x, p), np.trapezoid(wigner, x), atol=1e-5)


@pytest.mark.parametrize("backend", ["native", "native-fock"])
def test_squeezing_recovers_gate_parameters(backend):
    gates = (ops.Thermal(0.1), 0), (ops.Sgate(0.4, 2.5), 0), (ops.Thermal(0.2), 1)
    state = compute_state(3, *gates, (ops.Coherent(1), 2), backend=backend)
    np.testing.assert_allclose(state.squeezing(), [(0.4, 2.5), (0, 0), (0, 0)], atol=1e-7)
    assert [state.is_squeezed(mode) for mode in range(3)] == [True, False, False]
    assert [state.is_coherent(mode) for mode in range(3)] == [False, False, True]


def test_is_coherent_tolerates_truncation():
    gates = (ops.Coherent(2), 0), (ops.Kgate(math.pi), 0)
    assert compute_state(1, *gates, backend="native-fock").is_coherent(0)


@pytest.mark.parametrize("alpha", [0.5, 2])
def test_rectangular_gkp_matches_mehler_formula(alpha):
    epsilon, theta, phi = 0.25, 1.0, 0.7
    x, n, t = np.linspace(-14, 14, 561), np.arange(-30, 31)[:, None], math.tanh(epsilon)
    peaks = n * math.sqrt(math.pi * alpha)
    heights = np.where(n % 2, np.exp(-1j * phi) * math.sin(theta / 2), math.cos(theta / 2))
    terms = heights * np.exp(-t * peaks**2 / 2 - (x - peaks / math.cosh(epsilon)) ** 2 / (2 * t))
    expected = np.abs(terms.sum(axis=0)) ** 2
    gkp = cvp.states.gkp(epsilon, theta=theta, phi=phi, alpha=alpha)
    np.testing.assert_allclose(gkp.density(x), expected / np.trapezoid(expected, x), atol=1e-8)
    circuit = cvp.Circuit(1, (cvp.circuit.Gate("Prepare", (0,), (gkp,)),))
    state = cvp.final_state(circuit)
    assert state.details["engine"] == "native-superposition"
    assert state.fidelity(gkp) == pytest.approx(1)
    weights, means, _ = state.reduced_bosonic(0)
    np.testing.assert_allclose(weights @ means, state.means(), atol=1e-9)
    second_moments = np.diag(state.cov()) + state.means() ** 2
    np.testing.assert_allclose(weights @ means**2 + state.hbar * t / 2, second_moments)


def test_gkp_rejects_extreme_aspect_ratio():
    with pytest.raises(ValueError, match="alpha of a GKP state"):
        cvp.states.gkp(alpha=0)


def test_wigner_plot_has_colorbar_in_units_of_state():
    state = compute_state(1, (ops.Fock(1), 0))
    image = cvp.plot.wigner(state).images[0]
    assert image.colorbar.vmin == pytest.approx(-1 / (math.pi * state.hbar))
    figure = cvp.plot.wigners([("", cvp.states.fock(1)), ("", state.mode(0))])
    assert figure.axes[1].images[0].colorbar.vmax == pytest.approx(1 / math.pi)


@pytest.mark.parametrize(
    "query",
    [
        lambda state: state.purity(),
        lambda state: state.compute_entropy(0),
        lambda state: state.compute_log_negativity(0),
        lambda state: state.compute_wigner_negativity(0),
        lambda state: state.poly_quad_expectation(np.eye(4)),
        lambda state: state.fidelity(compute_state(2)),
        lambda state: state.weights(),
    ],
)
def test_distinguishable_photons_reject_single_mode_quantities(query):
    sources = [(cvp.PhotonSource(indistinguishability=0.9), mode) for mode in (0, 1)]
    with pytest.raises(cvp.UnsupportedCircuitError):
        query(compute_state(2, *sources, (ops.BSgate(), 0, 1)))
