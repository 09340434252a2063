"""The engine `native-gaussian`."""

from typing import override

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.gaussian import joint, trajectories
from cvperceptron.backends.gaussian_distributions import check_gaussian_task, has_joint_distribution
from cvperceptron.backends.gaussian_state import GaussianFinalState
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.task import SimulationTask

_MAX_JOINT_DETECTORS = 512
"""Above this many detectors, trajectories are faster unless one gate spans most modes."""


def prepare(task: SimulationTask) -> Plan:
    """Return a plan for `task`, or raise `UnsupportedCircuitError`."""
    check_gaussian_task(task)
    if not task.needs_state and task.selected and not has_joint_distribution(task):
        trajectories.find_selection_light_cone(task)
    return GaussianPlan(task)


class GaussianPlan(Plan):
    """A plan that is exact and polynomial in the modes, so that no other engine is preferable."""

    @override
    def estimate_cost(self, query: Query) -> float:
        return 0

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        task, detector_count = self.task, len(self.task.columns)
        prefers_trajectories = (
            query is Query.SHOTS
            and detector_count > _MAX_JOINT_DETECTORS
            and not task.selected
            and all(2 * len(gate.modes) < detector_count for gate in task.circuit.gates)
        )
        if prefers_trajectories or not has_joint_distribution(task):
            return trajectories.TrajectoryDistribution(task)
        return joint.build_distribution(task)

    @override
    def build_state(self) -> GaussianFinalState:
        slots = [2 * wire + offset for offset in (0, 1) for wire in self.task.modes]
        means, factor, density = joint.compute_conditional_moments(self.task.deferred, slots)
        return GaussianFinalState(self.task, means[0], factor.T @ factor, float(density[0]))
