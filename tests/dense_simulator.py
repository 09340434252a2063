"""A slow reference simulator on a dense density matrix, at hbar = 1. It imports no engine code.

An operation is a list of steps, each a tuple of a `DenseState` method name, modes and arguments.
"""

from functools import cache, reduce

import numpy as np
from scipy.special import comb, eval_hermite, factorial


@cache
def build_operators(cutoff):
    """Return the truncated operators by name. Names of two-mode operators join two with '⊗'."""
    a = np.diag(np.sqrt(np.arange(1, cutoff)), 1)
    q, p, n = (a + a.T) / 2**0.5, (a - a.T) / (1j * 2**0.5), a.T @ a
    return {
        "q": q,
        "p": p,
        "n": n,
        "q²": q @ q,
        "q³": q @ q @ q,
        "n²": n @ n,
        "qp+pq": q @ p + p @ q,
        "q⊗p": np.kron(q, p),
        "q⊗q": np.kron(q, q),
        "n⊗n": np.kron(n, n),
        "p⊗q-q⊗p": np.kron(p, q) - np.kron(q, p),
        "p⊗q+q⊗p": np.kron(p, q) + np.kron(q, p),
    }


@cache
def diagonalize_operator(name, cutoff):
    return np.linalg.eigh(build_operators(cutoff)[name])


def compute_wavefunctions(x, cutoff):
    """Return ⟨x|n⟩ for n below `cutoff`."""
    n = np.arange(cutoff)
    return eval_hermite(n, x) * np.exp(-(x**2) / 2) / np.sqrt(2.0**n * factorial(n) * np.pi**0.5)


def compute_coherent_ket(alpha, cutoff):
    n = np.arange(cutoff)
    return np.exp(-(abs(alpha) ** 2) / 2) * complex(alpha) ** n / np.sqrt(factorial(n))


class DenseState:
    """An unnormalised density matrix, with all row indices before all column indices.

    An axis is shorter than `cutoff` while the higher Fock states of its mode are empty.
    """

    def __init__(self, tensor, cutoff):
        self.tensor, self.cutoff, self.mode_count = tensor, cutoff, tensor.ndim // 2

    def run_steps(self, steps):
        return reduce(lambda state, step: getattr(state, step[0])(*step[1:]), steps, self)

    def apply_operator(self, modes, operator, *, both_sides=True):
        """Return MρM†, or Mρ, for M with one output axis and then one input axis per mode."""
        tensor, count = self.tensor, len(modes)
        operator = operator[(..., *(slice(tensor.shape[mode]) for mode in modes))]
        for offset, factor in [(0, operator), (self.mode_count, operator.conj())][: 1 + both_sides]:
            axes = [offset + mode for mode in modes]
            product = np.tensordot(factor, tensor, (range(count, 2 * count), axes))
            tensor = np.moveaxis(product, range(count), axes)
        return DenseState(tensor, self.cutoff)

    def apply_exponential(self, modes, generator, angle):
        """Apply the unitary exp(i angle generator)."""
        if not angle:
            return self
        values, vectors = diagonalize_operator(generator, self.cutoff)
        unitary = (vectors * np.exp(1j * angle * values)) @ vectors.conj().T
        return self.apply_operator(modes, unitary.reshape([self.cutoff] * 2 * len(modes)))

    def apply_loss(self, modes, transmission):
        """Apply ρ[m, n] → Σ_k w[m, k] w[n, k] ρ[m + k, n + k], with binomial amplitudes w."""
        axes = modes[0], self.mode_count + modes[0]
        tensor = np.moveaxis(self.tensor, axes, (-2, -1))
        result, size = np.zeros_like(tensor), tensor.shape[-1]
        for k in range(size):
            n = np.arange(size - k)
            w = np.sqrt(comb(n + k, k) * transmission**n * (1 - transmission) ** k)
            result[..., : size - k, : size - k] += np.outer(w, w) * tensor[..., k:, k:]
        return DenseState(np.moveaxis(result, (-2, -1), axes), self.cutoff)

    def add_noise(self, modes, quadrature, variance):
        """Average over normal displacements of `quadrature`, which dephase the other one."""
        values, vectors = diagonalize_operator({"q": "p", "p": "q"}[quadrature], self.cutoff)
        state = self.apply_operator(modes, vectors.conj().T)
        shape = np.ones(2 * self.mode_count, int)
        shape[[modes[0], self.mode_count + modes[0]]] = self.cutoff
        damping = np.exp(-variance * np.subtract.outer(values, values) ** 2 / 2).reshape(shape)
        return DenseState(state.tensor * damping, self.cutoff).apply_operator(modes, vectors)

    def reset_modes(self, modes):
        """Trace out `modes`, and replace them by the vacuum."""
        tensor = self.tensor
        for axes in ((mode, self.mode_count + mode) for mode in modes):
            tensor = np.expand_dims(np.trace(tensor, 0, *axes), axes)
        return DenseState(tensor, self.cutoff)

    def prepare_mixture(self, modes, kets):
        """Replace `modes` by the mixture Σ |k⟩⟨k| of `kets`."""
        vacuum = self.reset_modes(modes)
        columns = (np.expand_dims(ket, tuple(range(-len(modes), 0))) for ket in kets)
        return DenseState(sum(vacuum.apply_operator(modes, c).tensor for c in columns), self.cutoff)

    def pad_axes(self):
        widths = [(0, self.cutoff - size) for size in self.tensor.shape]
        return DenseState(np.pad(self.tensor, widths), self.cutoff)

    def compute_probabilities(self):
        axes = list(range(self.mode_count))
        return np.einsum(self.tensor, axes + axes, axes).real

    def compute_edge_probability(self):
        """Return the relative weight of the two highest total photon numbers and those above."""
        probabilities = self.compute_probabilities()
        is_edge = np.indices(probabilities.shape).sum(axis=0) >= self.cutoff - 2
        return probabilities[is_edge].sum() / probabilities.sum()

    def compute_expectation(self, *factors):
        """Return the real part of the mean of a product of (mode, matrix) factors."""
        other_modes = set(range(self.mode_count)) - {mode for mode, _ in factors}
        reduced = self.reset_modes(other_modes)
        state = reduced
        for mode, matrix in factors:
            state = state.apply_operator([mode], matrix, both_sides=False)
        state = DenseState(state.tensor[tuple(map(slice, reduced.tensor.shape))], self.cutoff)
        return state.compute_probabilities().sum() / reduced.compute_probabilities().sum()
