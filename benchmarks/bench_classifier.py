"""The classifier against scikit-learn's linear ones, and the reader against pandas.

The peers receive standardised features, and use the faster of one BLAS thread and all threads.
Our time includes standardising.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import cvperceptron as cvp
from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time, time_command
from cvperceptron.files import tables
from cvperceptron.support.threads import limit_blas_threads

SIZES = ((500, 30), (5000, 30), (5000, 200), (100_000, 200))
KINDS = ("independent", "correlated", "five classes")
TEST_ROWS = 20_000

PEER_TRAIN = """
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("data.csv").to_numpy()
X, y = X[:, :-1], X[:, -1]
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
model = make_pipeline(StandardScaler(), LogisticRegression())
print(model.fit(X_train, y_train).score(X_test, y_test))
model.fit(X, y)
"""
STREAM_SETUP = """
import numpy as np, cvperceptron as cvp
from sklearn.datasets import load_breast_cancer
X, y = load_breast_cancer(return_X_y=True)
model = cvp.PerceptronClassifier().fit(X, y)
rows = np.broadcast_to(X[0], ({rows}, 30))  # takes no memory of its own
"""


def _generate_data(n_rows: int, n_features: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Generate classes from a noisy linear teacher. Independent features favour the peers."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((n_rows, n_features))
    teacher = rng.standard_normal((n_features, 5 if kind == "five classes" else 2))
    scores = X @ teacher / n_features**0.5
    if kind == "correlated":
        X += X[:, :3] @ rng.standard_normal((3, n_features)) / 2
    return X, (scores + 0.4 * rng.standard_normal(scores.shape)).argmax(axis=1)


def _benchmark_fit(job: str, X: np.ndarray, y: np.ndarray, n_rows: int) -> BenchmarkRow:
    """Fit the first `n_rows`. Compare accuracy on the rest or, if there are none, by five folds."""
    X = StandardScaler().fit(X[:n_rows]).transform(X)
    train, test = (X[:n_rows], y[:n_rows]), (X[n_rows:], y[n_rows:])
    seconds, model = measure_time(partial(cvp.PerceptronClassifier().fit, *train), budget=0.5)
    fits = []
    for threads in (limit_blas_threads, nullcontext):
        with threads():
            fits.append(measure_time(partial(LogisticRegression().fit, *train), budget=0.5))
    fits.append(measure_time(partial(LinearSVC().fit, *train), budget=0.5))
    peer_seconds, peer = min(fits, key=lambda fit: fit[0])
    accuracy, peer_accuracy = (
        estimator.score(*test) if len(y) > n_rows else cross_val_score(estimator, X, y).mean()
        for estimator in (model, peer)
    )
    if accuracy < peer_accuracy - 0.015:
        raise AssertionError(f"{job}: accuracy {accuracy:.3f} against {peer_accuracy:.3f}")
    name = f"{type(peer).__name__}, {peer_accuracy:.1%} correct"
    return BenchmarkRow(
        f"fit {job}, {accuracy:.1%} correct", seconds, name, peer_seconds, speedup_target=1
    )


def _benchmark_files(n_rows: int, n_features: int) -> Iterator[BenchmarkRow]:
    X, y = _generate_data(n_rows, n_features, "correlated")
    size = f"{n_rows:,} × {n_features}"
    with TemporaryDirectory() as directory:
        path = Path(directory, "data.csv")
        header = ",".join(f"x{j}" for j in range(n_features + 1))
        np.savetxt(path, np.column_stack([X, y]), "%.6g", ",", header=header, comments="")
        seconds, table = measure_time(lambda: tables.read_labelled(path))
        peer_seconds, frame = measure_time(lambda: pd.read_csv(path))
        np.testing.assert_allclose(table.features, frame.iloc[:, :-1], rtol=1e-12)
        yield BenchmarkRow(
            f"read {size} CSV", seconds, "pandas, which checks nothing", peer_seconds
        )

        arguments = ["train", "data.csv", "--json", "--save", "model.json", "--force"]
        seconds, output = time_command(*arguments, cwd=directory)
        script = partial(subprocess.check_output, [sys.executable, "-c", PEER_TRAIN], cwd=directory)
        peer_seconds, score = measure_time(script, budget=2)
        if abs(json.loads(output)["held_out_accuracy"] - float(score)) > 3 / n_rows**0.5:
            raise AssertionError(f"train on {size} differs from logistic regression")
        yield BenchmarkRow(
            f"`train`, {size} CSV", seconds, "pandas and LogisticRegression", peer_seconds
        )
        seconds, _ = time_command(
            *["predict", "model.json", "data.csv", "--shots", "10"], cwd=directory
        )
        yield BenchmarkRow(f"`predict --shots 10`, {size} CSV", seconds)


def run() -> Iterator[BenchmarkRow]:
    for name in ("breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield _benchmark_fit(name.replace("_", " "), X, y, len(y))
    for n_rows, n_features in SIZES:
        for kind in KINDS:
            data = _generate_data(n_rows + TEST_ROWS, n_features, kind)
            yield _benchmark_fit(f"{n_rows:,} × {n_features}, {kind}", *data, n_rows)
    for rows, shots in ((10**6, 1), (10**7, 1), (10**6, 100)):
        job = f"model.predict_shots(rows, shots={shots}, seed=0)"
        seconds, megabytes = measure_in_subprocess(STREAM_SETUP.format(rows=rows), job)
        label = f"predict_shots, {rows:,} rows × {shots} shot(s)"
        yield BenchmarkRow(label, seconds, megabytes=megabytes, megabytes_limit=300)
    yield from _benchmark_files(500, 30)
    yield from _benchmark_files(100_000, 200)
