"""Noise that differs by mode and by gate, and values with units."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris

import cvperceptron as cvp
from cvperceptron import lab

LAYOUTS = ["chain", "tree", "passive"]


@st.composite
def draw_perceptron(draw, layout):
    weights = draw(
        st.lists(st.sampled_from([0, 1, -0.3, 2.5]), min_size=1, max_size=11).filter(any)
    )
    n, rng = len(weights), np.random.default_rng(draw(st.integers(0, 1000)))
    fields = {
        "input_efficiency": rng.uniform(0.5, 1.2, n).clip(max=1),
        "squeezer_efficiency": rng.uniform(0.5, 1, n),
        "gate_efficiency": rng.uniform(0.5, 1.2, n - 1).clip(max=1),
        "thermal_photons": rng.uniform(0, 1, n),
        "gate_thermal_photons": draw(st.sampled_from([None, 0.4, rng.uniform(0, 1, n - 1)])),
        "weight_factors": rng.choice([1.2, 0.7, -1], n),
    }
    noise = cvp.Noise(**fields, detector_efficiency=0.8)
    return cvp.Perceptron(weights, sigma=rng.uniform(0.2, 1, n), layout=layout, noise=noise)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(data=st.data())
def test_closed_form_matches_gates_and_compensated_restores_weights(layout, data):
    model = data.draw(draw_perceptron(layout))
    patterns = np.eye(len(model.weights))
    means, variance = model.law(patterns).moments()
    assert means[:, 0] == pytest.approx(model.gains, abs=1e-12)
    assert variance.item() == pytest.approx(model.effective_sigma**2 * np.sum(model.gains**2))
    assert model.compensated().law(patterns).moments()[0][:, 0] == pytest.approx(model.weights)


@pytest.mark.parametrize("backend", ["native", "gaussian"])
def test_moments_match_analytic_values(backend, hbar):
    noise = cvp.Noise(
        input_efficiency=[0.81, 1, 1],
        gate_efficiency=[0.64, 0.25],
        thermal_photons=[1, 0, 0],
        gate_thermal_photons=[0, 2],
    )
    model = cvp.Perceptron([1, 1, 1], sigma=1, noise=noise)
    means, variance = model.law(np.eye(3), backend=backend).moments()
    assert means[:, 0] == pytest.approx([0.9 * 0.8 * 0.5, 0.8 * 0.5, 0.5])
    after_first = 0.64 * (0.81 + 0.19 * 1.5 + 1) + 0.36 * 0.5
    assert variance.item() == pytest.approx(0.25 * (after_first + 1) + 0.75 * 2.5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_phase_jitter_includes_nonuniform_noise_in_p(layout):
    fields = {"gate_efficiency": [0.9, 0.5, 0.6, 0.8], "gate_thermal_photons": [0, 3, 0, 1]}
    model = cvp.Perceptron([1, 2, -1, 1, 1], sigma=0.3, layout=layout)
    model = model.replace(noise=cvp.Noise(**fields, phase_jitter=0.6))
    pattern, s = [1, 0.5, 0, 0, 0], np.linspace(-8, 8, 9)
    assert model.estimate(pattern, 1, shots=400_000, seed=0).consistent
    grid = np.linspace(-30, 8, 3801)
    density = model.density(grid, pattern)
    mean, variance = model.moments(pattern)
    shots = model.sample(pattern, shots=400_000, seed=1)
    assert (shots.mean(), shots.var()) == pytest.approx((mean[0], variance[0]), rel=0.02)
    integral = np.interp(s, grid, (density.cumsum() - density / 2) * 0.01)
    assert model.below(s[None], pattern)[0] == pytest.approx(integral, abs=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("ignore:.*beyond the limit of 15 dB")
def test_fit_downweights_noisy_mode(layout):
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], 2000)
    X = y[:, None] + 0.4 * rng.normal(size=(2000, 2))
    noise = cvp.Noise(input_efficiency=[1, 0.1, 0.95], thermal_photons=[0, 1, 0])
    noise_unaware = cvp.PerceptronClassifier(layout=layout).fit(X, y)
    noise_aware = cvp.PerceptronClassifier(layout=layout, noise=noise).fit(X, y)
    moved = noise_unaware.with_bench(noise_aware.perceptrons_[0])
    accuracies = [np.mean(m.predict_shots(X, seed=0).labels == y) for m in (moved, noise_aware)]
    assert accuracies[0] < 0.85 < 0.95 < accuracies[1]


def test_model_file_preserves_noise_sequences_and_squeezing_limit():
    X, y = load_iris(return_X_y=True)
    noise = cvp.Noise(gate_efficiency=[0.9, 0.95, 0.8, 1], weight_factors=[1, -1.1, 0.5, 1, 2])
    model = cvp.PerceptronClassifier(sigma="12dB", noise=noise).fit(X, y)
    model.save("model.json")
    loaded = cvp.PerceptronClassifier.load("model.json")
    assert loaded.noise == noise == pickle.loads(pickle.dumps(noise))
    assert np.mean(loaded.predict_shots(X, shots=50, seed=0).labels == y) > 0.93
    assert (
        max(lab.resources.compute_element_squeezing(p)["weight"].max() for p in loaded.perceptrons_)
        <= 15
    )


def test_save_writes_requested_weights_for_bench_and_realized_weights_for_simulator():
    noise = cvp.Noise(weight_factors=[2, 1])
    model = cvp.Perceptron([1, 1], sigma=1e-3, layout="passive", noise=noise).compensated()
    report = cvp.save(model, "bench.csv", rows=[1, 0])
    assert pd.read_csv("bench.csv")["splitting_ratio"].max() == pytest.approx(1 / (1 + 0.5**2))
    assert report.factor == cvp.save(model, "sf.xbb", rows=[1, 0]).factor == pytest.approx(1)
    assert cvp.sample(cvp.load("sf.xbb"), shots=9, seed=0).mean() == pytest.approx(1, abs=0.01)


def test_effective_sigma_is_none_for_nonuniform_noise():
    noise = cvp.Noise(input_efficiency=[0.5, 1, 1, 1])
    assert lab.effective_sigma(noise, sigma=0.3, n_modes=4, layout="passive") is None
    assert lab.capacity(noise, sigma=0.3, epsilon=0.05, n_modes=4, seed=0).sigma is None


@given(st.floats(0, 60))
def test_sigma_in_decibels_round_trips(decibels):
    width = cvp.Perceptron([1], sigma=f"{decibels} dB").sigma
    assert width == lab.from_decibels(decibels)
    assert cvp.states.decibels(width) == pytest.approx(decibels, abs=1e-9)


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("phase_jitter", "2°", lab.from_degrees(2)),
        ("phase_jitter", "3.5e1 mrad", 0.035),
        ("phase_jitter", "3.5e-2", 0.035),
        ("detector_efficiency", "−10dB", 0.1),
        ("electronic_noise", "20dB", 0.01),
        ("weight_error", "2 %", 0.02),
    ],
)
def test_noise_parses_units(field, text, value):
    assert getattr(cvp.Noise(**{field: text}), field) == pytest.approx(value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input_efficiency": [1, 1]}, r"one per mode \(3 for 3 weights"),
        ({"gate_efficiency": [1, 1.2]}, "at most 1, got 1.2 at index 1"),
        ({"detector_efficiency": [1, 1, 1]}, "must be a number"),
        ({"weight_factors": [1, 0, 1]}, "weight_factors must be of magnitude"),
        ({"phase_jitter": "2,5deg"}, "decimal point"),
        ({"thermal_photons": None}, "real numbers"),
    ],
)
def test_noise_rejects_invalid_field(fields, message):
    with pytest.raises(ValueError, match=message):
        cvp.Perceptron([1, 1, 1], sigma=1, noise=cvp.Noise(**fields))
