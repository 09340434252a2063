"""`CircuitModule`: each differentiation route of PyTorch, and the `state_dict`."""

import copy
import json
import sys
from pathlib import Path

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional

import cvperceptron as cvp
from cvperceptron import Circuit, Expectation
from cvperceptron.circuit import Free, Gate

# Forward mode imports a module of PyTorch that calls its own deprecated torch.jit.script.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")

a, b = map(Free, "ab")
DISPLACEMENTS = Circuit(2, [Gate("Dgate", (0,), (a,)), Gate("Xgate", (1,), (b,))], hbar=2)
RELEASED_DIRECTORY = Path(__file__).parents[1] / "released" / "22e4b00"
X, TANGENT = torch.tensor([1.5], dtype=torch.float64), torch.tensor([2.0], dtype=torch.float64)


def build_network():
    circuit, weights = cvp.killoran_layers(DISPLACEMENTS, 1, seed=0)
    return Expectation(circuit, ["q0", "n1"], tol=1e-10).torch_module(weights).double()


def build_quadratic_layer():
    """Return a layer with the output (w x)² at w = 2."""
    circuit = Circuit(1, [Gate("Dgate", (0,), (Free("w") * Free("x"),))])
    return Expectation(circuit, ["n0"]).torch_module({"w": 2.0}).double()


def compute_dual_tangent(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(X, TANGENT))).tangent


def compute_input_gradient(function, x, **options):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x), x, **options)[0]


def backpropagate_gradient_penalty(function):
    (function(X) + compute_input_gradient(function, X, create_graph=True).square().sum()).backward()


FIRST_DERIVATIVES = {
    "grad": lambda f: compute_input_gradient(f, X),
    "create_graph": lambda f: compute_input_gradient(f, X, create_graph=True),
    "functional.jacobian": lambda f: functional.jacobian(f, X),
    "functional.jvp": lambda f: functional.jvp(f, X, TANGENT)[1] / 2,
    "forward_ad": lambda f: compute_dual_tangent(f) / 2,
    "func.grad": lambda f: func.grad(f)(X),
    "func.jvp": lambda f: func.jvp(f, (X,), (TANGENT,))[1] / 2,
    "func.jacrev": lambda f: func.jacrev(f)(X),
    "func.jacfwd": lambda f: func.jacfwd(f)(X),
    "func.vmap": lambda f: func.vmap(func.grad(f))(torch.stack([TANGENT, X]))[1],
}
SECOND_DERIVATIVES = {
    "functional.hessian": lambda f: functional.hessian(f, X),
    "functional.hvp": lambda f: functional.hvp(f, X, TANGENT),
    "functional.vhp": lambda f: functional.vhp(f, X, TANGENT),
    "gradient penalty": backpropagate_gradient_penalty,
    "forward_ad of grad": lambda f: compute_dual_tangent(lambda x: compute_input_gradient(f, x)),
    "func.hessian": lambda f: func.hessian(f)(X),
    "jacrev of jacrev": lambda f: func.jacrev(func.jacrev(f))(X),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f))(X),
    "jacfwd of jacfwd": lambda f: func.jacfwd(func.jacfwd(f))(X),
    "jvp of jvp": lambda f: func.jvp(lambda x: func.jvp(f, (x,), (X,))[1], (X,), (X,)),
}


@pytest.mark.parametrize("route", FIRST_DERIVATIVES)
def test_module_first_derivative_is_exact(route):
    layer = build_quadratic_layer()
    assert FIRST_DERIVATIVES[route](lambda x: layer(x).sum()).item() == pytest.approx(12)


@pytest.mark.parametrize("route", SECOND_DERIVATIVES)
def test_module_second_derivative_raises(route):
    layer = build_quadratic_layer()
    with pytest.raises(NotImplementedError, match="second derivatives"):
        SECOND_DERIVATIVES[route](lambda x: layer(x).sum())


