"""A short notation for the final state of a list of gates."""

from support import build_program

import cvperceptron as cvp


def compute_state(mode_count, *gates, backend="native"):
    """Return the final state after `gates`, each a tuple of an operation and its modes."""
    program = build_program(mode_count, lambda q: [op | [q[m] for m in ms] for op, *ms in gates])
    return cvp.final_state(program, backend=backend)
