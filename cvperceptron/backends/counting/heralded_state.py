"""A Gaussian state conditioned on photon counts and clicks in some of its modes."""

import itertools
import math
from collections import Counter as Multiset
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cvperceptron.backends.counting import clicks
from cvperceptron.backends.counting.gaussian_sampler import ModeDetector
from cvperceptron.backends.counting.gaussian_state import FactoredGaussian, get_mode_columns
from cvperceptron.backends.limits import check_query_time
from cvperceptron.errors import UnsupportedCircuitError
from cvperceptron.numerics.generating_function import GeneratingFunction, find_connected_components
from cvperceptron.numerics.kernel_utilities import Integers
from cvperceptron.support.types import Complexes, Floats

type Pattern = dict[int, int]
"""The number of photons in each of some modes."""
_MAX_SERIES_TERMS = 5000
_LADDER_MATRIX = np.array([[1, 1], [1j, -1j]]) / math.sqrt(2)
"""From q and p to a and a*."""


class HeraldedState:
    """The conditional state of the other modes of `state`, given the outcomes in `heralds`.

    A click is the identity minus the vacuum projector, so h clicks give a signed sum of 2^h
    patterns. At low intensity that sum cancels, and a series over the counts 1, 2, ... replaces it.
    Probabilities are multiplied by exp(`log_weight`). A selected count above 0 may include a
    Poisson number of dark counts, with the mean `dark_counts[mode]`.
    """

    def __init__(
        self,
        state: FactoredGaussian,
        heralds: Mapping[int, ModeDetector],
        log_weight: float = 0.0,
        dark_counts: Mapping[int, float] | None = None,
    ) -> None:
        self._dark_counts = dark_counts or {}
        self._state, self._heralds, self._log_weight = state, heralds, log_weight
        self._fixed = {m: c.select or 0 for m, c in heralds.items() if c.has_fixed_count}
        self._clicks = [m for m, c in heralds.items() if c.must_click]

    @cached_property
    def probability(self) -> float:
        """The probability of the heralds."""
        self.estimate_checked_seconds()
        if self._uses_click_formula:
            return self._click_pattern.compute_probability(self._log_weight)
        return self._terms[1]

    @property
    def _uses_click_formula(self) -> bool:
        is_large = len(self._clicks) + len(self._fixed) > 4
        return is_large and bool(self._clicks) and not any(self._fixed.values())

    @cached_property
    def _click_pattern(self) -> clicks.ClickPattern:
        return clicks.ClickPattern.from_state(self._state, list(self._fixed), self._clicks)

    def estimate_seconds(self) -> float:
        """Return the estimated run time of `probability`."""
        return (
            self._click_pattern.estimate_seconds()
            if self._uses_click_formula
            else self.pattern_sum_seconds
        )

    def estimate_checked_seconds(self) -> float:
        """Return `estimate_seconds()`; raise `UnsupportedCircuitError` above the time limit."""
        check_query_time(self.estimate_seconds(), "the probability of the selected outcomes")
        return self.estimate_seconds()

    @cached_property
    def pattern_sum_seconds(self) -> float:
        """The estimated time of one sum over the herald patterns."""
        function, counts = self._create_function(self._fixed | dict.fromkeys(self._clicks, 0))
        mixture_size = math.prod(self._fixed[mode] + 1.0 for mode in self._dark_counts)
        term_count = mixture_size * 2.0 ** min(len(self._clicks), 999)
        return (2e-4 + function.estimate_seconds(counts)) * term_count

    def list_photon_patterns(self) -> list[tuple[float, Pattern]]:
        """Return the patterns that dark counts complete to the selected counts, with weights."""
        patterns = [(1.0, self._fixed)]
        for mode, mean in self._dark_counts.items():
            patterns = [
                (
                    weight * math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)),
                    pattern | {mode: pattern[mode] - k},
                )
                for weight, pattern in patterns
                for k in range(pattern[mode] + 1)
            ]
        return patterns

    def _create_function(
        self, pattern: Pattern, forms: Floats | Complexes | None = None
    ) -> tuple[GeneratingFunction, Integers]:
        """Return the generating function of the modes in `pattern`, and its ket and bra counts."""
        result = self._state.create_generating_function(list(pattern), forms)
        counts = np.tile(np.array(list(pattern.values()), np.int64), 2)
        return replace(result, log_factor=result.log_factor + self._log_weight), counts

    def _compute_joint_probability(
        self, pattern: Pattern, max_check_seconds: float = math.inf
    ) -> float:
        """Return the unconditional probability of `pattern`."""
        function, counts = self._create_function(pattern)
        return function.compute_probability(counts, max_check_seconds)

    @cached_property
    def _terms(self) -> tuple[list[tuple[float, Pattern]], float]:
        """The signed patterns whose projectors sum to the heralds, and the total probability."""
        n = len(self._clicks)
        check_query_time(self.pattern_sum_seconds, f"the state given {n} clicks")
        terms = [
            ((-1) ** size * weight, fixed | dict.fromkeys(vacuum_modes, 0))
            for weight, fixed in self.list_photon_patterns()
            for size in range(n + 1)
            for vacuum_modes in itertools.combinations(self._clicks, size)
        ]
        probabilities = [sign * self._compute_joint_probability(pattern) for sign, pattern in terms]
        if math.fsum(probabilities) >= 1e-7 * sum(map(abs, probabilities)):
            return terms, math.fsum(probabilities)
        terms, levels = [], list[float]()
        while len(levels) < 4 or sum(levels[-2:]) > 1e-9 * sum(levels):
            if math.comb(n + len(levels), n) > _MAX_SERIES_TERMS:
                raise UnsupportedCircuitError(
                    f"the probability of {n} selected clicks is ill-conditioned: its 2^{n} "
                    "inclusion-exclusion terms cancel to rounding errors"
                )
            patterns = [
                (weight, fixed | dict(Multiset([*self._clicks, *extra_photons])))
                for weight, fixed in self.list_photon_patterns()
                for extra_photons in itertools.combinations_with_replacement(
                    self._clicks, len(levels)
                )
            ]
            probabilities = [w * self._compute_joint_probability(p) for w, p in patterns]
            terms += itertools.compress(patterns, probabilities)
            levels.append(sum(probabilities))
        return terms, sum(levels)

    def _iterate_weighted_patterns(self) -> Iterator[tuple[float, Pattern]]:
        """Return the herald patterns, each with its sign divided by the total probability."""
        terms, total = self._terms
        if not total:
            raise ValueError("the selected outcomes never happen: their probability is 0")
        return ((sign / total, pattern) for sign, pattern in terms)

    def compute_pattern_probability(self, pattern: Pattern) -> float:
        """Return the conditional probability of the counts `pattern` in other modes."""
        result = math.fsum(
            weight * self._compute_joint_probability(herald_pattern | pattern, 0.1)
            for weight, herald_pattern in self._iterate_weighted_patterns()
        )
        return min(max(result, 0.0), 1.0)

    def expand_terms(
        self, modes: Sequence[int]
    ) -> list[tuple[float, GeneratingFunction, Integers]]:
        """Return the state of `modes` as terms (weight, generating function, herald counts)."""
        vacuum_pattern = dict.fromkeys(modes, 0)
        return [
            (
                weight,
                self._create_function(herald_pattern | vacuum_pattern)[0],
                np.array([*herald_pattern.values()], np.int64),
            )
            for weight, herald_pattern in self._iterate_weighted_patterns()
        ]

    def displace_modes(self, modes: Sequence[int], shift: Floats) -> HeraldedState:
        """Return a copy with `shift` added to q and p of each of `modes`."""
        means = self._state.means.copy()
        means[get_mode_columns(modes)] += shift
        return HeraldedState(
            replace(self._state, means=means), self._heralds, self._log_weight, self._dark_counts
        )

    def add_thermal_noise(self, modes: Sequence[int], mean_photons: float) -> HeraldedState:
        """Return a copy with `mean_photons` of additive noise on each of `modes`."""
        noise = math.sqrt(mean_photons) * np.eye(len(self._state.means))[get_mode_columns(modes)]
        noisy = replace(self._state, factor=np.vstack([self._state.factor, noise]))
        result = HeraldedState(noisy, self._heralds, self._log_weight, self._dark_counts)
        if self._uses_click_formula and list(modes) == self._clicks:
            result._click_pattern = self._click_pattern.add_thermal_noise(mean_photons)
        return result

    def compute_purity(self, modes: Sequence[int]) -> float:
        """Return tr ρ² = (2π)^k ∫ W² for k modes, from two copies at the same phase-space point."""
        n, columns = len(self._state.means), get_mode_columns(modes)
        table = np.vstack([np.tile(self._state.means, 2), np.kron(np.eye(2), self._state.factor)])
        table[:, n + columns] -= table[:, columns]
        doubled_state, log_density = FactoredGaussian(table[0], table[1:]).condition_on(
            n + columns, np.zeros(len(columns))
        )
        heralds = {m + copy: c for copy in (0, n // 2) for m, c in self._heralds.items()}
        log_weight = self._log_weight - math.log(self.probability)
        log_weight = 2 * log_weight + log_density + len(modes) * math.log(2 * math.pi)
        dark_counts = {m + copy: d for copy in (0, n // 2) for m, d in self._dark_counts.items()}
        return HeraldedState(doubled_state, heralds, log_weight, dark_counts).probability

    def compute_moments(self, modes: Sequence[int]) -> tuple[Floats, Floats]:
        """Return the means and covariance of q and p of each of `modes` in turn.

        With x those quadratures, the generating function is F(z) exp(s·(m + Kz) + s·Σs/2), and a
        factor z_i in front of F lowers the count i by one.
        """
        centre = self._state.means[get_mode_columns(modes)]
        forms = np.eye(len(self._state.means))[:, get_mode_columns(modes)]
        first, second = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
        for (weight, pattern), (element, first_order, second_order) in zip(
            self._iterate_weighted_patterns(), self._lowered_elements, strict=True
        ):
            function, counts = self._create_function(pattern, forms)
            n, (occupied,) = len(counts), np.nonzero(counts)
            gain, mean = function.matrix[n:, occupied], function.loops[n:] - centre
            cross = np.outer(mean, gain @ first_order)
            diagonal_term = element * (function.matrix[n:, n:] + np.outer(mean, mean))
            first += weight * (element * mean + gain @ first_order).real
            second += weight * (diagonal_term + cross + cross.T + gain @ second_order @ gain.T).real
        return centre + first, second - np.outer(first, first)

    @cached_property
    def _lowered_elements(self) -> list[tuple[complex, Complexes, Complexes]]:
        """The elements of F, z_i F and z_i z_j F for each term, over the heralds with photons."""
        result = []
        for _, pattern in self._iterate_weighted_patterns():
            function, counts = self._create_function(pattern)
            (occupied,) = np.nonzero(counts)
            check_query_time(
                len(occupied) ** 2 / 2 * function.estimate_seconds(counts), "the moments"
            )
            second_order = np.zeros((len(occupied), len(occupied)), complex)
            for i, j in itertools.combinations_with_replacement(range(len(occupied)), 2):
                second_order[i, j] = second_order[j, i] = _compute_lowered_element(
                    function, counts, occupied[i], occupied[j]
                )
            first_order = np.array(
                [_compute_lowered_element(function, counts, i) for i in occupied.tolist()],
                np.complex128,
            )
            result.append((function.compute_element(counts), first_order, second_order))
        return result

    def compute_parity(self, modes: Sequence[int]) -> float:
        """Return the expectation of (-1)^n for the total n of k `modes`, which is π^k W(0)."""
        state, log_density = self._state.condition_on(
            get_mode_columns(modes), np.zeros(2 * len(modes))
        )
        log_weight = self._log_weight + log_density + len(modes) * math.log(math.pi)
        origin = HeraldedState(state, self._heralds, log_weight)
        return math.fsum(
            weight * GeneratingFunction.compute_element(*origin._create_function(pattern)).real
            for weight, pattern in self._iterate_weighted_patterns()
        )

    def compute_photon_product(self, modes: Sequence[int]) -> tuple[float, float]:
        """Return the expectations of the product of the photon numbers, and of its square."""
        seconds = self.estimate_expectation_seconds(dict.fromkeys(modes, 2)) * 2.0 ** min(
            len(modes), 999
        )
        check_query_time(seconds, f"the product of {len(modes)} photon numbers")
        # n² = n + n (n - 1)
        orders = itertools.product((1, 2), repeat=len(modes))
        means = [
            self.compute_expectation(dict(zip(modes, mode_orders, strict=True)))
            for mode_orders in orders
        ]
        return max(means[0], 0.0), math.fsum(means)

    def compute_expectation(
        self, orders: Pattern, columns: Sequence[int] = (), vacuum_modes: Sequence[int] = ()
    ) -> float:
        """Return the conditional expectation of a product of operators.

        The factors are a†^k a^k for each mode and k in `orders`, |0⟩⟨0| for each of `vacuum_modes`,
        and the variables at `columns` minus their unconditional means.
        """
        scale = math.prod(map(math.factorial, orders.values()))
        return scale * math.fsum(
            weight
            * GeneratingFunction.compute_element(
                *self._create_moment_function(
                    herald_pattern | dict.fromkeys(vacuum_modes, 0), orders, columns
                )
            ).real
            for weight, herald_pattern in self._iterate_weighted_patterns()
        )

    def estimate_expectation_seconds(self, orders: Pattern, columns: Sequence[int] = ()) -> float:
        """Return the estimated run time of `compute_expectation`."""
        patterns = [pattern for _, pattern in self._iterate_weighted_patterns()]
        return len(patterns) * GeneratingFunction.estimate_seconds(
            *self._create_moment_function(patterns[-1], orders, columns)
        )

    def _create_moment_function(
        self, pattern: Pattern, orders: Pattern, columns: Sequence[int]
    ) -> tuple[GeneratingFunction, Integers]:
        """Return the generating function and counts whose element is a factorial moment."""
        k = 2 * len(orders)
        forms = np.zeros((len(self._state.means), k + len(columns)), complex)
        forms[get_mode_columns([*orders]), :k] = np.kron(np.eye(len(orders)), _LADDER_MATRIX)
        forms[list(columns), range(k, k + len(columns))] = 1
        function, counts = self._create_function(pattern, forms)
        n = len(counts)
        # The Wigner function orders a and a† symmetrically, which adds ½ to each pair of them.
        function.matrix[n : n + k, n : n + k] -= np.kron(np.eye(len(orders)), [[0, 0.5], [0.5, 0]])
        function.loops[n + k :] -= self._state.means[list(columns)]
        powers = [*np.repeat([*orders.values()], 2), *[1] * len(columns)]
        return function, np.array([*counts, *powers], np.int64)

    def compute_photon_moments(self, mode: int) -> tuple[float, float]:
        """Return the mean and variance of one mode's photon number.

        The Wigner function has ⟨|a|²⟩ = ⟨n⟩ + ½ and ⟨|a|⁴⟩ = ⟨n²⟩ + ⟨n⟩ + ½. Its series in a and a*
        is a product over independent groups of heralds, so each Fock input costs the same.
        """
        forms = np.zeros((len(self._state.means), 2), complex)
        forms[get_mode_columns([mode])] = _LADDER_MATRIX
        total = np.zeros((3, 3))
        for weight, pattern in self._iterate_weighted_patterns():
            function, counts = self._create_function(pattern, forms)
            if function.log_factor < -600:  # The separate factors would underflow or overflow.
                total += weight * _compute_series(function, counts).real
                continue
            series = _compute_series(function, 0 * counts)
            coupling = GeneratingFunction(function.matrix.copy(), function.loops.copy(), 0.0)
            coupling.matrix[-2:, -2:] = coupling.loops[-2:] = 0
            groups = find_connected_components(function.matrix, counts)[0]
            for group in range(groups.max(initial=-1) + 1):
                factor = np.pad(_compute_series(coupling, counts * (groups == group)), (2, 0))
                products = [
                    series[i, j] * factor[2 - i : 5 - i, 2 - j : 5 - j] for i, j in np.ndindex(3, 3)
                ]
                series = np.sum(products, axis=0)
            total += weight * series.real
        mean = float(total[1, 1]) - 0.5
        return max(mean, 0.0), max(4 * float(total[2, 2]) - mean - 0.5 - mean**2, 0.0)


def _compute_lowered_element(
    function: GeneratingFunction, counts: Integers, *indices: int
) -> complex:
    """Return the element of `function` times the variables at `indices`."""
    counts, factor = counts.copy(), 1
    for index in indices:
        factor *= counts[index]
        counts[index] -= 1
    return math.sqrt(factor) * function.compute_element(counts) if factor else 0


def _compute_series(function: GeneratingFunction, counts: Integers) -> Complexes:
    """Return the coefficients of s^i t^j in the last two variables, at `counts` of the others."""
    roots = np.sqrt([1, 1, 2])
    result = [function.compute_element(np.append(counts, powers)) for powers in np.ndindex(3, 3)]
    return np.reshape(result, (3, 3)) / np.outer(roots, roots)
