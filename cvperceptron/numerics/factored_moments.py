"""The Gaussian average of a one-mode projector times a polynomial, from two separate tables.

One Hermite table in all variables has cutoff² entries for each entry of the heralds' table. By
Wick's theorem, a polynomial H in the heralded variables h and O in the output's (u, v) have

    E[H O] = Σⱼ E[∂ʲH] E[Πᵢ (Cᵢᵤ ∂ᵤ + Cᵢᵥ ∂ᵥ)^jᵢ O] / j!,

where C is their cross covariance. The first factor needs only the heralds' table. For O = |ψ|², the
second needs only ⟨aᵏψ|G|aˡψ⟩, where G is the output's table. The terms may cancel, so the sum of
their absolute values gives an estimate of the rounding error.
"""

import math

import numpy as np
from scipy.special import gammaln

from cvperceptron.numerics.hermite import compute_hermite_table
from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers, compute_abs_squared
from cvperceptron.numerics.polynomials import Polynomial
from cvperceptron.support.types import Complexes, Floats

_EPSILON = float(np.finfo(float).eps)


class FactoredAverage:
    """The average of `bra` × `ket` × `herald`, where `bra` and `ket` have one variable each."""

    def __init__(
        self, shape: Integers, bra: Polynomial, ket: Polynomial, herald: Polynomial
    ) -> None:
        output, heralded = _partition_variables(bra, ket)
        self._order = np.concatenate([output, heralded])
        self._inverse_order, self._shape = np.argsort(self._order), shape[self._order]
        self._herald = herald.select_variables(heralded)
        exponent_grids = np.indices(tuple(shape[heralded]), sparse=True)
        self._root_factorials = np.exp(sum(gammaln(n + 1) for n in exponent_grids) / 2)
        cutoff, degree = shape[output[1]], (shape[heralded] - 1).sum()
        self._lowered_kets = np.zeros((degree + 3, cutoff), complex)
        """The rows aᵏψ."""
        self._lowered_kets[0, ket.exponents[:, output[1]]] = ket.coefficients
        roots = np.sqrt(np.arange(1, cutoff))
        for k in range(degree + 2):
            self._lowered_kets[k + 1, :-1] = roots * self._lowered_kets[k, 1:]

    @staticmethod
    def count_entries(shape: Integers, bra: Polynomial, ket: Polynomial) -> int:
        """Return the size of the largest table of `evaluate`."""
        lengths = shape[_partition_variables(bra, ket)[1]].tolist()
        return math.prod(lengths) * (sum(lengths) - len(lengths) + 1)

    def evaluate(
        self, matrix: Complexes, vector: Complexes, log_factor: float
    ) -> tuple[tuple[float, Complexes, Complexes], float]:
        """Return the results of `average_product` for one distribution, and the value's error."""
        matrix, vector = matrix[self._order[:, None], self._order], vector[self._order]
        tables, stop_flag = [], np.zeros(1, np.uint8)
        for part in (slice(2), slice(2, None)):
            table, log_scale = compute_hermite_table(
                matrix[part, part].copy(), vector[part], self._shape[part], stop_flag
            )
            table = table.reshape(self._shape[part])
            peak = np.abs(table).max()
            tables.append(table / peak)
            log_factor += log_scale + np.log(peak)
        output_table, herald_table = tables

        # The derivative ∂ʲ of zⁿ / √n! has the mean √n! G_(n-j) / √(n-j)!.
        herald_table /= self._root_factorials
        herald_means = np.zeros_like(herald_table)
        for exponents, coefficient in zip(*self._herald, strict=True):
            lowered = herald_table[tuple(slice(n, None, -1) for n in exponents)]
            factor = coefficient * self._root_factorials[tuple(exponents)]
            herald_means[tuple(map(slice, lowered.shape))] += factor * lowered
        kets, magnitudes = self._lowered_kets, np.abs(self._lowered_kets)
        value, first, second, magnitude = _sum_contractions(
            herald_means.ravel(),
            self._shape[2:],
            matrix[2:, :2].copy(),
            kets.conj() @ output_table @ kets.T,
            magnitudes @ np.abs(output_table) @ magnitudes.T,
        )
        scale, order = np.exp(log_factor), self._inverse_order
        result = scale * value.real, scale * first[order], scale * second[order[:, None], order]
        return result, _EPSILON * scale * magnitude


