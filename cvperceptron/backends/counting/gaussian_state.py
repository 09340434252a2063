"""Gaussian states as factored normal distributions, and their decomposition into pure states."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.backends.limits import check_query_time
from cvperceptron.numerics.bargmann import ZERO_THRESHOLD, symmetrize_and_prune
from cvperceptron.numerics.gaussian import ConditionalGaussian
from cvperceptron.numerics.generating_function import GeneratingFunction
from cvperceptron.support.types import Complexes, Floats


@dataclass(frozen=True, eq=False)
class FactoredGaussian:
    """The variables `means + normals @ factor`. Mode m has q in column 2m and p in 2m + 1."""

    means: Floats
    factor: Floats

    def __getitem__(self, columns: slice | NDArray[np.int64]) -> FactoredGaussian:
        return FactoredGaussian(self.means[columns], self.factor[:, columns])

    @cached_property
    def covariance(self) -> Floats:
        """The covariance matrix of all variables."""
        return self.factor.T @ self.factor

    def create_generating_function(
        self, modes: list[int], forms: Floats | Complexes | None = None
    ) -> GeneratingFunction:
        """Return the Bargmann form of `modes`, extended by the linear `forms` of all variables."""
        columns = get_mode_columns(modes).reshape(-1, 2).T.ravel()
        table = np.vstack([self.means, self.factor])
        table = (
            table[:, columns] if forms is None else np.hstack([table[:, columns], table @ forms])
        )
        return GeneratingFunction.from_moments(
            table[0], table[1:].T @ table[1:], len(modes), check_query_time
        )

    def get_moments(self, modes: ArrayLike) -> tuple[Floats, Floats]:
        """Return the means and covariance of `modes`, as all q and then all p."""
        marginal = self[get_mode_columns(modes).reshape(-1, 2).T.ravel()]
        return marginal.means, marginal.covariance

    def condition_on(
        self, columns: NDArray[np.int64], values: Floats
    ) -> tuple[FactoredGaussian, float]:
        """Return the distribution given `values` at `columns`, and their log density."""
        if not len(columns):
            return self, 0.0
        conditional = ConditionalGaussian(self.means, self.factor, columns, values)
        return FactoredGaussian(conditional.means, conditional.factor), float(
            conditional.log_density
        )


def get_mode_columns(modes: ArrayLike) -> NDArray[np.int64]:
    """Return the columns of q and p of each of `modes` in turn."""
    return np.add.outer(2 * np.asarray(modes, dtype=np.int64), [0, 1]).ravel()


def pairs_to_amplitudes(quadratures: Floats) -> Complexes:
    """Return (q + ip) / √2 for consecutive pairs along the last axis."""
    return np.ascontiguousarray(quadratures).view(complex) / math.sqrt(2)


def decompose_mixed_state(covariance: Floats) -> tuple[Complexes, Floats, Floats]:
    """Return B and two noise factors that write a state as a randomly displaced pure state.

    The pure state is exp(a†·B a†/2)|0⟩. The first factor is that of its heterodyne outcomes, and
    the second that of the displacement. Light without squeezing is a displaced vacuum. Otherwise
    Williamson's theorem applies: for V = L Lᵀ and K = LᵀΩL, the pure covariance is L |K|⁻¹ Lᵀ / 2.
    """
    vacuum = np.eye(len(covariance)) / 2
    values, axes = np.linalg.eigh(covariance)
    rounding = ZERO_THRESHOLD * values[-1]
    if values[0] > 0.5 - rounding:
        pure, excess = vacuum, values - 0.5
    else:
        root = axes * np.sqrt(values)
        form = root[::2].T @ root[1::2]
        _, symplectic, rotation = np.linalg.svd(form - form.T)
        axes = root @ rotation.T
        pure, excess = axes / (2 * symplectic) @ axes.T, 1 - 0.5 / symplectic
    is_mixed = excess > rounding
    noise: Floats = np.linalg.cholesky(pure + vacuum).T
    xi = pairs_to_amplitudes(noise)
    matrix = np.linalg.solve(xi.T @ xi.conj(), xi.T @ xi)  # ⟨a a†⟩ B = ⟨a a⟩
    return symmetrize_and_prune(matrix), noise, (axes[:, is_mixed] * np.sqrt(excess[is_mixed])).T
