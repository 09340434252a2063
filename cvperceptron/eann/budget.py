"""Energy minimisation subject to an error budget, which is the default objective.

With its units fixed the network is linear in w, so both its error and ⟨V⟩ are quadratic forms.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.optimize import brentq

from cvperceptron.eann.hidden_units import compute_pivoted_cholesky
from cvperceptron.eann.hyperparameters import MIN_SMOOTHING
from cvperceptron.eann.integrals import (
    BasisPairs,
    PotentialIntegrals,
    compute_overlap_matrix,
    unpack_symmetric,
)
from cvperceptron.eann.network import Basis, Network, broadcast_vector, iterate_row_blocks
from cvperceptron.eann.problem import MIN_RELATIVE_CHI, Problem
from cvperceptron.eann.state import State, compute_ground_state_weights, diagonalise_hamiltonian
from cvperceptron.support import checks, machine, threads
from cvperceptron.support.types import Floats, Progress

PARTIAL_SUM_COUNT = 8
"""Fixed, so that the order of summation, and so the result, is independent of the core count."""
MAX_ITERATIONS = 100


@dataclass(frozen=True, eq=False)
class SpectralFeatures:
    """Linear combinations f(x) = φ(x) `projection` of the units that diagonalise ridge regression.

    The features have unit kernel norm, and are uncorrelated on the data.

    Attributes:
        network: The hidden units φ.
        projection: Shape (P, features).
        mean: The mean of each feature on the data.
        eigenvalues: The sum of squares of each feature about its mean.
        target_covariance: Σ f (t - ρ) / θ over the rows, of shape (features, C).
        n_rows: The number of rows in the data.
    """

    network: Network
    projection: Floats
    mean: Floats
    eigenvalues: Floats
    target_covariance: Floats
    n_rows: int

    @classmethod
    def from_problem(
        cls, problem: Problem, network: Network, progress: Progress | None = None
    ) -> SpectralFeatures:
        """Compute the features in one pass over the data. The network's weights are ignored."""
        # The overlap of the squared units is φ_p(ω_q) for a shared ξ: a Gaussian process's kernel.
        kernel_matrix = compute_overlap_matrix(
            2 * network.xi, network.omega * np.sqrt(network.relevance)
        )
        factor, pivots = compute_pivoted_cholesky(kernel_matrix)
        n_rows, size, moments = len(problem.x), len(pivots), problem.moments
        whitening = np.zeros((len(kernel_matrix), size))
        whitening[pivots] = lapack.dtrtri(factor, lower=1)[0].T
        row_blocks = list(iterate_row_blocks(n_rows, len(kernel_matrix)))
        partial_sum_count = min(PARTIAL_SUM_COUNT, len(row_blocks))
        sums = np.zeros((partial_sum_count, size, size + 1 + len(moments.rho)))

        def accumulate_blocks(partial_sum_index: int) -> None:
            for rows in row_blocks[partial_sum_index::partial_sum_count]:
                # Whitening before squaring preserves precision for nearly collinear units.
                f = network.compute_activations(problem.x[rows]) @ whitening
                t = (problem.t[rows] - moments.rho) / moments.theta
                sums[partial_sum_index] += np.column_stack([f.T @ f, f.sum(axis=0), f.T @ t])

        with threads.limit_blas_threads():
            threads.run_tasks(
                accumulate_blocks,
                partial_sum_count,
                machine.resolve_worker_count("threads", None),
                progress,
            )
        gram, total, target_covariance = np.split(sums.sum(axis=0), [size, size + 1], axis=1)
        eigenvalues, rotation = np.linalg.eigh(gram - total @ total.T / n_rows)
        mean = total[:, 0] @ rotation / n_rows
        # Below this eigenvalue, a feature and its target covariance are rounding error.
        min_eigenvalue = 1e-15 * n_rows
        target_covariance = rotation.T @ target_covariance * (eigenvalues > min_eigenvalue)[:, None]
        return cls(
            network,
            whitening @ rotation,
            mean,
            eigenvalues.clip(min_eigenvalue),
            target_covariance,
            n_rows,
        )

    def solve_ridge(self, smoothing: Floats | float) -> tuple[Floats, Floats]:
        """Return the ridge coefficients, (features, C), and their error J/θ², (C,)."""
        coefficients = self.target_covariance / (self.eigenvalues[:, None] + smoothing)
        error = 1 - np.sum(self.target_covariance * coefficients, axis=0) / self.n_rows
        return coefficients, error.clip(MIN_RELATIVE_CHI**2)

    def optimise_smoothing(self) -> Floats:
        """Return the smoothing that maximises the marginal likelihood of each target."""
        candidates = np.geomspace(MIN_SMOOTHING, 1e6, 141)
        costs = [
            (self.n_rows - 1) * np.log(self.solve_ridge(s)[1])
            + np.log1p(self.eigenvalues / s).sum()
            for s in candidates
        ]
        return candidates[np.argmin(costs, axis=0)]

    def build_expansion_matrix(self) -> Floats:
        """Return the matrix that maps an intercept and feature coefficients to network weights."""
        return np.block([[1.0, -self.mean], [np.zeros((len(self.projection), 1)), self.projection]])


