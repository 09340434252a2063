"""Execution of independent tasks on a Dask cluster. Dask is imported on first use."""

import itertools
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

type Scheduler = str | Client
"""The address of a Dask scheduler, or a client that is connected to one."""

_MAX_QUEUED_TASKS = 1024
"""The number of submitted tasks beyond two per worker thread, which bounds scheduler memory."""


@contextmanager
def connect_client(scheduler: Scheduler) -> Iterator[Client]:
    """Yield a client for `scheduler`, and close it afterwards only if it was created here."""
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("scheduler needs Dask; install the extra cvperceptron[cluster]") from None
    if isinstance(scheduler, Client):
        yield scheduler
    elif isinstance(scheduler, str) and scheduler.strip():
        with Client(scheduler, set_as_default=False) as client:
            yield client
    else:
        actual = repr(scheduler) if isinstance(scheduler, str) else type(scheduler).__name__
        raise ValueError(f"scheduler must be an address or a distributed.Client, got {actual}")


def count_worker_threads(client: Client) -> int:
    """Return the number of worker threads; 1 for a cluster whose workers have yet to start."""
    return max(sum(client.nthreads().values()), 1)


def map_on_cluster[Shared, Task, Result](
    client: Client,
    function: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Iterable[Task],
) -> Generator[tuple[Task, Result]]:
    """Run `function(shared, task)` for each of `tasks`, starting them in order.

    `shared` is sent once, as the result of a task. Unlike scattered data, Dask can recompute that
    when a worker is lost, along with the worker's other tasks.

    Yields:
        Each task and its result, in order of completion. Closing the generator cancels the rest.
    """
    from distributed import as_completed

    shared_future = client.submit(pickle.loads, pickle.dumps(shared), pure=False)
    unsubmitted, pending, completed = enumerate(tasks), {}, as_completed(loop=client.loop)

    def submit_tasks(task_count: int) -> None:
        for index, task in itertools.islice(unsubmitted, task_count):
            future = client.submit(function, shared_future, task, pure=False, priority=-index)
            pending[future] = task
            completed.add(future)

    try:
        submit_tasks(2 * count_worker_threads(client) + _MAX_QUEUED_TASKS)
        for future in completed:
            result = future.result()
            task = pending.pop(future)
            future.release()
            submit_tasks(1)
            yield task, result
    finally:
        client.cancel([shared_future, *pending])
