"""Loop hafnians in bounded memory, by merging several modes into one.

Derivatives n_i in a group of modes, s in all, are one coefficient of (Σ w_i ∂_i)^s. So they are a
sum of hafnians in which the group is a single mode w with s photons:

    ∂ⁿ = (n! / s!) mean over w of (Σ w_i ∂_i)^s / Π w_i^n_i,

where w_i / √n_i runs over the (n_i + 1)-th roots of unity, and stays 1 for the smallest n_i. The
time grows about as much as the memory shrinks, so only the brightest shots use merging.
"""

import cmath
import math

import numpy as np

from cvperceptron.numerics import hafnian_recurrence
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import (
    Integers,
    argsort_counts,
    normalize_vector,
    sum_counts,
)
from cvperceptron.support.types import Complexes

MAX_TERMS = 2**25
"""The maximum number of terms of a polynomial; two such polynomials take 1.1 GB."""


@compile_kernel(fastmath=REASSOCIATE)
def plan_merging(
    counts: Integers, degree: int, limit: int
) -> tuple[Integers, Integers, float, int]:
    """Return the mode order, the merged counts, the estimated seconds and the peak term count."""
    order, merged = np.empty(len(counts), np.int64), np.zeros(len(counts) + 1, np.int64)
    n, workspace = (
        argsort_counts(counts, order),
        hafnian_recurrence.allocate_workspace(len(counts), sum_counts(counts), 0),
    )
    for j in range(n):
        merged[j] = counts[order[j]]
    size, n_hafnians = max(n, 1), 1.0
    while True:
        _, n_terms, peak = hafnian_recurrence.prepare_layout(merged[:size], degree, workspace)
        if peak <= limit or size == 1:
            return (
                order[:n],
                merged[:size],
                hafnian_recurrence.SECONDS_PER_TERM * n_terms * n_hafnians,
                int(peak),
            )
        size -= 1
        merged[size - 1] += merged[size]
        n_hafnians *= counts[order[size]] + 1


@compile_kernel(fastmath=REASSOCIATE)
def expand_merged_polynomial(
    matrix: Complexes,
    loops: Complexes,
    slope: Complexes,
    counts: Integers,
    rescaling: float,
    limit: int,
    c: Complexes,
    stop: StopFlag,
) -> float:
    """Return s and write c of `compute_hafnian_polynomial`, unchecked, within `limit` terms."""
    order, merged, _, peak = plan_merging(counts, len(c) - 1, limit)
    last, workspace = (
        len(merged) - 1,
        hafnian_recurrence.allocate_workspace(len(merged), sum_counts(counts), peak),
    )
    n = hafnian_recurrence.prepare_layout(merged, len(c) - 1, workspace)[0]
    group, submatrix = order[last:], np.zeros((last + 3, last + 1), np.complex128)
    for i in range(last):
        submatrix[-2, i], submatrix[-1, i] = loops[order[i]], slope[order[i]]
        for j in range(last):
            submatrix[i, j] = matrix[order[i], order[j]]
    n_hafnians, log_factor, photons = 1, -math.lgamma(merged[last] + 1) / 2, merged[last]
    for i in range(len(group)):
        count = counts[group[i]]
        n_hafnians *= count + 1 if i else 1
        log_factor += (math.lgamma(count + 1) - count * math.log(count / photons)) / 2
    w, summand, largest = (
        np.empty(len(group), np.complex128),
        np.empty(len(c), np.complex128),
        -np.inf,
    )
    for j in range(len(c)):
        c[j] = 0
    for index in range(n_hafnians):
        digits, phase = index, 0.0
        for i in range(len(group)):
            count, angle = counts[group[i]], 0.0
            if i:
                angle, digits = (
                    2 * math.pi * (digits % (count + 1)) / (count + 1),
                    digits // (count + 1),
                )
            w[i], phase = cmath.rect(math.sqrt(count / photons), angle), phase + angle
        submatrix[last, last] = submatrix[-2, last] = submatrix[-1, last] = 0
        for j in range(last):
            submatrix[j, last] = 0
        for i, mode in enumerate(group):
            submatrix[-2, last] += w[i] * loops[mode]
            submatrix[-1, last] += w[i] * slope[mode]
            for j in range(last):
                submatrix[j, last] += w[i] * matrix[order[j], mode]
            for j in range(len(group)):
                submatrix[last, last] += w[i] * w[j] * matrix[mode, group[j]]
        scale = hafnian_recurrence.expand_polynomial(
            submatrix, submatrix[-2], submatrix[-1], n, rescaling, workspace, summand, stop
        )
        if stop[0]:
            return 0.0
        # The sum so far is kept in units of its largest term.
        sum_scale, largest = math.exp(min(largest - scale, 0)), max(largest, scale)
        for j in range(len(c)):
            c[j] = sum_scale * c[j] + cmath.rect(math.exp(scale - largest), phase) * summand[j]
    return largest + log_factor - math.log(n_hafnians) + normalize_vector(c)
