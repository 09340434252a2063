"""Shots of a Gaussian state on photon counters, threshold detectors and homodyne detectors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.counting import chain_rule, herald_sampling
from cvperceptron.backends.counting.gaussian_state import (
    FactoredGaussian,
    decompose_mixed_state,
    get_mode_columns,
    pairs_to_amplitudes,
)
from cvperceptron.numerics import hafnians
from cvperceptron.numerics.bargmann import ZERO_THRESHOLD
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.gaussian import rotate_factor
from cvperceptron.numerics.gaussian_statistics import (
    compute_photon_moments,
    compute_photon_quantiles,
)
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Floats

_MAX_UNSPLIT_PHOTONS = 1.0
"""The mean photon number above which a threshold detector's mode is split into submodes."""
_MAX_SUBMODES = 512
"""Above this count, splitting takes seconds, so modes are left unsplit."""


class ModeDetector(NamedTuple):
    """The photon counter or threshold detector on one mode."""

    is_threshold: bool = False
    select: int | None = None

    @property
    def has_fixed_count(self) -> bool:
        """Whether `select` fixes the number of photons; a selected click does not."""
        return self.select is not None and not (self.is_threshold and self.select)

    @property
    def must_click(self) -> bool:
        """Whether `select` requires at least one photon."""
        return self.select is not None and not self.has_fixed_count


