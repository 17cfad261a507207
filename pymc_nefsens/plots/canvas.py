"""A `PlotCollection` together with the user's choices of what to draw on it, and how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.plots import backends
from pymc_nefsens.plots.backends import LegendEntry, Room
from pymc_nefsens.plots.wording import Wording

type Visuals = Mapping[str, Mapping[str, Any] | bool]
type AesByVisuals = Mapping[str, Sequence[str]]

_BACKENDS = ("matplotlib", "bokeh", "plotly", "none")
_TEXTS = ("title", "xlabel", "ylabel", "legend")


@dataclass
class Canvas:
    """Draws the visuals of one plot, whose data variable is called `name`.

    `default_aes` maps every visual to its default aesthetics. The other fields are ArviZ's
    arguments, which are checked at once, so that a mistake is reported before any computation.
    """

    name: str
    default_aes: AesByVisuals
    plot_collection: PlotCollection | None
    backend: Any
    labeller: BaseLabeller | None
    aes_by_visuals: AesByVisuals | None
    visuals: Visuals | None
    pc_kwargs: Mapping[str, Any]

    def __post_init__(self) -> None:
        existing = None if self.plot_collection is None else self.plot_collection.backend
        if existing and self.backend not in (None, existing):
            raise ValueError(f"backend is {self.backend!r}, but plot_collection uses {existing!r}.")
        self.backend = existing or self.backend or rcParams["plot.backend"]
        if self.backend not in _BACKENDS:
            raise ValueError(f"backend must be one of {list(_BACKENDS)}, not {self.backend!r}.")
        known = [*self.default_aes, *_TEXTS]
        for what, chosen in (("visuals", self.visuals), ("aes_by_visuals", self.aes_by_visuals)):
            if unknown := sorted(set(chosen or ()) - set(known)):
                raise ValueError(f"{what} has {unknown}, but this plot's visuals are {known}.")
        self.wording = Wording(self.backend, self.labeller)
        self._legend: list[LegendEntry] = []

    def open(
        self,
        data: xr.DataArray,
        room: Room,
        facets: Sequence[str] = (),
        col_wrap: int = 1,
        overlay: str | None = None,
        **aesthetics: Sequence,
    ) -> None:
        """Make a panel for each entry of the dimensions `facets`, or take the user's panels.

        The entries of the dimension `overlay` share a panel, and `aesthetics` has their styles.
        """
        dataset = data.to_dataset(name=self.name)
        kwargs = dict(self.pc_kwargs)
        mappings = {key: [overlay] for key in aesthetics}
        aes = {key: dims for key, dims in (mappings | kwargs.pop("aes", {})).items() if dims}
        values = {key: list(styles) for key, styles in aesthetics.items() if key in aes}
        if self.plot_collection is None:
            kwargs = {"col_wrap": col_wrap, "aes": aes} | values | kwargs
            self.collection = self._new_collection(dataset, room, facets, kwargs)
        else:
            self.collection = self.plot_collection
            new_aes = self.collection.generate_aes_dt(aes, dataset, **values | kwargs)
            for key in set(new_aes.children) - self.collection.aes_set:
                self.collection.update_aes_from_dataset(key, new_aes[key].to_dataset())
        if overlay:
            self.repeat_over(data[overlay])

    def _new_collection(
        self, data: xr.Dataset, room: Room, facets: Sequence[str], kwargs: dict[str, Any]
    ) -> PlotCollection:
        count = int(np.prod([data.sizes[dim] for dim in facets]))
        if kwargs["col_wrap"] is None:  # ArviZ then makes the grid about square.
            kwargs["col_wrap"] = int(np.ceil(np.sqrt(count)))
        cols = min(count, whole_number(kwargs["col_wrap"], "col_wrap", least=1))
        figure = dict(kwargs.pop("figure_kwargs", {}))
        shape = -(-count // cols), cols
        defaults = backends.figure_defaults(self.backend, room, *shape, "figsize" in figure)
        if "subplot_kws" in defaults:
            figure["subplot_kws"] = defaults["subplot_kws"] | figure.get("subplot_kws", {})
        kwargs = {"cols": list(facets), "figure_kwargs": defaults | figure} | kwargs
        collection = PlotCollection.wrap(data, backend=self.backend, **kwargs)
        backends.set_margins_and_fonts(collection, room)
        return collection

    def repeat_over(self, labels: xr.DataArray) -> None:
        """Let `draw` make one call per entry of this dimension, where its arguments have it."""
        self.collection.update_aes_from_dataset("overlay", xr.Dataset({"mapping": labels}))

    def draw(
        self,
        visual: str,
        shape: str,
        *arguments: Any,
        label: str | Callable[[Mapping], str] | None = None,
        **defaults: Any,
    ) -> None:
        """Call the backend's function `shape`, such as "line", once per panel and overlay entry.

        `arguments` are its coordinates, such as x and y. `label` is the text in the legend, or a
        function from a selection to that text. `defaults` is the style, unless the user gives one.
        Its `size` may be an array, with an entry for each marker.
        """
        if (style := self._style(visual)) is None:
            return
        if "size" in defaults:
            defaults["size"] = backends.marker_size(self.backend, defaults["size"])
        has_sizes = isinstance(defaults.get("size"), xr.DataArray)
        if has_sizes:
            arguments = (*arguments, defaults.pop("size"))
        aesthetics = (self.aes_by_visuals or {}).get(visual, self.default_aes[visual])
        mapped = {*aesthetics, "overlay"} & self.collection.aes_set
        arrays = xr.broadcast(*(_as_data_array(argument) for argument in arguments))
        stacked = xr.concat(arrays, "plot_axis").rename(self.name)

        def draw_one(da: xr.DataArray, target: Any, sel: Mapping, **kwargs: Any) -> Any:
            del kwargs["var_name"], kwargs["isel"]
            columns = da.values
            if shape == "scatter":
                columns = columns.reshape(len(arguments), -1)
                columns = columns[:, ~np.isnan(columns).any(0)]
            if np.isnan(columns[-1]).all():
                return None
            text = label(sel) if callable(label) else label
            if text and all(text != entry.label for entry in self._legend):
                self._legend.append(_legend_entry(self.backend, text, shape, kwargs))
            if has_sizes:
                x, y, sizes = columns
                return backends.scatter_with_sizes(self.backend, x, y, sizes, target, **kwargs)
            values = columns.tolist() if columns.ndim == 1 else columns
            return backend_function(self.backend, shape)(*values, target, **kwargs)

        self.collection.map(
            draw_one,
            visual,
            data=self._expand_to_panels(stacked),
            ignore_aes=self.collection.aes_set - mapped,
            subset_info=True,
            **{name: value for name, value in defaults.items() if name not in mapped} | style,
        )

    def write(self, visual: str, text: str | xr.DataArray) -> None:
        """Set the `title`, `xlabel` or `ylabel` of every panel."""
        if (style := self._style(visual)) is None:
            return
        chosen = style.pop("text", None)

        def write_one(da: xr.DataArray, target: Any, **kwargs: Any) -> Any:
            words = da.item() if chosen is None else chosen
            draw = backend_function(self.backend, visual)
            return draw(words, target, **kwargs) if words else None

        data = self._expand_to_panels(xr.DataArray(text, name=self.name))
        style = {"size": backends.font_size(self.backend)} | style
        self.collection.map(write_one, visual, data=data, ignore_aes="all", **style)

    def note(self, text: str, diameter: float = 0) -> None:
        """Add a line to the legend, with a grey circle of this diameter or with no symbol."""
        size = backends.marker_size(self.backend, diameter)
        style = {"size": size, "color": "#bbbbbb", "alpha": float(diameter > 0)}
        for line in text.split("\n"):
            self._legend.append(LegendEntry(line, "scatter", style))

    def annotate(self, visual: str, x: float, y: float, text: str, **defaults: Any) -> None:
        """Write some text at a point of the only panel."""
        if (style := self._style(visual)) is not None:
            options = (
                {"color": "B1", "size": backends.font_size(self.backend) - 1} | defaults | style
            )
            backend_function(self.backend, "text")(x, y, text, self.panel(), **options)

    def panel(self, **selection: Any) -> Any:
        """Return the backend's object for one panel."""
        return self.collection.get_target(self.name, selection)

    def finish(self) -> PlotCollection:
        """Add the legend, and return the collection."""
        style = self._style("legend")
        if style is not None and self._legend and "legend" not in self.collection.viz:
            # Assigning to a 0-d array keeps NumPy from unpacking a legend that is iterable.
            holder = np.empty((), object)
            holder[()] = backends.add_legend(self.collection, self._legend, **style)
            self.collection.viz["legend"] = xr.DataTree(xr.Dataset({self.name: ((), holder)}))
        return self.collection

    def _style(self, visual: str) -> dict[str, Any] | None:
        """Return the user's style for a visual, or None if it is switched off."""
        chosen = (self.visuals or {}).get(visual, True)
        if isinstance(chosen, Mapping):
            return dict(chosen)
        return {} if chosen else None

    def _expand_to_panels(self, array: xr.DataArray) -> xr.DataArray:
        missing = sorted(self.collection.facet_dims - set(array.dims))
        return array.expand_dims({dim: self.collection.data[dim].values for dim in missing})


