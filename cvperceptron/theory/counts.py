"""The photon counts of one Gaussian mode, in closed form."""

import numpy as np

from cvperceptron.support.types import Floats

_ALIASING = 1e-13


def compute_count_probabilities(
    means: Floats, variance_q: float, variance_p: float, cutoff: int
) -> Floats:
    """Return the photon-number distribution for each mean of q, accurate to about 1e-13.

    With ν = variance - 1/2 for each quadrature and u = 1 - z, the generating function is

        Σ P(n) zⁿ = exp(-u mean² / (2 + 2 u ν_q)) / √((1 + u ν_q)(1 + u ν_p)).

    Its coefficients come from a Fourier transform on a circle inside |z| = 1, which suppresses
    aliasing from counts above the cutoff at any mean photon number.

    >>> from cvperceptron.theory.counts import compute_count_probabilities
    >>> compute_count_probabilities(np.array([2**0.5]), 0.5, 0.5, 3).round(4)
    array([[0.3679, 0.3679, 0.1839]])

    Returns:
        The probabilities of 0 to `cutoff` - 1 photons, of shape (len(means), cutoff).
    """
    size = 8 * cutoff
    radius = _ALIASING ** (1 / size)
    u = 1 - radius * np.exp(-2j * np.pi * np.arange(size // 2 + 1) / size)
    q_factor, p_factor = 1 + u * (variance_q - 0.5), 1 + u * (variance_p - 0.5)
    generating = np.exp(-u * means[:, None] ** 2 / (2 * q_factor)) / (
        np.sqrt(q_factor) * np.sqrt(p_factor)
    )
    return (np.fft.irfft(generating, size)[:, :cutoff] / radius ** np.arange(cutoff)).clip(0, 1)
