"""The density of a sum of quadratures of independent modes, from their characteristic functions."""

import cmath
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.states.state import State, compute_support_radius, compute_wave_functions
from cvperceptron.support import machine
from cvperceptron.support.types import Complexes, Floats

if TYPE_CHECKING:
    from scipy.interpolate import PPoly

GRID_ERROR = 1e-8
"""The maximum difference between the CDF of the drawn shots and the exact one."""

_NEGLIGIBLE = 1e-16
_TAIL_Z_SCORE = math.sqrt(-2 * math.log(_NEGLIGIBLE))
_OVERSAMPLING = 32
_MIDPOINT_STENCIL = np.array([3, -25, 150, 150, -25, 3]) / 256
_CELL_MEAN_STENCIL = np.array([11, -93, 802, 802, -93, 11]) / 1440
"""The middle value and the mean of a cell, from the polynomial through six points around it."""


@dataclass(frozen=True, eq=False)
class Density:
    """A smooth probability density, tabulated on a uniform grid outside which it vanishes.

    Attributes:
        grid: The points, in ascending order.
        values: The density at each point.
    """

    grid: Floats
    values: Floats

    def __call__(self, x: ArrayLike) -> Floats:
        """Evaluate the density.

        Args:
            x: A number or an array.

        Returns:
            An array of the shape of `x`.
        """
        return self._spline(np.clip(x, self.grid[0], self.grid[-1])).clip(0)

    def cdf(self, x: ArrayLike) -> Floats:
        """Evaluate the cumulative distribution function.

        Args:
            x: A number or an array.

        Returns:
            The probability of a value below each entry of `x`.
        """
        return self._integral(np.clip(x, self.grid[0], self.grid[-1])).clip(0, 1)

    def quantile(self, u: Floats) -> Floats:
        """Evaluate the inverse of the cumulative distribution function.

        Args:
            u: Probabilities. Uniform random numbers give samples of this density.

        Returns:
            An array of the shape of `u`.
        """
        step, edges, guide, intercepts, slopes = self._table
        shape, u = np.shape(u), np.ravel(u).clip(0, 1)
        cells = guide.take((u * (len(guide) - 1)).astype(np.intp))
        cells += edges[1:].take(cells) < u
        if (needs_search := edges[1:].take(cells) < u).any():
            cells[needs_search] = edges[1:].searchsorted(u[needs_search])
        # In a cell the density is intercept + slope t, so the mass up to t is quadratic in t.
        mass, intercept = u - edges.take(cells), intercepts.take(cells)
        root = np.sqrt(np.abs(intercept * intercept + 2 * slopes.take(cells) * mass))
        return self.grid[0] + step * (cells + 2 * mass / (intercept + root + 1e-300)).reshape(shape)

    @property
    def moments(self) -> tuple[float, float]:
        """The mean and the variance."""
        mean = float(np.average(self.grid, weights=self.values))
        return mean, float(np.average((self.grid - mean) ** 2, weights=self.values))

    @cached_property
    def _spline(self) -> PPoly:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.grid, self.values)

    @cached_property
    def _integral(self) -> PPoly:
        return self._spline.antiderivative()

    @cached_property
    def _table(self) -> tuple[float, Floats, NDArray[np.intp], Floats, Floats]:
        """The step, the CDF at the cell edges, a guide table into it, and each cell's line."""
        step = self.grid[1] - self.grid[0]
        values = np.concatenate([np.zeros(2), self.values * step, np.zeros(2)])
        # Linear interpolation has a CDF error of h³ |f''| / 125; halve the step until it is small.
        while np.abs(np.diff(values[2:-2], 2)).max() > 60 * GRID_ERROR:
            refined = np.zeros(2 * len(values) - 5)
            refined[2:-2:2], refined[3:-2:2] = (
                values[2:-2],
                np.convolve(values, _MIDPOINT_STENCIL, "valid"),
            )
            values, step = refined / 2, step / 2
        edges = np.append(0, np.convolve(values, _CELL_MEAN_STENCIL, "valid").clip(0).cumsum())
        edges /= edges[-1]
        endpoints = values[2:-2].clip(1e-300)
        scales = 2 * np.diff(edges) / (endpoints[:-1] + endpoints[1:])
        bucket_count = 2 ** (2 * len(edges)).bit_length()
        bucket_sizes = np.bincount(
            (edges[1:] * bucket_count).astype(np.intp), minlength=bucket_count + 1
        )
        return (
            step,
            edges,
            bucket_sizes.cumsum() - bucket_sizes,
            endpoints[:-1] * scales,
            np.diff(endpoints) * scales,
        )


