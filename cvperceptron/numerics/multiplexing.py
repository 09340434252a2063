"""The clicks of multiplexed threshold detectors."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def draw_click_counts(
    events: NDArray[np.int64], bin_count: float, rng: Generator
) -> NDArray[np.int64]:
    """Return the number of occupied bins, when each of `events` falls into a random bin.

    With c bins occupied, the number of events up to the next click is geometric with the success
    probability 1 - c / `bin_count`. An infinite `bin_count` resolves all events.
    """
    if bin_count == math.inf:
        return events
    clicks = np.minimum(events, 1)
    if bin_count == 1:
        return clicks
    (indices,) = np.nonzero(events > 1)
    remaining, occupied = events[indices] - 1, 1
    while len(indices) and occupied < bin_count:
        remaining = remaining - rng.geometric(1 - occupied / bin_count, len(indices))
        indices, remaining = indices[remaining >= 0], remaining[remaining >= 0]
        clicks[indices] = occupied = occupied + 1
    return clicks
