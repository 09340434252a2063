"""Partition of an interval into panels on which given functions are smooth and resolved."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.support.types import Floats

type Function = Callable[[Floats], Floats]

MAX_PANELS = 1024
_MIN_WIDTH = 1e-12
"""The resolution of edges, as a fraction of the interval."""
_PROBE_OFFSETS = np.outer([-1, 1], 2.0 ** -np.arange(9, 39)).ravel()
"""The distances from a critical point at which functions are probed, likewise."""
_DEGREE = 11
_CHEBYSHEV_NODES = chebyshev.chebpts1(_DEGREE + 1)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_CHEBYSHEV_NODES, _DEGREE)).T
_ZOOM_GRID = np.linspace(0, 1, 129)


def find_panel_edges(
    arguments: Sequence[tuple[Function, bool]],
    functions: Sequence[Function],
    low: float,
    high: float,
) -> list[float]:
    """Find the points at which to split an integral of `functions` from `low` to `high`.

    Args:
        arguments: The inner functions of `functions`, innermost first, each with a flag that is
            true if its roots are discontinuities. Narrow features must lie at their roots or
            extrema.
        functions: The functions that a polynomial of low degree must fit on each panel.
        low: The start of the interval.
        high: The end of the interval.

    Returns:
        The edges, unsorted; none if all functions are smooth on the scale of the interval.
    """
    probes, edges = np.linspace(low, high, 1024), list[float]()
    for argument, is_switch in arguments:
        probes = _add_probes(probes, _find_extrema(argument, probes))
        roots = _find_roots(argument, probes)
        probes = _add_probes(probes, roots)
        edges += roots.tolist() if is_switch else []
    initial_edges = merge_edges([*edges, *np.linspace(low, high, 17)], low, high)
    return edges + _bisect_unresolved(functions, initial_edges, probes)


def merge_edges(edges: Sequence[float], low: float, high: float) -> Floats:
    """Return the distinct `edges` inside the interval in increasing order, with both its ends."""
    min_width, inner = _MIN_WIDTH * (high - low), np.sort(edges)
    inner = inner[(inner > low) & (inner < high - min_width)]
    inner = inner[np.diff(inner, prepend=low) > min_width]
    _check_panel_count(len(inner))
    return np.array([low, *inner, high])


def _check_panel_count(n_panels: int) -> None:
    """Raise `UnsupportedCircuitError` if `n_panels` exceeds `MAX_PANELS`."""
    if n_panels > MAX_PANELS:
        raise UnsupportedCircuitError(
            f"an exact average over an outcome needs {n_panels:,} quadrature panels or more, above "
            f"the limit of {MAX_PANELS:,}, because the feed-forward varies too rapidly; "
            "draw shots instead"
        )


def _add_probes(probes: Floats, centres: Floats) -> Floats:
    """Return `probes` with `centres` and geometrically spaced points around them."""
    if not len(centres):
        return probes
    _check_panel_count(len(centres))
    offsets = np.append(0, _PROBE_OFFSETS) * (probes[-1] - probes[0])
    return np.union1d(probes, np.add.outer(centres, offsets).clip(probes[0], probes[-1]))


def _find_extrema(function: Function, probes: Floats) -> Floats:
    """Return the local extrema of `function` that `probes` bracket."""
    values = function(probes)
    differences = np.diff(values)
    changes = np.flatnonzero(np.abs(differences) > 1e-13 * np.abs(values[1:]))
    signs = np.sign(differences[changes])
    reversals = np.flatnonzero(signs[:-1] != signs[1:])
    lows, highs = probes[changes[reversals]], probes[changes[reversals + 1] + 1]
    rows = np.arange(len(reversals))
    for _ in range(6 if len(rows) else 0):
        grid = lows[:, None] + (highs - lows)[:, None] * _ZOOM_GRID
        best = (signs[reversals, None] * function(grid)).argmax(axis=1).clip(1, len(_ZOOM_GRID) - 2)
        lows, highs = grid[rows, best - 1], grid[rows, best + 1]
    return (lows + highs) / 2


def _find_roots(function: Function, probes: Floats) -> Floats:
    """Return the points between `probes` at which the sign of `function` changes."""
    signs = np.sign(function(probes))
    brackets = np.flatnonzero(signs[:-1] != signs[1:])
    lows, highs, rows = probes[brackets], probes[brackets + 1], np.arange(len(brackets))
    for _ in range(6 if len(rows) else 0):
        grid = lows[:, None] + (highs - lows)[:, None] * _ZOOM_GRID
        has_changed = np.sign(function(grid)) != signs[brackets, None]
        has_changed[:, 0], has_changed[:, -1] = False, True
        first = has_changed.argmax(axis=1)
        lows, highs = grid[rows, first - 1], grid[rows, first]
    return (lows + highs) / 2


def _bisect_unresolved(functions: Sequence[Function], edges: Floats, probes: Floats) -> list[float]:
    """Bisect panels until Chebyshev interpolants match `functions`; return those panels' edges."""
    if not functions:
        return []
    length, new_edges = edges[-1] - edges[0], list[float]()
    lows, highs = edges[:-1], edges[1:]
    probe_values = np.array([function(probes) for function in functions])
    noise = 1e-9 * np.abs(probe_values).max(axis=1, keepdims=True)
    while len(lows):
        centres, radii = (lows + highs) / 2, (highs - lows) / 2
        nodes = centres[:, None] + radii[:, None] * _CHEBYSHEV_NODES
        values = np.array([function(nodes) for function in functions])
        coefficients = values @ _TO_COEFFICIENTS
        tails = np.abs(coefficients[..., -2:]).sum(axis=-1)
        is_rough = (tails > 1e-4 * np.ptp(values, axis=-1)) & (tails * radii > 10 * noise * length)
        is_unresolved = is_rough.any(axis=0)

        # A feature between the nodes shows as a misfit at a probe, far above the tail.
        owners = (np.searchsorted(lows, probes) - 1).clip(0)
        is_inside = np.abs(probes - centres[owners]) < radii[owners] - 2 * _MIN_WIDTH * length
        owners = owners[is_inside]
        basis = chebyshev.chebvander((probes[is_inside] - centres[owners]) / radii[owners], _DEGREE)
        misfits = np.abs(np.vecdot(coefficients[:, owners], basis) - probe_values[:, is_inside])
        is_unresolved[owners[(misfits > 30 * tails[:, owners] + noise).any(axis=0)]] = True

        is_unresolved &= radii > 10 * _MIN_WIDTH * length
        split_edges = np.column_stack([lows, centres, highs])[is_unresolved]
        lows, highs = split_edges[:, :2].ravel(), split_edges[:, 1:].ravel()
        new_edges += split_edges.ravel().tolist()
        _check_panel_count(len(new_edges) // 3)
    return new_edges


def estimate_jacobian(equations: Function, x: Floats) -> Floats:
    """Return central differences of shape (..., equations, unknowns) at `x` (..., unknowns)."""
    offsets = 1e-4 * np.eye(x.shape[-1])
    forward, backward = equations(np.stack([x[..., None, :] + offsets, x[..., None, :] - offsets]))
    return (forward - backward).swapaxes(-1, -2) / 2e-4


def solve_equations(equations: Function, n_unknowns: int) -> Floats:
    """Return the roots, by multi-start Gauss-Newton, at which the first unknown is isolated."""
    x = np.random.default_rng(0).normal(0, 2, (16, n_unknowns))
    for _ in range(40):
        jacobians, residuals = estimate_jacobian(equations, x), equations(x)
        inverses = np.linalg.pinv(jacobians, rcond=1e-6)
        steps = np.matvec(inverses, residuals)
        x = (x - steps).clip(-1e6, 1e6)
        if np.abs(steps).max() < 1e-9:
            break
    scales = np.abs(jacobians).max(axis=(1, 2))
    is_root = np.abs(equations(x)).max(axis=1) <= 1e-7 * scales
    # Rounding in the differences can make a singular Jacobian look regular, with a tiny scale.
    is_isolated = ((inverses @ jacobians)[:, 0, 0] > 1 - 1e-6) & (scales > 1e-5)
    roots = x[is_root & is_isolated]
    return roots[np.unique(roots[:, 0].round(6), return_index=True)[1]]
