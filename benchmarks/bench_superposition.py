"""Homodyne shots of cat and GKP states behind beam splitters, beside SF and Piquasso.

SF's engine conditions every shot on the first, so its joint distribution is incorrect for
`shots` > 1. The benchmark calls SF's underlying sampler once on all modes, which is correct and far
faster than one run per shot. The correct method of DeepQuantum 4.5 is slower than that sampler.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import piquasso as pq
from piquasso._math.fock import get_fock_space_basis
from scipy import stats

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf
from cvperceptron.states import State
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats

ops = sf.ops
SHOTS = 10_000
SPLITTER = (0.7, 0.9)
"""With a phase, so that the terms interfere. Without one, q would only mix with q."""


def build_chain_program(prepare: Any, n: int, *, measured: bool = True) -> Any:
    program = sf.Program(n)
    with program.context as q:
        ops.All(prepare) | q
        for mode in range(n - 1):
            ops.BSgate(*SPLITTER) | (q[mode], q[mode + 1])
        if measured:
            ops.All(ops.MeasureX) | q
    return program


def sample_with_sf(prepare: Any, n: int, shots: int) -> Floats:
    np.random.seed(0)  # noqa: NPY002
    engine = sf.Engine("bosonic")
    engine.run(build_chain_program(prepare, n, measured=False))
    homodyne = np.diag([1e-7] * n + [1.001e7] * n)
    return engine.backend.circuit.measure_dyne(homodyne, list(range(n)), shots=shots)[:, :n]


def sample_with_piquasso(state: State, n: int, cutoff: int, shots: int) -> Floats:
    config = pq.Config(cutoff=cutoff, validate=False, seed_sequence=1)
    simulator = pq.PureFockSimulator(d=n, config=config)
    start = simulator.create_initial_state()
    vector = state.kets[0][get_fock_space_basis(d=n, cutoff=cutoff)].prod(axis=1)
    start.state_vector = vector / np.linalg.norm(vector)
    steps = [pq.Beamsplitter(*SPLITTER).on_modes(mode, mode + 1) for mode in range(n - 1)]
    program = pq.Program(instructions=[*steps, pq.HomodyneMeasurement().on_modes(*range(n))])
    return np.array(simulator.execute(program, initial_state=start, shots=shots).samples)


def check_same_distribution(native_shots: Floats, peer_shots: Floats) -> None:
    """Assert that each outcome, their sum and their product pass a KS test at level 1e-4."""
    views = (
        np.column_stack([s, s.sum(axis=1), s.prod(axis=1)]) for s in (native_shots, peer_shots)
    )
    assert stats.ks_2samp(*views).pvalue.min() > 1e-4


def compare_with_peers(
    description: str, program: Any, peers: dict[str, Callable[[int], Floats]]
) -> Iterator[BenchmarkRow]:
    """Yield our time, including conversion of `program`, against that of the fastest peer."""
    cvp.sample(program, shots=1)
    seconds, native_shots = measure_time(
        lambda: cvp.sample(program, shots=SHOTS, seed=0, threads=1)
    )
    times = {}
    for name, draw in peers.items():
        draw(2)  # compiles
        # What further shots cost is measured for over a second, and scaled up.
        shots = 10
        start = scaled_seconds = measure_time(partial(draw, shots), budget=0.3)[0]
        while shots < SHOTS and scaled_seconds < start + 1:
            shots = min(4 * shots, SHOTS)
            scaled_seconds, peer_shots = measure_time(partial(draw, shots), budget=1e-9)
        label = name if shots == SHOTS else f"{name}, from {shots:,} shots"
        times[label] = start + (scaled_seconds - start) * (SHOTS - 10) / (shots - 10)
        check_same_distribution(native_shots, peer_shots)
    peer = min(times, key=times.__getitem__)
    yield BenchmarkRow(f"{description}, 1e4 shots, one thread", seconds, peer, times[peer], 20)


def build_correction_program(epsilon: float, rounds: int) -> Any:
    """Return `rounds` rounds of GKP error correction with loss, as in docs/cats-and-gkp.md."""
    step, program = np.sqrt(np.pi * sf.hbar), sf.Program(3)
    with program.context as (data, a, b):
        ops.GKP(epsilon=epsilon) | data
        for _ in range(rounds):
            ops.LossChannel(0.97) | data
            ops.GKP([np.pi / 2, 0], epsilon=epsilon) | a
            ops.GKP(epsilon=epsilon) | b
            ops.CXgate(1) | (data, a)
            ops.CXgate(1) | (b, data)
            ops.MeasureX | a
            ops.MeasureP | b
            ops.Xgate(step / 2 - (a.par + step / 2) % step) | data
            ops.Zgate((b.par + step / 2) % step - step / 2) | data
        ops.MeasureX | data
    return program


def run() -> Iterator[BenchmarkRow]:
    # Only SF applies ampl_cutoff, and has many more terms at its default.
    cat, gkp = ops.Catstate(1.5), ops.GKP(epsilon=0.1, ampl_cutoff=1e-3)
    # Piquasso's cutoffs lose 4e-5 of the cats' norm. For GKP states it is allowed to lose 3e-3,
    # since its shots are wrong at the cutoff of 60 that 1e-4 would take.
    for description, prepare, state, n, cutoff in [
        ("2 cats", cat, cvp.states.cat(1.5), 2, 16),
        ("3 cats", cat, cvp.states.cat(1.5), 3, 19),
        ("2 GKP states", gkp, cvp.states.gkp(0.1), 2, 40),
    ]:
        peers = {
            "SF bosonic": partial(sample_with_sf, prepare, n),
            "Piquasso": partial(sample_with_piquasso, state, n, cutoff),
        }
        with limit_blas_threads():
            yield from compare_with_peers(
                f"{description} behind beam splitters", build_chain_program(prepare, n), peers
            )

    for description, program, shots in [
        (
            "a round of GKP error correction, ε = 0.1, 1e5 shots",
            build_correction_program(0.1, 1),
            100_000,
        ),
        (
            "a round of GKP error correction, ε = 0.02, 1e4 shots",
            build_correction_program(0.02, 1),
            SHOTS,
        ),
        ("two rounds, ε = 0.1, 1e3 shots", build_correction_program(0.1, 2), 1000),
        ("10 cats behind beam splitters, 1e4 shots", build_chain_program(cat, 10), SHOTS),
    ]:
        draw = partial(cvp.sample, program, shots=shots, seed=0)
        (one, serial_shots), (both, parallel_shots) = (
            measure_time(partial(draw, threads=1)),
            measure_time(draw),
        )
        assert np.array_equal(serial_shots, parallel_shots)
        yield BenchmarkRow(f"{description}, all cores", both, "one thread", one)
