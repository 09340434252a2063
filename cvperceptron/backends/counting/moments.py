"""The means and covariance of outcomes, without a cutoff."""

import itertools
from collections import Counter

import numpy as np

from cvperceptron.backends.counting.compilation import CompiledCircuit
from cvperceptron.numerics.gaussian_statistics import compute_photon_moments
from cvperceptron.support.types import Floats

_MAX_SECONDS = 600
"""The time limit for all pairs of outcomes."""


def estimate_seconds(compiled: CompiledCircuit) -> float:
    """Return the estimated run time of `compute_outcome_moments`."""
    if _has_closed_form(compiled):
        return 1e-3
    return (
        1e-3
        + compiled.create_heralded_state().pattern_sum_seconds * len(compiled.task.columns) ** 2
    )


def _has_closed_form(compiled: CompiledCircuit) -> bool:
    """Return whether the moments need no hafnians."""
    detectors = compiled.counters.values()
    if any(detector.select is not None for detector in detectors):
        return False
    return not compiled.photons or (
        compiled.is_passive and not any(c.is_threshold for c in detectors)
    )


def compute_outcome_moments(compiled: CompiledCircuit) -> tuple[Floats, Floats] | None:
    """Return the means and covariance of the task's columns; None above the time limit."""
    task, detectors = compiled.task, compiled.counters.values()
    is_threshold = np.array(
        [c.is_threshold for c in detectors] + [False] * len(compiled.homodynes), dtype=bool
    )
    if _has_closed_form(compiled) and not compiled.photons:
        means, covariance = _compute_gaussian_moments(compiled, is_threshold)
    elif _has_closed_form(compiled):
        means, covariance = _compute_fock_input_moments(compiled)
    elif pairwise := _compute_pairwise_moments(compiled, is_threshold):
        means, covariance = pairwise
    else:
        return None

    wires = [*compiled.counters, *compiled.homodynes]
    dark_counts = np.array([compiled.dark_counts.get(wire, 0.0) for wire in wires])
    no_dark_probability = np.where(is_threshold, np.exp(-dark_counts), 1.0)
    means = np.where(is_threshold, 1 - no_dark_probability * (1 - means), means + dark_counts)
    variances = np.where(is_threshold, means * (1 - means), np.diag(covariance) + dark_counts)
    covariance *= np.outer(no_dark_probability, no_dark_probability)
    np.fill_diagonal(covariance, variances)

    column_means = np.empty(task.shape)
    task.write_outcomes(column_means, dict(zip(wires, means, strict=True)))
    wire_indices = {wire: i for i, wire in enumerate(wires)}
    # A selected outcome does not vary: it takes a last row and column of zeros.
    order = [wire_indices.get(column.wire, -1) for column in task.columns]
    units = [column.unit for column in task.columns]
    return column_means, np.pad(covariance, (0, 1))[np.ix_(order, order)] * np.outer(units, units)


def _compute_pairwise_moments(
    compiled: CompiledCircuit, is_threshold: np.ndarray
) -> tuple[Floats, Floats] | None:
    """Return the moments from hafnians for each pair of outcomes. A click is 1 - |0⟩⟨0|."""
    state, k, size = compiled.create_heralded_state(), len(compiled.counters), len(is_threshold)
    free = [i for i in range(size) if i >= k or compiled.mode_detectors[i].select is None]
    offset = len(compiled.gaussian_state[0].means) - size
    if state.pattern_sum_seconds * len(free) ** 2 > _MAX_SECONDS:
        return None
    compiled.check_herald_resolution(state.probability)

    def get_factors(*indices: int) -> tuple[dict[int, int], list[int]]:
        """Return the factorial orders and the homodyne columns of a product of outcomes."""
        orders = Counter(i for i in indices if i < k and not is_threshold[i])
        return orders, [offset + i for i in indices if i >= k]

    def compute_product_mean(*indices: int) -> float:
        """Return the expectation of a product of outcomes, with |0⟩⟨0| for each click."""
        return state.compute_expectation(
            *get_factors(*indices), vacuum_modes=[i for i in indices if is_threshold[i]]
        )

    if (
        state.estimate_expectation_seconds(*get_factors(*free[:1], *free[-1:])) * len(free) ** 2
        > _MAX_SECONDS
    ):
        return None
    means, products = np.zeros(size), np.zeros((size, size))
    means[free] = [compute_product_mean(i) for i in free]
    if means[:k].max(initial=0) > 1e10:  # Rounding errors would dominate the variance.
        return None
    for i, j in itertools.combinations_with_replacement(free, 2):
        products[i, j] = products[j, i] = compute_product_mean(i, j)
    products[range(k), range(k)] += means[:k]  # n² = n (n - 1) + n
    signs = np.where(is_threshold, -1, 1)
    covariance = (products - np.outer(means, means)) * np.outer(signs, signs)
    means[k:] += compiled.gaussian_state[0].means[offset + k :]
    return np.where(is_threshold, 1 - means, means), covariance


