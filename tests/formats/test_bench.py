"""Exports of a table of rows for every circuit of a model."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_program, sample_with_sf

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Free, Gate, Outcome
from cvperceptron.formats import settings, timedomain

ops = sf.ops
pytestmark = pytest.mark.filterwarnings("ignore:The circuit consists of")
ROWS = np.random.default_rng(0).normal(size=(5, 4))
NOISES = {
    "ideal": None,
    "lossy": cvp.Noise(gate_efficiency=0.9, detector_efficiency=0.8, electronic_noise=0.1),
    "by mode and gate": cvp.Noise(
        input_efficiency=[0.9, 0.8, 1, 0.6],
        gate_efficiency=[0.95, 1, 0.7],
        thermal_photons=[0.4, 0, 0.1, 2],
        gate_thermal_photons=[0, 1, 0.3],
    ),
}
every_noise = pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)


def build_models(noise, layout="passive"):
    weights = {"a": [-0.8, 2, -1.5, 0.4], "b": [1, 0.3, 0.5, -2]}
    return {k: cvp.Perceptron(w, sigma=0.4, layout=layout, noise=noise) for k, w in weights.items()}


def predict_moments(parts, rows=ROWS):
    """The mean of s for each row and circuit, and each circuit's width."""
    gains = np.array([model.gains for model in parts.values()])
    widths = [model.effective_sigma for model in parts.values()] * np.linalg.norm(gains, axis=1)
    return rows @ gains.T, widths


def read_table(path):
    return pd.read_csv(path)


def compute_sf_state(program, args=None):
    program.circuit = [c for c in program.circuit if not isinstance(c.op, ops.Measurement)]
    return sf.Engine("gaussian").run(program, args=args).state


@every_noise
def test_template_runs_in_sf_for_each_row(noise):
    parts = build_models(noise, "tree")
    report, (means, widths) = cvp.save(parts, "a.xbb", rows=ROWS), predict_moments(parts)
    values = read_table("a.values.csv")
    assert (report.circuits, report.rows, report.factor) == (("a", "b"), 5, None)
    assert values.pop("row").tolist() == [0, 1, 2, 3, 4]
    assert set(values.pop("version")) == {1}
    for row, mean in zip(values.to_dict("records"), means, strict=True):
        state = compute_sf_state(sf.load("a.xbb"), row)
        actual, variances = np.transpose([state.quad_expectation(mode) for mode in (3, 7)])
        np.testing.assert_allclose(report.factors * actual, mean)
        np.testing.assert_allclose(report.factors * variances**0.5, widths)


@every_noise
@pytest.mark.parametrize("path", ["a.xbb", "a.xir"])
def test_time_domain_export_keeps_rows_and_circuits_independent(path, noise):
    parts = build_models(noise)
    cvp.save(parts, path, rows=ROWS, target="time-domain")
    kept, (means, widths) = (
        read_table("a.schedule.csv").query("detector == 'keep'"),
        predict_moments(parts),
    )
    assert [*zip(kept.row, kept.circuit, strict=True)] == [*np.ndindex(5, 2)]
    mean, covariance = cvp.Sampler(
        sf.load(path, ir="xir" if "xir" in path else "blackbird")
    ).moments()
    np.testing.assert_allclose(kept.factor * mean[kept.bin], means.ravel())
    scaled = covariance[np.ix_(kept.bin, kept.bin)] * np.outer(kept.factor, kept.factor)
    np.testing.assert_allclose(scaled, np.diag(np.tile(widths, 5) ** 2), atol=1e-12)


@given(
    st.lists(
        st.lists(st.sampled_from([0, -2, 0.3]), min_size=3, max_size=3).filter(any),
        min_size=1,
        max_size=3,
    )
)
def test_schedule_csv_reproduces_every_weighted_sum(weights):
    noise = cvp.Noise(
        input_efficiency=[0.9, 0.5, 0.7], gate_efficiency=0.8, detector_efficiency=0.6
    )
    parts = {
        i: cvp.Perceptron(w, sigma=0.4, layout="passive", noise=noise)
        for i, w in enumerate(weights)
    }
    cvp.save(parts, "a.xbb", rows=ROWS[:, :3], target="time-domain", overwrite=True)
    loop, sums = 123.0, []
    for line in read_table("a.schedule.csv").to_dict("records"):
        pulse = 2 * line["displacement"] * line["source_transmission"] ** 0.5
        cos, sin = math.cos(line["angle"]), math.sin(line["angle"])
        detected, loop = cos * loop - sin * pulse, sin * loop + cos * pulse
        loop *= line.get("loop_transmission", 1) ** 0.5
        sums += [line["factor"] * detected] if line["detector"] == "keep" else []
    np.testing.assert_allclose(sums, predict_moments(parts, ROWS[:, :3])[0].ravel(), atol=1e-12)


