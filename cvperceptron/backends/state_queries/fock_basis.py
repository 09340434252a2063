"""The photon statistics and Fock-basis arrays of a final state."""

from collections.abc import Sequence
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends.factored_calculations import FactoredCalculations
from cvperceptron.backends.photon_distribution import PhotonDistribution
from cvperceptron.backends.state_calculations import get_min_cutoff
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes, Floats


class FockQueries(FactoredCalculations):
    """The methods of `FinalState` that describe it in the Fock basis."""

    @property
    def cutoff_dim(self) -> int:
        """The default length of each axis of `ket` and `all_fock_probs`."""
        required = (self._require_mode_cutoff(m, self.num_modes) for m in range(self.num_modes))
        return max(get_min_cutoff(self.num_modes), *required)

    def trace(self, *, cutoff: int | None = None) -> float:
        """Return the trace of the density matrix.

        Args:
            cutoff: The photon number below which each mode is summed; unlimited by default.

        Returns:
            1, or the probability that every mode has fewer than `cutoff` photons.
        """
        if cutoff is None:
            return 1.0
        values = np.ones(checks.validate_integer("cutoff", cutoff, at_most=MAX_CUTOFF))
        return min(self.diagonal_expectation(range(self.num_modes), values), 1.0)

    def mean_photon(self, mode: int, *, cutoff: int | None = None) -> tuple[float, float]:
        """Return the moments of a mode's photon number.

        Args:
            mode: The index of the mode.
            cutoff: Accepted as in SF, and ignored.

        Returns:
            The mean and the variance.
        """
        return self._compute_photon_moments(*self._validate_modes([mode]))

    @overload
    def fock_prob(self, n: Sequence[int], *, cutoff: int | None = None) -> float: ...

    @overload
    def fock_prob(self, n: ArrayLike, *, cutoff: int | None = None) -> float | Floats: ...

    def fock_prob(self, n: ArrayLike, *, cutoff: int | None = None) -> float | Floats:
        """Return the probability of one photon-number pattern, or of each of several.

        Args:
            n: One photon count per mode, each below 1,024; or K patterns, with shape (K, modes).
            cutoff: Accepted as in SF, and ignored.

        Returns:
            ⟨n|ρ|n⟩, as a number or with shape (K,).

        Raises:
            ValueError: If a pattern is not one non-negative integer per mode.
        """
        patterns = checks.validate_array(
            "n", n, ndim=(1, 2), at_least=0, below=MAX_CUTOFF, integer=True
        ).astype(np.int64)
        if patterns.shape[-1] != self.num_modes:
            raise ValueError(
                f"n must have one count per mode ({self.num_modes}), got {patterns.shape[-1]}"
            )
        if patterns.ndim == 1:
            return self._compute_pattern_probability(patterns.tolist())
        return self._compute_pattern_probabilities(patterns) if len(patterns) else np.empty(0)

    def compute_photon_distribution(self, max_photons: int | None = None) -> PhotonDistribution:
        """Return the probabilities of all patterns, as a list sorted by total photon number.

        Totals that never occur are omitted, so n photons in lossless linear optics give only the
        patterns of n photons.

        Args:
            max_photons: The largest total photon number, below 1,024; by default, enough to omit
                at most 1e-8 of the probability.

        Returns:
            The `probabilities`, of shape (K,), and their `patterns`, of shape (K, modes).

        Raises:
            ValueError: If `max_photons` is not an integer in that range.
        """
        if max_photons is not None:
            max_photons = checks.validate_integer(
                "max_photons", max_photons, at_least=0, at_most=MAX_CUTOFF - 1
            )
        return self._compute_photon_distribution(max_photons)

    def all_fock_probs(self, *, cutoff: int | None = None) -> Floats:
        """Return the probabilities of all photon-number patterns below a cutoff.

        Args:
            cutoff: The length of each axis; by default, enough to omit at most 1e-8.

        Returns:
            An array with one axis per mode.

        Raises:
            MemoryError: If the array does not fit in memory.
        """
        return self._compute_probabilities(self._resolve_cutoff(cutoff, range(self.num_modes), 1))

    def ket(self, *, cutoff: int | None = None) -> Complexes | None:
        """Return the Fock amplitudes of a pure state.

        Args:
            cutoff: The length of each axis; by default, enough to omit at most 1e-8 of the norm.

        Returns:
            An array with one axis per mode; None for a mixed state.

        Raises:
            MemoryError: If the array does not fit in memory.
        """
        if cutoff is None and not self.is_pure:
            return None
        return self._compute_ket(self._resolve_cutoff(cutoff, range(self.num_modes), 1))

    def dm(self, *, cutoff: int | None = None) -> Complexes:
        """Return the density matrix in the Fock basis.

        Args:
            cutoff: The length of each axis; by default, enough to omit at most 1e-8 of the trace.

        Returns:
            An array with the row and the column axis of each mode in turn.

        Raises:
            MemoryError: If the array does not fit in memory.
        """
        return self.reduced_dm(range(self.num_modes), cutoff=cutoff)

    def reduced_dm(self, modes: int | Sequence[int], *, cutoff: int | None = None) -> Complexes:
        """Return the reduced density matrix of some modes in the Fock basis.

        Args:
            modes: One index, or several in the order of the result.
            cutoff: The length of each axis; by default, enough to omit at most 1e-8 of the trace.

        Returns:
            An array with the row and the column axis of each of `modes` in turn.

        Raises:
            MemoryError: If the array does not fit in memory.
        """
        indices = self._validate_modes(modes)
        return self._compute_density_matrix(indices, self._resolve_cutoff(cutoff, indices, 2))

    def number_expectation(self, modes: int | Sequence[int]) -> tuple[float, float]:
        """Return the moments of the product of some modes' photon numbers.

        Args:
            modes: One index or several.

        Returns:
            The mean and the variance.

        Raises:
            ValueError: If the mean is so large that rounding errors dominate the variance.
        """
        if len(indices := self._validate_modes(modes)) == 1:
            return self.mean_photon(indices[0])
        mean, mean_square = self._compute_photon_product(indices)
        if 1e-14 * mean_square > 1e-3 * max(mean_square - mean**2, 1.0):
            raise ValueError(
                f"the photon-number product of modes {indices} has a mean of {mean:.6g}, so the "
                "relative rounding error of its variance exceeds 1e-3"
            )
        return mean, max(mean_square - mean**2, 0.0)

    def parity_expectation(self, modes: int | Sequence[int]) -> float:
        """Return the expectation of (-1)^n, for the total photon number n of some modes.

        Args:
            modes: One index or several.

        Returns:
            A number from -1 to 1.
        """
        return self._compute_parity(self._validate_modes(modes))

    def diagonal_expectation(self, modes: int | Sequence[int], values: ArrayLike) -> float:
        """Return the expectation of the product of `values[n]` over the photon numbers of `modes`.

        Args:
            modes: One index or several.
            values: The real value for 0, 1, 2, ... photons, at most 1,024 of them. Higher photon
                numbers have the value 0.

        Returns:
            The expectation.

        Raises:
            ValueError: If `values` is not such a vector.
        """
        diagonal = checks.validate_array("values", values, ndim=1)
        checks.validate_integer("the length of values", len(diagonal), at_most=MAX_CUTOFF)
        return self._compute_diagonal_expectation(self._validate_modes(modes), diagonal)
