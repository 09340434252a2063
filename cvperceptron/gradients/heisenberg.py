"""Heisenberg-picture propagation of observed quadratures through Gaussian gates, and its adjoint.

A gate maps its quadratures as z → M z + shift + noise. Let W contain the coefficient of each
quadrature in the observed ones. Going backwards through a gate, the means gain shiftᵀW, the noise
adds to the covariance, and W becomes MᵀW. The adjoint Λ = ∂f/∂W propagates forwards in time as
Λ → MΛ + ..., and ∂f/∂M = W_after Λ_beforeᵀ.

The gates are passed as the fields of `GateLayout` and `MapEntries`. The loops create no array
slices, since each would cost as much as a gate.
"""

import numpy as np

from cvperceptron.gradients.affine_maps import Indices
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel, compile_subroutine
from cvperceptron.support.types import Floats

_MAX_UNROLLED_SIZE = 4
"""Gates on more quadratures than this use BLAS. Smaller gates are padded to this size."""


@compile_kernel(fastmath=REASSOCIATE)
def pull_back_quadratures(
    starts: Indices,
    quadratures: Indices,
    noise_sources: Indices,
    entries: Floats,
    addresses: Indices,
    observed: Indices,
    tape: Floats,
    means: Floats,
    coefficients: Floats,
    variances: Floats,
) -> float:
    """Write the `means` of `observed`, and the `coefficients` and `variances` of the noise sources.

    A non-empty `tape` receives W after each gate.

    Returns:
        An upper bound on the magnitude of the coefficients at any gate.
    """
    width, max_coefficient = len(observed), 0.0
    outputs = np.zeros((_find_max_gate_size(starts), width))
    coefficients.fill(0)
    for b in range(len(means)):
        for k in range(width):
            coefficients[b, observed[k], k] = 1
        for g in range(len(noise_sources) - 1, -1, -1):
            first, offset = starts[g], addresses[g, 0] + b * addresses[g, 1]
            size, magnitude = starts[g + 1] - first, 0.0
            for i in range(size):
                quadrature, shift = quadratures[first + i], entries[offset + size * size + i]
                for k in range(width):
                    outputs[i, k] = coefficient = coefficients[b, quadrature, k]
                    means[b, k] += shift * coefficient
                    magnitude += abs(coefficient)
                for k in range(width if tape.shape[1] else 0):
                    tape[b, first + i, k] = outputs[i, k]
                if noise_sources[g]:
                    variances[b, noise_sources[g] + i] = entries[offset + size * size + size + i]
                    for k in range(width):
                        coefficients[b, noise_sources[g] + i, k] = outputs[i, k]
            max_coefficient = max(max_coefficient, magnitude)
            if size > _MAX_UNROLLED_SIZE:
                _multiply_large_matrix(
                    entries[offset:],
                    True,
                    outputs,
                    quadratures[first : first + size],
                    coefficients[b],
                )
                continue
            for j in range(size if magnitude else 0):
                quadrature, column = (
                    quadratures[first + j],
                    _load_vector(entries, offset + j, size, size),
                )
                for k in range(width):
                    coefficients[b, quadrature, k] = _compute_dot_product(column, outputs, k)
    return max_coefficient


