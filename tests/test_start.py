"""How start.py copies the notebooks and handles Ctrl-C."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def start(tmp_path):
    spec = importlib.util.spec_from_file_location("start", Path(__file__).parents[1] / "start.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.ROOT, module.COURSE_DIRECTORY = tmp_path, tmp_path / "my-course"
    (tmp_path / "notebooks").mkdir()
    return module


def test_copy_notebooks_replaces_only_unmodified_or_missing_copies(start, capsys):
    names = ["deleted.ipynb", "own.ipynb", "solved.ipynb", "untouched.ipynb"]
    deleted, own, solved, untouched = (start.COURSE_DIRECTORY / name for name in names)

    def publish_notebooks(text):
        for name in names:
            Path("notebooks", name).write_text(text)
        start.copy_notebooks()
        return capsys.readouterr().out

    start.COURSE_DIRECTORY.mkdir()
    own.write_text("here before")
    publish_notebooks("first")
    solved.write_text("my answers")
    assert "solved" not in publish_notebooks("first")
    deleted.unlink()
    assert "Your solved.ipynb is kept" in publish_notebooks("second")
    contents = [path.read_text() for path in (deleted, own, solved, untouched)]
    assert contents == ["second", "here before", "my answers", "second"]


def test_copy_notebooks_ignores_outputs_metadata_and_empty_cells(start, capsys):
    def write_notebook(path, sources, **cell_fields):
        cells = [{"cell_type": "code", "source": source, **cell_fields} for source in sources]
        path.write_text(json.dumps({"cells": cells, "metadata": cell_fields}))

    original, copy = Path("notebooks/opened.ipynb"), start.COURSE_DIRECTORY / "opened.ipynb"
    write_notebook(original, ["a\nb"])
    start.copy_notebooks()
    write_notebook(copy, [["a\n", "b"], []], outputs=["result"])
    start.copy_notebooks()
    assert "result" in copy.read_text()
    write_notebook(original, ["second"])
    start.copy_notebooks()
    assert copy.read_text() == original.read_text()
    assert "is kept" not in capsys.readouterr().out
    write_notebook(copy, ["second", "my answer"])
    write_notebook(original, ["third"])
    start.copy_notebooks()
    assert "my answer" in copy.read_text()


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX process groups")
def test_run_command_lets_child_ask_for_confirmation_after_sigint(start):
    child = """
import time
try:
    print("ready", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.5)  # subprocess kills a child 0.25 s after a KeyboardInterrupt
    print("answer:", input())
"""
    parent = f"import start, sys; start.run_command([sys.executable, '-c', {child!r}])"
    with subprocess.Popen(
        [sys.executable, "-c", parent],
        cwd=Path(start.__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdout.readline() == "ready\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate("n\n", timeout=30)[0] == "answer: n\n"
    assert process.returncode == 0
