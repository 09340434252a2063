"""The instructions of a circuit. `table.INSTRUCTIONS` defines each name."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple, Self

from cvperceptron.circuit.parameters import Expression, Parameter, Values, substitute_symbols

type Modes = tuple[int, ...]


class Options(NamedTuple):
    """The options of an instruction, besides its parameters.

    Attributes:
        inverse: Whether the inverse of the gate is applied.
        select: The outcome on which runs are post-selected, as a number or an expression. For a
            counter on several modes, a tuple with None for each mode that is not post-selected.
        dark_counts: The mean number of dark counts of a counter, in the same forms.
        jitter: The standard deviation of a homodyne detector's phase from shot to shot, in radians.
        keywords: Arguments that only Strawberry Fields uses, such as `mesh`.
        bin_count: For a `MeasureThreshold` on one mode, the number of multiplexed detectors whose
            clicks it counts; None for one. The decomposition of `PhotonDetector` sets it.
    """

    inverse: bool = False
    select: Any = None
    dark_counts: Any = None
    jitter: float = 0.0
    keywords: tuple[tuple[str, object], ...] = ()
    bin_count: int | None = None

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The expressions in `select` and `dark_counts`."""
        if self.select is None and self.dark_counts is None:
            return ()
        options = (self.select, self.dark_counts)
        entries = (e for each in options for e in (each if isinstance(each, tuple) else (each,)))
        return tuple(entry for entry in entries if isinstance(entry, Expression))


DEFAULT_OPTIONS = Options()


class Gate(NamedTuple):
    """A gate, channel, preparation or measurement, with the name and conventions of SF.

    Attributes:
        name: The name of the operation, such as "Sgate".
        modes: The indices of the modes on which it acts.
        params: Its positional parameters, each a number, an array or an expression.
        options: Its inverse flag, post-selection and detector noise.
    """

    name: str
    modes: Modes
    params: tuple[Any, ...] = ()
    options: Options = DEFAULT_OPTIONS

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The expressions in the parameters and options."""
        return (*(p for p in self.params if isinstance(p, Expression)), *self.options.expressions)


def substitute_in_gate(gate: Gate, replacements: Values) -> Gate:
    """Substitute numbers or expressions for symbols in the parameters and options of a gate."""
    name, modes, params, options = gate
    substitute = partial(substitute_symbols, replacements=replacements)
    if options.expressions:
        options = options._replace(
            select=_map_entries(substitute, options.select),
            dark_counts=_map_entries(substitute, options.dark_counts),
        )
    return Gate(name, modes, tuple(map(substitute, params)), options)


def _map_entries(function: Callable[[object], object], option: object) -> object:
    return tuple(map(function, option)) if isinstance(option, tuple) else function(option)


class GateSequence(Sequence[Gate]):
    """A long sequence of gates, held as one list per field.

    Half a million `Gate` objects would keep Python's garbage collector busy for longer than it
    takes to simulate them, so here each is created only on access.
    """

    def __init__(self, *fields: list[Any]) -> None:
        self.fields = fields or ([], [], [], [])

    def __len__(self) -> int:
        return len(self.fields[0])

    def __getitem__(self, index: Any) -> Any:
        values = [field[index] for field in self.fields]
        return tuple(GateSequence(*values)) if isinstance(index, slice) else _create_gate(values)

    def __iter__(self) -> Iterator[Gate]:
        return map(_create_gate, zip(*self.fields, strict=True))

    def __iadd__(self, gates: Iterable[Gate]) -> Self:
        new_fields = gates.fields if isinstance(gates, GateSequence) else zip(*gates, strict=True)
        for field, values in zip(self.fields, new_fields, strict=False):
            field += values
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def append(self, gate: Gate) -> None:
        """Add one gate at the end."""
        self += [gate]


_create_gate = partial(tuple.__new__, Gate)


def build_gates(
    name: str, modes: Iterable[Modes], params: Iterable[tuple[object, ...]]
) -> GateSequence:
    """Build `Gate(name, m, p)` for each pair of `modes` and `params`."""
    mode_list = list(modes)
    n = len(mode_list)
    return GateSequence([name] * n, mode_list, list(islice(params, n)), [DEFAULT_OPTIONS] * n)


def get_gate_field(gates: Sequence[Gate], index: int) -> Iterable[Any]:
    """Return the field of `Gate` with this index, for all gates."""
    return gates.fields[index] if isinstance(gates, GateSequence) else map(itemgetter(index), gates)


def iterate_reversed(gates: Sequence[Gate]) -> Iterator[tuple[Any, ...]]:
    """Iterate over the fields of each gate, last gate first."""
    if isinstance(gates, GateSequence):
        return zip(*map(reversed, gates.fields), strict=True)
    return reversed(gates)


def build_displacement(mode: int, shift: complex) -> Gate:
    """Build the `Dgate` that adds `shift` to q + ip, at hbar = 1."""
    return Gate("Dgate", (mode,), (abs(shift) / math.sqrt(2), math.atan2(shift.imag, shift.real)))


def build_loss(mode: int, transmission: Parameter, thermal_photons: Parameter = 0.0) -> Gate:
    """Build the channel that mixes a mode with an environment of `thermal_photons` mean photons."""
    if thermal_photons != 0:
        return Gate("ThermalLossChannel", (mode,), (transmission, thermal_photons))
    return Gate("LossChannel", (mode,), (transmission,))
