"""Exact rejection sampling of every q of a sum of coherent states.

With β = (μ + iκ) / √2, the wave function of |β⟩ is exp(-(z - μ)² / 2 + iκ(z - μ/2)), so the sum
is ψ(z) = Σ_k t_k(z). Its square lies below the envelope

    (Σ_k |t_k(z)|)² = Σ_kl |w_k| |w_l| exp(-|μ_k - μ_l|² / 4) exp(-|z - (μ_k + μ_l) / 2|²),

which is a mixture of Gaussians. Draw k and l by their weights and keep them with the first
exponential, which is cheap. Then draw z from the second, and keep it with |ψ|² / envelope. That
takes one pass over the terms, and fails only as often as they overlap and interfere.
"""

import math

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.superposition.kernels import compute_cos_sin, compute_exp
from cvperceptron.backends.superposition.terms import MIN_RELATIVE_WEIGHT
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.support.types import Complexes, Floats

_CHUNK_SIZE = 64


@compile_kernel(fastmath=True)
def draw_quadratures(
    rng: Generator,
    weights: Complexes,
    alphas: Complexes,
    transfers: Complexes,
    observed: Floats,
    out: Floats,
    max_evaluations: float,
    stop: StopFlag,
) -> bool:
    """Sample Σ_k weights[k] |transfer @ alphas[k]⟩ into `out`, given the q of its first modes.

    `observed` has shape (shots, observed modes), `out` (shots, other modes), and `transfers`
    (shots, all modes, inputs). One transfer and one row of `observed` may serve all shots. Terms
    should be sorted by decreasing weight.

    Returns:
        False if cancelled, or if a shot exceeds `max_evaluations` term evaluations.
    """
    n_terms, n_free = len(weights), out.shape[1]
    mu, kappa = np.empty((n_free, n_terms)), np.empty((n_free, n_terms))
    log_weights, phases, tail_sums = np.empty(n_terms), np.empty(n_terms), np.empty(n_terms + 1)
    guide_table, scratch = np.empty(n_terms, np.int64), np.empty((2, _CHUNK_SIZE))
    priors = np.empty((2, n_terms))
    for k in range(n_terms):
        priors[0, k] = math.log(abs(weights[k]))
        priors[1, k] = math.atan2(weights[k].imag, weights[k].real)
    n = 0
    for shot in range(len(out)):
        if shot < len(transfers):
            n = _condition_terms(
                priors, alphas, transfers[shot], observed[shot], mu, kappa, log_weights, phases
            )
            _build_guide_table(log_weights, n, tail_sums, guide_table)
        z, evaluation_count = out[shot], 0.0
        while True:
            if evaluation_count > max_evaluations or stop[0]:
                return False
            first, second = (
                _draw_term_index(rng.random(), n, tail_sums, guide_table),
                _draw_term_index(rng.random(), n, tail_sums, guide_table),
            )
            distance = 0.0
            for d in range(n_free):
                distance += (mu[d, first] - mu[d, second]) ** 2
            evaluation_count += 10
            if distance > 160 or rng.random() > compute_exp(-distance / 4):
                continue
            for d in range(n_free):
                z[d] = (mu[d, first] + mu[d, second]) / 2 + rng.standard_normal() * math.sqrt(0.5)
            evaluation_count += n
            if _is_accepted(
                math.sqrt(rng.random()), z, n, mu, kappa, log_weights, phases, tail_sums, scratch
            ):
                break
    return True


@compile_kernel(fastmath=True)
def _condition_terms(
    priors: Floats,
    alphas: Complexes,
    transfer: Complexes,
    observed: Floats,
    mu: Floats,
    kappa: Floats,
    log_weights: Floats,
    phases: Floats,
) -> int:
    """Write the conditional terms exp(log_weight + i phase - (z - μ)²/2 + iκz); return how many."""
    largest = -1e300
    for k in range(len(alphas)):
        log, phase = priors[0, k], priors[1, k]
        for d in range(len(observed)):
            centre, wave_number = _compute_term_quadratures(transfer, d, alphas, k)
            log -= (observed[d] - centre) ** 2 / 2
            phase += wave_number * (observed[d] - centre / 2)
        log_weights[k], phases[k], largest = log, phase, max(largest, log)
    n = 0
    for k in range(len(alphas)):
        if log_weights[k] - largest > math.log(MIN_RELATIVE_WEIGHT):
            log_weights[n], phases[n] = log_weights[k] - largest, phases[k]
            for d in range(len(mu)):
                mu[d, n], kappa[d, n] = _compute_term_quadratures(
                    transfer, len(observed) + d, alphas, k
                )
                phases[n] -= mu[d, n] * kappa[d, n] / 2
            n += 1
    return n


@compile_kernel(fastmath=True)
def _compute_term_quadratures(
    transfer: Complexes, d: int, alphas: Complexes, k: int
) -> tuple[float, float]:
    """Return the mean q and p of term k in output mode d."""
    beta = 0j
    for i in range(alphas.shape[1]):
        beta += transfer[d, i] * alphas[k, i]
    return math.sqrt(2) * beta.real, math.sqrt(2) * beta.imag


@compile_kernel(fastmath=True)
def _build_guide_table(
    log_weights: Floats, n: int, tail_sums: Floats, guide_table: np.ndarray
) -> None:
    """Fill `tail_sums[k]`, the weight of terms k onwards, and the search start for each j / n."""
    tail_sums[n] = 0.0
    for k in range(n - 1, -1, -1):
        tail_sums[k] = tail_sums[k + 1] + compute_exp(log_weights[k])
    k = 0
    for j in range(n):
        while tail_sums[k + 1] > tail_sums[0] * (1 - j / n):
            k += 1
        guide_table[j] = k


@compile_kernel(fastmath=True)
def _draw_term_index(uniform: float, n: int, tail_sums: Floats, guide_table: np.ndarray) -> int:
    """Return a term index with probability proportional to its weight."""
    k = guide_table[min(int(uniform * n), n - 1)]
    while tail_sums[k + 1] > tail_sums[0] * (1 - uniform):
        k += 1
    return k


@compile_kernel(fastmath=True)
def _is_accepted(
    level: float,
    z: Floats,
    n: int,
    mu: Floats,
    kappa: Floats,
    log_weights: Floats,
    phases: Floats,
    tail_sums: Floats,
    scratch: Floats,
) -> bool:
    """Return whether |Σ t_k(z)| > level Σ |t_k(z)|, stopping once the tail cannot change that."""
    real = imag = envelope = 0.0
    log, phase = scratch[0], scratch[1]
    for start in range(0, n, _CHUNK_SIZE):
        # Unsigned indices cannot wrap around, which lets the loops over j use SIMD.
        first, size = np.uint64(start), np.uint64(min(_CHUNK_SIZE, n - start))
        for j in range(size):
            log[j], phase[j] = log_weights[first + j], phases[first + j]
        for d in range(len(z)):
            q = z[d]
            for j in range(size):
                log[j] -= (q - mu[d, first + j]) ** 2 / 2
                phase[j] += q * kappa[d, first + j]
        for j in range(size):
            magnitude = compute_exp(log[j])
            cos, sin = compute_cos_sin(phase[j])
            real, imag, envelope = (
                real + magnitude * cos,
                imag + magnitude * sin,
                envelope + magnitude,
            )
        margin = math.sqrt(real**2 + imag**2) - level * envelope
        if abs(margin) > 2 * tail_sums[min(start + _CHUNK_SIZE, n)]:
            return margin > 0
    return False
