"""Files written by `save` load and run unchanged in plain Strawberry Fields."""

import inspect
import math
import sys
from contextlib import nullcontext
from pathlib import Path

import blackbird
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_program, is_normal, sample_with_sf
from thewalrus.random import random_covariance, random_interferometer, random_symplectic

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Gate, Outcome, parameters
from cvperceptron.circuit.passes import channels
from cvperceptron.formats import xbb, xir

ops, funcs = sf.ops, sf.math
W, X = np.array([0.8, -1.5, 0.0, 0.4]), np.array([1, -1, 1, 0.5])
NOISE = cvp.Noise(gate_efficiency=0.9, input_efficiency=0.8, electronic_noise=0.2)
THERMAL = cvp.Noise(gate_efficiency=0.8, detector_efficiency=0.7, thermal_photons=0.6)
both_formats = pytest.mark.parametrize("path", ["a.xbb", "a.xir"])
pytestmark = pytest.mark.filterwarnings("ignore:The circuit consists of")


def load_with_sf(path):
    return sf.load(path, ir="xir" if path.endswith("xir") else "blackbird")


def compute_sf_state(source_program, backend="gaussian", args=None, **options):
    """SF's own state just before the measurements."""
    source_program.circuit = [
        c for c in source_program.circuit if not isinstance(c.op, ops.Measurement)
    ]
    return sf.Engine(backend, backend_options=options).run(source_program, args=args).state


def assert_same_state(a, b):
    np.testing.assert_allclose(a.means() / a.hbar**0.5, b.means() / b.hbar**0.5, atol=1e-9)
    np.testing.assert_allclose(a.cov() / a.hbar, b.cov() / b.hbar, atol=1e-9)


def predict_moments(model):
    return model.gains @ X, model.effective_sigma * np.linalg.norm(model.gains)


@both_formats
@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
@pytest.mark.parametrize("noise", [None, NOISE, THERMAL], ids=["ideal", "lossy", "thermal"])
def test_saved_model_has_predicted_distribution_in_sf(path, layout, noise, hbar, monkeypatch):
    model = cvp.Perceptron(W, sigma=0.4, layout=layout, noise=noise)
    factor = cvp.save(model.circuit(X), path).factor
    assert cvp.save(model.program(X), f"again-{path}").factor == factor
    mean, covariance = cvp.Sampler(cvp.load(path)).moments()
    loaded_here = model.outcome_factor * np.array([mean.item(), covariance.item() ** 0.5])
    monkeypatch.setattr(sf, "hbar", 2)
    mean, variance = compute_sf_state(load_with_sf(path)).quad_expectation(3)
    np.testing.assert_allclose(
        [factor * mean, factor * variance**0.5], predict_moments(model), 1e-9
    )
    np.testing.assert_allclose(loaded_here, predict_moments(model), 1e-9)


def test_sf_gaussian_backend_misapplies_thermal_loss():
    """The control for the test above, and the reason for the extra mode."""
    model = cvp.Perceptron(W, sigma=0.4, noise=THERMAL)
    sf.save("a.xbb", model.program(X))
    variance = compute_sf_state(load_with_sf("a.xbb")).quad_expectation(3)[1]
    assert abs(model.outcome_factor * variance**0.5 / predict_moments(model)[1] - 1) > 0.01


def test_saved_template_binds_pattern_in_sf():
    model = cvp.Perceptron(W, sigma=0.4, layout="passive")
    factor = cvp.save(model.circuit(), "a.xbb").factor
    args = {f"x{j}": x for j, x in enumerate(X)}
    instance = sf.io.to_program(blackbird.load("a.xbb")(**args))
    for source_program, values in (
        (load_with_sf("a.xbb"), args),
        (instance, None),
        (cvp.load("a.xbb"), args),
    ):
        assert factor * compute_sf_state(source_program, args=values).quad_expectation(3)[
            0
        ] == pytest.approx(W @ X)


def call_with_seed(make, *args, **options):
    np.random.seed(1)  # noqa: NPY002 (The Walrus draws from the global generator)
    return make(*args, **options)


