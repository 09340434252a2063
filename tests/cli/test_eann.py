"""`cvperceptron eann`, `predict` on its models, and the figures."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from cvperceptron import eann
from cvperceptron.cli import main
from cvperceptron.plot.eann import eigen_density, eigen_overview, eigen_potential, eigen_search


@pytest.fixture(autouse=True)
def frame():
    rng = np.random.default_rng(0)
    unused, a, b = rng.uniform(-1, 1, (3, 160))
    height = np.sin(3 * a) + b**2 + rng.normal(0, 0.05, 160)
    frame = pd.DataFrame({"unused": unused, "a": a, "b $\\oops$": b, "height": height})
    frame.to_csv("data.csv", index=False)
    yield frame
    pyplot.close("all")


def run_command(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_eann_prints_baselines_and_writes_model_and_figure(frame, capsys):
    assert main(["eann", "data.csv", "--save", "model.json", "--figure", "fit.png"]) == 0
    printed = capsys.readouterr().out
    for expected in ("40 held-out rows", "height", "mean", "least-squares RBF", "Gaussian process"):
        assert expected in printed
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    assert main(["eann", "data.csv", "--save", "model.json"]) == 1
    assert "already exists" in capsys.readouterr().err
    inputs = frame.drop(columns="height")
    expected = eann.EigenRegressor().fit(inputs, frame["height"]).predict(inputs)
    assert eann.EigenRegressor.load("model.json").predict(inputs) == pytest.approx(
        expected, abs=1e-4
    )


def test_eann_energy_objective_predicts_mean(capsys):
    default = run_command(capsys, "eann", "data.csv")["r2"]
    published = run_command(capsys, "eann", "data.csv", "--objective", "energy", "--centres", "2")[
        "r2"
    ]
    assert default["eigen network"][0] > 0.98 > 0.1 > published["eigen network"][0]
    assert published["mean"] == default["mean"]
    assert published["Gaussian process"] == pytest.approx(default["Gaussian process"], abs=0.005)


def test_eann_fits_several_targets(capsys):
    result = run_command(capsys, "eann", "data.csv", "--target", "height", "--target", "unused")
    assert result["targets"] == ["height", "unused"]
    assert result["r2"]["eigen network"][0] > 0.98 > 0.1 > result["r2"]["eigen network"][1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "no such file"),
        (["data.csv", "--target", "width"], "width"),
        (["data.csv", "--objective", "fast"], "objective must be one of"),
        (["data.csv", "--test-fraction", "0.999"], "at least 4 rows are needed to train"),
        (["data.csv", "--figure", "fit.bmp"], "suffix"),
        (["data.csv", "--save", "data.csv", "--force"], "is given twice"),
    ],
)
def test_eann_rejects_invalid_input_without_writing(arguments, message, capsys):
    before = Path("data.csv").read_bytes()
    assert main(["eann", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_eigen_overview_slices_along_relevant_inputs(frame):
    result = eann.compare(frame.drop(columns="height"), frame["height"])
    fit, potential, density = eigen_overview(result)
    assert sorted(fit.collections[0].get_offsets()[:, 0]) == sorted(result.t[:, 0])
    assert potential.get_xlabel() == "a (standardised)"
    state, centre = result.model.state_, [result.model.state_.potential.moments.mu]
    assert potential.collections[0].get_array()[50, 50] == pytest.approx(state.potential(centre)[0])
    assert density.collections[0].get_array()[50, 50] == pytest.approx(state.density(centre)[0])


def test_eigen_plots_draw_curves_for_one_input(frame):
    fit = eigen_overview(eann.compare(frame[["a"]], frame["height"]))[0]
    assert (fit.get_xlabel(), fit.get_ylabel()) == ("a", "height")
    search = eann.minimise_energy(eann.Problem(frame["a"], frame["height"]), steps=5, seed=0)
    assert np.array_equal(eigen_search(search).lines[1].get_ydata(), search.r2)
    x, values = eigen_potential(search.state).lines[0].get_data()
    assert values == pytest.approx(search.state.potential(x))
    x, values = eigen_density(search.state, level=1).lines[0].get_data()
    assert values == pytest.approx(search.state.psi(x, level=1) ** 2)


@pytest.mark.parametrize("targets", [["height"], ["height", "a"]])
def test_predict_matches_eann_columns_by_name(targets, frame, capsys):
    options = [word for name in targets for word in ("--target", name)]
    run_command(capsys, "eann", "data.csv", *options, "--save", "model.json")
    frame.iloc[:20, ::-1].to_csv("new.csv", index=False)
    result = run_command(capsys, "predict", "model.json", "new.csv")
    model = eann.EigenRegressor.load("model.json")
    y, std = model.predict(frame[:20].drop(columns=targets), return_std=True)
    assert result["targets"] == targets
    np.testing.assert_allclose(np.ravel(result["predictions"]), y.ravel(), atol=1e-6)
    np.testing.assert_allclose(np.ravel(result["std"]), std.ravel(), atol=1e-6)


def test_eann_names_target_by_column_number_without_header(frame, capsys):
    frame.to_csv("data.csv", index=False, header=False)
    assert run_command(capsys, "eann", "data.csv")["targets"] == ["column 4"]


def test_eann_drops_rows_without_target_and_holds_out_groups(frame, capsys):
    frame.loc[3, "height"] = np.nan
    frame.assign(site=np.arange(160) // 32).to_csv("data.csv", index=False)
    result = run_command(capsys, "eann", "data.csv", "--group", "site")
    assert (result["targets"], result["inputs"]) == (["height"], list(frame.columns[:3]))
    assert "(rows 5)" in result["notes"][0]
    assert main(["eann", "data.csv", "--group", "site"]) == 0
    assert re.search("3[12] held-out rows", capsys.readouterr().out)
