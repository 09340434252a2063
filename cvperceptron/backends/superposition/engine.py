"""The engine `native-superposition`."""

from functools import cached_property
from typing import override

import numpy as np

from cvperceptron.backends import limits
from cvperceptron.backends.distributions import OutcomeDistribution, stack_distributions
from cvperceptron.backends.factored_calculations import GaussianMixture
from cvperceptron.backends.plan import Plan, Query
from cvperceptron.backends.superposition import fock_basis, mixture, terms, wigner_sum
from cvperceptron.backends.superposition.distribution import SuperpositionDistribution
from cvperceptron.backends.superposition.state import SuperpositionState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit.table import (
    DETECTORS,
    GAUSSIAN,
    GAUSSIAN_DETECTORS,
    SUPERPOSITION_PREPARATIONS,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import State
from cvperceptron.states.named import GKPState

MAX_SIZE = 1000
"""The maximum number of detectors, and of inputs. The linear algebra is cubic in both."""

_PREPARATION = "Prepare"
_MAX_INPUT_CUTOFF = 64
_TYPICAL_OUTPUT_CUTOFF = 10
_SETUP_SECONDS = 1e-3
_FOCK_SECONDS_PER_PAIR = 3e-5


def prepare(task: SimulationTask) -> Plan:
    """Return the plan for `task`, or raise `UnsupportedCircuitError`."""
    states = _list_inputs(task)
    if states and not any(map(_is_cat_or_gkp, states)):
        raise UnsupportedCircuitError("the circuit has no Catstate or GKP input")
    _check_inputs(states)
    if (size := max(len(states), len(task.circuit.measurements))) > MAX_SIZE:
        raise UnsupportedCircuitError(
            f"the circuit has {size:,} inputs or detectors, above the limit of {MAX_SIZE:,}"
        )
    if task.needs_state:
        _check_state_measurements(task)
    return SuperpositionPlan(task, states)


class SuperpositionPlan(Plan):
    """A task and its non-Gaussian inputs. The first row's distribution or the state is cached."""

    def __init__(self, task: SimulationTask, states: list[State]) -> None:
        super().__init__(task)
        self._states = states
        self._is_exact = all(
            terms.expand_state(state).error <= terms.MIN_RELATIVE_WEIGHT for state in states
        )

    @override
    def estimate_cost(self, query: Query) -> float:
        # Below `threshold` seconds, an exact sum is preferred to an engine that truncates.
        threshold = 10.0
        if query is Query.SHOTS:
            seconds = self._check_sampling_time(self._first_distribution)
        elif query is Query.PROBABILITIES:
            # Each term of a ket, or pair of terms of a density matrix, fills a whole array.
            threshold, term_count = 0.1, min(terms.estimate_term_count(self._states), 1e5)
            axis_count = len(self.task.modes)
            if not self._final_state.is_pure:
                term_count, axis_count = term_count * (term_count + 1) / 2, 2 * axis_count
            shape = [_TYPICAL_OUTPUT_CUTOFF] * min(axis_count, 100)
            seconds = _SETUP_SECONDS + fock_basis.estimate_table_seconds(term_count, shape)
        else:
            # At worst all pairs of terms are summed. Those of a ring of coherent states overlap.
            seconds_per_pair = (
                mixture.SECONDS_PER_PAIR / 20 if self._is_exact else _FOCK_SECONDS_PER_PAIR
            )
            if self.task.needs_state:
                term_count = terms.estimate_term_count(self._states)
            else:
                term_count = self._first_distribution.details["terms"]
            row_seconds = _SETUP_SECONDS + seconds_per_pair * min(term_count, 1e5) ** 2
            seconds = len(self.task.values) * row_seconds
        return 0 if self._is_exact and seconds < threshold and self.task.cutoff is None else seconds

    @override
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        def build_row(row: int) -> SuperpositionDistribution:
            result = (
                SuperpositionDistribution(self.task.bind_row(row))
                if row
                else self._first_distribution
            )
            if query is Query.SHOTS:
                self._check_sampling_time(result)
            return result

        return stack_distributions(self.task.run_rows(build_row))

    @override
    def build_state(self) -> SuperpositionState:
        return self._final_state

    @cached_property
    def _first_distribution(self) -> SuperpositionDistribution:
        return SuperpositionDistribution(self.task.bind_row(0))

    @cached_property
    def _final_state(self) -> SuperpositionState:
        return SuperpositionState(self.task)

    def _check_sampling_time(self, row: SuperpositionDistribution) -> float:
        """Return the time of all shots, extrapolated from `row`; raise if it is over the limit."""
        seconds = len(self.task.values) * (_SETUP_SECONDS + self.task.shots * row.seconds)
        if row.seconds > 1e-5:  # The number of cheaper shots is not limited.
            cause = f"as each shot sums {row.details['terms']:,} Gaussian terms"
            limits.check_sampling_time(self.task, seconds, cause)
        return float(seconds)


def compute_gaussian_mixture(task: SimulationTask, modes: list[int]) -> GaussianMixture:
    """Return the final state of `modes` as a sum of Gaussians, even without a cat or GKP input."""
    try:
        _check_inputs(_list_inputs(task))
        _check_state_measurements(task)
    except UnsupportedCircuitError as error:
        raise UnsupportedCircuitError(
            f"the state cannot be written as a sum of Gaussians: {error}"
        ) from None
    return wigner_sum.compute_gaussian_mixture(task, modes)


def _list_inputs(task: SimulationTask) -> list[State]:
    """Return the non-Gaussian inputs, after checking that the other instructions are Gaussian."""
    detectors = DETECTORS if task.needs_state else GAUSSIAN_DETECTORS
    task.require_instructions(GAUSSIAN | {_PREPARATION} | detectors)
    return [gate.params[0] for gate in task.circuit.gates if gate.name == _PREPARATION]


def _is_cat_or_gkp(state: State) -> bool:
    return isinstance(state, GKPState) or state.operation[0] in SUPERPOSITION_PREPARATIONS


def _check_inputs(states: list[State]) -> None:
    """Raise `UnsupportedCircuitError` unless each input is a short sum of Gaussians."""
    for state in dict.fromkeys(state for state in states if not _is_cat_or_gkp(state)):
        is_small_ket = len(state.kets) == 1 and state.cutoff <= _MAX_INPUT_CUTOFF
        if not is_small_ket or np.abs(terms.expand_state(state).terms.weights).sum() > 100:
            raise UnsupportedCircuitError(
                f"the input {state.operation[0]} has no well-conditioned expansion in coherent "
                f"states; it must be pure, with a cutoff of at most {_MAX_INPUT_CUTOFF}"
            )


def _check_state_measurements(task: SimulationTask) -> None:
    """Raise `UnsupportedCircuitError` unless the final state is a sum of Gaussians."""
    for name, _, _, options in task.circuit.measurements:
        if options.select is not None and (name not in GAUSSIAN_DETECTORS or options.jitter):
            raise UnsupportedCircuitError(
                f"`select` on {name} is not supported: it requires a homodyne or heterodyne "
                "detector without phase jitter"
            )
    circuit = task.deferred.circuit
    if circuit.symbolic_indices:
        raise UnsupportedCircuitError(
            "the final state cannot be averaged over nonlinear feed-forward into "
            f"{circuit.gates[circuit.symbolic_indices[0]].name}; fix its outcomes with `select`"
        )
