"""Posterior means and intervals under other priors, beside those under the present one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.analysis.other_priors.comparison import PRESENT, setting_labels
from pymc_nefsens.analysis.summary import require_result, summary
from pymc_nefsens.analysis.verdicts import COLORS, UNRELIABLE
from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.names import Filter, VarNames
from pymc_nefsens.plots.backends import CHARACTER, LINE, Room, font_size, set_ticks
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals, as_segments
from pymc_nefsens.plots.wording import UNTESTED, count_lines, elements_by_label, longest_line

_VISUALS = {"point": ["color", "marker"], "interval": ["color"], "present": []}
_COLORS = {
    "present prior": "#000000",
    "reweighted": "#0072b2",
    "refitted": "#009e73",
    UNRELIABLE: COLORS[UNRELIABLE],
}
_MARKERS = ["C0", "C0", "C4", "C3"]  # ArviZ's circle, diamond and cross.
_LABEL_WIDTH = 45


def plot_forest(
    result: xr.DataTree,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    max_panels: int | None = 12,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each setting's posterior mean and central 95% interval, below the present prior's.

    Each quantity gets a panel, in the order of `summary`: those that move furthest come first.

    Parameters
    ----------
    result : DataTree
        What `reweight` returned.
    var_names, filter_vars, coords : optional
        Select quantities, their elements and settings, as for `summary`.
    max_panels : int or None, default 12
        The most quantities to draw. The legend says if there are more.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. The panels lie along the dimension ``quantity``. ``color`` and ``marker`` are
        mapped to ``source``, which tells reweighted, refitted and unreliable rows apart.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``point``, ``interval``, ``present`` (the
        line at the present mean), ``title``, ``xlabel``, ``ylabel`` and ``legend``.
    **pc_kwargs
        Passed to ``PlotCollection.wrap``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 1000))  # or pm.sample()
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> others = {"sceptical": {"mu.sigma": 0.7}, "heavy": {"mu": pm.Laplace.dist(0, 1)}}
    >>> pc = nef.plot_forest(nef.reweight(idata, others, model=model))
    """
    options = plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    canvas = Canvas("mean", _VISUALS, *options)
    require_result(result, "reweight")
    most = None if max_panels is None else whole_number(max_panels, "max_panels", least=1)
    table = summary(
        result, var_names=var_names, filter_vars=filter_vars, coords=coords, round_to="none"
    )
    if table.empty:
        raise ValueError("The selection has no quantities to draw.")
    quantities, settings = (table.index.unique(level) for level in ("quantity", "setting"))
    shown = quantities[:most]
    rows = table.iloc[: len(shown) * len(settings)]
    panels = {"quantity": np.arange(len(shown))}

    def grid(column: Any) -> xr.DataArray:
        return xr.DataArray(np.reshape(column, (len(shown), -1)), panels, ("quantity", "row"))

    # An earlier release saved no intervals.
    numbers = rows.reindex(columns=["mean", "lower", "upper"]).to_numpy(float)
    mean, lower, upper = (grid(column).where(np.isfinite) for column in numbers.T)
    elements = elements_by_label(result)
    width, characters = (400, 45) if len(shown) == 1 else (230, 26)
    titles = [canvas.wording.element(*elements[name], characters) for name in shown]
    labels = [canvas.wording.name(setting, _LABEL_WIDTH) for setting in settings]
    height = max(70, len(labels) * (count_lines(*labels) * LINE + 6))
    margin = longest_line(*labels) * CHARACTER
    room = Room(width, height, count_lines(*titles), left=30, legend=190, first_left=margin)
    is_from = xr.DataArray(list(_COLORS), {"source": list(_COLORS)}) == grid(_sources(result, rows))
    x, y = mean.where(is_from), xr.DataArray(np.arange(len(labels))[::-1], dims="row")
    styles: dict = {"color": list(_COLORS.values()), "marker": _MARKERS}
    canvas.open(x, room, ["quantity"], 3, overlay="source", **styles)

    span = [-0.7, len(labels) - 0.3]
    if settings[0] == PRESENT:
        canvas.draw("present", "line", mean[:, 0], span, color="B2", linestyle="C1", width=1)
    has_interval = lower.notnull() & upper.notnull()
    segments = as_segments(lower.where(is_from & has_interval), upper, y)
    canvas.draw("interval", "line", *segments, color="B2", width=2)
    canvas.draw("point", "scatter", x, y, label=lambda sel: sel["source"], size=8, width=1.5)
    is_first = canvas.collection.viz.get("col_index", xr.zeros_like(mean[:, 0])) == 0
    for i in range(len(shown)):
        panel = canvas.panel(quantity=i)
        set_ticks(canvas.backend, panel, "y", y.values, labels if is_first[i] else [" "] * len(y))
        backend_function(canvas.backend, "ylim")(span, panel)
        _mark_gaps(canvas, panel, np.array([mean[i], lower[i], upper[i]]), "lower" in rows)
    if len(shown) < len(quantities):
        which = "that move most" if "shift" in rows else "first"
        canvas.note(f"{len(shown)} of {len(quantities):,} shown:\nthose {which}")
    if result.attrs.get("caveat"):
        canvas.note(UNTESTED)
    canvas.write("title", xr.DataArray(titles, panels))
    canvas.write("xlabel", "mean and 95% interval" if "lower" in rows else "posterior mean")
    canvas.write("ylabel", "")
    return canvas.finish()


def _sources(result: xr.DataTree, rows: pd.DataFrame) -> np.ndarray:
    """Return the key of `_COLORS` for each row."""
    present, reweighted, refitted, unreliable = _COLORS
    settings = rows.index.get_level_values("setting")
    labels = setting_labels(result).values
    is_refitted = settings.isin(labels[np.asarray(result["diagnostics"]["refitted"], bool)])
    # A reason that only explains a missing sd or end casts no doubt on the rest of its row.
    doubts = rows["reason"] != rows.get("spread_reason", "")
    cases = [doubts.to_numpy(bool), settings == PRESENT, is_refitted]
    return np.select(cases, [unreliable, present, refitted], reweighted)


def _mark_gaps(canvas: Canvas, panel: Any, figures: np.ndarray, has_intervals: bool) -> None:
    """Say in a panel which rows lack their mean or their interval. `figures` has those three."""
    known = figures[np.isfinite(figures)]
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    margin = 0.06 * (high - low or abs(low) or 1)
    backend_function(canvas.backend, "xlim")((low - margin, high + margin), panel)
    write, style = backend_function(canvas.backend, "text"), {"color": _COLORS[UNRELIABLE]}
    for y, (mean, *ends) in enumerate(figures.T[::-1]):
        if np.isnan(mean) or (has_intervals and np.isnan(ends).any()):
            text = "no estimate" if np.isnan(mean) else "no interval"
            x = low + (0.2 if mean > (low + high) / 2 else 0.8) * (high - low)
            write(x, y, text, panel, size=font_size(canvas.backend), **style)
