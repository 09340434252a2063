"""The sweep that measures the capacity."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.experiments.scaling import CapacityStudy, plan_trials
from cvperceptron.support import checks, machine, seeds
from cvperceptron.support.types import Progress, Seed
from cvperceptron.sweeps import results
from cvperceptron.sweeps.trials import Row, SweepSettings
from cvperceptron.sweeps.workers import run_on_cluster, run_on_processes
from cvperceptron.training.patterns import DISTRIBUTIONS

if TYPE_CHECKING:
    from distributed import Client

MAX_MARGINS = 10_000
MIN_PARALLEL_MILLISECONDS = 1500
"""By default, a sweep with a shorter estimated time starts no worker process."""


def measure_capacity(
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
    sizes: Sequence[int] = (25, 50, 100),
    trials: int | Sequence[int] = 100,
    distribution: str = "binary",
    pattern_bias: float = 0.0,
    label_bias: float = 0.0,
    seed: Seed = 0,
    path: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | Client | None = None,
    progress: Progress | None = None,
) -> CapacityStudy:
    """Compute the critical loads of random instances, and estimate α_c from them.

    `kappa`, `sigma` and `epsilon` broadcast to a vector of margins κ̃. The results do not depend on
    `path`, `workers` or `scheduler`.

    >>> study = cvp.sweeps.measure_capacity(kappa=[0.5, 1], sizes=[20, 40], trials=100)
    >>> abs(study.measured - study.predicted) < 3 * study.error
    array([ True,  True])

    Args:
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.
        sizes: The numbers of modes N.
        trials: The number of instances, for all sizes or for each size.
        distribution: The distribution of the pattern entries, "binary" or "gaussian".
        pattern_bias: The mean of the pattern entries, in (−1, 1).
        label_bias: The mean of the labels, in (−1, 1).
        seed: The random seed; None gives different results on each call.
        path: A file to which finished trials are appended. Trials that it contains are not run
            again, even if `sizes` or `trials` have changed.
        workers: The number of local processes; by default one per core.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to use instead.
        progress: Called with the completed and the total amount of work.

    Returns:
        The critical loads, and the extrapolated capacity with its standard error.

    Raises:
        ValueError: If an argument is out of range, both `workers` and `scheduler` are given, or the
            file at `path` is corrupt or has other settings.
        MemoryError: If the instances do not fit in memory.
    """
    margins = theory.effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon)
    margins = np.atleast_1d(checks.validate_array("kappa, sigma and epsilon", margins, ndim=(0, 1)))
    checks.validate_integer("the number of margins", len(margins), at_most=MAX_MARGINS)
    derived_seed = seeds.create_seed_sequence(seed).generate_state(1, np.uint64)[0]
    settings = SweepSettings(
        margins.tolist(),
        checks.validate_choice("distribution", distribution, DISTRIBUTIONS),
        checks.validate_number("pattern_bias", pattern_bias, above=-1, below=1),
        checks.validate_number("label_bias", label_bias, above=-1, below=1),
        int(seed if isinstance(seed, int | np.integer) else derived_seed),
    )
    counts = plan_trials(sizes, trials, min_trials=2)
    if workers is not None and scheduler is not None:
        raise ValueError("pass either workers or scheduler, because a cluster has its own workers")
    processes = machine.resolve_worker_count("workers", workers)
    machine.check_memory(
        "the table of results", 8.0 * sum(counts.values()) * len(margins), "use fewer trials"
    )
    if scheduler is None:
        # The patterns twice, their Gram matrix and a few bases, in every process.
        bytes_per_process = 8.0 * max(counts) ** 2 * (min(settings.capacity, 6) + 2.5) ** 2
        machine.check_memory(
            "the sweep", bytes_per_process * processes, "use smaller sizes or fewer workers"
        )

    loads = {n: np.full((count, len(margins)), -1) for n, count in counts.items()}
    done, total = 0, sum(count * settings.estimate_milliseconds(n) for n, count in counts.items())

    def record_rows(rows: list[Row]) -> None:
        nonlocal done
        for n, index, *row in rows:
            if index < counts.get(n, 0):
                loads[n][index] = row
                done += settings.estimate_milliseconds(n)
        if progress:
            progress(done, total)

    with ExitStack() as stack:
        append = None
        if path is not None:
            stored_rows, append = stack.enter_context(results.open_results(path, settings))
            record_rows(stored_rows)
        # Large sizes run first, which balances the load at the end.
        tasks = [
            (n, batch)
            for n in reversed(loads)
            for batch in settings.split_batches(n, np.flatnonzero(loads[n][:, 0] < 0).tolist())
        ]
        if scheduler is not None and tasks:
            finished = run_on_cluster(settings, tasks, scheduler)
        else:
            is_short = not tasks or (workers is None and total - done < MIN_PARALLEL_MILLISECONDS)
            finished = run_on_processes(
                settings, tasks, 1 if is_short else min(processes, len(tasks))
            )
        for rows in stack.enter_context(closing(finished)):
            if append:
                append(rows)
            record_rows(rows)
    return CapacityStudy(margins, loads, distribution, settings.pattern_bias, settings.label_bias)
