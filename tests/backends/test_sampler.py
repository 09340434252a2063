"""What `Sampler` and `final_state` promise, whichever engine `native` chooses."""

import math
import pickle
import re

import numpy as np
import pytest
from counted import create_fock_builder, create_gaussian_builder, measure_counts
from scipy import stats
from support import build_program, compute_sf_state

import cvperceptron as cvp
from cvperceptron import sf

ops = sf.ops


def apply_heralding(q, r=0.4, select=2):
    ops.S2gate(r) | q
    ops.MeasureFock(select=select) | q[0]


@pytest.mark.parametrize("shots", [1, 100_000])
def test_moments_and_density_of_heralded_state(shots, hbar):
    sf_program = build_program(
        2, lambda q: (apply_heralding(q), ops.LossChannel(0.6) | q[1], ops.MeasureX | q[1])
    )
    sampler = pickle.loads(pickle.dumps(cvp.Sampler(sf_program, shots=shots)))
    means, covariance = sampler.moments()
    assert means == pytest.approx([2, 0])
    assert covariance[1, 1] == pytest.approx(1.7 * hbar)
    at_zero = (0.4**2 + 0.6**2 / 2) / math.sqrt(math.pi * hbar)
    assert sampler.density(0.0) == pytest.approx(at_zero, abs=1e-6)


def test_moments_after_nonlinear_feed_forward():
    def apply_gates(q):
        ops.Coherent(1) | q[1]
        ops.MeasureX | q[0]
        ops.Rgate(0.3 + 0.5 * q[0].par) | q[1]
        ops.MeasureX | q[1]

    means, _ = cvp.Sampler(build_program(2, apply_gates)).moments()
    assert means[1] == pytest.approx(2 * math.cos(0.3) * math.exp(-1 / 8), abs=1e-6)


@pytest.mark.parametrize("run", [cvp.sample, cvp.final_state])
def test_batch_error_names_row_index(run):
    sf_program = sf.Program(2)
    with sf_program.context as q:
        apply_heralding(q, sf_program.params("r"))
    with pytest.raises(ValueError, match=r"impossible.*at index 1 of the batch"):
        run(sf_program, args={"r": [0.3, 0, 0.5]}, backend="native-fock")


def test_state_of_impossible_selection_can_be_displayed():
    sf_program = build_program(1, lambda q: ops.MeasureFock(select=1) | q)
    state = cvp.final_state(sf_program, backend="native-counting")
    assert "never happen" in repr(state)
    assert "never happen" in state._repr_html_()


def test_batch_slice_is_batch():
    sf_program = sf.Program(1)
    with sf_program.context as q:
        ops.Dgate(sf_program.params("a")) | q
    states = cvp.final_state(sf_program, args={"a": [1, 2, 3]})
    assert states[1:].mean_photon(0)[0] == pytest.approx([4, 9])


@pytest.mark.parametrize("backend", ["native", "native-counting", "native-fock", "gaussian"])
def test_final_state_keeps_requested_modes(backend, hbar):
    apply_gates = create_gaussian_builder(r=0.2, shift=0.2)
    state = cvp.final_state(build_program(3, apply_gates), modes=[2, 0], backend=backend)
    order = [2, 0, 5, 3]
    assert state.num_modes == 2
    assert state.means() == pytest.approx(compute_sf_state(3, apply_gates).means()[order], abs=1e-6)
    assert state.cov() == pytest.approx(
        compute_sf_state(3, apply_gates).cov()[np.ix_(order, order)], abs=1e-6
    )


def test_final_state_rejects_missing_modes():
    with pytest.raises(ValueError, match="at most 1, got 2"):
        cvp.final_state(sf.Program(2), modes=[2])
    with pytest.raises(ValueError, match="deletes all its modes"):
        cvp.final_state(build_program(1, lambda q: ops.Del | q))


