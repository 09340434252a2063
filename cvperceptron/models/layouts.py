"""Builders of the perceptron circuit in three layouts with the same ideal distribution."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from cvperceptron.circuit import Circuit, Free, Gate, Options
from cvperceptron.circuit.gates import GateSequence, Modes, build_gates, build_loss
from cvperceptron.models.noise import Noise, NoiseValue
from cvperceptron.states import State
from cvperceptron.support.types import Floats

type PairGenerator = Callable[[list[int]], Iterable[tuple[int, int]]]


class Layout(NamedTuple):
    """A circuit for the weighted sum. Its closed form under loss is in `theory.noisy.SUMS`."""

    build_sum: Callable[[list[Modes], list[float], Noise], Iterable[Gate]]
    """Builds the gates from the summed modes and their weights. The last mode holds the sum."""
    passive: bool
    """Whether it has only beam splitters, which need no squeezing and output w·q / |w|."""


def build_perceptron_circuit(
    weights: Floats, encoding: Floats | State, layout: str, noise: Noise
) -> Circuit:
    """Build the circuit whose outcome is s = w·q.

    `encoding` is the width of each mode, or the state in which all modes start. A zero weight
    would need infinite squeezing, so its mode is encoded and then excluded from the sum.

    Returns:
        The circuit, with the free parameters x0, x1, ... for its pattern.
    """
    modes: list[Modes] = list(zip(range(len(weights))))
    names = tuple([f"x{j}" for j in range(len(weights))])
    weights = noise.apply_weight_errors(weights) * noise.weight_factors
    active_modes, active_weights = (
        [modes[j] for j in np.flatnonzero(weights).tolist()],
        weights[weights != 0].tolist(),
    )
    gates = _build_inputs(modes, encoding)
    gates += build_gates("Xgate", modes, zip(map(Free, names)))
    gates += _build_losses(modes, noise.input_efficiency, noise.thermal_photons)
    gates += LAYOUTS[layout].build_sum(active_modes, active_weights, noise)
    gates += _build_losses(active_modes[-1:], noise.detector_efficiency, noise.thermal_photons)
    gates += _build_losses(active_modes[-1:], noise.readout_gain**-2, 0)
    gates.append(
        Gate("MeasureHomodyne", active_modes[-1], (0.0,), Options(jitter=noise.phase_jitter))
    )
    scale = noise.readout_gain * (math.hypot(*active_weights) if LAYOUTS[layout].passive else 1)
    return Circuit(len(modes), (), scale).replace_instructions(gates, parameters=names)


def _build_inputs(modes: list[Modes], encoding: Floats | State) -> GateSequence:
    """Build the input states of eq. 14, before their displacement by x."""
    if isinstance(encoding, State):
        return build_gates("Prepare", modes, repeat((encoding,)))
    squeezing = (-np.log(encoding * math.sqrt(2))).tolist()
    return build_gates(
        "Sgate", modes, zip(squeezing, repeat(0.0)) if encoding.ndim else repeat((squeezing, 0.0))
    )


def _build_losses(
    modes: Iterable[Modes], efficiency: NoiseValue, photons: NoiseValue
) -> Sequence[Gate]:
    """Build a loss channel for each of `modes` whose efficiency is below 1."""
    if isinstance(efficiency, tuple) or isinstance(photons, tuple):
        return [
            build_loss(mode, transmission, _get_entry(mode, photons))
            for (mode,) in modes
            if (transmission := _get_entry(mode, efficiency)) < 1
        ]
    name, _, params, _ = build_loss(0, efficiency, photons)
    return build_gates(name, modes, repeat(params)) if efficiency < 1 else []


def _get_entry(index: int, field: NoiseValue) -> float:
    return field[index] if isinstance(field, tuple) else field


def _interleave_losses(gates: Sequence[Gate], noise: Noise) -> Iterable[Gate]:
    """Insert a loss channel on the second mode after each of the two-mode `gates`."""
    if not noise.uniform:
        return _interleave_nonuniform_losses(gates, noise)
    gate_photons = noise.gate_thermal_photons
    photons = noise.thermal_photons if gate_photons is None else gate_photons
    losses = _build_losses((g.modes[1:] for g in gates), noise.gate_efficiency, photons)
    return (gate for pair in zip(gates, losses, strict=True) for gate in pair) if losses else gates


def _interleave_nonuniform_losses(gates: Sequence[Gate], noise: Noise) -> Iterator[Gate]:
    """Yield each gate and its loss. Per-gate noise is indexed by the first mode of the gate."""
    gate_photons = noise.gate_thermal_photons
    for gate in gates:
        yield gate
        source, target = gate.modes
        if (transmission := _get_entry(source, noise.gate_efficiency)) < 1:
            photons = (
                _get_entry(target, noise.thermal_photons)
                if gate_photons is None
                else _get_entry(source, gate_photons)
            )
            yield build_loss(target, transmission, photons)


def _build_active_sum(
    generate_pairs: PairGenerator, modes: list[Modes], weights: list[float], noise: Noise
) -> Sequence[Gate]:
    """Build eqs. 16 to 18, which scale each q by its weight and add the modes in pairs."""
    gates = build_gates("Sgate", modes, [(-math.log(abs(w)), 0.0) for w in weights])
    gates += _build_losses(modes, noise.squeezer_efficiency, noise.thermal_photons)
    gates += build_gates(
        "Rgate", [m for m, w in zip(modes, weights, strict=True) if w < 0], repeat((math.pi,))
    )
    gates += _interleave_losses(
        build_gates("CXgate", generate_pairs([mode for (mode,) in modes]), repeat((1.0,))), noise
    )
    return gates


def _iterate_tree_pairs(modes: list[int]) -> Iterator[tuple[int, int]]:
    """Yield pairs that halve the number of partial sums in each round, ending on the last mode."""
    while len(modes) > 1:
        odd = len(modes) % 2
        yield from zip(modes[odd::2], modes[odd + 1 :: 2], strict=True)
        modes = modes[1 - odd :: 2]


def _build_passive_sum(modes: list[Modes], weights: list[float], noise: Noise) -> Iterable[Gate]:
    """Build beam splitters that keep the running sum normalized."""
    norm, angles = weights[0], []
    if len(weights) == 1:
        return [Gate("Rgate", modes[0], (math.pi,))] if norm < 0 else []
    for weight in weights[1:]:
        angles.append((math.atan2(norm, weight), 0.0))
        norm = math.hypot(norm, weight)
    return _interleave_losses(
        build_gates("BSgate", pairwise(mode for (mode,) in modes), angles), noise
    )


LAYOUTS = {
    "chain": Layout(partial(_build_active_sum, pairwise), passive=False),
    "tree": Layout(partial(_build_active_sum, _iterate_tree_pairs), passive=False),
    "passive": Layout(_build_passive_sum, passive=True),
}