def _partition_variables(bra: Polynomial, ket: Polynomial) -> tuple[Integers, Integers]:
    """Return the variables (u, v) of `bra` and `ket`, and all others."""
    output = np.array([p.exponents.any(axis=0).argmax() for p in (bra, ket)])
    return output, np.delete(np.arange(ket.exponents.shape[1]), output)


@compile_kernel
def _sum_contractions(
    herald_means: Complexes,
    shape: Integers,
    cross_covariance: Complexes,
    output_means: Complexes,
    output_magnitudes: Floats,
) -> tuple[complex, Complexes, Complexes, float]:
    """Return E[HO], E[∇(HO)], E[∇∇(HO)] in the variables (u, v, h), and the sum of |terms|.

    `herald_means` is the flat table E[∂ʲH] of `shape`, and `output_means[k, l]` is E[∂ᵤᵏ ∂ᵥˡ O].
    """
    size, degree = len(shape), len(output_means) - 3
    strides, j = np.ones(size, np.int64), np.zeros(size, np.int64)
    for i in range(size - 1, 0, -1):
        strides[i - 1] = strides[i] * shape[i]
    # Row i has the coefficients of ∂ᵤᵏ in the product over variables 0 to i, divided by j!.
    expansions = np.zeros((size, degree + 1), np.complex128)
    for i in range(size):
        expansions[i, 0] = 1
    first, second = np.zeros(size + 2, np.complex128), np.zeros((size + 2, size + 2), np.complex128)
    value, magnitude, total = 0j, 0.0, 0
    for index in range(len(herald_means)):
        if index:
            axis = size - 1
            while j[axis] == shape[axis] - 1:
                total -= j[axis]
                j[axis] = 0
                axis -= 1
            j[axis] += 1
            total += 1
            u_factor = cross_covariance[axis, 0] / j[axis]
            v_factor = cross_covariance[axis, 1] / j[axis]
            for k in range(total, -1, -1):
                coefficient = v_factor * expansions[axis, k] if k < total else 0j
                if k:
                    coefficient += u_factor * expansions[axis, k - 1]
                for i in range(axis, size):
                    expansions[i, k] = coefficient
        plain = by_u = by_v = by_uu = by_uv = by_vv = 0j
        term_magnitude = 0.0
        for k in range(total + 1):
            coefficient, m = expansions[size - 1, k], total - k
            term_magnitude += math.sqrt(compute_abs_squared(coefficient)) * output_magnitudes[k, m]
            plain += coefficient * output_means[k, m]
            by_u += coefficient * output_means[k + 1, m]
            by_v += coefficient * output_means[k, m + 1]
            by_uu += coefficient * output_means[k + 2, m]
            by_uv += coefficient * output_means[k + 1, m + 1]
            by_vv += coefficient * output_means[k, m + 2]
        mean = herald_means[index]
        value += mean * plain
        magnitude += abs(mean) * term_magnitude
        first[0] += mean * by_u
        first[1] += mean * by_v
        second[0, 0] += mean * by_uu
        second[1, 0] += mean * by_uv
        second[1, 1] += mean * by_vv
        for i in range(size):
            if j[i] + 1 < shape[i]:
                raised_index = index + strides[i]
                mean = herald_means[raised_index]
                first[i + 2] += mean * plain
                second[i + 2, 0] += mean * by_u
                second[i + 2, 1] += mean * by_v
                for k in range(i + 1):
                    if j[k] + (2 if i == k else 1) < shape[k]:
                        second[i + 2, k + 2] += herald_means[raised_index + strides[k]] * plain
    for i in range(size + 2):
        for k in range(i):
            second[k, i] = second[i, k]
    return value, first, second, magnitude
