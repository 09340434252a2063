"""Detection of catastrophic cancellation in a Gaussian circuit.

Strong squeezing that a later gate inverts leaves the small difference of large numbers. Where the
gates amplify enough for that, they are applied again with each factor perturbed in its last bits,
and the two results must agree.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cvperceptron.circuit import Expression
from cvperceptron.circuit.actions import QuadraturePropagator
from cvperceptron.circuit.parameters import Value
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.support.types import Floats

TOLERANCE = 1e-5
"""The permitted error, in standard deviations of an outcome. Detecting it takes 1e10 shots."""
_MAX_SAFE_LOG_GAIN = 9.0
"""Gates that amplify by exp(9) leave errors near exp(18) times 1e-16."""
_LOG_GAINS = {name: spec.log_gain for name, spec in INSTRUCTIONS.items() if spec.log_gain}

type GateFields = tuple[Any, ...]
"""The fields of a `Gate`, as a plain tuple."""


def is_ill_conditioned(gates: Iterable[GateFields], mode_count: int) -> bool:
    """Return whether the gates along some path amplify enough for rounding errors to matter."""
    log_gains = [0.0] * mode_count
    for name, modes, params, _ in gates:
        total = log_gains[modes[0]] if len(modes) == 1 else max([log_gains[m] for m in modes])
        if name in _LOG_GAINS:
            if isinstance(params[0], Expression):
                return True
            log_gain = _LOG_GAINS[name](params[0])
            total += log_gain.max() if isinstance(log_gain, np.ndarray) else log_gain
            if total > _MAX_SAFE_LOG_GAIN:
                return True
        for mode in modes:
            log_gains[mode] = total
    return False


def check_rounding_error(change: Floats, scale: Floats) -> None:
    """Raise `ValueError` if the `change` under a perturbation exceeds `TOLERANCE * scale`."""
    if not np.all(change <= TOLERANCE * scale):
        raise ValueError(
            f"the relative rounding error of this circuit exceeds {TOLERANCE:g}, because amplified "
            "quadratures cancel beyond double precision; use less squeezing (r = 10 is 87 dB)"
        )


class PerturbedPropagator:
    """A `QuadraturePropagator` that forwards each map with its factors perturbed by 1e-15."""

    def __init__(self, propagator: QuadraturePropagator) -> None:
        self._propagator, self._rng = propagator, np.random.default_rng(0)
        self.scale_slot, self.shift_slot = propagator.scale_slot, propagator.shift_slot

    def _draw_perturbation(self) -> float:
        return 1 + (self._rng.random() - 0.5) * 1e-15

    def add_slot(self, i: int, j: int, factor: Value) -> None:
        """Forward `add_slot` with a perturbed `factor`."""
        self._propagator.add_slot(i, j, factor * self._draw_perturbation())

    def mix_slots(self, i: int, j: int, *factors: Value) -> None:
        """Forward `mix_slots` with perturbed `factors`."""
        self._propagator.mix_slots(
            i, j, *[factor * self._draw_perturbation() for factor in factors]
        )

    def transform_slots(self, slots: Sequence[int], matrix: Floats) -> None:
        """Forward `transform_slots` with a perturbed `matrix`."""
        perturbation = 1 + (self._rng.random(matrix.shape) - 0.5) * 1e-15
        self._propagator.transform_slots(slots, matrix * perturbation)
