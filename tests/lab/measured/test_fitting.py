"""`lab.fit` on voltages from an independent closed form."""

import json

import numpy as np
import pytest
from closed_form import (
    ETA,
    FAULTS,
    PATTERNS,
    SIGMA,
    WEIGHTS,
    make_ramp,
    sample_quadratures,
    to_volts,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import LEVEL

import cvperceptron as cvp
from cvperceptron import lab

INITIAL_MODEL = cvp.Perceptron(WEIGHTS, sigma=0.5)
TRUE_VALUES = {"sigma": SIGMA, "detector_efficiency": ETA}
FREE = list(TRUE_VALUES)


def run_fit(seed=0, *, model=INITIAL_MODEL, free=FREE, dark=False, **options):
    q, vacuum, dark_trace = sample_quadratures(seed, **options)
    references = {"vacuum": to_volts(vacuum), "dark": to_volts(dark_trace) if dark else None}
    return lab.fit(model, options.get("patterns", PATTERNS), to_volts(q), free=free, **references)


def compute_z_scores(result, expected=TRUE_VALUES):
    return np.hstack(
        [(result.values[n] - value) / result.errors[n] for n, value in expected.items()]
    )


def is_standard_normal(z_scores):
    """Test the variance, and the coverage of 1 and of 1.96 standard errors."""
    tail = stats.chi2.sf(z_scores @ z_scores, len(z_scores))
    return 2 * min(tail, 1 - tail) > LEVEL and all(
        stats.binomtest(int(np.sum(np.abs(z_scores) < z)), len(z_scores), rate).pvalue > LEVEL
        for z, rate in ((1, 0.6827), (1.96, 0.95))
    )


def test_fit_has_nominal_coverage_and_uniform_p_value():
    fits = [run_fit(seed) for seed in range(200)]
    # With 200 fits, the variance test rejects each control with a probability above 0.999.
    for column in np.transpose([compute_z_scores(result) for result in fits]):
        assert is_standard_normal(column)
        assert not is_standard_normal(column / 0.7)
        assert not is_standard_normal(column / 1.5)
    assert sum(bool(result.notes) for result in fits) <= 3
    assert sum(not result.consistent for result in fits) <= 2
    p_values = np.array([result.p_value for result in fits])
    assert stats.kstest(p_values, "uniform").pvalue > LEVEL
    assert stats.kstest((2 * p_values).clip(max=1), "uniform").pvalue < LEVEL


@pytest.mark.parametrize(
    ("get_time", "vacuum_after"),
    [(make_ramp, False), (lambda q: make_ramp(q[0]), False), (lambda q: make_ramp(q) - 1, True)],
    ids=["sequential", "interleaved", "vacuum recorded last"],
)
def test_fit_has_nominal_coverage_under_gain_drift(get_time, vacuum_after):
    z_scores, uncorrected_z_scores, centres = [], [], PATTERNS @ WEIGHTS
    for seed in range(40):
        q, vacuum, _ = sample_quadratures(seed, vacuum_shots=20_000)
        q = q * (1 - 0.05 * get_time(q))
        result = lab.fit(
            INITIAL_MODEL, PATTERNS, q, vacuum=vacuum, free=FREE, vacuum_after=vacuum_after
        )
        z_scores.append(compute_z_scores(result))
        slope = q.mean(axis=1) @ centres / (centres @ centres)
        uncorrected_z_scores.append((slope**2 / (2 * vacuum.var()) - ETA) / result.errors[FREE[1]])
    assert all(map(is_standard_normal, np.transpose(z_scores)))
    # Ignoring the drift biases the efficiency by about three standard errors.
    assert not is_standard_normal(np.array(uncorrected_z_scores))


def test_fit_error_scales_with_vacuum_trace_length():
    short, long = (run_fit(shots=200_000, vacuum_shots=n).errors[FREE[1]] for n in (2000, 32_000))
    # The efficiency goes as 1 / gain², and a width is known to 1 / √(2n).
    assert [short, long] == pytest.approx(2 * ETA / np.sqrt([4000, 64_000]), rel=0.08)


@settings(max_examples=8)
@given(gain=st.sampled_from([1e-9, -0.3, 5e4]), offset=st.floats(-100, 100))
def test_fit_is_invariant_under_detector_gain_and_offset(gain, offset):
    q, vacuum, _ = sample_quadratures(0)
    result = lab.fit(
        INITIAL_MODEL, PATTERNS, gain * (q + offset), vacuum=gain * (vacuum + offset), free=FREE
    )
    assert np.abs(compute_z_scores(result, run_fit().values)).max() < 0.3
    assert result.calibration.gain == pytest.approx(gain, rel=0.05)
    assert any("inverts" in note for note in result.notes) == (gain < 0)


@pytest.mark.parametrize(("sigma", "efficiency"), [(0.02, 1), (5, 0.01), (SIGMA, ETA)])
def test_fit_is_independent_of_initial_values(sigma, efficiency):
    model = cvp.Perceptron(WEIGHTS, sigma=sigma, noise=cvp.Noise(detector_efficiency=efficiency))
    assert np.abs(compute_z_scores(run_fit(model=model), run_fit().values)).max() < 0.02


def test_fit_error_is_calibration_limited_for_bright_patterns():
    result = run_fit(patterns=1e4 * PATTERNS)
    assert np.abs(compute_z_scores(result)).max() < 3
    assert result.errors[FREE[1]] == pytest.approx(2 * ETA / np.sqrt(4000), rel=0.1)


def test_fit_recovers_electronic_noise_from_dark_trace():
    options = {"electronic_noise": 0.2, "shots": 20_000, "vacuum_shots": 50_000}
    assert (
        np.abs(
            compute_z_scores(run_fit(dark=True, **options), TRUE_VALUES | {"electronic_noise": 0.2})
        ).max()
        < 3
    )
    assert (
        abs(compute_z_scores(run_fit(**options))[1]) > 10
    )  # without it, the noise is fitted as loss


@pytest.mark.parametrize("jitter", [0, 0.035, 0.25, 0.7])
def test_fit_recovers_or_bounds_phase_jitter(jitter):
    expected = TRUE_VALUES | {"phase_jitter": jitter}
    fits = [run_fit(seed, free=list(expected), jitter=jitter, shots=5000) for seed in range(6)]
    assert np.abs([compute_z_scores(result, expected) for result in fits]).max() < 3
    assert all(0 <= f.intervals["phase_jitter"][0] < f.intervals["phase_jitter"][1] for f in fits)
    assert max(result.errors["phase_jitter"] for result in fits) < (0.02 if jitter > 0.1 else 0.1)


def test_fit_recovers_phase_jitter_with_fock_encoding():
    initial = cvp.Perceptron([1, -0.7], encoding=cvp.states.fock(1))
    run = lab.practice(
        initial.replace(noise=cvp.Noise(phase_jitter=0.25)), 3 * PATTERNS[:, :2], seed=0
    )
    arguments = initial, 3 * PATTERNS[:, :2], run.volts
    result = lab.fit(*arguments, vacuum=run.vacuum, free=["phase_jitter"])
    assert abs(result.values["phase_jitter"] - 0.25) < 3 * result.errors["phase_jitter"] < 0.03
    with pytest.raises(ValueError, match="sigma cannot be fitted"):
        lab.fit(*arguments, vacuum=run.vacuum, free=["sigma"])


def test_fit_recovers_gains_for_compensation():
    gains = WEIGHTS * [1.1, 0.85, -1, 0.95]
    model = INITIAL_MODEL.replace(noise=cvp.Noise(detector_efficiency=ETA, weight_error=0.1))
    result = run_fit(
        model=model, free=["gains", "sigma"], gains=gains, shots=20_000, vacuum_shots=10**5
    )
    assert np.abs(compute_z_scores(result, {"gains": gains * ETA**0.5, "sigma": SIGMA})).max() < 3
    assert result.model.gains == pytest.approx(result.values["gains"])
    requested = result.model.compensated().weights
    assert requested * (gains / WEIGHTS) * ETA**0.5 == pytest.approx(WEIGHTS, rel=0.01)


def test_fit_keeps_initial_factor_of_uncertain_gain():
    weights = WEIGHTS * [1, 1e-5, 1, 1]
    model = cvp.Perceptron(weights, sigma=SIGMA, noise=cvp.Noise(detector_efficiency=ETA))
    result = run_fit(model=model, free=["gains"], gains=weights)
    assert result.model.noise.weight_factors[1] == 1
    assert "modes [1]" in result.notes[-1]


@pytest.mark.parametrize(
    ("expected", "free"),
    [
        ({"layout": "passive", "noise": {"weight_factors": [1.1, 1, 0.8, 1]}}, ["gains", "sigma"]),
        ({"layout": "tree", "noise": {"input_efficiency": [0.9, 0.7, 1, 0.8]}}, None),
        ({"noise": {"gate_efficiency": [0.9, 0.7, 0.95]}}, None),
        ({"noise": {"gate_efficiency": 0.9}, "sigma": [0.3, 0.4, 0.5, 0.6]}, ["sigma"]),
        ({"noise": {"detector_efficiency": 0.7}, "encoding": cvp.states.fock(1)}, None),
        ({"noise": {"detector_efficiency": 0.8}, "encoding": cvp.states.gkp(0.3)}, None),
    ],
)
def test_fit_recovers_other_layouts_and_encodings(expected, free):
    noise = expected["noise"]
    options = {"sigma": None if "encoding" in expected else 0.4} | expected
    actual = cvp.Perceptron(WEIGHTS, **options | {"noise": cvp.Noise(**noise)})
    run = lab.practice(actual, PATTERNS, shots=20_000, seed=1)
    initial = actual.replace(noise=cvp.Noise(**{k: np.ones(np.shape(v)) for k, v in noise.items()}))
    names = [*(free or ()), *(name for name in noise if name != "weight_factors")]
    result = lab.fit(initial, PATTERNS, run.volts, vacuum=run.vacuum, free=names)
    expected_values = {
        n: np.array(getattr(actual if hasattr(actual, n) else actual.noise, n)) for n in names
    }
    if actual.passive:
        expected_values["gains"] *= initial.detector_scale / actual.detector_scale
    assert np.abs(compute_z_scores(result, expected_values)).max() < 3.5
    assert result.consistent
    assert not lab.fit(initial, PATTERNS, run.volts, vacuum=run.vacuum, free=[]).consistent


@pytest.mark.parametrize(
    ("free", "message"),
    [
        ([*FREE, "input_efficiency"], "sigma, detector_efficiency and input_efficiency are not"),
        (
            ["detector_efficiency", "electronic_noise"],
            "electronic_noise are not identifiable.*dark trace",
        ),
        (
            ["input_efficiency", "squeezer_efficiency", "sigma"],
            "parameters input_efficiency.* squeezer_e",
        ),
        (["gains", *FREE], r"gains\[3\], sigma and detector_efficiency are not"),
        (["thermal_photons"], "do not constrain thermal_photons"),
        (["weight_error"], "must be one of sigma, gains"),
    ],
)
@pytest.mark.parametrize("jitter", [0, 0.035])
def test_fit_rejects_unidentifiable_parameters(free, message, jitter):
    model = INITIAL_MODEL.replace(noise=cvp.Noise(phase_jitter=jitter))
    with pytest.raises(ValueError, match=message):
        run_fit(model=model, free=free, jitter=jitter)


def test_fit_rejects_gains_for_rank_deficient_patterns():
    patterns = PATTERNS.copy()
    patterns[:, 1] = patterns[:, 0]
    with pytest.raises(ValueError, match=r"parameters gains\[0\].* gains\[1\].*vary independently"):
        run_fit(free=["gains", "sigma"], patterns=patterns)


@pytest.mark.parametrize("fault", FAULTS)
def test_fit_reports_fault_and_keeps_coverage(fault):
    prefix, options = FAULTS[fault]
    fits = [run_fit(seed, **options) for seed in range(20)]
    assert all(any(note.startswith(prefix) for note in result.notes) for result in fits)
    for column in np.transpose([compute_z_scores(result) for result in fits]):
        assert stats.chi2.sf(column @ column, len(column)) > LEVEL
    if prefix == "Correlated":  # errors that assume independent samples must be too small
        naive = run_fit(
            shots=options.get("shots", 16_000), vacuum_shots=options.get("vacuum_shots", 16_000)
        )
        z_scores = np.array([f.values[FREE[1]] - ETA for f in fits]) / naive.errors[FREE[1]]
        assert stats.chi2.sf(z_scores @ z_scores, len(z_scores)) < LEVEL


def test_fit_corrects_drift_across_many_short_traces():
    patterns = np.random.default_rng(0).normal(size=(200, 4))
    result = run_fit(
        patterns=patterns, shots=100, distort=lambda q, v: (q * (1 + 0.2 * make_ramp(q)), v)
    )
    assert result.notes[0].startswith("Drift")
    assert np.abs(compute_z_scores(result)).max() < 2


def test_fit_is_unbiased_by_quantization_and_outliers():
    q, vacuum, _ = sample_quadratures(0, shots=100_000, vacuum_shots=400_000)
    codes, vacuum_codes = (np.rint(trace / 0.6).astype(np.int8) for trace in (q, vacuum))
    codes[2, 5] = 127
    result = lab.fit(INITIAL_MODEL, PATTERNS, codes, vacuum=vacuum_codes, free=FREE)
    assert np.abs(compute_z_scores(result)).max() < 3
    assert result.errors["detector_efficiency"] < 0.003  # the plain variances are 6% too large


@pytest.mark.parametrize("shots", [1, 3])
def test_fit_accepts_many_patterns_with_few_shots(shots):
    result = run_fit(patterns=np.random.default_rng(0).normal(size=(1000, 4)), shots=shots)
    assert np.abs(compute_z_scores(result)).max() < 3
    assert result.consistent


def test_fit_rejects_wrong_weight_and_scales_errors():
    result = run_fit(gains=WEIGHTS * [1, 1.1, 1, 1])
    assert "DOES NOT describe" in str(result)
    assert result.errors["sigma"] > 1.5 * run_fit().errors["sigma"]


def test_fit_result_converts_to_text_frame_and_json():
    result = run_fit(free=["sigma", "gains"])
    assert "dB of squeezing" in str(result)
    assert len(result.to_frame()) == 5
    assert json.loads(result.to_json())["values"]["sigma"] == result.model.sigma


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda q, v: {"volts": q.T}, "a row of shots for each of the 8"),
        (lambda q, v: {"volts": [q[0], q[1, :5]]}, "same number of shots"),
        (lambda q, v: {"volts": np.where(q > 5, np.nan, q)}, "finite"),
        (lambda q, v: {"volts": np.where(q > 5, 9.9e37, q)}, "out-of-range"),
        (lambda q, v: {"volts": 0 * q}, "the signal has zero variance"),
        (lambda q, v: {"vacuum": 0 * v + 0.1}, "the vacuum trace has zero variance"),
        (lambda q, v: {"vacuum": v[:10]}, "at least 30 independent"),
        (lambda q, v: {"vacuum": np.sign(v)}, "at least 3 histogram bins"),
        (lambda q, v: {"dark": 2 * v}, "swapped"),
        (lambda q, v: {"model": cvp.PerceptronClassifier()}, "must be a Perceptron"),
    ],
)
def test_fit_rejects_invalid_input(change, message):
    q, vacuum, _ = sample_quadratures(0)
    arguments = {"model": INITIAL_MODEL, "patterns": PATTERNS, "volts": q, "vacuum": vacuum}
    with pytest.raises(ValueError, match=message):
        lab.fit(**arguments | change(q, vacuum))


