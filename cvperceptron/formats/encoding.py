"""Extracting the input encoding from a perceptron's circuit, for machines with their own."""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from cvperceptron.circuit import Circuit, Expression, Gate, parameters, passes
from cvperceptron.circuit.parameters import Parameter
from cvperceptron.circuit.table import ELEMENTARY_PREPARATIONS, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError


class Encoding(NamedTuple):
    """The squeezing r and the pattern entry x with which each mode starts, at hbar = 1."""

    squeezing: list[Parameter]
    pattern: list[Parameter]
    """Numbers, or expressions in the free parameters."""
    remaining_gates: list[Gate]
    detector_mode: int


class _Stage(IntEnum):
    """The progress of a mode's preparation."""

    VACUUM = 0
    SQUEEZED = 1
    COMPLETE = 2


def _read_squeezing(r: Parameter, phi: Parameter) -> Parameter | None:
    return r if phi == 0 and not isinstance(r, Expression) else None


def _read_displacement(r: Parameter, phi: Parameter) -> Parameter | None:
    if isinstance(phi, Expression) or phi not in (0, math.pi, -math.pi):
        return None
    return math.sqrt(2) * math.cos(phi) * r


_INPUT_GATES: dict[str, tuple[_Stage, _Stage, Callable[..., Parameter | None]]] = {
    "Vacuum": (_Stage.VACUUM, _Stage.VACUUM, lambda: 0.0),
    "Sgate": (_Stage.VACUUM, _Stage.SQUEEZED, _read_squeezing),
    "Xgate": (_Stage.SQUEEZED, _Stage.COMPLETE, lambda x: x),
    "Dgate": (_Stage.SQUEEZED, _Stage.COMPLETE, _read_displacement),
}
"""For each gate of an encoding, the last stage that admits it, the stage after it, and a function
from its parameters to r or x. That function returns None if the gate is not along q."""


def extract_encoding(circuit: Circuit, machine: str) -> Encoding:
    """Split off each mode's initial squeezing and q displacement, for the named `machine`."""
    detectors = circuit.measurements
    has_one_detector = (
        len(detectors) == 1 and detectors[0] == circuit.gates[-1] and not circuit.schedule
    )
    if (
        not has_one_detector
        or INSTRUCTIONS[detectors[0].name].outcome is not float
        or detectors[0].options.select is not None
    ):
        raise UnsupportedCircuitError(
            f"{machine} requires a perceptron, whose only detector is a final MeasureHomodyne "
            f"without select or time bins, got {len(detectors)} detector(s); "
            "save other programs as .xbb, for the target sf"
        )
    circuit = passes.decompose_circuit(passes.convert_hbar(circuit, 1.0))
    *gates, (_, (detector_mode,), (angle,), _) = circuit.gates
    gates += [Gate("Rgate", (detector_mode,), (-angle,))] if angle != 0 else []
    encoding = Encoding([0.0] * circuit.n_modes, [0.0] * circuit.n_modes, [], detector_mode)
    stages = [_Stage.VACUUM] * circuit.n_modes
    for gate in gates:
        name, modes, params, _ = gate
        mode = modes[0]
        if name in _INPUT_GATES:
            last_stage, next_stage, read_value = _INPUT_GATES[name]
            if stages[mode] <= last_stage and (value := read_value(*params)) is not None:
                values = encoding.pattern if next_stage is _Stage.COMPLETE else encoding.squeezing
                values[mode], stages[mode] = value, next_stage
                continue
        if name in ELEMENTARY_PREPARATIONS:
            state = getattr(params[0], "label", name)
            raise UnsupportedCircuitError(
                f"{machine} supports only squeezed inputs, got the state {state} on mode {mode}"
            )
        if symbols := parameters.find_symbols(*params):
            raise UnsupportedCircuitError(
                f"{machine} supports free parameters only in input displacements, "
                f"got {symbols[0].name} in {name}"
            )
        encoding.remaining_gates.append(gate)
        for mode in modes:
            stages[mode] = _Stage.COMPLETE
    return encoding
