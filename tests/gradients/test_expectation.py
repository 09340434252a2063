"""The interface of `Expectation`, with programs, arguments, measurements and errors."""

import pickle

import numpy as np
import pytest
import sympy

import cvperceptron as cvp
from cvperceptron import Circuit, Expectation, Fidelity, Probability, sf
from cvperceptron.circuit import Free, Gate, Options, Outcome

ops, (a, b) = sf.ops, map(Free, "ab")
DISPLACEMENTS = Circuit(2, [Gate("Dgate", (0,), (a,)), Gate("Xgate", (1,), (b,))], hbar=2)


@pytest.mark.parametrize("kerr", [False, True])
def test_expectation_of_program_uses_sf_hbar(hbar, kerr):
    program = sf.Program(2)
    x, z, gain = program.params("shift", "kick", "gain")
    with program.context as q:
        ops.Xgate(2 * sf.math.sin(x)) | q[0]
        ops.Zgate(z).H | q[0]
        ops.MeasureP | q[0]
        ops.Xgate(gain * q[0].par) | q[1]
        if kerr:
            ops.Vgate(x / 10) | q[1]
    expectation = Expectation(program, ["x1", "q1 ** 2", "p1"], tol=1e-10)
    values, gradient = expectation.value_and_grad({x: 0.3, "kick": 0.5, "gain": 0.4}, [0, 1, 0])
    square = hbar / 2 + 0.16 * (0.25 + hbar / 2)
    assert values == pytest.approx([-0.2, square, kerr * 0.03 * square], abs=1e-6)
    expected = {"shift": 0, "kick": 0.16, "gain": 0.8 * (0.25 + hbar / 2)}
    assert gradient == pytest.approx(expected, abs=1e-5)


def test_expectation_supports_time_domain_program():
    program = sf.TDMProgram(N=2)
    with program.context([1.0, 2.0, 3.0]) as (p, q):
        ops.Xgate(p[0] * program.params("drive")) | q[1]
        ops.BSgate(0.5) | (q[0], q[1])
        ops.MeasureX | q[0]
    values, gradient = Expectation(program, ["q1"]).value_and_grad({"drive": 2.0})
    assert values[0] == pytest.approx(cvp.final_state(program, args={"drive": 2.0}).means()[1])
    assert gradient["drive"] == pytest.approx(values[0] / 2)
    assert abs(values[0]) > 1


def test_expectation_observes_mode_before_final_detector():
    circuit = cvp.Perceptron([2, -1], sigma=0.5).circuit()
    values, gradient = Expectation(circuit, "q1").value_and_grad({"x0": 1, "x1": -1})
    assert (values[0], gradient) == (pytest.approx(3), pytest.approx({"x0": 2, "x1": -1}))
    counter = Gate("MeasureFock", (0, 1), (), Options(select=(None, 2)))
    squeezed_pair = Circuit(2, [Gate("S2gate", (0, 1), (0.3,)), counter])
    assert Expectation(squeezed_pair, ["n0"])() == pytest.approx([2])


def test_expectation_ignores_gates_outside_light_cone():
    gates = [*DISPLACEMENTS.gates, Gate("Vgate", (1,), (100.0,))]
    expectation = Expectation(Circuit(2, gates, hbar=2), ["q0"])
    assert expectation.value_and_grad({"a": 1, "b": 1})[1] == pytest.approx({"a": 2, "b": 0})
    assert expectation.details == {"engine": "native-gaussian"}


def test_expectation_supports_empty_circuit():
    values, gradient = Expectation(Circuit(2, []), ["q0^2", Probability([0, 0])]).value_and_grad()
    assert (values.tolist(), gradient) == (pytest.approx([0.5, 1]), {})


def test_expectation_accepts_array_likes_and_defaults():
    expectation = Expectation(
        Circuit(2, DISPLACEMENTS.gates, hbar=2, defaults={"b": 5}), ["q0", "q1"]
    )
    assert expectation({"a": np.float32(1)}) == pytest.approx([2, 5])
    assert expectation({"b": np.array(3), "a": range(2)}) == pytest.approx(
        np.array([[0, 3], [2, 3]])
    )
    assert expectation({"a": [1]}).shape == (1, 2)
    gradient = expectation.value_and_grad({"a": [1, 2], "b": 0}, weights=[[1], [10]])[1]
    assert (gradient["a"].tolist(), gradient["b"]) == (pytest.approx([2, 20]), pytest.approx(11))


def test_expectation_splits_long_batch_into_chunks():
    x = np.linspace(0, 1, 300_000)
    values, gradient = Expectation(DISPLACEMENTS, ["n0"]).value_and_grad({"a": x, "b": 0.0})
    np.testing.assert_allclose([values[:, 0], gradient["a"]], [x * x, 2 * x], atol=1e-12)


