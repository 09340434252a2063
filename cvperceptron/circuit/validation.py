"""Validating a gate against the instruction table, and converting it to its standard form."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cvperceptron.circuit.arguments import REQUIRED, BinCount, Number, project_to_unitary
from cvperceptron.circuit.gates import DEFAULT_OPTIONS, Gate, Modes, Options
from cvperceptron.circuit.parameters import Expression
from cvperceptron.circuit.table import (
    DEVICES,
    INSTRUCTIONS,
    MAX_DARK_COUNTS,
    InstructionSpec,
    Role,
    get_max_count,
)
from cvperceptron.states import State
from cvperceptron.support import checks


def validate_gate(gate: Gate, n_modes: int) -> Gate:
    """Validate a gate for `n_modes` modes, convert numbers to floats and fill in defaults."""
    if not isinstance(gate, Gate):
        raise ValueError(f"gates must be Gate objects, got {type(gate).__name__}")
    name, modes, params, options = gate
    spec = INSTRUCTIONS.get(name)
    if spec is None:
        raise ValueError(f"there is no operation {name!r}; choose from: {', '.join(INSTRUCTIONS)}")
    modes = _validate_modes(name, spec, modes, n_modes)
    if name == "Prepare" and not (params and isinstance(params[0], State)):
        raise ValueError(f"Prepare takes a State such as states.fock(1), got params={params}")
    given: tuple[Any, ...] = (
        *params,
        *(argument.default for argument in spec.arguments[len(params) :]),
    )
    if len(given) > len(spec.arguments) or any(p is REQUIRED for p in given[len(params) :]):
        names = ", ".join(argument.name for argument in spec.arguments)
        raise ValueError(f"{name} takes ({names}), got {len(params)} parameter(s)")
    if name == "Interferometer" and (tolerance := dict(options.keywords).get("tol")):
        given = (
            project_to_unitary(
                name, given[0], len(modes), checks.validate_number("tol", tolerance)
            ),
        )
    validated = [
        value if isinstance(value, Expression) else argument.validate_value(name, value, len(modes))
        for argument, value in zip(spec.arguments, given, strict=True)
    ]
    if spec.find_violation and (violation := spec.find_violation(*validated)):
        raise ValueError(f"{name} {violation}")
    gate = Gate(name, modes, tuple(validated), options)
    return gate if options is DEFAULT_OPTIONS else gate._replace(options=_validate_options(gate))


def _validate_modes(name: str, spec: InstructionSpec, given: Modes | int, n_modes: int) -> Modes:
    modes = tuple(given) if isinstance(given, tuple | list | range | np.ndarray) else (given,)
    for mode in modes:
        if type(mode) is not int or not 0 <= mode < n_modes:
            description = f"a mode of {name}"
            modes = tuple(
                checks.validate_integer(description, m, at_least=0, at_most=n_modes - 1)
                for m in modes
            )
            break
    if not modes or len(modes) != (spec.n_modes or len(modes)):
        raise ValueError(
            f"{name} acts on {spec.n_modes or 'one or more'} mode(s), got {len(modes)}"
        )
    if len(modes) > 1 and len(set(modes)) < len(modes):
        raise ValueError(f"{name} must name each mode only once, got {modes}")
    return modes


def _validate_options(gate: Gate) -> Options:
    name, modes, _, options = gate
    spec, n_modes = INSTRUCTIONS[name], len(modes)
    inverse, select, dark_counts, jitter, _, bin_count = options
    if bin_count is not None:
        if spec.max_count != 1 or n_modes > 1:
            raise ValueError(
                "the option bin_count applies only to MeasureThreshold on one mode, "
                f"got it for {name} on modes {modes}"
            )
        options = options._replace(
            bin_count=BinCount("bin_count").validate_value(name, bin_count, n_modes)
        )
    if dark_counts is not None and name in DEVICES and spec.outcome:
        raise ValueError(f"dark_counts is the second parameter of {name}, and not an option")
    if inverse and spec.role is not Role.GATE:
        raise ValueError(f"{name} has no inverse, because it is not a unitary gate")
    if jitter and spec.outcome is not float:
        raise ValueError(f"jitter applies only to a homodyne detector, got {jitter} for {name}")
    if dark_counts is not None and spec.outcome is not int:
        raise ValueError(f"dark_counts applies only to a photon counter, got it for {name}")
    if select is not None and not spec.outcome:
        raise ValueError(f"select applies only to a detector, got it for {name}")

    def validate_per_mode(description: str, value: object, check: Callable[..., complex]) -> object:
        if value is None:
            return None
        entries = np.ravel(np.array(value, dtype=object)).tolist()
        entries = [entry.item() if isinstance(entry, np.generic) else entry for entry in entries]
        if len(entries) != n_modes:
            raise ValueError(
                f"{description} of {name} must be one number per mode ({n_modes}), got {value}"
            )
        validated = tuple(
            v if v is None or isinstance(v, Expression) else check(f"{description} of {name}", v)
            for v in entries
        )
        return validated if n_modes > 1 else validated[0]

    def validate_outcome(description: str, value: complex) -> complex:
        if spec.outcome is int:
            return checks.validate_integer(
                description,
                int(value) if value is True or value is False else value,
                at_least=0,
                at_most=get_max_count(gate._replace(options=options)),
            )
        if spec.outcome is complex and isinstance(value, complex):
            return complex(
                checks.validate_number(description, value.real),
                checks.validate_number(description, value.imag),
            )
        return Number("select").validate_value(name, value, 1)

    return options._replace(
        select=validate_per_mode("select", select, validate_outcome),
        dark_counts=validate_per_mode(
            "dark_counts",
            dark_counts,
            partial(checks.validate_number, at_least=0, at_most=MAX_DARK_COUNTS),
        ),
        jitter=checks.validate_number(f"jitter of {name}", jitter, at_least=0, at_most=1),
    )
