"""Loop hafnians with repeated rows, as polynomials in one more variable, checked for rounding."""

import cmath
import math

import numpy as np

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import hafnian_merging, hermite
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.hafnian_merging import MAX_TERMS
from cvperceptron.numerics.hermite import TOLERANCE
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import (
    Integers,
    compute_abs_squared,
    normalize_vector,
    sum_counts,
)
from cvperceptron.support.types import Complexes

MIN_CHECKED_PHOTONS = 48
"""With fewer photons, rounding errors stay far below the tolerance and are not checked."""
ILL_CONDITIONED_MESSAGE = (
    "the loop hafnian is ill-conditioned for this many photons per mode: its relative rounding "
    f"error exceeds the tolerance {TOLERANCE:g}"
)


@compile_kernel(fastmath=REASSOCIATE)
def compute_hafnian_polynomial(
    matrix: Complexes,
    loops: Complexes,
    slope: Complexes,
    counts: Integers,
    c: Complexes,
    stop: StopFlag,
) -> float:
    """Return s and write c, for lhaf(A, loops + slope·x) / √counts! = exp(s) Σ_j c_j x^j / √j!.

    `loops` replaces the diagonal of A, the `matrix`. c holds the lowest powers, at most one more
    than the photon count, and has norm 1 or 0. For high counts it is computed twice with different
    rounding errors; if the results differ, the Hermite table is tried as a second method.

    Raises:
        UnsupportedCircuitError: If no method is reproducible to `TOLERANCE`.
    """
    if not _needs_rounding_check(counts):
        return hafnian_merging.expand_merged_polynomial(
            matrix, loops, slope, counts, 1.0, MAX_TERMS, c, stop
        )
    if len(counts) == 1:
        return _expand_one_mode(matrix[0, 0], loops[0], slope[0], counts[0], c)
    recurrence_seconds, table_seconds = _estimate_method_seconds(counts, len(c) - 1)
    repeated_c = np.empty(len(c), np.complex128)
    for use_table in (table_seconds < recurrence_seconds, table_seconds >= recurrence_seconds):
        if (table_seconds if use_table else recurrence_seconds) > 60 + 100 * min(
            table_seconds, recurrence_seconds
        ):
            break
        if use_table:
            scale = _expand_by_table(matrix, loops, slope, counts, 0.0, c, stop)
            repeated_scale = _expand_by_table(matrix, loops, slope, counts, 1.0, repeated_c, stop)
        else:
            scale = hafnian_merging.expand_merged_polynomial(
                matrix, loops, slope, counts, 1.0, MAX_TERMS, c, stop
            )
            repeated_scale = hafnian_merging.expand_merged_polynomial(
                matrix, loops, slope, counts, 1.1, MAX_TERMS, repeated_c, stop
            )
        error = 0.0
        for j in range(len(c)):
            error += compute_abs_squared(c[j] - repeated_c[j] * math.exp(repeated_scale - scale))
        if error < TOLERANCE**2 or stop[0]:
            return scale
    raise UnsupportedCircuitError(ILL_CONDITIONED_MESSAGE)


@compile_kernel(fastmath=REASSOCIATE)
def estimate_hafnian_seconds(counts: Integers, degree: int) -> float:
    """Return the estimated run time of `compute_hafnian_polynomial` up to x^degree."""
    if len(counts) == 1:
        return 1e-7 * float(counts[0])
    recurrence_seconds, table_seconds = _estimate_method_seconds(counts, degree)
    return (
        2 * min(recurrence_seconds, table_seconds)
        if _needs_rounding_check(counts)
        else recurrence_seconds
    )


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _needs_rounding_check(counts: Integers) -> bool:
    """Return whether the counts are high enough for the terms to cancel."""
    max_count = 0
    for count in counts:
        max_count = max(max_count, count)
    return max_count > 4 and sum_counts(counts) >= MIN_CHECKED_PHOTONS


@compile_kernel(fastmath=REASSOCIATE)
def _estimate_method_seconds(counts: Integers, degree: int) -> tuple[float, float]:
    """Return the estimated run times of the recurrence and of the Hermite table."""
    return hafnian_merging.plan_merging(counts, degree, MAX_TERMS)[
        2
    ], hermite.estimate_table_seconds(_get_table_shape(counts, degree))


@compile_kernel(fastmath=REASSOCIATE)
def _get_table_shape(counts: Integers, degree: int) -> Integers:
    """Return the shape of the Hermite table, whose last axis is the power of x."""
    shape = np.empty(len(counts) + 1, np.int64)
    for i in range(len(counts)):
        shape[i] = counts[i] + 1
    shape[-1] = degree + 1
    return shape


@compile_kernel(fastmath=REASSOCIATE)
def _expand_by_table(
    matrix: Complexes,
    loops: Complexes,
    slope: Complexes,
    counts: Integers,
    angle: float,
    c: Complexes,
    stop: StopFlag,
) -> float:
    """Return the unchecked polynomial from a Hermite table; `angle` changes only the rounding."""
    n, phase = len(counts), cmath.rect(1.0, angle)
    augmented = np.zeros((n + 2, n + 1), np.complex128)
    for i in range(n):
        for j in range(n):
            augmented[i, j] = matrix[i, j] * phase * phase
        augmented[n, i], augmented[n + 1, i] = slope[i] * phase, loops[i] * phase
    table, scale = hermite.compute_hermite_table(
        augmented[:-1], augmented[-1], _get_table_shape(counts, len(c) - 1), stop
    )
    largest = 1e-300
    for j in range(len(c)):
        largest = max(largest, abs(table[j - len(c)]))
    for j in range(len(c)):
        c[j] = table[j - len(c)] * cmath.rect(1 / largest, -angle * sum_counts(counts))
    return scale + math.log(largest) + normalize_vector(c)


@compile_kernel(fastmath=REASSOCIATE)
def _expand_one_mode(
    diagonal: complex, loop: complex, slope: complex, n: int, c: Complexes
) -> float:
    """Return `compute_hafnian_polynomial` for n photons in one mode, in time linear in n.

    c_j = slope^j √C(n, j) G_(n-j), where √m G_m = loop G_(m-1) + diagonal √(m - 1) G_(m-2). That
    recurrence is stable, and is rescaled at each step because G spans thousands of decades.
    """
    log_sizes = np.empty(len(c))
    previous, current, log_scale, largest = 0j, 1 + 0j, 0.0, -1e300
    for m in range(n + 1):
        j = n - m
        if j < len(c):
            log_binomial = math.lgamma(n + 1) - math.lgamma(j + 1) - math.lgamma(m + 1)
            log_power = j * math.log(abs(slope)) if j else 0.0
            log_sizes[j] = log_scale + log_binomial / 2 + log_power + math.log(abs(current))
            c[j] = cmath.rect(1.0, cmath.phase(current) + j * cmath.phase(slope))
            largest = max(largest, log_sizes[j])
        following = (loop * current + diagonal * math.sqrt(m) * previous) / math.sqrt(m + 1)
        norm = max(abs(current), abs(following), 1e-150)
        previous, current, log_scale = current / norm, following / norm, log_scale + math.log(norm)
    for j in range(len(c)):
        c[j] *= math.exp(log_sizes[j] - largest)
    return largest + normalize_vector(c)
