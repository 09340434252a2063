"""The held-out error of the regressor and of three baselines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cho_factor, cho_solve
from sklearn.base import clone

from cvperceptron.eann.budget import SpectralFeatures
from cvperceptron.eann.hidden_units import drop_duplicate_rows, sample_rows
from cvperceptron.eann.hyperparameters import compute_rbf_kernel
from cvperceptron.eann.network import Network, validate_matrix
from cvperceptron.eann.problem import Problem
from cvperceptron.eann.regressor import EigenRegressor, get_column_names
from cvperceptron.support import checks, seeds, splits, threads
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed

MODEL_LABEL = "eigen network"
MAX_GAUSSIAN_PROCESS_ROWS = 3072
"""The cost of the exact Gaussian process is cubic in its number of rows."""


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """Held-out predictions of a regressor and of the baselines.

    Attributes:
        model: The regressor, fitted to the training rows.
        train: The indices of the training rows.
        x: The held-out inputs, of shape (rows, N).
        t: The held-out targets, of shape (rows, C).
        predictions: The predictions of each method, of shape (rows, C).
        std: The predictive standard deviation of `model`, of shape (rows, C).
    """

    model: EigenRegressor
    train: NDArray[np.intp]
    x: Floats
    t: Floats
    predictions: dict[str, Floats]
    std: Floats

    @property
    def rmse(self) -> dict[str, Floats]:
        """Each method's root-mean-square error, per target."""
        return {k: np.sqrt(np.mean((y - self.t) ** 2, axis=0)) for k, y in self.predictions.items()}

    @property
    def r2(self) -> dict[str, Floats]:
        """Each method's R², per target. It is NaN for a target whose held-out rows are equal."""
        target_std = np.where(np.ptp(self.t, axis=0) > 0, self.t.std(axis=0), np.nan)
        return {method: 1 - (rmse / target_std) ** 2 for method, rmse in self.rmse.items()}

    @property
    def coverage(self) -> Floats:
        """The fraction of held-out rows within the model's 95% interval, per target."""
        return np.mean(np.abs(self.predictions[MODEL_LABEL] - self.t) <= 1.96 * self.std, axis=0)

    def table(self) -> Table:
        """Tabulate the scores.

        Returns:
            R² and the RMS error, with one row per target and method.
        """
        methods, state = list(self.predictions), self.model.state_
        names = self.model.target_names_ or [str(k + 1) for k in range(self.t.shape[1])]
        columns = {
            "target": [name for name in names for _ in methods],
            "method": methods * len(names),
            "R²": np.transpose(list(self.r2.values())).ravel(),
            "RMS error": np.transpose(list(self.rmse.values())).ravel(),
        }
        notes = [
            f"{len(state.potential.network.xi)} units, objective {self.model.objective}, "
            f"Z·E = {state.scaled_energies[0]:.4g}.",
            "Within the 95% error bars: " + ", ".join(f"{c:.1%}" for c in self.coverage) + ".",
        ]
        if len(self.train) > MAX_GAUSSIAN_PROCESS_ROWS:
            notes.append(f"The Gaussian process used {MAX_GAUSSIAN_PROCESS_ROWS:,} training rows.")
        title = f"Error on {len(self.t):,} held-out rows, after training on {len(self.train):,}"
        return Table(title, columns, notes, {"R²": ".4f"})

    def to_dict(self) -> dict[str, object]:
        """Convert the scores for JSON output.

        Returns:
            The row counts, the model's size and energies, and `r2`, `rmse` and `coverage`.
        """
        state = self.model.state_
        return {
            "n_train": len(self.train),
            "n_test": len(self.t),
            "targets": self.model.target_names_,
            "objective": self.model.objective,
            "n_centres": len(state.potential.network.xi),
            "scaled_energies": state.scaled_energies,
            "r2": self.r2,
            "rmse": self.rmse,
            "coverage": self.coverage,
        }


