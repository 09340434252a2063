"""Batches of parameter rows, and feed-forward."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import piquasso as pq

import cvperceptron as cvp
from benchmarks.bench_programs import assert_same_distribution, draw_sf_shots
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf
from cvperceptron.support.types import Floats

ops = sf.ops
MODE_COUNT, ROW_COUNT, SHOTS = 16, 1000, 100


def benchmark_batch(layer_count: int) -> Iterator[BenchmarkRow]:
    """Time squeezers and `layer_count` layers of beam splitters, with all parameters swept."""
    rng = np.random.default_rng(layer_count)
    pairs = [
        (m, m + 1) for layer in range(layer_count) for m in range(layer % 2, MODE_COUNT - 1, 2)
    ]
    squeezing, angles = (
        rng.uniform(0, 0.8, (MODE_COUNT, ROW_COUNT)),
        rng.uniform(0, 3, (len(pairs), ROW_COUNT)),
    )
    args = {f"r{m}": r for m, r in enumerate(squeezing)} | {
        f"t{k}": t for k, t in enumerate(angles)
    }
    program = sf.Program(MODE_COUNT)
    with program.context as q:
        for m in range(MODE_COUNT):
            ops.Sgate(program.params(f"r{m}")) | q[m]
        for k, pair in enumerate(pairs):
            ops.BSgate(program.params(f"t{k}"), 0.4) | pair
        ops.All(ops.MeasureX) | q

    simulator = pq.GaussianSimulator(d=MODE_COUNT, config=pq.Config(validate=False))

    def run_piquasso(row: int) -> tuple[Floats, Floats]:
        gates = [
            pq.Vacuum(),
            *(pq.Squeezing(squeezing[m, row]).on_modes(m) for m in range(MODE_COUNT)),
        ]
        gates += [pq.Beamsplitter(angles[k, row], 0.4).on_modes(*p) for k, p in enumerate(pairs)]
        state = simulator.execute(pq.Program(instructions=gates)).state
        covariance = state.xxpp_covariance_matrix[:MODE_COUNT, :MODE_COUNT] / 2
        return covariance, rng.standard_normal((SHOTS, MODE_COUNT)) @ np.linalg.cholesky(
            covariance
        ).T

    seconds, _ = measure_time(lambda: cvp.sample(program, args=args, shots=SHOTS, seed=0))
    peer_count = 50
    peer_seconds, peer_results = measure_time(
        lambda: [run_piquasso(row) for row in range(peer_count)]
    )
    covariances = cvp.Sampler(program, args=args).moments()[1]
    assert np.allclose(covariances[:peer_count], [covariance for covariance, _ in peer_results])
    job = f"1,000 settings of 16 modes and {len(pairs)} beam splitters, 100 shots each"
    yield BenchmarkRow(
        job, seconds, "Piquasso's state, then NumPy", peer_seconds * ROW_COUNT / peer_count, 20
    )


def benchmark_feed_forward() -> Iterator[BenchmarkRow]:
    def build_program() -> Any:
        sf_program = sf.Program(2)
        with sf_program.context as q:
            ops.Coherent(1) | q[1]
            ops.MeasureX | q[0]
            ops.Rgate(0.3 + 0.5 * q[0].par) | q[1]
            ops.MeasureX | q[1]
        return sf_program

    peer_count, shots = 500, 100_000
    seconds, our_samples = measure_time(lambda: cvp.sample(build_program(), shots=shots, seed=0))
    peer_seconds, peer_samples = measure_time(lambda: draw_sf_shots(build_program(), peer_count))
    assert_same_distribution(our_samples, peer_samples)
    yield BenchmarkRow(
        "Feed-forward into a rotation, 1e5 shots",
        seconds,
        "SF's engine",
        peer_seconds * shots / peer_count,
        100,
    )


def run() -> Iterator[BenchmarkRow]:
    yield from benchmark_batch(2)
    yield from benchmark_batch(MODE_COUNT)
    yield from benchmark_feed_forward()
