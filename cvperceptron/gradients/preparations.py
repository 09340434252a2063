"""The initial state of the wires, which may depend on free parameters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvperceptron import states
from cvperceptron.circuit import Gate
from cvperceptron.circuit.arguments import Number
from cvperceptron.circuit.table import ELEMENTARY_PREPARATIONS, INSTRUCTIONS
from cvperceptron.gradients.gate_table import PARAMETRIC_PREPARATIONS
from cvperceptron.gradients.operators import gather_amplitudes
from cvperceptron.gradients.parameter_map import Slot
from cvperceptron.numerics.fock.basis import FockBasis, Indices
from cvperceptron.numerics.fock.cutoffs import count_required_levels
from cvperceptron.support.types import Complexes, Floats

NAMES = frozenset({*ELEMENTARY_PREPARATIONS, *PARAMETRIC_PREPARATIONS})
STENCIL = ((1e-4, 2e4 / 3), (-1e-4, -2e4 / 3), (2e-4, -1e4 / 12), (-2e-4, 1e4 / 12))
"""Finite-difference steps and weights for a cat or GKP ket, accurate to about ten digits."""


class StateFactor(NamedTuple):
    """A state of some wires, whose kets have `amplitudes[t]` on the Fock state `photons[:, t]`."""

    wires: tuple[int, ...]
    photons: Indices
    amplitudes: Complexes


class InitialState:
    """A product of prepared states. Each state with free parameters has three `slots`."""

    def __init__(self, gates: Sequence[Gate]) -> None:
        self._fixed = [_build_factor(g) for g in gates if g.name not in PARAMETRIC_PREPARATIONS]
        self._parametric = [gate for gate in gates if gate.name in PARAMETRIC_PREPARATIONS]
        self.slots = [
            Slot(gate.name, Number("parameter"), param)
            for gate in self._parametric
            for param in PARAMETRIC_PREPARATIONS[gate.name].get_parameters(gate)
        ]
        self.n_columns = math.prod(factor.amplitudes.shape[1] for factor in self._fixed)
        """The number of kets in the mixture."""

    def find_cutoff(self, slot_values: Floats, tolerance: float) -> int:
        """Return the cutoff that loses at most `tolerance` of the norm."""
        probabilities = np.ones(1)
        for _, photons, amplitudes in self._build_factors(slot_values):
            distribution = compute_total_photon_distribution(photons, amplitudes)
            probabilities = np.convolve(probabilities, distribution)
        return count_required_levels(probabilities, tolerance)

    def build_kets(self, slot_values: Floats, basis: FockBasis) -> Complexes:
        """Return the state as columns, with the vacuum on all other wires."""
        factors = self._build_factors(slot_values)
        other_photons = np.delete(basis.photons, [w for f in factors for w in f.wires], axis=0)
        kets = (other_photons.sum(axis=0)[:, None] == 0).astype(complex)
        for factor in factors:
            products = kets[:, :, None] * gather_amplitudes(basis, *factor)[:, None]
            kets = products.reshape(len(kets), -1)
        return kets

    def _build_factors(self, slot_values: Floats) -> list[StateFactor]:
        """Return the factors of the product state at `slot_values`."""
        factors = list(self._fixed)
        for gate, values in zip(self._parametric, slot_values.reshape(-1, 3).tolist(), strict=True):
            params = PARAMETRIC_PREPARATIONS[gate.name].build_arguments(gate, *values)
            decompose = INSTRUCTIONS[gate.name].decomposition
            assert decompose is not None
            factors += map(_build_factor, decompose(gate.modes, None, *params))
        return factors


def compute_total_photon_distribution(photons: Indices, amplitudes: Complexes) -> Floats:
    """Return the probability of each total photon number in a sparse ket or mixture."""
    probabilities = np.square(np.abs(amplitudes)).reshape(len(amplitudes), -1).sum(axis=1)
    return np.bincount(photons.sum(axis=0), probabilities).astype(float)


def _build_factor(gate: Gate) -> StateFactor:
    """Return the state of an elementary preparation."""
    (state,) = gate.params
    if isinstance(state, states.State):
        return StateFactor(gate.modes, np.arange(state.cutoff)[None], state.kets.T)
    indices = np.nonzero(state)
    return StateFactor(gate.modes, np.array(indices), state[indices][:, None])
