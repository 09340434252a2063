"""The registry of engines, and the choice of an engine for each query."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.plan import EngineModule, Plan, Query
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit.table import GAUSSIAN, GAUSSIAN_DETECTORS
from cvperceptron.errors import RuntimeLimitExceededError, UnsupportedCircuitError
from cvperceptron.support import checks


class EngineSpec(NamedTuple):
    """An entry of the registry. The engine's module is imported on first use."""

    module_name: str
    is_native: bool = True
    """Whether `backend="native"` may choose it."""
    accepts_cutoff: bool = False

    def import_engine(self) -> EngineModule:
        """Import and return the engine's module."""
        return import_module(f"cvperceptron.backends.{self.module_name}")


ENGINES = {
    "native-gaussian": EngineSpec("gaussian.engine"),
    "native-product": EngineSpec("product.engine"),
    "native-superposition": EngineSpec("superposition.engine"),
    "native-counting": EngineSpec("counting.engine"),
    "native-fock": EngineSpec("fock.engine", accepts_cutoff=True),
    "gaussian": EngineSpec("strawberry.gaussian", is_native=False),
    "fock": EngineSpec("strawberry.fock", is_native=False, accepts_cutoff=True),
}
"""The native engines are ordered from the most specialised to the most general."""
BACKENDS = ("native", *ENGINES)
_MAX_FALLBACK_SECONDS = 600
"""The estimated cost above which an engine is neither recommended nor used as a fallback."""

type EngineErrors = dict[str, Exception]


