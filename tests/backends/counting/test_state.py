"""Final states of `native-counting` against closed forms and the Fock engine."""

import math

import numpy as np
import pytest
from scipy import stats
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops
U = stats.unitary_group.rvs(3, random_state=2)


def compute_state(n_modes, *builders, backend="native-counting"):
    return cvp.final_state(
        build_program(n_modes, lambda q: [apply_gates(q) for apply_gates in builders]),
        backend=backend,
    )


def prepare_squeezed(q):
    ops.Sgate(0.3, 0.5) | q[0]
    ops.Sgate(0.25) | q[1]
    ops.Dgate(0.3, 1.0) | q[2]
    ops.Interferometer(U) | q


def prepare_photons(q):
    ops.Fock(2) | q[0]
    ops.Fock(1) | q[2]
    ops.Interferometer(U) | q


def prepare_squeezed_photon(q):
    ops.Fock(1) | q[0]
    ops.Sgate(0.2) | q[0]
    ops.Dgate(0.3, 1.0) | q[2]
    ops.Interferometer(U) | q


FINAL_OPERATIONS = {
    "nothing": lambda q: None,
    "loss": lambda q: ops.LossChannel(0.7) | q[0],
    "count": lambda q: ops.MeasureFock(select=2) | q[1],
    "loss and count": lambda q: (ops.LossChannel(0.7) | q[1], ops.MeasureFock(select=1) | q[1]),
    "clicks": lambda q: ops.MeasureThreshold(select=[1, 1]) | q[:2],
    "homodyne alone": lambda q: ops.MeasureHomodyne(0.3, select=0.4) | q[0],
    "unread": lambda q: (ops.MeasureFock(select=1) | q[1], ops.MeasureFock() | q[2]),
    "homodyne": lambda q: (
        ops.MeasureFock(select=1) | q[1],
        ops.MeasureHomodyne(0.3, select=0.4) | q[0],
    ),
}


@pytest.mark.parametrize("after", FINAL_OPERATIONS)
@pytest.mark.parametrize("source", [prepare_squeezed, prepare_photons, prepare_squeezed_photon])
def test_state_queries_match_fock_engine(source, after, monkeypatch):
    monkeypatch.setattr(sf, "hbar", 1.7)
    actual, reference = (
        compute_state(3, source, FINAL_OPERATIONS[after], backend=f"native-{b}")
        for b in ("counting", "fock")
    )
    grid = np.linspace(-2, 2, 5)
    for query in (
        lambda s: s.probability,
        lambda s: s.means(),
        lambda s: s.cov(),
        lambda s: s.mean_photon(2),
        lambda s: s.fock_prob([0, 0, 1]),
        lambda s: s.all_fock_probs(cutoff=4),
        lambda s: s.reduced_dm([2, 0], cutoff=4),
        lambda s: s.wigner(2, grid, grid),
        lambda s: s.fidelity_coherent([0.2, -0.1j, 0.5 + 0.3j]),
    ):
        np.testing.assert_allclose(query(actual), query(reference), atol=1e-4)
    assert actual.is_pure == reference.is_pure
    if actual.is_pure:
        ket = actual.ket(cutoff=3)
        assert np.einsum("abc,xyz->axbycz", ket, ket.conj()) == pytest.approx(actual.dm(cutoff=3))


def test_ket_exists_when_threshold_herald_purifies_state():
    def apply_gates(q):
        ops.All(ops.Fock(1)) | q
        ops.BSgate() | q
        ops.MeasureThreshold(select=1) | q[0]

    state = compute_state(2, apply_gates)
    assert state.probability == pytest.approx(0.5)
    assert np.abs(state.ket(cutoff=2)) == pytest.approx(np.diag([1, 0]))


@pytest.mark.parametrize("n", [1, 4, 30])
def test_final_state_heralds_fock_state(n):
    state = compute_state(2, lambda q: (ops.S2gate(0.4) | q, ops.MeasureFock(select=n) | q[0]))
    assert state.probability == pytest.approx(
        np.tanh(0.4) ** (2 * n) / np.cosh(0.4) ** 2, rel=1e-9, abs=0
    )
    assert state.mean_photon(1) == pytest.approx((n, 0), abs=1e-8)
    assert state.fock_prob([0, n]) == pytest.approx(1)


def test_means_raises_for_zero_probability_selection():
    def apply_gates(q):
        ops.All(ops.Fock(1)) | q
        ops.BSgate() | q
        ops.MeasureFock(select=[1, 1]) | q

    with pytest.raises(ValueError, match="never happen"):
        compute_state(2, apply_gates).means()


def test_fock_prob_of_twenty_photons_behind_fourier_matrix():
    """Half of the outputs of a Fourier matrix, whose suppressed patterns are known exactly."""
    fourier = np.fft.fft(np.eye(20)) / np.sqrt(20)

    def apply_gates(q):
        ops.All(ops.Fock(1)) | q[:20]
        ops.Interferometer(fourier) | q[:20]
        for i in range(20):
            ops.BSgate() | (q[i], q[i + 20])

    state = cvp.final_state(build_program(40, apply_gates))
    assert state.details["engine"] == "native-counting"
    bunched = [7] + [0] * 19 + [13] + [0] * 19
    expected = math.factorial(20) / 20**20 * math.comb(20, 7) / 2**20
    assert state.fock_prob(bunched) == pytest.approx(expected, rel=1e-9, abs=0)
    assert state.fock_prob([1] * 20 + [0] * 20) == 0
    assert state.mean_photon(3) == pytest.approx((0.5, 0.25 + 2 * 19 / 20 / 4))
    assert state.reduced_dm(3, cutoff=8).diagonal().real @ np.arange(8) == pytest.approx(
        0.5, abs=1e-3
    )


@pytest.mark.parametrize(("n", "amplitude"), [(3, 0.5), (14, 0.7), (3, 1e-4), (6, 1e-3)])
def test_probability_of_many_or_low_intensity_clicks(n, amplitude):
    def apply_gates(q):
        ops.All(ops.Coherent(amplitude)) | q
        ops.MeasureThreshold(select=[1] * n + [0]) | q

    expected = (-math.expm1(-(amplitude**2))) ** n * math.exp(-(amplitude**2))
    assert compute_state(n + 1, apply_gates).probability == pytest.approx(expected, abs=0, rel=1e-6)


def test_click_probabilities_sum_to_one():
    def compute_probability(pattern):
        def apply_gates(q):
            ops.All(ops.Sgate(0.5)) | q[:4]
            ops.Interferometer(stats.unitary_group.rvs(6, random_state=0)) | q
            ops.MeasureThreshold(select=list(pattern)) | q

        return compute_state(6, apply_gates).probability

    assert sum(map(compute_probability, np.ndindex((2,) * 6))) == pytest.approx(1)


def test_fock_prob_raises_above_time_limit():
    def apply_gates(q):
        ops.All(ops.Fock(1)) | q[:50]
        ops.Interferometer(stats.unitary_group.rvs(60, random_state=0)) | q

    with pytest.raises(ValueError, match=r"would need about [\d.,]+ (days|years)"):
        compute_state(60, apply_gates).fock_prob([1] * 50 + [0] * 10)
