"""The state of one mode after each gate of a Gaussian circuit."""

from cvperceptron.backends import lowering
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit
from cvperceptron.circuit.table import DETECTORS, GAUSSIAN
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import GaussianState
from cvperceptron.support import checks


def mode_state(circuit: Circuit, mode: int) -> GaussianState:
    """Return the state of one mode just before the final detectors of a Gaussian circuit.

    Args:
        circuit: A circuit of Gaussian gates, with all parameters bound.
        mode: The index of the mode.

    Returns:
        The reduced state, at hbar = 1.

    Raises:
        ValueError: If `mode` is out of range.
        UnsupportedCircuitError: If the circuit has a non-Gaussian instruction or a free parameter,
            or deletes a mode.

    Examples:
        >>> circuit = cvp.Perceptron([2, -1], sigma=0.5).circuit([1, -1])
        >>> cvp.backends.mode_state(circuit, 1).mean.round(12)
        array([3., 0.])
    """
    mode = checks.validate_integer("mode", mode, at_least=0, at_most=circuit.n_modes - 1)
    gates = list(circuit.gates)
    while gates and gates[-1].name in DETECTORS:
        gates.pop()
    lowered, wires = lowering.lower_circuit(circuit.replace_instructions(gates))
    unsupported = lowered.instruction_counts.keys() - GAUSSIAN
    if unsupported or lowered.symbolic_indices or len(wires) < circuit.n_modes:
        default = "a free parameter" if lowered.symbolic_indices else "a deleted mode"
        raise UnsupportedCircuitError(
            "mode_state needs Gaussian gates and a bound pattern, "
            f"got {min(unsupported, default=default)}"
        )
    quadratures = HeisenbergPropagation(
        SimulationTask(lowered), [2 * wires[mode], 2 * wires[mode] + 1]
    )
    return GaussianState(quadratures.means[0], quadratures.factor.T @ quadratures.factor)


def mode_history(circuit: Circuit, mode: int) -> list[tuple[str, GaussianState]]:
    """Return the `mode_state` at the start and after each gate that acts on `mode`.

    Args:
        circuit: A circuit of Gaussian gates, with all parameters bound.
        mode: The index of the mode.

    Returns:
        Pairs of a gate's name and the state after it, at hbar = 1; the first name is "vacuum".

    Raises:
        ValueError: As for `mode_state`.

    Examples:
        >>> circuit = cvp.Perceptron([2, -1], sigma=0.5).circuit([1, -1])
        >>> [name for name, _ in cvp.backends.mode_history(circuit, 1)]
        ['vacuum', 'Sgate', 'Dgate', 'Sgate', 'Rgate', 'CXgate']
    """
    prefixes = ((g.name, i + 1) for i, g in enumerate(circuit.gates) if mode in g.modes)
    steps = [("vacuum", 0), *(step for step in prefixes if step[0] not in DETECTORS)]
    return [
        (name, mode_state(circuit.replace_instructions(circuit.gates[:end]), mode))
        for name, end in steps
    ]
