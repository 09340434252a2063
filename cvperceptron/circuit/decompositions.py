"""Decompositions of instructions into simpler ones, at hbar = 1.

Each function takes the modes, an allocator of ancilla modes and the parameters. Those that the
instruction table does not mark as numeric accept expressions too. Every matrix factorization is
verified by its product.
"""

import cmath
import math
from collections.abc import Callable, Iterator

import numpy as np

from cvperceptron import states
from cvperceptron.circuit.actions import compute_cos_sin
from cvperceptron.circuit.gates import Gate, Modes, build_displacement, build_loss
from cvperceptron.circuit.parameters import Expression, Parameter
from cvperceptron.numerics import decompositions as factorizations
from cvperceptron.support.types import Complexes, Floats

type ModeAllocator = Callable[[], int]
type Gates = Iterator[Gate]
_BALANCED_ANGLE, _HALF_PI = math.pi / 4, math.pi / 2


def decompose_shift(phi: float, modes: Modes, _: ModeAllocator, amount: Parameter) -> Gates:
    """Yield a shift of the quadrature at angle `phi` as a `Dgate`."""
    if isinstance(amount, Expression):
        yield Gate("Dgate", modes, (amount * math.sqrt(0.5), phi))
    else:
        yield build_displacement(modes[0], complex(0, amount) if phi else amount)


def split_displacement(modes: Modes, r: Parameter, phi: Parameter) -> Gates:
    """Yield a `Dgate` as an `Xgate` and a `Zgate`, which are linear in their parameters."""
    for name, part in zip(("Xgate", "Zgate"), compute_cos_sin(phi), strict=True):
        if (amount := math.sqrt(2) * r * part) != 0:
            yield Gate(name, modes, (amount,))


def decompose_fourier(modes: Modes, _: ModeAllocator) -> Gates:
    """Yield the rotation by π/2."""
    yield Gate("Rgate", modes, (_HALF_PI,))


def decompose_quadratic_phase(modes: Modes, _: ModeAllocator, s: Parameter) -> Gates:
    """Yield `Pgate` as a squeezer and a rotation."""
    theta = np.arctan(s / 2)
    yield Gate("Sgate", modes, (np.arcsinh(s / 2), -_HALF_PI - theta))
    yield Gate("Rgate", modes, (theta,))


def decompose_two_mode_squeezing(
    modes: Modes, _: ModeAllocator, r: Parameter, phi: Parameter
) -> Gates:
    """Yield `S2gate` as opposite squeezers between two balanced beam splitters."""
    yield Gate("BSgate", modes, (_BALANCED_ANGLE, 0.0))
    yield Gate("Sgate", modes[:1], (r, phi))
    yield Gate("Sgate", modes[1:], (-r, phi))
    yield Gate("BSgate", modes, (-_BALANCED_ANGLE, 0.0))


def decompose_controlled_x(modes: Modes, _: ModeAllocator, s: Parameter) -> Gates:
    """Yield `CXgate` as opposite squeezers between two beam splitters."""
    r, theta = np.arcsinh(-s / 2), np.arctan(s / 2) / 2 - _BALANCED_ANGLE
    yield Gate("BSgate", modes, (theta, 0.0))
    yield Gate("Sgate", modes[:1], (r, 0.0))
    yield Gate("Sgate", modes[1:], (-r, 0.0))
    yield Gate("BSgate", modes, (theta + _HALF_PI, 0.0))


def decompose_controlled_z(modes: Modes, _: ModeAllocator, s: Parameter) -> Gates:
    """Yield `CZgate` as a `CXgate` between two rotations of the target."""
    yield Gate("Rgate", modes[1:], (-_HALF_PI,))
    yield Gate("CXgate", modes, (s,))
    yield Gate("Rgate", modes[1:], (_HALF_PI,))


def decompose_mach_zehnder(
    modes: Modes, _: ModeAllocator, inner: Parameter, outer: Parameter
) -> Gates:
    """Yield `MZgate` as two phase shifts, each followed by a balanced beam splitter."""
    for phase in (outer, inner):
        yield Gate("Rgate", modes[:1], (phase,))
        yield Gate("BSgate", modes, (_BALANCED_ANGLE, _HALF_PI))


