"""The report of `cvperceptron train`: held-out accuracy and hardware requirements."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from cvperceptron import theory
from cvperceptron.classifier.base import CircuitClassifier
from cvperceptron.classifier.budget import NetworkBudget
from cvperceptron.classifier.curves import copy_with_squeezing, take_rows
from cvperceptron.classifier.network import NetworkClassifier
from cvperceptron.lab import resources
from cvperceptron.lab.resources import ACCURACY_TOLERANCE
from cvperceptron.states import decibels
from cvperceptron.support import checks, seeds, splits
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.theory import statistics

MAX_SCANNED_DECIBELS = 30
MAX_SCANNED_SCORES = 2**14


@dataclass(frozen=True, eq=False)
class HeldOutEvaluation:
    """The accuracy of a model on rows that were excluded from its training.

    Attributes:
        model: The model that was trained on the other rows.
        rows: Indices of the held-out rows.
        accuracy: Accuracy of `predict`.
        interval: 95% confidence interval of `accuracy`, shape (2,).
        baseline: Accuracy of always predicting the majority class.
        one_shot_accuracy: Sampled fraction of single shots that are correct.
        one_shot_abstained: Sampled fraction of single shots that abstain.
        squeezing_needed: Smallest integer dB at which one shot is within one percentage point of
            `predict`; inf if there is none, and NaN if it is unknown.
    """

    model: CircuitClassifier
    rows: NDArray[np.intp]
    accuracy: float
    interval: Floats
    baseline: float
    one_shot_accuracy: float
    one_shot_abstained: float
    squeezing_needed: float


@dataclass(frozen=True, eq=False, repr=False)
class Assessment(Report):
    """The result of `assess`.

    Attributes:
        model: The model, fitted to all rows.
        n_rows: Number of rows.
        held_out: Evaluation of a second model on held-out rows; None if no row was held out.
        training_accuracy: Accuracy of `model` on its training rows.
    """

    model: CircuitClassifier
    n_rows: int
    held_out: HeldOutEvaluation | None
    training_accuracy: float

    def table(self) -> Table:
        """Tabulate the assessment for display.

        Returns:
            A table with one row per quantity.
        """
        model, hardware = self.model, self.model.circuits_.hardware
        label = f" in {model.label_name_!r}" if model.label_name_ else ""
        inputs = f"σ = {hardware.encoding_width:g} ({decibels(hardware.encoding_width):.1f} dB)"
        title = (
            f"{self.n_rows:,} rows, {model.n_features_in_:,} features, {len(model.classes_)} "
            f"classes{label}; {hardware.encoding.label if hardware.encoding else inputs}, "
            f"κ = {hardware.kappa:g}, {hardware.layout} layout"
        )
        rows = {"held-out accuracy": "not measured: no rows were held out"}
        if evaluation := self.held_out:
            low, high = evaluation.interval
            rows = {
                "held-out accuracy": f"{evaluation.accuracy:.1%} on {len(evaluation.rows):,} rows "
                f"(95% interval {low:.1%} to {high:.1%})",
                "majority-class baseline": f"{evaluation.baseline:.1%}",
                "in one shot": f"{evaluation.one_shot_accuracy:.1%} correct, "
                f"{evaluation.one_shot_abstained:.1%} abstained",
                "squeezing needed": _format_decibels(evaluation.squeezing_needed, 0)
                + " for one shot to be within 1 point of predict",
            }
        rows |= {
            "training accuracy": f"{self.training_accuracy:.1%}",
            **self._format_requirements(),
        }
        return Table(title, {"quantity": list(rows), "value": list(rows.values())})

    def to_dict(self) -> dict[str, object]:
        """Convert the assessment to plain data.

        Returns:
            The entries that `cvperceptron train --json` prints.
        """
        evaluation = vars(self.held_out) if self.held_out else {}
        hardware = self.model.circuits_.hardware
        scores = ("interval", "baseline", "one_shot_accuracy", "one_shot_abstained")
        return {
            "n_features": self.model.n_features_in_,
            "classes": self.model.classes_,
            **hardware.to_dict(),
            "n_held_out": len(evaluation.get("rows", ())),
            "held_out_accuracy": evaluation.get("accuracy"),
            **{name: evaluation.get(name) for name in (*scores, "squeezing_needed")},
            **{name: v for name, v in vars(self).items() if name not in ("model", "held_out")},
        }

    def _format_requirements(self) -> dict[str, str]:
        """Return the rows of the table that state the hardware requirements."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class PerceptronAssessment(Assessment):
    """The `Assessment` of a `PerceptronClassifier`. Arrays have shape (circuits,).

    Attributes:
        epsilon: Tolerated error probability ε of one shot.
        margins: Smallest stability of any row, which is negative if a row is misclassified.
        storage_squeezing: Squeezing in dB at which every row is correct with probability 1 − ε
            (eq. 24); inf if it is unattainable.
        weight_squeezing: Largest squeezing of a weight in dB, at the best scale of the weights.
        load: Rows per mode, α.
        capacity: α_c of random ±1 patterns, at the effective width of the noisiest circuit.
    """

    epsilon: float
    margins: Floats
    storage_squeezing: Floats
    weight_squeezing: Floats
    load: float
    capacity: float

    def to_dict(self) -> dict[str, object]:
        """Return the entries of `Assessment.to_dict`, the method and the smallest margin."""
        return super().to_dict() | {"method": self.model.method, "margin": self.margins.min()}

    def _format_requirements(self) -> dict[str, str]:
        return {
            "margin": f"{self.margins.min():.3g}"
            + (" (some rows are misclassified)" if self.margins.min() <= 0 else ""),
            "squeezing to store all rows": _format_decibels(self.storage_squeezing.max(), 1)
            + f" at ε = {self.epsilon:g}",
            "strongest weight squeezer": f"{self.weight_squeezing.max():.1f} dB"
            + (" (the passive layout needs none)" if self.weight_squeezing.any() else ""),
            "load": f"α = {self.load:.3g}, against α_c = {self.capacity:.3g} for random patterns",
        }


