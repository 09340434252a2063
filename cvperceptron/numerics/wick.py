"""Wick's theorem: expectations of products of linear operators in a Gaussian state."""

from collections import Counter

import numpy as np

from cvperceptron.support.types import Complexes


class WickExpansion:
    """Memoised expectations of ordered products of k operators. Batch axes broadcast.

    Args:
        means: ⟨x_i⟩, with shape (..., k).
        contractions: ⟨x_i x_j⟩ - ⟨x_i⟩⟨x_j⟩, with shape (..., k, k). Only i ≤ j is read.
    """

    def __init__(self, means: Complexes, contractions: Complexes) -> None:
        self._means, self._contractions = means, contractions
        self._cache: dict[tuple[int, ...], Complexes] = {(): np.ones(means.shape[:-1], complex)}

    def compute_moment(self, indices: tuple[int, ...]) -> Complexes:
        """Return ⟨x_i x_j ...⟩, with shape (...), for ascending `indices` that may repeat.

        The first operator contributes its mean, or its contraction with a later one.
        """
        if indices not in self._cache:
            first, rest = indices[0], indices[1:]
            moment = self._means[..., first] * self.compute_moment(rest)
            for second, multiplicity in Counter(rest).items():
                position = rest.index(second)
                remainder = self.compute_moment(rest[:position] + rest[position + 1 :])
                moment = moment + multiplicity * self._contractions[..., first, second] * remainder
            self._cache[indices] = moment
        return self._cache[indices]
