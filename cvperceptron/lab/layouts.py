"""Selection of the most accurate layout within a squeezing limit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.lab.resources import Budget, balanced, budget
from cvperceptron.models.layouts import LAYOUTS
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, units
from cvperceptron.support.report import Report, Table

_TOLERANCE = 1e-9


class WeightAdjustment(NamedTuple):
    """How the weights of a candidate were derived from those of the given model.

    Attributes:
        compensated: Whether they were compensated for the loss.
        factor: The common factor that was applied last.
        from_gains: Whether they were first replaced by the realised gains of the given model.
    """

    compensated: bool
    factor: float
    from_gains: bool

    def __str__(self) -> str:
        steps = ["the realised gains"] * self.from_gains + ["compensated"] * self.compensated
        if (factor := f"{self.factor:.3g}") != "1":
            steps.append(f"rescaled by {factor}")
        return ", ".join(steps) or "as given"


@dataclass(frozen=True, eq=False, repr=False)
class LayoutChoice(Report):
    """The result of `best_layout`. The dictionaries are keyed by layout.

    Attributes:
        limit: The squeezing limit, in dB.
        models: The most accurate candidate within the limit, or else the least squeezed one.
        budgets: The resources of each model.
        changes: How the weights of each model were derived.
    """

    limit: float
    models: dict[str, Perceptron]
    budgets: dict[str, Budget]
    changes: dict[str, WeightAdjustment]

    @property
    def fits(self) -> dict[str, bool]:
        """For each layout, whether every element is within the squeezing limit."""
        return {name: _is_within_limit(value, self.limit) for name, value in self.budgets.items()}

    @property
    def best(self) -> Perceptron | None:
        """The model with the highest single-shot accuracy within the limit, or None."""
        name = min(self.budgets, key=lambda name: _get_sort_key(self.budgets[name], self.limit))
        return self.models[name] if self.fits[name] else None

    @override
    def table(self) -> Table:
        budgets = self.budgets.values()
        columns = {
            "layout": list(self.budgets),
            "fits": ["yes" if fits else "no" for fits in self.fits.values()],
            "max squeezing, dB": [resources.max_squeezing for resources in budgets],
            "depth": [resources.depth for resources in budgets],
            "accuracy": [resources.accuracy for resources in budgets],
            "shots": [resources.shots_to_limit for resources in budgets],
            "weights": [str(adjustment) for adjustment in self.changes.values()],
        }
        note = "No layout fits: the encoding alone exceeds the limit. Increase sigma."
        if self.best:
            note = f"The {self.best.layout} layout is the most accurate."
        notes = [
            "Accuracy is for one shot; a vote of that many shots is within 1 point of its limit.",
            note,
        ]
        formats = {"max squeezing, dB": ".2f", "accuracy": ".2%"}
        return Table(f"Layouts within {self.limit:g} dB of squeezing", columns, notes, formats)

    @override
    def to_dict(self) -> dict[str, object]:
        layouts = {
            name: resources.to_dict()
            | self.changes[name]._asdict()
            | {"fits": self.fits[name], "weights": self.models[name].weights}
            for name, resources in self.budgets.items()
        }
        return {"limit": self.limit, "best": self.best and self.best.layout, "layouts": layouts}


def best_layout(
    model: Perceptron,
    patterns: ArrayLike,
    labels: ArrayLike,
    *,
    limit: float,
    epsilon: float = 0.05,
) -> LayoutChoice:
    """Evaluate `model` in every layout, and rank the layouts by single-shot accuracy.

    Each layout is evaluated with and without compensation for loss, and at two scales of w. One
    minimizes the squeezing. The other is the largest within `limit`, which maximizes the
    signal-to-noise ratio. Other layouts than the model's also start from its realised gains, since
    its weights may already compensate for its own loss.

    Args:
        model: The perceptron, with its noise.
        patterns: The inputs, with shape (patterns, modes).
        labels: The label ±1 of each pattern.
        limit: The maximum squeezing of any element, in dB, from 0 to 200.
        epsilon: The target error probability for `Budget.shots`; 0.05 by default.

    Returns:
        The best candidate of each layout, and the overall `best`.

    Raises:
        ValueError: If `limit` is out of range, or the shapes do not match.

    Examples:
        >>> model = cvp.Perceptron([8, -1], sigma=0.5)
        >>> cvp.lab.best_layout(model, [[1, 1], [-1, 1]], [1, -1], limit=6).fits
        {'chain': False, 'tree': False, 'passive': True}
    """
    limit = units.parse_quantity("limit", limit, units.SQUEEZING_UNITS)
    limit = checks.validate_number("limit", limit, at_least=0, at_most=200)
    models, budgets, changes = {}, {}, {}
    for layout in LAYOUTS:
        candidates = [
            (budget(candidate, patterns, labels, epsilon=epsilon), candidate, adjustment)
            for candidate, adjustment in _generate_candidates(model, layout, limit)
        ]
        best = min(candidates, key=lambda entry: _get_sort_key(entry[0], limit))
        budgets[layout], models[layout], changes[layout] = best
    return LayoutChoice(limit, models, budgets, changes)


def _generate_candidates(
    model: Perceptron, layout: str, limit: float
) -> Iterator[tuple[Perceptron, WeightAdjustment]]:
    """Yield each variant of the weights at the balanced and at the largest allowed scale."""
    for variant, compensated, from_gains in _list_weight_variants(model, layout):
        factors, max_weight = [1.0], np.abs(variant.weights).max()
        if not variant.passive:  # in the passive layout the scale of w changes no gate
            balanced_max, allowed_max = np.abs(balanced(variant).weights).max(), 10 ** (limit / 20)
            factors = [balanced_max / max_weight, max(balanced_max, allowed_max) / max_weight]
        for factor in dict.fromkeys(factors):
            adjustment = WeightAdjustment(compensated, float(factor), from_gains)
            yield variant.replace(weights=variant.weights * factor), adjustment


def _list_weight_variants(model: Perceptron, layout: str) -> list[tuple[Perceptron, bool, bool]]:
    """Return (model, compensated, from_gains) for each distinct direction of the weights."""
    converted = model.replace(layout=layout)
    variants = [(converted, False, False)]
    # The loss of a long chain may exceed the range of the weights.
    with suppress(ValueError):
        variants.append((converted.compensated(), True, False))
    if layout != model.layout:
        with suppress(ValueError):
            converted = model.uncompensated().replace(layout=layout)
            variants.append((converted, False, True))
            variants.append((converted.compensated(), True, True))
    directions = [variant.weights / np.abs(variant.weights).max() for variant, *_ in variants]
    return [
        variant
        for i, variant in enumerate(variants)
        if not any(np.allclose(directions[i], other, _TOLERANCE, 0) for other in directions[:i])
    ]


def _is_within_limit(resources: Budget, limit: float) -> bool:
    """Return whether no element exceeds `limit` dB, up to rounding."""
    return resources.max_squeezing <= limit + _TOLERANCE


def _get_sort_key(resources: Budget, limit: float) -> tuple[float, ...]:
    """Rank by the rounded mean error (inf beyond `limit`), then squeezing, gates and depth."""
    error = (
        float(f"{resources.errors.mean():.9g}") if _is_within_limit(resources, limit) else np.inf
    )
    return error, round(resources.max_squeezing, 9), sum(resources.gates.values()), resources.depth
