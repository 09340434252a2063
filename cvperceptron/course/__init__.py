"""Answer checks and simulated data for the exercises in the notebooks."""

from cvperceptron.course.exercises import check, mystery_bench

__all__ = ["check", "mystery_bench"]
