"""Sums of many Gaussians, compiled so that they use SIMD."""

import math

import numpy as np

from cvperceptron.numerics.cancellation import CancellationToken, StopFlag
from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.support.types import Complexes, Floats


# The C library's exp, cos and sin take one number at a time, and ten times as long as these.
@compile_kernel(fastmath=True)
def compute_exp(x: float) -> float:
    """Return exp(x) for x ≤ 0 from a series in x / 256; the relative error is 1e-12 for x > -80."""
    x, y = max(x, -80.0) / 256, 1.0
    for n in range(12, 0, -1):
        y = 1 + y * x * (1 / n)
    for _ in range(8):
        y *= y
    return y


@compile_kernel(fastmath=True)
def compute_cos_sin(x: float) -> tuple[float, float]:
    """Return cos x and sin x from series in x / 4 and two double-angle steps."""
    x = (x - 2 * math.pi * np.rint(x * (0.5 / math.pi))) / 4
    cos = sin = 1.0
    for n in range(14, 0, -2):
        cos = 1 - cos * (x * x) * (1 / (n * (n - 1)))
        sin = 1 - sin * (x * x) * (1 / (n * (n + 1)))
    sin *= x
    for _ in range(2):
        cos, sin = cos * cos - sin * sin, 2 * cos * sin
    return cos, sin


def evaluate_mixture(
    coefficients: Complexes, centres: Floats, wave_vectors: Floats, points: Floats
) -> Floats:
    """Return Re Σ coefficients exp(-|u|² + i wave_vectors·u), u = z - centres, at columns z."""
    values, token = np.zeros(points.shape[1]), CancellationToken()
    seconds = 5e-9 * len(coefficients) * points.size
    token.run_kernel(
        seconds, _accumulate_mixture, coefficients, centres, wave_vectors, points, values
    )
    return values


@compile_kernel(fastmath=True)
def _accumulate_mixture(
    coefficients: Complexes,
    centres: Floats,
    wave_vectors: Floats,
    points: Floats,
    total: Floats,
    stop: StopFlag,
) -> None:
    """Add each Gaussian of the mixture to `total`, in blocks of 512 points."""
    log, phase = np.empty(512), np.empty(512)
    for start in range(0, len(total), len(log)):
        first, size = np.uint64(start), np.uint64(min(len(log), len(total) - start))
        for k in range(len(coefficients)):
            if stop[0]:
                return
            log[:], phase[:] = 0.0, 0.0
            for d in range(len(points)):
                centre, wave_number = centres[k, d], wave_vectors[k, d]
                for j in range(size):
                    u = points[d, first + j] - centre
                    log[j] -= u * u
                    phase[j] += wave_number * u
            real, imag = coefficients[k].real, coefficients[k].imag
            for j in range(size):
                cos, sin = compute_cos_sin(phase[j])
                total[first + j] += compute_exp(log[j]) * (real * cos - imag * sin)
