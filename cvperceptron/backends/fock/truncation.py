"""The error budget and the size limits of one simulation run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import machine
from cvperceptron.support.types import Floats

MAX_AMPLITUDES = 2**25
"""Half a gigabyte; a gate needs about three times that."""
MAX_OPERATIONS = 2e11
"""The multiplications that one step on a mixed state may take, which is about ten seconds."""
ROUNDING_NORM = 1e-29
"""The approximate squared norm that rounding leaves in amplitudes that should be zero."""
MIN_HERALD_PROBABILITY = 1e-22
"""A lower probability cannot be distinguished from zero."""


class StateSizeLimitError(UnsupportedCircuitError):
    """The state needs a higher cutoff, more amplitudes or more operations than allowed."""


class ZeroProbabilityError(Exception):
    """A herald has zero probability in the truncated state."""


@dataclass
class TruncationTracker:
    """The limits and the accumulated error of one run, whose state has a norm of about 1."""

    tolerance: float
    """The norm that a single truncation may lose."""
    max_amplitudes: int = MAX_AMPLITUDES
    shots: float = math.inf
    """The number of trajectories that could replace the mixed state."""
    lost_norm: float = 0.0
    """The norm lost so far, each term divided by the probability of every later herald."""
    probability: float = 1.0
    """The joint probability, or density, of the heralds so far."""
    min_herald_norm: float = 1.0
    """The smallest fraction of the norm that a herald has kept."""
    node_density: float = 1.0
    """The relative density of quadrature nodes in an integral over an outcome."""
    has_integral: bool = False
    """Whether the run includes such an integral, whose error is not in `lost_norm`."""
    results: tuple[Floats, Floats] | None = None
    """If the run computes numbers instead of a state, their values and their scales."""
    is_cutoff_predicted: bool = False
    """Whether `cost.check_predicted_cutoff` has run."""
    max_cutoff: int = 1
    operation_count: float = 0.0
    """The approximate number of amplitudes processed so far."""

    def truncate_tail(self, probabilities: Floats, tolerance_fraction: float = 1.0) -> int:
        """Return how many leading `probabilities` to keep, and add the rest to `lost_norm`."""
        tails = probabilities[:0:-1].cumsum()
        n_dropped = int(tails.searchsorted(tolerance_fraction * self.tolerance, "right"))
        if n_dropped:
            self.lost_norm += float(tails[n_dropped - 1])
        return len(probabilities) - n_dropped

    def select_significant_indices(
        self, probabilities: Floats, tolerance_fraction: float = 1.0
    ) -> NDArray[np.int_]:
        """Return the sorted indices that remain after truncating the smallest `probabilities`."""
        order = np.argsort(probabilities)[::-1]
        return np.sort(order[: self.truncate_tail(probabilities[order], tolerance_fraction)])

    def condition_on_herald(self, norm: float, probability: float) -> None:
        """Record a herald of this `probability` that keeps `norm` of the state."""
        self.lost_norm = (self.lost_norm + ROUNDING_NORM / 100) / min(norm, 1.0)
        self.probability *= probability
        self.min_herald_norm = min(self.min_herald_norm, norm)

    def check_state_size(self, n_modes: int, cutoff: int, n_amplitudes: int) -> None:
        """Raise if a state would be too large; otherwise add its size to `operation_count`."""
        if cutoff > MAX_CUTOFF:
            raise StateSizeLimitError(
                f"the Fock state needs a cutoff of at least {cutoff:,} photons, "
                f"above the limit of {MAX_CUTOFF:,}"
            )
        if n_amplitudes > self.max_amplitudes:
            raise StateSizeLimitError(
                f"the Fock state needs {float(min(n_amplitudes, 10**300)):.2g} amplitudes or more "
                f"for {n_modes} simultaneously allocated modes at a cutoff of at least {cutoff}, "
                f"above the limit of {self.max_amplitudes:.2g}"
            )
        machine.check_memory("the Fock state", 48 * n_amplitudes, "use fewer modes or photons")
        self.operation_count += n_amplitudes

    def check_operation_count(self, n_operations: float, n_states: int) -> None:
        """Raise if a mixed-state step exceeds `MAX_OPERATIONS` or the cost of trajectories."""
        if n_operations > min(max(100 * self.shots * n_states, 1e8), MAX_OPERATIONS):
            raise StateSizeLimitError(
                f"one step on a mixed state of {n_states:,} Fock states needs {n_operations:.1g} "
                f"multiplications, above the limit of {MAX_OPERATIONS:.1g}"
            )


def divide_tolerance(tolerance: float, n_truncations: int) -> float:
    """Return the norm that each of `n_truncations` may lose, for a total of `tolerance`."""
    # Lost amplitudes can add coherently, as when many weak gates act at the cutoff. So beyond 30
    # truncations, the result decreases with the square of their number.
    return max(tolerance / max(n_truncations, n_truncations**2 / 30, 1), ROUNDING_NORM)


def summarize_trackers(trackers: Sequence[TruncationTracker]) -> dict[str, float]:
    """Return the `details` of a result, from the trackers of its independent components."""
    cutoff = max((tracker.max_cutoff for tracker in trackers), default=1)
    return {"cutoff": cutoff, "lost_norm": float(sum(tracker.lost_norm for tracker in trackers))}
