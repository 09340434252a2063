"""The distribution of photon-number patterns, listed by their total photon number."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvperceptron.support import machine
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats


def count_patterns(mode_count: int, totals: Iterable[int]) -> int:
    """Return the number of patterns whose total photon number is one of `totals`."""
    return sum(math.comb(total + mode_count - 1, total) for total in totals)


def enumerate_patterns(mode_count: int, totals: Iterable[int]) -> NDArray[np.int16]:
    """Return the patterns of each of `totals` in turn, in descending lexicographic order."""
    remaining = np.array(list(totals), np.int64)
    pattern_count = count_patterns(mode_count, remaining.tolist())
    machine.check_memory(
        f"a list of {pattern_count:,} patterns",
        pattern_count * (2.0 * mode_count + 48),
        "pass a smaller max_photons, or select fewer modes",
    )
    columns = np.empty((mode_count, pattern_count), np.int16)
    photon_numbers = range(remaining.max(initial=0) + 1)
    for mode in range(mode_count - 1):
        # A prefix with r photons left branches into prefixes with 0, 1, ..., r photons left.
        branch_counts = remaining + 1
        previous = remaining.repeat(branch_counts)
        starts = branch_counts.cumsum() - branch_counts
        remaining = np.arange(len(previous)) - starts.repeat(branch_counts)
        completions = np.array([count_patterns(mode_count - mode - 1, [n]) for n in photon_numbers])
        columns[mode] = (previous - remaining).astype(np.int16).repeat(completions[remaining])
    columns[-1] = remaining
    return columns.T


@dataclass(frozen=True, eq=False, repr=False)
class PhotonDistribution(Report):
    """The probabilities of photon-number patterns, as `compute_photon_distribution` returns them.

    Patterns are sorted by their total photon number, and then in descending lexicographic order,
    such as (2, 0), (1, 1), (0, 2).

    Attributes:
        probabilities: The probability of each pattern, with shape (K,). They are not renormalised.
        mode_count: The number of modes.
        totals: The total photon numbers whose patterns are listed, in ascending order.
    """

    probabilities: Floats
    mode_count: int
    totals: tuple[int, ...]

    @cached_property
    def patterns(self) -> NDArray[np.int16]:
        """The photon counts of each pattern, with shape (K, modes). They are built on first use."""
        return enumerate_patterns(self.mode_count, self.totals)

    def to_dict(self) -> dict[str, object]:
        """Return the whole distribution for serialisation.

        Returns:
            `patterns` and `probabilities`.
        """
        return {"patterns": self.patterns, "probabilities": self.probabilities}

    def table(self) -> Table:
        """Return the distribution for display.

        Returns:
            A table with the counts of each mode and the probability of each pattern.
        """
        counts = {f"n{mode}": column for mode, column in enumerate(self.patterns.T)}
        return Table(
            f"Photon distribution of {self.mode_count:,} mode(s)",
            counts | {"probability": self.probabilities},
            [f"The {len(self.patterns):,} patterns sum to {self.probabilities.sum():.6g}."],
        )
