"""Booleans, categories, missing cells and row numbers, from `train` and `eann` to `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import cvperceptron as cvp
from cvperceptron.cli import main
from cvperceptron.files import tables


def create_pottery_frame(row_count=120, seed=0):
    rng = np.random.default_rng(seed)
    size, kiln = rng.normal(size=row_count).round(3), rng.choice(["K1", "K2", "K3"], row_count)
    glazed = rng.random(row_count) < 0.5
    strength = 0.3 * size + 3 * (kiln == "K2") + glazed + rng.normal(0, 0.05, row_count)
    size[rng.random(row_count) < 0.2] = np.nan
    return pd.DataFrame({"size": size, "kiln": kiln, "glazed": glazed, "strength": strength})


def read_prepared(frame, **options):
    frame.to_csv("data.csv", index=False)
    return tables.read_labelled("data.csv", prepare=True, **options)


@pytest.fixture
def run_command(capsys):
    def run_command(line):
        assert main([*line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return run_command


@given(
    st.integers(0, 999),
    st.sampled_from(["", "?", "NA", "n/a", "#DIV/0!", "-"]),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.permutations(range(3)),
)
def test_preparation_matches_scikit_learn_transformers(seed, missing_marker, dialect, order):
    frame = create_pottery_frame(300, seed).iloc[:, [*order, 3]]
    frame.to_csv("data.csv", index=False, na_rep=missing_marker, sep=dialect[0], decimal=dialect[1])
    table = tables.read_regression("data.csv", prepare=True)
    reference = make_column_transformer(
        (SimpleImputer(strategy="median"), ["size"]),
        (OneHotEncoder(), ["kiln"]),
        ("passthrough", ["glazed"]),
    )
    actual = pd.DataFrame(table.features, columns=table.feature_names)
    names = ["size", "kiln=K1", "kiln=K2", "kiln=K3", "glazed"]
    assert np.array_equal(actual[names], reference.fit_transform(frame))


@pytest.mark.parametrize("command", ["train", "eann"])
@pytest.mark.parametrize("name", ["data.csv", "data.xlsx"])
def test_predict_applies_training_preparation(run_command, command, name):
    frame = create_pottery_frame()
    if command == "train":
        frame["strength"] = frame.strength > 2
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(name, index=False)
    report = run_command(f"{command} {name} --save m.json")
    assert (report.get("held_out_accuracy") or report["r2"]["eigen network"][0]) > 0.95
    assert all(word in str(report["notes"]) for word in ("3 categories", "median", "true and"))

    median = frame["size"].median()
    rows = ["TRUE,K2,?", f"1,k2,{median}", "False,K1,0", "False,K9,0", "False,K2,0", ",K1,0"]
    Path("new.csv").write_text("\n".join(["glazed,kiln,size", *rows]))
    result = run_command("predict m.json new.csv")
    assert all(word in str(result["notes"]) for word in ("'K9'", "(size)", "(glazed)"))
    model = (cvp.PerceptronClassifier if command == "train" else cvp.eann.EigenRegressor).load(
        "m.json"
    )
    model.save("again.json")
    assert run_command("predict again.json new.csv") == result
    new = pd.read_csv("new.csv")
    assert model.predict(new).tolist() == np.ravel(result["predictions"]).tolist()
    y = model.decision_function(new) if command == "train" else model.predict(new)
    assert y[0] == pytest.approx(y[1])
    assert y[2] < y[3] < y[4]


@pytest.mark.parametrize("header", [True, False])
def test_train_accepts_text_only_table(run_command, header):
    frame = create_pottery_frame().assign(glazed=lambda f: np.where(f.glazed, "yes", "no"))
    frame = frame[["kiln", "glazed"]].assign(grade=np.where(frame.kiln == "K2", "good", "poor"))
    frame.to_csv("data.csv", index=False, header=header)
    report = run_command("train data.csv --save m.json")
    assert (report["n_rows"], report["held_out_accuracy"]) == (120, 1)
    assert run_command("predict m.json data.csv")["accuracy"] == 1


NOISE_FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"]
).assign(kind=np.repeat(["cat", "dog"], 50))


def test_commands_drop_or_keep_index_column(run_command):
    frame = NOISE_FRAME.rename_axis("row").reset_index()
    frame.to_csv("data.csv", index=False)
    assert run_command("train data.csv")["held_out_accuracy"] < 0.75
    assert run_command("train data.csv --keep row --save m.json")["held_out_accuracy"] > 0.9
    assert run_command("predict m.json data.csv")["accuracy"] > 0.9
    cvp.PerceptronClassifier().fit(frame.to_numpy()[:, :3], frame.kind).save("bare.json")
    frame.iloc[:, :3].to_csv("new.csv", index=False)
    assert len(run_command("predict bare.json new.csv")["predictions"]) == 100

    frame.iloc[:, [1, 0, 2, 3]].to_csv("bare.csv", index=False, header=False)
    assert run_command("train bare.csv --ignore 2 --save m.json --force")["n_features"] == 2
    assert run_command("predict m.json bare.csv --ignore 2")["accuracy"] < 0.75

    pd.DataFrame({"time": range(60), "y": np.sin(np.arange(60) / 5)}).to_csv("t.csv", index=False)
    report = run_command("eann t.csv")
    assert (report["inputs"], "counts the rows" in report["notes"][0]) == (["time"], True)


def test_predict_preserves_label_spelling(run_command):
    labels = np.repeat(["007", "7", "AA", "Aa"], 25)
    for kinds in (labels[:50], labels[50:]):
        frame = NOISE_FRAME[:50].assign(a=np.repeat([0.5, 9.5], 25), kind=kinds)
        frame.to_csv("data.csv", index=False)
        run_command("train data.csv --save m.json --force")
        assert run_command("predict m.json data.csv --save out.csv --force")["accuracy"] == 1
        assert pd.read_csv("out.csv", dtype=str).prediction.tolist() == kinds.tolist()


def test_preparation_handles_ordinal_region_and_empty_columns():
    table = read_prepared(
        NOISE_FRAME.assign(a=["2", "3", "4", "5more"] * 25, b=["EU", "NA"] * 50, c=""), label="kind"
    )
    assert table.feature_names == ("a=2", "a=3", "a=4", "a=5more", "b=EU")
    assert "(c) is empty" in table.notes[-1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*np.linspace(0, 1, 99), "tall"], "row 101, column 2 .b.: 'tall' is not a finite"),
        ([*np.linspace(0, 1, 99), "inf"], "row 101, column 2.*not a finite"),
        (["12%", "15%"] * 50, "'12%' is not a plain number"),
        (["1,250.5", "2,100.5"] * 50, "not a plain number"),
        ([f"{i} kg" for i in range(100)], "not a plain number.*--ignore"),
        ([f"{i % 20} kg" for i in range(100)], "'0 kg' is not a plain number"),
        ([f"name{i % 70}" for i in range(100)], "limit of 50 categories.*--ignore"),
        (["ND"] * 70 + [*np.linspace(0, 1, 30)], "'ND' is not a finite"),
        (["red", "blue"] * 49 + ["Red"] * 2, "'Red' is spelt 'red'"),
        (["red", "blue", "grey"] * 33 + ["Total"], "summary row"),
    ],
)
def test_preparation_rejects_invalid_cells_as_categories(cells, message):
    with pytest.raises(ValueError, match=message):
        read_prepared(NOISE_FRAME.assign(b=cells))
