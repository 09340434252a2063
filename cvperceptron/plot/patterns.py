"""The bar chart of photon-count patterns and their exact probabilities."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from cvperceptron.plot.style import BLUE, ORANGE, get_axes, with_style
from cvperceptron.support import checks
from cvperceptron.theory import statistics

if TYPE_CHECKING:
    from cvperceptron.backends import FinalState

type Pattern = tuple[int, ...]
type ProbabilitySource = FinalState | Mapping[Any, float] | Callable[[Pattern], float] | ArrayLike

_MAX_POOLED_FRACTION = 0.02


@with_style
def counts(
    outcomes: ArrayLike,
    exact: ProbabilitySource | None = None,
    *,
    max_patterns: int = 16,
    ax: Axes | None = None,
) -> Axes:
    """Plot the frequency of each detection pattern, with 95% intervals.

    Patterns that never occurred are drawn too if `max_patterns` allows it, so that the outcomes
    which interference forbids are visible. These are the patterns whose total photon number lies
    within the observed range, and in which no detector exceeds its largest observed count.

    Args:
        outcomes: Photon counts or clicks, with shape (shots, detectors).
        exact: Probabilities to compare with, as the `final_state` of the program without its
            detectors, a function or mapping of a pattern, or an array with one axis per detector.
        max_patterns: The maximum number of patterns to draw; 16 by default and at most 200.
            Rarer patterns share one bar.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `outcomes` is empty or not non-negative integers, or `exact` does not match
            it.

    Examples:
        >>> shots = np.random.default_rng(0).binomial(1, 0.5, (1000, 2))
        >>> ax = cvp.plot.counts(shots, np.full((2, 2), 0.25))
    """
    shots = checks.validate_array("outcomes", outcomes, ndim=(1, 2), at_least=0, integer=True)
    if not shots.size:
        raise ValueError(f"outcomes must contain at least one shot, got shape {shots.shape}")
    max_patterns = checks.validate_integer("max_patterns", max_patterns, at_most=200)
    distinct, occurrences = np.unique(
        shots.reshape(len(shots), -1).astype(int), axis=0, return_counts=True
    )
    counts_by_pattern = dict(zip(map(tuple, distinct.tolist()), occurrences.tolist(), strict=True))
    patterns = sorted(counts_by_pattern, key=lambda pattern: -counts_by_pattern[pattern])[
        :max_patterns
    ]
    patterns = _list_patterns_in_range(distinct, occurrences, max_patterns) or patterns
    patterns.sort(key=lambda pattern: (sum(pattern), pattern))
    separator = "," if np.max(patterns) > 9 else ""
    labels = [separator.join(map(str, pattern)) for pattern in patterns]
    observed = [counts_by_pattern.get(pattern, 0) for pattern in patterns]
    probabilities = [] if exact is None else _get_probabilities(exact, patterns)
    # The last bar also shows the probability of patterns that were never observed.
    if sum(observed) < len(shots) or (probabilities and sum(probabilities) < 1 - 0.5 / len(shots)):
        labels, observed = [*labels, "others"], [*observed, len(shots) - sum(observed)]
        probabilities += [max(1 - sum(probabilities), 0)] if probabilities else []

    ax = get_axes(ax)
    x, frequencies, bar_shift = (
        np.arange(len(observed)),
        np.divide(observed, len(shots)),
        0.2 if probabilities else 0,
    )
    error_bars = np.abs(statistics.compute_interval(observed, len(shots)).T - frequencies)
    name = f"{len(shots):,} shots"
    ax.bar(
        x - bar_shift,
        frequencies,
        0.8 - 2 * bar_shift,
        yerr=error_bars,
        color=BLUE,
        label=name,
        error_kw={"lw": 1},
    )
    if probabilities:
        ax.bar(
            x + bar_shift,
            probabilities,
            0.4,
            color=ORANGE,
            edgecolor="white",
            hatch="//",
            label="exact",
        )
    is_crowded = len(labels) > 13 or sum(map(len, labels)) > 40
    ax.set_xticks(x, labels, rotation=90 if is_crowded else 0)
    ax.set(
        xlabel="counts at the detectors", ylabel="probability", ylim=(0, 1.15 * ax.get_ylim()[1])
    )
    ax.legend(loc="upper center", ncols=2)
    return ax


def _list_patterns_in_range(
    observed: NDArray[np.int64], occurrences: NDArray[np.int64], max_patterns: int
) -> list[Pattern] | None:
    """Return every pattern in the observed range, or None if they exceed `max_patterns`.

    If necessary, the range omits the highest totals, up to `_MAX_POOLED_FRACTION` of the shots.
    """
    totals = observed.sum(axis=1)
    for max_total in np.unique(totals)[:max_patterns][::-1].tolist():
        is_kept = totals <= max_total
        if occurrences[~is_kept].sum() > _MAX_POOLED_FRACTION * occurrences.sum():
            break
        max_counts = observed[is_kept].max(axis=0).tolist()
        if patterns := _enumerate_patterns(max_counts, int(totals.min()), max_total, max_patterns):
            return patterns
    return None


def _enumerate_patterns(
    max_counts: list[int], min_total: int, max_total: int, max_patterns: int
) -> list[Pattern] | None:
    """Return the patterns within these limits, or None if they exceed `max_patterns`."""
    prefixes: list[Pattern] = [()]
    remaining = sum(max_counts)
    for max_count in max_counts:
        remaining -= max_count
        extended = (
            (*prefix, count)
            for prefix in prefixes
            for count in range(
                max(0, min_total - remaining - sum(prefix)),
                min(max_count, max_total - sum(prefix)) + 1,
            )
        )
        # Every prefix has a completion, so the list never becomes shorter.
        prefixes = list(islice(extended, max_patterns + 1))
        if len(prefixes) > max_patterns:
            return None
    return prefixes


def _get_probabilities(exact: Any, patterns: list[Pattern]) -> list[float]:
    """Look up the probability of each of `patterns` in `exact`."""
    detector_count = len(patterns[0])
    get_probability: Callable[[Pattern], float]
    if hasattr(exact, "fock_prob"):
        get_probability = exact.fock_prob
        for mode in np.flatnonzero(np.any(patterns, axis=0)[: exact.num_modes]).tolist():
            if exact.mean_photon(mode)[0] < 1e-14:
                raise ValueError(
                    f"mode {mode} of exact is the vacuum, as it is after a measurement, but has "
                    "counts in outcomes; pass the final state of the program without its "
                    "counters, and set the column of a herald to 0"
                )
    elif isinstance(exact, Mapping):
        by_pattern = {tuple(np.ravel(key).tolist()): value for key, value in exact.items()}
        if invalid_keys := [key for key in by_pattern if len(key) != detector_count]:
            raise ValueError(
                f"a key of exact must be {detector_count} count(s), got {invalid_keys[0]}"
            )
        get_probability = lambda pattern: by_pattern.get(pattern, 0.0)  # noqa: E731
    elif callable(exact):
        get_probability = exact
    else:
        table = checks.validate_array("exact", exact)
        if table.ndim != detector_count or (np.max(patterns, axis=0) >= table.shape).any():
            required_shape = tuple((np.max(patterns, axis=0) + 1).tolist())
            raise ValueError(
                f"exact must have at least the shape {required_shape}, got {table.shape}"
            )
        get_probability = table.__getitem__
    values = [get_probability(pattern) for pattern in patterns]
    return checks.validate_array("exact", values, ndim=1, at_least=-1e-9, at_most=1 + 1e-9).tolist()
