"""Loop hafnians by repeated differentiation, one photon at a time.

For F(z) = exp(z·Az/2 + g·z), the loop hafnian with row i repeated n_i times is ∂ⁿF(0). Each
derivative is

    ∂_i (p F) = (∂_i p + (g_i + Σ_j A_ij z_j) p) F,

and only those terms of the polynomial p are kept that can still matter at z = 0: no higher power
of z_j than there are derivatives left for it. After t photons p also has degree at most t. For N
photons in different modes that leaves about 1.62^N terms in all, and far fewer if they share modes.

A sieve has only 1.41^N terms, but each costs N³, so it is faster only if one hafnian takes hours.
"""

import math

import numpy as np

from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, argsort_counts, normalize_vector
from cvperceptron.support.types import Complexes

SECONDS_PER_TERM = 5e-9

type Workspace = tuple[Complexes, Complexes, Integers, Integers, Integers]
"""Two polynomials, a row of A, the variable order and counts, the term counts and a stack."""


@compile_kernel(fastmath=REASSOCIATE)
def allocate_workspace(n_variables: int, n_photons: int, n_terms: int) -> Workspace:
    """Return a workspace for any hafnian up to the given size."""
    return (
        np.empty((2, n_terms), np.complex128),
        np.empty(n_variables, np.complex128),
        np.empty((2, n_variables), np.int64),
        np.empty((n_variables + 1, n_photons + 3), np.int64),
        np.empty((n_photons + 1, 5), np.int64),
    )


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def prepare_layout(counts: Integers, degree: int, workspace: Workspace) -> tuple[int, float, float]:
    """Return the variable count, total term count and peak term count, and fill `workspace`.

    Modes with high counts come last, where they add the fewest terms. sizes[j, d + 2] is the number
    of terms of degree at most d in z_j, z_j+1, ... and x.
    """
    order, repeats, sizes = workspace[2][0], workspace[2][1], workspace[3]
    n, n_photons = argsort_counts(counts, order), 0
    for j in range(n):
        repeats[j] = counts[order[j]]
        n_photons += repeats[j]
    for d in range(n_photons + 3):
        sizes[n, d] = max(min(d - 2, degree) + 1, 0)
    for j in range(n - 1, -1, -1):
        window = 0
        for d in range(n_photons + 3):
            window += sizes[j + 1, d] - sizes[j + 1, max(d - repeats[j] - 1, 0)]
            sizes[j, d] = min(window, 2**62 // (repeats[j] + 2))
    total, peak, t = 0.0, 1.0, 0
    for i in range(n):
        for remaining in range(repeats[i] - 1, -1, -1):
            t += 1
            size = 0.0
            for power in range(min(remaining, t) + 1):
                size += sizes[i + 1, t - power + 2]
            total, peak = total + size, max(peak, size)
    return n, total, peak


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def expand_polynomial(
    matrix: Complexes,
    loops: Complexes,
    slope: Complexes,
    n: int,
    rescaling: float,
    workspace: Workspace,
    c: Complexes,
    stop: StopFlag,
) -> float:
    """Return s and write c of `compute_hafnian_polynomial`, after `prepare_layout`.

    Terms are stored in lexicographic order, with x last. `rescaling` changes only the rounding
    errors.
    """
    terms, row, variables, sizes, stack = workspace
    old, new, order, repeats = terms[0], terms[1], variables[0, :n], variables[1, :n]
    old[0], scale, t = 1, 0.0, 0
    for i, mode in enumerate(order):
        # z_j is measured in units of 1 / √n_j, which keeps its high powers within range.
        for j in range(i, len(order)):
            row[j] = matrix[mode, order[j]] * (rescaling * math.sqrt(repeats[j]))
        unit = rescaling * math.sqrt(repeats[i])
        for remaining in range(repeats[i] - 1, -1, -1):
            if stop[0]:
                return 0.0
            t += 1
            size, lower_offset, offset = 0, 0, 0
            for power in range(min(remaining, t) + 1):
                d = t - power
                for k in range(sizes[i + 1, d + 2]):
                    new[size + k] = row[i] * old[lower_offset + k] if power else 0
                upper_offset = offset + sizes[i + 1, d + 1]
                stack[0, 0], stack[0, 1] = i + 1, d
                stack[0, 2], stack[0, 3], stack[0, 4] = size, offset, upper_offset
                factors = loops[mode], slope[mode], (power + 1) / unit
                _add_terms(new, old, row, factors, repeats, sizes, stack)
                size, lower_offset, offset = size + sizes[i + 1, d + 2], offset, upper_offset
            old, new = new, old
            if t % 6 == 0:
                scale += normalize_vector(old[:size])
        if repeats[i] > 1:
            scale -= math.lgamma(repeats[i] + 1) / 2
    for j in range(len(c)):
        c[j] = old[j]
    return scale + normalize_vector(c)


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _add_terms(
    new: Complexes,
    old: Complexes,
    row: Complexes,
    factors: tuple[complex, complex, float],
    repeats: Integers,
    sizes: Integers,
    stack: Integers,
) -> None:
    """Add (loop + slope·x + Σ_j row_j z_j) p + derivative·p' to `new`, for one power of z_i.

    An entry of `stack` stands for the terms with given powers of the variables before z_j. It holds
    j, the degree d that is left, and where those terms start in `new`, in p and in p'. In `new`,
    the ones that contain z_j are one run, in the order of the terms of p that they come from.
    """
    loop, slope, derivative = factors
    last, n = len(repeats), 1
    while n:
        n -= 1
        first, d, offset, p, p1 = stack[n, 0], stack[n, 1], stack[n, 2], stack[n, 3], stack[n, 4]
        for j in range(first, last):
            start, factor = sizes[j + 1, d + 2], row[j]
            target, source = np.uint64(offset + start), np.uint64(p)
            for k in range(np.uint64(sizes[j, d + 2] - start)):
                new[target + k] += factor * old[source + k]
            a, b, c = offset, p, p1
            for rest in range(d - 1, max(d - repeats[j], 1) - 1, -1):
                a += sizes[j + 1, rest + 3]
                b += sizes[j + 1, rest + 2]
                c += sizes[j + 1, rest + 1]
                stack[n, 0], stack[n, 1] = j + 1, rest
                stack[n, 2], stack[n, 3], stack[n, 4] = a, b, c
                n += 1
        for x in range(sizes[last, d + 1]):
            new[offset + x] += loop * old[p + x]
        for x in range(1, sizes[last, d + 2]):
            new[offset + x] += slope * math.sqrt(x) * old[p + x - 1]
        for x in range(sizes[last, d]):
            new[offset + x] += derivative * old[p1 + x]