def _compute_fock_input_moments(compiled: CompiledCircuit) -> tuple[Floats, Floats]:
    """Return the count moments of Fock inputs n behind the transfer matrix T.

    With P = |T|², the means are P n, and the covariance is |T diag(n) T†|² - P diag(n² + n) Pᵀ +
    diag(P n).
    """
    transfer, n = compiled.compute_transfer_matrix(), np.array([*compiled.photons.values()])
    probabilities = np.abs(transfer) ** 2
    bunching = np.abs(transfer * n @ transfer.conj().T) ** 2
    return probabilities @ n, bunching - probabilities * (n * n + n) @ probabilities.T + np.diag(
        probabilities @ n
    )


def _compute_gaussian_moments(
    compiled: CompiledCircuit, is_threshold: np.ndarray
) -> tuple[Floats, Floats]:
    """Return the outcome moments of a Gaussian state, except for the variances of clicks.

    A count is (q² + p² - 1)/2, whose moments follow from Wick's theorem. A click is 1 - |0⟩⟨0|. Its
    covariance with X is the vacuum probability times ⟨X⟩ minus the mean of X given that vacuum.
    """
    state, k, size = compiled.gaussian_state[0], len(compiled.counters), len(is_threshold)
    quadrature_means, quadrature_covariance = state.means, state.covariance
    pairs = np.arange(2 * k).reshape(k, 2)
    blocks = pairs[:, :, None], pairs[:, None]

    def compute_outcome_means(quadrature_means: Floats, mode_covariances: Floats) -> Floats:
        """Return the outcome means, from the quadrature means and each mode's 2 x 2 covariance."""
        mode_means, husimi = quadrature_means[pairs], mode_covariances + np.eye(2) / 2
        exponent = np.sum(
            mode_means * np.linalg.solve(husimi, mode_means[..., None])[..., 0], axis=1
        )
        click_probabilities = -np.expm1(-(exponent + np.linalg.slogdet(husimi).logabsdet) / 2)
        counts = compute_photon_moments(mode_means, mode_covariances)[0][:, 0]
        return np.append(
            np.where(is_threshold[:k], click_probabilities, counts), quadrature_means[2 * k :]
        )

    means = compute_outcome_means(quadrature_means, quadrature_covariance[blocks])
    selector = np.zeros((size, len(quadrature_means)))
    selector[np.arange(k)[:, None], pairs] = 1
    gradients = selector * quadrature_means
    gradients[k:, 2 * k :] = np.eye(size - k)
    covariance = (
        selector @ (quadrature_covariance**2 / 2) @ selector.T
        + gradients @ quadrature_covariance @ gradients.T
    )
    covariance[range(k), range(k)] -= 0.25
    for i in np.flatnonzero(is_threshold):
        cross_covariance = quadrature_covariance[:, pairs[i]]
        gain = cross_covariance @ np.linalg.inv(cross_covariance[pairs[i]] + np.eye(2) / 2)
        conditional_blocks = quadrature_covariance[blocks] - gain[pairs] @ cross_covariance[
            pairs
        ].swapaxes(1, 2)
        conditional_means = compute_outcome_means(
            quadrature_means - gain @ quadrature_means[pairs[i]], conditional_blocks
        )
        covariance[i] = covariance[:, i] = (1 - means[i]) * (means - conditional_means)
    return means, covariance
