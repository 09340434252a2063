"""Validation, calibration and thinning of the samples of a tomography run."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.lab.measured.calibration import fit_reference_trace
from cvperceptron.lab.measured.stationarity import Samples
from cvperceptron.lab.measured.traces import validate_volts
from cvperceptron.lab.tomography import moments
from cvperceptron.lab.tomography.histogram import Histogram, VoltageScale, build_histogram
from cvperceptron.lab.tomography.result import TraceSample
from cvperceptron.lab.tomography.sweep import MIN_GAIN, MIN_SAMPLES, validate_trace
from cvperceptron.support.types import Floats

MAX_PHASE = 1e9
PLOTTED_SAMPLE_COUNT = 5000


@dataclass(frozen=True, eq=False)
class HomodyneRecording:
    """The independent samples of a run, reduced to a histogram and diagnostics.

    Attributes:
        histogram: The binned samples.
        scale: The calibration.
        detected_photons: The mean photon number at the detector, from the moments.
        stationarity_p_value: The conservative p-value of the test that the moments do not drift.
        trace: Samples for plotting.
        notes: Messages on the calibration and on thinning.
    """

    histogram: Histogram
    scale: VoltageScale
    detected_photons: float
    stationarity_p_value: float
    trace: TraceSample
    notes: tuple[str, ...]


def prepare_recording(
    phases: ArrayLike | None, volts: ArrayLike, vacuum: ArrayLike | None, hbar: float
) -> HomodyneRecording:
    """Calibrate the samples, keep independent ones, and bin them."""
    samples = validate_trace("volts", volts)
    angles = None if phases is None else _validate_phases(phases, len(samples))
    scale, notes = (
        (VoltageScale(math.sqrt(hbar)), []) if vacuum is None else _estimate_vacuum_scale(vacuum)
    )

    # The moments are sensitive to a single glitch, so their samples are limited.
    limit = 2 * np.quantile(np.abs(moments.select_subsample(samples) - scale.offset), 0.995)

    def select_samples(indices: np.ndarray | slice) -> tuple[Floats, Floats]:
        values = (samples[indices].astype(float) - scale.offset).clip(-limit, limit) / scale.gain
        return np.zeros(len(values)) if angles is None else angles[indices].astype(float), values

    subsample = moments.get_subsample_indices(len(samples), moments.MAX_DIAGNOSTIC_SAMPLES)
    fit = moments.fit_moments(*select_samples(subsample))
    if angles is not None and compare_phase_units(angles, samples) > 0:
        raise ValueError(
            f"phases must be in radians, but the values from {angles.min():g} to {angles.max():g} "
            "fit volts far better as degrees; convert them with numpy.radians"
        )
    # A long correlation time needs a long window, which is thinned in steps to bound the memory.
    stride = 1
    while True:
        window = slice(0, stride * moments.MAX_DIAGNOSTIC_SAMPLES, stride)
        residuals = fit.standardize_residuals(*select_samples(window))[0]
        factor = moments.find_stride(residuals)
        if factor < 64 or window.stop >= len(samples):
            break
        stride *= 8
    stride *= factor
    if len(samples) < MIN_SAMPLES * stride:
        raise ValueError(
            f"volts must have at least {MIN_SAMPLES} independent samples, but its {len(samples):,} "
            f"samples are correlated over {min(stride, len(samples)):,} or more; record a longer "
            "trace, and check for a drifting offset, wrong phases or samples sorted by value"
        )
    if stride > 1:
        notes.append(f"Correlated samples: the trace is oversampled, so 1 in {stride} is used.")
        samples, angles = samples[::stride], None if angles is None else angles[::stride]
        subsample = moments.get_subsample_indices(len(samples), moments.MAX_DIAGNOSTIC_SAMPLES)
        fit = moments.fit_moments(*select_samples(subsample))

    diagnostic_phases, values = select_samples(subsample)
    if (variance := float(np.var(values))) < 0.3 and np.ptp(diagnostic_phases % math.pi) > 2:
        reference = "the vacuum trace's" if vacuum is not None else f"the vacuum's at hbar={hbar:g}"
        raise ValueError(
            f"the variance of volts over all phases is {2 * variance:.2g} times {reference}, and "
            "no state has less than 1; pass a vacuum trace recorded in the same unit"
        )
    plotted = select_samples(moments.get_subsample_indices(len(samples), PLOTTED_SAMPLE_COUNT))
    return HomodyneRecording(
        build_histogram(angles, samples, scale),
        scale,
        max(float(np.mean(values**2)) - 0.5, 0.0),
        moments.assess_stationarity(fit, diagnostic_phases, values),
        TraceSample(None if angles is None else plotted[0], plotted[1] * math.sqrt(hbar)),
        tuple(notes),
    )


def compare_phase_units(phases: Samples, volts: Samples) -> int:
    """Return 1 if `volts` clearly show that `phases` are degrees, -1 if radians, and else 0."""
    if np.ptp(phases) <= 2 * math.tau:  # As degrees, this range could not determine any state.
        return -1
    angles, values = (moments.select_subsample(array, 4096) for array in (phases, volts))
    degrees, radians = (moments.fit_moments(a, values).gain for a in (np.radians(angles), angles))
    return int(degrees > 3 * radians + 2 * MIN_GAIN) - int(radians > 3 * degrees + 2 * MIN_GAIN)


def _validate_phases(phases: ArrayLike, sample_count: int) -> Samples:
    """Return one finite phase per sample, without copying an array."""
    array = np.asarray(phases)
    if array.shape != (sample_count,) or array.dtype.kind not in "iuf":
        raise ValueError(
            f"phases must have one real number per sample, with shape ({sample_count},), got "
            f"shape {array.shape} and dtype {array.dtype}"
        )
    for value in (float(array.min()), float(array.max())):
        if not abs(value) <= MAX_PHASE:
            raise ValueError(f"phases must be finite and within ±{MAX_PHASE:g}, got {value:g}")
    return array


def _estimate_vacuum_scale(vacuum: ArrayLike) -> tuple[VoltageScale, list[str]]:
    """Return the scale at which the vacuum trace has a mean of 0 and a variance of 1/2."""
    samples = validate_volts("vacuum", vacuum).reshape(-1)
    reference = fit_reference_trace("the vacuum trace", samples)
    width_error, tau = reference.log_width_error, reference.traces.stationarity.tau
    if tau > 1 and not reference.excursion.any():
        # τ is that of the level. The squares of Gaussian noise decorrelate faster, as Σ ρ².
        head = np.asarray(samples[: moments.MAX_DIAGNOSTIC_SAMPLES] - reference.mean, float)
        correlations = moments.compute_autocorrelation(head)[: math.ceil(2 * tau)]
        width_error *= math.sqrt(min(float(2 * correlations @ correlations - 1) / tau, 1.0))
    gain = math.sqrt(2) * reference.width
    scale = VoltageScale(gain, reference.mean, width_error, reference.mean_error / gain)
    return scale, reference.get_notes()
