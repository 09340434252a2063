"""The predicted distribution of the outcome s (eq. 20), with noise and other encodings."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from cvperceptron.states import Density, State, convolve
from cvperceptron.states.phase import PhaseAverage
from cvperceptron.support.types import Floats
from cvperceptron.theory.noisy import Response
from cvperceptron.theory.readout import abstain_probability, success_probability


@dataclass(frozen=True, eq=False)
class Prediction:
    """The distribution of s = Σ a_j (x_j + q_j) + noise, for a given width or state of q_j."""

    q: Response
    p: Response
    encoding: Floats | State
    jitter: float = 0.0

    @cached_property
    def norm(self) -> float:
        """The Euclidean norm |a| of the realised gains."""
        return math.hypot(*self.q.gains.tolist())

    @cached_property
    def widths(self) -> tuple[float, float]:
        """The standard deviations of the detector's q and p, in units of |a|."""
        std_q, std_p = (
            math.hypot(np.linalg.norm(gains * spread), math.sqrt(variance)) / self.norm
            for (gains, variance), spread in zip((self.q, self.p), self._input_widths, strict=True)
        )
        return std_q, std_p

    def probabilities(self, patterns: Floats, kappa: float) -> Floats:
        """Return P(s < -κ|a|), P(|s| ≤ κ|a|) and P(s > κ|a|), with shape (patterns, 3)."""
        centres = patterns @ (self.q.gains / self.norm)
        if isinstance(self.encoding, State):
            low, high = self._evaluate_state_cdf(np.array([-kappa, kappa]), centres[:, None]).T
            return np.column_stack([low, (high - low).clip(0), 1 - high])

        def compute_decision_probabilities(cos: Floats, width: Floats) -> Floats:
            below = success_probability(-cos * centres, sigma=width, kappa=kappa)
            between = np.zeros_like(below)
            if kappa:
                between = abstain_probability(cos * centres, sigma=width, kappa=kappa)
            above = success_probability(cos * centres, sigma=width, kappa=kappa)
            return np.stack([below, between, above], axis=-1)

        return self._average_over_phase(compute_decision_probabilities)

    def density(self, s: Floats, pattern: Floats) -> Floats:
        """Return the probability density of the outcome at `s`, for one pattern."""
        centre, y = pattern @ self.q.gains / self.norm, s / self.norm
        if isinstance(self.encoding, State):
            means = np.array([centre, 0.0])
            return self._build_phase_average(means[None])(y, means) / self.norm

        def evaluate_normal_density(cos: Floats, width: Floats) -> Floats:
            score = (y.ravel() - cos * centre) / width
            return np.exp(-score * score / 2) / width / math.sqrt(2 * math.pi)

        return self._average_over_phase(evaluate_normal_density).reshape(y.shape) / self.norm

    def centres(self, patterns: Floats) -> Floats:
        """Return the mean of s for each pattern, without phase jitter."""
        return (patterns + self._input_mean[0]) @ self.q.gains

    def moments(self, patterns: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of s for each pattern, using ⟨cos θ⟩ = exp(-jitter² / 2)."""
        centres, (std_q, std_p) = self.centres(patterns), self.widths
        dephasing, mean_square_sine = (
            -math.expm1(-(self.jitter**2)),
            -math.expm1(-2 * self.jitter**2) / 2,
        )
        spread = self.norm**2 * ((1 - mean_square_sine) * std_q**2 + mean_square_sine * std_p**2)
        spread += mean_square_sine * (self._input_mean[1] * self.p.gains.sum()) ** 2
        return centres * math.sqrt(1 - dephasing), spread + (centres * dephasing) ** 2 / 2

    def below(self, s: Floats, patterns: Floats) -> Floats:
        """Return the CDF at `s` (patterns, points), accurate to 1e-7 and smooth in the noise."""
        centres, y = (patterns @ self.q.gains / self.norm)[:, None], s / self.norm
        if isinstance(self.encoding, State):
            return self._evaluate_state_cdf(y, centres)
        (std_q, std_p), z = self.widths, np.zeros(1)
        if self.jitter:
            # The trapezoid rule, with steps that resolve the onset of anti-squeezing and the
            # reduction of the largest mean. An adaptive rule would add noise to a fit's gradient.
            onset = std_p / std_q * self.jitter
            mean_reduction = (
                np.abs(centres).max() * self.jitter**2 * 3 / math.hypot(std_q, 3 * onset * std_q)
            )
            z = np.arange(0, 6.5, max(1 / math.hypot(1.5, 3 * onset, 2 * mean_reduction), 0.005))
        weights = np.exp(-z * z / 2) * np.where(z > 0, 2, 1)
        total = np.zeros(np.broadcast_shapes(y.shape, centres.shape))
        for angle, weight in zip(self.jitter * z, weights / weights.sum(), strict=True):
            cos, sin = math.cos(angle), math.sin(angle)
            total += weight * scipy.special.ndtr(
                (y - cos * centres) / math.hypot(cos * std_q, sin * std_p)
            )
        return total

    def input_photons(self, patterns: Floats) -> Floats:
        """Return ⟨n⟩ = (⟨q²⟩ + ⟨p²⟩ - 1) / 2 summed over the encoded modes, for each pattern."""
        (q, p), (std_q, std_p) = self._input_mean, self._input_widths
        return np.sum((patterns + q) ** 2 + p**2 + std_q**2 + std_p**2 - 1, axis=1) / 2

    def output_photons(self, patterns: Floats, scale: float) -> Floats:
        """Return ⟨n⟩ of the measured mode for each pattern, where s is `scale` times its q."""
        q, p = self._input_mean
        means = ((patterns + q) @ self.q.gains) ** 2 + (p * self.p.gains.sum()) ** 2
        return ((means + (self.norm * math.hypot(*self.widths)) ** 2) / scale**2 - 1) / 2

    @property
    def _input_mean(self) -> Floats:
        return self.encoding.mean if isinstance(self.encoding, State) else np.zeros(2)

    @property
    def _input_widths(self) -> Floats:
        if isinstance(self.encoding, State):
            return np.sqrt(np.diag(self.encoding.covariance))
        return np.array([self.encoding, 0.5 / self.encoding])

    def _evaluate_state_cdf(self, y: Floats, centres: Floats) -> Floats:
        means = np.stack([centres, 0 * centres], axis=-1)
        return self._build_phase_average(means[:, 0]).cdf(y, means)

    def _build_phase_average(self, means: Floats) -> PhaseAverage:
        """Return the distribution of s / |a| for a non-Gaussian encoding with these `means`."""
        return PhaseAverage.from_densities(self._get_density, self.jitter, means)

    @cached_property
    def _densities(self) -> dict[float, Density]:
        return {}

    def _get_density(self, phase: float) -> Density:
        assert isinstance(self.encoding, State)
        if phase not in self._densities:
            cos, sin = math.cos(phase) / self.norm, math.sin(phase) / self.norm
            terms = [
                (self.encoding, g) for g in (cos * self.q.gains + 1j * sin * self.p.gains).tolist()
            ]
            noise = math.hypot(cos * math.sqrt(self.q.variance), sin * math.sqrt(self.p.variance))
            self._densities[phase] = convolve(terms, noise)
        return self._densities[phase]

    def _average_over_phase(self, function: Callable[[Floats, Floats], Floats]) -> Floats:
        """Average `function(cos θ, width at θ)` over the phase θ of the local oscillator."""
        # `function` takes columns, and returns one row per phase.
        std_q, std_p = self.widths
        if not self.jitter:
            return function(np.ones((1, 1)), np.full((1, 1), std_q))[0]
        from scipy.integrate import cubature

        def evaluate_integrand(z: Floats) -> Floats:
            cos, sin = np.cos(self.jitter * z), np.sin(self.jitter * z)
            weight = math.sqrt(2 / math.pi) * np.exp(-(z[:, 0] ** 2) / 2)
            return (function(cos, np.hypot(cos * std_q, sin * std_p)).T * weight).T

        # Anti-squeezing dominates from the angle std_q / std_p, which may be far below the jitter.
        crossover = max(std_q / std_p / self.jitter, 1e-12)
        points = [np.array([z]) for z in crossover * 8.0 ** np.arange(15) if z < 4]
        return cubature(
            evaluate_integrand, [0], [9], atol=1e-14, rtol=1e-10, points=points
        ).estimate
