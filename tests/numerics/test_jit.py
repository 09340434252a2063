"""Complex arithmetic and caching of compiled kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core.dispatcher import Dispatcher
from support import build_program

import cvperceptron as cvp
from cvperceptron import sf
from cvperceptron.numerics import jit
from cvperceptron.numerics.jit import compile_kernel, compile_subroutine

ops = sf.ops
NUMBERS = st.complex_numbers(min_magnitude=1e-60, max_magnitude=1e60)


@compile_subroutine
def multiply_numbers(left, right):
    return left * right


def evaluate_operations(z, w):
    x = w.real + 3 * abs(w)
    return z * w, z / w, x * z, z * x, z / x, x / z, 3 * z, z**2, multiply_numbers(z, w)


def multiply_arrays(left, right):
    return left * right


compiled_operations = compile_kernel(evaluate_operations)


def has_infinity_recovery(dispatcher):
    """Return whether the LLVM code of a kernel includes Numba's complex product or quotient."""
    # Unlike `inspect_llvm`, this also works for code that was loaded from the cache.
    modules = (r.library._get_module_for_linking() for r in dispatcher.overloads.values())
    return any(re.search("complex_(mul|div)_impl", str(module)) for module in modules)


@given(NUMBERS, NUMBERS)
def test_compile_kernel_matches_python_complex_arithmetic(z, w):
    assert compiled_operations(z, w) == pytest.approx(evaluate_operations(z, w), rel=1e-13, abs=0)


def test_compile_kernel_leaves_default_arithmetic_to_other_functions():
    infinite = np.array([complex(np.inf, np.inf)]), np.array([1 + 0j])
    kernel, default = compile_kernel(multiply_arrays), numba.njit(multiply_arrays)
    assert np.isnan(kernel(*infinite).real).all()
    assert np.isinf(default(*infinite).real).all()
    assert not has_infinity_recovery(kernel)
    assert has_infinity_recovery(default)


def build_from_commands(*commands):
    mode_count = 1 + max(max(modes) for _, *modes in commands)
    return build_program(
        mode_count, lambda q: [gate | [q[m] for m in modes] for gate, *modes in commands]
    )


def run_engine(name):
    """Run a small job on one of the compiled engines."""
    splitter, counter = (ops.BSgate(0.7, 0.3), 0, 1), (ops.MeasureFock(), 0, 1)
    homodyne = (ops.MeasureX, 0), (ops.MeasureX, 1)
    kerr = (ops.Coherent(0.5), 0), (ops.Sgate(0.2, 0.3), 1), splitter, (ops.Kgate(0.3), 0), splitter
    if name == "gradients":
        built = build_from_commands(*kerr)
        with built.context as q:
            ops.Dgate(built.params("x")) | q[0]
            ops.Kgate(0.2) | q[0]
        return cvp.Expectation(built, ["q0"]).value_and_grad({"x": 0.1})
    backend, commands = {
        "permanents": ("counting", [(ops.Fock(2), 0), (ops.Fock(1), 1), splitter, counter]),
        "hafnians": ("counting", [(ops.Sgate(0.5), 0), (ops.Dgate(0.3), 1), splitter, counter]),
        "cats": (
            "superposition",
            [(ops.Catstate(1.5), 0), (ops.Catstate(1), 1), splitter, *homodyne],
        ),
        "fock": ("fock", [*kerr, *homodyne]),
    }[name]
    return cvp.sample(
        build_from_commands(*commands), shots=100, seed=0, backend=f"native-{backend}"
    )


def test_engine_kernels_use_plain_complex_arithmetic():
    for name in ("permanents", "hafnians", "cats", "fock", "gradients"):
        run_engine(name)
    kernels = {
        f"{value.__module__}.{value.__name__}": value
        for name, module in list(sys.modules.items())
        if name.startswith("cvperceptron.")
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and value.overloads
    }
    assert len(kernels) > 30
    assert [name for name, kernel in kernels.items() if has_infinity_recovery(kernel)] == []


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compile_kernel_prints_one_notice_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    jit._announce_compilation.cache_clear()
    for _ in range(2):
        # A function without a source file cannot be cached, so it is always compiled.
        assert compile_kernel(eval("lambda: 1"))() == 1
    assert capsys.readouterr().err.count("Compiling") == is_terminal


def test_only_the_jit_module_imports_numba():
    paths = Path(cvp.__file__).parent.rglob("*.py")
    pattern = re.compile(r"^\s*(from|import) (numba|llvmlite)", re.MULTILINE)
    assert [p.name for p in paths if pattern.search(p.read_text("utf-8"))] == ["jit.py"]


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_compile_kernel_invalidates_the_cache_when_a_callee_changes():
    header = "from cvperceptron.numerics.jit import compile_kernel\n"
    Path("caller.py").write_text(
        f"{header}from cvperceptron.callee import get_value\n"
        "@compile_kernel\ndef call_kernel(): return get_value()"
    )
    code = (
        "import cvperceptron; cvperceptron.__path__.append('.')\n"
        "import caller; print(caller.call_kernel())"
    )
    for value in ("1", "22"):
        Path("callee.py").write_text(f"{header}@compile_kernel\ndef get_value(): return {value}")
        assert run_python(code) == value


def test_engines_run_without_a_writable_cache_directory():
    # Root can write anywhere, so the only locator is one whose directory cannot be created.
    Path("file").touch()
    code = (
        f"import sys; sys.path += {[str(path) for path in Path(__file__).parents[:2]]}\n"
        "from test_jit import compiled_operations, run_engine\n"
        "for name in ('permanents', 'fock', 'gradients'): run_engine(name)\n"
        "print(compiled_operations.stats.cache_path)"
    )
    locator = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run_python(code, NUMBA_CACHE_DIR="file/cache", **locator) == "None"
