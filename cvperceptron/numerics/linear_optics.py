"""Arrays over all patterns of n photons in m modes, to which photons are added one at a time.

Patterns are in descending lexicographic order. Those of n photons are therefore the consecutive
blocks r = 0, ..., n, where block r has n - r photons in the first mode and lists all patterns of r
photons in the other modes. Adding a photon maps blocks to blocks, and needs no table of indices.
"""

import math
from functools import lru_cache

import numpy as np

from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats

type Levels = dict[int, Floats]
"""For each total photon number that occurs, the probabilities of its patterns."""


@lru_cache(maxsize=256)
def get_block_sizes(max_photons: int, mode_count: int) -> Integers:
    """Return the number of patterns of r photons in k modes, at the index [r, k]."""
    sizes = np.zeros((max_photons + 1, mode_count + 1), np.int64)
    sizes[0] = 1
    for r in range(1, max_photons + 1):
        sizes[r, 1:] = sizes[r - 1, 1:].cumsum()
    return sizes


def compute_pattern_indices(patterns: Integers) -> Integers:
    """Return the index of each row of `patterns` among the patterns with the same total."""
    mode_count = patterns.shape[1]
    later_photons = patterns[:, :0:-1].cumsum(axis=1)[:, ::-1]
    sizes = get_block_sizes(int(later_photons.max(initial=0)), mode_count)
    # The blocks before block r hold as many patterns as r - 1 photons have in one more mode.
    offsets = sizes[later_photons - 1, np.arange(mode_count, 1, -1)]
    return np.where(later_photons > 0, offsets, 0).sum(axis=1)


def apply_creation_operator(
    amplitudes: Complexes, photon_count: int, coefficients: Complexes
) -> Complexes:
    """Return Σᵢ `coefficients`ᵢ aᵢ† applied to the Fock `amplitudes` of `photon_count` photons."""
    return _add_photon(amplitudes, photon_count, coefficients, np.sqrt(np.arange(photon_count + 2)))


def add_distinguishable_photon(
    levels: Levels, probabilities: Floats, loss_probability: float, max_photons: float
) -> Levels:
    """Return `levels` with a photon that is lost, or reaches mode i with `probabilities[i]`."""
    result = {
        n + 1: _add_photon(level, n, probabilities, np.ones(n + 2))
        for n, level in levels.items()
        if n < max_photons
    }
    accumulate_levels(result, levels, loss_probability)
    return result


def accumulate_levels(total: Levels, levels: Levels, factor: float) -> None:
    """Add `factor` times `levels` to `total`, in place."""
    for n, level in levels.items() if factor else ():
        if n in total:
            total[n] += factor * level
        else:
            total[n] = factor * level


def contract_first_mode(levels: Levels, mode_count: int, weights: Floats) -> Levels:
    """Sum over the first of `mode_count` modes, where k photons have the factor `weights[k]`."""
    result: Levels = {}
    for n, level in levels.items():
        start = 0
        for r, size in enumerate(get_block_sizes(n, mode_count)[:, -2].tolist()):
            if size:
                accumulate_levels(result, {r: level[start : start + size]}, weights[n - r])
            start += size
    return result


def _add_photon[Values: (Floats, Complexes)](
    source: Values, photon_count: int, weights: Values, factors: Floats
) -> Values:
    """Return out[p] = Σᵢ `weights`ᵢ `factors`[pᵢ] `source`[p - eᵢ] for `photon_count` + 1."""
    mode_count = len(weights)
    if not mode_count:
        return source[:0].copy()
    target = np.zeros(math.comb(photon_count + mode_count, photon_count + 1), source.dtype)
    stack = np.zeros((mode_count * (photon_count + 1), 4), np.uint64)
    stack[0, 0] = photon_count
    sizes = get_block_sizes(photon_count, mode_count)
    _add_to_blocks(source, target, weights, factors, sizes, stack)
    return target


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _add_to_blocks(
    source: Complexes | Floats,
    target: Complexes | Floats,
    weights: Complexes | Floats,
    factors: Floats,
    sizes: Integers,
    stack: np.ndarray,
) -> None:
    """Run `_add_photon` on real or complex arrays, by a recursion over modes.

    A row of `stack` is a block: its photon number, its first mode, and its offsets in `source` and
    `target`. Indices are unsigned, which lets the compiler vectorise the inner loops.
    """
    one, end, depth = np.uint64(1), np.uint64(len(weights)), 1
    while depth:
        depth -= 1
        n, mode, start, out = stack[depth, 0], stack[depth, 1], stack[depth, 2], stack[depth, 3]
        width = end - mode
        if n == 0:
            value = source[start]
            for j in range(width):
                target[out + j] += weights[mode + j] * value
        elif n == 1:
            for i in range(width):
                weight, value = weights[mode + i], source[start + i]
                target[out] += factors[2] * weight * value
                for j in range(one, width - i):
                    target[out + j] += (
                        weight * source[start + i + j] + weights[mode + i + j] * value
                    )
                out += width - i
        else:
            for r in range(n + one if width > one else one):
                size, weight = (
                    np.uint64(sizes[r, width - one]),
                    weights[mode] * factors[n - r + one],
                )
                for j in range(size):
                    target[out + j] += weight * source[start + j]
                out += size
                if width > one:
                    stack[depth, 0], stack[depth, 1] = r, mode + one
                    stack[depth, 2], stack[depth, 3] = start, out
                    depth += 1
                start += size
