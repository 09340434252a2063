"""The trials of a sweep, and their grouping into tasks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvperceptron import theory
from cvperceptron.experiments import critical_load
from cvperceptron.training import random_patterns

Row = list[int]
"""One finished trial: its size N, its index, and its critical load at each margin."""


@dataclass(frozen=True)
class SweepSettings:
    """The settings that determine the result of a trial, together with its size and index."""

    margins: list[float]
    distribution: str
    pattern_bias: float
    label_bias: float
    seed: int

    @cached_property
    def capacity(self) -> float:
        """The largest capacity among the margins."""
        limits = theory.capacity(
            kappa=self.margins, pattern_bias=self.pattern_bias, label_bias=self.label_bias
        )
        return float(limits.max())

    def run_trials(self, n_modes: int, indices: Sequence[int]) -> list[Row]:
        """Run trials of one size. Each has its own seed, so their order does not matter."""
        return [[n_modes, index, *self._compute_loads(n_modes, index)] for index in indices]

    def split_batches(self, n_modes: int, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        """Group trials into tasks of about 0.1 s, which amortises the cost of messages."""
        size = max(1, int(200 / self.estimate_milliseconds(n_modes)))
        return (indices[i : i + size] for i in range(0, len(indices), size))

    def estimate_milliseconds(self, n_modes: int) -> int:
        """Return a rough estimate of the time of one trial."""
        return 1 + int(len(self.margins) * (n_modes / 50 + (self.capacity * n_modes / 200) ** 3))

    def is_plausible(self, n_modes: int, loads: Sequence[int]) -> bool:
        """Check stored loads, which cannot increase with the margin or be extremely improbable.

        By Cover's count, N weights give p patterns at most (e p / N)^N labellings, and none has a
        probability above q^p, where q is the probability of the more frequent label.

        Returns:
            Whether a trial of `n_modes` modes can have these `loads`.
        """
        ordered = [load for _, load in sorted(zip(self.margins, loads, strict=True))]
        if n_modes < 1 or ordered != sorted(ordered, reverse=True):
            return False
        p, q = max(ordered[0], n_modes), (1 + abs(self.label_bias)) / 2
        return n_modes * (1 + math.log(p / n_modes)) + p * math.log(q) > -50

    def _compute_loads(self, n_modes: int, index: int) -> list[int]:
        seed = np.random.SeedSequence(self.seed, spawn_key=(n_modes, index))
        expected = self.capacity * n_modes
        n_patterns = int(expected + 4 * math.sqrt(expected)) + 5
        while True:
            instance = random_patterns(
                n_patterns,
                n_modes,
                seed=seed,
                distribution=self.distribution,
                pattern_bias=self.pattern_bias,
                label_bias=self.label_bias,
            )
            loads = np.asarray(critical_load(*instance, kappa=self.margins))
            if loads.max() < n_patterns:
                return loads.tolist()
            n_patterns *= 2  # The longer list begins with the same patterns.
