"""Standardization, which converts rows of features to the patterns of the circuits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cvperceptron.support import machine
from cvperceptron.support.threads import run_tasks
from cvperceptron.support.types import Floats

type Features = NDArray[np.floating | np.integer]
type Float32s = NDArray[np.float32]
CACHE_BLOCK_SIZE = 2**17
BLOCKS_PER_THREAD = 8


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """The map from features to the pattern amplitude · (bias_gain, gain · (features − mean)).

    Usually `gain` is `inverse_std` and `bias_gain` is 1, so that every mode has the mean square
    amplitude² over the training rows, as the paper's ±1 entries have 1. Under a tight squeezing
    limit only their average has (see `limits.constrain_gains`). A constant feature has a gain of 0.
    """

    mean: Floats
    inverse_std: Floats
    amplitude: float
    gain: Floats
    bias_gain: float = 1.0

    def __call__(self, features: Features) -> Floats:
        """Return the patterns of `features`, shape (rows, 1 + features)."""
        shape = len(features), 1 + len(self.mean)
        machine.check_memory("the array of patterns", 8 * shape[0] * shape[1], "pass fewer rows")
        patterns = np.ones(shape)
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(features, self.mean, out=patterns[:, 1:])
            patterns *= self.amplitude * np.r_[self.bias_gain, self.gain]
        if not np.isfinite(patterns.sum()):
            raise ValueError(
                "X has values so far from the training data that its patterns overflow"
            )
        return patterns


def standardize_features(
    features: Features, weights: Floats | None = None
) -> tuple[Floats, Floats, Float32s]:
    """Standardize `features` (rows, N) in one pass, with optional row `weights`.

    Subtracting an approximate mean first keeps single precision sufficient at any offset.

    Returns:
        The mean and the inverse standard deviation of each feature, and the patterns at
        amplitude 1 in single precision, shape (rows, 1 + N).

    Raises:
        ValueError: If a feature is not finite.
    """
    n_rows, n_features = features.shape
    patterns = np.empty((n_rows, 1 + n_features), np.float32)
    sums: dict[int, tuple[Float32s, Float32s]] = {}
    relative_weights = None if weights is None else (weights / weights.mean()).astype(np.float32)

    def center_block(rows: slice) -> None:
        block = patterns[rows]
        block[:, 0] = 1
        with np.errstate(all="ignore"):
            np.subtract(features[rows], origin, out=block[:, 1:])
            weighted = block if relative_weights is None else block * relative_weights[rows, None]
            sums[rows.start] = np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, block)

    def rescale_block(rows: slice) -> None:
        block = patterns[rows]
        block -= shift
        block *= factor

    with np.errstate(all="ignore"):
        sample = features[:: 1 + n_rows // 32].astype(float)
        origin = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)  # Exact for a constant.
        origin = origin.astype(np.float32) if features.dtype == np.float32 else origin
        _map_blocks(center_block, features)
        offset, mean_square = np.sum([sums[i] for i in sorted(sums)], axis=0, dtype=float) / n_rows
        column_scale = np.ones(1 + n_features)
        # These columns are constant, not finite, or beyond the range of single precision.
        for j in np.flatnonzero(~((mean_square > 1e-25) & (mean_square < 1e25))):
            column = features[:, j - 1] - float(origin[j - 1])
            column_scale[j] = np.abs(column).max() or 1
            if not 1e-300 < column_scale[j] < np.inf:
                raise ValueError(
                    "X must not contain NaN, infinity or values at the limits of float64, "
                    f"got such a value in the feature at index {j - 1}"
                )
            patterns[:, j] = column = column / column_scale[j]
            offset[j], mean_square[j] = np.average([column, column**2], axis=1, weights=weights)
    std = np.sqrt(np.maximum(mean_square - offset**2, 0))
    offset[0], std[0] = 0, 1
    mean = origin + (offset * column_scale)[1:]
    std[1:][(std * column_scale)[1:] <= 1e-15 * np.abs(mean)] = np.inf  # Constant up to rounding.
    shift, factor = offset.astype(np.float32), (1 / std).astype(np.float32)
    _map_blocks(rescale_block, features)
    return mean, 1 / (std * column_scale)[1:], patterns


def iterate_blocks(n_rows: int, row_size: int, block_size: int) -> Iterator[slice]:
    """Return slices that cover the rows, with about `block_size` entries each."""
    step = max(block_size // row_size, 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _map_blocks(function: Callable[[slice], None], features: Features) -> None:
    """Call `function` on cache-sized blocks of rows, on several threads if there are many."""
    blocks = list(iterate_blocks(len(features), features.shape[1], CACHE_BLOCK_SIZE))
    if len(blocks) < 2 * BLOCKS_PER_THREAD:
        for rows in blocks:
            function(rows)
    else:
        threads = min(
            machine.resolve_worker_count("threads", None), len(blocks) // BLOCKS_PER_THREAD
        )
        run_tasks(lambda i: function(blocks[i]), len(blocks), threads)
