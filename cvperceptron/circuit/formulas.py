"""SymPy operations on templates, which are expressions in the variables y0, y1, ...

SymPy is imported on first use. The same template recurs in each time bin or each unit of a network,
so compiled functions and derivatives are cached.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support.types import Complexes, Floats

if TYPE_CHECKING:
    from sympy import Expr

_SYMPY_NAMES = {"absolute": "Abs", "maximum": "Max", "minimum": "Min", "ceil": "ceiling"}
_SYMPY_NAMES |= {"remainder": "Mod", "heaviside": "Heaviside"}


def _import_sympy() -> ModuleType:
    import sympy

    return sympy


@lru_cache(maxsize=64)
def _get_variables(count: int) -> tuple[Expr, ...]:
    return _import_sympy().symbols(f"y:{count}")


@lru_cache(maxsize=64)
def get_function_template(function: str, n_args: int) -> Expr:
    """Return the template of the NumPy or SymPy function with this name."""
    name = _SYMPY_NAMES.get(function, function.replace("arc", "a"))
    if not hasattr(_import_sympy(), name):
        raise ValueError(f"the function {function} is not supported in a parameter expression")
    return getattr(_import_sympy(), name)(*_get_variables(n_args))


def extract_template(expression: Expr) -> tuple[Expr, list[Expr]]:
    """Return the template of an expression, and the symbols that y0, y1, ... replace."""
    symbols = sorted(expression.free_symbols, key=lambda symbol: symbol.name)
    variables = _get_variables(len(symbols))
    return expression.xreplace(dict(zip(symbols, variables, strict=True))), symbols


def apply_template(template: Expr, args: Sequence[Expr | complex]) -> Expr:
    """Substitute SymPy expressions or numbers for the variables of a template."""
    exact = (int(arg) if isinstance(arg, float) and arg in (-1, 2) else arg for arg in args)
    values = map(_import_sympy().S, exact)
    return template.xreplace(dict(zip(_get_variables(len(args)), values, strict=True)))


def add_terms(terms: Sequence[Expr | complex]) -> Expr:
    """Sum SymPy expressions, in time linear in their number."""
    return _import_sympy().Add(*terms)


def evaluate_template(template: Expr, args: Sequence[ArrayLike]) -> Floats | Complexes:
    """Evaluate a template at numbers or arrays. The result is not finite where it is undefined."""
    try:
        with np.errstate(all="ignore"):
            return _compile_template(template, len(args))(*(np.asarray(arg) * 1.0 for arg in args))
    except (NameError, TypeError, NotImplementedError) as error:
        raise ValueError(f"the formula {template} cannot be evaluated: {error}") from None


@lru_cache(maxsize=1024)
def _compile_template(template: Expr, n_args: int) -> Callable[..., Floats | Complexes]:
    return _import_sympy().lambdify(_get_variables(n_args), template, ["scipy", "numpy"])


@lru_cache(maxsize=1024)
def differentiate_template(
    template: Expr, index: int, is_complex: tuple[bool, ...], imaginary: bool = False
) -> Expr:
    """Differentiate a template with respect to the real or imaginary part of one variable.

    Args:
        template: The expression in y0, y1, ...
        index: The index of the variable.
        is_complex: For each variable, whether its value is complex. The others are real.
        imaginary: Whether to differentiate with respect to the imaginary part.

    Returns:
        The template of the derivative. A step function has derivative 0.
    """
    sympy = _import_sympy()
    variables = _get_variables(len(is_complex))
    components = [(sympy.Dummy(real=True), sympy.Dummy(real=True)) for _ in variables]
    forward: dict[Expr, Expr] = {}
    backward: dict[Expr, Expr] = {}
    for variable, (real, imag), has_imag in zip(variables, components, is_complex, strict=True):
        forward[variable] = real + sympy.I * imag if has_imag else real
        backward |= {real: sympy.re(variable) if has_imag else variable, imag: sympy.im(variable)}
    derivative = template.xreplace(forward).diff(components[index][imaginary])
    steps = derivative.atoms(sympy.DiracDelta) | {
        part
        for part in derivative.atoms(sympy.Subs, sympy.Derivative)
        if part.has(sympy.floor, sympy.ceiling)
    }
    return derivative.xreplace(dict.fromkeys(steps, sympy.S.Zero)).xreplace(backward)


@lru_cache(maxsize=1024)
def find_linear_coefficients(template: Expr, indices: tuple[int, ...]) -> tuple[Expr, ...] | None:
    """Return the coefficient of each variable in `indices`, or None unless linear in them."""
    variables = [_get_variables(index + 1)[index] for index in indices]
    # The derivative of a step function is 0 almost everywhere, so it does not prove linearity.
    if not template.is_polynomial(*variables):
        return None
    # No variable is assumed real: the others may stand for complex outcomes.
    coefficients = tuple(template.diff(variable) for variable in variables)
    return None if any(each.has(*variables) for each in coefficients) else coefficients


def format_template(
    template: Expr, args: Sequence[str], format_number: Callable[[float], str]
) -> str:
    """Format a template for display, with the strings `args` substituted for its variables."""
    sympy = _import_sympy()
    is_single_call = isinstance(template, sympy.Function | sympy.Max | sympy.Min) and all(
        arg.is_Atom for arg in template.args
    )
    operands = [
        arg if is_single_call or re.fullmatch(r"[\w.]+(\([^()]*\))?", arg) else f"({arg})"
        for arg in args
    ]
    names = dict(zip(_get_variables(len(args)), map(sympy.Symbol, operands), strict=True))
    names |= {x: sympy.Symbol(format_number(float(x))) for x in template.atoms(sympy.Float)}
    return str(template.xreplace(names)).replace("**", "^").replace("*", "·")
