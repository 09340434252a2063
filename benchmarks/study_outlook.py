"""`python -m benchmarks.study_outlook` makes the tables and figure of docs/outlook.md."""

from pathlib import Path

import cvperceptron as cvp

FIGURE = Path(__file__).parents[1] / "docs/figures/outlook.png"


def main() -> None:
    figure, ((first, second), (third, fourth)) = cvp.plot.panels(2, 2)
    xor = cvp.CountingPerceptron(cvp.Perceptron([2, -2], sigma=0.3), at_least=3)
    x, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [-1, 1, 1, -1]
    cvp.plot.counter_response(xor.estimate(x, y, seed=0), xor, x, y, ax=first)
    first.set_title("XOR on one perceptron with a counter")
    for amplitude in (4, 8, 30, 100):
        print(f"amplitude {amplitude}")
        print(
            cvp.experiments.counting_load(50, amplitude=amplitude, sigma=0.5, epsilon=0.05, seed=0)
        )

    for photons in (0.5, 1, 2, 4):
        for n_modes in (4, 40):
            print(study := cvp.lab.compare_encodings(photons, n_modes=n_modes, seed=0))
        if photons == 2:
            cvp.plot.encodings(study, ax=second)

    print(curve := cvp.experiments.learning_curve([0.5, 1, 2, 4, 8, 16], sigma=0.3, seed=0))
    cvp.plot.learning_curve(curve, ax=third).set_title("Learning from a teacher")
    loads = [0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75]
    print(curve := cvp.experiments.information_curve(loads, sigma=0.3, seed=0))
    cvp.plot.information_curve(curve, ax=fourth).set_title("What one shot retrieves")
    cvp.plot.save(figure, FIGURE, overwrite=True)


if __name__ == "__main__":
    main()
