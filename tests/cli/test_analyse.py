"""The `analyse` command, with the `train`, `simulate` and `export` steps around it."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron.cli import main

ROWS = np.random.default_rng(0).normal(size=(40, 3))
ANALYSE_COMMAND = "analyse run.csv --patterns data.csv --vacuum run.vacuum.csv"


@pytest.fixture
def run_cli(capsys):
    table = np.column_stack([ROWS, np.sign(ROWS @ [1, -0.7, 0.5] + 0.4)])
    np.savetxt("data.csv", table, delimiter=",", header="a,b,c,label", comments="")

    def run_command(command_line, code=0):
        assert main(shlex.split(command_line)) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in command_line else out

    return run_command


def test_analyse_fits_and_saves_model_from_simulated_volts(run_cli):
    run_cli("train data.csv --sigma 7dB --save model.json")
    hardware_options = (
        "--sigma 6dB --noise weight_factors=1.2,0.8,1,0.7 --noise electronic_noise=13dB"
    )
    run_cli(f"simulate data.csv --model model.json {hardware_options} --volts run.csv --shots 5000")
    command_line = f"{ANALYSE_COMMAND} --dark run.dark.csv --model model.json --free sigma,gains"
    result = run_cli(f"{command_line} --save fitted.json --figure fit.png --json")
    assert (result["consistent"], result["fit"]["consistent"]) == (False, True)
    assert result["fit"]["values"]["sigma"] == pytest.approx(10**-0.3 / 2**0.5, abs=0.01)
    assert Path("fit.png").stat().st_size > 10_000

    original, fitted = map(cvp.PerceptronClassifier.load, ("model.json", "fitted.json"))
    realised = fitted.perceptrons_[0].weights * [1.2, 0.8, 1, 0.7]
    assert realised == pytest.approx(original.perceptrons_[0].weights, rel=0.03)

    options = run_cli(command_line).partition("for other commands:")[2]
    assert run_cli(f"{ANALYSE_COMMAND} --model model.json {options} --json")["consistent"]
    run_cli(f"train data.csv {options} --save retrained.json")
    noise = cvp.PerceptronClassifier.load("retrained.json").noise
    assert noise.weight_factors == pytest.approx(fitted.noise.weight_factors, rel=1e-4)


def test_analyse_reproduces_rates_of_simulate_volts(run_cli):
    model = "--weights 1,-0.7,0.5 --sigma 0.5 --kappa 0.2 --layout passive"
    simulation = run_cli(f"simulate data.csv {model} --volts run.npy --json")
    result = run_cli(
        f"{ANALYSE_COMMAND.replace('run.csv', 'run.npy').replace('m.csv', 'm.npy')} {model} --json"
    )
    assert result["consistent"]
    assert np.abs(np.subtract(result["rate"], simulation["rate"])).max() < 0.015
    assert "already exists" in run_cli(f"simulate data.csv {model} --volts run.npy", 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "--model or --weights"),
        ("--weights 1,1,1", "--sigma"),
        ("--weights 1,1,1 --sigma 1 --save new.json", "--save requires --model"),
        ("--weights 1,1,1 --sigma 1 --free width", "must be one of sigma"),
        ("--weights 1,1,1 --sigma 1 --dark run.vacuum.csv", "noisier than the dark"),
        ("--weights 1,1,1 --sigma 1 --column CH2", "has no column 'CH2'"),
        ("--weights 1,1,1 --sigma 1 --figure run.csv --force", "given twice"),
        ("--weights 1,1,1 --sigma -6dB", "without a minus sign"),
        ("--weights 1,1,1 --sigma 6,5dB", "each followed by dB"),
        ("--weights 1,1,1 --sigma 1 --noise phase_jitter=2", "radians"),
        ("--weights 1,1,1 --sigma 1 --noise phase_jitter=2dB", "followed by deg"),
        ("--weights 1,1,1 --sigma 1 --noise gate_efficiency=.9,.9,.9", "one per gate (2 for 3"),
    ],
)
def test_analyse_reports_invalid_input_in_one_line(options, expected, run_cli):
    run_cli("simulate data.csv --weights 1,1,1 --sigma 1 --volts run.csv --shots 20")
    message = run_cli(f"{ANALYSE_COMMAND} {options}", 1)
    assert expected in message
    assert message.count("\n") == 1


def test_analyse_vacuum_after_refers_drift_to_end_of_signal(run_cli):
    options = "--weights 1,-0.7,0.5 --sigma 0.5"
    run_cli(f"simulate data.csv {options} --volts run.npy --shots 2000")
    volts = np.load("run.npy")
    np.save("run.npy", volts + 0.01 * np.linspace(-1, 0, volts.size).reshape(volts.shape))
    command_line = f"analyse run.npy --patterns data.csv --vacuum run.vacuum.npy {options}"
    result = run_cli(f"{command_line} --vacuum-after --json")
    assert result["consistent"]
    (note,) = result["fit"]["notes"]
    assert "just after the signal" in note


def test_commands_parse_units_in_options(run_cli):
    noise = "--noise phase_jitter=2deg --noise 'gate_efficiency=90%,0.5 dB'"
    model = run_cli(f"simulate data.csv --weights 1,1,1 --sigma '6 dB 3dB 0db' {noise} --json")[
        "model"
    ]
    assert cvp.states.decibels(model["sigma"]) == pytest.approx([6, 3, 0])
    assert model["noise"]["phase_jitter"] == pytest.approx(np.pi / 90)
    assert model["noise"]["gate_efficiency"] == pytest.approx([0.9, 0.891251])
    result = run_cli("capacity --sigma 6dB --kappa 0 --sizes 8,12 --trials 4 --workers 1 --json")
    assert result["sigma"] == pytest.approx(0.354393)


@pytest.mark.parametrize(
    "options", ["--compensate", "--layout tree", "--noise gate_efficiency=0.6 --compensate"]
)
def test_simulate_preserves_gains_of_saved_model(run_cli, options):
    run_cli("train data.csv --noise gate_efficiency=0.8 --save m.json")
    result = run_cli(f"simulate data.csv --model m.json --shots 10 --json {options}")["model"]
    (trained,) = cvp.PerceptronClassifier.load("m.json").perceptrons_
    noise = cvp.Noise(**result["noise"])
    simulated = trained.replace(weights=result["weights"], layout=result["layout"], noise=noise)
    np.testing.assert_allclose(simulated.gains, trained.gains)


@pytest.mark.parametrize("model", ["--model m.json", "--weights 1,-0.7,0.5 --sigma 6dB"])
def test_analyse_labels_unlabelled_rows_by_noiseless_prediction(run_cli, model):
    run_cli("train data.csv --save m.json")
    run_cli(f"simulate data.csv {model} --shots 500 --volts run.csv")
    np.savetxt("data.csv", ROWS, delimiter=",", header="a,b,c", comments="")
    result = run_cli(f"{ANALYSE_COMMAND} {model} --json")
    assert any("has no labels" in note for note in result["notes"])
    assert result["consistent"]
    assert min(result["analytic"]) >= 0.5
    run_cli(f"export bench.xbb {model} --rows data.csv")
    repeated = run_cli(f"{ANALYSE_COMMAND} {model} --json".replace("data.csv", "bench.values.csv"))
    assert repeated["rate"] == result["rate"]


def test_export_reports_layout_change(run_cli):
    run_cli("train data.csv --save m.json")
    assert "in the passive layout" in run_cli(
        "export t.xbb --model m.json --rows data.csv --target time-domain"
    )
    assert "layout" not in run_cli("export s.xbb --model m.json --rows data.csv")


def test_exported_tables_are_not_parsed_as_labelled_patterns(run_cli):
    model_options = "--weights 1,-0.7,0.5 --sigma 6dB"
    run_cli(f"export bench.csv {model_options} --rows data.csv")
    run_cli(f"export plain.xbb {model_options} --rows data.csv")
    result = run_cli(
        f"simulate plain.values.csv {model_options} --volts run.csv --shots 100 --json"
    )
    assert result["stability"] == pytest.approx(np.abs(ROWS @ [1, -0.7, 0.5]) / 1.74**0.5)
    command_line = (
        f"analyse run.csv --vacuum run.vacuum.csv --patterns bench.rows.csv {model_options}"
    )
    assert "holds hardware settings" in run_cli(command_line, 1)


def test_simulate_ignores_labels_for_multiclass_circuit(run_cli):
    table = np.column_stack([ROWS, np.digitize(ROWS[:, 0], [-0.4, 0.4])])
    np.savetxt("three.csv", table, delimiter=",", header="a,b,c,label", comments="")
    run_cli("train three.csv --noise gate_efficiency=0.8 --save m.json")
    result = run_cli("simulate three.csv --model m.json --class 1 --max-squeezing 15 --json")
    assert min(result["analytic"]) > 0.5
    assert "not its sign" in "".join(result["notes"])


def test_max_squeezing_accepts_decibel_suffix(run_cli):
    for command_line in (
        "train data.csv",
        "simulate data.csv --weights 1,2,3 --sigma 6dB --shots 10",
    ):
        assert run_cli(f"{command_line} --max-squeezing 8dB --json") == run_cli(
            f"{command_line} --max-squeezing 8 --json"
        )
    run_cli("train data.csv --max-squeezing inf")
    labels = np.sign(ROWS[:, 0])
    model = cvp.PerceptronClassifier(max_squeezing="8dB").fit(ROWS, labels)
    result = cvp.lab.best_layout(model.perceptrons_[0], model.patterns(ROWS), labels, limit="8 dB")
    assert (model.circuits_.weight_squeezing, result.limit) == pytest.approx((8, 8), abs=1e-3)
