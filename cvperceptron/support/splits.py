"""Detection of duplicate rows, and a train/test split that keeps duplicates and groups together."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvperceptron.support.types import Floats

type RowIndices = NDArray[np.intp]

MAX_COINCIDENCE_RATE = 0.05
"""A row with at least this many expected random matches has replicates, not duplicates."""
MIN_DISTINCT_INPUTS = 20
"""With this many distinct inputs, replicates whose outputs nearly all agree are duplicates."""


def find_duplicate_rows(x: ArrayLike, y: ArrayLike) -> RowIndices:
    """Find, for each row, the first row that it duplicates.

    A duplicate equals its original in every column, to single precision or to the fewer digits
    that it was saved with. Rows of a few discrete values, such as yes and no, also coincide at
    random. Those count as independent observations.

    Args:
        x: Inputs of shape (rows,) or (rows, inputs).
        y: Numeric outputs of shape (rows,) or (rows, outputs).

    Returns:
        Row indices of shape (rows,). A row that is not a duplicate has its own index.

    Examples:
        >>> features = [[0.31], [0.52], [0.31], [0.31], [0.523]]
        >>> find_duplicate_rows(features, [1.7, 2.4, 1.7, 1.71, 0.2])
        array([0, 1, 0, 3, 4])
        >>> find_duplicate_rows([[0], [0], [0], [1], [1]], [0, 0, 1, 1, 1])
        array([0, 1, 2, 3, 4])
    """
    x, y = (part.reshape(len(part), -1) for part in map(np.asarray, (x, y)))
    indices = np.arange(len(x))
    coarse_keys = np.rint(100 * _normalize_to_float32(x[:, :8])).astype(np.int8)
    if (_find_first_equal_rows(coarse_keys) == indices).all():
        return indices  # Eight columns suffice to rule out duplicates in most tables.
    table = _match_row_precision(np.hstack([x, y]).astype(float, copy=False))
    inputs, outputs = map(_normalize_to_float32, np.split(table, [x.shape[1]], axis=1))
    input_ids, output_ids = _find_first_equal_rows(inputs), _find_first_equal_rows(outputs)
    is_repeat = input_ids != indices
    if not is_repeat.any():
        return indices
    first_equal = _find_first_equal_rows(np.column_stack([input_ids, output_ids]).astype(np.uint32))
    is_distinct = first_equal == indices
    is_original = np.zeros(len(indices), bool)
    distinct_rows = np.hstack([inputs[is_distinct], outputs[is_distinct]])
    is_original[is_distinct] = _estimate_coincidences(distinct_rows) < MAX_COINCIDENCE_RATE
    # True replicates have different outputs. If few do, relative to all pairs of rows, the
    # remaining repeats are duplicates.
    output_differs = (output_ids != output_ids[input_ids])[is_repeat]
    baseline_rate = 1 - np.sum((np.bincount(output_ids) / len(indices)) ** 2)
    if np.sum(~is_repeat) >= MIN_DISTINCT_INPUTS and output_differs.mean() < 0.1 * baseline_rate:
        is_original |= ~np.isin(input_ids, input_ids[is_repeat][output_differs])
    return np.where(is_original[first_equal], first_equal, indices)


def split_train_test(
    x: ArrayLike,
    y: ArrayLike,
    test_fraction: float,
    rng: np.random.Generator,
    *,
    by_class: bool = False,
    groups: ArrayLike | None = None,
) -> tuple[RowIndices, RowIndices]:
    """Split the rows into a training set and a test set, keeping duplicates and groups together.

    Args:
        x: Inputs of shape (rows,) or (rows, inputs).
        y: Numeric outputs, or class indices if `by_class` is set.
        test_fraction: Fraction of the distinct rows, or of the groups, to put in the test set.
        rng: Source of the random permutation.
        by_class: Whether to stratify by `y`. Every class keeps a row in the training set.
        groups: One group identifier per row, or None.

    Returns:
        The indices of the training rows and of the test rows, each in random order.

    Raises:
        ValueError: If `groups` does not have one entry per row.
    """
    cluster_ids = find_duplicate_rows(x, y)
    row_count = len(cluster_ids)
    if groups is not None:
        if np.shape(groups) != (row_count,):
            raise ValueError(f"groups must have shape ({row_count},), got {np.shape(groups)}")
        cluster_ids = _merge_groups(cluster_ids, groups)
    order = rng.permutation(row_count)
    first_rows = order[cluster_ids[order] == order]
    classes = np.ravel(y) if by_class else np.zeros(row_count)
    is_test = np.zeros(row_count, bool)
    for stratum in np.unique(classes[first_rows]):
        members = first_rows[classes[first_rows] == stratum]
        is_test[members[: min(round(test_fraction * len(members)), len(members) - 1)]] = True
    # A group may contain several classes, and so may take all rows of one into the test set.
    for absent_class in np.setdiff1d(classes, classes[~is_test[cluster_ids]]):
        is_test[cluster_ids[np.argmax(classes == absent_class)]] = False
    is_test = is_test[cluster_ids[order]]
    return order[~is_test], order[is_test]


def _merge_groups(original_rows: RowIndices, groups: ArrayLike) -> RowIndices:
    """Return the first row of each row's connected component of duplicates and groups."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, first_rows, group_ids = np.unique(groups, return_index=True, return_inverse=True)
    row_count = len(original_rows)
    edges = np.tile(np.arange(row_count), 2), np.r_[original_rows, first_rows[group_ids]]
    graph = coo_array((np.ones(2 * row_count), edges), shape=(row_count, row_count))
    return _find_first_equal_rows(connected_components(graph, directed=False)[1][:, None])


