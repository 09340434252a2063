"""Coverage of the 95% intervals of `lab.analyse`, the distribution of its p-values, and its figure.

The voltages come from the tests' closed form, which shares no code with the package.
Usage: python -m benchmarks.study_lab [TRIALS [CASE ...]]
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import cvperceptron as cvp
from tests.closed_form import (
    ETA,
    FAULTS,
    LABELS,
    PATTERNS,
    SIGMA,
    WEIGHTS,
    make_ramp,
    sample_quadratures,
    to_volts,
)

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "figures" / "measured.png"
FREE = ["sigma", "detector_efficiency"]
LONG_VACUUM = {"vacuum_shots": 20_000}
CASES = {
    "no fault": {},
    "100 vacuum samples": {"vacuum_shots": 100},
    "jitter of 0.2, also fitted": {"jitter": 0.2},
    "gain -5% over the run": {"distort": lambda q, v: (q * (1 - 0.05 * make_ramp(q)), v)}
    | LONG_VACUUM,
    "gain -5% in each trace": {"distort": lambda q, v: (q * (1 - 0.05 * make_ramp(q[0])), v)}
    | LONG_VACUUM,
    "weak offset drift": {"distort": lambda q, v: (q + 0.06 * make_ramp(q), v)} | LONG_VACUUM,
    **{name: options for name, (_, options) in FAULTS.items()},
}
HEADERS = ["Voltages", "σ", "Efficiency", "R", "Error of σ", "Drift noted", "Fit p", "Counts p"]


def measure_coverage(trial_count: int, **options) -> list[str]:
    """Return the cells of one row. For each p-value, give P(p < 0.05) and the KS distance."""
    noise = cvp.Noise(detector_efficiency=ETA, phase_jitter=options.get("jitter", 0))
    model = cvp.Perceptron(WEIGHTS, sigma=SIGMA, kappa=0.3, noise=noise)
    free = FREE + ["phase_jitter"] * ("jitter" in options)
    covered, errors, noted, p_values = [], [], [], []
    for seed in range(trial_count):
        q, vacuum, _ = sample_quadratures([seed, 1], **options)
        result = cvp.lab.analyse(
            model, PATTERNS, LABELS, to_volts(q), vacuum=to_volts(vacuum), free=free
        )
        fit, estimate = result.fit, result.estimate
        k = np.abs(estimate.analytic - 0.5).argmin()
        low, high = np.transpose([*map(fit.intervals.get, FREE), estimate.interval[k]])
        expected = [SIGMA, ETA, estimate.analytic[k]]
        covered.append((low <= expected) & (high >= expected))
        errors.append(fit.errors["sigma"])
        noted.append(any(note.startswith("Drift") for note in fit.notes))
        p_values.append((fit.p_value, estimate.p_value))
    return [
        *(f"{fraction:.1%}" for fraction in np.mean(covered, axis=0)),
        f"{np.median(errors):.3f}",
        f"{np.mean(noted):.0%}",
        *(
            f"{np.mean(p < 0.05):.1%}, {stats.kstest(p, 'uniform').statistic:.2f}"
            for p in np.transpose(p_values)
        ),
    ]


def draw_figure() -> None:
    patterns = np.random.default_rng(0).choice([-1.0, 1.0], (12, 4))
    actual = cvp.Perceptron(WEIGHTS, sigma="6dB", noise=cvp.Noise(detector_efficiency=0.9))
    volts, vacuum, _ = cvp.lab.practice(actual, patterns, seed=0)
    model, labels = cvp.Perceptron(WEIGHTS, sigma="7dB"), np.sign(patterns @ WEIGHTS)
    result = cvp.lab.analyse(model, patterns, labels, volts, vacuum=vacuum, free=FREE)
    cvp.plot.save(cvp.plot.measured(result), FIGURE_PATH, overwrite=True)


def main(trial_count: str = "300", *names: str) -> None:
    print("|", " | ".join(HEADERS), "|")
    for name in names or CASES:
        cells = measure_coverage(int(trial_count), **CASES[name])
        print("|", " | ".join([name, *cells]), "|", flush=True)
    if not names:
        draw_figure()


if __name__ == "__main__":
    main(*sys.argv[1:])
