"""The layout and labels of a circuit diagram, and its rendering as text."""

import math
from collections.abc import Sequence

from cvperceptron.circuit import parameters
from cvperceptron.circuit.arguments import REQUIRED, Number
from cvperceptron.circuit.gates import Gate
from cvperceptron.circuit.table import DETECTORS, INSTRUCTIONS, get_max_count

MAX_MODES, MAX_GATES, MAX_LABEL = 40, 400, 36
CONTROL, TARGET = "●", "⊕"
_ANGLES: dict[complex, str] = {
    math.pi: "π",
    -math.pi: "-π",
    math.pi / 2: "π/2",
    -math.pi / 2: "-π/2",
}

type Column = list[dict[int, str]]
"""The gates drawn one above the other, each as a label per mode."""


def is_drawable(n_modes: int, gates: Sequence[Gate]) -> bool:
    """Return whether the circuit is small enough for a readable diagram."""
    return n_modes <= MAX_MODES and len(gates) <= MAX_GATES


def assign_columns(n_modes: int, gates: Sequence[Gate]) -> list[Column]:
    """Assign each gate to the first free column after the gates on which it depends.

    Returns:
        The columns from left to right. The last one holds the terminal detectors.

    Raises:
        ValueError: If the circuit exceeds `MAX_MODES` or `MAX_GATES`.
    """
    if not is_drawable(n_modes, gates):
        raise ValueError(
            f"a diagram supports at most {MAX_MODES} modes and {MAX_GATES} gates, "
            f"got {n_modes:,} modes and {len(gates):,} gates"
        )
    last_use = {
        m: i
        for i, g in enumerate(gates)
        for m in (*g.modes, *parameters.find_outcome_modes(*g.expressions))
    }
    layout: list[Column] = []
    final: Column = []
    next_column, measured = [0] * n_modes, [0] * n_modes
    for index, gate in enumerate(gates):
        labels = dict(zip(gate.modes, _format_labels(gate), strict=True))
        if gate.name in DETECTORS and all(last_use[mode] == index for mode in gate.modes):
            final += [{mode: label} for mode, label in labels.items()]
            continue
        first, last = min(gate.modes), max(gate.modes) + 1
        dependencies = (
            measured[m] for m in parameters.find_outcome_modes(*gate.expressions) if m < n_modes
        )
        column = max([*next_column[first:last], *dependencies])
        if len(labels) > 1:
            # A joint gate follows the one-mode gates of every mode, as in Fig. 2.
            joint = (i for i, existing in enumerate(layout) if any(len(g) > 1 for g in existing))
            column = max(column, next(joint, len(layout)))
        layout += [[] for _ in range(column + 1 - len(layout))]
        layout[column].append(labels)
        next_column[first:last] = [column + 1] * (last - first)
        for mode in gate.modes if gate.name in DETECTORS else ():
            measured[mode] = column + 1
    return [*layout, final]


def _format_labels(gate: Gate) -> list[str]:
    name, modes, params, options = gate
    spec = INSTRUCTIONS[name]
    if name == "Prepare":
        return [params[0].label]
    if name == "Fock":
        return [f"|{parameters.format_parameter(params[0], _format_number)}⟩"]
    if name == "Dgate" and params[1] == math.pi:
        params = (-params[0], 0.0)
    pairs = [(a, p) for a, p in zip(spec.arguments, params, strict=True) if isinstance(a, Number)]
    # A trailing zero is omitted, unless a reader would assume another default.
    while len(pairs) > (name not in DETECTORS) and (
        pairs[-1][1] == 0 and pairs[-1][0].default in (0, REQUIRED)
    ):
        pairs.pop()
    numeric_params = [param for _, param in pairs]
    arguments = ", ".join(
        parameters.format_parameter(param, _format_number) for param in numeric_params
    )
    arguments = arguments if len(arguments) <= MAX_LABEL else arguments[: MAX_LABEL - 1] + "…"
    label = spec.label + "†" * options.inverse + (f"({arguments})" if numeric_params else "")
    if spec.outcome and (bin_count := get_max_count(gate)) != spec.max_count:
        label += f"×{bin_count}"
    if options.select is not None:
        selected = options.select if len(modes) > 1 else [options.select]
        return [
            label
            if value is None
            else f"{label}={parameters.format_parameter(value, _format_number)}"
            for value in selected
        ]
    if label == "CX(1)":
        return [CONTROL, TARGET]
    return [CONTROL, label] if spec.controlled else [label] * len(modes)


def _format_number(value: complex) -> str:
    return _ANGLES.get(value) or f"{value + 0.0:.{3 if abs(value) >= 1 else 2}g}"


def format_diagram(n_modes: int, gates: Sequence[Gate]) -> str:
    """Format the circuit as one line of text per mode."""
    lines = [f"{mode:>{len(str(n_modes - 1))}}: " for mode in range(n_modes)]
    for column in assign_columns(n_modes, gates):
        labels = {m: g.get(m, "┼") for g in column for m in range(min(g), max(g) + 1)}
        width = max(map(len, labels.values()), default=0)
        for mode in range(n_modes):
            lines[mode] += f"─{labels.get(mode, ''):─<{width}}─"
    return "\n".join(line.removesuffix("─") for line in lines)
