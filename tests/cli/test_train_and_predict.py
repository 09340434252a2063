"""`cvperceptron train` and `cvperceptron predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine

import cvperceptron as cvp
from cvperceptron.cli import main

X, y = load_wine(return_X_y=True, as_frame=True)
WINE = X.assign(grape=np.array(["Barolo", "=Grignolino", "Barbera"])[y])


@pytest.fixture
def run_command(capsys):
    WINE.to_csv("wine.csv", index=False)

    def run_command(line, code=0):
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in line else out

    return run_command


def test_train_prints_report_and_saves_model(run_command):
    report = run_command(
        "train wine.csv --json --sigma 0.5 --epsilon 0.1 --save m.json --figure f.png"
    )
    assert report["held_out_accuracy"] > 0.9 > report["baseline"]
    assert (report["n_held_out"], report["load"]) == (45, 178 / 14)
    assert report["capacity"] == pytest.approx(0.799455638582394)
    assert (
        cvp.PerceptronClassifier.load("m.json").score(X, WINE.grape) == report["training_accuracy"]
    )
    assert Path("f.png").stat().st_size > 10_000
    text = run_command("train wine.csv --method margin --noise gate_efficiency=0.99")
    assert all(word in text for word in ("held-out", "margin", "α_c", "squeezing needed", "grape"))
    assert "m.json already exists" in run_command("train wine.csv --save m.json", 1)


def test_train_report_is_invariant_to_dialect(run_command):
    WINE.iloc[:, [13, *range(13)]].to_csv("other.csv", sep=";", decimal=",")
    clean, other = (
        run_command("train wine.csv --json"),
        run_command("train other.csv --label GRAPE --json"),
    )
    assert other == clean | {"notes": ["Column 1 was read as a saved index and left out."]}


def test_predict_matches_columns_by_name(run_command):
    run_command("train wine.csv --save m.json")
    expected = cvp.PerceptronClassifier.load("m.json").predict(X).tolist()
    X.iloc[:, ::-1].rename(columns=str.upper).assign(remark="fine").to_excel("a.xlsx")
    X.assign(grape="").to_csv("b.csv")
    np.save("c.npy", X)
    WINE.to_csv("d.csv", header=False, index=False)
    for path in ("wine.csv", "a.xlsx", "b.csv", "c.npy", "d.csv"):
        result = run_command(f"predict m.json {path} --json")
        assert result["predictions"] == expected
        assert ("accuracy" in result) == (path in ("wine.csv", "d.csv"))
    X.drop(columns="ash").to_csv("e.csv")
    assert "has no column 'ash'" in run_command("predict m.json e.csv", 1)
    WINE.replace("Barolo", "Merlot").to_csv("f.csv")
    assert "row 2, column 15 (grape): the model has no class" in run_command(
        "predict m.json f.csv", 1
    )


def test_predict_runs_shots_and_writes_table(run_command):
    run_command("train wine.csv --save m.json --kappa 0.5")
    result = run_command("predict m.json wine.csv --shots 2 --probabilities --save out.csv --json")
    assert result["abstained"] == np.mean([p is None for p in result["predictions"]]) > 0
    table = pd.read_csv("out.csv")
    assert set(table.prediction.dropna()) == {"Barolo", "Barbera", "'=Grignolino"}
    assert table.row.tolist() == list(range(2, 180))
    np.testing.assert_allclose(table.iloc[:, 3:].sum(axis=1), 1)
    run_command("train wine.csv --save abstaining.json --kappa 5")
    assert "(abstained)" in run_command("predict abstaining.json wine.csv --shots 1")


def test_train_stores_options_in_saved_model(run_command):
    run_command(
        "train wine.csv --save m.json --balanced --max-squeezing 9 --encoding fock:1 --amplitude 4"
    )
    model = cvp.PerceptronClassifier.load("m.json")
    assert (model.class_weight, model.max_squeezing) == ("balanced", 9)
    assert model.perceptrons_[0].encoding is cvp.states.fock(1)
    result = run_command("predict m.json wine.csv --label-odds --shots 1 --json")
    np.testing.assert_allclose(result["label_odds"], model.predict_proba(X))
    assert result["accuracy"] > 0.95


def test_predict_accepts_eigen_network(run_command):
    model = cvp.eann.EigenRegressor(n_centres=8).fit(X[["ash", "hue"]], X[["alcohol", "proline"]])
    model.save("m.json")
    result = run_command("predict m.json wine.csv --json")
    assert result["targets"] == ["alcohol", "proline"]
    expected = model.predict(X[["ash", "hue"]], return_std=True)
    np.testing.assert_allclose([result["predictions"], result["std"]], expected)
    assert "for classifiers" in run_command("predict m.json wine.csv --shots 1", 1)


def test_train_accepts_table_too_small_to_split(run_command):
    Path("and.csv").write_text("0,0,no\n1,1,yes\n")
    report = run_command("train and.csv --json")
    assert (report["held_out_accuracy"], report["training_accuracy"]) == (None, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.csv", "no such file"),
        ("train wine.csv --label proline --ignore grape", "pass it to --label"),
        ("train wine.csv --test-fraction 1", "test_fraction must be below 1"),
        ("train wine.csv --save wine.csv --force", "given twice"),
        ("train wine.csv --test-fraction 0 --figure f.png --save m.json", "--figure needs"),
        ("predict wine.csv wine.csv", "not a model file"),
        ("predict m.json wine.csv --save out.txt", "file ending"),
    ],
)
def test_commands_reject_invalid_input_without_writing(run_command, line, message):
    assert message in run_command(line, 1)
    assert [path.name for path in Path().iterdir()] == ["wine.csv"]


def test_commands_omit_and_report_unlabelled_rows(run_command):
    WINE.assign(grape=WINE.grape.mask(WINE.index % 50 == 0)).to_csv("few.csv", index=False)
    report = run_command("train few.csv --save m.json --json")
    assert (report["n_rows"], "rows 2, 52, 102, 152" in report["notes"][0]) == (174, True)
    result = run_command("predict m.json few.csv --json")
    assert (len(result["predictions"]), result["accuracy"]) == (178, report["training_accuracy"])
    for missing, message in (("", "missing in 59 of 178 rows"), ("None", "missing")):
        WINE.replace("Barolo", missing).to_csv("many.csv", index=False)
        assert message in run_command("train many.csv", 1)


@pytest.mark.parametrize("command", ["train wine.csv", "eann wine.csv --ignore grape --centres 4"])
def test_predict_reports_rows_far_outside_training_data(run_command, command):
    run_command(f"{command} --save m.json")
    assert run_command("predict m.json wine.csv --json")["outlier_rows"] == []
    X.assign(ash=X.ash.mask(X.index == 3, 250)).to_csv("new.csv", index=False)
    result = run_command("predict m.json new.csv --json")
    assert (result["outlier_rows"], "'ash' in row 5" in result["notes"][-1]) == ([5], True)


def test_predict_recognizes_numeric_header_above_one_row(run_command):
    WINE.set_axis([*range(400, 530, 10), "label"], axis=1).to_csv("spectra.csv", index=False)
    run_command("train spectra.csv --save m.json")
    X[:1].set_axis(range(400, 530, 10), axis=1).to_csv("new.csv", index=False)
    assert run_command("predict m.json new.csv --json")["predictions"] == ["Barolo"]
