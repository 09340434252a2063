"""The Rayleigh-Ritz eigenproblem (T + V) c = E S c, and the observables of its solution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.eann.integrals import (
    BasisPairs,
    PotentialIntegrals,
    pack_symmetric,
    unpack_symmetric,
)
from cvperceptron.eann.network import Basis, evaluate_gaussians, validate_points
from cvperceptron.eann.problem import Potential
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats

OVERLAP_RANK_TOLERANCE = 1e-10
"""Directions of S with a smaller eigenvalue, relative to the largest, are dropped."""


@dataclass(frozen=True, repr=False, eq=False)
class State(Report):
    """The levels of a potential in a basis, lowest first. Observables refer to the lowest level.

    The fields are scaled by Z and refer to basis functions of unit norm, so that they stay in
    floating-point range at any number of inputs. The properties and `matrices` use the paper's
    normalisation.

    Attributes:
        potential: The potential V.
        basis: The D basis functions.
        scaled_energies: Z·E, of shape (levels,), which is independent of the units of x.
        scaled_kinetic: Z·T, of shape (D, D).
        scaled_potential: Z·V, of shape (D, D).
        vectors: The eigenvectors, of shape (D, levels).
    """

    potential: Potential
    basis: Basis
    scaled_energies: Floats
    scaled_kinetic: Floats
    scaled_potential: Floats
    vectors: Floats

    @property
    def energies(self) -> Floats:
        """The spectrum, with D levels less one for each dependent direction of the basis."""
        return self._divide_by_z(self.scaled_energies)

    @property
    def energy(self) -> float:
        """The lowest level, E = ⟨T⟩ + ⟨V⟩."""
        return float(self.energies[0])

    @property
    def mean_kinetic(self) -> float:
        """The mean kinetic energy ⟨T⟩ of the lowest level."""
        return float(self._divide_by_z(self._compute_expectations(self.scaled_kinetic))[0])

    @property
    def mean_potential(self) -> float:
        """The mean potential energy ⟨V⟩ of the lowest level."""
        return float(self._divide_by_z(self._compute_expectations(self.scaled_potential))[0])

    @property
    def coefficients(self) -> Floats:
        """The c of Ψ = Σ c_d ψ_d, (D, levels), with cᵀSc = 1 and the largest entry positive."""
        c = self.vectors * self._normalisation_factors[:, None]
        return c * np.sign(c[np.abs(c).argmax(axis=0), range(c.shape[1])])

    @property
    def uncertainty(self) -> Floats:
        """The uncertainty product Δx_i Δk_i of each input, which is at least 1/2."""
        pairs, c = BasisPairs(self.basis), self.vectors[:, 0]
        weight = np.outer(c, c) * pairs.overlap
        offset = pairs.e - np.tensordot(weight, pairs.e)
        variance = np.tensordot(weight, offset**2 + 0.5 / pairs.a[..., None])
        return np.sqrt(variance * np.tensordot(weight, pairs.curvature))

    def matrices(self) -> tuple[Floats, Floats, Floats]:
        """Return the matrices of the eigenproblem.

        Returns:
            The overlap S, the kinetic energy T and the potential energy V, each of shape (D, D).

        Raises:
            ValueError: If Z is outside the floating-point range.
        """
        norms = np.outer(1 / self._normalisation_factors, 1 / self._normalisation_factors)
        return (
            BasisPairs(self.basis).overlap * norms,
            self._divide_by_z(self.scaled_kinetic) * norms,
            self._divide_by_z(self.scaled_potential) * norms,
        )

    def psi(self, x: ArrayLike, *, level: int = 0) -> Floats:
        """Evaluate the wave function.

        Args:
            x: Inputs, of shape (rows, N).
            level: The index of the level; 0 by default.

        Returns:
            Ψ(x), of shape (rows,).

        Raises:
            ValueError: If `x` has another shape, or `level` is out of range.
        """
        level = checks.validate_integer(
            "level", level, at_least=0, at_most=len(self.scaled_energies) - 1
        )
        x = validate_points(x, self.basis.eta.shape[1])
        return (
            evaluate_gaussians(x, self.basis.lam, self.basis.eta, 1.0) @ self.coefficients[:, level]
        )

    def density(self, x: ArrayLike, *, level: int = 0) -> Floats:
        """Evaluate the probability density.

        Args:
            x: Inputs, of shape (rows, N).
            level: The index of the level; 0 by default.

        Returns:
            |Ψ(x)|², of shape (rows,), which integrates to 1.

        Raises:
            ValueError: If `x` has another shape, or `level` is out of range.
        """
        return self.psi(x, level=level) ** 2

    def table(self) -> Table:
        """Tabulate the spectrum.

        Returns:
            Z·E, Z·⟨T⟩ and Z·⟨V⟩, with one row per level.
        """
        columns = {
            "level": range(len(self.scaled_energies)),
            "Z·E": self.scaled_energies,
            "Z·⟨T⟩": self._compute_expectations(self.scaled_kinetic),
            "Z·⟨V⟩": self._compute_expectations(self.scaled_potential),
        }
        note = f"Minimum uncertainty product of level 0: {self.uncertainty.min():.4f} (bound 0.5)"
        return Table(
            f"Energy levels, with ln Z = {self.potential.moments.log_z:.4g}", columns, [note]
        )

    def to_dict(self) -> dict[str, Any]:
        """Convert the spectrum for JSON output.

        Returns:
            ln Z, the scaled energies of each level, the uncertainty products and χ.
        """
        return {
            "log_z": self.potential.moments.log_z,
            "scaled_energies": self.scaled_energies,
            "scaled_mean_kinetic": self._compute_expectations(self.scaled_kinetic),
            "scaled_mean_potential": self._compute_expectations(self.scaled_potential),
            "uncertainty": self.uncertainty,
            "chi": self.potential.chi,
        }

    @property
    def _normalisation_factors(self) -> Floats:
        """The factor that gives each ψ_d unit norm."""
        return (2 * self.basis.lam / np.pi) ** (self.basis.eta.shape[1] / 4)

    def _compute_expectations(self, operator: Floats) -> Floats:
        """Return the expectation value of `operator` (D, D) in each level."""
        return np.sum(self.vectors * (operator @ self.vectors), axis=0)

    def _divide_by_z(self, value: Floats) -> Floats:
        """Return `value` / Z, or raise if that would overflow or underflow."""
        log_z = self.potential.moments.log_z
        if abs(log_z) > 600:
            raise ValueError(
                f"Z = exp({log_z:.0f}) puts the energy out of floating-point range; "
                "read scaled_energies, or standardise the inputs"
            )
        return value * np.exp(-log_z)


def solve(potential: Potential, basis: Basis) -> State:
    """Find the levels of H = -(1/Z) Σ_i σ_i² ∂²/∂x_i² + V(x) in a basis (equations 18 and 25).

    Each level is an upper bound on the exact one. Numerically dependent directions of the basis are
    dropped.

    Args:
        potential: V, from `Problem.potential`.
        basis: The functions in which Ψ is expanded.

    Returns:
        The spectrum and its eigenvectors.

    Raises:
        ValueError: If `basis` has another number of inputs, or the integrals exceed the memory.

    Examples:
        >>> problem = cvp.eann.Problem(x=[-1, 0, 1], t=[0, 3, 0])
        >>> potential = problem.potential(cvp.eann.Network([0, 2], xi=4, omega=[[0]]))
        >>> cvp.eann.solve(potential, cvp.eann.Basis(lam=1, eta=[[-1], [1], [1]])).energies.round(3)
        array([0.334, 0.667])
    """
    pairs = BasisPairs(basis)
    return diagonalise_hamiltonian(
        potential, basis, pairs, PotentialIntegrals(potential.moments, potential.network, pairs)
    )


def diagonalise_hamiltonian(
    potential: Potential, basis: Basis, pairs: BasisPairs, integrals: PotentialIntegrals
) -> State:
    """Solve the eigenproblem from precomputed integrals, which depend on neither w nor χ."""
    kinetic = pairs.overlap * (pairs.curvature @ potential.moments.sigma**2)
    potential_matrix = unpack_symmetric(
        integrals.values @ compute_potential_coefficients(potential)
    )
    overlap_eigenvalues, overlap_eigenvectors = np.linalg.eigh(pairs.overlap)
    is_independent = overlap_eigenvalues > OVERLAP_RANK_TOLERANCE * overlap_eigenvalues[-1]
    orthonormal = overlap_eigenvectors[:, is_independent] / np.sqrt(
        overlap_eigenvalues[is_independent]
    )
    energies, vectors = np.linalg.eigh(orthonormal.T @ (kinetic + potential_matrix) @ orthonormal)
    return State(potential, basis, energies, kinetic, potential_matrix, orthonormal @ vectors)


def compute_potential_coefficients(potential: Potential) -> Floats:
    """Return the packed U for which V(x) = p(x) Σ_pq U_pq φ_p φ_q."""
    u = potential.u
    matrix = (u * potential.alpha) @ u.T
    matrix[0, 0] += potential.g.sum()
    return pack_symmetric(matrix)


def compute_ground_state_weights(state: State) -> Floats:
    """Return the packed c_m c_n of the lowest level."""
    return pack_symmetric(np.outer(state.vectors[:, 0], state.vectors[:, 0]))
