"""Narrow feed-forward and rare heralds on `native-fock`, against closed forms."""

import numpy as np
import pytest
import sympy
from scipy import integrate, stats
from support import build_program, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Circuit, Gate, Options, Outcome
from cvperceptron.circuit.parameters import from_sympy
from cvperceptron.errors import UnsupportedCircuitError

FOCK = {"backend": "native-fock"}
X, Y = sympy.symbols("q0 q1")
VACUUM = stats.norm(0, 0.5**0.5)
HOMODYNES = [Gate("MeasureHomodyne", (0,), (0.0,)), Gate("MeasureHomodyne", (1,), (0.0,))]


def compute_mean_shift(measurements, expression):
    shift = from_sympy(expression, lambda symbol: Outcome(int(symbol.name[1])))
    circuit = Circuit(3, [*measurements, Gate("Xgate", (2,), (shift,))])
    return cvp.final_state(circuit, **FOCK).quad_expectation(2)[0]


def create_indicator(condition):
    return sympy.Piecewise((1, condition), (0, True))


def compute_interval_probability(low, high):
    return VACUUM.cdf(high) - VACUUM.cdf(low)


def compute_gaussian_peak_mean(width):
    return width * np.exp(-0.09 / (1 + width**2)) / np.sqrt(1 + width**2)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (create_indicator((X > 0.3) & (X < 0.35)), compute_interval_probability(0.3, 0.35)),
        (create_indicator(abs(X - 0.3) < 1e-4), compute_interval_probability(0.2999, 0.3001)),
        (
            create_indicator(X**2 - 0.6 * X < 1e-6 - 0.09),
            compute_interval_probability(0.299, 0.301),
        ),
        (
            create_indicator(sympy.Mod(X, 1) < 0.002),
            sum(compute_interval_probability(k, k + 0.002) for k in range(-9, 9)),
        ),
        (sympy.exp(-(((X - 0.3) / 0.05) ** 2)), compute_gaussian_peak_mean(0.05)),
        (sympy.exp(-(((X - 0.3) / 1e-4) ** 2)), compute_gaussian_peak_mean(1e-4)),
        (X + sympy.exp(-(((X - 0.3) / 1e-3) ** 2)), compute_gaussian_peak_mean(1e-3)),
    ],
    ids=range(7),
)
def test_final_state_averages_narrow_homodyne_feed_forward(expression, expected):
    assert compute_mean_shift(HOMODYNES[:1], expression) == pytest.approx(expected, rel=1e-4)


DISC_PROBABILITY = stats.ncx2.cdf(2 * 0.05**2, 2, 2 * (0.3**2 + 0.9**2))


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ((X + Y > 0.3) & (X + Y < 0.31), stats.norm.cdf(0.31) - stats.norm.cdf(0.3)),
        (
            (abs(X + Y - 1.2) < 0.02) & (abs(X - Y + 0.6) < 0.02),
            np.prod(stats.norm.cdf([1.22, 0.62]) - stats.norm.cdf([1.18, 0.58])),
        ),
        ((X - 0.3) ** 2 + (Y - 0.9) ** 2 < 0.05**2, DISC_PROBABILITY),
    ],
    ids=["strip", "diamond", "disc"],
)
def test_final_state_averages_narrow_region_of_two_outcomes(condition, expected):
    mean = compute_mean_shift(HOMODYNES, create_indicator(condition))
    assert mean == pytest.approx(expected, rel=2e-3)


def test_final_state_averages_narrow_region_of_heterodyne_outcome():
    indicator = create_indicator(abs(X - 0.3 - 0.9j) < 0.05)
    mean = compute_mean_shift([Gate("MeasureHeterodyne", (0,))], indicator)
    assert mean == pytest.approx(DISC_PROBABILITY, rel=2e-3)


def test_final_state_averages_narrow_region_of_quadrature_and_later_count():
    measurements = [HOMODYNES[0], Gate("Dgate", (1,), (1 + 1e-9 * Outcome(0),))]
    measurements.append(Gate("MeasureFock", (1,)))
    n = np.arange(20)
    expected = stats.poisson.pmf(n, 1) @ compute_interval_probability(n - 0.01, n + 0.01)
    mean = compute_mean_shift(measurements, create_indicator(abs(X - Y) < 0.01))
    assert mean == pytest.approx(expected, rel=1e-4)


