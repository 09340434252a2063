"""The accuracies that docs/networks.md quotes, and its figure.

Run as `python -m benchmarks.study_networks`. Every number is from held-out rows, and one-shot
accuracy is from sampled shots of the whole circuit.
"""

import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate

import cvperceptron as cvp
from benchmarks import public_data

FIGURE = Path(__file__).parents[1] / "docs/figures/networks.png"
FOLDS = RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0)


def generate_shapes() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Generate three data sets that are not linearly separable."""
    rng = np.random.default_rng(1)
    corners = rng.choice([-1, 1], (1000, 2))
    return {
        "XOR": (corners + rng.normal(0, 0.1, corners.shape), (corners.prod(axis=1) < 0) * 1),
        "moons": datasets.make_moons(1000, noise=0.1, random_state=1),
        "circles": datasets.make_circles(1000, noise=0.05, factor=0.4, random_state=1),
    }


def _evaluate_dataset(name: str, X: np.ndarray, y: np.ndarray) -> list[object]:
    results = []
    for seed, (train_rows, test_rows) in enumerate(FOLDS.split(X, y)):
        models = (
            make_pipeline(StandardScaler(), MLPClassifier((16,), random_state=seed)),
            cvp.NetworkClassifier((16,), seed=seed),
            cvp.PerceptronClassifier(),
        )
        peer, ours, linear = (
            100 * m.fit(X[train_rows], y[train_rows]).score(X[test_rows], y[test_rows])
            for m in models
        )
        repeated = np.tile(test_rows, 1 + 2000 // len(test_rows))
        shot = 100 * models[1].predict_shots(X[repeated], seed=seed).correct(y[repeated]).mean()
        losses = [
            log_loss(y[test_rows], m.predict_proba(X[test_rows]), labels=np.unique(y))
            for m in models
        ]
        results.append([linear, peer, ours, ours - peer, shot, *losses[:2]])
    return [name, *np.mean(results, axis=0)]


def main() -> None:
    figure, panels = cvp.plot.panels(1, 3, size=(4.6, 3.7))
    for ax, (name, data) in zip(panels, generate_shapes().items(), strict=True):
        cvp.plot.decision_map(cvp.NetworkClassifier(seed=0).fit(*data), *data, ax=ax)
        ax.set_title(name)
    cvp.plot.save(figure, FIGURE, overwrite=True)

    sets = [(name, *data) for name, data in generate_shapes().items()]
    sets += [("digits", *datasets.load_digits(return_X_y=True)), *public_data.load_datasets()]
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        rows = [_evaluate_dataset(*data) for data in sets]
    headers = ("Data", "One layer", "MLP", "`predict`", "Gap", "1 shot", "MLP's log-loss", "Ours")
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
