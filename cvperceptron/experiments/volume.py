"""The Gardner volume of one instance, by sequential Monte Carlo over its patterns."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.experiments.load import compute_scalar_margin, critical_load
from cvperceptron.support import checks, machine, seeds
from cvperceptron.support.report import Report, Table
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats, Progress, Seed


@dataclass(frozen=True, repr=False, eq=False)
class Volume(Report):
    """The result of `gardner_volume`. Its arrays are indexed by the number p of patterns, from 0.

    Attributes:
        n_modes: The number of modes N.
        margin: The effective margin κ̃.
        log_volume: ln V of the weights that store the first p patterns; −∞ above the critical load.
        overlap: The mean overlap q of two such weight vectors; NaN above the critical load.
    """

    n_modes: int
    margin: float
    log_volume: Floats
    overlap: Floats

    @override
    def table(self) -> Table:
        alpha = np.arange(len(self.overlap)) / self.n_modes
        return Table(
            f"Gardner volume of one instance, N = {self.n_modes}, κ̃ = {self.margin:.4g}",
            {
                "α": alpha,
                "ln V / N": self.log_volume / self.n_modes,
                "F": theory.free_entropy(alpha, kappa=self.margin),
                "overlap": self.overlap,
                "q": theory.overlap(alpha, kappa=self.margin),
            },
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def gardner_volume(
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    kappa: float = 0,
    sigma: float = 0,
    epsilon: float | None = None,
    particles: int = 200,
    seed: Seed = None,
    progress: Progress | None = None,
) -> Volume:
    """Estimate the fraction V of the sphere |w|² = N that stores the leading patterns (eq. 22).

    The patterns are added one at a time to a population of weight vectors. Those that violate a
    pattern are resampled from the rest, and then decorrelated by a billiard walk. The time grows as
    N³ or slightly faster, and N up to about 200 is practical.

    >>> quarter = cvp.experiments.gardner_volume([[1, 0], [0, 1]], [1, 1], particles=20_000, seed=0)
    >>> np.exp(quarter.log_volume).round(2)
    array([1.  , 0.5 , 0.25])

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.
        particles: The number of weight vectors, at least 32. The standard error of ln V is about
            √(1.5 |ln V| / particles).
        seed: The random seed; None gives different results on each call.
        progress: Called with the completed and the total amount of work.

    Returns:
        ln V and the overlap for every number of leading patterns.

    Raises:
        ValueError: If an argument is out of range, or the feasible region is too narrow to sample.
    """
    x = checks.validate_patterns(patterns)
    y = checks.validate_labels(labels, len(x))
    n = checks.validate_integer("the number of modes", x.shape[1], at_least=2)
    size = checks.validate_integer("particles", particles, at_least=32)
    machine.check_memory(
        "the particle population", 48.0 * size * (len(x) + n), "use fewer particles"
    )
    margin = compute_scalar_margin(kappa, sigma, epsilon)
    # Weights that only just reach the margin have no volume.
    load = int(critical_load(x, y, kappa=margin * (1 + 1e-7)))
    lengths = np.hypot.reduce(x[:load], axis=1)
    normals, thresholds = x[:load] * (y[:load] / lengths)[:, None], margin / lengths

    rng = np.random.default_rng(seeds.create_seed_sequence(seed))
    points = _normalize_rows(rng.standard_normal((size, n)))
    log_volume, overlap = np.full(len(x) + 1, -np.inf), np.full(len(x) + 1, np.nan)
    log_volume[0] = overlap[0] = 0
    with limit_blas_threads():
        for p in range(1, load + 1):
            points, log_fraction = _add_constraint(points, normals[:p], thresholds[:p], rng)
            log_volume[p], overlap[p] = (
                log_volume[p - 1] + log_fraction,
                1 - _compute_total_variance(points),
            )
            if progress:
                progress(p, load)
    return Volume(n, margin, log_volume, overlap)


def _add_constraint(
    points: Floats, normals: Floats, thresholds: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Impose the last constraint on `points`, in stages that each reject at most half of them.

    Returns:
        The new points, and the logarithm of the fraction that satisfied the constraint.

    Raises:
        ValueError: If the feasible region is too narrow to sample.
    """
    size, log_fraction, levels = len(points), 0.0, thresholds.copy()
    for _ in range(200 * points.shape[1]):
        products = points @ normals[-1]
        levels[-1] = min(np.sort(products)[size // 2 - 1], thresholds[-1])
        survivors = np.flatnonzero(products > levels[-1])
        if len(survivors) < 2:
            break
        # The harmonic sum estimates the logarithm without the bias of ln(alive/size).
        log_fraction -= (1 / np.arange(len(survivors) + 1, size + 1)).sum()
        points = points[np.resize(rng.permutation(survivors), size)]
        points = _run_billiard_walk(points, normals, levels, rng)
        if levels[-1] == thresholds[-1]:
            return points, log_fraction
    raise ValueError(
        f"the feasible region of {len(normals)} patterns is too narrow to sample with {size} "
        "particles; pass fewer patterns or more particles"
    )


def _run_billiard_walk(
    points: Floats, normals: Floats, levels: Floats, rng: np.random.Generator
) -> Floats:
    """Move each point along great circles for a random time, reflecting it at the constraints.

    This preserves the uniform distribution, and crosses the region in about N reflections where a
    random walk needs N² steps.

    Returns:
        The moved points. A point that exceeds the limit on reflections is unchanged.
    """
    moved, w, active = points.copy(), points, np.arange(len(points))
    v = _normalize_rows(_project_onto_tangent(rng.standard_normal(w.shape), w))
    # Times under half of these leave copies so close together that ln V comes out too low.
    time = np.sqrt(_compute_total_variance(points)) * rng.uniform(1, 2, len(w))
    for _ in range(100 + 10 * len(normals)):
        # Along the circle a product is a cos θ + b sin θ. NaN marks a constraint never reached.
        a, b = w @ normals.T, v @ normals.T
        with np.errstate(all="ignore"):
            hits = np.fmin(np.arctan2(b, a) + np.arccos(levels / np.sqrt(a * a + b * b)), np.inf)
        constraint = hits.argmin(axis=1)
        angle = np.minimum(np.maximum(hits[np.arange(len(w)), constraint], 0), time)
        cos, sin = np.cos(angle)[:, None], np.sin(angle)[:, None]
        w, v, time = cos * w + sin * v, cos * v - sin * w, time - angle
        if not (is_moving := time > 0).all():
            moved[active[~is_moving]] = w[~is_moving]
            if not is_moving.any():
                break
            w, v, time, constraint, active = (
                z[is_moving] for z in (w, v, time, constraint, active)
            )
        normal = _project_onto_tangent(normals[constraint], w)
        v -= (2 * np.vecdot(v, normal) / np.vecdot(normal, normal))[:, None] * normal
    return _normalize_rows(moved)


def _compute_total_variance(points: Floats) -> float:
    """Return 1 − q, where q is the mean overlap of two different points."""
    return float(points.var(axis=0, ddof=1).sum())


def _project_onto_tangent(vectors: Floats, points: Floats) -> Floats:
    return vectors - np.vecdot(vectors, points)[:, None] * points


def _normalize_rows(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
