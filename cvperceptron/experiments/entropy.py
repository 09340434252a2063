"""The Gardner volume averaged over instances, for comparison with the saddle point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.experiments.load import compute_scalar_margin
from cvperceptron.experiments.scaling import extrapolate_limit, plan_trials
from cvperceptron.experiments.volume import gardner_volume
from cvperceptron.support import checks, seeds
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.training import max_margin, random_patterns

CONTROL_INSTANCES_PER_TRIAL = 40
"""For each sampled instance, this many have only their largest margin computed."""
MIN_TRIALS = 8


@dataclass(frozen=True, repr=False, eq=False)
class VolumeStudy(Report):
    """The result of `measure_volume`, averaged over the instances that can store each load.

    Attributes:
        alpha: The loads α, of shape (loads,).
        margin: The effective margin κ̃.
        trials: The number of instances for each number of modes.
        means: ⟨ln V⟩/N and the overlap, of shape (sizes, 2, loads).
        errors: The standard errors of `means`.
        storable: The fraction of instances that store each load, of shape (sizes, loads).
    """

    alpha: Floats
    margin: float
    trials: Mapping[int, int]
    means: Floats
    errors: Floats
    storable: Floats

    @property
    def free_entropy(self) -> tuple[Floats, Floats]:
        """⟨ln V⟩/N extrapolated in 1/N, and its standard error."""
        return extrapolate_limit(self.trials, self.means[:, 0], self.errors[:, 0])

    @property
    def overlap(self) -> tuple[Floats, Floats]:
        """The overlap extrapolated in 1/N, and its standard error."""
        return extrapolate_limit(self.trials, self.means[:, 1], self.errors[:, 1])

    @override
    def table(self) -> Table:
        columns = {"α": self.alpha}
        for name, (value, error), predict in (
            ("F", self.free_entropy, theory.free_entropy),
            ("q", self.overlap, theory.overlap),
        ):
            predicted = predict(self.alpha, kappa=self.margin)
            columns |= {name: value, f"± {name}": error, f"theory {name}": predicted}
            columns[f"{name} off by"] = value / predicted - 1
        return Table(
            f"Gardner volume at κ̃ = {self.margin:.4g}, extrapolated from "
            f"N = {', '.join(map(str, self.trials))}",
            columns,
            [f"At least {self.storable.min():.1%} of the instances could store each load."],
            dict.fromkeys(columns, ".4f") | {"F off by": "+.1%", "q off by": "+.1%"},
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        limits = {"free_entropy": self.free_entropy, "overlap": self.overlap}
        return vars(self) | {k: {"value": v, "error": e} for k, (v, e) in limits.items()}


def measure_volume(
    alpha: ArrayLike,
    *,
    kappa: float = 0,
    sigma: float = 0,
    epsilon: float | None = None,
    sizes: Sequence[int] = (50, 100),
    trials: int | Sequence[int] = 20,
    particles: int = 48,
    seed: Seed = None,
    progress: Progress | None = None,
) -> VolumeStudy:
    """Average `gardner_volume` over ±1 instances, and extrapolate in 1/N.

    ln V varies widely between instances, but is strongly correlated with their maximum margin,
    which is a thousand times cheaper to compute. The margin is therefore a control variate,
    averaged over many more instances. The theory is not used.

    Instances that cannot store a load are excluded, which makes the dependence on 1/N nonlinear.
    Choose sizes at which almost all can; at 0.8 α_c, that is N ≥ 64.

    Args:
        alpha: The loads α, below the capacity.
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.
        sizes: At least two numbers of modes N.
        trials: The number of instances, for all sizes or for each size.
        particles: The number of Monte Carlo particles per instance.
        seed: The random seed; None gives different results on each call.
        progress: Called with the completed and the total amount of work.

    Returns:
        The free entropy and the overlap at each load, with standard errors.

    Raises:
        ValueError: If an argument is out of range, or too few instances can store a load.
    """
    margin = compute_scalar_margin(kappa, sigma, epsilon)
    limit = float(theory.capacity(kappa=margin))
    loads = np.atleast_1d(checks.validate_array("alpha", alpha, ndim=(0, 1), above=0, below=limit))
    counts = plan_trials(sizes, trials, min_trials=MIN_TRIALS)
    if len(counts) < 2:
        raise ValueError(f"sizes must have at least two entries, got {list(counts)}")
    results, done = [], 0
    for (n, count), root in zip(
        counts.items(), seeds.create_seed_sequence(seed).spawn(len(counts)), strict=True
    ):
        pattern_counts = np.ceil(loads * n).astype(int)
        sampled, margin_gaps = [], []
        for i, child in enumerate(root.spawn(count * CONTROL_INSTANCES_PER_TRIAL)):
            pattern_seed, particle_seed = child.spawn(2)
            x, y = random_patterns(pattern_counts.max(), n, seed=pattern_seed)
            margin_gaps.append([max_margin(x[:p], y[:p]).margin - margin for p in pattern_counts])
            if i < count:
                v = gardner_volume(x, y, kappa=margin, particles=particles, seed=particle_seed)
                curves = v.log_volume / n, v.overlap
                sampled.append([np.interp(loads * n, range(len(c)), c) for c in curves])
                if progress:
                    progress(done := done + 1, sum(counts.values()))
        per_load = zip(np.transpose(sampled, (2, 0, 1)), np.transpose(margin_gaps), strict=True)
        results.append(
            [_estimate_with_control_variate(values, gaps, n) for values, gaps in per_load]
        )
    means, errors, storable = np.transpose(results, (2, 0, 3, 1))
    return VolumeStudy(loads, margin, counts, means, errors, storable[:, 0])


def _estimate_with_control_variate(
    values: Floats, gaps: Floats, n: int
) -> tuple[Floats, Floats, Floats]:
    """Estimate the mean of each column of `values`, with the margin as a control variate.

    `gaps` is the excess margin of every instance, and `values` belong to the leading instances.
    They are regressed on the gap and its logarithm, and the fit is evaluated at the mean over all
    instances.

    Returns:
        The means, their standard errors, and the fraction of storable instances.

    Raises:
        ValueError: If too few instances can store the load.
    """
    is_storable = np.isfinite(values[:, 0]) & (gaps[: len(values)] > 0)
    if is_storable.sum() < MIN_TRIALS - 2:
        raise ValueError(
            f"only {is_storable.sum()} instances at N = {n} could store the load; "
            "use more trials, larger sizes or a lower alpha"
        )
    all_regressors, sample_regressors = (
        np.column_stack([np.ones_like(g), g, np.log(g)])
        for g in (gaps[gaps > 1e-7], gaps[: len(values)][is_storable])
    )
    inverse = np.linalg.pinv(sample_regressors)
    fit = inverse @ values[is_storable]
    residual_variance = ((values[is_storable] - sample_regressors @ fit) ** 2).sum(axis=0) / (
        len(sample_regressors) - 3
    )
    leverage = ((all_regressors.mean(axis=0) @ inverse) ** 2).sum()
    error = np.sqrt(
        residual_variance * leverage + (all_regressors @ fit).var(axis=0) / len(all_regressors)
    )
    return all_regressors.mean(axis=0) @ fit, error, np.full(2, len(all_regressors) / len(gaps))
