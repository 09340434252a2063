"""The matrices, shifts and noise of Gaussian gates, and their derivatives.

Each action of the gate table runs once, vectorised over all gates of its kind. Actions are
analytic, so the complex-step method gives their derivatives to rounding error. As in
`circuit.actions`, quadrature 2m is q of mode m, and 2m + 1 is its p.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.circuit import Circuit, Expression
from cvperceptron.circuit.parameters import Value
from cvperceptron.circuit.table import ACTIONS, INSTRUCTIONS, LOSSES
from cvperceptron.support.types import Floats

_COMPLEX_STEP = 1e-100
Indices = NDArray[np.int64]


class GateLayout(NamedTuple):
    """The quadratures of each gate g, which are `quadratures[starts[g] : starts[g + 1]]`."""

    starts: Indices
    quadratures: Indices
    noise_sources: Indices
    """For a channel, the index of its first noise source; 0 for a unitary gate."""


class MapEntries(NamedTuple):
    """For a gate on k quadratures, k + 2 rows of k with its matrix, shifts and noise variances."""

    entries: Floats
    addresses: Indices
    """For each gate, its offset in `entries`, its stride between settings, and its index among
    the gates with free parameters, or -1."""
    derivatives: Floats
    """The derivatives of `entries` with respect to the gate's first and second parameter."""


class _EntryRecorder:
    """A `QuadraturePropagator` that records entries, with trailing axes of gates and settings."""

    def __init__(self, n_modes: int, shape: tuple[int, ...], dtype: type) -> None:
        self.rows: NDArray[np.inexact] = np.zeros(
            (2 * n_modes + 2, 2 * n_modes, *shape), dtype=dtype
        )
        for i in range(2 * n_modes):
            self.rows[i, i] = 1

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        self.rows[i, i] = factor
        if noise is not None:
            self.rows[-1, i] = noise * noise

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        self.rows[i, j] = factor

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        self.rows[i, i], self.rows[i, j], self.rows[j, i], self.rows[j, j] = a, b, c, d

    def transform_slots(self, quadratures: Sequence[int], matrix: Floats) -> None:
        indices = np.array(quadratures)
        self.rows[indices[:, None], indices] = matrix

    def shift_slot(self, i: int, amount: Value) -> None:
        self.rows[-2, i] = amount


def _record_entries(
    name: str, n_modes: int, params: Iterable[ArrayLike], dtype: type = float
) -> NDArray[np.inexact]:
    """Return the entries of gates of one name, with shape (*parameter shape, entries)."""
    shape = np.shape(next(iter(params))) if INSTRUCTIONS[name].n_modes else ()
    recorder = _EntryRecorder(n_modes, shape, dtype)
    ACTIONS[name](recorder, tuple(range(n_modes)), *params)
    return recorder.rows.reshape(-1, *shape).transpose(*range(1, len(shape) + 1), 0)


class AffineMaps:
    """The gates of a Gaussian circuit. Entries without free parameters are precomputed."""

    def __init__(self, circuit: Circuit) -> None:
        gates = circuit.gates
        sizes = np.array([2 * len(gate.modes) for gate in gates], dtype=np.int64)
        quadratures = [2 * mode + axis for gate in gates for mode in gate.modes for axis in (0, 1)]
        is_noisy = np.array([gate.name in LOSSES for gate in gates], dtype=np.int64)
        self.n_sources = 2 * (circuit.n_modes + int(is_noisy.sum()))
        """One noise source per vacuum quadrature, then two per channel."""
        self.layout = GateLayout(
            np.append(0, sizes.cumsum()),
            np.array(quadratures, dtype=np.int64),
            is_noisy * 2 * (circuit.n_modes + is_noisy.cumsum() - 1),
        )
        groups_by_signature = defaultdict(list)
        for i, (name, _, params, _) in enumerate(gates):
            free = tuple(j for j, param in enumerate(params) if isinstance(param, Expression))
            groups_by_signature[name, free, INSTRUCTIONS[name].n_modes or -i].append(i)

        self._addresses = np.zeros((len(gates), 3), dtype=np.int64)
        self._addresses[:, 2] = -1
        self._addresses[list(circuit.symbolic_indices), 2] = range(len(circuit.symbolic_indices))
        self._free, fixed, n_entries = [], [np.empty(0)], 0
        for (name, free, _), members in groups_by_signature.items():
            first = gates[members[0]]
            if free:
                self._free.append((name, len(first.modes), free, np.array(members)))
                continue
            columns = zip(*(gates[i].params for i in members), strict=True)
            params = tuple(map(np.array, columns)) if INSTRUCTIONS[name].n_modes else first.params
            fixed.append(_record_entries(name, len(first.modes), params).real.ravel())
            self._addresses[members, 0] = n_entries + np.arange(
                0, len(fixed[-1]), _count_entries(first.modes)
            )
            n_entries += len(fixed[-1])
        self._fixed = np.concatenate(fixed)

    def compute_entries(self, params: Floats, *, derivatives: bool) -> MapEntries:
        """Return the entries for `params` of shape (free gates, 2, settings)."""
        addresses, n_entries, groups = self._addresses.copy(), len(self._fixed), []
        for name, n_modes, free, members in self._free:
            gate_params = params[
                addresses[members, 2], : len(INSTRUCTIONS[name].arguments)
            ].transpose(1, 2, 0)
            if is_shared := (gate_params == gate_params[:, :1]).all():
                gate_params = gate_params[:, :1]
            count = _count_entries(range(n_modes))
            addresses[members, 0] = np.arange(n_entries, n_entries + count * len(members), count)
            addresses[members, 1] = 0 if is_shared else count * len(members)
            groups.append(
                (
                    name,
                    n_modes,
                    free,
                    gate_params,
                    slice(n_entries, n_entries + count * gate_params[0].size),
                )
            )
            n_entries = groups[-1][-1].stop

        entries, entry_derivatives = (
            np.empty(n_entries),
            np.zeros((2, n_entries if derivatives else 0)),
        )
        entries[: len(self._fixed)] = self._fixed
        for name, n_modes, free, gate_params, span in groups:
            shape = (*gate_params.shape[1:], -1)
            entries[span].reshape(shape)[:] = _record_entries(name, n_modes, gate_params)
            for j in free if derivatives else ():
                perturbed = [
                    x + 1j * _COMPLEX_STEP if i == j else x for i, x in enumerate(gate_params)
                ]
                perturbed_entries = _record_entries(name, n_modes, perturbed, complex)
                np.divide(
                    perturbed_entries.imag,
                    _COMPLEX_STEP,
                    out=entry_derivatives[j, span].reshape(shape),
                )
        return MapEntries(entries, addresses, entry_derivatives)


def _count_entries(modes: Sequence[int]) -> int:
    """Return the number of entries of a gate on `modes`."""
    return 2 * len(modes) * (2 * len(modes) + 2)
