"""Gradients under loss, for heralded sources and for a minibatch of a Killoran network.

MrMustard 1.0.0a1 requires Python 3.12 or older. Set MRMUSTARD_PYTHON to an interpreter that has it
and JAX; otherwise the first row has our time alone.
"""

import json
import math
import os
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron.circuit import Free, Gate, Options

BATCH_SIZE = 32


def build_source(transmissions: list[float], counts: list[int]) -> cvp.Circuit:
    """Return lossy squeezers on a chain of beam splitters, heralded on all but the last mode."""
    gates = [Gate("Sgate", (m,), (Free(f"r{m}"),)) for m in range(len(transmissions))]
    gates += [Gate("LossChannel", (m,), (t,)) for m, t in enumerate(transmissions)]
    gates += [Gate("BSgate", (m, m + 1), (Free(f"t{m}"), 0.0)) for m in range(len(counts))]
    gates += [Gate("MeasureFock", (m,), (), Options(select=n)) for m, n in enumerate(counts)]
    return cvp.Circuit(len(transmissions), gates)


def time_three_mode_herald() -> BenchmarkRow:
    circuit = build_source([0.9, 0.92, 0.94], [1, 1])
    args = {"r0": 0.5, "r1": -0.5, "r2": 0.5, "t0": 0.6, "t1": 0.9}
    run_job = partial(cvp.Expectation(circuit, [cvp.Probability(2, modes=2)]).value_and_grad, args)
    values, gradient = run_job()
    np.testing.assert_allclose([*values, gradient["t0"]], [0.166572, -0.596893], atol=1e-6)
    label, seconds = "value and gradient of a lossy three-mode herald", measure_time(run_job)[0]
    if not (interpreter := os.getenv("MRMUSTARD_PYTHON")):
        return BenchmarkRow(label, seconds)
    script = Path(__file__).with_name("mrmustard_herald.py")
    output = subprocess.check_output([interpreter, script, *map(str, args.values())], text=True)
    peer_seconds, peer_value, peer_gradient = json.loads(output.splitlines()[-1])
    np.testing.assert_allclose(
        [*values, *map(gradient.get, args)], [peer_value, *peer_gradient], atol=1e-4
    )
    return BenchmarkRow(label, seconds, "MrMustard on JAX", peer_seconds, speedup_target=2)


def time_four_mode_source(count: int) -> BenchmarkRow:
    circuit = build_source([0.95] * 4, [count] * 3)
    args = {f"r{m}": (-1) ** m * 0.6 * math.log(10) for m in range(4)}
    args |= {"t0": 0.6, "t1": 0.9, "t2": 0.5}
    observables = [cvp.Fidelity(cvp.states.gkp(0.2), modes=3), cvp.HeraldRate()]
    expectation = cvp.Expectation(circuit, observables)
    gradient = expectation.value_and_grad(args)[1]
    upper, lower = expectation(args | {"t0": [0.6 + 1e-5, 0.6 - 1e-5]}).sum(axis=1)
    np.testing.assert_allclose(gradient["t0"], (upper - lower) / 2e-5, rtol=1e-5)
    return BenchmarkRow(
        f"GKP fidelity, rate and gradient of 4 lossy modes at 12 dB, herald {(count,) * 3}",
        measure_time(partial(expectation.value_and_grad, args))[0],
    )


def time_lossy_minibatch() -> BenchmarkRow:
    encoding = cvp.Circuit(2, [Gate("Dgate", (m,), (Free(f"x{m}"),)) for m in range(2)])
    circuit, weights = cvp.killoran_layers(encoding, 4, transmission=0.95, seed=0)
    inputs = np.random.default_rng(0).uniform(-1, 1, (2, BATCH_SIZE))
    args = weights | {"x0": inputs[0], "x1": inputs[1]}
    expectation = cvp.Expectation(circuit, ["q0"])
    values, gradient = expectation.value_and_grad(args)
    seconds = measure_time(partial(expectation.value_and_grad, args))[0]
    # Batched weights prevent the settings from sharing their channels.
    batched_args = args | {name: np.full(BATCH_SIZE, value) for name, value in weights.items()}
    reference_seconds, (expected, derivatives) = measure_time(
        partial(expectation.value_and_grad, batched_args)
    )
    np.testing.assert_allclose(values, expected, atol=1e-10)
    for name in weights:
        np.testing.assert_allclose(gradient[name], derivatives[name].sum(), atol=1e-9)
    return BenchmarkRow(
        f"2-mode Killoran network with 5% loss, {BATCH_SIZE} inputs, value and gradient",
        seconds,
        "one density matrix per input, on every core",
        reference_seconds,
        speedup_target=10,
    )


def run() -> Iterator[BenchmarkRow]:
    yield time_three_mode_herald()
    yield from map(time_four_mode_source, (2, 4))
    yield time_lossy_minibatch()
