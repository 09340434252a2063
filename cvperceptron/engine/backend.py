"""The simulator behind an `Engine`: it samples each run, and holds the state between runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cvperceptron.backends import lowering
from cvperceptron.backends.dispatch import Dispatcher, build_distribution
from cvperceptron.backends.dispatched_state import DispatchedState
from cvperceptron.backends.lowering import Samples
from cvperceptron.backends.shaped_state import wrap_state
from cvperceptron.backends.shots import draw_shots
from cvperceptron.backends.state import FinalState, validate_modes
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Gate, passes
from cvperceptron.circuit.strawberry import sf
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.engine.gaussian_shot import GaussianSnapshot, run_shot, supports_circuit
from cvperceptron.engine.history import MIN_COMPRESSED_GATES, History
from cvperceptron.engine.segment import Segment
from cvperceptron.support.types import Floats

type Modes = int | Sequence[int] | None


class Backend:
    """The current state of an engine, with the query methods of SF's backends."""

    def __init__(self, short_name: str, cutoff_dim: int | None) -> None:
        self.short_name, self._cutoff_dim = short_name, cutoff_dim
        self._history: History | GaussianSnapshot | None = None

    def run_segment(self, segment: Segment, shots: int, rng: np.random.Generator) -> list[Samples]:
        """Return an array of shape (shots,) per detection, and condition on the first shot."""
        circuit, previous = passes.decompose_circuit(segment.circuit), self._history
        samples: list[Samples] | None = None
        is_one_shot = shots == 1 or not segment.detections
        if is_one_shot and not isinstance(previous, History) and supports_circuit(circuit):
            outcomes, snapshot = run_shot(circuit, previous, segment.mode_indices, sf.hbar, rng)
            samples = [
                np.array([value if isinstance(value, complex) else value * circuit.scale])
                for value in outcomes
            ]
            if snapshot.is_well_conditioned:
                self._history = snapshot
                return samples
            # Strong squeezing is kept as gates, conditioned on the samples that were just drawn.
        history = previous.to_history() if isinstance(previous, GaussianSnapshot) else previous
        samples, self._history = _extend_history(
            history, segment._replace(circuit=circuit), shots, rng, samples
        )
        return samples

    def defer_state(self, modes: Modes) -> Callable[[], FinalState]:
        """Validate `modes`, and return a function that computes their present state."""
        history = self._get_history()
        count = len(history.mode_indices)
        indices = range(count) if modes is None else validate_modes(modes, count)
        return partial(_build_state, history, indices, self.short_name, self._cutoff_dim)

    def state(self, modes: Modes = None) -> FinalState:
        """Return the state of `modes`, or of all modes."""
        return self.defer_state(modes)()

    def is_vacuum(self, tol: float = 0.0) -> bool:
        """Return whether the fidelity with the vacuum is within `tol` of 1, up to rounding."""
        return not self._history or 1 - self.state().fidelity_vacuum() <= tol + 1e-12

    def get_modes(self) -> list[int]:
        """Return the indices of the modes that have not been deleted."""
        return list(self._get_history().mode_indices)

    def get_cutoff_dim(self) -> int | None:
        """Return the size of the returned Fock-basis arrays."""
        return self._cutoff_dim

    def _get_history(self) -> History | GaussianSnapshot:
        if self._history is None:
            raise RuntimeError("the engine has run no program since it was created or reset")
        return self._history


def _build_state(
    history: History | GaussianSnapshot, modes: Sequence[int], backend: str, cutoff_dim: int | None
) -> FinalState:
    if not modes:
        raise ValueError("the program deletes all its modes, so it has no final state")
    names = [f"q[{history.mode_indices[mode]}]" for mode in modes]
    return wrap_state(history.build_state(modes), backend, cutoff_dim=cutoff_dim, mode_names=names)


def _extend_history(
    previous: History | None,
    segment: Segment,
    shots: int,
    rng: np.random.Generator,
    samples: list[Samples] | None,
) -> tuple[list[Samples], History]:
    """Return the segment's `samples`, drawn unless given, and the history conditioned on them."""
    circuit, max_gate_count = segment.circuit, MIN_COMPRESSED_GATES
    if previous:
        circuit, max_gate_count = previous.prepend_to(circuit)
    lowered, wires = lowering.lower_circuit(circuit)
    lowered, offsets = passes.shift_selections(lowered)
    detectors = lowered.measurements[len(lowered.measurements) - len(segment.detections) :]
    types = [INSTRUCTIONS[gate.name].outcome for gate in detectors]
    if samples is None:
        columns, readout = lowering.build_columns(detectors, lowered.scale)
        task = SimulationTask(lowered, columns, shots=shots, selection_offsets=offsets)
        values = readout.to_samples(_draw_outcomes(task, detectors, rng))
        samples = [
            column if dtype is complex else column.real.astype(dtype, copy=False)
            for column, dtype in zip(values.T, types, strict=True)
        ]
    sampled = {
        gate.modes[0]: column.item(0) / lowered.scale if dtype is float else column.item(0)
        for gate, column, dtype in zip(detectors, samples, types, strict=True)
        if gate.options.select is None
    }
    has_probability = not sampled and (
        not previous or (previous.has_probability and not previous.task.circuit.measurements)
    )
    task = SimulationTask(lowered, modes=wires[: len(segment.mode_indices)], hbar=sf.hbar)
    return samples, History(task, segment.mode_indices, sampled, has_probability, max_gate_count)


def _draw_outcomes(
    task: SimulationTask, detectors: Sequence[Gate], rng: np.random.Generator
) -> Floats:
    """Return outcomes of shape (shots, columns) for the task's `detectors`."""
    if all(gate.options.select is not None for gate in detectors):
        _check_selections(task, detectors)
        outcomes = np.empty((1, task.shots, len(task.columns)))
        task.write_outcomes(outcomes, {})
    else:
        try:
            distribution = build_distribution(task)
        except ValueError as error:
            if type(error) is ValueError:
                _check_selections(task, detectors)
            raise
        if task.shots == 1:  # One shot needs neither threads nor a generator of its own.
            outcomes = np.empty((1, task.shots, len(task.columns)))
            distribution.draw_outcomes(rng, slice(0, 1), outcomes)
        else:
            outcomes = draw_shots(distribution, task.shots, seed=rng)
    lowering.add_selection_offsets(task, outcomes)
    return outcomes[0]


def _check_selections(task: SimulationTask, detectors: Sequence[Gate]) -> None:
    """Raise `ZeroDivisionError`, as SF does, if the selected photon counts cannot occur."""
    counts = [
        gate.options.select
        for gate in detectors
        if INSTRUCTIONS[gate.name].outcome is int and gate.options.select is not None
    ]
    if not counts:
        return
    # The last wire is unused, so that only the gates before the detectors are simulated.
    circuit = task.circuit.replace_instructions(
        task.circuit.gates, n_modes=task.circuit.n_modes + 1
    )
    herald_task = replace(task, circuit=circuit, columns=(), modes=(task.circuit.n_modes,), shots=1)
    if not DispatchedState(Dispatcher(herald_task)).probability:
        raise ZeroDivisionError(f"the measurement with select={counts} has zero probability")
