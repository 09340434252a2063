"""Closed forms of the Gaussian integrals behind the matrices S, T and V (equations 26 and 27).

Two rescalings keep them in range in many dimensions: each ψ_d has unit norm, and p(x) is
multiplied by Z. Symmetric pairs of indices are stored once, in the order of `get_pair_indices`.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from cvperceptron.eann.network import Basis, Network
from cvperceptron.eann.problem import Moments
from cvperceptron.support import machine
from cvperceptron.support.types import Floats


@lru_cache(maxsize=4)
def get_pair_indices(size: int) -> tuple[NDArray[np.intp], ...]:
    """Return the row and column indices of the upper triangle."""
    return np.triu_indices(size)


def pack_symmetric(matrix: Floats) -> Floats:
    """Return the upper triangle, doubled off the diagonal, for contraction with a packed array."""
    m, n = get_pair_indices(len(matrix))
    return matrix[m, n] * np.where(m == n, 1.0, 2.0)


def unpack_symmetric(values: Floats) -> Floats:
    """Return the symmetric matrix whose upper triangle is `values`."""
    size = isqrt(2 * len(values))
    m, n = get_pair_indices(size)
    matrix = np.empty((size, size))
    matrix[m, n] = matrix[n, m] = values
    return matrix


def compute_overlap_matrix(lam: Floats, eta: Floats) -> Floats:
    """Return S_mn = ∫ ψ_m ψ_n, for Gaussians of unit norm."""
    a, product = np.add.outer(lam, lam), np.outer(lam, lam)
    log_prefactor = eta.shape[1] / 4 * np.log(4 * product / a**2)
    return np.exp(log_prefactor - product / a * cdist(eta, eta, "sqeuclidean"))


class BasisPairs:
    """Each product ψ_m ψ_n, as S_mn times a normal density ∝ exp(-a |x - e|²).

    `a`, `r` = λ_m λ_n / a and `overlap` are (D, D). `d` = η_m - η_n, `e` and `curvature` are
    (D, D, N), where S_mn times the curvature is -∫ ψ_m ∂²ψ_n/∂x_i².
    """

    def __init__(self, basis: Basis) -> None:
        lam, eta = basis.lam, basis.eta
        machine.check_memory("The basis", 40 * len(lam) * eta.size, "use fewer functions")
        self.a = np.add.outer(lam, lam)
        self.r = np.outer(lam, lam) / self.a
        self.d = eta[:, None] - eta
        self.e = eta + (lam[:, None] / self.a)[..., None] * self.d
        self.overlap = compute_overlap_matrix(lam, eta)
        r = self.r[..., None]
        self.curvature = 2 * r * (1 - 2 * r * self.d**2)


class PotentialIntegrals:
    """G_mnpq = ∫ ψ_m ψ_n φ_p φ_q p(x) dx, with φ_0 = 1, as `values[mn, pq]`.

    Gaussians are multiplied two at a time: first ψ_m ψ_n with p(x), then that with φ_p φ_q.
    Positions are measured from μ.
    """

    def __init__(self, moments: Moments, network: Network, basis: BasisPairs) -> None:
        if (eta_columns := basis.e.shape[2]) != len(moments.mu):
            raise ValueError(
                f"eta must have one column per input ({len(moments.mu)}), got {eta_columns}"
            )
        m, n = get_pair_indices(len(basis.a))
        n_bytes = 32 * len(m) * (len(network.xi) + 2) ** 2
        machine.check_memory("The potential matrix", n_bytes, "use fewer units or basis functions")
        self.xi = np.append(0.0, network.xi)
        self.omega = np.vstack([np.zeros_like(moments.mu), network.omega - moments.mu])
        self.relevance = network.relevance

        a, e, s = basis.a[m, n, None], basis.e[m, n] - moments.mu, 0.5 / moments.sigma**2
        self.precision = a + s
        self.centre = a * e / self.precision
        log_attenuation = np.sum(np.log1p(s / a) / 2 + s * e * self.centre, axis=1)
        has_shared_xi = np.ptp(network.xi) == 0
        exponent = (
            self._compute_exponent_for_shared_xi() if has_shared_xi else self._compute_exponent()
        )
        exponent -= log_attenuation[:, None]
        self.values = np.exp(exponent, out=exponent)
        self.values *= basis.overlap[m, n, None]

    def iterate_axis_factors(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Factorise the integrand over the inputs.

        Yields:
            For each input, A and z of the factor exp(-A (x - z)²), and the units' contribution to
            the exponent; each has shape (mn, pq).
        """
        p, q = get_pair_indices(len(self.xi))
        total = self.xi[p] + self.xi[q]
        fraction = np.divide(self.xi[q], total, out=np.zeros_like(total), where=total > 0)
        for i, relevance in enumerate(self.relevance):
            precision, centre = self.precision[:, i, None], self.centre[:, i, None]
            b, separation = relevance * total, self.omega[q, i] - self.omega[p, i]
            offset = self.omega[p, i] + fraction * separation - centre
            total_precision = precision + b
            shift = b / total_precision * offset
            separation_term = relevance * self.xi[p] * fraction * separation**2
            exponent = (
                np.log(precision / total_precision) / 2
                - precision * shift * offset
                - separation_term
            )
            yield total_precision, centre + shift, exponent

    def _compute_exponent(self) -> Floats:
        """Return the units' contribution to ln G, of shape (mn, pq)."""
        return np.asarray(sum(exponent for _, _, exponent in self.iterate_axis_factors()))

    def _compute_exponent_for_shared_xi(self) -> Floats:
        """Return `_compute_exponent` for equal ξ, where the sum over inputs is a matrix product."""
        size, b, omega = len(self.omega), self.xi[1] * self.relevance, self.omega[1:]
        upper = np.ravel_multi_index(get_pair_indices(size), (size, size))
        exponent, full = np.empty((len(self.centre), len(upper))), np.zeros((size, size))
        for row, a, centre in zip(exponent, self.precision, self.centre, strict=True):
            offset = omega - centre
            full[0, 1:] = -(offset**2) @ (a * b / (a + b)) - np.log1p(b / a).sum() / 2
            cross = b**2 / (a + 2 * b)
            diagonal_term = offset**2 @ (cross - b) - np.log1p(2 * b / a).sum() / 4
            full[1:, 1:] = (2 * cross * offset) @ offset.T + diagonal_term + diagonal_term[:, None]
            full.take(upper, out=row)
        return exponent
