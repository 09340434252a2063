"""The instruction table. To add a gate or a detector, add its entry to `INSTRUCTIONS`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np

from cvperceptron.circuit import actions, devices
from cvperceptron.circuit import decompositions as rules
from cvperceptron.circuit.arguments import (
    Argument,
    BinCount,
    Matrix,
    Means,
    Number,
    find_gain_violation,
    find_symplectic_violation,
    find_unitarity_violation,
)
from cvperceptron.circuit.gates import Gate
from cvperceptron.circuit.parameters import (
    Expression,
    Value,
    Values,
    evaluate_parameter,
    find_outcome_modes,
)
from cvperceptron.support.types import Floats

MAX_SQUEEZING = 150
MAX_DARK_COUNTS = 1e6


class Role(Enum):
    """The category of an instruction."""

    GATE = auto()
    CHANNEL = auto()
    PREPARATION = auto()
    MEASUREMENT = auto()
    REGISTER = auto()
    """Adds modes or deletes them."""


@dataclass(frozen=True)
class InstructionSpec:
    """The definition of one instruction."""

    label: str
    """The name in a diagram."""
    n_modes: int | None
    """The number of modes, or None for any number."""
    arguments: tuple[Argument, ...] = ()
    role: Role = Role.GATE
    action: Callable[..., None] | None = None
    """The action on the quadratures, for a Gaussian instruction that engines apply directly."""
    decomposition: Callable[..., Iterable[Gate]] | None = None
    """The decomposition into simpler instructions. That of a detector also takes `select`."""
    inverts_by_negation: bool = False
    """Whether negating the first parameter inverts it. If not, its decomposition is inverted."""
    log_gain: Callable[..., Value] | None = None
    """Maps the first parameter to the logarithm of the largest gain of a quadrature."""
    numeric: bool = False
    """Whether the decomposition needs numbers, and accepts no expressions."""
    outcome: type | None = None
    """For a detector: `float` for a quadrature, `complex` for an amplitude, `int` for a count."""
    max_count: float = math.inf
    """The largest count that a detector reports by default. Engines call `get_max_count`."""
    passive: bool = False
    """Whether it is linear optics without gain or thermal noise."""
    diagonal: bool = False
    """Whether it is diagonal in the Fock basis."""
    quadrature: int | None = None
    """For a shift of one quadrature, 0 for q and 1 for p."""
    controlled: bool = False
    """Whether a diagram shows the first mode as the control."""
    find_violation: Callable[..., str | None] | None = None
    """Describes a violated constraint between the parameters, or returns None."""


def _define_angle(name: str = "phi") -> Number:
    return Number(name, 0.0)


def _define_squeezing(name: str = "squeezing", **default: float) -> Number:
    return Number(name, low=-MAX_SQUEEZING, high=MAX_SQUEEZING, **default)  # type: ignore[arg-type]


def _define_probability(name: str, default: float) -> Number:
    return Number(name, default, low=0, high=1)


def _compute_shear_squeezing(s: Floats) -> Floats:
    return np.arcsinh(abs(s) / 2)


def _compute_log_norm(matrix: Floats) -> float:
    return math.log(np.linalg.norm(matrix, 2))


_define_gate = partial(InstructionSpec, inverts_by_negation=True)
_define_channel = partial(InstructionSpec, role=Role.CHANNEL)
_define_state = partial(InstructionSpec, role=Role.PREPARATION)
_define_detector = partial(InstructionSpec, role=Role.MEASUREMENT)

_DISPLACEMENT, _SQUEEZING = (
    (Number("amplitude"), _define_angle()),
    (_define_squeezing(), _define_angle()),
)
_STRENGTH, _PHASES = (Number("strength", 1.0),), (Number("phi_in"), Number("phi_ex"))
_TRANSMISSION = Number("transmission", low=0, high=1)
_PHOTONS = Number("mean photon number", low=0)
_PER_MODE = Number("mean photon number", 1.0, low=0)
_SYMPLECTIC = Matrix("matrix", rows=2, real=True, find_violation=find_symplectic_violation)
_TRACELESS, _EDGES = Argument("make_traceless", False), Argument("edges", True)
_PRECISION = Argument("ampl_cutoff", 1e-12)


INSTRUCTIONS: dict[str, InstructionSpec] = {
    "Dgate": _define_gate("D", 1, _DISPLACEMENT, action=actions.apply_displacement),
    "Xgate": _define_gate(
        "X",
        1,
        (Number("shift", hbar=1),),
        action=actions.apply_q_shift,
        quadrature=0,
        decomposition=partial(rules.decompose_shift, 0.0),
    ),
    "Zgate": _define_gate(
        "Z",
        1,
        (Number("shift", hbar=1),),
        action=actions.apply_p_shift,
        quadrature=1,
        decomposition=partial(rules.decompose_shift, math.pi / 2),
    ),
    "Sgate": _define_gate("S", 1, _SQUEEZING, action=actions.apply_squeezing, log_gain=abs),
    "Rgate": _define_gate(
        "R", 1, (Number("angle"),), action=actions.apply_rotation, passive=True, diagonal=True
    ),
    "Pgate": _define_gate(
        "P",
        1,
        _STRENGTH,
        action=actions.apply_quadratic_phase,
        decomposition=rules.decompose_quadratic_phase,
        log_gain=_compute_shear_squeezing,
    ),
    "Fouriergate": InstructionSpec(
        "F", 1, decomposition=rules.decompose_fourier, passive=True, diagonal=True
    ),
    "BSgate": _define_gate(
        "BS",
        2,
        (Number("angle", math.pi / 4), _define_angle()),
        action=actions.apply_beam_splitter,
        passive=True,
    ),
    "S2gate": _define_gate(
        "S2",
        2,
        _SQUEEZING,
        action=actions.apply_two_mode_squeezing,
        decomposition=rules.decompose_two_mode_squeezing,
        log_gain=abs,
    ),
    "CXgate": _define_gate(
        "CX",
        2,
        _STRENGTH,
        action=actions.apply_controlled_x,
        decomposition=rules.decompose_controlled_x,
        controlled=True,
        log_gain=_compute_shear_squeezing,
    ),
    "CZgate": _define_gate(
        "CZ",
        2,
        _STRENGTH,
        action=actions.apply_controlled_z,
        decomposition=rules.decompose_controlled_z,
        controlled=True,
        log_gain=_compute_shear_squeezing,
    ),
    "MZgate": InstructionSpec(
        "MZ", 2, _PHASES, decomposition=rules.decompose_mach_zehnder, passive=True
    ),
    "sMZgate": InstructionSpec(
        "sMZ", 2, _PHASES, decomposition=rules.decompose_symmetric_mach_zehnder, passive=True
    ),
    "Kgate": _define_gate("K", 1, _STRENGTH, diagonal=True),
    "CKgate": _define_gate("CK", 2, _STRENGTH, diagonal=True, controlled=True),
    "Vgate": _define_gate("V", 1, (Number("strength", hbar=-1),)),
    "Interferometer": InstructionSpec(
        "U",
        None,
        (Matrix("matrix", rows=1, find_violation=find_unitarity_violation),),
        action=actions.apply_interferometer,
        passive=True,
        decomposition=rules.decompose_interferometer,
        numeric=True,
    ),
    "GaussianTransform": InstructionSpec(
        "G",
        None,
        (_SYMPLECTIC,),
        action=actions.apply_symplectic,
        decomposition=rules.decompose_gaussian_transform,
        log_gain=_compute_log_norm,
        numeric=True,
    ),
    "GraphEmbed": InstructionSpec(
        "Graph",
        None,
        (Matrix("matrix", rows=1), _PER_MODE, _TRACELESS),
        decomposition=rules.decompose_graph,
        numeric=True,
    ),
    "BipartiteGraphEmbed": InstructionSpec(
        "Graph",
        None,
        (Matrix("edges", rows=0.5), _PER_MODE, _EDGES),
        decomposition=rules.decompose_bipartite_graph,
        numeric=True,
    ),
    "LossChannel": _define_channel(
        "Loss", 1, (_TRANSMISSION,), passive=True, action=actions.apply_loss
    ),
    "ThermalLossChannel": _define_channel(
        "Loss", 1, (_TRANSMISSION, _PHOTONS), action=actions.apply_loss
    ),
    "PassiveChannel": _define_channel(
        "T",
        None,
        (Matrix("matrix", rows=1, find_violation=find_gain_violation),),
        decomposition=rules.decompose_passive_channel,
        passive=True,
        numeric=True,
    ),
    "MSgate": _define_channel(
        "MS",
        1,
        (
            *_SQUEEZING,
            _define_squeezing("r_anc", default=10.0),
            Number("eta_anc", 1.0, low=1e-12, high=1),
            Argument("avg", True),
        ),
        decomposition=rules.decompose_measurement_squeezer,
    ),
    "Vacuum": _define_state("|0⟩", 1),
    "Coherent": _define_state(
        "Coherent", 1, _DISPLACEMENT, decomposition=partial(rules.decompose_gate_on_vacuum, "Dgate")
    ),
    "Squeezed": _define_state(
        "Squeezed", 1, _SQUEEZING, decomposition=partial(rules.decompose_gate_on_vacuum, "Sgate")
    ),
    "DisplacedSqueezed": _define_state(
        "DS",
        1,
        (*_DISPLACEMENT, _define_squeezing(default=0.0), _define_angle()),
        decomposition=rules.decompose_displaced_squeezed,
    ),
    "Thermal": _define_state(
        "Thermal", 1, (_PHOTONS,), decomposition=rules.decompose_thermal_state
    ),
    "Gaussian": _define_state(
        "Gaussian",
        None,
        (Matrix("covariance", hbar=2, rows=2, real=True), Means("means", None, hbar=1, real=True)),
        decomposition=rules.decompose_gaussian_state,
        numeric=True,
    ),
    "Fock": _define_state(
        "Fock", 1, (Argument("n"),), decomposition=rules.decompose_fock_state, numeric=True
    ),
    "Catstate": _define_state(
        "Cat",
        1,
        (
            *_DISPLACEMENT,
            _define_angle("parity"),
            Argument("representation", "complex"),
            _PRECISION,
            Argument("D", 2),
        ),
        decomposition=rules.decompose_cat_state,
        numeric=True,
    ),
    "GKP": _define_state(
        "GKP",
        1,
        (
            Matrix("state", (0, 0), real=True),
            Number("epsilon", 0.2),
            _PRECISION,
            Argument("representation", "real"),
            Argument("shape", "square"),
        ),
        decomposition=rules.decompose_gkp_state,
        numeric=True,
    ),
    "Ket": _define_state(
        "Ket", None, (Matrix("amplitudes"),), decomposition=rules.decompose_ket, numeric=True
    ),
    "DensityMatrix": _define_state(
        "ρ", None, (Matrix("matrix"),), decomposition=rules.decompose_density_matrix, numeric=True
    ),
    # Not in SF: prepares a `states.State`. Non-Gaussian one-mode states decompose into it.
    "Prepare": _define_state("", 1, (Argument("state"),)),
    # Not in SF. Unless it is a photon behind a loss, it decomposes into itself.
    "PhotonSource": _define_state(
        "Source",
        1,
        (
            _define_probability("brightness", 1.0),
            _define_probability("indistinguishability", 1.0),
            _define_probability("g2", 0.0),
        ),
        decomposition=devices.decompose_photon_source,
        find_violation=devices.find_source_violation,
    ),
    "MeasureHomodyne": _define_detector("Homodyne", 1, (_define_angle("angle"),), outcome=float),
    "MeasureHeterodyne": _define_detector("Heterodyne", 1, outcome=complex),
    "MeasureFock": _define_detector("Count", None, outcome=int),
    "MeasureThreshold": _define_detector("Click", None, outcome=int, max_count=1),
    # Not in SF.
    "PhotonDetector": _define_detector(
        "Detector",
        1,
        (
            _define_probability("efficiency", 1.0),
            Number("dark_counts", 0.0, low=0, high=MAX_DARK_COUNTS),
            BinCount("bin_count", None),
        ),
        outcome=int,
        decomposition=devices.decompose_photon_detector,
    ),
    "New": InstructionSpec("New", None, role=Role.REGISTER),
    "Del": InstructionSpec("Del", None, role=Role.REGISTER),
}


ACTIONS = {name: spec.action for name, spec in INSTRUCTIONS.items() if spec.action}
GAUSSIAN = frozenset(ACTIONS)
"""The Gaussian gates and channels that engines apply without decomposing them."""
LOSSES = frozenset(name for name, action in ACTIONS.items() if action is actions.apply_loss)
PURE_LOSSES = frozenset(name for name in LOSSES if INSTRUCTIONS[name].passive)
THERMAL_LOSSES = LOSSES - PURE_LOSSES
SHIFTS = frozenset(name for name, spec in INSTRUCTIONS.items() if spec.quadrature is not None)
DISPLACEMENTS = SHIFTS | {"Dgate"}
_UNITARIES = {name: spec for name, spec in INSTRUCTIONS.items() if spec.role is Role.GATE}
PASSIVE = frozenset(name for name, spec in _UNITARIES.items() if spec.passive)
"""The unitary gates of linear optics."""
DIAGONAL = frozenset(name for name, spec in _UNITARIES.items() if spec.diagonal)
NUMBER_CONSERVING = PASSIVE | DIAGONAL
ACTIVE = frozenset(
    name
    for name, spec in INSTRUCTIONS.items()
    if spec.role in (Role.GATE, Role.CHANNEL) and not (spec.passive or spec.diagonal)
)
"""The gates and channels that can add photons."""
NON_GAUSSIAN_GATES = frozenset(
    name for name, spec in _UNITARIES.items() if not (spec.action or spec.decomposition)
)
PREPARATIONS = frozenset(
    name for name, spec in INSTRUCTIONS.items() if spec.role is Role.PREPARATION
)
ELEMENTARY_PREPARATIONS = frozenset({"Prepare", "Ket"})
"""The preparations that remain in a decomposed circuit on wires."""
SUPERPOSITION_PREPARATIONS = frozenset({"Catstate", "GKP"})
"""The preparations that are superpositions of Gaussian states."""
DETECTORS = frozenset(name for name, spec in INSTRUCTIONS.items() if spec.outcome)
GAUSSIAN_DETECTORS = frozenset(name for name in DETECTORS if INSTRUCTIONS[name].outcome is not int)
"""The detectors that keep a Gaussian state Gaussian."""
COUNTERS = DETECTORS - GAUSSIAN_DETECTORS
ELEMENTARY = GAUSSIAN | {name for name, spec in INSTRUCTIONS.items() if not spec.decomposition}
"""The instructions that engines receive, besides a multimode `Ket` and `IMPERFECT_SOURCES`."""
IMPERFECT_SOURCES = frozenset({"PhotonSource"})
"""The preparations that, if they remain after decomposition, emit into several internal modes."""
SINGLE_INTERNAL_MODE = frozenset(INSTRUCTIONS) - IMPERFECT_SOURCES
"""The instructions that an engine without internal modes may accept."""
DEVICES = IMPERFECT_SOURCES | {"PhotonDetector"}
"""The operations that this package adds to those of SF."""


def get_max_count(gate: Gate) -> float:
    """Return the number of bins of a detector, which is infinite if it resolves photon numbers."""
    bin_count = gate.params[-1] if gate.name in DEVICES else gate.options.bin_count
    return bin_count if isinstance(bin_count, int) else INSTRUCTIONS[gate.name].max_count


def evaluate_gate_parameters(gate: Gate, values: Values) -> tuple[Any, ...]:
    """Evaluate and validate the parameters of a gate at `values`, per setting or shot."""
    params = list(gate.params)
    for i, (argument, param) in enumerate(
        zip(INSTRUCTIONS[gate.name].arguments, params, strict=True)
    ):
        if isinstance(param, Expression):
            assert isinstance(argument, Number)
            try:
                value = argument.validate_values(gate.name, evaluate_parameter(param, values))
            except ValueError as error:
                context = (
                    "with the outcomes that are fed forward, " if find_outcome_modes(param) else ""
                )
                raise ValueError(f"{context}{error}") from None
            params[i] = value if value.ndim else float(value)
    return tuple(params)
