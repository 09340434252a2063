"""Random storage problems, and the weights that solve one with the largest margin."""

from cvperceptron.training.magnitudes import separate_magnitudes
from cvperceptron.training.margin import MarginFit, max_margin
from cvperceptron.training.patterns import random_patterns

__all__ = ["MarginFit", "max_margin", "random_patterns", "separate_magnitudes"]
