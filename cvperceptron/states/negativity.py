"""The volume of the negative part of a Wigner function."""

import math

import numpy as np

from cvperceptron.states.state import State, compute_support_radius

_ROTATION = math.atan((1 + math.sqrt(5)) / 2)
"""An angle with an irrational slope, so that errors along straight fringes average out."""
_MIN_POINTS, _MIN_OVERSAMPLING = 2048, 4
_CHUNK_SIZE = 2**20


def compute_negative_volume(state: State) -> float:
    """Return ∫ max(-W, 0) dq dp.

    A state within the radius R has wave numbers below 2R, so W is sampled at the step π / 2R and
    refined by Fourier interpolation. The kink at W = 0 limits the accuracy to about 1e-5.
    """
    radius = compute_support_radius(state.cutoff)
    grid = np.linspace(-radius, radius, math.ceil(4 * radius**2 / math.pi) | 1, endpoint=False)
    rotated = State(state.kets * np.exp(1j * _ROTATION * np.arange(state.cutoff)))
    size = max(_MIN_POINTS, 2 ** math.ceil(math.log2(_MIN_OVERSAMPLING * len(grid))))
    spectrum = np.fft.rfft(rotated.wigner(grid, grid), axis=0, norm="forward")
    rows, total = np.fft.irfft(spectrum, size, axis=0, norm="forward"), 0.0
    for chunk in np.array_split(rows, size**2 // _CHUNK_SIZE):
        values = np.fft.irfft(np.fft.rfft(chunk, norm="forward"), size, norm="forward")
        total -= float(values.sum(where=values < -1e-12))
    return total * (2 * radius / size) ** 2
