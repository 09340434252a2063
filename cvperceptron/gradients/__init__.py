"""Exact expectation values and their gradients, by the adjoint method.

`Expectation` lowers a circuit to a `problem` once, with the passes of `circuit`. At each call,
`parameter_map` computes the gate parameters from the free parameters, and the evaluator in
`gaussian` or `fock` computes values and derivatives with the kernels of `numerics`.
"""

from cvperceptron.gradients.expectation import Expectation
from cvperceptron.gradients.observables import Fidelity, HeraldRate, Parity, Probability

__all__ = ["Expectation", "Fidelity", "HeraldRate", "Parity", "Probability"]
