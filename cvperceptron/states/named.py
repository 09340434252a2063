"""Fock, cat and GKP states, and states given by their amplitudes, in SF's conventions."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states.state import (
    MAX_CUTOFF,
    State,
    compute_support_radius,
    compute_wave_functions,
)
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes

NORM_TOLERANCE = 1e-3
_TAIL_TOLERANCE = 1e-20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GKPState(State):
    """The state exp(-epsilon n) Σ_k qubit[k mod 2] |q = k spacing⟩, normalised."""

    epsilon: float
    qubit: tuple[complex, complex]
    spacing: float


def fock(n: int) -> State:
    """Return a Fock state.

    Args:
        n: The photon number, from 0 to 1,023.

    Returns:
        The state |n⟩.

    Raises:
        ValueError: If `n` is not an integer in that range.
    """
    return _build_fock(
        checks.validate_integer("the photon number", n, at_least=0, at_most=MAX_CUTOFF - 1)
    )


def cat(amplitude: float, *, phi: float = 0.0, parity: float = 0) -> State:
    """Return the cat state |α⟩ + exp(iπ parity) |-α⟩, as SF's `Catstate` defines it.

    Args:
        amplitude: The amplitude of α, from -25 to 25.
        phi: The phase of α in radians, 0 by default.
        parity: 0, the default, for an even cat, and 1 for an odd one.

    Returns:
        The normalised state.

    Raises:
        ValueError: If an argument is out of range, or the two terms cancel.
    """
    amplitude = checks.validate_number(
        "the amplitude of a cat state", amplitude, at_least=-25, at_most=25
    )
    return _build_cat(
        amplitude, checks.validate_number("phi", phi), checks.validate_number("parity", parity)
    )


def gkp(epsilon: float = 0.2, *, theta: float = 0.0, phi: float = 0.0, alpha: float = 1.0) -> State:
    """Return the GKP qubit cos(theta/2) |0⟩ + exp(-i phi) sin(theta/2) |1⟩, as in SF.

    Args:
        epsilon: The damping exp(-epsilon n) of the ideal state, from 0.02 to 100 and 0.2 by
            default. It leaves about 1 / (2 epsilon) photons.
        theta: The polar angle of the qubit in radians, 0 by default.
        phi: Its azimuthal angle in radians, 0 by default.
        alpha: The aspect ratio of the rectangular lattice, from 0.2 to 5. The peaks of |0⟩ and |1⟩
            alternate at distances of √(alpha π hbar) in q. The default of 1 is the square lattice.

    Returns:
        The normalised state.

    Raises:
        ValueError: If an argument is out of range.
    """
    epsilon = checks.validate_number("epsilon of a GKP state", epsilon, at_least=0.02, at_most=100)
    alpha = checks.validate_number("alpha of a GKP state", alpha, at_least=0.2, at_most=5)
    return _build_gkp(
        epsilon, checks.validate_number("theta", theta), checks.validate_number("phi", phi), alpha
    )


def ket(amplitudes: ArrayLike) -> State:
    """Return the pure state with given Fock amplitudes.

    Args:
        amplitudes: A vector of 1 to 1,024 entries, with a squared norm within 0.001 of 1.

    Returns:
        The normalised state.

    Raises:
        ValueError: If `amplitudes` has another shape or norm, or is not finite.
    """
    vector = _validate_array("a ket", amplitudes, ndim=1)
    return _build_state(normalize_amplitudes(vector)[None], "Ket", "Ket", vector)


def density_matrix(matrix: ArrayLike) -> State:
    """Return the state with a given density matrix in the Fock basis.

    Args:
        matrix: A square matrix of size 1 to 1,024, with a trace within 0.001 of 1.

    Returns:
        The normalised state.

    Raises:
        ValueError: If `matrix` has another shape or trace, or is not positive semidefinite.
    """
    matrix = _validate_array("a density matrix", matrix, ndim=2)
    kets = normalize_amplitudes(decompose_density_matrix(matrix))
    return _build_state(
        kets[np.sum(np.abs(kets) ** 2, axis=1) > 1e-15], "ρ", "DensityMatrix", matrix
    )


def build_converged_state(compute_matrix: Callable[[int], Complexes]) -> State:
    """Return the state `compute_matrix(cutoff)`, doubling the cutoff until the trace is 1."""
    cutoff = 16
    while not abs(np.trace(matrix := compute_matrix(cutoff)) - 1) < 1e-9:
        if cutoff == MAX_CUTOFF:
            raise UnsupportedCircuitError(
                f"the state needs a cutoff above the limit of {MAX_CUTOFF}"
            )
        cutoff *= 2
    return density_matrix((matrix + matrix.conj().T) / 2)


def decompose_density_matrix(matrix: Complexes) -> Complexes:
    """Decompose a density matrix into unnormalised kets.

    Args:
        matrix: A square matrix.

    Returns:
        A matrix whose rows |k⟩ satisfy Σ |k⟩⟨k| = `matrix`.

    Raises:
        ValueError: If `matrix` is not Hermitian and positive semidefinite, within 1e-8.
    """
    if not np.allclose(matrix, matrix.conj().T, rtol=0, atol=1e-8):
        deviation = np.abs(matrix - matrix.conj().T).max()
        raise ValueError(f"a density matrix must be Hermitian, got a deviation of {deviation:g}")
    weights, vectors = np.linalg.eigh(matrix)
    if weights[0] < -1e-8:
        raise ValueError(f"a density matrix must be positive, got an eigenvalue of {weights[0]:g}")
    return (vectors * np.sqrt(weights.clip(0))).T


def normalize_amplitudes(amplitudes: Complexes) -> Complexes:
    """Remove the rounding error from the norm of a state.

    Args:
        amplitudes: An array of any shape.

    Returns:
        `amplitudes` divided by their norm.

    Raises:
        ValueError: If the squared norm differs from 1 by more than 0.001.
    """
    norm = np.linalg.norm(amplitudes)
    if not abs(norm**2 - 1) <= NORM_TOLERANCE:
        raise ValueError(f"a state must have a total probability of 1, got {norm**2:g}")
    return amplitudes / norm


def _validate_array(description: str, value: ArrayLike, ndim: int) -> Complexes:
    array = np.array(value, dtype=complex)
    if array.ndim != ndim or len(set(array.shape)) != 1 or not 0 < len(array) <= MAX_CUTOFF:
        expected = "a vector" if ndim == 1 else "a square matrix"
        raise ValueError(
            f"{description} must be {expected} of size 1 to {MAX_CUTOFF}, got {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{description} must be finite, got NaN or infinity")
    return array


def _build_state(kets: ArrayLike, label: str, operation: str, *params: object) -> State:
    """Normalise `kets`, and truncate their negligible tail."""
    kets = np.asarray(kets, dtype=complex)
    if (norm := np.linalg.norm(kets)) < 1e-7:
        raise ValueError(f"{label} has a norm of {norm:.1g}, because its terms cancel")
    kets = kets / norm
    tail = np.sum(np.abs(kets) ** 2, axis=0)[::-1].cumsum()
    return State(
        kets[:, : np.count_nonzero(tail > _TAIL_TOLERANCE)].copy(), label, (operation, params)
    )


# A program names the same state on many modes; one shared object lets `convolve` reuse work.
@lru_cache(maxsize=256)
def _build_fock(n: int) -> State:
    return _build_state(np.eye(1, n + 1, n), f"|{n}⟩", "Fock", n)


@lru_cache(maxsize=256)
def _build_cat(amplitude: float, phi: float, parity: float) -> State:
    n, magnitude = np.arange(MAX_CUTOFF), abs(amplitude)
    coherent = np.exp(
        scipy.special.xlogy(n, magnitude)
        - (scipy.special.gammaln(n + 1) + magnitude**2) / 2
        + 1j * phi * n
    )
    signs = np.copysign(1, amplitude) ** n * (1 + np.exp(1j * math.pi * parity) * (-1) ** n)
    label = f"Cat({amplitude:.3g})"
    return _build_state((coherent * signs)[None], label, "Catstate", amplitude, phi, parity)


@lru_cache(maxsize=256)
def _build_gkp(epsilon: float, theta: float, phi: float, alpha: float) -> GKPState:
    cutoff, spacing = min(math.ceil(25 / epsilon), MAX_CUTOFF), math.sqrt(math.pi * alpha)
    max_peak = math.ceil(compute_support_radius(cutoff) / spacing)
    peaks = np.arange(-max_peak, max_peak + 1)
    qubit = math.cos(theta / 2), cmath.rect(math.sin(theta / 2), -phi)
    ideal = compute_wave_functions(cutoff, peaks * spacing) @ np.array(qubit)[peaks % 2]
    damped = ideal * np.exp(-epsilon * np.arange(cutoff))
    label = f"GKP({epsilon:.3g})" if alpha == 1 else f"GKP({epsilon:.3g}, α={alpha:.3g})"
    state = _build_state(damped[None], label, "GKP", [theta, phi], epsilon)
    # SF's operation has only the square lattice.
    operation = state.operation if alpha == 1 else ("Ket", (state.kets[0],))
    return GKPState(state.kets, label, operation, epsilon=epsilon, qubit=qubit, spacing=spacing)
