"""Sweeps give the same numbers however they are split, stopped, resumed or distributed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron.cli import main
from cvperceptron.sweeps import results, workers
from cvperceptron.sweeps.trials import SweepSettings

SWEEP = {"kappa": [0.25, 1], "sizes": [8, 24], "trials": 60, "seed": 3}
OPTIONS = "--kappa 0.25,1 --sizes 8,24 --seed 3 --results run.jsonl"
PATH = Path("run.jsonl")
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def run_sweep(**changes):
    study = cvp.sweeps.measure_capacity(**SWEEP | changes)
    return {n: loads.tolist() for n, loads in study.loads.items()}


@pytest.fixture(scope="module")
def reference_loads():
    return run_sweep(workers=1)


@pytest.fixture
def executed_trials(monkeypatch):
    """The trials that this process runs."""
    trials, run = [], SweepSettings.run_trials
    monkeypatch.setattr(SweepSettings, "run_trials", lambda *a: trials.extend(a[2]) or run(*a))
    return trials


def count_saved_trials():
    return PATH.read_bytes().count(b"\n") - 1 if PATH.exists() else 0


def test_sweep_depends_on_seed_and_not_on_worker_count(reference_loads):
    assert run_sweep(workers=2) == reference_loads
    assert run_sweep(seed=4) != reference_loads


def test_run_on_processes_distributes_tasks_and_survives_worker_loss(executed_trials, monkeypatch):
    started, start = [], workers._start_worker
    monkeypatch.setattr(workers, "_start_worker", lambda: started.append(start()) or started[0])
    settings, worker_rows, rows = SweepSettings([0.5], "binary", 0.0, 0.0, 0), [], []
    with closing(workers.run_on_processes(settings, [(8, [i]) for i in range(200)], 2)) as finished:
        for row in chain.from_iterable(finished):
            rows.append(row)
            if row[1] not in executed_trials:
                worker_rows.append(row)
                started[0].kill()
            time.sleep(0 if worker_rows else 0.1)
    assert worker_rows
    assert sorted(rows) == settings.run_trials(8, range(200))


def test_sweep_rejects_concurrent_sweep_with_other_settings(reference_loads, monkeypatch):
    def start_competing_sweep(settings):  # between finding the file empty and writing to it
        monkeypatch.setattr(results, "asdict", asdict)
        run_sweep(path=PATH)
        return asdict(settings)

    monkeypatch.setattr(results, "asdict", start_competing_sweep)
    with pytest.raises(ValueError, match="seed 3, not 4"):
        run_sweep(path=PATH, seed=4)
    assert run_sweep(path=PATH) == reference_loads
    assert count_saved_trials() == 121


@pytest.mark.parametrize("bias", [0, 0.98])
def test_is_plausible_accepts_rare_large_loads(bias):
    settings = SweepSettings([0.0, 0.3, 0.3], "binary", bias, bias, 0)
    rows = settings.run_trials(1, range(150)) + settings.run_trials(4, range(50))
    assert all(settings.is_plausible(n, loads) for n, _, *loads in rows)


def test_open_results_reads_released_file():
    PATH.write_bytes((Path(__file__).parents[1] / "released/5ce25ba/sweep.jsonl").read_bytes())
    header, *rows = map(json.loads, PATH.read_text().splitlines())
    settings = SweepSettings(*(header[field] for field in SweepSettings.__dataclass_fields__))
    with results.open_results(PATH, settings) as (result, _):
        assert result == rows == [settings.run_trials(n, [index])[0] for n, index, *_ in rows]


def test_sweep_extends_file_without_repeating_trials(reference_loads, executed_trials):
    run_sweep(path=PATH, sizes=[24, 12], trials=20)
    assert run_sweep(path=PATH) == reference_loads
    assert run_sweep(path=PATH, trials=5) == {n: loads[:5] for n, loads in reference_loads.items()}
    assert len(executed_trials) == count_saved_trials() == 140


def test_run_trials_draws_more_patterns_when_all_are_stored():
    settings = SweepSettings([0.0], "gaussian", 0.0, 0.0, 0)
    expected = settings.run_trials(30, [0])
    vars(settings)["capacity"] = 0.01
    assert settings.run_trials(30, [0]) == expected


def test_sweep_resumes_from_file_truncated_at_any_byte():
    small = {"sizes": [8], "trials": 3, "path": PATH}
    expected, content = run_sweep(**small), PATH.read_bytes()
    for end in range(content.index(b"\n"), len(content)):
        PATH.write_bytes(content[:end])
        assert run_sweep(**small) == expected
        assert PATH.read_bytes() == content


def test_sweep_resumes_from_file_with_bom_and_crlf(reference_loads, executed_trials):
    run_sweep(path=PATH)
    PATH.write_text(PATH.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert run_sweep(path=PATH) == reference_loads
    assert len(executed_trials) == 120


@pytest.mark.parametrize(
    ("changes", "edit", "message"),
    [
        ({"seed": 4}, str, "seed 3, not 4"),
        ({"sigma": 0.1, "epsilon": 0.1}, str, "margins"),
        ({"distribution": "gaussian"}, str, "distribution binary, not gaussian"),
        ({"label_bias": 0.1}, str, "label_bias"),
        ({}, lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        ({}, lambda text: "my notes", "not the results file"),
        ({}, lambda text: text + "[8, 5, 1]\n", "line 6 .* is corrupt"),
        ({}, lambda text: text + "[20, 0, 2000000000, 5]\n", "line 6 .* is corrupt"),
        ({}, lambda text: text + "[20, 0, 400, 5]\n", "line 6 .* is corrupt"),
        ({}, lambda text: text + "[20, 0, 5, 30]\n", "line 6 .* is corrupt"),
        ({}, lambda text: text + "[0, 0, 0, 0]\n", "line 6 .* is corrupt"),
        ({}, lambda text: text + "[8, 0, 99, 99]\n", "line 6 .* contradicts"),
    ],
)
def test_sweep_rejects_incompatible_file_without_modifying_it(changes, edit, message):
    run_sweep(path=PATH, trials=2)
    PATH.write_text(before := edit(PATH.read_text()))
    with pytest.raises(ValueError, match=message):
        run_sweep(path=PATH, **changes)
    assert PATH.read_text() == before


@posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_capacity_command_keeps_finished_trials_after_signal(stop, executed_trials):
    line = f"-m cvperceptron capacity {OPTIONS} --trials 20000 --workers 2"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        start_new_session=True,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while (before := count_saved_trials()) < 100:
                assert process.poll() is None
                time.sleep(0.02)
            os.killpg(process.pid, getattr(signal, stop))  # To all of it, as a terminal does.
            errors = process.communicate(timeout=60)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode != 0
    assert errors == b""  # And the pipe has closed, so no worker is left.
    assert count_saved_trials() >= before
    kept = {json.loads(line)[1] for line in PATH.read_text().split("\n")[1:-1]}
    trials = max(kept) + 20
    resumed = run_sweep(path=PATH, sizes=[24], trials=trials, workers=1)
    assert set(executed_trials) == set(range(trials)) - kept
    assert resumed == run_sweep(sizes=[24], trials=trials, workers=1)


@posix
def test_sweep_keeps_finished_trials_when_disk_is_full(reference_loads, executed_trials):
    import resource

    limits, done = resource.getrlimit(resource.RLIMIT_FSIZE), []

    def limit_file_size(*_):
        # The limit holds for every file of this process, so it is set for one append only.
        done.append(count_saved_trials())
        if len(done) == 30:
            resource.setrlimit(resource.RLIMIT_FSIZE, (PATH.stat().st_size + 5, limits[1]))

    try:
        with pytest.raises(OSError, match="run the same sweep again to resume"):
            run_sweep(path=PATH, workers=1, progress=limit_file_size)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert count_saved_trials() == done[-1] == 29
    assert run_sweep(path=PATH) == reference_loads
    assert len(executed_trials) == 121


@posix
def test_sweep_on_dask_survives_worker_loss(reference_loads, capsys):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        worker_pids = list(client.run(os.getpid).values())[:1]

        def kill_worker(done, total):
            assert done < total or not worker_pids
            while worker_pids and done:
                os.kill(worker_pids.pop(), signal.SIGKILL)

        result = run_sweep(scheduler=client, trials=300, progress=kill_worker)
        line = f"capacity {OPTIONS} --trials 60 --json --scheduler {cluster.scheduler_address}"
        assert main(line.split()) == 0
    assert result == run_sweep(trials=300, workers=1)
    sizes = json.loads(capsys.readouterr().out)["sizes"]
    assert sizes[1]["alpha"] == pytest.approx(np.mean(reference_loads[24], axis=0) / 24)


def test_capacity_command_prints_table_and_keeps_existing_figure(capsys):
    line = "capacity --kappa 0.1 --sigma 0.5 --epsilon 0.1 --sizes 6,12 --trials 20,10"
    Path("cvperceptron-capacity.png").write_text("mine")
    assert main(line.split()) == 0
    printed = capsys.readouterr().out
    assert f"{cvp.theory.capacity(kappa=0.1, sigma=0.5, epsilon=0.1):.4f}" in printed
    assert "from 20, 10 instances" in printed
    assert Path("cvperceptron-capacity.png").read_text() == "mine"
    assert Path("cvperceptron-capacity-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kappa a", "--kappa must be numbers"),
        ("--kappa -1", "kappa must be at least 0"),
        ("--sizes 10,10", "different numbers of modes"),
        ("--sizes 10.5", "sizes must be an integer"),
        ("--sizes 1e7", "GB of memory"),
        ("--trials 1", "trials must be an integer of at least 2"),
        ("--trials 5,5", "one for each of the 4 sizes"),
        ("--workers 0", "workers"),
        ("--figure no/such.png", "does not exist"),
        ("--results a.png --figure a.png", "given twice"),
    ],
)
def test_capacity_command_validates_options_before_running(options, message, capsys):
    assert main(["capacity", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())
