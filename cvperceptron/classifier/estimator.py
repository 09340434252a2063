"""`PerceptronClassifier`, which has one layer of circuits and three training methods."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from cvperceptron.classifier import limits, objective
from cvperceptron.classifier.base import CircuitClassifier
from cvperceptron.classifier.layer import PerceptronLayer
from cvperceptron.classifier.noise_model import (
    compute_mode_widths,
)
from cvperceptron.classifier.objective import TrainingTargets, build_ridge
from cvperceptron.classifier.rule import perceptron_rule
from cvperceptron.classifier.scaling import Features, Float32s
from cvperceptron.classifier.training_set import ClassWeight, TrainingSet
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.noise import Noise
from cvperceptron.states import State
from cvperceptron.support import checks
from cvperceptron.support.types import Floats, Progress
from cvperceptron.training import max_margin

METHODS = ("probability", "margin", "rule")
MAX_MERGED_ROWS = 128
"""Up to this many rows, duplicates are merged, so that they equal sample weights exactly."""
UNPENALIZED_WIDTH = 0.3
"""Penalizing noise below this width costs `predict` more accuracy than one shot gains."""
TYPICAL_CURVATURE = 0.15
"""A typical p(1 − p) of a row. Noise raises its log-loss by half that times its variance."""


class PerceptronClassifier(CircuitClassifier):
    """A classifier that runs on photonic perceptrons, one for two classes and else one per class.

    After `fit`, `perceptrons_` holds the circuits, and `patterns` computes their inputs.

    Args:
        sigma: Standard deviation of q in each input mode at hbar = 1, or text such as "6dB".
            Defaults to 0.3, which is 7.4 dB of squeezing.
        kappa: Abstention threshold κ on the normalized outcome. Defaults to 0.
        layout: Circuit that forms each weighted sum: "chain" (default), "tree" or "passive".
        noise: Loss and noise, which training takes into account. Defaults to none.
        encoding: Input state with a mean q of 0, which overrides `sigma`. Defaults to none.
        method: "probability" (default) is softmax regression on all circuits together. "margin" is
            the exact maximum margin and "rule" the classical perceptron rule; both are one-vs-rest,
            and need linearly separable classes.
        max_squeezing: Squeezing in dB that no element may exceed. The default, None, limits the
            weights of "probability" to 15 dB, and does not limit the other methods.
        class_weight: "balanced", or a dict from class to the weight of its rows. Defaults to none.
        C: Inverse strength of the L2 penalty on the weights. Defaults to 1.
        tol: Remaining decrease of the objective per mode at which to stop. Defaults to 0.01.
        max_epochs: Maximum number of passes over the rows for "rule". Defaults to 1000.
        amplitude: Root mean square of the pattern entries. Doubling it is equivalent to halving σ
            and κ, and needs four times the photons. Defaults to 1.

    Attributes:
        classes_: The sorted class labels, shape (classes,).
        n_features_in_: Number of features N.
        n_iter_: Number of steps that the solver took.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = cvp.PerceptronClassifier(sigma=0.3, kappa=0.1).fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2), len(model.perceptrons_)
    (0.97, 3)
    >>> model.predict_shots(X[[1, 101, 171]], shots=100, seed=0).labels
    array([0, 1, 2], dtype=object)
    """

    KIND = "classifier"

    def __init__(
        self,
        *,
        sigma: float = 0.3,
        kappa: float = 0.0,
        layout: str = "chain",
        noise: Noise | None = None,
        encoding: State | None = None,
        method: str = "probability",
        max_squeezing: float | None = None,
        class_weight: ClassWeight = None,
        C: float = 1.0,
        tol: float = 0.01,
        max_epochs: int = 1000,
        amplitude: float = 1.0,
    ) -> None:
        self.sigma = sigma
        self.kappa = kappa
        self.layout = layout
        self.noise = noise
        self.encoding = encoding
        self.method = method
        self.max_squeezing = max_squeezing
        self.class_weight = class_weight
        self.C = C
        self.tol = tol
        self.max_epochs = max_epochs
        self.amplitude = amplitude

    def _order_rows(self, rows: TrainingSet) -> TrainingSet:
        # The rule depends on the order of the rows by definition.
        return (
            rows.merge_duplicates()
            if len(rows.class_indices) <= MAX_MERGED_ROWS and self.method != "rule"
            else rows
        )

    def _train_circuits(
        self,
        features: Features,
        patterns: Float32s,
        targets: TrainingTargets,
        hardware: HardwareConfig,
        progress: Progress | None,
    ) -> tuple[PerceptronLayer, float, Floats]:
        limit = limits.resolve_squeezing_limit(hardware, self._validate_max_squeezing())
        mode_scale = np.ones(patterns.shape[1])
        if checks.validate_choice("method", self.method, METHODS) == "probability":
            v, mode_scale = self._train_softmax(patterns, targets, hardware, limit, progress)
        else:
            self.one_vs_rest_ = True
            v = self._train_one_vs_rest(
                self.scaling_(features), 2 * targets.one_hot - 1, hardware, progress
            )
            if (limit := None if self.max_squeezing is None else limit) is not None:
                v = v.clip(*limits.compute_gain_bounds(v, hardware, limit, search=True))
        inverse_temperature = np.sqrt(np.vecdot(v, v).max()) / self.scaling_.amplitude
        return (
            PerceptronLayer.from_coefficients(v, hardware, limit),
            float(inverse_temperature) or 1,
            mode_scale,
        )

    def _train_softmax(
        self,
        patterns: Float32s,
        targets: TrainingTargets,
        hardware: HardwareConfig,
        limit: float | None,
        progress: Progress | None,
    ) -> tuple[Floats, Floats]:
        """Train on `patterns` of amplitude 1, with σ and κ divided by the actual amplitude."""
        tol = checks.validate_number("tol", self.tol, at_least=0)
        amplitude = self.scaling_.amplitude
        widths = compute_mode_widths(hardware, np.append(True, self.scaling_.gain > 0), amplitude)
        # Noise gives a score the variance Σ v²τ², which acts as an additional ridge.
        excess = np.maximum(
            (widths**2 + hardware.kappa**2) / amplitude**2 - UNPENALIZED_WIDTH**2, 0
        )
        total = float(targets.weights.sum(dtype=float))
        ridge = (
            build_ridge(len(widths), self.C)
            + TYPICAL_CURVATURE * total / len(targets.one_hot) * excess
        )
        v, min_objective, self.n_iter_ = objective.minimize_objective(
            patterns, targets, ridge, tol=tol, progress=progress
        )
        if self.n_iter_ == objective.MAX_STEPS:
            message = f"the solver did not converge in {self.n_iter_} steps; lower C or raise tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        if limit is None:
            return v, np.ones(len(widths))
        return limits.constrain_gains(v, min_objective, patterns, targets, ridge, hardware, limit)

    def _train_one_vs_rest(
        self, patterns: Floats, signs: Float32s, hardware: HardwareConfig, progress: Progress | None
    ) -> Floats:
        """Train each class against the rest, and return weights of length 1."""
        directions = []
        for label, class_signs in zip(self.classes_[-len(signs) :].tolist(), signs, strict=True):
            if self.method == "margin":
                if not (fit := max_margin(patterns, class_signs)).separable:
                    raise ValueError(
                        f"class {label!r} cannot be separated from the rest, so it has no "
                        "maximum margin; use method='probability'"
                    )
                weights = fit.weights
            else:
                run = perceptron_rule(
                    patterns, class_signs, kappa=hardware.kappa, max_epochs=self.max_epochs
                )
                if not run.converged:
                    message = (
                        f"the rule still makes mistakes on class {label!r} after "
                        f"{self.max_epochs} epochs; use method='probability'"
                    )
                    warnings.warn(message, ConvergenceWarning, stacklevel=4)
                weights = run.weights
            directions.append(weights / (np.linalg.norm(weights) or 1))
            if progress:
                progress(len(directions), len(signs))
        return np.array(directions)
