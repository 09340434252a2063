"""Estimates of a schedule's run time and cutoff, made without simulating it."""

import math

import numpy as np

from cvperceptron.backends.fock.frames import GaussianFrame
from cvperceptron.backends.fock.steps import (
    ACTIONS,
    CHANNEL_ACTIONS,
    DEFERRED_ACTIONS,
    KERR_ACTIONS,
    Action,
    AllocateModes,
    Detector,
    GateBlock,
    Step,
    TraceOut,
    get_gates,
)
from cvperceptron.backends.fock.truncation import TruncationTracker
from cvperceptron.circuit import Gate
from cvperceptron.circuit.parameters import Expression, find_symbols
from cvperceptron.states.state import MAX_CUTOFF
from cvperceptron.support.types import Complexes

_SECONDS_PER_GATE = 5e-5
_SECONDS_PER_AMPLITUDE = 2e-9
_SECONDS_PER_COUNT = 2e-8
SECONDS_PER_QUADRATURE = 4e-7
_MIN_PREDICTION_STATES = 2**16
"""From this many basis states on, it is slow to find by simulation that a schedule cannot fit."""
_PENALTY_SECONDS = 60.0
"""Added for a final state that may exceed `MAX_CUTOFF` at the tolerance of exact results."""


def estimate_seconds(steps: list[Step], shots: int, *, needs_state: bool = False) -> float:
    """Estimate the run time of `steps`, usually within a factor of ten.

    The cutoff is modelled as the prepared photons plus each gate's spread, added in quadrature.
    Displacements count if anything needs photon numbers, which a final state may.

    Returns:
        The time in seconds.
    """
    needs_photons = (
        needs_state
        or any(ACTIONS[gate.name] in KERR_ACTIONS for step in steps for gate in get_gates(step))
        or any(isinstance(step, Detector) and step.outcome_type is int for step in steps)
    )
    seconds, n_modes, photons, spread, n_columns, max_cutoff = 0.0, 0, 0.0, 0.0, 1.0, 1.0
    for step in steps:
        n_modes += len(step.wires) if isinstance(step, AllocateModes) else 0
        is_mixing = isinstance(step, TraceOut)
        for gate in get_gates(step):
            action = ACTIONS[gate.name]
            if action not in _SPREADING_ACTIONS:
                continue
            if needs_photons or action is not Action.DISPLACEMENT:
                spread = math.hypot(spread, _estimate_spread(action, gate))
                photons += gate.params[0].mean_photons if action is Action.PREPARE_STATE else 0.0
            is_mixing = is_mixing or action in CHANNEL_ACTIONS
        cutoff = 1 + photons + spread
        max_cutoff = max(max_cutoff, cutoff)
        log_size = math.lgamma(cutoff + n_modes) - math.lgamma(cutoff) - math.lgamma(n_modes + 1)
        size = math.exp(min(log_size, 100))
        if isinstance(step, Detector) and step.select is None and step.outcome_type is int:
            seconds += shots * _SECONDS_PER_COUNT
            n_columns = min(shots, n_columns * cutoff**0.5)
        elif isinstance(step, Detector) and step.select is None:
            seconds += shots * (SECONDS_PER_QUADRATURE + _SECONDS_PER_AMPLITUDE * size / 4)
            n_columns = shots
        elif is_mixing:
            n_columns = max(n_columns, min(n_columns * 2 + cutoff / 4, size / 4, max(shots, 100)))
        if isinstance(step, TraceOut | Detector):
            n_modes, spread = n_modes - 1, spread * (1 - 1 / (n_modes + 1)) ** 0.5
            size *= (n_modes + 1) / (cutoff + n_modes)
        kernel_seconds = _SECONDS_PER_AMPLITUDE * size * n_columns * (1 + cutoff / 50)
        n_gates = len(step.gates) if isinstance(step, GateBlock) else 1
        seconds += n_gates * (_SECONDS_PER_GATE + kernel_seconds)
    return seconds + _PENALTY_SECONDS * (needs_state and 2.5 * max_cutoff > MAX_CUTOFF)