@np.errstate(all="ignore")
def _match_row_precision(table: Floats) -> Floats:
    """Return `table` with each row rounded if another row equals that rounding of it."""
    rng = np.random.default_rng(0)
    sample = table[rng.choice(len(table), min(len(table), 500), replace=False)]
    hash_weights = rng.uniform(1, 2, table.shape[1]) / np.maximum(np.abs(table).max(axis=0), 1e-300)
    for round_values in _ROUNDING_FUNCTIONS:
        if not 0 < _find_differing_rows(round_values(sample), sample).mean() < 1:
            continue
        is_precise = _find_differing_rows(rounded := round_values(table), table)
        keys, rounded_keys = ((rows * hash_weights).sum(axis=1) for rows in (table, rounded))
        is_matched = np.isin(rounded_keys, rounded_keys[~is_precise])
        # A rounding that merges precise rows with each other also produces random matches.
        merge_count = len(np.unique(keys[is_precise])) - len(np.unique(rounded_keys[is_precise]))
        if len(np.unique(rounded_keys[is_precise & is_matched])) > merge_count:
            table = np.where(is_matched[:, None], rounded, table)
    return table


def _round_to_significant_digits(table: Floats, digits: int) -> Floats:
    step = 10 ** (np.floor(np.log10(np.abs(table) + 1e-290)) + 1 - digits)
    return np.rint(table / step) * step


_ROUNDING_FUNCTIONS: list[Callable[..., Floats]] = [
    lambda table: table.astype(np.float32).astype(float),
    *(methodcaller("round", decimals) for decimals in range(9, 1, -1)),
    *(partial(_round_to_significant_digits, digits=digits) for digits in range(9, 2, -1)),
]


def _find_differing_rows(first: Floats, second: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.any(np.abs(first - second) > 1e-14 * np.abs(second), axis=1))


def _normalize_to_float32(values: NDArray[np.generic]) -> NDArray[np.float32]:
    """Scale each column by a power of two, so that conversion to float32 cannot overflow."""
    table = np.asarray(values, float)
    minimum, maximum = table.min(axis=0), table.max(axis=0)
    magnitude = np.maximum(-minimum, maximum)
    # Rounding would merge values with a large offset, such as timestamps.
    if (has_offset := magnitude > 1e4 * (maximum - minimum)).any():
        table = table - minimum * has_offset
        magnitude = np.where(has_offset, maximum - minimum, magnitude)
    normalized = np.empty(table.shape, np.float32)
    np.ldexp(table, -np.frexp(magnitude)[1], out=normalized, casting="same_kind")
    normalized += 0  # Convert -0 to 0.
    return normalized


def _find_first_equal_rows(table: NDArray[np.generic]) -> RowIndices:
    """Return, for each row, the index of the first row with the same bytes."""
    rows = np.ascontiguousarray(table).view(f"V{table[0].nbytes}")[:, 0]
    _, first_indices, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _estimate_coincidences(distinct_rows: NDArray[np.float32]) -> Floats:
    """Estimate how many rows would equal each row if the columns were independent."""
    expected = np.full(len(distinct_rows), float(len(distinct_rows)))
    for column in distinct_rows.T:
        levels, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(levels) > 1:
            # A value's probability is its frequency in the other rows, or one step of the grid.
            step = np.diff(levels).min()
            expected *= np.maximum(
                (counts[inverse] - 1) / len(column), step / (np.ptp(levels) + step)
            )
        if expected.max() < MAX_COINCIDENCE_RATE:
            break
    return expected
