"""Kernels for homodyne, heterodyne and photon-counting measurements of Fock-basis kets."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cvperceptron.numerics.fock.matrices import SQUARE_ROOTS, fill_wavefunctions
from cvperceptron.numerics.jit import REASSOCIATE, compile_kernel
from cvperceptron.support.types import Complexes, Floats

type Integers = NDArray[np.int_]


@compile_kernel
def compute_position_bras(q: Floats, phase_factors: Complexes, cutoff: int) -> Complexes:
    """Return ⟨q[j]|n⟩ phase_factors[j]ⁿ as [n, j]."""
    out, wavefunctions = np.empty((cutoff, len(q)), np.complex128), np.empty(cutoff)
    for j in range(len(q)):
        fill_wavefunctions(q[j], wavefunctions)
        phase_factor = 1 + 0j
        for n in range(cutoff):
            out[n, j], phase_factor = (
                wavefunctions[n] * phase_factor,
                phase_factor * phase_factors[j],
            )
    return out


@compile_kernel
def compute_coherent_bras(alphas: Complexes, cutoff: int) -> Complexes:
    """Return ⟨alphas[j]|n⟩ as [n, j]."""
    out = np.empty((cutoff, len(alphas)), np.complex128)
    for j, alpha in enumerate(alphas):
        # Apply half of the exponent before the powers and half after, to avoid underflow.
        half = math.exp(-(alpha.real**2 + alpha.imag**2) / 4)
        term = half + 0j
        for n in range(cutoff):
            out[n, j], term = term * half, term * alpha.conjugate() * (1 / SQUARE_ROOTS[n + 1])
    return out


@compile_kernel
def search_rows(cumulative: Floats, columns: Integers, uniform: Floats) -> Integers:
    """Return each shot's row, by binary search of `uniform` in its column of `cumulative`."""
    rows = np.empty(len(columns), np.int64)
    for shot, column in enumerate(columns):
        low, span, target = 0, len(cumulative), uniform[shot] * cumulative[-1, column]
        while span > 1:
            half = span // 2
            low += half * (cumulative[low + half - 1, column] <= target)
            span -= half
        rows[shot] = low
    return rows


@compile_kernel
def argsort_by_counting(ket_indices: Integers, counts: Integers) -> Integers:
    """Return `np.argsort(ket_indices)` given their `counts`; this is ten times as fast."""
    offsets, order = np.cumsum(counts) - counts, np.empty_like(ket_indices)
    for index, key in enumerate(ket_indices):
        order[offsets[key]] = index
        offsets[key] += 1
    return order


@compile_kernel(fastmath=REASSOCIATE)
def fill_positions(
    kets: Complexes,
    counts: Integers,
    shots: Integers,
    start: float,
    step: float,
    wavefunctions: Floats,
    interpolation_errors: Floats,
    rng: Generator,
    out: Floats,
) -> None:
    """Draw `counts[k]` positions from each row k of `kets` into `out[shots]`, by rejection.

    A cell's envelope is the square of the larger |ψ| at its ends plus the interpolation error.
    """
    n_points, n_done = wavefunctions.shape[1], 0
    real, imag, heights = np.empty(n_points), np.empty(n_points), np.empty(n_points)
    cumulative, point_values = np.zeros(n_points), np.empty(kets.shape[1])
    for k, count in enumerate(counts):
        length, max_error = kets.shape[1], 0.0
        while length > 1 and kets[k, length - 1] == 0:
            length -= 1
        for i in range(n_points):
            real[i] = imag[i] = 0.0
        for n in range(length):
            a, b = kets[k, n].real, kets[k, n].imag
            max_error += math.sqrt(a * a + b * b) * interpolation_errors[n]
            for i in range(n_points):
                real[i] += a * wavefunctions[n, i]
                imag[i] += b * wavefunctions[n, i]
        for i in range(n_points):
            heights[i] = (math.sqrt(real[i] ** 2 + imag[i] ** 2) + max_error) ** 2
        total = 0.0
        for i in range(n_points - 1):
            heights[i] = max(heights[i], heights[i + 1])
            total += heights[i]
            cumulative[i + 1] = total
        last = n_done + count
        while n_done < last:
            cell, span, target = 0, n_points - 1, rng.random() * total
            while span > 1:
                half = span // 2
                cell += half * (cumulative[np.uint64(cell + half)] <= target)
                span -= half
            q, value = start + (cell + rng.random()) * step, 0j
            fill_wavefunctions(q, point_values[:length])
            for n in range(length):
                value += kets[k, n] * point_values[n]
            if not rng.random() * heights[cell] > value.real**2 + value.imag**2:
                out[shots[n_done]] = q
                n_done += 1


