"""The exact number of leading patterns of one instance that can be stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron import theory
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats
from cvperceptron.theory.storage import compute_inverse_capacity
from cvperceptron.training.solver import SAFE_LOAD, Solution, Solver

TIE_TOLERANCE = 1e-9
"""A margin within this relative tolerance below κ̃ counts as stored."""


@dataclass(frozen=True, repr=False, eq=False)
class LoadProof(Report):
    """A critical load with its primal and dual certificates.

    Attributes:
        load: The number of leading patterns that can be stored.
        margin: The effective margin κ̃.
        weights: Weights with |w|² = N that give the first `load` patterns a stability of at least
            κ̃; None if `load` is 0.
        dual: Coefficients of the first `load` + 1 patterns that sum to 1, with |Σ dual · label ·
            pattern| below κ̃ or zero. That norm bounds every margin, so one more pattern cannot be
            stored. None if all given patterns can be stored.
    """

    load: int
    margin: float
    weights: Floats | None
    dual: Floats | None

    @override
    def table(self) -> Table:
        more = "these are all that were given" if self.dual is None else "one more cannot"
        return Table(f"{self.load} patterns can be stored at κ̃ = {self.margin:.4g}; {more}", {})

    @override
    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def critical_load(
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
) -> int | NDArray[np.int64]:
    """Return the largest p such that some weights give the first p patterns R ≥ 1 − ε (eq. 22).

    That is a stability of at least κ̃ (eq. 24), or above 0 where κ̃ = 0. One call with arrays for
    `kappa`, `sigma` or `epsilon` is much faster than one call per value. `prove_load` also returns
    certificates.

    >>> patterns, labels = cvp.random_patterns(300, 100, seed=0)
    >>> cvp.critical_load(patterns, labels, kappa=0.1, sigma=0.3, epsilon=0.05)
    91
    >>> cvp.critical_load(patterns, labels, kappa=[0, 0.5, 1])
    array([199, 104,  63])

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.

    Returns:
        An int, or an integer array with the broadcast shape of `kappa`, `sigma` and `epsilon`. It
        equals the number of patterns if all can be stored; pass more to find the limit.

    Raises:
        ValueError: If the shapes disagree, or an argument is out of range.
    """
    margins = theory.effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon)
    loads = np.zeros(margins.shape, int)
    with limit_blas_threads():
        for index, load, _, _ in _search_loads(_build_solver(patterns, labels), margins.ravel()):
            loads.flat[index] = load
    return loads if loads.ndim else int(loads)


def storable(
    patterns: ArrayLike,
    labels: ArrayLike,
    n_patterns: ArrayLike,
    *,
    kappa: ArrayLike = 0,
    sigma: ArrayLike = 0,
    epsilon: ArrayLike | None = None,
) -> NDArray[np.bool_]:
    """Return whether the first p patterns can be stored, for each p and each κ̃.

    This equals `n_patterns <= critical_load(...)`. It is faster on a coarse grid, because it stops
    as soon as bounds decide every point.

    >>> patterns, labels = cvp.random_patterns(300, 100, seed=0)
    >>> cvp.experiments.storable(patterns, labels, [100, 200], kappa=[0, 0.5, 1])
    array([[ True,  True, False],
           [False, False, False]])

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        n_patterns: The values of p.
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.

    Returns:
        Booleans with the shape of `n_patterns` followed by that of κ̃.

    Raises:
        ValueError: If the shapes disagree, or an argument is out of range.
    """
    margins = theory.effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon)
    solver = _build_solver(patterns, labels)
    counts = checks.validate_array(
        "n_patterns", n_patterns, at_least=0, at_most=len(solver.rows), integer=True
    )
    lows = np.zeros(margins.shape, int)
    with limit_blas_threads():
        for index, low, _, _ in _search_loads(
            solver, margins.ravel(), counts.astype(int).ravel().tolist()
        ):
            lows.flat[index] = low
    return np.less_equal.outer(counts, lows)


def prove_load(
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    kappa: float = 0,
    sigma: float = 0,
    epsilon: float | None = None,
) -> LoadProof:
    """Compute `critical_load` at one κ̃, with the weights and the dual bound that prove it.

    >>> corners = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    >>> proof = cvp.experiments.prove_load(corners, [-1, 1, 1, -1])  # XOR
    >>> proof.load, proof.dual.round(3)
    (2, array([0. , 0.5, 0.5]))

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).
        kappa: The decision threshold κ ≥ 0, in units of |w|.
        sigma: The encoding width σ at hbar = 1, or squeezing such as "6dB".
        epsilon: The allowed error probability ε per pattern, in (0, 0.5]. Required if σ > 0.

    Returns:
        The critical load and its certificates.

    Raises:
        ValueError: If the shapes disagree, or `kappa`, `sigma` or `epsilon` is not one valid
            number.
    """
    margin = compute_scalar_margin(kappa, sigma, epsilon)
    with limit_blas_threads():
        ((_, load, w, bound),) = _search_loads(_build_solver(patterns, labels), np.array([margin]))
    weights = None if w is None else w * math.sqrt(len(w) / (w @ w))
    return LoadProof(load, margin, weights, bound.dual(load + 1) if bound else None)


def compute_scalar_margin(kappa: float, sigma: float, epsilon: float | None) -> float:
    """Return κ̃ from scalar arguments, for the experiments that take only one margin."""
    margin = theory.effective_margin(kappa=kappa, sigma=sigma, epsilon=epsilon)
    return checks.validate_number("each of kappa, sigma and epsilon", margin)


def _build_solver(patterns: ArrayLike, labels: ArrayLike) -> Solver:
    x = checks.validate_patterns(patterns)
    return Solver(x, checks.validate_labels(labels, len(x)))


def _search_loads(
    solver: Solver, margins: Floats, grid: list[int] | None = None
) -> Iterator[tuple[int, int, Floats | None, Solution | None]]:
    """Find the critical load at each margin, starting with the largest margin.

    The load is bracketed by `low`, which has weights, and `high`, which has a dual bound. The
    theory only selects the next point to test. With a `grid`, the search ends once the bracket
    contains none of its points.

    Yields:
        The index of a margin, its load, the weights and the dual bound.
    """
    rows, n = solver.rows, solver.n
    entry_rms = math.sqrt(np.vdot(rows[:n], rows[:n]) / rows[:n].size) or 1.0
    stored: Solution | None = None
    # The number of modes implied by the latest optimum, which is N up to fluctuations.
    effective_modes, last_count, low = float(n), 0, 0
    for index in np.argsort(-margins).tolist():
        min_margin = min(float(margins[index]) / solver.unit * (1 - TIE_TOLERANCE), 1e100)
        cost = float(compute_inverse_capacity(min_margin / entry_rms))
        high, bound = len(rows) + 1, None
        while high - low > 1:
            # Underestimate, since warm starts only add rows. Small margins take several stages.
            estimate = effective_modes / cost
            if grid is None:
                estimate -= math.sqrt(abs(estimate - last_count))
            if stored is None:
                estimate = min(estimate, SAFE_LOAD * n)
            limit = high - 1 - (high - low) // 3 if bound else len(rows)
            count = max(int(min(estimate, limit)), low + 1)
            if grid is not None:
                if not (unresolved := [point for point in grid if low < point < high]):
                    break
                count = unresolved[np.abs(np.subtract(unresolved, count)).argmin()]
            solution = solver.solve(count, stored, min_margin, stop_early=grid is not None)
            if (weights := solution.weights) is not None:
                length = math.sqrt(weights @ weights)
                effective_modes = count * float(compute_inverse_capacity(1 / (length * entry_rms)))
                last_count = count
                products = rows @ weights
                is_satisfied = (products >= min_margin * length) & (products > 1e-3)
                prefix_length = len(rows) if is_satisfied.all() else int(is_satisfied.argmin())
                if prefix_length >= count:
                    stored, low = solution, prefix_length
                    continue
            high, bound = max(solution.support) + 1, solution
        yield index, low, stored.weights if stored else None, bound
