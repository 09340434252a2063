"""Measured points and legends in the capacity figures."""

import numpy as np
import pytest
from scipy.stats import norm

import cvperceptron as cvp


@pytest.fixture(scope="module")
def study():
    margins = [0, 0.5, 1, 1.5, 2.5]
    return cvp.sweeps.measure_capacity(kappa=margins, sizes=[20, 40], trials=30, workers=1)


def test_capacity_curve_shifts_measured_points_for_each_sigma(study):
    ax = cvp.plot.capacity_curve(sigma=[0.2, 0.5], epsilon=0.05, study=study)
    visible_indices = {0: [0, 1, 2, 3], 0.2: [1, 2, 3], 0.5: [2, 3, 4]}
    for container, (sigma, indices) in zip(ax.containers, visible_indices.items(), strict=True):
        kappa, alpha = container.lines[0].get_xydata().T
        assert kappa == pytest.approx(study.margins[indices] - sigma * norm.ppf(0.95))
        assert alpha == pytest.approx(study.measured[indices])


def test_capacity_curve_uses_biases_of_study():
    biases = {"pattern_bias": 0.4, "label_bias": 0.8}
    study = cvp.experiments.CapacityStudy(np.array([0.3]), {10: np.array([[24], [26]])}, **biases)
    ax = cvp.plot.capacity_curve(sigma=0.1, epsilon=0.05, study=study)
    kappa, alpha = ax.lines[0].get_xydata().T
    assert alpha == pytest.approx(cvp.theory.capacity(kappa=kappa, **biases))
    with pytest.raises(ValueError, match="increase kappa_max"):
        cvp.plot.capacity_curve(sigma=0.1, epsilon=0.05, study=study, kappa_max=0.1)


@pytest.mark.parametrize("name", ["storable_curves", "finite_size_scaling", "measured_capacity"])
def test_study_legend_lies_below_x_label_and_inside_figure(study, name):
    ax = getattr(cvp.plot, name)(study)
    ax.figure.draw_without_rendering()
    legend = ax.get_legend().get_window_extent()
    assert 0 <= legend.y0 < legend.y1 <= ax.xaxis.label.get_window_extent().y0
