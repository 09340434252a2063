"""The `tomography` command, on files as instruments and people write them."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from homodyne import Photon, Squeezed, draw_noise
from instrument_files import INTERVAL, WRITERS, write_labview, write_lecroy

import cvperceptron as cvp
from cvperceptron.cli import main

RNG = np.random.default_rng(0)
TIMES = np.arange(2000) * 1e-3
PHASES = 7 * TIMES + 0.5
VOLTS = 0.1 * Squeezed(0.5, 2.5).sample(PHASES, draw_noise(RNG, 2000)) + 0.02
VACUUM = 0.1 * draw_noise(RNG, 2000) + 0.02


def write_table(header, *columns, path="run.csv"):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")


@pytest.fixture
def run_cli(capsys):
    write_table("time,volts", TIMES, VACUUM, path="vacuum.csv")

    def run_command(arguments, code=0):
        assert main(["tomography", "--json", *shlex.split(arguments)]) == code, capsys.readouterr()
        out, err = capsys.readouterr()
        return err if code else json.loads(out)

    return run_command


@pytest.fixture(scope="module")
def expected():
    """The purity from the arrays, with given phases and with a fitted sweep."""
    results = {
        name: cvp.lab.reconstruct_state(phases, VOLTS, VACUUM, seed=0)
        for name, phases in (("phases", PHASES), ("sweep", cvp.lab.fit_sweep(VOLTS)))
    }
    return {name: pytest.approx(r.values["purity"], abs=1e-3) for name, r in results.items()}


@pytest.mark.parametrize(
    ("header", "columns", "options", "source"),
    [
        ("phase,volts", [PHASES, VOLTS], "", "phases"),
        ("CH1,Theta (deg)", [VOLTS, np.degrees(PHASES) % 360], "", "phases"),
        ("time,LO phase,V", [TIMES, np.degrees(PHASES), VOLTS], "", "phases"),
        ("a,b,c", [PHASES, VACUUM, VOLTS], "--phase a --radians --column c", "phases"),
        ("", [np.degrees(PHASES), VOLTS], "--phase 1 --degrees", "phases"),
        ("Time (s),volts", [TIMES, VOLTS], "", "sweep"),
        ("", [VOLTS], "", "sweep"),
        ("", [TIMES, VOLTS], "--sweep", "sweep"),
        ("phase (V),volts", [TIMES, VOLTS], "--sweep", "sweep"),
    ],
)
def test_tomography_finds_columns_and_units(run_cli, expected, header, columns, options, source):
    write_table(header, *columns)
    result = run_cli(f"run.csv --vacuum vacuum.csv {options}")
    assert result["values"]["purity"] == expected[source]
    assert (result["sweep"] is None) == (source == "phases")


@pytest.mark.parametrize("name", [*WRITERS, "run.lvm"])
def test_tomography_reads_instrument_file(run_cli, expected, name):
    WRITERS.get(name, write_labview)(name, {"phase": PHASES, "signal": VOLTS, "blocked": VACUUM})
    result = run_cli(f"{name} --column signal --vacuum {name} --vacuum-column blocked")
    assert result["values"]["purity"] == expected["phases"]


def test_tomography_fits_sweep_in_lecroy_trace(run_cli):
    write_lecroy("C1.trc", VOLTS)
    write_lecroy("vacuum.trc", VACUUM)
    sweep = run_cli("C1.trc --vacuum vacuum.trc")["sweep"]
    assert sweep["rate"] == pytest.approx(7e-3 / INTERVAL, rel=0.02)


def test_tomography_reads_oscilloscope_csv_with_equal_column_names(run_cli, expected):
    header = '"Scale = ","1 V","2 V"\n"Inverted = ","NO","NO"\n"Time(s)","Volt(V)","Volt(V)"'
    write_table(header, TIMES, VOLTS, VACUUM)
    assert "the column's number" in run_cli("run.csv --column 'Volt(V)'", 1)
    result = run_cli("run.csv --column 2 --vacuum run.csv --vacuum-column 3")
    assert result["values"]["purity"] == expected["sweep"]


def test_tomography_reads_channels_in_rows(run_cli, expected):
    np.save("run.npy", [PHASES, VOLTS])
    result = run_cli("run.npy --phase 1 --vacuum vacuum.csv")
    assert result["values"]["purity"] == expected["phases"]


def test_tomography_writes_figure_and_density_matrix(run_cli):
    write_table("x", Photon(1).sample(PHASES, draw_noise(np.random.default_rng(1), 2000), 0.8))
    options = "--phase-averaged --efficiency 80% --target fock:1 --save rho.npy --figure rho.png"
    result = run_cli(f"run.csv {options}")
    assert result["values"]["fidelity"] == pytest.approx(np.load("rho.npy")[1, 1])
    assert result["values"]["fidelity"] > 0.9
    assert Path("rho.png").stat().st_size > 10_000
    assert "exists" in run_cli(f"run.csv {options}", 1)


@pytest.mark.parametrize(
    ("header", "columns", "options", "message"),
    [
        ("", [PHASES, VOLTS], "", "name the column of phases with --phase, or pass --sweep"),
        ("phase,a,b", [PHASES, VOLTS, VACUUM], "", "select it with --column"),
        ("phase (V),volts", [PHASES, VOLTS], "", "got the unit 'v'"),
        ("phase,volts", [np.degrees(PHASES), VACUUM], "", "pass --degrees or --radians"),
        ("phase,volts", [0 * PHASES, VOLTS], "--vacuum vacuum.csv", "cannot determine the state"),
        ("phase,volts", [PHASES, VOLTS], "", "pass a vacuum trace"),
        ("phase,volts", [PHASES, VOLTS], "--vacuum run.csv", "same samples as the signal"),
        ("phase,volts", [PHASES, VOLTS], "--sweep --degrees", "cannot be combined"),
        ("phase,volts", [PHASES, VOLTS], "--target thermal:1", "--target must be one of"),
        ("time,volts", [TIMES, VACUUM], "", "--phase-averaged"),
        ("time,volts", [TIMES, VOLTS * np.inf], "", "row 2, column 2 (volts)"),
    ],
)
def test_tomography_error_names_cause(run_cli, header, columns, options, message):
    write_table(header, *columns)
    assert message in run_cli(f"run.csv {options}", 1)