@pytest.mark.parametrize("backend", ["native", "native-counting", "native-fock"])
def test_products_parities_and_marginals_match_sf(backend, hbar):
    apply_gates = create_gaussian_builder(r=0.3, shift=0.3, transmission=0.8)
    actual = cvp.final_state(build_program(3, apply_gates), backend=backend)
    expected = compute_sf_state(3, apply_gates)
    assert actual.number_expectation([0, 2]) == pytest.approx(
        expected.number_expectation([0, 2]), abs=1e-5
    )
    for modes in ([1], [0, 2]):
        means, cov = expected.reduced_gaussian(modes)
        at_origin = stats.multivariate_normal(means, cov).pdf(0 * means)
        parity = (math.pi * hbar) ** len(modes) * at_origin
        assert actual.parity_expectation(modes) == pytest.approx(parity, abs=1e-6)
    mean, variance = expected.quad_expectation(1, 0.7)
    x = np.linspace(-3, 3, 7)
    expected = stats.norm(mean, variance**0.5).pdf(x)
    assert actual.marginal(1, x, 0.7) == pytest.approx(expected, abs=1e-4)


def test_sample_error_names_inapplicable_cutoff():
    with pytest.raises(ValueError, match=r"native-counting: .* omit cutoff"):
        cvp.sample(
            build_program(24, lambda q: (create_gaussian_builder()(q), measure_counts(q))),
            cutoff=10,
        )


def apply_cat_interferometer(q):
    ops.All(ops.Catstate(1.5)) | q
    ops.Interferometer(stats.unitary_group.rvs(len(q), random_state=1)) | q
    ops.All(ops.MeasureX) | q


@pytest.mark.parametrize(
    "apply_gates",
    [apply_cat_interferometer, lambda q: (create_fock_builder(*[1] * 16)(q), measure_counts(q))],
)
def test_sampler_accepts_shots_suggested_by_error(apply_gates):
    sf_program = build_program(16, apply_gates)
    with pytest.raises(ValueError, match="fit into the limit of a day") as error:
        cvp.Sampler(sf_program, shots=10**11).sample()
    suggested_shots = int(re.search(r"at most ([\d,]+)", str(error.value))[1].replace(",", ""))
    assert cvp.Sampler(sf_program, shots=suggested_shots)._distribution is not None


def test_fock_arrays_of_bright_coherent_state():
    state = cvp.final_state(build_program(1, lambda q: ops.Coherent(20, 0.3) | q))
    n = np.arange(600)
    expected = np.sqrt(stats.poisson(400).pmf(n)) * np.exp(0.3j * n)
    np.testing.assert_allclose(state.ket(cutoff=600), expected, atol=1e-10)
    np.testing.assert_allclose(
        state.dm(cutoff=600), np.outer(expected, expected.conj()), atol=1e-10
    )
    assert state.fidelity(expected, 0) == pytest.approx(1)


@pytest.mark.parametrize("backend", ["native", "native-fock"])
@pytest.mark.parametrize("steps", [1, 20])
def test_kerr_circuit_rejects_catastrophic_cancellation(backend, steps):
    def compute_variance(r):
        gates = [ops.Sgate(r / steps, 0.6)] * steps + [ops.Sgate(r / steps, 0.6).H] * steps
        sf_program = build_program(
            2, lambda q: [gate | q[0] for gate in gates] + [ops.CKgate(1) | q]
        )
        return cvp.final_state(sf_program, backend=backend).quad_expectation(0)[1]

    assert compute_variance(11) == pytest.approx(1, abs=1e-5)
    with pytest.raises(ValueError, match="rounding"):
        compute_variance(20)


def test_number_expectation_of_bright_twin_beams(hbar):
    n = math.sinh(2.5) ** 2
    state = cvp.final_state(build_program(2, lambda q: ops.S2gate(2.5) | q))
    second, fourth = 2 * n**2 + n, 24 * n**4 + 36 * n**3 + 14 * n**2 + n
    assert state.number_expectation([0, 1]) == pytest.approx((second, fourth - second**2))
    with pytest.raises(ValueError, match="rounding error of its variance"):
        cvp.final_state(build_program(2, lambda q: ops.All(ops.Dgate(1e8)) | q)).number_expectation(
            [0, 1]
        )


