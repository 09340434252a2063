"""The resource budget of a perceptron, in squeezing, photons, gates and shots."""

import math
from bisect import bisect_left
from dataclasses import dataclass, fields
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, ndtri

from cvperceptron import theory
from cvperceptron.circuit.table import INSTRUCTIONS, Role
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.states import decibels, gain_to_decibels
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats

CX_DECIBELS = float(gain_to_decibels(math.exp(math.asinh(0.5))))
"""CX(1) is two beam splitters around two squeezers of r = asinh(1/2), which is 4.18 dB."""
ACCURACY_TOLERANCE = 0.01
"""An accuracy within this distance of its limit counts as converged."""


@dataclass(frozen=True, eq=False, repr=False)
class Budget(Report):
    """The resources that a perceptron requires. Squeezing is a magnitude in dB.

    Attributes:
        layout: The layout of the circuit.
        squeezing: The squeezing of each element, by kind ("encoding", "weight" or "CX").
        balanced_squeezing: The `max_squeezing` of another circuit, rescaled by `balanced`.
        input_photons: The mean photon number of all encoded modes, for the brightest pattern.
        output_photons: The mean photon number at the detector, for the brightest pattern.
        gates: The number of gates of each type.
        depth: The circuit depth.
        epsilon: The target error probability of `shots`.
        errors: The single-shot error 1 - R of each pattern, including abstentions.
    """

    layout: str
    squeezing: dict[str, Floats]
    balanced_squeezing: float
    input_photons: float
    output_photons: float
    gates: dict[str, int]
    depth: int
    epsilon: float
    errors: Floats

    @property
    def max_squeezing(self) -> float:
        """The largest squeezing of any element of this circuit, in dB."""
        return _get_max_squeezing(self.squeezing)

    @property
    def worst_pattern(self) -> int:
        """The index of the pattern with the largest error."""
        return int(self.errors.argmax())

    @property
    def worst_error(self) -> float:
        """The largest single-shot error of any pattern."""
        return float(self.errors.max())

    @property
    def accuracy(self) -> float:
        """The expected fraction of patterns that one shot classifies correctly."""
        return float(1 - self.errors.mean())

    @property
    def accuracy_limit(self) -> float:
        """The limit of the majority vote's accuracy, the fraction of patterns with R > 1/2."""
        return float(np.heaviside(0.5 - self.errors, 0.5).mean())

    @cached_property
    def shots_to_limit(self) -> int:
        """The fewest shots whose majority vote is within 1 percentage point of `accuracy_limit`."""
        target, rates = self.accuracy_limit - ACCURACY_TOLERANCE, 1 - self.errors.clip(0, 1)

        def reaches_target(k: int) -> bool:
            # A vote of 2k − 1 shots is correct with probability I_R(k, k).
            return bool(betainc(k, k, rates).mean() >= target)

        upper = next((2**n for n in range(62) if reaches_target(2**n)), 2**62)
        return 2 * bisect_left(range(upper), True, lo=upper // 2 + 1, key=reaches_target) - 1

    @cached_property
    def shots(self) -> float:
        """The fewest shots whose majority vote has an error ≤ ε on every pattern, or inf."""
        # A vote depends only on the single-shot error, so use a Gaussian with the same error.
        z_score = np.clip(-ndtri(min(self.worst_error, 1)), -40, 40)
        return float(theory.shots_needed(z_score, sigma=1, epsilon=self.epsilon, rule="majority"))

    @override
    def table(self) -> Table:
        rows = {"max squeezing": f"{self.max_squeezing:.2f} dB"}
        rows |= {
            f"squeezing per {name} element": _format_range(values)
            for name, values in self.squeezing.items()
        }
        rows |= {
            "photons at the inputs": f"{self.input_photons:.4g}",
            "photons at the detector": f"{self.output_photons:.4g}",
            "gates": ", ".join(f"{count:,} {name}" for name, count in self.gates.items()),
            "depth": f"{self.depth:,}",
            "accuracy in one shot": f"{self.accuracy:.1%}",
            "accuracy limit of a majority vote": f"{self.accuracy_limit:.1%}",
            "shots to be within 1 point of that": f"{self.shots_to_limit:,}",
            "worst error in one shot": f"{self.worst_error:.3g} (pattern {self.worst_pattern})",
        }
        if math.isfinite(self.shots):
            rows[f"shots for ε = {self.epsilon:g} on every pattern"] = f"{self.shots:,.0f}"
        else:
            misclassified = np.count_nonzero(self.errors >= 0.5)
            rows["patterns misclassified in the limit"] = (
                f"{misclassified:,} of {len(self.errors):,}"
            )
        notes = []
        if self.balanced_squeezing < self.max_squeezing - 0.005:
            notes.append(
                f"With the weights rescaled by lab.balanced, {self.balanced_squeezing:.2f} dB "
                "would suffice; with noise, that changes the accuracy."
            )
        title = f"Budget of the {self.layout} layout"
        return Table(title, {"resource": list(rows), "needed": list(rows.values())}, notes)

    @override
    def to_dict(self) -> dict[str, object]:
        names = [field.name for field in fields(self) if field.name != "errors"]
        names += ["max_squeezing", "worst_pattern", "worst_error", "shots"]
        names += ["accuracy", "accuracy_limit", "shots_to_limit"]
        return {name: getattr(self, name) for name in names}


def budget(
    model: Perceptron, patterns: ArrayLike, labels: ArrayLike, *, epsilon: float = 0.05
) -> Budget:
    """Compute the resources and the accuracy of `model` on the given patterns.

    Shots are counted for a majority vote, in which an abstention is a failure.

    Args:
        model: The perceptron, with its noise.
        patterns: The inputs, with shape (patterns, modes).
        labels: The label ±1 of each pattern.
        epsilon: The target error probability of the vote; 0.05 by default.

    Returns:
        The squeezing, photons, gates, depth, errors and shots.

    Raises:
        ValueError: If `epsilon` is out of range, or the shapes do not match.

    Examples:
        >>> model = cvp.Perceptron([4, -1], sigma=0.5)
        >>> result = cvp.lab.budget(model, [[1, 1], [-1, 1]], [1, -1], epsilon=0.01)
        >>> round(result.max_squeezing, 2), round(result.balanced_squeezing, 2), result.shots
        (12.04, 6.02, 5.0)
    """
    epsilon = float(checks.validate_epsilon(checks.validate_number("epsilon", epsilon)))
    x = checks.validate_patterns(patterns, len(model.weights))
    errors = model.odds(x, labels)[:, :2].sum(axis=1)
    circuit = model.circuit()  # each Xgate becomes a Dgate once a pattern is bound
    return Budget(
        layout=model.layout,
        squeezing=compute_element_squeezing(model),
        balanced_squeezing=_get_max_squeezing(compute_element_squeezing(balanced(model))),
        input_photons=float(model.input_photons(x).max()),
        output_photons=float(model.output_photons(x).max()),
        gates={
            "Dgate" if name == "Xgate" else name: count
            for name, count in circuit.instruction_counts.items()
            if INSTRUCTIONS[name].role in (Role.GATE, Role.PREPARATION)
        },
        depth=circuit.depth,
        epsilon=epsilon,
        errors=errors,
    )


def balanced(model: Perceptron) -> Perceptron:
    """Rescale the weights to minimize the squeezing, which changes no ideal decision.

    Args:
        model: The perceptron.

    Returns:
        A copy whose nonzero weights have max |w| · min |w| = 1.

    Examples:
        >>> cvp.lab.balanced(cvp.Perceptron([4, -1], sigma=0.5)).weights
        array([ 2. , -0.5])
    """
    magnitudes = np.abs(model.weights[model.weights != 0])
    return model.replace(weights=model.weights / math.sqrt(magnitudes.max() * magnitudes.min()))


def compute_element_squeezing(model: Perceptron) -> dict[str, Floats]:
    """Return the dB of each squeezing element, by kind. A weight w needs 20 |log10 |w|| dB."""
    result = {}
    if model.sigma is not None:
        result["encoding"] = np.abs(decibels(np.broadcast_to(model.sigma, model.weights.shape)))
    if not model.passive:
        result["weight"] = np.abs(gain_to_decibels(np.abs(model.weights[model.weights != 0])))
        if gate_count := len(result["weight"]) - 1:
            result["CX"] = np.full(gate_count, CX_DECIBELS)
    return result


def _get_max_squeezing(by_kind: dict[str, Floats]) -> float:
    """Return the largest value in `by_kind`, or 0 if it is empty."""
    return max((float(values.max()) for values in by_kind.values()), default=0.0)


def _format_range(values: Floats) -> str:
    """Format the range of `values` in dB, as one number if both ends round alike."""
    return " to ".join(dict.fromkeys(f"{v:.2f}" for v in (values.min(), values.max()))) + " dB"
