"""Location of the discontinuities and narrow peaks of feed-forward parameters.

Sampling a parameter on a grid can miss a narrow feature. But an elementary function has such a
feature only where its argument crosses zero or is stationary, and it jumps or kinks only at a root
of a switching function, such as `a - b` for `a < b`. So these points are found for every
subexpression, innermost first, and the parameter is then probed around them at every scale.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import combinations, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cvperceptron.backends.fock.steps import Detector
from cvperceptron.circuit.parameters import (
    Expression,
    Formula,
    Outcome,
    Sum,
    evaluate_parameter,
    find_outcome_modes,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics import panels
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    import sympy

MAX_COUPLED_COUNT = 64
"""If a formula combines a quadrature with a later photon count, that count must be below this."""
_MAX_SYSTEMS = 300
_GENERIC_VALUE = 0.37
"""The value assumed for an outcome that is measured later."""


class Variable(NamedTuple):
    """The real or imaginary part of an outcome."""

    outcome: Outcome
    is_imaginary: bool = False


class Term(NamedTuple):
    """A subexpression of a feed-forward parameter."""

    expression: Expression
    wires: frozenset[int]
    """The wires on whose outcomes it depends."""
    is_switch: bool = False
    """Whether the parameter may jump or kink at its roots."""
    is_imaginary: bool = False


type Point = Mapping[Variable, float | Floats]


class FeedForward:
    """The nonlinear structure of the parameters that depend on one detector's outcome."""

    def __init__(self, detector: Detector) -> None:
        self._types = dict(detector.dependency_types)
        self.arguments, self._results = _collect_terms(
            detector.dependents, detector.dependency_types
        )

    def find_panels(self, variable: Variable, low: float, high: float, known: Point) -> Floats:
        """Return edges from `low` to `high`, between which the parameters are smooth."""
        wire = variable.outcome.mode
        arguments = [term for term in self.arguments if wire in term.wires]
        if not arguments:
            return np.array([low, high])
        results = [term for term in self._results if wire in term.wires]
        points, edges = self._find_later_values(variable, known)
        for point in points:

            def evaluate_along_axis(term: Term, x: Floats, point: Point = point) -> Floats:
                return self._evaluate_term(term, {**point, variable: x}, x.shape)

            functions = [(partial(evaluate_along_axis, term), term.is_switch) for term in arguments]
            smooth_functions = [partial(evaluate_along_axis, term) for term in results]
            edges += panels.find_panel_edges(functions, smooth_functions, low, high)
        return panels.merge_edges(edges, low, high)

    def has_coupled_switch(self, variable: Variable, known: Point) -> bool:
        """Return whether a discontinuity involves both `variable` and a later continuous one."""
        later_wires = {
            outcome.mode
            for outcome, outcome_type in self._types.items()
            for candidate in [Variable(outcome, outcome_type is complex)]
            if outcome_type is not int and candidate != variable and candidate not in known
        }
        wire = variable.outcome.mode
        return any(
            t.is_switch and wire in t.wires and later_wires & t.wires for t in self.arguments
        )

    def _evaluate_term(self, term: Term, point: Point, shape: tuple[int, ...]) -> Floats:
        """Return the values of `term` with this `shape`, with 0 where it is undefined."""
        values: dict[Outcome, complex | np.ndarray] = {}
        for outcome, outcome_type in self._types.items():
            values[outcome] = point.get(Variable(outcome), _GENERIC_VALUE)
            if outcome_type is complex:
                imaginary_part = point.get(Variable(outcome, True), _GENERIC_VALUE)
                values[outcome] = values[outcome] + 1j * imaginary_part
        result = evaluate_parameter(term.expression, values)
        part = np.zeros(shape) + (np.imag(result) if term.is_imaginary else np.real(result))
        part[~np.isfinite(part)] = 0
        return part

    def _find_later_values(
        self, variable: Variable, known: Point
    ) -> tuple[list[Point], list[float]]:
        """Find values of the later outcomes at which `variable` crosses every narrow region.

        A bounded region has a vertex, a tangent or a stationary point of the arguments.

        Returns:
            Those points, which include `known`; and the values of `variable` at the vertices and
            tangents of switching functions, where the average over later outcomes has a kink.

        Raises:
            UnsupportedCircuitError: If there are too many combinations to search.
        """
        wire = variable.outcome.mode
        coupled = [term for term in self.arguments if wire in term.wires]
        wires = {w for term in coupled for w in term.wires}
        later = [
            candidate
            for outcome, outcome_type in self._types.items()
            for candidate in (Variable(outcome), Variable(outcome, True))
            if outcome.mode in wires and (outcome_type is complex or not candidate.is_imaginary)
            if candidate != variable and candidate not in known
        ]
        if not later:
            return [known], []
        counts = [v for v in later if self._types[v.outcome] is int]
        unknowns = [variable, *(v for v in later if v not in counts)]
        terms = [t for t in self.arguments if any(v.outcome.mode in t.wires for v in unknowns)]
        n_systems = MAX_COUPLED_COUNT ** len(counts) * len(terms) ** (len(unknowns) - 1)
        if n_systems > _MAX_SYSTEMS:
            raise UnsupportedCircuitError(
                f"an exact average cannot locate the discontinuities of feed-forward with "
                f"{len(terms)} nonlinear terms in {len(later) + 1} outcomes; draw shots instead"
            )
        points, kinks = list[Point](), list[float]()
        for count_values in product(range(MAX_COUPLED_COUNT), repeat=len(counts)):
            fixed = {**known, **dict(zip(counts, count_values, strict=True))}
            points.append(fixed)
            solutions = {}
            for solution, is_kink in self._solve_critical_points(terms, unknowns, fixed):
                solutions[tuple(solution[1:].round(9))] = solution
                kinks += [solution[0]] * is_kink
            points += (fixed | dict(zip(unknowns, s, strict=True)) for s in solutions.values())
        return points, kinks

    def _solve_critical_points(
        self, terms: Sequence[Term], unknowns: Sequence[Variable], fixed: Point
    ) -> Iterator[tuple[Floats, bool]]:
        """Yield each critical point of `terms`, and whether it lies on a discontinuity."""
        if (n_unknowns := len(unknowns)) == 1:
            return

        def evaluate_terms(system: Sequence[Term], x: Floats) -> Floats:
            point = {**fixed, **dict(zip(unknowns, np.moveaxis(x, -1, 0), strict=True))}
            return np.stack([self._evaluate_term(t, point, x.shape[:-1]) for t in system], axis=-1)

        def evaluate_gradient(term: Term, is_tangent: bool, x: Floats) -> Floats:
            gradient = panels.estimate_jacobian(partial(evaluate_terms, [term]), x)[..., 0, :]
            if is_tangent:
                gradient[..., :1] = evaluate_terms([term], x)
            return gradient

        systems: list[tuple[Callable[[Floats], Floats], bool]] = [
            (partial(evaluate_terms, system), all(term.is_switch for term in system))
            for size in range(2, n_unknowns + 1)
            for system in combinations(terms, size)
        ]
        for term in terms:
            systems.append((partial(evaluate_gradient, term, False), False))
            if term.is_switch:
                systems.append((partial(evaluate_gradient, term, True), True))
        for equations, is_kink in systems:
            for solution in panels.solve_equations(equations, n_unknowns):
                yield solution, is_kink


