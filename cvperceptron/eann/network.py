"""Sums of Gaussians, for the network y(x) and for the basis of the state Ψ(x)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks
from cvperceptron.support.types import Floats

BLOCK_SIZE = 2**18
"""Design matrix entries per block, so that memory is independent of the number of rows."""


@dataclass(frozen=True, init=False, eq=False)
class Network:
    """A radial-basis network with P units, N inputs and C targets (equations 15 and 16).

        y_k(x) = w_0k + Σ_p w_pk φ_p(x),    φ_p(x) = exp(-ξ_p Σ_i r_i (x_i - ω_pi)²)

    Args:
        weights: w, of shape (P + 1, C) with the bias first, or (P + 1,) for one target.
        xi: ξ ≥ 0, of shape (P,), or a scalar.
        omega: The centres ω, of shape (P, N).
        relevance: r ≥ 0, of shape (N,), or a scalar. The default 1 is the paper's value; other
            values give each input its own length scale.

    Raises:
        ValueError: If the shapes are inconsistent, or a value is out of range.

    Examples:
        >>> network = cvp.eann.Network(weights=[1, 2], xi=3, omega=[[0, 0]])
        >>> network([[0, 0], [9, 9]])
        array([[3.],
               [1.]])
    """

    weights: Floats
    xi: Floats
    omega: Floats
    relevance: Floats

    def __init__(
        self, weights: ArrayLike, xi: ArrayLike, omega: ArrayLike, *, relevance: ArrayLike = 1.0
    ) -> None:
        omega = _validate_centres("omega", omega)
        weights = validate_matrix("weights", weights)
        if len(weights) != len(omega) + 1:
            raise ValueError(
                f"weights must have {len(omega) + 1} rows, the bias and one per centre, "
                f"got {len(weights)}"
            )
        vars(self).update(
            weights=weights.copy(),
            xi=broadcast_vector("xi", xi, len(omega), "centre", at_least=0),
            omega=omega,
            relevance=broadcast_vector("relevance", relevance, omega.shape[1], "input", at_least=0),
        )

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate the network.

        Args:
            x: Inputs, of shape (rows, N).

        Returns:
            y(x), of shape (rows, C).

        Raises:
            ValueError: If `x` has another shape or is not finite.
        """
        x = validate_points(x, self.omega.shape[1])
        y = np.empty((len(x), self.weights.shape[1]))
        for rows in iterate_row_blocks(len(x), len(self.xi)):
            y[rows] = self.compute_activations(x[rows]) @ self.weights[1:] + self.weights[0]
        return y

    def compute_activations(self, x: Floats) -> Floats:
        """Evaluate the hidden units.

        Args:
            x: Inputs, of shape (rows, N).

        Returns:
            φ_p(x), of shape (rows, P).
        """
        return evaluate_gaussians(x, self.xi, self.omega, self.relevance)


@dataclass(frozen=True, init=False, eq=False)
class Basis:
    """The D functions ψ_d(x) = exp(-λ_d |x - η_d|²) in which Ψ is expanded (equations 19 and 20).

    Args:
        lam: λ > 0, of shape (D,), or a scalar.
        eta: The centres η, of shape (D, N).

    Raises:
        ValueError: If the shapes are inconsistent, or `lam` is not positive.

    Examples:
        >>> cvp.eann.Basis(lam=0.5, eta=[[-1], [1]]).lam
        array([0.5, 0.5])
    """

    lam: Floats
    eta: Floats

    def __init__(self, lam: ArrayLike, eta: ArrayLike) -> None:
        eta = _validate_centres("eta", eta)
        vars(self).update(lam=broadcast_vector("lam", lam, len(eta), "centre", above=0), eta=eta)


def evaluate_gaussians(
    x: Floats, xi: Floats | float, centres: Floats, relevance: Floats | float
) -> Floats:
    """Return exp(-ξ_p Σ_i r_i (x_i - centre_pi)²) as (rows, centres), by a matrix product."""
    # Subtracting the mean of the centres limits cancellation in the expanded square.
    origin, scale = centres.mean(axis=0), np.sqrt(relevance)
    x, centres = (x - origin) * scale, (centres - origin) * scale
    left = np.column_stack([x, np.einsum("ni,ni->n", x, x), np.ones(len(x))])
    right = np.vstack([2 * centres.T, -np.ones(len(centres)), -np.sum(centres**2, axis=1)]) * xi
    exponent = left @ right
    # Products of still smaller values would be subnormal, and many times slower.
    return np.exp(exponent.clip(-150, 0, out=exponent), out=exponent)


def iterate_row_blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Return row slices that partition a matrix into cache-sized blocks."""
    block_rows = max(BLOCK_SIZE // n_columns, n_columns)
    return (slice(start, start + block_rows) for start in range(0, n_rows, block_rows))


def validate_matrix(name: str, value: ArrayLike) -> Floats:
    """Return `value` as a non-empty matrix; a vector becomes one column."""
    array = checks.validate_array(name, value, ndim=(1, 2))
    if array.size == 0:
        raise ValueError(f"{name} must not be empty, got shape {array.shape}")
    return array.reshape(len(array), -1)


def validate_points(x: ArrayLike, n_inputs: int) -> Floats:
    """Return `x` as a matrix of shape (rows, `n_inputs`)."""
    array = validate_matrix("x", x)
    if array.shape[1] != n_inputs:
        raise ValueError(f"x must have shape (rows, {n_inputs}), got {np.shape(x)}")
    return array


def broadcast_vector(
    name: str, value: ArrayLike, size: int, item_name: str, **bounds: Any
) -> Floats:
    """Return `value`, a scalar or a vector of length `size`, as a vector of length `size`."""
    array = checks.validate_array(name, value, ndim=(0, 1), **bounds)
    if array.ndim and len(array) != size:
        raise ValueError(
            f"{name} must be a scalar or have one entry per {item_name} ({size}), got {len(array)}"
        )
    return np.full(size, array)


def _validate_centres(name: str, value: ArrayLike) -> Floats:
    """Return a copy of `value` as a non-empty matrix."""
    return validate_matrix(name, checks.validate_array(name, value, ndim=2)).copy()
