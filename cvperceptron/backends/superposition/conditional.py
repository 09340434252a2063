"""The distribution of some quadratures of a readout, given the values of the preceding ones."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from cvperceptron.backends.superposition import mixture
from cvperceptron.backends.superposition.readout import (
    NEGLIGIBLE_DENSITY_MESSAGE,
    TRANSFER_THRESHOLD,
    ConditionalTerms,
    JointReadout,
    compute_unobserved_transfer,
    find_independent_blocks,
)
from cvperceptron.backends.superposition.terms import (
    CoherentSum,
    compute_tensor_product,
    estimate_term_count,
    expand_state,
)
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.cancellation import CancellationToken
from cvperceptron.states import State
from cvperceptron.support.types import Complexes, Floats

MAX_AMPLITUDES = 2**24
"""The maximum number of terms of one sum, times its number of inputs."""
_MAX_EVALUATIONS = 3e10
"""The limit on term evaluations for one shot, which is about a minute."""


class ConditionalQuadratures:
    """The remaining quadratures of `readout`, given `values` for the first ones.

    If the gates differ between shots, both have a leading shot axis, and only `draw_samples`
    applies.
    """

    def __init__(self, readout: JointReadout, values: Floats) -> None:
        self.states, self.transfer = readout.states, readout.transfer
        n = self.n_observed = values.shape[-1]
        self.observed = readout.whiten_values(values)
        self.offset = readout.means[..., n:] + _apply_matrix(
            readout.lower[..., n:, :n], self.observed
        )
        self.lower = readout.lower[..., n:, n:]
        self._standard_deviations = np.abs(np.diagonal(readout.lower, 0, -2, -1))[..., :n]

    def draw_samples(self, rng: Generator, shots: int) -> Floats:
        """Return outcomes of shape (shots, quadratures); the quadratures must commute."""
        from cvperceptron.backends.superposition import rejection

        z = rng.normal(0, math.sqrt(0.5), (shots, self.lower.shape[-1]))
        for rows, basis, terms, transfers, observed in self._blocks:
            out = np.empty((shots, transfers.shape[1] - observed.shape[1]))
            seconds = 1e-8 * shots * len(terms.weights)
            arguments = rng, *terms, transfers, observed, out, _MAX_EVALUATIONS
            if not CancellationToken().run_kernel(seconds, rejection.draw_quadratures, *arguments):
                raise ValueError(
                    f"rejection sampling accepted no shot in {_MAX_EVALUATIONS:.0e} term "
                    "evaluations, because the terms of the conditional state nearly cancel"
                )
            if basis is None:
                z[:, rows] = out[:, : len(rows)]
            else:
                change = out[:, : basis.shape[-1]] - _apply_matrix(basis.mT, z[:, rows])
                z[:, rows] += _apply_matrix(basis, change)
        return self.offset + _apply_matrix(self.lower, z)

    def estimate_seconds(self) -> tuple[float, float]:
        """Return the estimated time of `draw_quadratures` per call, and per shot."""
        rng = np.random.default_rng(0)
        per_call, per_shot = 0.0, 1e-8 * (1 + len(self.lower))
        for _, _, (weights, alphas), (transfer,), _ in self._blocks:
            magnitudes, mu = np.abs(weights), math.sqrt(2) * (alphas @ transfer.T).real
            i, j = rng.choice(len(magnitudes), (2, 2048), p=magnitudes / magnitudes.sum())
            cross_overlap = np.mean(np.exp(-np.sum((mu[i] - mu[j]) ** 2, axis=1) / 4) * (i != j))
            proposal_count = magnitudes.sum() ** 2
            pass_count = magnitudes @ magnitudes + proposal_count * cross_overlap
            evaluated_count = np.count_nonzero(magnitudes[::-1].cumsum() > 0.03)
            block_seconds = 2e-8 * proposal_count + pass_count * (
                5e-8 + evaluated_count * (1 + len(transfer) / 4) * 1e-9
            )
            per_shot += block_seconds / _estimate_squared_norm(
                CoherentSum(weights, alphas), transfer
            )
            per_call += len(magnitudes) * (2e-8 + 1e-9 * transfer.size)
        return per_call, per_shot

    def count_terms(self) -> int:
        """Return the number of terms of the longest sum that `draw_quadratures` evaluates."""
        return max((len(block.terms.weights) for block in self._blocks), default=1)

    @cached_property
    def probability(self) -> float:
        """The joint density of the given values."""
        logs = -np.log(math.sqrt(math.pi) * self._standard_deviations).sum()
        gaussian = np.ones(self.n_observed, dtype=bool)
        for rows, inputs, factor in self._factors:
            gaussian[rows] = False
            logs += 2 * factor.log_scale + math.log(
                self._compute_checked_norm(factor, inputs, precise=True)
            )
        return math.exp(logs - np.sum(self.observed[gaussian] ** 2))

    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the means and the symmetrised covariance."""
        observed_transfer = self.transfer[self.n_observed :]
        means, covariance = np.zeros(len(observed_transfer)), np.eye(len(observed_transfer)) / 2
        for _, inputs, factor in self._factors:
            self._compute_checked_norm(factor, inputs, precise=True)
            shift, excess = mixture.compute_excess_moments(
                factor.terms, factor.remaining_transfer, observed_transfer[:, inputs]
            )
            means, covariance = means + shift, covariance + excess
        return self.offset + self.lower @ means, self.lower @ covariance @ self.lower.T

    @cached_property
    def joint(self) -> tuple[ConditionalTerms, Complexes]:
        """The one sum on which the later quadratures depend, and its transfer to them."""
        observed_transfer = self.transfer[self.n_observed :]
        rows, inputs = [], []
        for factor_rows, factor_inputs, factor in self._factors:
            self._compute_checked_norm(factor, factor_inputs, precise=True)
            if (np.abs(observed_transfer[:, factor_inputs]) > TRANSFER_THRESHOLD).any():
                rows += list(factor_rows)
                inputs += list(factor_inputs)
        return self._condition_inputs(
            np.array(rows, int), np.array(inputs, int)
        ), observed_transfer[:, inputs]

    @cached_property
    def density(self) -> mixture.ComplexGaussianMixture:
        """The distribution of z, where the quadratures are `offset + lower @ z`."""
        factor, observed_transfer = self.joint
        return mixture.ComplexGaussianMixture.from_terms(
            factor.terms, factor.remaining_transfer, observed_transfer
        )

    @cached_property
    def _factors(self) -> list[tuple[np.ndarray, np.ndarray, ConditionalTerms]]:
        """The independent factors of the conditional state, each with its rows and inputs."""
        blocks = find_independent_blocks(self.transfer[: self.n_observed])
        return [(rows, inputs, self._condition_inputs(rows, inputs)) for rows, inputs in blocks]

    @cached_property
    def _blocks(self) -> list[_SamplingBlock]:
        return list(self._iterate_blocks())

    def _iterate_blocks(self) -> Iterator[_SamplingBlock]:
        """Yield the arguments of the rejection sampler for each independent block."""
        for rows, inputs in find_independent_blocks(self.transfer):
            observed, free = rows[rows < self.n_observed], rows[rows >= self.n_observed]
            transfer = self.transfer[..., inputs]
            modes, basis = transfer[..., free, :], None
            if len(free) > 2 * len(inputs):  # the terms move the outcomes in a few directions only
                basis, reduced = np.linalg.qr(np.concatenate([modes.real, modes.imag], axis=-1))
                modes = reduced[..., : len(inputs)] + 1j * reduced[..., len(inputs) :]
            modes = np.concatenate(
                [modes, compute_unobserved_transfer(transfer[..., rows, :])], axis=-2
            )
            if transfer.ndim == 2:
                factor = self._condition_inputs(observed, inputs)
                if len(observed):
                    self._compute_checked_norm(factor, inputs, precise=False)
                terms, modes, observed_values = factor.terms, modes[None], np.zeros((1, 0))
            else:
                terms, observed_values = (
                    compute_tensor_product(self._get_input_states(inputs)),
                    self.observed[:, observed],
                )
                modes = np.concatenate([transfer[:, observed], modes], axis=1)
            if len(free):
                modes, observed_values = (
                    np.ascontiguousarray(modes),
                    np.ascontiguousarray(observed_values),
                )
                yield _SamplingBlock(free - self.n_observed, basis, terms, modes, observed_values)

    def _get_input_states(self, inputs: np.ndarray) -> tuple[State, ...]:
        """Return the states of `inputs`, after checking the size of their product."""
        states = tuple(self.states[i] for i in inputs)
        if (n := estimate_term_count(states)) * len(states) > MAX_AMPLITUDES:
            raise UnsupportedCircuitError(
                f"the {n:.2g} or more Gaussian terms of {len(states)} entangled "
                f"inputs exceed the limit of {MAX_AMPLITUDES / len(states):.2g}"
            )
        return states

    def _condition_inputs(self, rows: np.ndarray, inputs: np.ndarray) -> ConditionalTerms:
        """Return the terms of `inputs`, conditioned on the observed `rows`."""
        return ConditionalTerms.from_states(
            self._get_input_states(inputs), self.transfer[np.ix_(rows, inputs)], self.observed[rows]
        )

    def _compute_checked_norm(
        self, factor: ConditionalTerms, inputs: np.ndarray, *, precise: bool
    ) -> float:
        """Return a factor's squared norm; raise if rounding or dropped terms could dominate it."""
        total = (mixture.compute_squared_norm if precise else _estimate_squared_norm)(
            factor.terms, factor.remaining_transfer
        )
        cancelled = total < 1e-10 * np.sum(np.abs(factor.terms.weights) ** 2)
        error = max(sum(expand_state(self.states[i]).error for i in inputs), 1e-150)
        if cancelled or factor.log_scale + math.log(total) / 2 < math.log(1e4 * error):
            raise UnsupportedCircuitError(NEGLIGIBLE_DENSITY_MESSAGE)
        return total


class _SamplingBlock(NamedTuple):
    """The arguments of one call of the rejection sampler, and the rows that it fills."""

    rows: np.ndarray
    basis: Floats | None
    """Orthonormal columns: the directions among `rows` that are drawn, if not all are."""
    terms: CoherentSum
    transfers: Complexes
    observed: Floats


def _estimate_squared_norm(terms: CoherentSum, remaining_transfer: Complexes) -> float:
    """Return the squared norm, extrapolated from the 512 largest terms."""
    leading_terms = terms.select_terms(np.arange(min(len(terms.weights), 512)))
    fraction = np.sum(np.abs(leading_terms.weights) ** 2) / np.sum(np.abs(terms.weights) ** 2)
    return mixture.compute_squared_norm(leading_terms, remaining_transfer) / fraction


def _apply_matrix(matrix: Floats, vectors: Floats) -> Floats:
    """Return a shared or per-shot `matrix` times the vector of each shot."""
    return vectors @ matrix.T if matrix.ndim == 2 else np.einsum("sij,sj->si", matrix, vectors)
