"""The effect of a `HardwareConfig` on a classifier: loss compensation and outcome noise."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.types import Floats
from cvperceptron.theory.noisy import compute_response
from cvperceptron.theory.outcome import Prediction


def build_compensated_perceptron(gains: Floats, hardware: HardwareConfig) -> Perceptron:
    """Return the perceptron whose gains after the known loss are `gains`."""
    return Perceptron.from_hardware(gains, hardware).compensated()


def compute_compensation_factors(hardware: HardwareConfig, active: NDArray[np.bool_]) -> Floats:
    """Return the |weight| that gives each `active` mode a gain of 1, and 1 for the other modes."""
    if not hardware.noisy:
        return np.ones(len(active))
    weights = build_compensated_perceptron(active.astype(float), hardware).weights
    return np.where(active, np.abs(weights), 1)


def compute_mode_widths(
    hardware: HardwareConfig, active: NDArray[np.bool_], amplitude: float
) -> Floats:
    """Compute the noise that each mode contributes to the outcome of a compensated perceptron.

    The result is exact for loss, thermal noise and electronic noise. Phase jitter and weight errors
    enter with the variance that they cause at equal weights.

    Returns:
        Widths τ, shape (modes,), such that gains a with |a|² = N give the variance Σ a² τ².
    """
    n_modes, noise, input_width = len(active), hardware.noise, hardware.encoding_width
    if not hardware.noisy:
        return np.full(n_modes, input_width)
    compensation = compute_compensation_factors(hardware, active) * active

    def compute_outcome_widths(gains: Floats) -> tuple[float, float]:
        weights = compensation * gains * math.sqrt(n_modes / (gains**2 @ active))
        quadratures = compute_response(weights, hardware.layout, noise)
        return Prediction(*quadratures, np.asarray(input_width)).widths

    q_width, p_width = compute_outcome_widths(np.ones(n_modes))
    widths = np.full(n_modes, q_width)
    random_gains = np.random.default_rng(0).uniform(0.5, 2, n_modes)
    if not math.isclose(compute_outcome_widths(random_gains)[0], q_width):
        for mode in np.flatnonzero(active):  # The noise differs between modes.
            widths[mode] = compute_outcome_widths(np.where(np.arange(n_modes) == mode, 1, 1e-70))[0]
    return np.hypot(widths, np.hypot(noise.phase_jitter * p_width, noise.weight_error * amplitude))


def tabulate_normal_scores(model: Perceptron) -> tuple[Floats, Floats]:
    """Tabulate the cumulative distribution function F of the normalized outcome z = s/|a|.

    Returns:
        Increasing offsets of z from its mean, and the normal score Φ⁻¹(F) at each. The relation
        is linear unless there is phase jitter or a non-Gaussian encoding.
    """
    if model.encoding:
        offsets = model.effective_sigma * np.linspace(-12, 12, 6001)
    elif model.noise.phase_jitter:
        offsets = -model.effective_sigma * np.sinh(np.arange(0.02, 12, 0.02))[::-1]
    else:
        return np.array([-8, 8]) * model.effective_sigma, np.array([-8.0, 8.0])
    direction = model.gains / np.linalg.norm(model.gains)
    mode = np.abs(direction).argmax()
    patterns = np.zeros((len(offsets), len(direction)))
    patterns[:, mode] = -offsets / direction[mode]
    cdf = model.replace(kappa=0).probabilities(patterns)[:, 0]
    resolved = np.minimum(cdf, 1 - cdf) > (1e-10 if model.encoding else 1e-13)
    offsets, scores = offsets[resolved], np.maximum.accumulate(ndtri(cdf[resolved]))
    if model.encoding:
        return offsets, scores
    return np.r_[offsets, -offsets[::-1]], np.r_[scores, -scores[::-1]]  # Jitter is symmetric.


def predict_binary_probabilities(model: Perceptron, patterns: Floats) -> Floats:
    """Return the probabilities of -1, of +1 and of an abstention, shape (patterns, 3)."""
    return model.probabilities(patterns)[:, [0, 2, 1]]
