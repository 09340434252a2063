"""Arrays in `args`, against one run per parameter row."""

import pickle

import numpy as np
import pytest
from support import is_normal

import cvperceptron as cvp
from cvperceptron.circuit import Circuit, Free, Gate, Options, Outcome
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.table import INSTRUCTIONS

A = Free("a")
VALUES = np.array([0.1, 0.45, 0.8])
INPUT_GATES = [Gate("DisplacedSqueezed", (m,), (0.5, m, 0.4, 1 - m)) for m in range(3)]
INPUT_GATES += [Gate("BSgate", (0, 1), (0.6, 0.3)), Gate("BSgate", (1, 2), (0.9,))]
COUPLING_GATES = [Gate("BSgate", (1, 0), (0.5, 1.0)), Gate("CZgate", (1, 2), (0.4,))]
DETECTORS = [Gate("MeasureHomodyne", (0,), (0.3,)), Gate("MeasureHeterodyne", (1,))]
PARAMETER_POSITIONS = [
    (name, i)
    for name, spec in INSTRUCTIONS.items()
    if (spec.action or spec.decomposition) and not spec.numeric
    if name not in ("PhotonSource", "PhotonDetector")  # These two are not Gaussian.
    for i, argument in enumerate(spec.arguments)
    if isinstance(argument, Number)
]


def build_parametrized_circuit(name, index, select=None):
    count = sum(isinstance(argument, Number) for argument in INSTRUCTIONS[name].arguments)
    gate = Gate(
        name, (0, 1)[: INSTRUCTIONS[name].n_modes], [A if i == index else 0.6 for i in range(count)]
    )
    herald = Gate("MeasureHomodyne", (2,), (A,), Options(select=select))
    return Circuit(3, [*INPUT_GATES, gate, *COUPLING_GATES, herald, *DETECTORS], hbar=1.7)


@pytest.mark.parametrize("select", [None, 0.7])
@pytest.mark.parametrize(("name", "index"), PARAMETER_POSITIONS)
def test_batch_moments_match_scalar_runs_for_every_parameter(name, index, select):
    circuit = build_parametrized_circuit(name, index, select)
    means, covariances = cvp.Sampler(circuit, args={"a": VALUES}).moments()
    for value, mean, covariance in zip(VALUES, means, covariances, strict=True):
        scalar_moments = cvp.Sampler(circuit, args={"a": value}).moments()
        assert np.vstack([mean, covariance]) == pytest.approx(np.vstack(scalar_moments), abs=1e-9)


@pytest.mark.parametrize("backend", ["native", "gaussian"])
def test_batch_rows_have_independent_shots(backend):
    circuit = Circuit(
        1,
        [
            Gate("Sgate", (0,), (A,)),
            Gate("Xgate", (0,), (Free("b") * A,)),
            DETECTORS[0]._replace(params=()),
        ],
    )
    options = {"args": {"a": VALUES, "b": 2}, "shots": 50_000, "seed": 0, "backend": backend}
    shots = cvp.sample(circuit, **options)
    assert shots.shape == (3, 50_000, 1)
    assert np.array_equal(shots, cvp.sample(circuit, threads=1, **options))
    standardized = (shots[..., 0] - 2 * VALUES[:, None]) * np.exp(VALUES)[:, None]
    assert is_normal(standardized, 0, 0.5**0.5)
    assert not is_normal(standardized, 0, 1.05 * 0.5**0.5)


def test_batch_binds_numeric_preparation_per_row():
    circuit = Circuit(1, [Gate("Fock", (0,), (A,)), Gate("MeasureHomodyne", (0,))])
    variances = cvp.Sampler(circuit, args={"a": [0, 1, 3]}).moments()[1]
    assert variances.ravel() == pytest.approx([0.5, 1.5, 3.5])


@pytest.mark.parametrize("expression", [A, np.tanh(Outcome(0)) * A])
@pytest.mark.parametrize("name", ["Xgate", "Sgate"])
def test_sampler_survives_pickling(name, expression):
    circuit = Circuit(
        3, [*INPUT_GATES, DETECTORS[0], Gate(name, (1,), (expression,)), DETECTORS[1]]
    )
    sampler = cvp.Sampler(circuit, args={"a": VALUES}, progress=lambda *_: None)
    assert np.array_equal(
        pickle.loads(pickle.dumps(sampler)).sample(seed=1), sampler.sample(seed=1)
    )
    assert sampler.details == {"engine": "native-gaussian"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"a": [0.1, 0.2], "b": [1, 2, 3]}, "2 for a and 3 for b"),
        ({"a": [], "b": 1}, "at least 1"),
        ({"a": [[0.1]], "b": 1}, "a number or a vector"),
        ({"a": [0.5, 1.5], "b": 1}, "transmission of LossChannel must be at most 1"),
    ],
)
def test_sample_error_names_invalid_batch(args, message):
    gates = [Gate("LossChannel", (0,), (A,)), Gate("Rgate", (0,), (Free("b"),)), DETECTORS[0]]
    with pytest.raises(ValueError, match=message):
        cvp.sample(Circuit(1, gates), args=args)
