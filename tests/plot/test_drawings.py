"""Circuit diagrams, histograms and Wigner functions."""

import matplotlib as mpl
import numpy as np
import pytest

import cvperceptron as cvp
from cvperceptron.support.report import Table


def test_circuit_repr_draws_gates_across_unused_mode():
    assert (
        repr(cvp.Perceptron([1, -1, 0, 1], sigma=0.5**0.5, layout="tree").circuit()).count("⊕") == 2
    )
    lines = repr(cvp.Perceptron([1, 0, 1], sigma=0.5).circuit()).splitlines()
    assert lines[0].index("●") == lines[1].index("┼") == lines[2].index("⊕")


def test_circuit_plot_labels_each_gate():
    ax = cvp.plot.circuit(cvp.Perceptron([2, -1], sigma=0.5).program([1, -1]))
    labels = [text.get_text() for text in ax.texts if "⟩" not in text.get_text()]
    assert labels == [
        "S(0.35)",
        "S(0.35)",
        "D(0.71)",
        "D(-0.71)",
        "S(-0.69)",
        "S(0)",
        "R(π)",
        "Homodyne",
    ]


def test_large_circuit_has_summary_repr_and_no_plot():
    circuit = cvp.Perceptron(np.ones(500), sigma=1).circuit()
    assert repr(circuit) == "<Circuit of 500 modes and 2,000 gates>"
    with pytest.raises(ValueError, match="at most 40 modes"):
        cvp.plot.circuit(circuit)


@pytest.mark.parametrize("kappa", [0, 1e-4, 0.5, 30])
def test_histogram_areas_equal_decision_fractions(kappa):
    model = cvp.Perceptron([1, 1], sigma=0.8, kappa=kappa)
    result = model.estimate([-1, 0], -1, shots=5000, seed=0)
    ax = cvp.plot.histogram(model.sample([-1, 0], shots=5000, seed=0), model, [-1, 0], -1)
    areas = [patch.get_data().values @ np.diff(patch.get_data().edges) for patch in ax.patches]
    fractions = np.ravel([result.correct, result.abstained, result.wrong]) / 5000
    assert areas == pytest.approx(fractions, abs=1e-12)


def test_plot_restores_rcparams():
    before = mpl.rcParams["lines.linewidth"], mpl.rcParams["font.size"]
    cvp.plot.wigner(cvp.states.fock(1))
    assert (mpl.rcParams["lines.linewidth"], mpl.rcParams["font.size"]) == before


def test_wigner_axes_state_hbar_of_their_coordinates():
    circuit = cvp.sf.Program(1)
    with circuit.context as q:
        cvp.sf.ops.Coherent(1.5) | q[0]
    state = cvp.final_state(circuit)
    for plotted, hbar in ((state, 2), (state.mode(0), 1)):
        ax = cvp.plot.wigner(plotted)
        assert (ax.get_xlabel(), ax.get_ylabel()) == (f"q (ħ = {hbar})", f"p (ħ = {hbar})")
        values, (left, right, *_) = ax.images[0].get_array(), ax.images[0].get_extent()
        peak = np.linspace(left, right, len(values))[values.max(axis=0).argmax()]
        assert peak == pytest.approx(1.5 * np.sqrt(2 * hbar), abs=0.05)


def test_histogram_rejects_several_patterns():
    model = cvp.Perceptron([1], sigma=1)
    with pytest.raises(ValueError, match="one pattern"):
        cvp.plot.histogram(model.sample([[1], [-1]]), model, [1], 1)


@pytest.mark.parametrize("sigma", [0.002, 0.05, 1.5])
def test_histogram_matches_density_with_fixed_span(sigma):
    model = cvp.Perceptron([1.5, -0.7], sigma=sigma, kappa=0.5)
    shots = model.sample([1, -2], shots=50_000, seed=0)
    ax = cvp.plot.histogram(shots, model, [1, -2], +1, span=(-4, 10))
    heights, edges = sum(p.get_data().values for p in ax.patches), ax.patches[0].get_data().edges
    peak = model.density([2.9], [1, -2]).item()
    density = np.ravel(model.density((edges[1:] + edges[:-1]) / 2, [1, -2]))
    assert heights == pytest.approx(density, abs=0.1 * peak)
    assert [heights.max(), ax.lines[0].get_ydata().max()] == pytest.approx([peak, peak], rel=0.1)
    assert ax.get_xlim() == (-4, 10)


def test_histogram_accepts_disjoint_span_and_rejects_reversed_span():
    model = cvp.Perceptron([1], sigma=0.1)
    shots = model.sample([1], seed=0)
    assert cvp.plot.histogram(shots, model, [1], 1, span=(5, 6)).get_xlim() == (5, 6)
    with pytest.raises(ValueError, match="low < high"):
        cvp.plot.histogram(shots, model, [1], 1, span=(6, 5))


@pytest.mark.parametrize(
    ("labels", "panel_count", "last"),
    [
        ([1, 1, 1, -1], 1, "step 1\nw = (1, −1, −1)"),
        ([-1, 1, 1, -1], 4, "step 4,000\nw = (0, 0, 0)"),
    ],
)
def test_rule_steps_limits_panel_count(labels, panel_count, last):
    corners = [[1, -1, -1], [1, -1, 1], [1, 1, -1], [1, 1, 1]]
    figure = cvp.plot.rule_steps(corners, labels, cvp.classifier.perceptron_rule(corners, labels))
    assert (len(figure.axes), figure.axes[-1].get_title()) == (panel_count, last)


def test_table_formats_negative_zero_without_sign():
    table = Table("", {"a": [-1e-9, -0.5], "b": [-0.0, -1e-9]}, formats={"a": ".3f"})
    assert str(table).split()[-4:] == ["0.000", "0", "-0.500", "-1e-09"]
