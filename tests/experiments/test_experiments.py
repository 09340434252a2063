"""Finite instances against the theory. Statistical checks reject at the level 0.001."""

import json

import numpy as np
import pytest
from matplotlib import pyplot

import cvperceptron as cvp
from cvperceptron import experiments, theory
from cvperceptron.plot import capacity as plots

Z = 3.29
"""Standard errors that a two-sided test at the level 0.001 allows."""


def measure_capacity(**options):
    return cvp.sweeps.measure_capacity(workers=1, **options)


@pytest.fixture(scope="module")
def study():
    return measure_capacity(kappa=[0, 0.5, 1], sizes=[16, 48], trials=[600, 200])


@pytest.fixture(scope="module")
def volumes():
    return experiments.measure_volume([0.2, 0.4], kappa=0.5, sizes=[15, 30], trials=12, seed=0)


def test_measure_capacity_matches_theory(study):
    assert (abs(study.measured - study.predicted) < Z * study.error).all()
    assert (
        abs(study.measured - theory.capacity(kappa=study.margins + 0.1)) > Z * study.error
    ).all()


def test_measure_capacity_matches_theory_with_bias():
    study = measure_capacity(
        kappa=0.3, pattern_bias=0.4, label_bias=0.8, sizes=[20, 60], trials=[200, 80]
    )
    assert abs(study.measured - 2.453458467) < Z * study.error
    other = theory.capacity(kappa=0.3, pattern_bias=0.4, label_bias=0.7)
    assert abs(study.measured - other) > Z * study.error


def test_storable_fraction_matches_cover_probability():
    trials, p = 1500, np.arange(60)
    fraction, error = measure_capacity(distribution="gaussian", sizes=[4], trials=trials).storable(
        4, p
    )
    band = np.sqrt(np.log(2 / 0.001) / (2 * trials))  # Dvoretzky, Kiefer and Wolfowitz.
    assert abs(fraction[:, 0] - theory.cover_probability(p, 4)).max() < band
    assert abs(fraction[:, 0] - theory.cover_probability(p + 1, 4)).max() > band
    assert error[8] == pytest.approx(0.5 / trials**0.5, rel=0.01)


def test_extrapolate_limit_error_matches_sample_deviation():
    trials, errors = {20: 400, 50: 90, 200: 10}, np.array([0.01, 0.015, 0.02])[:, None]
    noise = np.random.default_rng(0).normal(size=(3, 20_000))
    means = 2 + 3 / np.array([[20], [50], [200]]) + errors * noise
    limits, error = experiments.extrapolate_limit(trials, means, errors)
    assert limits.mean() == pytest.approx(2, abs=5e-4)
    assert limits.std() == pytest.approx(error[0], rel=0.02)


def test_capacity_study_with_one_size_has_no_limit():
    study = measure_capacity(sizes=[6], trials=5)
    assert "a second size is needed" in repr(study)
    assert json.loads(study.to_json())["measured"] == [None]
    assert plots.measured_capacity(study).get_legend_handles_labels()[1] == ["predicted", "N = 6"]


# The third instance has a margin so close to κ̃ that no practical number of shots can tell.
@pytest.mark.parametrize(("seed", "below"), [(0, True), (1, True), (2, None)])
def test_sample_at_critical_load_meets_epsilon_only_below(seed, below):
    x, y = cvp.random_patterns(40, 14, seed=seed, distribution="gaussian")
    options = {"kappa": 0.1, "sigma": 0.3, "epsilon": 0.05}
    test = experiments.sample_at_critical_load(x, y, shots=1_000_000, seed=seed, **options)
    assert len(test.below.rate) == len(test.above.rate) - 1 == cvp.critical_load(x, y, **options)
    assert test.above.analytic.min() < 0.95 <= test.below.analytic.min()
    assert (test.below.meets(0.05), test.above.meets(0.05)) == (below, False)
    assert json.loads(test.to_json())["above"]["meets"] is False
    assert ("yes" if below else "too few shots") in repr(test)


