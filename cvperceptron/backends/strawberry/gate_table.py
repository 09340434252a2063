"""The gates that are passed to Strawberry Fields by name, with workarounds for its faults."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Gate
from cvperceptron.circuit.table import LOSSES
from cvperceptron.support.types import Complexes

KET = "Ket"


class GateSpec(NamedTuple):
    """How SF's backends must be given one kind of gate."""

    is_primitive: bool = False
    """Whether SF applies it directly, although it has a decomposition."""
    rewrite: Callable[[Gate], Gate] = lambda gate: gate
    fit_to_cutoff: Callable[[Gate, int], list[Gate]] = lambda gate, _: [gate]
    """Returns the gates that replace it on the Fock backend at a given cutoff."""
    is_unitary_when_truncated: bool = False
    """If so, it loses no norm, and its truncation error shows only as a change between cutoffs."""


def resize_tensor(tensor: Complexes, cutoff: int) -> Complexes:
    """Return `tensor` with each axis truncated or padded to the length `cutoff`."""
    tensor = tensor[(slice(cutoff),) * tensor.ndim]
    return np.pad(tensor, [(0, cutoff - size) for size in tensor.shape])


def _sort_beam_splitter_modes(gate: Gate) -> Gate:
    """Put the modes in ascending order; SF's Fock backend is wrong when the second is mode 0."""
    if gate.modes[0] < gate.modes[1]:
        return gate
    return Gate(gate.name, gate.modes[::-1], (-gate.params[0], -gate.params[1]))


def _resize_prepared_state(gate: Gate, cutoff: int) -> list[Gate]:
    matrix = gate.params[0].kets.T @ gate.params[0].kets.conj()
    return [Gate("DensityMatrix", gate.modes, (resize_tensor(matrix, cutoff),))]


def _resize_ket(gate: Gate, cutoff: int) -> list[Gate]:
    return [gate._replace(params=(resize_tensor(gate.params[0], cutoff),))]


def _split_displacement(gate: Gate, cutoff: int) -> list[Gate]:
    """Split a displacement into steps, because SF's recurrence is unstable for large ones."""
    r, phi = gate.params
    step_count = min(math.ceil(abs(r)), 100)
    return [gate._replace(params=(r / step_count, phi)) for _ in range(step_count)]


_GATES = {
    **dict.fromkeys(["Sgate", "Rgate", *LOSSES], GateSpec(is_primitive=True)),
    "BSgate": GateSpec(is_primitive=True, rewrite=_sort_beam_splitter_modes),
    "Dgate": GateSpec(is_primitive=True, fit_to_cutoff=_split_displacement),
    KET: GateSpec(is_primitive=True, fit_to_cutoff=_resize_ket),
    "Prepare": GateSpec(fit_to_cutoff=_resize_prepared_state),
    "Vgate": GateSpec(is_unitary_when_truncated=True),
}
PRIMITIVE_GATES = frozenset(name for name, spec in _GATES.items() if spec.is_primitive)


def get_gate_spec(name: str) -> GateSpec:
    """Return the entry of a gate; one that is not listed needs no special treatment."""
    return _GATES.get(name, GateSpec())
