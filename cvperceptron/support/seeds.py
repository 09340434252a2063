"""Conversion of a `seed` argument to a NumPy seed sequence."""

import numpy as np

from cvperceptron.support.checks import validate_integer
from cvperceptron.support.types import Seed


def create_seed_sequence(value: Seed) -> np.random.SeedSequence:
    """Return a new seed sequence. A generator advances; other seeds are not modified."""
    if isinstance(value, np.random.Generator):
        return np.random.SeedSequence(value.integers(2**63, size=2).tolist())
    if isinstance(value, np.random.SeedSequence):
        return np.random.SeedSequence(value.entropy, spawn_key=value.spawn_key)
    return np.random.SeedSequence(
        None if value is None else validate_integer("seed", value, at_least=0)
    )
