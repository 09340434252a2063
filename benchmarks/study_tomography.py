"""Coverage of the 95% intervals of `lab.reconstruct_state`, its p-values, and its figure.

The samples come from the tests' closed forms, which share no code with the package.
Usage: python -m benchmarks.study_tomography [TRIALS [CASE_INDEX ...]]
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats

import cvperceptron as cvp
from tests.homodyne import Coherent, OddCat, Photon, Squeezed, draw_noise, find_covered

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "figures" / "tomography.png"
MIXED = Squeezed(10**-0.39, 10**0.58)


class Case(NamedTuple):
    name: str
    state: Coherent | OddCat | Photon | Squeezed
    efficiency: float = 1.0
    sample_count: int = 2000
    correlation: float = 0.0
    has_vacuum: bool = False
    is_swept: bool = False


CASES = [
    Case("pure squeezed, η = 0.8", Squeezed(0.4, 2.5), 0.8),
    Case("mixed squeezed, fitted sweep, vacuum trace", MIXED, has_vacuum=True, is_swept=True),
    Case("70% photon, η = 0.7", Photon(0.7), 0.7),
    Case("mixed squeezed, oversampled, vacuum trace", MIXED, 0.9, 20_000, 0.8, has_vacuum=True),
    Case("coherent, oversampled", Coherent(1), 0.9, 20_000, 0.8),
    Case("odd cat, η = 0.9", OddCat(1.2), 0.9),
    Case("vacuum", Squeezed(1, 1)),
    Case("mixed squeezed, 100,000 samples", MIXED, 0.8, 100_000),
]


def run_trial(case: Case, seed: int) -> cvp.lab.Tomography:
    rng = np.random.default_rng([seed, CASES.index(case)])
    phases = rng.uniform(0, np.pi) + np.linspace(0, 4 * np.pi, case.sample_count)
    noise, vacuum = (draw_noise(rng, case.sample_count, case.correlation) for _ in range(2))
    volts = case.state.sample(phases, noise, case.efficiency)
    return cvp.lab.reconstruct_state(
        cvp.lab.fit_sweep(volts) if case.is_swept else phases,
        volts,
        vacuum if case.has_vacuum else None,
        case.efficiency,
        seed=seed,
        target=case.state.target,
    )


def measure_coverage(case: Case, trial_count: int) -> dict[str, str]:
    covered, p_values = [], []
    for seed in range(trial_count):
        result = run_trial(case, seed)
        covered.append(find_covered(result, case.state.properties))
        p_values.append(result.p_value)
    cells = {name: f"{np.mean([trial[name] for trial in covered]):.1%}" for name in covered[0]}
    return cells | {
        "p < 0.05": f"{np.mean(np.array(p_values) < 0.05):.1%}",
        "KS p-value": f"{stats.kstest(p_values, 'uniform').pvalue:.2f}",
    }


def draw_figure() -> None:
    rng = np.random.default_rng(0)
    phases = np.linspace(0, 6 * np.pi, 50_000)
    volts = OddCat(1.3).sample(phases, draw_noise(rng, len(phases)), 0.8)
    result = cvp.lab.reconstruct_state(phases, volts, efficiency=0.8, seed=0)
    cvp.plot.save(cvp.plot.tomography(result), FIGURE_PATH, overwrite=True)


def main(trial_count: str = "200", *indices: str) -> None:
    for row, case in enumerate([CASES[int(index)] for index in indices] or CASES):
        cells = measure_coverage(case, int(trial_count))
        if not row:
            print("|", " | ".join(["Case", *cells]), "|")
        print("|", " | ".join([case.name, *cells.values()]), "|", flush=True)
    if not indices:
        draw_figure()


if __name__ == "__main__":
    main(*sys.argv[1:])
