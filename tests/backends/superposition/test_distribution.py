"""Joint distributions of `native-superposition`, against a wave function on a grid."""

import math

import numpy as np
import pytest
from grid_simulator import (
    CAT,
    ENGINE,
    GKP,
    ODD,
    SMALL_CAT,
    TWO_HOMODYNES,
    GridSimulator,
    Q,
    create_beam_splitter,
    create_gate,
    create_homodyne,
    prepare_inputs,
    q0,
    q1,
)

import cvperceptron as cvp
from cvperceptron import sf, states
from cvperceptron.circuit import Circuit

ops = sf.ops

# Each is the number of modes with the environment, and gates in which `x` is 1 or slightly wrong.
CIRCUITS = {
    "two cats": (
        2,
        lambda x: [*prepare_inputs(CAT, ODD), create_beam_splitter(0, 1, 0.7 * x), *TWO_HOMODYNES],
    ),
    "three cats": (
        3,
        lambda x: [
            *prepare_inputs(CAT, ODD, CAT),
            create_beam_splitter(0, 1),
            create_beam_splitter(1, 2, 0.7 * x),
            *TWO_HOMODYNES,
            create_homodyne(2, -0.5),
        ],
    ),
    "GKP states and CZ": (
        2,
        lambda x: [
            *prepare_inputs(GKP, GKP),
            create_gate("CZgate", (0, 1), 0.6 * x),
            create_homodyne(0, math.pi / 2),
            create_homodyne(1),
        ],
    ),
    "cats that cancel": (
        2,
        lambda x: [
            *prepare_inputs(SMALL_CAT, SMALL_CAT),
            create_beam_splitter(0, 1, 0.5 * x),
            *TWO_HOMODYNES,
        ],
    ),
    "a photon beside a GKP state": (
        2,
        lambda x: [
            *prepare_inputs(states.fock(1), GKP),
            create_beam_splitter(0, 1, 0.7 * x),
            *TWO_HOMODYNES,
        ],
    ),
    "one cat on three detectors": (
        3,
        lambda x: [
            *prepare_inputs(ODD),
            create_beam_splitter(0, 1, 0.7 * x),
            create_gate("Pgate", 1, 0.5),
            create_beam_splitter(1, 2),
            *TWO_HOMODYNES,
            create_homodyne(2, 1.0),
        ],
    ),
    "loss": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP),
            create_gate("LossChannel", 0, 0.9 / x),
            create_beam_splitter(0, 1),
            *TWO_HOMODYNES,
        ],
    ),
    "an unmeasured mode": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(1, 2),
            create_beam_splitter(0, 1, 0.7 * x),
            *TWO_HOMODYNES,
        ],
    ),
    "post-selection": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(1, 2),
            create_beam_splitter(0, 1),
            create_homodyne(2, 1.0, select=0.8 * x),
            *TWO_HOMODYNES,
        ],
    ),
    "linear feed-forward, then post-selection": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(0, 1),
            create_beam_splitter(1, 2),
            create_homodyne(0),
            create_gate("Xgate", 2, 0.6 * x**3 * q0),
            create_homodyne(2, select=0.3),
            create_homodyne(1, 1.0),
        ],
    ),
    "a chain of nonlinear displacements": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(0, 1),
            create_homodyne(0),
            create_gate("Zgate", 1, x * np.sin(q0)),
            create_beam_splitter(1, 2),
            create_homodyne(1, 1.0),
            create_gate("Xgate", 2, np.cos(q1) + 0.2 * q0),
            create_homodyne(2),
        ],
    ),
    "an adaptive angle": (
        2,
        lambda x: [
            *prepare_inputs(ODD, GKP),
            create_beam_splitter(0, 1),
            create_homodyne(0),
            create_homodyne(1, x * np.arctan(q0)),
        ],
    ),
    "adaptive gates in two rounds": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(0, 1),
            create_homodyne(0),
            create_gate("Xgate", 1, np.sin(q0)),
            create_beam_splitter(1, 2, np.tanh(q0)),
            create_gate("Zgate", 1, 0.3 * q0),
            create_homodyne(1, 0.5),
            create_gate("Rgate", 2, x * np.sin(q1)),
            create_homodyne(2),
        ],
    ),
    "an adaptive loss": (
        3,
        lambda x: [
            *prepare_inputs(CAT, ODD),
            create_beam_splitter(0, 1),
            create_homodyne(0),
            create_gate("LossChannel", 1, (0.6 + 0.3 * np.sin(q0)) * x),
            create_homodyne(1, 0.2),
        ],
    ),
    "post-selection beside an adaptive angle": (
        3,
        lambda x: [
            *prepare_inputs(ODD, GKP, CAT),
            create_beam_splitter(0, 1),
            create_beam_splitter(1, 2),
            create_homodyne(0),
            create_homodyne(1, x * np.sin(q0)),
            create_homodyne(2, select=-0.4),
        ],
    ),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_sample_and_moments_match_grid_simulator(name):
    n_modes, gates = CIRCUITS[name]
    circuit = Circuit(n_modes, gates(1))
    sampler = cvp.Sampler(circuit, shots=40_000, backend=ENGINE)
    free = sorted(g.modes[0] for g in circuit.measurements if g.options.select is None)
    shots, grid = sampler.sample(seed=1)[:, free], GridSimulator(n_modes, gates(1))
    assert grid.passes_hotelling_test(shots, free)
    assert not GridSimulator(n_modes, gates(1.1)).passes_hotelling_test(shots, free)
    if "adaptive" in name or "nonlinear" in name:
        with pytest.raises(ValueError, match="moments"):
            sampler.moments()
    else:
        points, probabilities = (
            np.reshape(np.meshgrid(*[Q] * len(free), indexing="ij"), (len(free), -1)),
            grid.compute_marginal(free).ravel(),
        )
        means, covariance = sampler.moments()
        np.testing.assert_allclose(means[free], points @ probabilities, atol=1e-6)
        expected = np.cov(points, aweights=probabilities, ddof=0)
        np.testing.assert_allclose(covariance[np.ix_(free, free)], expected, atol=1e-6)
