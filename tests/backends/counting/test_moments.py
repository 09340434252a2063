"""Exact moments of counts and clicks, against the Fock engine and closed forms."""

import numpy as np
import pytest
from counted import (
    CASES,
    ENGINE,
    REFERENCE_ENGINE,
    create_fock_builder,
    create_gaussian_builder,
    measure_clicks,
    measure_counts,
    passes_z_test,
)
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def measure_mixed_detectors(q):
    ops.MeasureThreshold() | q[2]
    ops.MeasureHomodyne(0.3) | q[1]
    ops.MeasureFock(dark_counts=0.2) | q[0]


def measure_dynes_and_count(q):
    ops.MeasureHeterodyne() | q[0]
    ops.MeasureHomodyne(0.3, select=0.4) | q[1]
    measure_counts(q[2])


@pytest.mark.parametrize(
    ("case", "apply_detectors"),
    [
        *(
            ("lossy", apply_detectors)
            for apply_detectors in (
                measure_counts,
                measure_clicks,
                measure_mixed_detectors,
                measure_dynes_and_count,
            )
        ),
        ("bunches", measure_counts),
        ("loss everywhere", measure_counts),
    ],
)
def test_moments_match_fock_engine(case, apply_detectors, hbar):
    sf_program = build_program(3, lambda q: (CASES[case][0](q), apply_detectors(q)))
    actual, reference = (
        cvp.Sampler(sf_program, backend=name).moments() for name in (ENGINE, REFERENCE_ENGINE)
    )
    for values, expected in zip(actual, reference, strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("builder", "apply_detectors"),
    [
        (create_gaussian_builder(), measure_counts),
        (create_gaussian_builder(), measure_clicks),
        (create_fock_builder(*[1] * 12), measure_counts),
    ],
)
def test_moments_match_shots_on_24_modes(builder, apply_detectors):
    sampler = cvp.Sampler(build_program(24, lambda q: (builder(q), apply_detectors(q))), shots=5000)
    (means, covariance), shots = sampler.moments(), sampler.sample(seed=0)
    products = (shots - means)[:, :, None] * (shots - means)[:, None]
    assert passes_z_test(shots, means)
    assert passes_z_test(
        products.sum(axis=2) + products[:, 0], covariance.sum(axis=1) + covariance[0]
    )
    assert not passes_z_test(shots, 1.4 * means)


def measure_with_herald(q):
    ops.MeasureThreshold(select=1) | q[0]
    ops.MeasureFock(dark_counts=0.1) | q[1]
    ops.MeasureHeterodyne() | q[2]


@pytest.mark.parametrize(
    ("case", "apply_detectors"),
    [
        *(
            ("squeezed photon", apply_detectors)
            for apply_detectors in (
                measure_counts,
                measure_clicks,
                measure_mixed_detectors,
                measure_dynes_and_count,
                measure_with_herald,
            )
        ),
        ("lossy", measure_with_herald),
        ("loss everywhere", measure_clicks),
    ],
)
def test_moments_with_heralds_and_fock_inputs(case, apply_detectors, hbar):
    test_moments_match_fock_engine(case, apply_detectors, hbar)


def test_moments_of_a_photon_teleported_with_strong_squeezing(hbar):
    def apply_gates(q):
        ops.Fock(1) | q[0]
        ops.S2gate(2.5) | (q[1], q[2])
        ops.BSgate() | (q[0], q[1])
        ops.MeasureX | q[0]
        ops.MeasureP | q[1]
        ops.Xgate(2**0.5 * q[0].par) | q[2]
        ops.Zgate(2**0.5 * q[1].par) | q[2]
        measure_counts(q[2])

    means, covariance = cvp.Sampler(build_program(3, apply_gates)).moments()
    noise = np.exp(-5)
    assert (means[2], covariance[2, 2]) == pytest.approx((1 + noise, 3 * noise + noise**2))
