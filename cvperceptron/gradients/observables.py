"""The supported observables, which are products, projectors, parity and the herald rate."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron import states
from cvperceptron.support import checks
from cvperceptron.support.types import Complexes

MAX_DEGREE = 16
"""The maximum number of factors in a product, where n = a†a counts as two."""
MAX_PHOTONS = 500
"""The maximum photon number in one mode of a pattern or ket."""

_FACTOR = re.compile(r"\s*([qxpn])([0-9]{1,8})\s*(?:\^\s*([1-9][0-9]?)\s*)?")


class Product(NamedTuple):
    """The Hermitian part of a product of q, p and n."""

    modes: tuple[int, ...]
    factors: tuple[str, ...]
    """The factors on each mode, in order: "qq" for q²."""

    @classmethod
    def from_string(cls, text: str) -> Product:
        """Parse a string such as "q0^2 * n1"."""
        factors: dict[int, str] = {}
        for factor in text.replace("**", "^").split("*"):
            if not (match := _FACTOR.fullmatch(factor)):
                raise ValueError(
                    f"cannot parse the observable {text!r}; expected q, p or n with a mode index, "
                    "or a product such as 'q0^2 * n1'"
                )
            name, mode = match[1].replace("x", "q"), int(match[2])
            factors[mode] = factors.get(mode, "") + name * int(match[3] or 1)
        if sum(len(names) + names.count("n") for names in factors.values()) > MAX_DEGREE:
            raise ValueError(
                f"the observable {text!r} has over {MAX_DEGREE} factors, where n counts as two"
            )
        return cls(tuple(factors), tuple(factors.values()))

    @property
    def n_quadratures(self) -> int:
        """The number of q and p factors, which is the product's power of √hbar."""
        return sum(len(names) - names.count("n") for names in self.factors)

    def relabel_modes(self, wires: Mapping[int, int]) -> Product:
        """Return the product with each mode m replaced by `wires[m]`."""
        return Product(tuple(wires[mode] for mode in self.modes), self.factors)


class ModeObservable:
    """A dimensionless observable on some `modes`."""

    n_quadratures = 0
    modes: tuple[int, ...] = ()
    covers_all_modes = False
    """Whether it must act on every mode of the circuit."""

    def relabel_modes(self, wires: Mapping[int, int]) -> Self:
        """Copy the observable onto other modes.

        Args:
            wires: The new index of each mode.

        Returns:
            The same observable on the new modes.
        """
        relabelled = copy.copy(self)
        relabelled.modes = tuple(wires[mode] for mode in self.modes)
        return relabelled

    def _set_modes(self, modes: int | Sequence[int] | None, default_count: int) -> None:
        """Validate and store `modes`; None stands for all, which are `default_count`."""
        self.covers_all_modes = modes is None
        mode_list = range(default_count) if modes is None else np.ravel(modes).tolist()
        description = f"a mode of {type(self).__name__}"
        self.modes = tuple(checks.validate_integer(description, m, at_least=0) for m in mode_list)

    def __repr__(self) -> str:
        modes = f" on modes {list(self.modes)}" if self.modes else ""
        return f"<{type(self).__name__}{modes}>"


class Projector(ModeObservable):
    """The projector |ψ⟩⟨ψ|, where ψ has `amplitudes[t]` on the Fock state `photons[:, t]`."""

    def __init__(
        self, photons: NDArray[np.number], amplitudes: Complexes, modes: int | Sequence[int] | None
    ) -> None:
        name = type(self).__name__
        checks.validate_integer(
            f"a photon number in {name}", photons.max(), at_least=0, at_most=MAX_PHOTONS
        )
        self.photons = np.ascontiguousarray(photons, dtype=np.int64)
        self.amplitudes = amplitudes
        self._set_modes(modes, len(photons))
        if not len(set(self.modes)) == len(self.modes) == len(photons):
            raise ValueError(
                f"modes of {name} must list {len(photons)} distinct mode(s), got {modes}"
            )


class Probability(Projector):
    """The probability of a pattern of photon counts.

    Args:
        pattern: The photon count of each mode, each at most 500.
        modes: The modes of `pattern`; the others are traced out. All by default.

    Raises:
        ValueError: If a count is invalid, or `modes` does not match `pattern`.

    Examples:
        >>> circuit = cvp.Circuit(2, [cvp.circuit.Gate("S2gate", (0, 1), (0.5,))])
        >>> observables = [cvp.Probability([1, 1]), cvp.Probability(0, modes=1)]
        >>> cvp.Expectation(circuit, observables)().round(4)
        array([0.1679, 0.7864])
    """

    def __init__(self, pattern: ArrayLike, modes: int | Sequence[int] | None = None) -> None:
        counts = checks.validate_array("pattern", pattern, ndim=(0, 1), at_least=0, integer=True)
        if not counts.size:
            raise ValueError(f"pattern must contain at least one count, got {pattern!r}")
        super().__init__(counts.reshape(-1, 1), np.ones(1, dtype=complex), modes)


