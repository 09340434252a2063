"""Takagi, Bloch-Messiah and Williamson factors of generic, diagonal and degenerate matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cvperceptron.numerics import decompositions
from cvperceptron.numerics.decompositions import convert_unitary_to_symplectic

spectra = st.lists(st.sampled_from([0, 1e-9, 0.2, 0.2 + 1e-9, 0.6, 3]), min_size=2, max_size=5)
structures = st.sampled_from(["identity", "diagonal", "permutation", "random"])
seeds = st.integers(0, 10**6)


def draw_unitary(structure, size, rng):
    if structure == "random":
        return stats.unitary_group.rvs(size, random_state=rng)
    phases = np.exp(1j * rng.uniform(0, 7, size) * (structure != "identity"))
    return np.diag(phases)[rng.permutation(size) if structure == "permutation" else slice(None)]


def multiply_factors(after, squeezing, before):
    scales = np.exp([*-np.array(squeezing), *squeezing])
    return convert_unitary_to_symplectic(after) * scales @ convert_unitary_to_symplectic(before)


def assert_unitary(matrix):
    np.testing.assert_allclose(matrix @ matrix.conj().T, np.eye(len(matrix)), atol=1e-12)


@given(spectrum=spectra, structure=structures, seed=seeds)
def test_takagi_reproduces_matrix(spectrum, structure, seed):
    unitary = draw_unitary(structure, len(spectrum), np.random.default_rng(seed))
    matrix = unitary * spectrum @ unitary.T
    values, factor = decompositions.compute_takagi(matrix)
    assert_unitary(factor)
    np.testing.assert_allclose(values, sorted(spectrum, reverse=True), atol=1e-12)
    np.testing.assert_allclose(factor * values @ factor.T, matrix, atol=1e-12)


@given(spectrum=spectra, first=structures, second=structures, seed=seeds)
def test_bloch_messiah_reproduces_matrix(spectrum, first, second, seed):
    rng = np.random.default_rng(seed)
    after, before = (draw_unitary(structure, len(spectrum), rng) for structure in (first, second))
    matrix = multiply_factors(after, spectrum, before)
    factors = decompositions.compute_bloch_messiah(matrix)
    assert_unitary(factors[0])
    assert_unitary(factors[2])
    np.testing.assert_allclose(multiply_factors(*factors), matrix, atol=1e-11)


@given(spectrum=spectra, structure=structures, seed=seeds, is_pure=st.booleans())
def test_williamson_reproduces_matrix(spectrum, structure, seed, is_pure):
    size, rng = len(spectrum), np.random.default_rng(seed)
    unitaries = [draw_unitary(structure, size, rng) for _ in range(2)]
    transform = multiply_factors(unitaries[0], spectrum, unitaries[1])
    expected = 0.5 + rng.choice([0, 0.3, 2], size) * (not is_pure)
    covariance = transform * np.tile(expected, 2) @ transform.T
    values, symplectic = decompositions.compute_williamson(covariance)
    form = decompositions.build_symplectic_form(size)
    np.testing.assert_allclose(values, np.sort(expected), atol=1e-9)
    np.testing.assert_allclose(symplectic @ form @ symplectic.T, form, atol=1e-8)
    product = symplectic * np.tile(values, 2) @ symplectic.T
    np.testing.assert_allclose(product, covariance, atol=1e-8)


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (decompositions.compute_takagi, [[0, 1], [2, 0]], "Takagi.*does not reproduce"),
        (decompositions.compute_bloch_messiah, [[2, 0], [0, 2]], "Messiah.*does not reproduce"),
        (decompositions.compute_williamson, [[2, 1], [0, 2]], "Williamson.*does not reproduce"),
        (decompositions.compute_williamson, [[1, 0], [0, -1]], "positive definite"),
    ],
)
def test_decomposition_rejects_matrix_without_required_structure(function, matrix, message):
    with pytest.raises(ValueError, match=message):
        function(np.array(matrix, dtype=float))
