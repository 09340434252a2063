"""Duplicate rows, and the held_out-out split that keeps them together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cvperceptron as cvp
from cvperceptron.support import splits


def sample_noisy_sine(row_count, seed=0, input_count=2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (row_count, input_count))
    return x, np.sin(2 * x[:, 0]) + rng.normal(0, 0.5, row_count)


@given(st.integers(0, 99), st.integers(1, 3), st.sampled_from([np.float64, np.float32]))
def test_find_duplicate_rows_identifies_copies_and_split_keeps_them_together(
    seed, input_count, precision
):
    x, t = sample_noisy_sine(60, seed, input_count)
    rng = np.random.default_rng(seed)
    copied_rows = rng.integers(60, size=40)
    x = np.vstack([x, x[copied_rows].astype(precision), x[:1]])
    t = np.r_[t, t[copied_rows].astype(precision), t[0] + 1]
    source = np.r_[:60, copied_rows, 100]
    assert splits.find_duplicate_rows(x, t).tolist() == source.tolist()
    for y, by_class in ((t, False), (np.r_[t[:-1], t[0]] > 0, True)):
        train, test = splits.split_train_test(x, y, 0.25, rng, by_class=by_class)
        assert sorted([*train, *test]) == list(range(101))
        assert not set(source[train]) & set(source[test])
        assert abs(len(set(source[test])) - 15) <= 2


def test_find_duplicate_rows_on_grid_with_integer_targets():
    t = np.random.default_rng(0).integers(0, 5, 150)
    x, t = np.r_[:150, :150, 7], np.r_[t, t, t[7] + 1]
    assert len(set(splits.find_duplicate_rows(x, t))) == 152


@pytest.mark.parametrize("flip_probability", [0, 0.1])
def test_find_duplicate_rows_ignores_random_coincidences(flip_probability):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (200, 3))
    y = x[:, 0] ^ (rng.random(200) < flip_probability)
    assert splits.find_duplicate_rows(x, y).tolist() == list(range(200))


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e80), (0, 1e-80)])
def test_find_duplicate_rows_is_invariant_to_offset_and_scale(offset, scale):
    x, t = (offset + scale * part for part in sample_noisy_sine(50))
    assert splits.find_duplicate_rows(np.vstack([x, x]), np.r_[t, t]).tolist() == [*range(50)] * 2


@pytest.mark.parametrize(("n_copies", "precision"), [(150, float), (70, float), (150, np.float32)])
def test_regressor_score_is_invariant_to_duplicates(n_copies, precision):
    (x, t), test_data = sample_noisy_sine(150), sample_noisy_sine(2000, 1)
    x, t = np.vstack([x, x[:1]]), np.r_[t, t[0] + 0.7]
    augmented = [np.concatenate([part, part[:n_copies].astype(precision)]) for part in (x, t)]
    score = cvp.eann.EigenRegressor().fit(*augmented).score(*test_data)
    assert score == pytest.approx(cvp.eann.EigenRegressor().fit(x, t).score(*test_data), abs=1e-6)
    assert score > 0.6
    result = cvp.eann.compare(*augmented)
    assert not set(np.float32(augmented[1][result.train])) & set(np.float32(result.t[:, 0]))


def test_classifier_accuracy_is_not_inflated_by_duplicates():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(80, 100)), (4, 1)), np.tile(rng.integers(0, 2, 80), 4)
    held_out = cvp.classifier.assess(cvp.PerceptronClassifier(), X, y, seed=0).held_out
    assert set(np.bincount(held_out.rows % 80)) == {0, 4}
    assert held_out.accuracy < 0.8


@pytest.mark.parametrize("number_format", ["%.6g", "%.3g", "%.4f", "%.2f"])
@pytest.mark.parametrize("n_copies", [20, 150])
def test_find_duplicate_rows_matches_rounded_copies(number_format, n_copies):
    table = np.column_stack(sample_noisy_sine(150))
    table = np.vstack([table, np.char.mod(number_format, table[:n_copies]).astype(float)])
    assert splits.find_duplicate_rows(table[:, :2], table[:, 2]).tolist() == [
        *range(150),
        *range(n_copies),
    ]


def test_find_duplicate_rows_matches_float32_copies_with_offset():
    x, t = sample_noisy_sine(150)
    augmented = [np.concatenate([part, part.astype(np.float32)]) for part in (x, t + 1e4)]
    assert splits.find_duplicate_rows(*augmented).tolist() == [*range(150)] * 2


@pytest.mark.parametrize("x", [np.arange(500) / 1000, 1.7e9 + np.arange(500)])
def test_find_duplicate_rows_distinguishes_fine_grid_neighbours(x):
    assert splits.find_duplicate_rows(x, x > x.mean()).tolist() == list(range(500))


@given(st.integers(0, 99), st.booleans())
def test_split_keeps_groups_together_and_every_class_in_training(seed, by_class):
    rng = np.random.default_rng(seed)
    x, y, groups = rng.normal(size=(60, 2)), np.arange(60) % 2, rng.integers(12, size=60)
    x[1], y[1], y[2] = x[0], y[0], 2
    train, test = splits.split_train_test(x, y, 0.3, rng, by_class=by_class, groups=groups)
    assert sorted([*train, *test]) == list(range(60))
    assert len(test)
    assert not set(groups[train]) & set(groups[test])
    assert (0 in train) == (1 in train)
    assert 2 in y[train] or not by_class
