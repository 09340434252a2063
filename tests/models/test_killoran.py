"""The layers of Killoran et al., against the same gates in Strawberry Fields."""

import numpy as np
import pytest
from support import build_program, compute_sf_state

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit import Free, Gate


def test_killoran_layer_matches_sf_gates(hbar):
    def encode_input(q):
        sf.ops.Xgate(0.4) | q[1]

    circuit, weights = cvp.killoran_layers(
        build_program(2, encode_input), 1, transmission=0.8, seed=1
    )

    def apply_reference_layer(q):
        w = iter(weights.values())
        encode_input(q)
        for build_gate in (lambda: sf.ops.Sgate(next(w)), lambda: sf.ops.Dgate(next(w), next(w))):
            sf.ops.BSgate(next(w), next(w)) | q
            sf.ops.Rgate(next(w)) | q[0]
            for mode in q:
                build_gate() | mode
        for mode in q:
            sf.ops.Kgate(next(w)) | mode
            sf.ops.LossChannel(0.8) | mode

    state = compute_sf_state(2, apply_reference_layer, "fock", cutoff_dim=8)
    expected = [state.quad_expectation(0)[0], state.mean_photon(1)[0]]
    assert cvp.Expectation(circuit, ["q0", "n1"])(weights) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("n_modes", "per_layer"), [(1, 6), (2, 14), (3, 28), (4, 46)])
def test_killoran_layers_weights_are_named_and_seeded(n_modes, per_layer):
    circuit, weights = cvp.killoran_layers(n_modes, 3, seed=0)
    assert circuit.parameters == tuple(weights)
    assert (len(weights), circuit.hbar) == (3 * per_layer, sf.hbar)
    assert weights == cvp.killoran_layers(n_modes, 3, seed=0)[1]
    assert np.all([*weights.values()] != np.array([*cvp.killoran_layers(n_modes, 3)[1].values()]))


def test_bounded_layers_equal_unbounded_layers_at_the_saturated_weights():
    circuit, start = cvp.killoran_layers(2, 2, max_squeezing=0.1, max_displacement=0.3, seed=0)
    unbounded, unbounded_start = cvp.killoran_layers(2, 2, seed=0)
    assert (start, circuit.parameters) == (unbounded_start, unbounded.parameters)
    weights = {name: 4 * weight for name, weight in start.items()}
    bounds = {name: 0.1 if "_s" in name else 0.3 for name in start if name.endswith("_r")}
    saturated = {name: bound * np.tanh(weights[name] / bound) for name, bound in bounds.items()}
    values, gradient = cvp.Expectation(circuit, ["q0"]).value_and_grad(weights)
    expected, derivatives = cvp.Expectation(unbounded, ["q0"]).value_and_grad(weights | saturated)
    for name, bound in bounds.items():
        derivatives[name] /= np.cosh(weights[name] / bound) ** 2
    assert (values, gradient) == (pytest.approx(expected), pytest.approx(derivatives))


def test_bounded_layers_limit_the_cutoff_for_any_weights():
    circuit, start = cvp.killoran_layers(1, 3, max_squeezing=0.1, max_displacement=0.3, seed=0)
    expectation = cvp.Expectation(circuit, ["n0"])
    expectation({name: 1e6 * name.endswith("_r") for name in start})
    assert expectation.details["cutoff"] < 25


@pytest.mark.parametrize("name", ["max_squeezing", "max_displacement"])
@pytest.mark.parametrize("bound", [0, -1, np.inf, "1"])
def test_killoran_layers_rejects_invalid_bounds(name, bound):
    with pytest.raises(ValueError, match=name):
        cvp.killoran_layers(1, 1, **{name: bound})


@pytest.mark.parametrize(
    ("start", "n_layers", "message"),
    [
        (0, 1, "number of modes"),
        (1, 0, "n_layers"),
        (10**4, 1, "number of gates"),
        (cvp.Circuit(1, [Gate("Xgate", (0,), (Free("l0_s0_r"),))]), 1, "already uses"),
    ],
)
def test_killoran_layers_rejects_invalid_arguments(start, n_layers, message):
    with pytest.raises(ValueError, match=message):
        cvp.killoran_layers(start, n_layers)
