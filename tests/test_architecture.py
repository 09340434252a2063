"""Layers import only lower layers, and slow libraries load only when they are needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import cvperceptron as cvp

PACKAGE = Path(cvp.__file__).parent
BASE_LAYERS = {"errors", "support", "files"}
MATHEMATICS = {"theory", "training", "states"}
GATES = {"numerics", "states", "circuit"}
MODELS = MATHEMATICS | GATES | {"backends", "gradients", "formats", "models"}
STUDIES = MODELS | {"classifier", "experiments", "sweeps", "lab", "eann"}
ALLOWED_IMPORTS = {
    **dict.fromkeys(BASE_LAYERS | {"eann"}, frozenset()),
    "numerics": frozenset(),
    **dict.fromkeys(MATHEMATICS, MATHEMATICS | {"numerics"}),
    "circuit": GATES,
    "backends": GATES,
    **dict.fromkeys(["formats", "gradients", "engine"], GATES | {"backends"}),
    **dict.fromkeys(["models", "experiments", "lab"], MODELS),
    "classifier": MODELS | {"lab"},
    "sweeps": MODELS | {"experiments"},
    "course": MODELS | {"lab"},
    "plot": STUDIES,
    "cli": STUDIES | {"plot"},
    "__main__": {"cli"},
}
ENGINES = ["gaussian", "product", "superposition", "counting", "fock", "strawberry"]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def find_imports(path, ignore_annotations=False):
    """Yield the package's modules that a file imports, including imports inside functions."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in tree.body:
        if (
            ignore_annotations
            and isinstance(node, ast.If)
            and ast.unparse(node.test) == "TYPE_CHECKING"
        ):
            node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            if name.partition(".")[0] == "cvperceptron":
                inner = name.partition(".")[2]
                # A name taken from the top of the package counts as the whole model.
                yield inner if inner in MODULES else inner.rpartition(".")[0] or "models"


@pytest.mark.parametrize("layer", sorted({name.partition(".")[0] for name in MODULES}))
def test_layer_imports_only_lower_layers(layer):
    paths = [path for name, path in MODULES.items() if name.partition(".")[0] == layer]
    used = {name.partition(".")[0] for path in paths for name in find_imports(path)}
    assert used <= ALLOWED_IMPORTS[layer] | BASE_LAYERS | {layer}


@pytest.mark.parametrize("engine", ENGINES)
def test_engine_internals_are_not_imported_elsewhere(engine):
    package = f"backends.{engine}"
    paths = [path for name, path in MODULES.items() if not f"{name}.".startswith(f"{package}.")]
    used = {name for path in paths for name in find_imports(path) if name.startswith(f"{package}.")}
    assert used <= {f"{package}.engine"}


def test_import_graph_is_acyclic():
    graph = {
        name: set(find_imports(path, ignore_annotations=True)) for name, path in MODULES.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_every_public_name_resolves():
    for package in (cvp, cvp.plot):
        assert all(getattr(package, name) is not None for name in package.__all__)


def find_loaded_modules(code):
    script = f"import sys, cvperceptron as cvp\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_help_loads_no_numerical_library():
    assert "numpy" not in find_loaded_modules("from cvperceptron.cli import main; main(['--help'])")


def test_perceptron_estimate_loads_no_slow_library():
    loaded = find_loaded_modules("cvp.Perceptron([1], sigma=1).estimate([1], 1)")
    assert not loaded & {"strawberryfields", "matplotlib", "sklearn", "pandas", "numba", "sympy"}


def test_sf_import_removes_temporary_definitions():
    code = "cvp.sf.Program; import scipy.integrate; assert not hasattr(scipy.integrate, 'simps')"
    assert "pkg_resources" not in find_loaded_modules(code)
