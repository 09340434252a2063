"""`max_margin` and `critical_load`. Each answer is checked by its own proof, or against DAQP."""

import daqp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cvperceptron as cvp
from cvperceptron.experiments import prove_load, storable
from cvperceptron.training import support_estimate

CORNERS = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
MARGINS = [0, 0.25, 0.5, 1, 2]


@st.composite
def draw_degenerate_instance(draw):
    """Small instances full of duplicates, contradictions, zeros, ties and dependent columns."""
    n, seed = draw(st.sampled_from([1, 2, 3, 4, 6, 16, 30])), draw(st.integers(0, 10**6))
    rng = np.random.default_rng(seed)
    p = int(rng.integers(1, 8 * n + 3))
    x, y = cvp.random_patterns(p, n, seed=seed, label_bias=draw(st.sampled_from([0, 0.8])))
    kind = draw(st.sampled_from(["binary", "ternary", "low rank"]))
    if kind == "ternary":
        x = rng.integers(-1, 2, (p, n)).astype(float)
        y = np.where(x @ rng.integers(-2, 3, n) >= 0, 1, -1)
    elif kind == "low rank":
        x = (rng.normal(size=(p, n // 2 + 1)) @ rng.normal(size=(n // 2 + 1, n)))[rng.choice(p, p)]
        y = np.sign(x[:, 0] + 0.1 * rng.normal(size=p))
    return x, y


def check_proof(x, y, kappa):
    proof, rows = prove_load(x, y, kappa=kappa), x * y[:, None]
    if proof.load:
        assert proof.weights @ proof.weights == pytest.approx(x.shape[1])
        result = cvp.theory.stabilities(proof.weights, x[: proof.load], y[: proof.load])
        assert result.min() >= max(kappa * (1 - 2e-9), 1e-12)
    if proof.load < len(x):
        assert proof.dual.min() >= 0
        assert proof.dual.sum() == pytest.approx(1)
        assert np.linalg.norm(proof.dual @ rows[: proof.load + 1]) < max(kappa * (1 - 1e-10), 1e-11)
    return proof.load


def check_fit(x, y, rel=1e-9):
    fit = cvp.max_margin(x, y)
    assert fit.dual.min() >= 0
    assert fit.dual.sum() == pytest.approx(1)
    nearest = (fit.dual * y) @ x
    if fit.separable:
        assert cvp.theory.stabilities(fit.weights, x, y).min() == pytest.approx(fit.margin, rel=rel)
        assert np.linalg.norm(nearest) == pytest.approx(fit.margin, rel=rel, abs=0)
    else:
        assert (abs(nearest) <= 1e-12 * abs(x).max()).all()
    return fit


def test_random_patterns_have_requested_means_and_common_prefix():
    for distribution in ("binary", "gaussian"):
        options = {"seed": 0, "distribution": distribution, "pattern_bias": 0.4, "label_bias": -0.6}
        x, y = cvp.random_patterns(20_000, 5, **options)
        assert (x.mean(), (x * x).mean()) == pytest.approx((0.4, 1), abs=0.015)
        assert stats.binomtest(int((y == 1).sum()), len(y), 0.2).pvalue > 1e-3
        assert stats.binomtest(int((y == 1).sum()), len(y), 0.22).pvalue < 1e-3
        short = cvp.random_patterns(7, 5, **options)
        assert np.array_equal(short[0], x[:7])
        assert np.array_equal(short[1], y[:7])


@pytest.mark.parametrize("seed", range(4))
def test_support_estimate_leads_to_exact_solution(seed):
    x, y = cvp.random_patterns(150, 100, seed=seed)
    rows, ones = x * y[:, None], np.ones(150)
    w, _, _, result = daqp.solve(np.eye(100), np.zeros(100), rows, 1e30 * ones, ones)
    assert np.sum((support_estimate.compute_support_scores(rows) > 0) != (result["lam"] != 0)) <= 2
    exact, _, _, weights, _ = support_estimate.solve_from_estimated_support(rows, 1e-10)
    assert exact
    assert weights == pytest.approx(w, abs=1e-7)


def test_max_margin_reports_xor_as_not_separable():
    fit = cvp.max_margin(CORNERS, [-1, 1, 1, -1])
    assert (fit.separable, fit.margin) == (False, 0)
    assert "Not separable" in repr(fit)
    assert '"weights": null' in fit.to_json()
    with pytest.raises(ValueError, match="not separable"):
        fit.weights  # noqa: B018


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_max_margin_solves_and_gate_at_any_scale(scale):
    x = np.column_stack([CORNERS, np.ones(4)]) * scale
    fit = cvp.max_margin(x, [-1, -1, -1, 1])
    assert fit.weights == pytest.approx([1, 1, -1])
    assert fit.margin / scale == pytest.approx(3**-0.5)
    assert cvp.critical_load(x, [-1, -1, -1, 1], kappa=0.6 * scale) == 3


@pytest.mark.parametrize(("p", "n"), [(5, 3000), (60, 120), (200, 120), (225, 120), (330, 120)])
def test_max_margin_closes_duality_gap(p, n):
    assert check_fit(*cvp.random_patterns(p, n, seed=2)).separable == (p < 300)


@pytest.mark.parametrize("decades", [0, 3, 5])
def test_max_margin_handles_tall_ill_conditioned_data(decades):
    rng = np.random.default_rng(decades)
    x = rng.normal(size=(20_000, 30))
    y = np.sign(x @ rng.normal(size=30))
    x *= np.logspace(-decades, decades, 30)
    assert check_fit(x, y, rel=1e-9 * 10**decades).separable
    y[::1000] *= -1
    assert not check_fit(x, y).separable


def test_max_margin_rejects_margin_below_rounding_error_but_detects_infeasibility():
    x, y = cvp.random_patterns(300, 20, seed=0, distribution="gaussian")
    separable, x = np.sign(x.sum(axis=1)), x * np.logspace(-20, 20, 20)
    with pytest.raises(ValueError, match="standardise their columns"):
        cvp.max_margin(x, separable)
    assert not cvp.max_margin(x, y).separable


@settings(max_examples=150)
@given(draw_degenerate_instance())
def test_prove_load_certificates_hold_on_degenerate_instances(instance):
    x, y = instance
    loads = [check_proof(x, y, kappa) for kappa in MARGINS]
    assert cvp.critical_load(x, y, kappa=MARGINS).tolist() == loads
    grid = np.arange(0, len(x) + 1, 3)
    assert np.array_equal(storable(x, y, grid, kappa=MARGINS), grid[:, None] <= loads)
    assert check_fit(x, y).separable == (loads[0] == len(x))


@pytest.mark.parametrize("seed", range(6))
def test_critical_load_matches_daqp(seed):
    def is_storable(rows, kappa):
        bounds = np.full(len(rows), 1e30), np.ones(len(rows)), np.zeros(len(rows), np.intc)
        w, _, flag, _ = daqp.solve(np.eye(100), np.zeros(100), rows, *bounds)
        return flag == 1 and kappa * np.linalg.norm(w) <= 1

    x, y = cvp.random_patterns(280, 100, seed=seed)
    rows, loads = x * y[:, None], cvp.critical_load(x, y, kappa=MARGINS)
    for kappa, load in zip(MARGINS, loads, strict=True):
        assert is_storable(rows[:load], kappa)
        assert not is_storable(rows[: load + 1], kappa)
        assert check_proof(x, y, kappa) == load
    grid = np.arange(10, 280, 13)
    assert np.array_equal(storable(x, y, grid, kappa=MARGINS), grid[:, None] <= loads)


def test_critical_load_handles_duplicates_contradictions_and_ties():
    assert cvp.critical_load([[1, 1], [1, 1], [1, -1], [1, 1], [1, -1]], [1, 1, 1, -1, 1]) == 3
    assert cvp.critical_load([[0, 0], [1, 1]], [1, 1]) == 0
    # These two have a margin of exactly 1.
    loads = cvp.critical_load([[1, 1], [1, -1]], [1, 1], kappa=[1, 1 + 1e-6, 2, 1e300])
    assert loads.tolist() == [2, 1, 0, 0]


def test_critical_load_depends_only_on_effective_margin():
    instance = cvp.random_patterns(100, 40, seed=0)
    options = {"kappa": 0.1, "sigma": [[0.1], [0.4]], "epsilon": [0.2, 0.01, 1e-6]}
    result = cvp.critical_load(*instance, **options)
    margins = cvp.theory.effective_margin(**options)
    assert result.tolist() == [[cvp.critical_load(*instance, kappa=k) for k in r] for r in margins]


@pytest.mark.parametrize("function", [cvp.max_margin, cvp.critical_load])
def test_solver_errors_name_invalid_data(function):
    with pytest.raises(ValueError, match="labels must be"):
        function(CORNERS, [0, 1, 1, 0])
    with pytest.raises(ValueError, match="patterns must be finite"):
        function([[np.nan, 1]], [1])
