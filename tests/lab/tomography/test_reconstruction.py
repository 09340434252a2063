"""`reconstruct_state` and `fit_sweep`, on samples from closed forms."""

import json
import tracemalloc

import numpy as np
import pytest
from homodyne import Coherent, OddCat, Photon, Squeezed, draw_noise, find_covered
from scipy import stats

import cvperceptron as cvp
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.lab import fit_sweep, reconstruct_state

SQUEEZED = Squeezed(10**-0.39, 10**0.58)


def simulate_trace(state, count=20_000, seed=0, *, span=20.0, efficiency=1.0, correlation=0.0):
    phases = 1 + np.linspace(0, span, count)
    noise = draw_noise(np.random.default_rng(seed), count, correlation)
    return phases, state.sample(phases, noise, efficiency)


def assert_matches(result, expected):
    """Assert that each true value is within five standard errors of its interval's centre."""
    for name, (low, high) in result.intervals.items():
        value = expected[name][: result.cutoff] if np.ndim(low) else expected[name]
        assert np.all(np.abs((low + high) / 2 - value) <= 1.25 * (high - low) + 2e-3), name
        assert np.all((low <= result.values[name]) & (result.values[name] <= high)), name
    assert result.consistent, result.notes


@pytest.mark.parametrize(
    "state", [Squeezed(0.4, 3.8, 0.6), Coherent(1 - 0.7j), Photon(0.7), OddCat(1.3)], ids=repr
)
def test_reconstruct_state_recovers_closed_form_from_lossy_volts(state):
    phases, quadratures = simulate_trace(state, efficiency=0.8)
    vacuum = 0.03 * draw_noise(np.random.default_rng(1), 100_000) + 0.2
    result = reconstruct_state(
        phases, 0.03 * quadratures + 0.2, vacuum, 0.8, seed=0, target=state.target
    )
    assert_matches(result, state.properties)
    assert np.ptp(result.intervals["fidelity"]) < 0.1
    assert np.ptp(result.intervals["wigner_origin"]) < 0.06
    assert result.values["fidelity"] == pytest.approx(result.state.fidelity(state.target))
    assert result.likelihood_gap < 0.15


def test_state_follows_conventions_of_measure_homodyne(hbar):
    def prepare_program(angle=None):
        program = cvp.sf.Program(1)
        with program.context as q:
            cvp.sf.ops.Sgate(0.3, 0.9) | q[0]
            cvp.sf.ops.Dgate(0.6, 0.5) | q[0]
            if angle is not None:
                cvp.sf.ops.MeasureHomodyne(angle) | q[0]
        return program

    angles = np.arange(10) * np.pi / 10
    volts = [cvp.sample(prepare_program(a), shots=2000, seed=k) for k, a in enumerate(angles)]
    expected = cvp.final_state(prepare_program())
    result = reconstruct_state(angles.repeat(2000), np.ravel(volts), seed=0, target=expected)
    state = result.state
    assert state.hbar == hbar
    assert result.values["fidelity"] > 0.98
    assert state.means() == pytest.approx(expected.means(), abs=0.04)
    assert state.cov() == pytest.approx(expected.cov(), abs=0.08)
    assert state.dm(cutoff=30) == pytest.approx(expected.dm(cutoff=30), abs=0.03)
    for compute in (
        lambda s: s.fidelity_coherent([0.4 + 0.3j]),
        lambda s: s.parity_expectation([0]),
        lambda s: s.fock_prob([1]),
        lambda s: s.mean_photon(0)[0],
    ):
        assert compute(state) == pytest.approx(compute(expected), abs=0.03)
    assert state.wigner(0, [0], [0]).item() == pytest.approx(result.values["wigner_origin"])
    assert "Final state of 1 mode" in repr(state)


@pytest.mark.parametrize(
    ("state", "options"),
    [
        (Squeezed(0.5, 2), {"count": 2000}),
        (Photon(0.9), {"count": 20_000, "correlation": 0.8}),
    ],
    ids=["boundary", "oversampled"],
)
def test_intervals_cover_and_p_value_is_uniform(state, options):
    # The full study is benchmarks/study_tomography.py. Here ten intervals of 40 trials are pooled.
    # Their mean coverage has a standard deviation below 0.02. Halved intervals cover under 0.8.
    covered, covered_by_half, p_values = [], [], []
    for seed in range(40):
        phases, volts = simulate_trace(state, seed=seed, efficiency=0.85, **options)
        result = reconstruct_state(phases, volts, None, 0.85, seed=seed, target=state.target)
        covered += find_covered(result, state.properties).values()
        for name, (low, high) in result.intervals.items():
            result.intervals[name] = (3 * low + high) / 4, (low + 3 * high) / 4
        covered_by_half += find_covered(result, state.properties).values()
        p_values.append(result.p_value)
    assert np.mean(covered_by_half) < 0.88 < np.mean(covered) < 0.998
    assert stats.kstest(p_values, "uniform").pvalue > 1e-3


