"""Propagation of quadratures backwards through Gaussian gates, in the Heisenberg picture.

An output quadrature of a Gaussian circuit is a linear combination of the input quadratures. One
pass finds its coefficients, without a covariance matrix and its cancellation errors. Slot 2w is
the q of wire w, and slot 2w + 1 its p.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends import rounding
from cvperceptron.backends.distributions import check_finite
from cvperceptron.backends.rounding import GateFields
from cvperceptron.backends.task import ParameterValues, SimulationTask
from cvperceptron.circuit import Expression, Free, Gate, table
from cvperceptron.circuit.actions import QuadraturePropagator
from cvperceptron.circuit.gates import iterate_reversed
from cvperceptron.circuit.parameters import Value, find_outcome_modes
from cvperceptron.circuit.table import ACTIONS, INSTRUCTIONS, LOSSES, SHIFTS
from cvperceptron.numerics.triangular import triangularize_factor
from cvperceptron.states import State
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

_SHIFTED_QUADRATURES = {name: INSTRUCTIONS[name].quadrature or 0 for name in SHIFTS}


class BackwardPropagator:
    """A `QuadraturePropagator` that holds each slot's coefficient in the output quadratures.

    A coefficient is None where it is zero. For speed it is a float for one output, a complex
    number for two (all factors are real), and an array for more; the arithmetic is the same. After
    a gate that differs between parameter rows, coefficients have a first axis of rows.
    """

    def __init__(self, mode_count: int, slots: Sequence[int]) -> None:
        self.coefficients: list[Any] = [None] * (2 * mode_count)
        self._output_count = len(slots)
        units = (1.0,) if len(slots) == 1 else (1 + 0j, 1j)
        for slot, unit in zip(
            slots, units if 0 < len(slots) < 3 else np.eye(len(slots)), strict=True
        ):
            self.coefficients[slot] = unit
        self.offset: Value = 0.0
        self.noise_coefficients: list[Value] = []
        self.has_sums = False
        """Whether two coefficients were ever added. If not, no cancellation has occurred."""

    def unpack_outputs(self, coefficients: ArrayLike) -> Floats:
        """Return one coefficient, or a stack of them, with two outputs as a last axis."""
        if self._output_count != 2:
            return np.asarray(coefficients)
        packed = np.asarray(coefficients, complex)
        return np.ascontiguousarray(packed[..., None] if packed.ndim < 2 else packed).view(float)

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        """Apply the adjoint of z_i -> factor z_i + normal noise of standard deviation `noise`."""
        if (coefficient := self.coefficients[i]) is not None:
            self.coefficients[i] = factor * coefficient
            if noise is not None:
                self.noise_coefficients.append(noise * coefficient)

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        """Apply the adjoint of z_i -> z_i + factor z_j."""
        z = self.coefficients
        if z[i] is None:
            return
        if z[j] is None:
            z[j] = factor * z[i]
        else:
            z[j], self.has_sums = z[j] + factor * z[i], True

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        """Apply the adjoint of the matrix [[a, b], [c, d]] on slots `i` and `j`."""
        z = self.coefficients
        x, y = z[i], z[j]
        if x is None:
            if y is not None:
                z[i], z[j] = c * y, d * y
        elif y is None:
            z[i], z[j] = a * x, b * x
        else:
            z[i], z[j], self.has_sums = a * x + c * y, b * x + d * y, True

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        """Apply the adjoint of `matrix` on `slots`."""
        nonzero = [k for k, slot in enumerate(slots) if self.coefficients[slot] is not None]
        if not nonzero:
            return
        stacked = _stack_coefficients([self.coefficients[slots[k]] for k in nonzero])
        if matrix.ndim == 2:
            product = matrix[nonzero].T @ stacked.reshape(len(nonzero), -1)
            product = product.reshape(-1, *stacked.shape[1:])
        else:
            product = np.sum([matrix[k] * c for k, c in zip(nonzero, stacked, strict=True)], axis=0)
        for slot, coefficient in zip(slots, product, strict=True):
            self.coefficients[slot] = coefficient
        self.has_sums = True

    def shift_slot(self, i: int, amount: Value) -> None:
        """Add the contribution of z_i -> z_i + amount to the outputs' `offset`."""
        if self.coefficients[i] is not None:
            self.offset = self.offset + amount * self.coefficients[i]


