"""Placement of a general circuit on the machine's lattice of macronodes."""

from collections.abc import Iterator
from itertools import pairwise

from claveles.circuit import CircuitRepr
from claveles.client import OptQCCompiler
from claveles.feedforward import FeedForward
from claveles.graph import GraphRepr
from claveles.graph import ops as nodes
from claveles.graph.embed import (
    BeamSearchEmbedder,
    BeamSearchEmbedSettings,
    DependencyDAG,
    GreedyEmbedder,
    GreedyEmbedSettings,
)

from cvperceptron.errors import UnsupportedCircuitError

_MAX_BEAM_SEARCH_SIZE = 3_000
"""The largest product of operations and modes for which the beam search takes a few seconds."""


def place_operations(circuit: CircuitRepr, compiler: OptQCCompiler) -> GraphRepr:
    """Place a small circuit by the vendor's search, and a large one in program order."""
    dependencies, row_count = DependencyDAG(circuit), compiler.n_local_macronodes
    if len(circuit) * circuit.n_modes <= _MAX_BEAM_SEARCH_SIZE:
        _add_feedforward_edges(dependencies)
        settings = BeamSearchEmbedSettings(row_count, beam_width=compiler.beam_width)
        return BeamSearchEmbedder(settings).embed(dependencies)
    _serialize_operations(dependencies, row_count)
    return GreedyEmbedder(GreedyEmbedSettings(row_count)).embed(dependencies)


def _add_feedforward_edges(dependencies: DependencyDAG) -> None:
    """Order each displacement after its detector. The vendor does so only for other parameters."""
    detector_indices: dict[int, int] = {}
    for index, node in dependencies.dag.nodes.items():
        for param in (param for _, shift in node["displacements"] for param in shift):
            if isinstance(param, FeedForward):
                dependencies.dag.add_edge(detector_indices[param.variable.mode], index)
        if isinstance(node["op"], nodes.Measurement):
            detector_indices[node["modes"][0]] = index


def _serialize_operations(dependencies: DependencyDAG, row_count: int) -> None:
    """Impose the order of the program, which is fast and prepares each mode at its first use."""
    order, mode_count = list(_order_operations(dependencies)), 0
    for index in order:
        op = dependencies.dag.nodes[index]["op"]
        mode_count += isinstance(op, nodes.Initialization) - isinstance(op, nodes.Measurement)
        if mode_count > row_count:
            raise UnsupportedCircuitError(
                f"OptQC's lattice holds {row_count} modes at a time, and the program uses more; "
                "measure each mode right after its last gate"
            )
    dependencies.dag.clear_edges()
    dependencies.dag.add_edges_from(pairwise(order))


def _order_operations(dependencies: DependencyDAG) -> Iterator[int]:
    """Yield node indices so that modes start late and end early, adding nodes that discard them."""
    dag = dependencies.dag
    operations = dict(dag.nodes.items())
    last_indices = {mode: index for index, node in operations.items() for mode in node["modes"]}
    initializations: dict[int, int] = {}
    for index, node in operations.items():
        if isinstance(node["op"], nodes.Initialization):
            initializations[node["modes"][0]] = index
            continue
        yield from (initializations.pop(mode) for mode in node["modes"] if mode in initializations)
        yield index
        for mode in node["modes"]:
            if last_indices[mode] == index and not isinstance(node["op"], nodes.Measurement):
                discard = nodes.Measurement(node["op"].macronode, 0.0, readout=False)
                dag.add_node(new_index := len(dag), op=discard, modes=[mode], displacements=[])
                yield new_index
