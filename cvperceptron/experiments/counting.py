"""The load that a perceptron stores with a photon-counting readout."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import scipy

from cvperceptron import theory, training
from cvperceptron.support import checks, seeds, units
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.theory.counts import compute_count_probabilities
from cvperceptron.theory.storage import find_roots

_MAX_LOAD = 6
"""The highest load that is tried."""


@dataclass(frozen=True, repr=False, eq=False)
class CountingLoad(Report):
    """The result of `counting_load`, a lower bound on the load stored with a photon counter.

    Attributes:
        loads: The load reached on each instance, in patterns per mode.
        at_least: The smallest photon count that gives the label +1.
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        homodyne: α_c of eq. 23 for the same patterns, width and ε.
        lowest_rate: The lowest sampled success rate R on the instance with the highest load.
        lowest_analytic: The lowest predicted R on that instance.
    """

    loads: Floats

    at_least: int
    epsilon: float
    homodyne: float

    lowest_rate: float

    lowest_analytic: float

    @property
    def alpha(self) -> float:
        """The mean load."""
        return float(self.loads.mean())

    @property
    def error(self) -> float:
        """The standard error of `alpha`."""
        return float(self.loads.std(ddof=1)) / math.sqrt(len(self.loads))

    @override
    def table(self) -> Table:
        columns = {
            "α, at least": [self.alpha],
            "error": [self.error],
            "α_c with homodyne": [self.homodyne],
        }
        notes = [
            "The search is not convex, so this is a lower bound.",
            f"At the highest load the lowest R is {self.lowest_rate:.3f} in shots, and "
            f"{self.lowest_analytic:.3f} in theory; the target is {1 - self.epsilon:g}.",
        ]
        title = f"Load stored with a counter, +1 from {self.at_least} photon(s) on"
        return Table(title, columns, notes, dict.fromkeys(columns, ".2f"))

    @override
    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"alpha": self.alpha, "error": self.error}


def counting_load(
    n_modes: int,
    *,
    amplitude: float,
    sigma: float,
    epsilon: float,
    at_least: int | None = None,
    instances: int = 10,
    shots: int = 10_000,
    seed: Seed = None,
    progress: Progress | None = None,
) -> CountingLoad:
    """Find a lower bound on the load of random patterns with R ≥ 1 - ε on a photon counter.

    It uses the passive layout, whose counts depend only on |w·x| / |w|.

    >>> result = cvp.experiments.counting_load(
    ...     10, amplitude=8, sigma=0.5, epsilon=0.1, instances=2, seed=0
    ... )
    >>> result.at_least, result.lowest_analytic >= 0.9
    (15, True)

    Args:
        n_modes: The number of modes N.
        amplitude: The magnitude of the pattern entries, at most 300.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        at_least: The smallest photon count that gives the label +1. By default it is the count at
            the median of |w·x| / |w|.
        instances: The number of random instances, at least 2.
        shots: The shots per pattern that verify the instance with the highest load.
        seed: The random seed; None gives different results on each call.
        progress: Called with the completed and the total amount of work.

    Returns:
        The loads that the search reached.

    Raises:
        ValueError: If an argument is out of range, or no pattern can be stored.
    """
    from cvperceptron.models.counting import CountingPerceptron  # Sweep workers need no circuits.
    from cvperceptron.models.perceptron import Perceptron

    n_modes = checks.validate_integer("n_modes", n_modes, at_most=2000)
    amplitude = checks.validate_number("amplitude", amplitude, above=0, at_most=300)
    sigma = checks.validate_number("sigma", units.parse_sigma(sigma), above=0)
    epsilon = float(checks.validate_epsilon(epsilon))
    instances = checks.validate_integer("instances", instances, at_least=2, at_most=10**5)
    variances = sigma**2, 0.25 / sigma**2
    if at_least is None:
        at_least = (
            math.ceil(((scipy.special.ndtri(0.75) * amplitude) ** 2 + sum(variances) - 1) / 2) or 1
        )
    cutoff = checks.validate_integer("at_least", at_least, at_most=100_000)

    def compute_firing_probability(magnitudes: Floats) -> Floats:
        return 1 - compute_count_probabilities(np.atleast_1d(magnitudes), *variances, cutoff).sum(
            axis=1
        )

    if compute_firing_probability(np.zeros(1))[0] > epsilon:
        raise ValueError(
            f"the squeezed vacuum gives at least {cutoff} photon(s) with a probability above "
            f"epsilon={epsilon:g}; increase amplitude or at_least, or set sigma closer to 0.71"
        )
    upper_limits = np.full(2, math.sqrt(2 * cutoff) + 40 * sigma + 10)
    small, large = find_roots(
        lambda size: compute_firing_probability(size) - [epsilon, 1 - epsilon],
        0 * upper_limits,
        upper_limits,
    ).tolist()

    stored = []
    *children, last = seeds.create_seed_sequence(seed).spawn(instances + 1)
    for child in children:
        patterns, labels = training.random_patterns(_MAX_LOAD * n_modes + 20, n_modes, seed=child)
        stored.append(_find_longest_prefix(amplitude * patterns, labels, small, large, child))
        if progress:
            progress(len(stored), instances)
    weights, patterns, labels = max(stored, key=lambda result: len(result[2]))
    if not len(labels):
        raise ValueError(
            f"no pattern can be stored at {amplitude=:g} and {epsilon=:g}; increase either"
        )
    model = CountingPerceptron(Perceptron(weights, sigma=sigma, layout="passive"), cutoff)
    run = model.estimate(patterns, labels, shots=shots, seed=last)
    loads = np.array([len(result[2]) for result in stored]) / n_modes
    homodyne = float(theory.capacity(sigma=sigma / amplitude, epsilon=epsilon))
    return CountingLoad(
        loads, cutoff, epsilon, homodyne, float(run.rate.min()), float(run.analytic.min())
    )


def _find_longest_prefix(
    patterns: Floats, labels: Floats, small: float, large: float, seed: Seed
) -> tuple[Floats, Floats, Floats]:
    """Return weights, patterns and labels of the longest storable prefix that bisection finds."""
    result = {0: np.ones(patterns.shape[1])}

    def is_unsolved(p: int) -> bool:
        weights = training.separate_magnitudes(
            patterns[:p], labels[:p], small=small, large=large, seed=seed
        )
        if weights is not None:
            result[p] = weights
        return weights is None

    bisect_left(range(1, len(patterns) + 1), True, key=is_unsolved)
    return result[max(result)], patterns[: max(result)], labels[: max(result)]
