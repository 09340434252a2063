"""Simulated detector voltages, for trying the analysis without hardware."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.files import atomic, writing
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, seeds
from cvperceptron.support.types import Floats, Seed

MIN_REFERENCE_LENGTH = 10_000
FILE_SUFFIXES = (".csv", ".tsv", ".npy")
SHOTS_PER_SECOND = 1e6


class Voltages(NamedTuple):
    """The traces of one simulated run.

    Attributes:
        volts: The signal, with shape (patterns, shots).
        vacuum: The trace with the signal blocked; as long as the signal, and at least 10,000.
        dark: The trace with the local oscillator blocked too, or None without electronic noise.
    """

    volts: Floats
    vacuum: Floats
    dark: Floats | None

    def save(self, path: str | Path, *, overwrite: bool = False) -> list[Path]:
        """Write each trace to a file. Text files get a time column.

        Args:
            path: The signal's .csv, .tsv or .npy file. For run.csv, the other files are
                run.vacuum.csv and run.dark.csv.
            overwrite: Whether existing files may be replaced; False by default.

        Returns:
            The paths of the signal, the vacuum trace and any dark trace.
        """
        output_paths = prepare_output_paths(path, dark=self.dark is not None, overwrite=overwrite)
        for output_path, volts in zip(output_paths, self, strict=False):
            assert volts is not None
            if output_path.suffix.lower() == ".npy":
                with (
                    atomic.write_atomically(output_path, overwrite=overwrite) as temporary_path,
                    temporary_path.open("wb") as stream,
                ):
                    np.save(stream, volts)
                continue
            columns = (
                {f"pattern {k}": trace for k, trace in enumerate(volts)}
                if volts.ndim > 1
                else {"volts": volts}
            )
            time = np.arange(volts.shape[-1]) / SHOTS_PER_SECOND
            writing.write_table(output_path, {"time": time, **columns}, overwrite=overwrite)
        return output_paths


def prepare_output_paths(path: str | Path, *, dark: bool, overwrite: bool) -> list[Path]:
    """Return the paths that `Voltages.save` writes, after checking that each is writable."""
    path = Path(path)
    checks.validate_choice("the suffix of a voltage file", path.suffix.lower(), FILE_SUFFIXES)
    tags = ("", ".vacuum", ".dark")[: 2 + dark]
    return [
        atomic.check_writable(path.with_stem(path.stem + tag), overwrite=overwrite) for tag in tags
    ]


def practice(
    model: Perceptron,
    patterns: ArrayLike,
    *,
    shots: int = 10_000,
    gain: float = 0.05,
    offset: float = 0.002,
    seed: Seed = None,
    **options: Any,
) -> Voltages:
    """Simulate the voltages that a homodyne detector records.

    Args:
        model: The perceptron to simulate, with its noise.
        patterns: The inputs, with shape (patterns, modes).
        shots: Shots per pattern; 10,000 by default.
        gain: Volts per unit of the quadrature q at hbar = 1; 0.05 by default.
        offset: The voltage at q = 0; 0.002 by default.
        seed: The random seed; by default the result is not reproducible.
        **options: Further arguments of `model.sample`, such as `backend`.

    Returns:
        The signal, the vacuum trace, and a dark trace if the model has electronic noise.

    Raises:
        ValueError: If `gain` or `offset` is not finite, or `patterns` does not match the model.

    Examples:
        >>> model = cvp.Perceptron([1], sigma=1)
        >>> volts, vacuum, dark = cvp.lab.practice(model, [[1], [2]], seed=0)
        >>> volts.shape, vacuum.shape, dark
        ((2, 10000), (10000,), None)
    """
    gain, offset = checks.validate_number("gain", gain), checks.validate_number("offset", offset)
    volts = model.sample(patterns, shots=shots, seed=seed, **options)
    volts *= gain / model.detector_scale
    volts += offset

    noise, length = model.noise, max(volts.shape[1], MIN_REFERENCE_LENGTH)
    # Jump ahead, so that the reference traces are independent of the signal's random streams.
    rng = np.random.Generator(np.random.PCG64(seeds.create_seed_sequence(seed)).jumped())
    detected_mode = np.flatnonzero(model.weights)[-1]
    detector = Noise(
        detector_efficiency=noise.detector_efficiency, electronic_noise=noise.electronic_noise
    )
    photons = np.broadcast_to(noise.thermal_photons, model.weights.shape)[detected_mode]
    blocked = Perceptron([1], sigma=0.5**0.5, noise=replace(detector, thermal_photons=photons))
    vacuum = gain * blocked.sample([0], shots=length, seed=rng)[0] + offset
    if not noise.electronic_noise:
        return Voltages(volts, vacuum, None)
    dark = rng.normal(offset, abs(gain) * (noise.electronic_noise / 2) ** 0.5, length)
    return Voltages(volts, vacuum, dark)
