"""General programs for OptQC, checked by simulating the homodyne angles of the machine program."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import unitary_group
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Gate, Outcome
from cvperceptron.cli import main

pytest.importorskip("claveles")
from claveles.circuit import CircuitRepr
from claveles.circuit.ops import std
from claveles.circuit.state import HardwareConstrainedSqueezedState
from claveles.client import OptQCCompiler, machinery_repr_to_json
from claveles.feedforward import FeedForward
from claveles.graph import GraphRepr
from claveles.machinery import MachineryRepr
from claveles.micronode import Micronode
from google.protobuf.json_format import ParseDict

ops = sf.ops
SQUEEZING = 0.8
"""The level of the simulated machine, and of the inputs of the programs."""


def build_rotation(angle):
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def build_teleportation_matrix(first_angle, second_angle):
    """Return the matrix of a teleportation whose two detectors have these angles."""
    center, gain = (first_angle + second_angle) / 2, math.tan((second_angle - first_angle) / 2)
    return build_rotation(center - math.pi / 2) @ np.diag([gain, 1 / gain]) @ build_rotation(center)


def simulate_lattice(graph, machinery, outcomes=None):
    """Return the mean and covariance by mode of a noiseless lattice, at hbar = 1.

    Only the mode labels come from `graph`. Feed-forward reads `outcomes`, by mode.
    """
    labels = graph.io_modes_dict()
    column_count = 1 + 2 * (1 + max(max(modes) for modes in labels.values()))
    # The columns are the constant 1 and two normal variables for each input.
    wires = np.zeros((graph.n_local_macronodes + 1, 2, column_count))
    splitter = np.kron([[1, -1], [1, 1]], np.eye(2)) / math.sqrt(2)
    readouts, readout_indices = {}, set(machinery.readout_macronode_indices)

    def evaluate_parameter(param, index):
        if not isinstance(param, FeedForward):
            return param
        source, micronode = param.variable.get_from_operation()
        assert source < index
        left, up, *_ = labels[graph.get_coord(source)]
        return param.func(outcomes[{Micronode.B: up, Micronode.D: left}[micronode]])

    for index, ((row, _), (left, up, right, down)) in enumerate(labels.items()):
        if max(left, up, right, down) < 0:
            continue
        angles = [evaluate_parameter(angle, index) for angle in machinery.get_homodyne_angle(index)]
        wires[-1, :, 0] += [
            evaluate_parameter(x, index) for x in machinery.displacements_k_minus_1[index]
        ]
        wires[row, :, 0] += [
            evaluate_parameter(x, index) for x in machinery.displacements_k_minus_n[index]
        ]
        if len(set(angles)) > 1:
            arms = (build_teleportation_matrix(*pair) for pair in (angles[:2], angles[2:]))
            matrix = splitter.T @ block_diag(*arms) @ splitter
            wires[[-1, row]] = (matrix @ np.vstack(wires[[-1, row]])).reshape(2, 2, -1)
            continue
        for wire, old_mode, new_mode in ((-1, up, down), (row, left, right)):
            if old_mode >= 0 and index in readout_indices:
                readouts[old_mode] = [math.sin(angles[0]), math.cos(angles[0])] @ wires[wire]
            wires[wire] = 0
            if new_mode >= 0:
                widths = np.exp([-SQUEEZING, SQUEEZING]) / math.sqrt(2)
                state = build_rotation(angles[0] + math.pi / 2) * widths
                wires[wire, :, 1 + 2 * new_mode : 3 + 2 * new_mode] = state
    rows = np.array([readouts[mode] for mode in sorted(readouts)])
    return rows[:, 0], rows[:, 1:] @ rows[:, 1:].T


def simulate_export(outcomes=None):
    graph = GraphRepr.load("a.graph.pb")
    machinery = OptQCCompiler().graph_to_machinery(graph)
    document = json.loads(Path("a.machine.json").read_text())
    if outcomes is None:
        assert document["program"] == machinery_repr_to_json(machinery)
    else:
        message = ParseDict(document["machinery_repr"], type(machinery.proto())())
        machinery = MachineryRepr.construct_from_proto(message)
    return simulate_lattice(graph, machinery, outcomes)


def assert_same_moments(actual, program, hbar=2.0):
    means, covariance = cvp.Sampler(program).moments()
    scale = np.abs(covariance).max() ** 0.5 + np.abs(means).max()
    np.testing.assert_allclose(actual[0] * hbar**0.5, means, rtol=0, atol=2e-5 * scale)
    np.testing.assert_allclose(actual[1] * hbar, covariance, rtol=0, atol=2e-5 * scale**2)


def test_simulate_lattice_reproduces_vendor_standard_gates():
    circuit, compiler = CircuitRepr("reference"), OptQCCompiler()
    for mode in (0, 1):
        circuit.Q(mode) | HardwareConstrainedSqueezedState(0.3 + mode)
    circuit.Q(0) | std.Displacement(0.3 + 0.5j)
    circuit.Q(0) | std.Squeezing(0.4)
    circuit.Q(0, 1) | std.BeamSplitter(0.5, 0.9)
    circuit.Q(0, 1) | std.ControlledZ(0.7)
    for mode in (0, 1):
        circuit.Q(mode) | std.MeasureHomodyne(0.2 - mode)

    def apply_gates(q):
        for mode in (0, 1):
            ops.Squeezed(SQUEEZING, 2 * (0.3 + mode)) | q[mode]
        ops.Dgate(abs(0.3 + 0.5j), np.angle(0.3 + 0.5j)) | q[0]
        ops.Sgate(0.4) | q[0]
        ops.BSgate(0.5, 0.9) | q
        ops.CZgate(0.7) | q
        for mode in (0, 1):
            ops.MeasureHomodyne(0.2 - mode) | q[mode]

    graph = compiler.circuit_to_graph(circuit)
    actual = simulate_lattice(graph, compiler.graph_to_machinery(graph))
    assert_same_moments(actual, build_program(2, apply_gates))


GATE_SHAPES = {
    **dict.fromkeys(["Xgate", "Zgate", "Rgate", "Pgate"], (1, 1)),
    **dict.fromkeys(["Dgate", "Sgate"], (1, 2)),
    **dict.fromkeys(["CXgate", "CZgate"], (2, 1)),
    **dict.fromkeys(["BSgate", "S2gate", "MZgate"], (2, 2)),
}
"""The numbers of modes and of parameters."""


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from([3, 30]), st.integers(1, 3))
def test_save_preserves_moments_of_random_gaussian_program(seed, gate_count, detector_count):
    def apply_gates(q):
        rng = np.random.default_rng(seed)
        for mode in q:
            ops.Sgate(SQUEEZING * rng.choice([-1, 1]), rng.uniform(-3, 3)) | mode
        for name in rng.choice(list(GATE_SHAPES), gate_count):
            mode_count, parameter_count = GATE_SHAPES[name]
            gate = getattr(ops, name)(*rng.uniform(-0.7, 0.7, parameter_count))
            modes = [q[i] for i in rng.permutation(3)[:mode_count]]
            (gate.H if rng.random() < 0.3 else gate) | modes
        for mode in q[-detector_count:]:
            ops.MeasureHomodyne(rng.uniform(-3, 3)) | mode

    program = build_program(3, apply_gates)
    report = cvp.save(program, "a.json", overwrite=True)
    assert (report.hbar, report.factor) == (1, None)
    assert_same_moments(simulate_export(), program)


def apply_teleportation(q):
    ops.DisplacedSqueezed(0.7, 0.4, SQUEEZING, 1.0) | q[0]
    ops.S2gate(SQUEEZING) | q[1:]
    ops.BSgate() | q[:2]
    ops.MeasureX | q[0]
    ops.MeasureP | q[1]
    ops.Xgate(2**0.5 * q[0].par + 0.1 * q[1].par) | q[2]
    ops.Zgate(-(2**0.5) * q[1].par) | q[2]
    ops.MeasureHomodyne(0.3) | q[2]


def test_save_converts_linear_feedforward_to_gates(hbar):
    program = build_program(3, apply_teleportation)
    assert "replaced by controlled gates" in str(cvp.save(program, "a.json"))
    assert_same_moments(simulate_export(), program, hbar)


def test_save_decomposes_interferometer():
    def apply_gates(q):
        for mode in q:
            ops.DisplacedSqueezed(0.5, mode.ind, SQUEEZING) | mode
        ops.Interferometer(unitary_group.rvs(6, random_state=0)) | q
        for mode in q:
            ops.MeasureX | mode

    program = build_program(6, apply_gates)
    cvp.save(program, "a.json")
    assert_same_moments(simulate_export(), program)


def test_save_unrolls_more_time_bins_than_lattice_rows():
    program = sf.TDMProgram(2)
    with program.context(np.linspace(0.2, 1.2, 135).tolist()) as (p, q):
        ops.Sgate(SQUEEZING) | q[1]
        ops.Xgate(p[0]) | q[1]
        ops.BSgate(p[0]) | q
        ops.MeasureX | q[0]
    assert "Each reuse of a mode is a new mode" in str(cvp.save(program, "a.json"))
    means, _ = simulate_export()
    np.testing.assert_allclose(2**0.5 * means, cvp.Sampler(program).moments()[0], atol=1e-5)


def test_report_names_replaced_inputs():
    def apply_gates(q):
        ops.Sgate(math.log(10) / 20 * 6) | q[0]
        ops.BSgate() | q
        ops.MeasureX | q[1]

    text = " ".join(cvp.save(build_program(2, apply_gates), "a.json").notes)
    assert "its own level replaces the program's 6 dB on mode(s) 0" in text
    assert "squeezed in q replaces the vacuum on mode(s) 1" in text
    assert "not been run on a machine" in text


@pytest.mark.parametrize("name", ["Dgate", "Rgate", "Sgate", "Pgate", "CXgate", "BSgate"])
def test_save_preserves_nonlinear_feedforward(name):
    def build_circuit(outcome):
        inputs = [Gate("Sgate", (mode,), (SQUEEZING, mode + 0.5)) for mode in range(3)]
        mode_count, parameter_count = GATE_SHAPES[name]
        params = (np.tanh(outcome) + 0.2, np.arctan(np.maximum(outcome, 0.1)))[:parameter_count]
        gates = [
            Gate("Xgate", (1,), (0.5,)),
            Gate("CZgate", (1, 2), (0.5,)),
            Gate("MeasureHomodyne", (0,)),
            Gate(name, (1, 2)[:mode_count], params),
            Gate("MeasureHomodyne", (1,), (abs(outcome),)),
            Gate("MeasureHomodyne", (2,), (0.4,)),
        ]
        return Circuit(3, inputs + gates)

    assert "refuses to submit" in str(cvp.save(build_circuit(Outcome(0)), "a.json"))
    assert_same_moments(simulate_export({0: 0.7}), build_circuit(0.7), hbar=1.0)


def test_save_exports_network_with_its_output_means():
    features = np.random.default_rng(0).normal(size=(40, 2))
    network = cvp.NetworkClassifier(3, sigma=0.01, steps=20).fit(features, features.prod(1) > 0)
    report = cvp.save(network, "a.json", rows=features[0])
    reference = cvp.save(network, "a.xbb", rows=features[0])
    expected = cvp.sample(cvp.load("a.xbb"), shots=2000, seed=0).mean(axis=0) / 2**0.5
    modes = sorted(
        p.modes[0] for p in CircuitRepr.load("a.json").placements if p.op.is_measurement_op()
    )
    means, _ = simulate_export(dict(zip(modes, expected.tolist(), strict=True)))
    assert abs(expected[-1]) > 0.1
    np.testing.assert_allclose(means, expected, atol=0.01)
    assert report.factor == pytest.approx(reference.factor * 2**0.5)
    assert f"s is read on mode(s) {modes[-1]}." in report.notes


def apply_two_outcome_product(q):
    ops.MeasureX | q[1]
    ops.MeasureX | q[2]
    ops.Xgate(q[1].par * q[2].par) | q[0]


@pytest.mark.parametrize(
    ("apply_gates", "message"),
    [
        (lambda q: ops.Kgate(0.1) | q[0], "got Kgate on mode 0"),
        (lambda q: ops.Fock(1) | q[0], "squeezed inputs.*got the state .1⟩"),
        (lambda q: ops.LossChannel(0.9) | q[0], "no LossChannel"),
        (lambda q: ops.MeasureFock() | q[1], "got MeasureFock on mode 1"),
        (lambda q: ops.MeasureHD | q[1], "got MeasureHeterodyne"),
        (lambda q: ops.MeasureHomodyne(0, select=1) | q[1], "no post-selection"),
        (lambda q: ops.Xgate(1e31) | q[0], "single precision"),
        (apply_two_outcome_product, "one outcome per parameter, got q1 and q2"),
    ],
)
def test_save_rejects_what_vendor_compiler_rejects(apply_gates, message):
    program = build_program(3, lambda q: (apply_gates(q), ops.MeasureX | q[0]))
    with pytest.raises(cvp.UnsupportedCircuitError, match=message):
        cvp.save(program, "a.json")
    assert not list(Path().iterdir())


def test_save_rejects_more_simultaneous_modes_than_lattice_rows():
    gates = [Gate("Pgate", (mode,)) for mode in range(130)]
    gates += [Gate("MeasureHomodyne", (mode,)) for mode in range(130)]
    with pytest.raises(cvp.UnsupportedCircuitError, match="129 modes at a time"):
        cvp.save(Circuit(130, gates), "a.json")


def test_round_trip_detects_wrong_lowering(monkeypatch):
    monkeypatch.setattr("cvperceptron.formats.optqc.native.NATIVE_PHASE", -1.57)
    monkeypatch.setattr("cvperceptron.formats.optqc.instructions.NATIVE_PHASE", -1.56)
    with pytest.raises(ValueError, match="did not read back"):
        cvp.save(build_program(3, apply_teleportation), "a.json")
    assert not list(Path().iterdir())


def test_export_command_converts_program_file(capsys):
    program = build_program(3, apply_teleportation)
    cvp.save(program, "source.xbb")
    assert main(["export", "a.json", "--program", "source.xbb", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["target"] == "optqc"
    assert_same_moments(simulate_export(), program)
