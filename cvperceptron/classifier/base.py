"""The fitting, calibration and model files that both classifiers share."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cvperceptron.classifier import limits, objective
from cvperceptron.classifier.calibration import TemperatureCalibration
from cvperceptron.classifier.layer import PerceptronLayer
from cvperceptron.classifier.model_file import migrate_payload
from cvperceptron.classifier.objective import TrainingTargets, build_ridge, validate_positive
from cvperceptron.classifier.predictor import CircuitPredictor
from cvperceptron.classifier.scaling import Features, FeatureScaling, Float32s, standardize_features
from cvperceptron.classifier.training_set import ClassWeight, TrainingSet, validate_sample_weight
from cvperceptron.files import models
from cvperceptron.files.preparation import Preparation
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.states import State
from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats, Progress

if TYPE_CHECKING:
    from cvperceptron.formats.payload import ExportRequest

UNLIMITED_SQUEEZING = 200
"""A `max_squeezing` of this many dB constrains no weight."""


class CircuitClassifier(CircuitPredictor):
    """A classifier whose model consists of perceptrons. A subclass implements their training."""

    KIND: ClassVar[str]
    """The name of the class in model files."""
    MAX_CALIBRATION_FACTOR: ClassVar[float] = np.inf
    """The factor by which `fit` may raise the inverse temperature above its value in training."""
    sigma: float
    kappa: float
    layout: str
    noise: Noise | None
    encoding: State | None
    amplitude: float
    max_squeezing: float | None
    class_weight: ClassWeight
    C: float

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Train the circuits.

        Args:
            X: Finite features, shape (rows, N).
            y: Labels of 2 to 1000 classes, shape (rows,).
            sample_weight: Row weights, shape (rows,). A weight of 2 is equivalent to two copies
                of the row. Defaults to 1.
            progress: Callback that receives the completed and the total work.

        Returns:
            This classifier.

        Raises:
            ValueError: If the data or a constructor argument is invalid.
            MemoryError: If the training set does not fit in memory.
        """
        self.__dict__.pop("calibration_", None)
        hardware, amplitude = self._build_hardware(), validate_positive("amplitude", self.amplitude)
        label_name = getattr(y, "name", None)
        self.label_name_ = label_name if isinstance(label_name, str) else None
        self.preparation_: Preparation | None = None
        X, y = self._validate_training_data(X, y)
        rows = self._order_rows(TrainingSet.from_arrays(X, y, sample_weight))
        self.classes_, targets = rows.classes, rows.build_targets(self.class_weight)
        mean, inverse_std, patterns = standardize_features(rows.features, rows.weights)
        self.scaling_ = FeatureScaling(mean, inverse_std, amplitude, gain=inverse_std)
        self.one_vs_rest_ = False
        circuits, initial, mode_scale = self._train_circuits(
            rows.features, patterns, targets, hardware, progress
        )
        factors = mode_scale * np.ones(patterns.shape[1])
        self.scaling_ = replace(self.scaling_, gain=inverse_std * factors[1:], bias_gain=factors[0])
        if (amplitude * factors != 1).any():
            patterns *= (amplitude * factors).astype(np.float32)
        scores = circuits.compute_scores(patterns)
        fitted = self._fit_inverse_temperature(circuits, scores, targets, initial, mode_scale)
        maximum = self.MAX_CALIBRATION_FACTOR * initial
        self.calibration_ = TemperatureCalibration(min(fitted, maximum))
        self.circuits_ = circuits
        return self

    def calibrate(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Calibrate `predict_proba` on other rows, without changing the circuits.

        Args:
            X: Features, shape (rows, N).
            y: Labels from `classes_`, shape (rows,).
            sample_weight: Row weights, shape (rows,). Defaults to 1.

        Returns:
            This classifier.

        Raises:
            ValueError: If the model is not fitted, or the data does not match the training data.
        """
        scores, labels = self._map_patterns(X, self._get_circuits().compute_scores), np.ravel(y)
        if len(labels) != len(scores):
            raise ValueError(f"y must have one label per row ({len(scores)}), got {len(labels)}")
        if len(unknown := labels[~np.isin(labels, self.classes_)]):
            raise ValueError(
                f"y must contain only the model's classes, got {unknown.tolist()[0]!r}"
            )
        weights = validate_sample_weight(sample_weight, len(labels))
        rows = TrainingSet(scores, self.classes_, self.classes_.searchsorted(labels), weights)
        targets = rows.build_targets(self.class_weight)
        self.calibration_ = TemperatureCalibration(
            self._fit_inverse_temperature(self.circuits_, scores, targets, 1)
        )
        return self

    def with_bench(self, model: Perceptron) -> Self:
        """Return a copy with the same gains on other hardware.

        It warns if compensating for the new loss exceeds the squeezing limit.

        Args:
            model: A perceptron whose `hardware` to use, such as the result of `lab.fit`.

        Returns:
            The new classifier.

        Raises:
            ValueError: If the classifier is not fitted, or the hardware does not match its size.
        """
        check_is_fitted(self)
        settings = {"sigma": self.sigma} if model.encoding else {}
        result = copy(self).set_params(**vars(model.hardware) | settings)
        result.circuits_ = replace(self.circuits_, hardware=result._build_hardware())
        before, after = self.circuits_.weight_squeezing, result.circuits_.weight_squeezing
        limit = self._validate_max_squeezing() or limits.DEFAULT_MAX_SQUEEZING
        if after > max(before, limit) + 0.05:
            message = (
                f"to compensate for the loss of this hardware a weight needs {after:.1f} dB, "
                f"beyond the limit of {limit:g} dB; train with its noise to stay within the limit"
            )
            warnings.warn(message, stacklevel=2)
        return result

    def name_columns(self, features: Sequence[str] | None, label: str | None = None) -> None:
        """Set the column names that `save` stores, for a model that was fitted to arrays.

        Args:
            features: The N feature names, or None to keep the present ones.
            label: The name of the label column. Defaults to none.

        Raises:
            ValueError: If the model is not fitted, or `features` has another length.
        """
        check_is_fitted(self)
        if features is not None:
            if len(features) != self.n_features_in_:
                raise ValueError(
                    f"features must be {self.n_features_in_} names, got {len(features)}"
                )
            self.feature_names_in_ = np.array(features, object)
        self.label_name_ = label

    def build_export_request(
        self, X: ArrayLike | None = None, *, layout: str | None = None, settings: bool = False
    ) -> ExportRequest:
        """Collect what `cvperceptron.save` writes for this classifier.

        Args:
            X: Features, shape (N,) or (rows, N). By default the pattern remains free.
            layout: Layout that the target requires. Defaults to that of training.
            settings: Whether the target is real hardware, which has no simulated weight errors.
                Defaults to False.

        Returns:
            The circuits, their patterns and notes on the decision rule.

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
            UnsupportedCircuitError: If `layout` is given for a network.
        """
        from cvperceptron.classifier import exporting

        return exporting.build_export_request(
            self, X, exporting.get_perceptrons_by_class(self, layout), settings
        )

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the fitted model atomically as JSON, which `load` and the commands read.

        Args:
            path: The file to write.
            overwrite: Whether to replace an existing file. Defaults to False.

        Raises:
            ValueError: If the model is not fitted, or its labels are not strings or numbers.
            OSError: If `path` cannot be written, or exists without `overwrite`.
        """
        check_is_fitted(self)
        for label in self.classes_.tolist():
            if not isinstance(label, str | int | float):
                raise ValueError(
                    f"labels must be strings or numbers to be saved, got {type(label).__name__}"
                )
        options = self._serialize_options() | self.circuits_.hardware.to_dict()
        payload = {
            "options": options | {"amplitude": self.scaling_.amplitude},
            "classes": self.classes_,
            "feature_names": getattr(self, "feature_names_in_", None),
            "label_name": self.label_name_,
            "mean": self.scaling_.mean,
            "inverse_std": self.scaling_.inverse_std,
            "gain": self.scaling_.gain,
            "bias_gain": self.scaling_.bias_gain,
            "sharpness": self.calibration_.inverse_temperature,
            "one_vs_rest": self.one_vs_rest_,
            **self.circuits_.to_dict(),
        }
        models.write_model(
            path, self.KIND, payload, overwrite=overwrite, preparation=self.preparation_
        )

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model that `save` wrote, in this or an earlier release.

        Args:
            path: The model file.

        Returns:
            A fitted classifier with the same predictions as the saved one.

        Raises:
            ValueError: If the file is damaged, or holds another kind of model.
            OSError: If `path` cannot be read.
        """
        with models.open_model(path, cls.KIND) as stored:
            payload = migrate_payload(stored)
            model = cls(**payload["parameters"])
            model.classes_ = np.array(payload["classes"])
            model.scaling_, model.calibration_ = payload["scaling"], payload["calibration"]
            model.one_vs_rest_ = bool(payload["one_vs_rest"])
            model.n_features_in_ = len(model.scaling_.mean)
            model._restore_circuits(payload)
            n_classes = len(model.classes_)
            expected = 1 if n_classes == 2 else n_classes, 1 + model.n_features_in_
            if (actual := (len(model.circuits_.scales), model.circuits_.n_inputs)) != expected:
                raise ValueError(f"the sizes (circuits, modes) must be {expected}, got {actual}")
            model.name_columns(payload["feature_names"], payload["label_name"])
            model.preparation_ = payload["preparation"]
        return model

    def _order_rows(self, rows: TrainingSet) -> TrainingSet:
        """Return the rows in the order that `_train_circuits` requires."""
        raise NotImplementedError

    def _train_circuits(
        self,
        features: Features,
        patterns: Float32s,
        targets: TrainingTargets,
        hardware: HardwareConfig,
        progress: Progress | None,
    ) -> tuple[PerceptronLayer, float, Floats | float]:
        """Return the circuits, their inverse temperature, and a factor on each mode's entries."""
        raise NotImplementedError

    def _restore_circuits(self, payload: dict[str, Any]) -> None:
        """Set `circuits_` from the entries of a model file."""
        self.circuits_ = PerceptronLayer.from_dict(payload, self._build_hardware())

    def _serialize_options(self) -> dict[str, object]:
        """Return `get_params` for JSON, where a class cannot be a key unless it is a string."""
        options = self.get_params() | {"max_squeezing": self._validate_max_squeezing()}
        if isinstance(self.class_weight, dict):
            options["class_weight"] = list(self.class_weight.items())
        return options

    def _build_hardware(self) -> HardwareConfig:
        sigma = units.parse_quantity("sigma", self.sigma, units.SIGMA_UNITS)
        hardware = HardwareConfig(
            sigma=validate_positive("sigma", sigma) if self.encoding is None else None,
            kappa=checks.validate_number("kappa", self.kappa, at_least=0, at_most=1e6),
            layout=self.layout,
            noise=self.noise,
            encoding=self.encoding,
        )
        if self.encoding and abs(mean := self.encoding.mean[0]) > 1e-6:
            raise ValueError(f"encoding must be a state whose mean q is 0, got {mean:.3g}")
        return hardware

    def _validate_max_squeezing(self) -> float | None:
        if self.max_squeezing is None:
            return None
        limit = units.parse_quantity("max_squeezing", self.max_squeezing, units.SQUEEZING_UNITS)
        limit = UNLIMITED_SQUEEZING if limit == np.inf else limit
        return min(checks.validate_number("max_squeezing", limit, at_least=0), UNLIMITED_SQUEEZING)

    def _fit_inverse_temperature(
        self,
        circuits: PerceptronLayer,
        scores: Floats,
        targets: TrainingTargets,
        initial: float,
        mode_scale: Floats | float = 1.0,
    ) -> float:
        """Fit the factor on `scores`, under the penalty that training puts on the weights."""
        v = self.scaling_.amplitude * circuits.scales[:, None] * circuits.directions * mode_scale
        ridge = float(np.sum(v**2 * build_ridge(v.shape[1], self.C)))
        by_circuit = np.ascontiguousarray(scores.T, np.float32)
        return objective.fit_inverse_temperature(by_circuit, targets, ridge, initial)

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Features, NDArray]:
        # On arrays that need no conversion, the general checks would take as long as a small fit.
        if type(X) is np.ndarray and type(y) is np.ndarray and _is_valid_array_pair(X, y):
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        # `standardize_features` rejects values that are not finite.
        features, labels = validate_data(self, X, y, ensure_all_finite=False)
        check_classification_targets(labels)
        return features, labels


def _is_valid_array_pair(X: Features, y: NDArray) -> bool:
    has_supported_dtypes = X.dtype.kind in "iuf" and y.dtype.kind in "biuU"
    return has_supported_dtypes and X.ndim == 2 and X.size > 0 and y.shape == X.shape[:1]
