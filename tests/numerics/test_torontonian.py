"""Double-double arithmetic and click probabilities, against exact and 80-digit references."""

import itertools
import math
from decimal import Decimal, localcontext
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from cvperceptron.numerics import double_double, torontonian, torontonian_kernel
from cvperceptron.numerics.double_double import UNIT_ROUNDOFF

NO_STOP = np.zeros(1, np.uint8)


def create_random_matrix(mode_count, intensity, displacement, seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(2 * mode_count, 2 * mode_count)) / math.sqrt(2 * mode_count)
    husimi = np.eye(2 * mode_count) + intensity * noise @ noise.T
    means = displacement * rng.normal(size=2 * mode_count)
    return torontonian.create_bordered_matrix(means, husimi)


def compute_reference_probability(bordered):
    """Return the sum over subsets, with one determinant and one linear solve for each."""
    mode_count = len(bordered) // 2
    with mpmath.workdps(80):
        total = mpmath.mpf(1)
        for size in range(1, mode_count + 1):
            for modes in itertools.combinations(range(mode_count), size):
                rows = [2 * mode + offset for mode in modes for offset in (1, 2)]
                matrix = mpmath.matrix(bordered[np.ix_(rows, rows)].tolist())
                means = mpmath.matrix(bordered[0, rows].tolist())
                weight = mpmath.exp(-mpmath.fdot(means, mpmath.lu_solve(matrix, means)) / 2)
                total += (-1) ** size * weight / mpmath.sqrt(mpmath.det(matrix))
        return float(total)


def test_double_double_operations_match_exact_arithmetic():
    rng = np.random.default_rng(0)
    high = 10 ** rng.uniform(-8, 3, 200)
    values = np.array([high, high * rng.uniform(-5e-17, 5e-17, 200)])
    for a, b in itertools.pairwise(map(tuple, values.T)):
        x, y = sum(map(Fraction, a)), sum(map(Fraction, b))
        for operation, expected in ((double_double.add, x + y), (double_double.multiply, x * y)):
            assert abs(sum(map(Fraction, operation(a, b))) / expected - 1) < 8 * UNIT_ROUNDOFF
    roots, exponentials = np.empty((2, 2, 200))
    double_double.compute_inverse_roots(values, roots)
    double_double.compute_exponentials(-values, exponentials)
    with localcontext(prec=60):
        for parts in zip(values.T, roots.T, exponentials.T, strict=True):
            x, root, exponential = (sum(map(Decimal, pair)) for pair in parts)
            assert abs(root * x.sqrt() - 1) < 8 * UNIT_ROUNDOFF
            assert abs(exponential - (-x).exp()) < 8 * UNIT_ROUNDOFF


@pytest.mark.parametrize(
    ("mode_count", "intensity", "displacement"),
    [(1, 2.0, 1.0), (4, 1e-9, 0.0), (5, 30.0, 3.0), (7, 0.01, 0.1), (7, 1e-6, 0.0)],
)
def test_torontonian_matches_direct_sum(mode_count, intensity, displacement):
    bordered = create_random_matrix(mode_count, intensity, displacement, seed=0)
    probability = torontonian.Torontonian(bordered).compute_probability(lambda seconds: None)
    assert probability == pytest.approx(compute_reference_probability(bordered), rel=1e-7, abs=0)


@pytest.mark.parametrize("seed", range(12))
def test_kernel_error_is_within_its_bound(seed):
    rng = np.random.default_rng(seed)
    mode_count, intensity = int(rng.integers(7, 11)), 10 ** rng.uniform(-5, 1)
    bordered = create_random_matrix(mode_count, intensity, seed % 2 * intensity**0.5, seed)
    expected = float(torontonian.Torontonian(bordered)._sum_decimal(80))
    bound = 64 * UNIT_ROUNDOFF * np.abs(bordered).max() * 2**mode_count
    for scale in (1.0, 1.375):
        actual = torontonian_kernel.sum_subsets(bordered, scale, NO_STOP)
        assert actual == pytest.approx(expected, abs=bound, rel=3e-16)
