"""A posterior mean against one hyperparameter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.analysis.response import Response
from pymc_nefsens.analysis.verdicts import UNRELIABLE, Z_95
from pymc_nefsens.api.response import compute_response
from pymc_nefsens.core.adapters.fit import ModelLike, read_fit
from pymc_nefsens.core.adapters.priors import Priors
from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.core.names import Functions
from pymc_nefsens.plots.backends import Room, use_log_scale
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals
from pymc_nefsens.plots.wording import UNTESTED, count_lines

_VISUALS = dict.fromkeys(
    [
        "curve",
        "band",
        "lower",
        "upper",
        "tangent",
        "current",
        "unreliable",
        "target",
        "tipping_point",
    ],
    (),
)


def plot_response(
    idata: xr.DataTree,
    quantity: str | Sequence[str],
    hyperparameter: str,
    *,
    model: ModelLike | None = None,
    priors: Priors | None = None,
    quantities: Functions | None = None,
    target: float | None = None,
    values: Any = None,
    interval: bool = False,
    log_scale: bool | None = None,
    coords: Mapping[str, Any] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot a posterior mean against one hyperparameter, without refitting.

    It shows the curve from `reweight` with its 95% Monte Carlo band, the tangent from
    `sensitivity`, and in grey where reweighting stops being reliable.

    Parameters
    ----------
    idata : DataTree
        Draws of the model from any sampler.
    quantity : str or list of str
        An element such as ``"mu[1]"``, a variable, or a key of `quantities`. Each element gets a
        panel.
    hyperparameter : str
        Such as ``"mu.m"``.
    model : pymc.Model or bambi.Model, optional
        Defaults to the enclosing ``with pm.Model()``.
    priors : dict, optional
        In place of `model`, as for `sensitivity`.
    quantities : dict, optional
        As for `sensitivity`.
    target : float, optional
        The mean at which a conclusion about one quantity flips. Its `tipping_point` is marked.
        With `interval`, that is where the mean or an end first reaches it.
    values : array_like, optional
        The hyperparameter's values. By default they reach three steps each way, or less where the
        weights fail or the prior's range ends, and include the tipping point.
    interval : bool, default False
        Also draw the ends of the central 95% posterior interval.
    log_scale : bool, optional
        Whether the hyperparameter's axis is logarithmic. By default it is for one that can be any
        positive number, such as a scale, a rate or a shape.
    coords : dict, optional
        Select elements, as in ArviZ.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. The panels lie along the dimension ``quantity``.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``curve``, ``band``, ``lower``, ``upper``,
        ``tangent``, ``current``, ``unreliable``, ``target``, ``tipping_point``, ``title``,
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
    ...     y = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[1, 2, 3])
    >>> draws = np.random.default_rng(0).normal(1.5, 0.5, (4, 1000))  # or pm.sample()
    >>> idata = az.from_dict({"posterior": {"mu": draws}})
    >>> pc = nef.plot_response(idata, "mu", "mu.sigma", model=model, target=1.25)
    """
    options = plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    canvas = Canvas("estimate", _VISUALS, *options)
    names: list[Any] = list(quantity) if isinstance(quantity, list | tuple) else [quantity]
    idata, model = read_fit(idata, model, priors)
    response = compute_response(
        idata, model, names, hyperparameter, quantities, coords, values, target, interval, log_scale
    )

    width, height, characters = (460, 300, 50) if len(response.elements) == 1 else (250, 170, 28)
    titles = [
        canvas.wording.element(*element, characters) + (f"\n({UNRELIABLE})" if reason else "")
        for element, reason in zip(response.elements, response.reasons, strict=True)
    ]
    xlabel = canvas.wording.name(hyperparameter, characters)
    room = Room(width, height, count_lines(*titles), count_lines(xlabel))
    panels = {"quantity": np.arange(len(titles))}
    estimate = xr.DataArray(response.estimate, panels, ("quantity", "point"))
    canvas.open(estimate, room, ["quantity"], col_wrap=4 if len(titles) > 9 else 3)
    _draw_curves(canvas, response, estimate, np.nan if target is None else target)
    if target is not None:
        canvas.draw("target", "hline", target, label=f"target {target:g}", color="B2", width=1)
        label = f"tipping point {float(f'{response.tipping_point:.3g}'):g}"
        point, style = (response.tipping_point, target), {"marker": "C4", "size": 10}
        canvas.draw("tipping_point", "scatter", *point, label=label, color="#d55e00", **style)
    if response.caveat:
        canvas.note(UNTESTED)
    canvas.write("title", xr.DataArray(titles, panels))
    canvas.write("xlabel", xlabel)
    canvas.write("ylabel", "posterior" if interval else "posterior mean")
    for i in range(len(titles)) if response.is_log else ():
        low, high = response.values[[0, -1]]
        use_log_scale(canvas.backend, canvas.panel(quantity=i), "x", low, high, width // 50)
    return canvas.finish()


def _draw_curves(canvas: Canvas, response: Response, curve: xr.DataArray, target: float) -> None:
    ends, present = response.values[[0, -1]], response.values[response.current]
    x, error = response.values[response.reliable], Z_95 * response.mcse
    # The curve covers only the reliable values.
    mean = curve[:, response.current - response.reliable.start]
    # On a logarithmic axis the tangent bends.
    along = np.geomspace(ends[0], ends[1], 50) if response.is_log else ends
    tangent = mean + mean.copy(data=response.slope) * xr.DataArray(along - present, dims="point")

    canvas.draw(
        "curve",
        "line",
        x,
        curve,
        label="mean" if response.interval else "reweighted",
        color="C0",
        width=2,
    )
    for visual, end in zip(("lower", "upper"), response.interval, strict=False):
        style: dict = {"label": "95% posterior interval", "color": "C0", "width": 1}
        canvas.draw(visual, "line", x, curve.copy(data=end), **style)
    band = x, curve - error, curve + error
    label = "95% Monte Carlo band"
    canvas.draw("band", "fill_between_y", *band, label=label, color="C0", alpha=0.25)
    canvas.draw(
        "tangent", "line", along, tangent, label="tangent", color="B1", linestyle="C1", width=1
    )
    canvas.draw("current", "scatter", present, mean, label="present prior", color="B1", size=8)
    # Grey spans run from the ends of the range to those of the curve, where these differ.
    gaps = np.array([[ends[0], x[0]], [x[-1], ends[1]]])
    gaps[gaps[:, 0] == gaps[:, 1]] = np.nan
    spans = [xr.DataArray(edge, {"side": ["below", "above"]}) for edge in gaps.T]
    canvas.repeat_over(spans[0]["side"])
    canvas.draw("unreliable", "vspan", *spans, label="no reliable estimate", color="B3", alpha=0.25)

    # The limits follow the band, so that a steep tangent does not flatten the curve.
    for i, edges in enumerate(np.hstack([*band[1:], *response.interval])):
        shown = np.append(edges, target)
        shown = shown[np.isfinite(shown)]
        if shown.size and (margin := 0.15 * np.ptp(shown)) > 0:
            limits = shown.min() - margin, shown.max() + margin
            backend_function(canvas.backend, "ylim")(limits, canvas.panel(quantity=i))
