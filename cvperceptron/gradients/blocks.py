"""Observables of a Gaussian state behind counting heralds, as functions of its moments."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.gradients import moments, normal_forms
from cvperceptron.gradients.affine_maps import Indices
from cvperceptron.gradients.observables import HeraldRate, Observable, Product
from cvperceptron.gradients.problem import CountHerald, create_rare_herald_error
from cvperceptron.numerics.normal_ordering import MAX_TABLE_ENTRIES, NormalOrderedOperator
from cvperceptron.support.types import Floats

_WIRES_PER_BLOCK = 16
"""Observables are evaluated in blocks, so that memory is independent of their number."""
_ROUNDING_ERROR = 4e-16
_MIN_HERALD_RATE = 1e-250
"""Below this, the terms of a heralded mean may underflow."""


class OperatorSizeError(UnsupportedCircuitError):
    """An observable and the heralds have too many photons or clicks for the Gaussian evaluator."""


def partition_observables(observables: Sequence[Observable]) -> list[dict[int, Observable]]:
    """Split `observables` into consecutive blocks of about `_WIRES_PER_BLOCK` wires, by column."""
    blocks: list[dict[int, Observable]] = [{}]
    wires: set[int] = set()
    for column, observable in enumerate(observables):
        if wires and len(wires.union(observable.modes)) > max(_WIRES_PER_BLOCK, len(wires)):
            blocks.append({})
            wires = set()
        blocks[-1][column] = observable
        wires.update(observable.modes)
    return blocks


class ObservableBlock:
    """Observables on a few wires, conditioned on the outcomes of `counters`.

    Without counters, products use Wick's theorem, and those that differ only in their wires are
    evaluated together. Every other observable is a normally ordered operator.
    """

    def __init__(
        self,
        observables: dict[int, Observable],
        counters: Sequence[CountHerald],
        herald_quadratures: list[int],
        tolerance: float,
    ) -> None:
        self._counters, self._tolerance = counters, tolerance
        self._positions: dict[int, int] = {}
        self._rate = self._build_operator(HeraldRate()) if counters else None
        self._rate_columns: list[int] = []
        self._operators: dict[int, tuple[NormalOrderedOperator, Indices]] = {}
        groups = defaultdict(list)
        for column, observable in observables.items():
            if isinstance(observable, HeraldRate):
                self._rate_columns.append(column)
            elif isinstance(observable, Product) and not counters:
                indices = self._assign_positions(moments.get_quadratures(observable))
                groups[observable.factors].append((observable, column, indices))
            else:
                self._operators[column] = self._build_operator(observable)
        self._products: list[tuple[Product, Indices, Indices]] = []
        """One product of each group, its members' columns, and their `quadratures` indices."""
        for members in groups.values():
            products, columns, group_indices = zip(*members, strict=True)
            self._products.append((products[0], np.array(columns), np.array(group_indices)))
        self.quadratures = np.array([*self._positions, *herald_quadratures], dtype=np.int64)
        operators = [*self._operators.values(), *filter(None, [self._rate])]
        self.workspace_size = max((8 * op.workspace_size for op, _ in operators), default=0)
        """The number of temporary elements for each setting."""

    def evaluate_moments(
        self, means: Floats, covariance: Floats, weights: Floats | None, values: Floats
    ) -> tuple[Floats, Floats] | None:
        """Write this block's columns of `values`; with `weights`, return the moments' gradients."""
        with_gradient = weights is not None
        mean_gradient, covariance_gradient = np.zeros_like(means), np.zeros_like(covariance)
        for product, columns, indices in self._products:
            vector_index = np.s_[:, indices]
            matrix_index = np.s_[:, indices[:, :, None], indices[:, None, :]]
            result = moments.compute_product_mean(
                product, means[vector_index], covariance[matrix_index], with_gradient=with_gradient
            )
            values[:, columns] = result.value
            if weights is not None:
                weight = weights[:, columns, None]
                np.add.at(mean_gradient, vector_index, weight * result.mean_gradient)  # type: ignore[arg-type]
                weighted = weight[..., None] * result.covariance_gradient
                np.add.at(covariance_gradient, matrix_index, weighted)  # type: ignore[arg-type]

        rates, rate_weights, terms = np.ones(len(means)), np.zeros(len(means)), []
        if self._rate:
            operator, rate_indices = self._rate
            rate_moments = (
                means[:, rate_indices],
                covariance[:, rate_indices[:, None], rate_indices],
            )
            rate, magnitude = operator.compute_mean(
                *rate_moments, with_gradient=True, max_error=rates
            )
            rates = rate.value.clip(0, 1)
            values[:, self._rate_columns] = rates[:, None]
            if self._operators:
                sensitivity = np.abs(rate.covariance_gradient * rate_moments[1]).sum(axis=(1, 2))
                self._check_rates(rates, _ROUNDING_ERROR * (magnitude + sensitivity))
            if weights is not None:
                rate_weights += weights[:, self._rate_columns].sum(axis=1)
                terms.append((rate, rate_indices, rate_weights))
        for column, (operator, indices) in self._operators.items():
            result, _ = operator.compute_mean(
                means[:, indices],
                covariance[:, indices[:, None], indices],
                with_gradient=with_gradient,
                max_error=self._tolerance * rates,
            )
            values[:, column] = result.value / rates
            if weights is not None:  # The value is a ratio, whose denominator is the rate.
                weight = weights[:, column] / rates
                rate_weights -= weight * values[:, column]
                terms.append((result, indices, weight))
        for result, indices, weight in terms:
            mean_gradient[:, indices] += weight[:, None] * result.mean_gradient
            weighted = weight[:, None, None] * result.covariance_gradient
            covariance_gradient[:, indices[:, None], indices] += weighted
        return (mean_gradient, covariance_gradient) if with_gradient else None

    def _check_rates(self, rates: Floats, errors: Floats) -> None:
        """Reject rates whose rounding `errors` exceed the tolerance."""
        is_unresolved = (rates * max(self._tolerance, 1e-12) < errors) | (rates < _MIN_HERALD_RATE)
        if is_unresolved.any():
            row = is_unresolved.argmax()
            error = max(errors[row], _MIN_HERALD_RATE)
            raise create_rare_herald_error(rates[row], error, self._tolerance)

    def _assign_positions(self, quadratures: Sequence[int]) -> Indices:
        """Return the indices of `quadratures` in those of the block, which gains the new ones."""
        return np.array([self._positions.setdefault(q, len(self._positions)) for q in quadratures])

    def _build_operator(self, observable: Observable) -> tuple[NormalOrderedOperator, Indices]:
        """Return `observable` times the counters' outcomes, and the indices of its quadratures."""
        term_count = normal_forms.count_click_terms(self._counters)
        if term_count > normal_forms.MAX_CLICK_TERMS:
            raise OperatorSizeError(
                "the product of (clicks + 1) over the heralds must be at most "
                f"{normal_forms.MAX_CLICK_TERMS:,}, got {term_count:,}"
            )
        operator = normal_forms.build_operator(observable, self._counters)
        if (entry_count := operator.required_entry_count * term_count) > MAX_TABLE_ENTRIES:
            raise OperatorSizeError(
                f"an observable and the heralds must need at most {MAX_TABLE_ENTRIES:,} Fock "
                f"elements, got {entry_count:,} (the product of (photons + 1)² over their modes)"
            )
        wires = [*observable.modes, *(counter.wire for counter in self._counters)]
        return operator, self._assign_positions([2 * w + axis for axis in (0, 1) for w in wires])
