"""The basis, the gate matrices and the gate loop, against matrix exponentials."""

import itertools
import pickle
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh_tridiagonal, expm

from cvperceptron.numerics.fock import gates, matrices
from cvperceptron.numerics.fock.basis import FockBasis

GATE_NAMES = ("Dgate", "Sgate", "Vgate", "BSgate", "Rgate", "Kgate", "CKgate")
"""In the order of the kinds in `gate_kernels`."""


def build_annihilation_matrix(size):
    return np.diag(np.sqrt(np.arange(1, size)), 1)


def build_gate_matrix(kernel, value, *shape):
    kernel(np.array([0.1, value]), result := np.empty((*shape, 2)))
    return result[..., 1]


def compute_tridiagonal_exponential(subdiagonal):
    """Return exp(L - Lᵀ), where L has only the given `subdiagonal`."""
    values, vectors = eigh_tridiagonal(np.zeros(len(subdiagonal) + 1), subdiagonal)
    vectors = vectors * (1j ** (np.arange(len(values)) % 4))[:, None]
    return ((vectors * np.exp(-1j * values)) @ vectors.conj().T).real


@pytest.mark.parametrize("n_modes", range(5))
def test_fock_basis_order_indices_and_tables(n_modes):
    basis = pickle.loads(pickle.dumps(FockBasis(n_modes, 5)))
    states = [n for n in itertools.product(range(5), repeat=n_modes) if sum(n) < 5]
    expected = sorted(states, key=lambda n: (-sum(n), n), reverse=True)
    assert list(map(tuple, basis.photons.T.tolist())) == expected
    assert basis.get_indices(basis.photons).tolist() == list(range(len(basis)))
    for mode, n in itertools.product(range(n_modes), range(5)):
        result = basis.photons[
            :, basis.get_index_table(mode)[basis.offsets[n] : basis.offsets[n + 1]]
        ]
        others = basis.reduced.photons[:, basis.reduced.totals < 5 - n]
        assert np.array_equal(result, np.insert(others, mode, n, axis=0))


@pytest.mark.parametrize("r", [0, 1e-9, -0.3, 4, 12])
def test_fill_displacement_matches_exponential_at_cutoff_300(r):
    result = build_gate_matrix(matrices.fill_displacement, r, 310, 300)
    expected = compute_tridiagonal_exponential(r * np.sqrt(np.arange(1, 1200)))
    assert np.abs(result - expected[:310, :300]).max() < 1e-11


@pytest.mark.parametrize("r", [0, 1e-9, -0.3, 0.9])
def test_fill_squeezing_matches_exponential_at_cutoff_300(r):
    result = build_gate_matrix(matrices.fill_squeezing, r, 300, 310)
    expected = np.zeros((300, 310))
    for parity in (0, 1):
        n = np.arange(parity, 2400, 2)
        full_matrix = compute_tridiagonal_exponential(-r / 2 * np.sqrt((n + 1) * (n + 2)))
        expected[parity::2, parity::2] = full_matrix[:150, :155]
    assert np.abs(result - expected).max() < 1e-11


@pytest.mark.parametrize("gamma", [0, 0.02, -0.06])
def test_fill_cubic_phase_matches_exponential_at_cutoff_300(gamma):
    result = build_gate_matrix(matrices.fill_cubic_phase, gamma, 300, 300)
    q, vectors = eigh_tridiagonal(np.zeros(1500), np.sqrt(np.arange(1, 1500) / 2))
    vectors = vectors[:300] * (-1j) ** (np.arange(300) % 4)[:, None]
    assert np.abs(result - vectors * np.exp(1j * gamma * q**3 / 3) @ vectors.conj().T).max() < 1e-11


def test_fill_beam_splitter_matches_exponential_at_300_photons():
    block, n = np.ones((1, 1)), np.arange(300)
    for total in range(1, 301):
        before, block = block, np.empty((total + 1, total + 1))
        matrices.fill_beam_splitter(np.cos(0.7), np.sin(0.7), before, block)
    expected = compute_tridiagonal_exponential(0.7 * np.sqrt((n + 1) * (300 - n)))
    assert np.abs(block - expected).max() < 1e-11


def build_reference_gate(name, modes, value, phase, before, after):
    """Return the gate's matrix between two bases, from its generator in SF's documentation."""
    size = 90 if len(modes) == 1 else before.cutoff
    a, z = build_annihilation_matrix(size), value * np.exp(1j * phase)
    n, identity = a.T @ a, np.eye(size)
    generator = {
        "Dgate": lambda: z * a.T - z.conjugate() * a,
        "Sgate": lambda: (z.conjugate() * a @ a - z * a.T @ a.T) / 2,
        "Vgate": lambda: 1j * value * reduce(np.matmul, [(a + a.T) / 2**0.5] * 3) / 3,
        "Rgate": lambda: 1j * value * n,
        "Kgate": lambda: 1j * value * n @ n,
        "BSgate": lambda: z * np.kron(a, a.T) - z.conjugate() * np.kron(a.T, a),
        "CKgate": lambda: 1j * value * np.kron(n, identity) @ np.kron(identity, n),
    }[name]()
    rows, columns = (
        np.ravel_multi_index(basis.photons[list(modes)], [size] * len(modes))
        for basis in (after, before)
    )
    new, old = (np.delete(basis.photons, modes, axis=0) for basis in (after, before))
    return expm(generator)[np.ix_(rows, columns)] * (new[:, :, None] == old[:, None]).all(axis=0)


def draw_random_kets(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


@given(st.integers(0, 10**6), st.integers(2, 4), st.sampled_from([1, 3, 70]), st.booleans())
def test_gate_loop_matches_matrix_exponentials(seed, n_modes, batch, per_column):
    rng, basis = np.random.default_rng(seed), FockBasis(n_modes, 5)
    sequence = [
        (name, tuple(rng.permutation(n_modes)[: 1 + (name in ("BSgate", "CKgate"))].tolist()))
        for name in rng.permutation(GATE_NAMES)[:4]
    ]
    params = rng.uniform(-1, 1, (4, 2, batch if per_column else 1)) * [[0.3], [3]]
    kets = draw_random_kets(rng, len(basis), batch)
    expected = kets[:, -1].copy()
    for (name, modes), values in zip(sequence, params[..., -1], strict=True):
        expected = build_reference_gate(name, modes, *values, basis, basis) @ expected
    kinds = [(GATE_NAMES.index(name), modes) for name, modes in sequence]
    gates.GateLoop(basis, kinds).apply_gates(kets, params)
    assert kets[:, -1] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("kind", range(3))
@pytest.mark.parametrize(("cutoff", "new_cutoff"), [(1, 6), (4, 7), (7, 3)])
def test_apply_gate_changes_cutoff_within_larger_basis(kind, cutoff, new_cutoff):
    before, after = FockBasis(3, cutoff), FockBasis(3, new_cutoff)
    kets, result = (
        draw_random_kets(np.random.default_rng(0), len(before), 2),
        np.empty((len(after), 2)),
    )
    result, tables = result.astype(complex), gates.get_gate_tables(FockBasis(3, 9), (1,))
    gates.apply_gate(kind, np.array([[0.2], [0.5]]), kets, cutoff, result, new_cutoff, *tables)
    expected = build_reference_gate(GATE_NAMES[kind], (1,), 0.2, 0.5, before, after) @ kets
    assert result == pytest.approx(expected, abs=1e-9)
