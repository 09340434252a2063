"""The outcome distribution to which an engine reduces a circuit, and from which shots are drawn."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, override

import numpy as np
from numpy.random import Generator

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import Density
from cvperceptron.support.types import Floats

type Details = Mapping[str, Any]
"""An engine's diagnostics, such as its name under `engine`, its `cutoff` and its `lost_norm`."""


class NotImplementedCalculationError(UnsupportedCircuitError):
    """A distribution does not implement a calculation, though that of another engine may."""


@dataclass(kw_only=True, repr=False, eq=False)
class OutcomeDistribution(ABC):
    """The joint distribution of the reported outcomes (columns), for each parameter row.

    Attributes:
        details: The engine's diagnostics, such as `engine`, `cutoff` and `lost_norm`.
    """

    details: Details = field(default_factory=dict)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of parameter rows and of columns."""

    @abstractmethod
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        """Draw independent shots in place.

        Args:
            rng: The source of randomness.
            rows: The parameter rows to draw for.
            out: A C-contiguous array of shape (rows, shots, columns).
        """

    def moments(self) -> tuple[Floats, Floats]:
        """Return the exact moments of the outcomes.

        Returns:
            The means, of shape (rows, columns), and the covariance, of shape (columns, columns), or
            (rows, columns, columns) if it differs between rows.

        Raises:
            NotImplementedCalculationError: If the engine has no formula for them.
        """
        raise NotImplementedCalculationError(
            "there are no exact moments for these outcomes; estimate them from samples"
        )

    def density(self, x: Floats, row: int = 0) -> Floats:
        """Return the probability density of the only outcome that is not post-selected.

        Args:
            x: The outcomes at which to evaluate it.
            row: The index of the parameter row, 0 by default.

        Returns:
            An array of the shape of `x`.

        Raises:
            NotImplementedCalculationError: If the engine has no formula for it.
        """
        raise NotImplementedCalculationError(
            "there is no exact density for these outcomes; it requires one free homodyne detector"
        )

    def get_block_size(self) -> int:
        """Return the number of shots that a thread draws with one generator.

        Returns:
            A size that depends only on the distribution, so that a seed's shots do too.
        """
        return max(2**17 // self.shape[1], 256)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape} {dict(self.details) or ''}>"


@dataclass(repr=False, eq=False)
class TabulatedDistribution(OutcomeDistribution):
    """One outcome `scale * (y + shifts[row])`, where y is drawn from `base_density`."""

    base_density: Density
    shifts: Floats
    scale: float

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.shifts), 1

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        outcomes = self.base_density.quantile(rng.random(out=out))
        outcomes += self.shifts[rows, None, None]
        np.multiply(outcomes, self.scale, out=out)

    @override
    def moments(self) -> tuple[Floats, Floats]:
        mean, variance = self.base_density.moments
        return self.scale * (mean + self.shifts[:, None]), np.array([[self.scale**2 * variance]])

    @override
    def density(self, x: Floats, row: int = 0) -> Floats:
        return self.base_density(x / self.scale - self.shifts[row]) / self.scale


@dataclass(repr=False, eq=False)
class StackedDistribution(OutcomeDistribution):
    """One distribution per parameter row. Each entry of `details` is the maximum over the rows."""

    distributions: Sequence[OutcomeDistribution]

    def __post_init__(self) -> None:
        details = [distribution.details for distribution in self.distributions]
        keys = dict.fromkeys(key for entry in details for key in entry)
        maxima = {key: max(entry[key] for entry in details if key in entry) for key in keys}
        self.details = {**maxima, **self.details}

    @property
    @override
    def shape(self) -> tuple[int, int]:
        return len(self.distributions), self.distributions[0].shape[1]

    @override
    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        for distribution, row_outcomes in zip(self.distributions[rows], out, strict=True):
            distribution.draw_outcomes(rng, slice(1), row_outcomes[None])

    @override
    def moments(self) -> tuple[Floats, Floats]:
        means, covariances = zip(*(d.moments() for d in self.distributions), strict=True)
        stacked = np.reshape(covariances, (len(means), self.shape[1], self.shape[1]))
        return np.vstack(means), stacked[0] if (stacked == stacked[0]).all() else stacked

    @override
    def density(self, x: Floats, row: int = 0) -> Floats:
        return self.distributions[row].density(x)

    @override
    def get_block_size(self) -> int:
        return min(distribution.get_block_size() for distribution in self.distributions)


def stack_distributions(distributions: Sequence[OutcomeDistribution]) -> OutcomeDistribution:
    """Return one distribution with the parameter rows of all `distributions`."""
    return distributions[0] if len(distributions) == 1 else StackedDistribution(distributions)


def check_finite(*arrays: Floats) -> None:
    """Raise `ValueError` if outcomes, or their moments, have overflowed."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("the outcomes overflow: the gates amplify beyond the range of float64")
