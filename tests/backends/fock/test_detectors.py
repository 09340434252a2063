"""Detectors, heralds and feed-forward on `native-fock`, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support import LEVEL, build_program, is_normal, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf, states
from cvperceptron.backends.fock import detectors
from cvperceptron.backends.fock.truncation import StateSizeLimitError, TruncationTracker
from cvperceptron.circuit import Circuit, Gate, Options, Outcome
from cvperceptron.numerics import panels
from cvperceptron.states.state import compute_wave_functions

ops = sf.ops
FOCK = {"backend": "native-fock"}
PAIR_PROBABILITIES = np.tanh(0.6) ** (2 * np.arange(60)) / np.cosh(0.6) ** 2
"""The probability of each number of pairs from S2gate(0.6)."""
SOURCE = Gate("S2gate", (0, 1), (0.6,))


def create_counter(mode, name="MeasureFock", **options):
    return Gate(name, (mode,), (), Options(**options))


def create_homodyne(mode, angle=0.0, **options):
    return Gate("MeasureHomodyne", (mode,), (angle,), Options(**options))


def passes_chi_square_test(counts, probabilities):
    """Return whether a chi-square test accepts `probabilities`, with rare counts pooled."""
    probabilities, observed = (
        np.ravel(probabilities),
        np.bincount(np.ravel(counts), minlength=np.size(probabilities)),
    )
    frequent = np.flatnonzero(probabilities * np.size(counts) > 10)[:-1]
    expected = np.append(probabilities[frequent], 1 - probabilities[frequent].sum()) * np.size(
        counts
    )
    observed = np.append(observed[frequent], np.size(counts) - observed[frequent].sum())
    return stats.chisquare(observed, expected).pvalue > LEVEL


def build_cdf(x, density):
    cumulative = integrate.cumulative_simpson(density, x=x, initial=0)
    return lambda values: np.interp(values, x, cumulative / cumulative[-1])


@pytest.mark.parametrize("state", [states.fock(0), states.fock(200), states.gkp(0.1)], ids=repr)
def test_draw_positions_follows_wavefunction_density(state):
    x, rng = np.linspace(-25, 25, 20_001), np.random.default_rng(0)
    samples = detectors.draw_positions(state.kets.copy(), np.zeros(50_000, dtype=int), rng)
    assert matches_distribution(samples, build_cdf(x, state.density(x)))
    assert not matches_distribution(1.08 * samples, build_cdf(x, state.density(x)))


def test_curvature_bounds_exceed_second_derivatives():
    x, energies = np.linspace(0, 50, 5001), 2.0 * np.arange(1024)[:, None] + 1
    bounds = detectors.compute_curvature_bounds(1024)[:, None]
    assert (np.abs((x**2 - energies) * compute_wave_functions(1024, x)) < bounds).all()


def test_sample_heterodyne_of_cat_follows_husimi_function():
    circuit = Circuit(1, [Gate("Catstate", (0,), (0.8, 0, 1)), Gate("MeasureHeterodyne", (0,))])
    alpha, y = cvp.sample(circuit, shots=30_000, seed=0, **FOCK)[:, 0], np.linspace(-6, 6, 2001)
    fringes = np.exp(-(y**2)) * (np.exp(0.64) - np.cos(1.6 * y))
    assert matches_distribution(alpha.imag, build_cdf(y, fringes))
    assert not matches_distribution(alpha.imag, build_cdf(y, np.exp(-(y**2))))


def test_sample_shows_hong_ou_mandel_interference():
    gates = [Gate("Fock", (0,), (1,)), Gate("Fock", (1,), (1,)), Gate("BSgate", (0, 1))]
    shots = cvp.sample(Circuit(2, [*gates, Gate("MeasureFock", (0, 1))]), seed=0, **FOCK)
    assert shots.dtype == np.int64
    assert np.unique(shots, axis=0).tolist() == [[0, 2], [2, 0]]
    with pytest.raises(ValueError, match=r"impossible|never happen"):
        cvp.final_state(Circuit(2, [*gates, create_counter(0, select=1)]), **FOCK)


def test_sampler_matches_lossy_counts_and_clicks_with_dark_counts():
    losses = [Gate("LossChannel", (0,), (0.7,)), Gate("LossChannel", (1,), (0.5,))]
    circuit = Circuit(
        2,
        [
            SOURCE,
            *losses,
            create_counter(0, dark_counts=0.2),
            create_counter(1, "MeasureThreshold"),
        ],
    )
    n = np.arange(60)

    def compute_pmf(dark):
        observed = stats.poisson.pmf(n[:, None] - n, dark) @ stats.binom.pmf(n[:, None], n, 0.7)
        return observed * PAIR_PROBABILITIES @ np.array([0.5**n, 1 - 0.5**n]).T

    sampler = cvp.Sampler(circuit, shots=100_000, **FOCK)
    assert passes_chi_square_test(shots := sampler.sample(seed=0) @ [2, 1], compute_pmf(0.2))
    assert not passes_chi_square_test(shots, compute_pmf(0.23))
    patterns = np.indices((60, 2)).reshape(2, -1)
    mean, covariance = sampler.moments()
    assert mean == pytest.approx(patterns @ compute_pmf(0.2).ravel())
    assert covariance == pytest.approx(np.cov(patterns, aweights=compute_pmf(0.2).ravel(), ddof=0))


def test_two_photon_herald_with_loss_matches_closed_form(hbar):
    def append_gates(q):
        ops.S2gate(0.4) | q
        ops.MeasureFock(select=2) | q[0]
        ops.LossChannel(0.6) | q[1]

    state = cvp.final_state(build_program(2, append_gates))
    assert state.probability == pytest.approx(np.tanh(0.4) ** 4 / np.cosh(0.4) ** 2)
    assert state.quad_expectation(1)[1] == pytest.approx(1.7 * hbar)
    sampler = cvp.Sampler(
        build_program(2, lambda q: (append_gates(q), ops.MeasureX | q[1])), shots=30_000, **FOCK
    )
    assert sampler.moments()[1] == pytest.approx(np.diag([0, 1.7 * hbar]))
    x, shots = np.linspace(-9, 9, 1001), sampler.sample(seed=0)
    density = [0.16, 0.48, 0.36] @ compute_wave_functions(3, x / hbar**0.5) ** 2 / hbar**0.5
    assert sampler.density(x) == pytest.approx(density, abs=1e-7)
    assert (shots[:, 0] == 2).all()
    assert matches_distribution(shots[:, 1], build_cdf(x, density))
    assert not matches_distribution(1.12 * shots[:, 1], build_cdf(x, density))


@pytest.mark.parametrize("efficiency", [1.0, 0.5])
def test_rare_herald_raises_cutoff(efficiency):
    gates = [Gate("S2gate", (0, 1), (0.1,)), Gate("LossChannel", (0,), (efficiency,))]
    gates += [Gate("Kgate", (0,), (0.3,)), create_counter(0, select=6)]
    state, n = cvp.final_state(Circuit(2, gates), **FOCK), np.arange(40)
    probabilities = np.tanh(0.1) ** (2 * n) / np.cosh(0.1) ** 2 * stats.binom.pmf(6, n, efficiency)
    assert state.probability == pytest.approx(probabilities.sum(), rel=1e-6, abs=0)
    assert state.mean_photon(1)[0] == pytest.approx(n @ probabilities / probabilities.sum())
    shots = cvp.sample(Circuit(2, [*gates, create_counter(1)]), shots=20_000, seed=0, **FOCK)
    assert np.mean(shots[:, 1] > 6) == pytest.approx(
        probabilities[7:].sum() / probabilities.sum(), abs=0.005
    )


@pytest.mark.parametrize(
    "gates",
    [
        [Gate("Sgate", (0,), (0.5,)), create_counter(0, select=1)],
        [SOURCE, create_counter(0, select=1), create_counter(1, select=2)],
        [create_counter(0, "MeasureThreshold", select=1)],
        [create_homodyne(0, select=40.0)],
    ],
)
def test_impossible_herald_raises_error(gates):
    for run in (cvp.sample, cvp.final_state):
        with pytest.raises(ValueError, match=r"impossible, or too rare|never happen"):
            run(Circuit(2, gates), **FOCK)


def test_final_state_matches_gaussian_engine_after_sixty_heralds():
    step = [
        Gate("Sgate", (1,), (0.3,)),
        Gate("BSgate", (0, 1), (0.5,)),
        create_homodyne(1, 0.4, select=0.9),
    ]
    result, exact = (cvp.final_state(Circuit(2, step * 60), **options) for options in (FOCK, {}))
    assert result.probability == pytest.approx(exact.probability, rel=1e-6, abs=0)
    assert result.cov() == pytest.approx(exact.cov(), abs=1e-6)


def test_count_feed_forward_sets_transmission():
    gates = [SOURCE, create_counter(0), Gate("LossChannel", (1,), (1 / (1 + Outcome(0)),))]
    n = np.arange(60)
    probabilities = stats.binom.pmf(n[:, None], n, 1 / (1 + n)) @ PAIR_PROBABILITIES
    state = cvp.final_state(Circuit(2, gates), **FOCK)
    assert state.all_fock_probs(cutoff=8)[0] == pytest.approx(probabilities[:8], abs=1e-9)
    shots = cvp.sample(Circuit(2, [*gates, create_counter(1)]), shots=100_000, seed=0, **FOCK)[:, 1]
    assert passes_chi_square_test(shots, probabilities)
    assert not passes_chi_square_test(
        shots, stats.binom.pmf(n[:, None], n, 1.15 / (1.15 + n)) @ PAIR_PROBABILITIES
    )


def test_teleported_photon_fidelity_averages_over_both_outcomes():
    gates = [Gate("Fock", (0,), (1,)), Gate("S2gate", (1, 2), (0.5,)), Gate("BSgate", (0, 1))]
    gates += [create_homodyne(0), create_homodyne(1, np.pi / 2)]
    gates += [
        Gate("Xgate", (2,), (2**0.5 * Outcome(0),)),
        Gate("Zgate", (2,), (2**0.5 * Outcome(1),)),
    ]
    noise = np.exp(-1)
    fidelity = (1 + noise**2) / (1 + noise) ** 3
    state = cvp.final_state(Circuit(3, gates), **FOCK)
    assert state.fock_prob([0, 0, 1]) == pytest.approx(fidelity, abs=1e-5)
    shots = cvp.sample(Circuit(3, [*gates, create_counter(2)]), shots=20_000, seed=0, **FOCK)[:, 2]
    assert stats.binomtest(np.sum(shots == 1), len(shots), fidelity).pvalue > LEVEL
    assert stats.binomtest(np.sum(shots == 1), len(shots), fidelity + 0.03).pvalue < LEVEL


@pytest.mark.parametrize("function", [np.tanh, np.abs, np.sign], ids=lambda f: f.__name__)
def test_final_state_resolves_kinks_and_jumps_in_feed_forward(function):
    gates = [create_homodyne(0), Gate("Dgate", (1,), (function(Outcome(0) - 0.3) + 0.5,))]
    vacuum, _ = integrate.quad(
        lambda x: np.exp(-(x**2) - (function(x - 0.3) + 0.5) ** 2) / np.pi**0.5, -9, 9, points=[0.3]
    )
    state = cvp.final_state(Circuit(2, gates), **FOCK)
    assert state.fidelity_vacuum() == pytest.approx(vacuum, abs=1e-6)


def test_final_state_applies_gates_after_averaged_outcome():
    gates = [
        create_homodyne(0),
        Gate("Xgate", (1,), (np.tanh(Outcome(0) + 1),)),
        Gate("Kgate", (2,), (1,)),
    ]
    gates += [Gate("BSgate", (1, 2)), Gate("Sgate", (1,), (0.4,))]
    mean, _ = integrate.quad(lambda x: np.tanh(x + 1) * np.exp(-(x**2)) / np.pi**0.5, -9, 9)
    state = cvp.final_state(Circuit(3, gates), **FOCK)
    assert state.quad_expectation(1)[0] == pytest.approx(mean * np.exp(-0.4) / 2**0.5)


def test_final_state_finds_narrow_herald_between_nodes():
    gates = [create_homodyne(0), Gate("Sgate", (1,), (3.5,)), Gate("Xgate", (1,), (Outcome(0),))]
    circuit = Circuit(2, [*gates, create_homodyne(1, select=0.4)])
    expected = cvp.final_state(circuit, backend="native-gaussian").probability
    assert cvp.final_state(circuit, **FOCK).probability == pytest.approx(expected, rel=1e-3)


def test_find_panel_edges_locates_discontinuities():
    arguments = [(lambda x: x, True), (lambda x: x - 1.234, True), (lambda x: 2 * x, False)]
    edges = panels.find_panel_edges(arguments, [np.abs, np.sign, lambda x: np.sin(2 * x)], -5, 5)
    assert edges == pytest.approx([0, 1.234], abs=1e-12)


def test_heterodyne_feed_forward_gives_thermal_statistics():
    gates = [Gate("MeasureHeterodyne", (0,)), Gate("Dgate", (1,), (0.5 * abs(Outcome(0)),))]
    state = cvp.final_state(Circuit(2, gates), **FOCK)
    assert state.fock_prob([0, 1]) == pytest.approx(0.25 / 1.25**2, abs=1e-4)


def test_rare_herald_after_count_feed_forward_is_exact():
    gates = [
        SOURCE,
        create_counter(0),
        Gate("Dgate", (2,), (0.05 * Outcome(0),)),
        create_counter(2, select=3),
    ]
    probabilities = PAIR_PROBABILITIES * stats.poisson.pmf(3, (0.05 * np.arange(60)) ** 2)
    assert cvp.final_state(Circuit(3, gates), **FOCK).probability == pytest.approx(
        probabilities.sum(), rel=1e-6
    )
    shots = cvp.sample(Circuit(3, [*gates, create_counter(1)]), shots=30_000, seed=0, **FOCK)
    assert (shots[:, 0] == shots[:, 1]).all()
    assert passes_chi_square_test(shots[:, 0], probabilities / probabilities.sum())
    assert not passes_chi_square_test(
        shots[:, 0], probabilities * 1.05 ** np.arange(60) / (probabilities @ 1.05 ** np.arange(60))
    )


@pytest.mark.parametrize(
    ("herald", "likelihood"),
    [
        (create_counter(1, select=1), lambda x: x**4 / 2 * np.exp(-(x**4) / 2)),
        (create_homodyne(1, select=1.0), lambda x: np.exp(-((1 - x**2) ** 2)) / np.pi**0.5),
        (create_counter(1, "MeasureHeterodyne", select=0j), lambda x: np.exp(-(x**4) / 2) / np.pi),
    ],
)
def test_herald_after_nonlinear_feed_forward_conditions_earlier_outcome(herald, likelihood):
    circuit = Circuit(2, [create_homodyne(0), Gate("Xgate", (1,), (Outcome(0) ** 2,)), herald])
    x = np.linspace(-6, 6, 4001)
    density = np.exp(-(x**2)) / np.pi**0.5 * likelihood(x)
    assert cvp.final_state(circuit, **FOCK).probability == pytest.approx(np.trapezoid(density, x))
    sampler = cvp.Sampler(circuit, shots=5000, **FOCK)
    assert sampler.moments()[1][0, 0] == pytest.approx(np.average(x**2, weights=density), rel=1e-5)
    assert matches_distribution(shots := sampler.sample(seed=0)[:, 0].real, build_cdf(x, density))
    assert not matches_distribution(1.3 * shots, build_cdf(x, density))


def test_jitter_is_drawn_per_shot_and_averaged_in_final_state():
    gates = [Gate("Coherent", (0,), (2.0, 1.0)), create_homodyne(0, jitter=0.2)]
    rng, sampler = np.random.default_rng(1), cvp.Sampler(Circuit(1, gates), shots=30_000, **FOCK)
    for jitter in (0.2, 0.28):
        expected = rng.normal(8**0.5 * np.cos(rng.normal(1, jitter, 10**5)), 0.5**0.5)
        assert matches_distribution(sampler.sample(seed=0), expected) == (jitter == 0.2)
    assert sampler.moments()[0] == pytest.approx(8**0.5 * np.cos(1) * np.exp(-0.02))
    post_selected = Circuit(1, [gates[0], create_homodyne(0, jitter=0.2, select=0.5)])
    angles = np.linspace(-1, 3, 801)
    probabilities = (
        stats.norm.pdf(0.5, 8**0.5 * np.cos(angles), 0.5**0.5)
        @ stats.norm.pdf(angles, 1, 0.2)
        / 200
    )
    assert cvp.final_state(post_selected, **FOCK).probability == pytest.approx(
        probabilities, rel=1e-6
    )
    assert sampler.density([0.5]) == pytest.approx(probabilities, rel=1e-5)


def test_loss_trajectories_match_density_matrix(monkeypatch):
    layer = [
        Gate("Sgate", (0,), (0.2,)),
        Gate("BSgate", (0, 1), (0.6, 0.3)),
        Gate("Kgate", (1,), (0.7,)),
    ]
    layer += [Gate("ThermalLossChannel", (0,), (0.8, 0.3)), Gate("LossChannel", (1,), (0.7,))]
    gates = [
        Gate("Thermal", (2,), (0.3,)),
        Gate("Dgate", (1,), (0.8,)),
        *layer,
        Gate("BSgate", (1, 2)),
    ]
    gates += [Gate("Del", (2,)), *layer]
    probabilities = cvp.final_state(Circuit(3, gates)).all_fock_probs(cutoff=30)
    check_operation_count, rejections = TruncationTracker.check_operation_count, []

    def reject_mixed_state(tracker, n_operations, n_states):
        if tracker.shots < np.inf and n_states > 25:
            rejections.append(n_states)
            raise StateSizeLimitError
        check_operation_count(tracker, n_operations, n_states)

    monkeypatch.setattr(TruncationTracker, "check_operation_count", reject_mixed_state)
    sampler = cvp.Sampler(Circuit(3, [*gates, Gate("MeasureFock", (0, 1))]), shots=30_000, **FOCK)
    assert passes_chi_square_test(shots := sampler.sample(seed=0) @ [30, 1], probabilities)
    assert rejections
    assert not passes_chi_square_test(shots, 0.8 * probabilities + 0.2 * probabilities.T)


def test_sampler_pickles_and_is_independent_of_thread_count():
    gates = [SOURCE, create_homodyne(0), Gate("Kgate", (1,), (Outcome(0),)), create_homodyne(1)]
    sampler = cvp.Sampler(Circuit(2, gates), shots=70_000, progress=lambda *_: None)
    copy = pickle.loads(pickle.dumps(sampler))
    assert np.array_equal(sampler.sample(seed=0, threads=1), copy.sample(seed=0, threads=3))


def test_sample_million_homodyne_shots_match_normal_distribution():
    gates = [
        Gate("Sgate", (0,), (0.3,)),
        Gate("Kgate", (0,), (np.pi,)),
        Gate("Xgate", (0,), (2.0,)),
    ]
    gates += [Gate("LossChannel", (0,), (0.64,)), create_homodyne(0)]
    shots, width = (
        cvp.sample(Circuit(1, gates), shots=10**6, seed=0),
        (0.32 * np.exp(-0.6) + 0.18) ** 0.5,
    )
    assert is_normal(shots, 1.6, width)
    assert not is_normal(shots, 1.6, 1.02 * width)