def least_energy(
    problem: Problem, network: Network, basis: Basis, *, slack: float, smoothing: ArrayLike = 0.0
) -> State:
    """Minimise the energy over the weights that fit the data within an error budget.

    The error of target k is J = MSE + smoothing · wᵀKw / rows, where K_pq = φ_p(ω_q) for a shared
    ξ. Its budget is χ² = min((1 + slack) · min J, θ²). This objective is not in the paper.

    Args:
        problem: The data.
        network: The hidden units, with ξ > 0. Its weights are ignored.
        basis: The functions in which Ψ is expanded.
        slack: The fraction, at least 0, by which J may exceed its minimum.
        smoothing: The ridge penalty, of shape (C,) or a scalar; 0 by default.

    Returns:
        The state, whose `potential.network` has the fitted weights.

    Raises:
        ValueError: If the shapes are inconsistent, or a value is out of range.

    Examples:
        >>> x = np.linspace(-1, 1, 21)
        >>> problem, basis = cvp.eann.Problem(x, x**2), cvp.eann.Basis(lam=1, eta=[[0]])
        >>> units = cvp.eann.Network([0, 0], xi=2, omega=[[0]])
        >>> [round(cvp.eann.least_energy(problem, units, basis, slack=s).energy, 3) for s in (0, 1)]
        [0.966, 0.674]
    """
    slack = checks.validate_number("slack", slack, at_least=0)
    smoothing = broadcast_vector("smoothing", smoothing, problem.t.shape[1], "target", at_least=0)
    checks.validate_array("xi", problem.validate_network(network).xi, above=0)
    return solve_constrained_weights(
        problem, SpectralFeatures.from_problem(problem, network), basis, slack, smoothing
    )


def solve_constrained_weights(
    problem: Problem, features: SpectralFeatures, basis: Basis, slack: float, smoothing: Floats
) -> State:
    """Compute `least_energy` from `features`, by alternating minimisation over Ψ and w."""
    units, moments = features.network, problem.moments
    coefficients, error = features.solve_ridge(smoothing)
    budget = np.minimum((1 + slack) * error, 1)
    ridge_solution = np.vstack([np.zeros_like(error), coefficients])
    curvature = np.vstack(
        [np.ones_like(error), (features.eigenvalues[:, None] + smoothing) / features.n_rows]
    )
    expansion_matrix, pairs = features.build_expansion_matrix(), BasisPairs(basis)
    integrals = PotentialIntegrals(moments, units, pairs)

    def build_state(v: Floats) -> State:
        weights = expansion_matrix @ v * (budget < 1) * moments.theta
        weights[0] += moments.rho
        network = Network(weights, units.xi, units.omega, relevance=units.relevance)
        potential = problem.potential(network, chi=np.sqrt(budget) * moments.theta)
        return diagonalise_hamiltonian(potential, basis, pairs, integrals)

    state = build_state(ridge_solution)
    for _ in range(MAX_ITERATIONS if slack else 0):
        cost = (
            expansion_matrix.T
            @ unpack_symmetric(compute_ground_state_weights(state) @ integrals.values)
            @ expansion_matrix
        )
        per_target = zip(ridge_solution.T, curvature.T, budget - error, strict=True)
        previous, state = (
            state,
            build_state(
                np.column_stack(
                    [_solve_ellipsoid_constrained_quadratic(cost, *k) for k in per_target]
                )
            ),
        )
        if state.scaled_energies[0] > (1 - 1e-9) * previous.scaled_energies[0]:
            break
    return state


def _solve_ellipsoid_constrained_quadratic(
    cost: Floats, ridge_solution: Floats, curvature: Floats, max_excess_error: float
) -> Floats:
    """Minimise vᵀ `cost` v subject to Σ curvature (v - ridge_solution)² ≤ `max_excess_error`."""
    if max_excess_error <= 0 or cost[0, 0] == 0:
        return ridge_solution
    scale = np.sqrt(curvature)
    cost_eigenvalues, directions = np.linalg.eigh(cost / cost[0, 0] / np.outer(scale, scale))
    cost_eigenvalues, coordinates = cost_eigenvalues.clip(0), (ridge_solution * scale) @ directions

    def compute_shrinkage(log_kappa: float) -> Floats:
        """Return the shift from the ridge solution for the Lagrange multiplier κ."""
        return coordinates * (1 - 1 / (1 + np.exp(log_kappa) * cost_eigenvalues))

    def compute_constraint_violation(log_kappa: float) -> float:
        return float(np.sum(compute_shrinkage(log_kappa) ** 2) - max_excess_error)

    log_kappa = (
        brentq(compute_constraint_violation, -100, 100)
        if compute_constraint_violation(100) > 0
        else 100
    )
    return ridge_solution - directions @ compute_shrinkage(log_kappa) / scale
