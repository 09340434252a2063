"""General Gaussian programs and non-Gaussian inputs, beside Strawberry Fields and Piquasso."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import piquasso as pq
from scipy import stats

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time
from cvperceptron import sf
from cvperceptron.states.state import compute_wave_functions
from cvperceptron.support.types import Floats

ops = sf.ops
SHOTS = 100_000


def assert_same_distribution(our_samples: Floats, peer_samples: Floats) -> None:
    """Apply a Kolmogorov-Smirnov test at level 1e-4 to the last outcome and to the sum of all."""
    for project in (lambda s: s[:, -1], lambda s: s.sum(axis=1)):
        assert stats.ks_2samp(project(our_samples), project(peer_samples)).pvalue > 1e-4


def draw_sf_shots(program: Any, shots: int) -> Floats:
    np.random.seed(0)  # noqa: NPY002
    return np.vstack([sf.Engine("gaussian").run(program).samples for _ in range(shots)])


def benchmark_gaussian_program(n: int) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(n)
    unitary = stats.unitary_group.rvs(n, random_state=rng)
    settings = rng.uniform(0, 1, (n, 4)).tolist()

    def build_program() -> Any:
        sf_program = sf.Program(n)
        with sf_program.context as q:
            for mode, (r, phi, amplitude, angle) in zip(q, settings, strict=True):
                ops.Sgate(r, phi) | mode
                ops.Dgate(amplitude, angle) | mode
            ops.Interferometer(unitary) | q
            ops.All(ops.MeasureX) | q
        return sf_program

    def run_piquasso(*measurements: Any, shots: int = 1) -> Any:
        gates = [pq.Vacuum()]
        for mode, (r, phi, amplitude, angle) in enumerate(settings):
            gates += [
                pq.Squeezing(r, phi).on_modes(mode),
                pq.Displacement(amplitude, angle).on_modes(mode),
            ]
        gates += [pq.Interferometer(unitary), *measurements]
        simulator = pq.GaussianSimulator(d=n, config=pq.Config(validate=False, seed_sequence=1))
        return simulator.execute(pq.Program(instructions=gates), shots=shots)

    def sample_from_state() -> Floats:
        state = run_piquasso().state
        factor = np.linalg.cholesky(state.xxpp_covariance_matrix[:n, :n] / 2)
        shots = np.random.default_rng(0).standard_normal((SHOTS, n)) @ factor.T
        shots += state.xxpp_mean_vector[:n]
        return shots

    run_piquasso().state.xxpp_covariance_matrix  # noqa: B018 (Piquasso compiles on first use)
    seconds, our_samples = measure_time(
        lambda: cvp.sample(build_program(), shots=SHOTS, seed=0), budget=2 + n / 128
    )
    peer_seconds, peer_samples = measure_time(sample_from_state, budget=2 + n / 128)
    assert_same_distribution(our_samples, peer_samples)
    job = f"{n}-mode Gaussian program, 1e5 shots"
    yield BenchmarkRow(job, seconds, "Piquasso's state, then NumPy", peer_seconds, 2)
    if n == 64:
        peer_count = 1000
        peer_seconds, result = measure_time(
            lambda: run_piquasso(pq.HomodyneMeasurement(), shots=peer_count)
        )
        peer_samples = np.array(result.samples, dtype=float)
        assert_same_distribution(our_samples, peer_samples)
        yield BenchmarkRow(
            job, seconds, "Piquasso's sampler", peer_seconds * SHOTS / peer_count, 100
        )
        yield BenchmarkRow(
            job,
            seconds,
            "SF's engine",
            measure_time(lambda: draw_sf_shots(build_program(), 1))[0] * SHOTS,
            100,
        )


def benchmark_teleportation() -> Iterator[BenchmarkRow]:
    def build_program() -> Any:
        sf_program = sf.Program(3)
        with sf_program.context as q:
            ops.Dgate(1, 0.5) | q[0]
            ops.Sgate(-1) | q[1]
            ops.Sgate(1) | q[2]
            ops.BSgate(math.pi / 4, math.pi) | q[1:]
            ops.BSgate(math.pi / 4, math.pi) | q[:2]
            ops.MeasureX | q[0]
            ops.MeasureP | q[1]
            ops.Xgate(math.sqrt(2) * q[0].par) | q[2]
            ops.Zgate(-math.sqrt(2) * q[1].par) | q[2]
            ops.MeasureX | q[2]
        return sf_program

    def run_piquasso(shots: int) -> Floats:
        gates = [
            pq.Vacuum(),
            pq.Displacement(1, 0.5).on_modes(0),
            pq.Squeezing(-1).on_modes(1),
            pq.Squeezing(1).on_modes(2),
            pq.Beamsplitter(math.pi / 4, math.pi).on_modes(1, 2),
            pq.Beamsplitter(math.pi / 4, math.pi).on_modes(0, 1),
            pq.HomodyneMeasurement().on_modes(0),
            pq.HomodyneMeasurement(math.pi / 2).on_modes(1),
            pq.Displacement(lambda x: x[0] / math.sqrt(2)).on_modes(2),
            pq.Displacement(lambda x: -x[1] / math.sqrt(2), math.pi / 2).on_modes(2),
            pq.HomodyneMeasurement().on_modes(2),
        ]
        simulator = pq.GaussianSimulator(d=3, config=pq.Config(validate=False, seed_sequence=1))
        samples = simulator.execute(pq.Program(instructions=gates), shots=shots).samples
        return np.array(samples, dtype=float)

    peer_count, job = 500, "Teleportation with feed-forward, 1e5 shots"
    seconds, our_samples = measure_time(lambda: cvp.sample(build_program(), shots=SHOTS, seed=0))
    peer_seconds, peer_samples = measure_time(partial(draw_sf_shots, build_program(), peer_count))
    assert_same_distribution(our_samples, peer_samples)
    yield BenchmarkRow(job, seconds, "SF's engine", peer_seconds * SHOTS / peer_count, 100)
    peer_seconds, peer_samples = measure_time(partial(run_piquasso, peer_count))
    assert_same_distribution(our_samples, peer_samples)
    yield BenchmarkRow(job, seconds, "Piquasso's sampler", peer_seconds * SHOTS / peer_count, 100)


def benchmark_time_domain() -> Iterator[BenchmarkRow]:
    for bins in (1000, 10_000):
        program = sf.TDMProgram(N=2)
        with program.context(np.linspace(0.2, 1.2, bins).tolist()) as (p, q):
            ops.Sgate(0.7) | q[1]
            ops.BSgate(p[0]) | q
            ops.MeasureX | q[0]
        seconds, our_samples = measure_time(partial(cvp.sample, program, shots=1000, seed=0))
        peer_seconds, peer_samples = measure_time(partial(draw_sf_shots, program, 1))
        assert stats.ks_2samp(our_samples[:20].ravel(), peer_samples.ravel()).pvalue > 1e-4
        yield BenchmarkRow(
            f"{bins:,} time bins, 1,000 shots", seconds, "SF's engine", peer_seconds * 1000, 100
        )


WEIGHTS, PATTERN = np.array([0.8, -1.2, 1, 0.9]), np.array([1.0, -1, 1, 1])
GRID = np.linspace(-10, 18, 2000)


def _compute_angles() -> list[float]:
    norms = np.sqrt(np.cumsum(WEIGHTS**2))
    return np.arctan2(norms[:-1], WEIGHTS[1:]).tolist()


def compute_piquasso_matrix(layout: str, cutoff: int) -> Any:
    """Return the last mode's density matrix before the displacements, which only shift it."""
    gates = [pq.NumberState([1, 1, 1, 1])]
    if layout == "chain":
        gates += [pq.Squeezing(-math.log(abs(w))).on_modes(j) for j, w in enumerate(WEIGHTS)]
        gates += [pq.Phaseshifter(math.pi).on_modes(1)]
        for j in range(3):
            r, theta = math.asinh(-0.5), math.atan2(-2, 1) / 2
            gates += [pq.Beamsplitter(theta).on_modes(j, j + 1), pq.Squeezing(r).on_modes(j)]
            gates += [pq.Squeezing(-r).on_modes(j + 1)]
            gates += [pq.Beamsplitter(theta + math.pi / 2).on_modes(j, j + 1)]
    else:
        gates += [pq.Beamsplitter(a).on_modes(j, j + 1) for j, a in enumerate(_compute_angles())]
    simulator = pq.PureFockSimulator(d=4, config=pq.Config(cutoff=cutoff, validate=False))
    state = simulator.execute(pq.Program(instructions=gates)).state
    basis = pq._math.fock.get_fock_space_basis(4, cutoff)
    _, others = np.unique(basis[:, :3] @ cutoff ** np.arange(3), return_inverse=True)
    ket = np.zeros((cutoff, others.max() + 1), dtype=complex)
    ket[basis[:, 3], others] = state.state_vector
    return ket @ ket.conj().T


