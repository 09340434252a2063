"""One-mode input gates and phase jitter on the product engine."""

import numpy as np
import pytest
from scipy import stats
from support import matches_distribution

import cvperceptron as cvp
from cvperceptron.circuit import Circuit, Free, Gate, Options

GRID = np.linspace(-5, 5, 41)


def build_nonlinear_circuit(n, kerr=0.4, jitter=0.0):
    gates = [Gate("Coherent", (m,), (0.8, 0.3)) for m in range(n)]
    gates += [Gate("Kgate", (m,), (kerr,)) for m in range(n)]
    gates += [
        Gate("LossChannel", (0,), (0.8,)),
        Gate("Vgate", (0,), (0.1,)),
        Gate("Sgate", (1,), (0.2,)),
    ]
    gates += [Gate("BSgate", (m, m + 1), (0.7, 0.4)) for m in range(n - 1)]
    return Circuit(
        n, [*gates, Gate("MeasureHomodyne", (n - 1,), (0.3,), Options(jitter=jitter))], hbar=1.7
    )


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_kerr_and_cubic_inputs_match_fock_engine(jitter):
    actual, expected = (
        cvp.Sampler(build_nonlinear_circuit(2, jitter=jitter), backend=b, shots=10**8)
        for b in ("native", "native-fock")
    )
    assert actual.details["engine"] == "native-product"
    assert actual.details["lost_norm"] < 1e-9
    assert actual.density(GRID) == pytest.approx(expected.density(GRID), abs=1e-4)
    assert np.vstack(actual.moments()) == pytest.approx(np.vstack(expected.moments()), abs=1e-4)


def test_mean_of_many_kerr_inputs_matches_closed_form():
    n, alpha, kerr = 500, 0.8, np.array([0.1, 0.4])
    gates = [
        Gate(name, (m,), (p,))
        for m in range(n)
        for name, p in (("Dgate", alpha), ("Kgate", Free("k")))
    ]
    gates += [Gate("CXgate", (m, m + 1)) for m in range(n - 1)]
    sampler = cvp.Sampler(Circuit(n, [*gates, Gate("MeasureHomodyne", (n - 1,))]), args={"k": kerr})
    amplitude = alpha * np.exp(1j * kerr + alpha**2 * (np.exp(2j * kerr) - 1))
    assert sampler.moments()[0][:, 0] == pytest.approx(n * 2**0.5 * amplitude.real, rel=1e-6)


def test_product_engine_rejects_kerr_gate_after_coupling():
    gates = [Gate("BSgate", (0, 1)), Gate("Kgate", (0,)), Gate("MeasureHomodyne", (0,))]
    with pytest.raises(
        ValueError, match="one-mode gate on an uncoupled input; use backend='native'"
    ):
        cvp.sample(Circuit(2, gates), backend="native-product")


@pytest.mark.parametrize("layout", ["chain", "passive"])
def test_jitter_on_squeezed_ket_matches_gaussian_encoding(layout):
    r, noise = 0.5, cvp.Noise(phase_jitter=0.15, gate_efficiency=0.9)
    ket = cvp.final_state(Circuit(1, [Gate("Sgate", (0,), (r,))])).ket(cutoff=70)
    gaussian = cvp.Perceptron(
        [0.8, -1.2, 0.4], sigma=np.exp(-r) / 2**0.5, kappa=0.3, noise=noise, layout=layout
    )
    model = gaussian.replace(sigma=None, encoding=cvp.states.ket(ket))
    patterns = [[1, -1, 1], [0.2, 0.1, -3], [6, -6, 6]]
    assert model.probabilities(patterns) == pytest.approx(
        gaussian.probabilities(patterns), abs=1e-7
    )
    expected = gaussian.density(GRID + 12, patterns[2])
    assert model.law(patterns).density(GRID + 12, 2) == pytest.approx(expected, abs=1e-6)
    assert model.density(GRID + 12, patterns[2]) == pytest.approx(expected, abs=1e-6)

    shots = model.sample(patterns, shots=100_000, seed=0)[2]
    assert matches_distribution(shots, gaussian.sample(patterns[2], shots=400_000, seed=1)[0])
    control_model = gaussian.replace(noise=cvp.Noise(phase_jitter=0.13, gate_efficiency=0.9))
    assert not matches_distribution(
        shots, control_model.sample(patterns[2], shots=400_000, seed=1)[0]
    )


def test_jitter_preserves_density_of_single_photon():
    model = cvp.Perceptron([1], encoding=cvp.states.fock(1), noise=cvp.Noise(phase_jitter=0.5))
    assert model.law([0]).density(GRID) == pytest.approx(
        2 * GRID**2 * stats.norm.pdf(GRID, 0, 0.5**0.5), abs=1e-7
    )
    assert model.estimate([[0.5], [2]], [1, 1], shots=100_000, seed=0).consistent
