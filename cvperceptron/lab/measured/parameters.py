"""The free parameters of a fit, and the mapping from a parameter vector to a model.

The width and the jitter are fitted as squares, in which the variance of the outcome is linear. An
efficiency is fitted as a logarithm, in which its degeneracy with the detector gain is linear.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cvperceptron.lab.measured.likelihood import ParameterSpace
from cvperceptron.models.noise import FIELDS
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

PARAMETER_NAMES = ("sigma", "gains", *(name for name in FIELDS if not name.startswith("weight")))
SQUARED_NAMES = ("sigma", "phase_jitter")
MAX_FREE_VALUES = 200
MIN_INITIAL_JITTER = 0.1
"""In radians. At zero jitter its effects are degenerate with those of other parameters."""

type ParameterValue = float | Floats


@dataclass(frozen=True, eq=False)
class Parameter:
    """One named parameter on its fitted scale, a scalar or one value for each of `indices`."""

    name: str
    start: Floats
    lower: float
    upper: float
    max_error: ParameterValue
    """A larger standard error means that the data do not constrain the parameter."""
    indices: NDArray[np.intp] | None = None
    scale: float = 1.0

    @property
    def labels(self) -> list[str]:
        """The name of each value in messages."""
        return [self.name] if self.indices is None else [f"{self.name}[{j}]" for j in self.indices]


class ParameterSet:
    """The parameter vector, with the `detector` parameters first and then those of `model`."""

    def __init__(
        self, model: Perceptron, names: Sequence[str], detector: Sequence[Parameter]
    ) -> None:
        if "gains" in names:  # the fitted factors replace the randomly drawn weight errors
            factors = (
                model.noise.apply_weight_errors(np.ones(len(model.weights)))
                * model.noise.weight_factors
            )
            model = model.replace(
                noise=replace(model.noise, weight_factors=tuple(factors.tolist()), weight_error=0)
            )
        self.initial_model, self.detector_count = model, len(detector)
        self.free = [_create_parameter(model, name) for name in names]
        parameters = [*detector, *self.free]
        self.labels = [label for parameter in parameters for label in parameter.labels]
        checks.validate_integer(
            "the number of free values",
            len(self.labels) - len(detector),
            at_least=0,
            at_most=MAX_FREE_VALUES,
        )

        def collect_field(name: str) -> Floats:
            parts = [np.broadcast_to(getattr(p, name), p.start.shape) for p in parameters]
            return np.concatenate(parts, dtype=float)

        self.start, self.max_errors = collect_field("start"), collect_field("max_error")
        lower, upper, scale = map(collect_field, ("lower", "upper", "scale"))
        self.space = ParameterSpace(lower, upper, scale)
        self._last_model = (b"", model)

    def build_model(self, x: Floats) -> Perceptron:
        """Return the perceptron at `x`. Steps in the detector parameters reuse the last one."""
        initial, sigma, end = self.initial_model, self.initial_model.sigma, self.detector_count
        if (key := x[end:].tobytes()) == self._last_model[0]:
            return self._last_model[1]
        changes = {}
        for parameter in self.free:
            end += len(parameter.start)
            values, name = x[end - len(parameter.start) : end], parameter.name
            if name == "sigma":
                sigma = sigma * values[0] ** 0.5
            elif parameter.indices is None:
                changes[name] = _to_physical_scale(name, values)[0]
            elif name == "gains":
                changes["weight_factors"] = _build_factors(initial, parameter.indices, values)
            else:
                changes[name] = np.array(getattr(initial.noise, name))
                changes[name][parameter.indices] = _to_physical_scale(name, values)
        model = initial.replace(sigma=sigma, noise=replace(initial.noise, **changes))
        self._last_model = key, model
        return model

    def get_values(self, model: Perceptron) -> dict[str, ParameterValue]:
        """Return the value of each free name in `model`."""
        names = [parameter.name for parameter in self.free]
        return {n: getattr(model if n in ("sigma", "gains") else model.noise, n) for n in names}

    def pack_values(self, x: Floats) -> Floats:
        """Return the reported values at `x` as a vector, on the scales where errors are normal."""
        values = self.get_values(self.build_model(x)).items()
        return np.concatenate([[], *(_to_fitted_scale(n, np.ravel(value)) for n, value in values)])

    def unpack_values(self, packed: Floats) -> dict[str, ParameterValue]:
        """Invert `pack_values`, and clip each value to its valid range."""
        result: dict[str, ParameterValue] = {}
        end = 0
        for name, template in self.get_values(self.initial_model).items():
            end += np.size(template)
            values = _to_physical_scale(name, packed[end - np.size(template) : end])
            result[name] = values if np.ndim(template) else float(values[0])
        return result


def validate_free_names(free: Sequence[str]) -> list[str]:
    """Return the distinct names in `free`, which may also be a single name."""
    names = [free] if isinstance(free, str) else free
    return list(
        dict.fromkeys(checks.validate_choice("a name in free", n, PARAMETER_NAMES) for n in names)
    )


def _to_fitted_scale(name: str, values: Floats) -> Floats:
    """Take the logarithm of an efficiency, and the square of a width or jitter."""
    if name.endswith("efficiency"):
        return np.log(values)
    return values**2 if name in SQUARED_NAMES else values


def _to_physical_scale(name: str, scaled: Floats) -> Floats:
    """Invert `_to_fitted_scale`, and clip to the range of the noise field."""
    values = np.sqrt(scaled.clip(0)) if name in SQUARED_NAMES else scaled
    values = np.exp(scaled.clip(max=0)) if name.endswith("efficiency") else values
    return values.clip(FIELDS[name].minimum, FIELDS[name].maximum) if name in FIELDS else values


def _create_parameter(model: Perceptron, name: str) -> Parameter:
    """Return the start value, bounds and scale of the free parameter `name`."""
    active = np.flatnonzero(model.weights)
    if name == "sigma" and model.encoding is not None:
        raise ValueError("sigma cannot be fitted, because model has an encoding state and no sigma")
    if name == "sigma":  # one detector measures a sum of the variances, so fit a common factor
        return Parameter(
            name, np.ones(1), 1e-5, 1e5, 0.5 + 0.25 / np.asarray(model.sigma).max() ** 2
        )
    if name == "gains":
        magnitudes = np.abs(model.weights)
        modes = active[active != magnitudes.argmax()] if model.passive else active
        start = np.array(model.noise.weight_factors)[modes]
        return Parameter(name, start, -1e5, 1e5, 0.5 * magnitudes.max() / magnitudes[modes], modes)

    field, value = FIELDS[name], getattr(model.noise, name)
    if name == "phase_jitter":
        return Parameter(name, np.array([max(value, MIN_INITIAL_JITTER) ** 2]), 0, 1, 0.25)
    if value is None:
        raise ValueError(f"model.noise.{name} needs an initial value to be fitted, got None")
    indices = None if np.ndim(value) == 0 else active[:-1] if field.per == "gate" else active
    start = np.array([value]) if indices is None else np.array(value)[indices]
    max_error = 0.3 if name.endswith("efficiency") else 0.5 + start / 2
    # The small noise that a dark trace measures needs proportionally small steps.
    scale = min(max(value, 1e-6), 1) if name == "electronic_noise" and value else 1
    lower, upper = _to_fitted_scale(name, np.array([field.minimum, field.maximum], float))
    return Parameter(name, _to_fitted_scale(name, start), lower, upper, max_error, indices, scale)


def _build_factors(model: Perceptron, modes: NDArray[np.intp], values: Floats) -> Floats:
    """Return the `weight_factors` of `model`, with `values` at `modes`."""
    factors = np.array(model.noise.weight_factors)
    factors[modes] = values
    if model.passive:  # beam splitters set only the ratios of the weights, so keep the norm
        scale = model.detector_scale / np.linalg.norm(model.weights * factors)
        factors[model.weights != 0] *= scale
    return np.copysign(np.abs(factors).clip(1e-6, 1e6), factors)
