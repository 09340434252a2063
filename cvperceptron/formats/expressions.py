"""Evaluating the arithmetic in circuit files without executing code.

Only the syntax nodes listed here are accepted. Large numbers are floats, never big integers.
"""

import ast
import cmath
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import formulas, parameters
from cvperceptron.circuit.parameters import Expression, Formula, Free, Operand, Outcome, Sum, Symbol
from cvperceptron.formats import printer, syntax
from cvperceptron.formats.script import MAX_BYTES, MAX_OPERATIONS, OUTCOME
from cvperceptron.formats.syntax import LITERAL, MAX_NESTING

MAX_TERMS, MAX_SYMBOLIC_NESTING = 100_000, 40

_OPERATORS: dict[type, Callable[..., Operand]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, exponent: (base * 1.0) ** (exponent * 1.0),
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
}
_SIGNS: dict[type, int] = {ast.Add: 1, ast.Sub: -1}

Arguments = tuple[tuple[object, ...], tuple[tuple[str, object], ...]]


class ScheduledArray(NamedTuple):
    """An array whose name evaluates to its entry in the current time bin."""

    array: NDArray[np.generic]


class ExpressionEvaluator:
    """An evaluator for the expressions of a file and its includes, which enforces size limits.

    In XIR, unlike in Blackbird, an undefined name is a free parameter.
    """

    def __init__(self, *, blackbird: bool) -> None:
        self.variables: dict[str, object] = {}
        self._blackbird = blackbird
        self._character_count = self._operation_count = 0

    def record_work(self, characters: int, operations: int = 0) -> None:
        """Count characters and operations before a loop expands, and enforce the size limits."""
        self._character_count += characters
        self._operation_count += operations
        if self._operation_count > MAX_OPERATIONS:
            raise ValueError(f"with loops unrolled, the file exceeds {MAX_OPERATIONS:,} operations")
        if self._character_count > 2 * MAX_BYTES:
            raise ValueError(
                f"with loops unrolled, the file would exceed {2 * MAX_BYTES / 1e6:g} MB"
            )

    def evaluate_text(self, text: str) -> Any:
        """Evaluate one expression, or comma-separated expressions to a list."""
        if result := LITERAL.fullmatch(text):
            integer, real, number = result.groups()
            return (
                int(integer)
                if integer
                else _validate_number(float(real) if real else complex(number))
            )
        return self._evaluate_node(syntax.parse_expression(text, self._blackbird), 0)

    def evaluate_row[Entry](self, text: str, convert: Callable[[object], Entry]) -> list[Entry]:
        """Evaluate any number of comma-separated values, and apply `convert` to each."""
        if "(" in text:
            return [convert(value) for value in self.evaluate_text(f"[{text}]")]
        parts = text.split(",")
        values = {part: convert(self.evaluate_text(part)) for part in dict.fromkeys(parts)}
        return list(map(values.__getitem__, parts))

    def evaluate_arguments(self, text: str | None) -> Arguments:
        """Evaluate the positional and keyword arguments in text such as `(1, phi=2)`."""
        parts = text[1:-1].split(",", 5) if text else ()
        if all(map(LITERAL.fullmatch, parts)):
            return tuple(map(self.evaluate_text, parts)), ()
        match syntax.parse_expression(f"f{text}", self._blackbird):
            case ast.Call(ast.Name("f"), args, keywords):
                named = (
                    (syntax.unescape_name(str(k.arg)), self._evaluate_node(k.value, 0))
                    for k in keywords
                )
                return tuple(self._evaluate_node(node, 0) for node in args), tuple(named)
        raise ValueError(f"expected arguments in brackets, got {str(text)[:80]!r}")

    def substitute_argument(self, value: object, replacements: Mapping[Symbol, object]) -> object:
        """Substitute `replacements` for the symbols in an argument."""
        if isinstance(value, list):
            self.record_work(len(value))
            return [self.substitute_argument(entry, replacements) for entry in value]
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.array(self.substitute_argument(value.tolist(), replacements))
        if not isinstance(value, Sum | Formula):
            return replacements.get(value, value) if isinstance(value, Symbol) else value
        used = [
            replacements[symbol]
            for symbol in parameters.find_symbols(value)
            if symbol in replacements
        ]
        return self._apply_function(
            lambda *_: parameters.substitute_symbols(value, replacements), *used
        )

    def _evaluate_node(self, node: ast.expr, depth: int) -> object:
        if depth > MAX_NESTING:
            raise ValueError(f"an expression is nested deeper than the limit of {MAX_NESTING}")
        depth += 1
        match node:
            case ast.Constant(bool() | None as value):
                return value
            case ast.Constant(int() | float() | complex() as value):
                return _validate_number(value)
            case ast.Constant(str(text)):
                # SF writes an expression with free parameters in quotes, as SymPy prints it.
                return (
                    self._evaluate_node(syntax.parse_expression(text, False), depth)
                    if "{" in text
                    else text
                )
            case ast.BinOp() if result := printer.match_power_form(node):
                return self._evaluate_call(*result, depth)
            case ast.BinOp(op=sign) if type(sign) in _SIGNS:
                return self._evaluate_sum(node, depth)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                operands = self._evaluate_node(left, depth), self._evaluate_node(right, depth)
                return self._apply_function(_OPERATORS[type(sign)], *operands)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return self._apply_function(
                    _OPERATORS[type(sign)], self._evaluate_node(operand, depth)
                )
            case ast.Call(ast.Name(name), args, []):
                return self._evaluate_call(name, args, depth)
            case ast.Name(name):
                return self._look_up_name(syntax.unescape_name(name))
            case ast.Set([ast.Name(name)]) if not OUTCOME.fullmatch(name):
                return Free(syntax.unescape_name(name))
            case ast.List(entries) | ast.Tuple(entries):
                return [self._evaluate_node(entry, depth) for entry in entries]
            case ast.Subscript(ast.Name(name), index):
                return self._get_array_entry(
                    syntax.unescape_name(name), self._evaluate_node(index, depth)
                )
        raise ValueError("only numbers, names, + - * / ** and mathematical functions are allowed")

    def _evaluate_sum(self, node: ast.expr, depth: int) -> object:
        """Evaluate a chain of additions iteratively, to avoid deep recursion."""
        signed_terms = []
        while isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
            signed_terms.append((node.right, _SIGNS[type(node.op)]))
            node = node.left
        nodes, signs = zip((node, 1), *reversed(signed_terms), strict=True)

        def add_terms(*terms: Operand) -> Operand:
            if any(isinstance(term, Expression) for term in terms):
                return parameters.combine_linearly(zip(terms, map(float, signs), strict=True))
            return sum(map(operator.mul, terms, signs, strict=True))

        return self._apply_function(
            add_terms, *(self._evaluate_node(term, depth) for term in nodes)
        )

    def _evaluate_call(self, name: str, nodes: list[ast.expr], depth: int) -> object:
        if name not in printer.FUNCTIONS:
            raise ValueError(f"{name!r} is not a function that a circuit file may use")

        def call_function(*args: Operand) -> Operand:
            numbers = [arg for arg in args if not isinstance(arg, Expression)]
            symbolic = len(numbers) < len(args)
            if name in printer.IN_BLACKBIRD and len(args) == 1 and not symbolic:
                with np.errstate(all="ignore"):
                    return getattr(np, name)(args[0] * 1.0)
            template = formulas.get_function_template(name, len(args))
            return (
                Formula(template, args)
                if symbolic
                else np.asarray(formulas.evaluate_template(template, numbers)).item()
            )

        if not 0 < len(nodes) <= (20 if name in ("Max", "Min") else 1 if name == "sqrt" else 2):
            raise ValueError(f"{name} cannot take {len(nodes)} arguments")
        return self._apply_function(
            call_function, *(self._evaluate_node(node, depth) for node in nodes)
        )

    def _look_up_name(self, name: str) -> object:
        if name in self.variables:
            value = self.variables[name]
            self.record_work(getattr(value, "size", 0))
            return Free(name) if isinstance(value, ScheduledArray) else value
        if name == "pi":
            return math.pi
        if OUTCOME.fullmatch(name):
            return Outcome(int(name[1:16]))
        if self._blackbird:
            raise ValueError(f"{name!r} is not defined; a free parameter is written {{{name}}}")
        return Free(name)

    def _get_array_entry(self, name: str, index: object) -> object:
        array = self.variables.get(name)
        array = array.array if isinstance(array, ScheduledArray) else array
        size = array.size if isinstance(array, np.ndarray) else 0
        if (
            not (type(index) is int or type(index) is float)
            or index % 1
            or not -size <= index < size
        ):
            raise ValueError(f"{name} is not an array with an entry at index {str(index)[:40]}")
        return np.asarray(array).item(int(index))

    def _apply_function(self, function: Callable[..., Operand], *operands: object) -> Operand:
        if not all(isinstance(x, int | float | complex | Expression) for x in operands):
            raise ValueError(
                "operands of arithmetic must be numbers or parameters, got "
                + ", ".join(type(operand).__name__ for operand in operands[:5])
            )
        try:
            result = function(*operands)
        except (ArithmeticError, TypeError) as error:
            raise ValueError(f"the arithmetic fails: {error.args[-1]}") from None
        if not isinstance(result, Expression):
            return _validate_number(result)
        self.record_work(5 * _count_terms(result, 0))
        return result


