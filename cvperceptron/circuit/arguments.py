"""The types of gate arguments, and their validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.numerics.decompositions import build_symplectic_form
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes, Floats

REQUIRED = ...
MAX_BIN_COUNT = 1_000_000
type Array = Floats | Complexes


@dataclass(frozen=True)
class Argument:
    """A gate argument that is passed on without validation, such as a string."""

    name: str
    default: object = REQUIRED
    hbar: int = 0
    """The value is proportional to sqrt(hbar) raised to this power."""

    def validate_value(self, gate: str, value: ArrayLike, n_modes: int) -> object:
        """Validate `value` for `gate` on `n_modes` modes, and return it in standard form."""
        return value


@dataclass(frozen=True)
class Number(Argument):
    """A real number between `low` and `high`."""

    low: float = -1e300
    high: float = 1e300

    def validate_value(self, gate: str, value: ArrayLike, n_modes: int) -> float:
        """Return `value` as a float, if it is real and within the bounds."""
        if isinstance(value, float | int) and self.low <= value <= self.high:
            return float(value)
        return float(self.validate_values(gate, value, ndim=0))

    def validate_values(self, gate: str, values: ArrayLike, ndim: int | None = None) -> Floats:
        """Validate an array of real values, one for each setting or shot."""
        description = f"the {self.name} of {gate}"
        if np.iscomplexobj(values):
            if np.any(np.abs(np.imag(values)) > 1e-12 * np.abs(values)):
                raise ValueError(
                    f"{description} must be real, got an imaginary part of "
                    f"{np.abs(np.imag(values)).max():g}; give an amplitude as its modulus and phase"
                )
            values = np.real(values)
        return checks.validate_array(
            description, values, ndim=ndim, at_least=self.low, at_most=self.high
        )


@dataclass(frozen=True)
class BinCount(Argument):
    """The number of threshold detectors that are multiplexed, or None."""

    def validate_value(self, gate: str, value: ArrayLike | None, n_modes: int) -> int | None:
        """Return `value` as a positive integer, or None."""
        if value is None:
            return None
        return checks.validate_integer(f"{self.name} of {gate}", value, at_most=MAX_BIN_COUNT)


@dataclass(frozen=True)
class Matrix(Argument):
    """An array of finite numbers. If `rows` is not 0, it is square with `rows` rows per mode."""

    rows: float = 0
    real: bool = False
    find_violation: Callable[[Array], str | None] = field(default=lambda _: None)
    """Returns the description of a violated constraint, or None if the matrix is valid."""

    def validate_value(self, gate: str, value: ArrayLike, n_modes: int) -> Array:
        """Return `value` as a read-only array, if its shape and entries are valid."""
        try:
            array = np.array(value, dtype=complex)
        except TypeError, ValueError:
            raise ValueError(
                f"the {self.name} of {gate} must be an array of numbers, got {str(value)[:40]!r}"
            ) from None
        size = math.ceil(self.rows * n_modes)
        if size and (array.shape != (size, size) or size != self.rows * n_modes):
            raise ValueError(f"{gate} needs a {size} x {size} matrix, got shape {array.shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"the {self.name} of {gate} must be finite, got NaN or infinity")
        if self.real and np.abs(array.imag).max(initial=0) > 1e-6 * np.abs(array).max(initial=0):
            raise ValueError(
                f"the {self.name} of {gate} must be real, "
                f"got an imaginary part of {np.abs(array.imag).max():g}"
            )
        if self.real or not np.iscomplexobj(value):
            array = array.real.copy()
        if violation := self.find_violation(array):
            raise ValueError(f"the {self.name} of {gate} {violation}")
        array.setflags(write=False)
        return array


@dataclass(frozen=True)
class Means(Matrix):
    """A vector of quadrature means, ordered q of each mode and then p of each."""

    def validate_value(self, gate: str, value: ArrayLike, n_modes: int) -> Array:
        """Return `value` as a vector of length 2 `n_modes`. None stands for zeros."""
        array = super().validate_value(
            gate, np.zeros(2 * n_modes) if value is None else value, n_modes
        )
        if array.shape != (2 * n_modes,):
            raise ValueError(f"{gate} needs {2 * n_modes} means, got shape {array.shape}")
        return array


def find_unitarity_violation(matrix: Array, tolerance: float = 1e-6) -> str | None:
    """Describe how far `matrix` is from unitary, or return None if within `tolerance`."""
    error = np.abs(matrix @ matrix.conj().T - np.eye(len(matrix))).max()
    return f"must be unitary, got |U U† - I| = {error:.2g}" if error > tolerance else None


def project_to_unitary(gate: str, value: ArrayLike, n_modes: int, tolerance: float) -> Array:
    """Return the nearest unitary to a matrix that is unitary within `tolerance`."""
    argument = Matrix(
        "matrix", rows=1, find_violation=partial(find_unitarity_violation, tolerance=tolerance)
    )
    matrix = argument.validate_value(gate, value, n_modes)
    left, _, right = np.linalg.svd(matrix)
    return left @ right if find_unitarity_violation(matrix) else matrix


def find_symplectic_violation(matrix: Array) -> str | None:
    """Describe the violated constraint, or return None if `matrix` is symplectic."""
    form = build_symplectic_form(len(matrix) // 2)
    error = np.abs(matrix @ form @ matrix.T - form).max()
    is_valid = error <= 1e-6 * np.abs(matrix).max() ** 2
    return None if is_valid else f"must be symplectic, got |S Ω Sᵀ - Ω| = {error:.2g}"


def find_gain_violation(matrix: Array) -> str | None:
    """Describe the gain of `matrix`, or return None if no singular value exceeds 1."""
    gain = np.linalg.norm(matrix, 2)
    return f"cannot amplify, got largest singular value {gain:g}" if gain > 1 + 1e-9 else None
