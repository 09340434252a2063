"""Regularized softmax regression, which trains all circuits of a classifier together.

Circuit k gives a row x the score v_k·x, and the softmax of the scores is the probability of each
label. With two classes there is one circuit, compared with a score of 0. Training minimizes

    Σ over rows of −log(probability of the row's label)  +  ½ Σ over k, j of ridge_j v_kj².

The solver is nonlinear conjugate gradients, with two passes over the patterns per step. It updates
a Hessian preconditioner as often as that saves time, so on small problems it is Newton's method.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from cvperceptron.classifier.scaling import Float32s
from cvperceptron.support import checks
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats, Progress

MAX_STEPS = 2000
MAX_HESSIAN_ENTRIES = 2**26
MIN_THREADED_SIZE = 2**23
"""With fewer pattern entries than this, one BLAS thread is faster than several."""
ROWS_PER_MODE = 12
"""A Hessian from this many rows for each mode is a sufficient preconditioner."""
WARM_START_STRIDE = 11
"""Problems with many rows start from the solution for every eleventh row."""
MIN_LOG_PROBABILITY = -30
"""Lower differences from the maximum score are clipped, since subnormal numbers are slow."""
RELATIVE_ROUNDING_ERROR, TINY = 1e-7, 1e-300


def compute_softmax(scores: Float32s) -> tuple[Float32s, Float32s, Float32s]:
    """Return the softmax of each column of `scores`, its maximum, and Σ exp(score − maximum)."""
    maximum = np.maximum(scores[0], 0) if len(scores) == 1 else scores.max(axis=0)
    probabilities = scores - maximum
    np.exp(np.maximum(probabilities, MIN_LOG_PROBABILITY, out=probabilities), out=probabilities)
    total = (
        probabilities[0] + np.exp(np.maximum(-maximum, MIN_LOG_PROBABILITY))
        if len(scores) == 1
        else probabilities.sum(axis=0)
    )
    probabilities /= total
    return probabilities, maximum, total


class TrainingTargets(NamedTuple):
    """The `one_hot` labels (circuits, rows) and the row `weights` (rows,)."""

    one_hot: Float32s
    weights: Float32s

    def select_rows(self, rows: slice | np.ndarray) -> TrainingTargets:
        """Return the targets of some `rows`."""
        return TrainingTargets(np.ascontiguousarray(self.one_hot[:, rows]), self.weights[rows])

    def compute_loss(self, scores: Float32s) -> tuple[float, Float32s]:
        """Return the weighted log-loss of `scores` (circuits, rows), and their softmax."""
        probabilities, maximum, total = compute_softmax(scores)
        maximum -= np.einsum("kn,kn->n", self.one_hot, scores)
        maximum += np.log(total)
        maximum *= self.weights
        return float(maximum.sum(dtype=float)), probabilities

    def compute_accuracy(self, scores: Float32s) -> float:
        """Return the weighted fraction of rows whose true class has the highest score."""
        _, maximum, _ = compute_softmax(scores)
        return float(
            np.average(np.sum(self.one_hot * scores, axis=0) >= maximum, weights=self.weights)
        )

    def compute_score_gradient(self, probabilities: Float32s) -> Float32s:
        """Return the derivative of the loss with respect to each score."""
        gradient = probabilities - self.one_hot
        gradient *= self.weights
        return gradient

    def compute_curvature(self, probabilities: Float32s, change: Float32s) -> float:
        """Return the second derivative of the loss along the direction `change` of the scores."""
        weighted_change = probabilities * change
        variance = np.einsum("kn,kn->n", weighted_change, change) - weighted_change.sum(axis=0) ** 2
        return max(float(variance @ self.weights), 0)


def build_ridge(n_modes: int, C: float) -> Floats:
    """Return the ridge of each mode. That of the bias is small, to allow for imbalanced classes."""
    ridge = np.full(n_modes, 1 / validate_positive("C", C))
    ridge[0] /= 100
    return ridge


def validate_positive(name: str, value: object) -> float:
    """Return `value` as a float, after checking that it lies between 1e-6 and 1e6."""
    return checks.validate_number(name, value, above=0, at_least=1e-6, at_most=1e6)


def evaluate_objective(
    v: Floats, patterns: Float32s, targets: TrainingTargets, ridge: Floats
) -> tuple[float, Floats]:
    """Return the objective at `v` (circuits, modes), and its gradient."""
    loss, probabilities = targets.compute_loss(v.astype(np.float32) @ patterns.T)
    gradient = targets.compute_score_gradient(probabilities) @ patterns + ridge * v
    return loss + np.vdot(v, ridge * v) / 2, gradient


def minimize_objective(
    patterns: Float32s,
    targets: TrainingTargets,
    ridge: Floats,
    *,
    tol: float,
    progress: Progress | None = None,
) -> tuple[Floats, float, int]:
    """Minimize the objective for `patterns` (rows, modes).

    The solver stops when the remaining decrease is below `tol` per mode, or below that fraction
    of the objective.

    Returns:
        The coefficients v, shape (circuits, modes), the objective there, and the number of steps.
    """
    (n_rows, n_modes), n_circuits = patterns.shape, len(targets.one_hot)
    v = np.zeros((n_circuits, n_modes))
    if n_rows > WARM_START_STRIDE * max(8 * n_modes, 1000):
        subset = slice(None, None, WARM_START_STRIDE)
        v, *_ = minimize_objective(
            patterns[subset].copy(), targets.select_rows(subset), ridge, tol=max(tol, 0.1)
        )
    period = _estimate_hessian_period(n_rows, n_modes, n_circuits)
    distances: list[float] = []  # Each remaining decrease, in units of the tolerance.
    with limit_blas_threads() if patterns.size < MIN_THREADED_SIZE else nullcontext():
        solver = _ConjugateGradientSolver(patterns, targets, ridge, v)
        for step in range(1, MAX_STEPS + 1):
            # No new Hessian is needed if one more period at the same rate will converge.
            recent = distances[-period - 1 :]
            converging = len(recent) > 1 and recent[-1] ** 2 < recent[0]
            remaining = solver.take_step(refresh=step % period == 0 and not converging)
            tolerance = (
                tol * min(solver.loss, n_modes) + RELATIVE_ROUNDING_ERROR * solver.loss + TINY
            )
            distances.append(remaining / tolerance)
            if remaining <= tolerance:
                break
            if progress:  # The distance decreases about geometrically.
                progress(int(100 * (1 - np.log(min(distances)) / np.log(distances[0]))), 100)
    return solver.v, solver.loss, step


def fit_inverse_temperature(
    scores: Float32s, targets: TrainingTargets, ridge: float, start: float
) -> float:
    """Fit the factor t for which the softmax of t · `scores` is the probability of each label.

    Returns:
        The t that minimizes the log-loss plus ½ `ridge` t², which is finite on separable data too.
    """
    t, low, high = start, 0.0, np.inf
    for _ in range(100):
        _, probabilities = targets.compute_loss(np.float32(t) * scores)
        derivative = (
            float(np.vdot(targets.compute_score_gradient(probabilities), scores)) + ridge * t
        )
        step = derivative / (targets.compute_curvature(probabilities, scores) + ridge + TINY)
        if abs(step) < 0.01 * t or high < 1e-6:
            break
        low, high = (low, t) if derivative > 0 else (t, min(high, 1e12))
        t = t - step if low < t - step < min(high, 10 * t) else min((low + high) / 2, 10 * t)
    return t


def _estimate_hessian_period(n_rows: int, n_modes: int, n_circuits: int) -> int:
    """Estimate from operation counts how many steps cost as much as one Hessian."""
    if n_circuits * n_modes**2 > MAX_HESSIAN_ENTRIES:
        return MAX_STEPS + 1
    sampled = min(n_rows, ROWS_PER_MODE * n_modes)
    hessian_cost = n_circuits * (n_modes * (sampled * (n_modes + 100) + 2 * n_modes**2) + 1e6)
    step_cost = n_rows * (n_modes * (12 + 2.5 * n_circuits) + 500 * n_circuits) + 4e6
    return 1 + int(hessian_cost / step_cost)


class _ConjugateGradientSolver:
    """The state of the conjugate gradient method. Arrays have a row per circuit."""

    def __init__(
        self, patterns: Float32s, targets: TrainingTargets, ridge: Floats, v: Floats
    ) -> None:
        self.patterns, self.targets, self.ridge = patterns, targets, ridge
        self._set_point(v, self._compute_scores(v) if v.any() else np.zeros_like(targets.one_hot))
        self.direction = self.gradient = np.zeros_like(v)
        self.derivative = self.decrease = TINY
        self.factors: Floats | None = None
        self.n_sampled = max(ROWS_PER_MODE * patterns.shape[1], 500)

    def take_step(self, *, refresh: bool) -> float:
        """Take a step, and return an estimate of the remaining decrease of the objective."""
        gradient = (
            self.targets.compute_score_gradient(self.probabilities) @ self.patterns
            + self.ridge * self.v
        )
        if refresh:
            self.factors = self._factorize_hessians()
        self._update_direction(gradient)
        previous_loss, previous_decrease = self.loss, self.decrease
        self._run_line_search()
        self.decrease = max(previous_loss - self.loss, TINY)
        if refresh and self.decrease < self.derivative / 8:  # The sample was too small.
            self.n_sampled *= 2
        # Strong convexity gives this upper bound.
        remaining = float(np.vdot(gradient, gradient / self.ridge)) / 2
        if self.factors is not None:  # A small decrease implies convergence only if preconditioned.
            rate = min(self.decrease, previous_decrease) / previous_decrease
            remaining = min(
                remaining, max(self.decrease, self.derivative / 2) * max(rate, 0.05) ** 0.5
            )
        # After two steps without a decrease, the remainder is below the rounding error.
        return remaining if self.decrease > TINY or previous_decrease > TINY else 0

    def _update_direction(self, gradient: Floats) -> None:
        """Set the search direction by the Polak-Ribière formula."""
        direction = -gradient
        if self.factors is not None:
            for factor, row in zip(self.factors, direction, strict=True):
                row[:] = dpotrs(factor.T, row, lower=True)[0]
        if len(direction) > 1:  # A component common to all circuits would only add noise.
            direction -= direction.sum(axis=0) / len(direction)
        derivative = -float(np.vdot(direction, gradient))
        if self.derivative > TINY:
            beta = max(derivative + np.vdot(direction, self.gradient), 0) / self.derivative
            conjugate = direction + beta * self.direction
            direction = conjugate if -np.vdot(conjugate, gradient) > derivative / 10 else direction
        self.direction, self.gradient, self.derivative = direction, gradient, derivative + TINY

    def _run_line_search(self) -> None:
        """Take a Newton step along the direction, and backtrack while the loss increases."""
        v, scores, loss, direction = self.v, self.scores, self.loss, self.direction
        change = self._compute_scores(direction)
        derivative = -np.vdot(direction, self.gradient)
        curvature = self.targets.compute_curvature(self.probabilities, change)
        curvature += float(np.vdot(direction, self.ridge * direction))
        length = derivative / (curvature + TINY)
        # The loss flattens like an exponential, so a step that removes much of it falls short.
        length *= 1 + min(length * derivative / (loss + TINY), 1)
        for _ in range(30):
            new_scores = change * np.float32(length)
            new_scores += scores
            self._set_point(v + length * direction, new_scores)
            if self.loss <= loss * (1 + 1e-6):
                break
            length /= 3

    def _compute_scores(self, v: Floats) -> Float32s:
        return v.astype(np.float32) @ self.patterns.T

    def _set_point(self, v: Floats, scores: Float32s) -> None:
        self.v, self.scores = v, scores
        self.loss, self.probabilities = self.targets.compute_loss(scores)
        self.loss += float(np.vdot(v, self.ridge * v)) / 2

    def _factorize_hessians(self) -> Floats:
        """Return the Cholesky factor of each circuit's Hessian, from its high-curvature rows."""
        n_modes, sample_size = self.patterns.shape[1], self.n_sampled
        factors = np.empty((len(self.v), n_modes, n_modes))
        curvatures = self.probabilities * (1 - self.probabilities) * self.targets.weights
        # NumPy and SciPy each bundle a BLAS, whose thread pools would contend.
        with limit_blas_threads() if self.patterns.size >= MIN_THREADED_SIZE else nullcontext():
            for hessian, curvature in zip(factors, curvatures, strict=True):
                rows = np.flatnonzero(curvature >= curvature.max() / 100)
                if len(rows) > 1.5 * sample_size:
                    # Sample systematically, in proportion to the curvature.
                    total = curvature.cumsum(dtype=float)
                    sample_weight = total[-1] / sample_size
                    block = self.patterns[
                        total.searchsorted(np.arange(0.5, sample_size) * sample_weight)
                    ]
                else:
                    sample_weight, block = 1.0, self.patterns.take(rows, axis=0)
                    block *= np.sqrt(curvature[rows, None])
                np.multiply(block.T @ block, sample_weight, out=hessian)
                diagonal = hessian.reshape(-1)[:: n_modes + 1]
                diagonal += self.ridge + 2e-7 * diagonal.sum()  # Keeps it positive definite.
                dpotrf(hessian.T, lower=True, overwrite_a=True, clean=False)
        return factors
