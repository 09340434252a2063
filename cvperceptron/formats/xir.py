"""XIR (.xir) text.

It is parsed with XIR's own grammar. The library's evaluator is not used: it turns a - (b + c) into
a - b + c, drops the argument of -cos(a) and has no limits, and SF then ignores `inv` and `ctrl`.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from cvperceptron.circuit import Free
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import expressions, operations
from cvperceptron.formats import script as scripts
from cvperceptron.formats.expressions import ExpressionEvaluator
from cvperceptron.formats.printer import format_literal
from cvperceptron.formats.script import (
    LOOP_VARIABLE,
    MAX_MODES,
    Script,
    Statement,
    add_line_context,
)
from cvperceptron.formats.source import SourceFile
from cvperceptron.formats.syntax import MAX_NESTING
from cvperceptron.support import checks, machine
from cvperceptron.support.removed_names import define_sre_modules

with define_sre_modules():
    import lark


type _Text = str | list[_Text]

MAX_DEFINITION_NESTING = 20

# SF writes powers and functions of several values, which the grammar lacks. And a statement of
# plain numbers is taken as one token, which is several times as fast.
_ADDITIONS = r"""
%extend atom: atom "**" atom | name "(" expr ("," expr)+ ")"
%extend application_stmt: PLAIN
_REAL: /-?\d{1,20}\.\d{1,20}(e[+-]\d{1,3})?/
PLAIN.2: /[A-Z]\w{1,20}\(/ _REAL (", " _REAL)? /\) \| \[\d{1,5}(, \d{1,5})?\];/
"""
_PLAIN = re.compile(r"(\w+)\((.*)\) \| \[(.*)\];")
_NAME = re.compile(r"^([ \t]*_name_:)([^;\n]*);", re.MULTILINE)


def format_script(script: Script) -> tuple[str, list[str]]:
    """Format a script in forms that plain SF loads. The list of notes is always empty."""
    comment, name = scripts.format_header(script, "//")
    options: dict[str, object] = {"_name_": name, **script.options}
    if script.loops:
        options |= {"_type_": "tdm", "N": script.loops}
    if script.target:
        options["target" if script.loops else "_target_"] = script.target
    lines = [comment]
    for title, block in (("options", options), ("constants", script.schedule)):
        if block:
            lines += [
                f"{title}:",
                *(f"    {k}: {_format_value(v)};" for k, v in block.items()),
                "end;",
                "",
            ]
    for statement in script.statements:
        lines.append(
            f"{statement.name}{_format_arguments(statement, script)} | {list(statement.modes)};"
        )
    return "\n".join([*lines, ""]), []


def _format_arguments(statement: Statement, script: Script) -> str:
    arguments_by_name = operations.bind_arguments(statement)
    if not script.loops and expressions.collect_symbols(list(arguments_by_name.values())):
        raise UnsupportedCircuitError(
            f"{statement.name} has a free parameter or feed-forward, and plain SF loads neither "
            "from XIR"
        )
    # SF takes strings only by keyword, and matrices only by position.
    if statement.keywords or any(isinstance(value, str) for value in statement.args):
        if any(isinstance(value, np.ndarray) for value in statement.args):
            option = statement.keywords[0][0]
            raise UnsupportedCircuitError(f"XIR cannot hold the {option} of {statement.name}")
        pairs = (f"{key}: {_format_value(value)}" for key, value in arguments_by_name.items())
        return f"({', '.join(pairs)})"
    return f"({', '.join(map(_format_value, statement.args))})" if arguments_by_name else ""


def _format_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Free):
        return value.name
    return value if isinstance(value, str) else format_literal(value)


@cache
def _get_parser() -> lark.Lark:
    grammar = files("xir").joinpath("xir.lark").read_text(encoding="utf-8")
    # The default of maybe_placeholders differs between the packages lark-parser and lark.
    options: Any = {"parser": "lalr", "maybe_placeholders": False, "keep_all_tokens": True}
    return lark.Lark(grammar + _ADDITIONS, start="program", **options)


def parse_script(source: SourceFile) -> Script:
    """Parse an XIR file."""
    return _Reader(source, ExpressionEvaluator(blackbird=False)).script


def _parse_tree(text: str) -> Any:
    machine.check_memory("parsing it", 300 * len(text), "Blackbird files need far less")
    try:
        return _get_parser().parse(_NAME.sub(r"\1 program;", text))
    except lark.UnexpectedInput as error:
        code = text.split("\n")[error.line - 1].strip()[:80]
        raise ValueError(
            f"line {error.line}: cannot read {code!r}; a statement looks like "
            "'Sgate(0.3, 0) | [1];'"
        ) from None


class _Call(NamedTuple):
    """A statement whose arguments are still text, since a definition evaluates them often."""

    name: str
    arguments: Sequence[tuple[str | None, _Text]]
    wires: Sequence[int | str]
    inverse: bool
    line: int


class _Definition(NamedTuple):
    parameters: list[str]
    wires: list[int | str]
    body: list[_Call]


class _Reader:
    def __init__(self, source: SourceFile, evaluator: ExpressionEvaluator) -> None:
        tree = _parse_tree(source.text)
        # SF writes any name, and the grammar takes only some.
        self.script = Script(
            name_match[2].strip() if (name_match := _NAME.search(source.text)) else None
        )
        self.evaluator = evaluator
        self.constants: dict[str, object] = {"true": True, "false": False}
        self.definitions: dict[str, _Definition] = {}
        self.costs: dict[str, tuple[int, int]] = {}
        for node in _find_children(tree, "include"):
            with add_line_context(node.children[0].line):
                self._include_file(source, _extract_text(_find_children(node, "path")[0]))
        evaluator.variables = self.constants
        (circuit,) = _find_children(tree, "circuit")
        self._read_options(dict(self._read_entries(circuit, "script_options")))
        for key, value in self._read_entries(circuit, "constants"):
            if self.script.loops and LOOP_VARIABLE.fullmatch(key):
                self.script.schedule[key] = checks.validate_array(key, value, ndim=1)
            else:
                self.constants[key] = _convert_list_to_array(value)
        for node in _find_children(circuit, "gate_def"):
            self._read_definition(node)
        calls = [self._read_call(node) for node in _find_children(circuit, "application_stmt")]
        for call in calls:
            with add_line_context(call.line):
                self.evaluator.record_work(*self._compute_expanded_size(call, 0))
        for call in calls:
            with add_line_context(call.line):
                self.script.statements += self._expand_call(call, self.constants, None, False)

    def _include_file(self, source: SourceFile, name: str) -> None:
        """Import the constants and gates of a file. A library such as xstd is skipped."""
        file = name if name.lower().endswith(".xir") else f"{name}.xir"
        if file != name and not os.path.exists(source.resolve_path(file)):  # noqa: PTH110 (long names)
            return
        used = source.include(file, lambda other: _Reader(other, self.evaluator))
        if used.script.statements:
            raise ValueError(f"SF would skip the statements of {file}; put them in a gate")
        self.evaluator.record_work(len(used.constants) + len(used.definitions))
        self.constants |= used.constants
        for gate, definition in used.definitions.items():
            self._register_definition(gate, definition)

    def _register_definition(self, name: str, definition: _Definition) -> None:
        if self.definitions.setdefault(name, definition) is not definition:
            raise ValueError(f"the gate {name} is defined twice")

    def _read_entries(self, circuit: Any, block: str) -> Iterator[tuple[str, Any]]:
        for node in _find_children(circuit, block):
            for option in _find_children(node, "option"):
                key, _, value = option.children
                with add_line_context(key.children[0].line):
                    yield _extract_text(key), self._evaluate_text(_extract_text(value))

    def _read_options(self, options: dict[str, object]) -> None:
        if target := options.get("_target_", options.get("target")):
            self.script.target = operations.to_identifier(target)
        self.script.options = scripts.extract_run_options(options)
        if operations.to_identifier(options.get("_type_")) == "tdm":
            loops = options.get("N")
            self.script.loops = [
                checks.validate_integer(
                    "the option N of a time-domain program", length, at_most=MAX_MODES
                )
                for length in (loops if isinstance(loops, list) and loops else [loops])
            ]

    def _evaluate_text(self, source: _Text) -> object:
        if isinstance(source, list):
            return [self._evaluate_text(entry) for entry in source]
        return self.evaluator.evaluate_text(source)

    def _read_wires(self, node: Any) -> list[int | str]:
        wires: list[int | str] = []
        for entry in _find_children(_find_children(node, "wires")[0], "wire_list")[0].children[::2]:
            if entry.data == "name":
                wires.append(_extract_text(entry))
                continue
            first, *end = (
                int(token) if len(token) < 16 else 10**15 for token in entry.children[::2]
            )
            last = (
                checks.validate_integer("a mode", end[0] - 1, at_least=0, at_most=MAX_MODES - 1)
                if end
                else first
            )
            self.evaluator.record_work(10 * max(last - first, 0))
            wires += range(first, last + 1)
        return wires

    def _read_call(self, node: Any) -> _Call:
        tokens = [child for child in node.children if isinstance(child, str)]
        if plain := _PLAIN.fullmatch(tokens[0]):
            numbers = [(None, text) for text in plain[2].split(", ")]
            wires = list(map(int, plain[3].split(", ")))
            return _Call(plain[1], numbers, wires, False, node.children[0].line)
        (name,) = _find_children(node, "name")[0].children
        with add_line_context(name.line):
            if "ctrl" in tokens:
                raise ValueError("Strawberry Fields has no controlled form of a gate (ctrl)")
            arguments: list[tuple[str | None, _Text]] = []
            for listed in _find_children(node, "params_list"):
                arguments += [(None, _extract_text(value)) for value in listed.children[1:-1:2]]
            for keywords in _find_children(node, "params_dict"):
                options = (option.children for option in keywords.children[1:-1:2])
                arguments += [
                    (_extract_text(key), _extract_text(value)) for key, _, value in options
                ]
            inverse = tokens.count("inv") % 2 == 1
            return _Call(str(name), arguments, self._read_wires(node), inverse, name.line)

    def _read_definition(self, node: Any) -> None:
        name = _extract_text(_find_children(node, "name")[0])
        body = [
            self._read_call(statement) for statement in _find_children(node, "application_stmt")
        ]
        names = [
            _extract_text(p)
            for ps in _find_children(node, "params_list")
            for p in ps.children[1:-1:2]
        ]
        numbered = [wire for call in body for wire in call.wires if isinstance(wire, int)]
        n_wires = checks.validate_integer(
            "a gate's modes", 1 + max(numbered, default=0), at_most=MAX_MODES
        )
        self.evaluator.record_work(10 * n_wires)
        wires = self._read_wires(node) if _find_children(node, "wires") else [*range(n_wires)]
        self._register_definition(name, _Definition(list(map(str, names)), list(wires), body))

    def _compute_expanded_size(self, call: _Call, depth: int) -> tuple[int, int]:
        """Return the numbers of characters and operations after gate definitions are expanded."""
        size = len(str(call.arguments)) + 4 * len(call.wires)
        if call.name not in self.definitions:
            return size, 1
        if call.name not in self.costs:
            _check_nesting(call.name, depth)
            costs = [
                self._compute_expanded_size(part, depth + 1)
                for part in self.definitions[call.name].body
            ]
            self.costs[call.name] = sum(c[0] for c in costs), sum(c[1] for c in costs)
        return size + self.costs[call.name][0], self.costs[call.name][1]

    def _expand_call(
        self,
        call: _Call,
        scope: dict[str, object],
        wire_map: dict[int | str, int] | None,
        inverse: bool,
        depth: int = 0,
    ) -> Iterator[Statement]:
        self.evaluator.variables = scope
        args = tuple(self._evaluate_text(source) for key, source in call.arguments if not key)
        keywords = tuple(
            (key, self._evaluate_text(source)) for key, source in call.arguments if key
        )
        modes = scripts.validate_modes(
            [wire_map.get(w, f"{w}?") for w in call.wires] if wire_map else call.wires
        )
        inverse ^= call.inverse
        if call.name not in self.definitions:
            yield Statement(call.name, modes, args, keywords, inverse, call.line)
            return
        _check_nesting(call.name, depth)
        names, wires, body = self.definitions[call.name]
        bound_arguments = dict(zip(names, args, strict=False)) | dict(keywords)
        if (
            len(call.arguments) != len(names)
            or bound_arguments.keys() != set(names)
            or len(modes) != len(wires)
        ):
            raise ValueError(f"{call.name} takes ({', '.join(names)}) and {len(wires)} mode(s)")
        self.evaluator.record_work(len(self.constants))
        inner = self.constants | {
            key: _convert_list_to_array(value) for key, value in bound_arguments.items()
        }
        wire_map = dict(zip(wires, modes, strict=True))
        for part in body[:: -1 if inverse else 1]:
            yield from self._expand_call(part, inner, wire_map, inverse, depth + 1)


def _check_nesting(name: str, depth: int) -> None:
    if depth >= MAX_DEFINITION_NESTING:
        raise ValueError(f"{name} uses itself, or gates nested over {MAX_DEFINITION_NESTING} deep")


def _convert_list_to_array(value: object) -> object:
    """Convert a named list to an array, whose size is counted at each use."""
    if isinstance(value, list) and (value := np.array(value)).dtype.kind not in "bifc":
        raise ValueError("a named list must hold numbers")
    return value


def _find_children(node: Any, rule: str) -> list[Any]:
    return [child for child in node.children if not isinstance(child, str) and child.data == rule]


def _extract_text(node: Any, depth: int = 0) -> Any:
    """Return the text of an expression, or for an array the list of its entries' texts."""
    if isinstance(node, str):
        return str(node)
    if depth > MAX_NESTING:
        raise ValueError(f"an expression may be nested {MAX_NESTING} deep")
    if node.data == "array":
        return [_extract_text(entry, depth + 1) for entry in node.children[1:-1:2]]
    return "".join([_extract_text(child, depth + 1) for child in node.children])
