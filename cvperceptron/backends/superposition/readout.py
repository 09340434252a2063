"""Gaussian gates, loss and detectors, as one matrix on the amplitudes of coherent states.

Any quadratures are x = means + F v, where v lists the vacuum quadratures that the inputs and the
noise start from. With F = lower @ Q and orthonormal rows in Q, each entry of z = Q v is the q of a
mode behind a passive interferometer. That turns coherent states into coherent states, so the term
|α⟩ of the inputs reaches those modes as |transfer @ α⟩.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvperceptron.backends.distributions import check_finite
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.superposition.terms import (
    CoherentSum,
    compute_tensor_product,
    expand_state,
    merge_equal_rows,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import State
from cvperceptron.support.types import Complexes, Floats

TRANSFER_THRESHOLD = 1e-13
"""Entries of a transfer matrix below this are rounding errors."""

NEGLIGIBLE_DENSITY_MESSAGE = (
    "the selected outcomes have a negligible probability density, so rounding errors would "
    "determine the conditional state"
)


class JointReadout(NamedTuple):
    """Quadratures x = means + lower @ z. Each array may have a first axis for the shots."""

    means: Floats
    lower: Floats
    transfer: Complexes
    """Of shape (quadratures, inputs)."""
    states: tuple[State, ...]
    """The inputs."""

    @classmethod
    def from_propagation(
        cls, propagation: HeisenbergPropagation, *, per_shot: bool = False
    ) -> JointReadout:
        """Return the readout of propagated quadratures; `per_shot` keeps one row per shot."""
        means = propagation.means if per_shot else propagation.means[0]
        gains = np.empty((*means.shape, len(propagation.states)), complex)
        for i, (_, gain) in enumerate(propagation.states):
            gains[..., i] = gain
        factor = np.broadcast_to(propagation.factor, (*means.shape, means.shape[-1]))
        return cls.from_gains(means, gains, factor, [state for state, _ in propagation.states])

    @classmethod
    def from_gains(
        cls, means: Floats, gains: Complexes, factor: Floats, states: Sequence[State]
    ) -> JointReadout:
        """Return the readout x = means + Σ (a q + b p) + normals @ factor; `gains` holds a + ib."""
        n = 2 * len(states)
        frames = np.reshape([expand_state(state).frame for state in states], (-1, 2, 2))
        frame_gains = gains.real[..., None] * frames[:, 0] + gains.imag[..., None] * frames[:, 1]
        factor = np.concatenate(
            [frame_gains.reshape(*means.shape, n), math.sqrt(2) * factor.mT], -1
        )
        check_finite(means, factor)
        q, r = np.linalg.qr(factor.mT)
        if (np.abs(np.diagonal(r, 0, -2, -1)) <= 1e-9 * np.abs(factor).max(axis=-1)).any():
            raise UnsupportedCircuitError(
                "the readout is ill-conditioned: one quadrature determines another to a relative "
                "precision of 1e-9; use less squeezing (r = 10 is 87 dB)"
            )
        return cls(means, r.mT, (q[..., 0:n:2, :] - 1j * q[..., 1:n:2, :]).mT, tuple(states))

    def whiten_values(self, x: Floats) -> Floats:
        """Return the leading entries of z, given as many entries of x."""
        n = x.shape[-1]
        centred = (x - self.means[..., :n])[..., None]
        return np.asarray(np.linalg.solve(self.lower[..., :n, :n], centred)[..., 0], float)


def compute_unobserved_transfer(transfer: Complexes) -> Complexes:
    """Return sqrt(1 - T†T), the transfer to lost and unmeasured modes that completes an isometry.

    Any basis of those modes is valid. This one keeps real amplitudes real where possible, so that
    the terms are separated in q and rarely interfere.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(
        np.eye(transfer.shape[-1]) - transfer.conj().mT @ transfer
    )
    eigenvalues[eigenvalues < TRANSFER_THRESHOLD] = 0
    if not eigenvalues.any():
        return eigenvectors[..., :0, :]
    return (eigenvectors * np.sqrt(eigenvalues)[..., None, :]) @ eigenvectors.conj().mT


def find_independent_blocks(transfer: Complexes) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the rows and inputs of each block of `transfer`; terms multiply within a block."""
    linked = np.abs(transfer).max(axis=tuple(range(transfer.ndim - 2))) > TRANSFER_THRESHOLD
    labels = np.arange(linked.shape[1])
    for row in linked[linked.sum(axis=1) > 1]:
        labels[np.isin(labels, labels[row])] = labels[row][0]
    blocks = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [(np.flatnonzero(linked[:, inputs].any(axis=1)), inputs) for inputs in blocks]


class ConditionalTerms(NamedTuple):
    """The state of some inputs, conditioned on values of the first rows of a readout."""

    terms: CoherentSum
    """Sorted by decreasing weight; the first weight has magnitude 1."""
    remaining_transfer: Complexes
    """The transfer to all modes but those rows."""
    log_scale: float
    """The logarithm of the factor that was taken out of the weights."""

    @classmethod
    def from_states(
        cls, states: tuple[State, ...], transfer: Complexes, z: Floats
    ) -> ConditionalTerms:
        """Return the terms times their wave functions at `z`, with equal terms merged."""
        weights, alphas = compute_tensor_product(states)
        remaining_transfer, log_scale, largest = compute_unobserved_transfer(transfer), 0.0, 0.0
        if len(z):
            points = math.sqrt(2) * alphas @ transfer.T
            mu, kappa = points.real, points.imag
            logs = np.sum(1j * kappa * (z - mu / 2) - (z - mu) ** 2 / 2, axis=1)
            log_scale = logs.real.max()
            weights = weights * np.exp(logs - log_scale)
            largest = np.abs(weights).max()
            indices, weights = merge_equal_rows(alphas @ remaining_transfer.T, weights)
            alphas = alphas[indices]
        if not (max_weight := np.abs(weights).max()) > 1e-9 * largest:
            raise UnsupportedCircuitError(NEGLIGIBLE_DENSITY_MESSAGE)
        return cls(
            CoherentSum(weights / max_weight, alphas).sort_and_prune(),
            remaining_transfer,
            log_scale + math.log(max_weight),
        )
