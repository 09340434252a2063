"""Joint distributions of `native-counting`, against closed forms and the Fock engine."""

import numpy as np
import pytest
from counted import (
    CASES,
    ENGINE,
    compute_reference_table,
    convert_to_clicks,
    create_fock_builder,
    measure_clicks,
    measure_counts,
    passes_chi_square,
    sample_circuit,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import matches_distribution

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


@pytest.mark.parametrize("case", CASES)
def test_sample_matches_joint_distribution_of_counts_and_clicks(case):
    builder, control_builder = CASES[case]
    table = compute_reference_table(3, builder, 12)
    assert passes_chi_square(sample_circuit(3, builder, measure_counts), table)
    assert not passes_chi_square(
        sample_circuit(3, control_builder, measure_counts, shots=100_000), table
    )
    assert passes_chi_square(sample_circuit(3, builder, measure_clicks), convert_to_clicks(table))


@pytest.mark.parametrize("case", ["lossy", "loss everywhere", "squeezed photon"])
def test_sample_marginal_with_counter_and_threshold_detector(case):
    def apply_detectors(q):
        ops.MeasureThreshold() | q[2]
        ops.MeasureFock() | q[0]

    table = np.add.reduceat(compute_reference_table(3, CASES[case][0], 12).sum(axis=1), [0, 1], 1)
    assert passes_chi_square(sample_circuit(3, CASES[case][0], apply_detectors), table)


def test_sample_counts_jointly_with_homodyne_and_heterodyne(hbar):
    def apply_gates(q):
        ops.S2gate(0.7) | q[:2]
        ops.S2gate(0.7) | q[2:]
        measure_counts((q[0], q[2]))
        ops.MeasureHomodyne(0.4) | q[1]
        ops.MeasureHeterodyne() | q[3]

    n, x, m, alpha = sample_circuit(4, apply_gates).T
    for k in (0, 1, 2):
        assert matches_distribution(np.abs(alpha[m == k]) ** 2, stats.gamma(k + 1).cdf)
    assert matches_distribution(2 * x[n == 1].real ** 2 / hbar, stats.chi2(3).cdf)
    assert not matches_distribution(2.6 * x[n == 1].real ** 2 / hbar, stats.chi2(3).cdf)


def test_sample_adds_poisson_dark_counts():
    def apply_gates(q):
        ops.Fock(1) | q[0]
        ops.MeasureFock(dark_counts=[0.2, 0.5]) | q

    n = np.arange(9)
    assert passes_chi_square(
        sample_circuit(2, apply_gates),
        np.outer(stats.poisson.pmf(n - 1, 0.2), stats.poisson.pmf(n, 0.5)),
    )


def test_sample_time_domain_program_matches_unrolled_circuit():
    angles = [0.0, 0.9, 0.5]
    loop = sf.TDMProgram(N=2)
    with loop.context(angles) as (p, q):
        ops.Sgate(0.5) | q[1]
        ops.BSgate(p[0]) | (q[0], q[1])
        ops.MeasureFock() | q[0]

    def apply_unrolled_gates(q):
        for i, angle in enumerate(angles):
            ops.Sgate(0.5) | q[i + 1]
            ops.BSgate(angle) | (q[i], q[i + 1])

    actual = cvp.sample(loop, shots=20_000, seed=0, backend=ENGINE)
    assert actual.shape == (20_000, 1, 3)
    assert passes_chi_square(
        actual, compute_reference_table(4, apply_unrolled_gates, 12).sum(axis=3)
    )


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=5), st.integers(0, 99))
def test_sample_linear_optics_conserves_photon_number(numbers, seed):
    actual = sample_circuit(
        len(numbers), create_fock_builder(*numbers, seed=seed), measure_counts, shots=50
    )
    assert (actual.sum(axis=1) == sum(numbers)).all()
