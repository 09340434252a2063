"""`cvperceptron export`: write a model or a program for a target, and check what was written."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from cvperceptron.cli import model_options as options
from cvperceptron.cli import output, program_options
from cvperceptron.cli.patterns import read_pattern_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cvperceptron import NetworkClassifier, Perceptron, PerceptronClassifier
    from cvperceptron.formats import Export
    from cvperceptron.support.types import Floats

type Classifier = PerceptronClassifier | NetworkClassifier


class HardwareOptions(TypedDict):
    """The options that `model_options.build_perceptron` applies to a model."""

    sigma: str | None
    kappa: float | None
    layout: str | None
    noise: list[str] | None
    encoding: str | None
    compensate: bool


def export(
    file: Annotated[
        Path,
        typer.Argument(
            help="The file to write: .xbb, .xir, .csv for settings, .json for OptQC or .pcvl "
            "for Perceval."
        ),
    ],
    pattern: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="One pattern, or for a --model one row of features. Without any, a template.",
        ),
    ] = None,
    rows: Annotated[
        Path | None, typer.Option(help="A table of patterns, or for a --model of features.")
    ] = None,
    ignore: output.Ignore = None,
    target: Annotated[
        str | None,
        typer.Option(help="sf, time-domain, bench, optqc or perceval; by default, by the suffix."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The program's name.")] = None,
    program: Annotated[
        Path | None,
        typer.Option(help="A Blackbird (.xbb) or XIR (.xir) program, instead of a model."),
    ] = None,
    assignments: program_options.Assignments = None,
    weights: options.Weights = None,
    model: options.Model = None,
    class_name: options.ClassName = None,
    sigma: options.Sigma = None,
    kappa: options.Kappa = None,
    layout: options.Layout = None,
    noise: options.NoiseEntries = None,
    encoding: options.Encoding = None,
    compensate: options.Compensate = False,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Write a model or program for Strawberry Fields, a loop, a bench, OptQC or Perceval."""
    import numpy as np

    from cvperceptron.formats import payload, saving

    target = saving.select_target(file, target)
    paths = saving.list_output_paths(file, target, with_rows=rows is not None)
    output.check_distinct_paths([program, model, weights, sigma, pattern, rows], paths)
    if pattern is not None and rows is not None:
        raise ValueError("give --pattern, which is one row, or --rows, not both")
    hardware_options = HardwareOptions(
        sigma=sigma,
        kappa=kappa,
        layout=layout,
        noise=noise,
        encoding=encoding,
        compensate=compensate,
    )
    if program:
        model_options = {"weights": weights, "model": model, "class": class_name, "ignore": ignore}
        if conflicts := _list_given_options({**model_options, **hardware_options}):
            raise ValueError(
                f"--{conflicts[0]} applies to a model, and cannot be used with --program"
            )
        args = program_options.parse_assignments(assignments, pattern)
        with output.show_progress("Writing and reading back"):
            report = _export_program(program, args, rows, file, target, name, overwrite=force)
        output.print_result(str(report), report.to_dict(), as_json=as_json)
        return
    if assignments:
        raise ValueError("--set binds a parameter of --program; give a model's values by --pattern")

    x = None if pattern is None else options.parse_numbers("--pattern", pattern)
    required, settings = saving.TARGETS[target].layout, target != "sf"

    with output.show_progress("Reading"):
        if model and weights is None:
            from cvperceptron.classifier import exporting

            classifier, parts = _load_model(model, class_name, hardware_options, required)
            features, reader_notes = _read_features(classifier, x, rows, ignore or [])
            request = exporting.build_export_request(classifier, features, parts, settings)
            if x is not None:
                request = request._replace(patterns=np.asarray(request.patterns)[0])
            request = request._replace(notes=[*request.notes, *reader_notes])
        elif model or weights is None or class_name is not None:
            raise ValueError(
                "pass exactly one of --weights, --model and --program; --class requires --model"
            )
        else:
            if target in ("optqc", "perceval") and sigma is None and encoding is None:
                hardware_options["sigma"] = "1"  # These targets do not use the width.
            weight_vector = options.parse_numbers("--weights", weights)
            hardware_options["layout"] = layout or required
            parts = {"": options.build_perceptron(weight_vector, **hardware_options)}
            patterns, notes = (
                read_pattern_rows(rows, len(weight_vector), ignore or []) if rows else (x, ())
            )
            request = payload.ExportRequest(parts, patterns, notes)
    with output.show_progress("Writing and reading back"):
        export_payload = payload.build_payload(request, name=name, settings=settings)
        report = saving.write_export(export_payload, file, target, overwrite=force)

    expected = payload.drop_simulated_weight_errors(parts, settings)
    text, thresholds = str(report), [part.threshold for part in expected.values()]
    decision: dict[str, object] = {"threshold": thresholds}
    if len(thresholds) > 1:
        decision["weights"] = exporting.compute_decision_weights(classifier, expected)
    else:
        decision["threshold"] = threshold = thresholds[0]
        text += f"\nRecord +1 for s > {threshold:.6g}, and -1 for s < {0 - threshold:.6g}."
    output.print_result(text, report.to_dict() | decision, as_json=as_json)


