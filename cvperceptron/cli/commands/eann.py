"""The `eann` command, which fits an eigen network to a table."""

from pathlib import Path
from typing import Annotated

import typer

from cvperceptron.cli import output


def eann(
    data: Annotated[Path, typer.Argument(help="A table with one row per observation.")],
    target: Annotated[
        list[str] | None,
        typer.Option(help="A column to predict; repeat it for several.", show_default="the last"),
    ] = None,
    ignore: output.Ignore = None,
    keep: output.Keep = None,
    group: output.Group = None,
    objective: Annotated[
        str,
        typer.Option(
            help="budget: minimum energy within an error budget. energy: the published objective, "
            "whose optimum is the mean."
        ),
    ] = "budget",
    method: Annotated[
        str,
        typer.Option(
            help="The optimizer for the energy objective: gradient, iterated or evolution."
        ),
    ] = "gradient",
    centres: Annotated[
        int | None,
        typer.Option(help="The maximum number of units.", show_default="from the data"),
    ] = None,
    basis: Annotated[int, typer.Option(help="Gaussians in the state function.")] = 4,
    slack: Annotated[
        float | None,
        typer.Option(help="The fraction by which the error may rise.", show_default="1/(4 rows)"),
    ] = None,
    test_fraction: output.TestFraction = 0.25,
    save: Annotated[
        Path | None, typer.Option(help="Fit again on every row, and write that model for predict.")
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(help="Draw the fit, the potential and the state: .png, .pdf or .svg."),
    ] = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Fit an eigen network to a table, and print its held-out error beside the baselines."""
    from cvperceptron.files import atomic, tables

    output.check_distinct_paths([data], [save, figure])
    if save:
        atomic.check_writable(save, overwrite=force)
    output.check_figure(figure, overwrite=force)
    with output.show_progress("Reading"):
        table = tables.read_regression(
            data,
            targets=target or (),
            ignore=ignore or (),
            keep=keep or (),
            group=group,
            prepare=True,
        )

    from cvperceptron.eann import EigenRegressor, compare

    x, t = table.features, table.targets
    model = EigenRegressor(
        objective=objective, n_centres=centres, n_basis=basis, slack=slack, method=method, seed=seed
    )
    with output.show_progress("Fitting") as progress:
        result = compare(
            x,
            t,
            model=model,
            test_fraction=test_fraction,
            groups=table.groups,
            seed=seed,
            progress=progress,
        )
    target_names = table.target_names or [f"column {n}" for n in table.target_column_numbers]
    result.model.name_columns(table.feature_names, target_names)
    notes = list(table.notes)
    if save:
        with output.show_progress("Fitting every row") as progress:
            model.fit(x, t[:, 0] if t.shape[1] == 1 else t, progress=progress)
        model.name_columns(table.feature_names, target_names)
        model.preparation_ = table.preparation
        model.save(save, overwrite=force)
        notes.append(f"Wrote {save}, fitted to all {len(x):,} rows.")
    if figure:
        from cvperceptron.plot import style
        from cvperceptron.plot.eann import eigen_overview

        style.save(eigen_overview(result)[0], figure, overwrite=force)
        notes.append(f"Wrote {figure}.")
    summary = result.to_dict() | {"inputs": table.feature_names, "notes": notes}
    output.print_result("\n".join([str(result), *notes]), summary, as_json=as_json)
