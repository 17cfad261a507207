"""Sizes, log axes and legends, which arviz-plots does not handle alike on all its backends."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from arviz_plots import PlotCollection

from pymc_nefsens.core.compat.arviz import backend_function

#: The width of a character and the height of a line of text, in dots.
CHARACTER, LINE = 7.5, 18


class Room(NamedTuple):
    """The size of one panel and of the margins for its text, in dots."""

    width: float
    height: float
    title_lines: int
    xlabel_lines: int = 1
    left: float = 85
    legend: float = 230
    #: A further margin on the left of the first column alone.
    first_left: float = 0

    @property
    def above(self) -> float:
        """The margin for the title."""
        return (self.title_lines + 1) * LINE

    @property
    def below(self) -> float:
        """The margin for the ticks and the label of the x axis."""
        return 42 + self.xlabel_lines * LINE


class LegendEntry(NamedTuple):
    """A label, with the name of the function that draws it and that function's arguments."""

    label: str
    shape: str
    style: dict[str, Any]


def font_size(backend: str) -> int:
    """Return the size for which `CHARACTER` and `LINE` hold, in points or in dots."""
    return 10 if backend == "matplotlib" else 13


def marker_size(backend: str, diameter: Any) -> Any:
    """Return the `size` of a marker, which is an area except in bokeh."""
    return {"bokeh": diameter, "matplotlib": (0.8 * diameter) ** 2}.get(backend, diameter**2)


def scatter_with_sizes(
    backend: str, x: np.ndarray, y: np.ndarray, sizes: np.ndarray, target: Any, **style: Any
) -> Any:
    """Draw markers that each have their own size, unless `style` gives one for all."""
    scatter = backend_function(backend, "scatter")
    if backend != "bokeh" or "size" in style:
        return scatter(x, y, target, **{"size": sizes} | style)
    # Bokeh takes an array only as a column of its data source, which ArviZ builds.
    markers = scatter(x, y, target, **style)
    markers.data_source.data["size"] = sizes
    markers.glyph.size = "size"
    return markers


def figure_defaults(backend: str, room: Room, rows: int, cols: int, is_sized: bool) -> dict:
    """Return `figure_kwargs` that give every panel its room, unless the figure `is_sized`."""
    width = cols * (room.left + room.width) + room.legend + room.first_left
    height = rows * (room.above + room.height + room.below)
    if backend == "matplotlib":
        size = {} if is_sized else {"figsize": (width / 100, height / 100)}
        return size | {"layout": "constrained"}
    if is_sized:
        return {}
    if backend == "bokeh":
        return {"subplot_kws": {"frame_width": int(room.width), "frame_height": int(room.height)}}
    if backend == "plotly":
        between = room.above + room.below
        return {
            "figsize": (width, height + LINE),
            "figsize_units": "dots",
            "plot_hspace": (cols > 1) * room.left / (width - room.left - room.legend),
            "vertical_spacing": (rows > 1) * between / (height - between),
        }
    return {}


def set_margins_and_fonts(collection: PlotCollection, room: Room) -> None:
    """Keep the text around new panels from colliding, or from being cut off."""
    backend = collection.backend
    if backend == "plotly":
        figure = collection.get_viz("figure")
        axes = {"automargin": True, "exponentformat": "e", "minexponent": 6, "zeroline": False}
        figure.update_xaxes(axes).update_yaxes(axes)
        # The tool bar takes a line above the titles.
        top = room.above + LINE
        figure.update_layout(
            margin={"l": room.left + room.first_left, "r": room.legend, "t": top, "b": room.below}
        )
    ticks = int(room.width // 70)
    for target in collection.viz["plot"].values.ravel():
        backend_function(backend, "ticklabel_props")(target, size=font_size(backend))
        if backend == "matplotlib":
            target.locator_params(axis="x", nbins=ticks + 1)
        elif backend == "bokeh":
            target.xaxis.ticker.desired_num_ticks = ticks
            target.xaxis.formatter.power_limit_high = 7


def set_ticks(
    backend: str, target: Any, axis: str, ticks: Any, labels: Sequence[str], upright: bool = False
) -> None:
    """Put labelled ticks on the axis `x` or `y`. Labels that are `upright` read upwards."""
    # Bokeh finds the label of a whole number only under an integer.
    places = [int(tick) if tick % 1 == 0 and tick < 2**53 else float(tick) for tick in ticks]
    labels = [label.replace("\n", "<br>") if backend == "plotly" else label for label in labels]
    turned = {"rotation": 90} if upright else {}
    backend_function(backend, f"{axis}ticks")(places, labels, target, **turned)


def use_log_scale(
    backend: str, target: Any, axis: str, low: float, high: float, most: int = 8
) -> None:
    """Make an axis logarithmic, with a few plainly written ticks from `low` to `high`."""
    if backend == "matplotlib":
        target.set(**{f"{axis}scale": "log"})
        getattr(target, f"{axis}axis").minorticks_off()
    elif backend == "plotly":
        getattr(target, f"update_{axis}axes")(type="log")
    elif backend == "bokeh":
        from bokeh.models import LogScale

        setattr(target, f"{axis}_scale", LogScale())
    powers = np.arange(np.floor(np.log10(low)), np.log10(high))
    ticks = np.outer(10**powers, [1, 3] if len(powers) < 4 else [1]).ravel()
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    if len(ticks) < 3:
        digits = 2 if high > 1.5 * low else 4
        ticks = np.unique([float(f"{tick:.{digits}g}") for tick in np.geomspace(low, high, 4)])
    ticks = ticks[:: len(ticks) // most + 1]
    set_ticks(backend, target, axis, ticks, [f"{tick:g}" for tick in ticks])


def add_legend(collection: PlotCollection, entries: Sequence[LegendEntry], **kwargs: Any) -> Any:
    """Put a legend to the right of the panels. ArviZ's own has lines only, for one dimension."""
    backend = collection.backend
    target = collection.iget_target(0, -1)
    handles = []  # Each entry is drawn again without data, in the style that the legend shows.
    for label, shape, style in entries:
        no_data = [np.array([np.nan])] * (3 if shape == "fill_between_y" else 2)
        named = {"name": label, "showlegend": True} if backend == "plotly" else {}
        handles.append(backend_function(backend, shape)(*no_data, target, **style | named))
    labels = [entry.label for entry in entries]
    if backend == "matplotlib":
        options = {"loc": "outside right upper", "frameon": False, "fontsize": font_size(backend)}
        legend = target.figure.legend(handles, labels, **options | kwargs)
        for handle in handles:
            handle.remove()
        return legend
    if backend == "bokeh":
        # Bokeh's type stubs leave out the legend's items.
        models = import_module("bokeh.models")
        items = [(label, [handle]) for label, handle in zip(labels, handles, strict=True)]
        legend = models.Legend(items=items, **{"border_line_color": None, "spacing": 0} | kwargs)
        target.add_layout(legend, "right")
        return legend
    if backend == "plotly":
        plain = {"traceorder": "normal", "itemclick": False, "itemdoubleclick": False}
        return target.figure.update_layout(showlegend=True, legend=plain | kwargs).layout.legend
    return labels
