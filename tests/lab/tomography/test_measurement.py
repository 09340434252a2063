"""The binned measurement operators and the likelihood's maximum, against slow references."""

import numpy as np
import pytest
from homodyne import OddCat, draw_noise
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import comb, eval_hermite, factorial

from cvperceptron.lab.tomography import goodness, likelihood
from cvperceptron.lab.tomography.histogram import PHASE_GRID_SIZE, VoltageScale, build_histogram
from cvperceptron.lab.tomography.measurement import Measurement

GRID_STEP = 2 * np.pi / PHASE_GRID_SIZE


def build_operators(phase, edges, efficiency, cutoff):
    """Return Π for each bin, by quadrature of |x, θ⟩⟨x, θ| and the Kraus operators of loss."""
    n, (nodes, weights) = np.arange(cutoff), np.polynomial.legendre.leggauss(60)
    kraus = [
        np.diag(np.sqrt(comb(n[k:], k) * efficiency ** n[: cutoff - k] * (1 - efficiency) ** k), k)
        for k in n
    ]
    operators = []
    for low, high in zip([-12, *edges], [*edges, 12], strict=True):
        x = (low + high + (high - low) * nodes[:, None]) / 2
        kets = eval_hermite(n, x) * np.exp(1j * n * phase - x * x / 2)
        kets /= np.sqrt(2.0**n * factorial(n) * np.sqrt(np.pi))
        projector = (kets.T * weights) @ kets.conj() * (high - low) / 2
        operators.append(sum(k.T @ projector @ k for k in kraus))
    return np.array(operators)


@given(st.integers(0, 2**32), st.floats(0.1, 1), st.integers(2, 7))
def test_predict_matches_integrated_projectors(seed, efficiency, cutoff):
    rng = np.random.default_rng(seed)
    phases = GRID_STEP * np.array([3, 200, 9000])  # The first two share a bin.
    histogram = build_histogram(np.tile(phases, 40), rng.uniform(-1, 1, 120), VoltageScale(1.0))
    measurement = Measurement(histogram, efficiency, cutoff)
    factor = rng.normal(size=(cutoff, 2 * cutoff)).view(complex)
    matrix = factor @ factor.conj().T
    operators = [build_operators(phase, histogram.edges, efficiency, cutoff) for phase in phases]
    first, second, third = np.einsum("kjmn,nm->kj", operators, matrix).real
    coordinates = measurement.to_coordinates(matrix)
    assert measurement.to_matrix(coordinates) == pytest.approx(matrix)
    expected = np.array([(first + second) / 2, third])
    assert measurement.predict(coordinates) == pytest.approx(expected, abs=1e-10)


def test_adjoint_and_gram_matrix_match_explicit_design():
    rng = np.random.default_rng(0)
    histogram = build_histogram(rng.uniform(0, 7, 300), rng.normal(size=300), VoltageScale(1.0))
    measurement, weights = Measurement(histogram, 0.7, 4), rng.random(histogram.counts.shape)
    mask = measurement.is_parameter
    basis = np.eye(mask.size)[mask.ravel()].reshape(-1, *mask.shape)
    design = np.array([measurement.predict(vector).ravel() for vector in basis])
    assert measurement.apply_adjoint(weights)[mask] == pytest.approx(design @ weights.ravel())
    expected = (design * weights.ravel()) @ design.T
    assert measurement.compute_gram_matrix(weights) == pytest.approx(expected)


def test_maximum_is_within_its_gap_of_long_rrr_iteration():
    rng = np.random.default_rng(0)
    phases = GRID_STEP * 1024 * np.arange(8)
    angles = np.tile(phases, 300)
    volts = OddCat(1).sample(angles, draw_noise(rng, len(angles)), 0.8)
    histogram = build_histogram(angles, volts, VoltageScale(2**0.5))
    operators = np.concatenate([build_operators(a, histogram.edges, 0.8, 6) for a in phases])
    design, counts = operators.conj().reshape(-1, 36), histogram.counts.ravel()

    def compute_log_likelihood(matrix):
        return counts @ np.log((design @ matrix.ravel()).real)

    reference = np.eye(6) / 6
    for _ in range(3000):
        r = np.tensordot(counts / (design @ reference.ravel()).real, operators, 1)
        reference = r @ reference @ r
        reference /= np.trace(reference)
    measurement = Measurement(histogram, 0.8, 6)
    matrix, _, gap = likelihood.maximize_likelihood(measurement, histogram.counts, None, 0.01)
    assert abs(compute_log_likelihood(reference) - compute_log_likelihood(matrix)) <= 0.01
    assert gap < 0.01
    assert matrix == pytest.approx(reference, abs=2e-3)


@pytest.mark.parametrize("span", [np.pi, 2 * np.pi])
@pytest.mark.parametrize("phase_count", [1, 3, 7, 13])
def test_count_resolved_orders_equals_number_of_distinct_phases(phase_count, span):
    phases = np.tile(np.arange(phase_count) * span / phase_count + 0.3, 100)
    volts = np.random.default_rng(0).normal(size=len(phases))
    histogram = build_histogram(phases, volts, VoltageScale(1.0))
    assert goodness.count_resolved_orders(histogram, 64) == phase_count
