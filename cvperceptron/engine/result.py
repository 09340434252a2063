"""The result of `Engine.run`."""

from collections.abc import Callable, Mapping

from cvperceptron.backends.lowering import Samples
from cvperceptron.backends.state import FinalState
from cvperceptron.circuit.strawberry import sf


class Result(sf.Result):
    """An `sf.Result` whose state is computed on first access.

    Args:
        samples: The value of `samples`.
        samples_dict: The value of `samples_dict`.
        ancillae_samples: The value of `ancillae_samples`.
        build_state: Returns the state; None if there is none.

    Attributes:
        samples: The last outcome of each measured mode, of shape (shots, modes) in ascending order
            of mode; (shots, spatial modes, time bins) for a `TDMProgram`; (0, 0) without outcomes.
        samples_dict: For each measured mode, one array of shape (shots,) per measurement. For a
            `TDMProgram`, one array of shape (shots, time bins).
        ancillae_samples: For each mode, the ancilla outcome of each `MSgate` with `avg=False`: a
            number, or an array for several shots. None if there is none, unless on "bosonic".
    """

    def __init__(
        self,
        samples: Samples,
        samples_dict: Mapping[int, list[Samples] | Samples],
        ancillae_samples: Mapping[int, list[Samples]] | None,
        build_state: Callable[[], FinalState] | None,
    ) -> None:
        super().__init__(
            {"output": [samples]}, samples_dict=samples_dict, ancillae_samples=ancillae_samples
        )
        self._state: FinalState | Callable[[], FinalState] | None = build_state

    @property
    def state(self) -> FinalState | None:
        """The state, conditioned on the first shot of `samples`; None after `modes=[]`."""
        if self._state is not None and not isinstance(self._state, FinalState):
            self._state = self._state()
        return self._state
