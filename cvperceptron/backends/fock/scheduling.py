"""Ordering of a circuit's steps, so that few modes are allocated at once and shots share work.

A wire is allocated at its first gate and removed after its last. Gates outside the light cone are
omitted, and each connected component of the circuit is scheduled separately.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from cvperceptron.backends.fock.steps import (
    ACTIONS,
    DEFERRED_ACTIONS,
    MAX_BLOCK_GATES,
    PREPARATION_ACTIONS,
    UNITARY_ACTIONS,
    Action,
    AllocateModes,
    Dephase,
    Detector,
    GateBlock,
    MarginalizeOutcomes,
    Step,
    TraceOut,
    count_peak_modes,
    is_herald,
)
from cvperceptron.backends.task import SimulationTask
from cvperceptron.circuit import Circuit, Gate, passes
from cvperceptron.circuit.parameters import Expression, Outcome, find_outcome_modes
from cvperceptron.circuit.table import DETECTORS, INSTRUCTIONS, LOSSES, get_max_count

type Dependents = Mapping[int, Sequence[Expression]]
"""For each measured wire, the parameters that depend on its outcome."""


def split_task(task: SimulationTask) -> list[Component]:
    """Return the components that determine the results of a task without free parameters."""
    return split_circuit(task.circuit, {column.wire for column in task.columns}, task.modes)


def split_circuit(
    circuit: Circuit, measured: Collection[int], kept: Collection[int] = ()
) -> list[Component]:
    """Return the components that determine the outcomes of `measured` and the state of `kept`."""
    gates = passes.merge_losses(passes.decompose_circuit(circuit, frozenset(ACTIONS))).gates
    is_symbolic = bool(circuit.symbolic_indices)
    reached, light_cone = set(kept), []
    required, dependents = set(measured), defaultdict[int, list[Expression]](list)
    parents = {wire: wire for wire in kept}
    for gate in reversed(gates):
        if gate.name in DETECTORS:
            if gate.options.select is None and gate.modes[0] not in required:
                continue
        elif reached.isdisjoint(gate.modes):
            continue
        sources = find_outcome_modes(*gate.params) if is_symbolic else ()
        reached.update(gate.modes)
        light_cone.append(gate)
        for wire in sources:
            required.add(wire)
            dependents[wire] += (p for p in gate.params if wire in find_outcome_modes(p))
        for wire in (*gate.modes[1:], *sources):
            parents[_find_root(parents, wire)] = _find_root(parents, gate.modes[0])

    roots = {wire: _find_root(parents, wire) for wire in reached}
    members: dict[int, tuple[list[Gate], list[int]]] = defaultdict(lambda: ([], []))
    for gate in reversed(light_cone):
        members[roots[gate.modes[0]]][0].append(gate)
    for wire in kept:
        members[roots[wire]][1].append(wire)
    return [Component(*member, dependents) for member in members.values()]


def _find_root(parents: dict[int, int], wire: int) -> int:
    """Return the representative of `wire` in a union-find forest, halving its path."""
    while (parent := parents.setdefault(wire, wire)) != wire:
        parents[wire] = wire = parents[parent]
    return wire


class Component:
    """The dependency graph of the steps of one connected component of a circuit."""

    def __init__(self, gates: Sequence[Gate], kept: Sequence[int], dependents: Dependents) -> None:
        self.kept = tuple(kept)
        self.nodes: list[Step] = []
        self.predecessors: list[list[int]] = []
        self.last_nodes: dict[int, int] = {}
        """The index of the latest node on each wire."""
        self.sources: dict[int, list[int]] = {}
        """For each node with feed-forward, the wires whose outcomes it reads."""
        steps = _build_steps(gates, dependents)
        last_gates = {w: i for i, s in enumerate(steps) if type(s) is Gate for w in s.modes}
        for index, step in enumerate(steps):
            sources = find_outcome_modes(*step.params) if dependents and type(step) is Gate else []
            if not isinstance(step, Gate):
                self._add_step(step, (step.wire,), [])
            elif sources or not self._merge_gate(step, index, last_gates):
                self._add_step(step, step.modes, sources)
        for wire in set(kept) - self.last_nodes.keys():
            self._append_node(AllocateModes((wire,), []), (wire,), [])
        self.detectors = [node for node in self.nodes if isinstance(node, Detector)]

    def _merge_gate(self, gate: Gate, index: int, last_gates: Mapping[int, int]) -> bool:
        """Append a numeric gate to the node before it if possible, and return whether it was."""
        action, wires = ACTIONS[gate.name], gate.modes
        if action in PREPARATION_ACTIONS:
            self._append_node(AllocateModes(wires, [gate]), wires, [])
            return True
        if len(wires) == 1 and wires[0] not in self.last_nodes:
            self._append_node(AllocateModes(wires, []), wires, [])
        node_index = self.last_nodes.get(wires[0])
        # The node must be the latest on every wire of the gate, or the gate would be reordered.
        if node_index is None or node_index != self.last_nodes.get(wires[-1]):
            return False
        node = self.nodes[node_index]
        if isinstance(node, GateBlock):
            # A block must not keep a wire allocated after that wire's last gate.
            can_merge = (
                action in UNITARY_ACTIONS
                and len(node.gates) < MAX_BLOCK_GATES
                and last_gates[node.wires[0]] >= index <= last_gates[node.wires[-1]]
            )
        elif isinstance(node, AllocateModes):
            can_merge = node.wires == wires
        else:
            return False
        if can_merge:
            node.gates.append(gate)
        return can_merge

    def _add_step(self, step: Step, wires: tuple[int, ...], sources: list[int]) -> None:
        """Add a node for `step`, after allocating its new wires."""
        for wire in wires:
            if wire not in self.last_nodes:
                self._append_node(AllocateModes((wire,), []), (wire,), [])
            previous = self.nodes[node_index := self.last_nodes[wire]]
            if isinstance(previous, AllocateModes) and len(wires) > 1:
                self.nodes[node_index] = previous._replace(is_entangled=True)
        if sources:
            self.sources[len(self.nodes)] = sources
        elif isinstance(step, Gate) and len(wires) > 1:
            step = GateBlock(wires, [step])
        self._append_node(step, wires, list({self.last_nodes[w] for w in (*wires, *sources)}))

    def _append_node(self, node: Step, wires: Iterable[int], predecessors: list[int]) -> None:
        self.last_nodes.update(dict.fromkeys(wires, len(self.nodes)))
        self.nodes.append(node)
        self.predecessors.append(predecessors)

    @cached_property
    def schedules(self) -> list[list[Step]]:
        """The orders of steps to try, best first."""
        # Measuring early frees modes, but each shot then runs the remaining steps separately. So
        # detectors are delayed to the end if that costs one more mode, and until after the heralds
        # if it costs three more, since a herald after a random outcome is expensive to sample.
        sinks = sorted(self.last_nodes.values())
        heralds = [i for i in sinks if is_herald(self.nodes[i])]
        ranks = self._rank_ancestors(sinks)
        early = self._build_schedule(ranks, 0)
        if len(heralds) == len(self.detectors):
            return [early]
        schedules, min_modes = [early], count_peak_modes(early)
        if len(self.detectors) > 1:
            late = self._build_schedule(ranks, len(self.nodes))
            if count_peak_modes(late) <= min_modes + 1:
                schedules.insert(0, late)
        if heralds:
            n_ancestors = len(self._rank_ancestors(heralds))
            heralds_first = self._build_schedule(self._rank_ancestors(heralds + sinks), n_ancestors)
            is_preferred = count_peak_modes(heralds_first) <= min_modes + 3
            schedules.insert(0 if is_preferred else len(schedules), heralds_first)
        return schedules

    def _rank_ancestors(self, sinks: Sequence[int]) -> dict[int, int]:
        """Return the post-order rank of `sinks` and their ancestors, longest chain first."""
        depths: list[int] = []
        for predecessors in self.predecessors:
            depths.append(1 + max([depths[i] for i in predecessors], default=0))
        ranks: dict[int, int] = {}
        stack = list(reversed(sinks))
        while stack:
            if unranked := [i for i in self.predecessors[stack[-1]] if i not in ranks]:
                stack.append(max(unranked, key=depths.__getitem__))
            else:
                ranks.setdefault(stack.pop(), len(ranks))
        return ranks

    def _build_schedule(self, ranks: dict[int, int], min_measurement_rank: int) -> list[Step]:
        """Sort topologically, preferring heralds, then gates, then measurements and allocations."""

        def get_priority(i: int) -> tuple[float, int, int]:
            node = self.nodes[i]
            if isinstance(node, AllocateModes):
                return ranks[i], ranks[i], i
            if isinstance(node, Gate | GateBlock):
                return -1, ranks[i], i
            return -2 if is_herald(node) else min_measurement_rank - 0.5, ranks[i], i

        successors: list[list[int]] = [[] for _ in self.nodes]
        for i, predecessors in enumerate(self.predecessors):
            for predecessor in predecessors:
                successors[predecessor].append(i)
        traces = defaultdict(list)
        for wire, i in self.last_nodes.items():
            if wire not in self.kept and not isinstance(self.nodes[i], Detector):
                traces[i].append(TraceOut(wire))
        in_degrees = [len(predecessors) for predecessors in self.predecessors]
        reader_counts = Counter(wire for sources in self.sources.values() for wire in sources)
        ready = sorted(get_priority(i) for i, degree in enumerate(in_degrees) if not degree)
        steps: list[Step] = []
        while ready:
            i = heapq.heappop(ready)[2]
            steps += [self.nodes[i], *traces.get(i, ())]
            if i in self.sources:
                reader_counts.subtract(self.sources[i])
                if unused := [Outcome(w) for w in self.sources[i] if not reader_counts[w]]:
                    steps.append(MarginalizeOutcomes(frozenset(unused)))
            for successor in successors[i]:
                in_degrees[successor] -= 1
                if not in_degrees[successor]:
                    heapq.heappush(ready, get_priority(successor))
        return _count_upcoming_wires(list(_delay_marginalization(steps)))


def _build_steps(gates: Sequence[Gate], dependents: Dependents) -> list[Gate | Dephase | Detector]:
    """Return `gates` with each measurement expanded into a rotation, jitter and `Detector`."""
    outcome_types = {
        gate.modes[0]: INSTRUCTIONS[gate.name].outcome or int
        for gate in gates
        if gate.name in DETECTORS
    }
    last_indices: dict[int, int] = {}
    steps: list[Gate | Dephase | Detector | None] = []
    for gate in gates:
        if gate.name not in DETECTORS:
            for wire in gate.modes:
                last_indices[wire] = len(steps)
            steps.append(gate)
            continue
        (wire,), options = gate.modes, gate.options
        params = tuple(dependents.get(wire, ()))
        detector = Detector(
            wire,
            outcome_types[wire],
            options.select,
            params,
            tuple((Outcome(w), outcome_types[w]) for w in find_outcome_modes(*params)),
            dark_counts=options.dark_counts or 0.0,
            max_count=get_max_count(gate),
        )
        previous = steps[last_indices[wire]] if wire in last_indices else None
        if isinstance(previous, Gate) and (lossy_detector := _absorb_loss(detector, previous)):
            detector, steps[last_indices[wire]] = lossy_detector, None
        steps += [Gate("Rgate", (wire,), (-phi,)) for phi in gate.params if phi != 0]
        steps += [Dephase(wire, options.jitter), detector] if options.jitter else [detector]
    expanded: list[Gate | Dephase | Detector] = []
    for step in filter(None, steps):
        if type(step) is Gate and ACTIONS[step.name] is Action.THERMAL_LOSS:
            expanded += _split_thermal_loss(step)
        else:
            expanded.append(step)
    return expanded


def _absorb_loss(detector: Detector, gate: Gate) -> Detector | None:
    """Return `detector` including the preceding `gate`, if that is a loss that it can include."""
    if gate.name not in LOSSES or find_outcome_modes(*gate.params):
        return None
    efficiency, thermal_photons = (*gate.params, 0.0)[:2]
    if detector.outcome_type is int:
        return None if thermal_photons else detector._replace(efficiency=efficiency)
    if detector.select is not None or detector.dependents:
        return None
    is_homodyne = detector.outcome_type is float
    variance = thermal_photons + 0.5 if is_homodyne else (thermal_photons + 1) / 2
    return detector._replace(efficiency=efficiency, noise=math.sqrt((1 - efficiency) * variance))


def _split_thermal_loss(gate: Gate) -> tuple[Gate, Gate]:
    """Return thermal loss as pure loss followed by an ideal amplifier."""
    transmission, thermal_photons = gate.params
    excess_gain = (1 - transmission) * thermal_photons
    loss = Gate("LossChannel", gate.modes, (transmission / (1 + excess_gain),))
    return loss, Gate("Amplifier", gate.modes, (excess_gain,))


def _delay_marginalization(steps: list[Step]) -> Iterator[Step]:
    """Move marginalization, which flushes frames, after the steps that need only frames."""
    unused = frozenset[Outcome]()
    for step in steps:
        if isinstance(step, MarginalizeOutcomes):
            unused |= step.symbols
            continue
        if unused and not _needs_only_frames(step):
            yield MarginalizeOutcomes(unused)
            unused = frozenset()
        yield step
    if unused:
        yield MarginalizeOutcomes(unused)


def _needs_only_frames(step: Step) -> bool:
    """Return whether `step` runs without applying a deferred displacement."""
    if isinstance(step, Detector):
        return step.outcome_type is not int and not step.dependents
    return isinstance(step, Gate) and ACTIONS[step.name] in DEFERRED_ACTIONS


def _count_upcoming_wires(steps: list[Step]) -> list[Step]:
    """Return `steps` with `n_upcoming` set in each allocation."""
    n_upcoming = 0
    for i in reversed(range(len(steps))):
        if isinstance(step := steps[i], AllocateModes):
            steps[i] = step._replace(n_upcoming=n_upcoming)
            n_upcoming += len(step.wires)
        elif isinstance(step, TraceOut | Detector):
            n_upcoming = 0
    return steps
