"""Final states in the form of SF's Gaussian, Fock and bosonic states."""

import pickle

import numpy as np
import pytest
from final_states import compute_state
from support import build_program, compute_sf_state

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.backends.shaped_state import wrap_state

ops = sf.ops


def evaluate_gaussian_sum(weights, means, covariances, x, p):
    offsets = np.stack(np.meshgrid(x, p), axis=-1)[:, :, None] - means
    exponents = np.einsum("pxki,kij,pxkj->pxk", offsets, np.linalg.inv(covariances), offsets)
    return np.exp(-exponents / 2) @ (weights / np.sqrt(np.linalg.det(2 * np.pi * covariances)))


def apply_gaussian_gates(q):
    ops.Sgate(0.2, 0.3) | q[0]
    ops.Dgate(0.2, 1) | q[1]
    ops.BSgate(0.5, 0.2) | q


@pytest.mark.parametrize("backend", ["gaussian", "fock", "bosonic"])
def test_wrapped_state_has_attributes_of_sf_state(backend, monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    options = {"cutoff_dim": 12} if backend == "fock" else {}
    expected = compute_sf_state(2, apply_gaussian_gates, backend, **options)
    state = wrap_state(cvp.final_state(build_program(2, apply_gaussian_gates)), backend, **options)
    assert isinstance(state, type(expected))
    assert (state.mode_names, state.mode_indices) == (expected.mode_names, expected.mode_indices)
    assert state.reduced_dm([0]).shape == expected.reduced_dm([0]).shape
    for part, expected_part in zip(state.data, expected.data, strict=True):
        np.testing.assert_allclose(part, expected_part, atol=1e-4 if options else 1e-12)
    if not options:
        np.testing.assert_allclose(state.means(), expected.means(), atol=1e-12)
    assert pickle.loads(pickle.dumps(state)) == state


def test_wrapped_state_has_every_public_member_of_sf_states():
    types = sf.backends.states
    state_types = types.BaseFockState, types.BaseGaussianState, types.BaseBosonicState
    names = {name for state_type in state_types for name in dir(state_type) if name[0].islower()}
    assert names <= set(dir(compute_state(1)))


def test_fock_shape_truncates_arrays_but_not_expectations():
    plain = compute_state(1, (ops.Coherent(2), 0))
    state = wrap_state(plain, "fock", cutoff_dim=4, mode_names=["q[3]"])
    assert (state.cutoff_dim, state.ket().shape, state.mode_names) == (4, (4,), {0: "q[3]"})
    assert state.trace() == pytest.approx(np.exp(-4) * (1 + 4 + 8 + 32 / 3))
    assert state.mean_photon(0) == pytest.approx((4, 4))
    assert wrap_state(plain, "fock").data.shape == (plain.cutoff_dim,)


def test_sf_operations_and_plots_accept_fock_shape():
    state = wrap_state(compute_state(1, (ops.Catstate(1), 0)), "fock", cutoff_dim=20)
    for operation in (ops.Ket, ops.DensityMatrix):
        assert compute_state(1, (operation(state), 0)) == state
    grid = np.linspace(-3, 3, 5)
    assert sf.plot.generate_fock_chart(state, [0], 5)["data"][0]["y"][1] == pytest.approx(0)
    assert sf.plot.generate_wigner_chart(state, 0, grid, grid)["data"]
    assert sf.plot.generate_quad_chart(state, [0], grid, grid)["data"]


@pytest.mark.parametrize(
    "preparation", [ops.GKP([1, 0.6], 0.08), ops.Catstate(3, 0.4, 0.5), ops.Fock(1)]
)
@pytest.mark.parametrize("select", [None, 0.4])
def test_reduced_bosonic_sums_to_wigner_function(preparation, select):
    gates = (preparation, 0), (ops.Sgate(0.3, 1), 1), (ops.BSgate(0.3, 0.5), 0, 1)
    ending = (ops.LossChannel(0.9), 0), (ops.MeasureHomodyne(0.3, select=select), 1)
    state, x, p = compute_state(2, *gates, *ending), np.linspace(-6, 6, 7), np.linspace(-2, 3, 6)
    weights, means, covariances = state.reduced_bosonic(0)
    assert weights.sum() == pytest.approx(1)
    values = evaluate_gaussian_sum(weights, means, covariances, x, p)
    np.testing.assert_allclose(values, state.wigner(0, x, p), atol=1e-7)
    assert state.covs().shape == (state.num_weights, 4, 4)


def test_reduced_bosonic_names_unsupported_gate():
    with pytest.raises(cvp.UnsupportedCircuitError, match=r"sum of Gaussians.*Kgate"):
        compute_state(1, (ops.Coherent(1), 0), (ops.Kgate(1), 0)).weights()
