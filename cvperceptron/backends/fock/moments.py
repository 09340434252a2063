"""Exact means and covariances of quadratures and outcomes, and the density of one outcome."""

import itertools
from collections.abc import Iterable

import numpy as np

from cvperceptron.backends.fock import channels, detectors, mixed_state, refinement, scheduling
from cvperceptron.backends.fock.ensemble import KetEnsemble
from cvperceptron.backends.fock.frames import GaussianFrame
from cvperceptron.backends.fock.steps import (
    AllocateModes,
    Detector,
    MarginalizeOutcomes,
    Step,
    drop_trailing_steps,
    find_last_herald,
)
from cvperceptron.backends.fock.truncation import TruncationTracker
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Outcome
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import Density, State, convolve
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

MAX_OUTCOMES = 128
"""The maximum number of correlated outcomes; the time grows with its square."""

_COPY_LABEL = Outcome(-1)
"""A pseudo-outcome that is 0 for the state, and ±(i + 1) for the weighted copies of outcome i."""

type OutcomeKey = tuple[int, bool]
"""A wire, and whether the key means the imaginary part of its outcome."""


def apply_quadrature(kets: KetEnsemble, wire: int, is_imaginary: bool) -> Complexes:
    """Return q, or p if `is_imaginary`, times the amplitudes, at a cutoff that is one higher."""
    frame = kets.frames[wire].compose(GaussianFrame(-1j)) if is_imaginary else kets.frames[wire]
    (gain, offset), columns = frame.get_position_map(), np.arange(kets.n_columns)
    roots = np.sqrt(np.arange(kets.cutoff + 1.0) / 2)[:, None].repeat(len(columns), axis=1)
    product = gain * kets.apply_jumps(wire, columns, 0 * columns + 1, roots[1:]).amplitudes
    product[: len(kets.amplitudes)] += offset * kets.amplitudes
    if kets.cutoff > 1:
        lowered = kets.apply_jumps(wire, columns, 0 * columns - 1, roots[:-1]).amplitudes
        product[: len(lowered)] += np.conj(gain) * lowered
    return product


def stack_products(kets: KetEnsemble, products: Iterable[Complexes], count: int) -> Complexes:
    """Return the amplitudes and `count` operator `products`, stacked at a cutoff one higher."""
    kets.reserve_capacity(kets.cutoff + 1, kets.n_columns)
    shape = (count + 1, kets.basis.sizes[kets.cutoff + 1], kets.n_columns)
    machine.check_memory("the covariance", 48 * np.prod(shape, dtype=float), "use fewer modes")
    stack = np.zeros(shape, dtype=complex)
    for row, product in zip(stack, itertools.chain([kets.amplitudes], products), strict=True):
        row[: len(product)] = product
    return stack


def compute_joint_moments(stack: Complexes) -> tuple[Floats, Floats]:
    """Return the means and the symmetrised covariance of the operators in `stack`."""
    flat = np.ascontiguousarray(stack).reshape(len(stack), -1).view(float)
    norm = flat[0] @ flat[0]
    means = flat[1:] @ flat[0] / norm
    centred = flat[1:] - means[:, None] * flat[0]
    return means, centred @ centred.T / norm


