"""The weights of largest margin."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.threads import limit_blas_threads
from cvperceptron.support.types import Floats


@dataclass(frozen=True, repr=False, eq=False)
class MarginFit(Report):
    """The result of `max_margin`.

    Attributes:
        margin: The smallest stability under `weights`; 0 if the patterns are not separable.
        dual: The certificate of optimality, with one coefficient per pattern. The coefficients sum
            to 1, and no weights have a margin above |Σ dual · label · pattern|, which equals
            `margin`.
    """

    margin: float
    dual: Floats
    _weights: Floats | None

    @property
    def separable(self) -> bool:
        """Whether some weights give every pattern a stability above 0."""
        return self._weights is not None

    @property
    def weights(self) -> Floats:
        """The maximum-margin weights, with |w|² = N. Raises `ValueError` if not `separable`."""
        if self._weights is None:
            raise ValueError(
                "patterns are not separable: no weight vector classifies all of them correctly"
            )
        return self._weights

    @override
    def table(self) -> Table:
        support_text = f"{np.count_nonzero(self.dual)} of {len(self.dual)} patterns"
        if not self.separable:
            return Table(f"Not separable: {support_text} cannot all be classified correctly", {})
        return Table(
            f"Separable with margin {self.margin:.6g}, set by {support_text}",
            {"mode": np.arange(len(self.weights)), "weight": self.weights},
        )

    @override
    def to_dict(self) -> dict[str, Any]:
        return {
            "separable": self.separable,
            "margin": self.margin,
            "weights": self._weights,
            "dual": self.dual,
        }


def max_margin(patterns: ArrayLike, labels: ArrayLike) -> MarginFit:
    """Find the weights that maximise the smallest stability (eq. 5).

    There is no bias term; add a column of ones to get one. Columns may differ in scale by a factor
    of about 1e12.

    >>> corners = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    >>> fit = cvp.max_margin(corners, [-1, -1, 1, 1])
    >>> round(fit.margin, 9), fit.weights.round(3) + 0
    (1.0, array([1.414, 0.   ]))
    >>> cvp.max_margin(corners, [-1, 1, 1, -1]).separable  # XOR
    False

    Args:
        patterns: The patterns, of shape (p, N).
        labels: The label of each pattern, +1 or −1, of shape (p,).

    Returns:
        The weights, the margin and its dual certificate.

    Raises:
        ValueError: If the shapes disagree, a label is not +1 or −1, or rounding errors exceed the
            margin.
    """
    x = checks.validate_patterns(patterns)
    y = checks.validate_labels(labels, len(x))
    try:
        return _fit_margin(x, y)
    except ValueError:
        # Whether patterns are separable does not depend on the scale of their columns.
        scale = np.abs(x).max(axis=0)
        rescaled_fit = _fit_margin(x / np.where(scale > 0, scale, 1), y)
        if rescaled_fit.separable:
            raise
        return rescaled_fit


def _fit_margin(x: Floats, y: Floats) -> MarginFit:
    from cvperceptron.training.solver import SAFE_LOAD, Solver

    p, n = x.shape
    solver = Solver(x, y)
    with limit_blas_threads():
        solution = solver.solve(min(p, int(SAFE_LOAD * n)))
        if solution.weights is not None and solution.count < p:
            solution = solver.solve(p, solution)
    if solution.weights is None:
        return MarginFit(0.0, solution.dual(p), None)
    direction = solution.weights / np.linalg.norm(solution.weights)
    margin = float((solver.rows @ direction).min()) * solver.unit
    return MarginFit(margin, solution.dual(p), direction * np.sqrt(n))
