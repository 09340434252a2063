"""The fidelity of a final state with other states."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends.factored_calculations import FactoredCalculations
from cvperceptron.numerics.entanglement import compute_factor_fidelity, flatten_density_matrix
from cvperceptron.states import GaussianState, State
from cvperceptron.states.named import NORM_TOLERANCE, decompose_density_matrix
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks

_MOMENT_TOLERANCE = 1e-10
_INFIDELITY_TOLERANCE = 1e-9


class FidelityQueries(FactoredCalculations):
    """The methods of `FinalState` that compare it with another state."""

    def fidelity(
        self,
        other_state: FidelityQueries | State | GaussianState | Sequence[ArrayLike] | ArrayLike,
        mode: int | Sequence[int] | None = None,
    ) -> float:
        """Return the fidelity of some modes with another state.

        Args:
            other_state: Another final state; a ket or a density matrix, with the axes of `ket` or
                `dm`; an object of `cvperceptron.states`; or the (means, cov) of a Gaussian state in
                the units of this state's `hbar`. An array is not renormalised.
            mode: The modes of this state to compare, one for each mode of `other_state`. If both
                are final states of equally many modes, it selects those modes of both. The default
                is mode 0 for an `other_state` of one mode, and otherwise all modes.

        Returns:
            ⟨ψ|ρ|ψ⟩ for a pure state, and the square of tr √(√σ ρ √σ) for a mixed one.

        Raises:
            ValueError: If `other_state` has none of these forms, or another number of modes.
        """
        if isinstance(other_state, FidelityQueries):
            modes = self._select_compared_modes(mode, other_state.num_modes)
            if len(modes) < other_state.num_modes == self.num_modes:
                return self._compute_state_fidelity(modes, other_state, modes)
            _check_mode_count(modes, other_state.num_modes)
            return self._compute_state_fidelity(modes, other_state, list(range(len(modes))))
        if isinstance(other_state, State):
            _check_mode_count(modes := self._select_compared_modes(mode, 1), 1)
            return self._compute_fock_fidelity(modes, other_state.kets)
        if isinstance(other_state, GaussianState):
            means, covariance = other_state.mean, other_state.covariance
        elif (
            isinstance(other_state, tuple | list)
            and len(other_state) == 2
            and (np.ndim(other_state[0]), np.ndim(other_state[1])) == (1, 2)
        ):
            means = checks.validate_array("means", other_state[0]) / math.sqrt(self.hbar)
            covariance = checks.validate_array("cov", other_state[1]) / self.hbar
        else:
            return self._compute_array_fidelity(other_state, mode)
        modes = self._select_compared_modes(mode, len(means) // 2)
        size = 2 * len(modes)
        if (means.shape, covariance.shape) != ((size,), (size, size)):
            raise ValueError(
                f"other_state must have means of shape ({size},) and cov of shape ({size}, {size}) "
                f"for mode={modes}, got {means.shape} and {covariance.shape}"
            )
        return self._compute_gaussian_fidelity(modes, means, covariance)

    def fidelity_coherent(self, alpha_list: ArrayLike) -> float:
        """Return the fidelity with a product of coherent states.

        Args:
            alpha_list: One complex amplitude per mode.

        Returns:
            ⟨α|ρ|α⟩.

        Raises:
            ValueError: If `alpha_list` is not one finite amplitude per mode.
        """
        alphas = np.asarray(alpha_list, dtype=complex).ravel()
        if len(alphas) != self.num_modes or not np.isfinite(alphas).all():
            raise ValueError(
                f"alpha_list must have {self.num_modes} finite amplitudes, got {alphas}"
            )
        return self._compute_coherent_overlap(alphas)

    def fidelity_vacuum(self) -> float:
        """Return the fidelity with the vacuum.

        Returns:
            The probability that no mode has a photon.
        """
        return self.fidelity_coherent(np.zeros(self.num_modes))

    def _select_compared_modes(self, mode: int | Sequence[int] | None, count: int) -> list[int]:
        """Return `mode` as a list, or the default for another state of `count` modes."""
        return self._validate_optional_modes(0 if mode is None and count == 1 else mode)

    def _compute_state_fidelity(
        self, modes: list[int], other: FidelityQueries, other_modes: list[int]
    ) -> float:
        if self._is_gaussian and other._is_gaussian:
            return self._compute_gaussian_fidelity(modes, *other._compute_moments(other_modes))
        return compute_factor_fidelity(
            self._compute_joint_factor(modes), other._compute_joint_factor(other_modes)
        )

    def _compute_array_fidelity(self, value: object, mode: int | Sequence[int] | None) -> float:
        """Return the fidelity with a ket or a density matrix."""
        try:
            array = np.asarray(value, dtype=complex)
        except TypeError, ValueError:
            raise ValueError(
                "other_state must be a final state, a ket, a density matrix or (means, cov), got "
                f"{type(value).__name__}"
            ) from None
        if mode is None and array.ndim == 2 == self.num_modes:
            raise ValueError(
                f"other_state of shape {array.shape} is ambiguous; pass mode=0 or mode=1 for the "
                "density matrix of one mode, or mode=[0, 1] for the ket of both"
            )
        modes = self._select_compared_modes(mode, 1 if array.ndim <= 2 else self.num_modes)
        if (
            array.ndim not in (len(modes), 2 * len(modes))
            or len(set(array.shape)) != 1
            or not 0 < len(array) <= MAX_CUTOFF
        ):
            raise ValueError(
                f"other_state must be a ket or (means, cov) or a density matrix for mode={modes}, "
                f"with axes of one length from 1 to {MAX_CUTOFF:,}, got shape {array.shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError("other_state must be finite, got NaN or infinity")
        if array.ndim == len(modes):
            return self._compute_fock_fidelity(modes, array[None])
        matrix = flatten_density_matrix(array)
        if (trace := matrix.trace().real) > 1 + NORM_TOLERANCE:
            raise ValueError(f"other_state must have a trace of at most 1, got {trace:g}")
        kets = decompose_density_matrix(matrix)
        return self._compute_fock_fidelity(modes, kets.reshape(-1, *array.shape[::2]))

    def __eq__(self, other: object) -> bool:
        """Return whether both are the same physical state, whatever their engine and `hbar`."""
        if not isinstance(other, FidelityQueries):
            return NotImplemented
        if self is other or self.num_modes != other.num_modes:
            return self is other
        modes = list(range(self.num_modes))
        is_gaussian = self._is_gaussian and other._is_gaussian
        lost_norm = sum(state.details.get("lost_norm", 0.0) for state in (self, other))
        tolerance = _MOMENT_TOLERANCE if is_gaussian else 1e-6 + 1e3 * lost_norm
        pairs = zip(self._compute_moments(modes), other._compute_moments(modes), strict=True)
        if not all(np.allclose(*pair, rtol=tolerance, atol=tolerance) for pair in pairs):
            return False
        threshold = 1 - _INFIDELITY_TOLERANCE - 4 * lost_norm
        return is_gaussian or self._compute_state_fidelity(modes, other, modes) > threshold

    __hash__ = None  # type: ignore[assignment]


def _check_mode_count(modes: list[int], other_count: int) -> None:
    if len(modes) != other_count:
        raise ValueError(
            f"mode must name {other_count} mode(s), one for each mode of other_state, got {modes}"
        )