def compute_outcome_moments(task: SimulationTask) -> tuple[Floats, Floats]:
    """Return the means, of shape (1, columns), and the covariance of a bound task's outcomes."""
    indices = {(wire, is_imaginary): i for i, (wire, _, is_imaginary) in enumerate(task.columns)}
    means, covariance = np.zeros(len(indices)), np.zeros((len(indices), len(indices)))
    measured = {wire for wire, _ in indices} - task.selected.keys()
    for component in scheduling.split_circuit(task.circuit, measured):
        wires = [detector.wire for detector in component.detectors if detector.wire in measured]
        keys = [key for key in itertools.product(wires, (False, True)) if key in indices]
        if len(keys) > MAX_OUTCOMES:
            raise UnsupportedCircuitError(
                f"exact moments on native-fock support at most {MAX_OUTCOMES} correlated outcomes, "
                f"got {len(keys):,}; estimate the moments from shots instead"
            )
        if keys:
            accumulator, outcome_indices = _MomentAccumulator(keys), [indices[key] for key in keys]
            refinement.run_at_best_precision(component, accumulator.run_steps)
            means[outcome_indices], covariance[np.ix_(outcome_indices, outcome_indices)] = (
                accumulator.means,
                accumulator.covariance,
            )
    for (wire, is_imaginary), i in indices.items():
        if wire in task.selected:
            means[i] = _get_complex_part(task.selected[wire], is_imaginary)
    units = np.array([column.unit for column in task.columns])
    return (units * means)[None], covariance * np.outer(units, units)


class _MomentAccumulator:
    """The moments of some outcomes, accumulated at each detector so that its wire can be removed.

    An outcome x adds two copies of the state, weighted by 1 + x and 1 - x. For any later outcome y,
    their difference gives E[(1 + x)² y] - E[(1 - x)² y] = 4 E[xy].
    """

    def __init__(self, keys: list[OutcomeKey]) -> None:
        self.indices = {key: i for i, key in enumerate(keys)}

    def run_steps(self, steps: list[Step], tracker: TruncationTracker) -> KetEnsemble:
        """Run `steps`, and set `means`, `covariance` and the tracker's `results`."""
        self.means, self.scales = np.zeros((2, len(self.indices)))
        self.covariance = np.zeros((len(self.indices),) * 2)
        last_herald = find_last_herald(steps)
        kets, pending, unused = (
            KetEnsemble.create_vacuum(tracker),
            dict[int, Detector](),
            frozenset[Outcome](),
        )
        for step_index, step in enumerate(drop_trailing_steps(steps)):
            if isinstance(step, AllocateModes) and pending and step_index > last_herald:
                kets = self._add_weighted_copies(kets, *self._record_moments(kets, pending))
                for wire in (wire for wire, detector in pending.items() if not detector.dependents):
                    kets = channels.trace_out(kets, wire)
                kets, pending = channels.marginalize_outcomes(kets, unused), {}
            if isinstance(step, Detector) and (step.wire, False) in self.indices:
                pending[step.wire] = step
                if not step.dependents:
                    continue
            if isinstance(step, MarginalizeOutcomes):
                unused |= step.symbols
                step = MarginalizeOutcomes(step.symbols.difference(map(Outcome, pending)))
            kets = mixed_state.apply_step(kets, step)
        self._record_moments(kets, pending)
        result_scales = np.append(self.scales, np.outer(self.scales, self.scales))
        tracker.results = np.append(self.means, self.covariance), result_scales
        return kets

    def _record_moments(
        self, kets: KetEnsemble, pending: dict[int, Detector]
    ) -> tuple[list[int], Complexes]:
        """Record the moments of the `pending` detectors; return their indices and centred stack."""
        keys = [key for key in itertools.product(pending, (False, True)) if key in self.indices]
        outcome_indices, noises = [self.indices[key] for key in keys], np.zeros(len(keys))
        labels = kets.outcomes.get(_COPY_LABEL, np.zeros(kets.n_columns, dtype=int))
        for detector in pending.values():
            if detector.outcome_type is int and not detector.dependents:
                kets.flush_frame(detector.wire)

        def compute_product(i: int) -> Complexes:
            result, noises[i] = _apply_outcome_operator(
                kets, pending[keys[i][0]], keys[i][1], labels == 0
            )
            return result

        stack = stack_products(kets, map(compute_product, range(len(keys))), len(keys))
        means, covariance = compute_joint_moments(
            stack if not labels.any() else stack[..., labels == 0]
        )
        stack[1:] -= means[:, None, None] * stack[0]
        for i, row in zip(outcome_indices, stack[1:], strict=True) if labels.any() else ():
            signed = np.sign(labels) * np.einsum("ij,ij->j", stack[0].conj(), row).real
            earlier = (
                np.bincount(np.abs(labels), signed, len(self.indices) + 1)[1:] * self.scales / 4
            )
            self.covariance[i] += earlier
            self.covariance[:, i] += earlier
        self.means[outcome_indices], self.covariance[np.ix_(outcome_indices, outcome_indices)] = (
            means,
            covariance + np.diag(noises),
        )
        self.scales[outcome_indices] = np.sqrt(np.diag(covariance) + 1)
        return outcome_indices, stack

    def _add_weighted_copies(
        self, kets: KetEnsemble, outcome_indices: list[int], stack: Complexes
    ) -> KetEnsemble:
        """Return `kets` with two weighted copies of the state for each outcome in `stack`."""
        labels = kets.outcomes.get(_COPY_LABEL, np.zeros(kets.n_columns, dtype=int))
        unweighted = np.flatnonzero(labels == 0)
        kets.reserve_capacity(
            kets.cutoff + 1, kets.n_columns + 2 * len(outcome_indices) * len(unweighted)
        )
        copies = [
            stack[0][:, unweighted] + sign * row[:, unweighted] / self.scales[i]
            for i, row in zip(outcome_indices, stack[1:], strict=True)
            for sign in (1, -1)
        ]
        parents = np.append(np.arange(kets.n_columns), np.tile(unweighted, len(copies)))
        result = kets.replace_columns(parents, np.hstack([stack[0], *copies]), kets.cutoff + 1)
        result.outcomes[_COPY_LABEL] = np.append(
            labels, np.outer(np.add(outcome_indices, 1), [1, -1]).repeat(len(unweighted))
        )
        return result


