"""The time-domain loop and OptQC."""

import csv
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_program, is_normal

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops
W, X = np.array([-0.8, 0.0, -1.5, 0.4]), np.array([1, 1, -1, 0.5])
MODEL = cvp.Perceptron(W, sigma=0.4, layout="passive")
NOISES = [
    None,
    cvp.Noise(input_efficiency=0.9, gate_efficiency=0.8, electronic_noise=0.3, weight_error=0.1),
    cvp.Noise(input_efficiency=0.6, detector_efficiency=0.7, thermal_photons=2),
]


def load_with_sf(path):
    return sf.load(path, ir="xir" if path.endswith("xir") else "blackbird")


def predict_moments(model, x):
    return model.gains @ x, model.effective_sigma * np.linalg.norm(model.gains)


@pytest.mark.parametrize(
    ("path", "noise"), list(zip(["a.xbb", "a.xir", "a.xbb"], NOISES, strict=True))
)
def test_time_domain_export_samples_correctly_in_sf(path, noise):
    """SF keeps the loop's state between shots, which must not affect the samples."""
    model = MODEL.replace(noise=noise)
    factor = cvp.save(model.circuit(X), path, target="time-domain").factor
    np.random.seed(0)  # noqa: NPY002 (SF draws from the global generator)
    samples = sf.Engine("gaussian").run(load_with_sf(path), shots=400).samples
    mean, std = predict_moments(model, X)
    assert samples.shape == (400, 1, 4)
    assert is_normal(factor * samples[:, 0, -1], mean, std)
    assert not is_normal(factor * samples[:, 0, -1], mean + std / 2, std)


@given(
    st.lists(st.sampled_from([0, -2, -0.5, 0.3, 1]), min_size=1, max_size=6).filter(any),
    st.sampled_from(NOISES),
    st.sampled_from(["a.xbb", "a.xir"]),
)
def test_time_domain_export_has_predicted_distribution(weights, noise, path):
    model, x = MODEL.replace(weights=weights, noise=noise), np.linspace(-1, 2, len(weights))
    factor = cvp.save(model.circuit(x), path, target="time-domain", overwrite=True).factor
    means, covariance = cvp.Sampler(load_with_sf(path)).moments()
    actual = factor * means[-1], factor * covariance[-1, -1] ** 0.5
    np.testing.assert_allclose(actual, predict_moments(model, x), atol=1e-9)


def test_schedule_csv_reproduces_weighted_sum():
    factor = cvp.save(MODEL.circuit(X), "a.xbb", target="time-domain").factor
    rows = list(csv.DictReader(Path("a.schedule.csv").read_text().splitlines()))
    build_loop = 123.0
    for row in rows:
        pulse, angle = 2 * float(row["displacement"]), float(row["angle"])
        cos, sin = math.cos(angle), math.sin(angle)
        detected, build_loop = cos * build_loop - sin * pulse, sin * build_loop + cos * pulse
    assert (factor * detected, build_loop) == pytest.approx((W @ X, 0))
    assert [row["mode"] for row in rows] == ["0", "2", "3", ""]
    assert [row["detector"] for row in rows] == ["discard"] * 3 + ["keep"]
    assert float(rows[0]["squeezing_db"]) == pytest.approx(-10 * math.log10(2 * 0.4**2))


def test_save_writes_nothing_if_any_output_exists():
    Path("a.schedule.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="schedule"):
        cvp.save(MODEL.circuit(X), "a.xbb", target="time-domain")
    assert not Path("a.xbb").exists()


def build_loop(n_modes=2, shift="default", select=None):
    source_program = sf.TDMProgram(n_modes)
    with source_program.context([0.1, 0.5, 0.9], [1, 0, 2], shift=shift) as (p, q):
        ops.DisplacedSqueezed(p[1], 0, 2 * p[0]) | q[1]
        ops.BSgate(p[0]).H | q[:2]
        ops.MeasureHomodyne(sf.math.sin(p[1]), select) | q[0]
        for mode in q[2:]:
            ops.MeasureX | mode
    return source_program


@pytest.mark.parametrize(("path", "n_modes"), [("a.xbb", 2), ("a.xir", 2), ("a.xir", [2, 1])])
def test_saved_tdm_program_keeps_inverses_and_formulas_in_sf(path, n_modes):
    cvp.save(build_loop(n_modes), path)
    expected = cvp.Sampler(build_loop(n_modes)).moments()
    for loaded in (load_with_sf(path), cvp.load(path)):
        for actual, expected_value in zip(cvp.Sampler(loaded).moments(), expected, strict=True):
            np.testing.assert_allclose(actual, expected_value, atol=1e-12)
        loaded.unroll()
        assert [c.op.p[0] for c in loaded.circuit if type(c.op) is ops.BSgate] == [-0.1, -0.5, -0.9]


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: build_loop([2, 1]), "sf", r"loops N=\[2, 1\]; save as \.xir"),
        (lambda: build_loop(3, shift=2), "sf", "shift=2"),
        (lambda: build_loop(select=1.0), "sf", "drops the select"),
        (lambda: MODEL.replace(layout="tree").circuit(X), "time-domain", "passive layout"),
        (MODEL.circuit, "time-domain", "needs a pattern"),
        (
            lambda: cvp.Perceptron([1], encoding=cvp.states.fock(1)).circuit([1]),
            "time-domain",
            "squeezed",
        ),
    ],
)
def test_save_rejects_unsupported_time_domain_circuits(make, target, message):
    with pytest.raises(ValueError, match=message):
        cvp.save(make(), "a.xbb", target=target)


