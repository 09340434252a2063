"""Loading files written by SF or by hand, and rejecting invalid or unsafe ones."""

import contextlib
import inspect
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.formats import operations, source

ops, funcs = sf.ops, sf.math
HEAD = "name test\nversion 1.0\n"


def load_text(text, suffix=".xbb"):
    path = Path("a").with_suffix(suffix)
    path.write_text(HEAD * (suffix == ".xbb") + text, encoding="utf-8")
    return cvp.load(path)


def list_operations(source_program):
    return [
        (type(c.op).__name__, c.op.p, [ref.ind for ref in c.reg]) for c in source_program.circuit
    ]


def build_teleportation():
    def apply_gates(q):
        ops.Coherent(1, 0.5) | q[0]
        ops.S2gate(1) | q[1:]
        ops.BSgate() | q[:2]
        ops.MeasureX | q[0]
        ops.MeasureP | q[1]
        ops.Xgate(2**0.5 * q[0].par) | q[2]
        ops.Zgate(-(2**0.5) * q[1].par) | q[2]
        ops.MeasureHeterodyne() | q[2]

    return build_program(3, apply_gates)


def build_nonlinear_feed_forward():
    def apply_gates(q):
        ops.MeasureX | q[0]
        ops.Xgate(funcs.Max(0, q[0].par) - funcs.cos(q[0].par) / (2 * q[0].par ** 2 + 1)) | q[1]
        ops.MeasureX | q[1]

    return build_program(2, apply_gates)


def build_matrix_program():
    def apply_gates(q):
        ops.Squeezed(0.5) | q[0]
        ops.Interferometer(unitary_group.rvs(3, random_state=0)) | q
        ops.Fourier | q[1]
        ops.Del | q[2]
        ops.MSgate(0.3, 0.1, 1.0, 0.9) | q[1]
        ops.BSgate() | (q[1], *ops.New())
        ops.MeasureHomodyne(0.2, select=0.3) | q[0]
        ops.MeasureX | q[1]

    return build_program(3, apply_gates)


def build_parametric_program():
    source_program = sf.Program(1, name="my first-try")
    a, b = source_program.params("a", "theta")
    with source_program.context as q:
        ops.Xgate(a) | q
        ops.Sgate(a - (b + funcs.sin(b)) / (2 * a)) | q
        ops.MeasureX | q
    return source_program


def build_time_domain_program():
    source_program = sf.TDMProgram(2)
    with source_program.context([0.1, 0.5, 0.9], [1, 0, 2]) as (p, q):
        ops.Sgate(0.7) | q[1]
        ops.BSgate(p[0]) | q
        ops.MeasureHomodyne(p[1]) | q[0]
    return source_program


def build_cat_program():
    return build_program(1, lambda q: (ops.Catstate(1.5) | q, ops.MeasureP | q))


@pytest.mark.parametrize(("ir", "path"), [("blackbird", "a.xbb"), ("xir", "a.xir")])
@pytest.mark.parametrize(
    "make",
    [
        build_teleportation,
        build_nonlinear_feed_forward,
        build_matrix_program,
        build_parametric_program,
        build_time_domain_program,
        build_cat_program,
    ],
)
def test_load_of_sf_file_gives_same_samples(make, ir, path, hbar):
    sf.save(path, make(), ir=ir)
    args = {"a": 0.4, "theta": 0.3} if make is build_parametric_program else None
    shots = [cvp.sample(p, shots=20, seed=0, args=args) for p in (cvp.load(path), make())]
    np.testing.assert_allclose(*shots, atol=1e-9)


BY_HAND = """
target gaussian (shots=10)
int n = 2
float r = 0.3 * n  # a comment | with a bar
complex array U[2, 2] =
    0.6, 0+0.8j
    0+0.8j, 3/5
float array angles =
    0.1, pi/4, -sqrt(2)

for int i in 0:3
    Sgate(r, angles[i]) | i
    Rgate(2**i) | i
Interferometer(U) | [0, n]
for float t in [0.5, 1.5]
    BSgate(phi=t) | (1, 2)
Vac | 1
MeasureP | 0
"""


def test_load_matches_sf_for_variables_arrays_and_loops():
    loaded, reference = load_text(BY_HAND), sf.io.loads(HEAD + BY_HAND)
    assert len(loaded.circuit) == 11
    for (name, params, modes), expected in zip(
        list_operations(loaded), list_operations(reference), strict=True
    ):
        assert (name, modes) == (expected[0], expected[2])
        np.testing.assert_allclose(params, expected[1])
    assert (loaded.name, loaded.target, loaded.run_options) == ("test", "gaussian", {"shots": 10})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(", ", ",").replace(" | ", "|").rstrip(),
        lambda text: text.replace("    ", "\t").replace("\n", "    \n\n"),
        lambda text: text.replace("    ", "  ").replace("a comment", "größe ☃"),
    ],
)
def test_load_accepts_formatting_variants(change):
    Path("B.XBB").write_bytes(change(HEAD + BY_HAND).encode())
    assert str(list_operations(cvp.load("B.XBB"))) == str(list_operations(load_text(BY_HAND)))


RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("file", ["one.xir", "template.xbb", "loop.xbb"])
def test_load_of_first_release_files_gives_stored_moments(file):
    expected = json.loads((RELEASED / "5ce25ba/expected.json").read_text())[file]
    args = {"x0": 1, "x1": -1} if file == "template.xbb" else None
    moments = cvp.Sampler(cvp.load(RELEASED / "5ce25ba" / file), args=args).moments()
    for actual, expected_values in zip(moments, expected, strict=True):
        np.testing.assert_allclose(actual.ravel(), expected_values, atol=1e-12)


@pytest.mark.parametrize(
    "name", sorted(operations.SIGNATURES.keys() - {"Del", "PhotonSource", "PhotonDetector"})
)
def test_signatures_match_sf_constructors(name):
    reference = inspect.signature(getattr(ops, name)).parameters
    assert operations.SIGNATURES[name] == list(reference)
    required = [key for key, p in reference.items() if p.default is p.empty]
    if getattr(ops, name).ns and name not in ("PassiveChannel", "sMZgate"):
        modes = list(range(getattr(ops, name).ns))
        text = f"{name}({', '.join(f'{key}=0.5' for key in required)}) | {modes}\n"
        np.testing.assert_equal(
            list_operations(load_text(text)), list_operations(sf.io.loads(HEAD + text))
        )


def test_load_accepts_time_domain_arrays_without_p0():
    arrays = "float array p2 =\n    1, 2\nfloat array p1 =\n    10, 20\n"
    source_program = load_text(
        f"type tdm\n{arrays}Xgate(p1) | 0\nXgate(3*p2 + p1[0]) | 0\nMeasureX | 0"
    )
    assert cvp.Sampler(source_program).moments()[0] == pytest.approx([23, 36])


def test_load_binds_matrix_parameter_from_args():
    load_text("complex array U[2, 2] =\n    {U}\nSgate(U[0]) | 0")
    Path("a.xbb").write_text(
        Path("a.xbb").read_text() + "\nInterferometer(U) | [0, 1]\nRgate({b}) | 0"
    )
    unitary = np.array([[0.6, 0.8j], [0.8, -0.6j]])
    source_program = cvp.load("a.xbb", args={"U": unitary})
    assert cvp.load("a.xbb", args={"U": unitary, "b": np.int64(2)}).circuit[2].op.p == [2]
    np.testing.assert_array_equal(source_program.circuit[1].op.p[0], unitary)
    assert (source_program.circuit[0].op.p[0], list(source_program.free_params)) == (0.6, ["b"])


def format_x8_file(squeezing, phases):
    """A file in the style of Xanadu's X8: four pairs, and one mesh on both of their halves."""
    lines = ["target X8_01 (shots=1)"]
    lines += [f"S2gate({r}, 0.0) | [{i}, {i + 4}]" for i, r in enumerate(squeezing)]
    for start in (0, 4):
        for mode, (inner, outer) in zip((0, 2, 1, 0, 2, 1), phases, strict=True):
            lines.append(f"MZgate({inner}, {outer}) | [{start + mode}, {start + mode + 1}]")
    lines += [f"Rgate({{final_phase_{mode}}}) | {mode}" for mode in range(8)]
    return "\n".join([*lines, f"MeasureFock() | {list(range(8))}", ""])


def test_load_matches_sf_for_x8_template():
    text = format_x8_file([1.0, 0.0, 1.0, "{r}"], np.random.default_rng(0).uniform(0, 6, (6, 2)))
    loaded, reference = load_text(text), sf.io.loads(HEAD + text)
    assert str(list_operations(loaded)) == str(list_operations(reference))
    assert (loaded.target, loaded.run_options, len(loaded.free_params)) == (
        "X8_01",
        {"shots": 1},
        9,
    )


def test_x8_program_samples_photon_pairs():
    source_program = load_text(
        format_x8_file([0.5] * 4, np.random.default_rng(0).uniform(0, 6, (6, 2)))
    )
    counts = cvp.sample(
        source_program, args=dict.fromkeys(source_program.free_params, 0.3), shots=200, seed=0
    )
    assert counts.any()
    np.testing.assert_array_equal(counts[:, :4].sum(axis=1), counts[:, 4:].sum(axis=1))


