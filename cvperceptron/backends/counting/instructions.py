"""The instructions that this engine distinguishes."""

from cvperceptron.circuit.table import COUNTERS, IMPERFECT_SOURCES, PASSIVE, PURE_LOSSES

FOCK_PREPARATION = "Prepare"
LINEAR_OPTICS = COUNTERS | PASSIVE | PURE_LOSSES | IMPERFECT_SOURCES | {FOCK_PREPARATION}
"""The instructions with which an imperfect source can be combined."""
