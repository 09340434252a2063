"""`NetworkClassifier`: the scikit-learn API, accuracy and the feed-forward circuit."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import chisquare
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import LEVEL, sample_with_sf

import cvperceptron as cvp
from cvperceptron import NetworkClassifier, Noise, states
from cvperceptron.classifier import descent
from cvperceptron.classifier.curves import copy_with_squeezing
from cvperceptron.files import models

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
MOONS = datasets.make_moons(600, noise=0.1, random_state=0)
CIRCLES = datasets.make_circles(600, noise=0.05, factor=0.4, random_state=0)
IRIS = datasets.load_iris(return_X_y=True)
LOSSY = Noise(gate_efficiency=0.9, detector_efficiency=0.8, electronic_noise=0.1, weight_error=0.05)


def measure_one_shot_accuracy(model, X, y, trials=20_000):
    repeated = np.arange(trials) % len(y)
    return model.predict_shots(X[repeated], seed=0).correct(y[repeated]).mean()


@parametrize_with_checks([NetworkClassifier()])
def test_network_passes_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("data", "min_accuracy"), [(XOR, 0.98), (MOONS, 0.93), (CIRCLES, 0.9)])
def test_predict_shots_follows_nonlinear_boundaries(data, min_accuracy, seed):
    X, y = data
    train_rows, test_rows = (slice(None),) * 2 if data is XOR else (slice(100), slice(100, None))
    network, linear = (
        measure_one_shot_accuracy(
            model.fit(X[train_rows], y[train_rows]), X[test_rows], y[test_rows]
        )
        for model in (NetworkClassifier(seed=seed), cvp.PerceptronClassifier())
    )
    assert network > min_accuracy > linear


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("hidden", [(16,), (32, 16)])
def test_fit_matches_mlp_classifier_on_digits(hidden):
    X, y = datasets.load_digits(return_X_y=True)
    reference_model = make_pipeline(StandardScaler(), MLPClassifier(hidden, random_state=0))
    actual, reference = (
        m.fit(X[::2], y[::2]) for m in (NetworkClassifier(hidden, seed=0), reference_model)
    )
    X, y = X[1::2], y[1::2]
    assert actual.score(X, y) > reference.score(X, y) - 0.015
    assert log_loss(y, actual.predict_proba(X)) < 1.1 * log_loss(y, reference.predict_proba(X))


@given(seed=st.integers(0, 1000), sizes=st.sampled_from([(3, 1), (4, 3), (3, 4, 1), (2, 2, 3, 4)]))
def test_compute_gradient_matches_finite_differences(seed, sizes):
    rng = np.random.default_rng(seed)
    widths = [rng.uniform(0.1, 0.6, 1 + n) for n in (2, *sizes[:-1])]
    network = descent.Backpropagation(widths, sizes)
    network.parameters[:], direction = rng.normal(size=(2, len(network.parameters)))
    patterns = np.vstack([np.ones(descent.BATCH_SIZE), rng.normal(size=(2, descent.BATCH_SIZE))])
    noise = [rng.normal(size=(size, descent.BATCH_SIZE)) for size in sizes]
    class_indices = rng.integers(max(sizes[-1], 2), size=descent.BATCH_SIZE)
    targets = class_indices == np.arange(sizes[-1])[:, None]

    def compute_loss(parameters):
        h, power = patterns[1:], 1
        for v, tau, epsilon in zip(network.split_by_layer(parameters), widths, noise, strict=True):
            variance = (v[:, 0] * tau[0]) ** 2 + power * v[:, 1:] ** 2 @ tau[1:] ** 2
            u = v[:, :1] + v[:, 1:] @ h + np.sqrt(variance)[:, None] * epsilon
            h = np.maximum(u, descent.ACTIVATION_FLOOR)
            power = np.mean(h**2)
        u = np.vstack([u, 0 * u]) if len(u) == 1 else u
        return -log_softmax(u, axis=0)[class_indices, np.arange(len(class_indices))].sum()

    float32_arrays = [part.astype(np.float32) for part in (patterns, targets, *noise)]
    network.compute_gradient(*float32_arrays[:2], float32_arrays[2:])
    derivative = (
        compute_loss(network.parameters + 1e-8 * direction)
        - compute_loss(network.parameters - 1e-8 * direction)
    ) / 2e-8
    assert network.gradient @ direction == pytest.approx(derivative, rel=1e-3, abs=1e-2)


def compute_p_value(model, row, index):
    counts = np.bincount(index % (len(model.classes_) + 1), minlength=len(model.classes_) + 1)
    expected = len(index) * model.shot_probabilities(row)[0]
    common = expected > 20
    counts, expected = counts[common], expected[common]
    return chisquare(counts, expected * counts.sum() / expected.sum()).pvalue


def select_uncertain_row(model, X):
    """Return a row whose most likely decision has a probability of about 0.8."""
    return X[[np.abs(model.shot_probabilities(X).max(axis=1) - 0.8).argmin()]]


@pytest.mark.parametrize("data", [(MOONS[0][:150], MOONS[1][:150]), IRIS], ids=["moons", "iris"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden": (5, 4), "kappa": 0.1, "layout": "tree", "noise": LOSSY},
        {"layout": "passive", "noise": LOSSY, "amplitude": 2},
        {"noise": Noise(phase_jitter=0.05)},
        {"encoding": states.fock(1), "amplitude": 4},
    ],
)
def test_predict_shots_matches_shot_probabilities(data, options):
    """Chi-square test, with wider inputs as the control."""
    model = NetworkClassifier(**{"hidden": 5} | options, seed=0).fit(*data)
    row = select_uncertain_row(model, data[0])
    index = model.predict_shots(row.repeat(5000, axis=0), seed=1).index
    # In the lossy passive layout, most of the outcome's variance is independent of the inputs.
    factor = 2 if model.layout == "passive" else 1.4
    width = factor * model.circuits_.hardware.encoding_width
    wider = copy_with_squeezing(model, states.decibels(width))
    assert compute_p_value(model, row, index) > LEVEL > compute_p_value(wider, row, index)


def test_program_runs_in_strawberry_fields(hbar):
    """Nearly noiseless outcomes equal the scores, and noisy ones match `shot_probabilities`."""
    X, y = IRIS
    model = NetworkClassifier((3, 3), layout="passive", seed=0).fit(X, y)
    noiseless = copy_with_squeezing(model, 50)
    for row in X[[0, 60, 140], None]:
        samples = sample_with_sf(noiseless.program(noiseless.patterns(row)[0]), 1)
        scores = (
            samples[0, -3:]
            / hbar**0.5
            * noiseless.circuits_.network_circuit.factors
            * noiseless.circuits_.scales
        )
        np.testing.assert_allclose(scores, model.decision_function(row)[0], atol=0.02)
        assert noiseless.decide(samples).labels == model.predict(row)
    row = select_uncertain_row(model, X)
    samples = cvp.sample(model.program(model.patterns(row)[0]), shots=5000, seed=0)
    index = model.decide(samples).index
    assert (
        compute_p_value(model, row, index)
        > LEVEL
        > compute_p_value(copy_with_squeezing(model, 4.5), row, index)
    )


def test_predict_shots_averages_shots_and_supports_other_backends():
    X, y = CIRCLES
    model = NetworkClassifier(8, sigma=0.6, seed=0).fit(X, y)
    one, many = (model.predict_shots(X, shots=n, seed=0).correct(y).mean() for n in (1, 50))
    assert one + 0.04 < many == pytest.approx(model.score(X, y), abs=0.03)
    model = NetworkClassifier(4, sigma=0.15, seed=1).fit(*XOR)
    assert model.predict_shots(XOR[0], seed=0, backend="gaussian").correct(XOR[1]).all()


@pytest.mark.parametrize("amplitude", [1, 3])
def test_layer_inputs_have_equal_mean_square(amplitude):
    model = NetworkClassifier((8, 6), amplitude=amplitude, sigma=0.05, seed=0).fit(*MOONS)
    powers = []

    def record_power(_, layer, inputs):
        powers.append(np.mean(inputs**2))
        return layer.compute_means(inputs)

    model.circuits_.propagate_patterns(model.patterns(MOONS[0]), record_power)
    np.testing.assert_allclose(powers, amplitude**2, rtol=0.1)


def test_noise_aware_training_increases_accuracy():
    noise_aware = NetworkClassifier(sigma=0.6, seed=0).fit(*CIRCLES)
    noise_unaware = copy_with_squeezing(
        NetworkClassifier(sigma=1e-3, seed=0).fit(*CIRCLES), states.decibels(0.6)
    )
    assert (
        measure_one_shot_accuracy(noise_aware, *CIRCLES)
        > measure_one_shot_accuracy(noise_unaware, *CIRCLES) + 0.02
    )


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 15),
        ({"max_squeezing": 8, "hidden": (8, 8)}, 8),
        ({"noise": Noise(gate_efficiency=0.9)}, 15),
    ],
)
def test_circuit_respects_squeezing_limit(options, limit):
    X, y = datasets.load_wine(return_X_y=True)
    model = NetworkClassifier(seed=0, **options).fit(X, y)
    circuit, budget = model.circuit(), model.budget(X)
    max_squeezing = (
        max(abs(g.params[0]) for g in circuit.gates if g.name == "Sgate") * 20 / np.log(10)
    )
    assert budget.max_squeezing == pytest.approx(max_squeezing)
    assert max_squeezing <= limit
    assert (budget.modes.sum(), budget.gates["CXgate"]) == (
        circuit.n_modes,
        circuit.instruction_counts["CXgate"],
    )
    assert model.score(X, y) > 0.99
    unlimited = NetworkClassifier(seed=0, **options | {"max_squeezing": np.inf}).fit(X, y)
    assert unlimited.budget(X).max_squeezing > limit


def test_save_and_load_preserve_predictions():
    model = NetworkClassifier((5, 4), noise=LOSSY, kappa=0.1, seed=3).fit(*IRIS)
    model.save("network.json")
    X = IRIS[0][::10]
    for restored in (NetworkClassifier.load("network.json"), pickle.loads(pickle.dumps(model))):
        assert restored.get_params() == model.get_params()
        assert np.array_equal(restored.predict_proba(X), model.predict_proba(X))
        assert restored.circuit() == model.circuit()
    with pytest.raises(ValueError, match="kind 'network'"):
        cvp.PerceptronClassifier.load("network.json")
    payload = models.read_model("network.json")[1]
    payload["hidden"][0]["slopes"].pop()
    models.write_model("network.json", "network", payload, overwrite=True)
    with pytest.raises(ValueError, match="damaged: the sizes"):
        NetworkClassifier.load("network.json")


def test_fit_depends_on_seed_and_not_on_row_order():
    X, y = IRIS
    first, repeated, other = (
        NetworkClassifier(seed=seed).fit(X[::step], y[::step]).decision_function(X)
        for seed, step in ((0, 1), (0, -1), (1, 1))
    )
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


def test_fit_gives_constant_features_zero_weight():
    X = np.column_stack([IRIS[0], np.full(150, 7.0)])
    assert not any(p.weights[-1] for p in NetworkClassifier(seed=0).fit(X, IRIS[1]).layers_[0])
    constant_model = NetworkClassifier(seed=0).fit(np.ones((8, 2)), [0, 1, 1, 1] * 2)
    np.testing.assert_allclose(constant_model.predict_proba([[1, 1]]), [[0.25, 0.75]], atol=0.05)
    assert len(constant_model.predict_shots([[1, 1]], seed=0).index) == 1


@pytest.mark.parametrize("hidden", [(), 0, (4, -1), "wide", 2.5, 10**6, [[1, 2]], None])
def test_fit_rejects_invalid_hidden(hidden):
    with pytest.raises(ValueError, match="hidden must be"):
        NetworkClassifier(hidden).fit(*XOR)


def test_fit_supports_per_mode_and_per_gate_noise():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(1000, 1))
    X, y = signal + 0.1 * rng.normal(size=(1000, 2)), np.abs(signal[:, 0]) > 0.7
    noise = cvp.Noise(input_efficiency=[1, 0.05, 1, 0.9, 0.8], gate_efficiency=[1, 0.9, 0.8, 0.7])
    cvp.NetworkClassifier(4, noise=noise).fit(X, y).save("uneven.json")
    model = cvp.NetworkClassifier.load("uneven.json")
    hidden, (last,) = model.layers_
    assert hidden[0].noise == cvp.Noise(input_efficiency=[0.05, 1], gate_efficiency=[0.9])
    assert last.noise == noise
    lossy_gain, lossless_gain = np.abs([circuit.gains for circuit in hidden]).sum(axis=0)
    assert lossy_gain < lossless_gain / 2
    assert model.budget(X).max_squeezing <= 15
    expected = model.shot_probabilities(X[:100])[range(100), y[:100].astype(int)].mean()
    repeated = np.tile(np.arange(100), 200)
    measured = model.predict_shots(X[repeated], seed=0).correct(y[repeated]).mean()
    assert measured == pytest.approx(expected, abs=0.01)  # Four standard errors.
    with pytest.raises(ValueError, match="9 weights in the widest layer"):
        cvp.NetworkClassifier(8, noise=noise).fit(X, y)


@pytest.mark.parametrize("seed", range(3))
def test_fit_matches_logistic_regression_on_nearly_collinear_features(seed):
    rng = np.random.default_rng(seed)
    common, differences = rng.normal(size=(4400, 1)), rng.normal(size=(4400, 5))
    X, y = common + 0.03 * differences, differences[:, 0] > differences[:, 1]
    with pytest.warns(UserWarning, match=r"7\.4 dB of squeezing.*lower sigma.*whiten"):
        model = NetworkClassifier().fit(X[:400], y[:400])
    reference_model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > reference_model.score(X[400:], y[400:]) - 0.03
    assert model.budget(X).max_squeezing <= 15
    whitened = PCA(whiten=True).fit_transform(X)
    model = NetworkClassifier().fit(whitened[:400], y[:400])
    assert measure_one_shot_accuracy(model, whitened[400:], y[400:]) > 0.85
