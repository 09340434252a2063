"""The outcome distribution, sampled in rounds.

A displacement by a function of outcomes moves later outcomes and changes nothing else, so it is
left out of the draw and added afterwards. Any other gate that an outcome sets starts a new round:
its detectors are drawn given all earlier ones, with gates that differ from shot to shot.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.distributions import OutcomeDistribution, check_finite
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.superposition.conditional import ConditionalQuadratures
from cvperceptron.backends.superposition.readout import JointReadout
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Expression, Gate, passes, table
from cvperceptron.circuit.parameters import Outcome, Symbol, find_outcome_modes
from cvperceptron.circuit.table import DISPLACEMENTS, SHIFTS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Floats

_BLOCK_SECONDS = 0.02
_BLOCK_ELEMENTS = 2**21


@dataclass(frozen=True, eq=False)
class _PerShotTask(SimulationTask):
    """A task with one parameter row per shot: `values` holds the outcomes of `wires`."""

    wires: tuple[int, ...] = ()

    @override
    def get_parameter_values(self, rows: slice = slice(None)) -> dict[Symbol, Floats]:
        return dict(zip(map(Outcome, self.wires), self.values[rows].T[..., None], strict=True))


class _MeasurementRound:
    """Detectors that are sampled together, the earlier ones, and the gates determined by those."""

    def __init__(self, circuit: Circuit, observed_wires: list[int], wires: list[int]) -> None:
        self.circuit, self.observed_wires, self.wires = circuit, observed_wires, wires
        self.quadratures = [2 * wire for wire in observed_wires + wires]
        self.adaptive_indices = [
            i for i in circuit.symbolic_indices if circuit.gates[i].name not in SHIFTS
        ]

    @cached_property
    def representative(self) -> HeisenbergPropagation:
        """The propagation with a generic value for each parameter that differs between shots."""
        gates = list(self.circuit.gates)
        for i in self.adaptive_indices:
            params = (0.6 if isinstance(p, Expression) else p for p in gates[i].params)
            gates[i] = gates[i]._replace(params=tuple(params))
        return HeisenbergPropagation(
            SimulationTask(self.circuit.replace_instructions(gates)), self.quadratures
        )


class SuperpositionDistribution(OutcomeDistribution):
    """The joint distribution of the homodyne and heterodyne outcomes of one parameter row."""

    def __init__(self, task: SimulationTask) -> None:
        self._task = task.deferred
        self._rounds, self._jitters = _schedule_rounds(task)
        first, last = self._rounds[0], self._rounds[-1]
        self._selected = np.array(
            [self._task.selected[wire] for wire in first.observed_wires], dtype=float
        )
        if any(
            gains[: len(first.observed_wires)].any() for _, gains in first.representative.shifts
        ):
            raise UnsupportedCircuitError(
                "`select` is not supported on an outcome that depends on nonlinear feed-forward"
            )
        self._first = ConditionalQuadratures(
            JointReadout.from_propagation(first.representative), self._selected
        )

        per_call, self.seconds = self._first.estimate_seconds()  # for one shot, roughly
        n_terms, max_block_size = (
            self._first.count_terms(),
            _BLOCK_ELEMENTS // (16 * len(last.quadratures)),
        )
        if last.adaptive_indices:
            joint = ConditionalQuadratures(
                JointReadout.from_propagation(last.representative), np.zeros(0)
            )
            size = len(last.quadratures) * (len(last.quadratures) + 2 * last.circuit.n_modes)
            algebra_seconds = (
                3e-6 + 5e-9 * len(last.quadratures) * len(last.circuit.gates) + 1e-8 * size
            )
            self.seconds += sum(bool(r.adaptive_indices) for r in self._rounds) * (
                algebra_seconds + sum(joint.estimate_seconds())
            )
            n_terms, max_block_size = (
                joint.count_terms(),
                min(max_block_size, _BLOCK_ELEMENTS // size),
            )
        self._block_size = max(
            min(math.ceil(max(_BLOCK_SECONDS, 5 * per_call) / self.seconds), max_block_size), 1
        )
        self.details = {"terms": n_terms}

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return self._task.shape

    @override
    def get_block_size(self) -> int:
        return self._block_size

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        shots = out.shape[1]
        outcomes = {key: rng.normal(0, width, (shots,)) for key, width in self._jitters.items()}
        unshifted = np.tile(self._selected, (shots, 1))
        for current_round in self._rounds:
            if current_round.adaptive_indices or current_round is not self._rounds[0]:
                task = _PerShotTask(
                    current_round.circuit,
                    values=np.column_stack([*outcomes.values()]),
                    wires=(*outcomes,),
                )
                propagation = HeisenbergPropagation(task, current_round.quadratures)
                conditional = ConditionalQuadratures(
                    JointReadout.from_propagation(propagation, per_shot=True), unshifted
                )
            else:
                propagation, conditional = current_round.representative, self._first
            samples = conditional.draw_samples(rng, shots)
            unshifted = np.hstack([unshifted, samples])
            # These are views, so each shift reads outcomes that those before it have moved.
            outcomes |= zip(current_round.wires, samples.T, strict=True)
            for gate, gains in propagation.shifts:
                values = {
                    Outcome(wire): outcomes[wire][:, None]
                    for wire in find_outcome_modes(*gate.params)
                }
                samples += (
                    table.evaluate_gate_parameters(gate, values)[0]
                    * gains[..., len(current_round.observed_wires) :]
                )
            check_finite(samples)
        self._task.write_outcomes(out[0], outcomes)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        if not self._is_static():
            return super().moments()
        wires, columns = self._rounds[0].observed_wires + self._rounds[0].wires, self._task.columns
        means, covariance = self._first.compute_moments()
        means = np.concatenate([self._selected, means])
        covariance = np.pad(covariance, (len(self._selected), 0))
        wire_indices = {wire: i for i, wire in enumerate(wires)}
        order, units = [wire_indices[c.wire] for c in columns], np.array([c.unit for c in columns])
        return (means[order] * units)[None], covariance[np.ix_(order, order)] * np.outer(
            units, units
        )

    @override
    def density(self, x: Floats, row: int = 0) -> Floats:
        free = [column for column in self._task.columns if column.wire not in self._task.selected]
        if len(free) != 1 or not self._is_static():
            return super().density(x, row)
        conditional, unit = self._first, free[0].unit
        z = (x.reshape(1, -1) / unit - conditional.offset[0]) / conditional.lower[0, 0]
        return conditional.density(z).clip(0).reshape(x.shape) / abs(conditional.lower[0, 0] * unit)

    def _is_static(self) -> bool:
        """Return whether no gate depends on an outcome."""
        return not self._rounds[-1].circuit.symbolic_indices


def _schedule_rounds(task: SimulationTask) -> tuple[list[_MeasurementRound], dict[int, float]]:
    """Return the rounds, and the standard deviation of each phase jitter by its auxiliary wire."""
    levels, deferred = _compute_wire_levels(task.circuit), task.deferred
    circuit, observed_wires = deferred.circuit, list(deferred.selected)
    gates = list(circuit.gates[: len(circuit.gates) - len(circuit.measurements)])
    required_wires = {column.wire for column in deferred.columns}
    required_wires.update(
        wire for i in circuit.symbolic_indices for wire in find_outcome_modes(*gates[i].params)
    )
    jitters: dict[int, float] = {}
    rotations, groups = [], dict[int, list[int]]({0: []})
    for _, (wire,), _, options in circuit.measurements:
        if wire in observed_wires and (levels[wire] or options.jitter):
            cause = "has phase jitter" if options.jitter else "depends on nonlinear feed-forward"
            raise UnsupportedCircuitError(f"`select` is not supported on an outcome that {cause}")
        if wire in required_wires and wire not in observed_wires:
            groups.setdefault(levels[wire], []).append(wire)
            if options.jitter:
                jitters[key := circuit.n_modes + len(jitters)] = options.jitter
                rotations.append(Gate("Rgate", (wire,), (Outcome(key),)))
    gate_levels = {i: _compute_gate_level(gates[i], levels) for i in circuit.symbolic_indices}
    rounds = []
    for level, wires in sorted(groups.items()):
        known_gates = [gate for i, gate in enumerate(gates) if gate_levels.get(i, 0) <= level]
        rounds.append(
            _MeasurementRound(
                circuit.replace_instructions(known_gates + rotations), observed_wires, wires
            )
        )
        observed_wires = observed_wires + wires
    return rounds, jitters


def _compute_wire_levels(circuit: Circuit) -> list[int]:
    """Return the round in which each wire of the deferred circuit can be sampled."""
    levels, symbolic = [0] * circuit.n_modes, set(circuit.symbolic_indices)
    for i, gate in enumerate(circuit.gates if symbolic else ()):
        level = max(
            _compute_gate_level(gate, levels) if i in symbolic else 0,
            *(levels[m] for m in gate.modes),
        )
        for wire in gate.modes:
            levels[wire] = level
    has_heterodyne = any(
        table.INSTRUCTIONS[n].outcome is complex for n in circuit.instruction_counts
    )
    partners = passes.defer_measurements(circuit)[1] if has_heterodyne else {}
    return levels + [levels[wire] for wire in partners]


def _compute_gate_level(gate: Gate, levels: list[int]) -> int:
    """Return the first round that can contain a gate whose parameters depend on outcomes."""
    is_displacement = gate.name in DISPLACEMENTS
    return max(
        (levels[wire] + (not is_displacement) for wire in find_outcome_modes(*gate.params)),
        default=0,
    )
