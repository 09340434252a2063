"""Parsing and formatting Blackbird (.xbb) text.

The format has one declaration or statement per line, so one regular expression per kind parses it,
and the tests compare the result with Blackbird's own parser. That parser is not used here: it opens
any included file, has no limits, rejects much of what SF writes, and is slow to import and to run.
"""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvperceptron.circuit import Expression, Free, Outcome
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import expressions, operations
from cvperceptron.formats import script as scripts
from cvperceptron.formats.expressions import ExpressionEvaluator, ScheduledArray
from cvperceptron.formats.printer import (
    AS_POWERS,
    AS_POWERS_IF_REAL,
    ExpressionPrinter,
    format_literal,
    format_literals,
)
from cvperceptron.formats.script import LOOP_VARIABLE, OUTCOME, Script, Statement, add_line_context
from cvperceptron.formats.source import SourceFile
from cvperceptron.support import checks

_TYPES = {"float": float, "complex": complex, "int": int, "bool": bool, "str": str}
_TYPE = f"({'|'.join(_TYPES)})"
_CODE = re.compile(r'(\s*+)((?:[^#"]++|"[^"]*+"?)*+)')
_METADATA = re.compile(r"(version|target|type)\s++([\w.-]++)\s*+(\(.*\))?")
_INCLUDE = re.compile(r'include\s*+"([^"]*)"')
_ARRAY = re.compile(rf"{_TYPE}\s++array\s++(\w++)\s*+(?:\[([\d\s,]*)\])?\s*+=")
_VARIABLE = re.compile(rf"{_TYPE}\s++(\w++)\s*+=(.+)")
_LOOP = re.compile(rf"for\s++{_TYPE}\s++(\w++)\s++in\b(.+)")
_STATEMENT = re.compile(r"(\w++)\s*+(\(.*\))?\s*+\|([^|]*+)")
_REAL = r"-?[0-9]{1,20}\.[0-9]{1,20}(?:e[+-][0-9]{1,2})?"
_MODE = r"([0-9]{1,5})"
_PLAIN = re.compile(rf"(\w++)\(({_REAL})(?:, ({_REAL}))?\) \| (?:{_MODE}|\[{_MODE}, {_MODE}\])")
"""Nearly every line that a program writes, which then needs no parser."""
_NO_ROW = re.compile(r"^(for|include)\b|[|=]")
_PARAMETER = re.compile(r"\{\s*+(\w++)\s*+\}")


def format_script(script: Script) -> tuple[str, list[str]]:
    """Format a script in forms that plain SF loads, and return notes on parts without one."""
    comment, name = scripts.format_header(script, "#")
    head = [comment, f"name {name}", "version 1.0"]
    if script.target:
        options = ", ".join(f"{key}={value}" for key, value in script.options.items())
        head.append(f"target {script.target}" + (f" ({options})" if options else ""))
    if script.loops:
        if len(script.loops) > 1:
            raise UnsupportedCircuitError(f"Blackbird cannot hold the loops N={script.loops}")
        head.append(f"type tdm (temporal_modes={len(script.schedule['p0'])})")
    arrays = {key: column[None] for key, column in script.schedule.items()}

    has_complex_outcomes = any(
        INSTRUCTIONS[each.name].outcome is complex for each in script.statements
    )
    printer = ExpressionPrinter(AS_POWERS if has_complex_outcomes else AS_POWERS_IF_REAL)
    unsupported_by_sf = set()

    def format_argument(value: object) -> str:
        if isinstance(value, Free) and script.loops:
            return value.name
        if isinstance(value, Expression):
            if len(set(map(type, expressions.collect_symbols(value)))) > 1:
                unsupported_by_sf.add("a formula of both outcomes and free parameters")
            return printer.format_formula(value)
        if isinstance(value, list):
            return f"[{', '.join(map(format_argument, value))}]"
        if isinstance(value, np.ndarray):
            arrays[key := f"A{len(arrays)}"] = value
            return key
        return f'"{value}"' if isinstance(value, str) else format_literal(value)

    body = []
    for statement in script.statements:
        if statement.is_plain:
            parts = list(map(format_literal, statement.args))
        else:
            parts = [
                f"{key}=" * bool(key) + format_argument(v) for key, v in _list_arguments(statement)
            ]
        modes = list(statement.modes) if len(statement.modes) > 1 else statement.modes[0]
        body.append(f"{statement.name}({', '.join(parts)}) | {modes}")
    for key, array in arrays.items():
        type_name = "complex" if np.iscomplexobj(array) else "float"
        head += ["", f"{type_name} array {key}[{len(array)}, {array.shape[1]}] ="]
        head += ["    " + ", ".join(format_literals(row)) for row in array]
    unsupported_by_sf |= {
        f"{name} of an outcome or a parameter" for name in printer.named_functions
    }
    notes = [
        f"Plain SF cannot load {feature}; cvp.load and run can."
        for feature in sorted(unsupported_by_sf)
    ]
    return "\n".join([*head, "", *body, ""]), notes


