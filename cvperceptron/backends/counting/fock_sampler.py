"""Shots of Fock states behind linear optics with loss."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cvperceptron.backends.counting.gaussian_sampler import ModeDetector
from cvperceptron.numerics import boson_sampling, permanents
from cvperceptron.numerics.bargmann import ZERO_THRESHOLD
from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats

_MAX_CACHED_PHOTONS = 10


@lru_cache(maxsize=16)
def _get_small_schedule(photons: tuple[int, ...]) -> permanents.TableSchedule:
    return permanents.build_table_schedule(np.array(photons))


class FockInputSampler:
    """A sampler for `photons[j]` in input j, where output i is Σ_j transfer[i, j] a_j plus vacuum.

    Loss that commutes to the inputs removes photons before sampling. The remaining loss is modelled
    by unmeasured outputs. Trials without the selected outcomes are rejected. `emission` is the mean
    of `is_emitted` in `draw_counts`, and enters only the estimated time.
    """

    def __init__(
        self,
        transfer: Complexes,
        photons: Integers,
        detectors: Sequence[ModeDetector],
        emission: Floats | float = 1.0,
    ) -> None:
        self._detectors, self._photons = detectors, photons
        self.is_dense = bool(np.mean(np.abs(transfer) > ZERO_THRESHOLD) > 0.9)
        """Whether every input reaches every output, unlike the pulses of a fibre loop."""
        self._inputs = np.repeat(np.arange(len(photons)), photons)
        self._survival, isometry = factor_input_loss(transfer, photons)
        self._presence = self._survival * emission
        self._columns = np.ascontiguousarray(np.vstack([isometry.real, isometry.imag]).T)
        table_seconds = permanents.estimate_table_seconds(photons)
        glynn_seconds = self._estimate_glynn_seconds(isometry) if table_seconds > 1e-6 else math.inf
        self._uses_table = table_seconds < glynn_seconds
        self.seconds = (
            1e-7 + min(table_seconds, glynn_seconds) + 5e-10 * isometry.size * len(self._inputs)
        )
        """The mean time of one trial."""

    def _estimate_glynn_seconds(self, isometry: Complexes) -> float:
        """Return the mean time over the transmitted photon count, for thermal output counts."""
        n = len(self._inputs)
        probabilities = np.ones(1)
        for survival in self._presence[self._inputs]:
            probabilities = np.convolve(probabilities, [1 - survival, survival])
        if probabilities[permanents.MAX_GLYNN_PHOTONS + 1 :].sum() > 1e-12:
            return math.inf
        k = np.arange(1, min(n, permanents.MAX_GLYNN_PHOTONS) + 1)
        fraction = np.abs(isometry) ** 2 @ self._photons / max(n, 1)
        mean = k[:, None] * fraction
        # E log(1 + n) of a geometric distribution is about log(1 + mean) - 0.37 mean / (1 + mean).
        terms = np.exp(np.sum(np.log1p(mean) - 0.37 * mean / (1 + mean), axis=1)).clip(max=2.0**k)
        steps = 4e-7 + permanents.SECONDS_PER_TERM * k * terms / 1.5
        return float(probabilities[k] @ steps.cumsum())

    @cached_property
    def _schedule(self) -> permanents.TableSchedule:
        if len(self._inputs) > _MAX_CACHED_PHOTONS:
            return permanents.build_table_schedule(self._photons)
        return _get_small_schedule(tuple(self._photons.tolist()))

    def draw_counts(
        self,
        rng: Generator,
        shots: int,
        stop: StopFlag,
        is_emitted: NDArray[np.bool_] | None = None,
    ) -> Integers:
        """Return the counts of the outputs and lost modes, for `is_emitted` (shots, inputs)."""
        uniform = rng.random((shots, 2, len(self._inputs)))
        if is_emitted is not None:
            uniform[:, 0] += ~is_emitted[:, self._inputs]  # No transmission exceeds 1.
        arguments = self._columns, self._inputs, self._survival, uniform
        if self._uses_table:
            return boson_sampling.draw_by_table(*arguments, self._schedule, stop)
        return boson_sampling.draw_by_glynn(*arguments, stop)

    def draw_shots(self, rng: Generator, shots: int, stop: StopFlag) -> tuple[Integers, Floats]:
        """Return the counts of the accepted trials among `shots`, and no homodyne outcomes."""
        counts = self.draw_counts(rng, shots, stop)
        for mode, detector in enumerate(self._detectors):
            if detector.select is not None:
                mode_counts = counts[:, mode]
                counts = counts[
                    mode_counts == detector.select if detector.has_fixed_count else mode_counts > 0
                ]
        return counts[:, : len(self._detectors)], np.empty((len(counts), 0))


def factor_input_loss(transfer: Complexes, photons: Integers) -> tuple[Floats, Complexes]:
    """Return input transmissions η, and an isometry whose first rows are `transfer` / √η.

    η is uniform or proportional to each input's total transmission, whichever is cheaper: k
    transmitted photons cost 2^k, which has the mean Π (1 + η).
    """
    if (
        np.abs(transfer.conj().T @ transfer - np.eye(len(photons))).max(initial=0)
        < 10 * ZERO_THRESHOLD
    ):
        return np.ones(len(photons)), transfer
    column_norms = np.linalg.norm(transfer, axis=0)
    choices = []
    for profile in [
        np.ones(len(column_norms)),
        *[column_norms.clip(ZERO_THRESHOLD)] * bool(np.ptp(column_norms) > 1e-9),
    ]:
        largest = np.linalg.norm(transfer / profile, 2)
        choices.append((profile * largest).clip(ZERO_THRESHOLD, None))
    feasible = [amplitudes for amplitudes in choices if amplitudes.max() < 1 + 1e-7] or choices[:1]
    amplitudes = min(feasible, key=lambda amplitudes: photons @ np.log1p(amplitudes**2))
    scaled = transfer / amplitudes
    losses, eigenvectors = np.linalg.eigh(np.eye(len(column_norms)) - scaled.conj().T @ scaled)
    loss_rows = (eigenvectors * np.sqrt(losses.clip(0))).conj().T[losses > 100 * ZERO_THRESHOLD]
    return np.where(amplitudes > 1 - 100 * ZERO_THRESHOLD, 1, amplitudes**2), np.vstack(
        [scaled, loss_rows]
    )
