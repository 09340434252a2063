"""The Perceval export, without Perceval. tests/peers/test_perceval_export.py loads it there."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.cli import main

pytest.importorskip("google.protobuf")
from cvperceptron.formats.perceval import serialization

ops = sf.ops
TEMPLATE = """name splitter
version 1.0

Fock(1) | 0
BSgate({theta}, 0) | [0, 1]
MeasureFock() | [0, 1]
"""


def read_experiment(path="a.pcvl"):
    return serialization.decode_experiment(json.loads(Path(path).read_text())["experiment"])


def test_save_writes_sources_loss_detectors_and_heralds():
    def apply_gates(q):
        for mode in q[:2]:
            cvp.PhotonSource(0.8, 0.9, 0.02) | mode
        ops.BSgate(0.3, np.pi / 2) | (q[2], q[0])
        ops.LossChannel(0.25) | q[1]
        cvp.PhotonDetector(0.7, bin_count=4) | q[0]
        ops.MeasureThreshold(select=0) | q[2]

    report = cvp.save(build_program(3, apply_gates), "a.pcvl")
    experiment, _ = read_experiment()
    cos, sin = np.cos(0.3), 1j * np.sin(0.3)
    expected = [[cos, 0, sin], [0, 0.5, 0], [sin, 0, cos]]
    np.testing.assert_allclose(experiment.transfer, expected, atol=1e-12)
    assert (experiment.photon_counts, experiment.source) == ((1, 1, 0), (0.8, 0.9, 0.02))
    assert (experiment.detectors, experiment.heralds) == ({0: (0.7, 4), 2: (1, 1)}, {2: 0})
    assert "also counts the mode(s) 1" in str(report)
    assert "hbar" not in str(report)


def test_export_command_binds_parameter_of_program(capsys):
    Path("source.xbb").write_text(TEMPLATE)
    command = ["export", "a.pcvl", "--program", "source.xbb"]
    assert main(command) != 0
    assert "'theta' has 0 values" in capsys.readouterr().err
    assert main([*command, "--set", "theta=pi/3", "--kappa", "0"]) != 0
    assert "--kappa applies to a model" in capsys.readouterr().err
    assert main([*command, "--set", "theta=pi/3"]) == 0
    experiment, name = read_experiment()
    assert (name, experiment.transfer[0, 0]) == ("splitter", pytest.approx(0.5))


def test_export_command_writes_rows_of_program():
    Path("source.xbb").write_text(TEMPLATE)
    Path("angles.csv").write_text("theta\n0.25\n0.5\n")
    assert main(["export", "a.xbb", "--program", "source.xbb", "--rows", "angles.csv"]) == 0
    assert Path("a.values.csv").read_text() == "row,theta,version\n0,0.25,1\n1,0.5,1\n"


def apply_feedforward(q):
    ops.MeasureFock() | q[1]
    ops.Rgate(q[1].par) | q[0]


@pytest.mark.parametrize(
    ("apply_gates", "message"),
    [
        (lambda q: ops.Sgate(0.3) | q[0], "Sgate on mode 0.*neither the squeezed inputs"),
        (lambda q: ops.S2gate(0.3) | q, "cannot export S2gate"),
        (lambda q: ops.Coherent(0.3) | q[0], "cannot export Coherent"),
        (lambda q: ops.Catstate(1) | q[0], "cannot export Catstate"),
        (lambda q: ops.Kgate(0.3) | q[0], "cannot export Kgate"),
        (lambda q: ops.ThermalLossChannel(0.5, 1) | q[0], "cannot export ThermalLossChannel"),
        (lambda q: ops.MeasureX | q[1], "cannot export MeasureHomodyne"),
        (lambda q: ops.MeasureFock(dark_counts=0.1) | q[1], "dark_counts=0.1 in MeasureFock"),
        (lambda q: cvp.PhotonDetector(dark_counts=0.1) | q[1], "dark_counts=0.1 in PhotonDetector"),
        (lambda q: (cvp.PhotonSource(1, 0.9) | q[0], ops.Fock(1) | q[1]), "one noise model"),
        (apply_feedforward, "no feed-forward, got q1 in Rgate"),
    ],
)
def test_save_rejects_unsupported_instruction_by_name(apply_gates, message):
    program = build_program(2, lambda q: (apply_gates(q), ops.MeasureFock() | q[0]))
    with pytest.raises(cvp.UnsupportedCircuitError, match=message):
        cvp.save(program, "a.pcvl")
    assert not list(Path().iterdir())


def test_save_rejects_perceptron_with_reason():
    with pytest.raises(cvp.UnsupportedCircuitError, match="neither the squeezed inputs"):
        cvp.save(cvp.Perceptron([1, 2], sigma=0.5), "a.pcvl")


def test_round_trip_detects_transposed_matrix(monkeypatch):
    encode_unitary = serialization._encode_unitary
    monkeypatch.setattr(serialization, "_encode_unitary", lambda matrix: encode_unitary(matrix.T))
    Path("source.xbb").write_text(TEMPLATE)
    with pytest.raises(ValueError, match="the transfer matrix did not read back"):
        cvp.save(cvp.load("source.xbb"), "a.pcvl", rows=[0.3])
    assert not Path("a.pcvl").exists()


def test_save_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    for name in ("cvperceptron.formats.perceval", serialization.__name__):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=r"cvperceptron\[perceval\]"):
        cvp.save(build_program(1, lambda q: ops.MeasureFock() | q), "a.pcvl")
