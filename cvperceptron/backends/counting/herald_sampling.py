"""Direct sampling of a shot's Gaussian variables given its heralds, at any herald probability.

Standard normals w decide the loops g + w G of the heralded modes, and the herald n reweights them
by |lhaf(B, g + w G; n)|². They are drawn one at a time. The mean of that weight over the normals
still to come is a loop hafnian of twice the size, and a polynomial in the present one, so its
distribution function is a finite sum of Hermite functions.
"""

import math

import numpy as np

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import hafnians
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.hermite import TOLERANCE
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats


def compute_averaged_matrices(matrix: Complexes, slopes: Complexes) -> Complexes:
    """Return B ⊕ B* + Σ s sᵀ for each normal, summed over its own slope and the later ones.

    `slopes` has the rows (G, G*). Counting the normal's own turns its powers into Hermite
    polynomials, since exp(s w) = exp(s²/2) Σ_m He_m(w) s^m / m!.
    """
    zero = np.zeros_like(matrix)
    suffix_sums = np.cumsum((slopes[:, :, None] * slopes[:, None])[::-1], axis=0)[::-1]
    return np.block([[matrix, zero], [zero, matrix.conj()]]) + suffix_sums


@compile_kernel(fastmath=REASSOCIATE)
def draw_heralded_normals(
    matrices: Complexes,
    loops: Complexes,
    slopes: Complexes,
    counts: Integers,
    uniform: Floats,
    stop: StopFlag,
) -> Floats:
    """Return the normals, with the shape (shots, len(slopes)) of `uniform`.

    `matrices` is from `compute_averaged_matrices`. `loops`, `slopes` and `counts` cover both ket
    and bra.

    Raises:
        UnsupportedCircuitError: If the herald's weight is lost to rounding errors.
    """
    normals, series = np.zeros(uniform.shape), np.empty(counts.sum() + 1, np.complex128)
    for shot in range(len(uniform)):
        g = loops.copy()
        for j in range(len(slopes)):
            hafnians.compute_hafnian_polynomial(matrices[j], g, slopes[j], counts, series, stop)
            if stop[0]:
                return normals
            if not series[0].real > 1e-16 / TOLERANCE:
                raise UnsupportedCircuitError(hafnians.ILL_CONDITIONED_MESSAGE)
            normals[shot, j] = compute_series_quantile(series, uniform[shot, j])
            for i in range(len(g)):
                g[i] += normals[shot, j] * slopes[j, i]
    return normals


@compile_kernel(fastmath=REASSOCIATE)
def compute_series_quantile(series: Complexes, level: float) -> float:
    """Return a quantile of the density ∝ φ(x) Σ_m series_m h_m(x), where h_m = He_m / √m!.

    The integral of φ h_m is -φ h_(m-1) / √m. Newton's steps are kept within a shrinking bracket.
    """
    high = 9 + 2 * math.sqrt(len(series))
    low, x = -high, 0.0
    for _ in range(100):
        previous, current = 0.0, math.exp(-x * x / 2) / math.sqrt(2 * math.pi) / series[0].real
        density, excess = current * series[0].real, math.erfc(-x / math.sqrt(2)) / 2 - level
        for m in range(1, len(series)):
            excess -= series[m].real * current / math.sqrt(m)
            previous, current = current, (x * current - math.sqrt(m - 1) * previous) / math.sqrt(m)
            density += series[m].real * current
        low, high = (low, x) if excess > 0 else (x, high)
        step = excess / density
        if abs(step) < 1e-9:
            return x - step
        x = x - step if low < x - step < high else (low + high) / 2
    return x
