"""Conversion of a circuit to statements that plain SF loads and runs correctly."""

import numpy as np

from cvperceptron.circuit import Circuit, Expression, Free, Gate, parameters, passes, table
from cvperceptron.circuit.gates import DEFAULT_OPTIONS
from cvperceptron.circuit.passes.wires import split_options
from cvperceptron.circuit.table import INSTRUCTIONS, THERMAL_LOSSES, Role
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import equivalence, operations
from cvperceptron.formats import script as scripts
from cvperceptron.formats.script import HBAR, MAX_MODES, MAX_OPERATIONS, Script, Statement
from cvperceptron.support import checks

_DECOMPOSED = {
    # SF cannot load these,
    *("Fouriergate", "sMZgate"),
    # and it runs these wrongly for some matrices.
    *("GraphEmbed", "BipartiteGraphEmbed", "Gaussian", "GaussianTransform"),
}


def lower_to_script(circuit: Circuit) -> tuple[Script, list[str]]:
    """Return the script of a circuit at hbar = 2, and a note on each change visible to the user."""
    checks.validate_integer("the number of modes in a file", circuit.n_modes, at_most=MAX_MODES)
    checks.validate_integer(
        "the number of operations", len(circuit.gates), at_least=0, at_most=MAX_OPERATIONS
    )
    for name in circuit.parameters:
        _check_name(name)
    notes: dict[str, None] = {}
    n_modes = circuit.n_modes
    decomposed_names = _DECOMPOSED.intersection(circuit.instruction_counts)
    if any(argument.hbar for name in decomposed_names for argument in INSTRUCTIONS[name].arguments):
        circuit = passes.convert_hbar(circuit, 1.0)
    circuit = _decompose_unloadable(circuit)
    circuit = passes.convert_for_sf(
        circuit.replace_instructions(_rewrite_for_sf(circuit, notes)), HBAR
    )
    if not THERMAL_LOSSES.isdisjoint(circuit.instruction_counts):
        # SF's Gaussian backend adds the channel's photons to every mode.
        notes[f"Thermal loss is a beam splitter to the extra mode {n_modes}, its environment."] = (
            None
        )
        circuit = passes.dilate_losses(circuit, THERMAL_LOSSES, pure=False)
    script = Script(statements=list(map(operations.to_statement, circuit.gates)))
    if not script.statements or script.n_modes < n_modes:
        # A file has only the modes that it mentions.
        script.statements.insert(0, Statement("Rgate", (n_modes - 1,), (0.0,)))
    if circuit.schedule:
        _add_schedule(script, circuit, n_modes)
    return script, list(notes)


def _decompose_unloadable(circuit: Circuit) -> Circuit:
    """Decompose the gates in `_DECOMPOSED` and all inverses, and check each decomposition."""
    keep = INSTRUCTIONS.keys() - _DECOMPOSED
    gates: list[Gate] = []
    for gate in circuit.gates:
        if gate.name in keep and not gate.options.inverse:
            gates.append(gate)
            continue
        replacement = passes.decompose_circuit(circuit.replace_instructions([gate]), keep).gates
        equivalence.check_replacement(gate, replacement)
        gates += replacement
    return circuit.replace_instructions(gates)


def _rewrite_for_sf(circuit: Circuit, notes: dict[str, None]) -> list[Gate]:
    gates: list[Gate] = []
    for gate in circuit.gates:
        if INSTRUCTIONS[gate.name].role is Role.REGISTER:
            notes["New and Del are left out: the file has every mode throughout."] = None
            continue
        if gate.name in table.DEVICES:
            notes["Plain SF has no PhotonSource or PhotonDetector; cvp.load and run read them."] = (
                None
            )
        if gate.options.expressions:
            note = (
                "Plain SF cannot run an expression in select or dark_counts; cvp.load and run can."
            )
            notes[note] = None
        if gate.name in THERMAL_LOSSES and gate.params[0] == 0:
            gate = Gate("Thermal", gate.modes, gate.params[1:])
        elif (
            gate.options is not DEFAULT_OPTIONS and ("mesh", "triangular") in gate.options.keywords
        ):
            notes["The mesh is triangular_compact, since SF's triangular runs another matrix."] = (
                None
            )
            keywords = dict(gate.options.keywords) | {"mesh": "triangular_compact"}
            gate = gate._replace(options=gate.options._replace(keywords=tuple(keywords.items())))
        elif isinstance(select := gate.options.select, tuple) and None in select:
            # A file cannot express an unselected mode, so each mode gets its own counter.
            options = split_options(gate.options, len(gate.modes))
            gates += (
                Gate(gate.name, (m,), (), o) for m, o in zip(gate.modes, options, strict=True)
            )
            continue
        gates.append(gate)
    return gates


def _check_name(name: str) -> None:
    if not scripts.is_identifier(name) or name.startswith("q"):
        raise UnsupportedCircuitError(
            f"plain SF cannot load a parameter named {name!r}; use ASCII letters, digits and _, "
            "start with a letter other than q, and avoid the formats' keywords"
        )


def _add_schedule(script: Script, circuit: Circuit, n_modes: int) -> None:
    """Give each expression its own column, since SF unrolls nothing but a bare p0, p1, ...."""
    assert circuit.schedule
    loops, columns, shift, _ = circuit.schedule
    script.loops = list(loops)
    if shift is not None and (shift != 1 or len(loops) > 1):
        raise UnsupportedCircuitError(
            f"Blackbird and XIR support only the default shift, got shift={shift!r}"
        )
    if circuit.n_modes > n_modes:
        # The environment takes a slot in the loop, which is harmless if only vacuum passes it.
        first = [gate.name for gate in circuit.gates if 0 in gate.modes]
        if len(loops) > 1 or not (first and INSTRUCTIONS[first[-1]].outcome):
            raise UnsupportedCircuitError(
                "plain SF simulates ThermalLossChannel incorrectly, and replacing it in a "
                f"TDMProgram needs one loop whose mode 0 is measured last, got N={list(loops)}"
            )
        script.loops[0] += 1
        script.statements.append(Statement("Vacuum", (n_modes,)))

    values = {Free(key): np.asarray(column) for key, column in columns.items()}
    for gate in circuit.gates:
        if other_names := [
            s.name for s in parameters.find_symbols(*gate.params) if s not in values
        ]:
            raise UnsupportedCircuitError(
                f"{gate.name} depends on {other_names[0]}, and plain SF runs a TDMProgram with "
                "neither feed-forward nor free parameters"
            )
        table.evaluate_gate_parameters(gate, values)
    names: dict[Expression, Free] = {symbol: Free(f"p{i}") for i, symbol in enumerate(values)}

    def get_column_symbol(value: object) -> object:
        if not isinstance(value, Expression):
            return value
        return names.setdefault(value, Free(f"p{len(names)}"))

    for statement in script.statements:
        if statement.keywords:
            option = statement.keywords[0][0]
            raise UnsupportedCircuitError(
                f"plain SF drops the {option} of {statement.name} in a TDMProgram"
            )
    script.statements = [
        statement.map_arguments(get_column_symbol) for statement in script.statements
    ]
    script.schedule = {
        p.name: np.real(parameters.evaluate_parameter(e, values)) for e, p in names.items()
    }