def as_segments(low: xr.DataArray, high: xr.DataArray, y: xr.DataArray) -> list[xr.DataArray]:
    """Return the x and y of one line that draws an interval in each `row`, with gaps between."""
    ends = xr.concat([low, high.where(low.notnull()), low * np.nan], "end")
    arrays = xr.broadcast(ends, y.where(ends.notnull()))
    return [array.stack(point=("row", "end"), create_index=False) for array in arrays]


def _as_data_array(values: Any) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        return values
    return xr.DataArray(np.asarray(values, float), dims=["point"] * np.ndim(values))


def _legend_entry(backend: str, label: str, shape: str, style: dict[str, Any]) -> LegendEntry:
    """Show bars and spans as a patch, and small or faint markers in full."""
    if shape == "hist":
        style = {name: style[name] for name in ("color", "alpha") if name in style}
    elif shape == "scatter":
        style = style | {"size": backends.marker_size(backend, 8), "alpha": 1.0}
    shown_as = {"hist": "fill_between_y", "vspan": "fill_between_y", "hline": "line"}
    return LegendEntry(label, shown_as.get(shape, shape), style)


def component_colors(k: int) -> list[str]:
    """Return `k` colours: those of the current style, or from a colour map if it has too few."""
    if k <= 6:
        return [f"C{i}" for i in range(k)]
    from matplotlib import colormaps, colors

    return [colors.to_hex(color) for color in colormaps["turbo"](np.linspace(0.05, 0.95, k))]
