"""The calculations that an engine implements for a final state, and their defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends.distributions import Details
from cvperceptron.backends.photon_distribution import (
    PhotonDistribution,
    count_patterns,
    enumerate_patterns,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.entanglement import flatten_density_matrix
from cvperceptron.states import GaussianState, State
from cvperceptron.states.named import build_converged_state
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Complexes, Floats

TRUNCATION_TOLERANCE = 1e-8
"""The maximum probability that a Fock-basis array omits at its default cutoff."""
DEFAULT_CUTOFF = 10
"""Strawberry Fields' default, which is kept for arrays of up to `_MAX_PADDED_AXES` axes."""
_MAX_PADDED_AXES = 6
MAX_DENSE_SIZE = 2**24
"""The number of entries of the largest array that serves only as an intermediate result."""
_ENTRIES_PER_PATTERN = 5000
"""The number of entries of a dense array that take as long as one separate pattern."""
_MAX_SEPARATE_PATTERNS = 300_000
MAX_PATTERNS = 30_000_000
_ZERO_PROBABILITY = 1e-28
"""A total photon number below this probability consists of squared rounding errors."""


class StateCalculations(ABC):
    """The engine's side of `FinalState`. All methods take validated arguments, at hbar = 1.

    A method may raise `UnsupportedCircuitError`, after which the next engine is tried.
    """

    hbar: float
    num_modes: int
    details: Details

    @abstractmethod
    def _validate_modes(self, modes: int | Sequence[int]) -> list[int]:
        """Return one index or several as a list, or raise `ValueError`."""

    def _validate_optional_modes(self, modes: int | Sequence[int] | None) -> list[int]:
        return list(range(self.num_modes)) if modes is None else self._validate_modes(modes)

    @abstractmethod
    def _compute_moments(self, modes: list[int]) -> tuple[Floats, Floats]:
        """Return the means and symmetrised covariance of `modes`, with all q before all p."""

    @abstractmethod
    def _compute_density_matrix(self, modes: list[int], cutoff: int) -> Complexes:
        """Return the density matrix of `modes`, with two axes per mode."""

    @abstractmethod
    def _compute_ket(self, cutoff: int) -> Complexes | None:
        """Return the amplitudes, with one axis per mode; None for a mixed state."""

    @abstractmethod
    def _compute_coherent_overlap(self, alphas: Complexes) -> float:
        """Return ⟨α|ρ|α⟩."""

    @abstractmethod
    def _compute_parity(self, modes: list[int]) -> float:
        """Return the expectation of (-1)^n, for the total photon number n of `modes`."""

    @abstractmethod
    def _compute_photon_product(self, modes: list[int]) -> tuple[float, float]:
        """Return the expectations of the product of the photon numbers, and of its square."""

    def _compute_probabilities(self, cutoff: int) -> Floats:
        """Return the probability of each pattern below `cutoff`."""
        if (ket := self._compute_ket(cutoff)) is not None:
            return np.abs(ket) ** 2
        check_array_memory(cutoff, 2 * self.num_modes)
        diagonal = self._compute_density_matrix(list(range(self.num_modes)), cutoff)
        for _ in range(self.num_modes):
            diagonal = np.diagonal(diagonal)
        return diagonal.real.copy()

    def _compute_pattern_probability(self, pattern: list[int]) -> float:
        check_array_memory(max(pattern) + 1, self.num_modes)
        return float(self._compute_probabilities(max(pattern) + 1)[tuple(pattern)])

    def _compute_pattern_probabilities(self, patterns: NDArray[np.int64]) -> Floats:
        """Return the probability of each row of `patterns`, which has at least one."""
        cutoff, axis_count = int(patterns.max()) + 1, self.num_modes
        max_size = min(MAX_DENSE_SIZE, _ENTRIES_PER_PATTERN * len(patterns))
        is_small = axis_count <= 24 and cutoff**axis_count <= max_size
        if is_small and (cutoff ** (2 * axis_count) <= max_size or self.is_pure):
            return self._compute_probabilities(cutoff)[tuple(patterns.T)]
        if len(patterns) > _MAX_SEPARATE_PATTERNS:
            raise UnsupportedCircuitError(
                f"{len(patterns):,} patterns of this state must be evaluated separately, above the "
                f"limit of {_MAX_SEPARATE_PATTERNS:,}; pass fewer patterns or a smaller max_photons"
            )
        return np.array([self._compute_pattern_probability(row) for row in patterns.tolist()])

    def _compute_photon_distribution(self, max_photons: int | None) -> PhotonDistribution:
        """Return the patterns up to a total of `max_photons`, or of all but a negligible tail."""
        mode_count, levels = self.num_modes, list[Floats]()
        threshold = 1 - TRUNCATION_TOLERANCE - 2 * self.details.get("lost_norm", 0.0)
        stop = None if max_photons is None else max_photons + 1
        # A generous `max_photons` only bounds the search for the last total that occurs.
        is_adaptive = stop is None or count_patterns(mode_count, range(stop)) > MAX_PATTERNS / 100
        if stop is None or is_adaptive:
            means, covariance = self._compute_moments(list(range(mode_count)))
            mean_photons = (means @ means + covariance.trace() - mode_count) / 2
            batch_stop = min(round(mean_photons) + 1, stop or math.inf)
        else:
            batch_stop = stop
        while True:
            totals = range(len(levels), int(batch_stop))
            check_distribution_size(mode_count, totals.stop - 1)
            patterns = enumerate_patterns(mode_count, totals).astype(np.int64)
            ends = np.cumsum([count_patterns(mode_count, [total]) for total in totals])
            levels += np.split(self._compute_pattern_probabilities(patterns), ends[:-1])
            is_complete = np.cumsum([level.sum() for level in levels]) >= threshold
            if is_complete.any() or len(levels) == stop:
                break
            growth = math.ceil(len(levels) * (2 ** (1 / mode_count) - 1))
            batch_stop = min(len(levels) + growth, stop or max(MAX_CUTOFF, len(levels) + 1))
        if is_adaptive and is_complete.any():
            del levels[int(is_complete.argmax()) + 1 :]
        return build_photon_distribution(levels, mode_count)

    @property
    def is_pure(self) -> bool:
        """Whether the state is pure, so that `ket` returns an array."""
        return self._compute_ket(1) is not None

    def _compute_mode_probabilities(self, mode: int, cutoff: int) -> Floats:
        """Return the probabilities of 0 to `cutoff - 1` photons in one mode."""
        return np.diag(self._compute_density_matrix([mode], cutoff)).real

    def _find_mode_cutoff(self, mode: int, tolerance: float) -> int | None:
        """Return the smallest cutoff that omits at most `tolerance`; None above `MAX_CUTOFF`."""
        threshold = 1 - tolerance - 2 * self.details.get("lost_norm", 0.0)
        cutoff = 16
        while cutoff <= MAX_CUTOFF:
            is_sufficient = self._compute_mode_probabilities(mode, cutoff).cumsum() >= threshold
            if is_sufficient.any():
                return int(is_sufficient.argmax()) + 1
            cutoff *= 2
        return None

    def _resolve_cutoff(self, cutoff: int | None, modes: Sequence[int], axes_per_mode: int) -> int:
        """Return `cutoff`, or the default one for `modes`, if an array of that size fits."""
        axis_count = axes_per_mode * len(modes)
        if cutoff is None:
            cutoff = get_min_cutoff(axis_count)
            for mode in modes:
                check_array_memory(cutoff, axis_count)
                cutoff = max(cutoff, self._require_mode_cutoff(mode, len(modes)))
        cutoff = checks.validate_integer("cutoff", cutoff, at_most=MAX_CUTOFF)
        check_array_memory(cutoff, axis_count)
        return cutoff

    def _require_mode_cutoff(self, mode: int, mode_count: int) -> int:
        """Return the cutoff at which `mode` omits 1 / `mode_count` of `TRUNCATION_TOLERANCE`."""
        if cutoff := self._find_mode_cutoff(mode, TRUNCATION_TOLERANCE / mode_count):
            return cutoff
        raise UnsupportedCircuitError(
            f"mode {mode} needs a cutoff above the limit of {MAX_CUTOFF:,} to omit at most "
            f"{TRUNCATION_TOLERANCE:g} of the state; pass cutoff to get the entries below it"
        )

    def _compute_gaussian_fidelity(
        self, modes: list[int], means: Floats, covariance: Floats
    ) -> float:
        """Return the fidelity of `modes` with the Gaussian state that has these moments."""
        from cvperceptron.numerics.gaussian_fock import compute_density_matrix

        mode = _get_single_mode(modes)
        other = build_converged_state(partial(compute_density_matrix, means, covariance))
        return self._compute_fock_fidelity([mode], other.kets)

    def _compute_fock_fidelity(self, modes: list[int], kets: Complexes) -> float:
        """Return the fidelity of `modes` with Σ |k⟩⟨k|, over the first axis of `kets`."""
        cutoff, rows = kets.shape[1], kets.reshape(len(kets), -1).conj()
        is_whole_state = len(modes) == self.num_modes > 1
        if is_whole_state and (ket := self._compute_ket(cutoff)) is not None:
            return float(np.linalg.norm(rows @ ket.transpose(modes).ravel()) ** 2)
        check_array_memory(cutoff, 2 * len(modes))
        matrix = flatten_density_matrix(self._compute_density_matrix(modes, cutoff))
        values = np.linalg.eigvalsh(rows @ matrix @ rows.conj().T)
        # The square root would amplify rounding errors of 1e-16 to 1e-8.
        return float(np.sqrt(values[values > 1e-15 * abs(values[-1])]).sum() ** 2)

    def _get_mode(self, mode: int) -> State | GaussianState:
        return build_converged_state(lambda cutoff: self._compute_density_matrix([mode], cutoff))

    def _get_centred_mode(self, mode: int) -> tuple[State | GaussianState, complex]:
        """Return a mode without a displacement α that would only raise its cutoff, and that α."""
        return self._get_mode(mode), 0j

    def _compute_photon_moments(self, mode: int) -> tuple[float, float]:
        state, alpha = self._get_centred_mode(mode)
        if not isinstance(state, State):
            return state.photon_moments
        kets, n = np.pad(state.kets, ((0, 0), (0, 1))), np.arange(state.cutoff + 1)
        # The displaced number operator, minus |α|², is n + α a† + α* a.
        applied = kets * n + alpha * np.sqrt(n) * np.roll(kets, 1, axis=1)
        applied += alpha.conjugate() * np.roll(np.sqrt(n) * kets, -1, axis=1)
        mean = float(np.vdot(kets, applied).real)
        return max(mean + abs(alpha) ** 2, 0.0), float(np.sum(np.abs(applied - mean * kets) ** 2))

    def _compute_wigner(self, mode: int, q: Floats, p: Floats) -> Floats:
        state, alpha = self._get_centred_mode(mode)
        return state.wigner(q - 2**0.5 * alpha.real, p - 2**0.5 * alpha.imag)


