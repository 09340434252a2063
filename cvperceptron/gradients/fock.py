"""Evaluation of non-Gaussian circuits in the Fock basis, with an adaptive cutoff."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvperceptron.circuit import Gate, passes
from cvperceptron.circuit.table import ACTIVE, COUNTERS, DISPLACEMENTS, LOSSES
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.gradients import preparations
from cvperceptron.gradients.gate_table import KERNEL_KINDS
from cvperceptron.gradients.observables import HeraldRate, Projector
from cvperceptron.gradients.parameter_map import create_slots
from cvperceptron.gradients.passes import extract_final_losses, reuse_wires
from cvperceptron.gradients.problem import Evaluation, ExpectationProblem, create_rare_herald_error
from cvperceptron.gradients.truncated import FockProgram, TruncatedCircuit, TruncatedResult
from cvperceptron.numerics.fock.basis import count_states
from cvperceptron.numerics.fock.cutoffs import choose_next_cutoff, count_required_levels
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support import machine
from cvperceptron.support.threads import limit_blas_threads, run_tasks
from cvperceptron.support.types import Floats

MAX_ELEMENTS = 2**22
"""The maximum number of amplitudes in a ket, or of elements in a density matrix."""
_EXTRA_LEVELS = 5
"""Levels above the prepared state. A gate of strength 0 loses no norm, but its derivative adds up
to three photons."""
_AMPLITUDES_PER_CHUNK = 2**14
"""The kets and their adjoints fit in an L2 cache together."""
_MIN_CHUNK_COLUMNS, _MAX_CHUNK_AMPLITUDES = 16, 2**16
"""Gate kernels are slower per column on fewer columns."""
_MAX_SHARED_CHANNEL_AMPLITUDES = 2**19
"""Settings that share their channels form large chunks, since each chunk repeats the channels."""
_THREADING_THRESHOLD, _EARLY_STOP_THRESHOLD = 2**21, 2**24
"""Amplitudes times gates, corresponding to about 1 ms and 10 ms."""
_CUTOFF_REDUCTION_INTERVAL = 32
"""After this many consecutive calls far below the tolerance, a lower cutoff is tried."""


class FockEvaluator:
    """An evaluator that starts from the previous call's cutoff, so training rarely searches."""

    def __init__(self, problem: ExpectationProblem, tolerance: float) -> None:
        keep = {*KERNEL_KINDS, *LOSSES, *preparations.NAMES}
        circuit = passes.merge_losses(passes.decompose_circuit(problem.circuit, keep))
        problem, efficiencies = extract_final_losses(problem._replace(circuit=circuit))
        problem, indices = reuse_wires(problem)
        circuit = problem.circuit
        initial_state = preparations.InitialState(
            [gate for gate in circuit.gates if gate.name in preparations.NAMES]
        )
        inputs, pure, mixed = _partition_gates(circuit.gates)
        self._program = program = FockProgram(
            circuit.n_modes,
            initial_state,
            inputs + pure + mixed,
            len(inputs),
            len(inputs) + len(pure),
            problem.observables,
            problem.heralds,
            {indices[wire]: value for wire, value in efficiencies.items() if wire in indices},
        )
        self.slots = [*create_slots(program.gates), *initial_state.slots]
        self._tolerance = tolerance
        self._is_conditional = bool(program.heralds) and not all(
            isinstance(observable, HeraldRate) for observable in program.observables
        )
        self._adds_photons = any(gate.name in ACTIVE for gate in program.gates)
        self._truncated: TruncatedCircuit | None = None
        self._oversized_call_count = 0

    def evaluate_settings(
        self, slot_values: Floats, weights: Floats | None, varying_slots: NDArray[np.bool_]
    ) -> Evaluation:
        """Evaluate at increasing cutoffs until the lost norm is within the tolerance."""
        program = self._program
        truncated = self._truncated or self._truncate_circuit(self._find_min_cutoff(slot_values))
        if self._oversized_call_count >= _CUTOFF_REDUCTION_INTERVAL:
            self._oversized_call_count, cutoff = 0, truncated.basis.cutoff
            if (lower_cutoff := max(self._find_min_cutoff(slot_values), cutoff // 2)) < cutoff:
                truncated = self._truncate_circuit(lower_cutoff)
        max_columns = program.count_columns(slot_values.shape[1], varying_slots)
        history: list[tuple[int, float]] = []
        while True:
            cutoff = truncated.basis.cutoff
            result = self._evaluate_chunks(truncated, slot_values, weights, max_columns)
            deficits = 1 - result.norms
            lost_norm = max(float((deficits / result.herald_probabilities).max()), 0.0)
            rounding_error = 2e-16 * (len(program.gates) + cutoff)
            if self._is_conditional:
                converged = result.herald_probabilities[deficits <= rounding_error]
                self._check_herald_probabilities(converged, rounding_error)
            if lost_norm <= self._tolerance or deficits.max() <= rounding_error:
                break
            history.append((cutoff, deficits.max()))
            is_slow = self._count_elements(cutoff) * len(program.gates) > _EARLY_STOP_THRESHOLD
            cutoff = choose_next_cutoff(
                history,
                self._tolerance,
                program.n_wires,
                self._find_max_cutoff(),
                stop_early=is_slow,
            )
            truncated = self._truncate_circuit(cutoff)
        self._truncated = truncated
        is_oversized = lost_norm < self._tolerance / 1000
        self._oversized_call_count = self._oversized_call_count + 1 if is_oversized else 0
        return Evaluation(
            result.values,
            result.gradient,
            {"engine": "native-fock", "cutoff": cutoff, "lost_norm": lost_norm},
        )

    def _find_min_cutoff(self, slot_values: Floats) -> int:
        """Return the cutoff that contains the initial state, the projectors and the heralds."""
        program, initial_state = self._program, self._program.initial_state
        settings = np.unique(slot_values[2 * len(program.gates) :], axis=1).T
        initial_cutoff = max(initial_state.find_cutoff(s, self._tolerance / 2) for s in settings)
        if not self._adds_photons:
            return max(initial_cutoff + 2 * bool(initial_state.slots), 3)
        distributions = (
            preparations.compute_total_photon_distribution(ket.photons, ket.amplitudes)
            for ket in program.observables
            if isinstance(ket, Projector)
        )
        projector_cutoff = max(
            (count_required_levels(p, self._tolerance) for p in distributions), default=1
        )
        heralded_photons = sum(g.options.select for g in program.heralds if g.name in COUNTERS)
        return max(initial_cutoff + _EXTRA_LEVELS, projector_cutoff + heralded_photons + 2)

    def _check_herald_probabilities(self, probabilities: Floats, rounding_error: float) -> None:
        """Reject heralds whose normalisation would amplify rounding error beyond the tolerance."""
        if (minimum := probabilities.min(initial=np.inf)) * self._tolerance < rounding_error:
            raise create_rare_herald_error(minimum, rounding_error, self._tolerance)

    def _count_elements(self, cutoff: int) -> int:
        """Return the number of complex elements in the state of one setting."""
        program = self._program
        size = count_states(program.n_wires, cutoff)
        return size * max(size if program.has_loss else 1, program.initial_state.n_columns)

    def _find_max_cutoff(self) -> int:
        """Return the highest cutoff at which the state has at most `MAX_ELEMENTS` elements."""
        return bisect(range(1, MAX_CUTOFF + 1), MAX_ELEMENTS, key=self._count_elements)

    def _truncate_circuit(self, cutoff: int) -> TruncatedCircuit:
        """Build the index tables and operators at `cutoff`, if it is within the limits."""
        program = self._program
        if cutoff > (max_cutoff := self._find_max_cutoff()):
            raise UnsupportedCircuitError(
                f"Expectation requires a cutoff of at least {cutoff:,} photons, and its limit is "
                f"{max_cutoff:,} for the {program.n_wires} mode(s) that affect the observables"
                + ", with loss" * program.has_loss
                + "; during training, bound the squeezing and the displacements"
                * (self._truncated is not None)
            )
        n_tables = len({gate.modes for gate in program.gates}) + 8 * program.n_wires
        bytes_per_state = 8 * n_tables + 100 * len(program.observables)
        n_bytes = count_states(program.n_wires, cutoff) * bytes_per_state
        machine.check_memory("the Fock basis", n_bytes, "use fewer modes or photons")
        return TruncatedCircuit(program, cutoff)

    def _evaluate_chunks(
        self,
        truncated: TruncatedCircuit,
        slot_values: Floats,
        weights: Floats | None,
        max_columns: int,
    ) -> TruncatedResult:
        """Evaluate the settings in cache-sized chunks, on several threads if the work is large."""
        program, n_settings = self._program, slot_values.shape[1]
        n_elements = self._count_elements(truncated.basis.cutoff)
        n_recorded = len(truncated.channels) or truncated.unitary.n_irreversible
        n_copies = 6 if weights is None else 6 + n_recorded
        cost = n_elements * len(program.gates) * (1 if weights is None else 4)
        if program.has_loss and max_columns > 1:
            n_states = len(truncated.basis)
            chunk_size = max(n_states, _MAX_SHARED_CHANNEL_AMPLITUDES // n_states)
            is_large, threads = cost > _THREADING_THRESHOLD, 1
            n_ket_copies = 4 + len(program.observables) + truncated.unitary.n_irreversible
            n_bytes = 16 * n_states * min(chunk_size, n_settings) * n_ket_copies
            n_bytes += 16 * n_elements * n_copies
        else:
            is_large = cost * n_settings > _THREADING_THRESHOLD
            threads = machine.resolve_worker_count("threads", None) if is_large else 1
            threads = min(threads, n_settings)
            chunk_size = min(
                max(_AMPLITUDES_PER_CHUNK // n_elements // 16 * 16, _MIN_CHUNK_COLUMNS),
                _MAX_CHUNK_AMPLITUDES // n_elements + 1,
                -(-max_columns // threads),
            )
            n_bytes = 16 * n_elements * chunk_size * (n_copies + len(program.observables))
        threads = min(threads, 2**30 // n_bytes + 1)
        machine.check_memory("the Fock state", n_bytes * threads, "use fewer modes or photons")
        if n_settings <= chunk_size and not is_large:
            return truncated.evaluate_settings(slot_values, weights)
        results: dict[int, TruncatedResult] = {}

        def evaluate_chunk(index: int) -> None:
            rows = slice(index * chunk_size, (index + 1) * chunk_size)
            results[index] = truncated.evaluate_settings(
                slot_values[:, rows], None if weights is None else weights[rows]
            )

        with limit_blas_threads():
            run_tasks(evaluate_chunk, -(-n_settings // chunk_size), threads)
        *fields, gradients = zip(*(results[i] for i in range(len(results))), strict=True)
        values, norms, probabilities = map(np.concatenate, fields)
        gradient = None if weights is None else np.hstack(gradients)
        return TruncatedResult(values, norms, probabilities, gradient)


def _partition_gates(gates: Sequence[Gate]) -> tuple[list[Gate], list[Gate], list[Gate]]:
    """Return the displacements of the vacuum, the other gates before any loss, and the rest."""
    inputs, pure, mixed = list[Gate](), list[Gate](), list[Gate]()
    used_wires, lossy_wires = set[int](), set[int]()
    for gate in gates:
        if gate.name in LOSSES or not lossy_wires.isdisjoint(gate.modes):
            lossy_wires.update(gate.modes)
            mixed.append(gate)
        elif gate.name not in preparations.NAMES:
            is_input = gate.name in DISPLACEMENTS and gate.modes[0] not in used_wires
            (inputs if is_input else pure).append(gate)
        used_wires.update(gate.modes)
    return inputs, pure, mixed
