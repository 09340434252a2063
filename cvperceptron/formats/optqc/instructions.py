"""The table of the gates that OptQC supports, and of the vendor's operation for each."""

import math
from collections.abc import Callable
from typing import NamedTuple

from claveles.circuit.ops import intrinsic
from claveles.graph import ops as nodes

from cvperceptron.circuit.parameters import Parameter
from cvperceptron.formats.optqc.native import NATIVE_PHASE, NativeGateBuilder

type ParameterMap = Callable[..., tuple[Parameter, ...]]
_HALF_PI = math.pi / 2


def _keep_parameters(*params: Parameter) -> tuple[Parameter, ...]:
    return params


class OperationSpec(NamedTuple):
    """How one of our gates is lowered, and for a native gate how it is written and read."""

    add_gate: Callable[..., None]
    """The method of `NativeGateBuilder` that takes the gate's modes and parameters."""
    circuit_class: type[intrinsic.Intrinsic] | None = None
    graph_class: type[nodes.Operation] | None = None
    encode: ParameterMap = _keep_parameters
    """Maps the parameters of the native gate to those of the vendor's operation."""
    decode: ParameterMap = _keep_parameters
    """The inverse of `encode`."""
    sets_input: bool = False
    """Whether the machine's input state replaces this gate where it acts on the vacuum."""


OPERATIONS = {
    "Dgate": OperationSpec(NativeGateBuilder.add_displacement),
    "CXgate": OperationSpec(NativeGateBuilder.add_controlled_x),
    # The graph has no node for a displacement, which is an attribute of the next operation.
    "Xgate": OperationSpec(
        NativeGateBuilder.add_q_shift, intrinsic.Displacement, encode=lambda q: (q, 0.0)
    ),
    "Zgate": OperationSpec(
        NativeGateBuilder.add_p_shift, intrinsic.Displacement, encode=lambda p: (0.0, p)
    ),
    "Rgate": OperationSpec(
        NativeGateBuilder.add_rotation, intrinsic.PhaseRotation, nodes.PhaseRotation
    ),
    # Arbitrary(alpha, beta, r) is R(alpha) S(r) R(beta), on two macronodes.
    "Sgate": OperationSpec(
        NativeGateBuilder.add_squeezing,
        intrinsic.Arbitrary,
        nodes.ArbitraryFirst,
        encode=lambda r, phi: (phi / 2, -phi / 2, r),
        decode=lambda alpha, _, r: (r, 2 * alpha),
        sets_input=True,
    ),
    "Pgate": OperationSpec(
        NativeGateBuilder.add_quadratic_phase,
        intrinsic.ShearXInvariant,
        nodes.ShearXInvariant,
        encode=lambda strength: (strength / 2,),
        decode=lambda kappa: (2 * kappa,),
    ),
    "CZgate": OperationSpec(
        NativeGateBuilder.add_controlled_z, intrinsic.ControlledZ, nodes.ControlledZ
    ),
    # These are the four homodyne angles of intrinsic.BeamSplitter(cos(theta), 0), whose cosine
    # would lose a small theta in single precision. std.BeamSplitter takes five macronodes.
    "BSgate": OperationSpec(
        NativeGateBuilder.add_beam_splitter,
        intrinsic.Manual,
        nodes.Manual,
        encode=lambda theta, _: (theta / 2, _HALF_PI + theta / 2, -theta / 2, _HALF_PI - theta / 2),
        decode=lambda first_angle, *_: (2 * first_angle, NATIVE_PHASE),
    ),
    # Measurement(theta) measures q sin(theta) + p cos(theta).
    "MeasureHomodyne": OperationSpec(
        NativeGateBuilder.add_homodyne,
        intrinsic.Measurement,
        nodes.Measurement,
        encode=lambda phi: (_HALF_PI - phi,),
        decode=lambda theta: (_HALF_PI - theta,),
    ),
}
