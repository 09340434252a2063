"""Docstrings and annotations of the exported functions and classes."""

import dataclasses
import inspect
import re
from annotationlib import Format
from pathlib import Path

import pytest

import cvperceptron as cvp


def find_public_objects(module):
    """Yield the functions and classes that `module` and its subpackages export, and methods."""
    for value in (getattr(module, name) for name in getattr(module, "__all__", ())):
        if inspect.ismodule(value):
            if value.__name__.startswith(f"{module.__name__}.") and "passes" not in value.__name__:
                yield from find_public_objects(value)
        elif inspect.isclass(value):
            yield value
            for name in dir(value):
                member = inspect.getattr_static(value, name)
                method = getattr(member, "__func__", member)
                if inspect.isfunction(method) and (name == "__call__" or name[0] != "_"):
                    yield method
        elif callable(value):
            yield value


PUBLIC_OBJECTS = {
    f"{value.__module__}.{value.__qualname__}": value
    for value in find_public_objects(cvp)
    if value.__module__.startswith("cvperceptron")
}
for_each_public_object = pytest.mark.parametrize("name", sorted(PUBLIC_OBJECTS))


def get_signature(value):
    return inspect.signature(value, annotation_format=Format.STRING)


@for_each_public_object
def test_docstring_documents_arguments_and_result(name):
    value = PUBLIC_OBJECTS[name]
    docstring = inspect.getdoc(value) or ""
    if inspect.isclass(value):
        has_fields = dataclasses.is_dataclass(value) or issubclass(value, tuple)
        if not (has_fields or inspect.isfunction(value.__init__)) or inspect.isabstract(value):
            return
    signature = get_signature(value)
    documented = set(re.findall(r"^\s+\**(\w+):", docstring, re.MULTILINE))
    assert {p for p in signature.parameters if p[0] != "_"} - {"self", "cls"} <= documented
    if inspect.isfunction(value) and signature.return_annotation != "None":
        assert re.search("^(Returns|Yields):", docstring, re.MULTILINE)


def test_public_functions_do_not_return_any():
    functions = {n: value for n, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)}
    assert [n for n, f in functions.items() if get_signature(f).return_annotation == "Any"] == []


def test_source_has_at_most_eight_any_per_thousand_lines():
    source = "".join(path.read_text("utf-8") for path in Path(cvp.__file__).parent.rglob("*.py"))
    code = re.sub(r"^from typing import .*", "", source, flags=re.MULTILINE)
    assert 1000 * len(re.findall(r"\bAny\b", code)) <= 8 * source.count("\n")
