"""Shots and final states of any Strawberry Fields program or circuit."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends import lowering
from cvperceptron.backends.dispatch import Dispatcher
from cvperceptron.backends.dispatched_state import DispatchedState
from cvperceptron.backends.distributions import (
    Details,
    NotImplementedCalculationError,
    OutcomeDistribution,
    stack_distributions,
)
from cvperceptron.backends.lowering import Args, ProgramLike, Samples
from cvperceptron.backends.plan import Query
from cvperceptron.backends.shots import draw_shots, validate_shots
from cvperceptron.backends.state import FinalState, validate_modes
from cvperceptron.backends.state_batch import FinalStates
from cvperceptron.backends.task import SimulationTask, annotate_batch_errors
from cvperceptron.circuit.parameters import find_outcome_modes
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support import checks
from cvperceptron.support.cluster import Scheduler
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats, Progress, Seed


class Sampler:
    """A program or circuit, compiled once to the distribution of its outcomes. It can be pickled.

    Args:
        program: An `sf.Program`, a list of them run in turn, or a `Circuit`. It is not modified.
        shots: The number of shots that `sample` draws, 1,000 by default. An engine that truncates
            chooses its cutoff for this many.
        backend: One of `BACKENDS`. The default, "native", chooses an engine for each query.
        args: The values of free parameters. Arrays of one length B make a batch of B rows.
        cutoff: The maximum cutoff of a Fock engine; by default it is chosen automatically.
        crop: Whether to drop the leading vacuum time bins of a `TDMProgram`; False by default.
        progress: Called with the completed and the total work during compilation.

    Raises:
        ValueError: If an argument is invalid, or the program measures nothing.
        UnsupportedCircuitError: If the backend can give neither shots nor moments. If it can give
            only the moments, `sample` raises this instead.
        MemoryError: If the compilation needs more memory than is available.

    Examples:
        >>> from cvperceptron import sf
        >>> program = sf.Program(2)
        >>> with program.context as q:
        ...     _ = sf.ops.S2gate(1) | q
        ...     _ = sf.ops.All(sf.ops.MeasureX) | q
        >>> mean, covariance = cvp.Sampler(program).moments()
        >>> covariance.round(3)
        array([[3.762, 3.627],
               [3.627, 3.762]])
    """

    def __init__(
        self,
        program: ProgramLike,
        *,
        shots: int = 1000,
        backend: str = "native",
        args: Args = None,
        cutoff: int | None = None,
        crop: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self.shots = validate_shots(shots)
        # Threads that BLAS starts here would still be spinning while ours draw the shots.
        with limit_blas_threads() if backend == "native" else nullcontext():
            circuit = lowering.to_circuit(program)
            tasks, self._batch_size = lowering.build_tasks(circuit, args)
            first_bin = lowering.find_first_time_bin(program, crop)
            self._dispatchers = []
            for task in tasks:
                columns, self._readout = lowering.build_readout(circuit, task.circuit, first_bin)
                task = replace(
                    task,
                    columns=columns,
                    modes=(),
                    shots=self.shots,
                    cutoff=cutoff,
                    progress=progress,
                )
                self._dispatchers.append(Dispatcher(task, backend))
            try:
                self._distribution: OutcomeDistribution | None = self._build_distribution()
            except UnsupportedCircuitError, MemoryError:
                # `sample` raises the error again; the moments do not depend on the cost of shots.
                if not all(d.supports_query(Query.MOMENTS) for d in self._dispatchers):
                    raise
                self._distribution = None

    def _build_distribution(self) -> OutcomeDistribution:
        return stack_distributions(
            self._query_each_task(Query.SHOTS, lambda distribution: distribution)
        )

    @property
    def modes(self) -> tuple[int, ...]:
        """The measured modes, in the order of the samples."""
        return self._readout.modes

    @property
    def details(self) -> Details:
        """The `engine` that `native` chose, and any `cutoff` and `lost_norm`."""
        return self._run_query(Query.MOMENTS, lambda distribution: distribution.details)[0]

    def sample(
        self,
        *,
        seed: Seed = None,
        threads: int | None = None,
        scheduler: Scheduler | None = None,
        progress: Progress | None = None,
    ) -> Samples:
        """Draw `shots` independent shots.

        Args:
            seed: The random seed; None takes fresh entropy.
            threads: The number of threads, all cores by default. It does not affect the shots.
            scheduler: The address of a Dask scheduler, or a `distributed.Client`, whose workers
                draw the shots in place of `threads`. It does not affect the shots.
            progress: Called with the completed and the total number of blocks of shots.

        Returns:
            The samples, as `cvperceptron.sample` describes them.

        Raises:
            ValueError: If both `threads` and `scheduler` are given.
            UnsupportedCircuitError: If the shots would take longer than a day.
            MemoryError: If the samples do not fit in memory.
        """
        distribution = self._distribution or self._build_distribution()
        outcomes = draw_shots(
            distribution,
            self.shots,
            seed=seed,
            threads=threads,
            scheduler=scheduler,
            progress=progress,
        )
        self._add_selection_offsets(outcomes)
        return self._readout.to_samples(outcomes if self._batch_size else outcomes[0])

    def moments(self) -> tuple[Floats, Floats]:
        """Return the exact mean and covariance of the outcomes.

        Returns:
            Arrays of shapes (K,) and (K, K), for the K numbers of one flattened shot. The imaginary
            parts of heterodyne outcomes follow all real parts. A batch adds a first axis.

        Raises:
            NotImplementedCalculationError: If a reported `select` depends on an outcome.
            UnsupportedCircuitError: If no engine can compute the moments.
        """
        task = self._dispatchers[0].task
        reported_wires = {column.wire for column in task.columns}
        for wire, select in task.selection_offsets.items():
            if wire in reported_wires and find_outcome_modes(select):
                raise NotImplementedCalculationError(
                    f"exact moments are not available with select={select}, which depends on an "
                    "outcome; estimate them from sample()"
                )

        def compute_moments(distribution: OutcomeDistribution) -> tuple[Floats, Floats]:
            means, covariance = distribution.moments()
            return means, np.broadcast_to(covariance, (*means.shape, means.shape[1]))

        parts = zip(*self._run_query(Query.MOMENTS, compute_moments), strict=True)
        means, covariances = map(np.concatenate, parts)
        self._add_selection_offsets(means[:, None])
        return (means, covariances) if self._batch_size else (means[0], covariances[0])

    def density(self, x: ArrayLike) -> Floats:
        """Return the probability density of the only homodyne outcome that is not post-selected.

        Truncation changes it by about the square root of `lost_norm`, which more `shots` lower.

        Args:
            x: The outcomes at which to evaluate it, in the units of the samples.

        Returns:
            An array of the shape of `x`. A batch adds a first axis.

        Raises:
            NotImplementedCalculationError: If there is not exactly one such outcome.
            UnsupportedCircuitError: If no engine can compute its density.
        """
        points, task = checks.validate_array("x", x), self._dispatchers[0].task
        if (count := sum(column.wire not in task.selected for column in task.columns)) != 1:
            raise NotImplementedCalculationError(
                f"density requires one free homodyne detector, got {count} outcomes without select"
            )
        parts = self._run_query(
            Query.DENSITY, lambda d: [d.density(points, row) for row in range(d.shape[0])]
        )
        return np.concatenate(parts) if self._batch_size else parts[0][0]

    def _add_selection_offsets(self, outcomes: Floats) -> None:
        parts = np.split(outcomes, len(self._dispatchers))
        for dispatcher, part in zip(self._dispatchers, parts, strict=True):
            lowering.add_selection_offsets(dispatcher.task, part)

    def _run_query[Result](
        self, query: Query, calculate: Callable[[OutcomeDistribution], Result]
    ) -> list[Result]:
        """Apply `calculate` to the distribution of the shots, or else to another engine's."""
        if self._distribution:
            with suppress(UnsupportedCircuitError, MemoryError):
                return [calculate(self._distribution)]
        return self._query_each_task(query, calculate)

    def _query_each_task[Result](
        self, query: Query, calculate: Callable[[OutcomeDistribution], Result]
    ) -> list[Result]:
        """Run `query` on every task. If there are several, an error names the failing row."""
        results = []
        for row, dispatcher in enumerate(self._dispatchers):
            with annotate_batch_errors(row, len(self._dispatchers)):
                results.append(dispatcher.query_distribution(query, calculate))
        return results


