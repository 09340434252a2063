"""Parameters as data: numbers, or expressions in free parameters and earlier outcomes.

Arithmetic and NumPy's functions build expressions, so one decomposition serves numbers and symbols.
Linear combinations do not use SymPy, which takes a second to import, because a pattern has one
parameter per mode. Any other expression is a `Formula`, which SymPy evaluates and differentiates.

>>> from cvperceptron.circuit.parameters import Free, Outcome
>>> from cvperceptron.circuit.parameters import compute_derivatives, evaluate_parameter
>>> angle = 0.3 + Free("gain") * np.sin(Outcome(0))
>>> point = {Free("gain"): 2.0, Outcome(0): 0.0}
>>> float(evaluate_parameter(angle, point))
0.3
>>> float(compute_derivatives(angle, point)[Outcome(0)])
2.0
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cvperceptron.circuit import formulas
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from sympy import Expr

type Parameter = float | Expression
"""A real gate parameter: a number, or an expression in free parameters and outcomes."""
type Operand = complex | Expression
"""A parameter or a subexpression of one, which may be complex."""
type Value = float | Floats
"""An evaluated parameter: one number, or one for each setting or shot."""
type Values = Mapping[Any, object]
"""The value of each `Symbol`. `Mapping` is invariant in its key, so the key type is left open."""

_ARITHMETIC: dict[str, Callable[..., Operand]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
}


class Expression:
    """A symbolic parameter, which arithmetic and NumPy's ufuncs combine into larger expressions."""

    __slots__ = ()

    def __add__(self, other: Operand) -> Parameter:
        return combine_linearly([(self, 1.0), (other, 1.0)])

    def __sub__(self, other: Operand) -> Parameter:
        return combine_linearly([(self, 1.0), (other, -1.0)])

    def __rsub__(self, other: Operand) -> Parameter:
        return combine_linearly([(other, 1.0), (self, -1.0)])

    def __neg__(self) -> Parameter:
        return combine_linearly([(self, -1.0)])

    def __mul__(self, other: Operand) -> Parameter:
        if isinstance(other, Expression):
            return Formula(formulas.get_function_template("Mul", 2), (self, other))
        return combine_linearly([(self, other)])

    def __truediv__(self, other: Operand) -> Parameter:
        return self * other**-1.0

    def __rtruediv__(self, other: float) -> Parameter:
        return other * self**-1.0

    def __pow__(self, other: Operand) -> Parameter:
        return Formula(formulas.get_function_template("Pow", 2), (self, other))

    def __rpow__(self, other: Operand) -> Parameter:
        return Formula(formulas.get_function_template("Pow", 2), (other, self))

    def __abs__(self) -> Parameter:
        return Formula(formulas.get_function_template("absolute", 1), (self,))

    __radd__, __rmul__ = __add__, __mul__

    @property
    def real(self) -> Expression:
        """The real part."""
        return Formula(formulas.get_function_template("re", 1), (self,))

    @property
    def imag(self) -> Expression:
        """The imaginary part."""
        return Formula(formulas.get_function_template("im", 1), (self,))

    def conjugate(self) -> Expression:
        """Return the complex conjugate.

        Returns:
            An expression that evaluates to the conjugate of this one.
        """
        return Formula(formulas.get_function_template("conjugate", 1), (self,))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Operand) -> Operand:
        args = [x if isinstance(x, Expression) else np.asarray(x).item() for x in inputs]
        if ufunc.__name__ in _ARITHMETIC:
            return _ARITHMETIC[ufunc.__name__](*args)
        return Formula(formulas.get_function_template(ufunc.__name__, len(args)), tuple(args))


@dataclass(frozen=True, slots=True)
class Free(Expression):
    """A free parameter, whose value is given by name when the circuit runs.

    Attributes:
        name: The key of its value in `args`.
    """

    name: str


@dataclass(frozen=True, slots=True)
class Outcome(Expression):
    """The latest outcome of a mode, which is a quadrature, a complex amplitude or a count.

    Attributes:
        mode: The index of the measured mode.
    """

    mode: int

    @property
    def name(self) -> str:
        """The name in programs and diagrams, such as `q0`."""
        return f"q{self.mode}"


Symbol = Free | Outcome


@dataclass(frozen=True, slots=True)
class Sum(Expression):
    """A linear combination, `constant` plus each term times its factor. No term is a `Sum`."""

    constant: complex
    terms: tuple[tuple[Expression, complex], ...]


