"""Conversion of an `sf.Program` to a circuit, operation by operation."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import sympy

if TYPE_CHECKING:
    from strawberryfields import Program, TDMProgram, ops
    from strawberryfields.program_utils import Command

from cvperceptron.circuit import parameters, validation
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.circuit import Circuit, Schedule
from cvperceptron.circuit.gates import DEFAULT_OPTIONS, Gate, Modes, Options
from cvperceptron.circuit.strawberry import sf
from cvperceptron.circuit.table import DETECTORS, INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.states import GaussianState, State
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes

type SymbolConverter = Callable[[sympy.Symbol], parameters.Symbol]

_NAMES = {"_New_modes": "New", "_Delete": "Del"}
_KEYWORDS: dict[str, object] = {
    "mesh": "rectangular",
    "drop_identity": True,
    "vacuum": False,
    "decomp": True,
}
_KEYWORDS |= {"tol": 1e-6}
_MAX_DECOMPOSITION_DEPTH = 50


@runtime_checkable
class FockRepresentable(Protocol):
    """A final state, as the argument of `Ket` or `DensityMatrix`."""

    def ket(self) -> Complexes | None:
        """Return the Fock amplitudes, or None for a mixed state."""

    def dm(self) -> Complexes:
        """Return the density matrix."""


def from_program(program: Program | Sequence[Program]) -> Circuit:
    """Convert a program, or a list of programs run in sequence, in the units of `sf.hbar`."""
    programs: Sequence[Program] = (
        program if isinstance(program, list | tuple) and program else [program]
    )
    for part in programs:
        if not isinstance(part, sf.Program):
            raise ValueError(
                f"program must be an sf.Program or a Circuit, got {type(part).__name__}"
            )
        if isinstance(part, sf.TDMProgram) and part is not program:
            raise ValueError(
                "a TDMProgram runs alone; it cannot be an element of a list of programs"
            )
    free_symbols = {name: symbol for part in programs for name, symbol in part.free_params.items()}

    def convert_symbol(symbol: sympy.Symbol) -> parameters.Symbol:
        if isinstance(symbol, sf.parameters.MeasuredParameter):
            return parameters.Outcome(int(symbol.name[1:]))
        free_symbols[symbol.name] = symbol
        return parameters.Free(symbol.name)

    schedule, n_modes = None, max(len(part.reg_refs) for part in programs)
    commands = [command for part in programs for command in part.circuit]
    if isinstance(program, sf.TDMProgram):
        commands, schedule, n_modes = _read_time_domain(program)
    gates = _convert_commands(commands, convert_symbol, n_modes)
    defaults = {
        name: value
        for name, symbol in free_symbols.items()
        for value in (getattr(symbol, "default", None), getattr(symbol, "val", None))
        if value is not None
    }
    empty_circuit = _build_empty_circuit(n_modes, sf.hbar)
    names = tuple(name for name in free_symbols if not (schedule and name in schedule.columns))
    return empty_circuit.replace_instructions(
        gates, schedule=schedule, parameters=names, defaults=defaults
    )


@lru_cache(maxsize=64)
def _build_empty_circuit(n_modes: int, hbar: float) -> Circuit:
    """Return a circuit without gates, so that a loop over programs validates `hbar` once."""
    return Circuit(n_modes, (), hbar=hbar)


def find_crop_value(program: object) -> int:
    """Return the number of vacuum time bins that reach the detector before the first pulse."""
    if not isinstance(program, sf.TDMProgram):
        raise ValueError(f"crop=True requires a TDMProgram, got {type(program).__name__}")
    return int(program.get_crop_value())


def _read_time_domain(program: TDMProgram) -> tuple[list[Command], Schedule | None, int]:
    """Return the commands of a time-domain program, their schedule and the number of modes."""
    columns = {
        name: checks.validate_array(f"{name} of the TDMProgram", column, ndim=1).copy()
        for name, column in program.parameters.items()
    }
    shift = None if program.shift == "default" else int(program.shift)
    schedule = Schedule(tuple(map(int, program.N)), columns, shift)
    n_modes = sum(schedule.loops)
    if not program.is_unrolled:
        # `compile` changes `circuit`, and leaves `rolled_circuit` stale.
        return program.circuit, schedule, n_modes

    repetitions, unrolled = program._unrolled_shots, program.unrolled_circuit
    if unrolled is None:
        if repetitions != 1:
            raise UnsupportedCircuitError(
                f"space_unroll(shots={repetitions}) is not supported, because SF then skips the "
                "gates that wrap around the register; use space_unroll(), and sample several shots"
            )
        schedule, unrolled = schedule._replace(space_unrolled=True), program.space_unrolled_circuit
        n_modes += schedule.n_bins - 1
    if program.circuit == unrolled:
        # SF's unrolled commands have lost `.H` and `select`, so we unroll the original ones.
        columns = {name: np.tile(column, repetitions) for name, column in columns.items()}
        return program.rolled_circuit, schedule._replace(columns=columns), n_modes

    if any(type(command.op).__name__ in DETECTORS for command in program.circuit):
        raise UnsupportedCircuitError(
            "the TDMProgram was compiled or modified after unrolling, so its outcomes cannot be "
            "assigned to time bins; compile it first, and unroll it afterwards"
        )
    commands = list(program.circuit)
    if schedule.space_unrolled and (loop_modes := list(program.register[schedule.n_bins :])):
        commands.append(sf.program_utils.Command(sf.ops.Del, loop_modes))
    return commands, None, len(program.reg_refs)


@cache
def _get_numeric_signature(name: str) -> tuple[int, tuple[tuple[float, float], ...]] | None:
    """Return the mode count and parameter bounds of an operation that takes only numbers."""
    spec = INSTRUCTIONS.get(name)
    if not spec or not spec.n_modes or spec.outcome or name in _ARGUMENTS:
        return None
    bounds = tuple((a.low, a.high) for a in spec.arguments if type(a) is Number)
    return (spec.n_modes, bounds) if len(bounds) == len(spec.arguments) else None


def _convert_numeric_gate(op: ops.Operation, modes: Modes) -> Gate | None:
    """Return the gate of an SF operation with valid numeric parameters, or else None."""
    name = type(op).__name__
    if type(op) is not getattr(sf.ops, name, None) or getattr(op, "dagger", False):
        return None
    if (signature := _get_numeric_signature(name)) is None:
        return None
    mode_count, bounds = signature
    if len(op.p) != len(bounds) or not len(set(modes)) == len(modes) == mode_count:
        return None
    params = []
    for value, (low, high) in zip(op.p, bounds):  # noqa: B905 (the lengths are equal)
        if not (isinstance(value, (float, int)) and low <= value <= high):
            return None
        params.append(float(value))
    return tuple.__new__(Gate, (name, modes, tuple(params), DEFAULT_OPTIONS))


def _convert_commands(
    commands: Iterable[Command], convert_symbol: SymbolConverter, n_modes: int, depth: int = 0
) -> list[Gate]:
    """Return the validated gates of `commands`. `depth` counts the enclosing decompositions."""
    gates: list[Gate] = []
    for command in commands:
        op, modes = command.op, tuple([reference.ind for reference in command.reg])
        if (gate := _convert_numeric_gate(op, modes)) and max(modes) < n_modes:
            gates.append(gate)
            continue
        name = _NAMES.get(type(op).__name__, type(op).__name__)
        if name == "Ggate":
            parts = _convert_gaussian_gate(op, modes, convert_symbol)
        elif (decomposition := _decompose_user_operation(command, depth)) is not None:
            parts = _convert_commands(decomposition, convert_symbol, n_modes, depth + 1)
        else:
            gate = _convert_operation(name, op, modes, convert_symbol)
            gates.append(validation.validate_gate(gate, n_modes))
            continue
        if getattr(op, "dagger", False):
            parts = [
                part._replace(options=part.options._replace(inverse=not part.options.inverse))
                for part in reversed(parts)
            ]
        gates += [validation.validate_gate(part, n_modes) for part in parts]
    return gates


def _decompose_user_operation(command: Command, depth: int) -> list[Command] | None:
    """Return the decomposition of a user-defined operation without its `.H`, or else None."""
    operation_type = type(command.op)
    if operation_type.__module__.partition(".")[0] in ("strawberryfields", "cvperceptron"):
        return None
    if depth == _MAX_DECOMPOSITION_DEPTH:
        raise UnsupportedCircuitError(
            f"the decomposition of {operation_type.__name__} is nested more than "
            f"{_MAX_DECOMPOSITION_DEPTH} levels deep"
        )
    # SF inverts a decomposition in place, which is wrong if it uses one operation twice.
    op = copy.copy(command.op)
    op.dagger = False
    try:
        return list(op.decompose(command.reg))
    except NotImplementedError:
        return None


def _convert_gaussian_gate(
    op: ops.Ggate, modes: Modes, convert_symbol: SymbolConverter
) -> list[Gate]:
    """Return `Ggate(S, d)` as the symplectic S, and then shifts by d in the units of `sf.hbar`."""
    matrix, shifts = op.p
    if np.shape(shifts) != (2 * len(modes),):
        raise ValueError(
            f"d of Ggate must have shape ({2 * len(modes)},), got shape {np.shape(shifts)}"
        )
    targets = [(name, mode) for name in ("Xgate", "Zgate") for mode in modes]
    return [
        Gate("GaussianTransform", modes, (_convert_parameter(matrix, convert_symbol),)),
        *(
            Gate(name, (mode,), (_convert_parameter(shift, convert_symbol),))
            for (name, mode), shift in zip(targets, shifts, strict=True)
        ),
    ]


def _convert_state_argument(name: str, state: object, modes: Modes) -> Gate | None:
    """Return the preparation `name` of a state object, or None if `state` is an array."""
    if isinstance(state, State):
        return Gate("Prepare", modes, (state,))
    if isinstance(state, GaussianState):
        return Gate("Gaussian", modes, (state.covariance * sf.hbar, state.mean * sf.hbar**0.5))
    if isinstance(state, np.ndarray) or not isinstance(state, FockRepresentable):
        return None
    if (array := state.ket() if name == "Ket" else state.dm()) is None:
        raise ValueError("the state passed to Ket is not pure; use DensityMatrix")
    return Gate(name, modes, (array,))


def _convert_operation(
    name: str, op: ops.Operation, modes: Modes, convert_symbol: SymbolConverter
) -> Gate:
    """Return the unvalidated gate of an operation in the instruction table."""
    if name not in INSTRUCTIONS:
        raise UnsupportedCircuitError(
            f"no backend runs {name}, and it has no decomposition; "
            f"the supported operations are: {', '.join(INSTRUCTIONS)}"
        )
    if name in ("Ket", "DensityMatrix") and (gate := _convert_state_argument(name, op.p[0], modes)):
        return gate
    params = _ARGUMENTS[name](op) if name in _ARGUMENTS else op.p
    attributes = vars(op)
    options = Options(
        inverse=attributes.get("dagger", False),
        select=_convert_option(attributes.get("select"), convert_symbol),
        dark_counts=_convert_option(attributes.get("dark_counts"), convert_symbol),
        keywords=tuple(
            (k, attributes[k])
            for k, default in _KEYWORDS.items()
            if k in attributes and attributes[k] != default
        ),
    )
    is_default = (
        options.select is None and options.dark_counts is None and options == DEFAULT_OPTIONS
    )
    converted = [p if type(p) is float else _convert_parameter(p, convert_symbol) for p in params]
    return Gate(name, modes, tuple(converted), DEFAULT_OPTIONS if is_default else options)


def _convert_option(value: object, convert_symbol: SymbolConverter) -> object:
    """Convert `select` or `dark_counts`, which has one entry or one for each mode."""
    if value is None:
        return None
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(_convert_parameter(entry, convert_symbol) for entry in value)
    return _convert_parameter(value, convert_symbol)


def _convert_parameter(value: object, convert_symbol: SymbolConverter) -> object:
    if isinstance(value, sympy.Basic):
        return parameters.from_sympy(value, convert_symbol)
    if isinstance(value, list | tuple | np.ndarray) and np.asarray(value).dtype == object:
        entries = tuple(_convert_parameter(entry, convert_symbol) for entry in np.ravel(value))
        array = parameters.Array(np.shape(value), entries)  # type: ignore[arg-type]
        return parameters.substitute_symbols(array, {})
    return value


def _recover_graph_arguments(op: ops.GraphEmbed) -> tuple[Complexes, float, bool]:
    """Recover the arguments of `GraphEmbed`, of which SF stores only the matrix and its factors."""
    if op.identity:
        raise ValueError(
            "SF's GraphEmbed discards mean_photon_per_mode if the matrix is the identity; "
            "give it twice the identity, since the scale of the matrix makes no difference"
        )
    matrix, spectrum = op.p[0], np.sort(np.tanh(np.abs(op.sq)))[::-1]
    mean_photons = float(np.mean(np.sinh(op.sq) ** 2))
    traceless = matrix - np.trace(matrix) / len(matrix) * np.eye(len(matrix))
    # The singular values decide where they can, since they do not rely on SF's Takagi unitary.
    original_fits, traceless_fits = (
        _are_proportional(np.linalg.svdvals(each), spectrum) for each in (matrix, traceless)
    )
    if original_fits and traceless_fits:
        embedded = (op.U * np.tanh(op.sq)) @ op.U.T
        original_fits = _are_proportional(matrix, embedded) or not _are_proportional(
            traceless, embedded
        )
    return matrix, mean_photons, traceless_fits and not original_fits


def _are_proportional(first: Complexes, second: Complexes) -> bool:
    """Return whether two arrays are nonzero multiples of each other, up to rounding."""
    norm_product = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(abs(np.vdot(first, second)) > (1 - 1e-14) * norm_product)


# The arguments of the constructors that do not store them unchanged in `op.p`.
_ARGUMENTS: dict[str, Callable[..., tuple[object, ...]]] = {
    "Fouriergate": lambda op: (),
    "Gaussian": lambda op: (op.p[0] * (sf.hbar / 2), op.p[1]),
    "GraphEmbed": _recover_graph_arguments,
    "BipartiteGraphEmbed": lambda op: (op.p[0], op.mean_photon_per_mode, True),
}
