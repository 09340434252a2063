"""Sampled success rates on both sides of the critical load."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

from numpy.typing import ArrayLike

from cvperceptron.experiments.load import critical_load
from cvperceptron.support import checks, seeds, units
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Seed
from cvperceptron.training import max_margin

if TYPE_CHECKING:
    from cvperceptron.models.estimate import Estimate

_VERDICTS = {True: "yes", False: "no", None: "too few shots to tell"}


@dataclass(frozen=True, repr=False, eq=False)
class ShotTest(Report):
    """The result of `sample_at_critical_load`.

    Attributes:
        load: The critical load, in patterns.
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        below: The shots of the maximum-margin weights for the first `load` patterns.
        above: The shots for `load` + 1 patterns.
    """

    load: int
    epsilon: float
    below: Estimate
    above: Estimate

    @override
    def table(self) -> Table:
        runs = self.below, self.above
        return Table(
            f"{self.below.shots:,} shots per pattern on both sides of the critical load",
            {
                "patterns": [self.load, self.load + 1],
                "lowest R": [run.rate.min() for run in runs],
                "analytic": [run.analytic.min() for run in runs],
                f"all reach {1 - self.epsilon:g}": [_VERDICTS[r.meets(self.epsilon)] for r in runs],
            },
            formats=dict.fromkeys(("lowest R", "analytic"), ".5f"),
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        runs = {"below": self.below, "above": self.above}
        sides = {k: run.to_dict() | {"meets": run.meets(self.epsilon)} for k, run in runs.items()}
        return {"load": self.load, "epsilon": self.epsilon, **sides}


def sample_at_critical_load(
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    sigma: float,
    epsilon: float,
    kappa: float = 0,
    shots: int = 1_000_000,
    seed: Seed = None,
) -> ShotTest:
    """Train at the critical load and on one more pattern, and sample both circuits.

    One pattern changes the margin by about 1/N, so the number of shots that distinguishes the two
    grows as N².

    >>> patterns, labels = cvp.random_patterns(30, 12, seed=0)
    >>> test = cvp.experiments.sample_at_critical_load(
    ...     patterns, labels, sigma=0.3, epsilon=0.05, shots=100_000, seed=0
    ... )
    >>> test.below.meets(0.05), test.above.meets(0.05)
    (True, False)

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5].
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        shots: The number of shots per pattern.
        seed: The random seed; None gives different results on each call.

    Returns:
        The estimates on both sides of the critical load.

    Raises:
        ValueError: If all patterns can be stored, or none can.
    """
    from cvperceptron.models.perceptron import Perceptron  # Sweep workers never need the circuits.

    x = checks.validate_patterns(patterns)
    y = checks.validate_labels(labels, len(x))
    sigma = checks.validate_number("sigma", units.parse_sigma(sigma), above=0)
    epsilon = checks.validate_number("epsilon", epsilon)
    kappa = checks.validate_number("kappa", kappa)
    load = int(critical_load(x, y, kappa=kappa, sigma=sigma, epsilon=epsilon))
    if load == len(x):
        raise ValueError(
            f"all {load} patterns can be stored; pass more to exceed the critical load"
        )
    if load == 0:
        raise ValueError(f"no pattern can be stored at {sigma=:g} and {kappa=:g}; decrease either")
    below, above = max_margin(x[:load], y[:load]), max_margin(x[: load + 1], y[: load + 1])
    # If no weights separate the longer list, any weights fail, so the previous ones are used.
    runs = [
        Perceptron(fit.weights, sigma=sigma, kappa=kappa).estimate(
            x[:p], y[:p], shots=shots, seed=child
        )
        for fit, p, child in zip(
            (below, above if above.separable else below),
            (load, load + 1),
            seeds.create_seed_sequence(seed).spawn(2),
            strict=True,
        )
    ]
    return ShotTest(load, epsilon, *runs)