GATES = {
    "Sgate": lambda: ops.Sgate(0.3, 0.4),
    "Dgate": lambda: ops.Dgate(np.array(0.3), np.float32(0.5)),
    "Xgate": lambda: ops.Xgate(0.7),
    "Zgate": lambda: ops.Zgate(-1e-7),
    "Pgate": lambda: ops.Pgate(np.int64(1)),
    "Fouriergate": ops.Fouriergate,
    "BSgate": lambda: ops.BSgate(0.3, 0.9),
    "MZgate": lambda: ops.MZgate(0.3, 0.9),
    "sMZgate": lambda: ops.sMZgate(0.3, 0.9),
    "S2gate": lambda: ops.S2gate(0.3, 0.9),
    "CZgate": lambda: ops.CZgate(0.6),
}
OPERATIONS = {
    **GATES,
    **{f"{name}.H": lambda make=make: make().H for name, make in GATES.items()},
    "Interferometer": lambda: ops.Interferometer(call_with_seed(random_interferometer, 2)),
    "GaussianTransform": lambda: ops.GaussianTransform(call_with_seed(random_symplectic, 2)),
    "Gaussian": lambda: ops.Gaussian(
        call_with_seed(random_covariance, 2, hbar=sf.hbar), [1, 2, 3, 4]
    ),
    "GraphEmbed": lambda: ops.GraphEmbed(np.array([[0.2, 1], [1, 0]]), mean_photon_per_mode=0.3),
    "Bipartite": lambda: ops.BipartiteGraphEmbed(np.array([[0, 1], [1, 0]]), 0.3),
    "DisplacedSqueezed": lambda: ops.DisplacedSqueezed(0.1, 0.2, 0.3, 0.4),
    "Thermal": lambda: ops.Thermal(0.4),
    "Vacuum": ops.Vacuum,
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_save_preserves_state_and_idle_mode_for_each_operation(name, hbar, monkeypatch):
    def apply_gates(q):
        ops.DisplacedSqueezed(0.5, 0.2, 0.3, 0.7) | q[0]
        ops.Coherent(0.4, 1.0) | q[1]
        op = OPERATIONS[name]()
        op | q[: op.ns]
        ops.MeasureHomodyne(0.4) | q[0]
        ops.MeasureHD | q[1]

    for path in ("a.xbb", "a.xir"):
        assert "outcome distribution" in cvp.save(build_program(3, apply_gates), path).checked
    expected = compute_sf_state(build_program(3, apply_gates))
    for path in ("a.xbb", "a.xir"):
        assert_same_state(compute_sf_state(cvp.load(path)), expected)
    monkeypatch.setattr(sf, "hbar", 2)
    for path in ("a.xbb", "a.xir"):
        assert_same_state(compute_sf_state(load_with_sf(path)), expected)


@both_formats
def test_save_preserves_non_gaussian_state(path, hbar, monkeypatch):
    def apply_gates(q):
        ops.Catstate(0.5, 0.3, 1) | q[0]
        ops.GKP([0.3, 0.1], 0.6) | q[1]
        ops.Vgate(0.1).H | q[0]
        ops.CKgate(0.2).H | q
        ops.MeasureFock(dark_counts=[0.1, 0.2]) | q

    assert cvp.save(build_program(2, apply_gates), path).checked == "each operation"
    expected = compute_sf_state(build_program(2, apply_gates), "fock", cutoff_dim=5).dm()
    monkeypatch.setattr(sf, "hbar", 2)
    assert load_with_sf(path).circuit[-1].op.dark_counts == [0.1, 0.2]
    np.testing.assert_allclose(
        compute_sf_state(load_with_sf(path), "fock", cutoff_dim=5).dm(), expected, atol=1e-12
    )


def test_partially_selected_counter_loads_in_sf():
    cvp.save(build_program(2, lambda q: ops.MeasureFock(select=[None, 1]) | q), "a.xbb")
    assert [command.op.select for command in load_with_sf("a.xbb").circuit] == [None, [1]]


def test_save_error_recommends_other_format_only_if_supported():
    model = cvp.Perceptron([1], encoding=cvp.states.ket([0.6, 0.8j]))
    with pytest.raises(ValueError, match=r"only matrices.*; and .* free parameter[^;]*$"):
        cvp.save(model, "a.xbb")


def test_save_of_ket_requires_xir():
    circuit = cvp.Perceptron([1], encoding=cvp.states.ket([0.6, 0.8j])).circuit([0])
    with pytest.raises(ValueError, match=r"only matrices.*save as \.xir"):
        cvp.save(circuit, "a.xbb")
    cvp.save(circuit, "a.xir")
    np.testing.assert_allclose(
        compute_sf_state(load_with_sf("a.xir"), "fock", cutoff_dim=2).ket(), [0.6, 0.8j]
    )


@both_formats
def test_post_selection_is_converted_to_hbar_2(path, hbar, monkeypatch):
    def apply_gates(q):
        ops.S2gate(0.5) | q[:2]
        ops.S2gate(0.5) | q[1:]
        ops.MeasureHomodyne(0.3, select=0.7) | q[0]
        ops.MeasureHeterodyne(select=0.2 - 0.4j) | q[1]

    cvp.save(build_program(3, apply_gates), path)
    expected = sf.Engine("gaussian").run(build_program(3, apply_gates)).state
    monkeypatch.setattr(sf, "hbar", 2)
    actual = sf.Engine("gaussian").run(load_with_sf(path)).state
    np.testing.assert_allclose(actual.means() / 2**0.5, expected.means() / hbar**0.5, atol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda y: -math.sqrt(2) * y,
        lambda y: 1 - y**2,
        lambda y: funcs.Max(0, y),
        lambda y: funcs.Max(-y, 0.7, 2 * y),
        lambda y: 3 * funcs.tanh(2 * y - 0.1),
        lambda y: funcs.tanh(1e4 * y),
        lambda y: funcs.sinh(y) * funcs.cosh(y / 2) + funcs.sqrt(1 + y),
        lambda y: funcs.Min(0.3, y),
        lambda y: funcs.Abs(y) / (1 + funcs.exp(-y)),
    ],
)
@pytest.mark.parametrize("outcome", [-0.8, 0.6])
def test_feed_forward_runs_in_plain_sf(function, outcome, hbar, monkeypatch):
    def apply_gates(q):
        ops.MeasureHomodyne(0, select=outcome) | q[0]
        ops.Xgate(function(q[0].par)) | q[1]

    cvp.save(build_program(2, apply_gates), "a.xbb")
    expected = float(function(outcome)) / hbar**0.5
    loaded_here = sf.Engine("gaussian").run(cvp.load("a.xbb")).state
    assert loaded_here.means()[1] / hbar**0.5 == pytest.approx(expected)
    monkeypatch.setattr(sf, "hbar", 2)
    actual = sf.Engine("gaussian").run(load_with_sf("a.xbb")).state
    assert actual.means()[1] / 2**0.5 == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    [
        "tanh",
        "exp",
        "sin",
        "cos",
        "tan",
        "atan",
        "asinh",
        "log",
        "erf",
        "sign",
        "Heaviside",
        "floor",
    ],
)
def test_outcome_functions_round_trip(name):
    function = getattr(funcs, name)

    def apply_gates(q):
        ops.MeasureHomodyne(0, select=0.6) | q[0]
        ops.Xgate(2 * function(3 * q[0].par)) | q[1]
        ops.MeasureX | q[1]

    report, loaded = cvp.save(build_program(2, apply_gates), "a.xbb"), cvp.load("a.xbb")
    assert f"{name}(" in str(loaded.circuit[1].op.p[0])
    assert cvp.Sampler(loaded).moments()[0][1] == pytest.approx(2 * float(function(1.8)))
    assert ("Plain SF cannot load" in str(report)) == (name not in ("tanh", "exp"))
    with pytest.raises((TypeError, KeyError)) if report.notes else nullcontext():
        load_with_sf("a.xbb")


