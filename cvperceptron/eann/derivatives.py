"""The gradient of the lowest level, by the Hellmann-Feynman theorem."""

from typing import NamedTuple

import numpy as np

from cvperceptron.eann.integrals import (
    BasisPairs,
    PotentialIntegrals,
    get_pair_indices,
    unpack_symmetric,
)
from cvperceptron.eann.network import iterate_row_blocks
from cvperceptron.eann.problem import MIN_RELATIVE_CHI, Potential, Problem
from cvperceptron.eann.state import (
    State,
    compute_ground_state_weights,
    compute_potential_coefficients,
)
from cvperceptron.support.types import Floats


class Gradient(NamedTuple):
    """The derivatives with respect to the parameters of the network and the basis.

    Attributes:
        weights: Shape (P + 1, C).
        xi: Shape (P,).
        omega: Shape (P, N).
        lam: Shape (D,).
        eta: Shape (D, N).
    """

    weights: Floats
    xi: Floats
    omega: Floats
    lam: Floats
    eta: Floats


def gradient(state: State, problem: Problem | None = None, *, log: bool = False) -> Gradient:
    """Compute ∂E/∂s = cᵀ(∂H/∂s - E ∂S/∂s) c for every parameter s.

    The result is exact if the lowest level is non-degenerate and the basis has full rank.

    Args:
        state: The solved eigenproblem.
        problem: The data, if χ is self-consistent and varies with the network's error on them. By
            default χ is held fixed.
        log: Differentiate ln E instead of E; False by default.

    Returns:
        The derivative with respect to each parameter.

    Raises:
        ValueError: If `log` is False and Z is outside the floating-point range.

    Examples:
        >>> problem = cvp.eann.Problem(x=[-1, 0, 1], t=[0, 3, 0])
        >>> potential = problem.potential(cvp.eann.Network([0, 2], xi=4, omega=[[0]]))
        >>> state = cvp.eann.solve(potential, cvp.eann.Basis(lam=1, eta=[[0]]))
        >>> cvp.eann.gradient(state, problem).weights.ravel().round(3)
        array([0.378, 0.423])
    """
    potential, basis = state.potential, state.basis
    basis_pairs = BasisPairs(basis)
    integrals = PotentialIntegrals(potential.moments, potential.network, basis_pairs)
    m = unpack_symmetric(compute_ground_state_weights(state) @ integrals.values)
    weights = 2 * potential.alpha * (m @ potential.u)
    xi, omega, lam, eta = _differentiate_potential(state, integrals)
    for total, part in zip(
        (lam, eta), _differentiate_kinetic_energy(state, basis_pairs), strict=True
    ):
        total += part
    if problem is not None:
        for total, part in zip(
            (weights, xi, omega), _differentiate_variance_term(potential, problem), strict=True
        ):
            total += m[0, 0] * part
    scale = (1.0 if log else state.energy) / state.scaled_energies[0]
    return Gradient(*(scale * part for part in (weights, xi, omega, lam, eta)))


def mean_force(state: State) -> Floats:
    """Compute ⟨F⟩ = ∫ |Ψ|² F dx, the rate at which E decreases when the basis is translated.

    Args:
        state: The solved eigenproblem.

    Returns:
        The mean force in the lowest level, of shape (N,).

    Raises:
        ValueError: If Z is outside the floating-point range.

    Examples:
        >>> problem = cvp.eann.Problem(x=[-1, 0, 1], t=[0, 3, 0])
        >>> potential = problem.potential(cvp.eann.Network([0, 2], xi=4, omega=[[0]]))
        >>> cvp.eann.mean_force(cvp.eann.solve(potential, cvp.eann.Basis(1, [[1]]))).round(3)
        array([0.143])
    """
    return -gradient(state).eta.sum(axis=0)


