"""Maximum-likelihood fit of hardware parameters to homodyne voltages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.lab.measured.calibration import Calibration
from cvperceptron.lab.measured.drift import DetectorResponse, estimate_detector_response
from cvperceptron.lab.measured.goodness import GoodnessOfFit, assess_fit
from cvperceptron.lab.measured.identifiability import check_identifiability
from cvperceptron.lab.measured.lab_units import get_lab_unit
from cvperceptron.lab.measured.parameters import ParameterValue
from cvperceptron.lab.measured.problem import FitProblem, create_fit_problem, is_separable
from cvperceptron.lab.measured.recording import Recording, prepare_recording
from cvperceptron.lab.measured.uncertainty import CRITICAL_Z, Optimum
from cvperceptron.models.estimate import CONFIDENCE_LEVEL, SIGNIFICANCE_LEVEL
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import machine
from cvperceptron.support.report import Report, Table
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats


class Histograms(NamedTuple):
    """The observed and the fitted histogram of each pattern.

    Attributes:
        edges: Bin edges as outcomes s, with shape (patterns, bins - 1). The end bins are unbounded,
            and the bin beyond an infinite edge is empty.
        counts: Observed counts divided by the autocorrelation time, with shape (patterns, bins).
        expected: The counts that the fitted model predicts, with the same shape. If no name is
            free, they follow from the model and the calibration alone.
    """

    edges: Floats
    counts: Floats
    expected: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Report):
    """The maximum-likelihood values of the free parameters, each a number or an array.

    Attributes:
        values: The estimate for each free name, in the units of `Perceptron` and `Noise`.
        errors: Standard errors. For an asymmetric interval, its longer side divided by 1.96.
        intervals: The lower and the upper bound of each 95% confidence interval.
        model: The perceptron with the fitted values.
        p_value: The p-value of the goodness-of-fit test; uniform if the model is right.
        calibration: The detector response from the vacuum and dark traces alone.
        histograms: The observed and the fitted histograms.
        notes: Messages on clipping, drift, autocorrelation and misfit.
    """

    values: dict[str, ParameterValue]
    errors: dict[str, ParameterValue]
    intervals: dict[str, tuple[ParameterValue, ParameterValue]]
    model: Perceptron
    p_value: float
    calibration: Calibration
    histograms: Histograms
    notes: tuple[str, ...]

    @property
    def consistent(self) -> bool:
        """Whether the goodness-of-fit test accepts the fitted model at a level of 0.001."""
        return self.p_value >= SIGNIFICANCE_LEVEL

    @property
    def lab_values(self) -> dict[str, ParameterValue]:
        """The `values` that have a unit in the lab, converted to it.

        The units are dB of squeezing for `sigma`, percent of loss for an efficiency, degrees for
        `phase_jitter`, and dB of clearance for `electronic_noise`.
        """
        return {
            name: unit.convert(value)
            for name, value in self.values.items()
            if (unit := get_lab_unit(name))
        }

    @property
    def lab_intervals(self) -> dict[str, tuple[ParameterValue, ParameterValue]]:
        """The `intervals` in the units of `lab_values`, each in ascending order."""
        return {
            name: unit.convert_interval(*interval)
            for name, interval in self.intervals.items()
            if (unit := get_lab_unit(name))
        }

    @override
    def table(self) -> Table:
        rows = []
        for name, value in self.values.items():
            numbers = np.column_stack([value, self.errors[name], *self.intervals[name]]).tolist()
            unit = get_lab_unit(name)
            for j, row in enumerate(numbers):
                label = f"{name}[{j}]" if np.ndim(value) else name
                rows.append([label, *row, unit.format(row[0], *row[2:]) if unit else ""])
        headers = ("parameter", "value", "error", "low", "high", "in lab units")
        columns = dict(zip(headers, zip(*rows, strict=True), strict=False))
        verdict = "describes" if self.consistent else "DOES NOT describe"
        notes = [
            f"The {'fitted ' * bool(rows)}model {verdict} the histograms (p = {self.p_value:.2g}).",
            *self.notes,
        ]
        # Print enough significant digits to reach the first digit of the smallest relative error.
        estimates = [(float(value), float(error)) for _, value, error, *_ in rows]
        ratios = [abs(value) / error for value, error in estimates if 0 < error < math.inf]
        digits = 1 + math.ceil(math.log10(max([100, *ratios])))
        formats = dict.fromkeys(("value", "low", "high"), f".{digits}g") | {"error": ".2g"}
        title = f"Fit; low and high have {CONFIDENCE_LEVEL:.0%} confidence" if rows else ""
        return Table(title, columns, notes, formats)

    @override
    def to_dict(self) -> dict[str, object]:
        names = ["values", "errors", "intervals", "lab_values", "lab_intervals"]
        names += ["p_value", "consistent", "notes"]
        reports = {"calibration": self.calibration.to_dict(), "model": self.model.to_dict()}
        return {name: getattr(self, name) for name in names} | reports


def fit(
    model: Perceptron,
    patterns: ArrayLike,
    volts: ArrayLike,
    *,
    vacuum: ArrayLike,
    dark: ArrayLike | None = None,
    free: Sequence[str] = ("sigma",),
    vacuum_after: bool = False,
) -> Fit:
    """Fit hardware parameters to homodyne voltages by maximum likelihood.

    The voltage is gain × q + offset. The gain, the offset and their linear drift are always fitted
    too, so the errors include their uncertainty.

    Args:
        model: The perceptron as configured. It gives the fixed values and the start values.
        patterns: The inputs, with shape (patterns, modes), in the order of recording.
        volts: The signal, with shape (patterns, shots).
        vacuum: A trace of the same detector with the signal blocked, in the unit of `volts`.
        dark: A trace with the local oscillator blocked too. It frees "electronic_noise".
        free: Names to fit, out of "sigma" (the default), "gains", and the efficiencies, thermal
            photons, "electronic_noise" and "phase_jitter" of `Noise`.
        vacuum_after: Whether `vacuum` was recorded after the signal; by default, before it.

    Returns:
        The estimates with their errors, the fitted model and a goodness-of-fit test.

    Raises:
        ValueError: If the traces are invalid or do not match `patterns`, or if the parameters in
            `free` are not identifiable from them.

    Examples:
        >>> actual = cvp.Perceptron([1, -0.5], sigma=0.4, noise=cvp.Noise(detector_efficiency=0.8))
        >>> patterns = [[1, 1], [1, -1], [-1, 1]]
        >>> volts, vacuum, _ = cvp.lab.practice(actual, patterns, shots=100_000, seed=0)
        >>> initial = cvp.Perceptron([1, -0.5], sigma=0.3)
        >>> free = ["sigma", "detector_efficiency"]
        >>> result = cvp.lab.fit(initial, patterns, volts, vacuum=vacuum, free=free)
        >>> [f"{result.values[name]:.3f} ± {result.errors[name]:.3f}" for name in free]
        ['0.403 ± 0.004', '0.807 ± 0.006']
    """
    recording = prepare_recording(model, patterns, volts, vacuum, dark, vacuum_after)
    return fit_recording(recording, free)[0]


def fit_recording(recording: Recording, free: Sequence[str]) -> tuple[Fit, DetectorResponse]:
    """Fit a prepared recording, and also return the detector response for deciding its shots."""
    problem = create_fit_problem(recording, free)
    parameters = problem.parameters
    byte_count = 50 * problem.counts.size * len(parameters.start)
    machine.check_memory("this fit", byte_count, "use fewer patterns, or fewer free parameters")
    with limit_blas_threads():
        optimum, (p_value, error_scale) = _maximize_likelihood(problem)
        bounds = optimum.compute_intervals(error_scale)
        response = estimate_detector_response(optimum, p_value >= SIGNIFICANCE_LEVEL)

    notes = [*recording.get_notes(), *response.notes]
    values, low, high = map(parameters.unpack_values, (parameters.pack_values(optimum.x), *bounds))
    errors: dict[str, ParameterValue] = {}
    for name, value in values.items():
        error = np.maximum(high[name] - value, value - low[name]) / CRITICAL_Z
        errors[name] = error if np.ndim(error) else float(error)
    if p_value < SIGNIFICANCE_LEVEL and values:
        notes.append(
            f"The errors are scaled by {error_scale:.3g} for the misfit, but a wrong model can "
            "have a larger bias. Check the order of the patterns, free other parameters, or "
            "look for jumps of the offset between traces."
        )
    model = parameters.build_model(optimum.x)
    if "gains" in values:
        model, modes = _reset_uncertain_gains(model, parameters.initial_model, errors["gains"])
        if modes:
            notes.append(
                f"The standard errors of the gains of modes {modes} exceed a quarter of those "
                "gains, so the model keeps their initial weight_factors."
            )
    intervals = {name: (low[name], high[name]) for name in values}
    calibration, histograms = recording.calibration, _build_histograms(optimum, bool(free))
    result = Fit(values, errors, intervals, model, p_value, calibration, histograms, tuple(notes))
    return result, response


def _maximize_likelihood(problem: FitProblem) -> tuple[Optimum, GoodnessOfFit]:
    """Return the optimum and its test. An offset step is accepted only if it removes a misfit."""

    def solve_problem(problem: FitProblem, start: Floats) -> tuple[Optimum, GoodnessOfFit]:
        optimum = Optimum(problem, start)
        return optimum, assess_fit(problem, optimum.x, optimum.jacobian, optimum.trace_derivatives)

    starts = problem.find_start_points()
    check_identifiability(problem, starts[0])
    start = min(starts, key=lambda point: np.sum(problem.compute_residuals(point) ** 2))
    optimum, goodness = solve_problem(problem, start)
    # With a constant column in the patterns, a step is indistinguishable from a wrong weight.
    patterns = problem.recording.patterns
    if goodness.p_value < SIGNIFICANCE_LEVEL and is_separable(np.ones(len(patterns)), patterns):
        with_step = solve_problem(replace(problem, allows_offset_step=True), optimum.x)
        if (
            with_step[1].p_value >= SIGNIFICANCE_LEVEL
            and optimum.deviance - with_step[0].deviance > 16
        ):
            return with_step
    return optimum, goodness


def _reset_uncertain_gains(
    model: Perceptron, initial: Perceptron, errors: ParameterValue
) -> tuple[Perceptron, list[int]]:
    """Restore the initial factors of uncertain gains, since compensation divides by them."""
    is_uncertain = errors > np.abs(initial.gains) / 4
    factors = np.where(is_uncertain, initial.noise.weight_factors, model.noise.weight_factors)
    noise = replace(model.noise, weight_factors=tuple(factors.tolist()))
    return model.replace(noise=noise), np.flatnonzero(is_uncertain).tolist()


def _build_histograms(optimum: Optimum, has_free_names: bool) -> Histograms:
    """Convert the histograms from volts to outcomes s, in ascending order."""
    problem = optimum.problem
    # With nothing free, the fitted detector gain would absorb a loss that the model lacks.
    x = optimum.x if has_free_names else problem.parameters.start
    gains, offsets = problem.compute_detector_response(x)
    edges = (problem.edges - offsets) / gains * problem.parameters.build_model(x).detector_scale
    arrays = edges, problem.counts, problem.predict_counts(x)
    return Histograms(*(array[:, :: 1 if gains[0] > 0 else -1] for array in arrays))
