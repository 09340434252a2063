"""Our Blackbird parser compared with the reference parser, and file includes."""

import random
import re
from collections import Counter
from pathlib import Path

import blackbird
import numpy as np
import pytest
import sympy

import cvperceptron as cvp
from cvperceptron.circuit import Expression, parameters
from cvperceptron.formats import loading

HEAD = "name test\nversion 1.0\n"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def write_file(name, text, title="test"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"name {title}\nversion 1.0\n" * (path.suffix == ".xbb") + text)
    return path


def evaluate_argument(value):
    """An argument's value where each symbol is a number that its name decides."""
    value = getattr(value, "expr", value)
    if isinstance(value, sympy.Basic):
        return complex(value.subs({s: get_symbol_value(s.name) for s in value.free_symbols}))
    if isinstance(value, Expression):
        return parameters.evaluate_parameter(
            value, {s: get_symbol_value(s.name) for s in parameters.find_symbols(value)}
        )
    return value


def get_symbol_value(name):
    return sum(map(ord, name)) / 200


def parse_with_cvperceptron(path):
    return [
        (
            s.name,
            list(s.modes),
            [key for key, _ in s.keywords],
            list(map(evaluate_argument, s.values)),
        )
        for s in loading.parse_file(path).statements
    ]


def parse_with_blackbird(path):
    actual = []
    for operation in blackbird.load(str(path)).operations:
        keywords = operation.get("kwargs", {})
        values = [*operation.get("args", ()), *keywords.values()]
        actual.append(
            (operation["op"], operation["modes"], [*keywords], list(map(evaluate_argument, values)))
        )
    return actual


def are_equal(a, b):
    return [row[:3] for row in a] == [row[:3] for row in b] and all(
        np.shape(x) == np.shape(y) and np.allclose(x, y, rtol=1e-9, atol=1e-12)
        for one, other in zip(a, b, strict=True)
        for x, y in zip(one[3], other[3], strict=True)
    )


class FileGenerator:
    """Writes files from Blackbird's tokens, with every kind of spacing and indentation."""

    NUMBERS = (
        "1",
        "2",
        "3",
        "007",
        "0.5",
        "1.25",
        "2e-1",
        "1E1",
        "pi",
        "1j",
        "0.5J",
        "1+2j",
        "2-1j",
    )
    FUNCTIONS = ("sin", "cos", "exp", "tanh")
    REAL_ONLY = ("sqrt(2)", "log(3)", "arctan(2)", "arccosh(2)")  # off their branch cuts
    INDENTS = ("", " ", "  ", "   ", "    ", "\t", "     ", "\t\t", " \t")

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.atoms = [*self.NUMBERS, *self.REAL_ONLY]

    def generate_expression(self, depth=3, symbols=()):
        gap = self.pick(["", "", " "])
        match self.rng.randrange(7) if depth else 0:
            case 0 | 1:
                return self.pick([*self.atoms, *symbols * 4])
            case 2:
                return f"({gap}{self.generate_expression(depth - 1, symbols)})"
            case 3:
                return self.pick("--+") + gap + self.generate_expression(depth - 1, symbols)
            case 4:
                return f"{self.pick(self.FUNCTIONS)}({self.generate_expression(depth - 1)})"
        if self.rng.random() < 0.2:
            base = self.generate_expression(depth - 1, symbols)
            return f"{base}{gap}**{gap}{self.pick(['2', '-1.0'])}"
        left, right = (self.generate_expression(depth - 1, symbols) for _ in range(2))
        return f"{left}{gap}{self.pick('+-*/')}{gap}{right}"

    def generate_statement(self, indent, mode="1"):
        value = self.generate_expression(symbols=self.pick([(), (), ("{a}", "{lambda}"), ("q0",)]))
        code = self.pick(
            [f"Rgate({value}) | {mode}", f"BSgate(0.1, phi={value})|[{mode}, 5]", "Vac | (4)"]
        )
        return indent + code + self.pick(["", "", ' # a | "comment'])

    def generate_block(self):
        name = self.pick(["x", "lambda", "is", "E", "r_1"])
        match self.rng.randrange(5):
            case 0:
                yield f"complex {name} = {self.generate_expression()}"
                self.atoms.append(name)
            case 1:
                yield f"complex array A{name}{self.pick(['', '[2, 2]'])} ="
                yield from (
                    f"    {self.generate_expression(2)}, {self.generate_expression(1)}"
                    for _ in range(2)
                )
                yield f"Interferometer(A{name}) | [0, 1]"
                self.atoms.append(f"A{name}[{self.rng.randrange(-4, 4)}]")
            case 2:
                yield f"for int i in {self.pick(['0:3', '1:5:2', '[3, 1]', '0, 2', '(2)'])}"
                yield self.generate_statement(self.pick(["    ", "\t"]), "i")
                yield from self.pick([[], [""], ["# comment"]])
                yield self.generate_statement(self.pick(self.INDENTS))
            case _:
                yield self.generate_statement(self.pick(self.INDENTS[:4]))

    def generate_file(self):
        return "\n".join(
            [line for _ in range(3) for line in self.generate_block()] + ["Vac | 0", ""]
        )


