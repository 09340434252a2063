"""Speed of the eigen network: one energy, a fit beside a Gaussian process, and growth with rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command
from benchmarks.study_eann import fit_tuned_gaussian_process, sample_surface
from cvperceptron import eann


def _time_energy(
    rows: int, units: int, functions: int, inputs: int, limit: float | None
) -> BenchmarkRow:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, inputs))
    problem = eann.Problem(x, np.sin(3 * x[:, 0]))
    weights, xi = rng.normal(size=units + 1), rng.uniform(0, 8, units) / inputs
    basis = eann.Basis(rng.uniform(0.5, 2, functions), x[-functions:] / 2)

    def compute_energy_and_gradient(scale: float = 1.0) -> tuple[float, eann.Gradient]:
        state = eann.solve(problem.potential(eann.Network(scale * weights, xi, x[:units])), basis)
        return np.log(state.scaled_energies[0]), eann.gradient(state, problem, log=True)

    seconds, (_, gradient) = measure_time(compute_energy_and_gradient)
    difference = (
        compute_energy_and_gradient(1 + 1e-4)[0] - compute_energy_and_gradient(1 - 1e-4)[0]
    ) / 2e-4
    np.testing.assert_allclose(weights @ gradient.weights, difference, rtol=1e-5, atol=1e-9)
    sizes = f"P = {units}, D = {functions}, N = {inputs}, {rows:,} rows"
    return BenchmarkRow(f"Energy and gradient, {sizes}", seconds, seconds_limit=limit)


def _time_fit(name: str, rows: int, target: float) -> BenchmarkRow:
    x, t = sample_surface(name, rows + 4000, 0)
    train, test = (x[:rows], t[:rows]), (x[rows:], t[rows:])
    seconds, model = measure_time(lambda: eann.EigenRegressor().fit(*train), budget=2)
    peer_seconds, peer = measure_time(lambda: fit_tuned_gaussian_process(*train))
    np.testing.assert_allclose(model.score(*test), peer.score(*test), atol=0.01)
    label = f"Fit {name}, {rows:,} rows, {len(model.state_.potential.network.xi):,} units"
    return BenchmarkRow(
        label, seconds, "scikit-learn's tuned Gaussian process", peer_seconds, target
    )


def _time_row_scaling() -> Iterator[BenchmarkRow]:
    """Time fits of increasing size; linear scaling is a ratio of 1 to ten smaller fits."""
    previous = None
    for rows in (10**4, 10**5, 10**6):
        setup = (
            "from benchmarks.study_eann import sample_surface\n"
            "from cvperceptron.eann import EigenRegressor\n"
            f"x, t = sample_surface('twisted step', {rows}, 0); model = EigenRegressor()"
        )
        check = "assert model.score(x[:2000], t[:2000]) > 0.89"  # the noise allows 0.917
        seconds, megabytes = measure_in_subprocess(setup, f"model.fit(x, t); {check}")
        baseline = ("10 fits of a tenth", 10 * previous, 1) if previous else ()
        yield BenchmarkRow(
            f"Fit twisted step, {rows:,} rows", seconds, *baseline, megabytes=megabytes
        )
        previous = seconds


def _time_prediction() -> Iterator[BenchmarkRow]:
    x, t = sample_surface("twisted step", 101_000, 0)
    model, peer = (
        eann.EigenRegressor().fit(x[:1000], t[:1000]),
        fit_tuned_gaussian_process(x[:1000], t[:1000]),
    )
    seconds, predictions = measure_time(lambda: model.predict(x[1000:], return_std=True))
    peer_seconds, peer_predictions = measure_time(lambda: peer.predict(x[1000:], return_std=True))
    np.testing.assert_array_less(
        np.mean(np.abs(np.subtract(predictions, peer_predictions)), axis=1), 0.05 * t.std()
    )
    label = "Predict 100,000 rows with error bars, from 1,000"
    yield BenchmarkRow(label, seconds, "scikit-learn's tuned Gaussian process", peer_seconds, 2)


def _time_commands() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory:
        for rows in (300, 3000, 30_000):
            table = np.column_stack(sample_surface("twisted step", rows, 0))
            np.savetxt(
                Path(directory, "data.csv"), table, "%.6f", ",", header="a,b,c,t", comments=""
            )
            options = ("--save", "model.json", "--force", "--json")
            seconds, stdout = time_command("eann", "data.csv", *options, cwd=directory)
            r2 = json.loads(stdout)["r2"]
            np.testing.assert_allclose(r2["eigen network"], r2["Gaussian process"], atol=0.02)
            yield BenchmarkRow(
                f"cvperceptron eann --save, {rows:,} rows, baselines included", seconds
            )


def run() -> Iterator[BenchmarkRow]:
    yield _time_energy(3000, 20, 12, 4, 5e-3)
    yield _time_energy(30_000, 20, 12, 4, None)
    yield _time_energy(3000, 20, 12, 50, None)
    yield _time_fit("twisted step", 300, 2)
    yield _time_fit("twisted step", 3000, 10)
    yield _time_fit("arm", 3000, 10)
    yield from _time_row_scaling()
    yield from _time_prediction()
    yield from _time_commands()
