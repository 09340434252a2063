"""Products of q, p and n in a Gaussian state, and their derivatives by its moments."""

import math
from functools import lru_cache
from itertools import combinations

import numpy as np

from cvperceptron.gradients.observables import Product
from cvperceptron.numerics.normal_ordering import MeanWithDerivatives
from cvperceptron.numerics.wick import WickExpansion
from cvperceptron.support.types import Complexes, Floats

_LOWERING = np.array([1, 1j]) / math.sqrt(2)
_LINEAR_FORMS = {"q": [[1, 0]], "p": [[0, 1]], "n": [_LOWERING.conj(), _LOWERING]}
"""Each operator as a product of linear forms in (q, p)."""


def get_quadratures(product: Product) -> list[int]:
    """Return the quadratures 2m (q) and 2m + 1 (p) that `product` depends on, all q first."""
    quadratures = [2 * wire + axis for axis in (0, 1) for wire in product.modes]
    return [quadratures[i] for i in _get_linear_forms(product.factors)[2]]


@lru_cache(maxsize=256)
def _get_linear_forms(factors: tuple[str, ...]) -> tuple[Complexes, Complexes, list[int]]:
    """Return the forms over the used quadratures, half their commutators, and the used indices."""
    identity = np.eye(len(factors))
    rows = [
        np.kron(form, unit)
        for unit, names in zip(identity, factors, strict=True)
        for name in names
        for form in _LINEAR_FORMS[name]
    ]
    forms = np.reshape(rows, (-1, 2 * len(factors))).astype(complex)
    used = np.flatnonzero(forms.any(axis=0)).tolist()
    return forms[:, used], forms @ np.kron([[0, 0.5j], [-0.5j, 0]], identity) @ forms.T, used


def compute_product_mean(
    product: Product, means: Floats, covariance: Floats, *, with_gradient: bool
) -> MeanWithDerivatives:
    """Apply Wick's theorem; a derivative is the moment without one or two of the factors."""
    forms, commutators, _ = _get_linear_forms(product.factors)
    singles, pairs = means @ forms.T, forms @ covariance @ forms.T + commutators
    expansion = WickExpansion(singles, pairs)

    def compute_moment_without(*omitted: int) -> Complexes:
        return expansion.compute_moment(tuple(i for i in range(len(forms)) if i not in omitted))

    value = compute_moment_without().real
    if not with_gradient:
        return MeanWithDerivatives(value, np.empty(0), np.empty(0))
    single_gradient, pair_gradient = np.zeros_like(singles), np.zeros_like(pairs)
    for i in range(len(forms)):
        single_gradient[..., i] = compute_moment_without(i)
    for i, j in combinations(range(len(forms)), 2):
        pair_gradient[..., i, j] = compute_moment_without(i, j)
    return MeanWithDerivatives(
        value, (single_gradient @ forms).real, (forms.T @ pair_gradient @ forms).real
    )
