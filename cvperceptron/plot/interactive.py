"""Interactive figures for notebooks, which require the `course` extra."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from html import escape
from io import BytesIO
from typing import TYPE_CHECKING, Any

from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, BboxBase

from cvperceptron.plot.style import with_style

if TYPE_CHECKING:
    from ipywidgets import VBox, Widget

_SLIDER_RANGES = {
    "sigma": ("σ", 0.05, 1.5, 0.05),
    "kappa": ("κ", 0.0, 1.5, 0.05),
    "epsilon": ("ε", 0.01, 0.5, 0.01),
}
_SHOT_CHOICES = [digit * 10**power for power in range(1, 5) for digit in (1, 3)] + [100_000]

type _LayoutCache = dict[tuple[object, ...], tuple[list[Bbox], list[Bbox]]]
"""For each figure geometry, the positions of its axes and the boxes reserved for its labels."""

# A widget needs a running kernel, so a static image follows it as an ordinary output. An active
# widget hides the image, and the image hides JupyterLab's placeholder for an inactive widget.
_WIDGET_CSS = "<style>.still-{key} {{display: none}}</style>"
_STATIC_HTML = """<div class="cvp-still still-{key}"><style>
.jp-OutputArea-child:has(+ * .cvp-still):not(:has(.cvp-live)) {{display: none}}</style>
<p><i>Run the cells up to this one to get its sliders.</i></p>
<img alt="The figure at the sliders' first values" src="data:image/png;base64,{png}"></div>"""


def sliders(draw: Callable[..., Any], **start: float | tuple[Any, Sequence[Any]]) -> VBox:
    """Create a widget that redraws a figure whenever a slider moves.

    If `draw` raises after a slider has moved, the error replaces the image. A saved notebook keeps
    the image at the initial values.

    Args:
        draw: Takes the slider values as keyword arguments, and returns a figure or axes.
        **start: The initial value of each slider. The names sigma, kappa, epsilon and shots have
            default ranges. Any other takes a pair of the initial value and all choices.

    Returns:
        The widget.

    Raises:
        ValueError: If a slider has no range or starts outside its choices, or if `draw` returns
            neither a figure nor axes.

    Examples:
        >>> draw = cvp.plot.capacity_curve
        >>> widget = cvp.plot.sliders(draw, sigma=0.3, epsilon=(0.1, [0.01, 0.1]))
    """
    import ipywidgets as widgets
    from IPython.display import display

    controls = {name: _create_slider(name, value) for name, value in start.items()}
    layout_cache: _LayoutCache = {}

    def render_image() -> bytes:
        return _render_png(
            draw, {name: control.value for name, control in controls.items()}, layout_cache
        )

    initial_png = render_image()
    image = widgets.Image(
        value=initial_png, layout={"align_self": "flex-start", "max_width": "100%"}
    )
    error, style = widgets.HTML(), widgets.HTML(_WIDGET_CSS.format(key=image.model_id))

    def update_image(_: object) -> None:
        try:
            image.value, error.value, image.layout.display = render_image(), "", None
        except Exception as exception:  # Jupyter would only write it to its log
            text = escape(
                f"Drawing failed for these values. {type(exception).__name__}: {exception}"
            )
            error.value, image.layout.display = f'<pre role="alert">{text}</pre>', "none"

    class SliderPanel(widgets.VBox):
        def _ipython_display_(self) -> None:
            png = b64encode(initial_png).decode()
            static_bundle = {
                "text/html": _STATIC_HTML.format(key=image.model_id, png=png),
                "image/png": png,
            }
            display(self._repr_mimebundle_() | {"text/plain": "sliders"}, static_bundle, raw=True)

    for control in controls.values():
        control.observe(update_image, "value")
    row = widgets.HBox(list(controls.values()), layout={"flex_flow": "row wrap"})
    return SliderPanel([row, image, error, style]).add_class("cvp-live")


def _create_slider(name: str, start: Any) -> Widget:
    """Return the slider `name` from an initial value, or a pair of that and its choices."""
    import ipywidgets as widgets

    symbol = _SLIDER_RANGES[name][0] if name in _SLIDER_RANGES else name.replace("_", " ")
    appearance = {
        "description": symbol,
        "style": {"description_width": "initial"},
        "layout": {"width": f"{22 + len(symbol) / 2}em"},
    }
    if isinstance(start, tuple) and len(start) == 2:
        value, choices = start[0], list(start[1])
        if value not in choices:
            raise ValueError(
                f"initial value {value!r} of slider {name} is not among its choices {choices}"
            )
    elif name == "shots":
        value, choices = start, sorted({*_SHOT_CHOICES, start})
    elif name in _SLIDER_RANGES:
        _, low, high, step = _SLIDER_RANGES[name]
        low, high = min(low, start), max(high, start)
        return widgets.FloatSlider(start, min=low, max=high, step=step, **appearance)
    else:
        raise ValueError(
            f"slider {name} must be a pair (initial value, choices), got {start!r}; "
            f"only {', '.join(_SLIDER_RANGES)} and shots have a default range"
        )
    options = [(c if isinstance(c, str) else f"{c:z,.10g}", c) for c in choices]
    return widgets.SelectionSlider(options=options, value=value, **appearance)


@with_style
def _render_png(
    draw: Callable[..., Any], arguments: dict[str, Any], layout_cache: _LayoutCache
) -> bytes:
    """Render the figure for `arguments`, and close every figure that `draw` opened."""
    open_figures, buffer = set(pyplot.get_fignums()), BytesIO()
    try:
        result = draw(**arguments)
        if not hasattr(result, "figure"):
            raise ValueError(f"draw must return a figure or axes, got {type(result).__name__}")
        figure = result.figure
        figure.set_dpi(90)
        box = None if _apply_layout(figure, layout_cache) else "tight"
        figure.savefig(
            buffer, format="png", dpi="figure", bbox_inches=box, pil_kwargs={"compress_level": 1}
        )
    finally:
        for number in set(pyplot.get_fignums()) - open_figures:
            pyplot.close(number)
    return buffer.getvalue()


def _apply_layout(figure: Figure, layout_cache: _LayoutCache) -> bool:
    """Position the axes, and return whether every label lies within the figure."""

    # A new layout takes as long as the drawing and shifts the axes, so the cached one is reused
    # until a label exceeds its bounding box.
    def get_positions() -> list[Bbox]:
        return [ax.get_position(original=True) for ax in figure.axes]

    def get_bounding_boxes() -> list[Bbox]:
        parts = (*figure.axes, *figure.texts, *figure.legends)
        return [box for part in parts if (box := part.get_tightbbox()) is not None]

    def contains_box(outer: BboxBase, box: Bbox) -> bool:
        return outer.contains(*box.min) and outer.contains(*box.max)

    key: tuple[object, ...]
    key = (*figure.get_size_inches(), len(figure.texts), len(figure.legends))
    key += tuple(position.bounds for position in get_positions())
    engine = figure.get_layout_engine()
    figure.set_layout_engine(None)
    if engine and key in layout_cache:
        for ax, position in zip(figure.axes, layout_cache[key][0], strict=True):
            ax.set_position(position)
            ax.set_in_layout(True)  # which set_position turns off
        if all(map(contains_box, layout_cache[key][1], get_bounding_boxes(), strict=False)):
            return True
    if engine:
        engine.execute(figure)
    required_boxes = get_bounding_boxes()
    if fits := all(contains_box(figure.bbox, box) for box in required_boxes):
        layout_cache[key] = get_positions(), [box.padded(2) for box in required_boxes]
    return fits
