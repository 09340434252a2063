"""Photon counts and clicks on many modes, against Piquasso and Perceval.

Our time is that of `cvp.sample` on an `sf.Program`, from reading it to the shots. The peers start
from the finished covariance or matrix. Both sides must fit the exact mean of each detector, and
the exact variance of their sum, which holds the correlations.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf

SQUEEZING = 0.6
GAUSSIAN = [(8, 1.0, 20, 8), (16, 1.0, 20, 8), (24, 0.5, 20, 8), (24, 1.0, 30, 30)]
"""Modes, transmission, and the targets for counts and for clicks."""
PHOTONS = [(6, 1000, 2), (12, 1000, 6), (16, 1000, 16), (20, 100, 25)]
"""Photons, Perceval's shots (its time is scaled up to 1,000), and the target."""


def _build_program(unitary: Any, sources: list[Any], transmission: float, detector: Any) -> Any:
    program = sf.Program(len(unitary))
    with program.context as q:
        for source, mode in zip(sources, q, strict=False):
            source | mode
        sf.ops.Interferometer(unitary) | q
        if transmission < 1:
            sf.ops.All(sf.ops.LossChannel(transmission)) | q
        detector | q
    return program


def _compute_covariance(unitary: Any, transmission: float) -> Any:
    """Return the covariance of q and p of each mode in turn, at hbar = 2."""
    n = len(unitary)
    passive = np.kron(unitary.real, np.eye(2)) + np.kron(unitary.imag, [[0, -1], [1, 0]])
    squeezed = passive * np.tile(np.exp([-2 * SQUEEZING, 2 * SQUEEZING]), n) @ passive.T
    return transmission * squeezed + (1 - transmission) * np.eye(2 * n)


def _compute_count_moments(covariance: Any) -> tuple[Any, float]:
    means = (np.diag(covariance).reshape(-1, 2).sum(axis=1) - 2) / 4
    return means, np.sum(covariance**2) / 8 - len(means) / 4


