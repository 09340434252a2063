"""Reconstruction of a single-mode state from homodyne samples."""

import math
import sys
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from cvperceptron import states
from cvperceptron.backends.state import FinalState
from cvperceptron.lab.measured.parameters import ParameterValue
from cvperceptron.lab.tomography import goodness, likelihood, quantities
from cvperceptron.lab.tomography.linearization import Linearization
from cvperceptron.lab.tomography.measurement import Measurement
from cvperceptron.lab.tomography.quantities import Quantity
from cvperceptron.lab.tomography.recording import prepare_recording
from cvperceptron.lab.tomography.result import Tomography
from cvperceptron.lab.tomography.state import ReconstructedState
from cvperceptron.lab.tomography.sweep import Sweep
from cvperceptron.models.estimate import SIGNIFICANCE_LEVEL
from cvperceptron.states.named import build_converged_state
from cvperceptron.support import checks
from cvperceptron.support.seeds import create_seed_sequence
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Complexes, Seed

MIN_EFFICIENCY = 0.1
GUARD_LEVEL = 1e-4
"""A conservative test sets the p-value only below this level, which keeps the p-value uniform."""

type Target = states.State | states.GaussianState | FinalState | ArrayLike


def reconstruct_state(
    phases: ArrayLike | Sweep | None,
    volts: ArrayLike,
    vacuum: ArrayLike | None = None,
    efficiency: float = 1.0,
    cutoff: int | None = None,
    seed: Seed = None,
    *,
    target: Target | None = None,
    hbar: float | None = None,
) -> Tomography:
    """Find the maximum-likelihood state of one mode from homodyne samples.

    Args:
        phases: The angle of `MeasureHomodyne` for each sample, in radians, or the result of
            `fit_sweep`. None declares the phases uniformly random, and gives the phase-averaged
            state, which is diagonal in the Fock basis.
        volts: At least 100 samples in the order of recording, with shape (samples,).
        vacuum: A trace of the same detector with the signal blocked, in the unit of `volts`.
            Without it, `volts` are quadratures at `hbar`.
        efficiency: The detector efficiency to correct for, from 0.1 to 1. It is taken as exact.
            The default of 1 gives the state as detected.
        cutoff: The number of Fock states, from 2 to 64; by default chosen from the data.
        seed: The seed of the bootstrap in the intervals. The state does not depend on it.
        target: A pure state for the fidelity: a ket, an object of `cvperceptron.states`, or a
            final state of one mode. With a fitted sweep, it is rotated to the best match.
        hbar: The value of hbar for the result, and for `volts` without `vacuum`; by default
            `sf.hbar`.

    Returns:
        The state, its properties with 95% confidence intervals, and a goodness-of-fit test.

    Raises:
        ValueError: If an argument is invalid, if the phases cannot determine the state, or if
            fewer than 100 samples are independent.
        UnsupportedCircuitError: If the state needs a cutoff above 64.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> phases = rng.uniform(0, np.pi, 20_000)
        >>> widths = np.sqrt(np.cos(phases) ** 2 / 2 + 3 * np.sin(phases) ** 2)
        >>> tomography = cvp.lab.reconstruct_state(phases, rng.normal(0, widths), seed=0)
        >>> round(tomography.values["squeezing_db"]), round(tomography.values["purity"], 1)
        (3, 0.8)
    """
    efficiency = checks.validate_number(
        "efficiency", efficiency, at_least=MIN_EFFICIENCY, at_most=1
    )
    if cutoff is not None:
        cutoff = checks.validate_integer(
            "cutoff", cutoff, at_least=2, at_most=likelihood.MAX_CUTOFF
        )
    if hbar is None:  # sf.hbar has its default value unless Strawberry Fields has been imported.
        hbar = getattr(sys.modules.get("strawberryfields"), "hbar", 2.0)
    hbar = checks.validate_number("hbar", hbar, above=0)
    target_ket = None if target is None else _convert_to_ket(target)
    rng = np.random.default_rng(create_seed_sequence(seed))
    sweep = phases if isinstance(phases, Sweep) else None

    with limit_blas_threads():
        angles = phases.phases if isinstance(phases, Sweep) else phases
        recording = prepare_recording(angles, volts, vacuum, hbar)
        histogram, start = recording.histogram, None
        resolved_count = likelihood.MAX_CUTOFF
        if not histogram.is_phase_averaged:
            resolved_count = goodness.count_resolved_orders(histogram, resolved_count)
        goodness.check_phase_coverage(resolved_count)
        if cutoff is None:
            mean_photons = recording.detected_photons / efficiency
            cutoff, start = likelihood.choose_cutoff(histogram, efficiency, mean_photons)
        measurement, sample_count = (
            Measurement(histogram, efficiency, cutoff),
            histogram.counts.sum(),
        )
        tolerance = likelihood.compute_gap_tolerance(sample_count)
        matrix, _, gap = likelihood.maximize_likelihood(
            measurement, histogram.counts, start, tolerance
        )
        goodness.check_phase_coverage(resolved_count, matrix)

        span_error = sweep.rate_error * sweep.duration if sweep else 0.0
        problem = Linearization(measurement, matrix, recording.scale, span_error, rng)
        probabilities, properties = _estimate_properties(problem, hbar)
        if target_ket is not None:
            ket = np.pad(target_ket, (0, cutoff))[:cutoff]
            ket = quantities.rotate_to_best_match(ket, matrix) if sweep else ket
            projector = np.outer(ket, ket.conj())
            if histogram.is_phase_averaged:
                projector = np.diag(np.diag(projector))
            properties["fidelity"] = quantities.estimate_expectation(problem, projector, 0, 1)
        p_value, test_notes = _run_tests(
            problem, recording.stationarity_p_value, [*probabilities, *properties.values()]
        )

    notes = [*_describe_phases(sweep, histogram.is_phase_averaged), *recording.notes, *test_notes]
    if gap > tolerance:
        notes.append(
            f"The iteration stopped with the log-likelihood within {gap:.2g} of its maximum."
        )
    value, low, high, _ = np.transpose(probabilities)
    values: dict[str, ParameterValue] = {name: q.value for name, q in properties.items()}
    intervals = {name: (q.low, q.high) for name, q in properties.items()}
    return Tomography(
        ReconstructedState(matrix, hbar),
        values | {"photon_probabilities": value},
        {**intervals, "photon_probabilities": (low, high)},
        p_value,
        cutoff,
        efficiency,
        int(sample_count),
        gap,
        sweep,
        recording.trace,
        tuple(notes),
    )


