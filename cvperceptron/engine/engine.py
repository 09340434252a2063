"""`Engine`, which has the interface of SF's `LocalEngine`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cvperceptron.backends.lowering import Samples
from cvperceptron.backends.shots import validate_shots
from cvperceptron.backends.state import validate_modes
from cvperceptron.circuit import Circuit
from cvperceptron.circuit.from_sf import find_crop_value
from cvperceptron.circuit.strawberry import sf
from cvperceptron.engine.backend import Backend, Modes
from cvperceptron.engine.result import Result
from cvperceptron.engine.segment import (
    Segment,
    build_segment,
    convert_programs,
    repeat_time_bins,
)
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import checks, seeds
from cvperceptron.support.types import Seed

if TYPE_CHECKING:
    from strawberryfields import Program

type Options = Mapping[str, object]

BACKEND_NAMES = ("gaussian", "fock", "bosonic")


class Engine:
    """A replacement for `sf.Engine` that runs each program on the cheapest native engine.

    As in SF, each run continues from the state that the previous run left, until `reset`.

    Args:
        backend: "gaussian", "fock" or "bosonic". It selects the class of the returned states, and
            does not restrict the operations.
        backend_options: `cutoff_dim` is the length of each axis of the returned Fock-basis arrays,
            which "fock" requires. The simulation chooses its own cutoff. `pure` has no effect.
        seed: The random seed. By default, samples come from the generator of `np.random.seed`.

    Attributes:
        backend_name: The value of `backend`.
        backend_options: A copy of the options.
        backend: The current state, with `state`, `is_vacuum`, `get_modes` and `get_cutoff_dim`.
        run_progs: The programs that have run since the last reset.
        samples: `Result.samples` of the last run, or None.
        samples_dict: `Result.samples_dict` of the last run, or None.

    Raises:
        TypeError: If `backend` is not a string.
        ValueError: If `backend`, `backend_options` or `seed` is invalid.

    Examples:
        >>> from cvperceptron import sf
        >>> program = sf.Program(2)
        >>> with program.context as q:
        ...     _ = sf.ops.S2gate(1) | q
        ...     _ = sf.ops.MeasureFock() | q[0]
        >>> result = cvp.Engine("fock", backend_options={"cutoff_dim": 10}, seed=0).run(program)
        >>> round(result.state.fock_prob([0, result.samples[0, 0]]), 6)
        1.0
    """

    def __init__(
        self, backend: str, *, backend_options: Options | None = None, seed: Seed = None
    ) -> None:
        if not isinstance(backend, str):
            raise TypeError(f"backend must be a string, got {type(backend).__name__}")
        if backend == "tf":
            raise ValueError("backend 'tf' is not supported; cvp.Expectation computes gradients")
        self.backend_name = checks.validate_choice("backend", backend, BACKEND_NAMES)
        self.backend_options: dict[str, object] = {}
        self.run_progs: list[Program] = []
        self._rng = (
            None if seed is None else np.random.default_rng(seeds.create_seed_sequence(seed))
        )
        self.reset(backend_options)

    def __str__(self) -> str:
        return f"Engine({self.backend_name})"

    def reset(self, backend_options: Options | None = None) -> None:
        """Return all modes to the vacuum, and clear `run_progs` and their measured values.

        Args:
            backend_options: Options that override the present ones.

        Raises:
            ValueError: If `cutoff_dim` is invalid, or `batch_size` is given.
        """
        options = {**self.backend_options, **(backend_options or {})}
        if options.get("batch_size"):
            raise ValueError(
                f"batch_size={options['batch_size']} is not supported; "
                "cvp.sample and cvp.final_state take arrays in args"
            )
        cutoff_dim = None
        if (value := options.get("cutoff_dim")) is not None:
            cutoff_dim = checks.validate_integer("cutoff_dim", value, at_most=MAX_CUTOFF)
        self.backend_options, self.backend = options, Backend(self.backend_name, cutoff_dim)
        for program in self.run_progs:
            for reference in program.reg_refs.values():
                reference.val = None
        self.run_progs.clear()
        self.samples: Samples | None = None
        self.samples_dict: Mapping[int, list[Samples] | Samples] | None = None
        self._outcomes: dict[int, Samples] = {}

    def print_applied(self, print_fn: Callable[[object], object] = print) -> None:
        """Print the programs that have run since the last reset, without decomposing their gates.

        Args:
            print_fn: Called with each heading and each command; `print` by default.
        """
        for index, program in enumerate(self.run_progs):
            print_fn(f"Run {index}:")
            for command in program.circuit:
                if isinstance(command.op, sf.ops.Ket | sf.ops.DensityMatrix) and not isinstance(
                    command.op.p[0], np.ndarray
                ):  # SF can format only numbers and arrays.
                    command = sf.program_utils.Command(copy.copy(command.op), command.reg)
                    command.op.p = []
                print_fn(command)

    def run(
        self,
        program: Program | Sequence[Program],
        *,
        args: Mapping[object, float] | None = None,
        compile_options: Options | None = None,
        **run_options: object,
    ) -> Result:
        """Run a program, or several in turn, from the present state.

        Args:
            program: An `sf.Program` or a list of them. Each is locked, and gets its outcomes in
                `RegRef.val`.
            args: One number for each free parameter, by name or by parameter object.
            compile_options: Arguments of `Program.compile`, which is called if they name a `device`
                or a `compiler` other than "gaussian", "fock" and "bosonic".
            **run_options: These override `program.run_options`. `shots` is 1 by default, and None
                skips all measurements. `modes` lists the modes of the state: all by default, and
                `[]` for no state. For a `TDMProgram`, `crop=True` drops the leading vacuum time
                bins, and `space_unroll=True` gives each time bin its own mode.

        Returns:
            The samples of the last program, and the state conditioned on the first shot.

        Raises:
            RuntimeError: If the modes of a program differ from those that the previous one left.
            ParameterError: SF's error, if a free parameter is unknown or unbound, or an outcome is
                used before its measurement.
            NotImplementedError: For a `TDMProgram` in a list, or feed-forward from an earlier run
                that had several shots.
            ZeroDivisionError: If post-selected photon counts have zero probability.
            UnsupportedCircuitError: If no engine can run the program. For an unknown operation, it
                is also SF's `CircuitError`.
            ValueError: If an argument is invalid.
        """
        programs = self._compile_programs(program, compile_options or {})
        options: dict[str, Any] = {"shots": 1}
        for each in programs:
            options |= each.run_options
        options |= run_options
        shots = 1 if options["shots"] is None else validate_shots(options["shots"])
        circuits = convert_programs(programs, args or {})
        rolled, is_time_domain = circuits[0], isinstance(programs[0], sf.TDMProgram)
        modes: Modes = options.get("modes")
        first_bin = find_crop_value(programs[0]) if is_time_domain and options.get("crop") else 0
        if is_time_domain:
            space_unroll = bool(options.get("space_unroll"))
            circuits[0], shots = repeat_time_bins(programs[0], rolled, shots, space_unroll)
            if modes is None and (space_unroll or programs[0].space_unrolled_circuit is not None):
                modes = range(first_bin, programs[0].timebins)
        deleted = [index for index, ref in programs[0].init_reg_refs.items() if not ref.active]
        # As in SF, feed-forward also reads outcomes that another engine has left in the register.
        registers = programs[0].reg_refs.items()
        stored = {mode: np.atleast_1d(ref.val) for mode, ref in registers if ref.val is not None}
        segment = build_segment(
            circuits, deleted, stored | self._outcomes, skip_measurements=options["shots"] is None
        )
        has_state = modes is None or np.size(modes) > 0
        if modes is not None and has_state:
            validate_modes(modes, len(segment.mode_indices))
        rng = self._rng or np.random.Generator(np.random.get_bit_generator())
        outcomes = self.backend.run_segment(segment, 1 if is_time_domain else shots, rng)

        samples_dict, ancillae = self._record_outcomes(programs, segment, outcomes)
        if not samples_dict:
            self.samples, self.samples_dict = np.empty((0, 0)), samples_dict
        elif is_time_domain:
            self.samples, self.samples_dict = _group_time_bins(
                rolled, segment, outcomes, shots, first_bin
            )
        else:
            self.samples = np.array([samples_dict[mode][-1] for mode in sorted(samples_dict)]).T
            self.samples_dict = samples_dict
        return Result(
            self.samples,
            self.samples_dict,
            ancillae if ancillae or self.backend_name == "bosonic" else None,
            self.backend.defer_state(modes) if has_state else None,
        )

    def _compile_programs(
        self, program: Program | Sequence[Program], compile_options: Options
    ) -> list[Program]:
        """Check that the programs can follow each other, and compile them for any device."""
        is_list = isinstance(program, list | tuple)
        programs: list[Program] = list(program) if is_list else [program]
        if not programs or not all(isinstance(each, sf.Program) for each in programs):
            raise ValueError(f"program must be an sf.Program or a list of them, got {program!r}")
        if is_list and any(isinstance(each, sf.TDMProgram) for each in programs):
            raise NotImplementedError("lists of TDM programs are not supported; run each in turn")
        if self.backend_name == "fock" and self.backend.get_cutoff_dim() is None:
            raise ValueError("backend_options must have 'cutoff_dim' for the Fock backend")
        # The compilers of SF's simulators only decompose gates, and some of those incorrectly.
        compiler = compile_options.get("compiler")
        if compile_options.get("device") or compiler not in (None, *BACKEND_NAMES):
            programs = [each.compile(**compile_options) for each in programs]
        previous = self.run_progs[-1] if self.run_progs else None
        for index, each in enumerate(programs, start=len(self.run_progs)):
            if previous is not None and not each.can_follow(previous):
                raise RuntimeError(
                    f"Register mismatch: program {index}, {each.name!r}, does not start with the "
                    "modes that the previous one left; build it as sf.Program(previous), or reset"
                )
            previous = each
        return programs

    def _record_outcomes(
        self, programs: Sequence[Program], segment: Segment, outcomes: Sequence[Samples]
    ) -> tuple[dict[int, list[Samples]], dict[int, list[Samples]]]:
        """Set each `RegRef.val`. Return the last program's outcomes, and those of all ancillas."""
        by_program: list[dict[int, list[Samples]]] = [{} for _ in programs]
        ancillae: dict[int, list[Samples]] = {}
        for (index, mode, is_ancilla), values in zip(segment.detections, outcomes, strict=True):
            if is_ancilla:
                ancillae.setdefault(mode, []).append(values if len(values) > 1 else values[0])
            else:
                by_program[index].setdefault(mode, []).append(values)
        for program, samples_dict in zip(programs, by_program, strict=True):
            self._outcomes |= {mode: arrays[-1].copy() for mode, arrays in samples_dict.items()}
            for mode, reference in program.reg_refs.items():
                reference.val = self._outcomes.get(mode)
            program.lock()
        self.run_progs += programs
        return by_program[-1], ancillae


def _group_time_bins(
    rolled: Circuit, segment: Segment, outcomes: Sequence[Samples], shots: int, first_bin: int
) -> tuple[Samples, dict[int, Samples]]:
    """Return samples of shape (shots, spatial modes, time bins), and those of each spatial mode."""
    modes = [mode for gate in rolled.measurements for mode in gate.modes]
    values = [v for v, d in zip(outcomes, segment.detections, strict=True) if not d.is_ancilla]
    samples = np.concatenate(values).reshape(shots, -1, len(modes)).transpose(0, 2, 1)
    samples = samples[:, np.argsort(modes, kind="stable"), first_bin:]
    return samples, {mode: samples[:, index] for index, mode in enumerate(sorted(modes))}
