"""Unrolling the time bins of a time-domain circuit."""

from collections.abc import Iterable
from itertools import chain, repeat

import numpy as np

from cvperceptron.circuit import table, validation
from cvperceptron.circuit.circuit import Circuit, Schedule
from cvperceptron.circuit.gates import Gate, substitute_in_gate
from cvperceptron.circuit.parameters import (
    Free,
    Outcome,
    Symbol,
    find_outcome_modes,
    find_symbols,
)
from cvperceptron.support import checks

MAX_GATES = 10_000_000


def unroll_time_bins(circuit: Circuit) -> Circuit:
    """Repeat the gates for each time bin. Unlike SF's unrolling, this keeps `.H` and `select`.

    Args:
        circuit: The circuit to transform.

    Returns:
        The equivalent circuit without a schedule.

    Raises:
        ValueError: If it would exceed `MAX_GATES`, or a scheduled value is out of range.
    """
    if (schedule := circuit.schedule) is None:
        return circuit
    n_gates = schedule.n_bins * len(circuit.gates)
    checks.validate_integer(
        "the number of gates in all time bins", n_gates, at_least=0, at_most=MAX_GATES
    )
    rows = (_unroll_gate(gate, schedule, circuit.n_modes) for gate in circuit.gates)
    gates = list(chain.from_iterable(zip(*rows, strict=True)))
    if schedule.space_unrolled and circuit.n_modes > schedule.n_bins:
        # As in SF, the final state omits the modes that remain in the loops.
        gates.append(Gate("Del", tuple(range(schedule.n_bins, circuit.n_modes))))
    return circuit.replace_instructions(gates, schedule=None)


def _unroll_gate(gate: Gate, schedule: Schedule, n_modes: int) -> list[Gate]:
    name, slots, params, options = gate
    modes = zip(*(_get_slot_modes(slot, schedule) for slot in slots), strict=True)
    columns = {Free(key): column for key, column in schedule.columns.items()}
    symbols = find_symbols(*gate.expressions)
    if not symbols or (
        all(symbol in columns for symbol in symbols)
        and not table.INSTRUCTIONS[name].numeric
        and not options.expressions
    ):
        values: list[Iterable[object]] = [
            value.tolist() if symbols and isinstance(value, np.ndarray) else repeat(value)
            for value in table.evaluate_gate_parameters(gate, columns)
        ]
        rows = zip(*values, strict=False) if values else repeat(())
        return [Gate(name, m, row, options) for m, row in zip(modes, rows, strict=False)]

    values_by_bin: dict[Symbol, list[float] | list[Outcome]] = {
        s: columns[s].tolist() for s in symbols if s in columns
    }
    values_by_bin |= {
        Outcome(m): list(map(Outcome, _get_slot_modes(m, schedule)))
        for m in find_outcome_modes(*symbols)
    }
    gates = []
    for time, current_modes in enumerate(modes):
        replacements = {symbol: column[time] for symbol, column in values_by_bin.items()}
        bound = substitute_in_gate(Gate(name, current_modes, params, options), replacements)
        gates.append(validation.validate_gate(bound, n_modes))
    return gates


def _get_slot_modes(slot: int, schedule: Schedule) -> list[int]:
    """Return the mode that occupies `slot` in each time bin."""
    time = np.arange(schedule.n_bins)
    if schedule.space_unrolled:
        return (slot + time).tolist()
    if schedule.shift is not None:
        return ((slot + time * schedule.shift) % sum(schedule.loops)).tolist()
    ends = np.cumsum(schedule.loops)
    loop = int(np.searchsorted(ends, slot, side="right"))
    start = ends[loop] - schedule.loops[loop]
    return (start + (slot - start + time) % schedule.loops[loop]).tolist()
