"""The regressor: scikit-learn's contract, accuracy, error bars, edge cases and model files."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import approx_fprime
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.utils.estimator_checks import check_estimator

from cvperceptron.eann import EigenRegressor, compare
from cvperceptron.eann.hyperparameters import HyperparameterPosterior
from cvperceptron.files import models
from cvperceptron.support.threads import limit_blas_threads


@pytest.fixture(autouse=True)
def limit_blas_to_one_thread():
    with limit_blas_threads():
        yield


def sample_wave_data(rows, seed=0, noise=0.15, inputs=2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, inputs))
    return x, np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1]) + rng.normal(0, noise, rows)


def test_regressor_passes_scikit_learn_checks():
    check_estimator(EigenRegressor(), on_skip=None)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("data", [sample_wave_data(400, inputs=4), load_diabetes(return_X_y=True)])
def test_regressor_matches_tuned_gaussian_process(data):
    x, t = data
    x = x / x.std(axis=0)
    kernel = ConstantKernel() * RBF(np.full(x.shape[1], 2.0)) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, normalize_y=True).fit(x[:200], t[:200])
    model = EigenRegressor().fit(x[:200], t[:200])
    assert model.score(x[200:], t[200:]) > peer.score(x[200:], t[200:]) - 0.01 > 0.4


def test_energy_objective_fits_only_the_mean():
    x, t = sample_wave_data(200)
    y, std = EigenRegressor(objective="energy", n_centres=3).fit(x, t).predict(x, return_std=True)
    assert np.mean((y - t) ** 2) == pytest.approx(t.var(), rel=0.05)
    assert y.std() < 0.1 * t.std()
    assert std == pytest.approx(t.std(), rel=0.02)


def test_default_slack_lowers_energy_within_one_standard_error():
    x, t = sample_wave_data(300)
    zero_slack, default = EigenRegressor(slack=0).fit(x, t), EigenRegressor().fit(x, t)
    assert default.state_.energy < zero_slack.state_.energy
    assert 1e-4 < np.std(default.predict(x) - zero_slack.predict(x)) < 0.15 / np.sqrt(300)


def test_predictive_std_is_calibrated():
    """Binomial tests at the 0.1% level, on 4,000 rows from 8 fits.

    A standard deviation that is 15% too small or too large shifts the 1-sigma coverage by at least
    9 standard errors, against a threshold of 3.3.
    """
    z = []
    for seed in range(8):
        x, t = sample_wave_data(750, seed)
        model = EigenRegressor().fit(x[:250], t[:250])
        y, std = model.predict(x[250:], return_std=True)
        z += list(np.abs(y - t[250:]) / std)

    def compute_p_value(scale):
        return min(
            stats.binomtest(np.sum(np.less(z, k * scale)), len(z), 2 * stats.norm.cdf(k) - 1).pvalue
            for k in (1, 2)
        )

    assert compute_p_value(1) > 1e-3 > max(compute_p_value(0.85), compute_p_value(1.15))


def test_predictive_std_includes_underfitting_error():
    x, t = sample_wave_data(3000)
    y, std = EigenRegressor(n_centres=4).fit(x[:250], t[:250]).predict(x[250:], return_std=True)
    assert np.std(y - t[250:]) > 1.5 * 0.15
    assert np.std((y - t[250:]) / std) == pytest.approx(1, abs=0.15)


def test_predictive_std_covers_errors_with_few_rows_per_input():
    covered = []
    for seed in range(4):
        x, t = sample_wave_data(540, seed, inputs=30)
        y, std = EigenRegressor().fit(x[:40], t[:40]).predict(x[40:], return_std=True)
        covered.append(np.abs(y - t[40:]) < 1.96 * std)
    assert np.mean(covered) > 0.85


def test_predictive_std_increases_outside_training_range():
    model = EigenRegressor().fit(*sample_wave_data(200))
    y, std = model.predict([[0, 0], [1.5, 1.5], [1e300, -1e300]], return_std=True)
    assert np.isfinite(y).all()
    assert 0.1 < std[0] < 0.2 < std[1] < std[2] < 5


def test_fit_resolves_length_scales_below_first_stage_spacing():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 2))
    t = 2 * x[:, 0] + 0.3 * np.sin(24 * x[:, 0]) * np.sin(22 * x[:, 1])
    model = EigenRegressor().fit(x[:1000], t[:1000] + rng.normal(0, 0.03, 1000))
    assert np.std(model.predict(x[1000:]) - t[1000:]) < 0.075  # 0.15 without the detail


def test_fit_selects_relevant_inputs_from_few_rows():
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, (600, 10))
        t = x[:, 0] * np.sin(4 * x[:, 1]) + np.exp(-4 * x[:, 2] ** 2) + rng.normal(0, 0.1, 600)
        scores.append(EigenRegressor().fit(x[:120], t[:120]).score(x[120:], t[120:]))
    assert min(scores) > 0.8


def test_posterior_gradient_matches_finite_differences():
    x, t = sample_wave_data(40, inputs=3)
    posterior, point = (
        HyperparameterPosterior(x, np.column_stack([t, x[:, 2]])),
        np.array([0.3, -1, 1, -2, -3]),
    )
    gradient = posterior.evaluate_objective(point, with_gradient=True)[1]
    assert gradient == pytest.approx(approx_fprime(point, posterior.compute_cost, 1e-6), rel=1e-4)


def test_fit_estimates_scale_and_noise_per_target():
    (x, low_noise), (_, high_noise) = (
        sample_wave_data(300, noise=0.02),
        sample_wave_data(300, noise=0.4),
    )
    model = EigenRegressor().fit(x, np.column_stack([1e6 * low_noise + 1e9, 1e-6 * high_noise]))
    y, std = model.predict([[0.5, 0]], return_std=True)
    assert (y[0] - [1e9, 0]) * [1e-6, 1e6] == pytest.approx([np.sin(1.5)] * 2, abs=0.2)
    assert std[0] == pytest.approx([0.02e6, 0.4e-6], rel=0.2)


def test_fit_is_invariant_to_input_scale_and_constant_columns():
    x, t = sample_wave_data(150)
    other = np.column_stack([1e-9 * x[:, 0], np.full(150, 0.1), 1e6 * x[:, 1] + 1e9])
    expected = EigenRegressor().fit(x, t).predict(x)
    assert EigenRegressor().fit(other, t).predict(other) == pytest.approx(expected, abs=1e-4)


def test_compute_z_scores_is_zero_for_constant_input():
    x, t = sample_wave_data(40)
    model = EigenRegressor().fit(np.insert(x, 1, 7.0, axis=1), t)
    z_scores = model.compute_z_scores(np.insert(x, 1, 9.0, axis=1))
    assert z_scores == pytest.approx(np.insert(stats.zscore(x), 1, 0.0, axis=1))


def test_compare_keeps_each_group_in_one_split():
    groups = np.arange(80) // 10
    train = compare(*sample_wave_data(80), groups=groups).train
    assert set(np.bincount(groups[train], minlength=8)) == {0, 10}


def test_fit_ignores_duplicate_rows():
    (x, t), test_data = sample_wave_data(80), sample_wave_data(500, 1)
    model = EigenRegressor().fit(np.tile(x, (3, 1)), np.tile(t, 3))
    assert model.score(*test_data) > 0.82


def test_fit_counts_repeated_measurements():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (400, 1))
    t = rng.random(400) < 0.1 + 0.7 * x[:, 0]
    expected = [t[x[:, 0] == value].mean() for value in (0, 1)]
    assert EigenRegressor().fit(x, t).predict([[0], [1]]) == pytest.approx(expected, abs=0.03)


def test_fit_generalises_on_noiseless_data_and_pure_noise():
    (x, t), test_data = sample_wave_data(300, noise=0), sample_wave_data(300, 1, noise=0)
    assert EigenRegressor().fit(x, t).score(*test_data) > 0.99999
    noise = np.random.default_rng(5).normal(size=(2, 300))
    assert EigenRegressor().fit(x, noise[0]).score(test_data[0], noise[1]) > -0.05


def test_fit_supports_fifty_inputs():
    x, t = sample_wave_data(700, inputs=50)
    model = EigenRegressor().fit(x[:250], t[:250])
    assert model.score(x[250:], t[250:]) > 0.8
    assert 0 < model.state_.mean_potential < model.state_.energy < np.inf


def test_seeded_fit_is_independent_of_thread_count(monkeypatch):
    x, t = sample_wave_data(30_000)
    monkeypatch.setattr("cvperceptron.eann.hyperparameters.STAGE_ROW_COUNTS", (100, 100, 100))
    calls = []
    first = EigenRegressor().fit(x, t, progress=lambda *done: calls.append(done)).predict(x[:9])
    monkeypatch.setattr("cvperceptron.support.machine.resolve_worker_count", lambda *_: 1)
    assert np.array_equal(EigenRegressor().fit(x, t).predict(x[:9]), first)
    assert not np.array_equal(EigenRegressor(seed=1).fit(x, t).predict(x[:9]), first)
    assert all(0 < done <= total for done, total in calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "mse"}, "objective must be one of budget, energy"),
        ({"n_centres": 0}, "n_centres must be an integer"),
        ({"n_centres": 10**6}, "n_centres must be at most 2,048"),
        ({"n_basis": 1.5}, "n_basis must be an integer"),
        ({"slack": -1}, "slack must be at least 0"),
        ({"method": "evolution"}, "requires objective='energy'"),
        ({"objective": "energy", "slack": 0.1}, "requires objective='budget'"),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        EigenRegressor(**options).fit(*sample_wave_data(20))


def test_failed_fit_leaves_estimator_unfitted():
    x, t = sample_wave_data(20)
    model = EigenRegressor().fit(x, t)
    for data, message in [
        ((x, np.ones(20)), "y must vary"),
        ((np.ones((20, 2)), t), "X must have a column that varies"),
        ((1e200 * x, t), "change its units"),
        ((np.tile(x, 300), t), "inputs must be at most 500"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*data)
        with pytest.raises(NotFittedError):
            model.predict(x)


@pytest.mark.parametrize("options", [{}, {"objective": "energy", "n_centres": 2, "n_basis": 1}])
@pytest.mark.parametrize("targets", ["height", ["height", "b"]])
def test_save_and_load_preserve_predictions(options, targets):
    x, t = sample_wave_data(60)
    frame = pd.DataFrame({"a": x[:, 0], "fixed": 1.0, "b": x[:, 1], "height": t})
    inputs = frame[["a", "fixed", "b"]]
    model = EigenRegressor(**options).fit(inputs, frame[targets])
    model.save("model.json")
    loaded = EigenRegressor.load("model.json")
    expected = model.predict(inputs, return_std=True)
    np.testing.assert_allclose(loaded.predict(inputs, return_std=True), expected, rtol=1e-9)
    assert loaded.state_.energies == pytest.approx(model.state_.energies)
    assert loaded.get_params() == model.get_params()
    assert list(loaded.feature_names_in_) == ["a", "fixed", "b"]
    assert loaded.target_names_ == tuple(np.atleast_1d(targets))
    with pytest.raises(FileExistsError):
        model.save("model.json")


@pytest.mark.parametrize(
    "corrupt_payload",
    [
        lambda saved: saved.pop("basis"),
        lambda saved: saved["network"]["weights"].pop(),
        lambda saved: saved["error_bars"]["doubt"].pop(),
        lambda saved: saved["inputs"].update(used=[0, 7]),
        lambda saved: saved.update(chi=[None]),
    ],
)
def test_load_rejects_inconsistent_model_file(corrupt_payload):
    EigenRegressor().fit(*sample_wave_data(40)).save("model.json")
    saved = models.read_model("model.json")[1]
    corrupt_payload(saved)
    models.write_model("model.json", "eann", saved, overwrite=True)
    with pytest.raises(ValueError, match=r"model\.json is damaged"):
        EigenRegressor.load("model.json")


def test_compare_scores_only_held_out_rows():
    x, t = sample_wave_data(400)
    result = compare(pd.DataFrame(x, columns=["a", "b"]), pd.Series(t, name="height"))
    assert len(result.train) == 300
    assert sorted([*x[result.train, 0], *result.x[:, 0]]) == sorted(x[:, 0])
    assert result.predictions["mean"] == pytest.approx(t[result.train].mean())
    held_out = pd.DataFrame(result.x, columns=["a", "b"])
    assert result.r2["eigen network"] == pytest.approx(result.model.score(held_out, result.t))
    for method in ("eigen network", "least-squares RBF", "Gaussian process"):
        assert result.rmse[method] == pytest.approx(0.15, rel=0.2)
    assert set(result.to_frame()["target"]) == {"height"}


def test_predictive_std_covers_rounding_error_on_noiseless_data():
    x, test_data = np.random.default_rng(0).normal(size=(2, 30_000, 1))
    y, std = EigenRegressor().fit(x, np.sin(x[:, 0])).predict(test_data, return_std=True)
    errors = np.abs(y - np.sin(test_data[:, 0]))
    assert np.mean(errors < 1.96 * std) > 0.9
    assert np.median(std) < 1e-5
