"""`lab.analyse`, and the reduction of traces that it uses."""

import numpy as np
import pytest
from closed_form import (
    ETA,
    LABELS,
    PATTERNS,
    SIGMA,
    WEIGHTS,
    make_ramp,
    sample_quadratures,
    to_volts,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import LEVEL, is_normal

import cvperceptron as cvp
from cvperceptron import lab
from cvperceptron.lab.measured import stationarity, traces
from cvperceptron.theory import statistics

MODEL = cvp.Perceptron(WEIGHTS, sigma=SIGMA, kappa=0.3, noise=cvp.Noise(detector_efficiency=ETA))
WIDTH = np.sqrt(ETA * SIGMA**2 * (WEIGHTS @ WEIGHTS) + (1 - ETA) / 2)
R = stats.norm.cdf(
    np.sqrt(ETA) * (LABELS * (PATTERNS @ WEIGHTS) - 0.3 * np.linalg.norm(WEIGHTS)) / WIDTH
)


def run_analysis(seed=0, *, model=MODEL, gain=0.03, distort=lambda q: q, **options):
    q, vacuum, _ = sample_quadratures(seed, **options)
    return lab.analyse(
        model, PATTERNS, LABELS, to_volts(distort(q), gain), vacuum=to_volts(vacuum, gain)
    )


@pytest.mark.parametrize("gain", [0.03, -2])
def test_analyse_counts_match_thresholded_shots(gain):
    result = run_analysis(gain=gain)
    calibration, (q, _, _) = result.fit.calibration, sample_quadratures(0)
    s = LABELS[:, None] * (to_volts(q, gain) - calibration.offset) / calibration.gain
    assert isinstance(result.estimate, cvp.Estimate)
    assert result.estimate.correct.tolist() == np.sum(s > MODEL.threshold, axis=1).tolist()
    assert result.estimate.wrong.tolist() == np.sum(s < -MODEL.threshold, axis=1).tolist()
    assert result.estimate.analytic == pytest.approx(R)


@pytest.mark.parametrize("options", [{"vacuum_shots": 300}, {"rho": 0.8, "vacuum_shots": 20_000}])
def test_analyse_interval_includes_calibration_and_autocorrelation(options):
    results, k = (
        [run_analysis(seed, **options).estimate for seed in range(80)],
        np.abs(R - 0.5).argmin(),
    )

    def has_coverage(intervals):
        covered_count = sum(low <= R[k] <= high for low, high in intervals)
        return stats.binomtest(covered_count, len(results), 0.95, alternative="less").pvalue > LEVEL

    # The binomial intervals cover at most 65% of the time, and the test rejects up to 85%.
    assert has_coverage(result.interval[k] for result in results)
    assert not has_coverage(
        statistics.compute_interval(result.correct[k], result.shots) for result in results
    )
    assert sum(not result.consistent for result in results) <= 1


@pytest.mark.parametrize("wrong", [{"sigma": 0.32}, {"weights": WEIGHTS * [1.1, 1, 1, 1]}])
def test_analyse_rejects_slightly_wrong_model(wrong):
    options = {"shots": 50_000, "vacuum_shots": 200_000}
    assert run_analysis(**options).estimate.consistent
    assert "DO NOT agree" in str(run_analysis(model=MODEL.replace(**wrong), **options))


def test_meets_includes_calibration_error():
    model = cvp.Perceptron([1], sigma=1)
    rng = np.random.default_rng(0)
    q, vacuum = rng.normal(1.7, 1, 10**6), rng.normal(0, 0.5**0.5, 10**6)
    long, short = (
        lab.analyse(model, [1.7], 1, q, vacuum=v).estimate for v in (vacuum, vacuum[:500])
    )
    assert (long.meets(0.05), long.meets(0.04)) == (True, False)
    assert (short.meets(0.05), short.meets(0.04), short.meets(0.2)) == (None, None, True)
    with pytest.raises(ValueError, match="cannot be added"):
        long + short


def test_analyse_rejects_clipping_only_inside_threshold():
    clipped = run_analysis(distort=lambda q: q.clip(-1, 1)).estimate
    assert clipped.correct.tolist() == run_analysis().estimate.correct.tolist()
    with pytest.raises(ValueError, match="clipped inside the decision threshold"):
        run_analysis(distort=lambda q: q.clip(None, 0.3))


@given(rows=st.integers(1, 4), shots=st.sampled_from([1, 2, 17, 300, 70_001]), step=st.booleans())
def test_summarize_traces_matches_numpy_histograms(rows, shots, step):
    values = np.random.default_rng(shots).normal(np.arange(rows), 2, (shots, rows)).T
    values = np.rint(3 * values) if step else values
    result = traces.summarize_traces("the signal", values, default_width=1.0)
    for trace, edges, counts in zip(values, result.edges, result.counts, strict=True):
        assert counts.tolist() == np.bincount(edges.searchsorted(trace), minlength=40).tolist()
    assert shots == 1 or result.widths == pytest.approx(values.std(axis=1, ddof=1))


@pytest.mark.parametrize("rho", [0, 0.3, 0.9])
def test_compute_stationarity_recovers_tau_of_ar1_process(rho):
    q, _, _ = sample_quadratures(0, shots=100_000, rho=rho)
    _, result = stationarity.compute_stationarity(q, q.mean(axis=1), q.mean(axis=1))
    assert 0.98 < result.tau / ((1 + rho) / (1 - rho)) < 1.25
    assert result.level_walk.detected == result.width_walk.detected == 0


def test_practice_matches_model_samples():
    noise = cvp.Noise(detector_efficiency=0.6, thermal_photons=0.5, electronic_noise=0.1)
    model = cvp.Perceptron(WEIGHTS, sigma=SIGMA, layout="passive", noise=noise)
    run = lab.practice(model, PATTERNS, shots=50_000, gain=2, offset=1, seed=0)
    shots = model.sample(PATTERNS, shots=50_000, seed=0)
    assert np.allclose(run.volts, 2 * shots / np.linalg.norm(WEIGHTS) + 1)
    assert is_normal(run.vacuum, 1, 2 * np.sqrt(0.55 + 0.4 * 0.5))
    assert not is_normal(run.vacuum, 1, 2 * np.sqrt(0.55))
    assert is_normal(run.dark, 1, 2 * np.sqrt(0.05))
    result = lab.analyse(model, PATTERNS, LABELS, run.volts, vacuum=run.vacuum, dark=run.dark)
    assert result.estimate.consistent
    assert result.fit.consistent


def test_measured_plot_shows_fit_and_residuals():
    result = run_analysis(gain=-1, distort=lambda q: q.clip(-3, 3))
    histograms, _, residuals, _ = cvp.plot.measured(result).axes
    s, density = histograms.lines[1].get_data()
    k = int(histograms.lines[0].get_label().split()[-1])
    assert density == pytest.approx(MODEL.density(s, PATTERNS[k]), abs=0.02)
    assert 0.5 < np.nanstd(np.hstack([line.get_ydata() for line in residuals.lines])) < 1.5
    assert len(cvp.plot.measured(result.fit).axes) == 2


def test_analyse_corrects_offset_step_after_vacuum_trace():
    k = np.abs(R - 0.5).argmin()
    results = [
        run_analysis(seed, vacuum_shots=20_000, distort=lambda q, step=step: q + step)
        for seed, step in enumerate(15 * [-0.15, 0.15])
    ]
    bounds = np.array([result.estimate.interval[k] for result in results])
    assert np.sum((bounds[:, 0] <= R[k]) & (R[k] <= bounds[:, 1])) >= stats.binom.ppf(
        LEVEL, 30, 0.95
    )
    assert sum("Drift" in "".join(result.fit.notes) for result in results) >= 27
    assert not run_analysis(vacuum_shots=20_000).fit.notes


def test_analyse_reports_offset_jumps_between_traces_as_misfit():
    jumps = 0.15 * np.array([[1], [-1], [-1], [1], [1], [-1], [1], [-1]])
    result = run_analysis(vacuum_shots=20_000, distort=lambda q: q + jumps)
    assert not result.fit.consistent
    assert not result.estimate.consistent


def test_analyse_corrects_rates_for_linear_drift():
    options = {"shots": 20_000, "vacuum_shots": 200_000}
    steady = run_analysis(**options).estimate
    result = run_analysis(
        distort=lambda q: q * (1 - 0.1 * make_ramp(q)) + 0.3 * make_ramp(q), **options
    )
    assert result.estimate.rate == pytest.approx(steady.rate, abs=0.008)
    assert result.estimate.consistent
    assert result.fit.consistent
    assert result.fit.notes[0].startswith("Drift")


@pytest.mark.parametrize("free", [[], ["sigma", "detector_efficiency"], ["sigma", "gains"]])
@pytest.mark.parametrize("shots", [20, 10_000])
@pytest.mark.parametrize(
    "order",
    [range(11, -1, -1), [*range(1, 12), 0], [0, 3, 2, 1, *range(4, 12)]],
    ids=["reversed", "shifted", "two swapped"],
)
def test_analyse_rejects_patterns_in_wrong_order(order, shots, free):
    patterns = np.random.default_rng(0).choice([-1.0, 1.0], (12, 4))
    q, vacuum, _ = sample_quadratures(0, patterns=patterns, shots=shots, vacuum_shots=10_000)
    labels = np.sign(patterns @ WEIGHTS)
    assert (labels[list(order)] != labels).any()
    result = lab.analyse(MODEL, patterns, labels, q[list(order)], vacuum=vacuum, free=free)
    assert result.estimate.p_value < 1e-6
    assert result.fit.p_value < 1e-6
    assert not any(note.startswith("Drift") for note in result.fit.notes)


def test_analyse_p_value_of_counts_is_uniform():
    p_values = np.array(
        [run_analysis(seed, vacuum_shots=500).estimate.p_value for seed in range(80)]
    )
    assert stats.kstest(p_values, "uniform").pvalue > LEVEL
    # A Bonferroni factor of 2 gives a KS distance of 0.5; the critical value is 0.22.
    assert stats.kstest((2 * p_values).clip(max=1), "uniform").pvalue < LEVEL
