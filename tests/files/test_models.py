"""The envelope of model files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cvperceptron.cli import main
from cvperceptron.cli.model_inputs import load_estimator
from cvperceptron.files import models

PAYLOAD = {"weights": [0.25, 1.0, 1e-300], "name": "größe"}


@pytest.fixture
def model_path():
    models.write_model("model.json", "eann", PAYLOAD, overwrite=False)
    return Path("model.json")


def test_read_model_ignores_json_formatting(model_path):
    text = json.dumps(
        json.loads(model_path.read_text()), sort_keys=True, indent=4, ensure_ascii=False
    )
    model_path.write_bytes(text.replace("1.0", "1").replace("\n", "\r\n").encode("utf-8-sig"))
    assert models.read_model(model_path) == ("eann", PAYLOAD)


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: text[:-20], "damaged or is not a model"),
        (lambda text: "", "damaged or is not a model"),
        (lambda text: "[" * 100_000, "damaged or is not a model"),
        (lambda text: "[1]", "not a model file"),
        (lambda text: text.replace("0.25", "0.35"), "checksum"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "newer cvperceptron"),
        (lambda text: text.replace('"version": 3,', ""), "damaged"),
        (lambda text: text.replace("eann", "other"), "damaged"),
    ],
)
def test_read_model_rejects_corrupt_file(model_path, corrupt_text, message):
    model_path.write_text(corrupt_text(model_path.read_text()))
    with pytest.raises(ValueError, match=message):
        models.read_model(model_path)


def test_open_model_reports_wrong_kind_and_missing_entry(model_path):
    with (
        pytest.raises(ValueError, match="kind 'eann'"),
        models.open_model(model_path, "classifier"),
    ):
        pass
    with (
        pytest.raises(ValueError, match="'bias' is missing"),
        models.open_model(model_path, "eann") as saved,
    ):
        saved["bias"]


def test_write_model_requires_overwrite(model_path):
    with pytest.raises(FileExistsError):
        models.write_model(model_path, "eann", {}, overwrite=False)
    assert models.read_model(model_path)[1] == PAYLOAD


RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize(
    ("version", "name", "data"),
    [
        ("5ce25ba", "classifier.json", "trees.csv"),
        ("5ce25ba", "eann.json", "surface.csv"),
        ("model-2", "classifier.json", "pots.csv"),
        ("model-2", "network.json", "pots.csv"),
        ("model-2", "eann.json", "pots.csv"),
    ],
)
def test_released_models_reproduce_stored_predictions(version, name, data):
    directory = RELEASED_DIRECTORY / version
    expected = json.loads((directory / "expected.json").read_text())[name]
    load_estimator(directory / name).save("again.json")
    X = pd.read_csv(directory / data).iloc[::6, :-1]
    for model in map(load_estimator, (directory / name, "again.json")):
        if name == "eann.json":
            actual = dict(zip(("predict", "std"), model.predict(X, return_std=True), strict=True))
        else:
            actual = {method: getattr(model, method)(X) for method in expected}
        for method, values in expected.items():
            np.testing.assert_allclose(actual[method], values, rtol=1e-7, atol=1e-9)
    X.to_csv("new.csv")
    assert main(["predict", str(directory / name), "new.csv"]) == 0