def is_count_coupled(detector: Detector, known: Mapping[Outcome, object]) -> bool:
    """Return whether a formula combines this detector's count with an earlier quadrature."""
    wires = {o.mode for o, kind in detector.dependency_types if kind is not int and o in known}
    terms = FeedForward(detector).arguments if wires else ()
    return any(detector.wire in term.wires and wires & term.wires for term in terms)


@lru_cache(maxsize=256)
def _collect_terms(
    params: tuple[Expression, ...], types: tuple[tuple[Outcome, type], ...]
) -> tuple[list[Term], list[Term]]:
    """Return the arguments of the nonlinear functions, innermost first, and their results."""
    complex_wires = {outcome.mode for outcome, outcome_type in types if outcome_type is complex}

    def split_parts(expression: Expression, is_switch: bool = False) -> list[Term]:
        wires = frozenset(find_outcome_modes(expression))
        # A complex value can arise from a heterodyne outcome, or from a factor such as exp(ix).
        generic = {o: _GENERIC_VALUE + 0.1j * (o.mode in complex_wires) for o, _ in types}
        generic = {o: v if o.mode in complex_wires else v.real for o, v in generic.items()}
        is_complex = np.imag(evaluate_parameter(expression, generic)) != 0
        return [Term(expression, wires, is_switch, i) for i in (False, True)[: 1 + int(is_complex)]]

    arguments, results = list[Term](), list[Term]()
    for formula in (formula for param in params for formula in _iterate_formulas(param)):
        for node, node_arguments in _analyze_template(formula.template):
            for shape, is_switch in node_arguments:
                used = [formula.args[int(symbol.name[1:])] for symbol in shape.free_symbols]
                if wires := frozenset(find_outcome_modes(*used)):
                    parts = split_parts(Formula(shape, formula.args), is_switch)
                    arguments += (part._replace(wires=wires) for part in parts)
            if node is not None:
                results += split_parts(Formula(node, formula.args))
    return list(dict.fromkeys(arguments)), list(dict.fromkeys(results))


def _iterate_formulas(param: object) -> Iterator[Formula]:
    """Yield the formulas in `param`, innermost first."""
    if isinstance(param, Sum):
        for term, _ in param.terms:
            yield from _iterate_formulas(term)
    elif isinstance(param, Formula):
        for argument in param.args:
            yield from _iterate_formulas(argument)
        yield param


def _analyze_template(
    shape: sympy.Basic,
) -> Iterator[tuple[sympy.Expr | None, list[tuple[sympy.Expr, bool]]]]:
    """Yield each nonlinear node (None for a condition) with its (argument, is_switch) pairs."""
    import sympy

    kinked = (sympy.Abs, sympy.sign, sympy.Heaviside, sympy.arg, sympy.atan2)
    transparent = (sympy.re, sympy.im, sympy.conjugate, sympy.Piecewise)
    for node in sympy.postorder_traversal(shape):
        if not node.free_symbols or isinstance(node, transparent):
            continue
        if node.is_Relational:
            yield None, [(node.lhs - node.rhs, True)]
        elif isinstance(node, sympy.Max | sympy.Min):
            yield node, [(a - b, True) for a, b in combinations(node.args, 2)]
        elif isinstance(node, sympy.floor | sympy.ceiling | sympy.frac | sympy.Mod):
            period = node.args[1] if isinstance(node, sympy.Mod) else 1
            yield node, [(sympy.sin(sympy.pi * node.args[0] / period), True)]
        elif node.is_Pow:
            is_integer_power = node.exp.is_number and float(abs(node.exp)).is_integer()
            yield node, [(node.base, not is_integer_power), (node.exp, False)]
        elif isinstance(node, sympy.Function):
            yield node, [(argument, isinstance(node, kinked)) for argument in node.args]