def test_final_state_rejects_unresolvable_feed_forward():
    with pytest.raises(UnsupportedCircuitError, match="draw shots instead"):
        compute_mean_shift(HOMODYNES[:1], sympy.sign(sympy.sin(1e4 * X)))


def test_sampler_ignores_feed_forward_into_unmeasured_mode():
    circuit = build_program(2, lambda q: (sf.ops.MeasureX | q[0], sf.ops.Rgate(q[0].par) | q[1]))
    sampler = cvp.Sampler(circuit, shots=10, **FOCK)
    assert sampler.sample(seed=0).shape == (10, 1)
    assert sampler.moments()[1] == pytest.approx(sf.hbar / 2)
    assert cvp.final_state(circuit, **FOCK).fidelity_vacuum() == pytest.approx(1)


@pytest.mark.parametrize("r", [1e-3, 1e-5, 1e-7, 1e-9])
def test_rare_click_leaves_two_thirds_of_a_photon(r):
    gates = [Gate("Squeezed", (0,), (r,)), Gate("BSgate", (0, 1))]
    gates.append(Gate("MeasureThreshold", (0,), (), Options(select=1)))
    state = cvp.final_state(Circuit(2, gates), **FOCK)
    assert state.probability == pytest.approx(3 * r**2 / 8, rel=1e-5, abs=0)
    assert state.mean_photon(1)[0] == pytest.approx(2 / 3, rel=1e-5)
    sampler = cvp.Sampler(Circuit(2, [*gates, Gate("MeasureFock", (1,))]), shots=5000, **FOCK)
    assert sampler.moments()[0][1] == pytest.approx(2 / 3, rel=1e-5)
    assert sampler.sample(seed=0)[:, 1].mean() == pytest.approx(2 / 3, abs=0.03)


@pytest.mark.parametrize(("gain", "transmission"), [(0.065, 1.0), (0.1, 0.4), (1e-4, 1.0)])
def test_sample_rare_herald_after_homodyne_feed_forward(gain, transmission):
    gates = [HOMODYNES[0], Gate("Dgate", (1,), (gain * Outcome(0),))]
    gates += [Gate("LossChannel", (1,), (transmission,)), Gate("Kgate", (1,), (0.3,))]
    gates += [Gate("MeasureFock", (1,), (), Options(select=1))]
    gates += [Gate("Xgate", (2,), (Outcome(0),)), Gate("MeasureHomodyne", (2,), (0.0,))]
    sampler = cvp.Sampler(Circuit(3, gates), shots=5000, **FOCK)
    shots, x = sampler.sample(seed=0), np.linspace(-7, 7, 4001)
    density = x**2 * np.exp(-(1 + transmission * gain**2) * x**2)
    cdf = integrate.cumulative_simpson(density, x=x, initial=0)
    assert len(np.unique(shots[:, 0])) == 5000
    assert matches_distribution(shots[:, 0], lambda values: np.interp(values, x, cdf / cdf[-1]))
    assert not matches_distribution(
        1.25 * shots[:, 0], lambda values: np.interp(values, x, cdf / cdf[-1])
    )
    assert matches_distribution(shots[:, 2] - shots[:, 0], VACUUM.cdf)
    assert 0 < sampler.details["estimated_seconds"] < 5
    assert sampler.details["lost_norm"] <= 0.01 / 5000


def test_sample_herald_after_heterodyne_feed_forward_by_rejection():
    gates = [Gate("MeasureHeterodyne", (0,)), Gate("Dgate", (1,), (abs(Outcome(0)),))]
    gates.append(Gate("MeasureFock", (1,), (), Options(select=1)))
    intensities = abs(cvp.sample(Circuit(2, gates), shots=5000, seed=0, **FOCK)[:, 0]) ** 2
    assert matches_distribution(intensities, stats.gamma(2, scale=0.5).cdf)
    assert not matches_distribution(1.25 * intensities, stats.gamma(2, scale=0.5).cdf)
