"""Type aliases for common parameter types."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complexes = NDArray[np.complex128]
Seed = int | np.random.SeedSequence | np.random.Generator | None
Progress = Callable[[int, int], None]
"""A callback that takes the completed and the total amount of work."""
