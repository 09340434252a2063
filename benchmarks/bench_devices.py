"""Whole distributions and shots of imperfect photons, against Perceval on one thread.

Our time runs from an `sf.Program` to the result, and Perceval's from the finished unitary. The
distributions must agree entry by entry. The shots of both sides must fit the exact mean of each
detector, and the exact variance of the total in half of the modes, which holds the interference.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from threadpoolctl import threadpool_limits

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf
from cvperceptron.support.types import Complexes, Floats

DISTRIBUTION_TARGETS = {6: 2, 8: 3, 10: 5}
SAMPLING_TARGETS = {6: 2, 12: 2, 16: 4}
"""The required speedup for each photon count, in twice as many modes."""
BRIGHTNESS, INDISTINGUISHABILITY, SHOTS = 0.8, 0.92, 1000
_SINGLE_REPETITION = 1e-9
"""A time budget for which `measure_time` runs its job once."""


def _build_program(unitary: Complexes, source: sf.ops.Preparation, measure: bool) -> sf.Program:
    program = sf.Program(len(unitary))
    with program.context as q:
        sf.ops.All(source) | q[: len(q) // 2]
        sf.ops.Interferometer(unitary) | q
        if measure:
            sf.ops.MeasureFock() | q
    return program


def _compute_distribution(program: sf.Program) -> Floats:
    return cvp.final_state(program).compute_photon_distribution().probabilities


def _compute_perceval_distribution(unitary: Complexes) -> Floats:
    import perceval as pcvl

    backend = pcvl.backends.SLAPBackend()
    backend.set_circuit(pcvl.Unitary(pcvl.Matrix(unitary)))
    backend.set_input_state(pcvl.BasicState(np.repeat([1, 0], len(unitary) // 2).tolist()))
    return np.asarray(backend.all_prob())


def _sample_perceval(unitary: Complexes) -> list[list[int]]:
    import perceval as pcvl

    noise = pcvl.NoiseModel(brightness=BRIGHTNESS, indistinguishability=INDISTINGUISHABILITY)
    circuit = pcvl.Unitary(pcvl.Matrix(unitary))
    processor = pcvl.Processor("CliffordClifford2017", circuit, noise=noise)
    processor.min_detected_photons_filter(0)
    processor.with_input(pcvl.BasicState(np.repeat([1, 0], len(unitary) // 2).tolist()))
    return processor.samples(SHOTS)["results"]


def _check_moments(shots: NDArray[np.int64], means: Floats, covariance: Floats) -> None:
    """Assert that each moment lies within five standard errors."""
    half, deviations = slice(len(means) // 2), shots - means
    squares = deviations[:, half].sum(axis=1) ** 2 - covariance[half, half].sum()
    values = np.column_stack([deviations, squares])
    assert len(shots) == SHOTS
    assert np.abs(values.mean(axis=0) / stats.sem(values)).max() < 5


def compare_distributions(photon_count: int) -> BenchmarkRow:
    unitary = stats.unitary_group.rvs(2 * photon_count, random_state=1)
    program = _build_program(unitary, sf.ops.Fock(1), measure=False)
    budget = _SINGLE_REPETITION if photon_count >= 10 else 0.5
    seconds, actual = measure_time(partial(_compute_distribution, program), budget=budget)
    peer_seconds, expected = measure_time(
        partial(_compute_perceval_distribution, unitary), budget=budget
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-18)
    label = f"all {len(actual):,} probabilities of {photon_count} photons in {len(unitary)} modes"
    return BenchmarkRow(
        label, seconds, "Perceval", peer_seconds, DISTRIBUTION_TARGETS[photon_count]
    )


def compare_shots(photon_count: int) -> BenchmarkRow:
    unitary = stats.unitary_group.rvs(2 * photon_count, random_state=1)
    source = cvp.PhotonSource(BRIGHTNESS, INDISTINGUISHABILITY)
    program = _build_program(unitary, source, measure=True)
    draw = partial(cvp.sample, program, shots=SHOTS, seed=1, threads=1)
    draw()
    seconds, shots = measure_time(draw, budget=0.5)
    peer_seconds, peer_shots = measure_time(partial(_sample_perceval, unitary), budget=0.7)
    for samples in (shots, np.array([list(shot) for shot in peer_shots])):
        _check_moments(samples, *cvp.Sampler(program).moments())
    label = f"{SHOTS:,} shots of {photon_count} imperfect photons in {len(unitary)} modes"
    return BenchmarkRow(label, seconds, "Perceval", peer_seconds, SAMPLING_TARGETS[photon_count])


def run() -> Iterator[BenchmarkRow]:
    import exqalibur

    exqalibur.Config.compute_max_thread_count = 1
    with threadpool_limits(1):
        # Load the kernels and Perceval before the first measurement.
        _compute_distribution(_build_program(np.eye(6), sf.ops.Fock(1), measure=False))
        _compute_perceval_distribution(np.eye(6))
        yield from map(compare_distributions, DISTRIBUTION_TARGETS)
        yield from map(compare_shots, SAMPLING_TARGETS)
