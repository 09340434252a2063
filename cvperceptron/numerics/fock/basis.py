"""The Fock basis of several modes, truncated by total photon number, and its index tables."""

import math
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from cvperceptron.numerics.jit import compile_kernel

Indices = NDArray[np.signedinteger]

_MAX_CACHED_STATES = 2**15


def count_states(n_modes: int, cutoff: int) -> int:
    """Return the number of Fock states with fewer than `cutoff` photons in total."""
    return math.comb(cutoff - 1 + n_modes, n_modes) if cutoff > 0 else 0


class FockBasis:
    """Fock states by increasing total photon number, then in reverse lexicographic order.

    The basis of a lower cutoff is a prefix of this one, so amplitudes are truncated or padded at
    their end. Amplitudes have shape (states, columns).

    >>> FockBasis(2, 3).photons.T.tolist()
    [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]]
    """

    def __init__(self, n_modes: int, cutoff: int) -> None:
        self.n_modes, self.cutoff = n_modes, cutoff
        self.sizes = np.minimum(np.arange(cutoff + 1), 1)
        for _ in range(n_modes):
            self.sizes = self.sizes.cumsum()
        """`sizes[c]` states have fewer than c photons."""
        self._tables: dict[tuple[int, ...], Indices] = {}
        self._raised_indices: dict[int, NDArray[np.uint32]] = {}

    def __len__(self) -> int:
        return int(self.sizes[-1])

    def __reduce__(self) -> tuple[object, tuple[int, int]]:
        return get_basis, (self.n_modes, self.cutoff)

    @cached_property
    def reduced(self) -> FockBasis:
        """The basis with one mode fewer and the same cutoff."""
        return get_basis(self.n_modes - 1, self.cutoff)

    @cached_property
    def totals(self) -> NDArray[np.int16]:
        """The total photon number of each state."""
        return np.repeat(np.arange(self.cutoff, dtype=np.int16), np.diff(self.sizes))

    @cached_property
    def photons(self) -> NDArray[np.int16]:
        """The photon number of each mode in each state, with shape (modes, states)."""
        photons = np.empty((self.n_modes, len(self)), dtype=np.int16)
        if self.n_modes:
            reduced_indices = np.arange(len(self)) - self.sizes[self.totals]
            photons[0] = self.totals - self.reduced.totals[reduced_indices]
            np.take(self.reduced.photons, reduced_indices, axis=1, out=photons[1:])
        return photons

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """For each n, the position in a one-mode index table of the states with n photons."""
        return np.array([0, *accumulate(self.reduced.sizes[:0:-1].tolist())])

    def get_index_table(self, *modes: int) -> Indices:
        """Return the state indices in the order in which a gate on `modes` reads them.

        For one mode, entry `offsets[n] + r` is the state with n photons in that mode and the other
        modes in state r of `reduced`. For two modes, states are sorted by the pair's total photon
        number, then by the photon number of the second mode, then by the state of the other modes.

        Returns:
            A permutation of the state indices.
        """
        if modes not in self._tables:
            if len(modes) == 1:
                table = np.argsort(self.photons[modes[0]], kind="stable").astype(np.int32)
            else:
                first, second = modes
                inner = self.reduced.get_index_table(first - (first > second))
                table = _build_pair_table(
                    self.get_index_table(second), self.offsets, inner, self.reduced.offsets
                )
            self._tables[modes] = table
        return self._tables[modes]

    def get_raised_indices(self, mode: int) -> NDArray[np.uint32]:
        """Return the index of a†|s⟩ on `mode`, for the first `sizes[-2]` states s."""
        if mode not in self._raised_indices:
            # Adding a photon to one mode preserves the order of states.
            occupied = np.flatnonzero(self.photons[mode])
            self._raised_indices[mode] = occupied.astype(np.uint32)
        return self._raised_indices[mode]

    def get_indices(self, photons: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return the index of each column of `photons`, or `len(self)` beyond the cutoff."""
        # The index is the number of states of lower total, plus the index of modes 1, 2, ...
        totals = np.minimum(photons.sum(axis=0), self.cutoff)
        reduced_indices = self.reduced.get_indices(photons[1:]) if self.n_modes > 1 else 0
        return np.minimum(self.sizes[totals] + reduced_indices, len(self))


def get_basis(n_modes: int, cutoff: int) -> FockBasis:
    """Return a basis. Small bases are cached, so that their index tables are built once."""
    return (
        _get_cached_basis if count_states(n_modes, cutoff) <= _MAX_CACHED_STATES else FockBasis
    )(n_modes, cutoff)


_get_cached_basis = lru_cache(maxsize=128)(FockBasis)


@compile_kernel
def _build_pair_table(
    outer: Indices, offsets: Indices, inner: Indices, inner_offsets: Indices
) -> Indices:
    """Return the index table of two modes, composed from two one-mode tables."""
    table, position = np.empty_like(outer), 0
    for total in range(len(offsets) - 1):
        for n in range(total + 1):
            for r in range(inner_offsets[total + 1] - inner_offsets[total]):
                table[position] = outer[offsets[n] + inner[inner_offsets[total - n] + r]]
                position += 1
    return table
