"""The notebooks, run with every slider limit, suggested value and exercise solution."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from cvperceptron.course.exercises import EXERCISES

NOTEBOOKS = sorted(
    Path(__file__).parents[1].glob("notebooks/*.ipynb"), key=lambda p: int(p.name.split("-")[0])
)
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

SUGGESTION = re.compile(r"^(\w+) = .*  # try: (.*)$", re.MULTILINE)
CHECK = re.compile(r'^check\("(.*)", answer\)$', re.MULTILINE)
SLIDER_TEST = """
def _move_sliders_to_limits(panel):
    controls, image, error, _ = panel.children
    pictures = {image.value}
    for top in (False, True):
        for control in controls.children:
            if hasattr(control, "options"):
                control.index = top * (len(control.options) - 1)
            else:
                control.value = control.max if top else control.min
            assert not error.value, error.value
            pictures.add(image.value)
    assert len(pictures) > 1

_move_sliders_to_limits(Out[max(Out)])
"""


def find_names(source):
    """Return the names that `source` binds, and those that it only reads."""
    nodes = list(ast.walk(ast.parse(source)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return bound, {name.id for name in names} - bound


def generate_dependent_cells(changed_cell, later_cells):
    """Yield copies of the later code cells that read a variable which `changed_cell` affects."""
    changed_names = find_names(changed_cell.source)[0]
    for cell in later_cells:
        if cell.cell_type == "code" and not CHECK.search(cell.source):
            bound, read = find_names(cell.source)
            if read & changed_names:
                changed_names |= bound
                yield new_code_cell(cell.source)


def generate_test_cells(cells):
    """Yield the code cells, with extra cells for suggested values, sliders and solutions."""
    for index, cell in enumerate(cells):
        if cell.cell_type != "code":
            continue
        for line in SUGGESTION.finditer(cell.source):
            before, after = cell.source[: line.start()], cell.source[line.end() :]
            for value in ast.parse(f"[{line[2]}]", mode="eval").body.elts:
                yield new_code_cell(f"{before}{line[1]} = {ast.unparse(value)}{after}")
                yield from generate_dependent_cells(cell, cells[index + 1 :])
        yield cell
        if "plot.sliders(" in cell.source:
            yield new_code_cell(SLIDER_TEST)
        if check := CHECK.search(cell.source):
            following = cells[index + 1]
            assert following.source.startswith("<details>")
            (solution,) = re.findall(r"```python\n(.*?)```", following.source, re.DOTALL)
            yield new_code_cell(f"assert {check[0]}.right is None\n{solution}\nassert {check[0]}")


def get_outputs(cells):
    return [output for cell in cells for output in cell.get("outputs", ())]


def count_figures(cells):
    return sum("image/png" in output.get("data", ()) for output in get_outputs(cells))


@each_notebook
def test_notebook_runs_with_suggested_values_sliders_and_solutions(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    original_cells, saved = notebook.cells, count_figures(notebook.cells)
    notebook.cells = list(generate_test_cells(original_cells))
    NotebookClient(notebook, timeout=300).execute()
    assert count_figures(original_cells) == saved > 0
    assert [
        output.text for output in get_outputs(notebook.cells) if output.get("name") == "stderr"
    ] == []
    assert {left.name for left in Path().iterdir()} <= {"output"}


@each_notebook
def test_stored_notebook_has_valid_links_and_no_widgets(path):
    cells = nbformat.read(path, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    targets = set(re.findall(r"\]\((?!http)([^)#]+)", prose))
    assert [target for target in targets if not (path.parent / target).exists()] == []
    index = NOTEBOOKS.index(path)
    neighbours = {other.name for other in NOTEBOOKS[max(index - 1, 0) : index + 2]} - {path.name}
    assert targets >= neighbours | {"README.md"}
    # A stored widget has no kernel, and would show as an error.
    assert not any(
        "widget" in kind for output in get_outputs(cells) for kind in output.get("data", ())
    )
    assert path.stat().st_size < 200_000


def test_each_exercise_appears_once():
    cells = (cell for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells)
    assert [name for cell in cells for name in CHECK.findall(cell.source)] == list(EXERCISES)


@pytest.mark.parametrize("page", ["notebooks/README.md", "docs/course.md"])
def test_index_page_links_to_every_notebook(page):
    text = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    assert re.findall(r"[\w-]+\.ipynb(?=\))", text) == [path.name for path in NOTEBOOKS]
