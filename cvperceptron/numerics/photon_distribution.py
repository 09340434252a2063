"""The joint photon-number distribution of a Gaussian state, from its generating function."""

from collections.abc import Sequence

import numpy as np

from cvperceptron.support.types import Floats


def compute_joint_photon_probabilities(
    means: Floats, covariance: Floats, shape: Sequence[int]
) -> Floats:
    """Return the probabilities of all patterns below `shape`, in time linear in their number.

    With M = V + diag((1 + s) / 2(1 - s)) for the covariance V and the means d,

        E Π s_j^n_j = exp(-d·M⁻¹d / 2) / (√det M Π (1 - s_j)),

    which an FFT over s on the unit circle inverts. Gaussian elimination of M adds the axis of one
    mode at a time. Every pivot has a positive real part, so principal roots give the right branch.

    Args:
        means: All q, then all p, at hbar = 1.
        covariance: In the same order.
        shape: The cutoff of each mode. Patterns beyond it alias onto the result, so their total
            probability bounds the absolute error.

    Returns:
        An array of shape `shape`.
    """
    order = np.arange(len(means)).reshape(2, -1).T.ravel()
    # The last entry of this bordered matrix accumulates -d·M⁻¹d.
    matrix = np.zeros((len(means) + 1,) * 2, complex)
    matrix[:-1, :-1] = covariance[np.ix_(order, order)]
    matrix[-1, :-1] = matrix[:-1, -1] = means[order]
    values = np.ones((), complex)
    for cutoff in shape:
        s = np.exp(2j * np.pi * (np.arange(cutoff) + 0.5) / cutoff)  # The offset avoids s = 1.
        matrix, values = matrix[..., None, :, :], values[..., None] / (1 - s)
        for _ in "qp":
            pivot = matrix[..., 0, 0] + (1 + s) / (2 * (1 - s))
            row = matrix[..., :1, 1:]
            matrix = matrix[..., 1:, 1:] - row.mT * (row / pivot[..., None, None])
            values = values / np.sqrt(pivot)
    result = np.fft.fftn(values * np.exp(matrix[..., 0, 0] / 2), norm="forward")
    for counts, cutoff in zip(np.indices(shape, sparse=True), shape, strict=True):
        result *= np.exp(-1j * np.pi * counts / cutoff)
    return result.real.clip(0)
