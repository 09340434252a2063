"""Simulation engines, which reduce a circuit to its outcome distribution or its final state.

Engines receive gates, never weights. `plan` defines their protocol, and `dispatch` lists them.
"""

from cvperceptron.backends.dispatch import BACKENDS
from cvperceptron.backends.distributions import OutcomeDistribution
from cvperceptron.backends.history import mode_history, mode_state
from cvperceptron.backends.photon_distribution import PhotonDistribution
from cvperceptron.backends.sampler import Sampler, final_state, sample
from cvperceptron.backends.state import FinalState

__all__ = [
    "BACKENDS",
    "FinalState",
    "OutcomeDistribution",
    "PhotonDistribution",
    "Sampler",
    "final_state",
    "mode_history",
    "mode_state",
    "sample",
]