def compare(
    X: ArrayLike,
    y: ArrayLike,
    *,
    model: EigenRegressor | None = None,
    test_fraction: float = 0.25,
    groups: ArrayLike | None = None,
    seed: Seed = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Fit a regressor and three baselines to a training split, and score them on the other rows.

    The baselines are the mean, a least-squares RBF network and an exact Gaussian process. The last
    two use the length scales of the default regressor. Duplicate rows stay in the same split.

    Args:
        X: Inputs, of shape (rows, N).
        y: Targets, of shape (rows,) or (rows, C).
        model: The regressor, which is cloned; by default `EigenRegressor()`.
        test_fraction: The fraction of rows to hold out; 0.25 by default.
        groups: A group identifier for each row; all rows of a group stay in the same split.
        seed: Seeds the split and the default regressor; 0 by default.
        progress: Called with the completed and total work of the fit.

    Returns:
        The fitted model and the held-out predictions.

    Raises:
        ValueError: If the data are invalid, or give fewer than 4 training and 2 test rows.

    Examples:
        >>> x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
        >>> {method: r2[0] > 0.99 for method, r2 in cvp.eann.compare(x, np.sin(x)).r2.items()}
        {'eigen network': np.True_, 'mean': np.False_, 'least-squares RBF': np.True_,
         'Gaussian process': np.True_}
    """
    x, t = validate_matrix("X", X), validate_matrix("y", y)
    if len(x) != len(t):
        raise ValueError(f"y must have one row per row of X ({len(x)}), got {len(t)}")
    fraction = checks.validate_number("test_fraction", test_fraction, above=0, below=1)
    rng = np.random.default_rng(seeds.create_seed_sequence(seed))
    train, test = splits.split_train_test(x, t, fraction, rng, groups=groups)
    if len(test) < 2 or len(train) < 4:
        raise ValueError(
            "at least 4 rows are needed to train and 2 to test, "
            f"got {len(train)} and {len(test)} of {len(x)}"
        )
    default = EigenRegressor(seed=rng)
    model = clone(default if model is None else model).fit(x[train], t[train], progress=progress)
    reference_model = model if model.objective == "budget" else default.fit(x[train], t[train])
    inputs, targets = drop_duplicate_rows(x[train], t[train])
    problem, z = (
        Problem(reference_model.standardise(inputs), targets),
        reference_model.standardise(x[test]),
    )
    network = reference_model.state_.potential.network
    prediction, std = model.predict(x[test], return_std=True)
    with threads.limit_blas_threads():
        standardised = {
            "mean": np.zeros_like(t[test]),
            "least-squares RBF": _fit_least_squares(problem, network)(z),
            "Gaussian process": _fit_gaussian_process(
                problem, network, reference_model.smoothing_, rng
            )(z),
        }
    rho, theta = problem.moments.rho, problem.moments.theta
    predictions = {MODEL_LABEL: prediction} | {k: rho + theta * v for k, v in standardised.items()}
    model.name_columns(get_column_names(X), get_column_names(y))
    return Comparison(model, train, x[test], t[test], predictions, std)


def _fit_least_squares(problem: Problem, network: Network) -> Network:
    """Fit without smoothing, choosing the number of units by generalised cross-validation."""
    fits: list[tuple[float, Network]] = []
    n_rows = len(problem.x)
    size = min(len(network.xi), n_rows // 2)
    while size:
        weights, omega = network.weights[: size + 1], network.omega[:size]
        features = SpectralFeatures.from_problem(
            problem, Network(weights, 1.0, omega, relevance=network.relevance)
        )
        amplitudes, error = features.solve_ridge(np.zeros(1))
        weights = features.build_expansion_matrix()[:, 1:] @ amplitudes
        score = np.mean(np.log(error)) - 2 * np.log(n_rows - size - 1)
        if len(fits) > 1 and score > fits[-1][0] > fits[-2][0]:
            break
        fits.append((score, Network(weights, 1.0, omega, relevance=network.relevance)))
        size = 2 * size // 3
    return min(fits, key=lambda fit: fit[0])[1]


def _fit_gaussian_process(
    problem: Problem, network: Network, smoothing: Floats, rng: np.random.Generator
) -> Network:
    """Return the posterior mean, which is a network with a unit on every row."""
    x, t = sample_rows(problem, MAX_GAUSSIAN_PROCESS_ROWS, rng)
    weights, gram = np.zeros((len(x) + 1, t.shape[1])), compute_rbf_kernel(x, x, network.relevance)
    for k, s in enumerate(smoothing):
        np.fill_diagonal(gram, 1 + s)
        weights[1:, k] = cho_solve(cho_factor(gram.T, check_finite=False), t[:, k])
    return Network(weights, 1.0, x, relevance=network.relevance)
