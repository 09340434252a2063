"""The final state of a circuit, with the method names of Strawberry Fields."""

import math
from collections.abc import Sequence

import numpy as np

from cvperceptron.backends.distributions import Details
from cvperceptron.backends.state_queries.bosonic import BosonicQueries
from cvperceptron.backends.state_queries.entanglement import EntanglementQueries
from cvperceptron.backends.state_queries.fidelity import FidelityQueries
from cvperceptron.backends.state_queries.fock_basis import FockQueries
from cvperceptron.backends.state_queries.quadratures import QuadratureQueries
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Complexes, Floats

type StateData = Complexes | tuple[Floats | Complexes, ...]


class FinalState(
    QuadratureQueries, FockQueries, EntanglementQueries, FidelityQueries, BosonicQueries, Report
):
    """The state of a program's modes, as `final_state` returns it.

    Quadratures are in the units of `hbar`, and ordered as all q, then all p. By default, a
    Fock-basis array has the cutoff at which it omits at most 1e-8 of the probability. An explicit
    `cutoff` returns the entries below it, which are not renormalised. Two final states are equal
    if they describe the same density matrix.

    Attributes:
        hbar: The value of hbar, which is `sf.hbar` for a program.
        num_modes: The number of modes.
        probability: That of the post-selected outcomes; a density for homodyne and heterodyne ones.
        details: The `engine` that `native` chose, and any `cutoff` and `lost_norm`.

    Raises:
        ValueError: From any method, if a mode index is out of range or repeated.
        UnsupportedCircuitError: From any method, if no engine can compute it within its limits.
    """

    _mode_names: Sequence[str] = ()

    def __init__(
        self, task: SimulationTask, probability: float = 1.0, details: Details | None = None
    ) -> None:
        selected = (gate for gate in task.circuit.measurements if gate.options.select is not None)
        homodyne_count = sum(INSTRUCTIONS[gate.name].outcome is float for gate in selected)
        self.hbar, self.num_modes = task.hbar, len(task.modes)
        # The argument `probability` has its densities at hbar = 1.
        self.probability = probability * task.hbar ** (-homodyne_count / 2)
        self.details = details or {}
        self._is_post_selected = bool(task.selected)

    @property
    def mode_names(self) -> dict[int, str]:
        """The name of each mode by its index, such as "q[0]"."""
        return dict(enumerate(self._mode_names or map("q[{}]".format, range(self.num_modes))))

    @property
    def mode_indices(self) -> dict[str, int]:
        """The index of each mode by its name."""
        return {name: index for index, name in self.mode_names.items()}

    @property
    def data(self) -> StateData:
        """As in SF, the (means, cov) at hbar = 2 if Gaussian, or else the ket or density matrix."""
        return self._get_moment_data() if self._is_gaussian else self._get_fock_data()

    def _get_moment_data(self) -> tuple[Floats, Floats]:
        means, covariance = self._compute_moments(list(range(self.num_modes)))
        return math.sqrt(2) * means, 2 * covariance

    def _get_fock_data(self) -> Complexes:
        return self.dm() if (ket := self.ket()) is None else ket

    def _validate_modes(self, modes: int | Sequence[int]) -> list[int]:
        return validate_modes(modes, self.num_modes)

    def to_dict(self) -> dict[str, object]:
        """Return a summary for serialisation.

        Returns:
            `hbar`, `probability`, the entries of `details`, `means` and `cov`. A state without
            quadrature moments has the `mean_photons` of each mode in place of the last two.
        """
        summary = {"hbar": self.hbar, "probability": self.probability, **self.details}
        try:
            means, covariance = self.reduced_gaussian(range(self.num_modes))
        except UnsupportedCircuitError:
            return summary | {"mean_photons": self._compute_mean_photons()}
        return summary | {"means": means, "cov": covariance}

    def table(self) -> Table:
        """Return a summary for display.

        Returns:
            A table with the mean photon number and the quadrature moments of each mode.
        """
        if self._is_post_selected and not self.probability:
            return Table("No final state: the selected outcomes never happen", {"probability": [0]})
        try:
            values = self._compute_moment_columns()
        except UnsupportedCircuitError:
            values = {"photons": self._compute_mean_photons()}
        rounded = {name: column.round(12) + 0.0 for name, column in values.items()}
        notes = []
        if self._is_post_selected:
            notes.append(f"The selected outcomes have probability {self.probability:.4g}.")
        if "lost_norm" in self.details:
            notes.append("Cutoff {cutoff}, lost norm {lost_norm:.1e}.".format(**self.details))
        title = f"Final state of {self.num_modes:,} mode(s), at hbar = {self.hbar:g}"
        return Table(title, {"mode": range(self.num_modes), **rounded}, notes)

    def _compute_moment_columns(self) -> dict[str, Floats]:
        moments = [self.reduced_gaussian(mode) for mode in range(self.num_modes)]
        means = np.reshape([mean for mean, _ in moments], (-1, 2))
        variances = np.reshape([np.diag(covariance) for _, covariance in moments], (-1, 2))
        photons = (np.sum(means**2 + variances, axis=1) / self.hbar - 1) / 2
        values = {"photons": photons, "mean q": means[:, 0], "mean p": means[:, 1]}
        return values | {"variance q": variances[:, 0], "variance p": variances[:, 1]}

    def _compute_mean_photons(self) -> Floats:
        return np.array([self.mean_photon(mode)[0] for mode in range(self.num_modes)])


def validate_modes(modes: int | Sequence[int], mode_count: int) -> list[int]:
    """Return one index or several as a list. Deleted modes are not counted."""
    indices = [
        checks.validate_integer("a mode", mode, at_least=0, at_most=mode_count - 1)
        for mode in np.ravel(modes).tolist()
    ]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"modes must name at least one mode, and each only once, got {indices}")
    return indices
