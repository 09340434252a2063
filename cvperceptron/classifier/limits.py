"""Constraining trained weights to a squeezing limit.

A weight w needs 20 |log10 |w|| dB, so a small one costs as much as a large one. A common factor is
free, so a limit of d dB allows a dynamic range of 10^(d/10) from the smallest weight to the
largest. A weight of 0 needs no squeezing, since its mode is omitted. The limit applies to the
weights after compensation for loss.
"""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds, minimize

from cvperceptron.classifier.noise_model import compute_compensation_factors
from cvperceptron.classifier.objective import TrainingTargets, evaluate_objective
from cvperceptron.classifier.scaling import Float32s
from cvperceptron.lab import resources
from cvperceptron.lab.resources import ACCURACY_TOLERANCE
from cvperceptron.models.hardware import NO_NOISE, HardwareConfig
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats

DEFAULT_MAX_SQUEEZING = 15.0
"""The highest squeezing that experiments have observed, in dB."""
UPPER_BOUND_FRACTIONS = 2 ** -np.arange(0, 12, 0.25)
"""The upper bounds that a search tries, as fractions of the largest weight."""
MAX_CLIPPING_LOSS = 0.002
"""The log-loss per row that clipping may cost before the weights are refitted."""
MAX_REFIT_LOSS = 0.005
"""The same for the refitted weights, before the modes are rescaled."""
MAX_SCORE_ERROR, MAX_CHANGED_FRACTION = 0.03, 0.005
"""Gains are rejected if both the relative score error and the changed decisions exceed these."""
SAFETY_FACTOR = 1 - 1e-6
"""Prevents rounding errors from taking a weight past the limit."""


def resolve_squeezing_limit(hardware: HardwareConfig, requested: float | None) -> float | None:
    """Return the limit on weight squeezers in dB, or None if the layout has none."""
    if requested is None:
        return None if hardware.passive else DEFAULT_MAX_SQUEEZING
    probe = Perceptron.from_hardware([1, 1], replace(hardware, noise=NO_NOISE))
    for name, values in resources.compute_element_squeezing(probe).items():
        if values.max() > requested + 1e-9:
            alternative = "change sigma" if name == "encoding" else "use the passive layout"
            raise ValueError(
                f"max_squeezing must be at least the {values.max():.2f} dB that each {name} "
                f"element needs, got {requested:g}; raise it, or {alternative}"
            )
    return None if hardware.passive else requested


def compute_gain_bounds(
    v: Floats, hardware: HardwareConfig, limit: float, *, search: bool
) -> tuple[Floats, Floats]:
    """Compute bounds near `v` (circuits, modes) within which gains need at most `limit` dB.

    The upper bound is each circuit's largest weight. With `search`, it is the one that changes the
    gains least, and more modes may be omitted, which also shortens a lossy chain.

    Returns:
        The lower and the upper bounds, each with the shape of `v`.
    """
    dynamic_range = 10 ** (limit / 10) * SAFETY_FACTOR**4
    bounds = np.array(
        [_compute_magnitude_bounds(np.abs(gains), hardware, dynamic_range, search) for gains in v]
    )
    signed_bounds = bounds.swapaxes(0, 1) * np.where(v < 0, -1, 1)
    return signed_bounds.min(axis=0), signed_bounds.max(axis=0)


