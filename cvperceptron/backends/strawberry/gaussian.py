"""The backend `gaussian`, which runs SF's once per parameter row and samples from its state."""

import math
from typing import override

import numpy as np

from cvperceptron.backends.distributions import OutcomeDistribution, stack_distributions
from cvperceptron.backends.gaussian_distributions import (
    apply_post_selection,
    build_joint_distribution,
    check_gaussian_task,
    get_max_jitter,
    has_joint_distribution,
    list_measured_slots,
)
from cvperceptron.backends.gaussian_state import GaussianFinalState
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.strawberry import execution
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit
from cvperceptron.circuit.table import THERMAL_LOSSES
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Floats

MAX_MODES = 2_000
TOLERANCE = 1e-6
"""The permitted error of SF's moments, in standard deviations of the outcome."""


def prepare(task: SimulationTask) -> Plan:
    """Return a plan for `task`, or raise `UnsupportedCircuitError`."""
    check_gaussian_task(task)
    execution.check_non_adaptive(task)
    if not has_joint_distribution(task):
        raise UnsupportedCircuitError(
            f"phase jitter of {get_max_jitter(task):g} requires a single detector without "
            "post-selection"
        )
    return StrawberryGaussianPlan(task)


class StrawberryGaussianPlan(Plan):
    """A plan that reads the moments of SF's Gaussian state, and checks their precision."""

    @override
    def estimate_cost(self, query: Query) -> float:
        return 1.0

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        task, distributions = execution.reduce_task(self.task), []
        for row in range(len(task.values)):
            bound = task.bind_row(row)
            moments = _compute_moments(bound, list_measured_slots(bound))
            distributions.append(build_joint_distribution(bound, *moments))
            if task.progress:
                task.progress(row + 1, len(task.values))
        return stack_distributions(distributions)

    @override
    def build_state(self) -> GaussianFinalState:
        task = execution.reduce_task(self.task)
        slots = [2 * wire + offset for offset in (0, 1) for wire in task.modes]
        moments = _compute_moments(task, [*slots, *(2 * wire for wire in task.selected)])
        size = len(slots)
        values = dict(enumerate(task.selected.values(), start=size))
        means, factor, density = apply_post_selection(*moments, values)
        covariance = (factor.T @ factor)[:size, :size]
        return GaussianFinalState(self.task, means[0, :size], covariance, float(density[0]))


def _compute_moments(task: SimulationTask, slots: list[int]) -> tuple[Floats, Floats]:
    """Return the means and factor of `slots` in SF's state, if they are within `TOLERANCE`."""
    _check_mode_count(task.circuit)
    # SF's thermal loss adds noise to every mode of the state, so ancillas replace it.
    circuit = execution.decompose_to_primitives(task.circuit, THERMAL_LOSSES)
    _check_mode_count(circuit)
    indices = [slot // 2 + slot % 2 * circuit.n_modes for slot in slots]
    reference = HeisenbergPropagation(task, slots)
    with np.errstate(all="ignore"):
        state = execution.run_circuit(circuit, "gaussian")
        means = state.means()[indices] / math.sqrt(state.hbar)
        covariance = state.cov()[np.ix_(indices, indices)] / state.hbar
        whitening = np.linalg.inv(reference.factor)
        covariance_error = whitening.T @ covariance @ whitening - np.eye(len(slots))
        error = np.abs(np.append(covariance_error, (means - reference.means[0]) @ whitening)).max()
    if not error < TOLERANCE:
        raise UnsupportedCircuitError(
            f"SF's moments have lost precision (relative error {error:.2g}, tolerance "
            f"{TOLERANCE:g}), because small weights or strong squeezing cause cancellation"
        )
    return means[None], np.linalg.cholesky(covariance).T


def _check_mode_count(circuit: Circuit) -> None:
    if circuit.n_modes > MAX_MODES:
        raise UnsupportedCircuitError(
            f"the circuit must have at most {MAX_MODES:,} modes, got {circuit.n_modes:,}"
        )
