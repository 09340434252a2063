"""The action of each gate in the Fock basis. No other module of this package names a gate."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Gate
from cvperceptron.circuit.parameters import Array, Parameter
from cvperceptron.numerics.fock import gate_kernels

KERNEL_KINDS = {
    "Dgate": gate_kernels.DISPLACEMENT,
    "Sgate": gate_kernels.SQUEEZING,
    "Vgate": gate_kernels.CUBIC_PHASE,
    "BSgate": gate_kernels.BEAM_SPLITTER,
    "Rgate": gate_kernels.ROTATION,
    "Kgate": gate_kernels.KERR,
    "CKgate": gate_kernels.CROSS_KERR,
}
"""The kernel of each unitary gate that is not decomposed."""


class PreparationLayout(NamedTuple):
    """The conversion between a preparation's arguments and its three real parameters."""

    get_parameters: Callable[[Gate], Sequence[Parameter]]
    build_arguments: Callable[[Gate, float, float, float], tuple[object, ...]]


def _get_gkp_parameters(gate: Gate) -> Sequence[Parameter]:
    """Return the two Bloch angles and epsilon of a GKP state."""
    state, epsilon = gate.params[:2]
    angles = state.args if isinstance(state, Array) else np.ravel(state)
    if len(angles) != 2:
        raise ValueError(f"the state of {gate.name} must have 2 angles, got {len(angles)}")
    return *angles, epsilon


PARAMETRIC_PREPARATIONS = {
    "Catstate": PreparationLayout(lambda gate: gate.params[:3], lambda _, *values: values),
    "GKP": PreparationLayout(
        _get_gkp_parameters,
        lambda gate, theta, phi, epsilon: ((theta, phi), epsilon, *gate.params[2:]),
    ),
}
"""The preparations whose kets are recomputed at each call if they have free parameters."""