def test_expectation_survives_pickling():
    circuit, weights = cvp.killoran_layers(1, 2, transmission=0.9, seed=0)
    expectation = Expectation(circuit, ["q0"])
    assert expectation(weights) == pickle.loads(pickle.dumps(expectation))(weights)


@pytest.mark.parametrize(
    ("args", "weights", "message"),
    [
        ({"a": 1}, None, "'b' has no value"),
        ({"a": 1, "c": 1}, None, "no free parameter 'c'"),
        ({"a": np.nan, "b": 1.0}, None, "parameter a must be finite"),
        ({"a": "1", "b": 1.0}, None, "parameter a must be real"),
        ({"a": 1j, "b": 1.0}, None, "parameter a must be real"),
        ({"a": [[1]], "b": 1.0}, None, "a number or a vector"),
        ({"a": [1], "b": [1, 2]}, None, "one length"),
        ({"a": [], "b": 1.0}, None, "at least 1"),
        ([1, 2], None, "map names to values"),
        ({"a": [1, 2, 3], "b": 1}, [1, 2, 3], r"values' shape \(3, 2\)"),
        ({"a": 1, "b": 1}, [1, np.inf], "weights must be finite"),
    ],
)
def test_value_and_grad_rejects_invalid_arguments(args, weights, message):
    with pytest.raises(ValueError, match=message):
        Expectation(DISPLACEMENTS, ["q0", "q1"]).value_and_grad(args, weights)


@pytest.mark.parametrize(
    ("build_observables", "message"),
    [
        (lambda: [], "must be a list"),
        (lambda: ["q"], "cannot parse"),
        (lambda: ["q0 + q1"], "cannot parse"),
        (lambda: ["n0^9"], "over 16 factors"),
        (lambda: ["q2"], "the last mode is 1"),
        (lambda: [[1, 0]], "an instance of Probability"),
        (lambda: [Probability([1])], "pass modes="),
        (lambda: [Probability([1, 0.5])], "integer"),
        (lambda: [Probability([1, 1e9])], "at most 500"),
        (lambda: [Probability([1, 1], modes=[0, 0])], "2 distinct mode"),
        (lambda: [Fidelity([1, 1], modes=0)], "total probability of 1"),
        (lambda: [Fidelity(1, modes=0)], "use Probability"),
        (lambda: [Fidelity(cvp.states.density_matrix(np.eye(2) / 2))], "mixed"),
    ],
)
def test_expectation_rejects_invalid_observables(build_observables, message):
    with pytest.raises(ValueError, match=message):
        Expectation(DISPLACEMENTS, build_observables())


KERR, HOMODYNE = Gate("Kgate", (0,), (0.1,)), Gate("MeasureHomodyne", (1,))


@pytest.mark.parametrize(
    ("gates", "value", "message"),
    [
        ([Gate("LossChannel", (0,), (a,))], 1.5, "transmission of LossChannel must be at most 1"),
        ([Gate("LossChannel", (0,), (a,))], 0, "must be > 0"),
        ([KERR, Gate("LossChannel", (0,), (a,))], 0, "must be > 0"),
        ([Gate("Xgate", (0,), (np.sqrt(a),))], 0, "not differentiable in a at a = 0"),
        ([Gate("Xgate", (0,), (np.log(a),))], -1, "shift of Xgate must be finite"),
        ([Gate("Xgate", (0,), (1j * a,))], 1, "must be real"),
        ([Gate("Fock", (0,), (a,))], 1, "Fock .*number"),
        ([Gate("Sgate", (0,), (a, 1.0)), Gate("Sgate", (0,), (-a, 1.0))], 20, "rounding"),
        ([Gate("Dgate", (0,), (a,)), KERR], 40, "its limit is 1,024"),
        ([HOMODYNE, Gate("Rgate", (0,), (a * Outcome(1),))], 1, "feed-forward into Rgate"),
        ([HOMODYNE, Gate("Xgate", (0,), (a * Outcome(1) ** 2,))], 1, "feed-forward into Xgate"),
        ([Gate("MeasureFock", (0,), (), Options(select=1))], 1, "final MeasureFock has select"),
        ([Gate("Del", (0,))], 1, "has been deleted"),
        (
            [
                Gate("Sgate", (1,), (a,)),
                Gate("MeasureFock", (1,), (), Options(select=1)),
            ],
            0.1,
            "impossible",
        ),
    ],
)
def test_value_and_grad_raises_on_undefined_or_unsupported_circuit(gates, value, message):
    with pytest.raises(ValueError, match=message):
        Expectation(Circuit(2, gates, parameters=("a",)), ["q0^2"]).value_and_grad({"a": value})