def test_save_notes_product_of_outcome_and_parameter():
    assert "both outcomes and free" in str(
        cvp.save(build_parametric_program("a", lambda a, y: a * y), "a.xbb")
    )
    variances = np.diag(cvp.final_state(cvp.load("a.xbb"), args={"a": 3}).cov())
    assert variances[1] == pytest.approx(1 + 9)


def test_a_sum_of_many_outcomes_loads_in_plain_sf(monkeypatch):
    """SF's parser recurses once per ungrouped term. A lower recursion limit keeps the sum short."""
    n_terms, default_limit = 160, sys.getrecursionlimit()
    total = parameters.combine_linearly((Outcome(mode), 1.0) for mode in range(n_terms))
    gates = [Gate("MeasureHomodyne", (mode,)) for mode in range(n_terms)]
    circuit = Circuit(n_terms + 1, (*gates, Gate("Xgate", (n_terms,), (total,))), hbar=2)

    def load_with_low_limit(path):
        sys.setrecursionlimit(len(inspect.stack(0)) + 140)
        try:
            return load_with_sf(path)
        finally:
            sys.setrecursionlimit(default_limit)

    cvp.save(circuit, "grouped.xbb")
    for loaded in (cvp.load("grouped.xbb"), load_with_low_limit("grouped.xbb")):
        assert len(loaded.circuit[-1].op.p[0].args) == n_terms
    monkeypatch.setattr("cvperceptron.formats.printer._MAX_TERMS_PER_GROUP", n_terms)
    cvp.save(circuit, "ungrouped.xbb")
    with pytest.raises(RecursionError):
        load_with_low_limit("ungrouped.xbb")


