"""Comparison of measured shots with the prediction, together with a fit of the hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from numpy.typing import ArrayLike

from cvperceptron.lab.measured.decisions import MeasuredEstimate, decide_shots
from cvperceptron.lab.measured.fitting import Fit, fit_recording
from cvperceptron.lab.measured.recording import prepare_recording
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Report):
    """The result of `analyse`.

    Attributes:
        model: The perceptron as configured.
        estimate: The measured success rates, with those that `model` predicts.
        fit: The calibration and the fitted parameters.
    """

    model: Perceptron
    estimate: MeasuredEstimate
    fit: Fit

    def _get_tables(self) -> list[Table]:
        """Return the tables of the calibration, the rates and the fit."""
        return [self.fit.calibration.table(), self.estimate.table(), self.fit.table()]

    @override
    def table(self) -> Table:
        return self.estimate.table()

    @override
    def to_dict(self) -> dict[str, object]:
        return self.estimate.to_dict() | {"model": self.model.to_dict(), "fit": self.fit.to_dict()}

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._get_tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._get_tables())


def analyse(
    model: Perceptron,
    patterns: ArrayLike,
    labels: ArrayLike,
    volts: ArrayLike,
    *,
    vacuum: ArrayLike,
    dark: ArrayLike | None = None,
    free: Sequence[str] = (),
    vacuum_after: bool = False,
) -> Analysis:
    """Calibrate the voltages, decide each shot by the model's threshold, and run `fit`.

    Args:
        model: The perceptron as configured.
        patterns: The inputs, with shape (patterns, modes), in the order of recording.
        labels: The label ±1 of each pattern.
        volts: The signal, with shape (patterns, shots).
        vacuum: A trace of the same detector with the signal blocked, in the unit of `volts`.
        dark: A trace with the local oscillator blocked too, which measures the electronic noise.
        free: Names of the parameters to fit, as for `fit`; by default none.
        vacuum_after: Whether `vacuum` was recorded after the signal; by default, before it.

    Returns:
        The measured and predicted success rates, and the fit.

    Raises:
        ValueError: For the inputs that `fit` rejects, and if a trace is clipped inside the
            decision threshold.

    Examples:
        >>> model, patterns = cvp.Perceptron([1, 1], sigma=0.8), [[1, 0], [-1, -1]]
        >>> volts, vacuum, _ = cvp.lab.practice(model, patterns, shots=100_000, seed=0)
        >>> result = cvp.lab.analyse(model, patterns, [1, -1], volts, vacuum=vacuum).estimate
        >>> result.rate.round(2), result.analytic.round(2), result.consistent
        (array([0.81, 0.96]), array([0.81, 0.96]), True)
    """
    recording = prepare_recording(model, patterns, volts, vacuum, dark, vacuum_after)
    signs = checks.validate_labels(labels, len(recording.patterns))
    result, response = fit_recording(recording, free)
    return Analysis(model, decide_shots(recording, response, signs), result)
