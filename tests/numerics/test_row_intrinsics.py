"""The row intrinsics of `jit` against NumPy, at lengths around their vector width of 4."""

import numpy as np
import pytest

from cvperceptron.numerics.jit import add_row_overlap, compile_kernel, scale_row

COUNTS = [0, 1, 3, 4, 5, 8, 11]


@compile_kernel
def run_scale_row(count, factor, source, source_offset, target, target_offset):
    scale_row(count, factor, source, source_offset, target, target_offset)


@compile_kernel
def run_add_row_overlap(count, factor, bras, bra_offset, kets, ket_offset, sums, sum_offset):
    add_row_overlap(count, factor, bras, bra_offset, kets, ket_offset, sums, sum_offset)


def create_matrices(seed):
    """Return three contiguous complex matrices of shape (3, 7)."""
    return np.random.default_rng(seed).normal(size=(3, 3, 14)).view(complex)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("is_in_place", [False, True])
def test_scale_row_writes_only_the_requested_elements(count, is_in_place):
    source, target, _ = create_matrices(count)
    target, target_offset = (source, 3) if is_in_place else (target, 6)
    expected = target.flatten()
    expected[target_offset : target_offset + count] = (0.3 - 1.7j) * source.flat[3 : 3 + count]
    run_scale_row(count, 0.3 - 1.7j, source, 3, target, target_offset)
    np.testing.assert_allclose(target.ravel(), expected, rtol=1e-14)


@pytest.mark.parametrize("count", COUNTS)
def test_add_row_overlap_conjugates_the_bras_and_accumulates(count):
    bras, kets, sums = create_matrices(count)
    expected = sums.flatten()
    expected[1 : 1 + count] += -0.7 * bras.flat[2 : 2 + count].conj() * kets.flat[9 : 9 + count]
    run_add_row_overlap(count, -0.7, bras, 2, kets, 9, sums, 1)
    np.testing.assert_allclose(sums.ravel(), expected, rtol=1e-13)