@dataclass(frozen=True, eq=False, repr=False)
class NetworkAssessment(Assessment):
    """The `Assessment` of a `NetworkClassifier`."""

    budget: NetworkBudget

    def to_dict(self) -> dict[str, object]:
        """Return the entries of `Assessment.to_dict`, the layer sizes and the budget."""
        entries = {"hidden": self.budget.perceptrons[:-1], "budget": self.budget.to_dict()}
        return super().to_dict() | entries

    def _format_requirements(self) -> dict[str, str]:
        budget = self.budget
        return {
            "perceptrons": " + ".join(f"{n:,}" for n in budget.perceptrons),
            "modes": " + ".join(f"{n:,}" for n in budget.modes),
            "photons in a shot": f"{budget.photons.sum():,.0f}",
            "strongest squeezer": f"{budget.max_squeezing:.1f} dB",
            "gates": ", ".join(f"{n:,} {name}" for name, n in budget.gates.items()),
            "depth": f"{budget.depth.sum():,}",
        }


def assess(
    model: CircuitClassifier,
    X: ArrayLike,
    y: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    test_fraction: float = 0.25,
    epsilon: float = 0.05,
    seed: Seed = None,
    progress: Progress | None = None,
) -> Assessment:
    """Fit `model` to all rows, and evaluate a copy on rows that it was not trained on.

    Args:
        model: A `PerceptronClassifier` or `NetworkClassifier`. It is fitted in place.
        X: Features, shape (rows, N).
        y: Labels, shape (rows,).
        groups: Group of each row, such as its subject, shape (rows,). All rows of a group stay on
            one side of the split. By default the rows are independent.
        test_fraction: Fraction of each class to hold out, from 0 to below 1. Defaults to 0.25.
        epsilon: Tolerated error probability ε of one shot. Defaults to 0.05.
        seed: Random seed of the split and of the shots.
        progress: Callback that receives the completed and the total work of each fit.

    Returns:
        The accuracies and the hardware requirements.

    Raises:
        ValueError: If the data, an argument or a parameter of `model` is invalid.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = cvp.classifier.assess(cvp.PerceptronClassifier(), X, y, seed=0)
    >>> len(result.held_out.rows), round(result.load, 1)
    (45, 12.7)
    """
    fraction = checks.validate_number("test_fraction", test_fraction, at_least=0, below=1)
    epsilon = float(checks.validate_epsilon(checks.validate_number("epsilon", epsilon)))
    rng = np.random.default_rng(seeds.create_seed_sequence(seed))
    model.fit(X, y, progress=progress)
    class_indices = np.searchsorted(model.classes_, np.ravel(y))
    held_out = _evaluate_held_out(model, X, class_indices, groups, fraction, rng, progress)
    common_fields = (
        model,
        len(class_indices),
        held_out,
        float(np.mean(model.predict(X) == model.classes_[class_indices])),
    )
    if isinstance(model, NetworkClassifier):
        return NetworkAssessment(*common_fields, model.budget(X))

    circuits, margins = model.perceptrons_, _compute_margins(model, X, class_indices)
    sigma, kappa = model.circuits_.hardware.encoding_width, model.circuits_.hardware.kappa
    widths = np.array([circuit.effective_sigma for circuit in circuits])
    per_sigma = max(float(theory.effective_margin(sigma=1, epsilon=epsilon)), 1e-9)
    # Loss adds a variance of its own, which no squeezing of the inputs removes.
    max_variances = (np.maximum(margins - kappa, 0) / per_sigma) ** 2 - (widths**2 - sigma**2)
    storage = [
        float(decibels(math.sqrt(variance))) if variance > 0 and margin > kappa else math.inf
        for variance, margin in zip(max_variances, margins, strict=True)
    ]
    squeezers = [
        resources.compute_element_squeezing(resources.balanced(circuit)) for circuit in circuits
    ]
    return PerceptronAssessment(
        *common_fields,
        epsilon=epsilon,
        margins=margins,
        storage_squeezing=np.array(storage),
        weight_squeezing=np.array([np.max(elements.get("weight", 0.0)) for elements in squeezers]),
        load=len(class_indices) / len(circuits[0].weights),
        capacity=float(theory.capacity(kappa=kappa, sigma=widths.max(), epsilon=epsilon)),
    )


