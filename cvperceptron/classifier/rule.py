"""Rosenblatt's perceptron rule, with every update recorded for teaching."""

import math
from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.support import checks, machine
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats

BLOCK_SIZE = 32
"""Patterns are tested this many at a time, since the weights change only at a mistake."""


@dataclass(frozen=True, repr=False, eq=False)
class RuleFit(Report):
    """The result of `perceptron_rule`.

    Attributes:
        weights: The sum of all updates, not normalized, shape (N,).
        updates: Index of the pattern that caused each update, shape (updates,).
        mistakes: Number of updates in each epoch, shape (epochs,).
    """

    weights: Floats
    updates: NDArray[np.int64]
    mistakes: NDArray[np.int64]
    _steps: Floats

    @property
    def converged(self) -> bool:
        """Whether the last epoch had no mistakes."""
        return not self.mistakes[-1]

    @property
    def history(self) -> Floats:
        """The weights after each update, shape (updates, N)."""
        n_bytes = 16 * len(self.updates) * len(self.weights)
        machine.check_memory("the weight history", n_bytes, "lower max_epochs")
        return self._steps[self.updates].cumsum(axis=0)

    def table(self) -> Table:
        """Tabulate the training for display.

        Returns:
            A table with the number of mistakes in each epoch.
        """
        state = "converged" if self.converged else "had not converged"
        return Table(
            f"The perceptron rule {state} after {len(self.updates):,} steps",
            {"pass": np.arange(len(self.mistakes)) + 1, "mistakes": self.mistakes},
        )

    def to_dict(self) -> dict[str, object]:
        """Convert the result to plain data.

        Returns:
            The attributes and `converged`, by name.
        """
        names = ("converged", "weights", "updates", "mistakes")
        return {name: getattr(self, name) for name in names}


def perceptron_rule(
    patterns: ArrayLike, labels: ArrayLike, *, kappa: float = 0.0, max_epochs: int = 1000
) -> RuleFit:
    """Start from w = 0, and add label · pattern to w whenever its stability is not above κ.

    Patterns are visited in order until an epoch has no mistake, which happens if any weights have
    a margin above κ. There is no bias; add a column of ones for it.

    Args:
        patterns: Inputs, shape (patterns, N).
        labels: The correct decision for each pattern, +1 or -1.
        kappa: Stability κ that every pattern must exceed. Defaults to 0.
        max_epochs: Maximum number of passes over the patterns. Defaults to 1000.

    Returns:
        The weights and the history of their updates.

    Raises:
        ValueError: If an argument has the wrong shape or invalid values.

    >>> corners = [[1, -1, -1], [1, -1, 1], [1, 1, -1], [1, 1, 1]]
    >>> fit = cvp.classifier.perceptron_rule(corners, [-1, 1, 1, 1])  # OR
    >>> fit.converged, fit.updates.tolist(), fit.history.tolist()
    (True, [0, 1, 2], [[-1.0, 1.0, 1.0], [0.0, 0.0, 2.0], [1.0, 1.0, 1.0]])
    """
    x = checks.validate_patterns(patterns)
    steps = x * checks.validate_labels(labels, len(x))[:, None]
    kappa = checks.validate_number("kappa", kappa, at_least=0)
    weights, threshold = np.zeros(x.shape[1]), 0.0
    updates, totals = array("q"), [0]
    for _ in range(checks.validate_integer("max_epochs", max_epochs)):
        row = 0
        while row < len(steps):
            misclassified = steps[row : row + BLOCK_SIZE] @ weights <= threshold
            first = int(misclassified.argmax())
            if misclassified[first]:
                weights += steps[row + first]
                threshold = kappa and kappa * math.sqrt(weights @ weights)
                updates.append(row + first)
            row += first + 1 if misclassified[first] else BLOCK_SIZE
        totals.append(len(updates))
        if totals[-1] == totals[-2]:
            break
    return RuleFit(weights, np.array(updates, np.int64), np.diff(totals), steps)