def test_sample_at_critical_load_handles_non_separable_extension():
    test = experiments.sample_at_critical_load([[1, 1], [1, 1]], [1, -1], sigma=0.1, epsilon=0.1)
    assert (test.load, test.above.meets(0.1)) == (1, False)
    with pytest.raises(ValueError, match="pass more"):
        experiments.sample_at_critical_load([[1, 1]], [1], sigma=0.1, epsilon=0.1)


@pytest.mark.parametrize("kappa", [0, 0.3])
def test_gardner_volume_matches_arc_length_for_two_modes(kappa):
    angles, lengths = np.array([0, 0.9, -1.2, 0.5, 1.25, 3.3]), np.array([1, 2, 1.5, 0.5, 3, 1])
    x = lengths[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    half = np.arccos(kappa / lengths)
    arcs = (np.minimum.accumulate(angles + half) - np.maximum.accumulate(angles - half))[:-1]
    result = experiments.gardner_volume(x, np.ones(6), kappa=kappa, particles=20_000, seed=0)
    exact = np.log(arcs / (2 * np.pi))
    allowed = Z * np.sqrt(1.5 * -exact / 20_000)
    assert (abs(result.log_volume[1:-1] - exact) < allowed).all()
    assert not (abs(result.log_volume[1:-1] - exact - 0.05) < allowed).all()
    assert result.overlap[1:-1] == pytest.approx(np.sinc(arcs / (2 * np.pi)) ** 2, abs=0.015)
    assert result.log_volume[-1] == -np.inf
    assert "N = 2" in repr(result)


def test_gardner_volume_is_unbiased_with_few_particles():
    runs = [
        experiments.gardner_volume(np.eye(12), np.ones(12), particles=32, seed=seed).log_volume[-1]
        for seed in range(60)
    ]
    error = np.std(runs, ddof=1) / 60**0.5
    assert abs(np.mean(runs) + 12 * np.log(2)) < Z * error
    assert abs(np.mean(runs) + 13 * np.log(2)) > Z * error


def test_gardner_volume_is_zero_at_exact_margin():
    result = experiments.gardner_volume([[1, 1], [1, -1]], [1, 1], kappa=1, seed=0)
    assert np.isfinite(result.log_volume).tolist() == [True, True, False]


def test_measure_volume_matches_saddle_point(volumes):
    for (value, error), predict in (
        (volumes.free_entropy, theory.free_entropy),
        (volumes.overlap, theory.overlap),
    ):
        assert (abs(value - predict(volumes.alpha, kappa=0.5)) < Z * error).all()
        assert (abs(value - predict(volumes.alpha, kappa=0.7)) > Z * error).any()
    assert len(json.loads(volumes.to_json())["overlap"]["error"]) == len(volumes.to_frame())


def test_capacity_plots_show_study_values(study, volumes):
    ax = plots.capacity_curve(sigma=0.5, epsilon=0.1, kappa=0.2, loads=[0.4])
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx([2, 0.7994556386, 0.4])
    assert np.array_equal(plots.measured_capacity(study).lines[1].get_ydata(), study.measured)
    assert len(plots.finite_size_scaling(study).containers) == 3
    assert "Cover's formula" in plots.storable_curves(study).get_legend_handles_labels()[1]
    assert len(plots.storable_curves(study, column=1).lines) == 3
    points = plots.free_entropy_curve(study=volumes).containers[0].lines[0]
    assert np.array_equal(points.get_ydata(), volumes.free_entropy[0])
    boundary = plots.phase_diagram(sigma=0.5, epsilon=[0.1, 0.5]).lines[0].get_ydata()
    assert boundary[[0, -1]] == pytest.approx([0.7994556386, 2])
    with pytest.raises(ValueError, match="same kappa, sigma and epsilon"):
        plots.phase_diagram(sigma=[0, 0.1, 0.2], epsilon=0.1, study=study)
    pyplot.close("all")
