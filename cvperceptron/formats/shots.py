"""Summarizing and saving the shots of a program from a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import Circuit
from cvperceptron.circuit.table import INSTRUCTIONS
from cvperceptron.files import atomic
from cvperceptron.formats.script import Script
from cvperceptron.support import checks
from cvperceptron.support.report import Table
from cvperceptron.support.types import Floats

MAX_LISTED_PATTERNS = 10
_HIDDEN_DETAILS = ("engine", "estimated_seconds")
"""The title shows the engine, and the time estimate is irrelevant after the run."""


def check_path(path: Path, *, overwrite: bool) -> None:
    """Raise the error that `ShotReport.save` would raise for `path`, before sampling starts."""
    checks.validate_choice("the suffix of the file of shots", path.suffix.lower(), (".csv", ".npy"))
    atomic.check_writable(path, overwrite=overwrite)


class _PatternSummary(TypedDict):
    """The number of distinct patterns, and the counts and frequencies of the most frequent."""

    distinct: int
    counts: NDArray[np.int64]
    shots: NDArray[np.intp]


class _Columns(NamedTuple):
    """The real-valued columns of the samples."""

    names: list[str]
    is_count: NDArray[np.bool_]
    values: NDArray[np.number]
    """With shape (rows, shots, columns)."""


@dataclass(frozen=True, repr=False, eq=False)
class ShotReport:
    """The samples of a file's circuit, as `cvperceptron.sample` gives them."""

    samples: NDArray[np.number]
    script: Script
    circuit: Circuit
    backend: str
    details: Mapping[str, object]

    @cached_property
    def _outcomes(self) -> dict[int, type | None]:
        """The type of each measured mode's outcome, in the order of the samples."""
        result = {
            m: INSTRUCTIONS[g.name].outcome for g in self.circuit.measurements for m in g.modes
        }
        return dict(sorted(result.items()))

    @property
    def _is_batch(self) -> bool:
        return self.samples.ndim > (3 if self.circuit.schedule else 2)

    @cached_property
    def _columns(self) -> _Columns:
        schedule = self.circuit.schedule
        bins = [f"_t{t}" for t in range(schedule.n_bins)] if schedule else [""]
        outcomes = [
            (f"q{m}{time}", outcome_type)
            for m, outcome_type in self._outcomes.items()
            for time in bins
        ]
        values = self.samples.reshape(len(self.samples) if self._is_batch else 1, -1, len(outcomes))
        if np.iscomplexobj(values):
            # Beside heterodyne outcomes, the others come as complex numbers that are real.
            mask = [
                keep for _, outcome_type in outcomes for keep in (True, outcome_type is complex)
            ]
            values = np.ascontiguousarray(values).view(float)[..., mask]
        ends: dict[type | None, tuple[str, ...]] = {complex: ("_re", "_im")}
        parts = [
            (name + end, outcome_type)
            for name, outcome_type in outcomes
            for end in ends.get(outcome_type, [""])
        ]
        return _Columns([name for name, _ in parts], np.array([k is int for _, k in parts]), values)

    @cached_property
    def _summary(self) -> dict[str, Floats]:
        """Arrays of shape (rows, columns)."""
        values = self._columns.values
        mean, std = np.array([_compute_moments(row) for row in values]).swapaxes(0, 1)
        return {"mean": mean, "standard_error": std / math.sqrt(values.shape[1]), "std": std}

    @cached_property
    def _sums(self) -> dict[str, Floats] | None:
        """For a perceptron's file, the statistics of s, with shape (rows, circuits)."""
        names, sums = self._columns.names, self.script.sums
        if sums and self.circuit.schedule:
            indices = np.add.outer(range(0, len(names), sums.period), sums.places)
        elif sums and all(f"q{mode}" in names for mode in sums.places):
            indices = np.array([[names.index(f"q{mode}") for mode in sums.places]])
        elif (
            self.script.factor and INSTRUCTIONS[self.circuit.measurements[-1].name].outcome is float
        ):
            last = f"q{self.circuit.measurements[-1].modes[0]}"
            indices = np.array([[names.index(last) if last in names else len(names) - 1]])
        else:
            return None
        factors = np.asarray(sums.factors if sums else self.script.factor)
        with np.errstate(over="ignore"):
            result = {key: self._summary[key][:, indices] * factors for key in ("mean", "std")}
        result["above_zero"] = np.mean(self._columns.values[..., indices] > 0, axis=1)
        return {key: value.reshape(-1, indices.shape[1]) for key, value in result.items()}

    @cached_property
    def _patterns(self) -> _PatternSummary | None:
        """The most frequent patterns of counts, if there are counters and one setting."""
        _, is_count, values = self._columns
        if not is_count.any() or self._is_batch:
            return None
        counts = values[0][:, is_count].astype(np.int64)
        # Sorting one random sum for each shot is far faster than sorting whole patterns.
        keys = counts @ np.random.default_rng(0).integers(2**63, size=counts.shape[1])
        _, first, frequencies = np.unique(keys, return_index=True, return_counts=True)
        most_frequent = np.lexsort((first, -frequencies))[:MAX_LISTED_PATTERNS]
        return {
            "counts": counts[first[most_frequent]],
            "shots": frequencies[most_frequent],
            "distinct": len(frequencies),
        }

    def __str__(self) -> str:
        names, is_count, values = self._columns
        n_rows, shots, _ = values.shape
        backend = self.details.get("engine", self.backend)
        title = f"{shots:,} shots on the {backend} backend"
        title += "" if is_count.all() else f", at hbar = {self.circuit.hbar:g}"
        notes = [
            _format_detail(key, value)
            for key, value in self.details.items()
            if key not in _HIDDEN_DETAILS
        ]
        mean, std = self._summary["mean"], self._summary["std"]
        if np.any(np.abs(mean) > 1e15 * np.maximum(std, 1)):
            notes.append("A mean is so large that rounding hides the spread of its outcome.")

        if (s := self._sums) and s["mean"].size > 1:
            labels = self.script.sums.names if self.script.sums else [""]
            index: dict[str, Sequence[object] | np.ndarray] = {
                "row": np.repeat(range(len(s["mean"])), len(labels))
            }
            index |= {"circuit": labels * len(s["mean"])} if len(labels) > 1 else {}
            result = {"mean of s": s["mean"], "std": s["std"], "above 0": s["above_zero"]}
            columns = index | {key: value.ravel() for key, value in result.items()}
            return str(Table(title, columns, notes, {"above 0": ".2%"}))
        if s:
            notes.append(
                f"s has mean {s['mean'].item():.4g} and std {s['std'].item():.4g}; it is above 0 "
                f"in {s['above_zero'].item():.2%} of the shots."
            )
        columns = {"row": np.repeat(range(n_rows), len(names))} if self._is_batch else {}
        columns["outcome"] = names * n_rows
        columns |= {key.replace("_", " "): value.ravel() for key, value in self._summary.items()}
        if not (patterns := self._patterns):
            return str(Table(title, columns, notes))
        texts = [
            " ".join(map(str, counts[:40])) + " ..." * (len(counts) > 40)
            for counts in patterns["counts"]
        ]
        common = {"counts": texts, "shots": patterns["shots"], "share": patterns["shots"] / shots}
        heading = f"The commonest of {patterns['distinct']:,} patterns"
        return f"{Table(title, columns)}\n\n{Table(heading, common, notes, {'share': '.2%'})}"

    def to_dict(self) -> dict[str, object]:
        """Return the summary for JSON output. With several rows, arrays have the row axis first."""
        names, _, values = self._columns
        summary = {k: v if self._is_batch else v[0] for k, v in self._summary.items()}
        s: Mapping[str, Floats | float] | None = self._sums
        if self._sums and not self._is_batch and not self.script.sums:
            s = {key: value.item() for key, value in self._sums.items()}
        return {
            **{"shots": values.shape[1], "backend": self.backend, "hbar": self.circuit.hbar},
            **{"modes": list(self._outcomes), "outcome": names, **summary},
            **{"factor": self.script.factor, "s": s, "patterns": self._patterns},
            "circuits": self.script.sums and self.script.sums.names,
            "details": self.details,
        }

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """Write the raw samples to .npy, or with one line per shot to .csv."""
        check_path(path, overwrite=overwrite)
        with (
            atomic.write_atomically(path, overwrite=overwrite) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            if path.suffix.lower() == ".npy":
                np.save(file, self.samples)
                return
            names, is_count, values = self._columns
            file.write(f"{'row,' * self._is_batch}{','.join(names)}\n".encode())
            cells = ",".join("%d" if is_integer else "%r" for is_integer in is_count)
            for row, shots in enumerate(values):
                line = f"{row}," * self._is_batch + f"{cells}\n"
                for block in np.array_split(shots, 1 + shots.size // 100_000):
                    file.write((line * len(block) % tuple(block.ravel().tolist())).encode())


def _compute_moments(shots: NDArray[np.number]) -> tuple[Floats, Floats]:
    """Compute each column's mean and standard deviation, rescaling so that squares stay finite."""
    offsets = np.subtract(shots, shots[0], dtype=float)
    unit = np.maximum(np.maximum(offsets.max(axis=0), -offsets.min(axis=0)), 1e-300)
    offsets /= unit
    mean = offsets.mean(axis=0)
    offsets -= mean
    squares = np.einsum("ij,ij->j", offsets, offsets)
    return shots[0] + unit * mean, unit * np.sqrt(squares / (len(shots) - 1 or math.nan))


def _format_detail(key: str, value: object) -> str:
    formatted = f"{value:.3g}" if isinstance(value, float) and not value.is_integer() else value
    return f"{key.replace('_', ' ')}: {formatted}"
