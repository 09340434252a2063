"""Outcomes that set later gates and detectors."""

import numpy as np
import pytest
from support import build_program, is_normal, matches_distribution, sample_with_sf

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome

ops = sf.ops


def test_feed_forward_into_rotation_matches_closed_form():
    def apply_gates(q):
        ops.Coherent(1) | q[1]
        ops.MeasureX | q[0]
        ops.Rgate(0.3 + 0.5 * q[0].par) | q[1]
        ops.MeasureX | q[1]

    first, second = cvp.sample(build_program(2, apply_gates), shots=400_000, seed=0).T
    assert second.mean() == pytest.approx(2 * np.cos(0.3) * np.exp(-1 / 8), abs=0.006)
    assert is_normal(second - 2 * np.cos(0.3 + 0.5 * first), 0, 1)
    assert not is_normal(second - 2 * np.cos(0.3 + 0.53 * first), 0, 1)


def apply_adaptive_gates(q, gain=1.0):
    ops.S2gate(0.6) | q[:2]
    ops.Coherent(1.5, 0.4) | q[2]
    ops.MeasureX | q[0]
    m = gain * q[0].par
    ops.Sgate(0.3 * sf.math.tanh(m), m) | q[1]
    ops.BSgate(m, 0.5 * m).H | (q[2], q[1])
    ops.LossChannel(1 / (1 + m**2 / 9)) | q[1]
    ops.CXgate(0.3 * m) | q[1:]
    ops.MeasureHD | q[1]
    ops.MeasureHomodyne(m + sf.math.re(q[1].par)) | q[2]


def test_adaptive_samples_match_sf_engine(monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    expected = sample_with_sf(build_program(3, apply_adaptive_gates), 300)

    def matches_reference(apply_gates):
        actual = cvp.sample(build_program(3, apply_gates), shots=20_000, seed=0)
        projections = (
            lambda s: s[:, 1],
            lambda s: s[:, 2],
            lambda s: s[:, 0] * s[:, 1],
            lambda s: s[:, 0] * s[:, 2],
        )
        return all(
            matches_distribution(project(actual).real, project(expected).real)
            for project in projections
        )

    assert matches_reference(apply_adaptive_gates)
    assert not matches_reference(lambda q: apply_adaptive_gates(q, 0.5))


def test_batch_with_selection_before_adaptive_gate():
    gates = [
        Gate("S2gate", (0, 1), (Free("r"),)),
        Gate("MeasureHomodyne", (2,)),
        Gate("Sgate", (1,), (Outcome(2),)),
        Gate("MeasureHomodyne", (1,)),
        Gate("MeasureHomodyne", (0,), (), Options(select=1.5)),
    ]
    r = np.array([[0.2], [0.9]])
    shots = cvp.sample(Circuit(3, gates), args={"r": r[:, 0]}, shots=50_000, seed=0)
    herald, measured, control = np.moveaxis(shots, 2, 0)
    standardized = (measured * np.exp(control) - 1.5 * np.tanh(2 * r)) * np.sqrt(2 * np.cosh(2 * r))
    assert (herald == 1.5).all()
    assert is_normal(standardized, 0, 1)
    assert not is_normal(standardized, 0, 1.06)


def test_feed_forward_from_unreported_detector():
    def apply_gates(q):
        ops.MeasureX | q[0]
        ops.Sgate(8) | q[0]
        ops.Xgate(q[0].par ** 2) | q[0]
        ops.MeasureX | q[0]

    assert is_normal(
        np.sqrt(cvp.sample(build_program(1, apply_gates), seed=0).clip(0))
        * np.resize([[1], [-1]], (1000, 1)),
        0,
        1,
    )


def test_jitter_agrees_between_one_and_several_detectors():
    def build_circuit(n, jitter=0.3):
        start = [Gate("DisplacedSqueezed", (m,), (1.0, 0.7, 0.8, 0.5)) for m in range(n)]
        return Circuit(
            n, start + [Gate("MeasureHomodyne", (m,), (), Options(jitter=jitter)) for m in range(n)]
        )

    single_detector, two_detectors = (
        cvp.sample(build_circuit(n), shots=200_000, seed=n) for n in (1, 2)
    )
    assert matches_distribution(single_detector, two_detectors.ravel())
    assert not matches_distribution(
        cvp.sample(build_circuit(1, 0.27), shots=200_000, seed=0), two_detectors.ravel()
    )
    mean, variance = cvp.Sampler(build_circuit(1)).moments()
    assert (mean.item(), variance.item()) == pytest.approx(
        (two_detectors.mean(), two_detectors.var()), rel=0.01
    )


def build_inverted_squeezing(r, adaptive_gates=(), detector_count=1):
    def apply_gates(q):
        ops.MeasureX | q[1]
        ops.Sgate(r, 0.6) | q[0]
        ops.Sgate(r, 0.6).H | q[0]
        for gate in adaptive_gates:
            gate(q[1].par) | q[0]
        ops.All(ops.MeasureX) | [q[0], *q[2:]]

    return build_program(1 + detector_count, apply_gates)


@pytest.mark.parametrize("shape", [{}, {"adaptive_gates": [ops.Rgate]}, {"detector_count": 600}])
@pytest.mark.parametrize("r", [15, 20, 40])
def test_sample_rejects_catastrophic_cancellation(r, shape):
    assert is_normal(
        cvp.sample(build_inverted_squeezing(9, **shape), shots=5000, seed=0)[:, 0], 0, 1
    )
    with pytest.raises(ValueError, match="rounding error"):
        cvp.sample(build_inverted_squeezing(r, **shape))


def test_sampler_accepts_strong_squeezing_without_cancellation():
    def apply_gates(q):
        ops.Sgate(30, 0.6) | q[0]
        ops.BSgate(0.3, 0.2) | q
        ops.MeasureX | q[0]

    std = np.exp(30) * np.sin(0.3) * np.cos(0.3)
    assert cvp.Sampler(build_program(2, apply_gates)).moments()[1].item() == pytest.approx(std**2)
