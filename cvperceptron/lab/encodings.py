"""Comparison of Fock, cat and GKP encodings with squeezing at equal mean photon number."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import override

import numpy as np
import scipy

from cvperceptron import states, training
from cvperceptron.lab.capacity import capacity
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks, seeds
from cvperceptron.support.report import Report, Table
from cvperceptron.support.types import Floats, Progress, Seed

type StateFactory = Callable[[float], states.State]


@dataclass(frozen=True, repr=False, eq=False)
class EncodingStudy(Report):
    """The result of `compare_encodings`. Each array has one entry per encoding.

    Attributes:
        mean_photons: The mean photon number of each encoding state.
        n_modes: The number of modes N.
        names: The encodings, starting with "squeezed".
        widths: The standard deviation of q at hbar = 1.
        loads: The measured critical load, in patterns per mode.
        errors: The standard error of `loads`.
        predicted: α_c of eq. 23 at `widths`, which is valid for large N.
        rates: The sampled R, averaged over the patterns of one instance at load 1/2.
        analytic: The predicted value of `rates`.
    """

    mean_photons: float
    n_modes: int
    names: list[str]
    widths: Floats
    loads: Floats
    errors: Floats
    predicted: Floats
    rates: Floats
    analytic: Floats

    @property
    def best(self) -> str:
        """The name of the encoding with the highest load; "squeezed" in a tie."""
        return self.names[int(self.loads.argmax())]

    @override
    def table(self) -> Table:
        columns = {
            "width": self.widths,
            "load": self.loads,
            "error": self.errors,
            "eq. 23": self.predicted,
        }
        columns |= {"sampled R": self.rates, "analytic R": self.analytic}
        title = f"Encodings of {self.mean_photons:g} photon(s) per mode, at N = {self.n_modes:,}"
        return Table(
            title,
            {"encoding": self.names, **columns},
            [f"The best is: {self.best}."],
            dict.fromkeys(columns, ".3f"),
        )

    @override
    def to_dict(self) -> dict[str, object]:
        return vars(self) | {"best": self.best}


def compare_encodings(
    mean_photons: float,
    *,
    epsilon: float = 0.05,
    n_modes: int = 20,
    noise: Noise | None = None,
    instances: int = 10,
    shots: int = 20_000,
    seed: Seed = None,
    progress: Progress | None = None,
) -> EncodingStudy:
    """Measure the capacity of each encoding with `mean_photons`, on the same random instances.

    Cat states lie along p, which minimizes their width in q. The loads use each encoding's exact
    distribution, and not only its width.

    Args:
        mean_photons: The mean photon number per mode, from 0.01 to 20. An encoding that cannot
            have it is omitted.
        epsilon: The largest acceptable error probability of one shot; 0.05 by default.
        n_modes: The number of modes N; 20 by default.
        noise: The noise model; none by default.
        instances: The number of random instances; 10 by default.
        shots: Shots per pattern for the sampled R; 20,000 by default.
        seed: The random seed of the instances and the shots.
        progress: Called with the numbers of finished and of all encodings.

    Returns:
        The measured and the predicted load and success rate of each encoding.

    Raises:
        ValueError: If an argument is out of range.

    Examples:
        >>> cvp.lab.compare_encodings(1, n_modes=6, instances=2, seed=0).best
        'squeezed'
    """
    photons = checks.validate_number("mean_photons", mean_photons, at_least=0.01, at_most=20)
    encodings: dict[str, states.State | None] = {"squeezed": None, **_create_encodings(photons)}
    root_seed = seeds.create_seed_sequence(seed)
    patterns, labels = training.random_patterns(
        math.ceil(n_modes / 2), n_modes, seed=root_seed, distribution="gaussian"
    )
    weights, rows = training.max_margin(patterns, labels).weights, []
    for encoding in encodings.values():
        sigma = states.width(mean_photons=photons) if encoding is None else None
        result = capacity(
            noise or Noise(),
            sigma=sigma,
            encoding=encoding,
            epsilon=epsilon,
            n_modes=n_modes,
            measure=True,
            instances=instances,
            seed=root_seed,
        )
        model = Perceptron(weights, sigma=sigma, encoding=encoding, noise=noise).compensated()
        estimate = model.estimate(patterns, labels, shots=shots, seed=root_seed)
        width = Perceptron([1], sigma=sigma, encoding=encoding).effective_sigma
        rates = estimate.rate.mean(), estimate.analytic.mean()
        rows.append((width, result.alpha, result.error, result.ideal, *rates))
        if progress:
            progress(len(rows), len(encodings))
    return EncodingStudy(photons, n_modes, list(encodings), *np.transpose(rows))


def _create_encodings(mean_photons: float) -> dict[str, states.State]:
    """Return the non-Gaussian states that can have `mean_photons`, by name."""

    def compute_photon_excess(parameter: float, create_state: StateFactory) -> float:
        return create_state(parameter).mean_photons - mean_photons

    families: dict[str, tuple[StateFactory, float, float]] = {
        "even cat": (lambda a: states.cat(a, phi=math.pi / 2), 0.01, 5),
        "odd cat": (lambda a: states.cat(a, phi=math.pi / 2, parity=1), 0.01, 5),
        "GKP": (states.gkp, 0.02, 3),
    }
    encodings = {"Fock": states.fock(int(mean_photons))} if mean_photons.is_integer() else {}
    for name, (create_state, *bracket) in families.items():
        if math.prod(compute_photon_excess(end, create_state) for end in bracket) < 0:
            root = scipy.optimize.brentq(compute_photon_excess, *bracket, (create_state,), 1e-9)
            encodings[name] = create_state(root)
    return encodings
