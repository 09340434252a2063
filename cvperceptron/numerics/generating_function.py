"""Single Fock elements of a Gaussian function, each by the cheapest applicable formula."""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammaln

from cvperceptron.numerics import hafnians, hermite, permanents
from cvperceptron.numerics.bargmann import (
    ZERO_THRESHOLD,
    compute_bargmann_form,
    symmetrize_and_prune,
)
from cvperceptron.numerics.cancellation import CancellationToken, StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats

type Factor = tuple[float, Callable[[StopFlag], complex]]
"""The estimated seconds for one factor of an element, and a function that returns its logarithm."""


type TimeCheck = Callable[[float, str], None]
"""Receives the estimated seconds and a description of a calculation, and raises to reject it."""


@dataclass(frozen=True, eq=False)
class GeneratingFunction:
    """The function exp(log_factor + z·Az/2 + g·z), with A the `matrix` and g the `loops`."""

    matrix: Complexes
    loops: Complexes
    log_factor: float
    check_time: TimeCheck | None = None

    @classmethod
    def from_moments(
        cls,
        means: Floats | Complexes,
        covariance: Floats | Complexes,
        mode_count: int | None = None,
        check_time: TimeCheck | None = None,
    ) -> GeneratingFunction:
        """Return the function of `compute_bargmann_form`, with rounding errors set to zero."""
        matrix, loops, log_factor, _ = compute_bargmann_form(means, covariance, mode_count)
        loops = np.where(abs(loops) < ZERO_THRESHOLD, 0j, loops)
        return cls(symmetrize_and_prune(matrix), loops, float(log_factor.real), check_time)

    def estimate_seconds(self, counts: Integers) -> float:
        """Return the estimated run time of `compute_element`."""
        return 1e-4 + sum(seconds for seconds, _ in self._plan_factors(counts))

    def compute_element(self, counts: Integers) -> complex:
        """Return √counts! times the coefficient of z^counts."""
        factors, token = self._plan_factors(counts), CancellationToken()
        if self.check_time:
            total_seconds = sum(seconds for seconds, _ in factors)
            self.check_time(total_seconds, "the probability or amplitude of one pattern")
        return cmath.exp(self.log_factor + sum(token.run_kernel(*factor) for factor in factors))

    def compute_probability(self, counts: Integers, max_check_seconds: float = math.inf) -> float:
        """Return a diagonal element, or exactly 0 if it consists only of rounding errors.

        The test evaluates a perturbed copy, and is skipped if it exceeds `max_check_seconds`.
        """
        value = self.compute_element(counts).real
        if 0 < value < 1e-12 and self.estimate_seconds(counts) < max_check_seconds:
            noise = 1e-13 * np.random.default_rng(0).normal(size=(len(counts) + 1, len(counts)))
            matrix = self.matrix * (1 + noise[1:] + noise[1:].T)
            perturbed = replace(self, matrix=matrix, loops=self.loops * (1 + noise[0]))
            if abs(perturbed.compute_element(counts) - value) > value / 10:
                return 0.0
        return max(value, 0.0)

    def compute_table(self, shape: Integers) -> Complexes:
        """Return every element with counts below `shape`."""
        return hermite.sum_hermite_tables(
            self.matrix, self.loops[None], np.array([self.log_factor], complex), shape
        )

    @property
    def is_pure(self) -> bool:
        """Whether the function of a density matrix factorises into a ket and a bra."""
        n = len(self.loops) // 2
        return bool(np.abs(self.matrix[:n, n:]).max() <= 100 * ZERO_THRESHOLD)

    def get_ket_function(self) -> GeneratingFunction:
        """Return the generating function of the amplitudes of a pure state."""
        n = len(self.loops) // 2
        matrix, loops = self.matrix[:n, :n].copy(), self.loops[:n].copy()
        return GeneratingFunction(matrix, loops, self.log_factor / 2, self.check_time)

    def _plan_factors(self, counts: Integers) -> list[Factor]:
        """Return one factor for each connected component of the graph of A.

        A pure state has one component for the ket and one for the bra, which halves the photon
        count.
        """
        groups, sides = find_connected_components(self.matrix, counts)
        factors = []
        for group in range(groups.max(initial=-1) + 1):
            (indices,) = np.nonzero(groups == group)
            matrix, loops, n, is_left = (
                self.matrix[indices][:, indices],
                self.loops[indices],
                counts[indices],
                sides[indices],
            )
            if not loops.any() and not matrix[is_left[:, None] == is_left].any():
                if n[is_left].sum() != n[~is_left].sum():
                    return [(0.0, lambda _: -math.inf)]
                factors.append(
                    _plan_permanent(matrix[is_left][:, ~is_left], n[is_left], n[~is_left])
                )
            else:
                factors.append(_plan_hafnian(np.ascontiguousarray(matrix), loops, n))
        return factors


