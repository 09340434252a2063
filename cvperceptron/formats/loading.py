"""Loading a file as a circuit or as an `sf.Program`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from cvperceptron.circuit import Circuit, Free, Gate, Schedule, validation
from cvperceptron.circuit.parameters import Symbol
from cvperceptron.formats import expressions, operations
from cvperceptron.formats.script import HBAR, MAX_MODES, Script, add_line_context
from cvperceptron.formats.source import SourceFile
from cvperceptron.support import checks

if TYPE_CHECKING:
    from strawberryfields import Program

SUFFIXES = (".xbb", ".xir")


def load(path: str | Path, *, args: Mapping[str, ArrayLike] | None = None) -> Program:
    """Load a Blackbird (.xbb) or XIR (.xir) file as a Strawberry Fields program.

    The file executes no code, and may include only files in its own directory or below. A file
    written by `save` is converted to the current `sf.hbar`. Any other is assumed to be at that hbar
    already, as in plain SF.

    Args:
        path: The file.
        args: Values for free parameters by name. Parameters inside a matrix need them.

    Returns:
        An `sf.Program`, or an `sf.TDMProgram` for a time-domain file.

    Raises:
        FileNotFoundError: If `path` is not a file.
        ValueError: If the file is invalid or exceeds a size limit, or `args` has an unknown name.

    Examples:
        >>> _ = cvp.save(cvp.Perceptron([2, -1], sigma=0.5).circuit(), "template.xbb")
        >>> list(cvp.load("template.xbb").free_params)
        ['x0', 'x1']
    """
    from cvperceptron.circuit.strawberry import sf
    from cvperceptron.circuit.to_sf import to_program

    script, circuit = read_circuit(path, args=args, hbar=sf.hbar)
    gain = script.factor and script.factor * math.sqrt(script.hbar)
    try:
        program = to_program(circuit, script.name, gain=gain)
    except (ValueError, TypeError, NotImplementedError) as error:  # from SF's constructors
        raise ValueError(f"cannot read {path}: {error}") from None
    program._target = script.target
    for key, value in script.options.items():
        (program.run_options if key == "shots" else program.backend_options)[key] = value
    return program


def read_circuit(
    path: str | Path, *, args: Mapping[str, ArrayLike] | None = None, hbar: float = HBAR
) -> tuple[Script, Circuit]:
    """Read a file's script and circuit without SF. `hbar` applies if the file states none."""
    path = checks.validate_file(path)
    try:
        script = parse_file(path, hbar)
        return script, to_circuit(_bind_arguments(script, args) if args else script)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def get_format_module(path: Path) -> ModuleType:
    """Return the module that parses and formats files with the suffix of `path`."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ValueError(f"the name {path.name} must end in .xbb, for Blackbird, or in .xir")
    return import_module(f"cvperceptron.formats{suffix}")


def parse_file(path: Path, hbar: float = HBAR) -> Script:
    """Parse a file into a script."""
    module, source = get_format_module(path), SourceFile.open(path, hbar)
    try:
        script = module.parse_script(source)
    except RecursionError:
        raise ValueError("an expression is nested too deeply") from None
    if not script.statements:
        raise ValueError("the file contains no operations")
    return replace(script, **{"hbar": hbar} | source.header)


def to_circuit(script: Script) -> Circuit:
    """Convert a script to a circuit at the script's hbar."""
    schedule = None if script.loops is None else _build_schedule(script)
    n_modes = sum(schedule.loops) if schedule else script.n_modes
    # SF's own time-domain programs know their arrays only as p0, p1, ... in order.
    renamed = zip(script.schedule, schedule.columns if schedule else (), strict=False)
    script = _substitute_in_script(
        script, {Free(old): Free(new) for old, new in renamed if old != new}
    )
    gates: list[Gate] = []
    deleted: set[int] = set()
    try:
        for statement in script.statements:
            if statement.name == "_New_modes":
                continue
            gates.append(gate := validation.validate_gate(operations.to_gate(statement), n_modes))
            if deleted and (deleted_modes := deleted.intersection(gate.modes)):
                raise ValueError(f"mode {min(deleted_modes)} has been deleted")
            if gate.name == "Del":
                deleted.update(gate.modes)
    except ValueError as error:
        raise ValueError(f"line {statement.line}: {error}") from None
    values = (p for gate in gates for p in (*gate.params, *gate.options.expressions))
    used = expressions.collect_symbols([value for value in values if type(value) is not float])
    names = tuple(symbol.name for symbol in used if isinstance(symbol, Free))
    empty = Circuit(n_modes, (), hbar=script.hbar, schedule=schedule, parameters=names)
    return empty.replace_instructions(gates)


def _build_schedule(script: Script) -> Schedule:
    loops = tuple(script.loops or ())
    n_modes = checks.validate_integer("the modes in all loops", sum(loops), at_most=MAX_MODES)
    if script.n_modes > n_modes:
        raise ValueError(
            f"the program uses mode {script.n_modes - 1}, and its loops hold {n_modes} modes"
        )
    lengths = {len(column) for column in script.schedule.values()}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError("a time-domain program needs arrays p0, p1, ... of one length")
    if script.sums and min(lengths) % script.sums.period:
        raise ValueError(
            "the row length in the header comment does not divide the number of time bins"
        )
    columns = {f"p{i}": column for i, column in enumerate(script.schedule.values())}
    if missing := [
        name for name in columns if name not in script.schedule and name in _find_free_names(script)
    ]:
        raise ValueError(f"the program uses {missing[0]}, but has no such array")
    return Schedule(loops, columns)


def _find_free_names(script: Script) -> dict[str, None]:
    """Return the names of the free parameters in order of first use."""
    used = expressions.collect_symbols([s.values for s in script.statements if not s.is_plain])
    return dict.fromkeys(symbol.name for symbol in used if isinstance(symbol, Free))


def _bind_arguments(script: Script, args: Mapping[str, ArrayLike]) -> Script:
    replacements = expressions.flatten_arguments(args)
    names = tuple(name for name in _find_free_names(script) if name not in script.schedule)
    Circuit(1, (), parameters=names).check_names(symbol.name for symbol in replacements)
    return _substitute_in_script(script, replacements)


def _substitute_in_script(script: Script, replacements: Mapping[Symbol, object]) -> Script:
    if not replacements:
        return script
    evaluator, statements = expressions.ExpressionEvaluator(blackbird=True), []
    for statement in script.statements:
        if statement.is_plain:
            statements.append(statement)
            continue
        with add_line_context(statement.line):
            statements.append(
                statement.map_arguments(
                    lambda value: evaluator.substitute_argument(value, replacements)
                )
            )
    return replace(script, statements=statements)
