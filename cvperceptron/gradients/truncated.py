"""Values and derivatives of a problem in the Fock basis at a fixed cutoff."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import Gate
from cvperceptron.gradients import adjoint
from cvperceptron.gradients.density import ChannelSequence
from cvperceptron.gradients.observables import HeraldRate, Observable
from cvperceptron.gradients.operators import SparseOperator
from cvperceptron.gradients.preparations import STENCIL, InitialState
from cvperceptron.numerics.fock.basis import get_basis
from cvperceptron.support.types import Complexes, Floats


class FockProgram(NamedTuple):
    """A problem in execution order. It has two slots per gate, then those of `initial_state`."""

    n_wires: int
    initial_state: InitialState
    gates: list[Gate]
    n_inputs: int
    """The number of leading gates that displace the vacuum."""
    n_pure: int
    """The number of leading gates that act on kets. The others act on a density matrix."""
    observables: list[Observable]
    heralds: list[Gate]
    efficiencies: dict[int, float]
    """The transmission between the last gate of a wire and its observable or herald."""

    @property
    def has_loss(self) -> bool:
        """Whether the state becomes a density matrix."""
        return self.n_pure < len(self.gates)

    def count_columns(self, setting_count: int, varying_slots: NDArray[np.bool_]) -> int:
        """Return how many of the settings may run as the columns of one amplitude array.

        With loss, that requires the same channels in all settings. Each operator then passes
        through them once, in place of one density matrix per setting.
        """
        if self.initial_state.n_columns > 1 or self.initial_state.slots:
            return 1
        if self.has_loss and (
            varying_slots[2 * self.n_pure :].any()
            or setting_count <= len(self.observables) + bool(self.heralds) + 1
        ):
            return 1
        return setting_count


class TruncatedResult(NamedTuple):
    """The results for a chunk of settings."""

    values: Floats
    norms: Floats
    """The squared norm of each truncated state."""
    herald_probabilities: Floats
    """The probability, or probability density, of the heralds; 1 if there are none."""
    gradient: Floats | None = None


class TruncatedCircuit:
    """The index tables and operators of a program at one cutoff."""

    def __init__(self, program: FockProgram, cutoff: int) -> None:
        self._program, self.basis = program, get_basis(program.n_wires, cutoff)
        basis, gates = self.basis, program.gates
        self._ladders = ladders = adjoint.LadderTables.from_basis(basis)
        self._input_wires = np.array([g.modes[0] for g in gates[: program.n_inputs]], np.int64)
        pure_gates = gates[program.n_inputs : program.n_pure]
        self.unitary = adjoint.DifferentiableGateLoop(basis, ladders, pure_gates)
        self.channels = ChannelSequence(basis, ladders, gates[program.n_pure :])
        self._operators = [
            SparseOperator(basis, observable, program.heralds, program.efficiencies)
            for observable in [*program.observables, *[HeraldRate()] * bool(program.heralds)]
        ]
        self._is_rate = np.array([isinstance(o, HeraldRate) for o in program.observables])
        state = program.initial_state
        self._fixed_kets = None if state.slots else state.build_kets(np.empty(0), basis)

    def evaluate_settings(self, slot_values: Floats, weights: Floats | None) -> TruncatedResult:
        """Evaluate at `slot_values` (slots, settings), within `FockProgram.count_columns`."""
        program, n_gate_slots = self._program, 2 * len(self._program.gates)
        params = np.ascontiguousarray(slot_values[:n_gate_slots])
        params, state_values = (
            params.reshape(-1, 2, slot_values.shape[1]),
            slot_values[n_gate_slots:],
        )
        inputs, pure = slice(program.n_inputs), slice(program.n_inputs, program.n_pure)
        kets = self._prepare_kets(state_values, params[inputs])
        if weights is None:
            self.unitary.apply_gates(kets, params[pure])
        else:
            tape = self.unitary.record_tape(kets, params[pure])
        gradient = np.zeros((0 if weights is None else len(slot_values), slot_values.shape[1]))
        gate_gradient = gradient[:n_gate_slots].reshape(-1, *params.shape[1:])
        channel_params = np.ascontiguousarray(params[program.n_pure :, :, :1])
        channel_gradient = gate_gradient[program.n_pure :, :, 0]
        if program.has_loss and slot_values.shape[1] == 1:
            measure_state = self._measure_density_matrix
        else:
            measure_state = self._measure_kets
        result, bras = measure_state(kets, channel_params, weights, channel_gradient)
        if bras is None:
            return result
        gate_gradient[pure] = self._sum_mixture(
            self.unitary.backpropagate(kets, bras, tape, params[pure])
        )
        gate_gradient[inputs] = self._sum_mixture(
            adjoint.differentiate_vacuum_displacements(
                kets, bras, self._input_wires, params[inputs], self._ladders
            )
        )
        for index in range(len(state_values)):
            unit = np.eye(len(state_values))[:, index, None]
            terms = (
                weight * self._prepare_kets(state_values + step * unit, params[inputs])
                for step, weight in STENCIL
            )
            gradient[n_gate_slots + index] = 2 * sum(np.vdot(bras, term).real for term in terms)
        return result._replace(gradient=gradient)

    def _prepare_kets(self, state_values: Floats, input_params: Floats) -> Complexes:
        """Return the initial kets after the displacements of the vacuum."""
        initial = self._fixed_kets
        if initial is None:
            initial = self._program.initial_state.build_kets(state_values, self.basis)
        kets = initial.repeat(input_params.shape[2], axis=1)
        adjoint.displace_vacuum_wires(kets, self._input_wires, input_params, *self._ladders[:2])
        return kets

    def _measure_density_matrix(
        self, kets: Complexes, params: Floats, weights: Floats | None, channel_gradient: Floats
    ) -> tuple[TruncatedResult, Complexes | None]:
        """Run `_measure_kets` for one setting, whose density matrix passes the channels."""
        rho = kets @ kets.conj().T
        history = self.channels.apply_channels(rho, params, record=weights is not None)
        means = np.array([[operator(history[-1]).trace().real for operator in self._operators]])
        result = self._normalize_means(means, history[-1].trace().real[None])
        if weights is None:
            return result, None
        identity, observable = np.eye(len(kets), dtype=complex), np.zeros_like(rho)
        weights = self._compute_operator_weights(weights, result)
        for operator, weight in zip(self._operators, weights[0], strict=True):
            observable += weight * operator(identity)
        observable, channel_gradient[:] = self.channels.backpropagate(history, observable, params)
        return result, observable @ kets

    def _measure_kets(
        self, kets: Complexes, params: Floats, weights: Floats | None, channel_gradient: Floats
    ) -> tuple[TruncatedResult, Complexes | None]:
        """Evaluate the operators after the channels, which have the same `params` in all settings.

        With `weights`, add the channels' derivatives over all settings to `channel_gradient`.

        Returns:
            The result without a gradient and, with `weights`, the adjoints of `kets`.
        """
        if has_loss := self._program.has_loss:
            identity = np.eye(len(kets), dtype=complex)
            products = [
                self.channels.apply_adjoints(operator(identity), params) @ kets
                for operator in self._operators
            ]
            norms = self._compute_overlaps(
                kets, self.channels.apply_adjoints(identity, params) @ kets
            )
        else:
            products = [operator(kets) for operator in self._operators]
            norms = self._compute_overlaps(kets, kets)
        means = np.array([self._compute_overlaps(kets, product) for product in products]).T
        result = self._normalize_means(means, norms)
        if weights is None:
            return result, None
        bras, weights = np.zeros_like(kets), self._compute_operator_weights(weights, result)
        for operator, product, weight in zip(self._operators, products, weights.T, strict=True):
            bras += weight.astype(complex) * product
            if has_loss and weight.any():  # Channels are linear, so the settings share one matrix.
                rho = (weight * kets) @ kets.conj().T
                history = self.channels.apply_channels(rho, params, record=True)
                observable = operator(identity)
                channel_gradient += self.channels.backpropagate(history, observable, params)[1]
        return result, bras

    def _normalize_means(self, means: Floats, norms: Floats) -> TruncatedResult:
        """Condition the operators' `means` (settings, operators) on the heralds."""
        if not self._program.heralds:
            return TruncatedResult(means, norms, np.ones(len(means)))
        probabilities = np.maximum(means[:, -1], 1e-100)
        denominators = np.where(self._is_rate, 1, probabilities[:, None])
        return TruncatedResult(means[:, :-1] / denominators, norms, probabilities)

    def _compute_operator_weights(self, weights: Floats, result: TruncatedResult) -> Floats:
        """Return the derivatives of sum(weights * values) by the means of the operators."""
        if not self._program.heralds:
            return weights
        # Each conditional value is a ratio, whose denominator is the last operator's mean.
        scaled = np.where(self._is_rate, 0, weights / result.herald_probabilities[:, None])
        numerator_weights = np.where(self._is_rate, weights, scaled)
        return np.column_stack([numerator_weights, -np.vecdot(scaled, result.values)])

    def _compute_overlaps(self, bras: Complexes, kets: Complexes) -> Floats:
        """Return Re ⟨bra|ket⟩ for each setting."""
        products = np.einsum("ij,ij->j", bras.view(float), kets.view(float))
        return self._sum_mixture(products[::2] + products[1::2])

    def _sum_mixture(self, values: Floats) -> Floats:
        """Sum over the last axis if its columns are the kets of one setting's mixture."""
        is_mixture = self._program.initial_state.n_columns > 1
        return values.sum(axis=-1, keepdims=True) if is_mixture else values