_SPREADING_ACTIONS = frozenset(Action) - KERR_ACTIONS - {Action.ROTATION, Action.BEAM_SPLITTER}


def _estimate_spread(action: Action, gate: Gate) -> float:
    """Estimate the number of levels above the mean photon number that `gate` requires."""
    value = gate.params[0]
    if action is Action.PREPARE_STATE:
        return min(value.cutoff - 1 - value.mean_photons, 6 * value.photon_moments[1] ** 0.5)
    if action is Action.PREPARE_TENSOR:
        return float(len(value))
    strength = 1.0 if isinstance(value, Expression) else min(abs(value), 30.0)
    if not strength or action is Action.LOSS:
        return 0.0
    if action is Action.SQUEEZING:
        return -14 / math.log(min(math.tanh(strength), 0.999))
    if action is Action.AMPLIFIER:
        return 16 / math.log1p(1 / strength)
    return strength**2 + 8 * strength if action is Action.DISPLACEMENT else 100 * strength


def check_predicted_cutoff(steps: list[Step], n_states: int, tracker: TruncationTracker) -> None:
    """Raise early if the state is already large and later gates will make it far too large.

    Samples of the Wigner function are propagated as classical amplitudes. Their median photon
    number, on the wires whose frames Kerr gates will flush, is a lower estimate of the cutoff.
    """
    if n_states < _MIN_PREDICTION_STATES or tracker.is_cutoff_predicted:
        return
    tracker.is_cutoff_predicted, rng = True, np.random.default_rng(0)
    last_kerr_steps = {
        wire: i
        for i, step in enumerate(steps)
        for gate in get_gates(step)
        if ACTIONS[gate.name] in KERR_ACTIONS
        for wire in gate.modes
    }
    samples: dict[int, Complexes] = {}

    def draw_vacuum() -> Complexes:
        return rng.normal(0, 0.5, 128).view(complex)

    for index, step in enumerate(steps[: 1 + max(last_kerr_steps.values(), default=-1)]):
        if isinstance(step, AllocateModes):
            samples |= {wire: draw_vacuum() for wire in step.wires}
        elif isinstance(step, TraceOut | Detector):
            del samples[step.wire]
        for name, wires, params, _ in get_gates(step):
            if find_symbols(*params):
                return
            action, a, b, value = ACTIONS[name], samples[wires[0]], samples[wires[-1]], params[0]
            if action in DEFERRED_ACTIONS:
                frame = GaussianFrame.from_action(action, *params)
                samples[wires[0]] = frame.mu * a + frame.nu * a.conj() + frame.shift
            elif action is Action.BEAM_SPLITTER:
                cos, reflection = math.cos(value), math.sin(value) * np.exp(1j * params[1])
                samples[wires[0]] = cos * a - reflection.conjugate() * b
                samples[wires[1]] = cos * b + reflection * a
            elif action is Action.LOSS:
                samples[wires[0]] = value**0.5 * a + (1 - value) ** 0.5 * draw_vacuum()
            elif action in KERR_ACTIONS and not isinstance(step, AllocateModes):
                flushed = (z for w, z in samples.items() if last_kerr_steps.get(w, -1) >= index)
                photons = np.median(sum(np.abs(z) ** 2 - 0.5 for z in flushed))
                n_modes, cutoff = len(samples), int(min(max(photons, 1), 10**6))
                tracker.check_state_size(n_modes, cutoff, math.comb(cutoff - 1 + n_modes, n_modes))
                rate = 1j * math.remainder(value, 2 * math.pi) * (3 - len(wires))
                samples[wires[0]] = a * np.exp(rate * (np.abs(b) ** 2 - 0.5))
                samples[wires[-1]] = b * np.exp(rate * (np.abs(a) ** 2 - 0.5))
