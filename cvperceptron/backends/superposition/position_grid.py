"""Fock amplitudes by integration on a grid in q, which is stable at any cutoff."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cvperceptron.backends.superposition import mixture
from cvperceptron.backends.superposition.conditional import ConditionalQuadratures
from cvperceptron.states.state import compute_support_radius, compute_wave_functions
from cvperceptron.support.types import Complexes, Floats

_MAX_POINTS = 2**24
_MAX_EVALUATIONS = 10**11


def integrate_ket(conditional: ConditionalQuadratures, shape: Sequence[int]) -> Complexes | None:
    """Return the amplitudes of a pure state from its wave function; None if the grid is too large.

    The terms are coherent states in z. What they share is a phase whose gradient is the mean of p
    at each q.
    """
    from cvperceptron.backends.superposition import kernels

    n, ((terms, remaining_transfer, _), observed_transfer) = len(shape), conditional.joint
    points = math.sqrt(2) * terms.alphas @ observed_transfer.T
    axes = [
        _choose_grid(conditional, n + mode, points.real, cutoff)
        for mode, cutoff in enumerate(shape)
    ]
    size = math.prod(2 * last + 1 for last, _ in axes)
    if size > _MAX_POINTS or size * len(points) > _MAX_EVALUATIONS:
        return None
    grids = [step * np.arange(-last, last + 1) for last, step in axes]
    (q, p), inverse = conditional.offset.reshape(2, n), np.linalg.inv(conditional.lower[:n, :n])
    x = np.reshape(np.meshgrid(*grids, indexing="ij"), (n, -1)) - q[:, None]

    mu, kappa = points.real[:, :n], points.imag[:, :n]
    coefficients = terms.weights * np.exp(0.5j * np.sum(mu * kappa, axis=1))
    scaled = (mu / math.sqrt(2), math.sqrt(2) * kappa, inverse @ x / math.sqrt(2))
    psi = kernels.evaluate_mixture(coefficients, *scaled) + 1j * kernels.evaluate_mixture(
        -1j * coefficients, *scaled
    )
    chirp = conditional.lower[n:, :n] @ inverse
    # As in `fock_basis.compute_ket`, the common Gaussian has a positive vacuum amplitude.
    global_phase = np.angle(np.linalg.eigvals(np.eye(n) + inverse.T @ inverse - 1j * chirp)).sum()
    psi *= np.exp(1j * (p @ x + (np.sum(x * (chirp @ x), axis=0) + p @ q + global_phase) / 2))
    psi *= math.sqrt(
        abs(np.linalg.det(inverse))
        / math.pi ** (n / 2)
        / mixture.compute_squared_norm(terms, remaining_transfer)
    )

    amplitudes = psi.reshape([len(grid) for grid in grids])
    for grid, (_, step), cutoff in zip(grids, axes, shape, strict=True):
        amplitudes = np.tensordot(amplitudes, step * compute_wave_functions(cutoff, grid), (0, 1))
    return amplitudes


def integrate_density_matrix(conditional: ConditionalQuadratures, cutoff: int) -> Complexes | None:
    """Return one mode's density matrix from ρ(x, x'); None if the grid is too large.

    ρ(x, x') = ∫ W(u, p) exp(ipv) dp, with u = (x + x') / 2 and v = x - x'. Each component gives a
    narrow function of u times one of v, and a phase that all share.
    """
    coefficients, centres, wave_vectors = conditional.density
    (q_scale, _), (shear, p_scale) = conditional.lower
    last, step = _choose_grid(conditional, 1, centres, cutoff)
    if (4 * last + 1) ** 2 > _MAX_POINTS:
        return None
    v = step * np.arange(-2 * last, 2 * last + 1)
    x, z, s = v[last : 3 * last + 1], (v / 2 - conditional.offset[0]) / q_scale, v * p_scale
    table = np.zeros((len(v), len(v)), complex)
    for group in _group_by_cell(np.column_stack([centres[:, 0], wave_vectors[:, 1] / 2])):
        rows, columns = (
            _find_support(z, centres[group, 0]),
            _find_support(s / 2, -wave_vectors[group, 1] / 2),
        )
        u = z[rows, None] - centres[group, 0]
        u_factors = np.exp(u * (1j * wave_vectors[group, 0] - u)) * coefficients[group]
        v_factors = np.exp(
            1j * s[columns] * centres[group, 1:] - (wave_vectors[group, 1:] + s[columns]) ** 2 / 4
        )
        table[rows, columns] += u_factors @ v_factors
    table *= np.exp(1j * np.outer(conditional.offset[1] + shear * z, v))
    i, j = np.ogrid[: 2 * last + 1, : 2 * last + 1]
    basis = step * compute_wave_functions(cutoff, x)
    return basis @ table[i + j, i - j + 2 * last] @ basis.T / (math.sqrt(math.pi) * abs(q_scale))


def _choose_grid(
    conditional: ConditionalQuadratures, row: int, centres: Floats, cutoff: int
) -> tuple[int, float]:
    """Return the point count on each side of 0 and the step, for the mode whose p is `row`.

    The grid spans the Fock states, and resolves their product with the state's highest momentum.
    """
    direction, extent = conditional.lower[row], compute_support_radius(cutoff) + 2
    max_momentum = np.abs(conditional.offset[row] + centres @ direction).max() + 7 * np.linalg.norm(
        direction
    )
    step = 2 * math.pi / (max_momentum + extent)
    return math.ceil(extent / step), step


def _group_by_cell(points: Floats) -> Iterator[np.ndarray]:
    """Yield the indices of the points in each grid cell of side 4, at most 512 at a time."""
    cells = np.unique(points // 4 @ [1, 1j], return_inverse=True)[1]
    for cell in np.split(np.argsort(cells), np.bincount(cells).cumsum()[:-1]):
        yield from np.array_split(cell, len(cell) // 512 + 1)


def _find_support(axis: Floats, centres: Floats) -> slice:
    """Return the slice of a monotonic axis outside which exp(-(x - centre)²) is negligible."""
    inside = np.flatnonzero((axis > centres.min() - 6) & (axis < centres.max() + 6))
    return slice(inside[0], inside[-1] + 1) if len(inside) else slice(0)
