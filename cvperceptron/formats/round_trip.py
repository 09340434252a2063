"""Checking that a file, when read back, equals what was exported."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends import lowering
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Expression, Free, Gate, parameters
from cvperceptron.circuit.table import GAUSSIAN, GAUSSIAN_DETECTORS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import operations
from cvperceptron.formats.script import Script
from cvperceptron.support.types import Floats

EACH_OPERATION, DISTRIBUTION = "each operation", "the outcome distribution"


def require_match(is_equal: bool, description: str) -> None:
    """Abort the export with a `ValueError` that names `description`, unless `is_equal`."""
    if not is_equal:
        raise ValueError(f"nothing was written, because {description} did not read back as given")


def check_script(written: Script, read: Script) -> None:
    """Compare all settings and statements, numbers exactly and formulas by their values."""
    for setting in ("name", "loops", "target", "options", "hbar", "factor", "sums"):
        require_match(getattr(written, setting) == getattr(read, setting), f"the {setting}")
    require_match(are_equal(written.schedule, read.schedule), "the schedule")
    require_match(len(written.statements) == len(read.statements), "the number of operations")
    for written_value, read_value in zip(written.statements, read.statements, strict=True):
        if written_value.is_plain and written_value[:4] == read_value[:4]:
            continue
        equal = written_value[:2] == read_value[:2] and are_equal(
            operations.bind_arguments(written_value), operations.bind_arguments(read_value)
        )
        require_match(equal, f"{written_value.name} on line {read_value.line}")


def are_equal(a: object, b: object, tolerance: float = 0.0) -> bool:
    """Return whether two arguments are equal. An XIR string reads back as a free parameter."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=tolerance)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(are_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(are_equal, a, b, strict=True))
    if isinstance(a, str):
        return b in (a, Free(a))
    if not isinstance(a, Expression) or not isinstance(b, Expression):
        return np.array_equal(cast("ArrayLike", a), cast("ArrayLike", b))
    if a == b:
        return True
    symbols = parameters.find_symbols(a, b)
    points = np.random.default_rng(0).uniform(0, 1, (len(symbols), 8)) * ([1, 3, -1, -3] * 2)
    values = dict(zip(symbols, points, strict=True))
    with np.errstate(all="ignore"):
        written_value, read_value = (
            parameters.evaluate_parameter(a, values),
            parameters.evaluate_parameter(b, values),
        )
    return np.allclose(written_value, read_value, rtol=1e-9, atol=1e-12, equal_nan=True)


class OutcomeProjection(NamedTuple):
    """The distribution of a weighted sum of a circuit's outcomes, before post-selection.

    Two Gaussian circuits whose sums agree for random weights almost surely have the same outcome
    distribution.
    """

    means: Floats
    """One for each setting of the parameters."""
    width: float
    selected: list[float]


def generate_weights() -> Iterator[float]:
    """Generate a fixed pseudorandom sequence of weights for `project_outcomes`."""
    rng = np.random.default_rng(0)
    return (weight for _ in count() for weight in rng.uniform(0.5, 1.5, 256).tolist())


def project_outcomes(
    circuit: Circuit, weights: Iterable[float], args: Mapping[str, Floats | float] | None = None
) -> OutcomeProjection:
    """Compute the distribution of a weighted sum of the outcomes, in one pass over the gates.

    Args:
        circuit: A circuit with detectors.
        weights: One weight for each real outcome.
        args: The values of the free parameters. Arrays may feed only displacements.

    Returns:
        The mean and standard deviation of the sum, and the post-selected values.

    Raises:
        UnsupportedCircuitError: If the outcomes are not Gaussian.
    """
    (task,), _ = lowering.build_tasks(circuit, args)
    task.require_instructions(GAUSSIAN | GAUSSIAN_DETECTORS)
    columns = lowering.build_readout(circuit, task.circuit)[0]
    # Each imaginary part follows its real one, so that circuits side by side keep their order.
    order = {column.wire: i for i, column in enumerate(columns) if not column.imaginary}
    task = replace(task, columns=tuple(sorted(columns, key=lambda c: order[c.wire])))
    if task.find_adaptive_gate():
        raise UnsupportedCircuitError(
            "the outcome distribution is not Gaussian, because of nonlinear feed-forward"
        )

    task = task.deferred
    lowered = task.circuit
    n_static = len(lowered.gates) - len(lowered.measurements)
    weighted_columns = zip(task.columns, islice(weights, len(task.columns)), strict=True)
    (first, gain), *others = ((c.wire, weight * c.unit) for c, weight in weighted_columns if weight)
    sums = (Gate("CXgate", (wire, first), (weight / gain,)) for wire, weight in others)
    summed = lowered.replace_instructions([*lowered.gates[:n_static], *sums])
    propagation = HeisenbergPropagation(SimulationTask(summed, values=task.values), [2 * first])
    selected = [task.selected.get(column.wire, math.nan) for column in task.columns]
    return OutcomeProjection(
        gain * propagation.means[:, 0], abs(gain) * propagation.factor.item(), selected
    )


def check_distribution(
    exported: Sequence[Circuit], read: Sequence[Circuit], args: Mapping[str, float]
) -> bool:
    """Compare the outcome distributions of two circuit lists; return False if not Gaussian."""

    def project_circuits(circuits: Sequence[Circuit]) -> OutcomeProjection:
        weights = generate_weights()
        parts = [project_outcomes(c, weights, {k: args[k] for k in c.parameters}) for c in circuits]
        means, widths, selected = zip(*parts, strict=True)
        return OutcomeProjection(
            np.sum(means, axis=0), math.hypot(*widths), [x for part in selected for x in part]
        )

    try:
        expected = project_circuits(exported)
    except ValueError:
        # A file may hold what no engine here runs, or not at these values of its parameters.
        return False
    check_projection(expected, project_circuits(read))
    return True


def check_projection(
    expected: OutcomeProjection, actual: OutcomeProjection, size: float = 0.0
) -> None:
    """Compare two projections. `size` is the magnitude of terms that may cancel in the mean."""
    require_match(len(expected.selected) == len(actual.selected), "the number of detectors")
    tolerance = 1e-9 * (np.abs(expected.means) + expected.width + size + 1)
    require_match(
        bool(np.all(abs(expected.means - actual.means) <= tolerance)), "the mean of the outcomes"
    )
    require_match(
        math.isclose(expected.width, actual.width, rel_tol=1e-8),
        "the standard deviation of the outcomes",
    )
    require_match(
        np.allclose(expected.selected, actual.selected, 1e-9, equal_nan=True), "a selected value"
    )


def generate_test_values(circuits: Iterable[Circuit]) -> dict[str, float]:
    """Return a value for each free parameter that is valid as a transmission or an angle."""
    names = sorted({name for circuit in circuits for name in circuit.parameters})
    return dict(zip(names, np.random.default_rng(0).uniform(0.1, 0.9, len(names)), strict=True))
