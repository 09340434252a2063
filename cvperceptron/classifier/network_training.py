"""Training a network for given hardware, and converting its weights to circuits."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvperceptron.classifier import descent, limits
from cvperceptron.classifier.layer import PerceptronLayer
from cvperceptron.classifier.multilayer import PerceptronNetwork, split_hardware_by_layer
from cvperceptron.classifier.noise_model import compute_mode_widths
from cvperceptron.classifier.objective import TrainingTargets, build_ridge, minimize_objective
from cvperceptron.classifier.scaling import Float32s
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.network import Rectifier
from cvperceptron.states import decibels
from cvperceptron.support import seeds
from cvperceptron.support.types import Floats, Progress, Seed

MAX_ACCURACY_GAP = 0.02
"""By how much the training accuracy may fall below that of a linear model."""
MAX_ONE_SHOT_LOSS = 0.2
"""The one-shot accuracy that retraining may cost, per unit of noiseless accuracy that it gains."""
RETRAINING_STEP_FACTOR, RETRAINING_RIDGE_FACTOR = 4, 0.02
"""A weak signal needs large weights, and so more steps and a smaller penalty."""


@dataclass(frozen=True, kw_only=True, eq=False)
class NetworkTrainer:
    """The data and validated settings of one fit. `patterns` has amplitude 1; `limit` is in dB."""

    patterns: Float32s
    targets: TrainingTargets
    hardware: HardwareConfig
    hidden_sizes: list[int]
    active_features: NDArray[np.bool_]
    amplitude: float
    limit: float | None
    C: float
    steps: int
    seed: Seed
    progress: Progress | None

    def train_network(self) -> tuple[PerceptronNetwork, float]:
        """Train with the hardware's noise, and again without it if the noise masks the signal.

        If the classes differ only along a direction in which the features vary less than the
        noise, as with nearly collinear features, noise-aware training learns nothing there.

        Returns:
            The network, and the inverse temperature of its scores.
        """
        noisy = self._run_descent(with_noise=True)
        accuracy = self._compute_accuracy(noisy[0])
        if accuracy >= 1 - MAX_ACCURACY_GAP:
            return noisy
        linear_accuracy, signal_to_noise = self._fit_linear_baseline()
        min_accuracy = linear_accuracy - max(MAX_ACCURACY_GAP, 3 / len(self.patterns))
        if accuracy >= min_accuracy or signal_to_noise > 1:
            return noisy
        result, noiseless = noisy, self._run_descent(with_noise=False)
        one_shot, noiseless_one_shot = map(
            self._compute_one_shot_accuracy, (noisy[0], noiseless[0])
        )
        noiseless_accuracy = self._compute_accuracy(noiseless[0])
        gain = noiseless_accuracy - accuracy
        if gain > 0 and one_shot - noiseless_one_shot <= MAX_ONE_SHOT_LOSS * gain:
            result, accuracy, one_shot = noiseless, noiseless_accuracy, noiseless_one_shot
        width = self.hardware.encoding_width
        message = (
            f"the classes differ along a direction in which the features vary by only "
            f"{signal_to_noise:.2g} times the noise at an encoding width of {width:.3g} "
            f"({decibels(width):.1f} dB of squeezing), so the training accuracy is {one_shot:.1%} "
            f"in one shot and {accuracy:.1%} without noise, against {linear_accuracy:.1%} for a "
            "linear model; lower sigma, raise amplitude, or whiten correlated features"
        )
        warnings.warn(message, stacklevel=4)
        return result

    @cached_property
    def _active_modes(self) -> list[NDArray[np.bool_]]:
        """The modes that each layer uses. Only the output layer has a bias mode."""
        first = self.active_features.copy()
        first[0] |= not first.any()  # A circuit needs at least one mode.
        *inner_sizes, last_size = self.hidden_sizes
        return [first, *(np.ones(size, bool) for size in (*inner_sizes, 1 + last_size))]

    @cached_property
    def _layer_hardware(self) -> list[HardwareConfig]:
        return split_hardware_by_layer(self.hardware, [len(modes) for modes in self._active_modes])

    @cached_property
    def _widths(self) -> list[Floats]:
        """Each layer's noise widths τ for its bias and its inputs, at amplitude 1."""
        *hidden, output = (
            compute_mode_widths(hardware, modes, self.amplitude)
            for hardware, modes in zip(self._layer_hardware, self._active_modes, strict=True)
        )
        # A hidden perceptron's bias is added electronically, without noise.
        widths = [*(np.append(0, tau) for tau in hidden), np.hypot(output, self.hardware.kappa)]
        return [tau / self.amplitude for tau in widths]

    def _run_descent(self, *, with_noise: bool) -> tuple[PerceptronNetwork, float]:
        """Return a trained network, and the inverse temperature of its scores."""
        ridge_factor = 1 if with_noise else RETRAINING_RIDGE_FACTOR
        gains, input_rms = descent.train_network(
            self.patterns,
            self.targets,
            [tau * with_noise for tau in self._widths],
            [ridge * ridge_factor for ridge in self._build_ridges()],
            steps=self.steps * (1 if with_noise else RETRAINING_STEP_FACTOR),
            compute_bounds=None if self.limit is None else self._compute_bounds,
            rng=np.random.default_rng(seeds.create_seed_sequence(self.seed)),
            progress=self.progress,
        )
        *hidden_hardware, output_hardware = self._layer_hardware
        hidden = []
        for v, rms, hardware in zip(gains[:-1], input_rms[1:], hidden_hardware, strict=True):
            slopes, factor = np.linalg.norm(v[:, 1:], axis=1) / rms, self.amplitude / rms
            floor = float(factor * descent.ACTIVATION_FLOOR)
            rectifier = Rectifier(slopes, factor * v[:, 0], floor)
            layer = PerceptronLayer.from_coefficients(v[:, 1:], hardware, self.limit)
            hidden.append((layer.weights, rectifier))
        output = PerceptronLayer.from_coefficients(gains[-1], output_hardware, self.limit)
        network = PerceptronNetwork(output.weights, output.scales, self.hardware, tuple(hidden))
        return network, float(np.linalg.norm(gains[-1], axis=1).max()) / self.amplitude

    def _compute_bounds(self, layer_index: int, gains: Floats) -> Floats:
        """Return the stacked lower and upper bounds of `gains`; a hidden bias is unbounded."""
        first = int(layer_index < len(self.hidden_sizes))
        bounds = np.multiply.outer([-np.inf, np.inf], np.ones(gains.shape))
        hardware = self._layer_hardware[layer_index]
        bounds[..., first:] = limits.compute_gain_bounds(
            gains[:, first:], hardware, self.limit or 0, search=self.hardware.noisy
        )
        return bounds

    def _build_ridges(self) -> list[Floats]:
        """Return each layer's ridge, which is weaker for few inputs and stronger for many."""
        input_counts = [len(tau) - 1 for tau in self._widths]
        factors = [min(count / 16, 2) for count in input_counts]
        factors[0] = float(np.clip((input_counts[0] / 16) ** 3, factors[0], 12))
        # On few rows, the full penalty would dominate the loss.
        fraction = min(float(self.targets.weights.sum(dtype=float)) / 200, 1)
        return [
            build_ridge(1 + count, self.C) * factor * fraction
            for count, factor in zip(input_counts, factors, strict=True)
        ]

    def _fit_linear_baseline(self) -> tuple[float, float]:
        """Return the training accuracy and the signal-to-noise ratio of logistic regression."""
        ridge = build_ridge(self.patterns.shape[1], self.C)
        v, *_ = minimize_objective(self.patterns, self.targets, ridge, tol=0.01)
        scores = v.astype(np.float32) @ self.patterns.T
        signal, noise = scores.var(axis=1).sum(), np.sum((v * self._widths[0]) ** 2)
        return self.targets.compute_accuracy(scores), float(np.sqrt(signal / (noise or 1)))

    def _compute_accuracy(self, network: PerceptronNetwork) -> float:
        scores = network.compute_scores(self.amplitude * self.patterns)
        return self.targets.compute_accuracy(np.ascontiguousarray(scores.T, np.float32))

    def _compute_one_shot_accuracy(self, network: PerceptronNetwork) -> float:
        """Estimate the accuracy of one shot, on a weighted sample of the training rows."""
        weights = self.targets.weights.astype(float)
        rows = np.random.default_rng(0).choice(len(weights), 2**13, p=weights / weights.sum())
        one_hot = self.targets.one_hot[:, rows]
        class_indices = one_hot[0].astype(np.intp) if len(one_hot) == 1 else one_hot.argmax(axis=0)
        patterns = self.amplitude * self.patterns[rows].astype(float)
        return network.compute_accuracy(patterns, class_indices)
