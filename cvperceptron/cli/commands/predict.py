"""The `predict` command, which applies a saved model to the rows of a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from cvperceptron.cli import output

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from cvperceptron.classifier.base import CircuitClassifier
    from cvperceptron.eann import EigenRegressor
    from cvperceptron.files.sheet import Sheet

RATE_KEYS = ("accuracy", "abstained")


class Predictions(NamedTuple):
    """The input features, the output table's columns, the JSON entries and the notes."""

    features: ArrayLike
    columns: dict[str, np.ndarray]
    summary: dict[str, object]
    notes: list[str]


def predict(
    model: Annotated[Path, typer.Argument(help="A model file saved by train or eann.")],
    data: Annotated[Path, typer.Argument(help="A table with the model's features, in any order.")],
    shots: Annotated[
        int | None,
        output.create_shots_option(
            "Run the circuits, and classify by the mean of N shots or abstain."
        ),
    ] = None,
    probabilities: Annotated[
        bool,
        typer.Option("--probabilities", help="Add the probability of each class in one shot."),
    ] = False,
    label_odds: Annotated[
        bool,
        typer.Option("--label-odds", help="Add the probability that each class is the true label."),
    ] = False,
    label: Annotated[
        str | None, typer.Option(help="A column of true labels.", show_default="as in training")
    ] = None,
    ignore: output.Ignore = None,
    save: Annotated[Path | None, typer.Option(help="Write every row: .csv, .tsv or .xlsx.")] = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Predict each row of a table with a saved model, matching columns by name."""
    import numpy as np

    from cvperceptron.classifier.base import CircuitClassifier
    from cvperceptron.cli import model_inputs
    from cvperceptron.files import writing
    from cvperceptron.support.report import Table

    output.check_distinct_paths([model, data], [save])
    if save:
        writing.check_table_path(save, overwrite=force)
    estimator = model_inputs.load_estimator(model)
    kind = estimator.KIND if isinstance(estimator, CircuitClassifier) else "eann"
    if kind == "eann" and (shots is not None or probabilities or label_odds or label):
        raise ValueError(
            f"--shots, --probabilities, --label-odds and --label are for classifiers, and {model} "
            "is an eigen network"
        )
    with output.show_progress("Reading"):
        sheet = model_inputs.read_model_table(data, estimator, label, ignore or ())
    ignored = sheet.find_columns(ignore or ())
    if isinstance(estimator, CircuitClassifier):
        result = _predict_classes(
            estimator, sheet, ignored, label, shots, probabilities, label_odds, seed
        )
    else:
        result = _predict_targets(estimator, sheet, ignored)

    outlier_rows, outlier_notes = model_inputs.find_outliers(sheet, estimator, result.features)
    rows, notes = np.asarray(sheet.row_numbers), [*sheet.notes, *result.notes, *outlier_notes]
    if not any(sheet.header):
        notes.append("The table has no header, so its columns were matched by position.")
    columns, summary = {"row": rows} | result.columns, result.summary
    footer = [f"{key.capitalize()}: {summary[key]:.1%}." for key in RATE_KEYS if key in summary]
    if save:
        writing.write_table(save, columns, overwrite=force)
        footer.append(f"Wrote {save}.")
    displayed = {
        name: [placeholder if value is None else value for value in columns[name].tolist()]
        for name, placeholder in (("prediction", "(abstained)"), ("label", "(missing)"))
        if name in columns
    }
    title = f"Predictions for {len(rows):,} rows of {data}"
    report = {"kind": kind, "rows": rows, **summary, "outlier_rows": outlier_rows, "notes": notes}
    output.print_result(Table(title, columns | displayed, notes + footer), report, as_json=as_json)


def _predict_classes(
    model: CircuitClassifier,
    sheet: Sheet,
    ignore: list[int],
    label: str | None,
    shots: int | None,
    probabilities: bool,
    label_odds: bool,
    seed: int,
) -> Predictions:
    import numpy as np

    from cvperceptron.cli import model_inputs

    if label_odds and not model.calibrated_:
        raise ValueError(
            "--label-odds needs calibrated probabilities, which a model file of version 1 lacks; "
            "train it again, or use --probabilities for the probabilities of the shot outcomes"
        )
    X, true_labels, notes = model_inputs.extract_labelled_features(
        sheet, model, label, ignore=ignore
    )
    summary: dict[str, object] = {"classes": model.classes_}
    with output.show_progress("Predicting") as progress:
        if shots is None:
            labels = model.predict(X)
        else:
            decisions = model.predict_shots(X, shots=shots, seed=seed, progress=progress)
            labels = decisions.labels
            summary |= {"shots": decisions.shots, "abstained": decisions.abstained.mean()}
        columns = {"prediction": labels}
        if true_labels is not None:
            columns["label"] = true_labels
            is_labelled = np.array([value is not None for value in true_labels.tolist()])
            if is_labelled.any():
                summary["accuracy"] = (labels == true_labels)[is_labelled].mean()
            if not is_labelled.all():
                notes.append(f"The accuracy omits {np.sum(~is_labelled):,} row(s) without a label.")
        if probabilities:
            values = model.shot_probabilities(X)
            names = [*(f"P({name})" for name in model.classes_), "P abstain"]
            columns |= zip(names, values.T, strict=True)
            summary |= {"probabilities": values[:, :-1], "abstain_probabilities": values[:, -1]}
        if label_odds:
            summary["label_odds"] = values = model.predict_proba(X)
            columns |= zip((f"P(label {name})" for name in model.classes_), values.T, strict=True)
    return Predictions(X, columns, summary | {"predictions": labels}, notes)


def _predict_targets(model: EigenRegressor, sheet: Sheet, ignore: list[int]) -> Predictions:
    from cvperceptron.cli import model_inputs

    target_columns = sheet.find_columns(
        [name for name in model.target_names_ or () if sheet.has_column(name)]
    )
    X, notes = model_inputs.extract_features(sheet, model, ignore=ignore + target_columns)
    with output.show_progress("Predicting"):
        outputs = model.predict(X, return_std=True)
    mean, std = (values.reshape(len(sheet.values), -1) for values in outputs)
    names = model.target_names_ or [f"target {j + 1}" for j in range(mean.shape[1])]
    columns: dict[str, np.ndarray] = {}
    for j, name in enumerate(names):
        columns |= {f"predicted {name}": mean[:, j], f"std of {name}": std[:, j]}
    return Predictions(X, columns, {"targets": names, "predictions": mean, "std": std}, notes)
