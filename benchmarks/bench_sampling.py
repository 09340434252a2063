"""The main job: Fig. 2 built and sampled, beside the floor, Piquasso and Strawberry Fields."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import piquasso as pq

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command
from cvperceptron import sf
from cvperceptron.support.types import Floats

SIGMA, PATTERNS, SHOTS = 0.5, 100, 10_000
FLOOR = "one thread of NumPy normals"


def compute_piquasso_moments(weights: Floats, pattern: Floats) -> tuple[float, float]:
    """Return the mean and variance of s from Piquasso, with each mode's squeezers merged."""
    n = len(weights)
    gates = [pq.Vacuum()]
    for j, (w, x) in enumerate(zip(weights, pattern, strict=True)):
        gates.append(pq.Squeezing(-math.log(SIGMA * math.sqrt(2) * abs(w))).on_modes(j))
        gates.append(pq.Displacement(w * x / math.sqrt(2)).on_modes(j))
    gates += [pq.ControlledX(1).on_modes(j, j + 1) for j in range(n - 1)]
    simulator = pq.GaussianSimulator(d=n, config=pq.Config(hbar=1, validate=False))
    reduced_state = simulator.execute(pq.Program(instructions=gates)).state.reduced((n - 1,))
    return reduced_state.xxpp_mean_vector[0], reduced_state.xxpp_covariance_matrix[0, 0] / 2


def compute_sf_moments(weights: Floats, pattern: Floats) -> tuple[float, float]:
    """Return the mean and variance of s from SF's Gaussian backend."""
    program = sf.Program(len(weights))
    with program.context as q:
        for mode, w, x in zip(q, weights, pattern, strict=True):
            sf.ops.Sgate(-math.log(SIGMA * math.sqrt(2) * abs(w))) | mode
            sf.ops.Dgate(w * x / math.sqrt(2)) | mode
        for j in range(len(q) - 1):
            sf.ops.CXgate(1) | q[j : j + 2]
    mean, variance = sf.Engine("gaussian").run(program).state.quad_expectation(len(q) - 1)
    return mean / math.sqrt(sf.hbar), variance / sf.hbar


def sample_from_moments(compute_moments: Callable, weights: Floats, patterns: Floats) -> Floats:
    """Draw NumPy normals with a peer's moments for each pattern, which is its fastest method."""
    rng = np.random.default_rng(0)
    all_moments = (compute_moments(weights, pattern) for pattern in patterns)
    return np.array(
        [rng.normal(mean, math.sqrt(variance), SHOTS) for mean, variance in all_moments]
    )


def assert_same_moments(our_samples: Floats, peer_samples: Floats) -> None:
    """Assert that means and standard deviations agree within six standard errors."""
    error = 6 * our_samples.std(axis=1) * math.sqrt(2 / SHOTS)
    assert (np.abs(our_samples.mean(axis=1) - peer_samples.mean(axis=1)) < error).all()
    assert (np.abs(our_samples.std(axis=1) - peer_samples.std(axis=1)) < error).all()


def benchmark_perceptron(n: int) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(n)
    weights = rng.uniform(0.3, 2, n) * rng.choice([-1, 1], n)
    patterns, labels = cvp.random_patterns(PATTERNS, n, seed=n)
    model = partial(cvp.Perceptron, weights, sigma=SIGMA)

    floor, _ = measure_time(lambda: np.random.default_rng(0).standard_normal((PATTERNS, SHOTS)))
    seconds, shots = measure_time(lambda: model().sample(patterns, shots=SHOTS, seed=0))
    estimate_seconds, result = measure_time(
        lambda: model().estimate(patterns, labels, shots=SHOTS, seed=0)
    )
    assert result.consistent
    job = f"N = {n}, 100 patterns × 1e4 shots"
    yield BenchmarkRow(f"`sample`, {job}", seconds, FLOOR, floor, 1)
    yield BenchmarkRow(f"`estimate`, {job}", estimate_seconds, FLOOR, floor, 1)
    # The peers take the same time for every pattern, so a few are timed and scaled up.
    for name, compute_moments, peer_count in (
        ("Piquasso", compute_piquasso_moments, 10),
        ("SF", compute_sf_moments, 2),
    ):
        compute_moments(weights[:2], patterns[0, :2])
        peer_seconds, peer_samples = measure_time(
            partial(sample_from_moments, compute_moments, weights, patterns[:peer_count])
        )
        assert_same_moments(shots[:peer_count], peer_samples)
        target = 100 if name == "Piquasso" and n >= 48 else 2
        yield BenchmarkRow(
            f"`sample`, {job}", seconds, name, peer_seconds * PATTERNS / peer_count, target
        )


def benchmark_streaming() -> Iterator[BenchmarkRow]:
    def draw_normals() -> None:
        rng, buffer = np.random.default_rng(0), np.empty(100_000)
        for _ in range(1000):
            rng.standard_normal(out=buffer)

    model = cvp.Perceptron([0.8, -1.2, 1, 0.9], sigma=SIGMA, kappa=1.5)
    seconds, result = measure_time(
        lambda: model.estimate([1, -1, 1, 1], 1, shots=10**8, seed=0), budget=3
    )
    assert result.consistent
    yield BenchmarkRow(
        "`estimate`, 1e8 shots", seconds, FLOOR, measure_time(draw_normals, budget=3)[0], 2
    )

    setup = "import numpy as np, scipy.special; from cvperceptron import Perceptron"
    job = "assert Perceptron([1, 2], sigma=2).estimate([1, 1], 1, shots=10**9, seed=0).consistent"
    seconds, megabytes = measure_in_subprocess(setup, job)
    yield BenchmarkRow("`estimate`, 1e9 shots", seconds, megabytes=megabytes, megabytes_limit=300)

    for n, limits in ((10**5, {"seconds_limit": 2, "megabytes_limit": 500}), (10**6, {})):
        data = f"{setup}; w, x = np.random.default_rng(0).normal(size=(2, {n}))"
        job = "assert Perceptron(w, sigma=0.5).estimate(x, 1, shots=10**6, seed=0).consistent"
        seconds, megabytes = measure_in_subprocess(data, job)
        yield BenchmarkRow(
            f"`estimate`, N = {n:,}, 1e6 shots", seconds, megabytes=megabytes, **limits
        )


def benchmark_command_line() -> Iterator[BenchmarkRow]:
    import_command = [sys.executable, "-c", "import cvperceptron"]
    yield BenchmarkRow(
        "`import cvperceptron`",
        measure_time(lambda: subprocess.check_call(import_command))[0],
        seconds_limit=0.5,
    )
    yield BenchmarkRow("`cvperceptron --help`", time_command("--help")[0], seconds_limit=0.5)
    with TemporaryDirectory() as directory:
        yield BenchmarkRow(
            "`cvperceptron demo`", time_command("demo", cwd=directory)[0], seconds_limit=5
        )
        for p, n in ((100, 100), (1000, 1000)):
            table = np.column_stack(cvp.random_patterns(p, n, seed=0))
            np.savetxt(Path(directory, "data.csv"), table, "%d", ",")
            seconds, output = time_command("simulate", "data.csv", "--sigma", "0.3", cwd=directory)
            assert "counts agree" in output
            yield BenchmarkRow(
                f"`cvperceptron simulate`, {p:,} × {n:,}, training included", seconds
            )


def run() -> Iterator[BenchmarkRow]:
    for n in (4, 48, 256):
        yield from benchmark_perceptron(n)
    yield from benchmark_streaming()
    yield from benchmark_command_line()
