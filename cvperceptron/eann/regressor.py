"""The eigen network as a scikit-learn regressor."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.vq import kmeans
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from cvperceptron.eann.budget import SpectralFeatures, solve_constrained_weights
from cvperceptron.eann.hidden_units import drop_duplicate_rows, sample_rows, select_hidden_units
from cvperceptron.eann.network import Basis, Network, validate_matrix
from cvperceptron.eann.problem import Moments, Potential, Problem, compute_mean_and_std
from cvperceptron.eann.search import METHODS, minimise_energy
from cvperceptron.eann.state import solve
from cvperceptron.eann.uncertainty import PredictiveVariance
from cvperceptron.files import models
from cvperceptron.files.preparation import Preparation, apply_preparation
from cvperceptron.support import checks, seeds, threads
from cvperceptron.support.types import Floats, Progress, Seed

OBJECTIVES = ("budget", "energy")
MAX_INPUTS, MAX_TARGETS, MAX_CENTRES, MAX_BASIS = 500, 100, 2048, 256


def get_column_names(data: Any) -> tuple[str, ...] | None:
    """Return the column names of a DataFrame or the name of a Series, if all are strings."""
    names = getattr(data, "columns", [getattr(data, "name", None)])
    return tuple(names) if all(isinstance(name, str) for name in names) else None


class EigenRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A radial-basis network with error bars, fitted by minimising its energy.

    Args:
        objective: "budget", the default, minimises the energy among networks that fit the data,
            with length scales, centres and smoothing chosen from the data. "energy" is the
            published objective, energy alone, whose optimum is the mean of the targets.
        n_centres: The number of units P. With "budget" it is a maximum, 2,048 by default, and
            units are added only while they reduce the error. With "energy" the default is 10.
        n_basis: The number of Gaussians D in Ψ; 4 by default.
        slack: For "budget", the fraction by which the error may exceed its minimum. The default
            1/(4 rows) moves the fit by half a standard error.
        method: For "energy", the optimiser, as in `minimise_energy`; "gradient" by default.
        seed: The same seed and data give the same model; 0 by default.

    Attributes:
        state_: The spectrum, Ψ, the potential and the network, on the inputs from `standardise`.
        target_names_: The names of the targets, or None.
        smoothing_: The ridge penalty of each target, which is 0 with "energy".
        preparation_: The encoding of categories and missing cells, for a model from
            `cvperceptron eann`; otherwise None.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> x = rng.uniform(-3, 3, (500, 1))
        >>> model = cvp.eann.EigenRegressor().fit(x, np.sin(x[:, 0]) + rng.normal(0, 0.1, 500))
        >>> np.round(model.predict([[1.57], [-1.57]], return_std=True), 1)
        array([[ 1. , -1. ],
               [ 0.1,  0.1]])
    """

    error_bars_: PredictiveVariance
    preparation_: Preparation | None

    def __init__(
        self,
        *,
        objective: str = "budget",
        n_centres: int | None = None,
        n_basis: int = 4,
        slack: float | None = None,
        method: str = "gradient",
        seed: Seed = 0,
    ) -> None:
        self.objective = objective
        self.n_centres = n_centres
        self.n_basis = n_basis
        self.slack = slack
        self.method = method
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, *, progress: Progress | None = None) -> Self:
        """Fit the model. Constant inputs are ignored.

        Args:
            X: Inputs, of shape (rows, N), with N at most 500.
            y: Targets, of shape (rows,) or (rows, C), with C at most 100.
            progress: Called with the completed and total work.

        Returns:
            This estimator.

        Raises:
            ValueError: If an option or the data are invalid, or a target is constant.
        """
        self.__dict__.pop("state_", None)  # a failed fit leaves the estimator unfitted
        self._check_options()
        self.target_names_, self.preparation_ = get_column_names(y), None
        x, t = validate_data(self, X, y, dtype=float, multi_output=True, ensure_min_samples=2)
        self._has_vector_target = t.ndim == 1
        t = validate_matrix("y", t)
        checks.validate_integer("the number of inputs", x.shape[1], at_most=MAX_INPUTS)
        checks.validate_integer("the number of targets", t.shape[1], at_most=MAX_TARGETS)
        rng = np.random.default_rng(seeds.create_seed_sequence(self.seed))
        if self.objective == "budget":
            x, t = drop_duplicate_rows(x, t)
        self._fit_arrays(x, t, rng, progress)
        if self.objective == "budget":
            self.error_bars_ = self.error_bars_.scale_std(self._estimate_std_inflation(x, t, rng))
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Predict the targets.

        Args:
            X: Inputs, of shape (rows, N).
            return_std: Also return the standard deviation of a new observation, including noise.

        Returns:
            The predictions, of shape (rows,) or (rows, C) as in `fit`; with `return_std`, a tuple
            of these and their standard deviations.

        Raises:
            ValueError: If the model is not fitted, or `X` has other columns than in `fit`.
        """
        x, network = self.standardise(X), self.state_.potential.network
        target_index = 0 if self._has_vector_target else slice(None)
        y = network(x)[:, target_index]
        return (y, self.error_bars_(network, x)[:, target_index]) if return_std else y

    def standardise(self, X: ArrayLike) -> Floats:
        """Convert inputs to the coordinates of `state_`.

        Args:
            X: Inputs, of shape (rows, N).

        Returns:
            The z-scores, without the columns that were constant in `fit`.

        Raises:
            ValueError: If the model is not fitted, or `X` has other columns than in `fit`.
        """
        check_is_fitted(self, "state_")
        return self._standardise_array(
            validate_data(self, apply_preparation(self, X), dtype=float, reset=False)
        )

    def compute_z_scores(self, X: ArrayLike) -> Floats:
        """Measure the distance of each input from its training mean.

        Args:
            X: Inputs, of shape (rows, N).

        Returns:
            The signed distances in training standard deviations, of shape (rows, N); 0 for an
            input that was constant in `fit`.

        Raises:
            ValueError: If the model is not fitted, or `X` has other columns than in `fit`.
        """
        standardised = self.standardise(X)
        z_scores = np.zeros((len(standardised), self.n_features_in_))
        z_scores[:, self.used_] = standardised
        return z_scores

    def name_columns(self, inputs: Sequence[str] | None, targets: Sequence[str] | None) -> None:
        """Record the column names of a model that was fitted to plain arrays.

        Args:
            inputs: The names of the inputs; None keeps the current ones.
            targets: The names of the targets, or None.
        """
        if inputs is not None:
            self.feature_names_in_ = np.array(inputs, dtype=object)
        self.target_names_ = None if targets is None else tuple(targets)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the fitted model as JSON, which `load` and `cvperceptron predict` read.

        Args:
            path: The output file.
            overwrite: Replace an existing file; False by default.

        Raises:
            FileExistsError: If `path` exists and `overwrite` is False.
            ValueError: If the model is not fitted.
        """
        check_is_fitted(self, "state_")
        potential, options = self.state_.potential, self.get_params()
        if not isinstance(self.seed, int | np.integer):
            options["seed"] = None
        payload = {
            "options": options,
            "n_features": self.n_features_in_,
            "feature_names": getattr(self, "feature_names_in_", None),
            "target_names": self.target_names_,
            "flat": self._has_vector_target,
            "inputs": {"used": self.used_, "mean": self.mean_, "scale": self.scale_},
            "moments": vars(potential.moments),
            "network": vars(potential.network),
            "smoothing": self.smoothing_,
            "chi": potential.chi,
            "basis": vars(self.state_.basis),
            "error_bars": self.error_bars_.to_dict(),
        }
        models.write_model(
            path, "eann", payload, overwrite=overwrite, preparation=self.preparation_
        )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model that `save` wrote.

        Args:
            path: The model file.

        Returns:
            A regressor with the same predictions as the saved one.

        Raises:
            ValueError: If the file is damaged or contains another kind of model.
        """
        with models.open_model(path, "eann") as saved:
            inputs, moments = (
                {name: checks.validate_array(name, value) for name, value in saved[part].items()}
                for part in ("inputs", "moments")
            )
            model = cls(**saved["options"])
            model.n_features_in_ = checks.validate_integer("n_features", saved["n_features"])
            model.name_columns(saved["feature_names"], saved["target_names"])
            model._has_vector_target, model.preparation_ = saved["flat"], saved["preparation"]
            model.used_ = inputs["used"].astype(int)
            model.mean_, model.scale_ = inputs["mean"], inputs["scale"]
            model.error_bars_ = PredictiveVariance.from_dict(saved["error_bars"])
            model.smoothing_ = checks.validate_array("smoothing", saved["smoothing"])
            chi = checks.validate_array("chi", saved["chi"], above=0)
            potential = Potential(Moments(**moments), Network(**saved["network"]), chi)
            model.state_ = solve(potential, Basis(**saved["basis"]))
            probe_input = model._standardise_array(np.zeros((1, model.n_features_in_)))
            model.error_bars_(potential.network, probe_input)  # raises on inconsistent shapes
        return model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = self.objective == "energy"
        return tags

    def _check_options(self) -> None:
        """Validate the constructor's arguments."""
        checks.validate_choice("objective", self.objective, OBJECTIVES)
        checks.validate_choice("method", self.method, METHODS)
        checks.validate_integer("n_basis", self.n_basis, at_most=MAX_BASIS)
        if self.n_centres is not None:
            checks.validate_integer("n_centres", self.n_centres, at_most=MAX_CENTRES)
        if self.slack is not None:
            checks.validate_number("slack", self.slack, at_least=0)
        if self.objective == "budget" and self.method != "gradient":
            raise ValueError(f"method {self.method!r} requires objective='energy', got 'budget'")
        if self.objective == "energy" and self.slack is not None:
            raise ValueError(f"slack={self.slack} requires objective='budget', got 'energy'")

    def _standardise_array(self, x: Floats) -> Floats:
        """Return the z-scores of the non-constant columns of `x`."""
        x = x.take(self.used_, axis=1)
        x -= self.mean_
        # Clipping keeps the squares finite; all activations are already 0 at this limit.
        x.clip(-1e9 * self.scale_, 1e9 * self.scale_, out=x)
        return np.divide(x, self.scale_, out=x)

    def _fit_arrays(
        self, x: Floats, t: Floats, rng: np.random.Generator, progress: Progress | None
    ) -> None:
        """Standardise validated inputs `x`, and fit them to `t` with the selected objective."""
        compute_mean_and_std("y", t)
        self.used_ = np.flatnonzero(np.ptp(x, axis=0))
        if not len(self.used_):
            raise ValueError("X must have a column that varies, but all its rows are identical")
        self.mean_, self.scale_ = compute_mean_and_std("X", x[:, self.used_])
        fit = self._fit_budget if self.objective == "budget" else self._fit_energy
        fit(Problem(self._standardise_array(x), t), rng, progress)

    def _estimate_std_inflation(self, x: Floats, t: Floats, rng: np.random.Generator) -> Floats:
        """Calibrate the predictive standard deviation.

        With few rows per input the length scales overfit, which only held-out rows reveal. With
        many rows and no noise, the error is rounding, which the posterior does not model.

        Returns:
            The factor, at least 1, by which to multiply each target's standard deviation.
        """
        if len(x) >= min(10 * (len(self.used_) + 2), 1024):
            rows = rng.choice(len(x), min(len(x), 1024), replace=False)
            residual_scale = _estimate_residual_scale(self._compute_z_scores(x[rows], t[rows]))
            return np.where(residual_scale > 1.2, residual_scale, 1)  # below 1.2 is sampling error
        folds, scores = rng.permutation(len(x)) % 5, []
        for is_held_out in (folds == fold for fold in set(folds)):
            if np.ptp(x[~is_held_out], axis=0).any() and np.ptp(t[~is_held_out], axis=0).all():
                fold_model = EigenRegressor(n_centres=self.n_centres, slack=0)
                fold_model._fit_arrays(x[~is_held_out], t[~is_held_out], rng, None)
                scores.append(fold_model._compute_z_scores(x[is_held_out], t[is_held_out]))
        return (
            np.maximum(_estimate_residual_scale(np.vstack(scores)), 1)
            if scores
            else np.ones(t.shape[1])
        )

    def _compute_z_scores(self, x: Floats, t: Floats) -> Floats:
        """Return the residuals on these rows, divided by their predictive standard deviations."""
        z, network = self._standardise_array(x), self.state_.potential.network
        return (network(z) - t) / self.error_bars_(network, z)

    def _fit_budget(
        self, problem: Problem, rng: np.random.Generator, progress: Progress | None
    ) -> None:
        """Fit by minimising the energy within the error budget."""
        with threads.limit_blas_threads():
            units = select_hidden_units(problem, int(self.n_centres or MAX_CENTRES), rng)
            features = SpectralFeatures.from_problem(problem, units, progress)
            smoothing = features.optimise_smoothing()
            x = sample_rows(problem, 1024, rng)[0]
            # With λ = 1/4, each |ψ_d|² is as wide as the data.
            basis = Basis(0.25, kmeans(x, min(int(self.n_basis), len(x)), iter=1, rng=rng)[0])
            slack = 0.25 / len(problem.x) if self.slack is None else self.slack
            state = solve_constrained_weights(problem, features, basis, slack, smoothing)
        self.error_bars_ = PredictiveVariance.from_posterior(
            features, smoothing, state.potential.chi
        )
        self.smoothing_ = smoothing
        self.state_ = state

    def _fit_energy(
        self, problem: Problem, rng: np.random.Generator, progress: Progress | None
    ) -> None:
        """Fit by minimising the energy alone."""
        sizes: dict[str, Any] = {"n_centres": self.n_centres or 10, "n_basis": self.n_basis}
        state = minimise_energy(
            problem, **sizes, method=self.method, seed=rng, progress=progress
        ).state
        self.error_bars_ = PredictiveVariance.from_constant_std(
            state.potential.network, state.potential.chi
        )
        self.smoothing_ = np.zeros_like(state.potential.chi)
        self.state_ = state


def _estimate_residual_scale(scores: Floats) -> Floats:
    """Return each column's 90% quantile of |`scores`|, relative to that of a standard normal."""
    return np.quantile(np.abs(scores), 0.9, axis=0) / 1.645