@pytest.mark.parametrize("kerr", [False, True], ids=["Gaussian", "Fock"])
@pytest.mark.parametrize("factor", [None, 2], ids=["bare", "scaled"])
def test_homodyne_select_follows_args(kerr, factor):
    program = sf.Program(2)
    s = program.params("s")
    s.default = 0
    with program.context as q:
        ops.S2gate(0.5) | q
        if kerr:
            ops.Kgate(0.0) | q[1]
        ops.MeasureHomodyne(0, select=factor * s if factor else s) | q[0]
    expectation, derivative = Expectation(program, ["q1"], tol=1e-11), np.tanh(1) * (factor or 1)
    values, gradient = expectation.value_and_grad({"s": [0.75, -0.2]})
    assert values[:, 0] == pytest.approx([0.75 * derivative, -0.2 * derivative], abs=1e-4)
    assert gradient["s"] == pytest.approx([derivative, derivative], abs=1e-4)


def test_heterodyne_select_follows_complex_expression():
    herald = Gate("MeasureHeterodyne", (1,), (), Options(select=a + 1j * b))
    circuit = Circuit(2, [Gate("S2gate", (0, 1), (0.5,)), herald], hbar=2)
    values, gradient = Expectation(circuit, ["q0", "p0"]).value_and_grad({"a": 0.3, "b": 0.5})
    derivative = 2 * np.tanh(0.5)
    assert values == pytest.approx([0.3 * derivative, -0.5 * derivative])
    assert gradient == pytest.approx({"a": derivative, "b": -derivative})


@pytest.mark.parametrize("is_selected", [False, True])
@pytest.mark.parametrize(("get_part", "expected"), [(sympy.re, 0.3), (sympy.im, 0.5)])
def test_feed_forward_takes_parts_of_complex_outcome(is_selected, get_part, expected):
    program, alpha = sf.Program(2), 0.3 + 0.5j
    with program.context as q:
        if not is_selected:
            ops.Coherent(abs(alpha), np.angle(alpha)) | q[0]
        ops.MeasureHeterodyne(select=alpha if is_selected else None) | q[0]
        ops.Xgate(program.params("g") * get_part(q[0].par)) | q[1]
    values, gradient = Expectation(program, ["q1"]).value_and_grad({"g": 2.0})
    assert [values[0], gradient["g"]] == pytest.approx([2 * expected, expected])


@pytest.mark.parametrize(
    "build_shift",
    [
        lambda x, g: sympy.Piecewise((3, (x > 0.3) & (x < 0.35)), (0, True)),
        lambda x, g: sympy.Piecewise((g * x, x > 0.3), (0, True)),
        lambda x, g: g * sympy.Heaviside(x - 0.3),
        lambda x, g: g * sympy.floor(x),
        lambda x, g: sympy.Heaviside(x - g) + g * x,
    ],
    ids=["window", "rectifier", "step", "floor", "linear and step"],
)
def test_expectation_rejects_piecewise_feed_forward(build_shift):
    program = sf.Program(2)
    with program.context as q:
        ops.MeasureX | q[0]
        ops.Xgate(build_shift(q[0].par, program.params("g"))) | q[1]
    with pytest.raises(cvp.UnsupportedCircuitError, match="feed-forward into Xgate"):
        Expectation(program, ["q1"])


@pytest.mark.parametrize("options", [Options(select=a), Options(select=1, dark_counts=a)])
def test_expectation_rejects_free_parameter_in_counter_options(options):
    gates = [Gate("S2gate", (0, 1), (0.5,)), Gate("MeasureFock", (1,), (), options)]
    with pytest.raises(cvp.UnsupportedCircuitError, match=r"select|dark_counts"):
        Expectation(Circuit(2, gates), ["n0"])


def test_expectation_rejects_oversized_basis():
    circuit, weights = cvp.killoran_layers(12, 2, transmission=0.9, seed=0)
    with pytest.raises(ValueError, match=r"12 mode.s. that affect the observables, with loss"):
        Expectation(circuit, ["q0"])(weights)


def test_expectation_is_accurate_for_strong_squeezing():
    expectation = Expectation(Circuit(1, [Gate("Sgate", (0,), (a,))], hbar=2), ["q0^2", "p0^2"])
    values, gradient = expectation.value_and_grad({"a": 40}, [1, 0])
    np.testing.assert_allclose([*values, gradient["a"]], np.exp([-80, 80, -80]) * [1, 1, -2])
