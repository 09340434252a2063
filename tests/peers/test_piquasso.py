"""Comparisons with Piquasso, which needs Python 3.14. `python3.14 start.py peers` runs them."""

from pathlib import Path

import numpy as np
import pytest

import cvperceptron as cvp

pq = pytest.importorskip("piquasso")

WEIGHTS, PATTERN = np.array([0.8, -1.5, 0.0, 0.4]), np.array([1, -1, 1, 0.5])


@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_save_writes_gates_that_piquasso_simulates_identically(layout):
    circuit = cvp.Perceptron(WEIGHTS, sigma=0.4, layout=layout).circuit(PATTERN)
    factor = cvp.save(circuit, "a.xbb").factor
    gates, detector = Path("a.xbb").read_text().rsplit("MeasureHomodyne", 1)
    program = pq.Program()
    program.loads_blackbird(gates)
    state = pq.GaussianSimulator(d=4).execute(program).state
    assert detector == "(0.0) | 3\n"
    assert factor * state.xxpp_mean_vector[3] == pytest.approx(WEIGHTS @ PATTERN)
    standard_deviation = factor * (state.xxpp_covariance_matrix[3, 3] / 2) ** 0.5
    assert standard_deviation == pytest.approx(0.4 * np.linalg.norm(WEIGHTS))
