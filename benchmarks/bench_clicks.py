"""Large Gaussian experiments with threshold detectors, and shots on a local Dask cluster.

Our times start from an `sf.Program`, and the peers' from the finished covariance matrix. Peers that
draw a few shots rarely meet the slow shots with many clicks, so scaling favours them.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.stats import unitary_group
from threadpoolctl import threadpool_limits

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf
from cvperceptron.support.types import Floats

MODE_COUNT = 100
REFERENCE_PROBABILITIES = {13: 8.528075e-19, 16: 1.397773e-20, 20: 6.919948e-23, 24: 4.387790e-25}
"""By number of clicks. 13 and 16 agree with independent sums in extended precision. 20 and 24 are
recorded from this engine, whose tests compare 24 clicks with a closed form."""
WALRUS_TOLERANCES = {13: 0.01, 16: 0.5, 20: None}
"""The relative error up to which The Walrus must agree; None where its sum cancels."""
PEER_SHOTS = 20


def _build_experiment(detector: sf.ops.Measurement | None) -> sf.Program:
    program = sf.Program(MODE_COUNT)
    with program.context as q:
        sf.ops.All(sf.ops.Sgate(1)) | q[: MODE_COUNT // 2]
        sf.ops.Interferometer(unitary_group.rvs(MODE_COUNT, random_state=0)) | q
        sf.ops.All(sf.ops.LossChannel(0.5)) | q
        if detector:
            detector | q
    return program


def _measure_click_probabilities() -> Iterator[BenchmarkRow]:
    from thewalrus import threshold_detection_prob

    covariance = cvp.final_state(_build_experiment(None)).cov()
    compute_peer = partial(threshold_detection_prob, np.zeros(2 * MODE_COUNT), covariance)
    for click_count, expected in REFERENCE_PROBABILITIES.items():
        pattern = [1] * click_count + [0] * (MODE_COUNT - click_count)
        program = _build_experiment(sf.ops.MeasureThreshold(select=pattern))
        if click_count == min(REFERENCE_PROBABILITIES):  # Both sides compile on their first call.
            cvp.final_state(program)
            compute_peer(np.array(pattern))
        seconds, state = measure_time(partial(cvp.final_state, program), budget=0.5)
        assert abs(state.probability / expected - 1) < 1e-6
        label = f"Probability of {click_count} clicks among {MODE_COUNT} detectors"
        if click_count not in WALRUS_TOLERANCES:
            yield BenchmarkRow(label, seconds)
            continue
        peer_seconds, result = measure_time(partial(compute_peer, np.array(pattern)), budget=0.5)
        error = abs(result / expected - 1)
        assert error < (WALRUS_TOLERANCES[click_count] or np.inf)
        peer = f"The Walrus, relative error {error:.0e}"
        yield BenchmarkRow(label, seconds, peer, peer_seconds, 1)

    program = _build_experiment(sf.ops.MeasureThreshold())
    cvp.Sampler(program)  # The first call compiles the estimate of the sampling time.
    seconds, (rates, _) = measure_time(lambda: cvp.Sampler(program).moments(), budget=0.5)
    rows = np.ix_([0, MODE_COUNT], [0, MODE_COUNT])
    assert np.isclose(1 - rates[0], np.linalg.det((covariance[rows] + np.eye(2)) / 2) ** -0.5)
    label = f"Click rates and pair correlations of {MODE_COUNT} modes"
    yield BenchmarkRow(label, seconds, seconds_limit=1)


def _sample_walrus(covariance: Floats, shots: int) -> Floats:
    from thewalrus.samples import torontonian_sample_state

    np.random.seed(1)  # noqa: NPY002 (The Walrus draws from the global generator)
    return torontonian_sample_state(covariance, shots)


def _sample_piquasso(covariance: Floats, shots: int) -> Floats:
    import piquasso as pq

    order = np.arange(len(covariance)).reshape(2, -1).T.ravel()
    steps = [pq.Vacuum(), pq.Covariance(covariance[np.ix_(order, order)])]
    program = pq.Program(instructions=[*steps, pq.ThresholdMeasurement()])
    config = pq.Config(use_torontonian=True, cache_size=100_000, seed_sequence=1, validate=False)
    simulator = pq.GaussianSimulator(d=len(covariance) // 2, config=config)
    return np.array(simulator.execute(program, shots=shots).samples)


def _measure_planted_graph() -> Iterator[BenchmarkRow]:
    from strawberryfields.apps.data import Planted

    adjacency = Planted().adj
    program = sf.Program(len(adjacency))
    with program.context as q:
        sf.ops.GraphEmbed(adjacency, mean_photon_per_mode=8 / len(adjacency)) | q
    covariance = cvp.final_state(program).cov()
    with program.context as q:
        sf.ops.MeasureThreshold() | q
    rates, click_covariance = cvp.Sampler(program).moments()

    def check_mean_clicks(shots: Floats) -> None:
        standard_error = np.sqrt(click_covariance.sum() / len(shots))
        assert abs(shots.sum(axis=1).mean() - rates.sum()) < 4 * standard_error

    # The time depends on the largest shot, so it is the mean over several seeds.
    cvp.sample(program, seed=0, threads=1)
    runs = [
        measure_time(partial(cvp.sample, program, seed=seed, threads=1), budget=1e-9)
        for seed in range(1, 6)
    ]
    seconds = float(np.mean([run_seconds for run_seconds, _ in runs]))
    check_mean_clicks(np.vstack([shots for _, shots in runs]))
    for name, sample_peer in (("The Walrus", _sample_walrus), ("Piquasso", _sample_piquasso)):
        sample_peer(covariance, 1)
        peer_seconds, shots = measure_time(
            partial(sample_peer, covariance, PEER_SHOTS), budget=1e-9
        )
        check_mean_clicks(shots)
        label = "1,000 click patterns of the Planted graph at 8 photons"
        peer = f"{name}, scaled from {PEER_SHOTS} shots"
        yield BenchmarkRow(label, seconds, peer, peer_seconds * 1000 / PEER_SHOTS, 2)


def _measure_cluster() -> Iterator[BenchmarkRow]:
    from distributed import Client, LocalCluster

    program = sf.Program(40)
    with program.context as q:
        sf.ops.All(sf.ops.Fock(1)) | q[:20]
        sf.ops.Interferometer(unitary_group.rvs(40, random_state=1)) | q
        sf.ops.MeasureFock() | q
    sample = partial(cvp.sample, program, seed=1)
    sample(shots=2)
    serial_seconds, expected = measure_time(partial(sample, shots=2000, threads=1))
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        sample(shots=500, scheduler=client)  # Each worker imports and loads its kernels.
        seconds, shots = measure_time(partial(sample, shots=2000, scheduler=client), budget=4)
    assert (shots == expected).all()
    label = "2,000 shots of 20 photons in 40 modes, on two Dask workers"
    yield BenchmarkRow(label, seconds, "one thread", serial_seconds, 1.8)


def run() -> Iterator[BenchmarkRow]:
    import numba

    numba.set_num_threads(1)
    with threadpool_limits(1):
        yield from _measure_click_probabilities()
        yield from _measure_planted_graph()
    yield from _measure_cluster()