def _list_arguments(statement: Statement) -> list[tuple[str, object]]:
    """Return each keyword (or "") and argument. Arrays must be matrices; lists need a keyword."""
    pairs, by_name = [], False
    for index, (key, value) in enumerate(operations.bind_arguments(statement).items()):
        if isinstance(value, np.ndarray) and value.ndim != 2:
            if statement.name in ("Ket", "DensityMatrix") or value.ndim > 2:
                raise UnsupportedCircuitError(
                    f"Blackbird has only matrices, and this {statement.name} has shape "
                    f"{value.shape}"
                )
            value = value.tolist()
        by_name = by_name or isinstance(value, list) or index >= len(statement.args)
        pairs.append((key if by_name else "", value))
    return pairs


def parse_script(source: SourceFile) -> Script:
    """Parse a Blackbird file."""
    return _Reader(source, ExpressionEvaluator(blackbird=True)).script


class _Line(NamedTuple):
    number: int
    indent: str
    code: str


class _Subcircuit(NamedTuple):
    """An included file, which is used as a gate. Its parameters are given by name."""

    statements: list[Statement]
    modes: list[int]
    parameters: set[Free]


class _Reader:
    def __init__(self, source: SourceFile, evaluator: ExpressionEvaluator) -> None:
        self.source, self.evaluator = source, evaluator
        self.variables: dict[str, object] = {"I": 1j, "E": np.e}  # as SymPy prints them
        self.subcircuits: dict[str, _Subcircuit] = {}
        self.lines: deque[_Line] = deque()
        for number, line in enumerate(source.text.split("\n"), 1):
            indent, code = _CODE.findall(line)[0]
            if code:
                self.lines.append(_Line(number, indent.replace("    ", "\t"), code.rstrip()))
        # SF writes any name, though the grammar takes only some.
        if not self.lines or not re.match(r"name\s", first := self.lines.popleft().code):
            raise ValueError("a Blackbird file starts with the lines 'name ...' and 'version 1.0'")
        self.script = Script(first[5:].strip())
        self.loop_indent: str | None = None
        while self.lines:
            evaluator.variables = self.variables
            self._read_line(self.lines.popleft())
        if self.script.loops is not None and self.script.statements:
            self.script.loops = [self.script.n_modes]
            if sum(s.name.startswith("Measure") for s in self.script.statements) > 1:
                raise ValueError(
                    "a time-domain program with several detectors needs the length of each loop, "
                    "which Blackbird does not store; save it as .xir"
                )

    def _read_line(self, line: _Line) -> None:
        if not line.indent and not self.subcircuits and (result := _PLAIN.fullmatch(line.code)):
            self._add_plain_statement(line.number, *result.groups())
        elif result := _LOOP.fullmatch(line.code):
            self._read_loop(line, *result.groups())
        elif result := _ARRAY.fullmatch(line.code):
            self._read_array(line, *result.groups())
        else:
            with add_line_context(line.number):
                if result := _VARIABLE.fullmatch(line.code):
                    self._read_variable(*result.groups())
                elif result := _METADATA.fullmatch(line.code):
                    self._read_metadata(*result.groups())
                elif result := _INCLUDE.fullmatch(line.code):
                    self.subcircuits |= self.source.include(result[1], self._read_include)
                elif line.indent == self.loop_indent == "\t":
                    raise ValueError(
                        "the line is indented like the loop above, but that loop has ended"
                    )
                else:
                    self.evaluator.record_work(0, self._count_operations(line))
                    self._read_statement(line)

    def _add_plain_statement(
        self, number: int, name: str, a: str, b: str | None, *wires: str | None
    ) -> None:
        args = (float(a), float(b)) if b else (float(a),)
        modes = tuple([int(wire) for wire in wires if wire])
        self.evaluator.record_work(0, 1)
        self.script.statements.append(Statement(name, modes, args, (), False, number))

    def _take_lines(self, predicate: Callable[[_Line], bool]) -> list[_Line]:
        taken = []
        while self.lines and predicate(self.lines[0]):
            taken.append(self.lines.popleft())
        return taken

    def _read_metadata(self, key: str, value: str, arguments: str | None) -> None:
        if self.script.statements:
            raise ValueError(f"the {key} belongs at the top of the file, under the name")
        if key == "target":
            self.script.target = value
            self.script.options = scripts.extract_run_options(
                dict(self.evaluator.evaluate_arguments(arguments)[1])
            )
        elif (key, value) == ("type", "tdm"):
            self.script.loops = []

    def _read_variable(self, type_name: str, name: str, text: str) -> None:
        string_match = re.fullmatch(r'\s*"([^"]*)"', text) if type_name == "str" else None
        self._declare_variable(
            name,
            string_match[1]
            if string_match
            else _cast_to_declared_type(type_name, self.evaluator.evaluate_text(text)),
        )

    def _declare_variable(self, name: str, value: object) -> None:
        if OUTCOME.fullmatch(name) or name in ("pi", "True", "False"):
            raise ValueError(f"the name {name!r} is reserved")
        self.variables[name] = value

    def _count_operations(self, line: _Line) -> int:
        """Return the number of operations to which a statement expands."""
        result = self.subcircuits and _STATEMENT.fullmatch(line.code)
        subcircuit = self.subcircuits.get(result[1]) if result else None
        return max(len(subcircuit.statements), 1) if subcircuit else 1

    def _read_statement(self, line: _Line) -> None:
        if not (result := _STATEMENT.fullmatch(line.code)):
            raise ValueError(
                f"cannot read {line.code[:80]!r}; a statement looks like 'Sgate(0.3, 0) | 1'"
            )
        args, keywords = self.evaluator.evaluate_arguments(result[2])
        modes = scripts.validate_modes(self.evaluator.evaluate_text(result[3]))
        statement = Statement(result[1], modes, args, keywords, line=line.number)
        if statement.name in self.subcircuits:
            self._expand_subcircuit(statement)
        else:
            self.script.statements.append(statement)

    def _read_loop(self, head: _Line, type_name: str, name: str, text: str) -> None:
        indent = self.loop_indent = self.lines[0].indent if self.lines else ""
        if _measure_indent(indent) <= _measure_indent(head.indent):
            raise ValueError(f"line {head.number}: the statements of a loop must be indented")
        body = self._take_lines(lambda line: line.indent == indent)
        if self.lines and _measure_indent(self.lines[0].indent) >= _measure_indent(indent):
            # It looks like a part of the loop, and Blackbird would put it after the loop.
            raise ValueError(f"line {self.lines[0].number}: indent all lines of a loop alike")
        with add_line_context(head.number):
            if ":" in text and '"' not in text:
                ends = map(self.evaluator.evaluate_text, text.split(":", 2))
                values: Any = range(
                    *(
                        checks.validate_integer("a range", n, at_least=0, at_most=2**53)
                        for n in ends
                    )
                )
            else:
                values = self.evaluator.evaluate_text(text)
                values = values if isinstance(values, list) else [values]
            size = sum(len(line.code) for line in body)
            self.evaluator.record_work(
                len(values) * size, len(values) * sum(map(self._count_operations, body))
            )
            values = [_cast_to_declared_type(type_name, value) for value in values]
            self._declare_variable(name, None)
        for value in values:
            self.variables[name] = value
            for line in body:
                with add_line_context(line.number):
                    self._read_statement(line)
        del self.variables[name]

    def _read_array(self, head: _Line, type_name: str, name: str, declared: str | None) -> None:
        lines = self._take_lines(lambda line: not _NO_ROW.search(line.code))
        rows = []
        for line in lines:
            with add_line_context(line.number):
                rows.append(
                    self.evaluator.evaluate_row(
                        line.code, partial(_cast_to_declared_type, type_name)
                    )
                )
        with add_line_context(head.number):
            shape = declared and tuple(
                self.evaluator.evaluate_row(declared, partial(checks.validate_integer, "a size"))
            )
            matrix_parameter = len(lines) == 1 and _PARAMETER.fullmatch(lines[0].code)
            if matrix_parameter and shape and len(shape) == 2:
                # One parameter stands for all entries, as U_0_0, U_0_1, ...
                self.evaluator.record_work(100 * shape[0] * shape[1])
                height, width = map(range, shape)
                rows = [[Free(f"{matrix_parameter[1]}_{i}_{j}") for j in width] for i in height]
            if len({len(row) for row in rows}) != 1 or type_name == "str":
                raise ValueError(
                    f"the array {name} must have numeric rows of equal length, got type "
                    f"{type_name} and row lengths {sorted({len(row) for row in rows})}"
                )
            array = np.array(rows)
            if shape and array.shape != shape:
                raise ValueError(f"the array {name} is declared {shape}, and is {array.shape}")
            if self.script.loops is not None and LOOP_VARIABLE.fullmatch(name):
                self.script.schedule[name] = checks.validate_array(name, array.ravel())
                self._declare_variable(name, ScheduledArray(array))
            else:
                self._declare_variable(name, array)

    def _read_include(self, source: SourceFile) -> dict[str, _Subcircuit]:
        """Return the subcircuits of an included file, which are itself and its includes."""
        reader = _Reader(source, self.evaluator)
        name, statements = source.header.get("name", reader.script.name), reader.script.statements
        if reader.script.loops is not None:
            raise ValueError("a time-domain program cannot be used as a gate")
        modes = sorted({mode for statement in statements for mode in statement.modes})
        used = expressions.collect_symbols([statement.values for statement in statements])
        free = {symbol for symbol in used if isinstance(symbol, Free)}
        return reader.subcircuits | {str(name): _Subcircuit(statements, modes, free)}

    def _expand_subcircuit(self, call: Statement) -> None:
        statements, modes, parameters = self.subcircuits[call.name]
        replacements = expressions.flatten_arguments(dict(call.keywords))
        is_complete = parameters <= replacements.keys() if parameters else not replacements
        if call.args or not is_complete or len(call.modes) != len(modes):
            listed = ", ".join(sorted(f"{symbol.name}=..." for symbol in parameters)[:20])
            raise ValueError(f"{call.name} takes ({listed}) and {len(modes)} mode(s)")
        mode_map = dict(zip(modes, call.modes, strict=True))
        replacements |= {Outcome(old): Outcome(new) for old, new in mode_map.items()}
        for statement in statements:
            self.evaluator.record_work(len(statement.modes))
            mapped_modes = tuple(mode_map[mode] for mode in statement.modes)
            bound = statement.map_arguments(
                lambda value: self.evaluator.substitute_argument(value, replacements)
            )
            self.script.statements.append(bound._replace(modes=mapped_modes, line=call.line))


def _measure_indent(indent: str) -> int:
    return len(indent.expandtabs(4))


def _cast_to_declared_type(type_name: str, value: object) -> object:
    """Cast `value` without loss. Blackbird's own parser would truncate 0.5 to the int 0."""
    if type(value) is _TYPES[type_name] or isinstance(value, Expression | np.ndarray):
        return value
    try:
        if (typed := _TYPES[type_name](value)) == value:
            return typed
    except TypeError, ValueError:
        pass
    raise ValueError(f"{str(value)[:40]} is not of the declared type {type_name}")
