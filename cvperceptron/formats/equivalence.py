"""Checking the gates that an export writes against the matrix that the user gave.

Each matrix gate defines a Gaussian channel z -> X z + d with added noise Y. We multiply out the
gates that replace it, and compare with that definition, which uses no decomposition.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cvperceptron.circuit import Gate
from cvperceptron.circuit.parameters import Value
from cvperceptron.circuit.table import ACTIONS, INSTRUCTIONS, Role
from cvperceptron.numerics.decompositions import check_product, convert_unitary_to_symplectic
from cvperceptron.support.types import Complexes, Floats

_INPUT_ERROR = 1e-6
"""The tolerance with which matrices are validated as unitary or symplectic."""


class GaussianChannel:
    """A `QuadraturePropagator` that accumulates a Gaussian channel at hbar = 1."""

    def __init__(self, gates: Sequence[Gate], modes: Sequence[int]) -> None:
        size, indices = 2 * len(modes), {mode: index for index, mode in enumerate(modes)}
        n_lossy = sum(INSTRUCTIONS[gate.name].role is not Role.GATE for gate in gates)
        # The columns are the inputs, the constant 1, and one normal variable per noise source.
        self._rows = np.eye(size, size + 1 + 2 * n_lossy)
        self._noise_columns = iter(range(size + 1, self._rows.shape[1]))
        for name, gate_modes, params, _ in gates:
            local_modes = tuple(indices[mode] for mode in gate_modes)
            if INSTRUCTIONS[name].role is Role.PREPARATION:  # Only the vacuum remains.
                name, params = "LossChannel", (0.0,)
            ACTIONS[name](self, local_modes, *params)
        order = np.arange(size).reshape(-1, 2).T.ravel()
        rows = self._rows[order]
        self.matrix: Floats = rows[:, order]
        self.displacement: Floats = rows[:, size]
        self.noise: Floats = rows[:, size + 1 :] @ rows[:, size + 1 :].T

    def scale_slot(self, i: int, factor: Value, noise: Value | None = None) -> None:
        """Multiply row `i` by `factor`, and add noise of standard deviation `noise`."""
        self._rows[i] *= factor
        if noise is not None:
            self._rows[i, next(self._noise_columns)] = noise

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        """Add `factor` times row `j` to row `i`."""
        self._rows[i] += factor * self._rows[j]

    def mix_slots(self, i: int, j: int, a: Value, b: Value, c: Value, d: Value) -> None:
        """Multiply the rows `i` and `j` by [[a, b], [c, d]]."""
        self.transform_slots([i, j], np.array([[a, b], [c, d]]))

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        """Multiply the rows `slots` by `matrix`."""
        self._rows[list(slots)] = matrix @ self._rows[list(slots)]

    def shift_slot(self, i: int, amount: Value) -> None:
        """Add `amount` to the constant of row `i`."""
        self._rows[i, len(self._rows)] += amount


type _Comparison = list[tuple[Floats | Complexes, Floats | Complexes]]
"""Pairs of an actual and an expected array."""


def _compare_symplectic(channel: GaussianChannel, matrix: Floats) -> _Comparison:
    return [(np.vstack([channel.matrix, channel.noise]), np.vstack([matrix, 0 * matrix]))]


def _compare_passive(channel: GaussianChannel, transfer: Complexes) -> _Comparison:
    matrix = convert_unitary_to_symplectic(transfer)
    identity = np.eye(len(matrix))
    return [(channel.matrix, matrix), (2 * channel.noise + matrix @ matrix.T, identity)]


def _compare_state(channel: GaussianChannel, covariance: Floats, means: Floats) -> _Comparison:
    actual = np.vstack([channel.noise, channel.matrix])
    return [(actual, np.vstack([covariance, 0 * covariance])), (channel.displacement, means)]


def _compare_graph(
    channel: GaussianChannel, adjacency: Complexes, mean_photons: float, traceless: bool
) -> _Comparison:
    """Compare the Bargmann matrix and mean photon number of the output for a vacuum input."""
    size = len(adjacency)
    (qq, qp), (pq, pp) = channel.matrix.reshape(2, size, 2, size).swapaxes(1, 2)
    alpha, beta = (qq + pp + 1j * (pq - qp)) / 2, (qq - pp + 1j * (pq + qp)) / 2
    bargmann = beta @ np.linalg.inv(alpha.conj())
    adjacency = adjacency - traceless * np.trace(adjacency) / size * np.eye(size)
    scale = np.linalg.norm(bargmann) / (np.linalg.norm(adjacency) or 1.0)
    # Adding 1 makes the tolerance absolute for a state near the vacuum.
    photons = np.array([1 + np.linalg.norm(beta) ** 2 / size]), np.array([1 + mean_photons])
    return [(bargmann, scale * adjacency), photons] if mean_photons else [photons]


def _compare_bipartite_graph(
    channel: GaussianChannel, edges: Complexes, mean_photons: float, _: bool
) -> _Comparison:
    adjacency = np.block([[0 * edges, edges], [edges.T, 0 * edges]])
    return _compare_graph(channel, adjacency, mean_photons, False)


_COMPARISONS: dict[str, Callable[..., _Comparison]] = {
    "GaussianTransform": _compare_symplectic,
    "Interferometer": _compare_passive,
    "PassiveChannel": _compare_passive,
    "Gaussian": _compare_state,
    "GraphEmbed": _compare_graph,
    "BipartiteGraphEmbed": _compare_bipartite_graph,
}


def check_replacement(gate: Gate, replacement: Sequence[Gate]) -> None:
    """Raise `ValueError` unless the gates that replace a matrix gate implement it, at hbar = 1."""
    if gate.name not in _COMPARISONS:
        return
    channel = GaussianChannel(replacement, gate.modes)
    if gate.options.inverse:
        channel.matrix = np.linalg.inv(channel.matrix)
    for actual, expected in _COMPARISONS[gate.name](channel, *gate.params):
        check_product(gate.name, actual, expected, _INPUT_ERROR)