@compile_kernel(fastmath=REASSOCIATE)
def fill_position_pairs(
    ket: Complexes,
    table: Complexes,
    start: float,
    step: float,
    max_error: float,
    rng: Generator,
    out: Floats,
) -> None:
    """Draw (q₁, q₂) into the columns of `out` by rejection under a piecewise constant envelope.

    `table` holds ψ on a square grid, and `max_error` bounds the error of its bilinear interpolant.
    The exact wavefunction is evaluated only if the interpolant cannot decide a proposal.
    """
    width, cutoff = len(table) - 1, len(ket)
    heights, cumulative = np.empty(table.shape), np.empty(width * width)
    for i in range(width + 1):
        for j in range(width + 1):
            magnitude = math.sqrt(table[i, j].real ** 2 + table[i, j].imag ** 2)
            heights[i, j] = (magnitude + max_error) ** 2
    total = 0.0
    for i in range(width):
        for j in range(width):
            upper, lower = (
                max(heights[i, j], heights[i, j + 1]),
                max(heights[i + 1, j], heights[i + 1, j + 1]),
            )
            heights[i, j] = max(upper, lower)
            total += heights[i, j]
            cumulative[i * width + j] = total
    # A guide table gives the first candidate cell for each of equally probable intervals.
    guide, cell, last_cell = np.empty(len(cumulative) // 4, np.int64), 0, len(cumulative) - 1
    for i in range(len(guide)):
        while cumulative[cell] <= total * (i / len(guide)):
            cell += 1
        guide[i] = cell
    first_values, second_values, n_done = np.empty(cutoff), np.empty(cutoff), 0
    while n_done < out.shape[1]:
        uniform = rng.random()
        cell = guide[int(uniform * len(guide))]
        while cell < last_cell and cumulative[cell] <= total * uniform:
            cell += 1
        i, j, u, v = cell // width, cell % width, rng.random(), rng.random()
        q1, q2 = start + (i + u) * step, start + (j + v) * step
        threshold = math.sqrt(rng.random() * heights[i, j])
        value = (1 - u) * ((1 - v) * table[i, j] + v * table[i, j + 1])
        value += u * ((1 - v) * table[i + 1, j] + v * table[i + 1, j + 1])
        if abs(math.sqrt(value.real**2 + value.imag**2) - threshold) <= max_error:
            fill_wavefunctions(q1, first_values)
            fill_wavefunctions(q2, second_values)
            value = 0j
            for m in range(cutoff):
                for n in range(cutoff):
                    value += first_values[m] * second_values[n] * ket[m, n]
        if not threshold**2 > value.real**2 + value.imag**2:
            out[0, n_done], out[1, n_done] = q1, q2
            n_done += 1


@compile_kernel
def draw_phases(kets: Complexes, ket_indices: Integers, radii: Floats, rng: Generator) -> Complexes:
    """Return α for each of `radii`, by rejection of a uniform phase under (Σₙ |⟨α|n⟩ψₙ|)²."""
    out, terms = np.empty(len(ket_indices), np.complex128), np.empty(kets.shape[1], np.complex128)
    for shot, radius in enumerate(radii):
        half = factor = math.exp(-radius * radius / 4)
        bound = 0.0
        for n in range(len(terms)):
            terms[n] = kets[ket_indices[shot], n] * (factor * half)
            bound += math.sqrt(terms[n].real ** 2 + terms[n].imag ** 2)
            factor *= radius / SQUARE_ROOTS[n + 1]
        while True:
            angle, value = 2 * math.pi * rng.random(), 0j
            phase_factor = complex(math.cos(angle), math.sin(angle))
            for n in range(len(terms) - 1, -1, -1):
                value = value * phase_factor.conjugate() + terms[n]
            if not rng.random() * bound**2 > value.real**2 + value.imag**2:
                break
        out[shot] = radius * phase_factor
    return out
