"""Sampling of an outcome distribution in blocks, on threads or on a Dask cluster.

The blocks depend only on the shape of the request, and each has its own generator. So a seed gives
the same shots on any number of threads or workers, whether they are stored or only counted.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.support import checks, cluster, machine, seeds
from cvperceptron.support.threads import limit_blas_threads, run_tasks
from cvperceptron.support.types import Floats, Progress, Seed

MAX_SHOTS = 10**12
_MAX_BLOCKS_PER_TASK = 32
"""A block takes about 20 ms or 1 MB at most, and Dask spends milliseconds on each task."""


def validate_shots(shots: int) -> int:
    """Return `shots` as an integer from 1 to `MAX_SHOTS`."""
    return checks.validate_integer("shots", shots, at_most=MAX_SHOTS)


def check_output_memory(outcome_count: int) -> None:
    """Raise `MemoryError` if `outcome_count` floats exceed the available memory."""
    remedy = "request fewer shots, or use a perceptron's estimate, which stores none"
    machine.check_memory(f"storing {outcome_count:.3g} outcomes", 8 * outcome_count, remedy)


def draw_shots(
    distribution: OutcomeDistribution,
    shots: int,
    *,
    seed: Seed = None,
    threads: int | None = None,
    scheduler: cluster.Scheduler | None = None,
    progress: Progress | None = None,
) -> Floats:
    """Return outcomes of shape (parameter rows, shots, columns)."""
    if threads is not None and scheduler is not None:
        raise ValueError(
            f"threads={threads} cannot be combined with scheduler, whose workers have their own "
            "threads; omit one of them"
        )
    row_count, column_count = distribution.shape
    check_output_memory(row_count * shots * column_count)
    outcomes = np.empty((row_count, shots, column_count))

    def store_block(rng: np.random.Generator, rows: slice, shot_range: slice) -> None:
        distribution.draw_outcomes(rng, rows, outcomes[rows, shot_range])

    layout = _BlockLayout(distribution, shots, seed)
    if scheduler is None:
        _process_blocks(store_block, layout, threads, progress)
    else:
        _draw_on_cluster(layout, outcomes, scheduler, progress)
    return outcomes


def count_threshold_crossings(
    distribution: OutcomeDistribution,
    shots: int,
    threshold: float,
    *,
    seed: Seed = None,
    threads: int | None = None,
    progress: Progress | None = None,
) -> NDArray[np.int64]:
    """Return, for each parameter row, the numbers of shots below -threshold and above it."""
    counts = np.zeros((distribution.shape[0], 2), dtype=np.int64)
    lock, thread_local = threading.Lock(), threading.local()

    def count_block(rng: np.random.Generator, rows: slice, shot_range: slice) -> None:
        shape = (rows.stop - rows.start, shot_range.stop - shot_range.start)
        if not hasattr(thread_local, "buffer"):
            thread_local.buffer = np.empty(min(distribution.get_block_size(), len(counts) * shots))
        outcomes = thread_local.buffer[: shape[0] * shape[1]].reshape(shape)
        distribution.draw_outcomes(rng, rows, outcomes[..., None])
        below, above = map(_count_true_per_row, (outcomes < -threshold, outcomes > threshold))
        with lock:
            counts[rows] += np.transpose([below, above])

    _process_blocks(count_block, _BlockLayout(distribution, shots, seed), threads, progress)
    return counts


def _count_true_per_row(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    # Counting along an axis is ten times slower than counting a whole array, or packed bits.
    if len(mask) == 1:
        return np.array([np.count_nonzero(mask)])
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int64)


class _BlockLayout:
    """The partition of the parameter rows and shots into blocks, and each block's generator."""

    def __init__(self, distribution: OutcomeDistribution, shots: int, seed: Seed) -> None:
        self.distribution, self._shots = distribution, shots
        self._root, block_size = seeds.create_seed_sequence(seed), distribution.get_block_size()
        self._shot_block_count = -(-shots // block_size)
        self._row_block_count = -(-distribution.shape[0] // max(block_size // shots, 1))
        self.block_count = self._row_block_count * self._shot_block_count

    def get_slices(self, block_index: int) -> tuple[slice, slice]:
        """Return the parameter rows and the shots of a block."""
        i, j = divmod(block_index, self._shot_block_count)
        row_count, shots = self.distribution.shape[0], self._shots
        m, n = self._row_block_count, self._shot_block_count
        rows = slice(row_count * i // m, row_count * (i + 1) // m)
        return rows, slice(shots * j // n, shots * (j + 1) // n)

    def create_generator(self, block_index: int) -> np.random.Generator:
        """Return the generator of a block, in its initial state."""
        spawn_key = (*self._root.spawn_key, block_index)
        child = np.random.SeedSequence(self._root.entropy, spawn_key=spawn_key)
        return np.random.Generator(np.random.SFC64(child))

    def limit_blas_threads(self) -> AbstractContextManager[object]:
        """Return a context with one BLAS thread, unless the outcomes need no matrix product."""
        return limit_blas_threads() if self.distribution.shape[1] > 1 else nullcontext()


def _process_blocks(
    process_block: Callable[[np.random.Generator, slice, slice], None],
    layout: _BlockLayout,
    threads: int | None,
    progress: Progress | None,
) -> None:
    """Call `process_block(rng, rows, shot_range)` for each block, on `threads` threads."""

    def run_block(block_index: int) -> None:
        process_block(layout.create_generator(block_index), *layout.get_slices(block_index))

    thread_count = machine.resolve_worker_count("threads", threads)
    with layout.limit_blas_threads():
        run_tasks(run_block, layout.block_count, thread_count, progress)


def _draw_on_cluster(
    layout: _BlockLayout, outcomes: Floats, scheduler: cluster.Scheduler, progress: Progress | None
) -> None:
    """Fill `outcomes` with the blocks that the workers of a Dask cluster draw."""
    completed_count = 0
    with cluster.connect_client(scheduler) as client:
        tasks = _group_blocks(layout.block_count, cluster.count_worker_threads(client))
        with closing(cluster.map_on_cluster(client, _draw_blocks, layout, tasks)) as results:
            for block_indices, blocks in results:
                for block_index, block in zip(block_indices, blocks, strict=True):
                    outcomes[layout.get_slices(block_index)] = block
                completed_count += len(blocks)
                if progress:
                    progress(completed_count, layout.block_count)


def _group_blocks(block_count: int, thread_count: int) -> Iterator[range]:
    """Yield the block indices of each task. Tasks shrink, so that the workers finish together."""
    start = 0
    while remaining_count := block_count - start:
        size = min(max(remaining_count // (3 * thread_count), 1), _MAX_BLOCKS_PER_TASK)
        yield range(start, start + size)
        start += size


def _draw_blocks(layout: _BlockLayout, block_indices: range) -> list[Floats]:
    """Return the outcomes of each block, with shape (rows, shots, columns)."""
    distribution, blocks = layout.distribution, []
    with layout.limit_blas_threads():
        for block_index in block_indices:
            rows, shot_range = layout.get_slices(block_index)
            shape = rows.stop - rows.start, shot_range.stop - shot_range.start
            blocks.append(np.empty((*shape, distribution.shape[1])))
            distribution.draw_outcomes(layout.create_generator(block_index), rows, blocks[-1])
    return blocks
