"""The map from free parameters to gate parameters, and its chain rule.

Expressions with the same structure, such as tanh(a), tanh(b), ..., are evaluated together.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.circuit import Expression, Free, Gate
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.parameters import (
    Formula,
    Parameter,
    Sum,
    compute_derivatives,
    evaluate_parameter,
)
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Floats

Indices = NDArray[np.int_]
_UNUSED = Number("unused")


class Slot(NamedTuple):
    """A real gate parameter that an evaluator requires, with its valid range in `argument`."""

    gate: str
    argument: Number
    param: Parameter


def create_slots(gates: Sequence[Gate]) -> Iterator[Slot]:
    """Yield two slots per gate, padded with the constant 0."""
    for name, _, params, _ in gates:
        arguments = INSTRUCTIONS[name].arguments
        for i in range(2):
            if i < len(arguments) and isinstance(argument := arguments[i], Number):
                yield Slot(name, argument, params[i])
            elif i < len(params) and isinstance(params[i], Expression):
                raise UnsupportedCircuitError(
                    f"the {arguments[i].name} of {name} must not contain free parameters"
                )
            else:
                yield Slot(name, _UNUSED, 0.0)


class _ExpressionGroup(NamedTuple):
    """The slots at `indices`, as one `template` whose symbols take the parameter rows `leaves`."""

    indices: Indices
    template: Parameter
    leaves: dict[Free, Indices]

    def gather_symbol_values(self, values: Floats) -> dict[Free, Floats]:
        """Return the array (slots, settings) of each symbol of `template`."""
        return {symbol: values.take(rows, axis=0) for symbol, rows in self.leaves.items()}


class ParameterMap:
    """The map from free parameters (names, settings) to slot values (slots, settings)."""

    def __init__(self, slots: Sequence[Slot], names: Sequence[str]) -> None:
        self._slots, self._names = slots, names
        self._low, self._high = np.reshape(
            [(slot.argument.low, slot.argument.high) for slot in slots], (-1, 2)
        ).T[..., None]
        self._constants = np.zeros((len(slots), 1))
        indices_by_structure = defaultdict(list)
        for index, slot in enumerate(slots):
            if isinstance(slot.param, Expression):
                indices_by_structure[_get_structure(slot.param)].append(index)
            else:
                self._constants[index] = slot.param
        self._groups = []
        self._varying_slots: dict[tuple[int, ...], NDArray[np.bool_]] = {}
        rows = {name: row for row, name in enumerate(names)}
        for indices in indices_by_structure.values():
            leaves: dict[Free, Indices] = {}
            template = _stack_expressions([slots[index].param for index in indices], rows, leaves)
            self._groups.append(_ExpressionGroup(np.array(indices), template, leaves))

    def __len__(self) -> int:
        return len(self._slots)

    def find_varying_slots(self, batched_rows: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return whether each slot depends on a free parameter in `batched_rows`."""
        if (is_varying := self._varying_slots.get(batched_rows)) is None:
            is_varying = np.zeros(len(self._slots), bool)
            for group in self._groups:
                for rows in group.leaves.values():
                    is_varying[group.indices] |= np.isin(rows, batched_rows)
            self._varying_slots = {batched_rows: is_varying}
        return is_varying

    def compute_slot_values(self, values: Floats) -> Floats:
        """Return the validated value of each slot."""
        slot_values = self._constants.repeat(values.shape[1], axis=1)
        for group in self._groups:
            value = evaluate_parameter(group.template, group.gather_symbol_values(values))
            if value.dtype != float:
                value = [
                    self._validate_slot(*items) for items in zip(group.indices, value, strict=True)
                ]
            slot_values[group.indices] = value
        if not (in_range := (self._low <= slot_values) & (slot_values <= self._high)).all():
            index = in_range.all(axis=1).argmin()
            self._validate_slot(index, slot_values[index])
        return slot_values

    def apply_chain_rule(self, values: Floats, slot_gradient: Floats) -> Floats:
        """Return the gradient with respect to the free parameters, given that of the slots."""
        gradient = np.zeros(values.shape)
        with np.errstate(invalid="ignore"):
            for group in self._groups:
                symbol_values = group.gather_symbol_values(values)
                derivatives = compute_derivatives(group.template, symbol_values)
                for symbol, rows in group.leaves.items():
                    derivative = np.asarray(derivatives.get(symbol, 0.0)).real
                    # Flat indices take the fast path of `add.at`.
                    indices = rows[:, None] * values.shape[1] + np.arange(values.shape[1])
                    terms = derivative * slot_gradient[group.indices]
                    np.add.at(gradient.ravel(), indices.ravel(), terms.ravel())
        if not (finite := np.isfinite(gradient)).all():
            row, setting = np.argwhere(~finite)[0]
            name, value = self._names[row], values[row, setting]
            raise ValueError(f"the circuit is not differentiable in {name} at {name} = {value:g}")
        return gradient

    def _validate_slot(self, index: int | np.integer, row: ArrayLike) -> Floats:
        """Return `row` as real numbers, or raise the error of the slot's argument."""
        gate, argument, _ = self._slots[int(index)]
        return np.atleast_1d(argument.validate_values(gate, np.squeeze(row)))


def _get_structure(param: object) -> Hashable:
    """Return a key that identifies an expression up to its names and constants."""
    if isinstance(param, Sum):
        return tuple(_get_structure(term) for term, _ in param.terms)
    if isinstance(param, Formula):
        return param.template, *map(_get_structure, param.args)
    return isinstance(param, Free)


def _stack_expressions(
    params: Sequence[Any], rows: dict[str, int], leaves: dict[Free, Indices]
) -> Any:
    """Merge expressions of one structure, with column constants and the symbols in `leaves`."""
    first = params[0]
    if isinstance(first, Free):
        leaves[leaf := Free(str(len(leaves)))] = np.array([rows[param.name] for param in params])
        return leaf
    if isinstance(first, Formula):
        args = zip(*(param.args for param in params), strict=True)
        return Formula(
            first.template, tuple(_stack_expressions(items, rows, leaves) for items in args)
        )
    if isinstance(first, Sum):
        terms: Any = tuple(
            tuple(_stack_expressions(part, rows, leaves) for part in zip(*items, strict=True))
            for items in zip(*(param.terms for param in params), strict=True)
        )
        return Sum(_stack_expressions([param.constant for param in params], rows, leaves), terms)
    return np.array(params)[:, None]
