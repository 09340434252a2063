"""The target `sf`: one Blackbird or XIR program, and for a template the table of its values."""

from pathlib import Path

from cvperceptron.circuit import Circuit
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.formats import loading, lowering, round_trip, tables
from cvperceptron.formats.payload import ExportPayload, WriteResult
from cvperceptron.formats.script import MAX_BYTES, Script, SumLocations, is_identifier


def write_files(payload: ExportPayload, temporary_paths: list[Path]) -> WriteResult:
    """Write and check the files, and return a description of the check and notes."""
    circuit, offsets = payload.merge_circuits()
    sums, notes = None, []
    if len(payload.detectors) > 1 and all(payload.factors):
        modes = [offsets[index] + mode for index, mode in payload.detectors]
        sums = SumLocations(payload.labels, modes, [factor or 1.0 for factor in payload.factors])
        notes.append(f"The circuits' detectors are on the modes {', '.join(map(str, modes))}.")
    elif len(circuit.measurements) > 1 and payload.factors[0]:
        notes.append(f"The detector for s is on mode {payload.detectors[0][1]}.")
    read, format_notes = write_program(circuit, payload, temporary_paths[0], sums)
    if payload.rows:
        tables.write_values(temporary_paths[1], payload.rows)
    has_distribution = round_trip.check_distribution(
        payload.circuits, [read], round_trip.generate_test_values([circuit])
    )
    return WriteResult(
        round_trip.EACH_OPERATION + f" and {round_trip.DISTRIBUTION}" * has_distribution,
        notes + format_notes,
    )


def write_program(
    circuit: Circuit, payload: ExportPayload, temporary_path: Path, sums: SumLocations | None
) -> tuple[Circuit, list[str]]:
    """Write a circuit and compare its statements; return the circuit read back, and notes."""
    script, notes = lowering.lower_to_script(circuit)
    script.name, script.target, script.options = payload.name, payload.device, payload.options
    script.factor = payload.factors[0] if len(payload.factors) == 1 and not sums else None
    script.sums = sums
    if script.target is not None and not is_identifier(script.target):
        raise UnsupportedCircuitError(
            f"program.target must be an ASCII identifier, got {script.target!r}"
        )
    if script.options and not script.target and temporary_path.suffix.lower() == ".xbb":
        notes.append(f"Blackbird has options only for a target, so {script.options} is left out.")
        script.options = {}
    text, format_notes = _format_script(script, temporary_path)
    if len(text) > MAX_BYTES:
        raise UnsupportedCircuitError(
            f"{temporary_path.name} would have {len(text) / 1e6:.1f} MB, above the limit of "
            f"{MAX_BYTES / 1e6:g} MB; export fewer gates"
        )
    temporary_path.write_text(text, encoding="ascii", newline="\n")
    try:
        read = loading.parse_file(temporary_path)
        round_trip.check_script(script, read)
        return loading.to_circuit(read), notes + format_notes
    except ValueError as error:
        raise ValueError(f"cannot write {temporary_path.name}: {error}") from None


def _format_script(script: Script, temporary_path: Path) -> tuple[str, list[str]]:
    """Return the text of a file and notes. An error recommends the other format if it works."""
    try:
        return loading.get_format_module(temporary_path).format_script(script)
    except ValueError as error:
        (other,) = set(loading.SUFFIXES) - {temporary_path.suffix.lower()}
        try:
            loading.get_format_module(temporary_path.with_suffix(other)).format_script(script)
        except ValueError as second_error:
            raise UnsupportedCircuitError(f"{error}; and {second_error}") from None
        raise UnsupportedCircuitError(f"{error}; save as {other}") from None
