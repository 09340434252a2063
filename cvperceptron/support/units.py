"""Unit conversion for squeezing and loss in dB, angles in degrees, and fractions in percent."""

import re
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks
from cvperceptron.support.types import Floats

Units = Mapping[str, Callable[[float], float | Floats]]
"""The conversion function for each unit in which a quantity may be written."""


@overload
def from_decibels(squeezing: float) -> float: ...
@overload
def from_decibels(squeezing: ArrayLike) -> float | Floats: ...
def from_decibels(squeezing: ArrayLike) -> float | Floats:
    """Convert squeezing in dB to the encoding width σ = 10^(-dB/20) / √2.

    Args:
        squeezing: Non-negative squeezing in dB, as a number or an array.

    Returns:
        The width at hbar = 1, as a float or an array of the same shape.

    Raises:
        ValueError: If `squeezing` is negative or not finite.

    Examples:
        >>> print(cvp.lab.from_decibels([0, 6]).round(4))
        [0.7071 0.3544]
    """
    decibels = checks.validate_array("squeezing", squeezing)
    # The sign is ambiguous, since -6 dB means squeezing or antisqueezing by convention.
    requirement = "written without a minus sign (for a state wider than the vacuum, give its width)"
    checks.check_entries("squeezing in dB", decibels, decibels >= 0, requirement)
    return _unwrap_scalar(10 ** (-decibels / 20) / 2**0.5)


@overload
def from_degrees(angle: float) -> float: ...
@overload
def from_degrees(angle: ArrayLike) -> float | Floats: ...
def from_degrees(angle: ArrayLike) -> float | Floats:
    """Convert an angle from degrees to radians, the unit of `phase_jitter`.

    Args:
        angle: Degrees, as a number or an array.

    Returns:
        Radians, as a float or an array of the same shape.

    Raises:
        ValueError: If `angle` is not finite.

    Examples:
        >>> round(cvp.lab.from_degrees(2), 4)
        0.0349
    """
    return _unwrap_scalar(np.radians(checks.validate_array("angle", angle)))


def _convert_attenuation(decibels: float) -> float:
    """Convert an attenuation in dB, of either sign, to a power ratio of at most 1."""
    return 10 ** (-abs(decibels) / 10)


SIGMA_UNITS: Units = {"dB": from_decibels}
SQUEEZING_UNITS: Units = {"dB": float}
ANGLE_UNITS: Units = {
    **dict.fromkeys(["deg", "°", "degrees"], from_degrees),
    "rad": float,
    "mrad": lambda angle: angle / 1000,
}
PERCENT_UNITS: Units = {"%": lambda percent: percent / 100}
POWER_UNITS: Units = {**PERCENT_UNITS, "dB": _convert_attenuation}


def parse_quantity(name: str, value: Any, units: Units) -> Any:
    """Parse a string such as "6dB", or a list of them. Other values are returned unchanged."""
    if isinstance(value, list | tuple) and str in set(map(type, value)):
        return [parse_quantity(name, entry, units) for entry in value]
    if not isinstance(value, str):
        return value
    text = value.replace("−", "-").strip()
    unit = re.split(r"[\d.\s]", text)[-1].removeprefix("inf")
    converters = {"": float} | {key.lower(): function for key, function in units.items()}
    try:
        function, number = converters[unit.lower()], float(text.removesuffix(unit))
    except KeyError, ValueError:
        choices = f", alone or followed by {' or '.join(units)}" if units else ""
        raise ValueError(
            f"{name} must be one number, with a decimal point{choices}; got {value[:200]!r}"
        ) from None
    return function(number)


def parse_sigma(sigma: Any) -> Any:
    """Convert strings such as "6dB" in `sigma` to encoding widths."""
    return parse_quantity("sigma", sigma, SIGMA_UNITS)


def _unwrap_scalar(array: Floats) -> float | Floats:
    return array if np.ndim(array) else float(array)
