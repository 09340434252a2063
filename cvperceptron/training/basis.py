"""An orthonormal basis for a changing set of rows, updated in O(N²) per change."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from cvperceptron.support.types import Floats


@dataclass
class RowBasis:
    """An orthonormal basis of the rows whose indices are `members`.

    Each row of `table` is a basis vector, followed by its coefficients as a combination of the
    members. So one matrix product gives a projection and its coefficients together.
    """

    n: int
    members: list[int]
    table: Floats

    @classmethod
    def create_empty(cls, n: int, capacity: int) -> RowBasis:
        """Return an empty basis of vectors of length `n`, with storage for `capacity` of them."""
        return cls(n, [], _allocate_aligned(capacity, n + capacity))

    @classmethod
    def from_cholesky(
        cls, rows: Floats, members: list[int], lower: Floats, capacity: int
    ) -> RowBasis:
        """Return the basis of `rows[members]`, from the Cholesky factor of their Gram matrix."""
        n, size = rows.shape[1], len(members)
        inverse = lapack.dtrtri(lower, lower=1)[0]
        table = _allocate_aligned(capacity, n + capacity)
        table[:size, :n] = blas.dtrmm(1, inverse, rows[members].T, side=1, lower=1, trans_a=1).T
        table[:size, n : n + size] = inverse
        return cls(n, members, table)

    def copy(self) -> RowBasis:
        """Return an independent copy."""
        table = _allocate_aligned(*self.table.shape)
        table[: len(self.members)] = self.table[: len(self.members)]
        return RowBasis(self.n, self.members.copy(), table)

    def decompose_row(self, row: Floats) -> Floats:
        """Return the component of `row` orthogonal to the span, then its negated coefficients."""
        basis_rows = self.table[: len(self.members)]
        vectors = basis_rows[:, : self.n]
        residual = (vectors @ -row).dot(basis_rows)
        residual[: self.n] += row
        residual -= (vectors @ residual[: self.n]).dot(
            basis_rows
        )  # Gram-Schmidt needs a second pass.
        return residual

    def solve(self, products: Floats) -> Floats:
        """Return the minimum-norm vector with these member `products`, then its coefficients."""
        basis_rows = self.table[: len(products)]
        return (basis_rows[:, self.n : self.n + len(products)] @ products) @ basis_rows

    def add(self, member: int, residual: Floats) -> None:
        """Add the row with index `member`, given the result of `decompose_row` for it."""
        size, length = len(self.members), residual[: self.n].dot(residual[: self.n]) ** 0.5
        np.divide(residual, length, out=self.table[size])
        self.table[size, self.n + size] = 1 / length
        self.members.append(member)

    def remove_member(self, index: int) -> Floats:
        """Replace `members[index]` by the last member, and return the removed row of `table`."""
        last = len(self.members) - 1
        basis_rows = self.table[: last + 1]
        # A Householder reflection leaves the last row as the only one that uses this member.
        reflector = basis_rows[:, self.n + index].copy()
        length = math.copysign(math.sqrt(reflector.dot(reflector)), reflector[last])
        reflector[last] += length
        blas.dger(
            -1 / (length * reflector[last]),
            reflector.dot(basis_rows),
            reflector,
            a=basis_rows.T,
            overwrite_a=1,
        )
        basis_rows[:, self.n + index] = basis_rows[:, self.n + last]
        basis_rows[:, self.n + last] = 0
        self.members[index] = self.members[last]
        self.members.pop()
        return basis_rows[last]


def _allocate_aligned(basis_rows: int, width: int) -> Floats:
    """Return zeros whose rows are aligned to cache lines, which makes BLAS 25% faster."""
    width += -width % 8
    block = np.zeros(basis_rows * width + 8)
    first = -block.ctypes.data % 64 // 8
    return block[first : first + basis_rows * width].reshape(basis_rows, width)
