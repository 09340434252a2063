"""`NetworkClassifier`: layers of perceptrons, joined by measurement and feed-forward."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from cvperceptron.circuit import Circuit
from cvperceptron.classifier import limits
from cvperceptron.classifier.base import CircuitClassifier
from cvperceptron.classifier.budget import NetworkBudget, compute_network_budget
from cvperceptron.classifier.decisions import Decisions
from cvperceptron.classifier.multilayer import PerceptronNetwork
from cvperceptron.classifier.network_training import NetworkTrainer
from cvperceptron.classifier.objective import TrainingTargets
from cvperceptron.classifier.scaling import Features, Float32s
from cvperceptron.classifier.training_set import ClassWeight, TrainingSet
from cvperceptron.models.hardware import HardwareConfig
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.states import State
from cvperceptron.support import checks, machine
from cvperceptron.support.types import Progress, Seed

if TYPE_CHECKING:
    from strawberryfields import Program

MAX_LAYERS, MAX_HIDDEN = 20, 10_000


class NetworkClassifier(CircuitClassifier):
    """A classifier that runs on layers of photonic perceptrons, trained with their noise.

    Every perceptron is measured. The outcome of a hidden one is rectified electronically and
    displaces the inputs of the next layer, so the nonlinearity is not optical.

    Args:
        hidden: Number of perceptrons in each hidden layer. Defaults to one layer of 16.
        sigma: Standard deviation of q in each input mode at hbar = 1, or text such as "6dB".
            Defaults to 0.3, which is 7.4 dB of squeezing.
        kappa: Abstention threshold κ on the normalized outcome. Defaults to 0.
        layout: Circuit that forms each weighted sum: "chain" (default), "tree" or "passive".
        noise: Loss and noise, which training takes into account. Defaults to none.
        encoding: Input state with a mean q of 0, which overrides `sigma`. Defaults to none.
        max_squeezing: Squeezing in dB that no element may exceed. The default, None, limits the
            weights to 15 dB.
        class_weight: "balanced", or a dict from class to the weight of its rows. Defaults to none.
        C: Inverse strength of the L2 penalty on the weights. Defaults to 2.
        steps: Number of batches of 128 rows to train on. The default grows with the rows, from 260
            to 50,000.
        amplitude: Root mean square of the pattern entries. Doubling it is equivalent to halving σ
            and κ, and needs four times the photons. Defaults to 1.
        seed: Random seed of the initial weights, the batches and the noise in training. The
            default, None, means 0, since scikit-learn expects repeated fits to be equal.

    Attributes:
        classes_: The sorted class labels, shape (classes,).
        n_features_in_: Number of features N.
        n_iter_: Number of steps that the solver took.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = cvp.NetworkClassifier(hidden=(8,), seed=0).fit(X, y)
    >>> model.predict_shots(X, seed=0).labels
    array([0, 1, 1, 0], dtype=object)
    >>> [len(layer) for layer in model.layers_]
    [8, 1]
    """

    KIND = "network"
    MAX_CALIBRATION_FACTOR = 1.0  # A network can overfit its training rows.
    circuits_: PerceptronNetwork

    def __init__(
        self,
        hidden: int | Sequence[int] = (16,),
        *,
        sigma: float = 0.3,
        kappa: float = 0.0,
        layout: str = "chain",
        noise: Noise | None = None,
        encoding: State | None = None,
        max_squeezing: float | None = None,
        class_weight: ClassWeight = None,
        C: float = 2.0,
        steps: int | None = None,
        amplitude: float = 1.0,
        seed: Seed = None,
    ) -> None:
        self.hidden = hidden
        self.sigma = sigma
        self.kappa = kappa
        self.layout = layout
        self.noise = noise
        self.encoding = encoding
        self.max_squeezing = max_squeezing
        self.class_weight = class_weight
        self.C = C
        self.steps = steps
        self.amplitude = amplitude
        self.seed = seed

    @property
    def layers_(self) -> tuple[tuple[Perceptron, ...], ...]:
        """The perceptrons of each layer. Only the last, `perceptrons_`, have a bias mode."""
        return tuple(layer.perceptrons for layer in self._get_network().layers)

    def circuit(self, pattern: ArrayLike | None = None) -> Circuit:
        """Return the whole network as one circuit with feed-forward.

        Args:
            pattern: One row of `patterns(X)`, shape (1 + N,). By default x0, x1, ... remain free.

        Returns:
            A circuit with one homodyne measurement per perceptron.

        Raises:
            ValueError: If the model is not fitted, or `pattern` has the wrong length.
        """
        circuit = self._get_network().network_circuit.circuit
        return circuit if pattern is None else circuit.bind(pattern)

    def program(self, pattern: ArrayLike | None = None) -> Program:
        """Return the whole network as a Strawberry Fields program.

        Args:
            pattern: One row of `patterns(X)`, shape (1 + N,). By default x0, x1, ... remain free.

        Returns:
            An `sf.Program`, whose samples `decide` converts to classes.

        Raises:
            ValueError: If the model is not fitted, `pattern` is invalid, or there is phase jitter.
        """
        from cvperceptron.circuit.to_sf import to_program

        return to_program(self.circuit(pattern), name="network")

    def decide(self, samples: ArrayLike, *, hbar: float | None = None) -> Decisions:
        """Convert samples of `program` or `circuit` to decisions.

        Args:
            samples: Homodyne outcomes, shape (shots, perceptrons).
            hbar: The hbar of the samples. Defaults to `sf.hbar`; those of `circuit` have `hbar=1`.

        Returns:
            The decision of each shot.

        Raises:
            ValueError: If the model is not fitted, or `samples` has the wrong shape.
        """
        if hbar is None:
            from cvperceptron.circuit.strawberry import sf

            hbar = sf.hbar
        network, outcomes = self._get_network(), checks.validate_array("samples", samples, ndim=2)
        if outcomes.shape[1] != network.n_circuits:
            raise ValueError(
                f"samples must have a column for each perceptron ({network.n_circuits}), "
                f"got {outcomes.shape[1]}"
            )
        factors = (
            network.network_circuit.factors / checks.validate_number("hbar", hbar, above=0) ** 0.5
        )
        index = network.classify_outcomes(outcomes[:, -len(factors) :] * factors)
        return Decisions(self.classes_, index.astype(np.int16), 1)

    def budget(self, X: ArrayLike) -> NetworkBudget:
        """Compute the modes, squeezing, photons and gates that each layer needs.

        Args:
            X: Typical features, shape (rows, N), which determine the photon numbers.

        Returns:
            The resources for one shot.

        Raises:
            ValueError: If the model is not fitted, or `X` does not match the training features.
        """
        return compute_network_budget(self._get_network(), self.patterns(X))

    def _get_network(self) -> PerceptronNetwork:
        check_is_fitted(self)
        return self.circuits_

    def _order_rows(self, rows: TrainingSet) -> TrainingSet:
        return rows.merge_duplicates()

    def _train_circuits(
        self,
        features: Features,
        patterns: Float32s,
        targets: TrainingTargets,
        hardware: HardwareConfig,
        progress: Progress | None,
    ) -> tuple[PerceptronNetwork, float, float]:
        sizes, n_rows = self._validate_layer_sizes(), len(patterns)
        limit = limits.resolve_squeezing_limit(hardware, self._validate_max_squeezing())
        steps = max(260, 20 * n_rows**0.5, min(0.4 * n_rows, 50_000))
        self.n_iter_ = (
            int(steps) if self.steps is None else checks.validate_integer("steps", self.steps)
        )
        n_weights = np.dot([patterns.shape[1], *sizes], [*sizes, len(targets.one_hot)])
        n_bytes = 100 * int(n_weights) + 24 * (n_rows + 1000) * max(sizes)
        machine.check_memory("the network", n_bytes, "use smaller layers, or fewer rows")
        trainer = NetworkTrainer(
            patterns=patterns,
            targets=targets,
            hardware=hardware,
            hidden_sizes=sizes,
            active_features=self.scaling_.gain > 0,
            amplitude=self.scaling_.amplitude,
            limit=limit,
            C=self.C,
            steps=self.n_iter_,
            seed=0 if self.seed is None else self.seed,
            progress=progress,
        )
        return *trainer.train_network(), 1.0

    def _validate_layer_sizes(self) -> list[int]:
        requested = np.atleast_1d(np.array(self.hidden, object))
        sizes = [checks.validate_integer("each layer of hidden", size) for size in requested]
        if not 1 <= len(sizes) <= MAX_LAYERS or sum(sizes) > MAX_HIDDEN:
            raise ValueError(
                f"hidden must be 1 to {MAX_LAYERS} layers with at most {MAX_HIDDEN:,} perceptrons "
                f"in total, got {len(sizes)} with {sum(sizes):,}"
            )
        return sizes

    def _serialize_options(self) -> dict[str, object]:
        """Omit a `seed` that is a generator, whose state has advanced and cannot be saved."""
        seed = self.seed if isinstance(self.seed, Integral) else None
        sizes = [len(weights) for weights, _ in self.circuits_.hidden]
        return super()._serialize_options() | {"seed": seed, "hidden": sizes}

    def _restore_circuits(self, payload: dict[str, Any]) -> None:
        self.hidden = tuple(self._validate_layer_sizes())
        self.circuits_ = PerceptronNetwork.from_dict(payload, self._build_hardware())
