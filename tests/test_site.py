"""The Sphinx extensions in docs/extensions. `python start.py docs` builds the whole site."""

import importlib
from pathlib import Path

import pytest
from sphinx.ext.napoleon import Config
from sphinx.ext.napoleon.docstring import GoogleDocstring

import cvperceptron as cvp


@pytest.fixture
def links(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "docs")
    return importlib.import_module("extensions.api_links")


@pytest.fixture
def reference(links):
    return importlib.import_module("extensions.api_reference")


def test_format_pages_documents_each_export_under_its_shortest_name(reference):
    text = "".join(reference.format_pages().values())
    for name in cvp.__all__:
        assert f":: cvperceptron.{name}\n" in text or f"py:data:: {name}\n" in text
    assert ":: cvperceptron.lab.fit\n" in text
    assert ":: cvperceptron.backends.sample\n" not in text


def test_find_members_includes_inherited_members(reference):
    assert {"sample", "odds", "gains", "to_json"} <= set(reference.find_members(cvp.Perceptron))
    members = reference.find_members(cvp.NetworkClassifier)
    assert {"fit", "predict"} <= set(members)
    assert "set_fit_request" not in members


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("property", ["The rate: correct over all."]),
        ("function", ["Summary.", "", "Returns:", "    The rate: correct over all."]),
    ],
)
def test_escape_docstring_keeps_colon_from_being_read_as_type(reference, kind, lines):
    assert "type:" in str(GoogleDocstring(lines, Config(), what=kind, name="rate"))
    reference.escape_docstring(None, kind, "name", None, {}, lines)
    converted = GoogleDocstring(lines, Config(), what=kind, name="rate").lines()
    reference.postprocess_docstring(None, kind, "name", None, {}, converted)
    assert "type:" not in "".join(converted)
    assert "The rate: correct over all." in "".join(converted)


@pytest.mark.parametrize(
    ("text", "scope", "expected"),
    [
        ("cvp.sample(program)", None, "sample"),
        ("cvp.backends.sample", None, "sample"),
        ("Perceptron.sample", None, "Perceptron.sample"),
        ("model.sample(x)", None, "Perceptron.sample"),
        ("sample", "cvperceptron.Perceptron", "Perceptron.sample"),
        ("Engine", None, "Engine"),
        ("sample", None, None),
        ("sf.Engine", None, None),
        ("sigma", "cvperceptron.Perceptron", None),
        ("passive", None, None),
    ],
)
def test_resolve_name_links_only_unambiguous_names(links, text, scope, expected):
    kinds = {
        "sample": "function",
        "Engine": "class",
        "Perceptron.sample": "method",
        "Perceptron.sigma": "property",
        "Perceptron.passive": "property",
    }
    index = links.NameIndex(
        {f"cvperceptron.{name}": kind for name, kind in kinds.items()},
        {"cvperceptron.backends.sample": "cvperceptron.sample"},
        ["sigma"],
    )
    assert index.resolve_name(text, [scope]) == (expected and f"cvperceptron.{expected}")
