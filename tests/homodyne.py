"""Homodyne samples and properties of single-mode states, from closed forms at hbar = 2.

Nothing here uses the package. Each state maps standard normal noise to quadratures through its
quantile function, so correlated noise gives an oversampled trace with the exact marginals.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import factorial, ndtr

LEVELS = np.arange(60)


def draw_noise(rng, sample_count, correlation=0.0):
    """Return standard normal noise with the given correlation at lag 1."""
    white = rng.normal(size=sample_count + 500)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], white)[500:]


def summarize_state(probabilities, purity, smallest, largest, fidelity):
    return {
        "photon_probabilities": probabilities,
        "mean_photons": probabilities @ LEVELS,
        "purity": purity,
        "squeezing_db": -10 * np.log10(smallest),
        "antisqueezing_db": 10 * np.log10(largest),
        "wigner_origin": probabilities @ (-1.0) ** LEVELS / (2 * np.pi),
        "fidelity": fidelity,
    }


@dataclass
class Squeezed:
    """A Gaussian state with variances `low` at `angle` and `high` across it; the vacuum has 1."""

    low: float
    high: float
    angle: float = 0.0

    def sample(self, phases, noise, efficiency=1.0):
        variances = self.low + (self.high - self.low) * np.sin(phases - self.angle) ** 2
        return np.sqrt(efficiency * variances + 1 - efficiency) * noise

    @property
    def target(self):
        """The pure squeezed vacuum with the same ratio of variances."""
        r, pairs = np.log(self.high / self.low) / 4, LEVELS[:30]
        amplitudes = np.sqrt(factorial(2 * pairs) / np.cosh(r)) / factorial(pairs)
        return np.kron(amplitudes * (-np.exp(2j * self.angle) * np.tanh(r) / 2) ** pairs, [1, 0])

    @property
    def properties(self):
        low, high = self.low, self.high
        # The generating function is 2 / sqrt(a - 2bz + cz²), which is that of Legendre polynomials.
        a, b, c = (low + 1) * (high + 1), low * high - 1, (low - 1) * (high - 1)
        terms = [0, 2 / np.sqrt(a)]
        for n in LEVELS[:-1]:
            terms.append(((2 * n + 1) * b * terms[-1] - n * c * terms[-2]) / (a * (n + 1)))
        width = np.sqrt(low * high)
        return summarize_state(np.array(terms[1:]), 1 / width, low, high, 2 / (1 + width))


@dataclass
class Coherent:
    alpha: complex

    def sample(self, phases, noise, efficiency=1.0):
        return 2 * np.sqrt(efficiency) * (self.alpha * np.exp(-1j * phases)).real + noise

    @property
    def target(self):
        amplitudes = complex(self.alpha) ** LEVELS / np.sqrt(factorial(LEVELS))
        return np.exp(-(abs(self.alpha) ** 2) / 2) * amplitudes

    @property
    def properties(self):
        return summarize_state(np.abs(self.target) ** 2, 1, 1, 1, 1)


@dataclass
class Photon:
    """One photon with this probability, and otherwise the vacuum."""

    probability: float
    target = (0, 1)

    def sample(self, phases, noise, efficiency=1.0):
        x = np.linspace(-7, 7, 4001)
        cdf = ndtr(x) - efficiency * self.probability * x * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
        return np.interp(ndtr(noise), cdf, x)

    @property
    def properties(self):
        p = self.probability
        probabilities = np.pad([1 - p, p], (0, len(LEVELS) - 2))
        return summarize_state(probabilities, p**2 + (1 - p) ** 2, 1 + 2 * p, 1 + 2 * p, p)


@dataclass
class OddCat:
    """The state |α⟩ - |-α⟩ for a real α. It is sampled by rejection, so it ignores correlations."""

    alpha: float

    def sample(self, phases, noise, efficiency=1.0):
        rng = np.random.default_rng(noise[:4].view(np.uint64))
        values, pending = np.empty(len(phases)), np.arange(len(phases))
        while len(pending):
            mean, wave_number = (self.alpha * f(phases[pending]) for f in (np.cos, np.sin))
            x = rng.normal(2 * mean * rng.choice([-1, 1], len(pending)))
            ratio = (1 - np.cos(2 * wave_number * x) / np.cosh(2 * mean * x)) / 2
            values[pending] = x
            pending = pending[rng.random(len(pending)) > ratio]
        return np.sqrt(efficiency) * values + np.sqrt(1 - efficiency) * noise

    @property
    def target(self):
        ket = Coherent(self.alpha).target * (LEVELS % 2)
        return ket / np.linalg.norm(ket)

    @property
    def properties(self):
        square = self.alpha**2
        isotropic = 1 + 2 * square / np.tanh(square)
        variances = isotropic - 2 * square, isotropic + 2 * square
        return summarize_state(np.abs(self.target) ** 2, 1, *variances, 1)


def find_covered(result, expected):
    """Return whether each interval contains its true value, with P(0) to P(3) for the photons."""
    covered = {}
    for name, (low, high) in result.intervals.items():
        value = expected[name][: result.cutoff] if np.ndim(low) else expected[name]
        is_inside = (low - 1e-9 <= value) & (value <= high + 1e-9)
        covered |= (
            {f"P({n})": is_inside[n] for n in range(4)} if np.ndim(low) else {name: is_inside}
        )
    return covered
