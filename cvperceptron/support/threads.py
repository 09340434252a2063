"""Threads for NumPy work that releases the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from cvperceptron.support.types import Progress

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

STOP_FLAG = ContextVar[bytearray | None]("STOP_FLAG", default=None)
"""Inside `run_tasks`, one byte that is set on an exception in the calling thread."""


def run_tasks(
    work: Callable[[int], None], n_tasks: int, threads: int, progress: Progress | None = None
) -> None:
    """Call `work(0)` to `work(n_tasks - 1)` once each, on a pool that includes this thread.

    Tasks are dispatched one at a time, so memory does not grow with their number, and an exception
    or Ctrl-C stops every thread after its current task, or earlier if the task polls `STOP_FLAG`.

    Args:
        work: The function to call with each task index.
        n_tasks: The number of tasks.
        threads: The number of threads, including the calling one.
        progress: Called on the calling thread with the completed and total task counts.
    """
    tasks = iter(range(n_tasks))
    is_stopped, stop_flag = False, bytearray(1)

    def run_worker(report_progress: Progress | None) -> None:
        nonlocal is_stopped
        token = STOP_FLAG.set(stop_flag)
        try:
            while not is_stopped and (task := next(tasks, None)) is not None:
                work(task)
                if report_progress:
                    report_progress(task + 1, n_tasks)
        finally:
            is_stopped = True
            STOP_FLAG.reset(token)

    if min(threads, n_tasks) <= 1:
        run_worker(progress)
        return
    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(run_worker, None) for _ in range(min(threads, n_tasks) - 1)]
            run_worker(progress)
            pool.shutdown()
        except BaseException:
            stop_flag[0] = 1
            raise
    for future in futures:
        future.result()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread, to avoid oversubscription."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    # SciPy bundles its own BLAS, and the controller sees only libraries that are already loaded.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
