"""The transfer matrix of linear optics with loss."""

import cmath
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cvperceptron.circuit import Gate
from cvperceptron.support.types import Complexes


def _build_splitter_matrix(theta: float, phi: float) -> Complexes:
    cos, reflection = math.cos(theta), cmath.rect(math.sin(theta), phi)
    return np.array([[cos, -reflection.conjugate()], [reflection, cos]])


_MATRICES: dict[str, Callable[..., Complexes]] = {
    "Rgate": lambda phi: np.array([[cmath.rect(1, phi)]]),
    "BSgate": _build_splitter_matrix,
    "Interferometer": np.asarray,
    "LossChannel": lambda transmission: np.array([[math.sqrt(transmission)]]),
}
"""The matrix by which each elementary passive instruction multiplies the amplitudes."""


def compute_transfer_matrix(
    gates: Iterable[Gate], inputs: Sequence[int], outputs: Sequence[int]
) -> Complexes:
    """Return the amplitudes from the wires `inputs` to `outputs`, with shape (outputs, inputs).

    `gates` are elementary, passive and on wires, so preparations and detectors can be skipped.
    """
    zeros = np.zeros(len(inputs), complex)
    rows = dict(zip(inputs, np.eye(len(inputs), dtype=complex), strict=True))
    for name, modes, params, _ in gates:
        if name in _MATRICES and not rows.keys().isdisjoint(modes):
            amplitudes = _MATRICES[name](*params) @ np.array([rows.get(m, zeros) for m in modes])
            rows.update(zip(modes, amplitudes, strict=True))
    return np.array([rows.get(wire, zeros) for wire in outputs]).reshape(-1, len(inputs))
