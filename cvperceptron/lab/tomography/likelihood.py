"""Maximisation of the likelihood over density matrices, and the choice of the cutoff.

With R = Σ counts Π / P, the gradient of ln L at ρ = TT† / tr(TT†) is proportional to (R - N) T. The
RρR iteration (Lvovsky, quant-ph/0311097) follows that gradient with a fixed step. Here L-BFGS
follows it instead. Since ln L is concave, its maximum is at most λ_max(R) - N above its value at
ρ. The iteration stops when that bound, the likelihood gap, is small.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.lab.measured.traces import OUTLIER_PROBABILITY
from cvperceptron.lab.tomography.histogram import Histogram
from cvperceptron.lab.tomography.measurement import Measurement
from cvperceptron.support.types import Complexes, Floats

MAX_CUTOFF = 64
MAX_ITERATIONS = 3000


class LikelihoodMaximum(NamedTuple):
    """A density matrix, its ln L up to a constant of the histogram, and its likelihood gap."""

    matrix: Complexes
    log_likelihood: float
    gap: float


def compute_gap_tolerance(sample_count: float) -> float:
    """Return the final gap. It is first order in the error of ρ, whose statistical value is √N."""
    return max(0.1, 1e-3 * math.sqrt(sample_count))


def compute_coarse_tolerance(sample_count: float) -> float:
    """Return the gap for fits that only compare cutoffs or estimate a bias."""
    return 20 * compute_gap_tolerance(sample_count)


def maximize_likelihood(
    measurement: Measurement, counts: Floats, start: Complexes | None, tolerance: float
) -> LikelihoodMaximum:
    """Iterate from `start`, which may have a smaller cutoff, until the gap is below `tolerance`."""
    cutoff, total = measurement.cutoff, counts.sum()
    occupied = np.flatnonzero(counts)
    occupied_counts, weights = counts.ravel()[occupied], np.zeros(counts.shape)
    # Logarithms of ratios near 1 keep the rounding error of the sum small.
    inverse_frequencies = (counts.sum(axis=1, keepdims=True) / counts.clip(1)).ravel()[occupied]
    best, evaluation_count = (
        LikelihoodMaximum(np.eye(cutoff, dtype=complex), -math.inf, math.inf),
        0,
    )

    def evaluate_loss(parameters: Floats) -> tuple[float, Floats]:
        nonlocal best, evaluation_count
        factor, norm = parameters.view(complex).reshape(cutoff, cutoff), parameters @ parameters
        matrix = factor @ factor.conj().T / norm
        predicted = measurement.predict(measurement.to_coordinates(matrix)).ravel()[occupied]
        ratios = occupied_counts / (predicted + OUTLIER_PROBABILITY)
        log_likelihood = occupied_counts @ np.log(
            (predicted + OUTLIER_PROBABILITY) * inverse_frequencies
        )
        weights.ravel()[occupied] = ratios
        gradient = measurement.to_matrix(measurement.apply_adjoint(weights))
        gradient.flat[:: cutoff + 1] -= ratios @ predicted
        evaluation_count += 1
        if log_likelihood > best.log_likelihood and evaluation_count % 4 == 1:
            best = LikelihoodMaximum(
                matrix, float(log_likelihood), float(np.linalg.eigvalsh(gradient)[-1])
            )
        return -log_likelihood / total, (gradient @ factor).view(float).ravel() * (
            -2 / norm / total
        )

    def stop_if_converged(_: Floats) -> None:
        if best.gap < tolerance:
            raise StopIteration

    # The gradient vanishes on the null space of T, so every start has full rank.
    matrix, admixture = (best.matrix / cutoff if start is None else start), 1 / total
    options = {"maxiter": MAX_ITERATIONS, "ftol": 0, "gtol": 0, "maxcor": 12}
    for _ in range(3):
        values, vectors = np.linalg.eigh(np.pad(matrix, (0, cutoff - len(matrix))))
        factor = (vectors * np.sqrt(values.clip(0) + admixture)) @ vectors.conj().T
        minimize(
            evaluate_loss,
            factor.view(float).ravel(),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_converged,
            options=options,
        )
        if best.gap < tolerance:
            break
        matrix = best.matrix
    if measurement.histogram.is_phase_averaged:
        return best._replace(matrix=np.diag(np.diag(best.matrix)))
    return best


def choose_cutoff(
    histogram: Histogram, efficiency: float, mean_photons: float
) -> tuple[int, Complexes]:
    """Return a cutoff, and a start matrix for it.

    An information criterion selects the levels that the data need. The cutoff adds a margin,
    because a level too weak to detect still biases the others through its coherences.

    Returns:
        The cutoff with its margin, and the density matrix of the selected levels.

    Raises:
        UnsupportedCircuitError: If the state needs a cutoff above `MAX_CUTOFF`.
    """
    tolerance = compute_coarse_tolerance(histogram.counts.sum())
    cutoff, rejection_count = max(2, math.ceil(mean_photons + 0.5)), 0
    best_score, selected, start = -math.inf, None, None
    # Two rejections are required, since the photon distribution of a GKP state has gaps.
    while rejection_count < 2 and cutoff <= MAX_CUTOFF:
        measurement = Measurement(histogram, efficiency, cutoff)
        start, log_likelihood, _ = maximize_likelihood(
            measurement, histogram.counts, start, tolerance
        )
        # A level adds at most 2 × cutoff + 1 parameters, but positivity fixes most of them.
        score = log_likelihood - cutoff - cutoff**2 / 8 * (not histogram.is_phase_averaged)
        rejection_count += 1
        if score > best_score:
            best_score, selected, rejection_count = score, start, 0
        cutoff += max(2, cutoff // 5)
    if selected is None or not rejection_count:
        raise UnsupportedCircuitError(
            f"the state has {mean_photons:.3g} photons on average and needs a cutoff above the "
            f"limit of {MAX_CUTOFF}; if that is unexpected, check efficiency, and that volts have "
            "the unit of the vacuum trace (or are quadratures, if there is none)"
        )
    return min(len(selected) + max(2, len(selected) // 3), MAX_CUTOFF), selected
