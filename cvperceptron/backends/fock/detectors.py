"""Detector models: response to photon numbers, measurement bras, and draws from pure states."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from cvperceptron.backends.fock.frames import ComplexValues, GaussianFrame, RealValues
from cvperceptron.backends.fock.steps import Detector
from cvperceptron.numerics.fock import loss, measurement
from cvperceptron.numerics.fock.measurement import Integers
from cvperceptron.numerics.multiplexing import draw_click_counts
from cvperceptron.states import state
from cvperceptron.support.types import Complexes, Floats

_MAX_WAVEFUNCTION = math.pi**-0.25
"""An upper bound on |⟨q|n⟩|."""
_MAX_CELLS_PER_SHOT, _MAX_CELLS = 100, 2**18
"""A two-mode table with more cells is slower than measuring one mode after the other."""


def compute_count_probabilities(detector: Detector, counts: ArrayLike, cutoff: int) -> Floats:
    """Return P(count | n photons), with shape (counts, cutoff)."""
    return loss.compute_detector_response(
        counts,
        cutoff,
        efficiency=detector.efficiency,
        dark_counts=detector.dark_counts,
        max_count=detector.max_count,
    )


def list_possible_counts(detector: Detector, cutoff: int) -> Integers:
    """Return every count whose probability can exceed 1e-30."""
    if detector.max_count == 1:
        return np.arange(2)
    mean_dark = detector.dark_counts
    max_dark = mean_dark and int(mean_dark + 12 * mean_dark**0.5 + 30)
    return np.arange(int(min(cutoff + max_dark, detector.max_count + 1)))


def add_detector_noise(detector: Detector, ideal: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the `ideal` outcomes with the detector's loss, noise and dark counts applied."""
    if detector.outcome_type is int:
        if detector.efficiency < 1:
            ideal = rng.binomial(ideal, detector.efficiency)
        if detector.dark_counts:
            ideal = ideal + rng.poisson(detector.dark_counts, len(ideal))
        return draw_click_counts(ideal, detector.max_count, rng)
    if not detector.noise:
        return ideal
    normals = rng.standard_normal(ideal.size * ideal.itemsize // 8).view(ideal.dtype)
    return detector.efficiency**0.5 * ideal + detector.noise * normals


def compute_bras(
    detector: Detector, frame: GaussianFrame, values: ComplexValues | Floats | None, cutoff: int
) -> tuple[Complexes, RealValues]:
    """Compute ⟨value|U|n⟩ for the frame U. For heterodyne, U must not include squeezing.

    Returns:
        The bras up to a factor, with shape (cutoff, values), and the square of that factor.
    """
    if detector.outcome_type is float:
        gain, offset = frame.get_position_map()
        q, factors = np.broadcast_arrays((values - offset) / abs(gain), np.conj(gain) / abs(gain))
        bras = measurement.compute_position_bras(q.flatten(), factors.flatten(), cutoff)
        return bras, 1 / abs(gain)
    alphas = np.ravel((values - frame.shift) / frame.rotation_factor)
    return measurement.compute_coherent_bras(alphas, cutoff), 1 / math.pi


def compute_rotation_phases(gain: ComplexValues, cutoff: int) -> Complexes:
    """Return the phases, of shape (gains, cutoff), that rotate the measured quadrature to q."""
    powers = np.empty((cutoff, np.size(gain)), dtype=complex)
    powers[0], powers[1:] = 1, np.conj(gain) / abs(gain)
    return powers.cumprod(axis=0).T


def compute_curvature_bounds(cutoff: int) -> Floats:
    """Return an upper bound on the second derivative of ⟨q|n⟩, for each n below `cutoff`."""
    return 0.82 * (2.0 * np.arange(cutoff) + 1) ** 0.75


class _PositionGrid(NamedTuple):
    """Equally spaced positions that cover the Fock states below a cutoff."""

    start: float
    step: float
    wavefunctions: Floats
    """⟨q|n⟩, with shape (cutoff, points)."""
    interpolation_errors: Floats
    """For each n, a bound on the error of linear interpolation between the points."""


@lru_cache(maxsize=32)
def _build_grid(cutoff: int, n_points: int) -> _PositionGrid:
    """Return the grid of `n_points` for this `cutoff`."""
    extent = state.compute_support_radius(cutoff)
    points, step = np.linspace(-extent, extent, n_points, retstep=True)
    errors = step**2 / 8 * compute_curvature_bounds(cutoff)
    return _PositionGrid(-extent, float(step), state.compute_wave_functions(cutoff, points), errors)


def draw_positions(kets: Complexes, ket_indices: Integers, rng: Generator) -> Floats:
    """Draw q exactly from |⟨q|ψ⟩|² for each shot, where ψ is row `ket_indices[shot]` of `kets`."""
    counts, positions = np.bincount(ket_indices, minlength=len(kets)), np.empty(len(ket_indices))
    # Each ket is tabulated once. A finer grid rejects less, and pays if many shots share the ket.
    cutoff, coarseness = -(-kets.shape[1] // 4) * 4, 8 if len(ket_indices) < 8 * len(kets) else 2
    n_points = (
        math.ceil(state.compute_support_radius(cutoff) * math.sqrt(2 * cutoff + 16) / coarseness)
        * 8
    )
    order = measurement.argsort_by_counting(ket_indices, counts)
    measurement.fill_positions(kets, counts, order, *_build_grid(cutoff, n_points), rng, positions)
    return positions


def draw_position_pairs(ket: Complexes, n_shots: int, rng: Generator) -> Floats | None:
    """Draw (q₁, q₂) exactly from a normalised `ket[m, n]`; None if a joint table is too costly."""
    cutoff, magnitudes, extent = len(ket), np.abs(ket), state.compute_support_radius(len(ket))
    weights = _MAX_WAVEFUNCTION * (magnitudes.sum(axis=0) + magnitudes.sum(axis=1))
    # An interpolation error of 0.1 / extent adds about 4% to the envelope outside the state.
    step = math.sqrt(0.8 / extent / (weights @ compute_curvature_bounds(cutoff)))
    n_points = math.ceil(2 * extent / step / 16) * 16
    if n_points**2 > min(_MAX_CELLS_PER_SHOT * n_shots, _MAX_CELLS):
        return None
    start, step, wavefunctions, errors = _build_grid(cutoff, n_points)
    table = (wavefunctions.T @ (ket @ wavefunctions).view(float)).view(complex)
    pairs = np.empty((2, n_shots))
    measurement.fill_position_pairs(ket, table, start, step, weights @ errors, rng, pairs)
    return pairs


def draw_amplitudes(kets: Complexes, ket_indices: Integers, rng: Generator) -> Complexes:
    """Draw α exactly from |⟨α|ψ⟩|² / π for each shot. Given n, |α|² has a gamma distribution."""
    cumulative = np.square(np.abs(kets.T), order="C").cumsum(axis=0)
    photons = measurement.search_rows(cumulative, ket_indices, rng.random(len(ket_indices)))
    return measurement.draw_phases(kets, ket_indices, np.sqrt(rng.gamma(photons + 1.0)), rng)
