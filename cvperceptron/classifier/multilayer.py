"""The circuits of a network: hidden layers followed by an output layer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cvperceptron import backends
from cvperceptron.classifier.layer import BLOCK_SIZE, PerceptronLayer
from cvperceptron.classifier.scaling import Float32s, iterate_blocks
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.network import NetworkCircuit, Rectifier, build_network_circuit
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

SOBOL_POINT_COUNT = 2**12
"""The number of Sobol points at which the shot probabilities of a row are integrated."""
NOISE_SAMPLE_COUNT = 2**15
"""The number of noise samples of `compute_accuracy`, for any number of rows."""

type LayerFunction = Callable[[int, PerceptronLayer, Floats], Floats]
"""Maps a layer's index, the layer and its inputs to its outcomes z."""


def split_hardware_by_layer(hardware: HardwareConfig, n_modes: list[int]) -> list[HardwareConfig]:
    """Return each layer's configuration. Only the output layer has the bias mode, at index 0."""
    spans = [*((1, count) for count in n_modes[:-1]), (0, n_modes[-1])]
    hardware.noise.check_mode_count(max(map(sum, spans)), " in the widest layer")
    return [replace(hardware, noise=hardware.noise.select_modes(*span)) for span in spans]


@dataclass(frozen=True, eq=False)
class PerceptronNetwork(PerceptronLayer):
    """An output layer after `hidden` layers, each a pair of gains and a rectifier."""

    hidden: tuple[tuple[Floats, Rectifier], ...]

    @classmethod
    def from_dict(cls, payload: dict[str, Any], hardware: HardwareConfig) -> PerceptronNetwork:
        """Build the network from the entries of a model file."""
        output, hidden = PerceptronLayer.from_dict(payload, hardware), []
        for layer in payload["hidden"]:
            weights = checks.validate_array("weights", layer["weights"], ndim=2)
            slopes, offsets = (
                checks.validate_array(key, layer[key], ndim=1) for key in ("slopes", "offsets")
            )
            floor = checks.validate_number("floor", layer["floor"])
            hidden.append((weights, Rectifier(slopes, offsets, floor)))
        input_counts = [*(weights.shape[1] for weights, _ in hidden[1:]), output.n_inputs - 1]
        for (weights, (slopes, offsets, _)), n_outcomes in zip(hidden, input_counts, strict=True):
            if {len(weights), len(slopes), len(offsets)} != {n_outcomes}:
                raise ValueError(
                    f"the sizes of weights ({len(weights)}), slopes ({len(slopes)}) and offsets "
                    f"({len(offsets)}) of a hidden layer must all be {n_outcomes}"
                )
        return cls(output.weights, output.scales, hardware, tuple(hidden))

    def to_dict(self) -> dict[str, object]:
        """Return the entries of a model file that describe the network."""
        hidden = [{"weights": weights, **rectifier._asdict()} for weights, rectifier in self.hidden]
        return super().to_dict() | {"hidden": hidden}

    @property
    def n_inputs(self) -> int:
        """The length of a pattern, including the bias mode."""
        return 1 + self.hidden[0][0].shape[1]

    @property
    def n_circuits(self) -> int:
        """The number of perceptrons in all layers."""
        return sum(len(layer.weights) for layer in self.layers)

    @cached_property
    def layers(self) -> tuple[PerceptronLayer, ...]:
        """Every layer, including the output layer."""
        parts = [*((w, r.slopes) for w, r in self.hidden), (self.weights, self.scales)]
        configs = split_hardware_by_layer(self.hardware, [weights.shape[1] for weights, _ in parts])
        return tuple(
            PerceptronLayer(*part, hardware) for part, hardware in zip(parts, configs, strict=True)
        )

    @cached_property
    def perceptrons(self) -> tuple[Perceptron, ...]:
        """The perceptrons of the output layer."""
        return self.layers[-1].perceptrons

    @property
    def weight_squeezing(self) -> float:
        """The largest squeezing of any weight squeezer in any layer, in dB."""
        return max(layer.weight_squeezing for layer in self.layers)

    @cached_property
    def network_circuit(self) -> NetworkCircuit:
        """The whole network as one circuit with feed-forward."""
        layers = [layer.perceptrons for layer in self.layers]
        return build_network_circuit(layers, [rectifier for _, rectifier in self.hidden])

    def propagate_patterns(self, patterns: Floats | Float32s, measure: LayerFunction) -> Floats:
        """Return the output z, with `measure` computing each layer's z from its inputs."""
        inputs: NDArray = patterns[..., 1:]
        for i, (_, rectifier) in enumerate(self.hidden):
            inputs = rectifier(measure(i, self.layers[i], inputs))
        bias = np.broadcast_to(patterns[..., :1], (*inputs.shape[:-1], 1))
        return measure(len(self.hidden), self.layers[-1], np.concatenate([bias, inputs], axis=-1))

    def compute_means(self, patterns: Floats | Float32s) -> Floats:
        """Return the output z without noise, shape (patterns, output circuits)."""
        return self.propagate_patterns(
            patterns, lambda _, layer, inputs: layer.compute_means(inputs)
        )

    def sample_mean_outcomes(
        self, patterns: Floats, shots: int, rng: np.random.Generator, backend: str
    ) -> Floats:
        """Return the mean output z of `shots` runs of the whole circuit."""
        total = np.zeros((len(patterns), len(self.weights)))
        row_size = self.n_circuits + (self.n_inputs if self._needs_separate_runs(backend) else 0)
        for part in iterate_blocks(shots, len(patterns) * row_size, BLOCK_SIZE):
            z = self._sample_outcomes(patterns, part.stop - part.start, rng, backend)
            total += z.sum(axis=1)
        return total / shots

    def _needs_separate_runs(self, backend: str) -> bool:
        """Return whether the states or the feed-forward of the whole circuit are unsupported."""
        # The perceptrons share no modes, so running each separately is equivalent.
        return self.hardware.encoding is not None or backend != "native"

    def _sample_outcomes(
        self, patterns: Floats, shots: int, rng: np.random.Generator, backend: str
    ) -> Floats:
        if self._needs_separate_runs(backend):
            rows = patterns.repeat(shots, axis=0)
            z = self.propagate_patterns(
                rows, lambda _, layer, x: layer.sample_mean_outcomes(x, 1, rng, backend)
            )
            return z.reshape(len(patterns), shots, -1)
        circuit, factors = self.network_circuit.circuit, self.network_circuit.factors
        args = dict(zip(circuit.parameters, patterns.T, strict=True))
        samples = backends.sample(circuit, args=args, shots=shots, seed=rng, backend=backend)
        return samples[..., -len(factors) :] * factors

    def compute_shot_probabilities(self, patterns: Floats) -> Floats:
        """Return the one-shot probability of each class and, in the last column, of abstaining."""
        n_decisions = max(len(self.weights), 2) + 1
        counts = []
        for rows in iterate_blocks(len(patterns), SOBOL_POINT_COUNT * self.n_circuits, 2**17):
            decisions = (
                self._compute_decisions(patterns[rows, None], self._sobol_offsets) % n_decisions
            )
            counts += [np.bincount(row, minlength=n_decisions) for row in decisions]
        return np.array(counts) / SOBOL_POINT_COUNT

    def compute_accuracy(self, patterns: Floats, class_indices: NDArray[np.intp]) -> float:
        """Estimate the one-shot accuracy on `patterns` from seeded noise samples."""
        rng, n_correct = np.random.default_rng(0), 0
        order = np.tile(np.arange(len(class_indices)), -(-NOISE_SAMPLE_COUNT // len(class_indices)))
        for part in iterate_blocks(len(order), self.n_inputs + self.n_circuits, 2**18):
            rows = order[part]
            offsets = list(self._iterate_offsets(rng.standard_normal((self.n_circuits, len(rows)))))
            decisions = self._compute_decisions(patterns[rows], offsets)
            n_correct += int(np.count_nonzero(decisions == class_indices[rows]))
        return n_correct / len(order)

    def _compute_decisions(self, patterns: Floats, offsets: list[Floats]) -> NDArray[np.intp]:
        """Return the decisions when each layer's z differs from its mean by `offsets`."""
        z = self.propagate_patterns(
            patterns, lambda i, layer, inputs: layer.compute_means(inputs) + offsets[i]
        )
        return self.classify_outcomes(z.reshape(-1, z.shape[-1])).reshape(z.shape[:-1])

    def _iterate_offsets(self, normals: Floats) -> Iterator[Floats]:
        """Yield each layer's offsets (points, circuits) at the quantiles of standard `normals`."""
        scores = iter(normals)
        for layer in self.layers:
            yield np.column_stack(
                [np.interp(next(scores), z, offsets) for offsets, z, _ in layer.normal_score_tables]
            )

    @cached_property
    def _sobol_offsets(self) -> list[Floats]:
        from scipy.stats import qmc

        points = qmc.Sobol(self.n_circuits, rng=np.random.default_rng(0)).random(SOBOL_POINT_COUNT)
        return list(self._iterate_offsets(ndtri(points.T)))
