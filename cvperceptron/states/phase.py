"""The distribution of a non-Gaussian quadrature under phase jitter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from cvperceptron.states.convolution import Density
from cvperceptron.support.types import Floats

MAX_PHASES = 1600
_MAX_Z_SCORE, _TOLERANCE = 6, 1e-7


@dataclass(frozen=True, eq=False)
class PhaseAverage:
    """Outcomes y + q cos(θ) + p sin(θ), where y has a density of its own at each phase θ.

    The phases are the nodes of the trapezoid rule for a normal θ. For smooth integrands it
    converges faster than any power of its step. `means` is (q, p) along a last axis.
    """

    phases: Floats
    weights: Floats
    densities: list[Density]

    @classmethod
    def from_densities(
        cls, compute_density: Callable[[float], Density], jitter: float, means: Floats
    ) -> PhaseAverage:
        """Build the average, halving the step until its CDF has converged for all `means`."""
        if not jitter:
            return cls(np.zeros(1), np.ones(1), [compute_density(0.0)])
        compute_density, extreme_means = (
            cache(compute_density),
            means[np.abs(means).argmax(axis=0), None],
        )

        def build_average(step: float) -> PhaseAverage:
            z = np.arange(-_MAX_Z_SCORE, _MAX_Z_SCORE + step / 2, step)
            weights = np.exp(-z * z / 2)
            return cls(
                jitter * z,
                weights / weights.sum(),
                list(map(compute_density, (jitter * z).tolist())),
            )

        coarse, step = build_average(1.0), 0.5
        node_means, variances = np.transpose([density.moments for density in coarse.densities])
        offsets = node_means + np.sqrt(variances) * np.linspace(-2, 2, 9)[:, None]
        probes = (coarse.project_means(extreme_means) + offsets).reshape(len(extreme_means), -1)
        while 2 * _MAX_Z_SCORE / step < MAX_PHASES:
            fine = build_average(step)
            if (
                np.abs(fine.cdf(probes, extreme_means) - coarse.cdf(probes, extreme_means)).max()
                < _TOLERANCE
            ):
                return fine
            coarse, step = fine, step / 2
        raise ValueError(
            f"the average over a phase jitter of {jitter:g} does not converge with {MAX_PHASES:,} "
            "phases; use less jitter, or smaller displacements"
        )

    def project_means(self, means: Floats) -> Floats:
        """Return q cos(θ) + p sin(θ), with the phases along the last axis."""
        return means @ np.array([np.cos(self.phases), np.sin(self.phases)])

    def cdf(self, x: Floats, means: Floats) -> Floats:
        """Return the probability of an outcome below `x`."""
        return self._compute_average(Density.cdf, x, means).clip(0, 1)

    def __call__(self, x: Floats, means: Floats) -> Floats:
        """Return the density at `x`."""
        return self._compute_average(Density.__call__, x, means)

    def _compute_average(
        self, function: Callable[[Density, Floats], Floats], x: Floats, means: Floats
    ) -> Floats:
        nodes = zip(
            self.weights, self.densities, np.moveaxis(self.project_means(means), -1, 0), strict=True
        )
        return np.asarray(
            sum(weight * function(density, x - shift) for weight, density, shift in nodes)
        )
