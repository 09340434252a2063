"""Imperfect sources and detectors, against explicit internal modes and closed forms.

Shots are tested by chi-square at a level of 1e-6. Each control has a noncentrality above 150.
"""

import itertools
import math
import pickle

import numpy as np
import pytest
from internal_modes import apply_detectors, compute_pattern_probabilities
from scipy import stats

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.backends.lowering import to_circuit
from cvperceptron.circuit import Circuit, Gate, Options, passes
from cvperceptron.circuit.to_sf import to_program
from cvperceptron.numerics import linear_optics

ops, SHOTS, IDEAL = sf.ops, 40_000, (1.0, 0.0, None)
SOURCES = {
    "perfect": [1, 1, 1],
    "bunched": [2, 0, 2],
    "dim": [(0.7, 1, 0), (0.9, 1, 0), 2],
    "distinguishable": [(1, 0, 0), (1, 0.5, 0), 1],
    "mixed": [(0.8, 0.9, 0.2), (0.6, 0.7, 0.0), (1.0, 1.0, 0.3)],
    "always_pairs": [(1.0, 0.8, 0.5), 2],
}
DETECTORS = {
    "ideal": [IDEAL] * 3,
    "noisy": [(0.9, 0.1, None), (0.8, 0.05, 1), (0.7, 0.2, 3)],
    "clicks": [(0.7, 0.2, 3), (0.9, 0.1, 1), (1.0, 0.0, 2)],
    "reversed": [(0.7, 0.2, 3), (1.0, 0.0, 2), (0.9, 0.1, None)],
}


def draw_transfer(loss, seed=0, size=3):
    first, second = stats.unitary_group.rvs(size, 2, random_state=seed)
    amplitudes = {"none": 1, "uniform": 0.9, "internal": np.linspace(0.6, 1, size)}[loss]
    return first * amplitudes @ second


def build_photons(sources, transfer, detectors=(), selects=()):
    program = sf.Program(len(transfer))
    with program.context as q:
        for mode, source in zip(q, sources, strict=False):
            (ops.Fock(source) if isinstance(source, int) else cvp.PhotonSource(*source)) | mode
        ops.PassiveChannel(transfer) | q
        add_detectors(q, detectors, selects)
    return program


def add_detectors(q, detectors, selects):
    for mode, detector, select in zip(q, detectors, [*selects, *[None] * len(q)], strict=False):
        cvp.PhotonDetector(*detector, select=select) | mode


def condition_table(table, selects):
    for axis, select in enumerate(selects):
        if select is not None:
            table = table * (np.indices(table.shape)[axis] == select)
    return table / table.sum()


def matches_table(shots, table):
    observed = np.zeros(table.shape)
    np.add.at(observed, tuple(np.minimum(shots, np.array(table.shape) - 1).T), 1)
    expected, is_common = len(shots) * table, len(shots) * table > 20
    if observed[table < 1e-20].any():
        return False
    rest = (observed[~is_common].sum() - expected[~is_common].sum()) ** 2
    statistic = np.sum((observed - expected)[is_common] ** 2 / expected[is_common])
    statistic += rest / max(expected[~is_common].sum(), 20)
    return stats.chi2.sf(statistic, is_common.sum()) > 1e-6


def assert_outcomes(program, table, backend="native-counting", atol=1e-7):
    sampler = cvp.Sampler(program, shots=SHOTS, backend=backend)
    outcomes = np.indices(table.shape).reshape(table.ndim, -1)
    means, covariance = sampler.moments()
    assert means == pytest.approx(outcomes @ table.ravel(), abs=atol)
    expected = np.cov(outcomes, aweights=table.ravel(), ddof=0)
    assert covariance == pytest.approx(expected, abs=10 * atol)
    shots = sampler.sample(seed=1, threads=1)
    assert shots.dtype == np.int64
    assert matches_table(shots, table)


