"""The accuracies that docs/classifier.md quotes, and its figure.

Run as `python -m benchmarks.study_classifier`. Every number is from held-out rows, and every
curve from sampled shots.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabulate import tabulate

import cvperceptron as cvp
from benchmarks import public_data
from cvperceptron.classifier import Curve, accuracy_against_shots, accuracy_against_squeezing
from cvperceptron.plot.classifier import accuracy_curves

FIGURE = Path(__file__).parents[1] / "docs/figures/classifier.png"
FOLDS = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
PLOTTED_DATASETS = ("breast cancer", "wine", "digits")
PEER = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
LOSS = cvp.Noise(gate_efficiency=0.95, detector_efficiency=0.9)


def _load_dataset(name: str) -> tuple[np.ndarray, np.ndarray]:
    return getattr(datasets, f"load_{name.replace(' ', '_')}")(return_X_y=True)


def _fit_folds(name: str, **options: object) -> list[tuple]:
    """Return each fold's fitted model and its held-out rows."""
    X, y = _load_dataset(name)
    model = cvp.PerceptronClassifier(**options)
    fits = cross_validate(model, X, y, cv=FOLDS, return_estimator=True, return_indices=True)
    pairs = zip(fits["estimator"], fits["indices"]["test"], strict=True)
    return [(model, X[rows], y[rows]) for model, rows in pairs]


def _average_curves(curves: list[Curve]) -> Curve:
    names = ("correct", "abstained", "limit")
    means = {name: np.mean([getattr(curve, name) for curve in curves], axis=0) for name in names}
    return replace(curves[0], trials=sum(curve.trials for curve in curves), **means)


def _measure_accuracy_under_loss(layout: str) -> list[object]:
    """Measure one-shot accuracy on breast cancer, with and without noise-aware training."""
    rates = []
    for seed, ((noise_unaware, X, y), (noise_aware, _, _)) in enumerate(
        zip(
            _fit_folds(PLOTTED_DATASETS[0], layout=layout),
            _fit_folds(PLOTTED_DATASETS[0], layout=layout, noise=LOSS),
            strict=True,
        )
    ):
        lossy = noise_unaware.perceptrons_[0].replace(noise=LOSS)
        circuits = lossy, lossy.compensated(), noise_aware.perceptrons_[0]
        patterns = [model.patterns(X) for model in (noise_unaware, noise_unaware, noise_aware)]
        runs = (
            circuit.estimate(x, 2 * y - 1, shots=1000, seed=seed)
            for circuit, x in zip(circuits, patterns, strict=True)
        )
        rates.append([run.rate.mean() for run in runs])
    return [layout, *np.mean(rates, axis=0)]


def _cross_validate_scores(model: object, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the mean accuracy and log-loss."""
    results = cross_validate(model, X, y, cv=FOLDS, scoring=["accuracy", "neg_log_loss"])
    return np.array([results["test_accuracy"].mean(), -results["test_neg_log_loss"].mean()])


def _print_public_dataset_scores() -> None:
    models = PEER, cvp.PerceptronClassifier(), cvp.PerceptronClassifier(max_squeezing=np.inf)
    flipped = "flipped labels", *datasets.make_classification(4000, flip_y=0.2, random_state=0)
    rows = []
    for name, X, y in (flipped, *public_data.load_datasets()):
        peer, ours, unlimited = (_cross_validate_scores(model, X, y) for model in models)
        gaps = 100 * (ours[0] - peer[0]), 100 * (ours[0] - unlimited[0])
        rows.append([name, 100 * peer[0], *gaps, peer[1], ours[1] / peer[1]])
    headers = ("Data", "Logistic, %", "Ours - logistic", "Ours - unlimited", "Log-loss", "Ratio")
    print(tabulate(rows, headers, "github", floatfmt=".2f"), end="\n\n")


def main() -> None:
    _print_public_dataset_scores()
    rows, squeezing, shots = [], {}, {}
    for name in (*PLOTTED_DATASETS, "iris"):
        folds = list(enumerate(_fit_folds(name)))
        squeezing[name] = _average_curves(
            [accuracy_against_squeezing(*f, seed=i) for i, f in folds]
        )
        shots[name] = _average_curves([accuracy_against_shots(*f, seed=i) for i, f in folds])
        logistic = _cross_validate_scores(PEER, *_load_dataset(name))[0]
        rows.append([name, logistic, shots[name].limit, *shots[name].correct[[0, 4]]])
    headers = ("Data", "Logistic regression", "`predict`", "1 shot", "16 shots")
    print(tabulate(rows, headers, "github", floatfmt=".1%"), end="\n\n")
    headers = ("Layout", "Loss ignored", "Compensated afterwards", "Trained with `noise`")
    print(
        tabulate(
            map(_measure_accuracy_under_loss, ("chain", "tree", "passive")),
            headers,
            "github",
            ".1%",
        )
    )

    figure, (left, right) = cvp.plot.panels(1, 2, sharey=True)
    accuracy_curves({name: squeezing[name] for name in PLOTTED_DATASETS}, ax=left)
    accuracy_curves({name: shots[name] for name in PLOTTED_DATASETS}, ax=right)
    left.get_legend().remove()
    right.set_ylabel("accuracy at 7.4 dB")
    FIGURE.parent.mkdir(exist_ok=True)
    cvp.plot.save(figure, FIGURE, overwrite=True)


if __name__ == "__main__":
    main()
