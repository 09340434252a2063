"""One-mode Gaussian unitaries that are deferred until a step needs them in the amplitudes.

A displacement commutes through beam splitters, loss and homodyne detectors, so it does not raise
the cutoff. A rotation commutes through everything except the cubic phase gate.
"""

import cmath
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends.fock.steps import Action
from cvperceptron.support.types import Complexes, Floats

type RealValues = float | Floats
"""One number, or one for each column of the amplitudes."""
type ComplexValues = complex | Complexes


class GaussianFrame(NamedTuple):
    """The unitary U = exp(i phase) D(shift) S R, for which U† a U = mu a + nu a† + shift.

    Each field is a number, or an array with one entry for each column of the amplitudes.
    """

    mu: Any = 1.0 + 0j
    nu: Any = 0j
    shift: Any = 0j
    phase: Any = 0.0

    @classmethod
    def from_action(
        cls, action: Action, value: RealValues, angle: RealValues = 0.0
    ) -> GaussianFrame:
        """Return the frame of one of `DEFERRED_ACTIONS`."""
        if action is Action.ROTATION:
            return cls(compute_phase_factor(value))
        if action is Action.DISPLACEMENT:
            return cls(1.0 + 0j, 0j, value * compute_phase_factor(angle))
        functions = np if isinstance(value, np.ndarray) else math
        return cls(functions.cosh(value) + 0j, -functions.sinh(value) * compute_phase_factor(angle))

    def compose(self, later: GaussianFrame) -> GaussianFrame:
        """Return this unitary followed by `later`."""
        if self is IDENTITY:
            return later
        (mu, nu, shift, phase), (later_mu, later_nu, later_shift, later_phase) = self, later
        shift = later_mu * shift + later_nu * shift.conjugate()
        # `ket()` shows the global phase, which products of displacements or squeezers change.
        overlap = 1 + (later_nu / later_mu).conjugate() * nu / mu.conjugate()
        extra_phase = (later_shift * shift.conjugate()).imag - compute_angle(overlap) / 2
        return GaussianFrame(
            later_mu * mu + later_nu * nu.conjugate(),
            later_mu * nu + later_nu * mu.conjugate(),
            shift + later_shift,
            phase + later_phase + extra_phase,
        )

    def rotate(self, angle: RealValues) -> GaussianFrame:
        """Return this unitary followed by a rotation, faster than `compose`."""
        (mu, nu, shift, phase), factor = self, compute_phase_factor(angle)
        return GaussianFrame(factor * mu, factor * nu, factor * shift, phase)

    @property
    def rotation_factor(self) -> ComplexValues:
        """The factor exp(iθ) of the rotation R(θ)."""
        return self.mu / abs(self.mu)

    def get_position_map(self) -> tuple[Any, Any]:
        """Return (gain, offset) such that U† q U = offset + q Re(gain) + p Im(gain)."""
        return self.mu.conjugate() + self.nu, 2**0.5 * self.shift.real

    @property
    def changes_photon_number(self) -> bool:
        """Whether the unitary includes squeezing (`nu != 0`) or displacement (`shift != 0`)."""
        return is_nonzero(self.nu) or is_nonzero(self.shift)

    @property
    def is_per_column(self) -> bool:
        """Whether any field is an array."""
        return np.ndarray in map(type, self)

    def take_columns(self, columns: int | NDArray[np.int_]) -> GaussianFrame:
        """Return the frame of the given `columns`."""
        if not self.is_per_column:
            return self
        return GaussianFrame(*(x[columns] if isinstance(x, np.ndarray) else x for x in self))


IDENTITY = GaussianFrame()


def is_nonzero(values: ComplexValues | RealValues | NDArray[np.bool_]) -> bool:
    """Return `np.any(values)`, without NumPy's overhead for a scalar."""
    return bool(values.any() if isinstance(values, np.ndarray) else values)


def compute_angle(z: ComplexValues) -> RealValues:
    """Return `np.angle(z)`, without NumPy's overhead for a scalar."""
    return np.angle(z) if isinstance(z, np.ndarray) else math.atan2(z.imag, z.real)


def compute_phase_factor(angle: RealValues) -> ComplexValues:
    """Return exp(i angle), without NumPy's overhead for a scalar."""
    return np.exp(1j * angle) if isinstance(angle, np.ndarray) else cmath.rect(1.0, angle)


def compute_cubic_correction(gamma: RealValues, q: RealValues) -> GaussianFrame:
    """Return exp(iγ(q̂ + q)³/3) exp(-iγq̂³/3), which is a shear, a displacement and a phase."""
    shear = 1j * gamma * q
    phase = gamma * q * q * q / 3 - compute_angle(1 - shear) / 2
    return GaussianFrame(1 + shear, shear, 1j * gamma * q * q / 2**0.5, phase)
