"""The engine `native-product`.

After Gaussian gates and loss, one measured quadrature is a sum of one rotated quadrature per input,
plus normal noise. For a product input state, its density is the convolution of theirs.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.distributions import (
    OutcomeDistribution,
    StackedDistribution,
    TabulatedDistribution,
)
from cvperceptron.backends.gaussian_distributions import build_joint_distribution
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.product import inputs
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import Density, convolve
from cvperceptron.states.phase import PhaseAverage
from cvperceptron.support.types import Floats

_NO_STATE_MESSAGE = "the product engine computes outcomes, and no final state"


def prepare(task: SimulationTask) -> Plan:
    """Return a plan for `task`, or raise `UnsupportedCircuitError`."""
    if task.needs_state:
        raise UnsupportedCircuitError(_NO_STATE_MESSAGE)
    if inputs.find_nonlinear_prefixes(task.circuit) and task.cutoff:
        raise UnsupportedCircuitError(
            f"the product engine chooses the cutoff of each input, got cutoff={task.cutoff}"
        )
    if len(task.columns) > 1 or task.selected or task.find_adaptive_gate():
        raise UnsupportedCircuitError(
            "the product engine requires exactly one homodyne outcome, without post-selection or "
            "nonlinear feed-forward"
        )
    return ProductPlan(task)


class ProductPlan(Plan):
    """A plan that is linear in the modes, so that no other engine is preferable."""

    @override
    def estimate_cost(self, query: Query) -> float:
        return 0

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        return _build_distribution(self.task)

    @override
    def build_state(self) -> FinalState:
        raise UnsupportedCircuitError(_NO_STATE_MESSAGE)


def _build_distribution(task: SimulationTask) -> OutcomeDistribution:
    prefixes = inputs.find_nonlinear_prefixes(task.circuit)
    if not prefixes:
        return _convolve_inputs(task)
    prefix_indices = (i for indices in prefixes.values() for i in indices)
    if not set(task.circuit.symbolic_indices).isdisjoint(prefix_indices):
        return _build_each_row(task)
    task, details = inputs.simulate_prefixes(task, prefixes)
    distribution = _convolve_inputs(task)
    distribution.details = details
    return distribution


def _build_each_row(task: SimulationTask) -> OutcomeDistribution:
    return StackedDistribution(task.run_rows(lambda row: _build_distribution(task.bind_row(row))))


def _convolve_inputs(task: SimulationTask) -> OutcomeDistribution:
    """Return the distribution of a task whose only non-Gaussian instructions are preparations."""
    task = task.deferred
    ((wire, unit, _),) = task.columns
    jitter = next(g.options.jitter for g in task.circuit.measurements if g.modes == (wire,))
    quadratures = HeisenbergPropagation(task, [2 * wire, 2 * wire + 1] if jitter else [2 * wire])
    means, factor, states = quadratures.means, quadratures.factor, quadratures.states
    if factor.ndim == 3 or any(np.ndim(gain) == 2 for _, gain in states):
        return _build_each_row(task)
    if not any(np.any(gain) for _, gain in states):
        return build_joint_distribution(task, means, factor)
    if not jitter:
        terms = [(state, complex(gain)) for state, gain in states]
        return TabulatedDistribution(convolve(terms, factor[0, 0]), means[:, 0], unit)
    average = PhaseAverage.from_densities(partial(_convolve_at_phase, quadratures), jitter, means)
    return JitteredProductDistribution(average, means, unit)


def _convolve_at_phase(quadratures: HeisenbergPropagation, phase: float) -> Density:
    direction = np.array([math.cos(phase), math.sin(phase)])
    terms = [(state, np.sum(gains * direction)) for state, gains in quadratures.states]
    return convolve(terms, math.hypot(*quadratures.factor @ direction))


@dataclass(repr=False, eq=False)
class JitteredProductDistribution(OutcomeDistribution):
    """One detector, for which each shot draws a phase and then an outcome at that phase."""

    average: PhaseAverage
    means: Floats
    """The means of q and p, with shape (rows, 2)."""
    scale: float

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.means), 1

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        average = self.average
        nodes = rng.choice(len(average.weights), out.shape[:2], p=average.weights)
        outcomes = rng.random(out=out).reshape(-1)
        order = np.argsort(nodes.astype(np.int16), None, "stable")
        groups = np.split(order, np.bincount(nodes.ravel()).cumsum()[:-1])
        for density, group in zip(average.densities, groups, strict=False):
            if len(group):
                outcomes[group] = density.quantile(outcomes[group])
        out[..., 0] += np.take_along_axis(average.project_means(self.means[rows]), nodes, axis=1)
        out *= self.scale

    @override
    def moments(self) -> tuple[Floats, Floats]:
        average = self.average
        node_means, node_variances = np.transpose([d.moments for d in average.densities])
        node_means = node_means + average.project_means(self.means)
        means = (node_means @ average.weights)[:, None]
        variances = ((node_means - means) ** 2 + node_variances) @ average.weights
        return self.scale * means, self.scale**2 * variances[:, None, None]

    @override
    def density(self, x: Floats, row: int = 0) -> Floats:
        return self.average(x / self.scale, self.means[row]) / self.scale
