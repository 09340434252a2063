"""Observables and heralds as sparse operators on a Fock basis."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import matmul

import numpy as np
from scipy import sparse

from cvperceptron.circuit import Gate
from cvperceptron.circuit.table import GAUSSIAN_DETECTORS, get_max_count
from cvperceptron.gradients.observables import Observable, Parity, Product, Projector
from cvperceptron.numerics.fock import loss
from cvperceptron.numerics.fock.basis import FockBasis, Indices, get_basis
from cvperceptron.states.state import compute_wave_functions
from cvperceptron.support.types import Complexes


class SparseOperator:
    """An observable times the heralds' projectors, as K†MK.

    K is the inner product with a ket on some wires, and M acts on the others. Both are exact
    truncations of the infinite matrices. M also includes the losses in `efficiencies`.
    """

    def __init__(
        self,
        basis: FockBasis,
        observable: Observable,
        heralds: Sequence[Gate],
        efficiencies: Mapping[int, float],
    ) -> None:
        wires, levels = list(range(basis.n_modes)), np.arange(basis.cutoff)
        self._bras, matrices = [], {}
        kets: list[tuple[tuple[int, ...], Indices, Complexes]] = []
        if isinstance(observable, Product):
            matrices = _build_mode_matrices(observable, basis.cutoff)
        elif isinstance(observable, Parity):
            matrices = dict.fromkeys(observable.modes, np.diag((-1.0) ** levels + 0j))
        elif not isinstance(observable, Projector):
            pass  # The herald rate is the mean of the heralds' projectors alone.
        elif efficiencies.keys().isdisjoint(observable.modes):
            kets.append((observable.modes, observable.photons, observable.amplitudes))
        else:
            for wire, (count,) in zip(observable.modes, observable.photons, strict=True):
                matrices[wire] = np.diag((levels == count) + 0j)
        for herald in heralds:
            name, (wire,), _, options = herald
            if name in GAUSSIAN_DETECTORS:
                ket = compute_wave_functions(basis.cutoff, options.select).astype(complex)
                kets.append(((wire,), levels[None], ket))
                continue
            response = loss.compute_detector_response(
                options.select,
                basis.cutoff,
                dark_counts=options.dark_counts or 0.0,
                max_count=get_max_count(herald),
            )
            matrices[wire] = np.diag(response[0] + 0j)
        for modes, photons, amplitudes in kets:
            bra, basis = _build_bra(basis, list(map(wires.index, modes)), photons, amplitudes)
            self._bras.append((bra, bra.conj().T.tocsr()))
            wires = [wire for wire in wires if wire not in modes]
        for wire in matrices.keys() & efficiencies.keys():
            matrices[wire] = _apply_adjoint_loss(matrices[wire], efficiencies[wire])
        matrices = {wires.index(wire): matrix for wire, matrix in matrices.items()}
        self._matrix = _build_hermitian_product(basis, matrices) if matrices else None

    def __call__(self, kets: Complexes) -> Complexes:
        """Return the operator times each column; for the identity, `kets` itself."""
        for bra, _ in self._bras:
            kets = bra @ kets
        if self._matrix is not None:
            kets = self._matrix @ kets
        for _, ket in reversed(self._bras):
            kets = ket @ kets
        return kets


def _build_mode_matrices(product: Product, cutoff: int) -> dict[int, Complexes]:
    """Return the product of each wire's factors, multiplied at a higher cutoff and truncated."""
    levels = np.arange(cutoff + max(map(len, product.factors), default=0), dtype=float)
    lowering = sparse.diags_array(np.sqrt(levels[1:] / 2), offsets=1, format="csr")
    q, p = lowering + lowering.T, 1j * (lowering.T - lowering)
    operators = {"q": q, "p": p, "n": sparse.diags_array(levels)}
    return {
        wire: reduce(matmul, [operators[name] for name in names]).toarray()[:cutoff, :cutoff] + 0j
        for wire, names in zip(product.modes, product.factors, strict=True)
    }


def _apply_adjoint_loss(matrix: Complexes, transmission: float) -> Complexes:
    """Return Σₖ Eₖ† `matrix` Eₖ, for the Kraus operators Eₖ of loss on one mode."""
    n = np.arange(len(matrix))
    factors = np.sqrt(loss.compute_loss_probabilities(n[:, None], n + n[:, None], transmission))
    matrix = np.ascontiguousarray(matrix)
    return loss.apply_kraus_operators(matrix, factors, get_basis(1, len(n)), 0, adjoint=True)


def _build_hermitian_product(basis: FockBasis, matrices: dict[int, Complexes]) -> sparse.csr_array:
    """Return the Hermitian part of a product of banded matrices on different modes."""
    columns, photons, values = np.arange(len(basis)), basis.photons, np.ones(len(basis), complex)
    for mode, matrix in matrices.items():
        entries = sparse.csr_array(matrix.T)[photons[mode]].tocoo()
        columns, photons = columns[entries.row], photons[:, entries.row]
        photons[mode], values = entries.col, values[entries.row] * entries.data
    rows = basis.get_indices(photons)
    in_basis, shape = rows < len(basis), (len(basis), len(basis))
    product = sparse.csr_array((values[in_basis], (rows[in_basis], columns[in_basis])), shape)
    return ((product + product.conj().T) / 2).tocsr()


def gather_amplitudes(
    basis: FockBasis, modes: Sequence[int], photons: Indices, amplitudes: Complexes
) -> Complexes:
    """Return a sparse ket's amplitude at the photon numbers of `modes` in each basis state."""
    subsystem = get_basis(len(modes), basis.cutoff)
    ket = np.zeros((len(subsystem) + 1, *amplitudes.shape[1:]), dtype=complex)
    ket[subsystem.get_indices(photons)] = amplitudes
    return ket[subsystem.get_indices(basis.photons[list(modes)])]


def _build_bra(
    basis: FockBasis, modes: list[int], photons: Indices, amplitudes: Complexes
) -> tuple[sparse.csr_array, FockBasis]:
    """Return the inner product with a ket on `modes` as a matrix, and the other modes' basis."""
    values = gather_amplitudes(basis, modes, photons, amplitudes).conj()
    reduced, columns = get_basis(basis.n_modes - len(modes), basis.cutoff), np.flatnonzero(values)
    rows = reduced.get_indices(np.delete(basis.photons[:, columns], modes, axis=0))
    return sparse.csr_array((values[columns], (rows, columns)), (len(reduced), len(basis))), reduced
