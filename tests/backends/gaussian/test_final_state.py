"""Final states of Gaussian programs, against Strawberry Fields and closed forms."""

import pickle

import numpy as np
import pytest
from scipy import stats
from support import build_program, compute_sf_state

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def prepare_pure_state(q):
    ops.Sgate(0.2, 1.0) | q[0]
    ops.Dgate(0.3, 0.4) | q[0]
    ops.Sgate(0.15) | q[1]
    ops.BSgate(0.5, 0.3) | q


def prepare_mixed_state(q):
    prepare_pure_state(q)
    ops.LossChannel(0.7) | q[0]


@pytest.mark.parametrize("backend", ["native", "gaussian"])
@pytest.mark.parametrize("apply_gates", [prepare_pure_state, prepare_mixed_state])
def test_gaussian_state_methods_match_sf(apply_gates, backend, hbar):
    actual = pickle.loads(
        pickle.dumps(cvp.final_state(build_program(2, apply_gates), backend=backend))
    )
    expected, grid = compute_sf_state(2, apply_gates), np.linspace(-2, 2, 5)
    other = np.array([0.1, 0.2]), np.diag([0.8, 1.5]) * hbar / 2
    for query in [
        lambda s: s.means(),
        lambda s: s.cov(),
        lambda s: s.displacement(),
        lambda s: s.mean_photon(1),
        lambda s: s.quad_expectation(0, 0.4),
        lambda s: s.fock_prob([2, 1]),
        lambda s: s.all_fock_probs(cutoff=4),
        lambda s: s.wigner(1, grid, grid[:3]),
        lambda s: s.fidelity(other, 0),
        lambda s: s.fidelity_coherent([0.2, 0.1j]),
        lambda s: s.fidelity_vacuum(),
        lambda s: s.is_pure,
    ]:
        assert np.asarray(query(actual)) == pytest.approx(np.asarray(query(expected)), abs=1e-7)


@pytest.mark.parametrize("apply_gates", [prepare_pure_state, prepare_mixed_state])
def test_fock_arrays_match_sf_fock_backend(apply_gates):
    actual, expected = (
        cvp.final_state(build_program(2, apply_gates)),
        compute_sf_state(2, apply_gates, "fock", cutoff_dim=16),
    )
    assert actual.dm(cutoff=4) == pytest.approx(expected.dm()[:4, :4, :4, :4], abs=1e-7)
    assert actual.reduced_dm(1, cutoff=5) == pytest.approx(expected.reduced_dm(1)[:5, :5], abs=1e-7)
    ket = np.pad([0.6, 0.8j], (0, 14))
    assert actual.fidelity(ket, 1) == pytest.approx(expected.fidelity(ket, 1))
    if apply_gates is prepare_mixed_state:
        assert actual.ket() is None
    else:
        assert abs(np.vdot(actual.ket(cutoff=16), expected.ket())) == pytest.approx(1)


def test_homodyne_selection_conditions_state(hbar):
    def apply_gates(q):
        ops.S2gate(0.5) | q
        ops.MeasureHomodyne(0, select=1.5) | q[0]

    state = cvp.final_state(build_program(2, apply_gates))
    assert state.probability == pytest.approx(
        stats.norm.pdf(1.5, 0, np.sqrt(hbar / 2 * np.cosh(1)))
    )
    assert state.quad_expectation(1) == pytest.approx((1.5 * np.tanh(1), hbar / 2 / np.cosh(1)))
    assert state.mean_photon(0) == pytest.approx((0, 0))


def test_heterodyne_selection_has_husimi_density(hbar):
    sf_program = build_program(
        1, lambda q: (ops.Coherent(1) | q[0], ops.MeasureHeterodyne(select=1j) | q[0])
    )
    assert cvp.final_state(sf_program).probability == pytest.approx(np.exp(-2) / np.pi)


def test_final_state_averages_over_unselected_outcomes(hbar):
    def apply_gates(q):
        ops.S2gate(0.5) | q[:2]
        ops.MeasureX | q[0]
        ops.Xgate(-q[0].par) | q[1]
        ops.BSgate(0) | q[1:]
        ops.MeasureFock() | q[2]
        ops.Del | q[0]

    state = cvp.final_state(build_program(3, apply_gates))
    assert state.num_modes == 2
    assert np.diag(state.cov()) * 2 / hbar == pytest.approx([2 * np.exp(-1), 1, np.cosh(1), 1])


def test_batch_methods_return_stacked_results():
    sf_program = sf.Program(1)
    with sf_program.context as q:
        ops.Sgate(sf_program.params("r")) | q[0]
    states = cvp.final_state(sf_program, args={"r": [0.1, 0.2, 0.3]})
    assert states.cov().shape == (3, 2, 2)
    assert states.mean_photon(0)[0] == pytest.approx(np.sinh([0.1, 0.2, 0.3]) ** 2)
    assert states[1].mean_photon(0)[0] == pytest.approx(np.sinh(0.2) ** 2)


def test_final_state_prints_and_plots():
    state = cvp.final_state(build_program(2, lambda q: ops.Coherent(1.5) | q[1]))
    assert str(state).splitlines()[-1].split() == ["1", "2.25", "3", "0", "1", "1"]
    image = cvp.plot.wigner(state, 1).images[0]
    values, (left, right, *_) = image.get_array(), image.get_extent()
    peak = np.linspace(left, right, len(values))[values.max(axis=0).argmax()]
    assert peak == pytest.approx(3, abs=0.05)


def test_all_fock_probs_rejects_array_beyond_memory():
    with pytest.raises(MemoryError, match="fock_prob"):
        cvp.final_state(sf.Program(40)).all_fock_probs()


@pytest.mark.parametrize(
    "matrix",
    [
        2 * np.eye(3),
        -np.eye(3),
        np.ones((3, 3)),
        1 - np.eye(3),
        np.diag([1, 1j, 1]),
        np.diag([1.0, 2, 0]),
    ],
)
@pytest.mark.parametrize("traceless", [False, True])
def test_graph_embed_has_given_adjacency_matrix(matrix, traceless):
    adjacency = matrix + np.diag([0, 0, 1]) * traceless
    state = cvp.final_state(
        build_program(3, lambda q: ops.GraphEmbed(adjacency, 0.7, traceless) | q)
    )
    adjacency = adjacency - traceless * np.trace(adjacency) / 3 * np.eye(3)
    ket = state.ket(cutoff=3)
    pairs = np.array(
        [[ket[tuple(a + b)] for a in np.eye(3, dtype=int)] for b in np.eye(3, dtype=int)]
    )
    pairs = pairs * (1 + (2**0.5 - 1) * np.eye(3)) / ket[0, 0, 0]
    assert pairs / np.linalg.norm(pairs) == pytest.approx(
        adjacency / np.linalg.norm(adjacency), abs=1e-7
    )
    assert sum(state.mean_photon(m)[0] for m in range(3)) == pytest.approx(2.1)


def test_graph_embed_with_identity_matrix():
    edges = build_program(4, lambda q: ops.BipartiteGraphEmbed(np.eye(2), 1, edges=True) | q)
    assert np.diag(cvp.final_state(edges).cov()) == pytest.approx([3] * 8)
    with pytest.raises(ValueError, match="twice the identity"):
        cvp.final_state(build_program(2, lambda q: ops.GraphEmbed(np.eye(2), 1) | q))
    twice = cvp.final_state(build_program(2, lambda q: ops.GraphEmbed(2 * np.eye(2), 1) | q))
    assert twice.cov()[0, 0] == pytest.approx(3 + 8**0.5)
