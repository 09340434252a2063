"""Graders for each type of answer, and their result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvperceptron.support import checks
from cvperceptron.support.types import Floats

CLOSE_RTOL = 0.05
"""The relative error up to which a wrong number is reported as close."""


class Feedback(NamedTuple):
    """A grader's decision, the text that explains it, and whether the hint applies."""

    is_correct: bool
    text: str = ""
    needs_hint: bool = True


type Grader = Callable[[object], Feedback]
"""Grades an answer. Raises ValueError if it has the wrong format."""


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of `check`, which is truthy if the answer is correct.

    Attributes:
        right: Whether the answer is correct, or None if none was given.
        message: The feedback to display.
    """

    right: bool | None
    message: str

    def __bool__(self) -> bool:
        return bool(self.right)

    def __repr__(self) -> str:
        return self.message

    def _repr_html_(self) -> str:
        colour = {True: "#009E73", False: "#D55E00", None: "#8C8C8C"}[self.right]
        style = f"border-left: 5px solid {colour}; padding: 0.3em 0.8em"
        return f'<div style="{style}">{escape(self.message)}</div>'


def create_numeric_grader(*expected: float, rtol: float = 0.01) -> Grader:
    """Return a grader for the `expected` numbers; `rtol=0` requires exact values.

    A number is correct if its relative error is at most `rtol`, or if it is the expected value
    rounded to one or more significant digits and within `CLOSE_RTOL` of it. Coarser roundings, and
    other numbers within `CLOSE_RTOL`, are reported as close.
    """
    values = np.array(expected, float)
    roundings = np.array([[float(f"{v:.{digits}g}") for v in values] for digits in range(1, 5)])

    def grade_answer(answer: object) -> Feedback:
        numbers = _parse_numbers(answer, len(values))
        is_accurate = np.isclose(numbers, values, rtol=rtol, atol=0)
        if is_accurate.all():
            return Feedback(True)
        is_rounded = (rtol > 0) & np.isclose(numbers, roundings, rtol=1e-9, atol=0).any(axis=0)
        is_near = (rtol > 0) & np.isclose(numbers, values, rtol=CLOSE_RTOL, atol=0)
        is_correct = is_accurate | (is_rounded & is_near)
        if is_correct.all():
            precise_values = " and ".join(f"{value:.4g}" for value in values)
            return Feedback(True, f"With more digits, that is {precise_values}.")
        is_wrong = ~(is_correct | is_rounded | is_near)
        if not is_wrong.any():
            text = "That is close. Keep at least three significant digits in each step."
            return Feedback(False, text, needs_hint=False)
        if is_wrong.all():
            return Feedback(False)
        ordinal = ("first", "second", "third", "fourth")[is_wrong.argmax()]
        return Feedback(False, f"The {ordinal} number is wrong.")

    return grade_answer


def create_name_grader(*expected: str, choices: Sequence[str]) -> Grader:
    """Return a grader for the `expected` subset of two `choices`, in any order and case."""
    synonyms = {"both": set(choices), "neither": set(), "none": set()}

    def grade_answer(answer: object) -> Feedback:
        given = answer if isinstance(answer, list | tuple | set) else [answer]
        names = {str(name).strip().lower() for name in given}
        chosen = {choice for name in names for choice in synonyms.get(name, {name})}
        if not chosen <= set(choices):
            options = ", ".join(f'"{name}"' for name in (*choices, "both"))
            raise ValueError(f'answer must be {options} or "neither"')
        return Feedback(chosen == set(expected))

    return grade_answer


def create_interval_grader(low: float, high: float) -> Grader:
    """Return a grader that accepts one number from `low` to `high`."""
    return lambda answer: Feedback(bool(low <= _parse_numbers(answer, 1)[0] <= high))


def create_weight_grader(patterns: ArrayLike, labels: Sequence[int]) -> Grader:
    """Return a grader that accepts any weights that classify every pattern correctly."""
    x = checks.validate_patterns(patterns)

    def grade_answer(answer: object) -> Feedback:
        misclassified = np.flatnonzero(x @ _parse_numbers(answer, x.shape[1]) * labels <= 0)
        if not len(misclassified):
            return Feedback(True)
        entries = ", ".join(f"{entry:g}" for entry in x[misclassified[0]])
        label = labels[misclassified[0]]
        return Feedback(False, f"The pattern ({entries}) does not get its label {label:+}.")

    return grade_answer


def _parse_numbers(answer: Any, size: int) -> Floats:
    """Return `answer` as a vector of `size` numbers, or raise ValueError with the format."""
    expected_format = "one number" if size == 1 else f"a list of {size} numbers"
    message = f"answer must be {expected_format}"
    try:
        numbers = checks.validate_array("answer", answer).ravel()
    except ValueError:
        raise ValueError(message) from None
    if len(numbers) != size:
        raise ValueError(message)
    return numbers
