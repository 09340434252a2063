"""A Gaussian state in the Fock basis. Results stay finite for hundreds of photons."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from cvperceptron.numerics.bargmann import create_ladder_matrix, symmetrize_and_prune
from cvperceptron.numerics.fock.basis import get_basis
from cvperceptron.numerics.generating_function import GeneratingFunction, TimeCheck
from cvperceptron.support.types import Complexes, Floats


def compute_density_matrix(means: Floats, covariance: Floats, cutoff: int) -> Complexes:
    """Return the density matrix, with the row and column index of each mode in turn."""
    function = GeneratingFunction.from_moments(means, covariance)
    matrix = function.compute_table(np.full(len(means), cutoff))
    return matrix.transpose(np.arange(len(means)).reshape(2, -1).T.ravel())


def compute_ket(means: Floats, covariance: Floats, cutoff: int) -> Complexes:
    """Return the amplitudes of a pure state, with a positive vacuum amplitude."""
    function = GeneratingFunction.from_moments(means, covariance).get_ket_function()
    return function.compute_table(np.full(len(means) // 2, cutoff))


@lru_cache(maxsize=1)
def _build_generating_function(
    moments: bytes, size: int, check_time: TimeCheck | None
) -> GeneratingFunction:
    """Return the function of the stacked means and covariance. A loop over patterns reuses it."""
    rows = np.frombuffer(moments).reshape(size + 1, size).copy()
    return GeneratingFunction.from_moments(rows[0], rows[1:], check_time=check_time)


def compute_pattern_probability(
    means: Floats, covariance: Floats, pattern: Sequence[int], check_time: TimeCheck | None = None
) -> float:
    """Return the probability of one photon count for each mode."""
    moments = np.vstack([means, covariance], dtype=float)
    function = _build_generating_function(moments.tobytes(), len(means), check_time)
    return min(function.compute_probability(np.tile(np.array(pattern, np.int64), 2), 0.1), 1.0)


def compute_photon_product(
    means: Floats, covariance: Floats, check_time: TimeCheck | None = None
) -> tuple[float, float]:
    """Return the expectations of the product of all photon numbers, and of its square.

    Normally ordered moments are loop hafnians of V - I/2, and n² = a†a + a†²a².
    """
    mode_count = len(means) // 2
    ladder = create_ladder_matrix(mode_count)
    matrix = symmetrize_and_prune(ladder.T @ (covariance - np.eye(len(means)) / 2) @ ladder)
    function = GeneratingFunction(matrix, means @ ladder, 0.0)
    if check_time:
        seconds = function.estimate_seconds(np.full(len(means), 2)) * 2.0 ** min(mode_count, 999)
        check_time(seconds, f"the product of {mode_count} photon numbers")
    moments = [
        math.prod(orders) * function.compute_element(np.tile(orders, 2)).real
        for orders in itertools.product((1, 2), repeat=mode_count)
    ]
    return max(moments[0], 0.0), math.fsum(moments)


def compute_photon_levels(means: Floats, covariance: Floats, max_photons: int) -> list[Floats]:
    """Return a pure state's pattern probabilities for each total, in the order of `FockBasis`.

    The part ψ_n of exp(b·a† + a†·A a†/2)|0⟩ with n photons obeys
    n ψ_n = Σ_i a†_i (b_i ψ_(n-1) + Σ_j A_ij a†_j ψ_(n-2)).
    """
    function = GeneratingFunction.from_moments(means, covariance).get_ket_function()
    basis = get_basis(mode_count := len(means) // 2, max_photons + 1)
    ket = np.full(1, math.exp(function.log_factor), complex)
    levels, raised = [np.abs(ket) ** 2], np.zeros((mode_count, 1), complex)
    for total in range(1, max_photons + 1):
        sources = np.outer(function.loops, ket) + function.matrix @ raised
        photons = basis.photons[:, basis.sizes[total] : basis.sizes[total + 1]]
        previous, ket = ket, np.zeros(photons.shape[1], complex)
        raised = np.zeros(photons.shape if total < max_photons else (mode_count, 0), complex)
        for mode, counts in enumerate(photons):
            # Adding a photon to one mode preserves the order of patterns.
            rows = np.flatnonzero(counts)
            roots = np.sqrt(counts[rows], dtype=float)
            ket[rows] += roots / total * sources[mode]
            if total < max_photons:
                raised[mode, rows] = roots * previous
        levels.append(np.abs(ket) ** 2)
    return levels
