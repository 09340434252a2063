"""The paper's formulas, as plain functions whose arguments broadcast against each other.

Equation numbers are those of "Pattern capacity of a single quantum perceptron", arXiv 2112.10115.
"""

from cvperceptron.theory.learning import (
    compute_teacher_overlap,
    generalisation_error,
    one_shot_floor,
    retrieved_bits,
)
from cvperceptron.theory.readout import (
    abstain_probability,
    effective_margin,
    shots_needed,
    stabilities,
    success_probability,
    wrong_probability,
)
from cvperceptron.theory.saddle import free_entropy, overlap
from cvperceptron.theory.storage import (
    capacity,
    cover_probability,
    margin_at_load,
    shots_for_load,
    sigma_for_load,
    squeezing_for_load,
)

__all__ = [
    "abstain_probability",
    "capacity",
    "compute_teacher_overlap",
    "cover_probability",
    "effective_margin",
    "free_entropy",
    "generalisation_error",
    "margin_at_load",
    "one_shot_floor",
    "overlap",
    "retrieved_bits",
    "shots_for_load",
    "shots_needed",
    "sigma_for_load",
    "squeezing_for_load",
    "stabilities",
    "success_probability",
    "wrong_probability",
]
