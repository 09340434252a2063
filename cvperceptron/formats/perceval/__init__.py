"""The target `perceval`: an `Experiment` for Quandela's machines. Nothing is sent.

Perceval is not imported, since it cannot be installed beside the OptQC extra or on every Python
that this package supports. `lowering` reduces a circuit to sources, one transfer matrix and
detectors, and `serialization` converts those to and from Perceval's protobuf message.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from cvperceptron.formats import round_trip
from cvperceptron.formats.payload import ExportPayload, WriteResult
from cvperceptron.formats.perceval import lowering, serialization
from cvperceptron.formats.script import VERSION


def write_files(payload: ExportPayload, paths: list[Path]) -> WriteResult:
    """Write the experiment, read it back, and compare it with the circuit."""
    # A perceptron is rejected for its squeezing, before it is for its missing pattern.
    lowering.check_detectors(payload.circuits[0])
    experiment, notes = lowering.lower_circuit(payload.get_bound_circuit("Perceval"))
    # Perceval interprets any JSON string with its prefix, so the user's name is in the message.
    name = payload.name or "program"
    document = {
        "format": "cvperceptron-perceval",
        "version": VERSION,
        "experiment": serialization.encode_experiment(experiment, name),
    }
    paths[0].write_text(json.dumps(document) + "\n", encoding="ascii")

    text = json.loads(paths[0].read_bytes())["experiment"]
    loaded, loaded_name = serialization.decode_experiment(text)
    round_trip.require_match(loaded_name == name, "the name")
    round_trip.require_match(
        replace(loaded, transfer=experiment.transfer) == experiment, "the sources and detectors"
    )
    round_trip.require_match(
        np.allclose(loaded.transfer, experiment.transfer, rtol=0, atol=1e-5), "the transfer matrix"
    )
    notes.append("This export has not been run on a machine.")
    return WriteResult("the sources, the transfer matrix and the detectors", notes, [None])
