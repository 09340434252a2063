"""Deferring measurements to the end, where each homodyne or heterodyne detector measures q."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from cvperceptron.circuit import decompositions, parameters, validation
from cvperceptron.circuit.circuit import Circuit
from cvperceptron.circuit.gates import Gate, Options
from cvperceptron.circuit.parameters import Expression, Outcome, Parameter, Sum, Symbol
from cvperceptron.circuit.passes.selections import shift_selections
from cvperceptron.circuit.table import DETECTORS, DISPLACEMENTS, INSTRUCTIONS, SHIFTS

if TYPE_CHECKING:
    from sympy import Expr

_CONTROLLED_SHIFTS = {"Xgate": "CXgate", "Zgate": "CZgate"}


def defer_measurements(
    circuit: Circuit, *, free_gains: bool = False
) -> tuple[Circuit, dict[int, int]]:
    """Move all detectors to the end of a circuit on wires at hbar = 1.

    - A `select` expression becomes a displacement, as in `shift_selections`.
    - A homodyne angle becomes a rotation.
    - Heterodyne becomes a beam splitter and two homodynes, which measure Re α and Im α.
    - A `Dgate` with an expression becomes an `Xgate` and a `Zgate`. Each term of a shift that is
      linear in a homodyne outcome becomes a CX or CZ gate, which keeps the circuit Gaussian.

    Other feed-forward remains, and refers to the outcome that its detector will give.

    Args:
        circuit: A circuit on wires.
        free_gains: Whether to convert linear terms whose coefficient has free parameters too.

    Returns:
        The circuit, and for the wire of each heterodyne detector the wire that measures Im α.

    Raises:
        UnsupportedCircuitError: If `shift_selections` cannot remove a `select` expression.
    """
    circuit, _ = shift_selections(circuit)
    n_static = len(circuit.gates) - len(circuit.measurements)
    names = circuit.instruction_counts
    may_need_splitting = circuit.symbolic_indices and not (DISPLACEMENTS - SHIFTS).isdisjoint(names)
    if not may_need_splitting and all(map(_is_q_measurement, circuit.gates[n_static:])):
        return circuit, {}

    symbolic, imaginary_wires = set(circuit.symbolic_indices), dict[int, int]()
    gates: list[Gate] = []
    detectors: list[Gate] = []
    control_wires: set[int] = set()
    for index, gate in enumerate(circuit.gates):
        if index in symbolic and gate.name in DISPLACEMENTS:
            is_shift = gate.name in SHIFTS
            for shift in (
                [gate] if is_shift else decompositions.split_displacement(gate.modes, *gate.params)
            ):
                real_shift = _split_complex_outcomes(shift, imaginary_wires)
                gates += _convert_to_controlled(real_shift, control_wires, free_gains)
            continue
        if index in symbolic:
            gate = _split_complex_outcomes(gate, imaginary_wires)
        if gate.name not in DETECTORS:
            gates.append(gate)
            continue
        if INSTRUCTIONS[gate.name].outcome is complex:
            imaginary_wires[gate.modes[0]] = circuit.n_modes + len(imaginary_wires)
        for part in _convert_to_q_measurements(gate, imaginary_wires):
            (detectors if part.name in DETECTORS else gates).append(part)
            if _is_q_measurement(part) and not part.options.jitter:
                control_wires.add(part.modes[0])
    n_modes = circuit.n_modes + len(imaginary_wires)
    return circuit.replace_instructions(gates + detectors, n_modes=n_modes), imaginary_wires


def _is_q_measurement(gate: Gate) -> bool:
    return INSTRUCTIONS[gate.name].outcome is float and gate.params[0] == 0


def _convert_to_q_measurements(gate: Gate, imaginary_wires: Mapping[int, int]) -> Iterator[Gate]:
    """Yield a homodyne or heterodyne detector as gates and q measurements, and a counter as is."""
    outcome, select = INSTRUCTIONS[gate.name].outcome, gate.options.select
    if outcome is complex:
        wires = (*gate.modes, imaginary_wires[gate.modes[0]])
        yield Gate("BSgate", wires, (math.pi / 4, 0.0))
        yield Gate("Rgate", wires[1:], (-math.pi / 2,))
        values = (None, None) if select is None else (select.real, select.imag)
        for wire, value in zip(wires, values, strict=True):
            yield Gate("MeasureHomodyne", (wire,), (0.0,), Options(select=value))
    elif outcome is float and gate.params[0] != 0:
        yield Gate("Rgate", gate.modes, (-gate.params[0],))
        yield gate._replace(params=(0.0,))
    else:
        yield gate


class _RealSymbols:
    """A two-way map between our symbols and SymPy symbols that are assumed real."""

    def __init__(self) -> None:
        self._originals: dict[Expr, Symbol] = {}

    def get_symbol(self, symbol: Symbol) -> Expr:
        """Return the real SymPy symbol for `symbol`."""
        import sympy

        real_symbol = sympy.Symbol(f"{type(symbol).__name__} {symbol.name}", real=True)
        self._originals[real_symbol] = symbol
        return real_symbol

    def to_parameter(self, expression: Expr) -> Parameter:
        """Convert a SymPy expression in these symbols to a parameter."""
        return parameters.from_sympy(expression, self._originals.__getitem__)


def _split_complex_outcomes(gate: Gate, imaginary_wires: Mapping[int, int]) -> Gate:
    """Replace each heterodyne outcome in a gate's parameters by Re α + i Im α, and simplify."""
    if imaginary_wires.keys().isdisjoint(parameters.find_outcome_modes(*gate.params)):
        return gate
    import sympy

    symbols = _RealSymbols()

    def expand_symbol(symbol: Symbol) -> Expr:
        if isinstance(symbol, Outcome) and symbol.mode in imaginary_wires:
            imaginary_part = symbols.get_symbol(Outcome(imaginary_wires[symbol.mode]))
            return symbols.get_symbol(symbol) + sympy.I * imaginary_part
        return symbols.get_symbol(symbol)

    def simplify_parameter(param: Expression) -> Parameter:
        expression = sympy.S(parameters.to_sympy(param, expand_symbol))
        # With atan2, SymPy reduces |α| cos(arg α) to Re α, which is linear.
        expression = expression.replace(sympy.arg, lambda z: sympy.atan2(sympy.im(z), sympy.re(z)))
        return symbols.to_parameter(expression)

    params = (simplify_parameter(p) if isinstance(p, Expression) else p for p in gate.params)
    return gate._replace(params=tuple(params))


