"""Debiased estimates of expectation values, with their standard errors.

The maximum-likelihood state usually has zero eigenvalues. At that boundary it is biased, and
neither its Hessian nor a plain bootstrap gives intervals that cover. The probabilities are linear
in ρ, however, so one weighted least-squares step from it, without the positivity constraint, gives
an unbiased and asymptotically normal estimate of every tr(ρA).

Correcting for loss amplifies the noise of that step exponentially in the photon number, while
positivity confines the true state there. A ridge penalty therefore keeps those directions near the
maximum. The error is then the sum of a linear term, whose variance is exact, and a small remainder
from the error of the maximum, which a parametric bootstrap estimates.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from cvperceptron.lab.measured.traces import OUTLIER_PROBABILITY
from cvperceptron.lab.tomography import likelihood
from cvperceptron.lab.tomography.histogram import SAMPLE_COUNT_THRESHOLDS, VoltageScale
from cvperceptron.lab.tomography.measurement import Measurement
from cvperceptron.support.types import Complexes, Floats

BOOTSTRAP_SIZE = 12
_DIFFERENCE_STEP = 1e-6


class Replicates(NamedTuple):
    """Errors in the bootstrap replicates. Each array has one set of coordinates per replicate.

    Attributes:
        maximum: The error of the maximum-likelihood state.
        linear: The part of the debiased state's error that is linear in the counts.
        remainder: The rest of that error.
    """

    maximum: Floats
    linear: Floats
    remainder: Floats


class Linearization:
    """The weighted least-squares problem around the maximum-likelihood state.

    Attributes:
        measurement: The histogram and its operators.
        matrix: The maximum-likelihood density matrix.
        coordinates: Its coordinates.
        probabilities: Its probability of each bin, given the row.
        expected: Its expected count in each bin.
        calibration_shifts: The change of `expected` for one standard error of the gain, of the
            offset and of the sweep rate; shape (3, rows, columns).
        prior_variances: The inverse of the ridge penalty of each parameter.
        replicates: The results of the bootstrap.
    """

    def __init__(
        self,
        measurement: Measurement,
        matrix: Complexes,
        scale: VoltageScale,
        span_error: float,
        rng: np.random.Generator,
    ) -> None:
        """Factorise the normal equations. `span_error` is that of the total swept angle."""
        self.measurement, self.matrix = measurement, matrix
        self.coordinates, cutoff = measurement.to_coordinates(matrix), measurement.cutoff
        totals = measurement.histogram.row_totals
        self.probabilities = measurement.predict(self.coordinates).clip(0) + OUTLIER_PROBABILITY
        self.probabilities /= self.probabilities.sum(axis=1, keepdims=True)
        self.expected = totals * self.probabilities
        self.calibration_shifts = totals * self._compute_calibration_shifts(scale, span_error)

        # Weights of 1 / P would let a single count in an almost empty bin dominate an estimate.
        mixed = measurement.predict(measurement.to_coordinates(np.eye(cutoff) / cutoff))
        admixture = min(0.3, 10 * cutoff / totals.sum())
        self._weights = 1 / (self.probabilities + admixture * mixed.clip(0))

        # Positivity gives |ρ[m, n]|² ≤ ρ[m, m] ρ[n, n], and each of those is bounded by its tail.
        # The second term exceeds the error of the maximum. study_tomography checks both factors.
        tails = np.diag(matrix).real[::-1].cumsum()[::-1]
        bounds = 0.7 * tails + 2 / math.sqrt(totals.sum())
        d, _, n = np.nonzero(measurement.is_parameter)
        self.prior_variances = bounds[n + d] * bounds[n]
        normal_matrix = measurement.compute_gram_matrix(totals * self._weights)
        normal_matrix.flat[:: len(normal_matrix) + 1] += 1 / self.prior_variances
        self._factorization = cho_factor(normal_matrix.T, overwrite_a=True, check_finite=False)
        self.replicates = self._run_bootstrap(rng)

    def estimate(
        self, operator: Complexes | Floats, extra_remainders: Floats | float = 0.0
    ) -> tuple[float, float]:
        """Return the debiased tr(ρA) for a Hermitian A, and its standard error.

        Args:
            operator: A, with the shape of `matrix`.
            extra_remainders: For a tangent of a nonlinear function, its error in each replicate.

        Returns:
            The estimate, and its error from sampling and calibration.
        """
        measurement, value = self.measurement, np.vdot(operator, self.matrix).real
        # The trace is known to be 1, so its own error must not enter.
        gradient = measurement.to_coordinates(operator - value * np.eye(len(operator)))
        influence = measurement.predict(self._solve_normal_equations(gradient)) * self._weights
        influence -= np.vecdot(influence, self.probabilities)[:, None]
        value += np.vdot(influence, measurement.histogram.counts - self.expected)
        variance = np.vdot(influence**2, self.expected)
        variance += np.sum(np.tensordot(self.calibration_shifts, influence) ** 2)

        linear = np.tensordot(self.replicates.linear, gradient, 3)
        remainders = np.tensordot(self.replicates.remainder, gradient, 3) + extra_remainders
        design = np.column_stack([np.ones(len(linear)), linear])
        bias, slope = coefficients = np.linalg.lstsq(design, remainders)[0]
        scatter = np.sum((remainders - design @ coefficients) ** 2) / (len(linear) - 2)
        variance = variance * (1 + max(slope, 0)) ** 2 + scatter * (1 + 1 / len(linear))
        return float(value - bias), math.sqrt(variance)

    def _run_bootstrap(self, rng: np.random.Generator) -> Replicates:
        """Draw histograms from the maximum-likelihood state, and fit each."""
        measurement, mask = self.measurement, self.measurement.is_parameter
        totals = measurement.histogram.row_totals[:, 0].astype(int)
        tolerance = likelihood.compute_coarse_tolerance(totals.sum())
        result = Replicates(*np.zeros((3, BOOTSTRAP_SIZE, *mask.shape)))
        # The finest histograms are merged for these fits, which loses a few percent of information.
        row_count, column_count = self.expected.shape
        is_fine = totals.sum() > SAMPLE_COUNT_THRESHOLDS[-1]
        rows = np.arange(0, row_count, max(row_count // 64, 1) if is_fine else 1)
        columns = np.arange(0, column_count, 3 if is_fine and column_count > 100 else 1)
        merged = measurement.merge_bins(rows, columns)
        for maximum, linear, remainder in zip(*result, strict=True):
            counts = rng.multinomial(totals, self.probabilities).astype(float)
            merged_counts = np.add.reduceat(np.add.reduceat(counts, rows), columns, axis=1)
            fit = likelihood.maximize_likelihood(merged, merged_counts, self.matrix, tolerance)
            maximum[:] = measurement.to_coordinates(fit.matrix - self.matrix)
            scores = measurement.apply_adjoint((counts - self.expected) * self._weights)
            linear[:] = self._solve_normal_equations(scores)
            remainder[mask] = maximum[mask] / self.prior_variances
            remainder[:] = self._solve_normal_equations(remainder)
        return result

    def _solve_normal_equations(self, coordinates: Floats) -> Floats:
        """Apply the inverse of the normal matrix to `coordinates`."""
        mask, solution = self.measurement.is_parameter, np.zeros_like(coordinates)
        solution[mask] = cho_solve(self._factorization, coordinates[mask], check_finite=False)
        return solution

    def _compute_calibration_shifts(self, scale: VoltageScale, span_error: float) -> Floats:
        """Return the change of the probabilities for one standard error of each calibration."""
        measurement, histogram = self.measurement, self.measurement.histogram
        shifts = np.zeros((3, *histogram.counts.shape))
        edge_errors = (scale.log_gain_error * histogram.edges, np.array(scale.offset_error))
        for shift, edge_error in zip(shifts, edge_errors, strict=False):
            if np.any(edge_error):
                moved = measurement.integrate_bins(histogram.edges + _DIFFERENCE_STEP * edge_error)
                derivative = (moved - measurement.integrals) / _DIFFERENCE_STEP
                shift[:] = measurement.predict(self.coordinates, integrals=derivative)
        if span_error:
            factors = measurement.harmonics.view(complex)
            derivative = (1j * np.arange(factors.shape[1]) * factors).view(float)
            phase_errors = span_error * histogram.mean_times[:, None]
            shifts[2] = phase_errors * measurement.predict(self.coordinates, harmonics=derivative)
        return shifts