class GaussianCountSampler:
    """A sampler for `state`, which has q and p for each of `detectors`, then homodyne outcomes.

    Everything but the counts is a linear function of standard normals: the homodyne outcomes, the
    displacement that makes the state pure, and the heterodyne outcomes for `chain_rule`.

    - A herald of n photons is heterodyne at β = 0, times the weight in `herald_sampling`.
    - A bright click detector is split by beam splitters into parts of doubling size, and stops at
      the first photon, so that the cost follows the clicks and not the photons.
    - A dim detector that must click gets a photon subtracted first, which weights its count n by n.
      The shot is then kept with probability 1 / n, which is about 1 however rare the click.
    """

    def __init__(self, state: FactoredGaussian, detectors: Sequence[ModeDetector]) -> None:
        self._n_modes = n_modes = len(detectors)
        means = compute_photon_moments(*state.get_moments(range(n_modes)))[0]
        fixed = [m for m, c in enumerate(detectors) if c.has_fixed_count]
        self._must_click = [m for m, c in enumerate(detectors) if c.must_click]
        self.subtracted_modes = [m for m in self._must_click if means[m] <= _MAX_UNSPLIT_PHOTONS]
        """The modes from which a photon is subtracted."""
        submodes = [(m, 1.0) for m in fixed] + [
            (m, fraction)
            for m, c in enumerate(detectors)
            if not c.has_fixed_count
            for fraction in _compute_split_fractions(means[m] if c.is_threshold else 0)
        ]
        if len(submodes) > _MAX_SUBMODES:
            submodes = [(m, 1.0) for m in dict(submodes)]
        modes = np.array([m for m, _ in submodes])
        if len(submodes) > n_modes or fixed:
            state = _split_modes(state, modes, np.array([fraction for _, fraction in submodes]))
        self._submodes = state[: 2 * len(submodes)]
        # A subtracted photon uses its mode's row of B, before all counts.
        rows = np.array(
            [*(np.argmax(modes == m) for m in self.subtracted_modes), *range(len(submodes))]
        )
        self._rows, self._modes = rows, modes[rows]
        # The acceptance of a shot requires the true count of a subtracted mode.
        self._is_reducible = np.array(
            [detectors[m].is_threshold and m not in self.subtracted_modes for m in self._modes]
        )
        self._fixed_counts = np.array(
            [1] * len(self.subtracted_modes) + [detectors[m].select for m in fixed], int
        )
        self._prepare_distribution(state, len(submodes), len(fixed))

    def _prepare_distribution(self, state: FactoredGaussian, n_submodes: int, n_fixed: int) -> None:
        """Compute the joint distribution of homodyne outcomes, heterodyne outcomes β and loops."""
        width, n_taps = 2 * n_submodes, len(self.subtracted_modes)
        n_homodynes = len(state.means) - width
        factor = (
            rotate_factor(state.factor, range(width, width + n_homodynes))
            if n_homodynes
            else state.factor
        )
        residual_factor = factor[n_homodynes:, :width]
        matrix, noise, mixing = decompose_mixed_state(residual_factor.T @ residual_factor)
        # The first row holds the means, and each other row the coefficients of one normal.
        shifts = np.vstack([state.means[:width], factor[:n_homodynes, :width], mixing])
        alpha, xi = pairs_to_amplitudes(shifts), pairs_to_amplitudes(noise)
        beta = np.vstack([alpha, xi])[:, self._rows]
        beta[:, :n_taps] = 0
        loops = np.vstack([alpha, xi.conj() @ matrix])[:, self._rows]
        homodyne_table = np.zeros((len(beta), n_homodynes))
        homodyne_table[0], homodyne_table[1 : 1 + n_homodynes] = (
            state.means[width:],
            factor[:n_homodynes, width:],
        )
        table = np.hstack(
            [np.ascontiguousarray(np.hstack([loops, beta])).view(float), homodyne_table]
        )
        zero_columns = get_mode_columns(len(self._rows) + n_taps + np.arange(n_fixed))
        distribution = FactoredGaussian(table[0], table[1:]).condition_on(
            zero_columns, np.zeros(2 * n_fixed)
        )[0]
        self._matrix = np.ascontiguousarray(matrix[np.ix_(self._rows, self._rows)])

        occupied = np.flatnonzero(self._fixed_counts)
        self._rank = 0
        if len(occupied):
            rotation, singular_values, _ = np.linalg.svd(
                distribution[get_mode_columns(occupied)].factor
            )
            distribution = FactoredGaussian(distribution.means, rotation.T @ distribution.factor)
            self._rank = int(np.count_nonzero(singular_values > ZERO_THRESHOLD))
            coefficients = np.vstack([distribution.means, distribution.factor[: self._rank]])
            coefficients = coefficients[:, 2 * occupied] + 1j * coefficients[:, 2 * occupied + 1]
            coefficients = np.ascontiguousarray(np.hstack([coefficients, coefficients.conj()]))
            matrices = herald_sampling.compute_averaged_matrices(
                self._matrix[np.ix_(occupied, occupied)], coefficients[1:]
            )
            self._heralds = (
                matrices,
                coefficients[0],
                coefficients[1:],
                np.tile(self._fixed_counts[occupied], 2),
            )
        self._distribution = distribution

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the counts and homodyne outcomes of the accepted trials among `shots`.

        For a threshold detector, a count is meaningful only as zero or positive.
        """
        normals = rng.standard_normal((shots, len(self._distribution.factor)))
        if self._rank:
            uniform = rng.random((shots, self._rank))
            normals[:, : self._rank] = herald_sampling.draw_heralded_normals(
                *self._heralds, uniform, stop
            )
        values = normals @ self._distribution.factor + self._distribution.means
        n = 2 * len(self._rows)
        loops, beta = (values[:, i : i + n].copy().view(complex) for i in (0, n))
        counts = chain_rule.draw_counts(
            self._matrix,
            loops,
            beta,
            self._fixed_counts,
            self._modes,
            self._is_reducible,
            rng,
            stop,
        )
        if len(self._fixed_counts) or len(self._rows) > self._n_modes:
            counts = counts @ (self._modes[:, None] == np.arange(self._n_modes)).astype(float)
            counts = counts.astype(np.int64)
        if not self._must_click:
            return counts, values[:, 2 * n :]
        is_accepted = counts[:, self._must_click].all(axis=1)
        is_accepted &= (
            rng.random(shots) * counts[:, self.subtracted_modes].prod(axis=1, dtype=float) < 1
        )
        return counts[is_accepted], values[is_accepted, 2 * n :]

    def estimate_seconds(self, shots: int) -> tuple[float, float]:
        """Return the estimated mean time of a trial, and the maximum among `shots` trials.

        Rare shots with many photons dominate, so the cost is evaluated for synthetic patterns at
        increasing quantiles of the total photon number.
        """
        n_given, rng = len(self._fixed_counts), np.random.default_rng(0)
        seconds = (
            1e-7 + 1e-8 * len(self._distribution.factor) + 1e-10 * self._distribution.factor.size
        )
        if self._rank:
            counts = self._heralds[3]
            seconds += self._rank * (
                1.5e-6 + hafnians.estimate_hafnian_seconds(counts, counts.sum())
            )
        free = self._rows[n_given:]
        if not len(free):
            return seconds, seconds
        moments = self._submodes.get_moments(free)
        tails = 0.5 * 0.2 ** np.arange(2 + math.log(min(shots, 10**9), 5))
        totals = np.repeat(
            compute_photon_quantiles(*moments, tails) + self._fixed_counts.sum(), 3
        ).clip(max=1e15)
        fractions = _draw_intensity_fractions(*moments, totals, rng)
        pattern_seconds = [
            chain_rule.estimate_shot_seconds(
                self._matrix,
                np.concatenate([self._fixed_counts, x]),
                n_given,
                self._modes,
                self._is_reducible,
            )
            for x in rng.multinomial(totals.astype(np.int64), fractions)
        ]
        weights = -np.diff([1, *np.sqrt(tails[1:] * tails[:-1]), 0])
        return seconds + weights @ np.median(
            np.reshape(pattern_seconds, (-1, 3)), axis=1
        ), seconds + max(pattern_seconds)


def _draw_intensity_fractions(
    means: Floats, covariance: Floats, totals: Floats, rng: Generator
) -> Floats:
    """Return each mode's typical fraction of the photons, for shots with `totals` photons.

    Counts are about Poisson given a classical field, whose covariance is the positive part of that
    above the vacuum. Shots with many photons have most of them in its widest directions.
    """
    photons = compute_photon_moments(means, covariance)[0].clip(0)
    eigenvalues, axes = np.linalg.eigh(covariance)
    excess = (eigenvalues - 0.5).clip(1e-30)
    tilts = (1 - photons.sum() / totals.clip(1)).clip(0, 0.99)
    variances = excess / (1 - np.outer(tilts, excess / excess.max()))
    fields = means + rng.normal(scale=np.sqrt(variances)) @ axes.T
    mean_intensities = (means**2 + axes**2 @ excess).reshape(2, -1).sum(axis=0)
    intensities = (fields**2).reshape(len(totals), 2, -1).sum(axis=1)
    intensities = intensities * photons / mean_intensities + 1e-30
    return intensities / intensities.sum(axis=1, keepdims=True)


def _compute_split_fractions(photons: float) -> list[float]:
    """Return the intensity fraction of each submode; the first has at most one photon."""
    halvings = math.ceil(math.log2(photons)) if photons > _MAX_UNSPLIT_PHOTONS else 0
    return [0.5**halvings, *(0.5**i for i in range(halvings, 0, -1))]


def _split_modes(state: FactoredGaussian, modes: Integers, fractions: Floats) -> FactoredGaussian:
    """Return the state in which submode i has the intensity `fractions[i]` of mode `modes[i]`."""
    n_modes = modes.max() + 1
    isometry = np.kron((np.arange(n_modes)[:, None] == modes) * np.sqrt(fractions), np.eye(2))
    table = np.vstack([state.means, state.factor])
    table = np.hstack([table[:, : 2 * n_modes] @ isometry, table[:, 2 * n_modes :]])
    vacuum = np.zeros((isometry.shape[1], table.shape[1]))
    vacuum[:, : len(vacuum)] = (np.eye(len(vacuum)) - isometry.T @ isometry) * math.sqrt(0.5)
    return FactoredGaussian(table[0], np.vstack([table[1:], vacuum]))
