"""`check` on wrong answers. The notebook tests run it on the published solutions."""

import numpy as np
import pytest

from cvperceptron.course import check
from cvperceptron.course.exercises import EXERCISES

WRONG_ANSWERS = {
    "1.1": [[-1, 1, 1], [0, 1, -1], [0, 0, 0]],
    "1.2": [16, 15],
    "1.3": [49, 51],
    "2.1": [[3, 2], [2.12, 0.693]],
    "2.2": [[12.04, 1.53], [9.03, 2.03]],
    "2.3": [4.77, 3.52],
    "3.1": [[2.16, 0.04], [1.2, 0.999]],
    "3.2": [127_500, 960_400],
    "4.1": [0.202, 13.9],
    "4.2": [6, 6.1],
    "5.1": [0.391, 0.659],
    "5.2": [[], ["passive"], ["chain", "passive"], "both", "neither", ["both"], ["Neither"]],
    "6.1": [0.225, 0.101],
    "6.2": [0.435, 2.14],
    "7.1": [8, 9.6, 0.896],
    "7.2": [0.5, 0.857],
    "7.3": [1.47, 0.5, -1],
    "8.1": [5 / 9, 0],
    "8.2": [0.4, 0.6],
    "8.3": [3, 6],
    "9.1": [[0, 0, 0, 1], [0, 1, -1, 0]],
    "9.2": [0.2715, 0.521],
    "10.1": [0.0354, 0.025],
    "10.2": [[6, 0.8], [4.5, 0.3]],
    "11.1": [3, 6],
    "11.2": [0.25, 0.71],
}


@pytest.mark.parametrize("exercise", EXERCISES)
def test_check_gives_hint_for_wrong_answer(exercise):
    for answer in WRONG_ANSWERS[exercise]:
        verdict = check(exercise, answer)
        assert not verdict
        assert verdict.message.endswith(EXERCISES[exercise][1])


@pytest.mark.parametrize("exercise", EXERCISES)
def test_check_reports_expected_answer_format(exercise):
    for answer in ("many", np.nan, np.ones((3, 3)), [1, [2]], [..., ...], {"a": 1}, print, 1j):
        assert check(exercise, answer).message.startswith("✗ The answer must be"), answer


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("2.1", (2.12, -0.69)),
        ("2.1", [2.1, -0.7]),
        ("2.2", [9, 1.5]),
        ("3.1", [1.2, 0.37]),
        ("3.2", 500_000),
        ("4.1", 10.9),
        ("4.1", 11),
        ("4.2", np.array([7.0])),
        ("5.1", 0.6),
        ("5.2", "Chain"),
        ("7.1", 8.6),
        ("7.1", 9),
        ("7.2", 1.5),
        ("9.2", 1.2),
    ],
)
def test_check_accepts_rounding_and_any_case(exercise, answer):
    assert check(exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer"), [("4.1", 10.6), ("2.1", [2, -0.7]), ("8.1", 0.1), ("7.2", 1.4)]
)
def test_check_reports_close_answer_without_hint(exercise, answer):
    verdict = check(exercise, answer)
    assert not verdict
    assert "close" in verdict.message
    assert "Hint" not in verdict.message


def test_check_identifies_wrong_element_of_pair():
    assert "second number is wrong" in check("2.2", [9.03, 2.5]).message
