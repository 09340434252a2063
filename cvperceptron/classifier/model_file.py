"""Reading the entries of a classifier's model file, in every version of the format."""

from typing import Any

from cvperceptron.classifier.calibration import ShotCalibration, TemperatureCalibration
from cvperceptron.classifier.objective import validate_positive
from cvperceptron.classifier.scaling import FeatureScaling
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.support import checks


def migrate_payload(payload: dict[str, Any]) -> dict[str, Any]:
    """Convert the entries of a model file to the current version.

    Version 1 has no "sharpness" (the inverse temperature), and trained each class against the rest
    with every method. Versions 1 and 2 have no "one_vs_rest", "inverse_std" or "bias_gain".

    Returns:
        The entries of version 3, and the objects "calibration", "scaling" and "parameters".
    """
    options, inverse_temperature = payload["options"], payload.get("sharpness")
    calibration: ShotCalibration | TemperatureCalibration
    if inverse_temperature is None:
        calibration, one_vs_rest = ShotCalibration(), True
    else:
        inverse_temperature = checks.validate_number("sharpness", inverse_temperature, above=0)
        calibration = TemperatureCalibration(inverse_temperature)
        one_vs_rest = options.get("method", "probability") != "probability"
    defaults = {"one_vs_rest": one_vs_rest, "inverse_std": payload["gain"], "bias_gain": 1.0}
    payload = defaults | payload
    scaling, parameters = _parse_scaling(payload), _parse_parameters(options)
    return payload | {"calibration": calibration, "scaling": scaling, "parameters": parameters}


def _parse_scaling(payload: dict[str, Any]) -> FeatureScaling:
    names = "mean", "gain", "inverse_std"
    mean, gain, inverse_std = (checks.validate_array(name, payload[name], ndim=1) for name in names)
    if not len(mean) == len(gain) == len(inverse_std):
        raise ValueError(
            f"the sizes of mean ({len(mean)}), gain ({len(gain)}) and inverse_std "
            f"({len(inverse_std)}) differ"
        )
    amplitude = validate_positive("amplitude", payload["options"]["amplitude"])
    bias_gain = checks.validate_number("bias_gain", payload["bias_gain"], above=0)
    return FeatureScaling(mean, inverse_std, amplitude, gain, bias_gain)


def _parse_parameters(options: dict[str, Any]) -> dict[str, object]:
    """Convert the stored options to arguments of the classifier's constructor."""
    hardware = HardwareConfig.from_dict(options)
    objects = {"noise": hardware.noise if hardware.noisy else None, "encoding": hardware.encoding}
    if isinstance(class_weight := options.get("class_weight"), list):
        return options | objects | {"class_weight": dict(class_weight)}
    return options | objects