@dataclass(frozen=True, slots=True)
class Formula(Expression):
    """A SymPy template in y0, y1, ..., applied to `args`."""

    template: Expr
    args: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Array(Expression):
    """An array with expressions among its entries."""

    shape: tuple[int, ...]
    args: tuple[Operand, ...]


def combine_linearly(terms: Iterable[tuple[Operand, Any]]) -> Parameter:
    """Sum (term, numeric factor) pairs, simplifying to a number or symbol if possible."""
    constant: Any = 0.0
    factors: dict[Expression, complex] = {}
    for term, factor in terms:
        if not isinstance(term, Expression):
            constant += factor * term
            continue
        constant += factor * term.constant if isinstance(term, Sum) else 0
        for inner, weight in term.terms if isinstance(term, Sum) else [(term, 1.0)]:
            factors[inner] = factors.get(inner, 0.0) + factor * weight
    nonzero_terms = tuple((term, factor) for term, factor in factors.items() if factor)
    if len(nonzero_terms) == 1 and nonzero_terms[0][1] == 1 and not constant:
        return nonzero_terms[0][0]
    return Sum(constant, nonzero_terms) if nonzero_terms else constant


def find_symbols(*params: object) -> list[Symbol]:
    """Return the distinct free parameters and outcomes in `params`, in order of first use."""
    symbols: list[Symbol] = []
    for param in params:
        if isinstance(param, Symbol):
            symbols.append(param)
        elif isinstance(param, Sum):
            symbols += find_symbols(*(term for term, _ in param.terms))
        elif isinstance(param, Formula | Array):
            symbols += find_symbols(*param.args)
    return symbols if len(symbols) < 2 else list(dict.fromkeys(symbols))


def find_outcome_modes(*params: object) -> list[int]:
    """Return the modes on whose outcomes `params` depend."""
    return [symbol.mode for symbol in find_symbols(*params) if isinstance(symbol, Outcome)]


def evaluate_parameter(param: object, values: Values) -> Any:
    """Evaluate a parameter. Arrays in `values` broadcast against each other."""
    if isinstance(param, Symbol):
        return values[param]
    if isinstance(param, Sum):
        return sum(
            (f * evaluate_parameter(term, values) for term, f in param.terms), param.constant
        )
    if isinstance(param, Formula):
        return formulas.evaluate_template(
            param.template, [evaluate_parameter(arg, values) for arg in param.args]
        )
    if isinstance(param, Array):
        return np.reshape([evaluate_parameter(arg, values) for arg in param.args], param.shape)
    return param


def compute_derivatives(param: Operand, values: Values) -> dict[Symbol, Value]:
    """Return the derivative of a real parameter with respect to each symbol, at `values`.

    Args:
        param: A real parameter, whose subexpressions may be complex.
        values: The value of each symbol in `param`.

    Returns:
        The derivative for each symbol. For a complex outcome, this is the derivative with
        respect to its real part plus 1j times that with respect to its imaginary part.
    """
    derivatives = _differentiate_along(param, values, 1.0)
    for symbol, derivative in derivatives.items():
        derivatives[symbol] = np.real(derivative)
    if outcomes := [s for s in derivatives if np.iscomplexobj(np.asarray(values.get(s)))]:
        imaginary = _differentiate_along(param, values, 1j)
        derivatives |= {s: derivatives[s] + 1j * np.real(imaginary[s]) for s in outcomes}
    return derivatives


def _differentiate_along(param: Operand, values: Values, direction: complex) -> dict[Symbol, Any]:
    """Return the derivative of `param` as each symbol moves along `direction`, 1 or 1j."""
    if isinstance(param, Symbol):
        return {param: direction}
    derivatives: dict[Symbol, Any] = {}
    if isinstance(param, Sum):
        for term, factor in param.terms:
            for symbol, inner in _differentiate_along(term, values, direction).items():
                derivatives[symbol] = derivatives.get(symbol, 0.0) + factor * inner
    elif isinstance(param, Formula):
        point = [evaluate_parameter(arg, values) for arg in param.args]
        is_complex = tuple(map(np.iscomplexobj, point))
        for index, arg in enumerate(param.args):
            inner_derivatives = _differentiate_along(arg, values, direction)
            # re, im, arg, Abs and conjugate are not holomorphic: each part has its own derivative.
            for imaginary in (False, True)[: 1 + is_complex[index]] if inner_derivatives else ():
                template = formulas.differentiate_template(
                    param.template, index, is_complex, imaginary
                )
                outer = formulas.evaluate_template(template, point)
                for symbol, inner in inner_derivatives.items():
                    component = np.imag(inner) if imaginary else np.real(inner)
                    derivatives[symbol] = derivatives.get(symbol, 0.0) + outer * component
    return derivatives


