"""Merging loss channels, and dilating them to gates on additional modes."""

from collections.abc import Collection, Iterator
from itertools import count

import numpy as np

from cvperceptron.circuit.circuit import Circuit
from cvperceptron.circuit.decompositions import ModeAllocator
from cvperceptron.circuit.gates import Gate, build_loss
from cvperceptron.circuit.parameters import Parameter, find_symbols
from cvperceptron.circuit.table import LOSSES


def merge_losses(circuit: Circuit) -> Circuit:
    """Merge consecutive losses on one mode into one, where their parameters are numbers.

    Args:
        circuit: The circuit to transform.

    Returns:
        The equivalent circuit.
    """
    merged: list[Gate] = []
    last_loss_index: dict[int, int] = {}
    for gate in circuit.gates:
        mode = gate.modes[0]
        if gate.name not in LOSSES or find_symbols(*gate.params):
            for other in gate.modes:
                last_loss_index.pop(other, None)
        elif mode in last_loss_index:
            (t1, n1), (t2, n2) = (
                get_loss_parameters(merged[last_loss_index[mode]]),
                get_loss_parameters(gate),
            )
            photons = (t2 * (1 - t1) * n1 + (1 - t2) * n2) / (1 - t1 * t2 or 1)
            merged[last_loss_index[mode]] = build_loss(mode, t1 * t2, photons)
            continue
        else:
            last_loss_index[mode] = len(merged)
        merged.append(gate)
    return circuit.replace_instructions(merged)


def get_loss_parameters(gate: Gate) -> tuple[Parameter, Parameter]:
    """Return the transmission of a loss, and the mean photon number of its environment."""
    transmission, photons, *_ = *gate.params, 0.0
    return transmission, photons


def dilate_losses(
    circuit: Circuit, names: Collection[str] = LOSSES, *, pure: bool = True
) -> Circuit:
    """Replace each loss by a beam splitter to a new mode, its environment.

    Args:
        circuit: The circuit to transform.
        names: The loss instructions to replace; by default all.
        pure: If True, a thermal environment is half of a two-mode squeezed vacuum. If False, it is
            prepared as `Thermal`, and all losses share one new mode.

    Returns:
        The equivalent circuit, with the new modes after the others.
    """
    new_modes = count(circuit.n_modes)
    gates: list[Gate] = []
    for gate in circuit.gates:
        gates += (
            _dilate_loss(gate, new_modes.__next__, circuit.n_modes, pure)
            if gate.name in names
            else [gate]
        )
    return circuit.replace_instructions(
        gates, n_modes=next(new_modes) + (not pure and len(gates) > len(circuit.gates))
    )


def _dilate_loss(
    gate: Gate, allocate_mode: ModeAllocator, shared_mode: int, pure: bool
) -> Iterator[Gate]:
    transmission, photons = get_loss_parameters(gate)
    environment = allocate_mode() if pure else shared_mode
    if not pure:
        yield Gate("Thermal", (environment,), (photons,))
    elif photons != 0:
        yield Gate("S2gate", (environment, allocate_mode()), (np.arcsinh(np.sqrt(photons)), 0.0))
    yield Gate("BSgate", (*gate.modes, environment), (np.arccos(np.sqrt(transmission)), 0.0))