def sample(
    program: ProgramLike,
    *,
    shots: int = 1000,
    seed: Seed = None,
    backend: str = "native",
    args: Args = None,
    cutoff: int | None = None,
    crop: bool = False,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    progress: Progress | None = None,
) -> Samples:
    """Draw independent shots of a program.

    Args:
        program: An `sf.Program`, a list of them run in turn, or a `Circuit`. It is not modified.
        shots: The number of shots, 1,000 by default.
        seed: The random seed; None takes fresh entropy.
        backend: One of `BACKENDS`. The default, "native", chooses the cheapest engine.
        args: The values of free parameters. Arrays of one length B make a batch of B rows.
        cutoff: The maximum cutoff of a Fock engine; by default it is chosen automatically.
        crop: Whether to drop the leading vacuum time bins of a `TDMProgram`; False by default.
        threads: The number of threads, all cores by default. It does not affect the shots.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, whose workers
            draw the shots in place of `threads`. It does not affect the shots.
        progress: Called with the completed and the total work.

    Returns:
        An array of shape (shots, measured modes), with the last outcome of each mode in ascending
        order, or (shots, spatial modes, time bins) for a `TDMProgram`. A batch adds a first axis.
        Homodyne outcomes of a program are at `sf.hbar`, and those of a perceptron's circuit are s.
        A heterodyne outcome is a complex amplitude. If all detectors count, the dtype is integer.

    Raises:
        ValueError: If an argument is invalid, or the program measures nothing.
        UnsupportedCircuitError: If the backend cannot run the program within its limits.
        MemoryError: If the simulation or the samples do not fit in memory.

    Examples:
        >>> circuit = cvp.Perceptron([2, -1], sigma=0.5).circuit()
        >>> cvp.sample(circuit, args={"x0": [1, 2, 3], "x1": -1}, shots=1000, seed=0).shape
        (3, 1000, 1)
    """
    sampler = Sampler(
        program,
        shots=shots,
        backend=backend,
        args=args,
        cutoff=cutoff,
        crop=crop,
        progress=progress,
    )
    return sampler.sample(seed=seed, threads=threads, scheduler=scheduler, progress=progress)


