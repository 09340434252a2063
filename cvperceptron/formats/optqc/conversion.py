"""Conversion of native gates to the vendor's circuit, and of its circuit and graph to gates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from claveles.circuit import CircuitRepr
from claveles.circuit.ops import intrinsic
from claveles.circuit.state import HardwareConstrainedSqueezedState
from claveles.feedforward import FeedForward, FeedForwardFunction, Variable
from claveles.graph import GraphRepr
from claveles.graph import ops as nodes
from claveles.graph.constant import BLANK_MODE
from claveles.micronode import Micronode
from claveles.pb.claveles_cloud.common.v1.function_pb2 import PythonFunction

from cvperceptron.circuit import Circuit, Expression, Gate, Outcome, parameters
from cvperceptron.circuit.gates import Modes, build_displacement
from cvperceptron.circuit.table import DETECTORS, PREPARATIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import round_trip
from cvperceptron.formats.optqc.instructions import OPERATIONS
from cvperceptron.formats.optqc.native import build_input
from cvperceptron.formats.printer import AS_POWERS, IN_BLACKBIRD, ExpressionPrinter

MAX_MAGNITUDE = 1e30
"""The largest parameter, with a margin to the range of single precision."""

_GATE_NAMES = {
    vendor_class: name
    for name, spec in OPERATIONS.items()
    for vendor_class in (spec.circuit_class, spec.graph_class)
}
_PYTHON_FORMS = {name: AS_POWERS[name] for name in ("Max", "Min")} | {
    "Abs": "abs(A)",
    "sign": "float((A > 0) - (A < 0))",
    "Mod": "(A % B)",
    "Heaviside": "((A > 0) + B*(A == 0))",
}
"""The functions that the vendor's subset of Python can express without an import."""
_MATH_NAMES = {name: name.replace("arc", "a") for name in (*IN_BLACKBIRD, "erf", "erfc", "atan2")}
_MATH_NAMES |= {"floor": "floor", "ceiling": "ceil"}


def build_vendor_circuit(native: Circuit, name: str) -> CircuitRepr:
    """Convert input states and native gates to the vendor's circuit."""
    circuit = CircuitRepr(name)
    variables: dict[int, Variable] = {}
    for gate in native.gates:
        if gate.name in PREPARATIONS:
            circuit.Q(*gate.modes) | HardwareConstrainedSqueezedState(gate.params[1] / 2)
            continue
        spec = OPERATIONS[gate.name]
        assert spec.circuit_class
        params = [_convert_parameter(p, gate, variables) for p in spec.encode(*gate.params)]
        result = circuit.Q(*gate.modes) | spec.circuit_class(*params)
        if gate.name in DETECTORS:
            variables[gate.modes[0]] = cast("Variable", result)
    return circuit


def _convert_parameter(
    param: parameters.Parameter, gate: Gate, variables: Mapping[int, Variable]
) -> float | FeedForward:
    """Convert a number, or a function of one outcome, which the vendor stores as Python source."""
    location = f"{gate.name} on mode {gate.modes[0]}"
    if not isinstance(param, Expression):
        if abs(param) > MAX_MAGNITUDE:
            raise UnsupportedCircuitError(
                f"OptQC's files use single precision, so parameters must be below "
                f"{MAX_MAGNITUDE:g}, got {param:g} in {location}"
            )
        return float(param)
    source_mode, *other_modes = parameters.find_outcome_modes(param)
    if other_modes:
        raise UnsupportedCircuitError(
            "with nonlinear feed-forward, OptQC's compiler accepts one outcome per parameter, "
            f"got q{source_mode} and q{other_modes[0]} in {location}"
        )
    printer = ExpressionPrinter(_PYTHON_FORMS)
    lines = [f"return {printer.format_formula(param)}"]
    for function in sorted(printer.named_functions):
        if function not in _MATH_NAMES:
            raise UnsupportedCircuitError(
                f"OptQC's feed-forward does not support the function {function}, in {location}"
            )
        lines.insert(0, f"from math import {_MATH_NAMES[function]} as {function}")
    source = "\n    ".join([f"def compute_parameter({Outcome(source_mode).name}):", *lines])
    feedforward = FeedForwardFunction.construct_from_proto(PythonFunction(code=[source]))
    return feedforward(variables[source_mode])


def read_circuit(circuit: CircuitRepr, outcomes: Mapping[int, float]) -> Iterator[Gate]:
    """Convert the vendor's circuit to gates, with feed-forward evaluated at `outcomes` by mode."""
    for mode, state in circuit.placed_states.items():
        yield build_input(mode, cast("HardwareConstrainedSqueezedState", state).phi)
    for placement in circuit.placements:
        if (op := placement.op).is_state_preparation():
            continue
        values = [
            cast("float", param.func(outcomes[param.variable.get_from_placement().modes[0]]))
            if isinstance(param, FeedForward)
            else param
            for param in op.parameters()
        ]
        if isinstance(op, intrinsic.Displacement):
            yield build_displacement(placement.modes[0], complex(*values))
        else:
            yield _decode_operation(type(op), tuple(placement.modes), values)


def read_graph(graph: GraphRepr, outcomes: Mapping[int, float]) -> Iterator[Gate]:
    """Convert a graph to gates, with the modes of each macronode as the vendor traces them."""
    measured_modes: dict[tuple[int, int, Micronode], int] = {}

    def evaluate_parameter(param: float | FeedForward) -> float:
        if not isinstance(param, FeedForward):
            return param
        mode = measured_modes.get(param.variable.get_from_operation(), BLANK_MODE)
        round_trip.require_match(mode != BLANK_MODE, "the order of detectors and feed-forward")
        return cast("float", param.func(outcomes[mode]))

    for position, (left, up, *_) in graph.io_modes_dict().items():
        op = graph.get_operation(*position)
        modes = tuple(mode for mode in (left, up) if mode != BLANK_MODE)
        for mode, shift in ((left, op.displacement_k_minus_n), (up, op.displacement_k_minus_1)):
            if any(shift) and mode != BLANK_MODE:
                yield build_displacement(mode, complex(*map(evaluate_parameter, shift)))
        values = list(map(evaluate_parameter, op.parameters))
        if isinstance(op, nodes.Initialization):
            round_trip.require_match(not modes, f"macronode {position}")
            yield build_input(max(op.initialized_modes), values[0] + math.pi / 2)
        elif isinstance(op, nodes.Measurement):
            if op.readout:
                yield _decode_operation(type(op), modes, values)
                measured_modes |= {(*position, Micronode.B): up, (*position, Micronode.D): left}
        elif not isinstance(op, nodes.Wiring | nodes.ArbitrarySecond):
            yield _decode_operation(type(op), modes, values)


def _decode_operation(vendor_class: type, modes: Modes, values: Sequence[float]) -> Gate:
    """Return the native gate whose encoding is `values`, or abort the export if there is none."""
    description = f"{vendor_class.__name__} on the modes {modes}"
    round_trip.require_match(vendor_class in _GATE_NAMES, description)
    spec = OPERATIONS[name := _GATE_NAMES[vendor_class]]
    params = spec.decode(*values)
    encoded = np.array(spec.encode(*params), dtype=float)
    round_trip.require_match(np.allclose(encoded, values, rtol=1e-6, atol=1e-6), description)
    return Gate(name, modes, params)
