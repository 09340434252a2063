"""Quadrature rules for the average over a homodyne or heterodyne outcome that is fed forward."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy.special import roots_legendre

from cvperceptron.backends.fock.ensemble import KetEnsemble
from cvperceptron.backends.fock.feed_forward import FeedForward, Variable
from cvperceptron.backends.fock.steps import Detector
from cvperceptron.circuit import Outcome
from cvperceptron.support.types import Complexes, Floats

_get_gauss_rule = lru_cache(maxsize=256)(roots_legendre)


def build_rule(
    edges: Floats, step: float, min_nodes: float, has_singular_edges: bool
) -> tuple[Floats, Floats]:
    """Return nodes and weights for an integrand that is smooth between `edges` and 0 outside."""
    if len(edges) == 2:
        # For a smooth integrand that vanishes at both ends, the trapezoidal rule converges fastest.
        nodes = np.linspace(edges[0], edges[1], math.ceil(np.ptp(edges) / step) + 1)
        return nodes, np.full(len(nodes), np.ptp(edges) / (len(nodes) - 1))
    panels = []
    for low, high in pairwise(edges):
        nodes, weights = _get_gauss_rule(math.ceil(1.5 * (high - low) / step + min_nodes))
        if has_singular_edges:
            # Substituting sin(πt/2) removes the square root at a tangent of a curved region.
            nodes, weights = np.sin(np.pi / 2 * nodes), weights * np.cos(np.pi / 2 * nodes)
            weights *= 2 / weights.sum()
        panels.append([low + (high - low) * (nodes + 1) / 2, (high - low) * weights / 2])
    nodes, weights = np.concatenate(panels, axis=1)
    return nodes, weights


def _compute_extent(cutoff: int) -> float:
    """Return the |q| beyond which Fock states below `cutoff` have negligible density."""
    return math.sqrt(2 * cutoff + 1) + 5


def _get_known_values(kets: KetEnsemble, column: int) -> dict[Variable, float]:
    """Return the real and imaginary parts of the earlier outcomes of one column."""
    return {
        Variable(symbol, is_imaginary): values[column].imag if is_imaginary else values[column].real
        for symbol, values in kets.outcomes.items()
        for is_imaginary in (False, True)
    }


def find_homodyne_panels(kets: KetEnsemble, detector: Detector, column: int) -> Floats:
    """Return edges that span one column's homodyne outcome and resolve its feed-forward."""
    gain, offset = kets.frames[detector.wire].take_columns(column).get_position_map()
    radius, variable = abs(gain) * _compute_extent(kets.cutoff), Variable(Outcome(detector.wire))
    known = _get_known_values(kets, column)
    return FeedForward(detector).find_panels(variable, offset - radius, offset + radius, known)


def build_outcome_rule(
    kets: KetEnsemble, detector: Detector, column: int
) -> tuple[Floats | Complexes, Floats]:
    """Return outcomes and weights for the columns that have the earlier outcomes of `column`."""
    extent, node_density = _compute_extent(kets.cutoff), kets.tracker.node_density
    # The density of these Fock states has no frequency above 2 * extent, and little above extent.
    step, min_nodes = 2 * math.pi / (extent * node_density), 3 * node_density
    feed_forward, known = FeedForward(detector), _get_known_values(kets, column)
    real_part, imaginary_part = (Variable(Outcome(detector.wire), i) for i in (False, True))
    if detector.outcome_type is float:
        is_singular = feed_forward.has_coupled_switch(real_part, known)
        edges = find_homodyne_panels(kets, detector, column)
        return build_rule(edges, step * np.ptp(edges) / (2 * extent), min_nodes, is_singular)

    shift, radius = kets.frames[detector.wire].take_columns(column).shift, extent * 0.5**0.5

    def build_axis_rule(variable: Variable, centre: float) -> tuple[Floats, Floats]:
        edges = feed_forward.find_panels(variable, centre - radius, centre + radius, known)
        return build_rule(
            edges, step * 0.5**0.5, min_nodes, feed_forward.has_coupled_switch(variable, known)
        )

    outcomes, weights, n_nodes = [], [], 0
    for x, x_weight in zip(*build_axis_rule(real_part, shift.real), strict=True):
        known[real_part] = x
        y, y_weights = build_axis_rule(imaginary_part, shift.imag)
        outcomes.append(x + 1j * y)
        weights.append(x_weight * y_weights)
        n_nodes += len(y)
        kets.tracker.check_state_size(len(kets.wires), kets.cutoff, kets.cutoff * n_nodes)
    return np.concatenate(outcomes), np.concatenate(weights)
