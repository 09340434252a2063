"""The moments of clicks of single-photon sources without heralds, in polynomial time.

Let M = T†(X - 1)T for X = diag(x). Then E Π x_i^n_i is the permanent of the matrix with the entries
c_j M_jk, and f_j on its diagonal. Here f_j is the generating function of source j at 1 + M_jj, and
c_j its part with a common photon. For two outputs, M has rank 2, so the permanent is a sum of
coefficients of a polynomial in four variables.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import factorial

from cvperceptron.backends.counting.devices import DetectorModel
from cvperceptron.backends.counting.photon_network import PhotonNetwork
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Floats

_MAX_SOURCES, _MAX_BIN_COUNT = 100, 1000
_MAX_CANCELLATION = 1e5


def estimate_seconds(network: PhotonNetwork, detectors: Sequence[DetectorModel]) -> float:
    """Return the estimated time of `compute_click_moments`; infinite if it does not apply."""
    n = len(network.sources)
    if network.heralds or n > _MAX_SOURCES or (network.photons != 1).any():
        return math.inf
    if any(detector.max_count > _MAX_BIN_COUNT for detector in detectors):
        return math.inf
    return (len(detectors) + 3) * len(detectors) / 2 * (3e-5 * n + 1e-8 * n**4)


def compute_click_moments(
    network: PhotonNetwork, detectors: Sequence[DetectorModel]
) -> tuple[Floats, Floats]:
    """Return the means and covariance of the click counts, with one detector per output."""
    dark_counts, k = np.array([detector[:2] for detector in detectors]).T

    def compute_no_click_probability(first: int, second: int) -> float:
        """Return the probability that neither of two distinct bins of these detectors clicks."""
        return _compute_no_click_probability(
            network, [first, second], 1 / k[[first, second]], dark_counts
        )

    outputs = range(len(k))
    single = np.array(
        [
            _compute_no_click_probability(network, [i, i], np.array([1 / k[i], 0]), dark_counts)
            for i in outputs
        ]
    )
    covariance = np.zeros((len(k), len(k)))
    for i, j in itertools.combinations_with_replacement(outputs, 2):
        if pair_count := k[i] * (k[j] - (i == j)):
            bin_covariance = compute_no_click_probability(i, j) - single[i] * single[j]
            covariance[i, j] = covariance[j, i] = pair_count * bin_covariance
    return k * (1 - single), covariance + np.diag(k * single * (1 - single))


def _compute_no_click_probability(
    network: PhotonNetwork, outputs: list[int], fractions: Floats, dark_counts: Floats
) -> float:
    """Return the probability of no event in two bins, which take `fractions` of `outputs`."""
    coefficients = np.ones((1, 1, 1), complex)
    # The entry [d, a, b] belongs to z₁^a z₂^(d - a) w₁^b w₂^(d - b).
    columns = network.transfer[outputs].T * np.sqrt(fractions)
    for (_, brightness, common_fraction, pair), column in zip(
        network.sources, columns, strict=True
    ):
        y = 1 - np.vdot(column, column).real
        emitted = brightness - pair + pair * y
        common = common_fraction * emitted
        result = np.zeros((len(coefficients) + 1,) * 3, complex)
        result[:-1, :-1, :-1] = (1 - brightness + emitted * y + common * (1 - y)) * coefficients
        shifts = slice(1, None), slice(-1)
        for (u, ket), (v, bra) in itertools.product(zip(column, shifts, strict=True), repeat=2):
            result[1:, ket, bra] -= common * u * v.conjugate() * coefficients
        coefficients = result
    degree, first = np.indices(coefficients.shape[:2])
    terms = factorial(first) * factorial(degree - first) * coefficients.diagonal(0, 1, 2).real
    if not np.abs(terms).sum() < _MAX_CANCELLATION:
        raise UnsupportedCircuitError(
            f"the click moments of {len(columns)} sources are ill-conditioned, because too many "
            "photons reach two detectors; estimate them from samples"
        )
    return float(terms.sum()) * math.exp(-fractions @ dark_counts[outputs])
