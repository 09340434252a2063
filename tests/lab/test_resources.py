"""The resource budget, and the choice of a layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.datasets import load_breast_cancer

import cvperceptron as cvp
from cvperceptron import lab

LOSS = cvp.Noise(gate_efficiency=0.9, detector_efficiency=0.7)


class TestBudget:
    model = cvp.Perceptron([4, -1, 0], sigma=0.5, kappa=0.1)
    patterns, labels = [[1, 1, 1], [-0.2, 1, 2]], [1, -1]

    def test_budget_matches_closed_form(self):
        resources = lab.budget(self.model, self.patterns, self.labels, epsilon=0.01)
        assert resources.squeezing["encoding"] == pytest.approx([3.0103] * 3, abs=1e-4)
        assert resources.squeezing["weight"] == pytest.approx([12.0412, 0], abs=1e-4)
        assert resources.squeezing["CX"] == pytest.approx([4.1798], abs=1e-4)
        assert resources.gates == {"Sgate": 5, "Dgate": 3, "Rgate": 1, "CXgate": 1}
        assert resources.input_photons == pytest.approx(3 * 0.125 + 5.04 / 2)
        assert (resources.depth, resources.worst_pattern) == (5, 1)
        assert resources.worst_error == pytest.approx(stats.norm.sf((1.8 / 17**0.5 - 0.1) / 0.5))
        failure_probabilities = [
            stats.binom.sf(m // 2, m, resources.worst_error)
            for m in (resources.shots, resources.shots - 2)
        ]
        assert failure_probabilities[0] <= 0.01 < failure_probabilities[1]

    def test_budget_table_starts_with_required_squeezing(self):
        table = lab.budget(self.model, self.patterns, self.labels).table()
        assert [column[0] for column in table.columns.values()] == ["max squeezing", "12.04 dB"]
        assert "6.02 dB" not in table.columns["needed"]
        assert "6.02 dB would suffice" in table.notes[0]

    @given(st.floats(0.01, 100))
    def test_balanced_scale_minimizes_squeezing(self, scale):
        resources = lab.budget(
            self.model.replace(weights=scale * self.model.weights), self.patterns, self.labels
        )
        assert resources.balanced_squeezing == pytest.approx(6.0206, abs=1e-4)
        assert resources.max_squeezing >= resources.balanced_squeezing - 1e-9

    def test_best_layout_respects_squeezing_limit(self):
        model = self.model.replace(noise=cvp.Noise(detector_efficiency=0.5))
        best = {
            limit: lab.best_layout(model, self.patterns, self.labels, limit=limit).best
            for limit in (2, 5, 15)
        }
        assert best[2] is None
        assert best[5].layout == "passive"
        # With a higher limit, larger weights improve the signal-to-noise ratio.
        assert best[15].layout == "chain"
        assert np.abs(best[15].weights).max() == pytest.approx(10 ** (15 / 20))


@given(seed=st.integers(0, 1000), sigma=st.sampled_from([0.05, 0.5, 3]))
def test_shots_to_limit_is_minimal(seed, sigma):
    rng = np.random.default_rng(seed)
    patterns = rng.normal(size=(40, 1))
    labels = np.sign(patterns[:, 0]) * np.r_[-1, np.ones(39)]
    resources = lab.budget(cvp.Perceptron([1], sigma=sigma), patterns, labels)
    rates = stats.norm.cdf(labels * patterns[:, 0] / sigma)

    def compute_accuracy(shots):
        return stats.binom.sf(shots // 2, shots, rates).mean()

    assert (resources.accuracy, resources.accuracy_limit) == pytest.approx(
        (compute_accuracy(1), 39 / 40)
    )
    assert compute_accuracy(resources.shots_to_limit) >= 39 / 40 - 0.01
    assert (
        resources.shots_to_limit == 1
        or compute_accuracy(resources.shots_to_limit - 2) < 39 / 40 - 0.01
    )
    assert resources.shots == np.inf
    assert "1 of 40" in str(resources)


@pytest.mark.parametrize("labels", [[1, 1], [1, -1]])
def test_best_layout_is_unaffected_by_misclassified_pattern(labels):
    model = cvp.Perceptron([1, 1, 1, 1], sigma=0.35, noise=LOSS)
    assert lab.best_layout(model, [[0.25] * 4, [0.1] * 4], labels, limit=15).best.layout == "tree"


def test_best_layout_matches_sampled_accuracy_on_real_data():
    X, y = load_breast_cancer(return_X_y=True)
    classifier = cvp.PerceptronClassifier().fit(X, y)
    data = classifier.patterns(X), 2 * y - 1
    choice = lab.best_layout(classifier.perceptrons_[0].replace(noise=LOSS), *data, limit=30)
    rates = {
        name: model.estimate(*data, shots=1000, seed=0).rate.mean()
        for name, model in choice.models.items()
    }
    assert rates[choice.best.layout] > 0.97 > 0.9 > rates["passive"]
    reported = dict(zip(*choice.to_frame()[["layout", "accuracy"]].T.to_numpy(), strict=True))
    assert reported == pytest.approx(rates, abs=0.002)


def test_best_layout_reports_weight_adjustments():
    patterns, labels = cvp.random_patterns(10, 20, seed=0)
    model = cvp.Perceptron(cvp.max_margin(patterns, labels).weights, sigma=0.3, noise=LOSS)
    choice = lab.best_layout(model, patterns, labels, limit=40)
    for name, (compensated, factor, from_gains) in choice.changes.items():
        start = model.replace(layout=name, weights=model.gains if from_gains else model.weights)
        start = start.compensated() if compensated else start
        np.testing.assert_allclose(choice.models[name].weights, factor * start.weights)
    chain, _, passive = choice.to_frame().weights
    assert chain.startswith("compensated, rescaled by")
    assert passive == "the realised gains"
    ideal = lab.best_layout(model.replace(noise=None), patterns, labels, limit=40)
    assert str(ideal.changes["passive"]) == "as given"


def test_best_layout_undoes_chain_compensation_for_tree():
    X, y = load_breast_cancer(return_X_y=True)
    trained = cvp.PerceptronClassifier(noise=LOSS).fit(X, y)
    choice = lab.best_layout(trained.perceptrons_[0], trained.patterns(X), 2 * y - 1, limit=15)
    assert choice.budgets["tree"].accuracy > choice.budgets["chain"].accuracy - 0.002
    assert str(choice.changes["tree"]).startswith("the realised gains")
