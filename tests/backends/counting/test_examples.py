"""The example circuits with photon counters, run through the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import LEVEL, matches_distribution

from cvperceptron.cli import main

CIRCUITS = Path(__file__).parents[3] / "circuits"
EXPECTED = json.loads((CIRCUITS / "expected.json").read_text())["counting"]


def run_circuit_file(file):
    assert main(["run", str(CIRCUITS / file), "--shots", "20000", "--save", "shots.npy"]) == 0
    return np.load("shots.npy")


@pytest.mark.parametrize("file", ["boson-sampling.xbb", "gaussian-boson-sampling.xbb"])
def test_boson_sampling_file_matches_pattern_probabilities(file):
    shots, patterns = run_circuit_file(file), EXPECTED[file]["patterns"]
    observed = [(shots == [*map(int, pattern)]).all(axis=1).sum() for pattern in patterns]

    def passes_chi_square(probabilities):
        expected = len(shots) * np.append(probabilities, 1 - probabilities.sum())
        return stats.chisquare([*observed, len(shots) - sum(observed)], expected).pvalue > LEVEL

    assert passes_chi_square(np.array([*patterns.values()]))
    assert not passes_chi_square(0.85 * np.array([*patterns.values()]))


def test_heralded_cat_file_samples_squeezed_single_photon():
    squares = run_circuit_file("heralded-cat.xbb")[:, 0] ** 2
    tanh = np.tanh(0.7) * np.cos(0.3) ** 2
    variance = 3 * (1 + tanh) / (1 - tanh)
    assert EXPECTED["heralded-cat.xbb"]["variance"] == pytest.approx(variance)
    assert matches_distribution(3 * squares / variance, stats.chi2(3).cdf)
    assert not matches_distribution(3.4 * squares / variance, stats.chi2(3).cdf)
