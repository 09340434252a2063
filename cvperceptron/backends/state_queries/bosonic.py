"""A final state as a weighted sum of Gaussian Wigner functions."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cvperceptron.backends.factored_calculations import FactoredCalculations
from cvperceptron.support.types import Complexes, Floats


class BosonicQueries(FactoredCalculations):
    """The methods of SF's bosonic states, whose quadratures are ordered q0, p0, q1, p1, ..."""

    def reduced_bosonic(
        self, modes: int | Sequence[int]
    ) -> tuple[Floats | Complexes, Floats | Complexes, Floats]:
        """Return the Wigner function of some modes as a weighted sum of K Gaussians.

        Args:
            modes: One index, or k indices in the order of the result.

        Returns:
            The weights, of shape (K,), which sum to 1; the means, of shape (K, 2k); and the
            read-only covariances, of shape (K, 2k, 2k). Quadratures are ordered q0, p0, q1, p1, ...
            Weights and means are complex where they describe interference.

        Raises:
            UnsupportedCircuitError: If the circuit has a non-Gaussian gate, selects a photon count,
                or has an input that is not a short sum of Gaussians.
        """
        weights, means, covariance = self._compute_gaussian_mixture(self._validate_modes(modes))
        order = np.arange(len(covariance)).reshape(2, -1).T.ravel()
        means = means[:, order] * math.sqrt(self.hbar)
        covariance = covariance[np.ix_(order, order)] * self.hbar
        covariances = np.broadcast_to(covariance, (len(weights), *covariance.shape))
        if means.imag.any():
            return weights, means, covariances
        return weights.real, means.real, covariances

    def weights(self) -> Floats | Complexes:
        """Return the weights of the Gaussians in `reduced_bosonic` of all modes.

        Returns:
            An array of shape (num_weights,).
        """
        return self.reduced_bosonic(range(self.num_modes))[0]

    def covs(self) -> Floats:
        """Return the covariances of the Gaussians in `reduced_bosonic` of all modes.

        Returns:
            A read-only array of shape (num_weights, 2 * num_modes, 2 * num_modes).
        """
        return self.reduced_bosonic(range(self.num_modes))[2]

    @cached_property
    def num_weights(self) -> int:
        """The number of Gaussians in `reduced_bosonic` of all modes."""
        return len(self.weights())
