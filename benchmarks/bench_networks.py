"""Networks against scikit-learn's `MLPClassifier` with the same layers, and their shots.

The peer receives standardised features in single precision, and uses the faster of one BLAS thread
and all threads. Our time includes standardising.
"""

import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_time
from cvperceptron.support.threads import limit_blas_threads


def _benchmark_fit(
    name: str, data: tuple[np.ndarray, np.ndarray], hidden: tuple[int, ...]
) -> BenchmarkRow:
    X, X_test, y, y_test = train_test_split(*data, test_size=0.3, random_state=0)
    scaler = StandardScaler().fit(X)
    X, X_test = (scaler.transform(part).astype(np.float32) for part in (X, X_test))
    seconds, model = measure_time(
        partial(cvp.NetworkClassifier(hidden, seed=0).fit, X, y), budget=0.5
    )
    fits = []
    for threads in (limit_blas_threads, nullcontext):
        with threads(), warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
            fits.append(
                measure_time(partial(MLPClassifier(hidden, random_state=0).fit, X, y), budget=0.5)
            )
    peer_seconds, peer = min(fits, key=lambda fit: fit[0])
    accuracy, peer_accuracy = model.score(X_test, y_test), peer.score(X_test, y_test)
    if accuracy < peer_accuracy - 0.015:
        raise AssertionError(f"{name}: accuracy {accuracy:.3f} against {peer_accuracy:.3f}")
    job = f"fit network {'-'.join(map(str, hidden))}, {name}, {accuracy:.1%} correct"
    return BenchmarkRow(
        job, seconds, f"MLPClassifier, {peer_accuracy:.1%} correct", peer_seconds, 2
    )


def run() -> Iterator[BenchmarkRow]:
    digits = datasets.load_digits(return_X_y=True)
    moons = datasets.make_moons(1000, noise=0.1, random_state=0)
    clusters = partial(datasets.make_classification, n_informative=15, n_classes=3, random_state=0)
    yield _benchmark_fit("iris", datasets.load_iris(return_X_y=True), (16,))
    yield _benchmark_fit("moons", moons, (16,))
    for hidden in ((16,), (32, 16), (100,)):
        yield _benchmark_fit("digits", digits, hidden)
    yield _benchmark_fit("7,000 × 30", clusters(10_000, 30), (32,))
    yield _benchmark_fit("70,000 × 100", clusters(100_000, 100), (16,))

    for name, (X, y), shots in (("moons", moons, 100), ("digits", digits, 10)):
        model = cvp.NetworkClassifier(seed=0).fit(X, y)
        seconds, decisions = measure_time(partial(model.predict_shots, X, shots=shots, seed=0))
        if np.mean(decisions.correct(model.predict(X))) < 0.98:
            raise AssertionError(f"{name}: the shots do not agree with predict")
        size = f"{model.circuit().n_modes:,} modes, {len(X):,} rows × {shots} shots"
        yield BenchmarkRow(f"network's predict_shots, {name}, {size}", seconds)
