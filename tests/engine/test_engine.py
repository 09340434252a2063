"""`cvp.Engine` against closed forms and against SF's engine."""

import pickle

import numpy as np
import pytest
from scipy import stats
from support import build_program, is_normal

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.engine import gaussian_shot
from cvperceptron.engine.history import MIN_COMPRESSED_GATES

ops = sf.ops
QUIET = {"warn_connected": False}


def build_sequence(mode_count, *commands):
    """Return the program of (operation, modes) pairs."""
    return build_program(
        mode_count, lambda q: [op | [q[m] for m in modes] for op, modes in commands]
    )


def create_fock_engine(cutoff=8, seed=0):
    return cvp.Engine("fock", backend_options={"cutoff_dim": cutoff}, seed=seed)


def assert_moments_equal(state, expected, tolerance=1e-9):
    np.testing.assert_allclose(state.means(), expected.means(), atol=tolerance)
    np.testing.assert_allclose(state.cov(), expected.cov(), atol=tolerance)


def generate_commands(rng, mode_count, gate_count, extra_gates=()):
    """Return random gates and channels, as (operation, modes) pairs."""
    factories = [
        lambda a, b: ops.Sgate(a / 4, b),
        lambda a, b: ops.Dgate(abs(a) / 3, b),
        lambda a, b: ops.Rgate(a).H,
        lambda a, b: ops.Xgate(a / 3),
        lambda a, b: ops.BSgate(a, b),
        lambda a, b: ops.BSgate(b, a),
        *extra_gates,
    ]
    operations = [rng.choice(factories)(*rng.uniform(-1, 1, 2)) for _ in range(gate_count)]
    return [(op, rng.permutation(mode_count)[: op.ns].tolist()) for op in operations]


