"""Loss, amplification and partial traces on a mixed state that is stored as a low-rank factor.

A channel multiplies the columns by its Kraus operators. `compress_columns` then finds the fewest
columns with the same density matrix, so no channel needs an ancilla mode.
"""

from collections.abc import Callable, Collection

import numpy as np
from scipy.linalg import toeplitz
from scipy.special import betainc

from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.backends.fock.frames import GaussianFrame, RealValues
from cvperceptron.backends.fock.truncation import MAX_OPERATIONS, TruncationTracker
from cvperceptron.circuit import Outcome
from cvperceptron.numerics.fock import loss, low_rank
from cvperceptron.support.types import Complexes, Floats

_MAX_MATRIX_SIZE = 5000
_MATRIX_PRECISION = 1e-14
"""The precision of probabilities in a density matrix; columns reach the square of this."""


def scale_displacement(kets: KetEnsemble, wire: int, gain: RealValues) -> KetEnsemble:
    """Apply loss or gain to the frame of `wire`, which must not include squeezing."""
    frame = kets.frames[wire]
    kets.frames[wire] = frame._replace(shift=frame.shift * gain**0.5)
    return kets


def apply_loss(kets: KetEnsemble, wire: int, transmission: RealValues) -> KetEnsemble:
    """Return the mixed state after a pure loss channel."""
    kets.flush_frame(wire, shift=False)
    probabilities, kept = _select_kraus_terms(
        kets, wire, loss.compute_loss_probabilities, transmission, kets.cutoff
    )
    tracker, (size, rank) = kets.tracker, kets.amplitudes.shape
    if kets.outcomes or not _should_use_matrix(size, len(kept), tracker):
        return _apply_kraus_terms(kets, wire, probabilities, kept, transmission, -1)
    tracker.check_operation_count(_estimate_operations(size, max(rank, size // 4 + 1)), size)
    k, n = np.ogrid[: kept[-1] // rank + 1, : kets.cutoff]
    factors = np.sqrt(probabilities[k, np.minimum(n + k, kets.cutoff - 1), 0])
    matrix = low_rank.compute_lower_density_matrix(kets.amplitudes)
    axis = kets.wires.index(wire)
    matrix = loss.apply_kraus_operators(matrix, factors, kets.basis, axis, lower_triangle=True)
    result = kets.replace_columns(kept[:0], _factor_matrix(matrix, tracker))
    return scale_displacement(result, wire, transmission).trim_cutoff()


def apply_amplifier(kets: KetEnsemble, wire: int, gain: RealValues) -> KetEnsemble:
    """Return the mixed state after an ideal amplifier."""
    kets.flush_frame(wire, shift=False)
    max_photons = _find_max_gained_photons(kets, kets.compute_populations(wire), gain)
    return _apply_kraus_terms(
        kets,
        wire,
        *_select_kraus_terms(kets, wire, loss.compute_gain_probabilities, gain, max_photons),
        gain,
        1,
    )


def _select_kraus_terms(
    kets: KetEnsemble,
    wire: int,
    compute_probabilities: Callable[..., Floats],
    gain: RealValues,
    max_photons: int,
) -> tuple[Floats, Columns]:
    """Return P(k | n) as [k, n, column or 0], and the flat indices of significant (k, column)."""
    populations = kets.compute_populations(wire)
    kets.tracker.check_state_size(
        len(kets.wires), kets.cutoff, max_photons * kets.cutoff * (np.size(gain) - 1)
    )
    probabilities = compute_probabilities(
        np.arange(max_photons)[:, None, None], np.arange(kets.cutoff)[:, None], gain
    )
    weights = (
        probabilities[..., 0] @ populations
        if probabilities.shape[2] == 1
        else (probabilities * populations).sum(axis=1)
    )
    return probabilities, kets.tracker.select_significant_indices(weights.ravel())


def _apply_kraus_terms(
    kets: KetEnsemble, wire: int, probabilities: Floats, kept: Columns, gain: RealValues, sign: int
) -> KetEnsemble:
    """Return the state after the Kraus terms `kept`, which change n by `sign * k`."""
    size, (k, parents) = len(kets.amplitudes), np.divmod(kept, kets.n_columns)
    kets.tracker.check_operation_count(
        _estimate_operations(size, len(kept) // len(group_columns(kets))), size
    )
    factors = np.sqrt(probabilities[k, :, parents % probabilities.shape[2]].T, order="C")
    result = kets.apply_jumps(wire, parents, sign * k, factors)
    return compress_columns(
        scale_displacement(
            result, wire, gain[parents] if isinstance(gain, np.ndarray) else gain
        ).trim_cutoff()
    )


def _find_max_gained_photons(kets: KetEnsemble, populations: Floats, gain: RealValues) -> int:
    """Return a number of added photons that is reached with negligible probability."""
    n, max_photons = np.arange(kets.cutoff)[:, None], 4
    while (
        tail := np.sum(betainc(max_photons, n + 1, 1 - 1 / gain) * populations)
    ) > kets.tracker.tolerance:
        max_photons += max_photons // 4
        kets.tracker.check_state_size(len(kets.wires), max_photons, max_photons)
    kets.tracker.lost_norm += float(tail)
    return max_photons


def apply_dephasing(kets: KetEnsemble, wire: int, jitter: float) -> KetEnsemble:
    """Return the state with ρₘₙ damped by exp(-jitter² (m - n)² / 2)."""
    kets.flush_frame(wire)
    values, vectors = np.linalg.eigh(
        toeplitz(np.exp(-((jitter * np.arange(kets.cutoff)) ** 2) / 2))
    )
    factors = vectors * np.sqrt(values.clip(0))
    kept = kets.tracker.select_significant_indices(
        (factors.T**2 @ kets.compute_populations(wire)).ravel()
    )
    k, parents = np.divmod(kept, kets.n_columns)
    return compress_columns(kets.apply_jumps(wire, parents, 0 * k, factors.take(k, axis=1)))


def trace_out(kets: KetEnsemble, wire: int, probabilities: Floats | None = None) -> KetEnsemble:
    """Return the state without `wire`, weighted by `probabilities[n]` for n photons in it."""
    weights = kets.compute_populations(wire) * (
        1 if probabilities is None else probabilities[:, None]
    )
    counts, parents = np.divmod(
        kets.tracker.select_significant_indices(weights.ravel()), kets.n_columns
    )
    n_operations = _estimate_operations(
        kets.basis.reduced.sizes[kets.cutoff], len(parents) // len(group_columns(kets))
    )
    kets.tracker.check_operation_count(n_operations, len(kets.amplitudes))
    reduced = kets.project_on_counts(wire, parents, counts)
    if probabilities is not None:
        reduced.amplitudes *= np.sqrt(probabilities[counts])
    return compress_columns(reduced.trim_cutoff())


def marginalize_outcomes(kets: KetEnsemble, symbols: Collection[Outcome]) -> KetEnsemble:
    """Return the state averaged over the outcomes `symbols`, with one frame for all columns."""
    if kets.outcomes.keys().isdisjoint(symbols):
        return kets
    kets, norms = kets.copy(), kets.compute_norms()
    for wire, frame in kets.frames.items():
        if frame.is_per_column:
            centre = complex(np.sum(frame.shift * norms) / norms.sum())
            kets.frames[wire] = frame._replace(shift=frame.shift - centre)
            kets.flush_frame(wire, rotation=True)
            kets.frames[wire] = GaussianFrame(shift=centre)
    kets.outcomes = {s: values for s, values in kets.outcomes.items() if s not in symbols}
    return compress_columns(kets)


def group_columns(kets: KetEnsemble) -> list[Columns]:
    """Return the column indices, grouped by equal outcomes."""
    if not kets.outcomes:
        return [np.arange(kets.n_columns)]
    keys = np.array([part for v in kets.outcomes.values() for part in (v.real, v.imag)])
    order = np.lexsort(keys)
    return np.split(order, 1 + np.flatnonzero(np.diff(keys[:, order]).any(axis=0)))


def compress_columns(kets: KetEnsemble) -> KetEnsemble:
    """Return the state in as few columns per set of outcomes as the tolerance allows."""
    if kets.n_columns == 1:
        return kets
    if not kets.outcomes:
        return kets.replace_columns(np.arange(0), _reduce_rank(kets.amplitudes, kets.tracker))
    if 8 * len(column_groups := group_columns(kets)) > kets.n_columns:
        return kets
    parts = [
        _reduce_rank(kets.amplitudes[:, group], kets.tracker, 1 / len(column_groups))
        for group in column_groups
    ]
    parents = np.repeat([group[0] for group in column_groups], [part.shape[1] for part in parts])
    return kets.replace_columns(parents, np.hstack(parts))


def _estimate_operations(size: int, n_columns: int) -> float:
    """Return the multiplications in `compress_columns`; an eigenproblem counts as 20 products."""
    if size <= 4 * n_columns:
        return float(size) ** 2 * (n_columns + size)
    return float(n_columns) ** 2 * (2 * size + 20 * n_columns)


def _should_use_matrix(size: int, n_columns: int, tracker: TruncationTracker) -> bool:
    """Return whether a density matrix is both faster than columns and precise enough."""
    return size <= min(4 * n_columns, _MAX_MATRIX_SIZE) and tracker.tolerance > _MATRIX_PRECISION


def _reduce_rank(
    columns: Complexes, tracker: TruncationTracker, tolerance_fraction: float = 1.0
) -> Complexes:
    """Return a matrix B with fewer columns and B B† = A A†, for A = `columns`."""
    if (n_operations := _estimate_operations(*columns.shape)) > MAX_OPERATIONS:
        tracker.check_operation_count(n_operations, len(columns))
    if _should_use_matrix(len(columns), columns.shape[1], tracker):
        return _factor_matrix(
            low_rank.compute_lower_density_matrix(columns), tracker, tolerance_fraction
        )
    if columns.shape[1] > len(columns):
        columns = np.asarray(np.linalg.qr(columns.T, mode="r")).T
    # Any unitary on the columns preserves A A†, so inexact eigenvectors add no error.
    columns = columns @ np.linalg.eigh(columns.conj().T @ columns)[1][:, ::-1]
    return columns[
        :, : tracker.truncate_tail(np.square(np.abs(columns)).sum(axis=0), tolerance_fraction)
    ]


def _factor_matrix(
    matrix: Complexes, tracker: TruncationTracker, tolerance_fraction: float = 1.0
) -> Complexes:
    """Return columns for the lower triangle of a density matrix, and record the lost norm."""
    columns, lost_norm = low_rank.factor_density_matrix(
        matrix, tolerance_fraction * tracker.tolerance
    )
    tracker.lost_norm += lost_norm
    return columns
