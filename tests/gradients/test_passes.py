"""Circuits that fit in memory only after the passes of the Fock evaluator, or its cutoff search."""

import math

import numpy as np
import pytest
from scipy import stats

import cvperceptron as cvp
from cvperceptron import Circuit, Expectation, Fidelity, Probability
from cvperceptron.circuit import Free, Gate, Options

a = Free("a")


def assert_matches_final_state(circuit, observables, read_values, value=0.4):
    """Compare values and derivatives with those of `final_state`."""
    expectation = Expectation(circuit, observables, tol=1e-9)
    weights = np.arange(1.0, 1 + len(observables))
    values, gradient = expectation.value_and_grad({"a": value}, weights)
    below, centre, above = (
        np.array(read_values(cvp.final_state(circuit, args={"a": value + step})))
        for step in (-1e-3, 0, 1e-3)
    )
    np.testing.assert_allclose(values, centre, atol=1e-5)
    assert gradient["a"] == pytest.approx(weights @ (above - below) / 2e-3, abs=1e-4)


def test_extract_final_losses_fits_five_photons_in_ten_modes():
    unitary = stats.unitary_group.rvs(10, random_state=0)
    gates = [Gate("Fock", (mode,), (1,)) for mode in range(5)]
    gates += [Gate("BSgate", (0, 5), (a,)), Gate("Interferometer", tuple(range(10)), (unitary,))]
    gates += [Gate("LossChannel", (mode,), (0.9 - mode / 20,)) for mode in range(10)]
    gates += [Gate("MeasureThreshold", (9,), (), Options(select=1))]
    pattern = [1, 0, 2, 0, 0, 0, 0, 0, 0]
    assert_matches_final_state(
        Circuit(10, gates),
        [Probability(pattern, modes=range(9)), "n0", "n1*n2"],
        lambda s: [
            s.fock_prob([*pattern, 0]),
            s.mean_photon(0)[0],
            s.number_expectation([1, 2])[0],
        ],
    )


def test_extract_final_losses_preserves_quadratures_and_fidelity():
    gates = [Gate("Dgate", (0,), (0.8,)), Gate("Kgate", (0,), (a,)), Gate("BSgate", (0, 1))]
    gates += [Gate("LossChannel", (0,), (0.6,)), Gate("LossChannel", (1,), (0.7,))]
    ket = np.array([0.6, 0.8j])
    assert_matches_final_state(
        Circuit(2, gates),
        ["p0", "q0^2", Fidelity(ket, modes=1)],
        lambda s: [s.means()[2], s.cov()[0, 0] + s.means()[0] ** 2, s.fidelity(ket, 1)],
    )


@pytest.mark.parametrize("transmission", [None, 0.9])
def test_reuse_wires_merges_reset_ancillas(transmission):
    collision = [Gate("Coherent", (1,), (0.3,)), Gate("BSgate", (0, 1), (a,))]
    collision += [Gate("Kgate", (0,), (0.3,)), Gate("MeasureFock", (1,))]
    collision += [Gate("LossChannel", (0,), (transmission,))] if transmission else []
    circuit = Circuit(2, collision * 30)
    assert_matches_final_state(circuit, ["q0", "n0"], lambda s: [s.means()[0], s.mean_photon(0)[0]])


def test_cutoff_search_continues_past_empty_odd_levels():
    gates = [Gate("Sgate", (mode,), (0.3,)) for mode in range(3)]
    gates += [Gate("BSgate", (0, 1), (0.1, 0.3)), Gate("Kgate", (0,), (a,))]
    gates += [Gate("LossChannel", (2,), (Free("t"),)), Gate("CKgate", (1, 2), (1.0,))]
    gates += [Gate("Dgate", (2,), (1e-4,)), *[Gate("Rgate", (2,), (0.1,))] * 300]
    expectation = Expectation(Circuit(3, gates), ["n0", "n1", "n2"], tol=1e-8)
    assert expectation({"a": 0.2, "t": 1.0}).sum() == pytest.approx(
        3 * math.sinh(0.3) ** 2, abs=1e-5
    )
