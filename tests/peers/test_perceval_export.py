"""Exports loaded and simulated by Perceval, which needs Python 3.14, against our own engines."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf

pcvl = pytest.importorskip("perceval")
from perceval.serialization import deserialize_file  # noqa: E402

ops = sf.ops
SHOTS, SIGNIFICANCE = 200_000, 1e-4


def build_sources(*parameters):
    return [cvp.PhotonSource(*parameters) for _ in range(3)]


def build_case(sources=None, detectors=None, transmissions=(), angle=0.7):
    """Build a program on four modes. A source or detector of None leaves its mode out."""

    def apply_gates(q):
        for source, mode in zip(sources or [ops.Fock(1)] * 3, q, strict=False):
            source and source | mode
        ops.BSgate(0.4, 0.9).H | (q[3], q[0])
        ops.MZgate(0.3, 1.1) | q[1:3]
        for transmission, mode in zip(transmissions, q, strict=False):
            ops.LossChannel(transmission) | mode
        ops.BSgate(angle, 0.2) | (q[0], q[2])
        ops.Fouriergate() | q[2]
        ops.Interferometer(stats.unitary_group.rvs(4, random_state=1)) | (q[2], q[0], q[3], q[1])
        for detector, mode in zip(detectors or [ops.MeasureFock()] * 4, q, strict=True):
            detector and detector | mode

    return build_program(4, apply_gates)


COUNTER, CLICK = ops.MeasureFock(), ops.MeasureThreshold()
CASES = {
    "single photons": {},
    "two photons in a mode": {"sources": [ops.Fock(2), None, ops.Fock(1)]},
    "click detectors": {"detectors": [CLICK] * 4},
    "unmeasured mode": {"detectors": [COUNTER, None, CLICK, COUNTER]},
    "heralds": {
        "detectors": [COUNTER, ops.MeasureFock(select=1), COUNTER, ops.MeasureFock(select=0)]
    },
    "click herald": {"detectors": [COUNTER, ops.MeasureThreshold(select=1), CLICK, COUNTER]},
    "uniform loss": {"transmissions": [0.7] * 4},
    "unequal loss": {"transmissions": [0.7, 0.9]},
    "loss and herald": {
        "transmissions": [0.7, 0.9],
        "detectors": [ops.MeasureThreshold(select=1), COUNTER, COUNTER, COUNTER],
    },
    "dim sources": {"sources": build_sources(0.8)},
    "unequal brightness": {"sources": [cvp.PhotonSource(0.8), ops.Fock(1), cvp.PhotonSource(0.6)]},
    "imperfect detectors": {
        "detectors": [
            cvp.PhotonDetector(0.8),
            cvp.PhotonDetector(0.7, bin_count=1),
            cvp.PhotonDetector(0.9, bin_count=3),
            cvp.PhotonDetector(0.0),
        ]
    },
    "lossy herald": {"detectors": [cvp.PhotonDetector(0.6, select=1), COUNTER, COUNTER, COUNTER]},
    "multiplexed herald": {
        "detectors": [cvp.PhotonDetector(0.8, bin_count=2, select=1), COUNTER, COUNTER, COUNTER]
    },
    "distinguishable photons": {"sources": build_sources(1.0, 0.8)},
    "distinguishable photons of unequal brightness": {
        "sources": [cvp.PhotonSource(brightness, 0.8) for brightness in (0.9, 0.7, 1.0)]
    },
    "second photons and loss": {
        "sources": build_sources(0.9, 0.9, 0.1),
        "transmissions": [0.8] * 4,
    },
}


def compute_perceval_probabilities(program):
    """Export a program, and return Perceval's probabilities on the modes that it measures."""
    cvp.save(program, "a.pcvl", overwrite=True)
    experiment = deserialize_file("a.pcvl")["experiment"]
    # At its default precision, Perceval omits rare patterns.
    results = pcvl.SimulatedComputer("SLOS").probs(experiment, precision=1e-14)["results"]
    reported_modes = [m for m in range(experiment.circuit_size) if m not in experiment.heralds]
    measured_modes = [m for m, detector in enumerate(experiment.detectors) if detector]
    probabilities = Counter()
    for state, probability in results.items():
        counts = dict(zip(reported_modes, state, strict=True)) | experiment.heralds
        probabilities[tuple(counts[mode] for mode in measured_modes)] += probability
    return probabilities


def compute_p_value(samples, probabilities):
    """Return the p-value of a chi-square test, with the patterns below 10 shots pooled."""
    patterns, counts = np.unique(samples, axis=0, return_counts=True)
    observed = Counter(dict(zip(map(tuple, patterns.tolist()), counts.tolist(), strict=True)))
    assert all(probabilities[pattern] > 0 for pattern in observed)
    common = [pattern for pattern, p in probabilities.most_common() if p * SHOTS >= 10][:-1]
    actual, expected = [observed[k] for k in common], [probabilities[k] * SHOTS for k in common]
    return stats.chisquare(
        [*actual, SHOTS - sum(actual)], [*expected, SHOTS - sum(expected)]
    ).pvalue


@pytest.mark.parametrize("name", CASES)
def test_exported_experiment_has_distribution_of_program(name):
    program = build_case(**CASES[name])
    samples = cvp.sample(program, shots=SHOTS, seed=0)
    assert compute_p_value(samples, compute_perceval_probabilities(program)) > SIGNIFICANCE
    # The control has one beam splitter wrong by 0.08 rad.
    control = compute_perceval_probabilities(build_case(**CASES[name], angle=0.78))
    assert compute_p_value(samples, control) < SIGNIFICANCE**2


def test_exported_experiment_has_exact_probabilities():
    state = cvp.final_state(build_case(detectors=[None] * 4))
    probabilities = compute_perceval_probabilities(build_case())
    assert len(probabilities) == 20
    for pattern, probability in probabilities.items():
        assert probability == pytest.approx(state.fock_prob(list(pattern)), abs=1e-12)


def test_exported_experiment_measures_reused_mode_on_new_mode():
    def apply_gates(q):
        for photon_count in (1, 2):
            ops.Fock(photon_count) | q[0]
            ops.MeasureFock() | q[0]

    assert compute_perceval_probabilities(build_program(1, apply_gates)) == {
        (1, 2): pytest.approx(1)
    }


@pytest.mark.parametrize("name", [":PCVL:BasicState:|1>", '"; import os\né'])
def test_exported_name_stays_text(name):
    cvp.save(build_case(), "a.json", target="perceval", name=name)
    document = deserialize_file("a.json")
    assert (document["experiment"].name, document["version"]) == (name, 1)


def test_exported_experiment_satisfies_machine_constraints():
    cvp.save(build_case(**CASES["heralds"]), "a.pcvl")
    experiment = deserialize_file("a.pcvl")["experiment"]
    constraints = {"max_mode_count": 12, "max_photon_count": 3, "support_multi_photon": False}
    result = pcvl.ExecutionFactory(pcvl.SimulatedComputer("SLOS"), experiment).probs()["results"]
    assert sum(result.values()) == pytest.approx(1)
    pcvl.ConstraintChecker.verify_experiment(constraints, experiment)
    assert (experiment.is_unitary, experiment.noise) == (True, None)
    assert (experiment.heralds, experiment.min_photons_filter) == ({1: 1, 3: 0}, 0)