def _differentiate_potential(
    state: State, integrals: PotentialIntegrals
) -> tuple[Floats, Floats, Floats, Floats]:
    """Differentiate ⟨V⟩ at fixed c.

    A factor exp(-a (x - b)²) of an integrand ∝ exp(-A (x - z)²) gives ∂/∂b = 2a (z - b) and
    ∂/∂a = -(z - b)² - 1/(2A), so the first two moments of each term of ⟨V⟩ suffice.

    Returns:
        Z cᵀ ∂V c for ξ, ω, λ and η.
    """
    terms = (
        compute_ground_state_weights(state)[:, None]
        * integrals.values
        * compute_potential_coefficients(state.potential)
    )
    lam, eta = state.basis.lam, state.basis.eta - state.potential.moments.mu
    omega, relevance = integrals.omega, integrals.relevance

    def sum_per_gaussian(values: Floats) -> Floats:
        """Sum over the terms that each unit, and then each basis function, is a factor of."""
        sums = [(values.sum(axis=0), len(omega)), (values.sum(axis=1), len(eta))]
        return np.concatenate(
            [sum(np.bincount(i, v) for i in get_pair_indices(n)) for v, n in sums]
        )

    b, zeroth_moment = np.vstack([omega, eta]), sum_per_gaussian(terms)[:, None]
    first_moment, second_moment = np.empty_like(b), np.empty_like(b)
    for i, (precision, z, _) in enumerate(integrals.iterate_axis_factors()):
        first_moment[:, i] = sum_per_gaussian(terms * z)
        second_moment[:, i] = sum_per_gaussian(terms * (z**2 + 0.5 / precision))
    centre_gradient, width_gradient = (
        2 * (first_moment - b * zeroth_moment),
        2 * b * first_moment - b**2 * zeroth_moment - second_moment,
    )
    units, functions = slice(1, len(omega)), slice(len(omega), None)
    return (
        width_gradient[units] @ relevance,
        centre_gradient[units] * integrals.xi[1:, None] * relevance,
        width_gradient[functions].sum(axis=1),
        centre_gradient[functions] * lam[:, None],
    )


def _differentiate_kinetic_energy(state: State, basis: BasisPairs) -> tuple[Floats, Floats]:
    """Return Z cᵀ (∂T - E ∂S) c for λ and η, as twice the derivative through the first index."""
    c, variance = state.vectors[:, 0], state.potential.moments.sigma**2
    weight, r, d = 2 * np.outer(c, c) * basis.overlap, basis.r, basis.d
    shifted_kinetic = basis.curvature @ variance - state.scaled_energies[0]
    dr_dlam = (state.basis.lam / basis.a) ** 2
    r_gradient = (
        2 * variance.sum() - 8 * r * (d**2 @ variance) - shifted_kinetic * np.sum(d**2, axis=2)
    )
    lam_gradient = dr_dlam * r_gradient - shifted_kinetic * len(variance) / (2 * basis.a)
    eta_gradient = (
        -2 * r[..., None] * d * (shifted_kinetic[..., None] + 4 * r[..., None] * variance)
    )
    return np.sum(weight * lam_gradient, axis=1), np.einsum("mn,mni->mi", weight, eta_gradient)


def _differentiate_variance_term(
    potential: Potential, problem: Problem
) -> tuple[Floats, Floats, Floats]:
    """Return ∂ Σ_k g_k for w, ξ and ω, through the mean square error χ_k²."""
    network, mu = potential.network, potential.moments.mu
    is_above_floor = potential.chi > MIN_RELATIVE_CHI * potential.moments.theta
    error_gradient = is_above_floor * (2 * potential.alpha - 1 / potential.chi**2) / len(problem.x)
    w, omega, relevance = network.weights, network.omega - mu, network.relevance
    weight_gradient, sums = np.zeros_like(w), np.zeros((len(omega), len(mu) + 2))
    for rows in iterate_row_blocks(len(problem.x), len(omega)):
        units, x = network.compute_activations(problem.x[rows]), problem.x[rows] - mu
        output_gradient = error_gradient * (units @ w[1:] + w[0] - problem.t[rows])
        weight_gradient += np.vstack([output_gradient.sum(axis=0), units.T @ output_gradient])
        units *= np.dot(output_gradient, w[1:].T)
        sums += units.T @ np.column_stack([np.ones(len(x)), x**2 @ relevance, x])
    zeroth_moment, second_moment, first_moment = sums[:, :1], sums[:, 1], sums[:, 2:]
    xi_gradient = (2 * first_moment - omega * zeroth_moment) * omega @ relevance - second_moment
    return (
        weight_gradient,
        xi_gradient,
        2 * network.xi[:, None] * relevance * (first_moment - omega * zeroth_moment),
    )
