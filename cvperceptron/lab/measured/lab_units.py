"""The units in which a lab quotes fitted parameters, such as dB and percent of loss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvperceptron.lab.measured.parameters import ParameterValue
from cvperceptron.support.types import Floats


class LabUnit(NamedTuple):
    """A monotonic conversion `function`, the `template` of one number, and the unit's `label`."""

    function: Callable[[Floats], Floats]
    template: str
    label: str

    @np.errstate(divide="ignore")  # A limit of zero is infinite in dB.
    def convert(self, value: ParameterValue) -> ParameterValue:
        """Return `value` in this unit."""
        result = self.function(np.asarray(value, float))
        return result if np.ndim(result) else float(result)

    def convert_interval(
        self, low: ParameterValue, high: ParameterValue
    ) -> tuple[ParameterValue, ParameterValue]:
        """Return the limits in this unit, in ascending order."""
        first, second = self.convert(low), self.convert(high)
        return (first, second) if np.all(first <= second) else (second, first)

    def format(self, value: float, low: float, high: float) -> str:
        """Format a value with its interval, as in "9.50% loss (8.59% to 10.40%)"."""
        numbers = self.convert(value), *self.convert_interval(low, high)
        return "{} {label} ({} to {})".format(*map(self.template.format, numbers), label=self.label)


_LOSS = LabUnit(lambda efficiency: 100 * (1 - efficiency), "{:.2f}%", "loss")
_UNITS = {
    "sigma": LabUnit(lambda sigma: -10 * np.log10(2 * sigma**2), "{:.2f}", "dB of squeezing"),
    "phase_jitter": LabUnit(np.degrees, "{:.2f}", "degrees"),
    "electronic_noise": LabUnit(lambda noise: -10 * np.log10(noise), "{:.1f}", "dB of clearance"),
}


def get_lab_unit(name: str) -> LabUnit | None:
    """Return the unit of the free parameter `name`, or None if it has none."""
    return _LOSS if name.endswith("efficiency") else _UNITS.get(name)