@pytest.mark.parametrize("seed", range(6))
def test_generated_runs_match_sf_conditioned_on_the_same_samples(seed, monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    rng, engine = np.random.default_rng(seed), cvp.Engine("gaussian", seed=seed)
    reference = sf.Engine("gaussian")
    extra = [lambda a, b: ops.LossChannel(abs(a)), lambda a, b: ops.Coherent(abs(a), b)]
    for _ in range(12):
        commands = generate_commands(rng, 3, 12, extra)
        mode, target = rng.permutation(3)[:2].tolist()
        angle, gain = rng.uniform(-1, 1, 2)
        program = build_sequence(3, *commands, (ops.MeasureHomodyne(angle), [mode]))
        outcome = engine.run(program).samples[0, 0]
        assert program.reg_refs[mode].val == [outcome]
        feed_forward = sf.Program(program)
        with feed_forward.context as q:
            ops.Rgate(gain * q[mode].par) | q[target]
        state = engine.run(feed_forward).state
        replay = [(ops.MeasureHomodyne(angle, select=outcome), [mode])]
        replay += [(ops.Rgate(gain * outcome), [target])]
        expected = reference.run(build_sequence(3, *commands, *replay), compile_options=QUIET).state
        assert_moments_equal(state, expected, 1e-5)  # SF's homodyne has a finite resolution.


DETECTORS = {
    "homodyne": lambda select: ops.MeasureHomodyne(0.3, select=select),
    "heterodyne": lambda select: ops.MeasureHeterodyne(select=select),
    "counter": lambda select: ops.MeasureFock(select=select),
    "threshold": lambda select: ops.MeasureThreshold(select=select),
    "noisy": lambda select: cvp.PhotonDetector(0.8, 0.5, select=select),
    "multiplexed": lambda select: cvp.PhotonDetector(0.8, 0.1, bin_count=2, select=select),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_successive_runs_match_one_post_selected_program(name):
    engine, commands = create_fock_engine(seed=3), []
    for _ in range(2):
        gates = [(ops.S2gate(0.3), [0, 1]), (ops.Dgate(0.6), [0]), (ops.BSgate(0.4), [0, 1])]
        result = engine.run(build_sequence(2, *gates, (DETECTORS[name](None), [0])))
        commands += [*gates, (DETECTORS[name](result.samples[0, 0].item()), [0])]
        assert_moments_equal(result.state, cvp.final_state(build_sequence(2, *commands)), 1e-4)


def test_later_run_samples_conditionally_on_dark_counts():
    # Of the one photon, a count of 0 with dark counts still proves that it is in the other mode.
    first = build_sequence(
        2, (ops.Fock(1), [0]), (ops.BSgate(), [0, 1]), (ops.MeasureFock(dark_counts=0.5), [0])
    )
    second, counts = build_sequence(2, (ops.MeasureFock(), [1])), set()
    for seed in range(12):
        engine = create_fock_engine(seed=seed)
        count = engine.run(first).samples[0, 0]
        counts.add(count)
        # P(photon in mode 1 | count) follows from the Poisson probabilities of count and count - 1.
        expected = 0.5 / (0.5 + count)
        assert engine.backend.state().mean_photon(1)[0] == pytest.approx(expected, abs=1e-6)
        mean = engine.run(second, shots=4000).samples.mean()
        assert mean == pytest.approx(expected, abs=0.04)
    assert len(counts) > 1


@pytest.mark.parametrize("extra", [(), [lambda a, b: ops.Kgate(a)]], ids=["gaussian", "kerr"])
def test_history_stays_bounded_and_equals_full_replay(extra, monkeypatch):
    rng, engine, commands = np.random.default_rng(0), cvp.Engine("gaussian", seed=0), []
    monkeypatch.setattr(gaussian_shot, "MAX_MODES", 0)
    for _ in range(30):
        gates = [*generate_commands(rng, 2, 4, extra), (ops.BSgate(0.5), [0, 1])]
        result = engine.run(build_sequence(2, *gates, (ops.MeasureX, [1])))
        commands += [*gates, (ops.MeasureHomodyne(0, select=result.samples[0, 0]), [1])]
        assert len(engine.backend._history.task.circuit.gates) < MIN_COMPRESSED_GATES + 25
    expected = cvp.final_state(build_sequence(2, *commands))
    assert_moments_equal(result.state, expected, 1e-4 if extra else 1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_gaussian_shots_equal_full_replay_across_routes(seed, monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    rng, engine, commands = np.random.default_rng(seed), cvp.Engine("gaussian", seed=seed), []
    extra = [
        lambda a, b: ops.ThermalLossChannel(abs(a), abs(b)),
        lambda a, b: ops.Squeezed(a, b),
        lambda a, b: ops.CZgate(a),
        lambda a, b: ops.MSgate(a / 2, b, 1.0),
    ]
    for index in range(8):
        gates, detector = generate_commands(rng, 3, 10, extra), [*DETECTORS.values()][index % 2]
        if (seed, index) == (0, 3):  # The state is then too strongly squeezed for a snapshot.
            gates.append((ops.Sgate(5), [2]))
        shots = 2 if (seed % 4, index) == (1, 5) else 1
        result = engine.run(build_sequence(3, *gates, (detector(None), [0])), shots=shots)
        commands += [*gates, (detector(result.samples[0, 0].item()), [0])]
        assert_moments_equal(result.state, cvp.final_state(build_sequence(3, *commands)), 1e-7)


def test_gaussian_shots_have_the_exact_distribution():
    def append_gates(q):
        ops.S2gate(0.6) | q
        ops.MeasureHD | q[0]
        ops.Zgate(sf.math.re(q[0].par) + 1) | q[1]
        ops.MeasureHomodyne(0.7) | q[1]

    program, engine = build_program(2, append_gates), cvp.Engine("gaussian", seed=0)
    samples = np.concatenate([engine.run(program).samples for _ in range(1500)])
    means, covariance = cvp.Sampler(program).moments()
    for direction in np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-2, 1, 1]]):
        values = np.column_stack([samples.real, samples[:, 0].imag]) @ direction
        mean, std = means @ direction, np.sqrt(direction @ covariance @ direction)
        assert is_normal(values, mean, std)
        assert not is_normal(values, mean + std / 4, std)


def test_gaussian_shot_has_the_density_of_selected_outcomes():
    detectors = [(DETECTORS["homodyne"](0.4), [0]), (DETECTORS["heterodyne"](0.2 - 0.5j), [1])]
    program = build_sequence(3, *generate_commands(np.random.default_rng(0), 3, 20), *detectors)
    state = cvp.Engine("gaussian").run(program).state
    assert state.probability == pytest.approx(cvp.final_state(program).probability)


def test_history_compresses_mixed_non_gaussian_state():
    commands = [(ops.Kgate(0.3), [0]), (ops.Dgate(0.1), [0]), (ops.LossChannel(0.95), [0])]
    engine, program = create_fock_engine(), build_sequence(1, *commands)
    for _ in range(40):
        result = engine.run(program)
    assert len(engine.backend._history.task.circuit.gates) < MIN_COMPRESSED_GATES + 10
    assert_moments_equal(result.state, cvp.final_state([program] * 40), 1e-4)


def test_history_drops_fully_measured_modes():
    commands = [(ops.Fock(1), [0]), (ops.BSgate(), [0, 1]), (ops.MeasureFock(), [0, 1])]
    engine, program = create_fock_engine(), build_sequence(2, *commands)
    results = [engine.run(program) for _ in range(20)]
    assert {tuple(result.samples[0]) for result in results} == {(0, 1), (1, 0)}
    assert len(engine.backend._history.task.circuit.gates) == 4
    assert results[0].state.fidelity_vacuum() == pytest.approx(1)


def test_result_has_every_outcome_and_many_shots():
    commands = [(ops.Coherent(1), [2]), (ops.MeasureX, [2]), (ops.MeasureX, [2])]
    program = build_sequence(3, *commands, (ops.MeasureHD, [0]))
    result = cvp.Engine("bosonic", seed=0).run(program, shots=20_000)
    first, last = result.samples_dict[2]
    assert is_normal(first, 2, 1)
    assert not is_normal(first, 2.1, 1)
    assert is_normal(last, 0, 1)
    assert (first.dtype, result.samples.dtype) == (float, complex)
    np.testing.assert_array_equal(result.samples, np.transpose([result.samples_dict[0][0], last]))
    assert repr(result) == "<Result: shots=20000, num_modes=2, num_ancillae=0, contains state=True>"
    assert pickle.loads(pickle.dumps(result)).state.num_modes == 3


@pytest.mark.parametrize("shots", [1, 50])
def test_global_seed_repeats_runs(shots):
    program, samples = build_sequence(1, (ops.MeasureX, [0])), []
    for seed in (1, 1, 2):
        np.random.seed(seed)  # noqa: NPY002 (the behaviour under test)
        samples.append(cvp.Engine("gaussian").run(program, shots=shots).samples.tolist())
    assert samples[0] == samples[1] != samples[2]


def test_list_of_programs_feeds_forward_in_every_shot():
    first = build_sequence(2, (ops.Squeezed(8), [1]), (ops.MeasureX, [0]))
    second = sf.Program(first)
    with second.context as q:
        ops.Xgate(second.params("gain") * q[0].par) | q[1]
        ops.MeasureX | q[1]
    second.run_options["shots"] = 5
    engine = cvp.Engine("gaussian", seed=0)
    result = engine.run([first, second], args={"gain": 2})
    np.testing.assert_allclose(result.samples[:, 0], 2 * first.reg_refs[0].val, atol=0.01)
    assert result.samples.shape == (5, 1)
    assert [id(program) for program in engine.run_progs] == [id(first), id(second)]
    with pytest.raises(NotImplementedError, match="shots=5"):
        engine.run(second)
    engine.reset()
    assert (first.reg_refs[0].val, engine.run_progs, engine.samples) == (None, [], None)
    assert engine.backend.is_vacuum()


def test_new_and_deleted_modes_keep_their_names_between_runs():
    first = build_sequence(3, (ops.Coherent(1), [2]), (ops.S2gate(0.5), [0, 1]), (ops.Del, [0]))
    second = sf.Program(first)
    with second.context as q:
        (new,) = ops.New(1)
        ops.BSgate(np.pi / 2) | (q[1], new)
    engine = cvp.Engine("gaussian")
    engine.run(first)
    with pytest.raises(RuntimeError, match="Register mismatch"):
        engine.run(first)
    state = engine.run(second).state
    assert list(state.mode_names.values()) == ["q[1]", "q[2]", "q[3]"]
    assert cvp.final_state([first, second], modes=[2, 0]).mode_names == {0: "q[3]", 1: "q[1]"}
    photons = [state.mean_photon(mode)[0] for mode in range(3)]
    assert photons == pytest.approx([np.sinh(0.5) ** 2, 0, 1])


def test_run_options_select_modes_and_skip_measurements():
    program = build_sequence(2, (ops.Coherent(1), [1]), (ops.MeasureX, [1]))
    result = cvp.Engine("gaussian").run(program, shots=None, modes=[1])
    assert (result.samples.shape, result.samples_dict) == ((0, 0), {})
    assert result.state.means() == pytest.approx([2, 0])
    assert cvp.Engine("gaussian").run(program, modes=[]).state is None


def test_probability_is_that_of_selected_outcomes_only():
    gates = [(ops.S2gate(0.5), [0, 1])]
    state = create_fock_engine().run(build_sequence(2, *gates, (ops.MeasureFock(1), [0]))).state
    assert state.probability == pytest.approx((np.tanh(0.5) / np.cosh(0.5)) ** 2)
    assert state.ket().shape == (8, 8)
    state = create_fock_engine().run(build_sequence(2, *gates, (ops.MeasureFock(), [0]))).state
    assert np.isnan(state.probability)


def test_print_applied_and_compile_options():
    engine, lines = cvp.Engine("gaussian"), []
    program = build_sequence(1, (ops.Sgate(0.1), [0]), (ops.Sgate(0.2), [0]))
    state = engine.run(program, compile_options={"compiler": "gaussian_unitary"}).state
    assert state.cov()[0, 0] == pytest.approx(np.exp(-0.6))
    assert engine.run_progs[0].target == "gaussian_unitary"
    engine.reset()
    engine.run([program, build_sequence(1, (ops.Ket(cvp.states.fock(1)), [0]))])
    engine.print_applied(lambda line: lines.append(str(line)))
    assert lines[:2] == ["Run 0:", "Sgate(0.1, 0) | (q[0])"]
    assert lines[3:] == ["Run 1:", "Ket | (q[0])"]


def test_errors_have_sf_types_and_leave_the_state_unchanged():
    engine = create_fock_engine()
    engine.run(build_sequence(2, (ops.Fock(1), [0])))
    unbound = sf.Program(2)
    with unbound.context as q:
        ops.Rgate(unbound.params("unbound")) | q[0]
    unmeasured = build_program(2, lambda q: ops.Rgate(q[1].par) | q[0])
    for program, options, error_type in [
        (unbound, {}, sf.parameters.ParameterError),
        (unbound, {"args": {"unbound": 1, "unknown": 1}}, sf.parameters.ParameterError),
        (unmeasured, {}, sf.parameters.ParameterError),
        (build_sequence(2, (ops.Bosonic(), [0])), {}, sf.program_utils.CircuitError),
        (build_sequence(2, (ops.MeasureFock(2), [0])), {}, ZeroDivisionError),
        (build_sequence(2, (ops.MeasureFock([2, None]), [0, 1])), {}, ZeroDivisionError),
        (build_sequence(2, (ops.MeasureFock(), [0])), {"modes": [2]}, ValueError),
        (build_sequence(2), {"shots": 0}, ValueError),
        ([sf.TDMProgram(2)], {}, NotImplementedError),
        ("program", {}, ValueError),
    ]:
        with pytest.raises(error_type):
            engine.run(program, **options)
    assert engine.backend.state().fock_prob([1, 0]) == pytest.approx(1)
    with pytest.raises(ValueError, match="cutoff_dim"):
        cvp.Engine("fock").run(build_sequence(1))
    with pytest.raises(TypeError, match="backend must be a string"):
        cvp.Engine(None)


@pytest.mark.parametrize("r", [0.4, -0.4])
def test_msgate_ancilla_outcome_and_state_match_sf(r):
    gates = [(ops.Coherent(1, 0.7), [0]), (ops.MSgate(r, 0.5, 1.0, 0.9, avg=False), [0])]
    program, outcomes, means = build_sequence(1, *gates), {}, {}
    np.random.seed(0)  # noqa: NPY002 (SF draws from the global generator)
    for engine_type in (sf.Engine, cvp.Engine):
        results = [engine_type("bosonic").run(program) for _ in range(3)]
        assert results[0].samples.shape == (0, 0)
        outcomes[engine_type] = [np.real(result.ancillae_samples[0][0]) for result in results]
        means[engine_type] = [
            [result.state.quad_expectation(0, phi) for phi in (0, 1)] for result in results
        ]
    # The conditional moments are linear in the outcome, so the two engines must give one line.
    fits = [np.polyfit(outcomes[e], np.real(means[e]).reshape(3, 4), 1) for e in outcomes]
    np.testing.assert_allclose(*fits, atol=2e-3)


def test_ggate_applies_symplectic_then_shift():
    matrix, shift = np.array([[2, 0.3], [0, 0.5]]), np.array([0.4, -0.2])
    gate, start = ops.Ggate(matrix, shift), (ops.Xgate(1), [0])
    state = cvp.final_state(build_sequence(1, start, (gate, [0])))
    np.testing.assert_allclose(state.means(), matrix[:, 0] + shift)
    np.testing.assert_allclose(state.cov(), matrix @ matrix.T)
    restored = cvp.final_state(build_sequence(1, start, (gate, [0]), (gate.H, [0])))
    assert_moments_equal(restored, cvp.final_state(build_sequence(1, start)))


class RepeatedShift(ops.Gate):
    """A user-defined gate whose decomposition uses one operation twice."""

    def __init__(self, amount):
        super().__init__([amount])

    def _decompose(self, reg, **kwargs):
        shift = ops.Xgate(self.p[0])
        return [sf.program_utils.Command(op, reg) for op in (shift, shift, ops.Fouriergate())]


def test_user_operation_is_decomposed_and_inverted():
    for gate, expected in [(RepeatedShift(1), [0, 2]), (RepeatedShift(1).H, [-2, 0])]:
        state = cvp.Engine("gaussian").run(build_sequence(1, (gate, [0]))).state
        assert state.means() == pytest.approx(expected)


@pytest.mark.parametrize("preparation", [ops.Ket, ops.DensityMatrix])
def test_state_objects_are_prepared(preparation):
    source = build_sequence(1, (ops.Coherent(0.5, 1), [0]))
    expected = cvp.final_state(source)
    for state in (expected, expected.mode(0), create_fock_engine(12).run(source).state):
        result = create_fock_engine().run(build_sequence(1, (preparation(state), [0])))
        assert_moments_equal(result.state, expected, 1e-5)


def test_sf_post_processing_and_plots_accept_results():
    gates = [(ops.S2gate(0.5), [0, 1]), (ops.MeasureFock(), [0, 1])]
    samples = cvp.Engine("gaussian", seed=0).run(build_sequence(2, *gates), shots=20_000).samples
    assert sf.utils.samples_expectation(samples, [0]) == pytest.approx(np.sinh(0.5) ** 2, abs=0.02)
    assert sf.utils.all_fock_probs_pnr(samples)[1, 1] == pytest.approx(0.168, abs=0.015)
    state, grid = create_fock_engine().run(build_sequence(2, gates[0])).state, np.linspace(-3, 3, 9)
    assert sf.plot.generate_fock_chart(state, [0, 1], state.cutoff_dim)["data"]
    assert sf.plot.generate_quad_chart(state, 0, grid, grid)["data"]


def test_patch_apps_uses_native_engines_and_restores_sf():
    graph, apps = 1 - np.eye(4), sf.apps
    with cvp.engine.patch_apps(seed=0):
        counts = np.sum(apps.sample.sample(graph, 2, 5000, threshold=False), axis=1)
        trained = apps.train.VGBS(graph, 1, apps.train.Exp(4), threshold=True)
        clicks = trained.generate_samples(trained.A_init, 5000).sum(axis=1)
        photons = apps.qchem.dynamics.sample_fock([1, 1], 5, np.eye(2), np.ones(2), 3, 4)
        assert isinstance(apps.sample.sf.LocalEngine(backend="gaussian"), cvp.Engine)
        assert sf.Engine.__module__ == "strawberryfields.engine"
    for values, mean in ((counts, 2), (clicks, 1)):
        assert abs(values.mean() - mean) < 4 * stats.sem(values) < 0.25
    assert photons == [[1, 1]] * 3
    assert apps.sample.sf is sf


def test_run_conditions_mean_photon_on_a_count_of_hundreds():
    commands = (ops.Coherent(40), [0]), (ops.BSgate(), [0, 1]), (ops.MeasureFock(), [0])
    state = cvp.Engine("gaussian", seed=0).run(build_sequence(2, *commands)).state
    assert state.mean_photon(1) == pytest.approx((800, 800), rel=1e-5)


def test_run_reads_outcomes_that_another_engine_stored_in_the_register():
    first = build_sequence(2, (ops.MeasureHomodyne(0, select=1.0), [0]))
    cvp.Engine("gaussian").run(first)
    second = sf.Program(first)
    with second.context as q:
        ops.Xgate(q[0].par) | q[1]
    assert cvp.Engine("gaussian").run(second).state.means() == pytest.approx([0, 1, 0, 0])


def test_wigner_accepts_scalar_coordinates():
    state = cvp.Engine("gaussian").run(build_sequence(1, (ops.Sgate(0.3), [0]))).state
    assert state.wigner(0, 0, 0) == pytest.approx(1 / (np.pi * sf.hbar))
    assert state.wigner(0, [0, 1], 0).shape == (2,)
