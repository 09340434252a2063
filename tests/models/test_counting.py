"""`CountingPerceptron`: a perceptron that is measured by a photon counter."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import cvperceptron as cvp
from cvperceptron.circuit import Circuit

CORNERS, XOR = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]
NOISE = cvp.Noise(gate_efficiency=0.9, detector_efficiency=0.8, thermal_photons=0.1)


def test_estimate_solves_xor_with_one_perceptron():
    model = cvp.Perceptron([2, -2], sigma=0.3)
    result = cvp.CountingPerceptron(model, at_least=3).estimate(CORNERS, XOR, shots=50_000, seed=0)
    assert result.consistent
    assert result.meets(0.05)
    wider = cvp.CountingPerceptron(model.replace(sigma=0.33), at_least=3)
    assert not replace(result, predicted=wider.odds(CORNERS, XOR)).consistent


@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_count_probabilities_match_simulated_state(layout):
    model = cvp.Perceptron([0.8, -1.2, 0.7], sigma=0.5, layout=layout, noise=NOISE)
    counter, x = cvp.CountingPerceptron(model, at_least=2), [1, -0.5, 0.3]
    state = cvp.final_state(Circuit(3, counter.circuit(x).gates[:-1]))
    expected = np.diag(state.reduced_dm(2, cutoff=8)).real
    assert counter.count_probabilities(x, 8)[0] == pytest.approx(expected, abs=1e-11)
    counts = counter.sample([x, np.negative(x)], shots=20_000, seed=1)
    assert counts.dtype.kind == "i"
    assert counts.mean(axis=1) == pytest.approx([model.output_photons(x)[0]] * 2, rel=0.03)


def test_probabilities_of_coherent_state_match_poisson():
    counter = cvp.CountingPerceptron(cvp.Perceptron([1], sigma=0.5**0.5), at_least=5050)
    assert counter.probabilities([100])[0, 0] == pytest.approx(stats.poisson.cdf(5049, 5000))


def test_constructor_rejects_encoding_state():
    with pytest.raises(ValueError, match="with sigma"):
        cvp.CountingPerceptron(cvp.Perceptron([1], encoding=cvp.states.fock(1)))
