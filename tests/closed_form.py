"""Homodyne voltages from a closed form that shares no code with the package."""

import itertools

import numpy as np
from scipy.signal import lfilter

WEIGHTS = np.array([0.8, -1.2, 1, 0.9])
PATTERNS = np.array(list(itertools.product([-1.0, 1.0], repeat=4)))[[0, 3, 5, 6, 9, 11, 13, 14]]
LABELS = np.sign(PATTERNS @ WEIGHTS)
SIGMA, ETA = 0.35, 0.8


def sample_quadratures(
    seed,
    *,
    shots=2000,
    vacuum_shots=2000,
    gains=WEIGHTS,
    jitter=0,
    electronic_noise=0,
    rho=0,
    patterns=PATTERNS,
    distort=lambda q, vacuum: (q, vacuum),
):
    """Return the signal, vacuum and dark q of a lossy chain; `rho` is the lag-1 correlation."""
    rng = np.random.default_rng(seed)

    def draw_noise(*shape):
        white = rng.normal(size=(*shape[:-1], shape[-1] + 200))
        return lfilter([np.sqrt(1 - rho**2)], [1, -rho], white)[..., 200:]

    shape = len(patterns), shots
    q = np.sqrt(ETA) * (patterns @ gains)[:, None]
    q = q + np.sqrt(ETA * SIGMA**2 * (gains @ gains) + (1 - ETA) / 2) * draw_noise(*shape)
    if jitter:
        p = np.sqrt(ETA / (2 * SIGMA * gains[-1]) ** 2 + (1 - ETA) / 2) * draw_noise(*shape)
        angle = jitter * rng.normal(size=shape)
        q = q * np.cos(angle) + p * np.sin(angle)
    dark_width = np.sqrt(electronic_noise / 2)
    vacuum = np.sqrt((1 + electronic_noise) / 2) * draw_noise(vacuum_shots)
    q = q + dark_width * draw_noise(*shape)
    return *distort(q, vacuum), dark_width * draw_noise(vacuum_shots)


def to_volts(q, gain=0.03):
    return gain * q + 0.011


def make_ramp(values):
    """Return the time of each sample, from 0 to 1."""
    return np.linspace(0, 1, values.size).reshape(values.shape)


def make_random_walk(values):
    """Return a walk of unit steps, seeded by `values` so that it differs between trials."""
    rng = np.random.default_rng(values.ravel()[:4].view(np.uint64))
    return rng.normal(size=values.size).cumsum().reshape(values.shape)


FAULTS = {
    "clipped": ("Clipping", {"distort": lambda q, v: (q.clip(-2, 1.2), v.clip(-2, 1.2))}),
    "oversampled": ("Correlated", {"rho": 0.9, "shots": 5000, "vacuum_shots": 5000}),
    "sample and hold": ("Correlated", {"distort": lambda q, v: (q.repeat(8, axis=1), v.repeat(8))}),
    "offset drift in each trace": (
        "Drift",
        {"distort": lambda q, v: (q + 0.3 * make_ramp(q[0]), v)},
    ),
    "offset drift over the run": ("Drift", {"distort": lambda q, v: (q + 0.8 * make_ramp(q), v)}),
    "gain drift in each trace": (
        "Drift",
        {"distort": lambda q, v: (q * (1 + 0.3 * make_ramp(q[0])), v)},
    ),
    "gain drift over the run": (
        "Drift",
        {"distort": lambda q, v: (q * (1 - 0.2 * make_ramp(q)), v)},
    ),
    "random walk": ("Drift", {"distort": lambda q, v: (q + 0.01 * make_random_walk(q), v)}),
    "vacuum drift": ("Drift", {"distort": lambda q, v: (q, v + 0.7 * make_ramp(v))}),
}
"""For each fault, the prefix of its note and the options of `sample_quadratures`."""