@compile_kernel(fastmath=REASSOCIATE)
def find_connected_components(matrix: Complexes, counts: Integers) -> tuple[Integers, np.ndarray]:
    """Return each variable's component (-1 if its count is 0), and its side if bipartite."""
    groups, sides = np.full(len(counts), -1), np.zeros(len(counts), np.bool_)
    stack, n_groups = np.empty(len(counts), np.int64), 0
    for first in range(len(counts)):
        if counts[first] and groups[first] < 0:
            groups[first], stack[0], n = n_groups, first, 1
            while n:
                n -= 1
                i = stack[n]
                for j in range(len(counts)):
                    if counts[j] and groups[j] < 0 and matrix[i, j] != 0:
                        groups[j], sides[j], stack[n] = n_groups, not sides[i], j
                        n += 1
            n_groups += 1
    return groups, sides


def _compute_log(value: complex) -> complex:
    """Return the complex logarithm, or -inf for 0."""
    return cmath.log(value) if value else -math.inf


def _plan_hafnian(matrix: Complexes, loops: Complexes, counts: Integers) -> Factor:
    """Return the factor lhaf / √counts!."""

    def compute_log_hafnian(stop: StopFlag) -> complex:
        c = np.zeros(1, complex)
        scale = hafnians.compute_hafnian_polynomial(
            matrix, loops, np.zeros_like(loops), counts, c, stop
        )
        return _compute_log(c[0]) + scale

    return hafnians.estimate_hafnian_seconds(counts, 0), compute_log_hafnian


def _plan_permanent(matrix: Complexes, rows: Integers, columns: Integers) -> Factor:
    """Return the factor perm / √(rows! columns!), by the faster method and orientation."""
    n = int(rows.sum())
    if matrix.size == 1:
        return 0.0, lambda _: n * cmath.log(matrix[0, 0])
    if np.log1p(rows).sum() > np.log1p(columns).sum():
        matrix, rows, columns = matrix.T, columns, rows
    glynn_seconds = permanents.SECONDS_PER_TERM * n * math.prod((rows + 1.0).tolist())
    table_seconds = 50 * permanents.estimate_table_seconds(
        rows
    )  # Making the table costs more than filling it.
    if n > permanents.MAX_GLYNN_PHOTONS or (rows.max() > 8 and table_seconds < math.inf):
        return table_seconds, partial(_compute_log_permanent_by_table, matrix, rows, columns)
    return glynn_seconds, partial(_compute_log_permanent_by_glynn, matrix, rows, columns)


def _balance_matrix(
    matrix: Complexes, rows: Integers, columns: Integers
) -> tuple[Complexes, float]:
    """Return the matrix scaled to row and column norms near 1, and the log of the scale factor."""
    squares, row_scales = np.abs(matrix) ** 2, np.ones(len(rows))
    for _ in range(8):
        column_scales = (rows / row_scales) @ squares
        row_scales = squares @ (columns / column_scales)
    log_factor = (rows @ np.log(row_scales) + columns @ np.log(column_scales)) / 2
    return matrix / np.sqrt(np.outer(row_scales, column_scales)), log_factor


def _compute_log_permanent_by_glynn(
    matrix: Complexes, rows: Integers, columns: Integers, stop: StopFlag
) -> complex:
    """Return log(perm / √(rows! columns!)) by Glynn's formula."""
    matrix, log_factor = _balance_matrix(matrix, rows, columns)
    matrix, other_rows = np.ascontiguousarray(matrix.repeat(columns, axis=1)), rows.copy()
    other_rows[last := rows.argmin()] -= 1
    value = permanents.compute_minors(matrix, other_rows, stop) @ matrix[last]
    return (
        _compute_log(value)
        + log_factor
        - (gammaln(rows + 1).sum() + gammaln(columns + 1).sum()) / 2
    )


def _compute_log_permanent_by_table(
    matrix: Complexes, rows: Integers, columns: Integers, stop: StopFlag
) -> complex:
    """Return log(perm / √(rows! columns!)) from a table of permanents."""
    matrix, log_factor = _balance_matrix(matrix, rows, columns)
    schedule = permanents.build_table_schedule(rows)
    entries = np.ones(schedule[0][-1], complex)
    # Taking the copies of one column all at once would make large terms that cancel later.
    column_order = sorted(((i + 0.5) / n, j) for j, n in enumerate(columns) for i in range(n))
    for level, (_, j) in enumerate(column_order, 1):
        lane = entries.view(float).reshape(-1, 2, 1)
        permanents.fill_table_level(
            lane, schedule, level, matrix[:, j].copy().view(float).reshape(-1, 2, 1)
        )
        filled = np.unique(schedule[2][schedule[1][level] : schedule[1][level + 1]])
        size = np.abs(entries[filled]).max() or 1.0
        entries[filled] /= size
        log_factor += math.log(size)
    return _compute_log(entries[-1]) + log_factor - gammaln(columns + 1).sum() / 2
