"""Redrawing, error display and static output of `plot.sliders`."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from matplotlib import pyplot

import cvperceptron as cvp


def draw_line(height):
    ax = cvp.plot.panels(size=(3, 2))[1]
    ax.plot([0, 1 / height])
    ax.ticklabel_format(style="plain")
    ax.set(ylabel="height")
    return ax


def test_sliders_redraw_on_value_change():
    calls = []

    def draw_figure(sigma, shots, colour):
        calls.append((sigma, shots, colour))
        return draw_line(sigma)

    widget = cvp.plot.sliders(draw_figure, sigma=0.3, shots=500, colour=("red", ["blue", "red"]))
    controls, image = widget.children[:2]
    before = image.value
    controls.children[0].value = 0.5
    controls.children[2].index = 0
    assert calls == [(0.3, 500, "red"), (0.5, 500, "red"), (0.5, 500, "blue")]
    assert image.value != before


def test_sliders_show_error_until_next_value():
    controls, image, error, _ = cvp.plot.sliders(draw_line, height=(1, [0, 1, 2])).children
    controls.children[0].value = 0
    assert "ZeroDivisionError" in error.value
    assert image.layout.display == "none"
    assert not pyplot.get_fignums()
    controls.children[0].value = 2
    assert (error.value, image.layout.display) == ("", None)


def test_sliders_keep_growing_labels_inside_image():
    controls, image = cvp.plot.sliders(draw_line, height=(1, [1, 1e-9])).children[:2]
    controls.children[0].value = 1e-9
    pixels = pyplot.imread(BytesIO(image.value))
    assert np.all(pixels[:, 0] == 1)


def test_sliders_reuse_layout_until_label_overflows():
    calls = []

    def draw_figure(height):
        left, right = cvp.plot.panels(1, 2)[1]
        right.set(yticks=[0], yticklabels=[str(height)])
        calls.append((left, right))
        return left

    control = cvp.plot.sliders(draw_figure, height=(22, [1, 22, 10**12])).children[0].children[0]
    control.value = 1
    control.value = 10**12
    first, shorter, _ = (right.get_position().bounds for _, right in calls)
    assert shorter == first
    left, right = calls[-1]
    assert left.get_tightbbox().x1 < right.get_tightbbox().x0


def test_sliders_display_static_image_output(monkeypatch):
    displayed = []
    monkeypatch.setattr("IPython.display.display", lambda *bundles, raw: displayed.extend(bundles))
    widget = cvp.plot.sliders(draw_line, height=(1, [1, 2]))
    widget._ipython_display_()
    widget_bundle, static_bundle = displayed
    assert "application/vnd.jupyter.widget-view+json" in widget_bundle.keys() - static_bundle.keys()
    assert b64decode(static_bundle["image/png"]) == widget.children[1].value


@pytest.mark.parametrize(
    ("draw_figure", "start", "message"),
    [
        (draw_line, 1, "height must be a pair"),
        (draw_line, (3, [1, 2]), "not among its choices"),
        (lambda height: None, (1, [1, 2]), "must return a figure"),
    ],
)
def test_sliders_reject_invalid_arguments(draw_figure, start, message):
    with pytest.raises(ValueError, match=message):
        cvp.plot.sliders(draw_figure, height=start)