def _list_given_options(values: Mapping[str, object]) -> list[str]:
    """Return the names of the options whose value is not the default, None or False."""
    return [name for name, value in values.items() if value is not None and value is not False]


def _export_program(
    source: Path,
    args: Mapping[str, complex],
    rows: Path | None,
    path: Path,
    target: str,
    name: str | None,
    *,
    overwrite: bool,
) -> Export:
    """Export the program in the file `source`, with `args` bound and a table of other values."""
    from cvperceptron import formats

    program = formats.load(source, args=args)
    columns = (
        program_options.read_parameter_columns(rows, tuple(program.free_params)) if rows else None
    )
    return formats.save(program, path, rows=columns, target=target, name=name, overwrite=overwrite)


def _load_model(
    path: Path, class_name: str | None, hardware_options: HardwareOptions, layout: str | None
) -> tuple[Classifier, dict[Hashable, Perceptron]]:
    """Load a classifier, and build the perceptrons to export with the hardware options applied."""
    from cvperceptron import NetworkClassifier, PerceptronClassifier
    from cvperceptron.classifier import exporting
    from cvperceptron.files import models

    network = models.read_model(path)[0] == "network"
    if network and (conflicts := _list_given_options({"class": class_name, **hardware_options})):
        raise ValueError(
            f"{path} is a network, which is exported unchanged, so --{conflicts[0]} does not apply"
        )
    model_class = NetworkClassifier if network else PerceptronClassifier
    saved = (
        options.load_saved_perceptron(path, class_name, None) if class_name is not None else None
    )
    model = saved.classifier if saved else model_class.load(path)
    parts = {
        name: options.build_perceptron(perceptron, **hardware_options)
        for name, perceptron in exporting.get_perceptrons_by_class(model, layout).items()
        if not saved or name == saved.positive_class
    }
    return model, parts


def _read_features(
    model: Classifier, row: Floats | None, rows: Path | None, ignore: list[str]
) -> tuple[ArrayLike | None, list[str]]:
    """Return the features of `rows`, of `row` or None, and the notes of the table reader."""
    from cvperceptron.cli import model_inputs
    from cvperceptron.files.cells import format_values
    from cvperceptron.support import checks

    if rows:
        sheet = model_inputs.read_model_table(rows, model, None, ignore)
        features, _, notes = model_inputs.extract_labelled_features(
            sheet, model, ignore=sheet.find_columns(ignore)
        )
        return features, [*sheet.notes, *notes]
    if row is None:
        return None, []
    if len(row) != (n := model.n_features_in_):
        names = format_values(getattr(model, "feature_names_in_", []), 20)
        required = f"the model's {n} features" + (names and f" ({names})")
        raise ValueError(f"--pattern must have {required}, got {len(row)}")
    return model_inputs.attach_feature_names(
        checks.validate_array("--pattern", row)[None], model
    ), []
