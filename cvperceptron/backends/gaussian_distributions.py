"""Joint distributions of Gaussian outcomes, also with nonlinear displacements or phase jitter."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.task import Column, SimulationTask
from cvperceptron.circuit import Gate, Outcome, table
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.circuit.table import DETECTORS, GAUSSIAN, GAUSSIAN_DETECTORS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.gaussian import ConditionalGaussian
from cvperceptron.numerics.triangular import multiply_upper_triangular, triangularize_factor
from cvperceptron.support.types import Floats

type Shifts = Sequence[tuple[Gate, Floats]]
"""Each displacement that depends on outcomes, in time order, and its coefficient per slot."""

_MAX_NARROWING = 1e10


def check_gaussian_task(task: SimulationTask) -> None:
    """Raise `UnsupportedCircuitError` unless the gates, and any final state, are Gaussian."""
    task.require_instructions(GAUSSIAN | (DETECTORS if task.needs_state else GAUSSIAN_DETECTORS))
    if not task.needs_state:
        return
    for name, _, _, options in task.circuit.measurements:
        if options.select is not None and (name not in GAUSSIAN_DETECTORS or options.jitter):
            raise UnsupportedCircuitError(
                f"post-selection on {name} with select={options.select} leaves a non-Gaussian state"
            )
    if adaptive_name := task.find_adaptive_gate():
        raise UnsupportedCircuitError(
            f"averaging over the feed-forward into {adaptive_name} leaves a non-Gaussian state"
        )


def get_max_jitter(task: SimulationTask) -> float:
    """Return the largest phase jitter of any detector, in radians."""
    return max((gate.options.jitter for gate in task.circuit.measurements), default=0.0)


def has_joint_distribution(task: SimulationTask) -> bool:
    """Return whether outcomes control only displacements, and any jitter is on a sole detector."""
    if get_max_jitter(task) and (len(task.circuit.measurements) > 1 or task.selected):
        return False
    return not task.find_adaptive_gate(include_shifts=False)


def list_detectors(task: SimulationTask) -> list[Column]:
    """Return a deferred task's columns, then the other detectors that are selected or read."""
    circuit, reported = task.circuit, {column.wire for column in task.columns}
    wires = [*task.selected]
    if len(circuit.measurements) > 1:
        wires += find_outcome_modes(
            *(p for i in circuit.symbolic_indices for p in circuit.gates[i].params)
        )
    return [*task.columns, *(Column(wire) for wire in dict.fromkeys(wires) if wire not in reported)]


def list_measured_slots(task: SimulationTask) -> list[int]:
    """Return the slot of each detector's q, and that of p if the only detector has jitter."""
    slots = [2 * column.wire for column in list_detectors(task)]
    return [*slots, slots[0] + 1] if get_max_jitter(task) else slots


def build_joint_distribution(
    task: SimulationTask, means: Floats, factor: Floats, shifts: Shifts = ()
) -> OutcomeDistribution:
    """Return the distribution of a deferred task, from the moments of `list_measured_slots`."""
    columns = list_detectors(task)
    units = np.array([column.unit for column in columns])
    if jitter := get_max_jitter(task):
        return JitteredDistribution(means * units, factor * units, jitter)
    selected = task.selected
    values = {i: selected[c.wire] for i, c in enumerate(columns) if c.wire in selected}
    means, factor, _ = apply_post_selection(means, factor, values)
    means, factor, size = means * units, factor * units, len(task.columns)
    if shifts:
        scaled = [(gate, coefficients * units) for gate, coefficients in shifts]
        return FeedForwardDistribution(task, GaussianDistribution(means, factor), scaled)
    return GaussianDistribution(
        np.ascontiguousarray(means[:, :size]), np.ascontiguousarray(factor[..., :size, :size])
    )


def apply_post_selection(
    means: Floats, factor: Floats, values: Mapping[int, float]
) -> tuple[Floats, Floats, Floats]:
    """Condition a Gaussian distribution on the values of some variables.

    Args:
        means: Shape (rows, variables).
        factor: Upper triangular, with or without a first axis of rows.
        values: The value of each observed variable, by its index.

    Returns:
        The conditional means and upper triangular factor, and the density of `values` per row.

    Raises:
        ValueError: If conditioning narrows a variable beyond what double precision resolves.
    """
    if not values:
        return means, factor, np.ones(len(means))
    indices = list(values)
    conditional = ConditionalGaussian(means, factor, indices, list(values.values()))
    scales = np.abs(conditional.factor).max(axis=-2, initial=0)
    scales[..., indices] = conditional.standard_deviations
    if (_MAX_NARROWING * scales < np.abs(factor).max(axis=-2)).any():
        raise ValueError(
            f"post-selection narrows an outcome by a factor above {_MAX_NARROWING:g}, beyond which "
            "rounding errors dominate; use less squeezing (r = 10 is 87 dB)"
        )
    square = np.concatenate([conditional.factor, 0 * factor[..., : len(indices), :]], axis=-2)
    return conditional.means, triangularize_factor(square), np.exp(conditional.log_density)


