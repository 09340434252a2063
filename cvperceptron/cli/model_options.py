"""The command-line options that specify a perceptron, and their parsers."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from os.path import isfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo

if TYPE_CHECKING:
    from cvperceptron import Noise, Perceptron, PerceptronClassifier
    from cvperceptron.models.hardware import HardwareConfig
    from cvperceptron.states import State
    from cvperceptron.support.types import Floats
    from cvperceptron.support.units import Units


def _create_option(name: str, text: str, metavar: str | None = None) -> OptionInfo:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="The perceptron")


Weights = Annotated[
    str | None,
    _create_option("--weights", "A file of weights, or a list such as 0.8,-1.2,1.", "LIST"),
]
Model = Annotated[Path | None, _create_option("--model", "A model that train has saved.", "FILE")]
ClassName = Annotated[
    str | None,
    _create_option("--class", "The class whose perceptron to use, if there are several.", "NAME"),
]
Sigma = Annotated[
    str | None, _create_option("--sigma", "The width, such as 0.3 or 6dB, or one per mode.", "LIST")
]
Kappa = Annotated[
    float | None, _create_option("--kappa", "The threshold; 0 unless the model has one.")
]
Layout = Annotated[
    str | None, _create_option("--layout", "chain (Fig. 2), tree or passive.", "NAME")
]
NoiseEntries = Annotated[
    list[str] | None,
    _create_option(
        "--noise",
        "A preset, or a field such as gate_efficiency=0.95 or phase_jitter=2deg. Repeatable.",
        "FIELD",
    ),
]
Encoding = Annotated[
    str | None,
    _create_option(
        "--encoding",
        "In place of --sigma: fock:1, cat:1.5, gkp:0.2, or a density matrix in .npy.",
        "STATE",
    ),
]
Compensate = Annotated[
    bool, _create_option("--compensate", "Scale the weights to compensate for loss.")
]


def create_width_option(text: str) -> OptionInfo:
    """Return the option --sigma for one width, which may be given in dB of squeezing."""
    return typer.Option(parser=partial(_parse_quantity_option, "width"), metavar="WIDTH", help=text)


def create_squeezing_option(text: str, show_default: str | bool = False) -> OptionInfo:
    """Return the option --max-squeezing, whose unit dB is optional."""
    parser = partial(_parse_quantity_option, "squeezing")
    return typer.Option(parser=parser, metavar="SQUEEZING", help=text, show_default=show_default)


def _parse_quantity_option(quantity: str, text: str) -> float:
    """Parse a "width" or a "squeezing". The import is deferred because `units` loads NumPy."""
    from cvperceptron.support import units

    known_units = units.SIGMA_UNITS if quantity == "width" else units.SQUEEZING_UNITS
    try:
        return units.parse_quantity(f"the {quantity}", text, known_units)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_hardware(
    base: HardwareConfig | None,
    sigma: str | None,
    kappa: float | None,
    layout: str | None,
    noise_entries: Sequence[str] | None,
    encoding: str | None,
) -> HardwareConfig:
    """Apply the hardware options to `base`, or to the defaults if `base` is None.

    Returns:
        The configuration. An option that is None keeps the value of `base`.

    Raises:
        ValueError: If an option is invalid, or nothing specifies the encoding.
    """
    from cvperceptron.models.hardware import NO_NOISE, HardwareConfig
    from cvperceptron.support.units import SIGMA_UNITS

    settings: dict[str, Any] = dict(vars(base)) if base else {"noise": NO_NOISE}
    if sigma is not None or encoding is not None:
        widths = None if sigma is None else parse_numbers("--sigma", sigma, SIGMA_UNITS).squeeze()
        settings |= {
            "sigma": widths,
            "encoding": None if encoding is None else parse_state(encoding),
        }
    elif base is None:
        raise ValueError("--sigma or --encoding is required, such as --sigma 0.3 or --sigma 6dB")
    if kappa is not None:
        settings["kappa"] = kappa
    if layout is not None:
        settings["layout"] = layout
    settings["noise"] = parse_noise(noise_entries, settings["noise"])
    return HardwareConfig(**settings)


def build_perceptron(
    source: Floats | Perceptron,
    *,
    sigma: str | None = None,
    kappa: float | None = None,
    layout: str | None = None,
    noise: Sequence[str] | None = None,
    encoding: str | None = None,
    compensate: bool = False,
) -> Perceptron:
    """Build a perceptron from weights or a saved perceptron, and the options of the same names.

    Returns:
        The perceptron. With `compensate`, its weights compensate for the resulting loss.
    """
    from cvperceptron import Perceptron

    base = source.hardware if isinstance(source, Perceptron) else None
    hardware = parse_hardware(base, sigma, kappa, layout, noise, encoding)
    if isinstance(source, Perceptron):
        # The weights of a saved model already compensate for its own loss, in its own layout.
        if compensate:
            source = source.uncompensated()
        elif hardware.layout != source.layout:
            source = source.uncompensated().replace(layout=hardware.layout).compensated()
        source = source.weights
    model = Perceptron.from_hardware(source, hardware)
    return model.compensated() if compensate else model


@dataclass(frozen=True)
class SavedPerceptron:
    """A saved classifier, one of its perceptrons, and that perceptron's positive class."""

    classifier: PerceptronClassifier
    perceptron: Perceptron
    positive_class: Hashable

    @property
    def description(self) -> str:
        """A sentence that explains the perceptron's outcome."""
        from cvperceptron.classifier import exporting

        return exporting.describe_outcome(self.classifier, self.positive_class)


