"""Purity, entropy, negativities and fidelity on every engine, against closed forms."""

import math

import numpy as np
import pytest
from final_states import compute_state
from scipy import integrate, linalg, special

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.numerics.entanglement import FockFactor

ops = sf.ops
GAUSSIAN_BACKENDS = ["native", "gaussian", "native-superposition", "native-counting", "native-fock"]


def compute_shannon_entropy(probabilities):
    return special.entr(probabilities).sum() / math.log(2)


@pytest.mark.parametrize("backend", GAUSSIAN_BACKENDS)
def test_two_mode_squeezed_vacuum_matches_closed_forms(backend):
    r = 0.4
    state = compute_state(2, (ops.S2gate(r, 0.3), 0, 1), (ops.Dgate(0.3), 1), backend=backend)
    probabilities = np.tanh(r) ** (2 * np.arange(99)) / np.cosh(r) ** 2
    assert state.purity() == pytest.approx(1)
    assert state.purity(1) == pytest.approx(1 / math.cosh(2 * r))
    assert state.compute_entropy() == pytest.approx(0, abs=1e-9)
    assert state.compute_entropy([0]) == pytest.approx(compute_shannon_entropy(probabilities))
    assert state.compute_log_negativity(0) == pytest.approx(2 * r / math.log(2), abs=1e-4)
    assert state.compute_wigner_negativity(0) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("backend", GAUSSIAN_BACKENDS)
def test_log_negativity_of_lossy_two_mode_squeezing(backend):
    losses = [(ops.LossChannel(0.7), mode) for mode in (0, 1)]
    state = compute_state(2, (ops.S2gate(0.3), 0, 1), *losses, backend=backend)
    expected = -math.log2(0.7 * math.exp(-0.6) + 0.3)
    assert state.compute_log_negativity([1]) == pytest.approx(expected, abs=1e-5)
    assert state.purity() == pytest.approx(1 / (0.58 + 0.42 * math.cosh(0.6)))


@pytest.mark.parametrize("backend", ["native-counting", "native-fock"])
def test_split_lossy_photon_matches_closed_forms(backend):
    gates = (ops.Fock(1), 0), (ops.LossChannel(0.8), 0), (ops.BSgate(), 0, 1), (ops.Fock(2), 2)
    state = compute_state(3, *gates, backend=backend)
    assert state.purity() == pytest.approx(0.68)
    assert state.compute_entropy([1, 2]) == pytest.approx(compute_shannon_entropy([0.4, 0.6]))
    expected = math.log2(0.8 + math.hypot(0.2, 0.8))
    assert state.compute_log_negativity([0, 2]) == pytest.approx(expected)
    assert state.compute_log_negativity(2) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("backend", ["native-superposition", "native-fock"])
def test_lossy_cat_matches_closed_forms(backend):
    gates = (ops.Catstate(1.5, 0.4, 1), 0), (ops.LossChannel(0.8), 0), (ops.Dgate(0.5, 1), 0)
    state = compute_state(1, *gates, backend=backend)
    kept, lost = np.exp(-2 * 1.5**2 * np.array([0.8, 0.2]))
    values = np.array([(1 - kept) * (1 + lost), (1 + kept) * (1 - lost)]) / (2 - 2 * kept * lost)
    assert state.purity() == pytest.approx(values @ values)
    assert state.compute_entropy(0) == pytest.approx(compute_shannon_entropy(values))


def test_entanglement_ignores_bright_displacement():
    state = compute_state(2, (ops.Fock(1), 0), (ops.BSgate(), 0, 1), (ops.Dgate(200), 0))
    assert state.compute_entropy(0) == pytest.approx(1)
    assert state.compute_log_negativity(0) == pytest.approx(1)
    assert state.purity(0) == pytest.approx(0.5)


def test_entropy_of_five_photons_in_ten_modes():
    sources = [(ops.Fock(1), mode) for mode in range(5)]
    state = compute_state(10, *sources, *[(ops.BSgate(), mode, mode + 5) for mode in range(5)])
    assert state.compute_entropy(range(5)) == pytest.approx(5)
    assert state.compute_log_negativity([0, 1, 2, 5]) == pytest.approx(2)


def test_log_negativity_rejects_all_modes_and_extreme_squeezing():
    with pytest.raises(ValueError, match="other side"):
        compute_state(2).compute_log_negativity([0, 1])
    strong = compute_state(2, (ops.S2gate(4), 0, 1))
    assert strong.compute_log_negativity(0) == pytest.approx(8 / math.log(2))
    with pytest.raises(cvp.UnsupportedCircuitError, match="ill-conditioned"):
        compute_state(2, (ops.S2gate(9), 0, 1), backend="native-gaussian").compute_log_negativity(0)


@pytest.mark.parametrize("backend", ["native-counting", "native-fock"])
@pytest.mark.parametrize("transmission", [1, 0.8, 0.4])
def test_wigner_negativity_of_lossy_photon(backend, transmission):
    gates = (ops.Fock(1), 0), (ops.LossChannel(transmission), 0), (ops.Dgate(40), 0)
    radius_squared = max(1 - 1 / (2 * transmission), 0)
    expected = 2 * transmission * (math.exp(-radius_squared) - 1 + radius_squared)
    state = compute_state(1, *gates, backend=backend)
    assert state.compute_wigner_negativity(0) == pytest.approx(expected, abs=1e-5)


