"""Noise-aware training of a network by stochastic gradient descent.

A layer with the weights V gives its inputs h the scores u = V·(1, h) + s ε, with standard normal
ε. The next layer's inputs are max(u, ACTIVATION_FLOOR), and the last layer's scores enter the
log-loss of `objective`. For modes of width τ, perceptron k has the variance

    s_k² = V_k0² τ_0² + E Σ_j V_kj² τ_j²,    where E is the mean square of the inputs,

because every layer's displacements are scaled to the same power. Since s grows with V and with
E, the gradient favours weights with a high signal-to-noise ratio.

Arrays have a column for each row of data, and all weights are views of one vector.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

import numpy as np

from cvperceptron.classifier.objective import TrainingTargets, compute_softmax
from cvperceptron.classifier.scaling import Float32s
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats, Progress

ACTIVATION_FLOOR = -0.5
"""A floor below 0 lets the displacements have a mean near 0, which minimizes the photon number."""
BATCH_SIZE = 128
BATCHES_PER_SHUFFLE = 32
LEARNING_RATE, BETA_1, BETA_2 = 0.4, 0.9, 0.99
"""Adam's settings. The first steps are LEARNING_RATE / sqrt(modes of the perceptron)."""
MAX_FULL_RATE_STEPS = 2000
"""With more steps than this the learning rate is reduced, to end nearer to the minimum."""
MIN_NOISELESS_ROWS = BATCH_SIZE // 4
"""At least this many rows of each batch run without noise."""
ERROR_PROBABILITY_THRESHOLD = 0.05
"""Above this error probability on the noiseless rows, the penalty rises in proportion to it."""
UNCONSTRAINED_FRACTION = 0.7
"""After this fraction of the steps, the weights are clipped to the squeezing limit."""

type BoundsFunction = Callable[[int, Floats], Floats]
"""Maps a layer's index and gains to their stacked lower and upper bounds."""


