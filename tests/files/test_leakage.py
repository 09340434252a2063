"""Index columns, columns that leak the label through the row order, and grouped splits."""

import json

import numpy as np
import pandas as pd
import pytest

from cvperceptron.cli import main
from cvperceptron.files import tables

ROWS = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=(200, 2))
SORTED_LABELS = np.repeat(["cat", "dog"], 100)
PERMUTATION = np.random.default_rng(1).permutation(200)
ORDERED_COLUMNS = {
    "subject": 1 + ROWS // 10,
    "t": ROWS / 2,
    "temperature": 300 + ROWS,
    "sample": np.where(ROWS == 7, np.nan, 5000 - 10 * ROWS),
    "Time (s)": np.cumsum(np.random.default_rng(2).random(200)),
    "batch": np.repeat([f"B{k}" for k in PERMUTATION[:20]], 10),
    "cage": np.repeat(PERMUTATION[:20], 10),
}


def read_with_column(name, values, labels=SORTED_LABELS, position=1, **options):
    frame = pd.DataFrame(NOISE, columns=["a", "b"]).assign(kind=labels)
    frame.insert(position, name, values)
    frame.to_csv("data.csv", index=False)
    return tables.read_labelled("data.csv", prepare=True, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sample_id", 1001 + ROWS),
        ("No.", 200 - ROWS),
        ("patientId", 7 * PERMUTATION),
        ("Sample ID", [f"S{i}" for i in ROWS]),
        ("name", [f"Person {i}" for i in PERMUTATION]),
    ],
)
@pytest.mark.parametrize("position", range(3))
def test_read_labelled_drops_index_column(name, values, position):
    table = read_with_column(name, values, position=position)
    assert (table.feature_names, table.label_name) == (("a", "b"), "kind")
    assert name in table.notes[0]


@pytest.mark.parametrize(("name", "values"), ORDERED_COLUMNS.items())
def test_read_labelled_rejects_ordered_column_that_predicts_label(name, values):
    with pytest.raises(ValueError, match=r"column 2 .* follows the row order.*--ignore.*--keep"):
        read_with_column(name, values)
    assert read_with_column(name, values, ignore=[name]).feature_names == ("a", "b")
    assert read_with_column(name, values, keep=[name]).feature_names[1].startswith(name)


@pytest.mark.parametrize(("name", "values"), ORDERED_COLUMNS.items())
def test_read_labelled_keeps_ordered_column_if_labels_are_shuffled(name, values):
    table = read_with_column(name, values, SORTED_LABELS[PERMUTATION])
    assert table.feature_names[1].startswith(name)


@pytest.mark.parametrize(
    ("name", "values"),
    [("column", ROWS % 10), ("NO", ROWS * 7 % 41), ("heat_index", ROWS // 100 + NOISE[:, 0] / 9)],
)
def test_read_labelled_keeps_measurements_in_sorted_table(name, values):
    assert name in read_with_column(name, values).feature_names


def test_read_labelled_rejects_predictive_identifier_in_shuffled_table():
    with pytest.raises(ValueError, match=r"named like an identifier.*--group subject"):
        read_with_column("subject", PERMUTATION // 10, SORTED_LABELS[PERMUTATION])


def test_read_labelled_skips_trailing_counter_as_default_label():
    assert read_with_column("n", ROWS, SORTED_LABELS[PERMUTATION], position=3).label_name == "kind"


def test_train_group_option_removes_subject_leakage(capsys):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(80), 5)
    features = rng.normal(size=(80, 100))[subjects] + rng.normal(0, 0.1, (400, 100))
    frame = pd.DataFrame(features).add_prefix("x").assign(subject=subjects, label=subjects % 2)
    frame.to_csv("data.csv", index=False)
    accuracies = []
    for option in ("--ignore", "--group"):
        assert main(["train", "data.csv", option, "subject", "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        assert "subject" not in report["feature_names"]
        accuracies.append(report["held_out_accuracy"])
    assert accuracies[0] > 0.95 > 0.8 > accuracies[1]
