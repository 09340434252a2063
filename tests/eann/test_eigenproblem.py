"""The method: a reference instance, closed forms against quadrature, gradients and searches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import minimize

from cvperceptron import eann
from cvperceptron.eann import Basis, Bounds, Network, Problem

PROBLEM = Problem([[-1, -0.5], [-0.5, 1], [0, -1], [0.5, 0.5], [1, 0.5]], [-1, 0, -0.5, 1, 0.75])
NETWORK = Network([0.1, -0.8, 0.9], xi=[1, 2], omega=[[-0.5, -0.5], [0.5, 0.5]])
BASIS = Basis(lam=[0.5, 1.5], eta=[[-0.5, 0], [0.5, 0.25]])
seeds = st.integers(0, 10**6)


def assert_close(value, expected):
    np.testing.assert_allclose(np.squeeze(value), expected, rtol=0, atol=1e-8)


def build_random_instance(seed, inputs=2, targets=2, units=3, functions=3, shared=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(0.3, rng.uniform(0.5, 1.5, inputs), (12, inputs))
    network = Network(
        rng.normal(size=(units + 1, targets)),
        rng.uniform(0.2, 1.5, () if shared else units),
        rng.uniform(-1, 1, (units, inputs)),
        relevance=rng.uniform(0.3, 1.5, inputs),
    )
    basis = Basis(rng.uniform(0.4, 1.5, functions), rng.uniform(-1, 1, (functions, inputs)))
    return Problem(x, rng.normal(1, 2, (12, targets))), network, basis


def test_solve_matches_reference_values():
    potential = PROBLEM.potential(NETWORK)
    state = eann.solve(potential, BASIS)
    assert_close(np.exp(PROBLEM.moments.log_z), 3.264838856)
    assert_close([PROBLEM.moments.theta, potential.chi], [0.748331477, 0.237230191])
    assert_close(potential.g + potential.alpha * PROBLEM.moments.rho**2, 0.701295594)
    s, t, v = (matrix[np.triu_indices(2)] for matrix in state.matrices())
    assert_close(s, [3.141592654, 1.054582765, 1.047197551])
    assert_close(t, [0.500370233, 0.154970148, 0.500370233])
    assert_close(v, [0.370228833, 0.181152057, 0.181429502])
    assert_close(state.energies, [0.275433649, 0.801236125])
    assert_close(state.coefficients[:, 0], [0.586119144, -0.068025783])
    assert_close([state.mean_kinetic, state.mean_potential], [0.161852785, 0.113580865])
    x = [[0.25, -0.5]]
    assert_close([NETWORK(x)[0], potential(x)], [-0.248336588, 0.160511613])
    assert_close(potential.force(x), [0.167162002, -0.131120881])
    derivative = eann.gradient(state, PROBLEM)
    assert_close(derivative.weights, [-0.234200984, -0.229633596, 0.085652092])
    assert_close([derivative.xi[0], derivative.lam[0]], [-0.040475408, 0.443125395])
    assert_close(eann.gradient(state).weights, [-0.045952599, -0.045591290, 0.008986614])
    assert_close(eann.mean_force(state), [-0.067217139, -0.005110860])
    assert_close(state.uncertainty, [0.501517925, 0.501440002])
    constant = Network([0.05, 0, 0], NETWORK.xi, NETWORK.omega)
    assert_close(eann.solve(PROBLEM.potential(constant), BASIS).energy, 0.159115781)


@pytest.mark.parametrize(
    ("slack", "weights", "energy"),
    [
        (0, [0.109101251, -1.279198887, 1.080913344], 0.421756186),
        (0.5, [0.065567738, -1.070533352, 1.102678819], 0.384176215),
        (1e3, [0.05, 0, 0], 0.159115781),
    ],
)
def test_least_energy_matches_reference_values(slack, weights, energy):
    state = eann.least_energy(PROBLEM, NETWORK, BASIS, slack=slack)
    assert_close(state.potential.network.weights, weights)
    assert_close(state.energy, energy)
    assert_close(state.potential.chi, PROBLEM.potential(state.potential.network).chi[0])


def test_least_energy_with_smoothing_matches_general_solver():
    problem, network, basis = build_random_instance(3, targets=1, shared=True)
    state = eann.least_energy(problem, network, basis, slack=0.02, smoothing=0.3)
    chi, kernel_matrix = state.potential.chi, network.compute_activations(network.omega)

    def build_network(w):
        return Network(w, network.xi, network.omega, relevance=network.relevance)

    def compute_error(w):
        return (
            problem.potential(build_network(w)).chi[0] ** 2
            + 0.3 * w[1:] @ kernel_matrix @ w[1:] / 12
        )

    best = minimize(compute_error, np.zeros(4), tol=1e-10)
    assert_close(chi**2, 1.02 * best.fun)
    assert chi < problem.moments.theta
    result = minimize(
        lambda w: eann.solve(problem.potential(build_network(w), chi=chi), basis).energy,
        best.x,
        constraints={"type": "ineq", "fun": lambda w: chi[0] ** 2 - compute_error(w)},
        tol=1e-14,
    )
    assert_close(state.energy, result.fun)
    assert state.potential.network.weights[:, 0] == pytest.approx(result.x, abs=1e-4)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("inputs", "targets"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_state_matrices_and_observables_match_quadrature(inputs, targets, shared):
    """Uses the trapezium rule, which converges exponentially on Gaussians."""
    problem, network, basis = build_random_instance(
        inputs + targets, inputs, targets, shared=shared
    )
    state = eann.solve(problem.potential(network), basis)
    line, step = np.linspace(-9, 9, 181, retstep=True)
    x = np.stack(np.meshgrid(*[line] * inputs), axis=-1).reshape(-1, inputs)
    volume, sigma = step**inputs, problem.x.std(axis=0)
    psi = np.exp(-basis.lam * np.sum((x[:, None] - basis.eta) ** 2, axis=2))
    derivatives = -2 * (basis.lam * psi)[..., None] * (x[:, None] - basis.eta)
    z = np.prod(np.sqrt(2 * np.pi) * sigma)
    expected = (
        psi.T @ psi,
        np.einsum("xmi,xni,i->mn", derivatives, derivatives, sigma**2) / z,
        psi.T * state.potential(x) @ psi,
    )
    np.testing.assert_allclose(state.matrices(), volume * np.array(expected), rtol=1e-9)

    levels = np.array([state.psi(x, level=level) for level in range(3)])
    assert_close(levels @ levels.T * volume, np.eye(3))
    weight = state.density(x) * volume
    assert_close(eann.mean_force(state), weight @ state.potential.force(x))
    k2 = np.sum(np.einsum("xmi,m->xi", derivatives, state.coefficients[:, 0]) ** 2, axis=0) * volume
    assert_close(state.uncertainty, np.sqrt(weight @ (x - weight @ x) ** 2 * k2))


def test_potential_equals_mutual_information_density():
    problem, network, _ = build_random_instance(0)
    potential, x = problem.potential(network), np.array([0.2, -0.4])
    t, step = np.linspace(-40, 40, 4001, retstep=True)
    y = network.weights[0] + network.weights[1:].T @ np.exp(
        -network.xi * ((x - network.omega) ** 2 @ network.relevance)
    )
    log_conditional = stats.norm(y, potential.chi).logpdf(t[:, None])
    log_marginal = stats.norm(problem.t.mean(axis=0), problem.t.std(axis=0)).logpdf(t[:, None])
    p = stats.norm(problem.x.mean(axis=0), problem.x.std(axis=0)).pdf(x).prod()
    assert_close(
        potential([x]),
        p * np.sum(np.exp(log_conditional) * (log_conditional - log_marginal)) * step,
    )
    steps = 1e-5 * np.eye(2)
    assert_close(potential.force([x]), (potential(x - steps) - potential(x + steps)) / 2e-5)


@pytest.mark.parametrize("chi", [None, [0.7, 3.0]], ids=["self-consistent", "fixed"])
@pytest.mark.parametrize(("inputs", "shared"), [(1, False), (2, True), (3, False)])
def test_gradient_matches_finite_differences(inputs, shared, chi):
    problem, network, basis = build_random_instance(inputs, inputs, shared=shared)
    state = eann.solve(problem.potential(network, chi=chi), basis)
    derivatives = eann.gradient(state, None if chi else problem)
    values = [network.weights, network.xi, network.omega, basis.lam, basis.eta]

    def compute_energy(part, index, step):
        perturbed = [value.copy() for value in values]
        perturbed[part][index] += step
        potential = problem.potential(Network(*perturbed[:3], relevance=network.relevance), chi=chi)
        return eann.solve(potential, Basis(*perturbed[3:])).energy

    for part, derivative in enumerate(derivatives):
        assert derivative.shape == values[part].shape
        for index in np.ndindex(derivative.shape):
            expected = (
                compute_energy(part, index, 1e-5) - compute_energy(part, index, -1e-5)
            ) / 2e-5
            assert derivative[index] == pytest.approx(expected, rel=1e-6, abs=1e-9)


@given(seeds, st.integers(1, 5), st.booleans())
def test_solve_satisfies_variational_invariants(seed, inputs, shared):
    problem, network, basis = build_random_instance(seed, inputs, shared=shared)
    state = eann.solve(problem.potential(network), basis)
    assert state.energy == pytest.approx(state.mean_kinetic + state.mean_potential)
    assert (state.uncertainty > 0.5 - 1e-9).all()
    smaller = eann.solve(state.potential, Basis(basis.lam[:2], basis.eta[:2]))
    assert (state.energies[:2] <= smaller.energies * (1 + 1e-9)).all()
    mean = Network(np.eye(4, 1) * problem.moments.rho, network.xi, network.omega)
    assert 0 < eann.solve(problem.potential(mean), basis).energy < state.energy


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-8, 1e-6])
def test_solve_drops_only_dependent_basis_direction(gap):
    potential = PROBLEM.potential(NETWORK)
    doubled = Basis([*BASIS.lam, BASIS.lam[0]], [*BASIS.eta, BASIS.eta[0] + gap])
    state = eann.solve(potential, doubled)
    assert state.energies == pytest.approx(eann.solve(potential, BASIS).energies, rel=1e-5)
    assert np.isfinite(eann.gradient(state, PROBLEM).eta).all()


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1e3, 1e12])
def test_solve_is_scale_invariant_with_fifty_inputs(scale):
    problem, network, basis = build_random_instance(0, inputs=50)

    def solve_scaled_problem(scale):
        perturbed = Problem(scale * problem.x, problem.t)
        units = Network(network.weights, network.xi / (50 * scale**2), scale * network.omega)
        state = eann.solve(
            perturbed.potential(units), Basis(basis.lam / scale**2, scale * basis.eta)
        )
        derivative = eann.gradient(state, perturbed, log=True)
        return state, [
            state.scaled_energies,
            state.uncertainty,
            derivative.weights,
            derivative.eta * scale,
        ]

    with np.errstate(all="raise"):
        (state, result), (_, expected) = solve_scaled_problem(scale), solve_scaled_problem(1)
    assert (np.diag(state.scaled_potential) > 0).all()
    for value, reference in zip(result, expected, strict=True):
        np.testing.assert_allclose(value, reference, rtol=1e-6, atol=1e-9 * np.abs(reference).max())
    if abs(np.log10(scale)) > 6:
        with pytest.raises(ValueError, match="read scaled_energies"):
            state.energy  # noqa: B018
        assert "Z·E" in repr(state)
    else:
        assert 0 < state.mean_potential < state.energy < np.inf


@pytest.mark.parametrize("method", ["gradient", "iterated", "evolution"])
def test_minimise_energy_converges_to_mean_predictor(method):
    x = np.linspace(3, 9, 30)
    problem, calls = Problem(x, 100 + np.sin(x)), []
    options = {"n_centres": 1, "n_basis": 1, "method": method, "seed": 1}
    steps = 60 if method == "evolution" else 400
    search = eann.minimise_energy(
        problem, **options, steps=steps, progress=lambda *a: calls.append(a)
    )
    # With V = 0, one Gaussian has Z·E = λσ², and 0.1 is the minimum that the bounds allow.
    assert search.scaled_energy[-1] == pytest.approx(0.1, rel=0.02)
    assert search.scaled_energy[-1] == search.state.scaled_energies[0]
    assert abs(search.r2[-1]) < 0.05
    assert len(calls) == len(search.r2)
    assert search.converged or method == "evolution"


def test_minimise_energy_lowers_r2_of_least_squares_start():
    start = eann.least_energy(PROBLEM, NETWORK, BASIS, slack=0).potential.network
    search = eann.minimise_energy(PROBLEM, start=(start, BASIS))
    assert_close(search.scaled_energy[0], 0.421756186 * 3.264838856)
    assert search.r2[0] > 0.98 > 0.05 > abs(search.r2[-1])
    assert (np.diff(search.scaled_energy) <= 0).all()
    assert not eann.minimise_energy(PROBLEM, start=(start, BASIS), steps=2).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem([[1, 2], [1, 3]], [0, 1]), "x must vary, but its column 0 is constant"),
        (lambda: Problem([1, 2], [0, 1, 2]), "one row per row of x"),
        (lambda: Problem([1, np.nan], [0, 1]), "x must be finite"),
        (lambda: Network([1], 1, [[0]]), "weights must have 2 rows"),
        (lambda: Network([1, 1], -1, [[0]]), "xi must be at least 0"),
        (lambda: Basis([1, 2], [[0]]), r"one entry per centre \(1\)"),
        (lambda: Basis(0, [[0]]), "lam must be above 0"),
        (lambda: NETWORK([1, 2]), r"x must have shape \(rows, 2\)"),
        (lambda: PROBLEM.potential(Network([1, 1], 1, [[0]])), r"\(inputs, targets\)"),
        (lambda: eann.solve(PROBLEM.potential(NETWORK), Basis(1, [[0]])), "one column per input"),
        (lambda: eann.least_energy(PROBLEM, Network([1, 1], 1, [[0]]), BASIS, slack=0), "inputs"),
        (lambda: eann.least_energy(PROBLEM, NETWORK, Basis(1, [[0]]), slack=0), "one column per"),
        (lambda: Bounds(lam=(0, 1)), "the minimum of lam must be above 0"),
        (lambda: Bounds(eta=(1, -1)), r"\(minimum, maximum\)"),
        (lambda: eann.minimise_energy(PROBLEM, method="newton"), "method must be one of"),
        (
            lambda: eann.minimise_energy(PROBLEM, start=(NETWORK, Basis(99, BASIS.eta))),
            "lam, in standard units, must be in bounds",
        ),
    ],
)
def test_eann_rejects_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
