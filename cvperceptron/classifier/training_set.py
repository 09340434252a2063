"""The training set of a classifier: features, classes and row weights."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.class_weight import compute_class_weight

from cvperceptron.classifier.objective import TrainingTargets
from cvperceptron.classifier.scaling import Features
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Floats

MAX_CLASSES = 1000
MAX_ROW_WEIGHT = 1e15
"""Training is in single precision, which supports weights from the inverse of this up to it."""

type ClassWeight = dict[Hashable, float] | str | None


class TrainingSet(NamedTuple):
    """`features` (rows, N), each row's index into `classes`, and optional row `weights`."""

    features: Features
    classes: NDArray
    class_indices: NDArray[np.intp]
    weights: Floats | None

    @classmethod
    def from_arrays(cls, X: Features, y: NDArray, sample_weight: ArrayLike | None) -> TrainingSet:
        """Build the training set from the rows whose weight is not zero."""
        weights = validate_sample_weight(sample_weight, len(y))
        if weights is not None and not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        classes = np.unique(y)
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise ValueError(
                f"y must have 2 to {MAX_CLASSES} classes, got {len(classes)} class(es)"
            )
        n_bytes = len(X) * (4 * X.shape[1] + 40 * len(classes))
        machine.check_memory("the training set", n_bytes, "train on fewer rows")
        return cls(X, classes, classes.searchsorted(y), weights)

    def merge_duplicates(self) -> TrainingSet:
        """Keep each distinct row once, sorted, so that a weight of 2 exactly equals a copy."""
        machine.check_memory("the training set", 32 * self.features.size, "train on fewer rows")
        table = np.ascontiguousarray(np.column_stack([self.features, self.class_indices]), float)
        keys = table.view(f"V{table.strides[0]}").ravel()
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(inverse, self.weights).astype(float)
        return TrainingSet(
            table[first_indices, :-1], self.classes, self.class_indices[first_indices], weights
        )

    def build_targets(self, class_weight: ClassWeight) -> TrainingTargets:
        """Build the one-hot targets, with each row weight multiplied by its class weight."""
        n_classes = len(self.classes)
        weights = np.ones(len(self.class_indices)) if self.weights is None else self.weights
        if isinstance(class_weight, dict):
            factors = compute_class_weight(class_weight, classes=self.classes, y=self.classes)
            factors = checks.validate_array(
                "class_weight", factors, at_least=0, at_most=MAX_ROW_WEIGHT
            )
            if not factors.any():
                raise ValueError(
                    f"class_weight must be above 0 for at least one class, got {class_weight!r}"
                )
            weights = weights * factors[self.class_indices]
        elif isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(self.class_indices, weights)
            weights = weights * totals.mean() / totals[self.class_indices]
        elif class_weight is not None:
            raise ValueError(
                "class_weight must be 'balanced', or a dict from class to weight, "
                f"got {class_weight!r}"
            )
        if not 1 / MAX_ROW_WEIGHT <= weights.max() <= MAX_ROW_WEIGHT:
            raise ValueError(
                f"sample_weight times class_weight must be {1 / MAX_ROW_WEIGHT:g} to "
                f"{MAX_ROW_WEIGHT:g} at its maximum, got {weights.max():g}"
            )
        targets = self.class_indices == np.arange(int(n_classes == 2), n_classes)[:, None]
        return TrainingTargets(targets.astype(np.float32), weights.astype(np.float32))


def validate_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Return one non-negative weight per row, not all zero, or None if none was given."""
    if sample_weight is None:
        return None
    weights = checks.validate_array(
        "sample_weight", sample_weight, ndim=(0, 1), at_least=0, at_most=MAX_ROW_WEIGHT
    )
    if weights.ndim and len(weights) != n_rows:
        raise ValueError(
            f"sample_weight must have one entry per row ({n_rows}), got {len(weights)}"
        )
    if not weights.any():
        raise ValueError("sample_weight must not be all zero")
    return np.broadcast_to(weights, n_rows)
