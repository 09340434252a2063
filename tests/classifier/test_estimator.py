"""`PerceptronClassifier`: the scikit-learn API, accuracy and circuits."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import cvperceptron as cvp
from cvperceptron import Noise, PerceptronClassifier, states
from cvperceptron.classifier import accuracy_against_shots, accuracy_against_squeezing, assess
from cvperceptron.classifier.curves import copy_with_squeezing
from cvperceptron.classifier.noise_model import compute_mode_widths
from cvperceptron.files import models

WINE = datasets.load_wine(return_X_y=True)
IRIS = datasets.load_iris(return_X_y=True)
CANCER = datasets.load_breast_cancer(return_X_y=True)
LOSSY = Noise(gate_efficiency=0.9, detector_efficiency=0.8, thermal_photons=0.1, weight_error=0.1)


@parametrize_with_checks([PerceptronClassifier(), PerceptronClassifier(kappa=0.1, sigma=0.5)])
def test_classifier_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_classifier_checks_dataframe_column_names():
    check_dataframe_column_names_consistency("PerceptronClassifier", PerceptronClassifier())


def test_classifier_works_in_pipeline_and_grid_search():
    grid = {"perceptronclassifier__sigma": [0.1, 0.5], "perceptronclassifier__noise": [None, LOSSY]}
    pipeline = make_pipeline(StandardScaler(), PCA(5), PerceptronClassifier())
    assert GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(*WINE).best_score_ > 0.93


DATASETS = {
    "iris": IRIS,
    "wine": WINE,
    "breast cancer": CANCER,
    "digits": datasets.load_digits(return_X_y=True),
    "flipped labels": datasets.make_classification(4000, flip_y=0.2, random_state=0),
    "five classes": datasets.make_classification(
        3000, n_informative=8, n_classes=5, weights=[0.6, 0.2, 0.1, 0.05], random_state=1
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_fit_matches_logistic_regression_in_accuracy_and_log_loss(name):
    reference_model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    actual, reference = (
        pd.DataFrame(
            cross_validate(m, *DATASETS[name], cv=folds, scoring=["accuracy", "neg_log_loss"])
        )
        for m in (PerceptronClassifier(), reference_model)
    )
    assert actual.test_accuracy.mean() > reference.test_accuracy.mean() - 0.01
    assert actual.test_neg_log_loss.mean() > 1.1 * reference.test_neg_log_loss.mean()


@pytest.mark.parametrize(
    "options", [{"sigma": 0.02}, {"sigma": 2}, {"amplitude": 5}, {"noise": LOSSY, "kappa": 0.5}]
)
def test_predict_proba_is_independent_of_hardware(options):
    X, y = DATASETS["flipped labels"]
    actual, reference = (
        log_loss(y[1::2], model.fit(X[::2], y[::2]).predict_proba(X[1::2]))
        for model in (PerceptronClassifier(**options), LogisticRegression())
    )
    assert actual < 1.1 * reference


def test_sample_weight_equals_repeated_rows():
    (X, y), repeat_counts = (
        DATASETS["five classes"],
        np.random.default_rng(0).integers(4, size=3000),
    )
    weighted, repeated, unweighted = (
        PerceptronClassifier(tol=1e-5, max_squeezing=np.inf).fit(*data).predict_proba(X)
        for data in (
            (X, y, repeat_counts),
            (X.repeat(repeat_counts, axis=0), y.repeat(repeat_counts)),
            (X, y),
        )
    )
    assert np.abs(weighted - repeated).max() < 0.002 < 0.05 < np.abs(weighted - unweighted).max()


@pytest.mark.parametrize("weights", [-1, 0, 1e-60, np.nan, [1, 2], "heavy"])
def test_fit_rejects_invalid_sample_weight(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        PerceptronClassifier().fit(*IRIS, weights)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 4: 10}])
def test_class_weight_matches_sklearn(class_weight):
    X, y = DATASETS["five classes"]
    reference_model = make_pipeline(StandardScaler(), LogisticRegression(class_weight=class_weight))
    actual, unweighted = (
        PerceptronClassifier(class_weight=c).fit(X, y) for c in (class_weight, None)
    )
    agreement = [
        np.mean(model.predict(X) == reference_model.fit(X, y).predict(X))
        for model in (actual, unweighted)
    ]
    assert agreement[0] > 0.97 > 0.8 > agreement[1]


@pytest.mark.parametrize("name", ["wine", "breast cancer", "digits"])
@pytest.mark.parametrize(
    ("options", "limit"),
    [({}, 15), ({"noise": Noise(gate_efficiency=0.95)}, 15), ({"max_squeezing": 10}, 10)],
)
def test_fit_respects_squeezing_limit(name, options, limit):
    X, y = DATASETS[name]
    limited, unlimited = (
        PerceptronClassifier(**options | extra).fit(X, y) for extra in ({}, {"max_squeezing": 99})
    )
    max_squeezing = [
        max(cvp.lab.budget(c, model.patterns(X[:1]), 1).max_squeezing for c in model.perceptrons_)
        for model in (limited, unlimited)
    ]
    assert max_squeezing[0] <= limit < max_squeezing[1]
    assert limited.score(X, y) > unlimited.score(X, y) - 0.007


def test_fit_downweights_lossy_mode():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(1000, 1))
    X, y = signal + 0.1 * rng.normal(size=(1000, 2)), signal[:, 0] > 0
    noise = Noise(input_efficiency=[1, 0.05, 1], weight_factors=[1, 1, -2])
    model = PerceptronClassifier(noise=noise).fit(X, y)
    _, lossy_gain, lossless_gain = model.perceptrons_[0].gains
    assert abs(lossy_gain) < lossless_gain / 10
    assert model.predict_shots(X, seed=0).correct(y).mean() > 0.87


@pytest.mark.parametrize("noise", [None, Noise(gate_efficiency=0.99)])
def test_squeezing_limit_keeps_accuracy_with_many_weak_features(noise):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 300))
    y = X @ np.r_[1, rng.choice([-1, 1], 299) / 80] + rng.normal(0, 0.02, len(X)) > 0
    limited, unlimited = (
        PerceptronClassifier(noise=noise, max_squeezing=limit).fit(X[::2], y[::2])
        for limit in (None, np.inf)
    )
    patterns, X, y = limited.patterns(X[::2]), X[1::2], y[1::2]
    assert cvp.lab.budget(limited.perceptrons_[0], patterns[0], 1).max_squeezing <= 15
    assert np.mean(patterns**2) == pytest.approx(1, rel=1e-4)  # The photon number is unchanged.
    assert limited.score(X, y) > unlimited.score(X, y) - 0.003
    assert log_loss(y, limited.predict_proba(X)) < 1.05 * log_loss(y, unlimited.predict_proba(X))
    actual, reference = (m.predict_shots(X, seed=0).correct(y).mean() for m in (limited, unlimited))
    assert actual > reference
    limited.save("limited.json")
    np.testing.assert_allclose(
        PerceptronClassifier.load("limited.json").patterns(X), limited.patterns(X)
    )


def test_squeezing_limit_warns_if_costly_and_raises_if_infeasible():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 150))
    lossy = PerceptronClassifier(noise=Noise(gate_efficiency=0.9))
    with pytest.warns(UserWarning, match="within 15 dB lowers the training accuracy"):
        lossy.fit(X, X @ rng.normal(size=150) > 0)
    assert cvp.lab.budget(lossy.perceptrons_[0], np.ones(151), 1).max_squeezing <= 15
    exact = PerceptronClassifier(method="margin", max_squeezing=9).fit(*WINE)
    assert cvp.lab.budget(exact.perceptrons_[0], np.ones(14), 1).max_squeezing <= 9
    with pytest.raises(ValueError, match=r"7\.45 dB that each encoding .* change sigma"):
        PerceptronClassifier(max_squeezing=6).fit(*WINE)
    with pytest.raises(ValueError, match="use the passive layout"):
        PerceptronClassifier(max_squeezing=3, sigma=0.6).fit(*WINE)
    assert PerceptronClassifier(max_squeezing=3, sigma=0.6, layout="passive").fit(*WINE)


@pytest.mark.parametrize(
    "state",
    [
        states.fock(1),
        states.cat(1.2, phi=np.pi / 2, parity=1),
        states.gkp(0.3, theta=np.pi),
        states.ket([0.8, 0, -0.6]),
        states.density_matrix(np.diag([0.5, 0.5])),
    ],
    ids=lambda state: state.label,
)
def test_save_preserves_encoding(state):
    model = PerceptronClassifier(encoding=state, amplitude=3, class_weight={0: 2}).fit(*IRIS)
    model.save("model.json")
    restored = PerceptronClassifier.load("model.json")
    assert (restored.perceptrons_[0].encoding.label, restored.class_weight) == (state.label, {0: 2})
    actual, reference = (m.shot_probabilities(IRIS[0][::15]) for m in (model, restored))
    np.testing.assert_allclose(actual, reference, atol=1e-6)


def test_probability_method_exceeds_one_shot_accuracy_of_margin_method_at_large_sigma():
    X, y = WINE[0], np.where(WINE[1] == 0, 1, -1)

    def compute_accuracy(**options):
        model = PerceptronClassifier(sigma=0.8, kappa=0.2, **options).fit(X, y)
        return model.perceptrons_[0].odds(model.patterns(X), y)[:, 2].mean()

    assert compute_accuracy() > compute_accuracy(method="margin") + 0.005


def test_margin_method_matches_max_margin():
    model = PerceptronClassifier(method="margin").fit(*WINE)
    for k, circuit in enumerate(model.perceptrons_):
        best = cvp.max_margin(model.patterns(WINE[0]), np.where(WINE[1] == k, 1, -1))
        np.testing.assert_allclose(circuit.weights, best.weights, atol=1e-9)
    with pytest.raises(ValueError, match="class 1 cannot be separated"):
        PerceptronClassifier(method="margin").fit(*IRIS)


def test_rule_method_separates_classes_or_warns():
    assert PerceptronClassifier(method="rule").fit(*WINE).score(*WINE) == 1
    with pytest.warns(ConvergenceWarning, match="still makes mistakes"):
        PerceptronClassifier(method="rule", max_epochs=3).fit(*IRIS)


def test_amplitude_is_equivalent_to_scaling_sigma_and_kappa():
    amplified = PerceptronClassifier(sigma=0.6, kappa=0.2, amplitude=2).fit(*WINE)
    narrow = PerceptronClassifier(sigma=0.3, kappa=0.1).fit(*WINE)
    np.testing.assert_allclose(
        amplified.shot_probabilities(WINE[0]), narrow.shot_probabilities(WINE[0]), 0, 1e-6
    )
    np.testing.assert_allclose(np.mean(amplified.patterns(WINE[0]) ** 2, axis=0), 4, 1e-5)
    assert (amplified.patterns(WINE[0])[:, 0] == 2).all()


@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_compute_mode_widths_gives_circuit_variance(layout):
    noise = Noise(gate_efficiency=0.9, electronic_noise=0.1)
    model = PerceptronClassifier(layout=layout, noise=noise, max_squeezing=np.inf)
    (circuit,) = model.fit(*CANCER).perceptrons_
    widths = compute_mode_widths(model.circuits_.hardware, np.ones(31, bool), 1.0)
    np.testing.assert_allclose(circuit.gains, model.circuits_.weights[0])
    assert np.linalg.norm(circuit.gains * widths) / 31**0.5 == pytest.approx(
        circuit.effective_sigma
    )


@pytest.mark.parametrize(
    ("layout", "gate_efficiency", "min_advantage"),
    [("chain", 0.85, 0.001), ("chain", 0.9, 0.005), ("tree", 0.85, 0.005), ("passive", 0.85, 0.1)],
)
def test_noise_aware_training_increases_accuracy(layout, gate_efficiency, min_advantage):
    """The trained model keeps the default limit, which compensating afterwards exceeds."""
    (X, y), noise = CANCER, Noise(gate_efficiency=gate_efficiency, input_efficiency=0.5)
    noise_aware = PerceptronClassifier(layout=layout, noise=noise).fit(X, y)
    noise_unaware = PerceptronClassifier(layout=layout).fit(X, y)
    lossy_circuit = noise_unaware.perceptrons_[0].replace(noise=noise)
    trained, ignored, compensated = (
        circuit.odds(model.patterns(X), 2 * y - 1)[:, 2].mean()
        for model, circuit in (
            (noise_aware, noise_aware.perceptrons_[0]),
            (noise_unaware, lossy_circuit),
            (noise_unaware, lossy_circuit.compensated()),
        )
    )
    assert noise_aware.circuits_.weight_squeezing <= 15
    assert trained > ignored + 0.005
    assert trained > compensated + min_advantage


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kappa": 0.15},
        {"kappa": 0.1, "noise": LOSSY, "layout": "passive"},
        {"kappa": 0.1, "noise": Noise(phase_jitter=0.08)},
        {"kappa": 0.1, "encoding": states.fock(1), "amplitude": 4},
        {"encoding": states.gkp(0.2), "amplitude": 4},
    ],
)
def test_predict_shots_matches_shot_probabilities(n_classes, options):
    """Chi-square test at the level 1e-3, with a width that is 10% too large as the control."""
    X, y = IRIS[0], IRIS[1].clip(3 - n_classes)
    model = PerceptronClassifier(sigma=0.3, **options).fit(X, y)
    row = X[[np.abs(model.shot_probabilities(X)[:, :-1].max(axis=1) - 0.7).argmin()]]
    index = model.predict_shots(row.repeat(400_000, axis=0), seed=1).index
    counts = np.bincount(index % (n_classes + 1), minlength=n_classes + 1)

    def compute_p_value(model):
        expected = len(index) * model.shot_probabilities(row)[0]
        assert counts[expected == 0].sum() == 0
        return chisquare(counts[expected > 0], expected[expected > 0]).pvalue

    assert (
        compute_p_value(model)
        > 1e-3
        > compute_p_value(
            copy_with_squeezing(
                model, cvp.states.decibels(1.1 * model.circuits_.hardware.encoding_width)
            )
        )
    )


def test_predict_shots_averaging_reduces_variance(monkeypatch):
    """Within 3.3 standard errors (level 1e-3) of σ/√9, and not of σ/√4."""
    monkeypatch.setattr("cvperceptron.classifier.layer.BLOCK_SIZE", 30_000)  # Several blocks.
    model = PerceptronClassifier(sigma=1.0, kappa=0.1).fit(*WINE)
    X, y = np.tile(WINE[0], (100, 1)), np.tile(WINE[1], 100)
    rate = model.predict_shots(X, shots=9, seed=0).correct(y).mean()
    expected, control = (
        copy_with_squeezing(model, cvp.states.decibels(sigma)).shot_probabilities(WINE[0])[
            range(178), WINE[1]
        ]
        for sigma in (1 / 3, 1 / 2)
    )
    standard_error = np.sqrt(np.mean(expected * (1 - expected)) / len(y))
    assert abs(rate - expected.mean()) < 3.3 * standard_error < abs(rate - control.mean())


def test_predict_shots_is_seeded_and_can_abstain():
    labels = np.array(["malignant", "benign"])[CANCER[1]]
    model = PerceptronClassifier(kappa=0.5).fit(CANCER[0], labels)
    first, repeated, other = (model.predict_shots(CANCER[0], seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.index, repeated.index)
    assert not np.array_equal(first.index, other.index)
    assert set(first.labels) == {"benign", "malignant", None}
    assert not first.correct(labels)[first.abstained].any()
    assert "(abstained)" in str(first)


def test_predict_shots_runs_on_strawberry_fields():
    model = PerceptronClassifier().fit(*IRIS)
    decisions = model.predict_shots(IRIS[0][[0, 120]], shots=200, seed=0, backend="gaussian")
    assert decisions.labels.tolist() == [0, 2]


def test_predict_shots_streams_million_rows():
    model = PerceptronClassifier().fit(*CANCER)
    X = np.broadcast_to(CANCER[0][0], (10**6, 30))
    tracemalloc.start()
    decisions = model.predict_shots(X, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(decisions.index) == len(X)
    assert peak < X.nbytes / 6


def test_fit_gives_constant_features_zero_weight():
    X = np.column_stack([IRIS[0], np.full(150, 7.0)])
    for method in ("probability", "margin", "rule"):
        model = PerceptronClassifier(method=method).fit(X, IRIS[1] == 0)
        assert model.perceptrons_[0].weights[-1] == 0
    constant_model = PerceptronClassifier().fit(np.ones((6, 2)), [0, 1, 2] * 2)
    np.testing.assert_allclose(constant_model.predict_proba([[1, 1]]), 1 / 3, atol=1e-6)
    xor = PerceptronClassifier().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    assert xor.score([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]) == 0.5


def test_save_and_load_preserve_predictions():
    X = pd.DataFrame(IRIS[0], columns=list("abcd"))
    y = pd.Series(np.array(["u", "v", "ü"])[IRIS[1]], name="kind")
    model = PerceptronClassifier(kappa=0.1, noise=LOSSY, layout="tree", amplitude=2).fit(X, y)
    options = model.get_params()
    model.set_params(sigma=5).save("model.json")  # The fitted value is saved.
    for restored in (PerceptronClassifier.load("model.json"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(restored.predict_proba(X), model.predict_proba(X))
        assert np.array_equal(restored.predict(X), model.predict(X))
        assert (list(restored.feature_names_in_), restored.label_name_) == (list("abcd"), "kind")
    assert PerceptronClassifier.load("model.json").get_params() == options
    payload = models.read_model("model.json")[1] | {"scales": [1.0]}
    models.write_model("model.json", "classifier", payload, overwrite=True)
    with pytest.raises(ValueError, match="damaged: the sizes"):
        PerceptronClassifier.load("model.json")


@pytest.mark.parametrize(
    "option",
    [
        {"sigma": 0},
        {"kappa": -1},
        {"C": np.nan},
        {"method": "x"},
        {"layout": "x"},
        {"noise": 0.9},
        {"encoding": "cat"},
        {"encoding": states.ket([0.6, 0.8])},
        {"class_weight": "x"},
        {"class_weight": {0: -1}},
        {"max_squeezing": "x"},
    ],
)
def test_fit_rejects_invalid_parameter(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        PerceptronClassifier(**option).fit(*IRIS)


def test_accuracy_curves_increase_with_squeezing_and_shots():
    model = PerceptronClassifier(sigma=0.7).fit(*CANCER)
    for curve in (
        accuracy_against_squeezing(model, *CANCER, decibels=[0, 6, 30], seed=0),
        accuracy_against_shots(model, *CANCER, shots=[1, 4, 256], seed=0),
    ):
        assert (np.diff(curve.correct) > 0.005).all()
        assert curve.correct[-1] == pytest.approx(curve.limit, abs=0.005)


def test_assess_evaluates_on_held_out_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 400)), rng.integers(2, size=200)
    result = assess(PerceptronClassifier(), X, y, seed=0)
    assert result.training_accuracy == 1
    assert result.held_out.interval[0] < 0.5 < result.held_out.interval[1]


def test_shot_probabilities_raises_above_node_limit(monkeypatch):
    monkeypatch.setattr("cvperceptron.classifier.layer.MAX_NODES", 10)
    result = assess(PerceptronClassifier(), *IRIS, seed=0)
    assert np.isnan(result.held_out.squeezing_needed)
    assert "unknown" in str(result)
    with pytest.raises(ValueError, match="sample with predict_shots"):
        result.model.shot_probabilities(IRIS[0])


def test_assess_reports_minimum_sufficient_squeezing():
    X, y = WINE[0], np.where(WINE[1] == 1, 1, -1)
    model = PerceptronClassifier(method="margin", kappa=0.02, noise=Noise(detector_efficiency=0.9))
    result = assess(model, X, y, epsilon=0.01, seed=0)
    (circuit,) = copy_with_squeezing(model, result.storage_squeezing[0]).perceptrons_
    assert circuit.odds(model.patterns(X), y)[:, 2].min() == pytest.approx(0.99)
    held_out = assess(PerceptronClassifier(), *CANCER, seed=0).held_out
    X, y = CANCER[0][held_out.rows], CANCER[1][held_out.rows]
    below, at = (
        copy_with_squeezing(held_out.model, held_out.squeezing_needed + step)
        .shot_probabilities(X)[range(len(y)), y]
        .mean()
        for step in (-1, 0)
    )
    assert below < held_out.accuracy - 0.01 <= at


def test_with_bench_checks_mode_count_and_squeezing():
    model, perceptron = PerceptronClassifier().fit(*WINE), cvp.Perceptron([1, 1], sigma=0.3)
    with pytest.warns(UserWarning, match="beyond the limit of 15 dB"):
        model.with_bench(perceptron.replace(noise=Noise(gate_efficiency=0.8)))
    with pytest.raises(ValueError, match="14 weights"):
        model.with_bench(perceptron.replace(noise=Noise(weight_factors=[1, 1.1])))


@pytest.mark.parametrize("seed", range(8))
def test_fit_matches_logistic_regression_on_nearly_collinear_features(seed):
    rng = np.random.default_rng(seed)
    common, differences = rng.normal(size=(4400, 1)), rng.normal(size=(4400, 5))
    X, y = common + 0.03 * differences, differences[:, 0] > differences[:, 1]
    model = PerceptronClassifier().fit(X[:400], y[:400])
    reference_model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > reference_model.score(X[400:], y[400:]) - 0.01
    assert model.circuits_.weight_squeezing <= 15
    assert np.mean(model.patterns(X[:400]) ** 2) == pytest.approx(1, rel=1e-4)
    model.save("model.json")
    restored = PerceptronClassifier.load("model.json")
    assert np.array_equal(restored.decision_function(X), model.decision_function(X))
    z_scores = (X - X[:400].mean(axis=0)) / X[:400].std(axis=0)
    np.testing.assert_allclose(restored.compute_z_scores(X), z_scores, atol=1e-4)


def test_assess_keeps_groups_together_and_counts_them_in_interval():
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 10
    X, y = rng.normal(size=(40, 60))[groups] + 0.1 * rng.normal(size=(400, 60)), groups % 2
    by_row, by_group = (
        assess(PerceptronClassifier(), X, y, groups=g, seed=0).held_out for g in (None, groups)
    )
    assert set(np.bincount(groups[by_group.rows])) == {0, 10}
    assert by_row.accuracy == 1
    assert np.ptp(by_group.interval) > 0.4
    assert by_group.interval[0] < 0.5 < by_group.interval[1]
