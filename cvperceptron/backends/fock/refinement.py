"""Repetition of a mixed-state run with tighter settings until its error is within a tolerance."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cvperceptron.backends.fock import channels
from cvperceptron.backends.fock.ensemble import KetEnsemble
from cvperceptron.backends.fock.frames import GaussianFrame
from cvperceptron.backends.fock.scheduling import Component
from cvperceptron.backends.fock.steps import GateBlock, Step, count_peak_modes, count_truncations
from cvperceptron.backends.fock.truncation import (
    MAX_AMPLITUDES,
    MIN_HERALD_PROBABILITY,
    ROUNDING_NORM,
    StateSizeLimitError,
    TruncationTracker,
    ZeroProbabilityError,
    divide_tolerance,
)
from cvperceptron.errors import UnsupportedCircuitError

PRECISION_LEVELS = ((1e-14, 2**18), (1e-10, 2**21))
"""The tolerances to try for an exact result, each with the number of amplitudes that it may use."""
MAX_TOLERANCE = 1e-6
"""The tolerance if no precision level fits."""
_REFERENCE_STEP_COUNT = 128
"""A longer schedule gets fewer amplitudes per precision level, so that its time stays bounded."""
_MAX_NODE_DENSITY = 300
_RARE_HERALD_MESSAGE = (
    "the post-selected outcome is impossible, or too rare to resolve "
    "(its probability is at most about {:.1g})"
)


def run_to_tolerance(
    run: Callable[[TruncationTracker], KetEnsemble],
    tolerance: float,
    n_truncations: int,
    max_amplitudes: int = MAX_AMPLITUDES,
) -> KetEnsemble:
    """Call `run` with tighter settings until the result's `lost_norm` is within `tolerance`.

    A herald amplifies the norm lost before it. Where there is no useful bound, as after many
    heralds or in an integral over outcomes, the error is estimated by the change between two runs.

    Returns:
        The result of the last run.

    Raises:
        UnsupportedCircuitError: If a herald is too rare to resolve.
        StateSizeLimitError: If the state is too large, or an integral does not converge.
    """
    target, node_density, previous, max_probability = tolerance, 1.0, None, 0.0
    while True:
        tracker = TruncationTracker(divide_tolerance(target, n_truncations), max_amplitudes)
        tracker.node_density, is_at_rounding = node_density, tracker.tolerance == ROUNDING_NORM
        try:
            kets = run(tracker)
        except ZeroProbabilityError:
            if tracker.has_integral and node_density < _MAX_NODE_DENSITY:
                # The herald's support may lie between the nodes.
                node_density *= 6
                continue
            if tracker.has_integral and is_at_rounding:
                raise StateSizeLimitError(
                    "the post-selected outcome is impossible, or too rare or narrow: its "
                    f"probability is below {MIN_HERALD_PROBABILITY:g} at all quadrature nodes"
                ) from None
            is_bounded = tracker.lost_norm <= MIN_HERALD_PROBABILITY and not tracker.has_integral
            if is_bounded or is_at_rounding:
                message = _RARE_HERALD_MESSAGE.format(MIN_HERALD_PROBABILITY)
                raise UnsupportedCircuitError(message) from None
            # The support may lie above the cutoff. Limit the size, in case there is none.
            target, max_probability = target * 1e-8, tracker.lost_norm
            max_amplitudes = min(max_amplitudes, 2**20)
            continue
        except StateSizeLimitError:
            if max_probability:
                raise StateSizeLimitError(_RARE_HERALD_MESSAGE.format(max_probability)) from None
            raise
        is_bounded = tracker.lost_norm <= tolerance
        if is_bounded and not tracker.has_integral:
            return kets
        resolves_heralds = tracker.tolerance * n_truncations <= tolerance * tracker.min_herald_norm
        if previous and (is_bounded or resolves_heralds):
            change = _compute_change(previous, kets)
            if change <= tolerance:
                tracker.lost_norm = max(change, tracker.lost_norm if is_bounded else 0.0)
                return kets
        if not is_bounded:
            if previous and is_at_rounding:
                raise StateSizeLimitError(_RARE_HERALD_MESSAGE.format(tracker.min_herald_norm))
            target *= max(tolerance / tracker.lost_norm / 4, 1e-8)
        if tracker.has_integral and (node_density := node_density * 1.5) > _MAX_NODE_DENSITY:
            raise StateSizeLimitError(
                f"the average over a fed-forward outcome does not converge to {tolerance:g}, "
                "because the feed-forward varies too sharply; draw shots instead"
            )
        previous, max_probability = kets, 0.0


def _compute_change(first: KetEnsemble, second: KetEnsemble) -> float:
    """Return the squared difference of two runs in herald probability, and in results or state."""
    changes = [first.tracker.probability / second.tracker.probability - 1]
    if first.tracker.results and second.tracker.results:
        (old, _), (new, scales) = first.tracker.results, second.tracker.results
        return float(np.square([*changes, *(new - old) / scales]).max())
    if first.wires != second.wires:
        return np.inf
    lost_norms = first.tracker.lost_norm, second.tracker.lost_norm
    first, second = (
        channels.marginalize_outcomes(kets.copy(), kets.outcomes) for kets in (first, second)
    )
    for wire, frame in first.frames.items():
        if difference := frame.shift - second.frames[wire].shift:
            shift = frame.mu.conjugate() * difference - frame.nu * difference.conjugate()
            first.frames[wire] = GaussianFrame(shift=shift)
            first.flush_frame(wire)
    first.tracker.lost_norm, second.tracker.lost_norm = lost_norms
    a, b = (kets.amplitudes / np.linalg.norm(kets.amplitudes) for kets in (first, second))
    pairs = ((a, a), (b, b), (a[: len(b)], b[: len(a)]))
    aa, bb, ab = (np.linalg.norm(x.conj().T @ y) ** 2 for x, y in pairs)
    return float(max(aa + bb - 2 * ab, *np.square(changes)))


def run_first_feasible[Result](attempts: Sequence[Callable[[], Result]]) -> Result:
    """Return the first result without a `StateSizeLimitError`; the last attempt may raise it."""
    for attempt in attempts[:-1]:
        try:
            return attempt()
        except StateSizeLimitError:
            continue
    return attempts[-1]()


def run_at_best_precision(
    component: Component, run: Callable[[list[Step], TruncationTracker], KetEnsemble]
) -> KetEnsemble:
    """Return the result of `run` on a component's steps, at the best precision level that fits."""
    steps = min(component.schedules, key=count_peak_modes)
    attempt = partial(run_to_tolerance, partial(run, steps), n_truncations=count_truncations(steps))
    n_steps = sum(len(step.gates) if isinstance(step, GateBlock) else 1 for step in steps)
    fraction = min(_REFERENCE_STEP_COUNT / n_steps, 1)
    precise_attempts = [
        partial(attempt, tolerance, max_amplitudes=max(int(fraction * max_amplitudes), 2**13))
        for tolerance, max_amplitudes in PRECISION_LEVELS
    ]
    return run_first_feasible([*precise_attempts, partial(attempt, MAX_TOLERANCE)])