class TestOptQC:
    @pytest.fixture(autouse=True)
    def _require_vendor_package(self):
        pytest.importorskip("claveles")

    @pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
    def test_vendor_loader_gates_give_weighted_sum_in_sf(self, layout):
        from claveles.circuit import CircuitRepr

        report = cvp.save(MODEL.replace(layout=layout).circuit(X), "a.json", name='"; é')
        loaded = CircuitRepr.load("a.json")

        def apply_gates(q):
            for mode, start in loaded.placed_states.items():
                ops.Squeezed(1, 2 * start.phi) | q[mode]
            for placement in loaded.placements[4:-1]:
                op, modes = placement.op, [q[mode] for mode in placement.modes]
                (ops.CZgate(op.g) if len(modes) == 2 else ops.Xgate(2**0.5 * op.x)) | modes

        last = loaded.placements[-1]
        state = sf.Engine("gaussian").run(build_program(4, apply_gates)).state
        mean, variance = state.quad_expectation(last.modes[0], math.pi / 2 - last.op.theta)
        assert report.factor * mean / 2**0.5 == pytest.approx(W @ X, rel=1e-6)
        assert variance == pytest.approx(math.exp(-2) * (1 + W @ W), rel=1e-6)
        assert sum(op.name().endswith("controlled_z") for op in loaded) == 3
        assert loaded.name == '"; é (cvperceptron format 1)'
        assert all(words in str(report) for words in ("fixes σ", "classically", "not been run"))

    def test_placement_matches_vendor_compiler(self):
        from claveles.circuit import CircuitRepr
        from claveles.client import OptQCCompiler, machinery_repr_to_json
        from claveles.graph import GraphRepr
        from claveles.graph.ops import ControlledZ

        cvp.save(MODEL.circuit(X), "a.json")
        compiler = OptQCCompiler()

        def extract_gates_and_readout(graph, machine):
            angles = np.reshape(machine["homodyne_angles"], (-1, 4))
            shifts = np.add(machine["displacements_k_minus_1"], machine["displacements_k_minus_n"])
            positions = [p for p, op in graph.operations.items() if isinstance(op, ControlledZ)]
            indices = [graph.get_index(*p) for p in positions] + machine[
                "readout_macronode_indices"
            ]
            # A swap of the two outputs only reorders a macronode's angles.
            return [[*sorted(angles[i]), *shifts[2 * i : 2 * i + 2]] for i in indices]

        graph = compiler.circuit_to_graph(CircuitRepr.load("a.json"))
        reference = extract_gates_and_readout(
            graph, machinery_repr_to_json(compiler.graph_to_machinery(graph))
        )
        machine = json.loads(Path("a.machine.json").read_text())
        exported = extract_gates_and_readout(GraphRepr.load("a.graph.pb"), machine["program"])
        assert (machine["version"], len(exported)) == (1, 4)
        np.testing.assert_allclose(exported, reference, atol=1e-6)

    @pytest.mark.parametrize("n_modes", [1, 128, 129, 300])
    def test_placement_couples_every_input_to_sum(self, n_modes):
        from claveles.graph import GraphRepr

        weights = np.arange(1.0, n_modes + 1)
        cvp.save(cvp.Perceptron(weights, sigma=0.3).circuit(np.ones(n_modes)), "a.json")
        _, *gates, measurement = GraphRepr.load("a.graph.pb").calc_mode_operations(n_modes)
        assert [gate.parameters[0] for gate in gates] == weights.tolist()
        assert measurement.readout

    def test_round_trip_detects_wrong_gate(self, monkeypatch):
        from cvperceptron.formats.optqc.instructions import OPERATIONS

        spec = OPERATIONS["CZgate"]
        wrong_spec = spec._replace(circuit_class=lambda gain: spec.circuit_class(1.0001 * gain))
        monkeypatch.setitem(OPERATIONS, "CZgate", wrong_spec)
        with pytest.raises(ValueError, match="did not read back"):
            cvp.save(MODEL.circuit(X), "a.json")
        assert not list(Path().iterdir())

    @pytest.mark.parametrize(
        ("make", "message"),
        [
            (lambda: MODEL.replace(noise=NOISES[1]).circuit(X), "no LossChannel"),
            (lambda: {"a": MODEL.circuit(X), "b": MODEL.circuit(X)}, "one circuit"),
            (lambda: MODEL.replace(weights=W * 1e40).circuit(X), "single precision"),
            (lambda: build_program(1, lambda q: ops.Sgate(0.3) | q), "no detector"),
            (MODEL.circuit, "needs a pattern"),
        ],
    )
    def test_save_rejects_unsupported_circuits(self, make, message):
        with pytest.raises(ValueError, match=message):
            cvp.save(make(), "a.json")


def test_optqc_export_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "claveles.circuit", None)
    monkeypatch.delitem(sys.modules, "cvperceptron.formats.optqc", raising=False)
    monkeypatch.delattr("cvperceptron.formats.optqc", raising=False)
    with pytest.raises(ImportError, match=r"cvperceptron\[optqc\]"):
        cvp.save(MODEL.circuit(X), "a.json")
