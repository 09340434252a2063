"""The engine `native-counting`. Numba is imported only once a task has been accepted."""

from typing import TYPE_CHECKING, override

import numpy as np

from cvperceptron.backends.counting.instructions import FOCK_PREPARATION, LINEAR_OPTICS
from cvperceptron.backends.distributions import (
    NotImplementedCalculationError,
    OutcomeDistribution,
    StackedDistribution,
)
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit.table import (
    DETECTORS,
    GAUSSIAN,
    GAUSSIAN_DETECTORS,
    IMPERFECT_SOURCES,
)
from cvperceptron.errors import UnsupportedCircuitError

if TYPE_CHECKING:
    from cvperceptron.backends.counting.distribution import CountingDistribution

_MAX_PROBED_MODES = 256
"""Up to this size, the cost of shots is estimated from the prepared sampler."""
_NEGLIGIBLE_SECONDS = 0.05
"""Below this cost, an engine that truncates is not worth its truncation error."""


def prepare(task: SimulationTask) -> Plan:
    """Return the plan for `task`, or raise `UnsupportedCircuitError`."""
    names = task.circuit.instruction_counts.keys()
    if not IMPERFECT_SOURCES.isdisjoint(names) and (others := names - LINEAR_OPTICS):
        raise UnsupportedCircuitError(
            "a PhotonSource with indistinguishability < 1 or g2 > 0 cannot be combined with "
            f"{', '.join(sorted(others))}; it supports only Fock inputs, linear optics, loss and "
            "photon detectors"
        )
    task.require_instructions(GAUSSIAN | DETECTORS | LINEAR_OPTICS)
    for name, _, params, _ in task.circuit.gates if FOCK_PREPARATION in names else ():
        if name == FOCK_PREPARATION and np.count_nonzero(params[0].kets) > 1:
            raise UnsupportedCircuitError(
                f"the input {params[0].operation[0] or name} is not supported, because it is "
                "neither a Gaussian state nor a Fock state"
            )
    if not task.needs_state and names <= GAUSSIAN | GAUSSIAN_DETECTORS:
        raise UnsupportedCircuitError(
            "the circuit has no photon counter, threshold detector or Fock input"
        )
    return CountingPlan(task)


class CountingPlan(Plan):
    """The compiled circuit and the sampler of each parameter row, built on first use."""

    def __init__(self, task: SimulationTask) -> None:
        super().__init__(task)
        self._distributions: dict[int, CountingDistribution] = {}

    @override
    def estimate_cost(self, query: Query) -> float:
        if query is Query.DENSITY:
            raise NotImplementedCalculationError("exact homodyne densities are not implemented")
        task, compiled = self.task, self._get_distribution(0).compiled
        row_count, setup_seconds = len(task.values), 1e-3 + 5e-9 * compiled.size**3
        if task.needs_state and compiled.needs_photon_network:
            return 0 if task.cutoff is None else setup_seconds
        if task.needs_state:
            # Amplitudes of single photons are exact, and far fewer than a Fock tensor's entries.
            has_single_photons = len(compiled.photons) > 2 and max(compiled.photons.values()) == 1
            is_best = has_single_photons and compiled.is_passive and not task.selected
            if is_best and query is Query.STATE and task.cutoff is None:
                return 0
            return setup_seconds + compiled.create_heralded_state().estimate_checked_seconds()
        if query is Query.MOMENTS:
            seconds = row_count * self._get_distribution(0).estimate_moment_seconds()
        elif compiled.size > _MAX_PROBED_MODES:
            return row_count * (setup_seconds + 2e-9 * compiled.size**2 * task.shots)
        else:
            probes = [task.run_row(row, self._prepare_sampler) for row in task.probe_rows]
            seconds = self._check_sampling_time(probes) + (row_count - len(probes)) * setup_seconds
        is_negligible = seconds < _NEGLIGIBLE_SECONDS and compiled.counters
        return 0 if is_negligible and task.cutoff is None else seconds

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        if query is Query.SHOTS:
            rows = self.task.run_rows(self._prepare_sampler)
            details = {"estimated_seconds": self._check_sampling_time(rows)}
        else:
            rows, details = self.task.run_rows(self._get_distribution), {}
        return rows[0] if len(rows) == 1 else StackedDistribution(rows, details=details)

    @override
    def build_state(self) -> FinalState:
        from cvperceptron.backends.counting.photon_state import PhotonState
        from cvperceptron.backends.counting.state import CountingState

        if (compiled := self._get_distribution(0).compiled).needs_photon_network:
            return PhotonState(self.task, compiled.photon_network)
        return CountingState(self.task, compiled)

    def _get_distribution(self, row: int) -> CountingDistribution:
        """Return the cached distribution of a parameter row, without choosing a sampler."""
        from cvperceptron.backends.counting.compilation import CompiledCircuit
        from cvperceptron.backends.counting.device_distributions import create_distribution

        if row not in self._distributions:
            self._distributions[row] = create_distribution(CompiledCircuit(self.task.bind_row(row)))
        return self._distributions[row]

    def _prepare_sampler(self, row: int) -> CountingDistribution:
        """Return the distribution of a parameter row, with its sampler and its time estimate."""
        distribution = self._get_distribution(row)
        seconds = float(distribution.strategy.seconds * self.task.shots)
        distribution.details = {**distribution.details, "estimated_seconds": seconds}
        return distribution

    def _check_sampling_time(self, rows: list[CountingDistribution]) -> float:
        """Return the time of all shots, extrapolated from `rows`; raise if it is over the limit."""
        total_seconds: float = sum(row.details["estimated_seconds"] for row in rows)
        seconds = len(self.task.values) * total_seconds / len(rows)
        max(rows, key=lambda row: row.strategy.seconds).check_sampling_time(self.task, seconds)
        return seconds
