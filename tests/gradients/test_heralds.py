"""Heralded Gaussian sources, against closed forms, the Fock evaluator and finite differences."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cvperceptron as cvp
from cvperceptron import Circuit, Expectation, Fidelity, HeraldRate, Parity, Probability, states
from cvperceptron.circuit import Free, Gate, Options
from cvperceptron.numerics import normal_ordering

a, b, c = map(Free, "abc")
ZERO_KERR = Gate("Kgate", (0,), (0.0,))
"""An identity gate that selects the Fock evaluator."""
R_12_DB = 0.6 * math.log(10)


def build_counter(mode, select, name="MeasureFock", **options):
    return Gate(name, (mode,), (), Options(select=select, **options))


def build_detector(mode, select, *params):
    return Gate("PhotonDetector", (mode,), params, Options(select=select))


def build_four_mode_source(counts, transmission=0.95):
    """Return squeezers of 12 dB on a chain of beam splitters, heralded on all but mode 3."""
    gates = [Gate("Sgate", (m,), ((-1) ** m * R_12_DB * c,)) for m in range(4)]
    gates += [Gate("BSgate", (m, m + 1), (angle,)) for m, angle in enumerate([a, 0.9, b])]
    gates += [Gate("LossChannel", (m,), (transmission,)) for m in range(4)]
    return Circuit(4, gates + [build_counter(m, count) for m, count in enumerate(counts)])


def assert_gradient_matches_differences(expectation, args, weights):
    gradient = expectation.value_and_grad(args, weights)[1]
    for name, value in args.items():
        upper, lower = expectation(args | {name: [value + 1e-5, value - 1e-5]}) @ weights
        assert gradient[name] == pytest.approx((upper - lower) / 2e-5, rel=1e-5, abs=1e-8)
        assert abs(gradient[name]) > 1e-5


def test_lossy_three_mode_herald_matches_reference_values():
    gates = [Gate("Sgate", (m,), ((-1) ** m * 0.5,)) for m in range(3)]
    gates += [Gate("LossChannel", (m,), (0.9 + 0.02 * m,)) for m in range(3)]
    gates += [Gate("BSgate", (0, 1), (a, 0.0)), Gate("BSgate", (1, 2), (0.9, 0.0))]
    circuit = Circuit(3, [*gates, build_counter(0, 1), build_counter(1, 1)])
    expectation = Expectation(circuit, [Probability(2, modes=2)])
    values, gradient = expectation.value_and_grad({"a": 0.6})
    assert [values[0], gradient["a"]] == pytest.approx([0.166572, -0.596893], abs=1e-6)
    assert expectation.details == {"engine": "native-gaussian"}


@pytest.mark.parametrize("count", [0, 1, 7, 60])
def test_lossy_herald_of_two_mode_squeezing_matches_closed_form(count):
    gates = [Gate("S2gate", (0, 1), (a,)), Gate("LossChannel", (1,), (0.8,))]
    circuit = Circuit(2, [*gates, build_counter(1, count)])
    observables = [HeraldRate(), "n0", Probability(count + 1, modes=0), Parity(0)]
    values, gradient = Expectation(circuit, observables).value_and_grad({"a": 1.4}, [1, 0, 0, 0])
    mean, ratio = 0.8 * math.sinh(1.4) ** 2, 0.2 * math.tanh(1.4) ** 2
    rate, lost = stats.geom(1 / (1 + mean)).pmf(count + 1), stats.nbinom(count + 1, 1 - ratio)
    parity = (-1) ** count * ((1 - ratio) / (1 + ratio)) ** (count + 1)
    assert values == pytest.approx([rate, count + lost.mean(), lost.pmf(1), parity], rel=1e-9)
    derivative = rate * (count / mean - (count + 1) / (1 + mean)) * 0.8 * math.sinh(2.8)
    assert gradient["a"] == pytest.approx(derivative, rel=1e-9)


@pytest.mark.parametrize(
    "heralds",
    [
        [build_counter(1, 1), build_counter(2, 2, dark_counts=0.05)],
        [build_counter(1, 1, "MeasureThreshold"), build_counter(2, 0, "MeasureThreshold")],
        [build_counter(1, 1, "MeasureThreshold"), build_counter(2, 1)],
        [build_counter(1, 1)],
        [build_detector(1, 2, 0.9, 0.02, None), build_detector(2, 1, 0.7, 0.01, 1)],
        [build_detector(1, 2, 0.9, 0.05, 4), build_detector(2, 1, 0.7, 0.01, 3)],
    ],
    ids=["counts", "clicks", "click and count", "traced mode", "detectors", "multiplexed"],
)
@settings(max_examples=1)
@given(seed=st.integers(0, 2**32))
def test_heralded_gaussian_evaluator_matches_fock_evaluator(heralds, seed):
    rng = np.random.default_rng(seed)
    gates = [Gate("Sgate", (m,), (a, rng.uniform(0, 6))) for m in range(3)]
    gates += [Gate("Dgate", (m,), (0.3 * c, rng.uniform(0, 6))) for m in range(3)]
    gates += [Gate("BSgate", pair, (b, rng.uniform(0, 6))) for pair in [(0, 1), (1, 2), (2, 0)]]
    gates += [Gate("LossChannel", (m,), (0.8,)) for m in (1, 2)]
    observables = [HeraldRate(), Parity(0), "q0", "p0*n0*q0", "p0^2", Probability(1, modes=0)]
    observables += [Fidelity([0.6, 0.48j, -0.64], modes=0), Fidelity(states.cat(1, phi=1), modes=0)]
    args, weights = {"a": [0.2, 0.15], "b": 0.7, "c": 1.0}, rng.normal(size=(2, len(observables)))
    expectation, reference = (
        Expectation(Circuit(3, [*first, *gates, *heralds], hbar=1.7), observables, tol=1e-9)
        for first in ([], [ZERO_KERR])
    )
    values, gradient = expectation.value_and_grad(args, weights)
    expected_values, expected_gradient = reference.value_and_grad(args, weights)
    assert expectation.details["engine"] != reference.details["engine"]
    np.testing.assert_allclose(values, expected_values, atol=1e-6)
    for name in args:
        np.testing.assert_allclose(gradient[name], expected_gradient[name], atol=2e-5)


def test_counting_herald_combines_with_homodyne_herald():
    gates = [Gate("S2gate", (0, 1), (a,)), Gate("BSgate", (1, 2), (b, 0.3)), build_counter(1, 1)]
    gates += [Gate("MeasureHomodyne", (2,), (0.4,), Options(select=0.5))]
    args, observables = {"a": 0.3, "b": 0.7}, ["q0", Parity(0)]
    expectation = Expectation(Circuit(3, gates), observables)
    expected = Expectation(Circuit(3, [ZERO_KERR, *gates]), observables, tol=1e-12)(args)
    assert expectation(args) == pytest.approx(expected, abs=1e-5)
    assert_gradient_matches_differences(expectation, args, [1, 2])


def test_four_modes_at_12_db_match_final_state():
    circuit, target = build_four_mode_source([2, 2, 2]), states.cat(2)
    args = {"a": 0.6, "b": 0.5, "c": 1.0}
    expectation = Expectation(circuit, [Fidelity(target, modes=3), Parity(3), "n3", HeraldRate()])
    state = cvp.final_state(circuit, args=args)
    unheralded = cvp.final_state(Circuit(4, circuit.gates[:-3]), args=args)
    rate = unheralded.reduced_dm([0, 1, 2], cutoff=3)[2, 2, 2, 2, 2, 2].real
    expected = [state.fidelity(target.kets[0], 3), state.parity_expectation([3])]
    assert expectation(args) == pytest.approx([*expected, state.mean_photon(3)[0], rate], rel=1e-6)
    assert_gradient_matches_differences(expectation, args, [1, 0, 0, 100])


@pytest.mark.parametrize("counts", [(1, 0, 3), (2, 2, 2)])
def test_factored_average_matches_full_table(counts, monkeypatch):
    circuit = build_four_mode_source(counts)
    circuit = Circuit(4, [Gate("Dgate", (1,), (0.4, 1.0)), *circuit.gates])
    args, results = {"a": 0.6, "b": 0.5, "c": 1.0}, []
    for min_entries in (0, math.inf):
        monkeypatch.setattr(normal_ordering, "_MIN_FACTORED_ENTRIES", min_entries)
        expectation = Expectation(circuit, [Fidelity(states.cat(1.5, phi=0.4), modes=3)])
        values, gradient = expectation.value_and_grad(args)
        results.append([*values, *gradient.values()])
    assert results[0] == pytest.approx(results[1], rel=1e-9)


def test_fidelity_uses_full_table_where_factored_terms_cancel(monkeypatch):
    """The herald leaves |30⟩, where the factored derivative has an error of about 1e-8."""
    squeezer, target = Gate("Sgate", (0,), (a,)), Fidelity(states.cat(6), modes=0)
    circuit = Circuit(2, [Gate("S2gate", (0, 1), (1.5,)), squeezer, build_counter(1, 30)])
    reference = Expectation(Circuit(1, [Gate("Fock", (0,), (30,)), squeezer]), target, tol=1e-13)
    expectation = Expectation(circuit, target, tol=1e-9)
    values, gradient = expectation.value_and_grad({"a": 0.5})
    expected, derivative = reference.value_and_grad({"a": 0.5})
    assert [*values, gradient["a"]] == pytest.approx([*expected, derivative["a"]], abs=1e-12)
    monkeypatch.setattr(normal_ordering, "MAX_TABLE_ENTRIES", 1000)
    with pytest.raises(cvp.UnsupportedCircuitError, match="ill-conditioned"):
        expectation({"a": 0.5})


@pytest.mark.parametrize("first", [[], [ZERO_KERR]], ids=["Gaussian", "Fock"])
def test_parity_matches_closed_form(first):
    gates = [*first, Gate("Dgate", (0,), (a, 0.3)), Gate("BSgate", (0, 1), (0.5,))]
    circuit = Circuit(2, [*gates, Gate("LossChannel", (1,), (0.6,))])
    expectation = Expectation(circuit, [Parity(), Parity(1), Parity([0])], tol=1e-12)
    fractions = np.array([[1, 0.6], [0, 0.6], [1, 0]]) @ [math.cos(0.5) ** 2, math.sin(0.5) ** 2]
    values, gradient = expectation.value_and_grad({"a": 0.8})
    assert values == pytest.approx(np.exp(-2 * 0.64 * fractions))
    assert gradient["a"] == pytest.approx(-3.2 * fractions @ values)


def test_parity_supports_sixty_modes():
    circuit = Circuit(60, [Gate("Thermal", (m,), (a,)) for m in range(60)])
    values, gradient = Expectation(circuit, Parity()).value_and_grad({"a": 0.01})
    assert [*values, gradient["a"]] == pytest.approx([1.02**-60, -120 * 1.02**-61])


def test_parity_rejects_ill_conditioned_covariance():
    expectation = Expectation(Circuit(1, [Gate("Sgate", (0,), (a, 1.0))]), Parity())
    assert expectation({"a": 4}) == pytest.approx([1])
    for squeezing in (8, 12):
        with pytest.raises(cvp.UnsupportedCircuitError, match="rounding"):
            expectation({"a": squeezing})


@pytest.mark.parametrize("first", [[], [ZERO_KERR]], ids=["Gaussian", "Fock"])
def test_herald_rate_alone_may_be_zero(first):
    circuit = Circuit(2, [*first, Gate("S2gate", (0, 1), (a,)), build_counter(1, 1)])
    rates = Expectation(circuit, HeraldRate())({"a": [0, 0.5]})
    assert rates[:, 0] == pytest.approx([0, (math.tanh(0.5) / math.cosh(0.5)) ** 2], abs=1e-6)


@pytest.mark.parametrize(
    "herald", [build_counter(1, 1), build_counter(1, 3), build_counter(1, 1, "MeasureThreshold")]
)
@pytest.mark.parametrize("squeezing", [0, 1e-7])
def test_expectation_rejects_herald_lost_to_rounding(herald, squeezing):
    circuit = Circuit(2, [Gate("S2gate", (0, 1), (a,)), herald])
    with pytest.raises(cvp.UnsupportedCircuitError, match="impossible or too rare"):
        Expectation(circuit, ["n0"])({"a": squeezing})


@pytest.mark.parametrize(
    ("gates", "message"),
    [
        ([], "the circuit has none"),
        ([Gate("MeasureHomodyne", (0,), (), Options(select=0.1))], "only counters have select"),
        ([Gate("PhotonSource", (0,), (1, 0.9, 0)), build_counter(0, 1)], "indistinguishability=1"),
        ([build_counter(m, 1) for m in range(13)], "at most 16,777,216 Fock elements"),
        ([build_counter(m, 1, "MeasureThreshold") for m in range(13)], "at most 4,096, got 8,192"),
    ],
)
def test_herald_rate_rejects_unsupported_heralds(gates, message):
    with pytest.raises(ValueError, match=message):
        Expectation(Circuit(13, gates), [HeraldRate()])


@pytest.mark.parametrize("modes", [[], [0, 0], -1, 2])
def test_parity_rejects_invalid_modes(modes):
    with pytest.raises(ValueError, match="mode"):
        Expectation(Circuit(2, []), [Parity(modes)])