def test_save_writes_bound_parameter_as_value():
    source_program = sf.Program(1)
    a, b = source_program.params("a", "lambda")
    with source_program.context as q:
        ops.Xgate(2 * a - b).H | q
    source_program.bind_params({"a": 0.25})
    assert "'a' is written as its value" in str(cvp.save(source_program, "a.xbb"))
    assert a.val == 0.25
    assert list(cvp.load("a.xbb").free_params) == ["lambda"]
    assert compute_sf_state(load_with_sf("a.xbb"), args={"lambda": 2}).means()[0] == pytest.approx(
        1.5
    )


@both_formats
def test_save_preserves_target_and_options_of_compiled_program(path):
    source_program = cvp.Perceptron(W, sigma=0.4).program(X).compile(compiler="gaussian", shots=1)
    cvp.save(source_program, path)
    for loaded in (load_with_sf(path), cvp.load(path)):
        assert (loaded.target, loaded.run_options) == ("gaussian", {"shots": 1})
        assert compute_sf_state(loaded).quad_expectation(3)[0] == pytest.approx(2**0.5 * W @ X)


@both_formats
def test_save_preserves_samples_with_new_and_deleted_modes(path):
    def apply_gates(q):
        (new,) = ops.New()
        ops.S2gate(0.5) | (q[0], new)
        ops.Del | q[0]
        ops.MeasureHomodyne(0, select=1.5) | new
        ops.Xgate(2) | q[1]

    assert "New and Del" in str(cvp.save(build_program(2, apply_gates), path))
    assert sample_with_sf(load_with_sf(path), 1).item() == pytest.approx(1.5)


@pytest.mark.parametrize("name", ["end", "pi", "q1", "2nd", "a-b c", 'größe "#; \\', "Measured"])
def test_save_escapes_any_program_name(name):
    for path in ("a.xbb", "a.xir"):
        attack = f"{name}\nXgate(1) | [0];\n"
        for text in (name, attack):
            cvp.save(build_program(1, lambda q: ops.Vac | q), path, name=text, overwrite=True)
            assert cvp.load(path).name == text
            assert len(load_with_sf(path).circuit) == 1


@given(st.floats(-1e300, 1e300), st.complex_numbers(max_magnitude=1e300))
def test_numbers_round_trip_exactly(real, amplitude):
    def apply_gates(q):
        ops.Kgate(real) | q
        ops.MeasureHeterodyne(select=amplitude) | q

    for path in ("a.xbb", "a.xir"):
        cvp.save(build_program(1, apply_gates), path, overwrite=True)
        for loaded in (load_with_sf(path), cvp.load(path)):
            gate, detector = (command.op for command in loaded.circuit)
            assert (gate.p, detector.select) == ([real], amplitude)


def build_parametric_program(name, use):
    source_program = sf.Program(2)
    with source_program.context as q:
        ops.MeasureX | q[0]
        ops.Xgate(use(source_program.params(name), q[0].par)) | q[1]
    return source_program


MODEL = cvp.Perceptron(W, sigma=0.4)
MESH = build_program(2, lambda q: ops.Interferometer(np.eye(2)[::-1], mesh="triangular") | q)


@pytest.mark.parametrize(
    ("make", "path", "target", "message"),
    [
        (MODEL.circuit, "a.xir", None, r"free parameter.*\.xbb"),
        (
            lambda: build_parametric_program("a", lambda a, y: y),
            "a.xir",
            None,
            r"feed-forward.*\.xbb",
        ),
        (
            lambda: build_parametric_program("a", lambda a, y: funcs.gamma(y)),
            "a.xbb",
            None,
            "function gamma",
        ),
        (lambda: build_parametric_program("quota", lambda a, y: a), "a.xbb", None, "named 'quota'"),
        (
            lambda: build_parametric_program("a}) | 0", lambda a, y: a),
            "a.xbb",
            None,
            "parameter named",
        ),
        (
            lambda: build_program(1, lambda q: ops.Rgate(math.nan) | q),
            "a.xbb",
            None,
            "must be finite",
        ),
        (
            lambda: build_program(1, lambda q: ops.Rgate("1) | 0") | q),
            "a.xbb",
            None,
            "must be real",
        ),
        (lambda: MESH, "a.xir", None, "mesh of Interferometer"),
        (lambda: W, "a.xbb", None, "got ndarray"),
        (MODEL.circuit, "a.txt", None, r"must end in \.xbb"),
        (MODEL.circuit, "a.xbb", "X8", "only counted photons"),
        (MODEL.circuit, "a.xbb", "borealis", "only counted photons"),
        (MODEL.circuit, "a.xbb", "Quandela", "neither the squeezed inputs"),
        (MODEL.circuit, "a.xbb", "ibm", "target must be one of sf, time-domain, bench, optqc"),
    ],
)
def test_save_error_names_unsupported_feature(make, path, target, message):
    with pytest.raises(ValueError, match=message):
        cvp.save(make(), path, target=target)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "mesh",
    [
        "triangular",
        "triangular_compact",
        "rectangular_symmetric",
        "rectangular_compact",
        "sun_compact",
    ],
)
def test_saved_interferometer_is_correct_in_sf_for_each_mesh(mesh):
    unitary, alpha = call_with_seed(random_interferometer, 3), np.array([0.5, 1.0, 0.2])

    def apply_gates(q):
        for mode, amplitude in zip(q, alpha, strict=True):
            ops.Dgate(amplitude) | mode
        ops.Interferometer(unitary, mesh=mesh) | q

    def applies_expected_matrix(source_program):
        return np.allclose(
            [1, 1j] @ compute_sf_state(source_program).means().reshape(2, 3) / 2, unitary @ alpha
        )

    cvp.save(build_program(3, apply_gates), "a.xbb")
    assert applies_expected_matrix(load_with_sf("a.xbb"))
    assert load_with_sf("a.xbb").circuit[-1].op.mesh.startswith(mesh)
    assert applies_expected_matrix(build_program(3, apply_gates)) == (mesh != "triangular")


