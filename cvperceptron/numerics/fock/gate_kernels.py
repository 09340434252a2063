"""The kernels of `gates.apply_gate`.

A gate gathers the amplitudes that it couples into a small matrix while applying phase factors,
multiplies that by its real matrix, and scatters the result. Columns are the innermost axis. `table`
and `sizes` come from `gates.get_gate_tables`.
"""

import math

import numpy as np

from cvperceptron.numerics.fock import matrices
from cvperceptron.numerics.fock.basis import Indices
from cvperceptron.numerics.jit import (
    TILE_COLUMNS,
    TILE_ROWS,
    compile_kernel,
    compile_subroutine,
    multiply_tile,
    scale_row,
)
from cvperceptron.support.types import Complexes, Floats

DISPLACEMENT, SQUEEZING, CUBIC_PHASE, BEAM_SPLITTER, ROTATION, KERR, CROSS_KERR = range(7)

_BLOCK_COLUMNS = 64
"""The number of columns that are gathered at a time, so that they fit in the L1 cache."""


@compile_subroutine
def fill_one_mode_matrices(kind: int, values: Floats, phases: Floats, out: Floats) -> Complexes:
    """For the gate R(θ) M R(-θ), write M to out[m, n, b], and return exp(iθn) as [n, b]."""
    if kind == DISPLACEMENT:
        matrices.fill_displacement(values, out)
    elif kind == SQUEEZING:
        matrices.fill_squeezing(values, out)
    else:
        matrices.fill_cubic_phase(values, out)
    return _compute_phase_factors(kind, phases, max(out.shape[0], out.shape[1]))


@compile_subroutine
def _compute_offsets(sizes: Indices, n_levels: int) -> Indices:
    """Return the position in a one-mode index table of the states with each photon number."""
    offsets = np.zeros(n_levels, np.int64)
    for n in range(1, n_levels):
        offsets[n] = offsets[n - 1] + sizes[len(sizes) - n]
    return offsets


@compile_kernel
def apply_one_mode_matrix(
    matrix: Floats,
    phase_factors: Complexes,
    source: Complexes,
    target: Complexes,
    table: Indices,
    sizes: Indices,
) -> None:
    """Apply `matrix`, of shape (new cutoff, cutoff, 1), to one mode of all columns."""
    new_cutoff, cutoff, _ = matrix.shape
    offsets, workspace = (
        _compute_offsets(sizes, len(phase_factors)),
        _allocate_workspace(len(phase_factors)),
    )
    square = matrix.reshape(new_cutoff, cutoff)
    for other_total in range(new_cutoff):
        block_shape, span = (
            (new_cutoff - other_total, max(cutoff - other_total, 0)),
            (sizes[other_total], sizes[other_total + 1]),
        )
        _multiply_block(
            square, block_shape, phase_factors, source, target, table, offsets, span, workspace
        )


