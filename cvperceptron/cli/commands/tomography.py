"""The `tomography` command, which reconstructs the state of one mode from a homodyne trace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cvperceptron.cli import output

if TYPE_CHECKING:
    from cvperceptron.states import GaussianState, State

TARGETS = ("vacuum", "fock", "coherent", "squeezed", "cat", "gkp")


def tomography(
    file: Annotated[Path, typer.Argument(help="The voltages, with their phases or times.")],
    vacuum: Annotated[
        Path | None,
        typer.Option(help="A trace with the signal blocked. Without it, FILE has quadratures."),
    ] = None,
    efficiency: Annotated[
        str, typer.Option(help="The detector efficiency to correct for, such as 0.8 or 80%.")
    ] = "1",
    target: Annotated[
        str | None,
        typer.Option(
            metavar="STATE",
            help="The target: vacuum, fock:1, coherent:1.5, squeezed:6dB, cat:1.5 or gkp:0.2.",
        ),
    ] = None,
    column: Annotated[str | None, typer.Option(help="The signal's column.")] = None,
    vacuum_column: Annotated[
        str | None, typer.Option(help="The vacuum trace's column, if it differs.")
    ] = None,
    phase: Annotated[str | None, typer.Option(help="The column of phases.")] = None,
    degrees: Annotated[
        bool | None,
        typer.Option("--degrees/--radians", help="The unit of the phases.", show_default=False),
    ] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Fit a linear sweep, and ignore any phase column.")
    ] = False,
    time: Annotated[str | None, typer.Option(help="The column of times; implies --sweep.")] = None,
    phase_averaged: Annotated[
        bool, typer.Option("--phase-averaged", help="The phases are unknown and uniformly random.")
    ] = False,
    cutoff: Annotated[
        int | None, typer.Option(help="The number of Fock states; automatic by default.")
    ] = None,
    hbar: Annotated[float, typer.Option(help="The vacuum's variance is hbar / 2.")] = 2.0,
    seed: output.Seed = 0,
    save: Annotated[Path | None, typer.Option(help="Write the density matrix: .npy.")] = None,
    figure: output.Figure = None,
    force: output.Force = False,
    as_json: output.Json = False,
) -> None:
    """Reconstruct the state of one mode from homodyne voltages.

    The phases come from a column. Without one, a linear sweep over time is fitted.
    """  # noqa: DOC501 (the docstring is the help text)
    import numpy as np

    from cvperceptron import lab
    from cvperceptron.files import atomic
    from cvperceptron.lab.tomography import reading
    from cvperceptron.support import checks, units

    sources = {
        "--phase, --degrees or --radians": phase is not None or degrees is not None,
        "--sweep or --time": sweep or time is not None,
        "--phase-averaged": phase_averaged,
    }
    if len(given := [name for name, is_given in sources.items() if is_given]) > 1:
        raise ValueError(f"{given[0]} cannot be combined with {given[1]}")
    if vacuum_column and not vacuum:
        raise ValueError("--vacuum-column requires --vacuum, which may be the signal's file")
    output.check_distinct_paths([file, vacuum], [save, figure])
    output.check_figure(figure, overwrite=force)
    if save:
        checks.validate_choice("the suffix of --save", save.suffix.lower(), [".npy"])
        atomic.check_writable(save, overwrite=force)
    transmission = units.parse_quantity("--efficiency", efficiency, units.POWER_UNITS)
    target_state = _parse_target(target) if target else None

    with output.show_progress("Reading"):
        phases, volts, notes = reading.read_homodyne_file(
            file,
            column=column,
            phase=phase,
            degrees=degrees,
            time=time,
            sweep=sweep,
            phase_averaged=phase_averaged,
        )
        reference = None
        if vacuum:
            reference, vacuum_notes = reading.read_vacuum_file(vacuum, vacuum_column, column)
            notes += vacuum_notes
            if np.array_equal(reference, volts):
                raise ValueError(
                    "--vacuum has the same samples as the signal; give another file, or select "
                    "its column with --vacuum-column"
                )
        else:
            notes += (f"Without --vacuum, the values are read as quadratures at hbar = {hbar:g}.",)
    with output.show_progress("Reconstructing"):
        result = lab.reconstruct_state(
            phases, volts, reference, transmission, cutoff, seed, target=target_state, hbar=hbar
        )

    lines = [*notes, "", str(result)]
    if save:
        with atomic.write_atomically(save, overwrite=force) as path, path.open("wb") as stream:
            np.save(stream, result.state.dm(cutoff=result.cutoff))
        lines.append(f"Wrote {save}.")
    if figure:
        from matplotlib import pyplot

        from cvperceptron import plot

        plot.save(drawn_figure := plot.tomography(result), figure, overwrite=force)
        pyplot.close(drawn_figure)
        lines.append(f"Wrote {figure}.")
    data = result.to_dict() | {"notes": (*notes, *result.notes)}
    output.print_result("\n".join(lines), data, as_json=as_json)


def _parse_target(text: str) -> State | GaussianState:
    """Parse the value of --target, such as "squeezed:6dB"."""
    import numpy as np

    from cvperceptron import states
    from cvperceptron.support import checks, units

    name, _, value = text.partition(":")
    name = checks.validate_choice("--target", name.strip().lower(), TARGETS)
    if name == "vacuum":
        return states.fock(0)
    label = f"the value of --target {name}:"
    number = units.parse_quantity(label, value, units.SQUEEZING_UNITS if name == "squeezed" else {})
    number = checks.validate_number(label, number)
    if name == "squeezed":
        return states.squeezed(units.from_decibels(number))
    if name == "coherent":
        return states.GaussianState(np.array([2**0.5 * number, 0]), np.eye(2) / 2)
    return getattr(states, name)(number)
