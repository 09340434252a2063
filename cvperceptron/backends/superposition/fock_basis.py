"""Sums of Gaussians in the Fock basis. Each distribution holds all q, then all p, of some modes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.backends.superposition import mixture, position_grid
from cvperceptron.backends.superposition.conditional import ConditionalQuadratures
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.bargmann import compute_bargmann_form, create_ladder_matrix
from cvperceptron.numerics.gaussian import to_quadratures
from cvperceptron.numerics.gaussian_statistics import compute_photon_moments
from cvperceptron.numerics.wick import WickExpansion
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

MAX_SECONDS = 600
_REMEDY = "lower the cutoff, or select fewer modes"


def is_pure(conditional: ConditionalQuadratures) -> bool:
    """Return whether the common Gaussian is pure and no unobserved mode distinguishes the terms."""
    if np.log(np.abs(np.diag(conditional.lower))).sum() > 1e-10:
        return False
    ((weights, alphas), remaining_transfer, _), observed_transfer = conditional.joint
    differences = alphas - alphas[0]
    unobserved_distances = (
        _compute_squared_norms(differences @ remaining_transfer.T)
        - _compute_squared_norms(differences @ observed_transfer.T) / 2
    )
    return bool(
        np.abs(weights) ** 2 @ unobserved_distances
        < 1e-10 * (1 + np.abs(weights) ** 2 @ _compute_squared_norms(differences))
    )


def compute_ket(conditional: ConditionalQuadratures, shape: Sequence[int]) -> Complexes:
    """Return the amplitudes of a pure state whose terms are D(δ)|G⟩ for one Gaussian state |G⟩.

    If exp(u·a·u / 2) generates the amplitudes of |G⟩, then those of a term come from
    exp(-|δ|² / 2 + δ·u + (u - δ*)·a·(u - δ*) / 2).

    Raises:
        UnsupportedCircuitError: If neither the recurrence nor the position grid applies.
    """
    (terms, remaining_transfer, _), observed_transfer = conditional.joint
    n = len(shape)
    form = compute_bargmann_form(np.zeros(2 * n), conditional.lower @ conditional.lower.T / 2)
    a, to_alpha = form.matrix[:n, :n], np.hstack([np.eye(n), 1j * np.eye(n)]) / math.sqrt(2)
    common_shift = to_alpha @ conditional.offset
    term_shifts = (
        math.sqrt(2) * (terms.alphas @ observed_transfer.T).real @ (to_alpha @ conditional.lower).T
    )
    delta = common_shift + term_shifts
    linear_terms = delta.conj() @ a
    logs = (
        np.sum(delta.conj() * (linear_terms - delta), axis=1) / 2
        + 1j * (term_shifts.conj() @ common_shift).imag
    )
    log_norm = math.log(mixture.compute_squared_norm(terms, remaining_transfer))
    log_weights = np.log(terms.weights) + logs + (form.log_factor - log_norm) / 2
    try:
        return _sum_tables(a, delta - linear_terms, log_weights, shape)
    except UnsupportedCircuitError:
        if (amplitudes := position_grid.integrate_ket(conditional, shape)) is None:
            raise
        return amplitudes


def compute_density_matrix(conditional: ConditionalQuadratures, shape: Sequence[int]) -> Complexes:
    """Return the density matrix, with the row and column index of each mode in turn."""
    n = len(shape)
    matrix = position_grid.integrate_density_matrix(conditional, shape[0]) if n == 1 else None
    if matrix is None:
        matrix = _sum_tables(
            *_compute_bargmann_terms(conditional, conditional.offset), [*shape, *shape]
        )
    # Each component represents a pair of terms in both orders.
    matrix = (matrix + matrix.transpose([*range(n, 2 * n), *range(n)]).conj()) / 2
    return matrix.transpose([axis for mode in range(n) for axis in (mode, n + mode)])


def compute_coherent_overlap(conditional: ConditionalQuadratures, alphas: Complexes) -> float:
    """Return ⟨α|ρ|α⟩."""
    point = to_quadratures(alphas)
    return max(
        float(
            np.exp(_compute_bargmann_terms(conditional, conditional.offset - point)[2]).real.sum()
        ),
        0.0,
    )


def compute_mode_photon_moments(conditional: ConditionalQuadratures) -> tuple[float, float]:
    """Return the mean and variance of one mode's photon number."""
    logs, z = conditional.density.complex_normals
    weights, covariance = np.exp(logs), conditional.lower @ conditional.lower.T / 2
    means, variances = compute_photon_moments(
        conditional.offset + z @ conditional.lower.T, covariance
    )
    mean = float((weights @ means[:, 0]).real)
    variance = float((weights @ (variances + (means - mean) ** 2)[:, 0]).real)
    return max(mean, 0.0), max(variance, 0.0)


def compute_photon_product(conditional: ConditionalQuadratures) -> tuple[float, float]:
    """Return the expectations of the product of all photon numbers, and of its square."""
    logs, z = conditional.density.complex_normals
    n = len(conditional.lower) // 2
    remedy = "ask for fewer modes"
    machine.check_memory(f"the product of {n} photon numbers", 16 * 9.0**n * (len(z) + 500), remedy)
    ladder = create_ladder_matrix(n).conj()
    means = (conditional.offset + z @ conditional.lower.T) @ ladder
    expansion = WickExpansion(
        means, ladder.T @ (conditional.lower @ conditional.lower.T - np.eye(2 * n)) @ ladder / 2
    )
    # The moments are normally ordered, and n² = a†a + a†²a².
    products = (np.repeat(range(2 * n), 2 * k) for k in itertools.product((1, 2), repeat=n))
    values = [(np.exp(logs) @ expansion.compute_moment((*i.tolist(),))).real for i in products]
    return max(float(values[0]), 0.0), math.fsum(values)


def estimate_table_seconds(term_count: float, shape: Sequence[int]) -> float:
    """Return the estimated time to sum a Fock array of `shape` over `term_count` Gaussians."""
    return term_count * (1e-5 + 1e-8 * math.prod(map(float, shape)) * len(shape))


def _compute_squared_norms(rows: Complexes) -> Floats:
    """Return the squared norm of each row."""
    return np.sum(np.abs(rows) ** 2, axis=1)


def _compute_bargmann_terms(
    conditional: ConditionalQuadratures, offset: Floats
) -> tuple[Complexes, Complexes, Complexes]:
    """Return A, b and c in exp(|α|²) ⟨α|ρ|α⟩ = Re Σ exp(c + b·u + u·Au/2), with u = (α*, α)."""
    logs, z = conditional.density.complex_normals
    form = compute_bargmann_form(
        offset + z @ conditional.lower.T, conditional.lower @ conditional.lower.T / 2
    )
    return form.matrix, form.vector, logs + form.log_factor


def _sum_tables(
    matrix: Complexes, vectors: Complexes, log_weights: Complexes, shape: Sequence[int]
) -> Complexes:
    """Return `sum_hermite_tables`, after checking its memory and run time."""
    from cvperceptron.numerics.hermite import sum_hermite_tables

    size = math.prod(map(float, shape))
    machine.check_memory(f"an array of {size:.3g} Fock amplitudes", 64 * size, _REMEDY)
    if (seconds := estimate_table_seconds(len(vectors), shape)) > MAX_SECONDS:
        raise UnsupportedCircuitError(
            f"{size:.3g} Fock amplitudes of {len(vectors):,} Gaussian terms would take about "
            f"{seconds / 60:,.0f} minutes; {_REMEDY}"
        )
    return sum_hermite_tables(matrix, vectors, log_weights, np.array(shape, np.int64), 1e-9)
