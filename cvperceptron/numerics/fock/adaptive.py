"""A compiled gate loop whose cutoff follows the state, for small states with many gates."""

import numpy as np

from cvperceptron.numerics.fock import gate_kernels
from cvperceptron.numerics.fock.basis import Indices
from cvperceptron.numerics.fock.gate_kernels import BEAM_SPLITTER
from cvperceptron.numerics.fock.mode_kernels import compute_total_probabilities
from cvperceptron.numerics.jit import compile_kernel, compile_subroutine
from cvperceptron.support.types import Complexes, Floats

_NORM_RESOLUTION = 1e-13
"""A smaller difference between two norms is rounding error."""
_EXTRA_LEVELS = 4


@compile_subroutine
def estimate_truncated_norm(norm: float, probabilities: Floats, tolerance: float) -> float:
    """Return the part of `norm` that lies above the total photon numbers in `probabilities`."""
    total = last = previous = 0.0
    for probability in probabilities:
        total += probability
    missing = max(norm - total, 0.0)
    if max(missing, tolerance) >= _NORM_RESOLUTION * max(norm, 1.0):
        return missing
    # Extrapolate the tail geometrically, two levels at a time because squeezing conserves parity.
    for level in range(max(len(probabilities) - 4, 0), len(probabilities)):
        if level < len(probabilities) - 2:
            previous += probabilities[level]
        else:
            last += probabilities[level]
    return min(last / (1 - last / previous) if last < previous else 100 * last, _NORM_RESOLUTION)


@compile_kernel
def apply_gates_adaptively(
    amplitudes: Complexes,
    cutoff: int,
    tolerance: float,
    params: Floats,
    kinds: Indices,
    rows: Indices,
    tables: Indices,
    sizes: Indices,
    basis_sizes: Indices,
) -> tuple[Complexes, int, int, int, float]:
    """Apply gates until one would lose more than `tolerance` within the basis.

    Args:
        amplitudes: The state, with shape (states below `cutoff`, columns). It is overwritten.
        cutoff: The current cutoff, which may be below that of the basis.
        tolerance: The norm that each gate may lose.
        params: Shape (gates, 2).
        kinds: `GateLoop.kinds`.
        rows: `GateLoop.rows`.
        tables: `GateLoop.tables`.
        sizes: `GateLoop.sizes`.
        basis_sizes: `FockBasis.sizes`.

    Returns:
        The amplitudes, their cutoff, the highest cutoff, the number of gates applied, and the
        lost norm.
    """
    max_cutoff, lost_norm, basis_cutoff = cutoff, 0.0, len(basis_sizes) - 1
    for i, kind in enumerate(kinds):
        table, other_sizes = tables[rows[i]], sizes[rows[i]]
        value, phase = params[i, :1], params[i, 1:]
        if kind > BEAM_SPLITTER:
            gate_kernels.apply_diagonal_gate(kind, value, amplitudes, cutoff, table, other_sizes)
            continue
        if kind == BEAM_SPLITTER:
            gate_kernels.apply_beam_splitter(
                value[0], phase[0], amplitudes, cutoff, table, other_sizes
            )
            continue
        norm, new_cutoff = 0.0, cutoff
        for probability in compute_total_probabilities(amplitudes, basis_sizes[: cutoff + 1]):
            norm += probability
        while True:
            if new_cutoff + _EXTRA_LEVELS > basis_cutoff:
                return amplitudes, cutoff, max_cutoff, i, lost_norm
            new_cutoff = min(2 * new_cutoff - cutoff + _EXTRA_LEVELS, basis_cutoff)
            matrix = np.empty((new_cutoff, cutoff, 1))
            factors = gate_kernels.fill_one_mode_matrices(kind, value, phase, matrix).reshape(-1)
            out = np.empty((basis_sizes[new_cutoff], amplitudes.shape[1]), np.complex128)
            gate_kernels.apply_one_mode_matrix(matrix, factors, amplitudes, out, table, other_sizes)
            probabilities = compute_total_probabilities(out, basis_sizes[: new_cutoff + 1])
            missing = estimate_truncated_norm(norm, probabilities, tolerance / 2)
            if missing <= tolerance / 2:
                break
        while new_cutoff > 1 and missing + probabilities[new_cutoff - 1] <= tolerance:
            new_cutoff -= 1
            missing += probabilities[new_cutoff]
        amplitudes, cutoff = out[: basis_sizes[new_cutoff]], new_cutoff
        max_cutoff, lost_norm = max(max_cutoff, cutoff), lost_norm + missing
    return amplitudes, cutoff, max_cutoff, len(kinds), lost_norm
