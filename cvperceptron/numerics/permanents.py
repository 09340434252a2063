"""Permanents with repeated rows and columns, by two methods.

- Glynn's formula needs no memory, runs in vector registers, and is faster for repeated rows.
- A table of the permanents for every choice of inputs is faster for a few photons and for
  repeated columns, and it stays accurate for any number of photons.
"""

import math

import numpy as np

from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, argsort_counts
from cvperceptron.support.types import Complexes, Floats

MAX_GLYNN_PHOTONS = 56
"""Above this photon count in few modes, Glynn's formula suffers catastrophic cancellation."""
MAX_TABLE_TERMS = 2**22
"""The maximum number of terms in the sums of a table; their indices take 130 MB."""
SECONDS_PER_TERM = 6e-10
"""The time for one column and one sign pattern."""

_LANE_ROWS = 4
_LANES = 2**_LANE_ROWS
# For each column: real and imaginary lanes of its sum, the products before and after it, its minor.
_SUM, _BEFORE, _AFTER, _MINOR, _COLUMN = (2 * _LANES * i for i in range(5))


@compile_kernel(fastmath=REASSOCIATE)
def compute_minors(matrix: Complexes, repeats: Integers, stop: StopFlag) -> Complexes:
    """Return the permanent without each column in turn, with row i repeated `repeats[i]` times.

    There is one column more than rows. By Glynn's formula, perm A is the mean over signs δ, with
    δ_0 = 1, of Π_i δ_i Π_j Σ_i δ_i A_ij. The signs of four rows run side by side in lanes, and of
    the n copies of a row only the number of minus signs matters.
    """
    k = matrix.shape[1]
    # Arrays of one type share an allocation, which is a tenth of the time at 12 photons.
    integers, complexes = np.zeros((4, len(repeats)), np.int64), np.zeros((2, k), np.complex128)
    order, remaining, minus, step = integers[0], integers[1], integers[2], integers[3]
    for i in range(len(repeats)):
        remaining[i], step[i] = repeats[i], 1
    order = order[: argsort_counts(repeats, order)]
    buffer = np.zeros((k + 2) * _COLUMN)
    signs, sums, result = buffer[_BEFORE : _BEFORE + _LANES], complexes[0], complexes[1]
    signs[0], first = 1, 0
    for lane_row in range(min(k - 1, _LANE_ROWS + 1)):
        if not remaining[order[first]]:
            first += 1
        remaining[order[first]] -= 1
        half = 2**lane_row // 2
        for lane in range(half):
            signs[half + lane] = -signs[lane]
        for j in range(k):
            entry, offset = matrix[order[first], j], (j + 1) * _COLUMN + _SUM
            for lane in range(offset, offset + half):
                buffer[lane + half] = buffer[lane] - 2 * entry.real
                buffer[lane + half + _LANES] = buffer[lane + _LANES] - 2 * entry.imag
    for i in order:
        for j in range(k):
            sums[j] += repeats[i] * matrix[i, j]
    for lane in range(_LANES):
        buffer[k * _COLUMN + _AFTER + lane] = 1
    weight = 1.0
    while not stop[0]:
        for lane in range(_LANES):
            buffer[_COLUMN + _BEFORE + lane] = weight * signs[lane]
        _add_products(buffer, sums)
        # A Gray code: the first row that can go on in its direction changes one sign.
        position = first
        while position < len(order):
            i = order[position]
            if 0 <= minus[i] + step[i] <= remaining[i]:
                break
            step[i] = -step[i]
            position += 1
        if position == len(order):
            break
        flippable = remaining[i] - minus[i] if step[i] > 0 else minus[i]
        weight = -weight * flippable / (remaining[i] - flippable + 1)
        minus[i] += step[i]
        for j in range(k):
            sums[j] -= 2.0 * step[i] * matrix[i, j]
    for j in range(k):
        offset = (j + 1) * _COLUMN + _MINOR
        for lane in range(offset, offset + _LANES):
            result[j] += complex(buffer[lane], buffer[lane + _LANES])
        result[j] *= 0.5 ** max(k - 2, 0)
    return result


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _add_products(buffer: Floats, sums: Complexes) -> None:
    """Add to each column's minor the product of the other columns' sums, in each lane.

    One array, fixed distances and unsigned indices let the compiler use vector instructions.
    """
    k = len(sums)
    for j in range(1, k):
        offset, column_sum = j * _COLUMN, sums[j - 1]
        for lane in range(_LANES):
            total = column_sum + _load_complex(buffer, offset, _SUM + lane)
            _store_complex(
                buffer,
                offset,
                _COLUMN + _BEFORE + lane,
                total * _load_complex(buffer, offset, _BEFORE + lane),
            )
    for j in range(k - 1, -1, -1):
        offset, column_sum = j * _COLUMN, sums[j]
        for lane in range(_COLUMN, _COLUMN + _LANES):
            after, total = (
                _load_complex(buffer, offset, _AFTER + lane),
                column_sum + _load_complex(buffer, offset, _SUM + lane),
            )
            minor = (
                _load_complex(buffer, offset, _MINOR + lane)
                + _load_complex(buffer, offset, _BEFORE + lane) * after
            )
            _store_complex(buffer, offset, _MINOR + lane, minor)
            _store_complex(buffer, offset, _AFTER - _COLUMN + lane, after * total)


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _load_complex(buffer: Floats, offset: int, lane: int) -> complex:
    """Return the complex number of one lane."""
    return complex(buffer[np.uint64(offset + lane)], buffer[np.uint64(offset + lane + _LANES)])


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _store_complex(buffer: Floats, offset: int, lane: int, value: complex) -> None:
    """Write the complex number of one lane."""
    buffer[np.uint64(offset + lane)], buffer[np.uint64(offset + lane + _LANES)] = (
        value.real,
        value.imag,
    )


