"""Running `sf.apps` on the native engines."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from cvperceptron.backends.lowering import Samples
from cvperceptron.backends.sampler import sample
from cvperceptron.circuit import Circuit, Gate
from cvperceptron.circuit.strawberry import sf
from cvperceptron.engine.engine import Engine
from cvperceptron.support import seeds
from cvperceptron.support.types import Floats, Seed


class _StrawberryFieldsProxy:
    """The module `sf`, with our engine in place of its own."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.Engine = self.LocalEngine = partial(Engine, seed=rng)

    def __getattr__(self, name: str) -> object:
        return getattr(sf, name)


def _sample_gaussian_state(
    detector: str, rng: np.random.Generator, covariance: Floats, shots: int, *, hbar: float
) -> Samples:
    """Return `shots` patterns of `detector` on the centred Gaussian state with `covariance`."""
    modes = tuple(range(len(covariance) // 2))
    gates = [Gate("Gaussian", modes, (covariance,)), Gate(detector, modes)]
    return sample(Circuit(len(modes), gates, hbar=hbar), shots=shots, seed=rng)


@contextmanager
def patch_apps(seed: Seed = None) -> Iterator[None]:
    """Run the simulations of `sf.apps` on the native engines, inside a `with` block.

    It replaces names in the modules of `sf.apps`, for all threads, and restores them on exit.
    `sf.Engine` itself does not change.

    Args:
        seed: The random seed. By default, samples come from the generator of `np.random.seed`.

    Yields:
        None.

    Raises:
        ValueError: If `seed` is invalid.

    Examples:
        >>> from cvperceptron import sf
        >>> with cvp.engine.patch_apps(seed=0):
        ...     patterns = sf.apps.sample.sample(1 - np.eye(4), n_mean=2, n_samples=100)
        >>> np.shape(patterns)
        (100, 4)
    """
    from unittest.mock import patch

    rng = np.random.default_rng(
        np.random.get_bit_generator() if seed is None else seeds.create_seed_sequence(seed)
    )
    apps, proxy = sf.apps, _StrawberryFieldsProxy(rng)
    samplers = SimpleNamespace(
        torontonian_sample_state=partial(_sample_gaussian_state, "MeasureThreshold", rng),
        hafnian_sample_state=partial(_sample_gaussian_state, "MeasureFock", rng),
    )
    with ExitStack() as stack:
        for module in (apps.sample, apps.similarity, apps.qchem.vibronic, apps.qchem.dynamics):
            stack.enter_context(patch.object(module, "sf", proxy))
        # `VGBS` calls the samplers of The Walrus directly.
        walrus = SimpleNamespace(samples=samplers)
        stack.enter_context(patch.object(apps.train.param, "thewalrus", walrus))
        yield