def _apply_outcome_operator(
    kets: KetEnsemble, detector: Detector, is_imaginary: bool, unweighted: np.ndarray
) -> tuple[Complexes, float]:
    """Return an outcome's conditional mean times the amplitudes, and the variance about it."""
    wire = detector.wire
    if detector.dependents:
        return _get_complex_part(kets.outcomes[Outcome(wire)], is_imaginary) * kets.amplitudes, 0.0
    if detector.outcome_type is int:
        counts = detectors.list_possible_counts(detector, kets.cutoff)
        probabilities = detectors.compute_count_probabilities(detector, counts, kets.cutoff)
        mean, populations = counts @ probabilities, kets.compute_populations(wire) @ unweighted
        noise = (
            np.sum((counts[:, None] - mean) ** 2 * probabilities, axis=0)
            @ populations
            / populations.sum()
        )
        photons = kets.basis.photons[kets.wires.index(wire), : len(kets.amplitudes)]
        return mean[photons, None] * kets.amplitudes, noise
    # Heterodyne detection measures q/√2 and p/√2, with the noise of a vacuum.
    variance_factor = 0.5 if detector.outcome_type is complex else 1.0
    noise = detector.noise**2 + detector.efficiency * (1 - variance_factor) / 2
    return (variance_factor * detector.efficiency) ** 0.5 * apply_quadrature(
        kets, wire, is_imaginary
    ), noise


def _get_complex_part(value: complex | np.ndarray, is_imaginary: bool) -> Floats:
    """Return the imaginary or the real part of `value`."""
    return np.asarray(np.imag(value) if is_imaginary else np.real(value))


def compute_homodyne_density(kets: KetEnsemble, detector: Detector) -> tuple[Density, float]:
    """Return the density of a homodyne outcome on the only wire of `kets`, and a shift to add."""
    gain, offset = kets.frames[detector.wire].get_position_map()
    state, attenuation = (
        State(kets.amplitudes.T / np.linalg.norm(kets.amplitudes)),
        detector.efficiency**0.5,
    )
    return convolve([(state, attenuation * gain)], detector.noise), attenuation * offset
