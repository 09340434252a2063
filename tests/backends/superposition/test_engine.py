"""The engine `native-superposition`, against wave functions on a grid and closed forms."""

import math
import pickle

import numpy as np
import pytest
import sympy
from grid_simulator import (
    CAT,
    ENGINE,
    GKP,
    ODD,
    SMALL_CAT,
    STEP,
    TWO_HOMODYNES,
    GridSimulator,
    Q,
    create_beam_splitter,
    create_gate,
    create_homodyne,
    prepare_inputs,
    q0,
    q1,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats
from support import LEVEL, build_program, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf, states
from cvperceptron.backends.superposition.state import SuperpositionState
from cvperceptron.circuit import Circuit
from cvperceptron.circuit.parameters import Free

ops = sf.ops

ANGLE = st.floats(-1.5, 1.5)


@settings(max_examples=6, phases=[Phase.generate])
@given(st.sampled_from([CAT, SMALL_CAT, GKP]), ANGLE, ANGLE, ANGLE, st.floats(0.3, 1))
def test_post_selected_density_and_state_match_grid_simulator(
    state, theta, angle, value, transmission
):
    lossy = [
        *prepare_inputs(state, ODD),
        create_gate("LossChannel", 1, transmission),
        create_beam_splitter(0, 1, theta),
    ]
    gates = [*lossy, create_gate("Zgate", 0, 0.4), create_homodyne(1, angle, select=value + 0.01)]
    grid = GridSimulator(3, gates)
    density = cvp.Sampler(Circuit(2, [*gates, create_homodyne(0)]), backend=ENGINE).density(Q)
    np.testing.assert_allclose(density, grid.compute_marginal([0]) / STEP, atol=1e-6)
    conditional_state = cvp.final_state(Circuit(2, gates), backend=ENGINE)
    assert conditional_state.probability == pytest.approx(grid.probability, rel=1e-5)
    np.testing.assert_allclose(
        conditional_state.reduced_dm(0, cutoff=25), grid.compute_density_matrix([0], 25), atol=1e-6
    )


@pytest.mark.parametrize("transmission", [1, 0.8])
def test_state_queries_match_grid_simulator(transmission):
    gates = [
        *prepare_inputs(CAT, GKP),
        create_gate("Xgate", 0, 0.5),
        create_gate("Pgate", 1, 0.3),
        create_beam_splitter(0, 1),
    ]
    gates += [create_gate("LossChannel", 1, transmission), create_gate("Zgate", 1, -0.4)]
    state, grid = cvp.final_state(Circuit(2, gates), backend=ENGINE), GridSimulator(3, gates)
    both, one = (
        grid.compute_density_matrix([0, 1], 7),
        states.density_matrix(grid.compute_density_matrix([1], 60)),
    )
    assert state.is_pure == (transmission == 1)
    np.testing.assert_allclose(state.dm(cutoff=7), both, atol=1e-7)
    np.testing.assert_allclose(
        state.all_fock_probs(cutoff=7), np.einsum("iijj->ij", both), atol=1e-7
    )
    assert state.fock_prob([3, 0]) == pytest.approx(both[3, 3, 0, 0].real, abs=1e-7)
    assert state.fidelity_vacuum() == pytest.approx(both[0, 0, 0, 0].real, abs=1e-7)
    moved = GridSimulator(
        3, [*gates, create_gate("Zgate", 0, -math.sqrt(2))]
    ).compute_density_matrix([0, 1], 1)
    assert state.fidelity_coherent([1j, 0]) == pytest.approx(moved.item().real, abs=1e-7)
    assert state.mean_photon(1) == pytest.approx(one.photon_moments, abs=1e-5)
    np.testing.assert_allclose(state.reduced_gaussian(1)[1], one.covariance, atol=1e-6)
    np.testing.assert_allclose(state.means()[[1, 3]], one.mean, atol=1e-6)
    q, p = np.linspace(-4, 5, 23), np.linspace(-3, 3, 11)
    np.testing.assert_allclose(state.wigner(1, q, p), one.wigner(q, p), atol=1e-5)


@pytest.mark.parametrize(
    "state", [states.gkp(0.02, theta=1), states.cat(14, phi=1), SMALL_CAT], ids=repr
)
def test_fock_arrays_of_extreme_states_match_kraus_sum(state):
    ket, n = np.pad(state.kets[0], (0, 300)), np.arange(300)
    pure = cvp.final_state(Circuit(1, prepare_inputs(state)), backend=ENGINE)
    np.testing.assert_allclose(pure.ket(cutoff=300), ket[:300], atol=1e-8)
    lost = np.arange(state.cutoff)[:, None]
    kraus = ket[n + lost] * np.sqrt(stats.binom.pmf(n, n + lost, 0.9))
    lossy = cvp.final_state(
        Circuit(1, [*prepare_inputs(state), create_gate("LossChannel", 0, 0.9)]), backend=ENGINE
    )
    np.testing.assert_allclose(lossy.dm(cutoff=300), kraus.T @ kraus.conj(), atol=1e-8)


def test_ket_is_accurate_at_cutoff_180():
    narrow = states.gkp(0.1, theta=1, phi=2)
    gates = [
        *prepare_inputs(narrow, narrow),
        create_beam_splitter(0, 1),
        create_gate("Dgate", 0, 0.5, 1.0),
    ]
    state = cvp.final_state(Circuit(2, gates), backend=ENGINE)
    ket = state.ket(cutoff=180)
    assert np.linalg.norm(ket) == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(ket[:15, :15], state.ket(cutoff=15), atol=1e-10)
    np.testing.assert_allclose(ket @ ket.conj().T, state.reduced_dm(0, cutoff=180), atol=1e-9)


@pytest.mark.parametrize("r", [5.0, 9.0])
def test_fidelity_of_teleported_cat_matches_closed_form(r):
    gates = [
        *prepare_inputs(ODD),
        create_gate("S2gate", (1, 2), r, 0.0),
        create_gate("BSgate", (0, 1), math.pi / 4, 0.0),
    ]
    gates += [create_homodyne(0), create_homodyne(1, math.pi / 2)]
    gates += [
        create_gate("Xgate", 2, math.sqrt(2) * q0),
        create_gate("Zgate", 2, math.sqrt(2) * q1),
    ]
    # Each quadrature gains noise of variance exp(-2r), and this cat has ⟨a⟩ = 0.
    infidelity = 1 - cvp.final_state(Circuit(3, gates), backend=ENGINE).fidelity(ODD, 2)
    assert infidelity == pytest.approx(math.exp(-2 * r) * (2 * ODD.mean_photons + 1), rel=1e-3)


def test_sample_with_nonlinear_feed_forward_matches_fock_engine(monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)

    def apply_gates(q, gain=1.0):
        ops.Catstate(1.2, 0.3, 1) | q[0]
        ops.GKP([1.0, 0.5], epsilon=0.5) | q[1]
        ops.BSgate(0.6, 0.8) | q
        ops.ThermalLossChannel(0.9, 0.2) | q[1]
        ops.MeasureHD | q[0]
        ops.Sgate(0.5 * gain * sympy.tanh(3 * sympy.im(q[0].par)), 0.5) | q[1]
        ops.Xgate(sympy.sin(sympy.re(q[0].par))) | q[1]
        ops.MeasureX | q[1]

    def sample_statistics(backend, shots, gain=1.0):
        sf_program = build_program(2, lambda q: apply_gates(q, gain))
        alpha, x = cvp.sample(sf_program, shots=shots, seed=0, backend=backend).T
        return x.real * alpha.real, abs(x[alpha.imag > 0]), abs(x[alpha.imag < 0])

    reference = sample_statistics("native-fock", 6000)
    assert all(map(matches_distribution, sample_statistics(ENGINE, 30_000), reference, strict=True))
    assert not all(
        map(
            matches_distribution,
            sample_statistics(ENGINE, 30_000, gain=0.2),
            reference,
            strict=True,
        )
    )


def test_sample_with_all_detectors_selected_returns_selection():
    gates = [
        *prepare_inputs(CAT, GKP),
        create_beam_splitter(0, 1),
        create_homodyne(0, select=0.1),
        create_homodyne(1, select=0.2),
    ]
    assert cvp.sample(Circuit(2, gates), shots=2, backend=ENGINE).tolist() == [[0.1, 0.2]] * 2


def test_native_backend_chooses_fock_engine_for_small_odd_cats():
    assert cvp.Sampler(create_chain_circuit(CAT, 2, [0])).details["engine"] == ENGINE
    assert (
        cvp.Sampler(create_chain_circuit(SMALL_CAT, 3, [0, 1])).details["engine"] == "native-fock"
    )
    assert (
        cvp.Sampler(create_chain_circuit(CAT, 2, [0]), cutoff=30).details["engine"] == "native-fock"
    )


def test_sample_heterodyne_after_thermal_loss(hbar):
    def apply_gates(q):
        ops.Catstate(1.5, p=1) | q[0]
        ops.ThermalLossChannel(0.9, 0.5) | q[0]
        ops.MeasureHD | q[0]

    def create_momentum_cdf(photons):
        # The fringes exp(-y²) (1 - cos(2√2 αy)) of p, shrunk and then blurred.
        y, width = np.linspace(-8, 8, 801), math.sqrt(0.1 * (photons + 0.5) + 0.5)
        probabilities = np.exp(-(y**2)) * (1 - np.cos(2 * math.sqrt(2) * 1.5 * y))
        below = (
            stats.norm.cdf(y[:, None], math.sqrt(0.9) * y, width)
            @ probabilities
            / probabilities.sum()
        )
        return lambda x: np.interp(x, y, below)

    shots = cvp.sample(build_program(1, apply_gates), shots=200_000, seed=0, backend=ENGINE)
    assert matches_distribution(math.sqrt(2) * shots.imag, create_momentum_cdf(0.5))
    assert not matches_distribution(math.sqrt(2) * shots.imag, create_momentum_cdf(2))


def test_heterodyne_selection_projects_on_coherent_state(hbar):
    def apply_gates(q):
        ops.Catstate(2) | q[0]
        ops.BSgate(math.pi / 4) | q
        ops.MeasureHeterodyne(select=0.1 + 0.3j) | q[1]

    half, state = math.sqrt(2), cvp.final_state(build_program(2, apply_gates), backend=ENGINE)
    weights = np.exp(np.array([half, -half]) * (0.1 - 0.3j) - (0.1 + half**2) / 2)
    n = np.arange(30)
    ket = np.sqrt(stats.poisson.pmf(n, 2)) * (weights[0] + weights[1] * (-1) ** n)
    assert state.fidelity(ket / np.linalg.norm(ket), 0) == pytest.approx(1)
    probability = np.linalg.norm(ket) ** 2 / (2 + 2 * math.exp(-8)) / math.pi
    assert state.probability == pytest.approx(probability)


def test_sample_with_phase_jitter_matches_angle_average():
    def passes_for_jitter(jitter):
        angles, probabilities = np.polynomial.hermite_e.hermegauss(15)
        grids = [
            GridSimulator(
                2, [*start, create_homodyne(0, 0.3), create_homodyne(1, 1.2 + jitter * a)]
            )
            for a in angles
        ]
        grids[0].probabilities = np.average(
            [grid.probabilities for grid in grids], axis=0, weights=probabilities
        )
        return grids[0].passes_hotelling_test(shots, [0, 1])

    start = [*prepare_inputs(CAT, ODD), create_beam_splitter(0, 1)]
    circuit = Circuit(2, [*start, create_homodyne(0, 0.3), create_homodyne(1, 1.2, jitter=0.3)])
    shots = cvp.sample(circuit, shots=40_000, seed=0, backend=ENGINE)
    assert passes_for_jitter(0.3)
    assert not passes_for_jitter(0.2)


def create_correction_program(epsilon, error, select=(None, None), measured=True):
    """A round of error correction on GKP |0⟩ that was moved in q by `error` lattice steps."""
    step = math.sqrt(math.pi * sf.hbar)

    def apply_gates(q):
        ops.GKP(epsilon=epsilon) | q[0]
        ops.Xgate(error * step) | q[0]
        ops.GKP([math.pi / 2, 0], epsilon=epsilon) | q[1]
        ops.GKP(epsilon=epsilon) | q[2]
        ops.CXgate(1) | (q[2], q[0])
        ops.MeasureHomodyne(math.pi / 2, select=select[1]) | q[2]
        ops.Zgate((q[2].par + step / 2) % step - step / 2) | q[0]
        ops.CXgate(1) | (q[0], q[1])
        ops.MeasureHomodyne(0, select=select[0]) | q[1]
        ops.Xgate(step / 2 - (q[1].par + step / 2) % step) | q[0]
        if measured:
            ops.MeasureX | q[0]

    return build_program(3, apply_gates), step


@pytest.mark.parametrize("epsilon", [0.1, 0.02])
def test_sample_gkp_correction_matches_classical_model(epsilon, hbar):
    sf_program, step = create_correction_program(epsilon, 0.3)
    sampler = cvp.Sampler(sf_program, shots=6000)
    assert sampler.details["engine"] == ENGINE
    corrected = sampler.sample(seed=0)[:, 0] * math.sqrt(math.pi) / step

    # In q the circuit is classical: one ancilla adds to the data, and the other to the syndrome.
    def simulate_classically(error):
        rng, x, root = np.random.default_rng(1), np.linspace(-45, 45, 9001), math.sqrt(math.pi)
        probabilities = [
            states.gkp(epsilon, theta=theta).density(x) for theta in (0, 0, math.pi / 2)
        ]
        data, b, a = (
            rng.choice(x, 50_000, p=p / p.sum()) + rng.uniform(-0.005, 0.005, 50_000)
            for p in probabilities
        )
        data += error * root + b
        return data - ((data + a + root / 2) % root - root / 2)

    period = 2 * math.sqrt(math.pi)
    assert matches_distribution(corrected, simulate_classically(0.3))
    assert matches_distribution(corrected % period, simulate_classically(0.3) % period)
    assert not matches_distribution(corrected % period, simulate_classically(0.38) % period)


def test_sample_gkp_cluster_matches_stabiliser_mean():
    plus = states.gkp(0.02, theta=math.pi / 2)
    gates = [
        *prepare_inputs(plus, plus),
        create_gate("CZgate", (0, 1), 1.0),
        *(create_homodyne(m, math.pi / 2) for m in (0, 1)),
    ]
    shots = cvp.sample(Circuit(2, gates), shots=20_000, seed=0, backend=ENGINE)

    # The sum of the outcomes is (q + p) of one input plus (q + p) of the other.
    def compute_stabiliser_mean(epsilon):
        x = np.linspace(-40, 40, 4001)
        density = states.gkp(epsilon, theta=math.pi / 2).density(x, angle=math.pi / 4)
        return np.average(np.cos(2 * math.sqrt(2 * math.pi) * x), weights=density) ** 2

    observed = np.cos(2 * math.sqrt(math.pi) * shots.sum(axis=1))
    assert stats.ttest_1samp(observed, compute_stabiliser_mean(0.02)).pvalue > LEVEL
    assert stats.ttest_1samp(observed, compute_stabiliser_mean(0.022)).pvalue < LEVEL


def test_final_state_of_gkp_correction_depends_on_syndrome(hbar):
    step, zero = math.sqrt(math.pi * hbar), states.gkp(0.05)
    sf_program, _ = create_correction_program(0.05, 0.3, select=(0.3 * step, 0), measured=False)
    assert cvp.final_state(sf_program).fidelity(zero, 0) > 0.8
    # Past half a step, the correction completes the error to a bit flip.
    sf_program, _ = create_correction_program(0.05, 0.7, select=(0.7 * step, 0), measured=False)
    assert cvp.final_state(sf_program).fidelity(zero, 0) < 1e-3
    with pytest.raises(ValueError, match="fix its outcomes with `select`"):
        cvp.final_state(create_correction_program(0.05, 0.3, measured=False)[0], backend=ENGINE)


def test_seed_determines_batch_shots_across_threads_and_pickling():
    gates = [
        *prepare_inputs(GKP, CAT),
        create_beam_splitter(0, 1),
        create_gate("Xgate", 0, Free("x")),
        create_homodyne(0),
    ]
    circuit = Circuit(2, [*gates, create_homodyne(1, np.sin(q0))])
    sampler = cvp.Sampler(circuit, args={"x": [0, 5]}, shots=12_000, backend=ENGINE)
    reports = []
    shots = sampler.sample(seed=3, threads=1, progress=lambda *done: reports.append(done))
    assert len(reports) > 2
    np.testing.assert_array_equal(
        shots, pickle.loads(pickle.dumps(sampler)).sample(seed=3, threads=3)
    )
    assert not np.isin(sampler.sample(seed=4), shots).any()
    assert matches_distribution(shots[1, :, 0] - 5, shots[0, :, 0])
    assert not matches_distribution(shots[1, :, 0] - 4.8, shots[0, :, 0])


def create_chain_circuit(state, n, links):
    return Circuit(
        n,
        [
            *prepare_inputs(*[state] * n),
            *(create_beam_splitter(i, i + 1) for i in links),
            *map(create_homodyne, range(n)),
        ],
    )


def test_term_count_includes_only_entangled_inputs():
    sampler = cvp.Sampler(create_chain_circuit(CAT, 60, range(0, 60, 2)), backend=ENGINE)
    assert sampler.details["terms"] == 4
    assert sampler.sample(seed=0).shape == (1000, 60)


def test_sample_above_size_or_time_limit_raises_with_estimate():
    with pytest.raises(
        ValueError, match=r"1\.1e\+12 or more Gaussian terms of 40 entangled inputs"
    ):
        cvp.sample(create_chain_circuit(CAT, 40, range(39)), backend=ENGINE)
    with pytest.raises(ValueError, match=r"about [\d,.]+ days for .* 65,536 Gaussian terms"):
        cvp.Sampler(create_chain_circuit(CAT, 16, range(15)), shots=10**8, backend=ENGINE).sample()


@pytest.mark.parametrize(
    ("gates", "reason"),
    [
        (
            [*prepare_inputs(ODD), create_homodyne(0, select=0), create_homodyne(1)],
            "negligible probability density",
        ),
        (
            [
                *prepare_inputs(GKP),
                create_beam_splitter(0, 1),
                create_homodyne(0, select=40),
                create_homodyne(1),
            ],
            "negligible probability density",
        ),
        (
            [*prepare_inputs(CAT), create_homodyne(0), create_homodyne(1, q0, select=0)],
            "depends on nonlinear feed-forward",
        ),
        (
            [
                *prepare_inputs(CAT),
                create_homodyne(0),
                create_gate("Xgate", 1, q0**2),
                create_homodyne(1, select=0),
            ],
            "nonlinear",
        ),
        (
            [
                *prepare_inputs(CAT),
                create_homodyne(0),
                create_gate("LossChannel", 1, q0),
                create_homodyne(1),
            ],
            "fed forward",
        ),
        (
            [*prepare_inputs(CAT), create_gate("Kgate", 0, 0.1), *TWO_HOMODYNES],
            "Kgate is not supported",
        ),
        (
            [*prepare_inputs(CAT, states.density_matrix(np.eye(2) / 2)), *TWO_HOMODYNES],
            "input DensityMatrix",
        ),
    ],
)
def test_sample_unsupported_circuit_raises_with_cause(gates, reason):
    with pytest.raises(ValueError, match=reason):
        cvp.sample(Circuit(2, gates), seed=0, backend=ENGINE)


def test_probabilities_of_lossy_gkp_state_cost_less_on_fock_engine(monkeypatch):
    gates = [*prepare_inputs(states.gkp(0.2)), create_gate("LossChannel", 0, 0.9)]
    circuit = Circuit(3, [*gates, create_beam_splitter(0, 1), create_beam_splitter(1, 2)])
    expected = cvp.final_state(circuit, backend=ENGINE).all_fock_probs(cutoff=3)
    state = cvp.final_state(circuit)
    assert state.details["engine"] == ENGINE
    monkeypatch.setattr(SuperpositionState, "_compute_probabilities", None)
    np.testing.assert_allclose(state.all_fock_probs(cutoff=10)[:3, :3, :3], expected, atol=1e-6)
