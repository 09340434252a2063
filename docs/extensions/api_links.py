"""Sphinx extension that links names in code spans and signatures to the reference.

A qualified name, such as `cvp.lab.fit` or `Perceptron.sample`, is always linked. A bare name is
looked up in the class or module that its docstring, section title or table header names, and is
otherwise linked only if it is unambiguous.
"""

import re
from collections import defaultdict

from docutils import nodes
from sphinx import addnodes
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util.nodes import make_refnode

import cvperceptron

from .api_reference import find_exports

NAME_WITH_ARGUMENTS = re.compile(r"([A-Za-z_][\w.]*)(\(.*\))?", re.DOTALL)
OTHER_PACKAGES = {"np", "numpy", "ops", "pcvl", "pq", "scipy", "sf", "sklearn", "torch"}
HOMONYMS = {"displacement", "run"}  # a column of exported files, and a command
UNLINKED_CONTAINERS = (nodes.reference, nodes.title, addnodes.desc_signature)


class NameIndex:
    """The documented names, with a lookup for the forms in which the pages write them."""

    def __init__(self, kinds, aliases, reserved_names=()):
        self.kinds, self.aliases, self.reserved_names = kinds, aliases, set(reserved_names)
        self.by_last_component = defaultdict(list)
        for name in kinds:
            self.by_last_component[name.rpartition(".")[2]].append(name)

    def is_member(self, name):
        return self.kinds[name] in ("method", "property", "attribute")

    def find_in_scope(self, scope, name):
        target = self.aliases.get(f"{scope}.{name}", f"{scope}.{name}")
        return target if target in self.kinds else None

    def resolve_name(self, text, scopes=(), *, is_table_key=False):
        """Return the documented name that `text` denotes, or None if it is unknown or ambiguous.

        A reserved name is looked up only if it is called, or if it is in a table's first column.
        """
        if not (match := NAME_WITH_ARGUMENTS.fullmatch(text)):
            return None
        name, is_call = match[1], bool(match[2])
        if "." in name:
            return self.resolve_qualified_name(name)
        is_reserved = name in self.reserved_names and not is_call
        for scope in scopes if is_table_key or not is_reserved else ():
            if target := self.find_in_scope(scope, name):
                return target
        candidates = self.by_last_component.get(name, [])
        if is_reserved or len(candidates) != 1:
            return None
        # A single word, such as `label`, is more often a column or an option than an attribute.
        is_attribute = self.kinds[candidates[0]] in ("attribute", "property")
        return None if is_attribute and "_" not in name else candidates[0]

    def resolve_qualified_name(self, name):
        """Resolve a dotted name whose receiver is a module, a class or a variable."""
        first, _, remainder = name.partition(".")
        if first in ("cvp", "cvperceptron"):
            return self.find_in_scope("cvperceptron", remainder)
        if first in OTHER_PACKAGES:
            return None
        if target := self.find_in_scope("cvperceptron", name):
            return target
        candidates = self.by_last_component.get(name.rpartition(".")[2], [])
        if first.islower():
            candidates = [candidate for candidate in candidates if self.is_member(candidate)]
        else:
            candidates = [candidate for candidate in candidates if candidate.endswith(f".{name}")]
        return candidates[0] if len(candidates) == 1 else None


def build_index(environment):
    """Return the index of the documented objects, and their locations."""
    entries = {
        name: entry
        for name, entry in environment.domains["py"].objects.items()
        if not entry.aliased
    }
    kinds = {name: entry.objtype for name, entry in entries.items()}
    reserved_names = {*environment.api_parameter_names, *cvperceptron.backends.BACKENDS, *HOMONYMS}
    return NameIndex(kinds, find_exports()[1], reserved_names), entries


def find_scopes(node, index):
    """Yield the classes and modules that the enclosing entries, tables and sections name."""
    while (node := node.parent) is not None:
        if isinstance(node, addnodes.desc):
            for name in node[0]["ids"][:1]:
                yield from (name, name.rpartition(".")[0])
        elif isinstance(node, nodes.section | nodes.tgroup):
            heading = node[0] if isinstance(node, nodes.section) else node.next_node(nodes.row)
            for literal in heading.findall(nodes.literal):
                yield index.resolve_name(literal.astext())


def has_ancestor(node, types):
    return node.parent is not None and (
        isinstance(node.parent, types) or has_ancestor(node.parent, types)
    )


def is_in_first_column(literal):
    cell = literal.parent.parent
    return isinstance(cell, nodes.entry) and cell.parent[0] is cell


class LinkNames(SphinxPostTransform):
    """Wrap each code span that names a documented object in a link to its entry."""

    default_priority = 20  # after Sphinx has resolved the explicit references

    def run(self):
        index, entries = build_index(self.env)
        directory = "../" * self.env.docname.count("/")
        for literal in list(self.document.findall(nodes.literal)):
            if has_ancestor(literal, (*UNLINKED_CONTAINERS, addnodes.download_reference)):
                continue
            scopes, is_key = list(find_scopes(literal, index)), is_in_first_column(literal)
            if is_key and self.env.docname == "api":
                scopes.append("cvperceptron")
            if name := index.resolve_name(literal.astext(), scopes, is_table_key=is_key):
                entry = entries[name]
                uri = f"{directory}{entry.docname}.html#{entry.node_id}"
                link = nodes.reference("", "", internal=True, refuri=uri, reftitle=name)
                literal.parent.replace(literal, link)
                link.append(literal)


def link_type(app, environment, node, content):
    """Resolve a type that a signature gives by its bare name or its defining module."""
    if node.get("refdomain") != "py":
        return None
    module, _, last = node["reftarget"].rpartition(".")
    if module and not module.startswith("cvperceptron"):
        return None
    objects = find_exports()[0]
    candidates = [n for n, v in objects.items() if n.endswith(f".{last}") and isinstance(v, type)]
    if len(candidates) > 1:
        candidates = [name for name in candidates if objects[name].__module__ == module]
    if len(candidates) != 1:
        return None
    entry = environment.domains["py"].objects[candidates[0]]
    source = node.get("refdoc", environment.docname)
    return make_refnode(app.builder, source, entry.docname, entry.node_id, content, candidates[0])


def collect_parameter_names(app, document):
    """Record the parameter names, since a bare `seed` or `kappa` rarely denotes an attribute."""
    if not hasattr(app.env, "api_parameter_names"):
        app.env.api_parameter_names = set()
    for parameter in document.findall(addnodes.desc_parameter):
        app.env.api_parameter_names.update(re.findall(r"^\w+", parameter.astext()))


def setup(app):
    app.connect("doctree-read", collect_parameter_names)
    app.connect("missing-reference", link_type)
    app.add_post_transform(LinkNames)
