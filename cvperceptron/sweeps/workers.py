"""Execution of a sweep's tasks on local processes or on a Dask cluster."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO

from cvperceptron.support import cluster
from cvperceptron.sweeps.trials import Row, SweepSettings

Task = tuple[int, Sequence[int]]
Tasks = Sequence[Task]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def run_on_processes(settings: SweepSettings, tasks: Tasks, workers: int) -> Generator[list[Row]]:
    """Run tasks on `workers` processes. Threads would not scale, since the solver holds the GIL.

    This process is one of the workers, so the sweep does not wait for the others to start. It also
    reruns the task of a failed worker, and so either finishes it or raises its error.

    Yields:
        The rows of the trials, as they finish.
    """
    pending, remaining_count = deque(tasks), sum(len(indices) for _, indices in tasks)
    finished: SimpleQueue[list[Row]] = SimpleQueue()

    def dispatch_tasks(process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(IndexError, EOFError, OSError, pickle.UnpicklingError):
            pickle.load(process.stdout)  # Wait until the worker is ready.
            while task := pending.popleft():
                try:
                    _send_message(process.stdin, (settings, task))
                    finished.put(pickle.load(process.stdout))
                except Exception:
                    pending.append(task)
                    return finished.put([])

    with ExitStack() as stack:
        for _ in range(workers - 1):
            process = _start_worker()
            thread = Thread(target=dispatch_tasks, args=(process,), daemon=True)
            thread.start()
            stack.callback(_stop_worker, process, thread)
        own: list[Task] = []
        while remaining_count:
            if not own:
                with suppress(IndexError):
                    n, indices = pending.popleft()
                    own = [(n, [index]) for index in reversed(indices)]
            rows = settings.run_trials(*own.pop()) if own and finished.empty() else finished.get()
            remaining_count -= len(rows)
            yield rows


def serve_tasks() -> None:
    """Run a worker process, which replies to each task with its rows until the pipes close."""
    rows: list[Row] = []
    try:
        while True:
            _send_message(sys.stdout.buffer, rows)
            settings, task = pickle.load(sys.stdin.buffer)
            rows = settings.run_trials(*task)
    finally:
        os._exit(0)  # No traceback: the sweep reruns a failed task and reports its error.


def _start_worker() -> subprocess.Popen[bytes]:
    """Start a worker in its own process group, which Ctrl-C does not reach even at startup.

    The pools of multiprocessing and joblib cannot do that, and print their workers' tracebacks.

    Returns:
        The process, with pipes for its standard input and output.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve_tasks as f; f()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _stop_worker(process: subprocess.Popen[bytes], thread: Thread) -> None:
    with suppress(OSError), process:
        process.kill()
        thread.join()


def _send_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def run_on_cluster(
    settings: SweepSettings, tasks: Tasks, scheduler: cluster.Scheduler
) -> Generator[list[Row]]:
    """Run tasks on a Dask cluster, which reruns those of a lost worker, and yield their rows."""
    with (
        cluster.connect_client(scheduler) as client,
        closing(cluster.map_on_cluster(client, _run_task, settings, tasks)) as results,
    ):
        yield from (rows for _, rows in results)


def _run_task(settings: SweepSettings, task: Task) -> list[Row]:
    return settings.run_trials(*task)
