"""Sampling of a homodyne outcome that is fed forward into the modes of later heralds.

Trajectories would reject most attempts at a rare herald. Here the exact mixed state is conditioned
on the heralds for given outcomes x, which yields the joint density f(x). A table of f gives a
piecewise constant envelope, and proposals from it are accepted with probability f(x) / envelope.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.ndimage import maximum_filter1d

from cvperceptron.backends.fock import channels, detectors, mixed_state, quadrature
from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.backends.fock.steps import (
    Detector,
    MarginalizeOutcomes,
    Step,
    find_last_herald,
    is_random_homodyne,
)
from cvperceptron.backends.fock.truncation import (
    ROUNDING_NORM,
    TruncationTracker,
    ZeroProbabilityError,
)
from cvperceptron.circuit import Outcome
from cvperceptron.support.types import Floats

_VALUE_INDEX = Outcome(-1)
"""A pseudo-outcome that labels each column with the index of its value of x."""
_ENVELOPE_FACTOR = 1.25
_MAX_OVERSHOOT = 1.3
"""A table is resolved if its running maximum exceeds its integral by at most this factor."""
_TABLE_CELLS = (2**10, 2**12, 2**14)
_TABLE_BATCH = 256
"""The number of values of x that are evaluated together for the table."""
_BATCH_AMPLITUDES = 2**21
"""The approximate number of amplitudes, over all steps, in one batch of proposals."""


@dataclass(eq=False)
class HomodynePosterior:
    """The distribution of the outcome of `detector`, given the heralds among `steps`."""

    initial_state: KetEnsemble
    detector: Detector
    steps: Sequence[Step]
    """The steps from `detector` to the last herald."""
    tolerance: float
    """The norm that each truncation in `steps` may lose."""

    def tabulate_envelope(self, edges: Floats, n_cells: int) -> bool:
        """Build the envelope on about `n_cells` cells; return whether they resolve the density."""
        cell_width = (edges[-1] - edges[0]) / n_cells
        panels = [
            np.linspace(low, high, math.ceil((high - low) / cell_width) + n_cells // 64 + 1)
            for low, high in pairwise(edges)
        ]
        self.cell_starts = np.concatenate([panel[:-1] for panel in panels])
        self.cell_widths = widths = np.concatenate([np.diff(panel) for panel in panels])
        masses, lost_mass, n_operations = np.zeros(len(widths)), 0.0, 0.0
        n_batches = math.ceil(len(widths) / _TABLE_BATCH)
        self.herald_norm = 1.0
        for first in range(n_batches):
            batch = slice(first, None, n_batches)
            centres = self.cell_starts[batch] + widths[batch] / 2
            kets, masses[batch] = self._condition_on_values(centres, widths[batch])
            lost_mass += kets.tracker.lost_norm * kets.tracker.probability
            n_operations += kets.tracker.operation_count
            self.herald_norm = min(self.herald_norm, kets.tracker.min_herald_norm)
        if not (probability := float(masses.sum())):
            return False
        self.lost_norm = lost_mass / probability
        self.herald_norm = min(self.herald_norm, probability)
        self.batch_size = min(max(int(_BATCH_AMPLITUDES * len(widths) / n_operations), 16), 4096)
        # The density may jump between panels, so neighbouring cells are compared only within one.
        densities = np.split(masses / widths, np.cumsum([len(panel) - 1 for panel in panels[:-1]]))
        maxima = np.concatenate([maximum_filter1d(density, 3) for density in densities])
        self.envelope = _ENVELOPE_FACTOR * maxima
        return bool(maxima @ widths <= _MAX_OVERSHOOT * probability)

    def draw_columns(self, rng: Generator, n_proposals: int) -> tuple[KetEnsemble, Columns]:
        """Return the conditioned state of up to `n_proposals`, and each accepted shot's column."""
        n_proposals = min(n_proposals, self.batch_size)
        cell_masses = self.envelope * self.cell_widths
        cells = rng.choice(len(cell_masses), n_proposals, p=cell_masses / cell_masses.sum())
        values = self.cell_starts[cells] + self.cell_widths[cells] * rng.random(n_proposals)
        kets, acceptances = self._condition_on_values(values, 1 / self.envelope[cells])
        # A proposal above the envelope is repeated, so that the distribution stays unbiased.
        copies = (acceptances + rng.random(n_proposals)).astype(int)
        accepted = np.repeat(np.arange(n_proposals), copies)
        if not len(accepted):
            return kets, accepted
        order = np.argsort(kets.outcomes[_VALUE_INDEX], stable=True)
        cumulative = np.append(0, kets.compute_norms()[order].cumsum())
        bounds = np.searchsorted(kets.outcomes[_VALUE_INDEX][order], [accepted, accepted + 1])
        positions = np.searchsorted(cumulative, rng.uniform(*cumulative[bounds]), "right") - 1
        return kets, order[np.clip(positions, bounds[0], bounds[1] - 1)]

    def _condition_on_values(self, values: Floats, weights: Floats) -> tuple[KetEnsemble, Floats]:
        """Return the state after `steps` for these outcomes, and `weights * f(values)`."""
        initial, wire = self.initial_state, self.detector.wire
        tracker = TruncationTracker(self.tolerance, 2**23)
        parents, indices = np.divmod(np.arange(initial.n_columns * len(values)), len(values))
        tracker.check_state_size(len(initial.wires), initial.cutoff, initial.cutoff * len(parents))
        frame = initial.frames[wire].take_columns(parents)
        bras, scale = detectors.compute_bras(self.detector, frame, values[indices], initial.cutoff)
        bras *= np.sqrt(scale * weights[indices])
        kets = replace(initial, tracker=tracker).project_on_bras(wire, parents, bras)
        kets.outcomes |= {Outcome(wire): values[indices], _VALUE_INDEX: indices}
        norms = kets.compute_norms()
        tracker.probability, tracker.lost_norm = float(norms.sum()), initial.tracker.lost_norm
        if not tracker.probability:
            return kets, np.zeros(len(values))
        kets = kets.take_columns(tracker.select_significant_indices(norms / tracker.probability))
        kets.amplitudes /= math.sqrt(tracker.probability)
        try:
            for step in self.steps[1:]:
                if not isinstance(step, MarginalizeOutcomes):
                    kets = mixed_state.apply_step(kets, step)
        except ZeroProbabilityError:
            return kets, np.zeros(len(values))
        norms = tracker.probability * kets.compute_norms()
        return kets, np.bincount(kets.outcomes[_VALUE_INDEX], norms, len(values)).astype(float)


def build_posterior(kets: KetEnsemble, steps: Sequence[Step]) -> HomodynePosterior | None:
    """Return the posterior of `steps[0]`, or None if the heralds need rejection sampling."""
    detector, *later_steps = steps = steps[: find_last_herald(steps) + 1]
    if not (isinstance(detector, Detector) and is_random_homodyne(detector)):
        return None
    if not detector.dependents or any(
        isinstance(step, Detector) and step.select is None and step.outcome_type is not int
        for step in later_steps
    ):
        return None
    posterior = HomodynePosterior(kets, detector, steps, kets.tracker.tolerance)
    try:
        groups = channels.group_columns(kets)
        edges = [quadrature.find_homodyne_panels(kets, detector, group[0]) for group in groups]
        unique_edges = np.unique(np.concatenate(edges))
        while not any(posterior.tabulate_envelope(unique_edges, n) for n in _TABLE_CELLS):
            if posterior.tolerance == ROUNDING_NORM:
                return None
            # The herald may need photon numbers that were truncated.
            posterior.tolerance = max(posterior.tolerance * 1e-10, ROUNDING_NORM)
    except ValueError:
        # The mixed state is too large, or a parameter is invalid at an improbable outcome.
        return None
    return posterior
