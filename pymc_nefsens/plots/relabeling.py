"""The draws of a mixture before and after relabelling."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.core.adapters.fit import ModelLike
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.names import Filter, VarNames
from pymc_nefsens.mixtures.relabel.traces import relabeling_traces
from pymc_nefsens.plots.backends import LINE, Room, set_ticks, use_log_scale
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals, component_colors
from pymc_nefsens.plots.wording import count_lines, longest_line

_VISUALS = {"draws": ["color"], "chain_border": []}
_STAGES = ["before", "after"]


def plot_relabeling(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    max_rows: int = 8,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the draws of a mixture's components before and after relabelling, coloured by label.

    Long chains are thinned, and the horizontal axis says how much.

    Parameters
    ----------
    idata : DataTree
        Raw draws, which are relabelled by the default method, or what `relabel` returned.
    model : pymc.Model or bambi.Model, optional
        Needed for raw draws. Defaults to the enclosing ``with pm.Model()``.
    var_names, filter_vars, coords : optional
        Select among the variables that carry the labels, as in ArviZ.
    max_rows : int, default 8
        The most rows to draw. A variable takes one for each number that it has per component.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. The panels lie along ``quantity`` and ``stage``, and ``color`` is mapped to
        ``label``.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``draws``, ``chain_border``, ``title``,
        ``xlabel``, ``ylabel`` and ``legend``.
    **pc_kwargs
        Passed to ``PlotCollection.wrap``.

    Returns
    -------
    PlotCollection

    Examples
    --------
    >>> import arviz as az, numpy as np, pymc as pm, pymc_nefsens as nef
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 10, shape=2)
    ...     x = pm.NormalMixture("x", [0.5, 0.5], mu, 1, observed=[-3.2, -2.9, 3.1, 2.8])
    >>> draws = np.random.default_rng(0).normal([[[-3, 3]], [[3, -3]]], 0.7, (2, 100, 2))
    >>> pc = nef.plot_relabeling(az.from_dict({"posterior": {"mu": draws}}), model=model)
    """
    options = plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    canvas = Canvas("draws", _VISUALS, *options)
    max_rows = whole_number(max_rows, "max_rows", least=1)
    traces, chain_names, length, kept = relabeling_traces(
        idata, model, var_names, filter_vars, coords or {}
    )
    rows, chains, k = traces[:max_rows], len(chain_names), traces[0].draws.shape[-1]

    panels = {"quantity": np.arange(len(rows)), "stage": _STAGES}
    dims = (*panels, "point", "label")
    draws = xr.DataArray([row.draws for row in rows], panels | {"label": np.arange(k)}, dims)
    titles = [_titles(row.attrs) for row in rows]
    if len(traces) > len(rows):
        titles[0][0] += f"\n(the first {len(rows)} of {len(traces):,} rows)"
    labels = [canvas.wording.name(row.name, 28, row.variable, row.positions) for row in rows]
    # The legend's k entries stand beside all the rows, but in bokeh beside the first.
    legend_height = 22 * k / (1 if canvas.backend == "bokeh" else len(rows))
    height = max(170, 8 * longest_line(*labels), legend_height)
    room = Room(340, height, title_lines=2, left=70 + count_lines(*labels) * LINE, legend=130)
    canvas.open(draws, room, list(panels), col_wrap=2, overlay="label", color=component_colors(k))

    x = (length * np.arange(chains)[:, None] + kept).ravel()
    style = {"color": "C0", "size": 3, "alpha": 0.6, "width": 0}
    canvas.draw("draws", "scatter", x, draws, label=lambda sel: f"label {sel['label']}", **style)
    low, high = (extreme(draws, axis=(1, 2, 3)) for extreme in (np.nanmin, np.nanmax))
    if chains > 1:
        # A gap after each border lets one line draw them all.
        ends = np.tile(np.transpose([low, high, np.nan * low]), chains - 1)
        borders = np.repeat(length * np.arange(1, chains) - 0.5, 3)
        heights = xr.DataArray(ends, {"quantity": panels["quantity"]}, ("quantity", "point"))
        canvas.draw("chain_border", "line", borders, heights, color="B3", width=0.8)
    for i, row in enumerate(rows):
        # Positive draws that are skewed and span a wide range get a logarithmic axis.
        if low[i] > 0 and high[i] > 5 * np.nanmedian(row.draws) and high[i] > 30 * low[i]:
            for stage in _STAGES:
                panel = canvas.panel(quantity=i, stage=stage)
                use_log_scale(canvas.backend, panel, "y", low[i], high[i])
    named = np.arange(chains)[:: chains // 9 + 1]
    ticks = length * named + length // 2, chain_names[named].astype(str).tolist()
    for panel in canvas.collection.viz["plot"].values.ravel():
        set_ticks(canvas.backend, panel, "x", *ticks)
    thinning = f" ({x.size:,} of {chains * length:,})" if len(kept) < length else ""
    canvas.write("title", xr.DataArray(titles, panels))
    canvas.write("xlabel", f"draws in order, by chain{thinning}")
    canvas.write("ylabel", xr.DataArray(labels, {"quantity": panels["quantity"]}))
    return canvas.finish()


def _titles(attrs: Mapping[str, Any]) -> list[str]:
    """Return the titles before and after, from the attributes of a relabelling's record."""
    before, after = (
        f" (largest R-hat {rhat:.2f})" if np.isfinite(rhat) else ""
        for rhat in (attrs["rhat_before"], attrs["rhat_after"])
    )
    shares = f"{attrs['n_permuted'] / attrs['n_draws']:.0%} permuted"
    if attrs["ambiguous_share"] > 0.005:
        shares += f", {attrs['ambiguous_share']:.0%} ambiguous"
    return [f"Before{before}", f"After{after}\n{attrs['method']}: {shares}"]
