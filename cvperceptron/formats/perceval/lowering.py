"""Reducing a circuit of single photons and linear optics to what Perceval represents."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Circuit, Gate, parameters, passes
from cvperceptron.circuit.gates import build_loss
from cvperceptron.circuit.table import INSTRUCTIONS, get_max_count
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats.equivalence import GaussianChannel
from cvperceptron.support.types import Complexes

MAX_MODES = 256
"""The limit on modes. The file holds dense matrices, whose size is quadratic in it."""
_LOSS_TOLERANCE = 2e-6
"""Amplitude losses that differ by less are equal. Matrices are validated as unitary to 1e-6."""


class Source(NamedTuple):
    """The parameters of `PhotonSource`, which Perceval's `NoiseModel` has by the same names."""

    brightness: float = 1.0
    indistinguishability: float = 1.0
    g2: float = 0.0


class Detector(NamedTuple):
    """A counter with `bin_count` multiplexed click detectors, or None to resolve all photons."""

    efficiency: float
    bin_count: int | None


@dataclass(frozen=True)
class Experiment:
    """Photons from one kind of source, passive optics, and a detector on each measured mode."""

    photon_counts: tuple[int, ...]
    source: Source
    transfer: Complexes = field(compare=False)
    """The matrix that multiplies the amplitudes of the modes; unitary if there is no loss."""
    detectors: dict[int, Detector]
    heralds: dict[int, int]
    """The count on which each heralded mode is post-selected."""


class _ExperimentBuilder:
    """A collector of the gates of a circuit on wires, by their role in an experiment."""

    def __init__(self, mode_count: int) -> None:
        self.photon_counts = [0] * mode_count
        self.sources: dict[int, Source] = {}
        self.optics: list[Gate] = []
        self.detectors: dict[int, Detector] = {}
        self.heralds: dict[int, int] = {}

    def add_fock_state(self, gate: Gate) -> None:
        self.photon_counts[gate.modes[0]] = int(gate.params[0])
        if gate.params[0]:
            self.sources[gate.modes[0]] = Source()

    def add_source(self, gate: Gate) -> None:
        if gate.params[0]:
            self.photon_counts[gate.modes[0]] = 1
            self.sources[gate.modes[0]] = Source(*map(float, gate.params))

    def add_optics(self, gate: Gate) -> None:
        self.optics.append(gate)

    def add_ideal_detector(self, gate: Gate) -> None:
        self._add_counter(gate, 1.0, gate.options.dark_counts)

    def add_detector(self, gate: Gate) -> None:
        self._add_counter(gate, *gate.params[:2])

    def _add_counter(self, gate: Gate, efficiency: float, dark_counts: float | None) -> None:
        (mode,), max_count = gate.modes, get_max_count(gate)
        if dark_counts:
            raise UnsupportedCircuitError(
                f"Perceval's detectors have no dark counts, got dark_counts={dark_counts:g} in "
                f"{gate.name} on mode {mode}; set it to 0"
            )
        if efficiency == 0:  # Perceval reads an efficiency of 0 as the default, 1.
            self.optics.append(build_loss(mode, 0.0))
        bin_count = int(max_count) if math.isfinite(max_count) else None
        self.detectors[mode] = Detector(float(efficiency) or 1.0, bin_count)
        if gate.options.select is not None:
            self.heralds[mode] = int(gate.options.select)

    def build_experiment(self) -> Experiment:
        """Return the experiment. Perceval has one source for all photons, so they must agree."""
        sources, gates = self.sources, self.optics
        if len(set(sources.values())) > 1 and not any(each.g2 for each in sources.values()):
            # Without a second photon, the brightness is a loss directly after the source.
            gates = [*(build_loss(m, each.brightness) for m, each in sources.items()), *gates]
            sources = {mode: each._replace(brightness=1.0) for mode, each in sources.items()}
        modes_by_source = {source: mode for mode, source in sources.items()}
        if len(modes_by_source) > 1:
            first, second, *_ = (f"{self.sources[m]} on mode {m}" for m in modes_by_source.values())
            raise UnsupportedCircuitError(
                f"Perceval has one noise model for all photons, got {first} and {second}; "
                "use equal PhotonSource parameters on every input"
            )
        size = len(self.photon_counts)
        symplectic = GaussianChannel(gates, range(size)).matrix
        transfer = symplectic[:size, :size] + 1j * symplectic[size:, :size]
        source = next(iter(modes_by_source), Source())
        return Experiment(tuple(self.photon_counts), source, transfer, self.detectors, self.heralds)


