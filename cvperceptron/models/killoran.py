"""The layers of a continuous-variable quantum neural network."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from cvperceptron.backends.lowering import to_circuit
from cvperceptron.circuit import Circuit, Free, Gate
from cvperceptron.circuit.gates import Modes
from cvperceptron.circuit.parameters import Parameter
from cvperceptron.support import checks, seeds
from cvperceptron.support.types import Seed

if TYPE_CHECKING:
    from strawberryfields import Program

MAX_GATES = 1_000_000
_ANGLE_STD, _ACTIVE_STD = 1.0, 0.05
_INITIAL_STDS = {
    "BSgate": {"theta": _ANGLE_STD, "phi": _ANGLE_STD},
    "Rgate": {"phi": _ANGLE_STD},
    "Sgate": {"r": _ACTIVE_STD},
    "Dgate": {"r": _ACTIVE_STD, "phi": _ANGLE_STD},
    "Kgate": {"kappa": _ACTIVE_STD},
}
"""The standard deviation of each gate's initial weights. Weak active gates keep the cutoff low."""


def killoran_layers(
    start: Program | Circuit | int,
    n_layers: int,
    *,
    transmission: float = 1.0,
    max_squeezing: float | None = None,
    max_displacement: float | None = None,
    seed: Seed = None,
) -> tuple[Circuit, dict[str, float]]:
    """Build a neural network of the layers of Killoran et al., with random initial weights.

    A layer is an interferometer, squeezers, an interferometer, displacements and Kerr gates. An
    interferometer is a rectangular mesh of beam splitters, and a rotation of each mode but the
    last, or of the only one.

    Args:
        start: An `sf.Program` or `Circuit` that encodes the inputs, or a number of vacuum modes.
        n_layers: The number of layers.
        transmission: Below the default of 1, each layer ends with this loss on every mode.
        max_squeezing: A smooth bound b > 0 on each squeezer, whose r is then b tanh(weight / b).
            By default, r is the weight. Bounds limit the cutoff that training can reach.
        max_displacement: The same bound on the amplitude |α| of each displacement.
        seed: Seeds the initial weights.

    Returns:
        The circuit of `start` followed by the layers, and the initial weights by name.

    Raises:
        ValueError: If `start` is a time-domain program or already uses a weight's name, a bound
            is not positive, or the network would exceed 1,000,000 gates.

    Examples:
        >>> circuit, weights = cvp.killoran_layers(1, 2, seed=0)
        >>> list(weights)[:6]
        ['l0_r0_phi', 'l0_s0_r', 'l0_r1_phi', 'l0_d0_r', 'l0_d0_phi', 'l0_k0_kappa']
    """
    if isinstance(start, int | float | np.number):
        from cvperceptron.circuit.strawberry import sf

        start = Circuit(checks.validate_integer("the number of modes", start), (), hbar=sf.hbar)
    circuit = to_circuit(start)
    if circuit.schedule:
        raise ValueError("start must not be a time-domain program, got one with a schedule")
    n_modes, n_layers = circuit.n_modes, checks.validate_integer("n_layers", n_layers)
    checks.validate_integer(
        "the number of gates", n_layers * n_modes * (n_modes + 5), at_most=MAX_GATES
    )
    transmission = checks.validate_number("transmission", transmission, at_least=0, at_most=1)
    bounds = {
        gate: checks.validate_number(argument, bound, above=0)
        for gate, argument, bound in (
            ("Sgate", "max_squeezing", max_squeezing),
            ("Dgate", "max_displacement", max_displacement),
        )
        if bound is not None
    }

    single_modes: list[Modes] = [(mode,) for mode in range(n_modes)]
    pairs = [(m, m + 1) for column in range(n_modes) for m in range(column % 2, n_modes - 1, 2)]
    mesh: list[tuple[str, Sequence[Modes]]] = [
        ("BSgate", pairs),
        ("Rgate", single_modes[:-1] or single_modes),
    ]
    layer = [
        *mesh,
        ("Sgate", single_modes),
        *mesh,
        ("Dgate", single_modes),
        ("Kgate", single_modes),
    ]
    rng, gates, weights = (
        np.random.default_rng(seeds.create_seed_sequence(seed)),
        list(circuit.gates),
        dict[str, float](),
    )
    for depth in range(n_layers):
        counters = {name: count() for name in _INITIAL_STDS}
        for name, modes in ((name, modes) for name, mode_tuples in layer for modes in mode_tuples):
            prefix = f"l{depth}_{name.removesuffix('gate').lower()}{next(counters[name])}"
            gate_weights = {
                f"{prefix}_{key}": rng.normal(0, std) for key, std in _INITIAL_STDS[name].items()
            }
            params: list[Parameter] = [*map(Free, gate_weights)]
            if bound := bounds.get(name):
                params[0] = bound * np.tanh(params[0] / bound)
            gates.append(Gate(name, modes, tuple(params)))
            weights |= gate_weights
        gates += (
            Gate("LossChannel", modes, (transmission,))
            for modes in single_modes
            if transmission < 1
        )
    if duplicate_names := [name for name in circuit.parameters if name in weights]:
        raise ValueError(f"start already uses the layer weight name {duplicate_names[0]!r}")
    return replace(circuit, gates=tuple(gates)), weights
