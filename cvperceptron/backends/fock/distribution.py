"""The outcome distribution of a circuit on the Fock engine."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from numpy.random import Generator

from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.fock import mixed_state, moments, refinement, scheduling
from cvperceptron.backends.fock.sampling import (
    BLOCK_OPERATIONS,
    PILOT_SHOTS,
    ComponentSampler,
    build_sampler,
)
from cvperceptron.backends.fock.trajectories import Outcomes
from cvperceptron.backends.fock.truncation import summarize_trackers
from cvperceptron.backends.task import SimulationTask
from cvperceptron.numerics.fock.cutoffs import compute_shot_tolerance
from cvperceptron.states import Density
from cvperceptron.support.types import Floats, Progress


@dataclass(repr=False, eq=False)
class FockDistribution(OutcomeDistribution):
    """The distribution of a task without free parameters."""

    task: SimulationTask
    components: list[scheduling.Component]
    samplers: list[ComponentSampler] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.task = replace(self.task, progress=None)

    def prepare_sampling(self, progress: Progress | None = None) -> list[ComponentSampler]:
        """Return the sampler of each component. The first call builds them and sets `details`."""
        if not self.samplers:
            shots = self.task.shots
            tolerance = compute_shot_tolerance(shots) / len(self.components)
            samplers = [build_sampler(c, tolerance, shots, progress) for c in self.components]
            self.details = {
                **self.details,
                **summarize_trackers([sampler.initial_state.tracker for sampler in samplers]),
                "estimated_seconds": shots * sum(sampler.seconds_per_shot for sampler in samplers),
            }
            self.samplers = samplers
        return self.samplers

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of parameter rows and of columns."""
        return 1, len(self.task.columns)

    def get_block_size(self) -> int:
        """Return the number of shots per block, which bounds a block's time and memory."""
        n_operations = sum(sampler.operations_per_shot for sampler in self.prepare_sampling())
        max_shots = min(2**13 if n_operations > 1000 else 2**16, max(2**22 // self.shape[1], 256))
        return int(min(max(BLOCK_OPERATIONS / (n_operations + 1), 2 * PILOT_SHOTS), max_shots))

    def draw_outcomes(self, rng: Generator, rows: slice, out: Floats) -> None:
        """Draw shots into `out`, of shape (1, shots, columns)."""
        outcomes: Outcomes = {}
        for sampler in self.prepare_sampling():
            outcomes |= sampler.draw_outcomes(rng, out.shape[1])
        self.task.write_outcomes(out[0], outcomes)

    def moments(self) -> tuple[Floats, Floats]:
        """Return the exact means, with shape (1, columns), and the covariance."""
        return self._outcome_moments

    @cached_property
    def _outcome_moments(self) -> tuple[Floats, Floats]:
        return moments.compute_outcome_moments(self.task)

    def density(self, x: Floats, row: int = 0) -> Floats:
        """Return the density at `x` of the only homodyne outcome that is not post-selected."""
        if self._homodyne_density is None:
            return super().density(x, row)
        density, shift, unit = self._homodyne_density
        return density(x / unit - shift) / unit

    @cached_property
    def _homodyne_density(self) -> tuple[Density, float, float] | None:
        """The centred density, its shift and the column's unit; None if there is no density."""
        columns = [column for column in self.task.columns if column.wire not in self.task.selected]
        if len(columns) != 1:
            return None
        ((wire, unit, _),) = columns
        run = partial(mixed_state.run_steps, unmeasured_wire=wire)
        for component in scheduling.split_circuit(self.task.circuit, [wire]):
            for detector in component.detectors:
                is_homodyne = detector.wire == wire and detector.outcome_type is float
                if is_homodyne and not detector.dependents:
                    kets = refinement.run_at_best_precision(component, run)
                    return (*moments.compute_homodyne_density(kets, detector), unit)
        return None
