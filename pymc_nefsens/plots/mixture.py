"""The data of a mixture, with its fitted components."""

import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr
from arviz_base import rcParams
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.coordinates import SAMPLE_DIMS
from pymc_nefsens.core.draws import Draws
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.names import Filter, VarNames
from pymc_nefsens.mixtures.curves import mixture_curves
from pymc_nefsens.plots.backends import Room, set_ticks, use_log_scale
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals, component_colors
from pymc_nefsens.plots.wording import count_lines

_VISUALS = {"data": [], "censored": [], "band": [], "mixture": [], "components": ["color"]}
_COMPONENT = "component {label} × weight"


def plot_mixture(
    idata: xr.DataTree,
    *,
    model: ModelLike | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float | None = None,
    num_samples: int = 1000,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the data with the fitted mixture, its weighted components and a credible band.

    Continuous data and counts are shown as a histogram, on a logarithmic axis if they are very
    skewed, and divided by their exposures if those differ. Censored data are shown as a
    Kaplan-Meier curve against the fitted survival. The draws are relabelled first, unless that has
    been done.

    Parameters
    ----------
    idata : DataTree
        Draws of a model with a univariate mixture that is the same for all observations.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    var_names, filter_vars : optional
        Select one observed mixture, if the model has several.
    coords : dict, optional
        Select along ``chain`` and ``draw``.
    ci_prob : float, optional
        The probability of the pointwise, equal-tailed band. Defaults to ArviZ's
        ``rcParams["stats.ci_prob"]``.
    num_samples : int, default 1000
        How many evenly spaced draws the curves are computed from.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. ``color`` is mapped to the dimension ``label``.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``data``, ``censored``, ``band``,
        ``mixture``, ``components``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.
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
    >>> draws = np.random.default_rng(0).normal([-3, 3], 0.7, (2, 100, 2))  # or pm.sample()
    >>> pc = nef.plot_mixture(az.from_dict({"posterior": {"mu": draws}}), model=model)
    """
    options = plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    canvas = Canvas("mixture", _VISUALS, *options)
    ci_prob = rcParams["stats.ci_prob"] if ci_prob is None else ci_prob
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie between 0 and 1, but it is {ci_prob!r}.")
    num_samples = whole_number(num_samples, "num_samples", least=1)
    if others := set(coords or ()) - set(SAMPLE_DIMS):
        raise ValueError(f"coords selects chains and draws only, but it names {sorted(others)}.")
    draws = Draws.read(*read_fit(idata, model))
    curves = mixture_curves(draws, var_names, filter_vars, coords, ci_prob, num_samples)
    panel, x, k = curves.panel, curves.panel.x, len(curves.components)

    notes = [f"Not shown: {panel.outside:,} far outside this range"] if panel.outside else []
    if curves.reason:
        warnings.warn(f"The components are not drawn: {curves.reason}.", stacklevel=2)
        notes.append("Not shown: the components, whose labels are unreliable")
    xlabel = panel.xlabel.format(canvas.wording.name(curves.name, 55))
    components = xr.DataArray(curves.components, {"label": range(k)}, ("label", "point"))
    room = Room(500, max(300, 22 * (k + 5)), len(notes), count_lines(xlabel), legend=210)
    canvas.open(components, room, overlay="label", color=component_colors(k))

    if panel.marks is None:  # Nothing is censored.
        canvas.draw("data", "hist", *panel.data, label="data", color="B3", alpha=0.35)
    label = f"{100 * ci_prob:g}% credible band"
    canvas.draw("band", "fill_between_y", x, *curves.band, label=label, color="#5b7fa6", alpha=0.3)
    canvas.draw("mixture", "line", x, curves.mixture, label="mixture", color="B1", width=2)
    if k > 1 and not curves.reason:
        style = {"color": "B2", "linestyle": "C1", "width": 1.5}
        canvas.draw("components", "line", x, components, label=_COMPONENT.format_map, **style)
    if panel.marks is not None:
        canvas.draw("data", "line", *panel.data, label="Kaplan-Meier", color="B2", width=1)
        style = {"color": "B2", "marker": "|", "size": 8, "width": 1}
        canvas.draw("censored", "scatter", *panel.marks, label="censored", **style)
    if panel.is_log:
        use_log_scale(canvas.backend, canvas.panel(), "x", x[0], x[-1])
    elif panel.is_counts:
        # All the tick labels together take about 30 digits.
        ticks = x[:: 1 + len(x) * len(f"{x[-1]:.0f}") // 30]
        set_ticks(canvas.backend, canvas.panel(), "x", ticks, [f"{tick:.0f}" for tick in ticks])
    canvas.write("title", "\n".join(notes))
    canvas.write("xlabel", xlabel)
    canvas.write("ylabel", panel.ylabel)
    return canvas.finish()
