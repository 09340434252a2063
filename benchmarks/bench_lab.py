"""Time and memory of `lab.fit` and `cvperceptron analyse` on ten million samples."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.optimize import minimize

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command

WEIGHTS = np.array([0.8, -1.2, 1, 0.9])
TRUE_VALUES = {"sigma": 0.35, "detector_efficiency": 0.8}
INITIAL_MODEL = cvp.Perceptron(WEIGHTS, sigma=0.5)


def _simulate_run(n_patterns: int, shots: int, jitter: float = 0.0):
    patterns = np.random.default_rng(0).normal(size=(n_patterns, len(WEIGHTS)))
    noise = cvp.Noise(detector_efficiency=TRUE_VALUES["detector_efficiency"], phase_jitter=jitter)
    actual = INITIAL_MODEL.replace(sigma=TRUE_VALUES["sigma"], noise=noise)
    return patterns, cvp.lab.practice(actual, patterns, shots=shots, seed=0)


def _check_values(values, errors, expected, max_z: float = 4) -> None:
    assert all(abs(values[name] - expected[name]) < max_z * errors[name] for name in expected), (
        values
    )


def _fit_by_moments(patterns, volts, vacuum) -> dict[str, float]:
    """Estimate both values from means and variances, without errors or diagnostics."""
    gain, centres = vacuum.std() * 2**0.5, patterns @ WEIGHTS
    eta = ((volts.mean(axis=1) - vacuum.mean()) @ centres / (centres @ centres) / gain) ** 2
    variance = volts.var(axis=1, ddof=1).mean() / gain**2
    return {
        "sigma": ((variance - (1 - eta) / 2) / eta / (WEIGHTS @ WEIGHTS)) ** 0.5,
        "detector_efficiency": eta,
    }


def _fit_with_scipy(patterns, volts, vacuum) -> dict[str, float]:
    """Maximize the unbinned likelihood with jitter, without errors, from the moment estimate."""
    nodes, node_weights = np.polynomial.hermite_e.hermegauss(16)
    s, scaled_vacuum = (
        (trace - vacuum.mean()) / (vacuum.std() * 2**0.5) for trace in (volts, vacuum)
    )

    def compute_loss(x) -> float:
        sigma, eta, jitter, gain, offset = x
        q_variance, p_variance = (
            eta * np.array([sigma**2 * (WEIGHTS @ WEIGHTS), (2 * sigma * WEIGHTS[-1]) ** -2])
            + (1 - eta) / 2
        )
        q, centres, density = (s - offset) / gain, eta**0.5 * (patterns @ WEIGHTS)[:, None], 0
        for angle, weight in zip(jitter * nodes[8:], node_weights[8:], strict=True):
            variance = q_variance * np.cos(angle) ** 2 + p_variance * np.sin(angle) ** 2
            squared_residuals = (q - np.cos(angle) * centres) ** 2
            density = density + weight / variance**0.5 * np.exp(squared_residuals / (-2 * variance))
        total = np.sum(((scaled_vacuum - offset) / gain) ** 2) - np.log(density + 1e-300).sum()
        return (total + (s.size + scaled_vacuum.size) * np.log(gain)) / s.size

    start = [*_fit_by_moments(patterns, volts, vacuum).values(), 0.1, 1, 0]
    bounds = [(0.01, 2), (0.01, 1), (0, 1), (0.5, 2), (-1, 1)]
    result = minimize(compute_loss, start, bounds=bounds, options={"ftol": 1e-3 / s.size})
    return dict(zip([*TRUE_VALUES, "phase_jitter"], result.x, strict=False))


def _benchmark_arrays() -> Iterator[BenchmarkRow]:
    for n_patterns, shots in ((10, 10**6), (1000, 10**4)):
        patterns, (volts, vacuum, _) = _simulate_run(n_patterns, shots)
        arguments = patterns, volts

        def run_fit(a=arguments, vacuum=vacuum):
            return cvp.lab.fit(INITIAL_MODEL, *a, vacuum=vacuum, free=list(TRUE_VALUES))

        seconds, result = measure_time(run_fit)
        baseline_seconds, values = measure_time(
            lambda a=arguments, vacuum=vacuum: _fit_by_moments(*a, vacuum)
        )
        _check_values(result.values, result.errors, values, max_z=1)
        label = f"fit, {n_patterns:,} patterns of {shots:,} shots"
        yield BenchmarkRow(
            label, seconds, "floor: NumPy's means and variances", baseline_seconds, seconds_limit=3
        )

    patterns, (volts, vacuum, _) = _simulate_run(10, 10**5, jitter=0.2)
    free = [*TRUE_VALUES, "phase_jitter"]
    seconds, result = measure_time(
        lambda: cvp.lab.fit(INITIAL_MODEL, patterns, volts, vacuum=vacuum, free=free)
    )
    peer_seconds, values = measure_time(lambda: _fit_with_scipy(patterns, volts, vacuum))
    _check_values(result.values, result.errors, values, max_z=1)
    label = "fit with jitter, 10 patterns of 100,000 shots"
    yield BenchmarkRow(
        label, seconds, "SciPy, likelihood of each sample", peer_seconds, speedup_target=2
    )


def _benchmark_files(directory: Path) -> Iterator[BenchmarkRow]:
    patterns, run = _simulate_run(10, 10**6)
    np.savetxt(directory / "patterns.txt", np.column_stack([patterns, np.sign(patterns @ WEIGHTS)]))
    run.save(directory / "run.npy")
    pd.DataFrame(run.volts.T.round(5), columns=[*"abcdefghij"]).to_csv(directory / "run.csv")
    for name in ("run.npy", "run.csv"):
        argv = ["analyse", str(directory / name), "--patterns", str(directory / "patterns.txt")]
        argv += [
            "--vacuum",
            str(directory / "run.vacuum.npy"),
            "--weights",
            ",".join(map(str, WEIGHTS)),
        ]
        argv += ["--sigma", "0.5", "--free", ",".join(TRUE_VALUES), "--json"]
        seconds, stdout = time_command(*argv)
        result = json.loads(stdout)["fit"]
        _check_values(result["values"], result["errors"], TRUE_VALUES)
        _, megabytes = measure_in_subprocess("from cvperceptron.cli import main", f"main({argv})")
        label = f"`analyse {name}`, 1e7 samples (80 MB as numbers)"
        yield BenchmarkRow(
            label, seconds, seconds_limit=8, megabytes=megabytes, megabytes_limit=260
        )


def run() -> Iterator[BenchmarkRow]:
    yield from _benchmark_arrays()
    with TemporaryDirectory() as directory:
        yield from _benchmark_files(Path(directory))