class Dispatcher:
    """The plans of the engines for one task. Each query goes to the cheapest that answers it."""

    def __init__(self, task: SimulationTask, backend: str = "native") -> None:
        checks.validate_choice("backend", backend, BACKENDS)
        # The pass is skipped for Gaussian circuits, unless gates follow their last detector.
        is_gaussian = task.circuit.instruction_counts.keys() <= GAUSSIAN | GAUSSIAN_DETECTORS
        if not is_gaussian or (task.columns and task.circuit.gates[-1].name in GAUSSIAN):
            task = task.restrict_to_light_cone()
        self.task, self._backend = task, backend
        native_names = [name for name, spec in ENGINES.items() if spec.is_native]
        self._engine_names = native_names if backend == "native" else [backend]
        self._plans: dict[str, Plan] = {}
        self._costs: dict[tuple[str, Query], float] = {}
        self._failed_builds: EngineErrors = {}
        self._distributions: dict[tuple[str, Query], OutcomeDistribution] = {}
        self._states: dict[str, FinalState] = {}

    def __getstate__(self) -> dict[str, object]:
        # Plans are caches, and need not be picklable.
        return vars(self) | {"_plans": {}, "_failed_builds": {}}

    def query_distribution[Result](
        self, query: Query, calculate: Callable[[OutcomeDistribution], Result]
    ) -> Result:
        """Return `calculate(distribution)` from the cheapest engine on which it succeeds."""

        def run_engine(name: str) -> Result:
            if (name, query) not in self._distributions:
                self._distributions[name, query] = self._build_result(
                    name, lambda plan: plan.build_distribution(query)
                )
            return calculate(self._distributions[name, query])

        return self._run_query(query, run_engine, is_fallback=query is not Query.SHOTS)

    def query_state[Result](
        self, query: Query, calculate: Callable[[FinalState], Result]
    ) -> Result:
        """Return `calculate(state)` from the cheapest engine on which it succeeds."""

        def run_engine(name: str) -> Result:
            if name not in self._states:
                if name in self._failed_builds:
                    raise self._failed_builds[name]
                self._states[name] = self._build_result(name, lambda plan: plan.build_state())
            return calculate(self._states[name])

        return self._run_query(query, run_engine, is_fallback=bool(self._states))

    def supports_query(self, query: Query) -> bool:
        """Return whether an engine that has not yet failed estimates a practical cost."""
        return any(
            cost < _MAX_FALLBACK_SECONDS and name not in self._failed_builds
            for name, cost in self._rank_engines(query, {})
        )

    def _get_plan(self, name: str) -> Plan:
        if name not in self._plans:
            self._plans[name] = ENGINES[name].import_engine().prepare(self.task)
        return self._plans[name]

    def _build_result[Result: (OutcomeDistribution, FinalState)](
        self, name: str, build: Callable[[Plan], Result]
    ) -> Result:
        """Call `build` on an engine's plan, and name a native engine in the result's `details`."""
        try:
            result = build(self._get_plan(name))
        except (UnsupportedCircuitError, MemoryError) as error:
            self._failed_builds[name] = error
            raise
        if ENGINES[name].is_native:
            result.details = {"engine": name, **result.details}
        return result

    def _rank_engines(self, query: Query, errors: EngineErrors) -> Iterator[tuple[str, float]]:
        """Yield the engines that accept `query`, cheapest first; add the others to `errors`."""
        ranked = []
        for name in self._engine_names:
            try:
                if (name, query) not in self._costs:
                    self._costs[name, query] = self._get_plan(name).estimate_cost(query)
            except (UnsupportedCircuitError, MemoryError) as error:
                errors[name] = error
                continue
            if cost := self._costs[name, query]:
                ranked.append((name, cost))
            else:
                yield name, cost  # The remaining engines are imported only if this one fails.
        yield from sorted(ranked, key=lambda entry: entry[1])

    def _run_query[Result](
        self, query: Query, run_engine: Callable[[str], Result], is_fallback: bool
    ) -> Result:
        """Return the first result of `run_engine`, in order of cost.

        Raises:
            ValueError: If the task has a cutoff, and the only suitable engine takes none.
            UnsupportedCircuitError: If no engine succeeds.
            MemoryError: If the engine that suits the query best runs out of memory.
        """
        errors: EngineErrors = {}
        is_automatic = self._backend == "native"
        for name, cost in self._rank_engines(query, errors):
            if self.task.cutoff is not None and not ENGINES[name].accepts_cutoff:
                message = f"cutoff={self.task.cutoff} applies only to the Fock engines"
                if not (cost and is_automatic):
                    raise ValueError(f"{message}, and {name} does not truncate; omit cutoff")
                errors[name] = UnsupportedCircuitError(f"{message}; omit cutoff to use this engine")
                continue
            exceeds_limit = any(isinstance(e, RuntimeLimitExceededError) for e in errors.values())
            is_optional = is_fallback and is_automatic and errors and name not in self._states
            if cost >= _MAX_FALLBACK_SECONDS and (exceeds_limit or is_optional):
                continue
            try:
                return run_engine(name)
            except (UnsupportedCircuitError, MemoryError) as error:
                if not cost and is_automatic and isinstance(error, MemoryError):
                    raise
                errors[name] = error
        raise self._combine_errors(query, errors)

    def _combine_errors(self, query: Query, errors: EngineErrors) -> Exception:
        """Return one error with the reason of each engine, and a backend that accepts `query`."""
        is_memory_error = isinstance([*errors.values()][-1], MemoryError)
        error_type = MemoryError if is_memory_error else UnsupportedCircuitError
        if self._backend == "native":
            reasons = "".join(f"\n- {name}: {error}" for name, error in reversed(errors.items()))
            return error_type(f"no engine supports this calculation:{reasons}")
        alternatives = Dispatcher(self.task)
        alternatives._failed_builds.update(errors)
        # No backend can help with a herald that cannot occur.
        is_possible = "outcome is impossible" not in str(errors[self._backend])
        advice = (
            "; use backend='native'" if is_possible and alternatives.supports_query(query) else ""
        )
        return error_type(f"backend {self._backend!r}: {errors[self._backend]}{advice}")


def build_distribution(task: SimulationTask, backend: str = "native") -> OutcomeDistribution:
    """Return the distribution from which to draw the task's shots."""
    return Dispatcher(task, backend).query_distribution(Query.SHOTS, lambda result: result)
