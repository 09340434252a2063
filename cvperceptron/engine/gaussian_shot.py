"""One shot of a small Gaussian circuit, which updates the state gate by gate.

A loop of small runs is dominated by fixed costs. This route has no dispatch, and gets the sample
and the conditional state from one pass. It applies the same gate actions as `native-gaussian`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from cvperceptron.backends import rounding
from cvperceptron.backends.distributions import check_finite
from cvperceptron.backends.gaussian_state import GaussianFinalState
from cvperceptron.backends.state import FinalState
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Gate, Outcome, passes, table
from cvperceptron.circuit.parameters import Value, evaluate_parameter
from cvperceptron.circuit.table import ACTIONS, GAUSSIAN, GAUSSIAN_DETECTORS, INSTRUCTIONS
from cvperceptron.engine.history import History
from cvperceptron.numerics.gaussian import select_modes
from cvperceptron.support.types import Floats

MAX_MODES = 64
_MAX_COEFFICIENT = 30.0
"""Up to this standard deviation, about 32 dB of squeezing, a covariance keeps 9 digits."""
_SUPPORTED = GAUSSIAN | GAUSSIAN_DETECTORS | {"Vacuum", "New", "Del"}
_VACUUM_STD = math.sqrt(0.5)
_EMPTY_CIRCUIT = Circuit(1, ())


class GaussianSnapshot(NamedTuple):
    """A Gaussian state between runs, at hbar = 1, with the interface of `History`."""

    mode_indices: Sequence[int]
    rows: Floats
    """For q and p of each mode in turn, its mean and then its coefficient of each normal."""
    hbar: float
    probability: float | None
    """The density of the selected outcomes at `hbar`; None before any measurement."""

    @property
    def is_well_conditioned(self) -> bool:
        """Whether the covariance matrix represents the state accurately."""
        return bool(np.abs(self.rows[:, 1:]).max(initial=0) <= _MAX_COEFFICIENT)

    def _compute_moments(self, modes: Sequence[int]) -> tuple[Floats, Floats]:
        rows = self.rows[[2 * mode + offset for offset in (0, 1) for mode in modes]]
        return rows[:, 0], rows[:, 1:] @ rows[:, 1:].T

    def build_state(self, modes: Sequence[int]) -> FinalState:
        """Return the state of `modes`, which index `mode_indices`."""
        task = SimulationTask(_EMPTY_CIRCUIT, modes=tuple(modes), hbar=self.hbar)
        state = GaussianFinalState(task, *self._compute_moments(modes))
        state.details = {"engine": "native-gaussian"}
        if self.probability is not None:
            state.probability = self.probability
            state._is_post_selected = not math.isnan(self.probability)
        return state

    def to_history(self) -> History:
        """Return a history that prepares each group of correlated modes separately."""
        count = len(self.mode_indices)
        means, covariance = self._compute_moments(range(count))
        is_correlated = (np.abs(covariance) > 1e-14).reshape(2, count, 2, count).any(axis=(0, 2))
        group_count, labels = connected_components(is_correlated, directed=False)
        gates = []
        for label in range(group_count):
            modes = np.flatnonzero(labels == label).tolist()
            group_means, group_covariance = select_modes(means, covariance, modes)
            gates.append(Gate("Gaussian", tuple(modes), (group_covariance, group_means)))
        circuit = _EMPTY_CIRCUIT.replace_instructions(gates, n_modes=max(count, 1))
        task = SimulationTask(passes.decompose_circuit(circuit), modes=tuple(range(count)))
        return History(task, self.mode_indices, {}, has_probability=self.probability is None)


class ForwardPropagator:
    """A `QuadraturePropagator` whose row i is the mean of slot i, and then its noise factor."""

    def __init__(self, mode_count: int, previous: GaussianSnapshot | None) -> None:
        slot_count = 2 * mode_count
        self._column_count = 1 if previous is None else previous.rows.shape[1]
        self.rows = np.zeros((slot_count, max(self._column_count, 3 * slot_count) + 8))
        known_modes = (
            {} if previous is None else {m: i for i, m in enumerate(previous.mode_indices)}
        )
        for mode, index in known_modes.items():
            if previous and mode < mode_count:
                known_rows = previous.rows[2 * index : 2 * index + 2]
                self.rows[2 * mode : 2 * mode + 2, : self._column_count] = known_rows
        for mode in range(mode_count):
            if mode not in known_modes:
                self.reset_mode(mode)

    def get_rows(self, modes: Sequence[int]) -> Floats:
        """Return a copy of the rows of `modes`, without unused columns."""
        slots = [2 * mode + offset for mode in modes for offset in (0, 1)]
        return self.rows[slots, : self._column_count]

    def _add_noise(self, i: int, std: Value) -> None:
        if self._column_count == self.rows.shape[1]:
            # A QR decomposition gives an equivalent factor with one normal per slot.
            factor = np.linalg.qr(self.rows[:, 1:].T, mode="r").T
            self._column_count = 1 + len(factor)
            self.rows[:, 1 : self._column_count], self.rows[:, self._column_count :] = factor, 0
        self.rows[i, self._column_count] = std
        self._column_count += 1

    def reset_mode(self, mode: int) -> None:
        """Replace `mode` by the vacuum."""
        self.rows[2 * mode : 2 * mode + 2] = 0
        self._add_noise(2 * mode, _VACUUM_STD)
        self._add_noise(2 * mode + 1, _VACUUM_STD)

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        """Set z_i to factor z_i, plus normal noise of standard deviation `noise`."""
        self.rows[i] *= factor
        if noise:
            self._add_noise(i, noise)

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        """Add factor z_j to z_i."""
        self.rows[i] += factor * self.rows[j]

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        """Set (z_i, z_j) to (a z_i + b z_j, c z_i + d z_j)."""
        x, y = self.rows[i], self.rows[j]
        self.rows[i], self.rows[j] = a * x + b * y, c * x + d * y

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        """Multiply the slots by `matrix`."""
        self.rows[slots] = matrix @ self.rows[slots]

    def shift_slot(self, i: int, amount: Value) -> None:
        """Add `amount` to z_i."""
        self.rows[i, 0] += amount

    def measure_slot(
        self, i: int, value: float | None, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Condition on z_i = `value`, or on a sample if it is None. Return it and its density."""
        row = self.rows[i]
        mean, variance = row.item(0), float(row[1:] @ row[1:])
        if value is None:
            value = mean + math.sqrt(variance) * rng.standard_normal()
        # Subtract the regression on z_i - value from every slot.
        gains = self.rows[:, 1:] @ row[1:] / variance
        row[0] -= value
        self.rows -= gains[:, None] * row
        residual = value - mean
        density = math.exp(-residual * residual / (2 * variance)) / math.sqrt(math.tau * variance)
        return value, density


