"""Time the lossy herald in MrMustard on JAX, and print the result as JSON.

This script runs in an environment of its own, with mrmustard 1.0.0a1 on Python 3.12. Its arguments
are three squeezing parameters and two beam splitter angles.
"""

import json
import sys
import timeit

import jax
import jax.numpy as jnp
import mrmustard
from mrmustard.lab import Attenuator, BSgate, Sgate, Vacuum

CUTOFF = 20
"""The cutoff of the output mode, which gives about six correct digits."""


def compute_probability(parameters: jax.Array) -> jax.Array:
    """Return P(2) on mode 2, given one photon on each of modes 0 and 1."""
    state = Vacuum((0, 1, 2))
    for mode in range(3):
        state = state >> Sgate(mode, parameters[mode]) >> Attenuator(mode, 0.9 + 0.02 * mode)
    state = state >> BSgate((0, 1), parameters[3]) >> BSgate((1, 2), parameters[4])
    heralded = state.fock_array((2, 2, CUTOFF) * 2)[1, 1, :, 1, 1, :]
    return (heralded[2, 2] / jnp.trace(heralded)).real


def main() -> None:
    mrmustard.math.change_backend("jax")
    parameters = jnp.array([float(argument) for argument in sys.argv[1:]])
    compiled = jax.jit(jax.value_and_grad(compute_probability))
    value, gradient = compiled(parameters)
    times = timeit.repeat(lambda: jax.block_until_ready(compiled(parameters)), number=1, repeat=200)
    print(json.dumps([min(times), float(value), gradient.tolist()]))


if __name__ == "__main__":
    main()
