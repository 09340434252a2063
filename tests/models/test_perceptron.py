"""The perceptron on every backend: exact moments first, then shots."""

import copy
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import LEVEL, is_normal

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.theory import statistics

W, X = [0.8, -1.2, 1, 0.9], [1, -1, 1, 1]
LAYOUTS = ["chain", "tree", "passive"]
BACKENDS = ["native", "gaussian", "fock"]

sizes = st.floats(-9, 9).map(lambda power: 10.0**power)
entries = st.one_of(st.just(0.0), sizes, sizes.map(lambda size: -size))
weight_lists = st.lists(entries, min_size=1, max_size=12).filter(any)


def compute_moments(model, pattern, **options):
    means, covariance = model.law(pattern, **options).moments()
    return means.item(), covariance.item()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("backend", ["native", "gaussian"])
def test_moments_match_reference_values(layout, backend, hbar):
    model = cvp.Perceptron(W, sigma=0.5, kappa=1.5, layout=layout)
    assert compute_moments(model, X, backend=backend) == pytest.approx((3.9, 0.9725), rel=1e-12)
    result = model.estimate(X, 1, backend=backend, seed=0)
    assert result.analytic == pytest.approx(0.830149698121319, rel=1e-13)
    assert result.consistent


@pytest.mark.parametrize("backend", BACKENDS)
def test_samples_are_normal_on_every_backend(backend, hbar):
    weights, pattern, sigma = np.array([0.9, -1.1, 1.0]), [0.5, -0.4, 0.3], 0.65
    model = cvp.Perceptron(weights, sigma=sigma)
    mean, std = weights @ pattern, sigma * np.linalg.norm(weights)

    s = np.linspace(-4, 6, 50)
    density = model.law(pattern, shots=200_000, backend=backend).density(s)
    assert density == pytest.approx(stats.norm(mean, std).pdf(s), abs=1e-4)
    shots = model.sample(pattern, shots=200_000, seed=1, backend=backend)
    assert is_normal(shots, mean, std)
    assert not is_normal(shots, mean, 1.05 * std)
    raw = cvp.sample(model.program(pattern), shots=200_000, seed=1, backend=backend)
    assert raw.shape == (200_000, 1)
    assert raw[:, 0] / np.sqrt(hbar) == pytest.approx(shots[0], abs=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_program_runs_in_strawberry_fields(layout, hbar):
    model = cvp.Perceptron(W, sigma=0.5, layout=layout)
    program = model.program(X)
    assert sf.Engine("gaussian").run(program).samples.shape == (1, 1)
    mean, variance = sf.Engine("gaussian").run(program, shots=None).state.quad_expectation(3)
    factor = model.outcome_factor
    assert (mean * factor, variance * factor**2) == pytest.approx((3.9, 0.9725))


def test_program_has_gates_of_figure_2():
    program = cvp.Perceptron([2, 0, -1], sigma=0.5).program([1, 1, -1])
    listed = [(type(c.op).__name__, [r.ind for r in c.reg]) for c in program.circuit]
    assert listed == [
        *[("Sgate", [m]) for m in range(3)],
        *[("Dgate", [m]) for m in range(3)],
        *[("Sgate", [0]), ("Sgate", [2]), ("Rgate", [2])],
        *[("CXgate", [0, 2]), ("MeasureHomodyne", [2])],
    ]


@given(weight_lists, st.sampled_from(["chain", "tree"]), st.integers(0, 99))
def test_native_moments_are_exact_for_any_weights_and_widths(weights, layout, seed):
    rng = np.random.default_rng(seed)
    widths = 10.0 ** rng.uniform(-6, 1, len(weights))
    distribution = cvp.Perceptron(weights, sigma=widths, layout=layout).law(np.eye(len(weights)))
    means, covariance = distribution.moments()
    assert means[:, 0] == pytest.approx(weights, rel=1e-13, abs=0)
    assert covariance.item() == pytest.approx(np.sum((widths * weights) ** 2), rel=1e-12, abs=0)


@given(weight_lists)
def test_passive_layout_has_same_moments_as_chain(weights):
    distribution = cvp.Perceptron(weights, sigma=1e-6, layout="passive").law(np.eye(len(weights)))
    means, covariance = distribution.moments()
    norm = np.linalg.norm(weights)
    assert means[:, 0] / norm == pytest.approx(np.array(weights) / norm, abs=1e-14)
    assert covariance.item() == pytest.approx((1e-6 * norm) ** 2, rel=1e-12, abs=0)


def test_tree_layout_has_logarithmic_depth():
    depths = [cvp.Perceptron(np.ones(1000), sigma=1, layout=k).circuit().depth for k in LAYOUTS]
    assert depths == [3 + 999, 3 + 10, 2 + 999]


def test_gaussian_backend_raises_on_precision_loss():
    model = cvp.Perceptron([1, 1e-6, -0.7, 1e-6, 1.3], sigma=0.01)
    with pytest.raises(ValueError, match=r"lost precision.*native"):
        model.sample(np.ones(5), backend="gaussian")
    assert model.estimate([0.01] * 5, 1, seed=0).consistent


class TestFockBackend:
    model = cvp.Perceptron([1, -1], sigma=0.6)

    def build_distribution(self, pattern, **options):
        return self.model.law(pattern, backend="fock", **options)

    def test_cutoff_grows_with_pattern_and_shots(self):
        easy, hard = (
            self.build_distribution([1, 1]).details,
            self.build_distribution([1, -1]).details,
        )
        many = self.build_distribution([1, -1], shots=10**6).details
        assert easy["cutoff"] < hard["cutoff"] < many["cutoff"]
        assert 0 < many["lost_norm"] < 1e-8

    def test_small_cutoff_raises_with_required_size(self):
        required_cutoff = self.build_distribution([1, -1]).details["cutoff"]
        with pytest.raises(ValueError, match=f"needs a cutoff of {required_cutoff}"):
            self.build_distribution([1, -1], cutoff=8)
        assert (
            self.build_distribution([1, -1], cutoff=required_cutoff + 3).details["cutoff"]
            == required_cutoff + 3
        )

    def test_estimate_reports_truncation(self):
        result = self.model.estimate([[1, 1], [1, -1]], [1, 1], backend="fock", seed=0)
        assert result.consistent
        assert f"Cutoff {result.details['cutoff']}, lost norm" in str(result)

    @pytest.mark.parametrize("n_modes", [8, 500])
    def test_sample_raises_if_state_exceeds_memory(self, n_modes):
        with pytest.raises(MemoryError, match="GB"):
            cvp.Perceptron(np.ones(n_modes), sigma=0.6).sample(np.ones(n_modes), backend="fock")

    def test_sample_raises_if_cutoff_exceeds_limit(self):
        with pytest.raises(ValueError, match="cutoff above the limit"):
            cvp.Perceptron([1], sigma=1e-3).sample([1], backend="fock")

    def test_density_is_accurate_at_high_photon_number(self):
        model, s = cvp.Perceptron([3], sigma=0.7), np.linspace(0, 24, 30)
        density = model.law([4], shots=10**6, backend="fock").density(s)
        assert density == pytest.approx(model.density(s, [4]), abs=1e-4)


class TestShots:
    patterns, labels = cvp.random_patterns(30, 40, seed=1)
    model = cvp.Perceptron(cvp.max_margin(patterns, labels).weights, sigma=0.6, kappa=0.2)

    @pytest.mark.parametrize("shots", [1, 7, 20_000, 300_001])
    def test_sample_is_independent_of_thread_count(self, shots):
        one, three = (
            self.model.sample(self.patterns[:9], shots=shots, seed=0, threads=n) for n in (1, 3)
        )
        assert one.shape == (9, shots)
        assert np.array_equal(one, three)
        assert len(np.unique(one)) == one.size
        assert not np.array_equal(one, self.model.sample(self.patterns[:9], shots=shots, seed=1))

        result = self.model.estimate(self.patterns[:9], self.labels[:9], shots=shots, seed=0)
        signed = self.labels[:9, None] * one
        assert np.array_equal(result.correct, np.sum(signed > self.model.threshold, axis=1))
        assert np.array_equal(result.wrong, np.sum(signed < -self.model.threshold, axis=1))

    def test_consistent_accepts_model_and_rejects_two_percent_sigma_error(self):
        result = self.model.estimate(self.patterns, self.labels, shots=200_000, seed=2)
        assert result.consistent
        wrong_prediction = self.model.replace(sigma=0.6 * 1.02).odds(self.patterns, self.labels)
        assert not cvp.Estimate(**{**get_fields(result), "predicted": wrong_prediction}).consistent

    def test_interval_has_nominal_coverage(self):
        result = self.model.estimate(
            np.tile(self.patterns[0], (4000, 1)), [self.labels[0]] * 4000, shots=500, seed=3
        )
        low, high = result.interval.T

        def has_coverage(rate):
            hits = int(np.sum((low <= rate) & (rate <= high)))
            return stats.binomtest(hits, 4000, 0.95, alternative="less").pvalue > LEVEL

        assert has_coverage(result.analytic[0])
        assert not has_coverage(result.analytic[0] - 0.01)

    def test_meets_returns_true_false_or_none(self):
        result = self.model.estimate(self.patterns, self.labels, shots=20_000, seed=4)
        worst = 1 - result.analytic.min()
        assert [result.meets(worst + d) for d in (0.03, 0, -0.03)] == [True, None, False]

    def test_estimate_does_not_store_shots(self):
        tracemalloc.start()
        self.model.estimate(self.patterns[0], 1, shots=20_000_000, seed=0, threads=2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10e6

    def test_estimates_add_and_convert(self):
        a, b = (self.model.estimate(self.patterns, self.labels, shots=100, seed=s) for s in (0, 1))
        both = a + b
        assert np.array_equal(both.correct + both.wrong + both.abstained, np.full(30, 200))
        assert both.to_frame()["correct"].tolist() == (a.correct + b.correct).tolist()
        assert json.loads(both.to_json())["rate"] == both.rate.tolist()
        assert "<table" in both._repr_html_()
        with pytest.raises(ValueError, match="same patterns"):
            a + self.model.estimate(-self.patterns, self.labels)

    def test_progress_exception_stops_estimate(self):
        def raise_interrupt(done, total):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.model.estimate(self.patterns[0], 1, shots=10**12, progress=raise_interrupt)


def get_fields(result):
    return {name: getattr(result, name) for name in result.__dataclass_fields__}


@given(st.integers(1, 300).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_binomial_inference_matches_scipy(case):
    k, n = case
    assert statistics.compute_interval(k, n) == pytest.approx(
        stats.binomtest(k, n).proportion_ci(), abs=1e-9
    )
    tails = stats.binom.cdf(k, n, 0.3), stats.binom.sf(k - 1, n, 0.3)
    assert statistics.compute_p_value(k, n, 0.3) == pytest.approx(min(1, 2 * min(tails)), rel=1e-9)


def test_perceptron_is_immutable_and_copies_weights():
    weights = np.array(W)
    model = cvp.Perceptron(weights, sigma=0.5)
    weights[0] = 99
    assert model.weights[0] == 0.8
    with pytest.raises(AttributeError):
        model.kappa = 1
    with pytest.raises(ValueError, match="read-only"):
        copy.deepcopy(model).weights[0] = 1
    model.gains[0] = 99
    assert model.gains[0] == 0.8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [1, np.nan]}, "weights must be finite, got nan at index 1"),
        ({"weights": [0, 0]}, "weights must have at least one"),
        ({"weights": []}, "weights must have at least one"),
        ({"weights": [[1, 2]]}, "weights must be a vector"),
        ({"weights": [1, 1j]}, "weights must be real"),
        ({"weights": [1, 1e-300]}, "weights must be 0 or of magnitude"),
        ({"sigma": 0}, "sigma must be above 0"),
        ({"sigma": None}, "either sigma"),
        ({"sigma": [1, 2, 3]}, "sigma must be one width or one per weight"),
        ({"kappa": -1}, "kappa must be at least 0"),
        ({"layout": "ring"}, "layout must be one of chain, tree, passive"),
        ({"noise": 0.9}, "noise must be"),
    ],
)
def test_constructor_rejects_invalid_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        cvp.Perceptron(**{"weights": [1, 2], "sigma": 0.5, **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patterns": [[1, 2, 3]]}, "patterns must have 2 entries"),
        ({"patterns": [[1, np.inf]]}, "patterns must be finite"),
        ({"patterns": [[1, 2], [3]]}, "patterns must be real numbers, in rows of equal length"),
        ({"labels": [0]}, r"labels must be \+1 or -1"),
        ({"labels": [1, 1]}, "labels must have one entry per pattern"),
        ({"shots": 0}, "shots must be an integer"),
        ({"shots": 2.5}, "shots must be an integer"),
        ({"shots": 10**15}, "shots must be at most"),
        ({"seed": -1}, "seed must be"),
        ({"backend": "tf"}, "backend must be one of native, native-gaussian"),
        ({"cutoff": 10}, "applies only to the Fock engines"),
    ],
)
def test_estimate_rejects_invalid_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        cvp.Perceptron([1, 2], sigma=0.5).estimate(
            **{"patterns": [[1, 2]], "labels": [1], **changes}
        )


def test_sample_raises_if_output_exceeds_memory():
    with pytest.raises(MemoryError, match="estimate"):
        cvp.Perceptron([1], sigma=1).sample([1], shots=10**12)


def test_from_hardware_equals_constructor_and_serializes_hardware():
    noise = cvp.Noise(gate_efficiency=[0.9, 0.8, 1])
    model = cvp.Perceptron(W, sigma=[0.2, 0.3, 0.4, 0.5], kappa=0.1, layout="tree", noise=noise)
    hardware = HardwareConfig.from_dict(model.hardware.to_dict())
    assert cvp.Perceptron.from_hardware(W, hardware).circuit() == model.circuit()
    assert hardware.kappa == 0.1
    with pytest.raises(ValueError, match="gate_efficiency must be one number or one per gate"):
        cvp.Perceptron.from_hardware([1, 2], hardware)
