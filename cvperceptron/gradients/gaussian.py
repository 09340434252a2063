"""Evaluation of Gaussian circuits, from the moments of only the observed quadratures."""

import numpy as np
from numpy.typing import NDArray

from cvperceptron.backends import rounding
from cvperceptron.backends.distributions import check_finite
from cvperceptron.circuit.table import COUNTERS, GAUSSIAN
from cvperceptron.gradients import heisenberg
from cvperceptron.gradients.affine_maps import AffineMaps, Indices, MapEntries
from cvperceptron.gradients.blocks import ObservableBlock, partition_observables
from cvperceptron.gradients.parameter_map import create_slots
from cvperceptron.gradients.problem import CountHerald, Evaluation, ExpectationProblem
from cvperceptron.numerics.gaussian import ConditionalGaussian
from cvperceptron.support import machine
from cvperceptron.support.types import Floats

_COEFFICIENTS_PER_CHUNK = 2**20
_MAX_UNCHECKED_COEFFICIENT = 1e4
"""Below this, rounding error is at most about 1e-8 of the vacuum's standard deviation."""


def is_gaussian(problem: ExpectationProblem) -> bool:
    """Return whether the state is Gaussian before the heralds."""
    return problem.circuit.instruction_counts.keys() <= GAUSSIAN


class GaussianEvaluator:
    """An evaluator whose time is proportional to the gates times the observed modes."""

    def __init__(self, problem: ExpectationProblem, tolerance: float) -> None:
        circuit = problem.circuit
        self.slots = list(create_slots([circuit.gates[i] for i in circuit.symbolic_indices]))
        self._maps, self._n_observables = AffineMaps(circuit), len(problem.observables)
        counters = [CountHerald.from_gate(g) for g in problem.heralds if g.name in COUNTERS]
        homodynes = [herald for herald in problem.heralds if herald.name not in COUNTERS]
        self._herald_values = np.array([herald.options.select for herald in homodynes])
        herald_quadratures = [2 * herald.modes[0] for herald in homodynes]
        self._blocks = [
            ObservableBlock(observables, counters, herald_quadratures, tolerance)
            for observables in partition_observables(problem.observables)
        ]

    def evaluate_settings(
        self, slot_values: Floats, weights: Floats | None, varying_slots: NDArray[np.bool_]
    ) -> Evaluation:
        """Evaluate the settings in chunks that bound the memory of the tape."""
        n_settings, with_gradient = slot_values.shape[1], weights is not None
        params = slot_values.reshape(-1, 2, n_settings)
        values = np.empty((n_settings, self._n_observables))
        gradient = np.zeros((n_settings, len(params) * with_gradient, 2))
        width = max(len(block.quadratures) for block in self._blocks)
        row_size = width * (len(self._maps.layout.quadratures) + self._maps.n_sources + width)
        row_size += max(block.workspace_size for block in self._blocks)
        machine.check_memory("the gradient tape", 16 * row_size, "observe fewer modes at once")
        step = max(_COEFFICIENTS_PER_CHUNK // (row_size if with_gradient else row_size // 4 + 1), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, n_settings, step):
                rows = slice(start, start + step)
                maps = self._maps.compute_entries(params[..., rows], derivatives=with_gradient)
                row_weights = None if weights is None else weights[rows]
                for block in self._blocks:
                    self._evaluate_block(maps, block, row_weights, values[rows], gradient[rows])
        check_finite(values)
        slot_gradient = gradient.reshape(n_settings, -1).T if with_gradient else None
        return Evaluation(values, slot_gradient, {"engine": "native-gaussian"})

    def _evaluate_block(
        self,
        maps: MapEntries,
        block: ObservableBlock,
        weights: Floats | None,
        values: Floats,
        gradient: Floats,
    ) -> None:
        """Write the columns of `block` in `values` and, with `weights`, add to `gradient`."""
        layout, observed = self._maps.layout, block.quadratures
        tape_length = 0 if weights is None else len(layout.quadratures)
        tape = np.empty((len(values), tape_length, len(observed)))
        state = self._compute_moments(maps, observed, tape)
        if state.max_coefficient > _MAX_UNCHECKED_COEFFICIENT:
            factors = 1 + (np.random.default_rng(0).random(len(maps.entries)) - 0.5) * 1e-15
            perturbed_maps = maps._replace(entries=maps.entries * factors)
            perturbed = self._compute_moments(perturbed_maps, observed, tape[:, :0].copy())
            std = state.standard_deviations
            rounding.check_rounding_error(abs(perturbed.standard_deviations - std), std)
            rounding.check_rounding_error(
                abs(perturbed.means - state.means), std + abs(state.means)
            )
        gradients = block.evaluate_moments(state.means, state.covariance, weights, values)
        if gradients is not None:
            adjoint = state.backpropagate(*gradients)
            heisenberg.push_forward_adjoint(*layout, *maps, tape, *adjoint, gradient)

    def _compute_moments(self, maps: MapEntries, observed: Indices, tape: Floats) -> _Moments:
        """Pull `observed` back through the gates, and condition on the heralds."""
        means = np.zeros((len(tape), len(observed)))
        coefficients = np.empty((len(tape), self._maps.n_sources, len(observed)))
        variances = np.full(coefficients.shape[:2], 0.5)
        gates = *self._maps.layout, maps.entries, maps.addresses
        max_coefficient = heisenberg.pull_back_quadratures(
            *gates, observed, tape, means, coefficients, variances
        )
        check_finite(means, np.array(max_coefficient))
        return _Moments(means, coefficients, variances, self._herald_values, max_coefficient)


class _Moments:
    """The moments of linear combinations of independent noise, conditioned on the last ones."""

    def __init__(
        self,
        means: Floats,
        coefficients: Floats,
        variances: Floats,
        herald_values: Floats,
        max_coefficient: float,
    ) -> None:
        self._coefficients, self._variances = coefficients, variances
        self.max_coefficient = max_coefficient
        self._residual_map: Floats | None = None
        if len(herald_values):
            n_rows, n = len(means), means.shape[1] - len(herald_values)
            factor = np.sqrt(variances)[..., None] * coefficients
            conditional = ConditionalGaussian(
                means, factor, range(n, means.shape[1]), herald_values
            )
            # The regression residuals are independent of the heralded quadratures.
            identity = np.broadcast_to(np.eye(n), (n_rows, n, n))
            self._residual_map = np.hstack([identity, -conditional.gain[..., :n]])
            self._score = np.hstack([np.zeros((n_rows, n)), conditional.score])[..., None]
            means, coefficients = conditional.means[:, :n], coefficients @ self._residual_map
        self.means, self.covariance = means, (coefficients * variances[..., None]).mT @ coefficients

    @property
    def standard_deviations(self) -> Floats:
        """Those of the observed quadratures, of shape (settings, quadratures)."""
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))

    def backpropagate(
        self, mean_gradient: Floats, covariance_gradient: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the gradients of the unconditioned means, the coefficients and the variances."""
        if (residual_map := self._residual_map) is not None:
            mean_gradient = (residual_map @ mean_gradient[..., None])[..., 0]
            covariance_gradient = residual_map @ covariance_gradient @ residual_map.mT
            covariance_gradient += self._score * mean_gradient[:, None]
        product = self._coefficients @ (covariance_gradient + covariance_gradient.mT)
        variance_gradient = np.einsum("bsk,bsk->bs", product, self._coefficients) / 2
        return mean_gradient, product * self._variances[..., None], variance_gradient
