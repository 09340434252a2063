"""Expectation values of a circuit, as a function of its free parameters."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.backends import lowering
from cvperceptron.backends.lowering import Args
from cvperceptron.circuit import Circuit, Expression
from cvperceptron.circuit.table import LOSSES
from cvperceptron.gradients.observables import ModeObservable, parse_observables
from cvperceptron.gradients.parameter_map import ParameterMap
from cvperceptron.gradients.problem import Evaluator, ExpectationProblem, build_problem
from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from strawberryfields import Program

    from cvperceptron.gradients.pytorch import CircuitModule

_MAX_SLOT_VALUES_PER_CHUNK = 2**19


class Expectation:
    """The exact means of observables at the end of a program or circuit, and their gradient.

    `select` conditions the state, and other outcomes are averaged over. A mode that ends in a
    detector is observed just before that detector. A Gaussian circuit needs no cutoff, also behind
    heralds that count photons; any other runs in a truncated Fock basis.

    Args:
        program: An `sf.Program` or a `Circuit`.
        observables: Each is "q0", "p0" or "n0", a product such as "q0^2 * n1", a `Probability`,
            a `Fidelity`, a `Parity` or a `HeraldRate`. Quadratures are at `sf.hbar` for a program,
            and at its own `hbar` for a circuit.
        tol: The norm that the Fock cutoff may lose, and the relative rounding error that the rate
            of a herald may have, from 1e-14 to 0.1; 1e-6 by default.

    Attributes:
        parameters: The names of the free parameters.
        observable_count: The number of observables.
        details: The `engine` of the latest call, and in the Fock basis its `cutoff` and
            `lost_norm`.

    Raises:
        ValueError: If an observable or `tol` is invalid.
        UnsupportedCircuitError: If the circuit has nonlinear feed-forward, or exceeds a size limit.

    Examples:
        >>> from cvperceptron import sf
        >>> program = sf.Program(1)
        >>> with program.context as q:
        ...     _ = sf.ops.Dgate(program.params("a")) | q[0]
        >>> f = cvp.Expectation(program, ["q0", "n0"])
        >>> f({"a": [1, 3]})
        array([[2., 1.],
               [6., 9.]])
        >>> values, gradient = f.value_and_grad({"a": [1, 3]}, weights=[0, 1])
        >>> gradient["a"]
        array([2., 6.])
    """

    def __init__(
        self,
        program: Program | Circuit,
        observables: Sequence[str | ModeObservable],
        tol: float = 1e-6,
    ) -> None:
        tol = checks.validate_number("tol", tol, at_least=1e-14, at_most=0.1)
        self._circuit = circuit = lowering.to_circuit(program)
        parsed = parse_observables(observables, circuit.n_modes)
        self._hbar_scales = np.array([circuit.hbar ** (o.n_quadratures / 2) for o in parsed])
        self._evaluator = _create_evaluator(build_problem(circuit, parsed), tol)
        self._parameter_map = ParameterMap(self._evaluator.slots, circuit.parameters)
        self._transmission_slots = [
            index
            for index, (name, argument, param) in enumerate(self._evaluator.slots)
            if name in LOSSES and argument.name == "transmission" and isinstance(param, Expression)
        ]
        self.parameters: tuple[str, ...] = circuit.parameters
        self.observable_count = len(parsed)
        self.details: Mapping[str, str | float] = {}

    def __call__(self, args: Args = None) -> Floats:
        """Evaluate the observables.

        Args:
            args: The value of each free parameter by name. Arrays of one length B make a batch.

        Returns:
            The values, of shape (observables,), or (B, observables) for a batch.

        Raises:
            ValueError: If a parameter is missing, unknown or out of range.
            UnsupportedCircuitError: If the cutoff exceeds its limit, or a herald is too rare.
        """
        parameter_values, batched_rows = self._resolve_arguments(args)
        values, _ = self._evaluate_chunks(parameter_values, batched_rows, None)
        return values if batched_rows else values[0]

    def value_and_grad(
        self, args: Args = None, weights: ArrayLike | None = None
    ) -> tuple[Floats, dict[str, float | Floats]]:
        """Evaluate the observables, and the gradient of sum(weights * values).

        Args:
            args: The value of each free parameter by name. Arrays of one length B make a batch.
            weights: Broadcasts to the shape of the values; 1 by default. For the gradient of a
                loss L, pass ∂L/∂values.

        Returns:
            The values, of shape (observables,) or (B, observables), and the gradient by name.
            `gradient[name]` has the shape of `args[name]`.

        Raises:
            ValueError: If `args` or `weights` is invalid, or a derivative does not exist.
            UnsupportedCircuitError: If the cutoff exceeds its limit, or a herald is too rare.
        """
        parameter_values, batched_rows = self._resolve_arguments(args)
        batch_shape = (parameter_values.shape[1], self.observable_count)
        shape = batch_shape if batched_rows else batch_shape[1:]
        validated = 1.0 if weights is None else checks.validate_array("weights", weights)
        try:
            full_weights = np.broadcast_to(validated, shape).reshape(batch_shape)
        except ValueError:
            raise ValueError(
                f"weights must broadcast to the values' shape {shape}, got {np.shape(validated)}"
            ) from None
        values, derivatives = self._evaluate_chunks(
            parameter_values, batched_rows, full_weights * self._hbar_scales
        )
        gradient = dict(zip(self.parameters, derivatives.sum(axis=1).tolist(), strict=True))
        gradient.update({self.parameters[row]: derivatives[row].copy() for row in batched_rows})
        return values if batched_rows else values[0], gradient

    def torch_module(self, weights: Mapping[str, float]) -> CircuitModule:
        """Wrap the circuit as a PyTorch layer.

        Args:
            weights: The parameters to train, with their initial values.

        Returns:
            A `torch.nn.Module` from (..., other parameters) to (..., observables).

        Raises:
            ValueError: If a name in `weights` is not a free parameter.
            ModuleNotFoundError: If PyTorch is not installed.
        """
        try:
            from cvperceptron.gradients.pytorch import CircuitModule
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(f"{error}; install the extra cvperceptron[torch]") from None
        self._circuit.check_names(weights)
        return CircuitModule(self, weights)

    def _resolve_arguments(self, args: Args) -> tuple[Floats, list[int]]:
        """Return the values (parameters, settings), and the rows that were given as arrays."""
        if isinstance(args, dict) and len(args) == len(self.parameters):
            # Fast path for training loops. Defaults and error messages use the general path.
            try:
                return _stack_values(list(map(args.__getitem__, self.parameters)))
            except KeyError, ValueError:
                pass
        values_by_name = lowering.resolve_arguments(self._circuit, args)[0]
        return _stack_values([values_by_name[name][()] for name in self.parameters])

    def _evaluate_chunks(
        self, parameter_values: Floats, batched_rows: list[int], weights: Floats | None
    ) -> tuple[Floats, Floats]:
        """Return values (settings, observables) and, with `weights`, the parameters' gradient."""
        values = np.empty((parameter_values.shape[1], self.observable_count))
        gradient, all_details = np.empty(parameter_values.shape), list[dict[str, str | float]]()
        chunk_size = max(_MAX_SLOT_VALUES_PER_CHUNK // (len(self._parameter_map) + 1), 1)
        varying_slots = self._parameter_map.find_varying_slots(tuple(batched_rows))
        for start in range(0, len(values), chunk_size):
            rows = slice(start, start + chunk_size)
            slot_values = self._parameter_map.compute_slot_values(parameter_values[:, rows])
            if weights is not None and not slot_values[self._transmission_slots].all():
                raise ValueError(
                    "a free transmission must be > 0 to compute a gradient, got 0.0 "
                    "(amplitudes scale as sqrt(transmission))"
                )
            values[rows], slot_gradient, details = self._evaluator.evaluate_settings(
                slot_values, None if weights is None else weights[rows], varying_slots
            )
            if slot_gradient is not None:
                gradient[:, rows] = self._parameter_map.apply_chain_rule(
                    parameter_values[:, rows], slot_gradient
                )
            all_details.append(details)
        self.details = {key: max(chunk[key] for chunk in all_details) for key in details}
        return values * self._hbar_scales, gradient

    def __repr__(self) -> str:
        return (
            f"<Expectation of {self.observable_count:,} observable(s), "
            f"with {len(self.parameters):,} free parameter(s)>"
        )


def _create_evaluator(problem: ExpectationProblem, tolerance: float) -> Evaluator:
    """Return the Gaussian evaluator if it supports `problem`, and otherwise the Fock evaluator."""
    from cvperceptron.gradients import blocks, gaussian

    if gaussian.is_gaussian(problem):
        try:
            return gaussian.GaussianEvaluator(problem, tolerance)
        except blocks.OperatorSizeError:
            # On few wires, the Fock evaluator can handle a larger operator.
            if problem.circuit.n_modes > 4:
                raise
    from cvperceptron.gradients.fock import FockEvaluator

    return FockEvaluator(problem, tolerance)


def _stack_values(entries: list[Any]) -> tuple[Floats, list[int]]:
    """Return scalars and equal-length vectors as matrix rows, and the indices of the vectors."""
    vectors = {}
    for row in [row for row, value in enumerate(entries) if not isinstance(value, float)]:
        array = checks.validate_array("a parameter", entries[row], ndim=(0, 1))
        entries[row] = 0.0 if array.ndim else float(array)
        if array.ndim:
            vectors[row] = array
    values = np.array(entries)[:, None]
    if vectors:
        stacked = np.array(list(vectors.values()))
        values = values.repeat(stacked.shape[1], axis=1)
        values[list(vectors)] = stacked
    if not (values.shape[1] and np.isfinite(values).all()):
        raise ValueError("the values in args must be finite and non-empty")
    return values, list(vectors)
