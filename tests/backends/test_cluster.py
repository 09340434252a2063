"""Shots on a local Dask cluster, which must equal those of one thread."""

import os
import signal

import numpy as np
import pytest
from scipy.stats import unitary_group
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.cli import main
from cvperceptron.support import cluster

distributed = pytest.importorskip("distributed")
ops = sf.ops


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as local_client,
    ):
        yield local_client


def apply_boson_sampling(q):
    ops.All(ops.Fock(1)) | q[:3]
    ops.Interferometer(unitary_group.rvs(len(q), random_state=0)) | q
    ops.MeasureFock() | q


def apply_kerr_circuit(q):
    ops.Dgate(0.8) | q[0]
    ops.Kgate(0.3) | q[0]
    ops.BSgate() | q
    ops.MeasureX | q[0]
    ops.Rgate(q[0].par) | q[1]
    ops.MeasureHD | q[1]


def test_sample_on_cluster_equals_one_thread_for_each_engine(client):
    batch = {"args": {"x0": np.linspace(-1, 1, 700), "x1": -1}, "shots": 900}
    for program, options in [
        (cvp.Perceptron([2, -1], sigma=0.5).circuit(), batch),
        (build_program(6, apply_boson_sampling), {"shots": 100_000}),
        (build_program(2, apply_kerr_circuit), {"shots": 300}),
    ]:
        expected = cvp.sample(program, seed=3, threads=1, **options)
        actual = cvp.sample(program, seed=3, scheduler=client, **options)
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert not np.array_equal(cvp.sample(program, seed=4, scheduler=client, **options), expected)


def test_run_command_on_cluster_saves_the_same_shots(client):
    cvp.save(build_program(6, apply_boson_sampling), "program.xbb")
    line = ["run", "program.xbb", "--shots", "50000", "--save"]
    assert main([*line, "local.npy"]) == 0
    assert main([*line, "cluster.npy", "--scheduler", client.scheduler.address]) == 0
    np.testing.assert_array_equal(np.load("cluster.npy"), np.load("local.npy"))


def test_map_on_cluster_submits_tasks_beyond_its_queue_limit(client, monkeypatch):
    monkeypatch.setattr(cluster, "_MAX_QUEUED_TASKS", 1)
    assert dict(cluster.map_on_cluster(client, pow, 2, range(20))) == {n: 2**n for n in range(20)}


def test_map_on_cluster_raises_the_error_of_a_task(client):
    with pytest.raises(ZeroDivisionError):
        list(cluster.map_on_cluster(client, divmod, 1, range(3)))


def test_sample_rejects_invalid_scheduler_arguments(client):
    program = build_program(1, lambda q: ops.MeasureX | q)
    with pytest.raises(ValueError, match="threads=2 cannot be combined with scheduler"):
        cvp.sample(program, threads=2, scheduler=client)
    with pytest.raises(ValueError, match=r"an address or a distributed\.Client, got int"):
        cvp.sample(program, scheduler=2)


def test_sample_on_cluster_survives_worker_loss(client, monkeypatch):
    # A short queue leaves most tasks unsubmitted when the workers are killed.
    monkeypatch.setattr(cluster, "_MAX_QUEUED_TASKS", 0)
    sampler = cvp.Sampler(cvp.Perceptron([2], sigma=0.5).circuit([1]), shots=4_000_000)
    worker_pids, completed_counts = list(client.run(os.getpid).values()), []

    def kill_workers(completed_count, total_count):
        """Kill both workers, and with them every copy of the distribution. Dask restarts them."""
        completed_counts.append(completed_count / total_count)
        while worker_pids:
            os.kill(worker_pids.pop(), signal.SIGKILL)

    actual = sampler.sample(seed=0, scheduler=client, progress=kill_workers)
    assert completed_counts[0] < 0.5
    assert completed_counts[-1] == 1
    np.testing.assert_array_equal(actual, sampler.sample(seed=0, threads=1))