def test_module_derivatives_match_finite_differences():
    layer = build_network()
    inputs = torch.tensor([[[0.1, 0.3]], [[0.4, -0.2]]], dtype=torch.float64, requires_grad=True)
    assert layer(inputs).shape == (2, 1, 2)
    assert layer(inputs[1, 0]).tolist() == pytest.approx(layer(inputs)[1, 0].tolist())

    def call_layer(weights, x):
        return func.functional_call(layer, {"weights": weights}, x)

    point = layer.weights, inputs
    assert torch.autograd.gradcheck(call_layer, point, check_forward_ad=True)
    jacobian = functional.jacobian(call_layer, point)
    torch.testing.assert_close(func.jacrev(call_layer, (0, 1))(*point), jacobian)


def test_module_trains_between_other_layers():
    torch.manual_seed(0)
    layer = build_network().float()
    model = torch.nn.Sequential(torch.nn.Linear(1, 2), layer, torch.nn.Linear(2, 1))
    x, initial = torch.linspace(-1, 1, 9)[:, None], copy.deepcopy(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(60):
        optimiser.zero_grad()
        ((model(x) - x**2) ** 2).mean().backward()
        optimiser.step()
    errors = [((each(x) - x**2) ** 2).mean().item() for each in (initial, model)]
    assert errors[1] < 0.01 < errors[0] / 5
    initial.load_state_dict(model.state_dict())
    torch.testing.assert_close(initial(x), model(x))


def test_module_accepts_no_inputs_or_no_weights():
    expectation = Expectation(DISPLACEMENTS, ["n0"])
    layer = expectation.torch_module({"b": 0, "a": 3})
    layer().sum().backward()
    assert layer.weights.grad.tolist() == pytest.approx([0, 6])
    assert functional.jacobian(
        lambda w: func.functional_call(layer, {"weights": w}), layer.weights, create_graph=True
    ).tolist() == [pytest.approx([0, 6])]
    assert expectation.torch_module({})(torch.tensor([[2, 1]])).tolist() == [[pytest.approx(4)]]


def test_torch_module_rejects_invalid_arguments_and_missing_torch(monkeypatch):
    expectation = Expectation(DISPLACEMENTS, ["n0"])
    layer = expectation.torch_module({"b": 0})
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 1\).*\['a'\]"):
        layer(torch.zeros(5))
    with pytest.raises(ValueError, match="no free parameter 'c'"):
        expectation.torch_module({"c": 0})
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, type(layer).__module__)
    with pytest.raises(ModuleNotFoundError, match=r"cvperceptron\[torch\]"):
        expectation.torch_module({})


def test_state_dict_loads_by_name():
    expectation = Expectation(DISPLACEMENTS, ["q0", "q1"])
    torch.save(expectation.torch_module({"a": 1, "b": 5}).state_dict(), "layer.pt")
    layer = expectation.torch_module({"b": 0, "a": 0})
    layer.load_state_dict(torch.load("layer.pt"))
    assert layer.weights.tolist() == [5, 1]
    assert layer().tolist() == pytest.approx([2, 5])


def test_state_dict_with_other_names_is_rejected():
    expectation = Expectation(DISPLACEMENTS, ["q0"])
    layer = expectation.torch_module({"b": 0})
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*weights\.b.*Unexpected.*weights\.a"):
        layer.load_state_dict(expectation.torch_module({"a": 1}).state_dict())
    assert layer.weights.tolist() == [0]


def test_released_state_dict_gives_released_output():
    circuit, weights = cvp.killoran_layers(1, n_layers=2, seed=0)
    layer = Expectation(circuit, ["q0"]).torch_module(weights)
    layer.load_state_dict(torch.load(RELEASED_DIRECTORY / "state_dict.pt"))
    expected = json.loads((RELEASED_DIRECTORY / "expected.json").read_text())["state_dict.pt"]
    assert layer().tolist() == pytest.approx(expected, abs=1e-7)
