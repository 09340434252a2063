"""The measurement operators (POVM) of a lossy homodyne detector, integrated over histogram bins.

At phase θ the quadrature density is Σ ρ[m, n] exp(-i(m - n)θ) ψ_m(x) ψ_n(x). Loss maps each
diagonal of ρ to itself, so the probability of quadrature bin j in phase bin k factorises:

    P[k, j] = Σ_{d, s} H[k, d, s] Σ_n c[d, s, n] X[d, n, j]

Here c[d, 0, n] + i c[d, 1, n] is ρ[n + d, n], and H is the mean of cos dθ (s = 0) or sin dθ (s = 1)
over the phase bin. Both have a factor √2 for d > 0, so that tr(AB) is the dot product of the
coordinates of A and B. X is the integral of ψ_{n+d} ψ_n over the bin, after the adjoint of loss.
"""

import copy
import math

import numpy as np
from scipy.special import binom, ndtr

from cvperceptron.lab.tomography.histogram import Histogram
from cvperceptron.states.state import compute_wave_functions
from cvperceptron.support.types import Complexes, Floats


class Measurement:
    """The linear map from a density matrix to the probabilities of a histogram's bins.

    Coordinates have shape (orders, 2, cutoff), and are zero where `is_parameter` is false.

    Attributes:
        histogram: The bins and their counts.
        efficiency: The detector efficiency.
        cutoff: The size of the density matrix.
        harmonics: H, with shape (rows, 2 × orders).
        integrals: X, with shape (orders, cutoff, columns).
        is_parameter: Which coordinates belong to an element of the density matrix.
    """

    def __init__(self, histogram: Histogram, efficiency: float, cutoff: int) -> None:
        self.histogram, self.efficiency, self.cutoff = histogram, efficiency, cutoff
        order_count = 1 if histogram.is_phase_averaged else cutoff
        d, s, n = np.ogrid[:order_count, :2, :cutoff]
        self.is_parameter = (n + d < cutoff) & (s <= d)
        self._indices = np.where(self.is_parameter, 2 * ((n + d) * cutoff + n) + s, 0)
        self._factors = np.where(d > 0, math.sqrt(2), 1.0) * self.is_parameter
        phase_factors = histogram.compute_phase_factors(order_count)
        self.harmonics = (phase_factors * self._factors[:, 0, 0]).view(float)
        self.integrals = self.integrate_bins(histogram.edges)

    def integrate_bins(self, edges: Floats) -> Floats:
        """Return X for bins between `edges`, from the antiderivatives of ψ_m ψ_n."""
        cutoff = self.cutoff
        psi, roots = (
            compute_wave_functions(cutoff, edges),
            np.sqrt(2.0 * np.arange(cutoff))[:, None],
        )
        lowered = roots * np.roll(psi, 1, axis=0)
        n = np.arange(cutoff)
        surviving, lost = n, (n[:, None] - n).clip(0)
        probabilities = self.efficiency**surviving * (1 - self.efficiency) ** lost
        amplitudes = np.sqrt(binom(n[:, None], surviving) * probabilities)

        integrals = np.zeros((len(self.is_parameter), cutoff, len(edges) + 1))
        for d, output in enumerate(integrals):
            size = cutoff - d
            if d:  # The Wronskian of ψ_m and ψ_n has the derivative 2 (n - m) ψ_m ψ_n.
                cumulative = (psi[d:] * lowered[:size] - lowered[d:] * psi[:size]) / (2 * d)
            else:
                decrements = psi * lowered / np.maximum(2 * n, 1)[:, None]
                cumulative = ndtr(math.sqrt(2) * edges) - decrements.cumsum(axis=0)
            lossless = np.diff(cumulative, prepend=0, append=float(d == 0))
            output[:size] = (amplitudes[d:, d:] * amplitudes[:size, :size]) @ lossless
        return integrals

    def merge_bins(self, row_starts: np.ndarray, column_starts: np.ndarray) -> Measurement:
        """Return the operators of the merged bins that begin at these indices, for fitting only."""
        merged, totals = copy.copy(self), self.histogram.row_totals
        merged.harmonics = np.add.reduceat(totals * self.harmonics, row_starts)
        merged.harmonics /= np.add.reduceat(totals, row_starts)
        merged.integrals = np.add.reduceat(self.integrals, column_starts, axis=2)
        return merged

    def to_coordinates(self, matrix: Complexes | Floats) -> Floats:
        """Return the coordinates of a Hermitian matrix of size `cutoff`."""
        elements = np.ascontiguousarray(matrix, complex).view(float).ravel()
        return elements[self._indices] * self._factors

    def to_matrix(self, coordinates: Floats) -> Complexes:
        """Return the Hermitian matrix with these coordinates."""
        # The sum with the adjoint doubles the diagonal, and 1/√2 = √2/2 off the diagonal.
        weights = (coordinates * self._factors / 2).ravel()
        elements = np.bincount(self._indices.ravel(), weights, 2 * self.cutoff**2)
        lower = elements.view(complex).reshape(self.cutoff, self.cutoff)
        return lower + lower.conj().T

    def predict(
        self, coordinates: Floats, harmonics: Floats | None = None, integrals: Floats | None = None
    ) -> Floats:
        """Return P with shape (rows, columns), optionally with another H or X."""
        profiles = coordinates @ (self.integrals if integrals is None else integrals)
        harmonics = self.harmonics if harmonics is None else harmonics
        return harmonics @ profiles.reshape(harmonics.shape[1], -1)

    def apply_adjoint(self, weights: Floats) -> Floats:
        """Return the coordinates of Σ weights[k, j] Π[k, j], for the operators Π of the bins."""
        profiles = (self.harmonics.T @ weights).reshape(len(self.integrals), 2, -1)
        return profiles @ self.integrals.mT

    def get_parameter_factors(self) -> tuple[np.ndarray, Floats]:
        """Return each parameter's column of H, and its X with shape (parameters, columns)."""
        d, s, n = np.nonzero(self.is_parameter)
        return 2 * d + s, self.integrals[d, n]

    def compute_gram_matrix(self, weights: Floats) -> Floats:
        """Return Σ weights[k, j] a aᵀ, for the parameter vector a of each bin's operator."""
        harmonic_indices, integrals = self.get_parameter_factors()
        gram = np.empty((len(integrals), len(integrals)))
        for index in np.unique(harmonic_indices):
            start, stop = np.searchsorted(harmonic_indices, [index, index + 1])
            products = (self.harmonics * self.harmonics[:, [index]]).T @ weights
            block = integrals[start:stop] @ (integrals * products[harmonic_indices])[start:].T
            gram[start:stop, start:], gram[start:, start:stop] = block, block.T
        return gram
