"""Standardised sensitivities with their Monte Carlo intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base.labels import BaseLabeller
from arviz_plots import PlotCollection

from pymc_nefsens.analysis.summary import (
    count_verdicts,
    describe_statistic,
    not_varied_note,
    require_result,
    summary,
)
from pymc_nefsens.analysis.verdicts import UNRELIABLE, Z_95
from pymc_nefsens.core.compat.arviz import backend_function
from pymc_nefsens.core.inputs import whole_number
from pymc_nefsens.core.names import Filter, VarNames
from pymc_nefsens.plots.backends import CHARACTER, LINE, Room, set_ticks
from pymc_nefsens.plots.canvas import AesByVisuals, Canvas, Visuals, as_segments
from pymc_nefsens.plots.sensitivity_grid import draw_grid
from pymc_nefsens.plots.verdicts import VERDICT_STYLES, has_verdict
from pymc_nefsens.plots.wording import (
    UNTESTED,
    Wording,
    count_lines,
    elements_by_label,
    longest_line,
)

_VISUALS = {"point": ["color", "marker"], "interval": ["color"], "threshold": [], "zero": []}
_NAME_WIDTH = 70


def plot_sensitivity(
    sens: xr.DataTree,
    *,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    hyperparameters: str | Sequence[str] | None = None,
    compact: bool = False,
    max_rows: int | None = 40,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: BaseLabeller | None = None,
    aes_by_visuals: AesByVisuals | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot standardised sensitivities with their 95% Monte Carlo intervals, and the threshold.

    The rows are those of `summary`, the most sensitive first, marked by their verdicts. The title
    names any numbers in the priors that were not varied.

    Parameters
    ----------
    sens : DataTree
        What `sensitivity` returned.
    var_names, filter_vars, coords, hyperparameters : optional
        Select rows, as for `summary`.
    compact : bool, default False
        Draw a grid of variables by hyperparameters, for a large model. A marker's area gives the
        size of the change. Of an array it shows the element with the worst verdict, and among
        those the most sensitive.
    max_rows : int or None, default 40
        The most rows to draw, and the most columns of a grid. The title counts the verdicts of the
        others.
    plot_collection, backend, labeller, aes_by_visuals : optional
        As in ArviZ. ``color`` and ``marker`` are mapped to the dimension ``verdict``.
    visuals : dict, optional
        Keyword arguments, or False to leave it out, for ``point``, ``interval``, ``threshold``,
        ``zero``, ``title``, ``xlabel``, ``ylabel`` and ``legend``.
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
    >>> sens = nef.sensitivity(az.from_dict({"posterior": {"mu": draws}}), model=model)
    >>> pc = nef.plot_sensitivity(sens)
    """
    options = plot_collection, backend, labeller, aes_by_visuals, visuals, pc_kwargs
    canvas = Canvas("standardized", _VISUALS, *options)
    require_result(sens, "sensitivity")
    table = summary(
        sens,
        var_names=var_names,
        filter_vars=filter_vars,
        coords=coords,
        hyperparameters=hyperparameters,
        round_to="none",
    )
    if table.empty:
        raise ValueError("The selection has no rows to draw.")
    most = None if max_rows is None else whole_number(max_rows, "max_rows", least=1)
    remarks = [not_varied_note(sens), UNTESTED.replace("\n", " ") if "caveat" in sens.attrs else ""]
    remarks = list(filter(None, remarks))
    if compact:
        return draw_grid(canvas, sens, table, most, remarks)
    rows = table.iloc[:most]
    threshold = float(sens.attrs["threshold"])
    limits = _limits(rows, threshold)
    labels = _row_labels(canvas.wording, sens, rows, limits)
    remarks = list(filter(None, [_not_shown_note(table, len(rows)), *remarks]))
    title = canvas.wording.literal("\n".join(remarks), 55)

    is_own = has_verdict(rows)
    x, error = (
        xr.DataArray(rows[column].to_numpy(), dims="row").where(is_own).where(np.isfinite)
        for column in ("standardized", "standardized_mcse")
    )
    y = xr.DataArray(np.arange(len(rows))[::-1], dims="row")
    height = max(140, len(rows) * (count_lines(*labels) * (LINE + 3) + 1))
    left = longest_line(*labels) * CHARACTER + 60
    room = Room(440, height, count_lines(title), left=left, legend=170)
    canvas.open(x, room, overlay="verdict", **VERDICT_STYLES)

    segments = as_segments(x - Z_95 * error, x + Z_95 * error, y)
    canvas.draw("interval", "line", *segments, color="B2", width=1.5)
    canvas.draw(
        "point", "scatter", x, y, label=lambda sel: sel["verdict"], color="B1", size=8, width=1.5
    )
    span = [-0.7, len(rows) - 0.3]
    canvas.draw("zero", "line", [0, 0], span, color="B3", width=0.6)
    lines = [-threshold, -threshold, np.nan, threshold, threshold], [*span, np.nan, *span]
    label = f"threshold ±{threshold:g}"
    canvas.draw("threshold", "line", *lines, label=label, color="B2", linestyle="C1", width=1)
    set_ticks(canvas.backend, canvas.panel(), "y", y.values, labels)
    backend_function(canvas.backend, "ylim")(span, canvas.panel())
    backend_function(canvas.backend, "xlim")(limits, canvas.panel())
    canvas.write("title", title)
    canvas.write("xlabel", f"change in the {describe_statistic(sens)} per step, in posterior sd")
    canvas.write("ylabel", "quantity by" + ("\n" if height < 220 else " ") + "hyperparameter")
    return canvas.finish()


def _limits(rows: pd.DataFrame, threshold: float) -> tuple[float, float]:
    """Return x limits that span the intervals, except unreliable ones that lie far outside."""
    values, errors = rows["standardized"].to_numpy(), rows["standardized_mcse"].to_numpy()
    with np.errstate(invalid="ignore"):
        ends = values + Z_95 * np.array([[-1], [0], [1]]) * errors
    trusted = np.isfinite(ends) & (rows["verdict"] != UNRELIABLE).to_numpy()
    farthest = 5 * np.abs(ends[trusted]).max(initial=5 * threshold)
    shown = np.append(ends[np.abs(ends) <= farthest], [-threshold, threshold])
    margin = 0.07 * np.ptp(shown)
    return float(shown.min() - margin), float(shown.max() + margin)


def _row_labels(
    wording: Wording, sens: xr.DataTree, rows: pd.DataFrame, limits: tuple[float, float]
) -> list[str]:
    elements = elements_by_label(sens)
    labels = []
    for (quantity, hyperparameter), value, verdict in zip(
        rows.index, rows["standardized"], rows["verdict"], strict=True
    ):
        label = wording.element(*elements[quantity], _NAME_WIDTH)
        label += " by " if len(quantity + hyperparameter) < _NAME_WIDTH else "\nby "
        label += wording.name(hyperparameter, _NAME_WIDTH)
        if np.isnan(value):
            label += f" ({UNRELIABLE if verdict == UNRELIABLE else 'no step'})"
        elif not limits[0] < value < limits[1]:
            label += f" ({verdict}, at {value:.3g})"
        labels.append(label)
    return labels


def _not_shown_note(table: pd.DataFrame, shown: int) -> str:
    if shown == len(table):
        return ""
    counts = count_verdicts(table["verdict"].iloc[shown:])
    return f"The {shown} most sensitive of {len(table):,} rows\nNot shown: {counts}"
