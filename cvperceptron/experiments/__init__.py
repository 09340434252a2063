"""Experiments on finite instances, for comparison with the theory's limit of many modes."""

from cvperceptron.experiments.counting import CountingLoad, counting_load
from cvperceptron.experiments.entropy import VolumeStudy, measure_volume
from cvperceptron.experiments.learning import LoadCurve, information_curve, learning_curve
from cvperceptron.experiments.load import LoadProof, critical_load, prove_load, storable
from cvperceptron.experiments.scaling import CapacityStudy, extrapolate_limit
from cvperceptron.experiments.shots import ShotTest, sample_at_critical_load
from cvperceptron.experiments.volume import Volume, gardner_volume

__all__ = [
    "CapacityStudy",
    "CountingLoad",
    "LoadCurve",
    "LoadProof",
    "ShotTest",
    "Volume",
    "VolumeStudy",
    "counting_load",
    "critical_load",
    "extrapolate_limit",
    "gardner_volume",
    "information_curve",
    "learning_curve",
    "measure_volume",
    "prove_load",
    "sample_at_critical_load",
    "storable",
]
