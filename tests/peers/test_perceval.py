"""Comparisons with Perceval, which needs Python 3.14. `python3.14 start.py peers` runs them."""

import numpy as np
import pytest
from scipy.stats import unitary_group

import cvperceptron as cvp
from cvperceptron import sf

pcvl = pytest.importorskip("perceval")


def build_program(unitary, photon_count, source, transmission):
    program = sf.Program(len(unitary))
    with program.context as q:
        cvp.PhotonSource(**source) | q[:photon_count]
        sf.ops.All(sf.ops.LossChannel(transmission)) | q
        sf.ops.Interferometer(unitary) | q
    return program


def build_processor(unitary, photon_count, source, transmission):
    noise = pcvl.NoiseModel(**source, transmittance=transmission)
    processor = pcvl.Processor("SLOS", pcvl.Unitary(pcvl.Matrix(unitary)), noise=noise)
    processor.min_detected_photons_filter(0)
    processor.with_input(pcvl.BasicState([int(i < photon_count) for i in range(len(unitary))]))
    return processor


def assert_same_distribution(distribution, processor):
    results = processor.probs(precision=0)["results"]
    expected = {tuple(state): probability for state, probability in results.items()}
    actual = dict(zip(map(tuple, distribution.patterns.tolist()), distribution.probabilities))  # noqa: B905
    assert expected.keys() <= actual.keys()
    assert actual == pytest.approx(dict.fromkeys(actual, 0) | expected, abs=1e-10)


@pytest.mark.parametrize("transmission", [1, 0.7])
@pytest.mark.parametrize(
    "source",
    [
        {},
        {"indistinguishability": 0.9},
        {"brightness": 0.6, "g2": 0.2},
        {"brightness": 0.8, "indistinguishability": 0.5, "g2": 0.1},
    ],
)
def test_photon_distribution_matches_perceval(source, transmission):
    arguments = unitary_group.rvs(5, random_state=2), 4, source, transmission
    distribution = cvp.final_state(build_program(*arguments)).compute_photon_distribution()
    assert_same_distribution(distribution, build_processor(*arguments))


def test_comparison_rejects_another_g2():
    unitary = unitary_group.rvs(3, random_state=2)
    state = cvp.final_state(build_program(unitary, 2, {"g2": 0.101}, 1))
    with pytest.raises(AssertionError):
        assert_same_distribution(
            state.compute_photon_distribution(), build_processor(unitary, 2, {"g2": 0.1}, 1)
        )


@pytest.mark.parametrize("select", [1, 2, 3])
def test_multiplexed_herald_matches_perceval(select):
    arguments = unitary_group.rvs(4, random_state=3), 3, {"indistinguishability": 0.8, "g2": 0.1}, 1
    program, processor = build_program(*arguments), build_processor(*arguments)
    with program.context as q:
        cvp.PhotonDetector(bin_count=4, select=select) | q[0]
    processor.add(0, pcvl.Detector.ppnr(4))
    results = processor.probs(precision=0)["results"]
    joint = {tuple(state)[1:]: p for state, p in results.items() if state[0] == select}
    state = cvp.final_state(program, modes=[1, 2, 3])
    assert state.probability == pytest.approx(sum(joint.values()))
    actual = state.probability * state.fock_prob(np.array([*joint]))
    assert actual == pytest.approx([*joint.values()], abs=1e-10)
