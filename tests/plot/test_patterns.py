"""The bar chart of `plot.counts`."""

import numpy as np
import pytest
from support import build_program

import cvperceptron as cvp

SHOTS = np.repeat([[0, 2], [2, 0], [1, 1], [0, 0]], [45, 40, 10, 5], axis=0)
TABLE = np.array([[0.1, 0, 0.4], [0, 0.1, 0], [0.4, 0, 0]])


def get_bar_heights(ax):
    labels = [label.get_text() for label in ax.get_xticklabels()]
    heights = np.reshape([bar.get_height() for bar in ax.patches], (-1, len(labels)))
    return dict(zip(labels, heights.T.round(9).tolist(), strict=True))


@pytest.mark.parametrize("exact", [TABLE, TABLE.__getitem__, dict(np.ndenumerate(TABLE))])
def test_counts_plots_frequencies_and_probabilities(exact):
    heights = get_bar_heights(cvp.plot.counts(SHOTS, exact))
    assert heights.pop("01") == heights.pop("10") == [0, 0]
    assert heights == {"00": [0.05, 0.1], "02": [0.45, 0.4], "11": [0.1, 0.1], "20": [0.4, 0.4]}


def test_counts_pools_rare_and_unobserved_patterns():
    assert get_bar_heights(cvp.plot.counts(SHOTS, TABLE, max_patterns=2))["others"] == [0.15, 0.2]
    assert get_bar_heights(cvp.plot.counts(SHOTS[:85], TABLE))["others"] == [0, 0.1]
    assert get_bar_heights(cvp.plot.counts([3, 32, 32, 32])) == {"3": [0.25], "32": [0.75]}


def test_counts_includes_unobserved_patterns_within_observed_range():
    assert list(get_bar_heights(cvp.plot.counts([0, 2, 4]))) == ["0", "1", "2", "3", "4"]
    with_rare_count = cvp.plot.counts([0] * 60 + [2] * 39 + [40])
    assert list(get_bar_heights(with_rare_count)) == ["0", "1", "2", "others"]
    assert list(get_bar_heights(cvp.plot.counts(SHOTS[:85]))) == ["02", "11", "20"]
    assert list(get_bar_heights(cvp.plot.counts([[1, 0, 1], [0, 1, 1]]))) == ["011", "101", "110"]
    assert len(get_bar_heights(cvp.plot.counts([[0] * 100, [1] * 100]))) == 2


@pytest.mark.parametrize(
    ("outcomes", "exact", "message"),
    [
        ([[0.5, 1]], None, "outcomes.* must be"),
        (np.empty((0, 2)), None, "at least one shot"),
        (SHOTS, TABLE[:2], r"shape \(3, 3\)"),
        (SHOTS, {(1, 1, 0): 1.0}, "2 count"),
        (SHOTS, 100 * TABLE, "at most 1"),
    ],
)
def test_counts_rejects_invalid_input(outcomes, exact, message):
    with pytest.raises(ValueError, match=message):
        cvp.plot.counts(outcomes, exact)


def test_counts_accepts_final_state_unless_measured():
    def add_gates(q):
        cvp.sf.ops.All(cvp.sf.ops.Fock(1)) | q
        cvp.sf.ops.BSgate() | q

    heights = get_bar_heights(
        cvp.plot.counts(SHOTS[:85], cvp.final_state(build_program(2, add_gates)))
    )
    assert [exact for _, exact in heights.values()] == [0.5, 0, 0.5]
    measured = build_program(2, lambda q: (add_gates(q), cvp.sf.ops.MeasureFock() | q))
    with pytest.raises(ValueError, match="without its counters"):
        cvp.plot.counts(SHOTS, cvp.final_state(measured))
