"""The perceptron, which builds a circuit from weights and samples it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import theory
from cvperceptron.backends import OutcomeDistribution, dispatch
from cvperceptron.backends.shots import (
    check_output_memory,
    count_threshold_crossings,
    draw_shots,
    validate_shots,
)
from cvperceptron.backends.task import Column, SimulationTask
from cvperceptron.circuit import Circuit, passes
from cvperceptron.models.analytic import AnalyticPerceptron
from cvperceptron.models.estimate import Estimate, order_by_label
from cvperceptron.models.hardware import (
    MAX_MAGNITUDE,
    MIN_MAGNITUDE,
    HardwareConfig,
    make_read_only_copy,
)
from cvperceptron.models.layouts import build_perceptron_circuit
from cvperceptron.models.noise import Noise
from cvperceptron.states import State, decibels
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed
from cvperceptron.theory.noisy import compute_response

if TYPE_CHECKING:
    from strawberryfields import Program

MAX_MODES = 2_000_000


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Perceptron(AnalyticPerceptron, Report):
    """The circuit of the paper's Fig. 2 for given weights, in the paper's units (hbar = 1).

    Entry x_j of a pattern displaces input mode j. The decision is +1 if the homodyne outcome s is
    above κ|w|, -1 if it is below -κ|w|, and an abstention in between. Instances are immutable.
    Shots are simulated from the gates, independently of the closed-form predictions.

    Args:
        weights: Weights w, shape (N,), each 0 or of magnitude 1e-60 to 1e60.
        sigma: Standard deviation of q in each input mode: one number, one per mode, or text with
            a unit such as "6dB". Exactly one of `sigma` and `encoding` is required.
        kappa: Abstention threshold κ, in units of the norm of the gains. Defaults to 0.
        layout: Circuit that forms the weighted sum: "chain" (default), "tree" or "passive".
        noise: Loss and noise. Defaults to none.
        encoding: State from `cvperceptron.states` in which every mode starts, in place of `sigma`.

    Attributes:
        hardware: The arguments other than `weights`, as a `HardwareConfig`.

    Raises:
        ValueError: If an argument is out of range, or a sequence does not match `weights`.

    >>> model = cvp.Perceptron([0.8, -1.2, 1, 0.9], sigma=0.5, kappa=1.5)
    >>> result = model.estimate([1, -1, 1, 1], +1, shots=100_000, seed=0)
    >>> result.rate.round(2), result.analytic.round(6), result.consistent
    (array([0.83]), array([0.83015]), True)
    """

    def __init__(
        self,
        weights: ArrayLike,
        *,
        sigma: ArrayLike | None = None,
        kappa: float = 0.0,
        layout: str = "chain",
        noise: Noise | None = None,
        encoding: State | None = None,
    ) -> None:
        hardware = HardwareConfig(
            sigma=sigma, kappa=kappa, layout=layout, noise=noise, encoding=encoding
        )
        vars(self).update(weights=_validate_weights(weights, hardware), hardware=hardware)

    @classmethod
    def from_hardware(cls, weights: ArrayLike, hardware: HardwareConfig) -> Self:
        """Build a perceptron from weights and an existing configuration.

        Args:
            weights: Weights w, shape (N,).
            hardware: The other settings, such as `hardware` of another perceptron.

        Returns:
            The perceptron.

        Raises:
            ValueError: If `weights` is out of range, or does not match a sequence in `hardware`.
        """
        model = object.__new__(cls)
        vars(model).update(weights=_validate_weights(weights, hardware), hardware=hardware)
        return model

    def __reduce__(self) -> tuple[partial[Perceptron], tuple[()]]:
        # Calling the constructor makes the arrays of a copy read-only too.
        return partial(Perceptron, self.weights, **vars(self.hardware)), ()

    def replace(self, **changes: Any) -> Perceptron:
        """Return a copy with some constructor arguments changed.

        Args:
            **changes: New values, such as `layout="tree"`.

        Returns:
            The new perceptron.

        Raises:
            ValueError: If the constructor rejects the resulting arguments.
        """
        weights = changes.pop("weights", self.weights)
        hardware = replace(self.hardware, **changes) if changes else self.hardware
        return self.from_hardware(weights, hardware)

    def compensated(self) -> Perceptron:
        """Return a copy whose weights compensate for the known loss.

        Returns:
            A perceptron whose `gains` equal the present `weights`, apart from `weight_error`.

        Raises:
            ValueError: If a compensated weight would exceed 1e60.
        """
        active = self.weights != 0
        attenuation = compute_response(active.astype(float), self.layout, self.noise)[0].gains
        if (np.abs(self.weights) > MAX_MAGNITUDE * np.abs(attenuation)).any():
            raise ValueError(
                f"compensating for the loss of layout {self.layout!r} needs a weight above "
                f"{MAX_MAGNITUDE}; the tree layout passes each mode through far fewer gates"
            )
        return self.replace(weights=self.weights / np.where(active, attenuation, 1))

    def uncompensated(self) -> Perceptron:
        """Invert `compensated`.

        Returns:
            A copy whose `weights` are the present weights after the known loss.
        """
        return self.replace(
            weights=compute_response(self.weights, self.layout, self.noise)[0].gains
        )

    def circuit(self, pattern: ArrayLike | None = None) -> Circuit:
        """Return the circuit, including its noise.

        Args:
            pattern: Input x, shape (N,). By default x0, x1, ... remain free parameters.

        Returns:
            A circuit of N modes with one homodyne measurement.

        Raises:
            ValueError: If `pattern` has the wrong shape or is not finite.
        """
        if pattern is None:
            return self._circuit
        # Unlike an Xgate, a Dgate is independent of hbar.
        bound = self._circuit.bind(self._validate_pattern(pattern))
        return passes.decompose_selected(bound, {"Xgate"})

    def program(self, pattern: ArrayLike) -> Program:
        """Return the circuit as a Strawberry Fields program.

        Args:
            pattern: Input x, shape (N,).

        Returns:
            An `sf.Program` whose outcome, multiplied by `outcome_factor`, is s.

        Raises:
            ValueError: If `pattern` is invalid, or `noise` has phase jitter.
        """
        from cvperceptron.circuit.to_sf import to_program

        return to_program(self.circuit(pattern), "perceptron", gain=self._circuit.scale)

    @property
    def outcome_factor(self) -> float:
        """The factor that converts the outcome of `program` to s, at the current `sf.hbar`."""
        from cvperceptron.circuit.strawberry import sf

        return self._circuit.scale / sf.hbar**0.5

    @cached_property
    def _circuit(self) -> Circuit:
        return build_perceptron_circuit(self.weights, self._input_encoding, self.layout, self.noise)

    def law(
        self,
        patterns: ArrayLike,
        *,
        shots: int = 1000,
        backend: str = "native",
        cutoff: int | None = None,
        progress: Progress | None = None,
    ) -> OutcomeDistribution:
        """Return the probability distribution of s, as a backend computes it from the gates.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            shots: Number of shots for which it must be accurate. Defaults to 1000.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            cutoff: Number of Fock levels of a Fock engine. By default the engine chooses it.
            progress: Callback that receives the completed and the total work.

        Returns:
            The distribution, with `moments()`, `density(s)` and `details`.

        Raises:
            ValueError: If an argument is invalid, or `cutoff` is too small.
            UnsupportedCircuitError: If `backend` cannot simulate the circuit.
        """
        x, shots = self._validate_patterns(patterns), validate_shots(shots)
        circuit = self._circuit
        column = Column(circuit.measurements[0].modes[0], circuit.scale)
        task = SimulationTask(
            circuit, (column,), values=x, shots=shots, cutoff=cutoff, progress=progress
        )
        return dispatch.build_distribution(task, backend)

    def sample(
        self,
        patterns: ArrayLike,
        *,
        shots: int = 1000,
        seed: Seed = None,
        backend: str = "native",
        cutoff: int | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Floats:
        """Sample the homodyne outcome s.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            shots: Number of shots per pattern. Defaults to 1000.
            seed: Random seed. It gives the same shots for any `threads`, and as in `estimate`.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            cutoff: Number of Fock levels of a Fock engine. By default the engine chooses it.
            threads: Number of threads. Defaults to the available processors.
            progress: Callback that receives the completed and the total work.

        Returns:
            Outcomes at hbar = 1, shape (patterns, shots).

        Raises:
            ValueError: If an argument is invalid, or `cutoff` is too small.
            UnsupportedCircuitError: If `backend` cannot simulate the circuit.
            MemoryError: If the outcomes do not fit in memory.
        """
        x, shots = self._validate_patterns(patterns), validate_shots(shots)
        check_output_memory(len(x) * shots)
        distribution = self.law(x, shots=shots, backend=backend, cutoff=cutoff, progress=progress)
        samples = draw_shots(distribution, shots, seed=seed, threads=threads, progress=progress)
        return samples[..., 0]

    def estimate(
        self,
        patterns: ArrayLike,
        labels: ArrayLike,
        *,
        shots: int = 10_000,
        seed: Seed = None,
        backend: str = "native",
        cutoff: int | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Estimate:
        """Count the correct, wrong and abstained shots of each pattern, without storing them.

        Args:
            patterns: Inputs x, shape (patterns, N), or (N,) for one pattern.
            labels: The correct decision for each pattern, +1 or -1.
            shots: Number of shots per pattern, at most 1e12. Defaults to 10,000.
            seed: Random seed. It gives the same shots for any `threads`, and as in `sample`.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            cutoff: Number of Fock levels of a Fock engine. By default the engine chooses it.
            threads: Number of threads. Defaults to the available processors.
            progress: Callback that receives the completed and the total work.

        Returns:
            The counts and the predicted probabilities of each pattern.

        Raises:
            ValueError: If an argument is invalid, or `cutoff` is too small.
            UnsupportedCircuitError: If `backend` cannot simulate the circuit.
        """
        x, shots = self._validate_patterns(patterns), validate_shots(shots)
        signs = checks.validate_labels(labels, len(x))
        distribution = self.law(x, shots=shots, backend=backend, cutoff=cutoff, progress=progress)
        counts = count_threshold_crossings(
            distribution, shots, self.threshold, seed=seed, threads=threads, progress=progress
        )
        wrong, correct = order_by_label(counts, signs).T
        predicted = order_by_label(self._prediction.probabilities(x, self.kappa), signs)
        ideal = self.replace(noise=None).odds(x, signs) if self.noisy else predicted
        stability = theory.stabilities(self.weights, x, signs)
        return Estimate(
            shots, correct, wrong, stability, predicted, ideal[:, 2], backend, distribution.details
        )

    def table(self) -> Table:
        """Tabulate the settings for display.

        Returns:
            A table with one row per mode.
        """
        columns = {"mode": np.arange(len(self.weights)), "weight": self.weights}
        if self.sigma is not None:
            widths = np.broadcast_to(self.sigma, self.weights.shape)
            columns |= {"sigma": widths, "squeezing, dB": decibels(widths)}
        notes = [f"Encoding: {self.encoding!r}"] if self.encoding else []
        if self.noisy:
            columns["realised gain"] = self.gains
            notes.append(repr(self.noise))
        title = (
            f"Perceptron of {len(self.weights):,} modes, {self.layout} layout, κ = {self.kappa:g}"
        )
        return Table(title, columns, notes)

    def to_dict(self) -> dict[str, object]:
        """Convert the settings to plain data.

        Returns:
            The constructor arguments, with the fields of `noise` and the label of `encoding`.
        """
        described = {"noise": vars(self.noise), "encoding": self.encoding and self.encoding.label}
        return {"weights": self.weights, **vars(self.hardware), **described}


def _validate_weights(weights: ArrayLike, hardware: HardwareConfig) -> Floats:
    """Return a read-only copy of `weights`, after checking their range and their number."""
    weights = make_read_only_copy(checks.validate_weights(weights))
    checks.validate_integer("the number of weights", len(weights), at_most=MAX_MODES)
    magnitudes = np.abs(weights)
    in_range = (magnitudes == 0) | ((magnitudes >= MIN_MAGNITUDE) & (magnitudes <= MAX_MAGNITUDE))
    requirement = f"0 or of magnitude {MIN_MAGNITUDE} to {MAX_MAGNITUDE}"
    checks.check_entries("weights", weights, in_range, requirement)
    hardware.check_mode_count(len(weights))
    return weights