def flatten_arguments(arguments: Mapping[str, object]) -> dict[Symbol, object]:
    """Key parameter values by symbol, expanding a matrix U into U_0_0, U_0_1, ..."""
    result: dict[Symbol, object] = {}
    for name, value in arguments.items():
        if (array := np.array(value, dtype=object)).ndim == 2:
            result |= {Free(f"{name}_{i}_{j}"): x for (i, j), x in np.ndenumerate(array)}
        else:
            result[Free(name)] = value.item() if isinstance(value, np.generic) else value
    return result


def collect_symbols(value: object) -> list[Symbol]:
    """Return the free parameters and outcomes in an argument, including nested lists and arrays."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list):
        return [symbol for entry in value for symbol in collect_symbols(entry)]
    return parameters.find_symbols(value)


def _validate_number(value: complex) -> int | float | complex:
    if isinstance(value, int) and abs(value) < 2**53:
        return value
    if (isinstance(value, int) and value.bit_length() > 1023) or not cmath.isfinite(value):
        raise ValueError("a number is not finite, or is beyond the range of a float")
    return complex(value) if isinstance(value, complex) else float(value)


def _count_terms(param: object, depth: int) -> int:
    """Count the terms of the expanded expression, which each line of a file can double."""
    if not isinstance(param, Sum | Formula):
        return 1
    if depth > MAX_SYMBOLIC_NESTING:
        raise ValueError(
            f"a symbolic expression is nested deeper than the limit of {MAX_SYMBOLIC_NESTING}"
        )
    if isinstance(param, Sum):
        _validate_number(abs(param.constant) + sum(abs(factor) for _, factor in param.terms))
    size = 1
    for part in param.args if isinstance(param, Formula) else (term for term, _ in param.terms):
        if (size := size + _count_terms(part, depth + 1)) > MAX_TERMS:
            raise ValueError(f"a symbolic expression exceeds the limit of {MAX_TERMS:,} terms")
    return size
