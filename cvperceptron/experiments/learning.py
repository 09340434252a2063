"""Generalisation error and retrieved information, measured in single shots."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.experiments.load import critical_load
from cvperceptron.support import checks, seeds, units
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.theory.learning import compute_bits_per_label
from cvperceptron.training import max_margin, random_patterns


@dataclass(frozen=True, repr=False, eq=False)
class LoadCurve(Report):
    """A quantity measured at several loads, and its prediction for large N.

    Attributes:
        quantity: The description of the quantity.
        sigma: The encoding width σ at hbar = 1.
        n_modes: The number of modes N.
        loads: The loads α, in patterns per mode.
        measured: The mean over random instances at each load.
        error: The standard error of `measured`.
        predicted: The theory's value at each load.
    """

    quantity: str
    sigma: float
    n_modes: int
    loads: Floats
    measured: Floats
    error: Floats

    predicted: Floats

    @override
    def table(self) -> Table:
        columns = {
            "load": self.loads,
            "measured": self.measured,
            "error": self.error,
            "theory": self.predicted,
        }
        title = f"{self.quantity.capitalize()}, at N = {self.n_modes:,} and σ = {self.sigma:g}"
        return Table(title, columns, formats={"measured": ".3f", "error": ".3f", "theory": ".3f"})

    @override
    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def learning_curve(
    loads: ArrayLike,
    *,
    sigma: float,
    n_modes: int = 100,
    instances: int = 20,
    tests: int = 2000,
    seed: Seed = None,
    progress: Progress | None = None,
) -> LoadCurve:
    """Measure how often one shot of a maximum-margin student disagrees with a random teacher.

    The student is trained on Gaussian patterns with the teacher's labels.

    >>> curve = cvp.experiments.learning_curve([1, 8], sigma=0.3, n_modes=30, instances=5, seed=0)
    >>> curve.predicted.round(2)
    array([0.28, 0.11])

    Args:
        loads: The loads α, in patterns per mode.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        n_modes: The number of modes N.
        instances: The number of random instances, at least 2.
        tests: The number of new patterns per instance, each classified with one shot.
        seed: The random seed; None gives different results on each call.
        progress: Called with the completed and the total amount of work.

    Returns:
        The measured and predicted generalisation error at each load.

    Raises:
        ValueError: If an argument is out of range.
    """
    sigma = units.parse_sigma(sigma)
    tests = checks.validate_integer("tests", tests, at_most=10**7)

    def run_trial(n_patterns: int, n_modes: int, rng: np.random.Generator) -> float:
        teacher = rng.standard_normal(n_modes)
        patterns, _ = random_patterns(
            n_patterns + tests, n_modes, distribution="gaussian", seed=rng
        )
        labels = np.copysign(1, patterns @ teacher)
        weights = max_margin(patterns[:n_patterns], labels[:n_patterns]).weights
        return _measure_error_rate(
            weights, sigma, patterns[n_patterns:], labels[n_patterns:], 1, rng
        )

    return _measure_curve(
        "error of one shot on fresh patterns",
        theory.generalisation_error,
        run_trial,
        loads,
        sigma,
        n_modes,
        instances,
        seed,
        progress,
    )


def information_curve(
    loads: ArrayLike,
    *,
    sigma: float,
    n_modes: int = 100,
    instances: int = 20,
    shots: int = 200,
    seed: Seed = None,
    progress: Progress | None = None,
) -> LoadCurve:
    """Measure the bits per mode that one shot per pattern retrieves about stored random labels.

    An instance that is not separable is trained on its longest separable prefix, and tested on all
    of its patterns.

    >>> curve = cvp.experiments.information_curve([1], sigma=0.3, instances=5, seed=0)
    >>> curve.predicted.round(2)
    array([0.75])

    Args:
        loads: The loads α, at most 2.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        n_modes: The number of modes N.
        instances: The number of random instances, at least 2.
        shots: The shots per pattern that estimate the error probability of one shot.
        seed: The random seed; None gives different results on each call.
        progress: Called with the completed and the total amount of work.

    Returns:
        The measured and predicted information at each load.

    Raises:
        ValueError: If an argument is out of range.
    """
    sigma = units.parse_sigma(sigma)

    def run_trial(n_patterns: int, n_modes: int, rng: np.random.Generator) -> float:
        patterns, labels = random_patterns(n_patterns, n_modes, distribution="gaussian", seed=rng)
        if not (fit := max_margin(patterns, labels)).separable:
            stored = critical_load(patterns, labels)
            fit = max_margin(patterns[:stored], labels[:stored])
        error = _measure_error_rate(fit.weights, sigma, patterns, labels, shots, rng)
        return n_patterns / n_modes * float(compute_bits_per_label(error))

    return _measure_curve(
        "bits per mode in one shot",
        theory.retrieved_bits,
        run_trial,
        loads,
        sigma,
        n_modes,
        instances,
        seed,
        progress,
    )


def _measure_error_rate(
    weights: Floats, sigma: float, patterns: Floats, labels: Floats, shots: int, seed: Seed
) -> float:
    from cvperceptron.models.perceptron import Perceptron  # Sweep workers never need the circuits.

    return float(
        1
        - Perceptron(weights, sigma=sigma)
        .estimate(patterns, labels, shots=shots, seed=seed)
        .rate.mean()
    )


def _measure_curve(
    quantity: str,
    predict: Callable[..., Floats],
    run_trial: Callable[[int, int, np.random.Generator], float],
    loads: ArrayLike,
    sigma: float,
    n_modes: int,
    instances: int,
    seed: Seed,
    progress: Progress | None,
) -> LoadCurve:
    sigma, n_modes = (
        checks.validate_number("sigma", sigma, above=0),
        checks.validate_integer("n_modes", n_modes, at_most=10_000),
    )
    instances = checks.validate_integer("instances", instances, at_least=2, at_most=10**5)
    requested_loads = np.atleast_1d(
        checks.validate_array("loads", loads, ndim=(0, 1), above=0, at_most=1e4)
    )
    counts = np.rint(requested_loads * n_modes).clip(1)
    predicted, values = predict(counts / n_modes, sigma=sigma), []
    children = seeds.create_seed_sequence(seed).spawn(len(counts) * instances)
    for n_patterns, child in zip(counts.repeat(instances), children, strict=True):
        values.append(run_trial(int(n_patterns), n_modes, np.random.default_rng(child)))
        if progress:
            progress(len(values), len(children))
    measurements = np.reshape(values, (-1, instances))
    error = measurements.std(axis=1, ddof=1) / math.sqrt(instances)
    return LoadCurve(
        quantity, sigma, n_modes, counts / n_modes, measurements.mean(axis=1), error, predicted
    )
