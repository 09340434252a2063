"""Exporting for a target. Files reach their final paths only after they read back correctly."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, override

from numpy.typing import ArrayLike

from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.files import atomic
from cvperceptron.formats import loading
from cvperceptron.formats.payload import ExportPayload, WriteResult, build_payload
from cvperceptron.formats.script import HBAR
from cvperceptron.support import checks
from cvperceptron.support.report import Report, Table


class Target(NamedTuple):
    """A kind of export."""

    module: str
    """The module whose `write_files(payload, temporary_paths)` writes and checks the files."""
    suffixes: tuple[str, ...]
    files: dict[str, str]
    """The contents of the main file, and of each companion file by suffix."""
    layout: str | None = None
    """The only layout that the target supports, in which a classifier is then built."""
    hbar: float = HBAR
    """The value of hbar in whose units the raw outcomes are."""
    counts_photons: bool = False
    """Whether all outcomes are counts, which have no unit."""


_BY_ROW = "values for each row"
TARGETS = {
    "sf": Target("programs", loading.SUFFIXES, {"": "program", ".values.csv": _BY_ROW}),
    "time-domain": Target(
        "timedomain",
        loading.SUFFIXES,
        {"": "time-domain program", ".schedule.csv": "settings of each time bin"},
        layout="passive",
    ),
    "bench": Target("settings", (".csv",), {"": "settings of each element", ".rows.csv": _BY_ROW}),
    "optqc": Target(
        "optqc",
        (".json",),
        {"": "circuit", ".graph.pb": "its placement", ".machine.json": "machine program"},
        hbar=1.0,
    ),
    "perceval": Target("perceval", (".pcvl", ".json"), {"": "experiment"}, counts_photons=True),
}

_UNSUPPORTED_TARGETS = {
    r"x[-_]?(8|12).*|borealis|xanadu": (
        "Xanadu's X8 and Borealis only counted photons, where the perceptron needs displaced "
        "inputs and a homodyne detector, and their cloud access has ended"
    ),
    r"quandela|orca|single[-_ ]photons?": (
        "single-photon machines, such as Quandela's and ORCA's, have neither the squeezed inputs "
        "nor the homodyne detector that the perceptron needs (for a program of single photons, "
        "the target perceval writes Quandela's format)"
    ),
    r"qboson": "QBoson's machines solve Ising problems, and run no circuit of gates",
}


@dataclass(frozen=True, repr=False)
class Export(Report):
    """The files that were written, and how to interpret the outcomes of running them.

    Attributes:
        target: The name of the target.
        paths: The files, main file first.
        circuits: The name of each circuit; for a classifier, the class that it records as +1.
        factors: The factor from each circuit's raw outcome to s, or None if it defines none.
        rows: The number of rows in the table of values, or 0.
        hbar: The value of hbar in whose units the raw outcomes are.
        checked: A description of what was compared after reading back.
        notes: The changes and limits that the user should know of.
    """

    target: str
    paths: tuple[Path, ...]
    circuits: tuple[str, ...]
    factors: tuple[float | None, ...]
    rows: int
    hbar: float
    checked: str
    notes: tuple[str, ...]

    @property
    def factor(self) -> float | None:
        """The factor of a single circuit."""
        return self.factors[0] if len(self.factors) == 1 else None

    @override
    def table(self) -> Table:
        contents = [*TARGETS[self.target].files.values()][: len(self.paths)]
        units = f"Raw outcomes are at hbar = {self.hbar:g}"
        if TARGETS[self.target].counts_photons:
            lines = []
        elif self.factor is None:
            lines = [f"{units}."]
        else:
            scaled = f"; multiply by {self.factor:.9g} for s."
            lines = [units + (" and are s." if self.factor == 1 else scaled)]
        for i, (name, factor) in enumerate(zip(self.circuits, self.factors, strict=True)):
            scaled = f"; multiply by {factor:.9g} for s" if factor else ""
            lines += [f"Circuit {i} is {name!r}{scaled}."] if len(self.circuits) > 1 else []
        lines += [f"The table has {self.rows:,} row(s)."] if self.rows else []
        return Table(
            f"Written, read back and compared by {self.checked}",
            {"file": list(map(str, self.paths)), "contents": contents},
            [*lines, *self.notes],
        )

    @override
    def to_dict(self) -> dict[str, object]:
        return vars(self) | {"paths": list(map(str, self.paths)), "factor": self.factor}


def save(
    program: object,
    path: str | Path,
    *,
    rows: ArrayLike | Mapping[str, ArrayLike] | None = None,
    target: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a program, a circuit or a model to a file, and check it by reading it back.

    The targets are:

    - `sf`: Blackbird (.xbb) or XIR (.xir) that plain SF runs, with the rows as CSV.
    - `time-domain`: the passive layout on one fibre loop, which plays rows and circuits in turn.
    - `bench`, the default for .csv: the settings of each optical element.
    - `optqc`, the default for .json: a perceptron, a network or any Gaussian program with
      homodyne detectors for OptQC, and the compiled machine program.
    - `perceval`, the default for .pcvl: single photons, linear optics and counters as a Perceval
      `Experiment`, for Quandela's machines.

    Args:
        program: An `sf.Program`, a `Circuit`, a perceptron, a classifier, or a dict of them.
        path: The main file. Companion files get the same stem.
        rows: One pattern of shape (n,), which is written into the circuits, or a table of shape
            (rows, n). These are features for a classifier, and for a program the values of its
            free parameters, in order or by name. By default the parameters stay free, and a
            model's are x0, x1, ...
        target: One of the targets above; by default the first that accepts the suffix of `path`.
        name: The name of the program in the file; by default its own.
        overwrite: Whether to replace existing files.

    Returns:
        The paths written, the factors from raw outcomes to s, and notes on any changes.

    Raises:
        UnsupportedCircuitError: If the target cannot represent the circuit.
        ValueError: If an argument is invalid, or a file does not read back as given.
        ImportError: If the extra of the same name as `optqc` or `perceval` is not installed.
        FileExistsError: If a file exists and `overwrite` is False.

    Examples:
        >>> model = cvp.Perceptron([3, -4], sigma=0.5, layout="passive")
        >>> report = cvp.save(model, "passive.xbb", rows=[[1, -1], [1, 1]])
        >>> round(report.factor, 4), report.paths[1].name
        (3.5355, 'passive.values.csv')
    """
    target = select_target(path, target)
    payload = build_payload(program, rows, name, TARGETS[target].layout, settings=target != "sf")
    return write_export(payload, path, target, overwrite=overwrite)


