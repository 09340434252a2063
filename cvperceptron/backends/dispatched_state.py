"""The final state that `final_state` returns, which chooses an engine for each calculation."""

from collections.abc import Callable, Sequence
from typing import override

from cvperceptron.backends.dispatch import Dispatcher
from cvperceptron.backends.factored_calculations import GaussianMixture
from cvperceptron.backends.plan import Query
from cvperceptron.backends.proxy_state import ProxyState
from cvperceptron.backends.state import FinalState


class DispatchedState(ProxyState):
    """A proxy that sends each calculation to the cheapest engine on which it succeeds.

    `probability` and `details` are those of the engine that is cheapest for `Query.STATE`.
    """

    def __init__(self, dispatcher: Dispatcher, mode_names: Sequence[str] = ()) -> None:
        self._dispatcher = dispatcher
        super().__init__(self._query_state(lambda state: state))
        task = dispatcher.task
        self.hbar, self.num_modes, self._mode_names = task.hbar, len(task.modes), mode_names
        self._is_post_selected = bool(task.selected)

    @override
    def _query_state[Result](self, calculate: Callable[[FinalState], Result]) -> Result:
        return self._dispatcher.query_state(Query.STATE, calculate)

    @override
    def _query_fock_array[Result](self, calculate: Callable[[FinalState], Result]) -> Result:
        return self._dispatcher.query_state(Query.PROBABILITIES, calculate)

    @override
    def _compute_gaussian_mixture(self, modes: list[int]) -> GaussianMixture:
        if self._is_gaussian:
            return super()._compute_gaussian_mixture(modes)
        # The sum follows from the circuit, whichever engine holds the state.
        from cvperceptron.backends.superposition import engine

        return engine.compute_gaussian_mixture(self._dispatcher.task, modes)
