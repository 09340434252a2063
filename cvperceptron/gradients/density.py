"""Channels on a density matrix ρ, and their adjoints on an observable O."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Expression, Gate
from cvperceptron.circuit.table import LOSSES, THERMAL_LOSSES
from cvperceptron.gradients.adjoint import DifferentiableGateLoop, LadderTables
from cvperceptron.numerics.fock import loss
from cvperceptron.numerics.fock.basis import FockBasis
from cvperceptron.support.types import Complexes, Floats

_AMPLITUDES_PER_CHUNK = 2**16


class ChannelSequence:
    """Gates and losses on a density matrix, with parameters of shape (gates, 2, 1)."""

    def __init__(self, basis: FockBasis, ladders: LadderTables, gates: Sequence[Gate]) -> None:
        self._stages: list[tuple[slice, LossStage | UnitaryStage]] = []
        # Each loss is one stage, and each run of unitary gates is another.
        for _, group in groupby(range(len(gates)), lambda i: (i + 1) * (gates[i].name in LOSSES)):
            first, *others = group
            indices, gate = slice(first, first + 1 + len(others)), gates[first]
            is_free = any(isinstance(param, Expression) for param in gate.params)
            stage = (
                LossStage(basis, gate.modes[0], gate.name in THERMAL_LOSSES, is_free)
                if gate.name in LOSSES
                else UnitaryStage(DifferentiableGateLoop(basis, ladders, gates[indices]))
            )
            self._stages.append((indices, stage))

    def __len__(self) -> int:
        return len(self._stages)

    def apply_channels(self, rho: Complexes, params: Floats, *, record: bool) -> list[Complexes]:
        """Return the final density matrix, preceded by the input of each stage if `record`."""
        history = [rho]
        for indices, stage in self._stages:
            rho = history[-1] if record else history.pop()
            history.append(stage.apply_channel(rho, params[indices]))
        return history

    def apply_adjoints(self, observable: Complexes, params: Floats) -> Complexes:
        """Return the observable whose mean before the channels is that of `observable` after."""
        for indices, stage in reversed(self._stages):
            observable = stage.apply_adjoint(observable, params[indices])
        return observable

    def backpropagate(
        self, history: list[Complexes], observable: Complexes, params: Floats
    ) -> tuple[Complexes, Floats]:
        """Consume `history`, and return `apply_adjoints` and the derivatives (gates, 2)."""
        gradient = np.empty(params.shape[:2])
        for indices, stage in reversed(self._stages):
            output = history.pop()
            observable, gradient[indices] = stage.backpropagate(
                history[-1], output, observable, params[indices]
            )
        return observable, gradient


class UnitaryStage(NamedTuple):
    """A gate sequence U, applied as UρU† = U(Uρ)†.

    The derivative 2 Re ⟨O, dU (Uρ)†⟩ is that of the kets (Uρ)† with the adjoint O.
    """

    loop: DifferentiableGateLoop

    def apply_channel(self, rho: Complexes, params: Floats) -> Complexes:
        """Return UρU†."""
        return self._multiply_left(self._multiply_left(rho, params).conj().T, params)

    def apply_adjoint(self, observable: Complexes, params: Floats) -> Complexes:
        """Return U†OU."""
        product = self._multiply_left(observable, params, adjoint=True)
        return self._multiply_left(product.conj().T, params, adjoint=True)

    def backpropagate(
        self, rho_in: Complexes, rho_out: Complexes, observable: Complexes, params: Floats
    ) -> tuple[Complexes, Floats]:
        """Return U†OU, and the derivatives of tr(O rho_out) with shape (gates, 2)."""
        all_kets, adjoints = self._multiply_left(rho_in, params).conj().T, np.empty_like(rho_in)
        gradient = np.zeros(params.shape[:2])
        for columns in _split_columns(len(rho_in)):
            kets, adjoint = all_kets[:, columns].copy(), observable[:, columns].copy()
            tape = self.loop.record_tape(kets, params)
            gradient += self.loop.backpropagate(kets, adjoint, tape, params).sum(axis=2)
            adjoints[:, columns] = adjoint
        return self._multiply_left(adjoints.conj().T, params, adjoint=True), gradient

    def _multiply_left(
        self, matrix: Complexes, params: Floats, *, adjoint: bool = False
    ) -> Complexes:
        """Return U `matrix`, or U† `matrix` if `adjoint` is true."""
        apply_loop = self.loop.apply_adjoint if adjoint else self.loop.apply_gates
        product = np.empty(matrix.shape, dtype=complex)
        for columns in _split_columns(len(matrix)):
            kets = matrix[:, columns].copy()
            apply_loop(kets, params)
            product[:, columns] = kets
        return product


def _split_columns(size: int) -> list[slice]:
    """Return cache-sized column slices of a square matrix with `size` rows."""
    step = max(_AMPLITUDES_PER_CHUNK // size, 16)
    return [slice(start, start + step) for start in range(0, size, step)]


class LossStage(NamedTuple):
    """A loss channel. Thermal loss is pure loss T/G, then an amplifier of gain G = 1 + (1 - T) n̄.

    Each is a semigroup, so its derivative is its generator applied to its output:
    -(aρa† - {n, ρ}/2) / T for the loss, and (a†ρa - {n + 1, ρ}/2) / G for the amplifier.
    """

    basis: FockBasis
    wire: int
    is_thermal: bool
    is_free: bool
    """Whether a parameter is an expression, so that the derivatives are required."""

    def apply_channel(self, rho: Complexes, params: Floats) -> Complexes:
        """Return the output state, for `params` = (T, n̄)."""
        loss_factors, gain_factors = self._compute_kraus_factors(params)
        rho = self._apply_kraus(rho, loss_factors, adjoint=False)
        return rho if gain_factors is None else self._apply_kraus(rho, gain_factors, adjoint=True)

    def apply_adjoint(self, observable: Complexes, params: Floats) -> Complexes:
        """Return the adjoint channel of O."""
        loss_factors, gain_factors = self._compute_kraus_factors(params)
        if gain_factors is not None:
            observable = self._apply_kraus(observable, gain_factors, adjoint=False)
        return self._apply_kraus(observable, loss_factors, adjoint=True)

    def backpropagate(
        self, rho_in: Complexes, rho_out: Complexes, observable: Complexes, params: Floats
    ) -> tuple[Complexes, Floats]:
        """Return the adjoint channel of O, and the derivatives of tr(O rho_out), shape (1, 2)."""
        if not self.is_free:
            return self.apply_adjoint(observable, params), np.zeros((1, 2))
        transmission, photons = params.ravel()
        loss_factors, gain_factors = self._compute_kraus_factors(params)
        gain_rate = 0.0
        if gain_factors is not None:
            gain_rate = self._compute_rate(observable, rho_out, is_gain=True)
            observable = self._apply_kraus(observable, gain_factors, adjoint=False)
            rho_out = self._apply_kraus(rho_in, loss_factors, adjoint=False)
        loss_rate = self._compute_rate(observable, rho_out, is_gain=False)
        gain_derivative = (gain_rate + loss_rate) / (1 + (1 - transmission) * photons)
        # Expectation rejects a free transmission of 0, and the derivative of a fixed one is unused.
        gradient = (
            -loss_rate / (transmission or 1) - photons * gain_derivative,
            (1 - transmission) * gain_derivative,
        )
        return self._apply_kraus(observable, loss_factors, adjoint=True), np.array([gradient])

    def _compute_kraus_factors(self, params: Floats) -> tuple[Floats, Floats | None]:
        """Return the amplitudes [k, n] from n + k photons to n and, if thermal, from n to n + k."""
        transmission, photons = params.ravel().tolist()
        return _get_kraus_factors(self.basis.cutoff, transmission, photons, self.is_thermal)

    def _apply_kraus(self, matrix: Complexes, factors: Floats, *, adjoint: bool) -> Complexes:
        """Return Σₖ Eₖ X Eₖ† on this wire, or Σₖ Eₖ† X Eₖ if `adjoint` is true."""
        return loss.apply_kraus_operators(matrix, factors, self.basis, self.wire, adjoint=adjoint)

    def _compute_rate(self, observable: Complexes, rho: Complexes, *, is_gain: bool) -> float:
        """Return tr O L(ρ), for the Lindblad generator L of gain or of loss."""
        factors = np.sqrt(np.outer([0, 1], np.arange(self.basis.cutoff) + 1.0))
        jump_term = np.vdot(observable, self._apply_kraus(rho, factors, adjoint=is_gain)).real
        photons = self.basis.photons[self.wire] + is_gain
        return jump_term - np.vecdot(observable, rho).real @ photons


@lru_cache(maxsize=16)
def _get_kraus_factors(
    cutoff: int, transmission: float, photons: float, is_thermal: bool
) -> tuple[Floats, Floats | None]:
    """Return the result of `LossStage._compute_kraus_factors`, which most calls repeat."""
    n = np.arange(cutoff)
    k, gain = n[:, None], 1 + (1 - transmission) * photons
    loss_factors = np.sqrt(loss.compute_loss_probabilities(k, n + k, transmission / gain))
    if not is_thermal:
        return loss_factors, None
    return loss_factors, np.sqrt(loss.compute_gain_probabilities(k, n, gain))
