"""Values against final states and closed forms, and gradients against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cvperceptron as cvp
from cvperceptron import Circuit, Expectation, Fidelity, Probability, states
from cvperceptron.circuit import Free, Gate, Options, Outcome
from cvperceptron.circuit.parameters import Array
from cvperceptron.circuit.table import INSTRUCTIONS, Role
from cvperceptron.gradients import adjoint, blocks, fock, gaussian

ANGLES, SMALL_VALUES, TRANSMISSIONS, THERMAL_PHOTONS = (
    (-3, 3),
    (-0.15, 0.15),
    (0.5, 0.95),
    (0.01, 0.2),
)
GAUSSIAN = {
    **dict.fromkeys(["Dgate", "Sgate", "S2gate"], (SMALL_VALUES, ANGLES)),
    **dict.fromkeys(["Xgate", "Zgate", "Pgate", "CXgate", "CZgate"], (SMALL_VALUES,)),
    **dict.fromkeys(["BSgate", "MZgate", "sMZgate"], (ANGLES, ANGLES)),
    "Rgate": (ANGLES,),
    "Fouriergate": (),
}
KERR = {"Kgate": (ANGLES,), "CKgate": (ANGLES,), "Vgate": ((-0.02, 0.02),)}
LOSSES = {"LossChannel": (TRANSMISSIONS,), "ThermalLossChannel": (TRANSMISSIONS, THERMAL_PHOTONS)}
RANGES = GAUSSIAN | KERR | LOSSES
KET = np.array([[0.6, 0.0], [0.48j, -0.64]])
OBSERVABLES = [
    *["q0", "p1", "n0", "q0*p0", "p0^2*n1", "n0*n1", "q1*n1*p0"],
    Probability([1, 2], modes=[0, 1]),
    Probability(1, modes=1),
    Fidelity(KET, modes=[1, 0]),
    Fidelity([0.6, 0.8j], modes=0),
]
a, b, c = map(Free, "abc")


def build_random_circuit(names, seed, n_modes=2):
    """Apply each gate once, in random order, to displaced modes. Every parameter is free."""
    rng, args = np.random.default_rng(seed), {}
    gates = [Gate("Dgate", (0,), (0.3, 0.4)), Gate("Dgate", (1,), (0.4, -1.0))]
    for name in rng.permutation(list(names)).tolist():
        gate_args = {f"{name}{i}": rng.uniform(*limits) for i, limits in enumerate(RANGES[name])}
        modes = rng.permutation(n_modes)[: INSTRUCTIONS[name].n_modes].tolist()
        inverse = INSTRUCTIONS[name].role is Role.GATE and rng.random() < 0.3
        gates.append(Gate(name, modes, tuple(map(Free, gate_args)), Options(inverse=inverse)))
        args |= gate_args
    return Circuit(n_modes, gates, hbar=1.7), args


def compute_reference_values(circuit, args, cutoff=16):
    """Return `OBSERVABLES` as traces with the density matrix of `final_state`."""
    rho = cvp.final_state(circuit, args=args).reduced_dm([0, 1], cutoff=cutoff)
    rho = rho.transpose(0, 2, 1, 3).reshape(cutoff**2, -1)
    identity = np.eye(cutoff)
    lowering = np.diag(np.sqrt(np.arange(1, cutoff) * circuit.hbar / 2), 1)
    q, p, n = lowering + lowering.T, 1j * (lowering.T - lowering), np.diag(np.arange(cutoff))
    pairs = [
        (q, identity),
        (identity, p),
        (n, identity),
        (q @ p, identity),
        (p @ p, n),
        (n, n),
        (p, q @ n),
    ]
    ket, single = np.pad(KET.T, (0, cutoff - 2)).ravel(), np.pad([0.6, 0.8j], (0, cutoff - 2))
    matrices = [
        *(np.kron(*pair) for pair in pairs),
        np.kron(np.diag(identity[1]), np.diag(identity[2])),
        np.kron(identity, np.diag(identity[1])),
        np.outer(ket, ket.conj()),
        np.kron(np.outer(single, single.conj()), identity),
    ]
    return [np.sum(matrix.T * rho).real for matrix in matrices]


def assert_gradient_matches_differences(expectation, args, atol=1e-7, step=1e-5):
    """Compare with central differences, evaluated in one batch so that they share a cutoff."""
    weights = np.random.default_rng(0).normal(size=expectation(args).shape)
    offsets = np.kron(np.eye(len(args)), [step, -step])
    shifted_values = (
        expectation({name: args[name] + offset for name, offset in zip(args, offsets, strict=True)})
        @ weights
    )
    values, gradient = expectation.value_and_grad(args, weights)
    assert values == pytest.approx(expectation(args), abs=1e-12)
    expected = dict(
        zip(args, (shifted_values[::2] - shifted_values[1::2]) / (2 * step), strict=True)
    )
    assert gradient == pytest.approx(expected, abs=atol, rel=1e-6)
    assert max(map(abs, gradient.values())) > 1e-3


def test_random_circuits_cover_every_scalar_parameter_gate():
    takes_numbers = {n for n, k in INSTRUCTIONS.items() if k.role is Role.GATE and not k.numeric}
    assert takes_numbers == GAUSSIAN.keys() | KERR.keys()


@pytest.mark.parametrize(
    ("names", "engine"),
    [
        (GAUSSIAN, "native-gaussian"),
        (GAUSSIAN | LOSSES, "native-gaussian"),
        (GAUSSIAN | KERR, "native-fock"),
        (RANGES, "native-fock"),
    ],
    ids=["Gaussian", "lossy Gaussian", "Fock", "lossy Fock"],
)
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_expectation_matches_final_state_on_random_circuits(names, engine, seed):
    circuit, args = build_random_circuit(names, seed)
    expectation = Expectation(circuit, OBSERVABLES, tol=1e-9)
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=2e-5)
    assert expectation.details["engine"] == engine
    assert_gradient_matches_differences(expectation, args, atol=1e-5 if "Vgate" in names else 1e-7)


@pytest.mark.parametrize("losses", [{}, LOSSES], ids=["pure", "lossy"])
@pytest.mark.parametrize("tape", [0, 2**30], ids=["inverted gates", "full tape"])
def test_gradient_is_exact_for_truncated_values(losses, tape, monkeypatch):
    monkeypatch.setattr(adjoint, "_MAX_FULL_TAPE_AMPLITUDES", tape)
    circuit, args = build_random_circuit([*GAUSSIAN, "Kgate", "CKgate", *losses], 1, n_modes=3)
    expectation = Expectation(circuit, OBSERVABLES[:7], tol=0.01)
    assert_gradient_matches_differences(expectation, args)
    assert 1e-6 < expectation.details["lost_norm"] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_and_fock_gradients_agree(seed):
    circuit, args = build_random_circuit(GAUSSIAN | LOSSES, seed)
    with_zero_kerr = Circuit(2, [Gate("Kgate", (0,), (0.0,)), *circuit.gates], hbar=1.7)
    expectation, fock_expectation = (
        Expectation(c, OBSERVABLES, tol=1e-11) for c in (circuit, with_zero_kerr)
    )
    (values, gradient), (fock_values, fock_gradient) = (
        expectation.value_and_grad(args),
        fock_expectation.value_and_grad(args),
    )
    assert (expectation.details["engine"], fock_expectation.details["engine"]) == (
        "native-gaussian",
        "native-fock",
    )
    assert values == pytest.approx(fock_values, abs=1e-7)
    assert gradient == pytest.approx(fock_gradient, abs=1e-6)


@pytest.mark.parametrize("photons", [None, 0, 4], ids="photons={}".format)
@pytest.mark.parametrize("lossy", [False, True])
def test_gradient_is_exact_at_zero_gate_strength(photons, lossy):
    """No cutoff loses norm here, but the derivatives involve higher levels."""
    start = [] if photons is None else [Gate("Fock", (0,), (photons,)), Gate("Vgate", (0,), (c,))]
    gates = [*start, Gate("Sgate", (0,), (a, Free("s"))), Gate("Dgate", (0,), (b, Free("d")))]
    gates += [Gate("LossChannel", (0,), (Free("t"),))] * lossy
    expectation, n = Expectation(Circuit(1, gates), ["q0^2", "q0", "p0"]), photons or 0
    gradient = expectation.value_and_grad(
        dict.fromkeys(expectation.parameters, 0.0) | ({"t": 1} if lossy else {})
    )[1]
    expected = {"a": -(2 * n + 1), "b": 2**0.5, "c": n + 0.5, "s": 0, "d": 0, "t": n}
    assert gradient == pytest.approx(
        {name: expected[name] for name in expectation.parameters}, abs=1e-12
    )


@pytest.mark.parametrize("kerr", [[], [Gate("Kgate", (0,), (c / 3,))]], ids=["Gaussian", "Fock"])
def test_gradient_supports_expressions_and_shared_parameters(kerr):
    gates = [
        Gate("DisplacedSqueezed", (0,), (np.tanh(a) * b, 2 * c + 1, a / 4, b**2)),
        Gate("Thermal", (1,), (a * a,)),
        Gate("BSgate", (0, 1), (np.tanh(c) * a, 3 * a - 1)),
        *kerr,
        Gate("LossChannel", (0,), (1 / (1 + np.exp(-b)),)),
        Gate("Xgate", (0,), (a + 2 * b - c,)),
    ]
    circuit, args = Circuit(2, gates, hbar=1.7), {"a": 0.3, "b": 0.5, "c": 0.9}
    expectation = Expectation(circuit, OBSERVABLES, tol=1e-10)
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=1e-6)
    assert_gradient_matches_differences(expectation, args)


@pytest.mark.parametrize(
    "names", [GAUSSIAN | LOSSES, GAUSSIAN | KERR, ["BSgate", "Kgate", *LOSSES]]
)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_batch_matches_individual_rows(names, is_chunked, monkeypatch):
    if is_chunked:
        monkeypatch.setattr(fock, "_MAX_CHUNK_AMPLITUDES", 1)
        monkeypatch.setattr(adjoint, "_MAX_FULL_TAPE_AMPLITUDES", 0)
        monkeypatch.setattr(fock, "_THREADING_THRESHOLD", 1)
        monkeypatch.setattr(gaussian, "_COEFFICIENTS_PER_CHUNK", 1)
        monkeypatch.setattr(blocks, "_WIRES_PER_BLOCK", 1)
    circuit, args = build_random_circuit(names, 5)
    circuit = Circuit(2, [Gate("Dgate", (0,), (a, b)), *circuit.gates])
    varying = {name: args[name] * np.array([1, 0.9, 0.7]) for name in list(args)[::2]}
    varying |= {"a": [0.1, 0.0, -0.2], "b": np.ones(3)}
    expectation, weights = (
        Expectation(circuit, OBSERVABLES),
        np.random.default_rng(1).normal(size=(3, 11)),
    )
    values, gradient = expectation.value_and_grad(args | varying, weights)
    rows = [
        expectation.value_and_grad(
            args | {name: v[row] for name, v in varying.items()}, weights[row]
        )
        for row in range(3)
    ]
    assert values == pytest.approx(np.array([row[0] for row in rows]), abs=1e-12)
    for name, actual in gradient.items():
        row_values = np.array([row[1][name] for row in rows])
        assert actual == pytest.approx(
            row_values if name in varying else row_values.sum(), abs=1e-11
        )
        assert np.shape(actual) == np.shape((args | varying)[name])


@pytest.mark.parametrize(
    "start",
    [
        [Gate("Fock", (0,), (2,)), Gate("Coherent", (1,), (c, 0.3))],
        [Gate("Ket", (1, 0), (KET,)), Gate("Rgate", (0,), (c,))],
        [Gate("DensityMatrix", (1,), ([[0.3, 0.1j], [-0.1j, 0.7]],)), Gate("Dgate", (0,), (c,))],
        [Gate("Catstate", (0,), (c, a, b)), Gate("Dgate", (1,), (b,))],
        [Gate("GKP", (1,), (Array((2,), (a, b)), c + 0.3))],
    ],
    ids=lambda gates: gates[0].name,
)
@pytest.mark.parametrize("end", [[], [Gate("LossChannel", (1,), (0.8,))]], ids=["pure", "lossy"])
def test_gradient_supports_non_gaussian_preparations(start, end):
    circuit = Circuit(2, [*start, Gate("BSgate", (0, 1), (a, b)), *end])
    expectation, args = Expectation(circuit, OBSERVABLES, tol=1e-10), {"a": 0.7, "b": 0.3, "c": 0.5}
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=1e-6)
    assert_gradient_matches_differences(expectation, args)


@pytest.mark.parametrize(
    ("detector", "kerr"),
    [
        (Gate("MeasureHomodyne", (2,), (b,), Options(select=0.4)), False),
        (Gate("MeasureHomodyne", (2,), (b,), Options(select=0.4)), True),
        (Gate("MeasureHeterodyne", (2,), (), Options(select=0.3 - 0.2j)), False),
        (Gate("MeasureHeterodyne", (2,), (), Options(select=0.3 - 0.2j)), True),
        (Gate("MeasureFock", (2,), (), Options(select=1, dark_counts=0.01)), False),
        (Gate("MeasureThreshold", (2,), (), Options(select=1)), False),
        (Gate("MeasureFock", (2,)), True),
    ],
)
def test_gradient_supports_detectors_on_unobserved_modes(detector, kerr):
    gates = [
        Gate("S2gate", (0, 2), (a, 0.2)),
        Gate("Dgate", (2,), (b,)),
        *[Gate("Kgate", (2,), (c,))] * kerr,
        detector,
        Gate("BSgate", (0, 1), (c, b)),
    ]
    circuit, args = Circuit(3, gates, hbar=1.7), {"a": 0.25, "b": 0.3, "c": 0.5}
    expectation = Expectation(circuit, OBSERVABLES, tol=1e-10)
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=1e-5)
    assert_gradient_matches_differences(expectation, args)


def test_gradient_of_lossy_heralded_state_matches_closed_form():
    gates = [
        Gate("S2gate", (0, 1), (0.4,)),
        Gate("MeasureFock", (0,), (), Options(select=2)),
        Gate("LossChannel", (1,), (a,)),
    ]
    expectation = Expectation(Circuit(2, gates, hbar=2), ["q1^2"])
    assert expectation.value_and_grad({"a": 0.6}) == (pytest.approx([3.4]), pytest.approx({"a": 4}))


@pytest.mark.parametrize("kerr", [[], [Gate("Kgate", (0,), (0.3,))]], ids=["Gaussian", "Fock"])
@pytest.mark.parametrize("detector", ["MeasureHomodyne", "MeasureHeterodyne"])
def test_gradient_supports_feed_forward_with_free_gain(kerr, detector):
    outcome = Outcome(2) if detector == "MeasureHomodyne" else Outcome(2).imag
    gates = [
        Gate("S2gate", (0, 2), (a,)),
        Gate("Dgate", (2,), (0.2, 1.0)),
        Gate(detector, (2,)),
        Gate("Xgate", (0,), (b * outcome + c,)),
        *kerr,
        Gate("Dgate", (1,), (0.1 * outcome, c)),
    ]
    circuit, args = Circuit(3, gates, hbar=1.7), {"a": 0.2, "b": -0.3, "c": 0.4}
    expectation = Expectation(circuit, OBSERVABLES, tol=1e-10)
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=1e-5)
    assert_gradient_matches_differences(expectation, args)


def test_gradient_supports_fixed_interferometer_on_forty_modes():
    n, rng = 40, np.random.default_rng(0)
    unitary = stats.unitary_group.rvs(n, random_state=rng)
    args = {f"r{m}": rng.normal() for m in range(n)}
    gates = [Gate("Squeezed", (m,), (Free(f"r{m}"), m)) for m in range(n)]
    gates += [Gate("Interferometer", range(n), (unitary,)), Gate("LossChannel", (3,), (0.5,))]
    expectation = Expectation(Circuit(n, gates), [f"n{m}" for m in range(n)])
    r, weights = np.array([*args.values()]), rng.normal(size=n)
    transmissions = np.where(np.arange(n) == 3, 0.5, 1)[:, None] * abs(unitary) ** 2
    values, gradient = expectation.value_and_grad(args, weights)
    assert values == pytest.approx(transmissions @ np.sinh(r) ** 2)
    assert [*gradient.values()] == pytest.approx(weights @ transmissions * np.sinh(2 * r))


def test_gradient_supports_measurement_based_squeezing():
    gates = [Gate("Dgate", (0,), (0.3, 1.0)), Gate("MSgate", (0,), (a, b, 1 + c, 0.5 + c))]
    circuit, args = Circuit(2, gates), {"a": 0.2, "b": 0.7, "c": 0.3}
    expectation = Expectation(circuit, OBSERVABLES)
    assert expectation(args) == pytest.approx(compute_reference_values(circuit, args), abs=1e-6)
    assert_gradient_matches_differences(expectation, args)


def test_high_degree_products_match_coherent_state_moments():
    expectation = Expectation(Circuit(1, [Gate("Dgate", (0,), (a,))], hbar=2), ["n0^8", "q0^16"])
    expected = [stats.poisson(1.44).moment(8), stats.norm(2.4).moment(16)]
    assert expectation({"a": 1.2}) == pytest.approx(expected)


@pytest.mark.parametrize("transmission", [1.0, 0.9])
def test_projectors_are_accurate_at_two_hundred_photons(transmission):
    gates = [Gate("Sgate", (0,), (0.8, 0.5)), Gate("Dgate", (0,), (a,))]
    gates.append(Gate("LossChannel", (0,), (transmission,)))
    observables = [Probability(n) for n in (100, 130, 160, 200)] + [Fidelity(states.cat(11))]
    expectation, fock_expectation = (
        Expectation(Circuit(1, first + gates), observables, tol=1e-12)
        for first in ([], [Gate("Kgate", (0,), (0.0,))])
    )
    (values, gradient), (fock_values, fock_gradient) = (
        expectation.value_and_grad({"a": 12}),
        fock_expectation.value_and_grad({"a": 12}),
    )
    assert expectation.details["engine"] != fock_expectation.details["engine"]
    assert values == pytest.approx(fock_values, abs=1e-9)
    assert gradient == pytest.approx(fock_gradient, abs=1e-8)


def test_cutoff_increases_and_decreases_with_amplitude():
    expectation = Expectation(
        Circuit(1, [Gate("Dgate", (0,), (a,)), Gate("Kgate", (0,), (0.1,))]), ["q0"]
    )
    cutoffs = []
    for alpha in [0.5, 8] + [0.5] * 150:
        exact = 2**0.5 * alpha * np.exp(0.1j + alpha**2 * np.expm1(0.2j)).real
        assert expectation({"a": alpha}) == pytest.approx([exact], abs=1e-4)
        cutoffs.append(expectation.details["cutoff"])
        assert expectation.details["lost_norm"] == pytest.approx(
            stats.poisson(alpha**2).sf(cutoffs[-1] - 1), abs=1e-13
        )
        assert expectation.details["lost_norm"] <= 1e-6
    assert cutoffs[1] > 100
    assert cutoffs[-1] <= 2 * cutoffs[0]


def test_passive_circuit_uses_minimal_cutoff():
    gates = [Gate("Fock", (m,), (1,)) for m in (0, 1)] + [Gate("BSgate", (0, 1), (a,))]
    expectation = Expectation(Circuit(2, gates), [Probability([1, 1]), Probability([5, 0])])
    values, gradient = expectation.value_and_grad({"a": 0.3})
    assert values == pytest.approx([np.cos(0.6) ** 2, 0])
    assert gradient["a"] == pytest.approx(-2 * np.sin(1.2))
    assert expectation.details["cutoff"] == 3
