"""`native-fock` on whole circuits, against matrix exponentials, the Gaussian engine and SF."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import expm_multiply
from support import build_program, compute_sf_state, is_normal

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome

ops = sf.ops
FOCK = {"backend": "native-fock"}
PARAMETER_RANGES = {
    "Dgate": (0.4, 3),
    "Sgate": (0.15, 3),
    "Rgate": (3,),
    "Kgate": (1,),
    "Vgate": (0.06,),
    "Xgate": (0.5,),
    "Pgate": (0.2,),
    "BSgate": (2, 3),
    "CKgate": (1,),
    "S2gate": (0.15, 3),
    "CXgate": (0.2,),
    "CZgate": (0.2,),
}
TWO_MODE_GATES = list(PARAMETER_RANGES)[7:]
GAUSSIAN = [name for name in PARAMETER_RANGES if name not in ("Kgate", "Vgate", "CKgate")]


def generate_random_gates(rng, n_modes, count, names=tuple(PARAMETER_RANGES)):
    for name in rng.choice(names, count).tolist():
        modes = tuple(rng.permutation(n_modes)[: 1 + (name in TWO_MODE_GATES)].tolist())
        if "Loss" in name:
            yield Gate(name, modes, (rng.uniform(0.5, 1), 0.3)[: 1 + ("Thermal" in name)])
        else:
            yield Gate(name, modes, tuple(rng.uniform(-w, w) for w in PARAMETER_RANGES[name]))


def compute_reference_ket(gates, n_modes, cutoff):
    """Return the ket from the exponential of each generator in SF's documentation, at hbar = 1."""
    identity, lower = sparse.identity(cutoff), sparse.diags(np.sqrt(np.arange(1, cutoff)), 1)
    modes = [
        reduce(sparse.kron, [lower if j == i else identity for j in range(n_modes)]).tocsr()
        for i in range(n_modes)
    ]
    ket = np.eye(1, cutoff**n_modes, dtype=complex)[0]
    for name, wires, (value, *phase), _ in gates:
        a, b, z = modes[wires[0]], modes[wires[-1]], value * np.exp(1j * sum(phase))
        q, p_b, q_b = (a + a.T) / 2**0.5, 1j * (b.T - b) / 2**0.5, (b + b.T) / 2**0.5
        half = {
            "Dgate": z * a.T,
            "Sgate": -z * a.T @ a.T / 2,
            "Rgate": 0.5j * z * a.T @ a,
            "Kgate": 0.5j * z * a.T @ a @ a.T @ a,
            "Vgate": 0.5j * z * q @ q @ q / 3,
            "Xgate": -0.5j * z * p_b,
            "Pgate": 0.25j * z * q @ q,
            "BSgate": z * a @ b.T,
            "CKgate": 0.5j * z * a.T @ a @ b.T @ b,
            "S2gate": z * a.T @ b.T,
            "CXgate": -0.5j * z * q @ p_b,
            "CZgate": 0.5j * z * q @ q_b,
        }[name]
        ket = expm_multiply(half - half.conj().T, ket)
    return ket.reshape([cutoff] * n_modes)


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_final_state_matches_matrix_exponentials(seed):
    gates = list(generate_random_gates(np.random.default_rng(seed), 2, 12))
    state, expected = (
        cvp.final_state(Circuit(2, gates), **FOCK),
        compute_reference_ket(gates, 2, 32)[:12, :12],
    )
    # SF's decomposition of Pgate, which is ours, differs from it by a phase.
    phase = np.prod([np.exp(0.5j * np.arctan(g.params[0] / 2)) for g in gates if g.name == "Pgate"])
    assert state.ket(cutoff=12) * phase == pytest.approx(expected, abs=2e-6)
    assert state.fock_prob([1, 2]) == pytest.approx(abs(expected[1, 2]) ** 2, abs=1e-7)
    assert state.details["lost_norm"] < 1e-13


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_final_state_matches_gaussian_engine_with_loss(seed):
    rng = np.random.default_rng(seed)
    gates = list(
        generate_random_gates(rng, 3, 12, [*GAUSSIAN, "LossChannel", "ThermalLossChannel"])
    )
    herald = Gate("MeasureHomodyne", (2,), (0.4,), Options(select=0.3))
    ending = [herald, Gate("MeasureHeterodyne", (2,), (), Options(select=0.2j)), Gate("Del", (2,))]
    circuit = Circuit(3, [*gates, *ending[seed % 3 :]], hbar=1.7)
    result, exact = cvp.final_state(circuit, **FOCK), cvp.final_state(circuit)
    assert exact.details["engine"] == "native-gaussian"
    for query in (
        lambda state: state.probability,
        lambda state: state.means(),
        lambda state: state.cov(),
        lambda state: state.mean_photon(1),
        lambda state: state.dm(cutoff=3),
        lambda state: state.reduced_dm([1], cutoff=4),
        lambda state: state.all_fock_probs(cutoff=4),
        lambda state: state.fidelity_coherent([0.2, -0.1j]),
    ):
        assert query(result) == pytest.approx(query(exact), abs=2e-6)


