"""Phase-space trajectories, for adaptive circuits and for circuits with many detectors.

The Wigner function of a Gaussian state is a probability density that the gates transport, so a
shot is a point drawn from that of the vacuum. Its earlier outcomes may control any later gate. The
time is linear in the gates, and a wire is stored only while it is live, whereas the joint
distribution of a time-domain program is cubic in its time bins.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends import rounding
from cvperceptron.backends.distributions import OutcomeDistribution, check_finite
from cvperceptron.backends.gaussian import joint
from cvperceptron.backends.gaussian_distributions import (
    GaussianDistribution,
    has_joint_distribution,
)
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Gate, Outcome, table
from cvperceptron.circuit.actions import compute_cos_sin
from cvperceptron.circuit.parameters import Value, find_outcome_modes
from cvperceptron.circuit.passes.wires import find_light_cone_indices
from cvperceptron.circuit.table import ACTIONS, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Complexes, Floats

_VACUUM_STD = math.sqrt(0.5)


class _ForwardPropagator:
    """A `QuadraturePropagator` that holds, in each slot, one value per parameter row and shot."""

    def __init__(self, rng: Generator, shape: tuple[int, ...]) -> None:
        self._rng, self._shape = rng, shape
        self.points: dict[int, Floats] = defaultdict(lambda: rng.normal(0, _VACUUM_STD, shape))

    def _draw_noise(self, std: Value) -> Floats:
        return self._rng.normal(0, std, self._shape)

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        self.points[i] *= factor
        if noise is not None:
            self.points[i] += self._draw_noise(noise)

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        self.points[i] += factor * self.points[j]

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        z = self.points
        z[i], z[j] = a * z[i] + b * z[j], c * z[i] + d * z[j]

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        points = np.array([self.points[slot] for slot in slots])
        if matrix.ndim == 2:
            transformed = (matrix @ points.reshape(len(slots), -1)).reshape(points.shape)
        else:
            transformed = np.einsum("ij...,j...->i...", matrix, points)
        self.points.update(zip(slots, transformed, strict=True))

    def shift_slot(self, i: int, amount: Value) -> None:
        self.points[i] += amount

    def measure_mode(self, gate: Gate, params: Sequence[Value]) -> Floats | Complexes:
        """Return the outcomes of a homodyne or heterodyne detector."""
        q = 2 * gate.modes[0]
        if INSTRUCTIONS[gate.name].outcome is complex:
            x, p = (self.points[slot] + self._draw_noise(_VACUUM_STD) for slot in (q, q + 1))
            return (x + 1j * p) * _VACUUM_STD
        jitter = gate.options.jitter
        angle = params[0] + self._draw_noise(jitter) if jitter else params[0]
        if isinstance(angle, float) and not angle:
            return self.points[q]
        cos, sin = compute_cos_sin(angle)
        return cos * self.points[q] + sin * self.points[q + 1]


def find_selection_light_cone(task: SimulationTask) -> list[int]:
    """Return the indices of the gates that affect selected outcomes; none may be random."""
    indices = find_light_cone_indices(task.circuit, ()) if task.selected else []
    for gate in (task.circuit.gates[i] for i in indices):
        if find_outcome_modes(*gate.params) or gate.options.jitter:
            raise UnsupportedCircuitError(
                f"a post-selected outcome depends on nonlinear feed-forward or jitter in "
                f"{gate.name}, so the conditional distribution is not Gaussian"
            )
    return indices


class TrajectoryDistribution(OutcomeDistribution):
    """The outcomes of Gaussian gates, homodyne and heterodyne detectors, and any feed-forward."""

    def __init__(self, task: SimulationTask) -> None:
        super().__init__()
        self._task, light_cone = task, find_selection_light_cone(task)
        self._initial_slots, self._initial_distribution = self._build_initial_distribution(
            [task.circuit.gates[i] for i in light_cone]
        )
        applied, symbolic = set(light_cone), set(task.circuit.symbolic_indices)
        gates = [(g, i in symbolic) for i, g in enumerate(task.circuit.gates) if i not in applied]
        self._columns = defaultdict(list)
        for i, column in enumerate(task.columns):
            self._columns[column.wire].append((i, column.unit, column.imaginary))

        # Each step is a gate, whether it has expressions, and the wires that it uses last.
        used_later: set[int] = set()
        self._steps, self._max_live_wires = [], 1
        for gate, is_symbolic in reversed(gates):
            wires = {*gate.modes, *(find_outcome_modes(*gate.params) if is_symbolic else ())}
            self._steps.append((gate, is_symbolic, tuple(wires - used_later)))
            used_later |= wires
        self._steps.reverse()
        live_wires = {slot // 2 for slot in self._initial_slots}
        for gate, _, released_wires in self._steps:
            live_wires.update(gate.modes)
            self._max_live_wires = max(self._max_live_wires, len(live_wires))
            live_wires.difference_update(released_wires)
        if rounding.is_ill_conditioned(task.circuit.gates, task.circuit.n_modes):
            self._check_rounding()

    def _build_initial_distribution(
        self, gates: list[Gate]
    ) -> tuple[list[int], GaussianDistribution | None]:
        """Return the slots that `gates` leave, and their distribution after post-selection."""
        wires = sorted({wire for gate in gates for wire in gate.modes} - self._task.selected.keys())
        if not wires:
            return [], None
        slots = [2 * wire + offset for wire in wires for offset in (0, 1)]
        circuit = self._task.circuit.replace_instructions(gates)
        subtask = replace(self._task, circuit=circuit, columns=())
        means, factor, _ = joint.compute_conditional_moments(subtask.deferred, slots)
        return slots, GaussianDistribution(means, factor)

    def _check_rounding(self) -> None:
        """Raise `ValueError` if 8 shots change when the gates' factors are perturbed."""
        outcomes, perturbed = np.empty((2, self.shape[0], 8, self.shape[1]))
        self._propagate_shots(np.random.default_rng(0), slice(None), outcomes)
        self._propagate_shots(np.random.default_rng(0), slice(None), perturbed, perturb=True)
        scale = np.ptp(outcomes, axis=1) + 1e-9 * np.abs(outcomes).max(axis=1)
        rounding.check_rounding_error(np.abs(perturbed - outcomes).max(axis=1), scale)

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return self._task.shape

    @override
    def get_block_size(self) -> int:
        return max(min(2**23 // self._max_live_wires, 2**14), 16)

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        self._propagate_shots(rng, rows, out)

    def _propagate_shots(
        self, rng: Generator, rows: slice, out: Floats, *, perturb: bool = False
    ) -> None:
        state, values = (
            _ForwardPropagator(rng, out.shape[:2]),
            self._task.get_parameter_values(rows),
        )
        propagator = rounding.PerturbedPropagator(state) if perturb else state
        if self._initial_distribution:
            initial = np.empty((*out.shape[:2], len(self._initial_slots)))
            self._initial_distribution.draw_outcomes(rng, rows, initial)
            by_slot = np.moveaxis(initial, 2, 0).copy()
            state.points.update(zip(self._initial_slots, by_slot, strict=True))

        def write_outcome(wire: int, outcome: complex | Floats | Complexes) -> None:
            values[Outcome(wire)] = outcome
            for i, unit, imaginary in self._columns.get(wire, ()):
                out[..., i] = unit * (outcome.imag if imaginary else outcome.real)

        for wire, value in self._task.selected.items():
            write_outcome(wire, value)
        with np.errstate(over="ignore", invalid="ignore"):
            for gate, is_symbolic, released_wires in self._steps:
                params = (
                    table.evaluate_gate_parameters(gate, values) if is_symbolic else gate.params
                )
                if gate.name in ACTIONS:
                    ACTIONS[gate.name](propagator, gate.modes, *params)
                else:
                    write_outcome(gate.modes[0], state.measure_mode(gate, params))
                for wire in released_wires:
                    state.points.pop(2 * wire, None)
                    state.points.pop(2 * wire + 1, None)
                    values.pop(Outcome(wire), None)
        check_finite(out)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        if has_joint_distribution(self._task):
            return joint.build_distribution(self._task).moments()
        return super().moments()
