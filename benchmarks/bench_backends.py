"""SF's two backends and the lab tools, beside SF used directly and the floor."""

import re
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import numpy as np
from matplotlib import pyplot

import cvperceptron as cvp
from benchmarks.bench_sampling import (
    FLOOR,
    SHOTS,
    SIGMA,
    assert_same_moments,
    compute_sf_moments,
    sample_from_moments,
)
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron import sf

INTERACTIVE_NOTEBOOKS = ("2-circuit", "3-shots", "4-capacity")
"""The notebooks whose sliders must redraw without visible lag. Others train or fit each time."""


def benchmark_sf_backends() -> Iterator[BenchmarkRow]:
    for n in (4, 40):
        weights = np.random.default_rng(n).uniform(0.5, 1.5, n)
        patterns, _ = cvp.random_patterns(20, n, seed=0)
        model = cvp.Perceptron(weights, sigma=SIGMA)
        seconds, our_samples = measure_time(
            partial(model.sample, patterns, shots=SHOTS, seed=0, backend="gaussian")
        )
        peer_seconds, peer_samples = measure_time(
            partial(sample_from_moments, compute_sf_moments, weights, patterns)
        )
        assert_same_moments(our_samples, peer_samples)
        yield BenchmarkRow(
            f"`gaussian`, N = {n}, 20 patterns × 1e4 shots",
            seconds,
            "SF's state, then NumPy",
            peer_seconds,
        )

    for n in (2, 3):
        model, pattern = cvp.Perceptron([0.8, -1.2, 1][:n], sigma=0.6), [1, -1, 1][:n]
        cutoff = model.law(pattern, shots=SHOTS, backend="fock").details["cutoff"]
        draw = partial(model.sample, pattern, shots=SHOTS, seed=0, backend="fock")
        draw()  # compiles the detector
        seconds, our_samples = measure_time(draw)
        assert_same_moments(our_samples, model.sample(pattern, shots=SHOTS, seed=0))
        engine = partial(sf.Engine, "fock", backend_options={"cutoff_dim": cutoff})
        peer_seconds, _ = measure_time(lambda: engine().run(model.program(pattern), shots=None))  # noqa: B023
        yield BenchmarkRow(
            f"`fock`, N = {n}, cutoff {cutoff}, 1e4 shots",
            seconds,
            "SF's state alone, its gates cached",
            peer_seconds,
        )


def benchmark_lab() -> Iterator[BenchmarkRow]:
    floor, _ = measure_time(lambda: np.random.default_rng(0).standard_normal((100, SHOTS)))
    loss = {"input_efficiency": 0.9, "gate_efficiency": 0.99, "thermal_photons": 0.1}
    for n in (100, 1000):
        weights = np.random.default_rng(n).normal(size=n)
        patterns, labels = cvp.random_patterns(100, n, seed=0)
        for name, jitter_options in (("loss", {}), ("loss and jitter", {"phase_jitter": 0.02})):
            model = partial(
                cvp.Perceptron, weights, sigma=SIGMA, noise=cvp.Noise(**loss, **jitter_options)
            )
            seconds, result = measure_time(lambda: model().estimate(patterns, labels, seed=0))  # noqa: B023
            assert result.consistent
            yield BenchmarkRow(
                f"`estimate` with {name}, N = {n:,}, 100 × 1e4 shots", seconds, FLOOR, floor, 0.5
            )
        model = cvp.Perceptron(weights, sigma=SIGMA, noise=cvp.Noise(**loss))
        seconds, _ = measure_time(partial(cvp.lab.budget, model, patterns, labels))
        yield BenchmarkRow(f"`lab.budget`, N = {n:,}, 100 patterns", seconds)
        seconds, _ = measure_time(partial(cvp.lab.best_layout, model, patterns, labels, limit=15))
        yield BenchmarkRow(f"`lab.best_layout`, N = {n:,}, 100 patterns", seconds)


def _iterate_panels(notebook: Path) -> Iterator[Any]:
    namespace: dict[str, Any] = {}
    for cell in nbformat.read(notebook, 4).cells:
        if cell.cell_type == "code":
            with redirect_stdout(None):
                exec(re.sub(r"(?m)^cvp.plot.sliders", r"panel = \g<0>", cell.source), namespace)
            pyplot.close("all")
            if "panel" in namespace:
                yield namespace.pop("panel")


def _time_redraws(panel: Any) -> Iterator[float]:
    """Yield the redraw time at every position of each slider, with the others at their defaults."""
    controls, _, error, _ = panel.children
    for control in controls.children:
        start = control.value
        if hasattr(control, "options"):
            values = [value for _, value in control.options]
        else:
            values = np.arange(control.min, control.max, control.step).tolist()
        for value in [*values, start]:
            if value != control.value:
                yield measure_time(partial(setattr, control, "value", value), budget=1e-9)[0]
                assert not error.value, error.value


def benchmark_sliders() -> Iterator[BenchmarkRow]:
    pyplot.switch_backend("Agg")
    for path in sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb")):
        with TemporaryDirectory() as directory, chdir(directory):
            times = [seconds for panel in _iterate_panels(path) for seconds in _time_redraws(panel)]
        if times:
            # The slowest redraws are those that Python's garbage collector happens to hit.
            job = f"Sliders of `{path.stem}`, nine in ten of {len(times)} moves"
            yield BenchmarkRow(
                job,
                np.quantile(times, 0.9),
                seconds_limit=0.2 if path.stem in INTERACTIVE_NOTEBOOKS else 1,
            )


def run() -> Iterator[BenchmarkRow]:
    yield from benchmark_sf_backends()
    yield from benchmark_lab()
    yield from benchmark_sliders()
