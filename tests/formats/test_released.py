"""The exports of release 22e4b00 load with the numbers that it computed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvperceptron as cvp
from cvperceptron.cli import main

DIRECTORY = Path(__file__).parents[1] / "released" / "22e4b00"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
MODEL = cvp.Perceptron([3, -4], sigma=0.5, layout="passive")
ROWS = [[1, -1], [0.5, 2]]


@pytest.mark.parametrize(("file", "args"), [("rows.xbb", {"x0": 0.5, "x1": 2}), ("loop.xbb", None)])
def test_released_circuit_has_stored_moments(file, args):
    moments = cvp.Sampler(cvp.load(DIRECTORY / file), args=args).moments()
    for actual, expected in zip(moments, EXPECTED[file], strict=True):
        np.testing.assert_allclose(actual.ravel(), expected, atol=1e-12)


def test_run_reads_released_rows(capsys):
    files = [str(DIRECTORY / "rows.xbb"), "--rows", str(DIRECTORY / "rows.values.csv")]
    assert main(["run", *files, "--shots", "1e5", "--json"]) == 0
    means = np.ravel(json.loads(capsys.readouterr().out)["mean"])
    # 0.012 is over five standard errors.
    assert means == pytest.approx([7 * 2**0.5 / 5, *EXPECTED["rows.xbb"][0]], abs=0.012)


@pytest.mark.parametrize(
    ("file", "target", "tables"),
    [
        ("bench.csv", "bench", ["bench.csv", "bench.rows.csv"]),
        ("rows.xbb", "sf", ["rows.values.csv"]),
        ("loop.xbb", "time-domain", ["loop.schedule.csv"]),
    ],
)
def test_save_reproduces_released_tables(file, target, tables):
    cvp.save(MODEL, file, rows=ROWS, target=target)
    for name in tables:
        pd.testing.assert_frame_equal(pd.read_csv(name), pd.read_csv(DIRECTORY / name), rtol=1e-12)