type TableSchedule = tuple[Integers, Integers, Integers, Integers, Integers, Floats]


def estimate_table_seconds(photons: Integers) -> float:
    """Return the estimated time to fill a table; infinite above `MAX_TABLE_TERMS`."""
    terms = math.prod((photons + 1.0).tolist()) * np.sum(photons / (photons + 1))
    return 1.5e-9 * terms if terms <= MAX_TABLE_TERMS else math.inf


def build_table_schedule(photons: Integers) -> TableSchedule:
    """Return the steps that fill a table with an entry for each m ≤ `photons`, by ascending |m|.

    Entry m is P_m = perm T[r_1..r_|m|, m] / √m! = Σ_j √m_j T[r_|m|, j] P_(m - e_j). The result is
    the stride of each input, where each |m| starts among the terms of those sums, and for each term
    the indices of m and of m - e_j, then j and √m_j.
    """
    strides = np.cumprod([1, *(photons + 1)])
    m = np.arange(strides[-1])[:, None] // strides[:-1] % (photons + 1)
    by_level = np.argsort(m.sum(axis=1), kind="stable")
    position, j = np.nonzero(m[by_level])
    target = by_level[position]
    starts = np.searchsorted(m.sum(axis=1)[target], np.arange(photons.sum() + 2))
    return strides, starts, target, target - strides[j], j.copy(), np.sqrt(m[target, j])


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def fill_table_level(entries: Floats, schedule: TableSchedule, level: int, row: Floats) -> None:
    """Compute the entries with |m| = `level`, whose last row of T is `row`.

    `entries` has shape (entries, 2, lanes) and `row` (inputs, 2, lanes). The middle axis holds the
    real and imaginary part, and each lane is an independent table.
    """
    _, starts, targets, sources, columns, roots = schedule
    lane_count = np.uint64(entries.shape[2])
    for term in range(starts[level], starts[level + 1]):
        target, source = np.uint64(targets[term]), np.uint64(sources[term])
        column, root = np.uint64(columns[term]), roots[term]
        if term == 0 or targets[term - 1] != targets[term]:
            for lane in range(lane_count):
                entries[target, 0, lane] = entries[target, 1, lane] = 0.0
        real, imag = entries[target, 0], entries[target, 1]
        source_real, source_imag = entries[source, 0], entries[source, 1]
        row_real, row_imag = row[column, 0], row[column, 1]
        for lane in range(lane_count):
            a, b, c, d = row_real[lane], row_imag[lane], source_real[lane], source_imag[lane]
            real[lane] += root * (a * c - b * d)
            imag[lane] += root * (a * d + b * c)