def _convert_to_controlled(
    shift: Gate, control_wires: Collection[int], free_gains: bool
) -> Iterator[Gate]:
    """Yield a shift as gates controlled by `control_wires`, followed by the remaining shift."""
    (amount,) = shift.params
    name = _CONTROLLED_SHIFTS[shift.name]
    total = amount if isinstance(amount, Sum) else Sum(0.0, ((amount, 1.0),))
    remaining_terms: list[tuple[Parameter, complex]] = [(1.0, total.constant)]
    for term, factor in total.terms:
        if isinstance(term, Outcome) and term.mode in control_wires and not factor.imag:
            yield Gate(name, (term.mode, *shift.modes), (factor.real,))
        elif free_gains and (linear_form := _find_gains(term * factor, control_wires)):
            gains, offset = linear_form
            for wire, gain in gains.items():
                controlled = Gate(name, (wire, *shift.modes), (gain,))
                yield validation.validate_gate(controlled, max(controlled.modes) + 1)
            remaining_terms.append((offset, 1.0))
        else:
            remaining_terms.append((term, factor))
    if (remainder := parameters.combine_linearly(remaining_terms)) != 0:
        yield validation.validate_gate(shift._replace(params=(remainder,)), shift.modes[0] + 1)


def _find_gains(
    amount: Parameter, control_wires: Collection[int]
) -> tuple[dict[int, Parameter], Parameter] | None:
    """Return the gain of each outcome and the offset, or None unless `amount` is linear in them."""
    wires = parameters.find_outcome_modes(amount)
    if not wires or any(wire not in control_wires for wire in wires):
        return None
    symbols = _RealSymbols()
    expression = parameters.to_sympy(amount, symbols.get_symbol)
    outcomes = [symbols.get_symbol(Outcome(wire)) for wire in wires]
    if not expression.is_polynomial(*outcomes):
        return None
    gains = [expression.diff(outcome) for outcome in outcomes]
    if any(gain.has(*outcomes) for gain in gains):
        return None
    offset = symbols.to_parameter(expression.subs(dict.fromkeys(outcomes, 0)))
    return dict(zip(wires, map(symbols.to_parameter, gains), strict=True)), offset
