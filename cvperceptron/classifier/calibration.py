"""Calibrations, which give a classifier the probability that each class is the true label."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from cvperceptron.classifier.layer import PerceptronLayer
from cvperceptron.support.types import Floats


@dataclass(frozen=True)
class TemperatureCalibration:
    """The softmax of the scores multiplied by `inverse_temperature`."""

    inverse_temperature: float

    def compute_probabilities(self, circuits: PerceptronLayer, patterns: Floats) -> Floats:
        """Return the probability of each label, shape (patterns, classes)."""
        logits = circuits.compute_scores(patterns) * self.inverse_temperature
        return expit(logits * [-1, 1]) if logits.shape[1] == 1 else softmax(logits, axis=1)


@dataclass(frozen=True)
class ShotCalibration:
    """The definition in model files of version 1, which store no inverse temperature."""

    inverse_temperature: None = None

    def compute_probabilities(self, circuits: PerceptronLayer, patterns: Floats) -> Floats:
        """Return the one-shot probability of each class, with abstentions divided evenly."""
        message = (
            "a model file of version 1 has no calibration, so predict_proba returns the "
            "probabilities of one shot, as that version did; call calibrate(X, y) to get the "
            "probabilities of the labels"
        )
        warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),))
        decided, abstained = np.hsplit(circuits.compute_shot_probabilities(patterns), [-1])
        return decided + abstained / decided.shape[1]