def test_load_expands_xir_definitions_inverses_and_arithmetic():
    source_program = load_text(
        """
        constants: a: 3; end;
        gate Both(x) [u, v]: Rgate(x - (a + 1)) | [u]; CXgate(1 / (x * 2)) | [u, v]; end;
        inv Both(2) | [1, 0];
        Rgate(-cos(pi)) | [0];
        MeasureFock | [0..2];
        """,
        ".xir",
    )
    assert list_operations(source_program) == [
        ("CXgate", [0.25], [1, 0]),
        ("Rgate", [-2], [1]),
        ("Rgate", [1], [0]),
        ("MeasureFock", [], [0, 1]),
    ]
    assert [command.op.dagger for command in source_program.circuit[:3]] == [True, True, False]


def test_loaded_programs_share_no_symbols():
    mine = sf.Program(1)
    mine.params("a").val = 5
    text = "MeasureHomodyne(0, select={}) | 0\nXgate(2*q0) | 1\nXgate(3*{{a}}) | 1"
    first, second = load_text(text.format(1)), load_text(text.format(10))
    first.bind_params({"a": 1})
    second.bind_params({"a": 2})
    means = [sf.Engine("gaussian").run(p).state.means()[1] for p in (first, second)]
    assert (*means, mine.params("a").val) == pytest.approx((5, 26, 5))


NESTED_VARIABLES = "float a0 = q0 + q1\n" + "".join(
    f"float a{i + 1} = a{i}*q0 + a{i}*q1\n" for i in range(60)
)
DOUBLING = "gate G0 [a]: Vacuum | [a]; end;\n" + "".join(
    f"gate G{i + 1} [a]: {f'G{i} | [a]; ' * 10} end;\n" for i in range(15)
)
INVALID_BLACKBIRD = [
    ('include "other.xbb"\nVac | 0', "line 3: cannot include 'other.xbb'"),
    ("Rgate(__import__('os').mkdir('ran')) | 0", "only numbers"),
    ("""Rgate("{a} + open('ran', 'w')") | 0""", "'open' is not a function"),
    ("""Rgate("open('ran', 'w')") | 0""", "theta of Rgate must be numeric"),
    ("Rgate(pi.real) | 0", "only numbers"),
    ("np(1) | 0", "no operation 'np'"),
    ("Vac | 10000000000", "a mode must be at most 99,999"),
    ("Vac | -1", "a mode must be an integer"),
    ("BSgate() | [1, 1]", "each mode only once"),
    ("BSgate() | 0", r"acts on 2 mode\(s\), got 1"),
    ("Rgate(1, 2) | 0", r"Rgate takes \(theta\)"),
    ("Rgate | 0", "Rgate needs its argument theta"),
    ("Interferometer(1) | 0", "needs a 1 x 1 matrix"),
    ("Rgate(x) | 0", r"written \{x\}"),
    ("Xgate(q7) | 0", "mode 7 does not exist"),
    ("Del | 0\nVac | 0", "line 4: mode 0 .* deleted"),
    ("Xgate(-q0**2) | 0", "ambiguous"),
    ("int n = 0.5\nVac | n", "declared type int"),
    ("for int i in 0:1000000000000\n    Vac | 0", "1,000,000 operations"),
    ("Rgate(9**9**9**9) | 0", "arithmetic fails"),
    ("Rgate(1/0) | 0", "arithmetic fails"),
    ("Rgate(1e999) | 0", "not finite"),
    ("Rgate(1e300*{a}*1e300) | 0", "not finite"),
    ("MeasureX(0.3) | 0", "takes no arguments"),
    ("Fock([1]) | 0", "not an array"),
    ("Rgate(sin(1, {a})) | 0", "arithmetic fails"),
    ("float array U[2, 2] =\n    {U}\nInterferometer(U) | [0, 1]", "give U_0_0 .* args="),
    ("BipartiteGraphEmbed(1) | [0, 1]", "bipartite graph's matrix"),
    ("for int i in 0:2\n    Vac | i\n        Vac | 2", "line 5: indent all lines of a loop alike"),
    ("for int i in 0:2\n    Vac | i\n Vac | 2\n    Vac | 3", "line 6: .* has ended"),
    ("for int i in 0:2\nVac | i", "must be indented"),
    ("type tdm\nfloat array p1 =\n    1\nRgate({p0}) | 0", "uses p0, but has no such array"),
    (NESTED_VARIABLES + "Vac | 0", "100,000 terms"),
    (f"Rgate({'(' * 5000}1{')' * 5000}) | 0", "nested"),
    (f"Rgate({'-' * 50_000}1) | 0", "nested"),
    (f"float a = {'(' * 5000}1{')' * 5000}", "nested"),
    (f"float a = {'-' * 5000}1", "nested"),
    ("float array A[99999, 99999] =\n    {U}\nVac | 0", "would exceed"),
    ("float array A[2, 2] =\n    1, 2\nVac | 0", r"declared \(2, 2\)"),
    ("type tdm\nVac | 0", "arrays p0, p1"),
    ("type tdm\nfloat array p0 =\n    1\nMeasureX | 0\nMeasureX | 1", "length of each loop"),
    ("Sgate(0.3) 0", "line 3: cannot read"),
    ("", "no operations"),
    ('# cvperceptron {"version": 2}\nVac | 0', "newer cvperceptron"),
    ('# cvperceptron {"version": 1, "hbar"\nVac | 0', "damaged"),
]
INVALID_XIR = [
    ("use other.xir;\nVacuum | [0];", "no such .xir file"),
    ("Vacuum | [0];\nctrl [1] Rgate(1) | [0];", "line 2: .*ctrl"),
    ("inv LossChannel(0.5) | [0];", "no inverse"),
    ("MeasureFock | [0..10000000000];", "at most 99,999"),
    ("gate G: Vacuum | [10000000000]; end;", "at most"),
    ("Vacuum | [a];", "a mode must be"),
    ("gate G [a]: G | [a]; end; G | [0];", "uses itself"),
    (DOUBLING + "G15 | [0];", "1,000,000 operations"),
    ("gate G(x) [a]: Rgate(x) | [a]; end; G | [0];", r"G takes \(x\)"),
    ("Rgate(exit(1)) | [0];", "'exit' is not a function"),
    (f"Ket({'[' * 5000}1{']' * 5000}) | [0];", "nested"),
    ("options: _type_: tdm; N: [1000000000]; end; Vacuum | [0];", "option N"),
    ("Vacuum | [0]\nVacuum | [1];", "line 2: cannot read"),
    ("Vacuum | [0]", "line 1: cannot read"),
]


