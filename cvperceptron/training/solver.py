"""The quadratic program behind margins: minimise |w|² subject to z·w ≥ 1 for every row z.

A row is a pattern times its label. The best margin is 1/|w|, which is also the distance from the
origin to the convex hull of the rows. So any weights bound it from below, and any convex
combination of rows bounds it from above. Every solution is verified against the rows themselves.

There are two methods. Block pivoting updates the entire support at once and needs a few
Cholesky factorisations, but fails on nearly dependent rows. The dual method of Goldfarb and Idnani
changes one row at a time, and copes with duplicates, bad scaling and vanishing margins. Near
the capacity, where block pivoting converges slowly, it starts from `training.support_estimate`.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from cvperceptron.support import machine
from cvperceptron.support.types import Floats
from cvperceptron.training.basis import RowBasis
from cvperceptron.training.support_estimate import solve_from_estimated_support

CONSTRAINT_TOLERANCE = 1e-10
"""A constraint that is violated by less than this counts as satisfied."""
ZERO_TOLERANCE = 1e-13
"""A convex combination is zero below this fraction of the largest entry of each column."""
SAFE_LOAD = 1.7
"""Block pivoting converges for up to this many random rows per column, as a first stage."""
MAX_GRAM_ASPECT_RATIO = 6
"""With more rows per column than this, no Gram matrix is formed."""
_SCALING_ERROR = (
    "patterns are ill-conditioned: rounding errors exceed their margin; standardise their columns"
)


@dataclass(frozen=True)
class Solution:
    """The optimum for the first `count` rows, with weights = multipliers @ rows[support].

    Without `weights`, the multipliers prove that the margin is 0, or below the requested one.
    `factor` is the Cholesky factor or basis of the support, which warm-starts a later solve.
    Weights without a factor reach the requested margin, but are not optimal.
    """

    count: int
    support: list[int]
    multipliers: Floats
    weights: Floats | None = None
    factor: Floats | RowBasis | None = None

    def dual(self, size: int) -> Floats:
        """Return the convex combination, with one entry for each of `size` rows."""
        dual = np.zeros(size)
        np.add.at(dual, self.support, self.multipliers / self.multipliers.sum())
        return dual


class Solver:
    """Solves the program for leading rows of one data set, each time from an earlier solution.

    `rows` are divided by `unit`, a power of two, so that no square leaves the float range.
    """

    def __init__(self, patterns: Floats, labels: Floats) -> None:
        p, self.n = patterns.shape
        self.capacity = min(p, self.n)
        squares = min(p, MAX_GRAM_ASPECT_RATIO * self.n) ** 2 + 4 * self.capacity * (
            self.n + self.capacity
        )
        machine.check_memory(
            "the margin solver", 8.0 * (patterns.size + squares), "use fewer modes"
        )
        self.unit = 2.0 ** (math.frexp(max(patterns.max(), -patterns.min(), 1e-300))[1] - 1)
        self.rows = np.multiply(patterns, labels[:, None] / self.unit, order="C")
        self._gram, self._rebuild_count = np.zeros((0, 0)), 0

    def solve(
        self,
        count: int,
        start: Solution | None = None,
        min_margin: float = 0.0,
        *,
        stop_early: bool = False,
    ) -> Solution:
        """Solve for the first `count` rows.

        Args:
            count: The number of leading rows.
            start: An optimum for fewer rows, as a warm start.
            min_margin: The solver may stop without weights once it proves a margin below this.
            stop_early: Whether it may also stop at the first weights that reach `min_margin`.

        Returns:
            The optimum, or a certificate that the margin is too small.
        """
        is_near_capacity = (
            start is None and not min_margin and max(1.2 * self.n, 30) < count <= 2 * self.n
        )
        if is_near_capacity and (
            estimate := solve_from_estimated_support(self.rows[:count], CONSTRAINT_TOLERANCE)
        ):
            exact = estimate[0]
            start = Solution(count if exact else 0, *estimate[1:])
            if exact:
                return start
        elif self._should_use_block_pivoting(count, start):
            start = self._run_block_pivoting(count, start, min_margin, stop_early) or start
            if start and start.count == count:
                return start
        with np.errstate(all="ignore"):  # An overflow fails the checks, which then raise an error.
            return self._run_dual_active_set(
                count, start if start and start.factor is not None else None, min_margin
            )

    def _should_use_block_pivoting(self, count: int, start: Solution | None) -> bool:
        if count > MAX_GRAM_ASPECT_RATIO * self.n or start is None or start.factor is None:
            return count <= MAX_GRAM_ASPECT_RATIO * self.n
        # Single-row steps are faster for a few new rows, and for more as the rank increases.
        rank_fraction = len(start.support) / self.n
        is_well_below_full_rank = rank_fraction < 0.75 and not isinstance(start.factor, RowBasis)
        return is_well_below_full_rank or count - start.count > 6 + 60 * rank_fraction**8

    def _run_block_pivoting(
        self, count: int, start: Solution | None, min_margin: float, stop_early: bool
    ) -> Solution | None:
        """Run block pivoting, regularised by a ridge that decreases as the support converges.

        If it stalls, it only removes rows from then on, which ends in the optimum of a subset.

        Returns:
            The solution, with a `count` of 0 if the dual active-set method must complete it; None
            if the rows are linearly dependent.
        """
        rows, gram = self.rows[:count], self._get_gram_matrix(count)
        diagonal = gram.trace() / len(gram)
        if start is None or start.weights is None:
            products = rows @ rows.sum(axis=0)  # Hebb's rule ranks the rows by difficulty.
            inside, max_change_fraction = products <= np.sort(products)[int(0.6 * count)], 0.4
        else:
            inside, max_change_fraction = rows @ start.weights < 1 + CONSTRAINT_TOLERANCE, 0.1
        changes, min_changes, retries_left, max_support_size = count, count, 4, 0
        while size := len(support := inside.nonzero()[0]):
            max_support_size = max(max_support_size, size)
            block = gram.take(support, 0).take(support, 1)
            # A support that has stayed well below full rank needs no ridge.
            if ridged := retries_left and changes and max_support_size > 0.8 * self.n:
                block.flat[:: size + 1] += (
                    diagonal * min(max_change_fraction, min_changes / count) ** 2
                )
            lower, multipliers, failed = lapack.dposv(
                block.T, np.ones(size), lower=1, overwrite_a=1
            )
            if failed:
                break
            dense_multipliers = np.zeros(count)
            dense_multipliers[support] = multipliers
            weights = dense_multipliers @ rows
            products = rows @ weights
            squared_norm = weights.dot(weights)
            if stop_early and products.min() > max(min_margin * math.sqrt(squared_norm), 1e-2):
                return Solution(count, support.tolist(), multipliers, weights)
            if (stop_early or ridged) and (
                bound := self._find_dual_bound(count, dense_multipliers, squared_norm, min_margin)
            ):
                return bound
            next_support = products < 1 - CONSTRAINT_TOLERANCE
            next_support[support] = multipliers > 0
            changes = int(np.count_nonzero(next_support != inside))
            if not ridged and (not changes or (not retries_left and multipliers.min() > 0)):
                if size > self.n or lower.diagonal().min() ** 2 < 1e-5 * diagonal:
                    break
                exact = not changes and np.abs(products[support] - 1).max() < CONSTRAINT_TOLERANCE
                return Solution(
                    count if exact else 0, support.tolist(), multipliers, weights, lower
                )
            # A converged support of more than n rows is completed faster by single-row steps.
            if size > self.n and changes < 0.005 * count + (not stop_early):
                retries_left = 0
            elif retries_left and changes >= min_changes:
                retries_left -= 1
            if not retries_left:
                next_support = dense_multipliers > max(
                    0, np.sort(dense_multipliers)[-min(int(0.99 * self.n) + 1, count)]
                )
            inside, min_changes = next_support, max(min(min_changes, changes), 1)
        return None

    def _find_dual_bound(
        self, count: int, dense_multipliers: Floats, squared_norm: float, min_margin: float
    ) -> Solution | None:
        """Return a dual certificate of a margin below `min_margin`, or of 0, if one is close."""
        total = dense_multipliers.sum()
        # At an optimum the two are equal. With a ridge, contradictory rows make `total` diverge.
        is_diverging = total > 30 * squared_norm
        if min_margin**2 * total**2 <= squared_norm and not is_diverging:
            return None
        support = (dense_multipliers > 0).nonzero()[0]
        bound = Solution(count, support.tolist(), dense_multipliers[support])
        if self._is_certificate(bound, min_margin):
            return bound
        if len(support) <= self.n or not is_diverging:
            return None
        # Cancel the remaining sum, by the smallest relative change of the multipliers.
        scaled = self.rows[support] * bound.multipliers[:, None]
        lower, failed = lapack.dpotrf(blas.dsyrk(1, scaled.T, lower=1), lower=1, overwrite_a=1)
        if failed:
            return None
        factors = np.ones(len(support))
        for _ in range(2):
            factors -= scaled @ lapack.dpotrs(lower, factors @ scaled, lower=1)[0]
        bound.multipliers[:] *= factors
        return bound if factors.min() > 0 and self._is_certificate(bound, min_margin) else None

    def _run_dual_active_set(
        self, count: int, start: Solution | None, min_margin: float
    ) -> Solution:
        """Run the Goldfarb-Idnani method, which enforces the most violated constraint in turn."""
        n, rows = self.n, self.rows[:count]
        basis = self._build_basis(start)
        state = np.zeros(basis.table.shape[1])  # The weights, then their multipliers.
        weights, multipliers = state[:n], state[n:]
        if start:
            weights[:], multipliers[: len(start.multipliers)] = start.weights, start.multipliers
        # For tall data, only the most violated rows are checked between full passes.
        tall = count > MAX_GRAM_ASPECT_RATIO * n + 200
        candidates, candidate_rows = (np.arange(1), rows[:1]) if tall else (np.arange(count), rows)
        for _ in range(10_000 + 300 * self.capacity):
            products = candidate_rows.dot(weights)
            worst = products.argmin()
            if products[worst] < 0.999 or products[worst] < 1 - self._compute_tolerance(weights):
                bound = self._enforce_constraint(int(candidates[worst]), basis, state, count)
                if bound is None:
                    squared_norm = weights.dot(weights)
                    if (
                        squared_norm > 1e10
                    ):  # At so small a margin, rounding errors accumulate quickly.
                        self._refine_solution(basis, state)
                    if min_margin**2 * squared_norm <= 1:
                        continue
                    bound = Solution(count, basis.members, multipliers[: len(basis.members)])
                if self._is_certificate(bound, min_margin):
                    return bound
            else:
                self._refine_solution(basis, state)
                products = rows @ weights
                if products.min() < 1 - self._compute_tolerance(weights):
                    if tall:
                        candidates = np.argpartition(products, 4 * n + 100)[: 4 * n + 100]
                        candidates = np.union1d(candidates, np.array(basis.members, int))
                        candidate_rows = rows[candidates]
                    continue
                coefficients = np.maximum(multipliers[: len(basis.members)], 0)
                if self._is_negligible(
                    coefficients @ rows[basis.members] - weights, coefficients.sum()
                ):
                    return Solution(count, basis.members, coefficients, weights, basis)
            self._rebuild_basis(basis, state)  # The certificate failed its verification.
        raise ValueError(_SCALING_ERROR)

    def _refine_solution(self, basis: RowBasis, state: Floats) -> None:
        """Apply one step of iterative refinement, or rebuild the basis if its error is large."""
        residuals = 1 - self.rows[basis.members] @ state[: self.n]
        if np.abs(residuals).max() < 1e-4:
            state += basis.solve(residuals)
        else:
            self._rebuild_basis(basis, state)

    def _rebuild_basis(self, basis: RowBasis, state: Floats) -> None:
        self._rebuild_count += 1
        if self._rebuild_count > 100 + 5 * self.capacity:
            raise ValueError(_SCALING_ERROR)
        members, basis.members = basis.members, []
        for member in members:
            basis.add(member, basis.decompose_row(self.rows[member]))
        state[:] = basis.solve(np.ones(len(members)))
        state += basis.solve(1 - self.rows[members] @ state[: self.n])

    def _enforce_constraint(
        self, new: int, basis: RowBasis, state: Floats, count: int
    ) -> Solution | None:
        """Update `state` until row `new` has z·w = 1, or return a certificate of infeasibility."""
        n, row = self.n, self.rows[new]
        residual, new_multiplier = basis.decompose_row(row), 0.0
        normal, multipliers = residual[:n], state[n:]
        while True:
            size, squared_norm = len(basis.members), normal.dot(normal)
            free = size < n and (
                squared_norm > 1e-10
                or not self._is_negligible(normal, 1 + np.abs(residual[n:]).sum())
            )
            full = (1 - row.dot(state[:n])) / squared_norm if free else math.inf
            # As the new multiplier grows, those of the others change at these relative rates.
            rates = residual[n:] / np.maximum(multipliers, 1e-200)
            index = int(rates.argmin())
            partial = -1 / rates[index] if rates[index] < 0 else math.inf
            step = min(full, partial)
            if not free:
                # The row depends on the others, and contradicts them if no coefficient is positive.
                if not step < math.inf or residual[n:].min() > -1e-6:
                    coefficients = np.append(residual[n : n + size], 1)
                    bound = Solution(count, [*basis.members, new], coefficients)
                    if not step < math.inf or self._is_certificate(bound, 0):
                        return bound
                normal.fill(0)
            state += step * residual
            new_multiplier += step
            if not step < full:
                multipliers[size] = new_multiplier
                basis.add(new, residual)
                return None
            for vector in (state, residual):
                vector[n + index], vector[n + size - 1] = vector[n + size - 1], 0
            removed_row = basis.remove_member(index)
            residual += removed_row[:n].dot(row) * removed_row

    def _is_certificate(self, bound: Solution, min_margin: float) -> bool:
        multipliers = np.maximum(bound.multipliers, 0, out=bound.multipliers)
        point, total = multipliers @ self.rows[bound.support], multipliers.sum()
        return bool(
            math.sqrt(point @ point) < min_margin * total or self._is_negligible(point, total)
        )

    def _is_negligible(self, point: Floats, total: float) -> bool:
        return bool((np.abs(point) <= ZERO_TOLERANCE * total * self._scale).all())

    def _compute_tolerance(self, weights: Floats) -> float:
        """Return how far below 1 rounding errors alone can put a product z·w."""
        return min(CONSTRAINT_TOLERANCE + 1e-15 * float(self._scale @ np.abs(weights)), 1e-3)

    @cached_property
    def _scale(self) -> Floats:
        scale = np.maximum(self.rows.max(axis=0), -self.rows.min(axis=0))
        return np.where(scale > 0, scale, 1)

    def _build_basis(self, start: Solution | None) -> RowBasis:
        if start is None or start.factor is None:
            return RowBasis.create_empty(self.n, self.capacity)
        if isinstance(start.factor, RowBasis):
            return start.factor.copy()
        return RowBasis.from_cholesky(self.rows, start.support.copy(), start.factor, self.capacity)

    def _get_gram_matrix(self, count: int) -> Floats:
        """Return the upper triangle of the Gram matrix of at least `count` rows."""
        if len(self._gram) < count:
            size = min(len(self.rows), max(count + 4 * math.isqrt(count), 2 * len(self._gram)))
            self._gram = blas.dsyrk(1, self.rows[:size].T, trans=1, lower=1).T
        return self._gram
