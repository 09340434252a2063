"""Non-Gaussian inputs and gates, against SF's Fock and bosonic backends and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.integrate import cumulative_simpson
from support import build_program, compute_sf_state, is_normal, matches_distribution

import cvperceptron as cvp
from cvperceptron import sf, states

ops = sf.ops
KET = np.array([0.6, 0.48j, 0, 0.64])
MIXED = 0.7 * np.outer(KET, KET.conj()) + np.diag([0, 0.3, 0, 0])
GRID = np.linspace(-12, 12, 2401)


def pad_array(array, cutoff):
    return np.pad(array, [(0, cutoff - n) for n in array.shape])


def compute_homodyne_density(matrix, x, angle=0.0):
    """⟨x|ρ|x⟩ at sf.hbar, from Hermite polynomials."""
    n, q = np.arange(len(matrix))[:, None], x / np.sqrt(sf.hbar)
    wave_functions = special.eval_hermite(n, q) * np.exp(-q * q / 2 + 1j * angle * n)
    wave_functions /= np.sqrt(2.0**n * special.factorial(n) * np.sqrt(np.pi * sf.hbar))
    return np.einsum("mx,mn,nx->x", wave_functions.conj(), matrix, wave_functions).real


def make_cdf(density, x=GRID):
    cdf_values = cumulative_simpson(density, x=x, initial=0)
    return lambda values: np.interp(values, x, cdf_values)


def build_homodyne_program(n_modes, apply_gates, mode, angle):
    return build_program(n_modes, lambda q: (apply_gates(q), ops.MeasureHomodyne(angle) | q[mode]))


def apply_two_mode_gates(q):
    ops.Fock(2) | q[0]
    ops.DensityMatrix(pad_array(MIXED, 22)) | q[1]
    ops.Sgate(0.1, 0.4) | q[0]
    ops.Dgate(0.3, 1) | q[1]
    ops.BSgate(0.6, 0.9) | q
    ops.LossChannel(0.8) | q[1]


def apply_three_mode_gates(q):
    ops.Sgate(0.15) | q[0]
    ops.CXgate(0.3) | q[:2]
    ops.BSgate(0.7, 0.2) | q[1:]


def test_density_of_two_lossy_modes_matches_sf_fock_backend(hbar):
    expected = compute_homodyne_density(
        compute_sf_state(2, apply_two_mode_gates, "fock", cutoff_dim=22).reduced_dm(1), GRID, 0.5
    )
    sf_program = build_homodyne_program(2, apply_two_mode_gates, 1, 0.5)
    assert cvp.Sampler(sf_program).density(GRID) == pytest.approx(expected, abs=1e-6)
    shots = cvp.sample(sf_program, shots=100_000, seed=0)
    assert matches_distribution(shots, make_cdf(expected))
    assert not matches_distribution(1.06 * shots, make_cdf(expected))


def test_density_of_three_modes_matches_sf_fock_backend():
    cat = ops.Catstate._create_ket(0.8 * np.exp(0.3j), np.pi, 36).astype(complex).ravel()
    joint = np.einsum("a,b,c->abc", np.eye(36)[1], cat, pad_array(KET, 36))
    state = compute_sf_state(
        3, lambda q: (ops.Ket(joint) | q, apply_three_mode_gates(q)), "fock", cutoff_dim=36
    )
    ket = state.ket().reshape(-1, 36)
    expected = compute_homodyne_density(ket.T @ ket.conj(), GRID, -1)

    def apply_gates(q):
        ops.Fock(1) | q[0]
        ops.Catstate(0.8, 0.3, 1) | q[1]
        ops.Ket(KET) | q[2]
        apply_three_mode_gates(q)

    sf_program = build_homodyne_program(3, apply_gates, 2, -1)
    assert cvp.Sampler(sf_program).density(GRID) == pytest.approx(expected, abs=1e-6)
    fock_sampler = cvp.Sampler(sf_program, backend="fock", shots=10**7)
    assert fock_sampler.density(GRID) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "first", [ops.Catstate(2, 0.4, 0.5), ops.GKP([0.8, 0.6], 0.25), ops.GKP([np.pi, 0], 0.08)]
)
def test_density_of_cat_and_gkp_matches_bosonic_backend(first, hbar):
    def apply_gates(q):
        first | q[0]
        ops.Catstate(1.2, 0, 1) | q[1]
        ops.BSgate(0.2, 0.3) | q
        ops.LossChannel(0.97) | q[0]

    x = GRID[::20]
    expected = compute_sf_state(2, apply_gates, "bosonic").marginal(0, x, phi=0.1).real
    assert cvp.Sampler(build_homodyne_program(2, apply_gates, 0, 0.1)).density(x) == pytest.approx(
        expected, abs=1e-6
    )


def test_sample_of_many_modes_matches_independent_draws():
    rng = np.random.default_rng(0)
    weights = rng.standard_t(1, 300)
    # |q|² of one photon is gamma distributed.
    draws = np.sqrt(rng.gamma(1.5, size=(20_000, 300))) * rng.choice([-1, 1], (20_000, 300))
    model = cvp.Perceptron(weights, encoding=states.fock(1))
    shots = model.sample(np.zeros(300), shots=100_000, seed=0)
    assert matches_distribution(shots, draws @ weights)
    assert not is_normal(shots, 0, shots.std())


@pytest.mark.parametrize(
    "state", [states.fock(3), states.cat(3), states.gkp(0.05), states.ket(KET)], ids=repr
)
@pytest.mark.parametrize("n_modes", [1, 2, 1000])
def test_convolve_has_exact_moments_and_bounded_grid_error(state, n_modes):
    gains = np.linspace(1, 2, n_modes) * np.exp(0.3j)
    density = states.convolve([(state, gain) for gain in gains])
    direction = np.array([gains.real, gains.imag])
    x, step = density.grid, density.grid[1] - density.grid[0]
    mean = np.sum(x * density.values) * step
    assert mean == pytest.approx(np.sum(state.mean @ direction), abs=1e-7)
    variance = np.sum((x - mean) ** 2 * density.values) * step
    assert variance == pytest.approx(np.sum(direction * (state.covariance @ direction)), rel=1e-8)
    u = np.random.default_rng(0).random(20_000)
    assert density.cdf(density.quantile(u)) == pytest.approx(u, abs=1e-8)
    if n_modes == 1:
        assert density(GRID) == pytest.approx(state.density(GRID, angle=0.3), abs=1e-8)


@pytest.mark.parametrize("layout", ["chain", "tree", "passive"])
def test_perceptron_prediction_uses_non_gaussian_density(layout):
    noise = cvp.Noise(input_efficiency=0.95, gate_efficiency=0.98)
    model = cvp.Perceptron(
        [2, -0.5, 0.3], encoding=states.ket(KET), kappa=0.2, layout=layout, noise=noise
    )
    patterns, labels = [[1, -1, 1], [0.3, 1, 0], [-1, 0, 0]], [1, 1, -1]
    result = model.estimate(patterns, labels, shots=200_000, seed=0)
    assert result.consistent
    gaussian = model.replace(encoding=None, sigma=model.encoding.covariance[0, 0] ** 0.5)
    assert np.abs(result.rate - gaussian.odds(patterns, labels)[:, 2]).max() > 0.01
    raw = cvp.sample(model.program(patterns[0]), shots=50, seed=0)[:, 0]
    assert raw * model.outcome_factor == pytest.approx(
        model.sample(patterns[0], shots=50, seed=0)[0], abs=1e-5
    )


@given(
    st.lists(st.complex_numbers(max_magnitude=1), min_size=1, max_size=6).filter(
        lambda a: np.linalg.norm(a) > 0.1
    )
)
def test_wigner_function_has_marginals_and_moments_of_state(amplitudes):
    state, x = states.ket(amplitudes / np.linalg.norm(amplitudes)), np.linspace(-8, 8, 81)
    weights = state.wigner(x, x) * 0.2**2
    assert weights.sum(axis=0) / 0.2 == pytest.approx(state.density(x), abs=1e-9)
    assert weights.sum(axis=1) / 0.2 == pytest.approx(state.density(x, angle=np.pi / 2), abs=1e-9)
    points = np.reshape(np.meshgrid(x, x), (2, -1)) - state.mean[:, None]
    assert points @ weights.ravel() == pytest.approx([0, 0], abs=1e-9)
    assert points * weights.ravel() @ points.T == pytest.approx(state.covariance, abs=1e-9)


def test_named_states_match_closed_forms():
    assert states.fock(1).wigner([0], [0]).item() == pytest.approx(-1 / np.pi)
    assert states.cat(2).mean_photons == pytest.approx(4 * np.tanh(4))
    assert states.squeezed(states.width(mean_photons=3)).mean_photons == pytest.approx(3)
    x = np.linspace(-2, 2, 5)
    assert states.squeezed(0.5**0.5).wigner(x, x) == pytest.approx(states.fock(0).wigner(x, x))
    wide = np.linspace(-50, 50, 8001)
    assert np.trapezoid(states.fock(1000).density(wide), wide) == pytest.approx(1)


@pytest.mark.parametrize(
    ("build_state", "message"),
    [
        (lambda: states.fock(-1), "photon number"),
        (lambda: states.fock(5000), "at most 1,023"),
        (lambda: states.cat(0, parity=1), "terms cancel"),
        (lambda: states.gkp(0.001), "epsilon"),
        (lambda: states.ket([1, 1]), "total probability of 1, got 2"),
        (lambda: states.ket([np.nan]), "finite"),
        (lambda: states.density_matrix([[1, 1], [0, 0]]), "Hermitian"),
        (lambda: states.density_matrix([[2, 0], [0, -1]]), "positive"),
    ],
)
def test_state_error_names_invalid_argument(build_state, message):
    with pytest.raises(ValueError, match=message):
        build_state()


class TestFockBackend:
    def test_kerr_gate_turns_coherent_state_into_cat(self, hbar):
        sf_program = build_homodyne_program(
            1, lambda q: (ops.Coherent(2) | q[0], ops.Kgate(np.pi / 2) | q[0]), 0, 1.4
        )
        expected = states.cat(2, parity=-0.5).density(GRID / hbar**0.5, angle=1.4) / hbar**0.5
        result = cvp.Sampler(sf_program, backend="fock", shots=10**9).density(GRID)
        assert result == pytest.approx(expected, abs=1e-5)

    def test_cubic_gate_adds_q_squared_to_p(self, hbar):
        sf_program = build_homodyne_program(1, lambda q: ops.Vgate(0.2) | q[0], 0, np.pi / 2)
        sampler = cvp.Sampler(sf_program, backend="fock", shots=10**7)
        density = sampler.density(GRID)
        assert np.trapezoid(GRID * density, GRID) == pytest.approx(0.2 * hbar / 2, abs=1e-4)
        with pytest.raises(ValueError, match="too small"):
            cvp.Sampler(sf_program, backend="fock", cutoff=5)

    def test_joint_samples_show_two_photon_interference(self):
        def apply_gates(q):
            ops.All(ops.Fock(1)) | q
            ops.BSgate() | q
            ops.All(ops.MeasureX) | q

        a, b = cvp.sample(build_program(2, apply_gates), shots=10_000, seed=0, backend="fock").T
        # Undoing the beam splitter on the outcomes gives back two independent photons.
        for input_quadrature in (a + b, a - b):
            assert matches_distribution(input_quadrature**2 / 4, stats.gamma(1.5).cdf)
        assert not matches_distribution((a + b[::-1]) ** 2 / 4, stats.gamma(1.5).cdf)

    def test_gaussian_program_with_feed_forward_matches_native(self):
        def apply_gates(q):
            ops.Sgate(0.3, 0.2) | q[2]
            ops.Dgate(0.4, 1) | q[1]
            ops.BSgate(0.7, 0.4) | (q[2], q[0])
            ops.MZgate(0.5, 0.3).H | (q[1], q[0])
            ops.MeasureHomodyne(0.3, select=0.5) | q[2]
            ops.MeasureX | q[0]
            ops.Zgate(0.4 * q[0].par) | q[1]
            ops.MeasureHD | q[1]

        sf_program = build_program(3, apply_gates)
        shots = cvp.sample(sf_program, shots=5000, seed=0, backend="fock")
        mean, covariance = cvp.Sampler(sf_program).moments()
        assert shots[:, 2] == pytest.approx(0.5)
        points = np.column_stack([shots.real, shots[:, 1].imag]) - mean
        for direction in np.array([[1, 0, 0, 1], [1, 0, 0, -1], [0, 1, 0, 0]]):
            std = np.sqrt(direction @ covariance @ direction)
            assert is_normal(points @ direction, 0, std)
            assert not is_normal(points @ direction, 0, 1.3 * std)

    @pytest.mark.parametrize("mixed", [False, True])
    def test_density_of_entangled_input(self, mixed):
        ket = np.array([[0, 0.6], [0.8j, 0]])
        op = ops.DensityMatrix(np.einsum("ac,bd->abcd", ket, ket.conj())) if mixed else ops.Ket(ket)
        sf_program = build_homodyne_program(2, lambda q: op | q, 1, 0)
        expected = compute_homodyne_density(np.diag([0.64, 0.36]), GRID)
        assert cvp.Sampler(sf_program, backend="fock").density(GRID) == pytest.approx(
            expected, abs=1e-7
        )

    def test_mixed_input_and_transform_match_native(self):
        def apply_gates(q):
            ops.DensityMatrix(MIXED) | q[0]
            ops.GaussianTransform(np.array([[1, 0.3], [0, 1]])) | q[0]

        sf_program = build_homodyne_program(1, apply_gates, 0, 0.4)
        result = cvp.Sampler(sf_program, backend="fock", shots=10**9).density(GRID)
        assert result == pytest.approx(cvp.Sampler(sf_program).density(GRID), abs=1e-5)

    @pytest.mark.parametrize("amplitudes", [(), (6, -4)])
    def test_density_of_vacuum_and_large_displacements(self, amplitudes):
        sf_program = build_homodyne_program(
            1, lambda q: [ops.Dgate(r) | q[0] for r in amplitudes], 0, 0
        )
        result = cvp.Sampler(sf_program, backend="fock").density(GRID)
        assert result == pytest.approx(stats.norm(2 * sum(amplitudes)).pdf(GRID), abs=3e-3)
