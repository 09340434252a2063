"""Circuit validation, diagrams and conversion to and from `sf.Program`."""

import pickle

import numpy as np
import pytest
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.circuit.to_sf import to_program

ops = sf.ops


def apply_adaptive_gates(q):
    ops.S2gate(0.5).H | (q[2], q[0])
    ops.MeasureHomodyne(0.2) | q[2]
    ops.Rgate(0.3 + 0.5 * q[2].par) | q[0]
    ops.MeasureHD | q[0]
    ops.Xgate(sf.math.tanh(q[2].par)) | q[1]
    ops.MeasureX | q[1]


def test_repr_draws_gates_in_program_order(hbar):
    assert repr(from_program(build_program(3, apply_adaptive_gates))).splitlines() == [
        "0: ─S2†(0.5)─────────────────R(0.3 + 0.5·q2)──Heterodyne",
        "1: ─┼────────────────────────X(tanh(q2))──────Homodyne──",
        "2: ─S2†(0.5)──Homodyne(0.2)─────────────────────────────",
    ]


def test_to_program_round_trips_through_from_program(hbar):
    def apply_gates(q):
        apply_adaptive_gates(q)
        (extra,) = ops.New(1)
        ops.Fouriergate().H | extra
        ops.Catstate(1.2, p=1) | q[0]
        ops.MeasureFock(select=[1, 0]) | (q[0], extra)
        ops.MeasureFock(dark_counts=0.1) | q[1]
        ops.Del | q[1]

    circuit = from_program(build_program(3, apply_gates))
    assert [gate.name for gate in circuit.gates][-4:] == ["Catstate", *["MeasureFock"] * 2, "Del"]
    assert from_program(to_program(circuit)) == circuit == pickle.loads(pickle.dumps(circuit))


def test_sample_is_independent_of_current_hbar(monkeypatch):
    circuit = from_program(build_program(3, apply_adaptive_gates))
    shots = cvp.sample(circuit, seed=0)
    monkeypatch.setattr(sf, "hbar", 0.5)
    assert np.array_equal(cvp.sample(circuit, seed=0), shots)
    assert cvp.sample(to_program(circuit), seed=0) * [1, 2, 2] == pytest.approx(shots)


def test_perceptron_circuit_has_moments_of_weighted_sum(hbar):
    model = cvp.Perceptron([3, -4], sigma=0.5, layout="passive")
    for circuit, args in ((model.circuit([1, -1]), None), (model.circuit(), {"x0": 1, "x1": -1})):
        mean, variance = cvp.Sampler(circuit, args=args).moments()
        assert (mean.item(), variance.item()) == pytest.approx((7, 6.25))


def test_to_program_adds_no_attributes_without_gain():
    written = to_program(Circuit(1, [Gate("Sgate", (0,), (1,))]))
    assert vars(written).keys() == vars(sf.Program(1)).keys()


def test_instruction_table_covers_every_sf_operation():
    operation_names = {name for name in ops.__all__ if isinstance(getattr(ops, name), type)}
    assert operation_names - INSTRUCTIONS.keys() <= {"All", "Bosonic", "Ggate"}


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ([Gate("Sgate", (-1,), (0.1,))], "mode of Sgate must be .* of at least 0"),
        ([Gate("Sgate", (2,), (0.1,))], "mode of Sgate must be at most 1"),
        ([Gate("BSgate", (0, 0))], "each mode only once"),
        ([Gate("BSgate", (0,))], "acts on 2 mode"),
        ([Gate("Sgate", (0,))], r"takes \(squeezing, phi\)"),
        ([Gate("Rgate", (0,), (1j,))], "must be real"),
        ([Gate("Squeeze", (0,))], "no operation 'Squeeze'"),
        ([Gate("LossChannel", (0,), (0.5,), Options(inverse=True))], "no inverse"),
        ([Gate("MeasureFock", (0, 1), (), Options(select=1))], "one number per mode"),
        ([Gate("MeasureThreshold", (0,), (), Options(select=2))], "at most 1"),
        ([Gate("Del", (0,)), Gate("Rgate", (0,), (1,))], "has been deleted"),
        ([Gate("Rgate", (0,), (Outcome(1),))], "before it has been measured"),
        ([Gate("MeasureFock", (1,)), Gate("Fock", (0,), (Outcome(1),))], "Fock needs numbers"),
        ([Gate("Rgate", (0,), (Free("a"),))], "'a' has no value"),
    ],
)
def test_circuit_rejects_invalid_gates(gates, message):
    with pytest.raises(ValueError, match=message):
        cvp.final_state(Circuit(2, gates))
