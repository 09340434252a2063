"""Click probabilities of a Gaussian state, for one pattern or for all patterns of a few modes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.linalg import solve_triangular

from cvperceptron.backends.counting.gaussian_sampler import ModeDetector
from cvperceptron.backends.counting.gaussian_state import FactoredGaussian, get_mode_columns
from cvperceptron.backends.limits import check_query_time
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import torontonian
from cvperceptron.numerics.bargmann import ZERO_THRESHOLD
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.generating_function import find_connected_components
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Floats

MAX_ENUMERATED_DETECTORS = 18
"""The maximum number of detectors whose patterns are enumerated."""
_SETUP_SECONDS = 1e-4
_MIN_PIVOT_RATIO = 1e-9
"""A Cholesky pivot below this fraction of its diagonal entry has fewer than seven digits."""


class ClickTableSampler:
    """A sampler that enumerates all patterns of a few threshold detectors, one per mode."""

    def __init__(self, state: FactoredGaussian, detectors: Sequence[ModeDetector]) -> None:
        self._mode_count = n = len(detectors)
        bordered = torontonian.create_bordered_matrix(
            *_compute_husimi_moments(state, range(n)[::-1])
        )
        chunks = torontonian.iterate_vacuum_probabilities(bordered.astype(np.longdouble))
        table = np.concatenate([*chunks]).reshape((2,) * n)
        # Each axis goes from (any count, none) to (none, a click).
        for axis, detector in enumerate(detectors):
            marginal, vacuum = np.split(table, 2, axis)
            outcomes = [
                x * (detector.select != other) for x, other in ((vacuum, 1), (marginal - vacuum, 0))
            ]
            table = np.concatenate(outcomes, axis)
        total = table.ravel().clip(0).cumsum()
        self._cumulative = (total[:-1] / total[-1]).astype(float)

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the clicks of `shots` post-selected shots, and no homodyne outcomes."""
        patterns = np.searchsorted(self._cumulative, rng.random(shots), side="right")
        return patterns[:, None] >> np.arange(self._mode_count)[::-1] & 1, np.empty((shots, 0))


def estimate_subset_seconds(n_clicks: int) -> float:
    """Return the estimated time to evaluate all subsets of `n_clicks` modes."""
    return 5e-7 * 2.0 ** min(n_clicks, 999)


@dataclass(frozen=True, eq=False)
class ClickPattern:
    """The event that some modes all click, and that others all detect no photon.

    Detecting no photon is heterodyne at 0, which leaves a Gaussian state in the click modes. That
    state is split into independent groups of modes, and each group is one `Torontonian`.
    """

    log_vacuum_probability: float
    means: Floats
    """The conditional means of q and p of each click mode in turn."""
    excess_covariance: Floats
    """Their conditional covariance, minus that of the vacuum."""

    @classmethod
    def from_state(
        cls, state: FactoredGaussian, vacuum_modes: list[int], click_modes: list[int]
    ) -> Self:
        """Return the pattern with no photon in `vacuum_modes` and a click in `click_modes`."""
        means, husimi = _compute_husimi_moments(state, [*vacuum_modes, *click_modes])
        n, root = 2 * len(vacuum_modes), _compute_cholesky_factor(husimi)
        residuals = solve_triangular(root, means, lower=True, check_finite=False)[:n]
        gain = root[n:, :n]
        excess = husimi[n:, n:] - gain @ gain.T - np.eye(len(gain))
        # Exact zeros keep coherent states free of thermal noise, and independent modes independent.
        widths = np.sqrt(np.diag(husimi)[n:])
        excess[np.abs(excess) < ZERO_THRESHOLD * np.outer(widths, widths)] = 0
        log_probability = -residuals @ residuals / 2 - np.log(np.diag(root)[:n]).sum()
        return cls(float(log_probability), means[n:] - gain @ residuals, excess)

    def add_thermal_noise(self, mean_photons: float) -> Self:
        """Return a copy with `mean_photons` of additive noise on each click mode."""
        noise = mean_photons * np.eye(len(self.means))
        return replace(self, excess_covariance=self.excess_covariance + noise)

    def estimate_seconds(self) -> float:
        """Return the estimated run time of `compute_probability`."""
        return _SETUP_SECONDS + sum(factor.estimate_seconds() for factor in self._factors)

    def compute_probability(self, log_weight: float = 0.0) -> float:
        """Return the probability of the pattern, multiplied by exp(`log_weight`)."""
        if not self._factors:
            return 0.0
        description = f"the probability of {len(self.means) // 2} selected clicks"
        check_time = partial(check_query_time, description=description)
        product = math.prod(factor.compute_probability(check_time) for factor in self._factors)
        return product * math.exp(self.log_vacuum_probability + log_weight)

    @cached_property
    def _factors(self) -> list[torontonian.Torontonian]:
        """The sum of each independent group; empty if a click mode is in the vacuum."""
        n = len(self.means) // 2
        is_coupled = self.excess_covariance.reshape(n, 2, n, 2).any(axis=(1, 3))
        if not (is_coupled.any(axis=1) | self.means.reshape(n, 2).any(axis=1)).all():
            return []
        groups = find_connected_components(is_coupled.astype(complex), np.ones(n, np.int64))[0]
        husimi, factors = self.excess_covariance + np.eye(2 * n), []
        for group in range(groups.max() + 1):
            columns = get_mode_columns(np.flatnonzero(groups == group))
            bordered = torontonian.create_bordered_matrix(
                self.means[columns], husimi[np.ix_(columns, columns)]
            )
            factors.append(torontonian.Torontonian(bordered))
        return factors


def _compute_husimi_moments(state: FactoredGaussian, modes: Sequence[int]) -> tuple[Floats, Floats]:
    """Return the means and the covariance V + I/2 of q and p of each of `modes` in turn."""
    marginal = state[get_mode_columns(modes)]
    return marginal.means, marginal.covariance + np.eye(len(marginal.means)) / 2


def _compute_cholesky_factor(husimi: Floats) -> Floats:
    """Return the lower Cholesky factor, or raise if cancellation leaves a pivot inaccurate."""
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(husimi)
        if (np.diag(root) ** 2 > _MIN_PIVOT_RATIO * np.diag(husimi)).all():
            return root
    raise UnsupportedCircuitError(
        "the probability of the selected clicks is ill-conditioned: a quadrature variance of "
        f"{husimi.max():.1e} leaves fewer than seven digits of the vacuum noise"
    )
