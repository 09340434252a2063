"""States as sums of coherent states, Σ w_k |α_k⟩, behind one Gaussian gate on each mode."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from cvperceptron.states import State
from cvperceptron.states.named import GKPState
from cvperceptron.support.types import Complexes, Floats

MIN_RELATIVE_WEIGHT = 1e-11
"""A term is dropped if its weight is below this fraction of the largest."""

_RING_ERROR = 1e-9
_MAX_CANCELLATION = 40
"""The (Σ|w|)² of a cat state, 2 unless its terms cancel, beyond which a ring is cheaper."""


class CoherentSum(NamedTuple):
    """The sum Σ weights[k] |alphas[k]⟩ of coherent states, with `alphas` of shape (K, modes)."""

    weights: Complexes
    alphas: Complexes

    def select_terms(self, index: np.ndarray) -> CoherentSum:
        """Return the terms at `index`."""
        return CoherentSum(self.weights[index], self.alphas[index])

    def sort_and_prune(self) -> CoherentSum:
        """Return the non-negligible terms, by decreasing weight."""
        magnitudes = np.abs(self.weights)
        order = np.argsort(-magnitudes, kind="stable")
        return self.select_terms(
            order[: max(np.count_nonzero(magnitudes > MIN_RELATIVE_WEIGHT * magnitudes.max()), 1)]
        )


class Expansion(NamedTuple):
    """A state of one mode: `terms`, and then the gate that multiplies (q, p) by `frame`."""

    terms: CoherentSum
    frame: Floats
    error: float
    """The approximate norm of the truncation error."""


@lru_cache(maxsize=256)
def expand_state(state: State) -> Expansion:
    """Return a pure state as a short, well-conditioned sum, accurate to 1e-9."""
    if isinstance(state, GKPState):
        return _expand_gkp(state)
    name, params = state.operation
    if name == "Catstate":
        amplitude, phi, parity = params
        terms = _create_normalized_terms(
            [1, np.exp(1j * math.pi * parity)], [amplitude, -amplitude]
        )
        if np.abs(terms.weights).sum() ** 2 < _MAX_CANCELLATION:
            cos, sin = math.cos(phi), math.sin(phi)
            return Expansion(terms, np.array([[cos, -sin], [sin, cos]]), 0.0)
    return Expansion(_expand_on_circle(state.kets[0]), np.eye(2), _RING_ERROR)


def _expand_gkp(state: GKPState) -> Expansion:
    """Return the expansion of a GKP state, with one term per peak.

    By Mehler's formula, exp(-εn)|q = x⟩ has the wave function exp(-t x² / 2) exp(-(q - x / cosh ε)²
    / 2t), with t = tanh ε.
    """
    t = math.tanh(state.epsilon)
    last = math.ceil(math.sqrt(-2 * math.log(MIN_RELATIVE_WEIGHT) / t) / state.spacing)
    n = np.arange(-last, last + 1)
    x, heights = n * state.spacing, np.array(state.qubit)[n % 2]
    terms = _create_normalized_terms(
        heights * np.exp(-t * x**2 / 2), x / math.cosh(state.epsilon) / math.sqrt(2 * t)
    )
    return Expansion(terms, np.diag([math.sqrt(t), 1 / math.sqrt(t)]), MIN_RELATIVE_WEIGHT)


def _expand_on_circle(ket: Complexes) -> CoherentSum:
    """Return N coherent states on a circle, whose weights fit the first N amplitudes of `ket`.

    With α_j = r exp(2πij / N), amplitude n of the sum is ⟨n|r⟩ Σ_j w_j exp(2πijn / N), so the
    weights are a Fourier transform. A small r keeps the later amplitudes small, but makes the
    terms cancel. Of all rings that are accurate, this is the one with the least N (Σ|w|)².
    """
    n = np.arange(2 * len(ket) + 64)
    ket = np.pad(ket, (0, len(n) - len(ket)))
    radii = np.geomspace(0.05, math.sqrt(len(n)), 60)[:, None]
    coherent = np.exp(n * np.log(radii) - (gammaln(n + 1) + radii**2) / 2)
    min_cost, best = math.inf, None
    with np.errstate(all="ignore"):  # Amplitudes underflow at unsuitable radii.
        for size in range(1, len(n) - 16):
            if size > min_cost:
                break
            sums = ket[:size] / coherent[:, :size]
            errors = np.linalg.norm(sums[:, n % size] * coherent - ket, axis=1)
            weights = np.fft.fft(sums) / size
            costs = np.where(errors < _RING_ERROR, size * np.abs(weights).sum(axis=1) ** 2, np.inf)
            if costs[i := np.argmin(costs)] < min_cost:
                circle = radii[i] * np.exp(2j * np.pi * np.arange(size) / size)
                min_cost, best = costs[i], CoherentSum(weights[i], circle[:, None])
    assert best is not None
    return best.sort_and_prune()


def _create_normalized_terms(
    weights: Sequence[complex] | Complexes, alphas: Sequence[float] | Floats
) -> CoherentSum:
    """Return unit-norm terms for real `alphas`; expm1 keeps the overlaps accurate."""
    w, a = np.array(weights, dtype=complex), np.array(alphas, dtype=float)
    norm = abs(w.sum()) ** 2 + (w.conj() @ np.expm1(-((a[:, None] - a) ** 2) / 2) @ w).real
    return CoherentSum(w / math.sqrt(norm), a[:, None].astype(complex)).sort_and_prune()


def estimate_term_count(states: Sequence[State]) -> float:
    """Return the approximate number of terms of the tensor product, without enumerating them."""
    bin_count = 64
    histogram = np.ones(1)
    for state in states:
        magnitudes = np.abs(expand_state(state).terms.weights)
        bins = np.rint(
            bin_count * np.log(magnitudes / magnitudes[0]) / math.log(MIN_RELATIVE_WEIGHT)
        ).astype(int)
        histogram = np.convolve(histogram, np.bincount(bins))[: bin_count + 1].clip(max=1e100)
    return float(histogram.sum())


@lru_cache(maxsize=2)
def compute_tensor_product(states: tuple[State, ...]) -> CoherentSum:
    """Return the terms of the tensor product of `states`, by decreasing weight."""
    result = CoherentSum(np.ones(1, complex), np.zeros((1, 0), complex))
    for state in states:
        factor = expand_state(state).terms
        magnitudes = np.outer(np.abs(result.weights), np.abs(factor.weights))
        i, j = np.nonzero(magnitudes > MIN_RELATIVE_WEIGHT * magnitudes[0, 0])
        alphas = np.hstack([result.alphas[i], factor.alphas[j]])
        result = CoherentSum(result.weights[i] * factor.weights[j], alphas).sort_and_prune()
    return result


def merge_equal_rows(points: Complexes, weights: Complexes) -> tuple[np.ndarray, Complexes]:
    """Return one index for each distinct row of `points`, and the summed weight of its copies."""
    flat = np.hstack([points.real, points.imag])
    # Along a direction that no lattice shares, only equal rows are neighbours.
    order = np.argsort(flat @ np.cos(1 + np.arange(flat.shape[1])), kind="stable")
    differs = (np.abs(np.diff(flat[order], axis=0)) > 1e-11).any(axis=1)
    starts = np.flatnonzero(np.append(True, differs))
    return order[starts], np.add.reduceat(weights[order], starts)
