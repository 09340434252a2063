"""Loss and amplification in the Fock basis, and the response of lossy photon counters."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaln, xlog1py, xlogy

from cvperceptron.numerics.fock.basis import FockBasis, Indices
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.support.types import Complexes, Floats


def _compute_binomial_pmf(k: ArrayLike, n: ArrayLike, probability: ArrayLike) -> Floats:
    """Return the probability of k successes in n trials. Arguments broadcast."""
    k, n, probability = np.asarray(k), np.asarray(n), np.asarray(probability)
    failures = np.maximum(n - k, 0)
    log_coefficient = gammaln(n + 1) - gammaln(k + 1) - gammaln(failures + 1)
    log_pmf = log_coefficient + xlogy(k, probability) + xlog1py(failures, -probability)
    return np.where(k <= n, np.exp(log_pmf), 0.0)


def compute_loss_probabilities(k: ArrayLike, n: ArrayLike, transmission: float | Floats) -> Floats:
    """Return the probability that a loss channel removes k of n photons. Arguments broadcast."""
    # Counting the transmitted photons keeps full relative precision at a tiny transmission.
    n_transmitted = np.subtract(n, k)
    pmf = _compute_binomial_pmf(np.maximum(n_transmitted, 0), n, transmission)
    return pmf * (n_transmitted >= 0)


def compute_gain_probabilities(k: ArrayLike, n: ArrayLike, gain: float | Floats) -> Floats:
    """Return the probability that an ideal amplifier adds k photons to n. Arguments broadcast."""
    return _compute_binomial_pmf(k, np.add(n, k), 1 - 1 / gain) / gain


def compute_detector_response(
    counts: ArrayLike,
    cutoff: int,
    *,
    efficiency: float = 1.0,
    dark_counts: float = 0.0,
    max_count: float = np.inf,
) -> Floats:
    """Return P(count | n photons) with shape (counts, cutoff), for `max_count` threshold bins."""
    column, n = np.reshape(counts, (-1, 1)), np.arange(cutoff)
    if 1 < max_count < np.inf:
        clicks = _compute_multiplexed_response(
            int(column.max()), cutoff, efficiency, dark_counts, int(max_count)
        )
        return clicks[column[:, 0].astype(int)]
    if max_count == 1:
        log_no_click = xlog1py(n, -efficiency) - dark_counts
        return np.where(column, -np.expm1(log_no_click), np.exp(log_no_click))
    n_dark = np.maximum(column - n, 0)
    dark_pmf = np.exp(xlogy(n_dark, dark_counts) - dark_counts - gammaln(n_dark + 1))
    return (dark_pmf * (column >= n)) @ _compute_binomial_pmf(n[:, None], n, efficiency)


def _compute_multiplexed_response(
    max_clicks: int, cutoff: int, efficiency: float, dark_counts: float, bin_count: int
) -> Floats:
    """Return P(c clicks | n photons) for c ≤ `max_clicks`, by a recurrence without cancellation.

    Dark counts trigger each bin with probability 1 - exp(-dark_counts / bin_count). Each photon
    then raises c by one with probability efficiency (1 - c / bin_count).
    """
    clicks, response = np.arange(max_clicks + 1), np.empty((cutoff, max_clicks + 1))
    response[0] = _compute_binomial_pmf(clicks, bin_count, -np.expm1(-dark_counts / bin_count))
    increment_probability = efficiency * (1 - clicks / bin_count).clip(0)
    for n in range(1, cutoff):
        response[n] = response[n - 1] * (1 - increment_probability)
        response[n, 1:] += (response[n - 1] * increment_probability)[:-1]
    return response.T


def apply_kraus_operators(
    matrix: Complexes,
    factors: Floats,
    basis: FockBasis,
    mode: int,
    *,
    adjoint: bool = False,
    lower_triangle: bool = False,
) -> Complexes:
    """Apply a phase-insensitive channel on `mode`, with Eₖ = Σₙ factors[k, n] |n⟩⟨n + k|.

    Args:
        matrix: A contiguous operator X on the states of `basis` below some cutoff.
        factors: Shape (operators, cutoff), with at most `cutoff` operators.
        basis: A basis with at least that cutoff.
        mode: The index of the mode.
        adjoint: Compute Σₖ Eₖ† X Eₖ, as for an amplifier or for loss in the Heisenberg picture.
        lower_triangle: Read and write only the lower triangle of a Hermitian X.

    Returns:
        Σₖ Eₖ X Eₖ†, or Σₖ Eₖ† X Eₖ if `adjoint` is true.
    """
    sizes = basis.sizes[: factors.shape[1] + 1]
    tables = basis.photons[mode], basis.get_raised_indices(mode), sizes
    return _sum_kraus_terms(matrix, factors, adjoint, lower_triangle, *tables)


@compile_kernel(fastmath=REASSOCIATE)
def _sum_kraus_terms(
    matrix: Complexes,
    factors: Floats,
    adjoint: bool,
    lower_triangle: bool,
    photons: Indices,
    raised: NDArray[np.uint32],
    sizes: Indices,
) -> Complexes:
    """Run `apply_kraus_operators`."""
    out, weights = np.zeros_like(matrix), np.empty(len(matrix))
    shifted = np.arange(len(matrix)).astype(np.uint32)
    for k in range(len(factors)):
        n_states = sizes[-1 - k]
        for i in range(n_states):
            shifted[i], weights[i] = raised[shifted[i]] if k else shifted[i], factors[k, photons[i]]
        for i in range(n_states):
            weight, n_columns = weights[i], i + 1 if lower_triangle else n_states
            if weight and adjoint:
                source, target = matrix[i], out[shifted[i]]
                for j in range(n_columns):
                    target[shifted[j]] += weight * weights[j] * source[j]
            elif weight:
                source, target = matrix[shifted[i]], out[i]
                for j in range(n_columns):
                    target[j] += weight * weights[j] * source[shifted[j]]
    return out
