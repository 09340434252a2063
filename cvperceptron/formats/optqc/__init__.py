"""The target `optqc`, through the vendor's `claveles-core`. Nothing is sent.

A perceptron becomes the shortest circuit with the same sum (`weighted_sum`). Any other program is
lowered gate by gate (`lowering`, `native`). `instructions` maps our gates to the vendor's
operations, `conversion` converts whole circuits in both directions, and `placement` assigns the
operations to the machine's lattice.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

try:
    from claveles.circuit import CircuitRepr
    from claveles.client import OptQCCompiler, machinery_repr_to_json
    from claveles.graph import GraphRepr
    from claveles.machinery import MachineryRepr
    from claveles.pb.io import save as save_message
    from google.protobuf.json_format import MessageToDict
except ImportError as error:
    raise ImportError(
        f"the OptQC export needs claveles-core ({error}); "
        "install it with: pip install 'cvperceptron[optqc]'"
    ) from None

from cvperceptron.circuit import Circuit, Gate, Outcome
from cvperceptron.circuit.gates import substitute_in_gate
from cvperceptron.circuit.table import DISPLACEMENTS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import round_trip
from cvperceptron.formats.optqc import conversion, lowering, placement, weighted_sum
from cvperceptron.formats.payload import ExportPayload, WriteResult
from cvperceptron.formats.script import HBAR, VERSION

_TOLERANCE = 1e-5
"""The relative tolerance of the check, for files in single precision."""
_TEST_OUTCOME_SCALES = (0.3, -0.3, 3.0, -3.0)
"""The magnitudes and signs of the outcomes at which feed-forward functions are compared."""


def write_files(payload: ExportPayload, paths: list[Path]) -> WriteResult:
    """Write and check the circuit, its placement and the machine program."""
    circuit, factor = payload.get_bound_circuit("OptQC"), payload.factors[0]
    compiler = OptQCCompiler()
    if factor and (program := weighted_sum.lower_perceptron(circuit, factor * math.sqrt(HBAR))):
        factors: list[float | None] = [1.0]
        place_operations = weighted_sum.place_operations
    else:
        program = lowering.lower_program(circuit)
        factors = [each and each * math.sqrt(HBAR) for each in payload.factors]
        place_operations = placement.place_operations
        if factor:
            modes = ", ".join(str(program.output_modes[mode]) for _, mode in payload.detectors)
            program = replace(program, notes=[f"s is read on mode(s) {modes}.", *program.notes])

    label = f"{payload.name or 'program'} (cvperceptron format {VERSION})"
    conversion.build_vendor_circuit(program.native, label).save(paths[0], "json")
    loaded = CircuitRepr.load(paths[0], "json")
    round_trip.require_match(loaded.name == label, "the name")
    _check_outcomes(program.reference, partial(conversion.read_circuit, loaded), "the circuit")

    message = place_operations(loaded, compiler).proto()
    message.name = label
    save_message(message, paths[1], "binary")
    graph = GraphRepr.load(paths[1], "binary")
    _check_outcomes(program.reference, partial(conversion.read_graph, graph), "the graph")

    has_feedforward = bool(program.native.symbols)
    _write_machine_program(paths[2], compiler.graph_to_machinery(graph), has_feedforward)
    notes = [
        *program.notes,
        "Displacements are expected to correct the measured values rather than the light, so the "
        "pattern enters classically.",
    ]
    if has_feedforward:
        notes.append(
            "The vendor's compiler accepts the feed-forward, but the client of claveles-core 0.1.0 "
            "refuses to submit a program that has any."
        )
    notes.append("This export has not been run on a machine.")
    return WriteResult(round_trip.DISTRIBUTION, notes, factors)


def _write_machine_program(path: Path, machinery: MachineryRepr, has_feedforward: bool) -> None:
    """Write the client's JSON, or with feed-forward, which that lacks, the protobuf as JSON."""
    document: dict[str, object] = {"format": "cvperceptron-optqc", "version": VERSION}
    if has_feedforward:
        document["machinery_repr"] = MessageToDict(machinery.proto())
    else:
        document["program"] = machinery_repr_to_json(machinery)
    path.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="ascii")
    round_trip.require_match(json.loads(path.read_bytes()) == document, "the machine program")


def _check_outcomes(
    reference: Circuit,
    read_gates: Callable[[Mapping[int, float]], Iterable[Gate]],
    description: str,
) -> None:
    """Compare the outcome distributions, with test values for the outcomes that are fed forward."""
    modes = sorted(gate.modes[0] for gate in reference.measurements)
    rng, comparison_count = np.random.default_rng(0), 0
    for scale in _TEST_OUTCOME_SCALES if reference.symbols else (0.0,):
        values = dict(zip(modes, (scale * rng.uniform(0, 1, len(modes))).tolist(), strict=True))
        replacements = {Outcome(mode): value for mode, value in values.items()}
        try:
            gates = tuple(substitute_in_gate(gate, replacements) for gate in reference.gates)
            circuit = Circuit(reference.n_modes, gates)
        except ValueError:
            continue  # These outcomes are outside the domain of a feed-forward function.
        loaded = Circuit(reference.n_modes, tuple(read_gates(values)))
        round_trip.require_match(
            sorted(gate.modes[0] for gate in loaded.measurements) == modes,
            f"the detectors of {description}",
        )
        expected, actual = (
            round_trip.project_outcomes(each, round_trip.generate_weights())
            for each in (circuit, loaded)
        )
        shifts = sum(abs(gate.params[0]) for gate in gates if gate.name in DISPLACEMENTS)
        tolerance = _TOLERANCE * (abs(expected.means[0]) + expected.width + shifts)
        round_trip.require_match(
            abs(actual.means[0] - expected.means[0]) <= tolerance
            and math.isclose(actual.width, expected.width, rel_tol=_TOLERANCE),
            f"the outcome distribution of {description}, in single precision,",
        )
        comparison_count += 1
    if not comparison_count:
        raise UnsupportedCircuitError(
            "OptQC needs feed-forward functions that are defined for outcomes near 0, got one that "
            "is undefined at every test value between -3 and 3"
        )
