"""Groups of shots that share the columns of one ensemble, and their splitting at random events."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from cvperceptron.backends.fock.ensemble import Columns, KetEnsemble
from cvperceptron.circuit import Outcome

_GROUP_AMPLITUDES = 2**18
"""The approximate number of amplitudes in a group of shots, which bounds the memory."""
_MIN_GROUP_COLUMNS = 64
"""The minimum number of columns per group if they fit, since kernels vectorise over columns."""


class ShotGroup(NamedTuple):
    """The indices of some shots, and the column of `kets` that holds each."""

    kets: KetEnsemble
    shots: Columns
    columns: Columns


type ColumnBuilder = Callable[[Columns], KetEnsemble]
"""Builds new columns, given the index in a `ShotGroup` of one shot for each."""
type PendingGroups = list[Callable[[], ShotGroup]]
"""Groups of shots whose kets are built lazily, to bound the memory."""


def regroup_shots(group: ShotGroup) -> PendingGroups:
    """Return the shots in groups of bounded size, without the unused columns."""
    kets = group.kets
    return split_by_keys(
        group,
        [],
        len(kets.amplitudes),
        lambda representatives: kets.take_columns(group.columns[representatives]),
    )


def split_by_count(
    group: ShotGroup, wire: int, counts: Columns, reported: Columns | None = None
) -> PendingGroups:
    """Return a column for each photon count of `wire` and each `reported` outcome."""
    kets = group.kets

    def build_columns(representatives: Columns) -> KetEnsemble:
        reduced = kets.project_on_counts(
            wire, group.columns[representatives], counts[representatives]
        )
        if reported is not None:
            reduced.outcomes[Outcome(wire)] = reported[representatives].astype(int)
        return reduced

    keys = [counts] if reported is None else [counts, reported.astype(int)]
    return split_by_keys(group, keys, kets.basis.reduced.sizes[kets.cutoff], build_columns)


def split_by_keys(
    group: ShotGroup, keys: list[Columns], n_states: int, build_columns: ColumnBuilder
) -> PendingGroups:
    """Return a new column of `n_states` for each distinct combination of column and `keys`."""
    representatives, columns = find_unique_keys(group.columns, *keys)
    width = _choose_group_width(len(representatives), n_states)

    def build_group(first: int) -> ShotGroup:
        is_member = (columns >= first) & (columns < first + width)
        return _build_normalized_group(
            build_columns(representatives[first : first + width]),
            group.shots[is_member],
            columns[is_member] - first,
        )

    return [partial(build_group, first) for first in range(0, len(representatives), width)]


def split_by_shot(
    group: ShotGroup, order: Columns, n_states: int, build_columns: ColumnBuilder
) -> PendingGroups:
    """Return a new column of `n_states` for each shot, in the given `order`."""
    width = _choose_group_width(len(order), n_states)

    def build_group(representatives: Columns) -> ShotGroup:
        return _build_normalized_group(
            build_columns(representatives),
            group.shots[representatives],
            np.arange(len(representatives)),
        )

    return [
        partial(build_group, order[first : first + width]) for first in range(0, len(order), width)
    ]


def _choose_group_width(n_columns: int, n_states: int) -> int:
    """Return the number of columns per group, so that groups have nearly equal sizes."""
    max_value = max(
        _GROUP_AMPLITUDES // n_states, min(_MIN_GROUP_COLUMNS, 8 * _GROUP_AMPLITUDES // n_states), 1
    )
    return math.ceil(n_columns / math.ceil(n_columns / max_value))


def _build_normalized_group(kets: KetEnsemble, shots: Columns, columns: Columns) -> ShotGroup:
    """Return a group in which each column's squared norm is its fraction of the shots."""
    kets.amplitudes *= np.sqrt(np.bincount(columns) / len(columns) / kets.compute_norms())
    return ShotGroup(kets.trim_cutoff(), shots, columns)


def find_unique_keys(*keys: Columns) -> tuple[Columns, Columns]:
    """Return one index for each distinct combination of `keys`, and the inverse mapping."""
    joint, span = keys[0], keys[0].max() + 1
    for key in keys[1:]:
        joint, span = joint * (key.max() + 1) + key, span * (key.max() + 1)
    if span > 8 * len(joint):
        return np.unique(joint, return_index=True, return_inverse=True)[1:]
    indices = np.full(span, -1)
    indices[joint] = np.arange(len(joint))
    is_used = indices >= 0
    return indices[is_used], (is_used.cumsum() - 1)[joint]