@compile_kernel
def apply_one_mode_gate_per_column(
    kind: int,
    values: Floats,
    phases: Floats,
    source: Complexes,
    cutoff: int,
    target: Complexes,
    new_cutoff: int,
    table: Indices,
    sizes: Indices,
) -> None:
    """Apply a one-mode gate whose parameters differ by column, in cache-sized batches."""
    width = max(min(_BLOCK_COLUMNS, 2**16 // (cutoff * new_cutoff)), 8)
    offsets = _compute_offsets(sizes, max(cutoff, new_cutoff))
    for start in range(0, len(values), width):
        batch = min(width, len(values) - start)
        matrix = np.empty((new_cutoff, cutoff, batch))
        phase_factors = fill_one_mode_matrices(
            kind, values[start : start + batch], phases[start : start + batch], matrix
        )
        real, imag = np.empty((cutoff, batch)), np.empty((cutoff, batch))
        x, y = np.empty(batch), np.empty(batch)
        for other_total in range(new_cutoff):
            for r in range(sizes[other_total], sizes[other_total + 1]):
                for n in range(cutoff - other_total):
                    state = np.uint32(table[offsets[n] + r])
                    for b in range(batch):
                        z = phase_factors[n, b].conjugate() * source[state, np.uint64(start + b)]
                        real[n, b], imag[n, b] = z.real, z.imag
                for m in range(new_cutoff - other_total):
                    for b in range(batch):
                        x[b] = y[b] = 0.0
                    stride = 2 if kind == SQUEEZING else 1
                    for n in range(m % stride, cutoff - other_total, stride):
                        position = np.uint64(n)
                        for b in range(batch):
                            x[b] += matrix[m, position, b] * real[position, b]
                            y[b] += matrix[m, position, b] * imag[position, b]
                    state = np.uint32(table[offsets[m] + r])
                    for b in range(batch):
                        target[state, np.uint64(start + b)] = phase_factors[m, b] * complex(
                            x[b], y[b]
                        )


@compile_kernel
def apply_beam_splitter(
    theta: float, phase: float, amplitudes: Complexes, cutoff: int, table: Indices, sizes: Indices
) -> None:
    """Apply a beam splitter in place, as one block per total photon number of its two modes."""
    phase_factors, workspace = np.empty(cutoff, np.complex128), _allocate_workspace(cutoff)
    for n in range(cutoff):
        phase_factors[n] = complex(math.cos(n * phase), math.sin(n * phase))
    cos, sin = math.cos(theta), math.sin(theta)
    buffers, offsets = np.empty((2, cutoff * cutoff)), np.empty(cutoff, np.int64)
    block, position = np.ones((1, 1)), sizes[-1]
    for total in range(1, cutoff):
        previous, block = (
            block,
            buffers[total % 2, : (total + 1) ** 2].reshape(total + 1, total + 1),
        )
        matrices.fill_beam_splitter(cos, sin, previous, block)
        for n in range(total + 1):
            offsets[n] = position
            position += sizes[-1 - total]
        span = sizes[0], sizes[cutoff - total]
        _multiply_block(
            block,
            block.shape,
            phase_factors,
            amplitudes,
            amplitudes,
            table,
            offsets,
            span,
            workspace,
        )


@compile_kernel
def apply_beam_splitter_per_column(
    thetas: Floats,
    phases: Floats,
    amplitudes: Complexes,
    cutoff: int,
    table: Indices,
    sizes: Indices,
) -> None:
    """Apply a beam splitter whose parameters differ by column, in place."""
    column = np.empty((len(amplitudes), 1), np.complex128)
    for b in range(len(thetas)):
        for i in range(len(column)):
            column[i, 0] = amplitudes[i, b]
        apply_beam_splitter(thetas[b], phases[b], column, cutoff, table, sizes)
        for i in range(len(column)):
            amplitudes[i, b] = column[i, 0]


@compile_kernel
def apply_diagonal_gate(
    kind: int, angles: Floats, amplitudes: Complexes, cutoff: int, table: Indices, sizes: Indices
) -> None:
    """Multiply by exp(i angle k) in place, where k is n, n² or n₁n₂, depending on `kind`."""
    position, batch = 0, amplitudes.shape[1]
    phase_factors = np.empty(len(angles), np.complex128)
    for total in range(cutoff):
        for n in range(total + 1 if kind == CROSS_KERR else 1):
            k = (total, total * total, n * (total - n))[kind - ROTATION]
            if k:
                for b, angle in enumerate(angles):
                    phase_factors[b] = complex(math.cos(angle * k), math.sin(angle * k))
                for r in range(sizes[cutoff - total]):
                    state = np.uint32(table[position + r])
                    if len(angles) < batch:
                        offset = state * batch
                        scale_row(batch, phase_factors[0], amplitudes, offset, amplitudes, offset)
                        continue
                    for b in range(len(phase_factors)):
                        amplitudes[state, b] *= phase_factors[b]
            position += sizes[-1 - total]


@compile_kernel
def _compute_phase_factors(kind: int, phases: Floats, n_levels: int) -> Complexes:
    """Return exp(iθn) as [n, b], for the rotation θ that makes the gate's matrix real."""
    phase_factors = np.empty((n_levels, len(phases)), np.complex128)
    for b, phase in enumerate(phases):
        angle = (phase, phase / 2, math.pi / 2)[kind]
        factor, step = 1 + 0j, complex(math.cos(angle), math.sin(angle))
        for n in range(n_levels):
            phase_factors[n, b], factor = factor, factor * step
    return phase_factors


@compile_subroutine
def _allocate_workspace(n_levels: int) -> Complexes:
    """Return two buffers, with rows padded beyond a power of two to avoid cache conflicts."""
    return np.empty((2, n_levels, _BLOCK_COLUMNS + TILE_COLUMNS), np.complex128)


@compile_subroutine
def _multiply_block(
    matrix: Floats,
    block_shape: tuple[int, ...],
    phase_factors: Complexes,
    source: Complexes,
    target: Complexes,
    table: Indices,
    offsets: Indices,
    span: tuple[int, int],
    workspace: Complexes,
) -> None:
    """Compute target[m, r] = Σₙ f[m] matrix[m, n] f[n]* source[n, r], for f = `phase_factors`.

    Here m and n are below `block_shape`, r runs over `span`, and [n, r] is the state
    `table[offsets[n] + r]` in every column.
    """
    (rows, depth), (first, last), batch = block_shape, span, source.shape[1]
    gathered, product, step = workspace[0], workspace[1], max(_BLOCK_COLUMNS // batch, 1)
    for start in range(first, last, step):
        count = min(step, last - start)
        for left in range(0, batch, _BLOCK_COLUMNS):
            width = min(_BLOCK_COLUMNS, batch - left)
            for n in range(depth):
                factor, states = phase_factors[n].conjugate(), offsets[n] + start
                # Zero the padding of the last tile, since subnormal values multiply slowly.
                for j in range(TILE_COLUMNS):
                    gathered[n, np.uint64(count * width + j)] = 0
                for r in range(count):
                    state = np.uint32(table[np.uint64(states + r)])
                    if batch == 1:
                        gathered[n, r] = factor * source[state, 0]
                        continue
                    position = n * gathered.shape[1] + r * width
                    scale_row(width, factor, source, state * batch + left, gathered, position)
            for j in range(0, count * width, TILE_COLUMNS):
                for m in range(0, rows, TILE_ROWS):
                    multiply_tile(matrix, rows, depth, gathered, product, m, j)
            for m in range(rows):
                factor, states = phase_factors[m], offsets[m] + start
                for r in range(count):
                    state = np.uint32(table[np.uint64(states + r)])
                    if batch == 1:
                        target[state, 0] = factor * product[m, r]
                        continue
                    position = m * product.shape[1] + r * width
                    scale_row(width, factor, product, position, target, state * batch + left)
