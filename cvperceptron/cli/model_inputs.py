"""Loading a saved model, and extracting and checking its inputs in a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.files import classes, models, tables
from cvperceptron.files.cells import format_values, is_missing, normalize_name
from cvperceptron.files.sheet import INDEX_NAMES, UNNAMED_COLUMN, Sheet
from cvperceptron.support.types import Floats

if TYPE_CHECKING:
    from cvperceptron.classifier.base import CircuitClassifier
    from cvperceptron.eann import EigenRegressor

type Estimator = CircuitClassifier | EigenRegressor

MAX_Z_SCORE = 10
"""A row with a feature this many standard deviations from the training mean is an outlier."""


def check_class_count(table: tables.LabelledTable) -> None:
    """Raise ValueError if the labels are all equal or nearly all distinct."""
    row_count, levels = len(table.labels), np.unique(table.labels).tolist()
    if len(levels) < 2 or len(levels) > max(row_count / 2, 10):
        column = f"the column {table.label_name!r}" if table.label_name else "the label column"
        raise ValueError(
            f"{column} holds {len(levels):,} class(es) in {row_count:,} rows "
            f"({format_values(levels, 3)}); if another column has the labels, pass it to --label"
        )


def load_estimator(path: Path) -> Estimator:
    """Load the classifier, network or regressor in a model file."""
    import cvperceptron as cvp

    kind, _ = models.read_model(path)
    if kind == "eann":
        return cvp.eann.EigenRegressor.load(path)
    return (cvp.NetworkClassifier if kind == "network" else cvp.PerceptronClassifier).load(path)


def read_model_table(
    path: Path, model: Estimator, label: str | None = None, ignore: Sequence[str] = ()
) -> Sheet:
    """Read a table for `model`, without dropping one of its inputs as a saved index."""
    names, label = _get_input_names(model) or (), label or getattr(model, "label_name_", None)
    keep = [
        n
        for n in names
        if normalize_name(n) in INDEX_NAMES or UNNAMED_COLUMN.fullmatch(normalize_name(n))
    ]
    keep += [*ignore, *filter(None, [label]), *["1"] * bool(model.preparation_ and not names)]
    sheet = tables.read(path, keep=keep, expected_names=names)
    if not names and sheet.n_columns - len(ignore) < _count_inputs(sheet, model):
        return tables.read(path, keep=[*keep, *INDEX_NAMES])
    return sheet


def extract_features(
    sheet: Sheet, model: Estimator, *, ignore: Sequence[int] = ()
) -> tuple[ArrayLike, list[str]]:
    """Return the features for `model`, converted as in training, and notes on the conversion."""
    if model.preparation_:
        values, notes = model.preparation_.transform_sheet(sheet, ignore=ignore)
    else:
        values, notes = (
            sheet.select(_get_input_names(model), model.n_features_in_, ignore=ignore),
            [],
        )
    return attach_feature_names(values, model), notes


def attach_feature_names(values: Floats, model: Estimator) -> ArrayLike:
    """Wrap `values` in a DataFrame with the feature names of `model`, if it has any."""
    if (names := getattr(model, "feature_names_in_", None)) is None:
        return values
    import pandas as pd

    return pd.DataFrame(values, columns=names, copy=False)


def extract_labelled_features(
    sheet: Sheet,
    model: CircuitClassifier,
    label: str | None = None,
    *,
    ignore: Sequence[int] = (),
    allow_unlabelled: bool = True,
) -> tuple[ArrayLike, np.ndarray | None, list[str]]:
    """Extract a classifier's features and, if the table has them, the true labels.

    Args:
        sheet: The table.
        model: The fitted classifier.
        label: The label column; by default as in training.
        ignore: Indices of columns to leave out.
        allow_unlabelled: Whether a missing label gives None, as opposed to an error.

    Returns:
        The features, the labels as entries of `model.classes_` or None, and notes.

    Raises:
        ValueError: If a label is not a class of `model`.
    """
    column = sheet.find_columns([label])[0] if label else _find_label_column(sheet, model, ignore)
    ignore = ignore if column is None else [*ignore, column]
    features, notes = extract_features(sheet, model, ignore=ignore)
    if column is None:
        return features, None, notes
    indices, is_unlabelled = _match_labels(sheet, column, model)
    if (is_invalid := (indices < 0) & ~(is_unlabelled & allow_unlabelled)).any():
        row = int(is_invalid.argmax())
        problem = (
            f"the model has no class {sheet.get_cell(row, column)!r}; "
            f"its classes are {format_values(list(model.classes_))}"
        )
        raise sheet.build_cell_error(row, column, problem)
    if not is_unlabelled.any():
        return features, model.classes_[indices], notes
    return features, np.array([*model.classes_.tolist(), None], object)[indices], notes


def find_outliers(
    sheet: Sheet, model: Estimator, features: ArrayLike
) -> tuple[list[int], list[str]]:
    """Return the row numbers that lie far outside the training data, and a note if any do."""
    distances = np.abs(model.compute_z_scores(features))
    rows = np.asarray(sheet.row_numbers)[distances.max(axis=1) > MAX_Z_SCORE].tolist()
    if not rows:
        return [], []
    row, feature = divmod(int(distances.argmax()), distances.shape[1])
    names = getattr(model, "feature_names_in_", None)
    name = f"feature {feature + 1}" if names is None else repr(str(names[feature]))
    note = (
        f"Warning: {len(rows):,} row(s) lie more than {MAX_Z_SCORE} standard deviations from the "
        f"training mean, so their predictions are extrapolations. The largest distance is "
        f"{distances.max():,.0f}, for {name} in row {sheet.row_numbers[row]}."
    )
    return rows, [note]


def _get_input_names(model: Estimator) -> Sequence[str] | None:
    if model.preparation_:
        return model.preparation_.column_names
    return tuple(getattr(model, "feature_names_in_", ())) or None


def _count_inputs(sheet: Sheet, model: Estimator) -> int:
    return model.preparation_.count_inputs(sheet) if model.preparation_ else model.n_features_in_


def _match_labels(
    sheet: Sheet, column: int, model: CircuitClassifier
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return each row's index in `model.classes_` or -1, and whether its label is missing."""
    cells, codes = sheet.factorize_column(column)
    indices = classes.match_categories(cells, [*map(str, model.classes_.tolist())])
    return indices[codes], ((indices < 0) & [*map(is_missing, cells)])[codes]


def _find_label_column(sheet: Sheet, model: CircuitClassifier, ignore: Sequence[int]) -> int | None:
    """Return the column named as in training, or else an extra last column of labels."""
    if model.label_name_ and sheet.has_column(model.label_name_):
        column = sheet.find_columns([model.label_name_])[0]
        return None if column in ignore or _match_labels(sheet, column, model)[1].all() else column
    columns = [column for column in range(sheet.n_columns) if column not in ignore]
    is_by_name = _get_input_names(model) and sheet.get_names(columns)
    if is_by_name or len(columns) != _count_inputs(sheet, model) + 1:
        return None
    first_matches, last_matches = (
        (indices >= 0).any() and ((indices >= 0) | is_unlabelled).all()
        for indices, is_unlabelled in (_match_labels(sheet, columns[i], model) for i in (0, -1))
    )
    is_label = (last_matches and not first_matches) or np.isnan(sheet.values[:, columns[-1]]).all()
    return columns[-1] if is_label else None