def _compute_margins(
    model: CircuitClassifier, X: ArrayLike, class_indices: NDArray[np.intp]
) -> Floats:
    """Return the largest κ at which each circuit classifies all rows correctly without noise."""
    scores, scales = (
        model.decision_function(X).reshape(len(class_indices), -1),
        model.circuits_.scales,
    )
    is_true_class = class_indices[:, None] == np.arange(len(model.classes_))[-len(scales) :]
    if model.uses_sign_decisions_:
        return (np.where(is_true_class, scores, -scores) / scales).min(axis=0)
    leads = (scores[is_true_class][:, None] - scores) / (scales[class_indices, None] + scales)
    row_margins = np.where(is_true_class, np.inf, leads).min(axis=1)
    return np.array([row_margins[rows].min() for rows in is_true_class.T])


def _evaluate_held_out(
    model: CircuitClassifier,
    X: ArrayLike,
    class_indices: NDArray[np.intp],
    groups: ArrayLike | None,
    fraction: float,
    rng: np.random.Generator,
    progress: Progress | None,
) -> HeldOutEvaluation | None:
    """Evaluate a copy of `model` on a held-out fraction of the rows."""
    train_rows, rows = splits.split_train_test(
        X, class_indices, fraction, rng, by_class=True, groups=groups
    )
    if not len(rows):
        return None
    train_rows, y = np.sort(train_rows), model.classes_[class_indices]
    trial_model = clone(model).fit(take_rows(X, train_rows), y[train_rows], progress=progress)
    X_test = take_rows(X, rows)
    correct = trial_model.predict(X_test) == y[rows]
    # Each row is run several times, so that the rate of a small table has a small sampling error.
    repeated_rows = np.tile(rows, 1 + 10**6 // (len(rows) * (100 + model.n_features_in_)))
    decisions = trial_model.predict_shots(take_rows(X, repeated_rows), seed=rng)
    majority_class = np.bincount(class_indices[train_rows]).argmax()
    scanned_rows = rows[: MAX_SCANNED_SCORES // len(model.classes_)]
    return HeldOutEvaluation(
        model=trial_model,
        rows=rows,
        accuracy=float(correct.mean()),
        interval=_compute_interval(correct, None if groups is None else np.ravel(groups)[rows]),
        baseline=float(np.mean(class_indices[rows] == majority_class)),
        one_shot_accuracy=float(decisions.correct(y[repeated_rows]).mean()),
        one_shot_abstained=float(decisions.abstained.mean()),
        squeezing_needed=_find_required_squeezing(
            trial_model, take_rows(X, scanned_rows), class_indices[scanned_rows]
        ),
    )


def _compute_interval(correct: NDArray[np.bool_], groups: NDArray | None) -> Floats:
    """Return the 95% Clopper-Pearson interval of the accuracy, with one trial per row or group."""
    if groups is None:
        return statistics.compute_interval(correct.sum(), len(correct))
    # Kish's effective sample size, for the worst case that a group's rows are fully correlated.
    sizes = np.array([*Counter(groups.tolist()).values()])
    n_effective = sizes.sum() ** 2 // np.sum(sizes**2)
    count = correct.mean() * n_effective
    return (
        statistics.compute_interval([np.floor(count), np.ceil(count)], n_effective)
        .diagonal()
        .copy()
    )


def _find_required_squeezing(
    model: CircuitClassifier, X: ArrayLike, class_indices: NDArray[np.intp]
) -> float:
    """Scan upwards from 0 dB, since under phase jitter more squeezing can lower the accuracy."""
    patterns = model.patterns(X)
    target_accuracy, best = (
        np.mean(model.circuits_.predict_class_indices(patterns) == class_indices)
        - ACCURACY_TOLERANCE,
        0.0,
    )
    for value in range(MAX_SCANNED_DECIBELS + 1):
        try:
            accuracy = copy_with_squeezing(model, value).circuits_.compute_accuracy(
                patterns, class_indices
            )
        except ValueError:  # The jitter is too large to integrate, but the model is valid.
            return math.nan
        if accuracy >= target_accuracy:
            return value
        if accuracy < (best := max(best, accuracy)) - ACCURACY_TOLERANCE:
            break
    return math.inf


def _format_decibels(value: float, digits: int) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{max(value, 0):.{digits}f} dB" if math.isfinite(value) else "unattainable"
