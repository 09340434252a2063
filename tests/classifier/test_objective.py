"""The solver of the default objective, and the classical rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import cvperceptron as cvp
from cvperceptron.classifier import objective, perceptron_rule
from cvperceptron.classifier.objective import build_ridge
from cvperceptron.classifier.scaling import FeatureScaling, standardize_features
from cvperceptron.classifier.training_set import TrainingSet


def build_targets(y, weights=None):
    classes, index = np.unique(y, return_inverse=True)
    return TrainingSet(None, classes, index, weights).build_targets(None)


def evaluate_reference_objective(v, patterns, labels, ridge):
    """Evaluate the objective and its gradient directly, in double precision."""
    v = v.reshape(len(labels.one_hot), -1)
    scores, targets = v @ patterns.T, labels.one_hot
    if len(v) == 1:
        scores, targets = np.vstack([scores, 0 * scores]), np.vstack([targets, 1 - targets])
    logs = log_softmax(scores, axis=0)
    gradient = ((np.exp(logs) - targets) * labels.weights)[: len(v)] @ patterns + ridge * v
    return np.sum(ridge * v**2) / 2 - np.sum(targets * logs * labels.weights), gradient.ravel()


def compute_suboptimality(patterns, labels, C=1.0):
    """Return the solver's distance above the minimum of L-BFGS, in units of `tol`."""
    problem = patterns, labels, build_ridge(patterns.shape[1], C)
    v, reported, _ = objective.minimize_objective(*problem, tol=1e-3)
    reached, gradient = evaluate_reference_objective(v, *problem)
    assert reported == pytest.approx(reached, rel=1e-4)
    np.testing.assert_allclose(
        objective.evaluate_objective(v, *problem)[1].ravel(), gradient, atol=2e-2
    )
    options = {"ftol": 1e-13, "maxiter": 300}
    best = minimize(
        evaluate_reference_objective, v.ravel(), problem, "L-BFGS-B", jac=True, options=options
    ).fun
    return (reached - best) / min(best, v.shape[1])


@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(12, 2), (30, 60), (300, 10), (2000, 20)]),
    n_classes=st.sampled_from([2, 3, 6]),
    mixing=st.sampled_from([0, 5]),
    noise=st.sampled_from([0, 2]),
    C=st.sampled_from([0.01, 1, 30]),
    weighted=st.booleans(),
)
def test_minimize_objective_reaches_optimum(seed, shape, n_classes, mixing, noise, C, weighted):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = (X @ rng.normal(size=(shape[1], n_classes))).argmax(axis=1)
    y[: 2 + noise * len(y) // 10] = np.arange(2 + noise * len(y) // 10) % n_classes
    labels = build_targets(y, rng.exponential(size=len(y)) if weighted else None)
    assert compute_suboptimality(standardize_features(X + mixing * X[:, :1])[2], labels, C) < 0.02


def test_minimize_objective_converges_with_rare_features():
    X, y = load_digits(return_X_y=True)
    for classes in (y, y == 8):
        assert compute_suboptimality(standardize_features(X)[2], build_targets(classes)) < 0.02


@pytest.mark.parametrize("n_rows", [500, 12_000])
def test_minimize_objective_converges_with_nearly_collinear_features(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 100))
    labels = build_targets(X[:, 1] > 0)
    X[:, 1] = X[:, 0] + 0.05 * X[:, 1]
    assert compute_suboptimality(standardize_features(X)[2], labels) < 0.02


@pytest.mark.parametrize("start", [1e-3, 1, 1e3])
def test_fit_inverse_temperature_recovers_true_value(start):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(3, 50_000)).astype(np.float32)
    labels = build_targets((2.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=0))
    assert objective.fit_inverse_temperature(scores, labels, 1, start) == pytest.approx(
        2.5, rel=0.03
    )


@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1, 1e30, 1e200])
def test_standardize_features_is_accurate_at_any_scale_and_offset(scale):
    z = np.random.default_rng(0).normal(size=(300, 3))
    X = scale * np.column_stack([z + np.array([0, 1e3, 1e9]), np.full(300, 0.1)])
    mean, gain, patterns = standardize_features(X)
    expected = np.column_stack([np.ones(300), (z - z.mean(0)) / z.std(0), np.zeros(300)])
    np.testing.assert_allclose(patterns, expected, atol=1e-5)
    np.testing.assert_allclose(FeatureScaling(mean, gain, 2.0, gain)(X), 2 * expected, atol=1e-5)


@given(seed=st.integers(0, 1000), n_modes=st.integers(2, 50), kappa=st.sampled_from([0, 0.2]))
def test_perceptron_rule_matches_reference_updates(seed, n_modes, kappa):
    patterns, labels = cvp.random_patterns(70, n_modes, seed=seed)
    weights, history = np.zeros(n_modes), []
    for _ in range(5):
        for x, label in zip(patterns, labels, strict=True):
            if label * (x @ weights) <= kappa * np.linalg.norm(weights):
                history.append(weights := weights + label * x)
    fit = perceptron_rule(patterns, labels, kappa=kappa, max_epochs=5)
    assert np.array_equal(fit.history, history)
    assert np.array_equal(fit.weights, weights)


def test_perceptron_rule_satisfies_novikoff_bound_and_fails_on_xor():
    patterns, labels = cvp.random_patterns(40, 40, seed=0)
    fit = perceptron_rule(patterns, labels)
    assert fit.converged
    assert len(fit.updates) <= 40 / cvp.max_margin(patterns, labels).margin ** 2
    xor = perceptron_rule([[1, 1], [-1, -1], [1, -1]], [-1, -1, 1], max_epochs=9)
    assert (xor.converged, len(xor.mistakes)) == (False, 9)
