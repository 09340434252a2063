"""Conversion between statements and gates, with SF's names of operations and arguments."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.circuit.arguments import REQUIRED, Matrix, Number
from cvperceptron.circuit.gates import DEFAULT_OPTIONS, Gate, Options
from cvperceptron.circuit.parameters import Array, Free
from cvperceptron.circuit.table import DEVICES, INSTRUCTIONS, Role
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import expressions
from cvperceptron.formats.script import Statement

# Written out, since asking SF would take a second to import it. A test compares the two.
_NAMES = {
    "": "Vacuum Fouriergate Del",
    "x": "Xgate",
    "p": "Zgate",
    "theta": "Rgate",
    "gamma": "Vgate",
    "s": "Pgate CXgate CZgate",
    "kappa": "Kgate CKgate",
    "r phi": "Dgate Sgate S2gate Coherent",
    "theta phi": "BSgate",
    "phi_in phi_ex": "MZgate sMZgate",
    "r phi r_anc eta_anc avg": "MSgate",
    "T": "LossChannel PassiveChannel",
    "T nbar": "ThermalLossChannel",
    "U mesh drop_identity tol": "Interferometer",
    "S vacuum tol": "GaussianTransform",
    "A mean_photon_per_mode make_traceless tol": "GraphEmbed",
    "A mean_photon_per_mode edges drop_identity tol": "BipartiteGraphEmbed",
    "r p": "Squeezed",
    "r_d phi_d r_s phi_s": "DisplacedSqueezed",
    "n": "Fock Thermal",
    "V r decomp tol": "Gaussian",
    "a phi p representation ampl_cutoff D": "Catstate",
    "state epsilon ampl_cutoff representation shape": "GKP",
    "state": "Ket DensityMatrix",
    "phi select": "MeasureHomodyne",
    "select": "MeasureHeterodyne MeasureThreshold",
    "select dark_counts": "MeasureFock",
    "brightness indistinguishability g2": "PhotonSource",
    "efficiency dark_counts bin_count select": "PhotonDetector",
}
SIGNATURES = {name: keys.split() for keys, names in _NAMES.items() for name in names.split()}
"""The arguments of each constructor. They start with the parameters of the gate of that name."""

_N_NUMBERS = {
    name: len(keys)
    for name, keys in SIGNATURES.items()
    if [type(argument) for argument in INSTRUCTIONS[name].arguments] == [Number] * len(keys)
}
_SHORTHANDS: dict[str, tuple[str, *tuple[float, ...]]] = {
    "Vac": ("Vacuum",),
    "Fourier": ("Fouriergate",),
    "Fouriergate": ("Fouriergate",),  # SF writes it with an angle that it would not read
    "MeasureX": ("MeasureHomodyne", 0.0),
    "MeasureP": ("MeasureHomodyne", math.pi / 2),
    "MeasureHD": ("MeasureHeterodyne",),
    "_Delete": ("Del",),
}
_STRING_ARGUMENTS = ("mesh", "representation", "shape")


def bind_arguments(statement: Statement) -> dict[str, Any]:
    """Map a statement's arguments to the parameter names of SF's constructor."""
    if (names := SIGNATURES.get(statement.name)) is None:
        raise ValueError(f"there is no operation {statement.name[:80]!r}")
    arguments = dict(zip(names, statement.args, strict=False)) | dict(statement.keywords)
    if len(arguments) != len(statement.args) + len(statement.keywords) or arguments.keys() - names:
        raise ValueError(f"{statement.name} takes ({', '.join(names)}), each at most once")
    return arguments


def to_gate(statement: Statement) -> Gate:
    """Convert a statement to a gate, which is not yet validated."""
    name, modes, inverse = statement.name, statement.modes, statement.inverse
    if statement.is_plain and len(statement.args) == _N_NUMBERS.get(name):
        return Gate(name, modes, statement.args)
    args = list(statement.args)
    if name in _SHORTHANDS:
        if args and name != "Fouriergate":
            raise ValueError(f"{name} takes no arguments")
        name, *args = _SHORTHANDS[name]
    keyword_values = bind_arguments(statement._replace(name=name, args=tuple(args)))
    keyword_values = {
        key: _convert_argument(name, key, v) for key, v in keyword_values.items() if v is not None
    }
    if name == "BipartiteGraphEmbed" and not keyword_values.get("edges") and "A" in keyword_values:
        keyword_values |= {"A": _extract_edges(keyword_values["A"]), "edges": True}

    params, spec = [], INSTRUCTIONS[name]
    for key, argument in zip(SIGNATURES[name], spec.arguments, strict=False):
        value = keyword_values.pop(key, argument.default)
        if value is REQUIRED and (spec.role is not Role.PREPARATION or type(argument) is Matrix):
            raise ValueError(f"{name} needs its argument {key}")
        if isinstance(argument, Matrix):
            _check_numeric(name, key, value)
        elif isinstance(value, list | np.ndarray):
            raise ValueError(f"the {key} of {name} must be one value, and not an array")
        params.append(0 if value is REQUIRED else value)
    select, dark_counts = (
        keyword_values.pop("select", None),
        keyword_values.pop("dark_counts", None),
    )
    for key, value in keyword_values.items():
        _check_numeric(name, key, value)
    is_default = not inverse and select is None and dark_counts is None and not keyword_values
    options = (
        DEFAULT_OPTIONS
        if is_default
        else Options(inverse, select, dark_counts, 0.0, tuple(keyword_values.items()))
    )
    return Gate(name, modes, tuple(params), options)


def _check_numeric(name: str, key: str, value: object) -> None:
    if invalid := expressions.collect_symbols(value):
        raise ValueError(
            f"the {key} of {name} must be numbers; give {invalid[0].name} and the like their "
            "values on loading, with args= (--set on the command line)"
        )


def to_identifier(value: object) -> str:
    """Convert a string argument to `str`. XIR has no quotes, so there it parses as a `Free`."""
    return value.name if isinstance(value, Free) else str(value)


def _convert_argument(name: str, key: str, value: object) -> object:
    if key in _STRING_ARGUMENTS:
        return to_identifier(value)
    if isinstance(value, str) or (isinstance(value, list) and any(type(v) is str for v in value)):
        raise ValueError(f"the {key} of {name} must be numeric, got {str(value)[:40]!r}")
    return value


def _extract_edges(adjacency: ArrayLike) -> ArrayLike:
    """Return the off-diagonal block of a bipartite graph's adjacency matrix."""
    matrix = np.asarray(adjacency)
    if matrix.ndim == 2 and matrix.dtype != object and len(matrix) == matrix.shape[1]:
        n = len(matrix) // 2
        edges, zero = matrix[:n, n:], np.zeros((n, n))
        if 2 * n == len(matrix) and np.allclose(matrix, np.block([[zero, edges], [edges.T, zero]])):
            return edges
    raise ValueError("BipartiteGraphEmbed needs a bipartite graph's matrix, or else edges=True")