@dataclass(repr=False, eq=False)
class GaussianDistribution(OutcomeDistribution):
    """Outcomes `means + normals @ factor`."""

    means: Floats
    factor: Floats
    """Upper triangular, with a first axis of rows if it differs between parameter rows."""

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.means), self.means.shape[1]

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        rng.standard_normal(out=out)
        if self.factor.ndim == 3:
            out[:] = out @ self.factor[rows]
        elif len(self.factor) == 1:
            out *= self.factor[0, 0]
        else:
            multiply_upper_triangular(out.reshape(-1, len(self.factor), copy=False), self.factor)
        out += self.means[rows, None]

    @override
    def moments(self) -> tuple[Floats, Floats]:
        return self.means, self.factor.mT @ self.factor

    @override
    def density(self, x: Floats, row: int = 0) -> Floats:
        factor = self.factor[row] if self.factor.ndim == 3 else self.factor
        unselected = np.flatnonzero(factor.any(axis=0))
        if len(unselected) != 1:
            return super().density(x, row)
        mean, std = self.means[row, unselected[0]], math.hypot(*factor[:, unselected[0]])
        return np.exp(-(((x - mean) / std) ** 2) / 2) / (std * np.sqrt(2 * np.pi))


@dataclass(repr=False, eq=False)
class FeedForwardDistribution(OutcomeDistribution):
    """Gaussian outcomes, to which each nonlinear displacement is added in time order."""

    task: SimulationTask
    undisplaced: GaussianDistribution
    shifts: Shifts

    def __post_init__(self) -> None:
        detectors = enumerate(list_detectors(self.task))
        self._columns = {Outcome(column.wire): (i, column.unit) for i, column in detectors}
        self._steps = [
            (
                gate,
                list(map(Outcome, find_outcome_modes(*gate.params))),
                np.flatnonzero(np.atleast_2d(coefficients).any(axis=0)),
                np.broadcast_to(coefficients, self.undisplaced.shape),
            )
            for gate, coefficients in self.shifts
        ]

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return self.task.shape

    @override
    def get_block_size(self) -> int:
        return self.undisplaced.get_block_size()

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        has_unreported = len(self._columns) > out.shape[2]
        outcomes = np.empty((*out.shape[:2], len(self._columns))) if has_unreported else out
        self.undisplaced.draw_outcomes(rng, rows, outcomes)
        values = self.task.get_parameter_values(rows)
        for gate, sources, target_columns, coefficients in self._steps:
            for source in sources:
                if source not in values:
                    column, unit = self._columns[source]
                    values[source] = outcomes[..., column] / unit
            (amount,) = table.evaluate_gate_parameters(gate, values)
            for i in target_columns:
                outcomes[..., i] += amount * coefficients[rows, i, None]
        if has_unreported:
            out[:] = outcomes[..., : out.shape[2]]


@dataclass(repr=False, eq=False)
class JitteredDistribution(OutcomeDistribution):
    """One detector that measures q cos(θ) + p sin(θ), with a normal θ drawn for each shot."""

    means: Floats
    factor: Floats
    """With `means`, the Gaussian distribution of (q, p)."""
    jitter: float

    def __post_init__(self) -> None:
        # Scaling the factor [[a, b], [0, d]] to about 1 keeps its squares in range.
        a, b, _, d = np.broadcast_to(self.factor, (len(self.means), 2, 2)).reshape(-1, 4).T
        scale = np.abs(a) + np.abs(b) + np.abs(d)
        q, p = self.means.T
        self._constants = np.array([a / scale, b / scale, d / scale, scale, q, p])[..., None]
        self._has_correlation, self._has_mean_p = bool(b.any()), bool(p.any())

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.means), 1

    @override
    def get_block_size(self) -> int:
        return 2**15  # The five arrays of a block stay in the cache.

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        a, b, d, scale, q, p = self._constants[:, rows]
        sin, cos, std, term = np.empty((4, *out.shape[:2]))
        outcomes = out[..., 0]
        # The tangent of θ / 2 gives both cosine and sine, and is faster than either.
        rng.standard_normal(out=sin)
        sin *= self.jitter / 2
        np.tan(sin, out=sin)
        np.square(sin, out=cos)
        cos += 1
        np.divide(2, cos, out=cos)
        sin *= cos
        cos -= 1
        # Given θ, an outcome has the standard deviation |(a cos + b sin, d sin)|.
        np.multiply(cos, a, out=std)
        if self._has_correlation:
            std += np.multiply(sin, b, out=term)
        std *= std
        std += np.square(np.multiply(sin, d, out=term), out=term)
        rng.standard_normal(out=outcomes)
        outcomes *= np.sqrt(std, out=std)
        outcomes *= scale
        outcomes += np.multiply(cos, q, out=term)
        if self._has_mean_p:
            outcomes += np.multiply(sin, p, out=term)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        variance_q, variance_p = np.moveaxis(np.sum(self.factor**2, axis=-2), -1, 0)
        q, p = self.means.T
        mean_sin_squared = -math.expm1(-2 * self.jitter**2) / 2
        variance_cos = math.expm1(-(self.jitter**2)) ** 2 / 2
        variance = variance_q * (1 - mean_sin_squared) + (variance_p + p**2) * mean_sin_squared
        variance += q**2 * variance_cos
        return q[:, None] * math.exp(-(self.jitter**2) / 2), variance[:, None, None]