def simulate_bench(lines, values):
    """The covariance and means of a bench, from its table alone and with plain matrices."""
    n = 1 + int(lines["mode"].max())
    mean, covariance = np.zeros(2 * n), np.eye(2 * n)
    for line in lines.fillna({"angle_deg": 0, "photons": 0}).itertuples():
        angle, matrix = math.radians(line.angle_deg), np.eye(2 * n)
        own = [line.mode, n + line.mode]
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        if line.element == "homodyne detector":
            return line.factor * mean[line.mode], line.factor * covariance[own[0], own[0]] ** 0.5
        if line.element == "displacement":
            mean[own] += 2 * values[line.displacement.strip("{}")] * turn[:, 0]
        elif line.element == "squeezer":
            assert line.squeezing_db >= 0
            stretch = np.diag(10 ** (np.array([-1, 1]) * line.squeezing_db / 20))
            matrix[np.ix_(own, own)] = turn @ stretch @ turn.T
        elif line.element == "phase shifter":
            matrix[np.ix_(own, own)] = turn
        elif line.element == "beam splitter":
            assert (line.splitting_ratio, line.phase_deg) == pytest.approx((turn[0, 0] ** 2, 0))
            for start in (0, n):
                pair = [start + line.mode, start + int(line.second_mode)]
                matrix[np.ix_(pair, pair)] = turn
        else:
            matrix[own, own] = line.transmission**0.5
        mean, covariance = matrix @ mean, matrix @ covariance @ matrix.T
        if line.element.endswith("loss"):
            covariance[own, own] += (1 - line.transmission) * (1 + 2 * line.photons)
    raise AssertionError("there is no detector")


@every_noise
@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_bench_settings_reproduce_predicted_distribution(layout, noise):
    parts = build_models(noise, layout)
    assert "outcome distribution" in cvp.save(parts, "a.csv", rows=ROWS).checked
    means, widths = predict_moments(parts)
    for index, lines in read_table("a.csv").groupby("circuit"):
        actual = [simulate_bench(lines, row) for row in read_table("a.rows.csv").to_dict("records")]
        np.testing.assert_allclose(actual, [(mean, widths[index]) for mean in means[:, index]])


def test_bench_settings_use_decibels_and_degrees():
    model = cvp.Perceptron([1, 1], sigma=cvp.lab.from_decibels(6), layout="passive")
    assert [path.name for path in cvp.save(model, "a.csv", rows=[2, -2]).paths] == ["a.csv"]
    lines = read_table("a.csv")
    assert lines.squeezing_db.dropna().tolist() == pytest.approx([6, 6])
    assert lines.displacement.dropna().tolist() == pytest.approx([2**0.5] * 2)
    assert lines.angle_deg.tolist() == pytest.approx([0, 0, 0, 180, 45, 0])
    assert lines.splitting_ratio.dropna().tolist() == pytest.approx([0.5])


@pytest.mark.parametrize(("path", "target"), [("a.csv", "bench"), ("a.xbb", "time-domain")])
def test_hardware_export_omits_simulated_weight_errors(path, target):
    cvp.save(build_models(None), path, rows=ROWS, target=target)
    exact = Path(path).read_text()
    sloppy = build_models(cvp.Noise(weight_error=0.1))
    assert "nominal" in str(cvp.save(sloppy, path, rows=ROWS, target=target, overwrite=True))
    assert Path(path).read_text() == exact


def test_bench_settings_escape_spreadsheet_formulas():
    shift = -2 * np.tanh(Outcome(0)) + Free("bias")
    gates = (
        Gate("MeasureHomodyne", (0,)),
        Gate("Xgate", (1,), (shift,)),
        Gate("MeasureFock", (1, 2)),
    )
    assert (
        cvp.save(Circuit(3, gates, hbar=2), "a.csv", rows={"bias": [1, 2]}).checked
        == "each element"
    )
    cell = read_table("a.csv").displacement[1]
    row = {"q0": 0.3, "tanh": math.tanh} | read_table("a.rows.csv").iloc[1].to_dict()
    assert cell.startswith("(")
    assert 2 * eval(cell.replace("{", "").replace("}", ""), row) == pytest.approx(
        2 - 2 * math.tanh(0.3)
    )


@pytest.mark.parametrize(
    ("path", "target"),
    [("a.xbb", "sf"), ("a.xir", "time-domain"), ("a.csv", "bench"), ("a.json", "optqc")],
)
def test_save_omits_phase_jitter_with_note(path, target):
    if target == "optqc":
        pytest.importorskip("claveles")
    steady, shaky = (
        build_models(None)["a"],
        build_models(cvp.Noise(phase_jitter=math.radians(2)))["a"],
    )
    assert "jitter" not in str(cvp.save(steady, path, rows=ROWS[0], target=target))
    before = Path(path).read_text()
    report = cvp.save(shaky, path, rows=ROWS[0], target=target, overwrite=True)
    assert "phase jitter of 2° is left out" in str(report)
    assert target == "optqc" or Path(path).read_text() == before  # protobuf orders maps at will


