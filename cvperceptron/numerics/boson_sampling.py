"""Photon counts of Fock states behind an isometry T, by Clifford and Clifford's algorithm.

The photons are put in a random order, and the k-th leaves by output r with the weight
|perm T[r_1..r_k-1 r, first k inputs]|² (arXiv:2005.04214). In the Laplace expansion along the last
row, all r share the same k minors, which either method of `permanents` provides.
"""

import math

import numpy as np

from cvperceptron.numerics.cancellation import StopFlag
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, argsort_counts
from cvperceptron.numerics.permanents import TableSchedule, compute_minors, fill_table_level
from cvperceptron.support.types import Complexes, Floats

_MAX_LANES = 64
_MAX_TABLE_ENTRIES = 2**17
"""The number of table entries in all lanes together, which take 2 MB."""


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _shuffle_survivors(
    inputs: Integers, transmissions: Floats, uniform: Floats, order: Integers
) -> int:
    """Write the inputs of the transmitted photons to `order`, shuffled; return their count."""
    n = 0
    for photon in range(len(inputs)):
        fraction = uniform[photon] / transmissions[inputs[photon]]
        if fraction < 1:  # It is then uniform again.
            index = int(fraction * (n + 1))
            order[n] = order[index]
            order[index] = inputs[photon]
            n += 1
    return n


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _draw_output(
    columns: Floats, order: Integers, amplitudes: Complexes, uniform: float, sums: Floats
) -> tuple[int, float]:
    """Return an output r, drawn with weight |Σ_j amplitudes_j T[r, order_j]|², and that weight.

    `columns[input]` holds the real parts of that column of T and then the imaginary ones.
    """
    n = columns.shape[1] // 2
    for r in range(2 * n):
        sums[r] = 0
    for j in range(len(amplitudes)):
        x, y, column = amplitudes[j].real, amplitudes[j].imag, order[j]
        for r in range(np.uint64(n)):
            real, imaginary = columns[column, r], columns[column, r + np.uint64(n)]
            sums[r] += x * real - y * imaginary
            sums[r + np.uint64(n)] += x * imaginary + y * real
    total = 0.0
    for r in range(n):
        sums[n + r] = sums[r] ** 2 + sums[n + r] ** 2
        total += sums[n + r]
        sums[r] = total
    chosen = 0
    for r in range(n - 1):
        chosen += sums[r] <= uniform * total
    return chosen, sums[n + chosen]


@compile_kernel(fastmath=REASSOCIATE)
def draw_by_glynn(
    columns: Floats, inputs: Integers, transmissions: Floats, uniform: Floats, stop: StopFlag
) -> Integers:
    """Return counts of shape (shots, outputs), from `uniform` of shape (shots, 2, photons).

    Photon i starts in `inputs[i]`, and enters the isometry with probability
    `transmissions[inputs[i]]`.
    """
    n_outputs = columns.shape[1] // 2
    counts = np.zeros((len(uniform), n_outputs), np.int64)
    order, sums = np.zeros(len(inputs), np.int64), np.empty(2 * n_outputs)
    outputs, repeats = np.empty(n_outputs, np.int64), np.empty(n_outputs, np.int64)
    entries = np.empty(len(inputs) ** 2, np.complex128)
    for shot in range(len(uniform)):
        shot_counts = counts[shot]
        for k in range(1, _shuffle_survivors(inputs, transmissions, uniform[shot, 0], order) + 1):
            rows = outputs[: argsort_counts(shot_counts, outputs)]
            matrix = entries[: len(rows) * k].reshape(len(rows), k)
            for i, r in enumerate(rows):
                repeats[i] = shot_counts[r]
                for j in range(k):
                    matrix[i, j] = complex(columns[order[j], r], columns[order[j], r + n_outputs])
            amplitudes = compute_minors(matrix, repeats[: len(rows)], stop)
            if stop[0]:
                return counts
            shot_counts[
                _draw_output(columns, order, amplitudes, uniform[shot, 1, k - 1], sums)[0]
            ] += 1
    return counts


