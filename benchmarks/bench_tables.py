"""The table reader against plain pandas, which validates nothing, on large files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import BenchmarkRow, measure_in_subprocess, measure_time
from cvperceptron.files import tables

FILE_FORMATS = {
    "CSV": (200_000, 30, "data.csv", {}),
    "CSV with decimal commas": (300_000, 10, "data.csv", {"sep": ";", "decimal": ","}),
    "CSV, wide": (20_000, 300, "data.csv", {}),
    "workbook": (10_000, 10, "data.xlsx", {}),
}


def _compare_with_pandas(format_name: str, directory: str) -> BenchmarkRow:
    n_rows, n_columns, name, options = FILE_FORMATS[format_name]
    rng, path = np.random.default_rng(0), Path(directory, name)
    frame = pd.DataFrame(rng.normal(size=(n_rows, n_columns)).round(6)).add_prefix("x")
    frame["kind"] = rng.choice(["cat", "dog"], n_rows)
    is_text = path.suffix == ".csv"
    (frame.to_csv if is_text else frame.to_excel)(path, index=False, **options)

    def read_with_pandas() -> tuple[np.ndarray, np.ndarray]:
        result = (pd.read_csv if is_text else pd.read_excel)(path, **options)
        return result.iloc[:, :-1].to_numpy(), result.kind.to_numpy()

    our_seconds, table = measure_time(partial(tables.read_labelled, path), budget=2)
    pandas_seconds, (features, labels) = measure_time(read_with_pandas, budget=2)
    np.testing.assert_allclose(table.features, features, rtol=1e-12)
    assert np.array_equal(table.labels, labels)
    job = f"read {n_rows:,} × {n_columns}, {format_name}"
    return BenchmarkRow(job, our_seconds, "pandas", pandas_seconds, speedup_target=0.67)


def run() -> Iterator[BenchmarkRow]:
    with TemporaryDirectory() as directory:
        for format_name in FILE_FORMATS:
            yield _compare_with_pandas(format_name, directory)
        path = Path(directory, "trace.csv")
        lines = "".join(f"{i}e-9,{np.sin(i):.5f}\n" for i in range(10_000))
        path.write_text("Model,DSO\nPoints,5000000\ntime,CH1\ns,V\n" + lines * 500)
        seconds, megabytes = measure_in_subprocess(
            "import pandas; from cvperceptron.files import tables",
            f"assert tables.read_matrix({str(path)!r}).size == 10**7",
        )
        job = "read an oscilloscope's 1e7 numbers (80 MB)"
        yield BenchmarkRow(job, seconds, megabytes=megabytes, megabytes_limit=250)
