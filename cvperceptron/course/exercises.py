"""Expected answers, from formulas. The solutions in the notebooks use the simulator instead."""

from math import log, log10, sinh, sqrt

from numpy.typing import ArrayLike

from cvperceptron.course.grading import (
    Grader,
    Verdict,
    create_interval_grader,
    create_name_grader,
    create_numeric_grader,
    create_weight_grader,
)
from cvperceptron.lab import practice
from cvperceptron.lab.measured.simulation import Voltages
from cvperceptron.models.noise import Noise
from cvperceptron.models.perceptron import Perceptron
from cvperceptron.support import checks

_CORNERS = [[1, -1, -1], [1, -1, 1], [1, 1, -1], [1, 1, 1]]
_MYSTERY_DECIBELS, _MYSTERY_EFFICIENCY = 4.5, 0.7

EXERCISES: dict[str, tuple[Grader, str]] = {
    "1.1": (
        create_weight_grader(_CORNERS, [-1, -1, 1, -1]),
        "Start from the weights for AND. What does negating an input do to its weight?",
    ),
    "1.2": (
        create_numeric_grader(14, rtol=0),
        "Ask max_margin about each labelling of the four corners.",
    ),
    "1.3": (
        create_numeric_grader(50, rtol=0),
        "For which P does Cover's sum include half of a row of Pascal's triangle?",
    ),
    "2.1": (
        create_numeric_grader(3 / sqrt(2), -log(2)),
        "D(a) adds a√2 to q, and S(r) multiplies it by exp(−r).",
    ),
    "2.2": (
        create_numeric_grader(10 * log10(8), (1 / 16 + 4 - 1) / 2),
        "Compare σ² with the vacuum's 1/2. The width in p is 1/(2σ), and both add energy.",
    ),
    "2.3": (
        create_numeric_grader(20 * log10(3)),
        "Decibels compare variances, and a weight multiplies the width.",
    ),
    "3.1": (
        create_numeric_grader(1.2, 0.3677, rtol=0.02),
        "A shot is wrong with probability Φ(−(Δ + κ)/σ). Solve that for κ.",
    ),
    "3.2": (
        create_numeric_grader(1.96**2 * 0.85 * 0.15 / 0.001**2, rtol=0.05),
        "A fraction of n shots has the variance R(1 − R)/n, and 95% is 1.96 standard deviations.",
    ),
    "4.1": (
        create_numeric_grader(10.87),
        "Find the margin at which the capacity is 1, then σ, and then decibels.",
    ),
    "4.2": (
        create_numeric_grader(7, rtol=0),
        "The mean of m shots has the width σ/√m, and m is an integer.",
    ),
    "5.1": (
        create_numeric_grader(sqrt(0.92**10 * 0.9)),
        "Count the gates after mode 0. Efficiencies are fractions of power; q is an amplitude.",
    ),
    "5.2": (
        create_name_grader("chain", choices=("chain", "passive")),
        "Compare the mean of odds(patterns, labels)[:, 2] before and after compensated().",
    ),
    "6.1": (
        create_numeric_grader((sqrt(3) - sqrt(2)) ** 2 / 2, rtol=0.02),
        "Var q + Var p ≤ 2⟨n⟩ + 1, and Var q · Var p ≥ 1/4.",
    ),
    "6.2": (
        create_numeric_grader(2.5 + 1.4371**2),
        "Make the state with phi=0, and look at its covariance.",
    ),
    "7.1": (
        # The exact value is R²/(1 − R²) = 8.6, and the slider first shows the mean at 9.
        create_interval_grader(8.5, 9),
        "The mean has the squared error θ², and the least-squares fit has (1 − R²) θ².",
    ),
    "7.2": (
        create_numeric_grader(0.5 * 2.9405),
        "With V = 0, Z·E equals σ²⟨k²⟩, and σ² is x.var().",
    ),
    "7.3": (
        create_interval_grader(0, 0.005),
        "Z·E is proportional to λ. What happens as the wave function becomes wider?",
    ),
    "8.1": (
        create_numeric_grader(1 / 9, rtol=0.02),
        "Add the amplitudes for two transmissions and two reflections, which differ in sign.",
    ),
    "8.2": (
        create_numeric_grader(0.5, rtol=0.03),
        "Move the slider for the efficiency, and watch the centre.",
    ),
    "8.3": (
        create_numeric_grader(5, rtol=0),
        "Try each at_least, and take the mean of the last column of odds().",
    ),
    "9.1": (
        create_weight_grader(
            [[*corner, corner[1] * corner[2]] for corner in _CORNERS], [-1, 1, 1, -1]
        ),
        "Write the new entry beside the label for each of the four patterns.",
    ),
    "9.2": (create_numeric_grader(sinh(1)), "Squeezed vacuum has ⟨n⟩ = sinh² r."),
    "10.1": (create_numeric_grader(0.05, rtol=0.03), "The vacuum's width in q is 1/√2, and not 1."),
    "10.2": (
        create_numeric_grader(_MYSTERY_DECIBELS, _MYSTERY_EFFICIENCY, rtol=0.05),
        "Fit both sigma and detector_efficiency, and convert sigma to decibels.",
    ),
    "11.1": (
        create_numeric_grader(-10 * log10(0.5 * 10**-0.6 + 0.5), rtol=0.05),
        "Loss replaces a fraction 1 − η of the variance with the vacuum's.",
    ),
    "11.2": (
        create_numeric_grader(0.5, rtol=0.05),
        "W(0, 0) is proportional to P(0) − P(1), and loss turns the photon into the vacuum.",
    ),
}
"""For each exercise, its grader and a hint."""


def check(exercise: str, answer: object) -> Verdict:
    """Check the answer to an exercise of the course, and give a hint if it is wrong.

    A correctly rounded number is accepted. One that is nearly correct is reported as close.

    Args:
        exercise: The number of the exercise, such as "1.2".
        answer: A number or a list, or `...` if there is no answer yet.

    Returns:
        A verdict that displays the feedback, and is truthy if the answer is correct.

    Raises:
        ValueError: If `exercise` does not exist.

    Examples:
        >>> cvp.course.check("1.2", 14)
        ✓ Right.
        >>> cvp.course.check("1.2", 16)
        ✗ Not yet. Hint: Ask max_margin about each labelling of the four corners.
    """
    grade_answer, hint = EXERCISES[
        checks.validate_choice("exercise", str(exercise), list(EXERCISES))
    ]
    if answer is ... or answer is None:
        return Verdict(None, "Put your answer in place of the three dots, and run the cell again.")
    try:
        feedback = grade_answer(answer)
    except ValueError as error:
        return Verdict(False, f"✗ The {error}.")
    if feedback.is_correct:
        return Verdict(True, f"✓ Right. {feedback.text}".rstrip())
    sentences = ["✗ Not yet.", feedback.text, f"Hint: {hint}" if feedback.needs_hint else ""]
    return Verdict(False, " ".join(filter(None, sentences)))


def mystery_bench(weights: ArrayLike, patterns: ArrayLike) -> Voltages:
    """Simulate voltages from hardware whose squeezing and efficiency the student must fit.

    Args:
        weights: The perceptron's weights, with shape (modes,).
        patterns: The inputs, with shape (patterns, modes).

    Returns:
        100,000 shots per pattern and a vacuum trace, from a fixed seed.
    """
    noise = Noise(detector_efficiency=_MYSTERY_EFFICIENCY)
    model = Perceptron(weights, sigma=f"{_MYSTERY_DECIBELS}dB", noise=noise)
    return practice(model, patterns, shots=100_000, gain=0.13, offset=-0.02, seed=1)
