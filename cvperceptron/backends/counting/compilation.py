"""Compilation of a task into the arrays that the samplers and the final state use."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cvperceptron.backends.counting import transfer
from cvperceptron.backends.counting.devices import (
    DetectorModel,
    SourceModel,
    expand_noisy_heralds,
)
from cvperceptron.backends.counting.gaussian_sampler import ModeDetector
from cvperceptron.backends.counting.gaussian_state import FactoredGaussian, get_mode_columns
from cvperceptron.backends.counting.heralded_state import HeraldedState
from cvperceptron.backends.counting.instructions import FOCK_PREPARATION, LINEAR_OPTICS
from cvperceptron.backends.counting.photon_network import PhotonNetwork
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Gate
from cvperceptron.circuit.table import (
    ACTIVE,
    COUNTERS,
    DISPLACEMENTS,
    GAUSSIAN_DETECTORS,
    IMPERFECT_SOURCES,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.bargmann import ZERO_THRESHOLD
from cvperceptron.numerics.gaussian_statistics import compute_photon_moments
from cvperceptron.support.types import Complexes

MAX_MODES = 2048
_PASSIVE = LINEAR_OPTICS | GAUSSIAN_DETECTORS
_HERALD_TANH = 0.3
"""tanh r of the two-mode squeezing that represents a Fock input. Results do not depend on it."""


class CompiledCircuit:
    """A task without free parameters, as Fock inputs and Gaussian gates before its detectors.

    |n⟩ is also one half of a two-mode squeezed vacuum whose other half shows n photons. So every
    such circuit is a Gaussian state with heralds, unless `needs_photon_network` is true.
    """

    def __init__(self, task: SimulationTask) -> None:
        self.task = task = task.deferred
        if task.circuit.symbolic_indices:
            name = task.circuit.gates[task.circuit.symbolic_indices[0]].name
            raise UnsupportedCircuitError(
                f"feed-forward into {name} is not supported: only displacements linear in "
                "homodyne or heterodyne outcomes keep the state Gaussian"
            )
        self._imperfect_sources = {
            gate.modes[0]: SourceModel.from_parameters(*gate.params)
            for gate in task.circuit.gates
            if gate.name in IMPERFECT_SOURCES
        }
        self.log_herald_weight = 0.0
        """The logarithm of the factor that `expand_noisy_heralds` leaves in the probability."""
        names = task.circuit.instruction_counts.keys()
        has_photons = FOCK_PREPARATION in names or bool(self._imperfect_sources)
        self._is_linear_optics = has_photons and names <= LINEAR_OPTICS
        if not self._is_linear_optics and any(
            DetectorModel.from_gate(gate).is_noisy_herald
            for gate in (task.circuit.measurements if task.selected else ())
        ):
            task, self.log_herald_weight = expand_noisy_heralds(task)
            self.task = task
        self.photons = {
            gate.modes[0]: gate.params[0].cutoff - 1
            for gate in task.circuit.gates
            if gate.name == FOCK_PREPARATION
        } | dict.fromkeys(self._imperfect_sources, 1)
        """The photon number of each Fock input, and 1 for each imperfect source, by wire."""
        required_wires = {column.wire for column in task.columns} | task.selected.keys()
        detectors = [gate for gate in task.circuit.measurements if gate.modes[0] in required_wires]
        self.counters: dict[int, ModeDetector] = {}
        """The counters and click detectors that report or select, by wire."""
        self.detector_models: dict[int, DetectorModel] = {}
        """The same detectors, with their dark counts and bins."""
        self.homodynes: list[int] = []
        """The wires of the homodyne detectors that report and do not select."""
        for gate in detectors:
            name, (wire,), _, options = gate
            if options.jitter:
                raise UnsupportedCircuitError(
                    "homodyne detectors with phase jitter are not supported"
                )
            if name in COUNTERS:
                self.detector_models[wire] = model = DetectorModel.from_gate(gate)
                self.counters[wire] = ModeDetector(model.max_count == 1, options.select)
            elif options.select is None:
                self.homodynes.append(wire)
        self._selected_homodynes = {
            w: value for w, value in task.selected.items() if w not in self.counters
        }
        self.size = len(detectors) + len(task.modes) + len(self.photons)
        """The number of simulated modes."""
        if self.size > MAX_MODES:
            raise UnsupportedCircuitError(
                f"{self.size:,} detectors and Fock inputs exceed the limit of {MAX_MODES:,}"
            )

    @property
    def dark_counts(self) -> dict[int, float]:
        """The mean dark counts of the detectors that have them and do not select, by wire."""
        models = self.detector_models.items()
        return {w: m.dark_counts for w, m in models if m.dark_counts and m.select is None}

    @property
    def herald_dark_counts(self) -> dict[int, float]:
        """The mean dark counts of the heralds that have them, by index in `counters`."""
        models = enumerate(self.detector_models.values())
        return {i: m.dark_counts for i, m in models if m.dark_counts and m.select is not None}

    @cached_property
    def needs_photon_network(self) -> bool:
        """Whether only `photon_network` describes the circuit, and `gaussian_state` does not."""
        return bool(self._imperfect_sources) or (
            self._is_linear_optics
            and any(m.is_noisy_herald or m.is_multiplexed for m in self.detector_models.values())
        )

    @cached_property
    def photon_network(self) -> PhotonNetwork:
        """A passive circuit as a network whose outputs are `counters`, then the final modes."""
        sources = [self._imperfect_sources.get(w, SourceModel(n)) for w, n in self.photons.items()]
        models = enumerate(self.detector_models.values())
        heralds = {output: model for output, model in models if model.select is not None}
        return PhotonNetwork(self.compute_transfer_matrix(), sources, heralds)

    @property
    def is_passive(self) -> bool:
        """Whether the circuit is linear optics on Fock inputs, without homodyne detectors."""
        has_homodynes = self.homodynes or self._selected_homodynes
        return (
            bool(self.photons)
            and not has_homodynes
            and self.task.circuit.instruction_counts.keys() <= _PASSIVE
        )

    def compute_transfer_matrix(self) -> Complexes:
        """Return the amplitudes from Fock inputs to `counters` and final modes, if passive."""
        outputs = [*self.counters, *self.task.modes]
        return transfer.compute_transfer_matrix(self.task.circuit.gates, [*self.photons], outputs)

    @cached_property
    def mode_detectors(self) -> list[ModeDetector]:
        """The detectors on the first modes of `gaussian_state`: `counters`, then Fock inputs."""
        return [*self.counters.values(), *(ModeDetector(select=n) for n in self.photons.values())]

    @cached_property
    def gaussian_state(self) -> tuple[FactoredGaussian, float]:
        """The state given the selected homodyne outcomes, and their probability density.

        It holds q and p for each of `mode_detectors`, then those of the final state or q of the
        `homodynes`.

        Raises:
            UnsupportedCircuitError: If the conditioning is dominated by rounding errors.
        """
        circuit = self.task.circuit
        partners = {wire: circuit.n_modes + i for i, wire in enumerate(self.photons)}
        gates = [
            Gate(
                "S2gate", (gate.modes[0], partners[gate.modes[0]]), (math.atanh(_HERALD_TANH), 0.0)
            )
            if gate.name == FOCK_PREPARATION
            else gate
            for gate in circuit.gates
        ]
        task = replace(
            self.task,
            circuit=circuit.replace_instructions(gates, n_modes=circuit.n_modes + len(partners)),
        )
        columns = get_mode_columns([*self.counters, *partners.values(), *task.modes]).tolist()
        columns += [2 * wire for wire in self.homodynes]
        propagation = HeisenbergPropagation(
            task, columns + [2 * wire for wire in self._selected_homodynes]
        )
        selected_columns = len(columns) + np.arange(len(self._selected_homodynes))
        # A triangular factor pays off in shots, or if it is much smaller than the noise matrix.
        factor = propagation.noise_matrix
        if not task.needs_state or self._selected_homodynes or len(factor) > 2 * len(columns):
            factor = propagation.factor
        prior = FactoredGaussian(propagation.means[0], factor)
        conditional, log_density = prior.condition_on(
            selected_columns, np.array([*self._selected_homodynes.values()], float)
        )
        if self._selected_homodynes:
            widths = np.abs(conditional.factor).max(axis=0, initial=0)
            widths[selected_columns] = np.abs(
                np.diag(np.linalg.qr(prior[selected_columns].factor).R)
            )
            if (widths < 1e-10 * np.abs(prior.factor).max(axis=0)).any():
                raise UnsupportedCircuitError(
                    "post-selection reduces a standard deviation by a factor above 1e10, which is "
                    "ill-conditioned; use less squeezing (r = 10 is 87 dB)"
                )
        return conditional[: len(columns)], math.exp(log_density)

    def check_herald_resolution(self, probability: float | None) -> None:
        """Reject heralds that rounding errors in the covariance matrix could produce.

        The vacuum variance of ½ hides thermal populations below about 1e-14 photons. Without
        squeezing or thermal noise those are exactly zero. `probability` is None if it is unknown.

        Raises:
            UnsupportedCircuitError: If a heralded mode has under 1e-10 photons, or if thermal
                noise at the level of rounding changes `probability` by more than 1e-4 of itself.
        """
        modes = [i for i, detector in enumerate(self.counters.values()) if detector.select]
        if not modes or not self.task.circuit.instruction_counts.keys() & (ACTIVE - DISPLACEMENTS):
            return
        means, covariance = self.gaussian_state[0].get_moments(modes)
        is_resolved = float(compute_photon_moments(means, covariance)[0].min()) > 1e-10
        if is_resolved and probability and probability < 1e-8:
            noisy = self.create_heralded_state().add_thermal_noise(modes, 2 * ZERO_THRESHOLD)
            is_resolved = abs(noisy.probability - probability) < 1e-4 * probability
        if not is_resolved:
            raise UnsupportedCircuitError(
                "the selected outcomes never happen, or depend on fewer than 1e-10 photons, "
                "which a covariance matrix does not resolve"
            )

    def create_heralded_state(self, excluded_modes: Sequence[int] = ()) -> HeraldedState:
        """Return the state conditioned on all heralds except those on `excluded_modes`."""
        return self._build_heralded_state(excluded_modes) if excluded_modes else self._heralded

    @cached_property
    def _heralded(self) -> HeraldedState:
        """The state given all heralds, which caches their probability."""
        return self._build_heralded_state(())

    def _build_heralded_state(self, excluded_modes: Sequence[int]) -> HeraldedState:
        heralds = {
            mode: detector
            for mode, detector in enumerate(self.mode_detectors)
            if detector.select is not None and mode not in excluded_modes
        }
        # The probability (1 - t²) t^2n of each Fock input is not part of the user's heralds.
        log_input_probability = sum(
            math.log(1 - _HERALD_TANH**2) + 2 * n * math.log(_HERALD_TANH)
            for n in self.photons.values()
        )
        log_weight = self.log_herald_weight - log_input_probability
        return HeraldedState(self.gaussian_state[0], heralds, log_weight, self.herald_dark_counts)