def test_short_vacuum_trace_widens_intervals():
    phases, volts = simulate_trace(SQUEEZED)
    vacuum = draw_noise(np.random.default_rng(1), 500)
    result = reconstruct_state(phases, volts, vacuum, seed=0)
    # The variance of 500 samples has a relative error of √(2/500).
    expected_width = 2 * 1.96 * 10 / np.log(10) * np.sqrt(2 / 500)
    assert np.ptp(result.intervals["antisqueezing_db"]) == pytest.approx(expected_width, rel=0.2)
    assert_matches(result, SQUEEZED.properties)


@pytest.mark.parametrize(
    "distort",
    [
        lambda x: x.clip(-3.5, 3),
        lambda x: np.rint(2.5 * x).astype(np.int8),
        lambda x: x.astype(np.float32) * 1e-6,
    ],
    ids=["clipped", "coarse digitiser", "microvolts"],
)
def test_digitiser_does_not_bias_result(distort):
    phases, volts = simulate_trace(SQUEEZED)
    vacuum = draw_noise(np.random.default_rng(1), 100_000)
    result = reconstruct_state(phases, distort(volts), distort(vacuum), seed=0)
    assert_matches(result, SQUEEZED.properties)


@pytest.mark.parametrize("state", [SQUEEZED, Photon(0.8)], ids=repr)
def test_sample_and_hold_trace_is_thinned(state):
    phases, volts = simulate_trace(state, 5000)
    result = reconstruct_state(phases.repeat(10), volts.repeat(10), seed=0)
    assert 4000 < result.sample_count <= 5000
    assert_matches(result, state.properties)


def test_single_outlier_does_not_change_result():
    phases, volts = simulate_trace(SQUEEZED)
    volts[77] = 500
    result = reconstruct_state(phases, volts, seed=0)
    assert result.cutoff < 25
    assert_matches(result, SQUEEZED.properties)


def test_unknown_phases_give_diagonal_state():
    result = reconstruct_state(None, simulate_trace(Photon(0.6))[1], seed=0, target=[0, 1])
    assert_matches(result, Photon(0.6).properties)
    assert np.count_nonzero(np.triu(result.state.dm(), 1)) == 0
    assert len(cvp.plot.tomography(result).axes) == 4  # three panels and a colour bar


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda a, x: (a, x + 0.15, {}), "offset"),
        (lambda a, x: (a, x + 0.04 * x**2, {}), "linearity"),
        (lambda a, x: (a, x, {"efficiency": 0.6}), "efficiency is not too low"),
        (lambda a, x: (a, x, {"cutoff": 3}), "cutoff"),
        (lambda a, x: (a * 1.03, x, {}), "changes during the recording"),
        (lambda a, x: (a, x * np.linspace(0.85, 1.15, len(x)), {}), "drift"),
    ],
)
def test_fit_test_rejects_wrong_model(change, cause):
    phases, volts, options = change(*simulate_trace(SQUEEZED))
    result = reconstruct_state(phases, volts, seed=0, **options)
    assert not result.consistent
    assert cause in " ".join(result.notes)
    assert "DOES NOT describe" in str(result)


@pytest.mark.parametrize(
    ("state", "angles"),
    [
        (SQUEEZED, [0.3]),
        (SQUEEZED, np.arange(4) * np.pi / 2),
        (SQUEEZED, np.linspace(0, np.pi / 2, 500)),
        (Squeezed(1, 1), np.linspace(0, 0.5, 500)),
        (Coherent(2), np.arange(5) * np.pi / 5),
    ],
)
def test_reconstruct_state_rejects_insufficient_phases(state, angles):
    phases = np.resize(angles, 5000)
    volts = state.sample(phases, draw_noise(np.random.default_rng(0), 5000))
    with pytest.raises(ValueError, match="phases cannot determine the state"):
        reconstruct_state(phases, volts)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, x: {"phases": np.degrees(a)}, "better as degrees"),
        (lambda a, x: {"phases": a[1:]}, "one real number per sample"),
        (lambda a, x: {"phases": a * np.nan}, "phases must be finite"),
        (lambda a, x: {"phases": a[:50], "volts": x[:50]}, "at least 100 samples"),
        (lambda a, x: {"phases": a[x.argsort()], "volts": np.sort(x)}, "sorted by value"),
        (lambda a, x: {"volts": 0 * x}, "zero variance"),
        (lambda a, x: {"volts": x / 30}, "pass a vacuum trace"),
        (lambda a, x: {"volts": x * 1000}, "cutoff above the limit"),
        (lambda a, x: {"efficiency": 80}, "efficiency must be at most 1"),
        (lambda a, x: {"cutoff": 65}, "cutoff must be at most 64"),
        (lambda a, x: {"target": cvp.states.density_matrix(np.eye(2) / 2)}, "must be a pure state"),
    ],
)
def test_reconstruct_state_rejects_invalid_input(change, message):
    phases, volts = simulate_trace(SQUEEZED, 2000)
    with pytest.raises((ValueError, UnsupportedCircuitError), match=message):
        reconstruct_state(**{"phases": phases, "volts": volts} | change(phases, volts))


