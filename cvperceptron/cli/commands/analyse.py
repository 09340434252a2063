"""The `analyse` command, which compares measured voltages with the model and fits the hardware."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvperceptron.cli import model_options as options
from cvperceptron.cli import output
from cvperceptron.cli.patterns import Labels, read_patterns

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cvperceptron import Perceptron


def analyse(
    measured: Annotated[
        list[Path], typer.Argument(help="The voltages: one table, or one file per pattern.")
    ],
    data: Annotated[
        Path,
        typer.Option("--patterns", help="The table of the rows that were run, with labels if any."),
    ],
    vacuum: Annotated[Path, typer.Option(help="A trace with the signal blocked.")],
    dark: Annotated[
        Path | None, typer.Option(help="A trace with the local oscillator blocked as well.")
    ] = None,
    vacuum_after: Annotated[
        bool, typer.Option("--vacuum-after", help="The vacuum trace was recorded after the signal.")
    ] = False,
    free: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Fit sigma, gains, or a field of --noise. Repeatable."),
    ] = None,
    column: Annotated[str | None, typer.Option(help="The channel, if there are several.")] = None,
    order: Annotated[
        str | None, typer.Option(help="The order of patterns in one column: blocks or interleaved.")
    ] = None,
    weights: options.Weights = None,
    model: options.Model = None,
    class_name: options.ClassName = None,
    sigma: options.Sigma = None,
    kappa: options.Kappa = None,
    layout: options.Layout = None,
    noise: options.NoiseEntries = None,
    encoding: options.Encoding = None,
    compensate: options.Compensate = False,
    label: output.Label = None,
    labels: Labels = None,
    ignore: output.Ignore = None,
    epsilon: output.Epsilon = 0.05,
    save: Annotated[
        Path | None, typer.Option(help="Save the --model with the fitted hardware.")
    ] = None,
    figure: output.Figure = None,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Decide measured shots, compare them with the prediction, and fit the hardware.

    Specify the perceptron as it was configured, with --model or with --weights and --sigma.
    """  # noqa: DOC501 (the docstring is the help text)
    from cvperceptron import lab
    from cvperceptron.cli import runs
    from cvperceptron.files import atomic
    from cvperceptron.support import checks

    checks.validate_epsilon(epsilon)
    inputs = [*measured, data, vacuum, dark, weights, model, sigma, labels]
    output.check_distinct_paths(inputs, [save, figure])
    output.check_figure(figure, overwrite=force)
    if model is None and weights is None:
        raise ValueError("--model or --weights is required, to specify the recorded perceptron")
    if save:
        if model is None:
            raise ValueError("--save requires --model, whose hardware it updates")
        atomic.check_writable(save, overwrite=force)
    saved = options.load_saved_perceptron(model, class_name, weights)
    base = saved.perceptron if saved else options.parse_numbers("--weights", weights or "")
    perceptron = options.build_perceptron(
        base,
        sigma=sigma,
        kappa=kappa,
        layout=layout,
        noise=noise,
        encoding=encoding,
        compensate=compensate,
    )
    patterns, signs, notes = read_patterns(data, saved, label, labels, ignore, perceptron)
    names = [name.strip().replace("-", "_") for entry in free or () for name in entry.split(",")]

    with output.show_progress("Reading"):
        signal = lab.read_volts(measured, len(patterns), column=column, order=order)
        paths = {"vacuum": vacuum, "dark": dark}
        traces = {key: lab.read_trace(path, column=column) for key, path in paths.items() if path}
    notes += tuple(note for contents in (signal, *traces.values()) for note in contents.notes)
    with output.show_progress("Fitting"):
        references = {key: trace.volts for key, trace in traces.items()}
        result = lab.analyse(
            perceptron,
            patterns,
            signs,
            signal.volts,
            vacuum=references["vacuum"],
            dark=references.get("dark"),
            free=names,
            vacuum_after=vacuum_after,
        )

    lines = [*notes, "", str(result), "", runs.format_verdict(result.estimate, epsilon)]
    if result.fit.values:
        lines.append(
            f"The fitted hardware, for other commands: {_format_hardware_options(result.fit.model)}"
        )
    if saved and save:
        with output.collect_warnings() as warning_messages:
            saved.classifier.with_bench(result.fit.model).save(save, overwrite=force)
        notes += tuple(warning_messages)
        lines += [*warning_messages, f"Wrote {save}."]
    if figure:
        from matplotlib import pyplot

        from cvperceptron import plot

        plot.save(drawn_figure := plot.measured(result), figure, overwrite=force)
        pyplot.close(drawn_figure)
        lines.append(f"Wrote {figure}.")
    extras = {"epsilon": epsilon, "meets_epsilon": result.estimate.meets(epsilon), "notes": notes}
    output.print_result("\n".join(lines), result.to_dict() | extras, as_json=as_json)


def _format_hardware_options(model: Perceptron) -> str:
    """Return the --sigma and --noise options that reproduce the hardware of `model`."""
    import numpy as np

    def format_numbers(value: ArrayLike) -> str:
        return ",".join(str(float(f"{number:.5g}")) for number in np.ravel(value))

    fields = [
        f"--noise {name}={format_numbers(value)}"
        for name, value in model.noise.get_changed_fields().items()
    ]
    return " ".join(
        fields if model.sigma is None else [f"--sigma {format_numbers(model.sigma)}", *fields]
    )
