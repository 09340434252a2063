"""Accuracy against squeezing and against shots, measured by running the circuits."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.classifier.base import CircuitClassifier
from cvperceptron.support import checks, machine, seeds
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed

SQUEEZING_AXIS, SHOTS_AXIS = "squeezing, dB", "shots"


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Report):
    """Sampled accuracy as a function of squeezing or of the number of shots.

    Attributes:
        against: Name of the independent variable, "squeezing, dB" or "shots".
        values: Its values, shape (points,).
        correct: Fraction of correct decisions, shape (points,).
        abstained: Fraction of abstentions, shape (points,).
        trials: Number of decisions at each point.
        limit: Accuracy of `predict`, which has no noise and never abstains.
    """

    against: str
    values: Floats
    correct: Floats
    abstained: Floats
    trials: int
    limit: float

    def table(self) -> Table:
        """Tabulate the curve for display.

        Returns:
            A table with one row per point.
        """
        return Table(
            f"Accuracy in {self.trials:,} decisions each; without noise it is {self.limit:.1%}",
            {self.against: self.values, "correct": self.correct, "abstained": self.abstained},
            formats={"correct": ".1%", "abstained": ".1%"},
        )

    def to_dict(self) -> dict[str, object]:
        """Convert the curve to plain data.

        Returns:
            The attributes, by name.
        """
        return dict(vars(self))


def accuracy_against_squeezing(
    model: CircuitClassifier,
    X: ArrayLike,
    y: ArrayLike,
    *,
    decibels: ArrayLike = range(0, 21, 2),
    trials: int = 10_000,
    seed: Seed = None,
    progress: Progress | None = None,
) -> Curve:
    """Measure the one-shot accuracy at several levels of input squeezing, with fixed weights.

    Args:
        model: A fitted classifier. It is not changed.
        X: Features, shape (rows, N).
        y: True labels, shape (rows,).
        decibels: Squeezing of the inputs in dB, shape (points,). Defaults to 0, 2, ..., 20.
        trials: Minimum number of decisions per point, for which the rows are repeated. Defaults to
            10,000.
        seed: Random seed of the shots.
        progress: Callback that receives the completed and the total number of points.

    Returns:
        The accuracy at each point.

    Raises:
        ValueError: If an argument is empty or out of range, or `X` and `y` differ in length.

    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"]
    >>> model = cvp.PerceptronClassifier().fit(X, y)
    >>> curve = cvp.classifier.accuracy_against_squeezing(model, X, y, decibels=[0, 15], seed=0)
    >>> curve.correct.round(1)
    array([0.9, 1. ])
    """
    values = checks.validate_array("decibels", decibels, ndim=1, at_least=-100, at_most=100)
    runs = [(copy_with_squeezing(model, value), 1) for value in values]
    return Curve(
        SQUEEZING_AXIS,
        values,
        *_measure_accuracy(runs, X, y, trials, seed, progress),
        model.score(X, y),
    )


def accuracy_against_shots(
    model: CircuitClassifier,
    X: ArrayLike,
    y: ArrayLike,
    *,
    shots: Sequence[int] = (1, 2, 4, 8, 16, 32, 64, 128),
    trials: int = 10_000,
    seed: Seed = None,
    progress: Progress | None = None,
) -> Curve:
    """Measure the accuracy when each decision averages several shots.

    Args:
        model: A fitted classifier. It is not changed.
        X: Features, shape (rows, N).
        y: True labels, shape (rows,).
        shots: Numbers of shots per decision. Defaults to 1, 2, 4, ..., 128.
        trials: Minimum number of decisions per point, for which the rows are repeated. Defaults to
            10,000.
        seed: Random seed of the shots.
        progress: Callback that receives the completed and the total number of points.

    Returns:
        The accuracy at each point.

    Raises:
        ValueError: If an argument is empty or out of range, or `X` and `y` differ in length.
    """
    values = checks.validate_array("shots", shots, ndim=1)
    runs = [(model, count) for count in shots]
    return Curve(
        SHOTS_AXIS,
        values,
        *_measure_accuracy(runs, X, y, trials, seed, progress),
        model.score(X, y),
    )


def copy_with_squeezing(model: CircuitClassifier, decibels: float) -> CircuitClassifier:
    """Return a copy of a fitted `model` whose inputs are squeezed by `decibels`."""
    result = copy.copy(model)
    result.encoding = None
    result.sigma = float(10 ** (-decibels / 20) / np.sqrt(2))
    result.circuits_ = model.circuits_.with_sigma(result.sigma)
    return result


def _measure_accuracy(
    runs: Sequence[tuple[CircuitClassifier, int]],
    X: ArrayLike,
    y: ArrayLike,
    trials: int,
    seed: Seed,
    progress: Progress | None,
) -> tuple[Floats, Floats, int]:
    """Return the correct and abstained fractions of each (model, shots), and the trial count."""
    y = np.asarray(y)
    if not runs:
        raise ValueError("decibels or shots must have at least one value, got none")
    if not len(y) or np.shape(X)[:1] != y.shape[:1]:
        raise ValueError(
            f"X and y must have the same nonzero number of rows, got shapes {np.shape(X)} and "
            f"{y.shape}"
        )
    repeats = -(-checks.validate_integer("trials", trials, at_most=10**7) // len(y))
    machine.check_memory("the accuracy curve", 8 * repeats * np.size(X), "lower trials")
    rows = np.tile(np.arange(len(y)), repeats)
    X, y = take_rows(X, rows), y[rows]
    rng, fractions = np.random.default_rng(seeds.create_seed_sequence(seed)), []
    for model, shots in runs:
        decisions = model.predict_shots(X, shots=shots, seed=rng)
        fractions.append((decisions.correct(y).mean(), decisions.abstained.mean()))
        if progress:
            progress(len(fractions), len(runs))
    correct, abstained = np.transpose(fractions)
    return correct, abstained, len(rows)


def take_rows(table: Any, rows: NDArray[np.intp]) -> ArrayLike:
    """Return some `rows` of an array, or of a data frame with its column names."""
    return (table if hasattr(table, "iloc") else np.asarray(table)).take(rows, axis=0)
