"""A perceptron whose output mode is measured by a photon counter."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron import theory
from cvperceptron.backends import OutcomeDistribution, dispatch
from cvperceptron.backends.shots import (
    check_output_memory,
    count_threshold_crossings,
    draw_shots,
    validate_shots,
)
from cvperceptron.backends.task import Column, SimulationTask
from cvperceptron.circuit import Circuit, Gate
from cvperceptron.models.estimate import Estimate, order_by_label
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, machine
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.theory.counts import compute_count_probabilities

if TYPE_CHECKING:
    from strawberryfields import Program

MAX_COUNT = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class CountingPerceptron(Report):
    """The circuit of a `Perceptron` with a photon counter in place of its homodyne detector.

    The decision depends on |w·x| and not on its sign. κ, phase jitter and electronic noise apply
    only to homodyne detection, and are ignored.

    Args:
        perceptron: The optical circuit. It must have `sigma`, not an `encoding` state.
        at_least: Minimum photon count for the decision +1, at most 100,000. Defaults to 1.

    Raises:
        ValueError: If `perceptron` has an `encoding` state, or `at_least` is out of range.

    >>> xor = cvp.CountingPerceptron(cvp.Perceptron([2, -2], sigma=0.3), at_least=3)
    >>> xor.odds([[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1])[:, 2].round(3)
    array([0.995, 0.973, 0.973, 0.995])
    """

    perceptron: Perceptron
    at_least: int = 1

    def __post_init__(self) -> None:
        model = self.perceptron
        if not isinstance(model, Perceptron):
            raise ValueError(f"perceptron must be a Perceptron, got {type(model).__name__}")
        if model.encoding is not None:
            raise ValueError(
                f"perceptron must be built with sigma, got the encoding {model.encoding.label}"
            )
        optical_noise = replace(model.noise, electronic_noise=0, phase_jitter=0)
        vars(self).update(
            perceptron=model.replace(noise=optical_noise),
            at_least=checks.validate_integer("at_least", self.at_least, at_most=MAX_COUNT),
        )

    def circuit(self, pattern: ArrayLike | None = None) -> Circuit:
        """Return the circuit, including its loss.

        Args:
            pattern: Input x, shape (N,). By default x0, x1, ... remain free parameters.

        Returns:
            A circuit of N modes with one photon-number measurement.

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
        """
        homodyne_circuit = self.perceptron.circuit(pattern)
        counter = Gate("MeasureFock", homodyne_circuit.measurements[0].modes)
        return homodyne_circuit.replace_instructions(
            [*homodyne_circuit.gates[:-1], counter], scale=1.0
        )

    def program(self, pattern: ArrayLike) -> Program:
        """Return the circuit as a Strawberry Fields program.

        Args:
            pattern: Input x, shape (N,).

        Returns:
            An `sf.Program` whose outcome is the photon count.

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
        """
        from cvperceptron.circuit.to_sf import to_program

        return to_program(self.circuit(pattern), "perceptron")

    @cached_property
    def _circuit(self) -> Circuit:
        return self.circuit()

    def _build_distribution(
        self, x: Floats, shots: int, backend: str, progress: Progress | None
    ) -> OutcomeDistribution:
        column = Column(self._circuit.measurements[0].modes[0])
        return dispatch.build_distribution(
            SimulationTask(self._circuit, (column,), values=x, shots=shots, progress=progress),
            backend,
        )

    def sample(
        self,
        patterns: ArrayLike,
        *,
        shots: int = 1000,
        seed: Seed = None,
        backend: str = "native",
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> NDArray[np.int64]:
        """Sample photon counts by simulating the gates.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            shots: Number of shots per pattern. Defaults to 1000.
            seed: Random seed. It gives the same shots for any `threads`.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            threads: Number of threads. Defaults to the available processors.
            progress: Callback that receives the completed and the total work.

        Returns:
            Photon counts, shape (patterns, shots).

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
            UnsupportedCircuitError: If `backend` cannot simulate the circuit.
        """
        x, shots = (
            checks.validate_patterns(patterns, len(self.perceptron.weights)),
            validate_shots(shots),
        )
        check_output_memory(2 * len(x) * shots)
        distribution = self._build_distribution(x, shots, backend, progress)
        counts = draw_shots(distribution, shots, seed=seed, threads=threads, progress=progress)
        return counts[..., 0].astype(np.int64)

    def estimate(
        self,
        patterns: ArrayLike,
        labels: ArrayLike,
        *,
        shots: int = 10_000,
        seed: Seed = None,
        backend: str = "native",
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Estimate:
        """Count the correct and wrong shots of each pattern, without storing them.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            labels: The correct decision for each pattern, +1 or -1.
            shots: Number of shots per pattern. Defaults to 10,000.
            seed: Random seed. It gives the same shots for any `threads`.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            threads: Number of threads. Defaults to the available processors.
            progress: Callback that receives the completed and the total work.

        Returns:
            The counts and the predicted probabilities. Its `stability` is |w·x| / |w|.

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
            UnsupportedCircuitError: If `backend` cannot simulate the circuit.
        """
        model = self.perceptron
        x, shots = checks.validate_patterns(patterns, len(model.weights)), validate_shots(shots)
        signs = checks.validate_labels(labels, len(x))
        distribution = self._build_distribution(x, shots, backend, progress)
        positive_counts = count_threshold_crossings(
            distribution, shots, self.at_least - 0.5, seed=seed, threads=threads, progress=progress
        )[:, 1]
        correct = np.where(signs > 0, positive_counts, shots - positive_counts)
        ideal = replace(self, perceptron=model.replace(noise=None)).odds(x, signs)[:, 2]
        stability = np.abs(theory.stabilities(model.weights, x, signs))
        return Estimate(
            shots,
            correct,
            shots - correct,
            stability,
            self.odds(x, signs),
            ideal,
            backend,
            distribution.details,
        )

    def count_probabilities(self, patterns: ArrayLike, cutoff: int) -> Floats:
        """Return the photon-number distribution of the measured mode, from its closed form.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            cutoff: Number of photon counts to include, at most 100,000.

        Returns:
            The probabilities of 0 to `cutoff` - 1 photons, shape (patterns, cutoff).

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
        """
        means, variances = self.perceptron.compute_output_moments(patterns)
        cutoff = checks.validate_integer("cutoff", cutoff, at_most=MAX_COUNT)
        machine.check_memory(
            "the count probabilities", 256 * cutoff * len(means), "pass fewer patterns"
        )
        return compute_count_probabilities(means, *variances, cutoff)

    def probabilities(self, patterns: ArrayLike) -> Floats:
        """Return the predicted probability of each decision in one shot.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.

        Returns:
            The probabilities of -1, of an abstention (always 0) and of +1, shape (patterns, 3).

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
        """
        negative_probability = (
            self.count_probabilities(patterns, self.at_least).sum(axis=1).clip(0, 1)
        )
        return np.column_stack(
            [negative_probability, 0 * negative_probability, 1 - negative_probability]
        )

    def odds(self, patterns: ArrayLike, labels: ArrayLike) -> Floats:
        """Return the probabilities (not odds ratios) of a wrong, an abstained and a correct shot.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            labels: The correct decision for each pattern, +1 or -1.

        Returns:
            Probabilities between 0 and 1, shape (patterns, 3). Each row sums to 1.

        Raises:
            ValueError: If an argument has the wrong shape or invalid values.
        """
        probabilities = self.probabilities(patterns)
        return order_by_label(probabilities, checks.validate_labels(labels, len(probabilities)))

    def table(self) -> Table:
        """Tabulate the settings for display.

        Returns:
            A table with one row per mode.
        """
        model = self.perceptron
        title = f"{len(model.weights):,} modes, {model.layout} layout, and a counter"
        return replace(
            model.table(), title=f"{title} that outputs +1 for at least {self.at_least} photon(s)"
        )

    def to_dict(self) -> dict[str, object]:
        """Convert the settings to plain data.

        Returns:
            The entries of `Perceptron.to_dict`, and `at_least`.
        """
        return self.perceptron.to_dict() | {"at_least": self.at_least}
