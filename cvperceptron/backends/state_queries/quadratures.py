"""The quadrature moments and phase-space functions of a final state."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends.factored_calculations import FactoredCalculations
from cvperceptron.numerics.gaussian import get_quadrature_indices, to_amplitudes
from cvperceptron.numerics.gaussian_statistics import compute_quadratic_moments
from cvperceptron.states import GaussianState, State
from cvperceptron.states.negativity import compute_negative_volume
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes, Floats


class QuadratureQueries(FactoredCalculations):
    """The methods of `FinalState` that describe its quadratures."""

    def means(self) -> Floats:
        """Return the means of all quadratures.

        Returns:
            An array of shape (2 * num_modes,).
        """
        return self.reduced_gaussian(range(self.num_modes))[0]

    def cov(self) -> Floats:
        """Return the symmetrised covariance of all quadratures.

        Returns:
            A square matrix of size 2 * num_modes; for the vacuum, hbar / 2 times the identity.
        """
        return self.reduced_gaussian(range(self.num_modes))[1]

    def reduced_gaussian(self, modes: int | Sequence[int]) -> tuple[Floats, Floats]:
        """Return the first and second moments of some modes.

        Args:
            modes: One index, or k indices in the order of the result.

        Returns:
            The means, of shape (2k,), and the covariance, of shape (2k, 2k).
        """
        means, covariance = self._compute_moments(self._validate_modes(modes))
        return means * math.sqrt(self.hbar), covariance * self.hbar

    def displacement(self, modes: int | Sequence[int] | None = None) -> Complexes:
        """Return the mean amplitudes ⟨a⟩.

        Args:
            modes: One index or several; all modes by default.

        Returns:
            One complex amplitude per mode.
        """
        indices = self._validate_optional_modes(modes)
        return to_amplitudes(self._compute_moments(indices)[0])

    def quad_expectation(self, mode: int, phi: float = 0.0) -> tuple[float, float]:
        """Return the moments of the quadrature q cos(phi) + p sin(phi).

        Args:
            mode: The index of the mode.
            phi: The angle in radians, 0 by default.

        Returns:
            The mean and the variance.
        """
        means, covariance = self.reduced_gaussian([mode])
        direction = np.array([math.cos(checks.validate_number("phi", phi)), math.sin(phi)])
        return float(direction @ means), float(direction @ covariance @ direction)

    def poly_quad_expectation(
        self,
        A: ArrayLike | None,
        d: ArrayLike | None = None,
        k: float = 0.0,
        phi: float = 0.0,
    ) -> tuple[float, float]:
        """Return the moments of the operator r·A r + r·d + k, where r lists all q, then all p.

        Args:
            A: A real symmetric matrix of size 2 * num_modes; None for zeros.
            d: A real vector of that size; zeros by default.
            k: The constant term, 0 by default.
            phi: An angle in radians, 0 by default. It replaces each q by q cos(phi) + p sin(phi),
                and each p by p cos(phi) - q sin(phi).

        Returns:
            The mean and the variance.

        Raises:
            ValueError: If `A` or `d` has another shape, or `A` is not symmetric.
        """
        size = 2 * self.num_modes
        matrix = np.zeros((size, size)) if A is None else checks.validate_array("A", A)
        vector = np.zeros(size) if d is None else checks.validate_array("d", d)
        k, phi = checks.validate_number("k", k), checks.validate_number("phi", phi)
        if (matrix.shape, vector.shape) != ((size, size), (size,)):
            raise ValueError(
                f"A must have shape ({size}, {size}) and d shape ({size},), got {matrix.shape} "
                f"and {vector.shape}"
            )
        if (asymmetry := np.abs(matrix - matrix.T).max()) > 1e-8 * np.abs(matrix).max():
            raise ValueError(f"A must be symmetric, got a deviation of {asymmetry:g}")
        is_used = (matrix.any(axis=0) | (vector != 0)).reshape(2, -1).any(axis=0)
        if not (modes := np.flatnonzero(is_used).tolist()):
            return k, 0.0
        rows, cos, sin = get_quadrature_indices(modes, self.num_modes), math.cos(phi), math.sin(phi)
        transform = math.sqrt(self.hbar) * np.kron([[cos, sin], [-sin, cos]], np.eye(len(modes)))
        matrix = transform.T @ matrix[np.ix_(rows, rows)] @ transform
        vector = vector[rows] @ transform
        mean, variance = compute_quadratic_moments(*self._compute_moments(modes), matrix, vector)
        if matrix.any() and not self._is_gaussian:
            return float(mean) + k, self._compute_quadratic_variance(modes, matrix, vector)
        return float(mean) + k, max(float(variance), 0.0)

    def is_coherent(self, mode: int, tol: float = 1e-10) -> bool:
        """Return whether a mode is in a coherent state, which only the vacuum's covariance allows.

        Args:
            mode: The index of the mode.
            tol: The tolerance on the covariance in vacuum units, 1e-10 by default. An engine's
                truncation error is added to it.

        Returns:
            True for a coherent state, including the vacuum.
        """
        covariance = 2 * self._compute_moments(self._validate_modes([mode]))[1]
        tolerance = checks.validate_number("tol", tol, at_least=0)
        tolerance += 10 * self.details.get("cutoff", 0) * self.details.get("lost_norm", 0.0)
        return bool(np.abs(covariance - np.eye(2)).max() <= tolerance)

    def is_squeezed(self, mode: int, tol: float = 1e-6) -> bool:
        """Return whether some quadrature of a mode has less variance than the vacuum.

        Args:
            mode: The index of the mode.
            tol: The fraction by which the variance must be lower, 1e-6 by default.

        Returns:
            True for a squeezed state. Unlike in SF, a thermal state is not squeezed.
        """
        covariance = 2 * self._compute_moments(self._validate_modes([mode]))[1]
        tolerance = checks.validate_number("tol", tol, at_least=0)
        return bool(np.linalg.eigvalsh(covariance)[0] < 1 - tolerance)

    def squeezing(self, modes: int | Sequence[int] | None = None) -> list[tuple[float, float]]:
        """Return the `Sgate(r, phi)` that gives a thermal state the covariance of each mode.

        Args:
            modes: One index or several; all modes by default.

        Returns:
            One pair (r, phi) per mode, with r ≥ 0 and phi in radians from -π to π.
        """
        result = []
        for mode in self._validate_optional_modes(modes):
            (qq, qp), (_, pp) = self._compute_moments([mode])[1].tolist()
            # For a thermal variance v, this is v sinh(2r) exp(i phi).
            anisotropy = complex((pp - qq) / 2, 0.0 - qp)
            if abs(anisotropy) < 1e-12 * (qq + pp):
                anisotropy = 0j
            r = math.asinh(abs(anisotropy) / math.sqrt(max(qq * pp - qp**2, 0.25))) / 2
            result.append((r, math.atan2(anisotropy.imag, anisotropy.real)))
        return result

    def mode(self, mode: int) -> State | GaussianState:
        """Return the reduced state of one mode, as an object of `cvperceptron.states`.

        Args:
            mode: The index of the mode.

        Returns:
            A state whose own `hbar` is 1. Its quadratures are those of this state divided by
            √hbar, also in its `wigner` and `density`.
        """
        return self._get_mode(*self._validate_modes([mode]))

    def wigner(self, mode: int, xvec: ArrayLike, pvec: ArrayLike) -> Floats:
        """Return the Wigner function of one mode on a grid.

        Args:
            mode: The index of the mode.
            xvec: The values of q, in the units of this state's `hbar`.
            pvec: The values of p, in the same units.

        Returns:
            An array of shape (len(pvec), len(xvec)), whose integral over q and p is 1. A scalar
            `xvec` or `pvec` has no axis.
        """
        if np.ndim(xvec) == 0 or np.ndim(pvec) == 0:
            grid = self.wigner(mode, np.atleast_1d(xvec), np.atleast_1d(pvec))
            return grid.reshape(np.shape(pvec) + np.shape(xvec))[()]
        q = checks.validate_array("xvec", xvec, ndim=1) / math.sqrt(self.hbar)
        p = checks.validate_array("pvec", pvec, ndim=1) / math.sqrt(self.hbar)
        return self._compute_wigner(self._validate_modes([mode])[0], q, p) / self.hbar

    def marginal(self, mode: int, xvec: ArrayLike, phi: float = 0.0) -> Floats:
        """Return the probability density of the quadrature q cos(phi) + p sin(phi).

        Args:
            mode: The index of the mode.
            xvec: The values of the quadrature, in the units of this state's `hbar`.
            phi: The angle in radians, 0 by default.

        Returns:
            An array of the shape of `xvec`.
        """
        x, unit = checks.validate_array("xvec", xvec), math.sqrt(self.hbar)
        state, alpha = self._get_centred_mode(*self._validate_modes([mode]))
        if isinstance(state, State):
            phi = checks.validate_number("phi", phi)
            centre = 2**0.5 * (alpha.real * math.cos(phi) + alpha.imag * math.sin(phi))
            return state.density(x / unit - centre, angle=phi) / unit
        mean, variance = self.quad_expectation(mode, phi)
        return np.exp(-((x - mean) ** 2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)

    def x_quad_values(self, mode: int, xvec: ArrayLike, pvec: ArrayLike) -> Floats:
        """Return the probability density of q.

        Args:
            mode: The index of the mode.
            xvec: The values of q, in the units of this state's `hbar`.
            pvec: Accepted as in SF, and ignored, because the integral over p is exact.

        Returns:
            An array of the shape of `xvec`.
        """
        return self.marginal(mode, xvec)

    def p_quad_values(self, mode: int, xvec: ArrayLike, pvec: ArrayLike) -> Floats:
        """Return the probability density of p.

        Args:
            mode: The index of the mode.
            xvec: Accepted as in SF, and ignored, because the integral over q is exact.
            pvec: The values of p, in the units of this state's `hbar`.

        Returns:
            An array of the shape of `pvec`.
        """
        return self.marginal(mode, checks.validate_array("pvec", pvec), math.pi / 2)

    def compute_wigner_negativity(self, mode: int) -> float:
        """Return the volume of the part of a mode's Wigner function that lies below zero.

        Args:
            mode: The index of the mode.

        Returns:
            ∫ max(-W, 0) dq dp, to about 1e-5. It is 0 for a Gaussian state and 0.213 for one
            photon, at any `hbar`.
        """
        state, _ = self._get_centred_mode(*self._validate_modes([mode]))
        return compute_negative_volume(state) if isinstance(state, State) else 0.0
