"""Conversion of circuit parameters from one value of hbar to another."""

import math

from cvperceptron.circuit.circuit import Circuit, keep_numeric
from cvperceptron.circuit.gates import Gate, substitute_in_gate
from cvperceptron.circuit.parameters import (
    Array,
    Outcome,
    Parameter,
    find_outcome_modes,
)
from cvperceptron.circuit.passes.decomposition import decompose_selected
from cvperceptron.circuit.table import DETECTORS, INSTRUCTIONS, SHIFTS
from cvperceptron.errors import UnsupportedCircuitError

_WITH_UNITS = {name for name, spec in INSTRUCTIONS.items() if any(a.hbar for a in spec.arguments)}


def convert_hbar(circuit: Circuit, hbar: float) -> Circuit:
    """Convert a circuit to another hbar. Reported outcomes and free parameters keep their values.

    Args:
        circuit: The circuit to transform.
        hbar: The new value of hbar.

    Returns:
        The equivalent circuit.

    Raises:
        UnsupportedCircuitError: If hbar changes for a time-domain circuit with feed-forward.
    """
    if hbar == circuit.hbar:
        return circuit
    if circuit.schedule and any(find_outcome_modes(*gate.expressions) for gate in circuit.gates):
        raise UnsupportedCircuitError(
            f"a time-domain circuit with feed-forward needs sf.hbar = {circuit.hbar:g}"
        )
    ratio, symbolic = math.sqrt(hbar / circuit.hbar), set(circuit.symbolic_indices)
    replacements: dict[Outcome, Parameter] = {}
    gates = list(circuit.gates)
    for index, (name, modes, params, options) in enumerate(gates):
        if not (name in _WITH_UNITS or name in DETECTORS or index in symbolic):
            continue
        spec = INSTRUCTIONS[name]
        if index in symbolic:
            _, _, params, options = substitute_in_gate(gates[index], replacements)
        if name in _WITH_UNITS:
            powers = (ratio**argument.hbar for argument in spec.arguments)
            params = tuple(map(_scale_parameter, params, powers, strict=False))
        if spec.outcome is float and options.select is not None:
            options = options._replace(select=options.select * ratio)
        for outcome in map(Outcome, modes) if spec.outcome and symbolic else ():
            replacements[outcome] = outcome / ratio if spec.outcome is float else outcome
        gates[index] = Gate(name, modes, params, options)
    scale = circuit.scale / ratio
    return circuit.replace_instructions(gates, hbar=hbar, scale=scale, **keep_numeric(circuit))


def convert_for_sf(circuit: Circuit, hbar: float) -> Circuit:
    """Convert to another hbar, replacing shifts by `Dgate`, which does not depend on hbar.

    Args:
        circuit: The circuit to transform.
        hbar: The new value of hbar.

    Returns:
        The equivalent circuit.

    Raises:
        UnsupportedCircuitError: If hbar changes for a time-domain circuit with feed-forward.
    """
    if circuit.hbar != hbar and not SHIFTS.isdisjoint(circuit.instruction_counts):
        circuit = decompose_selected(convert_hbar(circuit, 1.0), SHIFTS)
    return convert_hbar(circuit, hbar)


def _scale_parameter(param: Parameter, factor: float) -> Parameter:
    if isinstance(param, Array):
        return Array(param.shape, tuple(entry * factor for entry in param.args))
    return param * factor
