"""Accuracy of the eigen network beside its baselines: the tables of docs/eigen-networks.md.

    python -m benchmarks.study_eann [POLLEN.csv]

POLLEN is data set 529 of OpenML, with DENSITY as its last column. It is skipped if not given.
"""

import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt, tanh
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.metrics import r2_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate

from cvperceptron import eann
from cvperceptron.files import tables
from cvperceptron.support.types import Floats

# Name: inputs, noise as a fraction of the signal's std, function on [-1, 1]^N. Inputs that a
# function does not name are irrelevant. "three of twelve" prompted the regressor's random starts;
# nothing else in it was chosen on any of these.
SURFACES: dict[str, tuple[int, float, Callable[..., Floats]]] = {
    "chirp": (1, 0.15, lambda a: sin(4 * (a + 1) ** 2)),
    "rings": (2, 0.2, lambda a, b: cos(6 * (a**2 + b**2))),
    "two hills": (
        2,
        0.05,
        lambda a, b: exp(-12 * (a - 0.4) ** 2 - 5 * b**2) - exp(-3 * (a + 0.5) ** 2 - 9 * b**2),
    ),
    "twisted step": (3, 0.3, lambda a, b, c: tanh(4 * (a - b * c))),
    "impedance": (
        4,
        0.1,
        lambda a, b, c, d: sqrt((a + 1.2) ** 2 + (b * (c + 2) - 1 / (d + 2)) ** 2),
    ),
    "soft maximum": (5, 0.6, lambda *x: log(sum(exp(3 * v) for v in x))),
    "arm": (6, 0.1, lambda *x: sum(sin(pi / 2 * angle) for angle in np.cumsum(x, axis=0))),
    "three of twelve": (12, 0.25, lambda a, b, c, *_: a * sin(4 * b) + exp(-4 * c**2)),
    "two of eight": (8, 0.2, lambda a, b, *_: sin(3 * a * b) + cos(4 * a)),
    "four of ten": (10, 0.15, lambda a, b, c, d, *_: tanh(3 * a) * b + cos(3 * (c - d))),
    "three of twenty": (20, 0.3, lambda a, b, c, *_: exp(a * b) - sin(3.5 * c)),
}
SMALL_SAMPLE_SURFACES = ("two of eight", "four of ten", "three of twenty")
REPEATS_BY_ROW_COUNT = {100: 5, 400: 3, 2000: 1}
"""Training rows, and the number of data sets of that size."""
TEST_ROWS = 4000


def sample_surface(name: str, rows: int, seed: int) -> tuple[Floats, Floats]:
    """Return noisy observations of a surface, at uniform inputs."""
    n_inputs, noise, function = SURFACES[name]
    rng = np.random.default_rng([seed, rows, list(SURFACES).index(name)])
    x = rng.uniform(-1, 1, (rows, n_inputs))
    t = function(*x.T)
    return x, t + noise * t.std() * rng.standard_normal(rows)


def fit_tuned_gaussian_process(x: Floats, t: Floats) -> Pipeline:
    """Fit scikit-learn's Gaussian process, with per-input length scales, amplitude and noise.

    Three starts are compared on 500 rows, and the best is then optimised on all rows.
    """
    scaler = StandardScaler().fit(x)
    z, n_inputs = scaler.transform(x), x.shape[1]

    def fit_kernel(kernel: object, rows: int) -> GaussianProcessRegressor:
        with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            return GaussianProcessRegressor(kernel, normalize_y=True).fit(z[:rows], t[:rows])

    scales = (np.full(n_inputs, length * sqrt(n_inputs)) for length in (0.1, 0.5, 2.5))
    kernels = (
        ConstantKernel() * RBF(s, (1e-2, 1e3)) + WhiteKernel(0.1, (1e-8, 10)) for s in scales
    )
    best = max(
        (fit_kernel(k, 500) for k in kernels), key=lambda gp: gp.log_marginal_likelihood_value_
    )
    return make_pipeline(scaler, fit_kernel(best.kernel_, len(x)) if len(x) > 500 else best)


def _score_methods(x: Floats, t: Floats, test_fraction: float, seed: int) -> dict[str, float]:
    result = eann.compare(x, t, model=eann.EigenRegressor(), test_fraction=test_fraction, seed=seed)
    train, truth = (x[result.train], t[result.train]), result.t[:, 0]
    gp, gp_std = fit_tuned_gaussian_process(*train).predict(result.x, return_std=True)
    scores = {
        "Mean": result.r2["mean"][0],
        "Published": eann.EigenRegressor(objective="energy").fit(*train).score(result.x, truth),
        "Least squares": result.r2["least-squares RBF"][0],
        "No slack": eann.EigenRegressor(slack=0).fit(*train).score(result.x, truth),
        "Default": result.r2["eigen network"][0],
        "Tuned GP": r2_score(truth, gp),
    }
    return scores | {
        "Gap": scores["Default"] - scores["Tuned GP"],
        "Covered": result.coverage[0],
        "GP covered": np.mean(np.abs(gp - truth) <= 1.96 * gp_std),
    }


def _score_datasets(pollen: str | None) -> Iterator[tuple[str, int, list[dict[str, float]]]]:
    real = {"diabetes": (*load_diabetes(return_X_y=True), 10)}
    if pollen:
        table = tables.read_regression(pollen)
        real["POLLEN"] = (table.features, table.targets[:, 0], 3)
    for name, (x, t, splits) in real.items():
        yield (
            name,
            len(x) - round(len(x) / 4),
            [_score_methods(x, t, 0.25, s) for s in range(splits)],
        )
    for name in SURFACES:
        for rows, repeats in list(REPEATS_BY_ROW_COUNT.items())[
            : 1 if name in SMALL_SAMPLE_SURFACES else None
        ]:
            total = rows + TEST_ROWS
            runs = [
                _score_methods(*sample_surface(name, total, s), TEST_ROWS / total, s)
                for s in range(repeats)
            ]
            yield name, rows, runs


def _compare_search_methods() -> Iterator[dict[str, object]]:
    """Yield the medians over five random starts of each method, on the published objective."""
    problem = eann.Problem(*sample_surface("two hills", 400, 0))
    for method in ("gradient", "iterated", "evolution"):
        runs = [eann.minimise_energy(problem, method=method, seed=seed) for seed in range(5)]
        ends = np.median([[*run.scaled_energy[[0, -1]], *run.r2[[0, -1]]] for run in runs], axis=0)
        names = ("Z·E at start", "Z·E at end", "R² at start", "R² at end")
        yield {"Method": method} | dict(zip(names, ends, strict=True))


def main(pollen: str | None = None) -> None:
    rows = []
    for name, size, runs in _score_datasets(pollen):
        means = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
        worst = min(run["Gap"] for run in runs)
        rows.append({"Data": name, "Rows": size} | means | {"Worst gap": worst})
        print(f"{name}, {size} rows: gap {means['Gap']:+.4f}", file=sys.stderr, flush=True)
    print(tabulate(rows, "keys", "github", floatfmt=".3f"), end="\n\n")
    print(tabulate(_compare_search_methods(), "keys", "github", floatfmt=".3f"))


if __name__ == "__main__":
    main(*sys.argv[1:])
