"""States of one mode, at hbar = 1, and the density of a weighted sum of their quadratures."""

from cvperceptron.states.convolution import Density, convolve
from cvperceptron.states.gaussian import GaussianState, decibels, gain_to_decibels, squeezed, width
from cvperceptron.states.named import (
    cat,
    decompose_density_matrix,
    density_matrix,
    fock,
    gkp,
    ket,
    normalize_amplitudes,
)
from cvperceptron.states.state import State

__all__ = [
    "Density",
    "GaussianState",
    "State",
    "cat",
    "convolve",
    "decibels",
    "decompose_density_matrix",
    "density_matrix",
    "fock",
    "gain_to_decibels",
    "gkp",
    "ket",
    "normalize_amplitudes",
    "squeezed",
    "width",
]
