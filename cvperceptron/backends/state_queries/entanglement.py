"""The purity, entropy and entanglement of a final state."""

from collections.abc import Sequence

from cvperceptron.backends.factored_calculations import FactoredCalculations


class EntanglementQueries(FactoredCalculations):
    """The methods of `FinalState` that read the spectrum of its density matrix."""

    def purity(self, modes: int | Sequence[int] | None = None) -> float:
        """Return the purity tr ρ².

        Args:
            modes: The modes of the reduced state; all by default.

        Returns:
            A number from 0 to 1, which is 1 for a pure state.
        """
        return min(float(self._compute_purity(self._validate_optional_modes(modes))), 1.0)

    def compute_entropy(self, modes: int | Sequence[int] | None = None) -> float:
        """Return the von Neumann entropy of the reduced state of `modes`.

        If the whole state is pure, this is the entanglement between `modes` and the other modes.

        Args:
            modes: One index or several; all modes by default.

        Returns:
            -tr ρ log2 ρ, in bits.
        """
        return max(0.0, self._compute_entropy(self._validate_optional_modes(modes)))

    def compute_log_negativity(self, modes: int | Sequence[int]) -> float:
        """Return the logarithmic negativity between `modes` and the other modes.

        This is log2 of the trace norm of the partial transpose.

        Args:
            modes: The indices of the modes on one side of the bipartition.

        Returns:
            The logarithmic negativity in bits; 0 for a separable state.

        Raises:
            ValueError: If `modes` is empty, repeats an index, or includes every mode.
        """
        if len(indices := self._validate_modes(modes)) == self.num_modes:
            raise ValueError(
                f"modes must leave at least one of the {self.num_modes} mode(s) on the other side "
                f"of the bipartition, got {indices}"
            )
        return max(0.0, self._compute_log_negativity(indices))
