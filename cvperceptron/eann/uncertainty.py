"""The predictive standard deviation, which increases away from the data."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvperceptron.eann.budget import SpectralFeatures
from cvperceptron.eann.network import Network, iterate_row_blocks
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

_FILE_KEYS = ("mixing", "mean", "doubt", "noise", "prior")
"""The key of each field of `PredictiveVariance` in a model file."""


@dataclass(frozen=True, eq=False)
class PredictiveVariance:
    """The variance of a new observation, from noise, the weight posterior and the kernel residual.

        variance = noise + Σ_j (f_j - mean_j)² weight_variance_j + prior · (1 - Σ_j f_j²)

    The f_j are the features φ(x) `projection`. `weight_variance` has shape (features, C); `noise`
    and `prior` have shape (C,).
    """

    projection: Floats
    mean: Floats
    weight_variance: Floats
    noise: Floats
    prior: Floats

    @classmethod
    def from_posterior(
        cls, features: SpectralFeatures, smoothing: Floats, chi: Floats
    ) -> PredictiveVariance:
        """Return the variance under the posterior whose Gaussian prior is given by `smoothing`."""
        n_rows = features.n_rows
        # Fitted hyperparameters bias χ² down, and add the same variance to new predictions.
        hyperparameter_count = min(len(features.network.relevance) + 2, n_rows / 3)
        noise = chi**2 * (n_rows + hyperparameter_count) / (n_rows - hyperparameter_count)
        weight_variance = noise / (features.eigenvalues[:, None] + smoothing)
        # χ² already includes the kernel residual on the training rows; do not count it twice.
        residual_variance = max(
            float(1 - features.eigenvalues.sum() / n_rows - features.mean @ features.mean), 0
        )
        prior = noise / (smoothing + residual_variance)
        return cls(
            features.projection,
            features.mean,
            weight_variance,
            prior * smoothing + noise / n_rows,
            prior,
        )

    @classmethod
    def from_constant_std(cls, network: Network, chi: Floats) -> PredictiveVariance:
        """Return the paper's constant variance χ²."""
        zeros = np.zeros((1, len(chi)))
        return cls(np.zeros((len(network.xi), 1)), np.zeros(1), zeros, chi**2, zeros[0])

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> PredictiveVariance:
        """Restore the fields that `to_dict` returned."""
        projection = np.frombuffer(b64decode(saved["mixing"]), "<f8").reshape(
            -1, len(saved["mean"])
        )
        arrays = saved | {"mixing": projection}
        return cls(*(checks.validate_array(key, arrays[key]) for key in _FILE_KEYS))

    def scale_std(self, factor: Floats) -> PredictiveVariance:
        """Return a copy with each target's standard deviation multiplied by `factor`."""
        parts = (factor**2 * part for part in (self.weight_variance, self.noise, self.prior))
        return PredictiveVariance(self.projection, self.mean, *parts)

    def to_dict(self) -> dict[str, object]:
        """Return the fields for a model file, with the large `projection` matrix in base64."""
        packed = b64encode(self.projection.astype("<f8").tobytes()).decode()
        return dict(zip(_FILE_KEYS, vars(self).values(), strict=True)) | {"mixing": packed}

    def __call__(self, network: Network, x: Floats) -> Floats:
        """Return the standard deviations, (rows, C), at inputs `x` of shape (rows, N)."""
        variance = np.empty((len(x), len(self.noise)))
        for rows in iterate_row_blocks(len(x), len(self.projection)):
            f = network.compute_activations(x[rows]) @ self.projection
            residual_variance = (1 - np.einsum("nj,nj->n", f, f)).clip(0)
            f -= self.mean
            variance[rows] = np.square(f, out=f) @ self.weight_variance + np.outer(
                residual_variance, self.prior
            )
        return np.sqrt(variance + self.noise)
