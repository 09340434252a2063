"""One layer of perceptrons, and the rule that combines their outcomes into a decision.

Outcomes are normalized by each circuit's gains, z = s/|a|. Two classes need one circuit, whose
decision is that of the layer. With more, class k wins if t_k (z_k − κ) > t_j (z_j + κ) for every
other j, where t holds the `scales`. If no class does, the classifier abstains.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from cvperceptron.classifier import limits
from cvperceptron.classifier.noise_model import (
    build_compensated_perceptron,
    predict_binary_probabilities,
    tabulate_normal_scores,
)
from cvperceptron.classifier.scaling import Float32s, iterate_blocks
from cvperceptron.lab import resources
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

ABSTAINED = -1
BLOCK_SIZE = 2**21
MAX_NODES = 50_000
MIN_SCALE = 1 / 30
INTEGRATION_RANGE = 6.0
"""Numerical integration omits the tails beyond this number of standard deviations."""


@dataclass(frozen=True, eq=False)
class PerceptronLayer:
    """Circuits with the gains `weights` (circuits, modes), compared at `scales` (circuits,)."""

    weights: Floats
    scales: Floats
    hardware: HardwareConfig

    @classmethod
    def from_coefficients(
        cls, v: Floats, hardware: HardwareConfig, limit: float | None
    ) -> PerceptronLayer:
        """Build the circuits whose scores are proportional to v·x."""
        v[~v.any(axis=1), 0] = 1e-30  # A circuit needs at least one nonzero weight.
        lengths = np.sqrt(np.vecdot(v, v))
        scales = np.maximum(lengths / lengths.max(), MIN_SCALE)
        return PerceptronLayer(limits.normalize_gains(v, hardware, limit), scales, hardware)

    @classmethod
    def from_dict(cls, payload: dict[str, Any], hardware: HardwareConfig) -> PerceptronLayer:
        """Build the layer from the entries of a model file."""
        weights = checks.validate_array("weights", payload["weights"], ndim=2)
        scales = checks.validate_array("scales", payload["scales"], ndim=1, above=0)
        if len(weights) != len(scales):
            raise ValueError(
                f"the sizes of weights ({len(weights)}) and scales ({len(scales)}) differ"
            )
        return PerceptronLayer(weights, scales, hardware)

    def to_dict(self) -> dict[str, object]:
        """Return the entries of a model file that describe the layer."""
        return {"weights": self.weights, "scales": self.scales}

    @property
    def n_inputs(self) -> int:
        """The length of a pattern, including the bias mode."""
        return self.weights.shape[1]

    @property
    def n_circuits(self) -> int:
        """The number of perceptrons."""
        return len(self.weights)

    @cached_property
    def perceptrons(self) -> tuple[Perceptron, ...]:
        """The output perceptrons, compensated for the known loss."""
        return tuple(build_compensated_perceptron(gains, self.hardware) for gains in self.weights)

    @property
    def weight_squeezing(self) -> float:
        """The largest squeezing of any weight squeezer, in dB."""
        squeezing = (
            resources.compute_element_squeezing(model).get("weight", 0)
            for model in self.perceptrons
        )
        return float(max(map(np.max, squeezing)))

    @cached_property
    def directions(self) -> Floats:
        """The realized gains, including weight errors, normalized to length 1."""
        gains = np.array(
            [self.hardware.noise.apply_weight_errors(weights) for weights in self.weights]
        )
        return gains / np.sqrt(np.vecdot(gains, gains))[:, None]

    def with_sigma(self, sigma: float) -> Self:
        """Return a copy with the same weights and squeezed inputs of width `sigma`."""
        return replace(self, hardware=self.hardware.with_sigma(sigma))

    def compute_means(self, patterns: Floats | Float32s) -> Floats:
        """Return each circuit's mean z, shape (patterns, circuits)."""
        return patterns @ self.directions.T.astype(patterns.dtype)

    def compute_scores(self, patterns: Floats | Float32s) -> Floats:
        """Return the means multiplied by `scales`, shape (patterns, circuits)."""
        return self.compute_means(patterns) * self.scales

    def predict_class_indices(self, patterns: Floats) -> NDArray[np.intp]:
        """Return the index of the winning class without noise and without a threshold."""
        scores = self.compute_scores(patterns)
        return (
            (scores[:, 0] > 0).astype(np.intp) if len(self.scales) == 1 else scores.argmax(axis=1)
        )

    def sample_decisions(
        self, patterns: Floats, shots: int, rng: np.random.Generator, backend: str
    ) -> NDArray[np.intp]:
        """Return the winning class, or `ABSTAINED`, for the mean of `shots` sampled outcomes."""
        return self.classify_outcomes(self.sample_mean_outcomes(patterns, shots, rng, backend))

    def sample_mean_outcomes(
        self, patterns: Floats, shots: int, rng: np.random.Generator, backend: str
    ) -> Floats:
        """Return the mean z of `shots` runs of each circuit, shape (patterns, circuits)."""
        z = np.zeros((len(patterns), len(self.weights)))
        for total, model in zip(z.T, self.perceptrons, strict=True):
            for block in iterate_blocks(shots, len(patterns), BLOCK_SIZE):
                count = block.stop - block.start
                total += model.sample(patterns, shots=count, seed=rng, backend=backend).sum(axis=1)
            total /= shots * np.linalg.norm(model.gains)
        return z

    def classify_outcomes(self, z: Floats) -> NDArray[np.intp]:
        """Return the winning class for the outcomes `z` (rows, circuits), or `ABSTAINED`."""
        kappa = self.hardware.kappa
        if len(self.weights) == 1:
            return np.where(np.abs(z[:, 0]) > kappa, z[:, 0] > 0, ABSTAINED)
        lower_scores = self.scales * (z - kappa)
        rows, winner = np.arange(len(z)), lower_scores.argmax(axis=1)
        if not kappa:
            return winner
        upper_scores = self.scales * (z + kappa)
        upper_scores[rows, winner] = -np.inf
        return np.where(lower_scores[rows, winner] > upper_scores.max(axis=1), winner, ABSTAINED)

    def compute_shot_probabilities(self, patterns: Floats) -> Floats:
        """Return the one-shot probability of each class and, in the last column, of abstaining."""
        if len(self.weights) == 1:
            return predict_binary_probabilities(self.perceptrons[0], patterns)
        means, nodes = self.compute_means(patterns), self._integration_nodes
        blocks = iterate_blocks(len(means), len(self.weights) * len(nodes), 2**16)
        probabilities = np.vstack(
            [self._integrate_class_probabilities(means[rows], nodes) for rows in blocks]
        )
        probabilities[probabilities < 1e-9] = 0  # Below the accuracy of the integration.
        total = probabilities.sum(axis=1, keepdims=True)
        decided = np.minimum(total, 1) if self.hardware.kappa else np.ones_like(total)
        return np.hstack([probabilities * decided / np.maximum(total, 1e-300), 1 - decided])

    def compute_accuracy(self, patterns: Floats, class_indices: NDArray[np.intp]) -> float:
        """Return the expected fraction of `patterns` that one shot classifies correctly."""
        return float(
            self.compute_shot_probabilities(patterns)[
                np.arange(len(class_indices)), class_indices
            ].mean()
        )

    def _integrate_class_probabilities(self, means: Floats, nodes: Floats) -> Floats:
        """Integrate (density of score k) Π_j P(score j is lower) by the trapezoid rule."""
        kappa = self.hardware.kappa
        grid = ((means - kappa) * self.scales).max(axis=1, keepdims=True) + nodes
        cdf, density = np.empty((2, len(self.weights), *grid.shape))
        for k, (offsets, scores, derivatives) in enumerate(self.normal_score_tables):
            offset = grid / self.scales[k] - means[:, k, None]
            cdf[k] = ndtr(np.interp(offset - kappa, offsets, scores))
            normal_score = np.interp(offset + kappa, offsets, scores)
            derivative = np.interp(offset + kappa, offsets, derivatives, left=0, right=0)
            density[k] = np.exp(-(normal_score**2) / 2) * derivative / self.scales[k]
        probabilities = (density / cdf * cdf.prod(axis=0)).sum(axis=2)
        return probabilities.T * (nodes[1] - nodes[0]) / math.sqrt(2 * math.pi)

    @cached_property
    def normal_score_tables(self) -> list[tuple[Floats, Floats, Floats]]:
        """For each circuit, the result of `tabulate_normal_scores` and its derivative."""
        tables = map(tabulate_normal_scores, self.perceptrons)
        return [(offsets, scores, np.gradient(scores, offsets)) for offsets, scores in tables]

    @cached_property
    def _integration_nodes(self) -> Floats:
        """Offsets from the top mean score that resolve and cover every outcome distribution."""
        step = 0.5 * min(
            self.scales / [derivatives.max() for *_, derivatives in self.normal_score_tables]
        )
        step /= 4 if self.hardware.encoding else 1  # Non-Gaussian densities oscillate.
        ranges = [
            np.interp([-INTEGRATION_RANGE, INTEGRATION_RANGE], scores, offsets)
            for offsets, scores, _ in self.normal_score_tables
        ]
        radius = max(self.scales * np.abs(ranges).max(axis=1))
        if 2 * radius / step > MAX_NODES:
            raise ValueError(
                f"the shot probabilities need {2 * radius / step:,.0f} integration nodes, above "
                f"the limit of {MAX_NODES:,}, because the outcome widths vary too much; lower "
                "phase_jitter, use the passive layout, or sample with predict_shots"
            )
        return np.arange(-radius, radius + step, step)
