"""The commands `export` and `run`, and the examples in circuits/."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import is_normal

import cvperceptron as cvp
from cvperceptron.cli import main

CIRCUITS = Path(__file__).parents[2] / "circuits"
EXPECTED = json.loads((CIRCUITS / "expected.json").read_text())["examples"]
EXPORT = "export --weights 3,-4 --sigma 0.5"


@pytest.fixture
def run_cli(capsys):
    def run_command(line, *more, code=0):
        assert main([*line.split(), *more]) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in line else out

    return run_command


@pytest.mark.parametrize(
    ("written", "given"),
    [
        ("a.xir --pattern 1,-1 --layout passive", "a.xir"),
        ("a.xbb --pattern 1,-1 --target time-domain", "a.xbb --backend gaussian"),
        ("a.xbb", "a.xbb --pattern 1,-1"),
        ("a.xbb", "a.xbb --set x1=-1 --set x0=1"),
    ],
)
def test_run_samples_exported_file(run_cli, written, given):
    report = run_cli(f"{EXPORT} {written} --kappa 0.2 --json")
    result = run_cli(f"run {given} --shots 6e4 --save shots.npy --json")
    s = report["factor"] * np.load("shots.npy").reshape(60_000, -1)[:, -1]
    assert is_normal(s, 7, 2.5)
    assert not is_normal(s, 7.15, 2.5)
    assert (result["s"]["mean"], report["threshold"]) == pytest.approx((s.mean(), 1))


def test_run_saves_every_outcome_under_its_name(run_cli):
    Path("a.xir").write_text("Xgate(5) | [2]; MeasureHD | [0]; MeasureX | [2];")
    table = run_cli("run a.xir --shots 50 --seed 3 --save shots.csv")
    shots = cvp.sample(cvp.load("a.xir"), shots=50, seed=3)
    saved = np.genfromtxt("shots.csv", delimiter=",", names=True)
    assert saved.dtype.names == ("q0_re", "q0_im", "q2")
    np.testing.assert_array_equal(saved["q0_re"] + 1j * saved["q0_im"], shots[:, 0])
    assert f"{shots[:, 1].real.mean():.4g}" in table
    assert "already exists" in run_cli("run a.xir --save shots.csv", code=1)


def test_run_summarizes_outcomes_whose_squares_overflow(run_cli):
    run_cli(f"{EXPORT} a.xbb")
    with np.errstate(all="raise", under="ignore"):
        result = run_cli("run a.xbb --pattern 1e200,1 --json")
        assert "rounding hides the spread" in run_cli("run a.xbb --pattern 1e200,1")
    assert (result["s"]["mean"], result["s"]["std"]) == (pytest.approx(3e200), 0)


def test_run_shows_counts_as_integers(run_cli):
    Path("a.xir").write_text("Fock(1) | [0]; Fock(1) | [1]; BSgate | [0, 1]; MeasureFock | [0, 1];")
    result = run_cli("run a.xir --shots 200 --save a.csv --json")
    assert sorted(result["patterns"]["counts"]) == [[0, 2], [2, 0]]
    lines = Path("a.csv").read_text().split()
    assert sorted(result["patterns"]["shots"]) == sorted([lines.count("0,2"), lines.count("2,0")])
    assert re.search(rf"\n0 2 +{lines.count('0,2')} ", shown := run_cli("run a.xir --shots 200"))
    assert "hbar" not in shown


@pytest.mark.parametrize(("target", "again"), [("sf", "--rows a.values.csv"), ("time-domain", "")])
def test_export_of_all_rows_and_classes_reproduces_predictions(run_cli, target, again):
    rng = np.random.default_rng(0)
    kinds = rng.choice(["x", "y", "z"], 30)
    table = pd.DataFrame(
        rng.normal(size=(30, 3)) + 2 * (kinds[:, None] == ["x", "y", "z"]), columns=[*"abc"]
    )
    model = cvp.PerceptronClassifier(noise=cvp.Noise(gate_efficiency=0.8)).fit(table, kinds)
    model.name_columns([*"abc"], "kind")
    model.save("model.json")
    table.assign(kind=kinds).iloc[:, ::-1].to_csv("rows.csv", index=False)
    report = run_cli(f"export a.xbb --model model.json --rows rows.csv --target {target} --json")
    result = run_cli(f"run a.xbb {again} --shots 4000 --json")
    scores = np.multiply(result["s"]["mean"], report["weights"])
    assert (report["rows"], result["circuits"]) == (30, ["x", "y", "z"])
    np.testing.assert_allclose(
        scores, model.circuits_.compute_scores(model.patterns(table)), atol=0.06
    )
    assert "mean of s" in run_cli(f"run a.xbb {again}")
    assert run_cli("export b.csv --model model.json --rows rows.csv --class y --json")[
        "circuits"
    ] == ["y"]


def test_export_rows_then_run_rows(run_cli):
    Path("rows.csv").write_text("a;label;b\n1,5;1;2\n0;-1;-1\n")
    assert "jitter" in run_cli(f"{EXPORT} a.xbb --rows rows.csv --noise phase_jitter=0.1")
    result = run_cli("run a.xbb --rows a.values.csv --shots 2e4 --save shots.csv --json")
    shots = pd.read_csv("shots.csv").groupby("row").q1
    np.testing.assert_allclose(result["s"]["mean"], [[-3.5], [4]], atol=0.06)
    np.testing.assert_allclose(result["mean"], shots.mean().to_numpy()[:, None])


@pytest.mark.parametrize("files", ["template.xbb --rows {}/template.values.csv", "loop.xbb"])
def test_run_accepts_released_multi_row_exports(run_cli, files):
    """They hold the weights a = (3, -4) and b = (1, 2), and the rows (1, -1) and (0.5, 2)."""
    directory = Path(__file__).parents[1] / "released/rows-1"
    words = [word.format(directory) for word in f"{{}}/{files}".split()]
    result = run_cli("run --shots 2e4 --json", *words)
    assert result["circuits"] == ["a", "b"]
    np.testing.assert_allclose(result["s"]["mean"], [[7, -1], [-6.5, 4.5]], atol=0.06)


def test_export_and_run_load_no_slow_library():
    lines = [f"{EXPORT} a.xbb", "run a.xbb --pattern 1,1", f"{EXPORT} a.csv"]
    lines += [f"{EXPORT} a.xir --pattern 1,1 --target time-domain", "run a.xir"]
    code = f"""if True:
        import sys
        from cvperceptron.cli import main
        assert not any(main(line.split()) for line in {lines})
        print(*sys.modules)"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {
        "strawberryfields",
        "sympy",
        "scipy.special",
        "numba",
        "pandas",
        "blackbird",
    }


