r"""The table reader, for delimited text, .lvm, .xlsx, NumPy files and the files of instruments.

>>> from pathlib import Path
>>> _ = Path("pets.csv").write_text("Pets\nmass;height;kind\n4,2;25;cat\n30,5;60;dog\n")
>>> pets = read_labelled("pets.csv")
>>> pets.features.tolist(), pets.feature_names, pets.labels.tolist(), pets.to_signs().tolist()
([[4.2, 25.0], [30.5, 60.0]], ('mass', 'height'), ['cat', 'dog'], [-1.0, 1.0])
>>> read("pets.csv").select(["Height", "mass"], 2).tolist()
[[25.0, 4.2], [60.0, 30.5]]
"""

import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvperceptron.files import arrays, classes, instruments, leakage
from cvperceptron.files.cells import format_values, is_missing
from cvperceptron.files.preparation import Preparation, fit_preparation
from cvperceptron.files.sheet import Sheet
from cvperceptron.support import checks
from cvperceptron.support.types import Floats


@dataclass(frozen=True, eq=False)
class LabelledTable:
    """Features with one class label per row.

    Attributes:
        features: Numbers of shape (rows, features).
        feature_names: The feature names, or None without a header.
        labels: Integers or strings of shape (rows,).
        label_name: The name of the label column, or None without a header.
        notes: Descriptions of what the reader skipped or converted.
        preparation: The conversion from columns to features, if `prepare` was set.
        groups: Group indices of shape (rows,), if `group` was given.
    """

    features: Floats
    feature_names: tuple[str, ...] | None
    labels: classes.Labels
    label_name: str | None
    notes: tuple[str, ...]
    preparation: Preparation | None = None
    groups: NDArray[np.intp] | None = None

    def to_signs(self) -> Floats:
        """Convert binary labels to ±1. The later class in sorted order is +1 (1, true, yes).

        Returns:
            +1 or -1 for each row.

        Raises:
            ValueError: If there are not two classes, or one of -1, 0 and 1.
        """
        levels = np.unique(self.labels).tolist()
        if levels in ([-1], [0], [1]):
            return np.where(self.labels == 1, 1.0, -1.0)
        if len(levels) != 2:
            raise ValueError(
                f"the labels must be ±1, 0 and 1, or two other values, got {format_values(levels)}"
            )
        positive = max(levels, key=lambda c: c.casefold() if isinstance(c, str) else c)
        return np.where(self.labels == positive, 1.0, -1.0)


@dataclass(frozen=True, eq=False)
class RegressionTable:
    """Features with numeric targets.

    Attributes:
        features: Numbers of shape (rows, features).
        feature_names: The feature names, or None without a header.
        targets: Numbers of shape (rows, targets).
        target_names: The target names, or None without a header.
        target_column_numbers: The 1-based columns of the targets in the file.
        notes: Descriptions of what the reader skipped or converted.
        preparation: The conversion from columns to features, if `prepare` was set.
        groups: Group indices of shape (rows,), if `group` was given.
    """

    features: Floats
    feature_names: tuple[str, ...] | None
    targets: Floats
    target_names: tuple[str, ...] | None
    target_column_numbers: tuple[int, ...]
    notes: tuple[str, ...]
    preparation: Preparation | None = None
    groups: NDArray[np.intp] | None = None


