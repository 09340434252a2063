"""Photon counts of a pure Gaussian state by the chain rule, one mode at a time.

The state is exp(z·Bz/2 + g·z) in the Bargmann picture, where z_i stands for a†_i. Every mode is
first read by a heterodyne detector, which is Gaussian and cheap. Then the outcome β_k is replaced
by a count, for k = 0, 1, ..., drawn given the counts before k and the β after it (Bulmer and
others, arXiv:2108.01622).

Given those, mode k is in the state P(a†)|G⟩, with |G⟩ Gaussian and P a polynomial. Its norm is a
finite sum, so the count is drawn by adding probabilities until they pass a uniform number, however
far that is. There is no cutoff.

A threshold detector needs only its first photon, and `click_reduction` replaces the others by a
heterodyne outcome. So the hafnians grow with the clicks, and not with the photons.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cvperceptron.backends.counting.click_reduction import draw_remainder_outcome
from cvperceptron.backends.counting.count_quantiles import (
    ILL_CONDITIONED,
    compute_count_quantile,
    integrate_count_quantile,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import hafnian_recurrence, hafnians
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.hafnians import ILL_CONDITIONED_MESSAGE
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, compute_abs_squared, sum_counts
from cvperceptron.support.types import Complexes

MAX_ENTANGLED_PHOTONS = 10_000
"""The maximum photon count in the modes that are entangled with the next one."""
_MAX_SHARED_TERMS = 2**19
"""Hafnians of up to this many terms, the common case, reuse one workspace."""
_PHOTON_LIMIT_MESSAGE = (
    f"a shot exceeds the limit of {MAX_ENTANGLED_PHOTONS:,} photons in entangled modes"
)
_MAX_SECONDS = 1e11
_MIN_REDUCED_PHOTONS = 5
"""With fewer photons in the earlier modes, reducing a click costs more time than it saves."""

type _Workspace = tuple[tuple[Complexes, Complexes], Integers, hafnian_recurrence.Workspace]


def draw_counts(
    matrix: Complexes,
    loops: Complexes,
    heterodyne: Complexes,
    fixed_counts: Integers,
    detector_ids: Integers,
    is_reducible: NDArray[np.bool_],
    rng: Generator,
    stop: StopFlag,
) -> Integers:
    """Return counts of shape (shots, modes), whose first modes have `fixed_counts`.

    `heterodyne` holds each shot's β, which is 0 for the fixed modes, and `loops` its g + Bβ*.
    Adjacent modes with equal `detector_ids` belong to one threshold detector. After one of them has
    detected a photon, the others keep their β and report 0. A mode with `is_reducible` may report
    any positive count as 1.
    """
    n, small_count = len(matrix), hafnians.MIN_CHECKED_PHOTONS
    scratch = (
        np.empty((n + 2, n), np.complex128),
        np.empty((4, MAX_ENTANGLED_PHOTONS + 3), np.complex128),
    )
    workspace = (
        scratch,
        np.empty((2, n), np.int64),
        hafnian_recurrence.allocate_workspace(small_count, small_count, _MAX_SHARED_TERMS),
    )
    rng_state = rng.bit_generator.state
    # With `allow_large=None`, Numba omits the large hafnians, which halves the compilation time.
    for allow_large in (None, True):
        counts, rng.bit_generator.state = np.zeros((len(loops), n), np.int64), rng_state
        if _fill_counts(
            matrix,
            loops.copy(),
            heterodyne,
            fixed_counts,
            detector_ids,
            is_reducible,
            rng,
            workspace,
            allow_large,
            counts,
            stop,
        ):
            break
    return counts


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _fill_counts(
    matrix: Complexes,
    loops: Complexes,
    heterodyne: Complexes,
    fixed_counts: Integers,
    detector_ids: Integers,
    is_reducible: NDArray[np.bool_],
    rng: Generator,
    workspace: _Workspace,
    allow_large: bool | None,
    counts: Integers,
    stop: StopFlag,
) -> bool:
    """Fill `counts`; return False if cancelled, or if a shot requires `allow_large`."""
    for shot in range(len(loops)):
        shot_counts, g, clicked_id = counts[shot], loops[shot], -1
        for k in range(len(fixed_counts)):
            shot_counts[k] = fixed_counts[k]
        for k in range(len(fixed_counts), len(matrix)):
            if detector_ids[k] == clicked_id:
                continue
            beta = heterodyne[shot, k].conjugate()
            for i in range(len(matrix)):
                g[i] -= matrix[k, i] * beta
            shot_counts[k] = _draw_next_count(
                matrix, g, shot_counts, k, is_reducible[k], rng, workspace, allow_large, stop
            )
            if shot_counts[k] < 0:
                return False
            if shot_counts[k]:
                clicked_id = detector_ids[k]
    return True


@compile_kernel(fastmath=REASSOCIATE)
def estimate_shot_seconds(
    matrix: Complexes,
    counts: Integers,
    n_given: int,
    detector_ids: Integers,
    is_reducible: NDArray[np.bool_],
) -> float:
    """Return the estimated time of a shot with these `counts`, up to about `_MAX_SECONDS`."""
    shot_counts, linked = counts.copy(), np.empty(len(counts), np.int64)
    total_seconds, clicked_id = 0.0, -1
    for k in range(n_given, len(counts)):
        if detector_ids[k] == clicked_id:
            shot_counts[k] = 0
            continue
        linked_counts = shot_counts[linked[: _find_linked_modes(matrix, shot_counts, k, linked)]]
        n = sum_counts(linked_counts)
        if n > MAX_ENTANGLED_PHOTONS or total_seconds > _MAX_SECONDS:
            return _MAX_SECONDS
        total_seconds += 5e-8 + 2e-9 * len(counts)
        if n:
            total_seconds += 5e-7 + hafnians.estimate_hafnian_seconds(linked_counts, n)
        if n or matrix[k, k] != 0:
            total_seconds += 1.5e-8 * (n + 1) * (shot_counts[k] + 1)
        if shot_counts[k]:
            clicked_id = detector_ids[k]
            if is_reducible[k] and n >= _MIN_REDUCED_PHOTONS:
                total_seconds += 2e-7 * (n + 10)
                shot_counts[k] = 1
    return total_seconds


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _find_linked_modes(matrix: Complexes, counts: Integers, k: int, linked: Integers) -> int:
    """Return the number of earlier occupied modes that B connects to mode k.

    Their indices are written to `linked`. The other modes contribute a constant factor.
    """
    n_occupied = 0
    for i in range(k):
        if counts[i]:
            linked[n_occupied] = i
            n_occupied += 1
    n, visited, mode = 0, 0, k
    while True:
        for i in range(n, n_occupied):
            if matrix[mode, linked[i]] != 0:
                linked[n], linked[i] = linked[i], linked[n]
                n += 1
        if visited == n or n == n_occupied:
            return n
        mode = linked[visited]
        visited += 1


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _draw_next_count(
    matrix: Complexes,
    g: Complexes,
    counts: Integers,
    k: int,
    is_reducible: bool,
    rng: Generator,
    workspace: _Workspace,
    allow_large: bool | None,
    stop: StopFlag,
) -> int:
    """Return the count of mode k; -1 if cancelled, or if it requires `allow_large`.

    |G⟩ = exp(b a†²/2 + g_k a†)|0⟩ has the mean α, and is the vacuum of a mode c with
    a† = α* + μ(c† + b* c), where μ² = 1 / (1 - |b|²). So

        exp(s a†)|G⟩ = exp(s α* + s² μ² b*/2) exp(s μ c†)|G⟩,

    and with s = Σ B_ki z_i the hafnian gives P(a†)|G⟩ in the number states of c. A click that is
    reduced to one photon adds its heterodyne outcome to `g`.

    Raises:
        UnsupportedCircuitError: If the shot has too many photons, or is ill-conditioned.
    """
    (submatrix, rows), index_buffers, hafnian_workspace = workspace
    b, linked = matrix[k, k], index_buffers[0]
    n = _find_linked_modes(matrix, counts, k, linked)
    if n == 0 and b == 0:
        return _draw_poisson(rng, compute_abs_squared(g[k]))
    mu = 1 / math.sqrt(1 - compute_abs_squared(b))
    alpha = (g[k] + b * g[k].conjugate()) * mu**2
    loops, slope, linked_counts, n_photons = submatrix[-2], submatrix[-1], index_buffers[1, :n], 0
    for i in range(n):
        linked_counts[i] = counts[linked[i]]
        n_photons += linked_counts[i]
        slope[i] = mu * matrix[k, linked[i]]
        loops[i] = g[linked[i]] + alpha.conjugate() * matrix[k, linked[i]]
    for i in range(n):
        for j in range(n):
            submatrix[i, j] = matrix[linked[i], linked[j]] + b.conjugate() * slope[i] * slope[j]
    if n_photons > MAX_ENTANGLED_PHOTONS:
        raise UnsupportedCircuitError(_PHOTON_LIMIT_MESSAGE)
    state, count = rows[3, : n_photons + 1], -1
    if (
        n_photons < hafnians.MIN_CHECKED_PHOTONS
        and hafnian_recurrence.prepare_layout(linked_counts, n_photons, hafnian_workspace)[2]
        <= _MAX_SHARED_TERMS
    ):
        hafnian_recurrence.expand_polynomial(
            submatrix, loops, slope, n, 1.0, hafnian_workspace, state, stop
        )
    elif allow_large is not None:
        hafnians.compute_hafnian_polynomial(submatrix, loops, slope, linked_counts, state, stop)
    else:
        return -1
    while count < 0 and not stop[0]:
        level = rng.random()
        count = compute_count_quantile(state, b, alpha, level, rows)
        if count == ILL_CONDITIONED:
            if allow_large is None:
                return -1
            count = integrate_count_quantile(state, b, alpha, level, stop)
            if count == ILL_CONDITIONED:
                raise UnsupportedCircuitError(ILL_CONDITIONED_MESSAGE)
    # The choice must not depend on `count`, nor on the β that later counts replace.
    if count > 0 and is_reducible and n_photons >= _MIN_REDUCED_PHOTONS:
        z = draw_remainder_outcome(state, b, alpha, count, rng, rows[0])
        for i in range(len(matrix)):
            g[i] += matrix[k, i] * z
        return 1
    return count


@compile_kernel(fastmath=REASSOCIATE)
def _draw_poisson(rng: Generator, mean: float) -> int:
    """Return a Poisson variate. Numba's implementation allocates, so it cannot be inlined."""
    return rng.poisson(mean)