def _convert_to_ket(target: Target) -> Complexes:
    """Return the Fock amplitudes of a pure single-mode `target`."""
    if isinstance(target, FinalState):
        if target.num_modes != 1:
            raise ValueError(f"target must have one mode, got {target.num_modes}; use its mode(k)")
        target = target.mode(0)
    if isinstance(target, states.GaussianState):
        from cvperceptron.numerics.gaussian_fock import compute_density_matrix  # Imports Numba.

        target = build_converged_state(
            partial(compute_density_matrix, target.mean, target.covariance)
        )
    if not isinstance(target, states.State):
        target = states.ket(target)
    _, amplitudes, kets = np.linalg.svd(target.kets, full_matrices=False)
    if (purity := np.sum(amplitudes**4)) < 1 - 1e-6:
        raise ValueError(
            f"target must be a pure state, got a purity of {purity:.6g}; for a mixed one, "
            "state.fidelity(target) of the result gives the fidelity without an interval"
        )
    return kets[0]


def _estimate_properties(
    problem: Linearization, hbar: float
) -> tuple[list[Quantity], dict[str, Quantity]]:
    """Return the photon probabilities, and the other properties by name."""
    n, estimate = np.arange(len(problem.matrix)), partial(quantities.estimate_expectation, problem)
    squeezing, antisqueezing = quantities.estimate_squeezing(problem)
    max_wigner = 1 / (math.pi * hbar)
    return [estimate(np.diag(n == level), 0, 1) for level in n], {
        "mean_photons": estimate(np.diag(n).astype(float), 0, math.inf),
        "purity": quantities.estimate_purity(problem),
        "squeezing_db": squeezing,
        "antisqueezing_db": antisqueezing,
        "wigner_origin": estimate(np.diag(max_wigner * (-1.0) ** n), -max_wigner, max_wigner),
    }


def _run_tests(
    problem: Linearization, stationarity_p_value: float, properties: list[Quantity]
) -> tuple[float, list[str]]:
    """Return the p-value of the fit, and a note on the likely cause of each failed test."""
    p_value, positivity_p_value = goodness.assess_fit(problem)
    range_p_value = len(properties) * float(ndtr(-max(q.violation for q in properties)))
    notes = []
    if p_value < SIGNIFICANCE_LEVEL:
        notes.append(
            "No state has these histograms, so the intervals are not valid. Check the phases, the "
            "offset against the vacuum trace, the detector's linearity, and any given cutoff."
        )
    if (physical_p_value := float(np.fmin(range_p_value, positivity_p_value))) < GUARD_LEVEL:
        p_value = float(np.fmin(p_value, physical_p_value))
        notes.append(
            "The best fit would need negative probabilities. Check that efficiency is not too "
            "low, that the vacuum trace has the gain of the signal, and any given cutoff."
        )
    if stationarity_p_value < GUARD_LEVEL:
        p_value = float(np.fmin(p_value, stationarity_p_value))
        notes.append(
            "The mean or the variance at a given phase changes during the recording, so the state "
            "is an average. Check for drift, and that a sweep is linear and does not turn back."
        )
    return p_value, notes


def _describe_phases(sweep: Sweep | None, is_phase_averaged: bool) -> list[str]:
    """Return the note on a fitted sweep or on unknown phases."""
    if is_phase_averaged:
        return ["The phases are taken as uniformly random, so the state is phase-averaged."]
    if sweep is None:
        return []
    return [
        f"Sweep: {sweep.rate:.6g} ± {sweep.rate_error:.2g} rad per unit of time, or "
        f"{sweep.rate * sweep.duration / math.tau:.3g} turns. The trace does not determine the "
        "orientation of the state, which is set by convention."
    ]
