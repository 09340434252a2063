"""Final states with the types and array shapes of SF's Gaussian, Fock and bosonic states.

The classes are registered as virtual subclasses of SF's, so that `isinstance` accepts them while
none of SF's methods is inherited.
"""

from collections.abc import Callable, Sequence
from typing import override

import numpy as np

from cvperceptron.backends.proxy_state import ProxyState
from cvperceptron.backends.state import FinalState, StateData
from cvperceptron.backends.state_calculations import DEFAULT_CUTOFF
from cvperceptron.circuit.strawberry import sf
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes, Floats


class ShapedState(ProxyState):
    """A final state whose Fock-basis arrays have the length `cutoff_dim` by default."""

    def __init__(
        self, state: FinalState, cutoff_dim: int | None, mode_names: Sequence[str] | None
    ) -> None:
        super().__init__(state)
        self._state, self._cutoff_dim = state, cutoff_dim
        if mode_names is not None:
            self._mode_names = mode_names

    @override
    def _query_state[Result](self, calculate: Callable[[FinalState], Result]) -> Result:
        return calculate(self._state)

    @property
    @override
    def cutoff_dim(self) -> int:
        return self._cutoff_dim or super().cutoff_dim

    @override
    def _resolve_cutoff(self, cutoff: int | None, modes: Sequence[int], axes_per_mode: int) -> int:
        cutoff = self._cutoff_dim if cutoff is None else cutoff
        return super()._resolve_cutoff(cutoff, modes, axes_per_mode)


@sf.backends.states.BaseGaussianState.register
class GaussianShapedState(ShapedState):
    """A final state in the form of SF's `BaseGaussianState`."""

    @property
    @override
    def data(self) -> StateData:
        return self._get_moment_data()


@sf.backends.states.BaseFockState.register
class FockShapedState(ShapedState):
    """A final state in the form of SF's `BaseFockState`."""

    @property
    @override
    def data(self) -> StateData:
        return self._get_fock_data()

    @override
    def trace(self, *, cutoff: int | None = None) -> float:
        return super().trace(cutoff=self._cutoff_dim if cutoff is None else cutoff)


@sf.backends.states.BaseBosonicState.register
class BosonicShapedState(ShapedState):
    """A final state in the form of SF's `BaseBosonicState`, with `means` for each term."""

    @property
    @override
    def data(self) -> StateData:
        weights, means, covariances = self.reduced_bosonic(range(self.num_modes))
        return means * np.sqrt(2 / self.hbar), covariances * (2 / self.hbar), weights

    @override
    def means(self) -> Floats | Complexes:  # type: ignore[override]
        return self.reduced_bosonic(range(self.num_modes))[1]


_STATE_TYPES: dict[str, tuple[type[ShapedState], int | None]] = {
    "gaussian": (GaussianShapedState, DEFAULT_CUTOFF),
    "fock": (FockShapedState, None),
    "bosonic": (BosonicShapedState, DEFAULT_CUTOFF),
}
"""The class for each of SF's backends, and its default `cutoff_dim`; None is automatic."""


def wrap_state(
    state: FinalState,
    backend: str,
    *,
    cutoff_dim: int | None = None,
    mode_names: Sequence[str] | None = None,
) -> FinalState:
    """Return `state` in the form of the states of SF's `backend`, without computing anything."""
    state_type, default = _STATE_TYPES[checks.validate_choice("backend", backend, _STATE_TYPES)]
    if cutoff_dim is not None:
        cutoff_dim = checks.validate_integer("cutoff_dim", cutoff_dim, at_most=MAX_CUTOFF)
    return state_type(state, cutoff_dim or default, mode_names)
