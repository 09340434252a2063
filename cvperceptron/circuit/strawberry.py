"""Strawberry Fields 0.23, made importable on current Python, SciPy and setuptools.

It imports names that they have removed. They are defined only during the import, so that no
other package sees them.
"""

import sys
import warnings
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import scipy.integrate
from numpy.typing import ArrayLike

from cvperceptron.numerics.jit import allow_missing_cache
from cvperceptron.support.removed_names import define_sre_modules, patch_missing_names

__all__ = ["ops", "sf"]


def _get_resource_filename(package: str, resource: str) -> str:
    spec = find_spec(package)
    assert spec is not None
    return str(Path(str(spec.origin)).parent / resource)


def _integrate_simpson(y: ArrayLike, x: ArrayLike) -> float:
    return scipy.integrate.simpson(y, x=x)


def _import_strawberry_fields() -> Any:
    pkg_resources = ModuleType("pkg_resources")
    vars(pkg_resources)["resource_filename"] = _get_resource_filename
    with ExitStack() as stack:
        stack.enter_context(patch_missing_names(sys.modules, pkg_resources=pkg_resources))
        stack.enter_context(patch_missing_names(vars(scipy.integrate), simps=_integrate_simpson))
        stack.enter_context(define_sre_modules())
        # SF and its parsers use deprecated APIs, and SF replaces `warnings.formatwarning`.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        stack.enter_context(allow_missing_cache())  # The Walrus caches its kernels.
        import strawberryfields
    return strawberryfields


sf = _import_strawberry_fields()
ops = sf.ops
