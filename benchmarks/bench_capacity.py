"""Critical loads and margins against DAQP on one thread, the saddle point, and sweeps."""

import json
import time
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

import daqp
import numpy as np

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command
from cvperceptron.support.threads import limit_blas_threads

MARGINS = (0, 0.25, 0.5, 1)
SEED = 1000  # The solver was tuned on other instances.


def compute_daqp_margin(rows: np.ndarray, kappa: float = 0) -> float:
    """Return the maximum margin, or 0. DAQP stops once it proves a margin below κ."""
    p, n = rows.shape
    early = {"fval_bound": 0.5 / (kappa * (1 - 1e-9)) ** 2} if kappa else {}
    bounds = np.full(p, 1e30), np.ones(p), np.zeros(p, np.intc)
    w, _, flag, _ = daqp.solve(np.eye(n), np.zeros(n), rows, *bounds, iter_limit=10**7, **early)
    assert flag in (1, -1), f"DAQP failed with flag {flag}"
    return 1 / np.linalg.norm(w) if flag == 1 else 0.0


def bracket_daqp_load(rows: np.ndarray, kappa: float, seconds: float = np.inf) -> range:
    """Bisect over p, and return the remaining range of loads at convergence or timeout."""
    low, high, start = 0, len(rows) + 1, time.perf_counter()
    while high - low > 1 and time.perf_counter() - start < seconds:
        middle = (low + high) // 2
        low, high = (middle, high) if compute_daqp_margin(rows[:middle], kappa) else (low, middle)
    return range(low, high)


def time_critical_load(n: int, kappa: float, count: int, *, finish: bool = True) -> BenchmarkRow:
    """Time both solvers on 1.3 times the predicted load, so that both use the prediction."""
    own_seconds = peer_seconds = 0.0
    for seed in range(SEED, SEED + count):
        x, y = cvp.random_patterns(int(1.3 * n * cvp.theory.capacity(kappa=kappa)), n, seed=seed)
        seconds, load = measure_time(partial(cvp.critical_load, x, y, kappa=kappa), budget=0.02)
        limit = np.inf if finish else 2.2 * seconds
        peer, bracket = measure_time(
            partial(bracket_daqp_load, x * y[:, None], kappa, limit), budget=0.02
        )
        assert load in bracket
        own_seconds, peer_seconds = own_seconds + seconds / count, peer_seconds + peer / count
    name = "DAQP, bisection" + ("" if len(bracket) == 1 else ", stopped unfinished")
    return BenchmarkRow(
        f"critical_load, N = {n:,}, κ̃ = {kappa}", own_seconds, name, peer_seconds, speedup_target=2
    )


def time_phase_diagram(n: int, count: int) -> Iterator[BenchmarkRow]:
    margins = np.linspace(0, 1, 5)
    sizes = (np.linspace(0.125, 2.5, 20) * n).astype(int)
    instances = [cvp.random_patterns(sizes[-1], n, seed=SEED + i) for i in range(count)]
    own_seconds, result = measure_time(
        lambda: [cvp.experiments.storable(*i, sizes, kappa=margins) for i in instances]
    )
    signed = [x * y[:, None] for x, y in instances]

    def solve_with_daqp(early: bool) -> list[list[list[bool]]]:
        return [
            [
                [compute_daqp_margin(z[:p], k * early) > k * (1 - 1e-9) for k in margins]
                for p in sizes
            ]
            for z in signed
        ]

    job = f"20 loads × 5 margins, N = {n:,}"
    for early, peer, target in ((False, "solving each point", 10), (True, "stopping early", 2)):
        peer_seconds, expected = measure_time(partial(solve_with_daqp, early))
        assert np.array_equal(result, expected)
        yield BenchmarkRow(
            job, own_seconds / count, f"DAQP, {peer}", peer_seconds / count, speedup_target=target
        )


def time_max_margin(job: str, x: np.ndarray, y: np.ndarray) -> BenchmarkRow:
    own_seconds, fit = measure_time(lambda: cvp.max_margin(x, y), budget=0.3)
    peer_seconds, expected = measure_time(lambda: compute_daqp_margin(x * y[:, None]), budget=0.3)
    assert np.isclose(fit.margin, expected, rtol=1e-4, atol=0)
    return BenchmarkRow(f"max_margin, {job}", own_seconds, "DAQP", peer_seconds)


def time_sweeps() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory:
        seconds, _ = time_command("capacity", cwd=directory)
        yield BenchmarkRow("`cvperceptron capacity`", seconds, seconds_limit=20)
    yield time_two_workers(450, rounds=3)
    yield time_two_workers(1800, rounds=1)


def time_two_workers(trials: int, rounds: int) -> BenchmarkRow:
    sweep = partial(cvp.sweeps.measure_capacity, kappa=MARGINS, sizes=(100, 200), trials=trials)
    seconds = np.empty((rounds, 2))
    for row in seconds:
        row[0], serial_study = measure_time(partial(sweep, workers=1))
        row[1], parallel_study = measure_time(partial(sweep, workers=2))
        assert json.loads(serial_study.to_json()) == json.loads(parallel_study.to_json())
    one, two = seconds.min(axis=0)
    job = f"sweep of {2 * trials:,} instances on two workers, their start included"
    return BenchmarkRow(job, two, "one", one, speedup_target=1.8)


def run() -> Iterator[BenchmarkRow]:
    for points, limit in ((200, 0.05), (2000, None)):
        alpha = np.linspace(0, 0.999, points) * cvp.theory.capacity(kappa=0.5)
        seconds, _ = measure_time(partial(cvp.theory.free_entropy, alpha, kappa=0.5), budget=0.3)
        yield BenchmarkRow(f"free_entropy, {points:,} points", seconds, seconds_limit=limit)
    with limit_blas_threads():
        for n, count in ((150, 50), (400, 3), (1000, 1), (2000, 1)):
            for kappa in MARGINS:
                yield time_critical_load(n, kappa, count, finish=n < 2000 or kappa == 1)
        yield from time_phase_diagram(150, 10)
        yield from time_phase_diagram(500, 1)
        for n in (100, 1000):
            yield time_max_margin(
                f"N = {n:,}, p = 1.7 N", *cvp.random_patterns(n * 17 // 10, n, seed=SEED)
            )
        x, _ = cvp.random_patterns(10_000, 200, seed=SEED, distribution="gaussian")
        yield time_max_margin("10,000 × 200", x, np.sign(x.sum(axis=1)))
    seconds, megabytes = measure_in_subprocess(
        "import numpy as np, cvperceptron as cvp\n"
        "x, _ = cvp.random_patterns(100_000, 200, seed=0, distribution='gaussian')\n"
        "y = np.sign(x.sum(axis=1)); x *= np.geomspace(1e-3, 1e3, 200)",
        "assert cvp.max_margin(x, y).separable",
    )
    yield BenchmarkRow("max_margin, 100,000 × 200, badly scaled", seconds, megabytes=megabytes)
    yield from time_sweeps()