def test_parser_matches_blackbird_on_generated_files():
    verdicts = Counter()
    for seed in range(400):
        path = write_file("a.xbb", FileGenerator(seed).generate_file())
        try:
            expected = parse_with_blackbird(path)
        except Exception:  # its parser fails in many ways
            continue
        if not are_equal(expected, expected):  # it gives NaN for 0/0
            continue
        try:
            actual = parse_with_cvperceptron(path)
        except ValueError as error:
            reason = re.search("ambiguous|alike|not finite|arithmetic fails", str(error))
            verdicts[reason[0] if reason else f"{error}\n{path.read_text()}"] += 1
        else:
            assert are_equal(actual, expected), path.read_text()
            verdicts["equal"] += 1
    assert set(verdicts) <= {"equal", "ambiguous", "alike", "not finite", "arithmetic fails"}
    assert verdicts["equal"] > 240


@pytest.mark.parametrize(
    "text",
    [
        "MeasureHeterodyne(select=1+1j/2) | 0",
        "complex array U =\n    1+1j/2, 2*1-1j, -1j**2\nInterferometer(U) | 0",
        "for int i in 0:2\n    Vac | i\n Rgate(1) | 0",
        "Rgate(007) | 00",
        'str s = "a|b # {c} for \\"\nRgate(1) | 0',
        "float array lambda =\n    1, 2\nRgate(lambda[1]) | 0",
        " Rgate(1) | 0\n  Rgate(2) | 0",
        "float array A =\n    1, {a}\nSgate(A[0], A[1]) | 0",
        "float array U[2, 2] =\n    {U}\nSgate(U[1], U[2]) | 0",
        "Rgate(-(2**2) + (-2)**2 - 2**2) | 2**1",
    ],
)
def test_parser_matches_blackbird_on_ambiguous_syntax(text):
    path = write_file("a.xbb", text + "\n")
    assert are_equal(parse_with_cvperceptron(path), parse_with_blackbird(path))


def test_complex_literal_is_one_token_only_in_blackbird():
    assert parse_with_cvperceptron(write_file("a.xbb", "MeasureHD(select=1+1j/2) | 0"))[0][3] == [
        0.5 + 0.5j
    ]
    assert parse_with_cvperceptron(write_file("a.xir", "MeasureHD(select: 1+1j/2) | [0];"))[0][
        3
    ] == [1 + 0.5j]


@pytest.mark.parametrize("power", ["-2**2", "- 2**2", "-(2)**2", "3*-\t{a} ** 2", "-+2**2"])
def test_parser_rejects_unary_minus_before_power(power):
    with pytest.raises(ValueError, match="ambiguous"):
        parse_with_cvperceptron(write_file("a.xbb", f"Rgate({power}) | 0"))