def supports_circuit(circuit: Circuit) -> bool:
    """Return whether `run_shot` can run this decomposed circuit, without checks for rounding."""
    if circuit.n_modes > MAX_MODES:
        return False
    has_sampled = False
    for name, _, _, options in circuit.gates:
        if name not in _SUPPORTED:
            return False
        if name in GAUSSIAN_DETECTORS:
            if has_sampled and options.select is not None:
                return False  # This `select` conditions the earlier outcomes too.
            has_sampled = options.select is None
    if not rounding.is_ill_conditioned(circuit.gates, circuit.n_modes):
        return True
    # On wires, the gain of a mode does not accumulate across its measurements.
    lowered, _ = passes.assign_wires(circuit)
    return not rounding.is_ill_conditioned(lowered.gates, lowered.n_modes)


def run_shot(
    circuit: Circuit,
    previous: GaussianSnapshot | None,
    mode_indices: Sequence[int],
    hbar: float,
    rng: np.random.Generator,
) -> tuple[list[complex], GaussianSnapshot]:
    """Return the outcomes in time order at hbar = 1, and the final state of `mode_indices`."""
    propagator, symbolic = ForwardPropagator(circuit.n_modes, previous), circuit.symbolic_indices
    symbolic_indices, outcomes, values = set(symbolic), list[complex](), dict[Outcome, complex]()
    probability = None if previous is None or previous.probability is None else math.nan
    for index, gate in enumerate(circuit.gates):
        name, modes, params, options = gate
        if index in symbolic_indices:
            params = table.evaluate_gate_parameters(gate, values)
        if action := ACTIONS.get(name):
            action(propagator, modes, *params)
            continue
        if name in GAUSSIAN_DETECTORS:
            select = None if options.select is None else evaluate_parameter(options.select, values)
            outcome: complex
            if INSTRUCTIONS[name].outcome is float:
                if params[0]:
                    ACTIONS["Rgate"](propagator, modes, -params[0])
                outcome, density = propagator.measure_slot(2 * modes[0], select, rng)
                density /= math.sqrt(hbar)
            else:
                outcome, density = _measure_heterodyne(propagator, modes[0], select, rng)
            outcomes.append(outcome)
            values[Outcome(modes[0])] = outcome
            factor = math.nan if select is None else density
            probability = factor if probability is None else probability * factor
        if name != "New":
            for mode in modes:
                propagator.reset_mode(mode)
    rows = propagator.get_rows(mode_indices)
    check_finite(rows)
    return outcomes, GaussianSnapshot(mode_indices, rows, hbar, probability)


def _measure_heterodyne(
    propagator: ForwardPropagator, mode: int, select: complex | None, rng: np.random.Generator
) -> tuple[complex, float]:
    """Return α and its density. Re α and Im α are q and p after a loss of one half."""
    ACTIONS["LossChannel"](propagator, (mode,), 0.5)
    real, imaginary = (None, None) if select is None else (select.real, select.imag)
    real, real_density = propagator.measure_slot(2 * mode, real, rng)
    imaginary, imaginary_density = propagator.measure_slot(2 * mode + 1, imaginary, rng)
    return complex(real, imaginary), real_density * imaginary_density
