"""Networks of Killoran layers with random weights, and their fastest evaluation in Piquasso."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import factorial

LAYER_COUNT = 4


class Network(NamedTuple):
    """Coherent inputs, and then `LAYER_COUNT` layers."""

    n_modes: int
    gates: list[tuple[str, tuple[int, ...], range]]
    """The name, the modes, and the indices of its parameters in `weights`."""
    weights: np.ndarray
    inputs: np.ndarray
    """64 rows of real amplitudes."""


def create_network(n_modes: int, seed: int = 0) -> Network:
    rng, gates, weights = np.random.default_rng(seed), [], []

    def add_gate(name: str, modes: tuple[int, ...], *stds: float) -> None:
        gates.append((name, modes, range(len(weights), len(weights) + len(stds))))
        weights.extend(rng.normal() * std for std in stds)
        if name == "Dgate":
            weights[-2] = abs(weights[-2])

    def add_to_each_mode(name: str, *stds: float, n: int = n_modes) -> None:
        for mode in range(n):
            add_gate(name, (mode,), *stds)

    def add_mesh() -> None:
        for column in range(n_modes):
            for mode in range(column % 2, n_modes - 1, 2):
                add_gate("BSgate", (mode, mode + 1), 1, 1)
        add_to_each_mode("Rgate", 1, n=n_modes - 1)

    for _ in range(LAYER_COUNT):
        (
            add_mesh(),
            add_to_each_mode("Sgate", 0.05),
            add_mesh(),
            add_to_each_mode("Dgate", 0.1, 1),
            add_to_each_mode("Kgate", 0.1),
        )
    return Network(n_modes, gates, np.array(weights), rng.uniform(0.05, 0.4, size=(64, n_modes)))


def compile_piquasso(network: Network, cutoff: int, *, with_gradient: bool) -> Callable[..., Any]:
    """Return a compiled function of (weights, inputs), with a total photon cutoff of `cutoff`.

    It returns ⟨q⟩ of mode 0 at hbar = 2 and the norm for each input, and with `with_gradient` the
    gradient of the sum of ⟨q⟩ with respect to the weights. Scanning over the layers limits the
    compilation to about a minute, and later runs load it from JAX's cache.
    """
    import jax
    import jax.numpy as jnp
    import piquasso as pq
    from piquasso._math.fock import get_fock_space_basis

    cache_directory = Path(__file__).parents[1] / ".jax_cache"
    jax.config.update(
        "jax_compilation_cache_dir", os.getenv("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
    )
    jax.config.update("jax_enable_x64", True)
    gate_types = {
        "BSgate": pq.Beamsplitter,
        "Rgate": pq.Phaseshifter,
        "Sgate": pq.Squeezing,
        "Dgate": pq.Displacement,
        "Kgate": pq.Kerr,
    }
    config = pq.Config(cutoff=cutoff, validate=False)
    simulator = pq.PureFockSimulator(d=network.n_modes, config=config, connector=pq.JaxConnector())
    basis, levels = get_fock_space_basis(d=network.n_modes, cutoff=cutoff), np.arange(cutoff)

    def create_state(vector: Any) -> Any:
        result = simulator.create_initial_state()
        result.state_vector = vector
        return result

    def apply_layer(vector: Any, w: Any) -> tuple[Any, None]:
        gates = network.gates[: len(network.gates) // LAYER_COUNT]
        steps = [
            gate_types[name](*(w[i] for i in indices)).on_modes(*modes)
            for name, modes, indices in gates
        ]
        result = simulator.execute(
            pq.Program(instructions=steps), initial_state=create_state(vector)
        )
        return result.state.state_vector, None

    def evaluate_input(weights: Any, x: Any) -> tuple[Any, Any]:
        coherent = jnp.exp(-(x[:, None] ** 2) / 2) * x[:, None] ** levels / factorial(levels) ** 0.5
        start = jnp.prod(coherent[np.arange(network.n_modes), basis], 1) + 0j
        vector = jax.lax.scan(apply_layer, start, weights.reshape(LAYER_COUNT, -1))[0]
        return create_state(vector).mean_position(0), jnp.vdot(vector, vector).real

    def sum_outputs(weights: Any, inputs: Any) -> tuple[Any, Any]:
        means, norms = jax.vmap(evaluate_input, (None, 0))(weights, inputs)
        return means.sum(), (means, norms)

    def evaluate_with_gradient(weights: Any, inputs: Any) -> tuple[Any, ...]:
        derivatives, values = jax.grad(sum_outputs, has_aux=True)(weights, inputs)
        return *values, derivatives

    compiled = jax.jit(
        evaluate_with_gradient if with_gradient else jax.vmap(evaluate_input, (None, 0))
    )
    return lambda weights, inputs: jax.block_until_ready(compiled(weights, inputs))
