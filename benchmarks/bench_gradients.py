"""`Expectation` against Piquasso on JAX, and the gradient's cost in forward passes.

JAX compiles for about five minutes on the first run, and caches the result in .jax_cache, or in
JAX_COMPILATION_CACHE_DIR. Both sides are timed once compiled, and may use every core.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

import cvperceptron as cvp
from benchmarks import kerr_networks
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron.circuit import Free, Gate

CUTOFFS = {2: 15, 4: 10, 6: 6}
"""For each number of modes, Piquasso's cutoff on the total photon number."""
SEEDS = (0, 1, 2, 3)
"""The networks for the value and gradient on 64 inputs. The other rows use the first."""


@cache
def compile_peer(n_modes: int, with_gradient: bool) -> Callable[..., tuple]:
    """Return Piquasso's compiled function, which takes the weights of any seed."""
    network = kerr_networks.create_network(n_modes)
    return kerr_networks.compile_piquasso(network, CUTOFFS[n_modes], with_gradient=with_gradient)


def build_kerr_circuit(network: kerr_networks.Network) -> cvp.Circuit:
    gates = [Gate("Dgate", (mode,), (Free(f"x{mode}"),)) for mode in range(network.n_modes)]
    gates += [
        Gate(name, modes, tuple(Free(f"w{i}") for i in indices))
        for name, modes, indices in network.gates
    ]
    return cvp.Circuit(network.n_modes, gates, hbar=2)


def time_kerr_network(n_modes: int, n_inputs: int, with_gradient: bool, seed: int) -> BenchmarkRow:
    network, cutoff = kerr_networks.create_network(n_modes, seed), CUTOFFS[n_modes]
    inputs = network.inputs[:n_inputs]
    run_peer = partial(compile_peer(n_modes, with_gradient), network.weights, inputs)
    means, norms, *peer_gradients = map(np.asarray, run_peer())
    lost_norm = 1 - norms.min()

    weights = {f"w{i}": weight for i, weight in enumerate(network.weights.tolist())}
    args = weights | {f"x{mode}": x for mode, x in enumerate(inputs.T)}
    # With every mode observed, both sides truncate identically and must agree to rounding. The
    # timed call observes one mode, so final gates on the others drop out, with their lost norm.
    for n_observed, error in ((n_modes, 1e-10), (1, 4 * lost_norm + 1e-10)):
        observables = [f"q{mode}" for mode in range(n_observed)]
        tolerance = max(lost_norm * 1.001 + 5e-15, 1e-14)
        expectation = cvp.Expectation(build_kerr_circuit(network), observables, tol=tolerance)
        values, gradient = expectation.value_and_grad(args, np.eye(n_observed)[0])
        assert expectation.details["cutoff"] == cutoff, expectation.details
        np.testing.assert_allclose(values[:, 0], means, rtol=0, atol=error)
        for expected in peer_gradients:
            actual = [gradient[name] for name in weights]
            np.testing.assert_allclose(actual, expected, rtol=0, atol=50 * n_inputs * error)

    # This also compiles the path without a gradient.
    np.testing.assert_allclose(expectation(args), values, rtol=0, atol=error)

    label = f"{n_modes}-mode Kerr network, seed {seed}, {n_inputs} input{'s' * (n_inputs > 1)}"
    batch_target, single_target = (10, 4) if with_gradient else (4, 2)
    return BenchmarkRow(
        f"{label}, value{' and gradient' * with_gradient} (lost norm {lost_norm:.0e})",
        measure_time(partial(expectation.value_and_grad if with_gradient else expectation, args))[
            0
        ],
        "Piquasso on JAX",
        measure_time(run_peer)[0],
        speedup_target=batch_target if n_inputs > 1 else single_target,
    )


def build_gaussian_mesh(n_modes: int = 100) -> tuple[cvp.Circuit, dict[str, float]]:
    """Return squeezers, a full beam splitter mesh and loss, with n_modes² parameter values."""
    pairs = [(m, m + 1) for column in range(n_modes) for m in range(column % 2, n_modes - 1, 2)]
    gates = [Gate("Sgate", (m,), (Free(f"r{m}"),)) for m in range(n_modes)]
    gates += [Gate("BSgate", pair, (Free(f"t{i}"), Free(f"p{i}"))) for i, pair in enumerate(pairs)]
    gates += [Gate("LossChannel", (m,), (0.9,)) for m in range(n_modes)]
    circuit = cvp.Circuit(n_modes, gates)
    values = np.random.default_rng(0).normal(0, 0.7, len(circuit.parameters)).tolist()
    return circuit, dict(zip(circuit.parameters, values, strict=True))


def time_gaussian_mesh(label: str, observables: list[str]) -> BenchmarkRow:
    circuit, args = build_gaussian_mesh()
    expectation = cvp.Expectation(circuit, observables)
    gradient = expectation.value_and_grad(args)[1]
    direction = dict(zip(args, np.random.default_rng(1).normal(size=len(args)), strict=True))
    steps = np.array([1e-7, -1e-7])
    upper, lower = expectation({name: args[name] + steps * direction[name] for name in args})
    derivative = sum(gradient[name] * direction[name] for name in args)
    np.testing.assert_allclose(derivative, (upper - lower).sum() / 2e-7, rtol=1e-5)
    return BenchmarkRow(
        f"Gaussian mesh of {len(args):,} parameters, value and gradient of {label}",
        measure_time(partial(expectation.value_and_grad, args))[0],
        "five forward passes",
        5 * measure_time(partial(expectation, args))[0],
        speedup_target=1,
    )


def run() -> Iterator[BenchmarkRow]:
    for with_gradient in (False, True):
        for n_modes in CUTOFFS:
            yield time_kerr_network(n_modes, 1, with_gradient, SEEDS[0])
            for seed in SEEDS if with_gradient else SEEDS[:1]:
                yield time_kerr_network(n_modes, 64, with_gradient, seed)
    yield time_gaussian_mesh("one ⟨n⟩", ["n50"])
    yield time_gaussian_mesh("all 100 ⟨n⟩", [f"n{m}" for m in range(100)])
