"""Exact Fock matrix elements of gates. They are real; a gate's phase is applied as two rotations.

The usual recurrences run along rows or columns, and are unstable above about 70 photons. These run
along diagonals, and are accurate to 1e-12 at a cutoff of 1,000. A one-mode matrix is a leading
submatrix of the infinite one, so its deviation from unitarity is the norm lost by truncation.
"""

import math

import numpy as np

from cvperceptron.numerics.jit import compile_kernel, compile_subroutine
from cvperceptron.support.types import Floats

SQUARE_ROOTS = np.sqrt(np.arange(2.0**12))
"""The square roots of the integers up to four times the largest cutoff."""


@compile_kernel
def fill_displacement(r: Floats, out: Floats) -> None:
    """Write ⟨m|D(r[b])|n⟩ to out[m, n, b]. For m = n + k, it is √(n!/m!) rᵏ exp(-r²/2) Lₙᵏ(r²)."""
    min_size, max_size = min(out.shape[:2]), max(out.shape[:2])
    diagonal, first, half_gaussian = (
        np.zeros((min_size + 2, len(r))),
        np.empty(len(r)),
        np.empty(len(r)),
    )
    for b in range(len(r)):
        # Apply half of the exponent before the recurrence and half after, to avoid underflow.
        first[b] = half_gaussian[b] = math.exp(-(r[b] ** 2) / 4)
    for k in range(max_size):
        for b in range(len(r)):
            diagonal[1, b], first[b] = first[b], first[b] * r[b] / SQUARE_ROOTS[k + 1]
        for n in range(min(min_size, max_size - k) - 1):
            previous_factor, scale = (
                SQUARE_ROOTS[n] * SQUARE_ROOTS[n + k],
                1 / (SQUARE_ROOTS[n + 1] * SQUARE_ROOTS[n + k + 1]),
            )
            for b in range(len(r)):
                factor = 2 * n + k + 1 - r[b] ** 2
                diagonal[n + 2, b] = (
                    factor * diagonal[n + 1, b] - previous_factor * diagonal[n, b]
                ) * scale
        _set_diagonals(out, k, diagonal, half_gaussian, -1.0 if k % 2 else 1.0)


@compile_kernel
def fill_squeezing(r: Floats, out: Floats) -> None:
    """Write ⟨m|S(r[b])|n⟩ to out[m, n, b]. For m = n + 2k, it is √(x n!/m!) Pᵏₙ₊ₖ(x = sech r)."""
    min_size, max_size = min(out.shape[:2]), max(out.shape[:2])
    diagonal, first = np.zeros((min_size + 2, len(r))), np.ones(len(r))
    x, prefactor, ratio = np.empty(len(r)), np.empty(len(r)), np.empty(len(r))
    for b in range(len(r)):
        x[b], prefactor[b], ratio[b] = (
            1 / math.cosh(r[b]),
            math.cosh(r[b]) ** -0.5,
            -math.tanh(r[b]),
        )
    out.fill(0)
    for offset in range(0, max_size, 2):
        for b in range(len(r)):
            diagonal[1, b], first[b] = (
                first[b],
                first[b] * ratio[b] * SQUARE_ROOTS[offset + 1] / SQUARE_ROOTS[offset + 2],
            )
        for n in range(min(min_size, max_size - offset) - 1):
            previous_factor, scale = (
                SQUARE_ROOTS[n] * SQUARE_ROOTS[n + offset],
                1 / (SQUARE_ROOTS[n + 1] * SQUARE_ROOTS[n + offset + 1]),
            )
            for b in range(len(r)):
                factor = (2 * n + offset + 1) * x[b]
                diagonal[n + 2, b] = (
                    factor * diagonal[n + 1, b] - previous_factor * diagonal[n, b]
                ) * scale
        _set_diagonals(out, offset, diagonal, prefactor, -1.0 if offset % 4 else 1.0)


