"""The engine protocol: `prepare(task)` returns a plan, which has a cost for each query."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Protocol

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask


class Query(Enum):
    """A calculation that a plan may be asked for."""

    SHOTS = auto()
    """`task.shots` shots for each parameter row."""
    MOMENTS = auto()
    """The exact mean and covariance of the outcomes."""
    DENSITY = auto()
    """The probability density of the only homodyne outcome that is not post-selected."""
    STATE = auto()
    """The final state, with its moments and its one-mode quantities."""
    PROBABILITIES = auto()
    """A Fock-basis array of all modes of the final state."""


class Plan(ABC):
    """An engine's analysis of one task. It keeps whatever a cost estimate has already computed.

    Every method may raise `MemoryError`, or `UnsupportedCircuitError` with a complete sentence.
    """

    def __init__(self, task: SimulationTask) -> None:
        self.task = task

    @abstractmethod
    def estimate_cost(self, query: Query) -> float:
        """Return the estimated seconds for `query` alone; 0 if no other engine can be better."""

    @abstractmethod
    def build_distribution(self, query: Query) -> OutcomeDistribution:
        """Return the distribution of the task's columns, checked against the limits of `query`."""

    @abstractmethod
    def build_state(self) -> FinalState:
        """Return the final state of a task without free parameters."""


class EngineModule(Protocol):
    """The module of an engine."""

    def prepare(self, task: SimulationTask) -> Plan:
        """Return a plan for `task`, or raise `UnsupportedCircuitError`."""
