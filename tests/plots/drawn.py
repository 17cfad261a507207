"""Reading back what was drawn, and fits whose posteriors are known."""

import arviz as az
import numpy as np
import pymc as pm

BACKENDS = ["matplotlib", "bokeh", "plotly"]


def points(pc, visual, **selection):
    """Return the x and y of a line or of markers, from the backend's own object."""
    artist = pc.get_viz(visual, **selection)
    if pc.backend == "matplotlib":
        is_line = hasattr(artist, "get_xydata")
        return np.asarray(artist.get_xydata() if is_line else artist.get_offsets()).T
    if pc.backend == "bokeh":
        return np.array([artist.data_source.data[axis] for axis in "xy"])
    if pc.backend == "plotly":
        return np.array([artist.x, artist.y])
    return np.array([artist["x"], artist["y"]])


def texts(pc, function, **selection):
    """Return what the backend `none` recorded for a function such as `xlabel`."""
    panel = pc.get_viz("plot", **selection)
    return [
        item.get("string", item.get("labels")) for item in panel if item["function"] == function
    ]


def normal_means(name="mu", labels=("a", "b"), draws=5000):
    """Means with the prior N(0, 1), seen once at 1, 3… with sd 1: the posterior is N(y/2, 1/2)."""
    y = 1.0 + 2 * (np.arange(len(labels)) % 2)
    with pm.Model(coords={"unit": labels}) as model:
        pm.Normal("y", pm.Normal(name, 0, 1, dims="unit"), 1, observed=y)
    values = np.random.default_rng(0).normal(y / 2, 0.5**0.5, (4, draws, len(y)))
    return model, az.from_dict(
        {"posterior": {name: values}}, coords={"unit": list(labels)}, dims={name: ["unit"]}
    )


def posterior(**draws):
    return az.from_dict(
        {"posterior": {name: np.asarray(own, float) for name, own in draws.items()}}
    )


def assert_legible(pc):
    """No text of a matplotlib figure overlaps another, or leaves the figure."""
    figure = pc.get_viz("figure")
    figure.canvas.draw()
    found = list(figure.legends)
    for axes in filter(lambda axes: axes.axison, figure.axes):
        found += [
            text for text in (axes.title, axes.xaxis.label, axes.yaxis.label) if text.get_text()
        ]
        for number, axis in enumerate((axes.xaxis, axes.yaxis)):
            low, high = axis.get_view_interval()
            found += [t for t in axis.get_ticklabels() if low <= t.get_position()[number] <= high]
    boxes = [each.get_window_extent() for each in found]
    for i, box in enumerate(boxes):
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), found[i]
        assert not box.count_overlaps(boxes[:i]), found[i]
