"""Loss and noise parameters. `layouts.build_perceptron_circuit` turns them into gates."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats

type NoiseValue = float | tuple[float, ...]
"""One number for all modes or gates, or one for each. Other sequences and text are converted."""


class FieldSpec(NamedTuple):
    """The range and units of a field of `Noise`, and whether it may vary per "mode" or "gate"."""

    minimum: float
    maximum: float
    units: units.Units
    per: str = ""


FIELDS = {
    "input_efficiency": FieldSpec(1e-6, 1, units.POWER_UNITS, "mode"),
    "squeezer_efficiency": FieldSpec(1e-6, 1, units.POWER_UNITS, "mode"),
    "gate_efficiency": FieldSpec(1e-6, 1, units.POWER_UNITS, "gate"),
    "detector_efficiency": FieldSpec(1e-6, 1, units.POWER_UNITS),
    "thermal_photons": FieldSpec(0, 1e6, {}, "mode"),
    "gate_thermal_photons": FieldSpec(0, 1e6, {}, "gate"),
    "electronic_noise": FieldSpec(0, 1e6, units.POWER_UNITS),
    "phase_jitter": FieldSpec(0, 1, units.ANGLE_UNITS),
    "weight_factors": FieldSpec(-1e6, 1e6, units.PERCENT_UNITS, "mode"),
    "weight_error": FieldSpec(0, 1, units.PERCENT_UNITS),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Noise:
    """Loss and noise of a perceptron. The defaults describe ideal hardware.

    Efficiencies are power transmissions from 1e-6 to 1. A per-mode field is one number or N, and a
    per-gate field is one number or N - 1. In every layout, gate j adds mode j to a later mode.
    Values may be text with a unit, such as "90%", "0.5dB" or "2deg".

    Args:
        input_efficiency: Transmission of each mode after its pattern entry is encoded.
        squeezer_efficiency: Transmission after each weight squeezer, per mode. The passive layout
            has no such squeezers.
        gate_efficiency: Transmission of the summing mode after each CX gate or beam splitter.
        detector_efficiency: Quantum efficiency times the square of the homodyne visibility.
        thermal_photons: Mean photon number of the environment of each loss channel, per mode.
        gate_thermal_photons: The same for the loss after each gate. The default, None, uses
            `thermal_photons` of the summing mode.
        electronic_noise: Variance that the detector adds, in units of the vacuum variance, so that
            0.01 is 20 dB of clearance.
        phase_jitter: Standard deviation of the local oscillator's phase in radians, at most 1. The
            phase is drawn for each shot.
        weight_factors: Known ratio of each realized weight to the requested one, as `lab.fit`
            estimates it.
        weight_error: Standard deviation of the unknown error in each ln|w|, drawn once.
        seed: Random seed of the weight errors. Defaults to 0.

    Raises:
        ValueError: If a field is out of range, or has an unknown unit.

    >>> cvp.Noise(gate_efficiency=[0.95, "90%"], detector_efficiency="0.5dB", phase_jitter="2deg")
    Noise(gate_efficiency=(0.95, 0.9), detector_efficiency=0.891251, phase_jitter=0.0349066)
    """

    input_efficiency: NoiseValue = 1.0
    squeezer_efficiency: NoiseValue = 1.0
    gate_efficiency: NoiseValue = 1.0
    detector_efficiency: float = 1.0
    thermal_photons: NoiseValue = 0.0
    gate_thermal_photons: NoiseValue | None = None
    electronic_noise: float = 0.0
    phase_jitter: float = 0.0
    weight_factors: NoiseValue = 1.0
    weight_error: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in FIELDS:
            if (value := getattr(self, name)) is not getattr(Noise, name):  # Defaults are valid.
                object.__setattr__(self, name, _validate_field(name, value))
        object.__setattr__(self, "seed", checks.validate_integer("seed", self.seed, at_least=0))

    @classmethod
    def preset(cls, name: str) -> Noise:
        """Return the losses of a published squeezing experiment, as cited in docs/hardware.md.

        Args:
            name: "bulk-1064", "bulk-1550" or "waveguide".

        Returns:
            The noise of that experiment.

        Raises:
            ValueError: If `name` is unknown.
        """
        return cls(**PRESETS[checks.validate_choice("preset", name, PRESETS)])

    @property
    def uniform(self) -> bool:
        """Whether every field is one number, so that it fits any number of modes."""
        return tuple not in map(type, vars(self).values())

    def check_mode_count(self, n_modes: int, context: str = "") -> None:
        """Check that every per-mode and per-gate sequence matches a circuit.

        Args:
            n_modes: Number of modes of the circuit.
            context: Text that follows the number of weights in the error message. Empty by default.

        Raises:
            ValueError: If a sequence has another length.
        """
        for name, value in vars(self).items():
            if type(value) is tuple and len(value) != (size := _get_sequence_length(name, n_modes)):
                raise ValueError(
                    f"{name} must be one number or one per {FIELDS[name].per} ({size} for "
                    f"{n_modes} weights{context}, including any bias), got {len(value)}"
                )

    def select_modes(self, first: int, count: int) -> Noise:
        """Restrict the noise to a range of modes and the gates between them.

        Args:
            first: Index of the first mode.
            count: Number of consecutive modes.

        Returns:
            A copy in which every sequence is sliced.
        """
        sequences = {name: v for name, v in vars(self).items() if type(v) is tuple}
        sliced: dict[str, Any] = {
            name: v[first:][: _get_sequence_length(name, count)] or v[0]
            for name, v in sequences.items()
        }
        return replace(self, **sliced)

    def apply_weight_errors(self, weights: Floats) -> Floats:
        """Apply the random errors of `weight_error`, which compensation does not correct.

        Args:
            weights: Requested weights, shape (N,).

        Returns:
            The perturbed weights, shape (N,). They are the same on every call.
        """
        if not self.weight_error:
            return weights
        errors = np.random.default_rng(self.seed).normal(0, self.weight_error, len(weights))
        return weights * np.exp(errors)

    @property
    def readout_gain(self) -> float:
        """The gain g that models electronic noise exactly, after a transmission of 1 / g²."""
        return math.sqrt(1 + self.electronic_noise)

    def get_changed_fields(self) -> dict[str, NoiseValue]:
        """Return the fields that differ from their defaults.

        Returns:
            The value of each such field, by name.
        """
        return {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}

    def __repr__(self) -> str:
        arguments = (
            f"{name}={_format_value(value)}" for name, value in self.get_changed_fields().items()
        )
        return f"Noise({', '.join(arguments)})"


def _get_sequence_length(name: str, n_modes: int) -> int:
    """Return the length that the per-mode or per-gate field `name` has in `n_modes` modes."""
    return n_modes - (FIELDS[name].per == "gate")


def _validate_field(name: str, value: ArrayLike) -> NoiseValue:
    field = FIELDS[name]
    array = checks.validate_array(
        name, units.parse_quantity(name, value, field.units), ndim=(0, 1) if field.per else 0
    )
    if name == "phase_jitter" and array > field.maximum:
        raise ValueError(
            f"phase_jitter must be at most 1 radian (57deg), got {array:g} radians; "
            "for degrees, add the unit, as in 2deg"
        )
    if name == "weight_factors":
        checks.check_entries(name, array, np.abs(array) >= 1e-6, "of magnitude at least 1e-06")
    checks.validate_array(name, array, at_least=field.minimum, at_most=field.maximum)
    return tuple(array.tolist()) if array.ndim else float(array)


def _format_value(value: NoiseValue) -> str:
    if not isinstance(value, tuple):
        return f"{value:g}"
    entries = [f"{entry:g}" for entry in value[:12]] + ["..."] * (len(value) > 12)
    return f"({', '.join(entries)})"


# Squeezing of d dB cannot be observed through a loss above 10^(-d/10), which bounds the first two.
PRESETS: dict[str, dict[str, Any]] = {
    "bulk-1064": {"input_efficiency": 0.973, "detector_efficiency": 0.995},  # arXiv 2411.07379
    "bulk-1550": {"input_efficiency": 0.941},  # arXiv 1110.3737
    "waveguide": {"input_efficiency": 0.88},  # Appl. Phys. Lett. 122, 234003
}