def test_final_state_matches_strawberry_fields_for_lossy_kerr_circuit(hbar):
    def append_gates(q):
        ops.Fock(1) | q[0]
        ops.Coherent(0.4, 0.3) | q[1]
        ops.BSgate(0.7, 0.2) | q
        ops.Kgate(0.4) | q[0]
        ops.LossChannel(0.8) | q[0]
        ops.Vgate(0.03) | q[1]
        ops.CKgate(0.5) | q
        ops.MZgate(0.3, 0.9) | q

    result, reference = (
        cvp.final_state(build_program(2, append_gates)),
        compute_sf_state(2, append_gates, "fock", cutoff_dim=14),
    )
    assert result.details["engine"] == "native-fock"
    assert result.ket() is None
    assert result.dm(cutoff=14) == pytest.approx(reference.dm(), abs=1e-5)
    assert result.quad_expectation(1, 0.3) == pytest.approx(
        reference.quad_expectation(1, 0.3), abs=1e-5
    )
    x = np.linspace(-2, 2, 5)
    assert result.wigner(0, x, x) == pytest.approx(reference.wigner(0, x, x), abs=1e-5)


def assert_matches_gaussian_engine(circuit, shots=20_000, **options):
    """Assert that shots match the Gaussian engine's moments along random directions."""
    sampler = cvp.Sampler(circuit, shots=shots, **FOCK | options)
    mean, covariance = cvp.Sampler(circuit, backend="native-gaussian").moments()
    samples = sampler.sample(seed=0).reshape(shots, -1)
    points = np.hstack([samples.real, samples.imag[:, np.iscomplex(samples).any(axis=0)]]) - mean
    for direction in np.random.default_rng(0).normal(size=(3, len(mean))):
        width = np.sqrt(direction @ covariance @ direction)
        assert is_normal(points @ direction, 0, width)
        assert not is_normal(points @ direction, 0, width * (1 + 22 / shots**0.5))
    return sampler, mean, covariance


@pytest.mark.parametrize("seed", range(4))
def test_sampler_matches_gaussian_engine_with_loss_and_feed_forward(seed):
    rng, names = np.random.default_rng(seed), [*GAUSSIAN, "LossChannel", "ThermalLossChannel"]
    gates = [
        *generate_random_gates(rng, 3, 10, names),
        Gate("S2gate", (0, 1), (0.3,)),
        Gate("MeasureHomodyne", (0,), (0.7,)),
        Gate("Zgate", (1,), (0.6 * Outcome(0),)),
        Gate("BSgate", (1, 2), (0.6, 0.4)),
        Gate("ThermalLossChannel", (1,), (0.7, 0.4)),
        Gate("Rgate", (1,), (0.3,)),
        Gate("ThermalLossChannel", (2,), (0.7, 0.4)),
        Gate("MeasureHomodyne", (1,), (0.2,)),
        Gate("MeasureHeterodyne", (2,)),
    ]
    sampler, mean, covariance = assert_matches_gaussian_engine(Circuit(3, gates, hbar=1.7), 10_000)
    if seed == 0:
        assert sampler.moments()[0] == pytest.approx(mean, abs=1e-5)
        assert sampler.moments()[1] == pytest.approx(covariance, abs=1e-4)


@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_sampler_runs_lossy_perceptron_within_tolerance(layout):
    noise = cvp.Noise(input_efficiency=0.9, gate_efficiency=0.95, detector_efficiency=0.9)
    weights = [0.8, -1.2, 1, 0.9, 1.1, -0.7, 1, 0.8][: 4 if layout == "tree" else 8]
    model = cvp.Perceptron(weights, sigma=0.6, layout=layout, noise=noise)
    sampler, *_ = assert_matches_gaussian_engine(model.circuit(3 * np.sign(weights)))
    assert sampler.details["lost_norm"] < 0.01 / 20_000