SQUEEZER = np.diag([0.5, 0.5, 2, 2]) @ np.kron(np.eye(2), [[0.6, -0.8], [0.8, 0.6]])


@both_formats
@pytest.mark.parametrize(
    ("make", "variances"),
    [
        (lambda: ops.BipartiteGraphEmbed(np.eye(1), 1, edges=True), [3, 3]),
        (lambda: ops.Gaussian(np.diag([4, 0.5, 0.25, 2]) * sf.hbar / 2), [4, 0.5]),
        (lambda: ops.Gaussian(np.diag([4, 3, 2, 3]) * sf.hbar / 2), [4, 3]),
        (lambda: ops.GaussianTransform(SQUEEZER, vacuum=True), [0.25, 0.25]),
    ],
)
def test_save_replaces_incorrect_sf_decompositions(make, variances, path, hbar, monkeypatch):
    cvp.save(build_program(2, lambda q: make() | q), path)
    monkeypatch.setattr(sf, "hbar", 2)
    np.testing.assert_allclose(np.diag(compute_sf_state(load_with_sf(path)).cov())[:2], variances)


def test_save_preserves_photons_of_identity_graph():
    rows = "    1, 0\n    0, 1\n"
    Path("b.xbb").write_text(f"name g\nfloat array A =\n{rows}GraphEmbed(A, 1) | [0, 1]")
    cvp.save(cvp.load("b.xbb"), "a.xbb")
    np.testing.assert_allclose(
        np.diag(compute_sf_state(load_with_sf("a.xbb")).cov())[:2], 3 + 8**0.5
    )


@pytest.mark.parametrize(("module", "path"), [(xbb, "a.xbb"), (xir, "a.xir")])
def test_round_trip_detects_rounding_and_keeps_existing_file(module, path, monkeypatch):
    Path(path).write_text("mine")
    with pytest.raises(FileExistsError):
        cvp.save(MODEL.circuit(X), path)
    monkeypatch.setattr(module, "format_literal", lambda number: f"{number:.12f}")
    with pytest.raises(ValueError, match="did not read back"):
        cvp.save(MODEL.circuit(X), path, overwrite=True)
    assert [file.read_text() for file in Path().iterdir()] == ["mine"]


def test_round_trip_detects_changed_distribution(monkeypatch):
    monkeypatch.setattr(
        channels, "get_loss_parameters", lambda gate: (gate.params[0] ** 2, gate.params[1])
    )
    with pytest.raises(ValueError, match="the mean of the outcomes did not read back"):
        cvp.save(MODEL.replace(noise=THERMAL).circuit(X), "a.xbb")


def test_saved_file_samples_in_sf_and_save_is_idempotent():
    model = MODEL.replace(layout="passive")
    factor = cvp.save(model.circuit(X), "a.xbb").factor
    s, (mean, std) = factor * sample_with_sf(load_with_sf("a.xbb"), 400), predict_moments(model)
    assert is_normal(s, mean, std)
    assert not is_normal(s, mean + std / 2, std)
    assert cvp.save(cvp.load("a.xbb"), "b.xbb").factor == pytest.approx(factor)
    assert Path("a.xbb").read_text().split("\n")[1:] == Path("b.xbb").read_text().split("\n")[1:]
