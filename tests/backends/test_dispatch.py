"""The choice of an engine per query, default cutoffs, and expressions in `select`."""

import math

import numpy as np
import pytest
from scipy import stats

import cvperceptron as cvp
from cvperceptron.backends.gaussian_state import GaussianFinalState
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome
from cvperceptron.errors import UnsupportedCircuitError

S = Free("s")


def test_moments_are_not_rejected_for_cost_of_shots():
    unitary = stats.unitary_group.rvs(50, random_state=0)
    gates = [Gate("Sgate", (mode,), (1.1,)) for mode in range(50)]
    gates += [Gate("Interferometer", tuple(range(50)), (unitary,))]
    sampler = cvp.Sampler(Circuit(50, [*gates, Gate("MeasureFock", tuple(range(50)))]))
    assert sampler.moments()[0].sum() == pytest.approx(50 * math.sinh(1.1) ** 2)
    assert sampler.details["engine"] == "native-counting"
    with pytest.raises(UnsupportedCircuitError, match=r"would need .* 1,000 shot"):
        sampler.sample()


def test_all_fock_probs_of_lossy_gkp_state_uses_fock_engine():
    gates = [Gate("GKP", (0,), ((0, 0), 0.3)), Gate("LossChannel", (0,), (0.9,))]
    circuit = Circuit(3, [*gates, Gate("BSgate", (0, 1)), Gate("BSgate", (1, 2))])
    state = cvp.final_state(circuit)
    probabilities = state.all_fock_probs(cutoff=10)
    assert state.details["engine"] == "native-superposition"
    assert "native-fock" in state._dispatcher._states
    assert probabilities[0, 0, 0] == pytest.approx(state.fidelity_vacuum(), abs=1e-8)


def test_state_method_falls_back_to_next_engine(monkeypatch):
    def raise_unsupported(*_):
        raise UnsupportedCircuitError("parity is disabled")

    monkeypatch.setattr(GaussianFinalState, "_compute_parity", raise_unsupported)
    circuit = Circuit(1, [Gate("Thermal", (0,), (0.5,))])
    assert cvp.final_state(circuit).parity_expectation(0) == pytest.approx(0.5)
    with pytest.raises(UnsupportedCircuitError, match="parity is disabled; use backend='native'"):
        cvp.final_state(circuit, backend="native-gaussian").parity_expectation(0)


@pytest.mark.parametrize(
    ("backend", "preparation"),
    [
        ("native", [Gate("Coherent", (0,), (3,)), Gate("Kgate", (0,), (0.3,))]),
        ("native-gaussian", [Gate("Coherent", (0,), (3,))]),
        ("native-counting", [Gate("Fock", (0,), (1,)), Gate("Dgate", (0,), (3,))]),
        ("native-superposition", [Gate("Catstate", (0,), (3,))]),
        ("gaussian", [Gate("Sgate", (0,), (1.2,))]),
        ("fock", [Gate("Coherent", (0,), (3,))]),
    ],
)
def test_default_cutoff_retains_unit_trace(backend, preparation):
    state = cvp.final_state(Circuit(1, preparation), backend=backend)
    totals = np.trace(state.dm()), np.trace(state.reduced_dm(0)), state.all_fock_probs().sum()
    assert [*totals, np.linalg.norm(state.ket()) ** 2] == pytest.approx([1] * 4, abs=3e-8)
    assert np.trace(state.dm(cutoff=10)).real < 0.99


def test_batch_uses_common_default_cutoff():
    states = cvp.final_state(Circuit(1, [Gate("Dgate", (0,), (S,))]), args={"s": [0, 3]})
    probabilities = states.all_fock_probs()
    assert probabilities.sum(axis=1) == pytest.approx([1, 1], abs=1e-8)
    assert abs(states.ket()) ** 2 == pytest.approx(probabilities)
    assert np.einsum("bii->bi", states.dm()) == pytest.approx(probabilities)


def test_default_cutoff_error_gives_working_advice():
    state = cvp.final_state(Circuit(1, [Gate("Thermal", (0,), (500,))]))
    with pytest.raises(UnsupportedCircuitError, match="pass cutoff"):
        state.dm()
    assert state.dm(cutoff=3)[0, 0] == pytest.approx(1 / 501)


