"""Create a virtual environment and run one job in it. This script needs only Python.

python start.py demo | test | peers | check | course | docs | bench [arguments for that job]
"""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
COURSE_DIRECTORY = ROOT / "my-course"
SITE_DIRECTORY = "build/site"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


class Job(NamedTuple):
    """The modules that a job runs, and the extras and dependency groups that they need."""

    commands: tuple
    extras: str = ""
    groups: tuple = ()
    needs_peers: bool = False


TEST_EXTRAS = "cluster,instruments,optqc,perceval,torch"
JOBS = {
    "demo": Job(("cvperceptron demo",)),
    "test": Job(("pytest -q -n auto --maxprocesses 4",), TEST_EXTRAS, ("test",)),
    "peers": Job(
        ("pytest -q tests/peers tests/files/test_instruments.py",),
        "hdf5,instruments",
        ("peers", "runner"),
        needs_peers=True,
    ),
    "check": Job(("ruff check", "ruff format --check", "mypy"), TEST_EXTRAS, ("check",)),
    "course": Job(
        (f"jupyterlab --LabApp.default_url=/lab/tree/{COURSE_DIRECTORY.name}/README.md",), "course"
    ),
    "docs": Job((f"sphinx -q --fail-on-warning docs {SITE_DIRECTORY}",), groups=("docs",)),
    "bench": Job(("benchmarks",), "cluster", ("bench",), needs_peers=True),
}


def install_job(job: Job, environment: Path) -> Path:
    """Install what `job` needs, once per version of pyproject.toml, and return the interpreter."""
    python = environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    requirements = ["-e", f".[{job.extras}]" if job.extras else "."]
    requirements += [f"--group={group}" for group in job.groups]
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + repr(requirements).encode())
    marker = environment / f"installed-{digest.hexdigest()[:12]}"
    if not marker.exists():
        print(f"Installing into {environment}; this takes a few minutes, once.", file=sys.stderr)
        if not any(environment.glob("installed-*")):
            venv.create(environment, with_pip=True, symlinks=os.name != "nt")
        subprocess.check_call([python, "-m", "pip", "install", "-q", *requirements], cwd=ROOT)
        marker.touch()
    return python


def copy_notebooks() -> None:
    """Copy the notebooks to a directory that git ignores, and never replace a modified copy."""
    baseline_directory = COURSE_DIRECTORY / ".given"
    baseline_directory.mkdir(parents=True, exist_ok=True)
    for original in sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("notebooks/*.md")]):
        copy, baseline = COURSE_DIRECTORY / original.name, baseline_directory / original.name
        if copy.exists() and baseline.exists() and original.read_bytes() == baseline.read_bytes():
            continue
        if not copy.exists() or has_same_sources(copy, baseline):
            shutil.copyfile(original, copy)
            shutil.copyfile(original, baseline)
        elif not has_same_sources(original, baseline):
            print(f"Your {copy.name} is kept. To get the newer one too, rename yours and restart.")
    print(f"Your notebooks are in {COURSE_DIRECTORY}.", flush=True)


def read_sources(path: Path) -> object:
    """Return the type and source of each non-empty cell, or the bytes of any other file.

    Jupyter rewrites metadata and outputs when it opens or runs a notebook, so they are omitted.
    """
    try:
        cells = json.loads(path.read_bytes())["cells"]
        return [(cell["cell_type"], text) for cell in cells if (text := "".join(cell["source"]))]
    # The parentheses let an older Python parse this file and report its version.
    except (ValueError, LookupError, TypeError):  # fmt: skip
        return path.read_bytes()


def has_same_sources(path: Path, baseline: Path) -> bool:
    """Return whether `baseline` exists and has the same cell sources as `path`."""
    return baseline.exists() and read_sources(path) == read_sources(baseline)


def run_command(command: list) -> None:
    """Run `command` until it exits, and let it decide how to respond to Ctrl-C.

    The terminal sends SIGINT to both processes. On KeyboardInterrupt, `subprocess` would kill the
    child while Jupyter still asks whether to shut down. SIG_IGN would be inherited by the child.
    """
    previous_handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        subprocess.check_call(command, cwd=ROOT)
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def configure_jupyter(environment: Path) -> None:
    """Make links to the manual open as rendered pages."""
    settings = {"defaultViewers": {"markdown": "Markdown Preview"}}
    path = environment / "share/jupyter/lab/settings/overrides.d/course.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"@jupyterlab/docmanager-extension:plugin": settings}))


def main(name: str = "", *arguments: str) -> None:
    """Run the job `name`, and pass `arguments` to each of its commands."""
    if name not in JOBS:
        sys.exit(__doc__)
    if sys.version_info < (3, 14):  # noqa: UP036 (this file runs before pip checks the version)
        sys.exit(f"cvperceptron needs Python 3.14 or later, got {PYTHON_VERSION}")
    job = JOBS[name]
    if name == "peers" and PYTHON_VERSION != "3.14":
        sys.exit("Piquasso and Perceval need Python 3.14: run `python3.14 start.py peers`")
    # Perceval conflicts with the extra `optqc`, so the peers have a separate environment.
    environment = ROOT / f".venv-{PYTHON_VERSION}{'-peers' if job.needs_peers else ''}"
    try:
        python = install_job(job, environment)
        if name == "course":
            copy_notebooks()
            configure_jupyter(environment)
        for command in job.commands:
            run_command([python, "-m", *command.split(), *arguments])
        if name == "docs":
            print(f"The site is at {(ROOT / SITE_DIRECTORY / 'index.html').as_uri()}")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main(*sys.argv[1:])