def final_state(
    program: ProgramLike,
    *,
    args: Args = None,
    modes: int | Sequence[int] | None = None,
    backend: str = "native",
    cutoff: int | None = None,
    emitted: bool = False,
    crop: bool = False,
    progress: Progress | None = None,
) -> FinalState | FinalStates:
    """Return the state at the end of a program, with the methods of SF's states.

    `select` conditions the state, and all other outcomes are averaged over. As in SF, a measured
    mode is reset to the vacuum.

    Args:
        program: An `sf.Program`, a list of them run in turn, or a `Circuit`. It is not modified.
        args: The values of free parameters. Arrays of one length B make a batch of B rows.
        modes: The modes to keep, in that order; all by default. The others cost no work.
        backend: One of `BACKENDS`. The default, "native", chooses an engine for each calculation.
        cutoff: The maximum cutoff of a Fock engine; by default it is chosen automatically.
        emitted: If True, return the state of the time bins of a `TDMProgram` as they reach its
            detectors, ordered by spatial mode and then by time. False by default.
        crop: With `emitted`, whether to drop the leading vacuum time bins; False by default.
        progress: Called with the completed and the total work.

    Returns:
        A `FinalState`. For a batch, a tuple of them whose methods return stacked results.

    Raises:
        ValueError: If an argument is invalid, or the program deletes all its modes.
        UnsupportedCircuitError: If the backend cannot run the program within its limits.
        MemoryError: If the state does not fit in memory.

    Examples:
        >>> from cvperceptron import sf
        >>> program = sf.Program(2)
        >>> with program.context as q:
        ...     _ = sf.ops.S2gate(0.5) | q
        >>> round(cvp.final_state(program).fock_prob([1, 1]), 4)
        0.1679
    """
    if crop and not emitted:
        raise ValueError("crop=True applies to the emitted time bins, so it requires emitted=True")
    circuit = lowering.to_circuit(program)
    tasks, batch_size = lowering.build_tasks(circuit, args)
    if emitted:
        first_bin = lowering.find_first_time_bin(program, crop)
        tasks = [lowering.select_emitted_bins(circuit, task, first_bin) for task in tasks]
    if not (mode_count := len(tasks[0].modes)):
        raise ValueError("the program deletes all its modes, so it has no final state")
    kept_modes = range(mode_count) if modes is None else validate_modes(modes, mode_count)
    deleted = {mode for gate in circuit.gates if gate.name == "Del" for mode in gate.modes}
    remaining = [mode for mode in range(circuit.n_modes) if mode not in deleted]
    mode_names = [f"q[{mode if emitted else remaining[mode]}]" for mode in kept_modes]

    def build_state(task: SimulationTask, row: int) -> FinalState:
        wires = tuple(task.modes[mode] for mode in kept_modes)
        task = replace(task.bind_row(row), modes=wires, progress=None if batch_size else progress)
        return DispatchedState(Dispatcher(task, backend), mode_names)

    states = []
    for row, task in enumerate(tasks):
        task = replace(task, cutoff=cutoff, progress=progress)
        with annotate_batch_errors(row, len(tasks)):
            states += task.run_rows(partial(build_state, task))
    return FinalStates(states) if batch_size else states[0]
