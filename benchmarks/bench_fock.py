"""The Fock engine against SF's Fock backend and Piquasso, on one thread and at equal lost norm.

`bench_gradients` times its gate loop on Kerr networks, and `bench_programs` four single photons.
"""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time
from benchmarks.kerr_networks import create_network
from cvperceptron import sf
from cvperceptron.support.threads import limit_blas_threads

ops = sf.ops
SHOTS = 10_000
MAX_LOST_NORM = 0.01 / SHOTS
sample = partial(cvp.sample, shots=SHOTS, seed=0, threads=1, backend="native-fock")


def build_program(n_modes: int, *builders: Callable[[Any], Any]) -> Any:
    program = sf.Program(n_modes)
    with program.context as q:
        for append_gates in builders:
            append_gates(q)
    return program


def append_kerr_layers(q: Any, transmission: float = 1.0, repeats: int = 1) -> None:
    net = create_network(len(q))
    for mode, amplitude in zip(q, net.inputs[0], strict=True):
        ops.Dgate(amplitude) | mode
    for name, modes, weight_indices in net.gates * repeats:
        getattr(ops, name)(*net.weights[weight_indices]) | tuple(q[m] for m in modes)
        if name == "Kgate" and transmission < 1:
            ops.LossChannel(transmission) | q[modes[0]]


def append_bright_layers(q: Any) -> None:
    """Append four lossy layers that leave about four photons."""
    for layer in range(4):
        ops.BSgate(0.7, layer) | q
        for i, mode in enumerate(q):
            ops.Sgate(0.2, layer + i) | mode
            ops.Dgate(0.5, 2 * i) | mode
            ops.Kgate(0.1) | mode
            ops.LossChannel(0.9) | mode


def run_strawberry_fields(program: Any, cutoff: int) -> Any:
    return sf.Engine("fock", backend_options={"cutoff_dim": cutoff}).run(program)


def assert_moments_match(shots: Any, mean: float, variance: float) -> None:
    """Assert that the sample mean and variance are within five standard errors."""
    for values, expected in ((shots, mean), ((shots - mean) ** 2, variance)):
        assert abs(values.mean() - expected) < 5 * stats.sem(values)


def benchmark_perceptron() -> Iterator[BenchmarkRow]:
    model, pattern = cvp.Perceptron([0.8, -1.2, 1, 0.9], sigma=0.6), [1, -1, -1, 1]
    draw = partial(model.sample, pattern, shots=SHOTS, seed=0, threads=1)
    draw(backend="native-fock")
    cvp.Perceptron([1, -1], sigma=0.6).sample([1, 1], backend="fock")  # compiles SF's gates
    seconds, native_shots = measure_time(partial(draw, backend="native-fock"))
    peer, peer_result = measure_time(partial(draw, backend="fock"))
    for shots in (native_shots, peer_result):
        assert_moments_match(
            shots[0], model.weights @ pattern, 0.36 * model.weights @ model.weights
        )
    yield BenchmarkRow("Fig. 2, N = 4, σ = 0.6, 1e4 shots", seconds, '`backend="fock"`', peer, 20)

    for n in (8, 16):
        setup = (
            "import numpy as np, cvperceptron as cvp; from scipy import stats\n"
            f"rng = np.random.default_rng({n}); w, x = rng.choice([-1, 1], (2, {n}))\n"
            f"w = w * rng.uniform(0.5, 1.5, {n})"
        )
        job = (
            "model = cvp.Perceptron(w, sigma=0.6)\n"
            "s = model.sample(x, shots=10**4, seed=0, backend='native-fock')\n"
            "expected = stats.norm(w @ x, 0.6 * np.linalg.norm(w))\n"
            "assert stats.kstest(s[0], expected.cdf).pvalue > 1e-4"
        )
        seconds, megabytes = measure_in_subprocess(setup, job)
        yield BenchmarkRow(
            f"the same at N = {n}, in a new process",
            seconds,
            megabytes=megabytes,
            megabytes_limit=1000,
        )


def compare_with_sf_state(
    job: str, n_modes: int, gates: Callable[[Any], None], cutoff: int
) -> BenchmarkRow:
    """Time homodyne shots of every mode against SF's state at a similar lost norm."""
    measured = build_program(n_modes, gates, lambda q: ops.All(ops.MeasureX) | q)
    program = build_program(n_modes, gates)
    sample(measured), run_strawberry_fields(program, 3)
    seconds, shots = measure_time(partial(sample, measured))
    peer, result = measure_time(partial(run_strawberry_fields, program, cutoff))
    assert MAX_LOST_NORM / 10 < 1 - result.state.trace() < 2 * MAX_LOST_NORM, (
        1 - result.state.trace()
    )
    for mode in range(n_modes):
        assert_moments_match(shots[:, mode], *result.state.quad_expectation(mode))
    return BenchmarkRow(job, seconds, f"SF's state alone, cutoff {cutoff}", peer, speedup_target=2)


def benchmark_kerr_networks() -> Iterator[BenchmarkRow]:
    lossy, deep = (
        partial(append_kerr_layers, transmission=0.9),
        partial(append_kerr_layers, repeats=10),
    )
    bright = compare_with_sf_state(
        "2 modes, 4 lossy Kerr layers, 1e4 shots", 2, append_bright_layers, 34
    )
    yield replace(bright, speedup_target=10)
    yield compare_with_sf_state("the same with 0.2 photons in place of 4", 2, lossy, 7)
    yield compare_with_sf_state("2 modes, 40 Kerr layers, 1e4 shots", 2, deep, 12)
    yield compare_with_sf_state("4 modes, 4 Kerr layers, 1e4 shots", 4, append_kerr_layers, 9)


