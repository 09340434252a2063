"""The site that `python start.py docs` builds from these pages and the docstrings."""

import sys
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

sys.path.insert(0, str(Path(__file__).parent))

project = "cvperceptron"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "extensions.api_reference",
    "extensions.api_links",
]
exclude_patterns = ["README.md"]  # index.rst includes it
html_theme, html_title = "furo", project
html_show_copyright = html_show_sourcelink = False
html_math_renderer = "mathml"

myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
myst_dmath_allow_space = myst_dmath_allow_digits = False

default_role = "code"
autodoc_member_order = "bysource"
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"


def render_mathml(translator, node):
    """Write a formula as MathML, which browsers render without a script."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    formula = convert(node.astext(), display=display)
    translator.body.append(f"<p>{formula}</p>" if display == "block" else formula)
    raise nodes.SkipNode


def setup(app):
    app.add_html_math_renderer("mathml", (render_mathml, None), (render_mathml, None))
