"""Expressions in `select`, and feed-forward of complex outcomes."""

import numpy as np
import pytest
from support import is_normal

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome, passes
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.circuit.to_sf import to_program

ops = sf.ops
PAIR = Gate("S2gate", (0, 1), (0.5,))
GAIN = np.tanh(1.0)
"""The conditional mean of q on one mode of `PAIR`, divided by the outcome on the other."""


def build_program(make_select):
    program = sf.Program(2)
    symbol = program.params("s")
    symbol.default = 0
    with program.context as q:
        ops.S2gate(0.5) | q
        ops.MeasureHomodyne(0, select=make_select(symbol)) | q[0]
    return program


def build_detector(name, mode, select, *params):
    return Gate(name, (mode,), params, Options(select=select))


@pytest.mark.parametrize(("make_select", "value"), [(lambda s: 2 * s, 0.75), (lambda s: s, 1.5)])
def test_select_takes_value_from_args_or_default(make_select, value, hbar):
    program = build_program(make_select)
    assert cvp.final_state(program, args={"s": value}).means()[1] == pytest.approx(1.5 * GAIN)
    assert cvp.final_state(program).means()[1] == pytest.approx(0)


def test_select_takes_batch_of_values():
    program, values = build_program(lambda s: 2 * s), np.array([0.0, 0.75, -1.0])
    states = cvp.final_state(program, args={"s": values})
    assert [state.means()[1] for state in states] == pytest.approx(2 * values * GAIN)
    samples = cvp.sample(program, args={"s": values}, shots=2, seed=0)
    assert samples[:, 0, 0] == pytest.approx(2 * values)


def test_select_on_earlier_outcome_conditions_and_reports_both_outcomes():
    gates = [PAIR, Gate("MeasureHomodyne", (0,)), build_detector("MeasureHomodyne", 1, Outcome(0))]
    circuit = Circuit(2, gates, hbar=2)
    # The joint density is proportional to exp(-x² / e) on the line q0 = q1 = x.
    samples = cvp.sample(circuit, shots=200_000, seed=0)
    assert is_normal(samples[:, 0], 0, (np.e / 2) ** 0.5)
    assert not is_normal(samples[:, 0], 0, np.cosh(1) ** 0.5)  # The unconditioned width.
    np.testing.assert_allclose(samples[:, 1], samples[:, 0], atol=1e-12)


@pytest.mark.parametrize(
    "detector",
    [
        build_detector("MeasureHomodyne", 0, 2 * Free("s"), 0.4),
        build_detector("MeasureHeterodyne", 0, (1 + 2j) * Free("s")),
    ],
)
def test_shift_selections_preserves_conditional_state(detector):
    circuit = Circuit(2, [PAIR, detector])
    shifted, offsets = passes.shift_selections(circuit)
    assert offsets == {0: detector.options.select}
    actual, expected = (cvp.final_state(each.bind([0.3])).means() for each in (shifted, circuit))
    assert np.abs(expected).max() > 0.1
    assert actual == pytest.approx(expected)


def test_counter_options_take_free_parameters():
    options = Options(select=(Free("n"), None), dark_counts=(0.0, Free("rate")))
    circuit = Circuit(2, [PAIR, Gate("MeasureFock", (0, 1), (), options)])
    assert circuit.parameters == ("n", "rate")
    means, _ = cvp.Sampler(circuit, args={"n": 2, "rate": 0.1}).moments()
    assert means == pytest.approx([2, 2.1])
    with pytest.raises(ValueError, match=r"select of MeasureFock.*1\.5"):
        circuit.bind({"n": 1.5})


def test_select_expression_is_drawn_converted_and_saved():
    gates = [PAIR, build_detector("MeasureHomodyne", 0, 2 * Free("s"))]
    circuit = Circuit(2, [*gates, build_detector("MeasureFock", 1, Free("n"))], hbar=2)
    assert "Homodyne=2·s" in repr(circuit)
    assert from_program(to_program(circuit)).gates == circuit.gates
    assert "cannot run an expression in select" in str(cvp.save(circuit, "a.xbb"))
    assert from_program(cvp.load("a.xbb")).gates == circuit.gates
    with pytest.raises(cvp.UnsupportedCircuitError, match=r"save as \.xbb"):
        cvp.save(circuit, "a.xir")


@pytest.mark.parametrize(("part", "expected"), [("real", 0.3), ("imag", 0.5)])
def test_selected_heterodyne_outcome_feeds_forward_in_batch(part, expected):
    shift = Gate("Xgate", (1,), (Free("g") * getattr(Outcome(0), part),))
    circuit = Circuit(2, [build_detector("MeasureHeterodyne", 0, 0.3 + 0.5j), shift], hbar=2)
    states = cvp.final_state(circuit, args={"g": [1.0, 2.0]})
    assert [state.means()[1] for state in states] == pytest.approx([expected, 2 * expected])


@pytest.mark.parametrize("free_gains", [False, True])
def test_defer_measurements_linearizes_polar_displacement(free_gains):
    program = sf.Program(2)
    with program.context as q:
        ops.Coherent(0.8, 0.5) | q[0]
        ops.MeasureHD | q[0]
        gain = program.params("g") if free_gains else 2.0
        ops.Dgate(gain * sf.math.Abs(q[0].par), sf.math.arg(q[0].par)) | q[1]
    lowered = passes.decompose_circuit(passes.convert_hbar(from_program(program), 1.0))
    deferred, _ = passes.defer_measurements(passes.assign_wires(lowered)[0], free_gains=free_gains)
    assert not any(isinstance(symbol, Outcome) for symbol in deferred.symbols)
    gates = [gate for gate in deferred.gates if gate not in deferred.measurements]
    args = {"g": 2.0} if free_gains else None
    means, _ = cvp.final_state(Circuit(deferred.n_modes, gates), args=args).reduced_gaussian([1])
    assert complex(*means) / 2**0.5 == pytest.approx(1.6 * np.exp(0.5j))
