"""The adapter from `Expectation` to `torch.nn.Module`. It requires the extra `torch`.

First derivatives are exact in reverse and forward mode. Each is computed by a `_NumpyFunction`,
which stays in the graph and raises if it is differentiated. PyTorch's `once_differentiable` is not
used, because `hessian`, `jvp` and gradient penalties treat its result as a constant.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from cvperceptron.support import checks
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from cvperceptron.gradients.expectation import Expectation

type Context = torch.autograd.function.FunctionCtx


class CircuitModule(torch.nn.Module):
    """A layer whose outputs are the values of an `Expectation`.

    The circuit runs on the CPU in double precision. A second derivative through it raises
    `NotImplementedError`. The `state_dict` has one entry "weights.<name>" per trained parameter.

    Args:
        expectation: The circuit and its observables.
        weights: The initial value of each trained parameter, by name.

    Attributes:
        weights: The trained parameters, of shape (len(weight_names),).
        weight_names: The names of the trained parameters.
        input_names: The names of the other parameters, in the order of the input's last axis.
    """

    def __init__(self, expectation: Expectation, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.expectation, self.weight_names = expectation, tuple(weights)
        self.input_names = tuple(name for name in expectation.parameters if name not in weights)
        initial = [checks.validate_number(f"parameter {name}", weights[name]) for name in weights]
        self.weights = torch.nn.Parameter(torch.tensor(initial))

    def forward(self, inputs: Tensor | None = None) -> Tensor:
        """Evaluate the observables.

        Args:
            inputs: Shape (..., len(input_names)); None if there are no input parameters.

        Returns:
            Shape (..., observables), in the dtype of `weights`.

        Raises:
            ValueError: If `inputs` has another shape, or is an empty batch.
        """
        inputs = torch.empty(0) if inputs is None else inputs
        if inputs.shape[-1:] != (len(self.input_names),) or (
            inputs.ndim > 1 and not inputs.numel()
        ):
            raise ValueError(
                f"inputs must be non-empty with shape (..., {len(self.input_names)}) for the "
                f"parameters {list(self.input_names)}, got {tuple(inputs.shape)}"
            )
        rows = inputs.flatten(end_dim=-2) if inputs.ndim > 1 else inputs[None]
        (values,) = _CircuitFunction.apply(self._compute_values, self.weights, rows)
        return values.reshape(*inputs.shape[:-1], -1)

    def _build_args(self, weights: Floats, rows: Floats) -> dict[str, float | Floats]:
        """Return the parameters by name, for `weights` (W,) or (W, B) and `rows` (B, inputs)."""
        values = [*(weights.tolist() if weights.ndim == 1 else weights), *rows.T]
        return dict(zip(self.weight_names + self.input_names, values, strict=True))

    def _compute_values(self, weights: Floats, rows: Floats) -> tuple[Floats]:
        """Return the values, of shape (B, observables)."""
        return (self.expectation(self._build_args(weights, rows)).reshape(len(rows), -1),)

    def _compute_gradient(
        self, weights: Floats, rows: Floats, output_gradient: Floats
    ) -> tuple[Floats, Floats]:
        """Return the vector-Jacobian products, in the shapes of `weights` and `rows`."""
        is_batched = rows.size > 0 or (weights.ndim > 1 and weights.size > 0)
        gradient = self.expectation.value_and_grad(
            self._build_args(weights, rows), output_gradient if is_batched else output_gradient[0]
        )[1]
        return (
            np.reshape([gradient[name] for name in self.weight_names], weights.shape),
            np.reshape([gradient[name] for name in self.input_names], rows.T.shape).T,
        )

    def _compute_jacobian(self, weights: Floats, rows: Floats) -> tuple[Floats]:
        """Return the Jacobian, of shape (B, observables, weights + inputs)."""
        row_weights = weights[:, None].repeat(len(rows), axis=1)
        unit_vectors = np.eye(self.expectation.observable_count)[:, None]
        gradients = (self._compute_gradient(row_weights, rows, unit) for unit in unit_vectors)
        return (np.stack([np.hstack([first.T, second]) for first, second in gradients], axis=1),)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        """Store a view of each weight under its name."""
        weights = self.weights if keep_vars else self.weights.detach()
        for index, name in enumerate(self.weight_names):
            destination[f"{prefix}weights.{name}"] = weights[index]

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: dict[str, object],
        strict: bool,
        missing_keys: list[str],
        *errors: list[str],
    ) -> None:
        """Load the weights by name, or by position from the unnamed vector of older files."""
        if f"{prefix}weights" not in state_dict:
            keys = [f"{prefix}weights.{name}" for name in self.weight_names]
            missing_keys += [key for key in keys if key not in state_dict]
            current = self.weights.detach()
            values = [state_dict.pop(key, value) for key, value in zip(keys, current, strict=True)]
            state_dict[f"{prefix}weights"] = torch.stack(values) if values else current
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *errors
        )


class _NumpyFunction(torch.autograd.Function):
    """A function from arrays to a tuple of arrays, which raises if it is differentiated."""

    @staticmethod
    def forward(function: Callable[..., tuple[Floats, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        """Call `function`, and convert its results to the dtype and device of the first input."""
        arrays = (tensor.detach().cpu().double().numpy() for tensor in inputs)
        return tuple(inputs[0].new_tensor(result) for result in function(*arrays))

    @staticmethod
    def setup_context(context: Context, inputs: tuple[object, ...], output: object) -> None:
        """Save nothing."""

    @staticmethod
    def backward(context: Context, *derivatives: Tensor) -> NoReturn:
        """Raise, since the result is already a first derivative."""
        raise NotImplementedError(
            "second derivatives of a CircuitModule are not implemented (Hessians, gradient "
            "penalties); use finite differences of its gradient"
        )

    jvp = backward  # type: ignore[assignment]

    @classmethod
    def vmap(
        cls, info: Any, in_dims: tuple[int | None, ...], *inputs: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        """Apply the function to each element of the mapped axis."""
        pairs = list(zip(inputs, in_dims, strict=True))
        outputs = [
            cls.apply(*(value if dim is None else value.select(dim, index) for value, dim in pairs))
            for index in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*outputs, strict=True))), 0


class _CircuitFunction(_NumpyFunction):
    """`CircuitModule._compute_values`, with its first derivatives."""

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: object) -> None:
        """Save the module, the weights and the input rows."""
        function, *tensors = inputs
        context.module = function.__self__
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        """Return the vector-Jacobian product."""
        module, (weights, rows) = context.module, context.saved_tensors
        if not torch.is_grad_enabled():
            gradient = module._compute_gradient
            return None, *_NumpyFunction.apply(gradient, weights, rows, output_gradient)
        # With create_graph, the product must be differentiable with respect to output_gradient.
        (jacobian,) = _NumpyFunction.apply(module._compute_jacobian, weights, rows)
        product = (output_gradient[..., None] * jacobian).sum(1)
        return None, product[:, : len(weights)].sum(0), product[:, len(weights) :]

    @staticmethod
    def jvp(context: Any, _: None, weight_tangent: Tensor, row_tangent: Tensor) -> tuple[Tensor]:  # type: ignore[override]
        """Return the Jacobian-vector product."""
        weights, rows = context.saved_tensors
        # PyTorch disables forward mode in this method, so an outer jvp would see a constant.
        transforms = torch._C._functorch.get_interpreter_stack() or []
        if any(each.key().name == "Jvp" for each in transforms[:-1]):
            _NumpyFunction.jvp(context)
        (jacobian,) = _NumpyFunction.apply(context.module._compute_jacobian, weights, rows)
        tangent = torch.cat([weight_tangent.expand(len(rows), -1), row_tangent.to(weights)], 1)
        return ((jacobian * tangent[:, None]).sum(2),)
