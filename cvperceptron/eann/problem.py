"""The regression data, and the potential that a network defines on them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.eann.network import (
    Network,
    broadcast_vector,
    iterate_row_blocks,
    validate_matrix,
    validate_points,
)
from cvperceptron.support.types import Floats

MIN_RELATIVE_CHI = 1e-6
"""The lower bound on χ/θ, since the mutual information of an exact fit is infinite."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Mean and standard deviation of each input (μ, σ) and each target (ρ, θ)."""

    mu: Floats
    sigma: Floats
    rho: Floats
    theta: Floats

    @property
    def log_z(self) -> float:
        """The logarithm of Z = (2π)^(N/2) Π σ_i, which normalises the Gaussian p(x)."""
        return float(np.sum(np.log(np.sqrt(2 * np.pi) * self.sigma)))


@dataclass(frozen=True, eq=False)
class Potential:
    """The density of mutual information between inputs and targets (equations 8 and 13).

        V(x) = p(x) Σ_k KL(Normal(y_k(x), χ_k²) ‖ Normal(ρ_k, θ_k²))
             = p(x) Σ_k [α_k (y_k(x) - ρ_k)² + g_k]

    `Problem.potential` creates one.

    Attributes:
        moments: The means and standard deviations of the inputs (μ, σ) and targets (ρ, θ).
        network: The network y(x).
        chi: The error bar χ of each target, of shape (C,).
    """

    moments: Moments
    network: Network
    chi: Floats

    @property
    def alpha(self) -> Floats:
        """The coefficients α_k = 1 / (2 θ_k²)."""
        return 0.5 / self.moments.theta**2

    @property
    def g(self) -> Floats:
        """The variance terms g_k = (q - 1 - ln q) / 2 of the divergence, with q = χ_k²/θ_k²."""
        q = (self.chi / self.moments.theta) ** 2
        return (q - 1 - np.log(q)) / 2

    @property
    def u(self) -> Floats:
        """The weights of y - ρ, as (P + 1, C)."""
        u = self.network.weights.copy()
        u[0] -= self.moments.rho
        return u

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate the potential.

        Args:
            x: Inputs, of shape (rows, N).

        Returns:
            V(x), of shape (rows,).

        Raises:
            ValueError: If `x` has another shape or is not finite.
        """
        x = validate_points(x, len(self.moments.mu))
        divergence = (self.network(x) - self.moments.rho) ** 2 @ self.alpha + self.g.sum()
        return self._compute_input_density(x) * divergence

    def force(self, x: ArrayLike) -> Floats:
        """Evaluate the force.

        Args:
            x: Inputs, of shape (rows, N).

        Returns:
            F = -∇V, of shape (rows, N).

        Raises:
            ValueError: If `x` has another shape or is not finite.
        """
        x = validate_points(x, len(self.moments.mu))
        network, moments = self.network, self.moments
        force = self(x)[:, None] * (x - moments.mu) / moments.sigma**2
        output_derivative = (
            2 * self._compute_input_density(x)[:, None] * self.alpha * (network(x) - moments.rho)
        )  # ∂V/∂y
        for rows in iterate_row_blocks(len(x), len(network.xi)):
            unit_coefficients = (
                output_derivative[rows]
                @ network.weights[1:].T
                * network.compute_activations(x[rows])
                * network.xi
            )
            offset = (
                unit_coefficients.sum(axis=1)[:, None] * x[rows] - unit_coefficients @ network.omega
            )
            force[rows] += 2 * network.relevance * offset
        return force

    def _compute_input_density(self, x: Floats) -> Floats:
        """Return the Gaussian density p(x), of shape (rows,)."""
        z = (x - self.moments.mu) / self.moments.sigma
        return np.exp(-np.sum(z**2, axis=1) / 2 - self.moments.log_z)


class Problem:
    """The data of a regression, used without rescaling. A vector is one column.

    Args:
        x: Inputs, of shape (rows, N).
        t: Targets, of shape (rows, C).

    Raises:
        ValueError: If the row counts differ, or a column is constant or not finite.

    Examples:
        >>> problem = cvp.eann.Problem(x=[-1, 0, 1], t=[0, 3, 0])
        >>> potential = problem.potential(cvp.eann.Network([0, 2], xi=4, omega=[[0]]))
        >>> potential.chi.round(3), potential([0, 5]).round(3)
        (array([0.578]), array([0.356, 0.   ]))
    """

    def __init__(self, x: ArrayLike, t: ArrayLike) -> None:
        self.x, self.t = validate_matrix("x", x), validate_matrix("t", t)
        if len(self.x) != len(self.t):
            raise ValueError(f"t must have one row per row of x ({len(self.x)}), got {len(self.t)}")
        self.moments = Moments(
            *compute_mean_and_std("x", self.x), *compute_mean_and_std("t", self.t)
        )

    def potential(self, network: Network, *, chi: ArrayLike | None = None) -> Potential:
        """Build the potential of a network on these data.

        Args:
            network: A network with N inputs and C targets.
            chi: The error bar χ > 0, of shape (C,) or a scalar. By default it is self-consistent,
                the network's RMS error on these data.

        Returns:
            The potential.

        Raises:
            ValueError: If the shape of `network` or `chi` does not match the data.
        """
        self.validate_network(network)
        if chi is None:
            error = np.sqrt(np.mean((network(self.x) - self.t) ** 2, axis=0))
            chi = np.maximum(error, MIN_RELATIVE_CHI * self.moments.theta)
        return Potential(
            self.moments, network, broadcast_vector("chi", chi, self.t.shape[1], "target", above=0)
        )

    def validate_network(self, network: Network) -> Network:
        """Check the shape of a network against the data.

        Args:
            network: The network to check.

        Returns:
            `network` itself.

        Raises:
            ValueError: If it does not have N inputs and C targets.
        """
        expected_shape = self.x.shape[1], self.t.shape[1]
        actual_shape = network.omega.shape[1], network.weights.shape[1]
        if actual_shape != expected_shape:
            raise ValueError(
                f"the network must have (inputs, targets) = {expected_shape}, got {actual_shape}"
            )
        return network


def compute_mean_and_std(name: str, array: Floats) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each column, and reject a constant one."""
    spans = np.ptp(array, axis=0)
    for column, span in enumerate(spans):
        if span == 0:
            raise ValueError(f"{name} must vary, but its column {column} is constant")
        if not 1e-100 < span < 1e100:
            raise ValueError(
                f"column {column} of {name} spans {span:.3g}; "
                "change its units so that the range is between 1e-100 and 1e100"
            )
    return array.mean(axis=0), array.std(axis=0)
