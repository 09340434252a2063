"""Matrix gates are decomposed correctly, and an export detects a wrong decomposition."""

from pathlib import Path

import numpy as np
import pytest
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Gate, Options, passes
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.numerics import decompositions

ops = sf.ops
SQUEEZERS = [Gate("Sgate", (0,), (0.2, 0.0)), Gate("Sgate", (1,), (0.6, 1.0))]
COSH, SINH = np.cosh([0.2, 0.6]), np.sinh([0.2, 0.6])
REAL, IMAG = np.diag(SINH * np.cos([0, 1])), np.diag(SINH * np.sin([0, 1]))
MATRIX = np.block([[np.diag(COSH) - REAL, -IMAG], [-IMAG, np.diag(COSH) + REAL]])
"""The symplectic matrix of `SQUEEZERS`."""
KERR = Gate("CKgate", (0, 1), (0.1,))
TRANSFORM = Gate("GaussianTransform", (0, 1), (MATRIX,))
STATE = Gate("Gaussian", (0, 1), (MATRIX @ MATRIX.T,))
GRAPH = Gate("GraphEmbed", (0, 1), (np.diag([0.3, 0.8j]), 0.2))


@pytest.mark.parametrize("gate", [TRANSFORM, STATE])
def test_diagonal_squeezing_acts_on_correct_modes_before_and_after_save(gate):
    circuit = Circuit(2, [gate, KERR], hbar=2)
    cvp.save(circuit, "a.xbb")
    for source in (circuit, cvp.load("a.xbb")):
        state = cvp.final_state(source)
        assert [state.mean_photon(mode)[0] for mode in (0, 1)] == pytest.approx(SINH**2, abs=1e-5)


@pytest.mark.parametrize("path", ["a.xbb", "a.csv"])
@pytest.mark.parametrize(
    "gate", [TRANSFORM, TRANSFORM._replace(options=Options(inverse=True)), STATE, GRAPH]
)
def test_save_detects_wrong_decomposition(gate, path, monkeypatch):
    circuit = Circuit(2, [gate], hbar=2)
    cvp.save(circuit, f"correct_{path}")
    compute_takagi = decompositions.compute_takagi

    def compute_missorted_takagi(matrix):
        values, unitary = compute_takagi(matrix)
        return values[::-1], unitary

    monkeypatch.setattr(decompositions, "compute_takagi", compute_missorted_takagi)
    monkeypatch.setattr(decompositions, "check_product", lambda *_, **__: None)
    with pytest.raises(ValueError, match=f"{gate.name} decomposition does not reproduce"):
        cvp.save(circuit, path)
    assert not Path(path).exists()


@pytest.mark.parametrize("traceless", [False, True])
@pytest.mark.parametrize(
    "matrix", [np.diag([0.3, 0.8j, -0.5]), np.ones((3, 3)), np.eye(3)[[1, 0, 2]] * 1j]
)
def test_graph_embedding_has_given_matrix_and_photon_number(matrix, traceless):
    source = build_program(3, lambda q: ops.GraphEmbed(matrix, 0.4, make_traceless=traceless) | q)
    *squeezers, interferometer = passes.decompose_circuit(from_program(source)).gates
    squeezing, (unitary,) = np.array([gate.params[0] for gate in squeezers]), interferometer.params
    actual = unitary * np.tanh(-squeezing) @ unitary.T
    expected = matrix - traceless * np.trace(matrix) / 3 * np.eye(3)
    assert actual / np.linalg.norm(actual) == pytest.approx(expected / np.linalg.norm(expected))
    assert np.mean(np.sinh(squeezing) ** 2) == pytest.approx(0.4)
