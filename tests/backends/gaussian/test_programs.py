"""Any Gaussian program, against Strawberry Fields' own state and engine."""

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import build_program, compute_sf_state, is_normal, matches_distribution, sample_with_sf
from thewalrus.symplectic import interferometer

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit.from_sf import from_program
from cvperceptron.circuit.to_sf import to_program

ops = sf.ops
ONE_MODE_OPERATIONS = [
    (ops.Sgate, 2),
    (ops.Dgate, 2),
    (ops.Rgate, 1),
    (ops.Pgate, 1),
    (ops.Xgate, 1),
]
ONE_MODE_OPERATIONS += [(ops.Zgate, 1), (ops.Fouriergate, 0), (ops.Coherent, 2), (ops.Squeezed, 2)]
ONE_MODE_OPERATIONS += [
    (ops.DisplacedSqueezed, 4),
    (ops.Thermal, 1),
    (ops.LossChannel, 1),
    (ops.Vacuum, 0),
]
TWO_MODE_OPERATIONS = [
    (ops.BSgate, 2),
    (ops.S2gate, 2),
    (ops.CXgate, 1),
    (ops.CZgate, 1),
    (ops.MZgate, 2),
]
TWO_MODE_OPERATIONS += [(ops.sMZgate, 2)]


def draw_unitary(n, rng):
    return stats.unitary_group.rvs(n, random_state=rng)


def draw_symplectic(n, rng, max_squeezing=0.5):
    r = rng.uniform(-max_squeezing, max_squeezing, n)
    squeezing = np.diag(np.exp([*-r, *r]))
    return interferometer(draw_unitary(n, rng)) @ squeezing @ interferometer(draw_unitary(n, rng))


def apply_random_gates(q, seed):
    rng = np.random.default_rng(seed)
    for _ in range(14):
        operation_type, n_params = (ONE_MODE_OPERATIONS + TWO_MODE_OPERATIONS)[
            rng.integers(len(ONE_MODE_OPERATIONS + TWO_MODE_OPERATIONS))
        ]
        op = operation_type(*rng.uniform(0.05, 0.9, n_params))
        if isinstance(op, ops.Gate) and rng.random() < 0.4:
            op = op.H
        op | [q[m] for m in rng.permutation(len(q))[: op.ns]]
    s, graph = draw_symplectic(2, rng), rng.random((2, 2))
    multimode_operations = [
        ops.Interferometer(draw_unitary(3, rng)),
        ops.GaussianTransform(draw_symplectic(2, rng)),
        ops.PassiveChannel(0.9 * draw_unitary(3, rng)[:2, :2]),
        ops.Gaussian(s @ np.diag([1.2, 1.7] * 2) @ s.T * sf.hbar / 2, rng.random(4), decomp=False),
        ops.GraphEmbed(graph + graph.T, 0.2),
    ]
    for index in rng.permutation(len(multimode_operations))[:3]:
        multimode_operations[index] | [
            q[m] for m in rng.permutation(len(q))[: multimode_operations[index].ns]
        ]


def build_homodyne_program(n_modes, apply_operations, angles):
    def apply_gates(q):
        apply_operations(q)
        for mode in reversed(range(n_modes)):
            ops.MeasureHomodyne(angles[mode]) | q[mode]

    return build_program(n_modes, apply_gates)


def project_moments(state, angles):
    rows = np.hstack([np.diag(np.cos(angles)), np.diag(np.sin(angles))])
    return rows @ state.means(), rows @ state.cov() @ rows.T


@pytest.mark.parametrize("backend", ["native", "gaussian"])
@pytest.mark.parametrize("value", [2.0, 1.7])
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6))
def test_moments_of_random_programs_match_sf(backend, value, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sf, "hbar", value)
        angles = np.random.default_rng(seed).uniform(-3, 3, 4)
        sf_program = build_homodyne_program(4, lambda q: apply_random_gates(q, seed), angles)
        mean, covariance = cvp.Sampler(sf_program, backend=backend).moments()
        expected = project_moments(
            compute_sf_state(4, lambda q: apply_random_gates(q, seed)), angles
        )
    assert mean == pytest.approx(expected[0], abs=1e-10)
    assert covariance == pytest.approx(expected[1], abs=1e-10)


