"""Finite-size scaling of the critical loads of many instances, which estimates α_c."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron import theory
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats

MAX_TRIALS = 10**7


def plan_trials(
    sizes: Sequence[int], trials: int | Sequence[int], *, min_trials: int
) -> dict[int, int]:
    """Return the number of instances for each size, in increasing order of size."""
    modes = [checks.validate_integer("sizes", n, at_least=2) for n in np.atleast_1d(sizes).tolist()]
    counts = np.atleast_1d(trials).tolist()
    if not modes or len(set(modes)) < len(modes):
        raise ValueError(f"sizes must be one or more different numbers of modes, got {modes}")
    if len(counts) not in (1, len(modes)):
        raise ValueError(
            f"trials must be one number, or one for each of the {len(modes)} sizes, "
            f"got {len(counts)}"
        )
    counts = [
        checks.validate_integer("trials", t, at_least=min_trials, at_most=MAX_TRIALS)
        for t in counts
    ]
    return dict(sorted(zip(modes, counts * (len(modes) // len(counts)), strict=True)))


def extrapolate_limit(
    trials: Mapping[int, int], means: ArrayLike, errors: ArrayLike
) -> tuple[Floats, Floats]:
    """Fit a + b/N by weighted least squares, and return the limit a.

    The weight of a size is N times its number of instances, because the variance of one instance
    decreases as 1/N. Weights from the sampled errors would bias the fit.

    >>> cvp.experiments.extrapolate_limit({10: 1, 20: 1}, [1.2, 1.1], [0.04, 0.015])[0].round(9)
    np.float64(1.0)

    Args:
        trials: The number of instances for each size N.
        means: The measured values, with one row per size.
        errors: The standard errors of `means`.

    Returns:
        The limit and its standard error. Both are NaN if there is only one size.
    """
    y, dy = np.asarray(means, float), np.asarray(errors, float)
    if len(trials) < 2:
        return y[0] * np.nan, dy[0] * np.nan
    n, counts = np.array(list(trials.items()), float).T
    root = np.sqrt(n * counts)
    intercept = np.linalg.pinv(np.column_stack([root, root / n]))[0] * root
    return intercept @ y, np.sqrt(intercept**2 @ dy**2)


@dataclass(frozen=True, repr=False, eq=False)
class CapacityStudy(Report):
    """The critical loads of random instances, and the capacity estimated from them.

    Attributes:
        margins: The values of κ̃.
        loads: For each number of modes, the critical loads of shape (instances, margins). All
            margins use the same instances, so standard errors are taken over instances.
        distribution: The distribution of the pattern entries, "binary" or "gaussian".
        pattern_bias: The mean of the pattern entries, in (−1, 1).
        label_bias: The mean of the labels, in (−1, 1).
    """

    margins: Floats
    loads: Mapping[int, NDArray[np.int64]]
    distribution: str = "binary"
    pattern_bias: float = 0.0
    label_bias: float = 0.0

    @property
    def trials(self) -> dict[int, int]:
        """The number of instances at each size."""
        return {n: len(loads) for n, loads in self.loads.items()}

    @cached_property
    def by_size(self) -> tuple[Floats, Floats]:
        """The mean of load/N and its standard error, each of shape (sizes, margins)."""
        alphas = [loads / n for n, loads in self.loads.items()]
        errors = [a.std(axis=0, ddof=1) / np.sqrt(len(a)) for a in alphas]
        return np.array([a.mean(axis=0) for a in alphas]), np.array(errors)

    @property
    def measured(self) -> Floats:
        """The estimate of α_c at each margin, which is the mean of load/N extrapolated in 1/N."""
        return extrapolate_limit(self.trials, *self.by_size)[0]

    @property
    def error(self) -> Floats:
        """The standard error of `measured`."""
        return extrapolate_limit(self.trials, *self.by_size)[1]

    @property
    def predicted(self) -> Floats:
        """α_c at each margin, from `theory.capacity`."""
        return theory.capacity(
            kappa=self.margins, pattern_bias=self.pattern_bias, label_bias=self.label_bias
        )

    def storable(self, n_modes: int, n_patterns: ArrayLike) -> tuple[Floats, Floats]:
        """Estimate the probability that an instance stores `n_patterns` patterns.

        Args:
            n_modes: One of the sizes of the study.
            n_patterns: The numbers of patterns.

        Returns:
            The fraction of instances and its standard error. Both have the shape of `n_patterns`,
            followed by one entry per margin.

        Raises:
            ValueError: If `n_modes` is not a size of the study.
        """
        if n_modes not in self.loads:
            raise ValueError(f"n_modes must be one of the sizes {list(self.loads)}, got {n_modes}")
        p, loads = (
            checks.validate_array("n_patterns", n_patterns),
            np.sort(self.loads[n_modes], axis=0),
        )
        failure_counts = np.stack([np.searchsorted(column, p) for column in loads.T], axis=-1)
        fraction = 1 - failure_counts / len(loads)
        return fraction, np.sqrt(fraction * (1 - fraction) / (len(loads) - 1))

    @override
    def table(self) -> Table:
        columns = {"κ̃": self.margins}
        columns |= {f"N = {n}": row for n, row in zip(self.loads, self.by_size[0], strict=True)}
        if len(self.loads) > 1:
            columns |= {"measured α_c": self.measured, "±": self.error}
            columns |= {"predicted": self.predicted}
            columns["off by"] = self.measured / self.predicted - 1
            method_note = "α_c is their limit in a fit of a + b/N, with one standard error"
        else:
            columns |= {"±": self.by_size[1][0], "predicted": self.predicted}
            method_note = "a second size is needed to extrapolate to α_c"
        bias = f" (mean {self.pattern_bias:g}, labels {self.label_bias:g})"
        return Table(
            f"Capacity for {self.distribution} patterns"
            f"{bias if self.pattern_bias or self.label_bias else ''}, "
            f"from {', '.join(f'{t:,}' for t in self.trials.values())} instances",
            columns,
            [f"The N columns give the mean critical load per mode; {method_note}."],
            dict.fromkeys(columns, ".4f") | {"κ̃": ".4g", "off by": "+.2%"},
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        names = ("distribution", "pattern_bias", "label_bias", "margins")
        sizes = zip(self.trials.items(), *self.by_size, strict=True)
        return {
            **{name: getattr(self, name) for name in (*names, "measured", "error", "predicted")},
            "sizes": [
                {"n_modes": n, "trials": trials, "alpha": mean, "error": error}
                for (n, trials), mean, error in sizes
            ],
        }
