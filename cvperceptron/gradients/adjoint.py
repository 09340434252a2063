"""The backward pass of the adjoint method, for gates in the Fock basis.

For f = ⟨ψ|O|ψ⟩ the adjoint starts as λ = Oψ and propagates as λ → U†λ. At each gate,
df = 2 Re ⟨λ'|dU|ψ⟩, where a prime means after the gate. Each dU is written with creation operators
to the left of U and annihilation operators to its right. Those commute with the truncation, so the
result is the exact derivative of the truncated value, also at zero squeezing and displacement:

    dD/dr = (a† - r) D - D a
    dS/dr = -((1 + t²) a†²/2 + t (n + 1/2)) S + (1 - t²) S a²/2,  where t = tanh r

A phase φ is a rotation before and after the gate, which gives i (nU - Un). That commutator consists
of the same terms, so it needs no further pass over the state:

    nD - Dn = r (a†D + Da)
    nS - Sn = -t (a†²S + Sa²)

Only for the cubic phase gate is the generator i q³/3 itself truncated, with an error comparable to
that of the values.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import Gate
from cvperceptron.gradients.gate_table import KERNEL_KINDS
from cvperceptron.numerics.fock.basis import FockBasis, Indices
from cvperceptron.numerics.fock.gate_kernels import (
    BEAM_SPLITTER,
    CUBIC_PHASE,
    DISPLACEMENT,
    KERR,
    ROTATION,
    SQUEEZING,
)
from cvperceptron.numerics.fock.gates import GateLoop, apply_gate, copy_amplitudes
from cvperceptron.numerics.jit import add_row_overlap, compile_kernel
from cvperceptron.support.types import Complexes, Floats

_MAX_FULL_TAPE_AMPLITUDES = 2**18
"""Up to this size, recording the state before every gate is faster than inverting gates."""


class LadderTables(NamedTuple):
    """The creation operators; a† on wire w maps state s to `roots[w, s]` |`raised[w, s]`⟩."""

    raised: NDArray[np.uint32]
    roots: Floats
    sizes: Indices
    """The first `sizes[-1 - k]` states remain below the cutoff with k more photons."""

    @classmethod
    def from_basis(cls, basis: FockBasis) -> Self:
        """Build the tables of all wires of `basis`."""
        raised = np.array([basis.get_raised_indices(wire) for wire in range(basis.n_modes)])
        return cls(raised, np.sqrt(basis.photons[:, : basis.sizes[-2]] + 1.0), basis.sizes)


class DifferentiableGateLoop(GateLoop):
    """A `GateLoop` with a backward pass."""

    def __init__(self, basis: FockBasis, ladders: LadderTables, gates: Sequence[Gate]) -> None:
        super().__init__(basis, [(KERNEL_KINDS[gate.name], gate.modes) for gate in gates])
        self._ladders = ladders
        # Slices of (a, a, a, b) list the annihilation operators in each term of a derivative.
        wires = [3 * gate.modes[:1] + gate.modes[-1:] for gate in gates]
        self._wires = np.array(wires, np.int64).reshape(-1, 4)
        self.n_irreversible = int((self.kinds < BEAM_SPLITTER).sum())
        """The number of gates that truncation makes non-unitary, whose inputs must be recorded."""

    def record_tape(self, kets: Complexes, params: Floats) -> Complexes:
        """Apply the gates in place, and return the states that `backpropagate` requires."""
        n_gates = len(self.kinds)
        records_all = n_gates * kets.size <= _MAX_FULL_TAPE_AMPLITUDES
        tape = np.empty((n_gates if records_all else self.n_irreversible, *kets.shape), complex)
        self.apply_gates(kets, params, tape)
        return tape

    def backpropagate(
        self, kets: Complexes, adjoint: Complexes, tape: Complexes, params: Floats
    ) -> Floats:
        """Rewind `kets` and `adjoint` in place, and return the derivatives (gates, 2, columns)."""
        loop = self.kinds, self.rows, self.tables, self.sizes
        return _run_backward_pass(kets, adjoint, tape, params, self._wires, *loop, *self._ladders)


@compile_kernel
def _run_backward_pass(
    kets: Complexes,
    adjoint: Complexes,
    tape: Complexes,
    params: Floats,
    wires: Indices,
    kinds: Indices,
    rows: Indices,
    tables: Indices,
    table_sizes: Indices,
    raised: NDArray[np.uint32],
    roots: Floats,
    sizes: Indices,
) -> Floats:
    """Run `DifferentiableGateLoop.backpropagate`."""
    cutoff, tape_index, n_columns = len(sizes) - 1, len(tape), kets.shape[1]
    gradient, inverse = np.zeros((len(kinds), 2, n_columns)), np.empty(params.shape[1:])
    ladders, all_wires = (raised, roots, sizes), np.arange(len(raised))
    # ⟨λ|ψ⟩ is invariant, and ⟨λ|n|ψ⟩ changes only at the gates on its wire.
    overlap = compute_overlaps(adjoint, all_wires[:0], kets, all_wires[:0], *ladders)
    photon_overlaps = [
        compute_overlaps(adjoint, all_wires[w : w + 1], kets, all_wires[w : w + 1], *ladders)
        for w in all_wires
    ]
    state = kets
    for g in range(len(kinds) - 1, -1, -1):
        kind, gate_wires, derivative = kinds[g], wires[g], gradient[g]
        empty, a, b = gate_wires[:0], gate_wires[:1], gate_wires[3:]
        lowered = gate_wires[: 1 if kind == DISPLACEMENT else 2]
        raising = lowering = n_after = photon_overlaps[b[0]]
        if kind == CUBIC_PHASE:  # √8 q³ is a†³ + 3 a†²a + 3 a† and their conjugates.
            for n_left, n_right, factor in ((3, 0, 1), (2, 1, 3), (1, 0, 3)):
                left, right = gate_wires[:n_left], gate_wires[:n_right]
                raising = compute_overlaps(adjoint, left, state, right, *ladders)
                lowering = compute_overlaps(adjoint, right, state, left, *ladders)
                for j in range(n_columns):
                    derivative[0, j] -= factor * (raising[j] + lowering[j]).imag / math.sqrt(18)
        elif kind < BEAM_SPLITTER:
            raising = compute_overlaps(adjoint, lowered, state, empty, *ladders)
        elif kind == BEAM_SPLITTER:
            raising = compute_overlaps(adjoint, b, state, a, *ladders)
            lowering = compute_overlaps(adjoint, a, state, b, *ladders)
        elif kind != ROTATION:
            raising = compute_overlaps(adjoint, gate_wires[2:], state, gate_wires[2:], *ladders)

        for j in range(params.shape[2]):
            inverse[0, j], inverse[1, j] = -params[g, 0, j], params[g, 1, j]
        table, reduced_sizes = tables[rows[g]], table_sizes[rows[g]]
        apply_gate(kind, inverse, adjoint, cutoff, adjoint, cutoff, table, reduced_sizes)
        if kind < BEAM_SPLITTER or len(tape) == len(kinds):
            tape_index -= 1
            state = tape[tape_index]
        else:
            apply_gate(kind, inverse, state, cutoff, state, cutoff, table, reduced_sizes)
        if kind == CUBIC_PHASE:
            photon_overlaps[b[0]] = compute_overlaps(adjoint, b, state, b, *ladders)
            continue
        if kind < BEAM_SPLITTER:
            lowering = compute_overlaps(adjoint, empty, state, lowered, *ladders)

        r, phi, phase_factor, t, cos, sin = 0.0, 0.0, 1 + 0j, 0.0, 1.0, 0.0
        n_other = photon_overlaps[a[0]]
        for j in range(n_columns):
            if j < params.shape[2] and (params[g, 0, j] != r or params[g, 1, j] != phi):
                r, phi = params[g, 0, j], params[g, 1, j]
                phase_factor, t = cmath.rect(1.0, phi), math.tanh(r)
                cos, sin = math.cos(r), math.sin(r)
            raising_term = phase_factor * raising[j]
            lowering_term = phase_factor.conjugate() * lowering[j]
            n_change = 0j  # ⟨λ|n|ψ⟩ before the gate, minus that after it.
            if kind == DISPLACEMENT:
                derivative[0, j] = 2 * (raising_term - lowering_term - r * overlap[j]).real
                n_change = -r * (raising_term + lowering_term)
            elif kind == SQUEEZING:
                derivative[0, j] = ((1 - t * t) * lowering_term - (1 + t * t) * raising_term).real
                derivative[0, j] -= t * (2 * n_after[j] + overlap[j]).real
                n_change = t * (raising_term + lowering_term)
            elif kind == BEAM_SPLITTER:
                derivative[0, j] = 2 * (raising_term - lowering_term).real
                n_change = sin * (n_other[j] - n_after[j]) - cos * (raising_term + lowering_term)
                n_change *= sin
                n_other[j] -= n_change
            else:  # n² is a†²a² + n.
                derivative[0, j] = -2 * (raising[j] + (kind == KERR) * n_after[j]).imag
            derivative[1, j] = (1 if kind == SQUEEZING else 2) * n_change.imag
            n_after[j] += n_change
    copy_amplitudes(state, kets)
    return gradient


@compile_kernel
def compute_overlaps(
    bras: Complexes,
    bra_wires: Indices,
    kets: Complexes,
    ket_wires: Indices,
    raised: NDArray[np.uint32],
    roots: Floats,
    sizes: Indices,
) -> Complexes:
    """Return ⟨bra| Π a† Π a |ket⟩ per column, with a† on `bra_wires` and a on `ket_wires`."""
    n_columns = kets.shape[1]
    sums, scalar_sum = np.zeros((1, n_columns), np.complex128), 0j
    for state in range(sizes[-1 - max(len(bra_wires), len(ket_wires))]):
        i = j = np.uint32(state)
        factor = 1.0
        for wire in bra_wires:
            i, factor = raised[np.uint32(wire), i], factor * roots[np.uint32(wire), i]
        for wire in ket_wires:
            j, factor = raised[np.uint32(wire), j], factor * roots[np.uint32(wire), j]
        if n_columns == 1:  # A scalar sum stays in a register.
            scalar_sum += factor * (bras[i, 0].conjugate() * kets[j, 0])
        else:
            add_row_overlap(n_columns, factor, bras, i * n_columns, kets, j * n_columns, sums, 0)
    sums[0, 0] += scalar_sum
    return sums[0]


@compile_kernel
def displace_vacuum_wires(
    kets: Complexes, wires: Indices, params: Floats, raised: NDArray[np.uint32], roots: Floats
) -> None:
    """Displace `wires`, which are in the vacuum, in place with one amplitude α per column."""
    n_columns = kets.shape[1]
    alphas, norms = np.empty(n_columns, np.complex128), np.empty(n_columns)
    for g, wire in enumerate(wires):
        for b in range(n_columns):
            r, phi = params[g, 0, b % params.shape[2]], params[g, 1, b % params.shape[2]]
            alphas[b], norms[b] = cmath.rect(r, phi), math.exp(-r * r / 2)
        for state in range(raised.shape[1]):
            target, factor = raised[wire, state], 1 / roots[wire, state]
            for b in range(n_columns):
                kets[target, b] = factor * (alphas[b] * kets[state, b])
        for state in range(len(kets)):
            for b in range(n_columns):
                kets[state, b] *= norms[b]


def differentiate_vacuum_displacements(
    kets: Complexes, adjoint: Complexes, wires: Indices, params: Floats, ladders: LadderTables
) -> Floats:
    """Return the derivatives of `displace_vacuum_wires`, from the kets and adjoint after it."""
    r, phi, empty = params[:, 0], params[:, 1], wires[:0]
    overlap = compute_overlaps(adjoint, empty, kets, empty, *ladders).real
    overlaps = [compute_overlaps(adjoint, wire, kets, empty, *ladders) for wire in wires[:, None]]
    raising = np.exp(1j * phi) * np.array(overlaps).reshape(-1, len(overlap))
    return 2 * np.stack([raising.real - r * overlap, -r * raising.imag], axis=1)
