"""The `capacity` command, which measures the capacity on random instances."""

from pathlib import Path
from typing import Annotated

import typer

from cvperceptron.cli import output
from cvperceptron.cli.model_options import create_width_option, parse_numbers

DEFAULT_SIZES, DEFAULT_TRIALS = "25,50,100,200", "1000,500,250,50"


def capacity(
    kappa: Annotated[str, typer.Option(help="Comma-separated thresholds κ.")] = "0,0.25,0.5,1",
    sigma: Annotated[
        float, create_width_option("The width, such as 0.3 or 6dB; 0 is classical.")
    ] = 0.0,
    epsilon: output.Epsilon = 0.05,
    sizes: Annotated[str, typer.Option(help="Comma-separated mode counts N.")] = DEFAULT_SIZES,
    trials: Annotated[
        str | None,
        typer.Option(
            help="Instances: one number, or one per size.",
            show_default=f"{DEFAULT_TRIALS}, or else 100",
        ),
    ] = None,
    distribution: Annotated[str, typer.Option(help="Entries: binary or gaussian.")] = "binary",
    pattern_bias: Annotated[float, typer.Option(help="Mean of the entries.")] = 0.0,
    label_bias: Annotated[float, typer.Option(help="Mean of the labels.")] = 0.0,
    results: Annotated[
        Path | None, typer.Option(help="Checkpoint file of finished trials, for resuming.")
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(help="Where to write the figure: .png, .pdf or .svg.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Processes; all cores by default.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Measure the capacity on random instances, and compare it with the theory."""
    from dataclasses import replace

    from cvperceptron.plot import capacity as plots
    from cvperceptron.plot import style
    from cvperceptron.sweeps import measure_capacity

    figure = figure or output.choose_figure_path("capacity", overwrite=force)
    output.check_figure(figure, overwrite=force)
    output.check_distinct_paths([], [results, figure])
    thresholds = parse_numbers("--kappa", kappa).tolist()
    with output.show_progress("Finding critical loads") as progress:
        study = measure_capacity(
            kappa=thresholds,
            sigma=sigma,
            epsilon=epsilon,
            sizes=parse_numbers("--sizes", sizes).tolist(),
            trials=parse_numbers(
                "--trials", trials or (DEFAULT_TRIALS if sizes == DEFAULT_SIZES else "100")
            ).tolist(),
            distribution=distribution,
            pattern_bias=pattern_bias,
            label_bias=label_bias,
            seed=seed,
            path=results,
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    table = study.table()
    if sigma:
        title = f"{table.title}; σ = {sigma:g}, ε = {epsilon:g}"
        table = replace(table, title=title, columns={"κ": thresholds, **table.columns})
    settings = {"kappa": thresholds, "sigma": sigma, "epsilon": epsilon, "figure": str(figure)}
    # Print first, so that a failure to write the figure does not lose the results.
    output.print_result(table, settings | study.to_dict(), as_json=as_json)
    canvas, (left, middle, right) = style.panels(1, 3)
    plots.storable_curves(study, ax=left)
    plots.finite_size_scaling(study, ax=middle)
    plots.measured_capacity(study, ax=right)
    style.save(canvas, figure, overwrite=force)
    if not as_json:
        print(f"\nWrote {figure}.")