@pytest.mark.parametrize("span", [3.6, 20, 3000])
@pytest.mark.parametrize("state", [Squeezed(0.4, 3.8, 1), Coherent(1j), OddCat(1.3)], ids=repr)
def test_fit_sweep_recovers_rate_and_state(state, span):
    _, volts = simulate_trace(state, span=span)
    sweep = fit_sweep(5 + volts / 7, np.linspace(-2e-3, 3e-3, len(volts)))
    assert sweep.rate == pytest.approx(span / 5e-3, abs=4 * sweep.rate_error)
    assert sweep.rate_error * sweep.duration < 0.15
    result = reconstruct_state(sweep, volts, seed=0, target=state.target)
    assert_matches(result, state.properties)
    if isinstance(state, Coherent):
        assert result.state.displacement()[0] == pytest.approx(1, abs=0.06)
    else:
        assert result.state.cov()[0, 0] == pytest.approx(
            10 ** (-result.values["squeezing_db"] / 10), rel=0.05
        )


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_fit_sweep_rejects_unmodulated_trace(correlation):
    for seed in range(5):
        with pytest.raises(ValueError, match="no phase sweep is detected"):
            fit_sweep(simulate_trace(Photon(0.8), seed=seed, correlation=correlation)[1])


def test_fit_sweep_rejects_nonmonotonic_times():
    with pytest.raises(ValueError, match="got 0 after 99 at index 100"):
        fit_sweep(simulate_trace(SQUEEZED, 200)[1], np.arange(200) % 100)


def test_triangular_sweep_fails_fit_test():
    phases = 0.8 + 9 * np.abs(np.linspace(-0.4, 1, 20_000))
    volts = SQUEEZED.sample(phases, draw_noise(np.random.default_rng(0), len(phases)))
    result = reconstruct_state(fit_sweep(volts), volts, seed=0)
    assert not result.consistent
    assert "does not turn back" in " ".join(result.notes)


def test_result_is_encoding_of_perceptron():
    result = reconstruct_state(*simulate_trace(SQUEEZED), seed=0)
    weights, pattern = [1, -0.5, 0.7], [0.3, 0.2, 0.1]
    expected = cvp.Perceptron(weights, sigma=np.sqrt(SQUEEZED.low / 2))
    model = cvp.Perceptron(weights, encoding=result)
    assert model.encoding is cvp.Perceptron(weights, encoding=result.state).encoding
    assert model.odds(pattern, 1) == pytest.approx(expected.odds(pattern, 1), abs=0.015)
    measured, ideal = (
        cvp.lab.capacity(cvp.Noise(), epsilon=0.05, n_modes=100, **options).alpha
        for options in ({"encoding": result}, {"sigma": expected.sigma})
    )
    assert measured == pytest.approx(ideal, rel=0.1)


def test_encoding_removes_only_the_displacement():
    result = reconstruct_state(*simulate_trace(Coherent(1 - 1j), 2000), seed=0)
    assert result.encoding.mean == pytest.approx([0, 0], abs=1e-10)
    assert 2 * result.encoding.covariance == pytest.approx(result.state.cov())


def test_seed_fixes_intervals_and_result_serialises():
    first, second = (reconstruct_state(*simulate_trace(SQUEEZED, 2000), seed=3) for _ in range(2))
    assert first.to_json() == second.to_json()
    matrix = json.loads(first.to_json())["density_matrix"]
    assert np.trace(matrix["real"]) == pytest.approx(1)


def test_million_samples_need_less_memory_than_the_data():
    phases, volts = simulate_trace(Squeezed(0.5, 2.5), 10**6)
    reconstruct_state(phases[::500], volts[::500])  # Imports allocate memory too.
    tracemalloc.start()
    try:
        result = reconstruct_state(phases, volts, cutoff=20, seed=0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < phases.nbytes + volts.nbytes
    assert_matches(result, Squeezed(0.5, 2.5).properties)


@pytest.mark.parametrize("span", [4, 20, 600])
@pytest.mark.parametrize("state", [SQUEEZED, Coherent(2)], ids=repr)
def test_analyse_refers_swept_trace_to_tomography(state, span):
    volts = simulate_trace(state, span=span + 2 * isinstance(state, Coherent))[1]
    vacuum = draw_noise(np.random.default_rng(1), 5000)
    with pytest.raises(ValueError, match=r"oscillates by .* `cvperceptron tomography`"):
        cvp.lab.analyse(cvp.Perceptron([1], sigma=0.5), [[0.1]], [1], [volts], vacuum=vacuum)
