"""Statistical checks and Strawberry Fields references that several test modules use."""

import numpy as np
from scipy import stats

from cvperceptron import sf

LEVEL = 1e-3
"""Every statistical test rejects at this level, and its slightly wrong control must be rejected."""


def matches_distribution(samples, distribution):
    """Return whether a Kolmogorov-Smirnov test accepts `distribution`, a CDF or other samples."""
    return stats.kstest(np.ravel(samples), distribution).pvalue > LEVEL


def is_normal(samples, mean, std):
    return matches_distribution(samples, stats.norm(mean, std).cdf)


def build_program(n_modes, build):
    """Return the program that `build(q)` writes."""
    result = sf.Program(n_modes)
    with result.context as q:
        build(q)
    return result


def compute_sf_state(n_modes, build, backend="gaussian", **options):
    engine = sf.Engine(backend, backend_options=options)
    return engine.run(
        build_program(n_modes, build), compile_options={"warn_connected": False}
    ).state


def sample_with_sf(circuit, shots, backend="gaussian", seed=0, **options):
    """Return shots from SF's own engine, with one run per shot."""
    np.random.seed(seed)  # noqa: NPY002 (SF draws from the global generator)
    runs = (sf.Engine(backend, backend_options=options).run(circuit) for _ in range(shots))
    return np.concatenate([run.samples for run in runs])
