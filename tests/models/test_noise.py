"""Noise as gates compared with its closed form, and the resulting capacity."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import is_normal

import cvperceptron as cvp
from cvperceptron import lab
from cvperceptron.backends import mode_state

W, X = [0.8, -1.2, 1, 0.9], [1, -1, 1, 1]
LAYOUTS = ["chain", "tree", "passive"]
efficiency = st.sampled_from([1.0, 0.97, 0.6])
noises = st.builds(
    cvp.Noise,
    input_efficiency=efficiency,
    squeezer_efficiency=efficiency,
    gate_efficiency=efficiency,
    detector_efficiency=efficiency,
    thermal_photons=st.sampled_from([0, 0.3]),
    electronic_noise=st.sampled_from([0, 0.2]),
    weight_error=st.sampled_from([0, 0.1]),
)
weight_lists = st.lists(st.sampled_from([0, 1, -0.3, 2.5, -1.7]), min_size=1, max_size=13).filter(
    any
)


@pytest.mark.parametrize("backend", ["native", "gaussian"])
def test_lossy_moments_match_reference_values(backend, hbar):
    noise = cvp.Noise(gate_efficiency=0.95, detector_efficiency=0.9)
    mean, variance = cvp.Perceptron(W, sigma=0.5, noise=noise).law(X, backend=backend).moments()
    assert (mean.item(), variance.item()) == pytest.approx((3.490303014394956, 0.89163275), 1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(weights=weight_lists, noise=noises)
def test_closed_form_matches_simulated_gates(layout, weights, noise):
    model = cvp.Perceptron(
        weights, sigma=np.linspace(0.2, 1, len(weights)), layout=layout, noise=noise
    )
    means, variance = model.law(np.eye(len(weights))).moments()
    assert means[:, 0] == pytest.approx(model.gains, abs=1e-12)
    assert variance.item() == pytest.approx(model.effective_sigma**2 * np.sum(model.gains**2))

    pattern = np.linspace(-1, 2, len(weights))
    circuit = model.replace(noise=cvp.Noise(**vars(noise) | {"electronic_noise": 0})).circuit(
        pattern
    )
    photons = mode_state(circuit, circuit.measurements[0].modes[0]).mean_photons
    assert model.output_photons(pattern) == pytest.approx(photons)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(weights=weight_lists, noise=noises)
def test_compensated_restores_weights(layout, weights, noise):
    noise = cvp.Noise(**vars(noise) | {"weight_error": 0})
    model = cvp.Perceptron(weights, sigma=0.5, layout=layout, noise=noise).compensated()
    assert model.law(np.eye(len(weights))).moments()[0][:, 0] == pytest.approx(weights)


def test_thermal_loss_matches_closed_form_on_gaussian_backend():
    noise = cvp.Noise(input_efficiency=0.8, gate_efficiency=0.9, thermal_photons=0.5)
    model = cvp.Perceptron(W, sigma=0.5, noise=noise)
    variance = model.law(X, backend="gaussian").moments()[1].item()
    assert variance == pytest.approx(model.effective_sigma**2 * np.sum(model.gains**2))


def test_electronic_noise_adds_variance_and_keeps_mean():
    model = cvp.Perceptron(W, sigma=0.5, noise=cvp.Noise(electronic_noise=0.4))
    shots = model.sample(X, shots=300_000, seed=0)
    assert is_normal(shots, 3.9, np.sqrt(0.9725 + 0.4 / 2))
    assert not is_normal(shots, 3.9, np.sqrt(0.9725 + 0.2 / 2))


@pytest.mark.parametrize("backend", ["native", "gaussian", "fock"])
def test_estimate_is_consistent_under_noise_on_every_backend(backend):
    noise = cvp.Noise(
        gate_efficiency=0.9,
        detector_efficiency=0.8,
        thermal_photons=0.1,
        electronic_noise=0.1,
        phase_jitter=0.3,
        weight_error=0.05,
    )
    model = cvp.Perceptron([1, -0.9], sigma=0.6, kappa=0.2, noise=noise)
    result = model.estimate([1, -0.3], 1, shots=200_000, seed=0, backend=backend)
    assert result.consistent
    without_jitter = model.replace(noise=cvp.Noise(**vars(noise) | {"phase_jitter": 0})).odds(
        [1, -0.3], 1
    )
    assert stats.binomtest(result.correct[0], result.shots, without_jitter[0, 2]).pvalue < 1e-3
    assert result.ideal[0] == pytest.approx(stats.norm.cdf((1.27 / 1.81**0.5 - 0.2) / 0.6))
    assert "ideal" in str(result)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_phase_jitter_couples_antisqueezing_of_small_last_weight(layout):
    noise = cvp.Noise(phase_jitter=0.02, gate_efficiency=0.9, input_efficiency=0.95)
    model = cvp.Perceptron([1, -0.7, 1e-3], sigma=0.1, kappa=0.1, layout=layout, noise=noise)
    result = model.estimate([[1, 1, 1], [1, -1, 0]], [1, 1], shots=400_000, seed=1)
    assert result.consistent
    assert (result.rate[1] < 0.7) == (layout != "passive")


def test_density_under_jitter_integrates_to_probability():
    model = cvp.Perceptron(W, sigma=0.2, kappa=1.8, noise=cvp.Noise(phase_jitter=0.2))
    s = np.linspace(model.threshold, 20, 4001)
    assert np.trapezoid(model.density(s, X), s) == pytest.approx(model.odds(X, 1)[0, 2], abs=1e-5)


def test_program_rejects_phase_jitter():
    noise = cvp.Noise(phase_jitter=0.01)
    with pytest.raises(ValueError, match="cannot carry phase_jitter"):
        cvp.Perceptron(W, sigma=0.5, noise=noise).program(X)


def test_weight_error_is_seeded_and_lognormal():
    def draw_gains(seed):
        return cvp.Perceptron(
            np.ones(80_000), sigma=1, noise=cvp.Noise(weight_error=0.1, seed=seed)
        ).gains

    assert np.array_equal(draw_gains(0), draw_gains(0))
    assert not np.array_equal(draw_gains(0), draw_gains(1))
    assert is_normal(np.log(draw_gains(0)), 0, 0.1)
    assert not is_normal(np.log(draw_gains(0)), 0, 0.11)


@pytest.mark.parametrize(("name", "observed_decibels"), [("bulk-1064", 15), ("bulk-1550", 12.3)])
def test_preset_loss_matches_observed_squeezing(name, observed_decibels):
    model = cvp.Perceptron([1], sigma=1e-6, noise=cvp.Noise.preset(name))
    assert cvp.states.decibels(model.law([0]).moments()[1] ** 0.5) == pytest.approx(
        observed_decibels, abs=0.05
    )


@pytest.mark.parametrize("field", ["gate_efficiency", "phase_jitter", "thermal_photons"])
@pytest.mark.parametrize("value", [-0.1, 1e7, np.nan, "high"])
def test_noise_rejects_invalid_field(field, value):
    with pytest.raises(ValueError, match=field):
        cvp.Noise(**{field: value})


def test_compensated_raises_if_weights_overflow():
    with pytest.raises(ValueError, match="tree layout"):
        cvp.Perceptron(np.ones(5000), sigma=1, noise=cvp.Noise(gate_efficiency=0.5)).compensated()


class TestCapacity:
    noise = cvp.Noise(input_efficiency=0.9, gate_efficiency=0.97, detector_efficiency=0.8)

    @pytest.mark.parametrize("layout", ["chain", "tree"])
    def test_effective_sigma_holds_for_any_weight_direction(self, layout):
        weights = cvp.max_margin(*cvp.random_patterns(20, 30, seed=0)).weights
        model = cvp.Perceptron(weights, sigma=0.3, layout=layout, noise=self.noise).compensated()
        width = lab.effective_sigma(self.noise, sigma=0.3, n_modes=30, layout=layout)
        assert model.law(np.zeros(30)).moments()[1].item() == pytest.approx(30 * width**2)

    def test_measured_capacity_matches_effective_sigma(self):
        options = {"sigma": 0.3, "epsilon": 0.05, "n_modes": 100, "layout": "tree"}
        predicted = lab.capacity(self.noise, **options)
        measured = lab.capacity(self.noise, measure=True, instances=30, seed=0, **options)
        # 3.3 standard errors is a level of 0.001; the capacity without noise is the control.
        assert abs(measured.alpha - predicted.alpha) < 3.3 * measured.error
        assert abs(measured.alpha - predicted.ideal) > 3.3 * measured.error

    def test_capacity_is_measured_under_phase_jitter(self):
        result = lab.capacity(
            cvp.Noise(phase_jitter=0.05), sigma=0.3, epsilon=0.05, n_modes=12, instances=3, seed=0
        )
        assert result.sigma is None
        assert result.error > 0
