"""The photon statistics of sources and detectors, and their reduction to ideal detectors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from cvperceptron.backends.task import Column, SimulationTask
from cvperceptron.circuit import Gate, Options
from cvperceptron.circuit.devices import compute_pair_probability
from cvperceptron.circuit.gates import build_loss
from cvperceptron.circuit.table import get_max_count
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.numerics.multiplexing import draw_click_counts
from cvperceptron.support.types import Floats

_MAX_SELECTED_CLICKS = 64
_MAX_DARK_COUNTS_PER_BIN = 10


class SourceModel(NamedTuple):
    """A Fock input, or an imperfect source with `photons` = 1."""

    photons: int = 1
    brightness: float = 1.0
    common_fraction: float = 1.0
    """The probability that the first photon, if emitted, is in the common internal state."""
    pair_probability: float = 0.0

    @classmethod
    def from_parameters(
        cls, brightness: float, indistinguishability: float, g2: float
    ) -> SourceModel:
        """Return the model of a `PhotonSource`."""
        pair_probability = compute_pair_probability(brightness, g2)
        return cls(1, brightness, math.sqrt(indistinguishability), pair_probability)

    @property
    def max_photons(self) -> int:
        """The largest number of photons that it emits."""
        return self.photons + (self.pair_probability > 0)

    def list_branches(self, transmission: float) -> list[list[float]]:
        """Return P(k common photons pass `transmission`, and j others are emitted) at [k][j]."""
        n, brightness, common, pair = self
        if n != 1:
            return [
                [math.comb(n, k) * transmission**k * (1 - transmission) ** (n - k), 0.0, 0.0]
                for k in range(n + 1)
            ]
        single, passed, lost = max(brightness - pair, 0.0), transmission, 1 - transmission
        return [
            [
                1 - brightness + common * lost * single,
                common * lost * pair + (1 - common) * single,
                (1 - common) * pair,
            ],
            [common * passed * single, common * passed * pair, 0.0],
        ]


class DetectorModel(NamedTuple):
    """A photon counter of unit efficiency. Its `max_count` is its number of bins, or infinite."""

    dark_counts: float = 0.0
    max_count: float = math.inf
    select: int | None = None

    @classmethod
    def from_gate(cls, gate: Gate) -> DetectorModel:
        """Return the model of a lowered counter."""
        return cls(gate.options.dark_counts or 0.0, get_max_count(gate), gate.options.select)

    @property
    def is_multiplexed(self) -> bool:
        """Whether it counts the clicks of several bins."""
        return 1 < self.max_count < math.inf

    @property
    def is_noisy_herald(self) -> bool:
        """Whether it post-selects on something other than an ideal count or click."""
        return self.select is not None and (self.dark_counts > 0 or self.is_multiplexed)

    def compute_response(self, counts: ArrayLike, cutoff: int) -> Floats:
        """Return P(count | n photons), with shape (counts, cutoff)."""
        from cvperceptron.numerics.fock.loss import compute_detector_response

        return compute_detector_response(
            counts, cutoff, dark_counts=self.dark_counts, max_count=self.max_count
        )

    def compute_conditional_moments(self, cutoff: int) -> tuple[Floats, Floats]:
        """Return the mean and variance of the outcome for each photon number below `cutoff`."""
        n, (dark_counts, k, _) = np.arange(cutoff), self
        if k == math.inf:
            return np.asarray(n + dark_counts, float), np.full(cutoff, dark_counts)
        # The probabilities that a given bin clicks, and that one of two given bins does.
        one, either = (
            -np.expm1(n * math.log1p(-j / k) - dark_counts * j / k)
            if j < k
            else np.where(n, 1.0, -math.expm1(-dark_counts))
            for j in (1, 2)
        )
        return k * one, k * one * (1 - one) + k * (k - 1) * (2 * one - either - one**2)

    def draw_outcomes(self, photons: Integers, rng: Generator) -> Integers:
        """Return the outcome for each of `photons`."""
        events = (
            photons + rng.poisson(self.dark_counts, len(photons)) if self.dark_counts else photons
        )
        return draw_click_counts(events, self.max_count, rng)


def expand_noisy_heralds(task: SimulationTask) -> tuple[SimulationTask, float]:
    """Rewrite heralds with dark counts or bins as Gaussian gates and ideal heralds.

    - s clicks of k bins are C(k, s) equally likely patterns, of which one is kept.
    - Vacuum with d dark counts is vacuum, times exp(-d).
    - A click with d dark counts is an ideal click behind an amplifier of gain exp(d).

    A count n > 0 with dark counts is a mixture of ideal heralds, and is left unchanged.

    Returns:
        The task, and the logarithm of the factor by which to multiply its herald probability.
    """
    new_wires, gates, log_weight = count(task.circuit.n_modes), list[Gate](), 0.0
    units: dict[int, int] = {}
    for gate in task.circuit.gates:
        dark_counts, k, select = model = DetectorModel.from_gate(gate)
        if not model.is_noisy_herald or (select and k == math.inf):
            gates.append(gate)
        elif not select:
            gates.append(gate._replace(options=Options(select=0)))
            log_weight -= dark_counts
        else:
            gates += _expand_clicks(gate.modes[0], select, int(k), dark_counts / k, new_wires)
            log_weight += math.log(math.comb(int(k), select)) - dark_counts * (1 - select / k)
            units[gate.modes[0]] = select
    circuit = task.circuit.replace_instructions(gates, n_modes=next(new_wires))
    columns = tuple(c._replace(unit=c.unit * units.get(c.wire, 1)) for c in task.columns)
    return replace(task, circuit=circuit, columns=columns).deferred, log_weight


def _expand_clicks(
    wire: int, click_count: int, bin_count: int, dark_counts: float, new_wires: Iterator[int]
) -> Iterator[Gate]:
    """Yield the herald on clicks in exactly the first `click_count` bins; `wire` is one of them."""
    if click_count > _MAX_SELECTED_CLICKS or dark_counts > _MAX_DARK_COUNTS_PER_BIN:
        raise UnsupportedCircuitError(
            f"a herald on Gaussian light supports at most {_MAX_SELECTED_CLICKS} clicks and "
            f"{_MAX_DARK_COUNTS_PER_BIN} dark counts per bin, got {click_count} and {dark_counts:g}"
        )

    def build_tap_splitter(fraction: float) -> Gate:
        return Gate("BSgate", (wire, next(new_wires)), (math.asin(math.sqrt(fraction)), 0.0))

    if click_count < bin_count:
        yield (splitter := build_tap_splitter(1 - click_count / bin_count))
        yield Gate("MeasureThreshold", splitter.modes[1:], (), Options(select=0))
    splitters = [build_tap_splitter(1 / remaining) for remaining in range(click_count, 1, -1)]
    yield from splitters
    for submode in (wire, *(splitter.modes[1] for splitter in splitters)):
        if dark_counts:
            squeezing = math.asinh(math.sqrt(math.expm1(dark_counts)))
            yield Gate("S2gate", (submode, next(new_wires)), (squeezing, 0.0))
        yield Gate("MeasureThreshold", (submode,), (), Options(select=1))


def keep_two_bins(task: SimulationTask, bin_counts: dict[int, int]) -> SimulationTask:
    """Replace the detectors in `bin_counts` by two of their bins. The second is a new column."""
    partners = dict(zip(bin_counts, count(task.circuit.n_modes), strict=False))
    gates: list[Gate] = []
    for gate in task.circuit.gates:
        if not gate.options.bin_count or gate.modes[0] not in partners:
            gates.append(gate)
            continue
        wires, k = (gate.modes[0], partners[gate.modes[0]]), gate.options.bin_count
        options = Options(dark_counts=(gate.options.dark_counts or 0.0) / k)
        gates += [build_loss(wires[0], 2 / k), Gate("BSgate", wires, (math.pi / 4, 0.0))]
        gates += [Gate(gate.name, (wire,), (), options) for wire in wires]
    circuit = task.circuit.replace_instructions(gates, n_modes=task.circuit.n_modes + len(partners))
    return replace(task, circuit=circuit, columns=(*task.columns, *map(Column, partners.values())))
