"""The commands in the docs and their links. Python examples run as doctests."""

import doctest
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("circuits/*.md")])


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_commands(page):
    return re.findall(r"^\$ cvperceptron (.*)", read_page(page).replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize("page", [p for p in PAGES if find_commands(p)], ids=lambda page: page.name)
def test_documented_commands_succeed(page):
    # A page's Python examples write the files that its commands read.
    namespace = {"np": np, "cvp": cvp}
    for example in doctest.DocTestParser().get_examples(read_page(page)):
        if example.exc_msg is None:
            exec(example.source, namespace)
    for line in find_commands(page):
        assert main(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", read_page(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []
