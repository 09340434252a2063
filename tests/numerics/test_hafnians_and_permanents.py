"""Hafnians and permanents against their definitions."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import factorial

from cvperceptron.numerics import boson_sampling, hafnian_merging, hafnians, permanents
from cvperceptron.numerics.generating_function import GeneratingFunction

STOP_FLAG = np.zeros(1, np.uint8)
COUNTS = st.lists(st.integers(0, 3), min_size=1, max_size=5).filter(lambda n: sum(n) <= 8)
SEEDS = st.integers(0, 1000)


def draw_complex_normals(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def compute_reference_hafnian(matrix, loops, rows):
    """Return the sum over all matchings of `rows`, with loops."""
    if not rows:
        return 1
    first, *rest = rows
    return loops[first] * compute_reference_hafnian(matrix, loops, rest) + sum(
        matrix[first, other] * compute_reference_hafnian(matrix, loops, rest[:i] + rest[i + 1 :])
        for i, other in enumerate(rest)
    )


def compute_reference_permanent(matrix):
    rows = range(len(matrix))
    return sum(math.prod(matrix[rows, order]) for order in itertools.permutations(rows))


def create_bipartite_function(matrix):
    top, bottom = (np.zeros((n, n)) for n in matrix.shape)
    full = np.block([[top, matrix], [matrix.T, bottom]]).astype(complex)
    return GeneratingFunction(full, np.zeros(len(full), complex), 0.0)


@given(COUNTS, SEEDS)
def test_hafnian_polynomial_matches_reference_loop_hafnian(counts, seed):
    rng, n, counts = np.random.default_rng(seed), len(counts), np.array(counts)
    matrix, (loops, slope), x = (
        draw_complex_normals(rng, n, n),
        draw_complex_normals(rng, 2, n),
        0.7 - 0.2j,
    )
    matrix += matrix.T
    c, low = np.empty(counts.sum() + 1, complex), np.empty(min(counts.sum() + 1, 2), complex)
    scale = hafnians.compute_hafnian_polynomial(matrix, loops, slope, counts, c, STOP_FLAG)
    powers = np.arange(len(c))
    actual = np.exp(scale) * np.sum(c * x**powers / np.sqrt(factorial(powers)))
    expected = compute_reference_hafnian(
        matrix, loops + slope * x, np.repeat(range(n), counts).tolist()
    )
    assert actual == pytest.approx(expected / np.sqrt(factorial(counts).prod()))
    other = hafnians.compute_hafnian_polynomial(matrix, loops, slope, counts, low, STOP_FLAG)
    assert np.exp(other) * low == pytest.approx(np.exp(scale) * c[:2])


@given(st.lists(st.integers(0, 4), min_size=1, max_size=8), st.sampled_from([1, 30, 300]), SEEDS)
def test_merged_polynomial_matches_unmerged_within_term_limit(counts, limit, seed):
    rng, n, counts = np.random.default_rng(seed), len(counts), np.array(counts)
    matrix, (loops, slope) = draw_complex_normals(rng, n, n), draw_complex_normals(rng, 2, n)
    matrix += matrix.T
    full, merged = np.empty((2, counts.sum() + 1), complex)
    scale = hafnians.compute_hafnian_polynomial(matrix, loops, slope, counts, full, STOP_FLAG)
    other = hafnian_merging.expand_merged_polynomial(
        matrix, loops, slope, counts, 1.0, limit, merged, STOP_FLAG
    )
    assert np.exp(other - scale) * merged == pytest.approx(full, abs=1e-10)
    _, left, _, peak = hafnian_merging.plan_merging(counts, counts.sum(), limit)
    assert peak <= limit or len(left) == 1


@given(COUNTS, SEEDS)
def test_compute_element_matches_reference_for_sparse_matrix(counts, seed):
    rng, n, counts = np.random.default_rng(seed), len(counts), np.array(counts)
    matrix = np.triu(draw_complex_normals(rng, n, n) * (rng.random((n, n)) < 0.5), seed % 2)
    matrix, loops = matrix + matrix.T, draw_complex_normals(rng, n) * (rng.random(n) < 0.2)
    expected = compute_reference_hafnian(matrix, loops, np.repeat(range(n), counts).tolist())
    actual = GeneratingFunction(matrix, loops, 0.0).compute_element(counts) * np.sqrt(
        factorial(counts).prod()
    )
    assert actual == pytest.approx(expected)


@given(COUNTS.filter(lambda n: sum(n) <= 6), SEEDS)
def test_compute_minors_matches_reference_with_repeated_rows(counts, seed):
    matrix = draw_complex_normals(np.random.default_rng(seed), len(counts), sum(counts) + 1)
    full = matrix.repeat(counts, axis=0)
    expected = [
        compute_reference_permanent(np.delete(full, j, axis=1)) for j in range(full.shape[1])
    ]
    assert permanents.compute_minors(matrix, np.array(counts), STOP_FLAG) == pytest.approx(expected)


def test_compute_element_matches_rank_one_permanent():
    left, right = np.random.default_rng(0).uniform(0.5, 2, (2, 16))
    rows, columns = np.array([1] * 12 + [2, 2, 3, 0]), np.array([1] * 13 + [2, 2, 2])
    expected = math.factorial(19) * np.prod(left**rows * right**columns)
    counts = np.append(rows, columns)
    actual = create_bipartite_function(np.outer(left, right)).compute_element(counts) * np.sqrt(
        factorial(counts).prod()
    )
    assert actual == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("n", [10, 25, 200])
def test_compute_element_is_accurate_for_high_counts_on_beam_splitter(n):
    splitter, k = create_bipartite_function(np.array([[1, 1], [1, -1]]) / np.sqrt(2)), n // 3
    exact = math.comb(2 * k, k) * math.comb(2 * (n - k), n - k) / 4**n
    assert abs(
        splitter.compute_element(np.array([n, n, 2 * k, 2 * (n - k)]))
    ) ** 2 == pytest.approx(exact)


def test_compute_element_is_accurate_for_high_count_hafnian():
    def compute_amplitude(n):
        matrix, loops = np.array([[0.6, 0.6], [0.6, -0.6]], complex), np.zeros(2, complex)
        return GeneratingFunction(matrix, loops, 0.0).compute_element(np.array([n, n]))

    def compute_exact_amplitude(n):
        terms = (
            (-1) ** k
            * mpmath.factorial(n)
            / (mpmath.factorial(n - 2 * k) * mpmath.factorial(k) ** 2 * 4**k)
            for k in range(n // 2 + 1)
        )
        return float(mpmath.fsum(terms) * mpmath.mpf(0.6) ** n)

    with mpmath.workdps(200):
        assert compute_amplitude(32) == pytest.approx(compute_exact_amplitude(32), rel=1e-9)
        assert compute_amplitude(200) == pytest.approx(
            compute_exact_amplitude(200), rel=1e-7, abs=0
        )


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), SEEDS)
def test_table_and_glynn_samplers_return_equal_shots(photons, seed):
    rng, photons = np.random.default_rng(seed), np.array(photons)
    columns = stats.unitary_group.rvs(6, random_state=rng)[:, : len(photons)]
    parts = np.vstack([columns.real, columns.imag]).T.copy()
    inputs, survival = np.repeat(range(len(photons)), photons), rng.uniform(0.7, 1, len(photons))
    arguments = parts, inputs, survival, rng.random((70, 2, len(inputs)))
    by_table = boson_sampling.draw_by_table(
        *arguments, permanents.build_table_schedule(photons), STOP_FLAG
    )
    assert (by_table == boson_sampling.draw_by_glynn(*arguments, STOP_FLAG)).all()


@pytest.mark.parametrize("loop", [0j, 3 - 2j])
def test_one_mode_closed_form_matches_general_recurrence(loop):
    arguments = np.array([[0.3j]]), np.array([loop]), np.array([0.2 - 0.1j]), np.array([50])
    actual, expected = np.empty((2, 51), complex)
    scale = hafnians.compute_hafnian_polynomial(*arguments, actual, STOP_FLAG)
    other = hafnian_merging.expand_merged_polynomial(*arguments, 1.0, 2**20, expected, STOP_FLAG)
    assert np.exp(scale - other) * actual == pytest.approx(expected, abs=1e-8)
