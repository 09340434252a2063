"""Benchmarks of exports, including the read-back check, and of running a file."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command
from cvperceptron import sf

FORMATS = {
    "Blackbird": ("a.xbb", "sf"),
    "XIR": ("a.xir", "sf"),
    "Blackbird template": ("a.xbb", "sf"),
    "time-domain": ("a.xbb", "time-domain"),
    "bench settings": ("a.csv", "bench"),
}
if find_spec("claveles"):  # It cannot be installed beside Perceval.
    FORMATS["OptQC"] = ("a.json", "optqc")

_SETUP = """
import numpy as np, cvperceptron as cvp, cvperceptron.formats
rng = np.random.default_rng(0)
model = cvp.Perceptron(rng.normal(size={n}), sigma=0.3, layout={layout!r})
rows = rng.normal(size={shape})
"""

# What a user of plain SF would write for each command. It checks nothing that it saves.
_SF_EXPORT = """
from cvperceptron import sf
program = sf.Program({n})
with program.context as q:
    for mode in q:
        sf.ops.Sgate(0.8573992140459634) | mode
        sf.ops.Dgate(0.5**0.5) | mode
    for pair in zip(q, q[1:]):
        sf.ops.CXgate(1.0) | pair
    sf.ops.MeasureX | q[-1]
sf.save("theirs.xbb", program)
"""
_SF_RUN = """
import numpy as np
from cvperceptron import sf
program = sf.load("c.xbb")
program.circuit.pop()
mean, variance = sf.Engine("gaussian").run(program).state.quad_expectation({n} - 1)
print(np.random.default_rng(0).normal(mean, variance**0.5, 1_000_000).mean() / 2**0.5)
"""


def _time_first_export(directory: Path, format_name: str, n: int, n_rows: int = 0) -> BenchmarkRow:
    """One export in a new Python, so that no cache of a parser is warm."""
    file, target = FORMATS[format_name]
    layout = "passive" if format_name == "time-domain" else "chain"
    setup = _SETUP.format(n=n, layout=layout, shape=(n_rows, n) if n_rows else n)
    rows = "None" if "template" in format_name and not n_rows else "rows"
    path = str(directory / file)
    statement = f"cvp.save(model, {path!r}, rows={rows}, target={target!r}, overwrite=True)"
    seconds, megabytes = measure_in_subprocess(setup, statement)
    name = f"Save {format_name}, N = {n:,}" + (f", {n_rows:,} rows" if n_rows else "")
    return BenchmarkRow(name, seconds, seconds_limit=2 if n == 1000 else None, megabytes=megabytes)


def _compute_mean(program: object) -> float:
    return cvp.Sampler(program).moments()[0].item() / sf.hbar**0.5


def _compare_with_sf(directory: Path, n: int) -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(1)
    weights, x = rng.normal(size=n), rng.choice([-1, 1], n)
    program = cvp.Perceptron(weights, sigma=0.3).program(x)
    for ir, name, file in (("blackbird", "Blackbird", "b.xbb"), ("xir", "XIR", "b.xir")):
        path = directory / file
        sf_save_seconds, _ = measure_time(partial(sf.save, path, program, ir=ir), budget=0.2)
        sf_seconds, sf_program = measure_time(partial(sf.load, path, ir=ir))
        our_seconds, loaded = measure_time(partial(cvp.load, path))
        np.testing.assert_allclose([_compute_mean(sf_program), _compute_mean(loaded)], weights @ x)
        yield BenchmarkRow(f"Load {name}, N = {n:,}", our_seconds, "sf.load", sf_seconds)
        save_seconds, _ = measure_time(partial(cvp.save, program, path, overwrite=True))
        np.testing.assert_allclose(_compute_mean(sf.load(path, ir=ir)), weights @ x)
        yield BenchmarkRow(
            f"Save and check {name}, N = {n:,}",
            save_seconds,
            "sf.save, sf.load",
            sf_save_seconds + sf_seconds,
        )


def _time_script(directory: Path, code: str) -> tuple[float, str]:
    line = [sys.executable, "-c", code]
    return measure_time(lambda: subprocess.check_output(line, cwd=directory, text=True), budget=2)


def _time_commands(directory: Path, n: int) -> Iterator[BenchmarkRow]:
    ones = ",".join(["1"] * n)
    options = ["--weights", ones, "--pattern", ones, "--sigma", "0.3", "--force"]
    our_seconds, _ = time_command("export", "c.xbb", *options, cwd=str(directory))
    sf_seconds, _ = _time_script(directory, _SF_EXPORT.format(n=n))
    np.testing.assert_allclose(
        [_compute_mean(cvp.load(directory / f)) for f in ("c.xbb", "theirs.xbb")], n
    )
    yield BenchmarkRow(
        f"Command export, N = {n:,}", our_seconds, "a script in SF", sf_seconds, speedup_target=2
    )
    our_seconds, printed = time_command(
        "run", "c.xbb", "--shots", "1e6", "--json", cwd=str(directory)
    )
    sf_seconds, mean = _time_script(directory, _SF_RUN.format(n=n))
    np.testing.assert_allclose([json.loads(printed)["s"]["mean"], float(mean)], n, rtol=1e-3)
    name = f"Command run, N = {n:,}, 1e6 shots"
    yield BenchmarkRow(name, our_seconds, "a script in SF and NumPy", sf_seconds, speedup_target=2)


def run() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as name:
        directory = Path(name)
        for format_name in FORMATS:
            for n in (1000, 10_000):
                yield _time_first_export(directory, format_name, n)
        for format_name in ("Blackbird template", "time-domain", "bench settings"):
            yield _time_first_export(directory, format_name, 30, 10_000)
        for n in (10, 1000):
            yield from _compare_with_sf(directory, n)
        for n in (10, 100):
            yield from _time_commands(directory, n)
