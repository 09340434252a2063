"""Sparse polynomials, and their averages over a formal complex normal distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cvperceptron.numerics.hermite import compute_hermite_table
from cvperceptron.numerics.jit import compile_kernel
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats


class Polynomial(NamedTuple):
    """Σₜ coefficients[t] zⁿ / √n! for n = exponents[t], which has one entry per variable."""

    exponents: Integers
    coefficients: Complexes

    @classmethod
    def from_constant(cls, variable_count: int) -> Self:
        """Return the polynomial 1."""
        return cls(np.zeros((1, variable_count), np.int64), np.ones(1, complex))

    def select_variables(self, variables: Integers) -> Polynomial:
        """Return the polynomial in `variables` alone, which must include all that occur."""
        return Polynomial(np.ascontiguousarray(self.exponents[:, variables]), self.coefficients)


def multiply_polynomials(factors: Sequence[Polynomial]) -> Polynomial:
    """Return the product of one or more polynomials in disjoint variables."""
    exponents, coefficients = factors[0]
    for factor in factors[1:]:
        coefficients = np.outer(coefficients, factor.coefficients).ravel()
        sums = exponents[:, None] + factor.exponents
        exponents = sums.reshape(len(coefficients), sums.shape[2])
    return Polynomial(exponents, coefficients)


@compile_kernel
def average_product(
    matrices: Complexes,
    vectors: Complexes,
    log_factors: Floats,
    shape: Integers,
    left_exponents: Integers,
    left_coefficients: Complexes,
    right_exponents: Integers,
    right_coefficients: Complexes,
    with_gradient: bool,
) -> tuple[Floats, Complexes, Complexes]:
    """Return Re E[P], E[∇P] and E[∇∇P], times exp(`log_factors`), for P = left × right.

    The distribution has the covariance `matrices` and the mean `vectors`, with two leading batch
    axes. The polynomials have disjoint variables, and exponents below `shape`. In the Hermite table
    Gₙ = E[zⁿ] / √n!, a derivative by zᵢ replaces Gₙ by √nᵢ G_(n-eᵢ).
    """
    size = len(shape)
    values = np.zeros(log_factors.shape)
    first, second = np.zeros(vectors.shape, np.complex128), np.zeros(matrices.shape, np.complex128)
    strides, n, stop_flag = np.ones(size, np.int64), np.zeros(size, np.int64), np.zeros(1, np.uint8)
    for i in range(size - 1, 0, -1):
        strides[i - 1] = strides[i] * shape[i]
    roots = np.empty(shape.sum())
    for k in range(len(roots)):
        roots[k] = math.sqrt(k)
    for b in range(values.shape[0]):
        for t in range(values.shape[1]):
            table, log_scale = compute_hermite_table(
                matrices[b, t], vectors[b, t], shape, stop_flag
            )
            scale = math.exp(log_factors[b, t] + log_scale)
            for left in range(len(left_coefficients)):
                for right in range(len(right_coefficients)):
                    factor, index = scale * left_coefficients[left] * right_coefficients[right], 0
                    for i in range(size):
                        n[i] = left_exponents[left, i] + right_exponents[right, i]
                        index += n[i] * strides[i]
                    values[b, t] += (factor * table[index]).real
                    for i in range(size if with_gradient else 0):
                        if not n[i]:
                            continue
                        lowered_factor, lowered_index = factor * roots[n[i]], index - strides[i]
                        first[b, t, i] += lowered_factor * table[np.uint64(lowered_index)]
                        for j in range(i + 1):
                            count = n[j] - 1 if i == j else n[j]
                            if count:
                                element = table[np.uint64(lowered_index - strides[j])]
                                root = roots[np.uint64(count)]
                                second[b, t, i, j] += lowered_factor * (root * element)
            for i in range(size):
                for j in range(i):
                    second[b, t, j, i] = second[b, t, i, j]
    return values, first, second
