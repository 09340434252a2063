"""Kernels that act on the photon number of one mode, column by column.

`table[offsets[n] + r]` is the state with n photons in that mode and the other modes in their state
r, and `reduced_sizes[c]` of those states have fewer than c photons. Column j of a result is
computed from column `parents[j]` of `amplitudes`.
"""

import numpy as np

from cvperceptron.numerics.fock.basis import Indices
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.support.types import Complexes, Floats

ModeTables = tuple[Indices, Indices, Indices, int]
"""(table, offsets, reduced_sizes, cutoff)."""


@compile_kernel(fastmath=REASSOCIATE)
def compute_total_probabilities(amplitudes: Complexes, sizes: Indices) -> Floats:
    """Return the probability of each total photon number, summed over the columns."""
    flat, batch = amplitudes.reshape(-1).view(np.float64), 2 * amplitudes.shape[1]
    weights = np.empty(len(sizes) - 1)
    for total in range(len(weights)):
        weight = 0.0
        for x in flat[sizes[total] * batch : sizes[total + 1] * batch]:
            weight += x * x
        weights[total] = weight
    return weights


@compile_kernel(fastmath=REASSOCIATE)
def compute_marginal(amplitudes: Complexes, mode: ModeTables, of_other_modes: bool) -> Floats:
    """Return the probabilities [n, column] of this mode, or [r, column] of the other modes."""
    table, offsets, reduced_sizes, cutoff = mode
    weights = np.zeros((reduced_sizes[cutoff] if of_other_modes else cutoff, amplitudes.shape[1]))
    for n in range(cutoff):
        for r in range(reduced_sizes[cutoff - n]):
            state, row = table[offsets[n] + r], r if of_other_modes else n
            for j in range(amplitudes.shape[1]):
                weights[row, j] += amplitudes[state, j].real ** 2 + amplitudes[state, j].imag ** 2
    return weights


@compile_kernel(fastmath=REASSOCIATE)
def project_on_counts(
    amplitudes: Complexes, mode: ModeTables, parents: Indices, counts: Indices
) -> Complexes:
    """Return ⟨counts[j]|ψ⟩, a state of the other modes, as column j."""
    table, offsets, reduced_sizes, cutoff = mode
    out = np.zeros((reduced_sizes[cutoff - counts.min()], len(parents)), np.complex128)
    for r in range(len(out)):
        for j, n in enumerate(counts):
            if r < reduced_sizes[cutoff - n]:
                out[r, j] = amplitudes[table[offsets[n] + r], parents[j]]
    return out


@compile_kernel(fastmath=REASSOCIATE)
def extract_mode_kets(
    amplitudes: Complexes, mode: ModeTables, parents: Indices, states: Indices
) -> Complexes:
    """Return ⟨states[j]|ψ⟩, a state of this mode, as row j."""
    table, offsets, reduced_sizes, cutoff = mode
    out = np.zeros((len(parents), cutoff), np.complex128)
    for j, r in enumerate(states):
        for n in range(cutoff):
            if r < reduced_sizes[cutoff - n]:
                out[j, n] = amplitudes[table[offsets[n] + r], parents[j]]
    return out


@compile_kernel(fastmath=REASSOCIATE)
def project_on_bras(
    amplitudes: Complexes, mode: ModeTables, parents: Indices, bras: Complexes
) -> Complexes:
    """Return Σₙ bras[n, j] ⟨n|ψ⟩, a state of the other modes. A single parent uses BLAS."""
    table, offsets, reduced_sizes, cutoff = mode
    out = np.zeros((reduced_sizes[cutoff], len(parents)), np.complex128)
    has_single_parent = len(parents) > 3 and parents.min() == parents.max()
    for other_total in range(cutoff):
        first, last, length = (
            reduced_sizes[other_total],
            reduced_sizes[other_total + 1],
            cutoff - other_total,
        )
        if has_single_parent and last > first:
            block = np.empty((last - first, length), np.complex128)
            for n in range(length):
                for r in range(first, last):
                    block[r - first, n] = amplitudes[table[offsets[n] + r], parents[0]]
            np.dot(block, bras[:length], out[first:last])
            continue
        for r in range(first, last):
            for n in range(length):
                source, bra, target = amplitudes[table[offsets[n] + r]], bras[n], out[r]
                for j in range(len(parents)):
                    target[j] += bra[j] * source[np.uint64(parents[j])]
    return out


@compile_kernel(fastmath=REASSOCIATE)
def apply_jump_operators(
    amplitudes: Complexes,
    mode: ModeTables,
    parents: Indices,
    photon_changes: Indices,
    factors: Floats,
    new_cutoff: int,
    out: Complexes,
) -> None:
    """Write Σₙ factors[n, j] |n + photon_changes[j]⟩⟨n|ψ⟩ to the zeroed array `out`."""
    table, offsets, reduced_sizes, cutoff = mode
    for n in range(cutoff):
        for r in range(reduced_sizes[cutoff - n]):
            state = table[offsets[n] + r]
            for j, change in enumerate(photon_changes):
                if 0 <= n + change < new_cutoff and r < reduced_sizes[new_cutoff - n - change]:
                    out[table[offsets[n + change] + r], j] = (
                        factors[n, j] * amplitudes[state, parents[j]]
                    )


@compile_kernel(fastmath=REASSOCIATE)
def fill_tensor_product(
    amplitudes: Complexes, sizes: Indices, parents: Indices, kets: Complexes, out: Complexes
) -> None:
    """Write kets[:, j] ⊗ the parent column to the zeroed array `out`; the new mode is first.

    `sizes` are those of the basis of `amplitudes`, up to the cutoff of `out`.
    """
    start = 0
    for total in range(len(sizes) - 1):
        for n in range(min(total + 1, len(kets))):
            for r in range(sizes[total - n], min(sizes[total - n + 1], len(amplitudes))):
                for j in range(len(parents)):
                    out[start + r, j] = kets[n, j] * amplitudes[r, np.uint64(parents[j])]
        start += sizes[total + 1]