def benchmark_single_photons() -> Iterator[BenchmarkRow]:
    """Time single photons in two interferometers, with Kerr gates between them."""
    import piquasso as pq

    n_photons, n_modes = 5, 12
    first, second = stats.unitary_group.rvs(n_modes, size=2, random_state=0)

    def append_gates(q: Any) -> None:
        ops.All(ops.Fock(1)) | q[:n_photons]
        ops.Interferometer(first) | q
        ops.All(ops.Kgate(0.7)) | q
        ops.Interferometer(second) | q
        ops.MeasureFock() | q

    def run_piquasso() -> Any:
        steps = [pq.NumberState([1] * n_photons + [0] * (n_modes - n_photons))]
        steps += [pq.Interferometer(first), *(pq.Kerr(0.7).on_modes(m) for m in range(n_modes))]
        steps += [pq.Interferometer(second)]
        config = pq.Config(cutoff=n_photons + 1, validate=False)
        simulator = pq.PureFockSimulator(d=n_modes, config=config)
        return simulator.execute(pq.Program(instructions=steps)).state.fock_probabilities

    program = build_program(n_modes, append_gates)
    sample(program), run_piquasso()
    (seconds, shots), (peer, probabilities) = (
        measure_time(partial(sample, program)),
        measure_time(run_piquasso),
    )
    patterns = pq._math.fock.get_fock_space_basis(n_modes, n_photons + 1)
    for counts, samples in zip(patterns.T, shots.T, strict=True):
        assert_moments_match(
            samples, probabilities @ counts, probabilities @ (counts - probabilities @ counts) ** 2
        )
    yield BenchmarkRow(
        "5 photons in 12 modes with Kerr gates, 1e4 counts", seconds, "Piquasso's state alone", peer
    )


def benchmark_feed_forward() -> Iterator[BenchmarkRow]:
    """Time a lossy Kerr loop that each homodyne outcome displaces."""

    def append_gates(q: Any) -> None:
        for _ in range(5):
            ops.Sgate(0.3) | q[1]
            ops.BSgate(0.6) | q
            ops.Kgate(0.2) | q[0]
            ops.LossChannel(0.9) | q[0]
            ops.MeasureX | q[1]
            ops.Xgate(0.2 * q[1].par + 0.2) | q[0]
        ops.MeasureX | q[0]

    program, peer_shots = build_program(2, append_gates), 4
    sample(program, shots=10)
    seconds, shots = measure_time(partial(sample, program))
    cutoff = cvp.Sampler(program, shots=SHOTS, backend="native-fock").details["cutoff"]
    np.random.seed(0)  # noqa: NPY002
    run_strawberry_fields(program, cutoff)
    peer, peer_result = measure_time(
        lambda: [run_strawberry_fields(program, cutoff).samples[0, 0] for _ in range(peer_shots)]
    )
    assert abs(np.mean(peer_result) - shots[:, 0].mean()) < 5 * shots[:, 0].std() / math.sqrt(
        peer_shots
    )
    job = "5 rounds of feed-forward in a lossy Kerr loop, 1e4 shots"
    yield BenchmarkRow(
        job,
        seconds,
        f"SF's engine, cutoff {cutoff}, from {peer_shots} shots",
        peer * SHOTS / peer_shots,
    )


def benchmark_rare_herald() -> Iterator[BenchmarkRow]:
    """Time a photon herald of rate 0.002 whose mode a homodyne outcome displaces."""

    def append_gates(q: Any) -> None:
        ops.MeasureX | q[0]
        ops.Dgate(0.045 * q[0].par) | q[1]
        ops.MeasureFock(select=1) | q[1]

    draw = partial(sample, build_program(2, append_gates), shots=2000)
    draw()
    seconds, shots = measure_time(draw)
    # At hbar = 2, the conditional density is proportional to x² exp(-(1/2 + 0.045²) x²).
    assert_moments_match(shots[:, 0], 0.0, 3 / (1 + 2 * 0.045**2))
    yield BenchmarkRow(
        "A herald of rate 0.002 after feed-forward, 2,000 shots", seconds, seconds_limit=0.5
    )


def benchmark_first_call() -> Iterator[BenchmarkRow]:
    setup = (
        "from benchmarks.bench_fock import *\n"
        "built = build_program(2, append_bright_layers, lambda q: ops.All(ops.MeasureX) | q)"
    )
    with tempfile.TemporaryDirectory() as directory:
        setup = f"import os; os.environ['NUMBA_CACHE_DIR'] = {directory!r}\n{setup}"
        cold, warm = (measure_in_subprocess(setup, "sample(built)")[0] for _ in range(2))
    yield BenchmarkRow(
        "The lossy layers as a first call, beyond SF's import", warm, seconds_limit=2
    )
    yield BenchmarkRow("the same with Numba's cache empty", cold)


def run() -> Iterator[BenchmarkRow]:
    with limit_blas_threads():
        for run_benchmark in (
            benchmark_perceptron,
            benchmark_kerr_networks,
            benchmark_single_photons,
            benchmark_feed_forward,
            benchmark_rare_herald,
            benchmark_first_call,
        ):
            yield from run_benchmark()
