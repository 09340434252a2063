"""`cvperceptron simulate`: sample the user's own perceptron, and compare with the prediction."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cvperceptron.cli import model_options as options
from cvperceptron.cli import output
from cvperceptron.cli.patterns import Labels, read_patterns


def simulate(
    data: Annotated[Path, typer.Argument(help="A table with one pattern and its label per row.")],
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
    shots: output.Shots = 10_000,
    backend: output.Backend = "native",
    cutoff: output.Cutoff = None,
    budget: Annotated[bool, typer.Option("--budget", help="Add the resource budget.")] = False,
    max_squeezing: Annotated[
        float | None, options.create_squeezing_option("Compare the layouts within this many dB.")
    ] = None,
    volts: Annotated[
        Path | None,
        typer.Option(
            help="Write the shots as voltages, to practise analyse on: .csv, .tsv or .npy."
        ),
    ] = None,
    figure: output.Figure = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Sample your own perceptron shot by shot, and compare with Φ.

    Without --weights or --model, it uses the maximum-margin weights.
    """
    import cvperceptron as cvp
    from cvperceptron.cli import runs
    from cvperceptron.support import checks
    from cvperceptron.support.report import Report

    checks.validate_epsilon(epsilon)
    output.check_distinct_paths([data, weights, model, sigma, labels], [figure])
    output.check_figure(figure, overwrite=force)
    saved = options.load_saved_perceptron(model, class_name, weights)
    build_perceptron = partial(
        options.build_perceptron,
        sigma=sigma,
        kappa=kappa,
        layout=layout,
        noise=noise,
        encoding=encoding,
        compensate=compensate,
    )
    perceptron = build_perceptron(saved.perceptron) if saved else None
    if weights is not None:
        perceptron = build_perceptron(options.parse_numbers("--weights", weights))
    patterns, signs, notes = read_patterns(data, saved, label, labels, ignore, perceptron)
    if perceptron is None:
        with output.show_progress("Training"):
            perceptron = build_perceptron(cvp.max_margin(patterns, signs).weights)
    if volts:
        from cvperceptron.lab.measured.simulation import prepare_output_paths

        files = prepare_output_paths(
            volts, dark=perceptron.noise.electronic_noise > 0, overwrite=force
        )
        output.check_distinct_paths([data, weights, model, sigma, labels], [*files, figure])

    extra_reports: dict[str, Report] = {}
    if budget:
        extra_reports["budget"] = cvp.lab.budget(perceptron, patterns, signs, epsilon=epsilon)
    if max_squeezing is not None:
        extra_reports["layouts"] = cvp.lab.best_layout(
            perceptron, patterns, signs, limit=max_squeezing, epsilon=epsilon
        )
    with output.show_progress("Sampling") as progress:
        result = perceptron.estimate(
            patterns,
            signs,
            shots=shots,
            seed=seed,
            backend=backend,
            cutoff=cutoff,
            progress=progress,
        )

    summary = runs.summarize_run(perceptron, result, epsilon)
    lines = [*notes, str(result), runs.format_verdict(result, epsilon)]
    if summary["capacity"] is not None:
        lines.append(
            "The load is α = {load:.3g}; for random ±1 patterns α_c = {capacity:.3g}.".format(
                **summary
            )
        )
    lines += [f"\n{report}" for report in extra_reports.values()]
    if volts:
        with output.show_progress("Writing voltages"):
            run = cvp.lab.practice(
                perceptron, patterns, shots=shots, seed=seed, backend=backend, cutoff=cutoff
            )
            lines.append(f"\nWrote {', '.join(map(str, run.save(volts, overwrite=force)))}.")
    if figure:
        results = {"these patterns": result}
        runs.write_figure(
            figure,
            perceptron,
            (patterns, signs),
            results,
            epsilon=epsilon,
            seed=seed,
            overwrite=force,
        )
        lines.append(f"\nWrote {figure}.")
    reports = {
        name: report.to_dict() for name, report in {"model": perceptron, **extra_reports}.items()
    }
    output.print_result("\n".join(lines), summary | reports | {"notes": notes}, as_json=as_json)