def draw_by_table(
    columns: Floats,
    inputs: Integers,
    transmissions: Floats,
    uniform: Floats,
    schedule: TableSchedule,
    stop: StopFlag,
) -> Integers:
    """Return the counts of `draw_by_glynn` from a table of permanents, with one shot per lane."""
    input_count, output_count, entry_count = len(columns), columns.shape[1] // 2, schedule[0][-1]
    lane_count = max(min(_MAX_TABLE_ENTRIES // entry_count, _MAX_LANES, len(uniform)), 1)
    counts = np.zeros((len(uniform), output_count), np.int64)
    entries = np.zeros((entry_count, 2, lane_count))
    entries[0, 0] = 1
    workspace = (
        entries,
        np.zeros((input_count, 2, lane_count)),
        np.zeros((output_count + 1, 2, lane_count)),
        np.zeros((lane_count, len(inputs)), np.int64),
        np.zeros((input_count + 3, lane_count), np.int64),
        np.sqrt(np.arange(len(inputs) + 1.0)),
    )
    _draw_lanes(columns, inputs, transmissions, uniform, schedule, workspace, counts, stop)
    return counts


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _draw_lanes(
    columns: Floats,
    inputs: Integers,
    transmissions: Floats,
    uniform: Floats,
    schedule: TableSchedule,
    workspace: tuple[Floats, Floats, Floats, Integers, Integers, Floats],
    counts: Integers,
    stop: StopFlag,
) -> None:
    """Fill `counts`. The shots of all lanes add their k-th photon together."""
    entries, vector, weights, orders, occupations, roots = workspace
    photon_counts, indices, outputs = occupations[-1], occupations[-2], occupations[-3]
    strides, input_count, output_count = schedule[0], len(columns), counts.shape[1]
    for start in range(0, len(uniform), len(orders)):
        lane_count, max_photons = min(len(orders), len(uniform) - start), 0
        for lane in range(lane_count):
            for i in range(len(occupations)):
                occupations[i, lane] = 0
            photon_counts[lane] = _shuffle_survivors(
                inputs, transmissions, uniform[start + lane, 0], orders[lane]
            )
            max_photons = max(max_photons, photon_counts[lane])
        for k in range(max_photons):
            if stop[0]:
                return
            for lane in range(lane_count):
                if k < photon_counts[lane]:
                    occupations[orders[lane, k], lane] += 1
                    indices[lane] += strides[orders[lane, k]]
            for j in range(input_count):
                for lane in range(np.uint64(lane_count)):
                    occupation = occupations[j, lane]
                    index = np.uint64(indices[lane] - strides[j] * min(occupation, 1))
                    root = roots[np.uint64(occupation)]
                    vector[j, 0, lane] = root * entries[index, 0, lane]
                    vector[j, 1, lane] = root * entries[index, 1, lane]
            _compute_output_weights(columns, vector, weights)
            thresholds = weights[0, 1]
            for lane in range(lane_count):
                thresholds[lane] = uniform[start + lane, 1, k] * weights[output_count, 0, lane]
                outputs[lane] = 0
            for r in range(1, output_count):
                for lane in range(np.uint64(lane_count)):
                    outputs[lane] += weights[r, 0, lane] <= thresholds[lane]
            for lane in range(np.uint64(lane_count)):
                output, scale = np.uint64(outputs[lane]), 0.0
                if k < photon_counts[lane]:
                    counts[start + np.int64(lane), output] += 1
                    # The entry at the shot's occupation becomes 1, so nothing overflows.
                    scale = 1 / math.sqrt(weights[output + np.uint64(1), 1, lane])
                for j in range(np.uint64(input_count)):
                    vector[j, 0, lane] = scale * columns[j, output]
                    vector[j, 1, lane] = scale * columns[j, output + np.uint64(output_count)]
            if k + 1 < max_photons:
                fill_table_level(entries, schedule, k + 1, vector)


@compile_kernel(fastmath=REASSOCIATE, allocates=False)
def _compute_output_weights(columns: Floats, amplitudes: Floats, weights: Floats) -> None:
    """Set `weights[r + 1]` to the running sum and value of |Σ_j T[r, j] amplitudes_j|²."""
    output_count, lane_count = len(weights) - 1, np.uint64(weights.shape[2])
    for r in range(output_count):
        real, imag, previous = weights[r + 1, 0], weights[r + 1, 1], weights[r, 0]
        for lane in range(lane_count):
            real[lane] = imag[lane] = 0.0
        for j in range(len(columns)):
            a, b, c, d = (
                columns[j, r],
                columns[j, r + output_count],
                amplitudes[j, 0],
                amplitudes[j, 1],
            )
            for lane in range(lane_count):
                x, y = c[lane], d[lane]
                real[lane] += a * x - b * y
                imag[lane] += a * y + b * x
        for lane in range(lane_count):
            weight = real[lane] ** 2 + imag[lane] ** 2
            real[lane], imag[lane] = previous[lane] + weight, weight
