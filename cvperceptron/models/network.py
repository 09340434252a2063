"""Layers of perceptrons as one circuit, connected by measurement and feed-forward.

Each perceptron has its own modes, so the layers are connected only classically. The outcome of a
hidden perceptron is rectified electronically, and displaces one mode of every perceptron in the
next layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Circuit, Free, Gate, Outcome
from cvperceptron.circuit.parameters import Expression, substitute_symbols
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.types import Floats


class Rectifier(NamedTuple):
    """The activation after a layer, which maps z_k to max(slopes_k z_k + offsets_k, floor)."""

    slopes: Floats
    offsets: Floats
    floor: float

    def __call__(self, z: Floats) -> Floats:
        """Return the displacements for outcomes `z`, shape (..., perceptrons)."""
        return np.maximum(z * self.slopes + self.offsets, self.floor)

    def build_expression(self, k: int, z: Expression | float) -> Expression | float:
        """Apply unit `k` to a symbolic outcome, with powers since Blackbird lacks max and abs."""
        excess = z * float(self.slopes[k]) + float(self.offsets[k] - self.floor)
        return (excess + (excess**2) ** 0.5) / 2 + self.floor


@dataclass(frozen=True, eq=False)
class NetworkCircuit:
    """A network's `circuit`, in which each perceptron has one detector, layer after layer.

    The last detectors are on `modes`. Their outcomes at hbar = 1, times `factors`, are z = s/|a|.
    """

    circuit: Circuit
    modes: tuple[int, ...]
    factors: Floats


def build_network_circuit(
    layers: Sequence[Sequence[Perceptron]], rectifiers: Sequence[Rectifier]
) -> NetworkCircuit:
    """Connect `layers` of perceptrons, with one of `rectifiers` between consecutive layers.

    The pattern consists of the free parameters x0, x1, ... The first layer takes x1 onwards; the
    biases of hidden layers are in the rectifiers. The last layer takes x0 as its bias mode, and
    then the activations of the previous layer.

    Returns:
        The circuit and its output modes.

    >>> from cvperceptron.models.network import Rectifier, build_network_circuit
    >>> hidden = [cvp.Perceptron([w], sigma=0.01) for w in (1, -1)]
    >>> output = [cvp.Perceptron([0, 1, 1], sigma=0.01)]
    >>> network = build_network_circuit([hidden, output], [Rectifier(np.ones(2), np.zeros(2), 0.0)])
    >>> cvp.sample(network.circuit.bind([1, -3]), shots=1, seed=0).round(1)
    array([[-3.,  3.,  3.]])
    """
    names = [f"x{j}" for j in range(1 + len(layers[0][0].weights))]
    bias = Free(names[0])
    activations: list[Expression | float] = [Free(name) for name in names[1:]]
    gates: list[Gate] = []
    n_modes = 0
    for layer, rectifier in zip(layers, [*rectifiers, None], strict=True):
        inputs = activations if rectifier else [bias, *activations]
        modes, factors = [], []
        for model in layer:
            active_modes = np.flatnonzero(model.weights).tolist()
            gates += _relabel_gates(
                model.circuit(), {m: n_modes + i for i, m in enumerate(active_modes)}, inputs
            )
            n_modes += len(active_modes)
            modes.append(gates[-1].modes[0])
            factors.append(model.circuit().scale / float(np.linalg.norm(model.gains)))
        if rectifier:
            outcomes = (Outcome(mode) * factor for mode, factor in zip(modes, factors, strict=True))
            activations = [rectifier.build_expression(k, z) for k, z in enumerate(outcomes)]
    circuit = Circuit(n_modes, tuple(gates), parameters=tuple(names))
    return NetworkCircuit(circuit, tuple(modes), np.array(factors))


def _relabel_gates(
    circuit: Circuit, mode_map: dict[int, int], inputs: Sequence[Expression | float]
) -> list[Gate]:
    """Return the gates on the keys of `mode_map`, relabelled, with `inputs` as their pattern."""
    substitutions = dict(zip(map(Free, circuit.parameters), inputs, strict=True))
    return [
        Gate(
            name,
            tuple(mode_map[mode] for mode in modes),
            tuple(substitute_symbols(param, substitutions) for param in params),
            options,
        )
        for name, modes, params, options in circuit.gates
        if modes[0] in mode_map
    ]
