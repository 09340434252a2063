"""The operations that this package adds to those of Strawberry Fields."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from cvperceptron.circuit.strawberry import ops

if TYPE_CHECKING:
    from strawberryfields.program_utils import RegRef
    from sympy import Expr

type Register = RegRef | int | Sequence[RegRef | int]


class PhotonSource(ops.Preparation):
    """A single-photon source with imperfections. On several modes, it is one source for each.

    An emitted photon is in the internal state that all sources and `Fock` inputs share with
    probability sqrt(`indistinguishability`), and otherwise orthogonal to every other photon. A
    second photon is always orthogonal to every other. Unless `indistinguishability` is 1 and `g2`
    is 0, only linear optics, loss and photon detectors may follow.

    Args:
        brightness: The probability of emitting at least one photon, 1 by default.
        indistinguishability: The two-photon interference visibility of two such sources at
            `g2` = 0, from 0 to 1, and 1 by default.
        g2: The autocorrelation ⟨n(n - 1)⟩ / ⟨n⟩², from 0 to 1, and 0 by default. Its product with
            `brightness` must be at most 0.5.

    Examples:
        >>> program = cvp.sf.Program(2)
        >>> with program.context as q:
        ...     _ = cvp.PhotonSource(indistinguishability=0.9) | q
        ...     _ = cvp.sf.ops.BSgate() | q
        >>> round(cvp.final_state(program).fock_prob([1, 1]), 6)
        0.05
    """

    def __init__(
        self,
        brightness: float | Expr = 1.0,
        indistinguishability: float | Expr = 1.0,
        g2: float | Expr = 0.0,
    ) -> None:
        super().__init__([brightness, indistinguishability, g2])

    def __or__(self, register: Register) -> list[RegRef]:
        return [ops.Preparation.__or__(self, mode)[0] for mode in _list_modes(register)]


class PhotonDetector(ops.Measurement):
    """A photon detector with imperfections. On several modes, it is one detector for each.

    Each photon is registered with probability `efficiency`, and a Poisson number of dark counts is
    added. With `bin_count`, each of those events falls into one of that many equally likely bins,
    and the outcome is the number of bins with at least one event.

    Args:
        efficiency: The probability of registering a photon, 1 by default.
        dark_counts: The mean number of dark counts per shot in all bins together, 0 by default.
        bin_count: None, the default, resolves photon numbers; 1 is a threshold detector; k counts
            the clicks of k multiplexed threshold detectors.
        select: The outcome on which runs are post-selected, or a list with one outcome or None for
            each mode. By default there is no post-selection.

    Examples:
        >>> program = cvp.sf.Program(1)
        >>> with program.context as q:
        ...     _ = cvp.sf.ops.Fock(2) | q
        ...     _ = cvp.PhotonDetector(efficiency=0.9, bin_count=4, select=2) | q
        >>> round(cvp.final_state(program).probability, 6)
        0.6075
    """

    ns = 1

    def __init__(
        self,
        efficiency: float | Expr = 1.0,
        dark_counts: float | Expr = 0.0,
        bin_count: int | None = None,
        select: int | Expr | Sequence[int | None] | None = None,
    ) -> None:
        # SF cannot print a parameter that is None.
        bins = [] if bin_count is None else [bin_count]
        super().__init__([efficiency, dark_counts, *bins], select)

    def __or__(self, register: Register) -> list[RegRef]:
        modes, references = _list_modes(register), []
        outcomes = list(self.select) if np.ndim(self.select) else [self.select] * len(modes)
        if len(outcomes) != len(modes):
            raise ValueError(
                f"select of PhotonDetector must be one outcome, or one per mode ({len(modes)}), "
                f"got {self.select}"
            )
        for mode, outcome in zip(modes, outcomes, strict=True):
            detector = copy(self)
            detector.select = outcome
            references += ops.Measurement.__or__(detector, mode)
        return references


def _list_modes(register: Register) -> list[RegRef | int]:
    return list(register) if isinstance(register, Sequence) else [register]