@pytest.mark.parametrize("target", ["sf", "time-domain"])
def test_save_exports_classifier_with_feature_rows(target):
    rng = np.random.default_rng(0)
    y = rng.choice(["=1+1", 'b"\n', "ü"], 60)
    X = rng.normal(5, 1, (60, 3)) + 3 * (y[:, None] == np.unique(y))
    model = cvp.PerceptronClassifier(noise=cvp.Noise(gate_efficiency=0.7, phase_jitter=0.03)).fit(
        X, y
    )
    report = cvp.save(model, "a.xbb", rows=X, target=target)
    assert report.circuits == tuple(model.classes_)
    if target == "sf":
        args = read_table("a.values.csv").filter(like="x").to_dict("list")
        raw = cvp.Sampler(cvp.load("a.xbb"), args=args).moments()[0]
    else:
        raw = cvp.Sampler(cvp.load("a.xbb")).moments()[0].reshape(60, 3, -1)[..., -1]
    gains = np.array([perceptron.gains for perceptron in model.perceptrons_])
    np.testing.assert_allclose(raw * report.factors, model.patterns(X) @ gains.T)
    assert "=1+1" not in report.paths[1].read_text()


def test_save_exports_network_as_one_file():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=30)
    X = np.eye(3)[y] + rng.normal(0, 0.1, (30, 3))
    noise = cvp.Noise(phase_jitter=0.01, gate_efficiency=0.95)
    model = cvp.NetworkClassifier(hidden=(4,), sigma=0.15, noise=noise, seed=0).fit(X, y)
    assert "jitter" in str(report := cvp.save(model, "a.xbb", rows=X))
    for row in (0, 1, 2):
        args = read_table("a.values.csv").filter(like="x").iloc[row].to_dict()
        program = sf.load("a.xbb")
        program.bind_params(args)
        shots = sample_with_sf(program, 1)
        assert model.decide(shots).labels.tolist() == [y[row]]
    cvp.save(model, "a.csv", rows=X)
    detectors = read_table("a.csv").query("element == 'homodyne detector'")
    assert (len(detectors), tuple(detectors.factor.dropna())) == (7, pytest.approx(report.factors))
    assert read_table("a.csv").displacement.str.contains("q").sum() == 12


def test_save_matches_rows_to_parameters_by_name():
    program = sf.Program(1)
    with program.context as q:
        ops.Xgate(program.params("shift")) | q
        ops.LossChannel(program.params("T")) | q
    cvp.save(
        program, "a.xbb", rows=pd.DataFrame({"T": [0.5, 1], "note": ["a", "b"], "shift": [3, 4]})
    )
    assert read_table("a.values.csv")[["shift", "T"]].to_numpy().tolist() == [[3, 0.5], [4, 1]]
    with pytest.raises(ValueError, match="transmission of LossChannel must be at most 1"):
        cvp.save(program, "b.xbb", rows={"T": [0.5, 2], "shift": 0})


def test_round_trip_detects_wrong_settings_and_schedules(monkeypatch):
    parts = build_models(None, "chain")
    monkeypatch.setattr(
        settings, "_normalize_element", lambda gate, _: [gate] * (1 + (gate.name == "Rgate"))
    )
    with pytest.raises(ValueError, match="mean of the outcomes did not read back"):
        cvp.save(parts, "a.csv", rows=ROWS)
    original = timedomain._build_loop_circuit
    monkeypatch.setattr(timedomain, "SIMULATED_BINS", 1)
    monkeypatch.setattr(
        timedomain,
        "_build_loop_circuit",
        lambda c: original(c | {"displacement": np.roll(c["displacement"], 10)}),
    )
    with pytest.raises(ValueError, match="mean of the outcomes did not read back"):
        cvp.save(build_models(None), "a.xbb", rows=ROWS, target="time-domain")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("make", "path", "options", "message"),
    [
        (lambda: build_models(None), "a.xbb", {"rows": ROWS[:, :3]}, "4 entries"),
        (lambda: build_models(None), "a.xbb", {"rows": ROWS * np.nan}, "finite"),
        (
            lambda: build_models(None)["a"].circuit(ROWS[0]),
            "a.xbb",
            {"rows": ROWS},
            "free parameters",
        ),
        (lambda: build_models(None), "a.xbb", {"target": "bench"}, r"must end in \.csv"),
        (
            lambda: build_models(None),
            "a.xbb",
            {"target": "time-domain", "rows": np.ones((60_000, 4))},
            "export fewer rows",
        ),
        (lambda: build_program(1, lambda q: ops.Kgate(1) | q), "a.csv", {}, "got Kgate"),
        (
            lambda: build_program(1, lambda q: ops.MeasureFock(select=1) | q),
            "a.csv",
            {},
            "got select",
        ),
    ],
)
def test_save_rejects_unsupported_exports(make, path, options, message):
    with pytest.raises(ValueError, match=message):
        cvp.save(make(), path, **options)
    assert not list(Path().iterdir())
