"""The circuits, patterns and decision rule that a classifier passes to an export."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.classifier.noise_model import build_compensated_perceptron
from cvperceptron.classifier.predictor import CircuitPredictor
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats.payload import ExportRequest, drop_simulated_weight_errors
from cvperceptron.models.perceptron import Perceptron


def get_perceptrons_by_class(
    model: CircuitPredictor, layout: str | None = None
) -> dict[Hashable, Perceptron]:
    """Map each class to the output perceptron for which it is the positive class.

    Returns:
        The perceptrons. In another `layout` they compensate for its loss, and keep their gains.

    Raises:
        UnsupportedCircuitError: If `layout` is given for a network.
    """
    circuits = model.perceptrons_
    if layout and hasattr(model, "layers_"):
        raise UnsupportedCircuitError(
            f"a target with the {layout} layout supports only single perceptrons, got a network; "
            "save it as .xbb"
        )
    if layout:
        hardware = replace(model.circuits_.hardware, layout=layout)
        circuits = tuple(
            build_compensated_perceptron(gains, hardware) for gains in model.circuits_.weights
        )
    return dict(zip(model.classes_.tolist()[-len(circuits) :], circuits, strict=True))


def build_export_request[Key: Hashable](
    model: CircuitPredictor,
    X: ArrayLike | None,
    parts: Mapping[Key, Perceptron],
    settings: bool,
) -> ExportRequest:
    """Build the export of the perceptrons `parts`, for one row `X`, a table of rows or none."""
    notes = []
    if X is None:
        notes.append("x0, x1, ... are a row of the classifier's patterns(X), not the features.")
    elif np.ndim(X) == 1:
        table = X.to_frame().T if hasattr(X, "to_frame") else [X]
        X = model.patterns(cast("ArrayLike", table))[0]
    else:
        X = model.patterns(X)
    expected = drop_simulated_weight_errors(parts, settings)
    if (layout := next(iter(parts.values())).layout) != (
        trained := model.circuits_.hardware.layout
    ):
        notes.append(
            f"The model is set up in the {layout} layout, and was trained for the {trained}: "
            "its gains are the same, but the accuracy under loss depends on the layout."
        )
    if len(parts) == 1:
        notes.append(describe_outcome(model, next(iter(parts))))
    else:
        terms = (
            f"{weight:.9g} s{k}"
            for k, weight in enumerate(compute_decision_weights(model, expected))
        )
        notes.append(f"The class whose circuit has the largest of {', '.join(terms)} wins.")
        if any(thresholds := [part.threshold for part in expected.values()]):
            notes.append(
                "Abstain unless it still wins once its s is lowered, and each other raised, by "
                f"their thresholds: {', '.join(f'{threshold:.9g}' for threshold in thresholds)}."
            )
    if network_circuit := getattr(model.circuits_, "network_circuit", None):
        return ExportRequest(parts, X, notes, network_circuit.circuit, network_circuit.modes)
    return ExportRequest(parts, X, notes)


def describe_outcome(model: CircuitPredictor, name: Hashable) -> str:
    """Describe what the outcome of the circuit of the class `name` means."""
    if model.uses_sign_decisions_:
        return f"The record +1 means the class {name!r}."
    return f"This is the circuit of {name!r}. Only its lead over the others decides, not its sign."


def compute_decision_weights[Key: Hashable](
    model: CircuitPredictor, parts: Mapping[Key, Perceptron]
) -> list[float]:
    """Return the factor on each circuit's outcome s in the comparison between classes."""
    norms = [np.linalg.norm(part.gains) for part in parts.values()]
    return (model.circuits_.scales / norms).tolist()