LAYER = "Sgate({r}) | 2\nBSgate(2*{r}, {phi}) | [2, 5]\n"


def test_include_of_template_matches_blackbird():
    write_file("parts/layer.xbb", LAYER, "Layer")
    write_file("parts/pair.xbb", 'include "layer.xbb"\nLayer(r=0.1, phi={a}) | [1, 0]\n', "Pair")
    calls = "Layer(r=0.3, phi=1) | [4, 1]\nPair(a=2) | [0, 3]\nLayer(r={b}, phi=0) | [0, 1]\n"
    path = write_file("a.xbb", 'include "parts/pair.xbb"\n' + calls)
    assert len(parse_with_cvperceptron(path)) == 6
    assert are_equal(parse_with_cvperceptron(path), parse_with_blackbird(path))


def test_include_remaps_modes_and_outcomes_per_call():
    write_file("send.xbb", "MeasureX | 0\nXgate(2*q0) | 1", "Send")
    actual = parse_with_cvperceptron(
        write_file("a.xbb", 'include "send.xbb"\nSend | [3, 2]\nSend | [2, 0]')
    )
    written_out = "MeasureX | 3\nXgate(2*q3) | 2\nMeasureX | 2\nXgate(2*q2) | 0"
    assert are_equal(actual, parse_with_cvperceptron(write_file("b.xbb", written_out)))


def test_xir_use_imports_files_and_skips_libraries():
    write_file("parts/gates.xir", "constants: a: 2; end; gate G(x) [u]: Rgate(a * x) | [u]; end;")
    uses = "use xstd; use <xc/x8>; use parts/gates; use parts/gates.xir;"
    assert parse_with_cvperceptron(write_file("a.xir", f"{uses} G(3) | [1];")) == [
        ("Rgate", [1], [], [6])
    ]


@pytest.mark.parametrize("form", ['include "{}.xbb"\nVac | 0', "use {};\nVacuum | [0];"])
@pytest.mark.parametrize("name", ["../other", "link", "door/other", "sub/../../other", "absolute"])
def test_include_rejects_paths_outside_directory(form, name):
    suffix = ".xbb" if "include" in form else ".xir"
    other = write_file(f"other{suffix}", "").resolve()
    name = str(other.with_suffix("")) if name == "absolute" else name
    path = write_file(f"mine/a{suffix}", form.format(name))
    Path(f"mine/link{suffix}").symlink_to(other)
    Path("mine/door").symlink_to(other.parent)
    with pytest.raises(ValueError, match="is outside the circuit's directory"):
        cvp.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('include "a.xbb"', "includes itself"),
        ('include "notes.txt"', r"no such \.xbb file"),
        ('include "broken.xbb"', "line 3: in broken.xbb, line 4: 'x' is not defined"),
        ('include "layer.xbb"\nLayer(r=1) | [0, 1]', r"takes \(phi=..., r=...\) and 2 mode"),
        ('include "layer.xbb"\nLayer(r=1, phi=1) | 0', "and 2 mode"),
        ('include "other_hbar.xbb"', "at hbar = 1,"),
        ('include "g3.xbb"\nG3 | 0', "1,000,000 operations"),
    ],
)
def test_invalid_include_error_names_cause(text, message):
    write_file("notes.txt", HEAD + "Vac | 0")
    write_file("layer.xbb", LAYER, "Layer")
    write_file("broken.xbb", "Vac | 0\nRgate(x) | 0")
    write_file("other_hbar.xbb", '# cvperceptron {"version": 1, "hbar": 1}\nVac | 0')
    write_file("g1.xbb", "Vac | 0\n" * 100, "G1")
    for n in (2, 3):
        write_file(
            f"g{n}.xbb", f'include "g{n - 1}.xbb"\nfor int i in 0:200\n\tG{n - 1} | 0', f"G{n}"
        )
    with pytest.raises(ValueError, match=message):
        cvp.load(write_file("a.xbb", text))