class Fidelity(Projector):
    """The fidelity ⟨ψ|ρ|ψ⟩ with a pure state.

    Args:
        ket: Normalised Fock amplitudes with one axis per mode, or a pure state from `cvp.states`.
        modes: The modes that `ket` refers to; the others are traced out. All by default.

    Raises:
        ValueError: If `ket` is mixed or not normalised, or `modes` does not match it.

    Examples:
        >>> circuit = cvp.Circuit(1, [cvp.circuit.Gate("Dgate", (0,), (2.0,))])
        >>> cvp.Expectation(circuit, [cvp.Fidelity(cvp.states.cat(2))])().round(4)
        array([0.5002])
    """

    def __init__(
        self, ket: ArrayLike | states.State, modes: int | Sequence[int] | None = None
    ) -> None:
        if isinstance(ket, states.State):
            if len(ket.kets) > 1:
                raise ValueError(
                    f"ket must be a pure state, got a mixed state of rank {len(ket.kets)}"
                )
            ket = ket.kets[0]
        try:
            tensor = np.array(ket, dtype=complex)
        except TypeError, ValueError:
            raise ValueError(
                f"ket must be an array of Fock amplitudes, got {type(ket).__name__}"
            ) from None
        if not tensor.ndim:
            raise ValueError(f"ket must be Fock amplitudes; for |{ket}⟩ use Probability({ket})")
        indices = np.nonzero(tensor)
        super().__init__(np.array(indices), states.normalize_amplitudes(tensor)[indices], modes)


class Parity(ModeObservable):
    """The parity (-1)ⁿ of the total photon number n of some modes.

    Args:
        modes: The modes whose photons count; the others are traced out. All by default.

    Raises:
        ValueError: If `modes` is empty or repeats an index.

    Examples:
        >>> circuit = cvp.Circuit(2, [cvp.circuit.Gate("S2gate", (0, 1), (0.5,))])
        >>> cvp.Expectation(circuit, [cvp.Parity(), cvp.Parity(modes=0)])().round(4)
        array([1.    , 0.6481])
    """

    def __init__(self, modes: int | Sequence[int] | None = None) -> None:
        self._set_modes(modes, 0)
        if modes is not None and not 0 < len(self.modes) == len(set(self.modes)):
            raise ValueError(f"modes of Parity must list one or more distinct modes, got {modes}")


class HeraldRate(ModeObservable):
    """The probability that every counter with `select` gives its selected outcome.

    The other observables are conditioned on that event, so their product with this one is the
    unconditioned mean.

    Examples:
        >>> from cvperceptron.circuit import Gate, Options
        >>> counter = Gate("MeasureFock", (1,), (), Options(select=1))
        >>> circuit = cvp.Circuit(2, [Gate("S2gate", (0, 1), (0.5,)), counter])
        >>> cvp.Expectation(circuit, ["n0", cvp.HeraldRate()])().round(4)
        array([1.    , 0.1679])
    """


Observable = Product | ModeObservable


def parse_observables(observables: object, n_modes: int) -> list[Observable]:
    """Validate and parse the observables of a circuit on `n_modes` modes."""
    if isinstance(observables, str | ModeObservable):
        observables = [observables]
    if not isinstance(observables, Sequence | np.ndarray) or not len(observables):
        raise ValueError(f"observables must be a list such as ['q0', 'n1'], got {observables!r}")
    return [_parse_observable(observable, n_modes) for observable in observables]


def _parse_observable(observable: object, n_modes: int) -> Observable:
    """Validate and parse one observable."""
    parsed: Observable
    if isinstance(observable, str):
        parsed = Product.from_string(observable)
    elif not isinstance(observable, ModeObservable):
        raise ValueError(
            "an observable must be a string, or an instance of Probability, Fidelity, Parity or "
            f"HeraldRate, got {observable!r}"
        )
    elif isinstance(observable, Parity) and observable.covers_all_modes:
        parsed = Parity(range(n_modes))
    elif observable.covers_all_modes and len(observable.modes) != n_modes:
        raise ValueError(
            f"{type(observable).__name__} acts on {len(observable.modes)} mode(s), and the "
            f"program has {n_modes}; pass modes= to select them"
        )
    else:
        parsed = observable
    if (mode := max(parsed.modes, default=0)) >= n_modes:
        raise ValueError(f"{observable!r} acts on mode {mode}, and the last mode is {n_modes - 1}")
    return parsed
