"""The predictions of a fitted classifier, with and without the noise of its circuits."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cvperceptron.classifier.calibration import ShotCalibration, TemperatureCalibration
from cvperceptron.classifier.decisions import Decisions
from cvperceptron.classifier.layer import BLOCK_SIZE, PerceptronLayer
from cvperceptron.classifier.scaling import Features, FeatureScaling, iterate_blocks
from cvperceptron.files.preparation import apply_preparation
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, seeds
from cvperceptron.support.types import Floats, Progress, Seed


class CircuitPredictor(ClassifierMixin, BaseEstimator):
    """The base of `CircuitClassifier`, with the methods that only read a fitted model."""

    classes_: NDArray
    n_features_in_: int
    circuits_: PerceptronLayer
    scaling_: FeatureScaling
    calibration_: TemperatureCalibration | ShotCalibration
    one_vs_rest_: bool

    @property
    def perceptrons_(self) -> tuple[Perceptron, ...]:
        """The output circuits, one for each of `classes_`; for two classes, that of the second."""
        return self._get_circuits().perceptrons

    @property
    def uses_sign_decisions_(self) -> bool:
        """Whether a circuit's +1 means its class. Circuits trained together are only compared."""
        return len(self.perceptrons_) == 1 or self.one_vs_rest_

    @property
    def calibrated_(self) -> bool:
        """Whether `predict_proba` gives label probabilities, which a version 1 file lacks."""
        check_is_fitted(self)
        return isinstance(self.calibration_, TemperatureCalibration)

    def patterns(self, X: ArrayLike) -> Floats:
        """Convert features to the inputs of the circuits.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Patterns at hbar = 1, shape (rows, 1 + N). The first mode carries the bias.

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        features = self._validate_features(X)
        return self.scaling_(features)

    def compute_z_scores(self, X: ArrayLike) -> Floats:
        """Compute how far each value lies from the mean of its feature in the training data.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Signed distances in standard deviations, shape (rows, N); 0 for a constant feature.

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        return (self._validate_features(X) - self.scaling_.mean) * self.scaling_.inverse_std

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return the normalized outcomes w·x/|w| without noise, scaled as they are compared.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Scores, shape (rows,) for two classes and otherwise (rows, classes).

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        scores = self._map_patterns(X, self._get_circuits().compute_scores)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the class with the highest score, without noise and without abstaining.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Labels from `classes_`, shape (rows,).

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        indices = self._map_patterns(X, self._get_circuits().predict_class_indices)
        return self.classes_[indices]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the probability that each class is the true label, ignoring the circuits' noise.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Probabilities, shape (rows, classes).

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        circuits = self._get_circuits()
        return self._map_patterns(X, partial(self.calibration_.compute_probabilities, circuits))

    def shot_probabilities(self, X: ArrayLike) -> Floats:
        """Return the probability of each decision in one noisy shot.

        Args:
            X: Features, shape (rows, N).

        Returns:
            Probabilities, shape (rows, classes + 1). The last column is that of an abstention.

        Raises:
            ValueError: If the model is not fitted, `X` does not match the training features, or
                the outcome widths vary too much to integrate.
        """
        return self._map_patterns(X, self._get_circuits().compute_shot_probabilities)

    def predict_shots(
        self,
        X: ArrayLike,
        *,
        shots: int = 1,
        seed: Seed = None,
        backend: str = "native",
        progress: Progress | None = None,
    ) -> Decisions:
        """Run the circuits, and classify each row by its mean outcomes or abstain.

        Memory grows by four bytes per row, and not with `shots`.

        Args:
            X: Features, shape (rows, N).
            shots: Number of shots to average for each row, at most 1e9. Defaults to 1.
            seed: Random seed of the shots.
            backend: Name of the backend. The default, "native", selects the fastest engine.
            progress: Callback that receives the completed and the total number of rows.

        Returns:
            The decision for each row.

        Raises:
            ValueError: If the model is not fitted, or an argument is invalid.
            UnsupportedCircuitError: If `backend` cannot simulate the circuits.
        """
        shots = checks.validate_integer("shots", shots, at_most=10**9)
        rng = np.random.default_rng(seeds.create_seed_sequence(seed))

        def sample_decisions(patterns: Floats) -> NDArray[np.int16]:
            return self.circuits_.sample_decisions(patterns, shots, rng, backend).astype(np.int16)

        indices = self._map_patterns(X, sample_decisions, shots // 8, progress)
        return Decisions(self.classes_, indices, shots)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibration_")

    def _get_circuits(self) -> PerceptronLayer:
        check_is_fitted(self)
        return self.circuits_

    def _validate_features(self, X: ArrayLike) -> Features:
        check_is_fitted(self)
        return validate_data(self, apply_preparation(self, X), reset=False)

    def _map_patterns[T: np.generic](
        self,
        X: ArrayLike,
        function: Callable[[Floats], NDArray[T]],
        extra_row_size: int = 0,
        progress: Progress | None = None,
    ) -> NDArray[T]:
        """Apply `function` to the patterns of `X`, one block of rows at a time."""
        features, results = self._validate_features(X), []
        row_size = self.n_features_in_ + self.circuits_.n_circuits + extra_row_size
        for rows in iterate_blocks(len(features), row_size, BLOCK_SIZE // 2):
            results.append(function(self.scaling_(features[rows])))
            if progress:
                progress(rows.stop, len(features))
        return np.concatenate(results)
