"""Expressions against plain arithmetic and finite differences."""

import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from cvperceptron.circuit import Free, Outcome, parameters

A, Q = Free("a"), Outcome(0)
UNARY = [np.sin, np.tanh, np.arctan, lambda x: 2 - x / 3, lambda x: 1 / (2 + x**2), lambda x: -x]
BINARY = [np.add, np.subtract, np.multiply, lambda x, y: x * 2.0 ** np.cos(y)]
functions = st.recursive(
    st.sampled_from([lambda a, q: a, lambda a, q: q, lambda a, q: 0.7]),
    lambda inner: (
        st.builds(lambda f, g: lambda a, q: f(g(a, q)), st.sampled_from(UNARY), inner)
        | st.builds(
            lambda f, g, h: lambda a, q: f(g(a, q), h(a, q)), st.sampled_from(BINARY), inner, inner
        )
    ),
    max_leaves=6,
)


@given(function=functions)
def test_expression_value_and_derivatives_match_python_function(function):
    expression, a, q = pickle.loads(pickle.dumps(function(A, Q))), 0.4, np.array([-1.1, 0.3])
    point = {A: a, Q: q}
    half_bound = parameters.substitute_symbols(expression, {A: a})
    sympy_expression = sympy.S(
        parameters.to_sympy(expression, lambda symbol: sympy.Symbol(symbol.name))
    )
    round_trip = parameters.from_sympy(
        sympy_expression, lambda symbol: {"a": A, "q0": Q}[symbol.name]
    )
    for form in (expression, half_bound, round_trip):
        assert parameters.evaluate_parameter(form, point) + 0 * q == pytest.approx(
            function(a, q) + 0 * q
        )

    derivatives, h = parameters.compute_derivatives(expression, point), 1e-6
    for symbol, da, dq in ((A, h, 0), (Q, 0, h)):
        difference = (function(a + da, q + dq) - function(a - da, q - dq)) / (2 * h)
        assert derivatives.get(symbol, 0) + 0 * q == pytest.approx(difference + 0 * q, abs=1e-6)


def test_substitute_symbols_linearizes_product_with_bound_factor():
    assert parameters.substitute_symbols(np.cos(A) * Q + 1, {A: 0.0}) == Q + 1


@pytest.mark.parametrize("step", [np.sign, np.floor])
def test_step_function_has_zero_derivative_and_stays_formula(step):
    assert parameters.compute_derivatives(step(A), {A: 0.5}) == {A: 0}
    assert isinstance(parameters.substitute_symbols(step(Q), {}), parameters.Formula)


COMPLEX_FUNCTIONS = {
    "re": np.real,
    "im": np.imag,
    "Abs": np.abs,
    "arg": np.angle,
    "conjugate": np.conjugate,
}


@pytest.mark.parametrize("name", COMPLEX_FUNCTIONS)
def test_expression_of_complex_outcome_has_correct_value_and_derivatives(name):
    a, q = sympy.symbols("a q0")
    symbolic = sympy.im(sympy.exp(1j * a) * getattr(sympy, name)((a + 0.2j) * q), evaluate=False)
    expression = parameters.from_sympy(symbolic, lambda symbol: {"a": A, "q0": Q}[symbol.name])

    def evaluate_reference(a, q):
        return np.imag(np.exp(1j * a) * COMPLEX_FUNCTIONS[name]((a + 0.2j) * q))

    def differentiate_reference(da, dq):
        forward, backward = (evaluate_reference(0.4 + s * da, outcome + s * dq) for s in (1, -1))
        return (forward - backward) / 2e-6

    outcome = 0.3 + 0.5j
    point = {A: 0.4, Q: outcome}
    for form in (expression, parameters.substitute_symbols(expression, {Q: outcome})):
        value = parameters.evaluate_parameter(form, point)
        assert value == pytest.approx(evaluate_reference(0.4, outcome))
        derivative = parameters.compute_derivatives(form, point)[A]
        assert derivative == pytest.approx(differentiate_reference(1e-6, 0), abs=1e-7)
    expected = differentiate_reference(0, 1e-6) + 1j * differentiate_reference(0, 1e-6j)
    assert parameters.compute_derivatives(expression, point)[Q] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("name", "expected"), [("re", 0.3), ("im", 0.5), ("Abs", 0.34**0.5)])
def test_substitute_symbols_keeps_imaginary_part_in_linear_coefficient(name, expected):
    symbolic = sympy.Symbol("a") * getattr(sympy, name)(sympy.Symbol("q0"))
    expression = parameters.from_sympy(symbolic, lambda symbol: {"a": A, "q0": Q}[symbol.name])
    bound = parameters.substitute_symbols(expression, {Q: 0.3 + 0.5j})
    assert bound.terms == ((A, pytest.approx(expected)),)
