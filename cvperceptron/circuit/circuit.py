"""The validated, immutable circuit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import NamedTuple

from numpy.typing import ArrayLike

from cvperceptron.circuit import diagram, validation
from cvperceptron.circuit.gates import (
    DEFAULT_OPTIONS,
    Gate,
    GateSequence,
    get_gate_field,
    substitute_in_gate,
)
from cvperceptron.circuit.parameters import Expression, Free, Symbol, find_symbols
from cvperceptron.circuit.table import COUNTERS, DETECTORS, INSTRUCTIONS, Role
from cvperceptron.support import checks
from cvperceptron.support.report import escape_unencodable
from cvperceptron.support.types import Floats

MAX_MODES = 10_000_000


class Schedule(NamedTuple):
    """The time bins in which a circuit is repeated, as in SF's `TDMProgram`.

    Attributes:
        loops: The number of modes in each loop.
        columns: The values of p0, p1, ..., each of shape (n_bins,).
        shift: The number of slots by which all modes move after a bin. By default each loop rotates
            by one.
        space_unrolled: Whether each bin brings in a new mode, as after SF's `space_unroll`. The
            circuit then has n_bins + sum(loops) - 1 modes, and the first n_bins form its final
            state.
    """

    loops: tuple[int, ...]
    columns: Mapping[str, Floats]
    shift: int | None = None
    space_unrolled: bool = False

    @property
    def n_bins(self) -> int:
        """The number of time bins."""
        return len(next(iter(self.columns.values())))


@dataclass(frozen=True, repr=False)
class Circuit:
    """Modes that start in the vacuum, and gates and measurements in time order.

    Attributes:
        n_modes: The number of modes.
        gates: The instructions in time order.
        scale: The factor by which a homodyne outcome is multiplied when it is reported.
        hbar: The value of hbar in whose units the parameters are given.
        schedule: The time bins of a time-domain circuit, or None.
        parameters: The names of the free parameters. Unlisted ones are appended in order of use.
        defaults: The values of free parameters for which `args` has none.

    >>> cvp.Perceptron([2, -1], sigma=0.5).circuit([1, 1])
    0: ─S(0.35)──D(0.71)──S(-0.69)────────●──────────
    1: ─S(0.35)──D(0.71)──S(0)──────R(π)──⊕──Homodyne
    """

    n_modes: int
    gates: Sequence[Gate]
    scale: float = 1.0
    hbar: float = 1.0
    schedule: Schedule | None = None
    parameters: tuple[str, ...] = ()
    defaults: Mapping[str, float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        n_modes = checks.validate_integer("n_modes", self.n_modes, at_most=MAX_MODES)
        vars(self).update(
            n_modes=n_modes,
            gates=tuple([validation.validate_gate(gate, n_modes) for gate in self.gates]),
            scale=checks.validate_number("scale", self.scale, above=0),
            hbar=checks.validate_number("hbar", self.hbar, above=0),
        )
        used_names = (symbol.name for symbol in self.symbols if isinstance(symbol, Free))
        names = dict.fromkeys([*self.parameters, *used_names])
        scheduled = self.schedule.columns if self.schedule else ()
        vars(self).update(parameters=tuple(name for name in names if name not in scheduled))

    def replace_instructions(self, gates: Iterable[Gate], **changes: object) -> Circuit:
        """Return a copy with other gates, without validating them. Passes and builders use this.

        Args:
            gates: Gates that are valid and in standard form.
            **changes: New values for other attributes, such as `n_modes`.

        Returns:
            The new circuit.
        """
        copy = object.__new__(Circuit)
        vars(copy).update(
            n_modes=self.n_modes,
            gates=gates if type(gates) is GateSequence else tuple(gates),
            scale=self.scale,
            hbar=self.hbar,
            schedule=self.schedule,
            parameters=self.parameters,
            defaults=self.defaults,
        )
        vars(copy).update(changes)
        return copy

    @cached_property
    def instruction_counts(self) -> Mapping[str, int]:
        """The number of occurrences of each instruction name."""
        return Counter(get_gate_field(self.gates, 0))

    @cached_property
    def symbolic_indices(self) -> tuple[int, ...]:
        """The indices of the gates that have an expression in their parameters or options."""
        params = enumerate(get_gate_field(self.gates, 2))
        indices = {i for i, values in params for p in values if isinstance(p, Expression)}
        options = enumerate(get_gate_field(self.gates, 3))
        indices.update(i for i, each in options if each is not DEFAULT_OPTIONS and each.expressions)
        return tuple(sorted(indices))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """The free parameters and outcomes that the gates use, in order of first use."""
        gates = map(self.gates.__getitem__, self.symbolic_indices)
        return tuple(find_symbols(*(each for gate in gates for each in gate.expressions)))

    @cached_property
    def requires_binding(self) -> bool:
        """Whether a free parameter is in a numeric decomposition, `select` or `dark_counts`."""
        return any(
            INSTRUCTIONS[gate.name].numeric
            or (gate.name in COUNTERS and any(isinstance(p, Expression) for p in gate.params[1:]))
            or any(isinstance(symbol, Free) for symbol in find_symbols(*gate.options.expressions))
            for gate in map(self.gates.__getitem__, self.symbolic_indices)
        )

    @cached_property
    def measurements(self) -> tuple[Gate, ...]:
        """The measurements, in time order."""
        detectors: list[Gate] = []
        count = sum([n for name, n in self.instruction_counts.items() if name in DETECTORS])
        for gate in reversed(self.gates):
            if len(detectors) == count:
                break
            if gate.name in DETECTORS:
                detectors.append(gate)
        return tuple(reversed(detectors))

    @property
    def depth(self) -> int:
        """The number of time steps of parallel gates. Loss and detectors take no step."""
        steps = [0] * self.n_modes
        durations = {
            name: INSTRUCTIONS[name].role in (Role.GATE, Role.PREPARATION)
            for name in self.instruction_counts
        }
        for name, modes in zip(
            get_gate_field(self.gates, 0), get_gate_field(self.gates, 1), strict=True
        ):
            step = max(map(steps.__getitem__, modes)) + durations[name]
            for mode in modes:
                steps[mode] = step
        return max(steps)

    def bind(self, values: Mapping[str, float] | ArrayLike) -> Circuit:
        """Substitute numbers for free parameters.

        Args:
            values: A mapping from some of the names to numbers, or a vector with one number for
                each of `parameters`.

        Returns:
            A circuit in which only the other parameters remain free.

        Raises:
            ValueError: If a name is unknown, the vector has the wrong length, or a value is outside
                the range of its gate.
        """
        if not isinstance(values, Mapping):
            pattern = checks.validate_patterns(
                checks.validate_array("pattern", values, ndim=1), len(self.parameters)
            )
            values_by_name = dict(zip(self.parameters, pattern[0].tolist(), strict=True))
        else:
            self.check_names(values)
            values_by_name = {
                name: checks.validate_number(f"parameter {name}", v) for name, v in values.items()
            }
        replacements, gates = (
            {Free(name): value for name, value in values_by_name.items()},
            list(self.gates),
        )
        for i in self.symbolic_indices:
            bound = substitute_in_gate(gates[i], replacements)
            gates[i] = validation.validate_gate(bound, self.n_modes)
        return self.replace_instructions(
            gates, parameters=tuple(n for n in self.parameters if n not in values_by_name)
        )

    def check_names(self, names: Iterable[str]) -> None:
        """Check that each name is a free parameter of this circuit.

        Args:
            names: The names to check.

        Raises:
            ValueError: If a name is not in `parameters`.
        """
        known = set(self.parameters)
        if unknown := [name for name in names if name not in known]:
            summary = ", ".join([*self.parameters[:20], *["..."] * (len(known) > 20)]) or "none"
            raise ValueError(f"the program has no free parameter {unknown[0]!r}; it has: {summary}")

    def __repr__(self) -> str:
        if not diagram.is_drawable(self.n_modes, self.gates):
            return f"<Circuit of {self.n_modes:,} modes and {len(self.gates):,} gates>"
        bins = f"\nin each of {self.schedule.n_bins:,} time bins" if self.schedule else ""
        return escape_unencodable(diagram.format_diagram(self.n_modes, self.gates) + bins)

    def _repr_html_(self) -> str:
        style = "white-space: pre; overflow-x: auto; line-height: 1.3"
        return f'<pre style="{style}">{escape(repr(self))}</pre>'


def keep_numeric(circuit: Circuit) -> dict[str, tuple[()]]:
    """Return the `changes` that spare a rewriting of a numeric circuit the search for symbols."""
    return {} if circuit.symbolic_indices else {"symbolic_indices": ()}
