"""Execution of gates on a Strawberry Fields backend, with workarounds for its known faults."""

from collections.abc import Collection
from typing import Protocol

from cvperceptron.backends.strawberry.gate_table import PRIMITIVE_GATES, get_gate_spec
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, passes, to_sf
from cvperceptron.circuit.strawberry import sf
from cvperceptron.circuit.table import DETECTORS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Complexes, Floats


class StrawberryState(Protocol):
    """The members that are read from SF's Gaussian or Fock state."""

    hbar: float

    def means(self) -> Floats:
        """Return the means of all q, then all p."""

    def cov(self) -> Floats:
        """Return their covariance."""

    def ket(self) -> Complexes:
        """Return the amplitudes, with one axis per mode."""

    def dm(self) -> Complexes:
        """Return the density matrix, with two axes per mode."""


def check_non_adaptive(task: SimulationTask) -> None:
    """Raise `UnsupportedCircuitError` if the task would need one run of SF per shot."""
    if name := task.find_adaptive_gate():
        raise UnsupportedCircuitError(
            f"nonlinear or adaptive feed-forward is not supported, and it controls {name}"
        )


def reduce_task(task: SimulationTask) -> SimulationTask:
    """Return the deferred task, on only the wires in its light cone."""
    return task.deferred.restrict_to_light_cone().relabel_wires()


def decompose_to_primitives(circuit: Circuit, dilated_losses: Collection[str]) -> Circuit:
    """Return the circuit in SF's primitive gates, with an ancilla for each of `dilated_losses`."""
    dilated = passes.dilate_losses(passes.merge_losses(circuit), dilated_losses)
    decomposed = passes.decompose_circuit(dilated, set(PRIMITIVE_GATES))
    return decomposed.replace_instructions(
        get_gate_spec(gate.name).rewrite(gate) for gate in decomposed.gates
    )


def run_circuit(circuit: Circuit, backend: str, **backend_options: int) -> StrawberryState:
    """Return SF's state just before the detectors."""
    gates = (gate for gate in circuit.gates if gate.name not in DETECTORS)
    program = to_sf.to_program(circuit.replace_instructions(gates))
    engine = sf.Engine(backend, backend_options=backend_options)
    return engine.run(program, compile_options={"warn_connected": False}).state