class Backpropagation:
    """The weights of a network, and the gradient of the log-loss of one batch.

    `widths` has, for each layer, the τ of its bias and inputs, and `sizes` its perceptrons.
    """

    def __init__(self, widths: Sequence[Floats], sizes: Sequence[int]) -> None:
        self._shapes = [(size, len(tau)) for size, tau in zip(sizes, widths, strict=True)]
        self.parameters, self.gradient = np.zeros(
            (2, sum(k * n for k, n in self._shapes)), np.float32
        )
        self.weights, self._gradients = (
            self.split_by_layer(self.parameters),
            self.split_by_layer(self.gradient),
        )
        self.powers = [1.0] * len(sizes)
        """Each layer's E in the last batch. The patterns have 1."""
        self._variances = [(tau**2).astype(np.float32) for tau in widths]
        self._inputs = [np.ones((len(tau), BATCH_SIZE), np.float32) for tau in widths]

    def split_by_layer(self, parameters: Float32s) -> list[Float32s]:
        """Return a view of each layer's part of a vector like `parameters`."""
        parts = np.split(parameters, np.cumsum([k * n for k, n in self._shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def estimate_error_probability(self) -> float:
        """Return the mean probability of a wrong label on the noiseless rows of the last batch."""
        return float(np.abs(self._errors[:, :MIN_NOISELESS_ROWS]).sum()) / (
            MIN_NOISELESS_ROWS * min(len(self._errors), 2)
        )

    def compute_gradient(
        self, patterns: Float32s, one_hot: Float32s, noise: Sequence[Float32s]
    ) -> None:
        """Set `gradient` to that of the summed log-loss, with each layer's ε from `noise`."""
        inputs, tape = [patterns, *self._inputs[1:]], []
        u = patterns
        for i, (v, variances) in enumerate(zip(self.weights, self._variances, strict=True)):
            if i:
                h = np.maximum(u, ACTIVATION_FLOOR, out=inputs[i][1:])
                self.powers[i] = float(np.vdot(h, h)) / h.size
                variances = variances * self.powers[i]
                variances[0] = self._variances[i][0]
            variance_gradient = v * variances
            deviation = np.sqrt(np.vecdot(variance_gradient, v) + 1e-20)
            u = v @ inputs[i]
            u += deviation[:, None] * noise[i]
            tape.append((variance_gradient, deviation))
        score_gradient = compute_softmax(u)[0]
        score_gradient -= one_hot
        self._errors = score_gradient
        for i in reversed(range(len(tape))):
            variance_gradient, deviation = tape[i]
            # This term is the dependence of the loss on V through s.
            variance_gradient *= (np.vecdot(score_gradient, noise[i]) / deviation)[:, None]
            np.add(score_gradient @ inputs[i].T, variance_gradient, out=self._gradients[i])
            if i:
                v, h = self.weights[i][:, 1:], inputs[i][1:]
                power_gradient = float(np.vdot(variance_gradient[:, 1:], v)) / (
                    self.powers[i] * h.size
                )
                score_gradient = np.dot(v.T, score_gradient)
                score_gradient += power_gradient * h
                score_gradient *= h > ACTIVATION_FLOOR


def train_network(
    patterns: Float32s,
    targets: TrainingTargets,
    widths: Sequence[Floats],
    ridges: Sequence[Floats],
    *,
    steps: int,
    compute_bounds: BoundsFunction | None,
    rng: np.random.Generator,
    progress: Progress | None = None,
) -> tuple[list[Floats], Floats]:
    """Train a network with Adam, at a learning rate that decays linearly to 0.

    Returns:
        Each layer's gains (V_0, √E V_j), shape (perceptrons, 1 + inputs), and each layer's √E.
    """
    sizes = [*(len(tau) - 1 for tau in widths[1:]), len(targets.one_hot)]
    network = Backpropagation(widths, sizes)
    parameters, gradient = network.parameters, network.gradient
    ridge, rates, first_moment, second_moment = np.zeros((4, len(parameters)), np.float32)
    for i, v in enumerate(network.weights):
        v[:] = rng.normal(0, v.shape[1] ** -0.5, v.shape)
        network.split_by_layer(ridge)[i][:] = (
            ridges[i] * BATCH_SIZE / targets.weights.sum(dtype=float)
        )
        network.split_by_layer(rates)[i][:] = (
            LEARNING_RATE * (min(MAX_FULL_RATE_STEPS / steps, 1) / max(v.shape[1], 4)) ** 0.5
        )
    network.weights[0][:, ~patterns.any(axis=0)] = 0  # Constant features get no weight.
    # Noise regularizes a network on few rows. On many, it only lowers the accuracy of `predict`.
    n_noiseless = np.interp(
        np.log(len(patterns)), np.log([1000, 8000]), [MIN_NOISELESS_ROWS, 3 * MIN_NOISELESS_ROWS]
    )
    batches = _iterate_batches(patterns, targets, rng)
    noises = _iterate_noise(sizes, int(n_noiseless), rng)
    error_probability, decay = 0.0, ridge
    bounds, rms_at_bounds = None, np.ones(len(sizes))
    with limit_blas_threads():
        for step in range(steps):
            network.compute_gradient(*next(batches), next(noises))
            if step % 8 == 0 and step > steps / 5:
                error_probability += 0.3 * (
                    network.estimate_error_probability() - error_probability
                )
                # Noisy labels need more regularization.
                decay = ridge * min(max(1, error_probability / ERROR_PROBABILITY_THRESHOLD), 9)
            gradient += decay * parameters
            first_moment *= BETA_1
            first_moment += gradient
            gradient *= gradient
            second_moment *= BETA_2
            second_moment += gradient
            second_moment += 1e-12
            bias_correction = (1 - BETA_1) * ((1 - BETA_2 ** (step + 1)) / (1 - BETA_2)) ** 0.5
            update = first_moment / np.sqrt(second_moment)
            update *= rates
            update *= bias_correction * (1 - step / steps)
            parameters -= update
            if compute_bounds and step == int(UNCONSTRAINED_FRACTION * steps):
                rms_at_bounds = np.sqrt(network.powers)
                bounds = _compute_weight_bounds(network.weights, rms_at_bounds, compute_bounds)
            if bounds is not None:
                np.minimum(
                    np.maximum(parameters, bounds[0], out=parameters), bounds[1], out=parameters
                )
            if progress and step % 64 == 0:
                progress(step, steps)
        powers = np.zeros(len(sizes))
        for _ in range(8):
            network.compute_gradient(*next(batches), next(noises))
            powers += network.powers
    input_rms = np.sqrt(powers / 8)
    if bounds is not None:  # The bounds of the last biases scale with the final √E.
        low, high = (
            network.split_by_layer(limits)[-1][:, 0] * input_rms[-1] / rms_at_bounds[-1]
            for limits in bounds
        )
        network.weights[-1][:, 0] = network.weights[-1][:, 0].clip(low, high)
    return [
        v * _compute_gain_factors(v, rms) for v, rms in zip(network.weights, input_rms, strict=True)
    ], input_rms


def _compute_gain_factors(v: Float32s, rms: float) -> Floats:
    """Return the factors that convert a layer's weights to gains."""
    return np.append(1, np.full(v.shape[1] - 1, rms))


def _compute_weight_bounds(
    weights: Sequence[Float32s], input_rms: Floats, compute_bounds: BoundsFunction
) -> Float32s:
    """Return the lower and upper bound of each weight, shape (2, all weights)."""
    factors = map(_compute_gain_factors, weights, input_rms, strict=True)
    limits = (
        compute_bounds(i, v * factor) / factor
        for i, (v, factor) in enumerate(zip(weights, factors, strict=True))
    )
    return np.hstack([pair.reshape(2, -1) for pair in limits], dtype=np.float32)


def _iterate_batches(
    patterns: Float32s, targets: TrainingTargets, rng: np.random.Generator
) -> Iterator[tuple[Float32s, Float32s]]:
    """Yield patterns and targets indefinitely, sampling each row in proportion to its weight."""
    totals, shuffle_size = targets.weights.cumsum(dtype=float), BATCH_SIZE * BATCHES_PER_SHUFFLE
    count = shuffle_size * -(-len(patterns) // shuffle_size)
    while True:
        rows = totals.searchsorted((np.arange(count) + 0.999 * rng.random()) * totals[-1] / count)
        for batch in np.split(rng.permutation(rows), count // BATCH_SIZE):
            yield patterns.take(batch, axis=0).T, targets.one_hot.take(batch, axis=1)


def _iterate_noise(
    sizes: Sequence[int], n_noiseless: int, rng: np.random.Generator
) -> Iterator[list[Float32s]]:
    """Generate each layer's ε indefinitely, with zeros in the first `n_noiseless` columns.

    Returns:
        A cycle over a few draws, which is sufficient because the rows are shuffled.
    """
    pools = [np.zeros((BATCHES_PER_SHUFFLE - 1, size, BATCH_SIZE), np.float32) for size in sizes]
    for pool in pools:
        pool[..., n_noiseless:] = rng.standard_normal(pool[..., n_noiseless:].shape, np.float32)
    return cycle(map(list, zip(*pools, strict=True)))
