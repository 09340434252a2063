"""Each pass preserves the final state."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from thewalrus.symplectic import interferometer

import cvperceptron as cvp
from cvperceptron.circuit import Circuit, Free, Gate, Options, passes
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.table import INSTRUCTIONS, LOSSES, Role

SCALAR_INSTRUCTIONS = [
    name
    for name, spec in INSTRUCTIONS.items()
    if (spec.action or spec.decomposition)
    and not spec.numeric
    and spec.role not in (Role.PREPARATION, Role.MEASUREMENT)
]
BASIC_INSTRUCTIONS = {"Dgate", "Sgate", "Rgate", "BSgate", *LOSSES}
seeds = st.integers(0, 10**6)


def draw_random_gate(name, rng, inverse=False):
    spec = INSTRUCTIONS[name]
    low = -0.9 if spec.role is Role.GATE else 0.1
    params = [rng.uniform(low, 0.9) for a in spec.arguments if isinstance(a, Number)]
    return Gate(name, rng.permutation(3)[: spec.n_modes], params, Options(inverse=inverse))


def draw_random_circuit(seed):
    rng = np.random.default_rng(seed)
    first, second = stats.unitary_group.rvs(3, 2, rng)
    matrix = interferometer(first) * np.exp([0.2, 0.2, 0, -0.2, -0.2, 0]) @ interferometer(second)
    gates = [
        draw_random_gate(name, rng)
        for name in [*rng.permutation(SCALAR_INSTRUCTIONS).tolist(), *sorted(LOSSES) * 3]
    ]
    matrix_gates = [
        Gate("GaussianTransform", (2, 0, 1), (matrix,)),
        Gate("Interferometer", (1, 0, 2), (first,)),
    ]
    return Circuit(3, [*gates, *matrix_gates])


def compute_moments(circuit, **args):
    means, covariance = cvp.final_state(circuit, args=args).reduced_gaussian([0, 1, 2])
    return np.vstack([means, covariance])


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda c: passes.decompose_circuit(c, BASIC_INSTRUCTIONS),
        passes.merge_losses,
        passes.dilate_losses,
        lambda c: passes.dilate_losses(c, pure=False),
        lambda c: passes.convert_hbar(passes.convert_hbar(c, 1.7), 1.0),
    ],
)
@given(seed=seeds)
def test_pass_preserves_final_state(rewrite, seed):
    circuit = draw_random_circuit(seed)
    assert compute_moments(rewrite(circuit)) == pytest.approx(compute_moments(circuit), abs=1e-9)


def test_passes_remove_or_merge_their_target_gates():
    circuit = draw_random_circuit(0)
    assert (
        passes.decompose_circuit(circuit, BASIC_INSTRUCTIONS).instruction_counts.keys()
        == BASIC_INSTRUCTIONS
    )
    assert LOSSES.isdisjoint(passes.dilate_losses(circuit).instruction_counts)
    twice = Circuit(1, [Gate("LossChannel", (0,), (0.5,))] * 2)
    assert passes.merge_losses(twice).gates == (Gate("LossChannel", (0,), (0.25,)),)


@pytest.mark.parametrize(
    "name", [name for name in SCALAR_INSTRUCTIONS if INSTRUCTIONS[name].role is Role.GATE]
)
def test_gate_followed_by_inverse_is_identity(name):
    start = draw_random_circuit(1)
    pair = [draw_random_gate(name, np.random.default_rng(0), inverse) for inverse in (False, True)]
    assert compute_moments(Circuit(3, [*start.gates, *pair])) == pytest.approx(
        compute_moments(start), abs=1e-9
    )


@pytest.mark.parametrize(
    "name", [name for name in SCALAR_INSTRUCTIONS if INSTRUCTIONS[name].arguments]
)
def test_decompose_circuit_accepts_symbolic_parameters(name):
    start, gate = draw_random_circuit(2).gates, draw_random_gate(name, np.random.default_rng(0))
    free = gate._replace(params=(2 * Free("a"), *gate.params[1:]))
    decomposed = passes.decompose_circuit(Circuit(3, [*start, free]), BASIC_INSTRUCTIONS)
    assert compute_moments(decomposed, a=gate.params[0] / 2) == pytest.approx(
        compute_moments(Circuit(3, [*start, gate]))
    )
