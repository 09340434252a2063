"""Density matrices as low-rank factors on a sparse Fock basis, and functions of their spectra."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Complexes, Floats

type Patterns = NDArray[np.int16]

MAX_ENTRIES = 2**25
"""The size of the largest intermediate array, which takes 540 MB."""
MAX_EIGENPROBLEM_SIZE = 5000
_DISCARDED_PROBABILITY = 1e-16
_MIN_EIGENVALUE = 1e-14
"""Smaller eigenvalues of a density matrix are rounding errors."""


class FockFactor(NamedTuple):
    """The state ρ = C C† of `modes`, where row i of C belongs to the Fock state `patterns[i]`."""

    modes: tuple[int, ...]
    patterns: Patterns
    """Distinct photon counts, with shape (states, modes)."""
    columns: Complexes
    """C, with shape (states, rank)."""

    @classmethod
    def from_ket(cls, modes: Sequence[int], ket: Complexes) -> FockFactor:
        """Return the factor of amplitudes with one axis per mode."""
        columns = ket.reshape(-1, 1)
        rows = _select_significant_rows(np.abs(columns[:, 0]) ** 2)
        return cls(tuple(modes), _to_patterns(rows, ket.shape), columns[rows]).normalize_trace()

    @classmethod
    def from_density_matrix(cls, modes: Sequence[int], tensor: Complexes) -> FockFactor:
        """Return the factor of a density matrix with the row and column axis of each mode."""
        from cvperceptron.numerics.fock.low_rank import factor_density_matrix

        matrix = flatten_density_matrix(tensor)
        rows = _select_significant_rows(matrix.diagonal().real.clip(0))
        matrix = matrix[np.ix_(rows, rows)]
        columns, _ = factor_density_matrix(matrix.copy(), 10 * _MIN_EIGENVALUE)
        # Cholesky's method is fast at low rank, but amplifies errors that make ρ indefinite.
        if not np.abs(columns @ columns.conj().T - matrix).max() < 1e-11:
            values, vectors = np.linalg.eigh(matrix)
            is_significant = values > _MIN_EIGENVALUE
            columns = vectors[:, is_significant] * np.sqrt(values[is_significant])
        return cls(tuple(modes), _to_patterns(rows, tensor.shape[::2]), columns).normalize_trace()

    def normalize_trace(self) -> FockFactor:
        """Return the factor with a trace of 1, and without rows of negligible probability."""
        probabilities = np.square(np.abs(self.columns)).sum(axis=1)
        rows = _select_significant_rows(probabilities)
        columns = self.columns[rows] / math.sqrt(probabilities.sum())
        return FockFactor(self.modes, self.patterns[rows], columns)

    def split_modes(self, modes: Sequence[int]) -> tuple[FockFactor, Complexes]:
        """Return the reduced state of its modes among `modes`, and C as (kept, rest, rank)."""
        kept = [self.modes.index(mode) for mode in modes if mode in self.modes]
        patterns, rows = _find_unique_patterns(self.patterns[:, kept])
        others, other_rows = _find_unique_patterns(np.delete(self.patterns, kept, axis=1))
        shape = len(patterns), len(others), self.columns.shape[1]
        _check_entry_count(math.prod(shape))
        tensor = np.zeros(shape, complex)
        tensor[rows, other_rows] = self.columns
        labels = tuple(self.modes[i] for i in kept)
        return FockFactor(labels, patterns, tensor.reshape(len(patterns), -1)), tensor

    def compute_spectrum(self, modes: Sequence[int]) -> Floats:
        """Return the non-zero eigenvalues of the reduced state of `modes`."""
        columns = self.split_modes(modes)[0].columns
        _check_eigenproblem_size(min(columns.shape))
        columns = columns if len(columns) <= columns.shape[1] else columns.T
        values = np.linalg.eigvalsh(columns @ columns.conj().T).astype(float)
        return values[values > _MIN_EIGENVALUE]

    def compute_log_negativity(self, modes: Sequence[int]) -> float:
        """Return log2 of the trace norm of the partial transpose on `modes`."""
        if self.columns.shape[1] == 1:
            return 2 * math.log2(np.sqrt(self.compute_spectrum(modes)).sum())
        tensor = self.split_modes(modes)[1]
        if 1 in tensor.shape[:2]:
            return 0.0
        # The support of each side's reduced state is far smaller than its Fock basis.
        for _ in range(2):
            basis = _compute_eigenvectors(tensor.reshape(len(tensor), -1))
            tensor = np.tensordot(basis.conj().T, tensor, 1).swapaxes(0, 1)
        _check_eigenproblem_size(size := tensor.shape[0] * tensor.shape[1])
        transposed = np.tensordot(tensor, tensor.conj(), (2, 2)).swapaxes(0, 2).reshape(size, size)
        return math.log2(np.abs(np.linalg.eigvalsh(transposed)).sum())


def flatten_density_matrix(tensor: Complexes) -> Complexes:
    """Return a tensor with the row and column axis of each mode in turn as a square matrix."""
    order = np.arange(tensor.ndim).reshape(-1, 2).T.ravel()
    return tensor.transpose(order).reshape(math.prod(tensor.shape[::2]), -1)


def combine_factors(factors: Sequence[FockFactor], modes: Sequence[int]) -> FockFactor:
    """Return the reduced state of `modes`, in that order, of independent `factors`."""
    result = FockFactor((), np.zeros((1, 0), np.int16), np.ones((1, 1), complex))
    for factor in factors:
        labels, patterns, columns = factor.split_modes(modes)[0]
        if columns.shape[1] > len(columns):
            _check_eigenproblem_size(len(columns))
            columns = np.linalg.qr(columns.T, mode="r").T
        _check_entry_count(result.columns.size * columns.size)
        i, j = np.divmod(np.arange(len(result.patterns) * len(patterns)), len(patterns))
        patterns = np.hstack([result.patterns[i], patterns[j]])
        columns = np.kron(result.columns, columns).astype(complex)
        result = FockFactor(result.modes + labels, patterns, columns).normalize_trace()
    order = [result.modes.index(mode) for mode in modes]
    return FockFactor(tuple(modes), result.patterns[:, order], result.columns)


def compute_factor_fidelity(first: FockFactor, second: FockFactor) -> float:
    """Return the Uhlmann fidelity of A A† and B B†, which is the squared trace norm of A† B."""
    _, rows = _find_unique_patterns(np.vstack([first.patterns, second.patterns]))
    first_rows, second_rows = np.split(rows, [len(first.patterns)])
    _, i, j = np.intersect1d(first_rows, second_rows, return_indices=True)
    overlaps = first.columns[i].conj().T @ second.columns[j]
    return min(float(np.linalg.norm(overlaps, "nuc")) ** 2, 1.0)


def compute_quadratic_variance(factor: FockFactor, matrix: Floats, vector: Floats) -> float:
    """Return the variance of r·(`matrix` r + `vector`), for all q and then all p at hbar = 1."""
    patterns, inclusion, quadratures = _build_quadrature_operators(factor.patterns)
    _check_entry_count(len(vector) * len(patterns) * factor.columns.shape[1])
    ket = inclusion @ factor.columns
    products = np.tensordot(matrix, [quadrature @ factor.columns for quadrature in quadratures], 1)
    products += vector[:, None, None] * ket
    patterns, inclusion, quadratures = _build_quadrature_operators(patterns)
    _check_entry_count(len(patterns) * factor.columns.shape[1])
    ket = inclusion @ ket
    applied = sum(operator @ part for operator, part in zip(quadratures, products, strict=True))
    return float(np.linalg.norm(applied - np.vdot(ket, applied) * ket) ** 2)


def _build_quadrature_operators(
    patterns: Patterns,
) -> tuple[Patterns, scipy.sparse.csr_array, list[scipy.sparse.csr_array]]:
    """Return the patterns within one photon, and the identity, each q and each p as maps there."""
    count, mode_count = patterns.shape
    _check_entry_count(count * (2 * mode_count + 1) * mode_count // 4)
    identity = np.eye(mode_count, dtype=np.int16)
    steps = np.vstack([0 * identity[:1], identity, -identity])
    extended, rows = _find_unique_patterns(
        (patterns + steps[:, None]).clip(0).reshape(-1, mode_count)
    )
    values = np.sqrt(np.vstack([np.ones(count), (patterns.T + 1) / 2, patterns.T / 2]))
    inclusion, *ladders = (
        scipy.sparse.csr_array((value, (row, np.arange(count))), shape=(len(extended), count))
        for value, row in zip(values, rows.reshape(-1, count), strict=True)
    )
    pairs = list(zip(ladders[:mode_count], ladders[mode_count:], strict=True))
    positions = [creation + annihilation for creation, annihilation in pairs]
    momenta = [1j * (creation - annihilation) for creation, annihilation in pairs]
    return extended, inclusion, positions + momenta


def _compute_eigenvectors(columns: Complexes) -> Complexes:
    """Return the eigenvectors of C C† with non-zero eigenvalues, as columns."""
    _check_eigenproblem_size(len(columns))
    values, vectors = np.linalg.eigh(columns @ columns.conj().T)
    return np.asarray(vectors[:, values > _MIN_EIGENVALUE], complex)


def _find_unique_patterns(patterns: Patterns) -> tuple[Patterns, NDArray[np.intp]]:
    """Return the distinct rows, and the index of each row among them."""
    if not patterns.shape[1]:
        return patterns[:1], np.zeros(len(patterns), np.intp)
    # Comparing rows as bytes is several times faster than `np.unique(axis=0)`.
    keys = np.ascontiguousarray(patterns).view(f"V{patterns[0].nbytes}")[:, 0]
    _, first_rows, indices = np.unique(keys, return_index=True, return_inverse=True)
    return patterns[first_rows], indices


def _select_significant_rows(probabilities: Floats) -> NDArray[np.intp]:
    """Return the rows that remain after at most `_DISCARDED_PROBABILITY` is dropped."""
    return np.flatnonzero(probabilities > _DISCARDED_PROBABILITY / len(probabilities))


def _to_patterns(rows: NDArray[np.intp], shape: Sequence[int]) -> Patterns:
    return np.transpose(np.unravel_index(rows, shape)).astype(np.int16)


def _check_entry_count(entry_count: int) -> None:
    if entry_count > MAX_ENTRIES:
        raise UnsupportedCircuitError(
            f"the calculation needs a Fock-basis array of {entry_count:.2g} entries, above the "
            f"limit of {MAX_ENTRIES:.2g}; select fewer modes"
        )


def _check_eigenproblem_size(size: int) -> None:
    if size > MAX_EIGENPROBLEM_SIZE:
        raise UnsupportedCircuitError(
            f"the calculation needs the eigenvalues of a matrix of size {size:,}, above the limit "
            f"of {MAX_EIGENPROBLEM_SIZE:,}"
        )