def test_wigner_negativity_of_cat_matches_fringe_integral():
    # For separated peaks only the fringes exp(-q² - p²) cos(2√2 a p) / π are negative, but the
    # peaks' tails cancel a part of them, so the reference integrates the whole function.
    q, p = np.linspace(-7, 7, 401), np.linspace(-6, 6, 20001)[:, None]
    peaks = (np.exp(-((q - 8**0.5) ** 2)) + np.exp(-((q + 8**0.5) ** 2))) / 2
    values = np.exp(-p * p) * (peaks + np.exp(-q * q) * np.cos(32**0.5 * p))
    volume = integrate.trapezoid(integrate.trapezoid(-values.clip(max=0), q), p[:, 0])
    state = compute_state(1, (ops.Catstate(2), 0))
    expected = volume / (math.pi * (1 + math.exp(-8)))
    assert state.compute_wigner_negativity(0) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("backend", ["native", "native-counting", "native-fock"])
def test_fidelity_of_thermal_states_in_every_form(backend):
    state = compute_state(1, (ops.Thermal(0.3), 0), backend=backend)
    other = compute_state(1, (ops.Thermal(0.6), 0))
    expected = (math.sqrt(1.3 * 1.6) - math.sqrt(0.3 * 0.6)) ** -2
    for form in (other, other.dm(cutoff=40), (other.means(), other.cov())):
        assert state.fidelity(form) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_random_mixed_states_match_dense_reference(seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(2, 9, 9)) + 1j * rng.normal(size=(2, 9, 9))
    factors[:, :, 1:] *= 0.2
    rho, sigma = (f @ f.conj().T / np.linalg.norm(f) ** 2 for f in factors)
    tensors = [matrix.reshape(3, 3, 3, 3).swapaxes(1, 2) for matrix in (rho, sigma)]
    state, other = (compute_state(2, (ops.DensityMatrix(tensor), 0, 1)) for tensor in tensors)
    transposed = rho.reshape(3, 3, 3, 3).swapaxes(0, 2).reshape(9, 9)
    assert state.compute_log_negativity(0) == pytest.approx(
        math.log2(np.linalg.norm(transposed, "nuc"))
    )
    assert state.compute_entropy() == pytest.approx(
        compute_shannon_entropy(np.linalg.eigvalsh(rho))
    )
    expected = np.linalg.norm(linalg.sqrtm(rho) @ linalg.sqrtm(sigma), "nuc") ** 2
    assert state.fidelity(other) == pytest.approx(expected)
    assert state.fidelity(tensors[1]) == pytest.approx(expected)
    assert state.fidelity(other, 1) == pytest.approx(state.fidelity(other.reduced_dm(1), 1))


def test_fidelity_follows_order_of_modes():
    state = compute_state(3, (ops.Fock(1), 0), (ops.Catstate(1), 2))
    other = compute_state(2, (ops.Coherent(1), 0), (ops.Fock(1), 1))
    assert state.fidelity(other, [2, 0]) == pytest.approx((1 + math.exp(-2)) / 2)
    assert state.fidelity(other, [0, 2]) == pytest.approx(0)
    assert other.fidelity(other.ket().T, [1, 0]) == pytest.approx(1)
    with pytest.raises(ValueError, match="must name 2 mode"):
        state.fidelity(other)
    with pytest.raises(ValueError, match="ambiguous"):
        other.fidelity(other.ket())
    with pytest.raises(ValueError, match="trace of at most 1"):
        state.fidelity(np.eye(2))


def test_equality_compares_physical_states():
    squeezed = compute_state(1, (ops.Sgate(0.3), 0))
    assert squeezed == compute_state(1, (ops.Squeezed(0.3), 0), backend="native-fock")
    assert squeezed != compute_state(1, (ops.Sgate(0.3 + 1e-8), 0))
    assert squeezed != compute_state(2, (ops.Sgate(0.3), 0))
    assert squeezed != "squeezed"
    # These have equal means and covariances.
    assert compute_state(1, (ops.Fock(1), 0)) != compute_state(1, (ops.Thermal(1), 0))
    lossy = (ops.Catstate(1), 0), (ops.LossChannel(0.5), 0)
    assert compute_state(1, *lossy) == compute_state(1, *lossy, backend="native-fock")


def test_purity_of_heralded_state_needs_no_cutoff():
    # Splitting the heralded photon over many modes leaves the purity of the whole unchanged.
    source = (ops.S2gate(0.5), 0, 1), (ops.LossChannel(0.8), 1), (ops.MeasureFock(select=1), 0)
    mixing = [
        gate for i in range(1, 20) for gate in ((ops.BSgate(), i, i + 1), (ops.Sgate(0.2), i))
    ]
    assert compute_state(21, *source, *mixing).purity() == pytest.approx(0.68)


def test_factor_tolerates_indefinite_rounding_errors():
    matrix = np.diag([1, 1e-13, 1e-13]).astype(complex)
    matrix[1, 2] = matrix[2, 1] = 1e-9
    columns = FockFactor.from_density_matrix([0], matrix).columns
    np.testing.assert_allclose(columns @ columns.conj().T, matrix, atol=2e-9)
