"""Conversion of a circuit to an `sf.Program`."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import sympy

from cvperceptron.circuit import device_operations, parameters, passes
from cvperceptron.circuit.circuit import Circuit, Schedule
from cvperceptron.circuit.gates import Gate
from cvperceptron.circuit.parameters import Expression, Outcome, Symbol
from cvperceptron.circuit.strawberry import ops, sf
from cvperceptron.circuit.table import DEVICES, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError

if TYPE_CHECKING:
    from strawberryfields import Program
    from strawberryfields.ops import Operation
    from strawberryfields.program_utils import RegRef

_SERIALS = itertools.count()
_GRAPHS = ("GraphEmbed", "BipartiteGraphEmbed")


class OutcomeGainMixin:
    """A mixin for programs whose weighted sum s is `gain` times the last homodyne outcome."""

    gain: float


class ScaledProgram(OutcomeGainMixin, sf.Program):
    """An `sf.Program` with a `gain`."""


class ScaledLoop(OutcomeGainMixin, sf.TDMProgram):
    """An `sf.TDMProgram` with a `gain`."""


def to_program(circuit: Circuit, name: str | None = None, *, gain: float | None = None) -> Program:
    """Convert a circuit to an `sf.Program` at the current `sf.hbar`, without its `scale`."""
    if jitter := max((gate.options.jitter for gate in circuit.measurements), default=0):
        raise UnsupportedCircuitError(
            "a Strawberry Fields program has fixed phases and cannot carry phase_jitter, got "
            f"{jitter:g} rad; set it to 0, or sample the model itself"
        )
    if circuit.schedule and circuit.schedule.space_unrolled:
        circuit = passes.unroll_time_bins(circuit)
    circuit = passes.convert_for_sf(circuit, sf.hbar)
    n_added_modes = sum(len(gate.modes) for gate in circuit.gates if gate.name == "New")
    builder = ProgramBuilder(
        circuit.n_modes - n_added_modes, name, schedule=circuit.schedule, gain=gain
    )
    for parameter in circuit.parameters:
        builder.get_symbol(parameters.Free(parameter)).default = circuit.defaults.get(parameter)
    for gate in circuit.gates:
        builder.append(_build_operation(gate, builder), gate.modes)
    return builder.finish_program()


class ProgramBuilder:
    """Builds a program in linear time. `Program.append` searches all modes for each gate."""

    def __init__(
        self,
        n_modes: int,
        name: str | None = None,
        *,
        schedule: Schedule | None = None,
        gain: float | None = None,
    ) -> None:
        self._schedule, self._outcomes = schedule, dict[int, _MeasuredSymbol]()
        if schedule:
            self.program = (ScaledLoop if gain else sf.TDMProgram)(list(schedule.loops), name=name)
            self.program.free_params.update({key: _FreeSymbol(key) for key in schedule.columns})
            columns = (np.asarray(column).tolist() for column in schedule.columns.values())
            self.program.context(
                *columns, shift="default" if schedule.shift is None else schedule.shift
            )
        else:
            self.program = (ScaledProgram if gain else sf.Program)(n_modes, name=name)
        if gain:
            self.program.gain = gain

    def append(self, op: Operation, modes: Sequence[int]) -> None:
        """Add an operation of SF."""
        if isinstance(op, ops._New_modes):
            self.program._add_subsystems(op.n)
        register = [self._get_register(mode) for mode in modes]
        self.program.circuit.append(sf.program_utils.Command(op, register))
        self.program.unused_indices.difference_update(modes)
        for reference in register if op is ops.Del else ():
            reference.active = False

    def get_symbol(self, symbol: Symbol) -> sympy.Symbol:
        """Return SF's symbol for a free parameter or an outcome."""
        if isinstance(symbol, Outcome):
            if symbol.mode not in self._outcomes:
                self._outcomes[symbol.mode] = _MeasuredSymbol(self._get_register(symbol.mode))
            return self._outcomes[symbol.mode]
        if symbol.name not in self.program.free_params:
            self.program.free_params[symbol.name] = _FreeSymbol(symbol.name)
        return self.program.free_params[symbol.name]

    def finish_program(self) -> Program:
        """Complete the program and return it."""
        if self._schedule:
            # Exiting its context completes a TDMProgram.
            self.program.__exit__(None, None, None)
        return self.program

    def _get_register(self, mode: int) -> RegRef:
        reference = self.program.reg_refs.get(mode)
        if reference is None or not reference.active:
            raise ValueError(f"mode {mode} does not exist, or has been deleted")
        return reference


def _build_operation(gate: Gate, builder: ProgramBuilder) -> Operation:
    name, modes, params, options = gate
    if name == "Del":
        return ops.Del
    if name == "New":
        return ops._New_modes(len(modes))
    if name == "Prepare":
        name, params = params[0].operation
    if name in _GRAPHS and np.allclose(params[0], np.eye(len(params[0]))):
        params = (2 * params[0], *params[1:])  # SF omits the identity; the scale has no effect.

    def convert_value(value: object) -> object:
        if isinstance(value, Expression):
            return parameters.to_sympy(value, builder.get_symbol)
        return value

    args = list(map(convert_value, params))
    keywords = dict(options.keywords)
    for key in ("select", "dark_counts") if INSTRUCTIONS[name].outcome else ():
        if (value := getattr(options, key)) is not None:
            keywords[key] = (
                list(map(convert_value, value))
                if isinstance(value, tuple)
                else convert_value(value)
            )
    if options.dark_counts is not None and INSTRUCTIONS[name].max_count == 1:
        raise UnsupportedCircuitError(
            f"Strawberry Fields has no dark counts for {name}; use PhotonDetector"
        )
    if options.bin_count:
        raise UnsupportedCircuitError(
            f"Strawberry Fields has no bin_count for {name}; use PhotonDetector"
        )
    op = getattr(device_operations if name in DEVICES else ops, name)(*args, **keywords)
    return op.H if options.inverse else op


class _ProgramSymbol:
    """A symbol local to one program. SF caches symbols by name, so programs would share values."""

    name: str
    serial: int

    def __new__(cls, source: str | RegRef) -> Self:
        name = source if isinstance(source, str) else f"q{source.ind}"
        symbol = sympy.Symbol.__xnew__(cls, name)
        symbol.serial, symbol.val, symbol.default = next(_SERIALS), None, None
        return symbol

    def _hashable_content(self) -> tuple[str, int]:
        return self.name, self.serial

    def __deepcopy__(self, _: object) -> Self:
        return self


class _FreeSymbol(_ProgramSymbol, sf.parameters.FreeParameter):
    pass


class _MeasuredSymbol(_ProgramSymbol, sf.parameters.MeasuredParameter):
    pass