def compute_sf_matrix(layout: str, cutoff: int) -> Any:
    ket = np.zeros((cutoff,) * 4)
    ket[1, 1, 1, 1] = 1
    program = sf.Program(4)
    with program.context as q:
        ops.Ket(ket) | q
        if layout == "chain":
            for mode, w in zip(q, WEIGHTS, strict=True):
                ops.Sgate(-math.log(abs(w))) | mode
            ops.Rgate(math.pi) | q[1]
        for j, angle in enumerate(_compute_angles()):
            (ops.CXgate(1) if layout == "chain" else ops.BSgate(angle)) | q[j : j + 2]
    engine = sf.Engine("fock", backend_options={"cutoff_dim": cutoff})
    rows = engine.run(program).state.ket().reshape(-1, cutoff)
    return rows.T @ rows.conj()


def benchmark_single_photons(layout: str) -> Iterator[BenchmarkRow]:
    def sample_perceptron() -> Floats:
        model = cvp.Perceptron(WEIGHTS, encoding=cvp.states.fock(1), layout=layout)
        return model.sample(PATTERN, shots=10_000, seed=0)

    model = cvp.Perceptron(WEIGHTS, encoding=cvp.states.fock(1), layout=layout)
    exact, scale = model.density(GRID, PATTERN), model.circuit().scale
    seconds, shots = measure_time(sample_perceptron)

    def sample_from_matrix(compute_matrix: Any, cutoff: int) -> tuple[Floats, Floats]:
        wave_functions = compute_wave_functions(cutoff, (GRID - WEIGHTS @ PATTERN) / scale)
        density = (
            np.sum(wave_functions * (compute_matrix(layout, cutoff).real @ wave_functions), axis=0)
            / scale
        )
        cdf = np.cumsum(density) - density / 2
        return density, np.interp(np.random.default_rng(0).random(10_000) * cdf[-1], cdf, GRID)

    for name, compute_matrix in (("Piquasso", compute_piquasso_matrix), ("SF", compute_sf_matrix)):
        cutoff = next(
            c
            for c in range(5, 80, 4)
            if np.abs(sample_from_matrix(compute_matrix, c)[0] - exact).max() < 1e-3
        )
        peer_seconds, (_, peer_samples) = measure_time(
            partial(sample_from_matrix, compute_matrix, cutoff)
        )
        assert_same_distribution(shots.T, peer_samples[:, None])
        job = f"Four single photons, {layout} layout, 1e4 shots, to 1e-3"
        yield BenchmarkRow(
            job, seconds, f"{name}, cutoff {cutoff}", peer_seconds, 20 if layout == "chain" else 2
        )