def test_sampler_matches_gaussian_engine_for_time_domain_program():
    loop = sf.TDMProgram(2)
    with loop.context([0.6] * 12, np.linspace(0, 3, 12)) as (p, q):
        ops.Sgate(0.3) | q[1]
        ops.BSgate(p[0]) | q
        ops.LossChannel(0.9) | q[1]
        ops.MeasureHomodyne(p[1]) | q[0]
    sampler, _, covariance = assert_matches_gaussian_engine(loop, 2000)
    assert sampler.moments()[1] == pytest.approx(covariance, abs=1e-6)


def test_large_displacement_does_not_raise_cutoff():
    gates = [
        Gate("Fock", (0,), (1,)),
        Gate("Dgate", (0,), (500.0,)),
        Gate("BSgate", (0, 1), (0.6,)),
    ]
    state = cvp.final_state(Circuit(2, [*gates, Gate("LossChannel", (0,), (0.5,))]), **FOCK)
    assert state.details["cutoff"] == 2
    expected = 500 * np.cos(0.6), 0.5 + np.cos(0.6) ** 2 / 2
    assert state.quad_expectation(0) == pytest.approx(expected)
    with pytest.raises(ValueError, match="the Fock state needs a cutoff of at least"):
        state.fock_prob([0, 0])


def test_kerr_gate_creates_cat_of_300_photons():
    circuit = Circuit(1, [Gate("Coherent", (0,), (17.0,)), Gate("Kgate", (0,), (np.pi / 2,))])
    state = cvp.final_state(circuit)
    assert state.details["cutoff"] > 400
    assert state.fidelity(cvp.states.cat(17, parity=-0.5)) == pytest.approx(1, abs=1e-11)


@pytest.mark.parametrize("gamma", [0.2, 1.0])
def test_cubic_gate_matches_exact_momentum_moments(gamma):
    gates = [Gate("Xgate", (0,), (2.0,)), Gate("Vgate", (0,), (gamma,))]
    state = cvp.final_state(Circuit(1, gates))
    # p gains γq², where q is normal with mean 2 and variance 1/2.
    assert state.quad_expectation(0, np.pi / 2) == pytest.approx(
        (4.5 * gamma, 0.5 + 8.5 * gamma**2)
    )


def test_many_weak_displacements_raise_cutoff():
    step = [Gate("Dgate", (0,), (0.003,)), Gate("Kgate", (0,), (2 * np.pi,))]
    sampler = cvp.Sampler(Circuit(1, [*step * 1000, Gate("MeasureFock", (0,))]), shots=2000, **FOCK)
    assert sampler.sample(seed=0).mean() == pytest.approx(9, abs=3.3 * 3 / 2000**0.5)


def test_batch_returns_result_per_parameter_row():
    gates = [Gate("Dgate", (0,), (Free("r"),)), Gate("Kgate", (0,), (Free("k"),))]
    r, k = np.array([0.5, 1, 2]), np.array([0.1, 0.2, 0.05])
    expected = 2**0.5 * (r * np.exp(1j * k + r**2 * (np.exp(2j * k) - 1))).real
    states = cvp.final_state(Circuit(1, gates), args={"r": r, "k": k})
    assert states.quad_expectation(0)[0] == pytest.approx(expected)
    circuit = Circuit(1, [*gates, Gate("MeasureHomodyne", (0,))])
    sampler = cvp.Sampler(circuit, args={"r": r, "k": k}, shots=10_000)
    assert sampler.moments()[0][:, 0] == pytest.approx(expected)
    assert sampler.sample(seed=0).mean(axis=(1, 2)) == pytest.approx(expected, abs=0.03)


def test_final_state_factorizes_independent_modes():
    gates = [Gate(name, (mode,), (0.5,)) for mode in range(40) for name in ("Coherent", "Kgate")]
    state = cvp.final_state(Circuit(41, gates))
    assert state.fock_prob([1] + [0] * 40) == pytest.approx(0.25 * np.exp(-10))
    assert state.reduced_dm([40, 3], cutoff=2)[0, 0, 1, 1] == pytest.approx(0.25 * np.exp(-0.25))


@pytest.mark.parametrize("mixed", [False, True])
def test_multimode_preparation_joins_allocated_modes(mixed):
    ket = np.array([[0, 0.6], [0.8j, 0]])
    matrix = np.einsum("ac,bd->abcd", ket, ket.conj())
    joint = Gate("DensityMatrix", (2, 1), (matrix,)) if mixed else Gate("Ket", (2, 1), (ket,))
    gates = [
        Gate("Fock", (0,), (2,)),
        Gate("BSgate", (0, 3)),
        joint,
        Gate("CKgate", (0, 1), (1.0,)),
    ]
    state = cvp.final_state(Circuit(4, gates), **FOCK)
    assert state.fock_prob([1, 1, 0, 1]) == pytest.approx(0.5 * 0.36)
    assert state.fock_prob([0, 0, 1, 2]) == pytest.approx(0.25 * 0.64)


