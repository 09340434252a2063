"""Random patterns and labels."""

import numpy as np

from cvperceptron.support import checks, machine, seeds
from cvperceptron.support.types import Floats, Seed

DISTRIBUTIONS = ("binary", "gaussian")


def random_patterns(
    n_patterns: int,
    n_modes: int,
    *,
    seed: Seed = None,
    distribution: str = "binary",
    pattern_bias: float = 0.0,
    label_bias: float = 0.0,
) -> tuple[Floats, Floats]:
    """Draw independent patterns with mean square 1, and labels.

    With the same seed, a longer sequence starts with the shorter one.

    >>> patterns, labels = cvp.random_patterns(20, 40, seed=1)
    >>> patterns.shape, np.unique(patterns)
    ((20, 40), array([-1.,  1.]))

    Args:
        n_patterns: The number of patterns p.
        n_modes: The number of modes N.
        seed: The random seed; None gives different results on each call.
        distribution: "binary" for ±1 entries (eq. 2), or "gaussian".
        pattern_bias: The mean of the pattern entries, in (−1, 1).
        label_bias: The mean of the labels, in (−1, 1).

    Returns:
        The patterns, of shape (p, N), and the ±1 labels, of shape (p,).

    Raises:
        ValueError: If an argument is out of range.
        MemoryError: If the patterns do not fit in memory.
    """
    shape = (
        checks.validate_integer("n_patterns", n_patterns),
        checks.validate_integer("n_modes", n_modes),
    )
    checks.validate_choice("distribution", distribution, DISTRIBUTIONS)
    m_in = checks.validate_number("pattern_bias", pattern_bias, above=-1, below=1)
    m_out = checks.validate_number("label_bias", label_bias, above=-1, below=1)
    machine.check_memory(
        "the pattern matrix", 8.0 * shape[0] * shape[1], "reduce n_patterns or n_modes"
    )
    pattern_rng, label_rng = map(np.random.default_rng, seeds.create_seed_sequence(seed).spawn(2))
    if distribution == "binary":
        patterns = _draw_signs(pattern_rng, shape, m_in)
    else:
        patterns = pattern_rng.normal(m_in, np.sqrt(1 - m_in**2), shape)
    return patterns, _draw_signs(label_rng, shape[:1], m_out)


def _draw_signs(rng: np.random.Generator, shape: tuple[int, ...], mean: float) -> Floats:
    draws = rng.random(shape)
    draws -= (1 - mean) / 2
    return np.copysign(1.0, draws, out=draws)
