"""`train --hidden`, and `predict` and `export` on a network."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons
from support import sample_with_sf

import cvperceptron as cvp
from cvperceptron.cli import main

X, y = make_moons(300, noise=0.1, random_state=0)
MOONS = pd.DataFrame({"a": X[:, 0], "$b^$": X[:, 1], "side": np.array(["up", "$down_$"])[y]})


@pytest.fixture
def run_command(capsys):
    MOONS.to_csv("moons.csv", index=False)

    def run_command(line, code=0):
        assert main(line.split()) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in line else out

    return run_command


def test_train_saves_network_that_predict_runs(run_command):
    report = run_command("train moons.csv --hidden 8,4 --save net.json --figure net.png --json")
    assert min(report["held_out_accuracy"], report["one_shot_accuracy"]) > 0.93
    assert (report["hidden"], report["budget"]["perceptrons"]) == ([8, 4], [8, 4, 1])
    assert report["budget"]["max_squeezing"] <= 15
    assert Path("net.png").stat().st_size > 10_000
    assert (
        run_command("predict net.json moons.csv --json")["accuracy"] == report["training_accuracy"]
    )
    result = run_command("predict net.json moons.csv --shots 5 --probabilities --label-odds --json")
    assert result["accuracy"] > 0.95
    assert np.shape(result["probabilities"]) == np.shape(result["label_odds"]) == (300, 2)
    assert "photons in a shot" in run_command("train moons.csv --hidden 4 --steps 50")


def test_exported_network_reproduces_decision_function(run_command):
    run_command("train moons.csv --hidden 3 --save net.json --layout passive --sigma 0.002")
    report = run_command("export net.xbb --model net.json --pattern 0.5,0.7 --json")
    model = cvp.NetworkClassifier.load("net.json")
    score = model.decision_function(pd.DataFrame([[0.5, 0.7]], columns=MOONS.columns[:2]))
    native_samples = cvp.sample(cvp.load("net.xbb"), shots=1, seed=0)
    for samples in (native_samples, sample_with_sf(cvp.sf.load("net.xbb"), 1)):
        np.testing.assert_allclose(
            samples[0, -1] * report["factor"] / np.linalg.norm(model.perceptrons_[0].gains),
            score,
            atol=0.02,
        )


def test_export_omits_phase_jitter_from_network_template(run_command):
    run_command("train moons.csv --hidden 3 --save net.json --noise phase_jitter=0.01")
    assert "is left out" in run_command("export net.xbb --model net.json")
    args = {"x0": 1, "x1": 0, "x2": 0}
    assert cvp.sample(cvp.load("net.xbb"), args=args, shots=2).shape == (2, 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train moons.csv --hidden 0", "hidden must be an integer"),
        ("train moons.csv --hidden wide", "--hidden must be numbers"),
        ("train moons.csv --hidden 4 --method margin", "--method is for a single layer"),
        ("train moons.csv --steps 5", "--steps is for a network"),
        ("simulate moons.csv --model net.json", "predict --shots"),
        ("export net.xbb --model net.json --sigma 0.1", "exported unchanged"),
        ("export machine.json --model net.json", "OptQC needs a pattern"),
        ("export net.xir --model net.json", ".xbb"),
    ],
)
def test_commands_reject_unsupported_network_options(run_command, line, message):
    cvp.NetworkClassifier(2, steps=5, seed=0).fit(X, y).save("net.json")
    assert message in run_command(line, 1)