@pytest.mark.parametrize(
    ("text", "message", "suffix"),
    [(*case, ".xbb") for case in INVALID_BLACKBIRD] + [(*case, ".xir") for case in INVALID_XIR],
    ids=lambda text: text[:25],
)
def test_load_error_names_cause_for_invalid_file(text, message, suffix):
    with pytest.raises(ValueError, match=f"^cannot read a{suffix}: .*({message})"):
        load_text(text, suffix)
    assert not Path("ran").exists()


def test_load_rejects_non_circuit_files(monkeypatch):
    Path("utf16.xbb").write_text(HEAD + "Vac | 0", encoding="utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        cvp.load("utf16.xbb")
    with pytest.raises(FileNotFoundError):
        cvp.load("missing.xbb")
    monkeypatch.setattr(source, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="size in bytes must be at most 10"):
        load_text("Vac | 0")


@given(st.floats(0.1, 3), st.floats(0.1, 3), st.sampled_from([".xbb", ".xir"]))
def test_arithmetic_agrees_with_python(a, b, suffix):
    text = f"Rgate({a} - ({b} + 1) / ({a} * pi) + exp({b})) | [0]" + ";" * (suffix == ".xir")
    expected = a - (b + 1) / (a * math.pi) + math.exp(b)
    assert load_text(text, suffix).circuit[0].op.p[0] == pytest.approx(expected)


XIR = """options: _type_: tdm; N: [2]; shots: 3; end; constants: p0: [1, 2]; c: [[1, 0], [0, 1]];
end; gate G(x) [a, b]: BSgate(x, 0.5) | [a, b]; end; G(p0 * 2) | [0..2]; Sgate(0.5, 0.0) | [1];
Interferometer(c) | [0, 1]; MeasureHomodyne(phi: p0, select: 1) | [0];"""
FRAGMENTS = [
    "",
    "\n",
    " ",
    "0",
    "-1",
    "q0",
    "{a}",
    "[",
    "]",
    "(",
    ",",
    '"s"',
    "1j",
    "None",
    "[]",
    "x",
]


@settings(max_examples=300)
@given(st.booleans(), st.integers(0, 400), st.integers(0, 3), st.sampled_from(FRAGMENTS))
def test_corrupted_file_loads_or_raises_value_error(is_xir, start, length, piece):
    text = XIR if is_xir else BY_HAND
    start %= len(text)
    with contextlib.suppress(ValueError):
        source_program = load_text(
            text[:start] + piece + text[start + length :], ".xir" if is_xir else ".xbb"
        )
        assert np.isfinite(cvp.sample(source_program, shots=2, args={})).all()
