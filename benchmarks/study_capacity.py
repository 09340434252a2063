"""Finite instances compared with the theory, for the figures in docs/capacity.md.

`python -m benchmarks.study_capacity [capacity] [biased] [cover] [shots] [volume]` runs the named
parts, or all of them, in about twelve minutes on one core.
"""

import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

import cvperceptron as cvp
from cvperceptron.support.report import Table

SIZES = (50, 100, 200, 400, 1000)


def measure_unbiased_capacity() -> Iterator[object]:
    # Large margins are cheap and have a higher variance, so they get more instances.
    for seed, kappa, trials in (
        (0, [0, 0.25], (8000, 4000, 1500, 300, 24)),
        (1, [0.5, 1], (20_000, 10_000, 5000, 1500, 150)),
    ):
        yield cvp.sweeps.measure_capacity(kappa=kappa, sizes=SIZES, trials=trials, seed=seed)


def measure_biased_capacity() -> Iterator[object]:
    yield cvp.sweeps.measure_capacity(
        kappa=0.3, pattern_bias=0.4, label_bias=0.8, sizes=SIZES[:4], trials=(2000, 1000, 400, 80)
    )


def compare_with_cover() -> Iterator[object]:
    sizes, trials = (5, 20, 80), 2000
    study = cvp.sweeps.measure_capacity(distribution="gaussian", sizes=sizes, trials=trials)
    gaps = []
    for n in sizes:
        p = np.arange(10 * n)
        gaps.append(abs(study.storable(n, p)[0][:, 0] - cvp.theory.cover_probability(p, n)).max())
    # The inequality of Dvoretzky, Kiefer and Wolfowitz bounds the gap over a whole curve.
    note = f"The 95% bound on the gap is {np.sqrt(np.log(2 / 0.05) / (2 * trials)):.4f}."
    title = f"Gaussian patterns against Cover's count, {trials:,} instances each"
    yield Table(title, {"N": sizes, "largest gap": gaps}, [note])


def sample_critical_loads() -> Iterator[object]:
    verdicts: Counter[str] = Counter()
    for seed in range(20):
        instance = cvp.random_patterns(80, 30, seed=seed)
        test = cvp.experiments.sample_at_critical_load(
            *instance, kappa=0.1, sigma=0.3, epsilon=0.05, shots=2_000_000, seed=seed
        )
        verdicts[f"{test.below.meets(0.05)} / {test.above.meets(0.05)}"] += 1
    title = "Do all patterns meet 1 − ε, at the critical load / with one more? None is undecided."
    yield Table(title, {"verdicts": list(verdicts), "instances": list(verdicts.values())})


def measure_volumes() -> Iterator[object]:
    for seed, (kappa, trials) in enumerate([(0, (40, 16)), (0.5, (80, 32))]):
        alpha = np.array([0.2, 0.4, 0.6, 0.8]) * cvp.theory.capacity(kappa=kappa)
        yield cvp.experiments.measure_volume(
            alpha, kappa=kappa, sizes=(64, 128), trials=trials, seed=seed
        )


if __name__ == "__main__":
    parts = {
        "capacity": measure_unbiased_capacity,
        "biased": measure_biased_capacity,
        "cover": compare_with_cover,
        "shots": sample_critical_loads,
        "volume": measure_volumes,
    }
    for name in sys.argv[1:] or parts:
        for result in parts[name]():
            print(result, end="\n\n", flush=True)
