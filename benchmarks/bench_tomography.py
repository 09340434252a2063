"""Tomography of a million samples at a cutoff of 20, against a plain NumPy RρR iteration.

The reference runs on the unbinned samples until it reaches the likelihood of our state on those
same samples. It has no loss correction, its fastest case. Our time includes intervals and tests.
"""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np
from scipy.special import eval_hermite, factorial

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from tests.homodyne import Squeezed, draw_noise

SAMPLE_COUNT, CUTOFF = 10**6, 20
STATE = Squeezed(10**-0.39, 10**0.58)
MAX_REFERENCE_SECONDS = 90


def _build_kets(phases: np.ndarray, volts: np.ndarray) -> np.ndarray:
    """Return ⟨n|x, θ⟩ for each sample, with shape (samples, cutoff)."""
    n, x = np.arange(CUTOFF), volts[:, None] / 2**0.5
    kets = eval_hermite(n, x) * np.exp(1j * n * phases[:, None] - x * x / 2)
    return kets / np.sqrt(2.0**n * factorial(n) * np.sqrt(np.pi))


def _iterate_rrr(kets: np.ndarray, log_likelihood: float) -> tuple[int, bool]:
    """Iterate ρ → RρR; return the iteration count, and whether it reached `log_likelihood`."""
    bras, matrix = kets.conj(), np.eye(CUTOFF, dtype=complex) / CUTOFF
    deadline, count = time.perf_counter() + MAX_REFERENCE_SECONDS, 0
    while time.perf_counter() < deadline:
        probabilities = np.einsum("in,in->i", bras @ matrix, kets).real
        if np.log(probabilities).sum() >= log_likelihood:
            return count, True
        r = (kets.T / probabilities) @ bras
        matrix = r @ matrix @ r
        matrix /= np.trace(matrix)
        count += 1
    return count, False


def run() -> Iterator[BenchmarkRow]:
    rng = np.random.default_rng(0)
    phases = rng.uniform(0, 2 * np.pi, SAMPLE_COUNT)
    volts = STATE.sample(phases, draw_noise(rng, SAMPLE_COUNT))

    def reconstruct_state() -> cvp.lab.Tomography:
        return cvp.lab.reconstruct_state(phases, volts, cutoff=CUTOFF, seed=0)

    seconds, result = measure_time(reconstruct_state, budget=2)
    assert abs(result.values["purity"] - STATE.properties["purity"]) < 0.01
    tracemalloc.start()
    reconstruct_state()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    kets = _build_kets(phases, volts)
    probabilities = np.einsum("in,in->i", kets.conj() @ result.state.dm(cutoff=CUTOFF), kets).real
    start = time.perf_counter()
    count, has_converged = _iterate_rrr(kets, np.log(probabilities).sum())
    outcome = "to the same likelihood" if has_converged else "stopped below our likelihood"
    yield BenchmarkRow(
        "1,000,000 samples, cutoff 20; memory beyond the 16 MB of data",
        seconds,
        f"NumPy RρR, {count} iterations, {outcome}",
        time.perf_counter() - start,
        speedup_target=20,
        megabytes=peak / 1e6,
        megabytes_limit=(phases.nbytes + volts.nbytes) / 1e6,
    )
