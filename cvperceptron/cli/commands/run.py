"""`cvperceptron run`: sample the program in a Blackbird or XIR file."""

from pathlib import Path
from typing import Annotated

import typer

from cvperceptron.cli import output, program_options


def run(
    file: Annotated[Path, typer.Argument(help="A Blackbird (.xbb) or XIR (.xir) file.")],
    assignments: program_options.Assignments = None,
    pattern: Annotated[
        str | None, typer.Option(metavar="LIST", help="Bind x0, x1, ... of a template at once.")
    ] = None,
    rows: Annotated[
        Path | None, typer.Option(help="Run each row of a table with a column per parameter.")
    ] = None,
    shots: output.Shots = 1000,
    backend: output.Backend = "native",
    cutoff: output.Cutoff = None,
    save: Annotated[Path | None, typer.Option(help="Write the raw shots: .csv or .npy.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Draw the shots on this Dask cluster.")
    ] = None,
    seed: output.Seed = 0,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Sample any program in a Blackbird or XIR file. The file never runs code."""
    from cvperceptron.backends.sampler import Sampler
    from cvperceptron.formats import loading
    from cvperceptron.formats import shots as results

    output.check_distinct_paths([file, pattern, rows], [save])
    if save:
        results.check_path(save, overwrite=force)
    args = program_options.parse_assignments(assignments, pattern)

    with output.show_progress("Reading"):
        script, circuit = loading.read_circuit(file, args=args)
        columns = program_options.read_parameter_columns(rows, circuit.parameters) if rows else None
    with output.show_progress("Compiling") as progress:
        sampler = Sampler(
            circuit, shots=shots, backend=backend, args=columns, cutoff=cutoff, progress=progress
        )
    with output.show_progress("Sampling") as progress:
        samples = sampler.sample(seed=seed, scheduler=scheduler, progress=progress)
    result = results.ShotReport(samples, script, circuit, backend, sampler.details)
    if save:
        with output.show_progress("Writing"):
            result.save(save, overwrite=force)
    text = f"{result}\nWrote {save}." if save else result
    output.print_result(text, result.to_dict() | {"saved": save and str(save)}, as_json=as_json)
