"""Model files of earlier releases, and their migration on loading."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvperceptron import NetworkClassifier, PerceptronClassifier
from cvperceptron.cli import main

RELEASED = Path(__file__).parents[1] / "released"


def read_expected(release, name):
    return json.loads((RELEASED / release / "expected.json").read_text())[name]


def load_version_1_model():
    table = pd.read_csv(RELEASED / "5ce25ba/trees.csv")
    model = PerceptronClassifier.load(RELEASED / "5ce25ba/classifier.json")
    return model, table.drop(columns="kind"), table.kind


def test_load_version_1_preserves_predictions():
    model, X, _ = load_version_1_model()
    model.save("resaved.json")
    for restored in (model, PerceptronClassifier.load("resaved.json")):
        for method, expected in read_expected("5ce25ba", "classifier.json").items():
            np.testing.assert_allclose(getattr(restored, method)(X[::6]), expected, atol=1e-9)
        assert not restored.calibrated_
        with pytest.warns(UserWarning, match="probabilities of one shot"):
            actual = restored.predict_proba(X)
        one_shot = restored.shot_probabilities(X)
        np.testing.assert_allclose(actual, one_shot[:, :-1] + one_shot[:, -1:] / actual.shape[1])


def test_calibrate_gives_version_1_model_label_probabilities():
    model, X, y = load_version_1_model()
    reference = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / model.C)).fit(X, y)
    actual, expected = (log_loss(y, m.predict_proba(X)) for m in (model.calibrate(X, y), reference))
    assert model.calibrated_
    assert actual == pytest.approx(expected, rel=0.1)


def test_simulate_uses_labels_of_version_1_model_after_calibrate(capsys):
    model, X, y = load_version_1_model()
    model.calibrate(X, y).save("calibrated.json")
    data, results = str(RELEASED / "5ce25ba/trees.csv"), []
    for path in (RELEASED / "5ce25ba/classifier.json", "calibrated.json"):
        assert main(["simulate", data, "--model", str(path), "--class", "ash", "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[0] == results[1]
    # A comparison with the sign of the mean would make every stability positive.
    assert min(results[1]["stability"]) < 0


@pytest.mark.parametrize(
    ("model_class", "name"),
    [(PerceptronClassifier, "classifier.json"), (NetworkClassifier, "network.json")],
)
def test_load_version_2_preserves_predictions(model_class, name):
    model = model_class.load(RELEASED / "22e4b00" / name)
    X = pd.read_csv(RELEASED / "22e4b00/plants.csv").iloc[::9, :4]
    model.save("resaved.json")
    for restored in (model, model_class.load("resaved.json")):
        expected = read_expected("22e4b00", name)
        np.testing.assert_allclose(restored.predict_proba(X), expected, rtol=1e-12)
        assert not restored.uses_sign_decisions_


@pytest.mark.parametrize(
    ("model_class", "name", "one_vs_rest"),
    [
        (PerceptronClassifier, "rescaled.json", False),
        (PerceptronClassifier, "one_vs_rest.json", True),
        (NetworkClassifier, "network.json", False),
    ],
)
def test_load_version_3_preserves_predictions(model_class, name, one_vs_rest):
    model, expected = model_class.load(RELEASED / "model-3" / name), read_expected("model-3", name)
    X = pd.DataFrame(expected["X"])
    np.testing.assert_allclose(model.predict_proba(X), expected["predict_proba"], rtol=1e-9)
    assert model.one_vs_rest_ == one_vs_rest
