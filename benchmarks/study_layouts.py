"""The sampled error of each layout under gate loss, as a function of N.

`python -m benchmarks.study_layouts` prints the table and redraws the figure of docs/hardware.md.
"""

from pathlib import Path

import numpy as np
from tabulate import tabulate

import cvperceptron as cvp
from cvperceptron.models.layouts import LAYOUTS
from cvperceptron.plot.style import COLOURS, MARKERS

SIZES = (4, 16, 64, 256, 1024)
LOAD, SIGMA, INSTANCES, SHOTS = 0.5, 0.3, 20, 2000
NOISE = cvp.Noise(gate_efficiency=0.98)


def measure_error(
    model: cvp.Perceptron, patterns: np.ndarray, labels: np.ndarray, seed: int
) -> float:
    result = model.estimate(patterns, labels, shots=SHOTS, seed=seed)
    assert result.p_value > 1e-6
    return 1 - result.rate.mean()


def main() -> None:
    errors: dict[tuple[str, bool], dict[int, list[float]]] = {}
    for n in SIZES:
        for seed in range(INSTANCES):
            patterns, labels = cvp.random_patterns(round(LOAD * n), n, seed=seed)
            if not (fit := cvp.max_margin(patterns, labels)).separable:
                continue
            for layout in LAYOUTS:
                model = cvp.Perceptron(fit.weights, sigma=SIGMA, layout=layout, noise=NOISE)
                for compensated, variant in ((False, model), (True, model.compensated())):
                    instance_errors = errors.setdefault((layout, compensated), {}).setdefault(n, [])
                    instance_errors.append(measure_error(variant, patterns, labels, seed))

    cvp.plot.use_style()
    figure, axes = cvp.plot.panels(1, 2, sharey=True)
    rows = []
    for (layout, compensated), by_size in errors.items():
        means, i = [np.mean(by_size[n]) for n in SIZES], list(LAYOUTS).index(layout)
        standard_errors = [np.std(by_size[n], ddof=1) / len(by_size[n]) ** 0.5 for n in SIZES]
        rows.append([layout, "yes" if compensated else "no", *(f"{mean:.2g}" for mean in means)])
        ax = axes[int(compensated)]
        ax.errorbar(
            SIZES, means, standard_errors, marker=MARKERS[i], color=COLOURS[i], label=layout
        )
        title = "Compensated for the loss" if compensated else "Weights as trained"
        ax.set(xscale="log", yscale="log", xlabel="modes N", title=title)
    axes[0].set_ylabel("mean error 1 − R")
    axes[0].legend()
    path = Path(__file__).parents[1] / "docs/figures/layouts.png"
    cvp.plot.save(figure, path, overwrite=True)
    headers = ["Layout", "Compensated", *(f"N = {n:,}" for n in SIZES)]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
