"""The `train` command, which fits a classifier and reports its accuracy and resources."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvperceptron.cli import model_options as options
from cvperceptron.cli import output

if TYPE_CHECKING:
    from cvperceptron.classifier import Assessment
    from cvperceptron.files.classes import Labels
    from cvperceptron.support.types import Floats


def train(
    data: Annotated[
        Path, typer.Argument(help="A table with features and a class label in each row.")
    ],
    label: output.Label = None,
    ignore: output.Ignore = None,
    keep: output.Keep = None,
    group: output.Group = None,
    save: Annotated[
        Path | None, typer.Option(help="Write the model, fitted to every row, as JSON.")
    ] = None,
    hidden: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Train a network with these hidden layers: 16 or 32,16."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(help="Optimizer steps for a network.", show_default="from the row count"),
    ] = None,
    method: Annotated[
        str, typer.Option(help="probability, or for separable classes margin or rule.")
    ] = "probability",
    penalty: Annotated[
        float | None,
        typer.Option(
            "--C",
            help="The inverse strength of the penalty on the weights.",
            show_default="1, or 2 for a network",
        ),
    ] = None,
    balanced: Annotated[
        bool,
        typer.Option(
            "--balanced", help="Give is_single_layer classes as much weight as large ones."
        ),
    ] = False,
    sigma: Annotated[
        float, options.create_width_option("The encoding width, such as 0.3 or 6dB.")
    ] = 0.3,
    kappa: Annotated[
        float, typer.Option(help="The threshold below which a circuit abstains.")
    ] = 0.0,
    amplitude: Annotated[float, typer.Option(help="The scale of the pattern entries.")] = 1.0,
    layout: Annotated[str, typer.Option(help="chain (Fig. 2), tree or passive.")] = "chain",
    noise: options.NoiseEntries = None,
    encoding: options.Encoding = None,
    max_squeezing: Annotated[
        float | None,
        options.create_squeezing_option(
            "The maximum squeezing of any element, in dB.", "15 for the weights"
        ),
    ] = None,
    epsilon: output.Epsilon = 0.05,
    test_fraction: output.TestFraction = 0.25,
    figure: Annotated[
        Path | None,
        typer.Option(help="Draw accuracy against squeezing and shots: .png, .pdf or .svg."),
    ] = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Train a classifier on your table, and report its accuracy and the squeezing it needs."""
    from cvperceptron import Noise
    from cvperceptron.cli import model_inputs
    from cvperceptron.files import atomic, tables

    output.check_distinct_paths([data], [save, figure])
    if save:
        atomic.check_writable(save, overwrite=force)
    output.check_figure(figure, overwrite=force)
    if hidden is None and steps is not None:
        raise ValueError("--steps is for a network; give its layers with --hidden")
    if hidden is not None and method != "probability":
        raise ValueError("--method is for a single layer; leave out --method or --hidden")
    sizes = None if hidden is None else tuple(options.parse_numbers("--hidden", hidden).tolist())
    model_options: dict[str, Any] = {
        "sigma": sigma,
        "kappa": kappa,
        "layout": layout,
        "noise": options.parse_noise(noise, Noise()),
        "encoding": None if encoding is None else options.parse_state(encoding),
        "max_squeezing": max_squeezing,
        "class_weight": "balanced" if balanced else None,
        "amplitude": amplitude,
        **({} if penalty is None else {"C": penalty}),
    }
    with output.show_progress("Reading"):
        table = tables.read_labelled(
            data, label=label, ignore=ignore or (), keep=keep or (), group=group, prepare=True
        )
    model_inputs.check_class_count(table)

    from cvperceptron import classifier

    model = (
        classifier.NetworkClassifier(sizes, steps=steps, seed=seed, **model_options)
        if sizes
        else classifier.PerceptronClassifier(method=method, **model_options)
    )
    dataset = table.features, table.labels
    with output.show_progress("Training") as progress, output.collect_warnings() as warning_notes:
        result = classifier.assess(
            model,
            *dataset,
            test_fraction=test_fraction,
            groups=table.groups,
            epsilon=epsilon,
            seed=seed,
            progress=progress,
        )
    model.name_columns(table.feature_names, table.label_name)
    model.preparation_ = table.preparation
    notes = [*table.notes, *warning_notes]
    lines = [*notes, str(result), ""]
    if figure:
        _write_figure(figure, result, dataset, seed=seed, overwrite=force)
        lines.append(f"Wrote {figure}.")
    if save:
        model.save(save, overwrite=force)
    lines.append(f"Wrote {save}." if save else "To keep the model, add --save model.json.")
    names = {"feature_names": table.feature_names, "label_name": table.label_name, "notes": notes}
    output.print_result("\n".join(lines), result.to_dict() | names, as_json=as_json)


def _write_figure(
    path: Path, result: Assessment, data: tuple[Floats, Labels], *, seed: int, overwrite: bool
) -> None:
    import numpy as np
    from matplotlib import pyplot

    from cvperceptron import classifier, plot

    if result.held_out is None:
        raise ValueError("--figure needs held-out rows; increase --test-fraction")
    model, rows = result.held_out.model, result.held_out.rows
    figure, (left, right, *plane) = plot.panels(1, 3 if model.n_features_in_ == 2 else 2)
    right.sharey(left)
    # A network has many more modes to run, so it gets fewer trials and shots.
    is_single_layer = isinstance(model, classifier.PerceptronClassifier)
    trials, shots = (10_000, 2 ** np.arange(8)) if is_single_layer else (2000, 2 ** np.arange(6))
    test_data = [part[rows[:trials]] for part in data]
    with output.show_progress("Running shots") as progress:
        run_options: dict[str, Any] = {"trials": trials, "seed": seed, "progress": progress}
        plot.accuracy_curves(
            classifier.accuracy_against_squeezing(model, *test_data, **run_options), ax=left
        )
        curve = classifier.accuracy_against_shots(
            model, *test_data, shots=shots.tolist(), **run_options
        )
        plot.accuracy_curves(curve, ax=right)
    for ax in plane:
        plot.decision_map(result.model, *data, ax=ax)
    plot.save(figure, path, overwrite=overwrite)
    pyplot.close(figure)