def convolve(terms: Iterable[tuple[State, complex]], noise: float = 0.0) -> Density:
    """Return the density of a sum of quadratures of independent modes.

    The cost is linear in the terms. The grid covers all but 1e-16 of the probability, by
    Hoeffding's bound, and resolves every frequency at which the characteristic function is larger.

    Args:
        terms: Pairs (state, a + ib), each of which adds a q + b p of that state, at hbar = 1.
        noise: The standard deviation of additional normal noise, 0 by default.

    Returns:
        The tabulated density.

    Raises:
        MemoryError: If the grid does not fit in memory.

    Examples:
        >>> photon = cvp.states.fock(1)
        >>> print(cvp.states.convolve([(photon, 0.6), (photon, 0.8)]).cdf(0).round(9))
        0.5
    """
    counts = Counter((state, complex(gain)) for state, gain in terms if gain)
    multiplicities = np.array(list(counts.values()))
    gains = np.array([abs(gain) for _, gain in counts])
    radii = np.array([compute_support_radius(state.cutoff) for state, _ in counts])
    centre = sum(n * (s.mean @ (g.real, g.imag)) for (s, g), n in counts.items())

    bounds = gains * radii
    half_width = (
        min(2 * multiplicities @ bounds, _TAIL_Z_SCORE * math.sqrt(multiplicities @ bounds**2))
        + _TAIL_Z_SCORE * noise
    )
    max_frequency = 1 / max(np.max(gains / (2 * radii), initial=0), noise / _TAIL_Z_SCORE)
    n_frequencies = math.ceil(max_frequency * half_width / math.pi) + 1
    machine.check_memory(
        "the density", 64 * n_frequencies, "use fewer modes or states of fewer photons"
    )

    k = np.arange(n_frequencies) * (math.pi / half_width)
    spectrum = np.exp(-((noise * k) ** 2) / 2 - 1j * centre * k)
    # No factor exceeds 1, so a frequency that has become negligible is dropped permanently.
    active = np.arange(n_frequencies)
    for table, step, gain, n in _iterate_factors(counts):
        spectrum[active] *= _interpolate_table(table, k[active] * (gain / step)) ** n
        is_negligible = np.abs(spectrum[active]) < _NEGLIGIBLE
        spectrum[active[is_negligible]] = 0
        active = active[~is_negligible]

    size = 2 ** math.ceil(math.log2(_OVERSAMPLING * (active[-1] + 1)))
    machine.check_memory("the density", 64 * size, "use fewer modes or states of fewer photons")
    values = (
        np.fft.fftshift(np.fft.irfft(spectrum[: active[-1] + 1].conj(), size))
        * size
        / half_width
        / 2
    )
    support = np.flatnonzero(values > 1e-12 * values.max())
    indices = np.arange(support[0], support[-1] + 1)
    return Density(centre + half_width * (2 * indices / size - 1), values[indices])


def _iterate_factors(
    counts: Counter[tuple[State, complex]],
) -> Iterator[tuple[Complexes, float, float, int]]:
    """Yield each distinct term's characteristic function table, step, gain and multiplicity."""
    groups: dict[State, dict[float, list[tuple[float, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for (state, gain), n in sorted(counts.items(), key=lambda item: -abs(item[0][1])):
        sign = math.copysign(1, gain.real)
        groups[state][cmath.phase(sign * gain)].append((sign * abs(gain), n))

    for state, angles in groups.items():
        for angle, terms in angles.items():
            table, step = _tabulate_characteristic_function(state, angle)
            yield from ((table, step, gain, n) for gain, n in terms)


@lru_cache(maxsize=8)
def _tabulate_characteristic_function(state: State, angle: float) -> tuple[Complexes, float]:
    """Return the spline coefficients of a quadrature's characteristic function, and their step."""
    points, dx, basis = _build_grid(state.cutoff)
    size = 2 ** math.ceil(math.log2(_OVERSAMPLING * len(points)))
    # Dividing by the transform of the quintic B-spline makes the table its coefficients.
    padded = np.zeros(size)
    padded[points] = state.compute_density_in_basis(basis, angle) * dx / np.sinc(points / size) ** 6
    return np.fft.ifft(padded, norm="forward"), 2 * math.pi / (size * dx)


@lru_cache(maxsize=1)
def _build_grid(cutoff: int) -> tuple[NDArray[np.int_], float, Floats]:
    """Return the indices, step and wave functions of a grid on which sums are exact integrals."""
    radius = compute_support_radius(cutoff)
    # A density has no frequency above twice the radius.
    dx = math.pi / (2.1 * radius)
    points = np.arange(-math.ceil(radius / dx), math.ceil(radius / dx) + 1)
    return points, dx, compute_wave_functions(cutoff, points * dx)


def _interpolate_table(table: Complexes, positions: Floats) -> Complexes:
    from scipy.ndimage import map_coordinates

    return map_coordinates(table, [positions], order=5, mode="grid-wrap", prefilter=False)
