"""`demo`, `simulate`, and the behaviour that all commands share."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import cvperceptron as cvp
from cvperceptron.cli import COMMANDS, main
from cvperceptron.files import atomic
from cvperceptron.support import machine

AND = "a,b,bias,label\n-1,-1,1,0\n-1,1,1,0\n1,-1,1,0\n1,1,1,1\n"


@pytest.fixture
def run_cli(capsys):
    Path("and.csv").write_text(AND)

    def run_command(line):
        code = main(line.split())
        out, err = capsys.readouterr()
        assert code == 0, err
        return json.loads(out) if "--json" in line else out

    return run_command


def test_demo_meets_epsilon_only_below_capacity(run_cli):
    result = run_cli("demo --json")
    below, above = result["below_capacity"], result["above_capacity"]
    assert below["load"] < below["capacity"] < above["load"]
    assert (below["meets_epsilon"], above["meets_epsilon"]) == (True, False)
    assert (below["consistent"], above["consistent"]) == (True, True)
    assert Path(result["figure"]).read_bytes().startswith(b"\x89PNG")


def test_demo_does_not_overwrite_files(run_cli):
    Path("cvperceptron-demo.png").write_text("mine")
    assert "Wrote cvperceptron-demo-2.png" in run_cli("demo")
    assert main(["demo", "--figure", "cvperceptron-demo.png"]) == 1
    assert Path("cvperceptron-demo.png").read_text() == "mine"


@pytest.mark.parametrize("backend", ["native", "gaussian", "fock"])
def test_simulate_runs_on_every_backend(run_cli, backend):
    Path("x.txt").write_text("0.5 -0.5\n0.2 0.4\n")
    result = run_cli(
        f"simulate x.txt --labels 1,-1 --weights 1,-1 --sigma 0.6 --backend {backend} --json"
    )
    expected = cvp.theory.success_probability(np.array([1, 0.2]) / 2**0.5, sigma=0.6)
    assert result["analytic"] == pytest.approx(expected)
    assert result["consistent"]


def test_simulate_trains_without_weights(run_cli):
    result = run_cli("simulate and.csv --sigma 0.2 --shots 1e5 --json")
    assert result["model"]["weights"] == pytest.approx([1, 1, -1])
    assert (result["shots"], result["meets_epsilon"]) == (100_000, True)


def test_simulate_combines_all_options(run_cli):
    Path("w.csv").write_text("weight\n2\n2\n-2\n")
    output = run_cli(
        "simulate and.csv --weights w.csv --sigma 0.3,0.3,0.4 --kappa 0.1 --layout tree "
        "--noise waveguide --noise gate-efficiency=0.9 --compensate --budget --max-squeezing 8 "
        "--figure and.svg"
    )
    for text in (
        "ideal",
        "counts agree",
        "Budget of the tree layout",
        "layout is the most accurate",
    ):
        assert text in output
    assert "<svg" in Path("and.svg").read_text(encoding="utf-8")


def test_simulate_supports_encoding_state(run_cli):
    result = run_cli("simulate and.csv --encoding cat:1.5 --figure cat.pdf --json")
    assert (result["consistent"], result["capacity"]) == (True, None)


def test_simulate_uses_saved_model(run_cli):
    rows = np.random.default_rng(0).normal(size=(90, 2))
    kinds = np.array(["ant", "bee", "cow"])[np.argmax(rows @ [[1, -1, 0], [0, 0, 1]], axis=1)]
    lines = [f"{a},{b},{kind}" for (a, b), kind in zip(rows, kinds, strict=True)]
    Path("train.csv").write_text("\n".join(["a,b,kind", *lines]))
    Path("other.csv").write_text(
        "\n".join(",".join(line.split(",")[::-1]) for line in ["a,b,kind", *lines])
    )
    run_cli("train train.csv --save model.json")
    same, reordered = (
        run_cli(f"simulate {name}.csv --model model.json --class bee --json")
        for name in ("train", "other")
    )
    assert same == reordered
    assert np.mean(same["rate"]) > 0.8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("and.csv", "--sigma"),
        ("and.csv --sigma 0", "sigma must be above 0"),
        ("and.csv --sigma 0,3", "sigma must be above 0"),
        ("and.csv --sigma nan", "sigma must be finite"),
        ("and.csv --sigma 1 --epsilon 0.7", "epsilon must be at most 0.5"),
        ("and.csv --sigma 1 --weights 1,2", "patterns must have 2 entries"),
        ("and.csv --sigma 1 --weights 0,0,0", "weights must have at least one"),
        ("and.csv --sigma 1 --weights w.txt", "--weights must be numbers"),
        ("xor.csv --sigma 1 --labels 1,2,1,1", "labels must be +1 or -1"),
        ("and.csv --sigma 1 --noise loss=0.1", "--noise field must be one of"),
        ("and.csv --sigma 1 --noise gate_efficiency=0,9", "decimal point"),
        ("and.csv --sigma 1 --encoding fock:1", "either sigma"),
        ("and.csv --sigma 1 --figure out.bmp", "suffix"),
        ("and.csv --sigma 1 --figure nowhere/out.png", "does not exist"),
        ("and.csv --sigma 1 --weights 1,,1,1", "--weights must be numbers"),
        ("and.csv --sigma 1 --weights 1,05,2", "decimal points"),
        ("and.csv --sigma 1 --labels 1,1,1,-1", "has its own labels"),
        ("and.csv --sigma 1 --labels 1,1,1,-1 --label a", "not both"),
        ("xor.csv --sigma 1", "not separable"),
        ("absent.csv --sigma 1", "no such file"),
    ],
)
def test_simulate_prints_one_error_line_for_invalid_input(line, message, run_cli, capsys):
    Path("xor.csv").write_text("-1,-1,-1\n-1,1,1\n1,-1,1\n1,1,-1\n")
    assert main(["simulate", *line.split()]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_simulate_ignores_columns_and_reports_positive_class(run_cli):
    Path("pets.csv").write_text(
        "name,a,b,kind\nTom,1,2,cat\nRex,-1,-2,dog\nKit,2,2,cat\nBo,-2,-2,dog"
    )
    result = run_cli("simulate pets.csv --ignore name --weights -1,-1 --sigma 0.1 --json")
    assert (result["rate"], result["notes"]) == ([1] * 4, ["The record +1 means the class 'dog'."])


@pytest.mark.parametrize("weights", ["0,5 1,5", "0,5, 1,5", ""])
def test_weights_option_rejects_decimal_commas(weights, capsys):
    assert main(["export", "a.xbb", "--sigma", "1", "--weights", weights]) == 1
    assert "decimal points" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["simulate and.csv", "run a.xbb", "predict m.json and.csv"])
@pytest.mark.parametrize("shots", ["10.000", "10,000", "nan", "2.5"])
def test_shots_option_rejects_non_integers_in_every_command(command, shots, capsys):
    assert main([*command.split(), "--shots", shots]) == 2
    assert "integer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("in.svg", "simulate in.svg --sigma 1 --figure ./in.svg"),
        ("in.csv", "run a.xbb --pattern in.csv --save in.csv"),
        ("in.json", "export in.json --model in.json --pattern 1,1"),
        ("a.schedule.csv", "export a.xbb --target time-domain --weights a.schedule.csv --sigma 1"),
    ],
)
def test_commands_reject_output_path_equal_to_input(name, line, capsys):
    Path(name).write_text("1,2,1")
    assert main([*line.split(), "--force"]) == 1
    assert "given twice" in capsys.readouterr().err
    assert Path(name).read_text() == "1,2,1"


@pytest.mark.parametrize("target", ["out.json", "nowhere/out.json"])
def test_train_rejects_unwritable_output_before_reading(target, capsys):
    Path("out.json").symlink_to(target)
    assert main(["train", "absent.csv", "--save", "out.json"]) == 1
    assert "cannot write out.json" in capsys.readouterr().err


@pytest.mark.filterwarnings("error::UserWarning")
def test_export_accepts_pattern_for_model_with_named_columns(run_cli, capsys):
    run_cli("train and.csv --test-fraction 0 --save m.json")
    run_cli("export a.xbb --model m.json --pattern 1,1,1")
    assert cvp.load("a.xbb").num_subsystems == 4
    assert main(["export", "b.xbb", "--model", "m.json", "--pattern", "1,1"]) == 1
    assert "the model's 3 features" in capsys.readouterr().err


@pytest.mark.usefixtures("sigint_handler")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_write_leaves_no_file(signal_number, run_cli, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal_number))
    code = main(["train", "and.csv", "--test-fraction", "0", "--save", "m.json"])
    assert (code, [path.name for path in Path().iterdir()]) == (128 + signal_number, ["and.csv"])


@pytest.mark.usefixtures("run_cli")
def test_simulate_handles_ascii_stream_and_closed_pipe():
    line = [sys.executable, "-m", "cvperceptron", "simulate", "and.csv", "--sigma", "0.2"]
    env = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONUNBUFFERED": ""}
    assert rb"meets 1 \u2212 \u03b5 = 0.95" in subprocess.check_output(line, env=env)
    with subprocess.Popen(line, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="no limit on address space here")
def test_check_memory_respects_address_space_limit(monkeypatch):
    machine.check_memory("this", 2e8, "take less")
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    with pytest.raises(MemoryError, match="take less"):
        machine.check_memory("this", 2e8, "take less")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_json_option(name, capsys):
    assert main([name, "--help"]) == 0
    assert "json" in capsys.readouterr().out


def test_interrupted_write_keeps_old_file():
    Path("kept.txt").write_text("old")

    def write_and_interrupt():
        with atomic.write_atomically("kept.txt", overwrite=True) as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("kept.txt", "old")]


def test_train_parses_units_of_sigma_and_max_squeezing(run_cli):
    result = run_cli("train and.csv --test-fraction 0 --sigma 6dB --max-squeezing 9dB --json")
    assert result["sigma"] == pytest.approx(10**-0.3 / 2**0.5)
    assert max(result["weight_squeezing"]) <= 9