def read(
    path: str | Path, *, keep: Collection[str] = (), expected_names: Collection[str] = ()
) -> Sheet:
    """Read a table whose columns are then selected by name or position.

    Args:
        path: The file. Its suffix selects the format.
        keep: Names of columns that are never dropped as a saved index, and keep their spelling.
            In a file with arrays of several lengths, they select the length.
        expected_names: Column names that identify the header even if they are numbers.

    Returns:
        The data rows.

    Raises:
        ValueError: If the file is malformed or ambiguous, or exceeds 2 GB uncompressed.
        ModuleNotFoundError: If the format needs an extra that is not installed.
    """
    path = checks.validate_file(path)
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix in (".npz", ".xlsx"):
        with arrays.translate_read_errors(path), zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    arrays.check_size(path, size)
    if suffix in instruments.LOADERS:
        return instruments.read_instrument_file(path, [*keep, *expected_names])
    if suffix in (".npy", ".npz"):
        return arrays.read_arrays(path)
    from cvperceptron.files import csv_reader  # This imports pandas.

    read_sheet = csv_reader.read_workbook if suffix == ".xlsx" else csv_reader.read_text
    return read_sheet(path, keep, expected_names).drop_saved_index(keep)


def read_labelled(
    path: str | Path,
    *,
    label: str | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    prepare: bool = False,
) -> LabelledTable:
    """Read features and one column of class labels.

    Args:
        path: The file.
        label: The label column; by default the one called "label", or else the last.
        ignore: Columns to leave out.
        keep: Columns to use even if they look like an index or follow the row order.
        group: A column that identifies each row's group, such as a subject. It is not a feature.
        prepare: Whether to encode categories, impute missing cells, and drop index columns and
            unlabelled rows.

    Returns:
        The features, labels and notes.

    Raises:
        ValueError: If a cell is invalid or, with `prepare`, if a column that is not in `keep`
            follows the row order and predicts the label.
    """
    sheet = read(path, keep=[*keep, *ignore, *filter(None, [label, group])])
    ignored, kept = sheet.find_columns(ignore), sheet.find_columns(keep)
    if (
        label is None
        and sheet.has_column("label")
        and sheet.find_columns(["label"])[0] not in ignored
    ):
        label = "label"
    named = sheet.find_columns([] if label is None else [label])
    exclusions = _find_exclusions(sheet, group, [*kept, *named], drop_indices=prepare)
    counters = [j for j in [sheet.n_columns - 1] if prepare and leakage.is_row_counter(sheet, j)]
    inputs, outputs = _split_columns(sheet, named, ignored, {*exclusions, *counters})
    if len(outputs) > 1:
        raise ValueError(f"{path} must have one column of labels, got {len(outputs)}")
    if prepare:
        sheet = classes.drop_unlabelled_rows(sheet, outputs)
    features, names, notes, preparation = _extract_features(sheet, inputs, exclusions, prepare)
    labels, label_notes = classes.parse_labels(sheet, outputs[0])
    if preparation:
        rules = zip(inputs, preparation.columns, strict=True)
        leakage.check_leakage(
            sheet, [j for j, rule in rules if rule.fill and j not in kept], labels
        )
    label_name, groups = sheet.header[outputs[0]] or None, _parse_groups(sheet, group)
    notes += label_notes
    return LabelledTable(features, names, labels, label_name, notes, preparation, groups)


def read_regression(
    path: str | Path,
    *,
    targets: Sequence[str] = (),
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    prepare: bool = False,
) -> RegressionTable:
    """Read features and numeric targets. A row counter stays a feature, since it may be a time.

    Args:
        path: The file.
        targets: The target columns; by default the last.
        ignore: Columns to leave out.
        keep: Columns to use even if they look like a saved index.
        group: A column that identifies each row's group, such as a subject. It is not a feature.
        prepare: Whether to encode categories, impute missing cells, and drop rows without a target.

    Returns:
        The features, targets and notes.

    Raises:
        ValueError: If a column is absent or a cell is invalid.
    """
    sheet = read(path, keep=[*keep, *ignore, *targets, *filter(None, [group])])
    kept, named = sheet.find_columns(keep), sheet.find_columns(targets)
    exclusions = _find_exclusions(sheet, group, [*kept, *named], drop_indices=False)
    inputs, outputs = _split_columns(sheet, named, sheet.find_columns(ignore), exclusions)
    suspects = [j for j in inputs if prepare and j not in kept and j not in exclusions]
    counter_notes = leakage.describe_index_columns(sheet, suspects)
    if prepare:
        sheet = classes.drop_unlabelled_rows(sheet, outputs)
    features, names, notes, preparation = _extract_features(sheet, inputs, exclusions, prepare)
    return RegressionTable(
        features,
        names,
        sheet.get_numbers(outputs),
        sheet.get_names(outputs),
        tuple(sheet.column_numbers[j] for j in outputs),
        (*notes, *counter_notes),
        preparation,
        _parse_groups(sheet, group),
    )


