"""Shots of `native-counting` given selected counts, clicks and quadratures."""

import numpy as np
import pytest
from counted import (
    CASES,
    compute_reference_table,
    convert_to_clicks,
    create_gaussian_builder,
    measure_clicks,
    measure_counts,
    passes_chi_square,
    sample_circuit,
)
from scipy import stats
from support import build_program, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


@pytest.mark.parametrize("select", [0, 1])
def test_sample_clicks_conditioned_on_threshold_herald(select):
    def apply_detectors(q):
        ops.MeasureThreshold(select=select) | q[0]
        measure_clicks(q[1:])

    table = convert_to_clicks(compute_reference_table(3, CASES["lossy"][0], 12))
    clicks = sample_circuit(3, CASES["lossy"][0], apply_detectors, shots=200_000)[:, 1:]
    assert passes_chi_square(clicks, table[select] / table[select].sum())
    assert not passes_chi_square(clicks, table.sum(axis=0))


@pytest.mark.parametrize("case", ["displaced", "lossy", "loss everywhere", "squeezed photon"])
@pytest.mark.parametrize("select", [0, 2, "click"])
def test_sample_counts_conditioned_on_herald(case, select):
    def apply_detectors(q):
        (
            ops.MeasureThreshold(select=1) if select == "click" else ops.MeasureFock(select=select)
        ) | q[1]
        ops.MeasureFock() | (q[0], q[2])

    joint_table = compute_reference_table(3, CASES[case][0], 12)
    table = joint_table[:, 1:].sum(axis=1) if select == "click" else joint_table[:, select]
    shots = sample_circuit(
        3, CASES[case][0], apply_detectors, shots=100_000
    )  # a herald of 0 changes little
    assert (shots[:, 1] == (1 if select == "click" else select)).all()
    assert passes_chi_square(shots[:, ::2], table / table.sum())
    assert not passes_chi_square(shots[:, ::2], joint_table.sum(axis=1))


@pytest.mark.parametrize("detector", [ops.MeasureFock, ops.MeasureThreshold])
def test_sample_with_herald_probability_1e_minus_12_shows_hong_ou_mandel_interference(detector):
    def apply_gates(q):
        for i in (0, 1):
            ops.S2gate(1e-3) | (q[i], q[i + 2])
        detector(select=[1, 1]) | q[2:]
        ops.BSgate(0.6) | q[:2]
        measure_counts(q[:2])

    table = np.zeros((3, 3))
    table[[0, 1, 2], [2, 1, 0]] = np.sin(1.2) ** 2 / 2, np.cos(1.2) ** 2, np.sin(1.2) ** 2 / 2
    assert passes_chi_square(sample_circuit(4, apply_gates, shots=5000)[:, :2], table)


def test_sample_fock_input_with_low_probability_herald():
    def apply_gates(q):
        ops.Fock(3) | q[0]
        ops.BSgate(1e-3) | q[:2]
        ops.BSgate(0.5) | (q[0], q[2])
        ops.MeasureFock(select=2) | q[1]
        measure_counts((q[0], q[2]))

    table = np.array([[0, np.sin(0.5) ** 2], [np.cos(0.5) ** 2, 0]])
    assert passes_chi_square(sample_circuit(3, apply_gates, shots=5000)[:, ::2], table)


def test_sample_with_threshold_herald_on_bright_mode():
    def apply_gates(q):
        ops.S2gate(1.2) | q
        ops.MeasureThreshold(select=1) | q[0]
        measure_counts(q[1])

    table = stats.geom(np.cosh(1.2) ** -2).pmf(range(60))
    assert passes_chi_square(sample_circuit(2, apply_gates)[:, 1], table)


def test_sample_homodyne_of_heralded_photon(hbar):
    def apply_gates(q):
        ops.S2gate(0.01) | q
        ops.MeasureFock(select=1) | q[0]
        ops.MeasureP | q[1]

    squares = 2 * sample_circuit(2, apply_gates)[:, 1] ** 2 / hbar
    assert matches_distribution(squares, stats.chi2(3).cdf)
    assert not matches_distribution(1.13 * squares, stats.chi2(3).cdf)


def test_sample_counts_after_homodyne_selection_and_feed_forward(hbar):
    def apply_selection(q):
        ops.S2gate(0.5) | q
        ops.MeasureHomodyne(0, select=0.9) | q[0]

    def apply_feed_forward(q):
        ops.S2gate(0.5) | q
        ops.MeasureX | q[0]
        ops.Xgate(-np.tanh(1) * q[0].par) | q[1]

    for apply_gates in (apply_selection, apply_feed_forward):
        table = (
            cvp.final_state(build_program(2, apply_gates)).reduced_dm(1, cutoff=12).diagonal().real
        )
        assert passes_chi_square(
            sample_circuit(2, apply_gates, lambda q: measure_counts(q[1]))[:, 1], table
        )


def test_sample_with_all_detectors_selected_returns_selection():
    actual = sample_circuit(
        2, create_gaussian_builder(), lambda q: ops.MeasureFock(select=[2, 0]) | q, shots=3
    )
    assert actual.tolist() == [[2, 0]] * 3


def create_dim_click_program(r):
    def apply_gates(q):
        ops.Squeezed(r) | q[0]
        ops.BSgate() | q
        ops.MeasureThreshold(select=1) | q[0]
        measure_counts(q[1])

    return build_program(2, apply_gates)


@pytest.mark.parametrize("r", [1e-3, 1e-4, 3e-5, 1e-6, 1e-7])
def test_moments_after_low_probability_click_leave_two_thirds_of_a_photon(r):
    means, _ = cvp.Sampler(create_dim_click_program(r)).moments()
    assert means[1] == pytest.approx(2 / 3, rel=1e-4)


@pytest.mark.parametrize("r", [1e-7, 1e-9])
def test_counting_engine_rejects_herald_below_covariance_resolution(r):
    for run in (cvp.sample, cvp.final_state, lambda *a, **k: cvp.Sampler(*a, **k).moments()):
        with pytest.raises(cvp.UnsupportedCircuitError, match="fewer than 1e-10 photons"):
            run(create_dim_click_program(r), backend="native-counting")
