"""The hardware resources that each layer of a network needs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvperceptron.classifier.layer import PerceptronLayer
from cvperceptron.classifier.multilayer import PerceptronNetwork
from cvperceptron.lab import resources
from cvperceptron.models.hardware import NO_NOISE
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class NetworkBudget(Report):
    """The result of `NetworkClassifier.budget`. Arrays have shape (layers,).

    Attributes:
        perceptrons: Number of perceptrons.
        modes: Number of modes, one for each nonzero weight.
        squeezing: Largest squeezing of any element, in dB.
        photons: Photon number of all encoded modes, averaged over the rows, for noiseless inputs.
        depth: Circuit depth.
        gates: Number of gates of each type, in all layers together.
    """

    perceptrons: NDArray[np.intp]
    modes: NDArray[np.intp]
    squeezing: Floats
    photons: Floats
    depth: NDArray[np.intp]
    gates: dict[str, int]

    @property
    def max_squeezing(self) -> float:
        """The largest squeezing of any element, in dB."""
        return float(self.squeezing.max())

    def table(self) -> Table:
        """Tabulate the budget for display.

        Returns:
            A table with one row per layer.
        """
        columns = {
            "layer": [*(f"hidden {i}" for i in range(1, len(self.modes))), "output"],
            "perceptrons": self.perceptrons,
            "modes": self.modes,
            "max squeezing, dB": self.squeezing,
            "photons": self.photons,
            "depth": self.depth,
        }
        gates = ", ".join(f"{n:,} {name}" for name, n in self.gates.items())
        formats = {"max squeezing, dB": ".1f", "photons": ",.0f"}
        return Table("Budget of one shot of the network", columns, [f"Gates: {gates}."], formats)

    def to_dict(self) -> dict[str, object]:
        """Convert the budget to plain data.

        Returns:
            The attributes and `max_squeezing`, by name.
        """
        return vars(self) | {"max_squeezing": self.max_squeezing}


def compute_network_budget(network: PerceptronNetwork, patterns: Floats) -> NetworkBudget:
    """Compute the resources of each layer by propagating `patterns` through `network`."""
    rows: list[tuple[float | np.integer, ...]] = []
    gates: Counter[str] = Counter()

    def measure_layer(_: int, layer: PerceptronLayer, inputs: Floats) -> Floats:
        rms_inputs = np.sqrt(np.mean(inputs**2, axis=0))  # Photons scale as displacement².
        budgets = []
        for model in layer.perceptrons:
            active = model.weights != 0  # The network's circuit omits the other modes.
            lossless = model.replace(weights=model.weights[active], noise=NO_NOISE)
            budgets.append(resources.budget(lossless, rms_inputs[active], 1))
            gates.update(budgets[-1].gates)
        squeezing, depth = np.max(
            [(budget.max_squeezing, budget.depth) for budget in budgets], axis=0
        )
        photons = sum(budget.input_photons for budget in budgets)
        rows.append((len(budgets), np.count_nonzero(layer.weights), squeezing, photons, int(depth)))
        return layer.compute_means(inputs)

    network.propagate_patterns(patterns, measure_layer)
    perceptrons, modes, squeezing, photons, depth = map(np.array, zip(*rows, strict=True))
    return NetworkBudget(perceptrons, modes, squeezing, photons, depth, dict(gates))