def benchmark_many_modes() -> Iterator[BenchmarkRow]:
    setup = "import numpy as np, cvperceptron as cvp; from cvperceptron import Perceptron, states"
    for n, state in ((1000, "fock(1)"), (1000, "cat(2)"), (1000, "gkp(0.1)"), (10_000, "gkp(0.1)")):
        data = f"{setup}; w, x = np.random.default_rng(0).normal(size=(2, {n}))"
        job = (
            f"model = Perceptron(w, encoding=states.{state}); "
            "s = model.sample(x, shots=10**6, seed=0)\n"
            "assert abs(s.std() / np.linalg.norm(w) / model.effective_sigma - 1) < 0.005"
        )
        seconds, megabytes = measure_in_subprocess(data, job)
        limits = {"seconds_limit": 2, "megabytes_limit": 500} if n == 1000 else {}
        yield BenchmarkRow(
            f"{n:,} modes in `{state}`, 1e6 shots", seconds, megabytes=megabytes, **limits
        )


def run() -> Iterator[BenchmarkRow]:
    yield from benchmark_gaussian_program(64)
    yield from benchmark_gaussian_program(640)
    yield from benchmark_teleportation()
    yield from benchmark_time_domain()
    yield from benchmark_single_photons("chain")
    yield from benchmark_single_photons("passive")
    yield from benchmark_many_modes()
