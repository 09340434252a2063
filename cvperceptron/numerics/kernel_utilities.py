"""Small compiled functions that the hafnian, permanent and sampling kernels share."""

import math

import numpy as np
from numpy.typing import NDArray

from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.support.types import Complexes

type Integers = NDArray[np.int64]


@compile_kernel(fastmath=REASSOCIATE)
def compute_abs_squared(z: complex) -> float:
    """Return |z|² without the square root of `abs`."""
    return z.real * z.real + z.imag * z.imag


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def sum_counts(counts: Integers) -> int:
    """Return the sum of `counts`; this compiles much faster than `np.sum`."""
    total = 0
    for count in counts:
        total += count
    return total


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def argsort_counts(counts: Integers, order: Integers) -> int:
    """Write the indices of positive `counts` to `order`, by ascending count; return how many."""
    n = 0
    for index in range(len(counts)):
        if counts[index] > 0:
            i = n
            while i > 0 and counts[order[i - 1]] > counts[index]:
                order[i] = order[i - 1]
                i -= 1
            order[i] = index
            n += 1
    return n


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def normalize_vector(terms: Complexes) -> float:
    """Scale `terms` to norm 1, and return the logarithm of the norm that they had."""
    norm = 0.0
    for term in terms:
        norm += compute_abs_squared(term)
    if norm == 0:
        return 0.0
    factor = 1 / math.sqrt(norm)
    for k in range(len(terms)):
        terms[k] *= factor
    return math.log(norm) / 2
