"""The probability that threshold detectors on all modes of a Gaussian state click.

With M = V + I/2 the Husimi covariance at hbar = 1, and μ the means, it is the sum over subsets S

    P = Σ_S (-1)^|S| exp(-μ_S·M_S⁻¹ μ_S / 2) / √det M_S,

whose terms are the probabilities of the vacuum in S. The subsets share their Schur complements, so
a term takes a constant time on average. The terms cancel, by 23 digits for 24 clicks of moderately
bright light, and the precision is raised until the result is known to `RELATIVE_TOLERANCE`.

The error bound is of first order in the unit roundoff u. Rounding a Schur complement of m modes
perturbs O(m²) entries by a few u max|M|. The sum below it is a probability, whose derivative by an
entry is of order 1, since it is the mean of a double commutator of quadratures with projectors.
The terms are 2^m times as many as those complements, and Σ m² / 2^m converges. So the error is at
most a constant times u max|M| Σ|terms|.

Functions take the bordered matrix [[0, μ], [μ, M]], with q and p of each mode in turn.
"""

import decimal
import math
from collections.abc import Callable, Iterator
from decimal import Decimal

import numpy as np

from cvperceptron.numerics import torontonian_kernel
from cvperceptron.numerics.cancellation import CancellationToken
from cvperceptron.numerics.double_double import UNIT_ROUNDOFF
from cvperceptron.support.types import Floats

RELATIVE_TOLERANCE = 1e-7
_ERROR_CONSTANT = 64
_KERNEL_SECONDS_PER_TERM = 5e-8
_DISPLACED_COST_FACTOR = 3
_DECIMAL_SECONDS_PER_TERM = 2e-5
_MAX_PREDICTED_ERROR = 1e-2
"""Below this relative error bound, two evaluations in double-double are expected to agree."""

type ExtendedFloats = np.ndarray
"""An array of `np.longdouble` or of `Decimal`."""


def create_bordered_matrix(means: Floats, husimi_covariance: Floats) -> Floats:
    """Return [[0, μ], [μ, M]]."""
    bordered = np.zeros((len(means) + 1, len(means) + 1))
    bordered[0, 1:] = bordered[1:, 0] = means
    bordered[1:, 1:] = husimi_covariance
    return bordered


