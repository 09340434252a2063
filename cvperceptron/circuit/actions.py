"""The action of each Gaussian gate on the quadratures. Slots 2m and 2m + 1 are q and p of mode m.

Each action is written once, at hbar = 1, as calls to a `QuadraturePropagator`. Engines apply them
in reverse order in the Heisenberg picture, or in time order to propagate shots.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from cvperceptron.circuit.gates import Modes
from cvperceptron.circuit.parameters import Value
from cvperceptron.support.types import Complexes, Floats

_HALF_PI = math.pi / 2


class QuadraturePropagator(Protocol):
    """The elementary maps on slots z. Those that one gate calls commute with each other."""

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        """Set z_i to factor z_i, plus normal noise of standard deviation `noise`."""

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        """Add factor z_j to z_i."""

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        """Set (z_i, z_j) to (a z_i + b z_j, c z_i + d z_j)."""

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        """Multiply the slots by `matrix`, whose axes after the first two index settings."""

    def shift_slot(self, i: int, amount: Value) -> None:
        """Add `amount` to z_i."""


def compute_cos_sin(angle: Any) -> tuple[Any, Any]:
    """Return the cosine and sine of `angle`, exact at multiples of π/2.

    sin(π) = 1e-16 would mix a strongly anti-squeezed p into q, and exceed a small weight.

    Returns:
        The cosine and sine, each a float, an array or an expression like `angle`.
    """
    if isinstance(angle, float | int):
        cos, sin = math.cos(angle), math.sin(angle)
        exact = angle == round(angle / _HALF_PI) * _HALF_PI
        return (float(round(cos)), float(round(sin))) if exact else (cos, sin)
    cos, sin = np.cos(angle), np.sin(angle)
    if (
        isinstance(angle, np.ndarray)
        and (exact := angle == np.rint(angle / _HALF_PI) * _HALF_PI).any()
    ):
        return np.where(exact, np.rint(cos), cos), np.where(exact, np.rint(sin), sin)
    return cos, sin


def _is_zero(value: Value) -> bool:
    return isinstance(value, float) and not value


def apply_displacement(
    propagator: QuadraturePropagator, modes: Modes, r: Value, phi: Value
) -> None:
    """Add sqrt(2) r exp(i phi) to q + ip."""
    cos, sin = compute_cos_sin(phi)
    propagator.shift_slot(2 * modes[0], math.sqrt(2) * r * cos)
    propagator.shift_slot(2 * modes[0] + 1, math.sqrt(2) * r * sin)


def apply_q_shift(propagator: QuadraturePropagator, modes: Modes, x: Value) -> None:
    """Add `x` to q."""
    propagator.shift_slot(2 * modes[0], x)


def apply_p_shift(propagator: QuadraturePropagator, modes: Modes, p: Value) -> None:
    """Add `p` to the momentum quadrature."""
    propagator.shift_slot(2 * modes[0] + 1, p)


def apply_squeezing(propagator: QuadraturePropagator, modes: Modes, r: Value, phi: Value) -> None:
    """Scale the quadrature at angle phi / 2 by exp(-r), and its conjugate by exp(r)."""
    exp = math.exp if type(r) is float else np.exp
    q, contraction, expansion = 2 * modes[0], exp(-r), exp(r)
    if type(phi) is float and not phi:
        propagator.scale_slot(q, contraction)
        propagator.scale_slot(q + 1, expansion)
        return
    c, s = compute_cos_sin(phi / 2)
    cross = c * s * (contraction - expansion)
    propagator.mix_slots(
        q,
        q + 1,
        c * c * contraction + s * s * expansion,
        cross,
        cross,
        s * s * contraction + c * c * expansion,
    )


def apply_rotation(propagator: QuadraturePropagator, modes: Modes, theta: Value) -> None:
    """Multiply q + ip by exp(i theta)."""
    q, (cos, sin) = 2 * modes[0], compute_cos_sin(theta)
    if _is_zero(sin):
        propagator.scale_slot(q, cos)
        propagator.scale_slot(q + 1, cos)
    else:
        propagator.mix_slots(q, q + 1, cos, -sin, sin, cos)


def apply_quadratic_phase(propagator: QuadraturePropagator, modes: Modes, s: Value) -> None:
    """Add s q to p."""
    propagator.add_slot(2 * modes[0] + 1, 2 * modes[0], s)


def apply_beam_splitter(
    propagator: QuadraturePropagator, modes: Modes, theta: Value, phi: Value
) -> None:
    """Mix two modes with transmission amplitude cos(theta) and reflection phase `phi`."""
    (cos, sin), a, b = compute_cos_sin(theta), 2 * modes[0], 2 * modes[1]
    if _is_zero(phi):
        propagator.mix_slots(a, b, cos, -sin, sin, cos)
        propagator.mix_slots(a + 1, b + 1, cos, -sin, sin, cos)
        return
    x, y = (sin * part for part in compute_cos_sin(phi))
    _apply_two_mode_blocks(propagator, modes, cos, (-x, -y, y, -x), (x, -y, y, x))


def apply_two_mode_squeezing(
    propagator: QuadraturePropagator, modes: Modes, r: Value, phi: Value
) -> None:
    """Map a to cosh(r) a + exp(i phi) sinh(r) b†, and b likewise."""
    x, y = (np.sinh(r) * part for part in compute_cos_sin(phi))
    _apply_two_mode_blocks(propagator, modes, np.cosh(r), (x, y, y, -x), (x, y, y, -x))


def _apply_two_mode_blocks(
    propagator: QuadraturePropagator,
    modes: Modes,
    diagonal: Value,
    upper: Sequence[Value],
    lower: Sequence[Value],
) -> None:
    """Apply [[diagonal I, upper], [lower, diagonal I]], in 2 x 2 blocks on (q, p) of each mode."""
    entries = [
        diagonal,
        0.0,
        *upper[:2],
        0.0,
        diagonal,
        *upper[2:],
        *lower[:2],
        diagonal,
        0.0,
        *lower[2:],
        0.0,
        diagonal,
    ]
    flat = np.array(np.broadcast_arrays(*entries) if np.ndim(upper[0]) else entries)
    slots = [2 * mode + part for mode in modes for part in (0, 1)]
    propagator.transform_slots(slots, flat.reshape(4, 4, *flat.shape[1:]))


def apply_controlled_x(propagator: QuadraturePropagator, modes: Modes, s: Value) -> None:
    """Add s q0 to q1, and subtract s p1 from p0."""
    propagator.add_slot(2 * modes[1], 2 * modes[0], s)
    propagator.add_slot(2 * modes[0] + 1, 2 * modes[1] + 1, -s)


def apply_controlled_z(propagator: QuadraturePropagator, modes: Modes, s: Value) -> None:
    """Add s q0 to p1, and s q1 to p0."""
    propagator.add_slot(2 * modes[1] + 1, 2 * modes[0], s)
    propagator.add_slot(2 * modes[0] + 1, 2 * modes[1], s)


def apply_loss(
    propagator: QuadraturePropagator, modes: Modes, transmission: Value, photons: Value = 0.0
) -> None:
    """Scale both quadratures by sqrt(transmission), and add the environment's noise."""
    diagonal, noise = transmission**0.5, ((1 - transmission) * (photons + 0.5)) ** 0.5
    propagator.scale_slot(2 * modes[0], diagonal, noise)
    propagator.scale_slot(2 * modes[0] + 1, diagonal, noise)


def apply_symplectic(propagator: QuadraturePropagator, modes: Modes, matrix: Floats) -> None:
    """Multiply the quadratures, in the order qqpp, by `matrix`."""
    propagator.transform_slots([2 * m + p for p in (0, 1) for m in modes], matrix)


def apply_interferometer(
    propagator: QuadraturePropagator, modes: Modes, unitary: Complexes
) -> None:
    """Multiply the amplitudes of the modes by `unitary`."""
    rows = np.vstack([unitary, -1j * unitary])
    apply_symplectic(propagator, modes, np.hstack([rows.real, -rows.imag]))
