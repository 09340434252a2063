"""The joint distribution of all outcomes, from one pass over the gates for all parameter rows."""

from collections.abc import Sequence

import numpy as np

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.gaussian_distributions import (
    apply_post_selection,
    build_joint_distribution,
    list_measured_slots,
)
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

MAX_SLOTS = 10_000


def build_distribution(task: SimulationTask) -> OutcomeDistribution:
    """Return the distribution of a task for which `has_joint_distribution` holds."""
    task = task.deferred
    slots = list_measured_slots(task)
    description = "the number of detectors, for moments or with post-selection,"
    checks.validate_integer(description, len(slots), at_most=MAX_SLOTS // 2)
    quadratures = HeisenbergPropagation(task, slots)
    selected = [i for i, slot in enumerate(slots) if slot // 2 in task.selected]
    for gate, coefficients in quadratures.shifts:
        if coefficients[..., selected].any():
            raise UnsupportedCircuitError(
                f"a post-selected outcome depends on nonlinear feed-forward into {gate.name}, "
                "so the conditional distribution is not Gaussian"
            )
    return build_joint_distribution(task, quadratures.means, quadratures.factor, quadratures.shifts)


def compute_conditional_moments(
    task: SimulationTask, slots: Sequence[int]
) -> tuple[Floats, Floats, Floats]:
    """Condition `slots` of a deferred task without feed-forward on its post-selected outcomes.

    Returns:
        The means and upper triangular factor of `slots`, and the density of those outcomes.
    """
    all_slots, size = [*slots, *(2 * wire for wire in task.selected)], len(slots)
    checks.validate_integer("the number of quadratures", len(all_slots), at_most=MAX_SLOTS)
    quadratures = HeisenbergPropagation(task, all_slots)
    values = dict(enumerate(task.selected.values(), start=size))
    means, factor, density = apply_post_selection(quadratures.means, quadratures.factor, values)
    return means[:, :size], np.ascontiguousarray(factor[..., :size, :size]), density