def _get_single_mode(modes: list[int]) -> int:
    if len(modes) > 1:
        raise ValueError(
            f"fidelity takes one mode for (means, cov) unless the state is Gaussian, got {modes}"
        )
    return modes[0]


def get_min_cutoff(axis_count: int) -> int:
    """Return the smallest default cutoff of an array with `axis_count` axes."""
    return DEFAULT_CUTOFF if axis_count <= _MAX_PADDED_AXES else 2


def check_array_memory(cutoff: int, axis_count: int, array_count: int = 1) -> None:
    """Raise `MemoryError` if Fock-basis arrays and their temporaries exceed the free memory."""
    remedy = "use fock_prob for one pattern, or reduced_dm for fewer modes"
    if cutoff > 2:
        remedy = f"pass a smaller cutoff to get the entries below it, or {remedy}"
    byte_count = (16 + 32 * array_count) * 10 ** min(axis_count * math.log10(cutoff), 290)
    size = f"{array_count:,} x " * (array_count > 1) + f"{cutoff}^{axis_count}"
    machine.check_memory(f"an array of {size} entries", byte_count, remedy)


def check_distribution_size(mode_count: int, max_photons: int) -> None:
    """Raise `UnsupportedCircuitError` if the patterns up to `max_photons` exceed the limits."""
    if max_photons >= MAX_CUTOFF or math.comb(max_photons + mode_count, mode_count) > MAX_PATTERNS:
        raise UnsupportedCircuitError(
            f"the distribution of up to {max_photons:,} photons in {mode_count:,} mode(s) exceeds "
            f"the limit of {MAX_PATTERNS:,} patterns or {MAX_CUTOFF - 1:,} photons; pass a smaller "
            "max_photons"
        )


def build_photon_distribution(levels: Sequence[Floats], mode_count: int) -> PhotonDistribution:
    """Return the distribution with `levels[n]` for a total of n photons, omitting empty levels."""
    totals = tuple(n for n, level in enumerate(levels) if level.sum() > _ZERO_PROBABILITY)
    probabilities = np.concatenate([np.empty(0), *(levels[n] for n in totals)])
    return PhotonDistribution(probabilities, mode_count, totals)