def test_all_fock_probs_of_mixed_gaussian_state_matches_hafnians():
    gates = [Gate("DisplacedSqueezed", (m,), (0.6, m, 0.6, 1 - m)) for m in range(3)]
    gates += [Gate("BSgate", (0, 1), (0.6, 0.3)), Gate("LossChannel", (1,), (0.7,))]
    state = cvp.final_state(Circuit(3, [*gates, Gate("BSgate", (1, 2), (0.9, 1))]))
    probabilities = state.all_fock_probs()
    assert probabilities.sum() == pytest.approx(1, abs=1e-8)
    for pattern in [(0, 0, 0), (1, 0, 2), (3, 4, 1), (9, 0, 5)]:
        assert probabilities[pattern] == pytest.approx(state.fock_prob(pattern), abs=1e-11)


def test_wigner_units_follow_hbar_attribute():
    state = cvp.final_state(Circuit(1, [Gate("Coherent", (0,), (1,))], hbar=1.7))
    for owner, grid_args in ((state, (0,)), (state.mode(0), ())):
        peak = owner.wigner(*grid_args, [math.sqrt(2 * owner.hbar)], [0])
        assert peak.item() == pytest.approx(1 / (math.pi * owner.hbar))


def build_selection_circuit(detector, **options):
    gates = [Gate("S2gate", (0, 1), (0.5,)), detector, Gate("MeasureHomodyne", (1,))]
    return Circuit(2, gates, hbar=2, **options)


@pytest.mark.parametrize("backend", ["native", "native-fock", "gaussian", "fock"])
@pytest.mark.parametrize("args", [None, {"s": 0.75}, {"s": [0.75, -0.2]}])
def test_homodyne_select_follows_args_and_defaults(backend, args):
    detector = Gate("MeasureHomodyne", (0,), (0,), Options(select=2 * S))
    circuit = build_selection_circuit(detector, defaults={"s": 0.1})
    selected = 2 * np.asarray(args["s"] if args else 0.1)
    sampler = cvp.Sampler(circuit, args=args, backend=backend)
    expected = np.stack([selected, selected * math.tanh(1)], axis=-1)
    assert sampler.moments()[0] == pytest.approx(expected, abs=2e-3 if "fock" in backend else 1e-9)
    assert sampler.sample(seed=0)[..., 0, 0] == pytest.approx(selected)
    unmeasured = circuit.replace_instructions(circuit.gates[:2])
    state = cvp.final_state(unmeasured, args=args, backend=backend)
    assert state.quad_expectation(1)[0] == pytest.approx(expected[..., 1], abs=1e-3)


@pytest.mark.parametrize("backend", ["native", "native-fock"])
def test_heterodyne_select_in_batch_is_fed_forward(backend):
    gates = [
        Gate("MeasureHeterodyne", (0,), (), Options(select=0.3 + 1j * S)),
        Gate("Xgate", (1,), (2 * Outcome(0).imag,)),
        Gate("MeasureHomodyne", (1,)),
    ]
    sampler = cvp.Sampler(Circuit(2, gates, hbar=2), args={"s": [0.5, 1]}, backend=backend)
    assert sampler.moments()[0] == pytest.approx(np.array([[0.3, 1, 0.5], [0.3, 2, 1]]), abs=1e-3)
    assert sampler.sample(seed=0)[:, 0, 0] == pytest.approx([0.3 + 0.5j, 0.3 + 1j])


def test_select_on_earlier_outcome_is_reported():
    gates = [
        Gate("MeasureHomodyne", (0,)),
        Gate("MeasureHomodyne", (1,), (0,), Options(select=2 * Outcome(0))),
    ]
    samples = cvp.sample(Circuit(2, gates, hbar=1.7), shots=20_000, seed=0)
    assert samples[:, 1] == pytest.approx(2 * samples[:, 0])
    assert samples[:, 0].var() == pytest.approx(0.85 / 5, rel=0.05)


@pytest.mark.parametrize("backend", ["native", "gaussian"])
@pytest.mark.parametrize("name", ["Rgate", "Sgate", "Xgate"])
def test_feed_forward_after_last_detector_is_ignored(name, backend):
    gates = [Gate("MeasureHomodyne", (0,)), Gate(name, (1,), (Outcome(0) ** 2,))]
    sampler = cvp.Sampler(Circuit(2, gates), shots=10, backend=backend)
    assert sampler.sample(seed=0).shape == (10, 1)
    assert sampler.moments()[1].item() == pytest.approx(0.5)
