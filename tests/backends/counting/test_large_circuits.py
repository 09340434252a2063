"""Many modes and bright ones, against exact correlators and closed forms."""

import numpy as np
import pytest
from counted import (
    create_fock_builder,
    create_gaussian_builder,
    create_haar_unitary,
    measure_clicks,
    measure_counts,
    passes_chi_square,
    passes_z_test,
    sample_circuit,
)
from scipy import stats
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def compute_correlators(state):
    """Return ⟨n_i⟩ and ⟨n_i n_j⟩ of a Gaussian state."""
    n, means, cov = state.num_modes, state.means() / sf.hbar**0.5, state.cov() / sf.hbar
    mean = ((np.diag(cov) + means**2).reshape(2, n).sum(axis=0) - 1) / 2
    joint = (cov**2 / 2 + np.outer(means, means) * cov).reshape(2, n, 2, n).sum(axis=(0, 2))
    return mean, joint - np.eye(n) / 4 + np.outer(mean, mean)


@pytest.mark.parametrize(
    ("n", "shots", "options"),
    [
        (16, 10_000, {"r": 0.6}),
        (24, 10_000, {"r": 0.7, "shift": 0.3, "transmission": 0.7, "thermal_photons": 0.1}),
        (2, 3000, {"r": 2.2}),
        (2, 300, {"r": 0.8, "shift": 14}),
        (12, 3000, {"r": 0, "shift": 100, "transmission": 0.5, "thermal_photons": 50}),
    ],
)
def test_sample_matches_count_correlators_of_large_and_bright_states(n, shots, options):
    mean, second = compute_correlators(
        cvp.final_state(build_program(n, create_gaussian_builder(**options)))
    )
    actual = sample_circuit(n, create_gaussian_builder(**options), measure_counts, shots=shots)
    products = (actual - mean)[:, :, None] * (actual - mean)[:, None]
    assert passes_z_test(actual, mean)
    assert not passes_z_test(actual, 1.35 * mean)
    assert passes_z_test(products, second - np.outer(mean, mean))
    assert passes_z_test(products.sum(axis=(1, 2)), second.sum() - mean.sum() ** 2)


@pytest.mark.parametrize(
    ("n", "options"), [(14, {"r": 0.6, "shift": 0.2}), (20, {"r": 0.6, "transmission": 0.8})]
)
def test_sample_matches_click_correlators(n, options):
    state = cvp.final_state(build_program(n, create_gaussian_builder(**options)))

    def compute_vacuum_probability(*modes):
        means, cov = state.reduced_gaussian(sorted(set(modes)))
        husimi = cov / sf.hbar + np.eye(len(cov)) / 2
        exponent = means @ np.linalg.solve(husimi, means) / sf.hbar
        return np.exp(-exponent / 2) / np.sqrt(np.linalg.det(husimi))

    joint = np.reshape([compute_vacuum_probability(i, j) for i, j in np.ndindex(n, n)], (n, n))
    actual = 1 - sample_circuit(n, create_gaussian_builder(**options), measure_clicks, shots=10_000)
    assert passes_z_test(actual[:, :, None] * actual[:, None], joint)
    # Single correlators differ little from independent clicks, but their sum has high power.
    marginals = np.diag(joint)
    squared_totals = (actual - marginals).sum(axis=1) ** 2
    assert passes_z_test(squared_totals, joint.sum() - marginals.sum() ** 2)
    assert not passes_z_test(squared_totals, marginals @ (1 - marginals))


def test_chain_rule_clicks_match_enumeration_for_bright_state():
    def apply_detectors(q):
        measure_clicks(q[:3])
        ops.MeasureX | q[3]  # This rules out the list of all patterns.

    builder = create_gaussian_builder(r=3, shift=1)
    enumerated = sample_circuit(4, builder, lambda q: measure_clicks(q[:3]), shots=10**6)
    table = np.bincount(enumerated @ [4, 2, 1], minlength=8).reshape(2, 2, 2) / 10**6
    assert passes_chi_square(sample_circuit(4, builder, apply_detectors)[:, :3], table)
    assert not passes_chi_square(
        sample_circuit(4, create_gaussian_builder(r=2.7, shift=1), apply_detectors)[:, :3], table
    )


def test_sample_matches_correlators_of_twelve_lossy_photons():
    transfer = (0.98 ** (np.arange(20) / 2))[:, None] * create_haar_unitary(20)[:, :12]
    probabilities, i = np.abs(transfer) ** 2, np.triu_indices(20, 1)
    distinguishable = (
        np.outer(probabilities.sum(axis=1), probabilities.sum(axis=1))
        - probabilities @ probabilities.T
    )
    bosons = (
        distinguishable
        + np.abs(transfer @ transfer.conj().T) ** 2
        - probabilities @ probabilities.T
    )
    actual = sample_circuit(20, create_fock_builder(*[1] * 12, after=0.98), measure_counts)
    assert passes_z_test(actual, probabilities.sum(axis=1))
    assert passes_z_test(actual[:, i[0]] * actual[:, i[1]], bosons[i])
    pair_totals = (actual[:, i[0]] * actual[:, i[1]]).sum(axis=1)
    assert passes_z_test(pair_totals, bosons[i].sum())
    assert not passes_z_test(pair_totals, distinguishable[i].sum())


def test_sample_200_photons_on_beam_splitter():
    def apply_gates(q):
        ops.All(ops.Fock(100)) | q
        ops.BSgate() | q

    table = np.zeros(201)
    table[::2] = stats.betabinom(100, 0.5, 0.5).pmf(range(101))
    assert passes_chi_square(
        sample_circuit(2, apply_gates, measure_counts, shots=2000)[:, 0], table
    )


def test_sample_strong_squeezing_does_not_truncate_tail():
    table = np.zeros(600)
    table[::2] = stats.nbinom(0.5, np.cosh(2) ** -2).pmf(range(300))
    actual = sample_circuit(1, lambda q: ops.Sgate(2) | q, measure_counts)
    assert passes_chi_square(actual, table)
    assert actual.max() > 150


def test_sample_200_modes_of_independent_pairs():
    def apply_gates(q):
        for i in range(0, len(q), 2):
            ops.S2gate(1) | q[i : i + 2]

    actual = sample_circuit(200, apply_gates, measure_counts, shots=100)
    assert (actual[:, ::2] == actual[:, 1::2]).all()
    assert passes_chi_square(
        actual[:, ::2].ravel(), stats.geom(np.cosh(1) ** -2, loc=-1).pmf(range(40))
    )


@pytest.mark.parametrize(("amplitude", "shots"), [(30, 600), (101, 3)])
def test_sample_bright_coherent_state_mixed_with_squeezing(amplitude, shots):
    def apply_gates(q):
        ops.Coherent(amplitude) | q[0]
        ops.Sgate(0.3) | q[1]
        ops.BSgate() | q

    counts = sample_circuit(2, apply_gates, measure_counts, shots=shots)
    variance = amplitude**2 * np.exp(-0.6) + np.sinh(0.3) ** 2
    squared_differences = (counts[:, 0] - counts[:, 1]) ** 2
    assert np.abs(counts.sum(axis=1) - amplitude**2).max() < 5 * amplitude
    assert squared_differences.max() < 25 * variance
    if shots > 100:
        assert passes_z_test(squared_differences, variance)
        assert not passes_z_test(squared_differences, amplitude**2)
