"""A perceptron as the shortest circuit with the same sum, since each gate adds noise.

That circuit is a CZ gate of strength w_j from each input onto one more mode, whose p is squeezed
at the start and measured at the end.
"""

import math

import numpy as np
from claveles.circuit import CircuitRepr
from claveles.client import OptQCCompiler
from claveles.graph import GraphRepr
from claveles.graph import ops as nodes
from claveles.graph.constant import BLANK_MODE
from claveles.graph.embed import DependencyDAG

from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Free, Gate
from cvperceptron.circuit.table import GAUSSIAN, LOSSES
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import encoding
from cvperceptron.formats.optqc.conversion import MAX_MAGNITUDE
from cvperceptron.formats.optqc.lowering import MachineProgram
from cvperceptron.formats.optqc.native import TEST_SQUEEZING, build_input
from cvperceptron.support.types import Floats


def lower_perceptron(circuit: Circuit, scale: float) -> MachineProgram | None:
    """Return the circuit whose outcome is `scale` times that of `circuit`, if that is a sum."""
    if not (weighted_sum := _extract_weighted_sum(circuit)):
        return None
    gains, pattern = scale * weighted_sum[0], weighted_sum[1]
    largest_gain = np.abs(gains).max()
    if max(largest_gain, np.abs(pattern).max(), 1 / largest_gain) > MAX_MAGNITUDE:
        raise UnsupportedCircuitError(
            f"OptQC's files use single precision, got weights up to {largest_gain:g} and a pattern "
            f"up to {np.abs(pattern).max():g}; rescale them"
        )
    sum_mode = len(gains)
    gates = [build_input(sum_mode, math.pi / 2)]
    for mode, (gain, x) in enumerate(zip(gains.tolist(), pattern.tolist(), strict=True)):
        gates += build_input(mode, 0.0), Gate("Xgate", (mode,), (x,))
        gates.append(Gate("CZgate", (mode, sum_mode), (gain,)))
    native = Circuit(sum_mode + 1, (*gates, Gate("MeasureHomodyne", (sum_mode,), (math.pi / 2,))))
    notes = [
        f"Mode {sum_mode} holds the outcome.",
        "The machine fixes σ by its own squeezing, and each gate adds noise.",
    ]
    return MachineProgram(native, native, notes)


def _extract_weighted_sum(circuit: Circuit) -> tuple[Floats, Floats] | None:
    """Return the nonzero gains and their pattern entries, if the outcome sums the inputs' q."""
    try:
        _, pattern, gates, detector = encoding.extract_encoding(circuit, "OptQC")
    except UnsupportedCircuitError:
        return None
    if not {gate.name for gate in gates} <= GAUSSIAN - LOSSES:
        return None
    modes = [(mode,) for mode in range(len(pattern))]
    preparation = [Gate("Sgate", m, (TEST_SQUEEZING, 0.0)) for m in modes]
    preparation += [Gate("Xgate", m, (Free(f"x{m[0]}"),)) for m in modes]
    template = Circuit(len(modes), (*preparation, *gates))
    propagation = HeisenbergPropagation(
        SimulationTask(template, values=np.zeros((1, len(modes)))), [2 * detector]
    )
    gains = np.zeros(len(modes))
    for gate, coefficient in propagation.symbolic_shifts:
        gains[gate.modes] = coefficient
    width = math.exp(-TEST_SQUEEZING) / math.sqrt(2) * math.hypot(*gains)
    if not math.isclose(propagation.factor.item(), width, rel_tol=1e-9) or propagation.means.any():
        return None
    return gains[gains != 0], np.array(pattern)[gains != 0]


def place_operations(circuit: CircuitRepr, compiler: OptQCCompiler) -> GraphRepr:
    """Place the circuit of `lower_perceptron` on the machine's lattice.

    The vendor's search fails once the modes outnumber the rows. Here the sum runs down a column and
    meets one input in each row, prepared just to its left and discarded just to its right. The
    bottom row carries the sum over to the next three columns.

    Returns:
        The graph with every operation placed.
    """
    height = compiler.n_local_macronodes
    operations = list(DependencyDAG(circuit).dag.nodes.values())
    sum_mode, bottom = circuit.n_modes - 1, height - 1
    preparations, gates, measurement = (
        operations[: sum_mode + 1],
        operations[sum_mode + 1 : -1],
        operations[-1],
    )
    graph = GraphRepr(height, 3 * math.ceil(sum_mode / bottom))

    graph.place_operation(
        preparations[sum_mode]["op"].replace(
            macronode=(bottom, 0), initialized_modes=(sum_mode, BLANK_MODE)
        )
    )
    for mode, gate in enumerate(gates):
        block, row = divmod(mode, bottom)
        column, ((_, shift),) = 3 * block + 1, gate["displacements"]
        if block and not row:
            graph.place_operation(nodes.Wiring((bottom, column - 3), swap=True))
            graph.place_operation(nodes.Wiring((bottom, column - 1), swap=True))
        graph.place_operation(preparations[mode]["op"].replace(macronode=(row, column - 1)))
        graph.place_operation(
            gate["op"].replace(macronode=(row, column), displacement_k_minus_n=shift)
        )
        graph.place_operation(nodes.Measurement((row, column + 1), math.pi / 2, readout=False))
    graph.place_operation(measurement["op"].replace(macronode=(row + 1, column)))
    return graph