@compile_subroutine
def _set_diagonals(out: Floats, offset: int, diagonal: Floats, scale: Floats, sign: float) -> None:
    """Write `diagonal[1:] * scale` to subdiagonal `offset`; times `sign`, to the superdiagonal."""
    rows, columns, batch_size = out.shape
    for n in range(min(rows - offset, columns)):
        for b in range(batch_size):
            out[n + offset, n, b] = diagonal[n + 1, b] * scale[b]
    for n in range(min(rows, columns - offset)):
        for b in range(batch_size):
            out[n, n + offset, b] = sign * diagonal[n + 1, b] * scale[b]


@compile_kernel
def fill_cubic_phase(gammas: Floats, out: Floats) -> None:
    """Write iⁿ⁻ᵐ ⟨m|exp(iγq³/3)|n⟩ for γ = gammas[b] to out[m, n, b]."""
    rows, columns, _ = out.shape
    matrix = np.empty((rows, columns))
    for b, gamma in enumerate(gammas):
        _integrate_cubic_phase(gamma, matrix)
        for m in range(rows):
            for n in range(columns):
                out[m, n, b] = matrix[m, n]


@compile_subroutine
def _integrate_cubic_phase(gamma: float, out: Floats) -> None:
    """Integrate over q by the midpoint rule, with a step that resolves every frequency."""
    rows, columns = out.shape
    min_extent, max_extent = (
        SQUARE_ROOTS[2 * min(rows, columns) + 1] + 5,
        SQUARE_ROOTS[2 * max(rows, columns) + 1] + 5,
    )
    step = (
        2
        * math.pi
        / (min_extent + max_extent + abs(gamma) * min_extent**2 + 10 * abs(gamma) ** (1 / 3))
    )
    # By parity, q > 0 suffices: the cosine contributes if m + n is even, otherwise the sine.
    wavefunction_values = np.empty(max(rows, columns))
    weighted = np.empty((4, columns))
    out.fill(0)
    for point in range(int(min_extent / step) + 1):
        q = (point + 0.5) * step
        fill_wavefunctions(q, wavefunction_values)
        cos, sin = 2 * step * math.cos(gamma * q**3 / 3), 2 * step * math.sin(gamma * q**3 / 3)
        for m in range(4):
            for n in range(columns):
                weighted[m, n] = (cos, sin, -cos, -sin)[(m - n) % 4] * wavefunction_values[n]
        for m in range(rows):
            value, source, target = wavefunction_values[m], weighted[m % 4], out[m]
            for n in range(columns):
                target[n] += value * source[n]


@compile_kernel
def fill_wavefunctions(q: float, out: Floats) -> None:
    """Write ⟨q|n⟩ at one position `q` to out[n], at hbar = 1."""
    half_gaussian = math.exp(-q * q / 4)
    previous, current = 0.0, half_gaussian / math.pi**0.25
    for n in range(len(out)):
        out[n] = current * half_gaussian
        previous, current = (
            current,
            (SQUARE_ROOTS[2] * q * current - SQUARE_ROOTS[n] * previous)
            * (1 / SQUARE_ROOTS[n + 1]),
        )


@compile_kernel
def fill_beam_splitter(cos: float, sin: float, previous: Floats, out: Floats) -> None:
    """Write ⟨N - m, m|BS|N - n, n⟩ to out[m, n], given the block `previous` of N - 1 photons.

    This is Risbo's recursion for Wigner's d: write N |N - n, n⟩ as a† and b† on states of N - 1
    photons, which the beam splitter maps to a† cos + b† sin and b† cos - a† sin.
    """
    total = len(previous)
    out.fill(0)
    for m in range(total):
        a_factor, b_factor = SQUARE_ROOTS[total - m] / total, SQUARE_ROOTS[m + 1] / total
        source, row, next_row = previous[m], out[m], out[m + 1]
        for n in range(total):
            in_a = SQUARE_ROOTS[total - n] * source[n]
            row[n] += cos * a_factor * in_a
            next_row[n] += sin * b_factor * in_a
        for n in range(total):
            in_b = SQUARE_ROOTS[n + 1] * source[n]
            row[n + 1] -= sin * a_factor * in_b
            next_row[n + 1] += cos * b_factor * in_b
