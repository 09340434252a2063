"""Rewriting Gaussian gates as the machine's own operations, with few rotations.

Each operation adds noise. So the rotations and displacements of a mode are deferred until an
operation needs them, and the first and last rotation become part of the input and the detector.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from cvperceptron.circuit import Expression, Gate
from cvperceptron.circuit.actions import compute_cos_sin
from cvperceptron.circuit.gates import Modes
from cvperceptron.circuit.parameters import Parameter

TEST_SQUEEZING = 0.5
"""The machine fixes the input squeezing, so circuits are compared with this r on every mode."""
NATIVE_PHASE = -math.pi / 2
"""The phase of the `BSgate` that one macronode performs, which is symmetric in its two modes."""


def build_input(mode: int, angle: float) -> Gate:
    """Build the machine's input state, which is squeezed in the quadrature at `angle`."""
    return Gate("Squeezed", (mode,), (TEST_SQUEEZING, 2 * angle))


@dataclass
class _DeferredGates:
    """A rotation by `angle` followed by shifts of `q` and `p`, not yet emitted."""

    angle: float
    q: Parameter = 0.0
    p: Parameter = 0.0

    def rotate(self, angle: float) -> None:
        cos, sin = compute_cos_sin(angle)
        self.angle += angle
        self.q, self.p = cos * self.q - sin * self.p, sin * self.q + cos * self.p


class NativeGateBuilder:
    """A builder of native gates at hbar = 1, with one `add_*` method for each of our gates."""

    def __init__(self, input_angles: Mapping[int, float]) -> None:
        self.gates: list[Gate] = []
        self._deferred = {mode: _DeferredGates(angle) for mode, angle in input_angles.items()}
        self._prepared_modes: set[int] = set()

    def add_q_shift(self, modes: Modes, amount: Parameter) -> None:
        """Defer a shift of q."""
        self._deferred[modes[0]].q += amount

    def add_p_shift(self, modes: Modes, amount: Parameter) -> None:
        """Defer a shift of p."""
        self._deferred[modes[0]].p += amount

    def add_displacement(self, modes: Modes, r: Parameter, phi: Parameter) -> None:
        """Defer the displacement by r exp(i phi)."""
        cos, sin = compute_cos_sin(phi)
        self.add_q_shift(modes, math.sqrt(2) * r * cos)
        self.add_p_shift(modes, math.sqrt(2) * r * sin)

    def add_rotation(self, modes: Modes, angle: Parameter) -> None:
        """Defer a constant rotation, or emit one that depends on an outcome."""
        if isinstance(angle, Expression):
            self._emit_gate(Gate("Rgate", modes, (angle,)), self._deferred[modes[0]].angle)
        else:
            self._deferred[modes[0]].rotate(angle)

    def add_squeezing(self, modes: Modes, r: Parameter, phi: Parameter) -> None:
        """Emit a squeezer, whose axis absorbs the deferred rotation."""
        self.add_rotation(modes, -phi / 2)
        angle = self._deferred[modes[0]].angle
        self._emit_gate(Gate("Sgate", modes, (r, -2 * math.remainder(angle, math.pi))), angle)
        self.add_rotation(modes, phi / 2)

    def add_quadratic_phase(self, modes: Modes, strength: Parameter) -> None:
        """Emit a shear."""
        self._emit_gate(Gate("Pgate", modes, (strength,)), 0.0)

    def add_controlled_z(self, modes: Modes, strength: Parameter) -> None:
        """Emit a CZ gate."""
        self._emit_gate(Gate("CZgate", modes, (strength,)), 0.0)

    def add_controlled_x(self, modes: Modes, strength: Parameter) -> None:
        """Emit a CZ gate between two rotations of the target."""
        self.add_rotation(modes[1:], math.pi / 2)
        self.add_controlled_z(modes, strength)
        self.add_rotation(modes[1:], -math.pi / 2)

    def add_beam_splitter(self, modes: Modes, theta: Parameter, phi: Parameter) -> None:
        """Emit the native beam splitter between two rotations of the second mode."""
        self.add_rotation(modes[1:], NATIVE_PHASE - phi)
        if isinstance(theta, Expression):
            # The vendor's loader rejects a variable beam splitter, so this is a Mach-Zehnder.
            self.add_beam_splitter(modes, -math.pi / 4, 0.0)
            self.add_rotation(modes[:1], -theta)
            self.add_rotation(modes[1:], theta)
            self.add_beam_splitter(modes, math.pi / 4, 0.0)
        else:
            # A beam splitter commutes with equal rotations of both modes.
            first, second = modes
            common_angle = self._deferred[first if first in self._prepared_modes else second].angle
            native_params = (math.remainder(theta, math.tau), NATIVE_PHASE)
            self._emit_gate(Gate("BSgate", modes, native_params), common_angle)
        self.add_rotation(modes[1:], phi - NATIVE_PHASE)

    def add_homodyne(self, modes: Modes, phi: Parameter) -> None:
        """Emit a detector, whose angle absorbs the deferred rotation."""
        angle = self._deferred[modes[0]].angle
        native_angle = phi - math.remainder(angle, math.tau)
        self._emit_gate(Gate("MeasureHomodyne", modes, (native_angle,)), angle)

    def _emit_gate(self, gate: Gate, remaining_angle: float) -> None:
        """Emit the deferred gates except a rotation by `remaining_angle`, and then `gate`."""
        for mode in gate.modes:
            deferred = self._deferred[mode]
            deferred.rotate(-remaining_angle)
            angle = math.remainder(deferred.angle, math.tau)
            if mode not in self._prepared_modes:
                self._prepared_modes.add(mode)
                self.gates.append(build_input(mode, angle))
            elif abs(angle) > 1e-14:
                self.gates.append(Gate("Rgate", (mode,), (angle,)))
            shifts = Gate("Xgate", (mode,), (deferred.q,)), Gate("Zgate", (mode,), (deferred.p,))
            self.gates += (shift for shift in shifts if shift.params[0] != 0)
            self._deferred[mode] = _DeferredGates(remaining_angle)
        self.gates.append(gate)
