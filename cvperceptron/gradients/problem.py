"""Lowering of a circuit to the measurement-free gates that determine some observables."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import Circuit, Expression, Gate, passes
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.circuit.passes.wires import split_options
from cvperceptron.circuit.table import (
    COUNTERS,
    DETECTORS,
    ELEMENTARY,
    IMPERFECT_SOURCES,
    get_max_count,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.gradients.gate_table import PARAMETRIC_PREPARATIONS
from cvperceptron.gradients.observables import HeraldRate, Observable
from cvperceptron.gradients.parameter_map import Slot
from cvperceptron.support.types import Floats


class ExpectationProblem(NamedTuple):
    """Observables after a circuit on wires at hbar = 1, conditioned on `heralds`."""

    circuit: Circuit
    observables: list[Observable]
    heralds: list[Gate]
    """The post-selected detectors, which count photons or measure q."""


class CountHerald(NamedTuple):
    """The selected outcome of a counter. Its efficiency is a loss in the circuit."""

    wire: int
    outcome: int
    dark_counts: float
    bin_count: int | None
    """The number of multiplexed click detectors, or None if photon numbers are resolved."""

    @classmethod
    def from_gate(cls, gate: Gate) -> Self:
        """Read a post-selected counter on one wire."""
        max_count = get_max_count(gate)
        bin_count = None if math.isinf(max_count) else int(max_count)
        dark_counts = gate.options.dark_counts or 0.0
        return cls(gate.modes[0], int(gate.options.select), dark_counts, bin_count)


class Evaluation(NamedTuple):
    """The result of `Evaluator.evaluate_settings`."""

    values: Floats
    """Shape (settings, observables)."""
    gradient: Floats | None
    """The derivatives of sum(weights * values), of shape (slots, settings)."""
    details: dict[str, str | float]


class Evaluator(Protocol):
    """A problem, prepared for any values in its `slots`."""

    slots: list[Slot]

    def evaluate_settings(
        self, slot_values: Floats, weights: Floats | None, varying_slots: NDArray[np.bool_]
    ) -> Evaluation:
        """Evaluate at `slot_values` (slots, settings), with a gradient if `weights` is given.

        `varying_slots` marks the slots that depend on a batched parameter. For any other slot, only
        the sum of the derivatives over the settings has to be right.
        """


def build_problem(circuit: Circuit, observables: Sequence[Observable]) -> ExpectationProblem:
    """Lower `circuit`. Detectors without `select` are dropped, which averages their outcomes."""
    modes = sorted({mode for observable in observables for mode in observable.modes})
    circuit = passes.convert_hbar(passes.unroll_time_bins(circuit), 1.0)
    circuit = _remove_final_detectors(circuit, set(modes))
    symbolic_names = {circuit.gates[i].name for i in circuit.symbolic_indices}
    keep = ELEMENTARY | (symbolic_names & PARAMETRIC_PREPARATIONS.keys())
    circuit, last_wires = passes.assign_wires(passes.decompose_circuit(circuit, keep))
    wires = {mode: wire for mode in modes if (wire := last_wires[mode]) is not None}
    if deleted := [mode for mode in modes if mode not in wires]:
        raise ValueError(f"an observable acts on mode {deleted[0]}, which has been deleted")
    circuit = passes.restrict_to_light_cone(circuit, wires.values())
    if not IMPERFECT_SOURCES.isdisjoint(circuit.instruction_counts):
        raise UnsupportedCircuitError(
            "Expectation requires indistinguishability=1 and g2=0 for PhotonSource; use "
            "final_state or Sampler.moments"
        )
    if circuit.measurements:
        circuit, _ = passes.defer_measurements(circuit, free_gains=True)
        _check_measurements(circuit)
    circuit, new_indices = passes.relabel_wires(circuit, wires.values())
    wires = {mode: new_indices[wire] for mode, wire in wires.items()}
    heralds = [gate for gate in circuit.measurements if gate.options.select is not None]
    if any(isinstance(observable, HeraldRate) for observable in observables):
        _check_herald_rate(heralds)
    return ExpectationProblem(
        circuit.replace_instructions(g for g in circuit.gates if g.name not in DETECTORS),
        [observable.relabel_modes(wires) for observable in observables],
        heralds,
    )


def create_rare_herald_error(
    probability: float, rounding_error: float, tolerance: float
) -> UnsupportedCircuitError:
    """Return the error for a herald whose normalisation amplifies rounding beyond `tolerance`."""
    advice = "; a larger tol resolves it" if probability > 100 * rounding_error else ""
    return UnsupportedCircuitError(
        f"the post-selected outcome is impossible or too rare for tol={tolerance:g} "
        f"(its probability is at most about {max(probability, rounding_error):.1g}){advice}"
    )


def _check_herald_rate(heralds: Sequence[Gate]) -> None:
    """Reject `HeraldRate` unless there are heralds, and all of them are counters."""
    if not heralds:
        raise ValueError("HeraldRate requires a counter with select, and the circuit has none")
    if any(herald.name not in COUNTERS for herald in heralds):
        raise UnsupportedCircuitError(
            "HeraldRate requires that only counters have select, since a selected homodyne or "
            "heterodyne outcome has probability 0"
        )


def _remove_final_detectors(circuit: Circuit, observed: set[int]) -> Circuit:
    """Remove the detectors that end `observed` modes, since they would reset them to vacuum."""
    gates, feed_forward_sources = [], set[int]()
    for gate in reversed(circuit.gates):
        if not observed:
            gates.append(gate)
            continue
        final_modes = observed.intersection(gate.modes)
        observed -= final_modes
        feed_forward_sources.update(find_outcome_modes(*gate.expressions))
        if gate.name not in DETECTORS or not final_modes:
            gates.append(gate)
            continue
        all_options = split_options(gate.options, len(gate.modes))
        for mode, options in zip(gate.modes, all_options, strict=True):
            if mode not in final_modes:
                gates.append(gate._replace(modes=(mode,), options=options))
            elif options.select is not None or options.jitter or mode in feed_forward_sources:
                raise UnsupportedCircuitError(
                    f"an observable acts on mode {mode}, whose final {gate.name} has select, "
                    "jitter or feed-forward; observe another mode"
                )
    return circuit.replace_instructions(reversed(gates))


def _check_measurements(circuit: Circuit) -> None:
    """Reject the feed-forward that remains after deferral, and unsupported heralds."""
    for gate in (circuit.gates[i] for i in circuit.symbolic_indices):
        if find_outcome_modes(*gate.params):
            raise UnsupportedCircuitError(
                f"Expectation cannot average over this feed-forward into {gate.name}: it supports "
                "only displacements that are linear in jitter-free homodyne or heterodyne outcomes"
            )
    for name, _, _, options in circuit.measurements:
        if options.select is not None and options.jitter:
            raise UnsupportedCircuitError(
                f"Expectation requires jitter=0 for a post-selected {name}, got {options.jitter}"
            )
        if options.select is not None and isinstance(options.dark_counts, Expression):
            raise UnsupportedCircuitError(
                f"Expectation requires a number for dark_counts of a post-selected {name}, "
                "got an expression"
            )