def _compute_click_moments(covariance: Any) -> tuple[Any, float]:
    def compute_vacuum_probability(*modes: int) -> float:
        indices = [2 * mode + part for mode in set(modes) for part in (0, 1)]
        return (
            np.linalg.det((covariance[np.ix_(indices, indices)] + np.eye(len(indices))) / 2) ** -0.5
        )

    modes = range(len(covariance) // 2)
    joint = np.array([[compute_vacuum_probability(i, j) for j in modes] for i in modes])
    return 1 - np.diag(joint), joint.sum() - np.trace(joint) ** 2


def _compute_photon_moments(columns: Any) -> tuple[Any, float]:
    """Return the mean counts, and the variance of the total in the first half of the outputs."""
    half = columns[: len(columns) // 2]
    overlap = np.abs(half.conj().T @ half) ** 2
    inside = np.sqrt(np.diag(overlap))
    variance = inside.sum() + overlap.sum() - 2 * np.trace(overlap)
    return np.sum(np.abs(columns) ** 2, axis=1), variance


def _check_moments(shots: Any, means: Any, variance: float, summed: slice = slice(None)) -> None:
    """Assert that each moment lies within five standard errors."""
    squares = (shots[:, summed].sum(axis=1) - means[summed].sum()) ** 2
    values = np.column_stack([shots - means, squares - variance])
    assert np.abs(values.mean(axis=0) / stats.sem(values)).max() < 5


def _sample_piquasso(covariance: Any, clicks: bool, shots: int) -> Any:
    import piquasso as pq

    n = len(covariance) // 2
    detector = pq.ThresholdMeasurement() if clicks else pq.ParticleNumberMeasurement()
    program = pq.Program(instructions=[pq.Vacuum(), pq.Covariance(covariance), detector])
    config = pq.Config(
        measurement_cutoff=8,  # This truncation biases the distribution in Piquasso's favour.
        use_torontonian=clicks and n <= 8,
        cache_size=100_000,
        seed_sequence=1,
        validate=False,
    )
    return pq.GaussianSimulator(d=n, config=config).execute(program, shots=shots).samples


def _sample_perceval(unitary: Any, n_photons: int, shots: int) -> Any:
    import exqalibur
    import perceval as pcvl

    exqalibur.Config.compute_max_thread_count = 1
    backend = pcvl.backends.Clifford2017Backend()
    backend.set_circuit(pcvl.Unitary(pcvl.Matrix(unitary)))
    backend.set_input_state(pcvl.BasicState([1] * n_photons + [0] * (len(unitary) - n_photons)))
    return backend.samples(shots)


def _time_peer(draw: Callable[[int], Any], shots: int) -> tuple[float, Any]:
    """Return a peer's warm time on one thread, and its shots."""
    with threadpool_limits(1):
        draw(3)
        seconds, samples = measure_time(partial(draw, shots), budget=0.5)
    return seconds, np.array([list(shot) for shot in samples])


def _time_native(program: Any, shots: int, threads: int = 1) -> tuple[float, Any]:
    cvp.sample(program, shots=2, backend="native-counting")
    return measure_time(
        lambda: cvp.sample(program, shots=shots, seed=1, threads=threads), budget=0.5
    )


def _build_gaussian_program(n: int, transmission: float, clicks: bool) -> tuple[Any, Any]:
    unitary = stats.unitary_group.rvs(n, random_state=1)
    detector = sf.ops.MeasureThreshold() if clicks else sf.ops.MeasureFock()
    program = _build_program(unitary, [sf.ops.Sgate(SQUEEZING)] * n, transmission, detector)
    return program, _compute_covariance(unitary, transmission)


def _build_photon_program(n: int) -> tuple[Any, Any]:
    unitary = stats.unitary_group.rvs(2 * n, random_state=1)
    return _build_program(unitary, [sf.ops.Fock(1)] * n, 1, sf.ops.MeasureFock()), unitary


def run() -> Iterator[BenchmarkRow]:
    import numba

    numba.set_num_threads(1)  # Piquasso's threads slow it down.
    for clicks in (False, True):
        for n, transmission, *targets in GAUSSIAN:
            program, covariance = _build_gaussian_program(n, transmission, clicks)
            seconds, native_shots = _time_native(program, 1000)
            peer_seconds, peer_shots = _time_peer(
                partial(_sample_piquasso, covariance, clicks), 1000
            )
            for shots in (native_shots, peer_shots):
                _check_moments(
                    shots,
                    *(_compute_click_moments if clicks else _compute_count_moments)(covariance),
                )
            label = f"1,000 {'click patterns' if clicks else 'counts'} of {n} squeezed modes"
            label += ", 50% loss" * (transmission < 1)
            yield BenchmarkRow(label, seconds, "Piquasso", peer_seconds, targets[clicks])

    for n, peer_shot_count, target in PHOTONS:
        program, unitary = _build_photon_program(n)
        seconds, native_shots = _time_native(program, 1000)
        peer_seconds, peer_shots = _time_peer(
            partial(_sample_perceval, unitary, n), peer_shot_count
        )
        for shots in (native_shots, peer_shots):
            _check_moments(shots, *_compute_photon_moments(unitary[:, :n]), slice(n))
        peer = "Perceval" + f", scaled from {peer_shot_count} shots" * (peer_shot_count < 1000)
        label = f"1,000 shots of {n} photons in {2 * n} modes"
        yield BenchmarkRow(label, seconds, peer, peer_seconds * 1000 / peer_shot_count, target)

    for label, program, n_shots in (
        ("20,000 counts of 24 squeezed modes", _build_gaussian_program(24, 1, False)[0], 20_000),
        ("1,000 shots of 20 photons in 40 modes", _build_photon_program(20)[0], 1000),
    ):
        (one, serial_shots), (two, parallel_shots) = (
            _time_native(program, n_shots, threads) for threads in (1, 2)
        )
        assert (serial_shots == parallel_shots).all()
        yield BenchmarkRow(f"{label}, on two threads", two, "one thread", one)