def test_program_round_trip_preserves_moments(hbar):
    sf_program = build_homodyne_program(4, lambda q: apply_random_gates(q, 3), [0.1, 0.2, 0.3, 0.4])
    circuit = from_program(sf_program)
    exported = to_program(circuit)
    assert [type(c.op) for c in exported.circuit] == [type(c.op) for c in sf_program.circuit]
    for converted in (circuit, exported):
        for actual, original in zip(
            cvp.Sampler(converted).moments(), cvp.Sampler(sf_program).moments(), strict=True
        ):
            assert actual == pytest.approx(original, abs=1e-10)


def test_sample_follows_joint_distribution():
    sf_program = build_homodyne_program(4, lambda q: apply_random_gates(q, 1), np.zeros(4))
    mean, covariance = project_moments(
        compute_sf_state(4, lambda q: apply_random_gates(q, 1)), np.zeros(4)
    )
    shots = cvp.sample(sf_program, shots=100_000, seed=0)
    assert np.array_equal(shots, cvp.sample(sf_program, shots=100_000, seed=0, threads=1))

    def matches_covariance(covariance):
        distances = np.sum((shots - mean) @ np.linalg.inv(covariance) * (shots - mean), axis=1)
        return matches_distribution(distances, stats.chi2(4).cdf)

    assert matches_covariance(covariance)
    assert not matches_covariance(1.03 * covariance)


def apply_teleportation(q, gain=2**0.5):
    ops.Coherent(1, 0.5) | q[0]
    ops.Sgate(-1) | q[1]
    ops.Sgate(1) | q[2]
    ops.BSgate(np.pi / 4, np.pi) | (q[1], q[2])
    ops.BSgate(np.pi / 4, np.pi) | (q[0], q[1])
    ops.MeasureX | q[0]
    ops.MeasureP | q[1]
    ops.Xgate(gain * q[0].par) | q[2]
    ops.Zgate(gain * q[1].par).H | q[2]
    ops.MeasureHomodyne(0.7) | q[2]


def apply_relu_feed_forward(q, gain=1.0):
    ops.Sgate(-0.3) | q[0]
    ops.Sgate(1) | q[1]
    ops.MeasureX | q[0]
    ops.Xgate(gain * sf.math.Max(0, q[0].par)) | q[1]
    ops.MeasureX | q[1]


def apply_mode_reuse(q, gain=1.0):
    ops.S2gate(0.8) | q[:2]
    ops.MeasureHD | q[0]
    ops.Dgate(gain * sf.math.Abs(q[0].par), sf.math.arg(q[0].par)) | q[1]
    ops.BSgate(0.4, 0.3) | (q[0], q[1])
    ops.MeasureHomodyne(0.2) | q[1]
    ops.MeasureHD | q[0]


def apply_heralded_feed_forward(q, gain=1.0):
    ops.S2gate(0.8) | q[:2]
    ops.MeasureHomodyne(0, select=1.5 * gain) | q[0]
    ops.MeasureX | q[1]
    ops.Xgate(q[0].par + q[1].par ** 2 / 4) | q[2]
    ops.MeasureX | q[2]


