"""The hardware configuration that perceptrons, classifiers and the commands share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron import states
from cvperceptron.models.layouts import LAYOUTS
from cvperceptron.models.noise import Noise
from cvperceptron.support import checks, units
from cvperceptron.support.types import Floats

MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-60, 1e60
"""The range of widths and of nonzero weights within which no variance overflows."""
NO_NOISE = Noise()


@dataclass(frozen=True, eq=False, init=False)
class HardwareConfig:
    """The validated settings of a perceptron other than its weights, at hbar = 1.

    Args:
        sigma: Standard deviation of q in each input mode: one number, one per mode, or text with
            a unit such as "6dB". Exactly one of `sigma` and `encoding` is required.
        kappa: Abstention threshold, in units of the norm of the gains. Defaults to 0.
        layout: Circuit that forms the weighted sum: "chain" (default), "tree" or "passive".
        noise: Loss and noise. Defaults to none.
        encoding: State of every input mode before its displacement, in place of `sigma`.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.

    >>> model = cvp.Perceptron([1, -1], sigma="6dB", layout="tree")
    >>> round(model.hardware.encoding_width, 3), model.hardware.layout
    (0.354, 'tree')
    """

    sigma: float | Floats | None
    kappa: float
    layout: str
    noise: Noise
    encoding: states.State | None

    def __init__(
        self,
        *,
        sigma: ArrayLike | None = None,
        kappa: float = 0.0,
        layout: str = "chain",
        noise: Noise | None = None,
        encoding: states.State | None = None,
    ) -> None:
        if not isinstance(noise, Noise | None):
            raise ValueError(f"noise must be a cvperceptron.Noise, got {type(noise).__name__}")
        encoding = getattr(encoding, "encoding", encoding)  # A tomography result, or its state.
        if not isinstance(encoding, states.State | None):
            raise ValueError(
                f"encoding must be a state such as states.fock(1), got {type(encoding).__name__}; "
                "for squeezed inputs, pass sigma"
            )
        if (sigma is None) == (encoding is None):
            raise ValueError(
                "either sigma (the encoding width) or encoding (a state) is required, "
                f"got {'neither' if sigma is None else 'both'}"
            )
        vars(self).update(
            sigma=None if sigma is None else _validate_sigma(sigma),
            kappa=checks.validate_number("kappa", kappa, at_least=0),
            layout=checks.validate_choice("layout", layout, LAYOUTS),
            noise=noise or NO_NOISE,
            encoding=encoding,
        )

    @property
    def noisy(self) -> bool:
        """Whether any field of `noise` differs from its default."""
        return self.noise is not NO_NOISE and self.noise != NO_NOISE

    @property
    def passive(self) -> bool:
        """Whether the layout has only beam splitters, so that no weight needs a squeezer."""
        return LAYOUTS[self.layout].passive

    @property
    def encoding_width(self) -> float:
        """The standard deviation of q in an input mode; the largest, if the modes differ."""
        if self.encoding:
            return float(self.encoding.covariance[0, 0] ** 0.5)
        return float(np.asarray(self.sigma).max())

    def with_sigma(self, sigma: ArrayLike) -> Self:
        """Return a copy with squeezed inputs of width `sigma` in place of the present encoding."""
        return replace(self, sigma=sigma, encoding=None)  # type: ignore[arg-type]

    def check_mode_count(self, n_modes: int) -> None:
        """Check that every per-mode and per-gate sequence matches a circuit of `n_modes`.

        Raises:
            ValueError: If `sigma` or a field of `noise` has another length.
        """
        if self.noise is not NO_NOISE:
            self.noise.check_mode_count(n_modes)
        if isinstance(self.sigma, np.ndarray) and len(self.sigma) != n_modes:
            raise ValueError(
                f"sigma must be one width or one per weight ({n_modes}), got {len(self.sigma)}"
            )

    def to_dict(self) -> dict[str, object]:
        """Return the settings as JSON-serializable data, without `sigma` if there is a state."""
        settings = vars(self) | {"noise": vars(self.noise)}
        if self.encoding:
            del settings["sigma"]
            name, parameters = self.encoding.operation
            if name not in _STATE_CONSTRUCTORS:
                kets = self.encoding.kets
                name, parameters = "kets", (kets.real, kets.imag)
            settings["encoding"] = {"state": name, "parameters": parameters}
        return settings

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Return the configuration that `to_dict` serialized, ignoring any other keys."""
        if (encoding := settings.get("encoding")) is not None:
            constructors = _STATE_CONSTRUCTORS | {"kets": _build_state_from_kets}
            encoding = constructors[encoding["state"]](*encoding["parameters"])
        return cls(
            sigma=None if encoding else settings["sigma"],
            kappa=settings["kappa"],
            layout=settings["layout"],
            noise=Noise(**settings["noise"]),
            encoding=encoding,
        )


def make_read_only_copy(array: Floats) -> Floats:
    """Return a copy of `array` that cannot be written to."""
    array = array.copy()
    array.setflags(write=False)
    return array


def _validate_sigma(sigma: ArrayLike) -> float | Floats:
    widths = checks.validate_array(
        "sigma",
        units.parse_quantity("sigma", sigma, units.SIGMA_UNITS),
        ndim=(0, 1),
        above=0,
        at_least=MIN_MAGNITUDE,
        at_most=MAX_MAGNITUDE,
    )
    return make_read_only_copy(widths) if widths.ndim else float(widths)


def _build_state_from_kets(real: ArrayLike, imaginary: ArrayLike) -> states.State:
    kets = np.array(real, float) + 1j * np.array(imaginary, float)
    return states.ket(kets[0]) if len(kets) == 1 else states.density_matrix(kets.T @ kets.conj())


_STATE_CONSTRUCTORS: dict[str, Callable[..., states.State]] = {
    "Fock": states.fock,
    "Catstate": lambda amplitude, phi, parity: states.cat(amplitude, phi=phi, parity=parity),
    "GKP": lambda angles, epsilon: states.gkp(epsilon, theta=angles[0], phi=angles[1]),
}