class Torontonian:
    """The sum for one `bordered` matrix, with its error bound and its estimated run time."""

    def __init__(self, bordered: Floats) -> None:
        self._bordered, self._mode_count = bordered, len(bordered) // 2
        pairs = np.arange(1, len(bordered)).reshape(-1, 2)
        blocks, means = bordered[pairs[:, :, None], pairs[:, None]], bordered[0, pairs]
        exponents = np.vecdot(means, np.linalg.solve(blocks, means[..., None])[..., 0])
        click_probabilities = -np.expm1(-(exponents + np.linalg.slogdet(blocks).logabsdet) / 2)
        self._predicted_digits = -float(np.log10(click_probabilities.clip(1e-40)).sum())
        """-log10 P if the modes were independent."""
        self._error_scale = _ERROR_CONSTANT * np.abs(bordered).max()
        self._term_count = 2.0 ** min(self._mode_count, 900)

    def estimate_seconds(self) -> float:
        """Return the estimated run time of `compute_probability`."""
        max_digits = math.log10(
            _MAX_PREDICTED_ERROR / (self._error_scale * UNIT_ROUNDOFF * self._term_count)
        )
        if self._is_compiled and self._predicted_digits < max_digits:
            return 2 * self._estimate_kernel_seconds()
        return self._estimate_decimal_seconds()

    def compute_probability(self, check_time: Callable[[float], None]) -> float:
        """Return P. `check_time` gets the estimated seconds of each pass in decimal arithmetic."""
        if self._is_compiled and (probability := self._sum_double_double()) is not None:
            return probability
        # No term exceeds 1, so their number bounds Σ|terms|.
        error_scale = Decimal(self._error_scale * self._term_count)
        digit_count = math.ceil(min(self._predicted_digits, 330)) + error_scale.adjusted() + 12
        while True:
            check_time(self._estimate_decimal_seconds())
            value = self._sum_decimal(digit_count)
            error = error_scale.scaleb(1 - digit_count)
            if error < abs(value) * Decimal(RELATIVE_TOLERANCE) or not float(error):
                # Rounding in M itself can turn a probability of 0 into a negative sum.
                return max(float(value), 0.0)
            digit_count *= 2

    @property
    def _is_compiled(self) -> bool:
        """Whether the sum is large enough for the kernel. Small ones need no compilation."""
        return self._mode_count > torontonian_kernel.LANE_MODES

    def _estimate_kernel_seconds(self) -> float:
        factor = _DISPLACED_COST_FACTOR if self._bordered[0].any() else 1
        return factor * _KERNEL_SECONDS_PER_TERM * self._term_count

    def _estimate_decimal_seconds(self) -> float:
        return _DECIMAL_SECONDS_PER_TERM * self._term_count * (1 + self._predicted_digits / 100)

    def _sum_double_double(self) -> float | None:
        """Return P; None if double-double arithmetic does not give it to the tolerance."""

        def run_kernel(scale: float) -> float:
            seconds, kernel = self._estimate_kernel_seconds(), torontonian_kernel.sum_subsets
            return CancellationToken().run_kernel(seconds, kernel, self._bordered, scale)

        value, error = run_kernel(1.0), self._error_scale * UNIT_ROUNDOFF * self._term_count
        if error < RELATIVE_TOLERANCE * value:
            return value
        # The bound assumes that all rounding errors have one sign. An evaluation with different
        # rounding errors measures their actual size.
        if error < value and abs(run_kernel(1.375) - value) < RELATIVE_TOLERANCE / 100 * value:
            return value
        return None

    def _sum_decimal(self, digit_count: int) -> Decimal:
        """Return the sum in arithmetic of `digit_count` significant digits."""
        with decimal.localcontext(decimal.Context(digit_count)):
            bordered = np.asarray(np.frompyfunc(Decimal, 1, 1)(self._bordered))
            partial_sums, start = [], 0
            for terms in iterate_vacuum_probabilities(bordered):
                is_odd = np.bitwise_count(np.arange(start, start + len(terms))) % 2
                partial_sums.append(np.where(is_odd, -terms, terms).sum())
                start += len(terms)
            return sum(partial_sums, Decimal(0))


def iterate_vacuum_probabilities(bordered: ExtendedFloats) -> Iterator[ExtendedFloats]:
    """Yield the vacuum probabilities of all subsets in chunks, in the precision of `bordered`.

    The subsets are in binary order, in which the last mode is the most significant bit.
    """
    unit = np.full(1, bordered[0, 0] + 1, bordered.dtype)
    is_displaced = bool(bordered[0].any())
    matrix = bordered if is_displaced else bordered[1:, 1:]
    yield from _iterate_subsets(matrix[None], unit)


def _iterate_subsets(
    matrices: ExtendedFloats, products: ExtendedFloats
) -> Iterator[ExtendedFloats]:
    """Yield the terms below `matrices`, whose eliminated pivots have the given `products`."""
    if matrices.shape[1] < 2:
        weights = np.exp(matrices[:, 0, 0] / 2) if matrices.shape[1] else 1
        yield weights / np.sqrt(products)
    elif matrices.size > 2**16 and len(products) > 1:
        for half in (slice(len(products) // 2), slice(len(products) // 2, None)):
            yield from _iterate_subsets(matrices[half], products[half])
    else:
        projected, projected_products = matrices, products
        for _ in "pq":
            pivot, row = projected[:, -1, -1], projected[:, -1, :-1]
            projected = projected[:, :-1, :-1] - row[:, :, None] * (row / pivot[:, None])[:, None]
            projected_products = projected_products * pivot
        stacked = np.stack([matrices[:, :-2, :-2], projected], axis=1)
        yield from _iterate_subsets(
            stacked.reshape(2 * len(products), *projected.shape[1:]),
            np.column_stack([products, projected_products]).ravel(),
        )