def to_statement(gate: Gate) -> Statement:
    """Convert a gate that SF supports to a statement, ignoring its inverse flag and jitter."""
    name, modes, params, options = gate
    if options is DEFAULT_OPTIONS and all(type(value) is float for value in params):
        return Statement(name, modes, params)
    if name == "Prepare":
        name, params = params[0].operation
    if any(isinstance(value, Array) for value in params):
        raise UnsupportedCircuitError(
            f"plain SF cannot load {name} with parameters in an array; bind them"
        )
    keywords = [("select", options.select), ("dark_counts", options.dark_counts)]
    keywords.append(("bin_count", options.bin_count))
    if name in DEVICES and params[-1] is None:  # A file has no literal for None.
        params = params[:-1]
    keyword_values = tuple(
        (k, _to_builtin(name, v)) for k, v in (*keywords, *options.keywords) if v is not None
    )
    if invalid := [key for key, _ in keyword_values if key not in SIGNATURES[name]]:
        raise UnsupportedCircuitError(f"Strawberry Fields has no {invalid[0]} for {name}")
    return Statement(
        name, modes, tuple(_to_builtin(name, value) for value in params), keyword_values
    )


def _to_builtin(name: str, value: object) -> object:
    """Convert NumPy values to Python numbers, and to lists where SF's constructor requires them."""
    if not isinstance(value, np.ndarray | np.generic | tuple | list):
        return value
    array = np.asarray(value)
    as_list = array.ndim == 0 or name == "GKP" or INSTRUCTIONS[name].outcome
    return array.tolist() if as_list else array.astype(complex if np.iscomplexobj(array) else float)
