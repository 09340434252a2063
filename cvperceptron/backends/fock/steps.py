"""The steps of a schedule, and the engine's table from gate to action."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from cvperceptron.circuit import Gate
from cvperceptron.circuit.parameters import Expression, Outcome


class Action(Enum):
    """What the engine does for a gate."""

    DISPLACEMENT = auto()
    SQUEEZING = auto()
    ROTATION = auto()
    BEAM_SPLITTER = auto()
    KERR = auto()
    CROSS_KERR = auto()
    CUBIC_PHASE = auto()
    LOSS = auto()
    THERMAL_LOSS = auto()
    AMPLIFIER = auto()
    PREPARE_STATE = auto()
    PREPARE_TENSOR = auto()

    __hash__ = object.__hash__  # Enum's own hash runs in Python, and this one is used per gate.


ACTIONS = {
    "Dgate": Action.DISPLACEMENT,
    "Sgate": Action.SQUEEZING,
    "Rgate": Action.ROTATION,
    "BSgate": Action.BEAM_SPLITTER,
    "Kgate": Action.KERR,
    "CKgate": Action.CROSS_KERR,
    "Vgate": Action.CUBIC_PHASE,
    "LossChannel": Action.LOSS,
    "ThermalLossChannel": Action.THERMAL_LOSS,
    # Internal: an ideal amplifier whose gain is 1 plus its parameter.
    "Amplifier": Action.AMPLIFIER,
    "Prepare": Action.PREPARE_STATE,
    "Ket": Action.PREPARE_TENSOR,
}
"""The gates that the engine applies directly. All others are decomposed."""
DEFERRED_ACTIONS = frozenset({Action.DISPLACEMENT, Action.SQUEEZING, Action.ROTATION})
"""The actions that only change a mode's `GaussianFrame`."""
KERR_ACTIONS = frozenset({Action.KERR, Action.CROSS_KERR})
UNITARY_ACTIONS = DEFERRED_ACTIONS | KERR_ACTIONS | {Action.BEAM_SPLITTER, Action.CUBIC_PHASE}
CHANNEL_ACTIONS = frozenset({Action.LOSS, Action.AMPLIFIER})
PREPARATION_ACTIONS = frozenset({Action.PREPARE_STATE, Action.PREPARE_TENSOR})
MAX_BLOCK_GATES = 128
"""The maximum length of a `GateBlock`. Progress and size checks run between blocks."""


class AllocateModes(NamedTuple):
    """Add `wires` to the state, prepared by `gates`, which act on them alone."""

    wires: tuple[int, ...]
    gates: list[Gate]
    is_entangled: bool = False
    """Whether the next gate involves another wire, so that deferred squeezing must be applied."""
    n_upcoming: int = 0
    """The number of further wires that are allocated before any is removed."""


class GateBlock(NamedTuple):
    """Apply consecutive unitary gates with numeric parameters, all within `wires`."""

    wires: tuple[int, ...]
    gates: list[Gate]


class TraceOut(NamedTuple):
    """Remove an unmeasured wire."""

    wire: int


class Dephase(NamedTuple):
    """Apply the phase jitter of a homodyne detector."""

    wire: int
    jitter: float


class MarginalizeOutcomes(NamedTuple):
    """Average over outcomes that no later gate reads."""

    symbols: frozenset[Outcome]


class Detector(NamedTuple):
    """Measure a wire. Preceding loss is included if it affects only the outcome."""

    wire: int
    outcome_type: type
    """`float` for q, `complex` for α, `int` for a photon count."""
    select: complex | None = None
    dependents: tuple[Expression, ...] = ()
    """The feed-forward parameters that depend on the outcome."""
    dependency_types: tuple[tuple[Outcome, type], ...] = ()
    """The type of each outcome that occurs in `dependents`."""
    efficiency: float = 1.0
    noise: float = 0.0
    """The standard deviation that the loss adds to q, or to each part of α."""
    dark_counts: float = 0.0
    max_count: float = math.inf


type Step = AllocateModes | Gate | GateBlock | TraceOut | Dephase | MarginalizeOutcomes | Detector


def get_gates(step: Step) -> Sequence[Gate]:
    """Return the gates that `step` applies."""
    if isinstance(step, AllocateModes | GateBlock):
        return step.gates
    return (step,) if isinstance(step, Gate) else ()


def is_unitary(step: Step) -> bool:
    """Return whether `step` is a unitary gate or a block of them."""
    if isinstance(step, Gate):
        return ACTIONS[step.name] in UNITARY_ACTIONS
    return isinstance(step, GateBlock)


def is_herald(step: Step) -> bool:
    """Return whether `step` is a post-selected measurement."""
    return isinstance(step, Detector) and step.select is not None


def is_random_homodyne(step: Step) -> bool:
    """Return whether `step` is a homodyne measurement without post-selection."""
    return isinstance(step, Detector) and step.outcome_type is float and step.select is None


def find_last_herald(steps: Sequence[Step]) -> int:
    """Return the index of the last post-selected measurement, or -1."""
    return max((i for i, step in enumerate(steps) if is_herald(step)), default=-1)


def drop_trailing_steps(steps: list[Step]) -> list[Step]:
    """Return the steps up to and including the last detector."""
    return steps[: 1 + max(i for i, step in enumerate(steps) if isinstance(step, Detector))]


def count_peak_modes(steps: Iterable[Step]) -> int:
    """Return the maximum number of simultaneously allocated modes."""
    n_modes = max_modes = 0
    for step in steps:
        if isinstance(step, AllocateModes):
            n_modes += len(step.wires)
        n_modes -= isinstance(step, TraceOut | Detector)
        max_modes = max(max_modes, n_modes)
    return max_modes


_TRUNCATION_COUNTS = dict.fromkeys(Action, 3) | {
    Action.DISPLACEMENT: 0,
    Action.ROTATION: 0,
    Action.BEAM_SPLITTER: 0,
    Action.SQUEEZING: 1,
    Action.KERR: 1,
}


def count_truncations(steps: Iterable[Step]) -> int:
    """Return an approximate upper bound on the number of truncations in `steps`."""
    total = 0
    for step in steps:
        total += sum([_TRUNCATION_COUNTS[ACTIONS[gate.name]] for gate in get_gates(step)])
        if not isinstance(step, Gate | GateBlock):
            total += 1 if isinstance(step, AllocateModes) else 3
    return total
