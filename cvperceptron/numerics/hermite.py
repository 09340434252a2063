"""Multidimensional Hermite polynomials: all Fock elements of a Gaussian function below a cutoff."""

import cmath
import math

import numpy as np

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.cancellation import CancellationToken, StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, compute_abs_squared
from cvperceptron.support.types import Complexes

MAX_ENTRIES = 2**25
"""The size of the largest table, which takes 540 MB."""
TOLERANCE = 1e-7
"""The largest accepted relative rounding error."""


def sum_hermite_tables(
    matrix: Complexes,
    vectors: Complexes,
    log_weights: Complexes,
    shape: Integers,
    tolerance: float = TOLERANCE,
) -> Complexes:
    """Return the coefficients of z^n / √n!, n < `shape`, in Σ_k exp(c_k + b_k·z + z·Az/2).

    `vectors` holds the rows b_k, and `log_weights` the c_k. For high counts the sum is repeated
    with z rotated by a phase, which changes only the rounding errors.

    Raises:
        UnsupportedCircuitError: If the two results differ by more than `tolerance`.
    """

    def compute_sum(angle: float, stop: StopFlag) -> Complexes:
        """Return the sum of the tables, with z rotated by `angle`."""
        phase = cmath.rect(1, angle)
        rotated_matrix, result = np.ascontiguousarray(matrix * phase**2), np.zeros(0, complex)
        for vector, log_weight in zip(vectors * phase, log_weights, strict=True):
            table, log_scale = compute_hermite_table(
                rotated_matrix, np.ascontiguousarray(vector), shape, stop
            )
            if stop[0]:
                return table.reshape(shape)
            root = cmath.exp((log_weight + log_scale) / 2)  # Its square may be out of range.
            table *= root
            table *= root
            result = np.add(result, table, out=result) if len(result) else table
        return result.reshape(shape)

    token, duration = CancellationToken(), len(vectors) * (1e-5 + estimate_table_seconds(shape))
    coefficients = token.run_kernel(duration, compute_sum, 0.0)
    if shape.max() > 32:
        phases = np.exp(1j * sum(np.indices(tuple(shape), sparse=True)))
        error = np.abs(coefficients * phases - token.run_kernel(duration, compute_sum, 1.0)).max()
        if not error <= tolerance * np.abs(coefficients).max():
            raise UnsupportedCircuitError(
                f"the Hermite recurrence is ill-conditioned for cutoff {shape.max()}: its relative "
                f"rounding error exceeds the tolerance {tolerance:g}; lower the cutoff"
            )
    return coefficients


@compile_kernel(fastmath=REASSOCIATE)
def estimate_table_seconds(shape: Integers) -> float:
    """Return the estimated run time of `compute_hermite_table`; infinite above `MAX_ENTRIES`."""
    size = 1.0
    for length in shape:
        size *= length
    return 2e-9 * size * (len(shape) + 1) ** 2 if size <= MAX_ENTRIES else np.inf


@compile_kernel(fastmath=REASSOCIATE)
def compute_hermite_table(
    matrix: Complexes, loops: Complexes, shape: Integers, stop: StopFlag
) -> tuple[Complexes, float]:
    """Return (G, s) with exp(z·Az/2 + g·z) = exp(s) Σ G_n z^n / √n!, for n < `shape`; G is flat.

    Applying Σ z_i ∂_i gives

        |n| G_n = Σ_i g_i √n_i G_(n-e_i) + Σ_ij A_ij √(n_i (n-e_i)_j) G_(n-e_i-e_j).

    It is the mean of the usual recurrences in each index, and far more stable than any of them.
    """
    strides, n = np.ones(len(shape) + 1, np.int64), np.zeros(len(shape), np.int64)
    log_scale, max_length = 0.0, 0
    for i in range(len(shape) - 1, -1, -1):
        strides[i] = strides[i + 1] * shape[i]
        max_length = max(max_length, shape[i])
        log_scale = min(log_scale + compute_abs_squared(loops[i]) / 2, 600.0)
    table, roots = np.empty(strides[0], np.complex128), np.empty(max_length)
    for k in range(len(roots)):
        roots[k] = math.sqrt(k)
    table[0], total = math.exp(-log_scale), 0
    for index in range(1, len(table)):
        if stop[0]:
            break
        i = len(shape) - 1
        while n[i] == shape[i] - 1:
            total -= n[i]
            n[i] = 0
            i -= 1
        n[i] += 1
        total += 1
        value = 0j
        for i in range(len(shape)):
            if n[i]:
                lowered_index = index - strides[i + 1]
                partial_sum = loops[i] * table[lowered_index]
                if n[i] > 1:
                    partial_sum += (
                        matrix[i, i] * roots[n[i] - 1] * table[lowered_index - strides[i + 1]]
                    )
                for j in range(i):
                    if n[j]:
                        partial_sum += (
                            matrix[i, j] * (2 * roots[n[j]]) * table[lowered_index - strides[j + 1]]
                        )
                value += roots[n[i]] * partial_sum
        table[index] = value * (1 / total)
    return table, log_scale