@pytest.mark.parametrize(
    ("source", "backend"),
    [
        (ops.Thermal(0.2), "native-gaussian"),
        (ops.Fock(2), "native-counting"),
        (ops.Catstate(1.1, 0.3, 1), "native-superposition"),
        (ops.Catstate(1.1, 0.3, 1), "native-fock"),
    ],
)
def test_products_and_parities_of_three_modes(source, backend, hbar):
    def apply_gates(q):
        source | q[0]
        create_gaussian_builder(r=0.2, shift=0.3)(q)
        ops.LossChannel(0.8) | q[1]

    probabilities = cvp.final_state(
        build_program(3, apply_gates), backend="native-fock"
    ).all_fock_probs(cutoff=30)
    state, counts = (
        cvp.final_state(build_program(3, apply_gates), backend=backend),
        np.indices(probabilities.shape),
    )
    for modes in ([2, 0], [0, 1, 2]):
        product, total = counts[modes].prod(axis=0), counts[modes].sum(axis=0)
        mean, square = (np.sum(probabilities * product**k) for k in (1, 2))
        assert state.number_expectation(modes) == pytest.approx((mean, square - mean**2), rel=1e-4)
        assert state.parity_expectation(modes) == pytest.approx(
            np.sum(probabilities * (-1) ** total)
        )


def test_batch_cost_is_not_estimated_from_first_row_only():
    def apply_gates(q):
        ops.All(ops.Sgate(sf.parameters.FreeParameter("swept"))) | q
        create_gaussian_builder(r=0)(q)
        measure_counts(q)

    sampler = cvp.Sampler(
        build_program(5, apply_gates), args={"swept": np.linspace(0, 1, 60)}, shots=2000
    )
    assert sampler.details["engine"] == "native-counting"


def test_state_of_small_odd_cats_uses_fock_engine():
    def apply_gates(q):
        ops.All(ops.Catstate(0.1, 0, 1)) | q
        create_gaussian_builder(r=0.1, transmission=0.9)(q)

    assert cvp.final_state(build_program(3, apply_gates)).details["engine"] == "native-fock"


@pytest.mark.parametrize("amplitude", [0.7, 1000, 1e7])
@pytest.mark.parametrize("backend", ["native-counting", "native-fock"])
def test_photon_moments_and_wigner_of_displaced_photon(amplitude, backend, hbar):
    sf_program = build_program(1, lambda q: (ops.Fock(1) | q, ops.Dgate(amplitude, 0.6) | q))
    state = cvp.final_state(sf_program, backend=backend)
    assert state.mean_photon(0) == pytest.approx((1 + amplitude**2, 3 * amplitude**2), rel=1e-9)
    q, p = state.means()
    assert state.wigner(0, [q], [p]).item() == pytest.approx(-1 / (math.pi * hbar))
    x = state.quad_expectation(0, 0.4)[0] + hbar**0.5
    assert state.marginal(0, x, 0.4) == pytest.approx(2 / math.e / (math.pi * hbar) ** 0.5)


@pytest.mark.parametrize("option", ["select", "dark_counts"])
def test_counter_options_accept_free_parameters(option):
    sf_program = sf.Program(1)
    with sf_program.context as q:
        ops.MeasureFock(**{option: sf_program.params("chosen")}) | q
    if option == "select":
        assert cvp.final_state(sf_program, args={"chosen": [0, 0]}).probability == pytest.approx(1)
    else:
        means, _ = cvp.Sampler(sf_program, args={"chosen": [0.5, 2]}).moments()
        assert means[:, 0] == pytest.approx([0.5, 2])


@pytest.mark.parametrize("r", [1, 2.3, 3])
def test_fock_prob_of_strongly_squeezed_photon(r):
    state = cvp.final_state(build_program(1, lambda q: (ops.Fock(1) | q, ops.Sgate(r) | q)))
    assert state.fock_prob([1]) == pytest.approx(math.cosh(r) ** -3)
    assert state.mean_photon(0)[0] == pytest.approx(1 + 3 * math.sinh(r) ** 2)