@pytest.mark.parametrize(("photon_count", "mode_count"), [(0, 3), (1, 4), (4, 1), (3, 2), (4, 5)])
def test_apply_creation_operator_matches_dictionary(photon_count, mode_count):
    def list_patterns(n):
        choices = itertools.combinations_with_replacement(range(mode_count), n)
        return [tuple(map(choice.count, range(mode_count))) for choice in choices]

    rng, patterns = np.random.default_rng(0), list_patterns(photon_count)
    amplitudes, weights = (rng.normal(size=(n, 2)) @ [1, 1j] for n in (len(patterns), mode_count))
    expected = dict.fromkeys(list_patterns(photon_count + 1), 0)
    for (pattern, value), i in itertools.product(
        zip(patterns, amplitudes, strict=True), range(mode_count)
    ):
        raised = tuple(n + (j == i) for j, n in enumerate(pattern))
        expected[raised] += math.sqrt(raised[i]) * weights[i] * value
    actual = linear_optics.apply_creation_operator(amplitudes, photon_count, weights)
    assert actual == pytest.approx([*expected.values()])
    indices = linear_optics.compute_pattern_indices(np.array([*expected]))
    assert indices.tolist() == [*range(len(expected))]


@pytest.mark.parametrize(("first", "second"), [(0.9, 0.9), (0.9, 0.4), (0, 1), (1, 1)])
def test_coincidence_rate_follows_indistinguishability(first, second):
    splitter = np.array([[1, 1], [1, -1]]) / 2**0.5
    state = cvp.final_state(build_photons([(1, first, 0), (1, second, 0)], splitter))
    assert state.fock_prob([1, 1]) == pytest.approx((1 - (first * second) ** 0.5) / 2)


def test_transfer_matrix_matches_mesh_of_beam_splitters():
    unitary, sources = draw_transfer("none"), SOURCES["mixed"]
    circuit = passes.decompose_circuit(
        to_circuit(build_photons(sources, unitary)), keep={"BSgate", "Rgate"}
    )
    assert {"BSgate", "Rgate"} <= circuit.instruction_counts.keys()
    expected = compute_pattern_probabilities(unitary, sources)
    assert cvp.final_state(circuit).fock_prob([*expected]) == pytest.approx([*expected.values()])


def test_source_has_its_brightness_and_g2():
    state = cvp.final_state(build_photons([(0.6, 0.9, 0.2)], np.eye(1)))
    mean, variance = state.mean_photon(0)
    assert 1 - state.fidelity_vacuum() == pytest.approx(0.6)
    assert (variance + mean**2 - mean) / mean**2 == pytest.approx(0.2)


@pytest.mark.parametrize("loss", ["none", "uniform", "internal"])
@pytest.mark.parametrize("name", SOURCES)
def test_photon_distribution_matches_internal_modes(name, loss):
    transfer = draw_transfer(loss, len(name))
    expected = compute_pattern_probabilities(transfer, SOURCES[name])
    state = cvp.final_state(build_photons(SOURCES[name], transfer), backend="native-counting")
    distribution = state.compute_photon_distribution()
    patterns = list(map(tuple, distribution.patterns.tolist()))
    assert set(patterns) == expected.keys()
    assert distribution.probabilities == pytest.approx([expected[p] for p in patterns], abs=1e-12)
    assert state.fock_prob([*patterns[::-1], (9, 0, 0)]) == pytest.approx(
        [*distribution.probabilities[::-1], 0], abs=1e-10
    )
    bounded = state.compute_photon_distribution(max_photons=3)
    is_kept = distribution.patterns.sum(axis=1) <= 3
    assert bounded.probabilities == pytest.approx(distribution.probabilities[is_kept])


@pytest.mark.parametrize(
    "herald", [(0.9, 0.1, None, 2), (0.8, 0.1, 1, 1), (0.7, 0.2, 3, 2), (0.9, 0.3, 2, 0)]
)
@pytest.mark.parametrize("name", ["perfect", "mixed"])
def test_heralded_state_matches_internal_modes(name, herald):
    transfer = draw_transfer("internal")
    probabilities = compute_pattern_probabilities(transfer, SOURCES[name])
    joint = apply_detectors(probabilities, [herald[:3], IDEAL, IDEAL])[herald[3]]
    program = build_photons(SOURCES[name], transfer, [herald[:3]], herald[3:])
    state, table, n = cvp.final_state(program, modes=[1, 2]), joint / joint.sum(), np.arange(10)
    assert state.probability == pytest.approx(joint.sum())
    assert state.all_fock_probs(cutoff=10) == pytest.approx(table, abs=1e-12)
    assert state.all_fock_probs().sum() == pytest.approx(1)
    assert state.fock_prob([1, 0]) == pytest.approx(table[1, 0])
    assert state.mean_photon(1)[0] == pytest.approx(table.sum(axis=0) @ n)
    assert state.number_expectation([0, 1])[0] == pytest.approx(n @ table @ n)
    assert state.parity_expectation(0) == pytest.approx((-1) ** n @ table.sum(axis=1))