def read_matrix(path: str | Path) -> Floats:
    """Read a table that contains only numbers.

    Args:
        path: The file.

    Returns:
        Finite numbers of shape (rows, columns).

    Raises:
        ValueError: If a cell is not a finite number.
    """
    return read(path).get_numbers()


def read_vector(path: str | Path) -> Floats:
    """Read one row or one column of numbers.

    Args:
        path: The file.

    Returns:
        A vector of finite numbers.

    Raises:
        ValueError: If the table has several rows and several columns, or an invalid cell.
    """
    values = read_matrix(path)
    if 1 not in values.shape:
        raise ValueError(
            f"{path} must hold one row or one column of numbers, got shape {values.shape}; "
            "a single column with decimal commas needs a header"
        )
    return values.ravel()


def _find_exclusions(
    sheet: Sheet, group: str | None, protected: Collection[int], *, drop_indices: bool
) -> dict[int, str]:
    """Return the index and group columns, which are not features, with the text of their notes."""
    indices = leakage.find_index_columns(sheet) - {*protected} if drop_indices else ()
    exclusions = dict.fromkeys(indices, "is a row index and was left out; --keep keeps it.")
    if group is not None:
        if (column := sheet.find_columns([group])[0]) in protected:
            raise ValueError(
                f"group column {group!r} cannot also be a label, target or kept column"
            )
        exclusions[column] = "defines the groups of the held-out split, and is not a feature."
    return exclusions


def _parse_groups(sheet: Sheet, group: str | None) -> NDArray[np.intp] | None:
    """Return each row's group index, or None if `group` is None."""
    if group is None:
        return None
    column = sheet.find_columns([group])[0]
    cells, codes = sheet.factorize_column(column)
    if (is_absent := np.array([*map(is_missing, cells)])[codes]).any():
        raise sheet.build_cell_error(int(is_absent.argmax()), column, "the group is missing")
    classes.check_categories(sheet, column, cells, codes)
    return codes


def _split_columns(
    sheet: Sheet, named_outputs: list[int], ignored: Collection[int], non_outputs: Collection[int]
) -> tuple[list[int], list[int]]:
    """Return the indices of the input columns and of the output columns."""
    columns = sorted(set(range(sheet.n_columns)) - set(ignored))
    default_outputs = [j for j in columns if j not in non_outputs][-sheet.n_outputs :]
    outputs = list(dict.fromkeys(named_outputs)) or default_outputs
    inputs = sorted(set(columns) - set(outputs))
    if not inputs or not outputs:
        raise ValueError(f"{sheet.path} needs a column of features beside the label or target")
    # This rejects duplicate names, which a saved model could not distinguish.
    sheet.find_columns(sheet.get_names(inputs + outputs) or (), allow_numbers=False)
    return inputs, outputs


def _extract_features(
    sheet: Sheet, columns: list[int], exclusions: dict[int, str], prepare: bool
) -> tuple[Floats, tuple[str, ...] | None, tuple[str, ...], Preparation | None]:
    """Return the features, their names, the notes, and the preparation if `prepare` is set."""
    if not prepare:
        columns = [j for j in columns if j not in exclusions]
        return sheet.get_numbers(columns), sheet.get_names(columns), sheet.notes, None
    preparation, features, notes = fit_preparation(sheet, columns, exclusions)
    return features, preparation.feature_names, (*sheet.notes, *notes), preparation
