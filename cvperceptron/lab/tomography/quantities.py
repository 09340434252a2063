"""The reported properties of a reconstructed state, and their confidence intervals."""

import math
from typing import NamedTuple

import numpy as np

from cvperceptron.lab.measured.uncertainty import CRITICAL_Z
from cvperceptron.lab.tomography.linearization import Linearization
from cvperceptron.support.types import Complexes, Floats


class Quantity(NamedTuple):
    """A property of the state.

    Attributes:
        value: Its value in the maximum-likelihood state.
        low: The lower confidence limit.
        high: The upper confidence limit.
        violation: The debiased estimate's distance from the physical range, in standard errors.
    """

    value: float
    low: float
    high: float
    violation: float = 0.0


def build_quantity(
    value: float, estimate: float, error: float, minimum: float, maximum: float
) -> Quantity:
    """Return `estimate` ± 1.96 `error`, limited to the physical range and extended to `value`."""
    value = float(np.clip(value, minimum, maximum))
    low, high = np.clip(estimate + CRITICAL_Z * error * np.array([-1, 1]), minimum, maximum)
    violation = max(minimum - estimate, estimate - maximum, 0) / max(error, 1e-12)
    return Quantity(value, float(min(low, value)), float(max(high, value)), float(violation))


def estimate_expectation(
    problem: Linearization, operator: Complexes | Floats, minimum: float, maximum: float
) -> Quantity:
    """Return tr(ρA) for the Hermitian `operator`, whose range is from `minimum` to `maximum`."""
    value = float(np.vdot(operator, problem.matrix).real)
    return build_quantity(value, *problem.estimate(operator), minimum, maximum)


def estimate_purity(problem: Linearization) -> Quantity:
    """Return tr ρ², from its tangent at the maximum."""
    # With errors δ of the maximum and ε of the debiased state, the tangent's error is 2δ·ε - δ².
    maximum, linear, remainder = problem.replicates
    second_order = np.sum(maximum * (2 * (linear + remainder) - maximum), axis=(1, 2, 3))
    value = float(np.vdot(problem.matrix, problem.matrix).real)
    tangent, error = problem.estimate(2 * problem.matrix, second_order)
    return build_quantity(value, tangent - value, error, 0, 1)


def estimate_squeezing(problem: Linearization) -> tuple[Quantity, Quantity]:
    """Return the smallest variance in dB below the vacuum's, and the largest in dB above it."""
    # The variance at angle θ is a + b·(cos 2θ, sin 2θ), so its extremes are a ∓ |b|.
    n = np.arange(len(problem.matrix))
    lowering = np.diag(np.sqrt(n[1:]), 1).astype(complex)
    mean = np.trace(problem.matrix @ lowering)
    identity = np.eye(len(n))
    centred = lowering - mean * identity
    square = centred @ centred
    isotropic = centred.conj().T @ centred + identity / 2

    def build_harmonic(angle: float) -> Complexes:
        rotated = square * np.exp(-1j * angle)
        return (rotated + rotated.conj().T) / 2

    cos_term, sin_term = (problem.estimate(build_harmonic(a))[0] for a in (0, math.pi / 2))
    angle, length = math.atan2(sin_term, cos_term), math.hypot(cos_term, sin_term)
    # Noise across b lengthens it on average, which would show squeezing in any state.
    tangential_error = problem.estimate(build_harmonic(angle + math.pi / 2))[1]
    length_bias = length - math.sqrt(max(length**2 - tangential_error**2, 0))

    variances: list[Quantity] = []
    for sign in (1, -1):
        estimate, error = problem.estimate(isotropic + sign * build_harmonic(angle))
        value = np.vdot(isotropic, problem.matrix).real + sign * abs(
            np.sum(problem.matrix.T * square)
        )
        # By the uncertainty relation, the product of the two variances is at least 1/4.
        minimum = 1 / (4 * variances[0].high) if variances else 0.5
        estimate -= sign * length_bias
        variances.append(build_quantity(value, estimate, error, minimum, math.inf))
    largest, smallest = (10 * np.log10(2 * np.array(variance[:3])) for variance in variances)
    return (
        Quantity._make([*(-smallest[[0, 2, 1]]).tolist(), variances[1].violation]),
        Quantity._make([*largest.tolist(), variances[0].violation]),
    )


def rotate_to_best_match(ket: Complexes, matrix: Complexes) -> Complexes:
    """Return the rotation of `ket` in phase space that has the largest fidelity with `matrix`."""
    kets = ket * np.exp(1j * np.outer(np.linspace(0, math.tau, 4096), np.arange(len(ket))))
    return kets[np.vecdot(kets, kets @ matrix.T).real.argmax()]
