"""The inclusion-exclusion sum of `torontonian`, compiled, in double-double arithmetic.

With F(M, m) the probability that the first m modes of M all click,

    F(M, m) = 1 - Σ_{j<m} w_j F(M_j, j),

where w_j is the vacuum probability of mode j and M_j its Schur complement in the modes before j.
The last `LANE_MODES` modes are not part of this recursion. Each of their subsets is one lane, the
last axis of every array, so that the arithmetic is vectorised.

A matrix is stored as its packed lower triangle, with shape (entries, 2, lanes) for the high and low
parts. Row 0 is the border with the means, and mode j has the rows 2j + 1 and 2j + 2.
"""

import math

import numpy as np

from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.double_double import (
    add,
    compute_exponentials,
    compute_inverse_roots,
    multiply,
)
from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Floats

LANE_MODES = 6
_LANE_COUNT = 2**LANE_MODES


def sum_subsets(bordered: Floats, scale: float, stop: StopFlag) -> float:
    """Return the probability that all modes click, for more than `LANE_MODES` modes.

    The quadratures are multiplied by `scale`, which changes only the rounding errors. Its square
    must be exact in float64.
    """
    mode_count = len(bordered) // 2
    rows, columns = np.tril_indices(len(bordered))
    # A lane replaces the modes outside its subset by the vacuum, whose projection has no effect.
    in_subset = np.ones((len(bordered), _LANE_COUNT), bool)
    lane_bits = np.arange(_LANE_COUNT) >> np.arange(LANE_MODES)[:, None] & 1
    in_subset[-2 * LANE_MODES :] = np.repeat(lane_bits, 2, axis=0)
    matrices = np.empty((mode_count + 2, len(rows), 2, _LANE_COUNT))
    matrices[0, :, 0] = np.where(
        in_subset[rows] & in_subset[columns],
        bordered[rows, columns, None],
        (rows == columns)[:, None],
    )
    sums = np.zeros((mode_count + 1, 2, _LANE_COUNT))
    _sum_lanes(
        matrices,
        np.where(columns == 0, scale, scale**2),
        0 if bordered[0].any() else 1,
        np.empty((mode_count + 1, 2, _LANE_COUNT)),
        sums,
        np.empty((len(bordered) + 1, 2, _LANE_COUNT)),
        np.empty(mode_count + 1, np.int64),
        stop,
    )
    return math.fsum((sums[0] * np.prod(1 - 2 * lane_bits, axis=0)).ravel())


@compile_kernel(fastmath=False, allocates=False)
def _sum_lanes(
    matrices: Floats,
    entry_scales: Floats,
    first_row: int,
    weights: Floats,
    sums: Floats,
    workspace: Floats,
    mode_indices: Integers,
    stop: StopFlag,
) -> None:
    """Write to `sums[0]` the vacuum probability of each lane's subset times F of the other modes.

    The first axis of `matrices`, `weights`, `sums` and `mode_indices` is the recursion depth.
    `first_row` is 1 if all means are zero, which skips the border.
    """
    mode_count, determinant_scale = len(sums) - 1, entry_scales[-1]
    for entry in range(len(entry_scales)):
        for i in range(_LANE_COUNT):
            product = multiply((matrices[0, entry, 0, i], 0.0), (entry_scales[entry], 0.0))
            matrices[0, entry, 0, i], matrices[0, entry, 1, i] = product
    # Up to the depth `LANE_MODES`, each level has one term, the projection of its last mode.
    depth, mode_indices[0] = 0, mode_count - 1
    while not stop[0]:
        mode = mode_indices[depth]
        if mode < (mode_indices[depth - 1] if depth else mode_count):
            weight = weights[depth]
            for i in range(_LANE_COUNT):
                weight[0, i], weight[1, i] = determinant_scale, 0.0
            _project_on_vacuum(matrices, depth, mode, first_row, weight, workspace)
            depth += 1
            is_lane_mode = depth < LANE_MODES
            mode_indices[depth] = mode - 1 if is_lane_mode else 0
            for i in range(_LANE_COUNT):
                sums[depth, 0, i], sums[depth, 1, i] = 0.0 if is_lane_mode else 1.0, 0.0
        elif depth:
            depth -= 1
            # The even number of lane modes leaves the sign of the result unchanged.
            total, weight, term = sums[depth], weights[depth], sums[depth + 1]
            for i in range(_LANE_COUNT):
                product = multiply((-weight[0, i], -weight[1, i]), (term[0, i], term[1, i]))
                total[0, i], total[1, i] = add((total[0, i], total[1, i]), product)
            mode_indices[depth] += 1
        else:
            return


@compile_kernel(fastmath=False, allocates=False)
def _project_on_vacuum(
    matrices: Floats, depth: int, mode: int, first_row: int, weight: Floats, workspace: Floats
) -> None:
    """Write the Schur complement of `mode` to the next depth, and multiply `weight` by w.

    These are two steps of a Cholesky factorisation, with w = exp(corner / 2) / √(pivot₁ pivot₂).
    """
    factor = workspace[-1]
    for step in range(2):
        source = matrices[-1 if step else depth]
        target, n = matrices[depth + 1 if step else -1], 2 * mode + 2 - step
        pivot_row = n * (n + 1) // 2
        compute_inverse_roots(source[pivot_row + n], factor)
        _scale_lanes(weight, factor)
        for row in range(first_row, n):
            _multiply_lanes(source[pivot_row + row], factor, workspace[row])
            for column in range(first_row, row + 1):
                entry = row * (row + 1) // 2 + column
                _subtract_product(source[entry], workspace[row], workspace[column], target[entry])
    if first_row == 0:
        corner = matrices[depth + 1, 0]
        for i in range(_LANE_COUNT):
            workspace[0, 0, i], workspace[0, 1, i] = corner[0, i] / 2, corner[1, i] / 2
            corner[0, i] = corner[1, i] = 0.0
        compute_exponentials(workspace[0], factor)
        _scale_lanes(weight, factor)


@compile_kernel(fastmath=False, allocates=False)
def _multiply_lanes(a: Floats, b: Floats, out: Floats) -> None:
    """Write a b for each lane."""
    for i in range(_LANE_COUNT):
        out[0, i], out[1, i] = multiply((a[0, i], a[1, i]), (b[0, i], b[1, i]))


@compile_kernel(fastmath=False, allocates=False)
def _scale_lanes(a: Floats, b: Floats) -> None:
    """Multiply a by b in place. `_multiply_lanes` is not vectorised if its arrays overlap."""
    for i in range(_LANE_COUNT):
        a[0, i], a[1, i] = multiply((a[0, i], a[1, i]), (b[0, i], b[1, i]))


@compile_kernel(fastmath=False, allocates=False)
def _subtract_product(minuend: Floats, a: Floats, b: Floats, out: Floats) -> None:
    """Write minuend - a b for each lane."""
    for i in range(_LANE_COUNT):
        product = multiply((-a[0, i], -a[1, i]), (b[0, i], b[1, i]))
        out[0, i], out[1, i] = add((minuend[0, i], minuend[1, i]), product)