@pytest.mark.parametrize(
    ("apply_gates", "control_gain"),
    [
        (apply_teleportation, 0.7),
        (apply_relu_feed_forward, 0.2),
        (apply_mode_reuse, 0.0),
        (apply_heralded_feed_forward, 0.6),
    ],
)
def test_sample_matches_sf_engine_with_feed_forward(apply_gates, control_gain, monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    expected = sample_with_sf(build_program(3, apply_gates), 500)

    def matches_reference(actual):
        assert (actual.shape[1:], actual.dtype.kind) == (expected.shape[1:], expected.dtype.kind)
        projections = (lambda s: s[:, -1], lambda s: s.sum(axis=1), lambda s: s[:, 0] - s[:, -1])
        return all(
            matches_distribution(np.real(project(actual)), np.real(project(expected)))
            for project in projections
        )

    assert matches_reference(cvp.sample(build_program(3, apply_gates), shots=20_000, seed=0))
    assert not matches_reference(
        cvp.sample(build_program(3, lambda q: apply_gates(q, control_gain)), shots=20_000, seed=0)
    )


@pytest.mark.parametrize("backend", ["native", "gaussian"])
def test_teleportation_adds_two_squeezed_variances(backend, hbar):
    mean, covariance = cvp.Sampler(build_program(3, apply_teleportation), backend=backend).moments()
    assert mean[2] == pytest.approx(np.sqrt(2 * hbar) * np.cos(0.5 - 0.7))
    assert covariance[2, 2] == pytest.approx(hbar / 2 * (1 + 2 * np.exp(-2)))


def test_sample_applies_relu_feed_forward(hbar):
    shots = cvp.sample(build_program(2, apply_relu_feed_forward), shots=200_000, seed=0)
    std = np.sqrt(hbar / 2) * np.exp(-1)
    assert is_normal(shots[:, 1] - shots[:, 0].clip(0), 0, std)
    assert not is_normal(shots[:, 1] - 0.98 * shots[:, 0].clip(0), 0, std)


@pytest.mark.parametrize("operation", [sympy.sign, sympy.Heaviside, sympy.floor])
def test_sample_treats_step_functions_as_nonlinear(operation):
    def apply_gates(q):
        ops.MeasureX | q[0]
        ops.Sgate(20) | q[1]
        ops.Xgate(operation(q[0].par)) | q[1]
        ops.MeasureX | q[1]

    shots = cvp.sample(build_program(2, apply_gates), shots=20, seed=0)
    assert shots[:, 1] == pytest.approx([float(operation(x)) for x in shots[:, 0]], abs=1e-6)


def test_heterodyne_samples_husimi_function(hbar):
    def apply_gates(q):
        ops.DisplacedSqueezed(1, 0.5, 0.4, 0) | q[0]
        ops.MeasureHD | q[0]

    sampler = cvp.Sampler(build_program(1, apply_gates), shots=200_000)
    mean, covariance = sampler.moments()
    variances = (1 + np.exp([-0.8, 0.8])) / 4
    assert mean == pytest.approx([np.cos(0.5), np.sin(0.5)])
    assert covariance == pytest.approx(np.diag(variances))
    shots = sampler.sample(seed=0)
    assert is_normal(shots.imag, np.sin(0.5), variances[1] ** 0.5)
    assert not is_normal(shots.imag, np.sin(0.5), 1.05 * variances[1] ** 0.5)


@pytest.mark.parametrize("backend", ["native", "gaussian"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_post_selection_conditions_outcomes_in_either_order(backend, order, hbar):
    def apply_gates(q):
        ops.S2gate(0.5) | q
        for mode in order:
            ops.MeasureHomodyne(0, select=[None, 1.5][mode]) | q[mode]

    mean, covariance = cvp.Sampler(build_program(2, apply_gates), backend=backend).moments()
    assert mean == pytest.approx([1.5 * np.tanh(1), 1.5])
    assert covariance == pytest.approx(np.diag([hbar / 2 / np.cosh(1), 0]))


def test_heterodyne_selection_prepares_coherent_state(hbar):
    def apply_gates(q):
        ops.S2gate(0.5) | q
        ops.MeasureHeterodyne(select=1 - 2j) | q[0]
        ops.MeasureP | q[1]

    sampler = cvp.Sampler(build_program(2, apply_gates))
    assert sampler.sample(seed=0)[0, 0] == pytest.approx(1 - 2j)
    assert sampler.moments()[0][1] == pytest.approx(2 * np.tanh(0.5) * np.sqrt(2 * hbar))


@pytest.mark.parametrize("r", [0.6, -0.4])
def test_msgate_matches_bosonic_backend(r):
    def apply_operations(q):
        ops.Coherent(1, 0.4) | q[0]
        ops.MSgate(r, 0.3, 1.2, 0.9) | q[0]

    state = compute_sf_state(1, apply_operations, "bosonic")
    for angle in (0, 1, 2):
        mean, variance = cvp.Sampler(build_homodyne_program(1, apply_operations, [angle])).moments()
        assert (mean.item(), variance.item()) == pytest.approx(state.quad_expectation(0, angle))


def test_gaussian_preparation_preserves_covariance():
    covariance = np.diag([4.0, 0.25])
    sf_program = build_homodyne_program(1, lambda q: ops.Gaussian(covariance) | q[0], [0])
    for backend in ("native", "gaussian"):
        assert cvp.Sampler(sf_program, backend=backend).moments()[1].item() == pytest.approx(4)


def test_interferometer_accepts_matrix_within_tolerance():
    exact = draw_unitary(3, np.random.default_rng(0))

    def compute_means(matrix, **options):
        operations = (ops.Coherent(1), ops.Interferometer(matrix, **options))
        return cvp.final_state(build_program(3, make_sequence_builder(*operations))).means()

    assert compute_means(exact.round(4), tol=1e-3) == pytest.approx(compute_means(exact), abs=3e-4)
    with pytest.raises(ValueError, match="must be unitary"):
        compute_means(exact.round(2), tol=1e-3)


def test_sampler_supports_new_and_del():
    def apply_gates(q):
        (extra,) = ops.New(1)
        ops.Xgate(3) | extra
        ops.CXgate(1) | (extra, q[1])
        ops.Del | q[0]
        ops.MeasureX | extra
        ops.MeasureX | q[1]

    sampler = cvp.Sampler(build_program(2, apply_gates))
    assert sampler.modes == (1, 2)
    assert sampler.moments()[1] == pytest.approx(np.array([[2, 1], [1, 1]]))


def test_sampler_binds_parameters_without_modifying_program():
    sf_program = sf.Program(1)
    a = sf_program.params("a")
    with sf_program.context as q:
        ops.Xgate(2 * a + 1) | q[0]
        ops.MeasureX | q[0]
    before = list(map(str, sf_program.circuit))
    assert cvp.Sampler(sf_program, args={"a": 2}).moments()[0] == pytest.approx([5])
    with pytest.raises(ValueError, match="'a' has no value"):
        cvp.sample(sf_program)
    with pytest.raises(ValueError, match="no free parameter 'b'"):
        cvp.sample(sf_program, args={"b": 1})
    sf_program.bind_params({"a": 0})
    assert cvp.Sampler(sf_program).moments()[0] == pytest.approx([1])
    assert (list(map(str, sf_program.circuit)), sf_program.locked, q[0].val) == (
        before,
        False,
        None,
    )


def build_loop_program(bins):
    """Two bands with a delay line and a drifting displacement."""
    sf_program = sf.TDMProgram(N=[1, 2])
    with sf_program.context(np.linspace(0, 2, bins), np.linspace(0.2, 1.2, bins)) as (p, q):
        ops.Sgate(0.7) | q[0]
        ops.Dgate(p[0]) | q[2]
        ops.BSgate(p[1]) | (q[0], q[2])
        ops.LossChannel(0.9) | q[2]
        ops.BSgate(np.pi / 4) | (q[0], q[1])
        ops.MeasureHomodyne(0) | q[0]
        ops.MeasureHomodyne(0.3) | q[1]
    return sf_program


def test_time_domain_samples_match_sf_engine():
    sf_program = build_loop_program(3)
    actual = cvp.sample(sf_program, shots=20_000, seed=0)
    assert not sf_program.is_unrolled
    expected = sample_with_sf(build_loop_program(3), 300)
    assert actual.shape[1:] == expected.shape[1:] == (2, 3)
    weights = np.arange(6).reshape(2, 3) - 2
    assert matches_distribution(
        np.sum(actual * weights, axis=(1, 2)), np.sum(expected * weights, axis=(1, 2))
    )
    assert not matches_distribution(
        np.sum(actual[..., ::-1] * weights, axis=(1, 2)), np.sum(expected * weights, axis=(1, 2))
    )


def test_long_time_domain_samples_follow_joint_distribution():
    sampler = cvp.Sampler(build_loop_program(300), shots=3000)
    assert type(sampler._distribution).__name__ == "TrajectoryDistribution"
    mean, covariance = sampler.moments()
    shots = sampler.sample(seed=0).reshape(3000, -1)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (shots - mean).T)
    assert is_normal(whitened, 0, 1)
    assert not is_normal(whitened, 0, 1.015)


def test_long_time_domain_program_applies_feed_forward():
    sf_program = sf.TDMProgram(N=2)
    with sf_program.context(np.zeros(600)) as (p, q):
        ops.Sgate(0.5) | q[1]
        ops.MeasureHomodyne(p[0]) | q[0]
        ops.Xgate(sf.math.tanh(q[0].par)) | q[1]
    shots = cvp.sample(sf_program, shots=100, seed=0)[:, 0]
    assert is_normal(shots[:, 1:] - np.tanh(shots[:, :-1]), 0, np.exp(-0.5))
    assert not is_normal(shots[:, 1:] - 0.5 * np.tanh(shots[:, :-1]), 0, np.exp(-0.5))


def make_feed_forward_builder(op):
    def apply_gates(q):
        ops.MeasureX | q[0]
        op(q[0].par) | q[1]
        ops.MeasureX | q[1]

    return apply_gates


def make_sequence_builder(*steps):
    return lambda q: [operation | q[: operation.ns or 1] for operation in steps]


@pytest.mark.parametrize(
    ("apply_gates", "backend", "message"),
    [
        (
            make_sequence_builder(ops.Kgate(1), ops.MeasureX),
            "native-gaussian",
            "Kgate is not supported",
        ),
        (make_sequence_builder(ops.Vgate(1), ops.MeasureX), "gaussian", "Vgate is not supported"),
        (
            make_sequence_builder(ops.Fock(1), ops.MeasureX),
            "gaussian",
            "Fock is not supported; use backend='native'",
        ),
        (
            make_sequence_builder(ops.Fock(1), ops.MeasureHD),
            "native-product",
            "exactly one homodyne outcome",
        ),
        (
            make_feed_forward_builder(lambda m: ops.Xgate(m**2)),
            "fock",
            "Xgate; use backend='native'",
        ),
        (make_feed_forward_builder(ops.Rgate), "gaussian", "controls Rgate; use backend='native'"),
        (
            make_feed_forward_builder(lambda m: ops.Xgate(sf.math.sqrt(m))),
            "native",
            "fed forward, the shift of Xgate",
        ),
        (lambda q: ops.Xgate(q[0].par) | q[1], "native", "before it has been measured"),
        (
            make_sequence_builder(ops.MeasureFock()),
            "native-gaussian",
            "MeasureFock is not supported",
        ),
        (make_sequence_builder(ops.Sgate(1)), "native", "measures nothing"),
        (
            make_sequence_builder(ops.Sgate(np.nan), ops.MeasureX),
            "native",
            "squeezing of Sgate must be finite",
        ),
        (make_sequence_builder(*[ops.Sgate(-150)] * 6, ops.MeasureX), "native", "overflow"),
        (
            make_sequence_builder(ops.LossChannel(1.2), ops.MeasureX),
            "native",
            "transmission of LossChannel",
        ),
        (make_sequence_builder(ops.Interferometer(np.ones((2, 2)))), "native", "must be unitary"),
        (make_sequence_builder(ops.PassiveChannel(np.ones((2, 2)))), "native", "cannot amplify"),
        (make_sequence_builder(ops.Bosonic()), "native", "no backend runs Bosonic"),
    ],
)
def test_sample_error_names_unsupported_input(apply_gates, backend, message):
    with pytest.raises(ValueError, match=message):
        cvp.sample(build_program(2, apply_gates), backend=backend, seed=0)


def test_selection_after_nonlinear_feed_forward_uses_fock_engine():
    def apply_gates(q):
        ops.MeasureX | q[0]
        ops.Xgate(q[0].par ** 2) | q[1]
        ops.MeasureHomodyne(0, select=1) | q[1]

    with pytest.raises(ValueError, match="post-selected outcome depends on nonlinear"):
        cvp.sample(build_program(2, apply_gates), backend="native-gaussian")
    first = cvp.sample(build_program(2, apply_gates), shots=5000, seed=0)[:, 0]
    x = np.linspace(-4, 4, 4001)

    def make_cdf(selected):
        cdf_values = np.cumsum(np.exp(-(x**2 + (selected - x**2) ** 2) / 2))
        return lambda values: np.interp(values, x, cdf_values / cdf_values[-1])

    assert matches_distribution(first, make_cdf(1))
    assert not matches_distribution(first, make_cdf(1.4))


def test_sample_rejects_ill_conditioned_selection():
    def make_epr_builder(r):
        return lambda q: (
            ops.S2gate(r) | q,
            ops.MeasureHomodyne(0, select=1) | q[0],
            ops.MeasureX | q[1],
        )

    variance = cvp.Sampler(build_program(2, make_epr_builder(10))).moments()[1][1, 1]
    assert variance == pytest.approx(1 / np.cosh(20), rel=1e-5, abs=0)
    with pytest.raises(ValueError, match="less squeezing"):
        cvp.sample(build_program(2, make_epr_builder(20)))


@pytest.mark.parametrize("backend", ["native", "gaussian", "fock"])
def test_density_of_heralded_state(backend):
    sf_program = build_program(
        2,
        lambda q: (
            ops.S2gate(0.4) | q,
            ops.MeasureHomodyne(0, select=1) | q[0],
            ops.MeasureX | q[1],
        ),
    )
    x, expected = np.linspace(-2, 3, 9), stats.norm(np.tanh(0.8), np.cosh(0.8) ** -0.5)
    assert cvp.Sampler(sf_program, backend=backend, shots=10**8).density(x) == pytest.approx(
        expected.pdf(x), abs=1e-4
    )


def test_sample_rejects_overflow_in_long_loop():
    sf_program = sf.TDMProgram(N=2)
    with sf_program.context([-2.0] * 3000) as (p, q):
        ops.Sgate(p[0]) | q[0]
        ops.BSgate(1.4, 0) | q
        ops.MeasureX | q[0]
    with pytest.raises(ValueError, match="overflow"):
        cvp.sample(sf_program, shots=2)


def test_sampler_runs_program_list_in_order():
    first = sf.Program(1)
    shift = first.params("shift")
    with first.context as q:
        ops.Xgate(shift) | q[0]
    second = sf.Program(first)
    with second.context as q:
        ops.MeasureX | q[0]
    assert cvp.Sampler([first, second], args={shift: 10}).moments()[0] == pytest.approx([10])


def test_feed_forward_evaluates_real_function_of_complex_outcome():
    def apply_gates(q):
        ops.MeasureHD | q[0]
        ops.Sgate(20) | q[1]
        ops.Xgate(q[0].par * sf.math.conjugate(q[0].par)) | q[1]
        ops.MeasureX | q[1]

    alpha, x = cvp.sample(build_program(2, apply_gates), seed=0).T
    assert x == pytest.approx(np.abs(alpha) ** 2, abs=1e-6)


def test_sample_with_many_detectors_follows_joint_distribution():
    unitary = draw_unitary(150, np.random.default_rng(0))

    def apply_gates(q):
        ops.All(ops.Sgate(0.7)) | q
        ops.Interferometer(unitary) | q
        ops.All(ops.MeasureX) | q

    rows = np.hstack([np.exp(-0.7) * unitary.real, np.exp(0.7) * unitary.imag])
    shots = cvp.sample(build_program(150, apply_gates), shots=5000, seed=0)
    whitened = np.linalg.solve(np.linalg.cholesky(rows @ rows.T), shots.T)
    assert is_normal(whitened, 0, 1)
    assert not is_normal(whitened, 0, 1.02)
