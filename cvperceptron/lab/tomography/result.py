"""The result of homodyne tomography."""

from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from cvperceptron.lab.measured.parameters import ParameterValue
from cvperceptron.lab.tomography.state import ReconstructedState
from cvperceptron.lab.tomography.sweep import Sweep
from cvperceptron.models.estimate import CONFIDENCE_LEVEL, SIGNIFICANCE_LEVEL
from cvperceptron.states import State
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats

MAX_PRINTED_PROBABILITIES = 12
_LABELS = {
    "mean_photons": "mean photon number",
    "purity": "purity",
    "squeezing_db": "squeezing (dB below vacuum)",
    "antisqueezing_db": "antisqueezing (dB above vacuum)",
    "wigner_origin": "W(0, 0)",
    "fidelity": "fidelity with the target",
}


class TraceSample(NamedTuple):
    """Some of the calibrated samples, for plotting.

    Attributes:
        phases: Their phases in radians, or None if the recording is phase-averaged.
        quadratures: Their values as detected, in the units of the state's `hbar`.
    """

    phases: Floats | None
    quadratures: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Tomography(Report):
    """The result of `reconstruct_state`.

    Attributes:
        state: The maximum-likelihood state before the detector's loss, with the methods of a final
            state. Its only mode has index 0.
        values: Properties of `state` by name. They are "photon_probabilities" (one per level below
            `cutoff`), "mean_photons", "purity", "squeezing_db" (positive below the vacuum noise),
            "antisqueezing_db" (positive above it), "wigner_origin" (at the state's `hbar`), and
            "fidelity" if there is a target.
        intervals: The lower and the upper bound of each value's 95% confidence interval.
        p_value: The p-value of the goodness-of-fit test; uniform if the model is right, and NaN if
            there are too few samples for a test at this cutoff.
        cutoff: The number of Fock states.
        efficiency: The detector efficiency that was corrected for.
        sample_count: The number of samples used, after thinning an oversampled trace.
        likelihood_gap: An upper bound on the distance of the log-likelihood from its maximum.
        sweep: The fitted sweep, or None if the phases were given.
        trace: At most 5,000 of the samples.
        notes: Messages on the calibration, thinning and misfit.
    """

    state: ReconstructedState
    values: dict[str, ParameterValue]
    intervals: dict[str, tuple[ParameterValue, ParameterValue]]
    p_value: float
    cutoff: int
    efficiency: float
    sample_count: int
    likelihood_gap: float
    sweep: Sweep | None
    trace: TraceSample
    notes: tuple[str, ...]

    @property
    def consistent(self) -> bool:
        """Whether the goodness-of-fit test does not reject the state at a level of 0.001."""
        return not self.p_value < SIGNIFICANCE_LEVEL

    @property
    def encoding(self) -> State:
        """The state at hbar = 1, displaced to a mean of zero, as a perceptron receives it."""
        return self.state.encoding

    @override
    def table(self) -> Table:
        rows = [
            (label, self.values[name], *self.intervals[name])
            for name, label in _LABELS.items()
            if name in self.values
        ]
        name = "photon_probabilities"
        probabilities = np.column_stack([self.values[name], *self.intervals[name]])
        count = max(np.count_nonzero(probabilities[::-1, 0].cumsum() > 0.002), 3)
        rows += [
            (f"P({n})", value, low, high)
            for n, (value, low, high) in enumerate(
                probabilities[: min(count, MAX_PRINTED_PROBABILITIES)].tolist()
            )
        ]
        headers = ("quantity", "value", "low", "high")
        verdict = "describes" if self.consistent else "DOES NOT describe"
        test = f"The state {verdict} the samples (p = {self.p_value:.2g})."
        if np.isnan(self.p_value):
            test = (
                "The fit is not tested, because the state has more parameters than histogram cells."
            )
        title = (
            f"State from {self.sample_count:,} samples, at cutoff {self.cutoff}, efficiency "
            f"{self.efficiency:g} and hbar = {self.state.hbar:g}; low and high have "
            f"{CONFIDENCE_LEVEL:.0%} confidence"
        )
        formats = dict.fromkeys(headers, ".4f" if self.sample_count > 50_000 else ".3f")
        columns = dict(zip(headers, zip(*rows, strict=True), strict=True))
        return Table(title, columns, [test, *self.notes], formats)

    @override
    def to_dict(self) -> dict[str, object]:
        names = ["values", "intervals", "p_value", "consistent", "cutoff", "efficiency"]
        names += ["sample_count", "likelihood_gap", "notes"]
        matrix = self.state.dm(cutoff=self.cutoff)
        sweep_names = ("rate", "offset", "rate_error")
        return {name: getattr(self, name) for name in names} | {
            "hbar": self.state.hbar,
            "sweep": self.sweep and {name: getattr(self.sweep, name) for name in sweep_names},
            "density_matrix": {"real": matrix.real, "imag": matrix.imag},
        }
