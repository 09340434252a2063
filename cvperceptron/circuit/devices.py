"""The models of `PhotonSource` and `PhotonDetector`, and their decompositions."""

import math

from cvperceptron.circuit.decompositions import Gates, ModeAllocator
from cvperceptron.circuit.gates import Gate, Modes, Options, build_loss
from cvperceptron.circuit.parameters import Expression, Parameter
from cvperceptron.errors import UnsupportedCircuitError


def find_source_violation(brightness: Parameter, _: Parameter, g2: Parameter) -> str | None:
    """Describe why no source of at most two photons has these parameters, or return None."""
    if isinstance(brightness, float) and isinstance(g2, float) and brightness * g2 > 0.5:
        return (
            "emits at most two photons, so brightness * g2 must be at most 0.5, "
            f"got brightness={brightness:g} and g2={g2:g}"
        )
    return None


def compute_pair_probability(brightness: float, g2: float) -> float:
    """Return p₂, which solves p₁ + p₂ = `brightness` and 2 p₂ / (p₁ + 2 p₂)² = `g2`."""
    product = brightness * g2
    return brightness * product / (1 - product + math.sqrt(1 - 2 * product))


def decompose_photon_source(
    modes: Modes,
    _: ModeAllocator,
    brightness: Parameter,
    indistinguishability: Parameter,
    g2: Parameter,
) -> Gates:
    """Yield one photon and a loss, or the source itself if it emits into other internal modes."""
    if indistinguishability != 1 or g2 != 0:
        yield Gate("PhotonSource", modes, (brightness, indistinguishability, g2))
        return
    yield Gate("Fock", modes, (1,))
    if brightness != 1:
        yield build_loss(modes[0], brightness)


def decompose_photon_detector(
    modes: Modes,
    _: ModeAllocator,
    efficiency: Parameter,
    dark_counts: Parameter,
    bin_count: int | Expression | None,
    *,
    select: Parameter | None,
) -> Gates:
    """Yield a loss, followed by a counter with the dark counts and the bins as its options."""
    if isinstance(bin_count, Expression):
        raise UnsupportedCircuitError(
            f"bin_count of PhotonDetector must be an integer or None, got {bin_count}"
        )
    if efficiency != 1:
        yield build_loss(modes[0], efficiency)
    options = Options(
        select=select,
        dark_counts=None if dark_counts == 0 else dark_counts,
        bin_count=None if bin_count == 1 else bin_count,
    )
    yield Gate("MeasureThreshold" if bin_count else "MeasureFock", modes, (), options)