class HeisenbergPropagation:
    """The quadratures in `slots` at the detectors of a deferred task, as sums of input terms."""

    means: Floats
    """The contribution of the displacements, with shape (rows, slots)."""
    noise_matrix: Floats
    """The coefficient of each independent normal, with shape (normals, slots), or (rows, normals,
    slots) if it differs between parameter rows."""
    states: list[tuple[State, Complexes]]
    """Each non-Gaussian input, with the coefficient a + ib of its term a q + b p."""
    shifts: list[tuple[Gate, Floats]]
    """Each displacement that depends on outcomes, in time order, and its coefficient per slot."""

    def __init__(
        self, task: SimulationTask, slots: Sequence[int], *, perturb: bool = False
    ) -> None:
        self._task, self._slot_count = task, len(slots)
        self._check_memory(1)
        self._propagator = propagator = BackwardPropagator(task.circuit.n_modes, slots)
        with np.errstate(over="ignore", invalid="ignore"):
            self._propagate_gates(
                rounding.PerturbedPropagator(propagator) if perturb else propagator
            )
            self.noise_matrix = self._build_noise_matrix()
            self._apply_displacements()
        check_finite(self.means, self.noise_matrix)
        if perturb:
            return
        if propagator.has_sums and rounding.is_ill_conditioned(
            self._iterate_gates(), task.circuit.n_modes
        ):
            self._check_rounding(HeisenbergPropagation(task, slots, perturb=True))

    @cached_property
    def factor(self) -> Floats:
        """The square upper triangular R for which RᵀR is the covariance of all Gaussian noise."""
        factor = triangularize_factor(self.noise_matrix)
        check_finite(factor)
        return factor

    @property
    def symbolic_shifts(self) -> Iterator[tuple[Gate, Floats]]:
        """Each displacement by an expression, in time order, and its coefficient per slot."""
        fields = map(reversed, self._symbolic_shifts)
        for name, modes, params, coefficient in zip(*fields, strict=True):
            yield Gate(name, modes, params), self._propagator.unpack_outputs(coefficient)

    def _check_memory(self, row_count: int) -> None:
        circuit = self._task.circuit
        loss_count = sum(circuit.instruction_counts[name] for name in LOSSES)
        byte_count = 64 * (circuit.n_modes + loss_count) * self._slot_count * row_count
        remedy = "measure fewer modes, or pass shorter arrays in args"
        machine.check_memory("the joint distribution", byte_count, remedy)

    @cached_property
    def _parameter_values(self) -> ParameterValues:
        self._check_memory(len(self._task.values))
        return self._task.get_parameter_values()

    def _iterate_gates(self) -> Iterator[GateFields]:
        """Yield the gates before the detectors, last first, with expressions only in shifts."""
        circuit = self._task.circuit
        for gate in islice(iterate_reversed(circuit.gates), len(circuit.measurements), None):
            for param in gate[2]:
                if isinstance(param, Expression) and gate[0] not in SHIFTS:
                    params = table.evaluate_gate_parameters(Gate(*gate), self._parameter_values)
                    gate = (*gate[:2], params, gate[3])
                    break
            yield gate

    def _propagate_gates(self, propagator: QuadraturePropagator) -> None:
        """Apply all gates in reverse, and collect the symbolic shifts and non-Gaussian inputs."""
        z, unpack = self._propagator.coefficients, self._propagator.unpack_outputs
        # One list per field spares the garbage collector a tuple for each of a million gates.
        self.states, self._symbolic_shifts = [], tuple(list[Any]() for _ in range(4))
        names, mode_lists, amounts, coefficients = self._symbolic_shifts
        for name, modes, params, _ in self._iterate_gates():
            if name in SHIFTS and isinstance(params[0], Expression):
                if (coefficient := z[2 * modes[0] + _SHIFTED_QUADRATURES[name]]) is not None:
                    names.append(name)
                    mode_lists.append(modes)
                    amounts.append(params)
                    coefficients.append(coefficient)
            elif action := ACTIONS.get(name):
                action(propagator, modes, *params)
            else:  # The preparation of a `State`.
                q = 2 * modes[0]
                a, b = (0.0 if c is None else c for c in z[q : q + 2])
                gain = unpack(a) + 1j * unpack(b) if self._slot_count == 2 else a + 1j * b
                self.states.append((params[0], cast(Complexes, gain)))
                z[q] = z[q + 1] = None

    def _build_noise_matrix(self) -> Floats:
        """Return the coefficient of each independent normal, of shape (..., normals, slots)."""
        propagator, size = self._propagator, self._slot_count
        vacuum = [c for c in propagator.coefficients if c is not None]
        padding = [np.zeros(size) if size > 2 else 0.0] * (size - len(vacuum))
        stacked = _stack_coefficients([*vacuum, *propagator.noise_coefficients, *padding])
        matrix = propagator.unpack_outputs(stacked)
        matrix[: len(vacuum)] *= math.sqrt(0.5)
        return matrix.swapaxes(0, 1) if matrix.ndim == 3 else matrix.reshape(-1, size)

    def _apply_displacements(self) -> None:
        """Set `means` and `shifts`."""
        task, (*_, amounts, coefficients) = self._task, self._symbolic_shifts
        size, unpack = self._slot_count, self._propagator.unpack_outputs
        self.means = np.zeros((len(task.values), size)) + unpack(self._propagator.offset)
        self.shifts = []
        names = tuple([type(amount) is Free and amount.name for (amount,) in reversed(amounts)])
        is_pattern = names and names == task.circuit.parameters
        if is_pattern and (gains := unpack(_stack_coefficients(coefficients))).ndim < 3:
            # Each parameter displaces exactly once, so one matrix product applies all of them.
            self.means += task.values @ np.ascontiguousarray(gains[::-1]).reshape(-1, size)
            return
        values = task.get_parameter_values() if amounts else {}
        for gate, coefficient in self.symbolic_shifts:
            if find_outcome_modes(*gate.params):
                self.shifts.append((gate, np.atleast_1d(coefficient)))
            else:
                self.means += table.evaluate_gate_parameters(gate, values)[0] * coefficient

    def _check_rounding(self, perturbed: HeisenbergPropagation) -> None:
        """Raise `ValueError` if the `perturbed` propagation differs from this one."""
        max_gain = max((np.abs(gain).max() for _, gain in self.states), default=0)
        scale = np.maximum(np.abs(self.noise_matrix).max(axis=-2), max_gain)
        rounding.check_rounding_error(
            np.abs(perturbed.noise_matrix - self.noise_matrix).max(axis=-2), scale
        )
        rounding.check_rounding_error(
            np.abs(perturbed.means - self.means), scale + np.abs(self.means)
        )
        for (_, gain), (_, perturbed_gain) in zip(self.states, perturbed.states, strict=True):
            rounding.check_rounding_error(np.abs(gain - perturbed_gain), scale)


def _stack_coefficients(coefficients: Sequence[Value]) -> Floats:
    """Stack coefficients along a new first axis; only some may differ between parameter rows."""
    try:
        return np.array(coefficients)
    except ValueError:
        return np.array(np.broadcast_arrays(*coefficients))
