"""Gates on amplitudes of shape (states, columns), and a compiled loop over a gate sequence."""

from collections.abc import Sequence

import numpy as np

from cvperceptron.numerics.fock import gate_kernels
from cvperceptron.numerics.fock.basis import FockBasis, Indices
from cvperceptron.numerics.fock.gate_kernels import BEAM_SPLITTER
from cvperceptron.numerics.jit import compile_kernel, compile_subroutine
from cvperceptron.support.types import Complexes, Floats


class GateLoop:
    """A gate sequence at a fixed cutoff, whose index tables serve any parameter values.

    Each gate is a kind from `gate_kernels` and its modes. Parameters have shape
    (gates, 2, columns or 1).

    >>> loop = GateLoop(FockBasis(2, 3), [(BEAM_SPLITTER, (0, 1))])
    >>> ket = np.eye(6, dtype=complex)[:, [4]].copy()  # |1, 1⟩
    >>> loop.apply_gates(ket, np.array([[[np.pi / 4], [0.0]]]))
    >>> (abs(ket[:, 0]) ** 2).round(3).tolist()
    [0.0, 0.0, 0.0, 0.5, 0.0, 0.5]
    """

    def __init__(self, basis: FockBasis, gates: Sequence[tuple[int, tuple[int, ...]]]) -> None:
        rows = {modes: i for i, modes in enumerate(dict.fromkeys(modes for _, modes in gates))}
        self.kinds = np.array([kind for kind, _ in gates], dtype=np.int64)
        self.rows = np.array([rows[modes] for _, modes in gates], dtype=np.int64)
        """For each gate, its row in `tables` and `sizes`."""
        self.tables = np.empty((len(rows), len(basis)), dtype=np.int32)
        self.sizes = np.empty((len(rows), basis.cutoff + 1), dtype=np.int64)
        for modes, i in rows.items():
            self.tables[i], self.sizes[i] = get_gate_tables(basis, modes)

    def apply_gates(
        self, amplitudes: Complexes, params: Floats, tape: Complexes | None = None
    ) -> None:
        """Apply the gates in place, and record intermediate states in `tape`.

        A tape with one entry per gate receives the state before each gate. A shorter one receives
        the state before each gate that truncation makes irreversible (kind < `BEAM_SPLITTER`).
        """
        tape = amplitudes[None][:0] if tape is None else tape
        _run_loop(amplitudes, tape, params, self.kinds, self.rows, self.tables, self.sizes)

    def apply_adjoint(self, amplitudes: Complexes, params: Floats) -> None:
        """Apply the conjugate transpose of the whole sequence in place."""
        gates = params[::-1] * [[-1], [1]], self.kinds[::-1].copy(), self.rows[::-1].copy()
        _run_loop(amplitudes, amplitudes[None][:0], *gates, self.tables, self.sizes)


def get_gate_tables(basis: FockBasis, modes: tuple[int, ...]) -> tuple[Indices, Indices]:
    """Return the index table of `modes`, and the `sizes` of the basis of the other modes."""
    reduced = basis.reduced if len(modes) == 1 else basis.reduced.reduced
    return basis.get_index_table(*modes), reduced.sizes


@compile_kernel
def _run_loop(
    amplitudes: Complexes,
    tape: Complexes,
    params: Floats,
    kinds: Indices,
    rows: Indices,
    tables: Indices,
    sizes: Indices,
) -> None:
    """Run `GateLoop.apply_gates`."""
    cutoff, n_recorded = sizes.shape[1] - 1, 0
    for i, row in enumerate(rows):
        if len(tape) == len(kinds) or (kinds[i] < BEAM_SPLITTER and len(tape)):
            copy_amplitudes(amplitudes, tape[n_recorded])
            n_recorded += 1
        apply_gate(
            kinds[i], params[i], amplitudes, cutoff, amplitudes, cutoff, tables[row], sizes[row]
        )


@compile_kernel
def copy_amplitudes(source: Complexes, target: Complexes) -> None:
    """Copy a contiguous array; this is faster than Numba's slice assignment."""
    flat_source, flat_target = source.reshape(-1), target.reshape(-1)
    for i in range(len(flat_source)):
        flat_target[i] = flat_source[i]


@compile_subroutine
def apply_gate(
    kind: int,
    params: Floats,
    source: Complexes,
    cutoff: int,
    target: Complexes,
    new_cutoff: int,
    table: Indices,
    sizes: Indices,
) -> None:
    """Apply one gate with `params` of shape (2, columns or 1), in SF's conventions at hbar = 1.

    `target` may be `source`, and must be for gates that conserve the photon number. Other gates may
    change the cutoff, up to that of the basis passed to `get_gate_tables`. A call from Python
    compiles only the kernels that it reaches.
    """
    count = 1 if params.shape[1] == 1 or _has_equal_columns(params) else params.shape[1]
    values, phases = params[0][:count], params[1][:count]
    if kind > BEAM_SPLITTER:
        gate_kernels.apply_diagonal_gate(kind, values, target, cutoff, table, sizes)
    elif kind < BEAM_SPLITTER and count == 1:
        matrix = np.empty((new_cutoff, cutoff, 1))
        factors = gate_kernels.fill_one_mode_matrices(kind, values, phases, matrix).reshape(-1)
        gate_kernels.apply_one_mode_matrix(matrix, factors, source, target, table, sizes)
    elif kind < BEAM_SPLITTER:
        gate_kernels.apply_one_mode_gate_per_column(
            kind, values, phases, source, cutoff, target, new_cutoff, table, sizes
        )
    elif count == 1:
        gate_kernels.apply_beam_splitter(values[0], phases[0], target, cutoff, table, sizes)
    else:
        gate_kernels.apply_beam_splitter_per_column(values, phases, target, cutoff, table, sizes)


@compile_kernel
def _has_equal_columns(params: Floats) -> bool:
    """Return whether all columns of `params` are equal."""
    for b in range(params.shape[1]):
        if params[0, b] != params[0, 0] or params[1, b] != params[1, 0]:
            return False
    return True