def test_fock_prob_evaluates_one_pattern_of_a_large_distribution():
    transfer = 0.95 * stats.unitary_group.rvs(200, random_state=0)
    pattern, sources = np.bincount([0, 1, 1], minlength=200), [(0.9, 0.8, 0.0)] * 4
    large = cvp.final_state(build_photons(sources, transfer)).fock_prob(pattern)
    merged = np.vstack([transfer[:2, :4], np.linalg.qr(transfer[2:, :4], mode="r")])
    assert large == pytest.approx(compute_pattern_probabilities(merged, sources)[1, 2, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("name", "detectors", "selects"),
    [
        ("mixed", "ideal", []),
        ("always_pairs", "ideal", [1]),
        ("mixed", "noisy", []),
        ("mixed", "clicks", []),
        ("perfect", "clicks", []),
        ("mixed", "noisy", [1, None, 2]),
        ("mixed", "noisy", [5, 1]),
        ("bunched", "reversed", []),
        ("dim", "reversed", [2]),
    ],
)
def test_photon_outcomes_match_internal_modes(name, detectors, selects):
    transfer, detectors = draw_transfer("internal"), DETECTORS[detectors]
    probabilities = compute_pattern_probabilities(transfer, SOURCES[name])
    table = condition_table(apply_detectors(probabilities, detectors, 14), selects)
    assert_outcomes(build_photons(SOURCES[name], transfer, detectors, selects), table)


def test_click_moments_of_many_distinguishable_photons_match_closed_form():
    transfer = stats.unitary_group.rvs(24, random_state=0)
    program = build_photons([(0.8, 0, 0)] * 24, transfer, [(1, 0, 1)] * 2)
    means, covariance = cvp.Sampler(program).moments()
    arrivals = 0.8 * np.abs(transfer[:2]) ** 2
    no_click, neither = np.prod(1 - arrivals, axis=1), np.prod(1 - arrivals.sum(axis=0))
    assert means == pytest.approx(1 - no_click)
    assert covariance[0, 1] == pytest.approx(neither - no_click.prod())


def test_chi_square_rejects_slightly_wrong_indistinguishability():
    splitter = np.array([[1, 1], [1, -1]]) / 2**0.5
    program = build_photons([(1, 0.9, 0)] * 2, splitter, [IDEAL] * 2)
    shots = pickle.loads(pickle.dumps(cvp.Sampler(program, shots=SHOTS))).sample(seed=0)
    for visibility in (0.9, 0.93):
        probabilities = compute_pattern_probabilities(splitter, [(1, visibility, 0)] * 2)
        table = apply_detectors(probabilities, [IDEAL] * 2)
        assert matches_table(shots, table) == (visibility == 0.9)


def build_twin_beams(detectors, selects):
    """Return twin beams with one arm split in two, and the probability of each photon pattern."""
    program = sf.Program(3)
    with program.context as q:
        ops.S2gate(0.6) | q[:2]
        ops.BSgate(0.7) | q[1:]
        add_detectors(q, detectors, selects)
    return program, {
        (n, k, n - k): stats.geom.pmf(n + 1, math.cosh(0.6) ** -2)
        * stats.binom.pmf(k, n, math.cos(0.7) ** 2)
        for n in range(24)
        for k in range(n + 1)
    }


@pytest.mark.parametrize("backend", ["native-counting", "native-fock"])
@pytest.mark.parametrize(
    ("detectors", "selects"),
    [
        ("noisy", []),
        ("noisy", [2]),
        ("noisy", [1, 1]),
        ("noisy", [0, None, 2]),
        ("reversed", [3, 0]),
    ],
)
def test_noisy_detectors_on_gaussian_state_match_closed_form(detectors, selects, backend):
    program, probabilities = build_twin_beams(DETECTORS[detectors], selects)
    table = condition_table(apply_detectors(probabilities, DETECTORS[detectors], 24), selects)
    assert_outcomes(program, table, backend, 1e-7 if backend == "native-counting" else 1e-3)


@pytest.mark.parametrize(
    "herald", [(0.9, 0.1, None, 2), (0.8, 0.1, 1, 1), (0.7, 0.2, 4, 2), (0.9, 0.3, 2, 0)]
)
def test_noisy_herald_on_gaussian_state_matches_closed_form(herald):
    program, probabilities = build_twin_beams([herald[:3]], herald[3:])
    joint = apply_detectors(probabilities, [herald[:3], IDEAL, IDEAL], 24)[herald[3]]
    state = cvp.final_state(program, modes=[1, 2], backend="native-counting")
    assert state.probability == pytest.approx(joint.sum())
    assert state.all_fock_probs(cutoff=4) == pytest.approx(joint[:4, :4] / joint.sum(), abs=1e-10)
    mean = np.arange(25) @ joint.sum(axis=1) / joint.sum()
    assert state.mean_photon(0)[0] == pytest.approx(mean)
    assert cvp.Expectation(program, ["n1"]).value_and_grad({})[0] == pytest.approx([mean], abs=1e-5)


def test_batch_sweeps_source_and_detector_parameters():
    program = sf.Program(2)
    visibility, dark_counts = program.params("visibility", "dark")
    with program.context as q:
        cvp.PhotonSource(1, visibility) | q
        ops.BSgate() | q
        cvp.PhotonDetector(1, dark_counts) | q
    args = {"visibility": [0, 0.5, 1], "dark": [0.0, 0.1, 0.2]}
    means, covariance = cvp.Sampler(program, args=args).moments()
    assert means[:, 0] == pytest.approx([1, 1.1, 1.2])
    assert covariance[:, 0, 1] == pytest.approx([-0.5, -0.75, -1])


@pytest.mark.parametrize("other", [ops.Sgate(0.1), ops.Kgate(0.1), ops.Catstate(1), ops.MeasureX])
def test_imperfect_source_error_names_unsupported_operation(other):
    program = sf.Program(2)
    with program.context as q:
        cvp.PhotonSource(g2=0.1) | q[0]
        other | q[1]
        ops.BSgate() | q
        ops.MeasureFock() | q[0]
        if other is ops.MeasureX:
            other | q[1]
    with pytest.raises(
        cvp.UnsupportedCircuitError, match=f"native-counting: .*{type(other).__name__}"
    ):
        cvp.sample(program)


def test_imperfect_source_rejects_calculations_without_internal_modes():
    program = build_photons([(1, 0.9, 0)], np.eye(1))
    calculations = [
        lambda: cvp.final_state(program).dm(cutoff=2),
        lambda: cvp.final_state(program).wigner(0, [0], [0]),
        lambda: cvp.final_state(program, backend="fock"),
        lambda: cvp.Expectation(program, ["n0"]).value_and_grad({}),
    ]
    for calculate in calculations:
        with pytest.raises(cvp.UnsupportedCircuitError, match="PhotonSource"):
            calculate()
    assert "photons" in repr(cvp.final_state(program))


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (Gate("PhotonSource", (0,), (1.1,)), "brightness"),
        (Gate("PhotonSource", (0,), (0.9, 1, 0.6)), r"brightness \* g2"),
        (Gate("PhotonDetector", (0,), (1, -0.1)), "dark_counts"),
        (Gate("PhotonDetector", (0,), (1, 0, 2.5)), "bin_count"),
        (Gate("PhotonDetector", (0,), (1, 0, 2), Options(select=3)), "select .* at most 2"),
    ],
)
def test_circuit_rejects_invalid_device(gate, message):
    with pytest.raises(ValueError, match=message):
        Circuit(1, [gate])


@pytest.mark.parametrize("suffix", ["xbb", "xir"])
def test_devices_draw_save_and_load(suffix):
    program = sf.Program(2)
    with program.context as q:
        cvp.PhotonSource(0.8, 0.0) | q
        cvp.PhotonDetector(0.9, 0.01, 4, select=[1, None]) | q
        cvp.PhotonDetector(select=0) | q[0]
    circuit = to_circuit(program)
    assert "Source(0.8, 0)──Detector(0.9, 0.01)×4=1──Detector(1)=0" in repr(circuit)
    cvp.save(program, f"devices.{suffix}")
    assert to_circuit(cvp.load(f"devices.{suffix}")).gates == circuit.gates
    assert to_circuit(to_program(circuit)).gates == circuit.gates