def substitute_symbols(param: object, replacements: Values) -> Any:
    """Substitute numbers or expressions for the symbols that are keys of `replacements`."""
    if isinstance(param, Symbol):
        return replacements.get(param, param)
    if isinstance(param, Sum):
        terms = ((substitute_symbols(term, replacements), factor) for term, factor in param.terms)
        return combine_linearly([(param.constant, 1.0), *terms])
    if not isinstance(param, Formula | Array):
        return param
    args = tuple(substitute_symbols(arg, replacements) for arg in param.args)
    if isinstance(param, Formula):
        return _simplify_formula(param.template, args)
    return Array(param.shape, args) if find_symbols(*args) else np.reshape(args, param.shape)


def _simplify_formula(template: Expr, args: tuple[Operand, ...]) -> Parameter:
    """Return a formula, as a number or `Sum` if linear, so that feed-forward stays Gaussian."""
    indices = tuple(i for i, arg in enumerate(args) if isinstance(arg, Expression))
    templates = formulas.find_linear_coefficients(template, indices) if indices else ()
    if templates is None:
        return Formula(template, args)
    origin = [0.0 if isinstance(arg, Expression) else arg for arg in args]
    constant, *coefficients = (
        np.asarray(formulas.evaluate_template(part, origin)).item()
        for part in (template, *templates)
    )
    terms = zip((args[i] for i in indices), coefficients, strict=True)
    return combine_linearly([(constant, 1.0), *terms])


def from_sympy(expression: Expr, convert_symbol: Callable[[Expr], Symbol]) -> Parameter:
    """Convert a SymPy expression to a parameter, mapping its symbols with `convert_symbol`."""
    if expression.is_Symbol:
        return convert_symbol(expression)
    if not expression.free_symbols:
        number = complex(expression)
        return number if number.imag else number.real  # type: ignore[return-value]
    if expression.is_Add:
        return combine_linearly(
            [(from_sympy(term, convert_symbol), 1.0) for term in expression.args]
        )
    factor, dependent_part = expression.as_independent(*expression.free_symbols, as_Add=False)
    if factor != 1:
        return from_sympy(factor, convert_symbol) * from_sympy(dependent_part, convert_symbol)
    template, variables = formulas.extract_template(expression)
    return _simplify_formula(template, tuple(map(convert_symbol, variables)))


def to_sympy(param: Operand, convert_symbol: Callable[[Symbol], Expr]) -> Expr:
    """Convert a parameter to SymPy. Numbers are kept, and an `Array` becomes an object array."""
    if isinstance(param, Symbol):
        return convert_symbol(param)
    if isinstance(param, Sum):
        terms = ((to_sympy(term, convert_symbol), factor) for term, factor in param.terms)
        parts = [term * int(f.real) if f in (1, -1) else term * f for term, f in terms]
        return formulas.add_terms([*parts, param.constant or 0])
    if not isinstance(param, Formula | Array):
        return param
    args = [to_sympy(arg, convert_symbol) for arg in param.args]
    if isinstance(param, Formula):
        return formulas.apply_template(param.template, args)
    return np.array(args, dtype=object).reshape(param.shape)


def format_parameter(param: Operand, format_number: Callable[[complex], str] = repr) -> str:
    """Format a parameter for diagrams and messages."""
    if isinstance(param, Symbol):
        return param.name
    if isinstance(param, Sum):
        parts = [format_number(param.constant)] if param.constant else []
        for term, factor in param.terms:
            prefix = "" if factor == 1 else "-" if factor == -1 else f"{format_number(factor)}·"
            parts.append(prefix + format_parameter(term, format_number))
        return " + ".join(parts).replace("+ -", "- ")
    if isinstance(param, Formula):
        return formulas.format_template(
            param.template,
            [format_parameter(arg, format_number) for arg in param.args],
            format_number,
        )
    return "[...]" if isinstance(param, Expression) else format_number(param)
