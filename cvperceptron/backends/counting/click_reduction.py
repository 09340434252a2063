"""The reduction of a click of n photons to one photon and a heterodyne outcome.

A threshold detector can be seen as absorbing its mode gradually, and stopping at the first photon.
The n photons arrive at uniform times, so the intensity fraction τ² that is left has the
distribution Beta(n, 1). If the mode was in the state ψ(z), in the Bargmann picture, the remainder
is in the state ψ'(τ w). Any measurement of the remainder leaves the distribution of the other
detectors unchanged, so it is read by heterodyne, and its count n - 1 is discarded.

The outcome w has the density |ψ'(τ w)|² exp(-|w|²). Its radial marginal is a mixture over the count
of the remainder, so |w|² has the distribution Gamma(n), and only the angle is left to draw.
The mode is thereby projected by ∂/∂z at z = τ w, like a mode with one photon and shifted loops.
"""

import cmath
import math

from numpy.random import Generator

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.hafnians import ILL_CONDITIONED_MESSAGE
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import compute_abs_squared
from cvperceptron.support.types import Complexes


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def draw_remainder_outcome(
    state: Complexes, b: complex, alpha: complex, count: int, rng: Generator, roots: Complexes
) -> complex:
    """Return z = τ w, given the `count` that was drawn for the state of `count_quantiles`.

    The angle is drawn by rejection. On a circle, the Fourier coefficients of ψ' are bounded by the
    amplitudes of a coherent state, so ψ' is a polynomial of a known degree d to rounding accuracy.
    The maximum of |ψ'|² is then at most twice that on 2d equally spaced points.
    `roots` is a workspace that is at least as long as `state`.

    Raises:
        UnsupportedCircuitError: If the density overflows or underflows.
    """
    radius_squared = 0.0
    for _ in range(count):
        radius_squared -= math.log(1 - rng.random())
    radius_squared *= (1 - rng.random()) ** (1 / count)
    radius = math.sqrt(radius_squared)
    for j in range(len(state)):
        roots[j] = complex(math.sqrt(j), 1 / math.sqrt(j + 1))
    point_count = 2 * int(radius_squared + 12 * radius + 14)
    z, rotation, bound = radius + 0j, cmath.rect(1.0, 2 * math.pi / point_count), 0.0
    for _ in range(point_count):
        bound = max(2 * _compute_density(state, b, alpha, z, roots), bound)
        z *= rotation
    if not 0 < bound < math.inf:
        raise UnsupportedCircuitError(ILL_CONDITIONED_MESSAGE)
    while True:
        z = cmath.rect(radius, 2 * math.pi * rng.random())
        if rng.random() * bound < _compute_density(state, b, alpha, z, roots):
            return z


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _compute_density(
    state: Complexes, b: complex, alpha: complex, z: complex, roots: Complexes
) -> float:
    """Return |ψ'(z)|² exp(-|z|²), up to a constant factor.

    By the generating function of `compute_count_quantile`, ψ(z) is proportional to
    exp(b z²/2 + g z) Σ_j state_j H_j(y), with y = (z - α*) / μ and
    √(j + 1) H_(j+1) = y H_j - b* √j H_(j-1). `roots` holds √j + i / √(j + 1).
    """
    inverse, offset = math.sqrt(1 - compute_abs_squared(b)), z - alpha.conjugate()
    y, previous, current, value, derivative = inverse * offset, 0j, 1 + 0j, 0j, 0j
    for j in range(len(state)):
        lowered = roots[j].real * previous
        value += state[j] * current
        derivative += state[j] * lowered
        previous, current = current, (y * current - b.conjugate() * lowered) * roots[j].imag
    gaussian = math.exp((b * offset * offset).real - compute_abs_squared(offset))
    return gaussian * compute_abs_squared((b * offset + alpha) * value + inverse * derivative)
