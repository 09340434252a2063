"""The final state's Wigner function as a weighted sum of Gaussians, in SF's bosonic form.

The engine itself pairs the terms of a ket. For a GKP state the weights of those pairs underflow
outside logarithmic form, so this module starts from the real Gaussians of its Wigner lattice.
"""

import math

import numpy as np

from cvperceptron.backends.factored_calculations import GaussianMixture
from cvperceptron.backends.heisenberg import HeisenbergPropagation
from cvperceptron.backends.superposition.readout import NEGLIGIBLE_DENSITY_MESSAGE
from cvperceptron.backends.superposition.terms import expand_state
from cvperceptron.backends.task import SimulationTask
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.gaussian import ConditionalGaussian
from cvperceptron.states import State
from cvperceptron.states.named import GKPState
from cvperceptron.support.types import Complexes, Floats

MAX_TERMS = 5_000_000
_MIN_LOG_HEIGHT = math.log(1e-16)
"""A term is dropped if its largest value is below this fraction of that of the highest term."""
_MIN_LOG_WEIGHT = -690


def compute_gaussian_mixture(task: SimulationTask, modes: list[int]) -> GaussianMixture:
    """Return the sum for `modes`, of a circuit that is Gaussian except for its inputs."""
    task, observed_count = task.deferred, len(task.deferred.selected)
    quadratures = [2 * task.modes[mode] + part for part in (0, 1) for mode in modes]
    propagation = HeisenbergPropagation(task, [*(2 * wire for wire in task.selected), *quadratures])
    log_weights, log_heights = np.zeros(1, complex), np.zeros(1)
    means, factors = propagation.means[:1].astype(complex), [propagation.factor]
    for state, gain in propagation.states:
        gains = np.array([np.real(gain), np.imag(gain)]).reshape(2, -1)
        input_logs, input_heights, input_means, factor = _expand_wigner_function(state)
        if (term_count := len(means) * len(input_means)) > MAX_TERMS:
            raise UnsupportedCircuitError(
                f"the state is a sum of {term_count:.2g} or more Gaussians, above the limit of "
                f"{MAX_TERMS:,}; use fewer or broader cat and GKP states"
            )
        log_heights = np.add.outer(log_heights, input_heights)
        i, j = np.nonzero(log_heights > log_heights.max() + _MIN_LOG_HEIGHT)
        log_weights, log_heights = log_weights[i] + input_logs[j], log_heights[i, j]
        means = means[i] + (input_means @ gains)[j]
        factors.append(factor @ gains)
    factor = np.vstack(factors)
    if observed_count:
        origin, indices = np.zeros(factor.shape[1]), range(observed_count)
        conditional = ConditionalGaussian(origin, factor, indices, origin[indices])
        residuals = np.array([*task.selected.values()]) - means[:, indices]
        observed_covariance = factor[:, indices].T @ factor[:, indices]
        scores = np.linalg.solve(observed_covariance, residuals.T).T
        log_weights = log_weights - np.sum(scores * residuals, axis=1) / 2
        means, factor = means + residuals @ conditional.gain, conditional.factor
    means, factor = means[:, observed_count:], factor[:, observed_count:]
    return _normalize_terms(log_weights, means, factor.T @ factor, log_heights.max())


def _normalize_terms(
    log_weights: Complexes, means: Complexes, covariance: Floats, max_log_height: float
) -> GaussianMixture:
    """Return the terms that are not negligible, with weights that sum to 1."""
    total = np.exp(log_weights - max_log_height).sum().real
    if not total > 1e-10:
        raise UnsupportedCircuitError(NEGLIGIBLE_DENSITY_MESSAGE)
    log_weights = log_weights - max_log_height - math.log(total)
    growth = np.sum(means.imag * np.linalg.solve(covariance, means.imag.T).T, axis=1) / 2
    is_significant = log_weights.real + growth > _MIN_LOG_HEIGHT
    if (smallest := log_weights.real[is_significant].min()) < _MIN_LOG_WEIGHT:
        raise UnsupportedCircuitError(
            f"an interference term has the weight exp({smallest:.0f}), which underflows; "
            "use cat states of smaller amplitude"
        )
    return np.exp(log_weights[is_significant]), means[is_significant], covariance


def _expand_wigner_function(state: State) -> tuple[Complexes, Floats, Complexes, Floats]:
    """Return the log weights, log heights and means of an input's terms, and their factor."""
    if isinstance(state, GKPState):
        return _expand_gkp_lattice(state)
    (weights, alphas), frame, _ = expand_state(state)
    kets, bras = alphas, alphas.conj().T
    log_products = np.add.outer(np.log(weights), np.log(weights).conj()).ravel()
    log_overlaps = kets * bras - (np.abs(kets) ** 2 + np.abs(bras) ** 2) / 2
    means = np.reshape([kets + bras, -1j * (kets - bras)], (2, -1)).T @ frame.T / math.sqrt(2)
    return (
        log_products + log_overlaps.ravel(),
        log_products.real,
        np.asarray(means, complex),
        frame.T / math.sqrt(2),
    )


def _expand_gkp_lattice(state: GKPState) -> tuple[Complexes, Floats, Complexes, Floats]:
    """Return the terms of a GKP state, as `_expand_wigner_function` does.

    With the qubit h and the peak spacing s, the ideal Wigner function has the peaks
    Σ_b h_b h*_(m-b) i^(l(m - 2b)) at x = (m s / 2, l π / 2s). With t = tanh ε, damping moves each
    to x / cosh ε, gives it the variance t / 2, and multiplies it by exp(-t |x|²).
    """
    t, qubit = math.tanh(state.epsilon), np.array(state.qubit)
    steps = np.array([state.spacing / 2, math.pi / (2 * state.spacing)])
    limits = np.ceil(math.sqrt(-_MIN_LOG_HEIGHT / t) / steps).astype(int)
    q_index, p_index = np.indices(2 * limits + 1).reshape(2, -1) - limits[:, None]
    even, odd = (
        qubit[b] * qubit[(q_index - b) % 2].conj() * 1j ** (p_index * (q_index - 2 * b) % 4)
        for b in (0, 1)
    )
    heights = (even + odd).real
    is_nonzero = np.abs(heights) > 1e-15
    points = np.column_stack([q_index, p_index])[is_nonzero] * steps
    logs = np.log(heights[is_nonzero] + 0j) - t * np.sum(points**2, axis=1)
    return logs, logs.real, points / math.cosh(state.epsilon) + 0j, math.sqrt(t / 2) * np.eye(2)