def decompose_symmetric_mach_zehnder(
    modes: Modes, _: ModeAllocator, first: Parameter, second: Parameter
) -> Gates:
    """Yield `sMZgate` as a phase shift in each arm, between two balanced beam splitters."""
    yield Gate("BSgate", modes, (_BALANCED_ANGLE, _HALF_PI))
    yield Gate("Rgate", modes[:1], (first - _HALF_PI,))
    yield Gate("Rgate", modes[1:], (second - _HALF_PI,))
    yield Gate("BSgate", modes, (_BALANCED_ANGLE, _HALF_PI))


def decompose_measurement_squeezer(
    modes: Modes,
    allocate_mode: ModeAllocator,
    r: Parameter,
    phi: Parameter,
    r_ancilla: Parameter,
    efficiency: Parameter,
    _: bool,
) -> Gates:
    """Yield the average map of `MSgate`, as a squeezer and noise from vacuum ancillas.

    A strongly squeezed ancilla, as in `build_measured_squeezer`, would need a high Fock cutoff.
    """
    angle, theta = _compute_squeezer_angles(r, phi)
    yield Gate("Rgate", modes, (-angle,))
    yield Gate("Sgate", modes, (abs(r), 0.0))
    yield Gate("CXgate", (allocate_mode(), *modes), (np.sin(theta) * np.exp(-r_ancilla),))
    if efficiency != 1:
        gain = np.tan(theta) * np.sqrt(1 / efficiency - 1)
        yield Gate("CZgate", (allocate_mode(), *modes), (gain,))
    yield Gate("Rgate", modes, (angle,))


def build_measured_squeezer(
    mode: int,
    ancilla: int,
    r: Parameter,
    phi: Parameter,
    r_ancilla: Parameter,
    efficiency: Parameter,
) -> Gates:
    """Yield the squeezed ancilla, feed-forward and lossy detector of one shot of `MSgate`."""
    angle, theta = _compute_squeezer_angles(r, phi)
    yield Gate("Sgate", (ancilla,), (r_ancilla, 0.0))
    yield Gate("Rgate", (mode,), (-angle,))
    yield Gate("BSgate", (mode, ancilla), (theta, 0.0))
    yield build_loss(ancilla, efficiency)
    yield Gate("Rgate", (ancilla,), (-_HALF_PI,))
    yield Gate("CZgate", (ancilla, mode), (np.tan(theta) / np.sqrt(efficiency),))
    yield Gate("Rgate", (mode,), (angle,))
    yield Gate("MeasureHomodyne", (ancilla,), (math.pi,))  # SF reports -p of the ancilla.


def _compute_squeezer_angles(r: Parameter, phi: Parameter) -> tuple[Parameter, Parameter]:
    """Return the angle of the quadrature that `MSgate` squeezes, and that of its beam splitter."""
    return phi / 2 + _BALANCED_ANGLE * (1 - np.sign(r)), np.arccos(np.exp(-abs(r)))


def decompose_interferometer(modes: Modes, _: ModeAllocator, unitary: Complexes) -> Gates:
    """Yield the Reck mesh, whose beam splitters on adjacent modes diagonalize the unitary."""
    left, splitters = np.array(unitary, dtype=complex), []
    for column in range(len(modes)):
        for row in range(len(modes) - 1, column, -1):
            upper, lower = left[row - 1 : row + 1, column].tolist()
            if abs(lower) > 1e-15:
                theta, phi = (
                    math.atan2(abs(lower), abs(upper)),
                    cmath.phase(lower) - cmath.phase(upper),
                )
                cos, reflected = math.cos(theta), cmath.rect(math.sin(theta), phi)
                inverse = np.array([[cos, reflected.conjugate()], [-reflected, cos]])
                left[row - 1 : row + 1] = inverse @ left[row - 1 : row + 1]
                splitters.append(Gate("BSgate", modes[row - 1 : row + 1], (theta, phi)))
    angles = np.angle(np.diag(left))
    # `left` is the product of the inverse beam splitters and the matrix, so it must be the phases.
    input_error = float(np.linalg.norm(unitary @ unitary.conj().T - np.eye(len(modes))))
    factorizations.check_product("Reck", left, np.diag(np.exp(1j * angles)), input_error)
    phases = zip(modes, angles.tolist(), strict=True)
    yield from (Gate("Rgate", (mode,), (phase,)) for mode, phase in phases if phase)
    yield from reversed(splitters)


