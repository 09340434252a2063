"""Circuit diagrams in the style of Fig. 2."""

import re
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyBboxPatch

from cvperceptron.backends.lowering import to_circuit
from cvperceptron.circuit import diagram
from cvperceptron.circuit.circuit import Circuit
from cvperceptron.circuit.table import DETECTORS, INSTRUCTIONS
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.plot.style import BLACK, GREY, get_axes, with_style

if TYPE_CHECKING:
    from strawberryfields import Program

_INCHES_PER_LINE, _CHARACTER_WIDTH = 0.62, 0.165
_FILL_COLOURS = {"Loss": "#E4E4E4", "R": "#CFEBDD", **dict.fromkeys("DXZ", "#F1D9E6")}
_FILL_COLOURS |= {INSTRUCTIONS[name].label: "#F6D9A0" for name in DETECTORS}


@with_style
def circuit(circuit: Circuit | Perceptron | Program, *, ax: Axes | None = None) -> Axes:
    """Draw a circuit diagram with one wire per mode.

    Args:
        circuit: A `Circuit`, a `Perceptron` or an `sf.Program`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If the circuit is too large to draw.

    Examples:
        >>> ax = cvp.plot.circuit(cvp.Perceptron([2, -1], sigma=0.5).circuit([1, -1]))
    """
    if isinstance(circuit, Perceptron):
        circuit = circuit.circuit()
    circuit = to_circuit(circuit)
    columns = diagram.assign_columns(circuit.n_modes, circuit.gates)
    widths = [
        max((_get_symbol_width(t) for gate in c for t in gate.values()), default=0) for c in columns
    ]
    length = sum(widths) + 0.25 * (len(widths) + 1)
    has_given_axes = ax is not None
    ax = get_axes(
        ax, ((length + 1.1) * _INCHES_PER_LINE, (circuit.n_modes + 0.2) * _INCHES_PER_LINE)
    )
    measured_modes = {mode for gate in columns[-1] for mode in gate}
    for mode in range(circuit.n_modes):
        end = length - (0.5 if mode in measured_modes else 0.25)
        ax.plot([0, end], [mode, mode], color=GREY, linewidth=1.4, zorder=1)
        ax.text(-0.1, mode, f"|0⟩$_{{{mode}}}$", ha="right", va="center")
    left = 0.25
    for column, width in zip(columns, widths, strict=True):
        for gate in column:
            x = left + width / 2
            ax.plot([x, x], [min(gate), max(gate)], color=BLACK, linewidth=1.4, zorder=2)
            for mode, label in gate.items():
                _draw_symbol(ax, x, mode, label)
        left += width + 0.25
    ax.set(xlim=(-0.9, length), ylim=(circuit.n_modes - 0.5, -0.5), aspect="equal")
    ax.set_axis_off()
    # The boxes are in data units, so scale the font to match on axes of the caller's size.
    ax.apply_aspect()
    inches_per_line = ax.get_window_extent().height / ax.figure.dpi / circuit.n_modes
    for text in ax.texts if has_given_axes else ():
        text.set_fontsize(11 * inches_per_line / _INCHES_PER_LINE)
    return ax


def _get_symbol_width(label: str) -> float:
    """Return the width of a gate symbol, in units of the wire spacing."""
    return (
        0.4 if label in (diagram.CONTROL, diagram.TARGET) else 0.3 + _CHARACTER_WIDTH * len(label)
    )


def _draw_symbol(ax: Axes, x: float, y: int, label: str) -> None:
    """Draw a control dot, a target or a labelled box at (`x`, `y`)."""
    if label == diagram.CONTROL:
        ax.add_patch(Circle((x, y), 0.09, color=BLACK, zorder=3))
    elif label == diagram.TARGET:
        ax.add_patch(Circle((x, y), 0.2, facecolor="white", edgecolor=BLACK, lw=1.4, zorder=3))
        for dx, dy in ((0.2, 0), (0, 0.2)):
            ax.plot([x - dx, x + dx], [y - dy, y + dy], color=BLACK, linewidth=1.4, zorder=4)
    else:
        width, fill = (
            _get_symbol_width(label),
            _FILL_COLOURS.get(re.split("[(=†]", label)[0], "#CDE4F3"),
        )
        corner, shape = (x - width / 2, y - 0.3), "round,pad=0,rounding_size=0.08"
        ax.add_patch(FancyBboxPatch(corner, width, 0.6, shape, fc=fill, ec=BLACK, zorder=3))
        ax.text(x, y, label, ha="center", va="center", fontsize=11, zorder=4, parse_math=False)