@compile_kernel(fastmath=REASSOCIATE)
def push_forward_adjoint(
    starts: Indices,
    quadratures: Indices,
    noise_sources: Indices,
    entries: Floats,
    addresses: Indices,
    derivatives: Floats,
    tape: Floats,
    mean_gradient: Floats,
    adjoint: Floats,
    variance_gradient: Floats,
    gradient: Floats,
) -> None:
    """Add to `gradient` (settings, free gates, 2). `adjoint` starts as ∂f/∂coefficients."""
    width = mean_gradient.shape[1]
    inputs = np.zeros((_find_max_gate_size(starts), width))
    first_derivatives, second_derivatives = derivatives[0], derivatives[1]
    for b in range(len(mean_gradient)):
        for g in range(len(noise_sources)):
            first, offset, free_index = (
                starts[g],
                addresses[g, 0] + b * addresses[g, 1],
                addresses[g, 2],
            )
            size, sum0, sum1 = starts[g + 1] - first, 0.0, 0.0
            for i in range(size):
                quadrature = quadratures[first + i]
                for k in range(width):
                    inputs[i, k] = adjoint[b, quadrature, k]
            if size > _MAX_UNROLLED_SIZE:
                _multiply_large_matrix(
                    entries[offset:], False, inputs, quadratures[first : first + size], adjoint[b]
                )
                continue
            for i in range(size):
                quadrature, shift = quadratures[first + i], offset + size * size + i
                row, amount = _load_vector(entries, offset + i * size, 1, size), entries[shift]
                for k in range(width):
                    adjoint[b, quadrature, k] = (
                        _compute_dot_product(row, inputs, k) + amount * mean_gradient[b, k]
                    )
                if noise_sources[g]:
                    for k in range(width):
                        adjoint[b, quadrature, k] += adjoint[b, noise_sources[g] + i, k]
                    sum0 += (
                        first_derivatives[shift + size] * variance_gradient[b, noise_sources[g] + i]
                    )
                    sum1 += (
                        second_derivatives[shift + size]
                        * variance_gradient[b, noise_sources[g] + i]
                    )
                row0, amount0 = (
                    _load_vector(first_derivatives, offset + i * size, 1, size),
                    first_derivatives[shift],
                )
                row1, amount1 = (
                    _load_vector(second_derivatives, offset + i * size, 1, size),
                    second_derivatives[shift],
                )
                for k in range(width if free_index >= 0 else 0):
                    coefficient = tape[b, first + i, k]
                    sum0 += coefficient * (
                        _compute_dot_product(row0, inputs, k) + amount0 * mean_gradient[b, k]
                    )
                    sum1 += coefficient * (
                        _compute_dot_product(row1, inputs, k) + amount1 * mean_gradient[b, k]
                    )
            if free_index >= 0:
                gradient[b, free_index, 0] += sum0
                gradient[b, free_index, 1] += sum1


@compile_subroutine
def _load_vector(
    entries: Floats, offset: int, step: int, size: int
) -> tuple[float, float, float, float]:
    """Return a row or column of a gate's matrix, padded with zeros to length 4."""
    if size == 2:
        return entries[offset], entries[offset + step], 0.0, 0.0
    return (
        entries[offset],
        entries[offset + step],
        entries[offset + 2 * step],
        entries[offset + 3 * step],
    )


@compile_subroutine
def _compute_dot_product(x: tuple[float, float, float, float], rows: Floats, k: int) -> float:
    """Return the dot product of `x` with the first four entries of column `k`."""
    return x[0] * rows[0, k] + x[1] * rows[1, k] + x[2] * rows[2, k] + x[3] * rows[3, k]


@compile_kernel(fastmath=REASSOCIATE)
def _multiply_large_matrix(
    matrix: Floats, transposed: bool, rows: Floats, quadratures: Indices, out: Floats
) -> None:
    """Set out[quadratures] = matrix @ rows, for a flattened square matrix or its transpose."""
    size = len(quadratures)
    square = matrix[: size * size].reshape(size, size)
    product = np.dot(square.T, rows[:size]) if transposed else np.dot(square, rows[:size])
    for i in range(size):
        for k in range(rows.shape[1]):
            out[quadratures[i], k] = product[i, k]


@compile_kernel(fastmath=REASSOCIATE)
def _find_max_gate_size(starts: Indices) -> int:
    """Return the maximum number of quadratures of a gate, and at least `_MAX_UNROLLED_SIZE`."""
    max_size = _MAX_UNROLLED_SIZE
    for g in range(len(starts) - 1):
        max_size = max(max_size, starts[g + 1] - starts[g])
    return max_size
