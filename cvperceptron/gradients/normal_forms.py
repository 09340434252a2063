"""Observables and post-selected counters as normally ordered operators."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import factorial

from cvperceptron.gradients.observables import Observable, Parity, Product, Projector
from cvperceptron.gradients.problem import CountHerald
from cvperceptron.numerics.fock.loss import compute_detector_response
from cvperceptron.numerics.normal_ordering import NormalOrderedOperator
from cvperceptron.numerics.polynomials import Polynomial
from cvperceptron.support.types import Complexes, Floats

MAX_CLICK_TERMS = 2**12
"""The maximum product of (clicks + 1) over the heralds, which 12 single clicks reach."""


def count_click_terms(heralds: Sequence[CountHerald]) -> int:
    """Return the number of terms in the operator of `heralds`."""
    return math.prod(herald.outcome + 1 for herald in heralds if herald.bin_count)


def build_operator(observable: Observable, heralds: Sequence[CountHerald]) -> NormalOrderedOperator:
    """Return `observable` times the outcomes of `heralds`, on its modes followed by theirs."""
    observed_count = len(observable.modes)
    mode_count = observed_count + len(heralds)
    damping, weights, factors, ket = np.zeros((1, mode_count)), np.ones(1), [], None
    if isinstance(observable, Projector):
        damping[:, :observed_count] = 1
        exponents = np.zeros((len(observable.amplitudes), 2 * mode_count), np.int64)
        exponents[:, mode_count : mode_count + observed_count] = observable.photons.T
        ket = Polynomial(exponents, observable.amplitudes)
    elif isinstance(observable, Parity):
        damping[:, :observed_count] = 2
    elif isinstance(observable, Product):
        for mode, names in enumerate(observable.factors):
            factors.append(_embed_coefficients(_order_normally(names), mode, mode_count))
    for mode, herald in enumerate(heralds, start=observed_count):
        if herald.bin_count:
            herald_damping, herald_weights = _expand_clicks(herald, herald.bin_count)
            damping = damping.repeat(len(herald_weights), axis=0)
            damping[:, mode] = np.tile(herald_damping, len(weights))
            weights = np.outer(weights, herald_weights).ravel()
        else:
            # Without efficiency, the outcome is Σₙ P(count | n) :|α|²ⁿ exp(-|α|²) / n!:.
            damping[:, mode] = 1
            response = compute_detector_response(
                herald.outcome, herald.outcome + 1, dark_counts=herald.dark_counts
            )
            factors.append(_embed_coefficients(np.diag(response[0] + 0j), mode, mode_count))
    return NormalOrderedOperator(damping, weights, factors, ket)


def _expand_clicks(herald: CountHerald, bin_count: int) -> tuple[Floats, Floats]:
    """Return the damping and the weight of each term in the outcome of k clicks among M bins.

    Returns:
        The binomial expansion of C(M, k) :(1 - s)ᵏ s^(M - k):, for s = exp(-(n + dark counts) / M).
    """
    terms = range(herald.outcome + 1)
    fractions = (bin_count - herald.outcome + np.array(terms)) / bin_count
    signed_counts = np.array([(-1.0) ** j * math.comb(herald.outcome, j) for j in terms])
    weights = float(math.comb(bin_count, herald.outcome)) * signed_counts
    return fractions, weights * np.exp(-fractions * herald.dark_counts)


def _order_normally(names: str) -> Complexes:
    """Return the coefficient [m, n] of αᵐ α*ⁿ / √(m! n!) in a product of q, p and n on one mode."""
    degrees = np.arange(len(names) + 1)
    lowering = np.eye(len(degrees), k=-1)
    coefficients = np.zeros((len(degrees), len(degrees)), complex)
    coefficients[0, 0] = 1
    for name in names:
        # From the right, a multiplies by α, and a† acts as α* + ∂/∂α.
        raised = coefficients @ lowering.T + np.diag(degrees[1:], 1) @ coefficients
        if name == "n":
            coefficients = lowering @ raised
        else:
            phase = 1 if name == "q" else 1j
            coefficients = (lowering @ coefficients / phase + raised * phase) / math.sqrt(2)
    roots = np.sqrt(factorial(degrees))
    return coefficients * np.outer(roots, roots)


def _embed_coefficients(coefficients: Complexes, mode: int, mode_count: int) -> Polynomial:
    """Return the polynomial with `coefficients[m, n]` on αᵐ α*ⁿ / √(m! n!) of `mode`."""
    indices = np.nonzero(coefficients)
    exponents = np.zeros((len(indices[0]), 2 * mode_count), np.int64)
    exponents[:, mode], exponents[:, mode_count + mode] = indices
    return Polynomial(exponents, coefficients[indices])