def load_saved_perceptron(
    model: Path | None, class_name: str | None, weights: str | None
) -> SavedPerceptron | None:
    """Load the perceptron that --model and --class specify, or return None without --model."""
    if model is None:
        if class_name is not None:
            raise ValueError(f"--class {class_name} requires --model, which was not given")
        return None
    if weights is not None:
        raise ValueError("--weights and --model are mutually exclusive; pass one, not both")
    from cvperceptron import PerceptronClassifier
    from cvperceptron.files import models
    from cvperceptron.support import checks

    if models.read_model(model)[0] == "network":
        raise ValueError(
            f"{model} is a network, not one perceptron; run it with predict --shots. To fit the "
            "hardware, analyse one perceptron with --weights, and train with the fitted options"
        )
    classifier = PerceptronClassifier.load(model)
    classes = classifier.classes_.tolist()[-len(classifier.perceptrons_) :]
    names = [str(name) for name in classes]
    if class_name is None and len(names) > 1:
        raise ValueError(f"{model} has a perceptron per class; select one of {names} with --class")
    if len(names) == 1 and class_name not in (None, *names):
        raise ValueError(f"{model} has one perceptron, whose +1 is {names[0]!r}; omit --class")
    index = names.index(checks.validate_choice("--class", class_name or names[0], names))
    return SavedPerceptron(classifier, classifier.perceptrons_[index], classes[index])


def parse_numbers(option: str, text: str, units: Units | None = None) -> Floats:
    """Parse numbers separated by commas or spaces, or read them from the file named `text`."""
    import numpy as np

    from cvperceptron.support.units import parse_quantity

    # Only one kind of separator is accepted, or "0,5 1,5" would be parsed as four numbers.
    tokens = text.split(",") if "," in text else re.findall(r"\S+(?:\s+[^\s\d]+(?!\S))?", text)
    try:
        values = np.array([float(token) for token in tokens])
    except ValueError:
        if isfile(text):  # noqa: PTH113 (Path.is_file fails on a long list of numbers)
            from cvperceptron.files.tables import read_vector

            return read_vector(text)
        # Each entry needs its unit: 6,5dB may be six and a half, or two widths in dB.
        with_units = all(re.fullmatch(r"[-+−.\deE\s]+[^\s\d.]+\s*", token) for token in tokens)
        values = np.array(parse_quantity(option, tokens, units) if units and with_units else [])
    # A leading zero after a comma, as in 1,05, indicates a decimal comma.
    if not values.size or re.search(r",0\d", text) or (", " in text and re.search(r"\d,\d", text)):
        expected_form = (
            f"all plain or each followed by {' or '.join(units)}" if units else "such as 0.8,-1.2,1"
        )
        raise ValueError(
            f"{option} must be numbers with decimal points, {expected_form}, or an existing file; "
            f"got {text[:200]!r}"
        )
    return values


def parse_noise(entries: Sequence[str] | None, base: Noise) -> Noise:
    """Return `base` with each preset or `field=value` of `entries` applied in order."""
    from cvperceptron.models.noise import FIELDS, PRESETS
    from cvperceptron.support import checks

    names = [field.name for field in fields(base)]
    for entry in entries or ():
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals and name not in names:
            base = replace(
                base, **PRESETS[checks.validate_choice("a --noise preset", name, PRESETS)]
            )
            continue
        name = checks.validate_choice("a --noise field", name.replace("-", "_"), names)
        if re.fullmatch(r"\d+,\d+", value):
            raise ValueError(f"--noise {name}={value} is ambiguous; write decimal points")
        units = FIELDS[name].units if name in FIELDS else None
        values = parse_numbers(f"--noise {name}", value, units).tolist()
        base = replace(base, **{name: values if len(values) > 1 else values[0]})
    return base


def parse_state(text: str) -> State:
    """Parse the value of --encoding, such as "fock:1"."""
    from cvperceptron import states
    from cvperceptron.support import checks

    if text.lower().endswith(".npy"):
        from cvperceptron.files.arrays import read_complex_matrix
        from cvperceptron.lab.tomography.state import ReconstructedState

        return ReconstructedState(read_complex_matrix(text), 1.0).encoding
    name, _, value = text.lower().partition(":")
    constructor = getattr(
        states, checks.validate_choice("--encoding", name, ("fock", "cat", "gkp"))
    )
    return constructor(_parse_number(f"--encoding {name}:", value))


def _parse_number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{name} must be one number, with a decimal point; got {text!r}") from None
