"""The state of the allocated modes, as columns of amplitudes at an adaptive cutoff."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends.fock import frames
from cvperceptron.backends.fock.frames import (
    IDENTITY,
    GaussianFrame,
    RealValues,
    compute_angle,
    compute_phase_factor,
    is_nonzero,
)
from cvperceptron.backends.fock.steps import ACTIONS, DEFERRED_ACTIONS, Action
from cvperceptron.backends.fock.truncation import TruncationTracker
from cvperceptron.circuit import Gate
from cvperceptron.circuit.parameters import Outcome
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.fock import adaptive, cutoffs, gate_kernels, gates, mode_kernels
from cvperceptron.numerics.fock.basis import FockBasis, count_states, get_basis
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support.types import Complexes, Floats

type Columns = NDArray[np.int_]

MAX_SQUEEZING = 12
"""A frame stores exp(-r) as cosh r - sinh r, whose relative error is 1e-16 exp(2r)."""
_MAX_MU = 1.001 * math.cosh(MAX_SQUEEZING)
_MIN_QUEUED_GATES, _MAX_QUEUED_STATES = 8, 4096
"""The compiled loop runs blocks of at least this many gates, on at most this many amplitudes."""

type _KernelCall = tuple[int, tuple[int, ...], RealValues, RealValues]
"""The kind of a gate in `gate_kernels`, its wires, and its two parameters."""


@dataclass(eq=False, repr=False)
class KetEnsemble:
    """The state Σⱼ Uⱼ|ψⱼ⟩⟨ψⱼ|Uⱼ†, where ψⱼ is column j of `amplitudes` and Uⱼ its frames.

    A column's squared norm is its probability. Gates act in place. Methods that change the modes or
    the columns return a new ensemble, whose column j is computed from column `parents[j]`.
    """

    tracker: TruncationTracker
    wires: tuple[int, ...]
    basis: FockBasis
    """Its cutoff may exceed `cutoff`."""
    cutoff: int
    amplitudes: Complexes
    frames: dict[int, GaussianFrame]
    outcomes: dict[Outcome, np.ndarray] = field(default_factory=dict)
    """For each column, the outcomes that later steps read."""
    _queue: list[_KernelCall] | None = None
    """If set, kernel calls are collected here instead of being run."""

    @classmethod
    def from_tensor(
        cls, tracker: TruncationTracker, wires: Sequence[int], tensor: Complexes
    ) -> KetEnsemble:
        """Return the ensemble of a `tensor` with one axis per wire and a last axis of columns."""
        shape, cutoff = tensor.shape[:-1], 1
        if shape:
            totals = sum(np.indices(shape, np.int32, sparse=True))
            weights = np.square(np.abs(tensor)).sum(axis=-1)
            cutoff = tracker.truncate_tail(
                np.bincount(np.ravel(totals), weights.ravel()).astype(float)
            )
        tracker.check_state_size(
            len(wires), cutoff, count_states(len(wires), cutoff) * tensor.shape[-1]
        )
        states = get_basis(len(wires), cutoff)
        amplitudes = np.zeros((len(states), tensor.shape[-1]), dtype=complex)
        is_inside = (np.array(shape, dtype=int) > states.photons.T).all(axis=1)
        amplitudes[is_inside] = tensor[tuple(states.photons[:, is_inside])]
        tracker.max_cutoff = max(tracker.max_cutoff, cutoff)
        return cls(
            tracker, tuple(wires), states, cutoff, amplitudes, dict.fromkeys(wires, IDENTITY)
        )

    @classmethod
    def create_vacuum(cls, tracker: TruncationTracker, wires: tuple[int, ...] = ()) -> KetEnsemble:
        """Return the vacuum state of `wires`."""
        amplitudes = np.ones((1, 1), dtype=complex)
        return cls(
            tracker, wires, get_basis(len(wires), 1), 1, amplitudes, dict.fromkeys(wires, IDENTITY)
        )

    @property
    def n_columns(self) -> int:
        """The number of kets."""
        return self.amplitudes.shape[1]

    def compute_norms(self) -> Floats:
        """Return the squared norm, which is the probability, of each column."""
        parts = self.amplitudes.view(float)
        return np.einsum("ij,ij->j", parts, parts).reshape(-1, 2).sum(axis=1)

    def compute_total_probabilities(self) -> Floats:
        """Return the probability of each total photon number."""
        return mode_kernels.compute_total_probabilities(
            self.amplitudes, self.basis.sizes[: self.cutoff + 1]
        )

    def get_mode_tables(self, wire: int) -> mode_kernels.ModeTables:
        """Return the index tables that `mode_kernels` need for `wire`."""
        states = self.basis
        return (
            states.get_index_table(self.wires.index(wire)),
            states.offsets,
            states.reduced.sizes,
            self.cutoff,
        )

    def compute_populations(self, wire: int) -> Floats:
        """Return the probabilities [n, column] of `wire`, ignoring its frame."""
        return mode_kernels.compute_marginal(self.amplitudes, self.get_mode_tables(wire), False)

    def apply_gate(self, action: Action, wires: tuple[int, ...], *params: RealValues) -> None:
        """Apply one of `UNITARY_ACTIONS` in place."""
        if action is Action.ROTATION:
            self.frames[wires[0]] = self.frames[wires[0]].rotate(params[0])
        elif action in DEFERRED_ACTIONS:
            frame = self.frames[wires[0]].compose(GaussianFrame.from_action(action, *params))
            if action is Action.SQUEEZING and is_nonzero(abs(frame.mu) > _MAX_MU):
                raise UnsupportedCircuitError(
                    f"the total squeezing of a mode, r = {np.arccosh(np.max(abs(frame.mu))):.3g}, "
                    f"exceeds the limit of r = {MAX_SQUEEZING}, above which rounding error "
                    "dominates the squeezed quadrature"
                )
            self.frames[wires[0]] = frame
        elif action is Action.BEAM_SPLITTER:
            self._apply_beam_splitter(wires, *params)
        elif action is Action.CUBIC_PHASE:
            self._apply_cubic_phase(wires[0], *params)
        else:
            for wire in wires:
                self.flush_frame(wire)
            kind = gate_kernels.KERR if action is Action.KERR else gate_kernels.CROSS_KERR
            self._run_kernel(kind, wires, *params)

    def apply_gates(self, sequence: Sequence[Gate]) -> None:
        """Apply unitary gates with numeric parameters in place."""
        queue = list[_KernelCall]()
        if self.amplitudes.size <= _MAX_QUEUED_STATES and len(sequence) >= _MIN_QUEUED_GATES:
            self._queue = None if any(f.is_per_column for f in self.frames.values()) else queue
        try:
            for name, wires, params, _ in sequence:
                self.apply_gate(ACTIONS[name], wires, *params)
        finally:
            self._queue = None
        # The compiled loop stops at a gate that needs a larger basis, which `_run_kernel` builds.
        while queue and (queue := self._run_compiled_loop(queue)):
            self._run_kernel(*queue.pop(0))

    def _run_compiled_loop(self, calls: list[_KernelCall]) -> list[_KernelCall]:
        """Run the leading `calls` that fit in the current basis, and return the others."""
        if self.amplitudes.size > _MAX_QUEUED_STATES or len(self.basis) > 8 * _MAX_QUEUED_STATES:
            return calls
        axes = {wires: tuple(map(self.wires.index, wires)) for wires in {call[1] for call in calls}}
        loop = gates.GateLoop(self.basis, [(call[0], axes[call[1]]) for call in calls])
        params, tracker = np.array([call[2:] for call in calls], dtype=float), self.tracker
        tables = loop.kinds, loop.rows, loop.tables, loop.sizes, self.basis.sizes
        self.amplitudes, self.cutoff, max_cutoff, n_applied, lost_norm = (
            adaptive.apply_gates_adaptively(
                self.amplitudes, self.cutoff, tracker.tolerance, params, *tables
            )
        )
        tracker.max_cutoff = max(tracker.max_cutoff, max_cutoff)
        tracker.lost_norm += lost_norm
        tracker.operation_count += n_applied * self.amplitudes.size
        return calls[n_applied:]

    def flush_frame(self, wire: int, *, shift: bool = True, rotation: bool = False) -> None:
        """Apply the deferred squeezing of `wire`, and optionally its displacement and rotation."""
        mu, nu, alpha, phase = frame = self.frames[wire]
        if is_nonzero(nu):
            r = np.arcsinh(abs(nu)) if type(nu) is np.ndarray else math.asinh(abs(nu))
            self._run_kernel(gate_kernels.SQUEEZING, (wire,), r, compute_angle(-nu / mu))
            mu = frame.rotation_factor
            self.frames[wire] = GaussianFrame(mu, 0j, alpha, phase)
        if shift and is_nonzero(alpha):
            angle = compute_angle(alpha / mu)
            self._run_kernel(gate_kernels.DISPLACEMENT, (wire,), abs(alpha), angle)
            self.frames[wire] = GaussianFrame(mu, 0j, 0j, phase)
        if rotation:
            self._run_kernel(gate_kernels.ROTATION, (wire,), compute_angle(mu))
            self.amplitudes *= np.exp(1j * phase)
            self.frames[wire] = GaussianFrame(shift=0j if shift else alpha)

    def _apply_beam_splitter(
        self, wires: tuple[int, ...], theta: RealValues, phi: RealValues
    ) -> None:
        """Apply a beam splitter to the amplitudes and to the deferred displacements."""
        for wire in wires:
            # Rotations that differ by column would need a separate matrix for each column.
            frame = self.frames[wire]
            if (is_per_column := type(frame.mu) is np.ndarray) or is_nonzero(frame.nu):
                self.flush_frame(wire, shift=False, rotation=is_per_column)
        first, second = self.frames[wires[0]], self.frames[wires[1]]
        phase = phi + compute_angle(first.mu / second.mu)
        self._run_kernel(gate_kernels.BEAM_SPLITTER, wires, theta, phase)
        if is_nonzero(first.shift) or is_nonzero(second.shift):
            a, b, turn = first.shift, second.shift, compute_phase_factor(theta)
            cos, reflection = turn.real, turn.imag * compute_phase_factor(phi)
            self.frames[wires[0]] = first._replace(shift=cos * a - reflection.conjugate() * b)
            self.frames[wires[1]] = second._replace(shift=cos * b + reflection * a)

    def _apply_cubic_phase(self, wire: int, gamma: RealValues) -> None:
        """Apply a cubic phase gate, keeping the displacement deferred."""
        self.flush_frame(wire, shift=False, rotation=True)
        self._run_kernel(gate_kernels.CUBIC_PHASE, (wire,), gamma)
        frame = self.frames[wire]
        correction = frames.compute_cubic_correction(gamma, frame.get_position_map()[1])
        self.frames[wire] = correction.compose(frame)

    def _run_kernel(
        self, kind: int, wires: tuple[int, ...], value: RealValues, phase: RealValues = 0.0
    ) -> None:
        """Apply a gate to the amplitudes, ignoring frames, or add it to the queue."""
        if not is_nonzero(value):
            return
        if self._queue is not None:
            self._queue.append((kind, wires, value, phase))
        elif kind < gate_kernels.BEAM_SPLITTER:
            self._apply_with_growth(kind, wires[0], _stack_parameters(value, phase))
        elif self.cutoff > 1:
            tables = gates.get_gate_tables(self.basis, tuple(map(self.wires.index, wires)))
            state = self.amplitudes, self.cutoff
            gates.apply_gate(kind, _stack_parameters(value, phase), *state, *state, *tables)
            self.tracker.operation_count += self.amplitudes.size

    def _apply_with_growth(self, kind: int, wire: int, params: Floats) -> None:
        """Apply a gate that adds photons, raising the cutoff until the loss is within tolerance."""
        tracker, n_modes = self.tracker, len(self.wires)
        norm, cutoff = self.compute_total_probabilities().sum(), self.cutoff
        while True:
            cutoff = self._choose_next_cutoff(cutoff)
            self.reserve_capacity(cutoff, self.n_columns)
            out = np.empty((self.basis.sizes[cutoff], self.n_columns), dtype=complex)
            tables = gates.get_gate_tables(self.basis, (self.wires.index(wire),))
            gates.apply_gate(kind, params, self.amplitudes, self.cutoff, out, cutoff, *tables)
            probabilities = mode_kernels.compute_total_probabilities(
                out, self.basis.sizes[: cutoff + 1]
            )
            missing = adaptive.estimate_truncated_norm(norm, probabilities, tracker.tolerance / 2)
            if missing <= tracker.tolerance / 2:
                break
            history = [(cutoff - 2, missing + probabilities[-2:].sum()), (cutoff, missing)]
            if (min_cutoff := cutoffs.predict_min_cutoff(history, tracker.tolerance)) > cutoff:
                tracker.check_state_size(
                    n_modes, min_cutoff, count_states(n_modes, min_cutoff) * self.n_columns
                )
        tracker.lost_norm += missing
        self.amplitudes, self.cutoff = out, cutoff
        self.trim_cutoff(probabilities, tolerance_fraction=1 - missing / tracker.tolerance)

    def _choose_next_cutoff(self, cutoff: int) -> int:
        """Return the cutoff that doubles the state's size, or the highest that is allowed."""
        n_modes = len(self.wires)
        doubled = max(cutoffs.scale_cutoff(cutoff, n_modes, 2), 32 // n_modes**2)
        result = max(min(doubled, MAX_CUTOFF), cutoff + 1)
        while (
            result > cutoff + 1
            and count_states(n_modes, result) * self.n_columns > self.tracker.max_amplitudes
        ):
            result -= 1
        return result

    def reserve_capacity(self, cutoff: int, n_columns: int) -> None:
        """Check that `n_columns` fit at `cutoff`, and extend the basis to that cutoff."""
        self.tracker.check_state_size(
            len(self.wires), cutoff, count_states(len(self.wires), cutoff) * n_columns
        )
        if cutoff > self.basis.cutoff:
            self.basis = get_basis(len(self.wires), cutoff)

    def trim_cutoff(
        self, weights: Floats | None = None, tolerance_fraction: float = 1.0
    ) -> KetEnsemble:
        """Lower the cutoff in place as far as the tolerance allows, and return `self`."""
        self.cutoff = self.tracker.truncate_tail(
            self.compute_total_probabilities() if weights is None else weights, tolerance_fraction
        )
        self.amplitudes = self.amplitudes[: self.basis.sizes[self.cutoff]]
        self.tracker.max_cutoff = max(self.tracker.max_cutoff, self.cutoff)
        return self

    def replace_columns(
        self,
        parents: Columns,
        amplitudes: Complexes,
        cutoff: int = 0,
        removed_wire: int | None = None,
    ) -> KetEnsemble:
        """Return an ensemble of `amplitudes`, with the frames and outcomes of `parents`."""
        return KetEnsemble(
            self.tracker,
            tuple([wire for wire in self.wires if wire != removed_wire]),
            self.basis if removed_wire is None else self.basis.reduced,
            cutoff or self.cutoff,
            np.ascontiguousarray(amplitudes),
            {
                wire: frame.take_columns(parents)
                for wire, frame in self.frames.items()
                if wire != removed_wire
            },
            {symbol: values[parents] for symbol, values in self.outcomes.items()},
        )

    def take_columns(self, parents: Columns) -> KetEnsemble:
        """Return a copy of the columns `parents`."""
        self.reserve_capacity(self.cutoff, len(parents))
        return self.replace_columns(parents, self.amplitudes.take(parents, axis=1))

    def copy(self) -> KetEnsemble:
        """Return a copy that shares only the tracker and the basis."""
        return self.take_columns(np.arange(self.n_columns))

    def project_on_counts(self, wire: int, parents: Columns, counts: Columns) -> KetEnsemble:
        """Return the state of the other wires, given `counts` photons in `wire`."""
        cutoff = self.cutoff - int(counts.min())
        self.tracker.check_state_size(
            len(self.wires), cutoff, self.basis.reduced.sizes[cutoff] * len(parents)
        )
        projected = mode_kernels.project_on_counts(
            self.amplitudes, self.get_mode_tables(wire), parents, counts
        )
        return self.replace_columns(parents, projected, cutoff, removed_wire=wire)

    def project_on_bras(self, wire: int, parents: Columns, bras: Complexes) -> KetEnsemble:
        """Return the state of the other wires, given `bras` of shape (cutoff, new columns)."""
        n_states = self.basis.reduced.sizes[self.cutoff]
        self.tracker.check_state_size(len(self.wires), self.cutoff, n_states * len(parents))
        self.tracker.operation_count += len(self.amplitudes) * len(parents) / 4
        projected = mode_kernels.project_on_bras(
            self.amplitudes, self.get_mode_tables(wire), parents, bras
        )
        return self.replace_columns(parents, projected, removed_wire=wire)

    def apply_jumps(
        self, wire: int, parents: Columns, photon_changes: Columns, factors: Floats
    ) -> KetEnsemble:
        """Return the state after Σₙ factors[n, j] |n + photon_changes[j]⟩⟨n| on `wire`."""
        cutoff = self.cutoff + int(photon_changes.max())
        self.reserve_capacity(cutoff, len(parents))
        out = np.zeros((self.basis.sizes[cutoff], len(parents)), dtype=complex)
        mode_kernels.apply_jump_operators(
            self.amplitudes,
            self.get_mode_tables(wire),
            parents,
            photon_changes,
            factors,
            cutoff,
            out,
        )
        return self.replace_columns(parents, out, cutoff)

    def join_modes(
        self, new_modes: KetEnsemble, parents: Columns, new_columns: Columns, n_upcoming: int = 0
    ) -> KetEnsemble:
        """Return the tensor product of columns `new_columns` of `new_modes` with `parents`."""
        wires, tracker = new_modes.wires + self.wires, self.tracker
        cutoff = tracker.truncate_tail(
            np.convolve(self.compute_total_probabilities(), new_modes.compute_total_probabilities())
        )
        # Include the wires that are allocated next, to fail before the state becomes large.
        tracker.check_state_size(
            len(wires) + n_upcoming, cutoff, count_states(len(wires) + n_upcoming, cutoff)
        )
        tracker.check_state_size(
            len(wires), cutoff, count_states(len(wires), cutoff) * len(parents)
        )
        tracker.max_cutoff = max(tracker.max_cutoff, cutoff)
        states, kets = get_basis(len(wires), cutoff), new_modes.amplitudes.take(new_columns, axis=1)
        out = np.zeros((len(states), len(parents)), dtype=complex)
        if len(new_modes.wires) == 1:
            mode_kernels.fill_tensor_product(
                self.amplitudes, states.reduced.sizes, parents, kets, out
            )
        else:
            new = new_modes.basis.get_indices(states.photons[: len(new_modes.wires)])
            old = self.basis.get_indices(states.photons[len(new_modes.wires) :])
            is_inside = (new < len(kets)) & (old < len(self.amplitudes))
            out[is_inside] = kets[new[is_inside]] * self.amplitudes[np.ix_(old[is_inside], parents)]
        joined = self.replace_columns(parents, out, cutoff)
        joined.wires, joined.basis = wires, states
        joined.frames |= {
            wire: frame.take_columns(new_columns) for wire, frame in new_modes.frames.items()
        }
        return joined


def _stack_parameters(value: RealValues, phase: RealValues) -> Floats:
    """Return the parameters as an array of shape (2, columns or 1)."""
    if isinstance(value, np.ndarray) or isinstance(phase, np.ndarray):
        return np.array(np.broadcast_arrays(value, phase), dtype=float)
    return np.array([[value], [phase]], dtype=float)
