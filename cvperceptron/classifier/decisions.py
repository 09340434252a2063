"""The sampled decision of a classifier for each row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.support.report import Report, Table


@dataclass(frozen=True, eq=False, repr=False)
class Decisions(Report):
    """The decision of a classifier's circuits for each row.

    Attributes:
        classes: The class labels, shape (classes,).
        index: Each row's index into `classes`, or -1 for an abstention, shape (rows,).
        shots: Number of shots that were averaged for each decision.
    """

    classes: NDArray
    index: NDArray[np.int16]
    shots: int

    @property
    def abstained(self) -> NDArray[np.bool_]:
        """Whether the circuits abstained on each row, shape (rows,)."""
        return self.index < 0

    @property
    def labels(self) -> NDArray[np.object_]:
        """The class of each row, and None where the circuits abstained."""
        return np.array([*self.classes.tolist(), None], object)[self.index]

    def correct(self, y: ArrayLike) -> NDArray[np.bool_]:
        """Compare the decisions with the true labels.

        Args:
            y: True labels, shape (rows,).

        Returns:
            Whether each decision is correct, shape (rows,). An abstention is not correct.

        Raises:
            ValueError: If `y` has another shape.
        """
        y = np.asarray(y)
        if y.shape != self.index.shape:
            raise ValueError(f"y must have one label per row ({len(self.index)}), got {y.shape}")
        return (self.classes[self.index] == y) & ~self.abstained

    def table(self) -> Table:
        """Tabulate the decisions for display.

        Returns:
            A table with the number of rows for each decision.
        """
        counts = np.roll(np.bincount(self.index + 1, minlength=len(self.classes) + 1), -1)
        return Table(
            f"Decisions on {len(self.index):,} rows, from {self.shots:,} shot(s) each",
            {"decision": [*map(str, self.classes), "(abstained)"], "rows": counts},
        )

    def to_dict(self) -> dict[str, object]:
        """Convert the decisions to plain data.

        Returns:
            `shots` and `labels`, by name.
        """
        return {"shots": self.shots, "labels": self.labels}
