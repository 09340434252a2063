"""Batches whose settings share their lossy channels, against one density matrix per setting."""

import numpy as np
import pytest

from cvperceptron import Circuit, Expectation, Fidelity, HeraldRate, Parity
from cvperceptron.circuit import Free, Gate, Options
from cvperceptron.gradients import density, fock

x, w, t, k = map(Free, "xwtk")
GATES = [
    Gate("Dgate", (0,), (x, w)),
    Gate("Sgate", (1,), (0.2 * x,)),
    Gate("BSgate", (0, 1), (w, 0.3)),
    Gate("ThermalLossChannel", (0,), (t, 0.1 * w)),
    Gate("Kgate", (0,), (k,)),
    Gate("Dgate", (1,), (0.3 * w, k)),
    Gate("LossChannel", (1,), (0.9,)),
    Gate("BSgate", (0, 1), (k, w)),
]
HERALD = Gate("MeasureFock", (1,), (), Options(select=1))
ARGS = {"x": np.linspace(-0.4, 0.5, 9), "w": 0.6, "t": 0.8, "k": 0.4}


def assert_batch_matches_rows(expectation, args):
    weights = np.random.default_rng(0).normal(size=(len(args["x"]), expectation.observable_count))
    values, gradient = expectation.value_and_grad(args, weights)
    np.testing.assert_allclose(expectation(args), values, atol=1e-13)
    columns = dict(zip(args, np.broadcast_arrays(*args.values()), strict=True))
    rows = [
        expectation.value_and_grad({name: column[i] for name, column in columns.items()}, weight)
        for i, weight in enumerate(weights)
    ]
    np.testing.assert_allclose(values, [row[0] for row in rows], atol=1e-11)
    for name, value in args.items():
        derivatives = np.array([row[1][name] for row in rows])
        expected = derivatives if np.ndim(value) else derivatives.sum()
        np.testing.assert_allclose(gradient[name], expected, atol=1e-10)


@pytest.mark.parametrize("is_heralded", [False, True])
def test_shared_channels_match_individual_rows(is_heralded):
    observables = ["q0", Parity(0), Fidelity([0.6, 0.8j], modes=0), *[HeraldRate()] * is_heralded]
    circuit = Circuit(2, GATES + [HERALD] * is_heralded)
    assert_batch_matches_rows(Expectation(circuit, observables, tol=1e-4), ARGS)


def test_shared_channels_sum_derivatives_over_chunks(monkeypatch):
    monkeypatch.setattr(fock, "_MAX_SHARED_CHANNEL_AMPLITUDES", 1)
    gates = [Gate("Dgate", (0,), (x,)), Gate("LossChannel", (0,), (t,)), Gate("Kgate", (0,), (k,))]
    expectation = Expectation(Circuit(1, gates), ["q0"])
    assert_batch_matches_rows(expectation, {"x": np.linspace(-0.4, 0.5, 31), "t": 0.8, "k": 0.4})
    assert expectation.details["cutoff"] < 15


def test_batched_channel_parameter_with_equal_values_has_a_derivative_per_setting():
    expectation = Expectation(Circuit(2, GATES), ["q0"], tol=1e-4)
    assert_batch_matches_rows(expectation, ARGS | {"k": np.full(9, 0.4)})


def test_batch_passes_through_shared_channels_once(monkeypatch):
    expectation, calls = Expectation(Circuit(2, GATES), ["q0"], tol=1e-4), []
    expectation(ARGS)
    backpropagate = density.ChannelSequence.backpropagate

    def record_call(*args):
        calls.append(args)
        return backpropagate(*args)

    monkeypatch.setattr(density.ChannelSequence, "backpropagate", record_call)
    expectation.value_and_grad(ARGS)
    assert len(calls) == 1