@pytest.mark.parametrize(
    ("n_modes", "first", "reason"),
    [
        (30, ("Sgate", 0.5), "amplitudes or more for [0-9]+ simultaneously allocated modes"),
        (30, ("Fock", 1), "amplitudes or more"),
        (2, ("Sgate", 5.0), "above the limit of 1,024"),
        (2, ("Dgate", 1e6), "above the limit of 1,024"),
    ],
)
def test_final_state_rejects_oversized_state(n_modes, first, reason):
    gates = [Gate(first[0], (mode,), first[1:]) for mode in range(n_modes)]
    gates += [Gate("CKgate", (mode - 1, mode), (0.1,)) for mode in range(1, n_modes)]
    with pytest.raises(ValueError, match=reason):
        cvp.final_state(Circuit(n_modes, gates), **FOCK)


def test_sample_rejects_predicted_oversized_state_early():
    gates = [Gate("CKgate", (0, 1), (1e-4,)), Gate("CKgate", (1, 2), (1e-4,))]
    gates += [Gate("Dgate", (mode,), (0.2,)) for mode in range(3)]
    steps = []
    with pytest.raises(ValueError, match="amplitudes or more"):
        cvp.sample(
            Circuit(3, [*gates * 100, Gate("MeasureFock", (0, 1, 2))]),
            progress=lambda done, total: steps.append(done / total),
        )
    assert max(steps) < 0.2


def test_sample_rejects_insufficient_cutoff():
    circuit = Circuit(
        1, [Gate(name, (0,), (1.0,)) for name in ("Dgate", "Kgate", "MeasureHomodyne")]
    )
    required = cvp.Sampler(circuit, cutoff=40).details["cutoff"]
    with pytest.raises(ValueError, match=f"cutoff=5 is too small.* needs a cutoff of {required}"):
        cvp.sample(circuit, cutoff=5)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("modes", [(0, 1), (1, 0)])
def test_final_state_applies_gates_in_order_after_multimode_ket(is_mixed, modes):
    ket = np.array([[0, 1], [1, 0]]) / 2**0.5
    matrix = np.einsum("ac,bd->abcd", ket, ket)
    preparation = (
        Gate("DensityMatrix", modes, (matrix,)) if is_mixed else Gate("Ket", modes, (ket,))
    )
    for mode in (0, 1):
        gates = [preparation, Gate("Rgate", (mode,), (np.pi,)), Gate("BSgate", (0, 1))]
        assert cvp.final_state(Circuit(2, gates), **FOCK).fock_prob([1, 0]) == pytest.approx(1)


def test_final_state_matches_matrix_exponentials_for_long_gate_blocks():
    names = ["Dgate", "Sgate", "Rgate", "Kgate", "BSgate", "CKgate"]
    gates = list(generate_random_gates(np.random.default_rng(3), 2, 70, names))
    gates = [gate._replace(params=(gate.params[0] / 2, *gate.params[1:])) for gate in gates]
    state = cvp.final_state(Circuit(2, gates), **FOCK)
    assert state.ket(cutoff=10) == pytest.approx(
        compute_reference_ket(gates, 2, 26)[:10, :10], abs=2e-6
    )
    assert state.details["lost_norm"] < 1e-13


@pytest.mark.parametrize("transmission", [1.0, 0.8])
def test_sample_two_final_homodynes_match_gaussian_engine(transmission):
    gates = [Gate("S2gate", (0, 1), (0.3, 0.5)), Gate("LossChannel", (0,), (transmission,))]
    gates += [Gate("BSgate", (1, 0), (0.4, 1.0)), Gate("Sgate", (1,), (0.5, 1.0))]
    gates += [Gate("Dgate", (0,), (2.0, 0.3)), Gate("MeasureHomodyne", (1,), (0.7,))]
    assert_matches_gaussian_engine(
        Circuit(2, [*gates, Gate("MeasureHomodyne", (0,), (-0.2,))]), 60_000
    )


def test_progress_callback_can_interrupt_final_state():
    circuit = Circuit(2, list(generate_random_gates(np.random.default_rng(0), 2, 20)))
    reported = []

    def report_progress(done, total):
        reported.append(done)
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cvp.final_state(circuit, progress=report_progress, **FOCK)
    assert reported == [1, 2, 3]
