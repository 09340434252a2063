"""Reading patterns and ±1 labels from a table, for `simulate`, `analyse` and `export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvperceptron.cli.model_options import SavedPerceptron, parse_numbers

if TYPE_CHECKING:
    from cvperceptron import Perceptron
    from cvperceptron.support.types import Floats

type Patterns = tuple[Floats, Floats, tuple[str, ...]]
Labels = Annotated[
    str | None, typer.Option(help="A file or list of ±1 labels, if the table has none.")
]


def read_patterns(
    data: Path,
    saved: SavedPerceptron | None,
    label: str | None,
    labels: str | None,
    ignore: Sequence[str] | None,
    perceptron: Perceptron | None,
) -> Patterns:
    """Read the patterns of a table with their labels.

    Args:
        data: The table file.
        saved: A saved classifier that selects and scales the columns, or None.
        label: The label column, or None for the default.
        labels: A file or list of labels, as an alternative to a column.
        ignore: Columns to leave out.
        perceptron: The perceptron to run. If it is given, the table needs no labels.

    Returns:
        Patterns of shape (rows, modes), ±1 labels of shape (rows,), and notes.

    Raises:
        ValueError: If both `label` and `labels` are given, or the table is invalid.
    """
    if label is not None and labels is not None:
        raise ValueError("give --label, a column of the table, or --labels, not both")
    ignore = ignore or ()
    if (
        perceptron
        and label is None
        and (unlabelled := _read_unlabelled(data, len(perceptron.weights), ignore, saved))
    ):
        return _attach_labels(*unlabelled, labels, perceptron)
    if saved and perceptron:
        return _read_for_model(saved, data, label, labels, ignore, perceptron)
    return _read_labelled(data, label, labels, ignore)


def _read_unlabelled(
    data: Path, n_modes: int, ignore: Sequence[str], saved: SavedPerceptron | None
) -> tuple[Floats, tuple[str, ...]] | None:
    """Return the patterns and notes of an unlabelled table or exported values, or else None."""
    from cvperceptron.files import tables

    sheet, names = tables.read(data, keep=ignore), [f"x{j}" for j in range(n_modes)]
    if list(sheet.header) == [*names, "version"]:
        return sheet.get_numbers(range(n_modes)), (saved.description,) if saved else ()
    if sheet.header[-1] == "version" and any(h.startswith("displacement") for h in sheet.header):
        raise ValueError(
            f"{data} holds hardware settings, not patterns; "
            "give the table that was exported with --rows"
        )
    ignored = sheet.find_columns(ignore)
    if saved or sheet.has_column("label") or sheet.n_columns - len(ignored) != n_modes:
        return None
    return sheet.select(None, n_modes, ignore=ignored), sheet.notes


def _attach_labels(
    patterns: Floats, notes: tuple[str, ...], labels: str | None, perceptron: Perceptron
) -> Patterns:
    """Attach `labels`, or else the noise-free outputs of `perceptron`, to `patterns`."""
    if labels is not None:
        return patterns, parse_numbers("--labels", labels), notes
    note = "The table has no labels for this circuit, so each label is the sign of the mean."
    return patterns, 2.0 * (patterns @ perceptron.gains >= 0) - 1, (*notes, note)


def _read_labelled(
    data: Path, label: str | None, labels: str | None, ignore: Sequence[str]
) -> Patterns:
    """Return the table's rows as patterns, their labels as ±1, and the reader's notes."""
    from cvperceptron.files import tables

    if labels is not None:
        sheet = tables.read(data)
        ignored = sheet.find_columns(ignore)
        if sheet.has_column("label") and sheet.find_columns(["label"])[0] not in ignored:
            raise ValueError(
                f"{data} has its own labels; leave out --labels, or add --ignore label"
            )
        patterns = sheet.get_numbers([j for j in range(sheet.n_columns) if j not in ignored])
        return patterns, parse_numbers("--labels", labels), sheet.notes
    table = tables.read_labelled(data, label=label, ignore=ignore)
    signs, notes = table.to_signs(), table.notes
    if signs.max() > 0 and (positive := table.labels[signs.argmax()].item()) != 1:
        notes += (f"The record +1 means the class {positive!r}.",)
    return table.features, signs, notes


def _read_for_model(
    saved: SavedPerceptron,
    data: Path,
    label: str | None,
    labels: str | None,
    ignore: Sequence[str],
    perceptron: Perceptron,
) -> Patterns:
    """Return patterns, labels and notes for a saved model, which selects and scales columns."""
    from cvperceptron.cli import model_inputs

    sheet = model_inputs.read_model_table(data, saved.classifier, label, ignore)
    features, classes, feature_notes = model_inputs.extract_labelled_features(
        sheet, saved.classifier, label, ignore=sheet.find_columns(ignore), allow_unlabelled=False
    )
    patterns = saved.classifier.patterns(features)
    notes = (*sheet.notes, *feature_notes, saved.description)
    if labels is None and classes is not None and saved.classifier.uses_sign_decisions_:
        return patterns, 2.0 * (classes == saved.positive_class) - 1, notes
    return _attach_labels(patterns, notes, labels, perceptron)


def read_pattern_rows(
    path: Path, n_modes: int, ignore: Sequence[str]
) -> tuple[Floats, tuple[str, ...]]:
    """Return the (rows, `n_modes`) patterns of a table with or without labels, and its notes."""
    from cvperceptron.files import tables

    sheet = tables.read(path, keep=ignore)
    ignored = {*sheet.find_columns([*ignore, *["label"] * sheet.has_column("label")])}
    if sheet.has_column("label") or sheet.n_columns - len(ignored) != n_modes + 1:
        return sheet.select(None, n_modes, ignore=ignored), sheet.notes
    table = tables.read_labelled(path, ignore=ignore)
    table.to_signs()  # Raises unless the extra column holds binary labels.
    return table.features, (*table.notes, "The last column was read as labels and left out.")