def test_run_on_fock_reports_the_cutoff(run_cli):
    Path("a.xir").write_text("Coherent(0.5) | [0]; Kgate(0.3) | [0]; MeasureX | [0];")
    assert run_cli("run a.xir --backend fock --cutoff 20 --json")["details"]["cutoff"] == 20


def test_export_encodes_features_as_the_saved_model_does(run_cli):
    features = np.random.default_rng(0).normal(5, 2, (40, 2))
    classifier = cvp.PerceptronClassifier().fit(features, np.where(features[:, 0] > 5, "hi", "lo"))
    classifier.save("model.json")
    assert "class 'lo'" in run_cli("export a.xbb --model model.json --pattern 7,3")
    mean = classifier.perceptrons_[0].gains @ classifier.patterns([[7, 3]])[0]
    assert cvp.Sampler(cvp.load("a.xbb")).moments()[0] / 2**0.5 == pytest.approx(mean)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export b.xbb", "exactly one of --weights"),
        (f"{EXPORT} a.xbb", "already exists"),
        (f"{EXPORT} b.xbb --target x8", "counted photons"),
        (f"{EXPORT} b.xbb --pattern 1,1,1", "2 entries"),
        (f"{EXPORT} b.xbb --pattern 1,1 --rows a.xbb", "not both"),
        (f"{EXPORT} b.xbb --target time-domain", "needs a pattern or a table"),
        ("run a.xbb --set x0=inf", "--set needs"),
        ("run a.xbb --pattern 1,1 --rows a.xbb", "has no unbound one"),
        ("run a.xbb", "'x0' has no value"),
        ("run a.xbb --set x0", "--set needs"),
        ("run a.xbb --pattern 1,1 --set x0=1", "given twice"),
        ("run a.xbb --pattern 1,1 --set y=1", "no free parameter 'y'"),
        ("run a.xbb --save shots.txt", ".csv, .npy"),
        ("run b.xbb", "no such file"),
    ],
)
def test_invalid_input_prints_one_error(run_cli, line, message):
    run_cli(f"{EXPORT} a.xbb")
    assert message in run_cli(line, code=1)


@pytest.mark.parametrize("file", EXPECTED)
def test_example_circuit_has_expected_distribution(file):
    loaded = cvp.load(CIRCUITS / file)
    plain = cvp.sf.load(CIRCUITS / file, ir="xir" if file.endswith("xir") else "blackbird")
    for case in EXPECTED[file]:
        args = {f"x{j}": x for j, x in enumerate(case["pattern"]) if f"x{j}" in loaded.free_params}
        raw = cvp.sample(loaded, shots=60_000, seed=0, args=args)
        s = case["factor"] * raw.reshape(len(raw), -1)[:, -1]
        assert is_normal(s, case["mean"], case["std"])
        assert not is_normal(s, case["mean"], 1.1 * case["std"])
        assert np.mean(s * case["label"] > 0) == pytest.approx(case["right"], abs=0.006)
        means = cvp.Sampler(plain, args=args, backend="gaussian").moments()[0]
        assert case["factor"] * means[-1] == pytest.approx(case["mean"])


def read_tokens(path):
    """A file's words and numbers; for a drawing its labels, as fonts differ between systems."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".svg":
        text = " ".join(re.findall(r"<!-- (.*?) -->", text))
    parts = re.split(r"(\d+\.\d+(?:e-?\d+)?)", text)
    assert len(parts) > 1
    return parts[::2], list(map(float, parts[1::2]))


def test_example_circuits_match_regenerated_files():
    runpy.run_path(str(CIRCUITS / "regenerate.py"))["main"](Path())
    kept = {path.name for path in CIRCUITS.iterdir()} - {"regenerate.py", "__pycache__"}
    assert {path.name for path in Path().iterdir()} == kept
    for name in kept:
        (words, numbers), stored = read_tokens(Path(name)), read_tokens(CIRCUITS / name)
        assert (words, pytest.approx(numbers, abs=1e-12)) == stored, name


@pytest.mark.parametrize("header", ["", "a,b,label\n", "a,b,outcome\n"])
def test_export_rows_accepts_labelled_table(run_cli, header):
    Path("table.csv").write_text(f"{header}1,-1,1\n0.5,2,-1\n")
    run_cli(f"{EXPORT} a.xbb --rows table.csv")
    assert pd.read_csv("a.values.csv")[["x0", "x1"]].to_numpy().tolist() == [[1, -1], [0.5, 2]]
