"""The final states of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cvperceptron.backends.state import FinalState
from cvperceptron.backends.state_calculations import check_array_memory
from cvperceptron.support.types import Complexes, Floats


class FinalStates(tuple[FinalState, ...]):
    """The states of a batch. An attribute or method gives the results of all, stacked on axis 0.

    The default cutoff of a Fock-basis array is the largest that any of the states needs.
    """

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        members = [getattr(state, name) for state in self]
        if not callable(members[0]):
            return _stack_results(members)
        return lambda *args, **kwargs: _stack_results([call(*args, **kwargs) for call in members])

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return FinalStates(item) if isinstance(index, slice) and item else item

    def __repr__(self) -> str:
        return f"<{len(self):,} final states of {self[0].num_modes:,} mode(s)>"

    def all_fock_probs(self, *, cutoff: int | None = None) -> Floats:
        """Return `FinalState.all_fock_probs` of each state."""
        cutoff = self._resolve_cutoff(cutoff, range(self[0].num_modes), 1)
        return np.array([state.all_fock_probs(cutoff=cutoff) for state in self])

    def ket(self, *, cutoff: int | None = None) -> Complexes | list[Complexes | None]:
        """Return `FinalState.ket` of each state; as a list if any of them is mixed."""
        pure_states = FinalStates(state for state in self if state.is_pure)
        if pure_states:
            cutoff = pure_states._resolve_cutoff(cutoff, range(self[0].num_modes), 1)
        kets = [state.ket(cutoff=cutoff) for state in self]
        return np.array(kets) if len(pure_states) == len(self) else kets

    def dm(self, *, cutoff: int | None = None) -> Complexes:
        """Return `FinalState.dm` of each state."""
        return self.reduced_dm(range(self[0].num_modes), cutoff=cutoff)

    def reduced_dm(self, modes: int | Sequence[int], *, cutoff: int | None = None) -> Complexes:
        """Return `FinalState.reduced_dm` of each state."""
        cutoff = self._resolve_cutoff(cutoff, self[0]._validate_modes(modes), 2)
        return np.array([state.reduced_dm(modes, cutoff=cutoff) for state in self])

    def _resolve_cutoff(self, cutoff: int | None, modes: Sequence[int], axes_per_mode: int) -> int:
        cutoff = max(state._resolve_cutoff(cutoff, modes, axes_per_mode) for state in self)
        check_array_memory(cutoff, axes_per_mode * len(modes), len(self))
        return cutoff


def _stack_results(results: Sequence[object]) -> object:
    """Return an array if the results are numeric and of one shape, and otherwise the list."""
    if tuples := [result for result in results if isinstance(result, tuple)]:
        return tuple(np.array(part) for part in zip(*tuples, strict=True))
    shapes = [np.shape(r) for r in results if isinstance(r, np.ndarray | float | int)]
    return np.array(results) if len(shapes) == len(results) and len(set(shapes)) == 1 else results