def test_fit_rejects_mismatched_units():
    q, vacuum, _ = sample_quadratures(0)
    with pytest.raises(ValueError, match="in the same unit"):
        lab.fit(INITIAL_MODEL, PATTERNS, 1000 * to_volts(q), vacuum=to_volts(vacuum), free=FREE)


def test_fit_reports_no_drift_for_short_correlated_traces():
    result = run_fit(patterns=np.tile(PATTERNS, (12, 1)), shots=20, vacuum_shots=20_000, rho=0.8)
    assert not any("Drift" in note for note in result.notes)
    assert np.abs(compute_z_scores(result)).max() < 3
    assert result.errors["sigma"] < 0.05


@pytest.mark.parametrize("seed", range(5))
def test_fit_handles_digitiser_with_few_levels(seed):
    result = run_fit(seed, distort=lambda *traces: [np.rint(trace) for trace in traces])
    assert result.consistent
    assert np.abs(compute_z_scores(result)).max() < 3.5
    assert result.errors["sigma"] < 0.015


def test_fit_reports_intervals_in_decibels_and_percent_loss():
    actual = cvp.Perceptron([1, -0.5], sigma="6dB", noise=cvp.Noise(detector_efficiency=0.8))
    patterns = [[1, 1], [1, -1], [-1, 1]]
    volts, vacuum, _ = cvp.lab.practice(actual, patterns, shots=20_000, seed=0)
    free = ["sigma", "detector_efficiency"]
    result = cvp.lab.fit(actual, patterns, volts, vacuum=vacuum, free=free)
    squeezing, loss = (result.lab_intervals[name] for name in free)
    assert squeezing == pytest.approx(cvp.states.decibels(result.intervals["sigma"][::-1]))
    assert loss == pytest.approx(100 - 100 * np.array(result.intervals[free[1]][::-1]))
    assert result.lab_values == pytest.approx({"sigma": 6, "detector_efficiency": 20}, rel=0.2)
    assert "dB of squeezing ({:.2f} to {:.2f})".format(*squeezing) in str(result)
    assert "% loss ({:.2f}% to {:.2f}%)".format(*loss) in str(result)


def test_histograms_without_free_names_use_vacuum_calibration():
    model, patterns = cvp.Perceptron([1, 1], sigma=0.4), [[1, 1], [-1, -1]]
    lossy = model.replace(noise=cvp.Noise(detector_efficiency=0.64))
    volts, vacuum, _ = cvp.lab.practice(lossy, patterns, shots=20_000, seed=0)
    edges, counts, _ = cvp.lab.fit(model, patterns, volts, vacuum=vacuum, free=[]).histograms
    median = edges[0, np.searchsorted(counts[0].cumsum(), counts[0].sum() / 2)]
    assert median == pytest.approx(0.8 * 2, abs=0.25)
