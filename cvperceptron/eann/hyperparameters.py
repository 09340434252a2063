"""Optimisation of the length scales by marginal likelihood.

A network with a unit on every row is a Gaussian process, so its likelihood on a sample of the
rows ranks the length scales. Inputs and targets are standardised, and in random order.
"""

from itertools import product

import numpy as np
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from cvperceptron.support.types import Floats

STAGE_ROW_COUNTS = (400, 1024, 2048)
"""Rows in each stage of the search. The last runs only for functions with short length scales."""
LOG_RELEVANCE_PRIOR_STD = 8.0
"""Prior standard deviation of ln r_i about their mean, which keeps unused inputs finite."""
MAX_RESTART_OPERATIONS = 3 * 10**7
"""Limits the random starts, each of which costs about rows² (inputs + 30)."""
MIN_SMOOTHING = 1e-8


def optimise_hyperparameters(
    x: Floats, t: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the maximum a posteriori relevance of each input, (N,), and smoothing, (C,)."""
    small, medium, large = (
        HyperparameterPosterior(x[:rows], t[:rows]) for rows in STAGE_ROW_COUNTS
    )
    n_rows, n_inputs = small.x.shape
    # With few rows per input, each subset of relevant inputs has its own local optimum.
    max_restarts = MAX_RESTART_OPERATIONS // (n_rows**2 * (n_inputs + 30))
    n_restarts = min(12, max_restarts) if n_rows < 25 * n_inputs else 0
    random_relevances = rng.lognormal(0, 1.5, (n_restarts, n_inputs))
    starts = (small.pack_parameters(r / n_inputs, 0.1) for r in (0.1, 1, 10, *random_relevances))
    best = small.search_shorter_scales(
        min(map(small.maximise_log_posterior, starts), key=small.compute_cost)
    )
    if len(medium.x) > len(small.x):
        best = medium.search_shorter_scales(
            medium.maximise_log_posterior(medium.increase_collapsed_parameters(best))
        )
    if len(large.x) > len(medium.x) and medium.compute_residual_dof(best).min() < 0.6:
        best = large.maximise_log_posterior(large.increase_collapsed_parameters(best), tolerance=1)
    return small.unpack_parameters(best)


def compute_rbf_kernel(x: Floats, centres: Floats, relevance: Floats) -> Floats:
    """Return `evaluate_gaussians` at ξ = 1 from exact differences, so it is positive definite."""
    scale = np.sqrt(relevance)
    exponent = cdist(x * scale, centres * scale, "sqeuclidean")
    np.negative(exponent, out=exponent)
    return np.exp(exponent.clip(min=-60, out=exponent), out=exponent)


class HyperparameterPosterior:
    """The posterior of the vector (ln relevance, ln smoothing), given inputs `x` and targets `t`.

    Target k is Normal(0, a_k (K + smoothing_k)), with the maximum likelihood amplitude a_k.
    """

    def __init__(self, x: Floats, t: Floats) -> None:
        self.x, self.t = x, t

    def pack_parameters(self, relevance: Floats | float, smoothing: Floats | float) -> Floats:
        """Return the vector (ln relevance, ln smoothing)."""
        parts = np.full(self.x.shape[1], relevance), np.full(self.t.shape[1], smoothing)
        return np.log(np.concatenate(parts))

    def unpack_parameters(self, point: Floats) -> tuple[Floats, Floats]:
        """Return the relevance and the smoothing at `point`."""
        return np.exp(point[: self.x.shape[1]]), np.exp(point[self.x.shape[1] :])

    def compute_cost(self, point: Floats) -> float:
        """Return the negative log posterior."""
        return self.evaluate_objective(point, with_gradient=False)[0]

    def maximise_log_posterior(self, start: Floats, *, tolerance: float = 0.01) -> Floats:
        """Return a local maximum near `start`, once a step improves it by less than `tolerance`."""
        bounds = [(-18, 14)] * self.x.shape[1] + [(np.log(MIN_SMOOTHING), 7)] * self.t.shape[1]
        start = start.clip(*np.transpose(bounds))
        initial = self.evaluate_objective(start, with_gradient=True)
        # L-BFGS-B's first step is the gradient itself, and a long one would overshoot the optimum.
        scale = 0.7 / max(float(np.linalg.norm(initial[1])), 1)

        def evaluate_scaled_objective(point: Floats) -> tuple[float, Floats]:
            is_start = np.array_equal(point, start)
            cost, gradient = (
                initial if is_start else self.evaluate_objective(point, with_gradient=True)
            )
            return scale * (cost - initial[0]), scale * gradient

        options = {"maxiter": 100, "ftol": tolerance * scale, "gtol": 0.05 * scale, "maxcor": 30}
        return minimize(
            evaluate_scaled_objective, start, jac=True, bounds=bounds, options=options
        ).x

    def search_shorter_scales(self, optimum: Floats) -> Floats:
        """Return `optimum`, or a better one at shorter length scales that resolves fine detail."""
        relevance, optimum_cost = self.unpack_parameters(optimum)[0], self.compute_cost(optimum)
        max_relevance = len(self.x) ** (2 / len(relevance)) / 10  # about the spacing of the rows
        isotropic = [
            r for r in max_relevance / 3.0 ** np.arange(5, -1, -1) if r > 3 * relevance.mean()
        ]
        scaled = [factor * relevance for factor in (4, 16, 64)]
        candidates = []
        for relevances, smoothing in product((isotropic, scaled), (0.1, 0.003)):
            previous = optimum_cost
            for point in (
                self.pack_parameters(trial_relevance, smoothing) for trial_relevance in relevances
            ):
                # A cost below the previous one may belong to another local optimum.
                if (cost := self.compute_cost(point)) < min(
                    previous, optimum_cost + 0.15 * self.t.size
                ):
                    candidates.append(point)
                previous = cost
        if not candidates:
            return optimum
        finest_candidate = max(candidates, key=lambda point: self.unpack_parameters(point)[0].sum())
        return min(optimum, self.maximise_log_posterior(finest_candidate), key=self.compute_cost)

    def compute_residual_dof(self, point: Floats) -> Floats:
        """Return each target's residual degrees of freedom, as a fraction of the rows."""
        relevance, smoothing = self.unpack_parameters(point)
        gram = compute_rbf_kernel(self.x, self.x, relevance)
        inverses = (
            lapack.dtrtri(_compute_cholesky_factor(gram, s), lower=1, overwrite_c=1)[0]
            for s in smoothing
        )
        return smoothing * [np.linalg.norm(inverse) ** 2 / len(gram) for inverse in inverses]

    def increase_collapsed_parameters(self, point: Floats) -> Floats:
        """Increase parameters that a smaller sample drove so low that their gradient vanishes."""
        relevance, smoothing = self.unpack_parameters(point)
        relevance = np.maximum(relevance, min(smoothing.min() / len(self.x), relevance.max()))
        residual_dof = self.compute_residual_dof(self.pack_parameters(relevance, smoothing))
        return self.pack_parameters(relevance, smoothing * np.maximum(0.3 / residual_dof, 1))

    def evaluate_objective(self, point: Floats, *, with_gradient: bool) -> tuple[float, Floats]:
        """Return the negative log posterior, and its gradient if `with_gradient` is true."""
        x, (n_rows, n_inputs) = self.x, self.x.shape
        relevance, smoothing = self.unpack_parameters(point)
        deviations = point[:n_inputs] - point[:n_inputs].mean()
        cost, gradient = (
            np.sum(deviations**2) / (2 * LOG_RELEVANCE_PRIOR_STD**2),
            np.append(deviations / LOG_RELEVANCE_PRIOR_STD**2, 0 * smoothing),
        )
        gram, ones_x = compute_rbf_kernel(x, x, relevance), np.column_stack([np.ones(n_rows), x])
        for k, t in enumerate(self.t.T):
            factor = _compute_cholesky_factor(gram, smoothing[k])
            alpha = lapack.dpotrs(factor, t, lower=1)[0]
            amplitude = max(t @ alpha / n_rows, 1e-100)
            cost += n_rows / 2 * np.log(amplitude) + np.log(factor.diagonal()).sum()
            if with_gradient:
                # 2 ∂cost/∂K = inverse - ααᵀ/amplitude. LAPACK fills one triangle of the inverse.
                inverse = lapack.dpotri(factor, lower=1, overwrite_c=1)[0].T
                gradient[n_inputs + k] = (
                    smoothing[k] / 2 * (inverse.trace() - alpha @ alpha / amplitude)
                )
                inverse *= gram
                sums = inverse @ ones_x + inverse.T @ ones_x
                sums -= alpha[:, None] / amplitude * (gram @ (alpha[:, None] * ones_x))
                gradient[:n_inputs] -= relevance * np.sum(
                    x * (x * sums[:, :1] - sums[:, 1:]), axis=0
                )
        return float(cost), gradient


def _compute_cholesky_factor(gram: Floats, smoothing: float) -> Floats:
    """Return the lower Cholesky factor of `gram` + `smoothing` · I."""
    matrix = gram.copy().T
    np.fill_diagonal(matrix, 1 + smoothing)
    return cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