def decompose_gaussian_transform(modes: Modes, _: ModeAllocator, matrix: Floats) -> Gates:
    """Yield the Bloch-Messiah factors of a symplectic matrix."""
    after, squeezing, before = factorizations.compute_bloch_messiah(matrix)
    yield Gate("Interferometer", modes, (before,))
    yield from _build_squeezers(modes, squeezing)
    yield Gate("Interferometer", modes, (after,))


def _build_squeezers(modes: Modes, squeezing: Floats) -> Gates:
    for mode, r in zip(modes, squeezing.tolist(), strict=True):
        yield Gate("Sgate", (mode,), (r, 0.0))


def decompose_passive_channel(modes: Modes, _: ModeAllocator, matrix: Complexes) -> Gates:
    """Yield the singular value decomposition as two interferometers with loss between them."""
    after, amplitudes, before = np.linalg.svd(matrix)
    factorizations.check_product("singular value", (after * amplitudes) @ before, matrix)
    yield Gate("Interferometer", modes, (before,))
    yield from (
        build_loss(m, min(a * a, 1.0)) for m, a in zip(modes, amplitudes.tolist(), strict=True)
    )
    yield Gate("Interferometer", modes, (after,))


def decompose_graph(
    modes: Modes, _: ModeAllocator, matrix: Complexes, photons: float, traceless: bool
) -> Gates:
    """Yield the squeezers and interferometer of the Takagi decomposition of an adjacency matrix."""
    if not np.allclose(matrix, matrix.T, rtol=0, atol=1e-6):
        error = np.abs(matrix - matrix.T).max()
        raise ValueError(f"the matrix of GraphEmbed must be symmetric, got |A - A^T| = {error:.2g}")
    matrix = (matrix + matrix.T) / 2
    if traceless:
        matrix = matrix - np.trace(matrix) / len(matrix) * np.eye(len(matrix))
    singular_values, unitary = factorizations.compute_takagi(matrix)
    yield from _build_squeezers(modes, -_solve_graph_squeezing(singular_values, photons))
    yield Gate("Interferometer", modes, (unitary,))


def _solve_graph_squeezing(singular_values: Floats, mean_photons: float) -> Floats:
    """Return r with tanh(r) proportional to `singular_values` and the given mean of sinh²(r)."""
    from scipy.optimize import brentq

    if not mean_photons:
        return np.zeros_like(singular_values)
    if not singular_values.any():
        raise ValueError(f"a graph with {mean_photons:g} photons per mode needs a nonzero matrix")
    ratios = (singular_values / singular_values.max()) ** 2

    def compute_photons(max_photons: float) -> Floats:
        return ratios * max_photons / (1 + (1 - ratios) * max_photons)

    max_photons = brentq(
        lambda value: compute_photons(value).mean() - mean_photons,
        mean_photons / 2,
        2 * len(ratios) * mean_photons,
        xtol=1e-15 * mean_photons,
    )
    return np.arcsinh(np.sqrt(compute_photons(max_photons)))


def decompose_bipartite_graph(
    modes: Modes, _: ModeAllocator, edges: Complexes, photons: float, __: bool
) -> Gates:
    """Yield two-mode squeezers and two interferometers. SF omits them for identity `edges`."""
    left, singular_values, right = np.linalg.svd(edges)
    factorizations.check_product("singular value", (left * singular_values) @ right, edges)
    squeezing, unitaries = _solve_graph_squeezing(singular_values, photons), (left, right.T)
    sides = modes[: len(edges)], modes[len(edges) :]
    for first, second, r in zip(*sides, squeezing.tolist(), strict=True):
        yield Gate("S2gate", (first, second), (r, 0.0))
    for side, unitary in zip(sides, unitaries, strict=True):
        yield Gate("Interferometer", side, (unitary,))


def decompose_gate_on_vacuum(
    name: str, modes: Modes, _: ModeAllocator, *params: Parameter
) -> Gates:
    """Yield a reset to the vacuum, followed by the gate `name`."""
    yield Gate("Vacuum", modes)
    yield Gate(name, modes, params)


def decompose_displaced_squeezed(modes: Modes, _: ModeAllocator, *params: Parameter) -> Gates:
    """Yield a squeezed vacuum, followed by a displacement."""
    yield Gate("Squeezed", modes, params[2:])
    yield Gate("Dgate", modes, params[:2])