def select_target(path: str | Path, target: str | None) -> str:
    """Validate `target` against the suffix of `path`, or return the default for that suffix."""
    suffix = Path(path).suffix.lower()
    default_target = next((name for name, spec in TARGETS.items() if suffix in spec.suffixes), None)
    if not target and not default_target:
        raise ValueError(
            "path must end in .xbb or .xir for a program, .csv for a table of settings, "
            f".json for OptQC, or .pcvl for Perceval, got {path}"
        )
    target = str(target or default_target).lower()
    for pattern, reason in _UNSUPPORTED_TARGETS.items():
        if re.fullmatch(pattern, target):
            raise UnsupportedCircuitError(
                f"cannot export for {target}: {reason}; try optqc or time-domain"
            )
    if suffix not in (
        suffixes := TARGETS[checks.validate_choice("target", target, TARGETS)].suffixes
    ):
        raise ValueError(f"path must end in {' or '.join(suffixes)} for {target}, got {path}")
    return target


def list_output_paths(path: str | Path, target: str, *, with_rows: bool) -> tuple[Path, ...]:
    """Return the paths of all files that an export writes."""
    suffixes = (
        suffix
        for suffix, contents in TARGETS[target].files.items()
        if with_rows or contents != _BY_ROW
    )
    return tuple(Path(path).with_suffix(suffix or Path(path).suffix) for suffix in suffixes)


def write_export(
    payload: ExportPayload, path: str | Path, target: str, *, overwrite: bool
) -> Export:
    """Write temporary files, and move them to their paths if all of them read back correctly."""
    spec, paths = TARGETS[target], list_output_paths(path, target, with_rows=bool(payload.rows))
    with ExitStack() as stack:
        temporary_paths = [
            stack.enter_context(atomic.write_atomically(p, overwrite=overwrite)) for p in paths
        ]
        module = import_module(f"cvperceptron.formats.{spec.module}")
        result: WriteResult = module.write_files(payload, temporary_paths)
    factors, notes = tuple(result.factors or payload.factors), (*result.notes, *payload.notes)
    labels = tuple(payload.labels)
    return Export(target, paths, labels, factors, payload.n_rows, spec.hbar, result.checked, notes)
