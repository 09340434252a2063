"""The public interface of `native-fock`. Numba is imported only when a plan is executed."""

import math

from cvperceptron.backends.distributions import OutcomeDistribution, StackedDistribution
from cvperceptron.backends.fock import cost, scheduling
from cvperceptron.backends.limits import check_sampling_time
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit.table import SINGLE_INTERNAL_MODE
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks

_MAX_ESTIMATED_GATES = 5_000
"""Above this many gates, scheduling is too slow for a cost estimate."""
_MOMENT_COLUMNS = 100
"""Exact averages over outcomes cost about as much as this many shots."""


class FockPlan(Plan):
    """The schedules of a task. Those built for a cost estimate are reused for execution."""

    def __init__(self, task: SimulationTask) -> None:
        super().__init__(task)
        self._probed_rows: dict[int, tuple[SimulationTask, list[scheduling.Component]]] = {}

    def _split_row(self, row: int) -> tuple[SimulationTask, list[scheduling.Component]]:
        """Return the task of one parameter row, and its components."""
        if row in self._probed_rows:
            return self._probed_rows[row]
        bound_task = self.task.bind_row(row)
        return bound_task, scheduling.split_task(bound_task)

    def estimate_cost(self, query: Query) -> float:
        """Return the estimated seconds for `query`."""
        task, gates = self.task, self.task.circuit.gates
        if len(gates) > _MAX_ESTIMATED_GATES or any(len(gate.modes) > 20 for gate in gates):
            return 1e4 * len(gates)
        self._probed_rows = {row: self._split_row(row) for row in task.probe_rows}
        shots = _MOMENT_COLUMNS if query in (Query.MOMENTS, Query.DENSITY) else task.shots
        seconds = sum(
            cost.estimate_seconds(component.schedules[0], shots, needs_state=task.needs_state)
            for _, components in self._probed_rows.values()
            for component in components
        )
        return len(task.values) * seconds / len(self._probed_rows)

    def build_distribution(self, query: Query) -> OutcomeDistribution:
        """Return the distribution of the outcomes, prepared for sampling if `query` is `SHOTS`."""
        from cvperceptron.backends.fock.distribution import FockDistribution

        task, is_single_row = self.task, len(self.task.values) == 1

        def build_row(row: int) -> OutcomeDistribution:
            distribution = FockDistribution(*self._split_row(row))
            if query is Query.SHOTS:
                distribution.prepare_sampling(task.progress if is_single_row else None)
            return distribution

        rows = task.run_rows(build_row)
        result = rows[0] if is_single_row else StackedDistribution(rows)
        if query is not Query.SHOTS:
            return result
        seconds = sum(row.details["estimated_seconds"] for row in rows)
        check_sampling_time(task, seconds, "because each shot is a separate Fock-space trajectory")
        result.details = {**result.details, "estimated_seconds": seconds}
        return check_cutoff(task, result)

    def build_state(self) -> FinalState:
        """Return the final state."""
        from cvperceptron.backends.fock.state import FockFinalState

        return check_cutoff(self.task, FockFinalState(*self._split_row(0)))


def prepare(task: SimulationTask) -> Plan:
    """Return the plan for `task`. This engine accepts all but imperfect sources."""
    task.require_instructions(SINGLE_INTERNAL_MODE)
    return FockPlan(task)


def build_final_state(task: SimulationTask, original_task: SimulationTask) -> FinalState:
    """Return the final state of `task`, which is a rewriting of `original_task`."""
    from cvperceptron.backends.fock.state import FockFinalState

    return FockFinalState(task, scheduling.split_task(task), original_task)


def compute_herald_probability(task: SimulationTask) -> float:
    """Return the joint probability or density of the post-selected outcomes, at hbar = 1."""
    from cvperceptron.backends.fock import mixed_state, refinement

    return math.prod(
        refinement.run_at_best_precision(component, mixed_state.run_steps).tracker.probability
        for component in scheduling.split_circuit(task.circuit, ())
    )


def validate_cutoff(task: SimulationTask) -> int | None:
    """Return the user's cutoff, or None if there is none."""
    if task.cutoff is None:
        return None
    return checks.validate_integer("cutoff", task.cutoff, at_least=2, at_most=MAX_CUTOFF)


def check_cutoff[Result: (OutcomeDistribution, FinalState)](
    task: SimulationTask, result: Result
) -> Result:
    """Return `result`, or raise `ValueError` if it needed a higher cutoff than the user's."""
    cutoff, required = validate_cutoff(task), result.details["cutoff"]
    if cutoff and cutoff < required:
        purpose = "the state" if task.needs_state else f"{task.shots:,} shots"
        raise ValueError(
            f"cutoff={cutoff} is too small: for a negligible truncation error in {purpose}, this "
            f"circuit needs a cutoff of {required}; leave it out to have it chosen"
        )
    return result
