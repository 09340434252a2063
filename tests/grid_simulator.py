"""A reference simulator on a grid in q, and circuit builders for `native-superposition`."""

import math

import numpy as np
from scipy import stats
from support import LEVEL

from cvperceptron import states
from cvperceptron.circuit import Gate
from cvperceptron.circuit.gates import Options
from cvperceptron.circuit.parameters import Outcome, evaluate_parameter, find_outcome_modes
from cvperceptron.states.state import compute_wave_functions

ENGINE = "native-superposition"
CAT, ODD = states.cat(1.3, phi=0.4, parity=0.3), states.cat(1.1, parity=1)
SMALL_CAT, GKP = states.cat(1e-6, parity=1), states.gkp(0.35, theta=1.1, phi=0.7)

SIZE = 72
STEP = math.sqrt(2 * math.pi / SIZE)
Q = STEP * (np.arange(SIZE) - SIZE // 2)
FOURIER = np.exp(-1j * np.outer(Q, Q)) / math.sqrt(SIZE)
BASIS = compute_wave_functions(SIZE, Q) * math.sqrt(STEP)


class GridSimulator:
    """A reference simulator: a wave function of q, transformed by phases in q and in p.

    Its gate methods have the names of the instructions. A measured mode is rotated so that its axis
    holds the outcome, which later gates can read.
    """

    def __init__(self, n_modes, gates):
        self.q = np.ix_(*[Q] * n_modes)
        kets = [[1]] * n_modes
        for name, modes, params, _ in gates:
            if name == "Prepare":
                kets[modes[0]] = params[0].kets[0]
        self.psi = math.prod(
            np.tensordot(k, compute_wave_functions(len(k), q), 1)
            for k, q in zip(kets, self.q, strict=True)
        )
        for name, modes, params, options in gates:
            values = {Outcome(m): self.q[m] for m in find_outcome_modes(*params)}
            if name != "Prepare":
                getattr(self, name)(*modes, *(evaluate_parameter(p, values) for p in params))
            if options.select is not None:
                at = np.sinc((options.select - self.q[modes[0]]) / STEP)
                self.psi = np.sum(self.psi * at, axis=modes[0], keepdims=True) / math.sqrt(STEP)
        self.probability = np.sum(abs(self.psi) ** 2) * STEP**n_modes
        self.probabilities = abs(self.psi) ** 2 / np.sum(abs(self.psi) ** 2)

    def apply_momentum_phase(self, mode, phase):
        def apply_matrix(matrix, psi):
            return np.moveaxis(np.tensordot(matrix, psi, (1, mode)), 0, mode)

        self.psi = apply_matrix(
            FOURIER.conj(), apply_matrix(FOURIER, self.psi) * np.exp(1j * phase)
        )

    def Xgate(self, mode, x):
        self.apply_momentum_phase(mode, -x * self.q[mode])

    def Zgate(self, mode, p):
        self.psi = self.psi * np.exp(1j * p * self.q[mode])

    def Pgate(self, mode, s):
        self.Zgate(mode, s * self.q[mode] / 2)

    def CXgate(self, a, b, s):
        self.Xgate(b, s * self.q[a])

    def CZgate(self, a, b, s):
        self.Zgate(b, s * self.q[a])

    def Rgate(self, mode, angle):
        for _ in range(2):
            self.Pgate(mode, np.tan(angle / 4))
            self.apply_momentum_phase(mode, np.sin(angle / 2) * self.q[mode] ** 2 / 2)
            self.Pgate(mode, np.tan(angle / 4))

    def BSgate(self, a, b, theta, phi):
        self.Rgate(a, phi)
        self.CXgate(b, a, -np.tan(theta / 2))
        self.CXgate(a, b, np.sin(theta))
        self.CXgate(b, a, -np.tan(theta / 2))
        self.Rgate(a, -phi)

    def LossChannel(self, mode, transmission):
        """Couple `mode` to the last mode, which is the environment."""
        self.BSgate(mode, len(self.q) - 1, np.arccos(np.sqrt(transmission)), 0)

    def MeasureHomodyne(self, mode, angle):
        self.Rgate(mode, -angle)

    def compute_marginal(self, modes):
        return self.probabilities.sum(axis=tuple(set(range(self.probabilities.ndim)) - set(modes)))

    def passes_hotelling_test(self, shots, modes):
        """Hotelling's test of the characteristic function, at 12 random points."""
        waves = np.random.default_rng(0).normal(0, 1, (len(modes), 12)) * np.linspace(0.3, 2, 12)
        axes = np.ix_(*[Q] * len(modes))
        phases = (np.exp(1j * sum(k * q for k, q in zip(w, axes, strict=True))) for w in waves.T)
        marginal = self.compute_marginal(modes)
        errors = (np.exp(1j * shots @ waves) - [np.sum(marginal * phase) for phase in phases]).view(
            float
        )
        mean = errors.mean(axis=0)
        distance = len(shots) * mean @ np.linalg.solve(np.cov(errors.T), mean)
        return stats.chi2.sf(distance, len(mean)) > LEVEL

    def compute_density_matrix(self, modes, cutoff):
        psi = np.moveaxis(self.psi, modes, range(len(modes)))
        for _ in modes:
            psi = np.tensordot(BASIS[:cutoff], psi, (1, len(modes) - 1))
        rows = psi.reshape(cutoff ** len(modes), -1) / np.linalg.norm(self.psi)
        matrix = (rows @ rows.conj().T).reshape([cutoff] * 2 * len(modes))
        return matrix.transpose(np.arange(matrix.ndim).reshape(2, -1).T.ravel())


def create_gate(name, modes, *params, **options):
    return Gate(name, tuple(np.atleast_1d(modes).tolist()), params, Options(**options))


def prepare_inputs(*prepared):
    return [create_gate("Prepare", mode, state) for mode, state in enumerate(prepared)]


def create_homodyne(mode, angle=0.0, **options):
    return create_gate("MeasureHomodyne", mode, angle, **options)


def create_beam_splitter(a, b, theta=0.7):
    return create_gate("BSgate", (a, b), theta, 0.9)


q0, q1 = Outcome(0), Outcome(1)
TWO_HOMODYNES = [create_homodyne(0, 0.3), create_homodyne(1, 1.2)]
