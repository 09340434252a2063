"""Seeded random programs, as Strawberry Fields programs and as runs of `dense_simulator`."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import sympy
from dense_simulator import DenseState
from reference_operations import DETECTORS, SCALAR_OPERATIONS, STRUCTURED_OPERATIONS, invert_steps

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.table import DEVICES, INSTRUCTIONS, Role

NAMES = [name for name in INSTRUCTIONS if name != "Prepare"]
"""`Prepare` has no SF operation. Non-Gaussian one-mode states are lowered to it."""
NONLINEAR_GATES = {"Kgate", "CKgate", "Vgate"}
NON_GAUSSIAN_STATES = {"Fock", "Catstate", "GKP", "Ket", "DensityMatrix", "PhotonSource"}
GAUSSIAN_DETECTORS = ["MeasureHomodyne", "MeasureHeterodyne"]
GAUSSIAN_NAMES = [n for n in NAMES if n not in {*NONLINEAR_GATES, *NON_GAUSSIAN_STATES, *DETECTORS}]
FAMILIES = {
    "gaussian": ([], [], GAUSSIAN_DETECTORS),
    "counting": (
        ["Fock", "Squeezed", "Coherent"],
        [],
        ["MeasureFock", "MeasureThreshold", "PhotonDetector"],
    ),
    "superposition": (["Catstate", "GKP", "Squeezed"], [], GAUSSIAN_DETECTORS),
    "product": (sorted(NON_GAUSSIAN_STATES), [], []),
    "general": ([], sorted(NON_GAUSSIAN_STATES) + 2 * sorted(NONLINEAR_GATES), list(DETECTORS)),
}
"""The inputs, further operations and detectors of the programs that each engine specialises in."""
NUMERIC_FUNCTIONS = SimpleNamespace(sin=np.sin, tanh=np.tanh, re=np.real, im=np.imag)


@dataclass
class Command:
    """One operation. A parameter is a value, or a function of the symbols and a math namespace."""

    name: str
    modes: list
    params: list = field(default_factory=list)
    steps: list | None = None
    inverse: bool = False
    select: object = None
    options: dict = field(default_factory=dict)
    consumers: list = field(default_factory=list)
    """The operations that follow a detector and read its outcome."""


def evaluate_value(value, symbols, functions=NUMERIC_FUNCTIONS):
    return value(symbols, functions) if callable(value) else value


class RandomProgram:
    """A program that includes the operation `NAMES[seed % len(NAMES)]`."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.mode_count = 3 if rng.random() < 0.2 else 2
        self.cutoff, self.args = {2: 16, 3: 10}[self.mode_count], {}
        family = list(FAMILIES)[(seed // len(NAMES) + seed % len(NAMES)) % len(FAMILIES)]
        inputs, operations, detectors = FAMILIES[family]
        all_modes = range(self.mode_count)
        self.commands = []
        for mode in all_modes[: rng.integers(1, 3)]:
            self.add_command(rng.choice(inputs or ["DisplacedSqueezed", "Coherent"]), [mode])
        names = [NAMES[seed % len(NAMES)], "BSgate"]
        names += list(rng.choice(GAUSSIAN_NAMES + 2 * operations, rng.integers(1, 4)))
        rng.shuffle(names)
        if detectors and rng.random() < 0.5:
            names.insert(rng.integers(2, len(names) + 1), rng.choice(detectors))
        self.has_new_mode, self.deletes_mode = "New" in names, "Del" in names
        for name in names:
            if INSTRUCTIONS[name].role is not Role.REGISTER:
                self.add_command(name)
        self.kept_modes = all_modes[: self.mode_count - self.deletes_mode]
        self.angles = rng.uniform(-3, 3, self.mode_count)
        self.final_detectors = {mode: rng.choice(detectors or [""]) for mode in self.kept_modes}
        if not detectors:
            measured_modes = {c.modes[0] for c in self.commands if c.name in DETECTORS}
            self.final_detectors = dict.fromkeys(sorted({0} | measured_modes), "MeasureHomodyne")

    def add_command(self, name, modes=None):
        name, rng = str(name), self.rng
        if modes is None:
            count = INSTRUCTIONS[name].n_modes or rng.integers(1, self.mode_count + 1)
            count = 1 if name in DETECTORS else 2 if "Graph" in name else count
            modes = rng.permutation(self.mode_count)[:count].tolist()
        if name in DETECTORS:
            self.commands.append(self.draw_detector(name, modes))
        elif name in STRUCTURED_OPERATIONS:
            if "Graph" in name:  # Its action on other states depends on the decomposition.
                self.commands += [Command("Vacuum", [mode]) for mode in modes]
            params, steps = STRUCTURED_OPERATIONS[name](rng, modes, self.cutoff)
            self.commands.append(Command(name, modes, params, steps))
        else:
            self.commands.append(self.draw_scalar_command(name, modes))

    def draw_scalar_command(self, name, modes, read_outcome=None):
        spec = INSTRUCTIONS[name]
        arguments = [argument for argument in spec.arguments if isinstance(argument, Number)]
        if name == "PhotonSource":
            arguments = arguments[:1]
        target = self.rng.integers(len(arguments) or 1)
        params = [
            self.draw_parameter(name, argument, read_outcome if index == target else None)
            for index, argument in enumerate(arguments)
        ]
        inverse = spec.role is Role.GATE and self.rng.random() < 0.3
        return Command(name, modes, params, inverse=inverse)

    def draw_parameter(self, name, argument, read_outcome=None):
        """Return a number, or an expression in a free parameter or the last outcome."""
        rng = self.rng
        is_bounded = argument.low >= 0
        if argument.high == 1:
            low, high, special = 0.5, 0.9, [1.0]
        elif is_bounded:
            low, high, special = 0.02, self.cutoff / 200, [0.0]
        elif "Kgate" in name or any(word in argument.name for word in ("phi", "angle", "anc")):
            low, high, special = -3 * (argument.name != "r_anc"), 3, [0.0, np.pi / 2, np.pi]
        else:
            high = self.cutoff / (
                250 if name == "Vgate" else 80 if "queez" in argument.name else 50
            )
            low, special = -high, [0.0]
        value, width = rng.uniform(low, high), min((high - low) / 5, 0.3)
        if read_outcome:
            is_linear = not is_bounded and argument.name in ("shift", "amplitude")
            if is_linear and rng.random() < 0.7:
                gain = self.make_symbolic(width) if rng.random() < 0.5 else width
                return lambda s, f: value + evaluate_value(gain, s, f) * read_outcome(s, f)
            return lambda s, f: value + width * f.sin(read_outcome(s, f) / 2)
        if rng.random() < 0.15:
            return rng.choice(special).item()
        return self.make_symbolic(value) if rng.random() < 0.3 else value

    def make_symbolic(self, value):
        """Return an expression in a new free parameter, whose value in `args` gives `value`."""
        name, form = f"w{len(self.args)}", self.rng.integers(3)
        self.args[name] = [value, (value - 0.1) / 2, np.arctanh(value / 4)][form]
        return lambda s, f: [s[name], 2 * s[name] + 0.1, 4 * f.tanh(s[name])][form]

    def draw_detector(self, name, modes):
        rng, outcome_type = self.rng, INSTRUCTIONS[name].outcome
        command = Command(name, modes)
        if outcome_type is float:
            command.params = [self.draw_parameter(name, INSTRUCTIONS[name].arguments[0])]
        if name == "PhotonDetector":
            efficiency = self.draw_parameter(name, INSTRUCTIONS[name].arguments[0])
            command.params = [efficiency, 0.1 * rng.integers(2), [None, 1, 3][rng.integers(3)]]
        if rng.random() < 0.5:
            x, y = rng.uniform(-0.6, 0.6, 2).tolist()
            command.select = {int: int(x > 0), float: x, complex: complex(x, y)}[outcome_type]
            if outcome_type is float and rng.random() < 0.4:
                command.select = self.make_symbolic(x)
        elif name == "MeasureFock" and rng.random() < 0.3:
            command.options = {"dark_counts": 0.1}
        part = rng.choice(["re", "im"]) if outcome_type is complex else None

        def read_outcome(symbols, functions):
            return getattr(functions, part)(symbols["outcome"]) if part else symbols["outcome"]

        other_modes = [mode for mode in range(self.mode_count) if mode not in modes]
        names = [n for n in SCALAR_OPERATIONS if INSTRUCTIONS[n].n_modes == 1 and n not in DEVICES]
        for _ in range(rng.integers(3)):
            consumer = str(rng.choice(names if rng.random() < 0.4 else ["Xgate", "Zgate"]))
            mode = int(rng.choice(other_modes))
            command.consumers.append(self.draw_scalar_command(consumer, [mode], read_outcome))
        return command

    def build_program(self, *, measure=False):
        """Return the `sf.Program` at `sf.hbar`, with `final_detectors` if `measure` is set."""
        program, unit = sf.Program(self.mode_count - self.has_new_mode), sf.hbar**0.5
        symbols = {name: program.params(name) for name in self.args}

        def append_command(command):
            arguments = INSTRUCTIONS[command.name].arguments
            params = [evaluate_value(value, symbols, sympy) for value in command.params]
            params = [p * unit**a.hbar if a.hbar else p for p, a in zip(params, arguments)]  # noqa: B905
            options = dict(command.options)
            scale = unit if INSTRUCTIONS[command.name].outcome is float else 1
            if command.select is not None:
                options["select"] = evaluate_value(command.select, symbols, sympy) * scale
            operation = getattr(cvp if command.name in DEVICES else sf.ops, command.name)
            operation = operation(*params, **options) if callable(operation) else operation
            (operation.H if command.inverse else operation) | [q[mode] for mode in command.modes]
            if command.name in DETECTORS:
                symbols["outcome"] = q[command.modes[0]].par / scale
                for consumer in command.consumers:
                    append_command(consumer)
                # `Expectation` would otherwise observe the mode before the detector.
                sf.ops.Vacuum() | q[command.modes[0]]

        with program.context as registers:
            q = [*registers, *(sf.ops.New(1) if self.has_new_mode else ())]
            for command in self.commands:
                append_command(command)
            for mode, name in self.final_detectors.items() if measure else ():
                angle = [self.angles[mode]] * (name == "MeasureHomodyne")
                getattr(cvp if name in DEVICES else sf.ops, name)(*angle) | q[mode]
            if self.deletes_mode:
                sf.ops.Del | q[-1]
        return program

    def simulate(self, args):
        """Return the reference state, and the largest probability near its cutoff on the way."""
        state, edge_probability = (
            DenseState(np.ones([1] * 2 * self.mode_count) + 0j, self.cutoff),
            0,
        )
        for command in self.commands:
            state = self.apply_command(state, command, args)
            if state.compute_probabilities().sum() < 1e-3:
                return state, 1.0
            edge_probability = max(edge_probability, state.compute_edge_probability())
        return state.pad_axes(), edge_probability

    def apply_command(self, state, command, symbols):
        if command.steps is not None:
            return state.run_steps(command.steps)
        params = [evaluate_value(value, symbols) for value in command.params]
        if command.name not in DETECTORS:
            steps = SCALAR_OPERATIONS[command.name](command.modes, *params)
            return state.run_steps(invert_steps(steps) if command.inverse else steps)
        if command.select is None and not command.consumers:
            return state.reset_modes(command.modes)
        select, total = evaluate_value(command.select, symbols), 0
        shape = np.full((2, self.mode_count), self.cutoff)
        shape[:, command.modes] = 1
        list_outcomes = DETECTORS[command.name]
        for outcome, bras in list_outcomes(self.cutoff, select, *params, **command.options):
            parts = (state.apply_operator(command.modes, bra[None]).tensor for bra in bras)
            branch = DenseState(sum(parts), self.cutoff)
            for consumer in command.consumers:
                branch = self.apply_command(branch, consumer, symbols | {"outcome": outcome})
            total += np.pad(branch.tensor, [(0, n) for n in shape.ravel() - branch.tensor.shape])
        return DenseState(total, self.cutoff)
