"""Formatting numbers and formulas, in forms that plain SF loads where such a form exists."""

import ast
import math
import re
from collections.abc import Mapping
from functools import cache, reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit.parameters import Formula, Free, Operand, Outcome, Sum
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import syntax

if TYPE_CHECKING:
    from sympy import Expr

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
IN_BLACKBIRD = {"sqrt", "exp", "log", *_CIRCULAR, *(f"arc{name}" for name in _CIRCULAR)}
"""The functions in Blackbird's grammar, which NumPy has under the same names."""
FUNCTIONS = IN_BLACKBIRD | {
    *(f"a{name}" for name in _CIRCULAR),
    *("Abs", "Max", "Min", "Heaviside", "sign", "floor", "ceiling", "Mod", "erf", "erfc"),
    *("re", "im", "arg", "conjugate", "atan2"),
}
"""All that a file may use. The others are named as SymPy prints them."""

# Blackbird's own evaluator can only add, multiply and raise symbols. In tanh the exponent is
# 2 min(A, 20), since SF would overflow, and tanh(20) is 1 to the last bit.
_E = repr(math.e)
AS_POWERS = {
    "tanh": f"(1 - 2/(1 + {_E}**(A + 20 - ((A - 20)**2)**0.5)))",
    "sinh": f"(0.5*({_E}**A - {_E}**(-1*A)))",
    "cosh": f"(0.5*({_E}**A + {_E}**(-1*A)))",
    "exp": f"({_E}**A)",
    "Max": "(0.5*(A + B + ((A - B)**2)**0.5))",
    "Min": "(0.5*(A + B - ((A - B)**2)**0.5))",
}
AS_POWERS_IF_REAL = AS_POWERS | {"Abs": "((A**2)**0.5)"}
_MAX_TERMS_PER_GROUP = 20


def format_literal(number: object) -> str:
    """Format a number so that both formats read it back exactly."""
    if isinstance(number, complex):
        real, imag = float(number.real), float(number.imag)
        return f"{real!r}{'-' if imag < 0 else '+'}{abs(imag)!r}j"
    return repr(float(number) if isinstance(number, float) else number)


def format_literals(numbers: NDArray[np.number]) -> list[str]:
    """Format each entry of a vector, once per distinct value, since schedules repeat values."""
    distinct, indices = np.unique(numbers, return_inverse=True)
    return np.array(list(map(format_literal, distinct.tolist())), dtype=object)[indices].tolist()


class ExpressionPrinter:
    """A formatter of formulas in Blackbird's syntax, which replaces some functions by `forms`."""

    def __init__(self, forms: Mapping[str, str]) -> None:
        self._forms = forms
        self.named_functions: set[str] = set()
        """The functions that have been written by name, which plain SF cannot load."""

    def format_formula(self, param: Operand) -> str:
        """Format a parameter without enclosing parentheses."""
        if isinstance(param, Free | Outcome):
            return param.name if isinstance(param, Outcome) else f"{{{param.name}}}"
        if isinstance(param, Formula):
            return self._format_template(
                param.template, [self.format_operand(arg) for arg in param.args]
            )
        if not isinstance(param, Sum):
            return format_literal(param)
        parts = [self.format_operand(param.constant)] if param.constant else []
        for term, factor in param.terms:
            parts.append(
                ("" if factor == 1 else f"{self.format_operand(factor)}*")
                + self.format_operand(term)
            )
        # Parsers recurse once for each term of an unbracketed sum.
        while len(parts) > (n := _MAX_TERMS_PER_GROUP):
            parts = [f"({' + '.join(parts[i : i + n])})" for i in range(0, len(parts), n)]
        return " + ".join(parts)

    def format_operand(self, param: Operand) -> str:
        """Format a parameter, in parentheses if it needs them as an operand."""
        text = self.format_formula(param)
        is_atomic = not isinstance(param, Sum | complex) and not text.startswith("-")
        return text if is_atomic else f"({text})"

    def _format_template(self, template: Expr, args: list[str]) -> str:
        if template.is_Symbol:
            return args[int(template.name[1:])]
        if template.is_number:
            number = complex(template)
            return self.format_operand(number if number.imag else number.real)
        name = type(template).__name__
        if not (template.is_Add or template.is_Mul or template.is_Pow or name in FUNCTIONS):
            raise UnsupportedCircuitError(
                f"a file cannot hold the function {name}; it has + - * / ** and "
                f"{', '.join(sorted(FUNCTIONS))}"
            )
        parts = [self._format_template(part, args) for part in template.args]
        if sign := {"Add": " + ", "Mul": "*", "Pow": "**"}.get(name):
            return f"({sign.join(parts)})"
        if name in self._forms and len(parts) <= 4:
            form = self._forms[name]
            first = parts[0] if parts[1:] else _fill_template(form, parts[0])
            return reduce(lambda a, b: _fill_template(form, a, b), parts[1:], first)
        name = (
            long_name
            if (long_name := f"arc{name[1:]}") in IN_BLACKBIRD and name[0] == "a"
            else name
        )
        self.named_functions.add(name)
        return f"{name}({', '.join(parts)})"


def _fill_template(form: str, a: str, b: str = "") -> str:
    return re.sub("[AB]", lambda slot: a if slot[0] == "A" else b, form)


def match_power_form(node: ast.expr) -> tuple[str, list[ast.expr]] | None:
    """Return the function and arguments whose form in `AS_POWERS` matches `node`, if any."""
    for name, form in _parse_power_forms():
        slots: dict[str, ast.expr] = {}
        if _match_tree(form, node, slots):
            return name, list(slots.values())
    return None


@cache
def _parse_power_forms() -> list[tuple[str, ast.expr]]:
    return [(name, syntax.parse_expression(form, True)) for name, form in AS_POWERS.items()]


def _match_tree(form: ast.expr, node: ast.expr, slots: dict[str, ast.expr]) -> bool:
    match form, node:
        case ast.Name(slot), _:
            first = slots.setdefault(slot, node)
            return first is node or ast.dump(first) == ast.dump(node)
        case ast.BinOp() as a, ast.BinOp() as b if type(a.op) is type(b.op):
            return _match_tree(a.left, b.left, slots) and _match_tree(a.right, b.right, slots)
        case ast.UnaryOp(ast.USub(), one), ast.UnaryOp(ast.USub(), other):
            return _match_tree(one, other, slots)
        case ast.Constant(expected), ast.Constant(actual):
            return expected == actual
    return False