def constrain_gains(
    v: Floats,
    min_objective: float,
    patterns: Float32s,
    targets: TrainingTargets,
    ridge: Floats,
    hardware: HardwareConfig,
    limit: float,
) -> tuple[Floats, Floats]:
    """Replace the unconstrained optimum `v` by gains that need at most `limit` dB.

    Each method is tried only if the previous one raises the objective from `min_objective` or
    changes the decisions too much: clipping, refitting within the bounds, and rescaling the modes.

    Returns:
        The gains, shape (circuits, modes), and the factor on each mode's pattern entries.
    """
    total_weight, unit_scale = float(targets.weights.sum(dtype=float)), np.ones(v.shape[1])
    min_objective /= total_weight

    def compute_scores(gains: Floats) -> Float32s:
        return gains.astype(np.float32) @ patterns.T

    optimal_scores = compute_scores(v)
    score_power = float(np.vdot(optimal_scores, optimal_scores)) / optimal_scores.size

    def changes_decisions(scores: Float32s) -> bool:
        # With a weak signal, as in nearly collinear features, the objective is too flat to tell.
        errors = scores - optimal_scores
        if np.vdot(errors, errors) <= MAX_SCORE_ERROR**2 * score_power * errors.size:
            return False
        changed = _select_classes(scores) != _select_classes(optimal_scores)
        return bool(np.average(changed, weights=targets.weights) > MAX_CHANGED_FRACTION)

    def evaluate_mean_objective(gains: Floats, mode_scale: Floats) -> tuple[float, Floats]:
        coefficients = gains.reshape(v.shape) * mode_scale
        value, gradient = evaluate_objective(coefficients, patterns, targets, ridge)
        return value / total_weight, (gradient * mode_scale).ravel() / total_weight

    def refit_gains(mode_scale: Floats) -> tuple[float, Floats]:
        start = v / mode_scale
        low, high = map(np.ravel, compute_gain_bounds(start, hardware, limit, search=True))
        # Small scores change the objective little, so they need a smaller tolerance.
        options = {"ftol": 1e-4 * min(score_power / 10, 1)}
        with limit_blas_threads():
            result = minimize(
                evaluate_mean_objective,
                start.ravel().clip(low, high),
                (mode_scale,),
                jac=True,
                bounds=Bounds(low, high),
                options=options,
            )
        return result.fun, result.x.reshape(v.shape)

    gains = v.clip(*compute_gain_bounds(v, hardware, limit, search=False))
    scores = compute_scores(gains)
    value = (targets.compute_loss(scores)[0] + np.vdot(gains, ridge * gains) / 2) / total_weight
    if value <= min_objective + MAX_CLIPPING_LOSS and not changes_decisions(scores):
        return gains, unit_scale
    (value, gains), mode_scale = refit_gains(unit_scale), unit_scale
    if value > min_objective + MAX_REFIT_LOSS or changes_decisions(compute_scores(gains)):
        compensation = compute_compensation_factors(hardware, np.abs(v).sum(axis=0) > 0)
        new_scale = _compute_mode_scale(v * compensation)
        new_value, new_gains = refit_gains(new_scale)
        # On a long lossy chain, rescaling may leave the last modes too weak for one shot.
        if new_value < value and np.linalg.norm(new_gains) <= np.linalg.norm(v):
            gains, mode_scale = new_gains, new_scale
    before, after = map(
        targets.compute_accuracy, (optimal_scores, compute_scores(gains * mode_scale))
    )
    if before - after > max(2 * ACCURACY_TOLERANCE, 3 / len(patterns)):
        message = (
            f"keeping the weights within {limit:g} dB lowers the training accuracy from "
            f"{before:.1%} to {after:.1%}; a higher max_squeezing avoids that"
        )
        warnings.warn(message, stacklevel=5)
    return gains, mode_scale


def _select_classes(scores: Float32s) -> NDArray[np.bool_ | np.intp]:
    """Return the class with the highest score in each column of `scores` (circuits, rows)."""
    return scores[0] > 0 if len(scores) == 1 else scores.argmax(axis=0)


def _compute_mode_scale(v: Floats) -> Floats:
    """Compute a factor b on each mode's pattern entries, so that the weights v/b span half the dB.

    Returns:
        b, shape (modes,), with b² proportional to the norm of the mode's weights. Of all choices
        with the same total photon number, that one also minimizes the noise Σ (v/b)².
    """
    norms = np.linalg.norm(v, axis=0)
    active = norms > 0
    return np.sqrt(np.where(active, norms * active.sum() / (norms.sum() or 1), 1))


def normalize_gains(v: Floats, hardware: HardwareConfig, limit: float | None) -> Floats:
    """Scale `v` to |v|² = N, as in the paper, or as near to that as `limit` allows."""
    gains = v * (v.shape[1] / np.vecdot(v, v))[:, None] ** 0.5
    gains[np.abs(gains) < 1e-7] = 0  # Such rounding errors would need 140 dB of squeezing.
    if limit is not None:
        max_weight = 10 ** (limit / 20) * SAFETY_FACTOR
        for row in gains:
            magnitudes = np.abs(row * compute_compensation_factors(hardware, row != 0))[row != 0]
            row *= min(max(1, 1 / (max_weight * magnitudes.min())), max_weight / magnitudes.max())
    return gains


def _compute_magnitude_bounds(
    magnitudes: Floats, hardware: HardwareConfig, dynamic_range: float, search: bool
) -> Floats:
    """Return the lower and upper bound of each of one circuit's |gains|, shape (2, modes)."""
    best, min_error = np.zeros((2, len(magnitudes))), np.inf
    rounding_threshold = magnitudes.max() / (2 * dynamic_range)  # Smaller gains round to 0.
    thresholds = (
        rounding_threshold * 2 ** np.arange(-4, np.log2(2 * dynamic_range), 0.5)
        if search
        else [rounding_threshold]
    )
    for threshold in thresholds if magnitudes.any() else ():
        active = magnitudes >= threshold
        compensation = compute_compensation_factors(hardware, active)
        upper_weights = (magnitudes * compensation)[active].max() * (
            UPPER_BOUND_FRACTIONS[:, None] if search else np.ones((1, 1))
        )
        high = upper_weights * active / compensation
        errors = np.sum((magnitudes.clip(high / dynamic_range, high) - magnitudes) ** 2, axis=1)
        if errors.min() < min_error:
            best, min_error = np.outer([1 / dynamic_range, 1], high[errors.argmin()]), errors.min()
    return best
