"""Argument validation. Each error names the argument, the requirement and the actual value."""

from collections.abc import Collection
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.support.types import Floats


def validate_array(
    name: str,
    value: ArrayLike,
    *,
    ndim: int | tuple[int, ...] | None = None,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    integer: bool = False,
) -> Floats:
    """Return `value` as a finite float array within the given bounds, integral if `integer`."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        array = array.astype(float, copy=False)
    except TypeError, ValueError, OverflowError:
        raise ValueError(f"{name} must be real numbers, in rows of equal length") from None
    allowed_ndims = (ndim,) if isinstance(ndim, int) else ndim
    if allowed_ndims is not None and array.ndim not in allowed_ndims:
        expected = " or ".join(("a number", "a vector", "a matrix")[n] for n in allowed_ndims)
        raise ValueError(f"{name} must be {expected}, got shape {array.shape}")
    check_entries(name, array, np.isfinite(array), "finite")
    for bound, compare, relation in (
        (above, np.greater, "above"),
        (at_least, np.greater_equal, "at least"),
        (below, np.less, "below"),
        (at_most, np.less_equal, "at most"),
    ):
        if bound is not None:
            check_entries(name, array, compare(array, bound), f"{relation} {bound:g}")
    if integer:
        check_entries(name, array, array == np.floor(array), "an integer")
    return array


def validate_number(name: str, value: object, **bounds: Any) -> float:
    """Return one finite number, within the bounds that `validate_array` takes."""
    return float(validate_array(name, cast("ArrayLike", value), ndim=0, **bounds))


def check_entries(name: str, array: Floats, is_valid: NDArray[np.bool_], requirement: str) -> None:
    """Raise ValueError for the first entry of `array` at which `is_valid` is false."""
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0].tolist()
        location = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must be {requirement}, got {array[tuple(index)]:g}{location}")


def validate_integer(name: str, value: Any, *, at_least: int = 1, at_most: float = np.inf) -> int:
    """Return `value` as an int within the bounds. Integral floats such as 1e6 are accepted."""
    is_integer = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not is_integer or isinstance(value, bool) or value < at_least:
        raise ValueError(f"{name} must be an integer of at least {at_least}, got {value!r}")
    if value > at_most:
        raise ValueError(f"{name} must be at most {int(at_most):,}, got {int(value):,}")
    return int(value)


def validate_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    return value


def validate_file(value: str | Path) -> Path:
    """Return the path of a regular file to read."""
    if not (path := Path(value)).is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise FileNotFoundError(f"cannot read {path}: {reason}")
    return path


def validate_weights(value: ArrayLike) -> Floats:
    """Return a weight vector with at least one non-zero entry."""
    array = validate_array("weights", value, ndim=1)
    if not array.any():
        raise ValueError("weights must have at least one non-zero entry")
    return array


def validate_patterns(value: ArrayLike, n_modes: int | None = None) -> Floats:
    """Return patterns as a (patterns, modes) matrix. A vector is one pattern."""
    array = np.atleast_2d(validate_array("patterns", value, ndim=(1, 2)))
    if array.size == 0:
        raise ValueError(f"patterns must not be empty, got shape {array.shape}")
    if n_modes is not None and array.shape[1] != n_modes:
        raise ValueError(
            f"patterns must have {n_modes} entries each, one per weight, got {array.shape[1]}"
        )
    return array


def validate_labels(value: ArrayLike, n_patterns: int) -> Floats:
    """Return one label, +1 or -1, per pattern."""
    array = np.atleast_1d(validate_array("labels", value, ndim=(0, 1)))
    if len(array) != n_patterns:
        raise ValueError(f"labels must have one entry per pattern ({n_patterns}), got {len(array)}")
    check_entries("labels", array, np.abs(array) == 1, "+1 or -1")
    return array


def validate_epsilon(value: ArrayLike) -> Floats:
    """Return error thresholds in (0, 1/2], the range in which the capacity result holds."""
    return validate_array("epsilon", value, above=0, at_most=0.5)
