"""The weighted sum under loss, in closed form for each layout and independent of the circuit.

The outcome of a lossy circuit is Σ a_j q_j plus normal noise. The gain a_j of a mode is its weight,
attenuated by every lossy element between it and the detector. Each of those elements adds noise,
which the later ones attenuate.
"""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cvperceptron.support.types import Floats

type Indices = NDArray[np.intp]
type PerMode = float | tuple[float, ...] | Floats


class LossParameters(Protocol):
    """The fields of `cvperceptron.Noise` that are the same in every shot."""

    @property
    def input_efficiency(self) -> PerMode:
        """The transmission of each input."""

    @property
    def squeezer_efficiency(self) -> PerMode:
        """The transmission of each weight squeezer."""

    @property
    def gate_efficiency(self) -> PerMode:
        """The transmission of each summing gate."""

    @property
    def detector_efficiency(self) -> float:
        """The efficiency of the detector."""

    @property
    def thermal_photons(self) -> PerMode:
        """The mean photon number of each mode's environment."""

    @property
    def gate_thermal_photons(self) -> PerMode | None:
        """The mean photon number of each gate's environment; None uses `thermal_photons`."""

    @property
    def electronic_noise(self) -> float:
        """The detector's noise variance, relative to that of the vacuum."""

    @property
    def weight_factors(self) -> PerMode:
        """The ratio of each realised weight to its nominal value."""


class Response(NamedTuple):
    """A detected quadrature, Σ gains_j times that of input j, plus noise of `variance`."""

    gains: Floats
    variance: float


def compute_response(
    weights: Floats, layout: str, noise: LossParameters
) -> tuple[Response, Response]:
    """Compute the gains and the added noise of the detected quadratures.

    >>> from cvperceptron.theory.noisy import compute_response
    >>> noise = cvp.Noise(gate_efficiency=0.81)
    >>> q, p = compute_response(np.array([1.0, -1.0, 1.0]), "chain", noise)
    >>> q.gains, round(q.variance, 5)
    (array([ 0.81, -0.81,  0.9 ]), 0.17195)

    Returns:
        The responses of q and of p, in the units of s = w·q.
    """
    active_modes, (compute_transmissions, passive) = weights.nonzero()[0], SUMMING_NETWORKS[layout]
    w = (weights * noise.weight_factors)[active_modes]
    source = _select_values(active_modes, noise.input_efficiency)
    squeezer = _select_values(active_modes, 1.0 if passive else noise.squeezer_efficiency)
    bath = _select_values(active_modes, noise.thermal_photons) + 0.5

    # Gate j adds mode j to mode targets[j], which then has the transmission eta[j].
    eta = _select_values(active_modes[:-1], noise.gate_efficiency)
    targets, input_transmissions, gate_transmissions = compute_transmissions(eta)
    input_transmissions = input_transmissions * noise.detector_efficiency
    photons = noise.gate_thermal_photons
    gate_bath = (
        bath[targets] if photons is None else _select_values(active_modes[:-1], photons) + 0.5
    )
    gate_noise = (1 - eta) * gate_bath * gate_transmissions * noise.detector_efficiency
    detector_noise = (1 - noise.detector_efficiency) * bath[-1] + noise.electronic_noise / 2
    if passive:  # Beam splitters divide the sum by the partial norm, which amplifies the noise.
        norms = np.cumsum(w**2)
        gate_noise, detector_noise = gate_noise * norms[1:], detector_noise * norms[-1]

    def combine_inputs(modes: slice, factors: Floats, later: Floats) -> Response:
        input_efficiency, squeezer_efficiency = source[modes], squeezer[modes]
        gains = np.zeros(len(weights))
        gains[active_modes[modes]] = factors * np.sqrt(
            input_efficiency * squeezer_efficiency * input_transmissions[modes]
        )
        input_noise = input_transmissions[modes] @ (
            (factors**2 * (1 - input_efficiency) * squeezer_efficiency + (1 - squeezer_efficiency))
            * bath[modes]
        )
        return Response(gains, float(input_noise + later.sum() + detector_noise))

    q = combine_inputs(slice(None), w, gate_noise)
    if passive:
        return q, q
    # CX does not change the p of its target, so the detector's p is that of the last mode only.
    return q, combine_inputs(slice(-1, None), 1 / w[-1:], gate_noise[targets == len(w) - 1])


def compute_blocked_variance(weights: Floats, noise: LossParameters) -> float:
    """Return the variance of the detected q when the signal is blocked before the detector."""
    photons = _select_values(np.flatnonzero(weights)[-1:], noise.thermal_photons)[0]
    return (1 + noise.electronic_noise) / 2 + (1 - noise.detector_efficiency) * float(photons)


def _select_values(modes: Indices, field: PerMode) -> Floats:
    return np.array(field)[modes] if type(field) is tuple else np.full(len(modes), field)


def _compute_chain_transmissions(eta: Floats) -> tuple[Indices, Floats, Floats]:
    """Return each gate's target, and the transmission to the end from each input and gate."""
    later = np.zeros(len(eta) + 2)
    later[-2:0:-1] = np.log(eta[::-1]).cumsum()
    later[0] = later[1]  # the first two modes meet at the same gate
    np.exp(later, out=later)
    return np.arange(1, len(eta) + 1), later[:-1], later[2:]


def _compute_tree_transmissions(eta: Floats) -> tuple[Indices, Floats, Floats]:
    """Return the arrays of `_compute_chain_transmissions` for a tree, built from its root."""
    last = len(eta)
    targets, input_transmissions, gate_transmissions = (
        np.empty(last, np.intp),
        np.ones(last + 1),
        np.empty(last),
    )
    # Level r adds modes that are 2^r apart.
    for distance in 2 ** np.arange(last.bit_length())[::-1]:
        gates = np.arange(last - distance, -1, -2 * distance)
        targets[gates] = gate_targets = gates + distance
        gate_transmissions[gates] = input_transmissions[gate_targets]
        input_transmissions[gates] = input_transmissions[gate_targets] = (
            gate_transmissions[gates] * eta[gates]
        )
    return targets, input_transmissions, gate_transmissions


SUMMING_NETWORKS = {
    "chain": (_compute_chain_transmissions, False),
    "tree": (_compute_tree_transmissions, False),
    "passive": (_compute_chain_transmissions, True),
}
"""For each layout, its transmission function and whether it sums with beam splitters."""
