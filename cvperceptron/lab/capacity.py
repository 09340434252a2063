"""Storage capacity under noise, from eq. 23 where noise only increases σ, or else by simulation."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import override

import numpy as np

from cvperceptron import theory, training
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.states import State
from cvperceptron.support import checks, seeds
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed


@dataclass(frozen=True, repr=False)
class NoisyCapacity(Report):
    """The result of `capacity`.

    Attributes:
        alpha: The critical load, in patterns per mode.
        error: Its standard error if it was measured, and otherwise 0.
        ideal: α_c of eq. 23 without noise.
        sigma: The effective width, or None if `alpha` was measured.
    """

    alpha: float
    error: float
    ideal: float
    sigma: float | None

    @override
    def table(self) -> Table:
        note = (
            "Measured with maximum-margin weights, so other weights may store more."
            if self.sigma is None
            else f"From eq. 23 at the effective width σ = {self.sigma:.4g}."
        )
        columns = {"α": [self.alpha], "error": [self.error], "α without noise": [self.ideal]}
        return Table("Capacity under noise", columns, [note], {"error": ".2g"})

    @override
    def to_dict(self) -> dict[str, object]:
        return dict(vars(self))


def effective_sigma(
    noise: Noise,
    *,
    sigma: float | None = None,
    n_modes: int,
    layout: str = "chain",
    encoding: State | None = None,
) -> float | None:
    """Return the width at which an ideal circuit is equivalent to the noisy one.

    The weights are assumed to have |w|² = N, and to be compensated for the loss.

    Args:
        noise: The noise model.
        sigma: The encoding width at hbar = 1, unless `encoding` is given.
        n_modes: The number of modes N.
        layout: "chain" (the default), "tree" or "passive".
        encoding: An encoding state to use instead of squeezed vacuum.

    Returns:
        The effective width, or None if it depends on the direction of w. It does so with phase
        jitter, weight errors, loss between beam splitters, or noise that differs by mode.

    Raises:
        ValueError: If `n_modes` is not between 1 and 1e6, or the hardware options are invalid.

    Examples:
        >>> cvp.lab.effective_sigma(cvp.Noise(input_efficiency=0.5), sigma=0.5**0.5, n_modes=9)
        1.0...
    """
    hardware = HardwareConfig(sigma=sigma, layout=layout, noise=noise, encoding=encoding)
    return _compute_effective_sigma(hardware, n_modes)


def capacity(
    noise: Noise,
    *,
    sigma: float | None = None,
    encoding: State | None = None,
    epsilon: float,
    n_modes: int,
    kappa: float = 0.0,
    layout: str = "chain",
    measure: bool = False,
    instances: int = 20,
    seed: Seed = None,
    progress: Progress | None = None,
) -> NoisyCapacity:
    """Return the load of random ±1 patterns up to which a noisy circuit has R ≥ 1 - ε on each.

    If an `effective_sigma` exists, this is eq. 23 at that width. Otherwise it is the mean over
    random instances of the load up to which compensated maximum-margin weights succeed.

    Args:
        noise: The noise model.
        sigma: The encoding width at hbar = 1, unless `encoding` is given.
        encoding: An encoding state. With few modes set `measure`, as its tails are not Gaussian.
        epsilon: The largest acceptable error probability of one shot.
        n_modes: The number of modes N; at most 5,000 for a measured capacity.
        kappa: The decision threshold κ; 0 by default.
        layout: "chain" (the default), "tree" or "passive".
        measure: Whether to use random instances even if an effective width exists.
        instances: The number of random instances; 20 by default.
        seed: The random seed of the instances.
        progress: Called with the numbers of finished and of all instances.

    Returns:
        The capacity, with its standard error and its value without noise.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> noise = cvp.Noise(input_efficiency=0.9)
        >>> round(cvp.lab.capacity(noise, sigma=0.3, epsilon=0.05, n_modes=50).alpha, 4)
        0.8131
    """
    hardware = HardwareConfig(sigma=sigma, layout=layout, noise=noise, encoding=encoding)
    width = _compute_effective_sigma(hardware, n_modes)
    ideal_sigma = Perceptron([1], sigma=sigma, encoding=encoding).sigma or 0
    ideal = theory.capacity(
        kappa=kappa, sigma=ideal_sigma, epsilon=epsilon, encoding=hardware.encoding
    )
    if width is not None and not measure:
        alpha = float(theory.capacity(kappa=kappa, sigma=width, epsilon=epsilon))
        return NoisyCapacity(alpha, 0.0, float(ideal), width)

    n_modes = checks.validate_integer("n_modes, for a measured capacity,", n_modes, at_most=5_000)
    template = Perceptron.from_hardware(np.ones(n_modes), hardware).replace(kappa=kappa)
    instances = checks.validate_integer("instances", instances, at_least=2, at_most=10**5)
    # Twice the ideal capacity, plus a margin for the fluctuations at small N.
    pattern_count, loads = math.ceil(2 * float(ideal) * n_modes) + 60, []
    for child_seed in seeds.create_seed_sequence(seed).spawn(instances):
        patterns, labels = training.random_patterns(pattern_count, n_modes, seed=child_seed)
        loads.append(_count_storable_patterns(template, patterns, labels, epsilon) / n_modes)
        if progress:
            progress(len(loads), instances)
    error = float(np.std(loads, ddof=1)) / math.sqrt(len(loads))
    return NoisyCapacity(float(np.mean(loads)), error, float(ideal), None)


def _compute_effective_sigma(hardware: HardwareConfig, n_modes: int) -> float | None:
    """Return the `effective_sigma` of `hardware`."""
    n_modes = checks.validate_integer("n_modes", n_modes, at_most=10**6)
    model = Perceptron.from_hardware(np.ones(n_modes), hardware)
    noise = model.noise
    has_lossy_splitters = model.passive and np.min(noise.gate_efficiency, initial=1) < 1
    if noise.phase_jitter or noise.weight_error or has_lossy_splitters or not noise.uniform:
        return None
    return model.compensated().effective_sigma


def _count_storable_patterns(
    template: Perceptron, patterns: Floats, labels: Floats, epsilon: float
) -> int:
    """Bisect for a count p such that the first p patterns meet `epsilon` and p + 1 do not."""

    def exceeds_capacity(count: int) -> bool:
        fit = training.max_margin(patterns[:count], labels[:count])
        if not fit.separable:
            return True
        model = template.replace(weights=fit.weights).compensated()
        return bool(model.odds(patterns[:count], labels[:count])[:, :2].sum(axis=1).max() > epsilon)

    return bisect_left(range(1, len(patterns) + 1), True, key=exceeds_capacity)