def decompose_thermal_state(modes: Modes, _: ModeAllocator, photons: Parameter) -> Gates:
    """Yield a thermal state as total loss into a thermal environment."""
    yield Gate("Vacuum", modes)
    yield build_loss(modes[0], 0.0, photons)


def decompose_gaussian_state(
    modes: Modes, _: ModeAllocator, covariance: Floats, means: Floats
) -> Gates:
    """Yield the Williamson form of a state. SF's decomposition has the wrong squeezing angle."""
    spectrum, symplectic = factorizations.compute_williamson(covariance)
    photons = (spectrum - 0.5).tolist()
    if min(photons) < -1e-6:
        raise ValueError(
            "the covariance of Gaussian violates the uncertainty principle: its smallest "
            f"symplectic eigenvalue is {spectrum[0]:.6g} hbar, below 0.5 hbar"
        )
    yield from (Gate("Vacuum", (mode,)) for mode in modes)
    yield from (build_loss(m, 0.0, n) for m, n in zip(modes, photons, strict=True) if n > 1e-13)
    yield Gate("GaussianTransform", modes, (symplectic,))
    q, p = means.reshape(2, -1)
    yield from map(build_displacement, modes, (q + 1j * p).tolist(), strict=True)


def decompose_fock_state(modes: Modes, _: ModeAllocator, n: int) -> Gates:
    """Yield the preparation of `n` photons."""
    yield Gate("Prepare", modes, (states.fock(n),))


def decompose_cat_state(
    modes: Modes, _: ModeAllocator, a: float, phi: float, parity: float, *__: object
) -> Gates:
    """Yield the preparation of a cat state of amplitude a exp(i phi)."""
    yield Gate("Prepare", modes, (states.cat(a, phi=phi, parity=parity),))


def decompose_gkp_state(
    modes: Modes, _: ModeAllocator, angles: Floats, epsilon: float, *rest: object
) -> Gates:
    """Yield the preparation of a square GKP state with the Bloch sphere `angles`."""
    if rest[-1] != "square" or np.shape(angles) != (2,):
        raise ValueError(
            f"GKP needs shape='square' and two angles as its state, got {rest[-1]!r} and {angles}; "
            "for a rectangular lattice, use Ket(cvp.states.gkp(epsilon, alpha=...))"
        )
    yield Gate("Prepare", modes, (states.gkp(epsilon, theta=angles[0], phi=angles[1]),))


def decompose_ket(modes: Modes, _: ModeAllocator, amplitudes: Complexes) -> Gates:
    """Yield the preparation of a normalized ket on one or more modes."""
    if len(modes) == 1:
        yield Gate("Prepare", modes, (states.ket(amplitudes),))
    else:
        yield Gate(
            "Ket",
            modes,
            (states.normalize_amplitudes(_reshape_to_tensor("Ket", amplitudes, len(modes), 1)),),
        )


def decompose_density_matrix(
    modes: Modes, allocate_mode: ModeAllocator, matrix: Complexes
) -> Gates:
    """Yield the preparation of a mixed state; on several modes, its purification with ancillas."""
    n = len(modes)
    if n == 1:
        yield Gate("Prepare", modes, (states.density_matrix(matrix),))
        return
    tensor = _reshape_to_tensor("DensityMatrix", matrix, n, 2)
    square = tensor.transpose(*range(0, 2 * n, 2), *range(1, 2 * n, 2)).reshape(
        len(tensor) ** n, -1
    )
    factor = states.normalize_amplitudes(states.decompose_density_matrix(square).T)
    factorizations.check_product(
        "purification", factor @ factor.conj().T, square / np.trace(square), input_error=1e-6
    )
    purified = factor.reshape(tensor.shape)
    yield Gate("Ket", modes + tuple(allocate_mode() for _ in modes), (purified,))


def _reshape_to_tensor(name: str, array: Complexes, n_modes: int, per_mode: int) -> Complexes:
    indices = n_modes * per_mode
    cutoff = round(array.size ** (1 / indices))
    if array.shape not in {(cutoff,) * indices, (cutoff**indices,)}:
        raise ValueError(
            f"{name} on {n_modes} modes needs {indices} indices of equal size, "
            f"mode by mode, got shape {array.shape}"
        )
    return array.reshape((cutoff,) * indices)
