"""Shot counts of a perceptron, and their statistical comparison with the prediction."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats
from cvperceptron.theory import statistics

CONFIDENCE_LEVEL = 0.95
SIGNIFICANCE_LEVEL = 0.001
"""The family-wise error rate of `consistent` and `meets`, over all patterns of a run."""


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Report):
    """The numbers of correct, wrong and abstained shots of each pattern, and their prediction.

    Estimates of one model on the same patterns can be added with `+`, if their seeds differ.

    Attributes:
        shots: Number of shots per pattern.
        correct: Number of shots that gave the label, shape (patterns,).
        wrong: Number of shots that gave the opposite label, shape (patterns,).
        stability: Δ = label · w·x / |w|, shape (patterns,).
        predicted: Probabilities of a wrong, an abstained and a correct shot, shape (patterns, 3).
        ideal: Success probability R without noise, shape (patterns,). For the paper's encoding
            it is Φ((Δ - κ)/σ).
        backend: Name of the backend that was requested.
        details: The `engine` that was used and, if it truncates, its `cutoff` and `lost_norm`.
    """

    shots: int
    correct: NDArray[np.int64]
    wrong: NDArray[np.int64]
    stability: Floats
    predicted: Floats
    ideal: Floats
    backend: str
    details: Mapping[str, Any]

    @property
    def abstained(self) -> NDArray[np.int64]:
        """The number of shots between the thresholds, shape (patterns,)."""
        return self.shots - self.correct - self.wrong

    @property
    def rate(self) -> Floats:
        """The sampled success rate R, the fraction of correct shots, shape (patterns,)."""
        return self.correct / self.shots

    @cached_property
    def interval(self) -> Floats:
        """The exact 95% confidence interval of each R, shape (patterns, 2)."""
        return statistics.compute_interval(self.correct, self.shots, CONFIDENCE_LEVEL)

    @property
    def analytic(self) -> Floats:
        """The predicted R (eq. 21) including noise, shape (patterns,)."""
        return self.predicted[:, 2]

    @cached_property
    def p_value(self) -> float:
        """One p-value for all counts of correct and of wrong shots, against the prediction."""
        wrong, abstained, _ = self.predicted.T
        counts, probabilities = [self.shots - self.correct, self.wrong], [wrong + abstained, wrong]
        return statistics.combine_p_values(
            statistics.compute_p_value(counts, self.shots, probabilities)
        )

    @property
    def consistent(self) -> bool:
        """Whether the counts agree with the prediction, at a family-wise level of 0.001."""
        return self.p_value >= SIGNIFICANCE_LEVEL

    def meets(self, epsilon: float) -> bool | None:
        """Test whether every pattern has a success probability R ≥ 1 - ε.

        Args:
            epsilon: Tolerated error probability ε, above 0 and at most 0.5.

        Returns:
            True or False at a level of 0.001, or None if there are too few shots to decide.

        Raises:
            ValueError: If `epsilon` is out of range.
        """
        epsilon = float(checks.validate_epsilon(epsilon))
        p_values_of_failure = statistics.compute_upper_tail(
            self.shots - self.correct, self.shots, epsilon
        )
        if statistics.combine_p_values(p_values_of_failure) < SIGNIFICANCE_LEVEL:
            return False
        p_values_of_success = statistics.compute_upper_tail(self.correct, self.shots, 1 - epsilon)
        return True if p_values_of_success.max() < SIGNIFICANCE_LEVEL else None

    def __add__(self, other: Estimate) -> Estimate:
        if not isinstance(other, Estimate) or not np.array_equal(self.predicted, other.predicted):
            raise ValueError(
                "both operands of + must be estimates of one model on the same patterns and labels"
            )
        return replace(
            self,
            shots=self.shots + other.shots,
            correct=self.correct + other.correct,
            wrong=self.wrong + other.wrong,
        )

    def _build_columns(self) -> dict[str, NDArray]:
        names = ("stability", "correct", "wrong", "abstained", "rate")
        return {
            "pattern": np.arange(len(self.correct)),
            **{name: getattr(self, name) for name in names},
            "low": self.interval[:, 0],
            "high": self.interval[:, 1],
            "analytic": self.analytic,
            "ideal": self.ideal,
        }

    def table(self) -> Table:
        """Tabulate the counts for display.

        Returns:
            A table with one row per pattern.
        """
        columns = self._build_columns()
        if np.allclose(self.ideal, self.analytic, rtol=0, atol=1e-12):
            del columns["ideal"]
        agreement = "agree with" if self.consistent else "DO NOT agree with"
        notes = [
            f"The counts {agreement} the analytic rates "
            f"(p = {self.p_value:.2g} for all patterns together, level {SIGNIFICANCE_LEVEL})."
        ]
        if "lost_norm" in self.details:
            notes.append("Cutoff {cutoff}, lost norm {lost_norm:.1e}.".format(**self.details))
        rate_format = f".{max(4, len(str(self.shots)) // 2 + 1)}f"
        formats = dict.fromkeys(("rate", "low", "high", "analytic", "ideal"), rate_format)
        title = (
            f"{self.shots:,} shots per pattern on the {self.backend} backend; "
            f"low and high bound R with {CONFIDENCE_LEVEL:.0%} confidence"
        )
        return Table(title, columns, notes, formats | {"stability": ".4f"})

    def to_dict(self) -> dict[str, object]:
        """Convert the result to plain data.

        Returns:
            The columns of `table`, the settings of the run, `consistent` and `compute_p_value`.
        """
        summary = {"shots": self.shots, "backend": self.backend, **self.details}
        return summary | {
            "consistent": self.consistent,
            "p_value": self.p_value,
            **self._build_columns(),
        }


def order_by_label[T: np.generic](columns: NDArray[T], labels: Floats) -> NDArray[T]:
    """Reorder each row of `columns` from (-1, ..., +1) to (wrong, ..., correct) for its label."""
    return np.where(labels[:, None] > 0, columns, columns[:, ::-1])