_HANDLERS: dict[str, Callable[[_ExperimentBuilder, Gate], None]] = {
    "Fock": _ExperimentBuilder.add_fock_state,
    "PhotonSource": _ExperimentBuilder.add_source,
    "Rgate": _ExperimentBuilder.add_optics,
    "BSgate": _ExperimentBuilder.add_optics,
    "Interferometer": _ExperimentBuilder.add_optics,
    "LossChannel": _ExperimentBuilder.add_optics,
    "MeasureFock": _ExperimentBuilder.add_ideal_detector,
    "MeasureThreshold": _ExperimentBuilder.add_ideal_detector,
    "PhotonDetector": _ExperimentBuilder.add_detector,
    # `assign_wires` removes these.
    **dict.fromkeys(("Vacuum", "New", "Del"), lambda _builder, _gate: None),
}
"""The instructions that Perceval represents. Other linear optics is decomposed into these."""


def check_detectors(circuit: Circuit) -> None:
    """Raise `UnsupportedCircuitError` unless the circuit has detectors, and only counters."""
    if not circuit.measurements:
        raise UnsupportedCircuitError(
            "Perceval returns photon counts, and the program has no detector; add a MeasureFock"
        )
    for gate in circuit.measurements:
        _check_supported(gate, gate)


def lower_circuit(circuit: Circuit) -> tuple[Experiment, list[str]]:
    """Return the experiment of a circuit without free parameters, and notes on its outcomes."""
    unrolled = passes.convert_hbar(passes.unroll_time_bins(circuit), 1.0)
    gates: list[Gate] = []
    for gate in unrolled.gates:
        for part in passes.decompose_circuit(
            unrolled.replace_instructions([gate]), _HANDLERS
        ).gates:
            is_identity = INSTRUCTIONS[part.name].inverts_by_negation and part.params[0] == 0
            if not is_identity:
                _check_supported(part, gate)
                gates.append(part)
    lowered, _ = passes.assign_wires(unrolled.replace_instructions(gates))
    lowered, _ = passes.relabel_wires(lowered, range(circuit.n_modes))
    if lowered.n_modes > MAX_MODES:
        raise UnsupportedCircuitError(
            f"a Perceval export supports at most {MAX_MODES} modes, got {lowered.n_modes:,}"
        )
    builder = _ExperimentBuilder(lowered.n_modes)
    for gate in lowered.gates:
        if sources := parameters.find_outcome_modes(*gate.expressions):
            raise UnsupportedCircuitError(
                f"a Perceval export supports heralds but no feed-forward, got q{sources[0]} in "
                f"{gate.name} on mode {gate.modes[0]}; post-select that detector with select"
            )
        _HANDLERS[gate.name](builder, gate)
    experiment = builder.build_experiment()
    measured_modes = [mode for gate in circuit.measurements for mode in gate.modes]
    return experiment, _describe_experiment(experiment, measured_modes)


def _check_supported(part: Gate, origin: Gate) -> None:
    if part.name not in _HANDLERS:
        raise UnsupportedCircuitError(
            f"cannot export {origin.name} on mode {origin.modes[0]} for Perceval: Quandela's "
            "machines have neither the squeezed inputs nor the homodyne detectors of continuous "
            "variables, and support only Fock states, PhotonSource, linear optics and counters"
        )


def find_uniform_amplitude(singular_values: list[float]) -> float | None:
    """Return the amplitude transmission if it is the same for all modes, and otherwise None."""
    largest = max(singular_values)
    if largest - min(singular_values) > _LOSS_TOLERANCE * largest:
        return None
    return 1.0 if largest > 1 - _LOSS_TOLERANCE else largest


def _describe_experiment(experiment: Experiment, measured_modes: list[int]) -> list[str]:
    """Return notes on how to read Perceval's results, and on what a machine changes."""

    def format_modes(modes: list[int]) -> str:
        return f"the mode(s) {', '.join(map(str, modes))}"

    notes, modes = [], range(len(experiment.photon_counts))
    if (wires := list(experiment.detectors)) != measured_modes:
        notes.append(
            "Each reuse of a mode is a new mode. In the order of measurement, the detectors are on "
            f"{format_modes(wires)}."
        )
    if experiment.heralds:
        heralds = format_modes(sorted(experiment.heralds))
        notes.append(f"Perceval's results omit the heralds, which are on {heralds}.")
    if unmeasured := [mode for mode in modes if mode not in experiment.detectors]:
        notes.append(f"Perceval also counts {format_modes(unmeasured)}; ignore those counts.")
    if max(experiment.photon_counts) > 1:
        notes.append("An input has several photons in one mode, which a machine may reject.")
    amplitude = find_uniform_amplitude(np.linalg.svdvals(experiment.transfer).tolist())
    if amplitude is None:
        notes.append("The loss differs between modes, which Perceval's sampling backends reject.")
    efficiencies = {detector.efficiency for detector in experiment.detectors.values()}
    if amplitude != 1 or experiment.source != Source() or efficiencies != {1}:
        notes.append("The loss and imperfect devices are for simulation; a machine has its own.")
    return notes
